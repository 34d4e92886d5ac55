//! Diagnoses a spec's failure, and then reduces it if it is a driver's.

use std::sync::{Arc, OnceLock};

use super::arguments::fill_outputs;
use super::diagnosis::describe_check_report;
use super::launcher::{LaunchDevice, Launcher};
use super::oracle::{LaunchOracle, Reproduction};
use super::sanitizer::{Sanitizer, SimulationResult};
use super::shrink::{self, get_source_text};
use super::triage::Triage;
use super::unspecified::relax_comparison_rules;
use super::verdict::TriageConclusion;
use super::{Diagnosis, EvidenceRow, FaultClassification, Reproducer};
use crate::check::task::SimulatorTemplate;
use crate::check::{CheckReport, OclgrindNotFound};
use crate::os::ScratchDirectory;
use crate::outcome::{Failure, Outcome};
use crate::profile::{KernelSequence, LaunchPlan};
use crate::reduce::task::ReduceError;
use crate::reduce::{ReductionOutcome, ReductionProgress};
use crate::runtime::{CancellationCheck, HostError, JobClient};

#[derive(Debug)]
pub struct LaunchTask {
    pub plan: LaunchPlan,
    /// At least one is a target.
    pub devices: Vec<LaunchDevice>,
    /// The ids of the GPUs that the user has not allowed the spec to run on.
    pub skipped_gpu_ids: Vec<String>,
    pub simulator: Result<SimulatorTemplate, OclgrindNotFound>,
    /// Otherwise the task ends with the diagnosis.
    pub should_reduce: bool,
}

/// The state of one run of a [`LaunchTask`].
pub struct LaunchReduction<'a> {
    pub task: &'a LaunchTask,
    pub job_client: &'a JobClient,
    pub host_error: &'a OnceLock<HostError>,
    pub thread_count: usize,
    pub is_cancelled: CancellationCheck<'a>,
    pub report_progress: &'a (dyn Fn(ReductionProgress) + Sync),
}

struct TriageResult<'a> {
    diagnosis: Diagnosis,
    /// The failing run.
    reproduction: Option<Reproduction>,
    /// Present for a driver's defect.
    oracle: Option<LaunchOracle<'a>>,
}

impl LaunchTask {
    /// The source of the launched kernels alone.
    pub fn extract_launched_text(&self, flattened_text: &str) -> String {
        let program = shrink::replace_source_text(&self.plan.program, flattened_text);
        get_source_text(&shrink::remove_other_kernels(&program)).into()
    }
}

