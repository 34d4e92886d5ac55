//! Measurements of a device that later runs reuse.

use std::fs;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::opencl::{self, CL_DEVICE_NAME, CL_DEVICE_VERSION, CL_DRIVER_VERSION, Context};
use crate::os;

/// The content of one cache file. The main process stores it, because only the main process reads
/// the sensors.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CacheRecord {
    /// Relative to the cache directory.
    pub(super) relative_path: String,
    pub(super) content: String,
}

impl CacheRecord {
    pub fn write_to_cache(&self) {
        let Some(directory) = os::paths::get_cache_directory() else {
            return;
        };
        let path = directory.join(&self.relative_path);
        // A write error only causes the measurement to be repeated.
        let _ = fs::create_dir_all(path.parent().unwrap_or(&directory))
            .and_then(|()| os::write_atomically(&path, self.content.as_bytes()));
    }
}

/// Returns the content of a record, unless it is older than `max_age`.
pub fn read_record(relative_path: &str, max_age: Option<Duration>) -> Option<String> {
    let path = os::paths::get_cache_directory()?.join(relative_path);
    if let Some(max_age) = max_age
        && path.metadata().ok()?.modified().ok()?.elapsed().ok()? > max_age
    {
        return None;
    }
    fs::read_to_string(path).ok()
}

/// A relative path that identifies the device and its driver's version.
pub fn make_record_path(context: &Context, directory_name: &str, record_name: &str) -> String {
    let query_text = |code| {
        context
            .device
            .query_info(code)
            .map_or_default(|bytes| opencl::decode_string(&bytes))
    };
    let device_identity = [CL_DEVICE_NAME, CL_DEVICE_VERSION, CL_DRIVER_VERSION].map(query_text);
    let key = xxhash_rust::xxh3::xxh3_64(
        format!(
            "{device_identity:?} {}",
            context.capabilities.compute_unit_count
        )
        .as_bytes(),
    );
    format!("{directory_name}/{key:016x}-{record_name}")
}
