//! Finds the loader of one executable, and its unresolved OpenCL imports. The file is read and
//! never run.

mod checks;
mod symbols;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Serialize;

pub(super) use checks::check_program;

use super::known_drivers;
use super::loader::{self, LOADER_SONAME, LoaderFile};
use crate::os::{self, DynamicLinker, Elf, LoadedObject, ResolvedLibrary, SystemReader};

#[derive(Clone, Debug, Default, Serialize)]
pub struct ProgramSummary {
    pub path: String,
    pub architecture: String,
    /// The file that links to the loader, if any does.
    #[serde(rename = "linked_by")]
    pub linking_file: Option<String>,
    pub loader: Option<loader::LoaderSummary>,
    pub imports: Vec<String>,
    /// The imports that no dependency exports.
    #[serde(rename = "missing")]
    pub missing_imports: Vec<String>,
}

/// Why a program cannot be inspected.
#[derive(Debug, thiserror::Error)]
pub enum ProgramReadError {
    #[error(
        "the file is a script. Specify the executable that it runs, or the library that calls \
         OpenCL, such as PyOpenCL's _cl*.so"
    )]
    Script,
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {reason}", path.display())]
pub struct UnreadableProgramError {
    pub path: PathBuf,
    pub reason: ProgramReadError,
}

fn has_shebang(path: &Path) -> bool {
    let mut magic = [0; 2];
    path.is_file()
        && std::fs::File::open(path)
            .and_then(|mut file| file.read_exact(&mut magic))
            .is_ok()
        && magic == *b"#!"
}

fn read_program(
    system: &SystemReader,
    program_path: &Path,
) -> Result<(ResolvedLibrary, Elf), ProgramReadError> {
    let path = system.find_executable(program_path);
    let elf = match Elf::read(&path) {
        Ok(elf) => elf,
        Err(_) if has_shebang(&path) => return Err(ProgramReadError::Script),
        Err(error) => return Err(error.into()),
    };
    let found = ResolvedLibrary::from_path(path, os::SearchStep::NotSearched)
        .ok_or(io::Error::from(io::ErrorKind::NotFound))?;
    Ok((found, elf))
}

/// Fails unless `program_path` is an ELF file that can be inspected.
pub fn check_readable(program_path: &Path) -> Result<(), UnreadableProgramError> {
    match read_program(&SystemReader::from_environment(), program_path) {
        Ok(_) => Ok(()),
        Err(reason) => Err(UnreadableProgramError {
            path: program_path.into(),
            reason,
        }),
    }
}

/// Returns the file that links to a loader, if any, and the loaders in its search path.
fn find_program_loaders<'a>(
    linker: &DynamicLinker,
    loaded_objects: &'a [LoadedObject],
) -> (Option<&'a LoadedObject>, Vec<LoaderFile>) {
    let find_loader_soname = |file: &'a LoadedObject| {
        file.elf
            .needed_libraries
            .iter()
            .find(|name| known_drivers::get_library_stem(name.as_ref()).starts_with("libOpenCL"))
    };
    match loaded_objects
        .iter()
        .find_map(|file| Some((file, find_loader_soname(file)?)))
    {
        Some((file, name)) => (
            Some(file),
            loader::find_loaders(linker, name, &file.search_context),
        ),
        None => (
            None,
            loader::find_loaders(linker, LOADER_SONAME, &loaded_objects[0].search_context),
        ),
    }
}

/// If the loader of `command` cannot be restricted to one driver, returns it and a replacement that
/// can.
pub fn find_unrestrictable_loader(command: &Path) -> Option<(LoaderFile, Option<LoaderFile>)> {
    let system = SystemReader::from_environment();
    let linker = DynamicLinker::new(&system);
    let default_loader = loader::find_loaders(
        &linker,
        LOADER_SONAME,
        &os::LibrarySearchContext::for_current_executable(),
    );
    // A script is assumed to use the default loader.
    let program_loaders = read_program(&system, command).map(|(found, elf)| {
        find_program_loaders(&linker, &linker.load_dependencies(found, elf).0).1
    });
    let mut files = program_loaders
        .unwrap_or_else(|_| default_loader.clone())
        .into_iter();
    let unrestrictable = files
        .next()
        .filter(|file| !file.supports_variable(loader::VENDORS_VARIABLE))?;
    let is_suitable = |file: &LoaderFile| {
        file.supports_variable(loader::VENDORS_VARIABLE)
            && file.elf.architecture == unrestrictable.elf.architecture
    };
    let other = files.chain(default_loader).find(is_suitable);
    Some((unrestrictable, other))
}
