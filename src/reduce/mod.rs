//! Test-case reduction: minimizes a source while it reproduces a failure on one device, and
//! formats the bug report for the driver's vendor.

mod chunks;
mod deletions;
mod expressions;
mod interestingness;
pub mod launch;
mod markdown;
pub mod output;
mod pass;
pub mod report;
mod search;
pub mod spec;
pub mod state;
pub mod task;
#[cfg(test)]
mod tests;
mod variables;
mod version_range;

pub use interestingness::{BuildAttempt, CandidateBuilder, FailureSignature, ReproductionRate};
pub use search::{Reducer, ReductionOutcome, ReductionProgress};
