//! The command palette, which finds the actions of every screen by name and runs one.

use crossterm::event::{Event, KeyCode, MouseButton, MouseEventKind};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Position, Rect};
use ratatui::text::{Line, Text};
use ratatui::widgets::Clear;

use super::help::GLOBAL_HINTS;
use super::keymap::{Action, KeyHint, Keymap};
use super::screen::Tab;
use super::theme::{ACCENT, BOLD, DIM, PLAIN};
use super::widgets::{
    Prompt, PromptStatus, RowCursor, build_pane, draw_pane, render_line, render_span,
    render_wrapped,
};
use crate::text;

const MAX_WIDTH: u16 = 104;
const MAX_HEIGHT: u16 = 26;
/// The border, the prompt, the details and the gaps between them.
const FRAME_HEIGHT: u16 = DETAILS_HEIGHT + 5;
const NAME_WIDTH: usize = 17;
const SCOPE_WIDTH: usize = 9;
const KEY_WIDTH: usize = 9;
const DETAILS_HEIGHT: u16 = 2;

/// The actions that views rarely list, because they work the same everywhere.
const NAVIGATION_HINTS: &[KeyHint] = &[
    (Action::Help, "", "Show the keys of this screen"),
    (Action::PreviousScreen, "", "Show the previous screen"),
    (Action::Up, "", "Move up"),
    (Action::Down, "", "Move down"),
    (Action::Left, "", "Move left"),
    (Action::Right, "", "Move right"),
    (Action::PageUp, "", "Move up by one page"),
    (Action::PageDown, "", "Move down by one page"),
    (Action::Top, "", "Move to the first row"),
    (Action::Bottom, "", "Move to the last row"),
    (Action::Previous, "", "Select the previous item"),
    (Action::Back, "", "Close the view, or clear its filter"),
];

/// A view whose actions the palette lists.
pub struct PaletteScope {
    pub title: &'static str,
    /// The actions that open the view. Empty for the current one.
    pub opening_actions: Vec<Action>,
    pub hints: &'static [KeyHint],
}

struct PaletteEntry {
    scope_title: &'static str,
    opening_actions: Vec<Action>,
    action: Action,
    /// The action's name in the `keys` setting.
    setting_name: String,
    /// The footer label, or else the setting name.
    name: String,
    description: String,
}

impl PaletteEntry {
    /// Lower is better. `None` unless the entry has every word of the lowercase `query`.
    fn compute_rank(&self, query: &str) -> Option<u8> {
        let names = [&self.name, &self.setting_name].map(|name| name.to_lowercase());
        let searched_text = format!(
            "{} {} {}",
            names.join(" "),
            self.scope_title,
            self.description
        );
        let searched_text = searched_text.to_lowercase();
        let mut words = query.split_whitespace();
        words.all(|word| searched_text.contains(word)).then(|| {
            let criteria = [
                names[0] == query,
                names[1] == query,
                names[0].starts_with(query),
            ];
            criteria.iter().take_while(|is_met| !**is_met).count() as u8
        })
    }
}

pub struct CommandPalette {
    prompt: Prompt,
    entries: Vec<PaletteEntry>,
    cursor: RowCursor,
}

impl CommandPalette {
    /// `scopes` starts with the current view, whose actions are listed first.
    pub fn new(scopes: &[PaletteScope], keymap: &Keymap) -> Self {
        let create_entry =
            |scope_title,
             opening_actions: &[Action],
             (action, label, description): (Action, &str, &str)| {
                let setting_name = keymap.get_action_name(action).to_owned();
                PaletteEntry {
                    scope_title,
                    opening_actions: opening_actions.into(),
                    action,
                    name: match label {
                        "" => setting_name.replace('_', " "),
                        label => label.into(),
                    },
                    setting_name,
                    description: description.into(),
                }
            };
        let mut entries = Vec::new();
        for scope in scopes {
            let hints = scope.hints.iter();
            entries
                .extend(hints.map(|hint| create_entry(scope.title, &scope.opening_actions, *hint)));
        }
        let current_hints = scopes.first().map_or(&[][..], |scope| scope.hints);
        let mut global_entries = Vec::new();
        for tab in Tab::ALL.iter().filter(|tab| **tab != Tab::Bisect) {
            let description = format!("Show the {} screen", tab.title());
            global_entries.push(create_entry("", &[], (tab.to_action(), "", &description)));
        }
        for hint in GLOBAL_HINTS.iter().chain(NAVIGATION_HINTS) {
            if current_hints.iter().all(|(action, ..)| *action != hint.0) {
                global_entries.push(create_entry("", &[], *hint));
            }
        }
        entries.splice(current_hints.len()..current_hints.len(), global_entries);
        for action in keymap.iter_actions() {
            if entries.iter().all(|entry| entry.action != action) {
                let description = "Needs a file, a result or a view that is not open";
                entries.push(create_entry("", &[], (action, "", description)));
            }
        }
        Self {
            prompt: Prompt::new(">", ""),
            entries,
            cursor: RowCursor::default(),
        }
    }

    fn list_matches(&self) -> Vec<&PaletteEntry> {
        let query = self.prompt.value().trim().to_lowercase();
        let rank_entry = |entry| Some((PaletteEntry::compute_rank(entry, &query)?, entry));
        let mut matches = Vec::from_iter(self.entries.iter().filter_map(rank_entry));
        matches.sort_by_key(|(rank, _)| *rank);
        matches.into_iter().map(|(_, entry)| entry).collect()
    }

