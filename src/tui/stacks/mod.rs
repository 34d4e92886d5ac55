//! The stack view: a flame graph and the threads of a build, a traced build or an attached program.

#[cfg(test)]
pub mod tests;

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Position, Rect};
use ratatui::text::{Line, Text};

use super::effect::{Effect, PromptKind};
use super::keymap::{Action, KeyHint};
use super::styled::convert_lines;
use super::theme::{ACCENT, BOLD, DIM, PLAIN};
use super::widgets::{
    FlameGraph, Lines, Pager, ScrollState, build_fitted_pane, build_pane, draw_pane,
    draw_placeholder, render_line, render_span, render_wrapped, truncate_line,
};
use crate::app::AppState;
use crate::build::watched_file::BuildColumn;
use crate::output::OutputProducer;
use crate::stacks::StackProfile;
use crate::stacks::report::{ReportLimits, format_profile, render_profile};
use crate::text;

/// With fewer rows, or columns for a pane at the side, the flame graph is alone.
const MIN_HEIGHT_FOR_DETAILS: u16 = 26;
const MIN_WIDTH_FOR_SIDE_PANE: u16 = 170;

#[derive(Clone, Debug, PartialEq)]
pub enum StackSource {
    Build(PathBuf, BuildColumn),
    /// An index into the recording's builds.
    TracedBuild(usize),
    AttachedProgram,
}

impl StackSource {
    fn find_profile(&self, app_state: &AppState) -> Option<Arc<StackProfile>> {
        match self {
            Self::Build(path, column) => {
                let build = app_state.builds().files.get(path)?.builds.get(column)?;
                build.get_stack_profile().cloned()
            }
            Self::TracedBuild(index) => {
                let recording = app_state.trace().recording()?;
                recording.builds.get(*index)?.stack_profile.clone()
            }
            Self::AttachedProgram => Some(app_state.attach().attachment.as_ref()?.profile.clone()),
        }
    }

    fn format_title(&self, app_state: &AppState) -> Option<String> {
        Some(match self {
            Self::Build(path, column) => {
                let device = app_state
                    .builds()
                    .format_column_title(app_state.inventory(), *column);
                let build = app_state.builds().files.get(path)?.builds.get(column)?;
                let outcome = (build.current_result())
                    .map_or("building".into(), |result| result.format_headline());
                format!("{} on {device}: {outcome}", path.display())
            }
            Self::TracedBuild(index) => {
                let recording = app_state.trace().recording()?;
                let build = recording.builds.get(*index)?;
                let status = recording.get_build_status(build);
                format!("{}: {}", build.format_subject(), status.headline)
            }
            Self::AttachedProgram => {
                let attachment = app_state.attach().attachment.as_ref()?;
                let suffix = if attachment.is_finished {
                    ", detached"
                } else {
                    ""
                };
                format!("process {}{suffix}", attachment.pid)
            }
        })
    }

    /// Opens the view, unless `has_profile` is false.
    pub fn into_effect(self, has_profile: bool) -> Effect {
        if has_profile {
            Effect::OpenStacks(self)
        } else {
            let notice = "This build has no stack samples. A build is sampled after one second.";
            Effect::ShowNotice(notice.into())
        }
    }
}

pub struct StackView {
    pub stack_source: StackSource,
    flame_graph: FlameGraph,
    details_scroll: ScrollState,
    /// Where the functions and threads were last drawn, for the wheel.
    details_area: Cell<Rect>,
}

impl StackView {
    pub const HINTS: &[KeyHint] = &[
        (Action::Back, "back", "Zoom out, or close"),
        (Action::Open, "zoom", "Zoom to the selected function"),
        (
            Action::Log,
            "threads",
            "Show the hottest functions and the threads' backtraces",
        ),
        (
            Action::Export,
            "export",
            "Write folded stacks, for flamegraph.pl or speedscope",
        ),
        (Action::Copy, "copy", "Copy the functions and backtraces"),
        (
            Action::Down,
            "callee",
            "Select the most frequent callee; up selects the caller",
        ),
        (
            Action::Right,
            "next",
            "Select the next function at this depth",
        ),
    ];

    pub fn new(stack_source: StackSource) -> Self {
        Self {
            stack_source,
            flame_graph: FlameGraph::default(),
            details_scroll: ScrollState::default(),
            details_area: Cell::default(),
        }
    }

    /// Returns whether `action` closes the view. It first undoes a zoom.
    pub fn should_close(&mut self, action: Action) -> bool {
        action == Action::Stacks || (action == Action::Back && !self.flame_graph.reset_zoom())
    }

    pub fn get_producer(&self) -> OutputProducer {
        match self.stack_source {
            StackSource::Build(..) => OutputProducer::Build,
            StackSource::TracedBuild(_) => OutputProducer::Trace,
            StackSource::AttachedProgram => OutputProducer::Attach,
        }
    }

