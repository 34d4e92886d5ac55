//! The state that both front ends show: one field per feature, and the routing of events to them.
//!
//! It does no I/O. Input: [`AppEvent`]s. Output: commands for the [`Runtime`], and notices.

mod access;
mod jobs;

use std::io;

pub use jobs::run_worker;

use crate::autosave::{AutosaveController, AutosaveState};
use crate::bench::state::{BenchEvent, BenchState};
use crate::bisect::state::BisectState;
use crate::bisect::task::BisectEvent;
use crate::build::state::{BuildEvent, BuildState};
use crate::capture::state::CaptureState;
use crate::capture::task::SpecsWrittenEvent;
use crate::check::state::{CheckEvent, Checks};
use crate::compare::state::{CompareEvent, CompareState};
use crate::config::Settings;
use crate::devices::targets::TargetError;
use crate::devices::{Driver, Inventory, InventoryEvent};
use crate::doctor::state::{ConcurrentActivity, DoctorEvent, DoctorState};
use crate::history::state::HistoryState;
use crate::history::task::HistoryEvent;
use crate::inspect::state::{InspectEvent, Inspections};
use crate::installer::state::InstallerState;
use crate::installer::store::InstalledDriver;
use crate::installer::task::InstallerEvent;
use crate::profile::state::{ProfileEvent, Profiles};
use crate::reduce::state::ReductionState;
use crate::reduce::task::ReduceEvent;
use crate::runtime::{
    Dispatcher, EventSink, JobLimits, RunMode, Runtime, RuntimeCommand, RuntimeEvent,
    RuntimeSettings,
};
use crate::sensors::state::{SensorEvent, SensorState};
use crate::stacks::state::{AttachEvent, AttachState};
use crate::target::Target;
use crate::trace::state::TraceState;
use crate::trace::task::RecordingChanged;
use crate::tune::state::{TuningEvent, Tunings};
use crate::watch::{FileEvent, WatchState};

/// Each variant goes to the feature whose job or task sent it.
#[derive(Debug)]
pub enum AppEvent {
    Runtime(RuntimeEvent),
    Inventory(InventoryEvent),
    Attach(AttachEvent),
    Bench(BenchEvent),
    Bisect(BisectEvent),
    Build(BuildEvent),
    Capture(SpecsWrittenEvent),
    Check(CheckEvent),
    Compare(CompareEvent),
    Doctor(DoctorEvent),
    History(HistoryEvent),
    Inspect(InspectEvent),
    Installer(InstallerEvent),
    Profile(ProfileEvent),
    Reduce(ReduceEvent),
    Sensors(SensorEvent),
    Trace(RecordingChanged),
    Tune(TuningEvent),
    Watch(FileEvent),
}

pub struct AppState {
    dispatcher: Dispatcher<AppEvent>,
    inventory: Inventory,
    attach: AttachState,
    autosave: AutosaveState,
    benches: BenchState,
    bisect: BisectState,
    builds: BuildState,
    capture: CaptureState,
    checks: Checks,
    compare: CompareState,
    doctor: DoctorState,
    history: HistoryState,
    inspections: Inspections,
    installer: InstallerState,
    profiles: Profiles,
    reductions: ReductionState,
    sensors: SensorState,
    trace: TraceState,
    tunings: Tunings,
    watch: WatchState,
}

pub fn start_runtime(settings: &Settings, sink: &EventSink<AppEvent>) -> io::Result<Runtime> {
    let settings = RuntimeSettings {
        idle_timeout: settings.idle_timeout,
        find_loader: crate::doctor::loader::find_worker_loader,
    };
    Runtime::start(settings, sink.map_events(AppEvent::Runtime))
}

fn get_job_limits(settings: &Settings) -> JobLimits {
    JobLimits {
        load_timeout: settings.load_timeout,
        step_timeout: settings.timeout,
        cpu_time_limit: None,
        memory_limit_bytes: settings.memory_limit.as_u64(),
    }
}

