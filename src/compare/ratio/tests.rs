use rand::prelude::{RngExt, SeedableRng, StdRng};

use super::*;
use crate::compare::tests::create_timing_result;
use crate::measure::significance::can_stop_sampling;

const SUBJECT_COUNT: usize = 7;

/// The noise of a simulated machine. Deviations are fractions of a time.
#[derive(Clone, Copy)]
struct SimulatedNoise {
    /// The standard deviation between processes, common to all samples of a process.
    process_deviation: f64,
    /// The step of a random walk between rounds, common to both devices.
    drift_step: f64,
    /// The probability that external load doubles one device's time in a round.
    burst_probability: f64,
    runs_on_host: bool,
}

const SHARED_CPU_NOISE: SimulatedNoise = SimulatedNoise {
    process_deviation: 0.03,
    drift_step: 0.10,
    burst_probability: 0.02,
    runs_on_host: true,
};
const OVERSUBSCRIBED_CPU_NOISE: SimulatedNoise = SimulatedNoise {
    process_deviation: 0.15,
    drift_step: 0.30,
    burst_probability: 0.20,
    runs_on_host: true,
};
const DEDICATED_GPU_NOISE: SimulatedNoise = SimulatedNoise {
    process_deviation: 0.004,
    drift_step: 0.02,
    burst_probability: 0.0,
    runs_on_host: false,
};

