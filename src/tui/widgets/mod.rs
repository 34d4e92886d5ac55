//! Shared widgets. All text is escaped by [`render_span`] or [`render_wrapped`] before it is drawn.

mod flame_graph;
mod graph;
mod grid;
mod pager;
mod pane_focus;
mod placeholder;
mod prompt;
mod scroll;
mod table;

use std::time::Duration;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Padding};

pub use flame_graph::FlameGraph;
pub use graph::render_graph;
pub use grid::{Grid, GridCell};
pub use pager::Pager;
pub use pane_focus::PaneFocus;
pub use placeholder::{Placeholder, draw_placeholder};
pub use prompt::{Prompt, PromptStatus};
pub use scroll::ScrollState;
pub use table::{RowCursor, highlight_row};

use super::theme::{ACCENT, BOLD, DIM, PLAIN};
use crate::text;
pub use crate::text::fit_to_width;

pub type Lines = Vec<Line<'static>>;

pub fn render_span(content: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(text::escape_controls(content.as_ref()).into_owned(), style)
}

pub fn render_line(content: impl AsRef<str>, style: Style) -> Line<'static> {
    render_span(content, style).into()
}

pub fn render_wrapped(content: &str, width: usize, style: Style) -> Lines {
    content
        .lines()
        .flat_map(|part| text::wrap_line(part, width))
        .map(|part| render_line(part, style))
        .collect()
}

/// Wraps `content` with a hanging indent of `indent_width` columns, which contains `label`.
pub fn render_labelled(
    label: Span<'static>,
    indent_width: usize,
    content: &str,
    style: Style,
    width: usize,
) -> Lines {
    let labels = std::iter::once(label).chain(std::iter::repeat(Span::default()));
    let render_part = |(label, part): (Span<'static>, String)| {
        let gap = " ".repeat(indent_width.saturating_sub(label.width()));
        Line::from(vec![
            label,
            render_span(gap, PLAIN),
            render_span(part, style),
        ])
    };
    labels
        .zip(text::wrap_line(content, width.saturating_sub(indent_width)))
        .map(render_part)
        .collect()
}

/// Omits the last words of `line` if it is wider than `width`.
pub fn truncate_line(mut line: Line<'static>, width: usize) -> Line<'static> {
    if line.width() <= width {
        return line;
    }
    let content = line.to_string();
    if text::measure_width(content.trim_end()) <= width {
        return line;
    }
    let Some(mut remaining_length) = text::find_word_boundary(&content, width) else {
        let style = line.spans.first().map_or(PLAIN, |span| span.style);
        return render_line(text::truncate_words(&content, width), style);
    };
    for span in &mut line.spans {
        let kept_length = span.content.len().min(remaining_length);
        span.content.to_mut().truncate(kept_length);
        remaining_length -= kept_length;
    }
    line.push_span(render_span(text::OMISSION_SUFFIX, DIM));
    line
}

/// Right-aligns `right` after `left`, or omits it if both do not fit in `width`.
pub fn render_justified(
    mut left: Vec<Span<'static>>,
    right: Vec<Span<'static>>,
    width: usize,
) -> Line<'static> {
    let used_width: usize = left.iter().chain(&right).map(Span::width).sum();
    if used_width < width {
        left.push(render_span(" ".repeat(width - used_width), PLAIN));
        left.extend(right);
    }
    Line::from(left)
}

/// Renders a bar on a dotted track.
pub fn render_gauge(fraction: f64, width: usize, style: Style) -> [Span<'static>; 2] {
    let filled = text::render_bar(fraction, width);
    let track = "·".repeat(width - filled.chars().count());
    [render_span(filled, style), render_span(track, DIM)]
}

pub fn get_spinner_frame(elapsed: Duration) -> String {
    ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'][(elapsed.as_millis() / 100 % 10) as usize]
        .into()
}

/// The focused pane has a thicker border, so that focus is visible without colour.
pub fn build_untitled_pane(is_focused: bool) -> Block<'static> {
    let (border, style) = if is_focused {
        (BorderType::Thick, ACCENT)
    } else {
        (BorderType::Rounded, DIM)
    };
    Block::bordered()
        .border_type(border)
        .border_style(style)
        .padding(Padding::horizontal(1))
}

pub fn build_pane(title: &str, is_focused: bool) -> Block<'static> {
    let style = if is_focused {
        ACCENT.bold()
    } else {
        BOLD.not_dim()
    };
    build_untitled_pane(is_focused).title(render_span(format!(" {title} "), style))
}

/// A [`build_pane`] whose title is shortened to fit `area`.
pub fn build_fitted_pane(title: &str, is_focused: bool, area: Rect) -> Block<'static> {
    let title_width = usize::from(area.width).saturating_sub(4);
    build_pane(&text::truncate_words(title, title_width), is_focused)
}

/// Draws a pane, and returns the area inside it.
pub fn draw_pane(frame: &mut Frame, area: Rect, block: Block) -> Rect {
    let inner = block.inner(area);
    frame.render_widget(block, area);
    inner
}
