//! The installed and available drivers, and the queue of requests, which run one at a time.

use std::collections::VecDeque;

use super::InstallError;
use super::conda::Release;
use super::store::InstalledDriver;
use super::task::{InstallerEvent, InstallerOutput, InstallerRequest, InstallerTask};
use crate::devices::Inventory;
use crate::runtime::{CancellationToken, Dispatcher, StepProgress};

pub struct CompletedRequest {
    pub request: InstallerRequest,
    pub result: Result<InstallerOutput, InstallError>,
}

pub struct InstallerState {
    pub installed_drivers: Vec<InstalledDriver>,
    /// The first is running.
    pub pending_requests: VecDeque<InstallerRequest>,
    pub progress: StepProgress,
    /// Oldest first.
    pub completed_requests: Vec<CompletedRequest>,
    /// If false, the inventory gets only the drivers that this process was asked to install.
    pub loads_installed_drivers: bool,
    cancellation_token: CancellationToken,
    dispatcher: Dispatcher<InstallerEvent>,
}

impl InstallerState {
    pub fn new(loads_installed_drivers: bool, dispatcher: Dispatcher<InstallerEvent>) -> Self {
        Self {
            installed_drivers: Vec::new(),
            pending_requests: VecDeque::new(),
            progress: StepProgress::default(),
            completed_requests: Vec::new(),
            loads_installed_drivers,
            cancellation_token: CancellationToken::default(),
            dispatcher,
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.pending_requests.is_empty()
    }

    /// The result of the latest search, or `None` if none has finished.
    pub fn get_releases(&self) -> Option<Result<&[Release], &InstallError>> {
        let mut completed_requests = self.completed_requests.iter().rev();
        completed_requests.find_map(|completed| match (&completed.request, &completed.result) {
            (_, Ok(InstallerOutput::Releases(releases))) => Some(Ok(&releases[..])),
            (InstallerRequest::ListReleases { .. }, Err(error)) => Some(Err(error)),
            _ => None,
        })
    }

    pub fn submit_request(&mut self, request: InstallerRequest) {
        if !self.pending_requests.contains(&request) {
            self.pending_requests.push_back(request);
            if self.pending_requests.len() == 1 {
                self.start_first_request();
            }
        }
    }

    pub fn cancel_requests(&mut self) {
        self.pending_requests.truncate(1);
        self.cancellation_token.cancel();
    }

    fn start_first_request(&mut self) {
        let Some(request) = self.pending_requests.front() else {
            return;
        };
        self.progress = StepProgress::default();
        self.cancellation_token = CancellationToken::default();
        let task = InstallerTask {
            request: request.clone(),
            cancellation_token: self.cancellation_token.clone(),
        };
        self.dispatcher.spawn_task(task, |event| event);
    }

    /// Returns whether a driver was removed from `inventory`.
    pub fn apply_event(&mut self, event: InstallerEvent, inventory: &mut Inventory) -> bool {
        match event {
            InstallerEvent::Progress(progress) => {
                self.progress = progress;
                false
            }
            InstallerEvent::Finished(result, installed_drivers) => {
                if let Ok(InstallerOutput::Installed(installation)) = &result {
                    inventory.add_drivers(&installation.driver.drivers);
                }
                if let Some(request) = self.pending_requests.pop_front() {
                    self.completed_requests
                        .push(CompletedRequest { request, result });
                }
                self.start_first_request();
                self.set_installed_drivers(installed_drivers, inventory)
            }
        }
    }

    /// Updates `inventory` to match. Returns whether a driver was removed from it.
    pub fn set_installed_drivers(
        &mut self,
        installed_drivers: Vec<InstalledDriver>,
        inventory: &mut Inventory,
    ) -> bool {
        let mut has_removed_driver = false;
        for previous in &self.installed_drivers {
            if installed_drivers
                .iter()
                .all(|current| current.prefix != previous.prefix)
            {
                has_removed_driver |=
                    inventory.remove_drivers(&|driver| previous.contains_driver(driver));
            }
        }
        if self.loads_installed_drivers {
            for installed in &installed_drivers {
                inventory.add_drivers(&installed.drivers);
            }
        }
        self.installed_drivers = installed_drivers;
        has_removed_driver
    }
}
