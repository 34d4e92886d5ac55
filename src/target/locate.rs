//! Finds an offline compiler's library without loading it.

use std::path::{Path, PathBuf};

use super::GpuVendor;
use crate::os::{
    self, DynamicLinker, LibrarySearchContext, ResolvedLibrary, SearchStep, SystemReader,
};

/// The newest first.
const COMGR_FILE_NAMES: [&str; 3] = ["libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"];
const OCLOC_FILE_NAME: &str = "libocloc.so";

/// The `comgr` and `ocloc` settings: each a file, its directory or an install prefix.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CompilerPaths {
    pub comgr: Option<PathBuf>,
    pub ocloc: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum MissingCompilerError {
    #[error(
        "AMD's compiler, libamd_comgr, was not found on the library search path or in /opt/rocm. \
         Install it, or set `comgr` in the settings to its path:
  Debian, Ubuntu   sudo apt install libamd-comgr-dev
  Fedora           sudo dnf install rocm-comgr
  Arch             sudo pacman -S comgr
  conda-forge      conda install rocm-comgr"
    )]
    Comgr,
    #[error(
        "Intel's compiler, ocloc, was not found on PATH. \
         Install it, or set `ocloc` in the settings to its path:
  Debian, Ubuntu   sudo apt install intel-opencl-icd, and intel-ocloc where that exists
  Fedora           sudo dnf install intel-ocloc
  Arch             sudo pacman -S intel-compute-runtime"
    )]
    Ocloc,
    #[error("{} needs {OCLOC_FILE_NAME}, which is not on the library search path", .0.display())]
    OclocLibrary(PathBuf),
    #[error("the setting `{setting_name}` is {}, which has no {file_name}", path.display())]
    ConfiguredPath {
        setting_name: &'static str,
        file_name: &'static str,
        path: PathBuf,
    },
}

pub fn find_compiler_library(
    vendor: GpuVendor,
    configured_paths: &CompilerPaths,
    system: &SystemReader,
) -> Result<PathBuf, MissingCompilerError> {
    match vendor {
        GpuVendor::Amd => find_comgr(configured_paths.comgr.as_deref(), system),
        GpuVendor::Intel => find_ocloc(configured_paths.ocloc.as_deref(), system),
    }
}

/// Returns `path` if it is a file, or else the first of `file_names` in it or in a subdirectory.
fn find_under_path(path: &Path, subdirectories: &[&str], file_names: &[&str]) -> Option<PathBuf> {
    let directories = [""]
        .iter()
        .chain(subdirectories)
        .map(|name| path.join(name));
    let candidates =
        directories.flat_map(|directory| file_names.iter().map(move |name| directory.join(name)));
    std::iter::once(path.to_owned())
        .chain(candidates)
        .find(|candidate| candidate.is_file())
}

fn find_on_library_path(file_names: &[&str], system: &SystemReader) -> Option<PathBuf> {
    let linker = DynamicLinker::new(system);
    let search_context = LibrarySearchContext::for_current_executable();
    let libraries = file_names
        .iter()
        .flat_map(|name| linker.find_library(name.as_ref(), &search_context));
    // LD_LIBRARY_PATH has priority over a newer version in a system directory.
    libraries
        .min_by_key(|library| library.search_step != SearchStep::LibraryPathVariable)
        .map(|library| library.canonical_path)
}

fn find_comgr(
    configured_path: Option<&Path>,
    system: &SystemReader,
) -> Result<PathBuf, MissingCompilerError> {
    let find_in_prefix = |path: &Path| find_under_path(path, &["lib", "lib64"], &COMGR_FILE_NAMES);
    if let Some(path) = configured_path {
        return find_in_prefix(path).ok_or_else(|| MissingCompilerError::ConfiguredPath {
            setting_name: "comgr",
            file_name: "libamd_comgr.so",
            path: path.into(),
        });
    }
    let find_in_variable =
        |name| find_in_prefix(&std::path::absolute(system.get_variable(name)?).ok()?);
    find_on_library_path(&COMGR_FILE_NAMES, system)
        .or_else(|| find_in_variable("ROCM_PATH"))
        .or_else(|| find_in_variable("CONDA_PREFIX"))
        .or_else(|| find_in_prefix(&system.join_root("/opt/rocm")))
        .ok_or(MissingCompilerError::Comgr)
}

/// The `ocloc` program only calls its library. In a worker, that library's crashes have backtraces.
fn find_ocloc(
    configured_path: Option<&Path>,
    system: &SystemReader,
) -> Result<PathBuf, MissingCompilerError> {
    let program_path = match configured_path {
        Some(path) => find_under_path(path, &["bin", "usr/bin"], &["ocloc"]).ok_or_else(|| {
            MissingCompilerError::ConfiguredPath {
                setting_name: "ocloc",
                file_name: "ocloc",
                path: path.into(),
            }
        })?,
        // Never the working directory, which may be a downloaded project.
        None => std::env::split_paths(system.get_variable("PATH").unwrap_or_default())
            .map(|directory| directory.join("ocloc"))
            .find(|path| path.is_absolute() && os::is_executable(path))
            .ok_or(MissingCompilerError::Ocloc)?,
    };
    let is_ocloc_library = |path: &PathBuf| {
        path.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"libocloc"))
    };
    let program = ResolvedLibrary::from_path(program_path.clone(), SearchStep::NotSearched);
    let dependencies = program.map_or_default(|program| {
        DynamicLinker::new(system).load_dependencies_without_symbols(program)
    });
    dependencies
        .into_iter()
        .map(|object| object.location.canonical_path)
        .find(is_ocloc_library)
        // A wrapper script has no dependencies.
        .or_else(|| find_on_library_path(&[OCLOC_FILE_NAME], system))
        .ok_or(MissingCompilerError::OclocLibrary(program_path))
}
