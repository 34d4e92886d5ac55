//! Compares the machine code of one kernel from two drivers, two saves or two configurations.
//!
//! The sources are aligned line by line, and then each line's instructions by their mnemonics.
//! Every pair has the baseline first.

mod alignment;
pub mod json;
pub mod report;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::model::{Finding, Inspection, Instruction, KernelCode, SourceLine};
use super::report::list_summary_rows;
use super::source_rows::{SourceRow, SourceRows};
use crate::build::Source;
use alignment::{IndexPair, align_sequences, align_sources};

/// After this long, what remains of a kernel is aligned approximately.
const ALIGNMENT_TIMEOUT: Duration = Duration::from_millis(200);

pub struct DiffSide {
    pub label: String,
    pub inspection: Arc<Inspection>,
    pub source_rows: SourceRows,
}

pub struct ProgramDiff {
    pub sides: [DiffSide; 2],
    /// Indices into each side's `source_rows`.
    line_pairs: Vec<IndexPair>,
}

impl DiffSide {
    pub fn new(label: &str, source: &Source, inspection: &Arc<Inspection>) -> Self {
        Self {
            label: label.into(),
            source_rows: SourceRows::new(source, inspection),
            inspection: inspection.clone(),
        }
    }
}

impl ProgramDiff {
    pub fn new(sides: [DiffSide; 2]) -> Arc<Self> {
        let line_pairs = align_sources(&sides, Instant::now() + ALIGNMENT_TIMEOUT);
        Arc::new(Self { sides, line_pairs })
    }

    /// The kernels of either side, in order of name.
    pub fn list_kernel_names(&self) -> Vec<&str> {
        let kernels = self.sides.iter().flat_map(|side| &side.inspection.kernels);
        Vec::from_iter(BTreeSet::from_iter(
            kernels.map(|kernel| kernel.name.as_str()),
        ))
    }
}

/// The instructions of one source line on each side.
pub struct LineGroup {
    /// Indices into each side's source rows. Both are `None` for the code without a line.
    row_indices: IndexPair,
    /// Indices into each side's instructions.
    instruction_pairs: Vec<IndexPair>,
    is_source_changed: bool,
    /// Whether an instruction was added, removed or replaced by one with another mnemonic.
    is_code_changed: bool,
}

impl LineGroup {
    pub fn is_changed(&self) -> bool {
        self.is_source_changed || self.is_code_changed
    }

    fn count_instructions(&self, side_index: usize) -> usize {
        let pairs = self.instruction_pairs.iter();
        pairs.filter(|pair| pair[side_index].is_some()).count()
    }
}

pub struct KernelDiff {
    pub program: Arc<ProgramDiff>,
    pub kernel_name: String,
    pub findings: [Vec<Finding>; 2],
    /// Each label with its value on each side.
    summary_rows: Vec<(&'static str, [Option<String>; 2])>,
    /// The lines that have code, and the edited lines that directly precede those.
    pub groups: Vec<LineGroup>,
    kernel_indices: IndexPair,
}

impl KernelDiff {
    /// `list_findings` receives the index of a side and its kernel.
    pub fn new(
        program: &Arc<ProgramDiff>,
        kernel_name: &str,
        list_findings: &dyn Fn(usize, &KernelCode) -> Vec<Finding>,
    ) -> Self {
        let find_index = |side: &DiffSide| {
            (side.inspection.kernels.iter()).position(|kernel| kernel.name == kernel_name)
        };
        let mut diff = Self {
            program: program.clone(),
            kernel_name: kernel_name.into(),
            findings: Default::default(),
            summary_rows: Vec::new(),
            groups: Vec::new(),
            kernel_indices: program.sides.each_ref().map(find_index),
        };
        diff.findings = [0, 1].map(|side_index| {
            (diff.get_kernel(side_index)).map_or_default(|kernel| list_findings(side_index, kernel))
        });
        diff.summary_rows = diff.merge_summaries();
        diff.groups = diff.group_instructions();
        diff
    }

    pub fn is_changed(&self) -> bool {
        self.groups.iter().any(LineGroup::is_changed)
    }

    /// Whether both sides have the same instructions with the same operands, in the same order.
    pub fn is_code_identical(&self) -> bool {
        let [baseline, current] = [0, 1].map(|side_index| {
            (self.get_instructions(side_index).iter()).map(|instruction| &instruction.text)
        });
        baseline.eq(current)
    }

