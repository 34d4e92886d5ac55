//! What a blocked thread waits on, from `/proc/PID/task/TID/syscall`, which does not wake it.

use std::fs;
use std::path::Path;

use super::process::ProcessStat;
use super::{Registers, TargetProcess};

const MAX_LISTED_ITEM_COUNT: usize = 4;
const MAX_PATH_BYTES: usize = 256;
/// The offset of `__owner` in glibc's `pthread_mutex_t`.
const MUTEX_OWNER_OFFSET: u64 = 8;
/// The value of a glibc mutex that is locked and has waiters.
const CONTENDED_MUTEX_VALUE: u32 = 2;

/// x86-64 keeps system calls that newer architectures omit.
#[cfg(target_arch = "x86_64")]
mod legacy {
    pub use libc::{SYS_epoll_wait, SYS_open, SYS_pause, SYS_poll, SYS_select, SYS_vfork};
}
#[cfg(not(target_arch = "x86_64"))]
#[allow(non_upper_case_globals)]
mod legacy {
    pub use libc::{
        SYS_clone as SYS_vfork, SYS_epoll_pwait as SYS_epoll_wait, SYS_ppoll as SYS_poll,
        SYS_pselect6 as SYS_select, SYS_rt_sigsuspend as SYS_pause,
    };
    pub const SYS_open: libc::c_long = -2;
}

/// The system call in which a thread is blocked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SystemCall {
    thread_id: u32,
    /// -1 outside a system call, as in a page fault.
    number: libc::c_long,
    arguments: [u64; 6],
    /// Only the program counter and the stack pointer are known.
    pub registers: Registers,
}

impl SystemCall {
    /// `None` if the thread is running.
    pub(super) fn read_from_proc(pid: u32, thread_id: u32) -> Option<Self> {
        let path = format!("/proc/{pid}/task/{thread_id}/syscall");
        match fs::read_to_string(path) {
            Ok(text) => Self::parse(thread_id, &text),
            Err(_) => Self::parse(thread_id, "-1 0x0 0x0"),
        }
    }

    fn parse(thread_id: u32, text: &str) -> Option<Self> {
        let mut fields = text.split_whitespace();
        let number = fields.next()?.parse().ok()?;
        let values: Vec<u64> = fields
            .map(|field| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok())
            .collect::<Option<_>>()?;
        let (arguments, &[stack_pointer, program_counter]) = values.split_last_chunk()?;
        Some(Self {
            thread_id,
            number,
            arguments: arguments.try_into().unwrap_or_default(),
            registers: Registers::new(program_counter, stack_pointer),
        })
    }

    /// Whether an interrupt could make a call like this one return a short count.
    pub(super) fn is_bulk_transfer(&self) -> bool {
        matches!(
            self.number,
            libc::SYS_write
                | libc::SYS_writev
                | libc::SYS_sendto
                | libc::SYS_sendmsg
                | libc::SYS_recvfrom
                | libc::SYS_recvmsg
                | libc::SYS_splice
        )
    }

