//! The durations of each kernel's launches, by the build that it came from and by geometry.

use std::sync::atomic::Ordering::Relaxed;

use indexmap::IndexMap;

use super::wire::{LaunchGeometry, NO_FINGERPRINT, SeriesKey, SharedSpan};
use super::{Recording, TracedDevice};
use crate::measure::compute_quantile;

const MAX_GROUP_COUNT: usize = 4096;
const MAX_SAMPLE_COUNT: usize = 1000;

/// By series index, fingerprint and the program's geometry.
#[derive(Debug, Default)]
pub struct LaunchTimes(IndexMap<(usize, u64, LaunchGeometry), GroupSamples>);

#[derive(Debug, Default)]
struct GroupSamples {
    /// The first durations, in nanoseconds.
    durations: Vec<u64>,
    /// Copying a launch's data slows it, so captured launches count only if there is no other.
    has_uncaptured_launch: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LaunchGroup {
    pub kernel_name: String,
    pub device: TracedDevice,
    pub program_fingerprint: u64,
    /// Without the global offset.
    pub geometry: LaunchGeometry,
}

#[derive(Clone, Debug)]
pub struct LaunchTiming {
    pub group: LaunchGroup,
    pub median_seconds: f64,
    /// From the 10th to the 90th percentile.
    pub typical_range_seconds: std::ops::RangeInclusive<f64>,
    pub sample_count: usize,
}

impl LaunchTimes {
    /// Returns the group's index, or `None` for an unknown build and past the limit.
    pub fn register_group(
        &mut self,
        series_index: usize,
        fingerprint: u64,
        geometry: &LaunchGeometry,
    ) -> Option<usize> {
        let geometry = LaunchGeometry {
            global_offset: Vec::new(),
            ..geometry.clone()
        };
        let entry = self.0.entry((series_index, fingerprint, geometry));
        let group_index = entry.index();
        if fingerprint == NO_FINGERPRINT || group_index >= MAX_GROUP_COUNT {
            return None;
        }
        entry.or_default();
        Some(group_index)
    }

    pub fn add_sample(&mut self, group_index: usize, span: &SharedSpan) {
        let samples = &mut self.0[group_index];
        let is_captured = span.is_captured.load(Relaxed) != 0;
        if !is_captured && !std::mem::replace(&mut samples.has_uncaptured_launch, true) {
            samples.durations.clear();
        }
        if is_captured != samples.has_uncaptured_launch
            && samples.durations.len() < MAX_SAMPLE_COUNT
        {
            samples.durations.push(span.nanoseconds.load(Relaxed));
        }
    }
}

impl Recording {
    /// Lists the timed groups of the kernels whose name passes `is_selected`.
    pub fn list_launch_timings(&self, is_selected: impl Fn(&str) -> bool) -> Vec<LaunchTiming> {
        let mut timings = Vec::new();
        for ((series_index, fingerprint, geometry), group) in &self.launch_times.0 {
            let samples = &group.durations;
            if let Some((SeriesKey::Kernel { name, device }, series)) =
                self.series.get_index(*series_index)
                && let Some(device) = self.devices.get_index(*device as usize)
                && is_selected(name)
                && !samples.is_empty()
            {
                let seconds = Vec::from_iter(samples.iter().map(|sample| *sample as f64 / 1e9));
                let get_quantile =
                    |fraction| compute_quantile(&seconds, fraction) * series.clock_scale;
                timings.push(LaunchTiming {
                    group: LaunchGroup {
                        kernel_name: name.clone(),
                        device: device.clone(),
                        program_fingerprint: *fingerprint,
                        geometry: geometry.clone(),
                    },
                    median_seconds: get_quantile(0.5),
                    typical_range_seconds: get_quantile(0.1)..=get_quantile(0.9),
                    sample_count: samples.len(),
                });
            }
        }
        timings
    }
}
