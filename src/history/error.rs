//! Errors of reading and writing records and the history directory.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::store::{LOCK_TIMEOUT, MAX_RUN_NAME_LENGTH};
use super::{FORMAT_VERSION, RunId};
use crate::os::paths::abbreviate_path;

/// Why the content of a stored file was rejected.
#[derive(Clone, Debug, thiserror::Error)]
pub enum FormatError {
    #[error("invalid content ({0}); the file was not modified")]
    Invalid(Arc<serde_json::Error>),
    #[error("not a clscope file: `format` is missing or 0")]
    MissingVersion,
    #[error("format {0} needs a newer clscope; this version reads up to format {FORMAT_VERSION}")]
    UnsupportedVersion(u64),
}

impl From<serde_json::Error> for FormatError {
    fn from(error: serde_json::Error) -> Self {
        Self::Invalid(Arc::new(error))
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("cannot locate the history directory; set HOME or XDG_DATA_HOME")]
    NoDataDirectory,
    #[error("{}: {error}", abbreviate_path(path))]
    Io {
        path: PathBuf,
        error: Arc<io::Error>,
    },
    #[error("{}: {error}", abbreviate_path(path))]
    Format { path: PathBuf, error: FormatError },
    #[error(
        "{}: timed out after {} s waiting for the lock; another clscope process holds it and may \
         be suspended",
        abbreviate_path(directory),
        LOCK_TIMEOUT.as_secs()
    )]
    LockTimeout { directory: PathBuf },
    #[error("no run id is available: the highest, {}, is in use", RunId(u32::MAX))]
    IdsExhausted,
    #[error("no saved run matches `{selector}`; `clscope history` lists the runs")]
    RunNotFound { selector: String },
    #[error("no run is pinned; use `clscope history pin RUN`")]
    NoPinnedRun,
    #[error("no saved run has driver {family} {version}")]
    DriverNotFound { family: String, version: String },
    #[error("invalid run name `{name}`: reserved words, numbers and run ids are not allowed")]
    ReservedName { name: String },
    #[error(
        "invalid run name {name:?}: expected at most {MAX_RUN_NAME_LENGTH} printable characters"
    )]
    InvalidName { name: String },
    #[error("duplicate run name: run {owner} is already named `{name}`")]
    DuplicateName { name: String, owner: RunId },
    #[error("cannot remove {0}: the run is pinned; unpin it first")]
    RunPinned(RunId),
}

impl HistoryError {
    pub(super) fn from_io(path: &Path, error: io::Error) -> Self {
        Self::Io {
            path: path.into(),
            error: Arc::new(error),
        }
    }

    pub(super) fn from_format(path: &Path, error: impl Into<FormatError>) -> Self {
        Self::Format {
            path: path.into(),
            error: error.into(),
        }
    }
}
