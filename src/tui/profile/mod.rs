//! The Profile screen: a spec's runs, its versions, its search, its check or its reduction.

mod actions;
mod analysis;
mod check;
mod commands;
mod device_table;
mod heat_map;
mod hints;
mod leaderboard;
mod parameters;
mod reduction;
mod result;
mod runs;
mod search;
mod search_actions;
mod source;
#[cfg(test)]
mod tests;
mod versions;

use std::path::{Path, PathBuf};

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Position, Rect};
use ratatui::text::{Line, Text};

use super::effect::{Effect, PromptKind};
use super::keymap::{Action, KeyHint, Keymap};
use super::screen::Screen;
use super::theme::{BOLD, DIM, WARNING};
use super::widgets::{
    Placeholder, ScrollState, draw_placeholder, render_justified, render_span, truncate_line,
};
use crate::app::AppState;
use crate::check::state::CheckState;
use crate::devices::{Device, DeviceKey};
use crate::profile::init;
use crate::profile::spec::SpecCommands;
use crate::profile::watched_spec::WatchedSpec;
use crate::text;
use crate::tui::styled::convert_span;
use crate::tune::export;
use crate::tune::state::TuningRun;
use device_table::DeviceTable;
use hints::{CHECK_HINTS, EMPTY_HINTS, RUN_HINTS, SEARCH_HINTS, VERSION_HINTS};
use parameters::format_parameters;
use runs::RunView;
use search::SearchView;
use search_actions::PromptRow;
use versions::VersionView;

const MAX_PARAMETER_LINE_COUNT: usize = 4;

#[derive(Clone, Copy, Default, PartialEq)]
enum ProfileView {
    #[default]
    Runs,
    Versions,
    Search,
}

/// What each view of a spec reads.
#[derive(Clone, Copy)]
struct ViewContext<'a> {
    app_state: &'a AppState,
    keymap: &'a Keymap,
    profile: &'a WatchedSpec,
    /// The selected device.
    device: &'a Device,
}

#[derive(Default)]
pub struct ProfileScreen {
    /// The index of the spec that is shown.
    spec_index: usize,
    /// The index of the selected parameter or work-group dimension.
    parameter_index: usize,
    view: ProfileView,
    device_table: DeviceTable,
    runs: RunView,
    versions: VersionView,
    search: SearchView,
    /// Set while the check is shown in place of the runs.
    check_scroll: Option<ScrollState>,
    /// Set while the reduction fills the screen.
    reduction_scroll: Option<ScrollState>,
    prompt_row: Option<PromptRow>,
    /// The spec and the commands that were shown when the permission prompt opened.
    prompted_commands: Option<(PathBuf, SpecCommands)>,
}

pub fn prompt_for_example() -> Effect {
    Effect::OpenPrompt(
        PromptKind::ExampleName,
        format!("write example ({})", init::list_examples().join(", ")),
        "matmul".into(),
    )
}

/// The spec's path and version, the state of its race check, and the pinned version.
fn render_title(context: ViewContext, width: usize) -> Line<'static> {
    let ViewContext {
        app_state, profile, ..
    } = context;
    let path = text::elide_path(&profile.path.display().to_string(), width / 2);
    let mut left = vec![render_span(format!(" {path}"), BOLD)];
    if let Ok(version) = &profile.current_version {
        left.push(render_span(format!(" #{}  ", version.version_number), DIM));
    }
    left.extend(
        app_state
            .checks()
            .format_race_check(profile)
            .map(convert_span),
    );
    let mut right = Vec::new();
    if let Some(pinned) = &profile.pinned_baseline {
        right.push(render_span(
            format!("#{} pinned ", pinned.version_number),
            WARNING,
        ));
    }
    if app_state.profiles().specs.len() > 1 {
        let key = context.keymap.get_primary_key(Action::Mark);
        right.push(render_span(format!(" {key} next spec "), DIM));
    }
    let right_width = Line::from(right.clone()).width();
    let left = truncate_line(left.into(), width.saturating_sub(right_width + 1));
    render_justified(left.spans, right, width)
}

impl ProfileScreen {
    fn get_selected_key(&self, app_state: &AppState) -> Option<DeviceKey> {
        Some(self.device_table.get_selected_device(app_state)?.key)
    }

