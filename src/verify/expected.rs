//! One expected output, and the error that each of its values allows.

use std::cell::OnceCell;
use std::ops::Range;

use super::magnitude::MagnitudeQuantiles;
use super::sensitivity::Sensitivity;
use super::tolerance::FloatPrecision;
use super::{
    CompareMode, ComparisonRules, HostBuffer, MaxError, Perturbation, Perturber, Tolerance,
};

/// An error passes up to this many standard deviations of measured rounding noise.
const NOISE_FACTOR: f64 = 6.0;
/// Outputs of up to this many values have no extreme outliers, and get a smaller factor.
pub const SMALL_VALUE_COUNT: usize = 64;
const SMALL_NOISE_FACTOR: f64 = 3.5;
/// The rounding of stored values cannot be measured, and is taken as this many epsilons of the
/// median magnitude.
const STORED_ROUNDING_FACTOR: f64 = 16.0;
/// Two correctly rounded evaluations of `origin + update` can differ by this much.
const MIN_ERROR_ULPS: f64 = 2.0;
/// An output is an update of an input if nine in ten values are within this fraction of that
/// input's.
const MAX_UPDATE_FRACTION: f64 = 1.0 / 32.0;
const UPDATE_SAMPLE_COUNT: usize = 512;
const SCAN_BLOCK_LENGTH: usize = 256;
/// Rounding may move one value in this many across a threshold.
const VALUES_PER_UNSTABLE_VALUE: usize = 5000;
/// An output with this many values may have one that is unstable in any case.
const MIN_VALUES_WITH_UNSTABLE_VALUE: usize = 256;

pub(super) struct ExpectedOutput {
    /// With `compare: sum`, the sum alone.
    pub buffer: HostBuffer,
    /// The input that this output differs little from. Tolerances then scale with the difference.
    pub base_input: Option<HostBuffer>,
    /// Of the kernel that produced `buffer`.
    pub sensitivity: Sensitivity,
    /// Whether the values were computed elsewhere, in no more than the output's precision.
    pub has_unknown_rounding: bool,
    /// The number of values before any sum.
    pub value_count: usize,
    /// `None` for integers.
    pub precision: Option<FloatPrecision>,
    comparison_rules: ComparisonRules,
    largest_float_input: Option<HostBuffer>,
    /// Whether all values are small integers, which arithmetic produces without rounding.
    is_exact: bool,
    magnitude_quantiles: OnceCell<MagnitudeQuantiles>,
}

/// The result of comparing every value of one output.
#[derive(Default)]
pub(super) struct ScanResult {
    /// By scalar index, for both wrong and unstable values. Empty if there are none.
    pub mismatch_mask: Vec<bool>,
    pub wrong_count: usize,
    /// Values that differ by more than rounding, where a small change of the inputs changes the
    /// kernel's own result as much. They lie at a threshold, or the computation is chaotic.
    pub unstable_count: usize,
    /// Whether a wrong value is infinite or NaN on either side, which rounding cannot explain.
    pub has_non_finite_error: bool,
    /// Whether a wrong value is close enough that the tested kernel's own rounding might explain
    /// it.
    pub has_possible_rounding: bool,
    /// The largest finite error of a value in `mismatch_mask`, over the median magnitude.
    pub max_scaled_error: f64,
    pub max_error: MaxError,
}

impl ScanResult {
    /// The wrong values, and the unstable ones beyond what rounding explains.
    pub fn failure_count(&self) -> usize {
        let count = self.mismatch_mask.len();
        let max_unstable_count = count / VALUES_PER_UNSTABLE_VALUE
            + usize::from(count >= MIN_VALUES_WITH_UNSTABLE_VALUE);
        self.wrong_count + self.unstable_count.saturating_sub(max_unstable_count)
    }
}

enum ValueStatus {
    Pass,
    Unstable,
    PossibleRounding,
    Wrong,
}

