//! The Trace screen: a live view of a program's OpenCL activity.

mod builds;
mod heading;
mod hints;
mod kernels;
mod layout;
pub(super) mod prompts;
mod replace;
mod tables;
#[cfg(test)]
pub mod tests;
mod timeline;

use std::cell::RefCell;
use std::path::Path;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Position, Rect};
use ratatui::text::Span;

use super::effect::{Effect, PromptKind};
use super::keymap::{Action, KeyHint, Keymap};
use super::screen::{Screen, Tab};
use super::theme::{ERROR, PLAIN, WARNING};
use super::widgets::{
    Pager, Placeholder, RowCursor, ScrollState, build_pane, draw_pane, get_spinner_frame,
    render_line, render_span,
};
use crate::app::AppState;
use crate::trace::{Recording, TraceLaunch};
use hints::{EMPTY_HINTS, HINTS};

#[derive(Clone, Copy, Default, PartialEq)]
enum TracePane {
    #[default]
    Builds,
    Kernels,
    Timeline,
    Failures,
    Output,
}

#[derive(Default)]
pub struct TraceScreen {
    focused_pane: TracePane,
    is_zoomed: bool,
    build_pane: builds::BuildPane,
    kernel_pane: kernels::KernelPane,
    timeline_pane: timeline::TimelinePane,
    failures_cursor: RowCursor,
    output_scroll: ScrollState,
    /// Whether the user has scrolled away from the newest output.
    is_output_paused: bool,
    /// The kernel that the open capture prompt names.
    prompted_kernel_name: String,
    /// Where each pane was last drawn.
    pane_areas: RefCell<Vec<(TracePane, Rect)>>,
}

/// The data that the panes render.
struct TraceView<'a> {
    app_state: &'a AppState,
    keymap: &'a Keymap,
    recording: &'a Recording,
    device_ids: Vec<String>,
    is_zoomed: bool,
}

fn list_panes(recording: &Recording) -> Vec<TracePane> {
    let mut panes = vec![
        TracePane::Builds,
        TracePane::Kernels,
        TracePane::Timeline,
        TracePane::Failures,
        TracePane::Output,
    ];
    panes.retain(|pane| *pane != TracePane::Failures || !recording.list_failed_calls().is_empty());
    panes
}

impl TraceScreen {
    fn start_program(
        &mut self,
        app_state: &mut AppState,
        launch: TraceLaunch,
        selectors: Vec<String>,
    ) -> Option<Effect> {
        match app_state.trace_mut().start_trace(launch, selectors, true) {
            Ok(()) => *self = Self::default(),
            Err(error) => return Some(Effect::ShowNotice(error.to_string())),
        }
        None
    }

    /// Returns `None` if no pane is at `position`.
    fn focus_pane_at(&mut self, position: Position) -> Option<()> {
        let mut areas = self.pane_areas.get_mut().iter();
        self.focused_pane = areas.find(|(_, area)| area.contains(position))?.0;
        Some(())
    }

