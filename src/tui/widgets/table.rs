//! The cursor of a table, which keys, clicks and the wheel move.
//!
//! [`RowCursor`] stores a row index. A table whose rows are reordered stores the selected row's key
//! instead, and calls [`ScrollState::compute_target_row`] and [`ScrollState::draw_rows`] itself.

use ratatui::Frame;
use ratatui::layout::{Position, Rect};
use ratatui::text::Line;

use super::{ScrollState, render_span, truncate_line};
use crate::tui::keymap::Action;
use crate::tui::theme::{PLAIN, SELECTED};

#[derive(Default)]
pub struct RowCursor {
    row_index: usize,
    pub scroll: ScrollState,
}

impl RowCursor {
    /// Returns the selected index, clamped to `row_count`. It is 0 for an empty table.
    pub fn get_index(&self, row_count: usize) -> usize {
        self.row_index.min(row_count.saturating_sub(1))
    }

    pub fn set_index(&mut self, row_index: usize) {
        self.row_index = row_index;
    }

    /// Ignores actions that are not movements, and clicks outside the rows.
    pub fn handle_action(&mut self, action: Action, row_count: usize) {
        let target_index = (self.scroll).compute_target_row(self.get_index(row_count), action);
        self.row_index = target_index.min(row_count.saturating_sub(1));
    }

    /// See [`ScrollState::draw_rows`].
    pub fn draw(
        &self,
        frame: &mut Frame,
        area: Rect,
        row_count: usize,
        render_row: &dyn Fn(usize) -> Line<'static>,
    ) {
        let selected_index = Some(self.get_index(row_count));
        (self.scroll).draw_rows(frame, area, row_count, selected_index, render_row);
    }
}

impl ScrollState {
    /// Returns the index of the row that was last drawn at `position`.
    pub fn find_row_at(&self, position: Position) -> Option<usize> {
        Some(self.compute_target_row(usize::MAX, Action::Click(position)))
            .filter(|row_index| *row_index != usize::MAX)
    }

    /// Draws the visible rows, scrolled to the highlighted row `selected_index`. A row that is wider
    /// than `area` loses its last words.
    pub fn draw_rows(
        &self,
        frame: &mut Frame,
        area: Rect,
        row_count: usize,
        selected_index: Option<usize>,
        render_row: &dyn Fn(usize) -> Line<'static>,
    ) {
        if let Some(row_index) = selected_index {
            self.scroll_to_row(row_index, area.height);
        }
        let width = usize::from(area.width);
        let render_visible_row = |row_index| {
            let line = truncate_line(render_row(row_index), width);
            match selected_index == Some(row_index) {
                true => highlight_row(line, width),
                false => line,
            }
        };
        self.draw_window(frame, area, row_count, |visible_range| {
            visible_range.map(render_visible_row).collect()
        });
    }
}

/// Draws `line` as the cursor: one bar of `width` columns, without the spans' colours. It ends before
/// a gauge or a graph, which reversed video would invert.
pub fn highlight_row(mut line: Line<'static>, width: usize) -> Line<'static> {
    let padding = " ".repeat(width.saturating_sub(line.width()));
    line.push_span(render_span(padding, PLAIN));
    let is_block_element = |character| matches!(character, '▀'..='▟');
    let spans = line.spans.iter_mut();
    for span in spans.take_while(|span| !span.content.starts_with(is_block_element)) {
        span.style = SELECTED;
    }
    line
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;
    use crate::tui::terminal::buffer_to_text;
    use crate::tui::widgets::render_line;

    #[test]
    fn cursor_scrolls_into_view_and_follows_clicks() {
        let mut terminal = Terminal::new(TestBackend::new(20, 5)).unwrap();
        let mut cursor = RowCursor::default();
        cursor.handle_action(Action::Bottom, 10);
        let render_row = |index| render_line(format!("row {index} has many words"), PLAIN);
        let frame = terminal
            .draw(|frame| cursor.draw(frame, Rect::new(0, 1, 13, 3), 10, &render_row))
            .unwrap();
        assert!(buffer_to_text(frame.buffer).contains("row 9 has …"));
        assert_eq!(frame.buffer[(12, 3)].modifier, SELECTED.add_modifier);
        for (y, expected_index) in [(1, 7), (0, 7), (4, 7), (2, 8)] {
            cursor.handle_action(Action::Click(Position::new(2, y)), 10);
            assert_eq!(cursor.get_index(10), expected_index);
        }
    }
}
