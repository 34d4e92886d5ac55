//! Relates the loops of a listing to those of its source.

use std::collections::BTreeSet;

use super::hot_loop::ASSUMED_TRIP_COUNT;
use super::model::{ControlFlow, Instruction, Listing};
use super::source_index::{SourceIndex, SourceLoop};

/// Some instructions have the wrong line, if lines are approximate or code has been moved.
const MIN_CONTAINED_FRACTION: f64 = 0.9;

impl Listing {
    /// Gives each loop the line of its statement, which also improves the choice of the hot loop.
    pub(super) fn locate_loops(&mut self, source_index: &SourceIndex) {
        let own_instructions = self.group_instructions_by_loop();
        let mut statements = vec![None; self.loops.len()];
        // The branch that skips an inner loop has that loop's line, but belongs to the outer one.
        let mut inner_statements = vec![BTreeSet::new(); self.loops.len()];
        for loop_index in (0..self.loops.len()).rev() {
            let mut used_statements = inner_statements[loop_index].clone();
            let indices = &own_instructions[loop_index];
            let find_statement = |index: &usize| {
                let statement =
                    source_index.find_loop_by_header(self.instructions[*index].source_line);
                statement.filter(|statement| !used_statements.contains(statement))
            };
            let mut branches = indices
                .iter()
                .rev()
                .filter(|index| self.is_loop_branch(**index, loop_index));
            // The branch of a vectorized loop tests a mask, and has a line of the body.
            let statement = branches.find_map(find_statement).or_else(|| {
                let statement = indices.iter().rev().find_map(find_statement)?;
                (self.measure_containment(indices, &source_index.loops[statement])
                    >= MIN_CONTAINED_FRACTION)
                    .then_some(statement)
            });
            statements[loop_index] = statement;
            self.loops[loop_index].source_line =
                statement.map(|index| *source_index.loops[index].lines.start());
            used_statements.extend(statement);
            if let Some(parent_index) = self.loops[loop_index].parent_index {
                inner_statements[parent_index].extend(used_statements);
            }
        }

        // Barriers split a statement into several loops over work-items, which lack its line. A
        // statement without any loop has been unrolled.
        let rolled_statements = BTreeSet::from_iter(statements.iter().flatten().copied());
        let estimate_trip_count = |loop_index: usize| -> f64 {
            let enclosing_statements = self
                .iter_enclosing_loops(Some(loop_index as u32))
                .filter_map(|index| statements[index]);
            // The setup of an inner loop has that loop's line, but is not repeated by it.
            let outer_statements = rolled_statements.difference(&inner_statements[loop_index]);
            let containing_statements = outer_statements.copied().filter(|statement| {
                self.measure_containment(
                    &own_instructions[loop_index],
                    &source_index.loops[*statement],
                ) >= MIN_CONTAINED_FRACTION
            });
            let vector_factor =
                self.find_vectorization_factor(loop_index, &statements, source_index);
            let statements = BTreeSet::from_iter(enclosing_statements.chain(containing_statements));
            let max_counts = statements
                .into_iter()
                .map(|statement| source_index.loops[statement].max_trip_count);
            max_counts
                .map(|count| {
                    count.map_or(ASSUMED_TRIP_COUNT, |count| {
                        f64::from(count).clamp(1.0, ASSUMED_TRIP_COUNT)
                    })
                })
                .product::<f64>()
                / f64::from(vector_factor)
        };
        self.select_hot_loop(&Vec::from_iter(
            (0..self.loops.len()).map(estimate_trip_count),
        ));
    }

    /// The source iterations or work-items in one iteration of a loop. A vectorizer's loop has a
    /// scalar remainder loop beside it, which a loop on vector types lacks.
    fn find_vectorization_factor(
        &self,
        loop_index: usize,
        statements: &[Option<usize>],
        source_index: &SourceIndex,
    ) -> u32 {
        let (code_loop, statement) = (&self.loops[loop_index], statements[loop_index]);
        let has_limited_trip_count = match statement {
            // An unknown trip count may be any multiple of the width.
            Some(index) => source_index.loops[index].max_trip_count.is_some(),
            // Outermost loops over work-items may belong to different barrier regions.
            None => code_loop.parent_index.is_some(),
        };
        let has_remainder_loop =
            self.loops
                .iter()
                .zip(statements)
                .any(|(other, other_statement)| {
                    other.is_innermost
                        && (
                            other.parent_index,
                            other.summary.lane_count,
                            *other_statement,
                        ) == (code_loop.parent_index, Some(1), statement)
                });
        match code_loop.summary.lane_count {
            Some(lane_count) if has_limited_trip_count && has_remainder_loop => lane_count,
            _ => 1,
        }
    }

    /// Of the instructions at `indices` that have a line, the fraction that belong to `statement`.
    fn measure_containment(&self, indices: &[usize], statement: &SourceLoop) -> f64 {
        let instructions = indices.iter().map(|index| &self.instructions[*index]);
        let located = instructions.filter(|instruction| instruction.source_line.is_some());
        let is_contained = |instruction: &&Instruction| {
            [instruction.source_line, instruction.call_site]
                .iter()
                .flatten()
                .any(|line| statement.lines.contains(line))
        };
        located.clone().filter(is_contained).count() as f64 / located.count().max(1) as f64
    }

    /// Whether the instruction at `index` can leave the loop or jump backwards in it.
    fn is_loop_branch(&self, index: usize, loop_index: usize) -> bool {
        let is_outside = |index: usize| {
            let innermost = self
                .instructions
                .get(index)
                .and_then(|instruction| instruction.loop_index);
            !self
                .iter_enclosing_loops(innermost)
                .any(|enclosing| enclosing == loop_index)
        };
        match self.instructions[index].control_flow {
            ControlFlow::Jump(target) => target as usize <= index,
            ControlFlow::ConditionalJump(target) => {
                target as usize <= index || is_outside(target as usize) || is_outside(index + 1)
            }
            _ => false,
        }
    }
}
