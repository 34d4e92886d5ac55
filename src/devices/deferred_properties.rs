//! Caches the properties that need a context or a compiler. They are slower than all other queries
//! together, so they are stored, keyed by the driver's library, the device and the driver's
//! environment variables. Runs in a worker.

use std::fs;
use std::path::PathBuf;

use super::{DeviceInfo, DriverListing, Properties};
use crate::os;

pub fn store_in_cache(listing: &DriverListing, device_index: usize, properties: &Properties) {
    let info = listing
        .platforms
        .iter()
        .flat_map(|platform| &platform.devices)
        .nth(device_index);
    if let Some(path) = info.and_then(|info| get_cache_path(&listing.library_path, info))
        && let Ok(content) = serde_json::to_vec(properties)
    {
        // A failed write only causes a cache miss, as does a concurrent read of the partial file.
        let _ = fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, content));
    }
}

/// Adds the properties to each device that has cached values.
pub fn load_from_cache(listing: &mut DriverListing) {
    for info in listing
        .platforms
        .iter_mut()
        .flat_map(|platform| &mut platform.devices)
    {
        let cached_properties: Option<Properties> = get_cache_path(&listing.library_path, info)
            .and_then(|path| serde_json::from_slice(&fs::read(path).ok()?).ok());
        info.properties
            .0
            .extend(cached_properties.unwrap_or_default().0);
    }
}

fn get_cache_path(library_path: &str, device_info: &DeviceInfo) -> Option<PathBuf> {
    let modified_at = fs::metadata(library_path).ok()?.modified().ok()?;
    // Kernel cache variables differ between workers, so the key excludes them.
    let affects_driver = |name: &str| device_info.is_affected_by(name) && !name.contains("CACHE");
    let mut variables: Vec<_> = std::env::vars_os()
        .filter(|(name, _)| affects_driver(&name.to_string_lossy()))
        .collect();
    variables.sort();
    let device = (
        device_info.name(),
        device_info.driver_version(),
        device_info.properties.get_text("CL_PLATFORM_VERSION"),
    );
    let key = format!("{library_path} {modified_at:?} {device:?} {variables:?}");
    Some(os::paths::get_cache_directory()?.join(format!(
        "properties/{:016x}",
        xxhash_rust::xxh3::xxh3_64(key.as_bytes())
    )))
}
