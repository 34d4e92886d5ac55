//! The matrix product over strips, for any layer with enough filters. See `strip_gemm.cl`.

use super::super::product::interleave_weights;
use super::super::{ConvLayer, ConvVariant, ConvWorkload, KernelStage};
use super::panel::PanelTile;
use super::strip::{StripKernel, StripLayout};
use super::{VectorCpu, balance_part_size, count_parts};

/// The floats of a strip and its products. They share the L2 cache with the weights.
const MAX_TASK_LENGTH: usize = 96 << 10;
/// Taller strips save no more loads, and their products no longer stay near the L1 cache.
const MAX_PIXEL_COUNT: usize = 384;

fn create_layout(layer: ConvLayer, output_row_count: usize) -> StripLayout {
    let compute_span = |count: usize| (count - 1) * layer.stride + layer.compute_window_size();
    // A 1x1 filter skips the rows between its strides.
    let row_step = if layer.kernel_size == 1 {
        layer.stride
    } else {
        1
    };
    StripLayout {
        layer,
        output_row_count,
        row_count: compute_span(output_row_count).div_ceil(row_step),
        row_step,
        phase_count: 1,
        pitch: compute_span(layer.compute_output_size()),
    }
}

/// The strip height with the least cost, among those that fit the cache and occupy every core.
fn select_layout(cpu: VectorCpu, workload: ConvWorkload, tile: PanelTile) -> StripLayout {
    let layer = workload.layer;
    let size = layer.compute_output_size();
    let is_within_limits = |layout: &StripLayout| {
        let max_task_count =
            workload.batch_size * layer.group_count * layout.count_strips() * tile.panel_count;
        let product_length = layout.output_row_count * size * tile.panel_width;
        layout.count_values() + product_length <= MAX_TASK_LENGTH
            && max_task_count >= cpu.get_min_task_count()
    };
    let estimate_cost = |layout: &StripLayout| -> usize {
        count_parts(size, layout.output_row_count)
            .into_iter()
            .map(|(row_count, strip_count)| strip_count * tile.estimate_row_cost(row_count * size))
            .sum()
    };
    (1..=size.min(MAX_PIXEL_COUNT / size))
        .map(|row_count| create_layout(layer, row_count))
        .filter(is_within_limits)
        .min_by_key(estimate_cost)
        .unwrap_or(create_layout(layer, 1))
}

pub fn create_variant(cpu: VectorCpu, workload: ConvWorkload) -> Option<ConvVariant> {
    let layer = workload.layer;
    let tile = PanelTile::select_tile(cpu, layer.filters_per_group())?;
    let layout = select_layout(cpu, workload, tile);
    let size = layer.compute_output_size();
    let depth = layer.weights_per_filter();
    let strip_count = workload.batch_size * layer.group_count * layout.count_strips();
    let part_count = cpu.get_min_task_count().div_ceil(strip_count);

    let tap_offsets = layer.iter_taps().map(|tap| {
        layout.locate_input(
            tap.channel_index,
            tap.y * layer.dilation,
            tap.x * layer.dilation,
        )
    });
    let pixel_count = layout.output_row_count * size;
    let padded_pixel_count = pixel_count.next_multiple_of(tile.row_count);
    let pixel_offsets = (0..padded_pixel_count).map(|index| {
        let pixel = index % pixel_count;
        layout.locate_input(0, pixel / size * layer.stride, pixel % size * layer.stride)
    });
    let kernel = StripKernel {
        source_file: "strip_gemm.cl",
        defines: tile.format_defines(),
        layout,
        depth,
        task_size: balance_part_size(tile.panel_count, tile.panel_count / part_count),
        offsets: tap_offsets.chain(pixel_offsets).collect(),
        extra_length: padded_pixel_count * tile.panel_width,
    };
    let weight_shape = [layer.group_count, layer.filters_per_group(), depth];
    let stage = KernelStage {
        weight_packing: Some(interleave_weights(weight_shape, tile.panel_width, depth)),
        ..kernel.create_stage(cpu)?
    };
    Some(ConvVariant::new_fp32("strip-gemm".into(), vec![stage]))
}
