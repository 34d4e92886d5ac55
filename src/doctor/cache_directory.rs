//! Detects drivers that load only because clscope's workers have a private cache directory.

use super::applications::DriverSetRunner;
use super::multi_driver::DriverSet;
use super::{DoctorContext, DriverLoadResult, Finding, Severity};
use crate::devices::CACHE_DIRECTORY_VARIABLES;

/// The variables from which a driver derives its cache directory if its own variable is unset.
const BASE_VARIABLES: [&str; 2] = ["XDG_CACHE_HOME", "HOME"];

impl DoctorContext {
    /// For a driver that programs cannot use, returns a finding if a writable cache directory
    /// restores it.
    pub(super) fn check_cache_directory(
        &self,
        run_driver_set: DriverSetRunner,
        load_result: &DriverLoadResult,
        load_results: &[&DriverLoadResult],
    ) -> Option<Finding> {
        let family = load_result
            .listing
            .platforms
            .iter()
            .flat_map(|platform| &platform.devices)
            .next()?
            .get_driver_family();
        let (_, variable) = CACHE_DIRECTORY_VARIABLES
            .into_iter()
            .find(|(known_family, _)| *known_family == family)?;
        let mut variables = self.resolve_loader_variables();
        // A worker's working directory is private and writable.
        variables.insert(variable.into(), "cache".into());
        let set_result = run_driver_set(
            DriverSet::Registered {
                expected_libraries: Vec::new(),
                should_query_null_platform: false,
            },
            variables,
        );
        if set_result.result.is_err()
            || set_result
                .find_missing_drivers(load_results)
                .iter()
                .any(|missing| std::ptr::eq(*missing, load_result))
        {
            return None;
        }
        let mut names = [variable].into_iter().chain(BASE_VARIABLES);
        let origin = names.find_map(|name| {
            Some(format!(
                "the cache directory is under {name}={}",
                self.system_reader.get_variable(name)?
            ))
        });
        let message = format!(
            "Programs cannot use {}: the driver cannot create its cache directory.",
            load_result.format_name()
        );
        let finding = Finding::new(Severity::Error, "driver-cache-unwritable", message)
            .with_evidence(origin)
            .with_evidence([format!(
                "the device is listed when {variable} is a writable directory"
            )]);
        Some(
            finding
                .with_comment("Make the cache directory writable, or set a different path:")
                .with_command(format!("export {variable}=\"$(mktemp -d)\"")),
        )
    }
}
