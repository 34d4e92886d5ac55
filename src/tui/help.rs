//! The help overlay: the keys of the current view, and those of every screen.

use std::cell::Cell;

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::text::Line;
use ratatui::widgets::Clear;

use super::keymap::{Action, KeyHint, Keymap};
use super::theme::{ACCENT, HEADING, PLAIN, WARNING};
use super::widgets::{
    Lines, ScrollState, build_pane, draw_pane, render_labelled, render_line, render_span,
};
use crate::text;

/// The border and the padding of both sides.
const FRAME_WIDTH: usize = 4;
/// Narrower margins would show only fragments of the screen's words, so the overlay covers them.
const MIN_MARGIN_WIDTH: usize = 12;

pub const GLOBAL_HINTS: &[KeyHint] = &[
    (Action::Palette, "commands", "Find any action by name"),
    (Action::NextScreen, "next screen", "Show the next screen"),
    (
        Action::Sensors,
        "sensors",
        "Show the sensors and the processes",
    ),
    (
        Action::Bisect,
        "bisect",
        "Find the driver version that changed a result",
    ),
    (Action::Copy, "copy", "Copy the screen's text"),
    (
        Action::Suspend,
        "suspend",
        "Suspend clscope and its workers",
    ),
    (Action::Quit, "quit", "Quit clscope"),
];

#[derive(Default)]
pub struct HelpOverlay {
    scroll: ScrollState,
    /// Whether the last frame had more lines than rows.
    is_scrollable: Cell<bool>,
}

impl HelpOverlay {
    /// Returns whether `action` scrolled the text. Any other action closes the overlay.
    pub fn try_scroll(&mut self, action: Action) -> bool {
        let should_scroll = self.is_scrollable.get() && action.is_vertical_movement();
        if should_scroll {
            self.scroll.handle_action(action);
        }
        should_scroll
    }

    pub fn draw(&self, frame: &mut Frame, body: Rect, hints: &[KeyHint], keymap: &Keymap) {
        // A view that has its own meaning for a global key describes it itself.
        let global_hints =
            Vec::from_iter(GLOBAL_HINTS.iter().copied().filter(|(action, ..)| {
                hints.iter().all(|(view_action, ..)| view_action != action)
            }));
        let format_keys = |action| keymap.get_key_names(action).join(" ");
        let key_widths = (hints.iter().chain(&global_hints))
            .map(|(action, ..)| text::measure_width(&format_keys(*action)));
        let indent_width = key_widths.max().unwrap_or(0) + 2;
        let max_width = usize::from(body.width).saturating_sub(FRAME_WIDTH);
        let render_hint = |&(action, _, description): &KeyHint| {
            let keys = render_span(format_keys(action), ACCENT);
            render_labelled(keys, indent_width, description, PLAIN, max_width)
        };
        let mut lines: Lines = hints.iter().flat_map(render_hint).collect();
        lines.extend([Line::default(), render_line("On every screen", HEADING)]);
        lines.extend(global_hints.iter().flat_map(render_hint));

        let width = lines.iter().map(Line::width).max().unwrap_or(0) + FRAME_WIDTH;
        let height = lines.len() + 2;
        self.is_scrollable.set(height > body.height.into());
        let width = match width + 2 * MIN_MARGIN_WIDTH > body.width.into() {
            true => body.width,
            false => width as u16,
        };
        let area = body.centered(Constraint::Length(width), Constraint::Length(height as u16));
        let mut block = build_pane("keys", true);
        let palette_key = keymap.get_primary_key(Action::Palette);
        if !palette_key.is_empty() {
            let note = render_line(format!(" {palette_key} finds any action "), ACCENT);
            block = block.title(note.right_aligned());
        }
        if self.is_scrollable.get() {
            let [up_key, down_key] =
                [Action::Up, Action::Down].map(|key| keymap.get_primary_key(key));
            let note = render_line(format!(" {up_key} {down_key} scroll "), WARNING);
            block = block.title_bottom(note.right_aligned());
        }
        frame.render_widget(Clear, area);
        let inner = draw_pane(frame, area, block);
        self.scroll.draw(frame, inner, lines);
    }
}
