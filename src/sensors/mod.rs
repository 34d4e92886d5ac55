//! Polls the CPU and each GPU for its load, memory, clock, temperature, power, throttling and
//! processes.

pub mod counters;
pub mod job;
pub mod json;
pub mod nvml;
pub mod processes;
pub mod report;
pub mod state;
mod suspend;
pub mod task;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::devices::DeviceInfo;
use crate::os::hardware::{CpuSensors, DrmSensors, PciDevice, ProcessScanner};
pub use crate::os::hardware::{DeviceProcess, Gauge, Metric, Reading, SensorError, SensorSample};
use nvml::NvmlClient;
use suspend::SuspendPolicy;

/// The hardware id of the processor that all CPU devices share.
pub const HOST_HARDWARE_ID: &str = "host";

/// One physical CPU or GPU, which several drivers may expose.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SensorTarget {
    pub hardware_id: String,
    pub pci_address: Option<String>,
    pub uuid: Option<String>,
    pub vendor_id: u32,
    pub is_nvidia: bool,
    pub has_unified_memory: bool,
    /// The driver libraries that expose it.
    pub driver_libraries: Vec<String>,
}

impl SensorTarget {
    pub fn for_host() -> Self {
        Self {
            hardware_id: HOST_HARDWARE_ID.into(),
            ..Self::default()
        }
    }

    pub fn from_device(info: &DeviceInfo) -> Self {
        let get_property = |name: &str| {
            Some(info.properties.get_text(name).to_owned()).filter(|text| !text.is_empty())
        };
        Self {
            hardware_id: info.get_hardware_id(),
            pci_address: get_property("CL_DEVICE_PCI_BUS_INFO_KHR")
                .or_else(|| get_property("CL_DEVICE_TOPOLOGY_AMD")),
            uuid: get_property("CL_DEVICE_UUID_KHR"),
            vendor_id: info
                .properties
                .get_number("CL_DEVICE_VENDOR_ID")
                .unwrap_or(0) as u32,
            has_unified_memory: info.capabilities.has_unified_memory,
            is_nvidia: info.get_driver_family() == "nvidia",
            driver_libraries: Vec::new(),
        }
    }
}

/// Selects what to poll, so that only displayed sensors are read.
#[derive(Clone, Debug, PartialEq)]
pub struct SensorRequest {
    pub targets: Vec<SensorTarget>,
    pub poll_interval: Duration,
    /// Whether all readings and processes are displayed, and not only the header's.
    pub is_detailed: bool,
    /// Whether clscope has running jobs, which prevent a GPU's suspend anyway.
    pub has_running_jobs: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SensorReport {
    pub hardware_id: String,
    /// The CPU's model name. A GPU's name comes from its OpenCL driver.
    pub cpu_model_name: Option<String>,
    pub sample: SensorSample,
    /// Sorted by descending load.
    pub processes: Vec<DeviceProcess>,
}

#[derive(Default)]
struct GpuState {
    suspend_policy: SuspendPolicy,
    drm_sensors: DrmSensors,
}

/// Holds the counters from which rates are computed between polls.
pub struct SensorMonitor {
    root_directory: PathBuf,
    cpu_sensors: CpuSensors,
    nvml_client: NvmlClient,
    process_scanner: ProcessScanner,
    /// By hardware id.
    gpu_states: HashMap<String, GpuState>,
}

impl SensorMonitor {
    /// Reads the kernel's file systems under `root_directory`.
    pub fn new(root_directory: &Path) -> Self {
        Self {
            root_directory: root_directory.into(),
            cpu_sensors: CpuSensors::new(root_directory),
            nvml_client: NvmlClient::default(),
            process_scanner: ProcessScanner::new(root_directory),
            gpu_states: HashMap::new(),
        }
    }

    pub fn read_sensors(
        &mut self,
        request: &SensorRequest,
        monotonic_time: Duration,
    ) -> Vec<SensorReport> {
        let targets = &request.targets;
        // Without NVML, a GPU's processes are known only from their open files.
        let has_drm_gpu = targets
            .iter()
            .any(|target| target.hardware_id != HOST_HARDWARE_ID && !target.is_nvidia);
        if request.is_detailed || has_drm_gpu {
            let libraries = targets.iter().flat_map(|target| &target.driver_libraries);
            self.process_scanner
                .scan_processes(libraries, monotonic_time);
        }
        let reports = targets
            .iter()
            .map(|target| self.read_target(target, request, monotonic_time))
            .collect();
        self.nvml_client.close_if_unused();
        reports
    }

    fn read_target(
        &mut self,
        target: &SensorTarget,
        request: &SensorRequest,
        monotonic_time: Duration,
    ) -> SensorReport {
        let is_cpu = target.hardware_id == HOST_HARDWARE_ID;
        let (sample, processes) = if is_cpu {
            let is_detailed = request.is_detailed || request.has_running_jobs;
            (
                self.cpu_sensors.read_sample(is_detailed, monotonic_time),
                Vec::new(),
            )
        } else {
            self.read_gpu(target, request.has_running_jobs, monotonic_time)
                .unwrap_or_else(|error| (SensorSample::from_error(error), Vec::new()))
        };
        SensorReport {
            hardware_id: target.hardware_id.clone(),
            cpu_model_name: if is_cpu {
                self.cpu_sensors.read_model_name()
            } else {
                None
            },
            sample,
            processes: self.process_scanner.list_processes(
                processes,
                &target.driver_libraries,
                is_cpu,
                monotonic_time,
            ),
        }
    }

    fn read_gpu(
        &mut self,
        target: &SensorTarget,
        has_running_jobs: bool,
        monotonic_time: Duration,
    ) -> Reading<(SensorSample, Vec<DeviceProcess>)> {
        let state = self
            .gpu_states
            .entry(target.hardware_id.clone())
            .or_default();
        state.drm_sensors.has_unified_memory = target.has_unified_memory;
        let device = match &target.pci_address {
            Some(address) => Some(PciDevice::new(&self.root_directory, address)),
            None if target.is_nvidia => None,
            None => PciDevice::find_by_vendor(&self.root_directory, target.vendor_id),
        };
        let (sample, processes) = match device {
            Some(device) => {
                state.suspend_policy.check_polling_allowed(
                    &device,
                    has_running_jobs,
                    monotonic_time,
                )?;
                let driver_name = device.read_driver_name();
                if target.is_nvidia || driver_name.as_deref() == Some("nvidia") {
                    self.nvml_client.read_sample(target, monotonic_time)?
                } else {
                    let driver_name = driver_name.ok_or_else(|| SensorError::NoKernelDriver {
                        address: target.hardware_id.clone(),
                    })?;
                    state.drm_sensors.read_sample(
                        &device,
                        &driver_name,
                        &self.process_scanner,
                        monotonic_time,
                    )
                }
            }
            None if target.uuid.is_none() => return Err(SensorError::NoDeviceIdentifier),
            None if target.is_nvidia => self.nvml_client.read_sample(target, monotonic_time)?,
            None => return Err(SensorError::NoPciAddress),
        };
        state.suspend_policy.record_sample(&sample);
        Ok((sample, processes))
    }
}
