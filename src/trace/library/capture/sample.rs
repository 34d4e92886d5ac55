//! Selects a sample of every kernel's launches, for comparison with a run on another driver.
//!
//! No decision depends on time, so two runs that make the same launches get the same sample. It is
//! dense at a kernel's first launches and then thins out geometrically, faster for larger data.

use std::collections::BTreeMap;

use super::super::wire::{CaptureRequest, LaunchWindow};

/// A kernel's consecutive first launches are sampled up to this count and this total size.
const MAX_DENSE_LAUNCH_COUNT: u64 = 64;
const MAX_DENSE_BYTES: u64 = 8 << 20;
/// Up to this size, the launch number grows by a quarter between samples.
const MAX_SMALL_LAUNCH_BYTES: u64 = 256 << 10;
/// Up to this size it doubles. It otherwise grows by [`MAX_GROWTH_FACTOR`].
const MAX_MEDIUM_LAUNCH_BYTES: u64 = 4 << 20;
const MAX_GROWTH_FACTOR: u64 = 4;
/// Bounds the number of captures, however small they are.
const FIXED_COST_BYTES: u64 = 128 << 10;

#[derive(Default)]
pub struct LaunchSample {
    /// Of all kernels.
    pub launch_count: u64,
    pub spent_bytes: u64,
    /// The next launch number to sample, by series id.
    next_numbers: BTreeMap<u32, u64>,
}

impl LaunchSample {
    /// Counts a launch, and returns whether it is due.
    pub fn count_launch(
        &mut self,
        window: LaunchWindow,
        series_id: u32,
        launch_number: u64,
        is_new_shape: bool,
    ) -> bool {
        let launch_index = self.launch_count;
        self.launch_count += 1;
        if window.stride > 0 {
            return (window.start_index..window.end_index).contains(&launch_index)
                && launch_number.is_multiple_of(window.stride);
        }
        let next_number = self.next_numbers.entry(series_id).or_default();
        let is_due = launch_number >= *next_number;
        if is_due {
            // This remains if the launch cannot be captured.
            *next_number = launch_number * MAX_GROWTH_FACTOR;
        }
        is_due || is_new_shape
    }

    /// Decides on a launch that is due, and charges it to the size limit.
    pub fn admit_launch(
        &mut self,
        request: &CaptureRequest,
        series_id: u32,
        launch_number: u64,
        size_bytes: u64,
    ) -> bool {
        let is_dense = launch_number < MAX_DENSE_LAUNCH_COUNT
            && launch_number.saturating_mul(size_bytes) < MAX_DENSE_BYTES;
        let next_number = match size_bytes {
            _ if is_dense => launch_number + 1,
            ..=MAX_SMALL_LAUNCH_BYTES => launch_number + launch_number.div_ceil(4),
            _ if size_bytes <= MAX_MEDIUM_LAUNCH_BYTES => launch_number * 2,
            _ => launch_number * MAX_GROWTH_FACTOR,
        };
        (self.next_numbers.entry(series_id)).and_modify(|next| *next = next_number.min(*next));
        // Half of the limit is reserved for the first launches of later kernels.
        let limit_bytes = match (launch_number, request.window.stride) {
            (2.., 0) => request.max_bytes / 2,
            _ => request.max_bytes,
        };
        // Every region may change, and is then written twice.
        let spent_bytes = self.spent_bytes + (2 * size_bytes).max(FIXED_COST_BYTES);
        if spent_bytes <= limit_bytes {
            self.spent_bytes = spent_bytes;
        }
        spent_bytes <= limit_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_sampled_numbers(window: LaunchWindow, launch_count: u64, size_bytes: u64) -> Vec<u64> {
        let request = CaptureRequest {
            max_bytes: 1 << 30,
            window,
            ..CaptureRequest::default()
        };
        let mut sample = LaunchSample::default();
        let is_sampled = |number: &u64| {
            sample.count_launch(window, 0, *number, *number == 1)
                && sample.admit_launch(&request, 0, *number, size_bytes)
        };
        (1..=launch_count).filter(is_sampled).collect()
    }

    #[test]
    fn sample_is_bounded_and_spans_the_run() {
        let small = list_sampled_numbers(LaunchWindow::default(), 1_000_000, 4096);
        assert_eq!(small[..64], Vec::from_iter(1..=64));
        assert!(small.len() < 120 && small[small.len() - 1] > 800_000);
        assert_eq!(
            list_sampled_numbers(LaunchWindow::default(), 10_000, 64 << 20),
            [1, 4, 16, 64]
        );
    }

    #[test]
    fn window_selects_multiples_of_its_stride() {
        let window = LaunchWindow {
            start_index: 100,
            end_index: 130,
            stride: 10,
        };
        assert_eq!(list_sampled_numbers(window, 1000, 4096), [110, 120, 130]);
    }
}
