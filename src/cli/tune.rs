//! `clscope tune`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::{ArgGroup, Args};

use super::output::{self, BOLD, DIM, OutputBuffer, PLAIN};
use super::profile::page::{format_device_label, write_diagnostics};
use super::styled::write_styled_lines;
use super::{BuildFlags, CommonOptions, EXIT_FAILURE, compute_exit_status, profile};
use crate::app::AppState;
use crate::outcome::Outcome;
use crate::output::{OutputFile, OutputProducer};
use crate::profile::Spec;
use crate::profile::spec::TuningObjective;
use crate::styled::{StyledSpan, TextLayout, TextStyle};
use crate::tune::dimensions::list_default_selections;
use crate::tune::selection::DimensionSelection;
use crate::tune::state::TuneOptions;
use crate::tune::state::TuningRun;
use crate::tune::{LeaderboardRow, SearchBudget, export, header, report, write_back};
use crate::{config, text};

#[derive(Args)]
#[command(group = ArgGroup::new("export").args(["write", "header"]).multiple(true))]
pub struct TuneArguments {
    #[arg(value_name = "SPEC.yaml", required_unless_present = "replay")]
    spec: Option<PathBuf>,
    #[command(flatten)]
    replay_arguments: super::replay::ReplayArguments,
    /// Also search this: local, local=16x8,8x8, math, MACRO or MACRO=1,2,4. Repeatable [default:
    /// local and math, if the spec has no parameters]
    #[arg(long, value_name = "NAME[=VALUES]")]
    vary: Vec<DimensionSelection>,
    /// What to minimize: the time of a launch, or its energy on an NVIDIA GPU [default: the spec's
    /// `objective`, or time]
    #[arg(long, value_name = "time|energy", value_parser = parse_objective)]
    objective: Option<TuningObjective>,
    /// Write the best configuration into the spec
    #[arg(long)]
    write: bool,
    /// Write the best configuration to this C header
    #[arg(long, value_name = "FILE.h")]
    header: Option<PathBuf>,
    /// Make --write and --header use the fastest row that has this value. Repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment, requires = "export")]
    row: Vec<(String, String)>,
    /// The time limit of the search, such as 30s [default: none for up to 600 configurations of the
    /// spec's parameters, otherwise 2m]
    #[arg(long, value_name = "TIME", value_parser = config::parse_duration)]
    budget: Option<Duration>,
    /// Evaluate every configuration, with no time limit
    #[arg(long, conflicts_with = "budget")]
    exhaustive: bool,
    /// Discard an interrupted search of this spec instead of resuming it
    #[arg(long)]
    restart: bool,
    /// Report the winner without checking it on Oclgrind
    #[arg(long)]
    no_check: bool,
    /// The number of fastest configurations to print
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Also print the best time for each pair of values of two parameters
    #[arg(long, value_name = "A,B")]
    heat_map: Option<String>,
    /// Write every configuration's result to this file
    #[arg(long, value_name = "FILE.csv")]
    csv: Option<PathBuf>,
    #[command(flatten)]
    pub options: BuildFlags,
    #[command(flatten)]
    pub common: CommonOptions,
}

