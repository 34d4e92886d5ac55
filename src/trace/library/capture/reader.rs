//! Reads regions from the device, in chunks, on the queue of the captured launch.

use std::ops::Range;

use super::super::call::{
    DispatchTable, GET_EVENT_INFO, GET_MEMORY_INFO, HookedCall, RELEASE_EVENT, borrow_slice,
    get_address,
};
use super::super::timing::EVENT_STATUS;
use super::super::wire::CaptureRefusal;
use super::regions::{MemoryRegion, RegionSource};

/// Each chunk costs a round trip to the driver's thread, and two are in memory at once.
const CHUNK_BYTES: usize = 8 << 20;
// Indices into `cl_icd_dispatch`.
const CREATE_BUFFER: usize = 14;
const RELEASE_MEMORY_OBJECT: usize = 18;
const WAIT_FOR_EVENTS: usize = 41;
const READ_BUFFER: usize = 48;
const COPY_BUFFER: usize = 50;
const READ_IMAGE: usize = 51;
const COPY_IMAGE_TO_BUFFER: usize = 54;
const COPY_SVM: usize = 129;
const MEMORY_FLAGS: usize = 0x1101;
const MEMORY_CONTEXT: usize = 0x1106;
/// `CL_MEM_HOST_WRITE_ONLY` and `CL_MEM_HOST_NO_ACCESS`.
const HOST_CANNOT_READ: u64 = 1 << 7 | 1 << 9;

/// Each command waits for the previous one, so the order holds on an out-of-order queue.
pub struct RegionReader {
    table: &'static DispatchTable,
    queue: usize,
    /// The program's events that the first command waits for.
    initial_events: Vec<usize>,
    /// The event of the latest command, which the reader owns, or 0.
    pub last_event: usize,
}

/// Splits a region into byte ranges. Those of an image are whole rows of one slice.
pub fn list_chunks(region: &MemoryRegion) -> Vec<Range<usize>> {
    let (slice_bytes, chunk_bytes) = match &region.source {
        RegionSource::Image { layout, .. } => {
            let row_bytes = (layout.sizes[0] * layout.pixel_bytes).max(1) as usize;
            let row_count = layout.sizes.get(1).map_or(1, |height| *height as usize);
            (
                row_bytes * row_count,
                CHUNK_BYTES.next_multiple_of(row_bytes),
            )
        }
        _ => (region.size_bytes, CHUNK_BYTES),
    };
    let split_slice = |slice_start: usize| {
        let slice_end = slice_start + slice_bytes;
        let starts = (slice_start..slice_end).step_by(chunk_bytes);
        starts.map(move |start| start..slice_end.min(start + chunk_bytes))
    };
    let slice_starts = (0..region.size_bytes).step_by(slice_bytes.max(1));
    slice_starts.flat_map(split_slice).collect()
}

impl RegionReader {
    /// The first read waits for the wait list of the launch `call`.
    pub unsafe fn new(call: &HookedCall) -> Self {
        let count_index = call.arguments.len() - 3;
        let (pointer, length) = (
            call.arguments[count_index + 1],
            call.get_u32_argument(count_index),
        );
        Self {
            table: call.next_table,
            queue: call.arguments[0],
            initial_events: unsafe { borrow_slice(pointer, length) }.to_vec(),
            last_event: 0,
        }
    }

    /// The events that the next command must wait for.
    pub fn list_dependencies(&self) -> Vec<usize> {
        match self.last_event {
            0 => self.initial_events.clone(),
            event => vec![event],
        }
    }

    /// Takes ownership of `event`, and makes the next command wait for it.
    pub unsafe fn set_last_event(&mut self, event: usize) {
        if let previous @ 1.. = std::mem::replace(&mut self.last_event, event) {
            unsafe { self.table.call_function(RELEASE_EVENT, &[previous]) };
        }
    }

    /// Enqueues a read of `chunk` to `destination`, which must stay valid until the read ends.
    pub unsafe fn enqueue_read(
        &mut self,
        region: &MemoryRegion,
        chunk: &Range<usize>,
        destination: usize,
    ) -> Result<(), CaptureRefusal> {
        unsafe { self.enqueue_chunk(&region.source, chunk, destination) }
            .map_err(|code| create_read_error(region, code))
    }

    /// Reads `chunk` into `buffer`, and waits for it.
    pub unsafe fn read_chunk(
        &mut self,
        region: &MemoryRegion,
        chunk: &Range<usize>,
        buffer: &mut Vec<u8>,
    ) -> Result<(), CaptureRefusal> {
        buffer.resize(chunk.len(), 0);
        unsafe {
            self.enqueue_read(region, chunk, get_address(&mut buffer[..]))?;
            self.wait_for_last_event()
                .map_err(|code| create_read_error(region, code))
        }
    }

