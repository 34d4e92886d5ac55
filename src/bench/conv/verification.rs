//! Random test data, and verification of every output against fp64 at a fraction of the
//! convolution's cost.
//!
//! Convolution is linear in its filters, so a random linear combination of output planes must equal
//! the convolution with the same combination of filters, which costs as much as one filter. The
//! combination preserves the expected relative L2 error.

use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use super::layer::FilterTap;
use super::{AccuracyClass, ConvLayer, ConvWorkload};
use crate::outcome::Failure;

/// Combinations are narrowed until there are this many sums, for a stable error estimate.
const MIN_SUM_COUNT: usize = 4096;
/// A few outputs can all be near zero by chance, so the reference norm is at least the expected
/// norm of up to this many sums.
const NORM_FLOOR_SUM_COUNT: usize = 64;
/// The maximum error of a single sum, in tolerances. It detects one wrong output among millions.
const OUTLIER_TOLERANCE_FACTOR: f64 = 20.0;
/// The mean square of the product of two values uniformly distributed in [-1, 1].
const PRODUCT_MEAN_SQUARE: f64 = 1.0 / 9.0;

/// The weights and inputs of one run. Inputs are regenerated on demand, so the host never stores a
/// whole batch.
pub struct ConvInputs {
    /// Layout: `[filter][channel][row][column]`.
    pub weights: Vec<f32>,
    seed: u64,
}

impl ConvInputs {
    pub fn generate_random(layer: &ConvLayer) -> Self {
        Self::from_seed(layer, rand::random())
    }

    /// Image `i` uses `seed + i`, the weights `seed - 1`, and the combination coefficients `seed -
    /// 2`.
    fn from_seed(layer: &ConvLayer, seed: u64) -> Self {
        let mut weights = vec![0.0; layer.weight_count()];
        fill_with_random_values(seed.wrapping_sub(1), 1.0, &mut weights);
        Self { weights, seed }
    }

    pub fn fill_image(&self, image_index: usize, input_scale: f32, values: &mut [f32]) {
        fill_with_random_values(
            self.seed.wrapping_add(image_index as u64),
            input_scale,
            values,
        );
    }
}

fn fill_with_random_values(seed: u64, scale: f32, values: &mut [f32]) {
    let mut generator = SmallRng::seed_from_u64(seed);
    for value in values {
        *value = generator.random::<i32>() as f32 / i32::MAX as f32 * scale;
    }
}

/// The fp64 reference values of one batch.
pub struct ReferenceOutput {
    layer: ConvLayer,
    /// The filter range of each linear combination. A range lies within one group.
    combination_ranges: Vec<Range<usize>>,
    /// Each filter's coefficient in its combination. None is near zero, so every filter is
    /// verified.
    coefficients: Vec<f64>,
    /// Layout: `[image][combination][pixel]`.
    weighted_sums: Vec<Vec<f64>>,
}

/// The accumulated error of some images against the reference.
#[derive(Clone, Copy, Default)]
pub struct Residual {
    error_square_sum: f64,
    reference_square_sum: f64,
    max_absolute_error: f64,
}

impl Residual {
    pub fn merge(self, other: Self) -> Self {
        Self {
            error_square_sum: self.error_square_sum + other.error_square_sum,
            reference_square_sum: self.reference_square_sum + other.reference_square_sum,
            max_absolute_error: self.max_absolute_error.max(other.max_absolute_error),
        }
    }
}

impl ReferenceOutput {
    pub fn new(workload: ConvWorkload, data: &ConvInputs) -> Self {
        let layer = workload.layer;
        let combination_ranges = create_combinations(workload);
        let mut coefficients = vec![0.0; layer.filter_count];
        let mut generator = SmallRng::seed_from_u64(data.seed.wrapping_sub(2));
        let mut filters = vec![vec![0.0; layer.weights_per_filter()]; combination_ranges.len()];
        for (combination, combined_filter) in combination_ranges.iter().zip(&mut filters) {
            for filter in combination.clone() {
                let sign = if generator.random() { 1.0 } else { -1.0 };
                coefficients[filter] =
                    sign * generator.random_range(0.75..1.25) / (combination.len() as f64).sqrt();
                add_scaled_values(
                    combined_filter,
                    coefficients[filter],
                    &data.weights[filter * layer.weights_per_filter()..],
                );
            }
        }
        let compute_image_sums = |image| {
            let mut input = vec![0.0; layer.input_value_count()];
            data.fill_image(image, 1.0, &mut input);
            let mut sums = vec![0.0; combination_ranges.len() * layer.output_pixel_count()];
            for ((plane, combination), filter) in sums
                .chunks_mut(layer.output_pixel_count())
                .zip(&combination_ranges)
                .zip(&filters)
            {
                let group = combination.start / layer.filters_per_group();
                convolve_plane(
                    &layer,
                    &input[group * layer.input_value_count() / layer.group_count..],
                    filter,
                    plane,
                );
            }
            sums
        };
        let weighted_sums = (0..workload.batch_size)
            .into_par_iter()
            .map(compute_image_sums)
            .collect();
        Self {
            layer,
            combination_ranges,
            coefficients,
            weighted_sums,
        }
    }

