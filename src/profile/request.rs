//! The request that a worker receives to run a plan.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{KernelSequence, LaunchPlan};
use crate::sensors::nvml::NvmlRequest;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProfileRequest {
    pub plan: LaunchPlan,
    pub mode: ProfileMode,
    pub baseline: Option<BaselineProgram>,
    /// For a plan without `expect`.
    pub peers: Option<PeerOutputSet>,
    /// The GPU whose counters are read after the timing.
    pub nvml_device: Option<NvmlRequest>,
}

impl ProfileRequest {
    pub fn new(plan: LaunchPlan, mode: ProfileMode) -> Self {
        Self {
            plan,
            mode,
            baseline: None,
            peers: None,
            nvml_device: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProfileMode {
    /// Enough timings for an interval and a histogram, with the timeline.
    Thorough,
    /// A few timings. A configuration that is clearly slower than `best_seconds` gets only one.
    Quick { best_seconds: Option<f64> },
    /// One round of a comparison.
    ComparisonRound,
    /// One round among the finalists of a search. With `detects_load`, a round on the host's cores
    /// is long enough to detect external CPU load.
    FinalRound { should_detect_load: bool },
    /// A window of unchecked runs for the counters, and no timing.
    Counters,
    /// One checked run, and no timing.
    Verify,
    /// One unchecked run.
    Launch,
    /// One unchecked run, after which every buffer is saved in this directory.
    SaveBuffers(PathBuf),
    /// One unchecked run, after which each output is saved as a .npy file in this directory.
    SaveOutputs(PathBuf),
}

impl ProfileMode {
    /// Whether more requests with the same buffers are likely to follow.
    pub fn is_search(&self) -> bool {
        matches!(self, Self::Quick { .. } | Self::FinalRound { .. })
    }
}

/// A previous version, interleaved with the current one so that both see the same noise.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BaselineProgram {
    pub program: KernelSequence,
    /// Such as "old.cl" or "#3".
    pub label: String,
    /// Whether the user named it, so that its failure fails the run.
    pub is_required: bool,
}

/// The outputs of other runs of the same work.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerOutputSet {
    pub peer_outputs: Vec<PeerOutput>,
    /// Where this run saves its outputs if they match no peer's.
    pub output_directory: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeerOutput {
    pub saved_directory: PathBuf,
    pub output_hash: u64,
    /// What produced the outputs, if it ran on this device and is therefore safe to run again.
    pub program: Option<KernelSequence>,
}
