//! All data collected from one traced program.

use std::collections::VecDeque;
use std::process::ExitStatus;
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};

use super::captures::CaptureLog;
use super::launch_times::{LaunchTimes, LaunchTiming};
use super::output::ProgramOutput;
use super::replace::Replacement;
use super::wire::SeriesKey;
use super::{CommandSeries, TracedBuild, TracedBuildStatus};
use crate::devices::{
    DeviceInfo, Driver, IdCandidate, Properties, PropertyValue, assign_device_ids,
};
use crate::opencl::{Capabilities, DeviceKind};
use crate::{os, text};

/// A device as reported by the driver that the traced program loaded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TracedDevice {
    pub name: String,
    pub platform_name: String,
    pub driver_version: String,
    pub library_path: String,
    pub type_bits: u64,
    /// The index of the device within its platform.
    pub index_in_platform: usize,
}

impl TracedDevice {
    /// The id that the device would have if it were the only one.
    pub fn derive_standalone_id(&self) -> String {
        let text_properties = [
            ("CL_PLATFORM_NAME", &self.platform_name),
            ("CL_DRIVER_VERSION", &self.driver_version),
        ];
        let properties = Properties(
            text_properties
                .map(|(key, text)| (key.to_owned(), PropertyValue::Text(text.clone()).into()))
                .into(),
        );
        let capabilities = Capabilities {
            kind: DeviceKind::from_bits(self.type_bits),
            ..Capabilities::default()
        };
        let info = DeviceInfo {
            properties,
            capabilities,
        };
        assign_device_ids(&[IdCandidate {
            driver: &Driver::without_library(),
            library_path: &self.library_path,
            device_info: &info,
        }])
        .concat()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProgramExit {
    /// The exit code, or 128 plus the signal number.
    pub exit_status: u8,
    /// Such as "SIGSEGV" or "exit status 3".
    pub description: String,
}

impl ProgramExit {
    pub fn from_status(status: ExitStatus) -> Self {
        Self {
            exit_status: os::program::to_shell_status(status),
            description: os::describe_exit(status),
        }
    }

    /// Whether the program succeeded or was terminated on request.
    pub fn is_orderly(&self) -> bool {
        os::program::is_success_or_stop_status(self.exit_status)
    }
}

/// One finished command, for export.
#[derive(Clone, Copy, Debug)]
pub struct CommandSpan {
    pub series_index: u32,
    pub queue_index: u32,
    pub start_seconds: f64,
    pub duration_seconds: f64,
}

#[derive(Debug, Default)]
pub struct DeviceMemoryUsage {
    pub allocated_bytes: u64,
    pub peak_bytes: u64,
    pub object_count: u64,
    /// Samples of `bytes`, oldest first.
    pub recent_bytes: VecDeque<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandKind {
    Kernel,
    Transfer,
}

impl CommandKind {
    pub const ALL: [Self; 2] = [Self::Kernel, Self::Transfer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Transfer => "transfer",
        }
    }
}

/// One kernel or kind of transfer on one device.
#[derive(Clone, Copy)]
pub struct CommandRow<'a> {
    pub kind: CommandKind,
    pub name: &'a str,
    pub device_index: usize,
    pub series: &'a CommandSeries,
}

impl<'a> CommandRow<'a> {
    /// `None` for a series of failed calls.
    pub(super) fn from_entry((key, series): (&'a SeriesKey, &'a CommandSeries)) -> Option<Self> {
        let (SeriesKey::Kernel { name, device } | SeriesKey::Transfer { name, device }) = key
        else {
            return None;
        };
        let kind = match key {
            SeriesKey::Kernel { .. } => CommandKind::Kernel,
            _ => CommandKind::Transfer,
        };
        Some(Self {
            kind,
            name,
            device_index: *device as usize,
            series,
        })
    }
}

/// All calls of one OpenCL function that failed with the same code and detail.
pub struct FailedCall<'a> {
    pub function_name: &'a str,
    pub error_code: i32,
    pub detail: &'a str,
    pub call_count: u64,
}