    fn get_kernel(&self, side_index: usize) -> Option<&KernelCode> {
        let kernels = &self.program.sides[side_index].inspection.kernels;
        kernels.get(self.kernel_indices[side_index]?)
    }

    fn get_instructions(&self, side_index: usize) -> &[Instruction] {
        (self.get_kernel(side_index)).map_or(&[], |kernel| &kernel.listing.instructions)
    }

    fn get_instruction_pair(&self, pair: IndexPair) -> [Option<&Instruction>; 2] {
        [0, 1].map(|side_index| self.get_instructions(side_index).get(pair[side_index]?))
    }

    fn get_source_pair(&self, pair: IndexPair) -> [Option<&SourceRow>; 2] {
        let sides = &self.program.sides;
        [0, 1].map(|side_index| sides[side_index].source_rows.0.get(pair[side_index]?))
    }

    fn merge_summaries(&self) -> Vec<(&'static str, [Option<String>; 2])> {
        let mut merged: Vec<(&str, [Option<String>; 2])> = Vec::new();
        for (side_index, side) in self.program.sides.iter().enumerate() {
            let kernel = self.get_kernel(side_index);
            let mut next_index = 0;
            for (label, value) in
                kernel.map_or_default(|code| list_summary_rows(code, &side.inspection))
            {
                let offset = merged[next_index..].iter().position(|row| row.0 == label);
                if offset.is_none() {
                    merged.insert(next_index, (label, [None, None]));
                }
                next_index += offset.unwrap_or(0) + 1;
                merged[next_index - 1].1[side_index] = Some(value);
            }
        }
        merged
    }

    fn group_instructions(&self) -> Vec<LineGroup> {
        // Without the lines of one side, those of the other would leave nothing to align.
        let has_lines = [0, 1].into_iter().all(|side_index| {
            let instructions = self.get_instructions(side_index);
            instructions.is_empty() || instructions.iter().any(|code| code.source_line.is_some())
        });
        let mut indices_by_row = [0, 1].map(|side_index| {
            let rows = &self.program.sides[side_index].source_rows;
            let find_row =
                |line: Option<SourceLine>| rows.find_row_index(line.filter(|_| has_lines)?);
            let mut indices: HashMap<Option<usize>, Vec<usize>> = HashMap::new();
            for (index, instruction) in self.get_instructions(side_index).iter().enumerate() {
                (indices
                    .entry(find_row(instruction.source_line))
                    .or_default())
                .push(index);
            }
            indices
        });
        let deadline = Instant::now() + ALIGNMENT_TIMEOUT;
        let unlocated_indices =
            (indices_by_row.each_mut()).map(|indices| indices.remove(&None).unwrap_or_default());
        let mut groups = Vec::new();
        // Edited lines without code belong to this kernel only if its code follows them directly.
        let mut edited_groups = Vec::new();
        for &row_indices in &self.program.line_pairs {
            let indices = [0, 1].map(|side_index| {
                (indices_by_row[side_index].remove(&row_indices[side_index])).unwrap_or_default()
            });
            let group = self.create_group(row_indices, indices, deadline);
            if !group.instruction_pairs.is_empty() {
                groups.append(&mut edited_groups);
                groups.push(group);
            } else if group.is_source_changed {
                edited_groups.push(group);
            } else {
                edited_groups.clear();
            }
        }
        if unlocated_indices.iter().any(|indices| !indices.is_empty()) {
            groups.push(self.create_group([None, None], unlocated_indices, deadline));
        }
        groups
    }

    fn create_group(
        &self,
        row_indices: IndexPair,
        indices: [Vec<usize>; 2],
        deadline: Instant,
    ) -> LineGroup {
        let [baseline, current] = [0, 1].map(|side_index| {
            let instructions = self.get_instructions(side_index);
            let indices = indices[side_index].iter();
            Vec::from_iter(indices.map(|index| instructions[*index].mnemonic()))
        });
        let pairs = align_sequences(&baseline, &current, deadline).into_iter();
        let [old_text, new_text] =
            (self.get_source_pair(row_indices)).map(|row| Some(row?.text.trim()));
        LineGroup {
            row_indices,
            instruction_pairs: pairs
                .map(|pair| [0, 1].map(|side_index| Some(indices[side_index][pair[side_index]?])))
                .collect(),
            is_source_changed: old_text != new_text,
            is_code_changed: baseline != current,
        }
    }
}
