//! Shared virtual memory.

use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU32;

use bytemuck::Pod;
use cl3::command_queue::{enqueue_svm_map, enqueue_svm_unmap};
use cl3::device::{
    CL_DEVICE_SVM_CAPABILITIES, CL_DEVICE_SVM_COARSE_GRAIN_BUFFER, CL_DEVICE_SVM_FINE_GRAIN_BUFFER,
    CL_DEVICE_SVM_FINE_GRAIN_SYSTEM,
};
use cl3::memory::{
    CL_MAP_READ, CL_MAP_WRITE, CL_MEM_READ_WRITE, CL_MEM_SVM_ATOMICS, CL_MEM_SVM_FINE_GRAIN_BUFFER,
    svm_alloc, svm_free,
};
use opencl3::error_codes::{CL_INVALID_OPERATION, CL_MEM_OBJECT_ALLOCATION_FAILURE};
use opencl3::event::Event;
use opencl3::types::{CL_BLOCKING, cl_map_flags};
use serde::{Deserialize, Serialize};

use super::context::ArgValue;
use super::error::CallContext;
use super::{Arg, Context, Error, MapAccess, ReleaseGuard, Result};

const PAGE_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SvmLevel {
    /// The host may access the memory only while it is mapped.
    Coarse,
    Fine,
    /// Ordinary host memory.
    System,
}

pub struct Svm<'a, T> {
    context: &'a Context,
    level: SvmLevel,
    pointer: NonNull<T>,
    element_count: usize,
    /// Owns the memory at the system level.
    _host_memory: Vec<u8>,
}

pub struct SvmAtomics<'a>(Svm<'a, u32>);

impl SvmAtomics<'_> {
    pub fn as_arg(&self) -> Arg<'_> {
        self.0.as_arg(0)
    }

    pub fn as_slice(&self) -> &[AtomicU32] {
        // SAFETY: `u32` and `AtomicU32` have the same layout, and no other reference to this memory
        // exists.
        unsafe { std::slice::from_raw_parts(self.0.pointer.as_ptr().cast(), self.0.element_count) }
    }
}

impl Context {
    pub fn has_svm(&self, level: SvmLevel) -> bool {
        let bit = match level {
            SvmLevel::Coarse => CL_DEVICE_SVM_COARSE_GRAIN_BUFFER,
            SvmLevel::Fine => CL_DEVICE_SVM_FINE_GRAIN_BUFFER,
            SvmLevel::System => CL_DEVICE_SVM_FINE_GRAIN_SYSTEM,
        };
        self.device.query_integer(CL_DEVICE_SVM_CAPABILITIES) & bit != 0
    }

    /// Memory for `length` elements with undefined contents.
    pub fn allocate_svm<T: Pod>(&self, level: SvmLevel, length: usize) -> Result<Svm<'_, T>> {
        self.allocate_svm_with_flags(level, length, 0)
    }

    /// Zero-initialized 32-bit atomics that the host and a running kernel may both modify.
    pub fn allocate_svm_atomics(&self, length: usize) -> Result<SvmAtomics<'_>> {
        let mut memory =
            self.allocate_svm_with_flags(SvmLevel::Fine, length, CL_MEM_SVM_ATOMICS)?;
        memory.map_read_write(|words| words.fill(0))?;
        Ok(SvmAtomics(memory))
    }

    fn allocate_svm_with_flags<T: Pod>(
        &self,
        level: SvmLevel,
        length: usize,
        extra_flags: u64,
    ) -> Result<Svm<'_, T>> {
        let call = "clSVMAlloc";
        let bytes = length * size_of::<T>();
        if !self.has_svm(level) {
            return Err(Error {
                function_name: call,
                error_code: CL_INVALID_OPERATION,
            });
        }
        let mut host_memory = Vec::new();
        let pointer = if level == SvmLevel::System {
            host_memory = vec![0u8; bytes + PAGE_BYTES];
            host_memory
                .as_mut_ptr()
                .map_addr(|address| address.next_multiple_of(PAGE_BYTES))
                .cast()
        } else {
            let flags = CL_MEM_READ_WRITE
                | if level == SvmLevel::Fine {
                    CL_MEM_SVM_FINE_GRAIN_BUFFER
                } else {
                    0
                };
            // SAFETY: The context is valid. An alignment of 0 suits the largest type.
            unsafe { svm_alloc(self.inner.get(), flags | extra_flags, bytes, 0) }
                .unwrap_or(ptr::null_mut())
        };
        let pointer = NonNull::new(pointer.cast()).ok_or(Error {
            function_name: call,
            error_code: CL_MEM_OBJECT_ALLOCATION_FAILURE,
        })?;
        Ok(Svm {
            context: self,
            level,
            pointer,
            element_count: length,
            _host_memory: host_memory,
        })
    }
}

impl<T: Pod> Svm<'_, T> {
    /// A pointer to the element at index `offset`.
    pub fn as_arg(&self, offset: usize) -> Arg<'_> {
        Arg::new(ArgValue::Svm(
            self.pointer
                .as_ptr()
                .wrapping_add(offset.min(self.element_count))
                .cast(),
        ))
    }

    /// Waits for previous commands, then passes the memory to `callback` for reading and writing.
    pub fn map_read_write<R>(&mut self, callback: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        self.map_with_flags(CL_MAP_READ | CL_MAP_WRITE, callback)
    }

    /// Like [`Self::map_read_write`], for read-only or write-only access.
    pub fn map_memory<R>(
        &mut self,
        access: MapAccess,
        callback: impl FnOnce(&mut [T]) -> R,
    ) -> Result<R> {
        self.map_with_flags(access.to_flags(), callback)
    }

    fn map_with_flags<R>(
        &mut self,
        flags: cl_map_flags,
        callback: impl FnOnce(&mut [T]) -> R,
    ) -> Result<R> {
        let queue = self.context.queue.get();
        let address = self.pointer.as_ptr().cast();
        let bytes = self.element_count * size_of::<T>();
        let release_event = |event| ReleaseGuard::release_event(Event::new(event));
        let is_mapped = self.level == SvmLevel::Coarse;
        if is_mapped {
            // SAFETY: The range is this allocation, and the map blocks.
            let event = unsafe {
                enqueue_svm_map(queue, CL_BLOCKING, flags, address, bytes, 0, ptr::null())
            };
            release_event(event.with_function_name("clEnqueueSVMMap")?);
        } else {
            self.context.finish_queue()?;
        }
        // SAFETY: The device is idle, the host owns the memory, and any bit pattern is a valid `T`.
        let result = callback(unsafe {
            std::slice::from_raw_parts_mut(self.pointer.as_ptr(), self.element_count)
        });
        if is_mapped {
            // SAFETY: `address` was mapped above, and the slice is out of scope.
            release_event(
                unsafe { enqueue_svm_unmap(queue, address, 0, ptr::null()) }
                    .with_function_name("clEnqueueSVMUnmap")?,
            );
        }
        Ok(result)
    }
}

impl<T> Drop for Svm<'_, T> {
    fn drop(&mut self) {
        // Unlike a buffer, this memory is not kept alive by the commands that use it.
        let _ = self.context.finish_queue();
        if self.level != SvmLevel::System {
            // SAFETY: It came from `svm_alloc` in this context, and nothing uses it now.
            let _ = unsafe { svm_free(self.context.inner.get(), self.pointer.as_ptr().cast()) };
        }
    }
}
