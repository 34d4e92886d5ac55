//! The Doctor screen: findings, the loader and its platforms, and the matrix of features.

mod findings;
mod matrix;
#[cfg(test)]
pub mod tests;

use std::cell::{Cell, RefCell};
use std::path::Path;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Position, Rect};
use ratatui::text::Span;

use super::effect::{Effect, PromptKind};
use super::keymap::{Action, KeyHint, Keymap};
use super::screen::Screen;
use super::widgets::{Pager, ScrollState, render_span};
use crate::app::AppState;
use crate::doctor::matrix::DeviceColumn;
use crate::doctor::probe::FEATURES;
use crate::doctor::state::DoctorState;
use crate::doctor::{Finding, Severity};
use crate::os::paths;

/// The minimum width at which the matrix is beside the other panes.
const MIN_SIDE_BY_SIDE_WIDTH: u16 = 130;
/// The height of a pane that is collapsed in favour of the focused one.
const COLLAPSED_HEIGHT: u16 = 5;

#[derive(Clone, Copy, Default, PartialEq)]
enum DoctorPane {
    #[default]
    Findings,
    Loader,
    Matrix,
}

const PANES: [DoctorPane; 3] = [DoctorPane::Findings, DoctorPane::Loader, DoctorPane::Matrix];

#[derive(Default)]
pub struct DoctorScreen {
    focused_pane: DoctorPane,
    is_zoomed: bool,
    has_started: bool,
    finding_index: usize,
    /// The feature index and the device index of the selected matrix cell.
    selected_cell: (usize, usize),
    /// One for each pane.
    scroll_states: [ScrollState; 3],
    /// The layout of the last frame, for mouse clicks: the pane areas, each finding's first line,
    /// and the x coordinate of each device's column.
    pane_areas: Cell<[Rect; 3]>,
    first_line_indices: RefCell<Vec<usize>>,
    column_offsets: RefCell<Vec<(u16, usize)>>,
}

const HINTS: &[KeyHint] = &[
    (
        Action::Right,
        "next pane",
        "Move between the panes, and between devices",
    ),
    (Action::Copy, "copy fix", "Copy the finding's fix"),
    (
        Action::Program,
        "program",
        "Check which loader and drivers an executable would use",
    ),
    (Action::Run, "rerun", "Rerun the checks and all probes"),
    (Action::Zoom, "zoom", "Zoom the focused pane"),
    (
        Action::Open,
        "",
        "Open the finding, or the probe's driver output",
    ),
    (
        Action::Kill,
        "",
        "Cancel the running probe of the selected device",
    ),
    (Action::KillAll, "", "Cancel all probes"),
    (Action::Down, "", "Move the cursor down"),
];

impl DoctorScreen {
    fn get_selected_finding(&self, doctor: &DoctorState) -> Option<Finding> {
        doctor
            .list_findings()
            .into_iter()
            .take(self.finding_index + 1)
            .next_back()
    }

    fn move_cursor(&mut self, action: Action, doctor: &DoctorState) {
        let scroll = &mut self.scroll_states[self.focused_pane as usize];
        let device_count = doctor.list_columns().len();
        match (action, self.focused_pane) {
            (Action::Right, DoctorPane::Findings) => self.focused_pane = DoctorPane::Loader,
            (Action::Right, DoctorPane::Loader) => self.focused_pane = DoctorPane::Matrix,
            (Action::Right, DoctorPane::Matrix) => {
                self.selected_cell.1 =
                    (self.selected_cell.1 + 1).min(device_count.saturating_sub(1))
            }
            (Action::Left, DoctorPane::Matrix) if self.selected_cell.1 > 0 => {
                self.selected_cell.1 -= 1
            }
            (Action::Left, DoctorPane::Matrix) => self.focused_pane = DoctorPane::Loader,
            (Action::Left, _) => self.focused_pane = DoctorPane::Findings,
            (_, DoctorPane::Findings) => {
                self.finding_index = scroll
                    .compute_target_row(self.finding_index, action)
                    .min(doctor.list_findings().len().saturating_sub(1));
            }
            (_, DoctorPane::Loader) => scroll.handle_action(action),
            (_, DoctorPane::Matrix) => {
                self.selected_cell.0 = scroll
                    .compute_target_row(self.selected_cell.0, action)
                    .min(FEATURES.len() - 1)
            }
        }
    }

