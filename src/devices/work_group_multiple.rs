//! Queries the preferred work-group size multiple, the only property that needs a compiler. Runs in
//! a worker.

use crate::opencl::{self, Context, Program};

pub const PROPERTY_NAME: &str = "CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE";
pub const KERNEL_SOURCE: &str = include_str!("../../assets/kernels/probe/multiple.cl");

/// With `is_warm_up`, also runs the code generator.
pub fn query_work_group_multiple(context: &Context, is_warm_up: bool) -> opencl::Result<u64> {
    let program = Program::from_source(context, KERNEL_SOURCE)?;
    program.build("")?;
    if is_warm_up {
        program.get_binary()?;
    }
    Ok(program
        .create_kernel("probe")?
        .preferred_work_group_multiple()? as u64)
}
