//! Runs micromamba and `dpkg-deb` in a staging directory.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::InstallError;
use super::error::PathContext;
use crate::os::{self, ShellCommand};
use crate::runtime::{CancellationCheck, StepProgress};

const POLL_INTERVAL: Duration = Duration::from_millis(25);
const MAX_LOG_TAIL_LINE_COUNT: usize = 12;
/// These point at the staging directory, so that a tool leaves no cache or registry behind.
const REDIRECTED_VARIABLES: [&str; 5] = [
    "HOME",
    "TMPDIR",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
];

#[derive(Clone, Copy)]
pub(super) enum Tool {
    Micromamba,
    DpkgDeb,
}

/// The context of one installation or search.
pub(super) struct ToolRunner<'a> {
    pub staging_directory: &'a Path,
    pub is_cancelled: CancellationCheck<'a>,
    pub on_progress: &'a dyn Fn(StepProgress),
}

impl Tool {
    fn name(self) -> &'static str {
        match self {
            Self::Micromamba => "micromamba",
            Self::DpkgDeb => "dpkg-deb",
        }
    }

    /// Never searches the working directory.
    pub fn find_executable(self) -> Result<PathBuf, InstallError> {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        // micromamba's shell hook defines a function and this variable, and no PATH entry.
        let hook_path = std::env::var_os("MAMBA_EXE").map(PathBuf::from);
        std::env::split_paths(&search_path)
            .map(|directory| directory.join(self.name()))
            .chain(hook_path.filter(|path| path.ends_with(self.name())))
            .find(|path| path.is_absolute() && os::is_executable(path))
            .ok_or(match self {
                Self::Micromamba => InstallError::NoMicromamba,
                Self::DpkgDeb => InstallError::NoDpkgDeb,
            })
    }
}

impl ToolRunner<'_> {
    pub fn report_progress(&self, completed_fraction: f64, message: String) {
        (self.on_progress)(StepProgress {
            completed_fraction,
            message,
        });
    }

    /// Returns the tool's standard output.
    pub fn run_tool(&self, tool: Tool, args: &[&OsStr]) -> Result<String, InstallError> {
        self.run_monitored_tool(tool, args, &mut |_| {})
    }

    /// Periodically passes the standard output so far to `on_output`.
    pub fn run_monitored_tool(
        &self,
        tool: Tool,
        args: &[&OsStr],
        on_output: &mut dyn FnMut(&str),
    ) -> Result<String, InstallError> {
        let executable = tool.find_executable()?;
        let directory = self.staging_directory;
        let variables: [(String, OsString); _] =
            REDIRECTED_VARIABLES.map(|name| (name.into(), directory.into()));
        let [stdout_path, stderr_path] = ["stdout", "stderr"].map(|name| directory.join(name));
        let read_log = |path| String::from_utf8_lossy_owned(fs::read(path).unwrap_or_default());
        let mut process = ShellCommand::spawn_program(
            &[&[executable.as_os_str()], args].concat(),
            directory,
            &variables,
            File::create(&stdout_path).with_path(&stdout_path)?,
            File::create(&stderr_path).with_path(&stderr_path)?,
        )
        .with_path(&executable)?;
        let mut stdout_file = File::open(&stdout_path).with_path(&stdout_path)?;
        let mut stdout_bytes = Vec::new();
        let status = loop {
            if (self.is_cancelled)() {
                return Err(InstallError::Cancelled);
            } else if let Some(status) = process.poll_exit_status().with_path(&executable)? {
                break status;
            }
            stdout_file
                .read_to_end(&mut stdout_bytes)
                .with_path(&stdout_path)?;
            on_output(&String::from_utf8_lossy(&stdout_bytes));
            std::thread::sleep(POLL_INTERVAL);
        };
        if status.success() {
            return Ok(read_log(&stdout_path));
        }
        let mut log = read_log(&stderr_path);
        if log.trim().is_empty() {
            log = read_log(&stdout_path);
        }
        let lines = Vec::from_iter(log.trim_end().lines());
        let tail = &lines[lines.len().saturating_sub(MAX_LOG_TAIL_LINE_COUNT)..];
        Err(InstallError::ToolFailed {
            program: tool.name(),
            status: os::describe_exit(status),
            log_tail: tail.iter().map(|line| format!("\n  {line}")).collect(),
        })
    }
}
