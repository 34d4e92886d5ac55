//! The overall verdict, and a line for each failure.

use indexmap::IndexMap;

use super::list_ordered_columns;
use crate::compare::{
    Comparison, RegressionKind, RowSection, SummarySeverity, format_column_label,
};
use crate::outcome::Outcome;
use crate::styled::{StyledLine, StyledSpan, TextStyle};
use crate::text::{self, format_count};

fn describe_regressions(kind: RegressionKind, count: usize) -> String {
    match kind {
        RegressionKind::ProgramFailed => "the program fails".into(),
        RegressionKind::OpenclUnused => "no OpenCL work".into(),
        RegressionKind::CallFailed => format_count(count, "failing call"),
        RegressionKind::KernelMissing => format_count(count, "kernel") + " not launched",
        RegressionKind::DeviceMissing => format_count(count, "device") + " missing",
        RegressionKind::Broken => format_count(count, "new failure"),
        RegressionKind::Slower => format_count(count, "timing") + " slower",
        RegressionKind::Diverged => "results diverge".into(),
        RegressionKind::OutputChanged => "standard output differs".into(),
    }
}

/// Such as "✗ verdict: 1 new failure, 2 timings slower". It has a tick only if nothing fails in any
/// column and nothing is lost.
pub fn format_verdict(comparison: &Comparison) -> StyledSpan {
    let mut counts = IndexMap::<RegressionKind, usize>::new();
    for regression in &comparison.regressions {
        *counts.entry(regression.kind).or_default() += 1;
    }
    let parts = counts
        .into_iter()
        .map(|(kind, count)| describe_regressions(kind, count));
    let parts = Vec::from_iter(parts);
    let rows = comparison.tables.iter().flat_map(|table| &table.rows);
    let failing_rows = rows.filter(|row| {
        let mut outcomes = row.cells.iter().skip(1).filter_map(|cell| cell.outcome);
        row.section == RowSection::Outcomes && outcomes.any(Outcome::is_failure)
    });
    let failing_count = failing_rows.count();
    let items = comparison.column_summaries.iter().flatten();
    let warning_count = items
        .filter(|item| item.severity == SummarySeverity::Warning)
        .count();
    let (verdict, style) = if !parts.is_empty() {
        (format!("✗ verdict: {}", parts.join(", ")), TextStyle::Error)
    } else if comparison.has_regressed() {
        (
            "✗ verdict: some workloads were not checked".into(),
            TextStyle::Error,
        )
    } else if failing_count > 0 {
        let failures = format_count(failing_count, "failing workload");
        (
            format!("verdict: no regression, but {failures}"),
            TextStyle::Warning,
        )
    } else if warning_count > 0 {
        let warnings = format_count(warning_count, "warning");
        (
            format!("verdict: no regression, but {warnings}"),
            TextStyle::Warning,
        )
    } else if comparison.iter_ratios().next().is_none() && !comparison.has_command() {
        (
            "verdict: no regression; no timings were compared".into(),
            TextStyle::Plain,
        )
    } else {
        (
            "✓ verdict: no significant regression".into(),
            TextStyle::Success,
        )
    };
    StyledSpan::new(verdict, style).into_bold()
}

/// Each failure of each column, after the column's label and title.
pub fn render_failures(comparison: &Comparison, total_width: usize) -> Vec<StyledLine> {
    let mut failures = Vec::new();
    for index in list_ordered_columns(comparison) {
        let title = format!(
            "{} {}",
            format_column_label(index),
            comparison.columns[index].title
        );
        let title = text::truncate_words(&title, total_width / 3);
        let items = comparison.column_summaries[index]
            .iter()
            .filter(|item| item.is_failure());
        failures.extend(items.map(|item| (title.clone(), &item.text)));
    }
    let title_widths = failures.iter().map(|(title, _)| text::measure_width(title));
    let title_width = title_widths.max().unwrap_or(0) + 2;
    let mut lines = Vec::new();
    for (mut title, message) in failures {
        let mut symbol = "✗ ";
        for fragment in text::wrap_line(message, total_width.saturating_sub(title_width + 2)) {
            let title = text::pad_to_width(&std::mem::take(&mut title), title_width);
            lines.push(vec![
                StyledSpan::new(std::mem::replace(&mut symbol, "  "), TextStyle::Error),
                StyledSpan::new(title, TextStyle::Strong),
                StyledSpan::new(fragment, TextStyle::Error),
            ]);
        }
    }
    lines
}
