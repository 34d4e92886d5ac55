//! The tile shapes of `fused.cl`, and their registers and local memory.

use super::geometry::FusedGeometry;
use crate::bench::conv::variants::chunks::{CHANNELS_PER_STEP, StepTaps};

pub const WARPGROUP_SIZE: usize = 128;
pub const PIXELS_PER_FRAGMENT: usize = 64;
/// The bytes of one block of one part, at one position or for one filter.
pub const BLOCK_BYTES: usize = 2 * CHANNELS_PER_STEP;
/// Each has a `SUMS_` macro in `fused_ptx.h`.
const FILTER_COUNTS: [usize; 10] = [16, 32, 48, 64, 80, 96, 128, 160, 192, 256];
/// Pairs of consumers and fragments per consumer.
const CONSUMER_SHAPES: [(usize, usize); 6] = [(1, 1), (1, 2), (2, 1), (2, 2), (3, 1), (4, 1)];
const MAX_WARPGROUP_COUNT: usize = 6;
/// Splitting pays only if the partial sums are few: at most this many filters over all splits.
const MAX_SPLIT_FILTER_COUNT: usize = 256;
/// Local memory is taken from the L1 cache, whose size limits the loads in flight. So a tile
/// exceeds the preferred size only for its minimum number of buffers.
const PREFERRED_LOCAL_BYTES: usize = 131 << 10;
const MAX_LOCAL_BYTES: usize = 226 << 10;
const MAX_BUFFER_COUNT: usize = 4;
/// A chunk's steps are unrolled.
const MAX_CHUNK_STEP_COUNT: usize = 64;
const MAX_MULTI_BLOCK_STEP_COUNT: usize = 36;
/// The registers of a compute unit, per work-item of one warpgroup.
const TOTAL_REGISTER_COUNT: usize = 512;
const REGISTER_GRANULARITY: usize = 8;
/// The registers besides a consumer's sums and inputs, and besides a producer's units.
const CONSUMER_BASE_REGISTER_COUNT: usize = 32;
const PRODUCER_BASE_REGISTER_COUNT: usize = 20;
const REGISTERS_PER_UNIT: usize = CHANNELS_PER_STEP + 1;
const MIN_UNIT_COUNT: usize = 2;
const MAX_UNIT_COUNT: usize = 6;
const UNITS_PER_QUAD: usize = 4;
/// With fewer filters, one tile covers most of them, so converting the input first saves nothing.
const MIN_PACKED_FILTER_COUNT: usize = 256;
/// The consumer teams, and the blocks of one part in a chunk, if the input is packed.
const PACKED_TEAM_COUNT: usize = 2;
const PACKED_BLOCK_COUNT: usize = 4;
const MAX_PACKED_BUFFER_COUNT: usize = 8;

/// The free parameters of a tiling. The names follow the macros of `fused.cl`.
#[derive(Clone, Copy, Debug)]
pub struct TileShape {
    pub part_count: usize,
    pub filter_count: usize,
    pub fragment_count: usize,
    pub consumer_count: usize,
    pub producer_count: usize,
    pub tap_row_count: usize,
    pub split_count: usize,
    /// Whether `fused_pack.cl` converts the input first.
    pub is_packed: bool,
}

impl TileShape {
    pub fn list_candidates(geometry: &FusedGeometry, part_count: usize) -> Vec<Self> {
        let mut shapes = Vec::new();
        let tap_count = geometry.tap_count;
        let max_filter_count = (2 * geometry.layer.filters_per_group() - 1).max(FILTER_COUNTS[0]);
        for filter_count in FILTER_COUNTS
            .into_iter()
            .filter(|count| *count <= max_filter_count)
        {
            for (consumer_count, fragment_count) in CONSUMER_SHAPES {
                let can_split = |count: &usize| {
                    *count == 1
                        || consumer_count * fragment_count == 1
                            && count * filter_count <= MAX_SPLIT_FILTER_COUNT
                };
                for producer_count in 1..=3.min(MAX_WARPGROUP_COUNT - consumer_count) {
                    for tap_row_count in
                        (1..=tap_count).filter(|rows| tap_count.is_multiple_of(*rows))
                    {
                        shapes.extend([1, 2, 4, 8].into_iter().filter(can_split).map(
                            |split_count| Self {
                                part_count,
                                filter_count,
                                fragment_count,
                                consumer_count,
                                producer_count,
                                tap_row_count,
                                split_count,
                                is_packed: false,
                            },
                        ));
                    }
                }
            }
        }
        if tap_count == 1 && geometry.layer.filters_per_group() >= MIN_PACKED_FILTER_COUNT {
            for filter_count in FILTER_COUNTS.into_iter().filter(|count| *count >= 64) {
                shapes.extend([1, 2].map(|fragment_count| Self {
                    part_count,
                    filter_count,
                    fragment_count,
                    consumer_count: 1,
                    producer_count: 1,
                    tap_row_count: 1,
                    split_count: 1,
                    is_packed: true,
                }));
            }
        }
        shapes
    }

