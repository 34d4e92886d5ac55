//! Queries the platforms and devices of a loaded driver. Runs in a worker.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::catalog::{PROPERTY_DEFINITIONS, PropertyKind};
use super::decode::decode_property;
use super::{Properties, Property, PropertyValue};
use crate::opencl::{self, Capabilities, Device, Platform};
use crate::os::hardware::PciDevice;
use crate::os::system::AMD_VENDOR_ID;

/// The platforms and devices of one driver.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DriverListing {
    /// The path of the loaded library, with symlinks and sonames resolved.
    #[serde(rename = "library")]
    pub library_path: String,
    pub platforms: Vec<PlatformInfo>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PlatformInfo {
    pub properties: Properties,
    pub devices: Vec<DeviceInfo>,
    /// The error from listing the devices.
    #[serde(rename = "error")]
    pub listing_error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceInfo {
    /// Includes the platform's properties.
    pub properties: Properties,
    pub capabilities: Capabilities,
}

pub fn describe_platform(platform: Platform) -> PlatformInfo {
    let properties = query_properties(true, |code| platform.query_info(code));
    let (devices, error) = match platform.list_devices() {
        Ok(devices) => (
            devices
                .into_iter()
                .map(|device| describe_device(device, &properties))
                .collect(),
            None,
        ),
        Err(error) => (Vec::new(), Some(error.to_string())),
    };
    PlatformInfo {
        properties,
        devices,
        listing_error: error,
    }
}

pub fn describe_device(device: Device, platform_properties: &Properties) -> DeviceInfo {
    let mut properties = query_properties(false, |code| device.query_info(code));
    let global_memory = properties
        .get_number("CL_DEVICE_GLOBAL_MEM_SIZE")
        .filter(|&bytes| bytes > 0);
    let exceeds_global_memory = global_memory.is_some()
        && properties.get_number("CL_DEVICE_MAX_MEM_ALLOC_SIZE") > global_memory;
    if exceeds_global_memory
        && let Some(max_allocation) = properties.0.get_mut("CL_DEVICE_MAX_MEM_ALLOC_SIZE")
    {
        max_allocation.validation_error = Some("value exceeds CL_DEVICE_GLOBAL_MEM_SIZE".into());
    }
    resolve_pci_domain(&mut properties, Path::new("/"));
    properties.0.extend(platform_properties.0.clone());
    DeviceInfo {
        properties,
        capabilities: device.query_capabilities(),
    }
}

/// AMD's topology has no PCI domain, so it is taken from the matching device in sysfs.
fn resolve_pci_domain(properties: &mut Properties, root_directory: &Path) {
    let Some(Property {
        value: PropertyValue::Text(address),
        validation_error,
    }) = properties.0.get_mut("CL_DEVICE_TOPOLOGY_AMD")
    else {
        return;
    };
    match &PciDevice::list_addresses_in_any_domain(root_directory, address, AMD_VENDOR_ID)[..] {
        [] => {}
        [full_address] => *address = full_address.clone(),
        _ => *validation_error = Some("the driver reports no PCI domain, and several match".into()),
    }
}

impl Device {
    /// Queries one property regardless of the device's version, which does not predict support.
    pub fn query_property(self, name: &str) -> Properties {
        let result = PROPERTY_DEFINITIONS.get(name).and_then(|entry| {
            Some(decode_property(
                entry,
                &self.query_info(entry.query_code).ok()?,
            ))
        });
        Properties(
            result
                .map(|decoded| (name.to_owned(), decoded))
                .into_iter()
                .collect(),
        )
    }

    /// A text property, or "" if the query fails.
    pub fn query_text(self, name: &str) -> String {
        self.query_property(name).get_text(name).into()
    }
}

impl Platform {
    pub fn query_text(self, name: &str) -> opencl::Result<String> {
        Ok(opencl::decode_string(
            &self.query_info(
                PROPERTY_DEFINITIONS
                    .get(name)
                    .map_or(0, |entry| entry.query_code),
            )?,
        ))
    }
}

/// Makes only the queries that the version and extensions allow, since drivers have crashed on
/// others.
fn query_properties(
    is_platform: bool,
    query_info: impl Fn(u32) -> opencl::Result<Vec<u8>>,
) -> Properties {
    let prefix = if is_platform {
        "CL_PLATFORM"
    } else {
        "CL_DEVICE"
    };
    let query_text = |name: &str| {
        let result = PROPERTY_DEFINITIONS
            .get(&format!("{prefix}_{name}"))
            .and_then(|entry| query_info(entry.query_code).ok());
        result.map_or_default(|bytes| opencl::decode_string(&bytes))
    };
    let version = opencl::extract_version(&query_text("VERSION"));
    let extensions = query_text("EXTENSIONS");
    let applicable = PROPERTY_DEFINITIONS.values().filter(|entry| {
        entry.is_platform() == is_platform
            && !matches!(
                entry.kind,
                PropertyKind::Kernel | PropertyKind::ImageFormats
            )
            && entry.is_applicable(version, &extensions)
    });
    let results = applicable.map(|entry| match query_info(entry.query_code) {
        Ok(bytes) => (entry.name.clone(), decode_property(entry, &bytes)),
        Err(error) => (
            entry.name.clone(),
            PropertyValue::Failed(opencl::format_error_code(error.error_code)).into(),
        ),
    });
    Properties(results.collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::hardware::FakeSystem;

    #[test]
    fn takes_amd_pci_domain_from_sysfs() {
        const NAME: &str = "CL_DEVICE_TOPOLOGY_AMD";
        let system = FakeSystem::new("amdgpu");
        let add_device_and_resolve = |address: &str, vendor_id| {
            system.write_sysfs_files(
                &format!("bus/pci/devices/{address}"),
                &[("vendor", vendor_id)],
            );
            let topology = PropertyValue::Text("0000:c1:00.0".into());
            let mut properties = Properties([(NAME.into(), topology.into())].into());
            resolve_pci_domain(&mut properties, system.root_directory());
            (
                properties.get_text(NAME).to_owned(),
                properties.0[NAME].is_valid(),
            )
        };
        assert_eq!(
            add_device_and_resolve("0000:c1:00.0", "0x8086"),
            ("0000:c1:00.0".into(), true)
        );
        assert_eq!(
            add_device_and_resolve("0002:c1:00.0", "0x1002"),
            ("0002:c1:00.0".into(), true)
        );
        assert!(!add_device_and_resolve("0003:c1:00.0", "0x1002").1);
    }
}
