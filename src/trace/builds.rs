//! One traced build on one device, and its status.

use std::sync::Arc;

use super::wire::{BuildStep, CompileStage, ProgramOrigin};
use super::{ProgramExit, SavedSource, TracedSourceError};
use crate::build::{CompilerOutput, Diagnostic, DiagnosticSeverity};
use crate::outcome::{Outcome, Phase};
use crate::{opencl, text};

/// Timestamps are seconds since the traced program started.
#[derive(Clone, Debug)]
pub struct TracedBuild {
    /// The name of its first kernel, or else of its origin.
    pub title: String,
    pub build_step: BuildStep,
    pub program_origin: ProgramOrigin,
    pub source_hash: u64,
    pub build_options: String,
    pub process_id: u64,
    /// An index into the recording's devices.
    pub device_index: Option<usize>,
    pub saved_source: Result<SavedSource, TracedSourceError>,
    pub started_at: f64,
    /// The driver's status code and the duration in seconds, once the build call has completed.
    pub status_and_duration: Option<(i32, f64)>,
    /// The time spent generating code and creating kernels after the build call.
    pub deferred_seconds: f64,
    pub compiler_output: Arc<CompilerOutput>,
    /// The deferred stage that the program is blocked on.
    pub active_stage: Option<ActiveStage>,
    pub interruption: Option<BuildInterruption>,
    /// Present if the build was slow.
    pub stack_profile: Option<Arc<crate::stacks::StackProfile>>,
}

#[derive(Clone, Debug)]
pub struct ActiveStage {
    pub compile_stage: CompileStage,
    pub started_at: f64,
}

/// The end of a build that did not complete.
#[derive(Clone, Debug)]
pub struct BuildInterruption {
    pub interrupted_at: f64,
    pub reason: InterruptionReason,
}

#[derive(Clone, Debug)]
pub enum InterruptionReason {
    /// With the exit status, if it is known.
    ProcessExited(Option<ProgramExit>),
    /// The process outlived the traced command.
    TraceEnded,
}

/// The state of a build at one instant.
pub struct TracedBuildStatus {
    /// `None` while the build runs.
    pub outcome: Option<Outcome>,
    pub phase: Phase,
    pub duration_seconds: f64,
    /// A short summary, such as "2 errors".
    pub headline: String,
    /// A one-line error message. Empty on success.
    pub error_message: String,
}

impl InterruptionReason {
    fn is_crash(&self) -> bool {
        match self {
            Self::ProcessExited(exit) => !exit.as_ref().is_some_and(ProgramExit::is_orderly),
            Self::TraceEnded => false,
        }
    }
}

impl std::fmt::Display for InterruptionReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::ProcessExited(Some(exit)) => {
                write!(f, "the process ended with {}", exit.description)
            }
            Self::ProcessExited(None) => write!(f, "the process ended"),
            Self::TraceEnded => write!(f, "the trace ended"),
        }
    }
}

impl TracedBuild {
    pub fn is_running(&self) -> bool {
        self.interruption.is_none()
            && (self.status_and_duration.is_none() || self.active_stage.is_some())
    }

    pub fn has_failed(&self) -> bool {
        self.interruption.is_some() || self.status_and_duration.is_some_and(|(code, _)| code != 0)
    }

