//! Reads a GPU's counters during back-to-back launches, and attributes them to one launch.

use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::ProfileRunner;
use super::instance::ProgramInstance;
use crate::measure::compute_quantile;
use crate::outcome::{Failure, Phase};
use crate::sensors::counters::{CounterError, CounterWindow, GpuCounters, Utilizations};

const WINDOW_DURATION: Duration = Duration::from_millis(500);
const SEARCH_WINDOW_DURATION: Duration = Duration::from_millis(250);
/// The queue drains after each batch. A cancelled job keeps the device for at most one more.
const BATCH_SECONDS: f64 = 0.01;
const MAX_BATCH_LENGTH: usize = 256;
/// An otherwise idle GPU with this load is in use by another process.
const EXTERNAL_LOAD_THRESHOLD: f64 = 0.03;
/// About two seconds, so that brief activity, as after another job, delays a window and does not
/// fail it.
const MAX_IDLE_WAIT_INTERVAL_COUNT: usize = 8;
const MAX_ATTEMPT_COUNT: usize = 2;
/// Below this fraction of the energy with restoration, a launch's own is mostly noise.
const MIN_NET_ENERGY_FRACTION: f64 = 0.1;

/// A launch is one run of all of a spec's steps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaunchCounters {
    /// While the kernels run, without the gaps between launches.
    pub utilizations: Result<Utilizations, CounterError>,
    pub peak_dram_bytes_per_second: Option<f64>,
    /// Of the whole board, with its idle power.
    pub joules: Result<f64, CounterError>,
    /// The mean power during the window.
    pub watts: Option<f64>,
}

/// A window of counters, and the work that the device completed in it.
struct LoadWindow {
    counters: CounterWindow,
    iteration_count: f64,
    /// The event time of one launch in each batch.
    launch_seconds: Vec<f64>,
}

impl LoadWindow {
    fn window_seconds(&self) -> f64 {
        let interval = &self.counters.interval;
        (interval.end - interval.start).as_secs_f64()
    }

    fn iteration_seconds(&self) -> f64 {
        self.window_seconds() / self.iteration_count
    }

    /// The time at full utilization that one iteration amounts to.
    fn get_active_seconds(&self, metric_index: usize) -> Option<f64> {
        let fraction = self.counters.utilizations.as_ref().ok()?[metric_index]?;
        Some(fraction * self.iteration_seconds())
    }

    fn get_iteration_joules(&self) -> Result<f64, CounterError> {
        Ok(self.counters.joules.clone()? / self.iteration_count)
    }
}

impl ProfileRunner<'_, '_> {
    /// `launch_seconds` is an estimate. The inputs that a launch leaves unchanged must be known.
    pub(super) fn measure_counters(
        &mut self,
        instance: &mut ProgramInstance,
        counters: &GpuCounters,
        launch_seconds: f64,
    ) -> Result<(), Failure> {
        self.session.enter_phase(Phase::Run);
        self.session.take_timing_lease();
        let result = self.measure_without_external_load(instance, counters, launch_seconds);
        self.session.release_lease();
        self.run_result.counters = Some(result?);
        self.check_guards(instance)
    }

    fn measure_without_external_load(
        &self,
        instance: &mut ProgramInstance,
        counters: &GpuCounters,
        launch_seconds: f64,
    ) -> Result<LaunchCounters, Failure> {
        let is_search = self.request.mode.is_search();
        let min_duration = match is_search {
            true => SEARCH_WINDOW_DURATION,
            false => WINDOW_DURATION,
        };
        // Succeeds at the first of `interval_count` intervals in which the GPU is idle.
        let wait_until_idle = |interval_count: usize| -> Result<(), CounterError> {
            let mut status = Ok(());
            for _ in 0..interval_count {
                status = match counters.measure_external_load(&|| self.session.is_cancelled())? {
                    Some(load @ EXTERNAL_LOAD_THRESHOLD..) => Err(CounterError::ExternalLoad(load)),
                    _ => return Ok(()),
                };
            }
            status
        };
        // A window that ends within a long launch would weight its phases unequally.
        let launch_count = (min_duration.as_secs_f64() / launch_seconds).ceil();
        let duration =
            Duration::try_from_secs_f64(launch_count * launch_seconds).unwrap_or(min_duration);
        let copies = instance.upload_initial_data()?;
        let mut attempt_count = 0;
        loop {
            attempt_count += 1;
            // In a search, the check after one window is also the check before the next.
            if !is_search || attempt_count > 1 {
                wait_until_idle(MAX_IDLE_WAIT_INTERVAL_COUNT)?;
            }
            let launches = self.measure_load(counters, duration, &mut || {
                instance.enqueue_restoration(&copies)?;
                Ok(instance.prepare_steps(None)()?)
            })?;
            let mut restorations = None;
            if !copies.is_empty() {
                restorations = Some(self.measure_load(counters, min_duration, &mut || {
                    instance.enqueue_restoration(&copies)?;
                    Ok(Vec::new())
                })?);
            }
            // The first interval may still include the last launches.
            let idle_status = wait_until_idle(2);
            if idle_status.is_ok() {
                let peak = counters.query_peak_dram_bytes_per_second();
                return Ok(attribute_to_launch(&launches, restorations.as_ref(), peak));
            }
            if attempt_count == MAX_ATTEMPT_COUNT {
                idle_status?;
            }
        }
    }

