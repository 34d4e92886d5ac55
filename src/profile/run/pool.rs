//! Buffers that the runs of a search reuse. First touching a new buffer's pages takes longer than
//! most kernels that use it.

use super::storage::GuardedBuffer;
use crate::profile::KernelSequence;
use crate::verify::{HostBuffer, POISON_BYTE};

/// The contents are stale: every run writes its buffers before it reads them.
#[derive(Default)]
pub struct BufferPool {
    host_buffers: Vec<Vec<u8>>,
    device_buffers: Vec<GuardedBuffer>,
}

impl BufferPool {
    /// Frees the buffers whose size `program` does not use.
    pub fn retain_used_buffers(&mut self, program: &KernelSequence) {
        let is_used = |byte_count| {
            program
                .iter_memory_objects()
                .any(|(_, memory)| memory.size_bytes() == byte_count)
        };
        self.host_buffers.retain(|buffer| is_used(buffer.len()));
        self.device_buffers
            .retain(|buffer| is_used(buffer.byte_count));
    }

    /// Returns memory whose pages have been touched.
    pub fn take_host_buffer(&mut self, byte_count: usize) -> Vec<u8> {
        let mut matches = self
            .host_buffers
            .extract_if(.., |buffer| buffer.len() == byte_count);
        matches
            .next()
            .unwrap_or_else(|| vec![POISON_BYTE; byte_count])
    }

    pub fn take_device_buffer(&mut self, byte_count: usize) -> Option<GuardedBuffer> {
        self.device_buffers
            .extract_if(.., |buffer| buffer.byte_count == byte_count)
            .next()
    }

    pub fn add_host_buffer(&mut self, buffer: Vec<u8>) {
        self.host_buffers.push(buffer);
    }

    /// Skips the outputs that are still shared, such as with a cached reference.
    pub fn add_outputs(&mut self, outputs: Vec<HostBuffer>) {
        let unshared = outputs.into_iter().filter_map(HostBuffer::into_bytes);
        self.host_buffers.extend(unshared);
    }

    pub fn add_device_buffer(&mut self, buffer: GuardedBuffer) {
        self.device_buffers.push(buffer);
    }
}
