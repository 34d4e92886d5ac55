//! The scroll position of content that is taller than its area.

use std::cell::Cell;
use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::widgets::{Paragraph, Scrollbar, ScrollbarOrientation, ScrollbarState};

use super::Lines;
use crate::tui::keymap::Action;

const WHEEL_ROW_COUNT: usize = 3;

/// Sizes are known only while drawing, so they are recorded here. This is the only state that a
/// view modifies.
#[derive(Default)]
pub struct ScrollState {
    offset: Cell<usize>,
    page_height: Cell<usize>,
    area: Cell<Rect>,
}

impl ScrollState {
    pub fn handle_action(&mut self, action: Action) {
        if !matches!(action, Action::Click(_)) {
            self.offset
                .set(self.compute_target_row(self.offset.get(), action));
        }
    }

    /// Returns the row to which `action` moves an offset or a cursor. The caller clamps it to the
    /// content.
    pub fn compute_target_row(&self, row: usize, action: Action) -> usize {
        let page_height = self.page_height.get().saturating_sub(1).max(1);
        match action {
            Action::Up => row.saturating_sub(1),
            Action::Down => row.saturating_add(1),
            Action::PageUp => row.saturating_sub(page_height),
            Action::PageDown => row.saturating_add(page_height),
            Action::WheelUp => row.saturating_sub(WHEEL_ROW_COUNT),
            Action::WheelDown => row.saturating_add(WHEEL_ROW_COUNT),
            Action::Click(position) if self.area.get().contains(position) => {
                self.offset.get() + usize::from(position.y - self.area.get().y)
            }
            Action::Top => 0,
            Action::Bottom => usize::MAX,
            _ => row,
        }
    }

    pub fn offset(&self) -> usize {
        self.offset.get()
    }

    pub fn set_offset(&self, offset: usize) {
        self.offset.set(offset);
    }

    /// Scrolls the minimum distance that makes `row` visible.
    pub fn scroll_to_row(&self, row: usize, height: u16) {
        self.offset.set(
            self.offset
                .get()
                .max((row + 1).saturating_sub(height.into()))
                .min(row),
        );
    }

    /// Clamps the offset, and returns the range of visible rows.
    pub fn get_visible_range(&self, row_count: usize, height: u16) -> Range<usize> {
        self.page_height.set(height.into());
        self.offset.set(
            self.offset
                .get()
                .min(row_count.saturating_sub(height.into())),
        );
        self.offset.get()..(self.offset.get() + usize::from(height)).min(row_count)
    }

    /// Draws the visible range of `lines` inside a pane.
    pub fn draw(&self, frame: &mut Frame, inner_area: Rect, mut lines: Lines) {
        self.draw_window(frame, inner_area, lines.len(), |visible_range| {
            lines.drain(visible_range).collect()
        });
    }

    /// For long content: `render_rows` builds only the visible rows.
    pub fn draw_window(
        &self,
        frame: &mut Frame,
        inner_area: Rect,
        row_count: usize,
        render_rows: impl FnOnce(Range<usize>) -> Lines,
    ) {
        let visible_range = self.get_visible_range(row_count, inner_area.height);
        self.area.set(Rect {
            height: visible_range.len() as u16,
            ..inner_area
        });
        frame.render_widget(
            Paragraph::new(render_rows(visible_range.clone())),
            inner_area,
        );
        // The thumb goes in the pane's padding.
        let margin = Rect {
            x: inner_area.right(),
            width: 1,
            ..inner_area
        }
        .intersection(frame.area());
        if visible_range.len() < row_count && !margin.is_empty() {
            let bar = Scrollbar::new(ScrollbarOrientation::VerticalRight)
                .begin_symbol(None)
                .end_symbol(None);
            let mut state = ScrollbarState::new(row_count - visible_range.len() + 1)
                .position(visible_range.start);
            let bar = bar
                .track_symbol(None)
                .thumb_symbol("▐")
                .thumb_style(crate::tui::theme::DIM);
            frame.render_stateful_widget(bar, margin, &mut state);
        }
    }
}
