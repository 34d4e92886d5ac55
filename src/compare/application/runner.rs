//! The sequence of runs: one sampled run on each device, the check of results, then timing rounds.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::changed_code::list_changed_launches;
use super::columns::{ColumnRuns, RunSummary, build_comparison};
use super::replay::LaunchReplayer;
use super::{ApplicationEvent, launches, nan, timings};
use crate::capture::sample::{SampledLaunch, list_sampled_launches};
use crate::compare::Comparison;
use crate::compare::error::CompareError;
use crate::compare::task::DEFAULT_TIME_BUDGET;
use crate::devices::{Device, Driver};
use crate::history::{Record, StoredDevice, stored_device};
use crate::measure::significance::can_stop_sampling;
use crate::os::ScratchDirectory;
use crate::runtime::{CancellationCheck, Job, JobClient};
use crate::trace::unattended::{UnattendedLaunch, UnattendedRun};
use crate::trace::wire::{CaptureRequest, LaunchWindow};
use crate::trace::{Recording, TraceCollector, TraceLaunch, VisibleDrivers};

const DEFAULT_MAX_SAMPLE_BYTES: u64 = 1 << 30;
/// A run is killed after this multiple of the baseline's first run, or the step timeout if longer.
const TIMEOUT_FACTOR: f64 = 20.0;
/// After this multiple of the budget, timing ends even before its first checkpoint.
const MAX_BUDGET_FACTOR: u32 = 3;
/// A difference in output must persist for this many rounds, which excludes a random coincidence.
const OUTPUT_ROUND_COUNT: usize = 4;

#[derive(Clone, Debug)]
pub struct ApplicationOptions {
    pub command_args: Vec<OsString>,
    /// If false, the program is repeated only to tell a change from its own variation.
    pub is_timed: bool,
    pub time_budget: Duration,
    pub max_round_count: usize,
    /// For the launch data of one run.
    pub max_sample_bytes: u64,
}

impl ApplicationOptions {
    pub fn new(command_args: Vec<OsString>) -> Self {
        Self {
            command_args,
            is_timed: true,
            time_budget: DEFAULT_TIME_BUDGET,
            max_round_count: usize::MAX,
            max_sample_bytes: DEFAULT_MAX_SAMPLE_BYTES,
        }
    }

    pub(super) fn format_program_name(&self) -> String {
        let program = self.command_args.first().map(Path::new);
        let name = program.and_then(Path::file_name).unwrap_or_default();
        name.to_string_lossy().into()
    }
}

pub struct ApplicationTarget {
    pub device: Device,
    pub stored_device: StoredDevice,
    /// For the workers that replay launches.
    pub job_template: Job<()>,
}

impl ApplicationTarget {
    pub fn new(device: &Device, job_template: Job<()>) -> Self {
        Self {
            device: device.clone(),
            stored_device: stored_device::create_stored_device(&device.id, &device.info),
            job_template: Job {
                uses_cache: true,
                ..job_template
            },
        }
    }
}

/// The first run on one device. Its sample and the driver's cache stay on disk until it is dropped.
pub struct DeviceRecording {
    pub target: ApplicationTarget,
    pub(super) recording: Recording,
    pub(super) first_run: RunSummary,
    pub(super) sampled_launches: Vec<SampledLaunch>,
    cache_directory: ScratchDirectory,
}

pub struct ApplicationRunner<'a> {
    pub options: &'a ApplicationOptions,
    pub job_client: &'a JobClient,
    pub is_cancelled: CancellationCheck<'a>,
    /// Receives every event but [`ApplicationEvent::Finished`].
    pub report_progress: &'a dyn Fn(ApplicationEvent),
}

