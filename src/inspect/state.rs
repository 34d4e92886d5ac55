//! The inspections that front ends have requested, and their results.

use std::sync::Arc;

use super::job::{InspectJob, InspectReport, InspectionSubject};
use super::model::{Finding, Inspection, KernelCode, Roofline};
use super::{FindingContext, list_findings};
use crate::build::CompilerOutput;
use crate::devices::{Controller, DeviceKey, Inventory};
use crate::outcome::{Failure, Outcome};
use crate::profile::state::Profiles;
use crate::profile::watched_spec::WatchedSpec;
use crate::runtime::{Dispatcher, Job, JobId, JobResult, JobStatus, JobUpdate};

/// Above this count, the least recently requested finished entries are dropped.
const MAX_ENTRY_COUNT: usize = 32;

#[derive(Debug)]
pub struct InspectEvent(JobId, JobUpdate<InspectReport>);

/// One subject on one device.
pub struct InspectionEntry {
    pub id: JobId,
    pub device_key: DeviceKey,
    pub subject: InspectionSubject,
    /// `None` while the job is queued.
    pub job_status: Option<JobStatus>,
    pub compiler_output: CompilerOutput,
    /// Present before the job ends, and replaced when the line table arrives.
    pub inspection: Option<Arc<Inspection>>,
    /// Has one kernel's code. Present only until `inspection` is, or until the job has ended.
    pub preview: Option<Arc<Inspection>>,
    /// Present once the job has ended.
    pub job_result: Option<JobResult>,
}

impl InspectionEntry {
    pub fn is_running(&self) -> bool {
        self.job_result.is_none()
    }

    /// Why there is no inspection. A driver without machine code is `Outcome::Unsupported`.
    pub fn failure(&self) -> Option<&Failure> {
        let failure = self.job_result.as_ref()?.result.as_ref().err();
        failure.filter(|_| self.inspection.is_none())
    }

    /// Whether it answers a request for `subject`, which equals its own.
    fn is_reusable(&self, subject: &InspectionSubject) -> bool {
        // A source that is not self-contained lacks some headers, which may have changed.
        let source = self.subject.source();
        (source.is_self_contained || Arc::ptr_eq(source, subject.source()) || self.is_running())
            && self.job_result.as_ref().map(JobResult::outcome) != Some(Outcome::Cancelled)
    }
}

pub struct Inspections {
    /// Set by a command to open the TUI on the code view.
    pub startup_selection: Option<super::selection::CodeSelection>,
    /// The most recently requested last.
    entries: Vec<InspectionEntry>,
    dispatcher: Dispatcher<InspectEvent>,
}

impl Inspections {
    pub fn new(dispatcher: Dispatcher<InspectEvent>) -> Self {
        Self {
            startup_selection: None,
            entries: Vec::new(),
            dispatcher,
        }
    }

    pub fn get_entry(&self, id: JobId) -> Option<&InspectionEntry> {
        self.entries.iter().find(|entry| entry.id == id)
    }

    /// The findings for a kernel of `entry`, compared with the same subject on the other devices
    /// that have been inspected.
    pub fn list_findings(
        &self,
        entry: &InspectionEntry,
        kernel: &KernelCode,
        roofline: Roofline,
        inventory: &Inventory,
    ) -> Vec<Finding> {
        let Some(inspection) = entry.inspection.as_ref().or(entry.preview.as_ref()) else {
            return Vec::new();
        };
        let peers = Vec::from_iter(self.entries.iter().filter_map(|other| {
            let is_peer = other.device_key != entry.device_key && other.subject == entry.subject;
            let device = inventory
                .find_device(other.device_key)
                .filter(|_| is_peer)?;
            Some((device.id.as_str(), other.inspection.as_deref()?))
        }));
        let context = FindingContext {
            inspection,
            peers: &peers,
            roofline,
        };
        list_findings(kernel, context)
    }

