//! `clscope history`.

use std::collections::HashSet;
use std::sync::Arc;

use clap::{Args, Subcommand};
use indexmap::IndexSet;
use serde_json::json;

use super::output::{self, ACCENT, BOLD, DIM, OutputBuffer, PLAIN, WARNING};
use super::{BuildFlags, CommonOptions, compare, run};
use crate::app::AppState;
use crate::compare::{Comparison, ComparisonColumn, RowSection};
use crate::history::chart::{self, ChartSeries};
use crate::history::json::{serialize_charts, serialize_run_ids, serialize_runs};
use crate::history::{HistoryError, HistoryStore, RunId, RunSummary, format_timestamp};
use crate::text;
use crate::tui::{StartupAction, Tab};

const DEFAULT_RUN_LIMIT: usize = 30;
const MAX_COLUMN_WIDTH: usize = 48;
const CHART_ROW_COUNT: usize = 11;
const MAX_CHART_COUNT: usize = 12;
const MAX_SUGGESTED_SUBJECT_COUNT: usize = 40;

#[derive(Args)]
pub struct HistoryArguments {
    /// List only the runs whose id, name, kind or devices contain these words
    #[arg(long, value_name = "WORDS", global = true)]
    search: Option<String>,
    /// List the latest N runs [default: 30, and all with --json]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    /// List every run
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Browse the history in the TUI
    #[arg(long)]
    tui: bool,
    #[command(flatten)]
    pub common: CommonOptions,
    #[command(subcommand)]
    subcommand: Option<HistoryCommand>,
}

#[derive(Subcommand)]
enum HistoryCommand {
    /// Print a run
    Show(RunArguments),
    /// Plot results over time, with driver changes marked
    Chart {
        /// A subject, such as conv3 [default: every subject of the latest run with results]
        subject: Option<String>,
        #[command(flatten)]
        common: CommonOptions,
    },
    /// Set a run's name, or clear it if NAME is omitted
    Name {
        #[command(flatten)]
        target: RunArguments,
        name: Option<String>,
    },
    /// Make a run the baseline: `pinned` selects it, and it cannot be removed
    Pin(RunArguments),
    /// Unpin a run
    Unpin(RunArguments),
    /// Delete runs permanently
    Remove {
        #[arg(required = true, value_name = "RUN")]
        runs: Vec<String>,
        #[command(flatten)]
        common: CommonOptions,
    },
}

#[derive(Args)]
struct RunArguments {
    /// A run id such as r12, a run name, `last` or `pinned`
    run: String,
    #[command(flatten)]
    common: CommonOptions,
}

impl HistoryArguments {
    pub fn common(&self) -> CommonOptions {
        use HistoryCommand::{Chart, Name, Pin, Remove, Show, Unpin};
        let overrides = match &self.subcommand {
            None => return self.common.clone(),
            Some(Chart { common, .. } | Remove { common, .. }) => common,
            Some(Show(target) | Name { target, .. } | Pin(target) | Unpin(target)) => {
                &target.common
            }
        };
        self.common.clone().merge_with(overrides.clone())
    }
}

/// Prints the id of the run that the command saved, on standard error.
pub(super) fn print_saved_run(app_state: &AppState, is_json: bool, baseline_run: Option<&str>) {
    if !is_json && let Some(run) = app_state.history().saved_run_ids.last() {
        let hint = baseline_run.map_or_default(|baseline_run| {
            format!("; `clscope compare {baseline_run} {run}` compares it with the baseline")
        });
        output::print_notice(&format!("saved as {run}{hint}"));
    }
}

