//! Copies source lines from code that has line tables to the code that runs.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use similar::DiffOp;
use similar::algorithms::{Capture, myers};

use super::model::{Instruction, InstructionClass, Listing, MemorySpace};

/// For each pass over one kernel. After it, the rest of a diff is approximate.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);
/// The shortest run of equal instructions that each pass accepts. A later pass finds the blocks
/// that the compiler has moved.
const MIN_RUN_LENGTHS: [usize; 3] = [3, 4, 4];

impl Listing {
    /// Copies the lines of the same code built with line tables. Returns whether both have the same
    /// instructions.
    pub fn copy_source_lines(&mut self, annotated: &Self) -> bool {
        let is_same_code = (self
            .instructions
            .iter()
            .map(|instruction| &instruction.text))
        .eq(annotated
            .instructions
            .iter()
            .map(|instruction| &instruction.text));
        let origins = match is_same_code {
            true => (0..self.instructions.len()).map(Some).collect(),
            false => Matcher::match_listings(self, annotated),
        };
        for (instruction, origin) in self.instructions.iter_mut().zip(origins) {
            let origin = origin.map(|index| &annotated.instructions[index]);
            instruction.source_line = origin.and_then(|origin| origin.source_line);
            instruction.call_site = origin.and_then(|origin| origin.call_site);
        }
        is_same_code
    }
}

/// Each array has the value for the code that runs, then that for the annotated code.
struct Matcher<'a> {
    listings: [&'a Listing; 2],
    keys: [Vec<u64>; 2],
    /// For each instruction, the index of its counterpart in the other listing.
    counterparts: [Vec<Option<usize>>; 2],
}

impl<'a> Matcher<'a> {
    /// Returns for each instruction the index of one in `annotated` that has its line.
    fn match_listings(listing: &'a Listing, annotated: &'a Listing) -> Vec<Option<usize>> {
        let listings = [listing, annotated];
        let mut matcher = Self {
            listings,
            keys: listings.map(|listing| {
                listing
                    .instructions
                    .iter()
                    .map(hash_without_registers)
                    .collect()
            }),
            counterparts: listings.map(|listing| vec![None; listing.instructions.len()]),
        };
        for min_length in MIN_RUN_LENGTHS {
            matcher.match_runs(min_length);
        }
        matcher.match_within_loops();
        matcher.match_unique_operations();
        let [origins, _] = matcher.counterparts;
        origins
    }

    fn add_pair(&mut self, index: usize, annotated_index: usize) {
        self.counterparts[0][index] = Some(annotated_index);
        self.counterparts[1][annotated_index] = Some(index);
    }

    /// Padding needs no counterpart.
    fn is_unmatched(&self, side: usize, index: usize) -> bool {
        self.counterparts[side][index].is_none()
            && self.listings[side].instructions[index].class != InstructionClass::Other
    }

    fn match_runs(&mut self, min_length: usize) {
        let indices = [0, 1].map(|side| {
            Vec::from_iter(
                (0..self.keys[side].len()).filter(|index| self.is_unmatched(side, *index)),
            )
        });
        let [keys, annotated_keys] = [0, 1]
            .map(|side| Vec::from_iter(indices[side].iter().map(|index| self.keys[side][*index])));
        let mut capture = Capture::new();
        let deadline = Some(Instant::now() + DIFF_TIMEOUT);
        let Ok(()) = myers::diff_deadline(
            &mut capture,
            &keys,
            0..keys.len(),
            &annotated_keys,
            0..annotated_keys.len(),
            deadline,
        );
        for operation in capture.into_ops() {
            if let DiffOp::Equal {
                old_index,
                new_index,
                len,
            } = operation
                && len >= min_length
            {
                for offset in 0..len {
                    self.add_pair(
                        indices[0][old_index + offset],
                        indices[1][new_index + offset],
                    );
                }
            }
        }
    }

