//! Bindings to AMD's Code Object Manager, `amd_comgr.h`. Runs in a worker.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;

use super::library::{find_function, open_library, to_c_string};
use crate::outcome::Failure;

/// Each handle is a C struct with one such field.
type RawHandle = u64;
type Status = u32;

const SUCCESS: Status = 0;
const ISA_PREFIX: &str = "amdgcn-amd-amdhsa--";

#[derive(Clone, Copy)]
#[repr(u32)]
pub(super) enum DataKind {
    Source = 1,
    Log = 5,
    Bitcode = 6,
    Executable = 8,
}

#[derive(Clone, Copy)]
#[repr(u32)]
pub(super) enum Language {
    None = 0,
    OpenCl12 = 1,
    OpenCl20 = 2,
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    AddPrecompiledHeaders,
    CompileWithDeviceLibraries,
    LinkBitcode,
    GenerateRelocatable,
    LinkExecutable,
}

macro_rules! declare_functions {
    ($($name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Comgr {
            $($name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
        }

        impl Comgr {
            pub fn load(path: &Path) -> Result<Self, Failure> {
                // SAFETY: This is a worker, and each type is that of the declaration in the header.
                unsafe {
                    let library = open_library(path)?;
                    Ok(Self {
                        $($name: find_function(
                            &library,
                            concat!("amd_comgr_", stringify!($name)),
                        )?,)*
                    })
                }
            }
        }
    };
}

declare_functions! {
    get_version(&mut usize, &mut usize);
    get_isa_count(&mut usize) -> Status;
    get_isa_name(usize, &mut *const c_char) -> Status;
    create_data(DataKind, &mut RawHandle) -> Status;
    release_data(RawHandle) -> Status;
    set_data(RawHandle, usize, *const u8) -> Status;
    set_data_name(RawHandle, *const c_char) -> Status;
    get_data(RawHandle, &mut usize, *mut u8) -> Status;
    create_data_set(&mut RawHandle) -> Status;
    destroy_data_set(RawHandle) -> Status;
    data_set_add(RawHandle, RawHandle) -> Status;
    action_data_get_data(RawHandle, DataKind, usize, &mut RawHandle) -> Status;
    create_action_info(&mut RawHandle) -> Status;
    destroy_action_info(RawHandle) -> Status;
    action_info_set_isa_name(RawHandle, *const c_char) -> Status;
    action_info_set_language(RawHandle, Language) -> Status;
    action_info_set_logging(RawHandle, bool) -> Status;
    action_info_set_option_list(RawHandle, *const *const c_char, usize) -> Status;
    do_action(u32, RawHandle, RawHandle, RawHandle) -> Status;
    create_disassembly_info(
        *const c_char,
        extern "C" fn(u64, *mut u8, u64, &mut DisassemblyState) -> u64,
        extern "C" fn(*const c_char, &mut DisassemblyState),
        extern "C" fn(u64, *mut c_void),
        &mut RawHandle
    ) -> Status;
    destroy_disassembly_info(RawHandle) -> Status;
    disassemble_instruction(RawHandle, u64, &mut DisassemblyState, &mut u64) -> Status;
}

/// Owns a comgr object.
pub(super) struct Handle {
    raw_handle: RawHandle,
    destroy: unsafe extern "C" fn(RawHandle) -> Status,
}

impl Handle {
    fn create(
        function_name: &str,
        destroy: unsafe extern "C" fn(RawHandle) -> Status,
        create_object: impl FnOnce(&mut RawHandle) -> Status,
    ) -> Result<Self, Failure> {
        let mut raw_handle = 0;
        check_status(function_name, create_object(&mut raw_handle))?;
        Ok(Self {
            raw_handle,
            destroy,
        })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: `destroy` is the function for this kind of object, which is not used again.
        unsafe { (self.destroy)(self.raw_handle) };
    }
}

fn check_status(function_name: &str, status: Status) -> Result<(), Failure> {
    if status == SUCCESS {
        return Ok(());
    }
    Err(Failure::failed(format!(
        "amd_comgr_{function_name} returned status {status}"
    )))
}

struct DisassemblyState<'a> {
    code: &'a [u8],
    instruction_text: String,
}

extern "C" fn read_code(
    offset: u64,
    destination: *mut u8,
    size: u64,
    state: &mut DisassemblyState,
) -> u64 {
    let available_code = state.code.get(offset as usize..).unwrap_or_default();
    let byte_count = available_code.len().min(size as usize);
    // SAFETY: `destination` has `size` bytes.
    unsafe { destination.copy_from_nonoverlapping(available_code.as_ptr(), byte_count) };
    byte_count as u64
}

extern "C" fn store_instruction(text: *const c_char, state: &mut DisassemblyState) {
    // SAFETY: comgr passes a NUL-terminated string.
    state.instruction_text = unsafe { CStr::from_ptr(text) }
        .to_string_lossy()
        .trim()
        .into();
}

extern "C" fn ignore_annotation(_: u64, _: *mut c_void) {}

impl Comgr {
    /// Loads the library of this worker's target, or else the one that AMD's driver links to.
    pub fn load_for_worker() -> Result<Self, Failure> {
        match std::env::var_os(super::LIBRARY_VARIABLE) {
            Some(path) => Self::load(path.as_ref()),
            None => Self::load("libamd_comgr.so.3".as_ref())
                .or_else(|_| Self::load("libamd_comgr.so.2".as_ref())),
        }
    }

    /// The version of the interface, major and minor.
    pub(super) fn query_version(&self) -> (usize, usize) {
        let mut version = (0, 0);
        // SAFETY: It only stores two numbers.
        unsafe { (self.get_version)(&mut version.0, &mut version.1) };
        version
    }

    pub(super) fn list_architectures(&self) -> Vec<String> {
        let mut isa_count = 0;
        // SAFETY: It only stores a number.
        unsafe { (self.get_isa_count)(&mut isa_count) };
        let query_name = |index| {
            let mut name = std::ptr::null();
            // SAFETY: On success, `name` is a static NUL-terminated string.
            let name = unsafe {
                ((self.get_isa_name)(index, &mut name) == SUCCESS).then(|| CStr::from_ptr(name))
            };
            Some(name?.to_str().ok()?.strip_prefix(ISA_PREFIX)?.to_owned())
        };
        (0..isa_count).filter_map(query_name).collect()
    }

    /// `items` are file names with their contents.
    pub(super) fn create_inputs(
        &self,
        kind: DataKind,
        items: &[(String, &[u8])],
    ) -> Result<Handle, Failure> {
        // SAFETY: The handles are live, and comgr copies the name and the content.
        unsafe {
            let set = Handle::create("create_data_set", self.destroy_data_set, |raw| {
                (self.create_data_set)(raw)
            })?;
            for (name, content) in items {
                let data = Handle::create("create_data", self.release_data, |raw| {
                    (self.create_data)(kind, raw)
                })?;
                check_status(
                    "set_data",
                    (self.set_data)(data.raw_handle, content.len(), content.as_ptr()),
                )?;
                check_status(
                    "set_data_name",
                    (self.set_data_name)(data.raw_handle, to_c_string(name).as_ptr()),
                )?;
                check_status(
                    "data_set_add",
                    (self.data_set_add)(set.raw_handle, data.raw_handle),
                )?;
            }
            Ok(set)
        }
    }

    /// Returns the content of the first item of `kind` in `data_set`, which is empty without one.
    pub(super) fn read_output(&self, data_set: &Handle, kind: DataKind) -> Vec<u8> {
        // SAFETY: The handles are live. A null buffer queries the size of the buffer to pass.
        unsafe {
            let Ok(data) = Handle::create("action_data_get_data", self.release_data, |raw| {
                (self.action_data_get_data)(data_set.raw_handle, kind, 0, raw)
            }) else {
                return Vec::new();
            };
            let mut byte_count = 0;
            (self.get_data)(data.raw_handle, &mut byte_count, std::ptr::null_mut());
            let mut content = vec![0; byte_count];
            (self.get_data)(data.raw_handle, &mut byte_count, content.as_mut_ptr());
            content
        }
    }

    /// Returns the data set of outputs. Appends to `log` whether it fails or not.
    pub(super) fn run_action(
        &self,
        action: Action,
        architecture: &str,
        language: Language,
        options: &[&str],
        inputs: &Handle,
        log: &mut String,
    ) -> Result<Handle, Failure> {
        // Version 3 removed actions, and renumbered the later ones.
        let (version_2_code, version_3_code) = match action {
            Action::AddPrecompiledHeaders => (0x1, 0x1),
            Action::CompileWithDeviceLibraries => (0xf, 0xc),
            Action::LinkBitcode => (0x4, 0x3),
            Action::GenerateRelocatable => (0x6, 0x4),
            Action::LinkExecutable => (0x9, 0x7),
        };
        let action_code = if self.query_version().0 >= 3 {
            version_3_code
        } else {
            version_2_code
        };
        let isa_name = to_c_string(&format!("{ISA_PREFIX}{architecture}"));
        let options = Vec::from_iter(options.iter().copied().map(to_c_string));
        let pointers = Vec::from_iter(options.iter().map(|option| option.as_ptr()));
        let outputs = self.create_inputs(DataKind::Log, &[])?;
        // SAFETY: The handles are live, and comgr copies the strings.
        let status = unsafe {
            let info = Handle::create("create_action_info", self.destroy_action_info, |raw| {
                (self.create_action_info)(raw)
            })?;
            let raw_info = info.raw_handle;
            check_status(
                "action_info_set_isa_name",
                (self.action_info_set_isa_name)(raw_info, isa_name.as_ptr()),
            )?;
            (self.action_info_set_language)(raw_info, language);
            (self.action_info_set_logging)(raw_info, true);
            (self.action_info_set_option_list)(raw_info, pointers.as_ptr(), pointers.len());
            (self.do_action)(action_code, raw_info, inputs.raw_handle, outputs.raw_handle)
        };
        *log += &String::from_utf8_lossy(&self.read_output(&outputs, DataKind::Log));
        check_status("do_action", status)?;
        Ok(outputs)
    }

    /// Returns each instruction of `code` with its offset.
    pub fn disassemble_code(
        &self,
        architecture: &str,
        code: &[u8],
    ) -> Result<Vec<(u64, String)>, Failure> {
        const WORD_BYTES: u64 = 4;
        let isa_name = to_c_string(&format!("{ISA_PREFIX}{architecture}"));
        // SAFETY: The callbacks have the types that the header declares.
        let info = Handle::create(
            "create_disassembly_info",
            self.destroy_disassembly_info,
            |raw| unsafe {
                (self.create_disassembly_info)(
                    isa_name.as_ptr(),
                    read_code,
                    store_instruction,
                    ignore_annotation,
                    raw,
                )
            },
        )?;
        let mut state = DisassemblyState {
            code,
            instruction_text: String::new(),
        };
        let mut instructions = Vec::new();
        let mut offset = 0;
        while offset < code.len() as u64 {
            let mut byte_count = 0;
            // SAFETY: The handle is live, and `state` is what the callbacks take.
            let status = unsafe {
                (self.disassemble_instruction)(info.raw_handle, offset, &mut state, &mut byte_count)
            };
            if status != SUCCESS {
                state.instruction_text = "(unknown)".into();
                byte_count = 0;
            }
            instructions.push((offset, std::mem::take(&mut state.instruction_text)));
            offset += byte_count.max(WORD_BYTES);
        }
        Ok(instructions)
    }
}
