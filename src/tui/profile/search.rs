//! The layout of a search: its summary, above the selected device's leaderboard and heat map.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use super::device_table::{DeviceRow, format_title};
use super::heat_map::HeatMap;
use super::leaderboard::Leaderboard;
use super::{ProfileScreen, ViewContext};
use crate::devices::{Device, DeviceKey};
use crate::profile::report::get_verification_style;
use crate::profile::spec::TuningParameter;
use crate::styled::TextLayout;
use crate::tui::keymap::Action;
use crate::tui::styled::{convert_lines, convert_style};
use crate::tui::theme::{DIM, SUCCESS, WARNING};
use crate::tui::widgets::{
    Lines, PaneFocus, ScrollState, build_fitted_pane, draw_pane, render_gauge, render_span,
    render_wrapped,
};
use crate::tune::state::TuningRun;
use crate::tune::{LeaderboardRow, report};

const LEADERBOARD_PANE_INDEX: usize = 0;
const HEAT_MAP_PANE_INDEX: usize = 1;
const SUMMARY_PANE_INDEX: usize = 2;
const MIN_HEAT_MAP_WIDTH: u16 = 30;

/// A parameter that has several values, with its index in a combination.
pub type VariedParameter<'a> = (usize, &'a TuningParameter);

#[derive(Default)]
pub struct SearchView {
    pub pane_focus: PaneFocus<3>,
    /// The selected column and the heat map's x axis, as an index among the varied parameters.
    column_index: usize,
    /// The heat map's y axis, as an index among the other varied parameters. It wraps around.
    y_axis_index: usize,
    /// The selected row's device and combination, since rows move. `None` follows the first row.
    cursor: Option<(DeviceKey, Vec<usize>)>,
    leaderboard: Leaderboard,
    heat_map: HeatMap,
    summary_scroll: ScrollState,
}

fn list_varied_parameters(tuning: &TuningRun) -> Vec<VariedParameter<'_>> {
    let parameters = tuning
        .search_space
        .parameter_space
        .parameters
        .iter()
        .enumerate();
    parameters
        .filter(|(_, parameter)| parameter.values.len() > 1)
        .collect()
}

impl SearchView {
    pub fn find_cursor_index(&self, device: DeviceKey, tuning: &TuningRun) -> usize {
        let is_selected = |row: &LeaderboardRow| {
            (self.cursor.as_ref())
                .is_some_and(|(key, combination)| *key == device && *combination == row.combination)
        };
        tuning.rows.iter().position(is_selected).unwrap_or(0)
    }

    /// The x and the y axis. `None` unless two parameters are varied.
    fn select_axes<'a>(&self, tuning: &'a TuningRun) -> Option<[VariedParameter<'a>; 2]> {
        let mut parameters = list_varied_parameters(tuning);
        let x_axis = parameters.remove(self.column_index.checked_rem(parameters.len())?);
        let y_axis = parameters[self.y_axis_index.checked_rem(parameters.len())?];
        Some([x_axis, y_axis])
    }

    pub fn handle_action(&mut self, action: Action, device: DeviceKey, tuning: Option<&TuningRun>) {
        self.pane_focus.handle_action(action);
        let Some(tuning) = tuning else {
            return;
        };
        if action == Action::Log
            && self.pane_focus.pane_index == HEAT_MAP_PANE_INDEX
            && self.select_axes(tuning).is_none()
        {
            self.pane_focus.pane_index = SUMMARY_PANE_INDEX;
        }
        let column_count = list_varied_parameters(tuning).len().max(1);
        let mut row_index = self.find_cursor_index(device, tuning);
        match (action, self.pane_focus.pane_index) {
            (Action::Right, _) => self.column_index = (self.column_index + 1) % column_count,
            (Action::Left, _) => {
                self.column_index = (self.column_index + column_count - 1) % column_count
            }
            (Action::Versus, _) => self.y_axis_index += 1,
            (_, SUMMARY_PANE_INDEX) => self.summary_scroll.handle_action(action),
            (Action::Click(position), HEAT_MAP_PANE_INDEX) => {
                row_index = self
                    .heat_map
                    .find_row_at(position, tuning)
                    .unwrap_or(row_index)
            }
            (Action::Click(position), _)
                if let Some(index) = self.leaderboard.find_column_at(position) =>
            {
                self.column_index = index
            }
            _ => {
                row_index = self
                    .leaderboard
                    .scroll
                    .compute_target_row(row_index, action)
            }
        }
        self.cursor = match row_index.min(tuning.rows.len().saturating_sub(1)) {
            0 => None,
            index => Some((device, tuning.rows[index].combination.clone())),
        };
    }
}

