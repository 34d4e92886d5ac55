//! The state of a comparison or a snapshot. Its stages read files, load drivers, probe features
//! and time workloads.

use std::sync::Arc;

use super::application::ApplicationEvent;
use super::error::CompareError;
use super::plan::ComparisonPlan;
use super::task::{CompareOptions, PrepareTask, PreparedComparison};
use super::timing::TimingProgress;
use super::{Comparison, redact};
use crate::build::Scrubber;
use crate::build::state::BuildState;
use crate::devices::Inventory;
use crate::doctor::state::DoctorState;
use crate::history::state::HistoryState;
use crate::history::task::HistoryRequest;
use crate::history::{Record, RecordKind, StoredResult};
use crate::profile::state::Profiles;
use crate::runtime::{CancellationToken, Dispatcher};
use crate::sensors::state::SensorState;
use crate::watch::LoadOptions;

/// The `u64` is the generation of the comparison that sent the event.
#[derive(Debug)]
pub enum CompareEvent {
    Prepared(u64, Result<Box<PreparedComparison>, CompareError>),
    Timed(u64, TimingProgress),
    Application(u64, ApplicationEvent),
}

impl CompareEvent {
    /// Adds the disturbances that the sensors have detected to the timings.
    pub fn mark_disturbances(&mut self, inventory: &Inventory, sensors: &SensorState) {
        let Self::Timed(_, progress) = self else {
            return;
        };
        for result in &mut progress.results {
            let mut devices = inventory.devices.iter();
            if result.median_seconds.is_some()
                && !result.is_build()
                && result.disturbance.is_none()
                && let Some(device) = devices.find(|device| device.id == result.device_id)
            {
                result.disturbance = sensors.find_disturbance(inventory, device.key);
            }
        }
    }
}

pub struct CompareState {
    /// The latest comparison, which is partial while it runs.
    pub comparison: Option<Result<Comparison, CompareError>>,
    /// The options of `comparison`.
    pub options: CompareOptions,
    /// The latest snapshot, once it is complete.
    pub snapshot: Option<Result<Arc<Record>, CompareError>>,
    /// Describes the current stage.
    pub status_text: String,
    /// Set by a command to open the TUI on the history view.
    pub should_open_history: bool,
    /// Incremented to discard the events of the previous comparison.
    generation_number: u64,
    stage: CompareStage,
    is_snapshot: bool,
    /// Whether the snapshot goes to a file. No caller reads `snapshot` then, so a failure is sent
    /// as a notice.
    should_write_snapshot: bool,
    cancellation_token: CancellationToken,
    pub(super) dispatcher: Dispatcher<CompareEvent>,
}

#[derive(Default)]
enum CompareStage {
    #[default]
    Idle,
    ReadingFiles,
    LoadingDrivers(Box<PreparedComparison>),
    Probing(Box<ComparisonPlan>),
    Timing(Box<ComparisonPlan>),
    RunningCommand,
}

impl CompareState {
    pub fn new(dispatcher: Dispatcher<CompareEvent>) -> Self {
        Self {
            comparison: None,
            options: CompareOptions::default(),
            snapshot: None,
            status_text: String::new(),
            should_open_history: false,
            generation_number: 0,
            stage: CompareStage::Idle,
            is_snapshot: false,
            should_write_snapshot: false,
            cancellation_token: CancellationToken::default(),
            dispatcher,
        }
    }

    pub fn is_busy(&self) -> bool {
        !matches!(self.stage, CompareStage::Idle)
    }

    fn enter_stage(&mut self, stage: CompareStage, status_text: &str) {
        self.stage = stage;
        self.status_text = status_text.into();
    }

    /// Cancels the running comparison, if any.
    fn start_generation(&mut self, options: &CompareOptions) {
        std::mem::take(&mut self.cancellation_token).cancel();
        self.generation_number += 1;
        self.is_snapshot = options.snapshot_path.is_some();
        self.should_write_snapshot = matches!(options.snapshot_path, Some(Some(_)));
        if !self.is_snapshot {
            self.comparison = None;
            self.options = options.clone();
        }
    }

