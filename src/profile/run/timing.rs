//! Times a verified program, interleaved with its baseline, and checks the outputs of the timed
//! runs.

use std::time::{Duration, Instant};

use super::ProfileRunner;
use super::instance::ProgramInstance;
use crate::build::Source;
use crate::measure::significance::TimingChange;
use crate::measure::{
    ClockSource, Measurement, PLAUSIBLE_CLOCK_RATIOS, SampleBudget, TimingSample, WorkUnit,
    sample_interleaved,
};
use crate::outcome::{Failure, Phase};
use crate::profile::plan::Expectation;
use crate::profile::request::{BaselineProgram, ProfileMode};
use crate::verify::{HostBuffer, POISON_BYTE};

/// A configuration is dropped when its first timing is this many times the best, unless it is too
/// short to be worth the risk of an outlier.
const EARLY_STOP_TIME_RATIO: f64 = 1.5;
const MIN_EARLY_STOP_SECONDS: f64 = 0.002;
/// Outputs up to this size are checked after every timed run. Reading larger ones disturbs the
/// caches, so they are checked within a fraction of the sampling time, and after the last run.
const MAX_ALWAYS_CHECKED_BYTES: usize = 256 << 10;
const MAX_CHECK_TIME_FRACTION: f64 = 0.1;
/// A short kernel's work-groups rarely overlap on a CPU, especially a loaded one. So it is checked
/// in this many runs, or for this long, though fewer are timed.
const RACE_DETECTION_RUN_COUNT: usize = 4000;
const MAX_RACE_DETECTION_DURATION: Duration = Duration::from_millis(400);
/// Long enough to detect external CPU load, which the operating system counts in ticks of 10 ms.
const LONG_ROUND_DURATION: Duration = Duration::from_millis(60);
const MAX_SAMPLING_DURATION: Duration = Duration::from_secs(10);
/// The significance level of a change against the baseline.
const BASELINE_ALPHA: f64 = 0.01;

type SamplesBySubject = Vec<Vec<TimingSample>>;

