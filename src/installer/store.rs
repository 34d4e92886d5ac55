//! The directory of installed drivers. Each subdirectory is an install prefix with a manifest.

use std::fs;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::InstallError;
use super::error::PathContext;
use crate::config::DriverEntry;
use crate::devices::{Driver, find_drivers};
use crate::os::{self, StagingDirectory};
use crate::text;

/// Marks a prefix as one that clscope installed, and may remove.
const MANIFEST_FILE_NAME: &str = "clscope-driver.json";
const MAX_MANIFEST_SIZE: ByteSize = ByteSize::mib(1);
const LIBRARY_PATH_VARIABLE: &str = "LD_LIBRARY_PATH";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// Also the name of the prefix.
    pub id: String,
    /// "conda-forge" or "deb".
    pub source: String,
    /// Each as `name=version`.
    pub packages: Vec<String>,
    /// The driver's library search path, relative to the prefix.
    pub library_directories: Vec<PathBuf>,
    pub size_bytes: u64,
}

#[derive(Clone, Debug)]
pub struct InstalledDriver {
    pub manifest: Manifest,
    pub prefix: PathBuf,
    /// One for each `.icd` file, labelled with the id.
    pub drivers: Vec<Driver>,
}

impl InstalledDriver {
    fn read(prefix: PathBuf) -> Option<Self> {
        let content = text::read_bytes(&prefix.join(MANIFEST_FILE_NAME), MAX_MANIFEST_SIZE).ok()?;
        let manifest: Manifest = serde_json::from_slice(&content).ok()?;
        // A user's copy of a prefix, or a link to one, is not clscope's.
        if prefix.file_name()? != manifest.id.as_str() || prefix.is_symlink() {
            return None;
        }
        let entry = DriverEntry {
            path: prefix.clone(),
            label: Some(manifest.id.clone()),
            ..DriverEntry::default()
        };
        let mut drivers = find_drivers(&[entry], false, |_| None).unwrap_or_default();
        let installed = Self {
            manifest,
            prefix,
            drivers: Vec::new(),
        };
        installed.add_library_path(&mut drivers);
        Some(Self {
            drivers,
            ..installed
        })
    }

    pub fn contains_driver(&self, driver: &Driver) -> bool {
        Path::new(&driver.registration_source).starts_with(&self.prefix)
    }

    /// Prepends the prefix's libraries to the search path of those `drivers` that are in it.
    pub fn add_library_path(&self, drivers: &mut [Driver]) {
        if self.manifest.library_directories.is_empty() {
            return;
        }
        for driver in drivers
            .iter_mut()
            .filter(|driver| self.contains_driver(driver))
        {
            let variables = &mut driver.environment_variables;
            let previous = variables
                .remove(LIBRARY_PATH_VARIABLE)
                .or_else(|| std::env::var(LIBRARY_PATH_VARIABLE).ok());
            let entries = (self.manifest.library_directories.iter())
                .map(|directory| self.prefix.join(directory).display().to_string())
                .chain(previous.filter(|value| !value.is_empty()));
            variables.insert(
                LIBRARY_PATH_VARIABLE.into(),
                Vec::from_iter(entries).join(":"),
            );
        }
    }
}

fn get_store_directory() -> Result<PathBuf, InstallError> {
    let data_directory = os::paths::get_data_directory().ok_or(InstallError::NoDataDirectory)?;
    Ok(data_directory.join("drivers"))
}

/// Whether `drivers` is still the content of the store. Reads no file, so it suits polling.
pub fn has_same_prefixes(drivers: &[InstalledDriver]) -> bool {
    let has_manifest = |prefix: &PathBuf| prefix.join(MANIFEST_FILE_NAME).exists();
    let prefixes = list_entries().into_iter().filter(has_manifest);
    prefixes.eq(drivers.iter().map(|driver| driver.prefix.as_path()))
}

fn list_entries() -> Vec<PathBuf> {
    let entries = get_store_directory()
        .into_iter()
        .flat_map(fs::read_dir)
        .flatten()
        .flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
    paths.sort();
    paths
}

pub fn list_installed_drivers() -> Vec<InstalledDriver> {
    list_entries()
        .into_iter()
        .filter_map(InstalledDriver::read)
        .collect()
}

pub(super) fn get_prefix(id: &str) -> Result<PathBuf, InstallError> {
    Ok(get_store_directory()?.join(id))
}

/// `None` if `id` can be installed.
pub(super) fn find_installed_driver(id: &str) -> Result<Option<InstalledDriver>, InstallError> {
    let prefix = get_prefix(id)?;
    if prefix.symlink_metadata().is_err() {
        return Ok(None);
    }
    InstalledDriver::read(prefix.clone())
        .map(Some)
        .ok_or(InstallError::ForeignDirectory(prefix))
}

/// The directory is in the store, so that a rename from it is atomic.
pub(super) fn create_staging_directory() -> Result<StagingDirectory, InstallError> {
    let directory = get_store_directory()?;
    os::owner_only::create_directory(&directory)
        .and_then(|()| StagingDirectory::create_in(&directory))
        .with_path(directory)
}

/// Moves `staged_prefix` into the store. If another process has installed the same id meanwhile,
/// that installation remains.
pub(super) fn publish_prefix(
    staged_prefix: &Path,
    mut manifest: Manifest,
) -> Result<InstalledDriver, InstallError> {
    let entry = DriverEntry {
        path: staged_prefix.into(),
        ..DriverEntry::default()
    };
    if find_drivers(&[entry], false, |_| None).is_err() {
        return Err(InstallError::NoDriver(manifest.id));
    }
    let files = walkdir::WalkDir::new(staged_prefix).into_iter().flatten();
    manifest.size_bytes = files
        .filter_map(|entry| entry.path().symlink_metadata().ok())
        .filter(fs::Metadata::is_file)
        .map(|metadata| metadata.len())
        .sum();
    let manifest_path = staged_prefix.join(MANIFEST_FILE_NAME);
    let content = serde_json::to_vec(&manifest).unwrap_or_default();
    os::write_new_file(&manifest_path, &content).with_path(manifest_path)?;
    let prefix = get_prefix(&manifest.id)?;
    let rename_result = fs::rename(staged_prefix, &prefix);
    match find_installed_driver(&manifest.id)? {
        Some(installed) => Ok(installed),
        None => rename_result
            .and(Err(std::io::ErrorKind::NotFound.into()))
            .with_path(prefix),
    }
}

pub(super) fn remove_driver(id: &str) -> Result<InstalledDriver, InstallError> {
    let mut installed = list_installed_drivers();
    let Some(index) = installed.iter().position(|driver| driver.manifest.id == id) else {
        return Err(InstallError::NotInstalled {
            id: id.into(),
            installed_ids: installed
                .into_iter()
                .map(|driver| driver.manifest.id)
                .collect(),
        });
    };
    let driver = installed.swap_remove(index);
    // After the rename, an interrupted removal leaves no partial driver.
    let staging = create_staging_directory()?;
    fs::rename(&driver.prefix, staging.path().join("removed")).with_path(&driver.prefix)?;
    Ok(driver)
}
