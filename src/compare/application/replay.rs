//! Replays one sampled launch on the baseline, and establishes whether a difference is real.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::launch_verdict::{LaunchVerdict, UncheckedReason};
use super::rounding::{is_approximate, is_integer_rounding, relax_for_approximations};
use super::{ApplicationRunner, ApplicationTarget, DeviceRecording, LaunchFinding, kernel_code};
use crate::build::{Scrubber, Source, SourceReader};
use crate::capture::CaptureError;
use crate::capture::sample::{LaunchTypeResolver, SampledLaunch, TypedLaunch};
use crate::check::task::{SimulatorTemplate, run_with_checker};
use crate::check::{CheckReport, SHORT_TIME_BUDGET, find_oclgrind};
use crate::devices::Driver;
use crate::os::ScratchDirectory;
use crate::outcome::{Failure, Outcome};
use crate::profile::job::{ProfileClient, ProfileJob};
use crate::profile::run::{RunResult, get_saved_path};
use crate::profile::{KernelSequence, LaunchPlan, ProfileMode, ProfileRequest, Spec};
use crate::verify::MismatchSummary;

/// A difference must persist, and a result must recur, for this many runs.
const REPEAT_COUNT: usize = 3;

/// A plan, and the directory of its data files.
pub struct TemporaryPlan {
    pub plan: LaunchPlan,
    _directory: ScratchDirectory,
}

pub enum ReplayOutcome {
    Match { has_rounding: bool },
    Mismatch(MismatchSummary, String),
}

pub struct LaunchReplayer<'a> {
    pub type_resolver: LaunchTypeResolver<'a>,
    /// By kernel name and the address of the program. Each spec has its own copy of the source, at a new
    /// path, which a worker would compile again.
    sources: HashMap<(String, u64), Arc<Source>>,
    /// By device id, kernel name and program fingerprint: a reason that is slow to establish.
    unchecked_reasons_by_kernel: HashMap<(String, String, u64), UncheckedReason>,
}

/// Returns the index and the name of the first argument that refers to `memory_name`.
pub fn find_argument(program: &KernelSequence, memory_name: &str) -> Option<(usize, String)> {
    let arg_indices = &program.steps.first()?.arg_indices;
    let position = arg_indices.iter().position(|index| {
        let memory = program.find_memory_object(*index);
        memory.is_some_and(|(owner_index, _)| program.args[owner_index].name == memory_name)
    })?;
    Some((position, program.args[arg_indices[position]].name.clone()))
}

impl<'a> LaunchReplayer<'a> {
    pub fn new(runner: &ApplicationRunner<'a>, recordings: &[&DeviceRecording]) -> Self {
        let targets = recordings.iter().map(|recording| &recording.target);
        Self {
            type_resolver: LaunchTypeResolver {
                job_client: runner.job_client,
                is_cancelled: runner.is_cancelled,
                compiler_templates: targets
                    .map(|target| (target.job_template.clone(), target.device.key.device_index))
                    .collect(),
                program_name: runner.options.format_program_name(),
                typed_programs: Vec::new(),
            },
            sources: HashMap::new(),
            unchecked_reasons_by_kernel: HashMap::new(),
        }
    }

    pub fn classify_launch(
        &mut self,
        launch: &SampledLaunch,
        baseline: &DeviceRecording,
        candidate: &DeviceRecording,
    ) -> LaunchVerdict {
        let fingerprint = launch.candidate.launch.fingerprint;
        let device_id = candidate.target.device.id.clone();
        let key = (device_id, launch.kernel_name.clone(), fingerprint);
        if let Some(reason) = self.unchecked_reasons_by_kernel.get(&key) {
            return LaunchVerdict::Unchecked(reason.clone());
        }
        self.replay_launch(launch, baseline, candidate)
            .unwrap_or_else(|reason| {
                if !matches!(
                    reason,
                    UncheckedReason::OrderDependent | UncheckedReason::NotReproducible
                ) {
                    self.unchecked_reasons_by_kernel.insert(key, reason.clone());
                }
                LaunchVerdict::Unchecked(reason)
            })
    }

