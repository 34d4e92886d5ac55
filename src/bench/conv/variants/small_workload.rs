//! Variants for workloads with too few tiles to occupy a GPU. Both add parallelism by splitting
//! each sum.

use super::product::interleave_weights;
use super::{
    ConvLayer, ConvVariant, ConvWorkload, KernelStage, LaunchExtent, WeightPacking, format_defines,
    select_work_group_size,
};
use crate::opencl::{Capabilities, DeviceKind};

/// The tile size of the other variants in pixels and filters, and the tile count that saturates a
/// compute unit.
const TILE_SIZE: (usize, usize) = (128, 64);
const TILES_PER_COMPUTE_UNIT: usize = 3;
/// Each part of a split layer has at least the channels of one tensor core step.
const MIN_CHANNELS_PER_PART: usize = 16;
/// See `sliced.cl`.
const COLUMNS_PER_SLICED_TILE: usize = 32;
const MIN_FILTERS_PER_SLICED_TILE: usize = 16;
const TAPS_PER_STEP: usize = 8;
/// The number of slices whose registers fit in one compute unit.
const SLICES_PER_COMPUTE_UNIT: usize = 16;
const OUT_OF_BOUNDS_TAP: u32 = 0x7fff_7fff;

fn count_tiles(
    ConvWorkload {
        layer,
        batch_size: batch,
    }: ConvWorkload,
    (columns, filters): (usize, usize),
) -> usize {
    (batch * layer.compute_output_size().pow(2)).div_ceil(columns)
        * layer.filters_per_group().div_ceil(filters)
        * layer.group_count
}

/// The factor by which the tile count must grow to saturate the device, if it is at least 2.
fn compute_split_factor(capabilities: &Capabilities, workload: ConvWorkload) -> Option<usize> {
    let split_factor = (TILES_PER_COMPUTE_UNIT * capabilities.compute_unit_count)
        .div_ceil(count_tiles(workload, TILE_SIZE));
    (capabilities.kind != DeviceKind::Cpu && split_factor > 1).then_some(split_factor)
}

/// The filters per tile and the slice count. The slice count is limited by the depth, the occupancy
/// and `max_slice_count`.
fn select_sliced_shape(
    compute_unit_count: usize,
    workload: ConvWorkload,
    max_slice_count: usize,
) -> (usize, usize) {
    // A taller tile reads each input less often, but would leave compute units idle.
    let height = if count_tiles(
        workload,
        (COLUMNS_PER_SLICED_TILE, MIN_FILTERS_PER_SLICED_TILE),
    ) <= compute_unit_count
    {
        MIN_FILTERS_PER_SLICED_TILE
    } else {
        2 * MIN_FILTERS_PER_SLICED_TILE
    };
    let occupancy_limit = (SLICES_PER_COMPUTE_UNIT * compute_unit_count
        / count_tiles(workload, (COLUMNS_PER_SLICED_TILE, height)))
    .max(2);
    let depth_limit = workload
        .layer
        .weights_per_filter()
        .div_ceil(TAPS_PER_STEP)
        .next_power_of_two();
    (
        height,
        1 << occupancy_limit
            .min(depth_limit)
            .min(max_slice_count)
            .ilog2(),
    )
}