impl AppState {
    /// Queues the loading of every driver. What arrives at `sink` must be passed to
    /// [`Self::apply_event`].
    pub fn new(
        settings: &Settings,
        drivers: Vec<Driver>,
        selectors: Vec<String>,
        mode: RunMode,
        sink: EventSink<AppEvent>,
    ) -> Self {
        let dispatcher = Dispatcher::new(
            mode,
            get_job_limits(settings),
            settings.uses_build_cache,
            sink,
        );
        Self {
            inventory: Inventory::new(
                drivers,
                selectors,
                dispatcher.map_events(AppEvent::Inventory),
            ),
            attach: AttachState::new(dispatcher.map_events(AppEvent::Attach)),
            autosave: AutosaveState::default(),
            benches: BenchState::new(dispatcher.map_events(AppEvent::Bench)),
            bisect: BisectState::new(dispatcher.map_events(AppEvent::Bisect)),
            builds: BuildState::new(dispatcher.map_events(AppEvent::Build)),
            capture: CaptureState::new(dispatcher.map_events(AppEvent::Capture)),
            checks: Checks::new(
                settings.is_race_check_enabled,
                dispatcher.map_events(AppEvent::Check),
            ),
            compare: CompareState::new(dispatcher.map_events(AppEvent::Compare)),
            doctor: DoctorState::new(
                settings.uses_system_drivers,
                dispatcher.map_events(AppEvent::Doctor),
            ),
            history: HistoryState::new(
                settings.is_history_enabled,
                dispatcher.map_events(AppEvent::History),
            ),
            inspections: Inspections::new(dispatcher.map_events(AppEvent::Inspect)),
            installer: InstallerState::new(
                settings.uses_installed_drivers,
                dispatcher.map_events(AppEvent::Installer),
            ),
            profiles: Profiles::new(dispatcher.map_events(AppEvent::Profile)),
            reductions: ReductionState::new(dispatcher.map_events(AppEvent::Reduce)),
            sensors: SensorState::new(dispatcher.map_events(AppEvent::Sensors)),
            trace: TraceState::new(dispatcher.map_events(AppEvent::Trace)),
            tunings: Tunings::new(dispatcher.map_events(AppEvent::Tune)),
            watch: WatchState::new(dispatcher.map_events(AppEvent::Watch)),
            dispatcher,
        }
    }

    /// Queues the loading of `required_targets`, and of the targets in `settings`.
    pub fn load_targets(
        &mut self,
        required_targets: &[Target],
        settings: &Settings,
    ) -> Result<(), TargetError> {
        self.inventory.load_targets(required_targets, settings);
        self.inventory.targets.check_required()
    }

    pub fn apply_event(&mut self, event: AppEvent) {
        let (inventory, sensors) = (&self.inventory, &self.sensors);
        match event {
            AppEvent::Runtime(RuntimeEvent::HostError(error)) => {
                self.doctor_mut().report_host_error(error)
            }
            AppEvent::Runtime(RuntimeEvent::Notice(notice)) => self.dispatcher.post_notice(notice),
            AppEvent::Runtime(RuntimeEvent::Signal(_)) => {}
            AppEvent::Inventory(event) => {
                if self.inventory.apply_event(event) {
                    self.sync_with_devices();
                    self.profiles_mut().start_all_profiles();
                }
            }
            AppEvent::Attach(event) => self.attach.apply_event(event),
            AppEvent::Bench(event) => self.benches.apply_event(event, inventory, sensors),
            AppEvent::Bisect(event) => self.bisect_mut().apply_event(event),
            AppEvent::Build(event) => self.builds_mut().apply_event(event),
            AppEvent::Capture(event) => self.capture.apply_event(event),
            AppEvent::Check(event) => self.checks_mut().apply_event(event),
            AppEvent::Compare(mut event) => {
                event.mark_disturbances(inventory, sensors);
                self.compare_mut().apply_event(event);
            }
            AppEvent::Doctor(event) => self.doctor.apply_event(event, &mut self.inventory),
            AppEvent::History(event) => self.history.apply_event(event),
            AppEvent::Inspect(event) => self.inspections.apply_event(event),
            AppEvent::Installer(event) => {
                if self.installer.apply_event(event, &mut self.inventory) {
                    self.sync_with_devices();
                }
            }
            AppEvent::Profile(ProfileEvent::Task(id, result)) => {
                self.profiles_mut().finish_task(id, result)
            }
            AppEvent::Profile(event) => {
                if let Some(finished_spec) = self.profiles.apply_event(event, inventory, sensors) {
                    self.checks_mut().handle_finished_run(&finished_spec);
                }
            }
            AppEvent::Reduce(event) => self.reductions.apply_event(event),
            AppEvent::Sensors(event) => self.sensors.apply_event(event),
            AppEvent::Trace(RecordingChanged) => self.trace.update_exit_status(),
            AppEvent::Tune(event) => self.tunings.apply_event(event, inventory, sensors),
            // Each step of a reduction in a watched directory would start builds that hang.
            AppEvent::Watch(FileEvent::Saved(file)) if self.reductions.is_writing(&file.path) => {}
            AppEvent::Watch(change) => self.watch_mut().apply_file_event(change),
        }
        self.update_dependent_features();
    }

