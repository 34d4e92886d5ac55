//! An error-tolerant parse of a source into items, blocks and statements.

use std::ops::Range;

use crate::build::lexer::{self, TokenKind};

/// Deeper blocks are not parsed, which bounds the recursion.
const MAX_BLOCK_DEPTH: usize = 100;

/// A directive, a declaration, a function or a statement, as a range of tokens.
pub struct OutlineNode {
    pub token_range: Range<usize>,
    pub nesting_depth: usize,
    /// The token ranges of the node's direct blocks, including their braces.
    pub block_ranges: Vec<Range<usize>>,
}

pub struct SourceOutline<'a> {
    text: &'a str,
    /// Excludes comments.
    tokens: Vec<(TokenKind, Range<usize>)>,
    pub comment_ranges: Vec<Range<usize>>,
    /// In post-order.
    pub nodes: Vec<OutlineNode>,
}

impl<'a> SourceOutline<'a> {
    /// Returns an outline without nodes, for its token queries.
    pub fn tokenize(text: &'a str) -> Self {
        let (comments, tokens): (Vec<_>, Vec<_>) =
            lexer::tokenize(text).partition(|(token, _)| *token == TokenKind::Comment);
        Self {
            text,
            tokens,
            comment_ranges: comments.into_iter().map(|(_, range)| range).collect(),
            nodes: Vec::new(),
        }
    }

    pub fn parse(text: &'a str) -> Self {
        let mut outline = Self::tokenize(text);
        let mut token_index = 0;
        while token_index < outline.tokens.len() {
            // Adding 1 skips a stray closing brace.
            token_index = outline.parse_node_list(token_index, 0) + 1;
        }
        outline
    }

