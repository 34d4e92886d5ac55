//! Decides which of a spec's parameters and defines reach the compiler as macros.

use std::collections::HashSet;

use crate::build::Source;
use crate::build::lexer::{self, TokenKind};
use crate::element::ElementType;

/// A name that follows one of these is an operand, not a declarator.
const STATEMENT_KEYWORDS: [&str; 6] = ["return", "case", "else", "do", "sizeof", "goto"];
/// These tokens can appear between a type and the name that it declares.
const DECLARATOR_PREFIXES: [&str; 6] = [
    "*",
    "const",
    "volatile",
    "restrict",
    "__restrict",
    "__restrict__",
];

pub struct SourceNames {
    /// Every identifier, or `None` if token pasting or an unread header could produce others.
    identifiers: Option<HashSet<String>>,
    /// The declared variables, parameters and members, except names that an `#if` tests.
    declared_names: HashSet<String>,
}

impl SourceNames {
    pub fn new(source: &Source) -> Self {
        let units = source.list_units();
        let list_texts = || {
            source.iter_files().map(|(_, text)| text).chain(
                units
                    .iter()
                    .flat_map(|unit| &unit.options.defines)
                    .map(String::as_str),
            )
        };
        let has_all_identifiers =
            source.is_self_contained && !list_texts().any(|text| text.contains("##"));
        let identifiers = has_all_identifiers.then(|| {
            list_texts()
                .flat_map(lexer::list_identifiers)
                .map(Into::into)
                .collect()
        });
        let mut declared = HashSet::new();
        let mut tested = HashSet::new();
        for (_, text) in source.iter_files() {
            scan_declarations(text, &mut declared, &mut tested);
        }
        Self {
            identifiers,
            declared_names: declared
                .difference(&tested)
                .map(|name| (*name).into())
                .collect(),
        }
    }

    pub fn may_use_name(&self, name: &str) -> bool {
        self.identifiers
            .as_ref()
            .is_none_or(|identifiers| identifiers.contains(name))
    }

    /// Whether the source declares `name`, so that a macro of that name would not compile.
    pub fn is_declared(&self, name: &str) -> bool {
        self.declared_names.contains(name)
    }
}

fn scan_declarations<'a>(
    text: &'a str,
    declared: &mut HashSet<&'a str>,
    tested: &mut HashSet<&'a str>,
) {
    let mut tokens = Vec::new();
    for (token, span) in lexer::tokenize(text) {
        match token {
            TokenKind::Directive => {
                let (directive, condition) = lexer::split_directive(&text[span]);
                if directive.starts_with("if") || directive.starts_with("elif") {
                    tested.extend(lexer::list_identifiers(condition));
                }
            }
            TokenKind::Comment => {}
            _ => tokens.push((token, &text[span])),
        }
    }
    let is_type = |name: &str| {
        ElementType::parse(name).is_some() || ["size_t", "bool", "void"].contains(&name)
    };
    let mut depth = 0_i32;
    // The bracket depth of the current declaration. A comma at that depth precedes a declarator.
    let mut declaration_depth = None;
    for (index, &(token, token_text)) in tokens.iter().enumerate() {
        match token_text {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth -= 1,
            _ => {}
        }
        if token_text == ";" || Some(depth) < declaration_depth {
            declaration_depth = None;
        }
        let next = tokens.get(index + 1).map_or("", |(_, next)| next);
        if token != TokenKind::Name || !["=", ",", ";", ")", "["].contains(&next) {
            continue;
        }
        let preceding_tokens = &tokens[..index];
        let prefix_count = preceding_tokens
            .iter()
            .rev()
            .take_while(|(_, token_text)| DECLARATOR_PREFIXES.contains(token_text))
            .count();
        let Some(&(previous_token, previous)) = preceding_tokens.iter().rev().nth(prefix_count)
        else {
            continue;
        };
        // `a * B` is a product, unless `a` is a built-in type or this is a parameter list.
        let follows_typedef = previous_token == TokenKind::Name
            && !STATEMENT_KEYWORDS.contains(&previous)
            && (prefix_count == 0
                || preceding_tokens
                    .iter()
                    .rev()
                    .nth(prefix_count + 1)
                    .is_some_and(|(_, token_text)| is_qualifier(token_text)));
        if is_type(previous)
            || follows_typedef
            || (previous == "," && declaration_depth == Some(depth))
        {
            declared.insert(token_text);
            declaration_depth = Some(depth);
        }
    }
}

fn is_qualifier(token_text: &str) -> bool {
    ["global", "local", "constant", "private", "const"]
        .contains(&token_text.trim_start_matches('_'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distinguishes_declared_names_from_used_names() {
        let declares = |code| {
            SourceNames::new(&crate::testing::make_source(&[("k.cl", code)]).1).is_declared("B")
        };
        for code in [
            "const float B = 2;",
            "void f(global real *B) {}",
            "int a = f(1, 2), B;",
            "struct s { real B[2]; };",
        ] {
            assert!(declares(code), "{code}");
        }
        for code in [
            "int a = x * B;",
            "float t[B];",
            "return B;",
            "int a = f(x, B);",
            "#ifndef B\nint B = 1;\n#endif",
        ] {
            assert!(!declares(code), "{code}");
        }
    }
}
