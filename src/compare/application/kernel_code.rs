//! Properties of the code that one kernel can reach, found without a preprocessor.

use std::collections::{HashMap, HashSet};

use crate::build::lexer::{self, TokenKind};
use crate::build::outline::SourceOutline;
use crate::build::{Source, SourceCode};
use crate::element::ElementType;

/// From `OpAtomicExchange` to `OpAtomicXor`.
const SPIRV_ATOMIC_OPCODES: std::ops::RangeInclusive<u16> = 229..=242;
const SPIRV_HEADER_WORD_COUNT: usize = 5;
/// The operations whose effect is the same in any order.
const COMMUTATIVE_OPERATIONS: [&str; 9] =
    ["add", "sub", "inc", "dec", "min", "max", "and", "or", "xor"];
const ORDERED_OPERATIONS: [&str; 6] = ["xchg", "cmpxchg", "exchange", "compare", "store", "flag"];

/// The tokens of each function, macro and typedef, by name. Conditionals can define a name twice.
#[derive(Default)]
struct Definitions<'a>(HashMap<&'a str, Vec<Vec<&'a str>>>);

fn list_tokens(text: &str) -> Vec<&str> {
    let tokens = lexer::tokenize(text)
        .filter(|(kind, _)| !matches!(kind, TokenKind::Comment | TokenKind::Directive));
    Vec::from_iter(
        tokens
            .map(|(_, range)| &text[range])
            .filter(|token| *token != "\\"),
    )
}

impl<'a> Definitions<'a> {
    fn add_macros(&mut self, text: &'a str) {
        for (_, range) in lexer::tokenize(text).filter(|(kind, _)| *kind == TokenKind::Directive) {
            if let ("define", operands) = lexer::split_directive(&text[range])
                && let Some(name) = lexer::list_identifiers(operands).next()
                && let Some(rest) = operands.strip_prefix(name)
            {
                let body = match rest.strip_prefix('(') {
                    Some(rest) => rest.split_once(')').map_or("", |(_, body)| body),
                    None => rest,
                };
                self.0.entry(name).or_default().push(list_tokens(body));
            }
        }
    }

    fn add_declarations(&mut self, text: &'a str, macro_names: &HashSet<&str>) {
        let outline = SourceOutline::parse(text);
        for node in outline.nodes.iter().filter(|node| node.nesting_depth == 0) {
            let range = node.token_range.clone();
            let name_indices = match outline.find_parameter_list(node) {
                _ if outline.token_text(range.start) == "typedef" => {
                    range.end.saturating_sub(2)..range.end - 1
                }
                // A macro declares the function, whose name is then somewhere in its head.
                Some(open_index) if macro_names.contains(outline.token_text(open_index - 1)) => {
                    open_index
                        ..node
                            .block_ranges
                            .first()
                            .map_or(range.end, |block| block.start)
                }
                Some(open_index) => open_index - 1..open_index,
                None => continue,
            };
            let tokens = list_tokens(&text[outline.byte_range(range)]);
            for index in name_indices.filter(|index| outline.is_token_kind(*index, TokenKind::Name))
            {
                self.0
                    .entry(outline.token_text(index))
                    .or_default()
                    .push(tokens.clone());
            }
        }
    }

