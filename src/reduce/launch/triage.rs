//! Runs the experiments that show whose defect a failure is: `check`, the spec on every device and
//! on Oclgrind, and the failing device without optimization.

use std::sync::Arc;
use std::time::Duration;

use super::EvidenceRow;
use super::buffers::DeviceOutputs;
use super::launcher::{LaunchAttempt, LaunchDevice, Launcher};
use super::oracle::{MAX_SIMULATION_SECONDS, Reproduction};
use super::sanitizer::{Sanitizer, SimulationResult};
use super::shrink::{count_work_items, list_smaller_launches};
use crate::build::result::NO_OPTIMIZATION_FLAG;
use crate::outcome::{Failure, Outcome};
use crate::profile::plan::Expectation;
use crate::profile::{KernelSequence, LaunchPlan, ProfileMode, ProfileRequest};
use crate::reduce::FailureSignature;
use crate::text;
use crate::verify::ComparisonRules;

/// For a run that is only evidence, such as on another device.
const TRIAGE_RUN_TIMEOUT: Duration = Duration::from_secs(20);

/// One program's runs on every device.
pub struct Experiment<'a> {
    pub program: KernelSequence,
    pub simulation: Option<SimulationResult>,
    /// Follows each device's id in the evidence, for a launch other than the spec's.
    label_suffix: String,
    /// Oclgrind's outputs, or else those of a device that `expect` or another driver confirms.
    pub reference_outputs: Option<DeviceOutputs>,
    pub device_runs: Vec<DeviceRun<'a>>,
}

pub struct DeviceRun<'a> {
    pub device: &'a LaunchDevice,
    pub attempt: LaunchAttempt,
    /// Why `profile` rejects the outputs.
    pub verification_failure: Option<Failure>,
    pub matches_expectation: bool,
    /// From the trusted outputs.
    pub difference_description: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Triage<'a> {
    pub launcher: &'a Launcher<'a>,
    pub sanitizer: Option<&'a Sanitizer<'a>>,
    pub comparison_rules: ComparisonRules,
}

impl DeviceRun<'_> {
    pub fn to_outputs(&self) -> Option<DeviceOutputs> {
        Some(DeviceOutputs {
            device: self.device.clone(),
            buffers: self.attempt.buffers.clone()?,
        })
    }

    pub fn to_signature(&self) -> Option<FailureSignature> {
        let is_wrong = self.difference_description.is_some() || self.verification_failure.is_some();
        self.attempt
            .to_signature()
            .or(is_wrong.then_some(FailureSignature::WrongResult))
    }

    pub fn is_correct(&self) -> bool {
        self.attempt.buffers.is_some() && self.to_signature().is_none()
    }

    pub fn to_evidence(
        &self,
        reference_outputs: Option<&DeviceOutputs>,
        suffix: &str,
    ) -> EvidenceRow {
        let trusted_id = reference_outputs
            .map(|reference_outputs| &reference_outputs.device.device_id)
            .filter(|id| **id != self.device.device_id);
        let failure = self.attempt.failure();
        let (outcome, message) = match (
            failure,
            &self.difference_description,
            &self.verification_failure,
            trusted_id,
        ) {
            (Some(failure), ..) => (failure.outcome, failure.to_string()),
            (_, Some(difference), _, Some(id)) => {
                (Outcome::Wrong, format!("differs from {id}: {difference}"))
            }
            (_, _, Some(failure), _) => (Outcome::Wrong, failure.to_string()),
            _ if self.matches_expectation => (Outcome::Ok, "matches `expect`".into()),
            (.., Some(id)) => (Outcome::Ok, format!("matches {id}")),
            _ => (Outcome::Ok, "completes".into()),
        };
        EvidenceRow {
            run_label: format!("{}{suffix}", self.device.device_id),
            outcome,
            message,
        }
    }
}