impl ApplicationRunner<'_> {
    /// The first of `targets` is the baseline.
    pub fn compare_targets(
        &self,
        targets: Vec<ApplicationTarget>,
    ) -> Result<Comparison, CompareError> {
        let mut recordings = Vec::new();
        for target in targets {
            recordings.push(self.record_device(target, recordings.first())?);
        }
        let recordings = Vec::from_iter(&recordings);
        let mut comparison = self.compare_recordings(&recordings)?;
        let mut replayer = LaunchReplayer::new(self, &recordings);
        comparison.program_launches = list_changed_launches(
            &comparison,
            &recordings,
            &self.options.command_args,
            &mut replayer,
        );
        Ok(comparison)
    }

    /// Runs the program with an empty driver cache. Without a `baseline` there is no timeout.
    pub fn record_device(
        &self,
        target: ApplicationTarget,
        baseline: Option<&DeviceRecording>,
    ) -> Result<DeviceRecording, CompareError> {
        self.report_status(format!("sampling launches on {}", target.device.id));
        let cache_directory = ScratchDirectory::new().map_err(|error| self.to_error(error))?;
        let (mut run, sampled_launches) = self.run_program(
            &target,
            &cache_directory,
            baseline,
            Some(LaunchWindow::default()),
        )?;
        Ok(DeviceRecording {
            first_run: RunSummary::new(&mut run),
            recording: run.recording,
            sampled_launches,
            cache_directory,
            target,
        })
    }

    /// Judges each of `recordings` against the first, for which it runs the program again. After a
    /// cancellation, the comparison has the results so far.
    pub fn compare_recordings(
        &self,
        recordings: &[&DeviceRecording],
    ) -> Result<Comparison, CompareError> {
        let [baseline, _, ..] = recordings else {
            let count = recordings.len();
            return Err(CompareError::TooFewOperands { count });
        };
        std::thread::spawn(TraceCollector::prune_old_sources);
        let context = Record::default().with_current_context();
        let mut columns = Vec::from_iter(recordings.iter().copied().map(ColumnRuns::new));
        let update_comparison = |columns: &[ColumnRuns]| {
            let comparison = build_comparison(columns, &context, self.options.is_timed, false);
            let progress = (
                timings::is_conclusive(&comparison),
                comparison.has_output_change(),
            );
            (self.report_progress)(ApplicationEvent::Partial(comparison));
            progress
        };
        let mut replayer = LaunchReplayer::new(self, recordings);
        for (column_index, column) in columns.iter_mut().enumerate() {
            let device = column.device;
            if column_index > 0 {
                let check = launches::check_launches(self, &mut replayer, baseline, device)?;
                column.launch_check = Some(check);
            }
            column.first_nan = nan::find_first_nan(&mut replayer, &device.sampled_launches);
        }
        drop(replayer);
        update_comparison(&columns);
        match self.run_rounds(&mut columns, &update_comparison) {
            Ok(()) | Err(CompareError::Cancelled) => {}
            Err(error) => return Err(error),
        }
        let (is_timed, is_cancelled) = (self.options.is_timed, (self.is_cancelled)());
        Ok(build_comparison(&columns, &context, is_timed, is_cancelled))
    }

    /// `update_comparison` returns whether the timings are conclusive, and whether output differs.
    fn run_rounds(
        &self,
        columns: &mut [ColumnRuns],
        update_comparison: &dyn Fn(&[ColumnRuns]) -> (bool, bool),
    ) -> Result<(), CompareError> {
        let options = self.options;
        let baseline = columns[0].device;
        let started_at = Instant::now();
        for round_count in 1.. {
            // The order rotates, so that no driver always follows the same one.
            let mut order = Vec::from_iter(0..columns.len());
            order.rotate_left(round_count % columns.len());
            order.retain(|index| columns[*index].needs_run(&columns[0]));
            let mut runs = Vec::new();
            for index in order {
                let device = columns[index].device;
                self.report_status(format!(
                    "round {round_count} on {}",
                    device.target.device.id
                ));
                runs.push((index, self.rerun_program(device, baseline, None)?.0));
            }
            for (index, mut run) in runs {
                columns[index].round_runs.push(RunSummary::new(&mut run));
            }
            let (is_conclusive, has_output_change) = update_comparison(columns);
            let elapsed = started_at.elapsed();
            let is_timing_complete = !options.is_timed
                || !baseline.first_run.program_run.uses_opencl
                || round_count >= options.max_round_count
                || elapsed > options.time_budget.saturating_mul(MAX_BUDGET_FACTOR)
                || can_stop_sampling(round_count, is_conclusive, elapsed > options.time_budget);
            let needs_confirmation = has_output_change && round_count < OUTPUT_ROUND_COUNT;
            if (is_timing_complete && !needs_confirmation)
                || !(columns[1..].iter()).any(|column| column.needs_run(&columns[0]))
            {
                break;
            }
        }
        Ok(())
    }

    /// Runs with the driver cache that the first run has filled.
    pub(super) fn rerun_program(
        &self,
        device: &DeviceRecording,
        baseline: &DeviceRecording,
        window: Option<LaunchWindow>,
    ) -> Result<(UnattendedRun, Vec<SampledLaunch>), CompareError> {
        self.run_program(
            &device.target,
            &device.cache_directory,
            Some(baseline),
            window,
        )
    }

    /// Launches are sampled only with a `window`.
    fn run_program(
        &self,
        target: &ApplicationTarget,
        cache_directory: &ScratchDirectory,
        baseline: Option<&DeviceRecording>,
        window: Option<LaunchWindow>,
    ) -> Result<(UnattendedRun, Vec<SampledLaunch>), CompareError> {
        let data_directory =
            Arc::new(ScratchDirectory::new().map_err(|error| self.to_error(error))?);
        let launch = UnattendedLaunch {
            launch: TraceLaunch {
                command_args: self.options.command_args.clone(),
                visible_drivers: VisibleDrivers::Selected(vec![Driver::clone(
                    &target.device.driver,
                )]),
                ..TraceLaunch::default()
            },
            cache_directory: cache_directory.path(),
            capture_request: window.map(|window| CaptureRequest {
                directory: data_directory.path().as_os_str().as_encoded_bytes().into(),
                max_bytes: self.options.max_sample_bytes,
                keeps_candidates: true,
                is_sampling: true,
                window,
                ..CaptureRequest::default()
            }),
            timeout: baseline.map(|baseline| {
                Duration::from_secs_f64(TIMEOUT_FACTOR * baseline.first_run.wall_seconds)
                    .max(target.job_template.limits.step_timeout)
            }),
        };
        let run = (launch.run_program(self.is_cancelled)).map_err(|error| self.to_error(error))?;
        if (self.is_cancelled)() {
            return Err(CompareError::Cancelled);
        }
        let launches = list_sampled_launches(&run.recording, &target.device.id, &data_directory);
        Ok((run, launches))
    }

    pub(super) fn report_status(&self, status_text: String) {
        tracing::debug!(status_text, "comparing a command");
        (self.report_progress)(ApplicationEvent::Status(status_text));
    }

    fn to_error(&self, error: std::io::Error) -> CompareError {
        let program = self.options.command_args.first();
        CompareError::Command {
            program: program.map_or_default(|name| name.to_string_lossy().into()),
            error,
        }
    }
}
