//! Runs a plan on Oclgrind to find data races, invalid accesses, divergent barriers and
//! uninitialized values.
//!
//! Inputs: a [`Plan`], and callbacks that run a request on a new Oclgrind worker or on a device.
//! Output: a [`CheckReport`]. Everything here blocks, and runs on a thread of the main process.

pub mod consensus;
mod locate;
mod pass;
mod report;
pub mod state;
mod subset;
pub mod task;

use std::time::Duration;

use crate::os::ScratchDirectory;
use crate::outcome::{Failure, Outcome};
use crate::profile::groups::RequestRunner;
use crate::profile::plan::{ArgumentValue, Expectation, FillPattern, MemoryKind};
use crate::profile::run::{RunResult, get_saved_path};
use crate::profile::{KernelSequence, LaunchPlan, ProfileMode, ProfileRequest};
pub use locate::{OclgrindNotFound, find_oclgrind};
use pass::{Detector, DetectorPass, PassResult};
pub use report::{CheckReport, WorkGroupCoverage};
pub use subset::LaunchSubset;

/// The target duration of one simulated launch: for `clscope check`, and for a check within another
/// command.
pub const FULL_TIME_BUDGET: Duration = Duration::from_secs(3);
pub const SHORT_TIME_BUDGET: Duration = Duration::from_millis(500);
/// A launch is stopped after this many budgets. The smallest part of a launch can still be too slow
/// to simulate.
const TIMEOUT_BUDGET_FACTOR: u32 = 10;
/// The race detector's memory for each byte of global memory.
const RACE_DETECTOR_BYTES_PER_BYTE: u64 = 52;

pub type EnvironmentVariables = Vec<(&'static str, String)>;

/// Runs a request on a new Oclgrind worker, with more variables in its environment and at most this
/// timeout.
pub type SimulationRunner<'a> =
    &'a (dyn Fn(ProfileRequest, EnvironmentVariables, Duration) -> RunResult + Sync);

/// Which detectors run. Both find invalid accesses and divergent barriers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckScope {
    /// Data races and uninitialized values.
    Full,
    Races,
}

#[derive(Clone, Copy)]
pub struct SimulatorChecker<'a> {
    pub run_simulation: SimulationRunner<'a>,
    /// Computes the inputs of a later step, which would take too long on Oclgrind.
    pub run_on_device: Option<RequestRunner<'a>>,
    pub time_budget: Duration,
    pub memory_limit_bytes: u64,
}

