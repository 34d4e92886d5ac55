//! Detects driver version changes between starts, from one small metadata file.

use std::collections::HashSet;
use std::path::Path;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{
    HistoryError, HistoryStore, Record, RecordKind, RunSummary, StableDeviceId, StoredDevice,
    StoredProbe, StoredResult,
};
use crate::os::paths;

const DRIVER_LOG_FILE_NAME: &str = "seen.json";
const MAX_UPGRADE_COUNT: usize = 32;
/// The maximum number of runs that are merged into the baseline of an upgrade.
const MAX_MERGED_RUN_COUNT: usize = 30;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct DriverLog {
    /// Oldest first.
    #[serde(rename = "devices")]
    observations: Vec<DeviceObservation>,
    upgrades: Vec<DriverUpgrade>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct DeviceObservation {
    #[serde(rename = "host")]
    host_name: String,
    #[serde(rename = "source")]
    registration_source: String,
    #[serde(rename = "slot")]
    device_slot: StableDeviceId,
    #[serde(rename = "id")]
    device_id: String,
    #[serde(rename = "version")]
    driver_version: String,
}

impl DeviceObservation {
    fn new(host_name: &str, device: &StoredDevice) -> Self {
        Self {
            host_name: host_name.into(),
            registration_source: device.registration_source.clone(),
            device_slot: device.device_slot.clone(),
            device_id: device.id.clone(),
            driver_version: device.driver_version.clone(),
        }
    }

    fn has_same_version(&self, other: &Self) -> bool {
        self.device_slot == other.device_slot && self.driver_version == other.driver_version
    }

    fn has_same_location(&self, other: &Self) -> bool {
        self.device_slot == other.device_slot
            && self.host_name == other.host_name
            && self.registration_source == other.registration_source
    }

    /// A driver whose source file still exists was only excluded by an option or a setting.
    fn is_uninstalled(&self) -> bool {
        !paths::resolve_path(Path::new(""), Path::new(&self.registration_source)).exists()
    }
}

/// A change of driver version on the same hardware. It may be a downgrade.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DriverUpgrade {
    #[serde(rename = "slot")]
    pub device_slot: StableDeviceId,
    pub old_version: String,
    pub new_version: String,
    #[serde(rename = "new_id")]
    pub new_device_id: String,
}

impl DriverUpgrade {
    pub fn format_description(&self) -> String {
        format!(
            "{} on {} changed from {} to {}",
            self.device_slot.driver_family,
            self.device_slot.hardware_name,
            self.old_version,
            self.new_version
        )
    }

    /// The `compare` operand that selects the old driver.
    pub fn to_baseline_operand(&self) -> String {
        format!("before:{}", self.new_device_id)
    }
}

impl DriverLog {
    /// Records the devices of `record` and returns the new upgrades, or `None` if every device
    /// was already recorded.
    fn record_devices(&mut self, record: &Record) -> Option<Vec<DriverUpgrade>> {
        let current: Vec<DeviceObservation> = record
            .devices
            .iter()
            .map(|device| DeviceObservation::new(&record.host.name, device))
            .collect();
        if current.iter().all(|device| self.contains_device(device)) {
            return None;
        }
        let mut upgrades: Vec<DriverUpgrade> = Vec::new();
        for new in current
            .iter()
            .filter(|device| !self.contains_device(device))
        {
            // Several devices can share a driver, whose upgrade is reported once.
            let is_reported = upgrades.iter().any(|upgrade| {
                upgrade.device_slot == new.device_slot && upgrade.new_version == new.driver_version
            });
            if !is_reported && let Some(old) = self.find_predecessor(new, &current) {
                upgrades.push(DriverUpgrade {
                    device_slot: new.device_slot.clone(),
                    old_version: old.driver_version.clone(),
                    new_version: new.driver_version.clone(),
                    new_device_id: new.device_id.clone(),
                });
            }
        }
        self.observations
            .retain(|old| !current.iter().any(|new| old.has_same_location(new)));
        self.observations.extend(current);
        self.upgrades.retain(|old| {
            !upgrades
                .iter()
                .any(|new| new.new_device_id == old.new_device_id)
        });
        self.upgrades.extend(upgrades.iter().cloned());
        self.upgrades
            .drain(..self.upgrades.len().saturating_sub(MAX_UPGRADE_COUNT));
        Some(upgrades)
    }