pub fn run_command(
    arguments: &TuneArguments,
    build_flags: &BuildFlags,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let Some(path) = &arguments.spec else {
        return super::replay::run_command(&arguments.replay_arguments, common_options);
    };
    let check_output = |output| {
        common_options.check_output_path(
            output,
            OutputProducer::Tune,
            &build_flags.list_inputs(path, None),
        )
    };
    let csv = arguments.csv.as_deref().map(check_output).transpose()?;
    let header = arguments.header.as_deref().map(check_output).transpose()?;
    if let (Some(csv), Some(header)) = (&csv, &header) {
        let path = csv.requested_path().display();
        anyhow::ensure!(
            !csv.conflicts_with(header),
            "--csv and --header both name {path}"
        );
    }
    let (mut run, spec) = profile::open_spec(path, build_flags, common_options)?;
    let devices = run.app_state.inventory().list_execution_devices();
    anyhow::ensure!(
        devices.len() == 1 || !(arguments.write || header.is_some()),
        "--write and --header need one device; select one of {} with --device",
        Vec::from_iter(devices.iter().map(|device| device.id.as_str())).join(", ")
    );
    let mut selections = arguments.vary.clone();
    if selections.is_empty() {
        selections = list_default_selections(&spec);
    }
    let names = list_dimension_names(&spec, &selections);
    for (name, _) in &arguments.row {
        check_dimension_name("--row", name, &names)?;
    }
    let axes = (arguments.heat_map.as_deref())
        .map(|argument| parse_axes(argument, &names))
        .transpose()?;
    let budget = match arguments.budget {
        Some(duration) => SearchBudget::Time(duration),
        None if arguments.exhaustive => SearchBudget::Unlimited,
        None => SearchBudget::Automatic,
    };
    let tune_options = TuneOptions {
        selections: Some(selections),
        objective: arguments.objective,
        search_budget: budget,
        should_discard_journal: arguments.restart,
        should_skip_check: arguments.no_check,
    };
    run.app_state
        .tunings_mut()
        .start_search(path, tune_options)
        .map_err(anyhow::Error::msg)?;
    run.run_until_idle(format_progress)?;

    let tunings = run.app_state.tunings().list_searches(
        run.app_state.inventory(),
        &run.app_state.profiles().specs[path],
    );
    if common_options.json {
        output::print_json(export::serialize_json(&TuningRun::to_leaderboards(
            &tunings,
        )))?;
    } else {
        for (device, tuning) in &tunings {
            run.print_buffer(format_tuning_report(device, tuning, arguments.top, axes))?;
        }
    }
    if let Some(csv) = csv {
        csv.write(&export::serialize_csv(&TuningRun::to_leaderboards(
            &tunings,
        ))?)?;
    }
    if let [(device_id, tuning)] = tunings[..]
        && (arguments.write || header.is_some())
    {
        match select_row(tuning, &arguments.row) {
            Some(row) if run.interrupt_status.is_none() => {
                export_row(arguments.write, header.as_ref(), device_id, tuning, row)?
            }
            _ => {
                let reason = match tuning.get_best_row() {
                    _ if run.interrupt_status.is_some() => "the search was interrupted",
                    Some(_) => "no passing row has the values of --row",
                    None => "the search has no winner",
                };
                output::print_notice(&format!("Nothing was written: {reason}."));
                return Ok(run.interrupt_status.unwrap_or(EXIT_FAILURE));
            }
        }
    }
    // A failed configuration does not affect the exit status, unless its device has no winner.
    let leaders = tunings.iter().map(|(_, tuning)| {
        tuning
            .get_best_row()
            .or(tuning.rows.iter().find(|row| row.outcome().is_failure()))
            .or(tuning.rows.first().filter(|row| row.result.is_err()))
    });
    let outcomes: Option<Vec<Outcome>> = leaders
        .map(|row| row.map(LeaderboardRow::outcome))
        .collect();
    Ok(run
        .interrupt_status
        .unwrap_or(outcomes.map_or(EXIT_FAILURE, compute_exit_status)))
}

fn parse_objective(argument: &str) -> anyhow::Result<TuningObjective> {
    let objectives = [TuningObjective::Time, TuningObjective::Energy];
    (objectives
        .into_iter()
        .find(|objective| objective.name() == argument))
    .with_context(|| text::format_choices(argument, &objectives.map(TuningObjective::name)))
}

fn parse_assignment(argument: &str) -> anyhow::Result<(String, String)> {
    let (name, value) = argument.split_once('=').context("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

/// Returns the winner, or the fastest passing row that has all of `assignments`.
fn select_row<'a>(
    tuning: &'a TuningRun,
    assignments: &[(String, String)],
) -> Option<&'a LeaderboardRow> {
    tuning.get_best_row()?;
    tuning.rows.iter().find(|row| {
        let has_value = |(name, value): &(String, String)| {
            let space = &tuning.search_space.parameter_space;
            (space.list_assignments(&row.combination)).any(|other| other == (name, value))
        };
        row.result.is_ok() && assignments.iter().all(has_value)
    })
}

fn export_row(
    writes_spec: bool,
    header: Option<&OutputFile>,
    device_id: &str,
    tuning: &TuningRun,
    row: &LeaderboardRow,
) -> anyhow::Result<()> {
    if let Some(file) = header {
        let content = header::format_header(&tuning.search_space, device_id, row)
            .map_err(anyhow::Error::msg)?;
        file.write(content.as_bytes())?;
        output::print_notice(&format!("Wrote {}.", file.requested_path().display()));
    }
    if writes_spec {
        output::print_notice(&write_back::write_row(&tuning.search_space, row)?);
        if tuning.spec.origin.is_some() {
            let path = crate::devices::quote_for_shell(&tuning.spec.path);
            output::print_notice(&format!(
                "Run it in its program: clscope trace --replace {path} -- COMMAND"
            ));
        }
    }
    Ok(())
}

/// Lists the names that a search's parameters and added dimensions can have.
fn list_dimension_names(spec: &Spec, selections: &[DimensionSelection]) -> Vec<String> {
    let parameters = spec.parameter_space.parameters.iter();
    let mut names: Vec<String> = parameters.map(|parameter| parameter.name.clone()).collect();
    let plan = spec.find_valid_plan();
    let kernel_names = (plan.as_ref()).map_or_default(|plan| plan.program.list_kernel_names());
    for selection in selections {
        match selection {
            DimensionSelection::LocalSize(_) if kernel_names.len() > 1 => {
                names.extend(kernel_names.iter().map(|name| format!("local_{name}")))
            }
            _ => names.push(selection.name().into()),
        }
    }
    names
}

