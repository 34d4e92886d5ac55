//! The job that builds one source on one device. It runs in a worker.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BuildArtifact, CompileEvent, CompilerOutput, Source, build_for_target, build_kernels};
use crate::devices::work_group_multiple;
use crate::opencl::Program;
use crate::outcome::Failure;
use crate::runtime::worker::{Reporter, WorkerContext};
use crate::runtime::{FailureHint, JobClass, JobKind};
use crate::target::OfflineCompiler;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BuildJob {
    pub device_index: usize,
    pub source: Arc<Source>,
    /// Whether a new worker loads its compiler before the build's clock starts.
    pub should_warm_up: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum BuildReport {
    Compiled(CompilerOutput),
    Artifact(BuildArtifact),
}

#[derive(Default)]
struct CompilerState {
    is_warm: bool,
}

/// A worker's last successful build, so that inspecting it needs no compiler.
#[derive(Default)]
pub struct LatestBuild(Option<(BuildJob, BuildArtifact)>);

impl LatestBuild {
    pub fn find_artifact(&self, device_index: usize, source: &Source) -> Option<&BuildArtifact> {
        let (job, artifact) = self.0.as_ref()?;
        let is_same_build = job.device_index == device_index && *job.source == *source;
        (is_same_build && source.is_self_contained).then_some(artifact)
    }
}

impl JobKind for BuildJob {
    type Report = BuildReport;

    fn job_class(&self) -> JobClass {
        JobClass::Compile
    }

    fn run(
        &self,
        worker: &mut WorkerContext,
        reporter: Reporter<BuildReport>,
    ) -> Result<(), Failure> {
        let artifact = match OfflineCompiler::load_for_worker()? {
            Some(compiler) => {
                if self.take_warm_up_request(worker) {
                    let _ = compiler.probe_target();
                }
                build_for_target(&compiler, &self.source, &mut |event| {
                    forward_event(&reporter, event)
                })?
            }
            None => self.build_program(worker, &reporter)?.1,
        };
        worker.state.get_or_default::<LatestBuild>().0 = Some((self.clone(), artifact.clone()));
        reporter.send_report(BuildReport::Artifact(artifact));
        Ok(())
    }
}

impl BuildJob {
    /// Whether to warm up the compiler now. Either way, `worker` is then warm.
    fn take_warm_up_request(&self, worker: &mut WorkerContext) -> bool {
        let state = worker.state.get_or_default::<CompilerState>();
        !std::mem::replace(&mut state.is_warm, true) && self.should_warm_up
    }

    /// Reports the phases and the compiler's output.
    pub fn build_program(
        &self,
        worker: &mut WorkerContext,
        reporter: &Reporter<BuildReport>,
    ) -> Result<(Program, BuildArtifact), Failure> {
        let should_warm_up = self.take_warm_up_request(worker);
        let (context, _) = worker.open_device(self.device_index)?;
        if should_warm_up {
            // An error in the warm-up kernel says nothing about `self.source`.
            let _ = work_group_multiple::query_work_group_multiple(context, true);
        }
        build_kernels(context, &self.source, |event| {
            forward_event(reporter, event)
        })
    }
}

fn forward_event(reporter: &Reporter<BuildReport>, event: CompileEvent) {
    match event {
        CompileEvent::Phase(phase) => reporter.enter_phase(phase),
        CompileEvent::CompilerOutput(compiler_output) => {
            if compiler_output.has_located_error() {
                reporter.send_hint(FailureHint::InvalidInput);
            }
            reporter.send_report(BuildReport::Compiled(compiler_output));
        }
    }
}
