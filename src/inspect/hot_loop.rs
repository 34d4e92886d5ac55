//! Estimates, without trip counts, which loop of a kernel takes the most time.

use std::collections::HashMap;

use super::model::{Instruction, InstructionClass, Listing, MemorySpace, SourceLine};

/// The assumed trip count of a source's loop, and of all the loops over work-items together.
pub const ASSUMED_TRIP_COUNT: f64 = 16.0;
/// Breaks ties in favour of the deeper loop.
const DEPTH_FACTOR: f64 = 2.0;

/// The line of an instruction, and that of its call site.
type InlinedLine = (Option<SourceLine>, Option<SourceLine>);

struct LoopRanking<'a> {
    listing: &'a Listing,
    own_instructions: &'a [Vec<usize>],
    has_lines: bool,
    entry_instruction_count: usize,
}

/// `own_instructions` is from `Listing::group_instructions_by_loop`, and `trip_counts` as for
/// `Listing::select_hot_loop`. Returns `None` if the code outside the loops takes the most time.
pub fn find_hot_loop(
    listing: &Listing,
    own_instructions: &[Vec<usize>],
    trip_counts: &[f64],
) -> Option<usize> {
    let ranking = LoopRanking {
        listing,
        own_instructions,
        has_lines: listing.has_source_lines(),
        entry_instruction_count: listing.count_entry_instructions(),
    };
    let mut candidates = ranking.list_candidates();
    ranking.remove_narrower_versions(&mut candidates);
    let times = candidates.into_iter().map(|index| {
        (
            index,
            ranking.estimate_time(index) * trip_counts.get(index).unwrap_or(&1.0),
        )
    });
    let (index, time) = times.max_by(|a, b| a.1.total_cmp(&b.1))?;
    (time >= ranking.sum_costs(listing.loops.len())).then_some(index)
}

impl LoopRanking<'_> {
    fn iter_own_instructions(&self, loop_index: usize) -> impl Iterator<Item = &Instruction> {
        self.own_instructions[loop_index]
            .iter()
            .map(|index| &self.listing.instructions[*index])
    }

    fn is_in_callee(&self, loop_index: usize) -> bool {
        self.listing.loops[loop_index].instruction_range.start >= self.entry_instruction_count
    }

    fn list_candidates(&self) -> Vec<usize> {
        let loops = &self.listing.loops;
        let mut is_candidate = Vec::from_iter((0..loops.len()).map(|index| match self.has_lines {
            true => !self.is_built_in_loop(index),
            false => !self.is_in_callee(index),
        }));
        // Of the nested loops over work-items, the outer ones only compute addresses.
        for (index, code_loop) in loops.iter().enumerate() {
            if let Some(parent_index) = code_loop.parent_index
                && is_candidate[index]
                && code_loop.source_line.is_none()
                && loops[parent_index].source_line.is_none()
            {
                is_candidate[parent_index] = false;
            }
        }
        (0..loops.len())
            .filter(|index| is_candidate[*index])
            .collect()
    }

    /// A vectorizer also emits narrower versions of a loop, for the last iterations and for aliased
    /// pointers.
    fn remove_narrower_versions(&self, candidates: &mut Vec<usize>) {
        let loops = &self.listing.loops;
        let get_lane_count = |index: usize| loops[index].summary.lane_count.unwrap_or(1);
        let list_data_lines = |index: usize| {
            let instructions = self
                .iter_own_instructions(index)
                .filter(is_data_instruction);
            let lines =
                instructions.map(|instruction| (instruction.source_line, instruction.call_site));
            Vec::from_iter(lines.filter(|(line, _)| line.is_some() || !self.has_lines))
        };
        // The second map has only innermost loops: an outer loop's vector code may share a line
        // with a scalar loop in it.
        let mut max_lanes_by_line = [(); 2].map(|()| HashMap::<InlinedLine, u32>::new());
        for &index in candidates
            .iter()
            .filter(|index| get_lane_count(**index) > 1)
        {
            for line in list_data_lines(index) {
                for map in &mut max_lanes_by_line[..=loops[index].is_innermost.into()] {
                    let max_lanes = map.entry(line).or_default();
                    *max_lanes = get_lane_count(index).max(*max_lanes);
                }
            }
        }
        let max_lane_count = candidates.iter().map(|index| get_lane_count(*index)).max();
        candidates.retain(|&index| {
            let (lines, lane_count) = (list_data_lines(index), get_lane_count(index));
            let map = &max_lanes_by_line[usize::from(loops[index].is_innermost)];
            let wider_count = lines
                .iter()
                .filter(|line| map.get(line) > Some(&lane_count))
                .count();
            wider_count * 2 < lines.len()
                || (lines.is_empty() && Some(lane_count) == max_lane_count)
        });
    }

    fn sum_costs(&self, loop_index: usize) -> f64 {
        let get_cost =
            |instruction: &Instruction| instruction.estimate_cost(self.listing.instruction_set);
        self.iter_own_instructions(loop_index)
            .map(get_cost)
            .map(f64::from)
            .sum()
    }

    /// For one iteration of each of the source's loops around it.
    fn estimate_time(&self, loop_index: usize) -> f64 {
        let loops = &self.listing.loops;
        let is_per_work_item = self.listing.instruction_set.is_cpu()
            && self.is_in_callee(loop_index)
            || self
                .listing
                .iter_enclosing_loops(Some(loop_index as u32))
                .any(|index| loops[index].source_line.is_none());
        let work_item_count = if is_per_work_item {
            ASSUMED_TRIP_COUNT
        } else {
            1.0
        };
        self.sum_costs(loop_index)
            * work_item_count
            * DEPTH_FACTOR.powi(loops[loop_index].depth as i32)
    }

    /// Such a loop, as in the argument reduction of `sin`, is usually a slow path. It has at most
    /// the line of the call, and stores no result.
    fn is_built_in_loop(&self, loop_index: usize) -> bool {
        use InstructionClass::{Atomic, Gather, Store};
        let stores_result = self.iter_own_instructions(loop_index).any(|instruction| {
            matches!(instruction.class, Store | Gather | Atomic)
                && match instruction.memory_space {
                    Some(MemorySpace::Global | MemorySpace::Local) => true,
                    // A CPU driver keeps each work-item's variables there across barriers.
                    Some(MemorySpace::Private) => self.listing.instruction_set.is_cpu(),
                    _ => false,
                }
        });
        let mut lines = self
            .iter_own_instructions(loop_index)
            .filter_map(|instruction| instruction.source_line);
        match lines.next() {
            _ if self.listing.loops[loop_index].source_line.is_some() => false,
            None => self.is_in_callee(loop_index) || !stores_result,
            Some(first_line) => {
                !stores_result
                    && lines.all(|line| line == first_line)
                    && !self.is_macro_loop(loop_index)
            }
        }
    }

    /// A loop in a macro also has one line. A slow path has no floating-point arithmetic on loaded
    /// values.
    fn is_macro_loop(&self, loop_index: usize) -> bool {
        let has = |is_match: fn(&Instruction) -> bool| {
            self.iter_own_instructions(loop_index).any(is_match)
        };
        has(|instruction| instruction.class == InstructionClass::Float)
            && has(|instruction| {
                matches!(
                    instruction.memory_space,
                    Some(MemorySpace::Global | MemorySpace::Local)
                )
            })
    }
}

/// Excludes the arithmetic of counters and addresses.
fn is_data_instruction(instruction: &&Instruction) -> bool {
    matches!(
        instruction.class,
        InstructionClass::Float | InstructionClass::Divide
    ) || instruction.memory_space == Some(MemorySpace::Global)
}
