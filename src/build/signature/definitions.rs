//! Finds the struct definitions of a source and the names of their members, without a preprocessor.
//!
//! Only the compiler knows which conditional branches are active. So the text is instrumented: each
//! definition and member defines a marker macro, and each untagged struct gets a tag.

use std::collections::HashSet;
use std::ops::Range;

use crate::build::lexer::{self, TokenKind};
use crate::build::outline::SourceOutline;
use crate::build::{Source, SourceCode};

const MAX_DEFINITION_COUNT: usize = 512;
const MAX_NESTING_DEPTH: usize = 16;
const TYPE_QUALIFIERS: [&str; 9] = [
    "const", "volatile", "restrict", "struct", "union", "enum", "global", "local", "constant",
];
const TYPE_KEYWORDS: [&str; 6] = ["signed", "unsigned", "char", "short", "int", "long"];

pub struct StructDefinition {
    pub tag: String,
    /// The typedef's name if there is one, and otherwise the tag.
    pub name: String,
    pub marker_macro: String,
    pub members: Vec<StructMember>,
    /// Whether a macro, an include or an anonymous union may declare more than `members`.
    pub has_unknown_members: bool,
}

pub struct StructMember {
    pub name: String,
    pub marker_macro: String,
    pub array_rank: usize,
    pub is_pointer: bool,
}

/// Returns the instrumented main unit of `source`, and its definitions.
pub fn instrument_source(source: &Source) -> (Source, Vec<StructDefinition>) {
    let attribute_macros = list_attribute_macros(source);
    let mut definitions = Vec::new();
    let mut instrument = |text: &str| {
        let outline = SourceOutline::tokenize(text);
        let mut scanner = DefinitionScanner {
            outline: &outline,
            attribute_macros: &attribute_macros,
            definitions: &mut definitions,
            insertions: Vec::new(),
        };
        scanner.scan_file();
        let mut insertions = scanner.insertions;
        insertions.sort_by_key(|(offset, _)| *offset);
        let (mut output, mut copied_bytes) = (String::new(), 0);
        for (offset, insertion) in insertions {
            output.extend([&text[copied_bytes..offset], &insertion]);
            copied_bytes = offset;
        }
        output + &text[copied_bytes..]
    };
    let mut instrumented = source.clone();
    instrumented.code = SourceCode::Text(instrument(source.text().unwrap_or_default()).into());
    for text in instrumented.headers.values_mut() {
        *text = instrument(text).into();
    }
    // Otherwise the compiler would read the original headers.
    instrumented.is_self_contained = true;
    (instrumented, definitions)
}

/// Lists the macros that can expand to an attribute, such as `PACKED`.
fn list_attribute_macros(source: &Source) -> HashSet<String> {
    let mut definitions: Vec<&str> = source.options.defines.iter().map(String::as_str).collect();
    for (_, text) in source.iter_files() {
        let directives = lexer::tokenize(text).filter(|(token, _)| *token == TokenKind::Directive);
        let directives = directives.map(|(_, span)| lexer::split_directive(&text[span]));
        definitions
            .extend(directives.filter_map(|(name, body)| (name == "define").then_some(body)));
    }
    definitions
        .retain(|definition| definition.contains("__attribute") && !definition.contains(';'));
    let names = definitions.into_iter();
    let names = names.filter_map(|definition| lexer::list_identifiers(definition).next());
    let keywords = ["__attribute__", "__attribute"];
    names.chain(keywords).map(Into::into).collect()
}

struct DefinitionScanner<'a> {
    outline: &'a SourceOutline<'a>,
    attribute_macros: &'a HashSet<String>,
    definitions: &'a mut Vec<StructDefinition>,
    /// Each text with the byte offset to insert it at.
    insertions: Vec<(usize, String)>,
}

