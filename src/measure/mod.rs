//! Timing launches, and the statistics that compare timings.

mod measurement;
mod sample;
mod sampler;
pub mod significance;
pub mod statistics;

pub use measurement::{ClockSource, Measurement, WorkUnit, compute_quantile};
pub use sample::{
    ClockEvidence, PLAUSIBLE_CLOCK_RATIOS, TimingSample, get_device_seconds,
    measure_excluding_stalls,
};
pub use sampler::{SampleBudget, sample_interleaved};
