//! Selects the launches to time. On some drivers an event costs as much as a launch, so short,
//! frequent launches are sampled.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use super::wire::{EVERY_LAUNCH_VARIABLE, SeriesCounters};

/// After n times this many launches of a kernel, one in n is timed. This keeps the relative error
/// of the total constant.
const LAUNCHES_PER_INTERVAL_STEP: u64 = 1000;
const MAX_SAMPLING_INTERVAL: u64 = 32;
/// Every launch is timed if the mean duration exceeds this.
const MAX_MEAN_NANOSECONDS: u64 = 200_000;
/// A launch after a longer idle period is always timed, because the event's cost is then
/// negligible.
const MAX_IDLE_NANOSECONDS: u64 = 1_000_000;

#[derive(Default)]
pub struct LaunchSampler {
    launched_at: u64,
    skipped_count: u32,
    launches_to_skip: u32,
    rng_state: u64,
}

impl LaunchSampler {
    /// Returns the number of launches that this one represents, or 0 if it is not to be timed.
    pub fn compute_weight(&mut self, counters: &SeriesCounters, now: u64) -> u32 {
        static IS_SAMPLING_DISABLED: LazyLock<bool> =
            LazyLock::new(|| std::env::var_os(EVERY_LAUNCH_VARIABLE).is_some());
        let idle_nanoseconds = now.saturating_sub(std::mem::replace(&mut self.launched_at, now));
        let launch_count =
            counters.timed_count.load(Relaxed) + counters.skipped_count.load(Relaxed);
        let sampling_interval =
            (launch_count / LAUNCHES_PER_INTERVAL_STEP).min(MAX_SAMPLING_INTERVAL);
        let is_long = || counters.nanoseconds.load(Relaxed) / launch_count > MAX_MEAN_NANOSECONDS;
        if sampling_interval < 2
            || idle_nanoseconds > MAX_IDLE_NANOSECONDS
            || is_long()
            || *IS_SAMPLING_DISABLED
        {
            return 1;
        }
        if self.skipped_count < self.launches_to_skip {
            self.skipped_count += 1;
            return 0;
        }
        self.rng_state = self
            .rng_state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        // A uniformly distributed gap avoids aliasing with a periodic launch pattern.
        self.launches_to_skip = ((self.rng_state >> 33) % (2 * sampling_interval - 1)) as u32;
        1 + std::mem::take(&mut self.skipped_count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the fraction of timed launches, and the ratio of the estimated total to the exact
    /// total.
    fn simulate_launches(
        count: u64,
        get_duration: impl Fn(u64) -> u64,
        launch_period: u64,
    ) -> (f64, f64) {
        let mut sampler = LaunchSampler::default();
        let counters = SeriesCounters::default();
        for index in 0..count {
            let weight = u64::from(sampler.compute_weight(&counters, index * launch_period));
            let counter = if weight == 0 {
                &counters.skipped_count
            } else {
                &counters.timed_count
            };
            counter.fetch_add(1, Relaxed);
            counters
                .nanoseconds
                .fetch_add(weight * get_duration(index), Relaxed);
        }
        let expected_total: u64 = (0..count).map(get_duration).sum();
        (
            counters.timed_count.into_inner() as f64 / count as f64,
            counters.nanoseconds.into_inner() as f64 / expected_total as f64,
        )
    }

    #[test]
    fn samples_only_short_frequent_launches_and_is_unbiased() {
        for period in [2, 32, 63] {
            let get_duration = |index| if index % period == 0 { 30_000 } else { 3000 };
            for (count, max_timed_fraction, tolerance) in [
                (2000, 1.0, 0.0),
                (10_000, 0.4, 0.05),
                (1_000_000, 0.04, 0.02),
            ] {
                let (timed_fraction, total_ratio) = simulate_launches(count, get_duration, 10_000);
                assert!(
                    timed_fraction <= max_timed_fraction && (total_ratio - 1.0).abs() <= tolerance,
                    "{period}, {count}: {timed_fraction}, {total_ratio}"
                );
            }
        }
        assert_eq!(
            [
                simulate_launches(100_000, |_| 300_000, 10_000),
                simulate_launches(100_000, |_| 3000, 2_000_000)
            ],
            [(1.0, 1.0); 2]
        );
    }
}
