//! File identity, file types and atomic writes.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use super::temporary_file::create_temporary_file_with_mode;

/// The same limit as the kernel's.
const MAX_SYMLINK_DEPTH: usize = 40;

/// Equal for all names of one file: hard links, symbolic links and bind mounts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId {
    device_number: u64,
    inode: u64,
}

impl FileId {
    pub fn from_metadata(metadata: &Metadata) -> Self {
        Self {
            device_number: metadata.dev(),
            inode: metadata.ino(),
        }
    }

    pub fn from_path(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::from_metadata)
    }

    /// The file that a standard stream refers to.
    pub fn from_stream(stream: impl AsFd) -> Option<Self> {
        let file = File::from(stream.as_fd().try_clone_to_owned().ok()?);
        file.metadata().ok().as_ref().map(Self::from_metadata)
    }
}

/// Whether writing to the file destroys no stored data. That excludes block devices.
pub fn is_stream(metadata: &Metadata) -> bool {
    metadata.file_type().is_char_device() || metadata.file_type().is_fifo()
}

/// Whether `path` names an open descriptor of this process, as `/dev/stdout` does.
pub fn is_descriptor_path(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"]
        .iter()
        .any(|prefix| path.starts_with(prefix))
}

/// The absolute path without symbolic links of a file that need not exist, though its directory
/// must.
pub fn resolve_symlinks(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = std::path::absolute(path)?;
    for _ in 0..MAX_SYMLINK_DEPTH {
        let (Some(directory), Some(name)) = (resolved.parent(), resolved.file_name()) else {
            return resolved.canonicalize();
        };
        let directory = directory.canonicalize()?;
        match directory.join(name).read_link() {
            Ok(target) => resolved = directory.join(target),
            Err(_) => return Ok(directory.join(name)),
        }
    }
    Err(rustix::io::Errno::LOOP.into())
}

/// Fails if `path` exists, and removes the file if the write fails.
pub fn write_new_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let add_path = |error: io::Error| match error.kind() {
        io::ErrorKind::AlreadyExists => io::Error::other(format!(
            "{} exists; refusing to overwrite it",
            path.display()
        )),
        _ => io::Error::other(format!("{}: {error}", path.display())),
    };
    let mut file = File::create_new(path).map_err(add_path)?;
    if let Err(error) = file.write_all(content) {
        let _ = std::fs::remove_file(path);
        return Err(add_path(error));
    }
    Ok(())
}

/// Replaces the file atomically, and preserves its owner and permissions. `path` must be absolute.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let previous = path.metadata().ok();
    let mode = if previous.is_some() { 0o600 } else { 0o666 };
    let mut temporary_file = create_temporary_file_with_mode(path.parent().unwrap_or(path), mode)?;
    temporary_file.write_all(content)?;
    if let Some(previous) = previous {
        copy_owner_and_permissions(&previous, temporary_file.as_file())?;
    }
    temporary_file.as_file().sync_all()?;
    temporary_file.persist(path)?;
    Ok(())
}

fn copy_owner_and_permissions(previous: &Metadata, file: &File) -> io::Result<()> {
    // Only root can change the owner.
    let _ = fchown(file, Some(previous.uid()), None);
    let mut mode = previous.mode() & 0o777;
    if file.metadata()?.gid() != previous.gid() && fchown(file, None, Some(previous.gid())).is_err()
    {
        // The old group's access must not pass to another group.
        mode = mode & 0o707 | (mode & 0o007) << 3;
    }
    match file.set_permissions(Permissions::from_mode(mode)) {
        // FAT and some network file systems have fixed permissions.
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported
            ) =>
        {
            Ok(())
        }
        result => result,
    }
}

/// Opening a device can have side effects, and opening a pipe can block.
pub(super) fn open_regular_file(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NONBLOCK).open(path)
}
