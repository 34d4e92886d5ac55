//! Determines whether a capture may block, and holds back other threads' commands while it does.
//!
//! A blocking capture waits for every queue. That would deadlock if a command waits for something
//! that the blocked thread has yet to do, or if that thread belongs to the driver.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use super::super::call::{HookedCall, invoke_function};
use super::super::{state, system};

/// A thread passes a closed gate after the capture has made no progress for this long.
const STALL_TIMEOUT_NANOSECONDS: u64 = 2_000_000_000;
const POLL_INTERVAL: Duration = Duration::from_micros(200);
const MAX_CALLBACK_COUNT: usize = 16;

/// The program's event callbacks. Each has a wrapper of its own, so its user data is unchanged.
static CALLBACKS: [AtomicUsize; MAX_CALLBACK_COUNT] = [const { AtomicUsize::new(0) }; _];

thread_local! {
    /// Whether this thread is in an event callback or in a capture.
    static IS_NESTED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub struct CommandGate {
    is_closed: AtomicBool,
    /// Whether a thread has passed since the gate was closed.
    was_bypassed: AtomicBool,
    /// The number of threads that have passed and are still in their calls.
    active_thread_count: AtomicU32,
    progressed_at: AtomicU64,
    /// The number of unset user events, unfinished callbacks and native kernels.
    host_dependency_count: AtomicI64,
}

/// Counts the current thread as active until dropped.
pub struct GatePass<'a>(&'a CommandGate);

impl Drop for GatePass<'_> {
    fn drop(&mut self) {
        self.0.active_thread_count.fetch_sub(1, SeqCst);
    }
}

/// Opens the gate when dropped.
pub struct ClosedGate<'a>(&'a CommandGate);

impl ClosedGate<'_> {
    pub fn was_bypassed(&self) -> bool {
        self.0.was_bypassed.load(SeqCst)
    }
}

impl Drop for ClosedGate<'_> {
    fn drop(&mut self) {
        IS_NESTED.set(false);
        self.0.is_closed.store(false, SeqCst);
    }
}

impl CommandGate {
    /// Waits while another thread captures.
    pub fn enter(&self) -> GatePass<'_> {
        self.active_thread_count.fetch_add(1, SeqCst);
        self.wait_until_open();
        GatePass(self)
    }

    /// The caller is active. Returns false if it bypasses a gate that is still closed.
    fn wait_until_open(&self) -> bool {
        while self.is_closed.load(SeqCst) {
            if IS_NESTED.get() || self.has_stalled() {
                self.was_bypassed.store(true, SeqCst);
                return false;
            }
            self.active_thread_count.fetch_sub(1, SeqCst);
            std::thread::sleep(POLL_INTERVAL);
            self.active_thread_count.fetch_add(1, SeqCst);
        }
        true
    }

    /// Excludes other threads. `None` if the calling thread must not block.
    pub fn close(&self) -> Option<ClosedGate<'_>> {
        if IS_NESTED.get() || self.has_host_dependencies() {
            return None;
        }
        loop {
            if !self.wait_until_open() {
                return None;
            }
            self.record_progress();
            if !self.is_closed.swap(true, SeqCst) {
                break;
            }
        }
        self.was_bypassed.store(false, SeqCst);
        IS_NESTED.set(true);
        let closed_gate = ClosedGate(self);
        // A thread that is still active after the timeout is in a blocking transfer.
        while self.active_thread_count.load(SeqCst) > 1 && !self.has_stalled() {
            std::thread::sleep(POLL_INTERVAL);
        }
        self.record_progress();
        (!self.has_host_dependencies()).then_some(closed_gate)
    }

    pub fn record_progress(&self) {
        self.progressed_at
            .store(system::read_monotonic_clock(), SeqCst);
    }

    fn has_stalled(&self) -> bool {
        system::read_monotonic_clock() > self.progressed_at.load(SeqCst) + STALL_TIMEOUT_NANOSECONDS
    }

    fn has_host_dependencies(&self) -> bool {
        self.host_dependency_count.load(SeqCst) > 0
    }

    fn add_host_dependencies(&self, count: i64) {
        self.host_dependency_count.fetch_add(count, SeqCst);
    }
}

/// Handles `clCreateUserEvent` and `clEnqueueNativeKernel`. A native kernel's end is not observed.
pub unsafe fn create_host_dependency(call: &mut HookedCall) {
    if unsafe { call.forward_to_driver() } {
        call.process.gate.add_host_dependencies(1);
    }
}

pub unsafe fn set_user_event_status(call: &mut HookedCall) {
    if unsafe { call.forward_to_driver() } {
        call.process.gate.add_host_dependencies(-1);
    }
}

/// A callback can block the driver's thread, on a lock that the launching thread holds.
pub unsafe fn set_event_callback(call: &mut HookedCall) {
    macro_rules! list_wrappers {
        ($($slot:literal)*) => { [$(run_callback::<$slot> as *const () as usize),*] };
    }
    let wrappers: [usize; MAX_CALLBACK_COUNT] =
        list_wrappers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    let callback = call.arguments[2];
    let claim_slot = |slot: &AtomicUsize| {
        let result = slot.compare_exchange(0, callback, SeqCst, SeqCst);
        result.is_ok() || result == Err(callback)
    };
    // A callback without a wrapper is never counted as finished.
    if callback != 0
        && let Some(slot) = CALLBACKS.iter().position(claim_slot)
    {
        call.arguments[2] = wrappers[slot];
    }
    call.process.gate.add_host_dependencies(1);
    if !unsafe { call.forward_to_driver() } {
        call.process.gate.add_host_dependencies(-1);
    }
}

unsafe extern "C-unwind" fn run_callback<const SLOT: usize>(
    event: usize,
    status: usize,
    user_data: usize,
) {
    let was_nested = IS_NESTED.replace(true);
    unsafe { invoke_function(CALLBACKS[SLOT].load(Relaxed), &[event, status, user_data]) };
    IS_NESTED.set(was_nested);
    if let Some(process) = state::get_process() {
        process.gate.add_host_dependencies(-1);
    }
}
