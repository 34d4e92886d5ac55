//! The filter benchmark: one image filter over each host-device memory path. See `docs/filter.md`.

mod detail;
mod image;
mod path;
mod run;
mod tile;

use serde::{Deserialize, Serialize};

use super::BenchmarkProperties;
use super::Session;
use crate::outcome::Failure;
pub use detail::FilterDetail;
pub use image::{FilterKind, ImageSize};
pub use path::MemoryPath;
pub(super) use tile::list_variant_programs;

pub(super) const PROPERTIES: BenchmarkProperties = BenchmarkProperties {
    name: "filter",
    is_in_default_run: false,
    uses_peak_rates: true,
    is_size_dependent: true,
    value_legend: Some("kernel / frame"),
    get_scale_group: |_| 0,
};

/// The command-line options. An empty list selects the defaults.
#[derive(Clone, Debug, Default)]
pub struct FilterOptions {
    pub filter_kinds: Vec<FilterKind>,
    pub image_sizes: Vec<ImageSize>,
    pub memory_paths: Vec<MemoryPath>,
}

/// Creates a task for each combination of filter and size.
pub fn plan_tasks(options: &FilterOptions) -> Vec<FilterTask> {
    let sizes = deduplicate_or_default(&options.image_sizes, &ImageSize::DEFAULT_SIZES);
    let paths = deduplicate_or_default(&options.memory_paths, &MemoryPath::ALL);
    let mut tasks = Vec::new();
    for filter in deduplicate_or_default(&options.filter_kinds, &FilterKind::ALL) {
        for &size in &sizes {
            tasks.push(FilterTask {
                filter_kind: filter,
                image_size: size,
                memory_paths: paths.clone(),
            });
        }
    }
    tasks
}

fn deduplicate_or_default<T: Copy + PartialEq>(requested: &[T], defaults: &[T]) -> Vec<T> {
    let mut unique = Vec::new();
    for value in requested {
        if !unique.contains(value) {
            unique.push(*value);
        }
    }
    if unique.is_empty() {
        defaults.to_vec()
    } else {
        unique
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FilterOptionError {
    #[error("unknown value `{name}`; {}", crate::text::format_choices(.name, .choices))]
    UnknownName { name: String, choices: Vec<String> },
    #[error(
        "expected 1080p, 4k or WIDTHxHEIGHT with sides up to {} and a width that is a \
         multiple of {}, got `{input}`",
        image::MAX_SIDE_LENGTH,
        image::WIDTH_ALIGNMENT
    )]
    InvalidSize { input: String },
}

/// The candidate whose display name equals `name`, ignoring case.
fn find_by_name<T: Copy + ToString>(name: &str, candidates: &[T]) -> Result<T, FilterOptionError> {
    let choices: Vec<String> = candidates.iter().map(T::to_string).collect();
    match choices
        .iter()
        .position(|choice| choice.eq_ignore_ascii_case(name))
    {
        Some(index) => Ok(candidates[index]),
        None => Err(FilterOptionError::UnknownName {
            name: name.into(),
            choices,
        }),
    }
}

/// One filter at one size.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FilterTask {
    #[serde(rename = "filter")]
    pub(super) filter_kind: FilterKind,
    #[serde(rename = "size")]
    pub(super) image_size: ImageSize,
    #[serde(rename = "paths")]
    pub(super) memory_paths: Vec<MemoryPath>,
}

impl FilterTask {
    pub fn subject(&self) -> String {
        format!("{}-{}", self.filter_kind, self.image_size)
    }

    /// Reports a score for each path.
    pub fn run(&self, session: &mut Session) -> Result<(), Failure> {
        run::run_task(session, self)
    }
}