    fn get_visible_profile<'a>(
        &self,
        app_state: &'a AppState,
    ) -> Option<(&'a PathBuf, &'a WatchedSpec)> {
        app_state
            .profiles()
            .specs
            .get_index(self.spec_index % app_state.profiles().specs.len().max(1))
    }

    /// The state of the check, while that is shown. A save discards it, which goes back to the
    /// runs.
    fn get_visible_check<'a>(&self, app_state: &'a AppState) -> Option<&'a CheckState> {
        self.check_scroll.as_ref().and(
            app_state
                .checks()
                .get_check(self.get_visible_profile(app_state)?.1),
        )
    }

    fn build_export_files(
        &self,
        app_state: &AppState,
        profile: &WatchedSpec,
        output_name: &str,
    ) -> std::io::Result<Vec<(PathBuf, Vec<u8>)>> {
        let tunings = app_state
            .tunings()
            .list_searches(app_state.inventory(), profile);
        if self.view != ProfileView::Search || tunings.is_empty() {
            return Ok(vec![(
                output_name.into(),
                profile.export_timeline(app_state.inventory()).into(),
            )]);
        }
        let boards = TuningRun::to_leaderboards(&tunings);
        let json = export::serialize_json(&boards).to_string();
        Ok(vec![
            (
                format!("{output_name}.csv").into(),
                export::serialize_csv(&boards)?,
            ),
            (format!("{output_name}.json").into(), json.into()),
        ])
    }
}

