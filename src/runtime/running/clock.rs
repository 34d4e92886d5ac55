//! A job's elapsed time, excluding the time that it waited for a core.

use std::time::Duration;

use crate::os::CpuDemand;

/// The kernel reports a wait when it ends, so up to this much of one is subtracted from later
/// intervals.
const MAX_CARRIED_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
pub struct Stopwatch {
    total_time: Duration,
    /// The part of `total_time` since the last sample, whose wait time is not known yet.
    unsampled_time: Duration,
}

impl Stopwatch {
    pub fn elapsed(self) -> Duration {
        self.total_time
    }

    fn add_time(&mut self, time: Duration) {
        self.total_time += time;
        self.unsampled_time += time;
    }

    fn subtract_wait(&mut self, wait_fraction: f64) {
        self.total_time = self
            .total_time
            .saturating_sub(std::mem::take(&mut self.unsampled_time).mul_f64(wait_fraction));
    }
}

#[derive(Debug, Default)]
pub struct JobClock {
    pub job_stopwatch: Stopwatch,
    /// Since the current time limit began.
    pub timeout_stopwatch: Stopwatch,
    pub build_stopwatch: Stopwatch,
    carried_wait: Duration,
}

impl JobClock {
    pub fn advance_time(&mut self, time: Duration, is_building: bool) {
        self.job_stopwatch.add_time(time);
        self.timeout_stopwatch.add_time(time);
        if is_building {
            self.build_stopwatch.add_time(time);
        }
    }

    /// Subtracts the wait from the time since the last sample, and returns that time as it was
    /// before.
    pub fn apply_sample(&mut self, demand: CpuDemand) -> Duration {
        let interval = self.job_stopwatch.unsampled_time;
        if interval.is_zero() {
            return interval;
        }
        let demand = CpuDemand {
            wait_time: demand.wait_time + self.carried_wait,
            ..demand
        };
        let wait_time = interval - demand.subtract_wait(interval);
        self.carried_wait = (demand.wait_time - wait_time).min(MAX_CARRIED_WAIT);
        for stopwatch in [
            &mut self.job_stopwatch,
            &mut self.timeout_stopwatch,
            &mut self.build_stopwatch,
        ] {
            stopwatch.subtract_wait(wait_time.div_duration_f64(interval));
        }
        interval
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sample is the CPU and wait milliseconds of a 100 ms interval.
    fn compute_elapsed_ms(samples: &[(u64, u64)]) -> f64 {
        let mut clock = JobClock::default();
        for &(cpu_time, wait_time) in samples {
            let [min_elapsed, wait_time] = [cpu_time, wait_time].map(Duration::from_millis);
            clock.advance_time(Duration::from_millis(100), true);
            clock.apply_sample(CpuDemand {
                wait_time,
                min_elapsed,
                is_runnable: true,
            });
        }
        assert_eq!(
            [
                clock.job_stopwatch.elapsed(),
                clock.build_stopwatch.elapsed()
            ],
            [clock.timeout_stopwatch.elapsed(); 2]
        );
        (clock.timeout_stopwatch.elapsed().as_secs_f64() * 1e3).round()
    }

    #[test]
    fn counts_running_and_blocked_time_but_not_wait_time() {
        assert_eq!(compute_elapsed_ms(&[(100, 0); 10]), 1000.0);
        assert_eq!(compute_elapsed_ms(&[(0, 0); 10]), 1000.0);
        assert_eq!(compute_elapsed_ms(&[(10, 90); 10]), 100.0);
    }

    #[test]
    fn subtracts_wait_time_reported_late() {
        assert_eq!(compute_elapsed_ms(&[(10, 160), (10, 20)]), 20.0);
    }

    #[test]
    fn bounds_carried_wait_time() {
        assert_eq!(
            compute_elapsed_ms(&[vec![(100, 6200); 10], vec![(0, 0); 30]].concat()),
            3000.0
        );
    }
}
