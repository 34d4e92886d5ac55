//! The state of the TUI. Input events update it and produce effects; drawing only reads it.

mod view;

use std::cell::RefCell;
use std::path::Path;

use crossterm::event::{Event, KeyEventKind, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::chrome;
use super::code::CodeView;
use super::effect::{Effect, PromptKind};
use super::help::HelpOverlay;
use super::keymap::{Action, Keymap};
use super::notices::NoticeQueue;
use super::palette::CommandPalette;
use super::screen::{ScreenSet, Tab};
use super::sensors::SensorPanel;
use super::stacks::{StackSource, StackView};
use super::widgets::{Pager, Prompt, PromptStatus};
use crate::app::AppState;

pub struct App {
    pub app_state: AppState,
    pub keymap: Keymap,
    pub active_tab: Tab,
    pub screens: ScreenSet,
    pager: Option<Box<Pager>>,
    /// Covers the screen and the sensor panel.
    pub stack_view: Option<StackView>,
    /// Covers the screen and the sensor panel.
    code_view: Option<CodeView>,
    prompt: Option<(PromptKind, Prompt)>,
    notice_queue: NoticeQueue,
    help_overlay: Option<HelpOverlay>,
    palette: Option<CommandPalette>,
    /// Where the last mouse event was. The wheel scrolls the pane there.
    pointer_position: Position,
    sensor_panel: SensorPanel,
    is_sensor_panel_open: bool,
    /// The clickable areas of the header and the footer in the last frame.
    button_areas: RefCell<chrome::ButtonAreas>,
}

impl App {
    pub fn new(app_state: AppState, keymap: Keymap, tab: Tab) -> Self {
        let mut app = Self {
            app_state,
            keymap,
            active_tab: tab,
            screens: ScreenSet::default(),
            pager: None,
            stack_view: None,
            code_view: None,
            prompt: None,
            notice_queue: NoticeQueue::default(),
            help_overlay: None,
            palette: None,
            pointer_position: Position::ORIGIN,
            sensor_panel: SensorPanel::default(),
            is_sensor_panel_open: false,
            button_areas: RefCell::default(),
        };
        app.activate_tab(tab);
        app
    }

    /// Returns the tabs in the header, which always include the active one.
    pub fn list_tabs(&self) -> Vec<Tab> {
        let is_listed =
            |&tab: &Tab| tab == self.active_tab || self.screens.get(tab).is_listed(&self.app_state);
        Tab::ALL.iter().copied().filter(is_listed).collect()
    }

    /// Returns the listed tab at `offset` from the active one, wrapping around.
    fn find_adjacent_tab(&self, offset: isize) -> Tab {
        let tabs = self.list_tabs();
        let index = tabs
            .iter()
            .position(|&tab| tab == self.active_tab)
            .unwrap_or(0);
        tabs[(index + tabs.len()).saturating_add_signed(offset) % tabs.len()]
    }

    fn activate_tab(&mut self, tab: Tab) {
        self.active_tab = tab;
        self.pager = None;
        self.close_stack_view();
        self.close_code_view();
        self.is_sensor_panel_open = false;
        self.screens.get_mut(tab).on_activate(&mut self.app_state);
    }

    /// Opens the stack view if a program is attached.
    pub fn show_attachment(&mut self) {
        if self.app_state.attach().is_busy() {
            self.stack_view = Some(StackView::new(StackSource::AttachedProgram));
        }
    }

    fn close_stack_view(&mut self) {
        self.stack_view = None;
        self.app_state.attach().cancel_sampling();
    }

    /// Must follow every input and event.
    pub fn refresh_code_view(&mut self) {
        if let Some(selection) = self.app_state.inspections_mut().startup_selection.take() {
            self.code_view = Some(CodeView::new(selection));
        }
        if let Some(view) = &mut self.code_view {
            view.refresh(&mut self.app_state);
        } else {
            self.screens
                .get_mut(self.active_tab)
                .refresh(&mut self.app_state);
        }
    }

    fn close_code_view(&mut self) {
        if let Some(view) = self.code_view.take() {
            view.close(&mut self.app_state);
        }
    }

    pub fn show_notice(&mut self, notice: String) {
        self.notice_queue.push(notice);
    }

    /// Starts watching the file or directory `path`, and activates the screen that displays it.
    pub fn watch_path(&mut self, path: &Path) {
        self.app_state
            .watch_mut()
            .state
            .path_arguments
            .push(path.into());
        self.app_state.watch_mut().start_watching();
        self.activate_tab(Tab::from_watched_path(path));
        self.screens
            .get_mut(self.active_tab)
            .reveal_file(path, &mut self.app_state);
    }

    pub fn is_showing_sensors(&self) -> bool {
        self.pager.is_none()
            && self.stack_view.is_none()
            && self.code_view.is_none()
            && (self.is_sensor_panel_open || self.active_tab == Tab::Devices)
    }

    /// Handles `event`, and returns an effect only if it needs I/O.
    pub fn handle_input(&mut self, event: &Event) -> Option<Effect> {
        let effect = match event {
            Event::Key(key) if key.kind == KeyEventKind::Release => None,
            _ if let Some(palette) = &mut self.palette => {
                let actions = palette.handle_input(event)?;
                self.palette = None;
                // All but the last action only open its view, and have no effect.
                let mut effect = None;
                for action in actions {
                    effect = self.dispatch_action(action);
                }
                effect
            }
            Event::Key(_) | Event::Paste(_) if self.prompt.is_some() => {
                self.handle_prompt_input(event)
            }
            Event::Key(key) => self.handle_key_press(self.keymap.find_action(*key)),
            Event::Mouse(mouse) if self.prompt.is_none() => {
                self.pointer_position = Position::new(mouse.column, mouse.row);
                self.handle_key_press(Some(self.find_mouse_action(*mouse)?))
            }
            _ => None,
        };
        match effect? {
            Effect::OpenPrompt(kind, label, value) => {
                self.prompt = Some((kind, Prompt::new(&label, &value)))
            }
            Effect::OpenPager(pager) => self.pager = Some(pager),
            Effect::OpenStacks(subject) => self.stack_view = Some(StackView::new(subject)),
            Effect::OpenCode(selection) => self.code_view = Some(CodeView::new(selection)),
            Effect::ActivateTab(tab) => self.activate_tab(tab),
            Effect::ShowNotice(notice) => self.show_notice(notice),
            effect => return Some(effect),
        }
        None
    }

    fn find_mouse_action(&self, mouse: MouseEvent) -> Option<Action> {
        let position = self.pointer_position;
        let button = self
            .button_areas
            .borrow()
            .iter()
            .find(|(area, _)| area.contains(position))
            .map(|(_, action)| *action);
        match mouse.kind {
            MouseEventKind::Down(MouseButton::Left) => button.or(Some(Action::Click(position))),
            MouseEventKind::ScrollUp => Some(Action::WheelUp),
            MouseEventKind::ScrollDown => Some(Action::WheelDown),
            _ => None,
        }
    }

    /// Any key dismisses the visible notices, even one with no `action`. It also closes the help
    /// overlay, unless it scrolls it.
    fn handle_key_press(&mut self, action: Option<Action>) -> Option<Effect> {
        self.notice_queue.dismiss_visible();
        if let Some(mut help) = self.help_overlay.take() {
            if help.try_scroll(action?) {
                self.help_overlay = Some(help);
            }
            if !matches!(action, Some(Action::Quit | Action::Palette)) {
                return None;
            }
        }
        self.dispatch_action(action?)
    }

    fn dispatch_action(&mut self, action: Action) -> Option<Effect> {
        let destination = match action {
            Action::NextScreen => Some(self.find_adjacent_tab(1)),
            Action::PreviousScreen => Some(self.find_adjacent_tab(-1)),
            _ => Tab::from_action(action),
        };
        if let Some(tab) = destination {
            self.activate_tab(tab);
            return None;
        }
        match (action, &mut self.pager) {
            (Action::Help, _) => self.help_overlay = Some(HelpOverlay::default()),
            (Action::Palette, _) => {
                self.palette = Some(CommandPalette::new(
                    &self.list_palette_scopes(),
                    &self.keymap,
                ))
            }
            (Action::Suspend, _) => return Some(Effect::Suspend),
            (Action::Back | Action::Quit | Action::Log | Action::Binary, Some(_)) => {
                self.pager = None
            }
            (Action::Quit, _) => return Some(Effect::Quit),
            (Action::Search, Some(_)) => {
                return Some(Effect::OpenPrompt(
                    PromptKind::Search,
                    "search".into(),
                    String::new(),
                ));
            }
            (Action::Copy, Some(pager)) => return Some(Effect::CopyText(pager.content().into())),
            (_, Some(pager)) => pager.handle_action(action),
            _ if let Some(view) = &mut self.stack_view => {
                if !view.should_close(action) {
                    return view.handle_action(action, self.pointer_position, &self.app_state);
                }
                self.close_stack_view();
            }
            _ if let Some(view) = &mut self.code_view => {
                if !view.should_close(action) {
                    return view.handle_action(action, &mut self.app_state);
                }
                self.close_code_view();
            }
            (Action::Sensors, _) => self.is_sensor_panel_open = !self.is_sensor_panel_open,
            (Action::Copy, _) if self.is_sensor_panel_open => return Some(Effect::CopyScreen),
            _ if self.is_sensor_panel_open => {
                if !self.sensor_panel.should_close(action) {
                    return self.sensor_panel.handle_action(action, &mut self.app_state);
                }
                self.is_sensor_panel_open = false;
            }
            _ if action.is_wheel() => {
                let screen = self.screens.get_mut(self.active_tab);
                return screen.handle_wheel(action, self.pointer_position, &mut self.app_state);
            }
            (Action::Init, _) if self.active_tab == Tab::Devices => {
                self.activate_tab(Tab::Profile);
                return Some(super::profile::prompt_for_example());
            }
            _ => {
                let effect = self
                    .screens
                    .get_mut(self.active_tab)
                    .handle_action(action, &mut self.app_state);
                if effect.is_none() && action == Action::Copy {
                    return Some(Effect::CopyScreen);
                }
                return effect;
            }
        }
        None
    }

    fn handle_prompt_input(&mut self, event: &Event) -> Option<Effect> {
        let (kind, prompt) = self.prompt.as_mut()?;
        let kind = *kind;
        let edit = prompt.handle_key(event);
        let prompt_text = if edit == PromptStatus::Dismissed {
            String::new()
        } else {
            prompt.value().trim().to_owned()
        };
        if edit != PromptStatus::Editing {
            self.prompt = None;
        }
        let is_accepted = edit == PromptStatus::Accepted;
        match &mut self.pager {
            Some(pager) if !is_accepted => {
                pager.set_search_query(&prompt_text);
                None
            }
            None if let Some(view) = &self.stack_view => view
                .export_stacks(&prompt_text, &self.app_state)
                .filter(|_| is_accepted),
            None if let Some(view) = &mut self.code_view => {
                view.search_kernel(&prompt_text);
                None
            }
            None if self.is_sensor_panel_open && kind == PromptKind::Search => {
                self.sensor_panel.set_filter(&prompt_text);
                None
            }
            None if is_accepted && kind == PromptKind::Attach => Some(
                super::sensors::attach_by_id(&prompt_text, &mut self.app_state),
            ),
            None if is_accepted || kind == PromptKind::Search => self
                .screens
                .get_mut(self.active_tab)
                .handle_prompt_input(kind, &prompt_text, &mut self.app_state),
            _ => None,
        }
    }
}
