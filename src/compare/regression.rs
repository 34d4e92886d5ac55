//! The failures of a comparison: regressions, and baseline workloads that were not checked.

use std::collections::HashMap;

use serde::Serialize;

use super::{ComparisonColumn, ComparisonTable, RowSection};
use crate::history::{RecordKind, StoredDevice, StoredDeviceType};
use crate::outcome::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RegressionKind {
    /// A traced program terminated with a more severe status than in the baseline.
    ProgramFailed,
    OpenclUnused,
    CallFailed,
    KernelMissing,
    DeviceMissing,
    /// A build, a result or a feature that worked now fails.
    Broken,
    Slower,
    /// A launch gives other outputs than on the baseline, for equal inputs.
    Diverged,
    /// The program's standard output differs.
    OutputChanged,
}

#[derive(Clone, Debug, Serialize)]
pub struct Regression {
    #[serde(rename = "column")]
    pub column_index: usize,
    pub kind: RegressionKind,
    /// The device's id in the baseline. `None` for a program-level regression.
    #[serde(rename = "device")]
    pub device_id: Option<String>,
    pub message: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct UncheckedWorkload {
    #[serde(rename = "column")]
    pub column_index: usize,
    #[serde(rename = "device")]
    pub device_id: Option<String>,
    pub subject: String,
    #[serde(rename = "reason")]
    pub skip_reason: String,
    /// Present if `subject` is a kernel of a command.
    #[serde(rename = "launches", skip_serializing_if = "Option::is_none")]
    pub launch_count: Option<u64>,
}

/// Why a stored workload was not repeated, keyed by the device id and the result's label.
pub type SkipReasons = HashMap<(String, String), String>;

/// The two devices of `table` in the baseline and in `column_index`.
fn get_devices<'a>(
    columns: &'a [ComparisonColumn],
    table: &ComparisonTable,
    column_index: usize,
) -> [Option<&'a StoredDevice>; 2] {
    [0, column_index].map(|index| {
        let id = table.device_ids.get(index)?.as_ref()?;
        columns[index]
            .iter_devices()
            .find(|device| device.id == *id)
    })
}

/// Whether the baseline's device of `table` is absent from `column_index`.
pub(super) fn is_device_missing(
    columns: &[ComparisonColumn],
    table: &ComparisonTable,
    column_index: usize,
) -> bool {
    if !columns[column_index].lists_all_devices {
        return false;
    }
    match get_devices(columns, table, column_index) {
        [None, _] => false,
        [Some(_), None] => true,
        // Matching falls back to any device, such as the CPU if the only GPU was removed. A dump
        // without a host name may be from another machine, so any substitute is accepted.
        [Some(baseline), Some(substitute)] => {
            let are_hosts_named = [0, column_index]
                .iter()
                .all(|index| !columns[*index].record.host.name.is_empty());
            let are_types_known = [baseline, substitute]
                .iter()
                .all(|device| device.device_type != StoredDeviceType::Unknown);
            are_hosts_named && are_types_known && baseline.device_type != substitute.device_type
        }
    }
}

/// Finds the baseline's successful workloads in `table` that `column_index` was expected to repeat
/// but has no result for.
pub(super) fn find_unchecked_workloads(
    columns: &[ComparisonColumn],
    table: &ComparisonTable,
    column_index: usize,
) -> Vec<UncheckedWorkload> {
    let [Some(baseline), Some(device)] = get_devices(columns, table, column_index) else {
        return Vec::new();
    };
    let skip_reasons = columns[column_index].skip_reasons.as_deref();
    // Saved runs may cover different workloads on purpose. Two snapshots with results are expected
    // to cover the same ones.
    let is_later_snapshot = [0, column_index]
        .iter()
        .all(|index| columns[*index].record.kind == RecordKind::Snapshot)
        && !columns[column_index].record.results.is_empty()
        && (&baseline.device_type, &baseline.device_slot.driver_family)
            == (&device.device_type, &device.device_slot.driver_family);
    if skip_reasons.is_none() && !is_later_snapshot {
        return Vec::new();
    }
    let mut unchecked_workloads = Vec::new();
    for row in table.rows.iter().filter(|row| {
        row.section == RowSection::Outcomes && row.cells[0].outcome == Some(Outcome::Ok)
    }) {
        let subject = row.machine_name.clone();
        let recorded_reason =
            skip_reasons.and_then(|reasons| reasons.get(&(baseline.id.clone(), subject.clone())));
        let reason = match (row.cells[column_index].outcome, recorded_reason) {
            (None, Some(reason)) => reason.clone(),
            (None, None) => format!("{subject} has no result on {}", device.id),
            // A build that becomes unsupported is reported as broken.
            (Some(Outcome::Unsupported), _) if !row.is_build() => {
                format!("{subject} is no longer supported on {}", device.id)
            }
            _ => continue,
        };
        unchecked_workloads.push(UncheckedWorkload {
            column_index,
            device_id: Some(baseline.id.clone()),
            subject,
            skip_reason: reason,
            launch_count: None,
        });
    }
    unchecked_workloads
}