    /// The consumers of all teams.
    pub fn count_consumers(&self) -> usize {
        self.consumer_count * if self.is_packed { PACKED_TEAM_COUNT } else { 1 }
    }

    /// The staging rows of `LocalStorage`, and its barriers.
    fn compute_fixed_bytes(&self) -> usize {
        4 * self.count_consumers() * 8 * (16 * self.fragment_count + 4) * size_of::<f32>() + 256
    }

    pub fn pixel_count(&self) -> usize {
        self.consumer_count * self.fragment_count * PIXELS_PER_FRAGMENT
    }

    pub fn warpgroup_count(&self) -> usize {
        self.count_consumers() + self.producer_count
    }

    /// Counts each split as a tile.
    pub fn count_tiles(&self, geometry: &FusedGeometry, image_count: usize) -> usize {
        geometry
            .count_pixels(image_count)
            .div_ceil(self.pixel_count())
            * geometry.layer.group_count
            * geometry
                .layer
                .filters_per_group()
                .div_ceil(self.filter_count)
            * self.split_count
    }

    /// The products per commit. Short ones are batched, to cover the latency of the next loads.
    pub fn select_batch_size(&self) -> usize {
        match self.filter_count * self.part_count {
            ..64 => 4,
            64..192 => 2,
            _ => 1,
        }
    }

    /// The registers of a consumer and of a producer, if they suffice. Their total never exceeds
    /// the launch's, or `setmaxnreg` would block forever.
    fn allocate_registers(&self) -> Option<(usize, usize)> {
        let round_down = |count: usize| count - count % REGISTER_GRANULARITY;
        let launch_count = round_down((TOTAL_REGISTER_COUNT / self.warpgroup_count()).min(255));
        let sum_count = self.filter_count / 2;
        // A packed input does not pass through registers.
        let (input_count, min_unit_count) = match self.is_packed {
            true => (0, 1),
            false => (2 * 4 * self.select_batch_size(), MIN_UNIT_COUNT),
        };
        let consumer_count = (self.part_count * (self.fragment_count * sum_count + input_count)
            + CONSUMER_BASE_REGISTER_COUNT)
            .next_multiple_of(REGISTER_GRANULARITY)
            .max(launch_count);
        let remaining_count = (launch_count * self.warpgroup_count())
            .checked_sub(consumer_count * self.count_consumers())?;
        let producer_count = round_down(remaining_count / self.producer_count);
        // The assembler checks each instruction against the launch's count.
        let is_sufficient = sum_count + CONSUMER_BASE_REGISTER_COUNT <= launch_count
            && consumer_count <= 255
            && producer_count >= PRODUCER_BASE_REGISTER_COUNT + min_unit_count * REGISTERS_PER_UNIT;
        is_sufficient.then_some((consumer_count, producer_count))
    }
}

/// A shape that fits Hopper's limits for one layer.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub shape: TileShape,
    pub consumer_register_count: usize,
    pub producer_register_count: usize,
    pub uses_quads: bool,
    pub position_count: usize,
    pub slot_count: usize,
    pub block_count: usize,
    pub buffer_count: usize,
    pub unit_count: usize,
    /// The chunks of one split.
    pub chunk_count: usize,
}

