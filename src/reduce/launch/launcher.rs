//! Runs a program once on a device or on Oclgrind, in pooled workers.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::buffers::SavedBuffers;
use crate::check::task::{SimulatorTemplate, run_with_checker};
use crate::check::{CheckReport, SHORT_TIME_BUDGET, replace_svm_with_buffers};
use crate::os::ScratchDirectory;
use crate::outcome::{Failure, Outcome, Phase};
use crate::profile::job::{ProfileClient, ProfileJob};
use crate::profile::plan::Expectation;
use crate::profile::run::RunResult;
use crate::profile::{KernelSequence, LaunchPlan, ProfileMode, ProfileRequest};
use crate::reduce::FailureSignature;
use crate::runtime::{CancellationCheck, HostError, Job, JobClient, WorkerCrash};
use crate::verify::ComparisonRules;

const SIMULATOR_FAMILY: &str = "oclgrind";

/// A device that the user allows the spec to run on.
#[derive(Clone, Debug)]
pub struct LaunchDevice {
    pub device_id: String,
    pub driver_family: String,
    pub is_host_device: bool,
    /// Whether its failure is the subject. The other devices only provide evidence.
    pub is_target: bool,
    pub device_index: usize,
    pub job_template: Job<()>,
}

/// One job's result.
pub struct LaunchAttempt {
    pub run_result: RunResult,
    pub phase: Phase,
    pub crash: Option<WorkerCrash>,
    /// Present after a successful [`Launcher::launch_program`].
    pub buffers: Option<SavedBuffers>,
}

impl LaunchAttempt {
    pub fn failure(&self) -> Option<&Failure> {
        self.run_result.failure.as_ref()
    }

    pub fn outcome(&self) -> Outcome {
        self.failure()
            .map_or(Outcome::Ok, |failure| failure.outcome)
    }

    /// `None` unless the launch itself failed. A launch that the driver rejects is no defect.
    pub fn to_signature(&self) -> Option<FailureSignature> {
        let failure = self
            .failure()
            .filter(|_| self.phase == Phase::FirstLaunch)?;
        match failure.outcome {
            Outcome::TimedOut | Outcome::OutOfMemory => Some(FailureSignature::Hang(self.phase)),
            Outcome::Crashed => Some(FailureSignature::Crash(
                self.phase,
                self.crash
                    .as_ref()
                    .map_or_default(|crash| crash.signal_name.clone()),
            )),
            Outcome::Failed => Some(FailureSignature::Error(failure.message.clone())),
            Outcome::Wrong => Some(FailureSignature::OutOfBoundsWrite),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Launcher<'a> {
    pub job_client: &'a JobClient,
    pub scratch_directory: &'a ScratchDirectory,
    pub is_cancelled: CancellationCheck<'a>,
    /// Receives the first failure that neither a driver nor the kernel caused.
    pub host_error: &'a OnceLock<HostError>,
}

impl LaunchDevice {
    /// Oclgrind with `variables` in its environment, as a device whose workers are reused.
    pub fn from_simulator(
        simulator: &SimulatorTemplate,
        environment_variables: &[(&'static str, &str)],
    ) -> Self {
        Self {
            device_id: "Oclgrind".into(),
            driver_family: SIMULATOR_FAMILY.into(),
            is_host_device: true,
            is_target: false,
            device_index: 0,
            job_template: simulator.create_pooled_template(environment_variables),
        }
    }

    /// `timeout` never exceeds the user's.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        let mut device = self.clone();
        let limits = &mut device.job_template.limits;
        limits.step_timeout = limits.step_timeout.min(timeout);
        device
    }

    pub fn in_new_process(&self) -> Self {
        let mut device = self.clone();
        device.job_template.needs_new_worker = true;
        device
    }

    fn create_job(&self, request: ProfileRequest) -> Job<ProfileJob> {
        self.job_template.with_work(ProfileJob {
            device_index: self.device_index,
            compute_unit_count: None,
            request: Arc::new(request),
        })
    }
}

pub fn create_plan(program: &KernelSequence, comparison_rules: ComparisonRules) -> LaunchPlan {
    LaunchPlan {
        program: program.clone(),
        expectation: Expectation::None,
        comparison_rules,
        flop_count: None,
        byte_count: None,
    }
}

impl Launcher<'_> {
    pub fn with_cancellation<'b>(&'b self, is_cancelled: CancellationCheck<'b>) -> Launcher<'b> {
        Launcher {
            is_cancelled,
            ..*self
        }
    }

    /// Launches each step exactly once, and saves the buffers.
    pub fn launch_program(&self, device: &LaunchDevice, program: &KernelSequence) -> LaunchAttempt {
        let buffers = SavedBuffers::new(self.scratch_directory);
        let mode = ProfileMode::SaveBuffers(buffers.directory().into());
        let plan = create_plan(program, ComparisonRules::default());
        let mut attempt = self.run_request(device, ProfileRequest::new(plan, mode));
        if attempt.failure().is_none() {
            attempt.buffers = Some(buffers);
        }
        attempt
    }

    pub fn run_request(&self, device: &LaunchDevice, mut request: ProfileRequest) -> LaunchAttempt {
        if device.driver_family == SIMULATOR_FAMILY {
            request.plan.program = replace_svm_with_buffers(&request.plan.program);
        }
        let (run_result, job_result) = self.profile_client().run_job(device.create_job(request));
        if let Some(error) = job_result.host_error {
            self.host_error.get_or_init(|| error);
        }
        LaunchAttempt {
            run_result,
            phase: job_result.phase,
            crash: job_result.crash,
            buffers: None,
        }
    }

    /// Runs `clscope check`. `host_device` computes the inputs of later steps.
    pub fn check_plan(
        &self,
        simulator: &SimulatorTemplate,
        host_device: Option<&LaunchDevice>,
        plan: &LaunchPlan,
    ) -> CheckReport {
        let request = ProfileRequest::new(plan.clone(), ProfileMode::Verify);
        let device_job = host_device.map(|device| device.create_job(request));
        run_with_checker(
            self.profile_client(),
            Some(simulator),
            device_job.as_ref(),
            2 * SHORT_TIME_BUDGET,
            |checker| checker.map_or_default(|checker| checker.check_plan(plan)),
        )
    }

    fn profile_client(&self) -> ProfileClient<'_> {
        ProfileClient {
            job_client: self.job_client,
            is_cancelled: self.is_cancelled,
        }
    }
}
