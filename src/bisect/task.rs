//! The background tasks of a bisection: reading its inputs, and attempts on versions.

use std::ffi::OsString;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::pair::PairResult;
use super::{Attempt, BisectError, Subject};
use crate::compare::error::CompareError;
use crate::compare::kernels::{KernelReader, UserKernel};
use crate::compare::{ComparisonTask, TimingTarget, TimingTask};
use crate::devices::{Device, Driver};
use crate::history::StoredResult;
use crate::installer::conda::Release;
use crate::os::program::{Termination, describe_shell_status};
use crate::os::{self, ScratchDirectory};
use crate::outcome::Outcome;
use crate::profile::job::{ProfileClient, ProfileJob};
use crate::profile::{LaunchPlan, ProfileMode, ProfileRequest};
use crate::runtime::{BackgroundTask, CancellationToken, EventSink, Job, JobClient};
use crate::text;
use crate::trace::unattended::UnattendedLaunch;
use crate::trace::{TraceLaunch, VisibleDrivers};
use crate::watch::LoadOptions;

/// Each build may use up to the memory limit.
const MAX_CONCURRENT_BUILD_COUNT: usize = 4;

/// The subject with its files read, so that every version gets the same content.
#[derive(Clone, Debug)]
pub enum Workload {
    Kernel(Arc<UserKernel>),
    Command(Vec<OsString>),
}

#[derive(Debug)]
pub enum BisectEvent {
    /// With the release of each of the inventory's drivers.
    Prepared(Result<Workload, BisectError>, Vec<Option<Release>>),
    /// With the index of the version.
    Attempted(usize, Attempt),
    Compared([usize; 2], PairResult),
    Status(String),
    StepFinished(Result<(), BisectError>),
}

pub(super) struct PrepareTask {
    pub subject: Subject,
    pub load_options: LoadOptions,
    pub allows_commands: bool,
    pub drivers: Vec<Arc<Driver>>,
}

impl BackgroundTask for PrepareTask {
    type Event = BisectEvent;

    fn run(self, _: &JobClient, sink: &EventSink<BisectEvent>) {
        let workload = match self.subject {
            Subject::Command(args) => Ok(Workload::Command(args)),
            Subject::File(path) => UserKernel::from_path(
                &path,
                &self
                    .load_options
                    .option_sets
                    .first()
                    .cloned()
                    .unwrap_or_default(),
                &self.load_options.parameter_values,
                &mut KernelReader::new(self.allows_commands),
            )
            .map(|kernel| Workload::Kernel(kernel.into()))
            .map_err(BisectError::from),
        };
        let releases = self
            .drivers
            .iter()
            .map(|driver| Release::from_driver(driver));
        sink.send(BisectEvent::Prepared(workload, releases.collect()));
    }
}

/// A version, as a task sees it.
pub(super) struct Target {
    pub version_index: usize,
    pub device: Device,
    pub job_template: Job<()>,
}

impl Target {
    pub fn create_profile_job(&self, plan: &LaunchPlan) -> Job<ProfileJob> {
        self.job_template.with_work(ProfileJob {
            device_index: self.device.key.device_index,
            compute_unit_count: None,
            request: Arc::new(ProfileRequest::new(plan.clone(), ProfileMode::Verify)),
        })
    }
}

/// Runs another feature's task on this thread, and returns its last event.
pub(super) fn run_nested_task<T: BackgroundTask<Event: Send>>(
    task: T,
    client: &JobClient,
) -> Option<T::Event> {
    let (sender, receiver) = mpsc::channel();
    task.run(client, &EventSink::new(move |event| _ = sender.send(event)));
    receiver.try_iter().last()
}

/// Runs `task` on `targets` in interleaved rounds, and returns a result for each that has one.
pub(super) fn run_rounds(
    targets: &[&Target],
    task: ComparisonTask,
    (max_round_count, time_budget): (usize, Duration),
    cancellation_token: &CancellationToken,
    client: &JobClient,
) -> Vec<StoredResult> {
    let convert_target = |target: &&Target| TimingTarget {
        device_id: target.device.id.clone(),
        device_index: target.device.key.device_index,
        job_template: target.job_template.clone(),
    };
    let timing_task = TimingTask {
        targets: targets.iter().map(convert_target).collect(),
        tasks_by_subject: vec![vec![Some(task); targets.len()]],
        is_paired: targets.len() > 1,
        time_budget,
        max_round_count,
        cancellation_token: cancellation_token.clone(),
    };
    run_nested_task(timing_task, client).map_or_default(|progress| progress.results)
}

/// One attempt on each target, each in a new process.
pub(super) struct AttemptTask {
    pub workload: Workload,
    pub targets: Vec<Target>,
    pub cancellation_token: CancellationToken,
}

impl BackgroundTask for AttemptTask {
    type Event = BisectEvent;

