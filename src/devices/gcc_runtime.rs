//! Detects GCC runtime libraries of which a driver bundles a newer version than a program loads.
//!
//! A process loads one library for each soname. A C++ program loads its own copy first, and the ICD
//! loader then silently skips such a driver. Only these libraries guarantee backward compatibility,
//! so only they are replaced.

use std::collections::BTreeSet;
use std::path::Path;

use super::Driver;
use crate::os::{DynamicLinker, Elf, LibrarySearchContext, LoadedObject, ResolvedLibrary};

const RUNTIME_SONAMES: [&str; 2] = ["libstdc++.so.6", "libgcc_s.so.1"];

#[derive(Debug)]
pub struct OutdatedRuntime {
    pub soname: &'static str,
    /// The program's copy.
    pub program_copy: ResolvedLibrary,
    /// The symbol versions that the drivers require and `program_copy` does not define.
    pub missing_versions: Vec<String>,
    /// A driver's copy that defines them.
    pub driver_copy: ResolvedLibrary,
}

/// `program_objects` lists an executable and its dependencies. If it is empty, an executable
/// without RPATH or RUNPATH is assumed.
pub fn find_outdated_runtimes<'a>(
    linker: &DynamicLinker,
    drivers: impl IntoIterator<Item = &'a Driver>,
    program_objects: &[LoadedObject],
) -> Vec<OutdatedRuntime> {
    let default_search = LibrarySearchContext::for_current_executable();
    let find_first = |name: &Path, search| linker.find_library(name, search).into_iter().next();
    let libraries = drivers
        .into_iter()
        .filter_map(|driver| find_first(driver.library_path.as_deref().ok()?, &default_search));
    let driver_libraries: Vec<LoadedObject> = libraries
        .flat_map(|library| linker.load_dependencies_without_symbols(library))
        .collect();

    let check_soname = |soname: &'static str| {
        let has_soname = |file: &&LoadedObject| file.elf.soname.as_deref() == Some(soname);
        let linked = program_objects
            .iter()
            .find(has_soname)
            .map(|file| file.location.clone());
        // An interpreter loads it later, as a dependency of a module.
        let program_copy = linked.or_else(|| {
            find_first(
                soname.as_ref(),
                program_objects
                    .first()
                    .map_or(&default_search, |file| &file.search_context),
            )
        })?;
        let program_elf = Elf::read_without_symbols(&program_copy.canonical_path).ok()?;
        let required_versions = driver_libraries
            .iter()
            .flat_map(|file| &file.elf.needed_versions)
            .filter(|(file, _)| file == soname);
        let required_versions: BTreeSet<String> = required_versions
            .map(|(_, version)| version.clone())
            .collect();
        let missing_versions: Vec<String> = required_versions
            .difference(&program_elf.defined_versions)
            .cloned()
            .collect();
        let is_compatible = |file: &&LoadedObject| {
            file.elf.architecture == program_elf.architecture
                && required_versions.is_subset(&file.elf.defined_versions)
        };
        let driver_copy = driver_libraries
            .iter()
            .filter(has_soname)
            .find(is_compatible)?
            .location
            .clone();
        (!missing_versions.is_empty()).then_some(OutdatedRuntime {
            soname,
            program_copy,
            missing_versions,
            driver_copy,
        })
    };
    RUNTIME_SONAMES
        .into_iter()
        .filter_map(check_soname)
        .collect()
}
