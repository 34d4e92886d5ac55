//! Traces the OpenCL calls of another program.
//!
//! `library` runs inside that program and writes the protocol of [`wire`]. A [`TraceCollector`]
//! reads it into a [`Recording`], which [`report`] formats for the front ends.

mod build_messages;
mod builds;
mod captures;
mod channel;
mod clock;
mod collector;
mod counters;
mod export;
mod json;
mod launch;
mod launch_times;
// The only module of the library that can be tested without a driver.
#[cfg(all(test, not(clippy)))]
#[path = "library/capture/policy.rs"]
mod capture_policy;
mod empty_trace;
#[cfg(all(test, not(clippy)))]
#[path = "library/launch_sampler.rs"]
mod launch_sampler;
mod launches;
#[cfg(clippy)]
mod library;
mod linking;
mod output;
mod parameters;
mod process;
mod recording;
pub mod replace;
pub mod report;
mod sampling;
mod series;
pub mod shape_report;
mod shapes;
mod sources;
pub mod state;
pub mod task;
mod timeline;
pub mod unattended;
pub mod wire;

pub use builds::{ActiveStage, TracedBuild, TracedBuildStatus};
pub use captures::CaptureCandidate;
pub use collector::TraceCollector;
pub use empty_trace::EmptyTraceDetector;
pub use json::serialize_recording;
pub use launch::{TraceLaunch, VisibleDrivers};
pub use recording::{CommandKind, CommandRow, FailedCall, ProgramExit, Recording, TracedDevice};
pub use series::CommandSeries;
pub use shapes::{LaunchShape, multiply_sizes};
pub use sources::{SavedSource, TracedSourceError};
pub use timeline::ActivityTimeline;