impl ExpectedOutput {
    pub fn new(output: &HostBuffer, inputs: &[HostBuffer], rules: ComparisonRules) -> Self {
        let precision = FloatPrecision::from_scalar(output.element_type.scalar_type);
        let is_exact = precision.is_some_and(|precision| {
            output
                .iter_values()
                .all(|value| value.fract() == 0.0 && value.abs() <= precision.max_exact_integer())
        });
        let float_inputs = inputs
            .iter()
            .filter(|input| input.element_type.scalar_type.is_float());
        let mut expected = Self {
            buffer: output.clone(),
            base_input: None,
            has_unknown_rounding: false,
            value_count: output.value_count(),
            sensitivity: Sensitivity::default(),
            precision,
            comparison_rules: rules,
            largest_float_input: float_inputs.max_by_key(|input| input.bytes.len()).cloned(),
            is_exact,
            magnitude_quantiles: OnceCell::new(),
        };
        if rules.compare_mode == CompareMode::Sum {
            // The partial results were each rounded, even where their sum cancels.
            let norm = output
                .iter_values()
                .map(|value| value * value)
                .sum::<f64>()
                .sqrt();
            expected.buffer = output.to_sum();
            expected.magnitude_quantiles = MagnitudeQuantiles {
                first_decile: norm,
                median: norm,
                is_sparse: false,
            }
            .into();
        } else if precision.is_some() {
            expected.base_input = inputs
                .iter()
                .find(|input| is_update_of(output, input))
                .cloned();
        }
        expected
    }

    /// Converts an output to the form of `buffer`.
    pub fn reduce_output(&self, output: &HostBuffer) -> HostBuffer {
        match self.comparison_rules.compare_mode {
            CompareMode::Elements => output.clone(),
            CompareMode::Sum => output.to_sum(),
        }
    }

    /// Adds a series of outputs, each with the perturbation that produced it, to `sensitivity`.
    pub fn measure_sensitivity(
        &self,
        sensitivity: &mut Sensitivity,
        series: [(Perturbation, &HostBuffer); 5],
    ) {
        let outputs = series.map(|(_, output)| self.reduce_output(output));
        let mut perturber = Perturber::default();
        let base_inputs = self.base_input.as_ref().map(|base_input| {
            series.map(|(perturbation, _)| perturber.apply_to_copy(perturbation, base_input))
        });
        sensitivity.add_series(
            self.buffer.scalar_count(),
            series[0].0.relative_step,
            series[0].0.is_coarse,
            |index| {
                std::array::from_fn(|point| {
                    outputs[point].get_value(index)
                        - base_inputs
                            .as_ref()
                            .map_or(0.0, |base_inputs| base_inputs[point].get_value(index))
                })
            },
        );
    }

    /// `actual` is reduced, and `tested_sensitivity` is the sensitivity of the kernel that produced
    /// it.
    pub fn scan_output(&self, actual: &HostBuffer, tested_sensitivity: &Sensitivity) -> ScanResult {
        let mut scan = ScanResult::default();
        if actual.bytes == self.buffer.bytes {
            return scan;
        }
        let count = actual.scalar_count();
        for block in (0..count)
            .step_by(SCAN_BLOCK_LENGTH)
            .map(|start| start..count.min(start + SCAN_BLOCK_LENGTH))
        {
            if !self.is_within_base_tolerance(actual, block.clone(), scan.max_error.absolute_error)
            {
                self.scan_block(actual, block, tested_sensitivity, &mut scan);
            }
        }
        scan
    }

    /// Whether a block of floats passes on the base tolerance with no new largest error. The
    /// compiler vectorizes this loop, and a search compares gigabytes.
    fn is_within_base_tolerance(
        &self,
        actual: &HostBuffer,
        block: Range<usize>,
        max_error: f64,
    ) -> bool {
        let Some(precision) = self.precision else {
            return false;
        };
        if actual.element_type.scalar_type.size_bytes != 4
            || self.base_input.is_some()
            || !self.comparison_rules.is_automatic()
        {
            return false;
        }
        let [actual, expected] =
            [actual, &self.buffer].map(|buffer| &buffer.bytes.as_chunks::<4>().0[block.clone()]);
        let factor = (precision.base_factor * precision.epsilon) as f32;
        let min_magnitude = self.magnitude_quantiles().first_decile as f32;
        let max_error = max_error as f32;
        actual
            .iter()
            .zip(expected)
            .fold(true, |passes, (actual, expected)| {
                let (actual, expected) =
                    (f32::from_le_bytes(*actual), f32::from_le_bytes(*expected));
                let error = (actual - expected).abs();
                passes
                    & (error <= max_error)
                    & ((error <= factor * expected.abs()) | (error <= factor * min_magnitude))
            })
    }

