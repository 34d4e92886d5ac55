//! Faults in launches, event times and reads.

use std::io::Write;
use std::time::Duration;

use super::{
    FAULT_TRIGGER, GetInfo, Handle, block_forever, get_original_function, has_fault, has_info_text,
    index, open_for_append, raise_segfault,
};

const CL_KERNEL_FUNCTION_NAME: u32 = 0x1190;
const CL_KERNEL_PROGRAM: u32 = 0x1194;
const CL_PROFILING_COMMAND_QUEUED: u32 = 0x1280;

/// What `fixed-latency` adds to each launch.
const LAUNCH_DELAY: Duration = Duration::from_millis(5);
/// The queued, submitted, started and ended times of every event with `fixed-latency`.
const FIXED_EVENT_NANOSECONDS: [u64; 4] = [1_000_000, 2_000_000, 5_000_000, 5_500_000];
/// What `slow-clock` divides event times by.
const CLOCK_DIVISOR: u64 = 42;

#[allow(clippy::too_many_arguments)]
pub unsafe extern "C" fn enqueue_kernel(
    queue: Handle,
    kernel: Handle,
    dimensions: u32,
    offset: Handle,
    global: Handle,
    local: Handle,
    wait_count: u32,
    wait_list: Handle,
    event: Handle,
) -> i32 {
    type EnqueueKernel = unsafe extern "C" fn(
        Handle,
        Handle,
        u32,
        Handle,
        Handle,
        Handle,
        u32,
        Handle,
        Handle,
    ) -> i32;
    if has_fault("launch-crash")
        && has_info_text(
            index::KERNEL_INFO,
            kernel,
            CL_KERNEL_FUNCTION_NAME,
            FAULT_TRIGGER,
        )
    {
        raise_segfault();
    }
    if let Some(log_path) = std::env::var_os("FAULT_SOURCE_LOG") {
        let mut program: Handle = std::ptr::null_mut();
        let value = (&raw mut program).cast();
        unsafe {
            get_original_function::<GetInfo>(index::KERNEL_INFO)(
                kernel,
                CL_KERNEL_PROGRAM,
                size_of::<Handle>(),
                value,
                std::ptr::null_mut(),
            )
        };
        let source = super::query_text(
            index::PROGRAM_INFO,
            program,
            super::program::CL_PROGRAM_SOURCE,
        ) + "\0";
        open_for_append(log_path)
            .write_all(source.as_bytes())
            .unwrap();
    }
    if !local.is_null() {
        super::nvml::record_launch(unsafe { local.cast::<usize>().read() });
    }
    if has_fault("fixed-latency") {
        std::thread::sleep(LAUNCH_DELAY);
    }
    let enqueue = || unsafe {
        get_original_function::<EnqueueKernel>(index::ENQUEUE_KERNEL)(
            queue, kernel, dimensions, offset, global, local, wait_count, wait_list, event,
        )
    };
    let Some(log_path) = std::env::var_os("FAULT_LAUNCH_LOG") else {
        return enqueue();
    };
    // The log is locked for the duration of each launch.
    let mut log = open_for_append(log_path);
    let is_alone = log.try_lock().is_ok();
    let line = if is_alone { "alone\n" } else { "overlapped\n" };
    log.write_all(line.as_bytes()).unwrap();
    let status = enqueue();
    unsafe { get_original_function::<unsafe extern "C" fn(Handle) -> i32>(index::FINISH)(queue) };
    log.unlock().unwrap();
    status
}

pub unsafe extern "C" fn get_profiling_info(
    event: Handle,
    name: u32,
    capacity: usize,
    value: Handle,
    size: *mut usize,
) -> i32 {
    let status = unsafe {
        get_original_function::<GetInfo>(index::PROFILING_INFO)(event, name, capacity, value, size)
    };
    if let Some(nanoseconds) = unsafe { value.cast::<u64>().as_mut() } {
        if has_fault("fixed-latency") {
            *nanoseconds = FIXED_EVENT_NANOSECONDS[(name - CL_PROFILING_COMMAND_QUEUED) as usize];
        }
        if has_fault("slow-clock") {
            *nanoseconds /= CLOCK_DIVISOR;
        }
    }
    status
}

#[allow(clippy::too_many_arguments)]
pub unsafe extern "C" fn read_buffer(
    queue: Handle,
    buffer: Handle,
    is_blocking: u32,
    offset: usize,
    size: usize,
    target: Handle,
    wait_count: u32,
    wait_list: Handle,
    event: Handle,
) -> i32 {
    type ReadBuffer =
        unsafe extern "C" fn(Handle, Handle, u32, usize, usize, Handle, u32, Handle, Handle) -> i32;
    let status = unsafe {
        get_original_function::<ReadBuffer>(index::READ_BUFFER)(
            queue,
            buffer,
            is_blocking,
            offset,
            size,
            target,
            wait_count,
            wait_list,
            event,
        )
    };
    if has_fault("miscompute") && size >= 4 {
        // Flipping bit 30 of the middle element is a large error for both floats and integers.
        unsafe { *target.cast::<u32>().add(size / 8) ^= 0x4000_0000 };
    } else if has_fault("run-hang") {
        block_forever();
    }
    status
}
