//! Failures of clscope or of the machine, which are not attributed to a driver.

use std::io;
use std::path::{Path, PathBuf};

use crate::os::{self, StorageError};
use crate::outcome::{Failure, Outcome};
use crate::text;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    #[error("clscope's temporary directory {} (TMPDIR): {error}", directory.display())]
    TemporaryDirectory {
        directory: PathBuf,
        error: StorageError,
    },
    #[error("clscope's cache directory {}: {error}", directory.display())]
    CacheDirectory {
        directory: PathBuf,
        error: StorageError,
    },
    #[error("clscope cannot start a worker process: {reason}")]
    Spawn { reason: String },
    #[error("clscope's worker process was terminated externally by {signal_name}")]
    Terminated { signal_name: String },
    #[error("clscope's worker process panicked, which is a bug in clscope")]
    Panic,
    #[error(
        "clscope killed a worker at {} RSS: system memory is low",
        text::format_bytes(*resident_bytes)
    )]
    LowMemory { resident_bytes: u64 },
}

impl HostError {
    /// `scratch` is a directory under `TMPDIR`.
    pub(super) fn check_temporary_directory(scratch: &Path) -> Result<(), Self> {
        os::check_storage(scratch).map_err(|error| Self::TemporaryDirectory {
            directory: std::env::temp_dir(),
            error,
        })
    }

    pub(super) fn from_launch_error(scratch: &Path, error: &io::Error) -> Self {
        match Self::check_temporary_directory(scratch) {
            Err(storage_error) if storage_error.prevents_writing() => storage_error,
            _ => Self::Spawn {
                reason: error.to_string(),
            },
        }
    }

    pub(super) fn prevents_writing(&self) -> bool {
        matches!(
            self,
            Self::TemporaryDirectory { error, .. } | Self::CacheDirectory { error, .. }
            if *error != StorageError::NotExecutable
        )
    }

    /// The outcome is `cancelled`, which the history, comparisons, searches and the doctor all
    /// treat as no result.
    pub fn to_failure(&self) -> Failure {
        Failure::new(Outcome::Cancelled, self.to_string())
    }
}
