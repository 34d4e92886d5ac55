//! Builds a tracker's kernel, calibrates the history count for the device, and times the batches.

use std::ops::{Range, RangeInclusive};
use std::time::{Duration, Instant};

use super::device::{GridLayout, TransportKernels, TransportSimulation, TransportVariant};
use super::physics::PhysicsTables;
use super::programs::format_build_options;
use super::report::{BatchStatistics, KermaMap, TransportDetail};
use super::{TransportTask, checks};
use crate::bench::{self, BenchmarkScore, Session};
use crate::measure::measure_excluding_stalls;
use crate::measure::{Measurement, TimingSample, WorkUnit};
use crate::opencl::{self, Capabilities, CommandEvent, DeviceKind};
use crate::outcome::{Failure, Phase};
use crate::text;

/// The target duration of a run without an explicit history count.
const TARGET_RUN_SECONDS: f64 = 1.2;
/// The target duration of one round of an interleaved comparison.
const TARGET_ROUND_SECONDS: f64 = 0.15;
/// The target duration of a launch: short enough for prompt cancellation and display watchdogs.
const TARGET_LAUNCH_SECONDS: f64 = 0.1;
/// Keeps a work-item's 32-bit counters from wrapping.
const MAX_HISTORIES_PER_LAUNCH: u64 = 1 << 31;
/// With 8 to 32 batches, the standard error has a relative uncertainty of 27% to 13%.
const BATCH_COUNT_RANGE: RangeInclusive<u64> = 8..=32;
/// A launch that measures the rate takes this many times the shortest one, which is mostly
/// overhead, or else this long. On a busy machine the overhead alone can exceed the target.
const MIN_OVERHEAD_MULTIPLE: f64 = 4.0;
const MAX_CALIBRATION_SECONDS: f64 = 0.5;
const PREVIEW_INTERVAL: Duration = Duration::from_millis(100);

pub fn run_task(
    task: &TransportTask,
    variant: &TransportVariant,
    session: &mut Session,
) -> Result<(), Failure> {
    let context = session.context;
    let phantom = &*task.phantom;
    session.enter_phase(Phase::Prepare);
    let tables = PhysicsTables::new(&phantom.materials, &phantom.source.list_energies_ev());
    let layout = GridLayout::new(phantom, &tables, task.tracker);

    let is_interleaved = session.is_interleaved;
    let ((kernels, kernel_hash), compile_time) = measure_active_time(|| {
        let path = variant.get_source_path();
        let options = format_build_options(variant, &layout, &tables);
        let built = if is_interleaved {
            session.build_program(&path, &options)?
        } else {
            session.build_uncached_program(&path, &options)?.into()
        };
        session.enter_phase(Phase::CreateKernels);
        Ok((
            TransportKernels::new(&built.program)?,
            built.source_hash.clone(),
        ))
    })?;
    session.enter_phase(Phase::Prepare);
    let mut simulation =
        TransportSimulation::new(context, kernels, variant, phantom, &tables, &layout)?;
    // Some drivers defer code generation to the first launch.
    session.enter_phase(Phase::FirstLaunch);
    let ((), launch_time) = measure_active_time(|| {
        simulation.enqueue_transport(0, 0..0)?;
        Ok(context.finish_queue()?)
    })?;
    simulation.enqueue_fold(0..1)?;
    let rate = measure_history_rate(|history_count| {
        let sample = time_launches(session, || {
            Ok(vec![simulation.enqueue_transport(0, 0..history_count)?])
        })?;
        Ok(sample.wall_seconds)
    })?;
    simulation.clear_tallies()?;

    let seed = task.seed.unwrap_or_else(|| rand::random::<u32>().into());
    let histories = match task.history_count {
        Some(histories) => histories,
        None if task.seed.is_some() => get_reproducible_history_count(&context.capabilities),
        None if is_interleaved => round_to_two_digits(rate * TARGET_ROUND_SECONDS),
        None => round_to_two_digits(rate * TARGET_RUN_SECONDS),
    };
    session.enter_phase(Phase::Run);
    let build_seconds = (compile_time + launch_time).as_secs_f64();
    let mut runner = BatchRunner {
        simulation: &simulation,
        statistics: BatchStatistics::new(phantom, task.tracker, seed, build_seconds),
        seed,
        history_count: histories,
        histories_per_launch: ((rate * TARGET_LAUNCH_SECONDS) as u64)
            .clamp(1, MAX_HISTORIES_PER_LAUNCH),
        elapsed_seconds: 0.0,
        last_preview_at: None,
    };
    let batch_count = choose_batch_count(histories, phantom.grid.padded_voxel_count());
    let get_batch_start =
        |index: u64| histories / batch_count * index + index.min(histories % batch_count);
    let mut samples = Vec::new();
    for index in 0..batch_count {
        let history_numbers = get_batch_start(index)..get_batch_start(index + 1);
        samples.push(runner.run_batch(session, history_numbers)?);
    }

    session.enter_phase(Phase::Check);
    let totals = simulation.read_voxel_totals()?;
    let balance = simulation.read_energy_balance()?;
    let (result, detail) = match checks::verify_run(phantom, &tables, histories, &balance, &totals)
    {
        Ok(mut reference_checks) => {
            let analytic_checks = reference_checks.split_off(phantom.reference_values.len());
            let map = KermaMap::new(
                phantom,
                &totals,
                simulation.read_squared_deviations()?,
                histories,
                batch_count,
            );
            let detail = TransportDetail {
                reference_checks,
                analytic_checks,
                kerma_map: Some(map.into()),
                ..runner.statistics.to_detail()
            };
            let measurement = Measurement::new(
                &samples,
                histories as f64 / batch_count as f64,
                WorkUnit::History,
            );
            (Ok(measurement), Some(bench::ScoreDetail::Transport(detail)))
        }
        Err(error) => (Err(Failure::wrong(error.to_string())), None),
    };
    session.report_score(BenchmarkScore {
        subject: task.subject(),
        variant_name: format!("{variant}{}", layout.get_variant_suffix()),
        size_label: format!("{} histories", format_history_count(histories)),
        kernel_hash,
        result,
        detail,
        disturbance: None,
    });
    Ok(())
}

