//! The busy intervals of one kernel or transfer in bounded memory. Resolution decreases with age.

use std::ops::Range;

const MAX_BURST_COUNT: usize = 8192;
/// At the limit, a merged burst may span this fraction of its age, or the minimum resolution.
const MAX_BURST_AGE_FRACTION: f64 = 1.0 / 128.0;
const MIN_RESOLUTION_SECONDS: f64 = 1e-4;

/// Commands that are close in time. Timestamps are seconds since the program started.
#[derive(Clone, Copy, Debug)]
struct ActivityBurst {
    start_seconds: f64,
    end_seconds: f64,
    busy_seconds: f64,
}

#[derive(Clone, Debug, Default)]
pub struct ActivityTimeline(Vec<ActivityBurst>);

impl ActivityTimeline {
    pub fn add_interval(&mut self, start: f64, seconds: f64) {
        if self.0.len() >= MAX_BURST_COUNT {
            self.merge_bursts(start);
        }
        self.0.push(ActivityBurst {
            start_seconds: start,
            end_seconds: start + seconds,
            busy_seconds: seconds,
        });
    }

    /// Merges adjacent bursts at increasing tolerance until fewer than half the limit remain.
    fn merge_bursts(&mut self, now: f64) {
        // The intervals of different queues arrive out of order.
        self.0
            .sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
        let mut tolerance_factor = 1.0;
        while self.0.len() >= MAX_BURST_COUNT / 2 {
            self.0.dedup_by(|next, burst| {
                let age = now - next.start_seconds;
                let resolution = MIN_RESOLUTION_SECONDS.max(age * MAX_BURST_AGE_FRACTION);
                let is_close =
                    next.start_seconds - burst.start_seconds <= tolerance_factor * resolution;
                if is_close {
                    burst.end_seconds = burst.end_seconds.max(next.end_seconds);
                    burst.busy_seconds += next.busy_seconds;
                }
                is_close
            });
            tolerance_factor *= 2.0;
        }
    }

    /// The busy fraction of each of `column_count` equal parts of `window`. It is positive wherever
    /// a command ran.
    pub fn compute_utilization(&self, window: &Range<f64>, column_count: usize) -> Vec<f64> {
        let mut fractions = vec![0.0; column_count];
        let scale = column_count as f64 / (window.end - window.start);
        for burst in self
            .0
            .iter()
            .filter(|burst| burst.end_seconds >= window.start && burst.start_seconds < window.end)
        {
            let [start_column, end_column] =
                [burst.start_seconds, burst.end_seconds].map(|time| (time - window.start) * scale);
            let end_column = end_column.max(start_column + 1e-6);
            let density = (burst.busy_seconds * scale / (end_column - start_column)).max(1e-6);
            for (column, fraction) in fractions
                .iter_mut()
                .enumerate()
                .take(end_column.ceil() as usize)
                .skip(start_column as usize)
            {
                *fraction += density
                    * (end_column.min(column as f64 + 1.0) - start_column.max(column as f64));
            }
        }
        fractions
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_preserves_busy_time_and_position() {
        let mut timeline = ActivityTimeline::default();
        // A quarter busy for 10 s, idle for 20 s, and half busy for 10 s.
        for index in 0..500_000 {
            timeline.add_interval(f64::from(index) * 2e-5, 0.5e-5);
        }
        for index in 0..500_000 {
            timeline.add_interval(30.0 + f64::from(index) * 2e-5, 1e-5);
        }
        assert!(timeline.0.len() <= MAX_BURST_COUNT);
        for (fraction, expected) in timeline
            .compute_utilization(&(0.0..40.0), 4)
            .into_iter()
            .zip([0.25, 0.0, 0.0, 0.5])
        {
            assert!(
                (fraction - expected).abs() < 0.01,
                "expected {expected}, got {fraction}"
            );
        }
    }

    #[test]
    fn zero_duration_command_has_nonzero_utilization() {
        let mut timeline = ActivityTimeline::default();
        timeline.add_interval(1.5, 0.0);
        assert_eq!(
            timeline
                .compute_utilization(&(0.0..3.0), 3)
                .iter()
                .map(|fraction| *fraction > 0.0)
                .collect::<Vec<_>>(),
            [false, true, false]
        );
    }
}
