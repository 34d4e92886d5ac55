//! Renders timing rows: a measurement, a bar, a verdict and an interval for each column.

use super::tables::{TableRenderer, render_difference_marker};
use crate::compare::ratio::TimingRatio;
use crate::compare::{ComparisonRow, format_column_label};
use crate::measure::significance::ChangeVerdict;
use crate::styled::{StyledLine, StyledSpan, TextStyle};
use crate::text;

const MEASUREMENT_COLUMN_WIDTH: usize = 13;
/// The ratio at which a bar reaches its maximum length.
const FULL_SCALE_RATIO: f64 = 4.0;

impl TableRenderer<'_> {
    /// The width of the labels that fit beside a timing. A longer one gets a line of its own.
    pub(super) fn measure_timing_labels(&self, rows: &[ComparisonRow]) -> usize {
        let max_width = self.total_width.saturating_sub(62).max(8);
        let widths = rows
            .iter()
            .map(|row| text::measure_width(&row.display_label));
        widths
            .filter(|width| *width <= max_width)
            .max()
            .unwrap_or(0)
    }

    fn is_timing_visible(&self, row: &ComparisonRow) -> bool {
        let has_relevant_ratio = self.visible_column_indices.iter().skip(1).any(|column| {
            let cell = &row.cells[*column];
            cell.timing_ratio.is_some() && (cell.has_difference || !self.is_grouped)
        });
        (has_relevant_ratio || self.view_options.shows_all_rows) && self.matches_query(row, &[])
    }

    pub(super) fn render_timing(&self, row: &ComparisonRow, label_width: usize) -> Vec<StyledLine> {
        if !self.is_timing_visible(row) {
            return Vec::new();
        }
        let available_width = self
            .total_width
            .saturating_sub(label_width + MEASUREMENT_COLUMN_WIDTH + 43);
        let bar_width = (available_width / 2).clamp(2, 16);
        let note_indent = label_width + 5;
        let mut lines = Vec::new();
        if text::measure_width(&row.display_label) > label_width {
            let label = self.render_full_label(row, TextStyle::Plain);
            lines.push(vec![render_difference_marker(false), label]);
        }
        for &column in &self.visible_column_indices {
            let cell = &row.cells[column];
            let Some(entry) = &cell.stored_result else {
                continue;
            };
            let label = if lines.is_empty() {
                &row.display_label
            } else {
                ""
            };
            let mut line = vec![
                render_difference_marker(cell.has_difference),
                StyledSpan::new(text::pad_to_width(label, label_width), TextStyle::Plain),
                StyledSpan::new(format!(" {} ", format_column_label(column)), TextStyle::Dim),
                StyledSpan::new(
                    format!("{:>MEASUREMENT_COLUMN_WIDTH$} ", cell.format_value()),
                    TextStyle::Strong,
                ),
            ];
            let Some(ratio) = &cell.timing_ratio else {
                let mut parameters = vec![entry.workload_size.as_str(), entry.format_variant()];
                parameters.retain(|parameter| !parameter.is_empty());
                let description = format!("{:bar_width$}│ {}", "", parameters.join(", "));
                line.push(StyledSpan::new(description, TextStyle::Dim));
                lines.push(line);
                continue;
            };
            line.extend(render_ratio(ratio, bar_width));
            lines.push(line);
            for note in &ratio.notes {
                for fragment in text::wrap_line(note, self.total_width.saturating_sub(note_indent))
                {
                    let indented = format!("{:note_indent$}{fragment}", "");
                    lines.push(vec![StyledSpan::new(indented, TextStyle::Warning)]);
                }
            }
        }
        lines
    }
}

/// Renders a bar of at most `bar_width` columns, left of the axis for slower and right of it for
/// faster, then the verdict and its interval.
fn render_ratio(ratio: &TimingRatio, bar_width: usize) -> [StyledSpan; 5] {
    let style = match ratio.timing_change.verdict {
        ChangeVerdict::Slower => TextStyle::Error,
        ChangeVerdict::Faster => TextStyle::Success,
        ChangeVerdict::Same => TextStyle::Plain,
        ChangeVerdict::Unclear => TextStyle::Dim,
    };
    let fraction = ratio.timing_change.ratio.ln().abs() / FULL_SCALE_RATIO.ln();
    let length = fraction.min(1.0) * bar_width as f64;
    let bar = if ratio.is_change() {
        "▄".repeat(length.ceil() as usize)
    } else {
        "·".repeat(length.round() as usize)
    };
    let (left_bar, right_bar) = if ratio.timing_change.ratio > 1.0 {
        (bar.as_str(), "")
    } else {
        ("", bar.as_str())
    };
    [
        StyledSpan::new(format!("{left_bar:>bar_width$}"), style),
        StyledSpan::new("│", TextStyle::Dim),
        StyledSpan::new(format!("{right_bar:bar_width$} "), style),
        StyledSpan::new(format!("{:12} ", ratio.format_verdict()), style),
        StyledSpan::new(ratio.format_interval(), TextStyle::Dim),
    ]
}

/// Describes how the timings of `rows` were measured, which determines their intervals.
pub fn describe_timing_method(rows: &[ComparisonRow]) -> String {
    let round_counts: Vec<usize> = rows
        .iter()
        .flat_map(|row| &row.cells)
        .filter_map(|cell| Some(cell.timing_ratio.as_ref()?.round_count))
        .collect();
    let min_count = round_counts.iter().filter(|count| **count > 0).min();
    let mut description = match min_count.zip(round_counts.iter().max()) {
        Some((min, max)) if min < max => format!("  interleaved, {min} to {max} rounds"),
        Some((count, _)) => format!("  interleaved, {count} rounds"),
        None => String::new(),
    };
    if round_counts.contains(&0) {
        description += "  separate runs, with assumed noise";
    }
    description
}
