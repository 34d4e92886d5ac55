//! Converts the runs on each device to a column of a comparison.

use std::sync::Arc;

use indexmap::IndexMap;

use super::output::{self, DeviceIdentity};
use super::{
    ApplicationFindings, DeviceRecording, LaunchCheck, LaunchFinding, capabilities, timings,
};
use crate::build::Scrubber;
use crate::compare::{Comparison, ComparisonColumn, redact};
use crate::history::{FailedCall, ProgramRun, Record, RecordKind, ResultKind, StoredResult};
use crate::os::program::{Termination, describe_shell_status};
use crate::outcome::Outcome;
use crate::trace::unattended::{StreamContent, UnattendedRun};
use crate::trace::wire::ProgramOrigin;
use crate::trace::{CommandKind, Recording};
use crate::{opencl, text};

const MAX_ERROR_LINE_COUNT: usize = 5;

/// What is kept of each run.
pub struct RunSummary {
    pub program_run: ProgramRun,
    pub exit_status: u8,
    pub is_timed_out: bool,
    pub stdout: StreamContent,
    pub stderr: StreamContent,
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    pub build_seconds: f64,
    pub has_binary_build: bool,
    /// The launch count and the device time of each kernel, hottest first.
    pub kernel_totals: IndexMap<String, (u64, f64)>,
    pub disturbance: Option<String>,
}

impl RunSummary {
    pub fn new(run: &mut UnattendedRun) -> Self {
        let recording = &run.recording;
        let mut kernel_totals = IndexMap::<String, (u64, f64)>::new();
        for row in recording.list_commands(CommandKind::Kernel) {
            let (launch_count, seconds) = kernel_totals.entry(row.name.into()).or_default();
            *launch_count = launch_count.saturating_add(row.series.command_count);
            *seconds += row.series.total_seconds;
        }
        let failed_calls = recording.list_failed_calls().into_iter().map(|call| {
            let error = opencl::format_error_code(call.error_code);
            FailedCall {
                function_name: call.function_name.into(),
                error_name: error.split(' ').next().unwrap_or_default().into(),
                argument_summary: call.detail.into(),
                call_count: call.call_count as usize,
            }
        });
        let builds = recording.builds.iter();
        Self {
            program_run: ProgramRun {
                exit_status: Some(run.exit_status),
                uses_opencl: !recording.devices.is_empty() || !recording.builds.is_empty(),
                empty_trace_reason: recording.empty_trace_reason.clone(),
                kernel_names: kernel_totals.keys().cloned().collect(),
                failed_calls: failed_calls.collect(),
            },
            exit_status: run.exit_status,
            is_timed_out: run.is_killed,
            wall_seconds: run.wall_seconds,
            cpu_seconds: run.cpu_seconds,
            build_seconds: (builds.clone())
                .map(|build| recording.get_build_status(build).duration_seconds)
                .sum(),
            has_binary_build: (builds.clone())
                .any(|build| build.program_origin == ProgramOrigin::Binary),
            kernel_totals,
            disturbance: run.disturbance.take(),
            stdout: std::mem::take(&mut run.stdout),
            stderr: std::mem::take(&mut run.stderr),
        }
    }
}

pub struct ColumnRuns<'a> {
    pub device: &'a DeviceRecording,
    /// The runs after the first, which are not sampled.
    pub round_runs: Vec<RunSummary>,
    pub launch_check: Option<LaunchCheck>,
    pub first_nan: Option<LaunchFinding>,
}

impl<'a> ColumnRuns<'a> {
    pub fn new(device: &'a DeviceRecording) -> Self {
        Self {
            device,
            round_runs: Vec::new(),
            launch_check: None,
            first_nan: None,
        }
    }

    fn iter_runs(&self) -> impl Iterator<Item = &RunSummary> + Clone {
        std::iter::once(&self.device.first_run).chain(&self.round_runs)
    }