    /// Returns the actions to dispatch if `event` closes the palette. They are empty if it was
    /// dismissed.
    pub fn handle_input(&mut self, event: &Event) -> Option<Vec<Action>> {
        let movement = match event {
            Event::Key(key) if key.code == KeyCode::Up => Action::Up,
            Event::Key(key) if key.code == KeyCode::Down => Action::Down,
            Event::Key(key) if key.code == KeyCode::PageUp => Action::PageUp,
            Event::Key(key) if key.code == KeyCode::PageDown => Action::PageDown,
            Event::Key(_) | Event::Paste(_) => return self.edit_query(event),
            Event::Mouse(mouse) => match mouse.kind {
                MouseEventKind::ScrollUp => Action::WheelUp,
                MouseEventKind::ScrollDown => Action::WheelDown,
                MouseEventKind::Down(MouseButton::Left) => {
                    let position = Position::new(mouse.column, mouse.row);
                    let row_index = self.cursor.scroll.find_row_at(position);
                    return Some(
                        row_index
                            .and_then(|index| self.list_actions(index))
                            .unwrap_or_default(),
                    );
                }
                _ => return None,
            },
            _ => return None,
        };
        let match_count = self.list_matches().len();
        self.cursor.handle_action(movement, match_count);
        None
    }

    fn edit_query(&mut self, event: &Event) -> Option<Vec<Action>> {
        match self.prompt.handle_key(event) {
            PromptStatus::Editing => {
                self.cursor.set_index(0);
                None
            }
            PromptStatus::Dismissed => Some(Vec::new()),
            PromptStatus::Accepted => {
                self.list_actions(self.cursor.get_index(self.list_matches().len()))
            }
        }
    }

    fn list_actions(&self, match_index: usize) -> Option<Vec<Action>> {
        let entry = *self.list_matches().get(match_index)?;
        Some([&entry.opening_actions[..], &[entry.action]].concat())
    }

    pub fn draw(&self, frame: &mut Frame, body: Rect, keymap: &Keymap) {
        let matches = self.list_matches();
        let width = if body.width < MAX_WIDTH + 8 {
            body.width
        } else {
            MAX_WIDTH
        };
        // The top edge stays in place as the list shrinks.
        let mut area = body.centered(Constraint::Length(width), Constraint::Length(MAX_HEIGHT));
        area.height = area.height.min(matches.len().max(1) as u16 + FRAME_HEIGHT);
        let count_label = format!(" {} of {} ", matches.len(), self.entries.len());
        let block =
            build_pane("commands", true).title(render_line(count_label, DIM).right_aligned());
        frame.render_widget(Clear, area);
        let [prompt_area, list_area, details_area] = Layout::vertical([
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(DETAILS_HEIGHT),
        ])
        .spacing(1)
        .areas(draw_pane(frame, area, block));
        self.prompt.draw(frame, prompt_area);
        let width = usize::from(list_area.width);
        self.cursor.draw(frame, list_area, matches.len(), &|index| {
            render_entry(matches[index], keymap, width)
        });
        let details = match matches.get(self.cursor.get_index(matches.len())) {
            Some(entry) => format!(
                "{}. Setting: keys.{}",
                entry.description, entry.setting_name
            ),
            None => format!("No action matches `{}`.", self.prompt.value().trim()),
        };
        frame.render_widget(
            Text::from(render_wrapped(&details, width, DIM)),
            details_area,
        );
    }
}

fn render_entry(entry: &PaletteEntry, keymap: &Keymap, width: usize) -> Line<'static> {
    let render_cell = |content: &str, width: usize, style| {
        let content = text::truncate_words(content, width.saturating_sub(1));
        render_span(text::pad_to_width(&content, width), style)
    };
    let description_width = width.saturating_sub(NAME_WIDTH + SCOPE_WIDTH + KEY_WIDTH);
    Line::from(vec![
        render_cell(&entry.name, NAME_WIDTH, BOLD),
        render_cell(&entry.description, description_width, PLAIN),
        render_cell(entry.scope_title, SCOPE_WIDTH, DIM),
        render_cell(keymap.get_primary_key(entry.action), KEY_WIDTH, ACCENT),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tui::fixtures::{add_builds, create_app};
    use crate::tui::testing::{click_text, press_keys, render_body, render_screen};

    #[test]
    fn finds_every_configurable_action_by_its_setting_name() {
        let app = create_app(1, Tab::Devices);
        let palette = CommandPalette::new(&app.list_palette_scopes(), &app.keymap);
        for action in app.keymap.iter_actions() {
            let name = app.keymap.get_action_name(action);
            let is_match =
                |entry: &PaletteEntry| entry.action == action && entry.compute_rank(name).is_some();
            assert!(palette.entries.iter().any(is_match), "{name}");
        }
    }

    #[test]
    fn runs_an_action_of_another_screen() {
        let mut app = create_app(2, Tab::Devices);
        add_builds(&mut app);
        press_keys(&mut app, ":kill");
        insta::assert_snapshot!("palette", render_body(&app, 80, 14));
        press_keys(&mut app, "\x1b:raw LOG\r");
        assert_eq!(app.active_tab, Tab::Builds);
        assert!(render_screen(&app, 80, 24).contains("┃ raw "));
    }

    #[test]
    fn stays_open_without_a_match_and_accepts_a_click() {
        let mut app = create_app(1, Tab::Devices);
        press_keys(&mut app, ":zzz\r");
        assert!(render_screen(&app, 80, 24).contains("No action matches `zzz`."));
        press_keys(&mut app, "\x1b:screen");
        click_text(&mut app, (80, 24), "Show the Trace screen");
        assert_eq!(app.active_tab, Tab::Trace);
    }
}
