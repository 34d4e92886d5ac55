//! The tables and totals of a recording as styled text, for both front ends.

use super::{CommandKind, CommandRow, FailedCall, Recording};
use crate::styled::{StyledLine, StyledSpan, TextStyle};
use crate::{opencl, text};

const MIN_NAME_WIDTH: usize = 16;
/// Names are truncated to keep this many columns visible.
const MIN_COLUMN_COUNT: usize = 4;
const MISSING_VALUE_TEXT: &str = "–";

/// The header and the width of a numeric column.
type ColumnSpec = (&'static str, usize);

const KERNEL_COLUMNS: [ColumnSpec; 5] = [
    ("launches", 10),
    ("total", 9),
    ("median", 9),
    ("%time", 7),
    ("max", 9),
];
const TRANSFER_COLUMNS: [ColumnSpec; 6] = [
    ("count", 10),
    ("total", 9),
    ("median", 9),
    ("%time", 7),
    ("size", 10),
    ("GB/s", 7),
];

pub fn get_command_style(kind: CommandKind) -> TextStyle {
    match kind {
        CommandKind::Kernel => TextStyle::Accent,
        CommandKind::Transfer => TextStyle::Memory,
    }
}

#[derive(Clone, Copy)]
pub enum CommandTableEntry<'a> {
    Header(CommandKind),
    Row(CommandRow<'a>),
}

/// Kernels and transfers in aligned columns. Lines are formatted on demand, because each median
/// sorts its samples.
pub struct CommandTable<'a> {
    pub entries: Vec<CommandTableEntry<'a>>,
    pub total_seconds: f64,
    device_ids: &'a [String],
    name_width: usize,
    max_width: usize,
}

impl<'a> CommandTable<'a> {
    /// Each run of `rows` of one kind gets a header. Columns past `max_width` are omitted.
    pub fn new(
        recording: &Recording,
        rows: &[CommandRow<'a>],
        device_ids: &'a [String],
        max_width: usize,
    ) -> Self {
        let mut entries = Vec::new();
        for section in rows.chunk_by(|a, b| a.kind == b.kind) {
            entries.push(CommandTableEntry::Header(section[0].kind));
            entries.extend(section.iter().copied().map(CommandTableEntry::Row));
        }
        let name_widths = rows
            .iter()
            .map(|row| text::measure_width(&row.format_name(device_ids)));
        let max_name_width =
            max_width.saturating_sub(sum_widths(&TRANSFER_COLUMNS[..MIN_COLUMN_COUNT]));
        Self {
            entries,
            total_seconds: recording.sum_device_seconds(),
            device_ids,
            name_width: name_widths
                .max()
                .unwrap_or(0)
                .min(max_name_width)
                .max(MIN_NAME_WIDTH),
            max_width,
        }
    }

    /// The width of the widest possible line, with all columns.
    pub fn full_width(&self) -> usize {
        self.name_width + sum_widths(&TRANSFER_COLUMNS)
    }

    pub fn format_entry(&self, entry: &CommandTableEntry) -> StyledLine {
        match entry {
            CommandTableEntry::Header(kind) => {
                let columns = self.select_columns(*kind);
                let headers = align_cells(columns.iter().map(|(header, _)| header), columns);
                vec![StyledSpan::new(
                    text::fit_to_width(kind.name(), self.name_width) + &headers,
                    TextStyle::TableHeader,
                )]
            }
            CommandTableEntry::Row(row) => {
                let name = text::elide_middle(&row.format_name(self.device_ids), self.name_width);
                let name = text::pad_to_width(&name, self.name_width);
                let cells = format_cells(row, self.total_seconds);
                vec![
                    StyledSpan::new(name, get_command_style(row.kind)),
                    StyledSpan::new(
                        align_cells(cells, self.select_columns(row.kind)),
                        TextStyle::Plain,
                    ),
                ]
            }
        }
    }

    /// The leading columns that fit beside the names.
    fn select_columns(&self, kind: CommandKind) -> &'static [ColumnSpec] {
        let mut columns: &[ColumnSpec] = match kind {
            CommandKind::Kernel => &KERNEL_COLUMNS,
            CommandKind::Transfer => &TRANSFER_COLUMNS,
        };
        while sum_widths(columns) > self.max_width.saturating_sub(self.name_width) {
            columns = &columns[..columns.len() - 1];
        }
        columns
    }
}