    /// A noun phrase, such as "a read from /tmp/fifo".
    #[allow(
        unreachable_patterns,
        reason = "`legacy` has aliases on other architectures"
    )]
    pub fn describe_wait(&self, process: &TargetProcess) -> String {
        let [first, second, ..] = self.arguments;
        let describe_file = || describe_descriptor(process.pid, first as i32);
        match self.number {
            libc::SYS_futex => self.describe_futex(process),
            libc::SYS_read
            | libc::SYS_readv
            | libc::SYS_pread64
            | libc::SYS_recvfrom
            | libc::SYS_recvmsg => format!("a read from {}", describe_file()),
            libc::SYS_write
            | libc::SYS_writev
            | libc::SYS_pwrite64
            | libc::SYS_sendto
            | libc::SYS_sendmsg => format!("a write to {}", describe_file()),
            libc::SYS_fsync | libc::SYS_fdatasync => format!("a sync of {}", describe_file()),
            libc::SYS_flock | libc::SYS_fcntl => format!("a file lock on {}", describe_file()),
            libc::SYS_ioctl => format!("ioctl {:#x} on {}", second as u32, describe_file()),
            libc::SYS_connect | libc::SYS_accept | libc::SYS_accept4 => {
                format!("a connection on {}", describe_file())
            }
            legacy::SYS_open => format!("the opening of {}", read_path(process, first)),
            libc::SYS_openat => format!("the opening of {}", read_path(process, second)),
            libc::SYS_wait4
            | libc::SYS_waitid
            | libc::SYS_clone
            | libc::SYS_clone3
            | legacy::SYS_vfork => describe_child_processes(process.pid),
            libc::SYS_nanosleep | libc::SYS_clock_nanosleep => "a timer (sleep)".into(),
            legacy::SYS_poll | libc::SYS_ppoll => describe_poll(process, first, second),
            legacy::SYS_select | libc::SYS_pselect6 => "file descriptors (select)".into(),
            legacy::SYS_epoll_wait | libc::SYS_epoll_pwait => "file descriptors (epoll)".into(),
            legacy::SYS_pause | libc::SYS_rt_sigsuspend | libc::SYS_rt_sigtimedwait => {
                "a signal".into()
            }
            number => {
                let path = format!("/proc/{}/task/{}/wchan", process.pid, self.thread_id);
                let location = match fs::read_to_string(path).as_deref() {
                    Ok("" | "0") | Err(_) => String::new(),
                    Ok(function) => format!(" (in {function})"),
                };
                match number {
                    // A timed wait continues under this number after the process was suspended.
                    libc::SYS_restart_syscall => format!("a timed wait{location}"),
                    ..0 => format!("the kernel{location}"),
                    _ => format!("system call {number}{location}"),
                }
            }
        }
    }

    fn describe_futex(&self, process: &TargetProcess) -> String {
        let [address, operation, expected_value, ..] = self.arguments;
        let is_thread =
            |id: u32| id != 0 && Path::new(&format!("/proc/{}/task/{id}", process.pid)).exists();
        let owner_bytes = process.read_memory(address.wrapping_add(MUTEX_OWNER_OFFSET), 4);
        let owner_id = owner_bytes.try_into().map_or(0, u32::from_ne_bytes);
        let is_plain_wait = operation as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT;
        if is_plain_wait && expected_value as u32 == CONTENDED_MUTEX_VALUE && is_thread(owner_id) {
            if owner_id == self.thread_id {
                "a mutex that this thread already holds".into()
            } else {
                format!("a mutex that thread {owner_id} holds")
            }
        } else {
            "a lock or condition variable (futex)".into()
        }
    }
}

fn describe_descriptor(pid: u32, descriptor: i32) -> String {
    fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).map_or_else(
        |_| format!("descriptor {descriptor}"),
        |target| target.display().to_string(),
    )
}

fn read_path(process: &TargetProcess, address: u64) -> String {
    let bytes = process.read_memory(address, MAX_PATH_BYTES);
    let name = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(name).into()
}

fn describe_child_processes(pid: u32) -> String {
    let descendants = crate::os::usage::list_tree_pids(pid).skip(1);
    let names: Vec<String> = descendants
        .filter_map(|child| {
            Some(format!(
                "{} ({child})",
                ProcessStat::read_from_proc(child, child)?.name
            ))
        })
        .take(MAX_LISTED_ITEM_COUNT)
        .collect();
    if names.is_empty() {
        "a child process".into()
    } else {
        format!("child process {}", names.join(", "))
    }
}

fn describe_poll(process: &TargetProcess, address: u64, descriptor_count: u64) -> String {
    const POLL_ENTRY_BYTES: usize = size_of::<libc::pollfd>();
    let listed_count = descriptor_count.min(MAX_LISTED_ITEM_COUNT as u64) as usize;
    let bytes = process.read_memory(address, listed_count * POLL_ENTRY_BYTES);
    let mut names: Vec<String> = bytes
        .as_chunks::<POLL_ENTRY_BYTES>()
        .0
        .iter()
        .filter_map(|entry| Some(i32::from_ne_bytes(*entry.first_chunk()?)))
        .map(|descriptor| describe_descriptor(process.pid, descriptor))
        .collect();
    names.dedup();
    if names.is_empty() {
        "a timer (poll)".into()
    } else {
        format!("an event on {} (poll)", names.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_blocked_faulting_and_running_threads() {
        let call = SystemCall::parse(1, "202 0x10 0x80 0x2 0x0 0x0 0x0 0x7ffd 0x7f9a\n").unwrap();
        assert_eq!((call.number, call.arguments[2]), (202, 2));
        assert_eq!(call.registers, Registers::new(0x7f9a, 0x7ffd));
        let fault = SystemCall::parse(1, "-1 0x7ffd 0x7f9a\n").unwrap();
        assert_eq!((fault.number, fault.registers), (-1, call.registers));
        assert_eq!(SystemCall::parse(1, "running\n"), None);
    }
}
