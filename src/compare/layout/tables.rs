//! Renders the sections of a table, regressions first, and the rows of single values.

use super::matrix::MATRIX_LEGEND;
use super::{MARKER_WIDTH, TableLine, ViewOptions, describe_timing_method, get_label_width};
use crate::compare::{
    ComparisonCell, ComparisonRow, ComparisonTable, RowSection, format_column_label,
};
use crate::devices::table::ABSENT_PLACEHOLDER;
use crate::outcome::Outcome;
use crate::styled::{StyledLine, StyledSpan, TextStyle};
use crate::text;

const MAX_CELL_HEIGHT: usize = 3;

pub(super) struct TableRenderer<'a> {
    pub view_options: &'a ViewOptions,
    /// For grouped nodes, unchanged timings are hidden.
    pub is_grouped: bool,
    /// Hides the properties and the setup, which would outnumber the rows about a command.
    pub hides_device_rows: bool,
    pub visible_column_indices: Vec<usize>,
    pub total_width: usize,
    pub cell_width: usize,
}

/// In display order.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum RowPriority {
    Program,
    Broken,
    Slower,
    Other,
}

/// `None` if `content` needs more than [`MAX_CELL_HEIGHT`] lines, or a word does not fit.
fn wrap_cell(content: &str, width: usize) -> Option<Vec<String>> {
    let lines = text::wrap_line(content, width);
    let mut words = content.split_whitespace();
    (lines.len() <= MAX_CELL_HEIGHT && words.all(|word| text::measure_width(word) <= width))
        .then_some(lines)
}

pub(super) fn render_difference_marker(has_difference: bool) -> StyledSpan {
    StyledSpan::new(if has_difference { "≠ " } else { "  " }, TextStyle::Warning)
}

/// In a row that has a failure, a success has no tick.
fn render_cell(cell: &ComparisonCell, row_has_failure: bool) -> StyledSpan {
    let mut value = cell.format_value();
    if row_has_failure && cell.outcome == Some(Outcome::Ok) {
        value = value
            .trim_start_matches(Outcome::Ok.symbol())
            .trim_start()
            .into();
    }
    let style = if cell.outcome.is_some_and(Outcome::is_failure) {
        TextStyle::Error
    } else if cell.raw_value.is_none() {
        TextStyle::Dim
    } else if cell.has_difference {
        TextStyle::Warning
    } else {
        TextStyle::Plain
    };
    StyledSpan::new(value, style)
}

