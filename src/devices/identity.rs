//! Device ids: `family-version/type`, with a suffix on collision.

use std::collections::BTreeMap;

use super::{DeviceInfo, Driver};
use crate::opencl::Capabilities;
use crate::text;

/// A lower-case substring of a platform name, and its driver family. The first match applies.
const DRIVER_FAMILIES: [(&str, &str); 11] = [
    ("portable computing language", "pocl"),
    ("nvidia", "nvidia"),
    ("rusticl", "rusticl"),
    ("clover", "clover"),
    ("oclgrind", "oclgrind"),
    ("fpga", "intel-fpga"),
    ("intel", "intel"),
    ("amd", "amd"),
    ("arm platform", "arm"),
    ("qualcomm", "qualcomm"),
    ("clvk", "clvk"),
];

/// The prefixes of the environment variables that configure each driver family.
const VARIABLE_PREFIXES: [(&str, &[&str]); 6] = [
    ("pocl", &["POCL_"]),
    ("rusticl", &["RUSTICL_", "GALLIUM_", "LP_"]),
    ("intel", &["CL_CONFIG_", "IGC_", "NEO"]),
    (
        "nvidia",
        &["CUDA_VISIBLE_DEVICES", "CUDA_FORCE_", "CUDA_MODULE_"],
    ),
    (
        "amd",
        &["AMD_OCL_", "GPU_MAX_", "HSA_OVERRIDE_", "ROCR_VISIBLE_"],
    ),
    ("oclgrind", &["OCLGRIND_"]),
];

/// The variable that names the kernel cache directory of each family of drivers.
pub const CACHE_DIRECTORY_VARIABLES: [(&str, &str); 5] = [
    ("pocl", "POCL_CACHE_DIR"),
    ("rusticl", "MESA_SHADER_CACHE_DIR"),
    ("nvidia", "CUDA_CACHE_PATH"),
    ("intel", "NEO_CACHE_DIR"),
    ("amd", "AMD_COMGR_CACHE_DIR"),
];

pub struct IdCandidate<'a> {
    pub driver: &'a Driver,
    pub library_path: &'a str,
    pub device_info: &'a DeviceInfo,
}

impl DeviceInfo {
    pub fn name(&self) -> &str {
        self.properties.get_text("CL_DEVICE_NAME")
    }

    pub fn platform_name(&self) -> &str {
        self.properties.get_text("CL_PLATFORM_NAME")
    }

    pub fn driver_version(&self) -> &str {
        self.properties.get_text("CL_DRIVER_VERSION")
    }

    /// Returns a summary such as "132 CUs, 79.2 GiB, OpenCL 3.0".
    pub fn format_summary(&self) -> String {
        let Capabilities {
            compute_unit_count: compute_units,
            global_memory_bytes,
            opencl_version: (major, minor),
            ..
        } = self.capabilities;
        format!(
            "{}, {}, OpenCL {major}.{minor}",
            text::format_count(compute_units, "CU"),
            text::format_bytes(global_memory_bytes)
        )
    }

    /// The driver family, such as "pocl".
    pub fn get_driver_family(&self) -> String {
        let platform = self.platform_name().to_lowercase();
        match DRIVER_FAMILIES
            .iter()
            .find(|(substring, _)| platform.contains(substring))
        {
            Some((_, family)) => (*family).into(),
            None => convert_to_slug(platform.split_whitespace().next().unwrap_or("opencl")),
        }
    }

    /// Whether an environment variable can change the device's behaviour: one that its driver
    /// reads, or one that affects every driver.
    pub fn is_affected_by(&self, variable_name: &str) -> bool {
        const GLOBAL_VARIABLES: [&str; 4] = [
            "OPENCL_LAYERS",
            "LD_PRELOAD",
            "LD_LIBRARY_PATH",
            "CLSCOPE_KERNELS",
        ];
        GLOBAL_VARIABLES.contains(&variable_name) || self.is_configured_by(variable_name)
    }

    /// Whether an environment variable is one that its driver reads.
    pub fn is_configured_by(&self, variable_name: &str) -> bool {
        let family = self.get_driver_family();
        let mut prefixes = VARIABLE_PREFIXES
            .iter()
            .filter(|(known_family, _)| family.starts_with(known_family))
            .flat_map(|(_, prefixes)| *prefixes);
        prefixes.any(|prefix| variable_name.starts_with(prefix))
    }

    /// Identifies the hardware independently of the driver and its version.
    pub fn get_hardware_id(&self) -> String {
        if self.capabilities.kind.runs_on_host() {
            return "host".into();
        }
        let addresses = [
            "CL_DEVICE_PCI_BUS_INFO_KHR",
            "CL_DEVICE_TOPOLOGY_AMD",
            "CL_DEVICE_UUID_KHR",
        ];
        let address = addresses
            .iter()
            .map(|name| self.properties.get_text(name))
            .find(|address| !address.is_empty());
        address.unwrap_or(self.name()).into()
    }

