//! The significance test of whether two timings differ: a trimmed mean of the logarithms of paired
//! ratios.

use std::fmt;

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The numbers of rounds after which a sequential test may stop. Each adds to the false positive
/// rate.
pub const CHECKPOINT_ROUND_COUNTS: [usize; 5] = [4, 6, 9, 14, 21];
/// A burst of external load can make each of one side's few timings this many times as long.
const LOAD_BURST_FACTOR: f64 = 2.0;

/// Two copies of one kernel in one process can differ by `change_margin` for as long as they exist,
/// through the addresses of their buffers.
const KERNEL_THRESHOLDS: SignificanceThresholds = SignificanceThresholds {
    change_margin: 0.03,
    equivalence_margin: 0.06,
};

/// Fractions of a time.
#[derive(Clone, Copy, Debug)]
pub struct SignificanceThresholds {
    /// A smaller change is never reported as one.
    pub change_margin: f64,
    /// An interval within this is reported as the same.
    pub equivalence_margin: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ChangeVerdict {
    Faster,
    Slower,
    Same,
    Unclear,
}

/// A confidence interval for the logarithm of a ratio of times.
#[derive(Clone, Copy, Debug)]
pub struct RatioEstimate {
    pub mean_log_ratio: f64,
    pub half_width: f64,
}

impl RatioEstimate {
    /// `alpha` is the significance level. `unpaired_half_width` is what is assumed between timings
    /// that were not paired.
    pub fn from_log_ratios(
        log_ratios: &[f64],
        alpha: f64,
        unpaired_half_width: f64,
    ) -> Option<Self> {
        if log_ratios.is_empty() {
            return None;
        }
        let TrimmedMean {
            mean: centre,
            standard_error,
            degrees_of_freedom,
        } = compute_trimmed_mean(log_ratios);
        let mut half_width = find_critical_t(alpha, degrees_of_freedom)
            .map_or(f64::INFINITY, |t| t * standard_error);
        // Up to three pairs give a poor estimate of their noise, which must not hide a large
        // change.
        if log_ratios.len() < CHECKPOINT_ROUND_COUNTS[0] {
            let max_deviation = log_ratios
                .iter()
                .map(|log_ratio| (log_ratio - centre).abs())
                .fold(0.0, f64::max);
            half_width =
                half_width.min(unpaired_half_width + max_deviation + LOAD_BURST_FACTOR.ln());
        }
        Some(Self {
            mean_log_ratio: centre,
            half_width,
        })
    }

    pub fn to_timing_change(self, thresholds: SignificanceThresholds) -> TimingChange {
        let (low, high) = (
            self.mean_log_ratio - self.half_width,
            self.mean_log_ratio + self.half_width,
        );
        let verdict = if low > thresholds.change_margin.ln_1p() {
            ChangeVerdict::Slower
        } else if high < -thresholds.change_margin.ln_1p() {
            ChangeVerdict::Faster
        } else if high.max(-low) < thresholds.equivalence_margin.ln_1p() {
            ChangeVerdict::Same
        } else {
            ChangeVerdict::Unclear
        };
        TimingChange {
            ratio: self.mean_log_ratio.exp(),
            confidence_interval: (low.exp().max(1e-9), high.exp().min(1e9)),
            verdict,
        }
    }
}

/// New time over old time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimingChange {
    pub ratio: f64,
    #[serde(rename = "interval")]
    pub confidence_interval: (f64, f64),
    pub verdict: ChangeVerdict,
}

impl TimingChange {
    /// Compares interleaved timings of two kernels on one device.
    pub fn from_pairs(old: &[f64], new: &[f64], alpha: f64) -> Option<Self> {
        let log_ratios = old.iter().zip(new).map(|(old, new)| (new / old).ln());
        let log_ratios: Vec<f64> = log_ratios
            .filter(|log_ratio| log_ratio.is_finite())
            .collect();
        Some(
            RatioEstimate::from_log_ratios(&log_ratios, alpha, 0.0)?
                .to_timing_change(KERNEL_THRESHOLDS),
        )
    }
}