    pub fn create_plan(&mut self, typed: &TypedLaunch) -> Result<TemporaryPlan, UncheckedReason> {
        let (path, directory) = typed.write_temporary_spec()?;
        let (mut reader, mut dependencies) = (SourceReader::default(), BTreeSet::new());
        let mut plan = Spec::read_file(&path, &Default::default(), &mut reader, &mut dependencies)
            .and_then(|spec| spec.create_plan(&spec.first_configuration()))
            .map_err(UncheckedReason::from_message)?;
        // The kernels of a linked program have its units in different orders.
        let kernel_name = match typed.program.source.linkage {
            Some(_) => typed.launch.kernel_name.clone(),
            None => String::new(),
        };
        let key = (kernel_name, Arc::as_ptr(&typed.program) as u64);
        plan.program.source = self
            .sources
            .entry(key)
            .or_insert(plan.program.source)
            .clone();
        Ok(TemporaryPlan {
            plan,
            _directory: directory,
        })
    }

    fn replay_launch(
        &mut self,
        launch: &SampledLaunch,
        baseline: &DeviceRecording,
        candidate: &DeviceRecording,
    ) -> Result<LaunchVerdict, UncheckedReason> {
        let (reference_target, tested_target) = (&baseline.target, &candidate.target);
        let typed = self.type_resolver.resolve_types(launch)?;
        let captured = self.create_plan(&typed)?;
        if let ReplayOutcome::Match { has_rounding } =
            self.verify_plan(reference_target, &captured.plan)?
        {
            return Ok(LaunchVerdict::Agrees { has_rounding });
        }
        if kernel_code::is_order_dependent(&typed.program.source, &launch.kernel_name) {
            return Err(UncheckedReason::OrderDependent);
        }
        let reference_launch = self.run_reference(&typed, &captured.plan, reference_target)?;
        let reference = self.create_plan(&reference_launch)?;
        let mut difference = None;
        for _ in 0..REPEAT_COUNT {
            match self.verify_plan(tested_target, &reference.plan)? {
                ReplayOutcome::Mismatch(summary, message) => difference = Some((summary, message)),
                ReplayOutcome::Match { .. } if self.is_stable(tested_target, &captured.plan)? => {
                    return Ok(LaunchVerdict::Agrees { has_rounding: true });
                }
                ReplayOutcome::Match { .. } => return Err(UncheckedReason::NotReproducible),
            }
        }
        let (mismatch, description) = difference.ok_or(UncheckedReason::NotReproducible)?;
        let stabilities = [
            self.is_stable(reference_target, &reference.plan)?,
            self.is_stable(tested_target, &captured.plan)?,
        ];
        if stabilities == [false; 2] {
            return Err(UncheckedReason::Nondeterministic);
        }
        if (mismatch.may_be_contraction || is_approximate(&captured.plan.program))
            && self.agrees_with_strict_arithmetic(
                &typed,
                &captured.plan,
                reference_target,
                tested_target,
            )
        {
            return Ok(LaunchVerdict::Agrees { has_rounding: true });
        }
        if self.is_rounding_sensitive(&reference.plan, reference_target, &mismatch) {
            return Err(UncheckedReason::RoundingSensitive);
        }
        let mut notes = Vec::new();
        let fingerprint = launch.candidate.launch.fingerprint;
        let mut baseline_launches = baseline.sampled_launches.iter();
        if !baseline_launches.any(|other| other.candidate.launch.fingerprint == fingerprint) {
            let [first, second] = [reference_target, tested_target]
                .map(|target| &target.stored_device.device_slot.hardware_name);
            if first != second {
                return Err(UncheckedReason::HardwareSpecific);
            }
            notes.push("the program builds other source or options on the baseline".into());
        }
        let report = self.run_sanitizer(tested_target, &reference.plan);
        if let Some(Failure {
            outcome: Outcome::Wrong,
            message,
        }) = report.failure
        {
            let message = Scrubber::for_current_user().scrub_paths(&message);
            if report.has_only_uninitialized_values {
                return Err(UncheckedReason::Uninitialized(message));
            } else if stabilities.contains(&false) {
                return Err(UncheckedReason::Nondeterministic);
            }
            notes.push(format!("Oclgrind finds an error in the kernel: {message}"));
        }
        for (target, is_stable) in [reference_target, tested_target].iter().zip(stabilities) {
            if !is_stable {
                notes.push(format!(
                    "the outputs vary between runs on {}",
                    target.device.id
                ));
            }
        }
        Ok(LaunchVerdict::Diverges(Box::new(LaunchFinding {
            argument: find_argument(&reference.plan.program, &mismatch.argument_name),
            mismatch: Some(mismatch),
            notes,
            saved_launch: Some(reference_launch),
            ..LaunchFinding::new(launch, description)
        })))
    }

