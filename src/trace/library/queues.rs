//! Enables profiling on every queue, and hides that from a program that did not request it.

use std::collections::VecDeque;

use super::call::{
    CREATE_QUEUE, DispatchTable, ENQUEUE_MARKER, GET_CONTEXT_INFO, GET_EVENT_INFO,
    GET_PROFILING_INFO, GET_QUEUE_INFO, HookedCall, RELEASE_EVENT, RELEASE_QUEUE, borrow_slice,
    get_address,
};
use super::capture::deferred;
use super::timing::{self, COMMAND_END, PendingCommand};
use super::wire::NO_INDEX;

pub const CONTEXT_DEVICES: usize = 0x1081;
const CREATE_QUEUE_WITH_PROPERTIES: usize = 123;
const QUEUE_CONTEXT: usize = 0x1090;
pub const QUEUE_DEVICE: usize = 0x1091;
const QUEUE_REFERENCE_COUNT: usize = 0x1092;
const QUEUE_PROPERTIES: usize = 0x1093;
const QUEUE_PROPERTIES_ARRAY: usize = 0x1098;
const EVENT_QUEUE: usize = 0x11D0;
const OUT_OF_ORDER: usize = 1;
const PROFILING: usize = 2;
const ON_DEVICE: usize = 4;
const PROFILING_NOT_AVAILABLE: i32 = -7;
const INVALID_QUEUE_PROPERTIES: i32 = -35;

pub struct TracedQueue {
    pub next_table: &'static DispatchTable,
    pub queue_id: u32,
    pub context_handle: usize,
    pub device_id: u64,
    pub is_profiled: bool,
    pub is_in_order: bool,
    pub is_on_device: bool,
    /// Counts only the program's references.
    pub reference_count: u32,
    pub pending_commands: VecDeque<PendingCommand>,
    /// The number of commands enqueued since `pending_commands` was last polled.
    pub unpolled_count: u32,
    pub polled_at: u64,
    /// The host timestamp minus the device timestamp.
    pub clock_offset_nanoseconds: Option<i64>,
}

#[derive(Clone)]
pub struct HiddenProfiling {
    /// The program's property list, including the terminating zero.
    original_properties: Vec<usize>,
    context_handle: usize,
    device_handle: usize,
    /// The status code that this driver returns for a profiling query on a queue without profiling.
    profiling_status: Option<i32>,
}

pub unsafe fn create_context(call: &mut HookedCall) {
    unsafe {
        if call.forward_to_driver() {
            let devices = call
                .next_table
                .query_list(GET_CONTEXT_INFO, &[call.return_value, CONTEXT_DEVICES]);
            for device in devices {
                call.process.register_device(call.next_table, device);
            }
        }
    }
}

pub unsafe fn create_queue(call: &mut HookedCall) {
    let flags = call.arguments[2];
    unsafe { create_profiled_queue(call, flags, flags | PROFILING, Vec::new()) }
}

pub unsafe fn create_queue_with_properties(call: &mut HookedCall) {
    let pointer = call.arguments[2] as *const usize;
    let length = if pointer.is_null() {
        0
    } else {
        (0..)
            .step_by(2)
            .find(|index| unsafe { *pointer.add(*index) } == 0)
            .unwrap_or(0)
    };
    let original_properties: &[usize] = unsafe { borrow_slice(pointer as usize, length + 1) };
    let mut patched_properties = original_properties[..length].to_vec();
    let index = (0..length)
        .step_by(2)
        .find(|index| patched_properties[*index] == QUEUE_PROPERTIES)
        .unwrap_or(length);
    patched_properties.extend(if index == length {
        &[QUEUE_PROPERTIES, 0, 0][..]
    } else {
        &[0]
    });
    let flags = patched_properties[index + 1];
    patched_properties[index + 1] |= PROFILING;
    unsafe {
        create_profiled_queue(
            call,
            flags,
            get_address(&mut patched_properties[..]),
            original_properties.to_vec(),
        )
    }
}

