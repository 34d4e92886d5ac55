//! A directory as an operand: snapshots and dumps to compare, or kernels to build.

use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use rayon::prelude::*;

use super::ComparisonColumn;
use super::input::{InputError, InputErrorKind, read_columns};
use super::source::MAX_COLUMN_COUNT;
use crate::build::files::is_hidden_path;

const RECORD_EXTENSIONS: [&str; 6] = ["json", "txt", "raw", "out", "log", "md"];
/// Files with any other extension, such as `clinfo.node7`, are parsed up to this size.
const MAX_UNKNOWN_EXTENSION_FILE_SIZE: ByteSize = ByteSize::mib(4);

#[derive(Default)]
pub(super) struct DirectoryContents {
    pub columns: Vec<ComparisonColumn>,
    /// The files that `columns` were read from.
    pub input_paths: Vec<PathBuf>,
    /// One error for each other entry.
    pub entry_errors: Vec<InputError>,
}

pub(super) fn has_record_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| {
        RECORD_EXTENSIONS
            .iter()
            .any(|expected| extension.eq_ignore_ascii_case(expected))
    })
}

pub(super) fn list_entries(directory: &Path) -> Vec<PathBuf> {
    let entries = directory.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .map(|entry| entry.path())
        .take(MAX_COLUMN_COUNT + 1)
        .collect();
    paths.sort();
    paths
}

/// Rejects the directory entries that are not opened.
fn validate_entry(path: &Path) -> Result<(), InputErrorKind> {
    let metadata = path.metadata()?;
    let max_size = MAX_UNKNOWN_EXTENSION_FILE_SIZE.as_u64();
    if is_hidden_path(path) {
        Err(InputErrorKind::Hidden)
    } else if metadata.is_dir() {
        Err(InputErrorKind::Subdirectory)
    } else if !metadata.is_file() {
        Err(InputErrorKind::NotRegularFile)
    } else if !has_record_extension(path) && metadata.len() > max_size {
        Err(InputErrorKind::TooLargeForUnknownExtension(max_size))
    } else {
        Ok(())
    }
}

fn read_entry(path: &Path) -> Result<Vec<ComparisonColumn>, InputError> {
    validate_entry(path).map_err(|kind| InputError {
        path: path.into(),
        kind,
    })?;
    read_columns(path)
}

/// Whether `directory` contains a snapshot or a dump. `CMakeLists.txt` and `README.md` are neither.
pub(super) fn contains_records(directory: &Path) -> bool {
    list_entries(directory)
        .iter()
        .any(|path| has_record_extension(path) && read_entry(path).is_ok())
}

pub(super) fn contains_kernels(directory: &Path) -> bool {
    crate::build::expand_paths(&[directory.into()])
        .is_ok_and(|expansion| !expansion.file_paths.is_empty())
}

pub(super) fn read_entries(paths: Vec<PathBuf>) -> DirectoryContents {
    let results: Vec<_> = paths.par_iter().map(|path| read_entry(path)).collect();
    let mut contents = DirectoryContents::default();
    for (path, result) in paths.into_iter().zip(results) {
        match result {
            Ok(columns) => {
                contents.columns.extend(columns);
                contents.input_paths.push(path);
            }
            Err(error) => contents.entry_errors.push(error),
        }
    }
    contents
}
