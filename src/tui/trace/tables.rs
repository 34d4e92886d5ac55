//! The pane of failed calls, and the colours of commands.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::Text;

use super::TraceView;
use crate::text;
use crate::trace::{CommandKind, report};
use crate::tui::styled::{convert_line, convert_style};
use crate::tui::theme::PLAIN;
use crate::tui::widgets::{RowCursor, build_pane, draw_pane, render_wrapped};

pub fn get_command_style(kind: CommandKind) -> Style {
    convert_style(report::get_command_style(kind))
}

/// Lists the newest failure first, because it is the likeliest cause of a crash.
pub fn draw_failures(
    frame: &mut Frame,
    area: Rect,
    view: &TraceView,
    cursor: &RowCursor,
    is_focused: bool,
) {
    let mut failures = view.recording.list_failed_calls();
    failures.reverse();
    let call_count: u64 = failures.iter().map(|failure| failure.call_count).sum();
    let title = text::format_count(call_count as usize, "failed call");
    let inner = draw_pane(frame, area, build_pane(&title, is_focused));
    let selected_index = cursor.get_index(failures.len());
    // The selected row may be truncated, so the zoomed pane repeats its details in full.
    let details = match failures.get(selected_index).filter(|_| view.is_zoomed) {
        Some(failure) => render_wrapped(failure.detail, inner.width.into(), PLAIN),
        None => Vec::new(),
    };
    let details_height = details.len().min((inner.height / 2).into()) as u16;
    let [list_area, details_area] =
        Layout::vertical([Constraint::Fill(1), Constraint::Length(details_height)]).areas(inner);
    frame.render_widget(Text::from(details), details_area);
    cursor.scroll.draw_rows(
        frame,
        list_area,
        failures.len(),
        is_focused.then_some(selected_index),
        &|index| convert_line(report::format_failed_call(&failures[index])),
    );
}
