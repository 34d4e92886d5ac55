//! Runs each watched spec on every device, and again after each save or parameter change.

mod controller;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::ProfileRequest;
use super::counters::CounterJob;
use super::job::ProfileJob;
use super::peaks::PeakRequests;
use super::run::RunResult;
use super::task::ProfileTaskResult;
use super::task_state::ProfileTaskState;
use super::watched_spec::{DeviceRun, SpecVersion, WatchedSpec};
use crate::bench::job::BenchReport;
use crate::bench::peak::PeakRates;
use crate::devices::{Device, DeviceKey, Inventory};
use crate::runtime::{Dispatcher, JobId, JobProgress, JobResult, JobUpdate};
use crate::sensors::state::SensorState;

const MAX_VERSION_COUNT: usize = 200;

#[derive(Debug)]
pub enum ProfileEvent {
    Run(JobId, JobUpdate<Box<RunResult>>),
    Counters(JobId, JobUpdate<Box<RunResult>>),
    Peaks(JobId, JobUpdate<BenchReport>),
    Task(JobId, ProfileTaskResult),
}

#[derive(Clone)]
struct RunKey {
    spec_path: PathBuf,
    device_key: DeviceKey,
    /// For a run on a sub-device.
    compute_unit_count: Option<usize>,
}

pub struct Profiles {
    pub specs: IndexMap<PathBuf, WatchedSpec>,
    /// Parameters that the command line fixes to one value.
    pub fixed_parameters: Vec<(String, String)>,
    /// The specs that were saved, or whose run finished, since a front end last cleared this.
    pub changed_paths: IndexSet<PathBuf>,
    pub tasks: ProfileTaskState,
    pub should_read_counters: bool,
    pub(super) counter_jobs: Vec<CounterJob>,
    peak_requests: PeakRequests,
    runs_by_job_id: HashMap<JobId, RunKey>,
    pub(super) dispatcher: Dispatcher<ProfileEvent>,
}

