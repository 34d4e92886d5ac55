//! Compares devices, snapshots, saved runs and clinfo dumps. See `docs/compare.md`.
//!
//! Every operand is first converted to a [`Record`]. A [`Comparison`] is computed from records
//! alone.

pub mod application;
mod assignment;
pub mod capture;
mod cell;
mod clinfo;
mod code;
mod directory;
pub mod error;
pub mod export;
mod input;
pub mod job;
mod json;
mod json_import;
pub mod kernels;
pub mod layout;
mod nodes;
mod pairing;
mod plan;
mod probes;
mod program;
mod properties;
pub mod ratio;
pub mod redact;
mod regression;
mod results;
mod round;
mod row;
mod setup;
pub mod source;
pub mod state;
mod subject;
mod table;
pub mod task;
#[cfg(test)]
pub mod tests;
mod timing;
mod verdict;

use std::sync::Arc;

use crate::history::{Record, RecordKind, StoredDevice};
pub use cell::ComparisonCell;
pub use pairing::match_devices;
pub use regression::{Regression, RegressionKind, SkipReasons, UncheckedWorkload};
pub use row::{ComparisonRow, RowSection, RowTopic};
pub use subject::ComparisonTask;
pub use table::ComparisonTable;
pub use timing::{TimingTarget, TimingTask};
pub use verdict::{SummaryItem, SummarySeverity};

/// Some or all of the devices of one record.
#[derive(Clone, Debug)]
pub struct ComparisonColumn {
    pub title: String,
    pub record: Arc<Record>,
    /// Indices into the record's devices.
    pub device_indices: Vec<usize>,
    /// Whether the column represents a whole machine rather than selected devices.
    pub is_entire_machine: bool,
    /// The node names, if the column represents a group of equivalent nodes.
    pub node_names: Vec<String>,
    /// Whether a device that is absent from the column is absent from the machine.
    pub lists_all_devices: bool,
    /// Present once a live column has finished repeating the baseline's workloads.
    pub skip_reasons: Option<Arc<SkipReasons>>,
    /// Present if the comparison ran a command on the column's device.
    pub application: Option<Arc<application::ApplicationFindings>>,
}

impl ComparisonColumn {
    pub fn from_record(title: String, record: Arc<Record>) -> Self {
        Self {
            title,
            device_indices: (0..record.devices.len()).collect(),
            is_entire_machine: true,
            node_names: Vec::new(),
            lists_all_devices: !record.is_partial,
            skip_reasons: None,
            application: None,
            record,
        }
    }

    pub fn iter_devices(&self) -> impl Iterator<Item = &StoredDevice> {
        self.device_indices
            .iter()
            .filter_map(|index| self.record.devices.get(*index))
    }

    /// Returns one column for each device.
    pub fn split_by_device(&self, format_title: impl Fn(&StoredDevice) -> String) -> Vec<Self> {
        let to_column = |(&index, device)| Self {
            title: format_title(device),
            device_indices: vec![index],
            is_entire_machine: false,
            lists_all_devices: false,
            ..self.clone()
        };
        self.device_indices
            .iter()
            .zip(self.iter_devices())
            .map(to_column)
            .collect()
    }

    fn is_truncated_dump(&self) -> bool {
        self.record.is_partial && self.record.kind == RecordKind::Clinfo
    }

    /// Such as "snapshot on node7, 2027-01-02 16:40, load 0.3".
    fn describe_origin(&self) -> String {
        let Record {
            kind,
            host,
            timestamp: time,
            ..
        } = &*self.record;
        let mut parts = Vec::new();
        if host.name.is_empty() {
            parts.push(kind.to_string());
        } else {
            parts.push(format!("{kind} on {}", host.name));
        }
        parts.push(crate::history::format_timestamp(*time));
        if let Some(load) = host.load_average {
            parts.push(format!("load {load:.1}"));
        }
        if self.is_truncated_dump() {
            parts.push("truncated".into());
        }
        parts.retain(|part| !part.is_empty());
        parts.join(", ")
    }
}

