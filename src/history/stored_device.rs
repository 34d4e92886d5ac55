//! Converts a live device, or its properties alone, to a stored device. Scores their similarity.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value as Json};

use super::{StableDeviceId, StoredDevice, StoredDeviceType};
use crate::devices::catalog::{PropertyDefinition, PropertyKind};
use crate::devices::{
    DeviceInfo, Driver, IdCandidate, Properties, PropertyValue, assign_device_ids,
};
use crate::opencl::{Capabilities, DeviceKind, parse_version};

/// The stored hardware name of every device that runs on the host, regardless of `CL_DEVICE_NAME`.
const HOST_HARDWARE_NAME: &str = "the CPU";

pub fn create_stored_device(device_id: &str, device_info: &DeviceInfo) -> StoredDevice {
    // Mesa appends its versions to the name in parentheses, and older drivers have no PCI address.
    let model_name = device_info
        .name()
        .split(" (")
        .next()
        .unwrap_or_default()
        .trim();
    let hardware = if device_info.capabilities.kind.runs_on_host() {
        HOST_HARDWARE_NAME
    } else {
        model_name
    };
    let mut warnings = BTreeMap::new();
    for (entry, property) in device_info.properties.iter_entries() {
        if let Some(warning) = &property.validation_error {
            warnings.insert(entry.name.clone(), warning.clone());
        }
    }
    StoredDevice {
        id: device_id.into(),
        name: device_info.name().into(),
        platform_name: device_info.platform_name().into(),
        driver_version: device_info.driver_version().into(),
        device_type: device_info.capabilities.kind.into(),
        device_slot: StableDeviceId {
            hardware_name: hardware.into(),
            driver_family: device_info.get_driver_family(),
        },
        properties: device_info
            .properties
            .to_json()
            .as_object()
            .cloned()
            .unwrap_or_default(),
        validation_errors: warnings,
        ..StoredDevice::default()
    }
}

/// Appends an ordinal to the hardware names of identical cards under one driver.
pub fn number_identical_devices(devices: &mut [StoredDevice]) {
    let mut counts = HashMap::new();
    for device in devices.iter_mut().filter(|device| !device.runs_on_host()) {
        let driver = (
            device.driver_version.clone(),
            device.registration_source.clone(),
        );
        let count = counts
            .entry((device.device_slot.clone(), driver))
            .or_insert(0);
        *count += 1;
        if *count > 1 {
            device.device_slot.hardware_name += &format!(" #{count}");
        }
    }
}

/// Scores how likely `a` and `b` are the same device. Zero means that no criterion matches.
pub fn compute_similarity(a: &StoredDevice, b: &StoredDevice) -> u32 {
    let has_same_family = a.device_slot.driver_family == b.device_slot.driver_family;
    let has_same_type = a.device_type == b.device_type;
    let has_unknown_type =
        a.device_type == StoredDeviceType::Unknown || b.device_type == StoredDeviceType::Unknown;
    // The bits of the score, most significant first.
    let criteria = [
        has_same_family && (has_same_type || has_unknown_type),
        a.device_slot.hardware_name == b.device_slot.hardware_name,
        has_same_family,
        has_same_type,
        a.id == b.id,
    ];
    criteria
        .into_iter()
        .fold(0, |score, is_met| score * 2 + u32::from(is_met))
}

/// Creates a device for each property map, with the id that it would have as a live device.
pub fn create_devices(property_maps: Vec<Map<String, Json>>) -> Vec<StoredDevice> {
    let infos: Vec<DeviceInfo> = property_maps.iter().map(decode_device_info).collect();
    let driver = Driver::without_library();
    let candidates: Vec<_> = infos
        .iter()
        .map(|info| IdCandidate {
            driver: &driver,
            library_path: "",
            device_info: info,
        })
        .collect();
    let mut devices = Vec::new();
    for (id, info) in assign_device_ids(&candidates).iter().zip(&infos) {
        let mut stored = create_stored_device(id, info);
        if info.capabilities.kind == DeviceKind::Custom
            && !has_device_type(&info.properties, "_CUSTOM")
        {
            let type_suffix = format!("/{}", stored.device_type);
            stored.device_type = StoredDeviceType::Unknown;
            stored.id = id.replacen(&type_suffix, &format!("/{}", stored.device_type), 1);
        }
        devices.push(stored);
    }
    devices.sort_by(|a, b| a.id.cmp(&b.id));
    number_identical_devices(&mut devices);
    devices
}

