//! Each spec's checks on Oclgrind, and the comparison of its runs when it has no `expect`.

mod races;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::task::{CheckKind, CheckResult, CheckTask, ComparedDevice, SimulatorTemplate};
use super::{CheckReport, CheckScope, OclgrindNotFound};
use crate::devices::{DeviceKey, Inventory};
use crate::outcome::Outcome;
use crate::profile::job::ProfileJob;
use crate::profile::state::Profiles;
use crate::profile::watched_spec::{RunRejection, SpecError, SpecVersion, WatchedSpec};
use crate::profile::{LaunchPlan, ProfileMode, ProfileRequest};
use crate::runtime::{CancellationToken, Dispatcher, JobId};

#[derive(Debug)]
pub struct CheckEvent {
    task_id: JobId,
    result: CheckResult,
}

/// A running task. Dropping it cancels the task.
#[derive(Debug)]
pub struct CheckHandle {
    task_id: JobId,
    cancellation_token: CancellationToken,
    pub started_at: Instant,
}

impl CheckHandle {
    /// The task still sends a result, with a cancelled outcome.
    pub fn cancel(&self) {
        self.cancellation_token.cancel();
    }
}

impl Drop for CheckHandle {
    fn drop(&mut self) {
        self.cancel();
    }
}

#[derive(Debug)]
pub enum CheckState {
    Running(CheckHandle),
    Finished(Box<CheckReport>),
}

#[derive(Debug, thiserror::Error)]
pub enum CheckError {
    #[error(transparent)]
    NoOclgrind(#[from] OclgrindNotFound),
    #[error("cannot check an invalid spec: {0}")]
    InvalidSpec(SpecError),
}

struct VersionCheck {
    version: Arc<SpecVersion>,
    state: CheckState,
}

struct RunningConsensus {
    handle: CheckHandle,
    /// The [`WatchedSpec::generation`] whose runs are compared.
    generation: u64,
    device_keys: Vec<DeviceKey>,
}

pub struct Checks {
    /// Whether a version that passes on a device is then checked for data races.
    pub is_race_check_enabled: bool,
    checks_by_path: HashMap<PathBuf, VersionCheck>,
    race_checks: HashMap<PathBuf, VersionCheck>,
    comparisons_by_path: HashMap<PathBuf, RunningConsensus>,
    dispatcher: Dispatcher<CheckEvent>,
}

impl Checks {
    pub fn new(is_race_check_enabled: bool, dispatcher: Dispatcher<CheckEvent>) -> Self {
        Self {
            is_race_check_enabled,
            checks_by_path: HashMap::new(),
            race_checks: HashMap::new(),
            comparisons_by_path: HashMap::new(),
            dispatcher,
        }
    }

    /// The check of the spec's current version.
    pub fn get_check(&self, profile: &WatchedSpec) -> Option<&CheckState> {
        let check = self.checks_by_path.get(&profile.path)?;
        profile.is_current(&check.version).then_some(&check.state)
    }

    pub fn is_comparing_outputs(&self, profile: &WatchedSpec) -> bool {
        self.comparisons_by_path
            .get(&profile.path)
            .is_some_and(|running| running.generation == profile.generation)
    }

    pub fn is_busy(&self) -> bool {
        self.list_running_checks().next().is_some()
    }

    pub fn cancel_all_checks(&self) {
        for (_, handle) in self.list_running_checks() {
            handle.cancel();
        }
    }

    /// Cancels and removes the tasks whose version or runs have been replaced.
    pub fn discard_stale_checks(&mut self, profiles: &Profiles) {
        for checks in [&mut self.checks_by_path, &mut self.race_checks] {
            checks.retain(|path, check| {
                profiles
                    .specs
                    .get(path)
                    .is_some_and(|profile| profile.is_current(&check.version))
            });
        }
        self.comparisons_by_path.retain(|path, running| {
            profiles
                .specs
                .get(path)
                .is_some_and(|profile| profile.generation == running.generation)
        });
    }

    fn list_running_checks(&self) -> impl Iterator<Item = (&PathBuf, &CheckHandle)> {
        let checks = self
            .checks_by_path
            .iter()
            .chain(&self.race_checks)
            .filter_map(|(path, check)| match &check.state {
                CheckState::Running(handle) => Some((path, handle)),
                CheckState::Finished(_) => None,
            });
        checks.chain(
            self.comparisons_by_path
                .iter()
                .map(|(path, running)| (path, &running.handle)),
        )
    }

    fn spawn_task(&self, plan: LaunchPlan, kind: CheckKind) -> CheckHandle {
        let id = JobId::generate();
        let cancellation = CancellationToken::default();
        let task = CheckTask {
            plan,
            kind,
            cancellation_token: cancellation.clone(),
        };
        self.dispatcher.spawn_task(task, move |result| CheckEvent {
            task_id: id,
            result,
        });
        CheckHandle {
            task_id: id,
            cancellation_token: cancellation,
            started_at: Instant::now(),
        }
    }
}

pub struct CheckController<'a> {
    pub state: &'a mut Checks,
    pub inventory: &'a Inventory,
    pub profiles: &'a mut Profiles,
}

