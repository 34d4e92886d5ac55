//! Draws the conclusion from an experiment.

use super::FaultClassification;
use super::oracle::LaunchOracle;
use super::shrink::{get_source_text, remove_other_kernels, replace_source_text};
use super::triage::{DeviceRun, Experiment, Triage, count_driver_families};
use super::unspecified::find_order_dependent_atomic;
use crate::outcome::{Failure, Outcome};
use crate::profile::{KernelSequence, LaunchPlan, ProfileMode, ProfileRequest};
use crate::reduce::{FailureSignature, ReproductionRate};

pub struct TriageConclusion<'a> {
    pub verdict: FaultClassification,
    pub reason: String,
    /// Present for a driver's defect.
    pub oracle: Option<LaunchOracle<'a>>,
}

impl TriageConclusion<'_> {
    fn new(verdict: FaultClassification, reason: String) -> Self {
        Self {
            verdict,
            reason,
            oracle: None,
        }
    }

    /// For a kernel that Oclgrind rejects, or cannot run.
    pub fn from_check_failure(failure: &Failure, experiment: &Experiment) -> Self {
        let symptom = experiment
            .find_failing_run()
            .and_then(|run| Some(format!("{} {}", run.device.device_id, run.to_signature()?)));
        match (failure.outcome, symptom) {
            (Outcome::Wrong, _) => Self::new(
                FaultClassification::Kernel,
                format!("`check` finds undefined behaviour: {failure}"),
            ),
            (_, Some(symptom)) => Self::new(
                FaultClassification::Undecided,
                format!("{symptom}, but the kernel cannot be checked: {failure}"),
            ),
            (_, None) => Self::from_passing_runs(experiment),
        }
    }

    fn from_passing_runs(experiment: &Experiment) -> Self {
        let targets = experiment
            .device_runs
            .iter()
            .filter(|run| run.device.is_target);
        if let Some((run, failure)) = targets
            .clone()
            .find_map(|run| Some((run, run.attempt.failure()?)))
        {
            return Self::new(
                FaultClassification::Undecided,
                format!("the spec cannot run on {}: {failure}", run.device.device_id),
            );
        }
        let ids = Vec::from_iter(targets.map(|run| run.device.device_id.as_str())).join(", ");
        match experiment.reference_outputs {
            Some(_) => Self::new(
                FaultClassification::NoFailure,
                format!("the result is correct on {ids}"),
            ),
            None => Self::new(
                FaultClassification::Undecided,
                format!(
                    "the launch completes on {ids}, and there is no reference result to compare \
                     with; add an `expect`"
                ),
            ),
        }
    }
}

