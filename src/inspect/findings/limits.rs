//! Findings about how much of the hardware a kernel uses: its peaks, vectors and warps.

use std::ops::RangeInclusive;

use super::WeightedFinding;
use super::region::HotRegion;
use crate::inspect::model::{
    Evidence, Finding, Inspection, InstructionClass, KernelCode, KernelResources, MemorySpace,
    OccupancyLimiter, Roofline, SourceLine,
};
use crate::text::format_bytes;

/// Above this range the data comes from a cache, and the peak is no limit.
const PEAK_FRACTIONS: RangeInclusive<f64> = 0.7..=1.2;
const LOW_OCCUPANCY_THRESHOLD: f64 = 0.25;
/// Compilers deliberately use 256 bits on CPUs that have 512.
const MAX_NARROW_VECTOR_BITS: u32 = 128;

/// Near a peak, the instructions do not matter.
pub fn check_roofline(roofline: Roofline, region: &HotRegion) -> Option<Finding> {
    let to_percent = |fraction: Option<f64>| {
        fraction
            .filter(|fraction| PEAK_FRACTIONS.contains(fraction))
            .map(|fraction| fraction.min(1.0) * 100.0)
    };
    let select_evidence = |is_selected| {
        region
            .select(0.0, is_selected)
            .map_or_default(|selection| selection.evidence)
    };
    if let Some(percent) = to_percent(roofline.bandwidth_fraction) {
        let message = format!(
            "The kernel reaches {percent:.0}% of the peak bandwidth: only moving fewer bytes \
             would make it much faster."
        );
        let evidence =
            select_evidence(&|instruction| instruction.memory_space == Some(MemorySpace::Global));
        return Some(Finding::new("memory-bound", message, evidence));
    }
    let percent = to_percent(roofline.compute_fraction)?;
    let message = format!(
        "The kernel reaches {percent:.0}% of the peak arithmetic rate: only fewer operations \
         would make it much faster."
    );
    let evidence = select_evidence(&|instruction| instruction.class == InstructionClass::Float);
    Some(Finding::new("compute-bound", message, evidence))
}

pub fn check_work_group_size(kernel: &KernelCode) -> Option<Finding> {
    let lane_count = kernel
        .resources
        .work_items_per_vector
        .filter(|count| *count > 1)?;
    let max_size = kernel
        .resources
        .work_group_size?
        .into_iter()
        .max()
        .filter(|size| (*size as u64) < lane_count)?;
    let message = format!(
        "The vector loop never runs: it takes {lane_count} work-items along one dimension, and \
         the work-group has {max_size}."
    );
    Some(Finding::new(
        "small-work-group",
        message,
        Evidence::default(),
    ))
}

