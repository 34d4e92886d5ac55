//! Loading the ICD loader and driver libraries.

use std::error::Error as _;
use std::ffi::{c_char, c_void};
use std::path::{Path, PathBuf};

use opencl3::error_codes::CL_PLATFORM_NOT_FOUND_KHR;
use serde::{Deserialize, Serialize};

use super::error::CallContext;
use super::{Platform, Result};
use crate::os::SharedLibrary;

/// The `CL_ICDL_*` queries, whose codes start at 1.
const LOADER_PROPERTY_NAMES: [&str; 4] = [
    "CL_ICDL_OCL_VERSION",
    "CL_ICDL_VERSION",
    "CL_ICDL_NAME",
    "CL_ICDL_VENDOR",
];

/// A library that failed to load. `message` is the dynamic linker's, which names the file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum LoadError {
    #[error("{message}")]
    #[serde(rename = "Loader")]
    LoaderInfo { message: String },
    #[error("{message}")]
    Driver { path: PathBuf, message: String },
}

/// The `libOpenCL` that a worker loaded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LoaderInfo {
    #[serde(rename = "library")]
    pub library_name: String,
    /// The `CL_ICDL_*` properties. CUDA's loader reports none.
    pub properties: Vec<(String, String)>,
}

impl LoaderInfo {
    fn get_property(&self, name: &str) -> Option<&str> {
        self.properties
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    pub fn version(&self) -> Option<&str> {
        self.get_property("CL_ICDL_VERSION")
    }

    /// Such as "ocl-icd 2.3.1".
    pub fn format_name(&self) -> String {
        match (self.get_property("CL_ICDL_VENDOR"), self.version()) {
            (Some(vendor), Some(version)) if vendor.starts_with("OCL Icd") => {
                format!("ocl-icd {version}")
            }
            (Some(vendor), Some(version)) => format!("{vendor} loader {version}"),
            _ => "unnamed loader".into(),
        }
    }
}

fn open_loader_library() -> std::result::Result<SharedLibrary, LoadError> {
    match cl3::load_library() {
        // SAFETY: `cl3` keeps the handle open for the life of the process.
        Ok(runtime) => Ok(unsafe { SharedLibrary::from_raw(runtime.into_raw()) }),
        Err(error) => Err(LoadError::LoaderInfo {
            message: error.to_string(),
        }),
    }
}

/// Opens the ICD loader without loading any driver.
pub fn load_loader() -> std::result::Result<LoaderInfo, LoadError> {
    Ok(LoaderInfo {
        library_name: open_loader_library()?.resolve_path().display().to_string(),
        properties: Vec::new(),
    })
}

type GetLoaderInfo = unsafe extern "C" fn(u32, usize, *mut c_void, *mut usize) -> i32;

/// Loaders export `clGetICDLoaderInfoOCLICD` only as a platform-independent extension, and `cl3`
/// discards the address that such a lookup returns.
fn find_loader_info_function() -> Option<GetLoaderInfo> {
    type GetFunctionAddress = unsafe extern "C" fn(*const c_char) -> Option<GetLoaderInfo>;
    let address = open_loader_library()
        .ok()?
        .find_symbol(c"clGetExtensionFunctionAddress");
    // SAFETY: Both signatures match the OpenCL headers.
    unsafe {
        let get_address = std::mem::transmute::<*mut c_void, Option<GetFunctionAddress>>(address)?;
        get_address(c"clGetICDLoaderInfoOCLICD".as_ptr())
    }
}

/// Queries the `CL_ICDL_*` properties, which makes the loader load its drivers.
pub fn query_loader_properties() -> Vec<(String, String)> {
    let Some(get_info) = find_loader_info_function() else {
        return Vec::new();
    };
    let mut properties = Vec::new();
    for (code, name) in (1..).zip(LOADER_PROPERTY_NAMES) {
        let mut buffer = [0u8; 256];
        // SAFETY: The size argument is the length of `buffer`.
        let status = unsafe {
            get_info(
                code,
                buffer.len(),
                buffer.as_mut_ptr().cast(),
                std::ptr::null_mut(),
            )
        };
        if status == 0 {
            properties.push((name.to_owned(), super::decode_string(&buffer)));
        }
    }
    properties
}

/// Makes the loader load its drivers, and lists their platforms.
pub fn list_platforms() -> Result<Vec<Platform>> {
    match cl3::platform::get_platform_ids() {
        Err(CL_PLATFORM_NOT_FOUND_KHR) => Ok(Vec::new()),
        ids => Ok(ids
            .with_function_name("clGetPlatformIDs")?
            .into_iter()
            .map(Platform)
            .collect()),
    }
}

/// A successfully loaded driver library.
pub struct DriverLibrary {
    pub path: PathBuf,
    /// Whether it has the entry point through which loaders find platforms.
    pub is_driver: bool,
}

/// Opens a driver as a loader does, but returns the linker's error, which loaders discard.
pub fn open_library(path: &Path) -> std::result::Result<DriverLibrary, LoadError> {
    // SAFETY: Only workers call this function.
    let library = unsafe { SharedLibrary::open(path) }.map_err(|error| LoadError::Driver {
        path: path.to_owned(),
        message: error
            .source()
            .map_or_else(|| error.to_string(), ToString::to_string),
    })?;
    Ok(DriverLibrary {
        path: library.resolve_path(),
        is_driver: !library
            .find_symbol(c"clGetExtensionFunctionAddress")
            .is_null(),
    })
}
