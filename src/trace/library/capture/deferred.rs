//! Captures a launch without blocking: reads are enqueued around it, and their data is saved at a
//! later call of the program.
//!
//! The program receives the event of the last read in place of the launch's, so that nothing that
//! depends on the launch can overwrite its results first. Queries of that event's command are
//! redirected to the launch's event.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::super::call::{HookedCall, RELEASE_EVENT, RETAIN_EVENT, get_address};
use super::super::state::TracedProcess;
use super::super::wire::{CaptureRefusal, CaptureResult, MAX_DEFERRED_BYTES};
use super::LaunchForwarder;
use super::launch::{LaunchCapture, forward_with_event};
use super::reader::{RegionReader, list_chunks};

#[derive(Default)]
pub struct DeferredCaptures {
    pending: Vec<PendingCapture>,
    /// By the event that the program received.
    substitutes: BTreeMap<usize, SubstituteEvent>,
}

struct SubstituteEvent {
    launch_event: usize,
    /// Counts only the program's references.
    reference_count: u32,
}

struct PendingCapture {
    capture: LaunchCapture,
    reader: RegionReader,
    /// The data of each region before the launch, followed by that of each region after it.
    buffers: Vec<Vec<u8>>,
    is_isolated: bool,
    /// Set if only some commands were enqueued. Their buffers must still outlive them.
    refusal: Option<CaptureRefusal>,
}

pub unsafe fn capture_launch(
    call: &mut HookedCall,
    capture: LaunchCapture,
    forward: LaunchForwarder,
) -> bool {
    let size_bytes = capture.sum_region_bytes();
    let state = call.process.lock_state();
    let pending = state.capture.deferred.pending.iter();
    let pending_bytes: u64 = pending.map(|other| other.capture.sum_region_bytes()).sum();
    let mut queues = state
        .queues
        .iter()
        .filter(|(_, queue)| queue.reference_count > 0);
    let is_isolated =
        queues.all(|(handle, queue)| *handle == call.arguments[0] && queue.is_in_order);
    drop(state);
    if pending_bytes + size_bytes > MAX_DEFERRED_BYTES {
        capture.finish(Err(CaptureRefusal::DeferredSizeLimit { size_bytes }));
        return forward(call);
    }
    let mut pending = PendingCapture {
        capture,
        reader: unsafe { RegionReader::new(call) },
        buffers: Vec::new(),
        is_isolated,
        refusal: None,
    };
    let is_enqueued = unsafe { pending.enqueue_commands(call, forward) };
    if pending.reader.last_event == 0 {
        unsafe { pending.save_data(0) };
    } else {
        call.process.has_deferred_captures.store(true, Relaxed);
        call.process
            .lock_state()
            .capture
            .deferred
            .pending
            .push(pending);
    }
    is_enqueued
}

impl PendingCapture {
    /// Returns whether the launch was enqueued.
    unsafe fn enqueue_commands(&mut self, call: &mut HookedCall, forward: LaunchForwarder) -> bool {
        self.refusal = unsafe { self.enqueue_reads() }.err();
        let dependencies = self.reader.list_dependencies();
        // Without a read, the program's own wait list is passed, so that it gets the same error.
        let dependencies = (self.reader.last_event != 0).then_some(&dependencies[..]);
        let Some(launch_event) = forward_with_event(call, dependencies, forward) else {
            self.refusal = Some(CaptureRefusal::LaunchFailed {
                code: call.status_code,
            });
            return false;
        };
        let table = call.next_table;
        unsafe {
            table.call_function(RETAIN_EVENT, &[launch_event]);
            self.reader.set_last_event(launch_event);
            if self.refusal.is_none() {
                self.refusal = self.enqueue_reads().err();
            }
            match (call.arguments[call.arguments.len() - 1] as *mut usize).as_mut() {
                None => _ = table.call_function(RELEASE_EVENT, &[launch_event]),
                Some(event) if self.reader.last_event == launch_event => *event = launch_event,
                Some(event) => {
                    *event = self.reader.last_event;
                    table.call_function(RETAIN_EVENT, &[*event]);
                    let substitute = SubstituteEvent {
                        launch_event,
                        reference_count: 1,
                    };
                    call.process
                        .lock_state()
                        .capture
                        .deferred
                        .substitutes
                        .insert(*event, substitute);
                }
            }
        }
        true
    }

