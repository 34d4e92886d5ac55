//! Padded copies of the input, in which every filter tap has a fixed offset from the output
//! position.

use super::product::MatrixProduct;
use super::{
    ConvLayer, KernelStage, LaunchExtent, format_defines, select_lane_count, select_work_group_size,
};
use crate::bench::conv::layer::FilterTap;
use crate::opencl::Capabilities;

/// The number of channels that one GPU work-item copies.
const CHANNELS_PER_WORK_ITEM: usize = 8;

/// Each channel as `phase_count` by `phase_count` planes. See `planes.cl`.
#[derive(Clone, Copy)]
pub struct PlaneLayout {
    pub layer: ConvLayer,
    pub phase_count: usize,
    phase_step: usize,
    pub row_count: usize,
    pub row_pitch: usize,
    /// Whether each tap has a separate plane.
    is_im2col: bool,
}

impl PlaneLayout {
    /// One plane per tap: the im2col matrix of a GEMM.
    pub fn new_im2col(layer: ConvLayer) -> Self {
        let size = layer.compute_output_size();
        Self {
            layer,
            phase_count: layer.kernel_size,
            phase_step: layer.dilation,
            row_count: size,
            row_pitch: size,
            is_im2col: true,
        }
    }

    /// One plane per phase of the stride, shared between taps.
    pub fn new_padded(layer: ConvLayer) -> Self {
        let size = layer.compute_output_size() + (layer.compute_window_size() - 1) / layer.stride;
        // Without a stride, one row's left padding is also the right padding of the row above.
        let row_pitch = if layer.stride == 1 {
            layer
                .compute_output_size()
                .max(layer.input_size + layer.padding)
        } else {
            size
        };
        let row_count = size + usize::from(row_pitch < size);
        Self {
            layer,
            phase_count: layer.stride.min(layer.compute_window_size()),
            phase_step: 1,
            row_count,
            row_pitch,
            is_im2col: false,
        }
    }

    /// The same planes, padded to a square of `side_length`.
    pub fn with_size(self, side_length: usize) -> Self {
        Self {
            row_count: side_length,
            row_pitch: side_length,
            ..self
        }
    }

    /// The phase that `tap_index` reads along one axis, and its offset from the output position.
    pub fn locate_tap(&self, tap_index: usize) -> (usize, usize) {
        let offset = tap_index * self.layer.dilation;
        if self.is_im2col {
            (tap_index, 0)
        } else {
            (offset % self.layer.stride, offset / self.layer.stride)
        }
    }

    fn values_per_image(&self) -> usize {
        self.layer.channel_count * self.phase_count.pow(2) * self.row_count * self.row_pitch
    }

    /// The offset from an output position to the input value for each filter weight.
    pub fn compute_tap_offsets(&self) -> Vec<usize> {
        let offset = |FilterTap {
                          channel_index: channel,
                          y,
                          x,
                      }| {
            let (phase_y, y) = self.locate_tap(y);
            let (phase_x, x) = self.locate_tap(x);
            (((channel * self.phase_count + phase_y) * self.phase_count + phase_x) * self.row_count
                + y)
                * self.row_pitch
                + x
        };
        self.layer.iter_taps().map(offset).collect()
    }

    /// The layer as a product over these planes.
    pub fn to_matrix_product(self) -> MatrixProduct {
        let Self {
            layer,
            row_pitch: pitch,
            ..
        } = self;
        let size = layer.compute_output_size();
        // Contiguous rows are treated as a single row.
        let is_contiguous = pitch == size;
        let width = if is_contiguous { size * size } else { size };
        MatrixProduct {
            group_count: layer.group_count,
            filter_count: layer.filters_per_group(),
            reduction_length: layer.weights_per_filter(),
            output_width: width,
            output_height: if is_contiguous { 1 } else { size },
            row_pitch: if is_contiguous { width } else { pitch },
            group_stride: self.values_per_image() / layer.group_count,
            image_stride: self.values_per_image(),
        }
    }

    /// Whether the input already has this layout.
    pub fn matches_input_layout(&self) -> bool {
        self.layer.stride == 1 && self.layer.padding == 0 && self.phase_count == 1
    }

    /// The stage that writes the planes.
    pub fn create_stage(self, capabilities: &Capabilities) -> KernelStage {
        let Self {
            layer,
            phase_count: phases,
            phase_step,
            row_count: rows,
            row_pitch: pitch,
            ..
        } = self;
        let lanes = select_lane_count(capabilities);
        let extent = move |images: usize| {
            let channels = images * layer.channel_count;
            let plane_items = if lanes > 1 {
                channels
            } else {
                channels.div_ceil(CHANNELS_PER_WORK_ITEM) * rows * pitch
            };
            LaunchExtent {
                image_count: images,
                work_item_count: plane_items * phases * phases,
                target_value_count: images * self.values_per_image(),
            }
        };
        let defines = format_defines([("LANES", lanes), ("CHANNELS", CHANNELS_PER_WORK_ITEM)]);
        let geometry = [
            layer.channel_count,
            layer.input_size,
            layer.stride,
            layer.padding,
            phases,
            phase_step,
            rows,
            pitch,
        ];
        KernelStage::new(
            ("planes.cl", "split_planes"),
            select_work_group_size(capabilities),
            defines,
            geometry,
            extent,
        )
    }
}
