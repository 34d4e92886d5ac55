//! Shows the machine code of the user's kernels beside their source, and says why they are slow.
//!
//! In a worker, a reader for each format gives `Instruction`s, and [`Listing::new`] finds their
//! loops and summaries. The main process draws findings from the [`Inspection`]s of all devices.

mod binary;
mod builder;
mod cpu;
pub mod diff;
mod encoding;
mod file_table;
mod findings;
mod gpu;
mod hot_loop;
mod inspection;
pub mod job;
pub mod json;
mod listing;
mod loops;
mod matching;
pub mod model;
mod nvidia;
mod program;
pub mod report;
pub mod selection;
mod source_index;
mod source_loops;
pub mod source_rows;
pub mod state;
#[cfg(test)]
mod tests;

pub use binary::{ReadError, read_program_binary};
pub use builder::{ListingBuilder, TargetKey, classify_by_prefix};
pub use file_table::FileTable;
pub use findings::{FindingContext, list_findings};
pub use model::{Finding, Inspection, KernelCode, Listing};
