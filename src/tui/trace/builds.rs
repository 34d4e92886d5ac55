//! The list of the program's builds, above the details of the selected build.

use std::path::Path;
use std::time::Duration;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Text};

use super::TraceView;
use crate::build::Diagnostic;
use crate::trace::report::qualify_name;
use crate::trace::{Recording, TracedBuild};
use crate::tui::builds::diagnostics;
use crate::tui::effect::Effect;
use crate::tui::keymap::Action;
use crate::tui::stacks::StackSource;
use crate::tui::theme::{self, ACCENT, BOLD, DIM, ERROR, PLAIN, SELECTED, WARNING};
use crate::tui::widgets::{
    Lines, Pager, ScrollState, build_pane, draw_pane, get_spinner_frame, render_line, render_span,
    render_wrapped,
};
use crate::{os, text};

/// A build that has run for this long is selected automatically.
const SLOW_BUILD_SECONDS: f64 = 2.0;
const MAX_DIAGNOSTIC_COUNT: usize = 20;

#[derive(Default)]
pub struct BuildPane {
    /// `None` until the user moves it. The most relevant build is then selected.
    selected_index: Option<usize>,
    scroll: ScrollState,
}

fn is_slow(recording: &Recording, build: &TracedBuild) -> bool {
    build.is_running() && recording.get_build_status(build).duration_seconds >= SLOW_BUILD_SECONDS
}

fn is_failed_or_slow(recording: &Recording, build: &TracedBuild) -> bool {
    build.has_failed() || is_slow(recording, build)
}

