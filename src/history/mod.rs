//! Saved runs: the record format that they share with snapshots, and the directory that stores
//! them. See `docs/history.md`.

pub mod chart;
mod enums;
mod error;
mod ids;
mod index;
pub mod json;
mod record;
mod result;
mod snapshot;
pub mod state;
mod store;
pub mod stored_device;
pub mod task;
#[cfg(test)]
mod tests;
mod upgrades;

pub use enums::{
    BuildMode, RecordKind, ResultKind, StoredDeviceType, StoredDriverStatus, StoredSeverity,
};
pub use error::{FormatError, HistoryError};
pub use index::{DeviceSummary, ResultPoint, RunListing, RunSummary};
pub use record::{
    FORMAT_VERSION, FailedCall, MAX_RECORD_SIZE, ProgramRun, Record, StableDeviceId, StoredDevice,
    StoredDriver, StoredFinding, StoredHost, StoredProbe,
};
pub use result::{KernelResources, StoredResult, WorkloadRecipe};
pub use snapshot::{read_snapshot, resolve_snapshot_path};
pub use store::{HistoryStore, RunId, RunLabel};
pub use upgrades::DriverUpgrade;

/// Formats `time` in the system's time zone. `None` gives an empty string.
pub fn format_timestamp(time: Option<jiff::Timestamp>) -> String {
    let local_time = time.map(|time| time.to_zoned_datetime(jiff::tz::TimeZone::system()));
    local_time.map_or_default(|time| time.strftime("%Y-%m-%d %H:%M").to_string())
}
