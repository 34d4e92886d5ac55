//! Delta debugging: applies a list of edits in chunks of halving size, on several threads.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::runtime::CancellationCheck;

/// A test case that a list of edits can shrink.
pub trait ChunkedEdits {
    type Edit;

    /// Lists the edits of the current test case.
    fn list_edits(&self) -> Vec<Self::Edit>;

    /// Applies the first interesting chunk to the test case, and returns its index.
    fn apply_first_interesting(&mut self, chunks: &[&[Self::Edit]]) -> Option<usize>;

    /// Starts at the end of the list, since later code depends on earlier code.
    fn apply_in_chunks(&mut self, max_chunk_size: usize, is_cancelled: CancellationCheck) {
        let mut edits = self.list_edits();
        let mut chunk_size = edits.len().min(max_chunk_size);
        while chunk_size > 0 && !is_cancelled() {
            let mut end = edits.len();
            while end > 0 {
                let chunks: Vec<_> = edits[..end].rchunks(chunk_size).collect();
                let Some(index) = self.apply_first_interesting(&chunks) else {
                    break;
                };
                edits = self.list_edits();
                end = end
                    .saturating_sub((index + 1) * chunk_size)
                    .min(edits.len());
            }
            if chunk_size == 1 {
                break;
            }
            chunk_size = chunk_size.div_ceil(2).min(edits.len());
        }
    }
}

/// Calls `test_candidate` for indices below `candidate_count` on `thread_count` threads, and
/// returns the first result. Its cancellation check is true once another thread has a result.
pub fn find_first_in_parallel<T: Send + Sync>(
    candidate_count: usize,
    thread_count: usize,
    is_cancelled: CancellationCheck,
    test_candidate: impl Fn(usize, CancellationCheck) -> Option<T> + Sync,
) -> Option<(usize, T)> {
    let next_index = AtomicUsize::new(0);
    let accepted = OnceLock::new();
    let is_finished = || accepted.get().is_some() || is_cancelled();
    let test_candidates = || {
        loop {
            let index = next_index.fetch_add(1, Relaxed);
            if index >= candidate_count || is_finished() {
                return;
            }
            if let Some(result) = test_candidate(index, &is_finished) {
                // Another thread may have set it first.
                let _ = accepted.set((index, result));
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..thread_count.min(candidate_count) {
            scope.spawn(test_candidates);
        }
    });
    accepted.into_inner()
}

/// Every accepted candidate lowers this size, which guarantees termination. The digit 0 has a
/// lower weight, so that replacing a one-letter name with it is progress.
pub fn compute_weighted_size(text: &str) -> usize {
    text.bytes()
        .filter(|byte| !byte.is_ascii_whitespace())
        .map(|byte| if byte == b'0' { 1 } else { 2 })
        .sum()
}
