//! Lays out a flame graph, and formats folded stacks.

use std::fmt::Write;

use super::{FunctionId, StackProfile};
use crate::text;

/// The samples that share a path of calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlameBlock<'a> {
    /// From the outermost function to this block's.
    pub call_path: &'a [FunctionId],
    /// The number of samples to its left.
    pub sample_offset: u32,
    pub sample_count: u32,
}

impl StackProfile {
    /// Returns one row for each depth, of the stacks that start with `prefix`.
    pub fn list_flame_rows(&self, prefix: &[FunctionId]) -> Vec<Vec<FlameBlock<'_>>> {
        let mut rows: Vec<Vec<FlameBlock>> = Vec::new();
        let mut start = 0;
        let mut previous: &[FunctionId] = &[];
        // The stacks are sorted, so those that share a path are adjacent.
        for (stack, &sample_count) in &self.sample_counts_by_stack {
            if !stack.starts_with(prefix) {
                continue;
            }
            let shared_depth = stack
                .iter()
                .zip(previous)
                .take_while(|(a, b)| a == b)
                .count();
            rows.resize_with(rows.len().max(stack.len()), Vec::new);
            for (depth, row) in rows.iter_mut().enumerate().take(stack.len()) {
                match row.last_mut() {
                    Some(block) if depth < shared_depth => block.sample_count += sample_count,
                    _ => row.push(FlameBlock {
                        call_path: &stack[..=depth],
                        sample_offset: start,
                        sample_count,
                    }),
                }
            }
            start += sample_count;
            previous = stack;
        }
        rows
    }

    /// The format of `flamegraph.pl` and speedscope: `outer;inner count` on each line.
    pub fn format_folded_stacks(&self, root_name: Option<&str>) -> String {
        let mut output = String::new();
        for (stack, sample_count) in &self.sample_counts_by_stack {
            let names = stack.iter().map(|&id| self.get_function(id).name.as_str());
            let names: Vec<String> = (root_name.into_iter().chain(names))
                .map(|name| text::escape_controls(name).replace(';', ":"))
                .collect();
            let _ = writeln!(output, "{} {sample_count}", names.join(";"));
        }
        output
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::make_stack_profile;

    #[test]
    fn merges_shared_callers_and_folds_recursion() {
        let profile = make_stack_profile(&[("main a a a b", 3), ("main c;\n", 1), ("main a", 2)]);
        assert_eq!(
            profile.format_folded_stacks(Some("k.cl")),
            "k.cl;main;a 2\nk.cl;main;a;b 3\nk.cl;main;c:\\n 1\n"
        );
        let list_spans = |prefix: &[u32]| -> Vec<Vec<(u32, u32)>> {
            let rows = profile.list_flame_rows(prefix).into_iter();
            rows.map(|row| {
                row.iter()
                    .map(|block| (block.sample_offset, block.sample_count))
                    .collect()
            })
            .collect()
        };
        assert_eq!(
            list_spans(&[]),
            [vec![(0, 6)], vec![(0, 5), (5, 1)], vec![(2, 3)]]
        );
        assert_eq!(list_spans(&[0, 3]), [[(0, 1)], [(0, 1)]]);
    }
}