impl<'a> Triage<'a> {
    /// For a kernel that has passed `check`.
    pub fn classify_failure(
        &self,
        experiment: &Experiment<'a>,
        plan: &LaunchPlan,
    ) -> TriageConclusion<'a> {
        let failing_run = experiment.find_failing_run();
        let (Some(run), Some(sanitizer)) = (failing_run, self.sanitizer) else {
            return TriageConclusion::from_passing_runs(experiment);
        };
        let id = &run.device.device_id;
        let signature = run.to_signature().unwrap_or(FailureSignature::WrongResult);
        let is_wrong_result = signature == FailureSignature::WrongResult;
        let oracle = LaunchOracle {
            sanitizer,
            target_device: run.device,
            reference_device: experiment.find_reference_device(),
            failure_signature: signature.clone(),
            comparison_rules: self.comparison_rules,
            reproduction_rate: ReproductionRate {
                failure_count: 1,
                attempt_count: 1,
            },
            requires_stable_result: is_wrong_result
                && experiment.simulated_outputs().is_none_or(|outputs| {
                    sanitizer.is_result_stable(
                        self.launcher,
                        &experiment.program,
                        self.comparison_rules,
                        outputs,
                    )
                }),
            backtrack_count: 0,
        };
        if is_wrong_result && run.difference_description.is_none() {
            return self.explain_failed_verification(experiment, run, plan);
        }
        if let Some(doubt) = self.find_inconclusive_reason(experiment, run, &oracle) {
            return TriageConclusion::new(
                FaultClassification::Undecided,
                format!("{id} {signature}, but {doubt}"),
            );
        }
        if is_wrong_result
            && self.comparison_rules.is_automatic()
            && run.verification_failure.is_none()
            && oracle.matches_without_contraction(self.launcher, run.device, &experiment.program)
        {
            return TriageConclusion::new(
                FaultClassification::NoFailure,
                format!("the result on {id} differs only by fused multiply-adds"),
            );
        }
        let coverage = match experiment.simulated_outputs() {
            Some(_) => "the kernel",
            None => "the simulated part of the launch",
        };
        TriageConclusion {
            verdict: FaultClassification::Driver,
            reason: format!(
                "{id} {signature}, and `check` finds no undefined behaviour in {coverage}"
            ),
            oracle: Some(oracle),
        }
    }

    /// For outputs that `profile` rejects, and that differ from no trusted ones.
    fn explain_failed_verification(
        &self,
        experiment: &Experiment,
        run: &DeviceRun,
        plan: &LaunchPlan,
    ) -> TriageConclusion<'a> {
        let id = &run.device.device_id;
        let mut others = experiment
            .device_runs
            .iter()
            .filter(|other| other.device.driver_family != run.device.driver_family);
        let agreeing_id = if let Some(outputs) = experiment.simulated_outputs() {
            let request = ProfileRequest::new(plan.clone(), ProfileMode::Verify);
            if self
                .launcher
                .run_request(&outputs.device, request)
                .outcome()
                == Outcome::Ok
            {
                let reason = format!(
                    "{id} runs the kernel correctly, but its output for the `expect` kernel \
                     differs from Oclgrind's; write a spec for the `expect` kernel"
                );
                return TriageConclusion::new(FaultClassification::Undecided, reason);
            }
            Some(&outputs.device.device_id)
        } else {
            others
                .find(|other| self.are_outputs_equivalent(run, other, &experiment.program))
                .map(|other| &other.device.device_id)
        };
        match agreeing_id {
            Some(other_id) => TriageConclusion::new(
                FaultClassification::Kernel,
                format!("{id} and {other_id} compute the same wrong result"),
            ),
            None => TriageConclusion::new(
                FaultClassification::Undecided,
                format!(
                    "{id} computes a wrong result, but no other device computes a correct \
                     result, and the launch is too large for Oclgrind"
                ),
            ),
        }
    }

    /// Returns why the failure does not prove a defect of the driver.
    fn find_inconclusive_reason(
        &self,
        experiment: &Experiment,
        run: &DeviceRun,
        oracle: &LaunchOracle,
    ) -> Option<String> {
        if matches!(oracle.failure_signature, FailureSignature::Hang(_)) {
            let has_completed = experiment.simulated_outputs().is_some()
                || experiment
                    .device_runs
                    .iter()
                    .any(|other| other.attempt.buffers.is_some());
            return (!has_completed).then(|| {
                "no device completes the launch, which may contain an infinite loop".into()
            });
        }
        // `expect` states that the result is determined.
        if oracle.failure_signature != FailureSignature::WrongResult
            || run.verification_failure.is_some()
        {
            return None;
        }
        let agreeing_runs = experiment.device_runs.iter().filter(|other| {
            other.device.driver_family != run.device.driver_family
                && self.are_outputs_equivalent(run, other, &experiment.program)
        });
        let doubt = if let Some(name) =
            find_order_dependent_atomic(&extract_reachable_source(&experiment.program))
        {
            format!("the order of the calls of `{name}` is unspecified")
        } else if oracle.sanitizer.has_arithmetic_error {
            super::detectors::ARITHMETIC_ERROR_MESSAGE.into()
        } else if !oracle.requires_stable_result {
            "Oclgrind's own result depends on optimization or on the work-group size, as with signed overflow".into()
        } else if count_driver_families(agreeing_runs) > 1
            && !experiment.device_runs.iter().any(DeviceRun::is_correct)
        {
            "every other driver computes the same result or fails".into()
        } else {
            return None;
        };
        Some(format!(
            "{doubt}; add an `expect` if the result is deterministic"
        ))
    }
}

fn extract_reachable_source(program: &KernelSequence) -> String {
    let text = program.source.flatten_includes().unwrap_or_default();
    get_source_text(&remove_other_kernels(&replace_source_text(program, &text))).into()
}
