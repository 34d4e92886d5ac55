//! The devices of a spec, one row each, with bars on one scale. Its cursor selects the device of
//! the other panes.

use std::cell::Cell;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::app::AppState;
use crate::devices::{Device, DeviceKey};
use crate::text;
use crate::tui::keymap::Action;
use crate::tui::theme::{ACCENT, BOLD, DIM, PLAIN, SELECTED, SUCCESS};
use crate::tui::widgets::{ScrollState, render_gauge, render_span};

const MIN_BAR_WIDTH: usize = 8;
/// Of a time with its symbol, such as "✓ 1.02 ms".
const HEADLINE_WIDTH: usize = 10;
const RATIO_WIDTH: usize = 9;
/// Beyond this ratio between two devices, linear bars of the faster ones would all look empty.
const MAX_LINEAR_RATIO: f64 = 20.0;

pub struct DeviceRow {
    /// The time, the outcome or the progress.
    pub headline: Span<'static>,
    /// The length of the bar, in seconds or joules.
    pub cost: Option<f64>,
    pub notes: Vec<Span<'static>>,
}

impl DeviceRow {
    pub fn from_status(headline: Span<'static>) -> Self {
        Self {
            headline,
            cost: None,
            notes: Vec::new(),
        }
    }
}

fn uses_log_scale(rows: &[DeviceRow]) -> bool {
    let costs = rows.iter().filter_map(|row| row.cost);
    costs.clone().fold(0.0, f64::max) > MAX_LINEAR_RATIO * costs.fold(f64::INFINITY, f64::min)
}

/// Adds the scale of the bars to the `title` of their pane, unless it is linear.
pub fn format_title(title: &str, rows: &[DeviceRow]) -> String {
    match uses_log_scale(rows) {
        true => format!("{title}; bars on a log scale"),
        false => title.into(),
    }
}

#[derive(Default)]
pub struct DeviceTable {
    /// A key instead of an index, since rows are added as drivers load.
    pub selected_key: Option<DeviceKey>,
    scroll: ScrollState,
    /// Whether the last frame has the table, so that a click can select a row.
    is_visible: Cell<bool>,
}

impl DeviceTable {
    fn find_selected_index(&self, devices: &[&Device]) -> usize {
        let is_selected = |device: &&Device| Some(device.key) == self.selected_key;
        devices.iter().position(is_selected).unwrap_or(0)
    }

    pub fn get_selected_device<'a>(&self, app_state: &'a AppState) -> Option<&'a Device> {
        let devices = app_state.inventory().list_execution_devices();
        devices.get(self.find_selected_index(&devices)).copied()
    }

    /// Returns whether `action` selects a device.
    pub fn handle_action(&mut self, action: Action, app_state: &AppState) -> bool {
        let devices = app_state.inventory().list_execution_devices();
        let index = self.find_selected_index(&devices);
        let target_index = match action {
            Action::Next => (index + 1).checked_rem(devices.len()),
            Action::Previous => index.checked_sub(1).or(devices.len().checked_sub(1)),
            Action::Click(position) if self.is_visible.get() => self.scroll.find_row_at(position),
            _ => None,
        };
        let Some(device) = target_index.and_then(|index| devices.get(index)) else {
            return false;
        };
        self.selected_key = Some(device.key);
        true
    }

    pub fn clear_area(&self) {
        self.is_visible.set(false);
    }

    /// `rows` has one item for each of `devices`.
    pub fn draw(&self, frame: &mut Frame, area: Rect, devices: &[&Device], rows: &[DeviceRow]) {
        self.is_visible.set(true);
        let id_widths = devices.iter().map(|device| text::measure_width(&device.id));
        let id_width = id_widths.max().unwrap_or(0);
        let costs = Vec::from_iter(rows.iter().filter_map(|row| row.cost));
        let min_cost = costs.iter().copied().fold(f64::INFINITY, f64::min);
        let max_cost = costs.iter().copied().fold(0.0, f64::max);
        let measure_notes = |row: &DeviceRow| row.notes.iter().map(|note| note.width() + 2).sum();
        let timed_rows = rows.iter().filter(|row| row.cost.is_some());
        let note_width = timed_rows.map(measure_notes).max().unwrap_or(0);
        let available_width =
            usize::from(area.width).saturating_sub(id_width + 2 + HEADLINE_WIDTH + RATIO_WIDTH);
        let bar_width = (available_width.saturating_sub(note_width)).max(MIN_BAR_WIDTH);
        let is_logarithmic = uses_log_scale(rows);
        let compute_length = |cost: f64| match is_logarithmic {
            true => 1.0 + (cost / min_cost).ln(),
            false => cost,
        };
        let selected_index = self.find_selected_index(devices);
        let render_row = |index: usize| {
            let row = &rows[index];
            let id_style = if index == selected_index {
                SELECTED
            } else {
                BOLD
            };
            let mut line = Line::from(vec![
                render_span(text::pad_to_width(&devices[index].id, id_width), id_style),
                render_span("  ", PLAIN),
                row.headline.clone(),
            ]);
            if let Some(cost) = row.cost.filter(|_| costs.len() > 1) {
                let (ratio, style) = match cost == min_cost {
                    true => ("best".into(), SUCCESS),
                    false => (text::format_significant(cost / min_cost) + "×", ACCENT),
                };
                let gap = " ".repeat(HEADLINE_WIDTH.saturating_sub(row.headline.width()));
                line.push_span(render_span(gap, PLAIN));
                let fraction = compute_length(cost) / compute_length(max_cost);
                line.extend(render_gauge(fraction, bar_width, style));
                line.push_span(render_span(format!("{ratio:>RATIO_WIDTH$}"), style));
            }
            for note in &row.notes {
                line.extend([render_span("  ", DIM), note.clone()]);
            }
            line
        };
        self.scroll.scroll_to_row(selected_index, area.height);
        (self.scroll).draw_rows(frame, area, rows.len(), None, &render_row);
    }
}
