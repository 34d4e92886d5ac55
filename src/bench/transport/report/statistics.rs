//! Accumulates batches into the total, the depth curve, coarse blocks and a slice.
//!
//! A history deposits in several voxels, so their errors are correlated and cannot be summed to a
//! layer's. Each sum therefore has its own between-batch variance.

use super::{DepthLayer, KermaSlice, MeanEstimate, TransportDetail, convert_to_grays};
use crate::bench::transport::device::{BatchTallies, TrackingAlgorithm};
use crate::bench::transport::phantom::{Phantom, VOXELS_PER_CHUNK};

const BLOCKS_PER_SIDE: usize = 8;
/// Exceeds a terminal's resolution.
const PIXELS_PER_SIDE: usize = 160;

/// A sum of eV over batches, with the same weighted Welford update as the `fold` kernel.
#[derive(Clone, Copy, Default)]
struct BatchSum {
    total_ev: f64,
    squared_deviations: f64,
}

impl BatchSum {
    fn add_batch(&mut self, ev: f64, previous_history_count: f64, batch_history_count: f64) {
        if previous_history_count > 0.0 {
            self.squared_deviations +=
                (ev / batch_history_count - self.total_ev / previous_history_count).powi(2)
                    * batch_history_count
                    * previous_history_count
                    / (batch_history_count + previous_history_count);
        }
        self.total_ev += ev;
    }
}

pub struct BatchStatistics<'a> {
    phantom: &'a Phantom,
    tracker: TrackingAlgorithm,
    seed: u64,
    build_seconds: f64,
    history_count: u64,
    batch_count: u64,
    layer_mass_grams: Vec<f64>,
    total_sum: BatchSum,
    layer_sums: Vec<BatchSum>,
    block_sums: Vec<BatchSum>,
    slice_tallies: Vec<u64>,
}

impl<'a> BatchStatistics<'a> {
    pub fn new(
        phantom: &'a Phantom,
        tracker: TrackingAlgorithm,
        seed: u64,
        build_seconds: f64,
    ) -> Self {
        let [width, height, depth] = phantom.grid.voxel_counts;
        let grams = phantom.compute_voxel_grams();
        let sum_grams = |layer: &[u8]| {
            layer
                .iter()
                .map(|&material| grams[usize::from(material)])
                .sum()
        };
        Self {
            phantom,
            tracker,
            seed,
            build_seconds,
            history_count: 0,
            batch_count: 0,
            layer_mass_grams: phantom
                .voxel_materials
                .chunks(width * height)
                .map(sum_grams)
                .collect(),
            total_sum: BatchSum::default(),
            layer_sums: vec![BatchSum::default(); depth],
            block_sums: vec![BatchSum::default(); BLOCKS_PER_SIDE.pow(3)],
            slice_tallies: vec![0; width * depth],
        }
    }

    pub fn add_batch(&mut self, batch: BatchTallies, history_count: u64) {
        let [width, height, depth] = self.phantom.grid.voxel_counts;
        let chunks_per_row = width.div_ceil(VOXELS_PER_CHUNK);
        let get_block_index = |index: usize, count: usize| index * BLOCKS_PER_SIDE / count;
        let columns: Vec<usize> = (0..chunks_per_row)
            .map(|chunk| get_block_index(chunk, chunks_per_row))
            .collect();
        let mut layers = vec![0.0; depth];
        let mut blocks = vec![0.0; self.block_sums.len()];
        for (row, sums) in batch.chunk_sums_ev.chunks(chunks_per_row).enumerate() {
            let y = row % height;
            let z = row / height;
            let first_block = (get_block_index(z, depth) * BLOCKS_PER_SIDE
                + get_block_index(y, height))
                * BLOCKS_PER_SIDE;
            for (column, &ev) in columns.iter().zip(sums) {
                layers[z] += ev as f64;
                blocks[first_block + column] += ev as f64;
            }
        }
        let previous_history_count = self.history_count as f64;
        let batch_history_count = history_count as f64;
        self.total_sum.add_batch(
            layers.iter().sum(),
            previous_history_count,
            batch_history_count,
        );
        for (sum, ev) in self
            .layer_sums
            .iter_mut()
            .zip(layers)
            .chain(self.block_sums.iter_mut().zip(blocks))
        {
            sum.add_batch(ev, previous_history_count, batch_history_count);
        }
        self.history_count += history_count;
        self.batch_count += 1;
        self.slice_tallies = batch.slice_tallies;
    }

    pub fn to_detail(&self) -> TransportDetail {
        let grid = self.phantom.grid;
        let build_layer = |(z, (sum, &grams)): (usize, (&BatchSum, &f64))| {
            let ev = self.compute_estimate(sum);
            let kerma_gy = MeanEstimate {
                mean: convert_to_grays(ev.mean, grams),
                standard_error: convert_to_grays(ev.standard_error, grams),
            };
            // Rounded, so that it prints as 0.3 and not as 0.30000000000000004.
            DepthLayer {
                depth_cm: (grid.to_cm(2, z as f64 + 0.5) * 1e9).round() / 1e9,
                deposited_ev: ev,
                kerma_gy,
            }
        };
        TransportDetail {
            phantom_name: self.phantom.name.clone(),
            grid,
            tracker: self.tracker,
            seed: self.seed,
            history_count: self.history_count,
            batch_count: self.batch_count,
            build_seconds: self.build_seconds,
            deposited_ev: self.compute_estimate(&self.total_sum),
            depth_layers: self
                .layer_sums
                .iter()
                .zip(&self.layer_mass_grams)
                .enumerate()
                .map(build_layer)
                .collect(),
            block_estimates: self
                .block_sums
                .iter()
                .map(|sum| self.compute_estimate(sum))
                .collect(),
            kerma_slice: self.build_slice(),
            reference_checks: Vec::new(),
            analytic_checks: Vec::new(),
            kerma_map: None,
        }
    }

    fn compute_estimate(&self, sum: &BatchSum) -> MeanEstimate {
        let history_count = self.history_count.max(1) as f64;
        MeanEstimate {
            mean: sum.total_ev / history_count,
            standard_error: (sum.squared_deviations
                / (self.batch_count.max(2) - 1) as f64
                / history_count)
                .sqrt(),
        }
    }

    fn build_slice(&self) -> KermaSlice {
        let [width, height, depth] = self.phantom.grid.voxel_counts;
        let grams = self.phantom.compute_voxel_grams();
        let columns = width.min(PIXELS_PER_SIDE);
        let rows = depth.min(PIXELS_PER_SIDE);
        let mut pixels = vec![(0.0, 0.0); columns * rows];
        for (index, &ev) in self.slice_tallies.iter().enumerate() {
            let x = index % width;
            let z = index / width;
            let pixel = &mut pixels[z * rows / depth * columns + x * columns / width];
            pixel.0 += ev as f64 / self.history_count.max(1) as f64;
            pixel.1 += grams
                [usize::from(self.phantom.voxel_materials[(z * height + height / 2) * width + x])];
        }
        KermaSlice {
            column_count: columns,
            kerma_gy: pixels
                .into_iter()
                .map(|(ev, grams)| convert_to_grays(ev, grams) as f32)
                .collect(),
        }
    }
}
