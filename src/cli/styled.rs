//! Prints [`StyledLine`]s.

use console::Style;

use super::output::{ACCENT, BOLD, DIM, OutputBuffer, PLAIN, WARNING, get_outcome_style};
use crate::outcome::Outcome;
use crate::styled::{StyledLine, StyledSpan, TextStyle};

pub fn write_styled_lines(
    buffer: &mut OutputBuffer,
    indent: &str,
    lines: impl IntoIterator<Item = StyledLine>,
) {
    for line in lines {
        let spans = line
            .iter()
            .map(|span| (span.text.as_str(), to_console_style(span)));
        buffer.write_line([(indent, PLAIN)].into_iter().chain(spans));
    }
}

fn to_console_style(span: &StyledSpan) -> Style {
    let style = match span.style {
        TextStyle::Plain | TextStyle::Syntax(_) => PLAIN,
        TextStyle::Strong | TextStyle::Heading => BOLD,
        TextStyle::Dim | TextStyle::TableHeader => DIM,
        TextStyle::Accent | TextStyle::Best => ACCENT,
        TextStyle::Success => get_outcome_style(Outcome::Ok),
        TextStyle::Warning => WARNING,
        TextStyle::Error => get_outcome_style(Outcome::Failed),
        TextStyle::Memory => Style::new().magenta(),
    };
    if span.is_bold { style.bold() } else { style }
}
