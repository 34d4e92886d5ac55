//! Renders diagnostics and highlighted OpenCL C as lines of spans, for both front ends.

use super::lexer::{self, TokenKind};
use super::{Diagnostic, DiagnosticSeverity, Source, SourceLocation};
use crate::styled::{StyledLine, StyledSpan, SyntaxClass, TextStyle};
use crate::text;

const KEYWORDS: &str = "kernel global local constant private generic const volatile restrict \
    static inline extern if else for while do switch case default break continue return goto \
    struct union enum typedef sizeof read_only write_only read_write";
const TYPE_NAMES: &str =
    "void bool char uchar short ushort int uint long ulong half float double unsigned signed";
const GUTTER_WIDTH: usize = 8;
/// The number of columns that stay visible to the right of a caret.
const CARET_MARGIN_COLUMNS: usize = 16;
const CONTEXT_LINES_BEFORE: u32 = 2;

#[derive(Clone, Copy)]
pub enum DiagnosticFormat<'a> {
    /// `file:line:column: severity: message` at any width, as editors parse it. `default_file`
    /// is the location of a diagnostic that has none.
    Compiler { default_file: &'a str },
    /// The severity first, wrapped to `width`. With `context`, adjacent source lines are included.
    Pane {
        width: usize,
        context: Option<&'a Source>,
    },
}

/// Renders a diagnostic's header, source line and caret. Notes are not included.
pub fn render_diagnostic(diagnostic: &Diagnostic, format: DiagnosticFormat) -> Vec<StyledLine> {
    let mut lines = render_header(diagnostic, format);
    if let Some(location) = &diagnostic.location {
        lines.extend(render_excerpt(location, diagnostic.severity, format));
    }
    lines
}

/// Renders a highlighted source line after its line number, truncated to `width`.
pub fn render_source_line(line_number: u32, code: &str, width: usize) -> StyledLine {
    Viewport::for_pane(width, 0).render_line(line_number, code)
}

fn render_header(diagnostic: &Diagnostic, format: DiagnosticFormat) -> Vec<StyledLine> {
    let severity = diagnostic.severity;
    let location = diagnostic.location.as_ref();
    let message = &diagnostic.message;
    match format {
        DiagnosticFormat::Compiler { default_file } => {
            let location = location.map_or(default_file.into(), ToString::to_string);
            vec![vec![
                StyledSpan::new(format!("{location}: "), TextStyle::Strong),
                apply_severity_style(format!("{severity}: "), severity),
                StyledSpan::new(message, TextStyle::Plain),
            ]]
        }
        DiagnosticFormat::Pane { width, .. } => {
            let location_width = width.saturating_sub(severity.to_string().len() + 2);
            let location = location.map_or_default(|location| {
                text::elide_path(&location.to_string(), location_width) + " "
            });
            let mut header = vec![
                apply_severity_style(severity.to_string(), severity),
                StyledSpan::new(" ", TextStyle::Plain),
                StyledSpan::new(location, TextStyle::Dim),
            ];
            let header_width: usize = header
                .iter()
                .map(|span| text::measure_width(&span.text))
                .sum();
            if header_width + text::measure_width(message) <= width {
                header.push(StyledSpan::new(message, TextStyle::Strong));
                return vec![header];
            }
            let mut lines = vec![header];
            for line in message
                .lines()
                .flat_map(|line| text::wrap_line(line, width))
            {
                lines.push(vec![StyledSpan::new(line, TextStyle::Strong)]);
            }
            lines
        }
    }
}

fn render_excerpt(
    location: &SourceLocation,
    severity: DiagnosticSeverity,
    format: DiagnosticFormat,
) -> Vec<StyledLine> {
    let Some(excerpt) = &location.source_excerpt else {
        return Vec::new();
    };
    let caret_column = location.text_before_column().map(text::measure_width);
    let (viewport, context) = match format {
        DiagnosticFormat::Compiler { .. } => (Viewport::UNBOUNDED, None),
        DiagnosticFormat::Pane { width, context } => (
            Viewport::for_pane(width, caret_column.unwrap_or(0)),
            context,
        ),
    };
    let file_text = context
        .and_then(|source| source.iter_files().find(|(name, _)| *name == location.file))
        .map_or("", |(_, file_text)| file_text);
    let mut context_lines = (1..)
        .zip(file_text.lines())
        .skip(location.line.saturating_sub(CONTEXT_LINES_BEFORE + 1) as usize);

    // `take_while` also consumes the location's own line.
    let mut lines: Vec<StyledLine> = context_lines
        .by_ref()
        .take_while(|(line_number, _)| *line_number < location.line)
        .map(|(line_number, code)| viewport.render_line(line_number, code))
        .collect();
    lines.push(viewport.render_line(location.line, excerpt));
    if let Some(column) = caret_column {
        lines.push(viewport.render_caret(column, severity));
    }
    if let Some((line_number, code)) = context_lines.next() {
        lines.push(viewport.render_line(line_number, code));
    }
    lines
}

