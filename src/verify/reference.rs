//! Compares all outputs of a run with the expected ones, measuring rounding only when the first
//! comparison fails.

use std::cell::OnceCell;

use super::expected::{ExpectedOutput, SMALL_VALUE_COUNT, ScanResult};
use super::perturbation::{SERIES_OFFSETS, is_perturbable};
use super::sensitivity::Sensitivity;
use super::tolerance::FloatPrecision;
use super::{
    CompareMode, ComparisonRules, HostBuffer, MaxError, Mismatch, MismatchKind, Perturbation,
    UnverifiedReason,
};

/// A round is a fine and a coarse series. One can underestimate a value's noise, so more follow
/// while the failure count falls.
const MAX_ROUND_COUNT: usize = 6;
const MAX_SMALL_ROUND_COUNT: usize = 3;
/// Up to this many wrong values get every round. More must fall by [`MIN_PROGRESS`] with each.
const SMALL_FAILURE_COUNT: usize = 8;
const MIN_FAILURE_REDUCTION_FRACTION: f64 = 0.25;
/// The step of a fine series, in ULPs of the least precise input.
pub(super) const FINE_STEP_ULPS: f64 = 16.0;
const MAX_PERTURBATION_STEP: f64 = 1.0 / 32.0;

pub type OutputComparison = Result<MaxError, Box<Mismatch>>;

/// Which kernel to run on perturbed inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelSide {
    Reference,
    Tested,
}

type PerturbedRunner<'a, E> =
    dyn FnMut(KernelSide, Perturbation) -> Result<Vec<HostBuffer>, E> + 'a;

pub struct ReferenceOutputs {
    expected_outputs: Vec<ExpectedOutput>,
    inputs: Vec<HostBuffer>,
    comparison_rules: ComparisonRules,
    /// Whether a kernel produced the outputs and can run again.
    has_reference_kernel: bool,
    /// The series measured on that kernel. Later comparisons reuse them.
    series_count: usize,
    /// Cleared by each new series, which can widen the tolerance.
    unverified_reason: OnceCell<Option<UnverifiedReason>>,
}

impl ReferenceOutputs {
    /// `inputs` are the initial contents of the buffers and scalars that have any.
    pub fn new(
        outputs: &[HostBuffer],
        inputs: Vec<HostBuffer>,
        comparison_rules: ComparisonRules,
        has_reference_kernel: bool,
    ) -> Self {
        let expected_outputs = outputs
            .iter()
            .map(|output| ExpectedOutput::new(output, &inputs, comparison_rules))
            .collect();
        Self {
            expected_outputs,
            inputs,
            comparison_rules,
            has_reference_kernel,
            series_count: 0,
            unverified_reason: OnceCell::new(),
        }
    }

    /// Allows for rounding in the expected values of an output, which no kernel can be run to
    /// measure.
    pub fn assume_rounding(&mut self, output_name: &str) {
        for output in self
            .expected_outputs
            .iter_mut()
            .filter(|output| output.buffer.name == output_name)
        {
            output.has_unknown_rounding = true;
        }
    }

    /// `None` also if outputs are compared by their sums.
    pub fn find_expected_output(&self, name: &str) -> Option<&HostBuffer> {
        if self.comparison_rules.compare_mode != CompareMode::Elements {
            return None;
        }
        let mut buffers = self.expected_outputs.iter().map(|output| &output.buffer);
        buffers.find(|buffer| buffer.name == name)
    }

    /// Whether every output is bitwise equal to the expected one.
    pub fn is_identical(&self, outputs: &[HostBuffer]) -> bool {
        self.comparison_rules.compare_mode == CompareMode::Elements
            && self.expected_outputs.iter().all(|expected| {
                find_output(outputs, expected)
                    .is_some_and(|actual| actual.bytes == expected.buffer.bytes)
            })
    }

