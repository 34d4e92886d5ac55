//! `clscope build`.

pub mod printer;

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use super::run::CommandRunner;
use super::styled::write_styled_lines;
use super::{BuildFlags, CommonOptions, compute_exit_status, output};
use crate::app::AppState;
use crate::build::result::BuildResult;
use crate::build::result::RetryStatus;
use crate::build::watched_file::BuildColumn;
use crate::build::watched_file::WatchedFile;
use crate::build::{self, Diagnostic};
use crate::outcome::Outcome;
use crate::output::OutputProducer;
use crate::runtime::RunMode;
use crate::text;
use printer::BuildPrinter;

#[derive(Args)]
pub struct BuildArguments {
    /// Kernel files, SPIR-V modules, or directories that contain them
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Rebuild on each save, until Ctrl-C. With --json, print one line after each round
    #[arg(short, long)]
    watch: bool,
    /// Also launch a spec's kernels once, since some drivers generate code then. A GPU must be named
    /// with --device
    #[arg(long)]
    launch: bool,
    /// Print only the builds that fail, and then each device's totals
    #[arg(long)]
    failures: bool,
    /// Additional outputs to print, separated by commas
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    show: Vec<ExtraOutput>,
    /// Write the stack samples of slow and crashed builds as folded stacks
    #[arg(long, value_name = "FILE")]
    folded: Option<PathBuf>,
    #[command(flatten)]
    pub options: BuildFlags,
    #[command(flatten)]
    pub common: CommonOptions,
    #[command(flatten)]
    pub targets: super::targets::TargetOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ExtraOutput {
    /// Each kernel's arguments, limits, memory and registers
    Kernels,
    /// The raw compiler log
    Log,
    /// The binary, if it is text such as PTX
    Binary,
    /// The hottest functions and all backtraces of a slow or crashed build
    Stacks,
    /// Each device's numbers of built and failed files, and its total build time
    Totals,
}

pub fn run_command(
    arguments: &BuildArguments,
    build_flags: &BuildFlags,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let files = build::expand_paths(&arguments.files)?.file_paths;
    let folded_file = match &arguments.folded {
        Some(path) => {
            let inputs = files
                .iter()
                .flat_map(|file| build_flags.list_inputs(file, None));
            let file = common_options.check_output_path(
                path,
                OutputProducer::Build,
                &Vec::from_iter(inputs),
            )?;
            anyhow::ensure!(
                !(file.is_stdout() && common_options.json),
                "--json and --folded cannot both write to standard output"
            );
            Some(file)
        }
        None => None,
    };
    let mut run = CommandRunner::start(
        common_options,
        build_flags,
        if arguments.watch {
            RunMode::Watch
        } else {
            RunMode::Build
        },
    )?;
    let mut loaded = crate::watch::load_files(
        &files,
        &crate::watch::LoadOptions::new(run.app_state.builds(), run.app_state.profiles()),
    );
    // An unreadable file is fatal only if it is an argument, not if it was found in a directory.
    let mut explicit_files = loaded
        .iter()
        .filter(|file| arguments.files.contains(&file.path));
    if let Some(error) = explicit_files.find_map(|file| file.sources.as_ref().err()) {
        anyhow::bail!("{error}");
    }
    anyhow::ensure!(
        arguments.watch || !loaded.is_empty(),
        "{}: no .cl, .ocl, .clcpp or .spv file found",
        arguments.files[0].display()
    );
    if arguments.launch {
        anyhow::ensure!(
            loaded.iter().any(|file| file.spec.is_some()),
            "--launch needs a spec, which gives the kernel's arguments; `clscope init` writes one"
        );
        for spec in loaded
            .iter_mut()
            .flat_map(|file| file.spec.iter_mut().flatten())
        {
            if !arguments.watch {
                *spec = super::profile::complete_spec(spec.clone(), build_flags)?;
            }
            spec.create_plan(&spec.first_configuration())?;
        }
        let watch = run.app_state.watch_mut().state;
        watch.launches_specs = true;
        watch.may_use_gpus = !common_options.devices.is_empty();
    }
    if arguments.watch {
        run.app_state.watch_mut().state.path_arguments = arguments.files.clone();
        run.app_state.watch_mut().start_watching();
    } else {
        for file in loaded {
            run.app_state
                .watch_mut()
                .apply_file_event(crate::watch::FileEvent::Saved(file));
        }
    }
    // Builds start on each device as it is discovered. Output waits until device IDs are final.
    run.load_devices()?;

    let mut printer = BuildPrinter::new(&arguments.show, arguments.failures);
    let mut is_unreported = false;
    loop {
        let changed = std::mem::take(&mut run.app_state.builds_mut().changed_paths);
        is_unreported |= !changed.is_empty();
        if !common_options.json {
            for path in &changed {
                run.print_buffer(printer.render_updates(&run.app_state, path))?;
            }
        }
        if is_unreported && !run.app_state.builds().is_busy() {
            is_unreported = false;
            print_round(&mut run, arguments, common_options.json)?;
        }
        if !run.app_state.builds().is_busy() && (!arguments.watch || run.interrupt_status.is_some())
        {
            break;
        }
        run.handle_next_event(format_progress)?;
    }
    if let Some(file) = folded_file {
        file.write(format_folded_stacks(&run.app_state).as_bytes())?;
    }
    let builds = run
        .app_state
        .builds()
        .files
        .values()
        .flat_map(|file| file.builds.values());
    let outcomes = builds.filter_map(|build| Some(build.current_result()?.outcome()));
    let unreadable = run
        .app_state
        .builds()
        .files
        .values()
        .filter(|file| file.sources.is_err())
        .map(|_| Outcome::Failed);
    Ok(run
        .interrupt_status
        .unwrap_or(compute_exit_status(outcomes.chain(unreadable))))
}

/// Prints what follows the last pending build: the JSON of all builds, or the requested totals.
fn print_round(
    run: &mut CommandRunner,
    arguments: &BuildArguments,
    is_json: bool,
) -> anyhow::Result<()> {
    let app_state = &run.app_state;
    if is_json {
        let includes_binary = arguments.show.contains(&ExtraOutput::Binary);
        output::print_json(json!({
            "results": serialize_results(app_state, includes_binary, arguments.failures),
            "totals": app_state.builds().serialize_totals(app_state.inventory()),
        }))?;
    } else if arguments.failures || arguments.show.contains(&ExtraOutput::Totals) {
        let mut page = output::OutputBuffer::default();
        write_styled_lines(
            &mut page,
            "",
            app_state.builds().format_totals(app_state.inventory()),
        );
        run.print_buffer(page)?;
    }
    Ok(())
}

/// Each build's stacks have its file and device as their outermost frame.
fn format_folded_stacks(app_state: &AppState) -> String {
    let mut output = String::new();
    for (path, file) in &app_state.builds().files {
        for (column, build) in &file.builds {
            if let Some(profile) = build.get_stack_profile() {
                let device = app_state
                    .builds()
                    .format_column_title(app_state.inventory(), *column);
                output +=
                    &profile.format_folded_stacks(Some(&format!("{} on {device}", path.display())));
            }
        }
    }
    output
}

/// Formats the status of the longest-running build.
pub fn format_progress(app_state: &AppState) -> String {
    let builds = app_state
        .builds()
        .files
        .iter()
        .flat_map(|(path, file)| file.builds.iter().map(move |build| (path, build)));
    let running =
        builds.filter_map(|(path, (column, build))| Some((path, column, build.progress.as_ref()?)));
    let Some((path, column, job_progress)) =
        running.max_by_key(|(_, _, job_progress)| job_progress.status.elapsed)
    else {
        return String::new();
    };
    let (cores, bytes) = job_progress
        .usage_samples
        .back()
        .copied()
        .unwrap_or_default();
    let file = &app_state.builds().files[path];
    let profile = file.builds[column].get_stack_profile();
    let remarks = [
        profile.and_then(|profile| profile.format_summary_line()),
        file.describe_running_build(*column),
    ];
    let assessment = Vec::from_iter(remarks.into_iter().flatten()).join(". ");
    format!(
        "{} on {}: {}, {:.1} s of {:.0}, cpu {:.0}%, {}. {assessment}",
        path.display(),
        app_state
            .builds()
            .format_column_title(app_state.inventory(), *column),
        job_progress.status.phase,
        job_progress.status.elapsed.as_secs_f64(),
        job_progress.status.timeout.as_secs_f64(),
        cores * 100.0,
        text::format_bytes(bytes)
    )
}

pub fn serialize_builds(app_state: &AppState, includes_binary: bool) -> Value {
    json!({ "results": serialize_results(app_state, includes_binary, false) })
}

fn serialize_results(
    app_state: &AppState,
    includes_binary: bool,
    includes_only_failures: bool,
) -> Value {
    let columns = app_state.builds().list_columns(app_state.inventory());
    let mut results = Vec::new();
    for (path, file) in &app_state.builds().files {
        for &column in &columns {
            let device = app_state
                .inventory()
                .find_device(column.device_key)
                .map(|device| &device.id);
            let fields = match (
                &file.sources,
                file.builds
                    .get(&column)
                    .and_then(|build| build.current_result()),
            ) {
                (_, Some(result)) if includes_only_failures && !result.outcome().is_failure() => {
                    continue;
                }
                (_, Some(result)) => {
                    serialize_result(app_state, file, column, result, includes_binary)
                }
                (Err(error), None) => {
                    json!({ "outcome": "failed", "message": error.to_string() })
                }
                (Ok(_), None) => continue,
            };
            results.push(output::merge_json_objects(
                json!({ "device": device, "subject": path.display().to_string() }),
                fields,
            ));
        }
    }
    results.into()
}

fn serialize_result(
    app_state: &AppState,
    file: &WatchedFile,
    column: BuildColumn,
    result: &BuildResult,
    includes_binary: bool,
) -> Value {
    let job_result = &result.job_result;
    let artifact = result.artifact.as_ref();
    let binary_text = match artifact {
        Some(artifact) if includes_binary => artifact.binary_text.as_ref(),
        _ => None,
    };
    let diagnostics: Value = result
        .compiler_output
        .diagnostics
        .iter()
        .map(Diagnostic::to_json)
        .collect();
    let retry = match result.retry_status {
        Some(RetryStatus::Finished {
            outcome,
            build_seconds: seconds,
        }) => {
            json!({ "outcome": outcome, "seconds": seconds })
        }
        _ => Value::Null,
    };
    json!({
        "outcome": result.outcome(),
        "message": result.format_message(),
        "options": result.source.options.to_string(),
        "phase": job_result.phase,
        "seconds": result.build_seconds(),
        "launch_seconds": artifact.and_then(|artifact| artifact.launch_seconds),
        "cpu_seconds": job_result.cpu_time.as_secs_f64(),
        "peak_memory_bytes": job_result.peak_resident_bytes,
        "log": result.compiler_output.log,
        "output": job_result.captured_output,
        "diagnostics": diagnostics,
        "explanation": app_state
            .builds()
            .explain_missing_feature(app_state.inventory(), file, column)
            .or_else(|| result.describe_retry()),
        "crash": job_result.crash,
        "stack_profile": result.stack_profile.as_ref().map(|profile| profile.to_json()),
        "without_optimization": retry,
        "kernels": artifact.map_or(&[][..], |artifact| &artifact.kernels),
        "binary_bytes": artifact.map(|artifact| artifact.binary_bytes),
        "binary_text": binary_text,
    })
}
