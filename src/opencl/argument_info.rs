//! What a driver reports about a kernel's parameters.

use cl3::kernel::*;
use serde::{Deserialize, Serialize};

use super::error::CallContext;
use super::{Kernel, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PointerAddressSpace {
    Global,
    Constant,
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImageAccess {
    ReadOnly,
    WriteOnly,
    ReadWrite,
}

pub struct ArgumentInfo {
    pub name: String,
    /// As declared, such as "real*".
    pub type_name: String,
    /// `None` for a value.
    pub address_space: Option<PointerAddressSpace>,
    pub image_access: ImageAccess,
    pub is_const: bool,
    pub is_pipe: bool,
}

impl Kernel {
    /// The program must have been built with `-cl-kernel-arg-info`.
    pub fn query_argument_info(&self, index: u32) -> Result<ArgumentInfo> {
        let query = |code| {
            self.inner
                .get_arg_data(index, code)
                .with_function_name("clGetKernelArgInfo")
        };
        let query_integer =
            |code| query(code).map(|bytes| super::decode_integer(&bytes).unwrap_or(0) as u32);
        let qualifiers = query_integer(CL_KERNEL_ARG_TYPE_QUALIFIER).unwrap_or(0);
        Ok(ArgumentInfo {
            name: super::decode_string(&query(CL_KERNEL_ARG_NAME)?),
            type_name: super::decode_string(&query(CL_KERNEL_ARG_TYPE_NAME)?),
            address_space: match query_integer(CL_KERNEL_ARG_ADDRESS_QUALIFIER)? {
                CL_KERNEL_ARG_ADDRESS_GLOBAL => Some(PointerAddressSpace::Global),
                CL_KERNEL_ARG_ADDRESS_CONSTANT => Some(PointerAddressSpace::Constant),
                CL_KERNEL_ARG_ADDRESS_LOCAL => Some(PointerAddressSpace::Local),
                _ => None,
            },
            image_access: match query_integer(CL_KERNEL_ARG_ACCESS_QUALIFIER) {
                Ok(CL_KERNEL_ARG_ACCESS_WRITE_ONLY) => ImageAccess::WriteOnly,
                Ok(CL_KERNEL_ARG_ACCESS_READ_WRITE) => ImageAccess::ReadWrite,
                _ => ImageAccess::ReadOnly,
            },
            is_const: qualifiers & CL_KERNEL_ARG_TYPE_CONST != 0,
            is_pipe: qualifiers & CL_KERNEL_ARG_TYPE_PIPE != 0,
        })
    }

    /// The declaration of argument `index`, such as "global const float *x".
    pub fn get_argument_declaration(&self, index: u32) -> Result<String> {
        Ok(self.query_argument_info(index)?.format_declaration())
    }
}

impl ArgumentInfo {
    pub fn format_declaration(&self) -> String {
        let Some(pointee) = self.type_name.strip_suffix('*') else {
            return format!("{} {}", self.type_name, self.name);
        };
        let qualifiers = match self.address_space {
            Some(PointerAddressSpace::Constant) => "constant",
            Some(PointerAddressSpace::Local) => "local",
            _ if self.is_const => "global const",
            _ => "global",
        };
        format!("{qualifiers} {} *{}", pointee.trim_end(), self.name)
    }
}
