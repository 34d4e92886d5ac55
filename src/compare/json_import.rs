//! Imports the JSON output of other commands, including `trace`, as a record.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexSet;
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::InputErrorKind;
use crate::bench::hash_value;
use crate::history::{
    BuildMode, FailedCall, FormatError, ProgramRun, Record, RecordKind, ResultKind, StableDeviceId,
    StoredDevice, StoredResult, stored_device,
};
use crate::outcome::Outcome;

#[derive(Default, Deserialize)]
#[serde(default)]
struct TraceFile {
    builds: Vec<ImportedBuild>,
    kernels: Vec<ImportedKernel>,
    exit_status: Option<u8>,
    failed_calls: Vec<FailedCall>,
    #[serde(rename = "unseen")]
    empty_trace_reason: Option<String>,
}

#[derive(Deserialize)]
struct ImportedBuild {
    #[serde(rename = "device")]
    device_id: Option<String>,
    outcome: Outcome,
    #[serde(rename = "seconds")]
    build_seconds: Option<f64>,
    subject: Option<String>,
    source_hash: Option<String>,
}

#[derive(Deserialize)]
struct ImportedKernel {
    #[serde(rename = "name")]
    kernel_name: String,
    #[serde(rename = "device")]
    device_id: Option<String>,
    #[serde(rename = "launches")]
    launch_count: usize,
    #[serde(rename = "seconds")]
    total_seconds: Option<f64>,
    median_seconds: Option<f64>,
    #[serde(default)]
    #[serde(rename = "samples")]
    sample_seconds: Vec<f64>,
}

/// `content` is one JSON object.
pub(super) fn parse_record(content: &str) -> Result<Record, InputErrorKind> {
    let mut record = Record::parse(content)?;
    if !record.clscope_version.is_empty() && record.kind != RecordKind::Trace {
        return Ok(record);
    }
    let json: Value = serde_json::from_str(content).map_err(FormatError::from)?;
    if record.kind == RecordKind::Trace {
        let trace = TraceFile::deserialize(&json)
            .map_err(|error| InputErrorKind::InvalidTrace(error.into()))?;
        import_trace(&mut record, trace);
    } else {
        let raw_results = json["results"].as_array().into_iter().flatten();
        for (entry, raw_result) in record.results.iter_mut().zip(raw_results) {
            fill_missing_fields(entry, raw_result);
        }
        record.kind = RecordKind::JsonOutput;
    }
    for device in &mut record.devices {
        derive_device_identity(device);
    }
    stored_device::number_identical_devices(&mut record.devices);
    record.is_partial = record.drivers.is_empty();
    let referenced_ids: IndexSet<&String> = record
        .results
        .iter()
        .map(|entry| &entry.device_id)
        .collect();
    for id in referenced_ids {
        if record.devices.iter().all(|device| device.id != *id) {
            record.devices.push(create_device_from_id(id));
        }
    }
    if record.devices.is_empty() && record.program_run.is_none() {
        return Err(InputErrorKind::NoDevicesOrResults);
    }
    Ok(record)
}

/// Derives the fields that the JSON results of `bench`, `build` and `profile` omit.
fn fill_missing_fields(stored_result: &mut StoredResult, raw_result: &Value) {
    if let Some(class) = raw_result["class"].as_str()
        && class != "fp32"
    {
        stored_result.subject = format!("{} {class}", stored_result.subject);
    }
    if let Some(layer) = raw_result["layer"].as_str() {
        stored_result.workload_hash = hash_value(&(layer, raw_result["batch"].as_u64()));
    }
    stored_result.imported_history_count = raw_result["histories"].as_u64();
    if stored_result.kind == ResultKind::Unspecified
        && raw_result["phase"].is_string()
        && raw_result["samples"].is_null()
    {
        stored_result.kind = ResultKind::Build;
        stored_result.variant_name = BuildMode::Concurrent.into();
    }
}

