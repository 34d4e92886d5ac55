//! Selects the view that fills the body, and draws the frame around it.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};

use super::App;
use crate::tui::chrome;
use crate::tui::keymap::{Action, KeyHint};
use crate::tui::palette::PaletteScope;
use crate::tui::screen::Tab;
use crate::tui::sensors::SensorPanel;
use crate::tui::stacks::StackView;
use crate::tui::widgets::Pager;

impl App {
    /// Returns the title and the hints of the view that covers the active screen, if any.
    fn find_covering_view(&self) -> Option<(&'static str, &'static [KeyHint])> {
        match &self.code_view {
            _ if self.pager.is_some() => Some(("Pager", Pager::HINTS)),
            _ if self.stack_view.is_some() => Some(("Stacks", StackView::HINTS)),
            Some(view) => Some(("Code", view.get_hints())),
            None if self.is_sensor_panel_open => Some(("Sensors", SensorPanel::HINTS)),
            None => None,
        }
    }

    fn get_current_view(&self) -> (&'static str, &'static [KeyHint]) {
        self.find_covering_view().unwrap_or_else(|| {
            let screen = self.screens.get(self.active_tab);
            (self.active_tab.title(), screen.get_hints(&self.app_state))
        })
    }

    /// The current view, and then every other screen and the sensor panel.
    pub fn list_palette_scopes(&self) -> Vec<PaletteScope> {
        let (title, hints) = self.get_current_view();
        let mut scopes = vec![PaletteScope {
            title,
            opening_actions: Vec::new(),
            hints,
        }];
        for &tab in Tab::ALL {
            if tab != self.active_tab || self.find_covering_view().is_some() {
                scopes.push(PaletteScope {
                    title: tab.title(),
                    opening_actions: vec![tab.to_action()],
                    hints: self.screens.get(tab).get_hints(&self.app_state),
                });
            }
        }
        if !self.is_sensor_panel_open {
            scopes.push(PaletteScope {
                title: "Sensors",
                opening_actions: vec![self.active_tab.to_action(), Action::Sensors],
                hints: SensorPanel::HINTS,
            });
        }
        scopes
    }

    /// Returns the area of the collapsed sensor panel, which may be empty.
    fn draw_screen(&self, frame: &mut Frame, body: Rect) -> Rect {
        let has_sensor_rows = self.is_showing_sensors() && self.app_state.sensors().is_polling();
        let sensor_height = match has_sensor_rows {
            true => SensorPanel::get_collapsed_height(body),
            false => 0,
        };
        let [screen_area, sensor_area] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(sensor_height)]).areas(body);
        let screen = self.screens.get(self.active_tab);
        screen.draw(frame, screen_area, &self.app_state, &self.keymap);
        if !sensor_area.is_empty() {
            (self.sensor_panel).draw(frame, sensor_area, &self.app_state, false);
        }
        sensor_area
    }

    pub fn draw(&self, frame: &mut Frame) {
        let constraints = [
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(1),
        ];
        let [header, body, footer] = Layout::vertical(constraints).areas(frame.area());
        let mut buttons = chrome::draw_header(frame, header, self);
        match &self.pager {
            Some(pager) => pager.draw(frame, body),
            None if let Some(view) = &self.stack_view => view.draw(frame, body, &self.app_state),
            None if let Some(view) = &self.code_view => view.draw(frame, body, &self.app_state),
            None if self.is_sensor_panel_open => {
                self.sensor_panel.draw(frame, body, &self.app_state, true)
            }
            None => buttons.push((self.draw_screen(frame, body), Action::Sensors)),
        }
        let (_, hints) = self.get_current_view();
        match &self.prompt {
            Some((_, prompt)) => prompt.draw(frame, footer),
            None if self.palette.is_some() => chrome::draw_palette_footer(frame, footer),
            None => buttons.extend(chrome::draw_footer(frame, footer, hints, &self.keymap)),
        }
        self.button_areas.replace(buttons);
        self.notice_queue.draw(frame, body);
        if let Some(help) = &self.help_overlay {
            help.draw(frame, body, hints, &self.keymap);
        }
        if let Some(palette) = &self.palette {
            palette.draw(frame, body, &self.keymap);
        }
    }
}
