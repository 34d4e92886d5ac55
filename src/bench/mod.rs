//! Verified benchmarks. A benchmark is a list of tasks; each runs in a worker, on one device, and
//! reports scores.

mod cache;
pub mod chart;
pub mod conv;
pub mod filter;
pub mod job;
pub mod json;
mod kernels;
pub mod peak;
pub mod programs;
mod ptx;
mod registry;
pub mod report;
pub mod scale;
mod score;
mod section;
mod session;
pub mod state;
mod stored;
mod sweep;
pub mod transport;

pub use cache::CacheRecord;
pub use kernels::{BuiltProgram, ProgramCache};
pub use registry::{BenchmarkKind, BenchmarkProperties, Task};
pub use score::{BenchmarkScore, ScoreDetail, TaskProgress};
pub use session::Session;
pub use stored::{RepeatError, hash_value, make_portable_path};
pub use sweep::{VariantResult, VariantResults};