impl<'a> Experiment<'a> {
    /// The failing target device, with a failed launch before a wrong result.
    pub fn find_failing_run(&self) -> Option<&DeviceRun<'a>> {
        let runs = self
            .device_runs
            .iter()
            .filter(|run| run.device.is_target && run.to_signature().is_some());
        runs.min_by_key(|run| {
            (
                run.attempt.buffers.is_some(),
                run.difference_description.is_none(),
            )
        })
    }

    pub fn list_evidence(&self) -> Vec<EvidenceRow> {
        let mut runs = Vec::from_iter(&self.device_runs);
        runs.sort_by_key(|run| !run.device.is_target);
        runs.iter()
            .map(|run| run.to_evidence(self.reference_outputs.as_ref(), &self.label_suffix))
            .collect()
    }

    pub fn simulated_outputs(&self) -> Option<&DeviceOutputs> {
        self.simulation.as_ref()?.outputs.as_ref()
    }

    /// A device on the host that can stand in for Oclgrind.
    pub fn find_reference_device(&self) -> Option<&'a LaunchDevice> {
        let runs = self
            .device_runs
            .iter()
            .filter(|run| run.is_correct() && run.device.is_host_device);
        runs.min_by_key(|run| run.attempt.run_result.cpu_time)
            .map(|run| run.device)
    }

    pub fn create_reproduction(&self, run: &DeviceRun) -> Reproduction {
        let failure = run.attempt.failure().or(run.verification_failure.as_ref());
        Reproduction {
            program: self.program.clone(),
            expected_outputs: self.reference_outputs.clone(),
            actual_outputs: run.attempt.buffers.clone(),
            failure_message: run
                .difference_description
                .clone()
                .or(failure.map(ToString::to_string))
                .unwrap_or_default(),
            crash: run.attempt.crash.clone(),
            driver_output: run.attempt.run_result.driver_output.clone(),
        }
    }
}

