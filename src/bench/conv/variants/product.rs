//! The matrix product of the pure OpenCL C variants, tiled for CPU registers or GPU local memory.

use rayon::prelude::*;

use super::{
    KernelStage, LaunchExtent, WeightPacking, format_defines, select_lane_count,
    select_work_group_size,
};
use crate::opencl::{Capabilities, DeviceKind};

/// The number of vectors in a register tile.
const VECTORS_PER_TILE: usize = 3;
/// The filter tiles per work-item, which amortize its address calculations.
const TILES_PER_WORK_ITEM: usize = 4;
/// Deeper products use one tile per work-item, because llvmpipe silently terminates a work-item's
/// loops after 65,535 iterations.
const MAX_MULTI_TILE_DEPTH: usize = 8192;
/// The rows of both matrices that the default local tile holds.
const ROWS_PER_STEP: usize = 16;
/// Local tiles for GPUs with fewer registers or less local memory, as a name suffix, filters, and
/// rows per step. The first does not spill on Intel Xe, and the others reach four waves per SIMD
/// on AMD's gfx90a and gfx906.
const SMALL_LOCAL_TILES: [(&str, usize, usize); 3] =
    [("-32x8", 32, 8), ("-32x4", 32, 4), ("-16x4", 16, 4)];
/// The minimum work-group size of `local_tile.cl`.
const MIN_LOCAL_TILE_GROUP_SIZE: usize = 32;

/// See `product.h`.
#[derive(Clone, Copy)]
pub struct MatrixProduct {
    pub group_count: usize,
    pub filter_count: usize,
    pub reduction_length: usize,
    pub output_width: usize,
    pub output_height: usize,
    pub row_pitch: usize,
    pub group_stride: usize,
    pub image_stride: usize,
}

impl MatrixProduct {
    fn to_geometry(self) -> [usize; 8] {
        let Self {
            group_count: groups,
            filter_count: filters,
            reduction_length: depth,
            output_width: width,
            output_height: height,
            row_pitch: pitch,
            group_stride,
            image_stride,
        } = self;
        [
            groups,
            filters,
            depth,
            width,
            height,
            pitch,
            group_stride,
            image_stride,
        ]
    }

    fn pixel_count(&self) -> usize {
        self.output_width * self.output_height
    }
}

#[derive(Clone, Copy)]
pub struct ProductTile {
    /// Empty for the device's default tile.
    pub name_suffix: &'static str,
    filter_count: usize,
    work_group_size: usize,
    /// The width of a register tile's vectors, or `None` for a tile in local memory.
    lane_count: Option<usize>,
    /// Applies to a tile in local memory.
    step_row_count: usize,
}

impl ProductTile {
    /// The tiles that fit the device, for a product with `filter_count` filters per group. There is
    /// at least one, and the first is the default.
    pub fn list_for_device(capabilities: &Capabilities, filter_count: usize) -> Vec<Self> {
        let lane_count = select_lane_count(capabilities);
        // x86 has 16 vector registers at widths up to 256 bits, and 32 at 512 bits.
        let max_height = if matches!(lane_count, 4 | 8) { 4 } else { 8 };
        let register_tile = Self {
            name_suffix: "",
            filter_count: select_tile_height(&[max_height, 1], filter_count, 2),
            work_group_size: select_work_group_size(capabilities),
            lane_count: Some(lane_count.max(4)),
            step_row_count: 0,
        };
        if capabilities.kind == DeviceKind::Cpu
            || register_tile.work_group_size < MIN_LOCAL_TILE_GROUP_SIZE
        {
            return vec![register_tile];
        }
        // Taller tiles reduce occupancy by more than they gain.
        let mut shapes = vec![(
            "",
            select_tile_height(&[64, 32], filter_count, 16),
            ROWS_PER_STEP,
        )];
        let is_gpu = capabilities.kind == DeviceKind::Gpu;
        if is_gpu {
            shapes.extend(SMALL_LOCAL_TILES);
        }
        let mut tiles: Vec<Self> = shapes
            .into_iter()
            .map(|(name_suffix, filter_count, step_row_count)| Self {
                name_suffix,
                filter_count,
                lane_count: None,
                step_row_count,
                ..register_tile
            })
            .filter(|tile| tile.compute_local_bytes() <= capabilities.local_memory_bytes)
            .collect();
        if tiles.is_empty() || is_gpu && capabilities.is_local_memory_emulated {
            tiles.push(Self {
                name_suffix: "-registers",
                ..register_tile
            });
        }
        tiles
    }

    /// Whether this is the smallest local tile, for GPUs with the fewest registers.
    pub fn is_compact(&self) -> bool {
        let [.., (_, filter_count, step_row_count)] = SMALL_LOCAL_TILES;
        (self.filter_count, self.step_row_count) == (filter_count, step_row_count)
    }

