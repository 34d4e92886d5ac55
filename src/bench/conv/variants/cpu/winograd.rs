//! Winograd's method with channels along the vector. See `blocked_winograd.cl`.

use super::super::product::interleave_weights;
use super::super::winograd::WinogradTiling;
use super::super::{ConvLayer, ConvVariant, ConvWorkload, KernelStage, WeightPacking};
use super::panel::{BLOCK_DEPTH, PanelTile};
use super::{VectorCpu, balance_part_size, count_parts, format_defines};

/// With a smaller depth or saving, the transforms cost more than the method saves.
const MIN_DEPTH: usize = 12;
const MIN_MULTIPLY_REDUCTION: f64 = 1.4;
/// The floats of a fused block's matrices, which nearly fill an L2 cache of 1 MiB.
const MAX_FUSED_LENGTH: usize = 225 << 10;
/// With fewer tiles in a block, weights that exceed the L2 cache arrive slower than they are used.
const MIN_STREAMING_TILE_COUNT: usize = 24;
const MAX_FUSED_TILE_COUNT: usize = 64;
const MAX_UNFUSED_TILE_COUNT: usize = 24;
/// Measured costs in multiply-adds: of transforming one value within the L2 cache, of doing so
/// through the last-level cache, and of converting one value from or to NCHW.
const FUSED_TRANSFORM_COST: usize = 10;
const UNFUSED_TRANSFORM_COST: usize = 50;
const TRANSPOSE_COST: usize = 16;
/// A fused transform costs one more multiply-add for this many floats of a block's matrices,
/// because the input, output and weights evict more of a larger block.
const FUSED_LENGTH_PER_COST: usize = 12 << 10;

#[derive(Clone, Copy)]
struct WinogradPlan {
    cpu: VectorCpu,
    workload: ConvWorkload,
    tiling: WinogradTiling,
    tile: PanelTile,
    /// In tiles.
    block_height: usize,
    block_width: usize,
    is_fused: bool,
}

impl WinogradPlan {
    fn count_points(&self) -> usize {
        self.tiling.point_count.pow(2)
    }

    /// The length of one point's matrix. See `get_point_stride` in the kernel.
    fn compute_matrix_length(&self, tile_count: usize, column_count: usize) -> usize {
        let row_count = tile_count.next_multiple_of(self.tile.row_count);
        ((row_count * column_count / self.cpu.lane_count) | 1) * self.cpu.lane_count
    }

    /// The transformed input of one group.
    fn compute_input_length(&self, tile_count: usize) -> usize {
        let depth = self.tiling.reduction_length;
        let row_length = depth.next_multiple_of(self.cpu.lane_count).min(BLOCK_DEPTH);
        self.count_points()
            * self.compute_matrix_length(tile_count, depth.next_multiple_of(row_length))
    }

    /// The products of one panel.
    fn compute_product_length(&self, tile_count: usize) -> usize {
        self.count_points() * self.compute_matrix_length(tile_count, self.tile.panel_width)
    }

    fn compute_fused_length(&self) -> usize {
        let tile_count = self.block_height * self.block_width;
        self.compute_input_length(tile_count) + self.compute_product_length(tile_count)
    }

    /// The input pixels that `tile_count` adjacent tiles cover along one axis.
    fn compute_span(&self, tile_count: usize) -> usize {
        tile_count * self.tiling.tile_size + self.tiling.tap_count - 1
    }

    fn is_within_cache(&self) -> bool {
        let filter_count = self.tile.panel_count * self.tile.panel_width;
        let weight_count = self.count_points() * self.tiling.reduction_length * filter_count;
        self.compute_fused_length() <= MAX_FUSED_LENGTH
            && (weight_count <= MAX_FUSED_LENGTH
                || self.block_height * self.block_width >= MIN_STREAMING_TILE_COUNT)
    }

