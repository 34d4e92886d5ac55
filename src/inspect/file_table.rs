//! Maps the paths and lines of a compiler's line table to the user's files.

use std::collections::HashMap;

use super::model::{Instruction, SourceLine};
use crate::build::lexer::{self, TokenKind};
use crate::build::{Source, SourceCode, SourceLocation};

#[derive(Clone)]
pub struct FileTable<'a> {
    source: &'a Source,
    /// The display path and the line count of each file.
    files: Vec<(String, usize)>,
    indices_by_compiler_path: HashMap<String, Option<usize>>,
}

impl<'a> FileTable<'a> {
    pub fn new(source: &'a Source) -> Self {
        let files = source
            .iter_files()
            .map(|(name, text)| (name, text.lines().count()));
        Self {
            source,
            files: files.collect(),
            indices_by_compiler_path: HashMap::new(),
        }
    }

    /// Returns `None` for line 0, and for a file of the compiler's own.
    pub fn resolve_line(&mut self, compiler_path: &str, line: u32) -> Option<SourceLine> {
        let file_index = match self.indices_by_compiler_path.get(compiler_path) {
            Some(index) => *index,
            None => {
                let index = self.find_file(compiler_path);
                self.indices_by_compiler_path
                    .insert(compiler_path.into(), index);
                index
            }
        }?;
        (1..=self.files[file_index].1)
            .contains(&(line as usize))
            .then_some(SourceLine {
                file_index: file_index as u32,
                line,
            })
    }

    fn find_file(&self, compiler_path: &str) -> Option<usize> {
        let file_name = compiler_path
            .rsplit('/')
            .next()
            .filter(|name| !name.is_empty())?;
        let mut units = self.source.iter_units().enumerate();
        let display_path = match units.find(|(index, _)| file_name == format_unit_name(*index)) {
            Some((_, unit)) => unit.format_name(),
            None => SourceLocation::from_source_position(self.source, compiler_path, 1, None).file,
        };
        self.files
            .iter()
            .position(|(name, _)| *name == display_path)
    }

    /// For `Inspection::file_names`.
    pub fn list_file_names(&self) -> Vec<String> {
        self.files.iter().map(|(name, _)| name.clone()).collect()
    }
}

impl Instruction {
    /// `frames` are the lines of the inlined calls, innermost first, and `None` outside the user's
    /// files.
    pub fn set_source_frames(&mut self, frames: impl IntoIterator<Item = Option<SourceLine>>) {
        let mut lines = frames.into_iter().flatten();
        self.source_line = lines.next();
        self.call_site = lines.last().filter(|line| Some(*line) != self.source_line);
    }
}

fn format_unit_name(unit_index: usize) -> String {
    format!("clscope-unit-{unit_index}")
}

/// Returns `source` with `flag`, which enables line tables, and with lines that a [`FileTable`]
/// resolves. `None` for SPIR-V.
pub fn enable_line_tables(source: &Source, flag: &str) -> Option<Source> {
    let mut source = source.clone();
    source.options.flags.push(flag.into());
    // A driver gives every unit of a linked program the same name.
    let is_linked = source.linkage.is_some();
    let rewrite_unit = |unit: &mut Source, unit_index| {
        let mut text = remove_line_directives(unit.text()?);
        if is_linked {
            text.insert_str(
                0,
                &format!("#line 1 \"{}\"\n", format_unit_name(unit_index)),
            );
        }
        unit.code = SourceCode::Text(text.into());
        Some(())
    };
    rewrite_unit(&mut source, 0)?;
    let other_units = source
        .linkage
        .iter_mut()
        .flat_map(|linkage| &mut linkage.compilation_units);
    for (index, unit) in other_units.enumerate() {
        rewrite_unit(unit, index + 1)?;
    }
    Some(source)
}

/// A generated source has `#line` directives, which refer to files other than the displayed one.
fn remove_line_directives(text: &str) -> String {
    let mut output = String::with_capacity(text.len());
    let mut copied_end = 0;
    for (_, span) in lexer::tokenize(text).filter(|(token, _)| *token == TokenKind::Directive) {
        let (name, operands) = lexer::split_directive(&text[span.clone()]);
        if name == "line" || (name.is_empty() && operands.starts_with(|c: char| c.is_ascii_digit()))
        {
            output += &text[copied_end..span.start];
            output.extend(text[span.clone()].matches('\n'));
            copied_end = span.end;
        }
    }
    output + &text[copied_end..]
}
