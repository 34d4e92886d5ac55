//! Finds the parts of expressions that a reduction pass can delete.

use std::ops::Range;

use super::deletions::Deletion;
use super::variables::list_functions;
use crate::build::lexer::TokenKind;
use crate::build::outline::SourceOutline;
use crate::element::ElementType;

const KEYWORDS: [&str; 9] = [
    "return", "else", "do", "if", "for", "while", "switch", "case", "void",
];

/// A binary operator with the adjacent operands, regardless of precedence, as token ranges.
struct BinaryOperation {
    left_operand: Range<usize>,
    right_operand: Range<usize>,
}

fn list_body_tokens(outline: &SourceOutline) -> impl Iterator<Item = usize> {
    list_functions(outline).flat_map(|node| node.block_ranges.iter().cloned().flatten())
}

fn is_value_token(outline: &SourceOutline, index: usize) -> bool {
    let text = outline.token_text(index);
    outline.is_token_kind(index, TokenKind::Number)
        || (outline.is_token_kind(index, TokenKind::Name)
            && !KEYWORDS.contains(&text)
            && ElementType::parse(text).is_none())
}

/// Returns the index after the subscripts, calls and member accesses that start at `index`.
pub fn find_postfix_end(outline: &SourceOutline, mut index: usize) -> usize {
    loop {
        index = match [0, 1].map(|offset| outline.token_text(index + offset)) {
            ["(" | "[", _] => outline.skip_brackets(index),
            [".", _] if outline.is_token_kind(index + 1, TokenKind::Name) => index + 2,
            ["-", ">"] if outline.is_token_kind(index + 2, TokenKind::Name) => index + 3,
            _ => return index,
        };
    }
}

/// Returns the index after the unary expression at `index`, if there is one.
fn find_operand_end(outline: &SourceOutline, mut index: usize) -> Option<usize> {
    loop {
        index = match outline.token_text(index) {
            "-" | "~" | "!" | "*" | "&" => index + 1,
            "(" => {
                let end = outline.skip_brackets(index);
                let is_cast = ElementType::parse(outline.token_text(end - 2)).is_some();
                if !is_cast {
                    return Some(find_postfix_end(outline, end));
                }
                end
            }
            _ => {
                return is_value_token(outline, index)
                    .then(|| find_postfix_end(outline, index + 1));
            }
        };
    }
}

fn find_binary_operation(outline: &SourceOutline, start: usize) -> Option<BinaryOperation> {
    let previous = start.checked_sub(1)?;
    let is_continuation = is_value_token(outline, previous)
        || matches!(
            outline.token_text(previous),
            "." | ")" | "]" | "if" | "for" | "while" | "switch"
        );
    if is_continuation || !(is_value_token(outline, start) || outline.token_text(start) == "(") {
        return None;
    }
    let left_end = find_operand_end(outline, start)?;
    let right_start = match [0, 1].map(|offset| outline.token_text(left_end + offset)) {
        ["<", "<"] | [">", ">"] | ["&", "&"] | ["|", "|"] => left_end + 2,
        ["-", "-"] => return None,
        ["+" | "-" | "*" | "/" | "%" | "&" | "|" | "^", _] => left_end + 1,
        _ => return None,
    };
    Some(BinaryOperation {
        left_operand: start..left_end,
        right_operand: right_start..find_operand_end(outline, right_start)?,
    })
}

/// Replaces the tokens of `outer` with those of `inner`, which it contains.
fn create_outer_deletion(
    outline: &SourceOutline,
    outer: Range<usize>,
    inner: Range<usize>,
) -> Deletion {
    let outer = outline.byte_range(outer);
    let inner = outline.byte_range(inner);
    [outer.start..inner.start, inner.end..outer.end]
        .into_iter()
        .filter(|span| !span.is_empty())
        .map(|span| (span, ""))
        .collect()
}

/// Finds the terms that are 0, which other passes leave behind.
pub fn find_zero_terms(outline: &SourceOutline) -> Vec<Deletion> {
    let is_zero =
        |tokens: &Range<usize>| tokens.len() == 1 && outline.token_text(tokens.start) == "0";
    let delete_zero = |BinaryOperation {
                           left_operand: left,
                           right_operand: right,
                       }| {
        let operator = outline.token_text(left.end);
        let tokens = left.start..right.end;
        if !matches!(operator, "+" | "-" | "^" | "|") {
            None
        } else if is_zero(&right) {
            Some(create_outer_deletion(outline, tokens, left))
        } else {
            (is_zero(&left) && operator != "-")
                .then(|| create_outer_deletion(outline, tokens, right))
        }
    };
    list_body_tokens(outline)
        .filter_map(|index| find_binary_operation(outline, index))
        .filter_map(delete_zero)
        .collect()
}

