//! Bindings to the library of Intel's `ocloc`, `ocloc_api.h`. Runs in a worker.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::path::Path;
use std::ptr::{null, null_mut};

use super::library::{find_function, open_library, to_c_string};
use crate::outcome::Failure;

const LOG_FILE_NAME: &str = "stdout.log";

/// The arguments, then the source files, the headers and the output files. Each list of files is a
/// count, the contents, the sizes and the names.
#[rustfmt::skip]
type InvokeFunction = unsafe extern "C" fn(
    u32, *const *const c_char,
    u32, *const *const u8, *const u64, *const *const c_char,
    u32, *const *const u8, *const u64, *const *const c_char,
    &mut u32, &mut *mut *mut u8, &mut *mut u64, &mut *mut *mut c_char,
) -> c_int;

type FreeOutputFunction = unsafe extern "C" fn(
    &mut u32,
    &mut *mut *mut u8,
    &mut *mut u64,
    &mut *mut *mut c_char,
) -> c_int;

pub(super) struct Ocloc {
    invoke: InvokeFunction,
    free_output: FreeOutputFunction,
}

pub(super) struct OclocOutput {
    pub exit_status: i32,
    pub log: String,
    /// The names and contents of the files that the program would write.
    pub files: Vec<(String, Vec<u8>)>,
}

impl Ocloc {
    pub fn load(path: &Path) -> Result<Self, Failure> {
        // SAFETY: This is a worker, and each type is that of the declaration in the header.
        unsafe {
            let library = open_library(path)?;
            Ok(Self {
                invoke: find_function(&library, "oclocInvoke")?,
                free_output: find_function(&library, "oclocFreeOutput")?,
            })
        }
    }

    /// Does what the program does with `args`, but writes no file.
    pub fn run_command(&self, args: &[&str]) -> OclocOutput {
        let args = Vec::from_iter(["ocloc"].iter().chain(args).copied().map(to_c_string));
        let pointers = Vec::from_iter(args.iter().map(|arg| arg.as_ptr()));
        let (mut file_count, mut contents, mut sizes, mut names) =
            (0, null_mut(), null_mut(), null_mut());
        let mut output = OclocOutput {
            exit_status: 0,
            log: String::new(),
            files: Vec::new(),
        };
        // SAFETY: The arguments outlive the call. It stores three arrays of `file_count` elements,
        // which are copied before they are freed.
        unsafe {
            output.exit_status = (self.invoke)(
                pointers.len() as u32,
                pointers.as_ptr(),
                0,
                null(),
                null(),
                null(),
                0,
                null(),
                null(),
                null(),
                &mut file_count,
                &mut contents,
                &mut sizes,
                &mut names,
            );
            for index in 0..file_count as usize {
                let name = CStr::from_ptr(*names.add(index)).to_string_lossy();
                let content = match *sizes.add(index) as usize {
                    0 => &[],
                    size => std::slice::from_raw_parts(*contents.add(index), size),
                };
                if name == LOG_FILE_NAME {
                    output.log = String::from_utf8_lossy(content).replace('\0', "");
                } else {
                    output.files.push((name.into(), content.into()));
                }
            }
            if file_count > 0 {
                (self.free_output)(&mut file_count, &mut contents, &mut sizes, &mut names);
            }
        }
        output
    }
}
