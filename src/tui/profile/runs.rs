//! The layout of the runs: the devices, one device's result, the source, and the versions.

use std::path::Path;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Text;

use super::analysis::CodeAnalysis;
use super::device_table::format_title;
use super::result::{MAX_DIAGNOSTIC_COUNT, create_device_row, format_run};
use super::source::{Annotation, SourceView};
use super::{ProfileScreen, ViewContext};
use crate::app::AppState;
use crate::devices::DeviceKey;
use crate::profile::Spec;
use crate::styled::TextLayout;
use crate::text;
use crate::tui::effect::Effect;
use crate::tui::keymap::Action;
use crate::tui::sensors::format_pane_readings;
use crate::tui::styled::convert_lines;
use crate::tui::theme::{HEADING, PLAIN, WARNING};
use crate::tui::widgets::{
    Lines, PaneFocus, ScrollState, build_fitted_pane, draw_pane, render_labelled, render_line,
    render_span, truncate_line,
};

const RESULT_PANE_INDEX: usize = 0;
const SOURCE_PANE_INDEX: usize = 1;
/// In a narrower window the source is below the result, or hidden.
const MIN_SPLIT_WIDTH: u16 = 100;
const MIN_SOURCE_HEIGHT: u16 = 8;
/// The height below the devices from which the versions are drawn too.
const MIN_HEIGHT_WITH_VERSIONS: u16 = 24;
const MAX_HISTOGRAM_HEIGHT: usize = 16;

#[derive(Default)]
pub struct RunView {
    pub pane_focus: PaneFocus<2>,
    result_scroll: ScrollState,
    analysis: CodeAnalysis,
    source: SourceView,
}

/// The width of the result beside the source, and of the versions beside their diff.
pub fn compute_left_width(total_width: u16) -> u16 {
    (total_width / 5 * 2).clamp(48, 84)
}

impl RunView {
    pub fn refresh(&mut self, app_state: &mut AppState, path: &Path, device_key: DeviceKey) {
        self.analysis.refresh(app_state, path, device_key);
        let profile = &app_state.profiles().specs[path];
        let Ok(version) = &profile.current_version else {
            return;
        };
        let run = profile.device_runs.get(&device_key).into_iter();
        let diagnostics = run.flat_map(|run| run.diagnostics().take(MAX_DIAGNOSTIC_COUNT));
        let mut annotations = Vec::from_iter(diagnostics.map(Annotation::from_diagnostic));
        annotations.extend(self.list_findings());
        self.source.set_content(version, annotations);
    }

    fn list_findings(&self) -> Vec<Annotation> {
        let to_annotation = |finding| Annotation::from_finding(finding, &self.analysis);
        self.analysis.findings.iter().map(to_annotation).collect()
    }

    pub fn handle_action(&mut self, action: Action) {
        self.pane_focus.handle_action(action);
        match action {
            Action::Filter => {
                self.pane_focus.pane_index = SOURCE_PANE_INDEX;
                self.source.select_next_annotation();
            }
            _ if self.pane_focus.pane_index == SOURCE_PANE_INDEX => {
                self.source.handle_action(action)
            }
            _ => self.result_scroll.handle_action(action),
        }
    }

    /// `None` unless an annotation with a location is selected.
    pub fn open_editor(&self) -> Option<Effect> {
        let (file_name, line) = self.source.get_selected_annotation()?.location.as_ref()?;
        Some(Effect::OpenEditor(file_name.into(), *line))
    }

    /// Returns the areas of the result and of the source.
    fn split_area(&self, area: Rect, context: ViewContext) -> [Rect; 2] {
        if self.pane_focus.is_zoomed {
            return self.pane_focus.maximize_pane(area);
        } else if area.width >= MIN_SPLIT_WIDTH {
            let result_width = Constraint::Length(compute_left_width(area.width));
            return Layout::horizontal([result_width, Constraint::Fill(1)]).areas(area);
        }
        let line_count = format_run(context, area.width.saturating_sub(4).into(), 1).len();
        let result_height = line_count.min(area.height.into()) as u16 + 2;
        if area.height < result_height + MIN_SOURCE_HEIGHT {
            return self.pane_focus.maximize_pane(area);
        }
        Layout::vertical([Constraint::Length(result_height), Constraint::Fill(1)]).areas(area)
    }

