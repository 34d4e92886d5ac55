//! One watched file and its builds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::result::BuildResult;
use super::sampling::BuildStacks;
use super::{BuildArtifact, CompilerOutput, Source, SourceError};
use crate::devices::DeviceKey;
use crate::measure::compute_quantile;
use crate::outcome::Outcome;
use crate::runtime::{JobActivity, JobId, JobProgress};
use crate::stacks::StackProfile;
use crate::{text, yaml};

const MAX_DURATION_COUNT: usize = 60;

/// A device and an option set. Each has one pane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BuildColumn {
    pub device_key: DeviceKey,
    pub option_set_index: usize,
}

/// The build state of one file in one column.
#[derive(Debug, Default)]
pub struct FileBuild {
    /// Present while a job is queued or running.
    pub(super) pending_build: Option<PendingBuild>,
    /// Present while a job is running.
    pub progress: Option<JobProgress>,
    /// The latest finished build. A newer one may be pending.
    pub result: Option<BuildResult>,
    /// The artifact of the last successful build before `result`.
    pub previous_artifact: Option<BuildArtifact>,
    /// The last two distinct sources that were built successfully, oldest first.
    pub built_sources: Vec<Arc<Source>>,
    /// The durations of recent successful builds in seconds, oldest first.
    pub durations_seconds: Vec<f64>,
}

#[derive(Debug)]
pub(super) struct PendingBuild {
    pub job_id: JobId,
    pub source: Arc<Source>,
    pub is_retry: bool,
    pub compiler_output: CompilerOutput,
    pub artifact: Option<BuildArtifact>,
    pub stacks: BuildStacks,
}

impl FileBuild {
    /// Whether a build of the latest version is queued or running, excluding a retry.
    pub fn is_pending(&self) -> bool {
        self.pending_build
            .as_ref()
            .is_some_and(|pending| !pending.is_retry)
    }

    /// The result for the latest version of the file.
    pub fn current_result(&self) -> Option<&BuildResult> {
        if self.is_pending() {
            None
        } else {
            self.result.as_ref()
        }
    }

    /// The stacks of the latest version's build, running or finished.
    pub fn get_stack_profile(&self) -> Option<&Arc<StackProfile>> {
        match self.current_result() {
            Some(result) => result.stack_profile.as_ref(),
            None => self.pending_build.as_ref()?.stacks.stack_profile.as_ref(),
        }
    }

    /// Computes the median duration of the recent successful builds.
    pub fn compute_median_seconds(&self) -> Option<f64> {
        (!self.durations_seconds.is_empty()).then(|| compute_quantile(&self.durations_seconds, 0.5))
    }

    /// Replaces the result, and retains its duration and the previous artifact for comparison.
    pub(super) fn store_result(&mut self, result: BuildResult) -> &mut BuildResult {
        if result.outcome() == Outcome::Ok {
            self.built_sources.retain(|source| *source != result.source);
            self.built_sources.push(result.source.clone());
            self.built_sources
                .drain(..self.built_sources.len().saturating_sub(2));
            self.durations_seconds.push(result.build_seconds());
            self.durations_seconds.drain(
                ..self
                    .durations_seconds
                    .len()
                    .saturating_sub(MAX_DURATION_COUNT),
            );
        }
        if let Some(artifact) = self.result.take().and_then(|previous| previous.artifact) {
            self.previous_artifact = Some(BuildArtifact {
                binary_text: None,
                ..artifact
            });
        }
        self.result.insert(result)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum SourceLoadError {
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Spec(#[from] yaml::YamlError),
}

/// A file's source for each option set.
pub type LoadedSources = Result<Vec<Arc<Source>>, SourceLoadError>;

#[derive(Debug)]
pub struct WatchedFile {
    pub sources: LoadedSources,
    pub read_at: Instant,
    /// The number of times that the file has been read.
    pub version_number: u64,
    pub builds: BTreeMap<BuildColumn, FileBuild>,
}

impl WatchedFile {
    pub fn is_busy(&self) -> bool {
        self.builds
            .values()
            .any(|build| build.pending_build.is_some())
    }

    /// Whether a worker is running one of the file's builds.
    pub fn is_building(&self) -> bool {
        self.builds.values().any(|build| build.progress.is_some())
    }

    /// Whether the file has pending builds, none of which has started.
    pub fn is_queued(&self) -> bool {
        self.is_busy() && !self.is_building()
    }

    pub fn has_failure(&self) -> bool {
        let mut results = self.builds.values().filter_map(FileBuild::current_result);
        self.sources.is_err() || results.any(BuildResult::has_failed)
    }

    /// Like [`Self::has_failure`], but a failure counts until its rebuild has finished.
    pub fn has_unresolved_failure(&self) -> bool {
        let mut results = self.builds.values().flat_map(|build| &build.result);
        self.sources.is_err() || results.any(BuildResult::has_failed)
    }

    /// Classifies a running build as slow or hung, from the compiler's activity and the durations
    /// of previous builds and of other devices. Returns `None` until the activity has been
    /// measured.
    pub fn describe_running_build(&self, column: BuildColumn) -> Option<String> {
        let build = self.builds.get(&column)?;
        let progress = build
            .progress
            .as_ref()
            .filter(|progress| progress.status.phase.is_build())?;
        let elapsed = progress.status.elapsed.as_secs_f64();
        let activity = progress.classify_activity()?;
        let other_builds = self
            .builds
            .iter()
            .filter(|(other, _)| other.option_set_index == column.option_set_index);
        let other_durations: Vec<f64> = other_builds
            .filter_map(|(_, build)| build.current_result())
            .filter(|result| result.artifact.is_some())
            .map(BuildResult::build_seconds)
            .collect();
        let max_other_seconds = other_durations.iter().copied().reduce(f64::max);
        let median_seconds = build.compute_median_seconds();
        // A first build can take seconds just to load the compiler, so a small multiple means
        // little.
        let is_overdue = median_seconds
            .or(max_other_seconds)
            .is_some_and(|expected| elapsed > (10.0 * expected).max(5.0));
        let is_hung =
            is_overdue || activity == JobActivity::Blocked || progress.has_runaway_growth();
        let classification = if is_hung { "Likely hung" } else { "Slow" };
        let mut parts = vec![format!("{classification}: {activity}")];
        if let Some(median_seconds) = median_seconds
            && elapsed > 2.0 * median_seconds
        {
            parts.push(format!(
                "{:.0}× the median build time of {}",
                elapsed / median_seconds,
                text::format_seconds(median_seconds)
            ));
        }
        if let Some(max_other_seconds) = max_other_seconds {
            parts.push(format!(
                "{} built this file within {}",
                text::format_count(other_durations.len(), "other device"),
                text::format_seconds(max_other_seconds)
            ));
        }
        Some(parts.join("; "))
    }
}