impl SimulatorChecker<'_> {
    /// Stops after the first step that has an error.
    pub fn check_plan(&self, plan: &LaunchPlan) -> CheckReport {
        self.check_in_scope(plan, CheckScope::Full)
    }

    fn check_in_scope(&self, plan: &LaunchPlan, scope: CheckScope) -> CheckReport {
        let mut report = CheckReport::default();
        report.failure = self.check_steps(plan, scope, &mut report).err();
        report
    }

    /// Runs the whole plan without detectors, which is only fast if a check has covered all of it.
    pub fn simulate_full_launch(&self, mut request: ProfileRequest) -> RunResult {
        request.plan.program = replace_svm_with_buffers(&request.plan.program);
        (self.run_simulation)(request, pass::list_device_limits(), self.timeout())
    }

    /// Adds the comparison with `expect`, if there is one and the launch is small enough.
    pub fn verify_outputs(&self, plan: &LaunchPlan, report: &mut CheckReport) {
        if plan.expectation == Expectation::None || report.failure.is_some() {
            return;
        }
        if !report.coverage.is_complete() {
            return report
                .skipped_checks
                .push("output values: the launch was only partially simulated".into());
        }
        let run_result =
            self.simulate_full_launch(ProfileRequest::new(plan.clone(), ProfileMode::Verify));
        match run_result.failure {
            None => report.verification = Some(run_result.verification),
            Some(failure)
                if matches!(
                    failure.outcome,
                    Outcome::Wrong | Outcome::Inconclusive | Outcome::Cancelled
                ) =>
            {
                report.failure = Some(failure);
                report.error_map = run_result.error_map;
            }
            Some(failure) => report
                .skipped_checks
                .push(format!("output values: {failure}")),
        }
    }

    fn timeout(&self) -> Duration {
        self.time_budget * TIMEOUT_BUDGET_FACTOR
    }

    fn check_steps(
        &self,
        plan: &LaunchPlan,
        scope: CheckScope,
        report: &mut CheckReport,
    ) -> Result<(), Failure> {
        let scratch = ScratchDirectory::new()?;
        let mut unchecked_program = replace_svm_with_buffers(&plan.program);
        for arg in &mut unchecked_program.args {
            if let ArgumentValue::MemoryObject(memory) = &mut arg.value {
                memory.is_output = false;
            }
        }
        let to_plan = |program| LaunchPlan {
            program,
            expectation: Expectation::None,
            ..plan.clone()
        };
        let steps = &plan.program.steps;
        // A repetition of an earlier launch is not simulated again.
        let mut new_indices: Vec<usize> = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            if new_indices.iter().all(|earlier| steps[*earlier] != *step) {
                new_indices.push(index);
            }
        }
        if let repeat_count @ 1.. = steps.len() - new_indices.len() {
            let launches = crate::text::format_count(repeat_count, "repetition");
            report
                .skipped_checks
                .push(format!("{launches} of an earlier launch"));
        }
        for (position, &index) in new_indices.iter().enumerate() {
            let step = &steps[index];
            let select_steps = |end_index| {
                to_plan(KernelSequence {
                    steps: steps[index..end_index].to_vec(),
                    ..unchecked_program.clone()
                })
            };
            self.check_step(&select_steps(index + 1), scope, &scratch, report)?;
            let Some(&next_index) = new_indices.get(position + 1) else {
                break;
            };
            let directory = scratch.path().join(index.to_string());
            let mode = ProfileMode::SaveBuffers(directory.clone());
            let request = ProfileRequest::new(select_steps(next_index), mode);
            let run_result = match self.run_on_device {
                Some(run) => run(request),
                None => self.simulate_full_launch(request),
            };
            if let Some(failure) = run_result.failure {
                report.skipped_checks.push(format!(
                    "the steps after kernel {}: {failure}",
                    step.kernel_name
                ));
                report.coverage.is_truncated = true;
                break;
            }
            for arg in &mut unchecked_program.args {
                if let ArgumentValue::MemoryObject(memory) = &mut arg.value {
                    memory.fill_pattern = FillPattern::Saved(get_saved_path(&directory, &arg.name));
                }
            }
        }
        Ok(())
    }

    fn check_step(
        &self,
        plan: &LaunchPlan,
        scope: CheckScope,
        scratch: &ScratchDirectory,
        report: &mut CheckReport,
    ) -> Result<(), Failure> {
        let kernel = &plan.program.steps[0].kernel_name;
        let race_bytes = (plan.program.estimate_device_bytes() as u64)
            .saturating_mul(RACE_DETECTOR_BYTES_PER_BYTE);
        let mut first_detector = Detector::DataRaces;
        if race_bytes > self.memory_limit_bytes {
            let required = crate::text::format_bytes(race_bytes);
            report.skipped_checks.push(format!(
                "data races in {kernel}: the detector needs a --memory-limit above {required}"
            ));
            if scope == CheckScope::Races {
                return Ok(());
            }
            first_detector = Detector::InvalidAccesses;
        }
        let run_pass = |detector| {
            DetectorPass {
                checker: self,
                plan,
                detector,
                log_directory: scratch.path(),
            }
            .run_pass()
        };
        let (first, second) = match scope {
            CheckScope::Races => (run_pass(first_detector), PassResult::default()),
            // Oclgrind takes every pixel for an uninitialized value.
            CheckScope::Full if plan.program.has_image_argument() => {
                let reason = "Oclgrind cannot track them through images";
                report
                    .skipped_checks
                    .push(format!("uninitialized values in {kernel}: {reason}"));
                (run_pass(first_detector), PassResult::default())
            }
            CheckScope::Full => std::thread::scope(|threads| {
                let second = threads.spawn(|| run_pass(Detector::UninitializedValues));
                (run_pass(first_detector), second.join().unwrap_or_default())
            }),
        };
        // The unoptimized pass has the more exact source lines.
        report.set_errors(second.simulator_errors, first.simulator_errors);
        report.coverage.add_step(first.coverage);
        if let Some(error) = report.summarize_errors() {
            return Err(error);
        }
        if let Some(failure) = first.failure {
            report.diagnostics = first.build_errors;
            return Err(failure.with_context("on Oclgrind"));
        }
        if let Some(failure) = second.failure {
            report
                .skipped_checks
                .push(format!("uninitialized values in {kernel}: {failure}"));
        }
        Ok(())
    }
}

/// Oclgrind has no SVM, and a kernel cannot distinguish it from a buffer.
pub fn replace_svm_with_buffers(program: &KernelSequence) -> KernelSequence {
    let mut program = program.clone();
    for arg in &mut program.args {
        if let ArgumentValue::MemoryObject(memory) = &mut arg.value
            && matches!(memory.kind, MemoryKind::Svm(_))
        {
            memory.kind = MemoryKind::Global;
        }
    }
    program
}