    fn set_error(&mut self, error: CompareError) {
        if !self.is_snapshot {
            self.comparison = Some(Err(error));
            return;
        }
        if self.should_write_snapshot {
            self.dispatcher
                .post_notice(format!("No snapshot was written: {error}."));
        }
        self.snapshot = Some(Err(error));
    }
}

pub struct CompareController<'a> {
    pub state: &'a mut CompareState,
    pub inventory: &'a Inventory,
    pub builds: &'a BuildState,
    pub profiles: &'a Profiles,
    pub doctor: &'a mut DoctorState,
    pub history: &'a mut HistoryState,
}

impl CompareController<'_> {
    /// Replaces any running comparison.
    pub fn start_comparison(&mut self, options: CompareOptions) {
        self.state.start_generation(&options);
        self.state
            .enter_stage(CompareStage::ReadingFiles, "reading input files");
        let generation = self.state.generation_number;
        let task = PrepareTask {
            options,
            load_options: LoadOptions::new(self.builds, self.profiles),
        };
        let to_event =
            move |prepared_comparison| CompareEvent::Prepared(generation, prepared_comparison);
        self.state.dispatcher.spawn_task(task, to_event);
    }

    /// Like [`Self::start_comparison`], for a front end that has read the files itself.
    pub fn start_prepared_comparison(&mut self, prepared_comparison: PreparedComparison) {
        self.state.start_generation(&prepared_comparison.options);
        let event =
            CompareEvent::Prepared(self.state.generation_number, Ok(prepared_comparison.into()));
        self.apply_event(event);
        self.advance_stage();
    }

    pub fn apply_event(&mut self, event: CompareEvent) {
        let (CompareEvent::Prepared(generation, _)
        | CompareEvent::Timed(generation, _)
        | CompareEvent::Application(generation, _)) = event;
        if generation != self.state.generation_number {
            return;
        }
        match (event, std::mem::take(&mut self.state.stage)) {
            (CompareEvent::Prepared(_, Err(error)), _) => self.state.set_error(error),
            (CompareEvent::Prepared(_, Ok(prepared_comparison)), _) => {
                if let Some(notice) = prepared_comparison.operands.describe_skipped_entries() {
                    self.state.dispatcher.post_notice(notice);
                }
                match prepared_comparison.operands.to_stored_columns() {
                    Some(columns) => {
                        self.state.comparison =
                            Some(Ok(prepared_comparison.build_comparison(columns)))
                    }
                    None => self.state.enter_stage(
                        CompareStage::LoadingDrivers(prepared_comparison),
                        "loading drivers",
                    ),
                }
            }
            (CompareEvent::Timed(_, progress), CompareStage::Timing(plan)) => {
                if progress.is_final {
                    self.finish_comparison(&plan, progress.results);
                } else {
                    self.update_partial_comparison(&plan, progress.results);
                    self.state
                        .enter_stage(CompareStage::Timing(plan), &progress.status_text);
                }
            }
            (CompareEvent::Timed(..), stage) => self.state.stage = stage,
            (CompareEvent::Application(_, event), stage) => match event {
                ApplicationEvent::Status(status_text) => {
                    self.state.enter_stage(stage, &status_text)
                }
                ApplicationEvent::Partial(comparison) => {
                    self.state.comparison = Some(Ok(comparison));
                    self.state.stage = stage;
                }
                ApplicationEvent::Finished(result) => self.state.comparison = Some(result),
            },
        }
    }

    /// Cancels the comparison and keeps its partial results.
    pub fn cancel_comparison(&mut self) {
        self.state.cancellation_token.cancel();
        match std::mem::take(&mut self.state.stage) {
            CompareStage::Idle => {}
            // The task still sends its final results.
            stage @ (CompareStage::Timing(_) | CompareStage::RunningCommand) => {
                self.state.stage = stage
            }
            CompareStage::Probing(plan) => self.finish_comparison(&plan, Vec::new()),
            CompareStage::ReadingFiles | CompareStage::LoadingDrivers(_) => {
                self.state.generation_number += 1;
                self.state.set_error(CompareError::Cancelled);
            }
        }
    }

    /// Enters the next stage if the current one is complete. Called after every event.
    pub fn advance_stage(&mut self) {
        match std::mem::take(&mut self.state.stage) {
            // After a host error, the devices of an unloaded driver would be reported as missing.
            CompareStage::LoadingDrivers(_) if let Some(error) = &self.inventory.host_error => {
                self.state.set_error(error.clone().into())
            }
            CompareStage::LoadingDrivers(prepared_comparison) if !self.inventory.is_busy() => {
                match self.create_plan(*prepared_comparison) {
                    Ok(plan)
                        if !self.state.options.command_args.is_empty()
                            && !self.state.is_snapshot =>
                    {
                        self.start_command(&plan)
                    }
                    Ok(plan) => self.start_probing(plan),
                    Err(error) => self.state.set_error(error),
                }
            }
            CompareStage::Probing(plan) if !(plan.needs_probes && self.doctor.is_busy()) => {
                self.start_timing(plan)
            }
            stage => self.state.stage = stage,
        }
    }

    fn start_command(&mut self, plan: &ComparisonPlan) {
        let task = self.create_application_task(plan, self.state.cancellation_token.clone());
        let generation = self.state.generation_number;
        let to_event = move |event| CompareEvent::Application(generation, event);
        self.state.dispatcher.spawn_task(task, to_event);
        self.state
            .enter_stage(CompareStage::RunningCommand, "starting the program");
    }

    fn start_probing(&mut self, plan: ComparisonPlan) {
        self.start_probes(&plan);
        self.update_partial_comparison(&plan, Vec::new());
        self.state.enter_stage(
            CompareStage::Probing(plan.into()),
            "probing device features",
        );
        self.advance_stage();
    }

    fn start_timing(&mut self, mut plan: Box<ComparisonPlan>) {
        let task = self.create_timing_task(&mut plan, self.state.cancellation_token.clone());
        if task.tasks_by_subject.is_empty() {
            self.finish_comparison(&plan, Vec::new());
            return;
        }
        let generation = self.state.generation_number;
        let to_event = move |progress| CompareEvent::Timed(generation, progress);
        self.state.dispatcher.spawn_task(task, to_event);
        self.state
            .enter_stage(CompareStage::Timing(plan), "timing workloads");
    }

    fn scrub_live_record(&self, mut record: Record) -> Record {
        let scrubber = Scrubber::for_current_user()
            .clone()
            .with_variables(self.inventory.list_configured_variables());
        redact::scrub_record(&mut record, &scrubber);
        record
    }

    fn update_partial_comparison(&mut self, plan: &ComparisonPlan, results: Vec<StoredResult>) {
        if !self.state.is_snapshot {
            let record = self.scrub_live_record(self.create_live_record(plan, results));
            let columns = plan.build_columns(&Arc::new(record));
            self.state.comparison = Some(Ok(plan.prepared_comparison.build_comparison(columns)));
        }
    }

    /// Only the history gets the unredacted record.
    fn finish_comparison(&mut self, plan: &ComparisonPlan, results: Vec<StoredResult>) {
        let mut private_record = self.create_live_record(plan, results);
        let mut redacted_record = self.scrub_live_record(private_record.clone());
        redact::redact_recipes(&mut redacted_record, Scrubber::for_current_user());
        let redacted_record = Arc::new(redacted_record);
        if !self.state.is_snapshot {
            let columns = plan.build_final_columns(&redacted_record);
            self.state.comparison = Some(Ok(plan.prepared_comparison.build_comparison(columns)));
            if !redacted_record.results.is_empty() {
                private_record.kind = if plan.is_paired() {
                    RecordKind::Compare
                } else {
                    RecordKind::Recheck
                };
                self.history.save_record(private_record);
            }
        } else if self.state.cancellation_token.is_cancelled() {
            self.state.set_error(CompareError::Cancelled);
        } else {
            self.history.save_record(private_record);
            if let Some(file) = &plan.prepared_comparison.snapshot_file {
                let record = Box::new(Record::clone(&redacted_record));
                self.history
                    .send_request(HistoryRequest::WriteSnapshot(file.clone(), record));
            }
            self.state.snapshot = Some(Ok(redacted_record));
        }
    }
}
