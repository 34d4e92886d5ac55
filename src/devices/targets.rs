//! The targets of the inventory: GPUs that the machine lacks, on which sources are only built.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Device, DeviceInfo, DeviceKey, Driver, InventoryEvent, Properties, PropertyValue};
use crate::opencl::{Capabilities, DeviceKind};
use crate::os::SystemReader;
use crate::outcome::Failure;
use crate::runtime::worker::{Reporter, WorkerContext};
use crate::runtime::{Dispatcher, JobClass, JobId, JobKind, JobUpdate};
use crate::target::{
    self, CompilerDescription, CompilerPaths, MissingCompilerError, OfflineCompiler, Target,
};

/// Targets have the driver indices from here on, since [`super::Inventory::drivers`] lacks them.
const FIRST_DRIVER_INDEX: usize = 1 << 16;

#[derive(Clone, Debug, thiserror::Error)]
pub enum TargetError {
    #[error("target {0}: {1}")]
    MissingCompiler(Target, MissingCompilerError),
    #[error("target {0}: {1}")]
    ProbeFailed(Target, Failure),
}

impl DeviceKey {
    pub fn is_target(self) -> bool {
        self.driver_index >= FIRST_DRIVER_INDEX
    }
}

#[derive(Default)]
pub struct TargetList {
    /// Those whose compiler works, in the order of their request.
    pub devices: Vec<Device>,
    /// The first error of a target that the command line names. It ends the command.
    error: Option<TargetError>,
    /// Named on the command line, unlike those of the settings.
    required_targets: Vec<Target>,
    pub(super) pending_jobs: HashMap<JobId, (Target, Device)>,
}

impl TargetList {
    /// Queues the probe of each target's compiler.
    pub(super) fn new(
        required_targets: &[Target],
        configured_targets: &[Target],
        compiler_paths: &CompilerPaths,
        dispatcher: &Dispatcher<InventoryEvent>,
    ) -> Self {
        let mut list = Self {
            required_targets: required_targets.into(),
            ..Self::default()
        };
        let targets = [required_targets, configured_targets].concat();
        for (index, target) in targets.iter().enumerate() {
            if targets[..index].contains(target) {
                continue;
            }
            let system = SystemReader::from_environment();
            match target::find_compiler_library(target.vendor, compiler_paths, &system) {
                Ok(library_path) => {
                    let variables = [
                        (target::TARGET_VARIABLE.into(), target.to_string()),
                        (
                            target::LIBRARY_VARIABLE.into(),
                            library_path.display().to_string(),
                        ),
                    ];
                    let device = Device {
                        key: DeviceKey {
                            driver_index: FIRST_DRIVER_INDEX + index,
                            device_index: 0,
                        },
                        id: target.to_string(),
                        platform_index: 0,
                        driver: Arc::new(Driver {
                            environment_variables: variables.into(),
                            ..Driver::from_file(&library_path)
                        }),
                        info: DeviceInfo::default(),
                    };
                    let job = dispatcher.create_job(device.driver.clone(), ProbeTargetJob);
                    let job_id = dispatcher.submit_job(job, InventoryEvent::Target);
                    list.pending_jobs.insert(job_id, (target.clone(), device));
                }
                Err(error) => {
                    let error = TargetError::MissingCompiler(target.clone(), error);
                    list.report_error(target, error, dispatcher)
                }
            }
        }
        list
    }

    fn report_error(
        &mut self,
        target: &Target,
        error: TargetError,
        dispatcher: &Dispatcher<InventoryEvent>,
    ) {
        if self.required_targets.contains(target) {
            self.error.get_or_insert(error);
        } else {
            dispatcher.post_notice(error.to_string());
        }
    }

    pub fn check_required(&self) -> Result<(), TargetError> {
        self.error.clone().map_or(Ok(()), Err)
    }

    pub(super) fn is_required(&self, device: &Device) -> bool {
        self.required_targets
            .iter()
            .any(|target| target.to_string() == device.id)
    }

    /// Returns whether a probe has finished.
    pub(super) fn apply_update(
        &mut self,
        job_id: JobId,
        update: JobUpdate<DeviceInfo>,
        dispatcher: &Dispatcher<InventoryEvent>,
    ) -> bool {
        match update {
            JobUpdate::Report(info)
                if let Some((_, device)) = self.pending_jobs.get_mut(&job_id) =>
            {
                device.info = info;
                false
            }
            JobUpdate::Finished(job_result)
                if let Some((target, device)) = self.pending_jobs.remove(&job_id) =>
            {
                match job_result.result {
                    Ok(()) => self.devices.push(device),
                    Err(failure) => {
                        let error = TargetError::ProbeFailed(target.clone(), failure);
                        self.report_error(&target, error, dispatcher)
                    }
                }
                self.devices.sort_by_key(|device| device.key);
                true
            }
            _ => false,
        }
    }
}

/// Verifies the worker's target and its compiler, and describes them as a device.
#[derive(Serialize, Deserialize)]
pub struct ProbeTargetJob;

impl JobKind for ProbeTargetJob {
    type Report = DeviceInfo;

    fn job_class(&self) -> JobClass {
        JobClass::Load
    }

    fn run(&self, _: &mut WorkerContext, reporter: Reporter<DeviceInfo>) -> Result<(), Failure> {
        let compiler = OfflineCompiler::load_for_worker()?
            .ok_or_else(|| Failure::failed("this worker has no target"))?;
        reporter.send_report(create_device_info(
            &compiler.target,
            compiler.probe_target()?,
        ));
        Ok(())
    }
}

fn create_device_info(target: &Target, description: CompilerDescription) -> DeviceInfo {
    let (major, minor) = description.language_version;
    let platform_version = format!(
        "{} {}",
        description.compiler_name, description.compiler_version
    );
    let text_properties = [
        ("CL_PLATFORM_NAME", description.compiler_name.into()),
        ("CL_PLATFORM_VERSION", platform_version),
        ("CL_DEVICE_NAME", target.architecture.clone()),
        ("CL_DRIVER_VERSION", description.compiler_version),
        (
            "CL_DEVICE_OPENCL_C_VERSION",
            format!("OpenCL C {major}.{minor}"),
        ),
    ];
    let mut properties = Properties::default();
    for (name, text) in text_properties {
        properties
            .0
            .insert(name.into(), PropertyValue::Text(text).into());
    }
    properties.0.insert(
        "CL_DEVICE_OPENCL_C_FEATURES".into(),
        PropertyValue::Names(description.feature_names.clone()).into(),
    );
    DeviceInfo {
        properties,
        capabilities: Capabilities {
            kind: DeviceKind::Gpu,
            opencl_version: description.language_version,
            local_memory_bytes: description.local_memory_bytes,
            extensions: description.feature_names,
            ..Capabilities::default()
        },
    }
}