    /// One crash or timeout counts. An error status must be more frequent than any better status.
    pub fn find_exit_status(&self) -> u8 {
        let get_rank = |run: &&RunSummary| {
            let termination = Termination::from_shell_status(run.exit_status);
            let equal_runs =
                (self.iter_runs()).filter(|other| other.exit_status == run.exit_status);
            (
                termination == Termination::Crash || run.is_timed_out,
                equal_runs.count(),
                std::cmp::Reverse(termination),
            )
        };
        let run = self.iter_runs().max_by_key(get_rank);
        run.map_or(0, |run| run.exit_status)
    }

    /// The runs that ended with [`Self::find_exit_status`]. Never empty.
    fn list_typical_runs(&self) -> Vec<&RunSummary> {
        let exit_status = self.find_exit_status();
        Vec::from_iter(
            self.iter_runs()
                .filter(|run| run.exit_status == exit_status),
        )
    }

    /// A run that ends unlike the baseline's is repeated once, and is not timed.
    pub fn needs_run(&self, baseline: &Self) -> bool {
        !self.iter_runs().any(|run| run.is_timed_out)
            && (self.round_runs.is_empty()
                || self.find_exit_status() == baseline.find_exit_status())
    }

    /// A program may vary between runs, so a kernel counts if any run launches it. A failed call
    /// counts if any run of the baseline has it, or every run of another column.
    fn merge_program_runs(&self, is_baseline: bool) -> ProgramRun {
        let runs = self.list_typical_runs();
        let mut merged = runs[0].program_run.clone();
        for run in runs[1..].iter().map(|run| &run.program_run) {
            merged.kernel_names.extend(run.kernel_names.iter().cloned());
            merged.uses_opencl |= run.uses_opencl;
            let contains = |calls: &[FailedCall], call: &FailedCall| {
                (calls.iter()).any(|other| other.function_name == call.function_name)
            };
            if is_baseline {
                let mut calls = run.failed_calls.clone();
                calls.retain(|call| !contains(&merged.failed_calls, call));
                merged.failed_calls.extend(calls);
            } else {
                (merged.failed_calls).retain(|call| contains(&run.failed_calls, call));
            }
        }
        merged
    }

    fn list_warnings(&self, baseline: &Self) -> Vec<String> {
        let mut warnings = Vec::new();
        let exit_status = self.find_exit_status();
        let typical_runs = self.list_typical_runs();
        let run_count = self.iter_runs().count();
        if let Some(run) = self.iter_runs().find(|run| run.is_timed_out) {
            let duration = text::format_seconds(run.wall_seconds);
            warnings.push(format!("a run timed out after {duration} and was killed"));
        } else if typical_runs.len() < run_count {
            warnings.push(format!(
                "the exit status varies: {} of {run_count} runs ended with {}",
                typical_runs.len(),
                describe_shell_status(exit_status)
            ));
        }
        let used_devices = &self.device.recording.devices;
        let expected_name = self.device.target.device.info.name();
        if let Some(used) = used_devices.first()
            && !(used_devices.iter()).any(|used| used.name.trim() == expected_name)
        {
            let name = used.name.trim();
            warnings.push(format!("the program selected another device: {name}"));
        }
        if self.loads_binaries() != baseline.loads_binaries() {
            let message = "the program loads cached binaries on one driver only, so run times are \
                           not comparable";
            warnings.push(message.into());
        }
        if typical_runs.iter().any(|run| run.stdout.is_truncated) {
            warnings.push("standard output past 1 MiB is compared only by its hash".into());
        }
        warnings
    }

    pub fn loads_binaries(&self) -> bool {
        self.round_runs.iter().any(|run| run.has_binary_build)
    }