    fn scan_block(
        &self,
        actual: &HostBuffer,
        block: Range<usize>,
        tested_sensitivity: &Sensitivity,
        scan: &mut ScanResult,
    ) {
        for index in block.filter(|index| !actual.is_padding(*index)) {
            let Some(error) = self.compute_absolute_error(actual, index) else {
                continue;
            };
            let status = self.classify_error(index, error, tested_sensitivity);
            if matches!(status, ValueStatus::Pass | ValueStatus::Unstable)
                && error > scan.max_error.absolute_error
            {
                let expected = self.buffer.get_value(index);
                scan.max_error.absolute_error = error;
                scan.max_error.expected_value = expected;
                scan.max_error.scalar_index = index;
            }
            match status {
                ValueStatus::Pass => continue,
                ValueStatus::Unstable => scan.unstable_count += 1,
                ValueStatus::PossibleRounding | ValueStatus::Wrong => scan.wrong_count += 1,
            }
            scan.has_possible_rounding |= matches!(status, ValueStatus::PossibleRounding);
            scan.has_non_finite_error |= !error.is_finite();
            scan.max_scaled_error = scan
                .max_scaled_error
                .max(error / self.magnitude_quantiles().median);
            scan.mismatch_mask.resize(actual.scalar_count(), false);
            scan.mismatch_mask[index] = true;
        }
    }

    /// Like a [`Self::scan_output`] without errors, but returns at the first wrong value.
    pub fn accepts_output(&self, actual: &HostBuffer, tested_sensitivity: &Sensitivity) -> bool {
        let actual = self.reduce_output(actual);
        let passes = |index| {
            self.compute_absolute_error(&actual, index)
                .is_none_or(|error| {
                    matches!(
                        self.classify_error(index, error, tested_sensitivity),
                        ValueStatus::Pass
                    )
                })
        };
        actual.has_same_layout(&self.buffer) && actual.iter_value_indices().all(passes)
    }

    /// `None` for equal values.
    #[inline]
    fn compute_absolute_error(&self, actual: &HostBuffer, index: usize) -> Option<f64> {
        let scalar = actual.element_type.scalar_type;
        if !scalar.is_float() {
            let error = scalar.decode_integer(actual.scalar_bytes(index))
                - scalar.decode_integer(self.buffer.scalar_bytes(index));
            return (error != 0).then_some(error.abs() as f64);
        }
        let (actual, expected) = (actual.get_value(index), self.buffer.get_value(index));
        (actual != expected && !(actual.is_nan() && expected.is_nan()))
            .then(|| (actual - expected).abs())
    }

    fn classify_error(
        &self,
        index: usize,
        error: f64,
        tested_sensitivity: &Sensitivity,
    ) -> ValueStatus {
        let expected = self.buffer.get_value(index);
        let fixed_point_tolerance = self.comparison_rules.fixed_point_tolerance;
        let max_allowed_error = match (self.comparison_rules.tolerance, &self.precision) {
            _ if !error.is_finite() => return ValueStatus::Wrong,
            (Tolerance::Automatic, Some(precision)) => {
                return self.classify_rounding_error(index, error, precision, tested_sensitivity);
            }
            (Tolerance::Scaled(fraction), Some(_)) => {
                fraction * expected.abs().max(self.magnitude_quantiles().median)
            }
            (
                Tolerance::Explicit {
                    relative,
                    absolute,
                    ulp,
                },
                Some(precision),
            ) => absolute + relative * expected.abs() + ulp * precision.compute_ulp(expected),
            (_, None)
                if fixed_point_tolerance > 0.0
                    && self.buffer.element_type.scalar_type.size_bytes == 8 =>
            {
                fixed_point_tolerance * expected.abs().max(self.magnitude_quantiles().median)
            }
            (Tolerance::Explicit { absolute, .. }, None) => absolute,
            (_, None) => 0.0,
        };
        if error <= max_allowed_error {
            ValueStatus::Pass
        } else {
            ValueStatus::Wrong
        }
    }

