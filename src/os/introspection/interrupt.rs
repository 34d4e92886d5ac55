//! Stops a running thread for the time that it takes to copy its registers and stack.
//!
//! `PTRACE_SEIZE` and `PTRACE_INTERRUPT` send no signal, and the kernel resumes a tracee whose
//! tracer exits. Each interrupt has a tracer thread of its own, so no path through this code, and
//! no death of this process, leaves the tracee stopped.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::io;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockWriteGuard};
use std::time::{Duration, Instant};

use super::access::{AccessError, explain_denial};
use super::process::{ProcessStat, read_status_field};
use super::{Registers, TargetProcess, read_thread_cpu_clock};

/// The outer frames beyond this are read after the thread has resumed. They seldom change.
const MAX_STACK_COPY_BYTES: usize = 128 << 10;
/// An epilogue's unwind rules refer to registers that it has already popped.
const RED_ZONE_BYTES: u64 = 128;
const TRACER_STACK_BYTES: usize = 64 << 10;
const INTERRUPT_LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// Tracer threads hold it shared.
static INTERRUPT_LOCK: RwLock<()> = RwLock::new(());
/// By thread id. The kernel counts each stop as a voluntary context switch.
static INTERRUPT_COUNTS: Mutex<BTreeMap<u32, u64>> = Mutex::new(BTreeMap::new());

/// A thread's registers, and the innermost part of its stack at the same instant.
#[derive(Clone, Debug, Default)]
pub struct StackCopy {
    pub registers: Registers,
    pub start_address: u64,
    pub bytes: Vec<u8>,
    /// The CPU time of the tracer thread, which includes the time for which the thread stopped.
    pub cpu_time: Duration,
}

impl StackCopy {
    pub fn from_process(process: &TargetProcess, registers: Registers) -> Self {
        let start_address = registers.stack_pointer().saturating_sub(RED_ZONE_BYTES);
        Self {
            registers,
            start_address,
            bytes: process.read_memory(start_address, MAX_STACK_COPY_BYTES),
            cpu_time: Duration::ZERO,
        }
    }
}

type InterruptResult = Result<Option<StackCopy>, AccessError>;

/// An interrupt in progress. Dropping it does not affect the tracee.
pub struct PendingInterrupt(Receiver<InterruptResult>);

impl PendingInterrupt {
    pub fn start_interrupt(process: &TargetProcess, thread_id: u32) -> Self {
        let (sender, receiver) = mpsc::channel();
        let process = process.clone();
        let builder = std::thread::Builder::new().stack_size(TRACER_STACK_BYTES);
        // If no thread can be spawned, the channel closes and the sample is skipped.
        let _ = builder.spawn(move || _ = sender.send(copy_stack(&process, thread_id)));
        Self(receiver)
    }

    /// `None` if the thread has exited, or has not stopped by `deadline`.
    pub fn wait_until(self, deadline: Instant) -> InterruptResult {
        let timeout = deadline.saturating_duration_since(Instant::now());
        self.0.recv_timeout(timeout).unwrap_or(Ok(None))
    }
}

fn lock_interrupt_counts() -> MutexGuard<'static, BTreeMap<u32, u64>> {
    INTERRUPT_COUNTS
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
}

/// How many of a thread's voluntary context switches were stops by this process.
pub(in crate::os) fn get_interrupt_count(thread_id: u32) -> u64 {
    lock_interrupt_counts()
        .get(&thread_id)
        .copied()
        .unwrap_or(0)
}

pub(super) fn remove_interrupt_count(thread_id: u32) {
    lock_interrupt_counts().remove(&thread_id);
}

