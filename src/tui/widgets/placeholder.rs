//! The frame and text of a screen that has nothing to show.

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Block, BorderType, Padding};

use super::{Lines, draw_pane, render_labelled, render_span, render_wrapped};
use crate::text;
use crate::tui::theme::{ACCENT, DIM, HEADING, PLAIN};

const MAX_TEXT_WIDTH: usize = 96;

/// A heading and a description, followed by the keys and shell commands that fill the screen.
pub struct Placeholder<'a> {
    heading: &'a str,
    description: &'a str,
    /// Each key's name and what it does.
    key_hints: Vec<(&'a str, &'a str)>,
    shell_commands: Vec<&'a str>,
}

impl<'a> Placeholder<'a> {
    pub fn new(heading: &'a str, description: &'a str) -> Self {
        Self {
            heading,
            description,
            key_hints: Vec::new(),
            shell_commands: Vec::new(),
        }
    }

    /// `key_name` comes from `Keymap::get_primary_key`. An action without a key is omitted.
    pub fn with_key(mut self, key_name: &'a str, description: &'a str) -> Self {
        if !key_name.is_empty() {
            self.key_hints.push((key_name, description));
        }
        self
    }

    pub fn with_command(mut self, shell_command: &'a str) -> Self {
        self.shell_commands.push(shell_command);
        self
    }

    fn render_lines(&self, width: usize) -> Lines {
        let key_widths = (self.key_hints.iter()).map(|(name, _)| text::measure_width(name));
        let indent_width = key_widths.max().unwrap_or(1) + 2;
        let render_key = |&(name, description): &(&str, &str)| {
            let label = render_span(name, ACCENT.bold());
            render_labelled(label, indent_width, description, PLAIN, width)
        };
        let render_command = |command: &&str| {
            render_labelled(render_span("$", DIM), indent_width, command, DIM, width)
        };
        let mut paragraphs = vec![
            render_wrapped(self.heading, width, HEADING),
            render_wrapped(self.description, width, PLAIN),
            self.key_hints.iter().flat_map(render_key).collect(),
            self.shell_commands
                .iter()
                .flat_map(render_command)
                .collect(),
        ];
        paragraphs.retain(|lines| !lines.is_empty());
        paragraphs.join(&Line::default())
    }

    /// Frames all of `area`, and centres the text in it.
    pub fn draw(&self, frame: &mut Frame, area: Rect) {
        let block = Block::bordered()
            .border_type(BorderType::Rounded)
            .border_style(DIM)
            .padding(Padding::horizontal(1));
        let inner = draw_pane(frame, area, block);
        let content = Text::from(self.render_lines(MAX_TEXT_WIDTH.min(inner.width.into())));
        let content_area = inner.centered(
            Constraint::Length(content.width() as u16),
            Constraint::Length(content.height().min(inner.height.into()) as u16),
        );
        frame.render_widget(content, content_area);
    }
}

/// Draws a [`Placeholder`] without keys or commands.
pub fn draw_placeholder(frame: &mut Frame, area: Rect, heading: &str, description: &str) {
    Placeholder::new(heading, description).draw(frame, area);
}