    fn classify_rounding_error(
        &self,
        index: usize,
        error: f64,
        precision: &FloatPrecision,
        tested_sensitivity: &Sensitivity,
    ) -> ValueStatus {
        let epsilon = precision.epsilon;
        let expected = self.buffer.get_value(index);
        let magnitude = self.get_magnitude(index);
        let min_error =
            (MIN_ERROR_ULPS * precision.compute_ulp(expected)).max(precision.underflow_threshold);
        if error <= min_error.max(precision.base_factor * epsilon * magnitude) {
            return ValueStatus::Pass;
        }
        let MagnitudeQuantiles {
            first_decile,
            median,
            ..
        } = self.magnitude_quantiles();
        // The conditioning is taken from the tested kernel only if there is no reference kernel to
        // measure.
        let conditioning = if self.sensitivity.is_measured() {
            &self.sensitivity
        } else {
            tested_sensitivity
        };
        let slope = conditioning.get_slope(index);
        let is_unmeasurable =
            conditioning.is_measured() && !conditioning.is_responsive && !self.is_exact;
        let base_factor = if is_unmeasurable {
            precision.max_rounding_factor
        } else {
            precision.base_factor
        };
        // Both kernels read the same inputs exactly, so a value that is far more sensitive than the
        // output is large, as with a difference of close inputs, gets only a few ULPs of them.
        let bounded_slope = slope.min(2.0 * first_decile);
        let input_error =
            (precision.sensitivity_factor * bounded_slope).max(precision.input_factor * slope);
        let mut smooth_error = base_factor * magnitude.max(first_decile) + input_error;
        if self.has_unknown_rounding && self.base_input.is_none() {
            smooth_error = smooth_error.max(STORED_ROUNDING_FACTOR * median);
        }
        let max_rounding =
            precision.max_rounding_factor * epsilon * (expected.abs().max(median) + slope);
        // An intermediate value can be too large to respond at one element, and still show its
        // noise at the others.
        let noise_factor = if self.buffer.scalar_count() <= SMALL_VALUE_COUNT {
            SMALL_NOISE_FACTOR
        } else {
            NOISE_FACTOR
        };
        let common_noise = self
            .sensitivity
            .common_noise
            .max(tested_sensitivity.common_noise);
        let noise = (self.sensitivity.rounding_noise(index)
            + tested_sensitivity.rounding_noise(index))
        .max(2.0 * common_noise);
        if error <= (epsilon * smooth_error).max(max_rounding.min(noise_factor * noise)) {
            ValueStatus::Pass
        } else if error <= noise_factor * conditioning.rounding_noise(index) {
            ValueStatus::Unstable
        } else if error <= max_rounding {
            ValueStatus::PossibleRounding
        } else {
            ValueStatus::Wrong
        }
    }

    /// The magnitude of the expected value, or of its update.
    #[inline]
    fn get_magnitude(&self, index: usize) -> f64 {
        (self.buffer.get_value(index)
            - self
                .base_input
                .as_ref()
                .map_or(0.0, |base_input| base_input.get_value(index)))
        .abs()
    }

    /// The first decile is that of the updates, and the median that of the values.
    fn magnitude_quantiles(&self) -> MagnitudeQuantiles {
        *self.magnitude_quantiles.get_or_init(|| {
            let mut magnitudes = self.measure_magnitudes(|index| self.buffer.get_value(index));
            if self.base_input.is_some() {
                magnitudes.first_decile = self
                    .measure_magnitudes(|index| self.get_magnitude(index))
                    .first_decile;
            }
            magnitudes
        })
    }

    /// A few large values among zeros must not set the tolerance of the zeros, so the inputs' size
    /// bounds theirs.
    fn measure_magnitudes(&self, get_value: impl Fn(usize) -> f64) -> MagnitudeQuantiles {
        let mut magnitudes = MagnitudeQuantiles::from_values(self.buffer.scalar_count(), get_value);
        if magnitudes.is_sparse {
            let measure = |input: &HostBuffer| {
                MagnitudeQuantiles::from_values(input.scalar_count(), |index| {
                    input.get_value(index)
                })
            };
            let bound = self
                .largest_float_input
                .as_ref()
                .map(measure)
                .filter(|input| !input.is_sparse);
            let bound = bound.map_or(1.0, |input| input.median);
            magnitudes.first_decile = magnitudes.first_decile.min(bound);
            magnitudes.median = magnitudes.median.min(bound);
        }
        magnitudes
    }
}

fn is_update_of(output: &HostBuffer, input: &HostBuffer) -> bool {
    // An exact copy is the expected result of a round trip, such as a transform and its inverse.
    if !output.has_same_layout(input) || output.bytes == input.bytes {
        return false;
    }
    let stride = (output.scalar_count() / UPDATE_SAMPLE_COUNT) | 1;
    // Zeros are excluded: a mostly zero output is not an update of its zero fill.
    let indices = (0..output.scalar_count())
        .step_by(stride)
        .filter(|index| output.get_value(*index).is_normal());
    let is_close = |index: &usize| {
        (output.get_value(*index) - input.get_value(*index)).abs()
            <= MAX_UPDATE_FRACTION * output.get_value(*index).abs()
    };
    10 * indices.clone().filter(is_close).count() > 9 * indices.count()
}
