//! Winograd's method, which trades multiplications for transforms. See `winograd.cl`.
//!
//! A strided layer is first split into the phases of its stride. Each phase is then a channel of a
//! layer with no stride and a smaller filter.

use rayon::prelude::*;

use super::planes::PlaneLayout;
use super::product::{MatrixProduct, ProductTile};
use super::toom_cook::{MAX_POINT_COUNT, WinogradTransforms};
use super::{
    ConvLayer, ConvVariant, KernelStage, LaunchExtent, WeightPacking, format_defines,
    select_work_group_size,
};
use crate::bench::conv::detail::ConvAlgorithm;
use crate::bench::conv::layer::FilterTap;
use crate::opencl::Capabilities;

/// With fewer channels or filters in a group, the transforms cost more than the method saves.
const MIN_CHANNEL_COUNT: usize = 16;
/// The minimum factor by which the method must reduce the multiplication count.
const MIN_MULTIPLY_REDUCTION: f64 = 1.8;
/// With more points, the transforms reach under four waves per SIMD on AMD's gfx906.
const MAX_COMPACT_POINT_COUNT: usize = 5;
const MAX_WEIGHT_COUNT: usize = 1 << 26;
/// The output transform amplifies the rounding error of the sum over channels, increasingly with
/// more points. Each pair is a channel limit and the maximum point count that keeps the error near
/// half the `fp32` tolerance.
const MAX_POINTS_BY_DEPTH: [(usize, usize); 2] = [(768, MAX_POINT_COUNT), (4096, 6)];

/// The layer's dimensions for Winograd's method, with the stride's phases as channels.
#[derive(Clone, Copy)]
pub struct WinogradTiling {
    /// The channels of one group.
    pub reduction_length: usize,
    /// The remaining fields are per axis: filter size, output tile size, input patch size, and
    /// tiles per image.
    pub tap_count: usize,
    pub tile_size: usize,
    pub point_count: usize,
    pub tile_count: usize,
}

impl WinogradTiling {
    /// Every tiling of `layer` that is accurate enough.
    pub fn list_for_layer(layer: ConvLayer) -> Vec<Self> {
        let depth = layer.channels_per_group() * PlaneLayout::new_padded(layer).phase_count.pow(2);
        let tap_count = layer.kernel_size.div_ceil(layer.stride);
        let limit = MAX_POINTS_BY_DEPTH
            .into_iter()
            .find(|limit| depth <= limit.0);
        // If the image is smaller than the filter, most weights multiply only padding but still add
        // rounding error.
        let is_supported = layer.dilation == 1 && layer.input_size >= layer.kernel_size;
        let Some((_, max_points)) = limit.filter(|_| is_supported) else {
            return Vec::new();
        };
        (2..=(max_points + 1).saturating_sub(tap_count))
            .map(|tile_size| Self {
                reduction_length: depth,
                tap_count,
                tile_size,
                point_count: tile_size + tap_count - 1,
                tile_count: layer.compute_output_size().div_ceil(tile_size),
            })
            .collect()
    }

    /// The tiling with the fewest multiplications, if the method saves enough.
    fn select_tiling(layer: ConvLayer, max_point_count: usize) -> Option<Self> {
        let best = Self::list_for_layer(layer)
            .into_iter()
            .filter(|tiling| tiling.point_count <= max_point_count)
            .min_by_key(Self::count_multiplies)?;
        (best.reduction_length.min(layer.filters_per_group()) >= MIN_CHANNEL_COUNT
            && best.is_within_weight_limit(&layer)
            && best.compute_multiply_reduction(&layer) >= MIN_MULTIPLY_REDUCTION)
            .then_some(best)
    }

    pub fn is_within_weight_limit(&self, layer: &ConvLayer) -> bool {
        self.point_count.pow(2) * layer.filter_count * self.reduction_length <= MAX_WEIGHT_COUNT
    }

    /// The kernels' definitions of the tile and its transforms.
    pub fn format_defines(&self) -> Vec<(&'static str, String)> {
        let transforms = WinogradTransforms::new(self.tile_size, self.tap_count);
        let mut defines = format_defines([("TILE", self.tile_size), ("POINTS", self.point_count)]);
        defines.extend([
            ("INPUT_MATRIX", format_initializer(&transforms.input_matrix)),
            (
                "OUTPUT_MATRIX",
                format_initializer(&transforms.output_matrix),
            ),
        ]);
        defines
    }

    /// Transforms the weights of `layer` into `[point][filter][channel][phase]`, before `packing`.
    pub fn prepend_weight_transform(
        &self,
        layer: ConvLayer,
        packing: WeightPacking,
    ) -> WeightPacking {
        let filter_matrix = WinogradTransforms::new(self.tile_size, self.tap_count).filter_matrix;
        let planes = PlaneLayout::new_padded(layer);
        WeightPacking {
            value_count: packing.value_count,
            pack_weights: Box::new(move |weights| {
                (packing.pack_weights)(&transform_weights(&planes, &filter_matrix, weights))
            }),
        }
    }

    pub fn create_variant(
        &self,
        layer: ConvLayer,
        name_suffix: &str,
        stages: Vec<KernelStage>,
    ) -> ConvVariant {
        ConvVariant {
            algorithm: ConvAlgorithm::Winograd {
                multiply_reduction: self.compute_multiply_reduction(&layer),
            },
            ..ConvVariant::new_fp32(
                format!("winograd-{0}x{0}{name_suffix}", self.tile_size),
                stages,
            )
        }
    }