impl DefinitionScanner<'_> {
    fn scan_file(&mut self) {
        let outline = self.outline;
        let mut index = 0;
        loop {
            index = match outline.token_text(index) {
                "" => return,
                "struct" => self.scan_struct(index, 0).unwrap_or(index + 1),
                // The block of `extern "C"` is at file scope.
                "{" if !outline.is_token_kind(index.wrapping_sub(1), TokenKind::Literal) => {
                    outline.skip_brackets(index)
                }
                _ => index + 1,
            };
        }
    }

    fn skip_attributes(&self, mut index: usize) -> usize {
        while self
            .attribute_macros
            .contains(self.outline.token_text(index))
        {
            index += 1;
            if self.outline.token_text(index) == "(" {
                index = self.outline.skip_brackets(index);
            }
        }
        index
    }

    fn get_identifier(&self, index: usize) -> Option<&str> {
        let is_name = self.outline.is_token_kind(index, TokenKind::Name);
        is_name.then(|| self.outline.token_text(index))
    }

    /// Returns the index after the closing brace, if a definition starts at `keyword_index`.
    fn scan_struct(&mut self, keyword_index: usize, depth: usize) -> Option<usize> {
        let outline = self.outline;
        let tag_index = self.skip_attributes(keyword_index + 1);
        let tag = self.get_identifier(tag_index).map(str::to_owned);
        let open_index = tag_index + usize::from(tag.is_some());
        if outline.token_text(open_index) != "{" {
            return None;
        }
        let end_index = outline.skip_brackets(open_index);
        let declared_name = self.get_identifier(self.skip_attributes(end_index));
        let declared_name = declared_name.map(str::to_owned);
        // A tag would turn an anonymous member into a declaration of nothing.
        let is_anonymous = tag.is_none() && declared_name.is_none();
        let definition_index = self.definitions.len();
        if is_anonymous || depth > MAX_NESTING_DEPTH || definition_index >= MAX_DEFINITION_COUNT {
            return Some(end_index);
        }
        let is_typedef = outline.token_text(keyword_index.wrapping_sub(1)) == "typedef";
        let name = match (tag.clone(), declared_name) {
            (Some(tag), _) if !is_typedef => tag,
            (tag, declared_name) => declared_name.or(tag)?,
        };
        let brace = outline.byte_range(open_index..open_index + 1);
        let tag = tag.unwrap_or_else(|| {
            let tag = format!("clscope_struct_{definition_index}");
            self.insertions.push((brace.start, format!(" {tag} ")));
            tag
        });
        let marker = format!("CLSCOPE_STRUCT_{definition_index}");
        let marker_directive = format!("\n#define {marker}\n");
        self.insertions.push((brace.end, marker_directive));
        self.definitions.push(StructDefinition {
            tag,
            name,
            marker_macro: marker,
            members: Vec::new(),
            has_unknown_members: false,
        });
        self.scan_members(definition_index, open_index + 1..end_index - 1, depth);
        Some(end_index)
    }

    fn scan_members(&mut self, definition_index: usize, body: Range<usize>, depth: usize) {
        let outline = self.outline;
        let mut has_unknown_members = false;
        let mut declaration = Vec::new();
        let mut attributes_end = 0;
        for index in outline.list_unnested_tokens(body) {
            attributes_end = attributes_end.max(self.skip_attributes(index.max(attributes_end)));
            let token = outline.token_text(index);
            if index < attributes_end {
                continue;
            } else if outline.is_token_kind(index, TokenKind::Directive) {
                has_unknown_members |= lexer::split_directive(token).0 == "include";
                continue;
            } else if token != ";" {
                if token == "struct" {
                    self.scan_struct(index, depth + 1);
                }
                declaration.push(token);
                continue;
            }
            let marker = format!("CLSCOPE_MEMBER_{definition_index}_{index}");
            let offset = outline.byte_range(index..index + 1).end;
            self.insertions
                .push((offset, format!("\n#define {marker}\n")));
            let members = &mut self.definitions[definition_index].members;
            has_unknown_members |= !parse_declaration(&declaration, &marker, members);
            declaration.clear();
        }
        self.definitions[definition_index].has_unknown_members =
            has_unknown_members || !declaration.is_empty();
    }
}

/// Adds the members that `tokens` declare, and returns whether those are certainly all. A bracketed
/// group is represented by its opening bracket.
fn parse_declaration(tokens: &[&str], marker: &str, members: &mut Vec<StructMember>) -> bool {
    let is_name = |token: &str| token.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    let mut is_complete = true;
    for (position, declarator) in tokens.split(|token| *token == ",").enumerate() {
        let brackets = declarator.iter().rev().take_while(|token| **token == "[");
        let array_rank = brackets.count();
        let Some((name, prefix)) = declarator[..declarator.len() - array_rank].split_last() else {
            is_complete &= tokens.is_empty();
            continue;
        };
        if !is_name(name) || prefix.contains(&":") || (position == 0 && prefix.is_empty()) {
            is_complete = false;
            continue;
        }
        let specifiers = prefix.iter().filter(|token| {
            !["*", "{"].contains(token) && !TYPE_QUALIFIERS.contains(&token.trim_start_matches('_'))
        });
        let specifiers: Vec<_> = specifiers.collect();
        is_complete &=
            specifiers.len() <= 1 || specifiers.iter().all(|token| TYPE_KEYWORDS.contains(token));
        members.push(StructMember {
            name: (*name).into(),
            marker_macro: marker.into(),
            array_rank,
            is_pointer: prefix.contains(&"*"),
        });
    }
    is_complete
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn describe_definitions(code: &str) -> Vec<String> {
        let mut source = Source::create_placeholder();
        source.code = SourceCode::Text(code.into());
        let describe = |definition: StructDefinition| {
            let members = definition.members.iter();
            let names = members.map(|member| member.name.clone() + &"[]".repeat(member.array_rank));
            let suffix = if definition.has_unknown_members {
                " ?"
            } else {
                ""
            };
            format!(
                "{}: {}{suffix}",
                definition.name,
                Vec::from_iter(names).join(" ")
            )
        };
        instrument_source(&source)
            .1
            .into_iter()
            .map(describe)
            .collect()
    }

    #[test]
    fn finds_members_and_reports_those_that_may_be_hidden() {
        let code = "#define PACKED __attribute__((packed))\nextern \"C\" {\n\
            typedef struct PACKED { unsigned long a, b[2][N]; real c PACKED;\n\
            #if X\nstruct { int d; } e;\n#endif\n} A;\n}\n\
            struct B { FIELDS float x; };\nstruct C { union { int i; }; global int *p; };\n\
            struct B f() { struct Local { int z; }; }";
        assert_eq!(
            describe_definitions(code),
            ["A: a b[][] c e", "e: d", "B: x ?", "C: p ?"]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn scans_any_text_without_panicking(
            code in "([{}()\\[\\];,*:]|a |é|struct |typedef |__attribute__|\n#if\n){0,40}"
        ) {
            prop_assert!(describe_definitions(&code).len() <= code.matches("struct").count());
        }
    }
}