/// The visible columns of source lines.
struct Viewport {
    gutter_separator: char,
    first_column: usize,
    /// Including the gutter.
    width: usize,
}

impl Viewport {
    const UNBOUNDED: Self = Self {
        gutter_separator: '|',
        first_column: 0,
        width: usize::MAX,
    };

    /// Scrolls horizontally so that `caret_column` is visible.
    fn for_pane(width: usize, caret_column: usize) -> Self {
        let overflow = (GUTTER_WIDTH + caret_column + CARET_MARGIN_COLUMNS).saturating_sub(width);
        Self {
            gutter_separator: '│',
            first_column: overflow.min(caret_column),
            width,
        }
    }

    fn render_gutter(&self, label: &str) -> StyledSpan {
        let gutter = format!("{label:>5} {} ", self.gutter_separator);
        StyledSpan::new(gutter, TextStyle::Dim)
    }

    fn render_line(&self, line_number: u32, code: &str) -> StyledLine {
        // Bounds the work for a very long line. A character has at most 4 bytes.
        let max_bytes = (self.first_column + self.width).saturating_mul(4);
        let visible_code: String =
            text::escape_controls(&code[..code.floor_char_boundary(max_bytes)])
                .chars()
                .skip(self.first_column)
                .take(self.width.saturating_sub(GUTTER_WIDTH))
                .collect();
        let mut line = vec![self.render_gutter(&line_number.to_string())];
        line.extend(highlight_code(&visible_code));
        line
    }

    fn render_caret(&self, column: usize, severity: DiagnosticSeverity) -> StyledLine {
        vec![
            self.render_gutter(""),
            StyledSpan::new(" ".repeat(column - self.first_column), TextStyle::Plain),
            apply_severity_style("^", severity),
        ]
    }
}

fn apply_severity_style(text: impl Into<String>, severity: DiagnosticSeverity) -> StyledSpan {
    match severity {
        DiagnosticSeverity::Error => StyledSpan::new(text, TextStyle::Error).into_bold(),
        DiagnosticSeverity::Warning => StyledSpan::new(text, TextStyle::Warning).into_bold(),
        DiagnosticSeverity::Note => StyledSpan::new(text, TextStyle::Accent),
    }
}

pub fn highlight_code(code: &str) -> Vec<StyledSpan> {
    let mut spans = Vec::new();
    let mut offset = 0;
    for (token, range) in lexer::tokenize(code) {
        let token_text = &code[range.clone()];
        if let Some(class) = classify_token(token, token_text) {
            spans.push(StyledSpan::new(
                &code[offset..range.start],
                TextStyle::Plain,
            ));
            spans.push(StyledSpan::new(token_text, TextStyle::Syntax(class)));
            offset = range.end;
        }
    }
    spans.push(StyledSpan::new(&code[offset..], TextStyle::Plain));
    spans
}

fn classify_token(token: TokenKind, token_text: &str) -> Option<SyntaxClass> {
    let name = token_text.trim_start_matches('_');
    let is_listed = |list: &str, name: &str| list.split_whitespace().any(|entry| entry == name);
    match token {
        TokenKind::Comment => Some(SyntaxClass::Comment),
        TokenKind::Directive => Some(SyntaxClass::Directive),
        TokenKind::Literal | TokenKind::Number => Some(SyntaxClass::Literal),
        TokenKind::Name if is_listed(KEYWORDS, name) => Some(SyntaxClass::Keyword),
        TokenKind::Name if name.ends_with("_t") => Some(SyntaxClass::Type),
        TokenKind::Name if is_listed(TYPE_NAMES, name.trim_end_matches(char::is_numeric)) => {
            Some(SyntaxClass::Type)
        }
        TokenKind::Name | TokenKind::Symbol => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render_error(code: &str, column: u32, format: DiagnosticFormat) -> Vec<String> {
        let diagnostic = Diagnostic {
            severity: DiagnosticSeverity::Error,
            location: Some(SourceLocation {
                file: "k.cl".into(),
                line: 3,
                column: Some(column),
                source_excerpt: Some(code.into()),
            }),
            message: "undeclared identifier".into(),
            notes: Vec::new(),
        };
        render_diagnostic(&diagnostic, format)
            .into_iter()
            .map(|line| line.into_iter().map(|span| span.text).collect())
            .collect()
    }

    #[test]
    fn compiler_format_aligns_the_caret_after_a_tab() {
        assert_eq!(
            render_error(
                "\tint a = b;",
                10,
                DiagnosticFormat::Compiler { default_file: "" }
            ),
            [
                "k.cl:3:10: error: undeclared identifier",
                "    3 |     int a = b;",
                "      |             ^",
            ]
        );
    }

    #[test]
    fn pane_format_wraps_the_message_and_scrolls_to_the_caret() {
        let format = DiagnosticFormat::Pane {
            width: 26,
            context: None,
        };
        assert_eq!(
            render_error(&format!("{}= b;", "a".repeat(40)), 43, format),
            [
                "error k.cl:3:43 ",
                "undeclared identifier",
                "    3 │ = b;",
                "      │   ^",
            ]
        );
    }
}
