//! Diagnoses missing devices and features. It never modifies the system.

pub mod applications;
mod cache_directory;
pub mod conflict;
mod device_nodes;
mod driver_set_result;
mod drivers;
mod fix;
#[cfg(test)]
mod fixture;
mod gpu_packages;
#[cfg(test)]
mod gpu_tests;
mod hardware;
mod icd;
pub mod job;
mod job_findings;
pub mod json;
mod known_drivers;
pub mod loader;
pub mod matrix;
pub mod matrix_table;
pub mod multi_driver;
mod platform_gpus;
pub mod probe;
pub mod program;
mod registration;
pub mod report;
pub mod state;
pub mod task;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use report::{ReportSection, format_severity_counts};

use crate::devices::{DeviceInfo, Driver, DriverListing, find_drivers};
use crate::opencl::{LoadError, LoaderInfo};
use crate::os::{DynamicLinker, SystemReader};
use crate::outcome::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

impl Severity {
    /// A symbol that distinguishes the severities without colour.
    pub fn symbol(self) -> &'static str {
        ["✗", "!", "·"][self as usize]
    }

    pub fn name(self) -> &'static str {
        ["error", "warning", "note"][self as usize]
    }
}

/// Stored in snapshots, so no serialized field may be renamed or removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub code: String,
    pub message: String,
    pub evidence: Vec<String>,
    /// A shell script of commands and comments.
    pub fix: String,
}

impl Finding {
    pub const NO_DEVICE_CODE: &str = "no-device";

    pub fn new(severity: Severity, code: &str, message: impl Into<String>) -> Self {
        Self {
            severity,
            code: code.into(),
            message: message.into(),
            evidence: Vec::new(),
            fix: String::new(),
        }
    }

    pub fn with_evidence(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence);
        self
    }

    /// Appends `command` to the fix. A command with control characters is unsafe to paste, so it
    /// becomes a comment.
    pub fn with_command(mut self, command: impl AsRef<str>) -> Self {
        let line = crate::text::escape_controls(command.as_ref());
        let is_unsafe = line != command.as_ref() && !line.starts_with('#');
        self.fix.extend([
            if self.fix.is_empty() { "" } else { "\n" },
            if is_unsafe { "# " } else { "" },
            &line,
        ]);
        self
    }

    /// Returns the fix without comments, which some interactive shells reject. A fix of only
    /// comments is returned unchanged.
    pub fn extract_commands(&self) -> String {
        let command_lines: Vec<&str> = self
            .fix
            .lines()
            .filter(|line| !line.starts_with('#'))
            .collect();
        if command_lines.is_empty() {
            self.fix.clone()
        } else {
            command_lines.join("\n")
        }
    }

    /// Appends `comment` to the fix.
    pub fn with_comment(self, comment: impl AsRef<str>) -> Self {
        self.with_command(format!("# {}", comment.as_ref()))
    }
}

/// Stored in snapshots, so no serialized field may be renamed or removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProbeRecord {
    #[serde(rename = "device")]
    pub device_id: String,
    #[serde(rename = "feature")]
    pub feature_name: String,
    #[serde(rename = "claimed")]
    pub is_advertised: bool,
    pub outcome: Outcome,
    pub message: String,
}

/// The result of loading one driver in isolation.
#[derive(Clone, Debug)]
pub struct DriverLoadResult {
    pub driver: Driver,
    /// `None` while loading, and `Unsupported` if the driver has no device.
    pub outcome: Option<Outcome>,
    pub message: String,
    pub driver_output: String,
    pub listing: DriverListing,
    /// The device ids, in the order of `listing`. Empty for a duplicate `.icd` file of one library.
    pub device_ids: Vec<String>,
    /// Whether a loader would find the driver too. Set by [`DoctorContext::new`].
    pub is_registered: bool,
}

impl DriverLoadResult {
    pub fn iter_devices(&self) -> impl Iterator<Item = (&String, &DeviceInfo)> {
        self.device_ids.iter().zip(
            self.listing
                .platforms
                .iter()
                .flat_map(|platform| &platform.devices),
        )
    }

    /// The driver's `.icd` file, if it has one.
    fn icd_path(&self) -> Option<&Path> {
        Some(Path::new(&self.driver.registration_source))
            .filter(|path| crate::devices::is_icd_file(path))
    }

    fn library_path(&self) -> PathBuf {
        self.driver.library_path.clone().unwrap_or_default()
    }

    /// Describes where the driver is registered, for messages.
    fn describe_source(&self) -> String {
        if Path::new(&self.driver.registration_source).is_absolute() {
            format_path(&self.driver.registration_source)
        } else {
            format!(
                "{} in {}",
                format_path(self.library_path()),
                self.driver.registration_source
            )
        }
    }

    /// The id of the first device, or else [`Self::describe_source`].
    fn format_name(&self) -> String {
        self.device_ids
            .first()
            .cloned()
            .unwrap_or_else(|| self.describe_source())
    }
}

/// The results of driver loading, and the user's options.
#[derive(Clone, Debug)]
pub struct DoctorInput {
    pub loader: Option<Result<LoaderInfo, LoadError>>,
    pub load_results: Vec<DriverLoadResult>,
    /// False with `--no-system-drivers`.
    pub has_system_drivers: bool,
    pub program_path: Option<PathBuf>,
}