impl Triage<'_> {
    /// `plan` is the user's, if `program` has its launch and its data.
    pub fn run_experiment<'d>(
        &self,
        devices: &[&'d LaunchDevice],
        program: &KernelSequence,
        simulation: Option<SimulationResult>,
        plan: Option<&LaunchPlan>,
    ) -> Experiment<'d> {
        let mut runs: Vec<DeviceRun> = std::thread::scope(|scope| {
            let spawn = |device| scope.spawn(move || self.run_on_device(device, program, plan));
            let threads: Vec<_> = devices.iter().copied().map(spawn).collect();
            threads
                .into_iter()
                .filter_map(|thread| thread.join().ok())
                .collect()
        });
        let trusted = (simulation.as_ref())
            .and_then(|simulation| simulation.outputs.clone())
            .or_else(|| {
                runs.iter()
                    .find(|run| run.matches_expectation)?
                    .to_outputs()
            })
            .or_else(|| self.find_majority_outputs(&runs, program));
        for run in &mut runs {
            self.compare_run(run, trusted.as_ref(), program);
        }
        Experiment {
            program: program.clone(),
            label_suffix: match plan {
                Some(_) => String::new(),
                None => format!(
                    ", {}",
                    text::format_count(count_work_items(program), "work-item")
                ),
            },
            simulation,
            reference_outputs: trusted,
            device_runs: runs,
        }
    }

    /// Runs the largest of the smaller launches that Oclgrind can simulate whole.
    pub fn run_smaller_launch<'d>(
        &self,
        devices: &[&'d LaunchDevice],
        program: &KernelSequence,
    ) -> Option<Experiment<'d>> {
        let simulations = list_smaller_launches(program, self.launcher.scratch_directory.path())
            .filter_map(|program| Some((self.simulate_program(&program)?.ok()?, program)));
        let (simulation, program) = simulations
            .take_while(|(simulation, _)| simulation.outputs.is_some())
            .last()?;
        Some(self.run_experiment(devices, &program, Some(simulation), None))
    }

    pub fn simulate_program(
        &self,
        program: &KernelSequence,
    ) -> Option<Result<SimulationResult, Failure>> {
        Some(
            self.sanitizer?
                .sanitize_program(self.launcher, program, MAX_SIMULATION_SECONDS),
        )
    }

    /// `None` if the spec already has the option.
    pub fn run_without_optimization(
        &self,
        experiment: &Experiment,
        device: &LaunchDevice,
    ) -> Option<EvidenceRow> {
        let mut program = experiment.program.clone();
        let options = &mut Arc::make_mut(&mut program.source).options;
        if options.has_flag(NO_OPTIMIZATION_FLAG) {
            return None;
        }
        options.flags.push(NO_OPTIMIZATION_FLAG.into());
        let device = device.with_timeout(TRIAGE_RUN_TIMEOUT);
        let mut run = self.run_on_device(&device, &program, None);
        self.compare_run(&mut run, experiment.reference_outputs.as_ref(), &program);
        Some(run.to_evidence(
            experiment.reference_outputs.as_ref(),
            &format!(" {NO_OPTIMIZATION_FLAG}{}", experiment.label_suffix),
        ))
    }

    /// Whether both runs completed with matching outputs.
    pub fn are_outputs_equivalent(
        &self,
        a: &DeviceRun,
        b: &DeviceRun,
        program: &KernelSequence,
    ) -> bool {
        a.to_outputs().zip(b.to_outputs()).is_some_and(|(a, b)| {
            a.find_difference(&b, self.launcher, program, self.comparison_rules)
                .is_none()
        })
    }

    fn run_on_device<'d>(
        &self,
        device: &'d LaunchDevice,
        program: &KernelSequence,
        plan: Option<&LaunchPlan>,
    ) -> DeviceRun<'d> {
        let limited_device = match device.is_target {
            true => device.clone(),
            false => device.with_timeout(TRIAGE_RUN_TIMEOUT),
        };
        let mut run = DeviceRun {
            device,
            attempt: self.launcher.launch_program(&limited_device, program),
            verification_failure: None,
            matches_expectation: false,
            difference_description: None,
        };
        if let (Some(plan), None) = (plan, run.attempt.failure()) {
            let request = ProfileRequest::new(plan.clone(), ProfileMode::Verify);
            let result = self
                .launcher
                .run_request(&limited_device, request)
                .run_result;
            run.matches_expectation = plan.expectation != Expectation::None
                && result.failure.is_none()
                && result.verification.unverified_reason.is_none();
            run.verification_failure = result
                .failure
                .filter(|failure| failure.outcome == Outcome::Wrong);
        }
        run
    }

    /// A pass of `expect` takes precedence over any other device's outputs.
    fn compare_run(
        &self,
        run: &mut DeviceRun,
        reference_outputs: Option<&DeviceOutputs>,
        program: &KernelSequence,
    ) {
        if !run.matches_expectation
            && let Some((outputs, reference_outputs)) = run.to_outputs().zip(reference_outputs)
        {
            let difference = outputs.find_difference(
                reference_outputs,
                self.launcher,
                program,
                self.comparison_rules,
            );
            run.difference_description = difference.map(|difference| difference.description);
        }
    }

    /// The outputs that more drivers agree on than on any others, and at least two. Versions of one
    /// driver count once.
    fn find_majority_outputs(
        &self,
        runs: &[DeviceRun],
        program: &KernelSequence,
    ) -> Option<DeviceOutputs> {
        let mut groups: Vec<Vec<&DeviceRun>> = Vec::new();
        for run in runs.iter().filter(|run| run.is_correct()) {
            match groups
                .iter_mut()
                .find(|group| self.are_outputs_equivalent(run, group[0], program))
            {
                Some(group) => group.push(run),
                None => groups.push(vec![run]),
            }
        }
        let vote_counts: Vec<usize> = groups
            .iter()
            .map(|group| count_driver_families(group.iter().copied()))
            .collect();
        groups[crate::check::consensus::find_majority_group(&vote_counts)?][0].to_outputs()
    }
}

pub fn count_driver_families<'a>(runs: impl Iterator<Item = &'a DeviceRun<'a>>) -> usize {
    std::collections::BTreeSet::from_iter(runs.map(|run| &run.device.driver_family)).len()
}
