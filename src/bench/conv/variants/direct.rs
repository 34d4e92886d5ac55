//! Direct convolution, for groups with few filters. See `direct.cl`.

use bytemuck::cast_slice;

use super::{
    ConvLayer, ConvVariant, KernelStage, LaunchExtent, WeightPacking, format_defines,
    select_work_group_size,
};
use crate::opencl::{Capabilities, DeviceKind};

/// With more filters in a group, a tiled product reuses the input better.
const MAX_FILTER_COUNT: usize = 4;
/// Bounds the kernel size, stride, dilation and padding. The kernel unrolls the whole window.
const MAX_WINDOW_PARAMETER: usize = 7;
/// A GPU unrolls one column of a larger window at a time.
const MAX_GPU_WINDOW_SIZE: usize = 31;
const ROWS_PER_WORK_ITEM: usize = 8;

pub fn create_variant(capabilities: &Capabilities, layer: ConvLayer) -> Option<ConvVariant> {
    let ConvLayer {
        input_size: size,
        kernel_size: kernel,
        stride,
        padding: pad,
        dilation,
        group_count: groups,
        ..
    } = layer;
    let is_small_window = kernel.max(stride).max(dilation).max(pad) <= MAX_WINDOW_PARAMETER;
    let is_gpu_window = capabilities.kind == DeviceKind::Gpu
        && layer.compute_window_size() <= MAX_GPU_WINDOW_SIZE
        && stride <= MAX_WINDOW_PARAMETER;
    if layer.filters_per_group() > MAX_FILTER_COUNT || !(is_small_window || is_gpu_window) {
        return None;
    }
    let output_size = layer.compute_output_size();
    let macro_values = [
        ("LANES", 1),
        ("ROWS", ROWS_PER_WORK_ITEM),
        ("KERNEL", kernel),
        ("TAP_COLUMNS", if is_small_window { kernel } else { 1 }),
        ("STRIDE", stride),
        ("DILATION", dilation),
    ];
    let geometry = [
        groups,
        layer.channels_per_group(),
        layer.filters_per_group(),
        size,
        pad,
        output_size,
        0,
        0,
    ];
    let extent = move |images| {
        let strip_count = images * layer.filter_count * output_size.div_ceil(ROWS_PER_WORK_ITEM);
        LaunchExtent {
            image_count: images,
            work_item_count: strip_count * output_size,
            target_value_count: images * layer.output_value_count(),
        }
    };
    let stage = KernelStage {
        weight_packing: Some(WeightPacking {
            value_count: layer.weight_count(),
            pack_weights: Box::new(|weights| cast_slice(weights).to_vec()),
        }),
        ..KernelStage::new(
            ("direct.cl", "convolve"),
            select_work_group_size(capabilities),
            format_defines(macro_values),
            geometry,
            extent,
        )
    };
    Some(ConvVariant::new_fp32("direct".into(), vec![stage]))
}
