//! A bisection: the strip, the changes, the versions, and the selected version's tries and
//! differences from its predecessor.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Text};

use crate::app::AppState;
use crate::bisect::{Bisection, Version};
use crate::compare::layout::{self, ViewOptions};
use crate::compare::{Comparison, ComparisonColumn};
use crate::devices::{Device, DeviceKey};
use crate::history::{Record, stored_device};
use crate::styled::TextLayout;
use crate::text;
use crate::tui::keymap::Action;
use crate::tui::styled::{convert_line, convert_lines};
use crate::tui::theme::{ACCENT, DIM, ERROR, PLAIN, WARNING, get_outcome_style};
use crate::tui::widgets::{
    Lines, PaneFocus, ScrollState, build_fitted_pane, draw_pane, render_gauge, render_line,
    render_span, render_wrapped, truncate_line,
};

const VERSIONS_PANE_INDEX: usize = 0;
const PANE_COUNT: usize = 4;
/// From this width on, the differences are beside the other panes.
const MIN_SPLIT_WIDTH: u16 = 120;
const MIN_PANE_HEIGHT: u16 = 4;

/// The panes are the versions, the changes, the tries and the differences.
#[derive(Default)]
pub struct ResultView {
    pub pane_focus: PaneFocus<PANE_COUNT>,
    /// An id, since versions are inserted. `None` follows the first change.
    selected_id: Option<String>,
    scrolls: [ScrollState; PANE_COUNT],
    /// The properties of the selected version against those of its predecessor.
    differences: Option<([DeviceKey; 2], Comparison)>,
}

fn create_column(device: &Device) -> ComparisonColumn {
    let record = Record {
        devices: vec![stored_device::create_stored_device(
            &device.id,
            &device.info,
        )],
        ..Record::default()
    };
    ComparisonColumn::from_record(device.id.clone(), record.into())
}

impl ResultView {
    fn find_selected_index(&self, bisection: &Bisection) -> usize {
        let mut ids = bisection.versions.iter().map(|version| &version.id);
        let find_first_change = || Some(bisection.list_changes().first()?.version_indices[1]);
        (ids.position(|id| Some(id) == self.selected_id.as_ref()))
            .or_else(find_first_change)
            .unwrap_or(bisection.versions.len() - 1)
    }

    /// The oldest version is compared with its successor.
    pub fn refresh(&mut self, bisection: &Bisection) {
        let versions = &bisection.versions[..=self.find_selected_index(bisection)];
        let loaded_count = versions
            .iter()
            .filter(|version| version.device.is_ok())
            .count();
        let devices = bisection
            .versions
            .iter()
            .flat_map(|version| &version.device);
        let devices = Vec::from_iter(devices.skip(loaded_count.saturating_sub(2)).take(2));
        let [before, after] = devices[..] else {
            return self.differences = None;
        };
        let keys = [before.key, after.key];
        if self
            .differences
            .as_ref()
            .is_none_or(|(old_keys, _)| *old_keys != keys)
        {
            let comparison = Comparison::new([before, after].map(create_column).into(), false);
            self.differences = Some((keys, comparison));
        }
    }

    pub fn handle_action(&mut self, action: Action, bisection: &Bisection) {
        self.pane_focus.handle_action(action);
        let scroll = &mut self.scrolls[self.pane_focus.pane_index];
        if self.pane_focus.pane_index != VERSIONS_PANE_INDEX {
            return scroll.handle_action(action);
        }
        let index = self.find_selected_index(bisection);
        let target_index = self.scrolls[VERSIONS_PANE_INDEX].compute_target_row(index, action);
        if target_index != index {
            let version = bisection
                .versions
                .get(target_index)
                .or(bisection.versions.last());
            self.selected_id = version.map(|version| version.id.clone());
        }
    }

