//! Resolves the operands of a comparison to columns and live devices, and records those devices.

use std::sync::Arc;

use indexmap::IndexSet;

use super::capture::{capture_devices, to_stored_finding, to_stored_probe};
use super::error::CompareError;
use super::source::{CURRENT_MACHINE_OPERAND, ColumnSource};
use super::state::CompareController;
use super::task::PreparedComparison;
use super::{ComparisonColumn, SkipReasons, match_devices};
use crate::devices::{Controller, Device, DeviceKey};
use crate::history::{Record, RecordKind, StoredResult};

enum PlannedColumn {
    Stored(ComparisonColumn),
    LiveMachine { target_indices: Vec<usize> },
    LiveDevice { target_index: usize },
}

/// A live device with one set of build options.
#[derive(Clone, Copy)]
pub(super) struct LiveTarget {
    pub device_key: DeviceKey,
    pub option_set_index: usize,
}

pub(super) struct ComparisonPlan {
    pub prepared_comparison: PreparedComparison,
    pub needs_probes: bool,
    /// In the order of the live record's devices.
    pub live_targets: Vec<LiveTarget>,
    pub skip_reasons: Arc<SkipReasons>,
    planned_columns: Vec<PlannedColumn>,
}

impl ComparisonPlan {
    pub fn build_columns(&self, live_record: &Arc<Record>) -> Vec<ComparisonColumn> {
        let machine = ComparisonColumn::from_record("this machine".into(), live_record.clone());
        // The device selectors restrict the stored machines in the same way.
        let lists_all_devices = !live_record.is_partial
            || !self.prepared_comparison.options.device_selectors.is_empty();
        let mut columns = Vec::new();
        for planned in &self.planned_columns {
            match planned {
                PlannedColumn::Stored(column) => columns.push(column.clone()),
                PlannedColumn::LiveMachine { target_indices } => columns.push(ComparisonColumn {
                    device_indices: target_indices.clone(),
                    lists_all_devices,
                    ..machine.clone()
                }),
                PlannedColumn::LiveDevice { target_index } => {
                    let column = ComparisonColumn {
                        device_indices: vec![*target_index],
                        ..machine.clone()
                    };
                    columns.extend(column.split_by_device(|device| device.id.clone()));
                }
            }
        }
        columns
    }

    /// Builds the columns after all tasks have finished, when a missing result counts as unchecked.
    pub fn build_final_columns(&self, live_record: &Arc<Record>) -> Vec<ComparisonColumn> {
        let mut columns = self.build_columns(live_record);
        let has_stored_baseline =
            matches!(self.planned_columns.first(), Some(PlannedColumn::Stored(_)));
        if has_stored_baseline && !self.prepared_comparison.options.is_properties_only {
            for column in &mut columns {
                if Arc::ptr_eq(&column.record, live_record) {
                    column.skip_reasons = Some(self.skip_reasons.clone());
                }
            }
        }
        columns
    }

    /// Whether the baseline is a live device, with which the other live devices are interleaved.
    pub fn is_paired(&self) -> bool {
        let has_live_machine = self
            .planned_columns
            .iter()
            .any(|column| matches!(column, PlannedColumn::LiveMachine { .. }));
        !has_live_machine
            && matches!(
                self.planned_columns.first(),
                Some(PlannedColumn::LiveDevice { .. })
            )
            && self.live_targets.len() > 1
    }

    /// Whether a device operand selected the target, rather than the current-machine operand.
    pub fn is_selected_explicitly(&self, queried_target_index: usize) -> bool {
        self.planned_columns.iter().any(|column| match column {
            PlannedColumn::LiveDevice { target_index } => *target_index == queried_target_index,
            _ => false,
        })
    }

    /// The doctor's checks run only if every column is a whole machine that has findings.
    fn needs_findings(&self) -> bool {
        let has_findings = |column: &PlannedColumn| match column {
            PlannedColumn::Stored(column) => {
                column.is_entire_machine && column.record.findings.is_some()
            }
            PlannedColumn::LiveMachine { .. } => true,
            PlannedColumn::LiveDevice { .. } => false,
        };
        self.needs_probes && self.planned_columns.iter().all(has_findings)
    }
}

/// Whether at least two columns have probe results, and not all are of the same live device.
fn can_probes_differ(columns: &[PlannedColumn], targets: &[LiveTarget]) -> bool {
    let has_probes = |column: &&PlannedColumn| match column {
        PlannedColumn::Stored(column) => !column.record.probes.is_empty(),
        _ => true,
    };
    let is_first_device = |column: &PlannedColumn| match column {
        PlannedColumn::LiveDevice { target_index } => {
            targets[*target_index].device_key == targets[0].device_key
        }
        _ => false,
    };
    columns.iter().filter(has_probes).count() > 1 && !columns.iter().all(is_first_device)
}

