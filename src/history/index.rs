//! An index with one line per run, so that listing a long history reads no run file.
//!
//! The index is only a cache. A line is valid while the size and modification time of its run
//! file are unchanged; any other run is read again.

use std::collections::HashMap;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::time::UNIX_EPOCH;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{
    HistoryError, HistoryStore, Record, RecordKind, RunId, RunLabel, StableDeviceId, StoredDevice,
};
use crate::os;

const INDEX_FILE_NAME: &str = "index-1.jsonl";
/// Bounds the index line of a run that builds a whole source tree.
const MAX_POINT_COUNT: usize = 256;

/// A file's size in bytes and its modification time in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct FileFingerprint(u64, u128);

impl FileFingerprint {
    fn from_path(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        let modified_at = metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
        Some(Self(metadata.len(), modified_at.as_nanos()))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunSummary {
    pub id: RunId,
    #[serde(rename = "stamp")]
    file_fingerprint: FileFingerprint,
    #[serde(rename = "time")]
    pub timestamp: Option<jiff::Timestamp>,
    pub kind: RecordKind,
    pub title: String,
    #[serde(rename = "host")]
    pub host_name: String,
    #[serde(rename = "load")]
    pub load_average: Option<f64>,
    pub devices: Vec<DeviceSummary>,
    #[serde(rename = "faults")]
    pub failure_count: usize,
    #[serde(skip)]
    pub label: RunLabel,
    /// Parsed lazily: it is the largest part of an index line, and only charts need it.
    #[serde(skip)]
    points_json: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeviceSummary {
    pub id: String,
    #[serde(rename = "version")]
    pub driver_version: String,
    pub slot: StableDeviceId,
}

/// Stored as an array of its fields, in this order.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ResultPoint {
    /// An index into the run's devices.
    pub device_index: usize,
    pub subject: String,
    /// A rate, or seconds if `rate_unit` is empty.
    #[serde(rename = "value")]
    pub rate_or_seconds: f32,
    #[serde(rename = "unit")]
    pub rate_unit: String,
    #[serde(rename = "work_key")]
    pub workload_key: u32,
}

#[derive(Debug, Default)]
pub struct RunListing {
    /// Oldest first.
    pub runs: Vec<RunSummary>,
    /// One error for each file that could not be read.
    pub read_errors: Vec<HistoryError>,
}

impl RunSummary {
    pub fn from_record(id: RunId, record: &Record) -> Self {
        let summarize_device = |device: &StoredDevice| DeviceSummary {
            id: device.id.clone(),
            driver_version: device.driver_version.clone(),
            slot: device.device_slot.clone(),
        };
        Self {
            id,
            timestamp: record.timestamp,
            kind: record.kind.clone(),
            title: record.title.clone(),
            host_name: record.host.name.clone(),
            load_average: record.host.load_average,
            devices: record.devices.iter().map(summarize_device).collect(),
            failure_count: record
                .results
                .iter()
                .filter(|entry| entry.outcome.is_failure())
                .count(),
            points_json: serialize_points(record),
            ..Self::default()
        }
    }

    pub fn parse_points(&self) -> Vec<ResultPoint> {
        let mut points: Vec<ResultPoint> =
            serde_json::from_str(&self.points_json).unwrap_or_default();
        points.retain(|point| point.device_index < self.devices.len());
        points
    }

    /// Such as "bench conv alexnet".
    pub fn format_command(&self) -> String {
        format!("{} {}", self.kind, self.title).trim_end().into()
    }

    /// The pin marker and the name.
    pub fn format_label(&self) -> String {
        let pin_marker = if self.label.is_pinned { "★ " } else { "" };
        format!("{pin_marker}{}", self.label.name).trim_end().into()
    }

    pub fn format_device_ids(&self) -> String {
        let ids: Vec<&str> = self.devices.iter().map(|device| &*device.id).collect();
        ids.join(" ")
    }

    /// Whether every term of `query` occurs in the run's id, name, command or device ids.
    pub fn matches_query(&self, query: &str) -> bool {
        if query.is_empty() {
            return true;
        }
        let fields = [
            self.id.to_string(),
            self.label.name.clone(),
            self.format_command(),
            self.format_device_ids(),
        ];
        let searchable_text = fields.join(" ").to_lowercase();
        query
            .split_whitespace()
            .all(|term| searchable_text.contains(&term.to_lowercase()))
    }

    /// The leading newline terminates any partial line that a killed process wrote.
    fn to_line(&self) -> String {
        let summary_json = serde_json::to_string(self).unwrap_or_default();
        format!("\n{summary_json}\t{};", self.points_json)
    }

    fn from_line(line: &[u8]) -> Option<Self> {
        let (summary_json, points_json) = str::from_utf8(line)
            .ok()?
            .strip_suffix("];")?
            .split_once('\t')?;
        Some(Self {
            points_json: [points_json, "]"].concat(),
            ..serde_json::from_str(summary_json).ok()?
        })
    }
}

/// Serializes the timed results of `record` as an array of [`ResultPoint`].
fn serialize_points(record: &Record) -> String {
    let mut points = Vec::new();
    for (device_index, device) in record.devices.iter().enumerate() {
        for entry in record.iter_device_results(device) {
            let (value, unit) = match (entry.get_verified_seconds(), entry.work_rate) {
                (None, _) => continue,
                (Some(_), Some(rate)) => (rate, entry.rate_unit.as_str()),
                (Some(seconds), None) => (seconds, ""),
            };
            let subject = entry.format_label();
            points.push((
                device_index,
                subject,
                value as f32,
                unit,
                entry.compute_workload_key(),
            ));
        }
    }
    points.truncate(MAX_POINT_COUNT);
    serde_json::to_string(&points).unwrap_or_default()
}

impl HistoryStore {
    pub fn list_runs(&self) -> Result<RunListing, HistoryError> {
        let index_path = self.directory.join(INDEX_FILE_NAME);
        let indexed_runs: Vec<RunSummary> = fs::read(&index_path)
            .unwrap_or_default()
            .par_split(|byte| *byte == b'\n')
            .filter_map(RunSummary::from_line)
            .collect();
        let line_count = indexed_runs.len();
        let mut cache: HashMap<RunId, RunSummary> = indexed_runs
            .into_iter()
            .map(|summary| (summary.id, summary))
            .collect();
        let run_ids = self.list_run_ids()?.into_iter();
        let runs = Vec::from_iter(run_ids.map(|run| (run, cache.remove(&run))));
        let read_summary = |(run, cached): (RunId, Option<RunSummary>)| {
            let fingerprint = self.read_fingerprint(run);
            if let Some(summary) = cached.filter(|summary| summary.file_fingerprint == fingerprint)
            {
                return Ok((summary, true));
            }
            let summary = RunSummary {
                file_fingerprint: fingerprint,
                ..RunSummary::from_record(run, &self.load_run(run)?)
            };
            Ok((summary, false))
        };
        let results: Vec<Result<_, HistoryError>> =
            runs.into_par_iter().map(read_summary).collect();

        let mut listing = RunListing::default();
        let mut labels = self.read_labels().unwrap_or_else(|error| {
            listing.read_errors.push(error);
            Default::default()
        });
        let mut hit_count = 0;
        for result in results {
            match result {
                Ok((mut summary, is_cache_hit)) => {
                    hit_count += usize::from(is_cache_hit);
                    summary.label = labels.remove(&summary.id).unwrap_or_default();
                    listing.runs.push(summary);
                }
                Err(error) => listing.read_errors.push(error),
            }
        }
        if hit_count != line_count || hit_count != listing.runs.len() {
            let lines: String = listing.runs.iter().map(RunSummary::to_line).collect();
            let _ = os::write_atomically(&index_path, lines.as_bytes());
        }
        Ok(listing)
    }

    /// Errors are ignored: the next listing then reads the run file.
    pub(super) fn append_to_index(&self, run_id: RunId, record: &Record) {
        let summary = RunSummary {
            file_fingerprint: self.read_fingerprint(run_id),
            ..RunSummary::from_record(run_id, record)
        };
        let _ = OpenOptions::new()
            .append(true)
            .create(true)
            .open(self.directory.join(INDEX_FILE_NAME))
            .and_then(|mut file| file.write_all(summary.to_line().as_bytes()));
    }

    fn read_fingerprint(&self, run_id: RunId) -> FileFingerprint {
        FileFingerprint::from_path(&self.get_run_path(run_id)).unwrap_or_default()
    }
}
