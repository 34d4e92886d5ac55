//! `clscope compare`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Error;
use bytesize::ByteSize;
use clap::{Args, ValueHint};

use super::output::{self, OutputBuffer, PLAIN};
use super::run::{self, CommandRunner};
use super::styled::write_styled_lines;
use super::{BuildFlags, CommonOptions, EXIT_FAILURE, bench};
use crate::app::AppState;
use crate::bench::Task;
use crate::capture::CaptureDirectory;
use crate::compare::Comparison;
use crate::compare::export::ExportFormat;
use crate::compare::layout::{self, ViewOptions};
use crate::compare::source::{CURRENT_MACHINE_OPERAND, ColumnSource};
use crate::compare::task::CompareOptions;
use crate::compare::task::PreparedComparison;
use crate::compare::task::load_comparison_inputs;
use crate::compare::task::plan_default_benchmarks;
use crate::config;
use crate::output::{OutputFile, OutputProducer};
use crate::runtime::RunMode;
use crate::styled::TextStyle;
use crate::tui::{StartupAction, Tab};

const DEFAULT_TERMINAL_WIDTH: usize = 120;

#[derive(Args)]
pub struct CompareArguments {
    /// Devices, snapshots, saved runs, clinfo dumps or directories of them; the first is the
    /// baseline. FILE:SEL selects one device, and `now` is this machine. Kernel files and specs are
    /// built and timed. Without operands, the last driver change is compared
    #[arg(value_name = "OPERAND")]
    operands: Vec<String>,
    /// Run this program on each device, and compare its results, output, failures and times
    #[arg(value_name = "COMMAND", last = true, conflicts_with_all = ["bench", "nodes"])]
    command: Vec<OsString>,
    /// Write the first launch of COMMAND that diverges, or else makes a NaN, as a spec
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, requires = "command", conflicts_with = "tui")]
    capture: Option<PathBuf>,
    /// The limit for the launch data that one run of COMMAND writes to TMPDIR [default: 1GiB]
    #[arg(long, value_name = "SIZE", requires = "command")]
    max_size: Option<ByteSize>,
    /// Time this benchmark on live devices, in the syntax of `clscope bench`, such as
    /// "conv --suite vgg16" (repeatable)
    #[arg(long, value_name = "BENCHMARK")]
    bench: Vec<String>,
    /// Compare properties only, without running kernels. With COMMAND, skip the timings
    #[arg(long, conflicts_with_all = ["bench", "budget"])]
    quick: bool,
    /// Start no new round of timings after this duration [default: 20s]
    #[arg(long, value_name = "TIME", value_parser = config::parse_duration)]
    budget: Option<Duration>,
    /// Time at most this many rounds [default: 21]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(2..=21))]
    rounds: Option<u16>,
    /// Also show the rows without a difference
    #[arg(long)]
    all: bool,
    /// Group equivalent machines [default: from 5 machines, or from 3 with distinct host names]
    #[arg(long)]
    nodes: bool,
    /// The output format to print instead of the tables
    #[arg(long, value_name = "FORMAT", conflicts_with = "json")]
    format: Option<ExportFormat>,
    /// Also write a .md, .csv or .json file (repeatable)
    #[arg(short, long, visible_alias = "export", value_name = "FILE")]
    output: Vec<PathBuf>,
    /// Show the comparison in the TUI
    #[arg(long, conflicts_with_all = ["format", "output"])]
    tui: bool,
    #[command(flatten)]
    options: BuildFlags,
    #[command(flatten)]
    pub common: CommonOptions,
}

/// Plans the tasks of each `--bench` value. An empty value selects the default tasks.
pub(super) fn plan_tasks(command_lines: &[String]) -> anyhow::Result<Vec<Arc<Task>>> {
    let mut planned_tasks = Vec::new();
    for line in command_lines {
        match line.trim() {
            "" => planned_tasks.extend(plan_default_benchmarks()),
            line => planned_tasks.extend(
                bench::plan_command_line(line)?
                    .iter()
                    .flat_map(|section| section.tasks())
                    .cloned(),
            ),
        }
    }
    Ok(planned_tasks)
}

/// Reads every file before any driver is loaded.
pub(super) fn prepare_comparison(
    compare_options: CompareOptions,
    build_flags: &BuildFlags,
) -> anyhow::Result<PreparedComparison> {
    let compare_options = CompareOptions {
        allows_commands: build_flags.allows_commands,
        ..compare_options
    };
    load_comparison_inputs(compare_options, &build_flags.to_load_options()).map_err(Error::msg)
}

