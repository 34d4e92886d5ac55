//! Finds the loops of a listing in its control flow graph, in near-linear time.

use super::model::{CodeLoop, CodeSummary, ControlFlow, Instruction, InstructionClass, Label};

const UNVISITED: usize = usize::MAX;

struct ControlFlowGraph {
    /// The first instruction of each basic block, then the instruction count.
    block_starts: Vec<usize>,
    successors: Vec<Vec<usize>>,
    predecessors: Vec<Vec<usize>>,
    entry_blocks: Vec<usize>,
}

impl ControlFlowGraph {
    fn new(instructions: &[Instruction], labels: &[Label]) -> Self {
        let function_labels = labels.iter().filter(|label| label.is_function);
        let mut entries = Vec::from_iter(function_labels.map(|label| label.instruction_index));
        entries.push(0);
        let mut block_starts = [&entries[..], &[instructions.len()]].concat();
        for (index, instruction) in instructions.iter().enumerate() {
            match instruction.control_flow {
                ControlFlow::Next => {}
                ControlFlow::Jump(target) | ControlFlow::ConditionalJump(target) => {
                    block_starts.extend([target as usize, index + 1])
                }
                ControlFlow::IndirectJump | ControlFlow::Return => block_starts.push(index + 1),
            }
        }
        block_starts.retain(|start| *start <= instructions.len());
        block_starts.sort_unstable();
        block_starts.dedup();
        let block_count = block_starts.len() - 1;
        let find_block = |index: &usize| block_starts[..block_count].binary_search(index).ok();
        let mut entry_blocks = Vec::from_iter(entries.iter().filter_map(find_block));
        entry_blocks.sort_unstable();
        let mut edges = Vec::new();
        for (block, &end) in block_starts[1..].iter().enumerate() {
            let targets = match instructions[end - 1].control_flow {
                ControlFlow::Next => [Some(end), None],
                ControlFlow::Jump(target) => [Some(target as usize), None],
                ControlFlow::ConditionalJump(target) => [Some(end), Some(target as usize)],
                ControlFlow::IndirectJump | ControlFlow::Return => [None, None],
            };
            edges.extend(
                targets
                    .iter()
                    .flatten()
                    .filter_map(find_block)
                    .map(|target| (block, target)),
            );
        }
        let mut graph = Self {
            block_starts,
            successors: vec![Vec::new(); block_count],
            predecessors: vec![Vec::new(); block_count],
            entry_blocks,
        };
        for (source, target) in edges {
            graph.add_edge(source, target);
        }
        graph.connect_jump_tables(instructions);
        graph
    }

    fn add_edge(&mut self, source: usize, target: usize) {
        self.successors[source].push(target);
        self.predecessors[target].push(source);
    }

    /// A block without predecessors, other than padding, is taken for a case of the nearest
    /// indirect jump in its function.
    fn connect_jump_tables(&mut self, instructions: &[Instruction]) {
        let mut latest_jump = None;
        let mut pending_cases = Vec::new();
        for block in 0..self.successors.len() {
            let code = &instructions[self.block_starts[block]..self.block_starts[block + 1]];
            let is_padding = || {
                code.iter()
                    .all(|instruction| instruction.class == InstructionClass::Other)
            };
            if self.entry_blocks.binary_search(&block).is_ok() {
                latest_jump = None;
                pending_cases.clear();
            } else if self.predecessors[block].is_empty() && !is_padding() {
                pending_cases.push(block);
            }
            if code[code.len() - 1].control_flow == ControlFlow::IndirectJump {
                latest_jump = Some(block);
            }
            if let Some(jump) = latest_jump {
                pending_cases
                    .drain(..)
                    .for_each(|case| self.add_edge(jump, case));
            }
        }
    }

