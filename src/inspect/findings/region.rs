//! The instructions that findings are drawn from: the hot loop, or a kernel without one.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::inspect::model::{CodeLoop, Evidence, Inspection, Instruction, Listing, SourceLine};
use crate::inspect::report::{describe_loop, format_source_line};

pub struct HotRegion<'a> {
    pub listing: &'a Listing,
    pub inspection: &'a Inspection,
    pub code_loop: Option<&'a CodeLoop>,
    /// Excludes nested loops.
    instruction_indices: Vec<usize>,
    total_cost: u32,
}

/// Some of a region's instructions.
pub struct Selection {
    pub instruction_count: usize,
    pub cost: u32,
    /// Of the region's estimated cost.
    pub cost_fraction: f64,
    pub evidence: Evidence,
}

impl<'a> HotRegion<'a> {
    pub fn new(
        listing: &'a Listing,
        loop_index: Option<usize>,
        inspection: &'a Inspection,
    ) -> Self {
        let code_loop = loop_index.map(|index| &listing.loops[index]);
        let range = code_loop.map_or(0..listing.count_entry_instructions(), |code_loop| {
            code_loop.instruction_range.clone()
        });
        let is_member = |index: &usize| {
            listing.instructions[*index]
                .loop_index
                .map(|index| index as usize)
                == loop_index
        };
        let mut region = Self {
            listing,
            inspection,
            code_loop,
            instruction_indices: range.filter(is_member).collect(),
            total_cost: 0,
        };
        region.total_cost = region
            .iter_instructions()
            .map(|instruction| instruction.estimate_cost(listing.instruction_set))
            .sum();
        region
    }

    pub fn iter_instructions(&self) -> impl Iterator<Item = &'a Instruction> {
        self.instruction_indices
            .iter()
            .map(|index| &self.listing.instructions[*index])
    }

    pub fn instruction_count(&self) -> usize {
        self.instruction_indices.len()
    }

    pub fn is_cpu(&self) -> bool {
        self.listing.instruction_set.is_cpu()
    }

    /// Returns `None` unless the selected instructions have `min_cost_fraction` of the cost.
    pub fn select(
        &self,
        min_cost_fraction: f64,
        is_selected: &dyn Fn(&Instruction) -> bool,
    ) -> Option<Selection> {
        let mut ranges: Vec<Range<usize>> = Vec::new();
        let mut costs_by_line = BTreeMap::<SourceLine, u32>::new();
        let mut cost = 0;
        for (&index, instruction) in self
            .instruction_indices
            .iter()
            .zip(self.iter_instructions())
        {
            if !is_selected(instruction) {
                continue;
            }
            match ranges.last_mut() {
                Some(range) if range.end == index => range.end += 1,
                _ => ranges.push(index..index + 1),
            }
            let instruction_cost = instruction.estimate_cost(self.listing.instruction_set);
            cost += instruction_cost;
            if let Some(line) = instruction.source_line {
                *costs_by_line.entry(line).or_default() += instruction_cost;
            }
        }
        let mut source_lines = Vec::from_iter(costs_by_line.keys().copied());
        source_lines.sort_by_key(|line| std::cmp::Reverse(costs_by_line[line]));
        let cost_fraction = f64::from(cost) / f64::from(self.total_cost.max(1));
        (cost > 0 && cost_fraction >= min_cost_fraction).then(|| Selection {
            instruction_count: ranges.iter().map(Range::len).sum(),
            cost,
            cost_fraction,
            evidence: Evidence {
                instruction_ranges: ranges,
                source_lines,
            },
        })
    }

    /// Such as "the inner loop at line 12".
    pub fn describe(&self) -> String {
        match self.code_loop {
            Some(code_loop) if code_loop.source_line.is_some() => {
                format!("the {}", describe_loop(code_loop, self.inspection))
            }
            Some(_) => "the hot loop".into(),
            None => "the kernel".into(),
        }
    }

    /// [`Self::describe`] at the start of a sentence.
    pub fn describe_capitalized(&self) -> String {
        self.describe().replacen('t', "T", 1)
    }

    /// Such as " at line 12", for the costliest line. Empty if there is none, or it is the loop's.
    pub fn format_location(&self, selection: &Selection) -> String {
        let loop_line = self.code_loop.and_then(|code_loop| code_loop.source_line);
        let line = selection
            .evidence
            .source_lines
            .first()
            .filter(|line| Some(**line) != loop_line);
        line.map_or_default(|line| format!(" at {}", format_source_line(*line, self.inspection)))
    }
}
