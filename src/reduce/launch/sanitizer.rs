//! Shows that a candidate has defined behaviour, as cheaply as possible: on a sample of its launch
//! first.

use std::time::Duration;

use super::buffers::DeviceOutputs;
use super::detectors::{DetectorConfiguration, DetectorLevel};
use super::launcher::{LaunchDevice, Launcher, create_plan};
use super::shrink::{count_work_items, get_group_size, limit_group_size};
use crate::check::task::SimulatorTemplate;
use crate::check::{CheckReport, LaunchSubset};
use crate::outcome::{Failure, Outcome};
use crate::profile::KernelSequence;
use crate::verify::ComparisonRules;

/// A sample has as many work-groups as take this long, and at least two.
const TARGET_SAMPLE_SECONDS: f64 = 0.1;
/// A sample of a slow kernel has work-groups of this size, if the kernel is valid with them.
const SMALL_GROUP_SIZE: usize = 4;
/// Smaller work-groups are never split.
const MAX_UNSPLIT_GROUP_SIZE: usize = 64;
/// `check` gets small work-groups too if two real ones would take longer.
const MAX_CHECKED_GROUPS_SECONDS: f64 = 5.0;
const MAX_SAMPLE_STEP_COUNT: usize = 8;
const CALIBRATION_TIMEOUT: Duration = Duration::from_secs(20);
/// A candidate's timeout is this base, plus a multiple of its expected time.
const BASE_TIMEOUT: Duration = Duration::from_secs(1);
const TIMEOUT_FACTOR: f64 = 4.0;

/// Which part of a launch is simulated first.
#[derive(Clone, Copy, Debug)]
struct SamplingLimits {
    max_group_size: usize,
    max_group_count: usize,
}

pub struct Sanitizer<'a> {
    simulator: &'a SimulatorTemplate,
    /// Computes the inputs of later steps for `check`.
    host_device: Option<&'a LaunchDevice>,
    pub detectors: DetectorConfiguration,
    /// Has no detectors. Its unreported errors therefore cannot exhaust another worker's limit.
    uninstrumented_device: LaunchDevice,
    /// `None` if the original is valid only as a whole.
    sampling_limits: Option<SamplingLimits>,
    sample_cpu_time: Duration,
    /// Whether the original divides by zero, or converts a float that is out of range.
    pub has_arithmetic_error: bool,
}

/// A program without errors in the part of its launch that was simulated.
#[derive(Clone)]
pub struct SimulationResult {
    /// Present if that was the whole launch.
    pub outputs: Option<DeviceOutputs>,
    /// For the whole launch.
    pub estimated_seconds: f64,
}

impl<'a> Sanitizer<'a> {
    /// Finds the smallest sample that is valid for `program`, and runs `check` on it. There is no
    /// sanitizer unless the check passes.
    pub fn create_calibrated(
        launcher: &Launcher,
        simulator: &'a SimulatorTemplate,
        host_device: Option<&'a LaunchDevice>,
        program: &KernelSequence,
        checked_program: &KernelSequence,
    ) -> (Result<Self, Failure>, CheckReport) {
        let mut sanitizer = Self {
            simulator,
            host_device,
            detectors: DetectorConfiguration::new(simulator, DetectorLevel::All, program),
            uninstrumented_device: LaunchDevice::from_simulator(simulator, &[]),
            sampling_limits: None,
            sample_cpu_time: Duration::ZERO,
            has_arithmetic_error: false,
        };
        let mut estimated_seconds = None;
        if program
            .steps
            .iter()
            .any(|step| get_group_size(step) > MAX_UNSPLIT_GROUP_SIZE)
        {
            let result = sanitizer.try_sampling(launcher, program, Some(SMALL_GROUP_SIZE));
            estimated_seconds = result
                .ok()
                .map(|seconds| sanitizer.refine_time_estimate(launcher, program, seconds));
        }
        let report =
            sanitizer.check_program(launcher, checked_program, estimated_seconds.unwrap_or(0.0));
        if let Some(failure) = report.failure.clone() {
            return (Err(failure), report);
        }
        let has_slow_groups = estimated_seconds.is_some_and(|seconds| {
            estimate_group_pair_seconds(program, seconds) > TARGET_SAMPLE_SECONDS
        });
        let result = if has_slow_groups {
            Ok(())
        } else {
            sanitizer.select_detector_level(launcher, program)
        };
        (result.map(|()| sanitizer), report)
    }

