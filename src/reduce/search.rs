//! The search that applies passes to a source until no smaller candidate is interesting.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::chunks::{ChunkedEdits, compute_weighted_size, find_first_in_parallel};
use super::deletions::Deletion;
use super::interestingness::{
    CandidateBuilder, FailureSignature, InterestingnessTest, ReproductionRate,
};
use super::launch::{Diagnosis, Reproducer};
use super::pass::Pass;
use crate::build::lexer::list_identifiers;
use crate::runtime::CancellationCheck;

/// A candidate's CPU limit is this base plus an amount per line.
const BASE_CPU_LIMIT: Duration = Duration::from_millis(1200);
const CPU_LIMIT_PER_LINE: Duration = Duration::from_millis(8);
/// Machines differ severalfold in speed, so the limit is also at least this multiple of a trivial
/// kernel's build time, times the kernel count plus one.
const KERNEL_TIME_FACTOR: u32 = 2;
/// The limit grows by this factor when a result is slow but does not hang.
const LIMIT_GROWTH_FACTOR: u32 = 4;
const SLOW_BUILD_CPU_LIMIT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default)]
pub struct ReductionProgress {
    pub stage_description: &'static str,
    pub failure_signature: Option<FailureSignature>,
    pub reproduction_rate: ReproductionRate,
    /// The smallest source so far. It is the original until there is a failure signature.
    pub source_text: Arc<str>,
    pub candidate_count: usize,
    /// The other devices that build the original.
    pub reference_device_indices: Vec<usize>,
    /// For a spec that has been launched.
    pub diagnosis: Option<Arc<Diagnosis>>,
}

impl ReductionProgress {
    /// Present once the reduction of a launch has ended.
    pub fn get_reduced_launch(&self) -> Option<&Reproducer> {
        self.failure_signature
            .as_ref()
            .and(self.diagnosis.as_ref()?.reproducer.as_ref())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReductionOutcome {
    /// The result reproduces the failure with the user's timeout and no concurrent builds.
    Confirmed,
    Cancelled,
    /// The original builds successfully.
    NoFailure,
    /// A spec has a diagnosis, and has not been reduced.
    Diagnosed,
}

pub struct Reducer<'a> {
    pub candidate_builder: &'a dyn CandidateBuilder,
    /// The number of candidates that are built concurrently.
    pub thread_count: usize,
    /// The user's timeout for a build.
    pub build_timeout: Duration,
    pub is_cancelled: CancellationCheck<'a>,
    pub report_progress: &'a (dyn Fn(ReductionProgress) + Sync),
}

/// The mutable state of one reduction.
struct ReductionSearch<'a> {
    reducer: &'a Reducer<'a>,
    /// The original, and then each accepted candidate.
    accepted_texts: Vec<Arc<str>>,
    cpu_limit_scale: u32,
    trivial_kernel_time: Duration,
    rejected_hashes: Mutex<HashSet<u64>>,
    candidate_count: AtomicUsize,
}

impl Reducer<'_> {
    /// Whether one build of `text` fails, or is very slow.
    pub fn has_build_failure(&self, text: &str) -> bool {
        let attempt = self.candidate_builder.build_source(
            0,
            text,
            Some(SLOW_BUILD_CPU_LIMIT),
            self.is_cancelled,
        );
        FailureSignature::from_attempt(&attempt).is_some()
    }

    /// The last progress report contains the result.
    pub fn reduce_source(&self, original: &str) -> ReductionOutcome {
        let mut search = ReductionSearch {
            reducer: self,
            accepted_texts: vec![original.into()],
            cpu_limit_scale: 1,
            trivial_kernel_time: self
                .candidate_builder
                .measure_trivial_kernel_time(self.is_cancelled),
            rejected_hashes: Mutex::default(),
            candidate_count: AtomicUsize::new(0),
        };
        loop {
            search.report_progress("measuring the failure", None);
            let cpu_limit = search.compute_cpu_limit(original);
            let test = InterestingnessTest::from_original(
                self.candidate_builder,
                original,
                cpu_limit,
                self.is_cancelled,
            );
            match test.map(|mut test| search.minimize_and_confirm(&mut test)) {
                _ if (self.is_cancelled)() => return ReductionOutcome::Cancelled,
                Some(true) => return ReductionOutcome::Confirmed,
                // The apparent hang was a slow build, which may still end in a crash or an error.
                Some(false) if search.compute_cpu_limit(original) < self.build_timeout => {}
                _ => return ReductionOutcome::NoFailure,
            }
        }
    }
}