/// Whether a flag of `CL_DEVICE_TYPE` ends with `suffix`.
fn has_device_type(properties: &Properties, suffix: &str) -> bool {
    properties
        .get_name_list("CL_DEVICE_TYPE")
        .iter()
        .any(|name| name.ends_with(suffix))
}

pub fn decode_device_info(property_map: &Map<String, Json>) -> DeviceInfo {
    let decoded = property_map
        .iter()
        .map(|(name, json)| (name.clone(), decode_value(json).into()));
    let properties = Properties(decoded.collect());
    let kind = match (
        has_device_type(&properties, "_CPU"),
        has_device_type(&properties, "_GPU"),
    ) {
        (true, true) => DeviceKind::Simulator,
        (true, false) => DeviceKind::Cpu,
        (false, true) => DeviceKind::Gpu,
        _ if has_device_type(&properties, "_ACCELERATOR") => DeviceKind::Accelerator,
        _ => DeviceKind::Custom,
    };
    DeviceInfo {
        properties,
        capabilities: Capabilities {
            kind,
            ..Capabilities::default()
        },
    }
}

pub fn decode_value(json: &Json) -> PropertyValue {
    let to_text = |json: &Json| json.as_str().map_or_else(|| json.to_string(), Into::into);
    match json {
        Json::Bool(value) => PropertyValue::Bool(*value),
        Json::Array(items) if items.first().is_some_and(Json::is_u64) => {
            PropertyValue::Numbers(items.iter().filter_map(Json::as_u64).collect())
        }
        Json::Array(items) => PropertyValue::Names(items.iter().map(to_text).collect()),
        Json::Object(_) => PropertyValue::Failed(to_text(&json["error"])),
        _ => json
            .as_u64()
            .map_or_else(|| PropertyValue::Text(to_text(json)), PropertyValue::Number),
    }
}

/// The version and the extensions of a device or a platform. `None` is unknown.
struct ApiLevel {
    version: Option<(u32, u32)>,
    /// Separated by spaces.
    extensions: Option<String>,
}

impl ApiLevel {
    /// `prefix` is "CL_DEVICE" or "CL_PLATFORM".
    fn new(properties: &Map<String, Json>, prefix: &str) -> Self {
        let version = properties
            .get(&format!("{prefix}_VERSION"))
            .and_then(Json::as_str)
            .and_then(|text| text.split(' ').find_map(parse_version));
        let extensions = properties
            .get(&format!("{prefix}_EXTENSIONS"))
            .and_then(Json::as_array)
            .map(|names| Vec::from_iter(names.iter().filter_map(Json::as_str)).join(" "));
        Self {
            version,
            extensions,
        }
    }
}

/// Determines which property queries a device and its platform support.
pub struct QuerySupport {
    device_level: ApiLevel,
    platform_level: ApiLevel,
}

impl QuerySupport {
    pub fn new(properties: &Map<String, Json>) -> Self {
        Self {
            device_level: ApiLevel::new(properties, "CL_DEVICE"),
            platform_level: ApiLevel::new(properties, "CL_PLATFORM"),
        }
    }

    /// `None` if that depends on a version or an extension list that is unknown.
    pub fn is_supported(&self, definition: &PropertyDefinition) -> Option<bool> {
        let level = if definition.is_platform() {
            &self.platform_level
        } else {
            &self.device_level
        };
        let is_supported = definition.kind == PropertyKind::Kernel
            || definition.is_applicable(
                level.version?,
                level.extensions.as_deref().unwrap_or_default(),
            );
        (is_supported || level.extensions.is_some()).then_some(is_supported)
    }
}
