//! The race check that follows a spec's timings.
//!
//! Outputs cannot rule out a data race: a CPU driver runs a work-group's work-items in order, and a
//! busy machine runs the work-groups in order too.

use std::path::Path;

use serde_json::Value;

use super::{CheckController, CheckState, Checks, VersionCheck, reject_passing_runs};
use crate::check::{CheckReport, CheckScope};
use crate::outcome::Outcome;
use crate::profile::watched_spec::WatchedSpec;
use crate::styled::{StyledSpan, TextStyle};

impl Checks {
    fn get_race_check(&self, profile: &WatchedSpec) -> Option<&CheckState> {
        let check = self.race_checks.get(&profile.path)?;
        profile.is_current(&check.version).then_some(&check.state)
    }

    /// `None` if there is no race check, or if the rejected runs already show its error.
    pub fn format_race_check(&self, profile: &WatchedSpec) -> Option<StyledSpan> {
        let report = match self.get_race_check(profile)? {
            CheckState::Running(_) => {
                return Some(StyledSpan::new("checking for data races…", TextStyle::Dim));
            }
            CheckState::Finished(report) => report,
        };
        let (text, style) = match (&report.failure, report.skipped_checks.first()) {
            (Some(failure), _) if failure.outcome == Outcome::Wrong => {
                if !report.has_only_original_errors {
                    return None;
                }
                let warning = format!(
                    "warning: Oclgrind finds an error that the kernel had when captured: {failure}"
                );
                (warning, TextStyle::Warning)
            }
            (Some(failure), _) => (
                format!("not checked for data races: {failure}"),
                TextStyle::Warning,
            ),
            (None, Some(omission)) => (format!("not checked: {omission}"), TextStyle::Warning),
            (None, None) => (
                format!("no data races in {}", report.coverage.format_groups()),
                TextStyle::Dim,
            ),
        };
        Some(StyledSpan::new(text, style))
    }

    pub fn race_check_to_json(&self, profile: &WatchedSpec) -> Value {
        match self.get_race_check(profile) {
            Some(CheckState::Finished(report)) => report.coverage_to_json().into(),
            _ => Value::Null,
        }
    }
}

impl CheckController<'_> {
    /// Applies the current version's finished checks to its runs.
    pub(super) fn apply_finished_checks(&mut self, path: &Path) {
        let profile = self.profiles.get_or_insert_spec(path);
        if let Some(CheckState::Finished(report)) = self.state.get_check(profile) {
            reject_passing_runs(profile, report);
        }
        // Released programs often have a benign race, which must not hide the outputs' comparison.
        if let Some(CheckState::Finished(report)) = self.state.get_race_check(profile)
            && !report.has_only_original_errors
        {
            reject_passing_runs(profile, report);
        }
    }

    /// Does nothing until the current version's last run has ended.
    pub(super) fn start_race_check(&mut self, path: &Path) {
        let profile = self.profiles.get_or_insert_spec(path);
        let has_passing_run = (profile.device_runs.keys())
            .any(|key| matches!(profile.get_measurement(*key), Some(Ok(_))));
        if self.state.is_race_check_enabled
            && has_passing_run
            && self.state.get_check(profile).is_none()
            && self.state.get_race_check(profile).is_none()
            && !profile.device_runs.values().any(|run| run.is_pending())
            && let Ok(version) = profile.current_version.clone()
        {
            let check = self
                .spawn_check(path, version.clone(), CheckScope::Races)
                .unwrap_or_else(|_| VersionCheck {
                    version,
                    state: CheckState::Finished(Box::new(CheckReport {
                        skipped_checks: vec!["data races, since Oclgrind is not installed".into()],
                        ..Default::default()
                    })),
                });
            self.state.race_checks.insert(path.into(), check);
        }
    }
}
