//! Starts the stack sampler for a slow build, and the unwinder for a crashed one.

use std::sync::Arc;

use super::job::BuildReport;
use super::state::BuildEvent;
use crate::outcome::Phase;
use crate::runtime::{CancellationToken, Dispatcher, JobId, JobResult, JobStatus, JobUpdate};
use crate::stacks::task::{BacktraceTask, ProfileUpdate};
use crate::stacks::{SLOW_BUILD_THRESHOLD, SamplingScope, SamplingTask, StackProfile};

/// A build is also sampled once it has used this fraction of a limit.
const SAMPLING_LIMIT_FRACTION: f64 = 0.25;

#[derive(Debug)]
pub(super) enum BuildUpdate {
    Job(JobUpdate<BuildReport>),
    Sampled(Arc<StackProfile>),
    /// The result of a crashed job, which was withheld until its backtrace was ready.
    Unwound(Arc<StackProfile>, JobResult),
}

/// The stacks of one build. Dropping it stops the sampler.
#[derive(Debug, Default)]
pub(super) struct BuildStacks {
    pub stack_profile: Option<Arc<StackProfile>>,
    cancellation_token: Option<CancellationToken>,
}

impl Drop for BuildStacks {
    fn drop(&mut self) {
        if let Some(token) = &self.cancellation_token {
            token.cancel();
        }
    }
}

impl BuildStacks {
    /// Returns the job's update, unless `update` was only about stacks or has been withheld.
    pub fn apply_update(
        &mut self,
        job_id: JobId,
        update: BuildUpdate,
        dispatcher: &Dispatcher<BuildEvent>,
    ) -> Option<JobUpdate<BuildReport>> {
        match update {
            BuildUpdate::Sampled(profile) => {
                if profile.format_summary_line().is_some() {
                    self.stack_profile = Some(profile);
                }
                None
            }
            BuildUpdate::Unwound(profile, mut job_result) => {
                correct_crash_library(&mut job_result, &profile);
                self.stack_profile = Some(profile);
                Some(JobUpdate::Finished(job_result))
            }
            BuildUpdate::Job(JobUpdate::Finished(mut job_result)) => {
                let Some(dump) = job_result
                    .crash
                    .as_mut()
                    .and_then(|crash| crash.dump.take())
                else {
                    return Some(JobUpdate::Finished(job_result));
                };
                dispatcher.spawn_task(BacktraceTask(dump), move |update: ProfileUpdate| {
                    let update = BuildUpdate::Unwound(update.profile, job_result.clone());
                    BuildEvent { job_id, update }
                });
                None
            }
            BuildUpdate::Job(update) => {
                if let JobUpdate::StatusChanged(status) = &update
                    && self.cancellation_token.is_none()
                    && should_sample_build(status, dispatcher.limits().memory_limit_bytes)
                {
                    self.start_sampler(job_id, status.worker_pid, dispatcher);
                }
                Some(update)
            }
        }
    }

    fn start_sampler(&mut self, job_id: JobId, pid: u32, dispatcher: &Dispatcher<BuildEvent>) {
        let task = SamplingTask {
            pid,
            scope: SamplingScope::Worker,
            cancellation_token: self.cancellation_token.insert(Default::default()).clone(),
            duration: None,
        };
        dispatcher.spawn_task(task, move |update: ProfileUpdate| BuildEvent {
            job_id,
            update: BuildUpdate::Sampled(update.profile),
        });
    }
}

/// A driver's own handler may raise the signal again, from libc. The backtrace has the first fault.
fn correct_crash_library(job_result: &mut JobResult, profile: &StackProfile) -> Option<()> {
    let frame = profile.thread_stacks.first()?.frames.first()?;
    let library = profile.get_function(frame.function_id).library.as_ref()?;
    let path = job_result.crash.as_mut()?.library_name.as_mut()?;
    let name = path.rsplit('/').next()?;
    if name.starts_with("libc.") && !library.is_runtime() {
        let failure = job_result.result.as_mut().err()?;
        failure.message = failure.message.replace(name, &library.name);
        *path = library.path.display().to_string();
    }
    Some(())
}

fn should_sample_build(status: &JobStatus, memory_limit_bytes: u64) -> bool {
    let threshold = SLOW_BUILD_THRESHOLD.min(status.timeout.mul_f64(SAMPLING_LIMIT_FRACTION));
    // Only a sample's elapsed time excludes the wait for a core.
    status.usage_sample.is_some_and(|(_, resident_bytes)| {
        status.elapsed >= threshold
            || resident_bytes as f64 > memory_limit_bytes as f64 * SAMPLING_LIMIT_FRACTION
    }) && status.phase != Phase::Load
}