    fn sync_with_devices(&mut self) {
        self.sensors_mut().map_devices_to_units();
        self.builds_mut().sync_with_devices();
    }

    /// Loads the new drivers among `installed_drivers`, and drops those that are gone.
    pub fn set_installed_drivers(&mut self, installed_drivers: Vec<InstalledDriver>) {
        if self
            .installer
            .set_installed_drivers(installed_drivers, &mut self.inventory)
        {
            self.sync_with_devices();
        }
    }

    /// Lets the features that wait for others proceed.
    fn update_dependent_features(&mut self) {
        self.checks.discard_stale_checks(&self.profiles);
        self.tunings.cancel_stale_searches(&self.profiles);
        let mut specs = self.profiles.specs.values();
        if !specs.any(|profile| self.checks.is_comparing_outputs(profile)) {
            self.profiles_mut().request_due_counters();
        }
        self.advance_doctor();
        self.capture_mut().advance_capture();
        self.autosave_mut().save_due_results();
        self.bisect_mut().advance_stage();
        self.compare_mut().advance_stage();
        // A comparison may have requested probes.
        self.advance_doctor();
    }

    fn advance_doctor(&mut self) {
        let activity = ConcurrentActivity {
            is_building: self.builds.is_busy(),
            is_timing: self.benches.is_busy() || self.is_running_specs(),
        };
        self.doctor_mut().start_pending_work(activity);
    }

    fn autosave_mut(&mut self) -> AutosaveController<'_> {
        AutosaveController {
            is_running_specs: self.is_running_specs(),
            state: &mut self.autosave,
            inventory: &self.inventory,
            benches: &mut self.benches,
            builds: &self.builds,
            profiles: &self.profiles,
            history: &mut self.history,
        }
    }

    /// Saves every result that is not in the history yet. A front end calls this as it exits.
    pub fn flush_history(&mut self) {
        self.autosave_mut().save_all_results();
    }

    /// Applies the limits and the race check in `settings` to jobs that are created afterwards.
    pub fn set_limits(&mut self, settings: &Settings) {
        self.dispatcher.set_limits(get_job_limits(settings));
        self.checks.is_race_check_enabled = settings.is_race_check_enabled;
    }

    pub fn run_mode(&self) -> RunMode {
        self.dispatcher.run_mode()
    }

    pub fn take_commands(&mut self) -> Vec<RuntimeCommand> {
        self.update_dependent_features();
        self.dispatcher.take_commands()
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        self.dispatcher.take_notices()
    }

    /// Whether a spec is being profiled, checked or tuned.
    pub fn is_running_specs(&self) -> bool {
        self.profiles.is_busy() || self.checks.is_busy() || self.tunings.is_busy()
    }

    /// Whether any job or task is running or queued.
    pub fn is_busy(&self) -> bool {
        self.installer.is_busy() || self.is_running_jobs()
    }

    /// Like [`Self::is_busy`], without the installer.
    pub fn is_running_jobs(&self) -> bool {
        self.inventory.is_busy()
            || self.attach.is_busy()
            || self.builds.is_busy()
            || self.is_running_specs()
            || self.benches.is_busy()
            || self.doctor.is_busy()
            || self.bisect.is_busy()
            || self.compare.is_busy()
            || self.history.is_busy()
            || self.inspections.is_busy()
            || self.trace.is_busy()
            || self.capture.is_busy()
            || self.reductions.is_busy()
    }

    pub fn cancel_all_jobs(&mut self) {
        self.benches.cancel_benchmarks(None);
        self.profiles.cancel_all_jobs();
        self.builds.cancel_all_builds();
        self.inspections.cancel_all_jobs();
        self.attach.cancel_sampling();
        self.inventory.cancel_all_jobs();
        self.installer.cancel_requests();
        self.bisect_mut().cancel_bisection();
        self.capture.cancel_queries();
        self.reductions.cancel();
        self.doctor.cancel_probes(None);
        self.compare_mut().cancel_comparison();
        self.checks.cancel_all_checks();
        self.tunings.cancel_all_searches();
    }
}
