//! Unpacks a driver's `.deb` files into one prefix. None of their maintainer scripts runs.

mod libraries;
mod tree;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use super::InstallError;
use super::error::PathContext;
use super::store::{self, Manifest};
use super::task::Installation;
use super::tool::{Tool, ToolRunner};
use crate::devices::Driver;
use crate::os::paths::PREFIX_VENDOR_DIRECTORIES;
use libraries::LibraryTree;

/// The packages' files are under this directory of the prefix, apart from clscope's own.
const ROOT_DIRECTORY_NAME: &str = "root";
/// These must match the system's dynamic linker, or would replace a program's loader.
const SKIPPED_PACKAGE_NAMES: [&str; 2] = ["libc6", "ocl-icd-libopencl1"];
/// Drivers whose `.icd` file only a maintainer script writes.
const UNREGISTERED_LIBRARY_NAMES: [&str; 3] = ["libamdocl64.so", "libintelocl.so", "libigdrcl.so"];

struct Package {
    name: String,
    version: String,
    /// Relative to the root.
    file_paths: Vec<PathBuf>,
}

impl Package {
    /// The id omits the version's epoch, and is a plain file name.
    fn format_id(&self) -> String {
        let version = self
            .version
            .split_once(':')
            .map_or(&*self.version, |parts| parts.1);
        let id = format!("{}-{version}", self.name);
        let id = id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        id.trim_start_matches(['.', '-']).into()
    }

    /// The libraries that this package registers, as paths on the target system or as sonames.
    fn list_driver_paths(&self, root: &Path) -> Vec<PathBuf> {
        let is_registration = |path: &&PathBuf| {
            crate::devices::is_icd_file(path) && path.with_file_name("").ends_with("OpenCL/vendors")
        };
        let registered_paths = (self.file_paths.iter().filter(is_registration))
            .filter_map(|path| Driver::from_file(&root.join(path)).library_path.ok());
        let unregistered_paths = self.file_paths.iter().filter(|path| {
            UNREGISTERED_LIBRARY_NAMES
                .iter()
                .any(|name| path.ends_with(name))
        });
        let mut paths = Vec::from_iter(registered_paths);
        if paths.is_empty() {
            paths.extend(
                unregistered_paths
                    .take(1)
                    .map(|path| Path::new("/").join(path)),
            );
        }
        paths
    }
}

