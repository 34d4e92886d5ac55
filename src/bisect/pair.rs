//! Compares the results and the timings of two versions, with the code of `check` and `compare`.

use std::ffi::OsString;
use std::time::Duration;

use super::task::{BisectEvent, Target, Workload, run_nested_task, run_rounds};
use super::{BisectError, ChangeKind, Direction};
use crate::check::task::{CheckKind, CheckResult, CheckTask, ComparedDevice, SimulatorTemplate};
use crate::compare::application::{
    ApplicationEvent, ApplicationOptions, ApplicationRunner, ApplicationTarget,
};
use crate::compare::error::CompareError;
use crate::compare::kernels::UserKernel;
use crate::compare::{Comparison, ComparisonTask, RegressionKind, SummarySeverity, ratio};
use crate::measure::significance::ChangeVerdict;
use crate::outcome::{Failure, Outcome};
use crate::profile::LaunchPlan;
use crate::runtime::{BackgroundTask, CancellationToken, EventSink, JobClient};

/// The whole interval of a timing change is beyond this factor. Most releases shift a time by less.
const MIN_CHANGE_FACTOR: f64 = 1.05;

#[derive(Clone, Debug)]
pub struct Difference {
    pub kind: ChangeKind,
    pub direction: Direction,
    pub message: String,
}

#[derive(Clone, Debug, Default)]
pub struct PairResult {
    pub is_timed: bool,
    pub differences: Vec<Difference>,
    pub notes: Vec<String>,
}

impl PairResult {
    /// Merges differences of one kind, so that a pair has at most one change of each.
    fn add_difference(&mut self, kind: ChangeKind, direction: Direction, message: String) {
        match self
            .differences
            .iter_mut()
            .find(|difference| difference.kind == kind)
        {
            Some(difference) => {
                difference.message += &format!("; {message}");
                if difference.direction != direction {
                    difference.direction = Direction::Different;
                }
            }
            None => self.differences.push(Difference {
                kind,
                direction,
                message,
            }),
        }
    }

    /// Converts the second column of a command's comparison.
    fn add_comparison(&mut self, comparison: &Comparison) {
        for regression in &comparison.regressions {
            let (kind, direction) = match regression.kind {
                RegressionKind::Slower => (ChangeKind::Timing, Direction::Worse),
                RegressionKind::Diverged | RegressionKind::OutputChanged => {
                    (ChangeKind::Result, Direction::Different)
                }
                _ => (ChangeKind::Result, Direction::Worse),
            };
            self.add_difference(kind, direction, regression.message.clone());
        }
        for row in comparison.tables.iter().flat_map(|table| &table.rows) {
            if let Some(cell) = row.cells.get(1).filter(|cell| cell.has_difference)
                && let Some(ratio) = &cell.timing_ratio
                && ratio.timing_change.verdict == ChangeVerdict::Faster
            {
                let message = format!("{} {}", row.machine_name, ratio.format_verdict());
                self.add_difference(ChangeKind::Timing, Direction::Better, message);
            }
        }
        let findings = comparison
            .columns
            .get(1)
            .and_then(|column| column.application.as_ref());
        self.notes.extend(
            findings
                .into_iter()
                .flat_map(|findings| findings.explanations.clone()),
        );
        // Such a failure is a launch that was not checked, which must not pass for agreement.
        if comparison.regressions.is_empty() {
            let items = comparison.column_summaries.iter().flatten();
            let failures = items.filter(|item| item.severity == SummarySeverity::Failure);
            self.notes.extend(failures.map(|item| item.text.clone()));
        }
    }
}

pub(super) struct PairTask {
    pub workload: Workload,
    pub targets: [Target; 2],
    /// The distinct output hashes of each target's attempts.
    pub output_hashes: [Vec<u64>; 2],
    /// Decides which of two different results is correct.
    pub simulator: Option<SimulatorTemplate>,
    pub is_timed: bool,
    pub time_budget: Duration,
    pub cancellation_token: CancellationToken,
}

impl BackgroundTask for PairTask {
    type Event = BisectEvent;

    fn run(mut self, client: &JobClient, sink: &EventSink<BisectEvent>) {
        let mut pair_result = PairResult {
            is_timed: self.is_timed,
            ..PairResult::default()
        };
        let result = match self.workload.clone() {
            Workload::Command(args) => self.compare_command(args, client, sink).map(|comparison| {
                pair_result.add_comparison(&comparison);
            }),
            Workload::Kernel(kernel) => self.compare_kernel(&kernel, client, &mut pair_result),
        };
        if result.is_ok() && !self.cancellation_token.is_cancelled() {
            let indices = self.targets.each_ref().map(|target| target.version_index);
            sink.send(BisectEvent::Compared(indices, pair_result));
        }
        sink.send(BisectEvent::StepFinished(result));
    }
}

impl PairTask {
    fn compare_command(
        &self,
        args: Vec<OsString>,
        job_client: &JobClient,
        sink: &EventSink<BisectEvent>,
    ) -> Result<Comparison, BisectError> {
        let runner = ApplicationRunner {
            options: &ApplicationOptions {
                is_timed: self.is_timed,
                time_budget: self.time_budget,
                ..ApplicationOptions::new(args)
            },
            job_client,
            is_cancelled: &|| {
                self.cancellation_token.is_cancelled() || job_client.is_shutting_down()
            },
            report_progress: &|event| {
                if let ApplicationEvent::Status(status_text) = event {
                    sink.send(BisectEvent::Status(status_text));
                }
            },
        };
        let targets = (self.targets.iter())
            .map(|target| ApplicationTarget::new(&target.device, target.job_template.clone()));
        runner
            .compare_targets(targets.collect())
            .map_err(CompareError::into)
    }