    /// The host memory required by the reference values.
    pub fn compute_host_bytes(workload: ConvWorkload) -> u64 {
        (size_of::<f64>()
            * workload.batch_size
            * create_combinations(workload).len()
            * workload.layer.output_pixel_count()) as u64
    }

    /// Compares complete output images, starting at `first_image_index`, whose inputs were
    /// multiplied by `input_scale`.
    pub fn compare_outputs(
        &self,
        first_image_index: usize,
        outputs: &[f32],
        input_scale: f32,
    ) -> Residual {
        let pixels = self.layer.output_pixel_count();
        let compare_image = |(output, sums): (&[f32], &Vec<f64>)| {
            let mut residual = Residual::default();
            let mut errors = Vec::new();
            for (combination, expected) in self.combination_ranges.iter().zip(sums.chunks(pixels)) {
                expected.clone_into(&mut errors);
                for filter in combination.clone() {
                    add_scaled_values(
                        &mut errors,
                        -self.coefficients[filter] / f64::from(input_scale),
                        &output[filter * pixels..],
                    );
                }
                for (error, expected) in errors.iter().zip(expected) {
                    let error_square_sum = error * error;
                    let reference_square_sum = expected * expected;
                    residual = residual.merge(Residual {
                        error_square_sum,
                        reference_square_sum,
                        max_absolute_error: error.abs(),
                    });
                }
            }
            residual
        };
        let images = outputs
            .par_chunks(self.layer.output_value_count())
            .zip(&self.weighted_sums[first_image_index..]);
        images
            .map(compare_image)
            .reduce(Residual::default, Residual::merge)
    }

    /// Returns the relative L2 error of the batch, if it is within the tolerance of
    /// `accuracy_class`.
    pub fn check_tolerance(
        &self,
        residual: Residual,
        accuracy_class: AccuracyClass,
    ) -> Result<f64, Failure> {
        let expected_square = self.layer.weights_per_filter() as f64 * PRODUCT_MEAN_SQUARE;
        let sum_count: usize = self.weighted_sums.iter().map(Vec::len).sum();
        let reference_square_sum = residual
            .reference_square_sum
            .max(sum_count.min(NORM_FLOOR_SUM_COUNT) as f64 * expected_square);
        let error = (residual.error_square_sum / reference_square_sum).sqrt();
        let max_error = residual.max_absolute_error / expected_square.sqrt();
        let tolerance = accuracy_class.max_relative_error();
        if !error.is_finite() {
            Err(Failure::wrong(
                "output contains unwritten or non-finite values",
            ))
        } else if error > tolerance {
            Err(Failure::wrong(format!(
                "relative L2 error {error:.1e} exceeds the {} tolerance {tolerance:.0e}",
                accuracy_class.name()
            )))
        } else if max_error > OUTLIER_TOLERANCE_FACTOR * tolerance {
            Err(Failure::wrong(format!(
                "outlier in output: maximum error is {max_error:.1e} of the RMS value, \
                 limit {:.0e}",
                OUTLIER_TOLERANCE_FACTOR * tolerance
            )))
        } else {
            Ok(error)
        }
    }
}

fn create_combinations(
    ConvWorkload {
        layer,
        batch_size: batch,
    }: ConvWorkload,
) -> Vec<Range<usize>> {
    let filters = layer.filters_per_group();
    let width = (batch * layer.output_value_count() / MIN_SUM_COUNT).clamp(1, filters);
    let split_group = |first: usize| {
        let end = first + filters;
        (first..end)
            .step_by(width)
            .map(move |start| start..end.min(start + width))
    };
    (0..layer.filter_count)
        .step_by(filters)
        .flat_map(split_group)
        .collect()
}

