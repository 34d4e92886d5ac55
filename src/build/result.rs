//! A finished build.

use std::sync::Arc;

use super::{
    BuildArtifact, CompilerOutput, Diagnostic, DiagnosticSeverity, MissingFeature, Source,
};
use crate::outcome::{Outcome, Phase};
use crate::runtime::{JobActivity, JobResult};
use crate::stacks::StackProfile;
use crate::text;

pub const NO_OPTIMIZATION_FLAG: &str = "-cl-opt-disable";

#[derive(Clone, Debug)]
pub struct BuildResult {
    pub source: Arc<Source>,
    pub job_result: JobResult,
    pub compiler_output: CompilerOutput,
    /// Present if the build succeeded.
    pub artifact: Option<BuildArtifact>,
    pub missing_feature: Option<MissingFeature>,
    /// The compiler's activity when it was killed.
    pub compiler_activity: Option<JobActivity>,
    /// Present if the build was slow or crashed.
    pub stack_profile: Option<Arc<StackProfile>>,
    pub retry_status: Option<RetryStatus>,
}

/// The state of the retry without optimization that follows a hang or crash.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RetryStatus {
    Running,
    Finished {
        outcome: Outcome,
        build_seconds: f64,
    },
}

impl BuildResult {
    pub fn outcome(&self) -> Outcome {
        self.job_result.outcome()
    }

    /// A cancelled build has not failed.
    pub fn has_failed(&self) -> bool {
        self.outcome().is_failure() && self.outcome() != Outcome::Cancelled
    }

    pub fn build_seconds(&self) -> f64 {
        let launch_seconds = self
            .artifact
            .as_ref()
            .and_then(|artifact| artifact.launch_seconds);
        self.job_result.build_time.as_secs_f64() + launch_seconds.unwrap_or(0.0)
    }

    /// Returns the first error diagnostic of a failed build.
    pub fn find_first_error(&self) -> Option<&Diagnostic> {
        if self.outcome() != Outcome::Failed {
            return None;
        }
        self.filter_diagnostics(DiagnosticSeverity::Error).next()
    }

    fn filter_diagnostics(
        &self,
        severity: DiagnosticSeverity,
    ) -> impl Iterator<Item = &Diagnostic> {
        self.compiler_output
            .diagnostics
            .iter()
            .filter(move |diagnostic| diagnostic.severity == severity)
    }

    /// Formats the failure in one line. Empty for a success.
    pub fn format_message(&self) -> String {
        match (
            self.outcome(),
            self.find_first_error(),
            self.compiler_activity,
        ) {
            (_, Some(error), _) => error.message.clone(),
            (Outcome::TimedOut | Outcome::OutOfMemory, _, Some(activity)) => {
                format!("{}; compiler {activity}", self.job_result.message())
            }
            _ => self.job_result.message().into(),
        }
    }

    /// Formats the outcome briefly, such as "2 errors".
    pub fn format_headline(&self) -> String {
        let error_count = self.filter_diagnostics(DiagnosticSeverity::Error).count();
        let warning_count = self.filter_diagnostics(DiagnosticSeverity::Warning).count();
        let success = match self
            .artifact
            .as_ref()
            .and_then(|artifact| artifact.launch_seconds)
        {
            Some(_) => "built and launched",
            None => "built",
        };
        match self.outcome() {
            Outcome::Ok if warning_count > 0 => {
                format!(
                    "{success}, {}",
                    text::format_count(warning_count, "warning")
                )
            }
            Outcome::Ok => success.into(),
            Outcome::Failed if error_count > 0 => text::format_count(error_count, "error"),
            _ if self.job_result.host_error.is_some() => "not built".into(),
            outcome => outcome.to_string(),
        }
    }

    /// Whether the compiler hung, crashed or ran out of memory, instead of rejecting the source.
    pub fn is_compiler_fault(&self) -> bool {
        (self.job_result.phase.is_build() || self.job_result.phase == Phase::FirstLaunch)
            && matches!(
                self.outcome(),
                Outcome::TimedOut | Outcome::Crashed | Outcome::OutOfMemory
            )
    }

    /// The stacks of a build that did not end with the compiler's own result.
    pub fn get_fault_profile(&self) -> Option<&StackProfile> {
        let is_complete = matches!(self.outcome(), Outcome::Ok | Outcome::Failed);
        self.stack_profile.as_deref().filter(|_| !is_complete)
    }

    /// Returns the last lines of the log and the driver's output, for a failure without
    /// diagnostics.
    pub fn get_output_tail(&self, line_count: usize) -> Vec<&str> {
        let lines = self
            .compiler_output
            .log
            .lines()
            .chain(self.job_result.captured_output.lines());
        let mut tail: Vec<&str> = lines
            .rev()
            .filter(|line| !line.trim().is_empty())
            .take(line_count)
            .collect();
        tail.reverse();
        tail
    }

    /// Describes the state of the retry.
    pub fn describe_retry(&self) -> Option<String> {
        Some(match self.retry_status? {
            RetryStatus::Running => format!("Retrying with {NO_OPTIMIZATION_FLAG}…"),
            RetryStatus::Finished {
                outcome: Outcome::Ok,
                build_seconds: seconds,
            } => {
                format!(
                    "Retry with {NO_OPTIMIZATION_FLAG} succeeded in {}.",
                    text::format_seconds(seconds)
                )
            }
            RetryStatus::Finished {
                outcome: Outcome::Cancelled,
                ..
            } => return None,
            RetryStatus::Finished {
                outcome,
                build_seconds: seconds,
            } => {
                format!(
                    "Retry with {NO_OPTIMIZATION_FLAG} failed: {outcome} after {}.",
                    text::format_seconds(seconds)
                )
            }
        })
    }
}