    /// Outputs are matched by name, and the caller has checked their types and sizes. An error
    /// comes from `rerun`, and this reference must then be dropped.
    pub fn compare_outputs<E>(
        &mut self,
        outputs: &[HostBuffer],
        rerun: &mut PerturbedRunner<E>,
    ) -> Result<OutputComparison, E> {
        let actual: Vec<Option<HostBuffer>> = self
            .expected_outputs
            .iter()
            .map(|expected| Some(expected.reduce_output(find_output(outputs, expected)?)))
            .collect();
        let mut tested_sensitivities = vec![Sensitivity::default(); self.expected_outputs.len()];
        let mut scans = self.scan_outputs(&actual, &tested_sensitivities);
        let is_small = actual
            .iter()
            .flatten()
            .map(HostBuffer::value_count)
            .sum::<usize>()
            <= SMALL_VALUE_COUNT;
        let round_count = if is_small {
            MAX_SMALL_ROUND_COUNT
        } else {
            MAX_ROUND_COUNT
        };
        let mut previous_count = count_failures(&scans);
        for series_index in 0..2 * round_count {
            if count_failures(&scans) == 0 || !self.may_be_rounding(&scans) {
                break;
            }
            if self.has_reference_kernel && self.series_count <= series_index {
                let mut measured: Vec<Sensitivity> = self
                    .expected_outputs
                    .iter_mut()
                    .map(|output| std::mem::take(&mut output.sensitivity))
                    .collect();
                let value_count = self
                    .expected_outputs
                    .iter()
                    .map(|output| output.value_count)
                    .sum();
                self.measure_series(
                    KernelSide::Reference,
                    series_index,
                    value_count,
                    &mut measured,
                    rerun,
                )?;
                for (output, sensitivity) in self.expected_outputs.iter_mut().zip(measured) {
                    output.sensitivity = sensitivity;
                }
                self.series_count += 1;
                self.unverified_reason.take();
                scans = self.scan_outputs(&actual, &tested_sensitivities);
            }
            if !self.has_reference_kernel || scans.iter().any(|scan| scan.has_possible_rounding) {
                let value_count = outputs.iter().map(HostBuffer::value_count).sum();
                self.measure_series(
                    KernelSide::Tested,
                    series_index,
                    value_count,
                    &mut tested_sensitivities,
                    rerun,
                )?;
                scans = self.scan_outputs(&actual, &tested_sensitivities);
            }
            if is_coarse(series_index) {
                let count = count_failures(&scans);
                if count > SMALL_FAILURE_COUNT
                    && count as f64 > (1.0 - MIN_FAILURE_REDUCTION_FRACTION) * previous_count as f64
                {
                    break;
                }
                previous_count = count;
            }
        }
        Ok(self.build_comparison(actual, scans))
    }

    /// Whether `outputs` pass with what has been measured so far.
    pub fn accepts_outputs(&self, outputs: &[HostBuffer]) -> bool {
        let tested_sensitivities = Sensitivity::default();
        self.expected_outputs.iter().all(|expected| {
            find_output(outputs, expected)
                .is_some_and(|actual| expected.accepts_output(actual, &tested_sensitivities))
        })
    }

    /// Why a pass would not verify the kernel, if there is a reason.
    pub fn find_unverified_reason(&self) -> Option<UnverifiedReason> {
        self.unverified_reason
            .get_or_init(|| self.compute_unverified_reason())
            .clone()
    }

    fn compute_unverified_reason(&self) -> Option<UnverifiedReason> {
        let tested_sensitivities = Sensitivity::default();
        let is_output = |input: &HostBuffer| {
            self.expected_outputs
                .iter()
                .any(|output| output.buffer.name == input.name)
        };
        if self.accepts_outputs(&self.inputs) {
            return Some(UnverifiedReason::NoOpPasses);
        }
        if self
            .expected_outputs
            .iter()
            .all(|output| output.buffer.iter_values().all(f64::is_nan))
        {
            return Some(UnverifiedReason::AllNan);
        }
        self.expected_outputs.iter().find_map(|output| {
            let origin = output.base_input.as_ref()?;
            let hides_update = output.accepts_output(origin, &tested_sensitivities);
            hides_update.then(|| match is_output(origin) {
                true => UnverifiedReason::NoOpPasses,
                false => UnverifiedReason::CopyPasses {
                    input_name: origin.name.clone(),
                },
            })
        })
    }

    fn scan_outputs(
        &self,
        actual: &[Option<HostBuffer>],
        tested_sensitivities: &[Sensitivity],
    ) -> Vec<ScanResult> {
        let scan_output = |((expected, actual), tested_sensitivities): (
            (&ExpectedOutput, &Option<HostBuffer>),
            _,
        )| {
            actual
                .as_ref()
                .map_or_default(|actual| expected.scan_output(actual, tested_sensitivities))
        };
        self.expected_outputs
            .iter()
            .zip(actual)
            .zip(tested_sensitivities)
            .map(scan_output)
            .collect()
    }

    fn may_be_rounding(&self, scans: &[ScanResult]) -> bool {
        let may_be_rounding_error = |(output, scan): (&ExpectedOutput, &ScanResult)| {
            scan.failure_count() == 0 || (output.precision.is_some() && !scan.has_non_finite_error)
        };
        self.comparison_rules.is_automatic()
            && self
                .expected_outputs
                .iter()
                .zip(scans)
                .all(may_be_rounding_error)
    }

