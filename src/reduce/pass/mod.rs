//! Reduction passes: each lists one kind of deletion, and applies a subset of them.

use std::collections::BTreeMap;
use std::ops::Range;

use indexmap::IndexMap;

use super::deletions::{self, Deletion, is_conditional_directive};
use super::{expressions, variables};
use crate::build::outline::{OutlineNode, SourceOutline};

/// The number of deletions that differ only in digits from which they count as a repetition.
const MIN_REPETITION_COUNT: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// Removes kernels, and the code that then becomes unreachable.
    Kernels,
    DeadCode,
    Comments,
    /// Removes nodes at this depth: 0 for functions and declarations, higher for statements.
    Nodes(usize),
    /// Replaces an `if` or a loop with its body.
    Blocks,
    Conditionals,
    Values,
    Parameters,
    /// Removes the statements at this depth that declare nothing.
    Statements(usize),
    /// Replaces every call of a function with 0.
    Calls,
    /// Removes a variable's assignments, and replaces its other uses with 0.
    Variables,
    UnusedVariables,
    ZeroTerms,
    /// Replaces an operation with one of its operands.
    Operands,
    Integers,
}

impl Pass {
    /// Lists the passes for `text`, from coarse to fine.
    pub fn list_passes(text: &str) -> Vec<Self> {
        let statements = (1..=find_max_depth(text)).map(Self::Nodes);
        let final_passes = [
            Self::DeadCode,
            Self::Conditionals,
            Self::Nodes(0),
            Self::Comments,
            Self::Blocks,
            Self::Values,
            Self::Parameters,
        ];
        [Self::Kernels, Self::DeadCode]
            .into_iter()
            .chain(statements)
            .chain(final_passes)
            .collect()
    }

    /// Lists the passes for a source that must stay valid at run time. The first ones keep it
    /// compiling, so that large chunks succeed.
    pub fn list_launch_passes(text: &str) -> Vec<Self> {
        let depths = 1..=find_max_depth(text);
        let mut passes = vec![Self::Calls];
        passes.extend(depths.clone().map(Self::Statements));
        passes.extend([
            Self::Variables,
            Self::ZeroTerms,
            Self::Integers,
            Self::Conditionals,
            Self::Blocks,
            Self::Operands,
            Self::Values,
            Self::UnusedVariables,
        ]);
        passes.extend(depths.chain([0]).map(Self::Nodes));
        passes.push(Self::Comments);
        passes
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Kernels => "removing kernels",
            Self::DeadCode => "removing unused code",
            Self::Comments => "removing comments",
            Self::Nodes(0) => "removing functions and declarations",
            Self::Nodes(_) | Self::Statements(_) => "removing statements",
            Self::Calls => "removing calls",
            Self::Variables | Self::UnusedVariables => "removing variables",
            Self::ZeroTerms | Self::Operands => "simplifying expressions",
            Self::Integers => "shrinking constants",
            Self::Blocks => "unwrapping blocks",
            Self::Conditionals => "removing conditionals",
            Self::Values => "simplifying values",
            Self::Parameters => "removing parameters",
        }
    }

    /// With `merge_repetitions`, deletions that differ only in digits become one. A compiler whose
    /// time explodes on repeated code only gets faster as copies are removed, and a short timeout
    /// cannot distinguish that from a hang.
    pub fn list_deletions(self, text: &str, merge_repetitions: bool) -> Vec<Deletion> {
        let outline = SourceOutline::parse(text);
        let delete_node =
            |node: &OutlineNode| vec![(outline.byte_range(node.token_range.clone()), "")];
        let nodes = outline.nodes.iter();
        let kernels = nodes.clone().filter(|node| outline.is_kernel(node));
        let deletions: Vec<Deletion> = match self {
            Self::Kernels => return kernels.map(delete_node).collect(),
            Self::DeadCode => {
                let dead_code = deletions::find_dead_code(&outline);
                return if dead_code.is_empty() {
                    Vec::new()
                } else {
                    vec![dead_code]
                };
            }
            Self::Comments => {
                let comments = outline.comment_ranges.iter();
                return comments.map(|span| vec![(span.clone(), " ")]).collect();
            }
            Self::Nodes(depth) => nodes
                .filter(|node| node.nesting_depth == depth)
                .filter(|node| {
                    !is_conditional_directive(outline.token_text(node.token_range.start))
                })
                .map(delete_node)
                .collect(),
            Self::Blocks => nodes
                .filter(|node| node.nesting_depth > 0)
                .flat_map(|node| deletions::find_block_unwrappings(&outline, node))
                .collect(),
            Self::Conditionals => deletions::find_conditional_branches(&outline),
            Self::Values => nodes
                .filter_map(|node| deletions::find_assigned_value(&outline, node))
                .collect(),
            Self::Parameters => kernels
                .flat_map(|node| deletions::find_unused_parameters(&outline, node))
                .map(|(_, deletion)| deletion)
                .collect(),
            Self::Statements(depth) => variables::list_statements(&outline)
                .filter(|node| {
                    node.nesting_depth == depth && !variables::is_declaration(&outline, node)
                })
                .filter(|node| {
                    !is_conditional_directive(outline.token_text(node.token_range.start))
                })
                .map(delete_node)
                .collect(),
            Self::Calls => variables::find_function_calls(&outline),
            Self::Variables => variables::find_variable_uses(&outline),
            Self::UnusedVariables => variables::find_unused_variables(&outline),
            Self::ZeroTerms => expressions::find_zero_terms(&outline),
            Self::Operands => expressions::find_operands(&outline),
            Self::Integers => expressions::find_large_integers(&outline),
        };
        if merge_repetitions {
            merge_repeated_deletions(text, deletions)
        } else {
            deletions
        }
    }

    pub fn apply_deletions(self, text: &str, deletions: &[Deletion]) -> String {
        if matches!(self, Self::Calls | Self::Variables) {
            // An outer span starts first, and so replaces those that it contains.
            let mut spans: Vec<Deletion> = deletions
                .iter()
                .flatten()
                .map(|span| vec![span.clone()])
                .collect();
            spans.sort_by_key(|span| span[0].0.start);
            return replace_spans(text, &spans);
        }
        let reduced = replace_spans(text, deletions);
        if self == Self::Kernels {
            let dead_code = deletions::find_dead_code(&SourceOutline::parse(&reduced));
            replace_spans(&reduced, &[dead_code])
        } else {
            reduced
        }
    }
}

