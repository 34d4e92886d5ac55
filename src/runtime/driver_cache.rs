//! The drivers' persistent kernel caches. PoCL never trims its own, and no driver trims one that is
//! no longer used.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use walkdir::WalkDir;

use super::WorkerEnvironment;
use crate::os;

const MAX_CACHE_BYTES: u64 = 2 << 30;
const MAX_CACHE_AGE: Duration = Duration::from_hours(30 * 24);
/// Measuring a full cache delays a job, so it is done at most once per period.
const PRUNE_INTERVAL: Duration = Duration::from_hours(24);

/// One driver's cache, locked against pruning by any clscope process.
pub struct DriverCache {
    pub directory: PathBuf,
    _lock: File,
}

impl DriverCache {
    /// `None` if a driver could not use it, in which case the worker's temporary directory is used.
    pub fn open_for_environment(environment: &dyn WorkerEnvironment) -> Option<Self> {
        let key = xxhash_rust::xxh3::xxh3_64(environment.get_cache_key().as_bytes());
        let cache = Self::open(
            &os::paths::get_cache_directory()?.join("drivers"),
            &format!("{key:016x}"),
        )
        .ok()?;
        os::check_storage(&cache.directory).is_ok().then_some(cache)
    }

    fn open(root: &Path, name: &str) -> io::Result<Self> {
        let directory = root.join(name);
        fs::create_dir_all(&directory)?;
        if get_file_age(root)? >= PRUNE_INTERVAL {
            File::open(root)?.set_modified(SystemTime::now())?;
            for entry in fs::read_dir(root)?.flatten() {
                // A cache that is in use is locked, and is skipped.
                let _ = prune_cache(&entry.path());
            }
        }
        let lock = File::open(&directory)?;
        lock.try_lock_shared()?;
        lock.set_modified(SystemTime::now())?;
        Ok(Self {
            directory,
            _lock: lock,
        })
    }
}

fn get_file_age(path: &Path) -> io::Result<Duration> {
    Ok(path.metadata()?.modified()?.elapsed().unwrap_or_default())
}

/// Only the driver knows which files belong together, so all are removed. The directory remains,
/// since it is the lock file.
fn prune_cache(directory: &Path) -> io::Result<()> {
    let lock = File::open(directory)?;
    lock.try_lock()?;
    let walk_entries = || {
        WalkDir::new(directory)
            .follow_root_links(false)
            .min_depth(1)
            .contents_first(true)
            .into_iter()
            .flatten()
    };
    let count_bytes = || {
        walk_entries()
            .filter_map(|entry| Some(entry.metadata().ok()?.len()))
            .sum::<u64>()
    };
    if get_file_age(directory)? < MAX_CACHE_AGE && count_bytes() <= MAX_CACHE_BYTES {
        return Ok(());
    }
    walk_entries().try_for_each(|entry| {
        if entry.file_type().is_dir() {
            fs::remove_dir(entry.path())
        } else {
            fs::remove_file(entry.path())
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prunes_oversized_and_expired_caches_unless_locked() {
        let root = tempfile::tempdir().unwrap();
        let outside = tempfile::tempdir().unwrap();
        let root = root.path();
        let set_age = |path: &Path, elapsed| {
            File::open(path)
                .unwrap()
                .set_modified(SystemTime::now() - elapsed)
                .unwrap()
        };
        let sizes = [
            ("small", 10),
            ("full", MAX_CACHE_BYTES + 1),
            ("expired", 10),
            ("busy", MAX_CACHE_BYTES + 1),
        ];
        let files = sizes.map(|(name, bytes)| {
            let file = root.join(name).join("AB/program.bc");
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            File::create(&file).unwrap().set_len(bytes).unwrap();
            file
        });
        fs::write(outside.path().join("user-file"), "").unwrap();
        for link in ["full/link", "link"] {
            os::create_symlink(outside.path(), root.join(link)).unwrap();
        }
        set_age(outside.path(), MAX_CACHE_AGE);
        set_age(&root.join("expired"), MAX_CACHE_AGE);
        let _busy = DriverCache::open(root, "busy").unwrap();
        assert!(files.iter().all(|file| file.exists()));

        set_age(root, PRUNE_INTERVAL);
        assert!(DriverCache::open(root, "full").unwrap().directory.is_dir());
        assert_eq!(files.map(|file| file.exists()), [true, false, false, true]);
        assert!(outside.path().join("user-file").exists());
    }
}