    pub fn step_name(&self) -> &'static str {
        match self.build_step {
            BuildStep::Build => "build",
            BuildStep::Compile => "compile",
            BuildStep::Link => "link",
        }
    }

    pub fn origin_name(&self) -> &'static str {
        get_origin_name(self.program_origin)
    }

    /// For example "saxpy", "saxpy (compile)" or "saxpy (binary)".
    pub fn format_subject(&self) -> String {
        let qualifier = match (self.build_step, self.program_origin) {
            (BuildStep::Build, ProgramOrigin::Source) => return self.title.clone(),
            (BuildStep::Build, _) => self.origin_name(),
            _ => self.step_name(),
        };
        if qualifier == self.title {
            self.title.clone()
        } else {
            format!("{} ({qualifier})", self.title)
        }
    }

    /// A build without a kernel name from its source takes the name of the first kernel launched.
    pub(super) fn set_fallback_title(&mut self, kernel_name: &str) {
        if self.title == self.origin_name() {
            self.title = kernel_name.into();
        }
    }

    pub fn filter_diagnostics(
        &self,
        severity: DiagnosticSeverity,
    ) -> impl Iterator<Item = &Diagnostic> {
        let diagnostics = self.compiler_output.diagnostics.iter();
        diagnostics.filter(move |diagnostic| diagnostic.severity == severity)
    }

    /// A build that was terminated after `timeout_seconds` counts as timed out.
    pub(super) fn get_status(&self, now: f64, timeout_seconds: f64) -> TracedBuildStatus {
        let (phase, activity) = self.describe_phase();
        let mut status = TracedBuildStatus {
            outcome: None,
            phase,
            duration_seconds: self.compute_duration_seconds(now),
            headline: activity,
            error_message: String::new(),
        };
        if self.is_running() {
            return status;
        }
        if let Some(BuildInterruption { reason: cause, .. }) = &self.interruption {
            let outcome = if cause.is_crash() {
                Outcome::Crashed
            } else if status.duration_seconds >= timeout_seconds {
                Outcome::TimedOut
            } else {
                Outcome::Cancelled
            };
            status.outcome = Some(outcome);
            status.error_message = format!("{cause} while {}", status.headline);
            status.headline = outcome.to_string();
        } else if let Some((code, _)) = self.status_and_duration
            && code != 0
        {
            status.outcome = Some(Outcome::Failed);
            status.headline = match self.filter_diagnostics(DiagnosticSeverity::Error).count() {
                0 => Outcome::Failed.to_string(),
                error_count => text::format_count(error_count, "error"),
            };
            status.error_message = match self.filter_diagnostics(DiagnosticSeverity::Error).next() {
                Some(error) => error.message.clone(),
                None => opencl::format_error_code(code),
            };
        } else {
            status.outcome = Some(Outcome::Ok);
            status.headline = match self.filter_diagnostics(DiagnosticSeverity::Warning).count() {
                0 => "built".into(),
                warning_count => format!("built, {}", text::format_count(warning_count, "warning")),
            };
        }
        status
    }

    fn describe_phase(&self) -> (Phase, String) {
        let phase = match self
            .active_stage
            .as_ref()
            .map(|active| &active.compile_stage)
        {
            None if self.build_step == BuildStep::Link => {
                return (Phase::Compile, "linking".into());
            }
            None => Phase::Compile,
            Some(CompileStage::GenerateCode) => Phase::GenerateCode,
            Some(CompileStage::CreateKernels) => Phase::CreateKernels,
            Some(CompileStage::FirstLaunch { kernel }) => {
                return (Phase::FirstLaunch, format!("launching kernel {kernel}"));
            }
        };
        (phase, phase.to_string())
    }

    /// The duration of the build call and of all deferred stages up to `now`.
    fn compute_duration_seconds(&self, now: f64) -> f64 {
        let end = self
            .interruption
            .as_ref()
            .map_or(now, |interruption| interruption.interrupted_at);
        let call_seconds = self
            .status_and_duration
            .map_or(end - self.started_at, |(_, seconds)| seconds);
        let stage_seconds = self
            .active_stage
            .as_ref()
            .map_or(0.0, |stage| end - stage.started_at);
        (call_seconds + self.deferred_seconds + stage_seconds).max(0.0)
    }

    /// The last lines of the log of a failed build that has no error diagnostic. Otherwise empty.
    pub fn get_log_tail(&self, max_line_count: usize) -> Vec<&str> {
        if !self.has_failed()
            || self
                .filter_diagnostics(DiagnosticSeverity::Error)
                .next()
                .is_some()
        {
            return Vec::new();
        }
        let mut lines: Vec<&str> = self
            .compiler_output
            .log
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();
        lines.split_off(lines.len().saturating_sub(max_line_count))
    }
}

pub fn get_origin_name(origin: ProgramOrigin) -> &'static str {
    match origin {
        ProgramOrigin::Source => "source",
        ProgramOrigin::SpirV => "SPIR-V",
        ProgramOrigin::Binary => "binary",
        ProgramOrigin::BuiltIn => "built-in kernels",
        ProgramOrigin::Objects => "objects",
    }
}
