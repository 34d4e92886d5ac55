//! The probe matrix as styled rows, for both front ends.

use std::time::Duration;

use super::matrix::{DeviceColumn, ProbeColumn};
use super::probe::FEATURES;
use crate::styled::{StyledLine, StyledSpan, TextStyle};
use crate::text;

pub const LEGEND: &str = "– not advertised";

/// The dimensions of the table. Each width includes the gap before the next column.
#[derive(Clone, Copy)]
pub struct MatrixLayout {
    pub label_width: usize,
    pub min_column_width: usize,
    /// Formats the indicator of a running probe from its elapsed time.
    pub format_spinner: fn(Duration) -> String,
}

impl MatrixLayout {
    pub fn measure_column_width(self, device_id: &str) -> usize {
        (text::measure_width(device_id) + 2).max(self.min_column_width)
    }

    /// The index of the span in a row that holds the cell of its column at `column_index`.
    pub fn get_cell_span_index(column_index: usize) -> usize {
        2 * (column_index + 1)
    }

    /// Formats `label` followed by the device ids.
    pub fn format_header(self, label: StyledSpan, columns: &[DeviceColumn]) -> StyledLine {
        self.align_cells(label, columns, |device| {
            StyledSpan::new(device.device_id, TextStyle::Accent).into_bold()
        })
    }

    /// Formats one row for each of [`FEATURES`]. The first span of a row is the feature's name.
    pub fn format_rows(self, columns: &[DeviceColumn]) -> Vec<StyledLine> {
        let format_row = |(feature_index, (_, name, _))| {
            self.align_cells(StyledSpan::new(name, TextStyle::Plain), columns, |device| {
                self.format_cell(device.column, feature_index)
            })
        };
        FEATURES.into_iter().enumerate().map(format_row).collect()
    }

    /// Formats a probe's outcome, or its elapsed time while it runs.
    pub fn format_cell(self, column: &ProbeColumn, feature_index: usize) -> StyledSpan {
        if let Some(probe) = column.get_running_probe()
            && probe.feature_index == feature_index
        {
            let elapsed = probe.status.map_or_default(|status| status.elapsed);
            let spinner = (self.format_spinner)(elapsed);
            return StyledSpan::new(
                format!("{spinner} {:.0} s", elapsed.as_secs_f64()),
                TextStyle::Warning,
            );
        }
        let cell = &column.cells[feature_index];
        StyledSpan::new(
            cell.format_label(),
            cell.outcome()
                .map_or(TextStyle::Dim, TextStyle::from_outcome),
        )
    }

    fn align_cells(
        self,
        label: StyledSpan,
        columns: &[DeviceColumn],
        format_cell: impl Fn(&DeviceColumn) -> StyledSpan,
    ) -> StyledLine {
        let fit_span = |span: StyledSpan, width: usize| StyledSpan {
            text: text::fit_to_width(&span.text, width - 1),
            ..span
        };
        let mut line = vec![fit_span(label, self.label_width)];
        for device in columns {
            line.push(StyledSpan::new(" ", TextStyle::Plain));
            line.push(fit_span(
                format_cell(device),
                self.measure_column_width(device.device_id),
            ));
        }
        line
    }
}
