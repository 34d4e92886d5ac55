//! The totals of one kernel or kind of transfer on one device, or of one kind of failed call.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::ActivityTimeline;
use super::shapes::LaunchShapes;
use crate::measure::{ClockEvidence, ClockSource, compute_quantile};

const MAX_SAMPLE_COUNT: usize = 1000;

#[derive(Clone, Debug)]
pub struct CommandSeries {
    pub command_count: u64,
    pub byte_count: u64,
    /// The number of commands whose duration is in `total_seconds`. The others are running, have
    /// failed, or are on a driver without a profiling clock.
    pub timed_count: u64,
    /// The number of launches that sampling skipped. `total_seconds` includes an estimate for them.
    pub skipped_count: u64,
    pub total_seconds: f64,
    /// A reservoir sample of the durations in seconds.
    pub sample_seconds: Vec<f64>,
    pub max_seconds: f64,
    pub timeline: ActivityTimeline,
    /// Empty except for a kernel.
    pub shapes: LaunchShapes,
    /// The factor applied to the durations if the wall clock contradicts the device's. Otherwise 1.
    pub clock_scale: f64,
    pub(super) clock_evidence: ClockEvidence,
    observed_count: u64,
    rng: SmallRng,
}

impl Default for CommandSeries {
    fn default() -> Self {
        Self {
            command_count: 0,
            byte_count: 0,
            timed_count: 0,
            skipped_count: 0,
            total_seconds: 0.0,
            sample_seconds: Vec::new(),
            max_seconds: 0.0,
            timeline: ActivityTimeline::default(),
            shapes: LaunchShapes::default(),
            clock_scale: 1.0,
            clock_evidence: ClockEvidence::default(),
            observed_count: 0,
            rng: SmallRng::seed_from_u64(1),
        }
    }
}

impl CommandSeries {
    pub fn add_sample(&mut self, seconds: f64) {
        self.observed_count += 1;
        self.max_seconds = self.max_seconds.max(seconds);
        if self.sample_seconds.len() < MAX_SAMPLE_COUNT {
            self.sample_seconds.push(seconds);
        } else if let Some(sample) = self
            .sample_seconds
            .get_mut(self.rng.random_range(0..self.observed_count) as usize)
        {
            *sample = seconds;
        }
    }

    pub fn clock(&self) -> ClockSource {
        if self.clock_scale == 1.0 {
            ClockSource::Device
        } else {
            ClockSource::Wall
        }
    }

    pub fn compute_median_seconds(&self) -> Option<f64> {
        (!self.sample_seconds.is_empty()).then(|| compute_quantile(&self.sample_seconds, 0.5))
    }

    /// The fraction of `device_seconds` that this series accounts for.
    pub fn compute_time_fraction(&self, device_seconds: f64) -> f64 {
        if device_seconds > 0.0 {
            self.total_seconds / device_seconds
        } else {
            0.0
        }
    }

    /// Assumes that the timed transfers have the mean size.
    pub fn compute_bytes_per_second(&self) -> Option<f64> {
        let bytes = self.byte_count as f64 * self.timed_count as f64 / self.command_count as f64;
        (self.byte_count > 0 && self.total_seconds > 0.0).then(|| bytes / self.total_seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservoir_median_covers_the_whole_run() {
        let mut series = CommandSeries::default();
        for index in 0..100_000 {
            series.add_sample(f64::from(index));
        }
        assert_eq!(
            (series.sample_seconds.len(), series.max_seconds),
            (MAX_SAMPLE_COUNT, 99_999.0)
        );
        assert!((series.compute_median_seconds().unwrap() - 50_000.0).abs() < 5_000.0);
    }
}