unsafe fn create_profiled_queue(
    call: &mut HookedCall,
    flags: usize,
    patched_properties: usize,
    properties: Vec<usize>,
) {
    let [context, device, original_properties] = [0, 1, 2].map(|index| call.arguments[index]);
    let mut is_hidden = flags & (PROFILING | ON_DEVICE) == 0;
    unsafe {
        call.arguments[2] = if is_hidden {
            patched_properties
        } else {
            original_properties
        };
        if !call.forward_to_driver() && is_hidden && call.status_code == INVALID_QUEUE_PROPERTIES {
            call.arguments[2] = original_properties;
            is_hidden = false;
            call.forward_to_driver();
        }
        if call.status_code == 0 {
            register_queue(
                call,
                call.return_value,
                is_hidden.then_some(HiddenProfiling {
                    original_properties: properties,
                    context_handle: context,
                    device_handle: device,
                    profiling_status: None,
                }),
            );
        }
    }
}

/// Starts tracking a queue, which may have been created by an extension function that is not
/// hooked.
pub unsafe fn register_queue(call: &HookedCall, handle: usize, hidden: Option<HiddenProfiling>) {
    let query_info = |name| unsafe {
        call.next_table
            .query_value::<usize>(GET_QUEUE_INFO, &[handle, name])
    };
    let (Some(context), Some(flags)) = (query_info(QUEUE_CONTEXT), query_info(QUEUE_PROPERTIES))
    else {
        return;
    };
    let device_id = query_info(QUEUE_DEVICE).map_or(NO_INDEX, |device| unsafe {
        call.process.register_device(call.next_table, device)
    });
    let mut state = call.process.lock_state();
    let queue = TracedQueue {
        next_table: call.next_table,
        queue_id: call.process.allocate_id() as u32,
        context_handle: context,
        device_id,
        is_profiled: flags & PROFILING != 0,
        is_in_order: flags & OUT_OF_ORDER == 0,
        is_on_device: flags & ON_DEVICE != 0,
        reference_count: 1,
        pending_commands: state
            .queues
            .remove(&handle)
            .map_or_default(|previous| previous.pending_commands),
        unpolled_count: 0,
        polled_at: 0,
        clock_offset_nanoseconds: None,
    };
    state.queues.insert(handle, queue);
    match hidden {
        Some(hidden) => state.hidden_profiling.insert(handle, hidden),
        None => state.hidden_profiling.remove(&handle),
    };
}

pub unsafe fn retain_queue(call: &mut HookedCall) {
    if unsafe { call.forward_to_driver() } {
        call.process
            .lock_state()
            .queues
            .entry(call.arguments[0])
            .and_modify(|queue| queue.reference_count += 1);
    }
}

pub unsafe fn release_queue(call: &mut HookedCall) {
    let mut is_last = false;
    // Decrement first, because after the release the driver can reuse the handle in another thread.
    call.process
        .lock_state()
        .queues
        .entry(call.arguments[0])
        .and_modify(|queue| {
            queue.reference_count = queue.reference_count.saturating_sub(1);
            is_last = queue.reference_count == 0;
        });
    if is_last {
        unsafe { timing::collect_all_timings(call.process) };
    }
    unsafe { call.forward_to_driver() };
    // Some drivers finish a queue when they release it.
    if is_last {
        unsafe { timing::collect_all_timings(call.process) };
    }
}

