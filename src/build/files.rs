//! Expands file and directory arguments to kernel files.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;

const KERNEL_EXTENSIONS: [&str; 4] = ["cl", "ocl", "clcpp", "spv"];
const MAX_FILE_COUNT: usize = 10_000;
const MAX_ENTRY_COUNT: usize = 200_000;

#[derive(Debug, thiserror::Error)]
pub enum PathExpansionError {
    #[error("{path}: {error}")]
    Unreadable {
        path: PathBuf,
        error: std::io::Error,
    },
    #[error("{path}: directory exceeds {MAX_FILE_COUNT} kernels or {MAX_ENTRY_COUNT} entries")]
    TooManyEntries { path: PathBuf },
}

#[derive(Debug, Default)]
pub struct PathExpansion {
    pub file_paths: IndexSet<PathBuf>,
    /// The directories that were searched, in which a new kernel may appear.
    pub directories: Vec<PathBuf>,
}

/// Searches directories recursively, skipping hidden entries and symbolic links to directories.
pub fn expand_paths(paths: &[PathBuf]) -> Result<PathExpansion, PathExpansionError> {
    let mut expansion = PathExpansion::default();
    for path in paths {
        let metadata = path
            .metadata()
            .map_err(|error| PathExpansionError::Unreadable {
                path: path.clone(),
                error,
            })?;
        if !metadata.is_dir() {
            expansion.file_paths.insert(path.clone());
            continue;
        }
        let entries = walkdir::WalkDir::new(path)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_visible);
        for (entry_index, entry) in entries.flatten().enumerate() {
            if entry.depth() == 0 || entry.file_type().is_dir() {
                expansion.directories.push(entry.into_path());
            } else if is_kernel_file(entry.path()) {
                expansion.file_paths.insert(
                    entry
                        .path()
                        .strip_prefix(".")
                        .unwrap_or(entry.path())
                        .to_owned(),
                );
            }
            if entry_index > MAX_ENTRY_COUNT || expansion.file_paths.len() > MAX_FILE_COUNT {
                return Err(PathExpansionError::TooManyEntries { path: path.clone() });
            }
        }
    }
    Ok(expansion)
}

/// Lists a directory and three levels of subdirectories, which may contain a computed include.
pub fn list_subdirectories(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = walkdir::WalkDir::new(directory)
        .max_depth(3)
        .into_iter()
        .filter_entry(is_visible)
        .flatten();
    entries
        .take(MAX_FILE_COUNT)
        .filter(|entry| entry.file_type().is_dir())
        .map(walkdir::DirEntry::into_path)
}

fn is_visible(entry: &walkdir::DirEntry) -> bool {
    entry.depth() == 0 || !is_hidden_path(entry.path())
}

pub fn is_kernel_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| {
        KERNEL_EXTENSIONS
            .iter()
            .any(|candidate| extension.eq_ignore_ascii_case(candidate))
    })
}

pub fn is_hidden_path(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
