//! The errors of a comparison, and the reasons for not repeating a stored workload.

use super::kernels::KernelLoadError;
use super::redact::RedactedValueError;
use super::source::OperandError;
use crate::bench::RepeatError;
use crate::output::OutputError;
use crate::runtime::HostError;
use crate::{build, text};

#[derive(Debug, thiserror::Error)]
pub enum CompareError {
    #[error(transparent)]
    Operand(#[from] OperandError),
    #[error(transparent)]
    KernelFiles(#[from] build::files::PathExpansionError),
    #[error(transparent)]
    Kernel(KernelLoadError),
    #[error("{}", skip_reasons.join("\n"))]
    NoUsableKernel { skip_reasons: Vec<String> },
    #[error(transparent)]
    SnapshotPath(std::io::Error),
    #[error(transparent)]
    SnapshotFile(#[from] OutputError),
    #[error("compare needs at least 2 operands, got {count}; a device may be given twice")]
    TooFewOperands { count: usize },
    #[error(
        "`{operand}` is not a file, a saved run or a device; {}",
        text::format_choices(operand, device_ids)
    )]
    UnknownOperand {
        operand: String,
        device_ids: Vec<String>,
    },
    #[error("`{operand}` is not a device, and a command runs only on devices")]
    CommandOperand { operand: String },
    #[error("cannot run {program}: {error}")]
    Command {
        program: String,
        error: std::io::Error,
    },
    #[error(transparent)]
    Host(#[from] HostError),
    #[error("operation cancelled")]
    Cancelled,
}

#[derive(Debug, thiserror::Error)]
pub enum RepeatSkipReason {
    #[error(transparent)]
    Benchmark(#[from] RepeatError),
    #[error(transparent)]
    Kernel(KernelLoadError),
    #[error("{subject} cannot be repeated: {error}")]
    MissingValue {
        subject: String,
        error: RedactedValueError,
    },
    #[error(
        "results from a trace or from --json output cannot be repeated; compare \
     2 such files instead"
    )]
    NoRecipe,
    #[error(
        "{subject} has changed and was skipped (kernel hash mismatch); pass {subject} to run \
         the current version"
    )]
    SpecChanged { subject: String },
}
