//! Groups each kernel's launches by shape: the geometry and the sizes of the memory arguments.
//!
//! Values are not part of a shape, because a time step or a seed would make every launch distinct.

use std::collections::BTreeMap;

use super::arguments::KernelArgument;
use super::call::{ENQUEUE_ND_RANGE, HookedCall, borrow_slice};
use super::objects;
use super::state::ProcessState;
use super::wire::{
    LaunchGeometry, MAX_SHAPE_COUNT, MAX_SHAPES_PER_KERNEL, MAX_VALUE_COUNT, NO_INDEX, TraceMessage,
};

const NO_SHAPE: u32 = NO_INDEX as u32;

#[derive(Default)]
pub struct ShapeTable {
    shapes_by_hash: BTreeMap<u64, TracedShape>,
    /// By series id.
    shape_counts: BTreeMap<u32, usize>,
}

struct TracedShape {
    id: u32,
    /// The hash of all values at the previous launch.
    values_hash: u64,
    /// The hashes of the distinct values that were reported, for each argument.
    value_hashes: Vec<Vec<u64>>,
}

#[derive(Clone, Copy)]
pub struct ShapeMatch {
    /// [`NO_INDEX`] past the limits.
    pub shape_id: u32,
    /// Whether an argument has a value that was not reported for this shape before.
    pub has_new_value: bool,
}

/// The result of a lookup under the lock.
pub enum ShapeLookup {
    Known(ShapeMatch),
    Unknown { shape_hash: u64 },
}

const UNLISTED: ShapeMatch = ShapeMatch {
    shape_id: NO_SHAPE,
    has_new_value: false,
};

#[inline(always)]
fn mix_hash(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x243F_6A88_85A3_08D3) * 0x9E37_79B9_7F4A_7C15;
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
fn hash_bytes(hash: u64, bytes: &[u8]) -> u64 {
    let (words, remainder) = bytes.as_chunks();
    let words = words.iter().map(|word| u32::from_ne_bytes(*word).into());
    words
        .chain(remainder.iter().map(|byte| u64::from(*byte)))
        .fold(hash, mix_hash)
}

/// The global offset, global size and local size of a launch that the driver has not validated.
unsafe fn borrow_geometry<'a>(call: &HookedCall) -> [&'a [usize]; 3] {
    if call.function_index != ENQUEUE_ND_RANGE {
        return [&[], &[1], &[1]];
    }
    match call.get_u32_argument(2) {
        length @ 1..=3 => {
            [3, 4, 5].map(|index| unsafe { borrow_slice(call.arguments[index], length) })
        }
        _ => [&[]; 3],
    }
}

pub unsafe fn read_geometry(call: &HookedCall) -> LaunchGeometry {
    let [global_offset, global_size, local_size] = unsafe { borrow_geometry(call) }
        .map(|sizes| sizes.iter().map(|size| *size as u64).collect());
    LaunchGeometry {
        global_size,
        local_size,
        global_offset,
    }
}

impl ProcessState {
    fn hash_arguments(&self, arguments: &[KernelArgument]) -> [u64; 2] {
        let [mut sizes_hash, mut values_hash] = [0; 2];
        for argument in arguments {
            let (tag, size_bytes) = match *argument {
                KernelArgument::Unset => (0, 0),
                KernelArgument::Value(ref bytes) => {
                    values_hash = hash_bytes(values_hash, bytes);
                    (1, bytes.len())
                }
                KernelArgument::MemoryObject { size_bytes, .. } => (2, size_bytes),
                KernelArgument::NoValue { size_bytes } => (3, size_bytes),
                KernelArgument::SvmPointer(pointer) => {
                    let found = self.find_svm_allocation(pointer);
                    let end = found.map_or(pointer, |(start, found)| start + found.size_bytes);
                    (4, end - pointer)
                }
            };
            sizes_hash = mix_hash(sizes_hash, (size_bytes as u64) << 3 | tag);
        }
        [sizes_hash, values_hash]
    }

