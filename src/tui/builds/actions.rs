//! The Builds screen's actions on the selected file.

use std::path::{Path, PathBuf};

use super::{BuildsScreen, BuildsView, DiagnosticCursor, diagnostics, prompt_for_path};
use crate::app::AppState;
use crate::build::result::BuildResult;
use crate::build::watched_file::WatchedFile;
use crate::inspect::selection::{CodeOrigin, CodeSelection};
use crate::tui::effect::{Effect, PromptKind};
use crate::tui::keymap::Action;
use crate::tui::screen::Tab;
use crate::tui::stacks::StackSource;
use crate::tui::widgets::Pager;

impl BuildsScreen {
    /// Handles the actions that apply to the selected file.
    pub(super) fn handle_file_action(
        &mut self,
        action: Action,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        let BuildsView {
            files: visible_files,
            file_index,
            columns,
            column_index,
            ..
        } = self.create_view(app_state);
        let (path, file) = *visible_files.get(file_index)?;
        let path = path.clone();
        let column = *columns.get(column_index)?;
        let result = file
            .builds
            .get(&column)
            .and_then(|build| build.result.as_ref());
        let title = format!(
            "{} on {}",
            path.display(),
            app_state
                .builds()
                .format_column_title(app_state.inventory(), column)
        );
        let groups = diagnostics::group_diagnostics(file, &columns);
        let selected_index = self.get_selected_diagnostic_index(&path, file);
        match action {
            Action::Kill => app_state.builds_mut().cancel_build(&path, Some(column)),
            Action::KillAll => app_state.builds_mut().cancel_build(&path, None),
            Action::Run => app_state.builds_mut().rebuild_file(&path),
            Action::Reduce => {
                return Some(prompt_for_path(
                    PromptKind::ReductionPath,
                    "write the reduced source to",
                    &path,
                    "reduced.cl",
                ));
            }
            Action::Init if Tab::from_watched_path(&path) == Tab::Profile => {
                return Some(Effect::ActivateTab(Tab::Profile));
            }
            Action::Init => return Some(Effect::WriteSpec(path)),
            Action::Report => {
                let label = "write the report to";
                return Some(prompt_for_path(
                    PromptKind::ReportPath,
                    label,
                    &path,
                    "report.md",
                ));
            }
            Action::Log => {
                return Some(open_pager(
                    title,
                    result.map(format_log),
                    "The focused build has no compiler log.",
                ));
            }
            Action::Stacks => {
                let profile = file
                    .builds
                    .get(&column)
                    .and_then(|build| build.get_stack_profile());
                return Some(StackSource::Build(path, column).into_effect(profile.is_some()));
            }
            Action::Inspect => {
                let selection = CodeSelection::new(CodeOrigin::Build(path), column_index);
                return Some(Effect::OpenCode(selection));
            }
            Action::Binary => {
                let binary =
                    result.and_then(|result| result.artifact.as_ref()?.binary_text.clone());
                return Some(open_pager(
                    title,
                    binary,
                    "The focused build has no binary in a text format.",
                ));
            }
            Action::Edit => {
                if let Some(group) = groups.get(selected_index)
                    && let Some(location) = &group.diagnostic.location
                    && location.source_excerpt.is_some()
                {
                    return Some(Effect::OpenEditor(
                        location.file.clone().into(),
                        location.line,
                    ));
                }
                let source_path = result.map_or(path, |result| result.source.path.clone());
                return Some(Effect::OpenEditor(source_path, 1));
            }
            Action::Next | Action::Previous if !groups.is_empty() => {
                let step = if action == Action::Next {
                    1
                } else {
                    groups.len() - 1
                };
                self.select_diagnostic(path, file, (selected_index + step) % groups.len());
            }
            Action::Click(position) if self.diagnostics_state.area.get().contains(position) => {
                let diagnostic_index = self.diagnostics_state.find_diagnostic_at(position)?;
                self.select_diagnostic(path, file, diagnostic_index);
            }
            Action::Click(position) if self.matrix_state.area.get().contains(position) => {
                if let Some(column) = self.matrix_state.find_column_at(position) {
                    self.grid.set_focused_key(column);
                }
                let (path, _) =
                    visible_files.get(self.matrix_state.scroll.find_row_at(position)?)?;
                self.select_file(path);
            }
            Action::Open | Action::Zoom | Action::Back if self.is_matrix_zoomed => {
                self.is_matrix_zoomed = false
            }
            Action::Open => self.grid.handle_action(Action::Zoom, &columns),
            _ if action.is_vertical_movement()
                && !self.grid.is_zoomed
                && visible_files.len() > 1 =>
            {
                let target_index = self
                    .matrix_state
                    .scroll
                    .compute_target_row(file_index, action);
                self.select_file(visible_files[target_index.min(visible_files.len() - 1)].0);
            }
            _ => self.grid.handle_action(action, &columns),
        }
        None
    }

    fn select_file(&mut self, path: &Path) {
        self.selected_path = Some(path.into());
        self.grid.scroll.set_offset(0);
    }

    fn select_diagnostic(
        &mut self,
        file_path: PathBuf,
        file: &WatchedFile,
        diagnostic_index: usize,
    ) {
        self.diagnostic_cursor = DiagnosticCursor {
            diagnostic_index,
            file_path,
            file_version: file.version_number,
        };
    }
}

fn format_log(result: &BuildResult) -> String {
    match result.job_result.captured_output.as_str() {
        "" => result.compiler_output.log.clone(),
        output => format!(
            "{}\n\n[driver output]\n{output}",
            result.compiler_output.log
        )
        .trim_start()
        .into(),
    }
}

fn open_pager(title: String, content: Option<String>, fallback_message: &str) -> Effect {
    let content = content.filter(|content| !content.is_empty());
    content.map_or(Effect::ShowNotice(fallback_message.into()), |content| {
        Effect::OpenPager(Pager::new(title, content).into())
    })
}
