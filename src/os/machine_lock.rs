//! Named reader-writer locks shared by all clscope processes on the machine, regardless of user or
//! environment.

use std::fs::{File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Replaces the directory of the lock files, for example with one that several containers share.
const DIRECTORY_VARIABLE: &str = "CLSCOPE_LOCK_DIR";
/// `/run/lock` is writable only by root on some distributions, and `TMPDIR` differs between users.
const LOCK_DIRECTORIES: [&str; 2] = ["/dev/shm", "/tmp"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    Shared,
    Exclusive,
}

/// A pending or acquired lock. The kernel releases it when the process exits for any reason.
pub struct MachineLock {
    lock_file: File,
    /// Held while waiting, so that a process that releases the lock cannot take it again ahead of a
    /// waiter.
    waiter_lock_file: File,
    mode: LockMode,
    is_held: bool,
}

impl MachineLock {
    pub fn open(name: &str, mode: LockMode) -> io::Result<Self> {
        let directory = match std::env::var_os(DIRECTORY_VARIABLE) {
            Some(directory) if !directory.is_empty() => PathBuf::from(directory),
            _ => LOCK_DIRECTORIES
                .into_iter()
                .map(PathBuf::from)
                .find(|path| path.is_dir())
                .unwrap_or_default(),
        };
        Self::open_in_directory(&directory, name, mode)
    }

    fn open_in_directory(directory: &Path, name: &str, mode: LockMode) -> io::Result<Self> {
        let open =
            |extension| open_lock_file(&directory.join(format!("clscope-{name}.{extension}")));
        Ok(Self {
            lock_file: open("lock")?,
            waiter_lock_file: open("queue")?,
            mode,
            is_held: false,
        })
    }

    /// Never blocks. Returns whether the lock is now held.
    pub fn try_acquire(&mut self) -> io::Result<bool> {
        if self.is_held {
            return Ok(true);
        }
        let result = self
            .waiter_lock_file
            .try_lock()
            .and_then(|()| match self.mode {
                LockMode::Shared => self.lock_file.try_lock_shared(),
                LockMode::Exclusive => self.lock_file.try_lock(),
            });
        match result {
            Ok(()) => {
                self.is_held = true;
                self.waiter_lock_file.unlock().map(|()| true)
            }
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for MachineLock {
    /// Closing is not enough while a child that has yet to call `exec` holds copies of the
    /// descriptors.
    fn drop(&mut self) {
        let _ = self.lock_file.unlock();
        let _ = self.waiter_lock_file.unlock();
    }
}

/// `flock` needs only read access, so the file stays empty and any user can lock it.
fn open_lock_file(path: &Path) -> io::Result<File> {
    // `fs.protected_regular` refuses O_CREAT without O_EXCL on another user's file in a sticky
    // directory.
    match File::create_new(path) {
        Ok(file) => file
            .set_permissions(Permissions::from_mode(0o444))
            .map(|()| file),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => File::options()
            .read(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(path),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::LockMode::{Exclusive, Shared};
    use super::*;

    #[test]
    fn grants_lock_to_waiter_before_later_requests() {
        let directory = tempfile::tempdir().unwrap();
        let open = |mode| MachineLock::open_in_directory(directory.path(), "gpu", mode).unwrap();
        let [mut first, mut second, mut waiter, mut later] =
            [Shared, Shared, Exclusive, Shared].map(open);
        assert!(first.try_acquire().unwrap() && second.try_acquire().unwrap());
        assert!(!waiter.try_acquire().unwrap());
        drop((first, second));
        assert!(!later.try_acquire().unwrap());
        assert!(waiter.try_acquire().unwrap() && !later.try_acquire().unwrap());
        drop(waiter);
        assert!(later.try_acquire().unwrap());
    }
}
