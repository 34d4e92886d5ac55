//! Tests whether a candidate is valid and still fails on the target device, cheapest test first.

use std::time::Duration;

use super::buffers::{DeviceOutputs, SavedBuffers};
use super::launcher::{LaunchDevice, Launcher};
use super::sanitizer::{Sanitizer, SimulationResult};
use crate::profile::KernelSequence;
use crate::reduce::{FailureSignature, ReproductionRate};
use crate::runtime::WorkerCrash;
use crate::verify::ComparisonRules;

/// A launch is simulated whole if that takes this long: where a sample would do, and otherwise.
const OPTIONAL_SIMULATION_SECONDS: f64 = 0.5;
pub const MAX_SIMULATION_SECONDS: f64 = 10.0;
/// A candidate hangs if its launch, with code generation, exceeds this base plus an amount per line
/// plus Oclgrind's time.
const BASE_HANG_TIMEOUT: Duration = Duration::from_secs(2);
const HANG_TIMEOUT_PER_LINE: Duration = Duration::from_millis(8);
/// For any other failure, the timeout only stops a candidate that is miscompiled into a hang.
const NON_HANG_TIMEOUT_FACTOR: u32 = 8;
/// The timeout grows by this factor after each result that is not confirmed.
const TIMEOUT_GROWTH_FACTOR: u32 = 4;
const RATE_SAMPLE_COUNT: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CandidateRejection {
    /// It does not build, has undefined behaviour, or cannot be shown to have none.
    Invalid,
    /// The target device does not fail in the same way.
    NotReproduced,
}

/// A candidate that reproduces the failure.
#[derive(Clone)]
pub struct Reproduction {
    pub program: KernelSequence,
    /// `None` for a crash in a launch that no other device has run.
    pub expected_outputs: Option<DeviceOutputs>,
    /// Only for a wrong result.
    pub actual_outputs: Option<SavedBuffers>,
    pub failure_message: String,
    pub driver_output: String,
    pub crash: Option<WorkerCrash>,
}

pub struct LaunchOracle<'a> {
    pub sanitizer: &'a Sanitizer<'a>,
    pub target_device: &'a LaunchDevice,
    /// A device on the host that ran the original correctly, for launches that Oclgrind cannot
    /// simulate whole.
    pub reference_device: Option<&'a LaunchDevice>,
    pub failure_signature: FailureSignature,
    pub comparison_rules: ComparisonRules,
    pub reproduction_rate: ReproductionRate,
    /// Whether the original's result is the same on Oclgrind with and without optimization.
    pub requires_stable_result: bool,
    /// The number of results that were not confirmed. After one, every candidate gets a `check`.
    pub backtrack_count: u32,
}

