//! Runs a program on several drivers and compares the runs. See `docs/upgrade.md`.
//!
//! [`ApplicationRunner::record_device`] runs the program once and samples its launches.
//! [`ApplicationRunner::compare_recordings`] checks those against the baseline, times further runs
//! in rounds, and returns a [`super::Comparison`]. Both block, on a thread of the main process.

mod capabilities;
mod changed_code;
mod columns;
mod json;
mod kernel_code;
mod launch_verdict;
mod launches;
mod nan;
mod output;
mod replay;
mod report;
mod rounding;
mod runner;
mod task;
mod timings;
mod verdict;

pub use changed_code::ProgramLaunch;
pub(super) use json::add_json_fields;
pub use launches::LaunchCheck;
pub use report::SaveLaunchError;
pub(super) use report::{adjust_tables, render_details};
pub use runner::{ApplicationOptions, ApplicationRunner, ApplicationTarget, DeviceRecording};
pub use task::ApplicationEvent;
pub(super) use task::resolve_device_operands;
pub(super) use verdict::evaluate_findings;

use crate::capture::sample::{SampledLaunch, TypedLaunch};
use crate::verify::MismatchSummary;

/// The results of the runs on one device, besides the contents of the column's record.
#[derive(Debug, Default)]
pub struct ApplicationFindings {
    /// Against the baseline. `None` for the baseline itself, and until the check has ended.
    pub launch_check: Option<LaunchCheck>,
    pub first_nan: Option<LaunchFinding>,
    pub stdout_difference: Option<output::OutputDifference>,
    pub stderr_difference: Option<output::OutputDifference>,
    /// The capabilities whose absence may explain why this device or the baseline fails.
    pub explanations: Vec<String>,
    pub warnings: Vec<String>,
    /// The last lines of standard error, if the program failed.
    pub error_lines: Vec<String>,
    /// The external CPU load during the timing rounds.
    pub disturbance: Option<String>,
    pub is_cancelled: bool,
}

/// A launch that diverges or makes a NaN.
#[derive(Clone, Debug)]
pub struct LaunchFinding {
    pub kernel_name: String,
    /// Among the launches of all kernels in its process, from 0.
    pub launch_index: u64,
    /// Among the launches of its kernel in its process, from 1.
    pub launch_number: u64,
    /// The index and the name. `None` if the launch did not finish.
    pub argument: Option<(usize, String)>,
    pub mismatch: Option<MismatchSummary>,
    pub description: String,
    pub notes: Vec<String>,
    /// For a divergence, its outputs are the baseline's.
    pub saved_launch: Option<TypedLaunch>,
}

impl LaunchFinding {
    fn new(launch: &SampledLaunch, description: String) -> Self {
        Self {
            kernel_name: launch.kernel_name.clone(),
            launch_index: launch.candidate.launch.launch_index,
            launch_number: launch.candidate.launch.launch_number,
            argument: None,
            mismatch: None,
            description,
            notes: Vec::new(),
            saved_launch: None,
        }
    }

    /// Such as "launch 3 of blur".
    fn format_launch(&self) -> String {
        format!("launch {} of {}", self.launch_number, self.kernel_name)
    }
}
