//! Flattens a source, its headers and its defines into one equivalent, self-contained text.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use indexmap::IndexSet;

use super::lexer::{self, TokenKind};
use super::source::IncludeDirective;
use super::{BuildOptions, Source, SourceCode};
use crate::os::paths::normalize_path;

/// Unguarded headers that include each other can expand exponentially.
const MAX_FLATTENED_BYTES: usize = 64 << 20;
const MAX_DIRECTIVE_COUNT: usize = 1 << 20;
const MAX_INCLUDE_DEPTH: usize = 200;

#[derive(Debug, thiserror::Error)]
pub enum FlattenError {
    #[error("cannot flatten a SPIR-V module: OpenCL C source is required")]
    NoText,
    #[error("a program of several units (`link`) cannot be flattened into one file")]
    SeveralUnits,
    #[error(
        "the flattened source exceeds 64 MiB or {MAX_DIRECTIVE_COUNT} directives; \
         add include guards"
    )]
    TooLarge,
    #[error("include depth exceeds {MAX_INCLUDE_DEPTH} levels")]
    TooDeep,
}

impl Source {
    /// Unresolved includes are preserved.
    pub fn flatten_includes(&self) -> Result<String, FlattenError> {
        if self.iter_units().count() > 1 {
            return Err(FlattenError::SeveralUnits);
        }
        let indices = self
            .headers
            .keys()
            .enumerate()
            .map(|(index, path)| (path.as_path(), index))
            .collect();
        let parse = |text, directory| ParsedFile::new(text, directory, self, &indices);
        let main = parse(
            self.text().ok_or(FlattenError::NoText)?,
            &self.include_directories[0],
        );
        let headers: Vec<_> = self
            .headers
            .iter()
            .map(|(path, text)| parse(text, path.parent().unwrap_or(path)))
            .collect();
        let output = self
            .options
            .defines
            .iter()
            .map(|define| super::options::format_define_directive(define))
            .collect();
        let mut flattener = Flattener {
            headers: &headers,
            flattened_text: output,
            included_headers: IndexSet::new(),
            directive_count: 0,
        };
        flattener.add_file(&main, 0)?;
        Ok(flattener.flattened_text)
    }

    /// Returns this source with its text, headers and defines replaced by `flattened_text`.
    pub fn with_flattened_text(&self, flattened_text: &str) -> Self {
        let options = BuildOptions {
            defines: Vec::new(),
            ..self.options.clone()
        };
        Self {
            code: SourceCode::Text(flattened_text.into()),
            options,
            headers: Default::default(),
            ..self.clone()
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Directive {
    /// Has the header's index.
    Include(usize),
    PragmaOnce,
    If,
    Else,
    EndIf,
}

/// A file is lexed once, however often it is included.
struct ParsedFile<'a> {
    text: &'a str,
    /// Excludes the directives of the include guard.
    directives: Vec<(Directive, Range<usize>)>,
    has_pragma_once: bool,
    is_guarded: bool,
}

impl<'a> ParsedFile<'a> {
    fn new(
        text: &'a str,
        directory: &Path,
        source: &Source,
        indices: &HashMap<&Path, usize>,
    ) -> Self {
        let classify = |line: &str| match (
            lexer::get_conditional_depth_change(line),
            lexer::split_directive(line).0,
        ) {
            (1, _) => Some(Directive::If),
            (-1, _) => Some(Directive::EndIf),
            (_, "else" | "elif" | "elifdef" | "elifndef") => Some(Directive::Else),
            _ if is_pragma_once(line) => Some(Directive::PragmaOnce),
            _ => {
                let include = IncludeDirective::parse(line)?;
                let mut paths = include
                    .list_search_candidates(directory, &source.include_directories)
                    .map(|(base, name)| normalize_path(&base.join(name)));
                paths
                    .find_map(|path| indices.get(path.as_path()).copied())
                    .map(Directive::Include)
            }
        };
        let spans = lexer::tokenize(text).filter(|(token, _)| *token == TokenKind::Directive);
        let mut directives: Vec<_> = spans
            .filter_map(|(_, span)| Some((classify(&text[span.clone()])?, span)))
            .collect();
        let has_pragma_once = directives
            .iter()
            .any(|(directive, _)| *directive == Directive::PragmaOnce);
        let has_include_guard = has_include_guard(text);
        if has_include_guard {
            directives.pop();
            directives.remove(0);
        }
        Self {
            text,
            directives,
            has_pragma_once,
            is_guarded: has_include_guard || has_pragma_once,
        }
    }
}

struct Flattener<'a> {
    headers: &'a [ParsedFile<'a>],
    flattened_text: String,
    /// The guarded headers added in the open conditional branches, in order. Including one of them
    /// again would have no effect.
    included_headers: IndexSet<usize>,
    directive_count: usize,
}