pub fn run_command(
    arguments: &HistoryArguments,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    if arguments.tui {
        let start = Box::new(|app_state: &mut AppState| {
            app_state.compare_mut().state.should_open_history = true;
            Ok(())
        });
        let startup_action = Some(StartupAction {
            tab: Tab::Compare,
            on_devices_loaded: start,
        });
        return Ok(run::run_tui(
            Vec::new(),
            &BuildFlags::default(),
            common_options,
            startup_action,
        )?
        .0);
    }
    let is_enabled = common_options.load_settings()?.is_history_enabled;
    let store = HistoryStore::for_current_user()?;
    let query = arguments.search.as_deref().unwrap_or_default();
    match &arguments.subcommand {
        None => {
            let runs = select_runs(&store, query, common_options)?;
            let default_limit = if arguments.all || common_options.json {
                usize::MAX
            } else {
                DEFAULT_RUN_LIMIT
            };
            let limit = arguments.limit.unwrap_or(default_limit);
            let visible_runs = &runs[runs.len().saturating_sub(limit)..];
            if common_options.json {
                output::print_json(serialize_runs(visible_runs))?;
            } else {
                render_runs(visible_runs, runs.len(), is_enabled).print_to_stdout()?;
            }
        }
        Some(HistoryCommand::Show(target)) => print_run(
            &store,
            store.resolve_existing_run(&target.run)?,
            common_options,
        )?,
        Some(HistoryCommand::Chart { subject, .. }) => {
            let runs = select_runs(&store, query, common_options)?;
            let series = select_series(&runs, subject.as_deref(), common_options)?;
            if common_options.json {
                output::print_json(serialize_charts(&series))?;
            } else {
                render_charts(&series).print_to_stdout()?;
            }
        }
        Some(HistoryCommand::Name { target, name }) => {
            let run = store.resolve_existing_run(&target.run)?;
            store.rename_run(run, name.as_deref().unwrap_or_default())?;
            let status = match name {
                Some(name) => format!("is named {name}"),
                None => "has no name".into(),
            };
            print_status(&[run], &status, common_options)?;
        }
        Some(HistoryCommand::Pin(target)) => {
            let run = store.resolve_existing_run(&target.run)?;
            store.set_pinned(run, true)?;
            print_status(&[run], "is pinned", common_options)?;
        }
        Some(HistoryCommand::Unpin(target)) => {
            let run = store.resolve_existing_run(&target.run)?;
            store.set_pinned(run, false)?;
            print_status(&[run], "is not pinned", common_options)?;
        }
        Some(HistoryCommand::Remove { runs, .. }) => {
            let run_ids: IndexSet<RunId> = runs
                .iter()
                .map(|selector| store.resolve_existing_run(selector))
                .collect::<Result<_, _>>()?;
            let run_ids = Vec::from_iter(run_ids);
            store.remove_runs(&run_ids)?;
            print_status(&run_ids, "removed", common_options)?;
        }
    }
    Ok(0)
}

fn print_status(
    run_ids: &[RunId],
    status: &str,
    common_options: &CommonOptions,
) -> anyhow::Result<()> {
    if common_options.json {
        return Ok(output::print_json(serialize_run_ids(run_ids))?);
    }
    let ids = Vec::from_iter(run_ids.iter().map(RunId::to_string));
    let mut page = OutputBuffer::default();
    page.write_lines("", &format!("{} {status}.", ids.join(", ")), &PLAIN);
    Ok(page.print_to_stdout()?)
}

fn print_run(
    store: &HistoryStore,
    run_id: RunId,
    common_options: &CommonOptions,
) -> anyhow::Result<()> {
    let record = Arc::new(store.load_run(run_id)?);
    if common_options.json {
        let id = json!({ "id": run_id.to_string() });
        return Ok(output::print_json(output::merge_json_objects(
            id,
            json!(record),
        ))?);
    }
    let column = ComparisonColumn::from_record(run_id.to_string(), record.clone());
    let mut comparison = Comparison::new(vec![column], false);
    if !record.results.is_empty() {
        for table in &mut comparison.tables {
            table.rows.retain(|row| {
                !matches!(row.section, RowSection::Properties | RowSection::Extensions)
            });
        }
    }
    Ok(compare::render_page(&comparison, true).print_to_stdout()?)
}

fn is_device_selected(common_options: &CommonOptions, device_id: &str) -> bool {
    common_options.devices.is_empty()
        || common_options
            .devices
            .iter()
            .any(|selector| device_id.contains(&selector.to_lowercase()))
}

fn select_runs(
    store: &HistoryStore,
    query: &str,
    common_options: &CommonOptions,
) -> Result<Vec<RunSummary>, HistoryError> {
    let mut listing = store.list_runs()?;
    for error in &listing.read_errors {
        output::print_notice(&error.to_string());
    }
    let has_selected_device = |run: &RunSummary| {
        common_options.devices.is_empty()
            || run
                .devices
                .iter()
                .any(|device| is_device_selected(common_options, &device.id))
    };
    listing
        .runs
        .retain(|run| has_selected_device(run) && run.matches_query(query));
    Ok(listing.runs)
}

