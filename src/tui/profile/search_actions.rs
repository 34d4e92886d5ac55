//! Handles the actions and the prompts of the search view.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::Context;

use super::{ProfileScreen, ProfileView};
use crate::app::AppState;
use crate::devices::{Device, DeviceKey};
use crate::inspect::job::InspectionSubject;
use crate::inspect::selection::{CodeOrigin, CodeRequest, CodeSelection, CodeTarget};
use crate::profile::spec::TuningObjective;
use crate::tui::effect::{Effect, PromptKind};
use crate::tui::keymap::Action;
use crate::tui::widgets::Pager;
use crate::tune::replay::{DEFAULT_EVALUATION_COUNT, RecordedSpace};
use crate::tune::selection::DimensionSelection;
use crate::tune::state::{TuneOptions, TuningRun};
use crate::tune::{LeaderboardRow, SearchBudget, SearchSpace, header, write_back};

/// The row that an open prompt applies to. The leaderboard can change meanwhile.
pub struct PromptRow {
    space: Arc<SearchSpace>,
    device_id: String,
    row: LeaderboardRow,
}

fn open_prompt(kind: PromptKind, label: &str, value: String) -> anyhow::Result<Option<Effect>> {
    Ok(Some(Effect::OpenPrompt(kind, label.into(), value)))
}

pub(super) fn start_replay(path: PathBuf) -> Effect {
    Effect::SpawnTask(Box::new(move || {
        let report = RecordedSpace::read_file(&path)?.replay_search(DEFAULT_EVALUATION_COUNT, 0);
        Ok(report.format_lines().join("\n"))
    }))
}

impl ProfileScreen {
    pub(super) fn handle_search_action(
        &mut self,
        action: Action,
        app_state: &mut AppState,
        path: &Path,
        device_key: DeviceKey,
    ) -> anyhow::Result<Option<Effect>> {
        let profile = &app_state.profiles().specs[path];
        let tuning = app_state.tunings().get_search(profile, device_key);
        match action {
            Action::Kill | Action::KillAll => {
                for key in app_state
                    .inventory()
                    .devices
                    .iter()
                    .map(|device| device.key)
                {
                    if (action == Action::KillAll || key == device_key)
                        && let Some(tuning) = app_state.tunings().get_search(profile, key)
                    {
                        tuning.cancel();
                    }
                }
            }
            Action::Run => {
                let label = "time limit (such as 5m, or all)";
                return open_prompt(PromptKind::SearchBudget, label, String::new());
            }
            Action::Options => {
                let selections = tuning
                    .iter()
                    .flat_map(|tuning| &tuning.dimension_selections);
                let value = Vec::from_iter(selections.map(ToString::to_string)).join(" ");
                let label = "vary (local, math, MACRO, MACRO=1,2)";
                return open_prompt(PromptKind::Vary, label, value);
            }
            Action::Inspect => {
                let PromptRow { row, .. } = self.select_row(app_state, path, device_key)?;
                let tuning = tuning.context("the selected device has no parameter search")?;
                let selection = select_row_code(app_state, path, device_key, tuning, row)?;
                return Ok(Some(Effect::OpenCode(selection)));
            }
            Action::Objective => {
                let mut options = get_search_options(app_state, path);
                options.objective = Some(match options.objective {
                    Some(TuningObjective::Energy) => TuningObjective::Time,
                    _ => TuningObjective::Energy,
                });
                app_state.tunings_mut().start_search(path, options)?;
            }
            Action::Variants => {
                let tuning = tuning.context("the selected device has no parameter search")?;
                let title = format!("macros that a search of {} can vary", path.display());
                let pager = Pager::new(title, format_macro_list(tuning));
                return Ok(Some(Effect::OpenPager(pager.into())));
            }
            Action::Export => {
                let name = path.with_extension("tuning").display().to_string();
                return open_prompt(PromptKind::ExportPath, "write .csv and .json to", name);
            }
            Action::Report => {
                let PromptRow { space, row, .. } = self.select_row(app_state, path, device_key)?;
                let values = space.parameter_space.format_combination(&row.combination);
                let label = format!("write {values} into the spec? (y/n)");
                return open_prompt(PromptKind::ConfirmWriteRow, &label, String::new());
            }
            Action::History => {
                self.select_row(app_state, path, device_key)?;
                let name = path.with_extension("tuned.h").display().to_string();
                return open_prompt(PromptKind::Header, "write the header to", name);
            }
            Action::Open => {
                let (tuning, row) = self.find_selected_row(app_state, path, device_key)?;
                let configuration = tuning.search_space.create_configuration(&row.combination);
                // Another device may reject the row's work-group size, or hang on it.
                let mut profiles = app_state.profiles_mut();
                profiles.select_device_configuration(path, configuration, Some(device_key))?;
                self.view = ProfileView::Runs;
            }
            Action::Tune | Action::Back if !self.search.pane_focus.is_zoomed => {
                self.view = ProfileView::Runs
            }
            _ => self.search.handle_action(action, device_key, tuning),
        }
        Ok(None)
    }

    /// Opens the search view, on a device that has a search.
    pub(super) fn show_search(&mut self, app_state: &AppState, path: &Path, device_key: DeviceKey) {
        let profile = &app_state.profiles().specs[path];
        let other_keys = app_state
            .inventory()
            .devices
            .iter()
            .map(|device| device.key);
        let mut keys = [device_key].into_iter().chain(other_keys);
        self.device_table.selected_key =
            keys.find(|key| app_state.tunings().get_search(profile, *key).is_some());
        self.view = ProfileView::Search;
    }

