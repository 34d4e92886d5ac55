//! One version of the driver, and its attempts.

use std::cmp::Ordering;

use crate::devices::{Device, parse_version_numbers};
use crate::installer::conda::Release;
use crate::outcome::Outcome;

#[derive(Clone, Debug)]
pub struct Attempt {
    pub outcome: Outcome,
    pub message: String,
    pub wall_seconds: f64,
    /// Of a spec without `expect`, and otherwise zero.
    pub output_hash: u64,
}

#[derive(Clone, Debug)]
pub struct Version {
    /// The device's id. A skipped version has the id of its package or installation.
    pub id: String,
    /// The error is why the version is skipped.
    pub device: Result<Device, SkipReason>,
    /// The conda-forge release, if the driver is one.
    pub release: Option<Release>,
    pub attempts: Vec<Attempt>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum SkipReason {
    #[error("does not load: {0}")]
    LoadFailed(String),
    #[error("cannot be installed: {0}")]
    InstallFailed(String),
}

impl Version {
    pub fn from_device(device: &Device, release: Option<Release>) -> Self {
        Self {
            id: device.id.clone(),
            device: Ok(device.clone()),
            release,
            attempts: Vec::new(),
        }
    }

    pub(super) fn new_skipped(id: String, release: Option<Release>, reason: SkipReason) -> Self {
        Self {
            id,
            device: Err(reason),
            release,
            attempts: Vec::new(),
        }
    }

    /// The release's version, or else the one in the id.
    pub fn format_number(&self) -> String {
        match &self.release {
            Some(release) => release.version.clone(),
            None => {
                Vec::from_iter(parse_version_numbers(&self.id).iter().map(u64::to_string)).join(".")
            }
        }
    }

    /// The version in the numbering of packages, as far as it is known.
    fn get_release_numbers(&self) -> Vec<u64> {
        let mut numbers = parse_version_numbers(&self.format_number());
        if let (None, Ok(device)) = (&self.release, &self.device)
            && device.info.get_driver_family() == "intel"
            && device.info.capabilities.kind.runs_on_host()
        {
            // Intel's CPU runtime shares only the year with its package's version.
            numbers.truncate(1);
        }
        numbers
    }

    /// Equal if the known components do not decide.
    pub(super) fn compare_with_release(&self, release: &Release) -> Ordering {
        let pairs = self
            .get_release_numbers()
            .into_iter()
            .zip(parse_version_numbers(&release.version));
        pairs
            .map(|(own, other)| own.cmp(&other))
            .fold(Ordering::Equal, Ordering::then)
    }

    pub(super) fn is_release(&self, release: &Release) -> bool {
        self.get_release_numbers() == parse_version_numbers(&release.version)
    }

    /// Returns the index at which this version belongs in the sorted `versions`.
    pub(super) fn find_sorted_index(&self, versions: &[Self]) -> usize {
        let is_newer = |other: &Self| {
            let driver_order = match (&other.device, &self.device) {
                (Ok(other), Ok(own)) => other.get_version_numbers().cmp(&own.get_version_numbers()),
                _ => Ordering::Equal,
            };
            driver_order
                .then(other.get_release_numbers().cmp(&self.get_release_numbers()))
                .is_gt()
        };
        versions.iter().position(is_newer).unwrap_or(versions.len())
    }

    pub fn count_failures(&self) -> usize {
        self.attempts
            .iter()
            .filter(|attempt| attempt.outcome != Outcome::Ok)
            .count()
    }

    pub fn is_flaky(&self) -> bool {
        (1..self.attempts.len()).contains(&self.count_failures())
    }

    pub(super) fn has_outcome(&self, outcome: Outcome) -> bool {
        self.attempts
            .iter()
            .any(|attempt| attempt.outcome == outcome)
    }

    pub(super) fn has_exceeded_limit(&self) -> bool {
        self.has_outcome(Outcome::TimedOut) || self.has_outcome(Outcome::OutOfMemory)
    }

    /// An attempt with the most frequent failure. One failure outweighs any number of successes.
    pub fn find_typical_attempt(&self) -> Option<&Attempt> {
        self.attempts.iter().max_by_key(|attempt| {
            let equal_attempts = self
                .attempts
                .iter()
                .filter(|other| other.outcome == attempt.outcome);
            (attempt.outcome != Outcome::Ok, equal_attempts.count())
        })
    }

    /// `None` if the version is skipped or has no attempt yet.
    pub fn get_outcome(&self) -> Option<Outcome> {
        Some(self.find_typical_attempt()?.outcome)
    }

    /// Such as "crashed in 4 of 10 tries".
    pub fn format_outcome(&self) -> String {
        match self.get_outcome() {
            _ if self.device.is_err() => "skipped".into(),
            None => "not tested".into(),
            Some(outcome) if self.is_flaky() => {
                format!(
                    "{outcome} in {} of {} tries",
                    self.count_failures(),
                    self.attempts.len()
                )
            }
            Some(outcome) => outcome.to_string(),
        }
    }

    pub fn format_message(&self) -> String {
        match &self.device {
            Err(reason) => reason.to_string(),
            Ok(_) => self
                .find_typical_attempt()
                .map_or_default(|attempt| attempt.message.clone()),
        }
    }
}
