//! Loads a compiler's library and its functions. Runs in a worker.

#![allow(unsafe_code)]

use std::error::Error;
use std::ffi::{CString, c_void};
use std::path::Path;

use crate::os::SharedLibrary;
use crate::outcome::Failure;

/// # Safety
///
/// The library's initializers run arbitrary code, so only a worker may call this.
pub(super) unsafe fn open_library(path: &Path) -> Result<SharedLibrary, Failure> {
    // SAFETY: The caller accepts the initializers.
    unsafe { SharedLibrary::open(path) }.map_err(|error| {
        // The source is the dynamic linker's message, which names the file.
        Failure::failed(error.source().unwrap_or(&error).to_string())
    })
}

/// # Safety
///
/// `F` must be the pointer type of the function `name`.
pub(super) unsafe fn find_function<F>(library: &SharedLibrary, name: &str) -> Result<F, Failure> {
    let address = find_address(library, name)?;
    // SAFETY: The caller vouches for the type, and the library is never unloaded.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

fn find_address(library: &SharedLibrary, name: &str) -> Result<*mut c_void, Failure> {
    let address = library.find_symbol(&to_c_string(name));
    if address.is_null() {
        let path = library.resolve_path();
        return Err(Failure::failed(format!(
            "{} has no function {name}",
            path.display()
        )));
    }
    Ok(address)
}

/// `text` is a name or a validated option, and so has no NUL.
pub(super) fn to_c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}
