//! The findings that derive from job results: failed probes and host errors.

use super::matrix::{DeviceColumn, ProbeColumn};
use super::probe::{FEATURES, Feature};
use super::state::DoctorState;
use super::{Finding, Severity, format_output_tail};
use crate::outcome::Outcome;
use crate::runtime::HostError;

pub(super) fn explain_host_error(error: &HostError) -> Finding {
    let finding = Finding::new(Severity::Error, "clscope-cannot-run", format!("{error}."))
        .with_evidence(["this is not a driver error; the affected checks were skipped".into()]);
    match error {
        HostError::TemporaryDirectory { .. } => finding
            .with_comment("Set TMPDIR to a writable, executable directory with free space:")
            .with_command("export TMPDIR=/var/tmp"),
        HostError::CacheDirectory { .. } => finding.with_comment(
            "Free space in the cache directory, or set XDG_CACHE_HOME to another directory.",
        ),
        HostError::Spawn { .. } => finding
            .with_comment("Check the limits on processes, open files and memory:")
            .with_command("ulimit -a"),
        HostError::Terminated { .. } | HostError::LowMemory { .. } => finding
            .with_comment("Check that the machine has free memory, and rerun `clscope doctor`."),
        HostError::Panic => {
            finding.with_comment("Report this bug, with the output of `clscope doctor --json`.")
        }
    }
}

impl DoctorState {
    pub(super) fn list_probe_findings(&self) -> Vec<Finding> {
        self.list_columns()
            .into_iter()
            .filter_map(|device| self.create_probe_finding(device.device_id, device.column))
            .collect()
    }

    fn create_probe_finding(&self, device_id: &str, column: &ProbeColumn) -> Option<Finding> {
        let mut failed_indices: Vec<usize> = (0..FEATURES.len())
            .filter(|&feature_index| column.cells[feature_index].has_failed())
            .collect();
        let first_failure = &column.cells[*failed_indices.first()?];
        let mut finding = if FEATURES[failed_indices[0]].0 == Feature::Kernel {
            // The other probes then fail for the same reason.
            failed_indices.truncate(1);
            Finding::new(
                Severity::Error,
                "device-cannot-run",
                format!("{device_id} is listed, but cannot run a trivial kernel."),
            )
        } else {
            let names: Vec<&str> = failed_indices
                .iter()
                .map(|&feature_index| FEATURES[feature_index].1)
                .collect();
            let message = format!(
                "{device_id} advertises features that fail: {}.",
                names.join(", ")
            );
            Finding::new(Severity::Warning, "feature-broken", message)
        };
        finding = finding.with_evidence(failed_indices.iter().map(|&feature_index| {
            format!(
                "{}: {}",
                FEATURES[feature_index].1,
                column.cells[feature_index].message()
            )
        }));
        finding = finding.with_evidence(format_output_tail(&first_failure.driver_output));
        if first_failure.has_driver_text("libclc") {
            finding = finding
                .with_comment("Install the libclc package that matches Mesa's version of LLVM.");
        }
        let passes_failed_probes = |other: &ProbeColumn| {
            failed_indices
                .iter()
                .all(|&feature_index| other.cells[feature_index].outcome() == Some(Outcome::Ok))
        };
        Some(
            match self
                .list_columns()
                .into_iter()
                .find(|device| passes_failed_probes(device.column))
            {
                Some(DeviceColumn {
                    device_key: key,
                    device_id: other_id,
                    ..
                }) => finding
                    .with_comment(format!(
                        "Update the driver, or use {other_id}, where the probes pass:"
                    ))
                    .with_command(self.isolation_commands.get(&key)?),
                None => finding.with_comment(
                    "Update the driver, or add another version with --driver and compare.",
                ),
            },
        )
    }
}
