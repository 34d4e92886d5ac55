//! Runs one round: the timed subjects in one new worker per target, concurrently, and then the
//! builds, sequentially.

use std::sync::Arc;

use rand::seq::SliceRandom;

use super::job::{RoundJob, RoundReport, RoundStep, RoundWorkload};
use super::kernels::UserKernel;
use super::subject::{ComparisonTask, RoundResults};
use super::timing::TimingTarget;
use crate::bench::BenchmarkScore;
use crate::build::DiagnosticSeverity;
use crate::build::job::{BuildJob, BuildReport};
use crate::history::{BuildMode, ResultKind, StoredResult};
use crate::outcome::Failure;
use crate::profile::{ProfileMode, ProfileRequest};
use crate::runtime::{BarrierMember, Job, JobClient};

pub(super) struct RoundRunner<'a> {
    pub job_client: &'a JobClient,
    pub targets: &'a [TimingTarget],
    pub is_cancelled: &'a (dyn Fn() -> bool + Sync),
}

struct SubjectScore {
    subject_index: usize,
    score: BenchmarkScore,
}

impl RoundRunner<'_> {
    /// `subjects` holds each subject's task for each target. Returns each subject's results.
    pub fn run_round(&self, subjects: &[&[Option<ComparisonTask>]]) -> Vec<RoundResults> {
        let mut results: Vec<RoundResults> = vec![vec![None; self.targets.len()]; subjects.len()];
        // The worker that starts first tends to get the first lease, so the order is randomized.
        let mut target_order = Vec::from_iter(0..self.targets.len());
        target_order.shuffle(&mut rand::rng());
        let members = BarrierMember::create_group(target_order.len());
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for (&target_index, barrier_member) in target_order.iter().zip(members) {
                let run_target =
                    move || self.run_timed_subjects(target_index, subjects, barrier_member);
                threads.push(scope.spawn(run_target));
            }
            for (&target_index, thread) in target_order.iter().zip(threads) {
                let scores = thread.join().unwrap_or_default();
                for SubjectScore {
                    subject_index,
                    score,
                } in scores
                {
                    let result = match subjects
                        .get(subject_index)
                        .map(|tasks| &tasks[target_index])
                    {
                        Some(Some(ComparisonTask::Benchmark { task, .. })) => {
                            task.make_stored_result(&score)
                        }
                        Some(Some(ComparisonTask::Profile(kernel))) => kernel
                            .complete_profile_result(score.to_stored_result(ResultKind::Profile)),
                        _ => continue,
                    };
                    let target_results = &mut results[subject_index][target_index];
                    target_results.get_or_insert_default().push(result);
                }
            }
        });
        for (tasks, subject_results) in subjects.iter().zip(&mut results) {
            target_order.shuffle(&mut rand::rng());
            for &target_index in &target_order {
                if let Some(ComparisonTask::Build { kernel, is_cold }) = &tasks[target_index]
                    && !(self.is_cancelled)()
                {
                    let result = self.time_build(&self.targets[target_index], kernel, *is_cold);
                    subject_results[target_index] = Some(vec![result]);
                }
            }
        }
        results
    }

    /// A failure terminates the job, so the remaining subjects get no score in this round.
    fn run_timed_subjects(
        &self,
        target_index: usize,
        subjects: &[&[Option<ComparisonTask>]],
        barrier_member: BarrierMember,
    ) -> Vec<SubjectScore> {
        let mut steps = Vec::new();
        for (subject_index, tasks) in subjects.iter().enumerate() {
            if let Some(workload) = tasks[target_index].as_ref().and_then(to_workload) {
                steps.push(RoundStep {
                    subject_index,
                    workload,
                });
            }
        }
        let Some(first_step) = steps.first() else {
            return Vec::new();
        };
        let target = &self.targets[target_index];
        let job = Job {
            uses_cache: true,
            needs_new_worker: true,
            barrier: Some(Arc::new(barrier_member)),
            ..target.job_template.with_work(RoundJob {
                device_index: target.device_index,
                steps: steps.clone(),
            })
        };
        let mut current_index = first_step.subject_index;
        let mut scores = Vec::new();
        let handle_report = |report| match report {
            RoundReport::StepStarted { subject_index } => current_index = subject_index,
            RoundReport::Score(score) => scores.push(SubjectScore {
                subject_index: current_index,
                score: *score,
            }),
        };
        let job_result = self
            .job_client
            .run_job(job, self.is_cancelled, handle_report);
        let failed_step = steps.iter().find(|step| match job_result.result {
            Err(_) => step.subject_index == current_index,
            // A subject without a score would stay pending forever.
            Ok(()) => scores
                .iter()
                .all(|score| score.subject_index != step.subject_index),
        });
        if let Some(step) = failed_step {
            let failure = job_result.result.err().unwrap_or_else(|| {
                Failure::unsupported(format!(
                    "no kernel variant supports device {}",
                    target.device_id
                ))
            });
            scores.retain(|score| score.subject_index != step.subject_index);
            scores.push(SubjectScore {
                subject_index: step.subject_index,
                score: BenchmarkScore::from_failure(step.workload.format_subject(), failure),
            });
        }
        scores
    }

    fn time_build(
        &self,
        target: &TimingTarget,
        kernel: &UserKernel,
        is_cold: bool,
    ) -> StoredResult {
        let job = Job {
            uses_cache: false,
            needs_new_worker: is_cold,
            ..target.job_template.with_work(BuildJob {
                device_index: target.device_index,
                source: kernel.source.clone(),
                should_warm_up: !is_cold,
            })
        };
        let mut artifact = None;
        let mut first_error = None;
        let handle_report = |report| match report {
            BuildReport::Artifact(reported) => artifact = Some(reported),
            BuildReport::Compiled(compiler_output) => {
                let mut diagnostics = compiler_output.diagnostics.into_iter();
                first_error =
                    diagnostics.find(|diagnostic| diagnostic.severity == DiagnosticSeverity::Error);
            }
        };
        let job_result = self
            .job_client
            .run_job(job, self.is_cancelled, handle_report);
        let has_succeeded = job_result.result.is_ok();
        let message = match first_error {
            Some(diagnostic) if !has_succeeded => diagnostic.message,
            _ => job_result.message().into(),
        };
        let mode = if is_cold {
            BuildMode::Cold
        } else {
            BuildMode::Warm
        };
        StoredResult {
            outcome: job_result.outcome(),
            message,
            median_seconds: has_succeeded.then_some(job_result.build_time.as_secs_f64()),
            ..kernel.create_build_result(mode, artifact.as_ref())
        }
    }
}

/// Returns `None` for a build, which is not timed in the round's job.
fn to_workload(task: &ComparisonTask) -> Option<RoundWorkload> {
    match task {
        ComparisonTask::Benchmark { task, .. } => Some(RoundWorkload::Benchmark(task.clone())),
        ComparisonTask::Profile(kernel) => Some(RoundWorkload::Spec {
            subject: kernel.subject.clone(),
            request: Box::new(ProfileRequest::new(
                kernel.launch_plan.clone()?,
                ProfileMode::ComparisonRound,
            )),
        }),
        ComparisonTask::Build { .. } => None,
    }
}
