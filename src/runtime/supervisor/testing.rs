//! Jobs for the scheduler's unit tests.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::os::{self, CpuDemand, ResourceUsage};
use crate::outcome::Failure;
use crate::runtime::running::RunningJob;
use crate::runtime::worker::{Reporter, WorkerContext};
use crate::runtime::{
    Dispatcher, EventSink, JobClass, JobId, JobKind, JobLimits, RegisteredJob, RunMode,
    ScheduledJob,
};

#[derive(Serialize, Deserialize)]
struct EmptyCompileJob;

impl RegisteredJob for EmptyCompileJob {
    const NAME: &'static str = "EmptyCompileJob";
}

impl JobKind for EmptyCompileJob {
    type Report = ();

    fn job_class(&self) -> JobClass {
        JobClass::Compile
    }

    fn run(&self, _: &mut WorkerContext, _: Reporter<()>) -> Result<(), Failure> {
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum JobState {
    Interactive,
    New,
    Blocked,
    Stalled,
}

pub fn make_job(id: u64) -> ScheduledJob {
    let time = Duration::from_secs(60);
    let limits = JobLimits {
        load_timeout: time,
        step_timeout: time,
        cpu_time_limit: None,
        memory_limit_bytes: 1 << 30,
    };
    let dispatcher = Dispatcher::<()>::new(RunMode::Build, limits, false, EventSink::new(drop));
    let job = dispatcher.create_job(Arc::new(crate::testing::make_driver("a")), EmptyCompileJob);
    ScheduledJob::new(JobId(id), job, EventSink::new(drop))
}

pub fn make_running_job(state: JobState) -> RunningJob {
    let mut running = RunningJob::new(
        make_job(0),
        ResourceUsage::default(),
        state == JobState::Interactive,
    );
    running.advance_clock(
        os::read_monotonic_clock()
            + Duration::from_secs(if state == JobState::Stalled { 10 } else { 1 }),
    );
    running.record_sample((
        ResourceUsage::default(),
        CpuDemand {
            is_runnable: state != JobState::Blocked,
            ..CpuDemand::default()
        },
    ));
    running
}
