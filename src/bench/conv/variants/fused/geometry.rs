//! A layer in the index spaces of `fused_layout.h`.

use crate::bench::conv::variants::chunks::CHANNELS_PER_STEP;
use crate::bench::conv::{ConvLayer, ConvWorkload};

/// Wider images are divided into strips.
const MAX_STRIP_WIDTH: usize = 64;
/// The number of 16-byte slots that cover every bank of local memory once.
const SLOTS_PER_BANK_ROW: usize = 8;
const MAX_MERGED_FILTER_COUNT: usize = 64;

#[derive(Clone, Copy)]
pub struct FusedGeometry {
    /// The layer with adjacent groups merged, so that narrow groups share a block of channels.
    pub layer: ConvLayer,
    /// The number of original groups in each group of `layer`.
    pub merged_group_count: usize,
    pub batch_size: usize,
    /// Input pixels between positions. The remaining fields are also per axis.
    pub cell_stride: usize,
    /// Input pixels in a position.
    pub phase_count: usize,
    /// Positions between outputs.
    pub stride: usize,
    pub tap_count: usize,
    /// Positions between taps.
    pub dilation: usize,
    pub strip_width: usize,
}

impl FusedGeometry {
    pub fn new(ConvWorkload { layer, batch_size }: ConvWorkload) -> Self {
        let can_merge = |count: &usize| {
            layer.group_count.is_multiple_of(*count)
                && count * layer.channels_per_group() <= CHANNELS_PER_STEP
                && count * layer.filters_per_group() <= MAX_MERGED_FILTER_COUNT
        };
        let merged_group_count = (2..=CHANNELS_PER_STEP).rfind(can_merge).unwrap_or(1);
        let layer = ConvLayer {
            group_count: layer.group_count / merged_group_count,
            ..layer
        };
        let window_size = layer.compute_window_size();
        let unfolded = Self {
            layer,
            merged_group_count,
            batch_size,
            cell_stride: 1,
            phase_count: 1,
            stride: layer.stride,
            tap_count: layer.kernel_size,
            dilation: layer.dilation,
            strip_width: layer.compute_output_size(),
        };
        // Folding the stride into the channels fills the blocks of a layer with few channels.
        let folded = Self {
            cell_stride: layer.stride,
            phase_count: layer.stride.min(window_size),
            stride: 1,
            tap_count: window_size.div_ceil(layer.stride),
            dilation: 1,
            ..unfolded
        };
        let is_folded = layer.stride > 1
            && (window_size <= layer.stride || folded.count_steps() <= unfolded.count_steps());
        let mut geometry = if is_folded { folded } else { unfolded };
        let strip_count = geometry.strip_width.div_ceil(MAX_STRIP_WIDTH);
        if strip_count > 1 && geometry.tap_count > 1 {
            geometry.strip_width = geometry
                .strip_width
                .div_ceil(strip_count)
                .next_multiple_of(SLOTS_PER_BANK_ROW);
        }
        geometry
    }

    pub fn count_blocks(&self) -> usize {
        (self.layer.channels_per_group() * self.phase_count.pow(2)).div_ceil(CHANNELS_PER_STEP)
    }

    pub fn compute_input_bytes(&self) -> usize {
        self.batch_size * self.layer.input_value_count() * size_of::<f32>()
    }

    pub fn count_steps(&self) -> usize {
        self.count_blocks() * self.tap_count.pow(2)
    }

    fn count_strips(&self, image_count: usize) -> usize {
        image_count * self.layer.compute_output_size().div_ceil(self.strip_width)
    }

    /// Includes the pixels of the last strip that are outside the image.
    pub fn count_pixels(&self, image_count: usize) -> usize {
        self.count_strips(image_count) * self.strip_width * self.layer.compute_output_size()
    }

    pub fn count_positions(&self) -> usize {
        self.count_strips(self.batch_size) * self.count_rows() * self.count_columns()
    }

    /// The offset in positions of the last of `tap_count` taps along one axis.
    fn compute_tap_span(&self, tap_count: usize) -> usize {
        (tap_count - 1) * self.dilation
    }

    fn count_rows(&self) -> usize {
        (self.layer.compute_output_size() - 1) * self.stride
            + self.compute_tap_span(self.tap_count)
            + 1
    }

    fn count_columns(&self) -> usize {
        (self.strip_width - 1) * self.stride + self.compute_tap_span(self.tap_count) + 1
    }

    /// If possible, a row's first pixel follows the previous row's last one in the next bank.
    pub fn select_slot_pitch(&self) -> usize {
        let min_pitch = self.count_columns().next_multiple_of(self.stride);
        (min_pitch..min_pitch + SLOTS_PER_BANK_ROW)
            .find(|pitch| {
                (pitch * self.stride - self.strip_width).is_multiple_of(SLOTS_PER_BANK_ROW)
            })
            .unwrap_or(min_pitch)
    }

