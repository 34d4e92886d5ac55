//! Renders a comparison as styled lines of a given width, for both front ends.

mod matrix;
mod tables;
mod timings;
mod verdict;

use super::application::render_details;
use super::{Comparison, ComparisonRow, SummarySeverity, format_column_label};
use crate::styled::{StyledLine, StyledSpan, TextStyle};
use crate::text;
use tables::TableRenderer;
pub(super) use timings::describe_timing_method;
pub use verdict::{format_verdict, render_failures};

const MIN_CELL_WIDTH: usize = 22;
const MAX_CELL_WIDTH: usize = 60;
/// The width of the "≠ " that marks a difference, and of a summary's indentation.
const MARKER_WIDTH: usize = 2;

fn get_severity_style(severity: SummarySeverity) -> TextStyle {
    match severity {
        SummarySeverity::Failure => TextStyle::Error,
        SummarySeverity::Warning => TextStyle::Warning,
        SummarySeverity::Improvement => TextStyle::Success,
        SummarySeverity::Info => TextStyle::Plain,
        SummarySeverity::Detail => TextStyle::Dim,
    }
}

#[derive(Clone, Debug, Default)]
pub struct ViewOptions {
    /// Whether rows without a difference are rendered too.
    pub shows_all_rows: bool,
    pub search_query: String,
    /// The number of columns after the baseline that are scrolled out of view.
    pub column_offset: usize,
}

pub struct TableLine<'a> {
    pub spans: StyledLine,
    /// `None` for a heading, a separator and the findings of a command.
    pub row: Option<&'a ComparisonRow>,
    /// False for a table's heading and for a separator.
    pub is_selectable: bool,
}

/// The indices of the columns after the baseline, those with a failure first.
fn list_ordered_columns(comparison: &Comparison) -> Vec<usize> {
    let mut indices = Vec::from_iter(1..comparison.columns.len());
    let has_failure = |index: &usize| {
        comparison.column_summaries[*index]
            .iter()
            .any(|item| item.is_failure())
    };
    indices.sort_by_key(|index| !has_failure(index));
    indices
}

/// The indices of the baseline, and of the columns from `column_offset` that fit in `total_width`.
pub fn list_visible_columns(
    comparison: &Comparison,
    column_offset: usize,
    total_width: usize,
) -> Vec<usize> {
    let other_columns = list_ordered_columns(comparison)
        .into_iter()
        .skip(column_offset);
    let baseline = 0..comparison.columns.len().min(1);
    baseline
        .chain(other_columns.take(count_visible_columns(total_width)))
        .collect()
}

fn get_label_width(total_width: usize) -> usize {
    (total_width * 3 / 10).clamp(12, 38)
}

fn get_cells_width(total_width: usize) -> usize {
    total_width.saturating_sub(get_label_width(total_width) + MARKER_WIDTH)
}

/// The number of columns that fit in `total_width`, excluding the baseline.
pub fn count_visible_columns(total_width: usize) -> usize {
    (get_cells_width(total_width) / MIN_CELL_WIDTH).max(2) - 1
}

/// Returns, for each column, the lines of its title and of its summary without the failures.
pub fn render_summaries(comparison: &Comparison, total_width: usize) -> Vec<Vec<StyledLine>> {
    (0..comparison.columns.len())
        .map(|index| render_summary(comparison, index, total_width))
        .collect()
}

fn render_summary(
    comparison: &Comparison,
    column_index: usize,
    total_width: usize,
) -> Vec<StyledLine> {
    let column = &comparison.columns[column_index];
    let description = if comparison.is_grouped() {
        text::format_count(column.node_names.len(), "node")
    } else {
        column.describe_origin()
    };
    let title = [
        StyledSpan::new(
            format!("{} {} ", format_column_label(column_index), column.title),
            TextStyle::Strong,
        ),
        StyledSpan::new(description, TextStyle::Dim),
    ];
    let mut lines = wrap_spans(&title, "", total_width);
    let items = comparison.column_summaries[column_index].iter();
    let items = Vec::from_iter(items.filter(|item| !item.is_failure()));
    let mut spans = Vec::new();
    for (item_index, item) in items.iter().enumerate() {
        let separator = if item_index + 1 < items.len() {
            ","
        } else {
            ""
        };
        spans.push(StyledSpan::new(
            item.text.clone() + separator,
            get_severity_style(item.severity),
        ));
    }
    lines.extend(wrap_spans(&spans, "  ", total_width));
    if comparison.is_grouped() && comparison.columns.len() == 1 {
        lines.push(vec![StyledSpan::new(
            "  all nodes are equivalent",
            TextStyle::Success,
        )]);
    }
    lines
}

/// Packs `spans` into lines, splitting a span only if it is wider than a line.
fn wrap_spans(spans: &[StyledSpan], first_indent: &str, total_width: usize) -> Vec<StyledLine> {
    let mut lines: Vec<StyledLine> = Vec::new();
    let mut used_width = 0;
    for span in spans {
        for fragment in text::wrap_line(&span.text, total_width.saturating_sub(MARKER_WIDTH)) {
            let fragment_width = text::measure_width(&fragment) + 1;
            let indent = if lines.is_empty() { first_indent } else { "  " };
            if used_width + fragment_width <= total_width
                && let Some(line) = lines.last_mut()
            {
                line.push(StyledSpan::new(format!(" {fragment}"), span.style));
            } else {
                lines.push(vec![StyledSpan::new(
                    [indent, &fragment].concat(),
                    span.style,
                )]);
                used_width = 1;
            }
            used_width += fragment_width;
        }
    }
    lines
}

/// Renders the tables for the baseline and as many other columns as fit in `total_width`.
pub fn render_tables<'a>(
    comparison: &'a Comparison,
    options: &ViewOptions,
    total_width: usize,
) -> Vec<TableLine<'a>> {
    let visible_columns = list_visible_columns(comparison, options.column_offset, total_width);
    let cell_width = get_cells_width(total_width) / visible_columns.len().max(1);
    let mut lines = Vec::new();
    if options.search_query.is_empty() {
        // The baseline's details are not repeated for further columns.
        let skipped_count = options.column_offset.min(1).min(visible_columns.len());
        let details = render_details(comparison, &visible_columns[skipped_count..], total_width);
        lines.extend(details.into_iter().map(|spans| TableLine {
            is_selectable: !spans.is_empty(),
            spans,
            row: None,
        }));
    }
    let renderer = TableRenderer {
        view_options: options,
        is_grouped: comparison.is_grouped(),
        hides_device_rows: comparison.has_command()
            && !options.shows_all_rows
            && options.search_query.is_empty(),
        visible_column_indices: visible_columns,
        total_width,
        cell_width: cell_width.clamp(4, MAX_CELL_WIDTH),
    };
    lines.extend(renderer.render_sections(&comparison.tables));
    lines
}