impl Tiling {
    pub fn new(geometry: &FusedGeometry, shape: TileShape) -> Option<Self> {
        if shape.is_packed {
            return Self::new_packed(geometry, shape);
        }
        let (consumer_register_count, producer_register_count) = shape.allocate_registers()?;
        let max_unit_count = ((producer_register_count - PRODUCER_BASE_REGISTER_COUNT)
            / REGISTERS_PER_UNIT)
            .min(MAX_UNIT_COUNT);
        let uses_quads = geometry.has_aligned_quads() && max_unit_count >= UNITS_PER_QUAD;
        let (pixel_count, tap_row_count) = (shape.pixel_count(), shape.tap_row_count);
        let position_count = geometry
            .count_window_positions(pixel_count, tap_row_count)
            .next_multiple_of(32);
        let (max_unit_count, slot_count) = if uses_quads {
            // See `get_pixel_slot`.
            (UNITS_PER_QUAD, pixel_count + 2 * UNITS_PER_QUAD)
        } else {
            (
                max_unit_count,
                geometry.count_window_slots(pixel_count, tap_row_count),
            )
        };

        let block_step_count = tap_row_count * geometry.tap_count;
        let block_bytes =
            shape.part_count * (block_step_count * shape.filter_count + slot_count) * BLOCK_BYTES;
        let count_buffers = |block_count: usize, local_bytes: usize| {
            (local_bytes - shape.compute_fixed_bytes()) / (block_count * block_bytes)
        };
        let min_buffer_count = shape.producer_count.max(2);
        let can_combine_blocks = |count: &usize| {
            geometry
                .count_blocks()
                .is_multiple_of(count * shape.split_count)
                && count * position_count <= max_unit_count * WARPGROUP_SIZE
                && count * block_step_count <= MAX_MULTI_BLOCK_STEP_COUNT
                && count_buffers(*count, PREFERRED_LOCAL_BYTES) >= min_buffer_count
        };
        let block_count = [8, 6, 4, 3, 2]
            .into_iter()
            .find(can_combine_blocks)
            .unwrap_or(1);
        let total_chunk_count =
            geometry.count_blocks() / block_count * (geometry.tap_count / tap_row_count);
        let is_valid = block_step_count <= MAX_CHUNK_STEP_COUNT
            && count_buffers(block_count, MAX_LOCAL_BYTES) >= min_buffer_count
            && total_chunk_count.is_multiple_of(shape.split_count);
        let total_unit_count = (block_count * position_count).div_ceil(WARPGROUP_SIZE);
        is_valid.then(|| Self {
            shape,
            consumer_register_count,
            producer_register_count,
            uses_quads,
            position_count,
            slot_count,
            block_count,
            buffer_count: count_buffers(block_count, PREFERRED_LOCAL_BYTES)
                .clamp(min_buffer_count, MAX_BUFFER_COUNT),
            unit_count: if uses_quads {
                UNITS_PER_QUAD
            } else {
                total_unit_count.div_ceil(total_unit_count.div_ceil(max_unit_count))
            },
            chunk_count: total_chunk_count / shape.split_count,
        })
    }

    /// Bulk copies bypass the L1 cache, so the buffers can take all of the local memory.
    fn new_packed(geometry: &FusedGeometry, shape: TileShape) -> Option<Self> {
        let (consumer_register_count, producer_register_count) = shape.allocate_registers()?;
        let block_count = geometry
            .count_blocks()
            .min(PACKED_BLOCK_COUNT / shape.part_count);
        let pixel_count = shape.pixel_count();
        let buffer_bytes =
            block_count * shape.part_count * (shape.filter_count + pixel_count) * BLOCK_BYTES;
        Some(Self {
            shape,
            consumer_register_count,
            producer_register_count,
            uses_quads: false,
            position_count: pixel_count,
            slot_count: pixel_count,
            block_count,
            buffer_count: ((MAX_LOCAL_BYTES - shape.compute_fixed_bytes()) / buffer_bytes)
                .min(MAX_PACKED_BUFFER_COUNT),
            unit_count: 1,
            chunk_count: geometry.count_blocks().div_ceil(block_count),
        })
    }

    /// The weight part and the taps of each step, in the order in which a tile reads them.
    pub fn list_steps(&self, geometry: &FusedGeometry) -> Vec<(usize, StepTaps)> {
        let (tap_count, tap_row_count) = (geometry.tap_count, self.shape.tap_row_count);
        let mut steps = Vec::new();
        for first_block in (0..geometry.count_blocks()).step_by(self.block_count) {
            for first_row in (0..tap_count).step_by(tap_row_count) {
                for block in first_block..first_block + self.block_count {
                    for tap in first_row * tap_count..(first_row + tap_row_count) * tap_count {
                        let taps = std::array::from_fn(|index| {
                            let channel = block * CHANNELS_PER_STEP + index;
                            geometry.find_weight(channel, tap / tap_count, tap % tap_count)
                        });
                        steps.extend((0..self.shape.part_count).map(|part| (part, taps)));
                    }
                }
            }
        }
        steps
    }
}
