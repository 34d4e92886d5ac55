//! The Bisect screen: a list of what can be bisected, then the strip of versions and the changes.

mod candidates;
mod result;
#[cfg(test)]
mod tests;

use std::path::Path;

use ratatui::Frame;
use ratatui::layout::{Position, Rect};
use ratatui::text::Span;

use super::effect::{Effect, PromptKind};
use super::keymap::{Action, KeyHint, Keymap};
use super::screen::Screen;
use super::theme::WARNING;
use super::widgets::{RowCursor, draw_placeholder, render_span};
use crate::app::AppState;
use crate::bisect::{BisectOptions, InstallPolicy, Subject};
use crate::watch::LoadOptions;
use candidates::{draw_candidates, list_candidates};
use result::ResultView;

const ADD_HINT: KeyHint = (Action::Add, "other", "Bisect another file or a command");
const VERSION_HINT: KeyHint = (
    Action::Down,
    "version",
    "Select a version, or scroll the focused pane",
);
const PANE_HINT: KeyHint = (Action::Log, "pane", "Focus the next pane");
const ZOOM_HINT: KeyHint = (Action::Zoom, "zoom", "Zoom the focused pane");
const LIST_HINTS: &[KeyHint] = &[
    (
        Action::Open,
        "bisect",
        "Test the selected subject on each version",
    ),
    ADD_HINT,
    (Action::Down, "", "Select a subject and a driver"),
];
const RESULT_HINTS: &[KeyHint] = &[
    (Action::Back, "back", "Go back to the list"),
    (Action::Run, "rerun", "Repeat the bisection"),
    (
        Action::Tune,
        "time",
        "Repeat the bisection, and compare timings",
    ),
    ADD_HINT,
    VERSION_HINT,
    PANE_HINT,
    ZOOM_HINT,
];
const RUNNING_HINTS: &[KeyHint] = &[
    (Action::Kill, "stop", "Stop, and keep the results so far"),
    VERSION_HINT,
    PANE_HINT,
    ZOOM_HINT,
];
const CONSENT_HINTS: &[KeyHint] = &[
    (
        Action::Open,
        "install",
        "Install the proposed version and test it",
    ),
    (
        Action::Mark,
        "install all",
        "Install it and any further ones",
    ),
    (Action::Back, "finish", "Finish without it"),
];

#[derive(Default)]
pub struct BisectScreen {
    /// Hides a finished bisection.
    is_list_open: bool,
    candidate_cursor: RowCursor,
    result_view: ResultView,
}

/// Parses `SELECTOR FILE` or `SELECTOR -- COMMAND...`.
fn parse_prompt_input(input: &str) -> Option<BisectOptions> {
    let words = shlex::split(input)?;
    let subject = match words.get(1..)? {
        [separator, command @ ..] if separator == "--" && !command.is_empty() => {
            Subject::Command(command.iter().map(Into::into).collect())
        }
        [path] if path != "--" => {
            Subject::File(crate::os::paths::resolve_path(Path::new(""), path.as_ref()))
        }
        _ => return None,
    };
    Some(BisectOptions::new(subject, words[..1].to_vec()))
}

impl BisectScreen {
    fn is_showing_list(&self, app_state: &AppState) -> bool {
        let state = app_state.bisect();
        !state.is_busy() && (self.is_list_open || state.bisection.is_none())
    }

    fn start_bisection(&mut self, options: BisectOptions, app_state: &mut AppState) {
        self.is_list_open = false;
        self.result_view = ResultView::default();
        let load_options = LoadOptions::new(app_state.builds(), app_state.profiles());
        app_state
            .bisect_mut()
            .start_bisection(options, load_options);
    }
}

