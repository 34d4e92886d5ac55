//! Temporary files for atomic writes, and the cleanup of those left by a killed process.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use tempfile::NamedTempFile;

const FILE_NAME_PREFIX: &str = ".tmp-clscope-";
/// Locks on a cluster file system may be node-local, so another host's temporary file is removed by
/// age only.
const STALE_FILE_AGE: Duration = Duration::from_hours(24);

fn get_host_prefix() -> String {
    let host_hash = xxhash_rust::xxh3::xxh3_64(rustix::system::uname().nodename().to_bytes());
    format!("{FILE_NAME_PREFIX}{:08x}-", host_hash as u32)
}

/// Creates a temporary file that is locked while it is open. The umask applies to `mode`.
pub(super) fn create_temporary_file_with_mode(
    directory: &Path,
    mode: u32,
) -> io::Result<NamedTempFile> {
    loop {
        let temporary_file = tempfile::Builder::new()
            .prefix(&get_host_prefix())
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(directory)?;
        // Another process may remove the file before it is locked. Some file systems do not support
        // locks.
        if temporary_file.as_file().lock().is_err()
            || temporary_file.as_file().metadata()?.nlink() > 0
        {
            return Ok(temporary_file);
        }
    }
}

/// Creates a temporary file that only its owner can read.
pub fn create_private_temporary_file(directory: &Path) -> io::Result<NamedTempFile> {
    create_temporary_file_with_mode(directory, 0o600)
}

/// Removes the temporary files in `directory` that no process has locked.
pub fn remove_stale_temporary_files(directory: &Path) {
    let host_prefix = get_host_prefix();
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let name = name.to_string_lossy();
        if !name.starts_with(FILE_NAME_PREFIX)
            || !entry.file_type().is_ok_and(|file_type| file_type.is_file())
        {
            continue;
        }
        let Ok(file) = File::open(entry.path()) else {
            continue;
        };
        let modified = file.metadata().and_then(|metadata| metadata.modified());
        let is_expired =
            modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > STALE_FILE_AGE));
        if is_expired || (name.starts_with(&host_prefix) && file.try_lock().is_ok()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_only_stale_temporary_files() {
        let directory = tempfile::tempdir().unwrap();
        let active = create_private_temporary_file(directory.path()).unwrap();
        let names = [
            &format!("{}killed", get_host_prefix()),
            &format!("{FILE_NAME_PREFIX}otherhost-new"),
            ".tmpUsers1",
        ];
        let [abandoned, remote, unrelated] = names.map(|name| directory.path().join(name));
        let expired = directory
            .path()
            .join(format!("{FILE_NAME_PREFIX}otherhost-old"));
        for path in [&abandoned, &remote, &unrelated] {
            fs::write(path, "").unwrap();
        }
        File::create(&expired)
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap();
        remove_stale_temporary_files(directory.path());
        assert_eq!(
            [active.path(), &remote, &unrelated].map(Path::exists),
            [true; 3]
        );
        assert_eq!([abandoned.exists(), expired.exists()], [false; 2]);
    }
}
