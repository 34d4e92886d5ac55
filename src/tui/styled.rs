//! Converts [`StyledLine`]s for ratatui.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::theme;
use super::widgets::{Lines, render_span};
use crate::styled::{StyledLine, StyledSpan, SyntaxClass, TextStyle};

pub fn convert_style(style: TextStyle) -> Style {
    match style {
        TextStyle::Plain => theme::PLAIN,
        TextStyle::Strong => theme::BOLD,
        TextStyle::Dim => theme::DIM,
        TextStyle::Accent => theme::ACCENT,
        TextStyle::Heading | TextStyle::TableHeader => theme::HEADING,
        TextStyle::Success | TextStyle::Best => theme::SUCCESS,
        TextStyle::Warning => theme::WARNING,
        TextStyle::Error => theme::ERROR,
        TextStyle::Memory => theme::MEMORY,
        TextStyle::Syntax(SyntaxClass::Comment) => theme::DIM,
        TextStyle::Syntax(SyntaxClass::Directive) => theme::ACCENT,
        TextStyle::Syntax(SyntaxClass::Literal) => theme::LITERAL,
        TextStyle::Syntax(SyntaxClass::Keyword) => theme::KEYWORD,
        TextStyle::Syntax(SyntaxClass::Type) => theme::TYPE,
    }
}

pub fn convert_span(styled: StyledSpan) -> Span<'static> {
    let style = convert_style(styled.style);
    render_span(
        styled.text,
        if styled.is_bold { style.bold() } else { style },
    )
}

pub fn convert_line(line: StyledLine) -> Line<'static> {
    line.into_iter().map(convert_span).collect()
}

pub fn convert_lines(lines: impl IntoIterator<Item = StyledLine>) -> Lines {
    lines.into_iter().map(convert_line).collect()
}