/// Finds the deletions that replace an operation, a conditional or a call with one operand.
pub fn find_operands(outline: &SourceOutline) -> Vec<Deletion> {
    let mut deletions = Vec::new();
    for index in list_body_tokens(outline) {
        let (tokens, operands) = match outline.token_text(index) {
            "?" => find_conditional_branches(outline, index).unwrap_or_default(),
            _ => find_call_arguments(outline, index).unwrap_or_default(),
        };
        for operand in operands.into_iter().filter(|operand| !operand.is_empty()) {
            deletions.push(create_outer_deletion(outline, tokens.clone(), operand));
        }
        if let Some(BinaryOperation {
            left_operand: left,
            right_operand: right,
        }) = find_binary_operation(outline, index)
        {
            let tokens = left.start..right.end;
            deletions.extend(
                [right, left].map(|kept| create_outer_deletion(outline, tokens.clone(), kept)),
            );
        }
    }
    deletions
}

/// An expression's tokens, and those of the operands that can replace it.
type ExpressionAlternatives = (Range<usize>, Vec<Range<usize>>);

/// Also finds redundant parentheses. A work-item function's argument is not its value.
fn find_call_arguments(outline: &SourceOutline, start: usize) -> Option<ExpressionAlternatives> {
    let previous = start.checked_sub(1)?;
    let is_statement = matches!(outline.token_text(previous), ";" | "{" | "}" | ")");
    if outline.token_text(start) == "(" {
        let end = outline.skip_brackets(start);
        let is_redundant = !is_statement
            && !outline.is_token_kind(previous, TokenKind::Name)
            && find_operand_end(outline, start + 1) == Some(end - 1);
        return is_redundant.then(|| (start..end, Vec::from_iter(Some(start + 1..end - 1))));
    }
    if is_statement
        || !is_value_token(outline, start)
        || outline.token_text(start + 1) != "("
        || outline.token_text(start).starts_with("get_")
    {
        return None;
    }
    let end = outline.skip_brackets(start + 1);
    let commas = outline
        .list_unnested_tokens(start + 2..end - 1)
        .filter(|index| outline.token_text(*index) == ",");
    let delimiters: Vec<usize> = [start + 1]
        .into_iter()
        .chain(commas)
        .chain([end - 1])
        .collect();
    let arguments = delimiters
        .array_windows()
        .map(|&[open, close]| open + 1..close);
    Some((start..end, arguments.collect()))
}

fn find_conditional_branches(
    outline: &SourceOutline,
    question_index: usize,
) -> Option<ExpressionAlternatives> {
    let mut depth = 0;
    let is_boundary = |index: &usize| {
        let text = outline.token_text(*index);
        depth += i32::from(matches!(text, ")" | "]")) - i32::from(matches!(text, "(" | "["));
        let is_assignment = text == "="
            && outline.token_text(index + 1) != "="
            && !matches!(
                outline.token_text(index.wrapping_sub(1)),
                "=" | "!" | "<" | ">"
            );
        depth < 0
            || matches!(text, ";" | "{" | "}")
            || (depth == 0 && (is_assignment || matches!(text, "," | "?" | ":" | "return")))
    };
    let start = (0..question_index).rfind(is_boundary)? + 1;
    let find_token = |first: usize, texts: &[&str]| {
        outline
            .list_unnested_tokens(first..usize::MAX)
            .find(|index| {
                let text = outline.token_text(*index);
                matches!(text, "" | ";" | ")" | "]" | "}") || texts.contains(&text)
            })
    };
    let colon_index = find_token(question_index + 1, &[":", "?"])?;
    if outline.token_text(colon_index) != ":" {
        return None;
    }
    let end = find_token(colon_index + 1, &[","])?;
    Some((
        start..end,
        vec![question_index + 1..colon_index, colon_index + 1..end],
    ))
}

/// Finds the decimal integers of several digits. Replacing them with 2 shortens loops, and so the
/// simulation of every later candidate.
pub fn find_large_integers(outline: &SourceOutline) -> Vec<Deletion> {
    list_body_tokens(outline)
        .filter(|&index| {
            let text = outline.token_text(index);
            text.len() > 1 && text.bytes().all(|byte| byte.is_ascii_digit())
        })
        .map(|index| vec![(outline.byte_range(index..index + 1), "2")])
        .collect()
}
