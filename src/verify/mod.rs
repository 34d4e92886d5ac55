//! The comparison of kernel outputs. It runs on the host and launches nothing itself.
//!
//! Inputs: the actual and expected [`HostBuffer`]s, the [`ComparisonRules`] of the spec, and a
//! callback that runs a kernel on perturbed inputs. Output: the [`MaxError`] of a pass, or the
//! [`Mismatch`] of a failure.

mod buffer;
mod expected;
mod magnitude;
mod mismatch;
mod perturbation;
mod reference;
mod sensitivity;
mod summary;
#[cfg(test)]
mod tests;
mod tolerance;
mod verification;

pub use buffer::{HostBuffer, POISON_BYTE, hash_buffers};
pub use mismatch::{Mismatch, MismatchKind};
pub use perturbation::{Perturbation, Perturber};
pub use reference::{KernelSide, OutputComparison, ReferenceOutputs};
pub use summary::MismatchSummary;
pub use tolerance::{CompareMode, ComparisonRules, Tolerance};
pub use verification::{MaxError, UnverifiedReason, Verification};
