//! Whether a directory can hold a compiler's temporary files.

use std::io::Write;
use std::path::Path;

use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::text;

/// A compiler that ran out of space deletes its partial output, so a little is free again
/// afterwards.
const MIN_AVAILABLE_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StorageError {
    #[error("the directory is not writable: {reason}")]
    NotWritable { reason: String },
    #[error("the file system has only {} free", text::format_bytes(*available_bytes))]
    LowSpace { available_bytes: u64 },
    /// PoCL writes each kernel as a shared library, and loads it at launch.
    #[error("the file system is mounted noexec, so a CPU driver cannot load compiled kernels")]
    NotExecutable,
}

/// Whether the dynamic linker would refuse to load a library from `directory`.
pub fn is_mounted_noexec(directory: &Path) -> std::io::Result<bool> {
    Ok(statvfs(directory)?
        .f_flag
        .contains(StatVfsMountFlags::NOEXEC))
}

/// Writes a file, since quotas and resource limits do not show in the file system's free space.
pub fn check_storage(directory: &Path) -> Result<(), StorageError> {
    tempfile::tempfile_in(directory)
        .and_then(|mut file| file.write_all(&[0; 512]))
        .map_err(|error| StorageError::NotWritable {
            reason: error.kind().to_string(),
        })?;
    let Ok(file_system) = statvfs(directory) else {
        return Ok(());
    };
    let available_blocks = if rustix::process::geteuid().is_root() {
        file_system.f_bfree
    } else {
        file_system.f_bavail
    };
    let available_bytes = available_blocks.saturating_mul(file_system.f_frsize);
    // A file system without a size, such as ramfs, reports zero blocks.
    if file_system.f_blocks > 0 && available_bytes < MIN_AVAILABLE_BYTES {
        Err(StorageError::LowSpace { available_bytes })
    } else if file_system.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        Err(StorageError::NotExecutable)
    } else {
        Ok(())
    }
}
