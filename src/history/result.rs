//! The results in a record. Like the rest of the stored format, no key is renamed or redefined.

use serde::{Deserialize, Serialize};

use super::{BuildMode, ResultKind};
use crate::outcome::Outcome;

/// The result of one subject on one device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredResult {
    #[serde(rename = "device")]
    pub device_id: String,
    #[serde(rename = "benchmark")]
    pub kind: ResultKind,
    pub subject: String,
    pub outcome: Outcome,
    pub message: String,
    #[serde(rename = "variant")]
    pub variant_name: String,
    #[serde(rename = "size")]
    pub workload_size: String,
    pub kernel_hash: String,
    /// The hash of the inputs and their sizes.
    #[serde(rename = "work_hash")]
    pub workload_hash: String,
    /// The median.
    #[serde(rename = "seconds")]
    pub median_seconds: Option<f64>,
    #[serde(rename = "rate")]
    pub work_rate: Option<f64>,
    #[serde(rename = "unit")]
    pub rate_unit: String,
    #[serde(rename = "clock")]
    pub clock_source: String,
    #[serde(rename = "samples")]
    pub sample_seconds: Vec<f64>,
    /// The median seconds of each round, if there were several.
    #[serde(rename = "rounds")]
    pub round_seconds: Vec<f64>,
    /// Shared by entries whose rounds were interleaved.
    #[serde(rename = "trial")]
    pub trial_id: Option<String>,
    /// External load or throttling that was detected during the timing.
    pub disturbance: Option<String>,
    #[serde(rename = "kernels")]
    pub kernel_resources: Vec<KernelResources>,
    pub recipe: Option<WorkloadRecipe>,
    /// The history count of a transport result from `--json` output, which has no recipe.
    #[serde(skip)]
    pub imported_history_count: Option<u64>,
}

impl Default for StoredResult {
    fn default() -> Self {
        Self {
            device_id: String::new(),
            kind: ResultKind::Unspecified,
            subject: String::new(),
            outcome: Outcome::Cancelled,
            message: String::new(),
            variant_name: String::new(),
            workload_size: String::new(),
            kernel_hash: String::new(),
            workload_hash: String::new(),
            median_seconds: None,
            work_rate: None,
            rate_unit: String::new(),
            clock_source: String::new(),
            sample_seconds: Vec::new(),
            round_seconds: Vec::new(),
            trial_id: None,
            disturbance: None,
            kernel_resources: Vec::new(),
            recipe: None,
            imported_history_count: None,
        }
    }
}

impl StoredResult {
    pub fn is_build(&self) -> bool {
        self.kind == ResultKind::Build
    }

    /// `None` unless the result is a build's.
    pub fn get_build_mode(&self) -> Option<BuildMode> {
        self.is_build().then(|| self.variant_name.as_str().into())
    }

    /// The display name of `variant_name`.
    pub fn format_variant(&self) -> &str {
        match self.get_build_mode() {
            Some(BuildMode::Cached) => "driver cache enabled",
            Some(BuildMode::Concurrent) => "concurrent builds",
            _ => &self.variant_name,
        }
    }

    /// The subject, with a prefix that distinguishes a build from a timing.
    pub fn format_label(&self) -> String {
        if self.is_build() {
            format!("build {}", self.subject)
        } else {
            self.subject.clone()
        }
    }

    /// The median of a verified timing.
    pub fn get_verified_seconds(&self) -> Option<f64> {
        self.median_seconds
            .filter(|seconds| self.outcome == Outcome::Ok && seconds.is_normal() && *seconds > 0.0)
    }

    /// Whether both were interleaved in the same rounds. False for two copies of one entry.
    pub fn is_interleaved_with(&self, other: &Self) -> bool {
        self.trial_id.is_some()
            && self.trial_id == other.trial_id
            && self.device_id != other.device_id
    }

    /// The amount of work in the whole run, in the benchmark's unit, if known.
    pub fn compute_work_amount(&self) -> Option<f64> {
        // A transport sample is one of a varying number of batches.
        let history_count = match self.recipe {
            Some(WorkloadRecipe::Transport {
                history_count: histories,
                ..
            }) => histories,
            _ if self.kind == ResultKind::Transport => self.imported_history_count,
            _ => return Some(self.work_rate? * self.median_seconds?),
        };
        history_count.map(|count| count as f64)
    }

    /// A hash that is equal for two timings of the same workload.
    pub fn compute_workload_key(&self) -> u32 {
        let workload = [
            &self.variant_name,
            &self.workload_size,
            &self.kernel_hash,
            &self.workload_hash,
        ]
        .map(String::as_str)
        .join("\n");
        xxhash_rust::xxh3::xxh3_64(workload.as_bytes()) as u32
    }
}

/// The resource usage that a driver reported for one built kernel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelResources {
    pub name: String,
    #[serde(rename = "registers")]
    pub register_count: Option<u64>,
    pub spill_bytes: Option<u64>,
    pub private_bytes: Option<u64>,
    pub local_bytes: Option<u64>,
    pub vector_width: Option<u64>,
    #[serde(rename = "max_work_group")]
    pub max_work_group_size: Option<u64>,
}

/// The command-line parameters that repeat a workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum WorkloadRecipe {
    Conv {
        #[serde(rename = "name")]
        layer_name: String,
        #[serde(rename = "layer")]
        layer_spec: String,
        #[serde(rename = "batch")]
        batch_size: Option<usize>,
    },
    Transport {
        #[serde(rename = "suite")]
        suite_name: Option<String>,
        #[serde(rename = "phantom")]
        phantom_path: Option<String>,
        #[serde(rename = "histories")]
        history_count: Option<u64>,
        seed: Option<u64>,
    },
    Peak,
    Filter {
        #[serde(rename = "filter")]
        filter_kind: String,
        #[serde(rename = "size")]
        image_size: String,
        #[serde(rename = "paths")]
        memory_paths: Vec<String>,
    },
    /// A kernel file or a spec of the user's.
    File {
        path: String,
        #[serde(rename = "options")]
        build_options: String,
        #[serde(rename = "parameters")]
        parameter_values: Vec<(String, String)>,
    },
    /// A kind that a later release added.
    #[serde(other)]
    Unknown,
}
