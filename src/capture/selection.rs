//! Selects the kernels to save, and one candidate launch of each.

use indexmap::IndexMap;

use super::{CaptureError, CaptureOptions, LaunchOrigin};
use crate::text;
use crate::trace::wire::{ParameterInfo, SeriesKey};
use crate::trace::{
    CaptureCandidate, LaunchShape, Recording, SavedSource, TracedSourceError, multiply_sizes,
};

/// While the program runs, a launch of the kernel's hottest shape is awaited for this long.
const TYPICAL_LAUNCH_TIMEOUT_SECONDS: f64 = 3.0;

#[derive(Clone, Debug)]
pub struct SelectedLaunch {
    pub candidate: CaptureCandidate,
    pub source: SavedSource,
    /// What the trace knows about the parameters, for use if no compiler answers.
    pub parameters: Vec<ParameterInfo>,
    /// An index into the recording's devices.
    pub device_index: usize,
    pub origin: LaunchOrigin,
}

/// The series of one kernel name, of which there is one for each device.
#[derive(Default)]
struct KernelTotals {
    series_indices: Vec<usize>,
    launch_count: u64,
    /// From the wall clock on a driver without a profiling clock.
    estimated_seconds: f64,
    measured_seconds: f64,
}

fn list_kernels(recording: &Recording) -> IndexMap<&str, KernelTotals> {
    let mut kernels = IndexMap::<_, KernelTotals>::new();
    for (series_index, (key, series)) in recording.series.iter().enumerate() {
        let SeriesKey::Kernel { name, .. } = key else {
            continue;
        };
        let results = list_candidates(recording, &[series_index]).into_iter();
        let nanoseconds = results.filter_map(|found| Some(found.result.as_ref()?.nanoseconds));
        let totals = kernels.entry(name.as_str()).or_default();
        totals.series_indices.push(series_index);
        totals.launch_count = totals.launch_count.saturating_add(series.command_count);
        totals.measured_seconds += series.total_seconds;
        totals.estimated_seconds += match series.timed_count {
            0 => nanoseconds.max().unwrap_or(0) as f64 / 1e9 * series.command_count as f64,
            _ => series.total_seconds,
        };
        if has_crashed(recording)
            && list_candidates(recording, &[series_index])
                .iter()
                .any(|found| found.result.is_none())
        {
            totals.estimated_seconds = f64::INFINITY;
        }
    }
    kernels.sort_by(|_, a, _, b| {
        let by_time = b.estimated_seconds.total_cmp(&a.estimated_seconds);
        by_time.then(b.launch_count.cmp(&a.launch_count))
    });
    kernels
}

fn has_crashed(recording: &Recording) -> bool {
    let exit = recording.program_exit.as_ref();
    exit.is_some_and(|exit| exit.exit_status > 128 && !exit.is_orderly())
}

fn list_candidates<'a>(
    recording: &'a Recording,
    series_indices: &[usize],
) -> Vec<&'a CaptureCandidate> {
    let candidates = recording.captures.candidates.values();
    candidates
        .filter(|found| series_indices.contains(&found.series_index))
        .collect()
}

pub fn get_launch_shape<'a>(
    recording: &'a Recording,
    candidate: &CaptureCandidate,
) -> Option<&'a LaunchShape> {
    recording.series[candidate.series_index]
        .shapes
        .get(candidate.shape_index?)
}

/// The launch count and the seconds of the candidate's shape. All shapes past the limit count as
/// one.
fn get_shape_totals(recording: &Recording, candidate: &CaptureCandidate) -> (u64, f64) {
    if let Some(shape) = get_launch_shape(recording, candidate) {
        return (shape.launch_count, shape.total_seconds);
    }
    let series = &recording.series[candidate.series_index];
    let totals = (
        series.command_count,
        series.total_seconds / series.clock_scale,
    );
    series
        .shapes
        .list_shapes()
        .iter()
        .fold(totals, |(count, seconds), shape| {
            (
                count.saturating_sub(shape.launch_count),
                (seconds - shape.total_seconds).max(0.0),
            )
        })
}

/// Prefers the launch in which the program crashed, and otherwise the shape with the most time.
fn select_candidate<'a>(
    recording: &'a Recording,
    series_indices: &[usize],
) -> Option<&'a CaptureCandidate> {
    let (finished, unfinished): (Vec<_>, Vec<_>) = list_candidates(recording, series_indices)
        .into_iter()
        .partition(|found| found.result.is_some());
    if !unfinished.is_empty() && (finished.is_empty() || has_crashed(recording)) {
        return unfinished.last().copied();
    }
    let measure_work = |candidate: &CaptureCandidate| {
        let regions = candidate.launch.regions.iter();
        [
            get_shape_totals(recording, candidate).0,
            multiply_sizes(&candidate.launch.geometry.global_size),
            regions.fold(0, |sum: u64, region| sum.saturating_add(region.size_bytes)),
        ]
    };
    // A first launch can be slow for reasons other than its work, so a shape that is both rarer
    // and no larger than another is not typical, whatever its time.
    let is_dominated = |candidate: &CaptureCandidate| {
        let [count, item_count, bytes] = measure_work(candidate);
        let mut others = finished.iter().map(|other| measure_work(other));
        others.any(|other| other[0] > count && other[1] >= item_count && other[2] >= bytes)
    };
    let get_rank = |candidate: &&CaptureCandidate| {
        let (_, seconds) = get_shape_totals(recording, candidate);
        // The bits of non-negative floats sort as their values do.
        (
            !is_dominated(candidate),
            seconds.to_bits(),
            multiply_sizes(&measure_work(candidate)[..2]),
            candidate.has_changed_memory(),
        )
    };
    finished.iter().copied().max_by_key(get_rank)
}