fn find_max_depth(text: &str) -> usize {
    let outline = SourceOutline::parse(text);
    outline
        .nodes
        .iter()
        .map(|node| node.nesting_depth)
        .max()
        .unwrap_or(0)
}

/// Removes comments, unused variables and unreachable items, until none is left.
pub fn remove_unused_code(text: &str) -> String {
    let mut text = text.to_owned();
    while let Some((pass, deletions)) = [Pass::DeadCode, Pass::UnusedVariables]
        .into_iter()
        .map(|pass| (pass, pass.list_deletions(&text, false)))
        .find(|(_, deletions)| !deletions.is_empty())
    {
        text = pass.apply_deletions(&text, &deletions);
    }
    text
}

/// Skips a deletion that overlaps an earlier one, and removes lines that become blank.
fn replace_spans(text: &str, deletions: &[Deletion]) -> String {
    // The end and the replacement of each span, keyed by its start.
    let mut edits: BTreeMap<usize, (usize, &str)> = BTreeMap::new();
    for deletion in deletions {
        let is_disjoint = |span: &Range<usize>| {
            edits
                .range(..span.end)
                .next_back()
                .is_none_or(|(_, (end, _))| *end <= span.start)
        };
        if deletion.iter().all(|(span, _)| is_disjoint(span)) {
            for (span, replacement) in deletion {
                edits.insert(span.start, (span.end, *replacement));
            }
        }
    }
    // A source never contains a NUL, so it can mark the position of each edit.
    let mut marked_text = String::with_capacity(text.len());
    let mut offset = 0;
    for (start, (end, replacement)) in edits {
        marked_text.extend([&text[offset..start], replacement, "\0"]);
        offset = end;
    }
    marked_text += &text[offset..];

    let mut lines: Vec<String> = Vec::new();
    for marked_line in marked_text.lines() {
        let line = remove_edit_markers(marked_line);
        let is_removable = marked_line.contains('\0') || lines.last().is_none_or(String::is_empty);
        if !line.trim().is_empty() || !is_removable {
            lines.push(line.trim_end().into());
        }
    }
    lines.join("\n").trim_end().to_owned() + "\n"
}

/// Also removes the whitespace after a marker where it is redundant.
fn remove_edit_markers(marked_line: &str) -> String {
    let mut segments = marked_line.split('\0');
    let mut line = segments.next().unwrap_or_default().to_owned();
    for segment in segments {
        if line.is_empty() || line.ends_with([' ', '\t', '(']) {
            line += segment.trim_start();
        } else {
            line += segment;
        }
    }
    line
}

fn merge_repeated_deletions(text: &str, deletions: Vec<Deletion>) -> Vec<Deletion> {
    let mut groups: IndexMap<String, Vec<Deletion>> = IndexMap::new();
    for deletion in deletions {
        let normalized_text = deletion
            .iter()
            .flat_map(|(span, _)| text[span.clone()].chars())
            .filter(|c| !c.is_ascii_digit() && !c.is_whitespace())
            .collect();
        groups.entry(normalized_text).or_default().push(deletion);
    }
    let is_disjoint = |group: &[Deletion]| {
        let mut spans: Vec<&Range<usize>> = group.iter().flatten().map(|(span, _)| span).collect();
        spans.sort_by_key(|span| span.start);
        spans.windows(2).all(|pair| pair[0].end <= pair[1].start)
    };
    let mut merged = Vec::new();
    for group in groups.into_values() {
        if group.len() >= MIN_REPETITION_COUNT && is_disjoint(&group) {
            merged.push(group.concat());
        } else {
            merged.extend(group);
        }
    }
    merged.sort_by_key(|deletion| deletion.first().map(|(span, _)| span.start));
    merged
}

#[cfg(test)]
mod tests;
