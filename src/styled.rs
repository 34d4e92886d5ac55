//! Styled text that a feature builds once and both front ends print.

use crate::outcome::Outcome;
use crate::text;

/// A semantic style. Each front end maps it to colours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextStyle {
    Plain,
    Strong,
    Dim,
    Accent,
    Heading,
    Success,
    Warning,
    Error,
    Memory,
    /// The best of several results.
    Best,
    TableHeader,
    Syntax(SyntaxClass),
}

/// A class of OpenCL C tokens, for syntax highlighting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyntaxClass {
    Comment,
    Directive,
    Literal,
    Keyword,
    Type,
}

impl TextStyle {
    pub fn from_outcome(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Ok => Self::Success,
            Outcome::Unsupported | Outcome::Cancelled => Self::Dim,
            _ => Self::Error,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StyledSpan {
    pub text: String,
    pub style: TextStyle,
    pub is_bold: bool,
}

impl StyledSpan {
    pub fn new(text: impl Into<String>, style: TextStyle) -> Self {
        Self {
            text: text.into(),
            style,
            is_bold: false,
        }
    }

    pub fn into_bold(self) -> Self {
        Self {
            is_bold: true,
            ..self
        }
    }
}

pub type StyledLine = Vec<StyledSpan>;

/// Pads or truncates `line` to exactly `width` columns. Truncation adds an ellipsis.
pub fn fit_line_to_width(mut line: StyledLine, width: usize) -> StyledLine {
    let mut available_width = width;
    for (index, span) in line.iter_mut().enumerate() {
        let span_width = text::measure_width(&span.text);
        if span_width > available_width {
            span.text = text::fit_to_width(&span.text, available_width);
            line.truncate(index + 1);
            return line;
        }
        available_width -= span_width;
    }
    line.push(StyledSpan::new(
        " ".repeat(available_width),
        TextStyle::Plain,
    ));
    line
}

/// The text of `lines` without styles, trailing spaces and control characters.
pub fn join_plain_lines(lines: &[StyledLine]) -> String {
    let format_line = |line: &StyledLine| {
        let content = String::from_iter(line.iter().map(|span| text::escape_controls(&span.text)));
        format!("{}\n", content.trim_end())
    };
    lines.iter().map(format_line).collect()
}

/// The width available to a report.
#[derive(Clone, Copy, Debug)]
pub struct TextLayout {
    /// In columns. Graphs are sized to it.
    pub column_count: usize,
    /// Whether text is wrapped or truncated at `width`. Standard output keeps long lines intact.
    pub is_bounded: bool,
}

impl TextLayout {
    pub const UNBOUNDED: Self = Self {
        column_count: 56,
        is_bounded: false,
    };

    pub fn with_width(column_count: usize) -> Self {
        Self {
            column_count,
            is_bounded: true,
        }
    }

    pub fn wrap_text(self, content: &str, style: TextStyle) -> Vec<StyledLine> {
        let wrap_line = |line: &str| match self.is_bounded {
            true => text::wrap_line(line, self.column_count),
            false => vec![line.to_owned()],
        };
        content
            .lines()
            .flat_map(wrap_line)
            .map(|line| vec![StyledSpan::new(line, style)])
            .collect()
    }

    pub fn truncate_line(self, line: &str, style: TextStyle) -> StyledLine {
        match self.is_bounded {
            true => vec![StyledSpan::new(
                text::fit_to_width(line, self.column_count),
                style,
            )],
            false => vec![StyledSpan::new(line, style)],
        }
    }
}

/// A bar that fills `fraction` of a dotted track of `width` columns.
pub fn format_gauge(fraction: f64, width: usize, style: TextStyle) -> [StyledSpan; 2] {
    let bar = text::render_bar(fraction, width);
    let track = "·".repeat(width - bar.chars().count());
    [
        StyledSpan::new(bar, style),
        StyledSpan::new(track, TextStyle::Dim),
    ]
}
