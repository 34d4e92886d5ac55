//! The two entry points. Neither changes which drivers the loader loads.
//!
//! A loader with layer support passes its own dispatch table. A loader without it, such as CUDA's,
//! loads this library as a driver, which then patches the tables of the other drivers and reports
//! no platform.

use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStringExt;
use std::sync::Mutex;
use std::{env, fs};

use super::call::{
    DispatchTable, GET_PLATFORM_INFO, INVALID_VALUE, TABLE_LENGTH, borrow_c_string, borrow_slice,
    get_address, invoke_function,
};
use super::hooks::{self, InjectionMode};
use super::wire::{DRIVERS_VARIABLE, TraceMessage};
use super::{state, system};

const LAYER_API_VERSION: u32 = 0x4240;
const LAYER_API_VERSION_100: u32 = 100;
const PLATFORM_VERSION: usize = 0x0901;
const PLATFORM_NOT_FOUND: i32 = -1001;

#[unsafe(export_name = "clGetLayerInfo")]
unsafe extern "C" fn get_layer_info(
    name: u32,
    size: usize,
    value: *mut u32,
    size_out: *mut usize,
) -> i32 {
    if name != LAYER_API_VERSION || (!value.is_null() && size < size_of::<u32>()) {
        return INVALID_VALUE;
    }
    if let Some(value) = unsafe { value.as_mut() } {
        *value = LAYER_API_VERSION_100;
    }
    if let Some(size_out) = unsafe { size_out.as_mut() } {
        *size_out = size_of::<u32>();
    }
    0
}

/// Older loaders look up this symbol. Newer ones, such as ocl-icd 2.3.5, look up the next two.
#[unsafe(export_name = "clInitLayer")]
unsafe extern "C" fn init_layer(
    length: u32,
    target: usize,
    length_out: &mut u32,
    table_out: &mut usize,
) -> i32 {
    let target = unsafe { borrow_slice(target, TABLE_LENGTH.min(length as usize)) };
    let Some(hooked) =
        state::get_process().and_then(|_| hooks::create_wrappers(target, InjectionMode::Layer))
    else {
        return INVALID_VALUE;
    };
    *length_out = target.len() as u32;
    *table_out = get_address(Box::leak(Box::new(hooked)));
    report_loader(system::find_caller_address());
    0
}

#[unsafe(export_name = "clInitLayerWithProperties")]
unsafe extern "C" fn init_layer_with_properties(
    length: u32,
    target: usize,
    length_out: &mut u32,
    table_out: &mut usize,
    _: usize,
) -> i32 {
    unsafe { init_layer(length, target, length_out, table_out) }
}

#[unsafe(export_name = "clDeinitLayer")]
extern "C" fn deinit_layer() -> i32 {
    0
}

#[unsafe(export_name = "clGetExtensionFunctionAddress")]
unsafe extern "C" fn get_extension_function(name: *const c_char) -> usize {
    match unsafe { borrow_c_string(name as usize) } {
        b"clIcdGetPlatformIDsKHR" => get_platform_ids as *const () as usize,
        // ocl-icd skips a driver that lacks this function, and never calls it if the driver has no
        // platform.
        b"clGetPlatformInfo" => get_platform_info as *const () as usize,
        _ => 0,
    }
}

extern "C" fn get_platform_info() -> i32 {
    INVALID_VALUE
}

extern "C" fn get_platform_ids(_: u32, _: usize, count: Option<&mut u32>) -> i32 {
    let loader = system::find_caller_address();
    let content = loader
        .and_then(system::find_object_path)
        .and_then(|path| fs::read(path).ok())
        .unwrap_or_default();
    let reads_variable = |variable: &str| {
        content
            .windows(variable.len())
            .any(|window| window == variable.as_bytes())
    };
    // A loader with layer support calls `init_layer` instead, and may use a different vendors
    // directory.
    if !reads_variable("OPENCL_LAYERS") && state::get_process().is_some() {
        for driver in list_driver_libraries(reads_variable("OCL_ICD_FILENAMES")) {
            hook_driver(&driver);
        }
        report_loader(loader);
    }
    if let Some(count) = count {
        *count = 0;
    }
    PLATFORM_NOT_FOUND
}

