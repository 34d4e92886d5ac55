//! Finds and overrides the object-like macros that a source defines.
//!
//! `-D` cannot override a `#define`, so the directive's value is rewritten.

use std::ops::Range;
use std::sync::Arc;

use super::lexer::{self, TokenKind};
use super::split_define;
use super::{Source, SourceCode};

pub struct MacroDefinition<'a> {
    pub name: &'a str,
    /// The replacement text, including any comment.
    pub value: &'a str,
    pub kind: DefinitionKind,
    /// The byte range of the whole directive.
    source_span: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefinitionKind {
    /// Takes precedence over `-D`.
    Fixed,
    /// Directly under `#ifndef NAME`, so `-D` takes precedence.
    Default,
    /// Follows `#undef NAME` under `#if`, as in a source that clamps a value from `-D`.
    Redefinition,
}

/// Lists the `#define`s without parameters, in all conditional branches.
pub fn list_macro_definitions(text: &str) -> Vec<MacroDefinition<'_>> {
    let mut definitions = Vec::new();
    // The directive and the operands of each open conditional.
    let mut conditionals: Vec<(&str, &str)> = Vec::new();
    let mut undefined_name = "";
    for (_, span) in lexer::tokenize(text).filter(|(token, _)| *token == TokenKind::Directive) {
        let (directive, operands) = lexer::split_directive(&text[span.clone()]);
        let name_length = operands
            .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(operands.len());
        let (name, value) = operands.split_at(name_length);
        match directive {
            "if" | "ifdef" | "ifndef" => conditionals.push((directive, operands)),
            "else" | "elif" => {
                if let Some((_, condition)) = conditionals.last_mut() {
                    *condition = "";
                }
            }
            "endif" => drop(conditionals.pop()),
            "undef" => undefined_name = name,
            "define" if !name.is_empty() && !value.starts_with('(') => {
                let kind = match conditionals.last() {
                    Some(conditional) if is_default_guard(*conditional, name) => {
                        DefinitionKind::Default
                    }
                    Some(("if", _)) if undefined_name == name => DefinitionKind::Redefinition,
                    _ => DefinitionKind::Fixed,
                };
                definitions.push(MacroDefinition {
                    name,
                    value: value.trim(),
                    kind,
                    source_span: span,
                });
            }
            _ => {}
        }
    }
    definitions
}

fn is_default_guard((directive, condition): (&str, &str), name: &str) -> bool {
    let tokens: Vec<&str> = lexer::tokenize(condition)
        .filter(|(token, _)| *token != TokenKind::Comment)
        .map(|(_, span)| &condition[span])
        .filter(|token| !["(", ")"].contains(token))
        .collect();
    match directive {
        "ifndef" => tokens == [name],
        "if" => tokens == ["!", "defined", name],
        _ => false,
    }
}

/// Returns `None` if nothing changes. Line numbers are preserved.
fn rewrite_definitions(text: &str, defines: &[String]) -> Option<Arc<str>> {
    let mut rewritten = String::new();
    let mut copied_offset = 0;
    for definition in list_macro_definitions(text) {
        let mut assignments = defines.iter().map(|define| split_define(define));
        if definition.kind == DefinitionKind::Fixed
            && let Some((name, value)) = assignments.rfind(|(name, _)| *name == definition.name)
        {
            rewritten += &text[copied_offset..definition.source_span.start];
            rewritten += &format!("#define {name} {value}");
            rewritten.extend(text[definition.source_span.clone()].matches('\n'));
            copied_offset = definition.source_span.end;
        }
    }
    (copied_offset > 0).then(|| (rewritten + &text[copied_offset..]).into())
}

impl Source {
    /// Adds `defines`, each `NAME=VALUE`, in place of any `-D` or `#define` of the same name.
    pub fn override_macros(&mut self, defines: &[String]) {
        if defines.is_empty() {
            return;
        }
        self.remove_definitions(defines);
        self.options.defines.extend_from_slice(defines);
    }

    fn remove_definitions(&mut self, defines: &[String]) {
        let is_retained = |existing: &String| {
            let name = split_define(existing).0;
            defines.iter().all(|define| split_define(define).0 != name)
        };
        self.options.defines.retain(is_retained);
        let texts = match &mut self.code {
            SourceCode::Text(text) => Some(text),
            SourceCode::SpirV(_) => None,
        };
        for text in texts.into_iter().chain(self.headers.values_mut()) {
            if let Some(rewritten) = rewrite_definitions(text, defines) {
                *text = rewritten;
            }
        }
        if let Some(linkage) = &mut self.linkage {
            linkage.source_options.defines.retain(is_retained);
            for unit in &mut linkage.compilation_units {
                unit.remove_definitions(defines);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::make_source;

    #[test]
    fn overrides_fixed_definitions_in_the_source_and_its_headers() {
        let preserved = "#define A(x) x\n#define AB 1\n/* #define A 3 */\n\
                         #if !defined(A)\n#define A 2\n#endif\n\
                         #if A > 8\n#undef A\n#define A 8\n#endif\n";
        let main = format!("#include \"a.h\"\n  # define A \\\n (1) // old\n{preserved}");
        let header = "#ifndef H\n#define H\n#undef B\n#define B 1\n#endif";
        let mut source = make_source(&[("k.cl", &main), ("a.h", header)]).1;
        source.options.defines = vec!["A=7".into(), "C".into()];
        source.override_macros(&["A=4".into(), "B=x + 1".into()]);
        let texts: Vec<&str> = source.iter_files().map(|(_, text)| text).collect();
        assert_eq!(
            texts,
            [
                format!("#include \"a.h\"\n  #define A 4\n\n{preserved}"),
                header.replace("B 1", "B x + 1")
            ]
        );
        assert_eq!(source.options.defines, ["C", "A=4", "B=x + 1"]);
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn rewriting_preserves_the_line_count(
            text in r"(#define |#undef |#if |#ifndef |#endif|#else|[A(é1 \n\\]|/\*|\*/){0,30}"
        ) {
            if let Some(rewritten) = rewrite_definitions(&text, &["A=2".into()]) {
                prop_assert_eq!(rewritten.matches('\n').count(), text.matches('\n').count());
            }
        }
    }
}
