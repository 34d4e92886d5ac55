//! An OpenCL driver that wraps PoCL and injects faults, by replacing entries of its dispatch table.
//!
//! | Variable | Meaning |
//! | --- | --- |
//! | `FAULT`, `EXTRA_FAULT` | The names of the faults, joined by `+`. |
//! | `FAULT_LOG` | A file that replaces every build log. |
//! | `FAULT_LAUNCH_LOG` | A file that records whether each launch overlapped another process's. |
//! | `FAULT_SOURCE_LOG` | A file that receives the source of each launch, followed by a NUL. |
//! | `FAULT_CACHE_DIR` | A kernel cache that all faults share. |
//! | `CLSCOPE_TEST_POCL` | The `.icd` file of the PoCL to wrap, by default the system's. |

#![allow(
    unsafe_code,
    clippy::undocumented_unsafe_blocks,
    clippy::missing_safety_doc,
    clippy::unwrap_used
)]

mod device;
mod nvml;
mod program;
mod queue;

use std::ffi::{CString, c_char, c_void};
use std::mem::transmute_copy;
use std::ptr::null_mut;
use std::sync::OnceLock;

type Handle = *mut c_void;
type GetInfo = unsafe extern "C" fn(Handle, u32, usize, Handle, *mut usize) -> i32;
type DispatchTable = [usize; 127];
type GetFunctionAddress = unsafe extern "C" fn(*const c_char) -> Handle;

/// Indices into `cl_icd_dispatch`.
mod index {
    pub const PLATFORM_INFO: usize = 1;
    pub const DEVICE_INFO: usize = 3;
    pub const CREATE_CONTEXT: usize = 4;
    pub const CREATE_COMMAND_QUEUE: usize = 9;
    pub const CREATE_PROGRAM: usize = 26;
    pub const BUILD_PROGRAM: usize = 30;
    pub const PROGRAM_INFO: usize = 32;
    pub const BUILD_INFO: usize = 33;
    pub const CREATE_KERNELS: usize = 35;
    pub const KERNEL_INFO: usize = 39;
    pub const PROFILING_INFO: usize = 45;
    pub const FINISH: usize = 47;
    pub const READ_BUFFER: usize = 48;
    pub const ENQUEUE_KERNEL: usize = 59;
    pub const CREATE_SUB_DEVICES_EXT: usize = 89;
    pub const CREATE_SUB_DEVICES: usize = 93;
    pub const SVM_ALLOC: usize = 126;
}

/// Some faults affect only a source, a build option or a kernel name that contains this text.
const FAULT_TRIGGER: &str = "trigger_fault";

struct WrappedDriver {
    original_table: DispatchTable,
    get_function_address: GetFunctionAddress,
}

static WRAPPED_POCL: OnceLock<WrappedDriver> = OnceLock::new();

fn has_fault(name: &str) -> bool {
    ["FAULT", "EXTRA_FAULT"]
        .into_iter()
        .flat_map(std::env::var)
        .any(|faults| faults.split('+').any(|fault| fault == name))
}

/// Blocks without using the CPU, and starts a child that survives if only the worker is killed.
fn block_forever() -> ! {
    let _child = std::process::Command::new("sleep").arg("600").spawn();
    loop {
        std::thread::park();
    }
}

fn raise_segfault() {
    eprintln!("injected crash");
    unsafe { std::ptr::without_provenance_mut::<u64>(8).write_volatile(0) };
}

fn open_for_append(path: impl AsRef<std::path::Path>) -> std::fs::File {
    let mut options = std::fs::File::options();
    options.create(true).append(true).open(path).unwrap()
}

/// PoCL's own function at `table_index`.
unsafe fn get_original_function<F>(table_index: usize) -> F {
    unsafe { transmute_copy(&WRAPPED_POCL.get().unwrap().original_table[table_index]) }
}

/// Completes a `clGet*Info` call with `bytes`.
unsafe fn write_info(bytes: &[u8], value: Handle, size: *mut usize) -> i32 {
    unsafe {
        if !value.is_null() {
            value.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len());
        }
        if !size.is_null() {
            *size = bytes.len();
        }
    }
    0
}

