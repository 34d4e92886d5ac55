//! One device's part of a comparison round. Several workers run the same subjects, wait at a
//! barrier before each, and interleave their timings through the lease.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::bench::job::BenchReport;
use crate::bench::{BenchmarkScore, Session, Task};
use crate::measure::Measurement;
use crate::outcome::Failure;
use crate::profile::{self, ProfileRequest};
use crate::runtime::worker::{Reporter, WorkerContext};
use crate::runtime::{JobClass, JobKind};

/// The number of times that a spec is instantiated and timed in one round, unless it takes
/// `SLOW_SPEC_THRESHOLD_SECONDS` or longer.
const SPEC_REPETITION_COUNT: usize = 5;
const SLOW_SPEC_THRESHOLD_SECONDS: f64 = 0.03;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RoundJob {
    pub device_index: usize,
    pub steps: Vec<RoundStep>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RoundStep {
    /// Equal in every worker, and so also the barrier's generation.
    pub subject_index: usize,
    pub workload: RoundWorkload,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RoundWorkload {
    Benchmark(Arc<Task>),
    Spec {
        subject: String,
        request: Box<ProfileRequest>,
    },
}

impl RoundWorkload {
    pub fn format_subject(&self) -> String {
        match self {
            Self::Benchmark(task) => task.subject(),
            Self::Spec { subject, .. } => subject.clone(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RoundReport {
    /// The scores that follow belong to this subject.
    StepStarted {
        subject_index: usize,
    },
    Score(Box<BenchmarkScore>),
}

impl JobKind for RoundJob {
    type Report = RoundReport;

    fn job_class(&self) -> JobClass {
        JobClass::Timed {
            device_index: self.device_index,
        }
    }

    fn run(
        &self,
        worker: &mut WorkerContext,
        reporter: Reporter<RoundReport>,
    ) -> Result<(), Failure> {
        let forward_score = |report| {
            if let BenchReport::Score(score) = report {
                reporter.send_report(RoundReport::Score(score));
            }
        };
        let run_steps = |session: &mut Session| {
            session.is_interleaved = true;
            for step in &self.steps {
                reporter.send_report(RoundReport::StepStarted {
                    subject_index: step.subject_index,
                });
                session.set_barrier(step.subject_index);
                match &step.workload {
                    RoundWorkload::Benchmark(task) => task.run(session)?,
                    RoundWorkload::Spec { subject, request } => {
                        run_spec(session, subject, request)?
                    }
                }
            }
            Ok(())
        };
        Session::run_on_device(
            worker,
            self.device_index,
            &reporter,
            &forward_score,
            run_steps,
        )
    }

    fn failure_mut(report: &mut RoundReport) -> Option<&mut Failure> {
        match report {
            RoundReport::Score(score) => score.result.as_mut().err(),
            RoundReport::StepStarted { .. } => None,
        }
    }
}

/// Verifies and times one of the user's specs, in several short timed sections.
fn run_spec(session: &mut Session, subject: &str, request: &ProfileRequest) -> Result<(), Failure> {
    let mut cache = profile::run::ProfileCache::default();
    let mut measurements: Vec<Measurement> = Vec::new();
    while measurements.len() < SPEC_REPETITION_COUNT
        && measurements
            .last()
            .is_none_or(|last| last.median_seconds() < SLOW_SPEC_THRESHOLD_SECONDS)
    {
        let (run_result, worker_status) = profile::run::run_profile(session, &mut cache, request);
        worker_status?;
        measurements.push(run_result.get_measurement()?.clone());
    }
    let result = Measurement::merge(&measurements).ok_or_else(Failure::cancelled);
    session.report_score(BenchmarkScore {
        result,
        ..BenchmarkScore::from_failure(subject.into(), Failure::cancelled())
    });
    Ok(())
}
