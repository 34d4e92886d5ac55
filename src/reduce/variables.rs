//! Finds the deletions that follow a function's data flow: of variables and of calls.

use std::collections::HashMap;
use std::ops::Range;

use indexmap::IndexMap;

use super::deletions::Deletion;
use super::expressions::find_postfix_end;
use crate::build::lexer::{TokenKind, list_identifiers};
use crate::build::outline::{OutlineNode, SourceOutline};

/// A statement that starts with one of these and a name is not a declaration.
const STATEMENT_KEYWORDS: [&str; 6] = ["return", "else", "goto", "case", "do", "typedef"];

/// One variable of a local declaration.
struct Declarator {
    name_index: usize,
    /// The tokens that remove it from its declaration.
    token_range: Range<usize>,
}

/// Lists the function definitions.
pub fn list_functions<'a>(outline: &'a SourceOutline) -> impl Iterator<Item = &'a OutlineNode> {
    outline.nodes.iter().filter(|node| {
        node.nesting_depth == 0
            && outline.token_text(node.token_range.end - 1) == "}"
            && !node.block_ranges.is_empty()
            && outline.find_parameter_list(node).is_some()
    })
}

/// Lists the statements in function bodies, which excludes the members of a global struct.
pub fn list_statements<'a>(outline: &'a SourceOutline) -> impl Iterator<Item = &'a OutlineNode> {
    let bodies: Vec<&Range<usize>> = list_functions(outline)
        .map(|node| &node.token_range)
        .collect();
    outline.nodes.iter().filter(move |node| {
        let index = bodies.partition_point(|body| body.end <= node.token_range.start);
        node.nesting_depth > 0
            && bodies
                .get(index)
                .is_some_and(|body| body.contains(&node.token_range.start))
    })
}

pub fn is_declaration(outline: &SourceOutline, node: &OutlineNode) -> bool {
    !list_declarators(outline, node).is_empty()
}

/// Empty unless `node` declares variables.
fn list_declarators(outline: &SourceOutline, node: &OutlineNode) -> Vec<Declarator> {
    let Range { start, end } = node.token_range;
    let is_name = |index| outline.is_token_kind(index, TokenKind::Name);
    let find_name = |first: usize| {
        let stop =
            (first..end).find(|&index| !is_name(index) && outline.token_text(index) != "*")?;
        let is_declarator_end = matches!(outline.token_text(stop), "=" | "[" | "," | ";");
        (stop > first && is_declarator_end && is_name(stop - 1)).then(|| stop - 1)
    };
    let Some(first_name) = find_name(start).filter(|index| *index > start) else {
        return Vec::new();
    };
    if !is_name(start) || STATEMENT_KEYWORDS.contains(&outline.token_text(start)) {
        return Vec::new();
    }
    let delimiters: Vec<usize> = outline
        .list_unnested_tokens(start..end)
        .filter(|index| matches!(outline.token_text(*index), "," | ";"))
        .collect();
    let first_tokens = match delimiters[..] {
        [] => return Vec::new(),
        [_] => start..end,
        [comma, ..] => {
            let type_end = (start..first_name).rfind(|index| outline.token_text(*index) != "*");
            type_end.unwrap_or(start) + 1..comma + 1
        }
    };
    let first = Declarator {
        name_index: first_name,
        token_range: first_tokens,
    };
    let others = delimiters.array_windows().filter_map(|&[comma, next]| {
        Some(Declarator {
            name_index: find_name(comma + 1)?,
            token_range: comma..next,
        })
    });
    std::iter::once(first).chain(others).collect()
}

/// Lists the tokens that mention a variable, up to the end of its block.
fn list_variable_uses(outline: &SourceOutline, name_index: usize) -> impl Iterator<Item = usize> {
    let name = outline.token_text(name_index);
    let mut depth = 0;
    let is_in_scope = move |index: &usize| {
        match outline.token_text(*index) {
            "{" => depth += 1,
            "}" => depth -= 1,
            "" => return false,
            _ => {}
        }
        depth >= 0
    };
    (name_index + 1..)
        .take_while(is_in_scope)
        .filter(move |&index| {
            outline.token_text(index) == name && outline.token_text(index - 1) != "."
        })
}

/// Finds the local variables that neither their scope nor any macro mentions.
pub fn find_unused_variables(outline: &SourceOutline) -> Vec<Deletion> {
    let tokens = (0..).map(|index| outline.token_text(index));
    let macro_names: Vec<&str> = tokens
        .take_while(|token| !token.is_empty())
        .filter(|token| token.starts_with('#'))
        .flat_map(list_identifiers)
        .collect();
    list_statements(outline)
        .flat_map(|node| list_declarators(outline, node))
        .filter(|declarator| {
            list_variable_uses(outline, declarator.name_index)
                .next()
                .is_none()
                && !macro_names.contains(&outline.token_text(declarator.name_index))
        })
        .map(|declarator| vec![(outline.byte_range(declarator.token_range), "")])
        .collect()
}

/// Replaces the operand at `index` with 0, or removes the statement that starts with it.
fn delete_operand(
    outline: &SourceOutline,
    statement_ends: &HashMap<usize, usize>,
    index: usize,
) -> (Range<usize>, &'static str) {
    match statement_ends.get(&index) {
        Some(end) => (outline.byte_range(index..*end), ""),
        None => (
            outline.byte_range(index..find_postfix_end(outline, index + 1)),
            "0",
        ),
    }
}

fn map_statement_ends(outline: &SourceOutline) -> HashMap<usize, usize> {
    list_statements(outline)
        .map(|node| (node.token_range.start, node.token_range.end))
        .collect()
}

/// For each local variable, finds the deletion of its assignments that also replaces its other
/// uses with 0. The spans may nest.
pub fn find_variable_uses(outline: &SourceOutline) -> Vec<Deletion> {
    let statement_ends = map_statement_ends(outline);
    let mut declarators: Vec<Declarator> = list_statements(outline)
        .flat_map(|node| list_declarators(outline, node))
        .collect();
    declarators.sort_by_key(|declarator| declarator.name_index);
    let delete_uses = |declarator: &Declarator| -> Deletion {
        list_variable_uses(outline, declarator.name_index)
            .map(|index| delete_operand(outline, &statement_ends, index))
            .collect()
    };
    let deletions = declarators.iter().map(delete_uses);
    deletions.filter(|deletion| !deletion.is_empty()).collect()
}

/// For each function of the source, finds the deletion of all its calls. The spans may nest.
pub fn find_function_calls(outline: &SourceOutline) -> Vec<Deletion> {
    let statement_ends = map_statement_ends(outline);
    let mut calls: IndexMap<&str, Deletion> = list_functions(outline)
        .filter_map(|node| outline.find_parameter_list(node))
        .map(|open_index| (outline.token_text(open_index - 1), Vec::new()))
        .collect();
    for index in
        list_functions(outline).flat_map(|node| node.block_ranges.iter().cloned().flatten())
    {
        if outline.token_text(index + 1) == "("
            && let Some(deletion) = calls.get_mut(outline.token_text(index))
        {
            deletion.push(delete_operand(outline, &statement_ends, index));
        }
    }
    let deletions = calls.into_values();
    deletions.filter(|deletion| !deletion.is_empty()).collect()
}
