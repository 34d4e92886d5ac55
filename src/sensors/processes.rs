//! The table of a hardware unit's processes: its order, its filter and its text.

use std::cmp::Reverse;

use super::state::HardwareUnit;
use super::{DeviceProcess, Metric};
use crate::styled::{StyledLine, StyledSpan, TextStyle};
use crate::text;

const COLUMN_GAP: usize = 2;
const MISSING_VALUE_TEXT: &str = "–";

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum ProcessSortKey {
    /// Highest load first
    #[default]
    Load,
    /// Most memory first
    Memory,
    Pid,
    Name,
}

impl ProcessSortKey {
    /// The leading columns of the table. The last column, the drivers, is not sortable.
    const COLUMNS: [(Self, &str); 4] = [
        (Self::Pid, "pid"),
        (Self::Name, "process"),
        (Self::Load, "load"),
        (Self::Memory, "memory"),
    ];

    pub fn next(self) -> Self {
        match self {
            Self::Load => Self::Memory,
            Self::Memory => Self::Pid,
            Self::Pid => Self::Name,
            Self::Name => Self::Load,
        }
    }

    fn is_descending(self) -> bool {
        matches!(self, Self::Load | Self::Memory)
    }
}

#[derive(Default)]
pub struct ProcessQuery {
    pub sort_key: ProcessSortKey,
    /// Each word must occur in the pid, the name or a driver id, in any letter case.
    pub filter: String,
}

pub struct ProcessRow {
    pub process: DeviceProcess,
    pub driver_ids: Vec<String>,
}

impl ProcessRow {
    /// In the order of [`ProcessSortKey::COLUMNS`].
    fn format_cells(&self) -> [String; 4] {
        let process = &self.process;
        let load = (process.utilization).map(|load| Metric::Load.format_value(load));
        let memory = process.memory_bytes.map(text::format_bytes);
        [
            process.pid.to_string(),
            match process.name.as_str() {
                "" => "(not visible)".into(),
                name => name.into(),
            },
            load.unwrap_or(MISSING_VALUE_TEXT.into()),
            memory.unwrap_or(MISSING_VALUE_TEXT.into()),
        ]
    }
}

/// Omits the device type, unless a suffix after it distinguishes two drivers of one version.
fn to_driver_id(device_id: &str) -> &str {
    match device_id.split_once('/') {
        Some((driver_id, device_type)) if !device_type.contains('-') => driver_id,
        _ => device_id,
    }
}

impl HardwareUnit {
    /// Filters and sorts `processes`, which are this unit's or their summary. clscope's own workers
    /// come last.
    pub fn select_processes(
        &self,
        processes: Vec<DeviceProcess>,
        query: &ProcessQuery,
    ) -> Vec<ProcessRow> {
        let create_row = |process: DeviceProcess| {
            let devices = self.target.driver_libraries.iter().zip(&self.device_ids);
            let mut driver_ids: Vec<String> = devices
                .filter(|(library, _)| process.driver_libraries.contains(library))
                .map(|(_, device_id)| to_driver_id(device_id).into())
                .collect();
            driver_ids.dedup();
            ProcessRow {
                process,
                driver_ids,
            }
        };
        let mut rows = Vec::from_iter(processes.into_iter().map(create_row));
        for word in query.filter.to_lowercase().split_whitespace() {
            rows.retain(
                |ProcessRow {
                     process,
                     driver_ids,
                 }| {
                    let searched_text =
                        format!("{} {} {}", process.pid, process.name, driver_ids.join(" "));
                    searched_text.to_lowercase().contains(word)
                },
            );
        }
        rows.sort_by_cached_key(|ProcessRow { process, .. }| {
            let (quantity, name) = match query.sort_key {
                // The bits of non-negative floats sort as their values do.
                ProcessSortKey::Load => (process.utilization.map(f64::to_bits), String::new()),
                ProcessSortKey::Memory => (process.memory_bytes, String::new()),
                ProcessSortKey::Pid => (None, String::new()),
                ProcessSortKey::Name => (None, process.name.to_lowercase()),
            };
            (process.is_own_worker, Reverse(quantity), name, process.pid)
        });
        rows
    }
}

/// The column widths for a list of rows.
#[derive(Clone, Copy, Default)]
pub struct ProcessTable {
    /// In the order of [`ProcessSortKey::COLUMNS`].
    column_widths: [usize; 4],
}

impl ProcessTable {
    /// Names are shortened if the leading columns exceed `max_width`.
    pub fn new(rows: &[ProcessRow], max_width: usize) -> Self {
        // Load and memory have room for any value, so that the columns do not move between readings.
        let mut column_widths = ["pid▲", "process▲", "load▼", "1023 MiB"].map(text::measure_width);
        for row in rows {
            for (width, cell) in column_widths.iter_mut().zip(row.format_cells()) {
                *width = text::measure_width(&cell).max(*width);
            }
        }
        let total_width = column_widths.iter().sum::<usize>() + 3 * COLUMN_GAP;
        let excess_width =
            (total_width + text::measure_width(text::OMISSION_SUFFIX)).saturating_sub(max_width);
        column_widths[1] = column_widths[1]
            .saturating_sub(excess_width)
            .max(text::measure_width("process▲"));
        Self { column_widths }
    }

    /// Returns the sort key of the column at `offset` columns from the table's left edge.
    pub fn find_sort_key(&self, offset: usize) -> Option<ProcessSortKey> {
        let mut end_offset = 0;
        let column_index = self.column_widths.iter().position(|width| {
            end_offset += width + COLUMN_GAP;
            offset < end_offset
        })?;
        Some(ProcessSortKey::COLUMNS[column_index].0)
    }

    fn align_cells(&self, cells: [String; 4]) -> String {
        let [pid, name, load, memory] = cells;
        let [pid_width, name_width, load_width, memory_width] = self.column_widths;
        let name = text::pad_to_width(&text::elide_middle(&name, name_width), name_width);
        format!("{pid:<pid_width$}  {name}  {load:>load_width$}  {memory:>memory_width$}  ")
    }

    pub fn format_header(&self, sort_key: ProcessSortKey) -> StyledLine {
        let headings = ProcessSortKey::COLUMNS.map(|(key, heading)| match key.is_descending() {
            _ if key != sort_key => heading.into(),
            true => format!("{heading}▼"),
            false => format!("{heading}▲"),
        });
        vec![StyledSpan::new(
            self.align_cells(headings) + "drivers",
            TextStyle::TableHeader,
        )]
    }

    pub fn format_row(&self, row: &ProcessRow) -> StyledLine {
        let (style, driver_style) = match row.process.is_own_worker {
            true => (TextStyle::Dim, TextStyle::Dim),
            false => (TextStyle::Plain, TextStyle::Accent),
        };
        vec![
            StyledSpan::new(self.align_cells(row.format_cells()), style),
            StyledSpan::new(row.driver_ids.join(" "), driver_style),
        ]
    }
}
