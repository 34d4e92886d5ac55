//! Shared libraries loaded into this process, through `dlopen` handles.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A loaded library, which is never unloaded.
pub struct SharedLibrary {
    handle: *mut c_void,
}

impl SharedLibrary {
    /// # Safety
    ///
    /// The library's initializers run arbitrary code, so only a worker may call this.
    pub unsafe fn open(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: The caller accepts the initializers.
        let library = unsafe { libloading::os::unix::Library::new(path) }?;
        Ok(Self {
            handle: library.into_raw(),
        })
    }

    /// # Safety
    ///
    /// `handle` must come from `dlopen` and stay open for the life of the process.
    pub unsafe fn from_raw(handle: *mut c_void) -> Self {
        Self { handle }
    }

    /// The address of the symbol `name`, or null if it is undefined.
    pub fn find_symbol(&self, name: &CStr) -> *mut c_void {
        // SAFETY: The handle is open, and `name` is NUL-terminated.
        unsafe { libc::dlsym(self.handle, name.as_ptr()) }
    }

    /// The canonical path of the library's file, or an empty path if `dlinfo` fails.
    pub fn resolve_path(&self) -> PathBuf {
        /// The public prefix of glibc's and musl's `struct link_map`.
        #[repr(C)]
        struct LinkMap {
            address: usize,
            name: *const c_char,
        }
        let mut link_map: *const LinkMap = std::ptr::null();
        // SAFETY: `RTLD_DI_LINKMAP` stores a pointer that is valid while the handle is open.
        let name = unsafe {
            if libc::dlinfo(
                self.handle,
                libc::RTLD_DI_LINKMAP,
                (&raw mut link_map).cast(),
            ) != 0
            {
                return PathBuf::new();
            }
            CStr::from_ptr((*link_map).name)
        };
        let path = Path::new(OsStr::from_bytes(name.to_bytes()));
        path.canonicalize().unwrap_or_else(|_| path.to_owned())
    }
}

/// Flushes the C library's streams. A kernel's `printf` uses them, and pipes are fully buffered.
pub fn flush_printf() {
    // SAFETY: A null stream selects all open streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}
