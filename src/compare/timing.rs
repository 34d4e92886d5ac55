//! Times the same subjects on several devices in rounds, until each comparison is conclusive or
//! the time budget is spent.

use std::time::{Duration, Instant};

use super::ratio;
use super::round::RoundRunner;
use super::subject::{ComparisonTask, SubjectState};
use crate::history::StoredResult;
use crate::measure::significance::{ChangeVerdict, can_stop_sampling};
use crate::outcome::Outcome;
use crate::runtime::{BackgroundTask, CancellationToken, EventSink, Job, JobClient};
use crate::text;

/// Against a stored timing, further rounds would not narrow the confidence interval.
const UNPAIRED_ROUND_COUNT: usize = 3;
/// After this multiple of the budget, a subject finishes even before its first checkpoint.
const MAX_BUDGET_FACTOR: u32 = 3;

/// One device with one set of build options.
#[derive(Debug)]
pub struct TimingTarget {
    pub device_id: String,
    /// The index among its driver's devices.
    pub device_index: usize,
    /// Specifies the driver, the limits and the hardware to lease.
    pub job_template: Job<()>,
}

#[derive(Debug)]
pub struct TimingTask {
    pub targets: Vec<TimingTarget>,
    /// For each subject, the task of each target.
    pub tasks_by_subject: Vec<Vec<Option<ComparisonTask>>>,
    /// Whether the first target is the baseline of the others, so that all get the same workload.
    pub is_paired: bool,
    pub time_budget: Duration,
    pub max_round_count: usize,
    pub cancellation_token: CancellationToken,
}

/// Sent before each round, and once at the end.
#[derive(Debug)]
pub struct TimingProgress {
    pub results: Vec<StoredResult>,
    pub status_text: String,
    pub is_final: bool,
}

impl BackgroundTask for TimingTask {
    type Event = TimingProgress;

    fn run(self, client: &JobClient, sink: &EventSink<TimingProgress>) {
        let is_cancelled = || self.cancellation_token.is_cancelled() || client.is_shutting_down();
        let runner = RoundRunner {
            job_client: client,
            targets: &self.targets,
            is_cancelled: &is_cancelled,
        };
        let trial_id = format!("{:016x}", rand::random::<u64>());
        let mut subjects =
            Vec::from_iter(self.tasks_by_subject.iter().cloned().map(SubjectState::new));
        // The budget excludes the first round, which builds the kernels.
        let mut started_at: Option<Instant> = None;
        loop {
            let is_final = !subjects.iter().any(SubjectState::is_pending) || is_cancelled();
            let results = subjects
                .iter()
                .flat_map(|subject| self.list_labelled_results(subject, &trial_id))
                .flatten()
                .collect();
            sink.send(TimingProgress {
                results,
                status_text: format_status(&subjects, started_at.is_some()),
                is_final,
            });
            if is_final {
                return;
            }
            subjects = self.advance_subjects(&runner, subjects);
            let elapsed = started_at.get_or_insert_with(Instant::now).elapsed();
            let comparison_count = subjects.len() * self.targets.len().saturating_sub(1);
            for subject in &mut subjects {
                if subject.is_pending() && subject.round_count > 0 {
                    subject.is_finished =
                        self.is_sampling_complete(subject, &trial_id, comparison_count, elapsed);
                }
            }
        }
    }
}

fn format_status(subjects: &[SubjectState], is_first_round_done: bool) -> String {
    let pending_subjects = subjects.iter().filter(|subject| subject.is_pending());
    let round_counts = Vec::from_iter(pending_subjects.map(|subject| subject.round_count));
    match round_counts.iter().max() {
        Some(round_count) if is_first_round_done => format!(
            "round {}, {} pending",
            round_count + 1,
            text::format_count(round_counts.len(), "timing")
        ),
        _ => "building kernels and sizing workloads".into(),
    }
}

impl TimingTask {
    /// Runs one round of the pending subjects. The results of a cancelled round are discarded.
    fn advance_subjects(
        &self,
        runner: &RoundRunner,
        subjects: Vec<SubjectState>,
    ) -> Vec<SubjectState> {
        let pending_tasks: Vec<&[Option<ComparisonTask>]> = subjects
            .iter()
            .filter(|subject| subject.is_pending())
            .map(|subject| subject.tasks_by_target.as_slice())
            .collect();
        let mut results_by_subject = runner.run_round(&pending_tasks).into_iter();
        if (runner.is_cancelled)() {
            return subjects;
        }
        let mut updated_subjects = Vec::new();
        for subject in subjects {
            if subject.is_pending()
                && let Some(round_results) = results_by_subject.next()
            {
                updated_subjects.extend(subject.apply_round(round_results, self.is_paired));
            } else {
                updated_subjects.push(subject);
            }
        }
        updated_subjects
    }

    /// Returns each target's result with its device id and `trial_id` set.
    fn list_labelled_results(
        &self,
        subject: &SubjectState,
        trial_id: &str,
    ) -> Vec<Option<StoredResult>> {
        let results = subject.merged_results.iter().zip(&self.targets);
        results
            .map(|(result, target)| {
                Some(StoredResult {
                    device_id: target.device_id.clone(),
                    trial_id: Some(trial_id.into()),
                    ..result.clone()?
                })
            })
            .collect()
    }

    fn is_sampling_complete(
        &self,
        subject: &SubjectState,
        trial_id: &str,
        comparison_count: usize,
        elapsed_time: Duration,
    ) -> bool {
        if elapsed_time > self.time_budget.saturating_mul(MAX_BUDGET_FACTOR)
            || subject.round_count >= self.max_round_count
        {
            return true;
        }
        let results = self.list_labelled_results(subject, trial_id);
        let (baseline, other_results) = match results.split_first() {
            Some((Some(baseline), other_results)) if self.is_paired => (baseline, other_results),
            _ => return subject.round_count >= UNPAIRED_ROUND_COUNT,
        };
        let runs_on_host = self
            .targets
            .iter()
            .any(|target| target.job_template.gpu_id.is_none());
        let is_conclusive = other_results
            .iter()
            .flatten()
            .filter(|result| result.outcome == Outcome::Ok)
            .filter_map(|result| {
                ratio::compute_ratio(baseline, result, runs_on_host, comparison_count)
            })
            .all(|ratio| {
                ratio.timing_change.verdict != ChangeVerdict::Unclear || !ratio.is_comparable
            });
        can_stop_sampling(
            subject.round_count,
            is_conclusive,
            elapsed_time > self.time_budget,
        )
    }
}
