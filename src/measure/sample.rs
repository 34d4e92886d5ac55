//! Timing launches on the device's clock, checked against the wall clock.

use std::time::{Duration, Instant};

use super::{
    ClockSource, Measurement, SampleBudget, WorkUnit, compute_quantile, sample_interleaved,
};
use crate::opencl::{self, CommandEvent, Context};

/// Enqueueing and waking up can add this much to the wall clock's time.
const LAUNCH_LATENCY_SECONDS: f64 = 100e-6;

/// The ratios of an event time to the wall clock's that a correct clock can give, with a margin.
pub const PLAUSIBLE_CLOCK_RATIOS: std::ops::RangeInclusive<f64> = 0.1..=1.02;
/// A program may be woken late for a few time slices, so a shorter total wait is inconclusive.
const MIN_WAITED_SECONDS: f64 = 0.05;

/// Evidence about a device's clock from the waits of a traced program. The host may see a command's
/// end late but never early, so the largest ratio of device time to host time is the most accurate.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClockEvidence {
    pub max_ratio: f64,
    pub waited_seconds: f64,
    /// The part of that for commands whose event times were longer than the wait.
    pub overstated_seconds: f64,
}

impl ClockEvidence {
    pub fn add_evidence(&mut self, other: Self) {
        self.max_ratio = self.max_ratio.max(other.max_ratio);
        self.waited_seconds += other.waited_seconds;
        self.overstated_seconds += other.overstated_seconds;
    }

    /// What to multiply event times by, if the wall clock contradicts them.
    pub fn find_correction(&self) -> Option<f64> {
        let is_wrong = self.max_ratio < *PLAUSIBLE_CLOCK_RATIOS.start()
            || 2.0 * self.overstated_seconds > self.waited_seconds;
        let is_conclusive = self.max_ratio.is_normal() && self.waited_seconds >= MIN_WAITED_SECONDS;
        (is_conclusive && is_wrong).then(|| 1.0 / self.max_ratio)
    }
}

/// One timing on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct TimingSample {
    pub wall_seconds: f64,
    /// From the first launch's start to the last one's end, if the driver's event times are valid.
    pub device_seconds: Option<f64>,
}

impl TimingSample {
    /// Waits for earlier commands, then times what `enqueue` launches.
    pub fn measure_launches(
        context: &Context,
        enqueue: impl FnOnce() -> opencl::Result<Vec<CommandEvent>>,
    ) -> opencl::Result<Self> {
        Ok(Self::measure_with_events(context, enqueue)?.0)
    }

    pub fn measure_with_events(
        context: &Context,
        enqueue: impl FnOnce() -> opencl::Result<Vec<CommandEvent>>,
    ) -> opencl::Result<(Self, Vec<CommandEvent>)> {
        context.finish_queue()?;
        let started_at = Instant::now();
        let launches = enqueue()?;
        context.finish_queue()?;
        let wall_seconds = started_at.elapsed().as_secs_f64();
        let device_seconds = get_device_seconds(&launches);
        Ok((
            Self {
                wall_seconds,
                device_seconds,
            },
            launches,
        ))
    }

    /// Like [`Self::measure_launches`], for work that includes host code.
    pub fn measure_wall_time(
        context: &Context,
        work: impl FnOnce() -> opencl::Result<()>,
    ) -> opencl::Result<Self> {
        Self::measure_launches(context, || work().map(|()| Vec::new()))
    }

    /// Takes samples until they add up to `seconds`.
    pub fn collect_series(
        seconds: f64,
        mut take_sample: impl FnMut() -> opencl::Result<Self>,
    ) -> opencl::Result<Vec<Self>> {
        let duration = Duration::from_secs_f64(seconds);
        let budget = SampleBudget {
            min_pass_count: 5,
            max_pass_count: 50,
            target_duration: duration,
            max_duration: Duration::MAX,
        };
        let is_finished = |samples: &[Vec<Self>]| {
            let total_seconds = samples[0].iter().map(|sample| sample.wall_seconds).sum();
            budget.is_exhausted(samples[0].len(), Duration::from_secs_f64(total_seconds))
        };
        Ok(sample_interleaved(1, |_| take_sample(), is_finished)?.swap_remove(0))
    }
}

/// From the start of the first of the finished `launches` to the end of the last, if the driver's
/// event times are valid.
pub fn get_device_seconds(launches: &[CommandEvent]) -> Option<f64> {
    let (start, _) = launches.first()?.get_execution_interval().ok()?;
    let (_, end) = launches.last()?.get_execution_interval().ok()?;
    (end > start).then(|| (end - start) as f64 * 1e-9)
}