    /// Per image and filter.
    fn count_multiplies(&self) -> usize {
        (self.tile_count * self.point_count).pow(2) * self.reduction_length
    }

    pub fn compute_multiply_reduction(&self, layer: &ConvLayer) -> f64 {
        (layer.output_pixel_count() * layer.weights_per_filter()) as f64
            / self.count_multiplies() as f64
    }
}

pub fn create_variant(
    capabilities: &Capabilities,
    layer: ConvLayer,
    product_tile: ProductTile,
) -> Option<ConvVariant> {
    let planes = PlaneLayout::new_padded(layer);
    let tiling = (product_tile.is_compact())
        .then(|| WinogradTiling::select_tiling(layer, MAX_COMPACT_POINT_COUNT))
        .flatten()
        .or_else(|| WinogradTiling::select_tiling(layer, MAX_POINT_COUNT))?;
    let WinogradTiling {
        reduction_length: depth,
        tap_count: taps,
        tile_size: tile,
        point_count: points,
        tile_count: tiles,
    } = tiling;
    let groups = points * points * layer.group_count;
    let filters = layer.filters_per_group();
    let block = select_work_group_size(capabilities);
    let count_blocks = move |images: usize| (images * tiles * tiles).div_ceil(block);
    let planes = planes.with_size(tiles * tile + taps - 1);
    let split_stage = (layer.stride > 1).then(|| planes.create_stage(capabilities));
    let (size, pad) = if split_stage.is_some() {
        (planes.row_count, 0)
    } else {
        (layer.input_size, layer.padding)
    };

    let mut defines = format_defines([("LANES", 1), ("BLOCK", block)]);
    defines.extend(tiling.format_defines());
    let geometry = [
        depth * layer.group_count,
        layer.filter_count,
        size,
        pad,
        layer.compute_output_size(),
        tiles,
        0,
        0,
    ];
    let create_transform_stage = |kernel, channels: usize| {
        KernelStage::new(
            ("winograd.cl", kernel),
            select_work_group_size(capabilities),
            defines.clone(),
            geometry,
            move |images| {
                let patches = count_blocks(images) * block * channels;
                LaunchExtent {
                    image_count: images,
                    work_item_count: patches,
                    target_value_count: patches * points * points,
                }
            },
        )
    };

    let group_stride = depth * block;
    let image_stride = groups * depth * block;
    let product = MatrixProduct {
        group_count: groups,
        filter_count: filters,
        reduction_length: depth,
        output_width: block,
        output_height: 1,
        row_pitch: block,
        group_stride,
        image_stride,
    };
    let product_stage =
        product_tile.create_stage(product, (0..depth).map(|channel| channel * block).collect());
    let multiply = KernelStage {
        weight_packing: product_stage
            .weight_packing
            .map(|packing| tiling.prepend_weight_transform(layer, packing)),
        compute_launch_extent: Box::new(move |images| {
            (product_stage.compute_launch_extent)(count_blocks(images))
        }),
        ..product_stage
    };
    let input_stage = create_transform_stage("transform_input", depth * layer.group_count);
    let output_stage = create_transform_stage("transform_output", layer.filter_count);
    let stages = split_stage
        .into_iter()
        .chain([input_stage, multiply, output_stage]);
    Some(tiling.create_variant(layer, product_tile.name_suffix, stages.collect()))
}

/// A matrix as the contents of a C initializer.
fn format_initializer(matrix: &[Vec<f64>]) -> String {
    matrix
        .iter()
        .flatten()
        .map(|value| format!("{value:?}f"))
        .collect::<Vec<_>>()
        .join(",")
}

/// The transformed weights as `[point][filter][channel][phase]`, rounded once.
fn transform_weights(
    planes: &PlaneLayout,
    filter_matrix: &[Vec<f64>],
    weights: &[f32],
) -> Vec<f32> {
    let PlaneLayout {
        layer,
        phase_count: phases,
        ..
    } = *planes;
    let point_values = layer.filter_count * layer.channels_per_group() * phases * phases;
    let mut transformed = vec![0.0; filter_matrix.len().pow(2) * point_values];
    transformed
        .par_chunks_mut(point_values)
        .enumerate()
        .for_each(|(point, values)| {
            let row = &filter_matrix[point / filter_matrix.len()];
            let column = &filter_matrix[point % filter_matrix.len()];
            let mut phase_coefficients = vec![Vec::new(); phases * phases];
            for (tap, FilterTap { y, x, .. }) in
                layer.iter_taps().take(layer.kernel_size.pow(2)).enumerate()
            {
                let (phase_y, y) = planes.locate_tap(y);
                let (phase_x, x) = planes.locate_tap(x);
                phase_coefficients[phase_y * phases + phase_x].push((tap, row[y] * column[x]));
            }
            for (values, window) in values
                .chunks_mut(phases * phases)
                .zip(weights.chunks(layer.kernel_size.pow(2)))
            {
                for (value, coefficients) in values.iter_mut().zip(&phase_coefficients) {
                    *value = coefficients
                        .iter()
                        .map(|(tap, coefficient)| coefficient * f64::from(window[*tap]))
                        .sum::<f64>() as f32;
                }
            }
        });
    transformed
}
