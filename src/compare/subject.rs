//! One timed row of a comparison: each target's task, and its results over the rounds.

use std::sync::Arc;

use indexmap::IndexSet;

use super::kernels::UserKernel;
use crate::bench::Task;
use crate::history::StoredResult;
use crate::measure::compute_quantile;
use crate::measure::significance::CHECKPOINT_ROUND_COUNTS;

const MAX_SAMPLE_COUNT: usize = 200;
const MAX_SAMPLES_PER_ROUND: usize =
    MAX_SAMPLE_COUNT / CHECKPOINT_ROUND_COUNTS[CHECKPOINT_ROUND_COUNTS.len() - 1];

/// For each target, its results in one round, or `None` if it did not run the subject.
pub(super) type RoundResults = Vec<Option<Vec<StoredResult>>>;

#[derive(Clone, Debug)]
pub enum ComparisonTask {
    /// Unless `is_sized`, the first round selects the workload size and the variant.
    Benchmark {
        task: Arc<Task>,
        is_sized: bool,
    },
    Profile(UserKernel),
    Build {
        kernel: UserKernel,
        is_cold: bool,
    },
}

impl ComparisonTask {
    pub fn format_label(&self) -> String {
        match self {
            Self::Benchmark { task, .. } => task.subject(),
            Self::Profile(kernel) => kernel.subject.clone(),
            Self::Build { kernel, .. } => format!("build {}", kernel.subject),
        }
    }

    fn needs_sizing(&self) -> bool {
        matches!(self, Self::Benchmark { is_sized, .. } if !is_sized)
    }
}

pub(super) struct SubjectState {
    /// `None` for a target that does not run the subject, or has failed.
    pub tasks_by_target: Vec<Option<ComparisonTask>>,
    /// For each target, its merged timings or its failure.
    pub merged_results: Vec<Option<StoredResult>>,
    /// Excludes the warm-up round.
    pub round_count: usize,
    pub is_finished: bool,
    /// Whether the round that fills the drivers' caches has run, or is not needed.
    is_warmed_up: bool,
}

impl SubjectState {
    pub fn new(tasks_by_target: Vec<Option<ComparisonTask>>) -> Self {
        let has_only_builds = tasks_by_target
            .iter()
            .flatten()
            .all(|task| matches!(task, ComparisonTask::Build { .. }));
        Self {
            merged_results: vec![None; tasks_by_target.len()],
            tasks_by_target,
            round_count: 0,
            is_finished: false,
            is_warmed_up: has_only_builds,
        }
    }

    pub fn is_pending(&self) -> bool {
        !self.is_finished && self.tasks_by_target.iter().any(Option::is_some)
    }

    /// Returns the subjects that replace this one: several after a sizing round, otherwise itself.
    /// Timings count only if every target with a task ran the round.
    pub fn apply_round(mut self, round_results: RoundResults, is_paired: bool) -> Vec<Self> {
        let is_complete = round_results
            .iter()
            .zip(&self.tasks_by_target)
            .all(|(results, task)| results.is_some() || task.is_none());
        let needs_sizing = self
            .tasks_by_target
            .iter()
            .flatten()
            .any(|task| task.needs_sizing());
        if is_complete && needs_sizing {
            return self.split_by_result(round_results, is_paired);
        }
        let is_counted = is_complete && self.is_warmed_up;
        for (target_index, results) in round_results.into_iter().enumerate() {
            let Some(result) = results.into_iter().flatten().next() else {
                continue;
            };
            if result.get_verified_seconds().is_none() {
                self.tasks_by_target[target_index] = None;
                self.merged_results[target_index] = Some(result);
            } else if is_counted {
                let previous = self.merged_results[target_index].take();
                self.merged_results[target_index] = Some(merge_round(previous, result));
            }
        }
        if is_counted {
            self.round_count += 1;
        }
        self.is_warmed_up |= is_complete;
        vec![self]
    }