    fn compare_kernel(
        &mut self,
        kernel: &UserKernel,
        client: &JobClient,
        pair_result: &mut PairResult,
    ) -> Result<(), BisectError> {
        if let Some(plan) = &kernel.launch_plan {
            self.compare_outputs(plan, client, pair_result)?;
        }
        if self.is_timed && pair_result.differences.is_empty() {
            self.compare_timings(kernel, client, pair_result);
        }
        Ok(())
    }

    /// Runs `plan` on the targets with these indices, and returns why each one's outputs are
    /// rejected. Neither is if they agree within the tolerance.
    fn check_consensus(
        &self,
        plan: &LaunchPlan,
        target_indices: [usize; 2],
        simulator: Option<SimulatorTemplate>,
        client: &JobClient,
    ) -> Result<Vec<Option<Failure>>, BisectError> {
        let create_participant = |(position, index): (u64, usize)| ComparedDevice {
            device_id: self.targets[index].device.id.clone(),
            driver_family: self.targets[index].device.info.get_driver_family(),
            // With equal hashes, the check would run nothing.
            output_hash: position,
            job_template: self.targets[index].create_profile_job(plan),
        };
        let task = CheckTask {
            plan: plan.clone(),
            kind: CheckKind::Consensus {
                devices: (0..).zip(target_indices).map(create_participant).collect(),
                first_configuration: None,
                simulator,
            },
            cancellation_token: self.cancellation_token.clone(),
        };
        let Some(CheckResult::Compared(rejections)) = run_nested_task(task, client) else {
            return Err(BisectError::Host(
                "the comparison of outputs returned no result".into(),
            ));
        };
        let failures = Vec::from_iter(rejections.into_iter().map(|entry| Some(entry?.failure)));
        match failures
            .iter()
            .flatten()
            .find(|failure| failure.outcome == Outcome::Cancelled)
        {
            Some(failure) => Err(BisectError::Host(failure.message.clone())),
            None => Ok(failures),
        }
    }

    /// With `expect`, the attempts have checked the outputs, and every hash is zero.
    fn compare_outputs(
        &mut self,
        plan: &LaunchPlan,
        client: &JobClient,
        pair_result: &mut PairResult,
    ) -> Result<(), BisectError> {
        let [before_hashes, after_hashes] = &self.output_hashes;
        if before_hashes.len() == 1 && before_hashes == after_hashes {
            return Ok(());
        }
        for index in (0..2).filter(|index| self.output_hashes[*index].len() > 1) {
            if self
                .check_consensus(plan, [index; 2], None, client)?
                .iter()
                .any(Option::is_some)
            {
                pair_result.notes.push(format!(
                    "outputs are not compared: they differ between runs on {}, as with a data race",
                    self.targets[index].device.id
                ));
                return Ok(());
            }
        }
        let simulator = self.simulator.take();
        let (direction, failure) = match &self.check_consensus(plan, [0, 1], simulator, client)?[..]
        {
            [None, Some(failure)] => (Direction::Worse, failure.clone()),
            [Some(failure), None] => (
                Direction::Better,
                failure.clone().with_context("before the change"),
            ),
            [Some(_), Some(failure)] => (Direction::Different, failure.clone()),
            _ => return Ok(()),
        };
        pair_result.add_difference(ChangeKind::Result, direction, failure.message);
        Ok(())
    }

    fn compare_timings(
        &self,
        kernel: &UserKernel,
        client: &JobClient,
        pair_result: &mut PairResult,
    ) {
        let task = match kernel.launch_plan {
            Some(_) => ComparisonTask::Profile(kernel.clone()),
            None => ComparisonTask::Build {
                kernel: kernel.clone(),
                is_cold: false,
            },
        };
        let limits = (usize::MAX, self.time_budget);
        let results = run_rounds(
            &self.targets.each_ref(),
            task,
            limits,
            &self.cancellation_token,
            client,
        );
        let runs_on_host = self.targets[0].device.info.capabilities.kind.runs_on_host();
        let timing_ratio = match &results[..] {
            [before, after] => ratio::compute_ratio(before, after, runs_on_host, 1),
            _ => None,
        };
        let Some(timing_ratio) = timing_ratio else {
            let failure = results.iter().find(|result| result.outcome != Outcome::Ok);
            let reason = failure
                .map_or_default(|result| format!(": {} on {}", result.message, result.device_id));
            pair_result.notes.push(format!("not timed{reason}"));
            return;
        };
        let [before_time, after_time] = [0, 1].map(|index| {
            results[index]
                .median_seconds
                .map_or_default(crate::text::format_seconds)
        });
        let message = format!(
            "{} ({}), {before_time} → {after_time}",
            timing_ratio.format_verdict(),
            timing_ratio.format_interval()
        );
        match timing_ratio.timing_change.confidence_interval {
            (low, _) if timing_ratio.is_change() && low > MIN_CHANGE_FACTOR => {
                pair_result.add_difference(ChangeKind::Timing, Direction::Worse, message)
            }
            (_, high) if timing_ratio.is_change() && high * MIN_CHANGE_FACTOR < 1.0 => {
                pair_result.add_difference(ChangeKind::Timing, Direction::Better, message)
            }
            _ => pair_result.notes.push(format!("time: {message}")),
        }
    }
}
