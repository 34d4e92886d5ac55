//! The order in which tensor cores traverse a filter: steps of 16 channels, grouped into chunks
//! that share an input window.

use std::collections::BTreeMap;

use super::planes::PlaneLayout;
use crate::bench::conv::layer::FilterTap;

pub const CHANNELS_PER_STEP: usize = 16;
/// The maximum offset from a chunk's first tap to its last.
pub const MAX_HALO_LENGTH: usize = 128;
/// Plane lengths are multiples of this many positions, which fill a cache line.
const POSITIONS_PER_CACHE_LINE: usize = 8;

/// The index of the filter weight for each channel of a step.
pub type StepTaps = [Option<usize>; CHANNELS_PER_STEP];

struct FilterChunk {
    /// The index of the block of 16 channels that it reads.
    block_index: usize,
    /// The offset from the output position to the window.
    start_offset: usize,
    /// Each step's offset in the window, and its weights.
    steps: Vec<(usize, StepTaps)>,
}

impl FilterChunk {
    /// The number of window positions beyond one per output.
    fn halo_length(&self) -> usize {
        self.steps.last().map_or(0, |step| step.0)
    }
}

pub struct ChunkSchedule {
    chunks: Vec<FilterChunk>,
    max_steps_per_chunk: usize,
}

impl ChunkSchedule {
    /// The planes' channels are ordered by phase first. A block then spans few phases, and needs no
    /// step at an offset where none of them has a weight.
    pub fn new(planes: &PlaneLayout, max_steps_per_chunk: usize) -> Self {
        let mut steps = BTreeMap::<(usize, usize), StepTaps>::new();
        for (
            tap,
            FilterTap {
                channel_index: channel,
                y,
                x,
            },
        ) in planes.layer.iter_taps().enumerate()
        {
            let (phase_y, y) = planes.locate_tap(y);
            let (phase_x, x) = planes.locate_tap(x);
            let channel = (phase_y * planes.phase_count + phase_x)
                * planes.layer.channels_per_group()
                + channel;
            steps
                .entry((channel / CHANNELS_PER_STEP, y * planes.row_pitch + x))
                .or_default()[channel % CHANNELS_PER_STEP] = Some(tap);
        }
        let mut chunks: Vec<FilterChunk> = Vec::new();
        for ((block, offset), taps) in steps {
            match chunks.last_mut().filter(|chunk| chunk.block_index == block) {
                Some(chunk)
                    if chunk.steps.len() < max_steps_per_chunk
                        && offset - chunk.start_offset <= MAX_HALO_LENGTH =>
                {
                    chunk.steps.push((offset - chunk.start_offset, taps));
                }
                _ => chunks.push(FilterChunk {
                    block_index: block,
                    start_offset: offset,
                    steps: vec![(0, taps)],
                }),
            }
        }
        Self {
            chunks,
            max_steps_per_chunk,
        }
    }

    pub fn chunk_count(&self) -> usize {
        self.chunks.len()
    }

    pub fn iter_steps(&self) -> impl Iterator<Item = StepTaps> {
        self.chunks
            .iter()
            .flat_map(|chunk| &chunk.steps)
            .map(|step| step.1)
    }

    /// The number of positions that the windows read past the last output position.
    pub fn compute_tail_length(&self) -> usize {
        self.chunks
            .iter()
            .map(|chunk| chunk.start_offset + chunk.halo_length())
            .max()
            .unwrap_or(0)
            .next_multiple_of(POSITIONS_PER_CACHE_LINE)
    }

    /// The kernel's `Chunk` structures, for a part of the input that starts at `first_plane_index`.
    pub fn build_chunk_table(&self, first_plane_index: usize) -> Vec<u32> {
        let mut entries = Vec::new();
        let length = 4 + self.max_steps_per_chunk;
        for chunk in &self.chunks {
            entries.extend([
                first_plane_index + 2 * chunk.block_index,
                chunk.start_offset,
                chunk.halo_length(),
                chunk.steps.len(),
            ]);
            entries.extend(chunk.steps.iter().map(|step| step.0));
            entries.resize(entries.len().next_multiple_of(length), 0);
        }
        entries.into_iter().map(|value| value as u32).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::bench::conv::layer::tests::generate_layers;

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn covers_each_weight_once_within_chunk_limits(layer in generate_layers()) {
            let chunks = ChunkSchedule::new(&PlaneLayout::new_padded(layer), 5);
            let mut taps: Vec<usize> = chunks.iter_steps().flatten().flatten().collect();
            taps.sort_unstable();
            prop_assert!(taps.into_iter().eq(0..layer.weights_per_filter()));
            for chunk in &chunks.chunks {
                prop_assert!(chunk.steps.len() <= 5 && chunk.halo_length() <= MAX_HALO_LENGTH);
            }
        }
    }
}
