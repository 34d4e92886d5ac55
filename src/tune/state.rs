//! The latest search of each spec on each device.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::dimensions::{self, AddedDimensions, DimensionError};
use super::selection::DimensionSelection;
use super::task::TuneTask;
pub use super::tuning::TuningRun;
use super::{SearchBudget, TuneEvent};
use crate::check::task::SimulatorTemplate;
use crate::devices::{Device, DeviceKey, Inventory};
use crate::profile::job::ProfileJob;
use crate::profile::spec::TuningObjective;
use crate::profile::state::Profiles;
use crate::profile::watched_spec::{SpecError, WatchedSpec};
use crate::profile::{ProfileMode, ProfileRequest};
use crate::runtime::{Dispatcher, JobId, JobLimits};
use crate::sensors::nvml::NvmlRequest;
use crate::sensors::state::SensorState;

#[derive(Clone, Debug, Default)]
pub struct TuneOptions {
    /// What to vary besides the spec's parameters. `None` selects the default for the spec.
    pub selections: Option<Vec<DimensionSelection>>,
    /// `None` selects the spec's.
    pub objective: Option<TuningObjective>,
    pub search_budget: SearchBudget,
    /// Ignores the rows of an interrupted search.
    pub should_discard_journal: bool,
    /// Reports the winner without checking it on Oclgrind.
    pub should_skip_check: bool,
}

#[derive(Debug)]
pub struct TuningEvent {
    task_id: JobId,
    event: TuneEvent,
}

#[derive(Debug, thiserror::Error)]
pub enum TuneError {
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error(transparent)]
    Dimension(#[from] DimensionError),
    #[error(
        "the objective `energy` needs the energy counter of an NVIDIA GPU, and the spec may run \
         only on: {}",
        device_ids.join(", ")
    )]
    NoEnergyCounter { device_ids: Vec<String> },
}

/// The latest search of each spec on each device.
pub struct Tunings {
    searches: HashMap<(PathBuf, DeviceKey), TuningRun>,
    dispatcher: Dispatcher<TuningEvent>,
}

impl Tunings {
    pub fn new(dispatcher: Dispatcher<TuningEvent>) -> Self {
        Self {
            searches: HashMap::new(),
            dispatcher,
        }
    }

    pub fn get_search(&self, profile: &WatchedSpec, device: DeviceKey) -> Option<&TuningRun> {
        self.searches.get(&(profile.path.clone(), device))
    }

    /// A spec's searches with their devices' ids, in the order of the panes.
    pub fn list_searches<'a>(
        &'a self,
        inventory: &'a Inventory,
        profile: &WatchedSpec,
    ) -> Vec<(&'a str, &'a TuningRun)> {
        let devices = inventory.devices.iter();
        devices
            .filter_map(|device| Some((device.id.as_str(), self.get_search(profile, device.key)?)))
            .collect()
    }

    pub fn is_busy(&self) -> bool {
        self.searches.values().any(TuningRun::is_running)
    }

    pub fn cancel_all_searches(&self) {
        for tuning in self.searches.values() {
            tuning.cancel();
        }
    }

    /// Stops the searches of specs that have been saved since they started.
    pub fn cancel_stale_searches(&self, profiles: &Profiles) {
        for ((path, _), tuning) in &self.searches {
            let profile = profiles.specs.get(path);
            if !profile.is_some_and(|profile| tuning.matches_current_spec(profile)) {
                tuning.cancel();
            }
        }
    }

    pub fn apply_event(
        &mut self,
        TuningEvent { task_id, mut event }: TuningEvent,
        inventory: &Inventory,
        sensors: &SensorState,
    ) {
        let Some(((_, device), tuning)) = self
            .searches
            .iter_mut()
            .find(|(_, tuning)| tuning.task_id == task_id)
        else {
            return;
        };
        if let TuneEvent::RowAdded(row) = &mut event
            && row.result.is_ok()
            && row.disturbance.is_none()
        {
            row.disturbance = sensors.find_disturbance(inventory, *device);
        }
        tuning.apply_event(event);
    }
}