    /// Repeats `enqueue_iteration` while another thread reads the counters.
    fn measure_load(
        &self,
        counters: &GpuCounters,
        duration: Duration,
        enqueue_iteration: &mut dyn FnMut() -> Result<Vec<crate::opencl::CommandEvent>, Failure>,
    ) -> Result<LoadWindow, Failure> {
        let cancellation = crate::runtime::CancellationToken::default();
        let mut completions = vec![(Instant::now(), 0)];
        let mut launch_seconds = Vec::new();
        let window = thread::scope(|scope| {
            let reader =
                scope.spawn(|| counters.measure_window(duration, &|| cancellation.is_cancelled()));
            let mut run_batches = || {
                let (mut batch_length, mut iteration_count) = (1, 0);
                // The last batch must end after the window does.
                let mut is_last_batch = false;
                while !is_last_batch {
                    if self.session.is_cancelled() {
                        return Err(Failure::cancelled());
                    }
                    let started_at = Instant::now();
                    let mut events = Vec::new();
                    for _ in 0..batch_length {
                        events = enqueue_iteration()?;
                    }
                    self.session.context.finish_queue()?;
                    is_last_batch = reader.is_finished();
                    iteration_count += batch_length;
                    completions.push((Instant::now(), iteration_count));
                    launch_seconds.extend(crate::measure::get_device_seconds(&events));
                    let scale = BATCH_SECONDS / started_at.elapsed().as_secs_f64();
                    batch_length =
                        ((batch_length as f64 * scale) as usize).clamp(1, MAX_BATCH_LENGTH);
                }
                Ok(())
            };
            let result = run_batches();
            cancellation.cancel();
            result?;
            let window = reader.join();
            Ok::<_, Failure>(window.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
        })?;
        let count_until = |instant| interpolate_count(&completions, instant);
        Ok(LoadWindow {
            iteration_count: count_until(window.interval.end) - count_until(window.interval.start),
            counters: window,
            launch_seconds,
        })
    }
}

/// The iterations completed at `instant`, given the total at the end of each batch.
fn interpolate_count(completions: &[(Instant, usize)], instant: Instant) -> f64 {
    let index = completions.partition_point(|(completed_at, _)| *completed_at <= instant);
    let (start, start_count) = completions[index.saturating_sub(1)];
    let batch_progress = completions.get(index).map_or(0.0, |(end, end_count)| {
        (end_count - start_count) as f64 * (instant - start).div_duration_f64(*end - start)
    });
    start_count as f64 + batch_progress
}

/// `restorations` is a window with only the copies that precede each of `launches`.
fn attribute_to_launch(
    launches: &LoadWindow,
    restorations: Option<&LoadWindow>,
    peak_dram_bytes_per_second: Option<f64>,
) -> LaunchCounters {
    // Without event times, the gaps between launches count as part of them.
    let launch_seconds = compute_quantile(&launches.launch_seconds, 0.5);
    let launch_seconds = launch_seconds.min(launches.iteration_seconds());
    let compute_fraction = |index| {
        let overhead = restorations.map_or(Some(0.0), |window| window.get_active_seconds(index))?;
        Some(((launches.get_active_seconds(index)? - overhead) / launch_seconds).clamp(0.0, 1.0))
    };
    let compute_joules = || {
        let total = launches.get_iteration_joules()?;
        let net = total - restorations.map_or(Ok(0.0), LoadWindow::get_iteration_joules)?;
        match net > MIN_NET_ENERGY_FRACTION * total {
            true => Ok(net),
            false => Err(CounterError::EnergyBelowNoise),
        }
    };
    let window = &launches.counters;
    LaunchCounters {
        utilizations: (window.utilizations.clone()).map(|_| std::array::from_fn(compute_fraction)),
        peak_dram_bytes_per_second,
        joules: compute_joules(),
        watts: (window.joules.as_ref().ok()).map(|joules| joules / launches.window_seconds()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A window of one second.
    fn create_window(iteration_count: f64, fraction: f64, joules: f64) -> LoadWindow {
        let start = Instant::now();
        LoadWindow {
            counters: CounterWindow {
                interval: start..start + Duration::from_secs(1),
                utilizations: Ok([Some(fraction), Some(1.0), None, Some(0.0), Some(0.0)]),
                joules: Ok(joules),
            },
            iteration_count,
            launch_seconds: vec![0.125],
        }
    }

    #[test]
    fn excludes_gaps_between_launches_from_utilizations() {
        let counters = attribute_to_launch(&create_window(4.0, 0.25, 100.0), None, None);
        let expected = [Some(0.5), Some(1.0), None, Some(0.0), Some(0.0)];
        assert_eq!(counters.utilizations, Ok(expected));
        assert_eq!((counters.joules, counters.watts), (Ok(25.0), Some(100.0)));
    }

    #[test]
    fn subtracts_the_restoration_of_buffers() {
        let launches = create_window(4.0, 0.625, 100.0);
        let counters = attribute_to_launch(&launches, Some(&create_window(8.0, 1.0, 80.0)), None);
        assert_eq!(counters.utilizations.unwrap()[0], Some(0.25));
        assert_eq!(counters.joules, Ok(15.0));
        let counters = attribute_to_launch(&launches, Some(&create_window(4.0, 1.0, 99.0)), None);
        assert_eq!(counters.joules, Err(CounterError::EnergyBelowNoise));
    }

    #[test]
    fn counts_partial_batches() {
        let start = Instant::now();
        let get_instant = |seconds| start + Duration::from_secs(seconds);
        let completions = [(start, 0), (get_instant(4), 1), (get_instant(8), 9)];
        let counts = [1, 4, 7, 9].map(|time| interpolate_count(&completions, get_instant(time)));
        assert_eq!(counts, [0.25, 1.0, 7.0, 9.0]);
    }
}
