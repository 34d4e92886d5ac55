//! The doctor's commands, and the scheduling of its diagnosis rounds and probes.

use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use super::{ConcurrentActivity, DiagnosisLevel, DoctorEvent, DoctorState};
use crate::devices::{Controller, DeviceKey, Driver, DriverState, Inventory};
use crate::doctor::probe::Feature;
use crate::doctor::task::{DiagnosisTask, ShellLineTask};
use crate::doctor::{DoctorInput, DriverLoadResult};
use crate::runtime::{CancellationToken, HostError};

/// After a driver has been loading for this long, the others are diagnosed without it.
const SLOW_LOAD_THRESHOLD: Duration = Duration::from_millis(500);

impl Controller<'_, DoctorState> {
    /// Requests the system checks. With `run_probes`, also probes every feature of the selected
    /// devices.
    pub fn request_diagnosis(&mut self, should_run_probes: bool) {
        self.state.requested_level = self.state.requested_level.max(Some(if should_run_probes {
            DiagnosisLevel::Probes
        } else {
            DiagnosisLevel::Findings
        }));
        self.state.finished_driver_count = None;
        self.state.host_errors = self.inventory.host_error.iter().cloned().collect();
    }

    /// For the TUI: requests the shell lines, and inexpensive checks once the other features are
    /// idle.
    pub fn request_background_checks(&mut self) {
        self.state
            .requested_level
            .get_or_insert(DiagnosisLevel::Background);
        self.state.shell_line_driver_indices.get_or_insert_default();
    }

    /// Reruns the probes of one device for the features that match `is_selected`.
    pub fn request_probes(&mut self, key: DeviceKey, is_selected: impl Fn(Feature) -> bool) {
        if let Some(device) = self.inventory.find_device(key) {
            self.state.probe_matrix.request_probes(device, is_selected);
        }
        self.update_probed_devices();
    }

    /// Reports the first error of each kind as a notice and a finding.
    pub fn report_host_error(&mut self, error: HostError) {
        if self
            .state
            .host_errors
            .iter()
            .all(|previous| discriminant(previous) != discriminant(&error))
        {
            // While drivers load, the affected driver's row gives the same message.
            if self.inventory.is_complete() {
                self.dispatcher.post_notice(error.to_string());
            }
            self.state.host_errors.push(error);
        }
    }

    /// Starts the requested checks and probes that `activity` permits.
    pub fn start_pending_work(&mut self, activity: ConcurrentActivity) {
        self.spawn_shell_line_tasks();
        if let Some(level) = self.requested_level
            && self.is_round_due(level, activity)
        {
            let is_first_round = self.finished_driver_count.is_none();
            self.state.finished_driver_count = Some(count_finished_drivers(self.inventory));
            if self.inventory.is_complete() {
                self.state.requested_level = None;
            }
            self.start_round(level);
            if level == DiagnosisLevel::Probes {
                for device in self.inventory.list_execution_devices() {
                    if is_first_round || !self.probe_matrix.columns.contains_key(&device.key) {
                        self.state.probe_matrix.request_probes(device, |_| true);
                    }
                }
            }
            self.update_probed_devices();
        }
        self.state.probe_matrix.submit_next_probes(
            self.inventory,
            activity.is_timing,
            &self.state.dispatcher,
        );
    }

    fn spawn_shell_line_tasks(&mut self) {
        let Some(driver_indices) = &mut self.state.shell_line_driver_indices else {
            return;
        };
        for device in &self.inventory.devices {
            let driver_index = device.key.driver_index;
            if !driver_indices.contains(&driver_index) {
                driver_indices.push(driver_index);
                let task = ShellLineTask(device.driver.clone());
                let create_event = move |line| DoctorEvent::ShellLine { driver_index, line };
                self.state.dispatcher.spawn_task(task, create_event);
            }
        }
    }

    fn is_round_due(&self, level: DiagnosisLevel, activity: ConcurrentActivity) -> bool {
        if level == DiagnosisLevel::Background {
            return !(self.inventory.is_busy() || activity.is_building || activity.is_timing);
        }
        let has_new_results =
            self.finished_driver_count != Some(count_finished_drivers(self.inventory));
        let has_slow_driver = self
            .inventory
            .drivers
            .iter()
            .filter_map(|row| row.load_progress.as_ref())
            .any(|progress| progress.status.elapsed > SLOW_LOAD_THRESHOLD);
        self.inventory.is_complete() || (has_new_results && has_slow_driver)
    }

    fn start_round(&mut self, level: DiagnosisLevel) {
        let cancellation = CancellationToken::default();
        if let Some(previous) = self.state.round_cancellation.replace(cancellation.clone()) {
            previous.cancel();
        }
        self.state.round_number += 1;
        let input = DoctorInput {
            loader: self.inventory.loader.clone(),
            load_results: collect_load_results(self.inventory),
            has_system_drivers: self.has_system_drivers,
            program_path: self.state.program_path.clone(),
        };
        let job_template = self
            .dispatcher
            .create_template(Arc::new(Driver::without_library()));
        let task = DiagnosisTask {
            input,
            is_exhaustive: level > DiagnosisLevel::Background,
            job_template,
            cancellation_token: cancellation,
        };
        let round_number = self.round_number;
        self.dispatcher
            .spawn_task(task, move |step| DoctorEvent::Round { round_number, step });
    }

    fn update_probed_devices(&mut self) {
        let load_results = collect_load_results(self.inventory);
        let doctor = &mut *self.state;
        let probed = self
            .inventory
            .list_selected_devices()
            .into_iter()
            .filter(|device| doctor.probe_matrix.columns.contains_key(&device.key));
        doctor.probed_devices = probed
            .map(|device| (device.key, device.id.clone()))
            .collect();
        doctor.isolation_commands = doctor
            .probed_devices
            .iter()
            .map(|(key, _)| {
                (
                    *key,
                    load_results[key.driver_index].format_isolation_command(),
                )
            })
            .collect();
    }
}

fn count_finished_drivers(inventory: &Inventory) -> usize {
    inventory
        .drivers
        .iter()
        .filter(|row| row.status.outcome().is_some())
        .count()
}

fn collect_load_results(inventory: &Inventory) -> Vec<DriverLoadResult> {
    let create_result = |(index, row): (usize, &DriverState)| {
        let mut devices: Vec<_> = inventory
            .devices
            .iter()
            .filter(|device| device.key.driver_index == index)
            .collect();
        devices.sort_by_key(|device| device.key);
        DriverLoadResult {
            driver: Driver::clone(&row.driver),
            outcome: row.status.outcome(),
            message: row.status_message.clone(),
            driver_output: row.driver_output.clone(),
            listing: row.listing.clone(),
            device_ids: devices.iter().map(|device| device.id.clone()).collect(),
            is_registered: false,
        }
    };
    inventory
        .drivers
        .iter()
        .enumerate()
        .map(create_result)
        .collect()
}