fn create_device_row(context: ViewContext, device: &Device) -> DeviceRow {
    let Some(tuning) = context
        .app_state
        .tunings()
        .get_search(context.profile, device.key)
    else {
        return DeviceRow::from_status(render_span("– not searched", DIM));
    };
    let mut row = match tuning.get_best_row() {
        Some(best) => DeviceRow {
            cost: best.median_cost(),
            ..DeviceRow::from_status(render_span(
                format!(
                    "{} {}",
                    best.verification.status_symbol(),
                    best.format_cost().unwrap_or_default()
                ),
                convert_style(get_verification_style(&best.verification)).bold(),
            ))
        },
        None if tuning.is_running() => DeviceRow::from_status(render_span("· no result yet", DIM)),
        None => DeviceRow::from_status(render_span("– no winner", WARNING)),
    };
    if tuning.is_running() {
        let progress = format!("searching, {:.0}%", 100.0 * tuning.compute_progress());
        row.notes.push(render_span(progress, WARNING));
    }
    row
}

fn format_summary(context: ViewContext, tuning: Option<&TuningRun>, width: usize) -> Lines {
    let Some(tuning) = tuning else {
        let explanation = format!(
            "{} has no search. A GPU is searched only if the spec may run on it, and a CPU only \
             for the least time.",
            context.device.id
        );
        return render_wrapped(&explanation, width, DIM);
    };
    let mut lines = Lines::new();
    if tuning.is_running() {
        lines.push(Line::from_iter(render_gauge(
            tuning.compute_progress(),
            width,
            WARNING,
        )));
    }
    lines.extend(render_wrapped(&tuning.format_summary(), width, DIM));
    if let Some(best) = tuning.get_best_row() {
        // Without the space, wrapping cannot separate a flag from its value.
        let flags = report::format_configuration(&tuning.search_space, &best.combination)
            .replace("-D ", "-D");
        lines.extend(render_wrapped(&format!("best: {flags}"), width, SUCCESS));
    }
    let layout = TextLayout::with_width(width);
    lines.extend(convert_lines(report::format_conclusion(
        tuning.notes(),
        tuning.get_best_row(),
        layout,
    )));
    lines
}

impl ProfileScreen {
    pub(super) fn draw_search(&self, frame: &mut Frame, area: Rect, context: ViewContext) {
        let view = &self.search;
        let focus = &view.pane_focus;
        let tuning = context
            .app_state
            .tunings()
            .get_search(context.profile, context.device.key);
        let devices = context.app_state.inventory().list_execution_devices();
        let table_height = match devices.len() {
            1 => 0,
            count => count.min((area.height / 5).max(1).into()) as u16,
        };
        let summary = format_summary(context, tuning, area.width.saturating_sub(4).into());
        let parameters = tuning.map_or_default(list_varied_parameters);
        let axes = tuning.and_then(|tuning| view.select_axes(tuning));
        let [leaderboard_area, heat_map_area, summary_area] = if tuning.is_none() {
            [Rect::ZERO, Rect::ZERO, area]
        } else if focus.is_zoomed && (axes.is_some() || focus.pane_index != HEAT_MAP_PANE_INDEX) {
            focus.maximize_pane(area)
        } else {
            let summary_height = (summary.len() as u16 + table_height + 2).min(area.height / 2);
            let [summary_area, body] =
                Layout::vertical([Constraint::Length(summary_height), Constraint::Fill(1)])
                    .areas(area);
            let heat_map_width = axes.map_or(0, |_| {
                let free_width = body
                    .width
                    .saturating_sub(Leaderboard::measure_width(&parameters));
                free_width.min(body.width / 2).max(MIN_HEAT_MAP_WIDTH)
            });
            let [leaderboard_area, heat_map_area] =
                Layout::horizontal([Constraint::Fill(1), Constraint::Length(heat_map_width)])
                    .areas(body);
            [leaderboard_area, heat_map_area, summary_area]
        };
        focus
            .areas
            .set([leaderboard_area, heat_map_area, summary_area]);

        if !summary_area.is_empty() {
            let is_focused = focus.pane_index == SUMMARY_PANE_INDEX;
            let rows = devices
                .iter()
                .map(|device| create_device_row(context, device));
            let rows = Vec::from_iter(rows);
            let title = format_title("search", &rows);
            let inner = draw_pane(
                frame,
                summary_area,
                build_fitted_pane(&title, is_focused, summary_area),
            );
            let [table_area, text_area] =
                Layout::vertical([Constraint::Length(table_height), Constraint::Fill(1)])
                    .areas(inner);
            self.device_table.draw(frame, table_area, &devices, &rows);
            view.summary_scroll.draw(frame, text_area, summary);
        }
        let Some(tuning) = tuning else {
            return;
        };
        let row_index = view.find_cursor_index(context.device.key, tuning);
        if !leaderboard_area.is_empty() {
            let title = format!("leaderboard of {}", context.device.id);
            let is_focused = focus.pane_index == LEADERBOARD_PANE_INDEX;
            let block = build_fitted_pane(&title, is_focused, leaderboard_area);
            let cursor = [view.column_index % parameters.len().max(1), row_index];
            (view.leaderboard).draw(frame, leaderboard_area, block, tuning, &parameters, cursor);
        }
        if let Some(axes) = axes.filter(|_| !heat_map_area.is_empty()) {
            let is_focused = focus.pane_index == HEAT_MAP_PANE_INDEX;
            (view.heat_map).draw(frame, heat_map_area, is_focused, tuning, axes, row_index);
        }
    }
}
