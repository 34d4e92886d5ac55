//! The job that queries the signatures of a source's kernels. It runs in a worker.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{KernelSignature, query, spirv};
use crate::build::{Source, SourceCode};
use crate::outcome::Failure;
use crate::runtime::worker::{Reporter, WorkerContext};
use crate::runtime::{CancellationCheck, Job, JobClass, JobClient, JobKind};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignatureJob {
    pub device_index: usize,
    pub source: Arc<Source>,
}

impl JobKind for SignatureJob {
    type Report = Vec<KernelSignature>;

    fn job_class(&self) -> JobClass {
        JobClass::Compile
    }

    fn run(
        &self,
        worker: &mut WorkerContext,
        reporter: Reporter<Self::Report>,
    ) -> Result<(), Failure> {
        // Some drivers crash when the arguments of a program without source are queried.
        let signatures = if let SourceCode::SpirV(module) = &self.source.code {
            spirv::read_signatures(module)
                .ok_or_else(|| Failure::failed("the SPIR-V module is malformed"))?
        } else {
            let (context, _) = worker.open_device(self.device_index)?;
            query::query_driver_signatures(context, &self.source, &mut |phase| {
                reporter.enter_phase(phase)
            })?
        };
        reporter.send_report(signatures);
        Ok(())
    }
}

/// Runs `job` synchronously, for a background task.
pub fn query_signatures(
    job_client: &JobClient,
    job: Job<SignatureJob>,
    is_cancelled: CancellationCheck,
) -> Result<Vec<KernelSignature>, Failure> {
    let mut signatures = Vec::new();
    let job_result = job_client.run_job(job, is_cancelled, |report| signatures = report);
    job_result.result.map(|()| signatures)
}