    pub fn handle_action(
        &mut self,
        action: Action,
        pointer_position: Position,
        app_state: &AppState,
    ) -> Option<Effect> {
        let profile = self.stack_source.find_profile(app_state)?;
        match action {
            Action::Log => {
                let title = self.stack_source.format_title(app_state)?;
                Some(Effect::OpenPager(
                    Pager::new(title, format_profile(&profile)).into(),
                ))
            }
            Action::Copy => Some(Effect::CopyText(format_profile(&profile))),
            Action::Export => {
                let path = match &self.stack_source {
                    StackSource::Build(path, _) => path.with_extension("folded"),
                    _ => "stacks.folded".into(),
                };
                let label = "write folded stacks to".into();
                Some(Effect::OpenPrompt(
                    PromptKind::ExportPath,
                    label,
                    path.display().to_string(),
                ))
            }
            _ if action.is_wheel() && self.details_area.get().contains(pointer_position) => {
                self.details_scroll.handle_action(action);
                None
            }
            _ => {
                self.flame_graph.handle_action(action, &profile);
                None
            }
        }
    }

    pub fn export_stacks(&self, path: &str, app_state: &AppState) -> Option<Effect> {
        let content = self
            .stack_source
            .find_profile(app_state)?
            .format_folded_stacks(None);
        (!path.is_empty()).then(|| Effect::WriteFiles(vec![(path.into(), content.into_bytes())]))
    }

    fn render_heading(&self, app_state: &AppState, profile: &StackProfile, width: usize) -> Lines {
        let mut lines = Lines::new();
        if self.stack_source == StackSource::AttachedProgram
            && let Some(attachment) = &app_state.attach().attachment
        {
            let [command, fields @ ..] = attachment.list_summary_fields(app_state.inventory());
            lines.push(render_line(text::truncate_words(&command.1, width), PLAIN));
            lines.push(truncate_line(
                Line::from_iter(fields.into_iter().flat_map(|(label, value)| {
                    [
                        render_span(format!("{label} "), DIM),
                        render_span(value + "  ", ACCENT),
                    ]
                })),
                width,
            ));
        }
        lines.extend(match profile.format_summary_line() {
            Some(headline) => render_wrapped(&headline, width, BOLD),
            None => vec![render_line("No stack samples yet.", DIM)],
        });
        lines
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect, app_state: &AppState) {
        if self.stack_source == StackSource::AttachedProgram
            && let Some(attachment) = &app_state.attach().attachment
            && let Some(error) = &attachment.error
        {
            let heading = format!("Cannot attach to process {}.", attachment.pid);
            return draw_placeholder(frame, area, &heading, &error.to_string());
        }
        let profile = self
            .stack_source
            .find_profile(app_state)
            .unwrap_or_default();
        let (graph_area, details_area) = if area.width >= MIN_WIDTH_FOR_SIDE_PANE {
            let constraints = [Constraint::Fill(3), Constraint::Fill(2)];
            Layout::horizontal(constraints).areas::<2>(area).into()
        } else if area.height >= MIN_HEIGHT_FOR_DETAILS {
            let constraints = [Constraint::Fill(2), Constraint::Fill(1)];
            Layout::vertical(constraints).areas::<2>(area).into()
        } else {
            (area, Rect::ZERO)
        };
        let sample_count = text::format_count(profile.sample_count as usize, "sample");
        let block = build_fitted_pane(
            &self
                .stack_source
                .format_title(app_state)
                .unwrap_or_default(),
            true,
            graph_area,
        )
        .title_bottom(render_line(format!(" {sample_count} "), DIM).right_aligned());
        let inner = draw_pane(frame, graph_area, block);
        let heading = self.render_heading(app_state, &profile, inner.width.into());
        let [heading_area, flame_area, selection_area] = Layout::vertical([
            Constraint::Length(heading.len() as u16),
            Constraint::Fill(1),
            Constraint::Length(1),
        ])
        .areas(inner);
        frame.render_widget(Text::from(heading), heading_area);
        self.flame_graph.draw(frame, flame_area, &profile);
        frame.render_widget(
            self.flame_graph
                .render_selection(&profile, inner.width.into()),
            selection_area,
        );
        self.details_area.set(details_area);
        if !details_area.is_empty() {
            let inner = draw_pane(
                frame,
                details_area,
                build_pane("functions and threads", false),
            );
            let lines = convert_lines(render_profile(&profile, ReportLimits::FULL));
            self.details_scroll
                .draw_rows(frame, inner, lines.len(), None, &|index| {
                    lines[index].clone()
                });
        }
    }
}