pub fn check_vector_width(
    region: &HotRegion,
    kernel_name: &str,
    peers: &[(&str, &Inspection)],
) -> Option<WeightedFinding> {
    let summary = &region.listing.summary;
    let (lane_count, vector_bits) = summary.lane_count.zip(summary.vector_bits)?;
    let native_bits = region.inspection.native_vector_bits?;
    let has_work = region.code_loop.is_some()
        || region
            .iter_instructions()
            .any(|instruction| instruction.class == InstructionClass::Float);
    if !has_work || vector_bits > MAX_NARROW_VECTOR_BITS || vector_bits >= native_bits {
        return None;
    }
    let mut evidence = region.select(0.0, &|_| true)?.evidence;
    let loop_line = region.code_loop.and_then(|code_loop| code_loop.source_line);
    // Arithmetic identifies the loop better than a load, which a compiler may move to another.
    let arithmetic = region.select(0.0, &|instruction| {
        instruction.class == InstructionClass::Float
    });
    let lines = &arithmetic
        .as_ref()
        .map_or(&evidence, |selection| &selection.evidence)
        .source_lines;
    let body_line = lines
        .iter()
        .copied()
        .find(|line| Some(*line) != loop_line)
        .or(loop_line);
    evidence
        .source_lines
        .sort_by_key(|line| Some(*line) != loop_line);
    let (code, width) = match lane_count {
        1 => ("scalar-loop", "scalar".into()),
        _ => ("narrow-vectors", format!("{lane_count} wide")),
    };
    let subject = region.describe_capitalized();
    let wider_versions = peers.iter().filter_map(|(device_id, inspection)| {
        let (peer_lane_count, evidence) =
            find_widest_version(inspection, kernel_name, body_line?, arithmetic.is_some())?;
        (peer_lane_count > lane_count).then_some((peer_lane_count, device_id, evidence))
    });
    Some(
        match wider_versions.max_by_key(|(peer_lane_count, ..)| *peer_lane_count) {
            Some((peer_lane_count, device_id, peer_evidence)) => {
                let message =
                    format!("{subject} is {width} here and {peer_lane_count} wide on {device_id}.");
                let peer_evidence = Some((device_id.to_string(), peer_evidence));
                (
                    1.0,
                    Finding {
                        code,
                        message,
                        evidence,
                        peer_evidence,
                    },
                )
            }
            None => {
                let message = match lane_count {
                    1 => {
                        format!("{subject} is scalar, and this CPU has {native_bits}-bit vectors.")
                    }
                    _ => format!(
                        "{subject} uses {vector_bits}-bit vectors, and this CPU has \
                         {native_bits}-bit ones."
                    ),
                };
                (0.25, Finding::new(code, message, evidence))
            }
        },
    )
}

/// Returns the lane count and the code of the widest loop that has vector instructions of `line`:
/// floating-point ones if `is_arithmetic`.
fn find_widest_version(
    inspection: &Inspection,
    kernel_name: &str,
    line: SourceLine,
    is_arithmetic: bool,
) -> Option<(u32, Evidence)> {
    let listing = &inspection.find_kernel(kernel_name)?.listing;
    let instructions = listing
        .instructions
        .iter()
        .filter(|instruction| instruction.source_line == Some(line))
        .filter(|instruction| {
            instruction.lane_count() > 1
                && (!is_arithmetic || instruction.class == InstructionClass::Float)
        });
    let loop_indices = instructions
        .filter_map(|instruction| instruction.loop_index)
        .map(|index| index as usize);
    let loop_index = loop_indices.max_by_key(|index| {
        (
            listing.loops[*index].summary.lane_count,
            listing.loops[*index].depth,
        )
    })?;
    let selection = HotRegion::new(listing, Some(loop_index), inspection).select(0.0, &|_| true)?;
    Some((
        listing.loops[loop_index].summary.lane_count?,
        selection.evidence,
    ))
}

pub fn check_occupancy(resources: &KernelResources) -> Option<WeightedFinding> {
    let occupancy = resources.occupancy?;
    // The size alone limits most GPUs to half at the worst, and is easy to change.
    let is_low = match occupancy.limiter? {
        OccupancyLimiter::WorkGroupSize => occupancy.fraction <= 2.0 * LOW_OCCUPANCY_THRESHOLD,
        _ => occupancy.fraction < LOW_OCCUPANCY_THRESHOLD,
    };
    if !is_low {
        return None;
    }
    // The other limits depend on a work-group size that would only be assumed.
    let work_item_count = resources
        .work_group_size
        .map(|size| size.iter().product::<usize>());
    let reason = match occupancy.limiter? {
        OccupancyLimiter::Registers => {
            format!("{} registers per work-item", resources.register_count?)
        }
        OccupancyLimiter::LocalMemory => {
            format!(
                "{} of local memory per {} work-items",
                format_bytes(resources.local_bytes?),
                work_item_count?
            )
        }
        OccupancyLimiter::WorkGroupSize => format!("work-groups of {}", work_item_count?),
    };
    let message = format!(
        "Occupancy is {:.0}%, limited by {reason}.",
        occupancy.fraction * 100.0
    );
    Some((
        0.25,
        Finding::new("low-occupancy", message, Evidence::default()),
    ))
}