    fn format_base_id(&self) -> String {
        let from_digit = self
            .driver_version()
            .trim_start_matches(|c: char| !c.is_ascii_digit());
        let numeric = from_digit
            .split(|c: char| !c.is_ascii_digit() && c != '.')
            .next()
            .unwrap_or_default();
        let version: Vec<&str> = numeric.split_terminator('.').take(2).collect();
        let version = if version.is_empty() {
            "0".into()
        } else {
            version.join(".")
        };
        format!(
            "{}-{version}/{}",
            self.get_driver_family(),
            self.capabilities.kind
        )
    }
}

/// Returns one id for each candidate. The ids do not depend on the order of `candidates`.
pub fn assign_device_ids(candidates: &[IdCandidate]) -> Vec<String> {
    let mut ids: Vec<String> = candidates
        .iter()
        .map(|candidate| candidate.device_info.format_base_id())
        .collect();
    for index in find_duplicate_ids(&ids).into_iter().flatten() {
        if let Some(label) = &candidates[index].driver.label {
            ids[index] = format!("{}-{}", ids[index], convert_to_slug(label));
        }
    }
    loop {
        let groups = find_duplicate_ids(&ids);
        if groups.is_empty() {
            return ids;
        }
        for mut group in groups {
            group.sort_by_key(|&index| {
                let IdCandidate {
                    driver,
                    library_path: library,
                    device_info: info,
                } = &candidates[index];
                (
                    *library,
                    &driver.environment_variables,
                    info.get_hardware_id(),
                    info.name(),
                )
            });
            for (number, index) in (1..).zip(group) {
                ids[index] = format!("{}-{number}", ids[index]);
            }
        }
    }
}

/// Returns the indices of each id that occurs more than once.
fn find_duplicate_ids(ids: &[String]) -> Vec<Vec<usize>> {
    let mut indices: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (index, id) in ids.iter().enumerate() {
        indices.entry(id).or_default().push(index);
    }
    indices
        .into_values()
        .filter(|group| group.len() > 1)
        .collect()
}

/// Reduces `name` to characters that need no shell quoting.
fn convert_to_slug(name: &str) -> String {
    let words: Vec<&str> = name
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    if words.is_empty() {
        "x".into()
    } else {
        words.join("-").to_lowercase()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::opencl::DeviceKind::{self, Cpu, Gpu, Simulator};
    use crate::testing::{make_device_info, make_driver};

    fn compute_ids(devices: &[(&Driver, DeviceInfo)]) -> Vec<String> {
        let candidates: Vec<_> = devices
            .iter()
            .map(|(driver, info)| IdCandidate {
                driver,
                library_path: "",
                device_info: info,
            })
            .collect();
        assign_device_ids(&candidates)
    }

    #[test]
    fn ids_follow_family_version_and_type() {
        let cases: [(&str, &str, DeviceKind, &str); 6] = [
            (
                "Portable Computing Language",
                "3.1+debian",
                Cpu,
                "pocl-3.1/cpu",
            ),
            (
                "Intel(R) OpenCL",
                "2026.22.10.0.01_160000",
                Cpu,
                "intel-2026.22/cpu",
            ),
            ("NVIDIA CUDA", "580.178.04", Gpu, "nvidia-580.178/gpu"),
            (
                "Oclgrind",
                "Oclgrind 21.10",
                Simulator,
                "oclgrind-21.10/simulator",
            ),
            (
                "AMD Accelerated Parallel Processing",
                "3614.0 (HSA1.1,LC)",
                Gpu,
                "amd-3614.0/gpu",
            ),
            ("$(Example) OpenCL", "r4.2.1007", Gpu, "example-4.2/gpu"),
        ];
        for (platform, version, kind, id) in cases {
            assert_eq!(
                compute_ids(&[(
                    &make_driver("a"),
                    make_device_info(platform, version, kind, "x")
                )]),
                [id]
            );
        }
    }

    #[test]
    fn suffixes_do_not_depend_on_candidate_order() {
        let unlabelled = make_driver("a");
        let gpu = |name| {
            (
                &unlabelled,
                make_device_info("NVIDIA CUDA", "580.1", Gpu, name),
            )
        };
        assert_eq!(
            compute_ids(&[gpu("A"), gpu("B")]),
            ["nvidia-580.1/gpu-1", "nvidia-580.1/gpu-2"]
        );
        assert_eq!(
            compute_ids(&[gpu("B"), gpu("A")]),
            ["nvidia-580.1/gpu-2", "nvidia-580.1/gpu-1"]
        );
        let labelled = Driver {
            label: Some("My build".into()),
            ..make_driver("b")
        };
        assert_eq!(
            compute_ids(&[(&labelled, gpu("A").1), gpu("A")]),
            ["nvidia-580.1/gpu-my-build", "nvidia-580.1/gpu"]
        );
    }
}
