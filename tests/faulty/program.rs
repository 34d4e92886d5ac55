//! Faults in the phases of a build: compilation, code generation and kernel creation.

use std::ffi::{CStr, c_char};
use std::io::{Seek, Write};
use std::sync::OnceLock;
use std::time::Duration;

use super::{
    FAULT_TRIGGER, GetInfo, Handle, block_forever, get_original_function, has_fault, has_info_text,
    index, open_for_append, raise_segfault, write_info,
};

pub const CL_PROGRAM_SOURCE: u32 = 0x1164;
const CL_PROGRAM_BINARY_SIZES: u32 = 0x1165;
const CL_PROGRAM_BINARIES: u32 = 0x1166;
const CL_PROGRAM_NUM_KERNELS: u32 = 0x1167;
const CL_PROGRAM_BUILD_LOG: u32 = 0x1183;
const CL_OUT_OF_HOST_MEMORY: i32 = -6;

/// What `slow-build` adds to each build, without using the CPU.
const BUILD_DELAY: Duration = Duration::from_secs(1);
/// The CPU time that `spin` adds to each build.
const SPIN_SECONDS: f64 = 0.5;
/// The binary of `no-codegen`, which skips code generation, and of `no-compile`, which accepts any
/// source without compiling it. They save the time of phases that a test does not examine.
const STUB_BINARY: &[u8] = b"stub";

fn has_source_text(program: Handle, text: &str) -> bool {
    has_info_text(index::PROGRAM_INFO, program, CL_PROGRAM_SOURCE, text)
}

fn is_triggered(fault: &str, program: Handle) -> bool {
    has_fault(fault) && has_source_text(program, FAULT_TRIGGER)
}

/// True in every third process that calls this, among the workers of one clscope process.
fn is_third_process() -> bool {
    static IS_THIRD: OnceLock<bool> = OnceLock::new();
    *IS_THIRD.get_or_init(|| {
        let mut counter = open_for_append(std::env::temp_dir().join("../../process-counter"));
        counter.write_all(b".").unwrap();
        counter.stream_position().unwrap().is_multiple_of(3)
    })
}

#[inline(never)]
fn recurse_forever(depth: usize) -> usize {
    let locals = std::hint::black_box([depth; 64]);
    match locals[0] {
        usize::MAX => 0,
        _ => recurse_forever(depth + 1) + std::hint::black_box(&locals)[1],
    }
}

/// Returns once this thread has used `seconds` more of CPU time.
#[inline(never)]
fn consume_cpu(seconds: f64) {
    let get_cpu_seconds = || {
        let mut time = libc::timespec::default();
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
        time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
    };
    let end_seconds = get_cpu_seconds() + seconds;
    while get_cpu_seconds() < end_seconds {}
}

/// In a program of one NUL-terminated string, `miscompile` adds 1 to the constant 12345, and
/// `imprecise-native` gives `native_recip` an error of 10%.
pub unsafe extern "C" fn create_program(
    context: Handle,
    count: u32,
    strings: *const *const c_char,
    lengths: Handle,
    status: Handle,
) -> Handle {
    type CreateProgram =
        unsafe extern "C" fn(Handle, u32, *const *const c_char, Handle, Handle) -> Handle;
    unsafe {
        let original = get_original_function::<CreateProgram>(index::CREATE_PROGRAM);
        let edit_source: fn(&str) -> String = if has_fault("miscompile") {
            |source| source.replace("12345", "12346")
        } else if has_fault("imprecise-native") {
            |source| format!("#undef native_recip\n#define native_recip(x) (1.1f / (x))\n{source}")
        } else {
            return original(context, count, strings, lengths, status);
        };
        let source = edit_source(&CStr::from_ptr(*strings).to_string_lossy()) + "\0";
        original(
            context,
            1,
            &source.as_ptr().cast(),
            std::ptr::null_mut(),
            status,
        )
    }
}

