//! Safe wrappers around the OpenCL API, and the only user of `opencl3`.
//!
//! Only a worker process may call a driver. That is why [`Context::launch_kernel`] can be a safe
//! function: a kernel can corrupt only a disposable process.

#![allow(unsafe_code)]

mod argument_info;
mod context;
mod device;
mod error;
mod fission;
mod image_format;
mod loader;
mod mapping;
mod memory_objects;
mod optional_features;
mod program;
mod svm;

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};

use opencl3::event::Event;

pub use argument_info::{ArgumentInfo, ImageAccess, PointerAddressSpace};
pub use cl3::device::{
    CL_DEVICE_GLOBAL_MEM_CACHE_SIZE, CL_DEVICE_MAX_WORK_ITEM_SIZES, CL_DEVICE_NAME,
    CL_DEVICE_VERSION, CL_DRIVER_VERSION,
};
pub use context::{Arg, Buffer, CommandEvent, Context};
pub use device::{Capabilities, Device, DeviceKind, Platform};
pub use error::{Error, Result, format_error_code};
pub use fission::Partition;
pub use image_format::{ImageDescription, ImageFormat, ImageType};
pub use loader::{
    DriverLibrary, LoadError, LoaderInfo, list_platforms, load_loader, open_library,
    query_loader_properties,
};
pub use mapping::MapAccess;
pub use memory_objects::{Image, Sampler, SamplerOptions};
pub use opencl3::error_codes::CL_OUT_OF_RESOURCES;
pub use program::{Kernel, Program};
pub use svm::{Svm, SvmLevel};

/// An `opencl3` object whose release may fail. Its own destructor panics then, as it does after a
/// device fault, which would turn a clear error into a crash.
struct ReleaseGuard<T>(ManuallyDrop<T>);

impl<T> ReleaseGuard<T> {
    fn new(object: T) -> Self {
        Self(ManuallyDrop::new(object))
    }
}

impl ReleaseGuard<Event> {
    /// Releases an event that the caller does not need, without panicking on failure.
    fn release_event(event: Event) {
        let _guard = Self::new(event);
    }
}

impl<T> Deref for ReleaseGuard<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for ReleaseGuard<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> Drop for ReleaseGuard<T> {
    fn drop(&mut self) {
        // SAFETY: The object is never used after this.
        let _ = catch_unwind(AssertUnwindSafe(|| unsafe {
            ManuallyDrop::drop(&mut self.0)
        }));
    }
}

/// Decodes a query's string result: up to the first NUL, without the padding that some drivers add.
pub fn decode_string(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
        .trim()
        .to_owned()
}

/// Decodes a query's unsigned integer result. `None` unless `bytes` has length 4 or 8.
pub fn decode_integer(bytes: &[u8]) -> Option<u64> {
    match bytes.len() {
        4 => bytes
            .try_into()
            .ok()
            .map(|bytes| u32::from_ne_bytes(bytes).into()),
        _ => bytes.try_into().ok().map(u64::from_ne_bytes),
    }
}

/// Parses "1.2", also as a prefix of "1.2.0".
pub fn parse_version(version_number: &str) -> Option<(u32, u32)> {
    let mut parts = version_number.split('.');
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}

/// Extracts the version from a string such as "OpenCL 3.0 CUDA". Defaults to 1.0.
pub fn extract_version(version_string: &str) -> (u32, u32) {
    version_string
        .split_whitespace()
        .find_map(parse_version)
        .unwrap_or((1, 0))
}