/// The first column is the baseline, with which every other column is compared.
#[derive(Debug)]
pub struct Comparison {
    pub columns: Vec<ComparisonColumn>,
    /// One for the traced programs if there are any, one for each device, then one for the hosts.
    pub tables: Vec<ComparisonTable>,
    /// The summary of each column. That of the baseline is empty.
    pub column_summaries: Vec<Vec<SummaryItem>>,
    pub regressions: Vec<Regression>,
    pub unchecked_workloads: Vec<UncheckedWorkload>,
    /// The path and the skip reason of each directory entry that was not read.
    pub skipped_entries: Vec<String>,
    /// Where [`Self::save_launch`] has written a spec.
    pub saved_spec_path: Option<std::path::PathBuf>,
    /// The kernel files and specs that were read, which link a result to its code.
    pub user_kernels: Vec<kernels::UserKernel>,
    /// The same link for the kernels of a command that are slower or faster.
    pub program_launches: Vec<application::ProgramLaunch>,
}

impl Comparison {
    /// Groups equivalent machines, largest group first, if `forces_grouping` is set or the columns
    /// look like a cluster.
    pub fn new(mut columns: Vec<ComparisonColumn>, forces_grouping: bool) -> Self {
        let is_cluster = forces_grouping || nodes::is_cluster(&columns);
        if is_cluster {
            columns = nodes::group_nodes(columns);
        }
        let mut tables = Vec::from_iter(program::build_table(&columns));
        for devices in pairing::match_devices(&columns) {
            tables.push(ComparisonTable::from_devices(
                &columns, &devices, is_cluster,
            ));
        }
        tables.extend(ComparisonTable::from_hosts(&columns));
        results::compute_ratios(&mut tables);
        application::adjust_tables(&columns, &mut tables);
        let mut column_summaries = Vec::new();
        let mut regressions = Vec::new();
        let mut unchecked_workloads = Vec::new();
        for column in 0..columns.len() {
            let column_verdict = verdict::evaluate_column(&columns, &tables, column);
            column_summaries.push(column_verdict.summary_items);
            regressions.extend(column_verdict.regressions);
            unchecked_workloads.extend(column_verdict.unchecked_workloads);
        }
        Self {
            columns,
            tables,
            column_summaries,
            regressions,
            unchecked_workloads,
            skipped_entries: Vec::new(),
            saved_spec_path: None,
            user_kernels: Vec::new(),
            program_launches: Vec::new(),
        }
    }

    /// Whether any summary item has [`SummarySeverity::Failure`]. This determines the exit status.
    pub fn has_regressed(&self) -> bool {
        let mut items = self.column_summaries.iter().flatten();
        items.any(SummaryItem::is_failure)
    }

    pub fn iter_ratios(&self) -> impl Iterator<Item = &ratio::TimingRatio> {
        let rows = self.tables.iter().flat_map(|table| &table.rows);
        rows.flat_map(|row| &row.cells)
            .filter_map(|cell| cell.timing_ratio.as_ref())
    }

    /// The cause of incomparable timings and its remedy, if every column is a benchmark run.
    pub fn explain_incomparable_timings(&self) -> Option<&'static str> {
        let mut columns = self.columns.iter();
        if !columns.all(|column| column.record.kind == RecordKind::Bench) {
            None
        } else if self.iter_ratios().any(|ratio| ratio.has_kernel_mismatch) {
            Some(
                "the benchmark's kernel source or build options differ between these runs, as \
                 after a clscope upgrade; rerun the baseline with this clscope version, or pass \
                 two live devices to `clscope compare`",
            )
        } else if self.iter_ratios().any(|ratio| !ratio.is_comparable) {
            Some(
                "`clscope bench --like RUN` repeats a run's sizes and variants, which makes the \
                 timings comparable",
            )
        } else {
            None
        }
    }

    pub fn is_grouped(&self) -> bool {
        self.columns
            .iter()
            .any(|column| !column.node_names.is_empty())
    }

    /// Joins the summary items of `column_index` into one line.
    pub fn format_summary(&self, column_index: usize) -> String {
        let texts = self.column_summaries[column_index]
            .iter()
            .map(|item| item.text.as_str());
        Vec::from_iter(texts).join(", ")
    }
}

/// Labels the columns A to Z, then A2 to Z2, and so on.
pub fn format_column_label(column_index: usize) -> String {
    let initial = char::from(b'A' + (column_index % 26) as u8);
    match column_index / 26 {
        0 => initial.into(),
        cycle => format!("{initial}{}", cycle + 1),
    }
}