impl BuildPane {
    /// Without a cursor: the first slow or interrupted build, else the last failed, else the last.
    pub fn get_selected_build<'a>(
        &self,
        recording: &'a Recording,
    ) -> Option<(usize, &'a TracedBuild)> {
        let builds = &recording.builds;
        let last_index = builds.len().checked_sub(1)?;
        let is_stalled =
            |build: &TracedBuild| is_slow(recording, build) || build.interruption.is_some();
        let index = self
            .selected_index
            .or_else(|| builds.iter().position(is_stalled))
            .or_else(|| builds.iter().rposition(TracedBuild::has_failed))
            .map_or(last_index, |index| index.min(last_index));
        Some((index, &builds[index]))
    }

    pub fn handle_action(&mut self, action: Action, recording: &Recording) -> Option<Effect> {
        let (index, build) = self.get_selected_build(recording)?;
        let build_count = recording.builds.len();
        match (action, &build.saved_source) {
            (Action::Stacks, _) => {
                return Some(
                    StackSource::TracedBuild(index).into_effect(build.stack_profile.is_some()),
                );
            }
            (Action::Log, _) if build.compiler_output.log.is_empty() => {
                return Some(Effect::ShowNotice(
                    "The selected build has no compiler log.".into(),
                ));
            }
            (Action::Log, _) => {
                return Some(Effect::OpenPager(
                    Pager::new(build.format_subject(), build.compiler_output.log.clone()).into(),
                ));
            }
            (Action::Edit | Action::Copy, Err(error)) => {
                return Some(Effect::ShowNotice(error.to_string()));
            }
            (Action::Copy, Ok(source)) => {
                return Some(Effect::CopyText(source.path.display().to_string()));
            }
            (Action::Edit, Ok(source)) => {
                let first_location =
                    build
                        .compiler_output
                        .diagnostics
                        .iter()
                        .find_map(|diagnostic| {
                            diagnostic
                                .location
                                .as_ref()
                                .filter(|location| location.source_excerpt.is_some())
                        });
                return Some(
                    first_location.map_or(Effect::OpenEditor(source.path.clone(), 1), |location| {
                        Effect::OpenEditor(location.file.clone().into(), location.line)
                    }),
                );
            }
            (Action::Next | Action::Previous, _) => {
                let step = if action == Action::Next {
                    1
                } else {
                    build_count - 1
                };
                self.selected_index = (1..=build_count)
                    .map(|distance| (index + distance * step) % build_count)
                    .find(|index| recording.builds[*index].has_failed())
                    .or(self.selected_index);
            }
            _ => {
                let new_index = self
                    .scroll
                    .compute_target_row(index, action)
                    .min(build_count - 1);
                if new_index != index {
                    self.selected_index = Some(new_index);
                }
            }
        }
        None
    }

    /// The number of lines that the list and the details could fill.
    pub fn compute_height(&self, view: &TraceView, width: u16) -> usize {
        let Some((_, build)) = self.get_selected_build(view.recording) else {
            return 1;
        };
        let inner_width = usize::from(width).saturating_sub(4);
        view.recording.builds.len() + render_details(view, build, inner_width, false).len()
    }

    /// Whether this pane gets its height before the kernel pane.
    pub fn has_priority(&self, recording: &Recording) -> bool {
        self.get_selected_build(recording)
            .is_some_and(|(_, build)| is_failed_or_slow(recording, build))
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect, view: &TraceView, is_focused: bool) {
        let builds = &view.recording.builds;
        let Some((selected_index, build)) = self.get_selected_build(view.recording) else {
            let inner = draw_pane(frame, area, build_pane("builds", is_focused));
            return frame.render_widget(render_line("No builds yet.", DIM), inner);
        };
        let position_label = Line::from(render_span(
            format!(" {} of {} ", selected_index + 1, builds.len()),
            DIM,
        ))
        .right_aligned();
        let inner = draw_pane(
            frame,
            area,
            build_pane("builds", is_focused).title(position_label),
        );
        let width = usize::from(inner.width);
        let detail_lines = render_details(view, build, width, inner.height >= 16);
        let min_list_height = if is_failed_or_slow(view.recording, build) {
            inner.height / 3
        } else {
            inner.height * 2 / 3
        };
        let list_height = inner
            .height
            .saturating_sub(detail_lines.len() as u16)
            .max(min_list_height)
            .clamp(1, builds.len().min(999) as u16);
        let [list_area, details_area] =
            Layout::vertical([Constraint::Length(list_height), Constraint::Fill(1)]).areas(inner);
        self.scroll.scroll_to_row(selected_index, list_area.height);
        self.scroll.draw_rows(
            frame,
            list_area,
            builds.len(),
            is_focused.then_some(selected_index),
            &|index| render_row(view, &builds[index], index == selected_index, width),
        );
        frame.render_widget(Text::from(detail_lines), details_area);
    }
}

/// Shortens or pads `phrase` to exactly `width` columns.
fn fit_words(phrase: &str, width: usize) -> String {
    text::pad_to_width(&text::truncate_words(phrase, width), width)
}

fn render_row(
    view: &TraceView,
    build: &TracedBuild,
    is_selected: bool,
    width: usize,
) -> Line<'static> {
    let status = view.recording.get_build_status(build);
    let get_spinner = || {
        (
            get_spinner_frame(Duration::from_secs_f64(status.duration_seconds)),
            WARNING,
        )
    };
    let (mark, style) = status.outcome.map_or_else(get_spinner, |outcome| {
        (outcome.symbol().into(), theme::get_outcome_style(outcome))
    });
    let name_width = (width * 2 / 5).min(48);
    let name = fit_words(
        &qualify_name(
            &build.format_subject(),
            build.device_index,
            &view.device_ids,
        ),
        name_width,
    );
    Line::from(vec![
        render_span(format!("{mark} "), style),
        render_span(name, if is_selected { SELECTED } else { PLAIN }),
        render_span(
            fit_words(
                &format!(" {}", status.headline),
                width.saturating_sub(name_width + 11),
            ),
            style,
        ),
        render_span(
            format!("{:>9}", text::format_seconds(status.duration_seconds)),
            PLAIN,
        ),
    ])
}

