//! Direct convolution over strips, for groups with few filters. See `strip_direct.cl`.

use super::super::product::interleave_weights;
use super::super::{ConvLayer, ConvVariant, ConvWorkload, KernelStage, WeightPacking};
use super::strip::{StripKernel, StripLayout};
use super::{VectorCpu, balance_part_size, format_defines};

/// A strip separates at most two phases.
const MAX_STRIDE: usize = 2;
/// The floats of a strip.
const MAX_STRIP_LENGTH: usize = 16 << 10;
/// The multiply-adds of a task, which amortize the atomic operation that takes it.
const TASK_MULTIPLY_COUNT: usize = 1 << 20;

#[derive(Clone, Copy)]
struct DirectTile {
    filter_count: usize,
    row_count: usize,
    /// The weights of one filter in a step. They are one stride apart in a column.
    tap_count: usize,
}

impl DirectTile {
    /// Every filter needs a register for each row and each tap.
    fn select_tile(cpu: VectorCpu, layer: ConvLayer) -> Self {
        let column_tap_count = if layer.dilation == 1 {
            layer.kernel_size.div_ceil(layer.stride)
        } else {
            1
        };
        let size = layer.compute_output_size();
        let is_tall_tile_filled = size.next_multiple_of(14) <= size.next_multiple_of(8);
        let (filter_count, row_count, max_tap_count) =
            match (cpu.has_32_registers(), layer.filters_per_group()) {
                (true, 1) if column_tap_count > 3 && is_tall_tile_filled => (1, 14, 16),
                (true, 1) => (1, 8, 16),
                (true, 3..) if column_tap_count <= 3 => (4, 4, 3),
                (true, _) => (2, 8, 7),
                (false, 1) => (1, 8, 6),
                (false, _) => (2, 4, 3),
            };
        Self {
            filter_count,
            row_count,
            tap_count: balance_part_size(column_tap_count, max_tap_count),
        }
    }

    /// The channel, first row and column in the filter of each step.
    fn list_steps(self, layer: ConvLayer) -> Vec<(usize, usize, usize)> {
        layer
            .iter_taps()
            .filter(|tap| (tap.y / layer.stride).is_multiple_of(self.tap_count))
            .map(|tap| (tap.channel_index, tap.y, tap.x))
            .collect()
    }

    fn create_layout(
        self,
        cpu: VectorCpu,
        layer: ConvLayer,
        output_row_count: usize,
    ) -> StripLayout {
        let window_size = layer.compute_window_size();
        let halo = (window_size - 1) / layer.stride;
        // A tile reads whole vectors, rows and steps, even where it discards the result.
        let phase_row_count = output_row_count.next_multiple_of(self.row_count) - 1
            + (halo + 1).next_multiple_of(self.tap_count);
        StripLayout {
            layer,
            output_row_count,
            row_count: phase_row_count * layer.stride,
            row_step: 1,
            phase_count: layer.stride,
            pitch: (layer.compute_output_size() + halo).next_multiple_of(cpu.lane_count),
        }
    }

    /// Orders each filter's weights by step and tap, with zeros for the taps below the filter.
    fn create_weight_packing(self, layer: ConvLayer) -> WeightPacking {
        let size = layer.kernel_size;
        let list_step_indices = |(channel, top, x): (usize, usize, usize)| {
            let rows = (top..).step_by(layer.stride).take(self.tap_count);
            rows.map(move |y| (y < size).then_some((channel * size + y) * size + x))
        };
        let indices: Vec<Option<usize>> = self
            .list_steps(layer)
            .into_iter()
            .flat_map(list_step_indices)
            .collect();
        let shape = [layer.group_count, layer.filters_per_group(), indices.len()];
        let packing = interleave_weights(shape, self.filter_count, indices.len());
        WeightPacking {
            value_count: packing.value_count,
            pack_weights: Box::new(move |weights| {
                let ordered = weights
                    .chunks(layer.weights_per_filter())
                    .flat_map(|filter| {
                        indices
                            .iter()
                            .map(|index| index.map_or(0.0, |index| filter[index]))
                    });
                (packing.pack_weights)(&Vec::from_iter(ordered))
            }),
        }
    }
}

pub fn create_variant(cpu: VectorCpu, workload: ConvWorkload) -> Option<ConvVariant> {
    let layer = workload.layer;
    if layer.filters_per_group() >= cpu.lane_count.max(8) || layer.stride > MAX_STRIDE {
        return None;
    }
    let tile = DirectTile::select_tile(cpu, layer);
    let size = layer.compute_output_size();
    let group_count = workload.batch_size * layer.group_count;
    let tile_count = size.div_ceil(tile.row_count);
    let create_layout = |max_tile_count| {
        let row_count = balance_part_size(tile_count, max_tile_count) * tile.row_count;
        tile.create_layout(cpu, layer, row_count)
    };
    let layout = (1..=tile_count)
        .rev()
        .map(create_layout)
        .find(|layout| {
            layout.count_values() <= MAX_STRIP_LENGTH
                && group_count * layout.count_strips() >= cpu.get_min_task_count()
        })
        .unwrap_or(create_layout(1));

    let strip_multiply_count =
        layout.output_row_count * size * layer.filters_per_group() * layer.weights_per_filter();
    let max_task_size = group_count * layout.count_strips() / cpu.get_min_task_count();
    let offsets: Vec<usize> = tile
        .list_steps(layer)
        .into_iter()
        .map(|(channel, y, x)| layout.locate_input(channel, y * layer.dilation, x * layer.dilation))
        .collect();
    let kernel = StripKernel {
        source_file: "strip_direct.cl",
        defines: format_defines([
            ("FILTERS", tile.filter_count),
            ("ROWS", tile.row_count),
            ("TAPS", tile.tap_count),
            ("PHASES", layer.stride),
        ]),
        layout,
        depth: offsets.len(),
        task_size: (TASK_MULTIPLY_COUNT / strip_multiply_count)
            .min(max_task_size)
            .max(1),
        offsets,
        extra_length: 0,
    };
    let stage = KernelStage {
        weight_packing: Some(tile.create_weight_packing(layer)),
        ..kernel.create_stage(cpu)?
    };
    Some(ConvVariant::new_fp32("direct".into(), vec![stage]))
}