impl fmt::Display for TimingChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.verdict {
            ChangeVerdict::Faster => write!(f, "{:.2}× faster than", 1.0 / self.ratio),
            ChangeVerdict::Slower => write!(f, "{:.2}× slower than", self.ratio),
            ChangeVerdict::Same => f.write_str("the same as"),
            ChangeVerdict::Unclear => {
                write!(f, "within noise ({:+.0}%) of", (self.ratio - 1.0) * 100.0)
            }
        }
    }
}

/// Whether a sequential test ends after `round_count` rounds. `is_past_deadline` means that its
/// time budget is exhausted.
pub fn can_stop_sampling(round_count: usize, is_conclusive: bool, is_past_deadline: bool) -> bool {
    (is_conclusive && CHECKPOINT_ROUND_COUNTS.contains(&round_count))
        || (is_past_deadline && round_count >= CHECKPOINT_ROUND_COUNTS[0])
        || round_count >= CHECKPOINT_ROUND_COUNTS[CHECKPOINT_ROUND_COUNTS.len() - 1]
}

/// The two-sided critical value of Student's t distribution.
pub fn find_critical_t(alpha: f64, degrees_of_freedom: f64) -> Option<f64> {
    Some(
        StudentsT::new(0.0, 1.0, degrees_of_freedom)
            .ok()?
            .inverse_cdf(1.0 - alpha / 2.0),
    )
}

struct TrimmedMean {
    mean: f64,
    standard_error: f64,
    degrees_of_freedom: f64,
}

/// Tukey and McLaughlin's trimmed mean. One pair that is disturbed by a burst of
/// external load then cannot hide a change.
fn compute_trimmed_mean(values: &[f64]) -> TrimmedMean {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let trim_count = sorted.len() / 7;
    let trimmed = &sorted[trim_count..sorted.len() - trim_count];
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let winsorized: Vec<f64> = sorted
        .iter()
        .map(|value| value.clamp(trimmed[0], trimmed[trimmed.len() - 1]))
        .collect();
    let centre = mean(&winsorized);
    let degrees_of_freedom = trimmed.len() as f64 - 1.0;
    let squares: f64 = winsorized
        .iter()
        .map(|value| (value - centre).powi(2))
        .sum();
    TrimmedMean {
        mean: mean(trimmed),
        standard_error: (squares / (degrees_of_freedom * trimmed.len() as f64)).sqrt(),
        degrees_of_freedom,
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::{RngExt, SeedableRng, StdRng};

    use super::*;

    #[test]
    fn noise_is_not_reported_as_a_change_and_a_change_is_detected() {
        let mut random = StdRng::seed_from_u64(1);
        let mut get_verdicts = |factor: f64| -> Vec<ChangeVerdict> {
            let mut sample = |scale: f64| -> Vec<f64> {
                (0..30)
                    .map(|_| scale * (1.0 + random.random::<f64>().powi(4)))
                    .collect()
            };
            (0..200)
                .map(|_| {
                    TimingChange::from_pairs(&sample(1.0), &sample(factor), 0.01)
                        .unwrap()
                        .verdict
                })
                .collect()
        };
        let is_change = |verdict: &&ChangeVerdict| {
            matches!(verdict, ChangeVerdict::Faster | ChangeVerdict::Slower)
        };
        assert!(get_verdicts(1.0).iter().filter(is_change).count() <= 2);
        assert!(
            get_verdicts(0.6)
                .iter()
                .filter(|verdict| **verdict == ChangeVerdict::Faster)
                .count()
                >= 198
        );
    }

    #[test]
    fn one_pair_detects_only_a_large_change() {
        let get_verdict = |new| {
            TimingChange::from_pairs(&[1.0], &[new], 0.01)
                .unwrap()
                .verdict
        };
        assert_eq!(
            [1.5, 3.0, 0.3].map(get_verdict),
            [
                ChangeVerdict::Unclear,
                ChangeVerdict::Slower,
                ChangeVerdict::Faster
            ]
        );
    }
}
