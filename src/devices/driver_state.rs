//! The load status of one driver.

use std::sync::Arc;

use serde::Serialize;

use super::{Driver, DriverListing};
use crate::outcome::Outcome;
use crate::runtime::{JobProgress, JobResult};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum DriverStatus {
    Loading,
    Ok,
    Empty,
    Failed,
    Crashed,
    TimedOut,
    /// Loading was interrupted, or failed because of a host error.
    Cancelled,
}

impl DriverStatus {
    pub fn outcome(self) -> Option<Outcome> {
        match self {
            Self::Loading => None,
            Self::Ok => Some(Outcome::Ok),
            Self::Empty => Some(Outcome::Unsupported),
            Self::Failed => Some(Outcome::Failed),
            Self::Crashed => Some(Outcome::Crashed),
            Self::TimedOut => Some(Outcome::TimedOut),
            Self::Cancelled => Some(Outcome::Cancelled),
        }
    }
}

#[derive(Debug)]
pub struct DriverState {
    pub driver: Arc<Driver>,
    pub status: DriverStatus,
    pub status_message: String,
    pub listing: DriverListing,
    /// The driver's output during loading.
    pub driver_output: String,
    pub load_progress: Option<JobProgress>,
    /// Whether the driver was uninstalled during this run.
    pub is_removed: bool,
}

impl DriverState {
    /// Returns the path of the loaded library, or else the path in the `.icd` file.
    pub fn get_library_path(&self) -> String {
        match (
            &self.driver.library_path,
            self.listing.library_path.as_str(),
        ) {
            (Ok(icd_path), "") => icd_path.display().to_string(),
            (_, loaded_path) => loaded_path.into(),
        }
    }

    pub(super) fn apply_job_result(&mut self, job_result: JobResult) {
        let platforms = &self.listing.platforms;
        let error = platforms
            .iter()
            .find_map(|platform| platform.listing_error.clone());
        (self.status, self.status_message) = match (job_result.outcome(), error) {
            (Outcome::Ok, _)
                if platforms
                    .iter()
                    .any(|platform| !platform.devices.is_empty()) =>
            {
                (DriverStatus::Ok, String::new())
            }
            (Outcome::Ok, Some(error)) => (DriverStatus::Failed, error),
            (Outcome::Ok, None) => (DriverStatus::Empty, self.explain_empty_listing().into()),
            (Outcome::Crashed, _) => (DriverStatus::Crashed, job_result.message().into()),
            (Outcome::TimedOut, _) => (DriverStatus::TimedOut, job_result.message().into()),
            (Outcome::Cancelled, _) => (DriverStatus::Cancelled, job_result.message().into()),
            _ => (DriverStatus::Failed, job_result.message().into()),
        };
        self.driver_output = job_result.captured_output;
        self.load_progress = None;
    }

    fn explain_empty_listing(&self) -> &'static str {
        match self
            .listing
            .platforms
            .first()
            .map(|platform| platform.properties.get_text("CL_PLATFORM_NAME"))
        {
            None => "no platform; a GPU driver reports none if its hardware is absent",
            Some("rusticl") => {
                "no devices; set RUSTICL_ENABLE to a Gallium driver, such as llvmpipe"
            }
            Some(_) => "no devices",
        }
    }
}
