//! Exports a comparison as CSV, Markdown or JSON.

use std::path::{Path, PathBuf};

use super::ratio::TimingRatio;
use super::{
    Comparison, ComparisonCell, ComparisonRow, ComparisonTable, RowSection, format_column_label,
    layout,
};
use crate::text;

const CSV_RATIO_FIELDS: [&str; 5] = ["ratio", "low", "high", "verdict", "notes"];

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum ExportFormat {
    Markdown,
    Csv,
    Json,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: unsupported file extension; expected .md, .csv or .json", path.display())]
pub struct UnsupportedExtension {
    pub path: PathBuf,
}

impl ExportFormat {
    pub fn from_path(path: &Path) -> Result<Self, UnsupportedExtension> {
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        match extension.to_lowercase().as_str() {
            "md" | "markdown" => Ok(Self::Markdown),
            "csv" => Ok(Self::Csv),
            "json" => Ok(Self::Json),
            _ => Err(UnsupportedExtension { path: path.into() }),
        }
    }
}

impl Comparison {
    /// With `includes_all_rows`, rows without a difference are exported too.
    pub fn render_export(&self, format: ExportFormat, includes_all_rows: bool) -> String {
        match format {
            ExportFormat::Markdown => self.to_markdown(includes_all_rows),
            ExportFormat::Csv => self.to_csv(includes_all_rows).unwrap_or_default(),
            ExportFormat::Json => format!("{:#}\n", self.to_json(includes_all_rows)),
        }
    }

    pub(super) fn iter_exported_rows(
        &self,
        includes_all_rows: bool,
    ) -> impl Iterator<Item = (&ComparisonTable, &ComparisonRow)> {
        let rows = self
            .tables
            .iter()
            .flat_map(|table| table.rows.iter().map(move |row| (table, row)));
        rows.filter(move |(table, row)| {
            let has_ratio = row.cells.iter().any(|cell| cell.timing_ratio.is_some());
            includes_all_rows || (!table.is_unmatched() && (row.has_difference() || has_ratio))
        })
    }

    fn to_csv(&self, includes_all_rows: bool) -> Option<String> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let mut header = ["part", "device", "name"].map(String::from).to_vec();
        header.extend(self.columns.iter().map(|column| column.title.clone()));
        for column in 1..self.columns.len() {
            header.extend(
                CSV_RATIO_FIELDS.map(|field| format!("{} {field}", format_column_label(column))),
            );
        }
        writer
            .write_record(header.into_iter().map(text::escape_spreadsheet_cell))
            .ok()?;
        for (table, row) in self.iter_exported_rows(includes_all_rows) {
            let device_id = table.find_first_device_id().unwrap_or_default();
            let mut fields = [row.section.title(), device_id, &row.machine_name]
                .map(String::from)
                .to_vec();
            // Numbers are written unformatted, in the units of the JSON.
            fields.extend(row.cells.iter().map(|cell| match &cell.raw_value {
                Some(value) if value.is_number() => value.to_string(),
                _ => cell.format_value(),
            }));
            for cell in row.cells.iter().skip(1) {
                fields.extend(cell.timing_ratio.as_ref().map_or_default(format_csv_ratio));
            }
            writer
                .write_record(fields.into_iter().map(text::escape_spreadsheet_cell))
                .ok()?;
        }
        String::from_utf8(writer.into_inner().ok()?).ok()
    }

    fn to_markdown(&self, includes_all_rows: bool) -> String {
        let mut lines = vec!["# OpenCL comparison".to_owned(), String::new()];
        for (index, column) in self.columns.iter().enumerate() {
            let title = escape_markdown(&column.title);
            let origin = escape_markdown(&column.describe_origin());
            let mut line = format!("- **{}** {title} ({origin})", format_column_label(index));
            if index > 0 {
                line += &format!(": {}", escape_markdown(&self.format_summary(index)));
            }
            lines.push(line);
        }
        let rows: Vec<_> = self.iter_exported_rows(includes_all_rows).collect();
        let column_count = self.columns.len();
        for group in rows.chunk_by(|a, b| std::ptr::eq(a.0, b.0) && a.1.section == b.1.section) {
            let (table, first_row) = group[0];
            let method = match first_row.section {
                RowSection::Timings => layout::describe_timing_method(&table.rows),
                _ => String::new(),
            };
            let titles = (0..column_count).map(|column| {
                let device_id = table
                    .device_ids
                    .get(column)
                    .cloned()
                    .flatten()
                    .unwrap_or_default();
                format!("{} {device_id}", format_column_label(column))
            });
            lines.push(format!("\n## {}\n", first_row.section.title()));
            lines.push(format_markdown_row(method.trim(), titles));
            lines.push(format!("|{}", " --- |".repeat(column_count + 1)));
            for (_, row) in group {
                let cells = (0..row.cells.len())
                    .map(|column| format_markdown_cell(row, column, includes_all_rows));
                lines.push(format_markdown_row(&row.display_label, cells));
            }
        }
        lines.join("\n") + "\n"
    }
}

/// The values of [`CSV_RATIO_FIELDS`].
fn format_csv_ratio(ratio: &TimingRatio) -> [String; 5] {
    let (low, high) = ratio.timing_change.confidence_interval;
    [
        format!("{:.4}", ratio.timing_change.ratio),
        format!("{low:.4}"),
        format!("{high:.4}"),
        format!("{:?}", ratio.timing_change.verdict).to_lowercase(),
        ratio.notes.join("; "),
    ]
}

fn format_markdown_row(label: &str, cells: impl Iterator<Item = String>) -> String {
    let mut fields = vec![escape_markdown(label)];
    fields.extend(cells.map(|cell| escape_markdown(&cell)));
    format!("| {} |", fields.join(" | "))
}

/// A list is shown as its difference from the baseline, unless `shows_full_list` is set.
fn format_markdown_cell(row: &ComparisonRow, column_index: usize, shows_full_list: bool) -> String {
    let cell = &row.cells[column_index];
    if let Some(ratio) = &cell.timing_ratio {
        let notes: String = ratio.notes.iter().map(|note| format!("; {note}")).collect();
        let verdict = ratio.format_verdict();
        return format!(
            "{}: {verdict} ({}){notes}",
            cell.format_value(),
            ratio.format_interval()
        );
    }
    if shows_full_list || !row.cells.iter().all(ComparisonCell::is_list) {
        return cell.format_value();
    }
    let diff = row.compute_list_diff(column_index);
    let mut changes = Vec::from_iter(diff.added_items.iter().map(|name| format!("+{name}")));
    changes.extend(diff.removed_items.iter().map(|name| format!("−{name}")));
    if changes.is_empty() {
        text::format_count(cell.list_items.len(), "member")
    } else {
        changes.join(", ")
    }
}

/// An underscore inside a word is not markup, and is not escaped.
fn escape_markdown(content: &str) -> String {
    let mut escaped = String::new();
    let mut previous = ' ';
    for c in text::escape_controls(content).chars() {
        if "\\`*[]<>|&~$!@".contains(c) || (c == '_' && !previous.is_alphanumeric()) {
            escaped.push('\\');
        }
        escaped.push(c);
        previous = c;
    }
    escaped
}
