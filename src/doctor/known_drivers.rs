//! The tables in `assets/doctor`: well-known drivers, and the functions of each OpenCL version.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::os::system::{AMD_VENDOR_ID, INTEL_VENDOR_ID, NVIDIA_VENDOR_ID};
use crate::yaml;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownDriver {
    pub name: String,
    #[serde(rename = "library")]
    pub library_name: String,
    #[serde(rename = "file")]
    pub icd_file_name: String,
    #[serde(default)]
    #[serde(rename = "vendors")]
    pub vendor_ids: Vec<u32>,
    #[serde(default)]
    #[serde(rename = "directories")]
    pub search_directories: Vec<String>,
    #[serde(default)]
    #[serde(rename = "packages")]
    pub package_names: Vec<String>,
}

pub static KNOWN_DRIVERS: LazyLock<Vec<KnownDriver>> = LazyLock::new(|| {
    yaml::parse_embedded("drivers", include_str!("../../assets/doctor/drivers.yaml"))
        .unwrap_or_default()
});

/// The functions that came with each version, such as "1.2".
pub static ENTRY_POINTS_BY_VERSION: LazyLock<BTreeMap<String, Vec<String>>> = LazyLock::new(|| {
    yaml::parse_embedded(
        "entry points",
        include_str!("../../assets/doctor/entry-points.yaml"),
    )
    .unwrap_or_default()
});

/// Returns a library's file name up to ".so".
pub fn get_library_stem(library: &Path) -> &str {
    let name = library
        .file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default();
    name.split_once(".so").map_or(name, |(prefix, _)| prefix)
}

pub fn find_known_driver(library: &Path) -> Option<&'static KnownDriver> {
    KNOWN_DRIVERS
        .iter()
        .find(|known_driver| known_driver.library_name == get_library_stem(library))
}

/// Returns the OpenCL version that introduced `function`, or `None` for an extension function.
pub fn find_core_version(function_name: &str) -> Option<&'static str> {
    ENTRY_POINTS_BY_VERSION
        .iter()
        .find(|(_, names)| names.iter().any(|name| name == function_name))
        .map(|(version, _)| &**version)
}

pub fn get_vendor_name(vendor_id: u32) -> Option<&'static str> {
    [
        (NVIDIA_VENDOR_ID, "NVIDIA"),
        (AMD_VENDOR_ID, "AMD"),
        (INTEL_VENDOR_ID, "Intel"),
    ]
    .into_iter()
    .find(|(id, _)| *id == vendor_id)
    .map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_embedded_tables() {
        assert_eq!(
            find_known_driver(Path::new("/x/libnvidia-opencl.so.580.1"))
                .unwrap()
                .vendor_ids,
            [NVIDIA_VENDOR_ID]
        );
        assert!(
            KNOWN_DRIVERS
                .iter()
                .all(|known_driver| [0, 3].contains(&known_driver.package_names.len()))
        );
        assert_eq!(
            [
                "clSVMAlloc",
                "clGetKernelSuggestedLocalWorkSize",
                "clCreateSubDevicesEXT"
            ]
            .map(find_core_version),
            [Some("2.0"), Some("3.1"), None]
        );
    }
}
