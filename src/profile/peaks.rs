//! The peak rates that a spec's rates are shown against. They are measured in a separate job,
//! so that a driver that crashes on clscope's kernels does not lose the user's result.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::state::ProfileEvent;
use crate::bench::Task;
use crate::bench::job::{BenchJob, BenchReport};
use crate::bench::peak::PeakRates;
use crate::bench::state::store_undisturbed_record;
use crate::devices::{Device, DeviceKey, Inventory};
use crate::runtime::{Dispatcher, JobId, JobUpdate};
use crate::sensors::state::SensorState;

/// A peak that was measured under other load is not cached, so a later request measures it again.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);

struct DevicePeakState {
    peak_rates: Option<PeakRates>,
    job_id: Option<JobId>,
    requested_at: Instant,
}

#[derive(Default)]
pub(super) struct PeakRequests(HashMap<DeviceKey, DevicePeakState>);

impl PeakRequests {
    pub fn get_rates(&self, device: DeviceKey) -> Option<PeakRates> {
        self.0.get(&device)?.peak_rates
    }

    pub fn list_job_ids(&self) -> impl Iterator<Item = JobId> {
        self.0.values().filter_map(|peaks| peaks.job_id)
    }

    /// Does nothing if the device's peaks were requested within [`REFRESH_INTERVAL`].
    pub fn request_rates(&mut self, device: &Device, dispatcher: &Dispatcher<ProfileEvent>) {
        if self
            .0
            .get(&device.key)
            .is_some_and(|peaks| peaks.requested_at.elapsed() <= REFRESH_INTERVAL)
        {
            return;
        }
        let work = BenchJob {
            device_index: device.key.device_index,
            task: Arc::new(Task::PeakRates),
        };
        let job =
            Some(dispatcher.submit_job(device.create_job(dispatcher, work), ProfileEvent::Peaks));
        let rates = self.get_rates(device.key);
        self.0.insert(
            device.key,
            DevicePeakState {
                peak_rates: rates,
                job_id: job,
                requested_at: Instant::now(),
            },
        );
    }

    pub fn apply_update(
        &mut self,
        id: JobId,
        update: JobUpdate<BenchReport>,
        inventory: &Inventory,
        sensors: &SensorState,
        dispatcher: &Dispatcher<ProfileEvent>,
    ) {
        let Some((key, peaks)) = self
            .0
            .iter_mut()
            .find(|(_, peaks)| peaks.job_id == Some(id))
        else {
            return;
        };
        match update {
            JobUpdate::Report(BenchReport::PeakRates(rates)) => peaks.peak_rates = Some(rates),
            JobUpdate::Report(BenchReport::CacheRecord(record)) => store_undisturbed_record(
                record,
                sensors.find_disturbance(inventory, *key),
                dispatcher,
            ),
            JobUpdate::Finished(_) => peaks.job_id = None,
            _ => {}
        }
    }
}
