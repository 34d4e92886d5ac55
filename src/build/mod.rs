//! Builds the user's kernels: reads sources and headers, runs the compiler and parses its log.

mod columns;
mod compile;
pub mod definitions;
mod diagnostic;
pub mod files;
mod flatten;
pub mod job;
mod json;
mod kernel_info;
pub mod launch;
pub mod lexer;
mod linkage;
mod log;
mod missing_feature;
mod options;
pub mod outline;
pub mod report;
pub mod result;
mod sampling;
mod scrub;
pub mod signature;
mod source;
mod stage;
pub mod state;
pub mod watched_file;

pub use compile::{BuildArtifact, CompileEvent, CompilerOutput, build_kernels, compile_program};
pub use diagnostic::{Diagnostic, DiagnosticSeverity, SourceLocation};
pub use files::expand_paths;
pub use flatten::FlattenError;
pub use kernel_info::{KernelInfo, KernelMetric, parse_log_metrics};
pub use linkage::Linkage;
pub use log::demangle_symbol;
pub use missing_feature::{MissingFeature, Requirement, find_missing_feature};
pub use options::{BuildOptions, BuildOptionsError, split_define};
pub use scrub::{REDACTED_PLACEHOLDER, Scrubber, USER_PLACEHOLDER, is_secret_variable};
pub use source::{Source, SourceCode, SourceError, SourceReader, list_watch_paths};