    /// Finds the shape of the launch `call`, and reports its new values.
    pub unsafe fn find_shape(&mut self, call: &HookedCall, series_id: u32) -> ShapeLookup {
        let Some(kernel) = self.kernels.get(&call.arguments[1]) else {
            return ShapeLookup::Known(UNLISTED);
        };
        // Builds are timed separately, though clscope lists their shapes together.
        let cached_hashes = kernel.argument_hashes.get();
        let hashes = cached_hashes.unwrap_or_else(|| self.hash_arguments(&kernel.arguments));
        kernel.argument_hashes.set(Some(hashes));
        let [sizes_hash, values_hash] = hashes;
        let mut shape_hash = mix_hash(
            sizes_hash,
            mix_hash(kernel.program_fingerprint, series_id.into()),
        );
        for sizes in unsafe { borrow_geometry(call) } {
            shape_hash = mix_hash(shape_hash, sizes.len() as u64);
            for size in sizes {
                shape_hash = mix_hash(shape_hash, *size as u64);
            }
        }
        let table = &mut self.shapes;
        let is_full = table.shapes_by_hash.len() >= MAX_SHAPE_COUNT;
        let Some(shape) = table.shapes_by_hash.get_mut(&shape_hash) else {
            return if is_full || table.shape_counts.get(&series_id) >= Some(&MAX_SHAPES_PER_KERNEL)
            {
                ShapeLookup::Known(UNLISTED)
            } else {
                ShapeLookup::Unknown { shape_hash }
            };
        };
        let has_changed = std::mem::replace(&mut shape.values_hash, values_hash) != values_hash;
        ShapeLookup::Known(ShapeMatch {
            shape_id: shape.id,
            has_new_value: has_changed && shape.report_new_values(call, &kernel.arguments),
        })
    }
}

impl TracedShape {
    /// Returns whether there was one.
    fn report_new_values(&mut self, call: &HookedCall, arguments: &[KernelArgument]) -> bool {
        let mut has_new_value = false;
        for (index, (argument, hashes)) in arguments.iter().zip(&mut self.value_hashes).enumerate()
        {
            if let KernelArgument::Value(bytes) = argument
                && hashes.len() <= MAX_VALUE_COUNT
                && let hash = hash_bytes(0, bytes)
                && !hashes.contains(&hash)
            {
                hashes.push(hash);
                has_new_value = true;
                call.process
                    .channel
                    .send_message(&TraceMessage::ShapeValue {
                        shape_id: self.id.into(),
                        argument_index: index as u64,
                        bytes: bytes.clone(),
                    });
            }
        }
        has_new_value
    }
}

#[cold]
pub unsafe fn register_shape(call: &HookedCall, series_id: u32, shape_hash: u64) -> ShapeMatch {
    let handle = call.arguments[1];
    let Some(kernel) = call.process.lock_state().kernels.get(&handle).cloned() else {
        return UNLISTED;
    };
    let build_id = call.process.lock_state().get_build_id(kernel.program);
    // Some drivers crash when the arguments of a program without source are queried.
    let has_source = call
        .process
        .lock_state()
        .source_programs
        .contains(&kernel.program);
    let parameter_count = if has_source {
        kernel.arguments.len()
    } else {
        0
    };
    let describe = |argument| unsafe { objects::describe_argument(call, argument) };
    let message = TraceMessage::Shape {
        series_id: series_id.into(),
        build_id,
        fingerprint: kernel.program_fingerprint,
        geometry: unsafe { read_geometry(call) },
        arguments: kernel.arguments.iter().map(describe).collect(),
        parameters: unsafe { objects::query_parameters(call, handle, parameter_count) },
    };
    let hash_value = |argument: &KernelArgument| match argument {
        KernelArgument::Value(bytes) => vec![hash_bytes(0, bytes)],
        _ => Vec::new(),
    };
    let table = &mut call.process.lock_state().shapes;
    let id = table.shapes_by_hash.len() as u32;
    // Another thread may have registered the shape meanwhile.
    if !table.shapes_by_hash.contains_key(&shape_hash) {
        if !call.process.channel.send_message(&message) {
            return UNLISTED;
        }
        *table.shape_counts.entry(series_id).or_default() += 1;
    }
    let shape = table
        .shapes_by_hash
        .entry(shape_hash)
        .or_insert_with(|| TracedShape {
            id,
            values_hash: 0,
            value_hashes: kernel.arguments.iter().map(hash_value).collect(),
        });
    ShapeMatch {
        shape_id: shape.id,
        has_new_value: true,
    }
}
