//! A full-window viewer for long text, such as a log.

use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::{ScrollState, build_fitted_pane, draw_pane, render_line, render_span, render_wrapped};
use crate::text;
use crate::tui::keymap::{Action, KeyHint};
use crate::tui::theme::{DIM, ERROR, PLAIN, SELECTED, SUCCESS, WARNING};

const HORIZONTAL_SCROLL_STEP: usize = 16;

pub struct Pager {
    title: String,
    content: String,
    line_ranges: Vec<Range<usize>>,
    scroll: ScrollState,
    horizontal_offset: usize,
    is_wrapped: bool,
    search_query: String,
    /// The line index of the current match.
    match_line_index: Option<usize>,
}

impl Pager {
    pub const HINTS: &[KeyHint] = &[
        (Action::Back, "close", "Close the pager"),
        (Action::Search, "search", "Search the text"),
        (Action::Next, "next", "Go to the next match"),
        (Action::Previous, "", "Go to the previous match"),
        (Action::Copy, "copy", "Copy the text to the clipboard"),
        (Action::Right, "pan", "Scroll horizontally"),
    ];

    pub fn new(title: String, content: String) -> Self {
        let ends = content
            .match_indices('\n')
            .map(|(byte_offset, _)| byte_offset)
            .chain([content.len()]);
        let line_ranges = ends
            .scan(0, |start, end| Some(std::mem::replace(start, end + 1)..end))
            .collect();
        Self {
            title,
            content,
            line_ranges,
            scroll: ScrollState::default(),
            horizontal_offset: 0,
            is_wrapped: false,
            search_query: String::new(),
            match_line_index: None,
        }
    }

    /// Wraps long lines instead of scrolling them horizontally. Only for short texts, since each
    /// frame wraps all lines.
    pub fn with_wrapping(self) -> Self {
        Self {
            is_wrapped: true,
            ..self
        }
    }

    pub fn content(&self) -> &str {
        &self.content
    }

    pub fn set_search_query(&mut self, search: &str) {
        self.search_query = search.to_ascii_lowercase();
        self.match_line_index = None;
        self.handle_action(Action::Next);
    }

    pub fn handle_action(&mut self, action: Action) {
        match action {
            Action::Left => {
                self.horizontal_offset = self
                    .horizontal_offset
                    .saturating_sub(HORIZONTAL_SCROLL_STEP)
            }
            Action::Right => self.horizontal_offset += HORIZONTAL_SCROLL_STEP,
            Action::Next | Action::Previous if !self.search_query.is_empty() => {
                let lowercase_content = self.content.to_ascii_lowercase();
                let current_line = &self.line_ranges[self
                    .match_line_index
                    .unwrap_or(self.scroll.offset())
                    .min(self.line_ranges.len() - 1)];
                let search_start = if self.match_line_index.is_some() {
                    current_line.end
                } else {
                    current_line.start
                };
                let byte_offset = match action {
                    Action::Next => lowercase_content[search_start..]
                        .find(&self.search_query)
                        .map(|byte_offset| byte_offset + search_start)
                        .or_else(|| lowercase_content.find(&self.search_query)),
                    _ => lowercase_content[..current_line.start]
                        .rfind(&self.search_query)
                        .or_else(|| lowercase_content.rfind(&self.search_query)),
                };
                self.match_line_index = byte_offset.map(|byte_offset| {
                    self.line_ranges
                        .partition_point(|line| line.end < byte_offset)
                });
                if let Some(line_index) = self.match_line_index {
                    self.scroll.set_offset(line_index.saturating_sub(2));
                }
            }
            _ => self.scroll.handle_action(action),
        }
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect) {
        let note = if self.match_line_index.is_none() && !self.search_query.is_empty() {
            "no match".into()
        } else {
            text::format_count(self.line_ranges.len(), "line")
        };
        let block = build_fitted_pane(&self.title, true, area)
            .title_bottom(Line::from(render_span(format!(" {note} "), DIM)).right_aligned());
        let inner = draw_pane(frame, area, block);
        if self.is_wrapped {
            let render_paragraph = |(index, line): (usize, &str)| {
                let style = if self.match_line_index == Some(index) {
                    SELECTED
                } else {
                    PLAIN
                };
                render_wrapped(&format!("{line}\n"), inner.width.into(), style)
            };
            let lines = self.content.lines().enumerate().flat_map(render_paragraph);
            return self.scroll.draw(frame, inner, lines.collect());
        }
        let row = |index: usize| {
            let content = self.content[self.line_ranges[index].clone()].trim_end_matches('\r');
            let visible_text: String = content
                .chars()
                .skip(self.horizontal_offset)
                .take(inner.width.into())
                .collect();
            let style_rules = [
                (self.match_line_index == Some(index), SELECTED),
                (visible_text.starts_with('+'), SUCCESS),
                (
                    visible_text.starts_with('-') || visible_text.contains("error"),
                    ERROR,
                ),
                (visible_text.contains("warning"), WARNING),
            ];
            render_line(
                visible_text,
                style_rules
                    .into_iter()
                    .find(|(applies, _)| *applies)
                    .map_or(PLAIN, |(_, style)| style),
            )
        };
        self.scroll
            .draw_window(frame, inner, self.line_ranges.len(), |window| {
                window.map(row).collect()
            });
    }
}
