//! Runs the user's kernels from a spec, verifies their outputs and times them.

pub mod counters;
pub mod first_launch;
pub mod groups;
pub mod init;
pub mod job;
mod npy;
mod peaks;
pub mod plan;
pub mod report;
pub mod request;
pub mod restore;
pub mod run;
pub mod spec;
pub mod state;
pub mod task;
pub mod task_state;
pub mod trace;
mod version;
pub mod watched_spec;

pub use plan::{KernelSequence, LaunchPlan};
pub use request::{ProfileMode, ProfileRequest};
pub use spec::{Configuration, Spec};
