//! How long the threads of a process tree ran, and how long they were runnable without a core.

use std::collections::HashMap;
use std::fs;
use std::num::NonZero;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::usage::{self, ResourceUsage};

/// The decay factor of the wait-to-CPU ratio at each sample.
const WAIT_RATIO_DECAY: f64 = 0.8;

/// The cores that this process may use. The standard library applies the affinity mask and the
/// cgroup quota.
pub fn get_core_count() -> usize {
    static CORE_COUNT: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));
    *CORE_COUNT
}

/// The CPU demand of a process tree between two samples.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CpuDemand {
    /// Time spent runnable without a core, summed over threads. It can exceed the interval.
    pub wait_time: Duration,
    /// The minimum duration of the CPU work with all cores available. Threads that compete with
    /// each other also accumulate `wait_time`, and this bounds how much of it counts as starvation.
    pub min_elapsed: Duration,
    /// Whether any thread was running or runnable when sampled.
    pub is_runnable: bool,
}

impl CpuDemand {
    /// Returns `elapsed` minus the time spent waiting for a core.
    pub fn subtract_wait(&self, elapsed: Duration) -> Duration {
        elapsed
            .saturating_sub(self.wait_time)
            .max(self.min_elapsed)
            .min(elapsed)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct ThreadCounters {
    pub cpu_time: Duration,
    /// The kernel adds a wait only once the thread gets a core.
    run_queue_delay: Duration,
    is_runnable: bool,
    /// Excludes the stack sampler's stops, which therefore count as waits for a core.
    pub sleep_count: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct ThreadState {
    counters: ThreadCounters,
    /// The wait that has been reported, which includes any that `run_delay` does not show yet.
    reported_wait: Duration,
}

impl ThreadState {
    /// Returns the CPU time and the wait time during `interval`.
    fn update_counters(
        &mut self,
        counters: ThreadCounters,
        interval: Duration,
    ) -> (Duration, Duration) {
        let previous = std::mem::replace(&mut self.counters, counters);
        let cpu_time = counters.cpu_time.saturating_sub(previous.cpu_time);
        let mut wait_time = counters.run_queue_delay.saturating_sub(self.reported_wait);
        if previous.is_runnable
            && counters.is_runnable
            && previous.sleep_count == counters.sleep_count
        {
            // The thread never slept, so all non-CPU time was waiting, including an unfinished
            // wait, quota throttling and steal time.
            wait_time = wait_time.max(interval.saturating_sub(cpu_time));
            self.reported_wait += wait_time;
        } else {
            self.reported_wait = counters.run_queue_delay;
        }
        (cpu_time, wait_time)
    }
}

/// Samples one process and its descendants.
pub struct CpuMonitor {
    root_pid: u32,
    threads: HashMap<u32, ThreadState>,
    sampled_at: Instant,
    /// The tree's CPU time that has been attributed to threads, or found to belong to threads that
    /// have exited.
    accounted_cpu_time: Duration,
    /// Decaying sums of CPU seconds and wait seconds.
    recent_seconds: (f64, f64),
}

impl CpuMonitor {
    /// The first sample covers the process's whole life.
    pub fn new(root_pid: u32) -> Self {
        Self {
            root_pid,
            threads: HashMap::new(),
            sampled_at: Instant::now(),
            accounted_cpu_time: Duration::ZERO,
            recent_seconds: (0.0, 0.0),
        }
    }

    pub fn sample_usage(&mut self) -> (ResourceUsage, CpuDemand) {
        let now = Instant::now();
        let interval = now - std::mem::replace(&mut self.sampled_at, now);
        let previous_threads = std::mem::take(&mut self.threads);
        let mut usage = ResourceUsage::default();
        let mut demand = CpuDemand::default();
        let mut cpu_time = Duration::ZERO;
        for (pid, thread_ids) in usage::list_tree_threads(self.root_pid) {
            let process = ResourceUsage::from_pid(pid);
            usage.cpu_time += process.cpu_time;
            usage.resident_bytes += process.resident_bytes;
            for thread_id in thread_ids {
                let mut state = previous_threads
                    .get(&thread_id)
                    .copied()
                    .unwrap_or_default();
                let Some(counters) = read_counters(pid, thread_id, state.counters) else {
                    continue;
                };
                let (thread_cpu_time, wait_time) = state.update_counters(counters, interval);
                cpu_time += thread_cpu_time;
                demand.wait_time += wait_time;
                demand.min_elapsed = demand.min_elapsed.max(thread_cpu_time);
                demand.is_runnable |= counters.is_runnable;
                self.threads.insert(thread_id, state);
            }
        }
        demand.min_elapsed = demand.min_elapsed.max(cpu_time / get_core_count() as u32);
        demand.wait_time += self.estimate_exited_wait(usage.cpu_time, cpu_time, demand.wait_time);
        (usage, demand)
    }

    /// A child that exits between samples, such as PoCL's linker, leaves its CPU time and not its
    /// wait time. It is assumed to have waited in the same ratio as the sampled threads.
    fn estimate_exited_wait(
        &mut self,
        tree_cpu_time: Duration,
        cpu_time: Duration,
        wait_time: Duration,
    ) -> Duration {
        self.accounted_cpu_time += cpu_time;
        let exited_cpu_time = tree_cpu_time.saturating_sub(self.accounted_cpu_time);
        self.accounted_cpu_time += exited_cpu_time;
        let (cpu_seconds, wait_seconds) = &mut self.recent_seconds;
        *cpu_seconds = *cpu_seconds * WAIT_RATIO_DECAY + cpu_time.as_secs_f64();
        *wait_seconds = *wait_seconds * WAIT_RATIO_DECAY + wait_time.as_secs_f64();
        exited_cpu_time.mul_f64(*wait_seconds / cpu_seconds.max(1e-3))
    }
}

/// `None` if the thread has exited.
pub(super) fn read_counters(
    pid: u32,
    thread_id: u32,
    previous: ThreadCounters,
) -> Option<ThreadCounters> {
    let directory = format!("/proc/{pid}/task/{thread_id}");
    let schedstat = fs::read_to_string(format!("{directory}/schedstat")).unwrap_or_default();
    let (cpu_time, run_delay) = match parse_schedstat(&schedstat) {
        // A CPU driver has one idle thread for each core. Skip reading their status.
        Some((cpu_time, _))
            if thread_id != pid && !previous.is_runnable && cpu_time == previous.cpu_time =>
        {
            return Some(previous);
        }
        Some(times) => times,
        // Without CONFIG_SCHED_INFO, only the thread's state shows that it waited.
        None => (usage::read_thread_cpu_time(&directory), Duration::ZERO),
    };
    let status = fs::read(format!("{directory}/status")).ok()?;
    let (is_runnable, sleep_count) = parse_status(&String::from_utf8_lossy(&status));
    Some(ThreadCounters {
        cpu_time,
        run_queue_delay: run_delay,
        is_runnable,
        sleep_count: sleep_count
            .saturating_sub(super::introspection::get_interrupt_count(thread_id)),
    })
}

/// CPU time and run queue delay. See Linux's Documentation/scheduler/sched-stats.rst.
fn parse_schedstat(schedstat: &str) -> Option<(Duration, Duration)> {
    let mut times = schedstat
        .split_whitespace()
        .map(|field| field.parse().ok().map(Duration::from_nanos));
    let (cpu_time, run_delay) = (times.next()??, times.next()??);
    // The kernel prints zeros when it keeps no such statistics.
    (!cpu_time.is_zero()).then_some((cpu_time, run_delay))
}

/// Whether the thread is runnable, and its voluntary context switches. See proc_pid_status(5).
fn parse_status(status: &str) -> (bool, u64) {
    let get_field = |name| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap_or_default()
            .trim()
    };
    (
        get_field("State:").starts_with('R'),
        get_field("voluntary_ctxt_switches:").parse().unwrap_or(0),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

    /// Each sample is the CPU milliseconds, run delay milliseconds, runnable state and sleep count.
    fn compute_waits<const N: usize>(samples: [(u64, u64, bool, u64); N]) -> [u128; N] {
        let mut state = ThreadState::default();
        samples.map(|(cpu_time, run_delay, is_runnable, sleep_count)| {
            let [cpu_time, run_delay] = [cpu_time, run_delay].map(Duration::from_millis);
            state
                .update_counters(
                    ThreadCounters {
                        cpu_time,
                        run_queue_delay: run_delay,
                        is_runnable,
                        sleep_count,
                    },
                    SAMPLE_INTERVAL,
                )
                .1
                .as_millis()
        })
    }

    #[test]
    fn reports_unfinished_wait_once() {
        let samples = [
            (10, 0, true, 1),
            (10, 0, true, 1),
            (10, 0, true, 1),
            (15, 250, false, 2),
        ];
        assert_eq!(compute_waits(samples), [0, 100, 100, 50]);
    }

    #[test]
    fn sleep_time_is_not_counted_as_wait_time() {
        assert_eq!(
            compute_waits([(10, 0, true, 1), (20, 5, true, 9), (20, 5, false, 10)]),
            [0, 5, 0]
        );
    }

    #[test]
    fn infers_wait_from_thread_state_without_run_delay() {
        assert_eq!(
            compute_waits([(10, 0, true, 1), (30, 0, true, 1), (40, 0, false, 2)]),
            [0, 80, 0]
        );
    }

    #[test]
    fn threads_that_compete_with_each_other_are_not_starved() {
        let demand = CpuDemand {
            wait_time: 62 * SAMPLE_INTERVAL,
            min_elapsed: SAMPLE_INTERVAL,
            is_runnable: true,
        };
        assert_eq!(demand.subtract_wait(SAMPLE_INTERVAL), SAMPLE_INTERVAL);
    }

    #[test]
    fn parses_schedstat_and_status() {
        assert_eq!(
            parse_schedstat("371 5228 2\n"),
            Some((Duration::from_nanos(371), Duration::from_nanos(5228)))
        );
        assert_eq!(
            [parse_schedstat("0 0 0\n"), parse_schedstat("")],
            [None, None]
        );
        let status = "Name:\tR\nState:\tR (running)\n\
            voluntary_ctxt_switches:\t7\nnonvoluntary_ctxt_switches:\t9\n";
        assert_eq!(parse_status(status), (true, 7));
    }
}