/// Puts the error first, because a small pane shows only the first lines.
fn render_details(view: &TraceView, build: &TracedBuild, width: usize, is_expanded: bool) -> Lines {
    let mut lines = Lines::new();
    if is_expanded {
        lines.push(Line::default());
    }
    let source_directory = build
        .saved_source
        .as_ref()
        .ok()
        .and_then(|source| source.path.parent());
    let mut diagnostic_lines = build
        .compiler_output
        .diagnostics
        .iter()
        .take(MAX_DIAGNOSTIC_COUNT)
        .map(|diagnostic| render_diagnostic(diagnostic.clone(), source_directory, width));
    if build.has_failed() {
        let log_tail = build.get_log_tail(4);
        if build.interruption.is_none()
            && log_tail.is_empty()
            && !build.compiler_output.log.is_empty()
        {
            lines.extend(diagnostic_lines.next().unwrap_or_default());
        } else {
            lines.extend(render_wrapped(
                &view.recording.get_build_status(build).error_message,
                width,
                ERROR,
            ));
            lines.extend(
                log_tail
                    .into_iter()
                    .map(|log_line| render_line(text::truncate_words(log_line, width), DIM)),
            );
        }
    }
    if let Some(headline) = build
        .stack_profile
        .as_ref()
        .and_then(|profile| profile.format_summary_line())
    {
        // The headline is in the present tense, which would misdescribe a finished build.
        let prefix = if build.is_running() {
            ""
        } else {
            "Stack samples: "
        };
        lines.extend(render_wrapped(&[prefix, &headline].concat(), width, ACCENT));
    }
    if let Some(explanation) = view.app_state.trace().explain_missing_feature(
        view.app_state.inventory(),
        view.recording,
        build,
    ) {
        lines.extend(render_wrapped(&explanation, width, WARNING));
    }
    match &build.saved_source {
        Ok(source) => {
            let path = os::paths::abbreviate_path(&source.path);
            lines.extend(render_field("source", &path, width, is_expanded));
        }
        Err(error) => lines.extend(render_wrapped(&error.to_string(), width, DIM)),
    }
    if !build.build_options.trim().is_empty() {
        lines.extend(render_field(
            "options",
            build.build_options.trim(),
            width,
            is_expanded,
        ));
    }
    if build.saved_source.is_ok() && is_failed_or_slow(view.recording, build) {
        let hint = " opens this source on Builds, to reduce or report it.";
        let key = view.keymap.get_primary_key(Action::Send);
        lines.push(Line::from(vec![
            render_span(key, ACCENT.bold()),
            render_span(hint, BOLD),
        ]));
    }
    lines.extend(diagnostic_lines.flatten());
    lines
}

/// Shows paths relative to `source_directory`, which the details show once.
fn render_diagnostic(
    mut diagnostic: Diagnostic,
    source_directory: Option<&Path>,
    width: usize,
) -> Lines {
    let note_locations = diagnostic
        .notes
        .iter_mut()
        .flat_map(|note| &mut note.location);
    for location in diagnostic.location.iter_mut().chain(note_locations) {
        if let Some(directory) = source_directory
            && let Ok(relative_path) = Path::new(&location.file).strip_prefix(directory)
        {
            location.file = relative_path.display().to_string();
        }
    }
    diagnostics::render_with_notes(&diagnostic, None, width)
}

/// Wraps `value` if `is_expanded`, and otherwise truncates it to one line.
fn render_field(label: &str, value: &str, width: usize, is_expanded: bool) -> Lines {
    const LABEL_WIDTH: usize = 8;
    const MAX_LINE_COUNT: usize = 6;
    let value_width = width.saturating_sub(LABEL_WIDTH);
    let parts = if is_expanded {
        text::wrap_line(value, value_width)
    } else {
        vec![text::truncate_words(value, value_width)]
    };
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    labels
        .zip(parts)
        .take(MAX_LINE_COUNT)
        .map(|(label, part)| {
            Line::from(vec![
                render_span(format!("{label:<LABEL_WIDTH$}"), DIM),
                render_span(part, PLAIN),
            ])
        })
        .collect()
}