    unsafe fn enqueue_reads(&mut self) -> Result<(), CaptureRefusal> {
        for region in &self.capture.regions {
            let mut buffer = vec![0u8; region.size_bytes];
            let address = get_address(&mut buffer[..]);
            self.buffers.push(buffer);
            for chunk in list_chunks(region) {
                unsafe {
                    self.reader
                        .enqueue_read(region, &chunk, address + chunk.start)
                }?;
            }
        }
        Ok(())
    }

    /// `status` is the final execution status of the last command.
    unsafe fn save_data(mut self, status: i32) {
        if status < 0 {
            // An error can reach the last command while an earlier read still runs.
            std::mem::forget(std::mem::take(&mut self.buffers));
            self.refusal
                .get_or_insert(CaptureRefusal::LaunchFailed { code: status });
        }
        if let Some(refusal) = self.refusal {
            return self.capture.finish(Err(refusal));
        }
        let (initial, last) = self.buffers.split_at(self.capture.regions.len());
        let copy_chunk = |data: &[u8], chunk: &Range<usize>, buffer: &mut Vec<u8>| {
            data[chunk.clone()].clone_into(buffer);
            Ok(())
        };
        let result = self
            .capture
            .save_initial_data(&mut |(index, _), chunk, buffer| {
                copy_chunk(&initial[index], chunk, buffer)
            })
            .and_then(|()| {
                self.capture
                    .save_final_data(&mut |(index, _), chunk, buffer| {
                        copy_chunk(&last[index], chunk, buffer)
                    })
            })
            .map(|changed_bytes| CaptureResult {
                changed_bytes,
                is_isolated: self.is_isolated,
                nanoseconds: 0,
            });
        self.capture.finish(result);
    }
}

/// Saves the captures whose reads have finished.
#[inline(always)]
pub unsafe fn collect_captures(process: &TracedProcess) {
    if !process.has_deferred_captures.load(Relaxed) {
        return;
    }
    let captures = std::mem::take(&mut process.lock_state().capture.deferred.pending);
    for pending in captures {
        match unsafe { pending.reader.query_status() } {
            1.. => process.lock_state().capture.deferred.pending.push(pending),
            status => unsafe { pending.save_data(status) },
        }
    }
}

/// Makes the query `call` apply to the launch, if its event is a substitute.
#[inline(always)]
pub fn redirect_event_query(call: &mut HookedCall) {
    if call.process.has_deferred_captures.load(Relaxed)
        && let Some(substitute) = call
            .process
            .lock_state()
            .capture
            .deferred
            .substitutes
            .get(&call.arguments[0])
    {
        call.arguments[0] = substitute.launch_event;
    }
}

pub unsafe fn retain_event(call: &mut HookedCall) {
    if unsafe { call.forward_to_driver() } && call.process.has_deferred_captures.load(Relaxed) {
        let substitutes = &mut call.process.lock_state().capture.deferred.substitutes;
        substitutes
            .entry(call.arguments[0])
            .and_modify(|substitute| substitute.reference_count += 1);
    }
}

pub unsafe fn release_event(call: &mut HookedCall) {
    let event = call.arguments[0];
    let remove_reference = || {
        let substitutes = &mut call.process.lock_state().capture.deferred.substitutes;
        let substitute = substitutes.get_mut(&event)?;
        substitute.reference_count -= 1;
        match substitute.reference_count {
            0 => substitutes.remove(&event),
            _ => None,
        }
    };
    if call.process.has_deferred_captures.load(Relaxed)
        && let Some(substitute) = remove_reference()
    {
        unsafe {
            call.next_table
                .call_function(RELEASE_EVENT, &[substitute.launch_event])
        };
    }
    unsafe { call.forward_to_driver() };
}
