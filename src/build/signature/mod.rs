//! The parameters of a source's kernels, as a device's compiler sees them.
//!
//! Inputs: a [`Source`](super::Source) and a device. Output: a [`KernelSignature`] for each kernel.

mod definitions;
mod job;
mod layout;
mod query;
mod spirv;

use serde::{Deserialize, Serialize};

use crate::data_type::DataType;
use crate::opencl::ImageType;
pub use crate::opencl::{ImageAccess, PointerAddressSpace};
pub use job::{SignatureJob, query_signatures};
pub use layout::{ResolvedType, resolve_types};
pub use query::find_kernel_unit;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelSignature {
    pub name: String,
    pub parameters: Vec<KernelParameter>,
    /// The kernel's `reqd_work_group_size`, with three sizes.
    pub required_local_size: Option<Vec<usize>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelParameter {
    /// Unique within the kernel. Such as "arg3" if unknown.
    pub name: String,
    /// As declared, without the `*` of a pointer. Empty if unknown.
    pub type_name: String,
    pub kind: ParameterKind,
    /// The type of the value or the pointee, behind typedefs and macros.
    pub data_type: DataType,
    /// The size of that type, which may be known even if `data_type` is opaque.
    pub size_bytes: Option<usize>,
}

impl KernelParameter {
    fn create_unknown(index: usize) -> Self {
        Self {
            name: format!("arg{index}"),
            type_name: String::new(),
            kind: ParameterKind::Unknown,
            data_type: DataType::Bytes,
            size_bytes: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ParameterKind {
    Value,
    Pointer {
        address_space: PointerAddressSpace,
        is_const: bool,
    },
    Image {
        image_type: ImageType,
        access: ImageAccess,
    },
    Sampler,
    /// A pipe, a device queue or a pointer to pointers.
    Unsupported,
    /// The driver has no argument information.
    Unknown,
}

/// Makes `name` differ from every name for which `is_taken` holds.
fn make_unique_name(mut name: String, is_taken: impl Fn(&str) -> bool) -> String {
    while is_taken(&name) {
        name.push('_');
    }
    name
}

/// Whether a spec's `type` has a built-in meaning for `name`.
pub fn is_reserved_type_name(name: &str) -> bool {
    crate::element::ElementType::parse(name).is_some()
        || ["bytes", "sampler", "sampler_t"].contains(&name)
}
