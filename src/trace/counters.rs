//! Converts a process's cumulative counters to increments of a series.

use std::sync::atomic::Ordering::Relaxed;

use super::CommandSeries;
use super::wire::SeriesCounters;
use crate::measure::ClockEvidence;

/// The values of [`SeriesCounters`] at one read.
#[derive(Clone, Copy, Default)]
pub struct CounterSnapshot {
    command_count: u64,
    byte_count: u64,
    timed_count: u64,
    skipped_count: u64,
    total_nanoseconds: u64,
    max_clock_ratio: f64,
    waited_nanoseconds: u64,
    overstated_nanoseconds: u64,
}

impl CounterSnapshot {
    pub fn from_counters(counters: &SeriesCounters) -> Self {
        Self {
            total_nanoseconds: counters.nanoseconds.load(Relaxed),
            max_clock_ratio: f64::from_bits(counters.max_clock_ratio.load(Relaxed)),
            waited_nanoseconds: counters.waited_nanoseconds.load(Relaxed),
            overstated_nanoseconds: counters.overstated_nanoseconds.load(Relaxed),
            timed_count: counters.timed_count.load(Relaxed),
            skipped_count: counters.skipped_count.load(Relaxed),
            command_count: counters.count.load(Relaxed),
            byte_count: counters.bytes.load(Relaxed),
        }
    }

    /// Adds the increase since `previous` to `series`. The arithmetic saturates, because the
    /// traced program can corrupt the counters.
    pub fn add_increase(&self, previous: &Self, series: &mut CommandSeries) {
        let get_increase = |field: fn(&Self) -> u64| field(self).saturating_sub(field(previous));
        let get_seconds = |field: fn(&Self) -> u64| get_increase(field) as f64 / 1e9;
        let accumulate = |total: &mut u64, field: fn(&Self) -> u64| {
            *total = total.saturating_add(get_increase(field));
        };
        accumulate(&mut series.command_count, |snapshot| snapshot.command_count);
        accumulate(&mut series.byte_count, |snapshot| snapshot.byte_count);
        accumulate(&mut series.timed_count, |snapshot| snapshot.timed_count);
        accumulate(&mut series.skipped_count, |snapshot| snapshot.skipped_count);
        series.total_seconds +=
            get_seconds(|snapshot| snapshot.total_nanoseconds) * series.clock_scale;
        series.clock_evidence.add_evidence(ClockEvidence {
            max_ratio: self.max_clock_ratio,
            waited_seconds: get_seconds(|snapshot| snapshot.waited_nanoseconds),
            overstated_seconds: get_seconds(|snapshot| snapshot.overstated_nanoseconds),
        });
    }
}
