//! The matrix of probe results by feature and device, updated as each probe finishes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::job::{ProbeJob, ProbeReport, ProbeStep};
use super::probe::{FEATURES, Feature, ProbeResult};
use super::state::DoctorEvent;
use crate::devices::{Device, DeviceKey, Driver, Inventory, SubDevices};
use crate::outcome::{Failure, Outcome};
use crate::runtime::{Dispatcher, JobId, JobResult, JobStatus, JobUpdate};

#[derive(Clone, Debug, Default)]
pub struct ProbeCell {
    /// False until the advertised features have been listed.
    pub is_advertised: bool,
    pub is_requested: bool,
    pub result: Option<Result<ProbeResult, Failure>>,
    /// The driver's output during the probe.
    pub driver_output: String,
    /// The first error in the driver's log, if the probe's build failed.
    pub compiler_error: Option<String>,
}

impl ProbeCell {
    fn is_pending(&self) -> bool {
        self.is_requested && self.result.is_none()
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.result.as_ref().map(Outcome::from_result)
    }

    pub fn message(&self) -> &str {
        match &self.result {
            None => "",
            Some(Ok(probe_result)) => &probe_result.message,
            Some(Err(failure)) => &failure.message,
        }
    }

    /// Formats the outcome's symbol and name.
    pub fn format_label(&self) -> String {
        match self.outcome() {
            None => "·".into(),
            Some(Outcome::Unsupported) if !self.is_advertised => {
                Outcome::Unsupported.symbol().into()
            }
            Some(Outcome::Ok) => format!("{} works", Outcome::Ok.symbol()),
            Some(outcome) => format!("{} {outcome}", outcome.symbol()),
        }
    }

    /// Whether the driver's build log or output contains `pattern`.
    pub(super) fn has_driver_text(&self, pattern: &str) -> bool {
        let mut texts = self.compiler_error.iter().chain([&self.driver_output]);
        texts.any(|text| text.contains(pattern))
    }

    /// Whether the device advertises the feature and its probe failed.
    pub fn has_failed(&self) -> bool {
        self.outcome()
            .is_some_and(|outcome| outcome.is_failure() && outcome != Outcome::Cancelled)
    }
}

/// One device's probes. They run sequentially, so that they share a warm compiler.
pub struct ProbeColumn {
    /// In the order of [`FEATURES`].
    pub cells: Vec<ProbeCell>,
    /// A clone of the device's driver, so that probes get separate workers: they leak sub-devices.
    driver: Arc<Driver>,
    has_advertised_features: bool,
    running_job: Option<SubmittedProbeJob>,
    /// The report of the running probe, stored until its job finishes.
    probe_result: ProbeResult,
}

#[derive(Clone, Copy)]
struct SubmittedProbeJob {
    job_id: JobId,
    /// `None` if the job lists the advertised features.
    feature_index: Option<usize>,
    status: Option<JobStatus>,
}

#[derive(Clone, Copy)]
pub struct RunningProbe {
    pub feature_index: usize,
    /// `None` until the job has started.
    pub status: Option<JobStatus>,
}

/// A probed device and its column.
#[derive(Clone, Copy)]
pub struct DeviceColumn<'a> {
    pub device_key: DeviceKey,
    pub device_id: &'a str,
    pub column: &'a ProbeColumn,
}

impl ProbeColumn {
    pub fn get_running_probe(&self) -> Option<RunningProbe> {
        let job = self.running_job?;
        Some(RunningProbe {
            feature_index: job.feature_index?,
            status: job.status,
        })
    }

    /// Returns the sub-devices of the first successful fission probe. If all have failed, returns
    /// the first fault, or else the first failure.
    pub(super) fn collect_sub_devices(&self) -> Option<Result<SubDevices, Failure>> {
        let mut failures = Vec::new();
        let mut is_complete = true;
        for (cell, (feature, probe_name, _)) in self.cells.iter().zip(FEATURES) {
            if !feature.is_fission() {
                continue;
            }
            match &cell.result {
                Some(Ok(result)) => {
                    let infos = result.sub_devices.clone();
                    return Some(Ok(SubDevices {
                        probe_name,
                        device_infos: infos,
                    }));
                }
                Some(Err(failure)) => failures.push(failure),
                None => is_complete = false,
            }
        }
        if !is_complete {
            return None;
        }
        let failure = failures
            .into_iter()
            .min_by_key(|failure| !failure.outcome.is_failure())?;
        Some(Err(failure.clone()))
    }

    fn iter_pending_indices(&self) -> impl Iterator<Item = usize> {
        (0..self.cells.len()).filter(|&feature_index| self.cells[feature_index].is_pending())
    }

    fn fail_pending_probes(&mut self, failure: &Failure) {
        for cell in self.cells.iter_mut().filter(|cell| cell.is_pending()) {
            cell.result = Some(Err(failure.clone()));
        }
    }

    fn apply_job_result(&mut self, feature_index: Option<usize>, job_result: JobResult) {
        let Some(feature_index) = feature_index else {
            if let Err(failure) = &job_result.result {
                self.fail_pending_probes(failure);
            }
            return;
        };
        let is_device_hung = FEATURES[feature_index].0 == Feature::Kernel
            && job_result.outcome() == Outcome::TimedOut;
        self.cells[feature_index].result = Some(
            job_result
                .result
                .map(|()| std::mem::take(&mut self.probe_result)),
        );
        self.cells[feature_index].driver_output = job_result.captured_output;
        if is_device_hung {
            self.fail_pending_probes(&Failure::new(
                Outcome::Cancelled,
                "probe skipped, since the trivial kernel timed out",
            ));
        }
    }
}

