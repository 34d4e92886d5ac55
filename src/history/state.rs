//! The history that the front ends display, and the requests that are in progress.

use super::task::{HistoryContents, HistoryEvent, HistoryRequest};
use super::{DriverUpgrade, Record, RunId};
use crate::runtime::Dispatcher;

pub struct HistoryState {
    /// Whether runs are saved.
    pub is_enabled: bool,
    /// Present once it has been requested and read.
    pub contents: Option<Box<HistoryContents>>,
    /// The driver changes that were detected at start-up.
    pub driver_upgrades: Vec<DriverUpgrade>,
    /// The runs that were saved since start-up.
    pub saved_run_ids: Vec<RunId>,
    pending_request_count: usize,
    dispatcher: Dispatcher<HistoryEvent>,
}

impl HistoryState {
    pub fn new(is_enabled: bool, dispatcher: Dispatcher<HistoryEvent>) -> Self {
        Self {
            is_enabled,
            contents: None,
            driver_upgrades: Vec::new(),
            saved_run_ids: Vec::new(),
            pending_request_count: 0,
            dispatcher,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.pending_request_count > 0
    }

    pub fn send_request(&mut self, request: HistoryRequest) {
        self.pending_request_count += 1;
        self.dispatcher.spawn_task(request, std::convert::identity);
    }

    pub fn save_record(&mut self, record: Record) {
        if self.is_enabled {
            self.send_request(HistoryRequest::Save(record.into()));
        }
    }

    pub fn apply_event(&mut self, event: HistoryEvent) {
        self.pending_request_count = self.pending_request_count.saturating_sub(1);
        match event {
            HistoryEvent::UpgradesDetected(upgrades) => {
                if !upgrades.is_empty() {
                    self.dispatcher.post_notice(
                        Vec::from_iter(upgrades.iter().map(format_upgrade_notice)).join("\n"),
                    );
                }
                self.driver_upgrades = upgrades;
                self.refresh_contents();
            }
            HistoryEvent::Saved(run) => {
                self.saved_run_ids.push(run);
                self.refresh_contents();
            }
            HistoryEvent::Listed(contents) => self.contents = Some(contents),
            HistoryEvent::SnapshotWritten(path) => self.dispatcher.post_notice(format!(
                "Wrote snapshot {}.",
                crate::os::paths::abbreviate_path(&path)
            )),
            HistoryEvent::Failed(error) => self.dispatcher.post_notice(error.to_string()),
        }
    }

    fn refresh_contents(&mut self) {
        if self.contents.is_some() {
            self.send_request(HistoryRequest::List);
        }
    }
}

fn format_upgrade_notice(upgrade: &DriverUpgrade) -> String {
    format!(
        "{}. To compare the two drivers, open the Compare screen or run `clscope compare {}`.",
        upgrade.format_description(),
        upgrade.to_baseline_operand()
    )
}