impl ReductionSearch<'_> {
    fn current_text(&self) -> Arc<str> {
        self.accepted_texts.last().cloned().unwrap_or_default()
    }

    fn compute_cpu_limit(&self, text: &str) -> Duration {
        let line_count = text.lines().count().max(text.len() / 80) as u32;
        let kernel_count = list_identifiers(text)
            .filter(|name| name.trim_prefix("__") == "kernel")
            .count() as u32;
        let limit_by_lines = BASE_CPU_LIMIT + CPU_LIMIT_PER_LINE * line_count;
        let limit_by_kernels = self.trivial_kernel_time * KERNEL_TIME_FACTOR * (kernel_count + 1);
        limit_by_lines
            .max(limit_by_kernels)
            .saturating_mul(self.cpu_limit_scale)
            .min(self.reducer.build_timeout)
    }

    fn report_progress(&self, stage: &'static str, test: Option<&InterestingnessTest>) {
        (self.reducer.report_progress)(ReductionProgress {
            stage_description: stage,
            failure_signature: test.map(|test| test.failure_signature.clone()),
            reproduction_rate: test.map_or_default(|test| test.reproduction_rate),
            source_text: self.current_text(),
            candidate_count: self.candidate_count.load(Relaxed),
            reference_device_indices: test
                .map_or_default(|test| test.reference_device_indices.clone()),
            diagnosis: None,
        });
    }

    /// Returns false if no result could be confirmed. The history then has only the original.
    fn minimize_and_confirm(&mut self, test: &mut InterestingnessTest) -> bool {
        let is_cancelled = self.reducer.is_cancelled;
        loop {
            // Once the limit has grown to the user's timeout, only backtracking can help.
            if self.compute_cpu_limit("") < self.reducer.build_timeout || self.cpu_limit_scale == 1
            {
                self.run_passes_to_fixpoint(test, true);
                let is_hang = matches!(test.failure_signature, FailureSignature::Hang(_));
                if !is_hang && !test.reproduction_rate.is_intermittent() {
                    self.run_passes_to_fixpoint(test, false);
                }
            }
            self.report_progress("confirming with the full timeout", Some(test));
            if is_cancelled()
                || test.confirm_result(&self.current_text(), is_cancelled)
                || is_cancelled()
            {
                return true;
            }
            self.cpu_limit_scale = self.cpu_limit_scale.saturating_mul(LIMIT_GROWTH_FACTOR);
            if !self.backtrack_to_interesting(test) {
                return false;
            }
        }
    }

    /// Discards accepted candidates until one is interesting with the current limit. Returns false
    /// if there is none.
    fn backtrack_to_interesting(&mut self, test: &InterestingnessTest) -> bool {
        let is_cancelled = self.reducer.is_cancelled;
        while self.accepted_texts.len() > 1 {
            self.accepted_texts.pop();
            self.report_progress("backtracking from an unconfirmed result", Some(test));
            let text = self.current_text();
            if is_cancelled()
                || test.is_interesting(&text, self.compute_cpu_limit(&text), is_cancelled)
            {
                return true;
            }
        }
        false
    }

    fn run_passes_to_fixpoint(&mut self, test: &InterestingnessTest, merge_repetitions: bool) {
        loop {
            let previous_length = self.accepted_texts.len();
            for pass in Pass::list_passes(&self.current_text()) {
                let is_cancelled = self.reducer.is_cancelled;
                let mut run = PassRun {
                    search: self,
                    test,
                    pass,
                    merge_repetitions,
                };
                run.apply_in_chunks(usize::MAX, is_cancelled);
            }
            if self.accepted_texts.len() == previous_length {
                return;
            }
        }
    }

    /// Returns `candidate` if it is smaller than the current text and interesting.
    fn test_candidate(
        &self,
        test: &InterestingnessTest,
        pass: Pass,
        candidate: String,
        is_cancelled: CancellationCheck,
    ) -> Option<String> {
        let hash = xxhash_rust::xxh3::xxh3_64(candidate.as_bytes());
        if compute_weighted_size(&candidate) >= compute_weighted_size(&self.current_text())
            || self.is_rejected(hash)
        {
            return None;
        }
        self.candidate_count.fetch_add(1, Relaxed);
        self.report_progress(pass.description(), Some(test));
        if test.is_interesting(&candidate, self.compute_cpu_limit(&candidate), is_cancelled) {
            return Some(candidate);
        }
        if !is_cancelled()
            && let Ok(mut hashes) = self.rejected_hashes.lock()
        {
            hashes.insert(hash);
        }
        None
    }

    fn is_rejected(&self, hash: u64) -> bool {
        let hashes = self.rejected_hashes.lock();
        hashes.is_ok_and(|hashes| hashes.contains(&hash))
    }
}

/// One pass over the current text of a search.
struct PassRun<'s, 'a> {
    search: &'s mut ReductionSearch<'a>,
    test: &'s InterestingnessTest<'s>,
    pass: Pass,
    merge_repetitions: bool,
}

impl ChunkedEdits for PassRun<'_, '_> {
    type Edit = Deletion;

    fn list_edits(&self) -> Vec<Deletion> {
        self.pass
            .list_deletions(&self.search.current_text(), self.merge_repetitions)
    }

    fn apply_first_interesting(&mut self, chunks: &[&[Deletion]]) -> Option<usize> {
        let (search, test, pass) = (&*self.search, self.test, self.pass);
        let text = search.current_text();
        let (index, reduced) = find_first_in_parallel(
            chunks.len(),
            search.reducer.thread_count,
            search.reducer.is_cancelled,
            |index, is_cancelled| {
                let candidate = pass.apply_deletions(&text, chunks[index]);
                search.test_candidate(test, pass, candidate, is_cancelled)
            },
        )?;
        self.search.accepted_texts.push(reduced.into());
        self.search.report_progress(pass.description(), Some(test));
        Some(index)
    }
}