    fn collect_findings(&self, baseline: &Self, is_cancelled: bool) -> ApplicationFindings {
        let sides = [baseline, self];
        let identity = DeviceIdentity::new(sides.map(|side| &side.device.target.device.info));
        let runs = sides.map(Self::list_typical_runs);
        let may_have_rounding =
            (self.launch_check.as_ref()).is_some_and(LaunchCheck::may_have_rounding);
        let compare_streams = |get_stream: fn(&RunSummary) -> &StreamContent| {
            // One run cannot show which parts vary by themselves.
            if std::ptr::eq(self, baseline) || self.round_runs.is_empty() {
                return None;
            }
            let streams = (runs.each_ref())
                .map(|runs| Vec::from_iter(runs.iter().map(|run| get_stream(run))));
            output::compare_streams([&streams[0], &streams[1]], &identity, may_have_rounding)
        };
        let scrubber = Scrubber::for_current_user();
        let mut error_lines = Vec::new();
        if runs[1][0].exit_status != 0 {
            let lines = output::split_lines(&runs[1][0].stderr.bytes);
            let tail = &lines[lines.len().saturating_sub(MAX_ERROR_LINE_COUNT)..];
            error_lines.extend(tail.iter().map(|line| scrubber.scrub_text(line)));
        }
        ApplicationFindings {
            launch_check: self.launch_check.clone(),
            first_nan: self.first_nan.clone(),
            stdout_difference: compare_streams(|run| &run.stdout),
            stderr_difference: compare_streams(|run| &run.stderr),
            explanations: capabilities::explain_failures(baseline.device, self.device),
            warnings: self.list_warnings(baseline),
            error_lines,
            disturbance: (self.round_runs.iter()).find_map(|run| run.disturbance.clone()),
            is_cancelled,
        }
    }
}

/// Builds with the same subject share a result, which is the first failure if there is one.
fn list_build_results(recording: &Recording) -> Vec<StoredResult> {
    let mut results = IndexMap::<String, StoredResult>::new();
    for build in &recording.builds {
        let status = recording.get_build_status(build);
        let result = StoredResult {
            kind: ResultKind::Build,
            subject: build.format_subject(),
            outcome: status.outcome.unwrap_or(Outcome::Cancelled),
            message: status.error_message,
            ..StoredResult::default()
        };
        match results.get(&result.subject) {
            Some(previous) if previous.outcome != Outcome::Ok => {}
            _ => _ = results.insert(result.subject.clone(), result),
        }
    }
    results.into_values().collect()
}

/// `context` has the timestamp and the host.
pub fn build_comparison(
    columns: &[ColumnRuns],
    context: &Record,
    is_timed: bool,
    is_cancelled: bool,
) -> Comparison {
    let build_column = |(column_index, column): (usize, &ColumnRuns)| {
        let target = &column.device.target;
        let mut device = target.stored_device.clone();
        let copy_number = (columns[..=column_index].iter())
            .filter(|other| other.device.target.stored_device.id == device.id)
            .count();
        if copy_number > 1 {
            device.id += &format!(" ({copy_number})");
        }
        let mut results = list_build_results(&column.device.recording);
        if is_timed {
            results.extend(timings::list_timing_results(column, &columns[0]));
        }
        for result in &mut results {
            result.device_id.clone_from(&device.id);
        }
        let title = device.id.clone();
        let mut record = Record {
            kind: RecordKind::Trace,
            devices: vec![device],
            is_partial: true,
            results,
            program_run: Some(column.merge_program_runs(column_index == 0)),
            ..context.clone()
        };
        let scrubber = Scrubber::for_current_user().clone();
        let variables = &target.device.driver.environment_variables;
        redact::scrub_record(&mut record, &scrubber.with_variables(variables));
        ComparisonColumn {
            is_entire_machine: false,
            application: Some(Arc::new(column.collect_findings(&columns[0], is_cancelled))),
            ..ComparisonColumn::from_record(title, Arc::new(record))
        }
    };
    Comparison::new(
        columns.iter().enumerate().map(build_column).collect(),
        false,
    )
}
