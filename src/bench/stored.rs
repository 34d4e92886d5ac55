//! Converts scores to history entries, and history entries back to tasks.

use std::path::Path;

use serde::Serialize;

use super::{BenchmarkScore, ScoreDetail, Task, conv, filter, peak, transport};
use crate::history::{ResultKind, StoredResult, WorkloadRecipe};
use crate::measure::{ClockSource, Measurement};
use crate::os::paths;

/// The XXH3 hash of `value` serialized as MessagePack, in hexadecimal.
pub fn hash_value(value: &impl Serialize) -> String {
    format!(
        "{:016x}",
        xxhash_rust::xxh3::xxh3_64(&rmp_serde::to_vec(value).unwrap_or_default())
    )
}

/// An absolute path with the home directory abbreviated, so that it omits the user name.
pub fn make_portable_path(path: &Path) -> String {
    paths::abbreviate_path(&paths::normalize_path(
        &std::path::absolute(path).unwrap_or(path.into()),
    ))
}

impl Measurement {
    pub fn to_stored_result(&self) -> StoredResult {
        let (unit, scale) = self.unit.get_json_name_and_scale();
        let rate = (self.work_amount > 0.0).then(|| self.work_per_second() / scale);
        StoredResult {
            median_seconds: Some(self.median_seconds()),
            work_rate: rate,
            rate_unit: if rate.is_some() {
                unit.into()
            } else {
                String::new()
            },
            clock_source: match self.clock {
                ClockSource::Wall => "wall".into(),
                ClockSource::Device => "device".into(),
            },
            sample_seconds: self.sample_seconds.clone(),
            ..StoredResult::default()
        }
    }
}

/// Why a stored result cannot be turned back into a task.
#[derive(Debug, thiserror::Error)]
#[error("{subject} cannot be repeated: {error}")]
pub struct RepeatError {
    subject: String,
    error: Box<RecipeError>,
}

