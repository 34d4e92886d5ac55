//! Saves the results of benchmarks, builds and profiles in the history as they finish.

mod results;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::bench::state::BenchState;
use crate::build::state::BuildState;
use crate::compare::capture::capture_devices;
use crate::devices::{DeviceKey, Inventory};
use crate::history::state::HistoryState;
use crate::history::task::HistoryRequest;
use crate::history::{Record, RecordKind, StoredResult};
use crate::outcome::Outcome;
use crate::profile::state::Profiles;

/// The minimum interval between saved runs while files are edited. One more is saved at exit.
const MIN_SAVE_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct AutosaveState {
    has_checked_upgrades: bool,
    has_unsaved_benchmarks: bool,
    build_throttle: SaveThrottle,
    profile_throttle: SaveThrottle,
    /// The last saved version of each file, so that unchanged files are not saved again.
    saved_file_versions: HashMap<PathBuf, u64>,
}

#[derive(Default)]
struct SaveThrottle {
    has_unsaved_results: bool,
    saved_at: Option<Instant>,
}

impl SaveThrottle {
    fn take_if_due(&mut self, is_busy: bool, is_exiting: bool) -> bool {
        self.has_unsaved_results |= is_busy;
        let is_interval_elapsed = !is_busy
            && self
                .saved_at
                .is_none_or(|saved_at| saved_at.elapsed() > MIN_SAVE_INTERVAL);
        let should_save = self.has_unsaved_results && (is_interval_elapsed || is_exiting);
        if should_save {
            *self = Self {
                has_unsaved_results: false,
                saved_at: Some(Instant::now()),
            };
        }
        should_save
    }
}

pub struct AutosaveController<'a> {
    pub state: &'a mut AutosaveState,
    pub inventory: &'a Inventory,
    pub benches: &'a mut BenchState,
    pub builds: &'a BuildState,
    pub profiles: &'a Profiles,
    pub history: &'a mut HistoryState,
    /// A check may still reject a profile's result.
    pub is_running_specs: bool,
}

impl AutosaveController<'_> {
    pub fn save_due_results(&mut self) {
        self.save_pending_results(false);
    }

    /// Saves every result that has ended and is not yet saved.
    pub fn save_all_results(&mut self) {
        self.save_pending_results(true);
    }

    fn save_pending_results(&mut self, is_exiting: bool) {
        if !self.history.is_enabled {
            return;
        }
        // Ids are not final while a driver loads.
        let is_loading = !self.inventory.is_complete();
        if !is_loading
            && !std::mem::replace(&mut self.state.has_checked_upgrades, true)
            && !self.inventory.devices.is_empty()
        {
            let record = capture_devices(
                self.inventory,
                RecordKind::Devices,
                &self
                    .inventory
                    .devices
                    .iter()
                    .map(|device| device.key)
                    .collect::<Vec<_>>(),
            );
            self.history
                .send_request(HistoryRequest::DetectUpgrades(record.into()));
        }
        self.state.has_unsaved_benchmarks |= self.benches.is_busy();
        if (is_exiting || !self.benches.is_busy())
            && std::mem::take(&mut self.state.has_unsaved_benchmarks)
        {
            let (title, results) = self.take_bench_results();
            self.save_results(RecordKind::Bench, title, results);
        }
        if self
            .state
            .build_throttle
            .take_if_due(is_loading || self.builds.is_busy(), is_exiting)
        {
            let results = self.take_build_results();
            if results.is_empty() {
                self.state.build_throttle.saved_at = None;
            }
            self.save_results(RecordKind::Build, results::format_title(&results), results);
        }
        if self
            .state
            .profile_throttle
            .take_if_due(self.is_running_specs, is_exiting)
        {
            let results = self.collect_profile_results();
            self.save_results(
                RecordKind::Profile,
                results::format_title(&results),
                results,
            );
        }
    }

    fn save_results(
        &mut self,
        kind: RecordKind,
        title: String,
        mut results: Vec<(DeviceKey, StoredResult)>,
    ) {
        results.retain(|(_, entry)| entry.outcome != Outcome::Cancelled);
        let devices = self.inventory.devices.iter().map(|device| device.key);
        let keys: Vec<DeviceKey> = devices
            .filter(|key| {
                results
                    .iter()
                    .any(|(result_device, _)| result_device == key)
            })
            .collect();
        let set_device_id = |(key, entry)| {
            Some(StoredResult {
                device_id: self.inventory.find_device(key)?.id.clone(),
                ..entry
            })
        };
        let results = results.into_iter().filter_map(set_device_id).collect();
        if !keys.is_empty() {
            self.history.save_record(Record {
                title,
                results,
                ..capture_devices(self.inventory, kind, &keys)
            });
        }
    }
}
