//! Bindings to the C library.

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_ulong, c_void};
use std::path::Path;
use std::ptr::null_mut;

pub const PROT_READ_WRITE: c_int = 3;
const CLOCK_MONOTONIC: c_int = 1;
const RLIMIT_FSIZE: c_int = 1;
const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;

/// `Dl_info`.
#[repr(C)]
struct SymbolInfo {
    file_name: *const c_char,
    base_address: usize,
    symbol: [usize; 2],
}

unsafe extern "C" {
    pub fn mmap(
        address: usize,
        length: usize,
        protection: c_int,
        flags: c_int,
        file: c_int,
        offset: c_long,
    ) -> usize;
    pub fn madvise(address: usize, length: usize, advice: c_int) -> c_int;
    pub fn posix_fallocate(file: c_int, offset: c_long, length: c_long) -> c_int;
    pub safe fn pthread_atfork(before: usize, parent: usize, child: extern "C" fn()) -> c_int;
    pub fn dlclose(library: usize) -> c_int;
    fn dlopen(name: *const c_char, flags: c_int) -> usize;
    fn dlsym(library: usize, name: *const c_char) -> usize;
    fn dladdr(address: usize, info: *mut SymbolInfo) -> c_int;
    fn _Unwind_Backtrace(
        visit_frame: extern "C" fn(usize, &mut usize) -> c_int,
        caller_address: &mut usize,
    ) -> c_int;
    fn _Unwind_GetIP(frame: usize) -> usize;
    fn mprotect(address: usize, length: usize, protection: c_int) -> c_int;
    fn statvfs(path: *const c_char, fields: &mut [c_ulong; 32]) -> c_int;
    safe fn getpagesize() -> c_int;
    safe fn clock_gettime(clock: c_int, time: &mut [c_long; 2]) -> c_int;
    safe fn getrlimit(resource: c_int, limits: &mut [c_ulong; 2]) -> c_int;
}

/// Nanoseconds of the monotonic clock.
pub fn read_monotonic_clock() -> u64 {
    let mut time = [0; 2];
    clock_gettime(CLOCK_MONOTONIC, &mut time);
    time[0] as u64 * 1_000_000_000 + time[1] as u64
}

/// Writing past this size would terminate the program with SIGXFSZ.
pub fn get_file_size_limit() -> u64 {
    let mut limits = [c_ulong::MAX; 2];
    getrlimit(RLIMIT_FSIZE, &mut limits);
    limits[0] as _
}

/// The total and the available bytes of the file system of `path`, if it reports a size.
pub fn query_disk_space(path: &Path) -> Option<(u64, u64)> {
    let path = CString::new(path.as_os_str().as_encoded_bytes()).ok()?;
    let mut fields = [0; 32];
    let is_known = unsafe { statvfs(path.as_ptr(), &mut fields) } == 0;
    let [_, block_bytes, block_count, _, available_count, ..] = fields;
    let to_bytes = |count: c_ulong| count.saturating_mul(block_bytes) as _;
    (is_known && block_count > 0).then(|| (to_bytes(block_count), to_bytes(available_count)))
}

pub fn open_library(library: &CStr) -> Option<usize> {
    Some(unsafe { dlopen(library.as_ptr(), RTLD_LAZY) }).filter(|handle| *handle != 0)
}

pub unsafe fn find_symbol(library: usize, name: &CStr) -> Option<usize> {
    Some(unsafe { dlsym(library, name.as_ptr()) }).filter(|address| *address != 0)
}

fn find_symbol_info(address: usize) -> Option<SymbolInfo> {
    let mut info = SymbolInfo {
        file_name: null_mut(),
        base_address: 0,
        symbol: [0; 2],
    };
    (unsafe { dladdr(address, &mut info) } != 0 && !info.file_name.is_null()).then_some(info)
}

pub fn is_in_this_library(address: usize) -> bool {
    find_symbol_info(address).map(|info| info.base_address)
        == find_symbol_info(read_monotonic_clock as *const c_void as usize)
            .map(|info| info.base_address)
}

/// The canonical path of the library or executable that contains `address`.
pub fn find_object_path(address: usize) -> Option<String> {
    let name = unsafe { CStr::from_ptr(find_symbol_info(address)?.file_name) }.to_string_lossy();
    // For the executable, `dladdr` returns `argv[0]`.
    let path = std::fs::canonicalize(&*name).or_else(|_| std::env::current_exe());
    Some(path.ok()?.to_string_lossy().into())
}

/// An address in the code that called this library.
pub fn find_caller_address() -> Option<usize> {
    // The C library's `backtrace` would load libgcc_s. A nonzero result stops the unwinding.
    extern "C" fn visit_frame(frame: usize, caller_address: &mut usize) -> c_int {
        *caller_address = Some(unsafe { _Unwind_GetIP(frame) })
            .filter(|address| !is_in_this_library(*address))
            .unwrap_or(0);
        c_int::from(*caller_address != 0)
    }
    let mut caller_address = 0;
    unsafe { _Unwind_Backtrace(visit_frame, &mut caller_address) };
    (caller_address != 0).then_some(caller_address)
}

/// Prevents the library that contains `address` from being unloaded.
pub fn pin_library(address: usize) {
    if let Some(info) = find_symbol_info(address) {
        unsafe { dlopen(info.file_name, RTLD_LAZY | RTLD_NOLOAD) };
    }
}

/// Writes each word at its address. Read-only pages are made writable temporarily.
pub unsafe fn patch_words(words: impl IntoIterator<Item = (usize, usize)>) {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let parse_region = |line: &str| {
        let (range, permissions) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let protection = permissions
            .bytes()
            .zip([1, 2, 4])
            .filter(|(letter, _)| *letter != b'-')
            .map(|(_, bit)| bit)
            .sum();
        Some((
            usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?,
            protection,
        ))
    };
    let regions: Vec<(_, c_int)> = String::from_utf8_lossy(&maps)
        .lines()
        .filter_map(parse_region)
        .collect();
    let page_size = getpagesize() as usize;
    for (address, word) in words {
        let Some(&(_, protection)) = regions.iter().find(|(range, _)| range.contains(&address))
        else {
            continue;
        };
        unsafe {
            if mprotect(
                address - address % page_size,
                page_size,
                protection | PROT_READ_WRITE,
            ) == 0
            {
                (address as *mut usize).write_volatile(word);
                mprotect(address - address % page_size, page_size, protection);
            }
        }
    }
}
