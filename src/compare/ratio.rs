//! The ratio of two timings, with a confidence interval that covers run-to-run variation.
//!
//! Samples from one process share its memory layout and the machine's current load, so they do not
//! predict the next process. The statistical unit is therefore a round, in which each device runs
//! in a new process.

use crate::history::{BuildMode, ResultKind, StoredResult};
use crate::measure::compute_quantile;
use crate::measure::significance::{
    CHECKPOINT_ROUND_COUNTS, ChangeVerdict, RatioEstimate, SignificanceThresholds, TimingChange,
    find_critical_t,
};
use crate::measure::statistics::format_relative_change;

/// The probability that comparing a driver with itself reports any timing as faster or slower.
const FALSE_POSITIVE_RATE: f64 = 0.05;
/// The degrees of freedom of an assumed deviation, which is itself an estimate.
const ASSUMED_DEGREES_OF_FREEDOM: f64 = 30.0;
/// The largest slowdown that is attributed to external load or throttling.
const MAX_INTERFERENCE_FACTOR: f64 = 4.0;
/// The first launches of a traced kernel may include its compilation.
const MIN_LAUNCH_COUNT: usize = 5;
/// Rates are comparable across sizes within this factor, which auto-calibration produces.
const MAX_SIZE_FACTOR: f64 = 1.5;

/// All values are fractions of a time.
#[derive(Clone, Copy)]
struct NoiseModel {
    thresholds: SignificanceThresholds,
    /// The assumed standard deviation between separate runs.
    run_to_run_deviation: f64,
}

const GPU_NOISE_MODEL: NoiseModel = NoiseModel {
    thresholds: SignificanceThresholds {
        change_margin: 0.01,
        equivalence_margin: 0.02,
    },
    run_to_run_deviation: 0.01,
};
const CPU_NOISE_MODEL: NoiseModel = NoiseModel {
    thresholds: SignificanceThresholds {
        change_margin: 0.02,
        equivalence_margin: 0.08,
    },
    run_to_run_deviation: 0.08,
};
const BUILD_NOISE_MODEL: NoiseModel = NoiseModel {
    thresholds: SignificanceThresholds {
        change_margin: 0.10,
        equivalence_margin: 0.25,
    },
    run_to_run_deviation: 0.20,
};

#[derive(Clone, Debug)]
pub struct TimingRatio {
    /// The candidate's time divided by the baseline's, for equal work.
    pub timing_change: TimingChange,
    /// The number of interleaved rounds, or zero for separate runs.
    pub round_count: usize,
    /// Whether both ran the same workload. If not, the verdict is always unclear.
    pub is_comparable: bool,
    /// Whether separate runs of the same variant have different kernel hashes.
    pub has_kernel_mismatch: bool,
    pub notes: Vec<String>,
}

impl TimingRatio {
    pub fn is_change(&self) -> bool {
        matches!(
            self.timing_change.verdict,
            ChangeVerdict::Faster | ChangeVerdict::Slower
        )
    }

    /// Such as "2.40× slower".
    pub fn format_verdict(&self) -> String {
        match self.timing_change.verdict {
            ChangeVerdict::Slower => format_factor(self.timing_change.ratio) + " slower",
            ChangeVerdict::Faster => format_factor(1.0 / self.timing_change.ratio) + " faster",
            ChangeVerdict::Same => "same".into(),
            ChangeVerdict::Unclear if self.is_comparable => "unclear".into(),
            ChangeVerdict::Unclear => "incomparable".into(),
        }
    }

    /// The confidence interval, in the unit of [`Self::format_verdict`].
    pub fn format_interval(&self) -> String {
        let (low, high) = self.timing_change.confidence_interval;
        let bounds = match self.timing_change.verdict {
            ChangeVerdict::Slower => [low, high].map(format_factor),
            ChangeVerdict::Faster => [1.0 / high, 1.0 / low].map(format_factor),
            ChangeVerdict::Unclear if !self.is_comparable => {
                return format!("time {}", format_relative_change(self.timing_change.ratio));
            }
            ChangeVerdict::Same | ChangeVerdict::Unclear => [low, high].map(format_relative_change),
        };
        bounds.join(" to ")
    }
}