fn check_dimension_name(option: &str, name: &str, names: &[String]) -> anyhow::Result<()> {
    anyhow::ensure!(
        names.iter().any(|candidate| candidate == name),
        "{option}: unknown parameter `{name}`; {}",
        text::format_choices(name, names)
    );
    Ok(())
}

/// Returns the parameter names of the heat map's columns and rows.
fn parse_axes<'a>(argument: &'a str, names: &[String]) -> anyhow::Result<[&'a str; 2]> {
    let (column_name, row_name) = argument
        .split_once(',')
        .with_context(|| format!("--heat-map takes two parameters, as in A,B, got `{argument}`"))?;
    let axes = [column_name.trim(), row_name.trim()];
    for name in axes {
        check_dimension_name("--heat-map", name, names)?;
    }
    Ok(axes)
}

fn format_progress(app_state: &AppState) -> String {
    let tunings = app_state.profiles().specs.values().flat_map(|profile| {
        app_state
            .tunings()
            .list_searches(app_state.inventory(), profile)
    });
    let format_tuning = |(device, tuning): (&str, &TuningRun)| {
        let best = tuning
            .get_best_row()
            .and_then(LeaderboardRow::format_cost)
            .map(|cost| format!(", best {cost}"));
        format!(
            "{device}: {}{}",
            tuning.format_summary(),
            best.unwrap_or_default()
        )
    };
    tunings
        .filter(|(_, tuning)| tuning.is_running())
        .map(format_tuning)
        .collect::<Vec<_>>()
        .join("; ")
}

fn format_tuning_report(
    device_id: &str,
    tuning: &TuningRun,
    top_count: usize,
    axes: Option<[&str; 2]>,
) -> OutputBuffer {
    let spec = &tuning.spec;
    let mut page = OutputBuffer::default();
    let summary = StyledSpan::new(tuning.format_summary(), TextStyle::Dim);
    write_styled_lines(
        &mut page,
        "",
        [vec![format_device_label(device_id), summary]],
    );
    for (index, row) in (0..).zip(report::select_summary_rows(&tuning.rows, top_count)) {
        write_styled_lines(
            &mut page,
            "  ",
            [report::format_named_row(&tuning.search_space, row)],
        );
        // Passing rows can only have the errors of the spec's own configuration.
        if row.result.is_err() || index == 0 {
            write_diagnostics(&mut page, &row.diagnostics, &spec.source().format_name());
        }
    }
    let parameters = &tuning.search_space.parameter_space.parameters;
    let find_index = |name| parameters.iter().position(|other| other.name == name);
    if let Some([Some(column_index), Some(row_index)]) = axes.map(|names| names.map(find_index)) {
        write_heat_map(&mut page, tuning, column_index, row_index);
    }
    let conclusion =
        report::format_conclusion(tuning.notes(), tuning.get_best_row(), TextLayout::UNBOUNDED);
    write_styled_lines(&mut page, "  ", conclusion);
    if let Some(best) = tuning.get_best_row() {
        let flags = report::format_configuration(&tuning.search_space, &best.combination);
        page.write_line([("  best: ", BOLD), (&flags, PLAIN)]);
    }
    if !tuning.tunable_macros.is_empty() {
        let macros = report::format_macros(&tuning.tunable_macros);
        page.write_line([("  macros for --vary: ", DIM), (&macros, DIM)]);
    }
    page
}

fn write_heat_map(
    buffer: &mut OutputBuffer,
    tuning: &TuningRun,
    column_index: usize,
    row_index: usize,
) {
    let column_parameter = &tuning.search_space.parameter_space.parameters[column_index];
    let row_parameter = &tuning.search_space.parameter_space.parameters[row_index];
    let format_line = |label: &str, cells: &[String]| {
        let cells: String = cells.iter().map(|cell| format!("{cell:>10}")).collect();
        format!("{label:>16}{cells}")
    };
    let format_cell = |cost: Option<f64>| match cost {
        Some(cost) if cost.is_finite() => tuning.objective.format_cost(cost),
        Some(_) => "✗".into(),
        None => "·".into(),
    };
    let title = format!("{} \\ {}", row_parameter.name, column_parameter.name);
    buffer.write_lines("", &format_line(&title, &column_parameter.values), &DIM);
    for (value, times) in row_parameter
        .values
        .iter()
        .zip(tuning.build_heat_map(column_index, row_index))
    {
        let cells: Vec<String> = times.into_iter().map(format_cell).collect();
        buffer.write_lines("", &format_line(value, &cells), &PLAIN);
    }
}
