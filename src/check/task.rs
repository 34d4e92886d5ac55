//! Runs a check, or the comparison of a spec's runs, on a background thread.

use std::sync::Arc;
use std::time::Duration;

use super::consensus::{ConsensusCheck, ConsensusParticipant};
use super::{
    CheckReport, CheckScope, EnvironmentVariables, FULL_TIME_BUDGET, OclgrindNotFound,
    SHORT_TIME_BUDGET, SimulatorChecker, find_oclgrind,
};
use crate::devices::{Device, Driver, Inventory};
use crate::outcome::Outcome;
use crate::profile::groups::RequestRunner;
use crate::profile::job::{ProfileClient, ProfileJob};
use crate::profile::watched_spec::RunRejection;
use crate::profile::{LaunchPlan, ProfileMode, ProfileRequest};
use crate::runtime::{BackgroundTask, CancellationToken, Dispatcher, EventSink, Job, JobClient};

/// Each `Job` in it is a template, whose request is replaced.
#[derive(Debug)]
pub struct CheckTask {
    pub plan: LaunchPlan,
    pub kind: CheckKind,
    pub cancellation_token: CancellationToken,
}

#[derive(Debug)]
pub enum CheckKind {
    Sanitize {
        simulator: SimulatorTemplate,
        device: Option<Job<ProfileJob>>,
        scope: CheckScope,
        /// The unedited launch of a captured spec, which is checked if the plan has an error.
        original_plan: Option<Box<LaunchPlan>>,
    },
    Consensus {
        devices: Vec<ComparedDevice>,
        first_configuration: Option<(String, LaunchPlan)>,
        simulator: Option<SimulatorTemplate>,
    },
}

#[derive(Debug)]
pub struct ComparedDevice {
    pub device_id: String,
    pub driver_family: String,
    pub output_hash: u64,
    pub job_template: Job<ProfileJob>,
}

#[derive(Debug)]
pub enum CheckResult {
    Checked(Box<CheckReport>),
    /// In the order of the task's devices.
    Compared(Vec<Option<RunRejection>>),
}

/// Returns the first Oclgrind device in the order of the user's drivers.
pub fn find_simulator(inventory: &Inventory) -> Option<&Device> {
    let simulators = inventory
        .devices
        .iter()
        .filter(|device| device.info.get_driver_family() == "oclgrind");
    simulators.min_by_key(|device| device.key)
}

/// A profile job on Oclgrind, and the driver to which each pass adds its variables.
#[derive(Debug)]
pub struct SimulatorTemplate {
    driver: Arc<Driver>,
    job_template: Job<ProfileJob>,
}