impl CheckController<'_> {
    /// Checks the current version of a spec.
    pub fn start_check(&mut self, path: &Path) -> Result<(), CheckError> {
        let version = self
            .profiles
            .get_or_insert_spec(path)
            .current_version
            .clone()
            .map_err(CheckError::InvalidSpec)?;
        let check = self.spawn_check(path, version, CheckScope::Full)?;
        self.state.checks_by_path.insert(path.into(), check);
        Ok(())
    }

    fn spawn_check(
        &self,
        path: &Path,
        version: Arc<SpecVersion>,
        scope: CheckScope,
    ) -> Result<VersionCheck, OclgrindNotFound> {
        let plan = version.plan.clone();
        let dispatcher = &self.state.dispatcher;
        let simulator = SimulatorTemplate::create_template(dispatcher, self.inventory, &plan)?;
        // A preceding step is only partly checked, so it runs on the host if it can.
        let devices = self
            .profiles
            .list_allowed_devices(self.inventory, path)
            .into_iter();
        let device = devices
            .filter(|device| device.info.get_driver_family() != "oclgrind")
            .min_by_key(|device| !device.info.capabilities.kind.runs_on_host())
            .map(|device| {
                ProfileJob::create_job(
                    dispatcher,
                    device,
                    ProfileRequest::new(plan.clone(), ProfileMode::Verify),
                )
            });
        let kind = CheckKind::Sanitize {
            simulator,
            device,
            scope,
            original_plan: match scope {
                CheckScope::Races => version.spec.create_original_plan().map(Box::new),
                CheckScope::Full => None,
            },
        };
        Ok(VersionCheck {
            version,
            state: CheckState::Running(self.state.spawn_task(plan, kind)),
        })
    }

    /// Starts the checks that follow a spec's run on a device.
    pub fn handle_finished_run(&mut self, path: &Path) {
        self.apply_finished_checks(path);
        self.start_race_check(path);
        self.start_consensus(path);
    }

    /// Compares the runs of a spec without `expect`, once all have finished.
    fn start_consensus(&mut self, path: &Path) {
        let profile = self.profiles.get_or_insert_spec(path);
        let Ok(version) = &profile.current_version else {
            return;
        };
        if version.spec.has_expectation()
            || profile.device_runs.values().any(|run| run.is_pending())
        {
            return;
        }
        let dispatcher = &self.state.dispatcher;
        let mut keys = Vec::new();
        let mut devices = Vec::new();
        for (key, run) in &profile.device_runs {
            if let Some(run_result) = &run.run_result
                && run_result.get_measurement().is_ok()
                && let Some(device) = self.inventory.find_device(*key)
            {
                keys.push(*key);
                devices.push(ComparedDevice {
                    device_id: device.id.clone(),
                    driver_family: device.info.get_driver_family(),
                    output_hash: run_result.output_hash,
                    job_template: ProfileJob::create_job(
                        dispatcher,
                        device,
                        ProfileRequest::new(version.plan.clone(), ProfileMode::Verify),
                    ),
                });
            }
        }
        let Some(first) = devices.first() else { return };
        let first_configuration = version.spec.find_baseline_plan(&version.plan);
        if first_configuration.is_none()
            && devices
                .iter()
                .all(|device| device.output_hash == first.output_hash)
        {
            return;
        }
        let simulator =
            SimulatorTemplate::create_template(dispatcher, self.inventory, &version.plan).ok();
        let kind = CheckKind::Consensus {
            devices,
            first_configuration,
            simulator,
        };
        let handle = self.state.spawn_task(version.plan.clone(), kind);
        self.state.comparisons_by_path.insert(
            path.into(),
            RunningConsensus {
                handle,
                generation: profile.generation,
                device_keys: keys,
            },
        );
    }

    pub fn apply_event(&mut self, event: CheckEvent) {
        self.state.discard_stale_checks(self.profiles);
        let Some((path, _)) = self
            .state
            .list_running_checks()
            .find(|(_, handle)| handle.task_id == event.task_id)
        else {
            return;
        };
        let path = path.clone();
        match event.result {
            CheckResult::Checked(report) => {
                let is_wrong = report.outcome() == Outcome::Wrong;
                let is_finished_task = |check: &&mut VersionCheck| match &check.state {
                    CheckState::Running(handle) => handle.task_id == event.task_id,
                    CheckState::Finished(_) => false,
                };
                if let Some(check) = self
                    .state
                    .checks_by_path
                    .get_mut(&path)
                    .filter(is_finished_task)
                {
                    check.state = CheckState::Finished(report);
                } else if let Some(check) = self.state.race_checks.get_mut(&path) {
                    check.state = CheckState::Finished(report);
                    // A watch prints a round again only if its outcome has changed.
                    if !is_wrong {
                        return;
                    }
                }
                self.apply_finished_checks(&path);
            }
            CheckResult::Compared(rejections) => {
                let keys = self
                    .state
                    .comparisons_by_path
                    .remove(&path)
                    .map_or_default(|running| running.device_keys);
                let profile = self.profiles.get_or_insert_spec(&path);
                for (key, rejection) in keys.into_iter().zip(rejections) {
                    if let Some(rejection) = rejection {
                        profile.reject_run(key, rejection);
                    }
                }
            }
        }
        self.profiles.changed_paths.insert(path);
    }
}

/// Correct outputs on a device do not count as verified if the kernel has an error.
fn reject_passing_runs(profile: &mut WatchedSpec, report: &CheckReport) {
    let (Outcome::Wrong, Some(error)) = (report.outcome(), report.summarize_errors()) else {
        return;
    };
    let failure = error.with_context("the check found an error");
    let rejection = RunRejection {
        diagnostics: report.diagnostics.clone(),
        ..failure.into()
    };
    for key in Vec::from_iter(profile.device_runs.keys().copied()) {
        if profile.device_runs[&key]
            .run_result
            .as_ref()
            .is_none_or(|run_result| run_result.failure.is_none())
        {
            profile.reject_run(key, rejection.clone());
        }
    }
}
