//! Starts a worker process in a private directory, with the environment that its job specifies.

use std::ffi::OsString;
use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

use super::worker;
use crate::os::WorkerProcess;

/// The worker's current directory, inside the one that [`launch_worker`] returns.
pub const WORKING_DIRECTORY: &str = "work";

/// Variables by name. A variable without a value is removed.
pub type EnvironmentChanges = Vec<(OsString, Option<OsString>)>;

/// Decides which drivers a worker sees.
pub trait WorkerEnvironment: Debug + Send + Sync {
    /// Workers with equal keys share a kernel cache directory.
    fn get_cache_key(&self) -> String;

    /// Writes any files that the worker needs, and returns its variables.
    fn prepare_environment(&self, setup: &WorkerSetup) -> io::Result<EnvironmentChanges>;
}

/// What the runtime provides for a new worker.
pub struct WorkerSetup<'a> {
    /// An absolute path for `.icd` files. It does not exist yet.
    pub vendors_directory: PathBuf,
    pub temporary_directory: PathBuf,
    pub cache_directory: PathBuf,
    pub uses_cache: bool,
    /// The ICD loader to use in place of the default one.
    pub loader_path: Option<&'a Path>,
}

pub(super) struct LaunchOptions<'a> {
    pub scratch_directory: &'a Path,
    pub loader_path: Option<&'a Path>,
}

/// Without a `cache_directory`, drivers cache in the worker's temporary directory.
pub(super) fn launch_worker(
    job: &super::Job<()>,
    options: &LaunchOptions,
    cache_directory: Option<&Path>,
) -> io::Result<(WorkerProcess, TempDir)> {
    let directory = tempfile::Builder::new()
        .prefix("worker-")
        .tempdir_in(options.scratch_directory)?;
    let working_directory = directory.path().join(WORKING_DIRECTORY);
    let temporary_directory = directory.path().join("tmp");
    fs::create_dir(&working_directory)?;
    fs::create_dir(&temporary_directory)?;
    let variables = job.environment.prepare_environment(&WorkerSetup {
        vendors_directory: directory.path().join("vendors"),
        cache_directory: cache_directory.unwrap_or(&temporary_directory).into(),
        temporary_directory,
        uses_cache: job.uses_cache,
        loader_path: options.loader_path,
    })?;
    let child = WorkerProcess::spawn(
        worker::WORKER_PROCESS_ARGUMENT,
        &working_directory,
        &variables,
    )?;
    tracing::info!(directory = ?directory.path(), use_cache = job.uses_cache, "worker started");
    Ok((child, directory))
}