impl Screen for BisectScreen {
    fn get_hints(&self, app_state: &AppState) -> &'static [KeyHint] {
        match app_state.bisect() {
            state if state.is_busy() => RUNNING_HINTS,
            state if state.get_proposed_release().is_some() => CONSENT_HINTS,
            _ if self.is_showing_list(app_state) => LIST_HINTS,
            _ => RESULT_HINTS,
        }
    }

    fn handle_action(&mut self, action: Action, app_state: &mut AppState) -> Option<Effect> {
        let state = app_state.bisect();
        let is_awaiting_consent = state.get_proposed_release().is_some();
        let is_idle = !state.is_busy() && !is_awaiting_consent;
        match action {
            Action::Kill | Action::KillAll => app_state.bisect_mut().cancel_bisection(),
            Action::Open if is_awaiting_consent => app_state
                .bisect_mut()
                .answer_proposal(InstallPolicy::Prompt),
            Action::Mark if is_awaiting_consent => app_state
                .bisect_mut()
                .answer_proposal(InstallPolicy::Always),
            Action::Back if is_awaiting_consent => {
                app_state.bisect_mut().answer_proposal(InstallPolicy::Never)
            }
            Action::Add if is_idle => {
                let label = "bisect (DRIVER FILE, or DRIVER -- COMMAND)".into();
                return Some(Effect::OpenPrompt(PromptKind::Bisect, label, String::new()));
            }
            _ if self.is_showing_list(app_state) => {
                let candidates = list_candidates(app_state);
                self.candidate_cursor
                    .handle_action(action, candidates.len());
                if action == Action::Open {
                    let (subject, devices) =
                        candidates.get(self.candidate_cursor.get_index(candidates.len()))?;
                    let ids = devices.iter().map(|device| device.id.clone()).collect();
                    self.start_bisection(BisectOptions::new(subject.clone(), ids), app_state);
                }
            }
            Action::Back if is_idle && !self.result_view.pane_focus.is_zoomed => {
                self.is_list_open = true
            }
            Action::Run | Action::Tune if is_idle => {
                let bisection = state.bisection.as_ref()?;
                let loaded_versions = bisection
                    .versions
                    .iter()
                    .filter(|version| version.device.is_ok());
                let options = BisectOptions {
                    device_selectors: loaded_versions.map(|version| version.id.clone()).collect(),
                    install_policy: InstallPolicy::Prompt,
                    is_timed: (action == Action::Tune)
                        .then_some(true)
                        .or(bisection.options.is_timed),
                    ..bisection.options.clone()
                };
                self.start_bisection(options, app_state);
            }
            _ => self
                .result_view
                .handle_action(action, state.bisection.as_ref()?),
        }
        None
    }

    fn handle_prompt_input(
        &mut self,
        _: PromptKind,
        input: &str,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        match parse_prompt_input(input) {
            Some(options) => self.start_bisection(options, app_state),
            None if input.is_empty() => {}
            None => {
                let notice =
                    format!("invalid input `{input}`: expected `pocl k.cl` or `pocl -- ./app`");
                return Some(Effect::ShowNotice(notice));
            }
        }
        None
    }

    fn handle_wheel(
        &mut self,
        action: Action,
        position: Position,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        self.result_view
            .pane_focus
            .handle_action(Action::Click(position));
        self.handle_action(action, app_state)
    }

    fn refresh(&mut self, app_state: &mut AppState) {
        if let Some(bisection) = &app_state.bisect().bisection {
            self.result_view.refresh(bisection);
        }
    }

    fn render_badge(&self, app_state: &AppState) -> Option<Span<'static>> {
        app_state
            .bisect()
            .get_proposed_release()
            .map(|_| render_span("? ", WARNING))
    }

    fn is_listed(&self, app_state: &AppState) -> bool {
        app_state.bisect().bisection.is_some()
    }

    fn draw(&self, frame: &mut Frame, area: Rect, app_state: &AppState, keymap: &Keymap) {
        match &app_state.bisect().bisection {
            _ if self.is_showing_list(app_state) => {
                draw_candidates(frame, area, &self.candidate_cursor, app_state, keymap)
            }
            Some(bisection) => self.result_view.draw(frame, area, app_state, bisection),
            None => draw_placeholder(frame, area, "Starting the bisection…", ""),
        }
    }
}
