//! `clscope profile`.

mod json;
pub mod page;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;

use super::run::CommandRunner;
use super::{BuildFlags, CommonOptions, EXIT_FAILURE, compute_exit_status, output};
use crate::app::AppState;
use crate::build::SourceReader;
use crate::devices::Device;
use crate::measure::significance::ChangeVerdict;
use crate::outcome::Outcome;
use crate::output::OutputProducer;
use crate::profile::spec::{CommandOutputs, SpecOverrides};
use crate::profile::task::OutputDestinations;
use crate::profile::task_state::CommandState;
use crate::profile::watched_spec::SpecVersion;
use crate::profile::{Configuration, Spec};
use crate::runtime::RunMode;

#[derive(Args)]
pub struct ProfileArguments {
    #[arg(value_name = "SPEC.yaml")]
    spec: PathBuf,
    /// Run again at each save, against the previous save, until Ctrl-C. With --json, print one line
    /// after each round
    #[arg(short, long)]
    watch: bool,
    /// Time this baseline source interleaved with the spec's source. A slower result
    /// exits with 1
    #[arg(long, value_name = "OLD.cl")]
    against: Option<PathBuf>,
    /// Print the source diff against the baseline version
    #[arg(long)]
    diff: bool,
    /// A work-group size in place of the spec's, such as 16,8
    #[arg(
        long,
        value_name = "SIZES",
        value_delimiter = ',',
        conflicts_with = "watch"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    local: Option<Vec<u32>>,
    /// Also run on increasing counts of each device's compute units, through device fission
    #[arg(long, conflicts_with = "watch")]
    scaling: bool,
    /// Skip the check for data races on Oclgrind
    #[arg(long)]
    no_check: bool,
    /// Do not read an NVIDIA GPU's performance and energy counters after the timing
    #[arg(long)]
    no_counters: bool,
    /// Write the timeline for Perfetto
    #[arg(long, value_name = "FILE.json")]
    trace_out: Option<PathBuf>,
    /// Write each output, even a wrong one, to DIR/DEVICE/NAME.npy
    #[arg(long, value_name = "DIR", conflicts_with = "watch")]
    save_outputs: Option<PathBuf>,
    #[command(flatten)]
    pub options: BuildFlags,
    #[command(flatten)]
    pub common: CommonOptions,
}

/// Starts the runtime, and reads a spec before waiting for the drivers to load.
pub fn open_spec(
    path: &Path,
    build_flags: &BuildFlags,
    common_options: &CommonOptions,
) -> anyhow::Result<(CommandRunner, Arc<Spec>)> {
    // Until the engine starts, Ctrl-C ends this process, and with it a command of the spec.
    let early_spec = build_flags
        .allows_commands
        .then(|| read_spec(path, build_flags, None))
        .transpose()?;
    let mut run = CommandRunner::start(common_options, build_flags, RunMode::Run)?;
    let spec = early_spec.map_or_else(|| read_spec(path, build_flags, None), Ok)?;
    run.load_devices()?;
    run.app_state.watch_mut().state.should_run_specs = true;
    let profile = run.app_state.profiles_mut().state.get_or_insert_spec(path);
    profile.spec = Some(spec.clone());
    if spec.get_pending_commands().is_none() {
        profile.command_state = CommandState::from_completed_spec(&spec);
    }
    profile.may_use_gpus = true;
    Ok((run, spec))
}

/// `source` is a file to run in place of the spec's own.
pub fn read_spec(
    path: &Path,
    build_flags: &BuildFlags,
    source_path: Option<PathBuf>,
) -> anyhow::Result<Arc<Spec>> {
    read_spec_with_outputs(path, build_flags, source_path, &CommandOutputs::default())
}

/// Runs the pending commands of a spec that has been read, if `--allow-commands` permits it.
pub fn complete_spec(spec: Arc<Spec>, options: &BuildFlags) -> anyhow::Result<Arc<Spec>> {
    match spec.get_pending_commands() {
        Some(_) => read_spec(&spec.path, options, None),
        None => Ok(spec),
    }
}

