//! Starts the diagnosis or the reduction of a spec.

use super::launch::{LaunchDevice, LaunchTask};
use super::output::ReductionOutput;
use super::state::ReductionState;
use super::task::ReduceError;
use crate::check::task::SimulatorTemplate;
use crate::devices::{Controller, Device, DeviceKey};
use crate::opencl::DeviceKind;
use crate::profile::LaunchPlan;

pub struct SpecReductionRequest {
    pub plan: LaunchPlan,
    /// The most severe failure among these is the subject.
    pub target_device_keys: Vec<DeviceKey>,
    /// The GPUs that the user allows the spec to run on.
    pub allowed_gpu_keys: Vec<DeviceKey>,
    pub mode: SpecReductionMode,
}

pub enum SpecReductionMode {
    Diagnose,
    /// For a spec that is known to build.
    ReduceLaunch,
    /// A failure of the build, or else of the launch, on the first target.
    ReduceAnyFailure(ReductionOutput),
}

impl Controller<'_, ReductionState> {
    /// Every device on the host, selected or not, provides evidence.
    pub fn start_spec_reduction(
        &mut self,
        request: SpecReductionRequest,
    ) -> Result<(), ReduceError> {
        let SpecReductionRequest {
            plan,
            target_device_keys: target_keys,
            allowed_gpu_keys,
            mode: goal,
        } = request;
        let dispatcher = &self.state.dispatcher;
        let is_allowed = |device: &&Device| {
            device.info.capabilities.kind.runs_on_host() || allowed_gpu_keys.contains(&device.key)
        };
        let (allowed_devices, skipped_gpus): (Vec<&Device>, Vec<&Device>) =
            (self.inventory.devices.iter())
                .filter(|device| device.info.capabilities.kind != DeviceKind::Simulator)
                .partition(is_allowed);
        let create_device = |device: &&Device| LaunchDevice {
            device_id: device.id.clone(),
            driver_family: device.info.get_driver_family(),
            is_host_device: device.info.capabilities.kind.runs_on_host(),
            is_target: target_keys.contains(&device.key),
            device_index: device.key.device_index,
            job_template: device.create_job_template(dispatcher),
        };
        let source = plan.program.source.clone();
        let launch = LaunchTask {
            devices: allowed_devices.iter().map(create_device).collect(),
            skipped_gpu_ids: skipped_gpus
                .iter()
                .map(|device| device.id.clone())
                .collect(),
            simulator: SimulatorTemplate::create_template(dispatcher, self.inventory, &plan),
            should_reduce: !matches!(goal, SpecReductionMode::Diagnose),
            plan,
        };
        let launch = launch
            .devices
            .iter()
            .any(|device| device.is_target)
            .then_some(launch);
        let output = match goal {
            SpecReductionMode::ReduceAnyFailure(output) => Some(output),
            _ if launch.is_none() => return Err(ReduceError::NoLaunchDevice),
            _ => None,
        };
        let target = *target_keys.first().ok_or(ReduceError::UnknownDevice)?;
        self.spawn_reduction(source, target, output, launch)
    }
}
