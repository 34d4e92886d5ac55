//! The directory of `.icd` files that a loader was built with, from the contents of its file.

use std::ffi::OsString;
use std::path::PathBuf;

use bytesize::ByteSize;
use memchr::memmem;

use super::LOADER_VARIABLE;
use crate::os::{DynamicLinker, LibrarySearchContext, SystemReader};
use crate::{opencl, text};

pub const MAX_LOADER_SIZE: ByteSize = ByteSize::mib(32);

pub fn extract_vendor_directory(loader_bytes: &[u8]) -> Option<PathBuf> {
    memmem::find_iter(loader_bytes, b"/OpenCL/vendors").find_map(|match_offset| {
        // The preceding bytes may be binary data instead of a NUL-terminated string.
        let string_start = loader_bytes[..match_offset]
            .iter()
            .rposition(|byte| byte.is_ascii_control() || *byte == 0xff)
            .map_or(0, |end| end + 1);
        let start =
            string_start + memchr::memchr(b'/', &loader_bytes[string_start..=match_offset])?;
        Some(PathBuf::from(opencl::decode_string(&loader_bytes[start..])))
    })
}

/// Returns the directory of the loader that programs find. `get_variable` reads the environment.
pub(super) fn find_vendor_directory(
    get_variable: &dyn Fn(&str) -> Option<OsString>,
) -> Option<PathBuf> {
    let mut system = SystemReader::from_environment();
    let search_path = get_variable("LD_LIBRARY_PATH").unwrap_or_default();
    system.environment_variables = [(
        "LD_LIBRARY_PATH".into(),
        search_path.to_string_lossy().into(),
    )]
    .into();
    let name = get_variable(LOADER_VARIABLE).unwrap_or("libOpenCL.so.1".into());
    let loaders = DynamicLinker::new(&system).find_library(
        name.as_ref(),
        &LibrarySearchContext::for_current_executable(),
    );
    extract_vendor_directory(&text::read_bytes(&loaders.first()?.path, MAX_LOADER_SIZE).ok()?)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use crate::devices::find_drivers;

    #[test]
    fn finds_drivers_in_the_loaders_own_directory() {
        let directory = tempfile::tempdir().unwrap();
        let vendor_directory = directory
            .path()
            .join("run/opengl-driver/etc/OpenCL/vendors");
        fs::create_dir_all(&vendor_directory).unwrap();
        fs::write(vendor_directory.join("a.icd"), "libnix.so").unwrap();
        let loader_content = format!("\0\x01{}\0rest", vendor_directory.display());
        fs::write(directory.path().join("libOpenCL.so.1"), loader_content).unwrap();
        let drivers = find_drivers(&[], true, |name| {
            (name == "LD_LIBRARY_PATH").then(|| directory.path().into())
        });
        assert_eq!(
            drivers.unwrap().last().unwrap().library_path,
            Ok("libnix.so".into())
        );
    }
}