impl TableRenderer<'_> {
    /// It is 1 if no visible column is slower.
    fn find_max_slowdown(&self, row: &ComparisonRow) -> f64 {
        let columns = self.visible_column_indices.iter();
        columns
            .filter_map(|column| row.find_slowdown(*column))
            .fold(1.0, f64::max)
    }

    fn get_priority(&self, row: &ComparisonRow) -> RowPriority {
        let mut columns = self.visible_column_indices.iter();
        if row.section == RowSection::Program {
            RowPriority::Program
        } else if columns.any(|column| row.is_broken(*column)) {
            RowPriority::Broken
        } else if self.find_max_slowdown(row) > 1.0 {
            RowPriority::Slower
        } else {
            RowPriority::Other
        }
    }

    fn is_table_visible(&self, table: &ComparisonTable) -> bool {
        let columns = self.visible_column_indices.iter();
        let present_count = columns
            .filter(|column| table.device_ids.get(**column).is_none_or(Option::is_some))
            .count();
        present_count
            >= if self.view_options.shows_all_rows {
                1
            } else {
                2
            }
    }

    /// Sections with a regression come first, and so do such rows within a section.
    pub fn render_sections<'a>(&self, tables: &'a [ComparisonTable]) -> Vec<TableLine<'a>> {
        let mut sections = Vec::new();
        for table in tables.iter().filter(|table| self.is_table_visible(table)) {
            for rows in table.rows.chunk_by(|a, b| a.section == b.section) {
                let section = rows[0].section;
                if section != RowSection::Results
                    && !(self.hides_device_rows && section >= RowSection::Extensions)
                {
                    sections.push((
                        rows.iter().map(|row| self.get_priority(row)).min(),
                        table,
                        rows,
                    ));
                }
            }
        }
        sections.sort_by_key(|(priority, ..)| *priority);
        let mut lines = Vec::new();
        for (_, table, rows) in sections {
            let label_width = self.measure_timing_labels(rows);
            let mut ordered_rows = Vec::from_iter(rows);
            ordered_rows.sort_by(|a, b| {
                let order = self.get_priority(a).cmp(&self.get_priority(b));
                order.then(
                    self.find_max_slowdown(b)
                        .total_cmp(&self.find_max_slowdown(a)),
                )
            });
            let mut heading = Some([Vec::new(), self.render_header(table, rows)]);
            for row in ordered_rows {
                let body = match row.section {
                    RowSection::Timings => self.render_timing(row, label_width),
                    _ => self.render_row(row),
                };
                let to_line = |spans, row: Option<_>| TableLine {
                    spans,
                    row,
                    is_selectable: row.is_some(),
                };
                let heading_lines = heading.take_if(|_| !body.is_empty()).into_iter().flatten();
                lines.extend(heading_lines.map(|spans| to_line(spans, None)));
                lines.extend(body.into_iter().map(|spans| to_line(spans, Some(row))));
            }
        }
        lines
    }

    /// `rows` is one non-empty section of `table`.
    fn render_header(&self, table: &ComparisonTable, rows: &[ComparisonRow]) -> StyledLine {
        let section = rows[0].section;
        let device_id = table.find_first_device_id().unwrap_or_default();
        let note = match section {
            RowSection::Timings => Some(describe_timing_method(rows)),
            RowSection::Extensions => Some(MATRIX_LEGEND.into()),
            _ => None,
        };
        if let Some(note) = note {
            return vec![
                StyledSpan::new(
                    format!("{} against {device_id}", section.title()),
                    TextStyle::Heading,
                ),
                StyledSpan::new(note, TextStyle::Dim),
            ];
        }
        let title = text::pad_to_width(
            section.title(),
            get_label_width(self.total_width) + MARKER_WIDTH,
        );
        let mut header = vec![StyledSpan::new(title, TextStyle::Heading)];
        for &column in &self.visible_column_indices {
            let device_id = table
                .device_ids
                .get(column)
                .map_or("", |id| id.as_deref().unwrap_or(ABSENT_PLACEHOLDER));
            let label = format_column_label(column);
            let name =
                text::elide_middle(device_id, self.cell_width.saturating_sub(label.len() + 2));
            let title = text::pad_to_width(&format!("{label} {name}"), self.cell_width);
            header.push(StyledSpan::new(title, TextStyle::Heading));
        }
        header
    }

    pub fn matches_query(&self, row: &ComparisonRow, values: &[&str]) -> bool {
        if self.view_options.search_query.is_empty() {
            return true;
        }
        let mut fields = vec![row.section.title(), &row.machine_name, &row.display_label];
        fields.extend(values);
        let searchable_text = fields.join(" ").to_lowercase();
        let mut terms = self.view_options.search_query.split_whitespace();
        terms.all(|term| searchable_text.contains(&term.to_lowercase()))
    }

    fn render_row(&self, row: &ComparisonRow) -> Vec<StyledLine> {
        let columns = self.visible_column_indices.iter();
        let cells: Vec<&ComparisonCell> = columns.map(|column| &row.cells[*column]).collect();
        let has_difference = cells.iter().any(|cell| cell.has_difference);
        let has_failure = cells
            .iter()
            .any(|cell| cell.outcome.is_some_and(Outcome::is_failure));
        // A result that fails in every column is shown although it does not differ.
        let is_failing_result = has_failure && row.section == RowSection::Outcomes;
        if !has_difference && !is_failing_result && !self.view_options.shows_all_rows {
            return Vec::new();
        }
        if cells.iter().any(|cell| cell.is_list()) {
            return self.render_matrix(row, &cells);
        }
        let spans = Vec::from_iter(cells.into_iter().map(|cell| render_cell(cell, has_failure)));
        if !self.matches_query(
            row,
            &Vec::from_iter(spans.iter().map(|span| span.text.as_str())),
        ) {
            return Vec::new();
        }
        let wrapped_cells = spans
            .iter()
            .map(|span| wrap_cell(&span.text, self.cell_width - 1));
        let mut lines = match Option::<Vec<_>>::from_iter(wrapped_cells) {
            Some(wrapped_cells) => self.render_side_by_side(row, &spans, &wrapped_cells),
            None => self.render_stacked(row, &spans),
        };
        for (index, line) in lines.iter_mut().enumerate() {
            line.insert(0, render_difference_marker(has_difference && index == 0));
        }
        lines
    }

    /// A label that takes a line of its own.
    pub fn render_full_label(&self, row: &ComparisonRow, style: TextStyle) -> StyledSpan {
        let width = self.total_width.saturating_sub(MARKER_WIDTH);
        StyledSpan::new(text::truncate_words(&row.display_label, width), style)
    }

    fn render_side_by_side(
        &self,
        row: &ComparisonRow,
        cells: &[StyledSpan],
        wrapped_cells: &[Vec<String>],
    ) -> Vec<StyledLine> {
        let label_width = get_label_width(self.total_width);
        let mut lines = Vec::new();
        let label_lines = wrap_cell(&row.display_label, label_width - 1).unwrap_or_else(|| {
            lines.push(vec![self.render_full_label(row, TextStyle::Dim)]);
            Vec::new()
        });
        let height = wrapped_cells
            .iter()
            .map(Vec::len)
            .fold(label_lines.len(), usize::max);
        for line_index in 0..height {
            let render_part = |parts: &[String], width, style| {
                let part = parts.get(line_index).map_or("", String::as_str);
                StyledSpan::new(text::pad_to_width(part, width), style)
            };
            let line = lines.push_mut(vec![render_part(&label_lines, label_width, TextStyle::Dim)]);
            for (cell, parts) in cells.iter().zip(wrapped_cells) {
                line.push(render_part(parts, self.cell_width, cell.style));
            }
        }
        lines
    }

    /// For values that do not fit their columns: each has the whole width, below the label.
    fn render_stacked(&self, row: &ComparisonRow, cells: &[StyledSpan]) -> Vec<StyledLine> {
        let mut lines = vec![vec![self.render_full_label(row, TextStyle::Dim)]];
        for (column, cell) in self.visible_column_indices.iter().zip(cells) {
            let mut label = format!("  {} ", format_column_label(*column));
            let label_width = label.len();
            let width = self.total_width.saturating_sub(MARKER_WIDTH + label_width);
            let mut parts = text::wrap_line(&cell.text, width);
            if parts.len() > MAX_CELL_HEIGHT {
                let remainder = parts.split_off(MAX_CELL_HEIGHT - 1).join(" ");
                parts.push(text::truncate_words(&remainder, width));
            }
            for part in parts {
                let label = text::pad_to_width(&std::mem::take(&mut label), label_width);
                lines.push(vec![
                    StyledSpan::new(label, TextStyle::Dim),
                    StyledSpan::new(part, cell.style),
                ]);
            }
        }
        lines
    }
}
