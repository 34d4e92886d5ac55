//! Tests whether two runs of one phantom are statistically consistent.

use std::fmt;

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::{MeanEstimate, TransportDetail};

/// The probability that two correct runs are reported as different.
const SIGNIFICANCE_LEVEL: f64 = 1e-4;
/// A sum whose relative error is larger has too few deposits to be normally distributed.
const MAX_RELATIVE_ERROR: f64 = 0.06;
/// With fewer degrees of freedom, the standard errors themselves are too uncertain.
const MIN_DEGREES_OF_FREEDOM: f64 = 8.0;

#[derive(Clone, Copy, Debug)]
pub struct ConsistencyTest {
    /// The mean over the regions (the total, and each layer and block with enough deposits), so it
    /// is near 1 for independent runs. Runs with the same seed share histories, which makes it
    /// smaller.
    pub reduced_chi_square: f64,
    /// The largest difference, in standard errors.
    pub max_sigma: f64,
    /// An upper bound on the probability that two correct runs differ this much.
    p_value: f64,
}

/// A verified run on one device.
#[derive(Clone, Copy)]
pub struct DeviceRun<'a> {
    pub device_id: &'a str,
    pub detail: &'a TransportDetail,
}

pub struct RunComparison<'a> {
    pub run: DeviceRun<'a>,
    pub baseline: DeviceRun<'a>,
    pub consistency_test: ConsistencyTest,
}

/// Compares each run with the first of the longest runs of its phantom.
pub fn compare_runs<'a>(runs: &[DeviceRun<'a>]) -> Vec<RunComparison<'a>> {
    let mut comparisons = Vec::new();
    for &run in runs {
        let longest = runs
            .iter()
            .rev()
            .filter(|other| other.detail.phantom_name == run.detail.phantom_name)
            .max_by_key(|other| other.detail.history_count);
        if let Some(&baseline) = longest
            && !std::ptr::eq(baseline.detail, run.detail)
            && let Some(agreement) = run.detail.test_consistency(baseline.detail)
        {
            comparisons.push(RunComparison {
                run,
                baseline,
                consistency_test: agreement,
            });
        }
    }
    comparisons
}

/// A phantom whose two trackers were not compared on any device.
pub struct SkippedComparison<'a> {
    pub phantom_name: &'a str,
    pub reason: String,
}

/// Lists the phantoms of `runs` for which [`compare_runs`] compares no two different trackers.
pub fn list_skipped_comparisons<'a>(runs: &[DeviceRun<'a>]) -> Vec<SkippedComparison<'a>> {
    let comparisons = compare_runs(runs);
    let mut skipped: Vec<SkippedComparison> = Vec::new();
    for run in runs {
        let phantom_name = run.detail.phantom_name.as_str();
        let is_compared = comparisons.iter().any(|comparison| {
            comparison.run.detail.phantom_name == phantom_name
                && comparison.run.detail.tracker != comparison.baseline.detail.tracker
        });
        if is_compared
            || skipped
                .iter()
                .any(|entry| entry.phantom_name == phantom_name)
        {
            continue;
        }
        let has_both_trackers = runs.iter().any(|other| {
            other.detail.phantom_name == phantom_name && other.detail.tracker != run.detail.tracker
        });
        let reason = if has_both_trackers {
            "too few histories or deposits".into()
        } else {
            format!("only {} has a result", run.detail.tracker)
        };
        skipped.push(SkippedComparison {
            phantom_name,
            reason,
        });
    }
    skipped
}

impl ConsistencyTest {
    pub fn is_consistent(self) -> bool {
        self.p_value > SIGNIFICANCE_LEVEL
    }

    /// A sort key that increases with the significance of the difference.
    pub fn get_sort_key(self) -> f64 {
        -self.p_value
    }

    pub fn describe_relation(self) -> &'static str {
        if self.is_consistent() {
            "agrees with"
        } else {
            "differs from"
        }
    }
}

