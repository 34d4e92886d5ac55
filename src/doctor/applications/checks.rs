//! Checks the platform list of an application: skipped registrations, and an empty platform 0.

use super::ApplicationView;
use crate::devices::quote_for_shell;
use crate::doctor::Severity::{Error, Note, Warning};
use crate::doctor::{DoctorContext, DriverLoadResult, Finding, format_path};

impl DoctorContext {
    /// Returns a finding if the driver's registration explains why programs do not load it.
    pub(super) fn check_registration(
        &self,
        load_result: &DriverLoadResult,
        view: &ApplicationView,
    ) -> Option<Finding> {
        let message = |reason: &str| {
            format!(
                "Programs cannot use {}: {reason}.",
                load_result.format_name()
            )
        };
        let driver = format!("driver: {}", load_result.describe_source());
        if let Some((loader, (reason, fix))) = self
            .loaders
            .first()
            .and_then(|file| Some((file, file.find_skip_reason(self, load_result)?)))
        {
            let has_other = view
                .platforms
                .iter()
                .any(|platform| !platform.device_labels.is_empty());
            let finding = Finding::new(
                if has_other { Warning } else { Error },
                "driver-not-read",
                message(&reason),
            );
            return Some(
                finding
                    .with_evidence([driver, format!("loader: {}", loader.describe_location())])
                    .with_command(fix),
            );
        }
        let unset = load_result
            .driver
            .environment_variables
            .iter()
            .filter(|(name, value)| {
                self.system_reader.environment_variables.get(*name) != Some(value)
            });
        let settings: Vec<String> = unset
            .map(|(name, value)| quote_for_shell(format!("{name}={value}")))
            .collect();
        if settings.is_empty() {
            return None;
        }
        let finding = Finding::new(
            Note,
            "driver-needs-variables",
            message("its environment variables are set only in clscope's settings"),
        );
        Some(
            finding
                .with_evidence([driver])
                .with_command(format!("export {}", settings.join(" "))),
        )
    }
}

/// Many programs use platform 0 unconditionally. Only ocl-icd sorts an empty platform last.
pub(super) fn check_first_platform(
    view: &ApplicationView,
    load_results: &[&DriverLoadResult],
) -> Option<Finding> {
    let first = view
        .platforms
        .first()
        .filter(|first| first.device_labels.is_empty())?;
    let id = view
        .platforms
        .iter()
        .find_map(|platform| platform.device_labels.first())?;
    let load_result = load_results
        .iter()
        .find(|load_result| load_result.device_ids.contains(id))?;
    let message = format!(
        "Platform 0 ({}) has no device, so programs that use only the first platform fail.",
        first.name
    );
    let finding = Finding::new(Warning, "first-platform-empty", message);
    Some(
        finding
            .with_evidence(
                first
                    .registration_source
                    .iter()
                    .map(|source| format!("registered by {}", format_path(source))),
            )
            .with_command(load_result.format_isolation_command()),
    )
}
