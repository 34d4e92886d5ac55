//! The job that verifies and times one plan on one device. It runs in a worker.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ProfileRequest;
use super::run::{self, ProfileCache, RunResult};
use crate::devices::Device;
use crate::doctor::probe::check_sub_device;
use crate::opencl::DeviceKind;
use crate::outcome::{Failure, Outcome};
use crate::runtime::worker::{DeviceSession, Reporter, WorkerContext};
use crate::runtime::{CancellationCheck, Dispatcher, Job, JobClass, JobClient, JobKind, JobResult};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProfileJob {
    pub device_index: usize,
    /// Runs on a sub-device of this size.
    pub compute_unit_count: Option<usize>,
    pub request: Arc<ProfileRequest>,
}

impl JobKind for ProfileJob {
    type Report = Box<RunResult>;

    fn job_class(&self) -> JobClass {
        JobClass::Timed {
            device_index: self.device_index,
        }
    }

    fn run(
        &self,
        worker: &mut WorkerContext,
        reporter: Reporter<Box<RunResult>>,
    ) -> Result<(), Failure> {
        let parent = worker.get_device(self.device_index)?;
        let (context, state) =
            worker.open_sub_device(self.device_index, self.compute_unit_count)?;
        // Leases are explicit, because a search verifies several configurations concurrently.
        let mut session = DeviceSession::with_explicit_leases(&reporter, context);
        if self.compute_unit_count.is_some() {
            // A timing on an unconfined sub-device would understate the kernel's scaling.
            check_sub_device(context, parent, &mut |phase| session.enter_phase(phase)).map_err(
                |failure| match failure.outcome {
                    Outcome::Wrong => Failure::unsupported(failure.message),
                    _ => failure,
                },
            )?;
        }
        let cache = state.get_or_default::<ProfileCache>();
        let (mut run_result, worker_status) = run::run_profile(&mut session, cache, &self.request);
        run_result.disturbance = session.describe_disturbance();
        if self.compute_unit_count.is_some() {
            *cache = ProfileCache::default();
        }
        reporter.send_report(Box::new(run_result));
        worker_status
    }

    fn failure_mut(run_result: &mut Box<RunResult>) -> Option<&mut Failure> {
        run_result.failure.as_mut()
    }
}

impl ProfileJob {
    /// Returns a job on all compute units of `device`.
    pub fn create_job<E: 'static>(
        dispatcher: &Dispatcher<E>,
        device: &Device,
        request: ProfileRequest,
    ) -> Job<Self> {
        let work = Self {
            device_index: device.key.device_index,
            compute_unit_count: None,
            request: Arc::new(request),
        };
        // Oclgrind stops reporting once a process has logged 1,000 errors.
        let needs_new_worker = device.info.capabilities.kind == DeviceKind::Simulator;
        Job {
            needs_new_worker,
            ..device.create_job(dispatcher, work)
        }
    }
}

/// Runs profile requests synchronously, for background tasks.
#[derive(Clone, Copy)]
pub struct ProfileClient<'a> {
    pub job_client: &'a JobClient,
    pub is_cancelled: CancellationCheck<'a>,
}

impl ProfileClient<'_> {
    /// Runs `template` with its request replaced.
    pub fn run_request(self, template: &Job<ProfileJob>, request: ProfileRequest) -> RunResult {
        let mut job = template.clone();
        job.work.request = Arc::new(request);
        self.run_job(job).0
    }

    pub fn run_job(self, job: Job<ProfileJob>) -> (RunResult, JobResult) {
        let mut reported_result = None;
        let job_result = self
            .job_client
            .run_job(job, self.is_cancelled, |run_result| {
                reported_result = Some(*run_result)
            });
        let mut run_result = reported_result.unwrap_or_else(|| {
            RunResult::from_failure(Failure::failed("the worker reported no result"))
        });
        run_result.cpu_time = job_result.cpu_time;
        run_result.record_job_result(job_result.result.clone(), &job_result.captured_output);
        (run_result, job_result)
    }
}