    fn profile_client(&self) -> ProfileClient<'a> {
        ProfileClient {
            job_client: self.type_resolver.job_client,
            is_cancelled: self.type_resolver.is_cancelled,
        }
    }

    fn run_plan(
        &self,
        target: &ApplicationTarget,
        plan: &LaunchPlan,
        mode: ProfileMode,
    ) -> RunResult {
        let job = target.job_template.with_work(ProfileJob {
            device_index: target.device.key.device_index,
            compute_unit_count: None,
            request: Arc::new(ProfileRequest::new(plan.clone(), mode)),
        });
        self.profile_client().run_job(job).0
    }

    pub(super) fn verify_plan(
        &self,
        target: &ApplicationTarget,
        plan: &LaunchPlan,
    ) -> Result<ReplayOutcome, UncheckedReason> {
        let result = self.run_plan(target, plan, ProfileMode::Verify);
        match (result.failure, result.mismatch) {
            (None, _) => Ok(ReplayOutcome::Match {
                has_rounding: (result.verification.max_error)
                    .is_some_and(|error| error.absolute_error > 0.0),
            }),
            // An inconclusive error is within the precision of `native_` functions.
            (Some(failure), Some(mismatch))
                if failure.outcome == Outcome::Inconclusive
                    || is_integer_rounding(&mismatch, plan) =>
            {
                Ok(ReplayOutcome::Match { has_rounding: true })
            }
            (Some(failure), Some(mismatch)) => {
                let relaxed_outcome = relax_for_approximations(plan)
                    .map(|relaxed| self.verify_plan(target, &relaxed));
                Ok(match relaxed_outcome.transpose()? {
                    Some(outcome) => outcome,
                    None => ReplayOutcome::Mismatch(mismatch, failure.message),
                })
            }
            (Some(failure), None) => Err(describe_failure(target, &failure)),
        }
    }

    fn is_stable(
        &self,
        target: &ApplicationTarget,
        plan: &LaunchPlan,
    ) -> Result<bool, UncheckedReason> {
        for _ in 0..REPEAT_COUNT {
            if let ReplayOutcome::Mismatch(..) = self.verify_plan(target, plan)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Runs `plan`, which is that of `typed`, and returns the launch with the outputs of `target`.
    pub(super) fn run_reference(
        &self,
        typed: &TypedLaunch,
        plan: &LaunchPlan,
        target: &ApplicationTarget,
    ) -> Result<TypedLaunch, UncheckedReason> {
        let directory = ScratchDirectory::new().map_err(UncheckedReason::from_message)?;
        let mode = ProfileMode::SaveBuffers(directory.path().into());
        if let Some(failure) = self.run_plan(target, plan, mode).failure {
            return Err(describe_failure(target, &failure));
        }
        let program = &plan.program;
        let paths = typed.launch.candidate.launch.regions.iter().map(|region| {
            let position = region.bindings.first()?.argument_index as usize;
            let (owner_index, _) =
                program.find_memory_object(*program.steps.first()?.arg_indices.get(position)?)?;
            Some(get_saved_path(
                directory.path(),
                &program.args[owner_index].name,
            ))
        });
        let paths: Vec<_> = paths
            .collect::<Option<_>>()
            .ok_or(CaptureError::CorruptRecord {
                argument_count: program.args.len(),
            })?;
        Ok(typed.replace_outputs(&paths, &target.device.id)?)
    }

    /// The report is empty without Oclgrind.
    fn run_sanitizer(&self, target: &ApplicationTarget, plan: &LaunchPlan) -> CheckReport {
        let simulator = find_oclgrind().ok().map(|library| {
            let driver = Arc::new(Driver::from_file(&library));
            SimulatorTemplate::from_driver_template(&target.job_template, driver, plan)
        });
        run_with_checker(
            self.profile_client(),
            simulator.as_ref(),
            None,
            SHORT_TIME_BUDGET,
            |checker| checker.map_or_default(|checker| checker.check_plan(plan)),
        )
    }
}

fn describe_failure(target: &ApplicationTarget, failure: &Failure) -> UncheckedReason {
    match failure.outcome {
        Outcome::Cancelled => UncheckedReason::TimeLimit,
        _ => UncheckedReason::ReplayFailed(
            target.device.id.clone(),
            Scrubber::for_current_user().scrub_paths(&failure.message),
        ),
    }
}