/// The text that PoCL returns for the query `name` about `object`.
fn query_text(table_index: usize, object: Handle, name: u32) -> String {
    let mut bytes = vec![0u8; 1 << 16];
    let value = bytes.as_mut_ptr().cast();
    unsafe {
        get_original_function::<GetInfo>(table_index)(object, name, bytes.len(), value, null_mut())
    };
    String::from_utf8_lossy(&bytes)
        .trim_end_matches('\0')
        .into()
}

fn has_info_text(table_index: usize, object: Handle, name: u32, text: &str) -> bool {
    query_text(table_index, object, name).contains(text)
}

fn inject_load_faults() {
    let is_oclgrind_loaded = || {
        let mappings = std::fs::read_to_string("/proc/self/maps").unwrap();
        mappings.contains("liboclgrind")
    };
    if has_fault("load-hang") {
        block_forever();
    } else if has_fault("load-crash") || (has_fault("oclgrind-crash") && is_oclgrind_loaded()) {
        raise_segfault();
    } else if has_fault("load-exit") {
        std::process::exit(0);
    } else if has_fault("print") {
        for line_index in 0..100_000 {
            println!("\x1b[31m{{\"line\": {line_index}}}");
        }
    }
}

/// clscope gives each value of `FAULT` its own kernel cache, although all generate the same code.
unsafe fn use_shared_kernel_cache() {
    let is_cache_disabled = std::env::var("POCL_KERNEL_CACHE").is_ok_and(|value| value == "0");
    if let Some(directory) = std::env::var_os("FAULT_CACHE_DIR")
        && !is_cache_disabled
    {
        unsafe { std::env::set_var("POCL_CACHE_DIR", directory) };
    }
}

fn list_replacements() -> [(usize, *const ()); 14] {
    use index::*;
    [
        (PLATFORM_INFO, device::get_platform_info as _),
        (DEVICE_INFO, device::get_device_info as _),
        (CREATE_CONTEXT, device::create_context as _),
        (CREATE_COMMAND_QUEUE, device::create_queue as _),
        (CREATE_SUB_DEVICES_EXT, device::create_sub_devices_ext as _),
        (SVM_ALLOC, device::allocate_svm as _),
        (CREATE_PROGRAM, program::create_program as _),
        (BUILD_PROGRAM, program::build_program as _),
        (PROGRAM_INFO, program::get_program_info as _),
        (BUILD_INFO, program::get_build_info as _),
        (CREATE_KERNELS, program::create_kernels as _),
        (ENQUEUE_KERNEL, queue::enqueue_kernel as _),
        (PROFILING_INFO, queue::get_profiling_info as _),
        (READ_BUFFER, queue::read_buffer as _),
    ]
}

unsafe fn load_pocl() -> WrappedDriver {
    type GetPlatformIds = unsafe extern "C" fn(u32, *mut Handle, *mut u32) -> i32;
    inject_load_faults();
    let icd_path =
        std::env::var_os("CLSCOPE_TEST_POCL").unwrap_or("/etc/OpenCL/vendors/pocl.icd".into());
    let library_name = CString::new(std::fs::read_to_string(icd_path).unwrap().trim()).unwrap();
    unsafe {
        use_shared_kernel_cache();
        let library = libc::dlopen(library_name.as_ptr(), libc::RTLD_LAZY);
        let symbol = libc::dlsym(library, c"clGetExtensionFunctionAddress".as_ptr());
        let get_function_address: GetFunctionAddress = transmute_copy(&symbol);
        let get_platform_ids: GetPlatformIds =
            transmute_copy(&get_function_address(c"clIcdGetPlatformIDsKHR".as_ptr()));
        let mut platform = null_mut();
        get_platform_ids(1, &mut platform, null_mut());

        let table = *platform.cast::<*mut DispatchTable>();
        let original_table = *table;
        let page_size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let first_page = table.map_addr(|address| address & !(page_size - 1));
        libc::mprotect(
            first_page.cast(),
            table.add(1).addr() - first_page.addr(),
            libc::PROT_READ | libc::PROT_WRITE,
        );
        for (table_index, replacement) in list_replacements() {
            (*table)[table_index] = replacement as usize;
        }
        WrappedDriver {
            original_table,
            get_function_address,
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn clGetExtensionFunctionAddress(name: *const c_char) -> Handle {
    unsafe {
        (WRAPPED_POCL
            .get_or_init(|| load_pocl())
            .get_function_address)(name)
    }
}