/// For a launch that grows until it takes `target_seconds`: the minimum of up to `max_attempts`
/// timings, so that a stall does not end the growth early.
pub fn measure_excluding_stalls<E>(
    target_seconds: f64,
    max_attempts: usize,
    mut measure_seconds: impl FnMut() -> Result<f64, E>,
) -> Result<f64, E> {
    let mut seconds = measure_seconds()?;
    for _ in 1..max_attempts {
        if seconds >= target_seconds {
            seconds = seconds.min(measure_seconds()?);
        }
    }
    Ok(seconds)
}

/// The event times of `samples`, if the wall clock confirms them.
fn confirm_device_clock(samples: &[TimingSample]) -> Option<Vec<f64>> {
    let wall: Vec<f64> = samples.iter().map(|sample| sample.wall_seconds).collect();
    let device: Vec<f64> = samples
        .iter()
        .map(|sample| sample.device_seconds)
        .collect::<Option<_>>()?;
    let is_close = |(device, wall): &(&f64, &f64)| {
        **device >= 0.9 * **wall - LAUNCH_LATENCY_SECONDS
            && **device > PLAUSIBLE_CLOCK_RATIOS.start() * **wall
    };
    // A busy host wakes up late from many launches, but a wrong clock is wrong about all of them.
    let is_consistent = 4 * device.iter().zip(&wall).filter(is_close).count() >= wall.len()
        && compute_quantile(&device, 0.5)
            <= PLAUSIBLE_CLOCK_RATIOS.end() * compute_quantile(&wall, 0.5);
    is_consistent.then_some(device)
}

impl Measurement {
    /// Uses the device's clock if the wall clock confirms it. Each sample did `work`, and `samples`
    /// must not be empty.
    pub fn new(samples: &[TimingSample], work: f64, unit: WorkUnit) -> Self {
        match confirm_device_clock(samples) {
            Some(samples) => Self {
                sample_seconds: samples,
                work_amount: work,
                unit,
                clock: ClockSource::Device,
            },
            None => {
                let samples = samples.iter().map(|sample| sample.wall_seconds).collect();
                Self {
                    sample_seconds: samples,
                    work_amount: work,
                    unit,
                    clock: ClockSource::Wall,
                }
            }
        }
    }

    /// Joins measurements of the same work. The wall clock includes the launch latency, so clocks
    /// are never mixed.
    pub fn merge(parts: &[Self]) -> Option<Self> {
        let first = parts
            .iter()
            .find(|part| part.clock == ClockSource::Device)
            .or(parts.first())?;
        let parts = parts.iter().filter(|part| part.clock == first.clock);
        Some(Self {
            sample_seconds: parts
                .flat_map(|part| part.sample_seconds.iter().copied())
                .collect(),
            ..*first
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn corrects_a_traced_clock_only_with_enough_evidence() {
        let correct = |max_ratio, waited_seconds, overstated_seconds| {
            ClockEvidence {
                max_ratio,
                waited_seconds,
                overstated_seconds,
            }
            .find_correction()
        };
        assert_eq!(
            [correct(0.025, 1.0, 0.0), correct(4.0, 1.0, 0.9)],
            [Some(40.0), Some(0.25)]
        );
        assert_eq!(
            [
                correct(0.025, 0.01, 0.0),
                correct(0.7, 1.0, 0.0),
                correct(1e6, 1.0, 0.1)
            ],
            [None; 3]
        );
    }

    #[test]
    fn uses_event_times_only_if_the_wall_clock_agrees() {
        let measure = |wall_seconds, device_seconds| {
            let measurement = Measurement::new(
                &[TimingSample {
                    wall_seconds,
                    device_seconds,
                }],
                1.0,
                WorkUnit::Flop,
            );
            (measurement.clock, measurement.median_seconds())
        };
        assert_eq!(measure(0.0100, Some(0.0099)), (ClockSource::Device, 0.0099));
        assert_eq!(
            measure(0.0100, Some(0.0100 / 42.0)),
            (ClockSource::Wall, 0.0100)
        );
        assert_eq!(
            measure(0.0001, Some(0.0001 / 42.0)),
            (ClockSource::Wall, 0.0001)
        );
        assert_eq!(measure(0.0100, Some(0.0200)), (ClockSource::Wall, 0.0100));
        assert_eq!(measure(0.0100, None), (ClockSource::Wall, 0.0100));
    }
}