/// Waits for interrupts in progress, and prevents new ones until the guard is dropped. A tracee
/// would otherwise stay stopped for as long as this process is suspended.
pub(in crate::os) fn block_interrupts() -> Option<RwLockWriteGuard<'static, ()>> {
    let started_at = Instant::now();
    loop {
        match INTERRUPT_LOCK.try_write() {
            Ok(guard) => return Some(guard),
            Err(_) if started_at.elapsed() > INTERRUPT_LOCK_TIMEOUT => return None,
            Err(_) => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// Runs on the tracer thread. The early returns rely on the detach at that thread's exit.
fn copy_stack(process: &TargetProcess, thread_id: u32) -> InterruptResult {
    let Ok(_guard) = INTERRUPT_LOCK.try_read() else {
        return Ok(None);
    };
    if let Err(error) = send_ptrace_request(libc::PTRACE_SEIZE as _, thread_id, 0) {
        return explain_seize_error(&error, process.pid, thread_id).map_or(Ok(None), Err);
    }
    if send_ptrace_request(libc::PTRACE_INTERRUPT as _, thread_id, 0).is_err() {
        return Ok(None);
    }
    let Some(stop_status) = wait_for_stop(thread_id) else {
        return Ok(None);
    };
    let copy =
        read_registers(thread_id).map(|registers| StackCopy::from_process(process, registers));
    // A stop without an event number is for a signal, which the thread must still receive.
    let signal_number = if stop_status >> 8 == 0 {
        stop_status
    } else {
        0
    };
    let _ = send_ptrace_request(libc::PTRACE_DETACH as _, thread_id, signal_number as usize);
    *lock_interrupt_counts().entry(thread_id).or_default() += 1;
    Ok(copy.map(|copy| StackCopy {
        cpu_time: read_thread_cpu_clock(),
        ..copy
    }))
}

/// `None` for a transient error: the thread is exiting, or another interrupt is in progress.
fn explain_seize_error(error: &io::Error, pid: u32, thread_id: u32) -> Option<AccessError> {
    let is_exiting = ProcessStat::read_from_proc(pid, thread_id)
        .is_none_or(|stat| matches!(stat.state_code, 'Z' | 'X'));
    if error.raw_os_error() == Some(libc::ESRCH) || is_exiting {
        return None;
    }
    match read_status_field(thread_id, "TracerPid:")? {
        0 if get_interrupt_count(thread_id) > 0 => None,
        0 => Some(explain_denial(pid)),
        tracer_id => {
            let tracer_pid = read_status_field(tracer_id, "Tgid:")?;
            (tracer_pid != std::process::id())
                .then_some(AccessError::AlreadyTraced { pid, tracer_pid })
        }
    }
}

/// For requests whose `data` is not a pointer.
fn send_ptrace_request(request: u32, thread_id: u32, data: usize) -> io::Result<()> {
    let address = std::ptr::null_mut::<c_void>();
    // SAFETY: The callers' requests access no memory of this process.
    match unsafe { libc::ptrace(request as _, thread_id as libc::pid_t, address, data) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Returns the signal and event numbers of the stop, or `None` if the thread has exited.
fn wait_for_stop(thread_id: u32) -> Option<i32> {
    // `WNOWAIT` leaves an exit status to the parent, and keeps a signal deliverable if this process
    // dies before it detaches.
    let options = libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT | libc::__WALL | libc::__WNOTHREAD;
    loop {
        // SAFETY: All zeros is a valid `siginfo_t`, and `waitid` sets the status when it succeeds.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            if libc::waitid(libc::P_PID, thread_id, &mut info, options) == 0 {
                return (info.si_code == libc::CLD_TRAPPED).then(|| info.si_status());
            }
        }
        if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            return None;
        }
    }
}

/// Reads or writes the general-purpose registers, and returns the number of words transferred.
fn transfer_registers(request: u32, thread_id: u32, words: &mut [u64]) -> usize {
    let mut buffer = libc::iovec {
        iov_base: words.as_mut_ptr().cast(),
        iov_len: size_of_val(words),
    };
    let register_set = libc::NT_PRSTATUS as usize;
    // SAFETY: The kernel accesses at most `iov_len` bytes of `words`.
    match unsafe {
        libc::ptrace(
            request as _,
            thread_id as i32,
            register_set,
            &raw mut buffer,
        )
    } {
        -1 => 0,
        _ => buffer.iov_len / size_of::<u64>(),
    }
}

/// Also undoes the effect of the interrupt on a system call that the thread had just entered.
fn read_registers(thread_id: u32) -> Option<Registers> {
    let mut buffer = [0; 64];
    let word_count = transfer_registers(libc::PTRACE_GETREGSET as _, thread_id, &mut buffer);
    let words = &mut buffer[..word_count];
    let registers = Registers::from_register_set(words)?;
    if cfg!(target_arch = "x86_64") && restart_system_call(words) {
        transfer_registers(libc::PTRACE_SETREGSET as _, thread_id, words);
    }
    Some(registers)
}

/// Calls such as `epoll_wait` fail with EINTR after any stop; see signal(7). The kernel's internal
/// `ERESTARTNOHAND` makes the call start again, unless a signal handler really runs.
fn restart_system_call(words: &mut [u64]) -> bool {
    const RESULT_REGISTER_INDEX: usize = 10;
    const CALL_NUMBER_REGISTER_INDEX: usize = 15;
    const ERESTARTNOHAND: i64 = 514;
    let call_number = words[CALL_NUMBER_REGISTER_INDEX] as i64;
    // `close` has released its descriptor even if it fails.
    let is_interrupted = call_number >= 0
        && call_number != libc::SYS_close
        && words[RESULT_REGISTER_INDEX] as i64 == -i64::from(libc::EINTR);
    if is_interrupted {
        words[RESULT_REGISTER_INDEX] = -ERESTARTNOHAND as u64;
    }
    is_interrupted
}