    fn select_detector_level(
        &mut self,
        launcher: &Launcher,
        program: &KernelSequence,
    ) -> Result<(), Failure> {
        use DetectorLevel::*;
        let mut previous_failure = Failure::cancelled();
        for level in [All, NoWarnings, NoArithmetic, NoUninitialized, NoRaces] {
            if level != All {
                self.detectors = DetectorConfiguration::new(self.simulator, level, program);
            }
            let mut result = self.try_sampling(launcher, program, Some(usize::MAX));
            if result.is_err() && program.steps.len() > 1 {
                result = self.try_sampling(launcher, program, None);
            }
            let Err(failure) = result else {
                self.has_arithmetic_error =
                    level == NoArithmetic && previous_failure.outcome == Outcome::Inconclusive;
                return Ok(());
            };
            if matches!(failure.outcome, Outcome::TimedOut | Outcome::Cancelled) {
                return Err(failure);
            }
            previous_failure = failure;
        }
        Err(previous_failure)
    }

    /// Returns the estimated seconds of the whole launch.
    fn try_sampling(
        &mut self,
        launcher: &Launcher,
        program: &KernelSequence,
        max_group_size: Option<usize>,
    ) -> Result<f64, Failure> {
        self.sampling_limits = max_group_size.map(|max_group_size| SamplingLimits {
            max_group_size,
            max_group_count: 2,
        });
        let sample = create_sample(program, self.sampling_limits);
        let attempt = self
            .detectors
            .simulate_program(launcher, &sample, CALIBRATION_TIMEOUT);
        if let Some(failure) = attempt.run_result.failure {
            return Err(failure);
        }
        let seconds = attempt.run_result.first_run_seconds;
        self.sample_cpu_time =
            attempt.run_result.cpu_time + Duration::from_secs_f64(TARGET_SAMPLE_SECONDS);
        if let Some(sampling) = &mut self.sampling_limits {
            sampling.max_group_count =
                ((2.0 * TARGET_SAMPLE_SECONDS / seconds) as usize).clamp(2, 1 << 16);
        }
        Ok(extrapolate_seconds(seconds, &sample, program))
    }

    /// Takes the slope between two samples. The detectors have a fixed cost for large buffers, which
    /// would make light work-groups appear slow.
    fn refine_time_estimate(
        &self,
        launcher: &Launcher,
        program: &KernelSequence,
        estimated_seconds: f64,
    ) -> f64 {
        if estimate_group_pair_seconds(program, estimated_seconds) <= TARGET_SAMPLE_SECONDS {
            return estimated_seconds;
        }
        let [first_sample, second_sample] = [2, 8].map(|max_group_count| {
            create_sample(
                program,
                Some(SamplingLimits {
                    max_group_size: SMALL_GROUP_SIZE,
                    max_group_count,
                }),
            )
        });
        let attempt =
            self.detectors
                .simulate_program(launcher, &second_sample, CALIBRATION_TIMEOUT);
        let [first_count, second_count, total_count] = [&first_sample, &second_sample, program]
            .map(|program| count_work_items(program) as f64);
        if attempt.failure().is_some() || second_count <= first_count {
            return estimated_seconds;
        }
        let first_seconds = estimated_seconds * first_count / total_count;
        let added_seconds = (attempt.run_result.first_run_seconds - first_seconds).max(0.0);
        (first_seconds + added_seconds * total_count / (second_count - first_count))
            .min(estimated_seconds)
    }

    /// Simulates a sample, and then the whole launch if that takes at most `max_seconds`.
    pub fn sanitize_program(
        &self,
        launcher: &Launcher,
        program: &KernelSequence,
        max_seconds: f64,
    ) -> Result<SimulationResult, Failure> {
        let simulate = |program, extra_seconds| {
            let seconds = self.sample_cpu_time.as_secs_f64() + extra_seconds;
            let timeout = BASE_TIMEOUT + Duration::from_secs_f64(TIMEOUT_FACTOR * seconds);
            let attempt = self.detectors.simulate_program(launcher, program, timeout);
            match attempt.buffers {
                Some(buffers) => Ok((buffers, attempt.run_result.first_run_seconds)),
                None => Err(attempt
                    .run_result
                    .failure
                    .unwrap_or_else(Failure::cancelled)),
            }
        };
        let sample = create_sample(program, self.sampling_limits);
        let (mut buffers, seconds) = simulate(&sample, 0.0)?;
        let estimated_seconds = extrapolate_seconds(seconds, &sample, program);
        let whole_launch = set_local_sizes(program);
        if sample != whole_launch {
            if estimated_seconds > max_seconds {
                return Ok(SimulationResult {
                    outputs: None,
                    estimated_seconds,
                });
            }
            buffers = simulate(&whole_launch, estimated_seconds)?.0;
        }
        Ok(SimulationResult {
            outputs: Some(DeviceOutputs {
                device: self.uninstrumented_device.clone(),
                buffers,
            }),
            estimated_seconds,
        })
    }