/// Whether waiting for more launches of a running program's kernel would gain nothing.
pub fn is_selection_final(recording: &Recording, kernel_name: &str) -> bool {
    let kernels = list_kernels(recording);
    let Some(KernelTotals { series_indices, .. }) = kernels.get(kernel_name) else {
        return false;
    };
    let Some(candidate) = select_candidate(recording, series_indices) else {
        let refusals = &recording.captures.skip_reasons;
        return series_indices
            .iter()
            .any(|index| refusals.contains_key(index));
    };
    let shapes = recording.series[candidate.series_index]
        .shapes
        .list_shapes();
    let is_hottest = get_launch_shape(recording, candidate)
        .zip(shapes.first())
        .is_some_and(|(shape, hottest)| std::ptr::eq(shape, *hottest));
    let age_seconds = recording.elapsed_seconds - candidate.reported_at;
    candidate.result.is_some()
        && (is_hottest && candidate.has_changed_memory()
            || age_seconds > TYPICAL_LAUNCH_TIMEOUT_SECONDS)
}

/// Returns each kernel's name with its launch. `device_ids` parallels the recording's devices.
pub fn select_launches(
    recording: &Recording,
    options: &CaptureOptions,
    device_ids: &[String],
) -> Vec<(String, Result<SelectedLaunch, CaptureError>)> {
    let kernels = list_kernels(recording);
    let launched_names: Vec<&str> = kernels.keys().copied().collect();
    let total_seconds: f64 = kernels.values().map(|totals| totals.measured_seconds).sum();
    let select_launch = |name: &str| {
        let totals = kernels
            .get(name)
            .ok_or_else(|| CaptureError::UnknownKernel {
                name: name.into(),
                choices: match launched_names[..] {
                    [] => "the trace has no kernel launches".into(),
                    _ => text::format_choices(name, &launched_names),
                },
            })?;
        let candidate = select_candidate(recording, &totals.series_indices)
            .ok_or_else(|| explain_missing_candidate(recording, totals, options))?;
        let build = candidate
            .build_index
            .and_then(|index| recording.builds.get(index));
        let device_index = match recording.series.get_index(candidate.series_index) {
            Some((SeriesKey::Kernel { device, .. }, _)) => *device as usize,
            _ => usize::MAX,
        };
        let arguments = get_launch_shape(recording, candidate)
            .into_iter()
            .flat_map(|shape| &shape.arguments);
        let launch = &candidate.launch;
        let mut timings = recording
            .list_launch_timings(|other| other == name)
            .into_iter();
        let timing = timings.find(|timing| {
            let group = &timing.group;
            group.program_fingerprint == launch.fingerprint
                && Some(&group.device) == recording.devices.get_index(device_index)
                && group.geometry.global_size == launch.geometry.global_size
                && group.geometry.local_size == launch.geometry.local_size
        });
        Ok(SelectedLaunch {
            candidate: candidate.clone(),
            source: build
                .ok_or(TracedSourceError::NotRecorded)?
                .saved_source
                .clone()?,
            parameters: arguments
                .map(|argument| argument.parameter.clone())
                .collect(),
            device_index,
            origin: LaunchOrigin {
                device_id: device_ids.get(device_index).cloned().unwrap_or_default(),
                launch_number: candidate.launch.launch_number,
                median_seconds: timing.map(|timing| timing.median_seconds),
                launch_count: totals.launch_count.max(candidate.launch.launch_number),
                time_fraction: (total_seconds > 0.0)
                    .then(|| totals.measured_seconds / total_seconds),
            },
        })
    };
    let names: Vec<&str> = match &options.kernel_names[..] {
        [] => launched_names
            .iter()
            .copied()
            .take(options.kernel_count)
            .collect(),
        names => names.iter().map(String::as_str).collect(),
    };
    names
        .into_iter()
        .map(|name| (name.into(), select_launch(name)))
        .collect()
}

fn explain_missing_candidate(
    recording: &Recording,
    totals: &KernelTotals,
    options: &CaptureOptions,
) -> CaptureError {
    let mut indices = totals.series_indices.iter();
    match (
        indices.find_map(|index| recording.captures.skip_reasons.get(index)),
        options.launch_number,
    ) {
        (Some(refusal), _) => CaptureError::Skipped(refusal.clone()),
        (None, Some(launch_number)) => CaptureError::LaunchNotReached {
            launch_number,
            launch_count: totals.launch_count,
        },
        (None, None) => CaptureError::NoCandidate,
    }
}
