//! Measures the CPU load of other processes during timed intervals.

use std::time::Instant;

use rustix::thread::{CpuSet, sched_getaffinity};

/// The kernel counts in ticks of 10 ms, and each core's count can be off by one at either end.
const MIN_SIGNIFICANT_SECONDS: f64 = 0.04;
const MIN_SIGNIFICANT_FRACTION: f64 = 0.15;

/// Accumulated over one or more intervals.
#[derive(Default)]
pub struct ExternalCpuLoad {
    interval_start: Option<(Instant, f64)>,
    core_seconds: f64,
    external_seconds: f64,
    has_disturbed_interval: bool,
}

impl ExternalCpuLoad {
    pub fn start_interval(&mut self) {
        self.interval_start =
            read_external_cpu_seconds().map(|(seconds, _)| (Instant::now(), seconds));
    }

    pub fn end_interval(&mut self) {
        if let (Some((started_at, start_seconds)), Some((end_seconds, core_count))) =
            (self.interval_start.take(), read_external_cpu_seconds())
        {
            self.add_interval(
                started_at.elapsed().as_secs_f64() * core_count as f64,
                end_seconds - start_seconds,
            );
        }
    }

    /// Discounts the CPU time of a child process from the current interval.
    pub fn exclude_cpu_seconds(&mut self, cpu_seconds: f64) {
        if let Some((_, start_seconds)) = &mut self.interval_start {
            *start_seconds += cpu_seconds;
        }
    }

    fn add_interval(&mut self, core_seconds: f64, external_seconds: f64) {
        self.core_seconds += core_seconds;
        self.external_seconds += external_seconds;
        self.has_disturbed_interval |= is_significant(core_seconds, external_seconds);
    }

    /// Whether the external load was significant in total or in any one interval.
    pub fn has_interference(&self) -> bool {
        self.has_disturbed_interval || is_significant(self.core_seconds, self.external_seconds)
    }

    /// A warning for the timing, if the total external load was significant.
    pub fn describe_interference(&self) -> Option<String> {
        let fraction = (self.external_seconds / self.core_seconds).min(1.0);
        is_significant(self.core_seconds, self.external_seconds)
            .then(|| format!("other programs used {:.0}% of the cores", fraction * 100.0))
    }
}

fn is_significant(core_seconds: f64, external_seconds: f64) -> bool {
    external_seconds >= MIN_SIGNIFICANT_SECONDS
        && external_seconds >= MIN_SIGNIFICANT_FRACTION * core_seconds
}

/// The busy time of the cores in the affinity mask minus this process's CPU time, and the number of
/// those cores.
fn read_external_cpu_seconds() -> Option<(f64, u32)> {
    let cores = sched_getaffinity(None).ok()?;
    let ticks = sum_busy_ticks(&std::fs::read_to_string("/proc/stat").ok()?, |core| {
        core < CpuSet::MAX_CPU && cores.is_set(core)
    });
    let process_cpu_time = super::read_process_cpu_time();
    Some((
        ticks as f64 / rustix::param::clock_ticks_per_second() as f64
            - process_cpu_time.as_secs_f64(),
        cores.count(),
    ))
}

/// User, nice, system and steal time. See proc_stat(5).
fn sum_busy_ticks(stat: &str, is_counted: impl Fn(usize) -> bool) -> u64 {
    let parse_core_line = |line: &str| {
        let (core, fields) = line.strip_prefix("cpu")?.split_once(' ')?;
        let fields = fields
            .split(' ')
            .enumerate()
            .filter(|(index, _)| matches!(index, 0..=2 | 7));
        is_counted(core.parse().ok()?).then(|| {
            fields
                .filter_map(|(_, field)| field.parse::<u64>().ok())
                .sum::<u64>()
        })
    };
    stat.lines().filter_map(parse_core_line).sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn detects_interference_in_a_single_interval() {
        let mut load = super::ExternalCpuLoad::default();
        load.add_interval(2.0, 0.01);
        assert!(!load.has_interference());
        load.add_interval(0.2, 0.1);
        assert!(load.has_interference() && load.describe_interference().is_none());
    }

    #[test]
    fn ignores_load_below_the_thresholds() {
        let describe_load = |external_seconds, core_seconds| {
            super::ExternalCpuLoad {
                core_seconds,
                external_seconds,
                ..Default::default()
            }
            .describe_interference()
        };
        assert_eq!(
            [
                describe_load(0.0, 0.0),
                describe_load(0.03, 0.04),
                describe_load(1.0, 10.0)
            ],
            [None, None, None]
        );
        assert_eq!(
            describe_load(0.5, 2.0).unwrap(),
            "other programs used 25% of the cores"
        );
    }

    #[test]
    fn sums_busy_ticks_of_selected_cores_only() {
        let stat = "cpu  9 9 9 9 9 9 9 9 0 0\ncpu0 1 2 4 800 80 8 8 16 1 1\n\
            cpu1 500 0 0 0 0 0 0 0 0 0\nintr 5 5\n";
        assert_eq!(super::sum_busy_ticks(stat, |core| core == 0), 23);
    }
}
