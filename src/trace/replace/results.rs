//! Each replacement's launch counts, and its time before and after.

use indexmap::IndexMap;

use super::Replacement;
use crate::trace::Recording;
use crate::trace::launch_times::LaunchTiming;
use crate::trace::wire::{ReplaceOutcome, SeriesKey};

/// One replacement on one device.
pub struct ReplacementResult<'a> {
    pub replacement: &'a Replacement,
    /// `None` if no kernel of its name was launched.
    pub device_id: Option<&'a str>,
    pub replaced_count: u64,
    /// The launches that ran the program's own kernel, by reason.
    pub unreplaced_counts: Vec<(&'a ReplaceOutcome, u64)>,
    /// Of the replaced launches of one geometry: the captured one, if the program used it.
    pub replacement_timing: Option<LaunchTiming>,
    /// The median of the same launches without the replacement.
    pub baseline_timing: Option<(f64, BaselineSource)>,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum BaselineSource {
    Capture,
    PreviousRun,
}

impl ReplacementResult<'_> {
    pub fn count_unreplaced_launches(&self) -> u64 {
        (self.unreplaced_counts.iter()).fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }
}

/// `device_ids` parallels the recording's devices.
pub fn list_results<'a>(
    recording: &'a Recording,
    device_ids: &'a [String],
) -> Vec<ReplacementResult<'a>> {
    let mut results = Vec::new();
    for (index, replacement) in (0..).zip(&recording.replacements) {
        let mut counts_by_device = IndexMap::<usize, Vec<_>>::new();
        for (key, series) in &recording.series {
            if let SeriesKey::Replacement {
                replacement_index,
                device,
                outcome,
            } = key
                && *replacement_index == index
                && series.command_count > 0
            {
                let counts = counts_by_device.entry(*device as usize).or_default();
                counts.push((outcome, series.command_count));
            }
        }
        if counts_by_device.is_empty() {
            counts_by_device.insert(usize::MAX, Vec::new());
        }
        for (device_index, counts) in counts_by_device {
            let device_id = device_ids.get(device_index).map(String::as_str);
            let (replaced_counts, unreplaced_counts): (Vec<_>, Vec<_>) = (counts.into_iter())
                .partition(|(outcome, _)| matches!(outcome, ReplaceOutcome::Replaced { .. }));
            let replaced = replaced_counts.first();
            let after = replaced.and_then(|(outcome, _)| {
                find_timing(recording, replacement, device_index, outcome)
            });
            results.push(ReplacementResult {
                replacement,
                device_id,
                replaced_count: (replaced_counts.iter())
                    .fold(0, |sum, (_, count)| sum.saturating_add(*count)),
                unreplaced_counts,
                baseline_timing: (after.as_ref())
                    .and_then(|after| find_baseline(recording, replacement, device_id, after)),
                replacement_timing: after,
            });
        }
    }
    results
}

fn find_timing(
    recording: &Recording,
    Replacement { request, .. }: &Replacement,
    device_index: usize,
    outcome: &ReplaceOutcome,
) -> Option<LaunchTiming> {
    let device = recording.devices.get_index(device_index)?;
    let mut timings = recording.list_launch_timings(|name| name == request.kernel_name);
    timings.retain(|LaunchTiming { group, .. }| {
        let fingerprint = group.program_fingerprint;
        group.device == *device
            && *outcome == ReplaceOutcome::Replaced { fingerprint }
            && request.select_geometry(&group.geometry).is_ok()
    });
    timings.into_iter().max_by_key(|timing| {
        let geometry = &timing.group.geometry;
        (
            *geometry == request.original_geometry,
            geometry.global_size == request.geometry.global_size,
            timing.sample_count,
        )
    })
}

fn find_baseline(
    recording: &Recording,
    Replacement {
        origin, request, ..
    }: &Replacement,
    device_id: Option<&str>,
    after: &LaunchTiming,
) -> Option<(f64, BaselineSource)> {
    let mut previous_timings = recording.baseline_timings.iter();
    if let Some(previous) = previous_timings.find(|timing| timing.group == after.group) {
        return Some((previous.median_seconds, BaselineSource::PreviousRun));
    }
    let is_captured_launch = after.group.geometry == request.original_geometry
        && origin.device_id.as_deref() == device_id;
    let seconds =
        (origin.median_seconds).filter(|seconds| seconds.is_finite() && *seconds > 0.0)?;
    is_captured_launch.then_some((seconds, BaselineSource::Capture))
}