/// The spec's commands run only if `previous_outputs` are not theirs already.
fn read_spec_with_outputs(
    path: &Path,
    options: &BuildFlags,
    source: Option<PathBuf>,
    previous_outputs: &CommandOutputs,
) -> anyhow::Result<Arc<Spec>> {
    anyhow::ensure!(
        crate::profile::spec::is_spec_path(path),
        "{0}: expected a .yaml spec; `clscope init {0}` generates a spec",
        path.display()
    );
    anyhow::ensure!(
        options.list_variant_options().len() == 1,
        "--versus applies only to builds; use a parameter of the spec, or --against"
    );
    let overrides = SpecOverrides {
        build_options: options.to_compiler_options(),
        parameter_values: options.parameter_overrides.clone(),
        source_path: source,
    };
    Spec::read_file(
        path,
        &overrides,
        &mut SourceReader::default(),
        &mut Default::default(),
    )
    .and_then(|spec| match spec.get_pending_commands() {
        Some(_) if options.allows_commands => spec.run_commands(previous_outputs, &|| false),
        _ => Ok(spec),
    })
    .map(Arc::new)
    .map_err(anyhow::Error::msg)
}

pub fn run_command(
    arguments: &ProfileArguments,
    build_flags: &BuildFlags,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let path = &arguments.spec;
    let list_inputs = || build_flags.list_inputs(path, arguments.against.as_deref());
    let check_output =
        |output| common_options.check_output_path(output, OutputProducer::Profile, &list_inputs());
    let trace = arguments
        .trace_out
        .as_deref()
        .map(check_output)
        .transpose()?;
    let (mut run, spec) = open_spec(path, build_flags, common_options)?;
    if arguments.no_check {
        run.app_state.checks_mut().state.is_race_check_enabled = false;
    }
    run.app_state.profiles_mut().should_read_counters = !arguments.no_counters;
    let configuration = Configuration {
        local_size: arguments
            .local
            .as_ref()
            .map(|sizes| sizes.iter().map(|size| *size as usize).collect()),
        ..spec.first_configuration()
    };
    if let Some(old) = &arguments.against {
        let spec =
            read_spec_with_outputs(path, build_flags, Some(old.clone()), spec.command_outputs())?;
        let version = SpecVersion {
            version_number: 0,
            plan: spec
                .create_plan(&configuration)
                .map_err(anyhow::Error::msg)?,
            spec,
            configuration: configuration.clone(),
            change_summary: String::new(),
        };
        run.app_state
            .profiles_mut()
            .state
            .get_or_insert_spec(path)
            .pinned_baseline = Some(Arc::new(version));
    }
    let devices: Vec<Device> = run
        .app_state
        .inventory()
        .list_execution_devices()
        .into_iter()
        .cloned()
        .collect();
    let mut destinations = Vec::new();
    if let Some(directory) = &arguments.save_outputs {
        let plan = spec
            .create_plan(&configuration)
            .map_err(anyhow::Error::msg)?;
        for device in &devices {
            let check_path = |path: &Path| {
                common_options.check_output_path(path, OutputProducer::Profile, &list_inputs())
            };
            destinations.push(OutputDestinations::prepare_files(
                directory, &device.id, &plan, check_path,
            )?);
        }
    }
    if arguments.watch {
        run.app_state.watch_mut().state.path_arguments = vec![path.clone()];
        run.app_state.watch_mut().start_watching();
    } else {
        run.app_state
            .profiles_mut()
            .select_configuration(path, configuration)
            .map_err(anyhow::Error::msg)?;
        if arguments.scaling {
            for device in &devices {
                run.app_state
                    .profiles_mut()
                    .measure_scaling(path, device.key);
            }
        }
    }

    let mut has_unsaved_outputs = false;
    loop {
        if arguments.watch {
            // A round is printed without waiting for its race check and its counters.
            while is_round_running(&run.app_state, path) {
                run.handle_next_event(format_progress)?;
            }
        } else {
            run.run_until_idle(format_progress)?;
        }
        let mut saved_paths = Vec::new();
        for (device, files) in devices.iter().zip(std::mem::take(&mut destinations)) {
            let paths = save_outputs(&mut run, path, device, files)?;
            has_unsaved_outputs |= paths.is_none();
            saved_paths.extend(paths.into_iter().flatten());
        }
        if !std::mem::take(&mut run.app_state.profiles_mut().changed_paths).is_empty() {
            let profile = &run.app_state.profiles().specs[path];
            if common_options.json {
                let mut json = json::serialize_results(&run.app_state, path, &devices);
                json["saved_outputs"] = saved_paths.into();
                output::print_json(json)
            } else {
                let mut page =
                    page::render_profile(&run.app_state, profile, &devices, arguments.diff);
                for path in saved_paths {
                    page.write_line([(&*format!("Wrote {path}"), output::PLAIN)]);
                }
                run.print_buffer(page)
            }?;
            if let Some(trace) = &trace {
                trace.write(
                    profile
                        .export_timeline(run.app_state.inventory())
                        .as_bytes(),
                )?;
            }
        }
        if !arguments.watch || run.interrupt_status.is_some() {
            break;
        }
        run.handle_next_event(format_progress)?;
    }
    let profile = &run.app_state.profiles().specs[path];
    let outcomes = devices
        .iter()
        .filter_map(|device| profile.get_measurement(device.key))
        .map(|result| Outcome::from_result(&result));
    let mut changes = profile
        .device_runs
        .values()
        .filter_map(|run| run.run_result.as_ref()?.timing_change);
    let is_slower = changes.any(|change| change.verdict == ChangeVerdict::Slower);
    Ok(run
        .interrupt_status
        .unwrap_or(if is_slower || has_unsaved_outputs {
            EXIT_FAILURE
        } else {
            compute_exit_status(outcomes)
        }))
}