pub(super) fn format_progress(app_state: &AppState) -> String {
    app_state.compare().status_text.clone()
}

pub fn run_command(
    arguments: &CompareArguments,
    build_flags: BuildFlags,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let build_flags = build_flags.merge_with(arguments.options.clone());
    let compare_options = CompareOptions {
        operands: if arguments.operands.is_empty() {
            common_options.devices.clone()
        } else {
            arguments.operands.clone()
        },
        device_selectors: common_options.devices.clone(),
        benchmark_tasks: plan_tasks(&arguments.bench)?,
        is_properties_only: arguments.quick,
        forces_grouping: arguments.nodes,
        time_budget: arguments.budget,
        max_round_count: arguments.rounds.map(Into::into),
        command_args: arguments.command.clone(),
        max_sample_bytes: arguments.max_size.map(|size| size.as_u64()),
        ..CompareOptions::default()
    };
    let mut prepared = prepare_comparison(compare_options, &build_flags)?;
    (prepared.input_paths).extend(super::trace::list_inputs(&arguments.command));
    let create_directory = |path| {
        let policy = common_options.overwrite_policy();
        CaptureDirectory::create_directory(path, policy, prepared.input_paths.clone())
    };
    let spec_directory = (arguments.capture.as_deref().map(create_directory)).transpose()?;
    let outputs = check_outputs(arguments, common_options, &prepared.input_paths)?;
    let has_kernels = !prepared.kernel_variants.is_empty();
    anyhow::ensure!(
        has_kernels || build_flags.list_variant_options().len() == 1,
        "--versus requires a kernel file or a spec among the operands"
    );
    if arguments.tui {
        let start = Box::new(|app_state: &mut AppState| {
            app_state.compare_mut().start_prepared_comparison(prepared);
            Ok(())
        });
        let startup_action = Some(StartupAction {
            tab: Tab::Compare,
            on_devices_loaded: start,
        });
        return Ok(run::run_tui(Vec::new(), &build_flags, common_options, startup_action)?.0);
    }

    let (mut comparison, interrupt_status) = match prepared.operands.to_stored_columns() {
        Some(columns) => {
            anyhow::ensure!(
                arguments.bench.is_empty() && !has_kernels,
                "--bench and kernel files need a live device, but every operand is a file or a \
                 saved run"
            );
            if let Some(message) = prepared.operands.describe_skipped_entries() {
                output::print_notice(&message);
            }
            (prepared.build_comparison(columns), None)
        }
        None => compare_live_devices(prepared, &build_flags, common_options)?,
    };
    if let Some(directory) = spec_directory
        && let Err(error) = comparison.save_launch(&directory)
    {
        output::print_notice(&format!("no spec was written: {error}"));
    }
    for (format, file) in &outputs {
        file.write(comparison.render_export(*format, arguments.all).as_bytes())?;
    }
    if !outputs.iter().any(|(_, file)| file.is_stdout()) {
        print_comparison(&comparison, arguments, common_options)?;
    }
    if !common_options.json
        && let Some(explanation) = comparison.explain_incomparable_timings()
    {
        output::print_notice(explanation);
    }
    let status = if comparison.has_regressed() {
        EXIT_FAILURE
    } else {
        0
    };
    Ok(interrupt_status.unwrap_or(status))
}

/// Validates each `--output` path and determines its format.
fn check_outputs(
    arguments: &CompareArguments,
    common_options: &CommonOptions,
    input_paths: &[PathBuf],
) -> anyhow::Result<Vec<(ExportFormat, OutputFile)>> {
    let mut outputs = Vec::new();
    for path in &arguments.output {
        let file = common_options.check_output_path(path, OutputProducer::Compare, input_paths)?;
        let format = match ExportFormat::from_path(path) {
            // A device or a pipe has no extension.
            Err(_) if !file.is_rewritable() => arguments.format.unwrap_or(ExportFormat::Json),
            format => format?,
        };
        outputs.push((format, file));
    }
    Ok(outputs)
}

