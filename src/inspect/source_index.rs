//! The loops of a source, and its calls of costly built-in functions.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::model::SourceLine;
use crate::build::Source;
use crate::build::lexer::{self, TokenKind};

const COSTLY_FUNCTIONS: [&str; 38] = [
    "acos",
    "acosh",
    "acospi",
    "asin",
    "asinh",
    "asinpi",
    "atan",
    "atan2",
    "atan2pi",
    "atanh",
    "atanpi",
    "cbrt",
    "cos",
    "cosh",
    "cospi",
    "erf",
    "erfc",
    "exp",
    "exp10",
    "exp2",
    "expm1",
    "fmod",
    "lgamma",
    "log",
    "log10",
    "log1p",
    "log2",
    "pow",
    "pown",
    "powr",
    "remainder",
    "rootn",
    "sin",
    "sincos",
    "sinh",
    "tan",
    "tanh",
    "tgamma",
];

/// A `for`, `while` or `do` statement.
pub struct SourceLoop {
    /// From its keyword to the end of its body.
    pub lines: RangeInclusive<SourceLine>,
    /// The literal in a condition such as `i < 4`.
    pub max_trip_count: Option<u32>,
}

#[derive(Default)]
pub struct SourceIndex {
    pub loops: Vec<SourceLoop>,
    /// For each line of a loop's header, the loop's index.
    loop_indices_by_header: HashMap<SourceLine, usize>,
    /// In ascending order, with one function for each line.
    pub math_calls: Vec<(SourceLine, String)>,
}

/// A loop whose end has not been read.
struct OpenLoop {
    index: usize,
    brace_depth: i32,
    /// That around the header, until the header ends.
    parenthesis_depth: Option<i32>,
    is_do_body: bool,
}

impl SourceIndex {
    pub fn new(source: &Source) -> Self {
        let mut index = Self::default();
        for (file_index, (_, text)) in (0..).zip(source.iter_files()) {
            index.add_file(file_index, text);
        }
        index.math_calls.dedup_by_key(|(line, _)| *line);
        index
    }

    /// The index of the loop whose header has `line`.
    pub fn find_loop_by_header(&self, line: Option<SourceLine>) -> Option<usize> {
        self.loop_indices_by_header.get(&line?).copied()
    }

    fn add_file(&mut self, file_index: u32, text: &str) {
        let mut position = SourceLine {
            file_index,
            line: 1,
        };
        let (mut previous_start, mut previous_tokens) = (0, ["", ""]);
        let (mut brace_depth, mut parenthesis_depth) = (0, 0);
        let mut open_loops: Vec<OpenLoop> = Vec::new();
        // The `do` loop that the next `while` belongs to.
        let mut do_index = None;
        for (_, span) in lexer::tokenize(text).filter(|(kind, _)| *kind != TokenKind::Comment) {
            position.line += text[previous_start..span.start].matches('\n').count() as u32;
            previous_start = span.start;
            let token = &text[span];
            brace_depth += i32::from(token == "{") - i32::from(token == "}");
            parenthesis_depth += i32::from(token == "(") - i32::from(token == ")");
            if matches!(token, "for" | "while" | "do") {
                let index = do_index.take().unwrap_or_else(|| {
                    self.loops.push(SourceLoop {
                        lines: position..=position,
                        max_trip_count: None,
                    });
                    self.loops.len() - 1
                });
                self.loop_indices_by_header.insert(position, index);
                open_loops.push(OpenLoop {
                    index,
                    brace_depth,
                    parenthesis_depth: (token != "do").then_some(parenthesis_depth),
                    is_do_body: token == "do",
                });
            } else if let Some(open_loop) = open_loops.last_mut()
                && let Some(header_depth) = open_loop.parenthesis_depth
            {
                self.loop_indices_by_header
                    .entry(position)
                    .or_insert(open_loop.index);
                open_loop
                    .parenthesis_depth
                    .take_if(|_| parenthesis_depth <= header_depth);
                if let (["<", limit], ";") = (previous_tokens, token) {
                    self.loops[open_loop.index].max_trip_count = limit.parse().ok();
                }
            } else if matches!(token, ";" | "}") {
                while let Some(open_loop) = open_loops
                    .pop_if(|open_loop| open_loop.brace_depth >= brace_depth && do_index.is_none())
                {
                    let lines = &mut self.loops[open_loop.index].lines;
                    *lines = *lines.start()..=position;
                    do_index = open_loop.is_do_body.then_some(open_loop.index);
                }
            }
            if token == "(" && COSTLY_FUNCTIONS.contains(&previous_tokens[1]) {
                self.math_calls.push((position, previous_tokens[1].into()));
            }
            previous_tokens = [previous_tokens[1], token];
        }
    }
}