/// Sets the type, the hardware and the driver family of `device`.
fn derive_device_identity(device: &mut StoredDevice) {
    let fields = [
        ("CL_DEVICE_NAME", &device.name),
        ("CL_PLATFORM_NAME", &device.platform_name),
        ("CL_DRIVER_VERSION", &device.driver_version),
    ];
    for (name, text) in fields.into_iter().filter(|(_, text)| !text.is_empty()) {
        device.properties.entry(name).or_insert(json!(text));
    }
    let derived = if device.properties.contains_key("CL_DEVICE_TYPE") {
        stored_device::create_stored_device(
            &device.id,
            &stored_device::decode_device_info(&device.properties),
        )
    } else {
        create_device_from_id(&device.id)
    };
    device.device_type = derived.device_type;
    device.device_slot = derived.device_slot;
}

/// Derives the driver family and the device type from an id such as "pocl-3.1/cpu".
fn create_device_from_id(id: &str) -> StoredDevice {
    let (driver, device_type) = id.split_once('/').unwrap_or((id, ""));
    let family = driver.rsplit_once('-').map_or(driver, |(family, _)| family);
    StoredDevice {
        id: id.into(),
        device_type: device_type.split('-').next().unwrap_or_default().into(),
        device_slot: StableDeviceId {
            hardware_name: String::new(),
            driver_family: family.into(),
        },
        ..StoredDevice::default()
    }
}

fn import_trace(record: &mut Record, trace: TraceFile) {
    let is_empty = record.devices.is_empty() && trace.builds.is_empty() && trace.kernels.is_empty();
    record.program_run = Some(ProgramRun {
        exit_status: trace.exit_status,
        uses_opencl: !is_empty,
        empty_trace_reason: trace.empty_trace_reason,
        kernel_names: trace
            .kernels
            .iter()
            .map(|kernel| kernel.kernel_name.clone())
            .collect(),
        failed_calls: trace.failed_calls,
    });
    record.results = convert_builds(trace.builds);
    // A trace does not map kernels to programs, so every kernel's hash covers all sources.
    let source_hashes: BTreeSet<_> = record
        .results
        .iter()
        .map(|entry| &entry.kernel_hash)
        .collect();
    let kernel_hash = hash_value(&source_hashes);
    for kernel in trace.kernels {
        record.results.push(convert_kernel(kernel, &kernel_hash));
    }
}

/// Builds with the same device and subject are numbered from the second on.
fn convert_builds(builds: Vec<ImportedBuild>) -> Vec<StoredResult> {
    let mut counts = HashMap::new();
    let mut entries = Vec::new();
    for build in builds {
        let device = build.device_id.unwrap_or_default();
        let mut subject = build.subject.unwrap_or("program".into());
        let count = counts.entry((device.clone(), subject.clone())).or_insert(0);
        *count += 1;
        if *count > 1 {
            subject += &format!(" #{count}");
        }
        entries.push(StoredResult {
            device_id: device,
            kind: ResultKind::Build,
            subject,
            outcome: build.outcome,
            // The driver's cache was enabled, and may have hit in only one of the runs.
            variant_name: BuildMode::Cached.into(),
            kernel_hash: build.source_hash.unwrap_or_default(),
            median_seconds: build.build_seconds,
            ..StoredResult::default()
        });
    }
    entries
}

fn convert_kernel(kernel: ImportedKernel, kernel_hash: &str) -> StoredResult {
    let mean_seconds = kernel
        .total_seconds
        .map(|total| total / kernel.launch_count as f64);
    StoredResult {
        device_id: kernel.device_id.unwrap_or_default(),
        kind: ResultKind::Launch,
        subject: kernel.kernel_name,
        outcome: Outcome::Ok,
        workload_size: match kernel.launch_count {
            1 => "1 launch".into(),
            count => format!("{count} launches"),
        },
        kernel_hash: kernel_hash.into(),
        median_seconds: kernel.median_seconds.or(mean_seconds),
        sample_seconds: kernel.sample_seconds,
        ..StoredResult::default()
    }
}