    fn run(self, client: &JobClient, sink: &EventSink<BisectEvent>) {
        let run_attempt = |target: &Target| {
            let started_at = Instant::now();
            let attempt = self.attempt_workload(target, client)?;
            if self.is_cancelled(client) {
                return Ok(());
            } else if attempt.outcome == Outcome::Cancelled {
                return Err(BisectError::Host(attempt.message));
            }
            let wall_seconds = started_at.elapsed().as_secs_f64();
            sink.send(BisectEvent::Attempted(
                target.version_index,
                Attempt {
                    wall_seconds,
                    ..attempt
                },
            ));
            Ok(())
        };
        let concurrency = match &self.workload {
            Workload::Kernel(kernel) if kernel.launch_plan.is_none() => {
                os::get_core_count().clamp(1, MAX_CONCURRENT_BUILD_COUNT)
            }
            _ => 1,
        };
        let mut chunks = self
            .targets
            .chunks(concurrency)
            .take_while(|_| !self.is_cancelled(client));
        let result = chunks.try_for_each(|targets| {
            std::thread::scope(|scope| {
                let threads = Vec::from_iter(
                    targets
                        .iter()
                        .map(|target| scope.spawn(|| run_attempt(target))),
                );
                threads
                    .into_iter()
                    .flat_map(|thread| thread.join())
                    .collect()
            })
        });
        sink.send(BisectEvent::StepFinished(result));
    }
}

fn create_attempt(outcome: Outcome, message: String) -> Attempt {
    Attempt {
        outcome,
        message,
        wall_seconds: 0.0,
        output_hash: 0,
    }
}

impl AttemptTask {
    fn is_cancelled(&self, client: &JobClient) -> bool {
        self.cancellation_token.is_cancelled() || client.is_shutting_down()
    }

    fn attempt_workload(
        &self,
        target: &Target,
        client: &JobClient,
    ) -> Result<Attempt, BisectError> {
        let kernel = match &self.workload {
            Workload::Kernel(kernel) => kernel,
            Workload::Command(args) => {
                return self.attempt_command(args, target, client).map_err(|error| {
                    let program = args
                        .first()
                        .map_or_default(|name| name.to_string_lossy().into());
                    CompareError::Command { program, error }.into()
                });
            }
        };
        let Some(plan) = &kernel.launch_plan else {
            let task = ComparisonTask::Build {
                kernel: UserKernel::clone(kernel),
                is_cold: true,
            };
            let results = run_rounds(
                &[target],
                task,
                (1, Duration::ZERO),
                &self.cancellation_token,
                client,
            );
            return Ok(match results.into_iter().next() {
                Some(result) => create_attempt(result.outcome, result.message),
                None => create_attempt(Outcome::Cancelled, "the build returned no result".into()),
            });
        };
        let profile_client = ProfileClient {
            job_client: client,
            is_cancelled: &|| self.is_cancelled(client),
        };
        let (run_result, _) = profile_client.run_job(Job {
            needs_new_worker: true,
            ..target.create_profile_job(plan)
        });
        Ok(match run_result.failure {
            Some(failure) => create_attempt(failure.outcome, failure.message),
            None => Attempt {
                output_hash: run_result.output_hash,
                ..create_attempt(Outcome::Ok, String::new())
            },
        })
    }

    fn attempt_command(
        &self,
        args: &[OsString],
        target: &Target,
        client: &JobClient,
    ) -> std::io::Result<Attempt> {
        let cache_directory = ScratchDirectory::new()?;
        let timeout = target.job_template.limits.step_timeout;
        let launch = UnattendedLaunch {
            launch: TraceLaunch {
                command_args: args.to_vec(),
                visible_drivers: VisibleDrivers::Selected(vec![Driver::clone(
                    &target.device.driver,
                )]),
                ..TraceLaunch::default()
            },
            cache_directory: cache_directory.path(),
            capture_request: None,
            timeout: Some(timeout),
        };
        let run = launch.run_program(&|| self.is_cancelled(client))?;
        let outcome = match Termination::from_shell_status(run.exit_status) {
            _ if run.is_killed => {
                let timeout = text::format_seconds(timeout.as_secs_f64());
                return Ok(create_attempt(
                    Outcome::TimedOut,
                    format!("killed after the timeout of {timeout}"),
                ));
            }
            Termination::Success => return Ok(create_attempt(Outcome::Ok, String::new())),
            Termination::Crash => Outcome::Crashed,
            Termination::Stopped | Termination::Error => Outcome::Failed,
        };
        let stderr = String::from_utf8_lossy(&run.stderr.bytes);
        let last_line = stderr.trim_end().lines().next_back();
        let detail = last_line.map_or_default(|line| format!(": {}", line.trim()));
        Ok(create_attempt(
            outcome,
            describe_shell_status(run.exit_status) + &detail,
        ))
    }
}
