//! The kind and capabilities of one loader, from the contents of its file.

use std::path::{Path, PathBuf};

use memchr::memmem;

use super::{
    FILENAMES_VARIABLE, LOADER_SONAME, LOADER_VARIABLES, VENDOR_PATH_VARIABLE, VENDORS_VARIABLE,
};
use crate::devices::loader_directory::{MAX_LOADER_SIZE, extract_vendor_directory};
use crate::devices::quote_for_shell;
use crate::doctor::fix::LOADER_PACKAGES;
use crate::doctor::{DoctorContext, DriverLoadResult, format_path, known_drivers};
use crate::os::{Elf, ResolvedLibrary};
use crate::{opencl, text};

/// A lower-case path substring, and the distributor of a loader there. The first match applies.
const DISTRIBUTORS: [(&str, &str); 9] = [
    ("/cuda", "CUDA"),
    ("/nvidia", "NVIDIA"),
    ("/rocm", "ROCm"),
    ("/amdapp", "the AMD APP SDK"),
    ("/amdgpu", "AMD"),
    ("/fglrx", "AMD"),
    ("/intel/", "Intel"),
    ("/xilinx", "Xilinx"),
    ("/site-packages/", "a Python package"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LoaderKind {
    OclIcd,
    Khronos,
    /// A vendor's copy of an early Khronos loader, such as CUDA's.
    Unnamed,
    /// A driver installed under the loader's soname. It reads no `.icd` files.
    Driver,
    Corrupted,
}

#[derive(Clone, Debug)]
pub struct LoaderFile {
    pub location: ResolvedLibrary,
    pub elf: Elf,
    pub(super) kind: LoaderKind,
    /// The default directory of `.icd` files.
    pub(super) vendor_directory: Option<PathBuf>,
    /// The environment variables whose names occur in the file. It cannot read any others.
    pub(super) supported_variables: Vec<&'static str>,
}

impl LoaderFile {
    pub fn from_library(location: ResolvedLibrary) -> Self {
        let bytes = text::read_bytes(&location.canonical_path, MAX_LOADER_SIZE).unwrap_or_default();
        let contains_string = |text: &str| memmem::find(&bytes, text.as_bytes()).is_some();
        let vendor_directory = extract_vendor_directory(&bytes);
        let elf = Elf::read(&location.canonical_path);
        let kind = if elf.is_err() {
            LoaderKind::Corrupted
        } else if contains_string("OCL Icd free software") {
            LoaderKind::OclIcd
        } else if contains_string("KHR ICD trace") || contains_string("Khronos OpenCL ICD Loader") {
            LoaderKind::Khronos
        } else if vendor_directory.is_some() || contains_string("clIcdGetPlatformIDsKHR") {
            LoaderKind::Unnamed
        } else {
            LoaderKind::Driver
        };
        let supported_variables = LOADER_VARIABLES
            .into_iter()
            .filter(|name| contains_string(&format!("{name}\0")))
            .collect();
        Self {
            location,
            elf: elf.unwrap_or_default(),
            kind,
            vendor_directory,
            supported_variables,
        }
    }

    pub fn supports_variable(&self, variable_name: &str) -> bool {
        self.supported_variables.contains(&variable_name)
    }

    /// Returns a description such as "the Khronos loader, from Intel".
    pub fn describe_origin(&self) -> String {
        let path = self
            .location
            .canonical_path
            .to_string_lossy()
            .to_lowercase();
        let is_conda = self
            .location
            .canonical_path
            .ancestors()
            .take(4)
            .any(|directory| directory.join("conda-meta").exists());
        let distributor = DISTRIBUTORS
            .iter()
            .find(|(part, _)| path.contains(part))
            .map(|(_, name)| *name);
        let kind = match self.kind {
            LoaderKind::OclIcd => "ocl-icd",
            LoaderKind::Khronos => "the Khronos loader",
            LoaderKind::Unnamed => "an unnamed loader",
            LoaderKind::Driver => "a driver and not a loader",
            LoaderKind::Corrupted => "not a library",
        };
        match (
            distributor.or(is_conda.then_some("a conda environment")),
            self.kind,
        ) {
            (Some(distributor), LoaderKind::Unnamed) => format!("the loader of {distributor}"),
            (Some(distributor), _) => format!("{kind}, from {distributor}"),
            (None, _) => kind.into(),
        }
    }

    pub fn describe_location(&self) -> String {
        format!(
            "{} ({}), found by {}",
            format_path(&self.location.path),
            self.describe_origin(),
            self.location.search_step
        )
    }

    /// Lists the core functions up to `version` that the loader does not export.
    pub(in crate::doctor) fn list_missing_functions(&self, version: (u32, u32)) -> Vec<String> {
        let required_versions = known_drivers::ENTRY_POINTS_BY_VERSION
            .iter()
            .filter(|(since, _)| opencl::parse_version(since) <= Some(version));
        required_versions
            .flat_map(|(_, names)| names)
            .filter(|name| !self.elf.exports.contains(*name))
            .cloned()
            .collect()
    }

    /// Returns the command that makes a shell's programs use this loader, overriding their RPATH.
    pub fn format_preload_command(&self) -> String {
        crate::devices::format_prepend_command("LD_PRELOAD", &self.location.path)
    }

    /// If this loader skips a registered driver, returns the reason and the command that fixes it.
    pub(in crate::doctor) fn find_skip_reason(
        &self,
        context: &DoctorContext,
        load_result: &DriverLoadResult,
    ) -> Option<(String, String)> {
        let get_variable = |name| {
            if self.supports_variable(name) {
                context.system_reader.get_variable(name)
            } else {
                None
            }
        };
        let is_named_by = |name| load_result.driver.registration_source == name;
        let format_register_command = |directory: Option<&Path>| {
            context.format_register_command(&load_result.library_path(), directory)
        };
        if self.kind == LoaderKind::Driver {
            let actual_loader = context
                .loaders
                .iter()
                .find(|other| other.supports_variable(VENDORS_VARIABLE));
            let fix = actual_loader.map_or_else(
                || context.format_install_command("a loader", &LOADER_PACKAGES, false),
                Self::format_preload_command,
            );
            return Some((
                format!("the {LOADER_SONAME} in use reads no .icd file"),
                fix,
            ));
        }
        if is_named_by(FILENAMES_VARIABLE) {
            let directory = get_variable(VENDORS_VARIABLE)
                .map(Path::new)
                .filter(|directory| directory.is_dir())
                .or(self.vendor_directory.as_deref());
            let reason = format!(
                "only {FILENAMES_VARIABLE} registers the driver, and this \
                 loader ignores it"
            );
            return (!self.supports_variable(FILENAMES_VARIABLE))
                .then(|| (reason, format_register_command(directory)));
        }
        match get_variable(VENDORS_VARIABLE) {
            Some(value) if !Path::new(value).is_dir() && self.kind != LoaderKind::OclIcd => Some((
                format!("this loader accepts only a directory in {VENDORS_VARIABLE}"),
                load_result.format_isolation_command(),
            )),
            Some(value) if self.kind == LoaderKind::Unnamed && !value.ends_with('/') => Some((
                format!("this loader requires a trailing slash in {VENDORS_VARIABLE}"),
                format!(
                    "export {VENDORS_VARIABLE}={}",
                    quote_for_shell(format!("{value}/"))
                ),
            )),
            Some(_) => None,
            None => {
                let directory = get_variable(VENDOR_PATH_VARIABLE)
                    .map(Path::new)
                    .or(self.vendor_directory.as_deref())?;
                let icd_directory = load_result.icd_path().and_then(Path::parent);
                // conda's loader also follows a symlink to another directory of `.icd` files.
                let linked = std::fs::read_dir(directory)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path());
                let mut searched = [directory.into()]
                    .into_iter()
                    .chain(linked)
                    .flat_map(|path: PathBuf| path.canonicalize());
                let is_read = icd_directory
                    .and_then(|icd_directory| icd_directory.canonicalize().ok())
                    .is_some_and(|icd_directory| searched.any(|path| path == icd_directory));
                (!is_read).then(|| {
                    (
                        format!("this loader reads only {}", format_path(directory)),
                        format_register_command(Some(directory)),
                    )
                })
            }
        }
    }
}
