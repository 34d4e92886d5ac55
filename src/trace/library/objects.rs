//! Describes the OpenCL objects that a launch passes to its kernel.

use super::arguments::KernelArgument;
use super::call::{GET_IMAGE_INFO, GET_MEMORY_INFO, HookedCall};
use super::memory::Allocation;
use super::state::ProcessState;
use super::wire::{ImageLayout, LaunchArgument, ParameterInfo};

pub const SVM_FINE_GRAINED: usize = 1 << 10;
const GET_SAMPLER_INFO: usize = 25;
const GET_KERNEL_ARGUMENT_INFO: usize = 101;
pub const BUFFER: u32 = 0x10F0;
const PIPE: u32 = 0x10F7;
pub const MEMORY_TYPE: usize = 0x1100;
const IMAGE_FORMAT: usize = 0x1110;
pub const IMAGE_ELEMENT_SIZE: usize = 0x1111;
const IMAGE_ROW_PITCH: usize = 0x1112;
const IMAGE_WIDTH: usize = 0x1114;
const IMAGE_HEIGHT: usize = 0x1115;
const IMAGE_DEPTH: usize = 0x1116;
const IMAGE_ARRAY_SIZE: usize = 0x1117;
pub const IMAGE_1D_BUFFER: u32 = 0x10F6;
pub const IMAGE_2D: u32 = 0x10F1;
const IMAGE_3D: u32 = 0x10F2;
const IMAGE_2D_ARRAY: u32 = 0x10F3;
const IMAGE_1D_ARRAY: u32 = 0x10F5;
const SAMPLER_NORMALIZED: usize = 0x1152;
const SAMPLER_ADDRESSING_MODE: usize = 0x1153;
const SAMPLER_FILTER_MODE: usize = 0x1154;
const ARGUMENT_ADDRESS_QUALIFIER: usize = 0x1196;
const ARGUMENT_TYPE_NAME: usize = 0x1198;
const ARGUMENT_NAME: usize = 0x119A;
const ADDRESS_LOCAL: u32 = 0x119C;

/// Records the modes at creation, because a sampler's lifetime is not tracked.
pub unsafe fn create_sampler(call: &mut HookedCall) {
    if !unsafe { call.forward_to_driver() } {
        return;
    }
    let query_mode = |name| unsafe {
        let mode = call
            .next_table
            .query_value::<u32>(GET_SAMPLER_INFO, &[call.return_value, name]);
        u64::from(mode.unwrap_or(0))
    };
    let sampler = LaunchArgument::Sampler {
        is_normalized: query_mode(SAMPLER_NORMALIZED) != 0,
        addressing_mode: query_mode(SAMPLER_ADDRESSING_MODE),
        filter_mode: query_mode(SAMPLER_FILTER_MODE),
    };
    call.process
        .lock_state()
        .samplers
        .insert(call.return_value, sampler);
}

impl ProcessState {
    /// Finds the SVM allocation that contains `pointer`, and returns its address too.
    pub fn find_svm_allocation(&self, pointer: usize) -> Option<(usize, Allocation)> {
        let mut preceding = self.allocations.range(..=pointer).rev();
        let (address, allocation) = preceding.find(|(_, found)| found.svm_flags.is_some())?;
        (pointer - address <= allocation.size_bytes).then_some((*address, *allocation))
    }
}

pub unsafe fn describe_argument(call: &HookedCall, argument: &KernelArgument) -> LaunchArgument {
    let state = call.process.lock_state();
    match *argument {
        KernelArgument::Value(ref bytes) => {
            let handle = bytes[..].try_into().map(usize::from_ne_bytes).ok();
            let sampler = handle.and_then(|handle| state.samplers.get(&handle).cloned());
            sampler.unwrap_or_else(|| LaunchArgument::Value {
                bytes: bytes.clone(),
            })
        }
        KernelArgument::NoValue { size_bytes } => LaunchArgument::NoValue {
            size_bytes: size_bytes as u64,
        },
        KernelArgument::SvmPointer(0) => LaunchArgument::NoValue {
            size_bytes: size_of::<usize>() as u64,
        },
        KernelArgument::SvmPointer(pointer) => match state.find_svm_allocation(pointer) {
            Some((address, allocation)) => LaunchArgument::Svm {
                size_bytes: (address + allocation.size_bytes - pointer) as u64,
                is_fine_grained: allocation.svm_flags.unwrap_or(0) & SVM_FINE_GRAINED != 0,
            },
            None => LaunchArgument::SystemPointer,
        },
        KernelArgument::MemoryObject { handle, size_bytes }
            if state.allocations.contains_key(&handle) =>
        {
            drop(state);
            unsafe { describe_memory_object(call, handle, size_bytes as u64) }
        }
        KernelArgument::MemoryObject { .. } | KernelArgument::Unset => LaunchArgument::Unset,
    }
}

unsafe fn describe_memory_object(
    call: &HookedCall,
    handle: usize,
    size_bytes: u64,
) -> LaunchArgument {
    let table = call.next_table;
    let object_type = unsafe { table.query_value(GET_MEMORY_INFO, &[handle, MEMORY_TYPE]) };
    let image_type = object_type.unwrap_or(BUFFER);
    let size_parameters: &[usize] = match image_type {
        BUFFER => return LaunchArgument::Buffer { size_bytes },
        PIPE => return LaunchArgument::Pipe,
        IMAGE_2D => &[IMAGE_WIDTH, IMAGE_HEIGHT],
        IMAGE_3D => &[IMAGE_WIDTH, IMAGE_HEIGHT, IMAGE_DEPTH],
        IMAGE_2D_ARRAY => &[IMAGE_WIDTH, IMAGE_HEIGHT, IMAGE_ARRAY_SIZE],
        IMAGE_1D_ARRAY => &[IMAGE_WIDTH, IMAGE_ARRAY_SIZE],
        _ => &[IMAGE_WIDTH],
    };
    let query_size = |name| unsafe {
        let size = table.query_value::<usize>(GET_IMAGE_INFO, &[handle, name]);
        size.unwrap_or(0) as u64
    };
    let format = unsafe { table.query_value::<[u32; 2]>(GET_IMAGE_INFO, &[handle, IMAGE_FORMAT]) };
    let [channel_order, channel_type] = format.unwrap_or_default().map(u64::from);
    let layout = ImageLayout {
        image_type: image_type.into(),
        channel_order,
        channel_type,
        sizes: size_parameters.iter().copied().map(query_size).collect(),
        pixel_bytes: query_size(IMAGE_ELEMENT_SIZE),
        row_pitch_bytes: query_size(IMAGE_ROW_PITCH),
    };
    LaunchArgument::Image { layout }
}

/// Empty if the driver has no argument information, which many keep only under
/// `-cl-kernel-arg-info`.
pub unsafe fn query_parameters(
    call: &HookedCall,
    kernel: usize,
    count: usize,
) -> Vec<ParameterInfo> {
    let table = call.next_table;
    let query_parameter = |index| unsafe {
        let qualifier: u32 = table.query_value(
            GET_KERNEL_ARGUMENT_INFO,
            &[kernel, index, ARGUMENT_ADDRESS_QUALIFIER],
        )?;
        let query_text =
            |name| table.query_string(GET_KERNEL_ARGUMENT_INFO, &[kernel, index, name]);
        Some(ParameterInfo {
            name: query_text(ARGUMENT_NAME),
            type_name: query_text(ARGUMENT_TYPE_NAME),
            is_local: qualifier == ADDRESS_LOCAL,
        })
    };
    (0..count).map_while(query_parameter).collect()
}