    /// A focused pane for which there is no space takes all of `area`.
    fn split_area(&self, area: Rect, bisection: &Bisection) -> [Rect; PANE_COUNT] {
        let differences_width = if area.width >= MIN_SPLIT_WIDTH {
            area.width / 5 * 3
        } else {
            0
        };
        let [left_area, differences_area] =
            Layout::horizontal([Constraint::Fill(1), Constraint::Length(differences_width)])
                .areas(area);
        let layout = TextLayout::with_width(left_area.width.saturating_sub(4).into());
        let fit_height =
            |line_count: usize, max_height: u16| (line_count + 2).min(max_height.into()) as u16;
        let versions_height = fit_height(bisection.versions.len(), area.height / 2);
        let change_line_count = bisection.render_conclusion(layout).len().max(1);
        let free_height = area.height - versions_height;
        let mut changes_height = fit_height(change_line_count, free_height);
        if free_height - changes_height < MIN_PANE_HEIGHT {
            changes_height = free_height;
        }
        let [changes_area, versions_area, tries_area] = Layout::vertical([
            Constraint::Length(changes_height),
            Constraint::Length(versions_height),
            Constraint::Fill(1),
        ])
        .areas(left_area);
        let areas = [versions_area, changes_area, tries_area, differences_area];
        match self.pane_focus.is_zoomed || areas[self.pane_focus.pane_index].is_empty() {
            true => self.pane_focus.maximize_pane(area),
            false => areas,
        }
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect, app_state: &AppState, bisection: &Bisection) {
        let strip = render_strip(app_state, bisection, area.width.saturating_sub(4).into());
        let strip_height = Constraint::Length(strip.len() as u16 + 2);
        let [strip_area, body] = Layout::vertical([strip_height, Constraint::Fill(1)]).areas(area);
        let block = build_fitted_pane(&bisection.options.subject.format_name(), false, strip_area);
        let inner = draw_pane(frame, strip_area, block);
        frame.render_widget(Text::from(strip), inner);

        let areas = self.split_area(body, bisection);
        self.pane_focus.areas.set(areas);
        let open_pane = |frame: &mut Frame, index: usize, title: &str| {
            let block = build_fitted_pane(title, index == self.pane_focus.pane_index, areas[index]);
            let inner = draw_pane(frame, areas[index], block);
            (&self.scrolls[index], inner, usize::from(inner.width))
        };
        let selected_index = self.find_selected_index(bisection);
        let (scroll, inner, _) = open_pane(frame, 0, "versions");
        let rows = bisection.render_version_rows();
        let render_row = |index: usize| {
            let mut line = convert_line(rows[index].clone());
            let message = bisection.versions[index].format_message();
            line.push_span(render_span(
                message.lines().next().unwrap_or_default(),
                PLAIN,
            ));
            line
        };
        scroll.draw_rows(frame, inner, rows.len(), Some(selected_index), &render_row);

        let (scroll, inner, width) = open_pane(frame, 1, "changes");
        let mut lines = convert_lines(bisection.render_conclusion(TextLayout::with_width(width)));
        if lines.is_empty() {
            lines.push(render_line("No change so far.", DIM));
        }
        scroll.draw(frame, inner, lines);

        let version = &bisection.versions[selected_index];
        let (scroll, inner, width) = open_pane(
            frame,
            2,
            &format!("tries on {}, with wall time", version.id),
        );
        scroll.draw(frame, inner, render_tries(version, width));

        if let Some((_, comparison)) = self.differences.as_ref().filter(|_| !areas[3].is_empty()) {
            let [before, after] = [0, 1].map(|index| &comparison.columns[index].title);
            let title = format!("device properties from {before} to {after}");
            let (scroll, inner, width) = open_pane(frame, 3, &title);
            let mut lines = render_wrapped(&comparison.format_summary(1), width, PLAIN);
            let table_lines = layout::render_tables(comparison, &ViewOptions::default(), width);
            lines.extend(table_lines.into_iter().map(|line| convert_line(line.spans)));
            scroll.draw(frame, inner, lines);
        }
    }
}

/// The strip of versions, and the current stage.
fn render_strip(app_state: &AppState, bisection: &Bisection, width: usize) -> Lines {
    let state = app_state.bisect();
    let mut lines = convert_lines(bisection.render_strip(&state.stage, width));
    let status = state.render_status(app_state.installer());
    match &state.error {
        Some(error) => lines.extend(render_wrapped(&error.to_string(), width, ERROR)),
        None if !status.is_empty() => lines.push(truncate_line(convert_line(status), width)),
        None if bisection.is_complete => lines.push(render_line("finished", DIM)),
        None => lines.push(render_line("stopped: the results are partial", WARNING)),
    }
    lines
}

/// The version's complete message, then the outcome and the wall time of each try.
fn render_tries(version: &Version, width: usize) -> Lines {
    const OUTCOME_WIDTH: usize = 14;
    let mut lines = render_wrapped(&version.format_message(), width, PLAIN);
    let times = version.attempts.iter().map(|attempt| attempt.wall_seconds);
    let max_seconds = times.fold(f64::MIN_POSITIVE, f64::max);
    for (number, attempt) in (1..).zip(&version.attempts) {
        let time = text::format_seconds(attempt.wall_seconds);
        let mut line = Line::from(vec![
            render_span(format!("{number:>2} "), DIM),
            render_span(
                format!("{:OUTCOME_WIDTH$}", attempt.outcome),
                get_outcome_style(attempt.outcome),
            ),
            render_span(format!("{time:>7} "), PLAIN),
        ]);
        let bar_width = width.saturating_sub(line.width());
        line.extend(render_gauge(
            attempt.wall_seconds / max_seconds,
            bar_width,
            ACCENT,
        ));
        lines.push(line);
    }
    lines
}