    /// Handles the actions that only read the recording.
    fn handle_view_action(&mut self, action: Action, recording: &Recording) -> Option<Effect> {
        if let Action::Click(position) = action {
            self.focus_pane_at(position)?;
            if matches!(self.focused_pane, TracePane::Timeline | TracePane::Output) {
                return None;
            }
        }
        let panes = list_panes(recording);
        let focus_index = panes
            .iter()
            .position(|pane| *pane == self.focused_pane)
            .unwrap_or(0);
        match (action, self.focused_pane) {
            (Action::Right, _) => self.focused_pane = panes[(focus_index + 1) % panes.len()],
            (Action::Left, _) => {
                self.focused_pane = panes[(focus_index + panes.len() - 1) % panes.len()]
            }
            (Action::Zoom | Action::Open, _) => self.is_zoomed = !self.is_zoomed,
            (Action::Back, _) => self.is_zoomed = false,
            (Action::Search, _) => {
                return Some(Effect::OpenPrompt(
                    PromptKind::Search,
                    "filter kernels".into(),
                    self.kernel_pane.name_filter.clone(),
                ));
            }
            (Action::Export, _) => {
                let program = Path::new(recording.command_args.first()?)
                    .file_stem()
                    .unwrap_or_default()
                    .display();
                return Some(Effect::OpenPrompt(
                    PromptKind::ExportPath,
                    "write .json and .perfetto.json to".into(),
                    format!("{program}-trace"),
                ));
            }
            (Action::Stacks, _) => return self.build_pane.handle_action(action, recording),
            (Action::Log, TracePane::Output) => {
                let lines: Vec<String> = recording.program_output.lines().collect();
                return Some(Effect::OpenPager(
                    Pager::new("output".into(), lines.join("\n")).into(),
                ));
            }
            (Action::Log | Action::Edit | Action::Copy | Action::Next | Action::Previous, _)
            | (_, TracePane::Builds)
                if action != Action::Options =>
            {
                return self.build_pane.handle_action(action, recording);
            }
            (Action::Options, _) | (_, TracePane::Kernels | TracePane::Builds) => {
                self.kernel_pane.handle_action(action, recording)
            }
            (_, TracePane::Timeline) => self
                .timeline_pane
                .handle_action(action, recording.elapsed_seconds),
            (_, TracePane::Failures) => self
                .failures_cursor
                .handle_action(action, recording.list_failed_calls().len()),
            (_, TracePane::Output) => {
                self.is_output_paused = action != Action::Bottom;
                self.output_scroll.handle_action(action);
            }
        }
        None
    }

    fn draw_output(&self, frame: &mut Frame, area: Rect, recording: &Recording) {
        let inner = draw_pane(
            frame,
            area,
            build_pane(
                if self.is_output_paused {
                    "output, paused"
                } else {
                    "output"
                },
                self.focused_pane == TracePane::Output,
            ),
        );
        if !self.is_output_paused {
            self.output_scroll.set_offset(usize::MAX);
        }
        let output = &recording.program_output;
        self.output_scroll
            .draw_rows(frame, inner, output.line_count(), None, &|index| {
                render_line(output.get_line(index), PLAIN)
            });
    }
}