    fn measure_series<E>(
        &self,
        side: KernelSide,
        series_index: usize,
        output_value_count: usize,
        sensitivities: &mut [Sensitivity],
        rerun: &mut PerturbedRunner<E>,
    ) -> Result<(), E> {
        let seed = series_index as u64;
        let is_coarse = is_coarse(series_index);
        let step = self.select_perturbation_step(is_coarse, output_value_count);
        let perturbations = SERIES_OFFSETS.map(|offset| Perturbation {
            seed,
            relative_step: step,
            is_coarse,
            series_offset: offset,
        });
        // The centre runs again too: a result from another device, or from a run that raced, would
        // count as noise.
        let runs: Vec<Vec<HostBuffer>> = perturbations
            .iter()
            .map(|perturbation| rerun(side, *perturbation))
            .collect::<Result<_, E>>()?;
        for (expected, sensitivity) in self.expected_outputs.iter().zip(sensitivities) {
            let outputs: Vec<&HostBuffer> = runs
                .iter()
                .filter_map(|run| find_output(run, expected))
                .collect();
            if expected.precision.is_some() && outputs.len() == SERIES_OFFSETS.len() {
                expected.measure_sensitivity(
                    sensitivity,
                    std::array::from_fn(|point| (perturbations[point], outputs[point])),
                );
            }
        }
        Ok(())
    }

    /// A coarse step is that of the most precise output. In a long sum a term must move by an ULP
    /// of the total to change the rounding, so the step grows with the number of inputs for each
    /// output.
    fn select_perturbation_step(&self, is_coarse: bool, output_value_count: usize) -> f64 {
        let inputs = self.inputs.iter().filter(|input| is_perturbable(input));
        let epsilons = inputs.clone().filter_map(|input| {
            Some(FloatPrecision::from_scalar(input.element_type.scalar_type)?.epsilon)
        });
        let fine_step = FINE_STEP_ULPS * epsilons.fold(f64::EPSILON, f64::max);
        if !is_coarse {
            return fine_step;
        }
        let term_count =
            inputs.map(HostBuffer::value_count).max().unwrap_or(0) / output_value_count.max(1);
        let get_step = |precision: FloatPrecision| {
            (term_count.next_power_of_two() as f64 * precision.epsilon)
                .max(precision.perturbation_step)
        };
        let steps = self
            .expected_outputs
            .iter()
            .filter_map(|output| output.precision)
            .map(get_step);
        steps.fold(MAX_PERTURBATION_STEP, f64::min).max(fine_step)
    }

    fn build_comparison(
        &self,
        actual: Vec<Option<HostBuffer>>,
        scans: Vec<ScanResult>,
    ) -> OutputComparison {
        let mut max_error = MaxError::default();
        let mut instability = None;
        for ((expected, actual), scan) in self.expected_outputs.iter().zip(actual).zip(scans) {
            let Some(actual) = actual else { continue };
            if scan.failure_count() == 0 {
                if scan.max_error.absolute_error > max_error.absolute_error {
                    let label = self.format_value_label(&actual, scan.max_error.scalar_index);
                    max_error = MaxError {
                        value_label: label,
                        ..scan.max_error
                    };
                }
                continue;
            }
            let kind = match self.comparison_rules.compare_mode {
                // Only the reference kernel's instability makes a result inconclusive.
                _ if scan.wrong_count == 0 && self.has_reference_kernel => MismatchKind::Unstable,
                CompareMode::Elements => MismatchKind::Values,
                CompareMode::Sum => MismatchKind::Sum,
            };
            let mismatch = Box::new(Mismatch {
                kind,
                actual_buffer: actual,
                expected_buffer: Some(expected.buffer.clone()),
                mismatch_mask: scan.mismatch_mask,
                max_scaled_error: scan.max_scaled_error,
            });
            if kind != MismatchKind::Unstable {
                return Err(mismatch);
            }
            instability.get_or_insert(mismatch);
        }
        instability.map_or(Ok(max_error), Err)
    }

    fn format_value_label(&self, output: &HostBuffer, index: usize) -> String {
        match self.comparison_rules.compare_mode {
            CompareMode::Elements => super::mismatch::format_value_label(output, index),
            CompareMode::Sum => format!("the sum of {}", output.name),
        }
    }
}

fn find_output<'a>(buffers: &'a [HostBuffer], expected: &ExpectedOutput) -> Option<&'a HostBuffer> {
    buffers
        .iter()
        .find(|buffer| buffer.name == expected.buffer.name)
}

fn is_coarse(series_index: usize) -> bool {
    series_index % 2 == 1
}

fn count_failures(scans: &[ScanResult]) -> usize {
    scans.iter().map(ScanResult::failure_count).sum()
}
