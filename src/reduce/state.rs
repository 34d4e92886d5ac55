//! The state of the latest reduction. Only one runs at a time, since it uses every core.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::launch::{Diagnosis, FaultClassification, LaunchTask};
use super::output::ReductionOutput;
use super::task::{ReduceError, ReduceEvent, ReduceTask};
use super::{ReductionOutcome, ReductionProgress};
use crate::build::Source;
use crate::build::job::BuildJob;
use crate::build::watched_file::WatchedFile;
use crate::devices::{Controller, Device, DeviceKey};
use crate::os::paths::normalize_path;
use crate::output::OutputFile;
use crate::profile::LaunchPlan;
use crate::runtime::{CancellationToken, Dispatcher};
use crate::text;

pub struct Reduction {
    pub source: Arc<Source>,
    /// The id of the target device, followed by those of the other devices.
    pub device_ids: Vec<String>,
    /// For a spec that may be launched.
    pub plan: Option<LaunchPlan>,
    pub output: Option<ReductionOutput>,
    pub progress: ReductionProgress,
    /// The line count of the original and of each accepted candidate.
    pub line_counts: Vec<usize>,
    /// `None` while the reduction runs.
    pub result: Option<Result<ReductionOutcome, ReduceError>>,
    total_duration: Option<Duration>,
    started_at: Instant,
    cancellation_token: CancellationToken,
}

impl Reduction {
    pub fn is_running(&self) -> bool {
        self.result.is_none()
    }

    /// Whether the reduction's input is the current content of `file`.
    pub fn matches_file(&self, file: &WatchedFile) -> bool {
        file.sources
            .iter()
            .flatten()
            .any(|source| *source == self.source)
    }

    /// The smallest source so far is retained.
    pub fn cancel(&self) {
        self.cancellation_token.cancel();
    }

    pub fn elapsed(&self) -> Duration {
        self.total_duration
            .unwrap_or_else(|| self.started_at.elapsed())
    }

    /// Returns the line counts of the original and of the smallest source so far.
    pub fn get_line_counts(&self) -> (usize, usize) {
        (
            self.line_counts.first().copied().unwrap_or(0),
            self.line_counts.last().copied().unwrap_or(0),
        )
    }

    pub fn target_id(&self) -> &str {
        let diagnosis = self.progress.diagnosis.as_ref();
        diagnosis.map_or(&self.device_ids[0], |diagnosis| &diagnosis.device_id)
    }

    /// Whether there is a smaller source, or at least a failure to reduce.
    pub fn has_result(&self) -> bool {
        self.progress.failure_signature.is_some()
            && !matches!(self.result, Some(Ok(ReductionOutcome::NoFailure)))
    }

    pub fn list_reference_ids(&self) -> Vec<&str> {
        self.progress
            .reference_device_indices
            .iter()
            .map(|index| self.device_ids[*index].as_str())
            .collect()
    }

    /// Describes the failure, the progress and the outcome in a few sentences.
    pub fn format_summary(&self) -> String {
        let device = self.target_id();
        let signature = match (&self.result, &self.progress.failure_signature) {
            (Some(Err(error)), _) => return error.to_string(),
            (Some(Ok(ReductionOutcome::NoFailure)), _) => {
                return format!("Every build on {device} succeeded: no failure to reduce.");
            }
            (Some(Ok(ReductionOutcome::Diagnosed)), _) => {
                return self
                    .progress
                    .diagnosis
                    .as_deref()
                    .map_or("", |diagnosis| self.explain_no_reduction(diagnosis))
                    .into();
            }
            (None, None) if self.plan.is_some() => {
                return format!("Looking for a failure on {device}, and for its cause.");
            }
            (Some(_), None) => {
                return "Reduction cancelled before the failure was reproduced.".into();
            }
            (None, None) => {
                return format!(
                    "Measuring the failure on {device}, and finding reference devices."
                );
            }
            (_, Some(signature)) => signature,
        };
        let mut sentences = format!("{device} {signature}");
        let rate = self.progress.reproduction_rate;
        if rate.is_intermittent() {
            sentences += &format!(
                ", in {} of {} attempts",
                rate.failure_count, rate.attempt_count
            );
        }
        let (original_count, reduced_count) = self.get_line_counts();
        sentences += &format!(
            ". Reduced from {} to {reduced_count}.",
            text::format_count(original_count, "line")
        );
        let reproducer = self.progress.get_reduced_launch();
        if let Some(reproducer) = reproducer {
            let size = text::format_bytes(reproducer.program.estimate_device_bytes() as u64);
            sentences += &format!(
                " The launch is {}, with {size} of buffers: {}.",
                reproducer.describe_launch(),
                reproducer.failure_message
            );
        }
        match self.result {
            Some(Ok(ReductionOutcome::Confirmed)) => {
                sentences += " Confirmed at the full timeout.";
                if let Some(summary) =
                    reproducer.and_then(|reproducer| reproducer.check_summary.as_ref())
                {
                    sentences += &format!(" `check` finds {summary}.");
                }
                let reference_ids = self.list_reference_ids();
                if !reference_ids.is_empty() {
                    sentences += &format!(" The source builds on {}.", reference_ids.join(", "));
                }
            }
            Some(_) => sentences += " Cancelled: the result is not confirmed at the full timeout.",
            None => {}
        }
        sentences
    }

