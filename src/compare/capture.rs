//! Converts the inventory and the doctor's results to the stored format.

use super::redact::is_exportable_variable;
use crate::devices::{Device, DeviceKey, DriverState, DriverStatus, Inventory};
use crate::doctor;
use crate::history::{
    self, FORMAT_VERSION, Record, RecordKind, StoredDriverStatus, StoredSeverity, stored_device,
};
use crate::os::paths::abbreviate_path;

fn abbreviate_home_directory(path: &str) -> String {
    abbreviate_path(path.as_ref())
}

/// Returns a record of the devices in `device_keys`, without results. The id of a repeated key gets
/// a copy number, such as " (2)".
pub fn capture_devices(
    inventory: &Inventory,
    kind: RecordKind,
    device_keys: &[DeviceKey],
) -> Record {
    let mut all_devices: Vec<history::StoredDevice> = inventory
        .devices
        .iter()
        .map(|device| to_stored_device(inventory, device))
        .collect();
    stored_device::number_identical_devices(&mut all_devices);
    let mut devices = Vec::new();
    for (key_index, key) in device_keys.iter().enumerate() {
        let mut live_devices = inventory.devices.iter();
        let Some(device_index) = live_devices.position(|device| device.key == *key) else {
            continue;
        };
        let mut device = all_devices[device_index].clone();
        let copy_number = device_keys[..=key_index]
            .iter()
            .filter(|other| *other == key)
            .count();
        if copy_number > 1 {
            device.id += &format!(" ({copy_number})");
        }
        devices.push(device);
    }
    Record {
        format_version: FORMAT_VERSION,
        kind,
        clscope_version: env!("CARGO_PKG_VERSION").into(),
        loader_library: inventory
            .loader
            .iter()
            .flatten()
            .map(|loader| abbreviate_path(loader.library_name.as_ref()))
            .collect(),
        drivers: inventory.iter_drivers().map(to_stored_driver).collect(),
        devices,
        is_partial: inventory
            .devices
            .iter()
            .any(|device| !device_keys.contains(&device.key)),
        ..Record::default()
    }
}

pub(super) fn to_stored_probe(
    probe: &doctor::ProbeRecord,
    device_id: &str,
) -> history::StoredProbe {
    history::StoredProbe {
        device_id: device_id.into(),
        feature_name: probe.feature_name.clone(),
        is_advertised: probe.is_advertised,
        outcome: probe.outcome,
        message: probe.message.clone(),
    }
}

pub(super) fn to_stored_finding(finding: doctor::Finding) -> history::StoredFinding {
    history::StoredFinding {
        severity: match finding.severity {
            doctor::Severity::Error => StoredSeverity::Error,
            doctor::Severity::Warning => StoredSeverity::Warning,
            doctor::Severity::Note => StoredSeverity::Note,
        },
        code: finding.code,
        message: finding.message,
        evidence_lines: finding.evidence,
        suggested_fix: finding.fix,
    }
}

fn to_stored_status(status: DriverStatus) -> StoredDriverStatus {
    match status {
        DriverStatus::Loading => StoredDriverStatus::Loading,
        DriverStatus::Ok => StoredDriverStatus::Ok,
        DriverStatus::Empty => StoredDriverStatus::Empty,
        DriverStatus::Failed => StoredDriverStatus::Failed,
        DriverStatus::Crashed => StoredDriverStatus::Crashed,
        DriverStatus::TimedOut => StoredDriverStatus::TimedOut,
        DriverStatus::Cancelled => StoredDriverStatus::Cancelled,
    }
}

fn to_stored_driver(driver_state: &DriverState) -> history::StoredDriver {
    history::StoredDriver {
        registration_source: abbreviate_home_directory(&driver_state.driver.registration_source),
        library_path: abbreviate_home_directory(&driver_state.get_library_path()),
        status: to_stored_status(driver_state.status),
        message: driver_state.status_message.clone(),
    }
}

fn to_stored_device(inventory: &Inventory, device: &Device) -> history::StoredDevice {
    let inherited_variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    // LD_LIBRARY_PATH is stored only if the driver's settings define it.
    let variables = inherited_variables
        .filter(|(name, _)| name != "LD_LIBRARY_PATH")
        .chain(device.driver.environment_variables.clone())
        .filter(|(name, _)| is_exportable_variable(name, &device.info))
        .map(|(name, value)| (name, abbreviate_home_directory(&value)));
    history::StoredDevice {
        library_path: abbreviate_home_directory(
            &inventory.drivers[device.key.driver_index].get_library_path(),
        ),
        registration_source: abbreviate_home_directory(&device.driver.registration_source),
        environment_variables: Some(variables.collect()),
        ..stored_device::create_stored_device(&device.id, &device.info)
    }
}
