//! Finds the first sampled launch that writes a NaN although it reads none.

use std::collections::HashSet;
use std::fs;

use super::LaunchFinding;
use super::replay::{LaunchReplayer, find_argument};
use crate::capture::sample::SampledLaunch;
use crate::element::ElementType;
use crate::opencl::ImageFormat;
use crate::profile::LaunchPlan;
use crate::profile::plan::Expectation;
use crate::profile::run::{HostData, generate_initial_data, read_array};
use crate::trace::wire::LaunchArgument;
use crate::verify::Mismatch;

/// Types need a compiler, so they are resolved only for a region with the bit pattern of a NaN.
fn may_have_new_nan(launch: &SampledLaunch, region_index: usize) -> Option<bool> {
    let captured = &launch.candidate.launch;
    let argument_index = captured.regions[region_index]
        .bindings
        .first()?
        .argument_index as usize;
    let type_name = match captured.arguments.get(argument_index)? {
        LaunchArgument::Image { layout } => ImageFormat {
            channel_order: layout.channel_order as u32,
            channel_type: layout.channel_type as u32,
        }
        .get_pixel_type_name()?,
        _ => {
            (launch.parameters.get(argument_index)).map_or_default(|found| found.type_name.clone())
        }
    };
    let scalar = ElementType::parse(type_name.trim_end_matches('*')).map(|found| found.scalar_type);
    // A pointer to bytes may be cast to any type.
    let is_byte_pointer =
        type_name.ends_with('*') && scalar.is_some_and(|found| found.size_bytes == 1);
    if scalar.is_some_and(|found| !found.is_float()) && !is_byte_pointer {
        return Some(false);
    }
    let is_half = scalar.is_some_and(|found| found.size_bytes == 2);
    let [before, after] =
        [false, true].map(|is_after| fs::read(launch.get_region_path(region_index, is_after)));
    let (before, after) = (before.ok()?, after.ok()?);
    // The upper word of a quiet `double` NaN is a `float` NaN.
    let is_nan = |word: [u8; 4]| match is_half {
        true => (word.as_chunks().0.iter()).any(|bytes| half::f16::from_le_bytes(*bytes).is_nan()),
        false => f32::from_le_bytes(word).is_nan(),
    };
    let mut words = after.as_chunks().0.iter().zip(before.as_chunks().0);
    Some(words.any(|(word, initial_word)| is_nan(*word) && word != initial_word))
}

fn find_new_nans(plan: &LaunchPlan) -> Option<Mismatch> {
    let Expectation::Files(files) = &plan.expectation else {
        return None;
    };
    let mut first_mismatch = None;
    for (name, memory) in plan.program.iter_memory_objects() {
        let initial = HostData::new(
            name,
            &memory.element_type,
            generate_initial_data(memory).ok()?,
        );
        let final_bytes = match files.iter().find(|(output_name, _)| output_name == name) {
            Some((_, array)) => read_array(array, &memory.element_type).ok()?.into(),
            None => initial.bytes.clone(),
        };
        let last = HostData::new(name, &memory.element_type, final_bytes);
        for (before, after) in initial.field_buffers().iter().zip(last.field_buffers()) {
            if initial.bytes != last.bytes {
                first_mismatch =
                    first_mismatch.or_else(|| Mismatch::find_new_nan_values(before, after));
            } else if Mismatch::find_nan_values(before).is_some() {
                return None;
            }
        }
    }
    first_mismatch
}

pub fn find_first_nan(
    replayer: &mut LaunchReplayer,
    launches: &[SampledLaunch],
) -> Option<LaunchFinding> {
    let mut integer_kernels = HashSet::new();
    launches.iter().find_map(|launch| {
        let kernel = (&launch.kernel_name, launch.candidate.launch.fingerprint);
        let is_suspect = |index: usize| {
            launch.is_region_changed(index) && may_have_new_nan(launch, index) == Some(true)
        };
        if integer_kernels.contains(&kernel)
            || (replayer.type_resolver.is_cancelled)()
            || !(0..launch.candidate.launch.regions.len()).any(is_suspect)
        {
            return None;
        }
        let typed = replayer.type_resolver.resolve_types(launch).ok()?;
        let temporary = replayer.create_plan(&typed).ok()?;
        let plan = &temporary.plan;
        let mut fields = (plan.program.iter_outputs())
            .flat_map(|(_, memory)| memory.element_type.list_leaf_fields());
        if !fields.any(|field| field.element_type.scalar_type.is_float()) {
            integer_kernels.insert(kernel);
            return None;
        }
        let mismatch = find_new_nans(plan)?;
        let shape = plan.find_output_shape(&mismatch.actual_buffer.name);
        Some(LaunchFinding {
            argument: find_argument(&plan.program, mismatch.actual_buffer.argument_name()),
            mismatch: Some(mismatch.to_summary()),
            saved_launch: typed.detach_data().ok(),
            ..LaunchFinding::new(launch, mismatch.format_description(&shape, ""))
        })
    })
}
