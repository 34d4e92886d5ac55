//! `clscope trace`.

pub mod summary;

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;

use clap::{Args, ValueHint};

use super::run::{self, CommandRunner};
use super::{BuildFlags, CommonOptions, output};
use crate::app::AppState;
use crate::output::{OutputFile, OutputProducer};
use crate::runtime::RunMode;
use crate::text;
use crate::trace::{Recording, TraceLaunch, VisibleDrivers};
use crate::tui::{StartupAction, Tab};

/// Without the TUI, a build is reported once it has run for this long, or for `--timeout` if that
/// is shorter.
const SLOW_BUILD_SECONDS: f64 = 10.0;

#[derive(Args)]
pub struct TraceArguments {
    /// The program and its arguments, after --
    #[arg(
        value_name = "COMMAND",
        required = true,
        trailing_var_arg = true,
        value_hint = ValueHint::CommandWithArguments
    )]
    command: Vec<OsString>,
    /// Run without the TUI, and print a summary on standard error when the program exits
    #[arg(long)]
    no_tui: bool,
    /// Run this spec's source, options and work-group size in place of the program's kernel.
    /// Repeatable
    #[arg(long, value_name = "SPEC.yaml")]
    replace: Vec<PathBuf>,
    /// First run the program without replacements, for the time before (implies --no-tui)
    #[arg(long, requires = "replace")]
    baseline: bool,
    /// Write the results as JSON, which `clscope compare` reads
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write the timeline for Perfetto
    #[arg(long, value_name = "FILE.json")]
    trace_out: Option<PathBuf>,
    /// Time every launch instead of sampling short kernels after 2,000 launches (implied by
    /// --trace-out)
    #[arg(long)]
    every_launch: bool,
    #[command(flatten)]
    pub common: CommonOptions,
}

pub fn run_command(
    arguments: &TraceArguments,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    anyhow::ensure!(
        !common_options.json || arguments.output.is_some(),
        "--json requires -o FILE, because the traced program writes to standard output"
    );
    // The trace reads the specs again. An error in one must not look like the program's status.
    let mut spec_files = BTreeSet::new();
    crate::trace::replace::read_replacements(&arguments.replace, &mut spec_files)?;
    let mut inputs = list_inputs(&arguments.command);
    inputs.extend(spec_files.into_iter().filter(|path| path.exists()));
    let check_output =
        |path| common_options.check_output_path(path, OutputProducer::Trace, &inputs);
    let json = arguments.output.as_deref().map(check_output).transpose()?;
    let timeline = arguments
        .trace_out
        .as_deref()
        .map(check_output)
        .transpose()?;
    if let (Some(json), Some(timeline)) = (&json, &timeline) {
        anyhow::ensure!(
            !json.conflicts_with(timeline),
            "-o and --trace-out refer to the same file: {}",
            json.resolved_path().display()
        );
    }

    let visible = find_visible_drivers(common_options)?;
    let times_every_launch = arguments.every_launch || timeline.is_some();
    let launch = TraceLaunch {
        command_args: arguments.command.clone(),
        visible_drivers: visible,
        is_sampling_disabled: times_every_launch,
        replacement_paths: arguments.replace.clone(),
        disables_binary_caches: arguments.baseline,
    };

    // `--device` applies to the traced program only. Sources sent to the Builds screen are built on
    // every device.
    let mut common_options = common_options.clone();
    let selectors = std::mem::take(&mut common_options.devices);
    let has_terminal = std::io::stdout().is_terminal() && std::io::stderr().is_terminal();
    if arguments.no_tui || arguments.baseline || common_options.json || !has_terminal {
        let mut first_launch = launch.clone();
        if arguments.baseline {
            first_launch.replacement_paths.clear();
        }
        let mut run = start_without_tui(
            first_launch,
            selectors.clone(),
            &common_options,
            timeline.is_some(),
        )?;
        let was_interrupted = wait_for_exit(&mut run)?;
        if arguments.baseline {
            if was_interrupted || run.app_state.trace().exit_status() != Some(0) {
                output::print_notice("the baseline run did not succeed, so nothing was replaced");
            } else {
                (run.app_state.trace_mut()).start_trace(launch, selectors, false)?;
                wait_for_exit(&mut run)?;
            }
        }
        return Ok(report_results(&run.app_state, json, timeline).unwrap_or(0));
    }
    let start = Box::new(move |app_state: &mut AppState| {
        Ok(app_state.trace_mut().start_trace(launch, selectors, true)?)
    });
    let (status, app_state) = run::run_tui(
        Vec::new(),
        &BuildFlags::default(),
        &common_options,
        Some(StartupAction {
            tab: Tab::Trace,
            on_devices_loaded: start,
        }),
    )?;
    Ok(report_results(&app_state, json, timeline).unwrap_or(status))
}

/// Drivers from the settings file are loaded only with `--device`, because two drivers in one
/// process can conflict.
pub fn find_visible_drivers(common: &CommonOptions) -> anyhow::Result<VisibleDrivers> {
    let settings = common.load_settings()?;
    let has_explicit_drivers = !settings.uses_system_drivers || !common.drivers.is_empty();
    let is_selected = |entry: &&crate::config::DriverEntry| {
        !settings.uses_system_drivers
            || common
                .drivers
                .iter()
                .any(|path| path.canonicalize().ok() == entry.path.canonicalize().ok())
    };
    let entries: Vec<_> = settings
        .driver_entries
        .iter()
        .filter(is_selected)
        .cloned()
        .collect();
    let drivers = crate::devices::find_drivers(&entries, settings.uses_system_drivers, |name| {
        std::env::var_os(name)
    })?;
    Ok(if has_explicit_drivers {
        VisibleDrivers::Selected(drivers)
    } else {
        VisibleDrivers::LoaderDefault
    })
}

