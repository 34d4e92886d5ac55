//! A single-line text input that replaces the footer.

use crossterm::event::{Event, KeyCode, KeyModifiers};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;
use ratatui::widgets::Paragraph;
use tui_input::Input;
use tui_input::backend::crossterm::EventHandler;

use super::render_span;
use crate::text;
use crate::tui::theme::{ACCENT, PLAIN};

pub struct Prompt {
    label: String,
    input: Input,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PromptStatus {
    Editing,
    Accepted,
    Dismissed,
}

impl Prompt {
    pub fn new(label: &str, initial_value: &str) -> Self {
        Self {
            label: format!(" {label} "),
            input: Input::new(initial_value.into()),
        }
    }

    pub fn value(&self) -> &str {
        self.input.value()
    }

    pub fn handle_key(&mut self, event: &Event) -> PromptStatus {
        match event {
            Event::Key(key) if key.code == KeyCode::Enter => return PromptStatus::Accepted,
            Event::Key(key) if key.code == KeyCode::Esc => return PromptStatus::Dismissed,
            Event::Key(key)
                if (key.code, key.modifiers) == (KeyCode::Char('c'), KeyModifiers::CONTROL) =>
            {
                return PromptStatus::Dismissed;
            }
            Event::Paste(pasted) => {
                for c in pasted
                    .trim()
                    .chars()
                    .take(4096)
                    .map(|c| if c.is_control() { ' ' } else { c })
                {
                    self.input.handle(tui_input::InputRequest::InsertChar(c));
                }
            }
            _ => {
                self.input.handle_event(event);
            }
        }
        PromptStatus::Editing
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect) {
        let cursor = (text::measure_width(&self.label) + self.input.visual_cursor()) as u16;
        let horizontal_offset = cursor.saturating_sub(area.width.saturating_sub(1));
        let line = Line::from(vec![
            render_span(&self.label, ACCENT.bold()),
            render_span(self.value(), PLAIN),
        ]);
        frame.render_widget(Paragraph::new(line).scroll((0, horizontal_offset)), area);
        frame.set_cursor_position((area.x + cursor - horizontal_offset, area.y));
    }
}