    fn contains_device(&self, device: &DeviceObservation) -> bool {
        self.observations
            .iter()
            .any(|old| old.has_same_location(device) && old.has_same_version(device))
    }

    /// The recorded device that `new_observation` replaces, which must be absent from
    /// `current_observations`.
    fn find_predecessor(
        &self,
        new_observation: &DeviceObservation,
        current_observations: &[DeviceObservation],
    ) -> Option<&DeviceObservation> {
        let mut candidates = self.observations.iter().rev().filter(|old| {
            old.device_slot == new_observation.device_slot
                && !current_observations
                    .iter()
                    .any(|other| old.has_same_version(other))
        });
        if let Some(old) = candidates
            .clone()
            .find(|old| old.has_same_location(new_observation))
        {
            return Some(old);
        }
        // Options switch between versions that are installed side by side, so only the first
        // observation of a version counts.
        if self
            .observations
            .iter()
            .any(|old| old.has_same_version(new_observation))
        {
            return None;
        }
        candidates.find(|old| old.is_uninstalled())
    }
}

impl HistoryStore {
    /// Returns the upgrades since the last call. If `record` has a new device it is saved as a
    /// run, as the baseline for a later upgrade.
    pub fn detect_upgrades(&self, record: &Record) -> Result<Vec<DriverUpgrade>, HistoryError> {
        // The common case needs neither the lock nor a write.
        let mut log: DriverLog = self.read_metadata(DRIVER_LOG_FILE_NAME)?;
        if log.record_devices(record).is_none() {
            return Ok(Vec::new());
        }
        self.update_metadata(DRIVER_LOG_FILE_NAME, |log: &mut DriverLog| {
            let Some(new_upgrades) = log.record_devices(record) else {
                return Ok(Vec::new());
            };
            self.save_run(record)?;
            Ok(new_upgrades)
        })
    }

    /// Oldest first.
    pub fn list_upgrades(&self) -> Result<Vec<DriverUpgrade>, HistoryError> {
        let log: DriverLog = self.read_metadata(DRIVER_LOG_FILE_NAME)?;
        Ok(log.upgrades)
    }

    /// Merges the old driver's latest result for each subject into one record. Pinned runs take
    /// precedence over newer ones.
    pub fn load_upgrade_baseline(&self, upgrade: &DriverUpgrade) -> Result<Record, HistoryError> {
        let find_device_index = |run: &RunSummary| {
            run.devices.iter().position(|device| {
                device.slot == upgrade.device_slot && device.driver_version == upgrade.old_version
            })
        };
        let listing = self.list_runs()?;
        let mut runs: Vec<_> = listing
            .runs
            .iter()
            .rev()
            .filter_map(|run| Some((run, find_device_index(run)?)))
            .collect();
        runs.sort_by_key(|(run, _)| !run.label.is_pinned);
        let mut commands = HashSet::new();
        runs.retain(|(run, _)| commands.insert(run.format_command()));

        let mut merged: Option<Record> = None;
        let mut results = IndexMap::new();
        let mut probes = IndexMap::new();
        for (run, device_index) in runs.into_iter().take(MAX_MERGED_RUN_COUNT) {
            let record = self.load_run(run.id)?;
            let Some(device) = record.devices.get(device_index) else {
                continue;
            };
            let baseline = merged.get_or_insert_with(|| Record {
                devices: vec![device.clone()],
                is_partial: true,
                findings: None,
                ..record.clone()
            });
            let device_id = &baseline.devices[0].id;
            for entry in record.iter_device_results(device) {
                results
                    .entry(entry.format_label())
                    .or_insert_with(|| StoredResult {
                        device_id: device_id.clone(),
                        ..entry.clone()
                    });
            }
            for probe in record
                .probes
                .iter()
                .filter(|probe| probe.device_id == device.id)
            {
                probes
                    .entry(probe.feature_name.clone())
                    .or_insert(StoredProbe {
                        device_id: device_id.clone(),
                        ..probe.clone()
                    });
            }
        }
        let merged = merged.ok_or_else(|| HistoryError::DriverNotFound {
            family: upgrade.device_slot.driver_family.clone(),
            version: upgrade.old_version.clone(),
        })?;
        Ok(Record {
            kind: RecordKind::MergedRuns,
            results: results.into_values().collect(),
            probes: probes.into_values().collect(),
            ..merged
        })
    }
}
