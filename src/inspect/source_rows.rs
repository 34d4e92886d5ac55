//! The source files of an inspection as one list of rows.

use super::model::{Inspection, SourceLine};
use crate::build::Source;
use crate::build::lexer::{self, TokenKind};
use crate::build::report::highlight_code;
use crate::styled::{StyledLine, StyledSpan, SyntaxClass, TextStyle};

pub struct SourceRow {
    /// Line 0 is the heading of a file other than the main one, whose name is the `text`.
    pub line: SourceLine,
    pub text: String,
    /// The length in bytes of the part that continues a block comment.
    comment_length: usize,
}

impl SourceRow {
    /// Highlights at least the first `width` columns. With `is_compact`, four columns of
    /// indentation become one.
    pub fn highlight(&self, width: usize, is_compact: bool) -> StyledLine {
        if self.line.line == 0 {
            return vec![StyledSpan::new(&self.text, TextStyle::Heading)];
        }
        let text = &self.text[..self.text.ceil_char_boundary(4 * width)];
        let (indentation, text) = text.split_at(text.len() - text.trim_start().len());
        let column_count = crate::text::measure_width(indentation);
        let column_count = column_count.div_ceil(if is_compact { 4 } else { 1 });
        let comment_length = self.comment_length.saturating_sub(indentation.len());
        let (comment, code) = text.split_at(comment_length.min(text.len()));
        let comment = " ".repeat(column_count) + comment;
        let mut spans = vec![StyledSpan::new(
            comment,
            TextStyle::Syntax(SyntaxClass::Comment),
        )];
        spans.extend(highlight_code(code));
        spans
    }
}

/// In ascending order of line.
pub struct SourceRows(pub Vec<SourceRow>);

impl SourceRows {
    pub fn new(source: &Source, inspection: &Inspection) -> Self {
        let texts = std::collections::HashMap::<_, _>::from_iter(source.iter_files());
        let mut rows = Vec::new();
        for (file_index, name) in (0..).zip(&inspection.file_names) {
            let mut push_row = |line, text: &str, comment_length| {
                rows.push(SourceRow {
                    line: SourceLine { file_index, line },
                    text: text.into(),
                    comment_length,
                })
            };
            let Some(text) = texts.get(name) else {
                continue;
            };
            if file_index > 0 {
                push_row(0, name, 0);
            }
            let tokens = lexer::tokenize(text).filter(|(kind, _)| *kind == TokenKind::Comment);
            let mut comments = tokens.map(|(_, range)| range).peekable();
            let mut offset = 0;
            for (line, line_text) in (1..).zip(text.split_inclusive('\n')) {
                while comments.next_if(|comment| comment.end <= offset).is_some() {}
                let comment = comments.peek().filter(|comment| comment.start < offset);
                let comment_length = comment.map_or(0, |comment| comment.end - offset);
                push_row(line, line_text.trim_end(), comment_length);
                offset += line_text.len();
            }
        }
        Self(rows)
    }

    pub fn find_row_index(&self, line: SourceLine) -> Option<usize> {
        self.0.binary_search_by_key(&line, |row| row.line).ok()
    }

    /// The rows of one file, without its heading.
    pub fn get_file_rows(&self, file_index: u32) -> &[SourceRow] {
        let first_line = SourceLine {
            file_index,
            line: 1,
        };
        let rows = &self.0[self.0.partition_point(|row| row.line < first_line)..];
        &rows[..rows.partition_point(|row| row.line.file_index == file_index)]
    }
}
