//! Handles the actions of each view of the Profile screen.

use std::path::Path;

use anyhow::Context;

use super::parameters::{StepDirection, list_parameters, step_parameter};
use super::{ProfileScreen, ProfileView};
use crate::app::AppState;
use crate::check::state::CheckState;
use crate::devices::DeviceKey;
use crate::inspect::selection::{CodeOrigin, CodeSelection};
use crate::tui::effect::{Effect, PromptKind};
use crate::tui::keymap::Action;
use crate::tui::screen::Tab;
use crate::tui::widgets::ScrollState;
use crate::tune::state::TuneOptions;

impl ProfileScreen {
    pub(super) fn handle_run_action(
        &mut self,
        action: Action,
        app_state: &mut AppState,
        path: &Path,
        device_key: DeviceKey,
    ) -> anyhow::Result<Option<Effect>> {
        let profile = &app_state.profiles().specs[path];
        let current = profile.current_version.clone();
        match action {
            Action::Edit
                if current.is_ok()
                    && let Some(editor) = self.runs.open_editor() =>
            {
                return Ok(Some(editor));
            }
            Action::Edit => {
                let error = profile
                    .device_runs
                    .get(&device_key)
                    .and_then(|run| run.diagnostics().next()?.location.as_ref());
                return Ok(Some(match (&current, error) {
                    (Err(error), _) => {
                        Effect::OpenEditor(path.into(), error.line_number().unwrap_or(1))
                    }
                    (_, Some(error)) => Effect::OpenEditor(error.file.clone().into(), error.line),
                    (Ok(version), None) => {
                        Effect::OpenEditor(version.spec.source().path.clone(), 1)
                    }
                }));
            }
            Action::Left | Action::Right => {
                let version = current?;
                let count = list_parameters(&version).len().max(1);
                let offset = if action == Action::Right {
                    1
                } else {
                    count - 1
                };
                self.parameter_index = (self.parameter_index + offset) % count;
            }
            Action::Up | Action::Down => {
                let version = current?;
                let max_group_size = app_state
                    .inventory()
                    .find_device(device_key)
                    .map_or(1, |device| device.info.capabilities.max_work_group_size);
                let direction = match action {
                    Action::Up => StepDirection::Up,
                    _ => StepDirection::Down,
                };
                if let Some(configuration) =
                    step_parameter(&version, self.parameter_index, direction, max_group_size)
                {
                    app_state
                        .profiles_mut()
                        .select_configuration(path, configuration)?;
                }
            }
            Action::Inspect => {
                let devices =
                    (app_state.profiles()).list_allowed_devices(app_state.inventory(), path);
                let index = devices.iter().position(|device| device.key == device_key);
                let index = index.context("Allow this spec to run on GPUs first.")?;
                let selection = CodeSelection::new(CodeOrigin::Profile(path.into()), index);
                return Ok(Some(Effect::OpenCode(selection)));
            }
            Action::Pin => {
                let profile = app_state.profiles_mut().state.get_or_insert_spec(path);
                profile.pinned_baseline = match profile.pinned_baseline {
                    Some(_) => None,
                    None => Some(current?),
                }
            }
            Action::Differences => self.view = ProfileView::Versions,
            Action::Click(_) if self.versions.select_version(action, profile) => {
                self.view = ProfileView::Versions
            }
            Action::Open => {
                let profile = app_state.profiles_mut().state.get_or_insert_spec(path);
                profile.may_use_gpus = true;
                profile.only_device_key = None;
                app_state.profiles_mut().start_profile(path);
            }
            Action::Tune => {
                let searches = app_state
                    .tunings()
                    .list_searches(app_state.inventory(), profile);
                if searches.is_empty()
                    || !(searches.iter()).all(|(_, tuning)| tuning.matches_current_spec(profile))
                {
                    app_state
                        .tunings_mut()
                        .start_search(path, TuneOptions::default())?;
                }
                self.show_search(app_state, path, device_key);
            }
            Action::Check => {
                if app_state.checks().get_check(profile).is_none() {
                    app_state.checks_mut().start_check(path)?;
                }
                self.check_scroll = Some(ScrollState::default());
            }
            Action::Reduce | Action::Report => {
                return self.open_reduction(action, app_state, path, device_key);
            }
            Action::Binary => {
                let version = current?;
                let sources = Ok(vec![version.plan.program.source.clone()]);
                let launch = version.plan.clone().into_first_launch(profile.may_use_gpus);
                app_state
                    .builds_mut()
                    .state
                    .first_launches
                    .insert(path.into(), launch);
                app_state.builds_mut().update_file(path.into(), sources);
                return Ok(Some(Effect::ActivateTab(Tab::Builds)));
            }
            Action::Snapshot => {
                current?;
                return Ok(Some(Effect::OpenPrompt(
                    PromptKind::SaveOutputs,
                    "write this device's outputs as .npy to directory".into(),
                    path.with_extension("outputs").display().to_string(),
                )));
            }
            Action::Scaling => app_state.profiles_mut().measure_scaling(path, device_key),
            Action::Run => app_state.profiles_mut().rerun_profile(path),
            Action::Kill | Action::KillAll => app_state
                .profiles()
                .cancel_runs(path, (action == Action::Kill).then_some(device_key)),
            Action::Export => {
                return Ok(Some(Effect::OpenPrompt(
                    PromptKind::ExportPath,
                    "write the trace to".into(),
                    path.with_extension("trace.json").display().to_string(),
                )));
            }
            _ => self.runs.handle_action(action),
        }
        Ok(None)
    }

    pub(super) fn handle_check_action(
        &mut self,
        action: Action,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        match (action, self.get_visible_check(app_state)?) {
            (Action::Back | Action::Check, _) => self.check_scroll = None,
            (Action::Kill | Action::KillAll, CheckState::Running(handle)) => handle.cancel(),
            (Action::Edit, CheckState::Finished(report)) => {
                let location = report
                    .diagnostics
                    .iter()
                    .find_map(|diagnostic| diagnostic.location.as_ref())?;
                return Some(Effect::OpenEditor(
                    location.file.clone().into(),
                    location.line,
                ));
            }
            (Action::Run, _) => {
                let path = self.get_visible_profile(app_state)?.0.clone();
                return app_state
                    .checks_mut()
                    .start_check(&path)
                    .err()
                    .map(|error| Effect::ShowNotice(error.to_string()));
            }
            _ => self.check_scroll.as_mut()?.handle_action(action),
        }
        None
    }
}