fn is_round_running(app_state: &AppState, path: &Path) -> bool {
    let profiles = app_state.profiles();
    profiles.is_timing()
        || app_state
            .checks()
            .is_comparing_outputs(&profiles.specs[path])
}

/// Returns the paths that were written. A failure is printed, and gives `None`.
fn save_outputs(
    run: &mut CommandRunner,
    path: &Path,
    device: &Device,
    destinations: OutputDestinations,
) -> anyhow::Result<Option<Vec<String>>> {
    let profile = &run.app_state.profiles().specs[path];
    let outcome = profile
        .get_measurement(device.key)
        .map(|result| Outcome::from_result(&result));
    // Any other outcome has no outputs, and a hang would cost another timeout.
    let has_outputs = matches!(
        outcome,
        Some(Outcome::Ok | Outcome::Wrong | Outcome::Inconclusive)
    );
    if !has_outputs || run.interrupt_status.is_some() {
        return Ok(Some(Vec::new()));
    }
    let version = profile.current_version.clone()?;
    run.app_state
        .profiles_mut()
        .save_outputs(version, device, destinations);
    run.run_until_idle(|_| format!("{}: saving the outputs", device.id))?;
    let result = run.app_state.profiles_mut().tasks.saved_outputs.pop();
    let paths = result.and_then(|result| {
        result
            .inspect_err(|error| output::print_notice(&error.to_string()))
            .ok()
    });
    Ok(paths.map(|paths| {
        paths
            .iter()
            .map(|path| path.display().to_string())
            .collect()
    }))
}

fn format_progress(app_state: &AppState) -> String {
    let runs = app_state
        .profiles()
        .specs
        .values()
        .flat_map(|profile| &profile.device_runs);
    let statuses = runs.filter_map(|(key, run)| {
        Some(format!(
            "{}: {} {}",
            app_state.inventory().find_device(*key)?.id,
            run.progress.as_ref()?.status.phase,
            run.progress_message
        ))
    });
    let race_checks = (app_state.profiles().specs.values())
        .filter_map(|profile| Some(app_state.checks().format_race_check(profile)?.text));
    let profiles = app_state.profiles();
    let counters = (profiles.is_busy() && !profiles.is_timing()).then(|| "reading counters".into());
    Vec::from_iter(statuses.chain(race_checks).chain(counters)).join("; ")
}
