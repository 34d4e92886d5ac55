//! The results of one run of a plan.

use serde::{Deserialize, Serialize};

use crate::build::CompilerOutput;
use crate::measure::Measurement;
use crate::measure::significance::TimingChange;
use crate::outcome::Failure;
use crate::verify::{MismatchSummary, Verification};

/// A failed run leaves the later fields at their defaults.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunResult {
    /// Only for outputs that passed their check.
    pub measurement: Option<Measurement>,
    pub failure: Option<Failure>,
    pub verification: Verification,
    /// Present if the failure is a difference in the values of an output.
    pub mismatch: Option<MismatchSummary>,
    /// The locations of the wrong values: a caption, then rows of cells.
    pub error_map: Vec<String>,
    /// The build's log and diagnostics, with those that a simulator reported during the first run.
    pub compiler_output: CompilerOutput,
    /// The `printf` output of the first run.
    pub printf_output: String,
    /// The tail of the driver's standard error.
    pub driver_output: String,
    /// The lesser of the first run's wall time and CPU time. For a simulator, it does not depend on
    /// the machine's load.
    pub first_run_seconds: f64,
    /// The whole job's CPU time, once it has ended.
    pub cpu_time: std::time::Duration,
    /// Only without `expect`.
    pub output_hash: u64,
    pub peer_comparison: Option<PeerComparison>,
    pub timing_change: Option<TimingChange>,
    /// Why there is no `timing_change` although there is a previous version.
    pub comparison_skip_reason: Option<String>,
    /// The external load that may have slowed the timing.
    pub disturbance: Option<String>,
    pub timeline: Vec<TimelineSpan>,
    /// Only for a request with an `nvml_device`.
    pub counters: Option<super::LaunchCounters>,
    /// Only in `ProfileMode::Verify`.
    pub work_group_limits: Vec<super::WorkGroupLimits>,
}

impl RunResult {
    pub fn from_failure(failure: Failure) -> Self {
        Self {
            failure: Some(failure),
            ..Self::default()
        }
    }

    pub fn get_measurement(&self) -> Result<&Measurement, Failure> {
        match (&self.failure, &self.measurement) {
            (Some(failure), _) => Err(failure.clone()),
            (None, measurement) => measurement
                .as_ref()
                .ok_or_else(|| Failure::failed("the run returned no measurement")),
        }
    }

    /// The energy of a launch, if it was measured.
    pub fn get_joules(&self) -> Option<f64> {
        self.counters.as_ref()?.joules.clone().ok()
    }

    /// Adds the job's result and its worker's output.
    pub fn record_job_result(&mut self, result: Result<(), Failure>, worker_output: &str) {
        self.failure = result.err().or(self.failure.take());
        // Clang counts its diagnostics on standard error, and those are shown already.
        let lines = worker_output
            .lines()
            .filter(|line| !line.ends_with(" generated.") && !line.trim().is_empty());
        self.driver_output = lines.collect::<Vec<_>>().join("\n");
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PeerComparison {
    /// With the index of the peer.
    Matches(usize),
    /// With the difference from the first peer, if there is one.
    Differs(Option<OutputDifference>),
}

/// How the outputs of two runs differ, when neither is known to be correct.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutputDifference {
    pub description: String,
    /// The same from the other run's side.
    pub reverse_description: String,
    pub error_map: Vec<String>,
}

impl OutputDifference {
    pub fn to_reversed(&self) -> Self {
        Self {
            description: self.reverse_description.clone(),
            reverse_description: self.description.clone(),
            error_map: self.error_map.clone(),
        }
    }
}

/// One command of a run, in seconds from the first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimelineSpan {
    pub name: String,
    pub is_kernel: bool,
    #[serde(rename = "queued")]
    pub queued_seconds: f64,
    #[serde(rename = "submitted")]
    pub submitted_seconds: f64,
    #[serde(rename = "start")]
    pub start_seconds: f64,
    #[serde(rename = "end")]
    pub end_seconds: f64,
}
