//! The Compare screen: the operand picker, the comparison and the history.

mod command;
mod hints;
mod history_chart;
mod picker;
mod preview;
mod result;
#[cfg(test)]
mod tests;
mod workloads;

use std::path::Path;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Span;

use super::effect::{Effect, PromptKind};
use super::keymap::{Action, KeyHint, Keymap};
use super::screen::Screen;
use super::theme::WARNING;
use super::widgets::{ScrollState, render_span};
use crate::app::AppState;
use crate::compare::Comparison;
use crate::compare::export::ExportFormat;
use crate::compare::source::CURRENT_MACHINE_OPERAND;
use crate::compare::task as compare;
use crate::history::task::HistoryRequest;
use crate::history::{RunId, RunLabel};
use history_chart::find_run_series;
use picker::PickerItem;
use result::ResultView;
use workloads::{has_gpu_restricted_spec, list_watched_files, plan_benchmark};

#[derive(Default)]
pub struct CompareScreen {
    /// `None` until the user selects a view; until then it follows the command line.
    selected_view: Option<CompareView>,
    cursor_index: usize,
    /// In column order.
    marked_operands: Vec<String>,
    /// The operands that the user has typed.
    added_operands: Vec<String>,
    list_query: String,
    /// The index of the charted series, among those of the selected run.
    series_index: usize,
    result_view: ResultView,
    /// The run that the open prompt applies to.
    prompt_run_id: RunId,
    list_scroll: ScrollState,
}

#[derive(Clone, Copy, PartialEq)]
enum CompareView {
    Picker,
    History,
    Result,
}

fn get_comparison(app_state: &AppState) -> Option<&Comparison> {
    app_state.compare().comparison.as_ref()?.as_ref().ok()
}

fn open_prompt(prompt_kind: PromptKind, title: &str, initial_text: &str) -> Option<Effect> {
    Some(Effect::OpenPrompt(
        prompt_kind,
        title.into(),
        initial_text.into(),
    ))
}

/// Starts a snapshot of the watched files and of the benchmarks that the Bench screen has run.
fn start_snapshot(output_path: &str, app_state: &mut AppState) -> Option<Effect> {
    if app_state.compare().is_busy() {
        let message =
            "A comparison or a snapshot is in progress. Wait for completion, or stop the job.";
        return Some(Effect::ShowNotice(message.into()));
    }
    let sections = app_state.benches().sections.iter();
    let output_path = crate::os::paths::resolve_path(Path::new(""), Path::new(output_path));
    let options = compare::CompareOptions {
        operands: [
            vec![CURRENT_MACHINE_OPERAND.into()],
            list_watched_files(app_state),
        ]
        .concat(),
        benchmark_tasks: sections
            .flat_map(|section| section.tasks())
            .cloned()
            .collect(),
        skips_specs_on_gpus: has_gpu_restricted_spec(app_state),
        snapshot_path: Some(Some(output_path)),
        ..Default::default()
    };
    app_state.compare_mut().start_comparison(options);
    None
}

impl CompareScreen {
    fn get_view(&self, app_state: &AppState) -> CompareView {
        let state = &app_state.compare();
        if let Some(view) = self.selected_view {
            view
        } else if state.should_open_history {
            CompareView::History
        } else if !state.options.operands.is_empty()
            || state.comparison.is_some()
            || state.is_busy()
        {
            CompareView::Result
        } else {
            CompareView::Picker
        }
    }

    fn switch_view(&mut self, view: CompareView) {
        self.selected_view = Some(view);
        self.cursor_index = 0;
        self.series_index = 0;
        self.list_query.clear();
    }

    fn start_comparison(&mut self, mut options: compare::CompareOptions, app_state: &mut AppState) {
        // These files are ignored if no column is a live device.
        let mut files = list_watched_files(app_state);
        files.retain(|file| !options.operands.contains(file) && options.command_args.is_empty());
        options.operands.extend(files);
        options.skips_specs_on_gpus = has_gpu_restricted_spec(app_state);
        app_state.compare_mut().start_comparison(options);
        self.selected_view = Some(CompareView::Result);
        self.result_view.options.column_offset = 0;
        self.result_view.reset_cursor();
    }

