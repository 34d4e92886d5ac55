//! The sensors of NVIDIA's GPUs. NVML is vendor code, so it runs in a child process that exchanges
//! one JSON message per line.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor, TemperatureThreshold};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use serde::{Deserialize, Serialize};

use super::{DeviceProcess, Gauge, Reading, SensorError, SensorSample, SensorTarget};
use crate::os::{self, WorkerProcess};

/// The hidden first argument that starts this program as the NVML process.
pub const NVML_PROCESS_ARGUMENT: &str = "__nvml";
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);
/// The delay before NVML is restarted after a timeout or a crash.
const RETRY_DELAY: Duration = Duration::from_secs(60);
/// A process's load is the mean of NVML's samples within this window.
const LOAD_AVERAGING_WINDOW: Duration = Duration::from_millis(1500);
const THROTTLE_REASONS: [(ThrottleReasons, &str); 3] = [
    (
        ThrottleReasons::SW_POWER_CAP.union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN),
        "power",
    ),
    (
        ThrottleReasons::SW_THERMAL_SLOWDOWN.union(ThrottleReasons::HW_THERMAL_SLOWDOWN),
        "heat",
    ),
    (ThrottleReasons::HW_SLOWDOWN, "a hardware slowdown"),
];

/// Identifies a GPU to NVML.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NvmlRequest {
    uuid: Option<String>,
    pci_address: Option<String>,
}

impl NvmlRequest {
    /// `None` unless NVIDIA's driver provides the device.
    pub fn from_device(info: &crate::devices::DeviceInfo) -> Option<Self> {
        let target = SensorTarget::from_device(info);
        target.is_nvidia.then_some(Self {
            uuid: target.uuid,
            pci_address: target.pci_address,
        })
    }
}

type NvmlResponse = Reading<(SensorSample, Vec<DeviceProcess>)>;

#[derive(Default)]
pub(super) struct NvmlClient {
    child_process: Option<WorkerProcess>,
    /// Whether a request has succeeded since the last [`Self::close_if_unused`].
    was_used_since_check: bool,
    /// The last transport error, and its time.
    last_failure: Option<(SensorError, Duration)>,
    /// Killed, but not yet reaped.
    killed_children: Vec<WorkerProcess>,
}

impl NvmlClient {
    pub fn read_sample(&mut self, target: &SensorTarget, monotonic_time: Duration) -> NvmlResponse {
        if let Some((error, failed_at)) = &self.last_failure
            && monotonic_time < *failed_at + RETRY_DELAY
        {
            return Err(error.clone());
        }
        let request = NvmlRequest {
            uuid: target.uuid.clone(),
            pci_address: target.pci_address.clone(),
        };
        let response = self.send_request(&request);
        self.was_used_since_check = response.is_ok();
        response.unwrap_or_else(|error| {
            let error = convert_io_error(&error);
            self.last_failure = Some((error.clone(), monotonic_time));
            Err(error)
        })
    }

    /// An initialized NVML prevents the GPU's runtime suspend.
    pub fn close_if_unused(&mut self) {
        if !self.was_used_since_check
            && let Some(child) = self.child_process.take()
        {
            child.kill();
            self.killed_children.push(child);
        }
        self.was_used_since_check = false;
        self.killed_children
            .retain_mut(|child| child.try_reap().is_none());
    }

    fn send_request(&mut self, request: &NvmlRequest) -> io::Result<NvmlResponse> {
        let child = match &mut self.child_process {
            Some(child) => child,
            slot => slot.insert(WorkerProcess::spawn(
                NVML_PROCESS_ARGUMENT,
                Path::new("/"),
                &[],
            )?),
        };
        // Drain NVML's output so that the pipe cannot fill.
        let _ = io::copy(&mut child.output_pipe, &mut io::sink());
        child.socket.set_nonblocking(false)?;
        child.socket.set_read_timeout(Some(RESPONSE_TIMEOUT))?;
        send_message(&child.socket, request)?;
        let mut line = String::new();
        BufReader::new(&child.socket).read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
}

fn convert_io_error(error: &io::Error) -> SensorError {
    match error.kind() {
        ErrorKind::WouldBlock => SensorError::NvmlTimeout {
            timeout_seconds: RESPONSE_TIMEOUT.as_secs(),
        },
        // The kind depends on how much of the request the child had read.
        ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
            SensorError::NvmlCrashed
        }
        _ => SensorError::NvmlIo {
            message: error.to_string(),
        },
    }
}

