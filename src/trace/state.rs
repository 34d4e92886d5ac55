//! The state of the traced program, and the mapping of its devices to the inventory.

use std::sync::MutexGuard;

use serde_json::Value;

use super::task::{RecordingChanged, TraceHandle};
use crate::build::{BuildOptions, find_missing_feature};
use crate::devices::{Controller, Device, Driver, Inventory, UnmatchedSelectorError};
use crate::os;
use crate::runtime::Dispatcher;
use crate::trace::{self, Recording, TraceLaunch, TracedBuild, VisibleDrivers};

/// The maximum number of commands that are retained for the Perfetto export.
const MAX_SPAN_COUNT: usize = 1_000_000;

#[derive(Debug, thiserror::Error)]
pub enum StartTraceError {
    #[error("A traced program is still running. Stop the program before starting a new trace.")]
    AlreadyRunning,
    #[error(transparent)]
    UnmatchedSelector(#[from] UnmatchedSelectorError),
    #[error("`{selector}` matches devices of several drivers; choose one of {}", ids.join(", "))]
    AmbiguousSelector { selector: String, ids: Vec<String> },
}

pub struct TraceState {
    trace_handle: Option<TraceHandle>,
    /// The most recent launch.
    pub latest_launch: TraceLaunch,
    /// The device selectors of the most recent launch.
    pub device_selectors: Vec<String>,
    /// Whether each command's span is retained, for `--trace-out` or an export from the TUI.
    pub should_retain_spans: bool,
    /// Updated only at an event, so that a front end observes the exit exactly once.
    exit_status: Option<u8>,
    stop_request_count: usize,
    dispatcher: Dispatcher<RecordingChanged>,
}

impl TraceState {
    pub fn new(dispatcher: Dispatcher<RecordingChanged>) -> Self {
        Self {
            trace_handle: None,
            latest_launch: TraceLaunch::default(),
            device_selectors: Vec::new(),
            should_retain_spans: false,
            exit_status: None,
            stop_request_count: 0,
            dispatcher,
        }
    }

    pub fn update_exit_status(&mut self) {
        let status = self
            .recording()
            .and_then(|recording| Some(recording.program_exit.as_ref()?.exit_status));
        self.exit_status = status;
    }

    /// Whether a program is, or has been, traced. The Trace screen exists only then.
    pub fn has_started(&self) -> bool {
        self.trace_handle.is_some()
    }

    /// `None` until the traced program has exited.
    pub fn exit_status(&self) -> Option<u8> {
        self.exit_status
    }

    pub fn is_busy(&self) -> bool {
        self.trace_handle.is_some() && self.exit_status.is_none()
    }

    pub fn recording(&self) -> Option<MutexGuard<'_, Recording>> {
        self.trace_handle.as_ref().map(TraceHandle::recording)
    }

    pub fn send_signal(&self, signal_number: i32) {
        if let Some(handle) = &self.trace_handle {
            handle.send_signal(signal_number);
        }
    }

    /// Sends the termination signal on the first call, and the kill signal on later calls.
    pub fn stop_program(&mut self) {
        self.send_signal(if self.stop_request_count == 0 {
            os::program::TERMINATE_SIGNAL
        } else {
            os::program::KILL_SIGNAL
        });
        self.stop_request_count += 1;
    }
}

