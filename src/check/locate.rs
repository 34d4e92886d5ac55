//! Finds an installed Oclgrind. Distributions do not register it as a driver.

use std::path::{Path, PathBuf};

const LIBRARY_NAME: &str = "liboclgrind-rt-icd.so";
const STANDARD_PREFIXES: [&str; 2] = ["/usr/local", "/usr"];
const LIBRARY_DIRECTORIES: [&str; 4] = ["lib", "lib/oclgrind", "lib64", "lib64/oclgrind"];
/// The library's path, which overrides the search.
const LIBRARY_PATH_VARIABLE: &str = "CLSCOPE_OCLGRIND";

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "Oclgrind was not found. Install the `oclgrind` package (`sudo apt install oclgrind` or \
     `sudo dnf install oclgrind`), or set {LIBRARY_PATH_VARIABLE} to the path of its {LIBRARY_NAME}"
)]
pub struct OclgrindNotFound;

/// Searches the prefix of each `oclgrind` on `PATH`, then the standard prefixes.
pub fn find_oclgrind() -> Result<PathBuf, OclgrindNotFound> {
    if let Some(library) = std::env::var_os(LIBRARY_PATH_VARIABLE).filter(|value| !value.is_empty())
    {
        return Path::new(&library)
            .canonicalize()
            .map_err(|_| OclgrindNotFound);
    }
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    // A relative entry would load a library from the current directory.
    let directories =
        std::env::split_paths(&search_path).filter(|directory| directory.is_absolute());
    let programs =
        directories.filter_map(|directory| directory.join("oclgrind").canonicalize().ok());
    let prefixes = programs.filter_map(|program| Some(program.parent()?.parent()?.to_owned()));
    prefixes
        .chain(STANDARD_PREFIXES.map(PathBuf::from))
        .flat_map(|prefix| {
            LIBRARY_DIRECTORIES.map(|directory| prefix.join(directory).join(LIBRARY_NAME))
        })
        .find(|library| library.is_file())
        .ok_or(OclgrindNotFound)
}