fn add_scaled_values(sums: &mut [f64], factor: f64, values: &[f32]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += factor * f64::from(*value);
    }
}

/// Direct convolution of one group's channels with one filter.
fn convolve_plane(layer: &ConvLayer, input: &[f32], filter: &[f64], plane: &mut [f64]) {
    let ConvLayer {
        input_size: size,
        stride,
        padding: pad,
        dilation,
        ..
    } = *layer;
    let output_size = layer.compute_output_size();
    // The output indices along one axis for which `tap` is inside the image.
    let find_valid_outputs = |tap: usize| {
        let find_first_output = |position: usize| {
            position
                .saturating_sub(tap * dilation)
                .div_ceil(stride)
                .min(output_size)
        };
        find_first_output(pad)..find_first_output(pad + size)
    };
    for (
        FilterTap {
            channel_index: channel,
            y: tap_y,
            x: tap_x,
        },
        weight,
    ) in layer.iter_taps().zip(filter)
    {
        let columns = find_valid_outputs(tap_x);
        for y in find_valid_outputs(tap_y) {
            let row = &input[(channel * size + y * stride + tap_y * dilation - pad) * size..];
            let sums = &mut plane[y * output_size..];
            for x in columns.clone() {
                sums[x] += weight * f64::from(row[x * stride + tap_x * dilation - pad]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reference and the correct outputs for one image.
    fn compute_reference_outputs(layer: ConvLayer) -> (ReferenceOutput, Vec<f32>) {
        let data = ConvInputs::from_seed(&layer, 7);
        let mut input = vec![0.0; layer.input_value_count()];
        data.fill_image(0, 1.0, &mut input);
        let mut outputs = vec![0.0; layer.output_value_count()];
        for (plane, filter) in outputs
            .chunks_mut(layer.output_pixel_count())
            .zip(data.weights.chunks(layer.weights_per_filter()))
        {
            convolve_plane(
                &layer,
                &input,
                &filter
                    .iter()
                    .map(|&weight| weight.into())
                    .collect::<Vec<_>>(),
                plane,
            );
        }
        (
            ReferenceOutput::new(
                ConvWorkload {
                    layer,
                    batch_size: 1,
                },
                &data,
            ),
            outputs.iter().map(|&sum| sum as f32).collect(),
        )
    }

    #[test]
    fn direct_convolution_matches_known_values() {
        let layer = ConvLayer {
            stride: 2,
            padding: 1,
            dilation: 2,
            ..ConvLayer::new_dense(1, 4, 1, 2)
        };
        let input: Vec<f32> = (1..=16u8).map(f32::from).collect();
        let mut plane = [0.0; 4];
        convolve_plane(&layer, &input, &[1000.0, 100.0, 10.0, 1.0], &mut plane);
        assert_eq!(plane, [6.0, 68.0, 614.0, 6956.0]);
    }

    #[test]
    fn estimates_relative_l2_error() {
        let (reference, outputs) = compute_reference_outputs(ConvLayer::new_dense(8, 66, 32, 3));
        let mut generator = SmallRng::seed_from_u64(1);
        let noisy: Vec<f32> = outputs
            .iter()
            .map(|sum| sum * if generator.random() { 1.0005 } else { 0.9995 })
            .collect();
        let residual = reference.compare_outputs(0, &noisy, 1.0);
        assert!(
            (reference
                .check_tolerance(residual, AccuracyClass::Tensor)
                .unwrap()
                / 5e-4
                - 1.0)
                .abs()
                < 0.2
        );
        assert!(
            reference
                .check_tolerance(residual, AccuracyClass::Fp32)
                .unwrap_err()
                .message
                .contains("fp32 tolerance 2e-5")
        );
    }

    #[test]
    fn detects_single_wrong_output() {
        let (reference, mut outputs) =
            compute_reference_outputs(ConvLayer::new_dense(4, 256, 32, 1));
        let verify = |outputs: &[f32]| {
            reference.check_tolerance(
                reference.compare_outputs(0, outputs, 1.0),
                AccuracyClass::Tensor,
            )
        };
        assert!(verify(&outputs).unwrap() < 1e-7);
        outputs[1_234_567] += 0.3;
        assert!(
            verify(&outputs)
                .unwrap_err()
                .message
                .contains("outlier in output")
        );
        outputs[1_234_567] = f32::NAN;
        assert!(verify(&outputs).unwrap_err().message.contains("unwritten"));
    }
}
