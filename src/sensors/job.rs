//! The job that tests for an energy counter. It runs in a worker.

use serde::{Deserialize, Serialize};

use super::counters::GpuCounters;
use super::nvml::NvmlRequest;
use crate::outcome::{Failure, Phase};
use crate::runtime::worker::{Reporter, WorkerContext};
use crate::runtime::{JobClass, JobKind};

/// Fails unless NVML loads and reads the GPU's energy counter.
#[derive(Serialize, Deserialize)]
pub struct EnergyProbeJob(pub NvmlRequest);

impl JobKind for EnergyProbeJob {
    type Report = ();

    fn job_class(&self) -> JobClass {
        JobClass::Untimed
    }

    fn run(&self, _: &mut WorkerContext, reporter: Reporter<()>) -> Result<(), Failure> {
        reporter.enter_phase(Phase::Query);
        GpuCounters::open(&self.0)?.read_millijoules()?;
        Ok(())
    }
}
