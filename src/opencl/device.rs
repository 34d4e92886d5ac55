//! Platforms, devices, and the capabilities that select kernel variants.

use std::fmt;

use cl3::device::*;
use opencl3::types::{cl_device_id, cl_platform_id};
use serde::{Deserialize, Serialize};

use super::Result;
use super::error::CallContext;

#[derive(Clone, Copy, Debug)]
pub struct Platform(pub(super) cl_platform_id);

impl Platform {
    /// The raw result of `clGetPlatformInfo`.
    pub fn query_info(self, code: u32) -> Result<Vec<u8>> {
        cl3::platform::get_platform_data(self.0, code).with_function_name("clGetPlatformInfo")
    }

    pub fn list_devices(self) -> Result<Vec<Device>> {
        Ok(get_device_ids(self.0, CL_DEVICE_TYPE_ALL)
            .with_function_name("clGetDeviceIDs")?
            .into_iter()
            .map(Device)
            .collect())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Device(pub(super) cl_device_id);

impl Device {
    /// The raw result of `clGetDeviceInfo`. `opencl3`'s typed getters panic on an unexpected size.
    pub fn query_info(self, code: u32) -> Result<Vec<u8>> {
        get_device_data(self.0, code).with_function_name("clGetDeviceInfo")
    }

    /// An integer or a set of flags, or zero if the query fails.
    pub fn query_integer(self, code: u32) -> u64 {
        self.query_info(code)
            .ok()
            .as_deref()
            .and_then(super::decode_integer)
            .unwrap_or(0)
    }

    pub fn query_capabilities(self) -> Capabilities {
        let query_integer = |code| self.query_integer(code);
        let names = self
            .query_info(CL_DEVICE_EXTENSIONS)
            .map_or_default(|bytes| super::decode_string(&bytes));
        let extensions: Vec<String> = names.split_whitespace().map(Into::into).collect();
        let nvidia_compute_capability = extensions
            .iter()
            .any(|name| name == "cl_nv_device_attribute_query")
            .then(|| {
                (
                    query_integer(CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) as u32,
                    query_integer(CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV) as u32,
                )
            });
        Capabilities {
            kind: DeviceKind::from_bits(query_integer(CL_DEVICE_TYPE)),
            opencl_version: self.query_info(CL_DEVICE_VERSION).map_or((1, 0), |bytes| {
                super::extract_version(&super::decode_string(&bytes))
            }),
            compute_unit_count: query_integer(CL_DEVICE_MAX_COMPUTE_UNITS).max(1) as usize,
            max_work_group_size: query_integer(CL_DEVICE_MAX_WORK_GROUP_SIZE).max(1) as usize,
            float_vector_width: query_integer(CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT).max(1) as usize,
            local_memory_bytes: query_integer(CL_DEVICE_LOCAL_MEM_SIZE),
            is_local_memory_emulated: query_integer(CL_DEVICE_LOCAL_MEM_TYPE)
                == u64::from(CL_GLOBAL),
            global_memory_bytes: query_integer(CL_DEVICE_GLOBAL_MEM_SIZE),
            max_buffer_bytes: query_integer(CL_DEVICE_MAX_MEM_ALLOC_SIZE),
            has_unified_memory: query_integer(CL_DEVICE_HOST_UNIFIED_MEMORY) != 0,
            nvidia_compute_capability,
            extensions,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DeviceKind {
    Cpu,
    Gpu,
    Accelerator,
    /// An interpreter such as Oclgrind, thousands of times slower than hardware.
    Simulator,
    #[default]
    Custom,
}

impl DeviceKind {
    pub fn from_bits(bits: u64) -> Self {
        match (
            bits & CL_DEVICE_TYPE_CPU != 0,
            bits & CL_DEVICE_TYPE_GPU != 0,
        ) {
            // No hardware is both. A simulator reports every type so that any program selects it.
            (true, true) => Self::Simulator,
            (true, false) => Self::Cpu,
            (false, true) => Self::Gpu,
            _ if bits & CL_DEVICE_TYPE_ACCELERATOR != 0 => Self::Accelerator,
            _ => Self::Custom,
        }
    }

    /// Whether its kernels run on the host's cores.
    pub fn runs_on_host(self) -> bool {
        matches!(self, Self::Cpu | Self::Simulator)
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
            Self::Accelerator => "accelerator",
            Self::Simulator => "simulator",
            Self::Custom => "custom",
        })
    }
}

/// The properties that select variants and work sizes. A failed query yields the minimum value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capabilities {
    pub kind: DeviceKind,
    /// The OpenCL version, major and minor.
    #[serde(rename = "version")]
    pub opencl_version: (u32, u32),
    #[serde(rename = "compute_units")]
    pub compute_unit_count: usize,
    #[serde(rename = "max_work_group")]
    pub max_work_group_size: usize,
    /// The native vector width for `float`.
    #[serde(rename = "float_lanes")]
    pub float_vector_width: usize,
    pub local_memory_bytes: u64,
    /// Whether local memory is part of global memory, as on Mali.
    #[serde(default)]
    pub is_local_memory_emulated: bool,
    pub global_memory_bytes: u64,
    pub max_buffer_bytes: u64,
    #[serde(default)]
    pub has_unified_memory: bool,
    /// Major and minor. Set only on NVIDIA's proprietary driver, which accepts inline PTX.
    pub nvidia_compute_capability: Option<(u32, u32)>,
    pub extensions: Vec<String>,
}

impl Capabilities {
    /// Whether its buffers take the host's memory, as those of a CPU or an integrated GPU do.
    pub fn uses_host_memory(&self) -> bool {
        self.kind.runs_on_host() || self.has_unified_memory
    }

    pub fn has_extension(&self, name: &str) -> bool {
        self.extensions.iter().any(|extension| extension == name)
    }
}
