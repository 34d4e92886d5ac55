//! The totals of each column's builds over all files, for both front ends.

use serde_json::{Value, json};

use super::state::BuildState;
use super::watched_file::BuildColumn;
use crate::devices::Inventory;
use crate::outcome::Outcome;
use crate::styled::{StyledLine, StyledSpan, TextStyle};
use crate::text;

#[derive(Default)]
pub struct ColumnTotals {
    pub built_count: usize,
    /// Includes unreadable files, timeouts and crashes.
    pub failed_count: usize,
    pub unsupported_count: usize,
    pub cancelled_count: usize,
    /// Queued or running.
    pub pending_count: usize,
    /// The sum over the finished builds.
    pub build_seconds: f64,
}

impl ColumnTotals {
    /// For example "49 built, 6 failed (12.3 s)".
    fn format_counts(&self) -> StyledLine {
        let built_count = format!("{} built", self.built_count);
        let mut line = vec![StyledSpan::new(built_count, TextStyle::Plain)];
        for (count, label, style) in [
            (self.failed_count, "failed", TextStyle::Error),
            (self.unsupported_count, "unsupported", TextStyle::Dim),
            (self.cancelled_count, "cancelled", TextStyle::Dim),
        ] {
            if count > 0 {
                line.push(StyledSpan::new(", ", TextStyle::Plain));
                line.push(StyledSpan::new(format!("{count} {label}"), style));
            }
        }
        let build_time = format!(" ({})", text::format_seconds(self.build_seconds));
        line.push(StyledSpan::new(build_time, TextStyle::Dim));
        line
    }
}

impl BuildState {
    pub fn compute_totals(&self, column: BuildColumn) -> ColumnTotals {
        let mut totals = ColumnTotals::default();
        for file in self.files.values() {
            let result = (file.builds.get(&column)).and_then(|build| build.current_result());
            totals.build_seconds += result.map_or(0.0, |result| result.build_seconds());
            *match result.map(|result| result.outcome()) {
                None if file.sources.is_ok() => &mut totals.pending_count,
                Some(Outcome::Ok) => &mut totals.built_count,
                Some(Outcome::Unsupported) => &mut totals.unsupported_count,
                Some(Outcome::Cancelled) => &mut totals.cancelled_count,
                _ => &mut totals.failed_count,
            } += 1;
        }
        totals
    }

    /// A heading, and one line for each column.
    pub fn format_totals(&self, inventory: &Inventory) -> Vec<StyledLine> {
        let columns = self.list_columns(inventory);
        let format_title = |column: &BuildColumn| self.format_column_title(inventory, *column);
        let title_widths = columns
            .iter()
            .map(|column| text::measure_width(&format_title(column)));
        let title_width = title_widths.max().unwrap_or(0);
        let heading = format!(
            "Totals for {}",
            text::format_count(self.files.len(), "file")
        );
        let mut lines = vec![vec![StyledSpan::new(heading, TextStyle::Heading)]];
        for column in &columns {
            let title = format!(
                "  {}  ",
                text::pad_to_width(&format_title(column), title_width)
            );
            let mut line = vec![StyledSpan::new(title, TextStyle::Accent)];
            line.extend(self.compute_totals(*column).format_counts());
            lines.push(line);
        }
        lines
    }

    /// The `totals[]` of `build --json`.
    pub fn serialize_totals(&self, inventory: &Inventory) -> Value {
        let serialize_column = |column: BuildColumn| {
            let totals = self.compute_totals(column);
            json!({
                "device": inventory.find_device(column.device_key).map(|device| &device.id),
                "versus": self.option_sets[column.option_set_index].to_string(),
                "built": totals.built_count,
                "failed": totals.failed_count,
                "unsupported": totals.unsupported_count,
                "cancelled": totals.cancelled_count,
                "seconds": totals.build_seconds,
            })
        };
        let columns = self.list_columns(inventory);
        columns.into_iter().map(serialize_column).collect()
    }
}
