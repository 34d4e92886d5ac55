//! Snapshot files, which are stored outside the history directory.

use std::path::{Path, PathBuf};

use super::{HistoryError, MAX_RECORD_SIZE, Record, StoredHost};
use crate::text;

pub fn read_snapshot(path: &Path) -> Result<Record, HistoryError> {
    let content = text::read_text(path, MAX_RECORD_SIZE)
        .map_err(|error| HistoryError::from_io(path, error))?;
    Record::parse(&content).map_err(|error| HistoryError::from_format(path, error))
}

/// If `requested_path` is a directory, creates it and appends `HOST.json`.
pub fn resolve_snapshot_path(requested_path: &Path) -> std::io::Result<PathBuf> {
    if !requested_path.is_dir()
        && !requested_path
            .as_os_str()
            .as_encoded_bytes()
            .ends_with(b"/")
    {
        return Ok(requested_path.into());
    }
    std::fs::create_dir_all(requested_path).map_err(|error| {
        std::io::Error::new(
            error.kind(),
            format!("{}: {error}", requested_path.display()),
        )
    })?;
    Ok(requested_path.join(format!("{}.json", StoredHost::from_current_machine().name)))
}
