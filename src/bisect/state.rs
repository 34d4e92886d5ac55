//! The stages of a bisection: it runs steps until none is left, then installs a version in between.

use super::installation::start_installation;
use super::pair::PairTask;
use super::task::{AttemptTask, BisectEvent, PrepareTask, Target, Workload};
use super::{BisectError, BisectOptions, Bisection, InstallPolicy, Step, selection};
use crate::check::task::SimulatorTemplate;
use crate::devices::Inventory;
use crate::installer::conda::Release;
use crate::installer::state::InstallerState;
use crate::installer::task::InstallerRequest;
use crate::runtime::{CancellationToken, Dispatcher};
use crate::watch::LoadOptions;

#[derive(Default)]
pub enum BisectStage {
    #[default]
    Idle,
    LoadingDrivers(Box<BisectOptions>, LoadOptions),
    ReadingFiles(Box<BisectOptions>),
    /// Between two steps.
    Ready,
    Running(Step),
    SearchingReleases,
    AwaitingConsent(Release),
    Installing(Release),
}

pub struct BisectState {
    /// The latest bisection, which is partial while it runs.
    pub bisection: Option<Bisection>,
    /// Why the latest bisection did not start or finish.
    pub error: Option<BisectError>,
    pub stage: BisectStage,
    /// Details of the running step.
    pub status_text: String,
    workload: Option<Workload>,
    has_searched: bool,
    cancellation_token: CancellationToken,
    dispatcher: Dispatcher<BisectEvent>,
}

impl BisectState {
    pub fn new(dispatcher: Dispatcher<BisectEvent>) -> Self {
        Self {
            bisection: None,
            error: None,
            stage: BisectStage::Idle,
            status_text: String::new(),
            workload: None,
            has_searched: false,
            cancellation_token: CancellationToken::default(),
            dispatcher,
        }
    }

    pub fn is_busy(&self) -> bool {
        !matches!(
            self.stage,
            BisectStage::Idle | BisectStage::AwaitingConsent(_)
        )
    }

    /// The release that the user must agree to install.
    pub fn get_proposed_release(&self) -> Option<&Release> {
        match &self.stage {
            BisectStage::AwaitingConsent(release) => Some(release),
            _ => None,
        }
    }
}

pub struct BisectController<'a> {
    pub state: &'a mut BisectState,
    pub inventory: &'a Inventory,
    pub installer: &'a mut InstallerState,
}