struct BatchRunner<'a> {
    simulation: &'a TransportSimulation<'a>,
    statistics: BatchStatistics<'a>,
    seed: u64,
    history_count: u64,
    histories_per_launch: u64,
    /// The total wall time of the launches so far.
    elapsed_seconds: f64,
    last_preview_at: Option<Instant>,
}

impl BatchRunner<'_> {
    /// Transports one batch and folds it into the totals, and times both.
    fn run_batch(
        &mut self,
        session: &mut Session,
        history_numbers: Range<u64>,
    ) -> Result<TimingSample, Failure> {
        let mut batch_sample = TimingSample {
            wall_seconds: 0.0,
            device_seconds: Some(0.0),
        };
        for launch_range in split_launches(history_numbers.clone(), self.histories_per_launch) {
            let is_last = launch_range.end == history_numbers.end;
            let sample = time_launches(session, || {
                let transport = self
                    .simulation
                    .enqueue_transport(self.seed, launch_range.clone())?;
                Ok(if is_last {
                    vec![
                        transport,
                        self.simulation.enqueue_fold(history_numbers.clone())?,
                    ]
                } else {
                    vec![transport]
                })
            })?;
            batch_sample.wall_seconds += sample.wall_seconds;
            batch_sample.device_seconds = batch_sample
                .device_seconds
                .zip(sample.device_seconds)
                .map(|(total, seconds)| total + seconds);
            self.elapsed_seconds += sample.wall_seconds;
            if is_last {
                self.statistics.add_batch(
                    self.simulation.read_batch_tallies()?,
                    history_numbers.end - history_numbers.start,
                );
            }
            self.report_progress(session, launch_range.end);
        }
        Ok(batch_sample)
    }

    fn report_progress(&mut self, session: &mut Session, completed_history_count: u64) {
        if self
            .last_preview_at
            .is_some_and(|last| last.elapsed() < PREVIEW_INTERVAL)
        {
            return;
        }
        self.last_preview_at = Some(Instant::now());
        let rate = completed_history_count as f64 / self.elapsed_seconds;
        session.report_progress(
            completed_history_count as f64 / self.history_count as f64,
            WorkUnit::History.format_rate(rate),
        );
        session.send_report(bench::job::BenchReport::Preview(Box::new(
            bench::ScoreDetail::Transport(self.statistics.to_detail()),
        )));
    }
}

fn time_launches(
    session: &mut Session,
    enqueue_launches: impl FnOnce() -> opencl::Result<Vec<CommandEvent>>,
) -> opencl::Result<TimingSample> {
    session.run_timed(|session| TimingSample::measure_launches(session.context, enqueue_launches))
}

/// Folding a batch visits every voxel, so a run with few histories per voxel has fewer batches.
fn choose_batch_count(history_count: u64, voxel_count: usize) -> u64 {
    (8 * history_count / voxel_count as u64)
        .clamp(*BATCH_COUNT_RANGE.start(), *BATCH_COUNT_RANGE.end())
        .min(history_count)
}

/// Splits `history_numbers` into equal launches of at most `max_history_count`, none crossing a
/// multiple of 2^32.
fn split_launches(
    history_numbers: Range<u64>,
    max_history_count: u64,
) -> impl Iterator<Item = Range<u64>> {
    let get_launch_range = move |start: u64| {
        let remaining = history_numbers.end - start;
        let launch_size = remaining.div_ceil(remaining.div_ceil(max_history_count).max(1));
        (remaining > 0)
            .then(|| start..(start + launch_size).min((start + 1).next_multiple_of(1 << 32)))
    };
    std::iter::successors(get_launch_range(history_numbers.start), move |last| {
        get_launch_range(last.end)
    })
}

