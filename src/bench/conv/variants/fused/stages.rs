//! The launches of one tiling.

use super::geometry::FusedGeometry;
use super::tiling::{BLOCK_BYTES, Tiling, WARPGROUP_SIZE};
use crate::bench::conv::variants::tensor_weights::{TensorFormat, WeightLayout};
use crate::bench::conv::variants::{KernelStage, LaunchExtent, format_defines};
use crate::bench::ptx;

const WARPS_PER_WARPGROUP: usize = 4;
/// A smaller input stays in Hopper's L2 cache. With a larger one the output does not stay either,
/// and early eviction only makes the other filter tiles miss.
const STREAMED_INPUT_BYTES: std::ops::Range<usize> = 40 << 20..160 << 20;

pub fn create_stages(
    geometry: FusedGeometry,
    tiling: Tiling,
    format: TensorFormat,
    compute_unit_count: usize,
) -> Vec<KernelStage> {
    let pack_stage = tiling
        .shape
        .is_packed
        .then(|| create_pack_stage(geometry, tiling));
    let product_stage = create_product_stage(geometry, tiling, format, compute_unit_count);
    pack_stage.into_iter().chain([product_stage]).collect()
}

fn create_pack_stage(geometry: FusedGeometry, tiling: Tiling) -> KernelStage {
    let compute_extent = move |image_count| {
        let unit_count = geometry
            .count_pixels(image_count)
            .next_multiple_of(tiling.slot_count)
            * geometry.layer.group_count
            * tiling.chunk_count
            * tiling.block_count;
        LaunchExtent {
            image_count,
            work_item_count: unit_count,
            target_value_count: unit_count * tiling.shape.part_count * BLOCK_BYTES
                / size_of::<f32>(),
        }
    };
    KernelStage::new(
        ("fused_pack.cl", "pack_input"),
        WARPGROUP_SIZE,
        list_defines(&geometry, &tiling, 0),
        [0; 8],
        compute_extent,
    )
}

fn create_product_stage(
    geometry: FusedGeometry,
    tiling: Tiling,
    format: TensorFormat,
    compute_unit_count: usize,
) -> KernelStage {
    let (layer, shape) = (geometry.layer, tiling.shape);
    // See `combine_splits`. A split tiling has at most one tile per compute unit.
    let (counter_count, partial_sum_count) = match shape.split_count {
        1 => (0, 1),
        _ => (
            compute_unit_count * shape.consumer_count * WARPS_PER_WARPGROUP,
            compute_unit_count * shape.pixel_count() * shape.filter_count,
        ),
    };
    let work_group_size = shape.warpgroup_count() * WARPGROUP_SIZE;
    let compute_extent = move |image_count| LaunchExtent {
        image_count,
        work_item_count: shape
            .count_tiles(&geometry, image_count)
            .min(compute_unit_count)
            * work_group_size,
        target_value_count: image_count * layer.output_value_count(),
    };
    let weight_layout = WeightLayout {
        layer,
        merged_group_count: geometry.merged_group_count,
        tile_filter_count: shape.filter_count,
        steps: tiling.list_steps(&geometry),
    };
    KernelStage {
        weight_packing: Some(weight_layout.into_packing(format)),
        lookup_table: vec![0; counter_count + partial_sum_count],
        assembly_patch: Some(ptx::enable_hopper_instructions),
        ..KernelStage::new(
            ("fused.cl", "convolve"),
            work_group_size,
            list_defines(&geometry, &tiling, counter_count),
            [0; 8],
            compute_extent,
        )
    }
}

fn list_defines(
    geometry: &FusedGeometry,
    tiling: &Tiling,
    counter_count: usize,
) -> Vec<(&'static str, String)> {
    let (layer, shape) = (geometry.layer, tiling.shape);
    // With several taps, adjacent tiles read the same rows.
    let streams_input =
        geometry.tap_count == 1 && STREAMED_INPUT_BYTES.contains(&geometry.compute_input_bytes());
    format_defines([
        ("LANES", 1),
        ("GROUPS", layer.group_count),
        ("CHANNELS", layer.channels_per_group()),
        ("FILTERS", layer.filters_per_group()),
        ("SIZE", layer.input_size),
        ("OUTPUT_SIZE", layer.compute_output_size()),
        ("PAD", layer.padding),
        ("CELL_STRIDE", geometry.cell_stride),
        ("PHASES", geometry.phase_count),
        ("STRIDE", geometry.stride),
        ("TAPS", geometry.tap_count),
        ("DILATION", geometry.dilation),
        ("STRIP_WIDTH", geometry.strip_width),
        ("SLOT_PITCH", geometry.select_slot_pitch()),
        ("PARTS", shape.part_count),
        ("TILE_FILTERS", shape.filter_count),
        ("FRAGMENTS", shape.fragment_count),
        ("CONSUMERS", shape.consumer_count),
        ("PRODUCERS", shape.producer_count),
        ("TAP_ROWS", shape.tap_row_count),
        ("SPLITS", shape.split_count),
        ("BATCH", shape.select_batch_size()),
        ("CONSUMER_REGISTERS", tiling.consumer_register_count),
        ("PRODUCER_REGISTERS", tiling.producer_register_count),
        ("QUADS", tiling.uses_quads.into()),
        (
            "LOAD_WIDTH",
            if tiling.uses_quads {
                4
            } else {
                geometry.select_load_width()
            },
        ),
        ("WINDOW", tiling.position_count),
        ("SLOTS", tiling.slot_count),
        ("BLOCKS", tiling.block_count),
        ("BUFFERS", tiling.buffer_count),
        ("UNITS", tiling.unit_count),
        ("COUNTERS", counter_count),
        ("PACKED", shape.is_packed.into()),
        ("STREAMS_INPUT", streams_input.into()),
    ])
}