impl CompareController<'_> {
    pub(super) fn create_plan(
        &self,
        prepared_comparison: PreparedComparison,
    ) -> Result<ComparisonPlan, CompareError> {
        let option_set_count = if prepared_comparison.kernel_variants.is_empty() {
            1
        } else {
            self.builds.option_sets.len()
        };
        let mut columns = Vec::new();
        let mut targets = Vec::new();
        let mut add_target = |device, option_set_index| {
            targets.push(LiveTarget {
                device_key: device,
                option_set_index,
            });
            targets.len() - 1
        };
        for source in &prepared_comparison.operands.column_sources {
            match source {
                ColumnSource::Stored(column) => columns.push(PlannedColumn::Stored(column.clone())),
                ColumnSource::Live(operand)
                    if operand.eq_ignore_ascii_case(CURRENT_MACHINE_OPERAND) =>
                {
                    let devices = self.inventory.list_selected_devices();
                    let target_indices = devices
                        .iter()
                        .map(|device| add_target(device.key, 0))
                        .collect();
                    columns.push(PlannedColumn::LiveMachine { target_indices });
                }
                ColumnSource::Live(selector) => {
                    for device in self.select_devices(selector)? {
                        for option_set_index in 0..option_set_count {
                            let target_index = add_target(device.key, option_set_index);
                            columns.push(PlannedColumn::LiveDevice { target_index });
                        }
                    }
                }
            }
        }
        let is_snapshot = prepared_comparison.options.snapshot_path.is_some();
        if columns.len() < 2 && !is_snapshot {
            return Err(CompareError::TooFewOperands {
                count: columns.len(),
            });
        }
        let needs_probes = !prepared_comparison.options.is_properties_only
            && (is_snapshot || can_probes_differ(&columns, &targets));
        Ok(ComparisonPlan {
            prepared_comparison,
            needs_probes,
            live_targets: targets,
            skip_reasons: Arc::default(),
            planned_columns: columns,
        })
    }

    fn select_devices(&self, selector: &str) -> Result<Vec<&Device>, CompareError> {
        self.inventory.find_matching_devices(selector).map_err(|_| {
            let devices = self.inventory.devices.iter();
            CompareError::UnknownOperand {
                operand: selector.into(),
                device_ids: devices.map(|device| device.id.clone()).collect(),
            }
        })
    }

    /// Probes each live device that has a counterpart in another column and no probe results yet.
    pub(super) fn start_probes(&mut self, plan: &ComparisonPlan) {
        if !plan.needs_probes {
            return;
        }
        if plan.needs_findings() {
            Controller::new(self.doctor, self.inventory).request_diagnosis(true);
            return;
        }
        let live_record = Arc::new(self.create_live_record(plan, Vec::new()));
        let columns = plan.build_columns(&live_record);
        let mut matched_devices = Vec::new();
        for row in match_devices(&columns) {
            if row.iter().flatten().count() > 1 {
                matched_devices.extend(row.into_iter().flatten());
            }
        }
        let mut unprobed_keys = IndexSet::new();
        for (device, target) in live_record.devices.iter().zip(&plan.live_targets) {
            let is_matched = matched_devices
                .iter()
                .any(|other| std::ptr::eq(*other, device));
            let is_probed = live_record
                .probes
                .iter()
                .any(|probe| probe.device_id == device.id);
            if is_matched && !is_probed {
                unprobed_keys.insert(target.device_key);
            }
        }
        for key in unprobed_keys {
            Controller::new(self.doctor, self.inventory).request_probes(key, |_| true);
        }
    }

    /// Returns a record of the live targets. It is not redacted.
    pub(super) fn create_live_record(
        &self,
        plan: &ComparisonPlan,
        results: Vec<StoredResult>,
    ) -> Record {
        let prepared = &plan.prepared_comparison;
        let is_snapshot = prepared.options.snapshot_path.is_some();
        let kind = if is_snapshot {
            RecordKind::Snapshot
        } else {
            RecordKind::Live
        };
        let keys = Vec::from_iter(plan.live_targets.iter().map(|target| target.device_key));
        let mut record = capture_devices(self.inventory, kind, &keys);
        let probes = if plan.needs_probes {
            self.doctor.list_finished_probes()
        } else {
            Vec::new()
        };
        for (stored_device, target) in record.devices.iter_mut().zip(&plan.live_targets) {
            let live_device = self.inventory.find_device(target.device_key);
            let id = live_device.map_or("", |device| &device.id);
            // The build options replace the copy number that `capture_devices` appended.
            if target.option_set_index > 0
                && let Some(build_options) = self.builds.option_sets.get(target.option_set_index)
            {
                stored_device.id = stored_device
                    .id
                    .replacen(id, &format!("{id} {build_options}"), 1)
                    .replace(&format!(" ({})", target.option_set_index + 1), "");
            }
            for probe in probes.iter().filter(|probe| probe.device_id == id) {
                record
                    .probes
                    .push(to_stored_probe(probe, &stored_device.id));
            }
        }
        if plan.needs_findings() && !self.doctor.is_busy() {
            let findings = self.doctor.list_findings().into_iter();
            record.findings = Some(findings.map(to_stored_finding).collect());
        }
        if !is_snapshot {
            record.title = prepared.options.operands.join(" ");
        }
        Record {
            results,
            timestamp: prepared.context_record.timestamp,
            host: prepared.context_record.host.clone(),
            ..record
        }
    }
}
