//! Captures a launch while the launching thread waits and no other command runs.

use super::super::call::{HookedCall, RELEASE_QUEUE, RETAIN_EVENT};
use super::super::wire::{CaptureRefusal, CaptureResult};
use super::super::{system, timing};
use super::LaunchForwarder;
use super::gate::ClosedGate;
use super::launch::{LaunchCapture, forward_with_event};
use super::reader::RegionReader;

// Indices into `cl_icd_dispatch`.
const RETAIN_QUEUE: usize = 10;
const FLUSH: usize = 46;
const FINISH: usize = 47;

pub unsafe fn capture_launch(
    call: &mut HookedCall,
    mut capture: LaunchCapture,
    closed_gate: &ClosedGate,
    forward: LaunchForwarder,
) -> bool {
    let process = call.process;
    let _blocked_guard = process.channel.mark_blocked();
    unsafe { finish_queues(call) };
    let mut reader = unsafe { RegionReader::new(call) };
    let saved = capture.save_initial_data(&mut |(_, region), chunk, buffer| {
        process.gate.record_progress();
        unsafe { reader.read_chunk(region, chunk, buffer) }
    });
    if let Err(reason) = saved {
        capture.finish(Err(reason));
        return forward(call);
    }
    let started_at = system::read_monotonic_clock();
    let Some(event) = forward_with_event(call, None, forward) else {
        capture.finish(Err(CaptureRefusal::LaunchFailed {
            code: call.status_code,
        }));
        return false;
    };
    let status = unsafe {
        if let Some(program_event) =
            (call.arguments[call.arguments.len() - 1] as *mut usize).as_mut()
        {
            call.next_table.call_function(RETAIN_EVENT, &[event]);
            *program_event = event;
        }
        reader.set_last_event(event);
        reader.wait_for_last_event()
    };
    let nanoseconds = system::read_monotonic_clock() - started_at;
    // This ends the first launch's compilation stage, and gives the policy the launch's time.
    unsafe { timing::collect_all_timings(process) };
    let result = status
        .map_err(|code| CaptureRefusal::LaunchFailed { code })
        .and_then(|()| {
            let changed_bytes = capture.save_final_data(&mut |(_, region), chunk, buffer| {
                process.gate.record_progress();
                unsafe { reader.read_chunk(region, chunk, buffer) }
            })?;
            Ok(CaptureResult {
                changed_bytes,
                is_isolated: !closed_gate.was_bypassed(),
                nanoseconds,
            })
        });
    capture.finish(result);
    true
}

/// Waits for every queue of the launch's context. A command that is unrelated to the launch could
/// otherwise write to another part of the same buffer.
unsafe fn finish_queues(call: &HookedCall) {
    let queues: Vec<usize> = {
        let state = call.process.lock_state();
        let context = state
            .queues
            .get(&call.arguments[0])
            .map(|queue| queue.context_handle);
        let queues = state.queues.iter();
        queues
            .filter(|(_, queue)| {
                Some(queue.context_handle) == context
                    && queue.reference_count > 0
                    && !queue.is_on_device
            })
            .map(|(handle, _)| *handle)
            .collect()
    };
    // All are flushed first, because one may wait for an event of another.
    for function_index in [RETAIN_QUEUE, FLUSH, FINISH, RELEASE_QUEUE] {
        for queue in &queues {
            unsafe { call.next_table.call_function(function_index, &[*queue]) };
        }
    }
}
