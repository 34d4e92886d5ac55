//! The state of a capture: recording launches, then writing their specs.

use std::path::Path;

use super::selection::{self, SelectedLaunch};
use super::task::{CaptureTask, CompilerTemplate, PendingKernel, SpecsWrittenEvent};
use super::{CaptureDirectory, CaptureError, CaptureOptions, KernelCapture, report};
use crate::devices::{Device, Inventory};
use crate::runtime::{CancellationToken, Dispatcher};
use crate::trace::Recording;
use crate::trace::state::TraceState;
use crate::trace::wire::CaptureRequest;

/// The number of devices that are asked for a signature before the trace's own is used.
const MAX_COMPILER_COUNT: usize = 2;

struct ActiveCapture {
    options: CaptureOptions,
    directory: CaptureDirectory,
    /// Whether the capture ends at the first suitable launch, instead of at the program's exit.
    is_live: bool,
}

pub struct CaptureState {
    /// The latest result for each kernel.
    pub captures: Vec<KernelCapture>,
    /// Whether each result is posted as a notice.
    pub should_post_notices: bool,
    active_capture: Option<ActiveCapture>,
    /// Present while specs are written.
    task_cancellation_token: Option<CancellationToken>,
    requested_kernel_names: Vec<String>,
    dispatcher: Dispatcher<SpecsWrittenEvent>,
}

impl CaptureState {
    pub fn new(dispatcher: Dispatcher<SpecsWrittenEvent>) -> Self {
        Self {
            captures: Vec::new(),
            should_post_notices: true,
            active_capture: None,
            task_cancellation_token: None,
            requested_kernel_names: Vec::new(),
            dispatcher,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.active_capture.is_some() || self.task_cancellation_token.is_some()
    }

    /// A capture that only waits for a running program's next launch may be replaced, because that
    /// launch may never come.
    pub fn can_start_capture(&self) -> bool {
        !self.is_busy()
            || self
                .active_capture
                .as_ref()
                .is_some_and(|active| active.is_live)
    }

    /// Describes the progress of a running capture of `kernel_name`.
    pub fn describe_progress(&self, kernel_name: &str) -> Option<&'static str> {
        if !self.is_busy()
            || !self
                .requested_kernel_names
                .iter()
                .any(|name| name == kernel_name)
        {
            return None;
        }
        Some(match &self.active_capture {
            Some(active) if active.is_live => "waiting for the next launch",
            Some(_) => "recording until the program exits",
            None => "writing the spec",
        })
    }

    pub fn find_capture(&self, kernel_name: &str) -> Option<&KernelCapture> {
        self.captures
            .iter()
            .find(|capture| capture.kernel_name == kernel_name)
    }

    pub fn apply_event(&mut self, SpecsWrittenEvent(captures): SpecsWrittenEvent) {
        self.task_cancellation_token = None;
        for capture in captures {
            if self.should_post_notices {
                self.dispatcher.post_notice(report::format_notice(&capture));
            }
            self.captures
                .retain(|other| other.kernel_name != capture.kernel_name);
            self.captures.push(capture);
        }
    }

    /// Stops the signature queries. The specs are still written, with the types that the trace saw.
    pub fn cancel_queries(&self) {
        if let Some(cancellation_token) = &self.task_cancellation_token {
            cancellation_token.cancel();
        }
    }
}

pub struct CaptureController<'a> {
    pub capture_state: &'a mut CaptureState,
    pub inventory: &'a Inventory,
    pub trace_state: &'a TraceState,
}

impl CaptureController<'_> {
    /// Captures from the trace that was just started, or with `is_live`, from the next launches of
    /// a running one.
    pub fn start_capture(
        &mut self,
        options: CaptureOptions,
        directory: CaptureDirectory,
        is_live: bool,
    ) {
        let Some(mut recording) = self.trace_state.recording() else {
            return;
        };
        recording.captures.set_request(Some(CaptureRequest {
            directory: directory
                .staging_path()
                .as_os_str()
                .as_encoded_bytes()
                .into(),
            kernel_names: options.kernel_names.clone(),
            kernel_count: options.kernel_count as u64,
            launch_number: options.launch_number.unwrap_or(0),
            max_bytes: options.max_bytes,
            keeps_candidates: is_live,
            ..CaptureRequest::default()
        }));
        self.capture_state.requested_kernel_names = options.kernel_names.clone();
        self.capture_state.active_capture = Some(ActiveCapture {
            options,
            directory,
            is_live,
        });
    }

    /// Starts writing the specs once the launches are recorded.
    pub fn advance_capture(&mut self) {
        if self.capture_state.active_capture.is_none() {
            return;
        }
        let Some(mut recording) = self.trace_state.recording() else {
            return;
        };
        let is_recorded = |active: &mut ActiveCapture| {
            let mut names = active.options.kernel_names.iter();
            !self.trace_state.is_busy()
                || (active.is_live
                    && names.all(|name| selection::is_selection_final(&recording, name)))
        };
        // A driver can hang while loading, so the inventory is awaited only if it is needed.
        if !self.inventory.is_complete() && !recording.captures.candidates.is_empty() {
            return;
        }
        let Some(active) = self.capture_state.active_capture.take_if(is_recorded) else {
            return;
        };
        let device_ids = self.trace_state.list_device_ids(self.inventory, &recording);
        let launches = selection::select_launches(&recording, &active.options, &device_ids);
        let create_pending =
            |(kernel_name, launch): (String, Result<SelectedLaunch, _>)| PendingKernel {
                kernel_name,
                compiler_templates: launch
                    .as_ref()
                    .map_or_default(|launch| self.list_compilers(&recording, launch)),
                launch: launch.map_err(|error| match error {
                    CaptureError::NoCandidate if active.is_live => CaptureError::NotLaunched,
                    other => other,
                }),
            };
        let program = recording
            .command_args
            .first()
            .map(Path::new)
            .and_then(Path::file_name);
        let task = CaptureTask {
            pending_kernels: launches.into_iter().map(create_pending).collect(),
            directory: active.directory,
            program_name: program.unwrap_or_default().to_string_lossy().into(),
            cancellation_token: CancellationToken::default(),
        };
        recording.captures.set_request(None);
        self.capture_state.task_cancellation_token = Some(task.cancellation_token.clone());
        self.capture_state
            .dispatcher
            .spawn_task(task, std::convert::identity);
    }

    /// The device that ran the launch is first, since the source may be specific to it.
    fn list_compilers(
        &self,
        recording: &Recording,
        launch: &SelectedLaunch,
    ) -> Vec<CompilerTemplate> {
        let traced = recording.devices.get_index(launch.device_index);
        let own_device = traced.and_then(|traced| {
            self.trace_state
                .find_inventory_device(self.inventory, traced)
        });
        let is_other = |device: &&Device| own_device.is_none_or(|own| own.key != device.key);
        let create_template = |device: &Device| {
            (
                device.create_job_template(&self.capture_state.dispatcher),
                device.key.device_index,
            )
        };
        let devices = own_device
            .into_iter()
            .chain(self.inventory.devices.iter().filter(is_other));
        devices
            .take(MAX_COMPILER_COUNT)
            .map(create_template)
            .collect()
    }
}
