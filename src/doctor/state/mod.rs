//! The state of `doctor`.

mod controller;

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::applications::ApplicationView;
use super::job::ProbeReport;
use super::matrix::{DeviceColumn, ProbeMatrix};
use super::probe::FEATURES;
use super::task::DiagnosisStep;
use super::{DoctorReport, Finding, ProbeRecord, ReportSection, job_findings};
use crate::devices::{DeviceKey, Inventory, ShellLineError};
use crate::runtime::{CancellationToken, Dispatcher, HostError, JobId, JobUpdate};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum DiagnosisLevel {
    /// Only inexpensive checks, and only while the other features are idle.
    Background,
    Findings,
    Probes,
}

#[derive(Debug)]
pub enum DoctorEvent {
    Round {
        round_number: u64,
        step: DiagnosisStep,
    },
    ShellLine {
        driver_index: usize,
        line: Result<String, ShellLineError>,
    },
    Probe(JobId, JobUpdate<ProbeReport>),
}

/// The activity of other features, which the doctor's jobs must not interfere with.
#[derive(Clone, Copy)]
pub struct ConcurrentActivity {
    pub is_building: bool,
    pub is_timing: bool,
}

pub struct DoctorState {
    pub report: Option<DoctorReport>,
    pub application_view: Option<ApplicationView>,
    pub probe_matrix: ProbeMatrix,
    /// The key and id of each probed device, in display order.
    pub probed_devices: Vec<(DeviceKey, String)>,
    /// The shell command that isolates each driver with devices, by driver index.
    pub shell_lines: BTreeMap<usize, Result<String, ShellLineError>>,
    /// The executable to inspect in the next round.
    pub program_path: Option<PathBuf>,
    application_findings: Vec<Finding>,
    conflict_findings: Vec<Finding>,
    /// The first error of each kind since the last diagnosis started.
    host_errors: Vec<HostError>,
    /// The `clscope` command that isolates each probed device's driver.
    pub(super) isolation_commands: BTreeMap<DeviceKey, String>,
    /// Set until a round has started with every driver loaded.
    requested_level: Option<DiagnosisLevel>,
    round_number: u64,
    /// Present while a round is running.
    round_cancellation: Option<CancellationToken>,
    /// The number of drivers that had finished loading when the last round started.
    finished_driver_count: Option<usize>,
    /// The indices of the drivers whose shell lines were requested. `None` until a screen needs
    /// them.
    shell_line_driver_indices: Option<Vec<usize>>,
    has_system_drivers: bool,
    dispatcher: Dispatcher<DoctorEvent>,
}

impl DoctorState {
    pub fn new(has_system_drivers: bool, dispatcher: Dispatcher<DoctorEvent>) -> Self {
        Self {
            report: None,
            application_view: None,
            probe_matrix: ProbeMatrix::default(),
            probed_devices: Vec::new(),
            shell_lines: BTreeMap::new(),
            program_path: None,
            application_findings: Vec::new(),
            conflict_findings: Vec::new(),
            host_errors: Vec::new(),
            isolation_commands: BTreeMap::new(),
            requested_level: None,
            round_number: 0,
            round_cancellation: None,
            finished_driver_count: None,
            shell_line_driver_indices: None,
            has_system_drivers,
            dispatcher,
        }
    }

    /// Adds the sub-devices that a probe has created to `inventory`.
    pub fn apply_event(&mut self, event: DoctorEvent, inventory: &mut Inventory) {
        match event {
            DoctorEvent::ShellLine { driver_index, line } => {
                self.shell_lines.insert(driver_index, line);
            }
            DoctorEvent::Round {
                round_number: number,
                ..
            } if number != self.round_number => {}
            DoctorEvent::Round { step, .. } => self.apply_step(step),
            DoctorEvent::Probe(id, update) => {
                let is_finished = matches!(update, JobUpdate::Finished(_));
                self.probe_matrix.apply_update(id, update);
                if is_finished {
                    let entries = self.probe_matrix.columns.iter();
                    inventory.sub_devices.extend(
                        entries.filter_map(|(key, column)| {
                            Some((*key, column.collect_sub_devices()?))
                        }),
                    );
                }
            }
        }
    }

