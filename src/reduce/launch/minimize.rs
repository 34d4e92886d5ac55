//! Runs the search, confirms its result, and backtracks from a result that is not confirmed.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::LaunchReduction;
use super::launcher::Launcher;
use super::oracle::{LaunchOracle, Reproduction};
use super::search::LaunchSearch;
use super::shrink::{self, get_source_text, list_smaller_launches};
use crate::profile::KernelSequence;
use crate::reduce::ReductionProgress;
use crate::runtime::CancellationCheck;

/// The search resumes after this many results that were not confirmed. Later ones only backtrack.
const MAX_RESUME_COUNT: u32 = 2;

impl LaunchReduction<'_> {
    /// Returns the smallest reproduction, with the summary of its check if it was confirmed.
    pub(super) fn minimize_and_confirm_failure(
        &self,
        launcher: &Launcher,
        oracle: &mut LaunchOracle,
        program: &KernelSequence,
        progress: &mut ReductionProgress,
    ) -> Option<(Reproduction, Option<String>)> {
        let directory = launcher.scratch_directory.path();
        let whole_programs = [shrink::remove_other_kernels(program), program.clone()];
        let smaller_launches = list_smaller_launches(program, directory);
        let start = (whole_programs.into_iter().chain(smaller_launches))
            .find_map(|program| oracle.test_candidate(launcher, &program).ok())?;
        oracle.measure_reproduction_rate(launcher, &start);
        progress.failure_signature = Some(oracle.failure_signature.clone());
        progress.reproduction_rate = oracle.reproduction_rate;
        let mut accepted_programs = vec![start.program.clone()];
        let reproductions = Mutex::new(vec![start]);
        let candidate_count = AtomicUsize::new(0);
        let shared_progress = Mutex::new(progress);
        let report_progress = |stage, program: &KernelSequence| {
            if let Ok(mut progress) = shared_progress.lock() {
                progress.stage_description = stage;
                progress.candidate_count = candidate_count.load(Relaxed);
                if *progress.source_text != *get_source_text(program) {
                    progress.source_text = get_source_text(program).into();
                }
                (self.report_progress)(progress.clone());
            }
        };
        while let Some(program) = accepted_programs.last().cloned() {
            let test_candidate = |program: &KernelSequence, is_cancelled: CancellationCheck| {
                candidate_count.fetch_add(1, Relaxed);
                let reproduction =
                    oracle.test_candidate(&launcher.with_cancellation(is_cancelled), program)?;
                if let Ok(mut reproductions) = reproductions.lock() {
                    // Each thread of a search can have one that is not accepted.
                    let stale_count = reproductions.len().saturating_sub(2 * self.thread_count);
                    reproductions.drain(..stale_count);
                    reproductions.push(reproduction);
                }
                Ok(())
            };
            if oracle.backtrack_count > 0 {
                report_progress("backtracking from an unconfirmed result", &program);
                if test_candidate(&program, self.is_cancelled).is_err() && !(self.is_cancelled)() {
                    accepted_programs.pop();
                    continue;
                }
            }
            if oracle.backtrack_count <= MAX_RESUME_COUNT {
                LaunchSearch {
                    accepted_programs: &mut accepted_programs,
                    test_candidate: &test_candidate,
                    report_progress: &report_progress,
                    is_cancelled: self.is_cancelled,
                    thread_count: if oracle.target_device.is_host_device {
                        self.thread_count
                    } else {
                        1
                    },
                    directory,
                    rejection_cache: Default::default(),
                }
                .run_to_fixpoint();
            }
            let program = accepted_programs.pop()?;
            report_progress(
                "confirming the result with `check` and the full timeout",
                &program,
            );
            match oracle.confirm_result(launcher, &program) {
                Ok((reproduction, check_summary)) => {
                    return Some((reproduction, Some(check_summary)));
                }
                Err(_) if (self.is_cancelled)() => {
                    let mut reproductions = reproductions.into_inner().ok()?;
                    let index = reproductions
                        .iter()
                        .rposition(|other| other.program == program);
                    return Some((
                        reproductions.swap_remove(index.unwrap_or(reproductions.len() - 1)),
                        None,
                    ));
                }
                Err(_) => oracle.backtrack_count += 1,
            }
        }
        shared_progress.into_inner().ok()?.failure_signature = None;
        None
    }
}