impl Screen for ProfileScreen {
    fn get_hints(&self, app_state: &AppState) -> &'static [KeyHint] {
        match self.view {
            _ if app_state.profiles().specs.is_empty() => EMPTY_HINTS,
            _ if self.get_visible_reduction(app_state).is_some() => hints::REDUCTION_HINTS,
            _ if self.has_pending_commands(app_state) => commands::COMMAND_HINTS,
            _ if self.get_visible_check(app_state).is_some() => CHECK_HINTS,
            ProfileView::Runs => RUN_HINTS,
            ProfileView::Versions => VERSION_HINTS,
            ProfileView::Search => SEARCH_HINTS,
        }
    }

    fn handle_action(&mut self, action: Action, app_state: &mut AppState) -> Option<Effect> {
        match action {
            _ if self.get_visible_reduction(app_state).is_some() => {
                return self.handle_reduction_action(action, app_state);
            }
            Action::Add => {
                return Some(Effect::OpenPrompt(
                    PromptKind::AddFile,
                    "watch spec".into(),
                    String::new(),
                ));
            }
            Action::Replay => {
                let label = "replay the search on Kernel Tuner cache file".into();
                return Some(Effect::OpenPrompt(
                    PromptKind::ReplayPath,
                    label,
                    String::new(),
                ));
            }
            Action::Init if app_state.profiles().specs.is_empty() => {
                return Some(prompt_for_example());
            }
            Action::Mark => self.spec_index += 1,
            _ if self.has_pending_commands(app_state) => {
                return self.handle_command_action(action, app_state);
            }
            _ if self.get_visible_check(app_state).is_some() => {
                return self.handle_check_action(action, app_state);
            }
            _ if self.device_table.handle_action(action, app_state) => {}
            _ => {
                let path = self.get_visible_profile(app_state)?.0.clone();
                let device = self.get_selected_key(app_state)?;
                let handle_action = match self.view {
                    ProfileView::Runs => Self::handle_run_action,
                    ProfileView::Versions => Self::handle_version_action,
                    ProfileView::Search => Self::handle_search_action,
                };
                return handle_action(self, action, app_state, &path, device)
                    .unwrap_or_else(|error| Some(Effect::ShowNotice(error.to_string())));
            }
        }
        None
    }

    fn handle_prompt_input(
        &mut self,
        prompt_kind: PromptKind,
        input: &str,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        match prompt_kind {
            PromptKind::SearchBudget
            | PromptKind::Vary
            | PromptKind::Header
            | PromptKind::ConfirmWriteRow => {
                let path = self.get_visible_profile(app_state)?.0.clone();
                self.handle_search_prompt(prompt_kind, input, app_state, &path)
                    .unwrap_or_else(|error| Some(Effect::ShowNotice(error.to_string())))
            }
            PromptKind::AllowCommands => {
                self.handle_command_prompt(input, app_state);
                None
            }
            _ if input.is_empty() => None,
            PromptKind::RestorePath => self.versions.restore_prompted_version(input),
            PromptKind::ReplayPath => Some(search_actions::start_replay(input.into())),
            PromptKind::SaveOutputs => Some(Effect::SaveOutputs(
                self.get_visible_profile(app_state)?.0.clone(),
                self.get_selected_key(app_state)?,
                input.into(),
            )),
            PromptKind::ReductionPath | PromptKind::ReportPath => {
                self.accept_output_path(prompt_kind, input, app_state)
            }
            PromptKind::ExportPath => Some(
                self.build_export_files(app_state, self.get_visible_profile(app_state)?.1, input)
                    .map_or_else(
                        |error| Effect::ShowNotice(error.to_string()),
                        Effect::WriteFiles,
                    ),
            ),
            PromptKind::ExampleName => Some(Effect::WriteExample(input.into())),
            _ => Some(Effect::WatchPath(input.into())),
        }
    }

    fn handle_wheel(
        &mut self,
        action: Action,
        position: Position,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        match self.view {
            ProfileView::Runs => self.runs.pane_focus.handle_action(Action::Click(position)),
            ProfileView::Search => self
                .search
                .pane_focus
                .handle_action(Action::Click(position)),
            ProfileView::Versions => {}
        }
        self.handle_action(action, app_state)
    }

    fn reveal_file(&mut self, path: &Path, app_state: &mut AppState) {
        app_state.profiles_mut().state.get_or_insert_spec(path);
        self.spec_index = app_state.profiles().specs.get_index_of(path).unwrap_or(0);
        self.view = ProfileView::Runs;
    }

    fn refresh(&mut self, app_state: &mut AppState) {
        let Some((path, profile)) = self.get_visible_profile(app_state) else {
            return;
        };
        let path = path.clone();
        self.versions
            .refresh(profile, self.view == ProfileView::Versions);
        if self.view == ProfileView::Runs
            && let Some(device_key) = self.get_selected_key(app_state)
        {
            self.runs.refresh(app_state, &path, device_key);
        }
    }

    fn draw(&self, frame: &mut Frame, area: Rect, app_state: &AppState, keymap: &Keymap) {
        if let (Some(reduction), Some(scroll)) = (
            self.get_visible_reduction(app_state),
            &self.reduction_scroll,
        ) {
            return super::builds::reduction::draw_reduction(frame, area, reduction, scroll);
        }
        let Some((path, profile)) = self.get_visible_profile(app_state) else {
            let description = "A spec defines how to launch a kernel. Each save of the spec or of \
                 the kernel is then verified and timed on every device.";
            let init_help = "Write an example. On the Builds screen, write a spec for your kernel";
            return Placeholder::new("No spec is being watched.", description)
                .with_key(keymap.get_primary_key(Action::Init), init_help)
                .with_key(keymap.get_primary_key(Action::Add), "Watch a spec")
                .with_command("clscope SPEC.yaml")
                .draw(frame, area);
        };
        if let Some(pending) = commands::get_pending_commands(profile) {
            return commands::draw_commands(frame, area, profile, pending, keymap);
        }
        let Some(device) = self.device_table.get_selected_device(app_state) else {
            return super::devices::draw_no_device(frame, area, app_state);
        };
        let context = ViewContext {
            app_state,
            keymap,
            profile,
            device,
        };
        let mut header = vec![render_title(context, area.width.into())];
        match &profile.current_version {
            _ if self.view != ProfileView::Runs => {}
            Ok(version) => {
                let lines = format_parameters(version, self.parameter_index, area.width.into());
                header.extend(lines.into_iter().take(MAX_PARAMETER_LINE_COUNT));
            }
            Err(error) => {
                let heading = format!("Cannot run the spec {}.", path.display());
                let edit_key = keymap.get_primary_key(Action::Edit);
                let advice = format!("{error}\n\n{edit_key} opens the spec at the error line.");
                return draw_placeholder(frame, area, &heading, &advice);
            }
        }
        let constraints = [Constraint::Length(header.len() as u16), Constraint::Fill(1)];
        let [header_area, body] = Layout::vertical(constraints).areas(area);
        frame.render_widget(Text::from(header), header_area);
        if let (Some(state), Some(scroll), Ok(version)) = (
            app_state.checks().get_check(profile),
            &self.check_scroll,
            &profile.current_version,
        ) {
            return check::draw_check(frame, body, state, &version.plan.program.source, scroll);
        }
        self.device_table.clear_area();
        match self.view {
            ProfileView::Runs => self.draw_runs(frame, body, context),
            ProfileView::Versions => self.versions.draw(frame, body, context, true),
            ProfileView::Search => self.draw_search(frame, body, context),
        }
    }
}
