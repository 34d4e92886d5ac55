//! Saves launches of a traced program as specs.
//!
//! The tracing library writes candidates to a staging directory. `selection` picks one for each
//! kernel, and a [task](task) asks a compiler for the kernel's signature and writes the spec.

mod arguments;
mod declarations;
mod destination;
mod error;
pub mod json;
pub mod report;
pub mod sample;
mod selection;
mod sources;
mod spec_text;
pub mod state;
pub mod task;

use std::path::PathBuf;

pub use destination::{CaptureDirectory, DirectoryError, write_private_file};
pub use error::{CaptureError, CaptureWarning};
pub use sources::has_relaxed_math_flag;

use crate::trace::wire::LaunchGeometry;

pub const DEFAULT_KERNEL_COUNT: usize = 5;
pub const DEFAULT_MAX_BYTES: u64 = 4 << 30;

#[derive(Clone, Debug)]
pub struct CaptureOptions {
    /// If empty, the `kernel_count` kernels with the most device time are captured.
    pub kernel_names: Vec<String>,
    pub kernel_count: usize,
    /// Counts from 1. `None` selects a typical launch.
    pub launch_number: Option<u64>,
    /// The limit for all data files together.
    pub max_bytes: u64,
}

impl Default for CaptureOptions {
    fn default() -> Self {
        Self {
            kernel_names: Vec::new(),
            kernel_count: DEFAULT_KERNEL_COUNT,
            launch_number: None,
            max_bytes: DEFAULT_MAX_BYTES,
        }
    }
}

/// The result for one kernel.
#[derive(Debug)]
pub struct KernelCapture {
    pub kernel_name: String,
    pub result: Result<CapturedSpec, CaptureError>,
}

#[derive(Debug)]
pub struct CapturedSpec {
    pub path: PathBuf,
    pub origin: LaunchOrigin,
    pub geometry: LaunchGeometry,
    /// The total size of the data files.
    pub data_bytes: u64,
    pub warnings: Vec<CaptureWarning>,
}

/// Which of the program's launches a spec has.
#[derive(Clone, Debug)]
pub struct LaunchOrigin {
    pub device_id: String,
    pub launch_number: u64,
    pub launch_count: u64,
    /// The kernel's fraction of the time of all kernels. `None` without a profiling clock.
    pub time_fraction: Option<f64>,
    /// Of the launches with the same build and geometry.
    pub median_seconds: Option<f64>,
}