#[derive(Default)]
pub struct ProbeMatrix {
    pub columns: BTreeMap<DeviceKey, ProbeColumn>,
}

impl ProbeMatrix {
    /// Queues the features that match `is_selected`. A running probe is not restarted.
    pub(super) fn request_probes(
        &mut self,
        device: &Device,
        is_selected: impl Fn(Feature) -> bool,
    ) {
        let column = self
            .columns
            .entry(device.key)
            .or_insert_with(|| ProbeColumn {
                cells: vec![ProbeCell::default(); FEATURES.len()],
                driver: Arc::new(Driver::clone(&device.driver)),
                has_advertised_features: false,
                running_job: None,
                probe_result: ProbeResult::default(),
            });
        for (cell, _) in column
            .cells
            .iter_mut()
            .zip(FEATURES)
            .filter(|(_, (feature, ..))| is_selected(*feature))
        {
            if cell.is_advertised || !column.has_advertised_features {
                *cell = ProbeCell {
                    is_advertised: cell.is_advertised,
                    ..ProbeCell::default()
                };
            }
            cell.is_requested = true;
        }
    }

    pub fn is_busy(&self) -> bool {
        self.columns.values().any(|column| {
            column.running_job.is_some() || column.iter_pending_indices().next().is_some()
        })
    }

    /// With `skip_gpus`, no probe starts on a GPU, where a hang would hold the lease that a timed
    /// job needs.
    pub(super) fn submit_next_probes(
        &mut self,
        inventory: &Inventory,
        should_skip_gpus: bool,
        dispatcher: &Dispatcher<DoctorEvent>,
    ) {
        for (key, column) in self
            .columns
            .iter_mut()
            .filter(|(_, column)| column.running_job.is_none())
        {
            let device = inventory.find_device(*key);
            let is_gpu = device.is_some_and(|device| !device.info.capabilities.kind.runs_on_host());
            if should_skip_gpus && is_gpu {
                continue;
            }
            let Some(feature_index) = column.iter_pending_indices().next() else {
                continue;
            };
            let step = if column.has_advertised_features {
                ProbeStep::TestFeature {
                    feature: FEATURES[feature_index].0,
                    is_last_probe: column.iter_pending_indices().count() == 1,
                }
            } else {
                ProbeStep::ListAdvertisedFeatures
            };
            let probe_job = ProbeJob {
                device_index: key.device_index,
                step,
            };
            let mut job = dispatcher.create_job(column.driver.clone(), probe_job);
            // A cache hit would hide a broken compiler.
            job.uses_cache = false;
            job.limits.step_timeout = job.limits.load_timeout;
            job.gpu_id = device.and_then(|device| device.info.gpu_id());
            column.running_job = Some(SubmittedProbeJob {
                job_id: dispatcher.submit_job(job, DoctorEvent::Probe),
                feature_index: column.has_advertised_features.then_some(feature_index),
                status: None,
            });
        }
    }

    pub(super) fn apply_update(&mut self, job_id: JobId, job_update: JobUpdate<ProbeReport>) {
        let column = self.columns.values_mut().find(|column| {
            column
                .running_job
                .is_some_and(|running| running.job_id == job_id)
        });
        let Some(column) = column else { return };
        match job_update {
            JobUpdate::StatusChanged(status) => {
                if let Some(running) = &mut column.running_job {
                    running.status = Some(status);
                }
            }
            JobUpdate::Report(ProbeReport::AdvertisedFeatures(features)) => {
                column.has_advertised_features = true;
                for (cell, advertised) in column.cells.iter_mut().zip(features) {
                    cell.is_advertised = advertised.unsupported_reason.is_none();
                    if let Some(reason) = advertised.unsupported_reason {
                        cell.result = Some(Err(Failure::unsupported(reason)));
                    }
                }
            }
            JobUpdate::Report(ProbeReport::Passed(probe_result)) => {
                column.probe_result = probe_result
            }
            JobUpdate::Report(ProbeReport::CompilerError(line)) => {
                if let Some(probe) = column.get_running_probe() {
                    column.cells[probe.feature_index].compiler_error = Some(line);
                }
            }
            JobUpdate::Progress(_) => {}
            JobUpdate::Finished(job_result) => {
                let feature_index = column
                    .running_job
                    .take()
                    .and_then(|running| running.feature_index);
                column.apply_job_result(feature_index, job_result);
            }
        }
    }

    /// Cancels only the running probe of `device`, or all probes if `device` is `None`.
    pub(super) fn cancel_probes(
        &mut self,
        device_key: Option<DeviceKey>,
        dispatcher: &Dispatcher<DoctorEvent>,
    ) {
        for (_, column) in self
            .columns
            .iter_mut()
            .filter(|(key, _)| device_key.is_none_or(|device_key| device_key == **key))
        {
            dispatcher.cancel_jobs(column.running_job.map(|running| running.job_id));
            if device_key.is_none() {
                column.fail_pending_probes(&Failure::cancelled());
            }
        }
    }
}