    /// Scheduling reorders a loop's instructions. Within a pair of loops that have mostly the same
    /// ones, equal instructions are matched in order.
    fn match_within_loops(&mut self) {
        let groups = self.listings.map(Listing::group_instructions_by_loop);
        let histograms = [0, 1].map(|side| {
            Vec::from_iter(groups[side].iter().map(|indices| {
                let mut counts = HashMap::<u64, usize>::new();
                indices
                    .iter()
                    .for_each(|index| *counts.entry(self.keys[side][*index]).or_default() += 1);
                counts
            }))
        });
        for (indices, histogram) in groups[0].iter().zip(&histograms[0]) {
            if !indices.iter().any(|index| self.is_unmatched(0, *index)) {
                continue;
            }
            let scores = groups[1].iter().zip(&histograms[1]).filter_map(
                |(other_indices, other_histogram)| {
                    let min_count = indices.len().max(other_indices.len()).div_ceil(2);
                    let count_common = || {
                        histogram
                            .iter()
                            .map(|(key, count)| {
                                other_histogram
                                    .get(key)
                                    .map_or(0, |other| *count.min(other))
                            })
                            .sum::<usize>()
                    };
                    let common_count = (indices.len().min(other_indices.len()) >= min_count)
                        .then(count_common)
                        .filter(|count| *count >= min_count)?;
                    // Of equal loops, this prefers the one that the runs have matched.
                    let origins = indices
                        .iter()
                        .filter_map(|index| self.counterparts[0][*index]);
                    let matched_count = origins
                        .filter(|origin| other_indices.binary_search(origin).is_ok())
                        .count();
                    Some((common_count + matched_count, other_indices))
                },
            );
            let Some((_, other_indices)) = scores.max_by_key(|(score, _)| *score) else {
                continue;
            };
            let mut unused_by_key = HashMap::<u64, Vec<usize>>::new();
            for &index in other_indices
                .iter()
                .rev()
                .filter(|index| self.is_unmatched(1, **index))
            {
                unused_by_key
                    .entry(self.keys[1][index])
                    .or_default()
                    .push(index);
            }
            for &index in indices {
                if self.is_unmatched(0, index)
                    && let Some(origin) = unused_by_key
                        .get_mut(&self.keys[0][index])
                        .and_then(Vec::pop)
                {
                    self.add_pair(index, origin);
                }
            }
        }
    }

    /// An operation that occurs on one line only needs no position. Moves and counters are too
    /// common for that.
    fn match_unique_operations(&mut self) {
        let [instructions, annotated] = self.listings.map(|listing| &listing.instructions);
        let get_operation = |instruction: &'a Instruction| {
            use InstructionClass::{Atomic, Call, Divide, Float, Gather, Store};
            let is_distinctive = matches!(
                instruction.class,
                Float | Divide | Gather | Atomic | Call | Store
            ) && instruction.memory_space != Some(MemorySpace::Spill);
            is_distinctive.then(|| (instruction.mnemonic(), &instruction.operation))
        };
        let get_lines = |index: usize| (annotated[index].source_line, annotated[index].call_site);
        let mut unique_origins = HashMap::new();
        for (index, instruction) in annotated.iter().enumerate() {
            if let Some(operation) = instruction.source_line.and(get_operation(instruction)) {
                let origin = unique_origins.entry(operation).or_insert(Some(index));
                origin.take_if(|first| get_lines(*first) != get_lines(index));
            }
        }
        for (origin, instruction) in self.counterparts[0].iter_mut().zip(instructions) {
            *origin = origin.or_else(|| *unique_origins.get(&get_operation(instruction)?)?);
        }
    }
}

/// Hashes the mnemonic, the width and the numbers, which register allocation leaves unchanged.
fn hash_without_registers(instruction: &Instruction) -> u64 {
    let hash_token =
        |hash, token: &str| xxhash_rust::xxh3::xxh3_64_with_seed(token.as_bytes(), hash);
    let seed = u64::from(instruction.vector_bits) << 8 | instruction.class as u64;
    let has_stable_numbers = instruction
        .memory_space
        .is_none_or(|space| space == MemorySpace::Global);
    let tokens = instruction
        .text
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let numbers = tokens
        .filter(|token| has_stable_numbers && token.starts_with(|c: char| c.is_ascii_digit()));
    numbers.fold(hash_token(seed, instruction.mnemonic()), hash_token)
}
