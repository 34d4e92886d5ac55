//! The 16-bit number formats of the tensor core variants, and the layout of their weights.

use rayon::prelude::*;

use super::chunks::{CHANNELS_PER_STEP, StepTaps};
use super::{AccuracyClass, ConvLayer, ConvVariant, KernelStage, WeightPacking};
use crate::bench::conv::detail::ConvAlgorithm;
use crate::bench::ptx::TensorInstruction;

pub const CHANNELS_PER_OCTET: usize = 8;
/// Tensor cores truncate their sums, which adds about 2e-8 of error per step. More steps would
/// exceed the `fp32` tolerance.
const MAX_SPLIT_PRECISION_STEP_COUNT: usize = 640;

/// See `ptx.h`.
#[derive(Clone, Copy, PartialEq)]
pub enum TensorFormat {
    Fp16,
    SplitBf16,
}

impl TensorFormat {
    pub fn from_class(accuracy_class: AccuracyClass) -> Self {
        match accuracy_class {
            AccuracyClass::Tensor => Self::Fp16,
            AccuracyClass::Fp32 => Self::SplitBf16,
        }
    }

    pub fn part_count(self) -> usize {
        match self {
            Self::Fp16 => 1,
            Self::SplitBf16 => 2,
        }
    }

    /// Each term is a (weight part, input part) product. Small terms come first, so that they are
    /// not truncated against a large sum.
    pub fn list_terms(self) -> &'static [(usize, usize)] {
        match self {
            Self::Fp16 => &[(0, 0)],
            Self::SplitBf16 => &[(1, 0), (0, 1), (0, 0)],
        }
    }

    /// Whether a sum of `step_count` steps stays within the tolerance of the format's class.
    pub fn is_accurate(self, step_count: usize) -> bool {
        self == Self::Fp16 || step_count <= MAX_SPLIT_PRECISION_STEP_COUNT
    }

    pub fn create_variant(
        self,
        instruction: TensorInstruction,
        name_suffix: &str,
        stages: Vec<KernelStage>,
    ) -> ConvVariant {
        let (name, accuracy_class) = match self {
            Self::Fp16 => ("fp16", AccuracyClass::Tensor),
            Self::SplitBf16 => ("3xbf16", AccuracyClass::Fp32),
        };
        ConvVariant {
            name: format!("{instruction}-{name}{name_suffix}"),
            accuracy_class,
            is_pure_opencl_c: false,
            algorithm: ConvAlgorithm::TensorCores {
                product_count: self.list_terms().len(),
            },
            stages,
        }
    }

    /// The 16-bit encoding of one part of `weight`, whose magnitude is at most 1.
    fn encode_weight(self, weight: f32, part_index: usize) -> u32 {
        let bf16 = |value: f32| (value.to_bits() + 0x8000) >> 16;
        match (self, part_index) {
            // The factor moves the exponent to FP16's bias, and makes FP16's subnormals subnormal
            // here too.
            (Self::Fp16, _) => {
                (weight.to_bits() >> 16 & 0x8000)
                    | ((weight.abs() * 2f32.powi(-112)).to_bits() + 0x1000) >> 13
            }
            (Self::SplitBf16, 0) => bf16(weight),
            (Self::SplitBf16, _) => bf16(weight - f32::from_bits(bf16(weight) << 16)),
        }
    }
}

/// Weights as `[group][tile][step][octet][filter][channel]`.
pub struct WeightLayout {
    pub layer: ConvLayer,
    /// The original groups in each group of `layer`. The weights between them are zero.
    pub merged_group_count: usize,
    pub tile_filter_count: usize,
    /// Each step's weight part and taps.
    pub steps: Vec<(usize, StepTaps)>,
}

impl WeightLayout {
    pub fn into_packing(self, format: TensorFormat) -> WeightPacking {
        let tile_count = self
            .layer
            .filters_per_group()
            .div_ceil(self.tile_filter_count);
        let step_length = self.tile_filter_count * CHANNELS_PER_STEP / 2;
        let value_count = self.layer.group_count * tile_count * self.steps.len() * step_length;
        let pack_weights = move |weights: &[f32]| {
            let mut packed = vec![0; value_count];
            packed
                .par_chunks_mut(step_length)
                .enumerate()
                .for_each(|(index, pairs)| {
                    let tile = index / self.steps.len();
                    let (part, taps) = &self.steps[index % self.steps.len()];
                    for (row, pairs) in pairs.chunks_mut(CHANNELS_PER_OCTET / 2).enumerate() {
                        let filter = tile % tile_count * self.tile_filter_count
                            + row % self.tile_filter_count;
                        let encode_tap = |tap: Option<usize>| {
                            tap.and_then(|tap| self.find_weight(tile / tile_count, filter, tap))
                                .map_or(0, |index| format.encode_weight(weights[index], *part))
                        };
                        let taps = &taps[row / self.tile_filter_count * CHANNELS_PER_OCTET..];
                        for (pair, taps) in pairs.iter_mut().zip(taps.chunks(2)) {
                            *pair = encode_tap(taps[0]) | encode_tap(taps[1]) << 16;
                        }
                    }
                });
            packed
        };
        WeightPacking {
            value_count,
            pack_weights: Box::new(pack_weights),
        }
    }

    /// The index in the original layer's weights, or `None` for a zero.
    fn find_weight(&self, group: usize, filter: usize, tap: usize) -> Option<usize> {
        let filter_count = self.layer.filters_per_group();
        let depth = self.layer.weights_per_filter() / self.merged_group_count;
        // A filter beyond the group matches no tap.
        let is_same_group = filter * self.merged_group_count / filter_count == tap / depth;
        is_same_group.then_some((group * filter_count + filter) * depth + tap % depth)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_weights_to_nearest_16_bit_value() {
        let fp16 = [1.0, -0.3, 2f32.powi(-24), 0.0]
            .map(|weight| TensorFormat::Fp16.encode_weight(weight, 0));
        assert_eq!(fp16, [0x3c00, 0xb4cd, 1, 0]);
        let parts = [0, 1]
            .map(|part| f32::from_bits(TensorFormat::SplitBf16.encode_weight(-0.3, part) << 16));
        assert_eq!(parts[0], -0.300_781_25);
        assert!((parts[0] + parts[1] + 0.3).abs() < 2e-6);
    }

    #[test]
    fn merged_groups_have_block_diagonal_weights() {
        let layout = WeightLayout {
            layer: ConvLayer::new_dense(2, 1, 2, 1),
            merged_group_count: 2,
            tile_filter_count: 3,
            steps: vec![(0, std::array::from_fn(|tap| (tap < 2).then_some(tap)))],
        };
        let packed = (layout.into_packing(TensorFormat::Fp16).pack_weights)(&[1.0, -1.0]);
        let mut expected = [0; 24];
        expected[0] = 0x3c00;
        expected[4] = 0xbc00 << 16;
        assert_eq!(packed, expected);
    }
}