    fn explain_no_reduction(&self, diagnosis: &Diagnosis) -> &'static str {
        match diagnosis.verdict {
            _ if self.output.is_none() => "Not reduced.",
            FaultClassification::Driver => {
                "Not reduced: the failure does not recur in a launch that Oclgrind can validate."
            }
            FaultClassification::NoFailure => "No failure to reduce.",
            FaultClassification::Kernel | FaultClassification::Undecided => {
                "Not reduced: the result would not be a valid bug report."
            }
        }
    }

    fn is_writing(&self, path: &Path) -> bool {
        let path = normalize_path(&self.source.working_directory.join(path));
        self.is_running()
            && self
                .output
                .as_ref()
                .is_some_and(|output| output.source_file.resolved_path() == path)
    }

    fn apply_event(&mut self, event: ReduceEvent) {
        match event {
            ReduceEvent::Progress(progress) => {
                if !Arc::ptr_eq(&progress.source_text, &self.progress.source_text) {
                    self.line_counts.push(progress.source_text.lines().count());
                }
                self.progress = progress;
            }
            ReduceEvent::Finished(result) => {
                self.result = Some(result);
                self.total_duration = Some(self.started_at.elapsed());
            }
        }
    }
}

pub struct ReductionState {
    pub latest_reduction: Option<Reduction>,
    pub(super) dispatcher: Dispatcher<ReduceEvent>,
}

impl ReductionState {
    pub fn new(dispatcher: Dispatcher<ReduceEvent>) -> Self {
        Self {
            latest_reduction: None,
            dispatcher,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.latest_reduction
            .as_ref()
            .is_some_and(Reduction::is_running)
    }

    /// Whether `path` is the output of a running reduction.
    pub fn is_writing(&self, path: &Path) -> bool {
        self.latest_reduction
            .as_ref()
            .is_some_and(|reduction| reduction.is_writing(path))
    }

    pub fn cancel(&self) {
        if let Some(reduction) = &self.latest_reduction {
            reduction.cancel();
        }
    }

    pub fn apply_event(&mut self, event: ReduceEvent) {
        if let Some(reduction) = &mut self.latest_reduction {
            reduction.apply_event(event);
        }
    }
}

impl Controller<'_, ReductionState> {
    /// Every other device, selected or not, may serve as a reference.
    pub fn start_reduction(
        &mut self,
        source: Arc<Source>,
        target: DeviceKey,
        output_file: Option<OutputFile>,
    ) -> Result<(), ReduceError> {
        let output = output_file.map(|source_file| ReductionOutput {
            source_file,
            input_paths: Vec::new(),
        });
        self.spawn_reduction(source, target, output, None)
    }

    pub(super) fn spawn_reduction(
        &mut self,
        source: Arc<Source>,
        target: DeviceKey,
        output: Option<ReductionOutput>,
        launch: Option<LaunchTask>,
    ) -> Result<(), ReduceError> {
        if self.is_busy() {
            return Err(ReduceError::AlreadyRunning);
        }
        let mut devices = vec![
            self.inventory
                .find_device(target)
                .ok_or(ReduceError::UnknownDevice)?,
        ];
        devices.extend(
            self.inventory
                .iter_build_devices()
                .filter(|device| device.key != target),
        );
        let create_job = |device: &&Device| {
            let build_job = BuildJob {
                device_index: device.key.device_index,
                source: source.clone(),
                should_warm_up: false,
            };
            device.create_job(&self.dispatcher, build_job)
        };
        let cancellation = CancellationToken::default();
        let plan = launch.as_ref().map(|launch| launch.plan.clone());
        let task = ReduceTask {
            source: source.clone(),
            job_templates: devices.iter().map(create_job).collect(),
            output: output.clone(),
            launch,
            cancellation_token: cancellation.clone(),
        };
        self.dispatcher.spawn_task(task, std::convert::identity);
        self.latest_reduction = Some(Reduction {
            source,
            device_ids: devices.iter().map(|device| device.id.clone()).collect(),
            plan,
            output,
            progress: ReductionProgress::default(),
            line_counts: Vec::new(),
            result: None,
            total_duration: None,
            started_at: Instant::now(),
            cancellation_token: cancellation,
        });
        Ok(())
    }
}
