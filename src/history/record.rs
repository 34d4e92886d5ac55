//! The stored format. It is stable: a key is never renamed or redefined, and a new key has a
//! default. `tests/stored` holds a file of each version.

use std::collections::{BTreeMap, BTreeSet};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    FormatError, RecordKind, StoredDeviceType, StoredDriverStatus, StoredResult, StoredSeverity,
};
pub use crate::format_version::FORMAT_VERSION;
use crate::os::SystemIdentity;
use crate::outcome::Outcome;

pub const MAX_RECORD_SIZE: ByteSize = ByteSize::mib(64);

/// A snapshot or a saved run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    #[serde(rename = "format")]
    pub format_version: u64,
    pub kind: RecordKind,
    pub title: String,
    #[serde(rename = "time")]
    pub timestamp: Option<jiff::Timestamp>,
    /// The version of clscope.
    #[serde(rename = "written_by")]
    pub clscope_version: String,
    pub host: StoredHost,
    pub loader_library: String,
    pub drivers: Vec<StoredDriver>,
    pub devices: Vec<StoredDevice>,
    /// Whether the machine may have devices that `devices` omits.
    #[serde(rename = "partial")]
    pub is_partial: bool,
    /// Null if the diagnostics did not run.
    pub findings: Option<Vec<StoredFinding>>,
    pub probes: Vec<StoredProbe>,
    pub results: Vec<StoredResult>,
    /// Present for a trace, whose file stores it under other keys.
    #[serde(skip)]
    pub program_run: Option<ProgramRun>,
}

/// The program-level results of a trace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProgramRun {
    /// As a shell reports it. `None` if the trace was exported while the program ran.
    pub exit_status: Option<u8>,
    /// Whether the program created a context, built a program or launched a kernel.
    pub uses_opencl: bool,
    pub empty_trace_reason: Option<String>,
    /// The kernels with at least one successful launch.
    pub kernel_names: BTreeSet<String>,
    pub failed_calls: Vec<FailedCall>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct FailedCall {
    #[serde(rename = "call")]
    pub function_name: String,
    #[serde(rename = "error")]
    pub error_name: String,
    #[serde(rename = "detail")]
    pub argument_summary: String,
    #[serde(rename = "count")]
    pub call_count: usize,
}

impl Record {
    pub fn parse(content: &str) -> Result<Self, FormatError> {
        #[derive(Deserialize)]
        struct VersionHeader {
            #[serde(rename = "format")]
            format_version: u64,
        }
        let record = serde_json::from_str::<Self>(content);
        // A newer format need not match these types, and must not be reported as invalid.
        let version = match &record {
            Ok(record) => record.format_version,
            Err(_) => serde_json::from_str::<VersionHeader>(content)?.format_version,
        };
        match version {
            0 => Err(FormatError::MissingVersion),
            1..=FORMAT_VERSION => Ok(record?),
            _ => Err(FormatError::UnsupportedVersion(version)),
        }
    }

    /// Sets `timestamp` and `host` to the current time and this machine.
    pub fn with_current_context(self) -> Self {
        let time = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second()).ok();
        Self {
            timestamp: time,
            host: StoredHost::from_current_machine(),
            ..self
        }
    }

    /// Serializes to one line, so that many nodes can write to one stream.
    pub fn to_json_line(&self) -> String {
        serde_json::to_value(self).unwrap_or_default().to_string() + "\n"
    }

    pub fn iter_device_results<'a>(
        &'a self,
        device: &'a StoredDevice,
    ) -> impl Iterator<Item = &'a StoredResult> {
        self.results
            .iter()
            .filter(|entry| entry.device_id == device.id)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredHost {
    pub name: String,
    #[serde(rename = "system")]
    pub operating_system: String,
    #[serde(rename = "cpu")]
    pub cpu_model: String,
    #[serde(rename = "cores")]
    pub core_count: usize,
    /// The load average over the last minute, including clscope's own load.
    #[serde(rename = "load")]
    pub load_average: Option<f64>,
}

impl StoredHost {
    pub fn from_current_machine() -> Self {
        let SystemIdentity {
            description: operating_system,
            host_names,
            ..
        } = SystemIdentity::from_current_system();
        Self {
            name: host_names.into_iter().next().unwrap_or_default(),
            operating_system,
            cpu_model: crate::os::HostMonitor::new()
                .and_then(|mut host| host.read_cpu_model())
                .unwrap_or_default(),
            core_count: std::thread::available_parallelism().map_or(1, Into::into),
            load_average: crate::os::HostMonitor::read_load_average(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredDriver {
    #[serde(rename = "source")]
    pub registration_source: String,
    #[serde(rename = "library")]
    pub library_path: String,
    pub status: StoredDriverStatus,
    pub message: String,
}

/// The part of a device's identity that is invariant under driver upgrades.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct StableDeviceId {
    #[serde(rename = "hardware")]
    pub hardware_name: String,
    #[serde(rename = "family")]
    pub driver_family: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredDevice {
    pub id: String,
    pub name: String,
    #[serde(rename = "platform")]
    pub platform_name: String,
    pub driver_version: String,
    #[serde(rename = "library")]
    pub library_path: String,
    /// The path of the file that registered its driver.
    #[serde(rename = "source")]
    pub registration_source: String,
    #[serde(rename = "type")]
    pub device_type: StoredDeviceType,
    #[serde(rename = "slot")]
    pub device_slot: StableDeviceId,
    /// The environment variables that affect its driver. Null if unknown.
    #[serde(rename = "environment")]
    pub environment_variables: Option<BTreeMap<String, String>>,
    /// By `CL_*` name, as in `clscope devices --json`.
    pub properties: Map<String, Value>,
    /// For each property with an implausible value, the reason.
    #[serde(rename = "nonsense")]
    pub validation_errors: BTreeMap<String, String>,
}

impl StoredDevice {
    pub fn runs_on_host(&self) -> bool {
        use StoredDeviceType::{Accelerator, Custom, Gpu};
        !matches!(self.device_type, Gpu | Accelerator | Custom)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredFinding {
    pub severity: StoredSeverity,
    pub code: String,
    pub message: String,
    #[serde(rename = "evidence")]
    pub evidence_lines: Vec<String>,
    #[serde(rename = "fix")]
    pub suggested_fix: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredProbe {
    #[serde(rename = "device")]
    pub device_id: String,
    #[serde(rename = "feature")]
    pub feature_name: String,
    #[serde(rename = "claimed")]
    pub is_advertised: bool,
    pub outcome: Outcome,
    #[serde(default)]
    pub message: String,
}