fn report_loader(loader: Option<usize>) {
    // Events that the library still holds are released through the loader.
    if let Some(address) = loader {
        system::pin_library(address);
    }
    let library = loader
        .and_then(system::find_object_path)
        .unwrap_or_default();
    if let Some(process) = state::get_process() {
        process
            .channel
            .send_message(&TraceMessage::Loader { library });
    }
}

/// Replicates the driver search of a loader without layer support, including its order and quirks,
/// so that no additional driver is loaded.
fn list_driver_libraries(reads_filenames: bool) -> Vec<CString> {
    let mut path_lists = Vec::new();
    if reads_filenames {
        path_lists.extend(env::var_os("OCL_ICD_FILENAMES"));
        path_lists.extend(env::var_os(DRIVERS_VARIABLE));
    }
    let from_variables = path_lists
        .iter()
        .flat_map(env::split_paths)
        .map(|path| path.into_os_string().into_vec());
    let vendors_directory = env::var_os("OCL_ICD_VENDORS").unwrap_or("/etc/OpenCL/vendors/".into());
    let files = fs::read_dir(&vendors_directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name());
    let from_icd_files = files
        .filter(|name| name.as_encoded_bytes().ends_with(b".icd"))
        .filter_map(|name| {
            let mut path = vendors_directory.clone();
            path.push(name);
            let line = fs::read(path).ok()?;
            Some(line.strip_suffix(b"\n").unwrap_or(&line).to_vec())
        });
    from_variables
        .chain(from_icd_files)
        .filter(|name| !name.is_empty())
        .filter_map(|name| CString::new(name).ok())
        .collect()
}

fn hook_driver(name: &CStr) {
    static HOOKED_TABLES: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    let Some(library) = system::open_library(name) else {
        return;
    };
    let platforms = unsafe { query_platforms(library) }.unwrap_or_default();
    for &platform in &platforms {
        unsafe {
            let table = *(platform as *const usize);
            let Ok(mut hooked) = HOOKED_TABLES.lock() else {
                return;
            };
            if hooked.contains(&table) {
                continue;
            }
            hooked.push(table);
            drop(hooked);
            let Some(wrappers) = hooks::create_wrappers(
                borrow_slice(table, find_table_length(platform)),
                InjectionMode::Driver,
            ) else {
                continue;
            };
            let entries = (table..).step_by(size_of::<usize>()).zip(wrappers);
            system::patch_words(entries.filter(|(_, wrapper)| *wrapper != 0));
        }
    }
    if platforms.is_empty() {
        // The loader also unloads it, and would otherwise find the driver already initialized.
        unsafe { system::dlclose(library) };
    }
}

unsafe fn query_platforms(library: usize) -> Option<Vec<usize>> {
    unsafe {
        let lookup = system::find_symbol(library, c"clGetExtensionFunctionAddress")?;
        let function = invoke_function(lookup, &[c"clIcdGetPlatformIDsKHR".as_ptr() as usize]);
        let mut count = 0u32;
        if function == 0
            || system::is_in_this_library(function)
            || invoke_function(function, &[0, 0, get_address(&mut count)]) as i32 != 0
        {
            return None;
        }
        let mut platforms = vec![0usize; count as usize];
        let code = invoke_function(
            function,
            &[platforms.len(), get_address(&mut platforms[..]), 0],
        ) as i32;
        platforms.retain(|platform| *platform != 0);
        (code == 0).then_some(platforms)
    }
}

/// A driver's table has entries only for the functions of its OpenCL version.
unsafe fn find_table_length(platform: usize) -> usize {
    let mut table = DispatchTable([0; TABLE_LENGTH]);
    let version = unsafe {
        table.0[GET_PLATFORM_INFO] = *(*(platform as *const *const usize)).add(GET_PLATFORM_INFO);
        table.query_string(GET_PLATFORM_INFO, &[platform, PLATFORM_VERSION])
    };
    let lengths = [
        ("3.0", TABLE_LENGTH),
        ("2.2", 146),
        ("2.1", 144),
        ("2.0", 137),
        ("1.2", 109),
        ("1.1", 89),
    ];
    let version = version.strip_prefix("OpenCL ").unwrap_or_default();
    lengths
        .into_iter()
        .find(|(min_version, _)| version >= *min_version)
        .map_or(66, |(_, length)| length)
}