impl ToolRunner<'_> {
    pub(super) fn install_packages(&self, paths: &[PathBuf]) -> Result<Installation, InstallError> {
        let staged_prefix = self.staging_directory.join("prefix");
        let root = staged_prefix.join(ROOT_DIRECTORY_NAME);
        fs::create_dir_all(&root).with_path(&root)?;
        let mut notes = Vec::new();
        let mut packages: Vec<Package> = Vec::new();
        for (index, path) in paths.iter().enumerate() {
            let fraction = index as f64 / paths.len() as f64;
            self.report_progress(fraction, format!("unpacking {}", path.display()));
            path.metadata().with_path(path)?;
            let path = std::path::absolute(path).with_path(path)?;
            let mut package = self.read_package(&path)?;
            if packages.iter().any(|other| other.name == package.name) {
                return Err(InstallError::DuplicatePackage(package.name));
            } else if SKIPPED_PACKAGE_NAMES.contains(&&*package.name) {
                notes.push(format!("skipped {}: the system's is used", package.name));
                continue;
            }
            // In a directory of its own, no other package's symbolic link can redirect a file.
            let directory = self.staging_directory.join(index.to_string());
            let args = [
                "--extract".as_ref(),
                path.as_os_str(),
                directory.as_os_str(),
            ];
            self.run_tool(Tool::DpkgDeb, &args)?;
            package.file_paths = tree::merge_tree(&directory, &root, &package.name)?;
            packages.push(package);
        }

        self.report_progress(1.0, "resolving libraries".into());
        let file_paths = packages.iter().flat_map(|package| &package.file_paths);
        let libraries = LibraryTree::new(&root, file_paths);
        let (package, driver_paths) = find_driver_package(&packages, &libraries, &root)?;
        let id = package.format_id();
        let format_spec = |package: &Package| format!("{}={}", package.name, package.version);
        let mut package_specs = Vec::from_iter(packages.iter().map(format_spec));
        package_specs.sort();
        if let Some(installed) = store::find_installed_driver(&id)? {
            if installed.manifest.packages != package_specs {
                return Err(InstallError::DifferentPackages(id));
            }
            return Ok(Installation::from_existing(installed));
        }
        libraries.create_soname_links()?;
        notes.extend(libraries.check_dependencies(&driver_paths)?);
        register_drivers(&staged_prefix, &store::get_prefix(&id)?, &driver_paths)?;
        let manifest = Manifest {
            id,
            source: "deb".into(),
            packages: package_specs,
            library_directories: (libraries.directories.iter())
                .map(|directory| Path::new(ROOT_DIRECTORY_NAME).join(directory))
                .collect(),
            size_bytes: 0,
        };
        Ok(Installation {
            driver: store::publish_prefix(&staged_prefix, manifest)?,
            is_new: true,
            notes,
        })
    }

    fn read_package(&self, path: &Path) -> Result<Package, InstallError> {
        let format = "--showformat=${Package} ${Version}";
        let args: [&OsStr; _] = [format.as_ref(), "--show".as_ref(), path.as_ref()];
        let fields = self.run_tool(Tool::DpkgDeb, &args)?;
        let (name, version) = fields
            .trim()
            .split_once(' ')
            .unwrap_or((fields.trim(), "0"));
        Ok(Package {
            name: name.into(),
            version: version.into(),
            file_paths: Vec::new(),
        })
    }
}

/// Returns the package that registers drivers, and their libraries relative to `root`.
fn find_driver_package<'a>(
    packages: &'a [Package],
    libraries: &LibraryTree,
    root: &Path,
) -> Result<(&'a Package, Vec<PathBuf>), InstallError> {
    let mut driver_package: Option<(&Package, Vec<PathBuf>)> = None;
    for package in packages {
        let names = package.list_driver_paths(root);
        if names.is_empty() {
            continue;
        }
        let paths = names
            .iter()
            .map(|name| libraries.find_driver(name, &package.name));
        let paths = paths.collect::<Result<Vec<_>, _>>()?;
        match &driver_package {
            None => driver_package = Some((package, paths)),
            // One package has the library, and another its .icd file.
            Some((_, other_paths)) if *other_paths == paths => {}
            Some((other, _)) => {
                return Err(InstallError::SeveralDrivers(
                    other.name.clone(),
                    package.name.clone(),
                ));
            }
        }
    }
    driver_package.ok_or_else(|| {
        let names = Vec::from_iter(packages.iter().map(|package| package.name.as_str()));
        InstallError::NoDriver(format!("the package set [{}]", names.join(", ")))
    })
}

/// Writes an `.icd` file for each of `driver_paths`, with the path that it has once published.
fn register_drivers(
    staged_prefix: &Path,
    final_prefix: &Path,
    driver_paths: &[PathBuf],
) -> Result<(), InstallError> {
    let directory = staged_prefix.join(PREFIX_VENDOR_DIRECTORIES[0]);
    fs::create_dir_all(&directory).with_path(&directory)?;
    for driver_path in driver_paths {
        let library_path = final_prefix.join(ROOT_DIRECTORY_NAME).join(driver_path);
        let name = driver_path.file_prefix().unwrap_or_default();
        let icd_path = directory.join(name).with_extension("icd");
        let line = [library_path.as_os_str().as_encoded_bytes(), b"\n"].concat();
        fs::write(&icd_path, line).with_path(&icd_path)?;
    }
    Ok(())
}