/// Describes every input of a row's result other than the spec.
fn describe_conditions(device: &Device, limits: JobLimits) -> serde_json::Value {
    let info = &device.info;
    let variables: BTreeMap<_, _> = std::env::vars_os()
        .map(|(name, value)| (name.display().to_string(), value.display().to_string()))
        .filter(|(name, _)| info.is_affected_by(name))
        .collect();
    json!({
        "device": device.id,
        "name": info.name(),
        "driver_version": info.driver_version(),
        "compute_units": info.capabilities.compute_unit_count,
        "library": (device.driver.library_path.as_ref().ok()).map(|path| path.to_string_lossy()),
        "driver_variables": device.driver.environment_variables,
        "variables": variables,
        "timeout_seconds": limits.step_timeout.as_secs_f64(),
        "memory_limit_bytes": limits.memory_limit_bytes,
        "cores": crate::os::get_core_count(),
    })
}

pub struct TuneController<'a> {
    pub state: &'a mut Tunings,
    pub inventory: &'a Inventory,
    pub profiles: &'a mut Profiles,
}

impl TuneController<'_> {
    /// Starts a search on each device that may run the spec and has none of the same selections in
    /// progress.
    pub fn start_search(&mut self, path: &Path, options: TuneOptions) -> Result<(), TuneError> {
        let mut devices = self.profiles.list_allowed_devices(self.inventory, path);
        let profile = self.profiles.get_or_insert_spec(path);
        let spec = profile.get_spec()?;
        let plan = spec.find_valid_plan().map_err(SpecError::from)?;
        let selections =
            (options.selections).unwrap_or_else(|| dimensions::list_default_selections(&spec));
        let added_dimensions = AddedDimensions::new(&spec, &plan.program, &selections)?;
        let offered_macros = dimensions::list_tunable_macros(&spec, &plan.program);
        let objective = options.objective.unwrap_or(spec.objective);
        let find_energy_counter = |device: &Device| {
            NvmlRequest::from_device(&device.info).filter(|_| objective == TuningObjective::Energy)
        };
        if objective == TuningObjective::Energy {
            let device_ids = devices.iter().map(|device| device.id.clone()).collect();
            devices.retain(|device| find_energy_counter(device).is_some());
            if devices.is_empty() {
                return Err(TuneError::NoEnergyCounter { device_ids });
            }
        }
        // The leaderboards of a spec are exported together, so they share an objective.
        self.state.searches.retain(|(search_path, _), tuning| {
            let is_obsolete = search_path == path && tuning.objective != objective;
            if is_obsolete {
                tuning.cancel();
            }
            !is_obsolete
        });
        devices.retain(|device| match self.state.get_search(profile, device.key) {
            Some(tuning) if tuning.is_running() && tuning.dimension_selections == selections => {
                false
            }
            previous => {
                previous.inspect(|tuning| tuning.cancel());
                true
            }
        });
        let dispatcher = &self.state.dispatcher;
        for device in &devices {
            let template = ProfileJob::create_job(
                dispatcher,
                device,
                ProfileRequest::new(plan.clone(), ProfileMode::ComparisonRound),
            );
            let simulator = (!options.should_skip_check)
                .then(|| SimulatorTemplate::create_template(dispatcher, self.inventory, &plan))
                .transpose();
            let check_note = simulator
                .as_ref()
                .err()
                .map(|error| format!("the winner is not checked: {error}"));
            let tuning = TuningRun::new(
                spec.clone(),
                objective,
                selections.clone(),
                offered_macros.clone(),
                check_note,
            );
            let task = TuneTask {
                spec: spec.clone(),
                added_dimensions: added_dimensions.clone(),
                run_conditions: describe_conditions(device, template.limits),
                job_template: template,
                energy_counter: find_energy_counter(device),
                simulator_template: simulator.unwrap_or_default(),
                device: device.info.capabilities.clone(),
                search_budget: options.search_budget,
                should_discard_journal: options.should_discard_journal,
                search_count: devices.len(),
                cancellation_token: tuning.cancellation_token.clone(),
            };
            let task_id = tuning.task_id;
            dispatcher.spawn_task(task, move |event| TuningEvent { task_id, event });
            self.state
                .searches
                .insert((path.into(), device.key), tuning);
        }
        Ok(())
    }
}
