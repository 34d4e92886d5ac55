//! Builds the command that runs a program with the tracing library injected into its OpenCL loader.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use xxhash_rust::xxh3::xxh3_64;

use super::wire::{DIRECTORY_VARIABLE, DRIVERS_VARIABLE, EVERY_LAUNCH_VARIABLE};
use crate::devices::Driver;
use crate::os;

const LIBRARY_BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libclscope_trace.so"));
const LIBRARY_NAME: &str = "libclscope_trace.so";

/// The drivers that are visible to the traced program.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum VisibleDrivers {
    /// The drivers that its loader finds by default.
    #[default]
    LoaderDefault,
    Selected(Vec<Driver>),
}

#[derive(Clone, Debug, Default)]
pub struct TraceLaunch {
    pub command_args: Vec<OsString>,
    pub visible_drivers: VisibleDrivers,
    pub is_sampling_disabled: bool,
    /// The specs whose kernels run in place of the program's. Each run reads them again.
    pub replacement_paths: Vec<PathBuf>,
    /// Makes the program compile its sources, as a capture and a replacement always do.
    pub disables_binary_caches: bool,
}

impl TraceLaunch {
    /// Traced processes create their channel files in `directory`.
    pub fn build_command(&self, directory: &Path) -> io::Result<Command> {
        let (program, arguments) = self
            .command_args
            .split_first()
            .ok_or(io::Error::other("the command to trace is empty"))?;
        let library = install_library(directory)?;
        let mut process = Command::new(program);
        process.args(arguments).env(DIRECTORY_VARIABLE, directory);
        let mut filenames = env::var_os("OCL_ICD_FILENAMES");
        if let VisibleDrivers::Selected(drivers) = &self.visible_drivers {
            let libraries: Vec<&Path> = drivers
                .iter()
                .filter_map(|driver| driver.library_path.as_deref().ok())
                .collect();
            let combined = Driver {
                environment_variables: drivers
                    .iter()
                    .flat_map(|driver| driver.environment_variables.clone())
                    .collect(),
                ..Driver::without_library()
            };
            let isolation = combined
                .build_isolation_in(&create_vendors_directory(&libraries, &library)?, &[])?;
            isolation
                .with_runtime_libraries(drivers, Some(program.as_ref()))?
                .apply_to_command(&mut process);
            filenames = None;
        }
        let library = [library];
        let layers = parse_library_list(env::var_os("OPENCL_LAYERS"));
        let drivers = parse_library_list(filenames);
        // CUDA's loader truncates `OCL_ICD_FILENAMES` to its first entry for child processes, so
        // that entry must remain the user's.
        for (name, paths) in [
            ("OPENCL_LAYERS", [&library[..], &layers].concat()),
            ("OCL_ICD_FILENAMES", [&drivers[..], &library].concat()),
            (DRIVERS_VARIABLE, drivers),
        ] {
            process.env(name, env::join_paths(paths).map_err(io::Error::other)?);
        }
        if self.is_sampling_disabled {
            process.env(EVERY_LAUNCH_VARIABLE, "1");
        }
        Ok(process)
    }
}

/// Omits the tracing library of an enclosing trace, so that a process loads only one.
fn parse_library_list(list: Option<OsString>) -> Vec<PathBuf> {
    let paths = list.iter().flat_map(env::split_paths);
    paths
        .filter(|path| path.file_name().is_some_and(|name| name != LIBRARY_NAME))
        .collect()
}

/// Creates a directory of `.icd` files for `drivers` followed by `library`. This injects the
/// library into ocl-icd before 2.3, which reads neither variable.
///
/// The files are filled in `read_dir` order, because ocl-icd up to 2.3.4 reads freed memory if a
/// driver follows one that has no platform.
fn create_vendors_directory(drivers: &[&Path], library: &Path) -> io::Result<PathBuf> {
    let hash = xxh3_64(format!("{drivers:?}").as_bytes());
    let directory = library.with_file_name(format!("{hash:016x}"));
    let staging = tempfile::tempdir_in(library.with_file_name(""))?;
    for index in 0..=drivers.len() {
        fs::write(staging.path().join(format!("{index}.icd")), "")?;
    }
    let files: Vec<_> = fs::read_dir(&staging)?.collect::<io::Result<_>>()?;
    for (file, library) in files.iter().zip(drivers.iter().chain([&library])) {
        fs::write(
            file.path(),
            [library.as_os_str().as_encoded_bytes(), b"\n"].concat(),
        )?;
    }
    // An existing directory has the same content, and may be in use.
    match fs::rename(&staging, &directory) {
        Err(error) if !directory.is_dir() => Err(error),
        _ => Ok(directory),
    }
}

/// Prefers the cache, where a program that outlives clscope can still load the library.
fn install_library(fallback_directory: &Path) -> io::Result<PathBuf> {
    if let Some(cache) = os::paths::get_cache_directory()
        && let Ok(path) =
            write_library(&cache.join(format!("trace/{:016x}", xxh3_64(LIBRARY_BYTES))))
    {
        return Ok(path);
    }
    write_library(&fallback_directory.join("library.d"))
}

fn write_library(directory: &Path) -> io::Result<PathBuf> {
    let path = directory.join(LIBRARY_NAME);
    fs::create_dir_all(directory)?;
    if os::is_mounted_noexec(directory)? || env::join_paths([&path]).is_err() {
        return Err(io::Error::other(format!(
            "cannot load the tracing library from {}: mounted noexec, or the path contains ':'",
            directory.display()
        )));
    }
    if !fs::read(&path).is_ok_and(|content| content == LIBRARY_BYTES) {
        os::write_atomically(&path, LIBRARY_BYTES)?;
    }
    Ok(path)
}
