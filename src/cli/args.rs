//! Command-line argument definitions.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser, Subcommand};

use super::targets::{TargetOptions, TargetScope};
use super::{
    attach, bench, bisect, build, capture, check, compare, devices, doctor, drivers, exec, history,
    init, inspect, manual, profile, reduce, sensors, snapshot, trace, tune,
};
use crate::build::{BuildOptions, BuildOptionsError};
use crate::config::{self, DriverEntry, Settings};
use crate::target::Target;

const AFTER_HELP: &str = "Exit status: 0 success; 1 a build or result failed; \
    2 invalid usage or input; 3 no usable device.";

/// A terminal monitor for OpenCL workstations. Without a command, it opens the TUI.
#[derive(Parser)]
#[command(name = "clscope", bin_name = "clscope", version, after_help = AFTER_HELP)]
#[command(subcommand_precedence_over_arg = true)]
pub struct CliArguments {
    /// Kernel files or directories to build, and specs to profile, on every device at each save
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub options: BuildFlags,
    #[command(flatten)]
    pub common: CommonOptions,
    #[command(flatten)]
    pub targets: TargetOptions,
    #[command(subcommand)]
    pub command: Option<CliCommand>,
}

#[derive(Subcommand)]
pub enum CliCommand {
    /// List drivers, platforms and devices, and their properties
    Devices(devices::DevicesArguments),
    /// List, install and remove driver versions, without root
    Drivers(drivers::DriversArguments),
    /// Build kernel files on every device
    Build(build::BuildArguments),
    /// Reduce a source file or a spec to the lines that make one device hang, crash, fail or miscompute
    Reduce(reduce::ReduceArguments),
    /// Build a file or run a spec on every device, and write a bug report in Markdown
    Report(reduce::ReportArguments),
    /// Write a spec from a kernel's signature, or an example
    Init(init::InitArguments),
    /// Run a spec's kernels on every device, check their outputs and time them
    Profile(profile::ProfileArguments),
    /// Run a spec on Oclgrind to find data races, invalid accesses and uninitialized values
    Check(check::CheckArguments),
    /// Show each kernel's machine code beside its source, and say why it may be slow
    Inspect(inspect::InspectArguments),
    /// Search a spec's parameters for the fastest correct configuration
    Tune(tune::TuneArguments),
    /// Run verified benchmarks on every device
    Bench(bench::BenchArguments),
    /// Diagnose missing devices and features, and test each device's advertised features
    Doctor(doctor::DoctorArguments),
    /// Run a program with only one driver visible
    Exec(exec::ExecArguments),
    /// Compare devices, snapshots, saved runs, clinfo dumps, or a program on several drivers
    Compare(compare::CompareArguments),
    /// Find the driver versions between which a build, a result, a timing or a command changed
    Bisect(bisect::BisectArguments),
    /// Write this machine's devices, findings and features to one file
    Snapshot(snapshot::SnapshotArguments),
    /// List, name, pin and chart saved runs
    History(history::HistoryArguments),
    /// Run a program, and show its builds and kernels
    Trace(trace::TraceArguments),
    /// Sample a running program's stacks, and show its driver and its OpenCL call
    Attach(attach::AttachArguments),
    /// Run a program, and save launches of its kernels as specs, with their data
    Capture(capture::CaptureArguments),
    /// Read each device's load, memory, clock, temperature and power, and list its processes
    Sensors(sensors::SensorsArguments),
    /// Print a shell's completion script
    Completions(manual::CompletionsArguments),
    /// Print the manual page
    Man(manual::ManArguments),
}

