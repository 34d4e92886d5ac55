//! The commands that replace a spec's version and start its runs.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;

use super::{MAX_VERSION_COUNT, Profiles};
use crate::devices::{Controller, DeviceKey};
use crate::outcome::Failure;
use crate::profile::request::BaselineProgram;
use crate::profile::watched_spec::{SpecError, SpecVersion, find_preserved_configuration};
use crate::profile::{Configuration, ProfileMode, ProfileRequest, Spec};

/// Up to this many compute units, scaling is measured on every count.
const SCALING_POINT_COUNT: usize = 16;

impl Controller<'_, Profiles> {
    /// Replaces a spec's content, and runs it.
    pub(in crate::profile) fn set_spec(&mut self, path: &Path, spec: Result<Arc<Spec>, SpecError>) {
        let profile = self.get_or_insert_spec(path);
        profile.spec = spec.clone().ok();
        let version = spec.and_then(|spec| {
            let configuration = find_preserved_configuration(profile, &spec)
                .unwrap_or_else(|| spec.first_configuration());
            profile.create_next_version(spec, configuration)
        });
        self.set_version(path, version);
    }

    /// Runs another configuration, unless it cannot be planned.
    pub fn select_configuration(
        &mut self,
        path: &Path,
        configuration: Configuration,
    ) -> Result<(), SpecError> {
        self.select_device_configuration(path, configuration, None)
    }

    /// Like [`Self::select_configuration`], but runs only on `only_device_key` if that is set.
    pub fn select_device_configuration(
        &mut self,
        path: &Path,
        configuration: Configuration,
        only_device_key: Option<DeviceKey>,
    ) -> Result<(), SpecError> {
        let profile = self.get_or_insert_spec(path);
        let version = profile.create_next_version(profile.get_spec()?, configuration)?;
        profile.only_device_key = only_device_key;
        self.run_version(path, Ok(version));
        Ok(())
    }

    pub(in crate::profile) fn set_version(
        &mut self,
        path: &Path,
        version: Result<Arc<SpecVersion>, SpecError>,
    ) {
        self.get_or_insert_spec(path).only_device_key = None;
        self.run_version(path, version);
    }

    fn run_version(&mut self, path: &Path, version: Result<Arc<SpecVersion>, SpecError>) {
        self.abandon_counter_jobs();
        let Profiles {
            runs_by_job_id: jobs,
            dispatcher,
            ..
        } = &mut *self.state;
        for (id, _) in jobs.extract_if(|_, run| run.spec_path == path) {
            dispatcher.abandon_job(id);
        }
        let profile = self.get_or_insert_spec(path);
        profile
            .versions
            .drain(..profile.versions.len().saturating_sub(MAX_VERSION_COUNT));
        profile.replace_version(version);
        if !profile.command_state.is_running() {
            self.changed_paths.insert(path.to_owned());
        }
        self.start_profile(path);
    }

    /// Runs every spec on the devices that have not run it.
    pub fn start_all_profiles(&mut self) {
        for path in Vec::from_iter(self.specs.keys().cloned()) {
            self.start_profile(&path);
        }
    }

    /// Runs the current version on each device that may run it and has no result yet.
    pub fn start_profile(&mut self, path: &Path) {
        for device in self.list_allowed_devices(self.inventory, path) {
            let profile = self.get_or_insert_spec(path);
            let run = profile.device_runs.entry(device.key).or_default();
            let Ok(version) = profile.current_version.clone() else {
                return;
            };
            let is_excluded = profile.only_device_key.is_some_and(|key| key != device.key);
            if is_excluded || run.job_id.is_some() || run.run_result.is_some() {
                continue;
            }
            let previous = run
                .version_timings
                .iter()
                .map(|(other, _)| other)
                .rfind(|other| other.version_number != version.version_number);
            let candidate = profile
                .pinned_baseline
                .as_ref()
                .or(previous)
                .filter(|other| other.version_number != version.version_number);
            run.comparison_skip_reason = candidate.and_then(|other| {
                Some(format!(
                    "not compared with {}: {}",
                    other.format_label(),
                    version.find_work_difference(other)?
                ))
            });
            run.baseline_version = if run.comparison_skip_reason.is_none() {
                candidate.cloned()
            } else {
                None
            };
            let baseline = run
                .baseline_version
                .as_ref()
                .map(|baseline| BaselineProgram {
                    program: baseline.plan.program.clone(),
                    label: baseline.format_label(),
                    is_required: baseline.version_number == 0,
                });
            profile.generation += 1;
            let request = ProfileRequest {
                baseline,
                ..ProfileRequest::new(version.plan.clone(), ProfileMode::Thorough)
            };
            let id = self.submit_run(path, device, request, None);
            self.get_or_insert_spec(path)
                .device_runs
                .entry(device.key)
                .or_default()
                .job_id = Some(id);
        }
    }

    /// Runs the current version again on every device.
    pub fn rerun_profile(&mut self, path: &Path) {
        let profile = self.get_or_insert_spec(path);
        profile.only_device_key = None;
        for run in profile
            .device_runs
            .values_mut()
            .filter(|run| !run.is_pending())
        {
            run.run_result = None;
            run.rejection = None;
            run.counters = None;
        }
        self.start_profile(path);
    }

    /// Runs the current version on sub-devices with increasing compute unit counts.
    pub fn measure_scaling(&mut self, path: &Path, key: DeviceKey) {
        let Some(device) = self
            .list_allowed_devices(self.inventory, path)
            .into_iter()
            .find(|device| device.key == key)
        else {
            return;
        };
        let profile = self.get_or_insert_spec(path);
        let Ok(version) = profile.current_version.clone() else {
            return;
        };
        let scaling = &mut profile.device_runs.entry(key).or_default().scaling_results;
        if device
            .info
            .properties
            .get_name_list("CL_DEVICE_PARTITION_PROPERTIES")
            .is_empty()
        {
            let message = format!(
                "--scaling needs device partitioning, which {} does not support",
                device.id
            );
            scaling.insert(1, Some(Err(Failure::unsupported(message))));
            return;
        }
        let total_units = device.info.capabilities.compute_unit_count;
        let points = (1..=SCALING_POINT_COUNT)
            .map(|point| (total_units * point).div_ceil(SCALING_POINT_COUNT));
        let unit_counts: IndexSet<usize> = [1].into_iter().chain(points).collect();
        scaling.extend(unit_counts.iter().map(|count| (*count, None)));
        for unit_count in unit_counts {
            self.submit_run(
                path,
                device,
                ProfileRequest::new(version.plan.clone(), ProfileMode::ComparisonRound),
                Some(unit_count),
            );
        }
    }
}