/// A variant that `is_compact` needs fewer registers and less local memory. It is for GPUs only.
pub fn create_sliced_variant(
    capabilities: &Capabilities,
    workload: ConvWorkload,
    is_compact: bool,
) -> Option<ConvVariant> {
    let layer = workload.layer;
    let max_slice_count = (2 * select_work_group_size(capabilities))
        .min(capabilities.max_work_group_size)
        / COLUMNS_PER_SLICED_TILE;
    if max_slice_count == 0
        || compute_split_factor(capabilities, workload).is_none()
        || is_compact && capabilities.kind != DeviceKind::Gpu
    {
        return None;
    }
    let ConvLayer {
        input_size: size,
        kernel_size: kernel,
        stride,
        padding: pad,
        dilation,
        group_count: groups,
        ..
    } = layer;
    let (height, slices) =
        select_sliced_shape(capabilities.compute_unit_count, workload, max_slice_count);
    let (name, height) = match is_compact {
        true => ("sliced-compact", MIN_FILTERS_PER_SLICED_TILE),
        false => ("sliced", height),
    };
    let work_group_size = slices * COLUMNS_PER_SLICED_TILE;
    let step_taps = slices * TAPS_PER_STEP;
    let steps = layer.weights_per_filter().div_ceil(step_taps);
    let tap = |tap: usize| {
        let channel = tap / kernel.pow(2);
        let y = tap / kernel % kernel * dilation;
        let x = tap % kernel * dilation;
        if tap < layer.weights_per_filter() {
            [
                ((channel * size + y) * size + x) as u32,
                (y << 16 | x) as u32,
            ]
        } else {
            [0, OUT_OF_BOUNDS_TAP]
        }
    };
    let macro_values = [
        ("LANES", 1),
        ("COLUMNS", COLUMNS_PER_SLICED_TILE),
        ("FILTERS", height),
        ("STEP", TAPS_PER_STEP),
        ("PADDED", usize::from(pad > 0)),
        ("COMPACT", is_compact.into()),
    ];
    let geometry = [
        groups,
        layer.filters_per_group(),
        layer.channels_per_group(),
        steps,
        size,
        layer.compute_output_size(),
        stride,
        pad,
    ];
    let extent = move |images| LaunchExtent {
        image_count: images,
        work_item_count: count_tiles(
            ConvWorkload {
                layer,
                batch_size: images,
            },
            (COLUMNS_PER_SLICED_TILE, height),
        ) * work_group_size,
        target_value_count: images * layer.output_value_count(),
    };
    let taps = steps * step_taps;
    let stage = KernelStage {
        weight_packing: Some(interleave_weights(
            [
                groups,
                layer.filters_per_group(),
                layer.weights_per_filter(),
            ],
            height,
            taps,
        )),
        lookup_table: (0..taps + step_taps).flat_map(tap).collect(),
        ..KernelStage::new(
            ("sliced.cl", "convolve"),
            work_group_size,
            format_defines(macro_values),
            geometry,
            extent,
        )
    };
    Some(ConvVariant::new_fp32(name.into(), vec![stage]))
}

/// Applies `create_variant` to parts of each group's channels. Each part becomes a separate group
/// with all the filters, and a final stage sums the parts.
pub fn create_split_variant(
    capabilities: &Capabilities,
    workload: ConvWorkload,
    create_variant: impl Fn(ConvLayer) -> Option<ConvVariant>,
) -> Option<ConvVariant> {
    let layer = workload.layer;
    let split_factor = compute_split_factor(capabilities, workload)?;
    let channels = layer.channels_per_group();
    let part_count = (2..=split_factor.min(channels / MIN_CHANNELS_PER_PART))
        .rfind(|part_count| channels.is_multiple_of(*part_count))?;
    let mut variant = create_variant(ConvLayer {
        group_count: layer.group_count * part_count,
        filter_count: layer.filter_count * part_count,
        ..layer
    })?;
    variant.name = format!("{}-split{part_count}", variant.name);
    for stage in &mut variant.stages {
        stage.weight_packing = stage.weight_packing.take().map(
            |WeightPacking {
                 value_count: values,
                 pack_weights: pack,
             }| WeightPacking {
                value_count: values,
                pack_weights: Box::new(move |weights| {
                    pack(&reorder_weights_by_part(weights, layer, part_count))
                }),
            },
        );
    }
    let geometry = [
        layer.group_count,
        part_count,
        layer.output_value_count() / layer.group_count,
        0,
        0,
        0,
        0,
        0,
    ];
    let extent = move |images| LaunchExtent {
        image_count: images,
        work_item_count: images * layer.output_value_count(),
        target_value_count: images * layer.output_value_count(),
    };
    variant.stages.push(KernelStage::new(
        ("gather.cl", "sum_parts"),
        select_work_group_size(capabilities),
        format_defines([("LANES", 1)]),
        geometry,
        extent,
    ));
    Some(variant)
}

/// Reorders `[group][filter][part][tap]` to `[group][part][filter][tap]`.
fn reorder_weights_by_part(weights: &[f32], layer: ConvLayer, part_count: usize) -> Vec<f32> {
    let groups = weights.chunks(layer.filters_per_group() * layer.weights_per_filter());
    let segments = groups.flat_map(|group| {
        (0..part_count).flat_map(move |part| {
            group
                .chunks(layer.weights_per_filter() / part_count)
                .skip(part)
                .step_by(part_count)
        })
    });
    segments.collect::<Vec<_>>().concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slice_count_is_limited_by_occupancy_and_depth() {
        let shape = |layer, batch| {
            select_sliced_shape(
                132,
                ConvWorkload {
                    layer,
                    batch_size: batch,
                },
                8,
            )
        };
        assert_eq!(shape(ConvLayer::new_dense(1024, 14, 256, 1), 1), (16, 8));
        assert_eq!(shape(ConvLayer::new_dense(192, 28, 80, 1), 4), (32, 4));
        assert_eq!(shape(ConvLayer::new_dense(64, 56, 256, 1), 4), (32, 2));
        assert_eq!(shape(ConvLayer::new_dense(7, 20, 20, 1), 1), (16, 1));
    }
}