    fn find_pane_at(&self, position: Position) -> Option<DoctorPane> {
        let areas = self.pane_areas.get();
        PANES
            .into_iter()
            .find(|pane| areas[*pane as usize].contains(position))
    }

    fn handle_click(&mut self, position: Position) {
        let Some(pane) = self.find_pane_at(position) else {
            return;
        };
        let line = self.scroll_states[pane as usize].find_row_at(position);
        self.focused_pane = pane;
        match (pane, line) {
            (DoctorPane::Findings, Some(line)) => {
                self.finding_index = self
                    .first_line_indices
                    .borrow()
                    .partition_point(|first| *first <= line)
                    .saturating_sub(1);
            }
            // The collapsed pane has a line for each device, and no columns.
            (DoctorPane::Matrix, Some(line)) if self.column_offsets.borrow().is_empty() => {
                self.selected_cell.1 = line
            }
            (DoctorPane::Matrix, Some(line)) => {
                let column = self
                    .column_offsets
                    .borrow()
                    .iter()
                    .rfind(|(x, _)| *x <= position.x)
                    .map(|(_, column)| *column);
                self.selected_cell = (line, column.unwrap_or(self.selected_cell.1));
            }
            _ => {}
        }
    }

    fn open_details(&self, doctor: &DoctorState) -> Option<Effect> {
        let (title, parts) = if self.focused_pane == DoctorPane::Matrix {
            let DeviceColumn {
                device_id: id,
                column,
                ..
            } = *doctor.list_columns().get(self.selected_cell.1)?;
            let selected_cell = &column.cells[self.selected_cell.0];
            let (_, name, description) = FEATURES[self.selected_cell.0];
            (
                format!("{name} on {id}"),
                [
                    description.into(),
                    format!(
                        "{} {}",
                        selected_cell.format_label(),
                        selected_cell.message()
                    ),
                    selected_cell.driver_output.clone(),
                ],
            )
        } else {
            let finding = self.get_selected_finding(doctor)?;
            (
                finding.code,
                [finding.message, finding.evidence.join("\n"), finding.fix],
            )
        };
        Some(Effect::OpenPager(
            Pager::new(title, parts.join("\n\n")).with_wrapping().into(),
        ))
    }

    /// Returns the areas of the findings, loader and matrix panes. A hidden pane's area is empty.
    fn layout_panes(&self, area: Rect, doctor: &DoctorState) -> [Rect; 3] {
        if self.is_zoomed {
            return PANES.map(|pane| {
                if pane == self.focused_pane {
                    area
                } else {
                    Rect::ZERO
                }
            });
        }
        let side_width = (area.width >= MIN_SIDE_BY_SIDE_WIDTH)
            .then(|| matrix::measure_width(doctor).clamp(area.width * 9 / 20, area.width - 60));
        let [left, right] = Layout::horizontal([
            Constraint::Fill(1),
            Constraint::Length(side_width.unwrap_or(0)),
        ])
        .areas(area);
        let width = usize::from(left.width).saturating_sub(4);
        let text_heights = [
            findings::render_findings(self, doctor, width).0.len() + 2,
            findings::render_sections(doctor, width).len() + 2,
        ];
        // The loader pane moves below the matrix if it does not fit below the findings.
        if side_width.is_some()
            && text_heights.iter().sum::<usize>() > area.height.into()
            && usize::from(area.height) >= matrix::FULL_HEIGHT + 12
        {
            let [matrix, loader] = Layout::vertical([
                Constraint::Length(matrix::FULL_HEIGHT as u16),
                Constraint::Fill(1),
            ])
            .areas(right);
            return [left, loader, matrix];
        }
        let has_space = text_heights.iter().sum::<usize>()
            + usize::from(matrix::MIN_EXPANDED_HEIGHT)
            <= area.height.into();
        let bottom_pane = match side_width {
            Some(_) => 0,
            None if has_space || self.focused_pane == DoctorPane::Matrix => matrix::FULL_HEIGHT,
            None => doctor.probed_devices.len().max(1) + 2,
        };
        let preferred_heights = [text_heights[0], text_heights[1], bottom_pane];
        let preferred_heights = preferred_heights.map(|rows| rows.min(area.height.into()) as u16);
        // Each pane gets its minimum height. The remaining rows go to the focused pane first.
        let mut heights = preferred_heights.map(|rows| rows.min(COLLAPSED_HEIGHT));
        for pane in [
            self.focused_pane,
            DoctorPane::Findings,
            DoctorPane::Matrix,
            DoctorPane::Loader,
        ]
        .map(|pane| pane as usize)
        {
            let free_height = area.height.saturating_sub(heights.iter().sum());
            heights[pane] = preferred_heights[pane].min(heights[pane] + free_height);
        }
        heights[0] += area.height.saturating_sub(heights.iter().sum());
        let [findings, loader, bottom_pane] =
            Layout::vertical(heights.map(Constraint::Length)).areas(left);
        [
            findings,
            loader,
            if side_width.is_some() {
                right
            } else {
                bottom_pane
            },
        ]
    }
}

