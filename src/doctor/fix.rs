//! Builds the shell commands of fixes. Every path in them is quoted.

use std::path::Path;

use super::known_drivers::KnownDriver;
use super::{DoctorContext, DriverLoadResult};
use crate::devices::quote_for_shell;
use crate::os::paths::SYSTEM_VENDOR_DIRECTORIES;
use crate::os::system::{NVIDIA_VENDOR_ID, PackageManager};

pub const LOADER_PACKAGES: [&str; 3] = ["ocl-icd-libopencl1", "ocl-icd", "ocl-icd"];

impl DoctorContext {
    /// Returns "sudo " unless this user can write to the nearest existing ancestor of `file`.
    fn get_sudo_prefix(&self, file: &Path) -> &'static str {
        let directory = file
            .ancestors()
            .skip(1)
            .find(|directory| directory.exists());
        if directory.is_some_and(self.system_reader.is_accessible) {
            ""
        } else {
            "sudo "
        }
    }

    /// Writes `library` to `file`, in the only format that every loader reads.
    pub(super) fn format_write_icd_command(&self, icd_path: &Path, library_path: &Path) -> String {
        let prefix = self.get_sudo_prefix(icd_path);
        let directory = icd_path.parent().filter(|directory| !directory.exists());
        let mkdir_command = directory.map_or_default(|directory| {
            format!("{prefix}mkdir -p {} && ", quote_for_shell(directory))
        });
        format!(
            "{mkdir_command}printf '%s\\n' {} | {prefix}tee {}",
            quote_for_shell(library_path),
            quote_for_shell(icd_path)
        )
    }

    /// Writes an `.icd` file with an unused name in `directory`, or else in the system's directory.
    pub(super) fn format_register_command(
        &self,
        library: &Path,
        directory: Option<&Path>,
    ) -> String {
        let directory = directory.map_or_else(
            || self.system_reader.join_root(SYSTEM_VENDOR_DIRECTORIES[0]),
            Into::into,
        );
        let default_stem = super::known_drivers::find_known_driver(library)
            .map(|known_driver| known_driver.icd_file_name.trim_end_matches(".icd"));
        let stem = default_stem
            .unwrap_or(super::known_drivers::get_library_stem(library).trim_start_matches("lib"));
        let names = (1..).map(|number| {
            if number == 1 {
                format!("{stem}.icd")
            } else {
                format!("{stem}-{number}.icd")
            }
        });
        let unused_path = names
            .map(|name| directory.join(name))
            .find(|file| file.symlink_metadata().is_err());
        self.format_write_icd_command(&unused_path.unwrap_or_default(), library)
    }

    pub(super) fn format_rename_command(&self, file: &Path, destination: &Path) -> String {
        format!(
            "{}mv -i {} {}",
            self.get_sudo_prefix(file),
            quote_for_shell(file),
            quote_for_shell(destination)
        )
    }

    pub(super) fn format_chmod_command(&self, file: &Path) -> String {
        format!(
            "{}chmod a+r {}",
            self.get_sudo_prefix(file),
            quote_for_shell(file)
        )
    }

    /// Disables a driver for every program, reversibly.
    pub(super) fn format_disable_command(&self, load_result: &DriverLoadResult) -> String {
        match load_result.icd_path() {
            Some(file) => self.format_rename_command(file, &file.with_added_extension("off")),
            None if load_result.is_registered => {
                format!(
                    "# Remove {} from {}.",
                    quote_for_shell(load_result.library_path()),
                    load_result.driver.registration_source
                )
            }
            None => format!(
                "# Remove {} from --driver and the settings.",
                load_result.describe_source()
            ),
        }
    }

    /// `packages` are for apt, dnf and pacman.
    pub(super) fn format_install_command<S: AsRef<str>>(
        &self,
        description: &str,
        package_names: &[S],
        is_reinstall: bool,
    ) -> String {
        let package_manager = self.system_reader.detect_package_manager();
        let command = match (package_manager, is_reinstall) {
            (Some(PackageManager::Apt), false) => "apt install",
            (Some(PackageManager::Apt), true) => "apt install --reinstall",
            (Some(PackageManager::Dnf), false) => "dnf install",
            (Some(PackageManager::Dnf), true) => "dnf reinstall",
            _ => "pacman -S",
        };
        match package_manager
            .and_then(|package_manager| package_names.get(package_manager as usize))
        {
            Some(package) => format!("sudo {command} {}", package.as_ref()),
            None => format!(
                "# {} {description}.",
                if is_reinstall { "Reinstall" } else { "Install" }
            ),
        }
    }

    pub(super) fn format_driver_install_command(
        &self,
        known_driver: &KnownDriver,
        is_reinstall: bool,
    ) -> String {
        // Ubuntu's NVIDIA packages have the driver's version in their names.
        if known_driver.vendor_ids == [NVIDIA_VENDOR_ID]
            && self
                .system_reader
                .read_distribution_ids()
                .iter()
                .any(|name| name == "ubuntu")
        {
            let version = self
                .system_reader
                .read_nvidia_module_version()
                .unwrap_or_default();
            return match version.split_once('.') {
                Some((major, _)) => self.format_install_command(
                    &known_driver.name,
                    &[format!("libnvidia-compute-{major}")],
                    is_reinstall,
                ),
                None => "sudo ubuntu-drivers install".into(),
            };
        }
        self.format_install_command(
            &known_driver.name,
            &known_driver.package_names,
            is_reinstall,
        )
    }
}

impl DriverLoadResult {
    /// Returns the command that restricts a shell's programs to this driver.
    pub fn format_isolation_command(&self) -> String {
        let options = match (self.device_ids.first(), self.is_registered) {
            (Some(id), true) => format!("--device {}", quote_for_shell(id)),
            _ if Path::new(&self.driver.registration_source).is_absolute() => {
                format!(
                    "--no-system-drivers --driver {}",
                    quote_for_shell(&self.driver.registration_source)
                )
            }
            _ => format!(
                "--no-system-drivers --driver {}",
                quote_for_shell(&self.listing.library_path)
            ),
        };
        format!("eval \"$(clscope exec {options} --print-env)\"")
    }
}