    /// The cost of the batch in multiply-adds, including those that idle cores could have done.
    fn estimate_cost(&self) -> f64 {
        let ConvWorkload { layer, batch_size } = self.workload;
        let WinogradTiling {
            reduction_length: depth,
            tile_count: side_tile_count,
            ..
        } = self.tiling;
        let lane_count = self.cpu.lane_count;
        let filter_count = self.tile.panel_count * self.tile.panel_width;
        // Rows end with a partly used vector, and are not contiguous in a block narrower than the
        // image.
        let row_overhead = lane_count * (1 + usize::from(self.block_width < side_tile_count));
        let (mut block_count, mut row_cost, mut pixel_count) = (0, 0, 0);
        for (height, row_count) in count_parts(side_tile_count, self.block_height) {
            for (width, column_count) in count_parts(side_tile_count, self.block_width) {
                let count = batch_size * row_count * column_count;
                block_count += count * layer.group_count;
                row_cost += count * self.tile.estimate_row_cost(height * width);
                pixel_count +=
                    count * self.compute_span(height) * (self.compute_span(width) + row_overhead);
            }
        }
        let tile_count = batch_size * side_tile_count.pow(2);
        let (row_cost, transform_cost, task_count) = if self.is_fused {
            let eviction_cost = self.compute_fused_length() / FUSED_LENGTH_PER_COST;
            (row_cost, FUSED_TRANSFORM_COST + eviction_cost, block_count)
        } else {
            let task_count = layer.group_count * self.count_points();
            (
                self.tile.estimate_row_cost(tile_count),
                UNFUSED_TRANSFORM_COST,
                task_count,
            )
        };
        let channel_count = depth.next_multiple_of(lane_count) + filter_count;
        let cost = self.count_points()
            * (row_cost * depth * filter_count + tile_count * channel_count * transform_cost)
            + pixel_count * channel_count * TRANSPOSE_COST;
        cost as f64 * task_count.next_multiple_of(self.cpu.compute_unit_count) as f64
            / task_count as f64
    }

    /// This plan, and its fused forms that fit the cache.
    fn list_alternatives(self) -> Vec<Self> {
        let side_tile_count = self.tiling.tile_count;
        let list_sizes = |max_size: usize| {
            (1..=max_size.min(side_tile_count))
                .filter(move |size| balance_part_size(side_tile_count, *size) == *size)
        };
        let fused = list_sizes(MAX_FUSED_TILE_COUNT).flat_map(|block_width| {
            list_sizes(MAX_FUSED_TILE_COUNT / block_width).map(move |block_height| Self {
                block_height,
                block_width,
                is_fused: true,
                ..self
            })
        });
        fused.filter(Self::is_within_cache).chain([self]).collect()
    }

    fn create_weight_packing(self) -> WeightPacking {
        let layer = self.workload.layer;
        let WinogradTiling {
            reduction_length: depth,
            point_count: side,
            ..
        } = self.tiling;
        let (point_count, panel_count) = (self.count_points(), self.tile.panel_count);
        let shape = [
            point_count * layer.group_count,
            layer.filters_per_group(),
            depth,
        ];
        let packing = interleave_weights(shape, self.tile.panel_width, depth);
        let matrix_length = depth * self.tile.panel_width;
        // Reorders `[row][column][group][panel]` matrices into the order in which they are read.
        let reorder = move |matrices: Vec<u32>| {
            let mut reordered = Vec::with_capacity(matrices.len());
            for index in 0..matrices.len() / matrix_length {
                let (point, panel) = if self.is_fused {
                    (index % point_count, index / point_count % panel_count)
                } else {
                    (index / panel_count % point_count, index % panel_count)
                };
                let group = index / (point_count * panel_count);
                let transposed_point = point % side * side + point / side;
                let source = (transposed_point * layer.group_count + group) * panel_count + panel;
                reordered.extend_from_slice(&matrices[source * matrix_length..][..matrix_length]);
            }
            reordered
        };
        let packing = WeightPacking {
            value_count: packing.value_count,
            pack_weights: Box::new(move |weights| reorder((packing.pack_weights)(weights))),
        };
        self.tiling.prepend_weight_transform(layer, packing)
    }

