//! The probed features, and the query by which a device advertises each. Version numbers are never
//! used.

use serde::{Deserialize, Serialize};

use crate::opencl::Device;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PartitionMode {
    Equally,
    Counts,
    Affinity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Feature {
    Kernel,
    SvmCoarse,
    SvmFine,
    SvmSystem,
    SvmAtomics,
    Fission(PartitionMode),
    FissionExt(PartitionMode),
    Fp16,
    Fp64,
    Atomics64,
    Images,
    SubGroups,
    DeviceEnqueue,
    Pipes,
    Spirv,
    Clock,
}

/// Each feature with its name and description, in display order. Snapshots store the names.
pub const FEATURES: [(Feature, &str, &str); 20] = [
    (
        Feature::Kernel,
        "kernel",
        "Builds and runs a trivial kernel.",
    ),
    (
        Feature::SvmCoarse,
        "svm-coarse",
        "A kernel reverses the host's linked list, in a coarse-grained buffer.",
    ),
    (
        Feature::SvmFine,
        "svm-fine",
        "A kernel reverses the host's linked list, in a buffer that is never mapped.",
    ),
    (
        Feature::SvmSystem,
        "svm-system",
        "A kernel reverses the host's linked list, in ordinary host memory.",
    ),
    (
        Feature::SvmAtomics,
        "svm-atomics",
        "The host and a running kernel add to one counter.",
    ),
    (Feature::Fp16, "fp16", "Computes in half precision."),
    (
        Feature::Fp64,
        "fp64",
        "Computes a sum that single precision cannot represent.",
    ),
    (
        Feature::Atomics64,
        "atomics64",
        "Adds and compare-exchanges 64-bit totals from many work-items.",
    ),
    (
        Feature::Images,
        "images",
        "Reads one 2D image through a sampler, and writes a second image.",
    ),
    (
        Feature::SubGroups,
        "sub-groups",
        "Reduces and broadcasts within sub-groups.",
    ),
    (
        Feature::DeviceEnqueue,
        "device-enqueue",
        "A parent kernel enqueues a child kernel.",
    ),
    (
        Feature::Pipes,
        "pipes",
        "A producer kernel writes a pipe that a consumer kernel reads.",
    ),
    (Feature::Spirv, "spirv", "Builds and runs a SPIR-V module."),
    (
        Feature::Clock,
        "profiling-clock",
        "Compares a kernel's event times with the wall clock.",
    ),
    (
        Feature::Fission(PartitionMode::Equally),
        "fission",
        "Partitions the device equally, and runs a kernel on each sub-device.",
    ),
    (
        Feature::Fission(PartitionMode::Counts),
        "fission-counts",
        "Partitions the device by counts, and runs a kernel on each sub-device.",
    ),
    (
        Feature::Fission(PartitionMode::Affinity),
        "fission-affinity",
        "Partitions the device by affinity, and runs a kernel on each sub-device.",
    ),
    (
        Feature::FissionExt(PartitionMode::Equally),
        "fission-ext",
        "As fission, through clCreateSubDevicesEXT.",
    ),
    (
        Feature::FissionExt(PartitionMode::Counts),
        "fission-ext-counts",
        "As fission-counts, through clCreateSubDevicesEXT.",
    ),
    (
        Feature::FissionExt(PartitionMode::Affinity),
        "fission-ext-affinity",
        "As fission-affinity, through clCreateSubDevicesEXT.",
    ),
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdvertisedFeature {
    pub feature: Feature,
    /// The missing property or flag, if the device does not advertise the feature.
    pub unsupported_reason: Option<String>,
}

impl Feature {
    pub fn name(self) -> &'static str {
        FEATURES
            .iter()
            .find(|(feature, ..)| *feature == self)
            .map_or("", |(_, name, _)| name)
    }

    pub fn is_fission(self) -> bool {
        matches!(self, Self::Fission(_) | Self::FissionExt(_))
    }

    fn find_unsupported_reason(self, device: Device) -> Option<String> {
        let require_flag = |property: &str, accepted: &[&str]| {
            let result = device.query_property(property);
            let is_present = result
                .get_name_list(property)
                .iter()
                .any(|name| accepted.iter().any(|prefix| name.starts_with(prefix)));
            (!is_present).then(|| format!("{property} lacks {}", accepted[0]))
        };
        let require_property = |property: &str| {
            (!device.query_property(property).is_set(property))
                .then(|| format!("{property} is not set"))
        };
        let require_extension = |accepted: &[&str]| require_flag("CL_DEVICE_EXTENSIONS", accepted);
        let require_svm_level = |level: &str| {
            require_flag(
                "CL_DEVICE_SVM_CAPABILITIES",
                &[&format!("CL_DEVICE_SVM_{level}")],
            )
        };
        let get_partition_flag = |mode| match mode {
            PartitionMode::Equally => "CL_DEVICE_PARTITION_EQUALLY",
            PartitionMode::Counts => "CL_DEVICE_PARTITION_BY_COUNTS",
            PartitionMode::Affinity => "CL_DEVICE_PARTITION_BY_AFFINITY_DOMAIN",
        };
        // The OpenCL 3.0 query takes precedence. Without it, the OpenCL 2.0 limit decides.
        let require_either = |opencl3_property: &str, opencl2_property: &str| {
            require_property(if device.query_property(opencl3_property).0.is_empty() {
                opencl2_property
            } else {
                opencl3_property
            })
        };
        match self {
            Self::Kernel => require_property("CL_DEVICE_COMPILER_AVAILABLE"),
            Self::SvmCoarse => require_svm_level("COARSE_GRAIN_BUFFER"),
            Self::SvmFine => require_svm_level("FINE_GRAIN_BUFFER"),
            Self::SvmSystem => require_svm_level("FINE_GRAIN_SYSTEM"),
            Self::SvmAtomics => require_svm_level("ATOMICS"),
            Self::Fission(mode) => require_flag(
                "CL_DEVICE_PARTITION_PROPERTIES",
                &[get_partition_flag(mode)],
            ),
            Self::FissionExt(mode) => require_extension(&["cl_ext_device_fission"]).or_else(|| {
                require_flag(
                    "CL_DEVICE_PARTITION_TYPES_EXT",
                    &[&format!("{}_EXT", get_partition_flag(mode))],
                )
            }),
            Self::Fp16 => require_extension(&["cl_khr_fp16"]),
            Self::Fp64 => require_extension(&["cl_khr_fp64", "cl_amd_fp64"]),
            Self::Atomics64 => require_extension(&["cl_khr_int64_base_atomics"]),
            Self::Images => require_property("CL_DEVICE_IMAGE_SUPPORT"),
            Self::SubGroups => require_property("CL_DEVICE_MAX_NUM_SUB_GROUPS")
                .and_then(|_| require_extension(&["cl_khr_subgroups", "cl_intel_subgroups"])),
            Self::DeviceEnqueue => require_either(
                "CL_DEVICE_DEVICE_ENQUEUE_CAPABILITIES",
                "CL_DEVICE_MAX_ON_DEVICE_QUEUES",
            ),
            Self::Pipes => require_either("CL_DEVICE_PIPE_SUPPORT", "CL_DEVICE_MAX_PIPE_ARGS"),
            Self::Spirv => require_flag("CL_DEVICE_IL_VERSION", &["SPIR-V"]),
            Self::Clock => {
                require_flag("CL_DEVICE_QUEUE_PROPERTIES", &["CL_QUEUE_PROFILING_ENABLE"])
            }
        }
    }
}

pub fn query_advertised_features(device: Device) -> Vec<AdvertisedFeature> {
    FEATURES
        .iter()
        .map(|&(feature, ..)| AdvertisedFeature {
            feature,
            unsupported_reason: feature.find_unsupported_reason(device),
        })
        .collect()
}
