//! Standard directories on Linux, and path manipulation.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use etcetera::BaseStrategy;

/// The directories of `.icd` files, under `/` and under an install prefix.
pub const SYSTEM_VENDOR_DIRECTORIES: [&str; 3] = [
    "/etc/OpenCL/vendors",
    "/usr/share/OpenCL/vendors",
    // NixOS, where only a program's RUNPATH may lead to the loader that names this directory.
    "/run/opengl-driver/etc/OpenCL/vendors",
];
pub const PREFIX_VENDOR_DIRECTORIES: [&str; 3] = [
    "etc/OpenCL/vendors",
    "share/OpenCL/vendors",
    "usr/share/OpenCL/vendors",
];

pub fn get_home_directory() -> Option<PathBuf> {
    // With an empty or relative HOME, settings would be read from the working directory.
    etcetera::home_dir()
        .ok()
        .filter(|directory| directory.is_absolute())
}

fn get_application_directory(
    get_base_directory: impl Fn(&etcetera::base_strategy::Xdg) -> PathBuf,
) -> Option<PathBuf> {
    let directory = get_base_directory(&etcetera::base_strategy::Xdg::new().ok()?).join("clscope");
    directory.is_absolute().then_some(directory)
}

pub fn get_config_directory() -> Option<PathBuf> {
    get_application_directory(BaseStrategy::config_dir)
}

pub fn get_cache_directory() -> Option<PathBuf> {
    get_application_directory(BaseStrategy::cache_dir)
}

/// For persistent data, which unlike the cache cannot be regenerated.
pub fn get_data_directory() -> Option<PathBuf> {
    get_application_directory(BaseStrategy::data_dir)
}

/// Resolves `path` relative to `directory`. A leading `~` expands to the home directory.
pub fn resolve_path(directory: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), get_home_directory()) {
        (Ok(relative_path), Some(home_directory)) => home_directory.join(relative_path),
        _ => directory.join(path),
    }
}

/// Formats `path` with `~` for the home directory.
pub fn abbreviate_path(path: &Path) -> String {
    match get_home_directory()
        .filter(|directory| directory.parent().is_some())
        .and_then(|directory| path.strip_prefix(directory).ok())
    {
        Some(relative_path) => format!("~/{}", relative_path.display()),
        None => path.display().to_string(),
    }
}

/// Converts the bytes of a path, which need not be UTF-8.
pub fn decode_path(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

/// Removes `.` and `..` lexically, without accessing the file system.
pub fn normalize_path(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in path.components() {
        match (component, normalized.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => {
                normalized.pop();
            }
            _ => normalized.push(component),
        }
    }
    normalized
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalize_drops_parent_components_at_root() {
        let normalized = ["/a/./b/../c.h", "/a/../../c.h", "../a/../../c.h"]
            .map(|path| normalize_path(Path::new(path)));
        assert_eq!(
            normalized,
            ["/a/c.h", "/c.h", "../../c.h"].map(PathBuf::from)
        );
    }
}
