//! Hooks for kernel launches and transfers.

use std::sync::atomic::Ordering::Relaxed;

use super::arguments::{INVALID_KERNEL, KERNEL_NAME, KERNEL_PROGRAM};
use super::call::{
    ENQUEUE_ND_RANGE, GET_IMAGE_INFO, GET_KERNEL_INFO, HookedCall, RETAIN_EVENT, ReturnKind,
    borrow_slice, get_address,
};
use super::hooks::forward_call;
use super::objects::IMAGE_ELEMENT_SIZE;
use super::shapes::{self, ShapeLookup};
use super::timing::{self, PendingCommand};
use super::wire::{CompileStage, NO_INDEX, SeriesKey};
use super::{builds, capture, queues, replace, system};

/// The indices of the arguments that give a transfer's size.
#[derive(Clone, Copy)]
pub enum TransferSize {
    Argument(usize),
    Region(usize),
    /// The image, and its region in pixels.
    Image(usize, usize),
    Unknown,
}

/// The device of a command, and its series if that is cached.
struct CommandTarget {
    device_id: u64,
    is_profiled: bool,
    series_id: Option<u32>,
}

unsafe fn find_command_target(call: &HookedCall, cache_key: usize) -> Option<CommandTarget> {
    let find_queue = || {
        let state = call.process.lock_state();
        let queue = state
            .queues
            .get(&call.arguments[0])
            .filter(|queue| queue.reference_count > 0)?;
        let series_id = state
            .series_cache
            .get(&(cache_key, queue.device_id))
            .copied();
        Some(CommandTarget {
            device_id: queue.device_id,
            is_profiled: queue.is_profiled,
            series_id,
        })
    };
    find_queue().or_else(|| {
        unsafe { queues::register_queue(call, call.arguments[0], None) };
        find_queue()
    })
}

fn cache_series(call: &HookedCall, cache_key: usize, device_id: u64, series_key: SeriesKey) -> u32 {
    let mut state = call.process.lock_state();
    let series_id = state.register_series(&call.process.channel, series_key);
    state.series_cache.insert((cache_key, device_id), series_id);
    series_id
}

/// Forwards a command and retains its event, unless `weight` is 0. Returns whether it was enqueued.
unsafe fn forward_command(
    call: &mut HookedCall,
    weight: u32,
    series_id: u32,
    shape_id: u32,
    stage_id: u64,
) -> bool {
    let _blocked_guard = call.process.channel.mark_blocked();
    if weight == 0 {
        let is_enqueued = unsafe { replace::forward_command(call) };
        builds::end_stage(call.process, stage_id);
        return is_enqueued;
    }
    // A call that returns an object takes its status code after the event.
    let trailing_count = usize::from(call.return_kind == ReturnKind::Object);
    let event_index = call.arguments.len() - 1 - trailing_count;
    let caller_event_pointer = call.arguments[event_index];
    let mut local_event = 0usize;
    if caller_event_pointer == 0 {
        call.arguments[event_index] = get_address(&mut local_event);
    }
    let enqueued_at = system::read_monotonic_clock();
    unsafe {
        let is_enqueued = replace::forward_command(call);
        let event = if is_enqueued {
            *(call.arguments[event_index] as *const usize)
        } else {
            0
        };
        if event != 0
            && (caller_event_pointer == 0
                || call.next_table.call_function(RETAIN_EVENT, &[event]) as i32 == 0)
        {
            timing::add_pending_command(
                call.process,
                call.arguments[0],
                PendingCommand {
                    event_handle: event,
                    series_id,
                    shape_id,
                    is_captured: call.is_captured,
                    sample_weight: weight,
                    stage_id,
                    enqueued_at,
                },
            );
        } else {
            builds::end_stage(call.process, stage_id);
        }
        is_enqueued
    }
}

pub unsafe fn enqueue_kernel(call: &mut HookedCall) {
    let kernel = call.arguments[1];
    let Some(target) = (unsafe { find_command_target(call, kernel) }) else {
        return unsafe { forward_call(call) };
    };
    let (series_id, stage_id) = match target.series_id {
        Some(series_id) => (series_id, 0),
        None => unsafe { register_kernel(call, kernel, target.device_id) },
    };
    let counters = call
        .process
        .channel
        .shared_state
        .series
        .get(series_id as usize);
    let mut state = call.process.lock_state();
    let weight = match counters {
        // A first launch is always timed, because its event marks the end of deferred compilation.
        Some(counters) if target.is_profiled && stage_id == 0 => {
            let sampler = state.launch_samplers.entry(series_id).or_default();
            sampler.compute_weight(counters, system::read_monotonic_clock())
        }
        _ => target.is_profiled.into(),
    };
    let lookup = unsafe { state.find_shape(call, series_id) };
    drop(state);
    let shape = match lookup {
        ShapeLookup::Known(shape) => shape,
        ShapeLookup::Unknown { shape_hash } => unsafe {
            shapes::register_shape(call, series_id, shape_hash)
        },
    };
    let forward = |call: &mut HookedCall| unsafe {
        forward_command(call, weight, series_id, shape.shape_id, stage_id)
    };
    let is_enqueued = if capture::is_requested(call.process) {
        unsafe { capture::run_launch(call, series_id, shape, &forward) }
    } else {
        forward(call)
    };
    if is_enqueued {
        let channel = &call.process.channel;
        channel.count_command(series_id, 0);
        if let Some(counters) = channel.shared_state.shapes.get(shape.shape_id as usize) {
            counters.launch_count.fetch_add(1, Relaxed);
        }
        if let Some(counters) = counters
            && target.is_profiled
            && weight == 0
        {
            counters.skipped_count.fetch_add(1, Relaxed);
        }
    } else if call.status_code != INVALID_KERNEL {
        call.failure_detail = Some(unsafe { describe_launch(call) });
    }
}

