//! Selects the launches to capture, and the candidates to keep.
//!
//! Which kernels are hot, and which of their launches are typical, is known only when the program
//! ends. So each shape is captured at its first launch and again at exponentially spaced ones, and
//! each capture replaces the previous. A budget bounds the cost of the optional captures.

#[path = "sample.rs"]
mod sample;

use std::collections::BTreeMap;

use super::wire::CaptureRequest;

const INITIAL_BUDGET_BYTES: u64 = 512 << 20;
const BUDGET_BYTES_PER_SECOND: f64 = 20e6;
/// Accounts for the synchronization and the files of a small capture.
const FIXED_COST_BYTES: u64 = 1 << 20;
const MAX_CANDIDATES_PER_KERNEL: usize = 4;
/// Up to this launch, a candidate that changed nothing is replaced regardless of the budget.
const MAX_WARM_UP_LAUNCH_COUNT: u64 = 4;
/// A repeated launch finds its results already in its outputs, so it would verify little. It must
/// change at least the reciprocal of this, relative to the earlier launches.
const MAX_CHANGE_RATIO: u64 = 8;

/// A series id and a shape id.
pub type ShapeKey = (u32, u32);

/// The estimated total device times so far, in nanoseconds. 0 if unknown.
pub trait LaunchTimes {
    fn get_kernel_time(&self, series_id: u32) -> u64;
    fn get_shape_time(&self, shape_id: u32) -> u64;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Candidate {
    pub name: String,
    pub region_count: usize,
    pub stored_bytes: u64,
    pub changed_bytes: u64,
    pub work_item_count: u64,
    /// The wall-clock time of the launch, which stands in on a driver without a profiling clock.
    pub nanoseconds: u64,
}

#[derive(Default)]
struct ShapeHistory {
    launch_count: u64,
    next_checkpoint: u64,
    max_changed_bytes: u64,
    candidate: Option<Candidate>,
}

#[derive(Default)]
pub struct CapturePolicy {
    pub request: CaptureRequest,
    shapes: BTreeMap<ShapeKey, ShapeHistory>,
    /// By series id.
    launch_counts: BTreeMap<u32, u64>,
    spent_bytes: u64,
    /// Makes the decisions if `request.is_sampling`.
    pub sample: sample::LaunchSample,
}

impl CapturePolicy {
    pub fn new(request: CaptureRequest) -> Self {
        Self {
            request,
            ..Self::default()
        }
    }

    /// Counts a launch. Returns its number among the kernel's launches if it may be captured.
    pub fn count_launch(&mut self, key: ShapeKey, name: &str, has_new_value: bool) -> Option<u64> {
        let names = &self.request.kernel_names;
        if !names.is_empty() && !names.iter().any(|requested| requested == name) {
            return None;
        }
        let launch_number = self.launch_counts.entry(key.0).or_default();
        *launch_number += 1;
        let shape = self.shapes.entry(key).or_default();
        shape.launch_count += 1;
        if self.request.is_sampling {
            let is_new_shape = shape.launch_count == 1;
            return (self.sample)
                .count_launch(self.request.window, key.0, *launch_number, is_new_shape)
                .then_some(*launch_number);
        }
        let is_due = shape.launch_count >= shape.next_checkpoint;
        if is_due {
            shape.next_checkpoint =
                shape.launch_count * if shape.launch_count < 16 { 2 } else { 4 };
        }
        match self.request.launch_number {
            0 => is_due || has_new_value,
            requested => requested == *launch_number,
        }
        .then_some(*launch_number)
    }

    /// Decides on a launch that [`Self::count_launch`] selected, and charges it to the budget.
    pub fn admit_launch(
        &mut self,
        key: ShapeKey,
        size_bytes: u64,
        work_item_count: u64,
        elapsed_seconds: f64,
        times: &impl LaunchTimes,
    ) -> bool {
        if self.request.is_sampling {
            let launch_number = self.launch_counts.get(&key.0).copied().unwrap_or(1);
            return (self.sample).admit_launch(&self.request, key.0, launch_number, size_bytes);
        }
        let cost_bytes = size_bytes + FIXED_COST_BYTES;
        let budget_bytes =
            INITIAL_BUDGET_BYTES + (elapsed_seconds * BUDGET_BYTES_PER_SECOND) as u64;
        let is_affordable = self.spent_bytes + cost_bytes <= budget_bytes;
        let is_hot = self.is_hot(key.0, times);
        let Some(shape) = self.shapes.get(&key) else {
            return false;
        };
        let siblings: Vec<_> = self.iter_candidates(key.0).collect();
        let is_admitted = if self.request.launch_number != 0 {
            true
        } else if let Some(candidate) = &shape.candidate {
            let is_warm_up =
                candidate.changed_bytes == 0 && shape.launch_count <= MAX_WARM_UP_LAUNCH_COUNT;
            is_hot && (is_warm_up || (is_affordable && !self.request.keeps_candidates))
        } else if !siblings.is_empty() {
            let shape_time = self.estimate_shape_time(key, times);
            let is_larger = |(other, candidate): &(ShapeKey, &Candidate)| {
                work_item_count >= candidate.work_item_count.saturating_mul(2)
                    || shape_time > self.estimate_shape_time(*other, times)
            };
            is_hot && (is_affordable || siblings.iter().all(is_larger))
        } else if self.estimate_kernel_time(key.0, times) == 0 {
            // The only launch of a kernel can be the longest of the program.
            is_affordable || self.spent_bytes < self.request.max_bytes
        } else {
            is_hot
        };
        if is_admitted {
            self.spent_bytes += cost_bytes;
        }
        is_admitted
    }

