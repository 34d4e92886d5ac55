//! A paginated grid of panes, one of which has the focus.

use std::cell::RefCell;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect, Size};
use ratatui::text::Line;
use ratatui::widgets::Block;

use super::{Lines, ScrollState, build_fitted_pane, render_span};
use crate::tui::keymap::Action;
use crate::tui::theme::WARNING;

pub struct Grid<K> {
    /// A key instead of an index, since panes are added as drivers load.
    focused_key: Option<K>,
    pub is_zoomed: bool,
    /// The scroll position of the focused pane.
    pub scroll: ScrollState,
    /// Where each pane was last drawn.
    cell_areas: RefCell<Vec<(K, Rect)>>,
}

pub struct GridCell<K> {
    pub key: K,
    pub area: Rect,
    pub is_focused: bool,
    /// The number of panes on other pages. Non-zero only for the last pane of a page.
    hidden_pane_count: usize,
}

impl<K> GridCell<K> {
    pub fn build_block(&self, title: &str) -> Block<'static> {
        let pane_block = build_fitted_pane(title, self.is_focused, self.area);
        let hidden_label = Line::from(render_span(
            format!(" ‹ {} more › ", self.hidden_pane_count),
            WARNING.not_dim(),
        ))
        .right_aligned();
        if self.hidden_pane_count > 0 {
            pane_block.title_bottom(hidden_label)
        } else {
            pane_block
        }
    }
}

impl<K> Default for Grid<K> {
    fn default() -> Self {
        Self {
            focused_key: None,
            is_zoomed: false,
            scroll: ScrollState::default(),
            cell_areas: RefCell::default(),
        }
    }
}

impl<K: Copy + PartialEq> Grid<K> {
    pub fn get_focus_index(&self, keys: &[K]) -> usize {
        keys.iter()
            .position(|key| Some(*key) == self.focused_key)
            .unwrap_or(0)
    }

    pub fn get_focused_key(&self, keys: &[K]) -> Option<K> {
        keys.get(self.get_focus_index(keys)).copied()
    }

    pub fn set_focused_key(&mut self, key: K) {
        self.focused_key = Some(key);
        self.scroll = ScrollState::default();
    }

    pub fn handle_action(&mut self, action: Action, keys: &[K]) {
        let step = match action {
            Action::Left => keys.len().saturating_sub(1),
            Action::Right => 1,
            Action::Zoom => {
                self.is_zoomed = !self.is_zoomed;
                self.scroll = ScrollState::default();
                return;
            }
            Action::Back => {
                self.is_zoomed = false;
                return;
            }
            Action::Click(click_position) => {
                let clicked = self
                    .cell_areas
                    .get_mut()
                    .iter()
                    .find(|(_, area)| area.contains(click_position))
                    .map(|(key, _)| *key);
                if clicked.is_some() && clicked != self.get_focused_key(keys) {
                    self.focused_key = clicked;
                    self.scroll = ScrollState::default();
                }
                return;
            }
            _ => return self.scroll.handle_action(action),
        };
        self.focused_key = keys
            .get((self.get_focus_index(keys) + step) % keys.len().max(1))
            .copied();
        self.scroll = ScrollState::default();
    }

    /// Only the focused pane scrolls. The others stay at the top.
    pub fn with_scroll(&self, cell: &GridCell<K>, draw: impl FnOnce(&ScrollState)) {
        if cell.is_focused {
            draw(&self.scroll)
        } else {
            draw(&ScrollState::default())
        }
    }

    pub fn draw(&self, frame: &mut Frame, cell: &GridCell<K>, inner_area: Rect, lines: Lines) {
        self.with_scroll(cell, |scroll| scroll.draw(frame, inner_area, lines));
    }

    /// Returns the number of grid rows that `pane_count` panes need.
    pub fn count_required_rows(pane_count: usize, width: u16, min_size: Size) -> u16 {
        pane_count.div_ceil(usize::from(width / min_size.width).max(1)) as u16
    }

    /// Lays out the page that contains the focused pane.
    pub fn layout_page(&self, keys: &[K], area: Rect, min_size: Size) -> Vec<GridCell<K>> {
        if keys.is_empty() {
            return Vec::new();
        }
        let max_columns = if self.is_zoomed {
            1
        } else {
            usize::from(area.width / min_size.width).max(1)
        };
        let max_rows = if self.is_zoomed {
            1
        } else {
            usize::from(area.height / min_size.height).max(1)
        };
        let rows = keys.len().div_ceil(max_columns).min(max_rows);
        let columns = keys.len().div_ceil(rows).min(max_columns);
        let focus = self.get_focus_index(keys);
        let per_page = rows * columns;
        // The last page is filled with panes from the previous one.
        let first = (focus / per_page * per_page).min(keys.len().saturating_sub(per_page));
        let visible_count = per_page.min(keys.len());
        let row_areas = Layout::vertical(vec![Constraint::Fill(1); rows]).split(area);
        let areas = row_areas.iter().flat_map(|row_area| {
            Layout::horizontal(vec![Constraint::Fill(1); columns])
                .split(*row_area)
                .to_vec()
        });
        let cell = |(index, area): (usize, Rect)| {
            let hidden_pane_count = if index + 1 == first + visible_count {
                keys.len() - visible_count
            } else {
                0
            };
            GridCell {
                key: keys[index],
                area,
                is_focused: index == focus,
                hidden_pane_count,
            }
        };
        let page: Vec<_> = (first..first + visible_count)
            .zip(areas)
            .map(cell)
            .collect();
        self.cell_areas
            .replace(page.iter().map(|cell| (cell.key, cell.area)).collect());
        page
    }
}