    pub fn apply_event(&mut self, InspectEvent(id, update): InspectEvent) {
        let Some(entry) = self.entries.iter_mut().find(|entry| entry.id == id) else {
            return;
        };
        match update {
            JobUpdate::StatusChanged(status) => entry.job_status = Some(status),
            JobUpdate::Progress(_) => {}
            JobUpdate::Report(InspectReport::Compiled(output)) => entry.compiler_output = output,
            JobUpdate::Report(InspectReport::Preview(preview)) => entry.preview = Some(preview),
            JobUpdate::Report(InspectReport::Inspection(inspection)) => {
                entry.preview = None;
                entry.inspection = Some(inspection)
            }
            JobUpdate::Finished(job_result) => {
                if let (Some(inspection), Err(failure)) =
                    (&mut entry.inspection, &job_result.result)
                {
                    Arc::make_mut(inspection).record_line_table_failure(failure);
                }
                entry.preview = None;
                entry.job_result = Some(job_result);
            }
        }
    }

    pub fn is_busy(&self) -> bool {
        self.entries.iter().any(InspectionEntry::is_running)
    }

    /// Drops an entry whose job is still running. A finished one stays for a later request.
    pub fn cancel_inspection(&mut self, id: JobId) {
        let is_target = |entry: &mut InspectionEntry| entry.id == id && entry.is_running();
        let job_ids = self.entries.extract_if(.., is_target).map(|entry| entry.id);
        self.dispatcher.cancel_jobs(job_ids);
    }

    pub fn cancel_all_jobs(&self) {
        let running_entries = self.entries.iter().filter(|entry| entry.is_running());
        self.dispatcher
            .cancel_jobs(running_entries.map(|entry| entry.id));
    }
}

impl Roofline {
    /// Of the latest verified timing of `profile` on a device. Empty without one, or without peaks.
    pub fn from_profile(profiles: &Profiles, profile: &WatchedSpec, device_key: DeviceKey) -> Self {
        let (Ok(version), Some(Ok(measurement)), Some(peaks)) = (
            &profile.current_version,
            profile.get_measurement(device_key),
            profiles.get_peak_rates(device_key),
        ) else {
            return Self::default();
        };
        let to_fraction = |work: Option<f64>, peak_rate: f64| {
            Some(work? / measurement.median_seconds() / peak_rate)
        };
        Self {
            compute_fraction: to_fraction(version.plan.flop_count, peaks.flop_per_second),
            bandwidth_fraction: to_fraction(version.plan.byte_count, peaks.bytes_per_second),
        }
    }
}

impl Controller<'_, Inspections> {
    /// Starts an inspection, unless one of an equal subject on this device is running or finished.
    /// Returns the id of its entry, or `None` if the device does not exist.
    pub fn request_inspection(
        &mut self,
        device_key: DeviceKey,
        subject: InspectionSubject,
        preview_kernel_name: Option<String>,
    ) -> Option<JobId> {
        let device = self.inventory.find_device(device_key)?;
        let state = &mut *self.state;
        let index = state
            .entries
            .iter()
            .position(|entry| entry.device_key == device_key && entry.subject == subject);
        let previous_entry = index.map(|index| state.entries.remove(index));
        let entry = previous_entry
            .filter(|entry| entry.is_reusable(&subject))
            .unwrap_or_else(|| {
                let work = InspectJob {
                    device_index: device_key.device_index,
                    subject: subject.clone(),
                    preview_kernel_name,
                };
                // From its cache, NVIDIA gives no log and PoCL generates no code.
                let mut job = Job {
                    uses_cache: false,
                    is_urgent: true,
                    ..device.create_job(&state.dispatcher, work)
                };
                super::gpu::enable_assembly_dumps(&mut job, device);
                InspectionEntry {
                    id: state.dispatcher.submit_job(job, InspectEvent),
                    device_key,
                    subject,
                    job_status: None,
                    compiler_output: CompilerOutput::default(),
                    inspection: None,
                    preview: None,
                    job_result: None,
                }
            });
        if state.entries.len() >= MAX_ENTRY_COUNT
            && let Some(index) = state.entries.iter().position(|entry| !entry.is_running())
        {
            state.entries.remove(index);
        }
        Some(state.entries.push_mut(entry).id)
    }
}
