//! The result of checking one launch.

use super::LaunchFinding;
use crate::build::Scrubber;
use crate::capture::CaptureError;

pub enum LaunchVerdict {
    Identical,
    Agrees { has_rounding: bool },
    Diverges(Box<LaunchFinding>),
    Unchecked(UncheckedReason),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum UncheckedReason {
    #[error("not in the sample")]
    NotSampled,
    #[error("the time limit for replays was reached")]
    TimeLimit,
    #[error("after the first divergence")]
    AfterDivergence,
    #[error("the outputs depend on the order of atomic operations")]
    OrderDependent,
    #[error("the outputs vary between runs on one device")]
    Nondeterministic,
    #[error("the outputs change as much when the math functions round differently")]
    RoundingSensitive,
    #[error("the outputs differ, and depend on uninitialized memory: {0}")]
    Uninitialized(String),
    #[error("the outputs in the program differ from the baseline's, but not in a replay")]
    NotReproducible,
    #[error("the outputs differ, but the program builds other code for the baseline's hardware")]
    HardwareSpecific,
    #[error("cannot be captured: {0}")]
    CaptureFailed(String),
    #[error("cannot be replayed on {0}: {1}")]
    ReplayFailed(String, String),
}

impl UncheckedReason {
    /// Whether the kernel has no single correct result.
    pub fn has_no_unique_result(&self) -> bool {
        matches!(
            self,
            Self::OrderDependent
                | Self::Nondeterministic
                | Self::RoundingSensitive
                | Self::Uninitialized(_)
        )
    }

    /// Whether a limit of the check is the only cause.
    pub fn is_check_limit(&self) -> bool {
        matches!(
            self,
            Self::NotSampled | Self::TimeLimit | Self::AfterDivergence
        )
    }

    pub fn from_message(error: impl std::fmt::Display) -> Self {
        Self::CaptureFailed(Scrubber::for_current_user().scrub_paths(&error.to_string()))
    }
}

impl From<CaptureError> for UncheckedReason {
    fn from(error: CaptureError) -> Self {
        Self::from_message(error)
    }
}
