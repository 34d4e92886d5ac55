//! Tracks each kernel object and the arguments that are set on it, which OpenCL cannot query.

use std::cell::Cell;

use super::builds;
use super::call::{GET_KERNEL_INFO, HookedCall, ReturnKind, borrow_slice, get_address};
use super::state::ProcessState;

pub const KERNEL_NAME: usize = 0x1190;
pub const KERNEL_PROGRAM: usize = 0x1194;
pub const INVALID_KERNEL: i32 = -48;
const KERNEL_ARGUMENT_COUNT: usize = 0x1191;
pub const SET_KERNEL_SVM_POINTER: usize = 134;

#[derive(Clone, Default)]
pub enum KernelArgument {
    /// Not set, or set by an extension function that is not hooked.
    #[default]
    Unset,
    /// A scalar, a vector, a struct, a null handle, or the handle of a sampler or a queue.
    Value(Vec<u8>),
    /// A value that equals the handle of a live memory object.
    MemoryObject {
        handle: usize,
        size_bytes: usize,
    },
    /// A size without a value: local memory, or a null buffer.
    NoValue {
        size_bytes: usize,
    },
    SvmPointer(usize),
}

#[derive(Clone)]
pub struct TracedKernel {
    pub name: String,
    pub program: usize,
    pub program_fingerprint: u64,
    /// Whether `clSetKernelExecInfo` has given it state, which is not tracked.
    pub has_exec_info: bool,
    /// One for each parameter of the kernel.
    pub arguments: Vec<KernelArgument>,
    /// The hashes of their sizes and of their values, until one is set again.
    pub argument_hashes: Cell<Option<[u64; 2]>>,
    /// Counts only the program's references.
    pub reference_count: u32,
}

/// Handles `clCreateKernel` and `clCreateKernelsInProgram`.
pub unsafe fn create_kernels(call: &mut HookedCall) {
    if call.return_kind == ReturnKind::Object {
        unsafe { builds::create_kernels(call) };
        if call.status_code == 0 {
            unsafe { register_kernel(call, call.return_value) };
        }
        return;
    }
    let mut local_count = 0u32;
    if call.arguments[2] != 0 && call.arguments[3] == 0 {
        call.arguments[3] = get_address(&mut local_count);
    }
    unsafe {
        builds::create_kernels(call);
        if call.status_code == 0 && call.arguments[2] != 0 {
            let kernel_count = (call.arguments[3] as *const u32).read_unaligned();
            for kernel in borrow_slice(call.arguments[2], kernel_count as usize) {
                register_kernel(call, *kernel);
            }
        }
    }
}

unsafe fn register_kernel(call: &HookedCall, handle: usize) {
    let table = call.next_table;
    let mut kernel = unsafe {
        let argument_count: Option<u32> =
            table.query_value(GET_KERNEL_INFO, &[handle, KERNEL_ARGUMENT_COUNT]);
        TracedKernel {
            name: table.query_string(GET_KERNEL_INFO, &[handle, KERNEL_NAME]),
            program: table
                .query_value(GET_KERNEL_INFO, &[handle, KERNEL_PROGRAM])
                .unwrap_or(0),
            program_fingerprint: 0,
            has_exec_info: false,
            arguments: vec![KernelArgument::Unset; argument_count.unwrap_or(0) as usize],
            argument_hashes: Cell::new(None),
            reference_count: 1,
        }
    };
    let mut state = call.process.lock_state();
    kernel.program_fingerprint = state.get_fingerprint(kernel.program);
    state.kernels.insert(handle, kernel);
}

/// A clone starts with the arguments of the original.
pub unsafe fn clone_kernel(call: &mut HookedCall) {
    if !unsafe { call.forward_to_driver() } {
        return;
    }
    let kernels = &mut call.process.lock_state().kernels;
    if let Some(original) = kernels.get(&call.arguments[0]) {
        let clone = TracedKernel {
            reference_count: 1,
            ..original.clone()
        };
        kernels.insert(call.return_value, clone);
    }
}

pub unsafe fn retain_kernel(call: &mut HookedCall) {
    if unsafe { call.forward_to_driver() }
        && let Some(kernel) = call
            .process
            .lock_state()
            .kernels
            .get_mut(&call.arguments[0])
    {
        kernel.reference_count += 1;
    }
}

pub unsafe fn set_exec_info(call: &mut HookedCall) {
    if unsafe { call.forward_to_driver() }
        && let Some(kernel) = call
            .process
            .lock_state()
            .kernels
            .get_mut(&call.arguments[0])
    {
        kernel.has_exec_info = true;
    }
}

/// Removes the kernel before the release, after which the driver may reuse its handle.
pub unsafe fn release_kernel(call: &mut HookedCall) {
    remove_reference(&mut call.process.lock_state(), call.arguments[0]);
    unsafe { call.forward_to_driver() };
}

fn remove_reference(state: &mut ProcessState, handle: usize) {
    if let Some(kernel) = state.kernels.get_mut(&handle) {
        kernel.reference_count -= 1;
        if kernel.reference_count > 0 {
            return;
        }
    }
    state.kernels.remove(&handle);
    state
        .series_cache
        .extract_if((handle, 0)..=(handle, u64::MAX), |_, _| true)
        .for_each(drop);
}

/// Handles `clSetKernelArg` and `clSetKernelArgSVMPointer`.
pub unsafe fn set_kernel_argument(call: &mut HookedCall) {
    if unsafe { call.forward_to_driver() } {
        unsafe { record_argument(call) };
    } else if call.status_code != INVALID_KERNEL {
        let name = unsafe {
            call.next_table
                .query_string(GET_KERNEL_INFO, &[call.arguments[0], KERNEL_NAME])
        };
        call.failure_detail = Some(format!("{name}, argument {}", call.get_u32_argument(1)));
    }
}

unsafe fn record_argument(call: &HookedCall) {
    let state = &mut *call.process.lock_state();
    let Some(kernel) = state.kernels.get_mut(&call.arguments[0]) else {
        return;
    };
    kernel.argument_hashes.set(None);
    let Some(argument) = kernel.arguments.get_mut(call.get_u32_argument(1)) else {
        return;
    };
    if call.function_index == SET_KERNEL_SVM_POINTER {
        *argument = KernelArgument::SvmPointer(call.arguments[2]);
        return;
    }
    let (size_bytes, pointer) = (call.arguments[2], call.arguments[3]);
    let value: &[u8] = unsafe { borrow_slice(pointer, size_bytes) };
    if pointer == 0 {
        *argument = KernelArgument::NoValue { size_bytes };
    } else if let Ok(handle) = value.try_into().map(usize::from_ne_bytes)
        && let Some(allocation) = state.allocations.get(&handle)
        && allocation.svm_flags.is_none()
    {
        *argument = KernelArgument::MemoryObject {
            handle,
            size_bytes: allocation.size_bytes,
        };
    } else if let KernelArgument::Value(previous) = argument {
        // Programs set arguments before every launch, so the allocation is reused.
        match (previous.as_mut_array::<4>(), value.as_array()) {
            (Some(word), Some(value)) => *word = *value,
            _ => value.clone_into(previous),
        }
    } else {
        *argument = KernelArgument::Value(value.to_vec());
    }
}
