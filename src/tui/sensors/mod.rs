//! The sensor panel: a pane of graphs and processes for each hardware unit.

mod readings;
mod summary;
#[cfg(test)]
mod tests;

use std::cell::Cell;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect, Size};
use ratatui::text::{Line, Text};

use super::effect::{Effect, PromptKind};
use super::keymap::{Action, KeyHint};
use super::stacks::StackSource;
use super::styled::convert_line;
use super::theme::{DIM, WARNING};
use super::widgets::{
    Grid, GridCell, ScrollState, draw_pane, render_line, render_span, render_wrapped, truncate_line,
};
use crate::app::AppState;
use crate::sensors::processes::{ProcessQuery, ProcessRow, ProcessTable};
use crate::sensors::state::HardwareUnit;
use crate::text;
pub use summary::{build_header_variants, format_pane_readings};

const MIN_PANE_SIZE: Size = Size::new(38, 14);
/// The minimum height at which graphs are stacked vertically.
const MIN_STACKED_HEIGHT: u16 = 12;
const PROCESS_LIST_WIDTH: u16 = 58;

#[derive(Default)]
pub struct SensorPanel {
    grid: Grid<usize>,
    process_query: ProcessQuery,
    /// An id and not an index, since rows move as their values change.
    selected_pid: Option<u32>,
    /// The header row of the focused pane's process table in the last frame, for clicks.
    table_header: Cell<(Rect, ProcessTable)>,
}

impl SensorPanel {
    pub const HINTS: &[KeyHint] = &[
        (
            Action::Back,
            "close",
            "Clear the filter, then close the sensor panel",
        ),
        (
            Action::Open,
            "attach",
            "Sample the stacks of the selected process",
        ),
        (
            Action::Options,
            "sort",
            "Sort the processes by load, memory, pid or name",
        ),
        (
            Action::Search,
            "filter",
            "Filter the processes by pid, name or driver id",
        ),
        (Action::Zoom, "zoom", "Zoom the focused pane"),
        (Action::Right, "next pane", "Focus the next pane"),
        (Action::Down, "", "Select the next process"),
        (Action::Add, "", "Attach to a process by its id"),
    ];

    /// The height of the panel at the bottom of the Devices screen.
    pub fn get_collapsed_height(body: Rect) -> u16 {
        if body.height < 20 {
            0
        } else {
            (body.height / 4).min(MIN_STACKED_HEIGHT)
        }
    }

    /// Returns whether `action` closes the panel. It first clears the filter.
    pub fn should_close(&mut self, action: Action) -> bool {
        action == Action::Back && std::mem::take(&mut self.process_query.filter).is_empty()
    }

    pub fn set_filter(&mut self, filter: &str) {
        self.process_query.filter = filter.into();
    }

    fn list_rows(&self, hardware: &HardwareUnit) -> Vec<ProcessRow> {
        hardware.select_processes(hardware.summarize_processes(), &self.process_query)
    }

    fn find_selected_index(&self, rows: &[ProcessRow]) -> usize {
        let is_selected = |row: &ProcessRow| Some(row.process.pid) == self.selected_pid;
        rows.iter().position(is_selected).unwrap_or(0)
    }

    pub fn handle_action(&mut self, action: Action, app_state: &mut AppState) -> Option<Effect> {
        let units = &app_state.sensors().hardware_units;
        let keys = Vec::from_iter(0..units.len());
        let (header_area, table) = self.table_header.get();
        let query = &mut self.process_query;
        match action {
            Action::Add => {
                let label = "attach to process id".into();
                return Some(Effect::OpenPrompt(PromptKind::Attach, label, String::new()));
            }
            Action::Search => {
                let label = "filter processes".into();
                return Some(Effect::OpenPrompt(
                    PromptKind::Search,
                    label,
                    query.filter.clone(),
                ));
            }
            Action::Options => query.sort_key = query.sort_key.next(),
            Action::Click(position) if header_area.contains(position) => {
                query.sort_key = table.find_sort_key((position.x - header_area.x).into())?
            }
            Action::Left | Action::Right | Action::Zoom | Action::Click(_) => {
                self.grid.handle_action(action, &keys)
            }
            _ => {}
        }
        let rows = self.list_rows(&units[self.grid.get_focused_key(&keys)?]);
        let row_index =
            (self.grid.scroll).compute_target_row(self.find_selected_index(&rows), action);
        let pid = rows.get(row_index).or(rows.last())?.process.pid;
        self.selected_pid = Some(pid);
        (action == Action::Open).then(|| attach_process(pid, app_state))
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect, app_state: &AppState, is_open: bool) {
        let units = &app_state.sensors().hardware_units;
        let collapsed_grid = Grid::default();
        let grid = if is_open { &self.grid } else { &collapsed_grid };
        for mut cell in grid.layout_page(&Vec::from_iter(0..units.len()), area, MIN_PANE_SIZE) {
            cell.is_focused &= is_open;
            self.draw_unit(frame, &cell, &units[cell.key]);
        }
    }