/// The results of the checks that need no worker.
#[derive(Clone, Debug, Default)]
pub struct DoctorReport {
    pub findings: Vec<Finding>,
    /// It decides which GPUs the kernel modules support.
    pub linux_version: Option<String>,
    pub loader_summary: Option<loader::LoaderSummary>,
    pub program_summary: Option<program::ProgramSummary>,
}

pub struct DoctorContext {
    system_reader: SystemReader,
    linker: DynamicLinker,
    input: DoctorInput,
    /// The loader of a program without RPATH or RUNPATH, followed by the loaders that it shadows.
    loaders: Vec<loader::LoaderFile>,
    /// The `.icd` files that have changed since the drivers were loaded.
    changed_icd_files: Vec<String>,
}

impl DoctorContext {
    pub fn new(system_reader: SystemReader, mut input: DoctorInput) -> Self {
        let registered = find_drivers(&[], true, |name| {
            system_reader.get_variable(name).map(Into::into)
        })
        .unwrap_or_default();
        for load_result in &mut input.load_results {
            let Driver {
                registration_source: source,
                library_path: library,
                ..
            } = &load_result.driver;
            load_result.is_registered = registered.iter().any(|other| {
                (&other.registration_source, &other.library_path) == (source, library)
            });
        }
        // The TUI repeats the diagnosis after a fix, but loads drivers only once.
        let is_new = |driver: &&Driver| {
            input.load_results.iter().all(|load_result| {
                load_result.driver.registration_source != driver.registration_source
            })
        };
        let mut changed_icd_files = Vec::new();
        if input.has_system_drivers {
            changed_icd_files.extend(
                registered
                    .iter()
                    .filter(is_new)
                    .map(|driver| format_path(&driver.registration_source)),
            );
        }
        let is_stale = |load_result: &mut DriverLoadResult| {
            load_result.icd_path().is_some_and(|file| {
                Driver::from_file(file).library_path != load_result.driver.library_path
            })
        };
        changed_icd_files.extend(
            input
                .load_results
                .extract_if(.., is_stale)
                .map(|load_result| load_result.describe_source()),
        );
        let linker = DynamicLinker::new(&system_reader);
        let loaders = loader::find_default_loaders(
            &linker,
            input
                .loader
                .as_ref()
                .and_then(|result| result.as_ref().ok()),
        );
        Self {
            system_reader,
            linker,
            input,
            loaders,
            changed_icd_files,
        }
    }

    pub fn run_checks(&self) -> DoctorReport {
        let mut findings = [
            loader::check_loader(self),
            drivers::check_drivers(self),
            hardware::check_hardware(self),
        ]
        .concat();
        if !self.changed_icd_files.is_empty() {
            let finding = Finding::new(
                Severity::Note,
                "drivers-changed",
                "Driver registrations have changed since clscope started.",
            );
            findings.push(
                finding
                    .with_evidence(self.changed_icd_files.clone())
                    .with_comment("Restart clscope to reload the drivers."),
            );
        }
        let program = self
            .input
            .program_path
            .as_deref()
            .map(|path| program::check_program(self, path, &mut findings));
        DoctorReport {
            findings,
            linux_version: self.system_reader.read_linux_version(),
            loader_summary: loader::LoaderSummary::new(self, &self.loaders),
            program_summary: program,
        }
    }

    fn load_results(&self) -> impl Iterator<Item = &DriverLoadResult> + Clone {
        self.input.load_results.iter()
    }

    fn iter_devices(&self) -> impl Iterator<Item = (&String, &DeviceInfo)> {
        self.load_results().flat_map(DriverLoadResult::iter_devices)
    }

    /// Whether every driver has finished loading, so that an absent device is really missing.
    pub fn is_complete(&self) -> bool {
        self.load_results().all(|load_result| {
            load_result
                .outcome
                .is_some_and(|outcome| outcome != Outcome::Cancelled)
        })
    }
}

fn format_path(path: impl AsRef<Path>) -> String {
    crate::os::paths::abbreviate_path(path.as_ref())
}

/// Joins `names` with commas, truncating the list after `MAX_NAME_COUNT`.
fn format_name_list<S: AsRef<str>>(names: &[S]) -> String {
    const MAX_NAME_COUNT: usize = 6;
    let listed = names
        .iter()
        .take(MAX_NAME_COUNT)
        .map(AsRef::as_ref)
        .collect::<Vec<_>>()
        .join(", ");
    if names.len() > MAX_NAME_COUNT {
        format!("{listed} and {} more", names.len() - MAX_NAME_COUNT)
    } else {
        listed
    }
}

/// Formats the last lines of a driver's `output` as evidence.
pub fn format_output_tail(output: &str) -> Vec<String> {
    let lines: Vec<&str> = output
        .lines()
        .filter(|line| !line.trim().is_empty())
        .collect();
    let format_line = |line: &&str| {
        format!(
            "driver output: {}",
            line.chars().take(200).collect::<String>()
        )
    };
    lines[lines.len().saturating_sub(3)..]
        .iter()
        .map(format_line)
        .collect()
}
