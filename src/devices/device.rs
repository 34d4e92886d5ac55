//! A device of the inventory, and the creation of jobs that run on it.

use std::sync::Arc;

use super::job::CompilerQueryJob;
use super::{DeviceInfo, Driver};
use crate::runtime::{Dispatcher, Job, JobKind, RunMode};

/// Identifies a device within this run. Its id may gain a suffix while other drivers load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceKey {
    pub driver_index: usize,
    /// The index among the devices of all the driver's platforms.
    pub device_index: usize,
}

#[derive(Clone, Debug)]
pub struct Device {
    pub key: DeviceKey,
    pub id: String,
    /// The index of its platform in the driver's listing.
    pub platform_index: usize,
    pub driver: Arc<Driver>,
    pub info: DeviceInfo,
}

impl Device {
    pub fn create_job<E: 'static, K: JobKind>(
        &self,
        dispatcher: &Dispatcher<E>,
        job_kind: K,
    ) -> Job<K> {
        Job {
            gpu_id: self.info.gpu_id(),
            ..dispatcher.create_job(self.driver.clone(), job_kind)
        }
    }

    /// Returns a template for the jobs that a background task creates.
    pub fn create_job_template<E: 'static>(&self, dispatcher: &Dispatcher<E>) -> Job<()> {
        Job {
            gpu_id: self.info.gpu_id(),
            ..dispatcher.create_template(self.driver.clone())
        }
    }

    /// Compiles a trivial kernel, which also leaves a warm worker when files are watched.
    pub fn create_compiler_query<E: 'static>(
        &self,
        dispatcher: &Dispatcher<E>,
    ) -> Job<CompilerQueryJob> {
        let is_warm_up = dispatcher.run_mode() == RunMode::Watch;
        let mut job = self.create_job(
            dispatcher,
            CompilerQueryJob {
                device_index: self.key.device_index,
                is_warm_up,
                should_compile: dispatcher.run_mode() != RunMode::QuickProperties,
            },
        );
        job.limits.step_timeout = job.limits.load_timeout;
        job
    }
}

/// The result of partitioning a device.
#[derive(Clone, Debug)]
pub struct SubDevices {
    /// The name of the doctor's probe that created them.
    pub probe_name: &'static str,
    pub device_infos: Vec<DeviceInfo>,
}
