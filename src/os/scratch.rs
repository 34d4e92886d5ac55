//! The private temporary directory of one run, and the cleanup of those left by killed runs.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use tempfile::TempDir;

const DIRECTORY_NAME_PREFIX: &str = "clscope-";
/// Created after the directory is locked. It also distinguishes scratch directories from a user's
/// with a similar name.
const MARKER_FILE_NAME: &str = ".clscope-scratch";

pub struct ScratchDirectory {
    directory: TempDir,
    /// The kernel releases this lock when the process exits for any reason.
    _lock: File,
}

impl ScratchDirectory {
    pub fn new() -> io::Result<Self> {
        Self::create_directory(&std::env::temp_dir()).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!(
                    "{} (TMPDIR): {}",
                    std::env::temp_dir().display(),
                    error.kind()
                ),
            )
        })
    }

    /// Creates one in `parent` instead of the temporary directory, and removes stale ones there.
    pub fn create_in(parent: &Path) -> io::Result<Self> {
        Self::remove_stale_directories_in(parent);
        Self::create_directory(parent)
    }

    fn create_directory(parent: &Path) -> io::Result<Self> {
        let directory = tempfile::Builder::new()
            .prefix(DIRECTORY_NAME_PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let lock = File::open(&directory)?;
        lock.lock()?;
        File::create(directory.path().join(MARKER_FILE_NAME))?;
        Ok(Self {
            directory,
            _lock: lock,
        })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Removes this user's scratch directories that no process has locked.
    pub fn remove_stale_directories() {
        Self::remove_stale_directories_in(&std::env::temp_dir());
    }

    fn remove_stale_directories_in(parent: &Path) {
        let user_id = rustix::process::geteuid().as_raw();
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            let path = entry.path();
            let is_scratch_directory = entry
                .file_name()
                .to_string_lossy()
                .starts_with(DIRECTORY_NAME_PREFIX)
                && entry
                    .metadata()
                    .is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == user_id)
                && path.join(MARKER_FILE_NAME).exists();
            if is_scratch_directory
                && File::open(&path).is_ok_and(|directory| directory.try_lock().is_ok())
            {
                let _ = fs::remove_dir_all(&path);
            }
        }
    }
}