/// Measures histories per second with launches that grow until one is long enough to time. The
/// launches also warm up the device.
fn measure_history_rate(
    mut time_launch: impl FnMut(u64) -> Result<f64, Failure>,
) -> Result<f64, Failure> {
    let mut history_count = 16;
    let mut overhead_seconds = f64::INFINITY;
    loop {
        let seconds = measure_excluding_stalls(TARGET_LAUNCH_SECONDS / 4.0, 3, || {
            time_launch(history_count)
        })?;
        overhead_seconds = overhead_seconds.min(seconds);
        let min_seconds = (MIN_OVERHEAD_MULTIPLE * overhead_seconds)
            .clamp(TARGET_LAUNCH_SECONDS / 4.0, MAX_CALIBRATION_SECONDS);
        if seconds >= min_seconds || history_count >= MAX_HISTORIES_PER_LAUNCH {
            return Ok(history_count as f64 / seconds);
        }
        history_count = (history_count * 3).min(MAX_HISTORIES_PER_LAUNCH);
    }
}

/// The default history count with a seed. It must be reproducible, so it cannot depend on a timing.
fn get_reproducible_history_count(capabilities: &Capabilities) -> u64 {
    match capabilities.kind {
        DeviceKind::Simulator => 1000,
        DeviceKind::Gpu => 10_000_000 * capabilities.compute_unit_count as u64,
        _ => {
            250_000
                * capabilities.float_vector_width.min(8) as u64
                * capabilities.compute_unit_count as u64
        }
    }
}

/// Rounds down to two significant digits, with a minimum of 100.
fn round_to_two_digits(history_count: f64) -> u64 {
    let history_count = (history_count as u64).max(100);
    history_count - history_count % 10u64.pow(history_count.ilog10() - 1)
}

/// Such as "24000" or "1.20e9".
fn format_history_count(history_count: u64) -> String {
    let exponent = history_count.max(1).ilog10();
    match exponent {
        ..5 => history_count.to_string(),
        _ => format!(
            "{}e{exponent}",
            text::format_significant(history_count as f64 / 10f64.powi(exponent as i32))
        ),
    }
}

/// Runs `operation`, and returns the minimum of its wall time and the process's CPU time, because a
/// compiling worker is suspended while other jobs are timed.
fn measure_active_time<T>(
    operation: impl FnOnce() -> Result<T, Failure>,
) -> Result<(T, Duration), Failure> {
    let initial_cpu_time = crate::os::read_process_cpu_time();
    let started_at = Instant::now();
    let result = operation()?;
    let cpu_time = crate::os::read_process_cpu_time() - initial_cpu_time;
    Ok((result, started_at.elapsed().min(cpu_time)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calibration_ignores_stalled_launches() {
        let mut stalls = [0.0, 1.0, 1.0].into_iter();
        let rate =
            measure_history_rate(|count| Ok(count as f64 / 1e6 + stalls.next().unwrap_or(0.0)))
                .unwrap();
        assert!((rate / 1e6 - 1.0).abs() < 1e-9, "{rate}");
    }

    #[test]
    fn launches_partition_histories_without_crossing_32_bit_boundaries() {
        let history_numbers = 96_875_000_000..100_000_000_000;
        let launch_ranges: Vec<_> = split_launches(history_numbers.clone(), 700_000_000).collect();
        assert_eq!(
            (
                launch_ranges[0].start,
                launch_ranges[launch_ranges.len() - 1].end
            ),
            (history_numbers.start, history_numbers.end)
        );
        assert!(
            launch_ranges
                .windows(2)
                .all(|pair| pair[0].end == pair[1].start)
        );
        assert!(
            launch_ranges
                .iter()
                .all(|launch_range| launch_range.end - launch_range.start <= 700_000_000)
        );
        assert!(
            launch_ranges
                .iter()
                .all(|launch_range| launch_range.start >> 32 == (launch_range.end - 1) >> 32)
        );
    }

    #[test]
    fn rounds_history_counts_to_two_digits() {
        assert_eq!(
            [3.0, 24_680.0, 1.279e9]
                .map(round_to_two_digits)
                .map(format_history_count),
            ["100", "24000", "1.20e9"]
        );
    }

    #[test]
    fn launch_overhead_does_not_hide_the_history_rate() {
        for overhead_seconds in [1e-5, 0.03, 0.1] {
            let rate = measure_history_rate(|count| Ok(overhead_seconds + count as f64 / 1e6));
            let rate = rate.unwrap();
            assert!((7e5..=1e6).contains(&rate), "{overhead_seconds}: {rate}");
        }
    }
}
