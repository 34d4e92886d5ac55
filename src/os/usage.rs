//! The CPU time and resident memory of a process and its descendants, from `/proc`.

use std::fs;
use std::ops::RangeInclusive;
use std::time::Duration;

/// The user and system time in a `stat` file, without and with those of reaped children.
const THREAD_CPU_FIELDS: RangeInclusive<usize> = 14..=15;
const TREE_CPU_FIELDS: RangeInclusive<usize> = 14..=17;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ResourceUsage {
    pub cpu_time: Duration,
    /// Virtual size is not meaningful, because GPU drivers reserve large address ranges.
    pub resident_bytes: u64,
}

impl ResourceUsage {
    /// The usage of one process and its reaped children. Zero if the process no longer exists.
    pub fn from_pid(pid: u32) -> Self {
        let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        let (ticks, pages) =
            parse_stat(&String::from_utf8_lossy(&stat), TREE_CPU_FIELDS).unwrap_or_default();
        Self {
            cpu_time: convert_ticks(ticks),
            resident_bytes: pages * rustix::param::page_size() as u64,
        }
    }
}

/// `directory` is the thread's, under `/proc/PID/task`.
pub(super) fn read_thread_cpu_time(directory: &str) -> Duration {
    let stat = fs::read(format!("{directory}/stat")).unwrap_or_default();
    convert_ticks(
        parse_stat(&String::from_utf8_lossy(&stat), THREAD_CPU_FIELDS)
            .unwrap_or_default()
            .0,
    )
}

fn convert_ticks(ticks: u64) -> Duration {
    Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

/// A process and its descendants.
pub(super) fn list_tree_pids(root_pid: u32) -> impl Iterator<Item = u32> {
    list_tree_threads(root_pid).map(|(pid, _)| pid)
}

/// A process and its descendants, each with the ids of its threads.
pub(super) fn list_tree_threads(root_pid: u32) -> impl Iterator<Item = (u32, Vec<u32>)> {
    let mut pending = vec![root_pid];
    std::iter::from_fn(move || {
        let pid = pending.pop()?;
        let mut thread_ids = Vec::new();
        // Each thread lists only the children that it started.
        for thread in fs::read_dir(format!("/proc/{pid}/task"))
            .into_iter()
            .flatten()
            .flatten()
        {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            pending.extend(
                children
                    .split_whitespace()
                    .filter_map(|child| child.parse::<u32>().ok()),
            );
            thread_ids.extend(
                thread
                    .file_name()
                    .to_str()
                    .and_then(|name| name.parse::<u32>().ok()),
            );
        }
        Some((pid, thread_ids))
    })
}

/// The sum of `cpu_fields` in clock ticks, and resident pages. See proc_pid_stat(5).
fn parse_stat(stat: &str, cpu_fields: RangeInclusive<usize>) -> Option<(u64, u64)> {
    // The second field is the process name, which may contain spaces and parentheses.
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let parse_field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    Some((
        cpu_fields.map(parse_field).sum::<Option<u64>>()?,
        parse_field(24)?,
    ))
}

#[cfg(test)]
mod tests {
    #[test]
    fn parses_stat_with_parentheses_in_process_name() {
        let stat = "7 (a) b) R 1 7 7 0 -1 4194304 90 0 0 0 100 20 3 4 20 0 1 0 555 8192000 321 99";
        assert_eq!(
            super::parse_stat(stat, super::TREE_CPU_FIELDS),
            Some((127, 321))
        );
    }
}