    /// Both matrices are double-buffered.
    fn compute_local_bytes(&self) -> u64 {
        (2 * self.step_row_count * (self.filter_count + self.work_group_size) * size_of::<f32>())
            as u64
    }

    /// The stage for weights laid out as `[group][filter][depth]`, with one source offset per depth
    /// index.
    pub fn create_stage(
        self,
        product: MatrixProduct,
        mut source_offsets: Vec<usize>,
    ) -> KernelStage {
        let Self {
            filter_count: filters,
            work_group_size: items,
            lane_count: lanes,
            step_row_count,
            ..
        } = self;
        let tile_count = product.filter_count.div_ceil(filters);
        let tiles_per_item = if product.reduction_length <= MAX_MULTI_TILE_DEPTH {
            TILES_PER_WORK_ITEM
        } else {
            1
        };
        let mut depth = product.reduction_length;
        let (file, defines) = match lanes {
            Some(lanes) => {
                let macro_values = [
                    ("LANES", lanes),
                    ("FILTERS", filters),
                    ("VECTORS", VECTORS_PER_TILE),
                    ("SPAN", tiles_per_item),
                ];
                ("register_tile.cl", format_defines(macro_values))
            }
            None => {
                let sizes = [product.output_width, product.group_stride];
                let is_aligned = product.output_height == 1
                    && sizes
                        .iter()
                        .chain(&source_offsets)
                        .all(|size| size.is_multiple_of(4));
                depth = depth.next_multiple_of(step_row_count);
                // The kernel prefetches offsets one step ahead.
                source_offsets.resize(depth + step_row_count, 0);
                let macro_values = [
                    ("LANES", 1),
                    ("FILTERS", filters),
                    ("STEP", step_row_count),
                    ("ALIGNED", is_aligned.into()),
                ];
                ("local_tile.cl", format_defines(macro_values))
            }
        };
        let count_group_items = move |images: usize| match lanes {
            Some(lanes) => {
                let vectors = images
                    * ((product.output_height - 1) * product.row_pitch + product.output_width)
                        .div_ceil(lanes);
                vectors.div_ceil(VECTORS_PER_TILE) * tile_count.div_ceil(tiles_per_item)
            }
            None => (images * product.pixel_count()).next_multiple_of(items) * tile_count,
        };
        let extent = move |images| LaunchExtent {
            image_count: images,
            work_item_count: product.group_count * count_group_items(images),
            target_value_count: images
                * product.group_count
                * product.filter_count
                * product.pixel_count(),
        };
        KernelStage {
            weight_packing: Some(interleave_weights(
                [
                    product.group_count,
                    product.filter_count,
                    product.reduction_length,
                ],
                filters,
                depth,
            )),
            lookup_table: source_offsets
                .into_iter()
                .map(|offset| offset as u32)
                .collect(),
            ..KernelStage::new(
                (file, "multiply"),
                items,
                defines,
                product.to_geometry(),
                extent,
            )
        }
    }
}

/// The tile height that covers `filter_count` at minimum cost, where each tile has a fixed cost of
/// `overhead_filter_count` filters.
fn select_tile_height(
    candidate_heights: &[usize],
    filter_count: usize,
    overhead_filter_count: usize,
) -> usize {
    candidate_heights
        .iter()
        .copied()
        .min_by_key(|height| filter_count.div_ceil(*height) * (height + overhead_filter_count))
        .unwrap_or(1)
}

/// Packs `[group][filter][tap]` weights as `[group][tile][depth][height]`, padded with zeros.
pub fn interleave_weights(
    [group_count, filter_count, tap_count]: [usize; 3],
    tile_height: usize,
    padded_depth: usize,
) -> WeightPacking {
    let tile_count = filter_count.div_ceil(tile_height);
    let value_count = group_count * tile_count * padded_depth * tile_height;
    let pack = move |weights: &[f32]| {
        let mut packed = vec![0; value_count];
        packed
            .par_chunks_mut(padded_depth * tile_height)
            .enumerate()
            .for_each(|(index, tile)| {
                let group =
                    weights[index / tile_count * filter_count * tap_count..].chunks(tap_count);
                for (row, filter) in group
                    .take(filter_count)
                    .skip(index % tile_count * tile_height)
                    .take(tile_height)
                    .enumerate()
                {
                    for (step, weight) in filter.iter().enumerate() {
                        tile[step * tile_height + row] = weight.to_bits();
                    }
                }
            });
        packed
    };
    WeightPacking {
        value_count,
        pack_weights: Box::new(pack),
    }
}