fn sample_normal(rng: &mut StdRng) -> f64 {
    (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt()
        * (std::f64::consts::TAU * rng.random::<f64>()).cos()
}

fn create_interleaved_timing(device_id: &str, round_seconds: &[f64]) -> StoredResult {
    StoredResult {
        device_id: device_id.into(),
        trial_id: Some("t".into()),
        round_seconds: round_seconds.into(),
        ..create_timing_result("a", compute_quantile(round_seconds, 0.5))
    }
}

fn compute_cpu_ratio(baseline: &StoredResult, candidate: &StoredResult) -> TimingRatio {
    compute_ratio(baseline, candidate, true, 1).unwrap()
}

/// Simulates one subject of an interleaved comparison, with the production stopping rule.
fn simulate_comparison(rng: &mut StdRng, noise: SimulatedNoise, true_ratio: f64) -> TimingRatio {
    let mut rounds = [Vec::new(), Vec::new()];
    let mut drift = 0.0;
    loop {
        drift += noise.drift_step * sample_normal(rng);
        for (times, factor) in rounds.iter_mut().zip([1.0, true_ratio]) {
            let burst_factor = if rng.random_bool(noise.burst_probability) {
                2.0
            } else {
                1.0
            };
            let log_noise = drift + noise.process_deviation * sample_normal(rng);
            times.push(factor * burst_factor * log_noise.exp());
        }
        let round_count = rounds[0].len();
        if !CHECKPOINT_ROUND_COUNTS.contains(&round_count) {
            continue;
        }
        let baseline = create_interleaved_timing("a", &rounds[0]);
        let candidate = create_interleaved_timing("b", &rounds[1]);
        let ratio =
            compute_ratio(&baseline, &candidate, noise.runs_on_host, SUBJECT_COUNT).unwrap();
        if can_stop_sampling(
            round_count,
            ratio.timing_change.verdict != ChangeVerdict::Unclear,
            false,
        ) {
            return ratio;
        }
    }
}

#[test]
fn two_rounds_detect_4x_but_not_2x_slowdown() {
    let baseline = create_interleaved_timing("a", &[1.0, 1.0]);
    for (rounds, expected) in [
        ([4.2, 4.8], ChangeVerdict::Slower),
        ([1.9, 2.2], ChangeVerdict::Unclear),
    ] {
        let candidate = create_interleaved_timing("b", &rounds);
        let ratio = compute_ratio(&baseline, &candidate, true, SUBJECT_COUNT).unwrap();
        assert_eq!(ratio.timing_change.verdict, expected);
    }
}

#[test]
fn false_positive_rate_is_at_most_5_percent() {
    let mut rng = StdRng::seed_from_u64(1);
    for noise in [
        SHARED_CPU_NOISE,
        OVERSUBSCRIBED_CPU_NOISE,
        DEDICATED_GPU_NOISE,
    ] {
        let mut false_positive_count = 0;
        for _ in 0..200 {
            if (0..SUBJECT_COUNT).any(|_| simulate_comparison(&mut rng, noise, 1.0).is_change()) {
                false_positive_count += 1;
            }
        }
        assert!(false_positive_count <= 10, "{false_positive_count}");
    }
}

#[test]
fn detects_change_and_interval_covers_true_ratio() {
    let mut rng = StdRng::seed_from_u64(2);
    for (noise, true_ratio, expected) in [
        (SHARED_CPU_NOISE, 1.15, ChangeVerdict::Slower),
        (SHARED_CPU_NOISE, 1.0 / 1.15, ChangeVerdict::Faster),
        (DEDICATED_GPU_NOISE, 1.03, ChangeVerdict::Slower),
    ] {
        let changes: Vec<TimingChange> = (0..200)
            .map(|_| simulate_comparison(&mut rng, noise, true_ratio).timing_change)
            .collect();
        let detected_count = changes
            .iter()
            .filter(|change| change.verdict == expected)
            .count();
        let covered_count = changes
            .iter()
            .filter(|change| {
                (change.confidence_interval.0..change.confidence_interval.1).contains(&true_ratio)
            })
            .count();
        assert!(
            detected_count >= 190,
            "{true_ratio}: {detected_count} detected"
        );
        assert!(
            covered_count >= 195,
            "{true_ratio}: {covered_count} covered"
        );
    }
}

#[test]
fn low_sample_variance_does_not_turn_run_noise_into_change() {
    let mut rng = StdRng::seed_from_u64(3);
    let mut simulate_run = |factor: f64| {
        let seconds = factor * (0.07 * sample_normal(&mut rng)).exp();
        StoredResult {
            sample_seconds: (0..50)
                .map(|_| seconds * (1.0 + 0.001 * sample_normal(&mut rng)))
                .collect(),
            ..create_timing_result("a", seconds)
        }
    };
    let mut count_changes = |true_ratio| {
        (0..400)
            .map(|_| compute_cpu_ratio(&simulate_run(1.0), &simulate_run(true_ratio)))
            .filter(TimingRatio::is_change)
            .count()
    };
    assert!(count_changes(1.0) <= 20);
    assert!(count_changes(2.0) >= 396);
}

#[test]
fn different_workloads_are_incomparable_with_reason() {
    let baseline = create_timing_result("conv3", 1.0);
    let slower = create_timing_result("conv3", 3.0);
    assert_eq!(
        compute_cpu_ratio(&baseline, &slower).format_verdict(),
        "3.00× slower"
    );
    let assert_incomparable = |modify: fn(&mut StoredResult), expected_note: &str| {
        let mut candidate = slower.clone();
        modify(&mut candidate);
        let ratio = compute_cpu_ratio(&baseline, &candidate);
        assert_eq!(ratio.timing_change.verdict, ChangeVerdict::Unclear);
        assert!(!ratio.is_comparable);
        assert_eq!(ratio.notes, [expected_note]);
    };
    assert_incomparable(
        |entry| {
            entry.workload_size = "batch 1".into();
            entry.workload_hash.clear();
        },
        "different workloads: batch 10 and batch 1",
    );
    assert_incomparable(
        |entry| entry.workload_hash = "other".into(),
        "different workloads: the inputs or their shapes differ",
    );
    assert_incomparable(
        |entry| entry.variant_name = "direct".into(),
        "different variants: tile and direct",
    );
    assert_incomparable(
        |entry| entry.kernel_hash = "other".into(),
        "different kernels or build options",
    );
}

#[test]
fn interference_masks_only_moderate_slowdown_of_affected_run() {
    let create_clean = |seconds| create_timing_result("conv3", seconds);
    let create_throttled = |seconds| StoredResult {
        disturbance: Some("throttled".into()),
        ..create_clean(seconds)
    };
    let masked = compute_cpu_ratio(&create_clean(1.0), &create_throttled(3.0));
    assert_eq!(masked.timing_change.verdict, ChangeVerdict::Unclear);
    assert_eq!(masked.notes, ["disturbed: throttled"]);
    let large = compute_cpu_ratio(&create_clean(1.0), &create_throttled(9.0));
    assert_eq!(large.timing_change.verdict, ChangeVerdict::Slower);
    let unaffected = compute_cpu_ratio(&create_throttled(1.0), &create_clean(3.0));
    assert_eq!(unaffected.timing_change.verdict, ChangeVerdict::Slower);
}

#[test]
fn invalid_times_give_no_ratio() {
    let baseline = create_timing_result("a", 1.0);
    for seconds in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        assert!(compute_ratio(&baseline, &create_timing_result("a", seconds), true, 1).is_none());
    }
}

#[test]
fn copied_entry_is_same_unless_kernel_hash_differs() {
    let entry = create_interleaved_timing("a", &[1.0, 1.1, 0.9]);
    assert_eq!(
        compute_cpu_ratio(&entry, &entry).timing_change.verdict,
        ChangeVerdict::Same
    );
    let modified = StoredResult {
        kernel_hash: "other".into(),
        ..entry.clone()
    };
    assert!(!compute_cpu_ratio(&entry, &modified).is_comparable);
}
