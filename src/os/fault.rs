//! Records the library in which a worker crashed and a stack dump, then re-raises the signal.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::IntoRawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};

use super::crash_dump;
use super::introspection::Registers;

/// A file in the worker's working directory. After a crash it holds the path of the library that
/// contains the faulting instruction.
pub const FAULT_FILE_NAME: &str = ".clscope-fault";

/// The kernel's signal frame can fill most of the stack that Rust installs.
const SIGNAL_STACK_BYTES: usize = 128 << 10;

static FAULT_FILE_DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);
static WORKER_PID: AtomicI32 = AtomicI32::new(0);
static IS_HANDLING_FAULT: AtomicBool = AtomicBool::new(false);

/// Replaces Rust's own handler too, which would report a driver's crash as a stack overflow. Call
/// it on the main thread, which gets an alternate signal stack.
pub fn install_fault_handler() -> io::Result<()> {
    FAULT_FILE_DESCRIPTOR.store(File::create(FAULT_FILE_NAME)?.into_raw_fd(), Relaxed);
    WORKER_PID.store(std::process::id() as i32, Relaxed);
    crash_dump::create_dump_file()?;
    let signal_stack = libc::stack_t {
        ss_sp: Box::leak(Box::<[u8]>::new_uninit_slice(SIGNAL_STACK_BYTES))
            .as_mut_ptr()
            .cast(),
        ss_flags: 0,
        ss_size: SIGNAL_STACK_BYTES,
    };
    // SAFETY: The stack is never freed. All zeros is a valid `sigaction`, and the handler has the
    // signature that `SA_SIGINFO` calls for.
    unsafe {
        libc::sigaltstack(&signal_stack, std::ptr::null_mut());
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handle_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        // With every signal blocked, a fault in the handler kills the process.
        libc::sigfillset(&mut action.sa_mask);
        libc::sigdelset(&mut action.sa_mask, libc::SIGALRM);
        for signal in [
            libc::SIGSEGV,
            libc::SIGBUS,
            libc::SIGILL,
            libc::SIGFPE,
            libc::SIGTRAP,
            libc::SIGABRT,
        ] {
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
    Ok(())
}

extern "C" fn handle_fault(signal: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: The kernel passes a valid context, and a driver's own handler passes that or null.
    unsafe {
        // A forked child inherits the handler and the files.
        if libc::getpid() == WORKER_PID.load(Relaxed)
            && let Some(context) = context.cast::<libc::ucontext_t>().as_ref()
        {
            if IS_HANDLING_FAULT.swap(true, Relaxed) {
                // All threads of a CPU driver can fault at once. The first one ends the process.
                libc::sleep(2);
            } else {
                let registers = Registers::from_signal_context(context);
                crash_dump::write_dump(registers, &context.uc_stack);
                // An abort is always in libc.
                if signal != libc::SIGABRT {
                    record_library(registers.program_counter);
                }
            }
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

fn record_library(program_counter: u64) {
    // SAFETY: `dladdr` accepts any address. It takes a lock, so an alarm ends the process if that
    // hangs.
    unsafe {
        libc::alarm(2);
        let mut symbol_info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(program_counter as *const c_void, &mut symbol_info) != 0
            && !symbol_info.dli_fname.is_null()
        {
            libc::write(
                FAULT_FILE_DESCRIPTOR.load(Relaxed),
                symbol_info.dli_fname.cast(),
                libc::strlen(symbol_info.dli_fname),
            );
        }
    }
}
