//! Applies source passes and launch edits to a program until no smaller candidate reproduces the
//! failure.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::arguments::remove_unused_arguments;
use super::oracle::CandidateRejection;
use super::shrink::{self, LaunchEdit, get_source_text, replace_source_text};
use crate::profile::KernelSequence;
use crate::reduce::chunks::{ChunkedEdits, compute_weighted_size, find_first_in_parallel};
use crate::reduce::deletions::Deletion;
use crate::reduce::pass::{Pass, remove_unused_code};
use crate::runtime::CancellationCheck;

pub type CandidateTest<'a> =
    &'a (dyn Fn(&KernelSequence, CancellationCheck) -> Result<(), CandidateRejection> + Sync);

pub struct LaunchSearch<'a> {
    /// The start, and then each accepted candidate.
    pub accepted_programs: &'a mut Vec<KernelSequence>,
    pub test_candidate: CandidateTest<'a>,
    /// Receives the stage and the smallest program so far.
    pub report_progress: &'a (dyn Fn(&'static str, &KernelSequence) + Sync),
    pub is_cancelled: CancellationCheck<'a>,
    pub thread_count: usize,
    /// For truncated data files.
    pub directory: &'a Path,
    pub rejection_cache: Mutex<RejectionCache>,
}

#[derive(Default)]
pub struct RejectionCache {
    by_program_hash: HashMap<u64, CandidateRejection>,
    /// The keys of the edits that gave a valid program without the failure. Such an edit costs a
    /// build on the target and rarely succeeds later, so it is not repeated.
    necessary_keys: HashSet<u64>,
}

/// A candidate, with the key of its edit if it has only one.
type KeyedCandidate = (KernelSequence, Option<u64>);

impl LaunchSearch<'_> {
    pub fn run_to_fixpoint(&mut self) {
        loop {
            let previous_count = self.accepted_programs.len();
            self.apply_candidate("removing kernels", shrink::remove_other_kernels);
            self.apply_candidate(Pass::DeadCode.description(), |program| {
                replace_source_text(program, &remove_unused_code(get_source_text(program)))
            });
            let is_cancelled = self.is_cancelled;
            StepRemoval(self).apply_in_chunks(usize::MAX, is_cancelled);
            for edit in LaunchEdit::COARSE_EDITS {
                self.apply_launch_edit(edit);
            }
            for pass in Pass::list_launch_passes(get_source_text(self.current_program())) {
                // The deletions of these passes are alternatives, so a chunk of them is invalid.
                let is_chunked = !matches!(pass, Pass::Blocks | Pass::Operands | Pass::Values);
                let max_chunk_size = if is_chunked { usize::MAX } else { 1 };
                SourcePass { search: self, pass }.apply_in_chunks(max_chunk_size, is_cancelled);
            }
            self.remove_parameters();
            for edit in LaunchEdit::list_edits(self.current_program()) {
                self.apply_launch_edit(edit);
            }
            if self.accepted_programs.len() == previous_count || is_cancelled() {
                return;
            }
        }
    }

    fn current_program(&self) -> &KernelSequence {
        &self.accepted_programs[self.accepted_programs.len() - 1]
    }

    fn lock_rejection_cache(&self) -> MutexGuard<'_, RejectionCache> {
        self.rejection_cache
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn apply_candidate(
        &mut self,
        stage_description: &'static str,
        edit: impl Fn(&KernelSequence) -> KernelSequence + Sync,
    ) {
        self.apply_first_interesting(stage_description, 1, |program, _| {
            let candidate = edit(program);
            is_text_smaller(&candidate, program).then_some((candidate, None))
        });
    }

    fn remove_parameters(&mut self) {
        loop {
            let candidates = shrink::list_parameter_removals(self.current_program());
            let create_candidate = |_: &_, index: usize| Some((candidates[index].clone(), None));
            let stage_description = Pass::Parameters.description();
            if self
                .apply_first_interesting(stage_description, candidates.len(), create_candidate)
                .is_none()
            {
                return;
            }
        }
    }

    /// Tries the edit at full strength, and halves the strength after each rejection.
    fn apply_launch_edit(&mut self, edit: LaunchEdit) {
        let directory = self.directory;
        let mut strength = edit.get_max_reduction_level(self.current_program());
        while strength > 0 {
            let create_candidate = |program: &KernelSequence, _| {
                let candidate = edit.apply_edit(program, strength, directory)?;
                let sizes: Vec<_> = candidate
                    .steps
                    .iter()
                    .map(|step| (&step.global_size, &step.local_size))
                    .collect();
                // The order of the arguments and the source may have changed since a rejection.
                let key = matches!(
                    edit,
                    LaunchEdit::ProblemSize | LaunchEdit::GroupCount | LaunchEdit::GroupSize(_)
                )
                .then(|| compute_hash((edit, sizes)));
                Some((candidate, key))
            };
            strength = match self.apply_first_interesting(edit.description(), 1, create_candidate) {
                Some(_) if matches!(edit, LaunchEdit::BuildFlag(_)) => 0,
                Some(_) => edit
                    .get_max_reduction_level(self.current_program())
                    .min(strength.div_ceil(2)),
                None => strength / 2,
            };
        }
    }

    /// Accepts the first interesting one of `candidate_count` candidates, and returns its index.
    fn apply_first_interesting(
        &mut self,
        stage_description: &'static str,
        candidate_count: usize,
        create_candidate: impl Fn(&KernelSequence, usize) -> Option<KeyedCandidate> + Sync,
    ) -> Option<usize> {
        let program = self.current_program();
        let test_index = |index, is_cancelled: CancellationCheck| {
            let (candidate, key) = create_candidate(program, index)?;
            if key.is_some_and(|key| self.lock_rejection_cache().necessary_keys.contains(&key)) {
                return None;
            }
            let hash = xxh3_64(&rmp_serde::to_vec(&candidate).ok()?);
            let cached_rejection = self
                .lock_rejection_cache()
                .by_program_hash
                .get(&hash)
                .copied();
            let result = cached_rejection.map_or_else(
                || {
                    (self.report_progress)(stage_description, program);
                    (self.test_candidate)(&candidate, is_cancelled)
                },
                Err,
            );
            let Err(rejection) = result else {
                return Some(candidate);
            };
            if !is_cancelled() {
                let mut rejections = self.lock_rejection_cache();
                rejections.by_program_hash.insert(hash, rejection);
                if rejection == CandidateRejection::NotReproduced {
                    rejections.necessary_keys.extend(key);
                }
            }
            None
        };
        let (index, candidate) = find_first_in_parallel(
            candidate_count,
            self.thread_count,
            self.is_cancelled,
            test_index,
        )?;
        (self.report_progress)(stage_description, &candidate);
        self.accepted_programs.push(candidate);
        Some(index)
    }
}

