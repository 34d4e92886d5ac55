//! Runs the clscope binary on real drivers, with separate directories for each test.

#![allow(dead_code, clippy::expect_used, clippy::unwrap_used)]

pub mod display;
mod driver;
pub mod filler;
pub mod load;
pub mod sampled_program;
pub mod soak;
pub mod terminal;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub use driver::{Driver, POCL_VARIABLE};

pub const BINARY_PATH: &str = env!("CARGO_BIN_EXE_clscope");
/// The limit for any wait. Only a failing test reaches it, even on a loaded machine.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(300);
/// The settings file, relative to the working directory.
pub const SETTINGS_PATH: &str = "../config/clscope/config.yaml";

/// A temporary home directory, whose settings list the given drivers and no others.
pub struct Machine {
    root_directory: TempDir,
    base_settings: String,
}

pub struct Output {
    pub exit_status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The one object on standard output.
    pub fn parse_json(&self) -> Value {
        let json: Value = serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("{}\n{}", self.stdout, self.stderr));
        assert_eq!(json["format"], 1);
        json
    }

    pub fn list_results(&self) -> Vec<Value> {
        self.parse_json()["results"]
            .as_array()
            .unwrap_or_else(|| panic!("{}", self.stdout))
            .clone()
    }

    /// The only result for a device of this family.
    pub fn get_result(&self, family: &str) -> Value {
        let mut matches = self.list_results();
        matches.retain(|result| result["device"].as_str().unwrap().starts_with(family));
        assert_eq!(matches.len(), 1, "{}\n{}", self.stdout, self.stderr);
        matches.remove(0)
    }
}

impl Machine {
    pub fn with_drivers(drivers: &[Driver]) -> Self {
        for driver in drivers {
            driver.seed_peak_cache(&get_shared_cache_directory());
        }
        Self::without_cached_peaks(drivers)
    }

    fn without_cached_peaks(drivers: &[Driver]) -> Self {
        let entries: Vec<String> = drivers
            .iter()
            .map(|driver| driver.format_settings_entry())
            .collect();
        let machine = Self {
            root_directory: tempfile::Builder::new().prefix("test-").tempdir().unwrap(),
            base_settings: format!(
                "system_drivers: false\nload_timeout: 2m\nrace_check: false\ndrivers: [{}]\n",
                entries.join(", ")
            ),
        };
        for directory in ["work", "tmp", "config/clscope"] {
            fs::create_dir_all(machine.root_directory.path().join(directory)).unwrap();
        }
        machine.set_extra_settings("");
        machine
    }

    /// Atomically replaces the settings with the initial ones followed by `yaml`.
    pub fn set_extra_settings(&self, yaml: &str) {
        self.write_file("../settings.tmp", format!("{}{yaml}", self.base_settings));
        fs::rename(
            self.resolve_path("../settings.tmp"),
            self.resolve_path(SETTINGS_PATH),
        )
        .unwrap();
    }

    /// Restores the default, which would add a simulation to every test that profiles a spec.
    pub fn enable_race_check(&mut self) {
        self.base_settings = self.base_settings.replace("race_check: false\n", "");
        self.set_extra_settings("");
    }

    /// Sets the timeout for builds and launches. Unlike `--timeout`, it does not limit driver
    /// loads.
    pub fn set_job_timeout(&self, seconds: u64) {
        self.set_extra_settings(&format!("timeout: {seconds}s\n"));
    }

    /// A path relative to the working directory.
    pub fn resolve_path(&self, name: &str) -> PathBuf {
        self.root_directory.path().join("work").join(name)
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.resolve_path(name).parent().unwrap()).unwrap();
        fs::write(self.resolve_path(name), content).unwrap();
    }

    /// Copies files of `tests/kernels` to the working directory.
    pub fn copy_kernels(&self, names: &[&str]) {
        for name in names {
            self.write_file(
                name,
                fs::read(
                    Path::new(env!("CARGO_MANIFEST_DIR"))
                        .join("tests/kernels")
                        .join(name),
                )
                .unwrap(),
            );
        }
    }

    /// Compiles `application.c` to `app` in the working directory.
    pub fn compile_application(&self) {
        self.write_file("app.c", include_str!("application.c"));
        let mut compiler = Command::new("cc");
        compiler.args(["app.c", "-o", "app", "-lOpenCL"]);
        let output = collect_output(compiler.current_dir(self.resolve_path("")));
        assert_eq!(output.exit_status, 0, "{}", output.stderr);
    }

    pub fn list_environment_variables(&self) -> Vec<(&'static str, PathBuf)> {
        let root = self.root_directory.path();
        let cache_directory = get_shared_cache_directory();
        vec![
            ("HOME", root.join("")),
            ("TMPDIR", root.join("tmp")),
            ("XDG_CONFIG_HOME", root.join("config")),
            ("XDG_STATE_HOME", root.join("state")),
            ("FAULT_CACHE_DIR", cache_directory.join("faulty")),
            ("XDG_CACHE_HOME", cache_directory),
            // Tests run in parallel, and one that hangs must not hold the lease of the others.
            ("CLSCOPE_LOCK_DIR", root.into()),
            (POCL_VARIABLE, Driver::Pocl.path()),
            ("PATH", std::env::var_os("PATH").unwrap().into()),
        ]
    }

    /// `line` is split as a shell would.
    pub fn create_command(&self, command_line: &str) -> Command {
        let mut command = Command::new(BINARY_PATH);
        command
            .args(shlex::split(command_line).unwrap())
            .current_dir(self.resolve_path(""))
            .env_clear()
            .envs(self.list_environment_variables());
        command
    }

    pub fn run_clscope(&self, command_line: &str) -> Output {
        collect_output(&mut self.create_command(command_line))
    }

    /// The ids of the processes that run in a worker directory of this machine.
    pub fn list_workers(&self) -> Vec<i32> {
        let temporary_directory = self
            .root_directory
            .path()
            .canonicalize()
            .unwrap()
            .join("tmp");
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let workers = processes.filter(|entry| {
            fs::read_link(entry.path().join("cwd"))
                .is_ok_and(|cwd| cwd.starts_with(&temporary_directory))
        });
        workers
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect()
    }

    pub fn count_temporary_files(&self) -> usize {
        fs::read_dir(self.root_directory.path().join("tmp"))
            .unwrap()
            .count()
    }
}

/// Shared between tests, so that each benchmark kernel is compiled once.
fn get_shared_cache_directory() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache")
}

/// Calls `attempt` with 2, 4, 8... seconds until it returns a value.
///
/// A test of a timeout returns `None` if the limit also expired for work that should finish. So it
/// is quick on a fast machine and still valid on a slow one.
pub fn retry_with_doubled_seconds<T>(attempt: impl FnMut(u64) -> Option<T>) -> T {
    let mut limits = (1..=6).map(|exponent| 1 << exponent);
    limits
        .find_map(attempt)
        .expect("no limit from 2 s to 64 s was sufficient")
}

pub fn collect_output(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    let decode_utf8 = |bytes| String::from_utf8(bytes).unwrap();
    Output {
        exit_status: output.status.code().unwrap(),
        stdout: decode_utf8(output.stdout),
        stderr: decode_utf8(output.stderr),
    }
}

pub fn wait_until(description: &str, mut is_done: impl FnMut() -> bool) {
    let started_at = Instant::now();
    while !is_done() {
        assert!(
            started_at.elapsed() < WAIT_TIMEOUT,
            "timed out waiting until {description}"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn send_signal(pid: u32, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap(), signal)
        .unwrap();
}