    pub unsafe fn wait_for_last_event(&mut self) -> Result<(), i32> {
        let events = get_address(&mut self.last_event);
        let code = unsafe { self.table.call_function(WAIT_FOR_EVENTS, &[1, events]) } as i32;
        match unsafe { self.query_status() } {
            status @ ..0 => Err(status),
            _ if code != 0 => Err(code),
            _ => Ok(()),
        }
    }

    /// The execution status of the latest command: 0 if complete, and negative after an error.
    pub unsafe fn query_status(&self) -> i32 {
        let arguments = [self.last_event, EVENT_STATUS];
        unsafe { self.table.query_value(GET_EVENT_INFO, &arguments) }.unwrap_or(-1)
    }

    unsafe fn enqueue_chunk(
        &mut self,
        source: &RegionSource,
        chunk: &Range<usize>,
        destination: usize,
    ) -> Result<(), i32> {
        let length = chunk.len();
        unsafe {
            match *source {
                RegionSource::Svm { address } => {
                    self.enqueue_command(COPY_SVM, &[0, destination, address + chunk.start, length])
                }
                RegionSource::Buffer {
                    handle,
                    offset_bytes,
                } => {
                    let start = offset_bytes + chunk.start;
                    if self.is_host_readable(handle) {
                        self.enqueue_command(READ_BUFFER, &[handle, 0, start, length, destination])
                    } else {
                        self.enqueue_staged_read(handle, length, destination, |reader, staging| {
                            reader
                                .enqueue_command(COPY_BUFFER, &[handle, staging, start, 0, length])
                        })
                    }
                }
                RegionSource::Image { handle, ref layout } => {
                    let width = layout.sizes[0] as usize;
                    let height = layout.sizes.get(1).map_or(1, |height| *height as usize);
                    let row_bytes = width * layout.pixel_bytes as usize;
                    let row_index = chunk.start / row_bytes;
                    let mut origin = [0, row_index % height, row_index / height];
                    let mut extent = [width, length / row_bytes, 1];
                    let (origin, extent) = (get_address(&mut origin), get_address(&mut extent));
                    if self.is_host_readable(handle) {
                        let arguments = [handle, 0, origin, extent, 0, 0, destination];
                        self.enqueue_command(READ_IMAGE, &arguments)
                    } else {
                        self.enqueue_staged_read(handle, length, destination, |reader, staging| {
                            let arguments = [handle, staging, origin, extent, 0];
                            reader.enqueue_command(COPY_IMAGE_TO_BUFFER, &arguments)
                        })
                    }
                }
            }
        }
    }

    unsafe fn is_host_readable(&self, handle: usize) -> bool {
        let flags = unsafe {
            self.table
                .query_value(GET_MEMORY_INFO, &[handle, MEMORY_FLAGS])
        };
        flags.unwrap_or(0u64) & HOST_CANNOT_READ == 0
    }

    /// Reads through a temporary buffer, which `enqueue_copy` fills.
    unsafe fn enqueue_staged_read(
        &mut self,
        handle: usize,
        length: usize,
        destination: usize,
        enqueue_copy: impl FnOnce(&mut Self, usize) -> Result<(), i32>,
    ) -> Result<(), i32> {
        let table = self.table;
        let mut code = 0i32;
        unsafe {
            let context = table.query_value(GET_MEMORY_INFO, &[handle, MEMORY_CONTEXT]);
            let arguments = [context.unwrap_or(0), 0, length, 0, get_address(&mut code)];
            let staging = table.call_function(CREATE_BUFFER, &arguments);
            if code != 0 {
                return Err(code);
            }
            let result = enqueue_copy(self, staging).and_then(|()| {
                self.enqueue_command(READ_BUFFER, &[staging, 0, 0, length, destination])
            });
            table.call_function(RELEASE_MEMORY_OBJECT, &[staging]);
            result
        }
    }

    /// `operands` are the arguments between the queue and the wait list.
    unsafe fn enqueue_command(
        &mut self,
        function_index: usize,
        operands: &[usize],
    ) -> Result<(), i32> {
        let dependencies = self.list_dependencies();
        let mut event = 0usize;
        let [count, pointer] = encode_wait_list(&dependencies);
        let trailing = [count, pointer, get_address(&mut event)];
        let arguments = [&[self.queue], operands, &trailing].concat();
        match unsafe { self.table.call_function(function_index, &arguments) } as i32 {
            0 => {
                unsafe { self.set_last_event(event) };
                Ok(())
            }
            code => Err(code),
        }
    }
}

impl Drop for RegionReader {
    fn drop(&mut self) {
        unsafe { self.set_last_event(0) };
    }
}

/// The count and pointer arguments of a wait list. An empty one must be null.
pub fn encode_wait_list(events: &[usize]) -> [usize; 2] {
    match events {
        [] => [0, 0],
        _ => [events.len(), events.as_ptr() as usize],
    }
}

fn create_read_error(region: &MemoryRegion, code: i32) -> CaptureRefusal {
    CaptureRefusal::ReadFailed {
        argument_index: region.first_argument_index(),
        code,
    }
}