impl BisectController<'_> {
    /// Does nothing while a bisection is running.
    pub fn start_bisection(&mut self, options: BisectOptions, load_options: LoadOptions) {
        if self.state.is_busy() {
            return;
        }
        let state = &mut *self.state;
        (state.bisection, state.error, state.has_searched) = (None, None, false);
        state.cancellation_token = CancellationToken::default();
        state.stage = BisectStage::LoadingDrivers(options.into(), load_options);
        self.advance_stage();
    }

    /// Keeps the results so far.
    pub fn cancel_bisection(&mut self) {
        self.state.cancellation_token.cancel();
        match self.state.stage {
            // The task still sends its last event.
            BisectStage::ReadingFiles(_) | BisectStage::Running(_) => return,
            BisectStage::SearchingReleases | BisectStage::Installing(_) => {
                self.installer.cancel_requests()
            }
            _ => {}
        }
        self.state.stage = BisectStage::Idle;
    }

    /// Answers the proposal. `Prompt` installs this version only, and `Never` ends the bisection.
    pub fn answer_proposal(&mut self, policy: InstallPolicy) {
        let (Some(release), Some(bisection)) = (
            self.state.get_proposed_release().cloned(),
            &mut self.state.bisection,
        ) else {
            return;
        };
        bisection.options.install_policy = policy;
        self.state.stage = match policy {
            InstallPolicy::Never => BisectStage::Ready,
            _ => start_installation(self.installer, release),
        };
        self.advance_stage();
    }

    pub fn apply_event(&mut self, event: BisectEvent) {
        let state = &mut *self.state;
        match (event, &mut state.bisection) {
            (BisectEvent::Prepared(workload, releases), _) => {
                let BisectStage::ReadingFiles(options) = std::mem::take(&mut state.stage) else {
                    return;
                };
                let versions = selection::select_versions(
                    self.inventory,
                    &options.device_selectors,
                    &releases,
                );
                match (workload, versions) {
                    (Ok(workload), Ok(versions)) => {
                        state.workload = Some(workload);
                        state.bisection = Some(Bisection::new(*options, versions));
                        state.stage = BisectStage::Ready;
                    }
                    (Err(error), _) | (_, Err(error)) => state.error = Some(error),
                }
            }
            (BisectEvent::Attempted(index, attempt), Some(bisection)) => {
                bisection.versions[index].attempts.push(attempt)
            }
            (BisectEvent::Compared(pair, result), Some(bisection)) => {
                if let Some(key) = bisection.get_pair_key(pair) {
                    bisection.pair_results.insert(key, result);
                }
            }
            (BisectEvent::Status(status_text), _) => state.status_text = status_text,
            (BisectEvent::StepFinished(Err(error)), _)
                if !state.cancellation_token.is_cancelled() =>
            {
                state.error = Some(error);
                state.stage = BisectStage::Idle;
            }
            (BisectEvent::StepFinished(_), _) => state.stage = BisectStage::Ready,
            (_, None) => {}
        }
    }

    /// Enters the next stage if the current one is complete. Called after every event.
    pub fn advance_stage(&mut self) {
        let is_settled = self.inventory.is_complete() && !self.installer.is_busy();
        self.state.stage = match std::mem::take(&mut self.state.stage) {
            BisectStage::LoadingDrivers(options, load_options) if self.inventory.is_complete() => {
                let task = PrepareTask {
                    subject: options.subject.clone(),
                    load_options,
                    allows_commands: options.allows_commands,
                    drivers: self
                        .inventory
                        .drivers
                        .iter()
                        .map(|state| state.driver.clone())
                        .collect(),
                };
                self.state.dispatcher.spawn_task(task, |event| event);
                BisectStage::ReadingFiles(options)
            }
            BisectStage::Ready if self.state.cancellation_token.is_cancelled() => BisectStage::Idle,
            BisectStage::Ready => self.start_next_step(),
            BisectStage::SearchingReleases if is_settled => {
                self.record_releases();
                self.start_next_step()
            }
            BisectStage::Installing(release) if is_settled => self.record_installation(release),
            stage => stage,
        };
    }

    pub(super) fn start_next_step(&mut self) -> BisectStage {
        self.state.status_text.clear();
        let Some(bisection) = &mut self.state.bisection else {
            return BisectStage::Idle;
        };
        if let Some(step) = bisection.find_next_step() {
            self.spawn_step(&step);
            return BisectStage::Running(step);
        }
        let policy = bisection.options.install_policy;
        if policy != InstallPolicy::Never {
            if bisection.find_release_family().is_some() && !self.state.has_searched {
                self.state.has_searched = true;
                self.installer
                    .submit_request(InstallerRequest::ListReleases {
                        should_refresh: false,
                    });
                return BisectStage::SearchingReleases;
            }
            match bisection.select_release().cloned() {
                Some(release) if policy == InstallPolicy::Prompt => {
                    return BisectStage::AwaitingConsent(release);
                }
                Some(release) => return start_installation(self.installer, release),
                None => {}
            }
        }
        bisection.is_complete = true;
        BisectStage::Idle
    }

    fn spawn_step(&self, step: &Step) {
        let state = &*self.state;
        let (Some(bisection), Some(workload)) = (&state.bisection, state.workload.clone()) else {
            return;
        };
        let create_target = |&version_index: &usize| {
            let device = bisection.versions[version_index].device.clone().ok()?;
            let job_template = device.create_job_template(&state.dispatcher);
            Some(Target {
                version_index,
                device,
                job_template,
            })
        };
        let cancellation_token = state.cancellation_token.clone();
        match step {
            Step::Attempt(indices) => {
                let targets = indices.iter().filter_map(create_target).collect();
                let task = AttemptTask {
                    workload,
                    targets,
                    cancellation_token,
                };
                state.dispatcher.spawn_task(task, |event| event);
            }
            Step::ComparePair(pair) => {
                let [Some(before), Some(after)] = pair.each_ref().map(create_target) else {
                    unreachable!("a pair has only tested versions");
                };
                let plan = match &workload {
                    Workload::Kernel(kernel) => kernel.launch_plan.as_ref(),
                    Workload::Command(_) => None,
                };
                let list_hashes = |index: usize| {
                    let hashes = bisection.versions[index]
                        .attempts
                        .iter()
                        .map(|attempt| attempt.output_hash);
                    Vec::from_iter(std::collections::BTreeSet::from_iter(hashes))
                };
                let task = PairTask {
                    simulator: plan.and_then(|plan| {
                        SimulatorTemplate::create_template(&state.dispatcher, self.inventory, plan)
                            .ok()
                    }),
                    workload,
                    targets: [before, after],
                    output_hashes: pair.map(list_hashes),
                    is_timed: bisection.is_timed(),
                    time_budget: bisection.options.time_budget,
                    cancellation_token,
                };
                state.dispatcher.spawn_task(task, |event| event);
            }
        }
    }
}
