//! The outcomes and phases of jobs, shared by every feature.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Ok,
    Failed,
    Wrong,
    /// Results disagree, and there is no evidence of which is correct.
    Inconclusive,
    Unsupported,
    TimedOut,
    Crashed,
    OutOfMemory,
    Cancelled,
}

impl Outcome {
    pub fn from_result<T>(result: &Result<T, Failure>) -> Self {
        result
            .as_ref()
            .map_or_else(|failure| failure.outcome, |_| Self::Ok)
    }

    /// Whether this outcome makes a command exit with status 1.
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Ok | Self::Unsupported)
    }

    /// A symbol that distinguishes outcomes without colour.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Ok => "✓",
            Self::Unsupported | Self::Cancelled => "–",
            Self::Failed | Self::Wrong => "✗",
            Self::Inconclusive => "?",
            Self::TimedOut | Self::Crashed | Self::OutOfMemory => "!",
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ok => "ok",
            Self::Failed => "failed",
            Self::Wrong => "wrong",
            Self::Inconclusive => "inconclusive",
            Self::Unsupported => "unsupported",
            Self::TimedOut => "timed out",
            Self::Crashed => "crashed",
            Self::OutOfMemory => "out of memory",
            Self::Cancelled => "cancelled",
        })
    }
}

/// A worker reports each phase before entering it, so that a hang or crash can be attributed to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    Load,
    Query,
    Compile,
    GenerateCode,
    CreateKernels,
    Prepare,
    FirstLaunch,
    Reference,
    Baseline,
    Run,
    Check,
}

impl Phase {
    /// Whether the time spent here counts as build time.
    pub fn is_build(self) -> bool {
        matches!(
            self,
            Self::Compile | Self::GenerateCode | Self::CreateKernels
        )
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Load => "loading the driver",
            Self::Query => "reading properties",
            Self::Compile => "compiling",
            Self::GenerateCode => "generating code",
            Self::CreateKernels => "creating kernels",
            Self::Prepare => "preparing data",
            Self::FirstLaunch => "launching",
            Self::Reference => "running the `expect` kernel",
            Self::Baseline => "running the baseline",
            Self::Run => "running",
            Self::Check => "checking results",
        })
    }
}

/// Why a job or a step produced no result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub outcome: Outcome,
    pub message: String,
}

impl Failure {
    pub fn new(outcome: Outcome, message: impl Into<String>) -> Self {
        Self {
            outcome,
            message: message.into(),
        }
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Outcome::Failed, message)
    }

    pub fn wrong(message: impl Into<String>) -> Self {
        Self::new(Outcome::Wrong, message)
    }

    /// Puts `context` before the message.
    pub fn with_context(self, context: &str) -> Self {
        Self::new(self.outcome, format!("{context}: {}", self.message))
    }

    pub fn cancelled() -> Self {
        Self::new(Outcome::Cancelled, "cancelled")
    }

    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(Outcome::Unsupported, message)
    }
}

impl From<crate::opencl::Error> for Failure {
    fn from(error: crate::opencl::Error) -> Self {
        Self::new(
            if error.is_out_of_memory() {
                Outcome::OutOfMemory
            } else {
                Outcome::Failed
            },
            error.to_string(),
        )
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::failed(error.to_string())
    }
}
