//! Mapping buffers into host memory.

use std::ptr;

use bytemuck::Pod;
use opencl3::error_codes::CL_MAP_FAILURE;
use opencl3::memory::{
    CL_MAP_READ, CL_MAP_WRITE_INVALIDATE_REGION, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE, ClMem,
};
use opencl3::types::{CL_BLOCKING, cl_map_flags};

use super::error::CallContext;
use super::{Buffer, Context, Error, ReleaseGuard, Result};

/// How the host accesses mapped memory. Each mode lets the driver skip the copy in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapAccess {
    Read,
    /// The contents are undefined until the host writes them.
    Overwrite,
}

impl MapAccess {
    pub(super) fn to_flags(self) -> cl_map_flags {
        match self {
            Self::Read => CL_MAP_READ,
            Self::Overwrite => CL_MAP_WRITE_INVALIDATE_REGION,
        }
    }
}

impl Context {
    /// A buffer in host memory that the driver allocates, and pins if the device needs that.
    pub fn create_host_buffer<T: Pod>(&self, length: usize) -> Result<Buffer<T>> {
        let flags = CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR;
        // SAFETY: There is no host pointer.
        let inner =
            unsafe { opencl3::memory::Buffer::create(&self.inner, flags, length, ptr::null_mut()) };
        Ok(Buffer {
            inner: ReleaseGuard::new(inner.with_function_name("clCreateBuffer")?),
            element_count: length,
        })
    }

    /// Maps `buffer` after all previous commands and passes it to `callback`. The unmap is enqueued
    /// without waiting.
    pub fn map_buffer<T: Pod, R>(
        &self,
        buffer: &mut Buffer<T>,
        access: MapAccess,
        callback: impl FnOnce(&mut [T]) -> R,
    ) -> Result<R> {
        let call = "clEnqueueMapBuffer";
        let size_bytes = buffer.element_count * size_of::<T>();
        let mut pointer = ptr::null_mut();
        // SAFETY: The range is the whole buffer, and the map blocks.
        let event = unsafe {
            self.queue.enqueue_map_buffer(
                &buffer.inner,
                CL_BLOCKING,
                access.to_flags(),
                0,
                size_bytes,
                &mut pointer,
                &[],
            )
        };
        ReleaseGuard::release_event(event.with_function_name(call)?);
        if pointer.is_null() || !pointer.cast::<T>().is_aligned() {
            return Err(Error {
                function_name: call,
                error_code: CL_MAP_FAILURE,
            });
        }
        // SAFETY: The host owns the memory until the unmap, and any bit pattern is a valid `T`.
        let result = callback(unsafe {
            std::slice::from_raw_parts_mut(pointer.cast(), buffer.element_count)
        });
        // SAFETY: `pointer` was mapped above, and the slice is out of scope.
        let event = unsafe {
            self.queue
                .enqueue_unmap_mem_object(buffer.inner.get(), pointer, &[])
        };
        ReleaseGuard::release_event(event.with_function_name("clEnqueueUnmapMemObject")?);
        Ok(result)
    }
}
