//! Finds the parts of a source that a reduction pass can delete.

use std::collections::HashMap;
use std::ops::Range;

use crate::build::lexer::{self, TokenKind, list_identifiers};
use crate::build::outline::{OutlineNode, SourceOutline};

/// Byte ranges with their replacements. A deletion is applied atomically.
pub type Deletion = Vec<(Range<usize>, &'static str)>;

pub fn is_conditional_directive(token: &str) -> bool {
    lexer::get_conditional_depth_change(token) != 0
        || (token.starts_with('#') && lexer::split_directive(token).0.starts_with("el"))
}

/// Returns the name that an item defines, or `None` if the item is a root: a kernel, an enum or a
/// directive other than `#define`.
fn find_defined_name<'a>(outline: &SourceOutline<'a>, node: &OutlineNode) -> Option<&'a str> {
    let first_token = outline.token_text(node.token_range.start);
    if first_token.starts_with('#') {
        return match lexer::split_directive(first_token) {
            ("define", operands) => list_identifiers(operands).next(),
            _ => None,
        };
    }
    let is_enum = outline
        .list_unnested_tokens(node.token_range.clone())
        .any(|index| outline.token_text(index) == "enum");
    if outline.is_kernel(node) || is_enum {
        return None;
    }
    let name_index = match outline.find_parameter_list(node) {
        Some(open_index) => open_index - 1,
        None => outline
            .list_unnested_tokens(node.token_range.clone())
            .take_while(|index| outline.token_text(*index) != "=")
            .filter(|index| outline.is_token_kind(*index, TokenKind::Name))
            .filter(|index| outline.token_text(*index) != "__attribute__")
            .last()?,
    };
    Some(outline.token_text(name_index))
}

/// Finds every comment, and every item that is unreachable from the roots.
pub fn find_dead_code(outline: &SourceOutline) -> Deletion {
    let mut unreached: HashMap<&str, Vec<&OutlineNode>> = HashMap::new();
    let mut pending = Vec::new();
    for node in outline.nodes.iter().filter(|node| node.nesting_depth == 0) {
        match find_defined_name(outline, node) {
            Some(name) => unreached.entry(name).or_default().push(node),
            None => pending.push(node),
        }
    }
    while let Some(node) = pending.pop() {
        let names = node
            .token_range
            .clone()
            .flat_map(|index| list_identifiers(outline.token_text(index)));
        pending.extend(names.filter_map(|name| unreached.remove(name)).flatten());
    }
    let mut items: Vec<Range<usize>> = unreached
        .into_values()
        .flatten()
        .map(|node| outline.byte_range(node.token_range.clone()))
        .collect();
    items.sort_by_key(|item| item.start);
    let is_outside_items = |comment: &&Range<usize>| {
        items[..items.partition_point(|item| item.start < comment.start)]
            .last()
            .is_none_or(|item| item.end <= comment.start)
    };
    let comments = outline.comment_ranges.iter().filter(is_outside_items);
    items
        .iter()
        .map(|item| (item.clone(), ""))
        .chain(comments.map(|comment| (comment.clone(), " ")))
        .collect()
}

/// Finds the deletions that replace a control statement with a body, or that remove an `else`.
pub fn find_block_unwrappings(outline: &SourceOutline, node: &OutlineNode) -> Vec<Deletion> {
    let Range { start, end } = node.token_range;
    let delete_tokens = |tokens| (outline.byte_range(tokens), "");
    let mut deletions = Vec::new();
    for block in node.block_ranges.iter().filter(|block| block.len() >= 2) {
        deletions.push(vec![
            delete_tokens(start..block.start + 1),
            delete_tokens(block.end - 1..end),
        ]);
    }
    if deletions.is_empty()
        && matches!(outline.token_text(start), "if" | "for" | "while")
        && outline.token_text(start + 1) == "("
    {
        deletions.push(vec![delete_tokens(start..outline.skip_brackets(start + 1))]);
    }
    for index in outline.list_unnested_tokens(start..end) {
        if outline.token_text(index) == "else" {
            deletions.push(vec![delete_tokens(index..end)]);
        }
    }
    deletions
}

/// For each `#if`, finds the deletions of all of its branches and of all except one.
pub fn find_conditional_branches(outline: &SourceOutline) -> Vec<Deletion> {
    // For each open conditional, the byte ranges of its directives so far.
    let mut stack: Vec<Vec<Range<usize>>> = Vec::new();
    let mut deletions = Vec::new();
    for index in (0..).take_while(|index| !outline.token_text(*index).is_empty()) {
        let token = outline.token_text(index);
        if !is_conditional_directive(token) {
            continue;
        }
        let depth_change = lexer::get_conditional_depth_change(token);
        if depth_change > 0 {
            stack.push(Vec::new());
        }
        if let Some(directives) = stack.last_mut() {
            directives.push(outline.byte_range(index..index + 1));
        }
        if depth_change < 0
            && let Some(directives) = stack.pop()
        {
            let start = directives[0].start;
            let end = directives[directives.len() - 1].end;
            deletions.push(vec![(start..end, "")]);
            for pair in directives.windows(2) {
                deletions.push(vec![(start..pair[0].end, ""), (pair[1].start..end, "")]);
            }
        }
    }
    deletions
}

/// Finds an assigned expression to replace with 0, which can make its operands dead code.
pub fn find_assigned_value(outline: &SourceOutline, node: &OutlineNode) -> Option<Deletion> {
    let end = node.token_range.end - 1;
    let equals_index = outline
        .list_unnested_tokens(node.token_range.clone())
        .find(|index| outline.token_text(*index) == "=")?;
    let start = equals_index + 1;
    let is_simplifiable =
        start + 1 < end || (start < end && outline.is_token_kind(start, TokenKind::Name));
    (is_simplifiable && node.block_ranges.is_empty() && outline.token_text(end) == ";")
        .then(|| vec![(outline.byte_range(start..end), "0")])
}

/// Finds each parameter that the kernel's body does not use, with an adjacent comma. Also
/// returns its index.
pub fn find_unused_parameters(
    outline: &SourceOutline,
    node: &OutlineNode,
) -> Vec<(usize, Deletion)> {
    let delimiters = outline.list_parameter_delimiters(node);
    let (Some(&open_index), Some(&close_index)) = (delimiters.first(), delimiters.last()) else {
        return Vec::new();
    };
    let is_unused = |(_, pair): &(usize, &[usize])| {
        pair[0] + 1 < pair[1]
            && (close_index..node.token_range.end)
                .all(|index| outline.token_text(index) != outline.token_text(pair[1] - 1))
    };
    let get_token_range = |pair: &[usize]| {
        if pair[0] == open_index {
            open_index + 1..(pair[1] + 1).min(close_index)
        } else {
            pair[0]..pair[1]
        }
    };
    delimiters
        .windows(2)
        .enumerate()
        .filter(is_unused)
        .map(|(index, pair)| (index, vec![(outline.byte_range(get_token_range(pair)), "")]))
        .collect()
}
