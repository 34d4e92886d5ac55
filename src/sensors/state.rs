//! The latest sensor readings of the host and of each GPU, and their history.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use super::task::SensorTask;
use super::{
    DeviceProcess, HOST_HARDWARE_ID, Metric, SensorError, SensorReport, SensorRequest,
    SensorSample, SensorTarget,
};
use crate::devices::{Controller, Device, DeviceKey, Inventory};
use crate::runtime::Dispatcher;

/// The number of samples in the widest graph.
const MAX_HISTORY_LENGTH: usize = 400;
/// The GPU load of another process at or above which a timing is marked as disturbed.
const EXTERNAL_LOAD_THRESHOLD: f64 = 0.1;

/// One report for each hardware unit.
#[derive(Debug)]
pub struct SensorEvent(pub Vec<SensorReport>);

pub struct SensorState {
    /// The host, then each GPU.
    pub hardware_units: Vec<HardwareUnit>,
    /// The number of events received.
    pub reading_count: u64,
    /// `None` until a front end requests readings.
    active_request: Option<SensorRequest>,
    request_sender: Option<Sender<SensorRequest>>,
    dispatcher: Dispatcher<SensorEvent>,
}

pub struct HardwareUnit {
    pub target: SensorTarget,
    /// Such as "cpu", "gpu" or "gpu2".
    pub label: String,
    pub model_name: String,
    /// The ids of the OpenCL devices that run on this hardware.
    pub device_ids: Vec<String>,
    pub latest_sample: SensorSample,
    pub processes: Vec<DeviceProcess>,
    /// One array per reading, oldest first, indexed like [`Metric::ALL`].
    metric_history: VecDeque<[Option<f32>; Metric::ALL.len()]>,
}

impl HardwareUnit {
    fn new(target: SensorTarget) -> Self {
        Self {
            target,
            label: String::new(),
            model_name: String::new(),
            device_ids: Vec::new(),
            latest_sample: SensorSample::from_error(SensorError::Pending),
            processes: Vec::new(),
            metric_history: VecDeque::new(),
        }
    }

    /// Returns the last `sample_count` values as fractions of the graph's height, oldest first.
    /// Missing samples are `None`.
    pub fn get_normalized_history(&self, metric: Metric, sample_count: usize) -> Vec<Option<f64>> {
        let values = self
            .metric_history
            .iter()
            .map(|values| values[metric as usize].map(f64::from));
        // Without a limit, the scale extends 25% above the maximum value.
        let scale_max = self
            .latest_sample
            .get_gauge(metric)
            .ok()
            .and_then(|gauge| gauge.limit);
        let scale_max =
            scale_max.unwrap_or_else(|| values.clone().flatten().fold(1.0, f64::max) * 1.25);
        let fractions = values
            .skip(self.metric_history.len().saturating_sub(sample_count))
            .map(|value| Some((value? / scale_max).min(1.0)));
        std::iter::repeat_n(None, sample_count.saturating_sub(self.metric_history.len()))
            .chain(fractions)
            .collect()
    }

    /// Describes external load or throttling that may have slowed a timing that just finished.
    fn describe_disturbance(&self) -> Option<String> {
        (self.describe_external_load()).or(self.latest_sample.describe_throttling())
    }

    fn describe_external_load(&self) -> Option<String> {
        // In a container, the GPU driver reports pids of another namespace, so no worker is
        // recognized.
        let can_identify_workers = self.target.hardware_id != HOST_HARDWARE_ID
            && self.processes.iter().any(|process| process.is_own_worker);
        let is_external_load = |process: &&DeviceProcess| {
            can_identify_workers
                && !process.is_own_worker
                && process.utilization >= Some(EXTERNAL_LOAD_THRESHOLD)
        };
        self.processes.iter().find(is_external_load).map(|process| {
            format!(
                "{} used {} of the GPU",
                process.name,
                Metric::Load.format_value(process.utilization.unwrap_or_default())
            )
        })
    }

    /// Lists the external processes, and one entry that sums clscope's workers.
    pub fn summarize_processes(&self) -> Vec<DeviceProcess> {
        let (workers, mut entries): (Vec<_>, Vec<_>) = self
            .processes
            .iter()
            .cloned()
            .partition(|process| process.is_own_worker);
        if !workers.is_empty() {
            entries.push(DeviceProcess {
                pid: std::process::id(),
                name: "clscope".into(),
                is_own_worker: true,
                utilization: workers
                    .iter()
                    .filter_map(|process| process.utilization)
                    .reduce(|a, b| (a + b).min(1.0)),
                memory_bytes: workers
                    .iter()
                    .filter_map(|process| process.memory_bytes)
                    .reduce(|a, b| a + b),
                driver_libraries: workers
                    .into_iter()
                    .flat_map(|process| process.driver_libraries)
                    .collect(),
            });
        }
        entries
    }
}