impl CliCommand {
    pub fn collect_common_options(&self) -> CommonOptions {
        match self {
            Self::Devices(arguments) => arguments.common.clone(),
            Self::Drivers(arguments) => arguments.common(),
            Self::Build(arguments) => arguments
                .targets
                .extend_options(&arguments.common, TargetScope::WithDevices),
            Self::Reduce(arguments) => arguments
                .targets
                .extend_options(&arguments.common, TargetScope::OnlyTargets),
            Self::Report(reduce::ReportArguments { shared, .. }) => shared
                .targets
                .extend_options(&shared.common, TargetScope::WithDevices),
            Self::Init(arguments) => arguments.common.clone(),
            Self::Profile(arguments) => arguments.common.clone(),
            Self::Check(arguments) => arguments.common.clone(),
            Self::Inspect(arguments) => arguments
                .targets
                .extend_options(&arguments.common, TargetScope::OnlyTargets),
            Self::Tune(arguments) => arguments.common.clone(),
            Self::Bench(arguments) => arguments.common(),
            Self::Doctor(arguments) => arguments.common.clone(),
            Self::Exec(arguments) => arguments.common.clone(),
            Self::Compare(arguments) => arguments.common.clone(),
            Self::Bisect(arguments) => arguments.common.clone(),
            Self::Snapshot(arguments) => arguments.common.clone(),
            Self::History(arguments) => arguments.common(),
            Self::Attach(arguments) => arguments.common.clone(),
            Self::Sensors(arguments) => arguments.common.clone(),
            Self::Completions(_) => CommonOptions::default(),
            Self::Man(arguments) => CommonOptions {
                force: arguments.force,
                ..CommonOptions::default()
            },
            Self::Trace(arguments) => arguments.common.clone(),
            Self::Capture(arguments) => arguments.common.clone(),
        }
    }
}

/// Options that are accepted before or after a command. They are not clap's global options, which
/// would let a `--driver` after the command silently replace one before it.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Drivers and limits", about = None, long_about = None)]
pub struct CommonOptions {
    /// Add a driver: an .icd file, a library, an ICD directory or an install prefix (repeatable)
    #[arg(long = "driver", value_name = "PATH")]
    pub drivers: Vec<PathBuf>,
    /// Use only the drivers specified with --driver
    #[arg(long)]
    pub no_system_drivers: bool,
    /// A device id, or a substring of an id, name or label (repeatable) [default: every device]
    #[arg(long = "device", value_name = "SEL", value_parser = NonEmptyStringValueParser::new())]
    pub devices: Vec<String>,
    /// The timeout for each driver load, build or launch, such as 30s
    #[arg(long, value_name = "TIME", value_parser = config::parse_duration)]
    timeout: Option<Duration>,
    /// The limit for each worker's resident memory, such as 4GiB
    #[arg(long, value_name = "SIZE", value_parser = config::parse_memory_limit)]
    memory_limit: Option<ByteSize>,
    /// Read settings from this file instead of clscope/config.yaml in the XDG config directory
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print one JSON object on standard output, and no other text
    #[arg(long, help_heading = "Options")]
    pub json: bool,
    /// Use only ASCII characters
    #[arg(long, help_heading = "Options")]
    ascii: bool,
    /// Allow an output option to overwrite any file that is not an input
    #[arg(long, help_heading = "Options")]
    pub force: bool,
    #[arg(skip)]
    pub targets: Vec<Target>,
    /// `None` for a command that does not support targets.
    #[arg(skip)]
    pub target_scope: Option<TargetScope>,
}

impl CommonOptions {
    pub fn merge_with(self, overrides: Self) -> Self {
        Self {
            drivers: [self.drivers, overrides.drivers].concat(),
            no_system_drivers: self.no_system_drivers || overrides.no_system_drivers,
            devices: [self.devices, overrides.devices].concat(),
            timeout: overrides.timeout.or(self.timeout),
            memory_limit: overrides.memory_limit.or(self.memory_limit),
            config: overrides.config.or(self.config),
            json: self.json || overrides.json,
            ascii: self.ascii || overrides.ascii,
            force: self.force || overrides.force,
            targets: overrides.targets,
            target_scope: overrides.target_scope,
        }
    }