    /// Whether Oclgrind computes `expected` with the optimizer too, and with its own choice of a
    /// work-group size that the spec omits. Otherwise the result may depend on signed overflow or
    /// on that choice.
    pub fn is_result_stable(
        &self,
        launcher: &Launcher,
        program: &KernelSequence,
        rules: ComparisonRules,
        expected: &DeviceOutputs,
    ) -> bool {
        let Some(buffers) = launcher
            .launch_program(&self.uninstrumented_device, program)
            .buffers
        else {
            return false;
        };
        let optimized = DeviceOutputs {
            device: self.uninstrumented_device.clone(),
            buffers,
        };
        optimized
            .find_difference(expected, launcher, program, rules)
            .is_none()
    }

    /// Runs `clscope check`. `estimated_seconds` is for the whole launch.
    pub fn check_program(
        &self,
        launcher: &Launcher,
        program: &KernelSequence,
        estimated_seconds: f64,
    ) -> CheckReport {
        let mut plan = create_plan(program, ComparisonRules::default());
        let has_slow_groups = self
            .sampling_limits
            .is_some_and(|sampling| sampling.max_group_size == SMALL_GROUP_SIZE)
            && estimate_group_pair_seconds(program, estimated_seconds) > MAX_CHECKED_GROUPS_SECONDS;
        if has_slow_groups {
            plan.program = limit_group_size(program, SMALL_GROUP_SIZE);
        }
        let mut report = launcher.check_plan(self.simulator, self.host_device, &plan);
        if has_slow_groups {
            report.coverage.is_truncated = true;
            report.skipped_checks.push(format!(
                "work-groups of more than {SMALL_GROUP_SIZE} work-items, which are too slow to simulate"
            ));
        }
        report
    }
}

fn create_sample(program: &KernelSequence, sampling: Option<SamplingLimits>) -> KernelSequence {
    let Some(sampling) = sampling else {
        return set_local_sizes(program);
    };
    let mut sample = limit_group_size(&set_local_sizes(program), sampling.max_group_size);
    if sample.steps.len() == 1 {
        return LaunchSubset::new(&sample, sampling.max_group_count).restrict_program(&sample);
    }
    // The macros that shift a subset's ids cannot differ between steps.
    sample.steps.truncate(MAX_SAMPLE_STEP_COUNT);
    for step in &mut sample.steps {
        let mut group_count = sampling.max_group_count;
        for (size, local_size) in step
            .global_size
            .iter_mut()
            .zip(step.local_size.iter().flatten())
        {
            *size = (*size).min(local_size * group_count);
            group_count = (group_count / (*size / local_size)).max(1);
        }
    }
    sample
}

/// Gives each step without `local` the work-group size that `check` uses.
fn set_local_sizes(program: &KernelSequence) -> KernelSequence {
    let mut result = program.clone();
    for step in result
        .steps
        .iter_mut()
        .filter(|step| step.local_size.is_none())
    {
        let single_step = KernelSequence {
            source: program.source.clone(),
            steps: vec![step.clone()],
            args: Vec::new(),
        };
        let subset = LaunchSubset::new(&single_step, usize::MAX);
        *step = subset.restrict_program(&single_step).steps.remove(0);
    }
    result
}

fn extrapolate_seconds(
    sample_seconds: f64,
    sample: &KernelSequence,
    program: &KernelSequence,
) -> f64 {
    sample_seconds * count_work_items(program) as f64 / count_work_items(sample) as f64
}

/// The time of the smallest subset that `check` simulates.
fn estimate_group_pair_seconds(program: &KernelSequence, launch_seconds: f64) -> f64 {
    let group_size = program.steps.iter().map(get_group_size).max().unwrap_or(1);
    launch_seconds * (2.0 * group_size as f64 / count_work_items(program) as f64).min(1.0)
}