impl LaunchReduction<'_> {
    /// The last progress report has the diagnosis, and the result. `text` is the flattened source.
    pub fn run_reduction(&self, source_text: &str) -> Result<ReductionOutcome, ReduceError> {
        let scratch_directory = ScratchDirectory::new()?;
        let launcher = &Launcher {
            job_client: self.job_client,
            scratch_directory: &scratch_directory,
            is_cancelled: self.is_cancelled,
            host_error: self.host_error,
        };
        let mut progress = ReductionProgress {
            source_text: source_text.into(),
            ..ReductionProgress::default()
        };
        self.enter_stage(&mut progress, "checking the kernel on Oclgrind");
        let plan = &self.task.plan;
        let program = fill_outputs(&plan.program);
        let host_devices = self
            .task
            .devices
            .iter()
            .filter(|device| device.is_host_device);
        let host_device = host_devices.min_by_key(|device| device.is_target);
        let (sanitizer, mut report) = match &self.task.simulator {
            Ok(simulator) => Sanitizer::create_calibrated(
                launcher,
                simulator,
                host_device,
                &program,
                &plan.program,
            ),
            Err(error) => (
                Err(Failure::unsupported(error.to_string())),
                CheckReport::default(),
            ),
        };
        let triage = Triage {
            launcher,
            sanitizer: sanitizer.as_ref().ok(),
            comparison_rules: relax_comparison_rules(&program, plan.comparison_rules),
        };
        let simulation = triage.simulate_program(&program);
        // The whole launch can have an error that the check's subset does not.
        let simulation_error = (simulation.clone().and_then(Result::err))
            .filter(|failure| matches!(failure.outcome, Outcome::Wrong | Outcome::Inconclusive));
        report.failure = sanitizer.as_ref().err().cloned().or(simulation_error);

        self.enter_stage(&mut progress, "running the kernel on each device");
        let mut findings =
            self.run_experiments(triage, &program, simulation.and_then(Result::ok), report);
        if (self.is_cancelled)() {
            return Ok(ReductionOutcome::Cancelled);
        }
        let mut result = None;
        if self.task.should_reduce
            && let Some((oracle, reproduction)) =
                findings.oracle.as_mut().zip(findings.reproduction.as_ref())
        {
            progress.diagnosis = Some(Arc::new(findings.diagnosis.clone()));
            self.enter_stage(&mut progress, "measuring the reproduction rate");
            let program = shrink::replace_source_text(&reproduction.program, source_text);
            result = self.minimize_and_confirm_failure(launcher, oracle, &program, &mut progress);
        }
        let outcome = match &result {
            Some((_, Some(_))) => ReductionOutcome::Confirmed,
            _ if (self.is_cancelled)() => ReductionOutcome::Cancelled,
            _ => ReductionOutcome::Diagnosed,
        };
        progress.source_text = result
            .as_ref()
            .map_or(source_text, |(reproduction, _)| {
                get_source_text(&reproduction.program)
            })
            .into();
        if let Some((reproduction, check_summary)) =
            result.or(findings.reproduction.zip(Some(None)))
        {
            findings.diagnosis.reproducer = Some(Reproducer::new(
                &reproduction,
                triage.comparison_rules,
                check_summary,
            )?);
        }
        progress.diagnosis = Some(Arc::new(findings.diagnosis));
        (self.report_progress)(progress);
        Ok(outcome)
    }

    fn enter_stage(&self, progress: &mut ReductionProgress, stage_description: &'static str) {
        progress.stage_description = stage_description;
        (self.report_progress)(progress.clone());
    }

    fn run_experiments<'t>(
        &'t self,
        triage: Triage<'t>,
        program: &KernelSequence,
        simulation: Option<SimulationResult>,
        report: CheckReport,
    ) -> TriageResult<'t> {
        let plan = &self.task.plan;
        let is_safe =
            |device: &&LaunchDevice| device.is_host_device || report.outcome() != Outcome::Wrong;
        let (devices, unsafe_gpus): (Vec<_>, Vec<_>) = self.task.devices.iter().partition(is_safe);
        let mut experiment = triage.run_experiment(&devices, program, simulation, Some(plan));
        let mut evidence = vec![EvidenceRow {
            run_label: "check".into(),
            outcome: report.outcome(),
            message: describe_check_report(&report),
        }];
        evidence.extend(experiment.list_evidence());
        let mut conclusion = match &report.failure {
            Some(failure) => TriageConclusion::from_check_failure(failure, &experiment),
            None => triage.classify_failure(&experiment, plan),
        };
        if conclusion.verdict == FaultClassification::Undecided
            && report.failure.is_none()
            && experiment.simulated_outputs().is_none()
            && let Some(smaller) = triage.run_smaller_launch(&devices, program)
        {
            evidence.extend(smaller.list_evidence());
            let smaller_conclusion = triage.classify_failure(&smaller, plan);
            if smaller_conclusion.verdict == FaultClassification::Driver {
                (experiment, conclusion) = (smaller, smaller_conclusion);
            }
        }
        let failing_run = experiment
            .find_failing_run()
            .filter(|_| conclusion.verdict != FaultClassification::NoFailure);
        evidence.extend(
            failing_run.and_then(|run| triage.run_without_optimization(&experiment, run.device)),
        );
        let skip_device = |id: &String, reason: &str| EvidenceRow {
            run_label: id.clone(),
            outcome: Outcome::Cancelled,
            message: format!("not run: {reason}"),
        };
        evidence.extend(
            unsafe_gpus
                .iter()
                .map(|device| skip_device(&device.device_id, "the kernel has an error")),
        );
        let skipped_ids = self.task.skipped_gpu_ids.iter();
        evidence
            .extend(skipped_ids.map(|id| skip_device(id, "the spec is not allowed on this GPU")));
        let first_target = self.task.devices.iter().find(|device| device.is_target);
        let target = failing_run.map(|run| run.device).or(first_target);
        TriageResult {
            diagnosis: Diagnosis {
                verdict: conclusion.verdict,
                reason: conclusion.reason,
                device_id: target.map_or_default(|device| device.device_id.clone()),
                failure_signature: failing_run.and_then(|run| run.to_signature()),
                evidence_rows: evidence,
                diagnostics: report.diagnostics,
                reproducer: None,
            },
            reproduction: failing_run.map(|run| experiment.create_reproduction(run)),
            oracle: conclusion.oracle,
        }
    }
}