fn print_comparison(
    comparison: &Comparison,
    arguments: &CompareArguments,
    common_options: &CommonOptions,
) -> anyhow::Result<()> {
    match arguments
        .format
        .or(common_options.json.then_some(ExportFormat::Json))
    {
        Some(ExportFormat::Json) => output::print_json(comparison.to_json(arguments.all))?,
        Some(format) => {
            let mut export_page = OutputBuffer::default();
            export_page.write_lines("", &comparison.render_export(format, arguments.all), &PLAIN);
            export_page.print_to_stdout()?;
        }
        None => render_page(comparison, arguments.all).print_to_stdout()?,
    }
    Ok(())
}

/// Returns the comparison, and the exit status if it was interrupted.
fn compare_live_devices(
    prepared: PreparedComparison,
    build_flags: &BuildFlags,
    common_options: &CommonOptions,
) -> anyhow::Result<(Comparison, Option<u8>)> {
    let sources = prepared.operands.column_sources.iter();
    let selectors = Vec::from_iter(sources.filter_map(ColumnSource::as_live).map(String::from));
    let includes_machine = selectors
        .iter()
        .any(|selector| selector.eq_ignore_ascii_case(CURRENT_MACHINE_OPERAND));
    let mut common_options = common_options.clone();
    // Only the devices that are compared need to be probed.
    if !includes_machine {
        common_options.devices = selectors;
    }
    let has_stored_device = prepared.operands.has_stored_device();
    let mode = if prepared.options.is_properties_only || !prepared.options.command_args.is_empty() {
        RunMode::QuickProperties
    } else {
        RunMode::Properties
    };
    let mut run = CommandRunner::start(&common_options, build_flags, mode)?;
    run.app_state
        .compare_mut()
        .start_prepared_comparison(prepared);
    match run.load_devices() {
        // A stored device that is missing from this machine is reported as a regression.
        Err(_) if includes_machine && has_stored_device && run.interrupt_status.is_none() => {}
        // The comparison reports this itself, and also lists the other kinds of operand.
        Err(error) if !includes_machine && error.is::<crate::devices::UnmatchedSelectorError>() => {
        }
        result => result?,
    }
    run.run_until_idle(format_progress)?;
    let result = match run.app_state.compare_mut().state.comparison.take() {
        Some(result) => result.map_err(Error::msg),
        None => Err(Error::msg("the comparison was interrupted")),
    };
    if let (Err(error), Some(status)) = (&result, run.interrupt_status) {
        let message = error.to_string();
        return Err(super::ExitStatusError {
            exit_status: status,
            message,
        }
        .into());
    }
    super::history::print_saved_run(&run.app_state, common_options.json, None);
    Ok((result?, run.interrupt_status))
}

pub(super) fn get_terminal_width() -> usize {
    console::Term::stdout()
        .size_checked()
        .map_or(DEFAULT_TERMINAL_WIDTH, |(_, columns)| columns.into())
}

/// Columns that do not fit the terminal follow in further tables, each repeating the baseline.
pub(super) fn render_page(comparison: &Comparison, shows_all_rows: bool) -> OutputBuffer {
    let width = get_terminal_width();
    let mut lines = Vec::new();
    if comparison.columns.len() > 1 {
        lines.push(vec![layout::format_verdict(comparison)]);
        lines.extend(layout::render_failures(comparison, width));
        lines.push(Vec::new());
    }
    lines.extend(layout::render_summaries(comparison, width).concat());
    let offsets = 0..comparison.columns.len().saturating_sub(1).max(1);
    for column_offset in offsets.step_by(layout::count_visible_columns(width)) {
        let options = ViewOptions {
            shows_all_rows,
            column_offset,
            ..ViewOptions::default()
        };
        let table_lines = layout::render_tables(comparison, &options, width);
        lines.extend(table_lines.into_iter().map(|line| line.spans));
    }
    // Here headings also take the accent colour, which separates them from the bold cells.
    for span in lines.iter_mut().flatten() {
        if span.style == TextStyle::Heading {
            span.style = TextStyle::Accent;
            span.is_bold = true;
        }
    }
    let mut table_page = OutputBuffer::default();
    write_styled_lines(&mut table_page, "", lines);
    let changes = comparison.list_kernel_changes();
    let commands = indexmap::IndexSet::<_>::from_iter(
        changes.iter().filter_map(|change| change.format_command()),
    );
    if !commands.is_empty() {
        table_page.write_blank_line();
        table_page.write_lines("", "To see how the machine code differs:", &output::DIM);
        table_page.write_lines("  ", &Vec::from_iter(commands).join("\n"), &PLAIN);
    }
    table_page
}