    fn draw_unit(&self, frame: &mut Frame, cell: &GridCell<usize>, hardware: &HardwareUnit) {
        let throttling = (hardware.latest_sample.describe_throttling())
            .map(|description| render_span(format!(" {description} "), WARNING.not_dim()));
        let throttling = Line::from_iter(throttling).right_aligned();
        let title = text::truncate_words(
            format!("{} {}", hardware.label, hardware.model_name).trim_end(),
            usize::from(cell.area.width).saturating_sub(throttling.width() + 5),
        );
        let mut block = cell.build_block(&title).title(throttling);
        if !self.process_query.filter.is_empty() {
            let label = format!(" /{} ", self.process_query.filter);
            block = block.title_bottom(render_line(label, WARNING.not_dim()));
        }
        let inner = draw_pane(frame, cell.area, block);
        let is_stacked = inner.height >= MIN_STACKED_HEIGHT;
        if !is_stacked && inner.width < PROCESS_LIST_WIDTH + 36 {
            return readings::draw_readings(frame, inner, hardware, false);
        }
        let rows = self.list_rows(hardware);
        let [readings_area, process_area] = if is_stacked {
            // The header and an empty table's message need three lines.
            let height = (rows.len() + 1)
                .max(3)
                .min(usize::from(inner.height * 2 / 5));
            Layout::vertical([Constraint::Fill(1), Constraint::Length(height as u16)])
                .spacing(1)
                .areas(inner)
        } else {
            let width = PROCESS_LIST_WIDTH.max(inner.width * 2 / 5);
            Layout::horizontal([Constraint::Fill(1), Constraint::Length(width)])
                .spacing(2)
                .areas(inner)
        };
        readings::draw_readings(frame, readings_area, hardware, is_stacked);
        self.draw_processes(frame, process_area, &rows, cell.is_focused);
    }

    fn draw_processes(&self, frame: &mut Frame, area: Rect, rows: &[ProcessRow], is_focused: bool) {
        let [header_area, rows_area] =
            Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(area);
        let width = usize::from(area.width);
        let table = ProcessTable::new(rows, width);
        let header = convert_line(table.format_header(self.process_query.sort_key));
        frame.render_widget(truncate_line(header, width), header_area);
        let unfocused_scroll = ScrollState::default();
        let scroll = if is_focused {
            self.table_header.set((header_area, table));
            &self.grid.scroll
        } else {
            &unfocused_scroll
        };
        let selected_index = is_focused.then(|| self.find_selected_index(rows));
        scroll.draw_rows(frame, rows_area, rows.len(), selected_index, &|index| {
            convert_line(table.format_row(&rows[index]))
        });
        if rows.is_empty() {
            let message = match self.process_query.filter.is_empty() {
                true => "No process visible to this user has a driver loaded.",
                false => "No process matches the filter.",
            };
            frame.render_widget(Text::from(render_wrapped(message, width, DIM)), rows_area);
        }
    }
}

fn attach_process(pid: u32, app_state: &mut AppState) -> Effect {
    if pid == std::process::id() {
        let notice = "These are clscope's own workers. The Builds screen samples slow builds.";
        return Effect::ShowNotice(notice.into());
    }
    app_state.attach_mut().attach_process(pid, None);
    Effect::OpenStacks(StackSource::AttachedProgram)
}

/// `input` is the text of the prompt.
pub fn attach_by_id(input: &str, app_state: &mut AppState) -> Effect {
    match input.parse() {
        Ok(pid) => attach_process(pid, app_state),
        Err(_) => Effect::ShowNotice(format!("`{input}` is not a process id.")),
    }
}
