//! The Builds screen: the watched files, a pane for each device, and their diagnostics.

mod actions;
pub mod diagnostics;
mod hints;
mod layout;
mod matrix;
mod matrix_layout;
mod pane;
pub mod reduction;
#[cfg(test)]
pub mod tests;

use std::path::{Path, PathBuf};

use ratatui::Frame;
use ratatui::layout::{Position, Rect};

use super::effect::{Effect, PromptKind};
use super::keymap::{Action, KeyHint, Keymap};
use super::screen::{Screen, Tab};
use super::widgets::{Grid, Placeholder, ScrollState};
use crate::app::AppState;
use crate::build::watched_file::BuildColumn;
use crate::build::watched_file::WatchedFile;
use crate::build::{BuildOptions, BuildOptionsError};
use crate::reduce::state::Reduction;

type VisibleFile<'a> = (&'a PathBuf, &'a WatchedFile);

#[derive(Default)]
pub struct BuildsScreen {
    /// The selected file. `None` selects the first.
    selected_path: Option<PathBuf>,
    name_filter: String,
    shows_only_failures: bool,
    is_matrix_zoomed: bool,
    grid: Grid<BuildColumn>,
    diagnostic_cursor: DiagnosticCursor,
    matrix_state: matrix::MatrixState,
    diagnostics_state: diagnostics::DiagnosticsState,
    /// Present while the reduction fills the screen.
    reduction_scroll: Option<ScrollState>,
}

/// The selected diagnostic, which is valid for one version of one file.
#[derive(Default)]
struct DiagnosticCursor {
    diagnostic_index: usize,
    file_path: PathBuf,
    file_version: u64,
}

/// The files that pass the filters, the columns, and the cursor's position in both.
struct BuildsView<'a> {
    app_state: &'a AppState,
    files: Vec<VisibleFile<'a>>,
    file_index: usize,
    columns: Vec<BuildColumn>,
    column_index: usize,
}

impl BuildsScreen {
    fn create_view<'a>(&self, app_state: &'a AppState) -> BuildsView<'a> {
        let filter = self.name_filter.to_lowercase();
        let is_visible = |(path, file): &VisibleFile| {
            (filter.is_empty() || path.to_string_lossy().to_lowercase().contains(&filter))
                && (!self.shows_only_failures || file.has_unresolved_failure())
        };
        let files = Vec::from_iter(app_state.builds().files.iter().filter(is_visible));
        let is_selected = |(path, _): &VisibleFile| Some(*path) == self.selected_path.as_ref();
        let columns = app_state.builds().list_columns(app_state.inventory());
        BuildsView {
            app_state,
            file_index: files.iter().position(is_selected).unwrap_or(0),
            files,
            column_index: self.grid.get_focus_index(&columns),
            columns,
        }
    }

    fn has_filter(&self) -> bool {
        self.shows_only_failures || !self.name_filter.is_empty()
    }

    /// The selection resets to the first diagnostic when the file changes.
    fn get_selected_diagnostic_index(&self, path: &Path, file: &WatchedFile) -> usize {
        let cursor = &self.diagnostic_cursor;
        if cursor.file_path == path && cursor.file_version == file.version_number {
            cursor.diagnostic_index
        } else {
            0
        }
    }
}

pub fn prompt_for_path(
    prompt_kind: PromptKind,
    label: &str,
    source_path: &Path,
    extension: &str,
) -> Effect {
    Effect::OpenPrompt(
        prompt_kind,
        label.into(),
        source_path.with_extension(extension).display().to_string(),
    )
}

/// Option sets are entered on one line, separated by `|`.
fn set_options(
    prompt_kind: PromptKind,
    input: &str,
    app_state: &mut AppState,
) -> Result<(), BuildOptionsError> {
    if prompt_kind == PromptKind::BuildOptions {
        app_state.builds_mut().state.common_options = BuildOptions::parse(input)?;
    } else {
        let sets = input
            .split(" | ")
            .filter(|set| !set.trim().is_empty())
            .map(BuildOptions::parse);
        app_state.builds_mut().state.option_sets = std::iter::once(Ok(BuildOptions::default()))
            .chain(sets)
            .collect::<Result<_, _>>()?;
    }
    app_state.watch_mut().start_watching();
    Ok(())
}