impl Controller<'_, TraceState> {
    /// With `selectors`, only the drivers of the matching devices are visible to the program.
    pub fn start_trace(
        &mut self,
        mut launch: TraceLaunch,
        selectors: Vec<String>,
        captures_output: bool,
    ) -> Result<(), StartTraceError> {
        if self.is_busy() {
            return Err(StartTraceError::AlreadyRunning);
        }
        let mut drivers: Vec<Driver> = Vec::new();
        for selector in &selectors {
            let devices = self.inventory.find_matching_devices(selector)?;
            if devices
                .iter()
                .any(|device| device.key.driver_index != devices[0].key.driver_index)
            {
                let ids = devices.iter().map(|device| device.id.clone()).collect();
                return Err(StartTraceError::AmbiguousSelector {
                    selector: selector.clone(),
                    ids,
                });
            }
            let driver = Driver::clone(&devices[0].driver);
            if !drivers.contains(&driver) {
                drivers.push(driver);
            }
        }
        if !drivers.is_empty() {
            launch.visible_drivers = VisibleDrivers::Selected(drivers);
        }
        let max_span_count = if captures_output || self.should_retain_spans {
            MAX_SPAN_COUNT
        } else {
            0
        };
        let (handle, task) = TraceHandle::new(
            launch.clone(),
            captures_output,
            max_span_count,
            self.dispatcher.limits().step_timeout,
        );
        if launch.command_args == self.latest_launch.command_args
            && let Some(mut previous) = self.recording()
        {
            handle.recording().baseline_timings = match self.latest_launch.replacement_paths[..] {
                [] => previous.list_launch_timings(|_| true),
                _ => std::mem::take(&mut previous.baseline_timings),
            };
        }
        self.dispatcher.spawn_task(task, std::convert::identity);
        self.trace_handle = Some(handle);
        self.latest_launch = launch;
        self.device_selectors = selectors;
        self.exit_status = None;
        self.stop_request_count = 0;
        Ok(())
    }
}

impl TraceState {
    /// Finds the inventory's device that corresponds to `traced`, if its driver is loaded.
    pub fn find_inventory_device<'a>(
        &self,
        inventory: &'a Inventory,
        traced: &trace::TracedDevice,
    ) -> Option<&'a Device> {
        let is_same_model = |device: &&Device| {
            device.info.name() == traced.name.trim()
                && device.info.platform_name() == traced.platform_name.trim()
                && device.info.driver_version() == traced.driver_version.trim()
        };
        let is_visible = |device: &Device| match &self.latest_launch.visible_drivers {
            VisibleDrivers::Selected(drivers) => drivers.contains(&device.driver),
            _ => false,
        };
        inventory
            .devices
            .iter()
            .filter(is_same_model)
            .min_by_key(|device| {
                let library = &inventory.drivers[device.key.driver_index]
                    .listing
                    .library_path;
                (
                    !is_visible(device),
                    *library != traced.library_path,
                    device.key.device_index != traced.index_in_platform,
                )
            })
    }

    /// Lists the id of each device in `recording`.
    pub fn list_device_ids(&self, inventory: &Inventory, recording: &Recording) -> Vec<String> {
        let resolve_id = |traced| {
            self.find_inventory_device(inventory, traced)
                .map_or_else(|| traced.derive_standalone_id(), |device| device.id.clone())
        };
        recording.devices.iter().map(resolve_id).collect()
    }

    /// Describes the feature that the device lacks for a failed build, and lists the devices that
    /// have it.
    pub fn explain_missing_feature(
        &self,
        inventory: &Inventory,
        recording: &Recording,
        build: &TracedBuild,
    ) -> Option<String> {
        if build.status_and_duration.is_none_or(|(code, _)| code == 0) {
            return None;
        }
        let device = self
            .find_inventory_device(inventory, recording.devices.get_index(build.device_index?)?)?;
        let missing_feature = find_missing_feature(
            &BuildOptions::parse(&build.build_options)
                .unwrap_or_default()
                .flags,
            &build.compiler_output,
            None,
            &device.info,
        )?;
        let supporting_devices = inventory
            .devices
            .iter()
            .filter(|other| missing_feature.requirement.is_met_by(&other.info) == Some(true));
        Some(
            missing_feature.format_explanation(
                &device.info,
                &supporting_devices
                    .map(|other| other.id.as_str())
                    .collect::<Vec<_>>(),
            ),
        )
    }

    pub fn serialize_trace(&self, inventory: &Inventory, recording: &Recording) -> Value {
        trace::serialize_recording(
            recording,
            &self.list_device_ids(inventory, recording),
            |build| self.explain_missing_feature(inventory, recording, build),
        )
    }

    /// Returns the timeline in Perfetto's format, and a warning if commands were omitted.
    pub fn export_timeline(
        &self,
        inventory: &Inventory,
        recording: &Recording,
    ) -> (String, Option<String>) {
        let omitted_count = recording.omitted_span_count;
        let warning = (omitted_count > 0).then(|| {
            format!("the timeline is limited to {MAX_SPAN_COUNT} commands; {omitted_count} omitted")
        });
        let device_ids = self.list_device_ids(inventory, recording);
        (recording.export_trace_events(&device_ids), warning)
    }
}
