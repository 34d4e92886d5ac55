//! Files and directories that only their owner can access.

use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

const DIRECTORY_MODE: u32 = 0o700;
const FILE_MODE: u32 = 0o600;

pub fn get_directory_permissions() -> Permissions {
    Permissions::from_mode(DIRECTORY_MODE)
}

/// Creates `path` and its parents. Those that exist keep their permissions.
pub fn create_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(DIRECTORY_MODE)
        .create(path)
}

/// Creates `path` and its missing parent directories. Fails if `path` exists.
pub fn create_file(path: &Path) -> io::Result<File> {
    create_directory(path.parent().unwrap_or(path))?;
    File::options()
        .write(true)
        .create_new(true)
        .mode(FILE_MODE)
        .open(path)
}

/// Gives the owner full access and others no write access, and clears the set-ID and sticky bits.
/// A file keeps its executable bits.
pub fn reset_permissions(path: &Path) -> io::Result<()> {
    let metadata = path.metadata()?;
    let owner_mode = if metadata.is_dir() {
        DIRECTORY_MODE
    } else {
        FILE_MODE
    };
    let mode = metadata.permissions().mode() & 0o755 | owner_mode;
    std::fs::set_permissions(path, Permissions::from_mode(mode))
}
