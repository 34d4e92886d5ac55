//! Enqueues a replacement with the arguments of the program's launch.

use super::super::arguments::{KernelArgument, SET_KERNEL_SVM_POINTER, TracedKernel};
use super::super::call::{DispatchTable, ENQUEUE_ND_RANGE, HookedCall};
use super::super::wire::{KernelReplacement, LaunchGeometry, ReplaceOutcome};
use super::programs;
use super::signature::{ADDRESS_LOCAL, ADDRESS_PRIVATE, KernelParameter};

const SET_KERNEL_ARG: usize = 38;
const INVALID_ARG_VALUE: i32 = -50;

/// On an error nothing was enqueued, and the arguments of `call` are the program's.
pub unsafe fn enqueue_replacement(
    call: &mut HookedCall,
    replacement_index: usize,
    original: &TracedKernel,
    requested: &LaunchGeometry,
) -> Result<(), ReplaceOutcome> {
    let replacement = &call.process.replacements[replacement_index];
    let geometry = replacement.select_geometry(requested)?;
    let is_task = call.function_index != ENQUEUE_ND_RANGE;
    if is_task && geometry != *requested {
        return Err(ReplaceOutcome::OtherGlobalSize);
    }
    let kernel = unsafe { programs::take_kernel(call, replacement_index, original) }?;
    let table = call.next_table;
    let mut enqueue = || {
        for (index, argument) in original.arguments.iter().enumerate() {
            let parameter = kernel.unchecked_parameters.get(index);
            let argument = resize_local_memory(argument, replacement, index, requested, &geometry);
            unsafe { set_argument(table, kernel.handle, index, &argument, parameter) }?;
        }
        let to_sizes = |sizes: &[u64]| Vec::from_iter(sizes.iter().map(|size| *size as usize));
        let (global_size, local_size) = (
            to_sizes(&geometry.global_size),
            to_sizes(&geometry.local_size),
        );
        let program_arguments = call.arguments.to_vec();
        call.arguments[1] = kernel.handle;
        if !is_task {
            for (index, sizes) in [(4, &global_size), (5, &local_size)] {
                call.arguments[index] = sizes.first().map_or(0, |_| sizes.as_ptr() as usize);
            }
        }
        let is_enqueued = unsafe { call.forward_to_driver() };
        call.arguments.copy_from_slice(&program_arguments);
        match is_enqueued {
            true => Ok(()),
            false => Err(ReplaceOutcome::LaunchRejected {
                code: call.status_code,
            }),
        }
    };
    let result = enqueue();
    unsafe { programs::return_kernel(call, kernel) };
    result
}

/// Local memory gets at least the spec's size, and grows with the work-group as in a search.
fn resize_local_memory(
    argument: &KernelArgument,
    replacement: &KernelReplacement,
    index: usize,
    requested: &LaunchGeometry,
    geometry: &LaunchGeometry,
) -> KernelArgument {
    let (&KernelArgument::NoValue { size_bytes }, Some(&spec_bytes @ 1..)) =
        (argument, replacement.local_bytes.get(index))
    else {
        return argument.clone();
    };
    let count_items = |geometry: &LaunchGeometry| {
        let sizes = geometry.local_size.iter();
        sizes.fold(1usize, |count, size| count.saturating_mul(*size as usize))
    };
    let scaled_bytes = match size_bytes.checked_rem(count_items(requested)) {
        Some(0) if !requested.local_size.is_empty() => {
            (size_bytes / count_items(requested)).saturating_mul(count_items(geometry))
        }
        _ => 0,
    };
    KernelArgument::NoValue {
        size_bytes: size_bytes.max(scaled_bytes).max(spec_bytes as usize),
    }
}

unsafe fn set_argument(
    table: &DispatchTable,
    kernel: usize,
    index: usize,
    argument: &KernelArgument,
    parameter: Option<&KernelParameter>,
) -> Result<(), ReplaceOutcome> {
    let set_value = |size_bytes: usize, pointer: usize| unsafe {
        table.call_function(SET_KERNEL_ARG, &[kernel, index, size_bytes, pointer]) as i32
    };
    // A driver dereferences any value that is passed for a pointer.
    let is_pointer = parameter.is_some_and(|parameter| {
        parameter.address_space != ADDRESS_PRIVATE && parameter.address_space != ADDRESS_LOCAL
    });
    let code = match argument {
        KernelArgument::Unset => return Err(ReplaceOutcome::UntrackedArguments),
        KernelArgument::Value(bytes) if is_pointer && bytes.iter().any(|byte| *byte != 0) => {
            INVALID_ARG_VALUE
        }
        KernelArgument::Value(bytes) => set_value(bytes.len(), bytes.as_ptr() as usize),
        KernelArgument::MemoryObject { handle, .. } => {
            set_value(size_of::<usize>(), std::ptr::from_ref(handle) as usize)
        }
        KernelArgument::NoValue { size_bytes } => set_value(*size_bytes, 0),
        KernelArgument::SvmPointer(pointer) => unsafe {
            table.call_function(SET_KERNEL_SVM_POINTER, &[kernel, index, *pointer]) as i32
        },
    };
    match code {
        0 => Ok(()),
        _ => Err(ReplaceOutcome::ArgumentRejected {
            argument_index: index as u64,
            code,
        }),
    }
}