pub unsafe fn get_queue_info(call: &mut HookedCall) {
    let hidden = call
        .process
        .lock_state()
        .hidden_profiling
        .get(&call.arguments[0])
        .cloned();
    let [queue, _, value_size, value, size_out] =
        [0, 1, 2, 3, 4].map(|index| call.arguments[index]);
    unsafe {
        match (call.get_u32_argument(1), hidden) {
            (QUEUE_PROPERTIES, Some(_)) => {
                if call.forward_to_driver() && value != 0 {
                    (value as *mut usize)
                        .write_unaligned((value as *mut usize).read_unaligned() & !PROFILING);
                }
            }
            (
                name @ QUEUE_PROPERTIES_ARRAY,
                Some(HiddenProfiling {
                    original_properties: properties,
                    context_handle: context,
                    device_handle: device,
                    ..
                }),
            ) if call.next_table.call_function(
                GET_QUEUE_INFO,
                &[queue, name, 0, 0, get_address(&mut 0usize)],
            ) as i32
                == 0 =>
            {
                // Drivers normalize property lists differently, so query a temporary queue created
                // with the program's list.
                let properties_pointer = if properties.is_empty() {
                    0
                } else {
                    properties.as_ptr() as usize
                };
                let reference_queue = call.next_table.call_function(
                    CREATE_QUEUE_WITH_PROPERTIES,
                    &[context, device, properties_pointer, get_address(&mut 0i32)],
                );
                call.set_status(call.next_table.call_function(
                    GET_QUEUE_INFO,
                    &[reference_queue, name, value_size, value, size_out],
                ) as i32);
                call.next_table
                    .call_function(RELEASE_QUEUE, &[reference_queue]);
            }
            _ => timing::get_object_info(call, QUEUE_REFERENCE_COUNT),
        }
    }
}

/// An OpenCL 1.0 call, with which a program controls profiling itself.
pub unsafe fn set_queue_property(call: &mut HookedCall) {
    let [queue, flags, _, previous_flags] = [0, 1, 2, 3].map(|index| call.arguments[index]);
    if !unsafe { call.forward_to_driver() } {
        return;
    }
    let mut state = call.process.lock_state();
    if state.hidden_profiling.contains_key(&queue)
        && let Some(previous_flags) = unsafe { (previous_flags as *mut usize).as_mut() }
    {
        *previous_flags &= !PROFILING;
    }
    if flags & PROFILING != 0 {
        state.hidden_profiling.remove(&queue);
    }
}

pub unsafe fn get_profiling_info(call: &mut HookedCall) {
    deferred::redirect_event_query(call);
    match unsafe { find_hidden_profiling_status(call) } {
        None | Some(0) => {
            unsafe { call.forward_to_driver() };
        }
        Some(code) => call.set_status(code),
    }
}

/// The status that the query would return without this library, if its event's queue has hidden
/// profiling.
unsafe fn find_hidden_profiling_status(call: &HookedCall) -> Option<i32> {
    if call.process.lock_state().hidden_profiling.is_empty() {
        return None;
    }
    let event = call.arguments[0];
    let queue: usize = unsafe {
        call.next_table
            .query_value(GET_EVENT_INFO, &[event, EVENT_QUEUE])
    }?;
    let hidden = call
        .process
        .lock_state()
        .hidden_profiling
        .get(&queue)?
        .clone();
    if hidden.profiling_status.is_some() {
        return hidden.profiling_status;
    }
    let status = unsafe { probe_profiling_status(call.next_table, &hidden) };
    if let Some(hidden) = call.process.lock_state().hidden_profiling.get_mut(&queue) {
        hidden.profiling_status = Some(status);
    }
    Some(status)
}

/// The specification requires an error. Some drivers return a time instead, and a program that
/// relies on that must still work.
unsafe fn probe_profiling_status(next_table: &DispatchTable, hidden: &HiddenProfiling) -> i32 {
    let mut event = 0usize;
    let mut time = 0u64;
    let mut profiling_status = PROFILING_NOT_AVAILABLE;
    unsafe {
        if next_table.0[CREATE_QUEUE] == 0 {
            return profiling_status;
        }
        let queue = next_table.call_function(
            CREATE_QUEUE,
            &[
                hidden.context_handle,
                hidden.device_handle,
                0,
                get_address(&mut 0i32),
            ],
        );
        if queue != 0 {
            if next_table.call_function(ENQUEUE_MARKER, &[queue, get_address(&mut event)]) as i32
                == 0
            {
                profiling_status = next_table.call_function(
                    GET_PROFILING_INFO,
                    &[
                        event,
                        COMMAND_END,
                        size_of::<u64>(),
                        get_address(&mut time),
                        0,
                    ],
                ) as i32;
                next_table.call_function(RELEASE_EVENT, &[event]);
            }
            next_table.call_function(RELEASE_QUEUE, &[queue]);
        }
    }
    profiling_status
}