    fn handle_list_action(&mut self, action: Action, app_state: &mut AppState) -> Option<Effect> {
        let view = self.get_view(app_state);
        let items = self.list_items(app_state);
        let last_index = items.len().saturating_sub(1);
        let cursor = self.cursor_index.min(last_index);
        let selected_item = items.get(cursor);
        let selected_operand = selected_item.map(PickerItem::to_operand);
        match action {
            Action::Search => return open_prompt(PromptKind::Search, "search", &self.list_query),
            Action::Back if !self.list_query.is_empty() => self.list_query.clear(),
            Action::Back if !self.marked_operands.is_empty() => self.marked_operands.clear(),
            Action::Back if view == CompareView::History => self.switch_view(CompareView::Picker),
            Action::Back if app_state.compare().comparison.is_some() => {
                self.switch_view(CompareView::Result)
            }
            Action::Mark => self.toggle_mark(selected_operand?),
            Action::Open => {
                let operands = self.list_selected_operands(app_state)?;
                self.marked_operands.clear();
                let options = compare::CompareOptions {
                    operands,
                    ..Default::default()
                };
                self.start_comparison(options, app_state);
            }
            Action::Left => self.series_index = self.series_index.saturating_sub(1),
            Action::Right | Action::Pin | Action::Rename | Action::Remove | Action::Run
                if let Some(PickerItem::Run(run)) = selected_item =>
            {
                return self.handle_run_action(action, run.id, run.label.clone(), app_state);
            }
            _ => {
                self.cursor_index = self
                    .list_scroll
                    .compute_target_row(cursor, action)
                    .min(last_index)
            }
        }
        None
    }

    /// The marked items, completed by the one under the cursor if fewer than two are marked.
    fn list_selected_operands(&self, app_state: &AppState) -> Option<Vec<String>> {
        let items = self.list_items(app_state);
        let selected_item = items.get(self.cursor_index).or(items.last());
        let selected_operand = selected_item.map(PickerItem::to_operand);
        Some(match &self.marked_operands[..] {
            [marked] if Some(marked) != selected_operand.as_ref() => {
                vec![marked.clone(), selected_operand?]
            }
            [] | [_] => selected_item?.get_default_operands(app_state),
            marked => marked.to_vec(),
        })
    }

    fn toggle_mark(&mut self, operand: String) {
        if self.marked_operands.contains(&operand) {
            self.marked_operands.retain(|marked| *marked != operand);
        } else {
            self.marked_operands.push(operand);
        }
    }

    /// Applies `action` to the saved run under the cursor.
    fn handle_run_action(
        &mut self,
        action: Action,
        run_id: RunId,
        label: RunLabel,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        let series_count = find_run_series(run_id, app_state).len();
        match action {
            Action::Right => {
                self.series_index = (self.series_index + 1).min(series_count.saturating_sub(1));
                None
            }
            Action::Pin => {
                app_state
                    .history_mut()
                    .send_request(HistoryRequest::Pin(run_id, !label.is_pinned));
                None
            }
            Action::Rename => {
                self.prompt_run_id = run_id;
                open_prompt(
                    PromptKind::RunName,
                    &format!("name of {run_id}"),
                    &label.name,
                )
            }
            Action::Remove => {
                self.prompt_run_id = run_id;
                open_prompt(
                    PromptKind::ConfirmDeleteRun,
                    &format!("delete {run_id} permanently? (y/n)"),
                    "",
                )
            }
            Action::Run if series_count == 0 => Some(Effect::ShowNotice(format!(
                "Run {run_id} has no benchmark to repeat."
            ))),
            Action::Run => Some(Effect::RunBenchmark(format!("--like {run_id}"), None)),
            _ => None,
        }
    }

    fn handle_result_action(&mut self, action: Action, app_state: &mut AppState) -> Option<Effect> {
        let comparison = get_comparison(app_state);
        let options = &mut self.result_view.options;
        match action {
            Action::Search => {
                return open_prompt(PromptKind::Search, "search", &options.search_query);
            }
            Action::Back if !options.search_query.is_empty() => options.search_query.clear(),
            Action::Back if !self.result_view.pane_focus.is_zoomed => {
                self.switch_view(CompareView::Picker)
            }
            Action::Kill | Action::KillAll => app_state.compare_mut().cancel_comparison(),
            Action::Run => self.start_comparison(app_state.compare().options.clone(), app_state),
            Action::Capture => return Some(command::prompt_for_directory(comparison?)),
            Action::Copy => {
                let markdown =
                    comparison?.render_export(ExportFormat::Markdown, options.shows_all_rows);
                return Some(Effect::CopyText(markdown));
            }
            Action::Inspect => return Some(self.result_view.open_code(comparison?, app_state)),
            Action::Export if comparison.is_some() => {
                let title = "export to (.md, .csv or .json)";
                return open_prompt(PromptKind::ExportPath, title, "comparison.md");
            }
            _ if let Some(tasks) = plan_benchmark(action, app_state) => {
                let options = compare::CompareOptions {
                    benchmark_tasks: tasks,
                    is_properties_only: false,
                    command_args: Vec::new(),
                    ..app_state.compare().options.clone()
                };
                self.start_comparison(options, app_state);
            }
            _ => return self.result_view.handle_action(action, comparison?),
        }
        None
    }

