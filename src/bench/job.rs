//! The job that runs one benchmark task on one device. It runs in a worker.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::peak::PeakRates;
use super::{BenchmarkScore, CacheRecord, ScoreDetail, Session, Task};
use crate::outcome::Failure;
use crate::runtime::worker::{Reporter, WorkerContext};
use crate::runtime::{JobClass, JobKind};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BenchJob {
    pub device_index: usize,
    pub task: Arc<Task>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum BenchReport {
    /// The unverified state so far.
    Preview(Box<ScoreDetail>),
    Score(Box<BenchmarkScore>),
    /// The result of [`Task::PeakRates`].
    PeakRates(PeakRates),
    /// A new measurement for the cache.
    CacheRecord(CacheRecord),
}

impl JobKind for BenchJob {
    type Report = BenchReport;

    fn job_class(&self) -> JobClass {
        JobClass::Timed {
            device_index: self.device_index,
        }
    }

    fn run(
        &self,
        worker: &mut WorkerContext,
        reporter: Reporter<BenchReport>,
    ) -> Result<(), Failure> {
        let send_report = |report| reporter.send_report(report);
        Session::run_on_device(
            worker,
            self.device_index,
            &reporter,
            &send_report,
            |session| self.task.run(session),
        )
    }

    fn failure_mut(report: &mut BenchReport) -> Option<&mut Failure> {
        match report {
            BenchReport::Score(score) => score.result.as_mut().err(),
            _ => None,
        }
    }
}