fn format_factor(factor: f64) -> String {
    format!("{}×", crate::text::format_significant(factor))
}

/// `ratio_count` is the number of ratios in the whole comparison.
pub fn compute_ratio(
    baseline: &StoredResult,
    candidate: &StoredResult,
    runs_on_host: bool,
    ratio_count: usize,
) -> Option<TimingRatio> {
    let noise_model = if baseline.is_build() {
        BUILD_NOISE_MODEL
    } else if runs_on_host {
        CPU_NOISE_MODEL
    } else {
        GPU_NOISE_MODEL
    };
    let baseline_seconds = baseline.get_verified_seconds()?;
    let candidate_seconds = candidate.get_verified_seconds()?;
    let overall_log_ratio = compute_rate_ratio(baseline, candidate)
        .unwrap_or(candidate_seconds / baseline_seconds)
        .ln();
    let is_interleaved = baseline.is_interleaved_with(candidate);
    let mut log_ratios = Vec::new();
    if is_interleaved {
        for (baseline_round, candidate_round) in
            baseline.round_seconds.iter().zip(&candidate.round_seconds)
        {
            let residual =
                (candidate_round / candidate_seconds) / (baseline_round / baseline_seconds);
            log_ratios.push(overall_log_ratio + residual.ln());
        }
        log_ratios.retain(|log_ratio| log_ratio.is_finite());
    }
    let alpha = FALSE_POSITIVE_RATE / ratio_count.max(1) as f64;
    let standard_error = estimate_unpaired_error(baseline, noise_model)
        .hypot(estimate_unpaired_error(candidate, noise_model));
    let unpaired_half_width =
        find_critical_t(alpha, ASSUMED_DEGREES_OF_FREEDOM).map(|t| t * standard_error);
    let estimate = match log_ratios.len() {
        0 if baseline.trial_id.is_some() && baseline == candidate => RatioEstimate {
            mean_log_ratio: 0.0,
            half_width: 0.0,
        },
        0 | 1 => RatioEstimate {
            mean_log_ratio: overall_log_ratio,
            half_width: unpaired_half_width?,
        },
        _ => {
            let checkpoint_alpha = alpha / CHECKPOINT_ROUND_COUNTS.len() as f64;
            RatioEstimate::from_log_ratios(&log_ratios, checkpoint_alpha, unpaired_half_width?)?
        }
    };
    let comparability = Comparability::new(baseline, candidate, is_interleaved);
    let is_comparable = comparability.mismatches.is_empty();
    let slower_entry = if estimate.mean_log_ratio > 0.0 {
        candidate
    } else {
        baseline
    };
    // External load can only increase a time, and it affects interleaved timings equally.
    let may_be_interference = !is_interleaved
        && slower_entry.disturbance.is_some()
        && estimate.mean_log_ratio.abs() - estimate.half_width < MAX_INTERFERENCE_FACTOR.ln();
    let mut change = estimate.to_timing_change(noise_model.thresholds);
    if !is_comparable || may_be_interference {
        change.verdict = ChangeVerdict::Unclear;
    }
    Some(TimingRatio {
        timing_change: change,
        round_count: if log_ratios.len() > 1 {
            log_ratios.len()
        } else {
            0
        },
        is_comparable,
        has_kernel_mismatch: comparability.has_kernel_mismatch,
        notes: [comparability.mismatches, comparability.warnings].concat(),
    })
}

/// The time ratio for equal work, if both entries have a valid rate in the same unit.
fn compute_rate_ratio(baseline: &StoredResult, candidate: &StoredResult) -> Option<f64> {
    let (baseline_rate, candidate_rate) = baseline.work_rate.zip(candidate.work_rate)?;
    let ratio = baseline_rate / candidate_rate;
    let is_valid = baseline_rate > 0.0 && candidate_rate > 0.0 && ratio.is_normal();
    (is_valid && baseline.rate_unit == candidate.rate_unit).then_some(ratio)
}