    /// Loads the settings file, and applies these options as overrides.
    pub fn load_settings(&self) -> Result<Settings, config::SettingsError> {
        let mut merged = Settings::load(self.config.as_deref())?;
        if self.no_system_drivers {
            // An entry that matches a `--driver` still supplies its label and environment.
            let canonical_paths: Vec<PathBuf> = self
                .drivers
                .iter()
                .filter_map(|path| path.canonicalize().ok())
                .collect();
            merged.driver_entries.retain(|entry| {
                entry
                    .path
                    .canonicalize()
                    .is_ok_and(|path| canonical_paths.contains(&path))
            });
            merged.uses_system_drivers = false;
            merged.uses_installed_drivers = false;
        }
        merged
            .driver_entries
            .extend(self.drivers.iter().map(|path| DriverEntry {
                path: path.clone(),
                ..DriverEntry::default()
            }));
        if let Some(timeout) = self.timeout {
            merged.timeout = timeout;
            merged.load_timeout = timeout;
        }
        merged.memory_limit = self.memory_limit.unwrap_or(merged.memory_limit);
        merged.uses_ascii |= self.ascii;
        super::output::set_ascii_mode(merged.uses_ascii);
        Ok(merged)
    }
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Build options")]
pub struct BuildFlags {
    /// Define a macro (repeatable)
    #[arg(short = 'D', value_name = "NAME[=V]", value_parser = BuildOptions::parse_define)]
    defines: Vec<String>,
    /// Add an include directory (repeatable)
    #[arg(short = 'I', value_name = "DIR")]
    include_directories: Vec<PathBuf>,
    /// Additional compiler options, such as "-cl-std=CL2.0 -cl-mad-enable"
    #[arg(long, value_name = "STRING", allow_hyphen_values = true, value_parser = BuildOptions::parse)]
    options: Vec<BuildOptions>,
    /// Also build with these options added, and compare with the baseline build (repeatable)
    #[arg(long, value_name = "STRING", allow_hyphen_values = true, value_parser = BuildOptions::parse)]
    versus: Vec<BuildOptions>,
    /// Set a spec parameter to a single value (repeatable)
    #[arg(long = "set", value_name = "NAME=V", value_parser = parse_assignment)]
    pub parameter_overrides: Vec<(String, String)>,
    /// Enable driver caches, which hide warnings and compile time
    #[arg(long)]
    pub cache: bool,
    /// Allow a spec's `generate` and `expect.command` to run, as they are now
    #[arg(long = "allow-commands")]
    pub allows_commands: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum AssignmentError {
    #[error(transparent)]
    InvalidDefine(#[from] BuildOptionsError),
    #[error("`{0}` has no value; expected NAME=V, such as GROUP=64")]
    MissingValue(String),
}

pub fn parse_assignment(assignment: &str) -> Result<(String, String), AssignmentError> {
    match BuildOptions::parse_define(assignment)?.split_once('=') {
        Some((name, value)) => Ok((name.into(), value.into())),
        None => Err(AssignmentError::MissingValue(assignment.into())),
    }
}

impl BuildFlags {
    pub fn merge_with(self, overrides: Self) -> Self {
        Self {
            defines: [self.defines, overrides.defines].concat(),
            include_directories: [self.include_directories, overrides.include_directories].concat(),
            options: [self.options, overrides.options].concat(),
            versus: [self.versus, overrides.versus].concat(),
            parameter_overrides: [self.parameter_overrides, overrides.parameter_overrides].concat(),
            cache: self.cache || overrides.cache,
            allows_commands: self.allows_commands || overrides.allows_commands,
        }
    }

    /// `options` replace all compiler options, and each of `parameter_values` that of its name.
    pub fn with_overrides(
        &self,
        options: Option<&BuildOptions>,
        parameter_values: &[(String, String)],
    ) -> Self {
        let mut flags = self.clone();
        if let Some(options) = options {
            flags.defines.clear();
            flags.include_directories.clear();
            flags.options = vec![options.clone()];
        }
        let is_replaced = |name: &String| parameter_values.iter().any(|(other, _)| other == name);
        flags
            .parameter_overrides
            .retain(|(name, _)| !is_replaced(name));
        flags
            .parameter_overrides
            .extend_from_slice(parameter_values);
        flags
    }

    pub fn to_compiler_options(&self) -> BuildOptions {
        let base = BuildOptions {
            defines: self.defines.clone(),
            include_directories: self.include_directories.clone(),
            flags: Vec::new(),
        };
        self.options
            .iter()
            .fold(base, |merged, options| merged.merged_with(options))
    }

    /// Returns the additional options of each build variant, starting with the empty baseline.
    pub fn list_variant_options(&self) -> Vec<BuildOptions> {
        std::iter::once(BuildOptions::default())
            .chain(self.versus.iter().cloned())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn argument_definitions_pass_clap_assertions() {
        CliArguments::command().debug_assert();
    }

    #[test]
    fn merges_options_before_and_after_a_command() {
        let arguments = CliArguments::parse_from(
            "clscope --device a bench --device b conv --device c --json".split(' '),
        );
        let common = arguments
            .common
            .merge_with(arguments.command.unwrap().collect_common_options());
        assert_eq!(common.devices, ["a", "b", "c"]);
        assert!(common.json);
    }
}
