//! Finds the driver versions between which a build, a result, a timing or a command changed. See
//! `docs/bisect.md`.
//!
//! A [`Bisection`] holds the observations, and decides the next step. `state` runs each step as a
//! task, and installs versions through the installer.

mod change;
mod installation;
mod json;
mod pair;
pub mod report;
mod selection;
pub mod state;
pub mod task;
#[cfg(test)]
mod tests;
mod version;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

pub use change::{Change, ChangeKind, Direction};
pub use selection::list_series;
pub use version::{Attempt, Version};

use crate::compare::error::CompareError;
use crate::compare::kernels::KernelLoadError;
use crate::devices::{DeviceKey, UnmatchedSelectorError};
use crate::installer::conda::Release;
use crate::outcome::Outcome;
use pair::PairResult;

pub const DEFAULT_MIN_ATTEMPT_COUNT: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum BisectError {
    #[error(transparent)]
    Selector(#[from] UnmatchedSelectorError),
    #[error(
        "bisect needs at least 2 versions of one driver, got {0}; add one with \
         `clscope drivers install` or --driver"
    )]
    TooFewVersions(String),
    #[error(
        "the selector matches more than one driver or device ({0}); bisect needs the versions of one"
    )]
    SeveralSeries(String),
    #[error(transparent)]
    Kernel(#[from] KernelLoadError),
    #[error(transparent)]
    Command(#[from] CompareError),
    /// clscope or the machine failed, which says nothing about a version.
    #[error("{0}")]
    Host(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    /// A kernel file or a spec.
    File(PathBuf),
    Command(Vec<OsString>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SubjectKind {
    Build,
    Spec,
    Command,
}

impl Subject {
    pub fn get_kind(&self) -> SubjectKind {
        match self {
            Self::File(path) if crate::profile::spec::is_spec_path(path) => SubjectKind::Spec,
            Self::File(_) => SubjectKind::Build,
            Self::Command(_) => SubjectKind::Command,
        }
    }

    pub fn format_name(&self) -> String {
        match self {
            Self::File(path) => crate::compare::kernels::format_subject(path),
            Self::Command(args) => {
                Vec::from_iter(args.iter().map(crate::devices::quote_for_shell)).join(" ")
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InstallPolicy {
    /// Does not use the network.
    Never,
    Prompt,
    Always,
}

#[derive(Clone, Debug)]
pub struct BisectOptions {
    pub subject: Subject,
    pub device_selectors: Vec<String>,
    pub install_policy: InstallPolicy,
    /// Also installs the versions between two that behave the same.
    pub is_exhaustive: bool,
    pub min_attempt_count: usize,
    /// `None` times a spec or a command unless an outcome changes.
    pub is_timed: Option<bool>,
    /// For the timing of each pair of versions.
    pub time_budget: std::time::Duration,
    /// Whether the commands of a spec may run.
    pub allows_commands: bool,
}

impl BisectOptions {
    pub fn new(subject: Subject, device_selectors: Vec<String>) -> Self {
        Self {
            subject,
            device_selectors,
            install_policy: InstallPolicy::Prompt,
            is_exhaustive: false,
            min_attempt_count: DEFAULT_MIN_ATTEMPT_COUNT,
            is_timed: None,
            time_budget: crate::compare::task::DEFAULT_TIME_BUDGET,
            allows_commands: false,
        }
    }
}

/// Indices refer to [`Bisection::versions`].
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// One attempt on each of these versions.
    Attempt(Vec<usize>),
    ComparePair([usize; 2]),
}

pub struct Bisection {
    pub options: BisectOptions,
    /// Oldest first.
    pub versions: Vec<Version>,
    /// The family's versions on conda-forge, oldest first, once they are known.
    pub releases: Vec<Release>,
    /// The ids of the drivers that this bisection installed.
    pub installed_ids: Vec<String>,
    /// Why no versions in between were installed.
    pub note: Option<String>,
    pub is_complete: bool,
    pair_results: HashMap<[DeviceKey; 2], PairResult>,
}

impl Bisection {
    pub fn new(options: BisectOptions, versions: Vec<Version>) -> Self {
        Self {
            options,
            versions,
            releases: Vec::new(),
            installed_ids: Vec::new(),
            note: None,
            is_complete: false,
            pair_results: HashMap::new(),
        }
    }

    /// The adjacent pairs among the tested versions whose outcome satisfies `is_included`.
    fn list_pairs(&self, is_included: fn(Outcome) -> bool) -> Vec<[usize; 2]> {
        let is_listed =
            |index: &usize| self.versions[*index].get_outcome().is_some_and(is_included);
        let indices = Vec::from_iter((0..self.versions.len()).filter(is_listed));
        indices.array_windows().copied().collect()
    }

    fn get_pair_key(&self, pair: [usize; 2]) -> Option<[DeviceKey; 2]> {
        let [before, after] = pair.map(|index| self.versions[index].device.as_ref().ok());
        Some([before?.key, after?.key])
    }

    fn get_pair_result(&self, pair: [usize; 2]) -> Option<&PairResult> {
        self.pair_results.get(&self.get_pair_key(pair)?)
    }

    /// Versions differ in build time and launch overhead, which would hide a change of outcome.
    fn is_timed(&self) -> bool {
        self.options.is_timed.unwrap_or_else(|| {
            self.options.subject.get_kind() != SubjectKind::Build
                && self.list_outcome_changes().is_empty()
        })
    }

    /// `None` once the installed versions have been tested and compared.
    fn find_next_step(&self) -> Option<Step> {
        let indices = self.list_pending_attempts();
        if !indices.is_empty() {
            return Some(Step::Attempt(indices));
        }
        let is_timed = self.is_timed();
        let kind = self.options.subject.get_kind();
        let mut pairs = Vec::new();
        if is_timed || kind != SubjectKind::Build {
            pairs = self.list_pairs(|outcome| outcome == Outcome::Ok);
        }
        if kind == SubjectKind::Command {
            // The comparison of programs explains a failure. It must not wait for a hang.
            let can_finish = |index: &usize| !self.versions[*index].has_exceeded_limit();
            pairs.extend(
                self.list_outcome_changes()
                    .into_iter()
                    .filter(|pair| pair.iter().all(can_finish)),
            );
        }
        let is_pending = |pair: &[usize; 2]| {
            self.get_pair_result(*pair)
                .is_none_or(|result| is_timed && !result.is_timed)
        };
        pairs.into_iter().find(is_pending).map(Step::ComparePair)
    }

    /// The releases between two versions that are neither tested nor skipped.
    pub fn list_untested_releases(&self, [before, after]: [usize; 2]) -> Vec<&Release> {
        let is_untested = |release: &&Release| {
            self.versions[before].compare_with_release(release).is_lt()
                && self.versions[after].compare_with_release(release).is_gt()
                && self
                    .versions
                    .iter()
                    .all(|version| !version.is_release(release))
        };
        self.releases.iter().filter(is_untested).collect()
    }

    /// The median release of the range that is most worth narrowing: one with a change, or while
    /// there is no change, any. Equal behaviour at both ends does not exclude two changes inside.
    fn select_release(&self) -> Option<&Release> {
        let changes = Vec::from_iter(
            self.list_changes()
                .iter()
                .map(|change| change.version_indices),
        );
        let mut groups = vec![changes];
        if groups[0].is_empty() || self.options.is_exhaustive {
            groups.push(self.list_pairs(|_| true));
        }
        groups.into_iter().find_map(|ranges| {
            let candidates = ranges
                .into_iter()
                .map(|range| self.list_untested_releases(range));
            let releases = candidates.max_by_key(Vec::len)?;
            releases.get(releases.len() / 2).copied()
        })
    }

    /// Whether a version fails, or a result or a timing got worse or differs.
    pub fn has_failure(&self) -> bool {
        let mut outcomes = self.versions.iter().filter_map(Version::get_outcome);
        outcomes.any(Outcome::is_failure)
            || self
                .list_changes()
                .iter()
                .any(|change| change.direction != Direction::Better)
    }
}