    /// The maximum offset from a tile's first pixel to its last, where rows are `pitch` apart and
    /// adjacent pixels are `pixel_stride` apart.
    fn compute_tile_span(
        &self,
        tile_pixel_count: usize,
        pitch: usize,
        pixel_stride: usize,
    ) -> usize {
        let height = self.layer.compute_output_size();
        let pixel_count = self.count_pixels(self.batch_size);
        let last_pixel = tile_pixel_count.min(pixel_count) - 1;
        let count_crossings = |period: usize| {
            // Tiles start at multiples of every common divisor of their size and `period`.
            let alignment = 1 << (period | tile_pixel_count).trailing_zeros();
            ((period - alignment + last_pixel) / period).min(pixel_count / period - 1)
        };
        let row_gap = self.stride * pitch - self.strip_width * pixel_stride;
        let strip_gap = (self.count_rows() - height * self.stride) * pitch;
        last_pixel * pixel_stride
            + count_crossings(self.strip_width) * row_gap
            + count_crossings(self.strip_width * height) * strip_gap
    }

    /// The maximum number of positions that `tap_row_count` rows of taps read for one tile.
    pub fn count_window_positions(&self, tile_pixel_count: usize, tap_row_count: usize) -> usize {
        let pitch = self.count_columns();
        self.compute_tile_span(tile_pixel_count, pitch, self.stride)
            + self.compute_tap_span(tap_row_count) * pitch
            + self.compute_tap_span(self.tap_count)
            + 1
    }

    /// The number of slots that hold those positions.
    pub fn count_window_slots(&self, tile_pixel_count: usize, tap_row_count: usize) -> usize {
        let pitch = self.select_slot_pitch();
        let slot_count = self.compute_tile_span(tile_pixel_count, pitch, 1)
            + self.compute_tap_span(tap_row_count) * pitch
            + (self.stride - 1) * self.count_columns().div_ceil(self.stride)
            + self.compute_tap_span(self.tap_count) / self.stride
            + 1;
        slot_count.next_multiple_of(SLOTS_PER_BANK_ROW)
    }

    /// Whether a channel's inputs are contiguous over pixels, in aligned groups of four.
    pub fn has_aligned_quads(&self) -> bool {
        let layer = self.layer;
        [layer.kernel_size, layer.stride, layer.padding] == [1, 1, 0]
            && layer.input_size.is_multiple_of(2)
    }

    /// The widest aligned load within a row of a cell, in values.
    pub fn select_load_width(&self) -> usize {
        let layer = self.layer;
        let bits = self.phase_count | self.cell_stride | layer.input_size | layer.padding | 4;
        1 << bits.trailing_zeros()
    }

    /// The index in a filter of `layer` of the weight for one channel of a cell, at tap (`x`, `y`).
    pub fn find_weight(&self, cell_channel: usize, y: usize, x: usize) -> Option<usize> {
        let (layer, phase_count) = (self.layer, self.phase_count);
        let find_tap = |tap: usize, phase: usize| {
            let offset = tap * self.dilation * self.cell_stride + phase;
            (offset.is_multiple_of(layer.dilation) && offset < layer.compute_window_size())
                .then_some(offset / layer.dilation)
        };
        let channel = cell_channel / phase_count.pow(2);
        let y = find_tap(y, cell_channel / phase_count % phase_count)?;
        let x = find_tap(x, cell_channel % phase_count)?;
        (channel < layer.channels_per_group())
            .then_some((channel * layer.kernel_size + y) * layer.kernel_size + x)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::bench::conv::layer::tests::generate_layers;

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        /// Repeats the index arithmetic of `fused_layout.h`.
        #[test]
        fn every_window_fits_its_buffer(
            layer in generate_layers(),
            batch_size in 1..6usize,
            fragment_count in 1..=4usize,
        ) {
            let geometry = FusedGeometry::new(ConvWorkload { layer, batch_size });
            let FusedGeometry { stride, strip_width, tap_count, .. } = geometry;
            let (height, columns) = (layer.compute_output_size(), geometry.count_columns());
            let get_position = |pixel: usize| {
                let strip = pixel / (strip_width * height);
                let row = strip * geometry.count_rows() + pixel / strip_width % height * stride;
                row * columns + pixel % strip_width * stride
            };
            let get_slot = |position: usize| {
                let column = position % columns;
                position / columns * geometry.select_slot_pitch()
                    + column % stride * columns.div_ceil(stride)
                    + column / stride
            };
            let (tile_size, pixel_count) = (64 * fragment_count, geometry.count_pixels(batch_size));
            let halo = geometry.compute_tap_span(tap_count) * (columns + 1);
            for first_pixel in (0..pixel_count).step_by(tile_size).take(40) {
                let first = get_position(first_pixel);
                let last = get_position((first_pixel + tile_size).min(pixel_count) - 1) + halo;
                prop_assert!(last - first < geometry.count_window_positions(tile_size, tap_count));
                let slots = get_slot(first)
                    ..get_slot(first) + geometry.count_window_slots(tile_size, tap_count);
                let window = first..=last;
                let mut edges = window.clone().take(columns).chain(window.rev().take(columns));
                prop_assert!(edges.all(|position| slots.contains(&get_slot(position))));
            }
        }
    }
}