    /// A token's text, or "" past the end.
    pub fn token_text(&self, index: usize) -> &'a str {
        self.tokens
            .get(index)
            .map_or("", |(_, range)| &self.text[range.clone()])
    }

    pub fn is_token_kind(&self, index: usize, kind: TokenKind) -> bool {
        self.tokens
            .get(index)
            .is_some_and(|(token, _)| *token == kind)
    }

    /// Converts a token range to a byte range.
    pub fn byte_range(&self, tokens: Range<usize>) -> Range<usize> {
        self.tokens[tokens.start].1.start..self.tokens[tokens.end - 1].1.end
    }

    /// Returns the index after the bracket that matches the one at `open`.
    pub fn skip_brackets(&self, open: usize) -> usize {
        let mut depth = 0;
        let is_closing_bracket = |index: &usize| {
            depth += match self.token_text(*index) {
                "(" | "[" | "{" => 1,
                ")" | "]" | "}" => -1,
                _ => 0,
            };
            depth <= 0
        };
        (open..self.tokens.len())
            .find(is_closing_bracket)
            .map_or(self.tokens.len(), |close| close + 1)
    }

    /// Lists the indices of the unnested tokens, including opening brackets.
    pub fn list_unnested_tokens(&self, tokens: Range<usize>) -> impl Iterator<Item = usize> {
        let next = |&index: &usize| {
            Some(if matches!(self.token_text(index), "(" | "[" | "{") {
                self.skip_brackets(index)
            } else {
                index + 1
            })
        };
        std::iter::successors(Some(tokens.start), next).take_while(move |index| *index < tokens.end)
    }

    pub fn is_kernel(&self, node: &OutlineNode) -> bool {
        node.nesting_depth == 0
            && self
                .list_unnested_tokens(node.token_range.clone())
                .any(|index| matches!(self.token_text(index), "kernel" | "__kernel"))
    }

    /// Finds the index of the parenthesis that opens a function's parameter list.
    pub fn find_parameter_list(&self, node: &OutlineNode) -> Option<usize> {
        let mut declarator_tokens = self
            .list_unnested_tokens(node.token_range.clone())
            .take_while(|index| self.token_text(*index) != "=");
        declarator_tokens.find(|&index| {
            self.token_text(index) == "("
                && index > node.token_range.start
                && self.token_text(index - 1) != "__attribute__"
        })
    }

    /// Lists the indices of a parameter list's parentheses and commas.
    pub fn list_parameter_delimiters(&self, node: &OutlineNode) -> Vec<usize> {
        let Some(open) = self.find_parameter_list(node) else {
            return Vec::new();
        };
        let close = self.skip_brackets(open) - 1;
        let commas = self
            .list_unnested_tokens(open + 1..close)
            .filter(|index| self.token_text(*index) == ",");
        [open].into_iter().chain(commas).chain([close]).collect()
    }

    /// Parses nodes up to a closing brace or the end of input, and returns that index.
    fn parse_node_list(&mut self, mut token_index: usize, depth: usize) -> usize {
        while !matches!(self.token_text(token_index), "" | "}") {
            token_index = self.parse_node(token_index, depth);
        }
        token_index
    }

    fn parse_node(&mut self, start: usize, depth: usize) -> usize {
        let mut token_index = start;
        let mut blocks = Vec::new();
        // A function or a statement ends with its block, a type or an initializer at a semicolon.
        let mut is_type = false;
        let mut is_initialized = false;
        let mut expects_while = self.token_text(start) == "do";
        loop {
            let current_text = self.token_text(token_index);
            let may_end = match current_text {
                "" | "}" => break,
                _ if token_index == start
                    && self.is_token_kind(token_index, TokenKind::Directive) =>
                {
                    token_index += 1;
                    break;
                }
                "{" if !is_initialized && depth < MAX_BLOCK_DEPTH => {
                    let is_body = !is_type || self.token_text(token_index.wrapping_sub(1)) == ")";
                    let end = (self.parse_node_list(token_index + 1, depth + 1) + 1)
                        .min(self.tokens.len());
                    blocks.push(token_index..end);
                    token_index = end;
                    is_body
                }
                "(" | "[" | "{" => {
                    token_index = self.skip_brackets(token_index);
                    false
                }
                _ => {
                    is_type |= matches!(current_text, "struct" | "union" | "enum");
                    is_initialized = current_text == "=" || (is_initialized && current_text != ";");
                    token_index += 1;
                    current_text == ";"
                }
            };
            if may_end
                && self.token_text(token_index) != "else"
                && !std::mem::take(&mut expects_while)
            {
                break;
            }
        }
        self.nodes.push(OutlineNode {
            token_range: start..token_index,
            nesting_depth: depth,
            block_ranges: blocks,
        });
        token_index
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn finds_statement_boundaries() {
        let text = "#define A {\ntypedef struct { int a; } T;\nint t[] = {1, 2};\n\
                    struct S f() { if (a) b = 1; else { c; } do { d; } while (e); for (;;) {} }";
        let outline = SourceOutline::parse(text);
        let list_nodes = |depth| -> Vec<&str> {
            outline
                .nodes
                .iter()
                .filter(|node| node.nesting_depth == depth)
                .map(|node| &text[outline.byte_range(node.token_range.clone())])
                .collect()
        };
        assert_eq!(
            list_nodes(0)[..3],
            [
                "#define A {",
                "typedef struct { int a; } T;",
                "int t[] = {1, 2};"
            ]
        );
        assert_eq!(list_nodes(0).len(), 4);
        assert_eq!(
            list_nodes(1),
            [
                "int a;",
                "if (a) b = 1; else { c; }",
                "do { d; } while (e);",
                "for (;;) {}"
            ]
        );
        assert_eq!(list_nodes(2), ["c;", "d;"]);
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn top_level_items_never_overlap(
            text in "([{}()\\[\\];=a]|else |do |struct |#if\n|//\n){0,40}"
        ) {
            let outline = SourceOutline::parse(&text);
            let items: Vec<_> = outline
                .nodes
                .iter()
                .filter(|node| node.nesting_depth == 0)
                .map(|node| outline.byte_range(node.token_range.clone()))
                .collect();
            prop_assert!(items.windows(2).all(|pair| pair[0].end <= pair[1].start));
        }
    }
}