    fn apply_step(&mut self, step: DiagnosisStep) {
        match step {
            DiagnosisStep::SystemChecked(report) => self.report = Some(*report),
            DiagnosisStep::PlatformsListed(view, view_findings) => {
                self.application_view = Some(view);
                self.application_findings = view_findings;
            }
            DiagnosisStep::Finished(conflicts) => {
                self.round_cancellation = None;
                self.conflict_findings = conflicts;
            }
        }
    }

    /// Cancels the running probe of `device`, or all checks and probes if `device` is `None`.
    pub fn cancel_probes(&mut self, device_key: Option<DeviceKey>) {
        if device_key.is_none() {
            self.requested_level = None;
            if let Some(cancellation) = &self.round_cancellation {
                cancellation.cancel();
            }
        }
        self.probe_matrix
            .cancel_probes(device_key, &self.dispatcher);
    }

    /// Lists the findings that do not depend on probes, most severe first.
    pub fn list_system_findings(&self) -> Vec<Finding> {
        let report_findings = self.report.iter().flat_map(|report| &report.findings);
        let mut all_findings: Vec<Finding> = report_findings
            .chain(&self.application_findings)
            .chain(&self.conflict_findings)
            .cloned()
            .collect();
        all_findings.extend(
            self.host_errors
                .iter()
                .map(job_findings::explain_host_error),
        );
        all_findings.sort_by_key(|finding| finding.severity);
        all_findings
    }

    /// Lists all findings, most severe first.
    pub fn list_findings(&self) -> Vec<Finding> {
        let mut all_findings = [self.list_system_findings(), self.list_probe_findings()].concat();
        all_findings.sort_by_key(|finding| finding.severity);
        all_findings
    }

    /// Lists the probed devices in display order.
    pub fn list_columns(&self) -> Vec<DeviceColumn<'_>> {
        self.probed_devices
            .iter()
            .filter_map(|(key, id)| {
                let column = self.probe_matrix.columns.get(key)?;
                Some(DeviceColumn {
                    device_key: *key,
                    device_id: id,
                    column,
                })
            })
            .collect()
    }

    /// Lists the finished probes.
    pub fn list_finished_probes(&self) -> Vec<ProbeRecord> {
        let mut records = Vec::new();
        for DeviceColumn {
            device_id: id,
            column,
            ..
        } in self.list_columns()
        {
            for (cell, (_, name, _)) in column.cells.iter().zip(FEATURES) {
                if let Some(outcome) = cell.outcome() {
                    records.push(ProbeRecord {
                        device_id: id.into(),
                        feature_name: name.into(),
                        is_advertised: cell.is_advertised,
                        outcome,
                        message: cell.message().into(),
                    });
                }
            }
        }
        records
    }

    /// Builds the sections for the program, the loader, the platforms and the system, in that order.
    pub fn build_sections(&self) -> Vec<ReportSection> {
        let doctor_report = self.report.as_ref();
        let program = doctor_report
            .and_then(|report| report.program_summary.as_ref())
            .map(|program| program.build_section());
        let loader = doctor_report
            .and_then(|report| report.loader_summary.as_ref())
            .map(|loader| loader.build_section("Loader"));
        let linux_version = doctor_report.and_then(|report| report.linux_version.clone());
        program
            .into_iter()
            .chain(loader)
            .chain(
                self.application_view
                    .iter()
                    .flat_map(ApplicationView::build_sections),
            )
            .chain(
                linux_version
                    .map(|version| ReportSection::new("System", vec![("Linux".into(), version)])),
            )
            .collect()
    }

    /// Whether the system checks are pending or running. Probes may add findings afterwards.
    pub fn is_checking_system(&self) -> bool {
        self.requested_level.is_some() || self.round_cancellation.is_some()
    }

    pub fn is_busy(&self) -> bool {
        self.is_checking_system() || self.probe_matrix.is_busy()
    }
}