impl SimulatorTemplate {
    pub fn create_template<E: 'static>(
        dispatcher: &Dispatcher<E>,
        inventory: &Inventory,
        plan: &LaunchPlan,
    ) -> Result<Self, OclgrindNotFound> {
        let driver = match find_simulator(inventory) {
            Some(device) => device.driver.clone(),
            None => Arc::new(Driver::from_file(&find_oclgrind()?)),
        };
        Ok(Self::from_driver_template(
            &dispatcher.create_template(driver.clone()),
            driver,
            plan,
        ))
    }

    /// `template` provides the limits.
    pub fn from_driver_template(
        template: &Job<()>,
        driver: Arc<Driver>,
        plan: &LaunchPlan,
    ) -> Self {
        let job = template.with_work(ProfileJob {
            device_index: 0,
            compute_unit_count: None,
            request: Arc::new(ProfileRequest::new(plan.clone(), ProfileMode::Verify)),
        });
        Self {
            job_template: Job {
                environment: driver.clone(),
                gpu_id: None,
                needs_new_worker: true,
                uses_cache: false,
                ..job
            },
            driver,
        }
    }

    /// Returns a template whose jobs share workers, with `variables` in their environment.
    pub fn create_pooled_template(&self, variables: &[(&'static str, &str)]) -> Job<()> {
        let mut driver = Driver::clone(&self.driver);
        let limits = super::pass::list_device_limits()
            .into_iter()
            .map(|(name, value)| (name.into(), value));
        let overrides = variables
            .iter()
            .map(|&(name, value)| (name.into(), value.into()));
        driver.environment_variables.extend(limits.chain(overrides));
        Job {
            environment: Arc::new(driver),
            needs_new_worker: false,
            ..self.job_template.with_work(())
        }
    }
}

/// Calls `callback` with a checker that runs on `simulator`, or with `None`.
pub fn run_with_checker<T>(
    client: ProfileClient,
    simulator: Option<&SimulatorTemplate>,
    device: Option<&Job<ProfileJob>>,
    budget: Duration,
    callback: impl FnOnce(Option<&SimulatorChecker>) -> T,
) -> T {
    let Some(simulator) = simulator else {
        return callback(None);
    };
    let simulate = |request, environment: EnvironmentVariables, timeout: Duration| {
        let mut driver = Driver::clone(&simulator.driver);
        driver.environment_variables.extend(
            environment
                .into_iter()
                .map(|(name, value)| (name.into(), value)),
        );
        let mut job = simulator.job_template.clone();
        job.environment = Arc::new(driver);
        job.limits.step_timeout = job.limits.step_timeout.min(timeout);
        client.run_request(&job, request)
    };
    let run_on_device = device.map(|template| move |request| client.run_request(template, request));
    let device = run_on_device.as_ref().map(|run| run as RequestRunner);
    callback(Some(&SimulatorChecker {
        run_simulation: &simulate,
        run_on_device: device,
        time_budget: budget,
        memory_limit_bytes: simulator.job_template.limits.memory_limit_bytes,
    }))
}

impl BackgroundTask for CheckTask {
    type Event = CheckResult;

    fn run(self, client: &JobClient, sink: &EventSink<CheckResult>) {
        let is_cancelled = || self.cancellation_token.is_cancelled() || client.is_shutting_down();
        let client = ProfileClient {
            job_client: client,
            is_cancelled: &is_cancelled,
        };
        let plan = &self.plan;
        sink.send(match &self.kind {
            CheckKind::Sanitize {
                simulator,
                device,
                scope,
                original_plan,
            } => {
                let budget = match scope {
                    CheckScope::Full => FULL_TIME_BUDGET,
                    CheckScope::Races => SHORT_TIME_BUDGET,
                };
                let check = |checker: Option<&SimulatorChecker>| {
                    let checker = checker?;
                    let mut report = checker.check_in_scope(plan, *scope);
                    if *scope == CheckScope::Full {
                        checker.verify_outputs(plan, &mut report);
                    }
                    if let Some(original_plan) = original_plan
                        && report.outcome() == Outcome::Wrong
                    {
                        report.has_only_original_errors = original_plan.program == plan.program
                            || report
                                .has_only_errors_of(&checker.check_in_scope(original_plan, *scope));
                    }
                    Some(report)
                };
                let report =
                    run_with_checker(client, Some(simulator), device.as_ref(), budget, check);
                CheckResult::Checked(report.unwrap_or_default().into())
            }
            CheckKind::Consensus {
                devices,
                first_configuration,
                simulator,
            } => {
                let runners: Vec<_> = devices
                    .iter()
                    .map(|device| |request| client.run_request(&device.job_template, request))
                    .collect();
                let participants: Vec<ConsensusParticipant> = std::iter::zip(devices, &runners)
                    .map(|(device, run)| ConsensusParticipant {
                        device_label: &device.device_id,
                        driver_family: &device.driver_family,
                        output_hash: device.output_hash,
                        run_request: run,
                    })
                    .collect();
                let first_device = devices.first().map(|device| &device.job_template);
                let first_configuration = first_configuration.as_ref();
                CheckResult::Compared(run_with_checker(
                    client,
                    simulator.as_ref(),
                    first_device,
                    SHORT_TIME_BUDGET * 2,
                    |checker| {
                        ConsensusCheck {
                            plan,
                            first_configuration,
                            participants: &participants,
                            checker,
                        }
                        .verify_participants()
                    },
                ))
            }
        });
    }
}
