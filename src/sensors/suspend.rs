//! Pauses polling so that a GPU can enter runtime suspend. Reading a sensor resumes a suspended
//! GPU, and restarts an idle one's autosuspend timer.

use std::time::Duration;

use super::{Metric, Reading, SensorError, SensorSample};
use crate::os::hardware::PciDevice;

/// The number of consecutive idle samples after which polling pauses.
const IDLE_SAMPLE_THRESHOLD: u32 = 3;
/// Exceeds the autosuspend delay of AMD's, Intel's and NVIDIA's drivers.
const PAUSE_DURATION: Duration = Duration::from_secs(30);
/// The minimum time between pauses. A GPU that stays active through one has another user, such as a
/// display.
const PAUSE_COOLDOWN: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct SuspendPolicy {
    idle_sample_count: u32,
    paused_at: Option<Duration>,
}

impl SuspendPolicy {
    /// Fails if `device` must not be polled at `monotonic_time`.
    pub fn check_polling_allowed(
        &mut self,
        device: &PciDevice,
        has_running_jobs: bool,
        monotonic_time: Duration,
    ) -> Reading<()> {
        if device.is_suspended() {
            *self = Self::default();
            return Err(SensorError::Suspended);
        }
        if has_running_jobs {
            self.paused_at = None;
            return Ok(());
        }
        self.paused_at
            .take_if(|paused_at| monotonic_time > *paused_at + PAUSE_DURATION + PAUSE_COOLDOWN);
        if self.paused_at.is_none()
            && self.idle_sample_count >= IDLE_SAMPLE_THRESHOLD
            && device.has_been_suspended()
        {
            self.paused_at = Some(monotonic_time);
        }
        match self.paused_at {
            Some(paused_at) if monotonic_time < paused_at + PAUSE_DURATION => {
                Err(SensorError::PollingPaused)
            }
            _ => Ok(()),
        }
    }

    pub fn record_sample(&mut self, sample: &SensorSample) {
        let is_busy = sample
            .get_gauge(Metric::Load)
            .is_ok_and(|load| load.value >= 0.01);
        self.idle_sample_count = if is_busy {
            0
        } else {
            self.idle_sample_count.saturating_add(1)
        };
    }
}
