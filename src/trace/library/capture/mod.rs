//! Saves the arguments of selected launches, and their memory before and after.
//!
//! Where it is safe, a capture blocks the launching thread, and streams the data to files while no
//! other command runs. Otherwise it is [deferred](deferred). Without a request, a launch costs one
//! atomic load here.

mod blocking;
pub mod deferred;
mod files;
pub mod gate;
mod launch;
mod policy;
mod reader;
mod regions;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use super::call::HookedCall;
use super::objects::SVM_FINE_GRAINED;
use super::shapes::ShapeMatch;
use super::state::TracedProcess;
use super::system;
use super::wire::{self, CaptureRefusal, CaptureRequest, SharedState, TraceMessage, WireValue};
use launch::LaunchCapture;
use policy::{CapturePolicy, LaunchTimes};

/// The shapes past the limit have no counters. This keeps their one candidate from being evicted.
const UNLISTED_SHAPES_NANOSECONDS: u64 = 1 << 60;

/// Forwards the launch, and returns whether it was enqueued.
type LaunchForwarder<'a> = &'a dyn Fn(&mut HookedCall) -> bool;

#[derive(Default)]
pub struct CaptureState {
    /// The generation of the request that `policy` has.
    generation: u32,
    requested_at: u64,
    /// `None` if the request cannot be read.
    policy: Option<CapturePolicy>,
    /// The programs whose launches cannot be replayed, by handle.
    pub program_refusals: BTreeMap<usize, CaptureRefusal>,
    deferred: deferred::DeferredCaptures,
}

impl LaunchTimes for SharedState {
    fn get_kernel_time(&self, series_id: u32) -> u64 {
        let counters = self.series.get(series_id as usize);
        counters.map_or(0, |counters| counters.nanoseconds.load(Relaxed))
    }

    fn get_shape_time(&self, shape_id: u32) -> u64 {
        let counters = self.shapes.get(shape_id as usize);
        counters.map_or(UNLISTED_SHAPES_NANOSECONDS, |counters| {
            counters.nanoseconds.load(Relaxed)
        })
    }
}

#[inline(always)]
pub fn is_requested(process: &TracedProcess) -> bool {
    process
        .channel
        .shared_state
        .capture_generation
        .0
        .load(Relaxed)
        != 0
}

/// Forwards the launch `call` exactly once, and captures it if the policy selects it.
#[cold]
pub unsafe fn run_launch(
    call: &mut HookedCall,
    series_id: u32,
    shape: ShapeMatch,
    forward: LaunchForwarder,
) -> bool {
    let capture = count_launch(call, series_id, shape).map(|launch_number| unsafe {
        LaunchCapture::prepare(call, (series_id, shape.shape_id), launch_number)
    });
    let capture = match capture {
        Some(Ok(Some(capture))) => capture,
        Some(Err(reason)) => {
            report_refusal(call.process, series_id, reason);
            return forward(call);
        }
        _ => return forward(call),
    };
    call.is_captured = true;
    // A running kernel can wait for the host to write to fine-grained SVM.
    let has_shared_memory = {
        let state = call.process.lock_state();
        let mut flags = state
            .allocations
            .values()
            .filter_map(|found| found.svm_flags);
        flags.any(|flags| flags & SVM_FINE_GRAINED != 0)
    };
    if !has_shared_memory && let Some(closed_gate) = call.process.gate.close() {
        unsafe { blocking::capture_launch(call, capture, &closed_gate, forward) }
    } else {
        unsafe { deferred::capture_launch(call, capture, forward) }
    }
}

/// Returns the launch's number if the policy may select it.
fn count_launch(call: &HookedCall, series_id: u32, shape: ShapeMatch) -> Option<u64> {
    let channel = &call.process.channel;
    let generation = channel.shared_state.capture_generation.0.load(Relaxed);
    let state = &mut *call.process.lock_state();
    if state.capture.generation != generation {
        let bytes = std::fs::read(channel.get_request_path()).unwrap_or_default();
        state.capture.policy = CaptureRequest::decode(&mut &bytes[..]).map(CapturePolicy::new);
        if let Some(policy) = &mut state.capture.policy {
            // Earlier processes of the program have used part of the size limit.
            policy.sample.spent_bytes = files::DataDirectory::new(&policy.request).sum_file_bytes();
        }
        state.capture.generation = generation;
        state.capture.requested_at = system::read_monotonic_clock();
    }
    let kernel = state.kernels.get(&call.arguments[1])?;
    let policy = state.capture.policy.as_mut()?;
    policy.count_launch(
        (series_id, shape.shape_id),
        &kernel.name,
        shape.has_new_value,
    )
}

fn report_refusal(process: &TracedProcess, series_id: u32, reason: CaptureRefusal) {
    process.channel.send_message(&TraceMessage::CaptureRefused {
        series_id: series_id.into(),
        reason,
    });
}

pub unsafe fn set_specialization_constant(call: &mut HookedCall) {
    if unsafe { call.forward_to_driver() } {
        let refusals = &mut call.process.lock_state().capture.program_refusals;
        refusals.insert(call.arguments[0], CaptureRefusal::SpecializationConstant);
    }
}