    fn from_texts(texts: &[&'a str]) -> Self {
        let mut definitions = Self::default();
        for text in texts {
            definitions.add_macros(text);
        }
        let macro_names = HashSet::from_iter(definitions.0.keys().copied());
        for text in texts {
            definitions.add_declarations(text, &macro_names);
        }
        definitions
    }

    fn from_source(source: &'a Source) -> Self {
        let mut definitions =
            Self::from_texts(&Vec::from_iter(source.iter_files().map(|(_, text)| text)));
        for define in source.iter_units().flat_map(|unit| &unit.options.defines) {
            let (name, value) = define.split_once('=').unwrap_or((define, ""));
            definitions
                .0
                .entry(name)
                .or_default()
                .push(list_tokens(value));
        }
        definitions
    }

    /// Every definition, if token pasting hides the kernel's own.
    fn list_reachable(&self, kernel_name: &'a str) -> Vec<&[&'a str]> {
        if !self.0.contains_key(kernel_name) {
            return self.0.values().flatten().map(Vec::as_slice).collect();
        }
        let mut reachable = Vec::new();
        let mut pending_names = vec![kernel_name];
        let mut seen_names = HashSet::from([kernel_name]);
        while let Some(name) = pending_names.pop() {
            for tokens in self.0.get(name).into_iter().flatten() {
                reachable.push(tokens.as_slice());
                // A program's fallback for a missing atomic function has that function's semantics.
                let names = tokens
                    .iter()
                    .filter(|token| classify_atomic(token).is_none());
                pending_names.extend(names.filter(|token| seen_names.insert(token)));
            }
        }
        reachable
    }

    fn is_order_dependent(&self, kernel_name: &'a str) -> bool {
        // A macro that only renames a commutative function is judged where it is used.
        let is_alias = |name: &str| {
            let mut bodies = self.0.get(name).into_iter().flatten();
            bodies.any(|body| body.first().and_then(|token| classify_atomic(token)) == Some(true))
        };
        let has_dependency = |tokens: &[&str]| {
            (0..tokens.len()).any(|index| match classify_atomic(tokens[index]) {
                Some(false) => true,
                None if !is_alias(tokens[index]) => false,
                _ => !starts_statement(&tokens[..index]),
            })
        };
        self.list_reachable(kernel_name)
            .into_iter()
            .any(has_dependency)
    }
}

/// `None` unless `name` is an atomic function that writes, and otherwise whether it commutes.
fn classify_atomic(name: &str) -> Option<bool> {
    let operation = name
        .strip_prefix("atomic_")
        .or(name.strip_prefix("atom_"))?;
    let operation = operation.trim_start_matches("fetch_").split('_').next()?;
    let is_commutative = COMMUTATIVE_OPERATIONS.contains(&operation);
    (is_commutative || ORDERED_OPERATIONS.contains(&operation)).then_some(is_commutative)
}

/// Whether the token after `previous_tokens` starts a statement, so that a call's value is unused.
fn starts_statement(previous_tokens: &[&str]) -> bool {
    match previous_tokens {
        [] | [.., ";" | "{" | "}" | "else" | "do"] => true,
        [.., ")"] => {
            let mut depth = 0;
            let open_index = previous_tokens.iter().rposition(|token| {
                depth += i32::from(*token == ")") - i32::from(*token == "(");
                depth == 0
            });
            let head = &previous_tokens[..open_index.unwrap_or(0)];
            matches!(head, [.., "if" | "for" | "while"])
        }
        _ => false,
    }
}

fn has_spirv_atomic(module: &[u8]) -> bool {
    let (words, _) = module.as_chunks::<4>();
    let mut index = SPIRV_HEADER_WORD_COUNT;
    while let Some(&[a, b, c, d]) = words.get(index) {
        if SPIRV_ATOMIC_OPCODES.contains(&u16::from_le_bytes([a, b])) {
            return true;
        }
        index += usize::from(u16::from_le_bytes([c, d]).max(1));
    }
    false
}

/// Whether the kernel exchanges values atomically or uses the value that an atomic function
/// returns. Its outputs can then depend on the order in which a driver runs work-items.
pub fn is_order_dependent(source: &Source, kernel_name: &str) -> bool {
    let has_atomic =
        |unit: &Source| matches!(&unit.code, SourceCode::SpirV(module) if has_spirv_atomic(module));
    source.iter_units().any(has_atomic)
        || Definitions::from_source(source).is_order_dependent(kernel_name)
}

pub fn uses_floats(source: &Source, kernel_name: &str) -> bool {
    let is_float = |token: &&str| {
        ElementType::parse(token).is_some_and(|element| element.scalar_type.is_float())
            || token.ends_with("_imagef")
            || (token.contains('.') && token.contains(|c: char| c.is_ascii_digit()))
    };
    source.text().is_none()
        || list_reachable_tokens(source, kernel_name)
            .iter()
            .any(is_float)
}

pub fn list_reachable_tokens<'a>(source: &'a Source, kernel_name: &'a str) -> HashSet<&'a str> {
    let definitions = Definitions::from_source(source);
    HashSet::from_iter(definitions.list_reachable(kernel_name).concat())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn is_kernel_order_dependent(text: &str) -> bool {
        Definitions::from_texts(&[text]).is_order_dependent("k")
    }

    #[test]
    fn only_a_reachable_use_of_an_atomic_value_depends_on_order() {
        let preamble = "#define ADD(p, v) atom_add(p, v)\n#define NEXT(p) (atomic_inc(p))\n\
            int take(global int *p) { return atomic_inc(p); }\n\
            long atom_add(global long *p, long v) { return atomic_add(p, v); }\n";
        for (body, expected) in [
            ("p[0] = 1; // x = atomic_inc(p)\n", false),
            (
                "if (f(p)) atomic_add(p, 1); else atomic_fetch_max_explicit(p, 2);",
                false,
            ),
            ("for (;;) ADD(p, 1);", false),
            ("p[1] = ADD(p, 1);", true),
            ("p[1] = (int)atomic_add(p, 1);", true),
            ("p[NEXT(p)] = 1;", true),
            ("p[take(p)] = 1;", true),
            ("atomic_xchg(p, 1);", true),
        ] {
            let text = format!("{preamble}kernel void k(global int *p) {{ {body} }}");
            assert_eq!(is_kernel_order_dependent(&text), expected, "{body}");
            let text = format!(
                "{preamble}#define KERNEL(name) kernel void name()\nKERNEL(k) {{ {body} }}"
            );
            assert_eq!(is_kernel_order_dependent(&text), expected, "{body}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn source_without_atomics_never_depends_on_order(
            text in "([{}();=é]|k|typedef |if |\n#define |\n|\\\\){0,40}",
        ) {
            prop_assert!(!is_kernel_order_dependent(&text));
        }
    }
}
