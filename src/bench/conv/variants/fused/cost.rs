//! Estimates the run time of a tiling, so that only the best few are compiled and timed.
//!
//! Times are in clock cycles. The constants are fitted to about 900 timings on an H100, and
//! those for a packed input to about 200 on an H200.

use super::geometry::FusedGeometry;
use super::tiling::{BLOCK_BYTES, Tiling, WARPGROUP_SIZE};
use crate::bench::conv::ConvLayer;

/// One `wgmma` takes the longer of its arithmetic and its reads of local memory.
const ARITHMETIC_CYCLES_PER_FILTER: f64 = 0.61;
const READ_CYCLES_PER_FILTER: f64 = 0.43;
const READ_CYCLES_PER_FRAGMENT: f64 = 28.0;
/// The same for a consumer that no other consumer overlaps.
const SERIAL_CYCLES_PER_FILTER: f64 = 0.5;
const SERIAL_CYCLES_PER_FRAGMENT: f64 = 30.0;
const CYCLES_PER_CHUNK: f64 = 155.0;
/// The rates of one compute unit.
const LOAD_BYTES_PER_CYCLE: f64 = 63.0;
const STORE_BYTES_PER_CYCLE: f64 = 26.0;
/// The relative cost of an input byte without quads.
const SCALAR_LOAD_FACTOR: f64 = 1.86;
const LOAD_LATENCY_CYCLES: f64 = 640.0;
const CYCLES_PER_UNIT: f64 = 236.0;
const SPLIT_CYCLES: f64 = 2700.0;
const SPLIT_CYCLES_PER_FILTER: f64 = 2.5;
const LAUNCH_CYCLES: f64 = 13_000.0;
const DEVICE_MEMORY_BYTES_PER_CYCLE: f64 = 1650.0;
const PACKED_CYCLES_PER_FILTER: f64 = 0.46;
const PACKED_LOAD_BYTES_PER_CYCLE: f64 = 50.0;
const PACKED_STORE_BYTES_PER_CYCLE: f64 = 10.5;

/// The duration of concurrent activities, which overlap imperfectly: a smooth maximum.
fn overlap_durations(durations: &[f64]) -> f64 {
    durations
        .iter()
        .map(|duration| duration.powi(4))
        .sum::<f64>()
        .powf(0.25)
}

/// One team multiplies a tile while the other writes the previous one.
fn estimate_packed_cycles(geometry: &FusedGeometry, tiling: &Tiling, wave_count: usize) -> f64 {
    let shape = tiling.shape;
    let filter_count = (2 * shape.part_count - 1) * shape.fragment_count * shape.filter_count;
    let step_bytes = shape.part_count * (shape.filter_count + shape.pixel_count()) * BLOCK_BYTES;
    let multiply_cycles = (tiling.chunk_count * tiling.block_count) as f64
        * overlap_durations(&[
            filter_count as f64 * PACKED_CYCLES_PER_FILTER,
            step_bytes as f64 / PACKED_LOAD_BYTES_PER_CYCLE,
        ]);
    let write_cycles = (shape.pixel_count() * shape.filter_count * size_of::<f32>()) as f64
        / PACKED_STORE_BYTES_PER_CYCLE;
    // A stride skips whole rows, but not the sectors within a row.
    let input_bytes = geometry.compute_input_bytes() * geometry.phase_count / geometry.cell_stride;
    LAUNCH_CYCLES
        + input_bytes as f64 / DEVICE_MEMORY_BYTES_PER_CYCLE
        + multiply_cycles
        + write_cycles
        + (wave_count - 1) as f64 * overlap_durations(&[multiply_cycles, write_cycles])
}

pub fn estimate_cycles(
    geometry: &FusedGeometry,
    tiling: &Tiling,
    compute_unit_count: usize,
) -> f64 {
    let shape = tiling.shape;
    let wave_count = shape
        .count_tiles(geometry, geometry.batch_size)
        .div_ceil(compute_unit_count);
    if shape.is_packed {
        return estimate_packed_cycles(geometry, tiling, wave_count);
    }
    let step_count = tiling.block_count * shape.tap_row_count * geometry.tap_count;
    // Two parts need three products.
    let filters = ((2 * shape.part_count - 1) * shape.filter_count) as f64;
    let product_cycles = (filters * ARITHMETIC_CYCLES_PER_FILTER)
        .max(filters * READ_CYCLES_PER_FILTER + shape.part_count as f64 * READ_CYCLES_PER_FRAGMENT);
    let fragment_cycles = (shape.consumer_count as f64 * product_cycles)
        .max(filters * SERIAL_CYCLES_PER_FILTER + SERIAL_CYCLES_PER_FRAGMENT);
    let consumer_cycles =
        (step_count * shape.fragment_count) as f64 * fragment_cycles + CYCLES_PER_CHUNK;

    let unit_count = tiling.block_count * tiling.position_count;
    let overfetch_factor = (geometry.cell_stride as f64 / geometry.phase_count as f64)
        .min(ConvLayer::VALUES_PER_SECTOR as f64);
    let load_factor = if tiling.uses_quads {
        1.0
    } else {
        SCALAR_LOAD_FACTOR
    };
    let input_bytes = (unit_count * 2 * BLOCK_BYTES) as f64 * overfetch_factor * load_factor;
    let weight_bytes = (step_count * shape.part_count * shape.filter_count * BLOCK_BYTES) as f64;
    let producer_cycles = unit_count.div_ceil(WARPGROUP_SIZE * tiling.unit_count) as f64
        * LOAD_LATENCY_CYCLES
        + unit_count as f64 / WARPGROUP_SIZE as f64 * CYCLES_PER_UNIT;

    let chunk_cycles = overlap_durations(&[
        consumer_cycles,
        (input_bytes + weight_bytes) / LOAD_BYTES_PER_CYCLE,
        producer_cycles / shape.producer_count as f64,
    ]);
    let output_bytes = (shape.pixel_count() * shape.filter_count * size_of::<f32>()) as f64;
    let tile_cycles =
        tiling.chunk_count as f64 * chunk_cycles + output_bytes / STORE_BYTES_PER_CYCLE;
    let memory_bytes = geometry.layer.compute_traffic_bytes(geometry.batch_size) as f64;
    let split_cycles = match shape.split_count {
        1 => 0.0,
        count => SPLIT_CYCLES + (count * shape.filter_count) as f64 * SPLIT_CYCLES_PER_FILTER,
    };
    let steady_cycles = overlap_durations(&[
        wave_count as f64 * tile_cycles,
        memory_bytes / DEVICE_MEMORY_BYTES_PER_CYCLE,
    ]);
    LAUNCH_CYCLES + producer_cycles + steady_cycles + split_cycles
}
