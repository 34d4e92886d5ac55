//! Runs a reduction on a background thread, and builds its candidates in workers.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use super::launch::{LaunchReduction, LaunchTask};
use super::output::{OutputWriter, ReductionOutput};
use super::report::SPIRV_PLACEHOLDER;
use super::{BuildAttempt, CandidateBuilder, Reducer, ReductionOutcome, ReductionProgress};
use crate::build::job::{BuildJob, BuildReport};
use crate::build::{DiagnosticSeverity, FlattenError, Source};
use crate::devices::work_group_multiple;
use crate::output::OutputError;
use crate::runtime::{
    BackgroundTask, CancellationCheck, CancellationToken, EventSink, HostError, Job, JobClient,
    JobResult,
};

/// Additional threads are mostly wasted, since an accepted candidate makes the others stale.
const MAX_THREAD_COUNT: usize = 8;
/// A blocked compiler uses no CPU time, so the wall-clock timeout is this multiple of the CPU
/// limit.
const WALL_TIMEOUT_FACTOR: u32 = 6;
/// The time that loading the compiler can add to the first build of a new process.
const COLD_START_DURATION: Duration = Duration::from_secs(4);
const TRIVIAL_KERNEL_CPU_LIMIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct ReduceTask {
    pub source: Arc<Source>,
    /// A build job for each device, the target first. It is cloned for every candidate.
    pub job_templates: Vec<Job<BuildJob>>,
    pub output: Option<ReductionOutput>,
    /// For a spec. Without an `output`, it is known to build.
    pub launch: Option<LaunchTask>,
    pub cancellation_token: CancellationToken,
}

#[derive(Debug)]
pub enum ReduceEvent {
    Progress(ReductionProgress),
    Finished(Result<ReductionOutcome, ReduceError>),
}

#[derive(Debug, thiserror::Error)]
pub enum ReduceError {
    #[error("a reduction is already running")]
    AlreadyRunning,
    #[error("cannot reduce: the target device is no longer enumerated")]
    UnknownDevice,
    #[error("cannot launch the spec: no selected device may run it; name a GPU with --device")]
    NoLaunchDevice,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Flatten(#[from] FlattenError),
    #[error(transparent)]
    Output(#[from] OutputError),
    #[error(transparent)]
    Host(#[from] HostError),
}

struct WorkerCandidateBuilder<'a> {
    client: &'a JobClient,
    task: &'a ReduceTask,
    /// Aborts the reduction, since the outcome of an affected build is meaningless.
    host_error: OnceLock<HostError>,
}

impl CandidateBuilder for WorkerCandidateBuilder<'_> {
    fn device_count(&self) -> usize {
        self.task.job_templates.len()
    }

    fn build_source(
        &self,
        device_index: usize,
        text: &str,
        cpu_limit: Option<Duration>,
        is_cancelled: CancellationCheck,
    ) -> BuildAttempt {
        self.build_candidate(
            self.task.job_templates[device_index].clone(),
            text,
            cpu_limit,
            is_cancelled,
        )
    }

    /// Takes the minimum of two builds, since a compiler's first build is slower.
    fn measure_trivial_kernel_time(&self, is_cancelled: CancellationCheck) -> Duration {
        let job = create_candidate_job(
            self.task.job_templates[0].clone(),
            work_group_multiple::KERNEL_SOURCE,
            Some(TRIVIAL_KERNEL_CPU_LIMIT),
        );
        let job_results = (0..2).map(|_| self.run_job(job.clone(), is_cancelled, |_| {}));
        job_results
            .map_while(|job_result| job_result.result.is_ok().then_some(job_result.cpu_time))
            .min()
            .unwrap_or_default()
    }

    fn build_in_new_process(
        &self,
        text: &str,
        cpu_limit: Option<Duration>,
        is_cancelled: CancellationCheck,
    ) -> BuildAttempt {
        let job = Job {
            needs_new_worker: true,
            ..self.task.job_templates[0].clone()
        };
        self.build_candidate(
            job,
            text,
            cpu_limit.map(|limit| limit + COLD_START_DURATION),
            is_cancelled,
        )
    }
}

fn create_candidate_job(
    mut job: Job<BuildJob>,
    text: &str,
    cpu_limit: Option<Duration>,
) -> Job<BuildJob> {
    job.work.source = Arc::new(job.work.source.with_flattened_text(text));
    job.work.should_warm_up = cpu_limit.is_some() && !job.needs_new_worker;
    job.limits.cpu_time_limit = cpu_limit;
    job.limits.step_timeout = cpu_limit.map_or(job.limits.step_timeout, |limit| {
        (limit * WALL_TIMEOUT_FACTOR).min(job.limits.step_timeout)
    });
    job
}

impl WorkerCandidateBuilder<'_> {
    fn run_job(
        &self,
        job: Job<BuildJob>,
        is_cancelled: CancellationCheck,
        on_report: impl FnMut(BuildReport),
    ) -> JobResult {
        let job_result = self.client.run_job(job, is_cancelled, on_report);
        if let Some(error) = &job_result.host_error {
            self.host_error.get_or_init(|| error.clone());
            self.task.cancellation_token.cancel();
        }
        job_result
    }