impl<'a> ProfileRunner<'_, 'a> {
    /// `outputs` are those of the first run, which passed.
    pub(super) fn measure_timing(
        &mut self,
        instance: &mut ProgramInstance<'a>,
        outputs: &[HostBuffer],
    ) -> Result<(), Failure> {
        let request = self.request;
        let code = Some(Source {
            options: Default::default(),
            ..Source::clone(&request.plan.program.source)
        });
        let (cached_code, mut unchanged_inputs) = std::mem::take(&mut self.cache.unchanged_inputs);
        if request.mode == ProfileMode::Thorough || cached_code != code {
            unchanged_inputs.clear();
        }
        self.run_untimed(|| instance.skip_unchanged_inputs(&mut unchanged_inputs))?;
        self.cache.unchanged_inputs = (code, unchanged_inputs);

        let mut baseline = None;
        if let Some(requested) = &request.baseline {
            match self.prepare_baseline(requested) {
                Ok(prepared) => baseline = Some(prepared),
                Err(failure) if requested.is_required || self.is_memory_corrupted => {
                    return Err(failure);
                }
                Err(failure) => self.run_result.comparison_skip_reason = Some(failure.message),
            }
        }
        instance.allocate_read_buffers(&mut self.cache.buffer_pool);
        self.session.take_timing_lease();
        self.has_lease = true;
        let result = self.take_samples(instance, baseline.as_mut(), outputs);
        self.has_lease = false;
        self.session.release_lease();
        let (samples, unchecked_outputs) = result?;
        // Other workers need not wait for this comparison.
        if let Some(last_outputs) = unchecked_outputs {
            self.check_timed_outputs(instance, last_outputs, outputs)?;
        }

        let measurement = match (request.plan.flop_count, request.plan.byte_count) {
            (None, Some(bytes)) => Measurement::new(&samples[0], bytes, WorkUnit::Byte),
            (flops, _) => Measurement::new(&samples[0], flops.unwrap_or(0.0), WorkUnit::Flop),
        };
        if let Some(baseline_samples) = samples.get(1) {
            let read_clock =
                |sample: &TimingSample| match (measurement.clock, sample.device_seconds) {
                    (ClockSource::Device, Some(seconds)) => seconds,
                    _ => sample.wall_seconds,
                };
            let baseline_seconds: Vec<f64> = baseline_samples.iter().map(read_clock).collect();
            self.run_result.timing_change = TimingChange::from_pairs(
                &baseline_seconds,
                &measurement.sample_seconds,
                BASELINE_ALPHA,
            );
        }
        // A timeline needs only a plausible device clock, while a measurement needs a confirmed
        // one.
        let has_plausible_clock = |sample: &TimingSample| {
            sample.device_seconds.is_some_and(|seconds| {
                PLAUSIBLE_CLOCK_RATIOS.contains(&(seconds / sample.wall_seconds))
            })
        };
        if request.mode == ProfileMode::Thorough && samples[0].iter().any(has_plausible_clock) {
            self.session.run_timed(|_| {
                instance
                    .run_from_start(POISON_BYTE)
                    .and_then(|_| Ok(instance.read_outputs()?))
            })?;
            self.run_result.timeline = instance.build_timeline().unwrap_or_default();
        }
        self.run_result.measurement = Some(measurement);
        Ok(())
    }

    /// Fails unless the baseline runs and does the same work.
    fn prepare_baseline(
        &mut self,
        baseline: &BaselineProgram,
    ) -> Result<ProgramInstance<'a>, Failure> {
        let plan = &self.request.plan;
        let mut prepare = || {
            let (mut instance, outputs) =
                self.run_reference_or_baseline(&baseline.program, Phase::Baseline)?;
            if plan.expectation != Expectation::None
                && let Err(mismatch) = self.compare_with_expectation(&mut instance, &outputs)?
            {
                return Err(Failure::failed(
                    mismatch.format_description(&[], "expected"),
                ));
            }
            self.run_untimed(|| instance.skip_unchanged_inputs(&mut Vec::new()))?;
            Ok(instance)
        };
        prepare().map_err(|failure| {
            Failure::failed(format!("baseline {} failed: {failure}", baseline.label))
        })
    }

    /// Returns the samples of `instance`, then those of the baseline, and the outputs of its last
    /// run unless they have been checked.
    fn take_samples(
        &mut self,
        instance: &mut ProgramInstance<'a>,
        mut baseline: Option<&mut ProgramInstance<'a>>,
        first_outputs: &[HostBuffer],
    ) -> Result<(SamplesBySubject, Option<Vec<HostBuffer>>), Failure> {
        let mode = &self.request.mode;
        let is_always_checked = first_outputs
            .iter()
            .map(|output| output.bytes.len())
            .sum::<usize>()
            <= MAX_ALWAYS_CHECKED_BYTES;
        let budget = self.select_budget(baseline.is_some(), is_always_checked);
        let started_at = Instant::now();
        let mut is_last_run_checked = false;
        // The check after the last run is counted in advance.
        let mut check_time = budget
            .target_duration
            .mul_f64(MAX_CHECK_TIME_FRACTION)
            .min(Duration::from_millis(5));
        let subject_count = 1 + usize::from(baseline.is_some());
        let take_sample = |subject: usize| {
            if self.session.is_cancelled() {
                return Err(Failure::cancelled());
            }
            self.session.enter_phase(Phase::Run);
            if let (1, Some(baseline)) = (subject, &mut baseline) {
                return baseline.restore_and_run();
            }
            let sample = instance.restore_and_run()?;
            let max_check_time = started_at
                .elapsed()
                .min(budget.target_duration)
                .mul_f64(MAX_CHECK_TIME_FRACTION);
            is_last_run_checked = is_always_checked || check_time < max_check_time;
            if is_last_run_checked {
                let check_started_at = Instant::now();
                self.check_timed_run(instance, first_outputs)?;
                check_time += check_started_at.elapsed();
            }
            Ok(sample)
        };
        let is_finished = |samples: &[Vec<TimingSample>]| {
            budget.is_exhausted(samples[0].len(), started_at.elapsed())
                || is_much_slower_than_best(mode, &samples[0])
        };
        let samples = sample_interleaved(subject_count, take_sample, is_finished)?;
        if *mode == ProfileMode::Thorough && is_always_checked && !first_outputs.is_empty() {
            for _ in samples[0].len()..RACE_DETECTION_RUN_COUNT {
                if started_at.elapsed() > MAX_RACE_DETECTION_DURATION || self.session.is_cancelled()
                {
                    break;
                }
                instance.restore_and_run()?;
                self.check_timed_run(instance, first_outputs)?;
            }
        }
        self.check_guards(instance)?;
        if is_last_run_checked {
            return Ok((samples, None));
        }
        Ok((samples, Some(instance.read_outputs()?)))
    }

    fn select_budget(&self, has_baseline: bool, is_always_checked: bool) -> SampleBudget {
        let create_budget = |min_passes, max_passes, duration| SampleBudget {
            min_pass_count: min_passes,
            max_pass_count: max_passes,
            target_duration: duration,
            max_duration: MAX_SAMPLING_DURATION,
        };
        let runs_on_host = self.session.context.capabilities.kind.runs_on_host();
        let short_budget = create_budget(3, 15, Duration::from_millis(20));
        match self.request.mode {
            ProfileMode::Thorough if has_baseline => {
                create_budget(12, 200, Duration::from_millis(800))
            }
            ProfileMode::Thorough => create_budget(8, 200, Duration::from_millis(400)),
            // Each checked run is another chance to expose a data race.
            ProfileMode::FinalRound {
                should_detect_load: detects_load,
            } if is_always_checked || (detects_load && runs_on_host) => {
                create_budget(1, 200, LONG_ROUND_DURATION)
            }
            ProfileMode::FinalRound { .. } => SampleBudget {
                max_duration: LONG_ROUND_DURATION,
                ..short_budget
            },
            _ => short_budget,
        }
    }

    fn check_timed_run(
        &mut self,
        instance: &mut ProgramInstance<'a>,
        first_outputs: &[HostBuffer],
    ) -> Result<(), Failure> {
        let outputs = instance.read_outputs()?;
        self.check_timed_outputs(instance, outputs, first_outputs)
    }

    fn check_timed_outputs(
        &mut self,
        instance: &mut ProgramInstance<'a>,
        outputs: Vec<HostBuffer>,
        first_outputs: &[HostBuffer],
    ) -> Result<(), Failure> {
        if outputs != first_outputs {
            self.verify_timed_run(instance, &outputs, first_outputs)?;
        }
        instance.recycle_outputs(outputs);
        Ok(())
    }
}

fn is_much_slower_than_best(mode: &ProfileMode, samples: &[TimingSample]) -> bool {
    let ProfileMode::Quick {
        best_seconds: Some(best_seconds),
    } = mode
    else {
        return false;
    };
    if samples.len() != 1 {
        return false;
    }
    let seconds = Measurement::new(samples, 0.0, WorkUnit::Flop).median_seconds();
    seconds > EARLY_STOP_TIME_RATIO * best_seconds && seconds > MIN_EARLY_STOP_SECONDS
}
