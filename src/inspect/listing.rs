//! Completes a reader's instructions with their loops and summaries.

use std::collections::BTreeMap;

use super::model::{
    CodeSummary, Instruction, InstructionClass, InstructionSet, Label, Listing, MemorySpace,
    SourceLine,
};
use super::{hot_loop, loops};

/// The scalar instructions that are allowed for each element of a vector load or store.
const ADDRESS_INSTRUCTION_COUNT: u32 = 4;

impl Listing {
    /// Finds the loops from each instruction's `control_flow`, and computes the summaries. A reader
    /// sets every field of an instruction but `loop_index`.
    pub fn new(
        instruction_set: InstructionSet,
        mut instructions: Vec<Instruction>,
        labels: Vec<Label>,
    ) -> Self {
        let mut listing = Self {
            instruction_set,
            loops: loops::find_loops(&mut instructions, &labels),
            instructions,
            labels,
            ..Self::default()
        };
        let mut summaries = vec![CodeSummary::default(); listing.loops.len()];
        for instruction in &listing.instructions {
            listing.summary.add_instruction(instruction);
            if let Some(loop_index) = instruction.loop_index {
                summaries[loop_index as usize].add_instruction(instruction);
            }
        }
        let own_instructions = listing.group_instructions_by_loop();
        for (index, code_loop) in listing.loops.iter_mut().enumerate().rev() {
            code_loop.summary = std::mem::take(&mut summaries[index]);
            if let Some(parent_index) = code_loop.parent_index {
                summaries[parent_index].add_counts(&code_loop.summary);
            }
            if instruction_set.is_cpu() {
                code_loop
                    .summary
                    .set_vector_width(&listing.instructions, &own_instructions[index]);
            }
        }
        listing.select_hot_loop(&[]);
        listing
    }

    /// The indices of each loop's own instructions, and last those of the kernel's own instructions
    /// outside any loop.
    pub(super) fn group_instructions_by_loop(&self) -> Vec<Vec<usize>> {
        let mut groups = vec![Vec::new(); self.loops.len() + 1];
        let entry_count = self.count_entry_instructions();
        for (index, instruction) in self.instructions.iter().enumerate() {
            match instruction.loop_index {
                Some(loop_index) => groups[loop_index as usize].push(index),
                None if index < entry_count => groups[self.loops.len()].push(index),
                None => {}
            }
        }
        groups
    }

    /// `trip_counts` has for each loop the product of the trip counts of the source's loops around
    /// it, or nothing if the source is unknown.
    pub(super) fn select_hot_loop(&mut self, trip_counts: &[f64]) {
        let own_instructions = self.group_instructions_by_loop();
        self.hot_loop_index = hot_loop::find_hot_loop(self, &own_instructions, trip_counts);
        if self.instruction_set.is_cpu() {
            let indices = &own_instructions[self.hot_loop_index.unwrap_or(self.loops.len())];
            self.summary.set_vector_width(&self.instructions, indices);
        }
    }

    /// The loop at `loop_index` and those around it, innermost first.
    pub fn iter_enclosing_loops(&self, loop_index: Option<u32>) -> impl Iterator<Item = usize> {
        std::iter::successors(loop_index.map(|index| index as usize), |index| {
            self.loops[*index].parent_index
        })
    }

    /// Inlined code counts both for its own line and for its call site.
    pub fn count_instructions_by_line(&self) -> BTreeMap<SourceLine, u32> {
        let mut counts = BTreeMap::new();
        for instruction in &self.instructions {
            for line in [instruction.source_line, instruction.call_site]
                .into_iter()
                .flatten()
            {
                *counts.entry(line).or_default() += 1;
            }
        }
        counts
    }
}

impl CodeSummary {
    fn add_instruction(&mut self, instruction: &Instruction) {
        self.instruction_count += 1;
        self.class_counts[instruction.class as usize] += 1;
        self.spill_access_count += u32::from(instruction.memory_space == Some(MemorySpace::Spill));
    }

    fn add_counts(&mut self, other: &Self) {
        self.instruction_count += other.instruction_count;
        self.spill_access_count += other.spill_access_count;
        for (count, other_count) in self.class_counts.iter_mut().zip(other.class_counts) {
            *count += other_count;
        }
    }

    /// Floating-point instructions decide by their count. Without them the others decide by their
    /// lanes, since every loop has scalar instructions for its counter and addresses.
    fn set_vector_width(&mut self, instructions: &[Instruction], indices: &[usize]) {
        use InstructionClass::{Divide, Float, Gather, Integer, Load, Store};
        // By lane count and width.
        let mut float_weights = BTreeMap::<(u32, u32), u32>::new();
        let mut other_weights = float_weights.clone();
        let mut vector_integer_count = 0;
        for instruction in indices.iter().map(|index| &instructions[*index]) {
            let lane_count = instruction.lane_count();
            let bits = instruction.vector_bits.max(instruction.element_bits.into());
            let key = (lane_count, u32::from(bits));
            match instruction.class {
                _ if bits == 0 => {}
                Load | Store if instruction.memory_space != Some(MemorySpace::Global) => {}
                Float | Divide => *float_weights.entry(key).or_default() += 1,
                Load | Store if lane_count > 1 => {
                    *other_weights.entry(key).or_default() += lane_count * ADDRESS_INSTRUCTION_COUNT
                }
                Integer | Load | Store | Gather => {
                    *other_weights.entry(key).or_default() += lane_count
                }
                _ => {}
            }
            vector_integer_count += u32::from(instruction.class == Integer && lane_count > 1);
        }
        let float_count: u32 = float_weights.values().sum();
        let weights = if float_count * 4 > vector_integer_count {
            float_weights
        } else {
            other_weights
        };
        let width = weights
            .into_iter()
            .max_by_key(|(_, weight)| *weight)
            .map(|(key, _)| key);
        (self.lane_count, self.vector_bits) = width.unzip();
    }
}
