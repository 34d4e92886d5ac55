//! The result of loading several drivers in one worker, compared with their isolated results.

use std::collections::BTreeMap;

use super::DriverLoadResult;
use super::multi_driver::{DriverObservation, DriverSet, ObservedPlatform};
use crate::outcome::Failure;

#[derive(Clone, Debug)]
pub struct DriverSetResult {
    pub result: Result<(), Failure>,
    pub driver_output: String,
    pub observations: Vec<DriverObservation>,
}

/// Loads a set of drivers in a new worker with extra environment variables, and waits for it.
pub type DriverSetRunner<'a> =
    &'a (dyn Fn(DriverSet, BTreeMap<String, String>) -> DriverSetResult + Sync);

/// A driver, and the index of one platform in its listing.
pub(super) type PlatformOwner<'a> = (&'a DriverLoadResult, usize);

impl DriverSetResult {
    pub(super) fn find_platforms(&self) -> Option<&[ObservedPlatform]> {
        self.observations
            .iter()
            .find_map(|observation| match observation {
                DriverObservation::Platforms(platforms) => Some(platforms.as_slice()),
                _ => None,
            })
    }

    /// Returns the owner of each listed platform. Exact matches take precedence over matches by
    /// name and version.
    pub(super) fn match_platform_owners<'a>(
        &self,
        load_results: &[&'a DriverLoadResult],
    ) -> Vec<Option<PlatformOwner<'a>>> {
        let mut unmatched: Vec<(PlatformOwner, ObservedPlatform)> = Vec::new();
        for &load_result in load_results {
            for (index, platform) in load_result.listing.platforms.iter().enumerate() {
                unmatched.push(((load_result, index), ObservedPlatform::from(platform)));
            }
        }
        let platforms = self.find_platforms().unwrap_or_default();
        let mut owners = vec![None; platforms.len()];
        let predicates: [fn(&ObservedPlatform, &ObservedPlatform) -> bool; 2] = [
            |a, b| a == b,
            |a, b| a.name == b.name && a.version == b.version,
        ];
        for is_match in predicates {
            for (owner, platform) in owners.iter_mut().zip(platforms) {
                if owner.is_none() {
                    let index = unmatched
                        .iter()
                        .position(|(_, isolated)| is_match(isolated, platform));
                    *owner = index.map(|index| unmatched.remove(index).0);
                }
            }
        }
        owners
    }

    /// Returns the drivers that list fewer devices here than in isolation.
    pub(super) fn find_missing_drivers<'a>(
        &self,
        load_results: &[&'a DriverLoadResult],
    ) -> Vec<&'a DriverLoadResult> {
        let platforms = self.find_platforms().unwrap_or_default();
        let owners = self.match_platform_owners(load_results);
        let has_missing_devices = |load_result: &&DriverLoadResult| {
            let actual_count: usize = platforms
                .iter()
                .zip(&owners)
                .filter(|(_, owner)| {
                    owner.is_some_and(|(owner, _)| std::ptr::eq(owner, *load_result))
                })
                .map(|(platform, _)| platform.devices.len())
                .sum();
            let isolated_platforms = load_result.listing.platforms.iter();
            let expected_count: usize = isolated_platforms
                .map(|platform| platform.devices.len())
                .sum();
            actual_count < expected_count
        };
        load_results
            .iter()
            .copied()
            .filter(has_missing_devices)
            .collect()
    }

    /// Returns the dynamic linker's error for the driver's library, which loaders discard.
    pub(super) fn find_dlopen_error(&self, load_result: &DriverLoadResult) -> Option<String> {
        self.observations
            .iter()
            .find_map(|observation| match observation {
                DriverObservation::DlopenFailed(library, message)
                    if *library == load_result.library_path() =>
                {
                    Some(message.clone())
                }
                _ => None,
            })
    }
}