#[derive(Debug, Default)]
pub struct Recording {
    pub command_args: Vec<String>,
    /// An unfinished build counts as timed out after this duration.
    pub build_timeout: Duration,
    pub elapsed_seconds: f64,
    pub program_exit: Option<ProgramExit>,
    /// The error message if the program could not be started.
    pub spawn_error: Option<String>,
    /// The explanation if no OpenCL call has been recorded.
    pub empty_trace_reason: Option<String>,
    pub loader_paths: IndexSet<String>,
    pub devices: IndexSet<TracedDevice>,
    /// The number of processes that have used OpenCL.
    pub process_count: usize,
    pub running_process_count: usize,
    pub builds: Vec<TracedBuild>,
    pub omitted_build_count: u64,
    /// The `device` of each key is an index into `devices`.
    pub series: IndexMap<SeriesKey, CommandSeries>,
    pub memory_usage: DeviceMemoryUsage,
    /// The number of spans and messages that did not fit in a channel.
    pub dropped_event_count: u64,
    pub program_output: ProgramOutput,
    pub replacements: Vec<Replacement>,
    pub(super) launch_times: LaunchTimes,
    /// From the latest run of the same command without replacements.
    pub(super) baseline_timings: Vec<LaunchTiming>,
    pub captures: CaptureLog,
    /// The process id and the queue id within that process.
    pub(super) queue_keys: IndexSet<(u64, u32)>,
    pub(super) command_spans: Vec<CommandSpan>,
    pub omitted_span_count: u64,
}

impl Recording {
    pub fn format_command_line(&self) -> String {
        self.command_args
            .iter()
            .map(crate::devices::quote_for_shell)
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn get_build_status(&self, build: &TracedBuild) -> TracedBuildStatus {
        build.get_status(self.elapsed_seconds, self.build_timeout.as_secs_f64())
    }

    /// All kernels and transfers that were enqueued at least once, unsorted.
    pub fn iter_commands(&self) -> impl Iterator<Item = CommandRow<'_>> {
        self.series
            .iter()
            .filter_map(CommandRow::from_entry)
            .filter(|row| row.series.command_count > 0)
    }

    /// Sorted by descending total time, then by descending count.
    pub fn list_commands(&self, kind: CommandKind) -> Vec<CommandRow<'_>> {
        let mut rows: Vec<_> = self
            .iter_commands()
            .filter(|row| row.kind == kind)
            .collect();
        rows.sort_by(|a, b| {
            let by_time = b.series.total_seconds.total_cmp(&a.series.total_seconds);
            by_time.then(b.series.command_count.cmp(&a.series.command_count))
        });
        rows
    }

    /// In order of first occurrence.
    pub fn list_failed_calls(&self) -> Vec<FailedCall<'_>> {
        let failures = self.series.iter().filter_map(|(key, series)| match key {
            SeriesKey::Failure { call, code, detail } if series.command_count > 0 => {
                Some(FailedCall {
                    function_name: call,
                    error_code: *code,
                    detail,
                    call_count: series.command_count,
                })
            }
            _ => None,
        });
        failures.collect()
    }

    /// The total duration of all kernels and transfers.
    pub fn sum_device_seconds(&self) -> f64 {
        self.series
            .values()
            .map(|series| series.total_seconds)
            .sum()
    }

    /// Describes each way in which the results are incomplete or estimated.
    pub fn list_warnings(&self) -> Vec<String> {
        let mut warnings: Vec<String> = Vec::new();
        let has_exited = self.program_exit.is_some();
        if has_exited && !self.loader_paths.is_empty() && self.devices.is_empty() {
            warnings.push("The program loaded OpenCL, but created no context.".into());
        }
        let untimed_count: u64 = self
            .iter_commands()
            .map(|row| row.series)
            .map(|series| {
                series
                    .command_count
                    .saturating_sub(series.timed_count + series.skipped_count)
            })
            .sum();
        if has_exited && untimed_count > 0 {
            warnings.push(format!(
                "No timing for {}: unfinished, failed, or on a driver without a profiling clock.",
                text::format_count(untimed_count as usize, "command")
            ));
        }
        warnings.extend(self.describe_clock_correction());
        if self.iter_commands().any(|row| row.series.skipped_count > 0) {
            let warning =
                "≈ is estimated from a sample of launches. --every-launch times every launch.";
            warnings.push(warning.into());
        }
        if self.dropped_event_count > 0 {
            let events = text::format_count(self.dropped_event_count as usize, "event");
            warnings.push(format!(
                "{events} dropped on buffer overflow: medians and the timeline exclude them."
            ));
        }
        if self.omitted_build_count > 0 {
            let builds = text::format_count(self.omitted_build_count as usize, "build");
            warnings.push(format!(
                "{builds} omitted: the list is limited to {} builds.",
                self.builds.len()
            ));
        }
        if has_exited && self.running_process_count > 0 {
            warnings.push(format!(
                "Child processes still running and no longer traced: {}.",
                self.running_process_count
            ));
        }
        warnings
    }
}