    /// The findings with their locations, for a layout without the source.
    fn format_findings(&self, width: usize) -> Lines {
        let mut lines = Lines::new();
        for Annotation {
            location, message, ..
        } in self.list_findings()
        {
            if lines.is_empty() {
                lines.push(render_line("findings", HEADING));
            }
            let prefix = location.map_or_default(|(file_name, line)| {
                text::elide_path(&format!("{file_name}:{line}"), width / 2) + ": "
            });
            let marker = render_span("•", WARNING);
            lines.extend(render_labelled(
                marker,
                2,
                &(prefix + &message),
                WARNING,
                width,
            ));
        }
        lines
    }

    fn draw_result(&self, frame: &mut Frame, area: Rect, context: ViewContext, has_source: bool) {
        let is_focused = self.pane_focus.pane_index == RESULT_PANE_INDEX;
        let readings = format_pane_readings(context.app_state, context.device.key, area);
        let block = build_fitted_pane(&context.device.id, is_focused, area).title_bottom(readings);
        let inner = draw_pane(frame, area, block);
        let width = usize::from(inner.width);
        let mut code_lines = if has_source {
            Lines::new()
        } else {
            self.format_findings(width)
        };
        code_lines.extend(convert_lines(
            self.analysis.format_summary(TextLayout::with_width(width)),
        ));
        let line_count = format_run(context, width, 1).len() + code_lines.len();
        let free_height = usize::from(inner.height).saturating_sub(line_count);
        let mut lines = format_run(context, width, (free_height + 1).min(MAX_HISTOGRAM_HEIGHT));
        lines.extend(code_lines);
        self.result_scroll.draw(frame, inner, lines);
    }
}

/// Draws the start of the spec, in the space that a short source leaves.
fn draw_spec(frame: &mut Frame, area: Rect, spec: &Spec) {
    let title = spec.path.display().to_string();
    let inner = draw_pane(frame, area, build_fitted_pane(&title, false, area));
    let lines = spec.yaml_text.lines().take(inner.height.into());
    let lines = lines.map(|line| truncate_line(render_line(line, PLAIN), inner.width.into()));
    frame.render_widget(Text::from_iter(lines), inner);
}

impl ProfileScreen {
    pub(super) fn draw_runs(&self, frame: &mut Frame, mut area: Rect, context: ViewContext) {
        let view = &self.runs;
        let devices = context.app_state.inventory().list_execution_devices();
        if devices.len() > 1 && !view.pane_focus.is_zoomed {
            let row_count = devices.len().min((area.height / 3).max(1).into()) as u16;
            let table_area;
            [table_area, area] =
                Layout::vertical([Constraint::Length(row_count + 2), Constraint::Fill(1)])
                    .areas(area);
            let rows = devices
                .iter()
                .map(|device| create_device_row(context, device));
            let rows = Vec::from_iter(rows);
            let title = format_title("median time, and ratio to the best device", &rows);
            let inner = draw_pane(
                frame,
                table_area,
                build_fitted_pane(&title, false, table_area),
            );
            self.device_table.draw(frame, inner, &devices, &rows);
        }
        let mut versions_area = Rect::ZERO;
        if context.profile.versions.len() > 1
            && !view.pane_focus.is_zoomed
            && area.width >= MIN_SPLIT_WIDTH
            && area.height >= MIN_HEIGHT_WITH_VERSIONS
        {
            let versions_height = Constraint::Length(
                self.versions
                    .measure_height(context.profile)
                    .min(area.height / 3),
            );
            [area, versions_area] =
                Layout::vertical([Constraint::Fill(1), versions_height]).areas(area);
        }
        self.versions.draw(frame, versions_area, context, false);

        let [result_area, mut source_area] = view.split_area(area, context);
        view.pane_focus.areas.set([result_area, source_area]);
        if !result_area.is_empty() {
            view.draw_result(frame, result_area, context, !source_area.is_empty());
        }
        if !source_area.is_empty() {
            let source_height = view.source.measure_height(source_area.width);
            if let Ok(version) = &context.profile.current_version
                && source_area.height.saturating_sub(source_height) >= MIN_SOURCE_HEIGHT
                && !view.pane_focus.is_zoomed
            {
                let spec_area;
                [source_area, spec_area] =
                    Layout::vertical([Constraint::Length(source_height), Constraint::Fill(1)])
                        .areas(source_area);
                draw_spec(frame, spec_area, &version.spec);
            }
            let status = view
                .analysis
                .describe_status(context.app_state)
                .unwrap_or_else(|| match view.analysis.findings.len() {
                    0 => String::new(),
                    count => text::format_count(count, "finding"),
                });
            let is_focused = view.pane_focus.pane_index == SOURCE_PANE_INDEX;
            view.source.draw(frame, source_area, is_focused, &status);
        }
    }
}
