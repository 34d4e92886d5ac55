//! Reads and writes the history, on a background thread.

use std::path::PathBuf;

use super::chart::{self, ChartSeries};
use super::{DriverUpgrade, HistoryError, HistoryStore, Record, RunId, RunListing};
use crate::output::{OutputError, OutputFile};
use crate::runtime::{BackgroundTask, EventSink, JobClient};

#[derive(Debug)]
pub enum HistoryRequest {
    /// Finds the devices in the record whose driver has changed.
    DetectUpgrades(Box<Record>),
    Save(Box<Record>),
    WriteSnapshot(OutputFile, Box<Record>),
    List,
    Rename(RunId, String),
    Pin(RunId, bool),
    Remove(RunId),
}

/// Each request produces exactly one event.
#[derive(Debug)]
pub enum HistoryEvent {
    UpgradesDetected(Vec<DriverUpgrade>),
    Saved(RunId),
    SnapshotWritten(PathBuf),
    Listed(Box<HistoryContents>),
    Failed(HistoryRequestError),
}

#[derive(Debug, thiserror::Error)]
pub enum HistoryRequestError {
    #[error("failed to save the run to the history: {0}")]
    NotSaved(HistoryError),
    #[error(transparent)]
    Store(#[from] HistoryError),
    #[error(transparent)]
    Snapshot(#[from] OutputError),
}

#[derive(Debug, Default)]
pub struct HistoryContents {
    pub listing: RunListing,
    pub series: Vec<ChartSeries>,
    pub upgrades: Vec<DriverUpgrade>,
}

impl BackgroundTask for HistoryRequest {
    type Event = HistoryEvent;

    fn run(self, _: &JobClient, sink: &EventSink<HistoryEvent>) {
        sink.send(execute_request(self).unwrap_or_else(HistoryEvent::Failed));
    }
}

fn execute_request(request: HistoryRequest) -> Result<HistoryEvent, HistoryRequestError> {
    match request {
        // A corrupt file is reported here, an unwritable store only when saving a run fails.
        HistoryRequest::DetectUpgrades(record) => {
            let Ok(store) = HistoryStore::for_current_user() else {
                return Ok(HistoryEvent::UpgradesDetected(Vec::new()));
            };
            store.list_upgrades()?;
            return Ok(HistoryEvent::UpgradesDetected(
                store
                    .detect_upgrades(&record.with_current_context())
                    .unwrap_or_default(),
            ));
        }
        HistoryRequest::Save(record) => {
            let save_result = HistoryStore::for_current_user()
                .and_then(|store| store.save_run(&record.with_current_context()));
            return save_result
                .map(HistoryEvent::Saved)
                .map_err(HistoryRequestError::NotSaved);
        }
        HistoryRequest::WriteSnapshot(file, record) => {
            file.write(record.to_json_line().as_bytes())?;
            return Ok(HistoryEvent::SnapshotWritten(file.resolved_path().into()));
        }
        HistoryRequest::List => {}
        HistoryRequest::Rename(run, name) => {
            HistoryStore::for_current_user()?.rename_run(run, &name)?
        }
        HistoryRequest::Pin(run, is_pinned) => {
            HistoryStore::for_current_user()?.set_pinned(run, is_pinned)?
        }
        HistoryRequest::Remove(run) => HistoryStore::for_current_user()?.remove_runs(&[run])?,
    }
    Ok(HistoryEvent::Listed(Box::new(read_contents()?)))
}

fn read_contents() -> Result<HistoryContents, HistoryError> {
    let store = HistoryStore::for_current_user()?;
    let mut listing = store.list_runs()?;
    let upgrades = store.list_upgrades().unwrap_or_else(|error| {
        listing.read_errors.push(error);
        Vec::new()
    });
    Ok(HistoryContents {
        series: chart::build_series(&listing.runs),
        listing,
        upgrades,
    })
}