impl LaunchOracle<'_> {
    pub fn test_candidate(
        &self,
        launcher: &Launcher,
        program: &KernelSequence,
    ) -> Result<Reproduction, CandidateRejection> {
        let simulation = self.sanitize_program(launcher, program, OPTIONAL_SIMULATION_SECONDS)?;
        let target = self
            .target_device
            .with_timeout(self.compute_timeout(program, &simulation));
        let attempt_count = self.reproduction_rate.compute_required_attempts();
        let reproduction =
            self.reproduce_failure(launcher, &target, program, &simulation, attempt_count)?;
        if self.backtrack_count > 0 {
            self.check_program(launcher, program, &simulation)?;
        }
        Ok(reproduction)
    }

    /// Tests in a new process, with the user's timeout and with `check`. Also returns the summary of
    /// that check.
    pub fn confirm_result(
        &self,
        launcher: &Launcher,
        program: &KernelSequence,
    ) -> Result<(Reproduction, String), CandidateRejection> {
        let simulation = self.sanitize_program(launcher, program, MAX_SIMULATION_SECONDS)?;
        let check_summary = self.check_program(launcher, program, &simulation)?;
        let attempt_count = match self.failure_signature {
            FailureSignature::Hang(_) => 1,
            _ => 2 * self.reproduction_rate.compute_required_attempts() + 1,
        };
        let target = self.target_device.in_new_process();
        let reproduction =
            self.reproduce_failure(launcher, &target, program, &simulation, attempt_count)?;
        Ok((reproduction, check_summary))
    }

    /// Repeats a launch that has failed once. A hang is assumed to be deterministic.
    pub fn measure_reproduction_rate(&mut self, launcher: &Launcher, reproduction: &Reproduction) {
        self.reproduction_rate = ReproductionRate {
            failure_count: 1,
            attempt_count: 1,
        };
        if matches!(self.failure_signature, FailureSignature::Hang(_)) {
            return;
        }
        for _ in 0..RATE_SAMPLE_COUNT {
            let result = self.launch_on_target(
                launcher,
                self.target_device,
                &reproduction.program,
                reproduction.expected_outputs.as_ref(),
            );
            self.reproduction_rate.attempt_count += 1;
            self.reproduction_rate.failure_count += usize::from(result.is_ok());
        }
    }

    /// A GPU gets only launches that Oclgrind has completed without an error, since an endless or
    /// out-of-bounds kernel can take down its driver and the desktop.
    fn sanitize_program(
        &self,
        launcher: &Launcher,
        program: &KernelSequence,
        max_seconds: f64,
    ) -> Result<SimulationResult, CandidateRejection> {
        let needs_whole_launch = !self.target_device.is_host_device
            || (self.needs_reference_run() && self.reference_device.is_none());
        let max_seconds = if needs_whole_launch {
            MAX_SIMULATION_SECONDS
        } else {
            max_seconds
        };
        match self
            .sanitizer
            .sanitize_program(launcher, program, max_seconds)
        {
            Ok(simulation) if simulation.outputs.is_some() || !needs_whole_launch => Ok(simulation),
            _ => Err(CandidateRejection::Invalid),
        }
    }

    fn needs_reference_run(&self) -> bool {
        matches!(
            self.failure_signature,
            FailureSignature::WrongResult | FailureSignature::Hang(_)
        )
    }

    fn check_program(
        &self,
        launcher: &Launcher,
        program: &KernelSequence,
        simulation: &SimulationResult,
    ) -> Result<String, CandidateRejection> {
        let report = self
            .sanitizer
            .check_program(launcher, program, simulation.estimated_seconds);
        match (&report.failure, &simulation.outputs) {
            (Some(_), _) => Err(CandidateRejection::Invalid),
            (None, Some(_)) if self.sanitizer.detectors.has_uninitialized_detector => {
                Ok("no errors in the whole launch".into())
            }
            (None, _) => Ok(super::diagnosis::describe_check_report(&report)),
        }
    }

    fn compute_timeout(&self, program: &KernelSequence, simulation: &SimulationResult) -> Duration {
        let line_count = program.source.text().map_or(0, |text| text.lines().count());
        let simulation_time =
            Duration::from_secs_f64(simulation.estimated_seconds.min(MAX_SIMULATION_SECONDS));
        let timeout =
            BASE_HANG_TIMEOUT + HANG_TIMEOUT_PER_LINE * line_count as u32 + simulation_time;
        let factor = match self.failure_signature {
            FailureSignature::Hang(_) => 1,
            _ => NON_HANG_TIMEOUT_FACTOR,
        };
        timeout.saturating_mul(factor * TIMEOUT_GROWTH_FACTOR.pow(self.backtrack_count.min(8)))
    }

    fn reproduce_failure(
        &self,
        launcher: &Launcher,
        target: &LaunchDevice,
        program: &KernelSequence,
        simulation: &SimulationResult,
        attempt_count: usize,
    ) -> Result<Reproduction, CandidateRejection> {
        let expected = match (&simulation.outputs, self.reference_device) {
            (None, Some(reference)) if self.needs_reference_run() => {
                let reference = reference.with_timeout(target.job_template.limits.step_timeout);
                Some(
                    run_on_device(launcher, &reference, program)
                        .ok_or(CandidateRejection::Invalid)?,
                )
            }
            (outputs, _) => outputs.clone(),
        };
        let reproduction = (0..attempt_count)
            .find_map(|_| {
                self.launch_on_target(launcher, target, program, expected.as_ref())
                    .ok()
            })
            .ok_or(CandidateRejection::NotReproduced)?;
        if self.failure_signature == FailureSignature::WrongResult
            && self.requires_stable_result
            && let Some(outputs) = &simulation.outputs
            && !self
                .sanitizer
                .is_result_stable(launcher, program, self.comparison_rules, outputs)
        {
            return Err(CandidateRejection::Invalid);
        }
        Ok(reproduction)
    }

    fn launch_on_target(
        &self,
        launcher: &Launcher,
        target: &LaunchDevice,
        program: &KernelSequence,
        expected: Option<&DeviceOutputs>,
    ) -> Result<Reproduction, CandidateRejection> {
        let attempt = launcher.launch_program(target, program);
        let message = match (&attempt.buffers, expected) {
            (Some(buffers), Some(expected))
                if self.failure_signature == FailureSignature::WrongResult =>
            {
                let actual = DeviceOutputs {
                    device: target.clone(),
                    buffers: buffers.clone(),
                };
                actual
                    .find_difference(expected, launcher, program, self.comparison_rules)
                    .filter(|difference| {
                        !difference.may_be_contraction
                            || !self.matches_without_contraction(launcher, target, program)
                    })
                    .map(|difference| difference.description)
            }
            _ if attempt.to_signature().as_ref() == Some(&self.failure_signature) => {
                attempt.failure().map(ToString::to_string)
            }
            _ => None,
        };
        Ok(Reproduction {
            program: program.clone(),
            expected_outputs: expected.cloned(),
            failure_message: message.ok_or(CandidateRejection::NotReproduced)?,
            actual_outputs: attempt.buffers,
            crash: attempt.crash,
            driver_output: attempt.run_result.driver_output,
        })
    }

    /// Each compiler may fuse multiply-adds or not.
    pub fn matches_without_contraction(
        &self,
        launcher: &Launcher,
        target: &LaunchDevice,
        program: &KernelSequence,
    ) -> bool {
        let compare_outputs = || {
            let program = program.disable_contraction()?;
            let simulation = self
                .sanitize_program(launcher, &program, OPTIONAL_SIMULATION_SECONDS)
                .ok()?;
            let expected = simulation
                .outputs
                .or_else(|| run_on_device(launcher, self.reference_device?, &program))?;
            let actual = run_on_device(launcher, target, &program)?;
            Some(
                actual
                    .find_difference(&expected, launcher, &program, self.comparison_rules)
                    .is_none(),
            )
        };
        compare_outputs().unwrap_or(false)
    }
}

fn run_on_device(
    launcher: &Launcher,
    device: &LaunchDevice,
    program: &KernelSequence,
) -> Option<DeviceOutputs> {
    Some(DeviceOutputs {
        buffers: launcher.launch_program(device, program).buffers?,
        device: device.clone(),
    })
}
