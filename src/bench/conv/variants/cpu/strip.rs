//! A padded copy of the input rows that one task reads. See `strip.h`.

use super::super::{ConvLayer, KernelStage};
use super::VectorCpu;

/// The floats in a cache line, and in the widest vector.
const LINE_LENGTH: usize = 16;
/// Bounds a worker's memory where one output row has a very large window.
const MAX_WORKER_LENGTH: usize = 1 << 24;

#[derive(Clone, Copy)]
pub struct StripLayout {
    pub layer: ConvLayer,
    pub output_row_count: usize,
    pub row_count: usize,
    /// Input rows from one row of the strip to the next.
    pub row_step: usize,
    /// 2 if a row is stored as its even columns and then its odd ones, and otherwise 1.
    pub phase_count: usize,
    /// The length of one phase of a row.
    pub pitch: usize,
}

impl StripLayout {
    /// Leaves room for a store that extends past the last row. An odd number of cache lines avoids
    /// cache set conflicts.
    fn compute_channel_stride(&self) -> usize {
        let line_count = (self.row_count * self.phase_count * self.pitch).div_ceil(LINE_LENGTH);
        ((line_count + 1) | 1) * LINE_LENGTH
    }

    pub fn count_values(&self) -> usize {
        self.layer.channels_per_group() * self.compute_channel_stride()
    }

    /// The strips of one group and image.
    pub fn count_strips(&self) -> usize {
        self.layer
            .compute_output_size()
            .div_ceil(self.output_row_count)
    }

    /// The offset of the input at `y` and `x` from the strip's first padded input.
    pub fn locate_input(&self, channel_index: usize, y: usize, x: usize) -> usize {
        let row_index = y / self.row_step * self.phase_count + x % self.phase_count;
        channel_index * self.compute_channel_stride()
            + row_index * self.pitch
            + x / self.phase_count
    }
}

/// The parameters of a kernel that reads strips.
pub struct StripKernel {
    pub source_file: &'static str,
    pub defines: Vec<(&'static str, String)>,
    pub layout: StripLayout,
    /// The steps of one sum.
    pub depth: usize,
    pub task_size: usize,
    pub offsets: Vec<usize>,
    /// A worker's memory after the strip.
    pub extra_length: usize,
}

impl StripKernel {
    /// Returns `None` if a worker's memory would exceed `MAX_WORKER_LENGTH`.
    pub fn create_stage(self, cpu: VectorCpu) -> Option<KernelStage> {
        let Self { layout, .. } = self;
        let layer = layout.layer;
        let worker_length = layout.count_values() + self.extra_length;
        let geometry = [
            layer.group_count,
            layer.channels_per_group(),
            layer.filters_per_group(),
            layer.input_size,
            layer.padding,
            layer.compute_output_size(),
            layer.stride,
            self.depth,
        ];
        let header = [
            layout.output_row_count,
            layout.row_count,
            layout.row_step,
            layout.pitch,
            layout.compute_channel_stride(),
            self.task_size,
        ];
        let table = header.into_iter().chain(self.offsets);
        (worker_length <= MAX_WORKER_LENGTH).then(|| KernelStage {
            lookup_table: table.map(|value| value as u32).collect(),
            ..cpu.create_stage(
                (self.source_file, "convolve"),
                self.defines,
                geometry,
                worker_length,
                move |image_count| image_count * layer.output_value_count(),
            )
        })
    }
}
