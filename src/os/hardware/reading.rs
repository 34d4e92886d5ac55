//! Sensor values, and the reasons for which one can be unavailable.

use serde::{Deserialize, Serialize};

pub type Reading<T> = Result<T, SensorError>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum SensorError {
    /// A rate needs two samples.
    #[error("measuring")]
    Pending,
    #[error("suspended")]
    Suspended,
    #[error("idle; polling paused to allow runtime suspend")]
    PollingPaused,
    #[error("no sysfs attribute for this sensor")]
    NoSensor,
    #[error("permission denied reading {file_name}")]
    PermissionDenied { file_name: String },
    #[error("cannot read {file_name}: {message}")]
    Io { file_name: String, message: String },
    #[error("{file_name} is not an integer: {content:?}")]
    InvalidInteger { file_name: String, content: String },
    #[error("cannot read {path}")]
    ProcfsUnavailable { path: String },
    #[error("the kernel reports no CPU frequency")]
    NoCpuFrequency,
    #[error("hwmon reports no power or temperature limit")]
    NoLimits,
    #[error("no visible process has the GPU's DRM node open")]
    NoDrmClients,
    #[error("the kernel reports no engine usage in DRM fdinfo")]
    NoDrmEngineUsage,
    #[error("no visible process reports memory usage in DRM fdinfo")]
    NoDrmMemoryUsage,
    #[error("the OpenCL driver reports no PCI address or UUID")]
    NoDeviceIdentifier,
    #[error("the OpenCL driver reports no PCI address, and sysfs has no single GPU of its vendor")]
    NoPciAddress,
    #[error("no kernel driver is bound to PCI device {address}")]
    NoKernelDriver { address: String },
    #[error("cannot load libnvidia-ml.so.1")]
    NvmlLibraryMissing,
    #[error("not supported by NVML on this GPU")]
    NvmlUnsupported,
    #[error("NVML: {message}")]
    NvmlCallFailed { message: String },
    #[error("NVML timed out after {timeout_seconds} s")]
    NvmlTimeout { timeout_seconds: u64 },
    #[error("NVML crashed")]
    NvmlCrashed,
    #[error("NVML process I/O failed: {message}")]
    NvmlIo { message: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Load,
    Memory,
    Clock,
    Temperature,
    Power,
}

impl Metric {
    pub const ALL: [Self; 5] = [
        Self::Load,
        Self::Memory,
        Self::Clock,
        Self::Temperature,
        Self::Power,
    ];

    pub fn name(self) -> &'static str {
        ["load", "memory", "clock", "temperature", "power"][self as usize]
    }

    /// The unit of [`Gauge::value`].
    pub fn unit(self) -> &'static str {
        ["share", "bytes", "MHz", "°C", "W"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gauge {
    pub value: f64,
    pub limit: Option<f64>,
}

impl Gauge {
    /// Drivers report an unknown `limit` as zero.
    pub fn from_readings(value: Reading<f64>, limit: Reading<f64>) -> Reading<Self> {
        Ok(Self {
            value: value?,
            limit: limit.ok().filter(|limit| *limit > 0.0),
        })
    }

    pub fn from_load(fraction: Reading<f64>) -> Reading<Self> {
        Self::from_readings(fraction.map(|fraction| fraction.clamp(0.0, 1.0)), Ok(1.0))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SensorSample {
    /// In the order of [`Metric::ALL`].
    pub gauges: [Reading<Gauge>; Metric::ALL.len()],
    /// The active causes of clock throttling.
    #[serde(rename = "throttling")]
    pub throttle_reasons: Reading<Vec<String>>,
}

impl SensorSample {
    /// A sample in which every reading is `error`.
    pub fn from_error(error: SensorError) -> Self {
        Self {
            gauges: Metric::ALL.map(|_| Err(error.clone())),
            throttle_reasons: Err(error),
        }
    }

    pub fn get_gauge(&self, metric: Metric) -> Result<Gauge, &SensorError> {
        self.gauges[metric as usize].as_ref().copied()
    }
}

/// A process that uses a device, or has one of its drivers loaded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceProcess {
    pub pid: u32,
    /// Empty for a process in another PID namespace.
    pub name: String,
    /// Whether it is a worker of this clscope process.
    #[serde(rename = "is_ours")]
    pub is_own_worker: bool,
    /// Its utilization of the hardware, from 0 to 1.
    #[serde(rename = "load")]
    pub utilization: Option<f64>,
    pub memory_bytes: Option<u64>,
    /// The hardware's driver libraries that it has loaded.
    #[serde(rename = "drivers")]
    pub driver_libraries: Vec<String>,
}
