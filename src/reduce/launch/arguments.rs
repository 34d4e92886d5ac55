//! Edits of a program's arguments.

use std::path::Path;

use super::shrink::{get_group_size, multiply_sizes};
use crate::data_type::DataType;
use crate::profile::KernelSequence;
use crate::profile::plan::{ArgumentValue, FillPattern, MemoryKind, MemoryObject};
use crate::profile::run::generate_initial_data;

/// The initial value of an output without `fill`. Unlike poison it may stay, so that a candidate
/// need not write every element, and unlike zero it shows a missing write.
const OUTPUT_FILL_VALUE: f64 = 111.0;

pub fn fill_outputs(program: &KernelSequence) -> KernelSequence {
    let mut program = program.clone();
    for arg in &mut program.args {
        if let ArgumentValue::MemoryObject(memory) = &mut arg.value
            && !memory.fill_pattern.has_data()
        {
            set_constant_fill(memory, OUTPUT_FILL_VALUE);
        }
    }
    program
}

pub fn set_constant_fill(memory: &mut MemoryObject, value: f64) {
    memory.fill_pattern = match &memory.element_type {
        data_type @ DataType::Struct(_) => {
            FillPattern::Fields(vec![
                FillPattern::Constant(value);
                data_type.list_leaf_fields().len()
            ])
        }
        _ => FillPattern::Constant(value),
    };
}

fn get_parent_index(value: &ArgumentValue) -> Option<usize> {
    match value {
        ArgumentValue::View(view) => Some(view.parent_index),
        _ => None,
    }
}

/// Removes the arguments that no step passes, directly or through a view.
pub fn remove_unused_arguments(mut program: KernelSequence) -> KernelSequence {
    let mut is_used = vec![false; program.args.len()];
    for &index in program.steps.iter().flat_map(|step| &step.arg_indices) {
        is_used[index] = true;
        is_used[get_parent_index(&program.args[index].value).unwrap_or(index)] = true;
    }
    let renumber =
        |index: &mut usize| *index = is_used[..*index].iter().filter(|is_used| **is_used).count();
    program
        .steps
        .iter_mut()
        .flat_map(|step| &mut step.arg_indices)
        .for_each(renumber);
    for arg in &mut program.args {
        if let ArgumentValue::View(view) = &mut arg.value {
            renumber(&mut view.parent_index);
        }
    }
    let mut flags = is_used.iter();
    program.args.retain(|_| flags.next() == Some(&true));
    program
}

/// Scales the arguments of `edited` as its largest launch was. An integer that a global size was
/// rounded up from keeps its distance from it, and so the partial work-group.
pub fn scale_arguments(
    original_program: &KernelSequence,
    edited_program: &mut KernelSequence,
    directory: &Path,
) -> Option<()> {
    let (before, after) = std::iter::zip(&original_program.steps, edited_program.steps.clone())
        .max_by_key(|(step, _)| multiply_sizes(&step.global_size))?;
    let item_counts = [before, &after].map(|step| multiply_sizes(&step.global_size));
    let scale_count = |count: usize| {
        (count as u128 * item_counts[1] as u128).div_ceil(item_counts[0] as u128) as usize
    };
    for arg in &mut edited_program.args {
        let Some(value) = read_integer(&arg.value) else {
            continue;
        };
        let scaled = (0..before.global_size.len()).find_map(|axis| {
            let padding = before.global_size[axis].checked_sub(value)?;
            let local_size = before.local_size.as_ref().map_or(1, |sizes| sizes[axis]);
            (padding < local_size).then(|| after.global_size[axis] - padding)
        });
        if let Some(scaled) = scaled.or((value == item_counts[0]).then_some(item_counts[1])) {
            write_integer(&mut arg.value, scaled);
        }
    }
    // A buffer that is much smaller than the launch is probably a table.
    let min_element_count = item_counts[0] / get_group_size(before).max(16);
    for index in 0..edited_program.args.len() {
        if get_resizable_element_count(edited_program, index)
            .is_some_and(|count| count >= min_element_count)
            && let ArgumentValue::MemoryObject(memory) = &mut edited_program.args[index].value
        {
            truncate_buffer(memory, scale_count(memory.element_count), directory)?;
        }
    }
    Some(())
}

/// The element count of a buffer that has no views, or of local memory.
pub fn get_resizable_element_count(program: &KernelSequence, index: usize) -> Option<usize> {
    let has_view = program
        .args
        .iter()
        .any(|arg| get_parent_index(&arg.value) == Some(index));
    match &program.args[index].value {
        ArgumentValue::Local(_, count) => Some(*count),
        ArgumentValue::MemoryObject(memory)
            if !has_view && !matches!(memory.kind, MemoryKind::Image(_)) =>
        {
            Some(memory.element_count)
        }
        _ => None,
    }
}

/// Keeps the values of the first `element_count` elements.
pub fn truncate_buffer(
    memory: &mut MemoryObject,
    element_count: usize,
    directory: &Path,
) -> Option<()> {
    if !matches!(
        memory.fill_pattern,
        FillPattern::Constant(_) | FillPattern::Ramp | FillPattern::Random { .. }
    ) {
        let data = generate_initial_data(memory).ok()?;
        let prefix = data.get(..element_count * memory.element_type.size_bytes())?;
        let path = directory.join(format!("{:032x}.bin", xxhash_rust::xxh3::xxh3_128(prefix)));
        if !path.exists() {
            crate::os::write_atomically(&path, prefix).ok()?;
        }
        memory.fill_pattern = FillPattern::Saved(path);
    }
    memory.element_count = element_count;
    Some(())
}

/// `None` unless `value` is a non-negative scalar integer.
pub fn read_integer(value: &ArgumentValue) -> Option<usize> {
    let ArgumentValue::Scalar(DataType::Numeric(element), bytes) = value else {
        return None;
    };
    let is_integer = element.vector_width == 1 && !element.scalar_type.is_float();
    is_integer.then(|| element.scalar_type.decode_integer(bytes).try_into().ok())?
}

pub fn write_integer(value: &mut ArgumentValue, integer: usize) {
    if let ArgumentValue::Scalar(_, bytes) = value {
        *bytes = (integer as u128).to_le_bytes()[..bytes.len()].into();
    }
}
