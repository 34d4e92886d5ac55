//! The drivers that tests run on.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde_json::Value;

use super::{BINARY_PATH, Machine};

/// Names the `.icd` file of a PoCL to use in place of the system's.
pub const POCL_VARIABLE: &str = "CLSCOPE_TEST_POCL";

#[derive(Clone, Copy)]
pub enum Driver {
    /// The PoCL that [`POCL_VARIABLE`] names, or else the system's.
    Pocl,
    /// The PoCL that the loader finds by default.
    SystemPocl,
    Rusticl,
    Oclgrind,
    /// Intel's GPU driver without hardware. It builds kernels and executes nothing.
    IntelGpu,
    /// [`Self::Pocl`] as `faulty-1.0/cpu`, with faults from `tests/faulty` joined by `+`.
    Faulty(&'static str),
}

impl Driver {
    pub fn path(self) -> PathBuf {
        let path = match self {
            Self::Pocl => match std::env::var_os(POCL_VARIABLE) {
                Some(path) => std::path::absolute(path).unwrap(),
                None => Self::SystemPocl.path(),
            },
            Self::SystemPocl => "/etc/OpenCL/vendors/pocl.icd".into(),
            Self::Rusticl => "/etc/OpenCL/vendors/rusticl.icd".into(),
            Self::Oclgrind => "/usr/lib/oclgrind/liboclgrind-rt-icd.so".into(),
            Self::IntelGpu => "/etc/OpenCL/vendors/intel.icd".into(),
            Self::Faulty(_) => {
                Path::new(BINARY_PATH).with_file_name("examples/libfaulty_driver.so")
            }
        };
        assert!(
            path.exists(),
            "{} is missing; scripts/test installs and builds the test dependencies",
            path.display()
        );
        path
    }

    /// The device as `clscope devices --json` describes it without faults. It is queried once.
    pub fn query_device(self) -> &'static Value {
        static DEVICES: [OnceLock<Value>; 6] = [const { OnceLock::new() }; 6];
        let (index, driver) = match self {
            Self::Pocl => (0, self),
            Self::SystemPocl => (1, self),
            Self::Rusticl => (2, self),
            Self::Oclgrind => (3, self),
            Self::Faulty(_) => (4, Self::Faulty("none")),
            Self::IntelGpu => (5, self),
        };
        DEVICES[index].get_or_init(|| {
            let machine = Machine::without_cached_peaks(&[driver]);
            machine.run_clscope("devices --json").parse_json()["devices"][0].take()
        })
    }

    /// Such as `pocl-3.1/cpu`.
    pub fn device_id(self) -> &'static str {
        self.query_device()["id"].as_str().unwrap()
    }

    pub fn version(self) -> &'static str {
        self.query_device()["driver_version"].as_str().unwrap()
    }

    /// Whether the list-valued device property `name` contains `item`.
    pub fn has_property_item(self, name: &str, item: &str) -> bool {
        let items = self.query_device()["properties"][name].as_array().unwrap();
        items.contains(&item.into())
    }

    /// The entry for the `drivers` setting.
    pub(super) fn format_settings_entry(self) -> String {
        let extra_keys = match self {
            Self::Rusticl => ", env: { RUSTICL_ENABLE: llvmpipe }".into(),
            // Mode 1 only writes a file. Mode 2 would connect to a simulator's TCP port.
            Self::IntelGpu => ", env: { NEOReadDebugKeys: 1, SetCommandStreamReceiver: 1, \
                               ProductFamilyOverride: tgllp }"
                .into(),
            Self::Faulty(fault) => format!(", label: {fault}, env: {{ FAULT: {fault} }}"),
            _ => String::new(),
        };
        format!("{{ path: {:?}{extra_keys} }}", self.path())
    }

    /// Stores fixed peak rates for the device in `cache_directory`. clscope does not store a peak
    /// that concurrent tests disturbed, so without these every benchmark would measure both again.
    pub(super) fn seed_peak_cache(self, cache_directory: &Path) {
        let properties = &self.query_device()["properties"];
        let identity = ["CL_DEVICE_NAME", "CL_DEVICE_VERSION", "CL_DRIVER_VERSION"]
            .map(|name| properties[name].as_str().unwrap());
        let key = format!("{identity:?} {}", properties["CL_DEVICE_MAX_COMPUTE_UNITS"]);
        let hash = xxhash_rust::xxh3::xxh3_64(key.as_bytes());
        let directory = cache_directory.join("clscope/peaks");
        std::fs::create_dir_all(&directory).unwrap();
        for (subject, rate) in [("fp32", "1e11"), ("bandwidth", "1e10")] {
            std::fs::write(directory.join(format!("{hash:016x}-{subject}")), rate).unwrap();
        }
    }
}
