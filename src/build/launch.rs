//! The extension of a build by a spec's first launch, in which PoCL generates more code.

use std::fmt::Debug;
use std::sync::Arc;

use super::job::{BuildJob, BuildReport};
use super::state::BuildEvent;
use crate::devices::Device;
use crate::opencl::DeviceKind;
use crate::runtime::{Dispatcher, Job, JobId, JobUpdate};

pub type EventConstructor = fn(JobId, JobUpdate<BuildReport>) -> BuildEvent;

/// Implemented by the feature that knows a spec's arguments.
pub trait LaunchSubmitter: Debug {
    /// Submits a job that does the work of `job`, and then launches the kernels once.
    fn submit_job(
        &self,
        dispatcher: &Dispatcher<BuildEvent>,
        job: Job<BuildJob>,
        to_event: EventConstructor,
    ) -> JobId;
}

#[derive(Debug)]
pub struct FirstLaunch {
    pub launch_submitter: Arc<dyn LaunchSubmitter>,
    pub may_use_gpus: bool,
}

impl FirstLaunch {
    /// A simulator generates no code, and is too slow.
    pub fn is_allowed_on(&self, device: &Device) -> bool {
        let kind = device.info.capabilities.kind;
        kind != DeviceKind::Simulator
            && !device.key.is_target()
            && (self.may_use_gpus || kind.runs_on_host())
    }
}
