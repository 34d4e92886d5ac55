//! The convolution benchmark: a sweep over verified variants for each layer. See
//! `docs/convolution.md`.

mod detail;
mod layer;
mod memory;
mod pipeline;
mod ranking;
mod run;
mod sizing;
mod suite;
mod timing;
mod totals;
mod variants;
mod verification;

use serde::{Deserialize, Serialize};

use super::BenchmarkProperties;
use super::Session;
use super::programs::VariantPrograms;
use crate::opencl::Capabilities;
use crate::outcome::Failure;
use crate::yaml;
pub use detail::{AccuracyClass, ConvDetail, ConvVariantResult, VerifiedRate};
pub use layer::{ConvLayer, LayerError};
pub use suite::{SuiteError, list_suites};
pub use totals::{SuiteTotal, compute_totals};

pub(super) const PROPERTIES: BenchmarkProperties = BenchmarkProperties {
    name: "conv",
    is_in_default_run: true,
    uses_peak_rates: true,
    is_size_dependent: true,
    value_legend: None,
    get_scale_group: |_| 0,
};

const MAX_BATCH_SIZE: usize = 256;

/// The command-line options.
#[derive(Clone, Debug, Default)]
pub struct ConvOptions {
    /// An embedded suite's name, or the path of a suite file.
    pub suite_name_or_path: Option<String>,
    pub layer_specs: Vec<String>,
    pub batch_size: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConvPlanError {
    #[error("unknown convolution suite `{name}`; {choices}, or the path of a YAML file")]
    UnknownSuite { name: String, choices: String },
    #[error(transparent)]
    File(#[from] yaml::YamlError),
    #[error("{file}: {error}")]
    InvalidSuite { file: String, error: SuiteError },
    #[error("--layer {text}: {error}")]
    InvalidLayer { text: String, error: LayerError },
    #[error("--batch must be from 1 to {MAX_BATCH_SIZE}, got {0}")]
    InvalidBatchSize(usize),
}

/// Creates a task for each layer of the suite, then for each `--layer` argument.
pub fn plan_tasks(options: &ConvOptions) -> Result<Vec<ConvTask>, ConvPlanError> {
    let batch = options.batch_size;
    if let Some(batch) = batch.filter(|batch| !(1..=MAX_BATCH_SIZE).contains(batch)) {
        return Err(ConvPlanError::InvalidBatchSize(batch));
    }
    let suite = options.suite_name_or_path.as_deref().or(options
        .layer_specs
        .is_empty()
        .then_some(suite::DEFAULT_SUITE));
    let mut layers = suite
        .map(suite::load_suite)
        .transpose()?
        .unwrap_or_default();
    for text in &options.layer_specs {
        let layer: ConvLayer = text.parse().map_err(|error| ConvPlanError::InvalidLayer {
            text: text.clone(),
            error,
        })?;
        let named_layer = (layer.format_label(), layer);
        if !layers.contains(&named_layer) {
            layers.push(named_layer);
        }
    }
    Ok(layers
        .into_iter()
        .map(|(name, layer)| ConvTask {
            layer_name: name,
            layer,
            batch_size: batch,
            is_size_fixed: false,
        })
        .collect())
}

/// The variants of suites and batch sizes that together use every method.
pub(super) fn list_variant_programs(capabilities: &Capabilities) -> Vec<VariantPrograms> {
    let mut variant_programs = Vec::new();
    for (suite_name, batch_size) in [("alexnet", 128), ("alexnet", 1), ("mobilenet", 128)] {
        for (layer_name, layer) in suite::load_suite(suite_name).unwrap_or_default() {
            for variant in
                variants::select_variants(capabilities, ConvWorkload { layer, batch_size })
            {
                let paths =
                    Vec::from_iter(variant.stages.iter().map(|stage| stage.get_source_path()));
                let options = variant
                    .stages
                    .iter()
                    .map(|stage| stage.format_build_options());
                variant_programs.push(VariantPrograms::new(
                    format!("conv {layer_name}, batch {batch_size}"),
                    &variant,
                    paths.iter().map(String::as_str).zip(options),
                ));
            }
        }
    }
    variant_programs
}

/// The benchmark of one layer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConvTask {
    #[serde(rename = "name")]
    pub(super) layer_name: String,
    pub(super) layer: ConvLayer,
    pub(super) batch_size: Option<usize>,
    /// Whether it repeats a stored run, in which case the layer is not reduced for a slow device.
    #[serde(rename = "is_exact")]
    pub(super) is_size_fixed: bool,
}

impl ConvTask {
    pub fn subject(&self) -> String {
        self.layer_name.clone()
    }

    /// Reports one score for each accuracy class in which the device has a variant.
    pub fn run(&self, session: &mut Session) -> Result<(), Failure> {
        let (workload, max_launch_images) = sizing::select_workload(session, self)?;
        run::run_layer(session, self, workload, max_launch_images)
    }
}

/// The layer, reduced if the device is too slow for it, and the batch size.
#[derive(Clone, Copy, Debug, PartialEq)]
struct ConvWorkload {
    layer: ConvLayer,
    batch_size: usize,
}

impl ConvWorkload {
    fn count_flop(&self) -> f64 {
        self.layer.compute_flop_per_image() * self.batch_size as f64
    }
}