impl Screen for DoctorScreen {
    fn get_hints(&self, _: &AppState) -> &'static [KeyHint] {
        HINTS
    }

    fn on_activate(&mut self, app_state: &mut AppState) {
        if !std::mem::replace(&mut self.has_started, true) {
            app_state.doctor_mut().request_diagnosis(true);
        }
    }

    /// Notes are not counted, so a system without faults has no badge.
    fn render_badge(&self, app_state: &AppState) -> Option<Span<'static>> {
        let mut findings = app_state.doctor().list_findings();
        findings.retain(|finding| finding.severity != Severity::Note);
        let most_severe = findings.first()?.severity;
        Some(render_span(
            format!("{}{} ", most_severe.symbol(), findings.len()),
            findings::get_severity_style(most_severe),
        ))
    }

    fn handle_action(&mut self, action: Action, app_state: &mut AppState) -> Option<Effect> {
        let doctor = &app_state.doctor();
        match action {
            Action::Click(position) => self.handle_click(position),
            Action::Copy if self.focused_pane == DoctorPane::Findings => {
                return self
                    .get_selected_finding(doctor)
                    .map(|finding| Effect::CopyText(finding.extract_commands()));
            }
            Action::Open | Action::Log => return self.open_details(doctor),
            Action::Program => {
                let current = doctor
                    .program_path
                    .as_deref()
                    .map_or_default(paths::abbreviate_path);
                return Some(Effect::OpenPrompt(
                    PromptKind::Program,
                    "executable to inspect".into(),
                    current,
                ));
            }
            Action::Run => app_state.doctor_mut().request_diagnosis(true),
            Action::Kill => {
                let device = doctor.list_columns().get(self.selected_cell.1)?.device_key;
                app_state.doctor_mut().cancel_probes(Some(device));
            }
            Action::KillAll => app_state.doctor_mut().cancel_probes(None),
            Action::Zoom => self.is_zoomed ^= true,
            Action::Back => self.is_zoomed = false,
            _ => self.move_cursor(action, doctor),
        }
        None
    }

    fn handle_wheel(
        &mut self,
        action: Action,
        position: Position,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        self.focused_pane = self.find_pane_at(position)?;
        self.handle_action(action, app_state)
    }

    fn handle_prompt_input(
        &mut self,
        _: PromptKind,
        input: &str,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        app_state.doctor_mut().program_path =
            (!input.is_empty()).then(|| paths::resolve_path(Path::new(""), input.as_ref()));
        app_state.doctor_mut().request_diagnosis(false);
        self.focused_pane = DoctorPane::Findings;
        self.finding_index = 0;
        self.scroll_states[DoctorPane::Loader as usize].set_offset(0);
        None
    }

    fn draw(&self, frame: &mut Frame, area: Rect, app_state: &AppState, keymap: &Keymap) {
        let [findings, loader, matrix] = self.layout_panes(area, app_state.doctor());
        self.pane_areas.set([findings, loader, matrix]);
        findings::draw_findings(self, frame, findings, app_state.doctor());
        findings::draw_sections(self, frame, loader, app_state.doctor());
        matrix::draw_matrix(self, frame, matrix, app_state, keymap);
    }
}