impl Profiles {
    pub fn new(dispatcher: Dispatcher<ProfileEvent>) -> Self {
        Self {
            specs: IndexMap::new(),
            fixed_parameters: Vec::new(),
            changed_paths: IndexSet::new(),
            tasks: ProfileTaskState::default(),
            should_read_counters: true,
            counter_jobs: Vec::new(),
            peak_requests: PeakRequests::default(),
            runs_by_job_id: HashMap::new(),
            dispatcher,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.is_timing() || !self.counter_jobs.is_empty()
    }

    /// Whether any work other than reading counters is pending.
    pub fn is_timing(&self) -> bool {
        !self.runs_by_job_id.is_empty()
            || self.tasks.is_busy()
            || self.peak_requests.list_job_ids().next().is_some()
    }

    /// Returns the state of the spec at `path`, and creates it if absent.
    pub fn get_or_insert_spec(&mut self, path: &Path) -> &mut WatchedSpec {
        self.specs
            .entry(path.to_owned())
            .or_insert_with(|| WatchedSpec::new(path))
    }

    pub fn get_peak_rates(&self, device: DeviceKey) -> Option<PeakRates> {
        self.peak_requests.get_rates(device)
    }

    /// The selected devices on which the spec at `path` may run.
    pub fn list_allowed_devices<'a>(
        &self,
        inventory: &'a Inventory,
        path: &Path,
    ) -> Vec<&'a Device> {
        let may_use_gpus = self
            .specs
            .get(path)
            .is_some_and(|profile| profile.may_use_gpus);
        let mut devices = inventory.list_execution_devices();
        devices.retain(|device| may_use_gpus || device.info.capabilities.kind.runs_on_host());
        devices
    }

    /// Cancels a spec's runs on one device, or on all.
    pub fn cancel_runs(&self, path: &Path, device: Option<DeviceKey>) {
        let jobs = self.runs_by_job_id.iter().filter(|(_, run)| {
            run.spec_path == path && device.is_none_or(|device| device == run.device_key)
        });
        self.dispatcher.cancel_jobs(jobs.map(|(id, _)| *id));
        let jobs = self.counter_jobs.iter().filter(|job| {
            job.spec_path == path && device.is_none_or(|device| device == job.device_key)
        });
        self.dispatcher.cancel_jobs(jobs.map(|job| job.job_id));
    }

    pub fn cancel_all_jobs(&self) {
        self.tasks.cancel_all_tasks();
        self.dispatcher.cancel_jobs(
            self.runs_by_job_id
                .keys()
                .copied()
                .chain(self.counter_jobs.iter().map(|job| job.job_id))
                .chain(self.peak_requests.list_job_ids()),
        );
    }

    /// Returns the path of a spec whose run on a root device has finished.
    pub fn apply_event(
        &mut self,
        event: ProfileEvent,
        inventory: &Inventory,
        sensors: &SensorState,
    ) -> Option<PathBuf> {
        let (id, update) = match event {
            ProfileEvent::Run(id, update) => (id, update),
            ProfileEvent::Task(..) => return None,
            ProfileEvent::Counters(id, update) => {
                self.apply_counter_update(id, update, inventory, sensors);
                return None;
            }
            ProfileEvent::Peaks(id, update) => {
                self.peak_requests
                    .apply_update(id, update, inventory, sensors, &self.dispatcher);
                return None;
            }
        };
        let RunKey {
            spec_path: path,
            device_key: device,
            compute_unit_count: compute_units,
        } = self.runs_by_job_id.get(&id)?.clone();
        let Some(WatchedSpec {
            current_version: Ok(version),
            device_runs: runs,
            ..
        }) = self.specs.get_mut(&path)
        else {
            return None;
        };
        let run = runs.entry(device).or_default();
        match (update, compute_units) {
            (JobUpdate::StatusChanged(status), None) => {
                JobProgress::record_status(&mut run.progress, status)
            }
            (JobUpdate::Progress(progress), None) => run.progress_message = progress.message,
            (JobUpdate::StatusChanged(_) | JobUpdate::Progress(_), Some(_)) => {}
            (JobUpdate::Report(mut run_result), None) => {
                run_result.disturbance = run_result
                    .disturbance
                    .or_else(|| sensors.find_disturbance(inventory, device));
                run.run_result = Some(*run_result);
            }
            (JobUpdate::Report(run_result), Some(unit_count)) => {
                run.scaling_results
                    .insert(unit_count, Some(run_result.get_measurement().cloned()));
            }
            (JobUpdate::Finished(job_result), Some(unit_count)) => {
                if let Err(failure) = job_result.result {
                    run.scaling_results.insert(unit_count, Some(Err(failure)));
                }
                self.runs_by_job_id.remove(&id);
                self.changed_paths.insert(path);
            }
            (JobUpdate::Finished(job_result), None) => {
                finish_run(run, version, job_result);
                let has_rate = run.version_timings.last().is_some_and(|(version, _)| {
                    version
                        .plan
                        .flop_count
                        .or(version.plan.byte_count)
                        .is_some()
                });
                if has_rate && let Some(device) = inventory.find_device(device) {
                    self.peak_requests.request_rates(device, &self.dispatcher);
                }
                self.runs_by_job_id.remove(&id);
                self.changed_paths.insert(path.clone());
                return Some(path);
            }
        }
        None
    }

    fn submit_run(
        &mut self,
        path: &Path,
        device: &Device,
        request: ProfileRequest,
        compute_units: Option<usize>,
    ) -> JobId {
        self.abandon_counter_jobs();
        let mut job = ProfileJob::create_job(&self.dispatcher, device, request);
        job.work.compute_unit_count = compute_units;
        let id = self.dispatcher.submit_job(job, ProfileEvent::Run);
        self.runs_by_job_id.insert(
            id,
            RunKey {
                spec_path: path.to_owned(),
                device_key: device.key,
                compute_unit_count: compute_units,
            },
        );
        id
    }
}

fn finish_run(run: &mut DeviceRun, version: &Arc<SpecVersion>, job_result: JobResult) {
    let run_result = run.run_result.get_or_insert_default();
    run_result.record_job_result(job_result.result, &job_result.captured_output);
    run.version_timings.retain(|(other, _)| {
        other.version_number + MAX_VERSION_COUNT > version.version_number
            && other.version_number != version.version_number
    });
    if run.rejection.is_none()
        && let Ok(measurement) = run_result.get_measurement()
    {
        run.version_timings
            .push((version.clone(), measurement.median_seconds()));
    }
    run.job_id = None;
    run.progress = None;
}