/// The standard error of the logarithm of a time that is compared with a separate run.
fn estimate_unpaired_error(stored_result: &StoredResult, noise_model: NoiseModel) -> f64 {
    let times = if stored_result.round_seconds.len() > 1 {
        &stored_result.round_seconds
    } else {
        &stored_result.sample_seconds
    };
    let log_iqr = (compute_quantile(times, 0.75) / compute_quantile(times, 0.25)).ln();
    if !log_iqr.is_finite() {
        return noise_model.run_to_run_deviation;
    }
    // Dispersed samples indicate dispersed runs, so this term does not shrink with their count.
    noise_model.run_to_run_deviation.hypot(log_iqr / 2.0)
}

/// The differences between the conditions of two timings.
#[derive(Default)]
struct Comparability {
    /// Differences that invalidate the ratio.
    mismatches: Vec<String>,
    /// Differences that are only reported.
    warnings: Vec<String>,
    has_kernel_mismatch: bool,
}

fn are_known_and_different(a: &str, b: &str) -> bool {
    !a.is_empty() && !b.is_empty() && a != b
}

impl Comparability {
    fn new(baseline: &StoredResult, candidate: &StoredResult, is_interleaved: bool) -> Self {
        let mut result = Self::default();
        result.check_workload(baseline, candidate);
        result.check_kernel(baseline, candidate, is_interleaved);
        if are_known_and_different(&baseline.clock_source, &candidate.clock_source) {
            result.warnings.push(format!(
                "different clock sources: {} and {}",
                baseline.clock_source, candidate.clock_source
            ));
        }
        if baseline.kind == ResultKind::Launch && !is_interleaved {
            let launch_count = baseline
                .sample_seconds
                .len()
                .min(candidate.sample_seconds.len());
            if launch_count < MIN_LAUNCH_COUNT {
                result.mismatches.push(format!(
                    "fewer than {MIN_LAUNCH_COUNT} launches were timed: got {launch_count}"
                ));
            }
            let caveat = "median launch time of one run each; inputs and outputs are not verified";
            result.warnings.push(caveat.into());
        }
        if let Some(reason) = candidate
            .disturbance
            .as_ref()
            .or(baseline.disturbance.as_ref())
        {
            result.warnings.push(format!("disturbed: {reason}"));
        }
        result
    }

    fn add_note(&mut self, note: String, is_tolerated: bool) {
        if is_tolerated {
            self.warnings.push(note);
        } else {
            self.mismatches.push(note);
        }
    }

    fn check_workload(&mut self, baseline: &StoredResult, candidate: &StoredResult) {
        let has_same_layer_hash = baseline.kind == ResultKind::Conv
            && !baseline.workload_hash.is_empty()
            && baseline.workload_hash == candidate.workload_hash;
        if baseline.workload_size != candidate.workload_size && !has_same_layer_hash {
            let amounts = baseline
                .compute_work_amount()
                .zip(candidate.compute_work_amount());
            let has_similar_size = baseline.kind == ResultKind::Transport
                && amounts.is_some_and(|(a, b)| (a / b).max(b / a) < MAX_SIZE_FACTOR);
            let sizes = [baseline, candidate].map(|stored_result| {
                match stored_result.workload_size.as_str() {
                    "" => "the full size",
                    size => size,
                }
            });
            let note = format!("different workloads: {}", sizes.join(" and "));
            self.add_note(note, has_similar_size);
        } else if are_known_and_different(&baseline.workload_hash, &candidate.workload_hash) {
            let note = "different workloads: the inputs or their shapes differ";
            self.mismatches.push(note.into());
        }
    }

    fn check_kernel(
        &mut self,
        baseline: &StoredResult,
        candidate: &StoredResult,
        is_interleaved: bool,
    ) {
        let variant = baseline.format_variant();
        let note = if baseline.variant_name != candidate.variant_name {
            format!(
                "different variants: {variant} and {}",
                candidate.format_variant()
            )
        } else if let Some(BuildMode::Cached | BuildMode::Concurrent) = baseline.get_build_mode() {
            format!("unreliable build time: {variant}")
        } else if !are_known_and_different(&baseline.kernel_hash, &candidate.kernel_hash) {
            return;
        } else if is_interleaved {
            "same source, built with different options".into()
        } else {
            self.has_kernel_mismatch = true;
            "different kernels or build options".into()
        };
        // Interleaved timings share their source, so any difference is a per-device choice.
        self.add_note(note, is_interleaved);
    }
}

#[cfg(test)]
mod tests;
