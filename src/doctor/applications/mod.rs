//! Lists the platforms as an application does: all drivers in one process, in the loader's order.

mod checks;
mod failures;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use checks::check_first_platform;
pub use failures::LoadFailures;

pub use super::driver_set_result::{DriverSetResult, DriverSetRunner};
use super::multi_driver::{DriverObservation, DriverSet, ObservedPlatform};
use super::{DoctorContext, DriverLoadResult, Finding, format_output_tail, icd};
use crate::outcome::Outcome;

#[derive(Clone, Debug, Serialize)]
pub struct ListedPlatform {
    pub name: String,
    pub version: String,
    /// The file or environment variable that registers the driver.
    #[serde(rename = "source")]
    pub registration_source: Option<String>,
    /// Device ids, or names for the devices that clscope does not list.
    #[serde(rename = "devices")]
    pub device_labels: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct ApplicationView {
    /// False if the drivers from `--driver` replace the system's.
    #[serde(rename = "registered")]
    pub uses_system_drivers: bool,
    pub platforms: Vec<ListedPlatform>,
    /// The error from listing the platforms.
    #[serde(rename = "failure")]
    pub failure_message: Option<String>,
    /// The result of each call with a null platform.
    #[serde(rename = "null_platform")]
    pub null_platform_results: indexmap::IndexMap<String, String>,
}

impl DoctorContext {
    /// Returns one result for each library that loads in isolation, registered drivers first.
    pub(super) fn list_loadable_drivers(&self) -> Vec<&DriverLoadResult> {
        let mut loadable: Vec<&DriverLoadResult> = self
            .load_results()
            .filter(|candidate| {
                matches!(candidate.outcome, Some(Outcome::Ok | Outcome::Unsupported))
            })
            .collect();
        loadable.sort_by_key(|load_result| !load_result.is_registered);
        let mut unique_libraries = std::collections::HashSet::new();
        loadable.retain(|load_result| unique_libraries.insert(&load_result.listing.library_path));
        loadable
    }

    /// Returns the loader's variables with absolute paths, since a worker has its own working
    /// directory.
    pub(super) fn resolve_loader_variables(&self) -> BTreeMap<String, String> {
        let make_absolute = |part: &str| {
            let is_relative = Path::new(part).is_relative() && Path::new(part).exists();
            match std::path::absolute(part) {
                Ok(path) if is_relative => path.display().to_string(),
                _ => part.into(),
            }
        };
        let names = [
            "OCL_ICD_VENDORS",
            "OCL_ICD_FILENAMES",
            "OPENCL_VENDOR_PATH",
            "LD_LIBRARY_PATH",
        ]
        .into_iter();
        let defined_variables =
            names.filter_map(|name| Some((name, self.system_reader.get_variable(name)?)));
        defined_variables
            .map(|(name, value)| {
                (
                    name.into(),
                    value
                        .split(':')
                        .map(make_absolute)
                        .collect::<Vec<String>>()
                        .join(":"),
                )
            })
            .collect()
    }

    /// Makes the calls with a null platform. They create contexts, so they use a separate worker.
    pub fn query_null_platform(
        &self,
        run_driver_set: DriverSetRunner,
    ) -> indexmap::IndexMap<String, String> {
        let set_result = run_driver_set(
            DriverSet::Registered {
                expected_libraries: Vec::new(),
                should_query_null_platform: true,
            },
            self.resolve_loader_variables(),
        );
        let results = set_result
            .observations
            .into_iter()
            .filter_map(|observation| {
                if let DriverObservation::NullPlatformCall(call, result) = observation {
                    Some((call, result))
                } else {
                    None
                }
            });
        results
            .chain(
                set_result
                    .result
                    .err()
                    .map(|failure| ("the next call".into(), failure.message)),
            )
            .collect()
    }