    /// Creates one sized subject for each result label of the sizing round.
    fn split_by_result(self, round_results: RoundResults, is_paired: bool) -> Vec<Self> {
        let mut results_by_target = Vec::new();
        for (previous_failure, results) in self.merged_results.into_iter().zip(round_results) {
            let results = previous_failure
                .into_iter()
                .chain(results.unwrap_or_default());
            results_by_target.push(Vec::from_iter(results));
        }
        let labels: IndexSet<String> = results_by_target
            .iter()
            .flatten()
            .map(StoredResult::format_label)
            .collect();
        let mut subjects = Vec::new();
        for label in labels {
            let sizing_results: Vec<Option<&StoredResult>> = results_by_target
                .iter()
                .map(|results| results.iter().find(|result| result.format_label() == label))
                .collect();
            subjects.push(Self::from_sizing_results(&sizing_results, is_paired));
        }
        subjects
    }

    fn from_sizing_results(sizing_results: &[Option<&StoredResult>], is_paired: bool) -> Self {
        let common_workload = if is_paired {
            select_common_workload(sizing_results)
        } else {
            None
        };
        let mut subject = Self::new(vec![None; sizing_results.len()]);
        subject.is_warmed_up = true;
        for (target_index, result) in sizing_results.iter().enumerate() {
            let Some(result) = *result else {
                continue;
            };
            if result.get_verified_seconds().is_none() {
                subject.merged_results[target_index] = Some(result.clone());
            } else if let Some(Ok(task)) =
                Task::from_stored_result(common_workload.as_ref().unwrap_or(result))
            {
                subject.tasks_by_target[target_index] = Some(ComparisonTask::Benchmark {
                    task: Arc::new(task),
                    is_sized: true,
                });
            }
        }
        subject
    }
}

/// Returns the smallest timed workload, which is the slowest device's, with the variant of the
/// first timed target.
fn select_common_workload(sizing_results: &[Option<&StoredResult>]) -> Option<StoredResult> {
    let mut timed_results = Vec::from_iter(sizing_results.iter().flatten().copied());
    timed_results.retain(|result| result.get_verified_seconds().is_some());
    let get_work_amount = |result: &StoredResult| result.compute_work_amount().unwrap_or(0.0);
    let smallest_result: &StoredResult = timed_results
        .iter()
        .min_by(|left, right| get_work_amount(left).total_cmp(&get_work_amount(right)))?;
    Some(StoredResult {
        variant_name: timed_results[0].variant_name.clone(),
        ..smallest_result.clone()
    })
}

/// Adds a round to the `previous_result` ones. Some peak benchmarks choose a new size in each
/// round, so timings are scaled to the work amount of the first round.
fn merge_round(previous_result: Option<StoredResult>, round_result: StoredResult) -> StoredResult {
    let mut merged = previous_result.unwrap_or_else(|| StoredResult {
        sample_seconds: Vec::new(),
        ..round_result.clone()
    });
    let get_work_amount = |result: &StoredResult| Some(result.work_rate? * result.median_seconds?);
    let first_amount = get_work_amount(&merged);
    let scale = match (first_amount, get_work_amount(&round_result)) {
        (Some(first_amount), Some(round_amount)) => first_amount / round_amount,
        _ => 1.0,
    };
    if let Some(seconds) = round_result.median_seconds {
        merged.round_seconds.push(seconds * scale);
    }
    for seconds in round_result
        .sample_seconds
        .iter()
        .take(MAX_SAMPLES_PER_ROUND)
    {
        merged.sample_seconds.push(seconds * scale);
    }
    let median_seconds = compute_quantile(&merged.round_seconds, 0.5);
    merged.median_seconds = Some(median_seconds);
    merged.work_rate = first_amount.map(|amount| amount / median_seconds);
    merged.disturbance = merged.disturbance.or(round_result.disturbance);
    merged
}