impl SensorState {
    pub fn new(dispatcher: Dispatcher<SensorEvent>) -> Self {
        Self {
            hardware_units: Vec::new(),
            reading_count: 0,
            active_request: None,
            request_sender: None,
            dispatcher,
        }
    }

    /// Describes what may have slowed a timing that just finished on `device_key`. Host load is
    /// detected by the timing's worker.
    pub fn find_disturbance(&self, inventory: &Inventory, device_key: DeviceKey) -> Option<String> {
        self.find_hardware_unit(inventory.find_device(device_key)?)?
            .describe_disturbance()
    }

    /// Describes another process's load on the GPU of `device_key`, at the last reading.
    pub fn find_external_load(
        &self,
        inventory: &Inventory,
        device_key: DeviceKey,
    ) -> Option<String> {
        self.find_hardware_unit(inventory.find_device(device_key)?)?
            .describe_external_load()
    }

    pub fn is_polling(&self) -> bool {
        self.active_request.is_some()
    }

    pub fn find_hardware_unit(&self, device: &Device) -> Option<&HardwareUnit> {
        self.hardware_units
            .iter()
            .find(|unit| unit.device_ids.contains(&device.id))
    }

    pub fn apply_event(&mut self, SensorEvent(reports): SensorEvent) {
        self.reading_count += 1;
        for SensorReport {
            hardware_id: hardware,
            cpu_model_name: name,
            sample,
            processes,
        } in reports
        {
            let Some(unit) = self
                .hardware_units
                .iter_mut()
                .find(|unit| unit.target.hardware_id == hardware)
            else {
                continue;
            };
            unit.metric_history.retain_back(MAX_HISTORY_LENGTH - 1);
            unit.metric_history.push_back(
                Metric::ALL.map(|metric| Some(sample.get_gauge(metric).ok()?.value as f32)),
            );
            unit.latest_sample = sample;
            unit.processes = processes;
            if let Some(name) = name {
                unit.model_name = name;
            }
        }
    }
}

impl Controller<'_, SensorState> {
    /// Starts polling the sensors, or changes the interval and the level of detail.
    pub fn request_readings(
        &mut self,
        poll_interval: Duration,
        is_detailed: bool,
        has_running_jobs: bool,
    ) {
        if self.state.hardware_units.is_empty() {
            self.map_devices_to_units();
        }
        let targets = self
            .state
            .hardware_units
            .iter()
            .map(|unit| unit.target.clone())
            .collect();
        let request = SensorRequest {
            targets,
            poll_interval,
            is_detailed,
            has_running_jobs,
        };
        if self.state.active_request.as_ref() != Some(&request) {
            let sender = self.state.request_sender.get_or_insert_with(|| {
                let (sender, receiver) = mpsc::channel();
                self.state
                    .dispatcher
                    .spawn_task(SensorTask(receiver), std::convert::identity);
                sender
            });
            let _ = sender.send(request.clone());
            self.state.active_request = Some(request);
        }
    }

    /// Groups the selected devices by the hardware that they run on.
    pub fn map_devices_to_units(&mut self) {
        let mut units = vec![HardwareUnit::new(SensorTarget::for_host())];
        for device in self.inventory.list_selected_devices() {
            let target = SensorTarget::from_device(&device.info);
            let existing_index = units
                .iter()
                .position(|unit| unit.target.hardware_id == target.hardware_id);
            let unit = match existing_index {
                Some(index) => &mut units[index],
                None => units.push_mut(HardwareUnit::new(target)),
            };
            unit.target
                .driver_libraries
                .push(self.inventory.drivers[device.key.driver_index].get_library_path());
            unit.device_ids.push(device.id.clone());
            // A software rasterizer or a simulator reports its own name instead of the CPU's.
            if unit.model_name.is_empty() && unit.target.hardware_id != HOST_HARDWARE_ID {
                unit.model_name = device.info.name().into();
            }
        }
        let gpu_count = units.len() - 1;
        for (unit_index, unit) in units.iter_mut().enumerate() {
            unit.label = match (unit_index, gpu_count) {
                (0, _) => "cpu".into(),
                (_, 1) => "gpu".into(),
                _ => format!("gpu{}", unit_index - 1),
            };
            if let Some(previous) = self
                .state
                .hardware_units
                .iter_mut()
                .find(|previous| previous.target.hardware_id == unit.target.hardware_id)
            {
                unit.latest_sample = previous.latest_sample.clone();
                unit.metric_history = std::mem::take(&mut previous.metric_history);
            }
        }
        self.state.hardware_units = units;
    }
}