    /// Lists the platforms through the loader, and explains each missing driver that it can.
    pub fn build_application_view(
        &self,
        run_driver_set: DriverSetRunner,
    ) -> (ApplicationView, Vec<Finding>, LoadFailures<'_>) {
        let uses_system_drivers = self.input.has_system_drivers;
        let mut view = ApplicationView {
            uses_system_drivers,
            ..ApplicationView::default()
        };
        let mut load_results = self.list_loadable_drivers();
        load_results.retain(|load_result| load_result.is_registered || !uses_system_drivers);
        let find_by_outcome = |outcome| {
            self.load_results().find(|candidate| {
                uses_system_drivers && candidate.is_registered && candidate.outcome == Some(outcome)
            })
        };
        if let Some(load_result) = find_by_outcome(Outcome::TimedOut) {
            view.failure_message = Some(format!(
                "platform enumeration skipped, since the driver of {} hangs",
                load_result.describe_source()
            ));
            return (view, Vec::new(), LoadFailures::default());
        }
        let libraries: Vec<PathBuf> = load_results
            .iter()
            .map(|load_result| load_result.library_path())
            .collect();
        let set_result = if uses_system_drivers {
            let driver_set = DriverSet::Registered {
                expected_libraries: libraries,
                should_query_null_platform: false,
            };
            run_driver_set(driver_set, self.resolve_loader_variables())
        } else {
            super::conflict::load_driver_subset(run_driver_set, &load_results)
        };
        let Some(observed) = set_result.find_platforms() else {
            let failure = set_result.result.clone().err();
            view.failure_message = failure.as_ref().map(|failure| failure.message.clone());
            let is_unreported = uses_system_drivers
                && find_by_outcome(Outcome::Crashed).is_none()
                && matches!(self.input.loader, Some(Ok(_)));
            let failure =
                failure.filter(|failure| is_unreported && failure.outcome != Outcome::Cancelled);
            // Without a cache directory, some drivers abort and others list no device.
            if failure.is_some()
                && let Some(finding) = load_results.iter().find_map(|candidate| {
                    self.check_cache_directory(run_driver_set, candidate, &load_results)
                })
            {
                return (
                    view,
                    vec![finding.with_evidence(format_output_tail(&set_result.driver_output))],
                    LoadFailures::default(),
                );
            }
            return (
                view,
                Vec::new(),
                LoadFailures {
                    enumeration_failure: failure.map(|failure| (failure, set_result.driver_output)),
                    missing_drivers: Vec::new(),
                },
            );
        };
        let mut all_drivers = load_results.clone();
        all_drivers.extend(self.load_results().filter(|candidate| {
            candidate.is_registered
                && !load_results
                    .iter()
                    .any(|included| std::ptr::eq(*included, *candidate))
        }));
        view.platforms = observed
            .iter()
            .zip(set_result.match_platform_owners(&all_drivers))
            .map(|(observed, owner)| self.build_listed_platform(observed, owner))
            .collect();
        let mut findings = Vec::new();
        let mut failures = LoadFailures::default();
        if uses_system_drivers {
            for load_result in set_result.find_missing_drivers(&load_results) {
                // A malformed `.icd` file already has a finding.
                if icd::check_icd_file(self, load_result).is_some() {
                    continue;
                }
                let finding = self.check_registration(load_result, &view).or_else(|| {
                    self.check_cache_directory(run_driver_set, load_result, &load_results)
                });
                match finding {
                    Some(finding) => findings.push(finding),
                    None => failures
                        .missing_drivers
                        .push((load_result, set_result.find_dlopen_error(load_result))),
                }
            }
            findings.extend(check_first_platform(&view, &load_results));
        }
        (view, findings, failures)
    }

    fn build_listed_platform(
        &self,
        observed: &ObservedPlatform,
        owner: Option<(&DriverLoadResult, usize)>,
    ) -> ListedPlatform {
        let mut devices: Vec<String> = observed
            .devices
            .iter()
            .map(|(name, _)| name.clone())
            .collect();
        if let Some((load_result, platform_index)) =
            owner.filter(|(load_result, platform_index)| {
                ObservedPlatform::from(&load_result.listing.platforms[*platform_index]) == *observed
            })
        {
            let preceding_device_count = load_result.listing.platforms[..platform_index]
                .iter()
                .map(|platform| platform.devices.len())
                .sum();
            let device_owner = self.load_results().find(|duplicate| {
                duplicate.listing.library_path == load_result.listing.library_path
                    && !duplicate.device_ids.is_empty()
            });
            let ids = device_owner
                .unwrap_or(load_result)
                .device_ids
                .iter()
                .skip(preceding_device_count);
            for (name, id) in devices.iter_mut().zip(ids) {
                name.clone_from(id);
            }
        }
        ListedPlatform {
            name: observed.name.clone(),
            version: observed.version.clone(),
            registration_source: owner
                .map(|(load_result, _)| load_result.driver.registration_source.clone()),
            device_labels: devices,
        }
    }
}
