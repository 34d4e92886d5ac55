//! Decides from `/proc` whether a thread is blocked, and whether it can be interrupted safely.
//!
//! An interrupt cuts a large `write`, `send` or `getrandom` short, as Ctrl-Z does. So a thread is
//! interrupted only while it computes in user mode.

use std::fs;
use std::time::{Duration, Instant};

use super::SystemCall;
use super::interrupt::remove_interrupt_count;
use super::process::ProcessStat;
use crate::os::cpu_demand::{ThreadCounters, read_counters};

/// A thread in a transfer larger than a pipe or a socket buffer sleeps more often than this.
const MIN_RUN_TIME: Duration = Duration::from_millis(1);
/// `PIPE_BUF`. Writes up to this size are atomic.
const MAX_ATOMIC_WRITE_BYTES: u64 = 4096;
const POST_TRANSFER_DELAY: Duration = Duration::from_millis(300);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ThreadActivity {
    /// It computes in user mode, or waits for a core to do so.
    Interruptible,
    /// It runs, and has slept too recently. Another observation may find it interruptible.
    RecentlyWoken,
    /// It runs in the kernel or transfers data.
    Uninterruptible,
    Blocked(Box<SystemCall>),
    /// It has not run since it was last observed to be blocked.
    StillBlocked,
}

/// Successive observations of one thread.
pub struct ThreadMonitor {
    pid: u32,
    thread_id: u32,
    pub name: String,
    counters: ThreadCounters,
    is_blocked: bool,
    /// The CPU time at the first observation after its last sleep.
    cpu_time_at_wakeup: Option<Duration>,
    /// User and system time.
    cpu_ticks: Option<(u64, u64)>,
    /// Bytes written, and the number of calls that wrote them.
    write_counters: Option<(u64, u64)>,
    last_transfer_at: Option<Instant>,
}

impl ThreadMonitor {
    pub fn new(pid: u32, thread_id: u32) -> Self {
        Self {
            pid,
            thread_id,
            name: String::new(),
            counters: ThreadCounters::default(),
            is_blocked: false,
            cpu_time_at_wakeup: None,
            cpu_ticks: None,
            write_counters: None,
            last_transfer_at: None,
        }
    }

    /// `None` if the thread has exited.
    pub fn observe_activity(&mut self) -> Option<ThreadActivity> {
        let counters = read_counters(self.pid, self.thread_id, self.counters)?;
        let previous = std::mem::replace(&mut self.counters, counters);
        if self.is_blocked && counters == previous {
            return Some(ThreadActivity::StillBlocked);
        }
        let stat = ProcessStat::read_from_proc(self.pid, self.thread_id)?;
        self.name = stat.name;
        if counters.sleep_count != previous.sleep_count {
            self.cpu_time_at_wakeup = None;
        }
        let call = match stat.state_code {
            'R' => None,
            'Z' | 'X' => return None,
            _ => SystemCall::read_from_proc(self.pid, self.thread_id),
        };
        self.is_blocked = call.is_some();
        if self.has_bulk_write() || call.as_ref().is_some_and(SystemCall::is_bulk_transfer) {
            self.last_transfer_at = Some(Instant::now());
        }
        if let Some(call) = call {
            return Some(ThreadActivity::Blocked(call.into()));
        }
        let run_time = counters
            .cpu_time
            .saturating_sub(*self.cpu_time_at_wakeup.get_or_insert(counters.cpu_time));
        let previous_ticks = self.cpu_ticks.replace((stat.user_ticks, stat.system_ticks));
        let is_in_kernel = previous_ticks.is_some_and(|(user_ticks, system_ticks)| {
            stat.user_ticks == user_ticks && stat.system_ticks > system_ticks
        });
        let is_transferring = self
            .last_transfer_at
            .is_some_and(|time| time.elapsed() < POST_TRANSFER_DELAY);
        Some(if is_in_kernel || is_transferring {
            ThreadActivity::Uninterruptible
        } else if run_time < MIN_RUN_TIME || stat.state_code != 'R' {
            ThreadActivity::RecentlyWoken
        } else {
            ThreadActivity::Interruptible
        })
    }

    /// Whether it has not slept since [`Self::observe_activity`].
    pub fn is_still_running(&self) -> bool {
        read_counters(self.pid, self.thread_id, ThreadCounters::default())
            .is_some_and(|counters| counters.sleep_count == self.counters.sleep_count)
    }

    /// Whether the mean size of its writes since the last call exceeds [`MAX_ATOMIC_BYTES`].
    fn has_bulk_write(&mut self) -> bool {
        let path = format!("/proc/{}/task/{}/io", self.pid, self.thread_id);
        let text = fs::read_to_string(path).unwrap_or_default();
        let parse_counter = |name| {
            let value = text.lines().find_map(|line| line.strip_prefix(name));
            value.and_then(|value| value.parse().ok()).unwrap_or(0u64)
        };
        let (byte_count, call_count) = (parse_counter("wchar: "), parse_counter("syscw: "));
        let previous = self.write_counters.replace((byte_count, call_count));
        previous.is_some_and(|(previous_bytes, previous_calls)| {
            byte_count.saturating_sub(previous_bytes)
                > call_count.saturating_sub(previous_calls) * MAX_ATOMIC_WRITE_BYTES
        })
    }
}

impl Drop for ThreadMonitor {
    fn drop(&mut self) {
        remove_interrupt_count(self.thread_id);
    }
}