    /// Returns the reachable blocks in preorder, and for each block the range of its descendants in
    /// that order.
    fn search_depth_first(&self) -> (Vec<usize>, Vec<std::ops::Range<usize>>) {
        let mut preorder = Vec::new();
        let mut descendants = vec![UNVISITED..UNVISITED; self.successors.len()];
        let mut stack = Vec::from_iter(self.entry_blocks.iter().rev().map(|block| (*block, false)));
        while let Some((block, is_finished)) = stack.pop() {
            if is_finished {
                descendants[block].end = preorder.len();
            } else if descendants[block].start == UNVISITED {
                descendants[block].start = preorder.len();
                preorder.push(block);
                stack.push((block, true));
                stack.extend(
                    self.successors[block]
                        .iter()
                        .rev()
                        .map(|next| (*next, false)),
                );
            }
        }
        (preorder, descendants)
    }

    /// Havlak's algorithm, which treats one entry of an irreducible loop as its header. Returns the
    /// innermost loop of each block and the parent of each loop. A parent follows its children.
    fn find_loop_forest(&self) -> (Vec<Option<usize>>, Vec<Option<usize>>) {
        let (preorder, descendants) = self.search_depth_first();
        let mut block_loops = vec![None; self.successors.len()];
        let mut parents = Vec::new();
        // A union-find forest, whose roots are the headers of the outermost loops so far.
        let mut representatives = Vec::from_iter(0..self.successors.len());
        for &header in preorder.iter().rev() {
            let list_inner_predecessors = |block: usize| {
                let is_descendant =
                    |block: &usize| descendants[header].contains(&descendants[*block].start);
                self.predecessors[block]
                    .iter()
                    .copied()
                    .filter(is_descendant)
            };
            let mut pending = Vec::from_iter(list_inner_predecessors(header));
            if pending.is_empty() {
                continue;
            }
            let loop_index = Some(parents.len());
            parents.push(None);
            block_loops[header] = loop_index;
            while let Some(mut block) = pending.pop() {
                while representatives[block] != block {
                    representatives[block] = representatives[representatives[block]];
                    block = representatives[block];
                }
                if block != header {
                    representatives[block] = header;
                    match block_loops[block] {
                        Some(inner_loop) => parents[inner_loop] = loop_index,
                        None => block_loops[block] = loop_index,
                    }
                    pending.extend(list_inner_predecessors(block));
                }
            }
        }
        (block_loops, parents)
    }
}

/// Returns the loops without their lines and summaries, and sets each instruction's `loop_index`.
pub fn find_loops(instructions: &mut [Instruction], labels: &[Label]) -> Vec<CodeLoop> {
    let graph = ControlFlowGraph::new(instructions, labels);
    let (block_loops, parents) = graph.find_loop_forest();
    let list_loop_blocks = || {
        let blocks = graph.block_starts.array_windows().zip(&block_loops);
        blocks.filter_map(|([start, end], loop_index)| Some((*start..*end, (*loop_index)?)))
    };
    let mut bounds = vec![(usize::MAX, 0); parents.len()];
    let extend_bounds = |bounds: &mut (usize, usize), (start, end)| {
        *bounds = (bounds.0.min(start), bounds.1.max(end))
    };
    for (block, loop_index) in list_loop_blocks() {
        extend_bounds(&mut bounds[loop_index], (block.start, block.end));
    }
    for (index, parent) in parents.iter().enumerate() {
        if let Some(parent) = parent {
            let child_bounds = bounds[index];
            extend_bounds(&mut bounds[*parent], child_bounds);
        }
    }
    let mut order = Vec::from_iter(0..parents.len());
    order.sort_by_key(|index| (bounds[*index].0, std::cmp::Reverse(*index)));
    let mut sorted_indices = vec![0; order.len()];
    let mut loops: Vec<CodeLoop> = Vec::new();
    for index in order {
        sorted_indices[index] = loops.len();
        let parent_index = parents[index].map(|parent| sorted_indices[parent]);
        let parent_depth = parent_index.map_or(0, |parent| {
            loops[parent].is_innermost = false;
            loops[parent].depth
        });
        loops.push(CodeLoop {
            instruction_range: bounds[index].0..bounds[index].1,
            parent_index,
            depth: parent_depth + 1,
            is_innermost: true,
            source_line: None,
            summary: CodeSummary::default(),
        });
    }
    for (block, loop_index) in list_loop_blocks() {
        for instruction in &mut instructions[block] {
            instruction.loop_index = Some(sorted_indices[loop_index] as u32);
        }
    }
    loops
}