fn sum_widths(columns: &[ColumnSpec]) -> usize {
    columns.iter().map(|(_, width)| width).sum()
}

/// Right-aligns each cell in its column.
fn align_cells(cells: impl IntoIterator<Item = impl AsRef<str>>, columns: &[ColumnSpec]) -> String {
    cells
        .into_iter()
        .zip(columns)
        .map(|(cell, (_, width))| format!(" {:>1$}", cell.as_ref(), width - 1))
        .collect()
}

fn format_cells(row: &CommandRow, total_seconds: f64) -> Vec<String> {
    let series = row.series;
    let mask_untimed = |cell: String| {
        if series.timed_count > 0 {
            cell
        } else {
            MISSING_VALUE_TEXT.into()
        }
    };
    let estimate_mark = if series.skipped_count > 0 { "≈" } else { "" };
    let percentage = series.compute_time_fraction(total_seconds) * 100.0;
    let mut cells = vec![
        series.command_count.to_string(),
        mask_untimed(format!(
            "{estimate_mark}{}",
            text::format_seconds(series.total_seconds)
        )),
        series
            .compute_median_seconds()
            .map_or(MISSING_VALUE_TEXT.into(), text::format_seconds),
        mask_untimed(format!("{percentage:.1}%")),
    ];
    match row.kind {
        CommandKind::Kernel => cells.push(mask_untimed(text::format_seconds(series.max_seconds))),
        CommandKind::Transfer => {
            cells.push(if series.byte_count > 0 {
                text::format_bytes(series.byte_count)
            } else {
                String::new()
            });
            let bandwidth = series.compute_bytes_per_second();
            cells.push(bandwidth.map_or_default(|rate| text::format_significant(rate / 1e9)));
        }
    }
    cells
}

impl CommandRow<'_> {
    pub fn format_name(&self, device_ids: &[String]) -> String {
        qualify_name(self.name, Some(self.device_index), device_ids)
    }
}

/// Appends the device's id to `name` if the program uses several devices.
pub fn qualify_name(name: &str, device_index: Option<usize>, device_ids: &[String]) -> String {
    match device_index.and_then(|index| device_ids.get(index)) {
        Some(id) if device_ids.len() > 1 => format!("{name} on {id}"),
        _ => name.into(),
    }
}

pub fn format_failed_call(failure: &FailedCall) -> StyledLine {
    let mut line = vec![
        StyledSpan::new(failure.function_name, TextStyle::Strong),
        StyledSpan::new(
            format!(" {}", opencl::format_error_code(failure.error_code)),
            TextStyle::Error,
        ),
    ];
    if failure.call_count > 1 {
        line.push(StyledSpan::new(
            format!(" ×{}", failure.call_count),
            TextStyle::Dim,
        ));
    }
    line.push(StyledSpan::new(
        format!("  {}", failure.detail),
        TextStyle::Plain,
    ));
    line
}

/// For example "3 builds, 1200 launches, 14.2 ms of device time".
pub fn format_totals(recording: &Recording) -> String {
    let kernels = recording.list_commands(CommandKind::Kernel);
    let launch_count: u64 = kernels.iter().map(|row| row.series.command_count).sum();
    let build_count = recording.builds.len() + recording.omitted_build_count as usize;
    let mut parts = vec![
        text::format_count(build_count, "build"),
        format!(
            "{launch_count} launch{}",
            if launch_count == 1 { "" } else { "es" }
        ),
    ];
    let device_seconds = recording.sum_device_seconds();
    if device_seconds > 0.0 {
        parts.push(format!(
            "{} of device time",
            text::format_seconds(device_seconds)
        ));
    }
    if recording.process_count > 1 {
        parts.push(format!("{} processes", recording.process_count));
    }
    parts.join(", ")
}
