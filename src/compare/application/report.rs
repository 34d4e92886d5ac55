//! The rows and the text that a command's findings add to a comparison.

use serde_json::json;

use super::output::OutputDifference;
use super::{ApplicationFindings, LaunchCheck, LaunchFinding, timings};
use crate::capture::{CaptureDirectory, CaptureError};
use crate::compare::{
    Comparison, ComparisonCell, ComparisonColumn, ComparisonRow, ComparisonTable, RegressionKind,
    RowSection, format_column_label,
};
use crate::devices::quote_for_shell;
use crate::styled::{StyledLine, StyledSpan, TextStyle};
use crate::text;

const INDENT: &str = "  ";

#[derive(Debug, thiserror::Error)]
pub enum SaveLaunchError {
    #[error("no sampled launch diverges or makes a NaN")]
    NoLaunch,
    #[error(transparent)]
    Capture(#[from] CaptureError),
}

impl LaunchCheck {
    /// Such as "110 of 1000000 launches".
    pub(super) fn format_coverage(&self) -> String {
        match (self.count_checked(), self.launch_count) {
            (1, 1) => "1 launch".into(),
            (checked_count, total) if checked_count == total => format!("all {total} launches"),
            (checked_count, total) => format!("{checked_count} of {total} launches"),
        }
    }
}

impl Comparison {
    pub fn has_command(&self) -> bool {
        self.iter_findings().next().is_some()
    }

    pub(super) fn has_output_change(&self) -> bool {
        (self.regressions.iter()).any(|regression| regression.kind == RegressionKind::OutputChanged)
    }

    /// Each item has its column's index.
    pub(super) fn iter_findings(
        &self,
    ) -> impl DoubleEndedIterator<Item = (usize, &ApplicationFindings)> {
        let columns = self.columns.iter().enumerate();
        columns.filter_map(|(index, column)| Some((index, column.application.as_deref()?)))
    }

    /// The divergence of the first column that has one, with that column's index.
    pub fn find_first_divergence(&self) -> Option<(usize, &LaunchFinding)> {
        self.iter_findings().find_map(|(index, findings)| {
            Some((
                index,
                findings.launch_check.as_ref()?.first_divergence.as_ref()?,
            ))
        })
    }

    /// The baseline's is returned only if no other column has one.
    pub fn find_first_nan(&self) -> Option<(usize, &LaunchFinding)> {
        let launches = self
            .iter_findings()
            .filter_map(|(index, findings)| Some((index, findings.first_nan.as_ref()?)));
        launches.min_by_key(|(index, _)| *index == 0)
    }

    /// The launch that [`Self::save_launch`] writes, with its column's index.
    pub fn find_saved_launch(&self) -> Option<(usize, &LaunchFinding)> {
        self.find_first_divergence().or(self.find_first_nan())
    }

    /// Writes the first divergence, or else the first launch that makes a NaN, as a spec.
    pub fn save_launch(
        &mut self,
        directory: &CaptureDirectory,
    ) -> Result<std::path::PathBuf, SaveLaunchError> {
        let finding = self.find_saved_launch().map(|(_, finding)| finding);
        let launch = finding.and_then(|finding| finding.saved_launch.as_ref());
        let spec = launch
            .ok_or(SaveLaunchError::NoLaunch)?
            .write_spec(directory)?;
        Ok(self.saved_spec_path.insert(spec.path).clone())
    }
}

fn create_launch_cell(finding: Option<&LaunchFinding>) -> ComparisonCell {
    finding.map_or_else(ComparisonCell::new_absent, |finding| {
        ComparisonCell::from_text(&format!(
            "{}: {}",
            finding.format_launch(),
            finding.description
        ))
    })
}

/// Adds the rows that exports need, and decides which timings differ.
pub fn adjust_tables(columns: &[ComparisonColumn], tables: &mut [ComparisonTable]) {
    let findings: Option<Vec<&ApplicationFindings>> = columns
        .iter()
        .map(|column| column.application.as_deref())
        .collect();
    let (Some(findings), [program_table, device_tables @ ..]) = (findings, tables) else {
        return;
    };
    for table in device_tables {
        // A timing has no outcome of its own.
        table
            .rows
            .retain(|row| row.section != RowSection::Outcomes || row.is_build());
        timings::qualify_changes(columns, table);
    }
    let build_row = |name, create_cell: fn(&ApplicationFindings) -> ComparisonCell| {
        ComparisonRow::new(
            RowSection::Results,
            name,
            findings.iter().map(|found| create_cell(found)),
        )
    };
    program_table.rows.extend([
        build_row("first divergence", |findings| {
            let check = findings.launch_check.as_ref();
            create_launch_cell(check.and_then(|check| check.first_divergence.as_ref()))
        }),
        build_row("first NaN", |findings| {
            create_launch_cell(findings.first_nan.as_ref())
        }),
        build_row("standard output", |findings| {
            let difference = findings.stdout_difference.as_ref();
            difference.map_or_else(ComparisonCell::new_absent, |difference| {
                let [expected, actual] = difference.lines.each_ref().map(format_line);
                let text = format!("{actual}, instead of {expected}");
                ComparisonCell::new(json!(text), text)
            })
        }),
    ]);
}

fn format_line(line: &Option<String>) -> &str {
    line.as_deref().unwrap_or("(no such line)")
}

struct DetailWriter {
    lines: Vec<StyledLine>,
    width: usize,
}

impl DetailWriter {
    fn write_heading(&mut self, title: &str, subtitle: String) {
        let subtitle = StyledSpan::new(format!("  {subtitle}"), TextStyle::Dim);
        self.lines.extend([
            Vec::new(),
            vec![StyledSpan::new(title, TextStyle::Heading), subtitle],
        ]);
    }

