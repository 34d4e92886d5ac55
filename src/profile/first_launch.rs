//! The job that builds a spec's source, and then launches its kernels once. It runs in a worker.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::run::{self, ProfileCache};
use super::{LaunchPlan, ProfileMode, ProfileRequest};
use crate::build::job::{BuildJob, BuildReport};
use crate::build::launch::{EventConstructor, FirstLaunch, LaunchSubmitter};
use crate::build::state::BuildEvent;
use crate::outcome::Failure;
use crate::runtime::worker::{DeviceSession, Reporter, WorkerContext};
use crate::runtime::{Dispatcher, Job, JobClass, JobId, JobKind, WorkerReuse};

#[derive(Serialize, Deserialize)]
pub struct FirstLaunchJob {
    #[serde(rename = "build")]
    build_job: BuildJob,
    /// With the build's source.
    plan: LaunchPlan,
}

impl JobKind for FirstLaunchJob {
    type Report = BuildReport;

    fn job_class(&self) -> JobClass {
        JobClass::Compile
    }

    fn worker_reuse(&self) -> WorkerReuse {
        WorkerReuse::AfterSuccess
    }

    fn run(
        &self,
        worker: &mut WorkerContext,
        reporter: Reporter<BuildReport>,
    ) -> Result<(), Failure> {
        let (program, mut artifact) = self.build_job.build_program(worker, &reporter)?;
        let (context, _) = worker.open_device(self.build_job.device_index)?;
        let mut session = DeviceSession::with_explicit_leases(&reporter, context);
        let mut cache = ProfileCache::with_program(self.build_job.source.clone(), program);
        let request = ProfileRequest::new(self.plan.clone(), ProfileMode::Launch);
        let (run_result, _) = run::run_profile(&mut session, &mut cache, &request);
        run_result.failure.map_or(Ok(()), Err)?;
        artifact.launch_seconds = Some(run_result.first_run_seconds);
        reporter.send_report(BuildReport::Artifact(artifact));
        Ok(())
    }
}

impl LaunchSubmitter for LaunchPlan {
    fn submit_job(
        &self,
        dispatcher: &Dispatcher<BuildEvent>,
        job: Job<BuildJob>,
        to_event: EventConstructor,
    ) -> JobId {
        let mut plan = self.clone();
        plan.program.source = job.work.source.clone();
        let build = job.work.clone();
        dispatcher.submit_job(
            job.with_work(FirstLaunchJob {
                build_job: build,
                plan,
            }),
            to_event,
        )
    }
}

impl LaunchPlan {
    pub fn into_first_launch(self, may_use_gpus: bool) -> FirstLaunch {
        FirstLaunch {
            launch_submitter: Arc::new(self),
            may_use_gpus,
        }
    }
}
