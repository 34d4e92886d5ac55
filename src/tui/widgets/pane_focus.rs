//! Which pane of a view has the focus, and whether it fills the window.

use std::cell::Cell;

use ratatui::layout::Rect;

use crate::tui::keymap::Action;

pub struct PaneFocus<const PANE_COUNT: usize> {
    pub pane_index: usize,
    pub is_zoomed: bool,
    /// Where each pane was last drawn. A hidden pane's area is empty.
    pub areas: Cell<[Rect; PANE_COUNT]>,
}

impl<const PANE_COUNT: usize> Default for PaneFocus<PANE_COUNT> {
    fn default() -> Self {
        Self {
            pane_index: 0,
            is_zoomed: false,
            areas: Cell::new([Rect::ZERO; PANE_COUNT]),
        }
    }
}

impl<const PANE_COUNT: usize> PaneFocus<PANE_COUNT> {
    pub fn handle_action(&mut self, action: Action) {
        match action {
            Action::Log => self.pane_index = (self.pane_index + 1) % PANE_COUNT,
            Action::Zoom => self.is_zoomed = !self.is_zoomed,
            Action::Back => self.is_zoomed = false,
            Action::Click(position) => {
                let mut areas = self.areas.get().into_iter();
                let clicked_index = areas.position(|area| area.contains(position));
                self.pane_index = clicked_index.unwrap_or(self.pane_index);
            }
            _ => {}
        }
    }

    /// The areas in which the focused pane fills `area`, and the others are hidden.
    pub fn maximize_pane(&self, area: Rect) -> [Rect; PANE_COUNT] {
        let mut areas = [Rect::ZERO; PANE_COUNT];
        areas[self.pane_index] = area;
        areas
    }
}
