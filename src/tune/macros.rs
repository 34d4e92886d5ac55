//! The macros of a spec's source that a search can vary.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use crate::build::Source;
use crate::build::definitions::{DefinitionKind, list_macro_definitions};
use crate::build::lexer::{self, TokenKind};
use crate::build::outline::{OutlineNode, SourceOutline};

#[derive(Clone, Debug, PartialEq)]
pub struct TunableMacro {
    pub name: String,
    /// `None` unless it is an integer that is the same in every conditional branch.
    pub value: Option<u64>,
}

impl TunableMacro {
    /// Lists the values to try besides the current one, which must be known.
    pub fn suggest_values(&self) -> Option<Vec<u64>> {
        let value = self.value?;
        let mut values = match value {
            0 => vec![1],
            1 => vec![0, 2, 4],
            _ => vec![
                value / 4,
                value / 2,
                value.saturating_mul(2),
                value.saturating_mul(4),
            ],
        };
        values.retain(|candidate| *candidate > 0 || value == 1);
        Some(values)
    }
}

/// Lists the macros from `-D` and `#define`, in that order.
pub fn list_macros(source: &Source) -> Vec<TunableMacro> {
    // The values of each macro, with their precedence.
    let mut definitions: IndexMap<&str, Vec<(u8, Option<u64>)>> = IndexMap::new();
    for define in &source.options.defines {
        let (name, value) = define.split_once('=').unwrap_or((define, ""));
        if !name.contains('(') {
            definitions.insert(name, vec![(1, parse_integer(value))]);
        }
    }
    // Otherwise the compiler reads the headers from their directories, and not the rewritten copies.
    let file_count = if source.is_self_contained {
        usize::MAX
    } else {
        1
    };
    for (_, text) in source.iter_files().take(file_count) {
        for definition in list_macro_definitions(text) {
            let precedence = match definition.kind {
                DefinitionKind::Default => 0,
                DefinitionKind::Fixed => 2,
                DefinitionKind::Redefinition => continue,
            };
            let values = definitions.entry(definition.name).or_default();
            values.push((precedence, parse_integer(definition.value)));
        }
    }
    let to_macro = |(name, values): (&str, Vec<(u8, Option<u64>)>)| {
        let effective = values.iter().max().copied().unwrap_or_default();
        let is_unambiguous = values
            .iter()
            .all(|other| other.0 < effective.0 || *other == effective);
        TunableMacro {
            name: name.into(),
            value: effective.1.filter(|_| is_unambiguous),
        }
    };
    definitions.into_iter().map(to_macro).collect()
}

/// Accepts a decimal literal without a suffix, in any parentheses.
fn parse_integer(text: &str) -> Option<u64> {
    let mut tokens = lexer::tokenize(text)
        .filter(|(token, _)| *token != TokenKind::Comment)
        .map(|(_, span)| &text[span])
        .filter(|token| !["(", ")"].contains(token));
    let literal = tokens.next()?;
    let is_octal = literal.len() > 1 && literal.starts_with('0');
    if is_octal || tokens.next().is_some() {
        return None;
    }
    literal.parse().ok()
}

/// Returns the identifiers in `kernel_names` and in the functions and macros that they use. If a
/// kernel is not found, as when a macro declares it, returns all identifiers that code uses.
pub fn find_used_names<'a>(source: &'a Source, kernel_names: &[&'a str]) -> HashSet<&'a str> {
    // The text of each macro and top-level declaration, with the conditions that select it.
    let mut bodies: HashMap<&str, Vec<&str>> = HashMap::new();
    for define in &source.options.defines {
        let (name, value) = define.split_once(['=', '(']).unwrap_or((define, ""));
        bodies.entry(name).or_default().push(value);
    }
    for (_, text) in source.iter_files() {
        let outline = SourceOutline::parse(text);
        // The directives of each open top-level conditional.
        let mut conditionals: Vec<Vec<&str>> = Vec::new();
        for node in &outline.nodes {
            let node_text = &text[outline.byte_range(node.token_range.clone())];
            let is_directive = outline.is_token_kind(node.token_range.start, TokenKind::Directive);
            let name = match is_directive.then(|| lexer::split_directive(node_text)) {
                Some(("define", operands)) => lexer::list_identifiers(operands).next(),
                _ if node.nesting_depth > 0 => None,
                Some((directive, _)) => {
                    match directive {
                        "if" | "ifdef" | "ifndef" => conditionals.push(vec![node_text]),
                        "elif" => conditionals
                            .last_mut()
                            .into_iter()
                            .for_each(|open| open.push(node_text)),
                        "endif" => drop(conditionals.pop()),
                        _ => {}
                    }
                    None
                }
                None => find_declared_name(&outline, node),
            };
            if let Some(name) = name {
                let texts = bodies.entry(name).or_default();
                texts.extend(conditionals.iter().flatten().chain([&node_text]));
            }
        }
    }
    let mut pending = kernel_names.to_vec();
    if !kernel_names.iter().all(|name| bodies.contains_key(name)) {
        pending.extend(bodies.keys());
    }
    let mut used_names = HashSet::new();
    while let Some(name) = pending.pop() {
        if used_names.insert(name) {
            let texts = bodies.get(name).into_iter().flatten();
            pending.extend(texts.flat_map(|text| lexer::list_identifiers(text)));
        }
    }
    used_names
}

/// Returns the name of a function, or the last name before any initializer of another declaration.
fn find_declared_name<'a>(outline: &SourceOutline<'a>, node: &OutlineNode) -> Option<&'a str> {
    let index = match outline.find_parameter_list(node) {
        Some(index) => index - 1,
        None => (outline.list_unnested_tokens(node.token_range.clone()))
            .take_while(|index| outline.token_text(*index) != "=")
            .filter(|index| outline.is_token_kind(*index, TokenKind::Name))
            .filter(|index| outline.token_text(*index) != "__attribute__")
            .last()?,
    };
    Some(outline.token_text(index))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::make_source;

    #[test]
    fn finds_the_effective_value_of_each_macro() {
        let text = "#define FIXED (8) // rows\n#ifndef FIXED\n#define FIXED 1\n#endif\n\
                    #ifndef PASSED\n#define PASSED 1\n#endif\n#define OCTAL 010\n\
                    #if X\n#define BRANCH 1\n#else\n#define BRANCH 2\n#endif\n#define F(x) 1";
        let mut source = make_source(&[("k.cl", text)]).1;
        source.options.defines = vec!["PASSED=4".into(), "T=float".into()];
        let macros = list_macros(&source);
        assert_eq!(
            Vec::from_iter(macros.iter().map(|entry| (&entry.name[..], entry.value))),
            [
                ("PASSED", Some(4)),
                ("T", None),
                ("FIXED", Some(8)),
                ("OCTAL", None),
                ("BRANCH", None)
            ]
        );
        assert_eq!(macros[0].suggest_values(), Some(vec![1, 2, 8, 16]));
    }

    #[test]
    fn used_names_exclude_other_kernels() {
        let text = "#define ROWS (2 * TILE)\nint helper() { return ROWS; }\n\
                    #if WIDTH == 1\ntypedef int lane;\n#endif\n\
                    kernel void a() { helper(); }\nkernel void b() { lane x = OTHER; }";
        let source = make_source(&[("k.cl", text)]).1;
        let is_used = |kernel, name| find_used_names(&source, &[kernel]).contains(name);
        assert!(is_used("a", "TILE") && !is_used("a", "OTHER") && !is_used("b", "TILE"));
        assert!(is_used("b", "WIDTH") && !is_used("a", "WIDTH"));
        assert!(is_used("generated", "OTHER"));
    }
}
