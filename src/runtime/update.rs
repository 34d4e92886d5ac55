//! What the supervisor sends to a job's submitter.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::HostError;
use crate::os::CrashDump;
use crate::outcome::{Failure, Outcome, Phase};

/// `R` is the report type of the job's kind.
#[derive(Clone, Debug)]
pub enum JobUpdate<R> {
    StatusChanged(JobStatus),
    Progress(StepProgress),
    Report(R),
    /// The last update of every job.
    Finished(JobResult),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepProgress {
    /// The completed fraction of the job, from 0 to 1.
    pub completed_fraction: f64,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobStatus {
    pub phase: Phase,
    /// The time counted against `timeout`.
    pub elapsed: Duration,
    pub timeout: Duration,
    /// Its clock is stopped while other work is timed.
    pub is_waiting: bool,
    /// Cores in use and resident bytes, when this status is a fresh sample.
    pub usage_sample: Option<(f32, u64)>,
    /// The fraction of that sample's interval in which the job was runnable and had no core.
    pub core_wait_fraction: f32,
    pub worker_pid: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobResult {
    pub result: Result<(), Failure>,
    /// The last phase that it entered.
    pub phase: Phase,
    /// Spent in the compiler, without loading or waiting.
    pub build_time: Duration,
    pub cpu_time: Duration,
    pub peak_resident_bytes: u64,
    /// The tail of the driver's stdout and stderr.
    pub captured_output: String,
    pub crash: Option<WorkerCrash>,
    /// Why it failed, if neither the driver nor the input is the cause.
    pub host_error: Option<HostError>,
}

impl JobResult {
    /// The result of a job that never started.
    pub fn from_failure(failure: Failure) -> Self {
        Self {
            result: Err(failure),
            phase: Phase::Load,
            build_time: Duration::ZERO,
            cpu_time: Duration::ZERO,
            peak_resident_bytes: 0,
            captured_output: String::new(),
            crash: None,
            host_error: None,
        }
    }

    pub fn outcome(&self) -> Outcome {
        Outcome::from_result(&self.result)
    }

    pub fn message(&self) -> &str {
        self.result
            .as_ref()
            .map_or_else(|failure| failure.message.as_str(), |()| "")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct WorkerCrash {
    /// Such as "SIGSEGV" or "exit status 1".
    #[serde(rename = "signal")]
    pub signal_name: String,
    /// The library whose code was running, where that is known.
    #[serde(rename = "library")]
    pub library_name: Option<String>,
    /// For `stacks::unwind_crash`. It holds a file open, so only builds and the jobs of background
    /// tasks have one.
    #[serde(skip)]
    pub dump: Option<Arc<CrashDump>>,
}