    /// Stores a candidate. Returns those to delete, which may include the new one.
    pub fn add_candidate(
        &mut self,
        key: ShapeKey,
        candidate: Candidate,
        times: &impl LaunchTimes,
    ) -> Vec<Candidate> {
        let shape = self.shapes.entry(key).or_default();
        shape.max_changed_bytes = shape.max_changed_bytes.max(candidate.changed_bytes);
        let is_representative =
            candidate.changed_bytes * MAX_CHANGE_RATIO >= shape.max_changed_bytes;
        let mut obsolete = if shape.candidate.is_none() || is_representative {
            Vec::from_iter(shape.candidate.replace(candidate))
        } else {
            vec![candidate]
        };
        if self.request.keeps_candidates {
            return Vec::new();
        }
        let others: Vec<_> = self
            .iter_candidates(key.0)
            .map(|(other, _)| other)
            .filter(|other| *other != key)
            .collect();
        if others.len() >= MAX_CANDIDATES_PER_KERNEL {
            let coldest = others
                .into_iter()
                .min_by_key(|other| self.estimate_shape_time(*other, times));
            obsolete.extend(coldest.and_then(|coldest| self.take_candidate(coldest)));
        }
        obsolete
    }

    /// Removes candidates that are less useful than a launch of `key`, if they have at least
    /// `required_bytes` together. Returns those to delete.
    pub fn evict_candidates(
        &mut self,
        key: ShapeKey,
        required_bytes: u64,
        times: &impl LaunchTimes,
    ) -> Vec<Candidate> {
        if self.request.keeps_candidates {
            return Vec::new();
        }
        let shape_time = self.estimate_shape_time(key, times);
        let mut evictable: Vec<_> = self
            .shapes
            .iter()
            .filter_map(|(other, shape)| {
                let stored_bytes = shape.candidate.as_ref()?.stored_bytes;
                Some((
                    self.estimate_shape_time(*other, times),
                    *other,
                    stored_bytes,
                ))
            })
            .filter(|(time, other, _)| *time < shape_time || !self.is_hot(other.0, times))
            .collect();
        evictable.sort_unstable();
        let mut freed_bytes = 0;
        let Some(last_index) = evictable.iter().position(|(.., stored_bytes)| {
            freed_bytes += stored_bytes;
            freed_bytes >= required_bytes
        }) else {
            return Vec::new();
        };
        evictable[..=last_index]
            .iter()
            .filter_map(|(_, other, _)| self.take_candidate(*other))
            .collect()
    }

    fn take_candidate(&mut self, key: ShapeKey) -> Option<Candidate> {
        self.shapes.get_mut(&key)?.candidate.take()
    }

    fn iter_candidates(&self, series_id: u32) -> impl Iterator<Item = (ShapeKey, &Candidate)> {
        let shapes = self.shapes.range((series_id, 0)..=(series_id, u32::MAX));
        shapes.filter_map(|(key, shape)| Some((*key, shape.candidate.as_ref()?)))
    }

    fn estimate_shape_time(&self, key: ShapeKey, times: &impl LaunchTimes) -> u64 {
        match (times.get_shape_time(key.1), self.shapes.get(&key)) {
            (0, Some(shape)) => shape.candidate.as_ref().map_or(0, |candidate| {
                candidate.nanoseconds.saturating_mul(shape.launch_count)
            }),
            (time, _) => time,
        }
    }

    fn estimate_kernel_time(&self, series_id: u32, times: &impl LaunchTimes) -> u64 {
        match times.get_kernel_time(series_id) {
            0 => self
                .iter_candidates(series_id)
                .map(|(key, _)| self.estimate_shape_time(key, times))
                .sum(),
            time => time,
        }
    }

    /// A kernel that was requested by name is always hot.
    fn is_hot(&self, series_id: u32, times: &impl LaunchTimes) -> bool {
        let time = self.estimate_kernel_time(series_id, times);
        let series_ids = self.launch_counts.keys();
        let hotter = series_ids.filter(|other| self.estimate_kernel_time(**other, times) > time);
        !self.request.kernel_names.is_empty() || (hotter.count() as u64) < self.request.kernel_count
    }
}

#[cfg(test)]
#[path = "policy_tests.rs"]
mod tests;
