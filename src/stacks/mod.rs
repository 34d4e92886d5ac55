//! Samples the call stacks of a process tree, and unwinds those of a crashed worker.
//!
//! Input: a process id or a crash dump. Output: a [`StackProfile`]. Slow builds, traced builds and
//! `attach` share one sampler and one unwinder.

pub mod classify;
pub mod flame;
mod heuristic;
mod image;
mod json;
mod profile;
mod recursion;
pub mod report;
mod sampler;
pub mod state;
mod symbols;
mod target;
pub mod task;
mod unwind;
mod vtable;

pub use classify::{CompilerLocation, CompilerStage};
pub use profile::{
    FunctionId, FunctionTime, ProcessActivity, SampledFunction, SampledLibrary, StackFrame,
    StackProfile, ThreadStack, ThreadState,
};
pub use sampler::{SamplingScope, StackSampler};
pub use task::{SamplingTask, unwind_crash_dump};

/// A build is sampled from this age on.
pub const SLOW_BUILD_THRESHOLD: std::time::Duration = std::time::Duration::from_secs(1);