fn render_runs(runs: &[RunSummary], total_count: usize, is_history_enabled: bool) -> OutputBuffer {
    let get_column_width = |format_cell: fn(&RunSummary) -> String| {
        let widths = runs
            .iter()
            .map(|run| text::measure_width(&format_cell(run)));
        widths.max().unwrap_or(0).min(MAX_COLUMN_WIDTH)
    };
    let id_width = get_column_width(|run| run.id.to_string()) + 2;
    let label_width = match get_column_width(RunSummary::format_label) {
        0 => 0,
        width => width + 2,
    };
    let command_width = get_column_width(RunSummary::format_command);
    let mut page = OutputBuffer::default();
    if runs.len() < total_count {
        let hidden_runs = text::format_count(total_count - runs.len(), "older run");
        page.write_lines(
            "",
            &format!("{hidden_runs} not shown; --all lists them"),
            &DIM,
        );
    }
    for run in runs {
        let failures = match run.failure_count {
            0 => String::new(),
            count => format!("  ✗ {}", text::format_count(count, "failure")),
        };
        page.write_line([
            (
                &*text::pad_to_width(&run.id.to_string(), id_width),
                ACCENT.bold(),
            ),
            (&format!("{}  ", format_timestamp(run.timestamp)), DIM),
            (&text::pad_to_width(&run.format_label(), label_width), BOLD),
            (
                &(text::pad_to_width(&run.format_command(), command_width) + "  "),
                PLAIN,
            ),
            (&run.format_device_ids(), DIM),
            (&failures, WARNING),
        ]);
    }
    if !is_history_enabled {
        let message = "New runs are not saved: the settings have `history: false`.";
        page.write_lines("", message, &DIM);
    } else if total_count == 0 {
        let message = "No saved runs. Each `clscope bench`, `profile`, `build` and `compare` \
                       saves a run.";
        page.write_lines("", message, &PLAIN);
    }
    page
}

/// The series of `subject`, or else those of the latest run with results.
fn select_series(
    runs: &[RunSummary],
    subject: Option<&str>,
    common_options: &CommonOptions,
) -> anyhow::Result<Vec<ChartSeries>> {
    // A series also covers driver versions other than the one that --device selects.
    let slots: HashSet<_> = runs
        .iter()
        .flat_map(|run| &run.devices)
        .filter(|device| is_device_selected(common_options, &device.id))
        .map(|device| &device.slot)
        .collect();
    let mut matches = chart::build_series(runs);
    matches.retain(|series| slots.contains(&series.device_slot));
    let Some(subject) = subject else {
        let get_latest_run = |series: &ChartSeries| series.points.last().map(|point| point.run_id);
        let latest_run = matches.iter().filter_map(get_latest_run).max();
        matches.retain(|series| get_latest_run(series) == latest_run);
        return Ok(matches);
    };
    let subjects: IndexSet<String> = matches
        .iter()
        .map(|series| series.subject.clone())
        .collect();
    let pattern = subject.to_lowercase();
    if subjects.iter().any(|name| name.to_lowercase() == pattern) {
        matches.retain(|series| series.subject.to_lowercase() == pattern);
    } else {
        matches.retain(|series| series.subject.to_lowercase().contains(&pattern));
    }
    if matches.is_empty() {
        let suggestions = Vec::from_iter(subjects.iter().take(MAX_SUGGESTED_SUBJECT_COUNT));
        anyhow::bail!(
            "no saved result has subject `{subject}`; {}",
            text::format_choices(subject, &suggestions)
        );
    }
    Ok(matches)
}

fn render_charts(all_series: &[ChartSeries]) -> OutputBuffer {
    let mut page = OutputBuffer::default();
    for series in all_series.iter().take(MAX_CHART_COUNT) {
        page.write_lines("", &series.format_title(), &ACCENT.bold());
        let plot = series.render_plot(compare::get_terminal_width(), CHART_ROW_COUNT, None);
        page.write_lines("", &plot.join("\n"), &PLAIN);
        page.write_blank_line();
    }
    if all_series.len() > MAX_CHART_COUNT {
        let hidden_charts = text::format_count(all_series.len() - MAX_CHART_COUNT, "chart");
        let message = format!("{hidden_charts} not shown; pass a subject or --device");
        page.write_lines("", &message, &DIM);
    }
    if all_series.is_empty() {
        page.write_lines("", "No saved run has a timing result.", &DIM);
    } else {
        page.write_lines("", chart::CHART_LEGEND, &DIM);
    }
    page
}