fn compute_hash(value: impl Hash) -> u64 {
    let mut hasher = Xxh3::new();
    value.hash(&mut hasher);
    hasher.digest()
}

fn is_text_smaller(candidate: &KernelSequence, program: &KernelSequence) -> bool {
    compute_weighted_size(get_source_text(candidate))
        < compute_weighted_size(get_source_text(program))
}

struct SourcePass<'s, 'a> {
    search: &'s mut LaunchSearch<'a>,
    pass: Pass,
}

impl ChunkedEdits for SourcePass<'_, '_> {
    /// With a key that survives edits of other lines.
    type Edit = (Deletion, u64);

    fn list_edits(&self) -> Vec<Self::Edit> {
        let text = get_source_text(self.search.current_program());
        let mut occurrence_counts: HashMap<u64, usize> = HashMap::new();
        let add_key = |deletion: Deletion| {
            let contexts = deletion.iter().map(|(span, replacement)| {
                let line_start = text[..span.start]
                    .rfind('\n')
                    .map_or(0, |offset| offset + 1);
                let line_end = text[span.end..]
                    .find('\n')
                    .map_or(text.len(), |offset| span.end + offset);
                let prefix = text[line_start..span.start].trim_start();
                (
                    prefix,
                    &text[span.clone()],
                    &text[span.end..line_end],
                    replacement,
                )
            });
            let hash = compute_hash(Vec::from_iter(contexts));
            let count = occurrence_counts.entry(hash).or_default();
            *count += 1;
            (deletion, compute_hash((hash, *count)))
        };
        let mut edits: Vec<_> = self
            .pass
            .list_deletions(text, false)
            .into_iter()
            .map(add_key)
            .collect();
        let rejections = self.search.lock_rejection_cache();
        edits.retain(|(_, key)| !rejections.necessary_keys.contains(key));
        edits
    }

    fn apply_first_interesting(&mut self, chunks: &[&[Self::Edit]]) -> Option<usize> {
        let pass = self.pass;
        let text = get_source_text(self.search.current_program());
        // Unused code that is still there is part of the failure.
        let removes_unused_code = remove_unused_code(text) == text;
        let create_candidate = |program: &KernelSequence, index: usize| {
            let (deletions, keys): (Vec<Deletion>, Vec<u64>) =
                chunks[index].iter().cloned().unzip();
            let mut text = pass.apply_deletions(get_source_text(program), &deletions);
            if removes_unused_code {
                text = remove_unused_code(&text);
            }
            let candidate = replace_source_text(program, &text);
            let key = (keys.len() == 1).then(|| keys[0]);
            is_text_smaller(&candidate, program).then_some((candidate, key))
        };
        self.search
            .apply_first_interesting(pass.description(), chunks.len(), create_candidate)
    }
}

struct StepRemoval<'s, 'a>(&'s mut LaunchSearch<'a>);

impl ChunkedEdits for StepRemoval<'_, '_> {
    type Edit = usize;

    fn list_edits(&self) -> Vec<usize> {
        (0..self.0.current_program().steps.len()).collect()
    }

    fn apply_first_interesting(&mut self, chunks: &[&[usize]]) -> Option<usize> {
        let create_candidate = |program: &KernelSequence, index: usize| {
            let mut candidate = program.clone();
            let first_step = chunks[index][0];
            candidate
                .steps
                .drain(first_step..first_step + chunks[index].len());
            (!candidate.steps.is_empty()).then(|| (remove_unused_arguments(candidate), None))
        };
        self.0
            .apply_first_interesting("removing steps", chunks.len(), create_candidate)
    }
}