fn send_message(mut socket: &os::Socket, message: &impl Serialize) -> io::Result<()> {
    socket.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

/// The entry point of the NVML process.
pub fn main() -> io::Result<()> {
    let socket = os::initialize_worker()?;
    let reader = BufReader::new(socket.try_clone()?);
    let (sender, request_lines) = std::sync::mpsc::channel();
    // A separate thread reads, so that the process exits with its parent even while NVML hangs.
    std::thread::spawn(move || {
        for line in reader.lines().map_while(Result::ok) {
            if sender.send(line).is_err() {
                break;
            }
        }
        os::kill_worker_group()
    });
    let nvml = Nvml::init().map_err(convert_nvml_error);
    for line in request_lines {
        let request = serde_json::from_str(&line)?;
        let response: NvmlResponse = match &nvml {
            Ok(nvml) => find_device(nvml, request)
                .map(|device| (read_sensors(&device), list_processes(&device))),
            Err(error) => Err(error.clone()),
        };
        send_message(&socket, &response)?;
    }
    Ok(())
}

pub(super) fn convert_nvml_error(error: NvmlError) -> SensorError {
    match error {
        NvmlError::NotSupported => SensorError::NvmlUnsupported,
        NvmlError::LibloadingError(_) => SensorError::NvmlLibraryMissing,
        error => SensorError::NvmlCallFailed {
            message: error.to_string(),
        },
    }
}

pub(super) fn find_device(nvml: &Nvml, request: NvmlRequest) -> Reading<Device<'_>> {
    let mut device = match request.pci_address {
        Some(address) => nvml.device_by_pci_bus_id(address),
        None => Err(NvmlError::NotFound),
    };
    // A lookup by UUID may initialize every GPU, so it is the fallback.
    if device.is_err()
        && let Some(uuid) = request.uuid
    {
        device = nvml.device_by_uuid(format!("GPU-{uuid}"));
    }
    device.map_err(convert_nvml_error)
}

fn read_sensors(device: &Device) -> SensorSample {
    let scale_value = |value: Result<u32, NvmlError>, scale: f64| {
        value
            .map(|value| f64::from(value) * scale)
            .map_err(convert_nvml_error)
    };
    let make_gauge = |value, limit, scale| {
        Gauge::from_readings(scale_value(value, scale), scale_value(limit, scale))
    };
    let memory = device.memory_info().map_err(convert_nvml_error);
    let gauges = [
        Gauge::from_load(scale_value(
            device.utilization_rates().map(|rates| rates.gpu),
            0.01,
        )),
        memory.and_then(|memory| {
            Gauge::from_readings(Ok(memory.used as f64), Ok(memory.total as f64))
        }),
        make_gauge(
            device.clock_info(Clock::SM),
            device.max_clock_info(Clock::SM),
            1.0,
        ),
        make_gauge(
            device.temperature(TemperatureSensor::Gpu),
            device.temperature_threshold(TemperatureThreshold::Slowdown),
            1.0,
        ),
        make_gauge(device.power_usage(), device.enforced_power_limit(), 1e-3),
    ];
    let list_causes = |reasons: ThrottleReasons| {
        THROTTLE_REASONS
            .iter()
            .filter(|(flags, _)| reasons.intersects(*flags))
            .map(|(_, cause)| (*cause).into())
            .collect()
    };
    let throttling = device
        .current_throttle_reasons()
        .map(list_causes)
        .map_err(convert_nvml_error);
    SensorSample {
        gauges,
        throttle_reasons: throttling,
    }
}

fn list_processes(device: &Device) -> Vec<DeviceProcess> {
    let window_start = std::time::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .saturating_sub(LOAD_AVERAGING_WINDOW);
    let samples = match device.process_utilization_stats(window_start.as_micros() as u64) {
        // No process used the GPU within the window.
        Err(NvmlError::NotFound) => Some(Vec::new()),
        samples => samples.ok(),
    };
    let compute_load = |pid| {
        let percentages: Vec<u32> = samples
            .as_ref()?
            .iter()
            .filter(|sample| sample.pid == pid)
            .map(|sample| sample.sm_util.min(100))
            .collect();
        Some(f64::from(percentages.iter().sum::<u32>()) / 100.0 / percentages.len().max(1) as f64)
    };
    let process_lists = [
        device.running_compute_processes(),
        device.running_graphics_processes(),
    ];
    let mut processes = Vec::new();
    for info in process_lists.into_iter().flatten().flatten() {
        processes.push(DeviceProcess {
            pid: info.pid,
            utilization: compute_load(info.pid),
            memory_bytes: match info.used_gpu_memory {
                UsedGpuMemory::Used(bytes) => Some(bytes),
                UsedGpuMemory::Unavailable => None,
            },
            ..DeviceProcess::default()
        });
    }
    processes.sort_by_key(|process| process.pid);
    processes.dedup_by_key(|process| process.pid);
    processes
}
