//! The rows of one kernel's code, and what each source line has of it.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::inspect::model::SourceLine;
use crate::inspect::source_rows::SourceRows;
use crate::inspect::{Inspection, KernelCode, Listing};

/// The headings of an instruction precede it. Each index is into the listing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CodeRowKind {
    Label(usize),
    Loop(usize),
    Instruction,
}

#[derive(Default)]
pub struct LineUsage {
    pub instruction_count: u32,
    /// The loop that the line starts, preferably the hot one.
    pub loop_index: Option<usize>,
}

pub struct KernelLayout {
    pub inspection: Arc<Inspection>,
    pub source_rows: Rc<SourceRows>,
    pub kernel_index: usize,
    pub is_intermediate: bool,
    /// Sorted, each with its instruction's index.
    pub code_rows: Vec<(usize, CodeRowKind)>,
    pub line_usages: HashMap<SourceLine, LineUsage>,
}

impl KernelLayout {
    pub fn get_kernel(&self) -> &KernelCode {
        &self.inspection.kernels[self.kernel_index]
    }

    pub fn get_listing(&self) -> &Listing {
        let kernel = self.get_kernel();
        match &kernel.intermediate_listing {
            Some(listing) if self.is_intermediate => listing,
            _ => &kernel.listing,
        }
    }

    pub fn build_rows(&mut self) {
        let listing = self.get_listing();
        let labels = listing.labels.iter().enumerate();
        let loops = listing.loops.iter().enumerate();
        let mut rows = Vec::from_iter(
            (0..listing.instructions.len())
                .map(|index| (index, CodeRowKind::Instruction))
                .chain(
                    labels
                        .map(|(index, label)| (label.instruction_index, CodeRowKind::Label(index))),
                )
                .chain(
                    loops.map(|(index, code)| {
                        (code.instruction_range.start, CodeRowKind::Loop(index))
                    }),
                ),
        );
        rows.retain(|(index, _)| *index < listing.instructions.len());
        rows.sort();
        let mut usages: HashMap<_, LineUsage> = HashMap::new();
        for (line, count) in listing.count_instructions_by_line() {
            usages.entry(line).or_default().instruction_count = count;
        }
        for index in (0..listing.loops.len()).chain(listing.hot_loop_index) {
            if let Some(line) = listing.loops[index].source_line {
                usages.entry(line).or_default().loop_index = Some(index);
            }
        }
        (self.code_rows, self.line_usages) = (rows, usages);
    }

    /// Such as "hot loop at line 12, 8 wide".
    pub fn describe_loop(&self, loop_index: usize) -> String {
        let listing = self.get_listing();
        let code_loop = &listing.loops[loop_index];
        let is_hot = listing.hot_loop_index == Some(loop_index);
        let prefix = if is_hot { "hot " } else { "" };
        let lanes = match code_loop.summary.lane_count {
            Some(1) => ", scalar".into(),
            lane_count => lane_count.map_or_default(|count| format!(", {count} wide")),
        };
        let name = crate::inspect::report::describe_loop(code_loop, &self.inspection);
        format!("{prefix}{name}{lanes}")
    }

    pub fn is_linked(&self, instruction_index: usize, line: SourceLine) -> bool {
        let instruction = &self.get_listing().instructions[instruction_index];
        [instruction.source_line, instruction.call_site].contains(&Some(line))
    }
}
