//! The result of a check, as both front ends show it.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use crate::build::Diagnostic;
use crate::outcome::{Failure, Outcome};
use crate::profile::report::format_error_map;
use crate::profile::run::simulator_log::{SimulatorError, SimulatorErrorKind, summarize_errors};
use crate::styled::{StyledLine, StyledSpan, TextLayout, TextStyle};
use crate::text;
use crate::verify::Verification;

/// Work-groups, summed over the steps.
#[derive(Clone, Copy, Debug, Default)]
pub struct WorkGroupCoverage {
    pub simulated_group_count: usize,
    pub total_group_count: usize,
    /// Whether later steps were skipped.
    pub is_truncated: bool,
}

impl WorkGroupCoverage {
    pub fn is_complete(&self) -> bool {
        self.simulated_group_count == self.total_group_count && !self.is_truncated
    }

    /// Such as "2 of 64 work-groups".
    pub fn format_groups(&self) -> String {
        let total = text::format_count(self.total_group_count, "work-group");
        if self.simulated_group_count == self.total_group_count {
            total
        } else {
            format!("{} of {total}", self.simulated_group_count)
        }
    }

    pub(super) fn add_step(&mut self, step: Self) {
        self.simulated_group_count += step.simulated_group_count;
        self.total_group_count = self
            .total_group_count
            .saturating_add(step.total_group_count);
    }
}

#[derive(Clone, Debug, Default)]
pub struct CheckReport {
    /// `wrong` if the kernel has an error. Any other outcome means that it could not be checked.
    pub failure: Option<Failure>,
    pub diagnostics: Vec<Diagnostic>,
    /// Whether every error is the use of an uninitialized value.
    pub has_only_uninitialized_values: bool,
    /// Whether a captured kernel had every error before it was edited.
    pub has_only_original_errors: bool,
    pub coverage: WorkGroupCoverage,
    /// What the check skipped, each with the reason.
    pub skipped_checks: Vec<String>,
    /// `None` unless the outputs were compared with `expect`, and passed.
    pub verification: Option<Verification>,
    pub error_map: Vec<String>,
}

impl CheckReport {
    pub fn outcome(&self) -> Outcome {
        self.failure
            .as_ref()
            .map_or(Outcome::Ok, |failure| failure.outcome)
    }

    /// Whether `original` has an error on each line that has one here. Lines are compared by their
    /// text, since an edit moves them.
    pub fn has_only_errors_of(&self, original: &Self) -> bool {
        fn list_error_lines(report: &CheckReport) -> HashSet<Option<&str>> {
            let locations = report.diagnostics.iter().map(|error| &error.location);
            locations
                .map(|location| Some(location.as_ref()?.source_excerpt.as_ref()?.trim()))
                .collect()
        }
        original.outcome() == Outcome::Wrong
            && (self.has_only_uninitialized_values || !original.has_only_uninitialized_values)
            && list_error_lines(self).is_subset(&list_error_lines(original))
    }

    /// Only a check that skipped nothing gets a tick.
    pub fn status_symbol(&self) -> &'static str {
        if self.failure.is_none() && !self.skipped_checks.is_empty() {
            "○"
        } else {
            self.outcome().symbol()
        }
    }

    pub fn format_summary(&self) -> String {
        match &self.failure {
            Some(failure) => format!("{}: {failure}", failure.outcome),
            None => format!("no errors in {}", self.coverage.format_groups()),
        }
    }

    pub fn format_headline(&self) -> StyledSpan {
        let summary = format!("{} {}", self.status_symbol(), self.format_summary());
        StyledSpan::new(summary, TextStyle::from_outcome(self.outcome()))
    }

    /// The notes and the error map.
    pub fn format_details(&self, layout: TextLayout) -> Vec<StyledLine> {
        let notes = self
            .list_notes()
            .flat_map(|note| layout.wrap_text(&note, TextStyle::Dim));
        notes
            .chain(format_error_map(&self.error_map, layout))
            .collect()
    }

    /// The verification of the outputs, and each omission.
    pub fn list_notes(&self) -> impl Iterator<Item = String> {
        let verification = self
            .verification
            .iter()
            .map(|verification| format!("outputs {verification}"));
        verification.chain(
            self.skipped_checks
                .iter()
                .map(|omission| format!("not checked: {omission}")),
        )
    }

    pub fn to_json(&self) -> Value {
        let mut object = Verification::to_json(self.verification.as_ref());
        object.extend(self.coverage_to_json());
        object.extend([
            (
                "diagnostics".into(),
                self.diagnostics.iter().map(Diagnostic::to_json).collect(),
            ),
            ("error_map".into(), json!(self.error_map)),
        ]);
        object.into()
    }

    /// The outcome, and what it covers.
    pub(super) fn coverage_to_json(&self) -> Map<String, Value> {
        let message = self.failure.as_ref().map_or("", |failure| &failure.message);
        Map::from_iter([
            ("outcome".into(), json!(self.outcome())),
            ("message".into(), json!(message)),
            (
                "simulated_work_groups".into(),
                json!(self.coverage.simulated_group_count),
            ),
            ("work_groups".into(), json!(self.coverage.total_group_count)),
            ("not_checked".into(), json!(self.skipped_checks)),
        ])
    }

    /// Merges the errors of two passes. On the same source line, those of `preferred` are kept.
    pub(super) fn set_errors(
        &mut self,
        preferred: Vec<SimulatorError>,
        mut others: Vec<SimulatorError>,
    ) {
        fn get_line(error: &SimulatorError) -> Option<(&str, u32)> {
            let location = error.diagnostic.location.as_ref()?;
            Some((&location.file, location.line))
        }
        let is_uninitialized =
            |error: &SimulatorError| matches!(error.kind, SimulatorErrorKind::Uninitialized(_));
        others.retain(|other| {
            !preferred
                .iter()
                .any(|error| error.kind == other.kind && get_line(error) == get_line(other))
        });
        let mut errors = [preferred, others].concat();
        // Oclgrind treats the result of an invalid read as uninitialized, so those reports are
        // redundant.
        if errors
            .iter()
            .any(|error| error.kind == SimulatorErrorKind::InvalidRead)
        {
            errors.retain(|error| !is_uninitialized(error));
        }
        // A data race can cause them too, so it is listed first.
        errors.sort_by_key(is_uninitialized);
        self.has_only_uninitialized_values = errors.iter().all(is_uninitialized);
        self.diagnostics = errors.into_iter().map(|error| error.diagnostic).collect();
    }

    pub fn summarize_errors(&self) -> Option<Failure> {
        summarize_errors(&self.diagnostics)
    }
}