    fn write_text(&mut self, content: &str, style: TextStyle) {
        for fragment in text::wrap_line(content, self.width.saturating_sub(INDENT.len())) {
            self.lines
                .push(vec![StyledSpan::new(format!("{INDENT}{fragment}"), style)]);
        }
    }

    fn write_launch(
        &mut self,
        title: &str,
        column_title: &str,
        finding: &LaunchFinding,
        style: TextStyle,
    ) {
        self.write_heading(title, column_title.into());
        let argument = (finding.argument.as_ref())
            .map_or_default(|(index, name)| format!(", argument {index} ({name})"));
        let location = format!(
            "{}{argument}; launch index {} in the process",
            finding.format_launch(),
            finding.launch_index
        );
        self.write_text(&location, TextStyle::Strong);
        self.write_text(&finding.description, style);
        for note in &finding.notes {
            self.write_text(note, TextStyle::Warning);
        }
    }

    fn write_output(&mut self, title: &str, column_index: usize, difference: &OutputDifference) {
        self.write_heading(title, "the first line that differs".into());
        for (index, line) in [0, column_index].into_iter().zip(&difference.lines) {
            self.write_text(
                &format!("{} {}", format_column_label(index), format_line(line)),
                TextStyle::Plain,
            );
        }
    }

    /// Kernels with the same reason share a line.
    fn write_unchecked(&mut self, column_title: &str, check: &LaunchCheck) {
        let mut kernels_by_reason = indexmap::IndexMap::<_, (u64, Vec<&str>)>::new();
        for ((kernel_name, reason), count) in &check.unchecked_counts {
            let (total_count, names) = kernels_by_reason.entry(reason).or_default();
            *total_count += count;
            names.push(kernel_name);
        }
        if !kernels_by_reason.is_empty() {
            self.write_heading("Launches not checked", column_title.into());
        }
        for (reason, (count, names)) in kernels_by_reason {
            let (kernels, style) = match reason.is_check_limit() {
                true if names.len() > 1 => {
                    (text::format_count(names.len(), "kernel"), TextStyle::Dim)
                }
                true => (names.concat(), TextStyle::Dim),
                false => (names.join(", "), TextStyle::Warning),
            };
            self.write_text(&format!("{count} of {kernels}: {reason}"), style);
        }
    }
}

/// The text between the summaries and the tables. Empty without a command.
pub fn render_details(
    comparison: &Comparison,
    column_indices: &[usize],
    width: usize,
) -> Vec<StyledLine> {
    let mut writer = DetailWriter {
        lines: Vec::new(),
        width,
    };
    let visible_findings = comparison
        .iter_findings()
        .filter(|(index, _)| column_indices.contains(index));
    for (index, findings) in visible_findings {
        let title = format!(
            "{} {}",
            format_column_label(index),
            comparison.columns[index].title
        );
        if !findings.error_lines.is_empty() {
            writer.write_heading("Last error messages", title.clone());
        }
        for line in &findings.error_lines {
            writer.write_text(line, TextStyle::Plain);
        }
        let check = findings.launch_check.as_ref();
        if let Some(divergence) = check.and_then(|check| check.first_divergence.as_ref()) {
            writer.write_launch("First divergence", &title, divergence, TextStyle::Error);
        }
        if let Some(nan) = &findings.first_nan {
            writer.write_launch("First NaN", &title, nan, TextStyle::Warning);
        }
        if let Some(path) = &comparison.saved_spec_path
            && comparison
                .find_saved_launch()
                .is_some_and(|(saved_index, _)| saved_index == index)
        {
            let path = quote_for_shell(path);
            writer.write_text(
                &format!("Saved as {path}, for `check`, `reduce` and `report`."),
                TextStyle::Success,
            );
        }
        if let Some(difference) = &findings.stdout_difference {
            writer.write_output("Standard output", index, difference);
        }
        if let Some(difference) = findings
            .stderr_difference
            .as_ref()
            .filter(|_| findings.error_lines.is_empty())
        {
            writer.write_output("Standard error", index, difference);
        }
        if let Some(check) = check {
            writer.write_unchecked(&title, check);
        }
    }
    let mut disturbances = comparison
        .iter_findings()
        .filter_map(|(_, findings)| findings.disturbance.as_ref());
    if let Some(disturbance) = disturbances
        .next()
        .filter(|_| column_indices.contains(&0) && comparison.iter_ratios().next().is_some())
    {
        writer.write_heading("External load", String::new());
        let advice = "so a change of time on the host is unclear unless the CPU time confirms it";
        writer.write_text(&format!("{disturbance}, {advice}"), TextStyle::Warning);
    }
    writer.lines
}
