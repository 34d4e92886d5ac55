//! One benchmark's tasks, and their results on each device.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::peak::PeakRates;
use super::{BenchmarkKind, BenchmarkScore, RepeatError, Task, TaskProgress};
use crate::devices::{Device, DeviceKey};
use crate::history::stored_device::{self, compute_similarity};
use crate::history::{self, Record, ResultKind};
use crate::runtime::{JobId, JobProgress};

/// One task on one device.
#[derive(Debug, Default)]
pub struct TaskRun {
    pub subject: String,
    /// Present until the job has finished.
    pub job_id: Option<JobId>,
    /// Present while the job runs.
    pub job_progress: Option<JobProgress>,
    pub task_progress: Option<TaskProgress>,
    pub scores: Vec<BenchmarkScore>,
    /// Whether it only measures the peak rates. If it fails, other results have no peak fraction.
    pub is_peak_measurement: bool,
    /// See [`Task::scale_group`].
    pub scale_group: usize,
    /// Present until the scores are saved in the history.
    pub unsaved_task: Option<Arc<Task>>,
}

/// The tasks that one device performed in a saved run.
#[derive(Debug)]
struct StoredDeviceTasks {
    device: history::StoredDevice,
    tasks: Vec<Arc<Task>>,
}

/// One benchmark with one set of options, such as convolution on one suite.
#[derive(Debug)]
pub struct BenchSection {
    pub kind: BenchmarkKind,
    /// Describes the options, such as the suite's name.
    pub title: String,
    pub task_runs: BTreeMap<DeviceKey, Vec<TaskRun>>,
    pub peak_rates: BTreeMap<DeviceKey, PeakRates>,
    /// Higher for a section that was started more recently.
    pub(super) run_sequence_number: usize,
    tasks: Vec<Arc<Task>>,
    uses_peak_rates: bool,
    /// Empty unless the section repeats a saved run.
    stored_tasks: Vec<StoredDeviceTasks>,
}

#[derive(Debug, thiserror::Error)]
pub enum RepeatRunError {
    #[error(transparent)]
    Task(#[from] RepeatError),
    #[error("{run_name} has no repeatable benchmark result")]
    NoBenchmark { run_name: String },
}

impl BenchSection {
    pub fn new(kind: BenchmarkKind, title: String, tasks: impl IntoIterator<Item = Task>) -> Self {
        Self {
            kind,
            title,
            task_runs: BTreeMap::new(),
            peak_rates: BTreeMap::new(),
            run_sequence_number: 0,
            tasks: tasks.into_iter().map(Arc::new).collect(),
            uses_peak_rates: kind.properties().uses_peak_rates,
            stored_tasks: Vec::new(),
        }
    }

    #[cfg(test)]
    pub fn without_peak_rates(self) -> Self {
        Self {
            uses_peak_rates: false,
            ..self
        }
    }

    /// Creates a section for each benchmark in `record`, with the same sizes and variants.
    pub fn plan_repeat(record: &Record, run_name: &str) -> Result<Vec<Self>, RepeatRunError> {
        let mut sections = Vec::new();
        for &kind in BenchmarkKind::ALL {
            let stored_tasks = list_stored_tasks(record, kind)?;
            if let Some(longest) = stored_tasks.iter().max_by_key(|stored| stored.tasks.len()) {
                sections.push(Self {
                    tasks: longest.tasks.clone(),
                    stored_tasks,
                    ..Self::new(kind, format!("like {run_name}"), [])
                });
            }
        }
        if sections.is_empty() {
            return Err(RepeatRunError::NoBenchmark {
                run_name: run_name.into(),
            });
        }
        Ok(sections)
    }

    /// Excludes [`Task::PeakRates`].
    pub fn tasks(&self) -> &[Arc<Task>] {
        &self.tasks
    }

    /// When repeating a run, `device` gets the tasks of the most similar stored device.
    pub(super) fn select_tasks(&self, device: &Device) -> Vec<Arc<Task>> {
        let closest_device_tasks = self.stored_tasks.iter().rev().max_by_key(|stored| {
            compute_similarity(
                &stored.device,
                &stored_device::create_stored_device(&device.id, &device.info),
            )
        });
        let mut tasks = closest_device_tasks
            .map_or(&self.tasks, |stored| &stored.tasks)
            .clone();
        if self.uses_peak_rates {
            // Last, so that measuring the peaks delays no result.
            tasks.push(Arc::new(Task::PeakRates));
        }
        tasks
    }

    pub fn uses_peak_rates(&self) -> bool {
        self.uses_peak_rates
    }

    pub fn task_count(&self) -> usize {
        self.tasks.len()
    }

    pub(super) fn iter_task_runs(&self, device_key: DeviceKey) -> impl Iterator<Item = &TaskRun> {
        self.task_runs.get(&device_key).into_iter().flatten()
    }

    pub fn iter_scores(&self, device_key: DeviceKey) -> impl Iterator<Item = &BenchmarkScore> {
        self.iter_task_runs(device_key)
            .flat_map(|task_run| &task_run.scores)
    }
}

fn list_stored_tasks(
    record: &Record,
    kind: BenchmarkKind,
) -> Result<Vec<StoredDeviceTasks>, RepeatError> {
    let result_kind = ResultKind::from(kind.name());
    let mut stored_tasks = Vec::new();
    for device in &record.devices {
        let tasks = record
            .iter_device_results(device)
            .filter(|entry| entry.kind == result_kind)
            .filter_map(Task::from_stored_result)
            .map(|task| task.map(Arc::new))
            .collect::<Result<Vec<_>, _>>()?;
        if !tasks.is_empty() {
            stored_tasks.push(StoredDeviceTasks {
                device: device.clone(),
                tasks,
            });
        }
    }
    Ok(stored_tasks)
}