impl Screen for BuildsScreen {
    fn get_hints(&self, app_state: &AppState) -> &'static [KeyHint] {
        if self.reduction_scroll.is_some() && app_state.reductions().latest_reduction.is_some() {
            reduction::HINTS
        } else if app_state.builds().files.is_empty() {
            hints::EMPTY_HINTS
        } else {
            hints::HINTS
        }
    }

    fn handle_action(&mut self, action: Action, app_state: &mut AppState) -> Option<Effect> {
        let open_prompt = |prompt_kind, label: &str, value: String| {
            Some(Effect::OpenPrompt(prompt_kind, label.into(), value))
        };
        if action != Action::Report
            && let Some(scroll) = &mut self.reduction_scroll
            && let Some(reduction) = &app_state.reductions().latest_reduction
        {
            match action {
                Action::Kill | Action::KillAll => reduction.cancel(),
                Action::Back | Action::Reduce => self.reduction_scroll = None,
                _ => scroll.handle_action(action),
            }
            return None;
        }
        match action {
            Action::Reduce
                if app_state
                    .reductions()
                    .latest_reduction
                    .as_ref()
                    .is_some_and(Reduction::is_running) =>
            {
                self.reduction_scroll = Some(ScrollState::default());
                None
            }
            Action::Add => open_prompt(
                PromptKind::AddFile,
                "watch file or directory",
                String::new(),
            ),
            Action::Init if app_state.builds().files.is_empty() => {
                Some(super::profile::prompt_for_example())
            }
            Action::Search => {
                open_prompt(PromptKind::Search, "filter files", self.name_filter.clone())
            }
            Action::Options => open_prompt(
                PromptKind::BuildOptions,
                "build options",
                app_state.builds().common_options.to_string(),
            ),
            Action::Versus => {
                let sets: Vec<String> = app_state
                    .builds()
                    .option_sets
                    .iter()
                    .skip(1)
                    .map(BuildOptions::to_string)
                    .collect();
                open_prompt(
                    PromptKind::OptionSets,
                    "additional option sets (A | B)",
                    sets.join(" | "),
                )
            }
            Action::Filter => {
                self.shows_only_failures ^= true;
                None
            }
            Action::Matrix => {
                self.is_matrix_zoomed ^= true;
                self.grid.is_zoomed = false;
                None
            }
            // A zoom is undone first, unless the filters leave no file to show.
            Action::Back
                if !(self.grid.is_zoomed || self.is_matrix_zoomed)
                    || self.create_view(app_state).files.is_empty() =>
            {
                self.name_filter.clear();
                self.shows_only_failures = false;
                None
            }
            _ => self.handle_file_action(action, app_state),
        }
    }

    fn handle_wheel(
        &mut self,
        action: Action,
        position: Position,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        let action = match action {
            _ if self.reduction_scroll.is_some()
                || self.matrix_state.area.get().contains(position) =>
            {
                action
            }
            _ if !self.diagnostics_state.area.get().contains(position) => {
                let columns = app_state.builds().list_columns(app_state.inventory());
                self.grid.handle_action(Action::Click(position), &columns);
                self.grid.handle_action(action, &columns);
                return None;
            }
            Action::WheelUp => Action::Previous,
            _ => Action::Next,
        };
        self.handle_action(action, app_state)
    }

    fn handle_prompt_input(
        &mut self,
        prompt_kind: PromptKind,
        input: &str,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        match prompt_kind {
            PromptKind::BuildOptions | PromptKind::OptionSets => {
                let error = set_options(prompt_kind, input, app_state).err()?;
                return Some(Effect::ShowNotice(error.to_string()));
            }
            PromptKind::AddFile if !input.is_empty() => {
                return Some(Effect::WatchPath(input.into()));
            }
            PromptKind::ExampleName if !input.is_empty() => {
                return Some(Effect::WriteExample(input.into()));
            }
            PromptKind::ReductionPath | PromptKind::ReportPath if !input.is_empty() => {
                let view = self.create_view(app_state);
                let (path, file) = *view.files.get(view.file_index)?;
                if prompt_kind == PromptKind::ReportPath {
                    return Some(Effect::WriteBugReport(path.clone(), input.into()));
                }
                let column = *view.columns.get(view.column_index)?;
                let source = file
                    .sources
                    .as_ref()
                    .ok()?
                    .get(column.option_set_index)?
                    .clone();
                self.reduction_scroll = Some(ScrollState::default());
                return Some(Effect::StartReduction(
                    source,
                    column.device_key,
                    input.into(),
                ));
            }
            PromptKind::Search => self.name_filter = input.into(),
            _ => {}
        }
        None
    }

    fn reveal_file(&mut self, path: &Path, _: &mut AppState) {
        self.selected_path = Some(path.into());
        self.shows_only_failures = false;
    }

    fn draw(&self, frame: &mut Frame, area: Rect, app_state: &AppState, keymap: &Keymap) {
        if let (Some(scroll), Some(reduction)) = (
            &self.reduction_scroll,
            &app_state.reductions().latest_reduction,
        ) {
            return reduction::draw_reduction(frame, area, reduction, scroll);
        }
        if app_state.builds().files.is_empty() {
            let heading = if app_state
                .watch()
                .path_arguments
                .iter()
                .all(|path| Tab::from_watched_path(path) == Tab::Profile)
            {
                "No kernel is being watched."
            } else {
                "Searching for kernels…"
            };
            let description =
                "Each save is built on every device, and a compiler that hangs can be killed.";
            return Placeholder::new(heading, description)
                .with_key(
                    keymap.get_primary_key(Action::Add),
                    "Watch a .cl file or a directory",
                )
                .with_key(
                    keymap.get_primary_key(Action::Init),
                    "Write an example kernel to this directory",
                )
                .with_command("clscope FILE.cl")
                .draw(frame, area);
        }
        let view = self.create_view(app_state);
        if view.columns.is_empty() {
            return super::devices::draw_no_device(frame, area, app_state);
        }
        self.draw_files(frame, area, &view, keymap);
    }
}
