//! What a driver reports about the work-group sizes that a kernel accepts.

use serde::{Deserialize, Serialize};

use crate::opencl::{CL_DEVICE_MAX_WORK_ITEM_SIZES, Context, Program, decode_integer};
use crate::profile::KernelSequence;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WorkGroupLimits {
    pub kernel_name: String,
    #[serde(rename = "max_item_count")]
    pub max_work_item_count: usize,
    /// For each dimension.
    #[serde(rename = "max_sizes")]
    pub max_work_item_sizes: Vec<usize>,
    pub preferred_multiple: usize,
    /// From `reqd_work_group_size`.
    #[serde(rename = "required_size")]
    pub required_local_size: Option<Vec<usize>>,
    /// The local memory that the kernel declares, without its arguments.
    pub declared_local_bytes: u64,
}

/// Omits a kernel that cannot be created or queried.
pub fn query_work_group_limits(
    context: &Context,
    compiled_program: &Program,
    program: &KernelSequence,
) -> Vec<WorkGroupLimits> {
    let max_sizes: Vec<usize> = context
        .device
        .query_info(CL_DEVICE_MAX_WORK_ITEM_SIZES)
        .unwrap_or_default()
        .chunks(size_of::<usize>())
        .filter_map(|bytes| Some(decode_integer(bytes)? as usize))
        .collect();
    let query_kernel = |name: &str| {
        let kernel = compiled_program.create_kernel(name).ok()?;
        Some(WorkGroupLimits {
            kernel_name: name.into(),
            max_work_item_count: kernel.max_work_group_size().ok()?,
            max_work_item_sizes: max_sizes.clone(),
            preferred_multiple: kernel.preferred_work_group_multiple().unwrap_or(1).max(1),
            required_local_size: kernel
                .required_work_group_size()
                .ok()
                .filter(|sizes| sizes.iter().any(|size| *size > 0)),
            declared_local_bytes: kernel.local_memory_bytes().unwrap_or(0),
        })
    };
    let names = program.list_kernel_names();
    names.into_iter().filter_map(query_kernel).collect()
}