impl TransportDetail {
    /// `None` for different phantoms, or if the runs have too few batches or deposits.
    pub fn test_consistency(&self, other: &Self) -> Option<ConsistencyTest> {
        let degrees_of_freedom =
            (self.batch_count.checked_sub(1)? + other.batch_count.checked_sub(1)?) as f64;
        if (&self.phantom_name, self.grid) != (&other.phantom_name, other.grid)
            || degrees_of_freedom < MIN_DEGREES_OF_FREEDOM
        {
            return None;
        }
        // Student's t-test: two correct runs have the same variance per history, so it is pooled
        // over all batches.
        let compute_t_statistic = |(a, b): (MeanEstimate, MeanEstimate)| {
            let variance = (self.get_squared_deviations(a) + other.get_squared_deviations(b))
                / degrees_of_freedom;
            let error = (variance / self.history_count as f64
                + variance / other.history_count as f64)
                .sqrt();
            (error > 0.0 && error < MAX_RELATIVE_ERROR * a.mean.max(b.mean))
                .then(|| (a.mean - b.mean).abs() / error)
        };
        let sigmas: Vec<f64> = self
            .iter_regions()
            .zip(other.iter_regions())
            .filter_map(compute_t_statistic)
            .collect();
        let region_count = sigmas.len() as f64;
        let max_sigma = sigmas.iter().copied().reduce(f64::max)?;
        Some(ConsistencyTest {
            reduced_chi_square: sigmas.iter().map(|sigma| sigma * sigma).sum::<f64>()
                / region_count
                * (degrees_of_freedom - 2.0)
                / degrees_of_freedom,
            max_sigma,
            // The regions overlap, so the test uses the maximum, with a Bonferroni correction that
            // holds under any dependence.
            p_value: 2.0
                * StudentsT::new(0.0, 1.0, degrees_of_freedom)
                    .ok()?
                    .sf(max_sigma)
                * region_count,
        })
    }

    fn iter_regions(&self) -> impl Iterator<Item = MeanEstimate> {
        let layers = self.depth_layers.iter().map(|layer| layer.deposited_ev);
        layers
            .chain(self.block_estimates.iter().copied())
            .chain([self.deposited_ev])
    }

    /// The sum of squared deviations from which `estimate.standard_error` was computed.
    fn get_squared_deviations(&self, estimate: MeanEstimate) -> f64 {
        estimate.standard_error.powi(2) * self.history_count as f64 * (self.batch_count - 1) as f64
    }
}

impl fmt::Display for ConsistencyTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "χ²/n {:.2}, worst {:.1}σ",
            self.reduced_chi_square, self.max_sigma
        )
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use rand::prelude::{RngExt, SeedableRng, StdRng};

    use super::*;
    use crate::bench::transport::device::{BatchTallies, TrackingAlgorithm};
    use crate::bench::transport::phantom;
    use crate::bench::transport::report::BatchStatistics;

    /// Simulates 16 batches on 4 x 4 chunks, each with a standard error of 0.1%. The last chunk is
    /// multiplied by `bias_factor`.
    fn simulate_run(seed: u64, bias_factor: f64) -> TransportDetail {
        let text = "{ grid: { voxels: [16, 4, 4], voxel_cm: [1, 1, 1] }, fill: water,
            source: { position_cm: [0, 0, -9], field_cm: [1, 1], field_distance_cm: 9,
            energy_kev: 60 } }";
        let phantom = phantom::parse_phantoms(Path::new("small"), text)
            .unwrap()
            .remove(0);
        let mut statistics = BatchStatistics::new(&phantom, TrackingAlgorithm::Woodcock, seed, 0.0);
        let mut rng = StdRng::seed_from_u64(seed);
        for _ in 0..16 {
            let mut chunk_sums: Vec<u64> = (0..16)
                .map(|_| rng.random_range(993_072..=1_006_928))
                .collect();
            chunk_sums[15] = (chunk_sums[15] as f64 * bias_factor) as u64;
            statistics.add_batch(
                BatchTallies {
                    chunk_sums_ev: chunk_sums,
                    slice_tallies: vec![0; 64],
                },
                1000,
            );
        }
        statistics.to_detail()
    }

    #[test]
    fn independent_runs_have_a_reduced_chi_square_of_one() {
        let agreements: Vec<_> = (0..200)
            .map(|pair| {
                simulate_run(2 * pair, 1.0)
                    .test_consistency(&simulate_run(2 * pair + 1, 1.0))
                    .unwrap()
            })
            .collect();
        assert!(agreements.iter().all(|agreement| agreement.is_consistent()));
        let mean = agreements
            .iter()
            .map(|agreement| agreement.reduced_chi_square)
            .sum::<f64>()
            / 200.0;
        assert!((mean - 1.0).abs() < 0.1, "{mean}");
    }

    #[test]
    fn detects_a_two_percent_bias_in_one_block() {
        assert!(
            !simulate_run(1, 1.0)
                .test_consistency(&simulate_run(2, 1.02))
                .unwrap()
                .is_consistent()
        );
        assert!(
            simulate_run(1, 1.0)
                .test_consistency(&TransportDetail {
                    phantom_name: "other".into(),
                    ..simulate_run(2, 1.0)
                })
                .is_none()
        );
        assert!(
            simulate_run(1, 1.0)
                .test_consistency(&TransportDetail {
                    batch_count: 0,
                    ..simulate_run(2, 1.0)
                })
                .is_none()
        );
    }
}