    fn build_candidate(
        &self,
        job: Job<BuildJob>,
        text: &str,
        cpu_limit: Option<Duration>,
        is_cancelled: CancellationCheck,
    ) -> BuildAttempt {
        let mut error = None;
        let job_result = self.run_job(
            create_candidate_job(job, text, cpu_limit),
            is_cancelled,
            |report| {
                if let BuildReport::Compiled(compiler_output) = report {
                    error = compiler_output
                        .diagnostics
                        .into_iter()
                        .find(|diagnostic| diagnostic.severity == DiagnosticSeverity::Error);
                }
            },
        );
        BuildAttempt {
            outcome: job_result.outcome(),
            phase: job_result.phase,
            error_message: error.map_or_else(|| job_result.message().into(), |error| error.message),
            signal_name: job_result.crash.map(|crash| crash.signal_name),
            duration_seconds: job_result.build_time.as_secs_f64(),
        }
    }
}

impl BackgroundTask for ReduceTask {
    type Event = ReduceEvent;

    fn run(self, client: &JobClient, sink: &EventSink<ReduceEvent>) {
        sink.send(ReduceEvent::Finished(run_reduction(&self, client, sink)));
    }
}

fn run_reduction(
    task: &ReduceTask,
    client: &JobClient,
    sink: &EventSink<ReduceEvent>,
) -> Result<ReductionOutcome, ReduceError> {
    let writer = Mutex::new(OutputWriter::new(task.output.as_ref()));
    let report_progress = |progress: ReductionProgress| {
        let mut writer = writer.lock().unwrap_or_else(PoisonError::into_inner);
        writer.write_reduction_step(&progress);
        if writer.error.is_some() {
            task.cancellation_token.cancel();
        }
        sink.send(ReduceEvent::Progress(progress));
    };
    let compilers = WorkerCandidateBuilder {
        client,
        task,
        host_error: OnceLock::new(),
    };
    let reducer = Reducer {
        candidate_builder: &compilers,
        thread_count: crate::os::get_core_count().min(MAX_THREAD_COUNT),
        build_timeout: task.job_templates[0].limits.step_timeout,
        is_cancelled: &|| task.cancellation_token.is_cancelled() || client.is_shutting_down(),
        report_progress: &report_progress,
    };
    let reduce_launch = |launch, text: &str| {
        let reduction = LaunchReduction {
            task: launch,
            job_client: client,
            host_error: &compilers.host_error,
            // A launch uses several cores itself.
            thread_count: (reducer.thread_count / 2).max(1),
            is_cancelled: reducer.is_cancelled,
            report_progress: &report_progress,
        };
        let outcome = reduction.run_reduction(text)?;
        let progress = writer
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .latest_progress
            .clone();
        Ok((outcome, progress))
    };
    let outcome = match (&task.launch, task.source.flatten_includes()) {
        (Some(launch), Err(FlattenError::NoText)) if !launch.should_reduce => {
            reduce_launch(launch, SPIRV_PLACEHOLDER).map(|(outcome, _)| outcome)
        }
        (_, Err(error)) => Err(error.into()),
        (None, Ok(text)) => Ok(reducer.reduce_source(&text)),
        (Some(launch), Ok(text)) if task.output.is_none() => {
            reduce_launch(launch, &text).map(|(outcome, _)| outcome)
        }
        (Some(launch), Ok(text)) => {
            let launched_text = launch.extract_launched_text(&text);
            reduce_any_failure(&reducer, &text, &launched_text, || {
                reduce_launch(launch, &text)
            })
        }
    };
    let writer = writer.into_inner().unwrap_or_else(PoisonError::into_inner);
    writer.finish_output()?;
    match compilers.host_error.into_inner() {
        Some(error) => Err(error.into()),
        None => outcome,
    }
}

/// A failure to build the launched kernels takes precedence over one of the launch, and that over a
/// failure in the rest of the source.
fn reduce_any_failure(
    reducer: &Reducer,
    text: &str,
    launched_text: &str,
    reduce_launch: impl FnOnce() -> Result<(ReductionOutcome, ReductionProgress), ReduceError>,
) -> Result<ReductionOutcome, ReduceError> {
    let reduce_build = || {
        Some(reducer.reduce_source(text)).filter(|outcome| *outcome != ReductionOutcome::NoFailure)
    };
    let has_build_failure = reducer.has_build_failure(launched_text);
    if has_build_failure && let Some(outcome) = reduce_build() {
        return Ok(outcome);
    }
    let (outcome, progress) = reduce_launch()?;
    let is_unexplained = progress
        .diagnosis
        .as_ref()
        .is_some_and(|diagnosis| !diagnosis.has_failure());
    if is_unexplained && !has_build_failure {
        if let Some(outcome) = reduce_build() {
            return Ok(outcome);
        }
        (reducer.report_progress)(progress);
    }
    Ok(outcome)
}
