//! The front ends' access to each feature: its state for drawing, and its controller for commands.

use super::AppState;
use crate::bench::state::BenchState;
use crate::bisect::state::{BisectController, BisectState};
use crate::build::state::BuildState;
use crate::capture::state::{CaptureController, CaptureState};
use crate::check::state::{CheckController, Checks};
use crate::compare::state::{CompareController, CompareState};
use crate::devices::{Controller, Inventory};
use crate::doctor::state::DoctorState;
use crate::history::state::HistoryState;
use crate::inspect::state::Inspections;
use crate::installer::state::InstallerState;
use crate::profile::state::Profiles;
use crate::reduce::state::ReductionState;
use crate::sensors::state::SensorState;
use crate::stacks::state::AttachState;
use crate::trace::state::TraceState;
use crate::tune::state::{TuneController, Tunings};
use crate::watch::{WatchController, WatchState};

macro_rules! define_getters {
    ($($field:ident: $state:ty),* $(,)?) => {
        $(pub fn $field(&self) -> &$state {
            &self.$field
        })*
    };
}

macro_rules! define_controllers {
    ($($method:ident => $field:ident: $state:ty),* $(,)?) => {
        $(pub fn $method(&mut self) -> Controller<'_, $state> {
            Controller::new(&mut self.$field, &self.inventory)
        })*
    };
}

impl AppState {
    pub fn get_target_sources(&self) -> crate::inspect::selection::TargetSources<'_> {
        crate::inspect::selection::TargetSources {
            inventory: &self.inventory,
            builds: &self.builds,
            profiles: &self.profiles,
        }
    }

    define_getters! {
        inventory: Inventory,
        attach: AttachState,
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

    define_controllers! {
        attach_mut => attach: AttachState,
        benches_mut => benches: BenchState,
        builds_mut => builds: BuildState,
        doctor_mut => doctor: DoctorState,
        history_mut => history: HistoryState,
        inspections_mut => inspections: Inspections,
        profiles_mut => profiles: Profiles,
        reductions_mut => reductions: ReductionState,
        sensors_mut => sensors: SensorState,
        trace_mut => trace: TraceState,
    }

    pub fn installer_mut(&mut self) -> &mut InstallerState {
        &mut self.installer
    }

    pub fn bisect_mut(&mut self) -> BisectController<'_> {
        BisectController {
            state: &mut self.bisect,
            inventory: &self.inventory,
            installer: &mut self.installer,
        }
    }

    pub fn capture_mut(&mut self) -> CaptureController<'_> {
        CaptureController {
            capture_state: &mut self.capture,
            inventory: &self.inventory,
            trace_state: &self.trace,
        }
    }

    pub fn checks_mut(&mut self) -> CheckController<'_> {
        CheckController {
            state: &mut self.checks,
            inventory: &self.inventory,
            profiles: &mut self.profiles,
        }
    }

    pub fn tunings_mut(&mut self) -> TuneController<'_> {
        TuneController {
            state: &mut self.tunings,
            inventory: &self.inventory,
            profiles: &mut self.profiles,
        }
    }

    pub fn watch_mut(&mut self) -> WatchController<'_> {
        WatchController {
            state: &mut self.watch,
            inventory: &self.inventory,
            builds: &mut self.builds,
            profiles: &mut self.profiles,
        }
    }

    pub fn compare_mut(&mut self) -> CompareController<'_> {
        CompareController {
            state: &mut self.compare,
            inventory: &self.inventory,
            builds: &self.builds,
            profiles: &self.profiles,
            doctor: &mut self.doctor,
            history: &mut self.history,
        }
    }
}
