//! Tracks the device memory that the program has allocated.

use std::sync::atomic::Ordering::Relaxed;

use super::call::{GET_MEMORY_INFO, HookedCall, borrow_slice};
use super::state::TracedProcess;
use super::timing;

const MEMORY_SIZE: usize = 0x1102;
const MEMORY_PARENT: usize = 0x1107;

#[derive(Clone, Copy)]
pub struct Allocation {
    pub size_bytes: usize,
    reference_count: u32,
    /// The buffer that a sub-buffer or an image aliases and retains, or 0.
    pub parent_handle: usize,
    /// The flags of `clSVMAlloc`. `None` for a memory object.
    pub svm_flags: Option<usize>,
}

impl Allocation {
    /// An alias of another buffer allocates nothing.
    fn count_owned_bytes(&self) -> u64 {
        if self.parent_handle == 0 {
            self.size_bytes as u64
        } else {
            0
        }
    }
}

pub unsafe fn create_memory_object(call: &mut HookedCall) {
    unsafe {
        timing::collect_all_timings(call.process);
        if call.forward_to_driver() {
            let query_info = |name| {
                call.next_table
                    .query_value::<usize>(GET_MEMORY_INFO, &[call.return_value, name])
                    .unwrap_or(0)
            };
            let allocation = Allocation {
                size_bytes: query_info(MEMORY_SIZE),
                reference_count: 1,
                parent_handle: query_info(MEMORY_PARENT),
                svm_flags: None,
            };
            add_allocation(call.process, call.return_value, allocation);
        }
    }
}

pub unsafe fn allocate_svm(call: &mut HookedCall) {
    unsafe { call.forward_to_driver() };
    if call.return_value != 0 {
        let allocation = Allocation {
            size_bytes: call.arguments[2],
            reference_count: 1,
            parent_handle: 0,
            svm_flags: Some(call.arguments[1]),
        };
        add_allocation(call.process, call.return_value, allocation);
    }
}

fn add_allocation(process: &TracedProcess, handle: usize, allocation: Allocation) {
    let allocations = &mut process.lock_state().allocations;
    let memory = &process.channel.shared_state.memory.0;
    allocations
        .entry(allocation.parent_handle)
        .and_modify(|parent| parent.reference_count += 1);
    let stale = allocations.insert(handle, allocation);
    let total_bytes = memory.bytes.load(Relaxed) + allocation.count_owned_bytes()
        - stale.map_or(0, |stale| stale.count_owned_bytes());
    memory.bytes.store(total_bytes, Relaxed);
    memory.peak_bytes.fetch_max(total_bytes, Relaxed);
    memory.object_count.store(allocations.len() as u64, Relaxed);
}

pub unsafe fn retain_memory_object(call: &mut HookedCall) {
    if unsafe { call.forward_to_driver() } {
        call.process
            .lock_state()
            .allocations
            .entry(call.arguments[0])
            .and_modify(|allocation| allocation.reference_count += 1);
    }
}

/// `index` selects the argument that holds the handle.
pub unsafe fn release_allocation(call: &mut HookedCall, index: usize) {
    unsafe {
        if remove_reference(call.process, call.arguments[index]) {
            timing::collect_all_timings(call.process);
        }
        call.forward_to_driver();
    }
}

/// If the program passes a callback, that callback frees the memory.
pub unsafe fn enqueue_svm_free(call: &mut HookedCall) {
    if unsafe { call.forward_to_driver() } && call.arguments[3] == 0 {
        for pointer in unsafe { borrow_slice(call.arguments[2], call.get_u32_argument(1)) } {
            remove_reference(call.process, *pointer);
        }
    }
}

/// Returns whether that was the last reference.
fn remove_reference(process: &TracedProcess, mut handle: usize) -> bool {
    let allocations = &mut process.lock_state().allocations;
    let memory = &process.channel.shared_state.memory.0;
    let previous_count = allocations.len();
    while let Some(allocation) = allocations.get_mut(&handle) {
        allocation.reference_count -= 1;
        if allocation.reference_count > 0 {
            break;
        }
        memory
            .bytes
            .fetch_sub(allocation.count_owned_bytes(), Relaxed);
        handle = allocations
            .remove(&handle)
            .map_or(0, |removed| removed.parent_handle);
    }
    memory.object_count.store(allocations.len() as u64, Relaxed);
    allocations.len() < previous_count
}