    fn create_stage(
        self,
        kernel_name: &'static str,
        worker_length: usize,
        count_target_values: impl Fn(usize) -> usize + 'static,
    ) -> KernelStage {
        let layer = self.workload.layer;
        let defines = [
            self.tile.format_defines(),
            self.tiling.format_defines(),
            format_defines([("STRIDE", layer.stride)]),
        ];
        let geometry = [
            layer.group_count,
            layer.channels_per_group(),
            layer.filters_per_group(),
            layer.input_size,
            layer.padding,
            layer.compute_output_size(),
            self.block_height,
            self.block_width,
        ];
        self.cpu.create_stage(
            ("blocked_winograd.cl", kernel_name),
            defines.concat(),
            geometry,
            worker_length,
            count_target_values,
        )
    }

    fn create_stages(self) -> Vec<KernelStage> {
        let layer = self.workload.layer;
        let lane_count = self.cpu.lane_count;
        let pixel_count =
            self.compute_span(self.block_height) * self.compute_span(self.block_width);
        let pixel_length = (pixel_count + lane_count) * lane_count;
        let count_outputs = move |image_count| image_count * layer.output_value_count();
        let add_weights = |stage| KernelStage {
            weight_packing: Some(self.create_weight_packing()),
            ..stage
        };
        if self.is_fused {
            let worker_length = self.compute_fused_length() + pixel_length;
            return vec![add_weights(self.create_stage(
                "convolve",
                worker_length,
                count_outputs,
            ))];
        }
        let image_tile_count = self.tiling.tile_count.pow(2);
        let count_inputs = move |image_count| {
            layer.group_count * self.compute_input_length(image_count * image_tile_count)
        };
        let count_products = move |image_count| {
            layer.group_count
                * self.tile.panel_count
                * self.compute_product_length(image_count * image_tile_count)
        };
        vec![
            self.create_stage("transform_input", pixel_length, count_inputs),
            add_weights(self.create_stage("multiply", 0, count_products)),
            self.create_stage("transform_output", pixel_length, count_outputs),
        ]
    }
}

/// The phases of one row of a stride must be adjacent lanes of a vector.
fn is_stride_supported(cpu: VectorCpu, layer: ConvLayer) -> bool {
    cpu.lane_count.is_multiple_of(layer.stride) && layer.kernel_size > layer.stride
}

pub fn create_variant(cpu: VectorCpu, workload: ConvWorkload) -> Option<ConvVariant> {
    let layer = workload.layer;
    let tile = PanelTile::select_tile(cpu, layer.filters_per_group())?;
    let create_unfused_plan = |tiling: WinogradTiling| {
        // A block narrower than the image is over half the limit wide, and thus one tile high.
        let block_width = balance_part_size(tiling.tile_count, MAX_UNFUSED_TILE_COUNT);
        WinogradPlan {
            cpu,
            workload,
            tiling,
            tile,
            block_height: balance_part_size(
                tiling.tile_count,
                MAX_UNFUSED_TILE_COUNT / block_width,
            ),
            block_width,
            is_fused: false,
        }
    };
    let (_, plan) = WinogradTiling::list_for_layer(layer)
        .into_iter()
        .filter(|tiling| {
            is_stride_supported(cpu, layer)
                && tiling.is_within_weight_limit(&layer)
                && tiling.reduction_length >= MIN_DEPTH
                && tiling.compute_multiply_reduction(&layer) >= MIN_MULTIPLY_REDUCTION
        })
        .map(create_unfused_plan)
        .flat_map(WinogradPlan::list_alternatives)
        .map(|plan| (plan.estimate_cost(), plan))
        .min_by(|left, right| left.0.total_cmp(&right.0))?;
    Some(plan.tiling.create_variant(layer, "", plan.create_stages()))
}