impl Flattener<'_> {
    fn add_file(&mut self, file: &ParsedFile, depth: usize) -> Result<(), FlattenError> {
        self.directive_count += file.directives.len();
        if depth > MAX_INCLUDE_DEPTH {
            return Err(FlattenError::TooDeep);
        }
        if self.flattened_text.len() > MAX_FLATTENED_BYTES
            || self.directive_count > MAX_DIRECTIVE_COUNT
        {
            return Err(FlattenError::TooLarge);
        }
        // The length of `included_headers` at each open `#if`.
        let mut branch_starts = Vec::new();
        let mut copied_offset = 0;
        for (directive, span) in &file.directives {
            if matches!(directive, Directive::Include(_) | Directive::PragmaOnce) {
                self.flattened_text += &file.text[copied_offset..span.start];
                copied_offset = span.end;
            }
            match directive {
                Directive::Include(index) => self.add_header(*index, depth + 1)?,
                Directive::If => branch_starts.push(self.included_headers.len()),
                Directive::Else => self
                    .included_headers
                    .truncate(branch_starts.last().copied().unwrap_or(usize::MAX)),
                Directive::EndIf => self
                    .included_headers
                    .truncate(branch_starts.pop().unwrap_or(usize::MAX)),
                Directive::PragmaOnce => {}
            }
        }
        self.flattened_text += &file.text[copied_offset..];
        Ok(())
    }

    fn add_header(&mut self, index: usize, depth: usize) -> Result<(), FlattenError> {
        let header = &self.headers[index];
        if header.is_guarded && !self.included_headers.insert(index) {
            return Ok(());
        }
        // `#pragma once` has no effect in a main file, so it becomes a guard.
        if header.has_pragma_once {
            self.flattened_text +=
                &format!("#ifndef HEADER_{index}_ONCE\n#define HEADER_{index}_ONCE\n");
        }
        self.add_file(header, depth)?;
        if header.has_pragma_once {
            self.flattened_text += "\n#endif";
        }
        Ok(())
    }
}

fn is_pragma_once(directive: &str) -> bool {
    matches!(lexer::split_directive(directive), ("pragma", rest) if rest.starts_with("once"))
}

/// Whether all of a text is inside `#ifndef NAME`, `#define NAME` and their `#endif`.
fn has_include_guard(text: &str) -> bool {
    let mut tokens = lexer::tokenize(text)
        .filter(|(token, _)| *token != TokenKind::Comment)
        .map(|(_, span)| &text[span]);
    let mut next_directive_operand = |keyword| {
        let (name, operands) = lexer::split_directive(tokens.next()?);
        if name != keyword {
            return None;
        }
        operands.split_whitespace().next()
    };
    if next_directive_operand("ifndef")
        .is_none_or(|guard_name| next_directive_operand("define") != Some(guard_name))
    {
        return false;
    }
    let mut depth = 1;
    let is_closed = tokens.by_ref().any(|token_text| {
        depth += lexer::get_conditional_depth_change(token_text);
        depth == 0
    });
    is_closed && tokens.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::FlattenError;
    use crate::testing::make_source;

    #[test]
    fn includes_a_guarded_header_again_only_after_a_conditional_include() {
        let files = [
            (
                "k.cl",
                "#if X\n#include \"b.h\"\n#endif\n#include \"a.h\"\n\
                 #include \"a.h\"\n#include \"b.h\"\n#include <missing.h>\nmain",
            ),
            (
                "a.h",
                "#ifndef A\n#define A\n#include \"a.h\"\n#include \"b.h\"\na\n#endif",
            ),
            ("b.h", "#pragma once\nb"),
        ];
        let mut source = make_source(&files).1;
        source.options.defines = vec!["X=0".into()];
        let flattened_text = source.flatten_includes().unwrap();
        let lines: Vec<&str> = flattened_text
            .lines()
            .filter(|line| !line.is_empty())
            .collect();
        let b = "#ifndef HEADER_1_ONCE|#define HEADER_1_ONCE|b|#endif";
        assert_eq!(
            lines.join("|"),
            format!(
                "#define X 0|#if X|{b}|#endif|#ifndef A|#define A|{b}|a|#endif|\
                 #include <missing.h>|main"
            )
        );
    }

    #[test]
    fn rejects_unguarded_recursive_includes() {
        let source = make_source(&[("k.cl", "#include \"a.h\""), ("a.h", "#include \"a.h\"")]).1;
        assert!(matches!(
            source.flatten_includes(),
            Err(FlattenError::TooDeep)
        ));
    }

    #[test]
    fn rejects_exponential_expansion_unless_guarded() {
        let flatten_chain = |prologue: &str| {
            let create_header = |level: usize| {
                let include = format!("#include \"{}.h\"\n", level + 1);
                (
                    format!("{level}.h"),
                    format!("{prologue}#if X\n{include}{include}#endif\n"),
                )
            };
            let headers: Vec<_> = (0..40).map(create_header).collect();
            make_source(&Vec::from_iter(
                headers
                    .iter()
                    .map(|(name, text)| (name.as_str(), text.as_str())),
            ))
            .1
            .flatten_includes()
        };
        assert_eq!(
            flatten_chain("#pragma once\n")
                .unwrap()
                .matches("#if X")
                .count(),
            40
        );
        assert!(matches!(flatten_chain(""), Err(FlattenError::TooLarge)));
    }

    #[test]
    fn includes_a_header_in_each_conditional_branch() {
        let main = "#if X\n#include \"a.h\"\n#else\n#include \"a.h\"\n#include \"a.h\"\n#endif";
        let flattened_text = make_source(&[("k.cl", main), ("a.h", "#pragma once\nbody")])
            .1
            .flatten_includes()
            .unwrap();
        assert_eq!(flattened_text.matches("body").count(), 2);
    }
}