pub unsafe extern "C" fn build_program(
    program: Handle,
    device_count: u32,
    devices: Handle,
    options: *const c_char,
    callback: Handle,
    user_data: Handle,
) -> i32 {
    type BuildProgram =
        unsafe extern "C" fn(Handle, u32, Handle, *const c_char, Handle, Handle) -> i32;
    let has_option = |text| {
        !options.is_null()
            && unsafe { CStr::from_ptr(options) }
                .to_string_lossy()
                .contains(text)
    };
    if has_fault("build-hang")
        || (has_fault("optimizer-hang") && !has_option("-cl-opt-disable"))
        || (has_fault("triggered-hang")
            && (has_option(FAULT_TRIGGER) || has_source_text(program, FAULT_TRIGGER)))
    {
        block_forever();
    }
    if has_fault("build-crash") || (is_triggered("flaky-crash", program) && is_third_process()) {
        raise_segfault();
    }
    if has_fault("stack-overflow") {
        recurse_forever(0);
    }
    if has_fault("spin") {
        let is_endless = has_source_text(program, "spin_forever");
        consume_cpu(if is_endless {
            f64::INFINITY
        } else {
            SPIN_SECONDS
        });
    }
    if has_fault("slow-build") {
        std::thread::sleep(BUILD_DELAY);
    }
    if has_fault("print") {
        println!("\x1b[2Jbuilding");
    }
    if is_triggered("compiler-assertion", program) {
        return CL_OUT_OF_HOST_MEMORY;
    }
    if has_fault("argument-info-error") && has_option("-cl-kernel-arg-info") {
        return opencl3::error_codes::CL_BUILD_PROGRAM_FAILURE;
    }
    if has_fault("no-compile") {
        return 0;
    }
    unsafe {
        let original = get_original_function::<BuildProgram>(index::BUILD_PROGRAM);
        original(program, device_count, devices, options, callback, user_data)
    }
}

/// PoCL generates code when the binary or its size is queried.
pub unsafe extern "C" fn get_program_info(
    program: Handle,
    name: u32,
    capacity: usize,
    value: Handle,
    size: *mut usize,
) -> i32 {
    if name == CL_PROGRAM_BINARY_SIZES {
        if is_triggered("codegen-crash", program) {
            raise_segfault();
        } else if is_triggered("codegen-hang", program) {
            block_forever();
        } else if is_triggered("codegen-spin", program) {
            consume_cpu(f64::INFINITY);
        }
    }
    let is_stub = has_fault("no-codegen") || has_fault("no-compile");
    unsafe {
        match name {
            CL_PROGRAM_NUM_KERNELS if has_fault("no-compile") => {
                write_info(&0usize.to_ne_bytes(), value, size)
            }
            CL_PROGRAM_BINARY_SIZES if is_stub => {
                write_info(&STUB_BINARY.len().to_ne_bytes(), value, size)
            }
            CL_PROGRAM_BINARIES if is_stub => {
                if !value.is_null() {
                    write_info(STUB_BINARY, *value.cast::<Handle>(), std::ptr::null_mut());
                }
                write_info(&[0; size_of::<Handle>()], std::ptr::null_mut(), size)
            }
            _ => get_original_function::<GetInfo>(index::PROGRAM_INFO)(
                program, name, capacity, value, size,
            ),
        }
    }
}

pub unsafe extern "C" fn get_build_info(
    program: Handle,
    device: Handle,
    name: u32,
    capacity: usize,
    value: Handle,
    size: *mut usize,
) -> i32 {
    type GetBuildInfo = unsafe extern "C" fn(Handle, Handle, u32, usize, Handle, *mut usize) -> i32;
    if name == CL_PROGRAM_BUILD_LOG
        && let Some(path) = std::env::var_os("FAULT_LOG")
    {
        let mut log = std::fs::read(path).unwrap();
        log.push(0);
        return unsafe { write_info(&log, value, size) };
    }
    unsafe {
        let original = get_original_function::<GetBuildInfo>(index::BUILD_INFO);
        original(program, device, name, capacity, value, size)
    }
}

pub unsafe extern "C" fn create_kernels(
    program: Handle,
    capacity: u32,
    kernels: Handle,
    count: *mut u32,
) -> i32 {
    type CreateKernels = unsafe extern "C" fn(Handle, u32, Handle, *mut u32) -> i32;
    if is_triggered("kernels-crash", program) {
        raise_segfault();
    }
    unsafe {
        get_original_function::<CreateKernels>(index::CREATE_KERNELS)(
            program, capacity, kernels, count,
        )
    }
}
