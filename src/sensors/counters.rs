//! NVML's device-wide performance (GPM) and energy counters. NVML is vendor code, so only a worker
//! may open them.

use std::ops::Range;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};
use nvml_wrapper::{Device, Nvml};
use serde::{Deserialize, Serialize};

use super::nvml::{NvmlRequest, convert_nvml_error, find_device};
use super::{Reading, SensorError};
use crate::outcome::{Failure, Outcome};

/// The driver refreshes the counters about every 100 ms, so a reading may be that old, and two
/// readings must be further apart.
pub const COUNTER_REFRESH_INTERVAL: Duration = Duration::from_millis(120);
/// Bounds the error in the time of an update of the energy counter.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
const ENERGY_UPDATE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum CounterError {
    #[error(transparent)]
    Nvml(#[from] SensorError),
    #[error("NVML has no performance counters (GPM) for this GPU")]
    NoGpm,
    #[error("NVML has no energy counter for this GPU")]
    NoEnergyCounter,
    #[error("the energy counter did not advance within {} s", ENERGY_UPDATE_TIMEOUT.as_secs())]
    EnergyCounterStalled,
    #[error("the energy of a launch is too small beside that of restoring its buffers")]
    EnergyBelowNoise,
    #[error("another process used {:.0}% of the GPU", .0 * 100.0)]
    ExternalLoad(f64),
    #[error("cancelled")]
    Cancelled,
}

impl From<CounterError> for Failure {
    fn from(error: CounterError) -> Self {
        let outcome = match error {
            CounterError::Cancelled => Outcome::Cancelled,
            CounterError::ExternalLoad(_) | CounterError::EnergyBelowNoise => Outcome::Inconclusive,
            _ => Outcome::Unsupported,
        };
        Self::new(outcome, error.to_string())
    }
}

pub struct UtilizationMetric {
    pub label: &'static str,
    pub json_key: &'static str,
    gpm_id: GpmMetricId,
}

impl UtilizationMetric {
    const fn new(label: &'static str, json_key: &'static str, gpm_id: GpmMetricId) -> Self {
        Self {
            label,
            json_key,
            gpm_id,
        }
    }
}

pub const UTILIZATION_METRICS: [UtilizationMetric; 5] = [
    UtilizationMetric::new("SM active", "sm_utilization", GpmMetricId::SmUtil),
    UtilizationMetric::new("occupancy", "occupancy", GpmMetricId::SmOccupancy),
    UtilizationMetric::new("FP32 pipe", "fp32_utilization", GpmMetricId::Fp32Util),
    UtilizationMetric::new(
        "tensor pipe",
        "tensor_utilization",
        GpmMetricId::AnyTensorUtil,
    ),
    UtilizationMetric::new("DRAM", "dram_utilization", GpmMetricId::DramBwUtil),
];
pub const DRAM_METRIC_INDEX: usize = 4;

/// A fraction for each of [`UTILIZATION_METRICS`] that the GPU has.
pub type Utilizations = [Option<f64>; UTILIZATION_METRICS.len()];

/// What the whole device did during `interval`.
pub struct CounterWindow {
    pub interval: Range<Instant>,
    pub utilizations: Result<Utilizations, CounterError>,
    pub joules: Result<f64, CounterError>,
}

pub struct GpuCounters {
    device: Device<'static>,
    has_gpm: bool,
}

type CancellationCheck<'a> = &'a dyn Fn() -> bool;

impl GpuCounters {
    /// Fails if the GPU has neither kind of counter.
    pub fn open(request: &NvmlRequest) -> Result<Self, CounterError> {
        static NVML: OnceLock<Reading<Nvml>> = OnceLock::new();
        let nvml = NVML.get_or_init(|| Nvml::init().map_err(convert_nvml_error));
        let device = find_device(nvml.as_ref().map_err(Clone::clone)?, request.clone())?;
        let counters = Self {
            has_gpm: device.gpm_support().unwrap_or(false),
            device,
        };
        if !counters.has_gpm {
            counters.read_millijoules()?;
        }
        Ok(counters)
    }

    pub fn read_millijoules(&self) -> Result<u64, CounterError> {
        use nvml_wrapper::error::NvmlError::{FailedToLoadSymbol, NotSupported};
        (self.device.total_energy_consumption()).map_err(|error| match error {
            NotSupported | FailedToLoadSymbol(_) => CounterError::NoEnergyCounter,
            error => convert_nvml_error(error).into(),
        })
    }

    /// The bandwidth that a DRAM utilization of 1 stands for: two transfers in each clock cycle.
    pub fn query_peak_dram_bytes_per_second(&self) -> Option<f64> {
        let bus_bits = self.device.memory_bus_width().ok()?;
        let megahertz = self.device.max_clock_info(Clock::Memory).ok()?;
        Some(f64::from(bus_bits) / 8.0 * f64::from(megahertz) * 2e6).filter(|peak| *peak > 0.0)
    }

    /// Waits until the counters reflect the current load, and then measures for at least
    /// `duration`. The window starts and ends at updates of the energy counter.
    pub fn measure_window(
        &self,
        duration: Duration,
        is_cancelled: CancellationCheck,
    ) -> Result<CounterWindow, CounterError> {
        sleep_unless_cancelled(COUNTER_REFRESH_INTERVAL, is_cancelled)?;
        let start_millijoules = self.wait_for_energy_update(is_cancelled);
        let started_at = Instant::now();
        let start_sample = self.take_gpm_sample();
        sleep_unless_cancelled(duration, is_cancelled)?;
        let millijoules = start_millijoules.and_then(|start| {
            let end = self.wait_for_energy_update(is_cancelled)?;
            Ok(end.saturating_sub(start))
        });
        let interval = started_at..Instant::now();
        let metric_ids = UTILIZATION_METRICS.map(|metric| metric.gpm_id);
        Ok(CounterWindow {
            interval,
            utilizations: start_sample.and_then(|sample| self.read_fractions(&sample, metric_ids)),
            joules: millijoules.map(|millijoules| millijoules as f64 * 1e-3),
        })
    }

    /// The load of the GPU while the caller leaves it idle, or `None` without GPM. Unlike NVML's
    /// list of processes, it includes those of other containers.
    pub fn measure_external_load(
        &self,
        is_cancelled: CancellationCheck,
    ) -> Result<Option<f64>, CounterError> {
        if !self.has_gpm {
            return Ok(None);
        }
        sleep_unless_cancelled(COUNTER_REFRESH_INTERVAL, is_cancelled)?;
        let start_sample = self.take_gpm_sample();
        sleep_unless_cancelled(COUNTER_REFRESH_INTERVAL, is_cancelled)?;
        let metric_ids = [GpmMetricId::GraphicsUtil, GpmMetricId::SmUtil];
        let fractions = start_sample.and_then(|sample| self.read_fractions(&sample, metric_ids));
        Ok(fractions.into_iter().flatten().flatten().reduce(f64::max))
    }

    fn wait_for_energy_update(&self, is_cancelled: CancellationCheck) -> Result<u64, CounterError> {
        let deadline = Instant::now() + ENERGY_UPDATE_TIMEOUT;
        let initial_millijoules = self.read_millijoules()?;
        loop {
            sleep_unless_cancelled(POLL_INTERVAL, is_cancelled)?;
            let millijoules = self.read_millijoules()?;
            if millijoules != initial_millijoules {
                return Ok(millijoules);
            }
            if Instant::now() > deadline {
                return Err(CounterError::EnergyCounterStalled);
            }
        }
    }

    fn take_gpm_sample(&self) -> Result<GpmSample<'static>, CounterError> {
        if !self.has_gpm {
            return Err(CounterError::NoGpm);
        }
        Ok(self.device.gpm_sample().map_err(convert_nvml_error)?)
    }

    /// The mean of each metric since `start_sample`.
    fn read_fractions<const N: usize>(
        &self,
        start_sample: &GpmSample<'static>,
        metric_ids: [GpmMetricId; N],
    ) -> Result<[Option<f64>; N], CounterError> {
        let end_sample = self.take_gpm_sample()?;
        let metrics = gpm_metrics_get(self.device.nvml(), start_sample, &end_sample, &metric_ids)
            .map_err(convert_nvml_error)?;
        Ok(std::array::from_fn(|index| {
            let percentage = metrics.get(index)?.as_ref().ok()?.value;
            percentage.is_finite().then_some(percentage / 100.0)
        }))
    }
}

fn sleep_unless_cancelled(
    duration: Duration,
    is_cancelled: CancellationCheck,
) -> Result<(), CounterError> {
    let deadline = Instant::now() + duration;
    while Instant::now() < deadline {
        if is_cancelled() {
            return Err(CounterError::Cancelled);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}
