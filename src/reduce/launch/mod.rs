//! Diagnoses and reduces a spec that gives a wrong result, or that crashes or hangs at launch.
//!
//! Inputs: a plan, the devices that may run it, and Oclgrind. Outputs: a [`Diagnosis`] with the
//! evidence of whose defect it is, and a [`Reproducer`] with the smallest valid test case.
//! Everything here blocks, and runs on a thread of the main process.

mod arguments;
mod buffers;
mod c_comparison;
mod c_literal;
mod c_program;
mod detectors;
mod diagnosis;
mod launcher;
mod minimize;
mod oracle;
mod report;
mod reproducer;
mod sanitizer;
mod search;
mod shrink;
mod spec_file;
mod task;
#[cfg(test)]
mod tests;
mod triage;
mod unspecified;
mod verdict;

pub use diagnosis::{Diagnosis, EvidenceRow, FaultClassification};
pub use launcher::LaunchDevice;
pub use report::format_launch_report;
pub use reproducer::Reproducer;
pub use task::{LaunchReduction, LaunchTask};