/// Returns the series of an uncached kernel and the stage id of its first launch.
#[cold]
unsafe fn register_kernel(call: &HookedCall, kernel: usize, device_id: u64) -> (u32, u64) {
    let Some(program) = (unsafe {
        call.next_table
            .query_value(GET_KERNEL_INFO, &[kernel, KERNEL_PROGRAM])
    }) else {
        return (NO_INDEX as u32, 0);
    };
    let name = unsafe {
        call.next_table
            .query_string(GET_KERNEL_INFO, &[kernel, KERNEL_NAME])
    };
    let series_id = cache_series(
        call,
        kernel,
        device_id,
        SeriesKey::Kernel {
            name: name.clone(),
            device: device_id,
        },
    );
    (
        series_id,
        builds::begin_stage(
            call.process,
            program,
            CompileStage::FirstLaunch { kernel: name },
        ),
    )
}

#[cold]
unsafe fn describe_launch(call: &HookedCall) -> String {
    let mut description = unsafe {
        call.next_table
            .query_string(GET_KERNEL_INFO, &[call.arguments[1], KERNEL_NAME])
    };
    if call.function_index == ENQUEUE_ND_RANGE && (1..=3).contains(&call.get_u32_argument(2)) {
        for (name, index) in [("global", 4), ("local", 5)]
            .into_iter()
            .filter(|(_, index)| call.arguments[*index] != 0)
        {
            let sizes: &[usize] =
                unsafe { borrow_slice(call.arguments[index], call.get_u32_argument(2)) };
            description += &format!(
                ", {name} {}",
                sizes
                    .iter()
                    .map(usize::to_string)
                    .collect::<Vec<_>>()
                    .join("x")
            );
        }
    }
    description
}

pub unsafe fn enqueue_transfer(
    call: &mut HookedCall,
    name: &str,
    size: TransferSize,
    may_block: bool,
) {
    let Some(CommandTarget {
        device_id,
        is_profiled,
        series_id,
    }) = (unsafe { find_command_target(call, call.function_index) })
    else {
        return unsafe { forward_call(call) };
    };
    let series_id = series_id.unwrap_or_else(|| {
        let series_key = SeriesKey::Transfer {
            name: name.into(),
            device: device_id,
        };
        cache_series(call, call.function_index, device_id, series_key)
    });
    let started_at = system::read_monotonic_clock();
    if !unsafe { forward_command(call, is_profiled.into(), series_id, NO_INDEX as u32, 0) } {
        return;
    }
    let compute_volume = |index: usize| {
        unsafe { borrow_slice::<usize>(call.arguments[index], 3) }
            .iter()
            .product()
    };
    let bytes: usize = match size {
        TransferSize::Argument(index) => call.arguments[index],
        TransferSize::Region(index) => compute_volume(index),
        TransferSize::Image(image, region) => {
            let pixel_bytes = unsafe {
                call.next_table
                    .query_value(GET_IMAGE_INFO, &[call.arguments[image], IMAGE_ELEMENT_SIZE])
            };
            pixel_bytes.unwrap_or(0usize) * compute_volume(region)
        }
        TransferSize::Unknown => 0,
    };
    call.process.channel.count_command(series_id, bytes as u64);
    // The blocking flag follows the memory object argument, which SVM calls lack.
    if may_block && call.get_u32_argument(if name.ends_with("SVM") { 1 } else { 2 }) != 0 {
        unsafe {
            timing::collect_after_wait(
                call.process,
                Some((started_at, system::read_monotonic_clock())),
            )
        };
    }
}

/// Some drivers execute the commands synchronously in `clFlush`.
pub unsafe fn flush_queue(call: &mut HookedCall) {
    let _blocked_guard = call.process.channel.mark_blocked();
    unsafe { call.forward_to_driver() };
}

pub unsafe fn wait_for_completion(call: &mut HookedCall) {
    let _blocked_guard = call.process.channel.mark_blocked();
    let started_at = system::read_monotonic_clock();
    unsafe {
        call.forward_to_driver();
        timing::collect_after_wait(
            call.process,
            Some((started_at, system::read_monotonic_clock())),
        );
    }
}
