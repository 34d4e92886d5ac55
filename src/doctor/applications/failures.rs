//! The failures that occur only when the registered drivers share a process.

use crate::doctor::Severity::Error;
use crate::doctor::{DoctorContext, DriverLoadResult, Finding, format_output_tail};
use crate::outcome::Failure;

/// The failures seen with the registered drivers, which the conflict search tries to explain.
#[derive(Default)]
pub struct LoadFailures<'a> {
    pub(in crate::doctor) enumeration_failure: Option<(Failure, String)>,
    pub(in crate::doctor) missing_drivers: Vec<(&'a DriverLoadResult, Option<String>)>,
}

impl LoadFailures<'_> {
    pub fn has_failure(&self) -> bool {
        self.enumeration_failure.is_some() || !self.missing_drivers.is_empty()
    }

    /// Returns the findings to report when no pair of drivers reproduces the failures.
    pub(in crate::doctor) fn to_unexplained_findings(
        &self,
        context: &DoctorContext,
    ) -> Vec<Finding> {
        let add_fix = |finding: Finding, load_result: Option<&DriverLoadResult>| match load_result {
            Some(load_result) => finding
                .with_comment("Restrict programs to one driver, for example:")
                .with_command(load_result.format_isolation_command()),
            None => {
                finding.with_comment("Disable the drivers one at a time until the others load.")
            }
        };
        let crash = self.enumeration_failure.iter().map(|(failure, output)| {
            let finding = Finding::new(
                Error,
                "drivers-fail-together",
                "Platform enumeration fails with all drivers loaded.",
            );
            let finding = finding.with_evidence([
                failure.message.clone(),
                "each driver and each pair of drivers loads in isolation".into(),
            ]);
            add_fix(
                finding.with_evidence(format_output_tail(output)),
                context
                    .load_results()
                    .find(|load_result| !load_result.device_ids.is_empty()),
            )
        });
        let missing_drivers = self.missing_drivers.iter().map(|(load_result, reason)| {
            let finding = Finding::new(
                Error,
                "driver-lost",
                format!(
                    "Programs cannot use {}, which loads in isolation.",
                    load_result.format_name()
                ),
            );
            add_fix(
                finding
                    .with_evidence([format!("driver: {}", load_result.describe_source())])
                    .with_evidence(reason.clone()),
                Some(load_result),
            )
        });
        crash.chain(missing_drivers).collect()
    }
}