#[derive(Debug, thiserror::Error)]
enum RecipeError {
    #[error(transparent)]
    Conv(#[from] conv::ConvPlanError),
    #[error(transparent)]
    Filter(#[from] filter::FilterOptionError),
    #[error(transparent)]
    Transport(#[from] transport::TransportError),
    #[error("unknown `recipe.kind` in the stored result; a newer clscope is required")]
    UnknownKind,
    #[error("unknown benchmark subject in this clscope version")]
    UnknownSubject,
}

impl BenchmarkScore {
    /// The history entry, without the device and the recipe.
    pub fn to_stored_result(&self, kind: ResultKind) -> StoredResult {
        StoredResult {
            kind,
            subject: self.subject.clone(),
            outcome: self.outcome(),
            message: self.message().into(),
            variant_name: self.variant_name.clone(),
            workload_size: self.size_label.clone(),
            kernel_hash: self.kernel_hash.clone(),
            disturbance: self.disturbance.clone(),
            ..self
                .result
                .as_ref()
                .map_or_default(Measurement::to_stored_result)
        }
    }
}

impl Task {
    /// The history entry for one of this task's scores, without the device.
    pub fn make_stored_result(&self, score: &BenchmarkScore) -> StoredResult {
        let base = score.to_stored_result(self.kind().name().into());
        let detail = score.detail.as_ref();
        match self {
            Self::FixedVariant { task, .. } => task.make_stored_result(score),
            Self::Conv(task) => add_conv_recipe(base, task, detail),
            Self::Transport(task) => add_transport_recipe(base, task, detail),
            Self::Filter(task) => add_filter_recipe(base, task, detail),
            Self::Peak(_) => StoredResult {
                recipe: Some(WorkloadRecipe::Peak),
                ..base
            },
            Self::PeakRates => base,
        }
    }

    /// A task with the size and variant of `stored_result`, or `None` if `stored_result` is not a
    /// benchmark result.
    pub fn from_stored_result(stored_result: &StoredResult) -> Option<Result<Self, RepeatError>> {
        let recipe = stored_result.recipe.as_ref()?;
        if matches!(recipe, WorkloadRecipe::File { .. }) {
            return None;
        }
        Some(match Self::from_recipe(recipe, &stored_result.subject) {
            Ok(task) => Ok(Self::FixedVariant {
                variant: stored_result.variant_name.clone(),
                task: Box::new(task),
            }),
            Err(error) => Err(RepeatError {
                subject: stored_result.subject.clone(),
                error: Box::new(error),
            }),
        })
    }

    fn from_recipe(recipe: &WorkloadRecipe, subject: &str) -> Result<Self, RecipeError> {
        let tasks: Vec<Self> = match recipe {
            WorkloadRecipe::Conv {
                layer_name: name,
                layer_spec: layer,
                batch_size: batch,
            } => {
                let options = conv::ConvOptions {
                    suite_name_or_path: None,
                    layer_specs: vec![layer.clone()],
                    batch_size: *batch,
                };
                let task = conv::plan_tasks(&options)?
                    .pop()
                    .ok_or(RecipeError::UnknownSubject)?;
                return Ok(Self::Conv(conv::ConvTask {
                    layer_name: name.clone(),
                    is_size_fixed: batch.is_some(),
                    ..task
                }));
            }
            WorkloadRecipe::Filter {
                filter_kind: filter,
                image_size: size,
                memory_paths: paths,
            } => {
                let paths = paths
                    .iter()
                    .map(|path| path.parse())
                    .collect::<Result<_, _>>()?;
                return Ok(Self::Filter(filter::FilterTask {
                    filter_kind: filter.parse()?,
                    image_size: size.parse()?,
                    memory_paths: paths,
                }));
            }
            WorkloadRecipe::Transport {
                suite_name: suite,
                phantom_path: phantom,
                history_count: histories,
                seed,
            } => {
                let phantom = phantom
                    .as_ref()
                    .map(|path| paths::resolve_path(Path::new(""), Path::new(path)));
                let options = transport::TransportOptions {
                    suite_name: suite.clone(),
                    phantom_path: phantom,
                    history_count: *histories,
                    seed: *seed,
                    tracker: None,
                };
                transport::plan_tasks(&options)?
                    .into_iter()
                    .map(Self::Transport)
                    .collect()
            }
            WorkloadRecipe::Peak => peak::plan_tasks(&[])
                .unwrap_or_default()
                .into_iter()
                .map(Self::Peak)
                .collect(),
            WorkloadRecipe::File { .. } | WorkloadRecipe::Unknown => {
                return Err(RecipeError::UnknownKind);
            }
        };
        tasks
            .into_iter()
            .find(|task| task.subject() == subject)
            .ok_or(RecipeError::UnknownSubject)
    }
}

fn add_conv_recipe(
    mut stored_result: StoredResult,
    task: &conv::ConvTask,
    detail: Option<&ScoreDetail>,
) -> StoredResult {
    let mut layer = task.layer;
    let mut batch = task.batch_size;
    if let Some(ScoreDetail::Conv(detail)) = detail {
        layer = detail.layer;
        batch = Some(detail.batch_size);
        if !detail.is_fp32() {
            stored_result.subject =
                format!("{} {}", stored_result.subject, detail.accuracy_class());
        }
    }
    let layer = layer.to_string();
    StoredResult {
        workload_hash: hash_value(&(&layer, batch)),
        recipe: Some(WorkloadRecipe::Conv {
            layer_name: task.subject(),
            layer_spec: layer,
            batch_size: batch,
        }),
        ..stored_result
    }
}

fn add_transport_recipe(
    stored_result: StoredResult,
    task: &transport::TransportTask,
    detail: Option<&ScoreDetail>,
) -> StoredResult {
    let detail = detail.and_then(transport::TransportDetail::from_score_detail);
    let recipe = WorkloadRecipe::Transport {
        suite_name: task.phantom_origin.0.clone(),
        phantom_path: task.phantom_origin.1.as_deref().map(make_portable_path),
        history_count: detail
            .map(|detail| detail.history_count)
            .or(task.history_count),
        seed: detail.map(|detail| detail.seed).or(task.seed),
    };
    let phantom = &task.phantom;
    // Stored hashes depend on the order of these values and of their fields.
    let scene = (
        phantom.grid.voxel_counts,
        phantom.grid.voxel_size_cm,
        &phantom.materials,
        &phantom.source.spectrum_lines,
        phantom.source.position_cm,
        phantom.source.half_angle_tangents,
    );
    StoredResult {
        workload_hash: hash_value(&(scene, xxhash_rust::xxh3::xxh3_64(&phantom.voxel_materials))),
        recipe: Some(recipe),
        ..stored_result
    }
}

fn add_filter_recipe(
    stored_result: StoredResult,
    task: &filter::FilterTask,
    detail: Option<&ScoreDetail>,
) -> StoredResult {
    let paths = match detail {
        Some(ScoreDetail::Filter(detail)) => vec![detail.memory_path.to_string()],
        _ => task.memory_paths.iter().map(ToString::to_string).collect(),
    };
    let recipe = WorkloadRecipe::Filter {
        filter_kind: task.filter_kind.to_string(),
        image_size: task.image_size.to_string(),
        memory_paths: paths,
    };
    StoredResult {
        recipe: Some(recipe),
        ..stored_result
    }
}
