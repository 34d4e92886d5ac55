//! Determines which `libOpenCL` a program loads, and its capabilities. Each loader is read as a
//! file and never loaded.

mod checks;
mod file;
mod summary;

use std::path::PathBuf;

pub(super) use checks::check_loader;
pub use file::LoaderFile;
use file::LoaderKind;
pub use summary::LoaderSummary;

use crate::opencl::LoaderInfo;
use crate::os::{
    DynamicLinker, Elf, LibrarySearchContext, ResolvedLibrary, SearchStep, SystemReader,
};

pub const LOADER_SONAME: &str = "libOpenCL.so.1";
pub const VENDORS_VARIABLE: &str = "OCL_ICD_VENDORS";
const FILENAMES_VARIABLE: &str = "OCL_ICD_FILENAMES";
const VENDOR_PATH_VARIABLE: &str = "OPENCL_VENDOR_PATH";
const LOADER_VARIABLES: [&str; 6] = [
    VENDORS_VARIABLE,
    FILENAMES_VARIABLE,
    VENDOR_PATH_VARIABLE,
    "OPENCL_LAYERS",
    "OCL_ICD_PLATFORM_SORT",
    "OCL_ICD_DEFAULT_PLATFORM",
];

/// Returns the loaders that `search` finds, in order of precedence.
pub fn find_loaders(
    linker: &DynamicLinker,
    soname: &str,
    search_context: &LibrarySearchContext,
) -> Vec<LoaderFile> {
    let is_loader = |found: &ResolvedLibrary| {
        Elf::read(&found.canonical_path).is_ok_and(|elf| elf.soname.as_deref() == Some(soname))
    };
    let mut loader_files: Vec<ResolvedLibrary> = linker
        .list_preloaded_libraries(search_context)
        .into_iter()
        .filter(is_loader)
        .take(1)
        .collect();
    let searched = linker.find_library(soname.as_ref(), search_context);
    let preloaded = loader_files
        .first()
        .map(|found| found.canonical_path.clone());
    loader_files.extend(
        searched
            .into_iter()
            .filter(|found| Some(&found.canonical_path) != preloaded.as_ref()),
    );
    loader_files
        .into_iter()
        .map(LoaderFile::from_library)
        .collect()
}

/// The loader for workers in place of the default one, unless the user has chosen one.
pub fn find_worker_loader() -> Option<PathBuf> {
    let system = SystemReader::from_environment();
    if system
        .get_variable(crate::devices::LOADER_VARIABLE)
        .is_some()
    {
        return None;
    }
    find_fallback_loader(&system)
}

/// Returns a fallback loader for workers if the default one cannot isolate drivers or predates
/// OpenCL 2.1.
pub fn find_fallback_loader(system: &SystemReader) -> Option<PathBuf> {
    let is_suitable = |file: &LoaderFile| {
        file.supports_variable(VENDORS_VARIABLE) && file.list_missing_functions((2, 1)).is_empty()
    };
    let loaders = find_loaders(
        &DynamicLinker::new(system),
        LOADER_SONAME,
        &LibrarySearchContext::for_current_executable(),
    );
    loaders.first().filter(|default_loader| {
        default_loader.kind != LoaderKind::Corrupted && !is_suitable(default_loader)
    })?;
    loaders
        .into_iter()
        .find(is_suitable)
        .map(|file| file.location.path)
}

/// `worker_loader` is the loader that a worker loaded. It is the fallback if the dynamic linker is
/// not glibc's.
pub(super) fn find_default_loaders(
    linker: &DynamicLinker,
    worker_loader: Option<&LoaderInfo>,
) -> Vec<LoaderFile> {
    let found = find_loaders(
        linker,
        LOADER_SONAME,
        &LibrarySearchContext::for_current_executable(),
    );
    let worker_loader = worker_loader.and_then(|loader| {
        ResolvedLibrary::from_path(
            loader.library_name.clone().into(),
            SearchStep::DynamicLinker,
        )
    });
    if found.is_empty() {
        worker_loader
            .map(LoaderFile::from_library)
            .into_iter()
            .collect()
    } else {
        found
    }
}
