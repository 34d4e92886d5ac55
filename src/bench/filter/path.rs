//! The memory paths that transfer an image between the host and a kernel.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{FilterOptionError, find_by_name};
use crate::opencl::{self, Arg, Buffer, Context, MapAccess, Svm, SvmLevel};
use crate::outcome::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MemoryPath {
    Copy,
    Map,
    Svm(SvmLevel),
}

impl MemoryPath {
    pub(super) const ALL: [Self; 5] = [
        Self::Copy,
        Self::Map,
        Self::Svm(SvmLevel::Coarse),
        Self::Svm(SvmLevel::Fine),
        Self::Svm(SvmLevel::System),
    ];

    pub(super) fn allocate_image(
        self,
        context: &Context,
        pixel_count: usize,
    ) -> Result<ImageMemory<'_>, Failure> {
        Ok(match self {
            Self::Copy => {
                ImageMemory::Copied(context.create_buffer(pixel_count)?, vec![0.0; pixel_count])
            }
            Self::Map => ImageMemory::Mapped(context.create_host_buffer(pixel_count)?),
            Self::Svm(level) if context.has_svm(level) => {
                ImageMemory::Svm(context.allocate_svm(level, pixel_count)?)
            }
            Self::Svm(_) => {
                return Err(Failure::unsupported(format!(
                    "device does not support {self} SVM"
                )));
            }
        })
    }
}

impl fmt::Display for MemoryPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Copy => "copy",
            Self::Map => "map",
            Self::Svm(SvmLevel::Coarse) => "coarse",
            Self::Svm(SvmLevel::Fine) => "fine",
            Self::Svm(SvmLevel::System) => "system",
        })
    }
}

impl FromStr for MemoryPath {
    type Err = FilterOptionError;

    fn from_str(input: &str) -> Result<Self, FilterOptionError> {
        find_by_name(input, &Self::ALL)
    }
}

/// One image's memory.
pub enum ImageMemory<'a> {
    /// A device buffer and its host copy.
    Copied(Buffer<f32>, Vec<f32>),
    Mapped(Buffer<f32>),
    Svm(Svm<'a, f32>),
}

impl ImageMemory<'_> {
    pub fn as_arg(&self) -> Arg<'_> {
        match self {
            Self::Copied(buffer, _) | Self::Mapped(buffer) => buffer.as_arg(),
            Self::Svm(svm) => svm.as_arg(0),
        }
    }

    /// Calls `callback` with the pixels in host memory, with the copies or mappings that the path
    /// requires.
    pub fn access_on_host(
        &mut self,
        context: &Context,
        access: MapAccess,
        callback: impl FnOnce(&mut [f32]),
    ) -> opencl::Result<()> {
        match (self, access) {
            (Self::Copied(buffer, host_copy), MapAccess::Read) => {
                context.read_buffer_into(buffer, 0, host_copy)?;
                callback(host_copy);
                Ok(())
            }
            (Self::Copied(buffer, host_copy), MapAccess::Overwrite) => {
                callback(host_copy);
                context.write_buffer(buffer, 0, host_copy)
            }
            (Self::Mapped(buffer), _) => context.map_buffer(buffer, access, callback),
            (Self::Svm(svm), _) => svm.map_memory(access, callback),
        }
    }
}