    /// The row under the cursor, if the spec has not been edited since its search.
    fn find_selected_row<'a>(
        &self,
        app_state: &'a AppState,
        path: &Path,
        device_key: DeviceKey,
    ) -> anyhow::Result<(&'a TuningRun, &'a LeaderboardRow)> {
        let profile = &app_state.profiles().specs[path];
        let current_text = profile.spec.as_ref().map(|spec| &spec.yaml_text);
        let tuning = (app_state.tunings().get_search(profile, device_key))
            .filter(|tuning| current_text == Some(&tuning.spec.yaml_text));
        tuning
            .and_then(|tuning| {
                let index = self.search.find_cursor_index(device_key, tuning);
                Some((tuning, tuning.rows.get(index)?))
            })
            .context("the selected device has no tuning result for the current spec")
    }

    /// Records the row under the cursor for a prompt. It must be a passing row.
    fn select_row(
        &mut self,
        app_state: &AppState,
        path: &Path,
        device_key: DeviceKey,
    ) -> anyhow::Result<&PromptRow> {
        let (tuning, row) = self.find_selected_row(app_state, path, device_key)?;
        if let Err(failure) = &row.result {
            anyhow::bail!(
                "the selected configuration did not pass ({}): {failure}",
                failure.outcome
            );
        }
        let device = app_state.inventory().find_device(device_key);
        Ok(self.prompt_row.insert(PromptRow {
            space: tuning.search_space.clone(),
            device_id: device.map_or_default(|device| device.id.clone()),
            row: row.clone(),
        }))
    }

    pub(super) fn handle_search_prompt(
        &mut self,
        kind: PromptKind,
        input: &str,
        app_state: &mut AppState,
        path: &Path,
    ) -> anyhow::Result<Option<Effect>> {
        let is_confirmed = ["y", "yes"].contains(&input.to_lowercase().as_str());
        let mut options = get_search_options(app_state, path);
        match (kind, self.prompt_row.take()) {
            (PromptKind::ConfirmWriteRow, Some(PromptRow { space, row, .. })) if is_confirmed => {
                self.view = ProfileView::Runs;
                let write = move || Ok(write_back::write_row(&space, &row)?);
                return Ok(Some(Effect::SpawnTask(Box::new(write))));
            }
            (PromptKind::Header, Some(selected)) if !input.is_empty() => {
                let content =
                    header::format_header(&selected.space, &selected.device_id, &selected.row)
                        .map_err(anyhow::Error::msg)?;
                let file = (input.into(), content.into());
                return Ok(Some(Effect::WriteFiles(vec![file])));
            }
            (PromptKind::Vary, _) => {
                let selections = input.split_whitespace().map(DimensionSelection::from_str);
                options.selections = Some(selections.collect::<Result<_, _>>()?);
            }
            (PromptKind::SearchBudget, _) => {
                options.search_budget = match input {
                    "" => SearchBudget::Automatic,
                    "all" => SearchBudget::Unlimited,
                    duration => SearchBudget::Time(crate::config::parse_duration(duration)?),
                };
            }
            _ => return Ok(None),
        }
        app_state.tunings_mut().start_search(path, options)?;
        Ok(None)
    }
}

/// Selects the configuration of `row` on each device. Its baseline is the first row, or the second
/// if it is the first itself.
fn select_row_code(
    app_state: &AppState,
    path: &Path,
    device_key: DeviceKey,
    tuning: &TuningRun,
    row: &LeaderboardRow,
) -> anyhow::Result<CodeSelection> {
    let space = &tuning.search_space;
    let create_request = |device: &Device, row: &LeaderboardRow| {
        let values = space.parameter_space.format_combination(&row.combination);
        Some(CodeRequest {
            label: format!("{values} on {}", device.id),
            device_key: device.key,
            subject: InspectionSubject::Launch(space.create_plan(&row.combination).ok()?.into()),
        })
    };
    let is_baseline =
        |other: &&LeaderboardRow| other.result.is_ok() && other.combination != row.combination;
    let baseline_row = tuning.rows.iter().find(is_baseline);
    let devices = (app_state.profiles()).list_allowed_devices(app_state.inventory(), path);
    let index = devices.iter().position(|device| device.key == device_key);
    let targets = devices.into_iter().map(|device| {
        Some(CodeTarget {
            request: create_request(device, row)?,
            baseline: baseline_row.and_then(|row| create_request(device, row)),
        })
    });
    let targets = targets
        .collect::<Option<_>>()
        .context("the selected row has no launch plan")?;
    Ok(CodeSelection::new(
        CodeOrigin::Fixed(targets),
        index.unwrap_or(0),
    ))
}

/// The options that repeat the latest search of the spec at `path`, if it has not been saved since.
fn get_search_options(app_state: &AppState, path: &Path) -> TuneOptions {
    let profile = &app_state.profiles().specs[path];
    let searches = (app_state.tunings()).list_searches(app_state.inventory(), profile);
    let mut tunings = searches.iter().map(|(_, tuning)| tuning);
    let tuning = tunings.find(|tuning| tuning.matches_current_spec(profile));
    TuneOptions {
        selections: tuning.map(|tuning| tuning.dimension_selections.clone()),
        objective: tuning.map(|tuning| tuning.objective),
        ..TuneOptions::default()
    }
}

fn format_macro_list(tuning: &TuningRun) -> String {
    if tuning.tunable_macros.is_empty() {
        return "The kernel uses no integer macro that the spec does not already set.".into();
    }
    let lines = tuning.tunable_macros.iter().filter_map(|offered| {
        let values = Vec::from_iter(offered.suggest_values()?.iter().map(u64::to_string));
        let definition = format!("{} = {}", offered.name, offered.value?);
        Some(format!(
            "{definition:40} also tries {}\n",
            values.join(", ")
        ))
    });
    lines.collect()
}
