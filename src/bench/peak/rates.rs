//! The arithmetic and bandwidth peaks that other results are compared with, cached on disk.

use serde::{Deserialize, Serialize};

use super::{NumberType, PeakTask};
use crate::bench::Session;
use crate::bench::cache::{self, CacheRecord};
use crate::opencl::Context;
use crate::outcome::Failure;

/// A CPU's cached peak expires, because it depends on undetectable load such as other virtual
/// machines.
const CPU_CACHE_TTL: std::time::Duration = std::time::Duration::from_secs(300);

const ROOFLINE_TASKS: [PeakTask; 3] = [
    PeakTask::Arithmetic(NumberType::Fp32),
    PeakTask::Bandwidth,
    PeakTask::Tensor,
];

/// A device's measured arithmetic and global bandwidth peaks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PeakRates {
    /// With fp32 multiply-adds.
    pub flop_per_second: f64,
    /// With 16-bit inputs on tensor cores, if the device has any.
    pub tensor_flop_per_second: Option<f64>,
    pub bytes_per_second: f64,
}

impl PeakRates {
    /// The roofline bound in FLOP per second, for a workload of `flop_per_byte` FLOP per byte.
    pub fn compute_roofline_bound(&self, flop_per_byte: f64) -> f64 {
        self.flop_per_second
            .min(self.bytes_per_second * flop_per_byte)
    }
}

/// Measures the peaks that are not cached. Measuring takes the lease, so the caller must not hold
/// it.
pub fn load_or_measure_peaks(session: &mut Session) -> Result<PeakRates, Failure> {
    let mut rate = |task: PeakTask| match load_cached_peak(session.context, task) {
        Some(rate) => Ok::<_, Failure>(rate),
        None => {
            let rate = task.measure_score(session)?.result?.work_per_second();
            report_peak(session, task, rate);
            Ok(rate)
        }
    };
    Ok(PeakRates {
        flop_per_second: rate(ROOFLINE_TASKS[0])?,
        bytes_per_second: rate(ROOFLINE_TASKS[1])?,
        tensor_flop_per_second: rate(ROOFLINE_TASKS[2]).ok(),
    })
}

pub(super) fn report_peak(session: &mut Session, task: PeakTask, work_per_second: f64) {
    if ROOFLINE_TASKS.contains(&task) {
        session.report_cache_record(CacheRecord {
            relative_path: make_cache_path(session.context, task),
            content: work_per_second.to_string(),
        });
    }
}

fn load_cached_peak(context: &Context, task: PeakTask) -> Option<f64> {
    let max_age = context
        .capabilities
        .kind
        .runs_on_host()
        .then_some(CPU_CACHE_TTL);
    let rate: f64 = cache::read_record(&make_cache_path(context, task), max_age)?
        .parse()
        .ok()?;
    (rate.is_finite() && rate > 0.0).then_some(rate)
}

fn make_cache_path(context: &Context, task: PeakTask) -> String {
    cache::make_record_path(context, "peaks", &task.subject())
}
