//! Submits each section's tasks to the selected devices, and collects their results.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::convert::Infallible;

use super::CacheRecord;
use super::job::{BenchJob, BenchReport};
pub use super::section::{BenchSection, RepeatRunError, TaskRun};
use super::{BenchmarkKind, BenchmarkScore, Task, TaskProgress};
use crate::devices::{Controller, DeviceKey, Inventory};
use crate::runtime::{
    BackgroundTask, Dispatcher, EventSink, JobClient, JobId, JobProgress, JobUpdate,
};
use crate::sensors::state::SensorState;

/// Identifies the task run that a job belongs to.
#[derive(Clone, Copy)]
struct TaskRunKey {
    section_index: usize,
    device_key: DeviceKey,
    task_index: usize,
}

#[derive(Debug)]
pub struct BenchEvent {
    job_id: JobId,
    update: JobUpdate<BenchReport>,
}

/// Caches `record`, unless the sensors show a `disturbance`: a shared or throttled GPU.
pub fn store_undisturbed_record<E: 'static>(
    record: CacheRecord,
    disturbance: Option<String>,
    dispatcher: &Dispatcher<E>,
) {
    if disturbance.is_none() {
        dispatcher.spawn_task(record, |never| match never {});
    }
}

impl BackgroundTask for CacheRecord {
    type Event = Infallible;

    fn run(self, _: &JobClient, _: &EventSink<Self::Event>) {
        self.write_to_cache();
    }
}

pub struct BenchState {
    pub sections: Vec<BenchSection>,
    /// Not part of the screen's state, because `--variants` sets it.
    pub shows_variants: bool,
    task_runs_by_job: HashMap<JobId, TaskRunKey>,
    dispatcher: Dispatcher<BenchEvent>,
}

impl BenchState {
    pub fn new(dispatcher: Dispatcher<BenchEvent>) -> Self {
        Self {
            sections: Vec::new(),
            shows_variants: false,
            task_runs_by_job: HashMap::new(),
            dispatcher,
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.task_runs_by_job.is_empty()
    }

    /// The sections, most recent first. Those of the default run stay adjacent and in order.
    pub fn list_recent_sections(&self) -> Vec<&BenchSection> {
        let is_default = |section: &BenchSection| section.kind.properties().is_in_default_run;
        let default_sequence = self
            .sections
            .iter()
            .filter(|section| is_default(section))
            .map(|section| section.run_sequence_number)
            .max()
            .unwrap_or(0);
        let mut sections = Vec::from_iter(&self.sections);
        sections.sort_by_key(|section| {
            Reverse(if is_default(section) {
                default_sequence
            } else {
                section.run_sequence_number
            })
        });
        sections
    }

    /// The completed fraction of the work on `device_filter`, or on all devices. `None` if no job
    /// remains.
    pub fn compute_progress(&self, device_filter: Option<DeviceKey>) -> Option<f64> {
        let per_device = self.sections.iter().flat_map(|section| &section.task_runs);
        let groups: Vec<_> = per_device
            .filter(|(key, _)| device_filter.is_none_or(|device_filter| device_filter == **key))
            .collect();
        let get_completed_fraction = |task_run: &TaskRun| match task_run.job_id {
            Some(_) => task_run
                .task_progress
                .as_ref()
                .map_or(0.0, |progress| progress.completed_fraction.clamp(0.0, 1.0)),
            None => 1.0,
        };
        // Sections take about the same time, however many tasks they have.
        let section_fractions = groups.iter().map(|(_, task_runs)| {
            task_runs.iter().map(get_completed_fraction).sum::<f64>() / task_runs.len() as f64
        });
        let has_pending_job = groups
            .iter()
            .flat_map(|(_, task_runs)| *task_runs)
            .any(|task_run| task_run.job_id.is_some());
        has_pending_job.then(|| section_fractions.sum::<f64>() / groups.len() as f64)
    }

    pub fn apply_event(
        &mut self,
        BenchEvent { job_id: id, update }: BenchEvent,
        inventory: &Inventory,
        sensors: &SensorState,
    ) {
        let Some(&TaskRunKey {
            section_index,
            device_key: device,
            task_index,
        }) = self.task_runs_by_job.get(&id)
        else {
            return;
        };
        let BenchSection {
            task_runs: task_runs_by_device,
            peak_rates,
            ..
        } = &mut self.sections[section_index];
        let Some(task_runs) = task_runs_by_device.get_mut(&device) else {
            return;
        };
        let task_run = &mut task_runs[task_index];
        match update {
            JobUpdate::StatusChanged(status) => {
                JobProgress::record_status(&mut task_run.job_progress, status)
            }
            JobUpdate::Progress(step) => {
                let preview = task_run
                    .task_progress
                    .take()
                    .and_then(|progress| progress.preview_detail);
                task_run.task_progress = Some(TaskProgress {
                    completed_fraction: step.completed_fraction,
                    status_text: step.message,
                    preview_detail: preview,
                });
            }
            JobUpdate::Report(BenchReport::Preview(preview)) => {
                if let Some(progress) = &mut task_run.task_progress {
                    progress.preview_detail = Some(*preview);
                }
            }
            JobUpdate::Report(BenchReport::Score(mut score)) => {
                if score.result.is_ok() && score.disturbance.is_none() {
                    score.disturbance = sensors.find_disturbance(inventory, device);
                }
                task_run.scores.push(*score);
            }
            JobUpdate::Report(BenchReport::PeakRates(rates)) => {
                peak_rates.insert(device, rates);
            }
            JobUpdate::Report(BenchReport::CacheRecord(record)) => store_undisturbed_record(
                record,
                sensors.find_disturbance(inventory, device),
                &self.dispatcher,
            ),
            JobUpdate::Finished(job_result) => {
                self.task_runs_by_job.remove(&id);
                task_run.job_id = None;
                task_run.job_progress = None;
                task_run.task_progress = None;
                if let Err(failure) = job_result.result
                    && !task_run.is_peak_measurement
                {
                    task_run.scores.push(BenchmarkScore::from_failure(
                        task_run.subject.clone(),
                        failure,
                    ));
                }
            }
        }
    }

    /// Cancels the benchmarks on `device_filter`, or on all devices.
    pub fn cancel_benchmarks(&mut self, device_filter: Option<DeviceKey>) {
        let jobs = self.task_runs_by_job.iter().filter(|(_, key)| {
            device_filter.is_none_or(|device_filter| device_filter == key.device_key)
        });
        self.dispatcher.cancel_jobs(jobs.map(|(id, _)| *id));
    }

    /// Cancels the matching jobs, and ignores their remaining updates.
    fn discard_jobs(&mut self, should_discard: impl Fn(TaskRunKey) -> bool) {
        let discarded = self
            .task_runs_by_job
            .extract_if(|_, key| should_discard(*key));
        self.dispatcher.cancel_jobs(discarded.map(|(id, _)| id));
    }

    fn find_section_index(&self, kind: BenchmarkKind) -> Option<usize> {
        self.sections
            .iter()
            .position(|section| section.kind == kind)
    }
}

impl Controller<'_, BenchState> {
    /// Runs `section` on `device_filter`, or on all devices that run kernels. It replaces any
    /// section of the same kind.
    pub fn start_benchmark(&mut self, section: BenchSection, device_filter: Option<DeviceKey>) {
        let kind = section.kind;
        match self.state.find_section_index(kind) {
            Some(index) => {
                self.state.sections[index] = section;
                self.state.discard_jobs(|key| key.section_index == index);
            }
            None => self.state.sections.push(section),
        }
        self.rerun_benchmark(kind, device_filter);
    }