impl Screen for TraceScreen {
    fn get_hints(&self, app_state: &AppState) -> &'static [KeyHint] {
        if app_state.trace().has_started() {
            HINTS
        } else {
            EMPTY_HINTS
        }
    }

    fn render_badge(&self, app_state: &AppState) -> Option<Span<'static>> {
        let recording = app_state.trace().recording()?;
        match recording
            .builds
            .iter()
            .filter(|build| build.has_failed())
            .count()
        {
            0 => app_state.trace().is_busy().then(|| {
                render_span(
                    get_spinner_frame(std::time::Duration::from_secs_f64(
                        recording.elapsed_seconds,
                    )),
                    WARNING,
                )
            }),
            failed_count => Some(render_span(format!("✗{failed_count} "), ERROR)),
        }
    }

    fn handle_action(&mut self, action: Action, app_state: &mut AppState) -> Option<Effect> {
        match action {
            Action::Program => {
                let devices: String = app_state
                    .trace()
                    .device_selectors
                    .iter()
                    .map(|id| format!("--device {} ", crate::devices::quote_for_shell(id)))
                    .collect();
                let replacements: String =
                    (app_state.trace().latest_launch.replacement_paths.iter())
                        .map(|path| format!("--replace {} ", crate::devices::quote_for_shell(path)))
                        .collect();
                let command = app_state
                    .trace()
                    .recording()
                    .map_or_default(|recording| recording.format_command_line());
                Some(Effect::OpenPrompt(
                    PromptKind::Program,
                    "trace".into(),
                    devices + &replacements + &command,
                ))
            }
            Action::Kill | Action::KillAll => {
                app_state.trace_mut().stop_program();
                None
            }
            Action::Run if app_state.trace().has_started() => self.start_program(
                app_state,
                app_state.trace().latest_launch.clone(),
                app_state.trace().device_selectors.clone(),
            ),
            Action::Capture => self.prompt_for_capture(app_state),
            Action::Init => self.open_captured_spec(app_state),
            Action::Rename if app_state.trace().has_started() => {
                Some(self.prompt_for_replacements(app_state))
            }
            Action::Send => {
                let source = match self
                    .build_pane
                    .get_selected_build(&*app_state.trace().recording()?)
                {
                    Some((_, build)) => build.saved_source.clone(),
                    None => {
                        return Some(Effect::ShowNotice("The program has no builds yet.".into()));
                    }
                };
                Some(match source {
                    Ok(source) => app_state
                        .watch_mut()
                        .add_traced_source(&source)
                        .map_or(Effect::ActivateTab(Tab::Builds), Effect::WatchPath),
                    Err(error) => Effect::ShowNotice(error.to_string()),
                })
            }
            _ => self.handle_view_action(action, &*app_state.trace().recording()?),
        }
    }

    fn handle_wheel(
        &mut self,
        action: Action,
        position: Position,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        self.focus_pane_at(position)?;
        self.handle_action(action, app_state)
    }

    fn handle_prompt_input(
        &mut self,
        prompt_kind: PromptKind,
        input: &str,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        match prompt_kind {
            PromptKind::Search => {
                self.kernel_pane.name_filter = input.into();
                None
            }
            PromptKind::ExportPath if !input.is_empty() => {
                prompts::export_recording(app_state, input)
            }
            PromptKind::Capture if !input.is_empty() => Some(Effect::StartCapture(
                std::mem::take(&mut self.prompted_kernel_name),
                input.into(),
            )),
            PromptKind::Replace => self.rerun_with_replacements(app_state, input),
            PromptKind::Program if !input.is_empty() => self.start_command_line(app_state, input),
            _ => None,
        }
    }

    fn draw(&self, frame: &mut Frame, area: Rect, app_state: &AppState, keymap: &Keymap) {
        let Some(recording) = app_state.trace().recording() else {
            let heading = if app_state.inventory().is_complete() {
                "No program is traced."
            } else {
                "Loading drivers…"
            };
            let description = "Runs an unmodified program, and shows its builds, kernel launches,\n\
                transfers and failed OpenCL calls.";
            let hint = "Enter a command; --device ID before it selects its driver";
            return Placeholder::new(heading, description)
                .with_key(keymap.get_primary_key(Action::Program), hint)
                .with_command("clscope trace -- COMMAND")
                .draw(frame, area);
        };
        let view = TraceView {
            app_state,
            keymap,
            device_ids: app_state
                .trace()
                .list_device_ids(app_state.inventory(), &recording),
            recording: &recording,
            is_zoomed: self.is_zoomed,
        };
        let lines = heading::render_heading(&view, area.width.into());
        let [top, body] =
            Layout::vertical([Constraint::Length(lines.len() as u16), Constraint::Fill(1)])
                .areas(area);
        frame.render_widget(ratatui::text::Text::from(lines), top);
        if recording.loader_paths.is_empty() {
            self.pane_areas.replace(vec![(TracePane::Output, body)]);
            return self.draw_output(frame, body, &recording);
        }
        self.pane_areas.replace(self.layout_panes(body, &view));
        for &(pane, area) in self
            .pane_areas
            .borrow()
            .iter()
            .filter(|(_, area)| !area.is_empty())
        {
            let is_focused = pane == self.focused_pane;
            match pane {
                TracePane::Builds => self.build_pane.draw(frame, area, &view, is_focused),
                TracePane::Kernels => self.kernel_pane.draw(frame, area, &view, is_focused),
                TracePane::Timeline => {
                    self.timeline_pane
                        .draw(frame, area, &view, &self.kernel_pane, is_focused)
                }
                TracePane::Failures => {
                    tables::draw_failures(frame, area, &view, &self.failures_cursor, is_focused)
                }
                TracePane::Output => self.draw_output(frame, area, &recording),
            }
        }
    }
}
