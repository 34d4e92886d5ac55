//! Compiler messages in a driver-independent form, with locations in the user's files.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::lexer::{self, TokenKind};
use super::log::{LogLocation, LogMessage};
use super::{Source, stage};

/// A minified source can be one huge line.
const MAX_EXCERPT_BYTES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DiagnosticSeverity {
    Error,
    Warning,
    Note,
}

impl fmt::Display for DiagnosticSeverity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SourceLocation {
    pub file: String,
    pub line: u32,
    /// In bytes, from 1.
    pub column: Option<u32>,
    /// The text of the line at build time, if the file belongs to the source.
    #[serde(rename = "excerpt")]
    pub source_excerpt: Option<String>,
}

impl SourceLocation {
    /// Maps a position that a driver reported while running `source` to the user's files.
    pub fn from_source_position(
        source: &Source,
        path: &str,
        line: u32,
        column: Option<u32>,
    ) -> Self {
        LocationResolver::new(source, 0).resolve_location(&LogLocation {
            path: path.into(),
            line_number: line,
            column_number: column,
        })
    }

    /// The excerpt's text before the column.
    pub fn text_before_column(&self) -> Option<&str> {
        let excerpt = self.source_excerpt.as_ref()?;
        Some(&excerpt[..excerpt.floor_char_boundary(self.column?.saturating_sub(1) as usize)])
    }
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)?;
        if let Some(column) = self.column {
            write!(f, ":{column}")?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostic {
    pub severity: DiagnosticSeverity,
    pub location: Option<SourceLocation>,
    pub message: String,
    /// Related messages, such as macro expansions.
    pub notes: Vec<Diagnostic>,
}

impl Diagnostic {
    /// A key for deduplication across compilers: severity, location and message, but not notes.
    pub fn deduplication_key(&self) -> impl Eq + std::hash::Hash + '_ {
        (
            self.severity,
            self.location
                .as_ref()
                .map(|location| (location.file.as_str(), location.line, location.column)),
            &self.message,
        )
    }
}

/// Maps the locations in a log to the user's files.
pub(super) struct LocationResolver<'a> {
    source: &'a Source,
    line_offset: u32,
    lines_by_file: HashMap<String, Vec<&'a str>>,
    /// The first use of each identifier, indexed lazily on the first linker error.
    first_uses: Option<HashMap<&'a str, LogLocation>>,
}

impl<'a> LocationResolver<'a> {
    pub fn new(source: &'a Source, line_offset: u32) -> Self {
        Self {
            source,
            line_offset,
            lines_by_file: HashMap::new(),
            first_uses: None,
        }
    }

    pub fn resolve_message(&mut self, message: LogMessage) -> Diagnostic {
        let location = match (&message.location, &message.undefined_symbol) {
            (Some(log_location), _) => Some(self.resolve_location(log_location)),
            (None, Some(symbol)) => self.find_first_use(symbol),
            (None, None) => None,
        };
        let notes = message
            .notes
            .into_iter()
            .map(|note| self.resolve_message(note));
        // An editor cannot open pseudo-files such as `<scratch space>` and `<command line>`.
        let notes = notes
            .filter(|note| {
                note.location
                    .as_ref()
                    .is_none_or(|location| !location.file.starts_with('<'))
            })
            .collect();
        Diagnostic {
            severity: message.severity,
            location,
            message: message.text,
            notes,
        }
    }

    fn resolve_location(&mut self, log_location: &LogLocation) -> SourceLocation {
        let path = Path::new(&log_location.path);
        let (file, line) = match stage::resolve_staged_path(self.source, &log_location.path) {
            Some(header) => (
                self.source.format_display_path(&header),
                log_location.line_number,
            ),
            None if self.source.headers.contains_key(path) => (
                self.source.format_display_path(path),
                log_location.line_number,
            ),
            None if log_location.is_main_file() && log_location.line_number < self.line_offset => (
                stage::COMMAND_LINE_FILE_NAME.into(),
                log_location.line_number,
            ),
            None if log_location.is_main_file() => (
                self.source.format_name(),
                (log_location.line_number - self.line_offset).max(1),
            ),
            None => (
                self.source
                    .find_header_copy(path)
                    .map_or(log_location.path.clone(), |copy| {
                        self.source.format_display_path(copy)
                    }),
                log_location.line_number,
            ),
        };
        self.create_location(file, line, log_location.column_number)
    }

    fn create_location(&mut self, file: String, line: u32, column: Option<u32>) -> SourceLocation {
        let source = self.source;
        let lines = self.lines_by_file.entry(file.clone()).or_insert_with(|| {
            source
                .iter_files()
                .find(|(name, _)| *name == file)
                .map_or_default(|(_, text)| text.lines().collect())
        });
        let excerpt = line
            .checked_sub(1)
            .and_then(|index| lines.get(index as usize));
        let excerpt =
            excerpt.map(|text| text[..text.floor_char_boundary(MAX_EXCERPT_BYTES)].to_owned());
        SourceLocation {
            file,
            line,
            column,
            source_excerpt: excerpt,
        }
    }

    /// Linker errors have no location, so they are attributed to the function's first call.
    fn find_first_use(&mut self, name: &str) -> Option<SourceLocation> {
        let source = self.source;
        let location = self
            .first_uses
            .get_or_insert_with(|| index_first_uses(source))
            .get(name)?
            .clone();
        Some(self.create_location(location.path, location.line_number, location.column_number))
    }
}

fn index_first_uses(source: &Source) -> HashMap<&str, LogLocation> {
    let mut uses = HashMap::new();
    for (file, text) in source.iter_files() {
        let line_starts: Vec<usize> = std::iter::once(0)
            .chain(text.match_indices('\n').map(|(offset, _)| offset + 1))
            .collect();
        let mut depth = 0;
        for (token, span) in lexer::tokenize(text) {
            match (token, &text[span.clone()]) {
                (TokenKind::Symbol, "{") => depth += 1,
                (TokenKind::Symbol, "}") => depth -= 1,
                (TokenKind::Name, name) if depth > 0 => {
                    uses.entry(name).or_insert_with(|| {
                        let line = line_starts.partition_point(|&start| start <= span.start);
                        LogLocation {
                            path: file.clone(),
                            line_number: line as u32,
                            column_number: Some((span.start - line_starts[line - 1] + 1) as u32),
                        }
                    });
                }
                _ => {}
            }
        }
    }
    uses
}