    /// Reruns the section of this `kind`. Returns whether one exists.
    pub fn rerun_benchmark(
        &mut self,
        kind: BenchmarkKind,
        device_filter: Option<DeviceKey>,
    ) -> bool {
        let Some(section_index) = self.state.find_section_index(kind) else {
            return false;
        };
        let sections = &mut self.state.sections;
        let latest_sequence = sections
            .iter()
            .map(|section| section.run_sequence_number)
            .max();
        sections[section_index].run_sequence_number = latest_sequence.unwrap_or(0) + 1;
        let device_keys = match device_filter {
            Some(key) => vec![key],
            None => self
                .inventory
                .list_execution_devices()
                .iter()
                .map(|device_filter| device_filter.key)
                .collect(),
        };
        for device_key in device_keys {
            self.submit_section(section_index, device_key);
        }
        true
    }

    fn submit_section(&mut self, section_index: usize, device_key: DeviceKey) {
        let state = &mut *self.state;
        state
            .discard_jobs(|key| key.section_index == section_index && key.device_key == device_key);
        let Some(device) = self.inventory.find_device(device_key) else {
            return;
        };
        let section = &mut state.sections[section_index];
        let mut task_runs = Vec::new();
        for (task_index, task) in section.select_tasks(device).into_iter().enumerate() {
            let work = BenchJob {
                device_index: device_key.device_index,
                task: task.clone(),
            };
            let job = device.create_job(&state.dispatcher, work);
            let id = state
                .dispatcher
                .submit_job(job, |id, update| BenchEvent { job_id: id, update });
            state.task_runs_by_job.insert(
                id,
                TaskRunKey {
                    section_index,
                    device_key,
                    task_index,
                },
            );
            task_runs.push(TaskRun {
                subject: task.subject(),
                job_id: Some(id),
                is_peak_measurement: matches!(*task, Task::PeakRates),
                scale_group: task.scale_group(),
                unsaved_task: Some(task),
                ..TaskRun::default()
            });
        }
        section.task_runs.insert(device_key, task_runs);
    }
}