/// The paths that a command may read: its executable, its arguments, and the values of options such
/// as `--input=FILE`.
pub fn list_inputs(command: &[OsString]) -> Vec<PathBuf> {
    let mut inputs: Vec<PathBuf> = command.iter().skip(1).map(PathBuf::from).collect();
    inputs.extend(
        command
            .iter()
            .filter_map(|argument| Some(argument.to_str()?.split_once('=')?.1.into())),
    );
    if let Some(program) = command.first() {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let candidates =
            std::env::split_paths(&search_path).map(|directory| directory.join(program));
        inputs.extend(
            candidates
                .chain([program.into()])
                .filter(|path| path.exists()),
        );
    }
    inputs
}

/// Prints the summary, writes the files, and returns the program's exit status.
fn report_results(
    app_state: &AppState,
    json_file: Option<OutputFile>,
    timeline_file: Option<OutputFile>,
) -> Option<u8> {
    let recording = app_state.trace().recording()?;
    summary::print_captured_output(&recording);
    summary::print_summary(app_state, &recording);
    // The program has already run, so a write error does not change the exit status.
    let write_file = |file: &OutputFile, content: String| {
        file.write(content.as_bytes())
            .unwrap_or_else(|error| output::print_notice(&error.to_string()));
    };
    if let Some(file) = json_file {
        write_file(
            &file,
            format!(
                "{}\n",
                app_state
                    .trace()
                    .serialize_trace(app_state.inventory(), &recording)
            ),
        );
    }
    if let Some(file) = timeline_file {
        let (content, note) = app_state
            .trace()
            .export_timeline(app_state.inventory(), &recording);
        write_file(&file, content);
        if let Some(note) = note {
            output::print_notice(&note);
        }
    }
    recording
        .program_exit
        .as_ref()
        .map(|program_exit| program_exit.exit_status)
}

/// Queues the program, with inherited standard streams.
pub fn start_without_tui(
    launch: TraceLaunch,
    selectors: Vec<String>,
    common: &CommonOptions,
    retains_spans: bool,
) -> anyhow::Result<CommandRunner> {
    let mut run = CommandRunner::start(common, &BuildFlags::default(), RunMode::List)?;
    if !selectors.is_empty() {
        run.load_devices()?;
    }
    run.app_state.trace_mut().state.should_retain_spans = retains_spans;
    run.app_state
        .trace_mut()
        .start_trace(launch, selectors, false)?;
    Ok(run)
}

/// Forwards signals to the program, and reports its slow builds. Returns whether there was a signal.
pub fn wait_for_exit(run: &mut CommandRunner) -> anyhow::Result<bool> {
    let mut was_interrupted = false;
    let mut reported_indices = HashSet::new();
    while run.app_state.trace().is_busy() {
        run.handle_next_event(|_| String::new())?;
        if let Some(status) = run.interrupt_status.take() {
            was_interrupted = true;
            crate::os::dismiss_quit();
            run.app_state.trace().send_signal(i32::from(status) - 128);
        }
        if let Some(recording) = run.app_state.trace().recording() {
            report_slow_builds(&run.app_state, &recording, &mut reported_indices);
        }
    }
    // Device ids and explanations need the inventory. Wait for it only if the program used a
    // device, because a driver can hang while loading.
    let needs_inventory = run
        .app_state
        .trace()
        .recording()
        .is_some_and(|recording| !recording.devices.is_empty());
    while needs_inventory && !run.app_state.inventory().is_complete() {
        run.handle_next_event(run::format_loading_progress)?;
    }
    Ok(was_interrupted)
}

/// Reports each running build once, when it becomes slow.
fn report_slow_builds(
    app_state: &AppState,
    recording: &Recording,
    reported_indices: &mut HashSet<usize>,
) {
    let threshold_seconds = recording
        .build_timeout
        .as_secs_f64()
        .min(SLOW_BUILD_SECONDS);
    for (index, build) in recording.builds.iter().enumerate() {
        if !build.is_running() {
            continue;
        }
        let status = recording.get_build_status(build);
        if status.duration_seconds < threshold_seconds || !reported_indices.insert(index) {
            continue;
        }
        let device = build.device_index.map_or_default(|index| {
            format!(
                " on {}",
                app_state
                    .trace()
                    .list_device_ids(app_state.inventory(), recording)[index]
            )
        });
        let source = match &build.saved_source {
            Ok(source) => format!("Source: {}", source.path.display()),
            Err(error) => error.to_string(),
        };
        let headline = build
            .stack_profile
            .as_ref()
            .and_then(|profile| profile.format_summary_line());
        let location = headline.map_or_default(|headline| format!("\n  {headline}"));
        output::print_notice(&format!(
            "{}{device}: still {} after {}. {source}{location}",
            build.format_subject(),
            status.headline,
            text::format_seconds(status.duration_seconds)
        ));
    }
}