    fn export_comparison(&self, output_path: &str, app_state: &AppState) -> Option<Effect> {
        let comparison = get_comparison(app_state)?;
        Some(match ExportFormat::from_path(Path::new(output_path)) {
            Ok(format) => {
                let content =
                    comparison.render_export(format, self.result_view.options.shows_all_rows);
                Effect::WriteFiles(vec![(output_path.into(), content.into())])
            }
            Err(error) => Effect::ShowNotice(error.to_string()),
        })
    }
}

impl Screen for CompareScreen {
    fn get_hints(&self, app_state: &AppState) -> &'static [KeyHint] {
        match self.get_view(app_state) {
            CompareView::Picker => hints::PICKER_HINTS,
            CompareView::History => hints::HISTORY_HINTS,
            CompareView::Result if !app_state.compare().options.command_args.is_empty() => {
                hints::COMMAND_HINTS
            }
            CompareView::Result => hints::RESULT_HINTS,
        }
    }

    fn on_activate(&mut self, app_state: &mut AppState) {
        app_state.history_mut().send_request(HistoryRequest::List);
    }

    fn render_badge(&self, app_state: &AppState) -> Option<Span<'static>> {
        if app_state.compare().is_busy() {
            Some(render_span("… ", WARNING))
        } else if !app_state.history().driver_upgrades.is_empty()
            && app_state.compare().comparison.is_none()
        {
            Some(render_span("! ", WARNING))
        } else {
            None
        }
    }

    fn handle_action(&mut self, action: Action, app_state: &mut AppState) -> Option<Effect> {
        let view = self.get_view(app_state);
        self.selected_view = Some(view);
        match (action, view) {
            (Action::History, CompareView::History) => self.switch_view(CompareView::Picker),
            (Action::History, _) => self.switch_view(CompareView::History),
            (Action::Snapshot, _) => {
                return open_prompt(PromptKind::SnapshotPath, "write snapshot", "snapshot.json");
            }
            (Action::Add, _) => {
                return open_prompt(
                    PromptKind::AddColumn,
                    "add a file, directory, run or device",
                    "",
                );
            }
            (Action::Program, CompareView::Picker | CompareView::Result) => {
                return self.prompt_for_command(app_state);
            }
            (_, CompareView::Result) => return self.handle_result_action(action, app_state),
            (Action::Kill | Action::KillAll, _) => app_state.compare_mut().cancel_comparison(),
            _ => return self.handle_list_action(action, app_state),
        }
        None
    }

    fn handle_prompt_input(
        &mut self,
        prompt_kind: PromptKind,
        input: &str,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        match (prompt_kind, self.get_view(app_state)) {
            (PromptKind::Search, CompareView::Result) => {
                self.result_view.options.search_query = input.into();
                self.result_view.reset_cursor();
            }
            (PromptKind::Search, _) => {
                self.list_query = input.into();
                self.cursor_index = 0;
            }
            (PromptKind::RunName, _) => app_state
                .history_mut()
                .send_request(HistoryRequest::Rename(self.prompt_run_id, input.into())),
            _ if input.is_empty() => {}
            (PromptKind::ConfirmDeleteRun, _)
                if ["y", "yes"].contains(&input.to_lowercase().as_str()) =>
            {
                app_state
                    .history_mut()
                    .send_request(HistoryRequest::Remove(self.prompt_run_id));
            }
            (PromptKind::SnapshotPath, _) => return start_snapshot(input, app_state),
            (PromptKind::AddColumn, CompareView::Result) => {
                let mut options = app_state.compare().options.clone();
                options.operands.push(input.into());
                self.start_comparison(options, app_state);
            }
            (PromptKind::AddColumn, _) => {
                self.switch_view(CompareView::Picker);
                self.added_operands.retain(|operand| operand != input);
                self.added_operands.insert(0, input.into());
                self.marked_operands.push(input.into());
            }
            (PromptKind::Program, _) => return self.start_command(input, app_state),
            (PromptKind::Capture, _) => return Some(Effect::SaveComparedLaunch(input.into())),
            (PromptKind::ExportPath, _) => return self.export_comparison(input, app_state),
            _ => {}
        }
        None
    }

    fn draw(&self, frame: &mut Frame, area: Rect, app_state: &AppState, keymap: &Keymap) {
        match self.get_view(app_state) {
            CompareView::Result => self.result_view.draw(frame, area, app_state, keymap),
            _ => picker::draw_picker(self, frame, area, app_state, keymap),
        }
    }
}
