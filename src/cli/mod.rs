//! The command-line interface, and the entry point of the TUI and of worker processes.

mod args;
mod attach;
mod bench;
mod bisect;
mod build;
mod capture;
mod check;
mod compare;
mod destination;
mod devices;
mod doctor;
mod drivers;
mod exec;
mod history;
mod init;
mod inspect;
mod manual;
mod output;
mod profile;
mod reduce;
mod replay;
mod run;
mod sensors;
mod snapshot;
mod styled;
mod targets;
mod trace;
mod transport;
mod tune;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::outcome::Outcome;
use crate::runtime::{logging, worker};
use crate::sensors::nvml;
use crate::text;
use args::{BuildFlags, CliArguments, CliCommand, CommonOptions};

const EXIT_FAILURE: u8 = 1;
const EXIT_INVALID_INPUT: u8 = 2;
const EXIT_NO_DEVICE: u8 = 3;
const EXIT_PANIC: i32 = 101;

/// An error with an exit status other than [`EXIT_INVALID_INPUT`].
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct ExitStatusError {
    exit_status: u8,
    message: String,
}

/// Runs this process as a worker or as the NVML reader, if its first argument selects one.
fn run_internal_command() -> Option<ExitCode> {
    let result = match std::env::args_os().nth(1)?.to_str()? {
        worker::WORKER_PROCESS_ARGUMENT => crate::app::run_worker(),
        nvml::NVML_PROCESS_ARGUMENT => nvml::main(),
        _ => return None,
    };
    Some(match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::from(EXIT_INVALID_INPUT),
    })
}

/// Makes a panic on any thread terminate the process and its workers, instead of freezing the TUI.
fn install_exit_on_panic() {
    let previous_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        previous_hook(panic);
        std::process::exit(EXIT_PANIC);
    }));
}

pub fn main() -> ExitCode {
    if let Some(exit_code) = run_internal_command() {
        return exit_code;
    }
    install_exit_on_panic();
    // Record the dispositions that a traced program inherits, before any handler replaces them.
    crate::os::program::get_ignored_signals();
    let arguments = CliArguments::parse();
    let mut common = arguments.common.clone().merge_with(
        arguments
            .command
            .as_ref()
            .map_or_default(CliCommand::collect_common_options),
    );
    if arguments.command.is_none() {
        common.target_scope = Some(targets::TargetScope::WithDevices);
    }
    let result = arguments.targets.apply_leading(&mut common);
    ExitCode::from(
        result
            .and_then(|()| dispatch_command(arguments, &common))
            .unwrap_or_else(|error| {
                let status = error
                    .downcast_ref::<ExitStatusError>()
                    .map_or(EXIT_INVALID_INPUT, |exit_error| exit_error.exit_status);
                output::print_error(&format!("{error:#}"), common.json);
                status
            }),
    )
}

fn dispatch_command(arguments: CliArguments, common_options: &CommonOptions) -> anyhow::Result<u8> {
    logging::start_logging()?;
    let CliArguments {
        files,
        options,
        command,
        ..
    } = arguments;
    if let (Some(file), Some(_)) = (files.first(), &command) {
        anyhow::bail!("{}: file arguments must follow the command", file.display());
    }
    match command {
        Some(CliCommand::Devices(arguments)) => devices::run_command(&arguments, common_options),
        Some(CliCommand::Drivers(arguments)) => drivers::run_command(&arguments, common_options),
        Some(CliCommand::Build(arguments)) => build::run_command(
            &arguments,
            &options.merge_with(arguments.options.clone()),
            common_options,
        ),
        Some(CliCommand::Reduce(arguments)) => reduce::run_reduce(
            &arguments,
            &options.merge_with(arguments.options.clone()),
            common_options,
        ),
        Some(CliCommand::Report(arguments)) => reduce::run_report(
            &arguments,
            &options.merge_with(arguments.shared.options.clone()),
            common_options,
        ),
        Some(CliCommand::Init(arguments)) => init::run_command(
            &arguments,
            &options.merge_with(arguments.options.clone()),
            common_options,
        ),
        Some(CliCommand::Profile(arguments)) => profile::run_command(
            &arguments,
            &options.merge_with(arguments.options.clone()),
            common_options,
        ),
        Some(CliCommand::Check(arguments)) => check::run_command(
            &arguments,
            &options.merge_with(arguments.options.clone()),
            common_options,
        ),
        Some(CliCommand::Inspect(arguments)) => inspect::run_command(
            &arguments,
            &options.merge_with(arguments.options.clone()),
            common_options,
        ),
        Some(CliCommand::Tune(arguments)) => tune::run_command(
            &arguments,
            &options.merge_with(arguments.options.clone()),
            common_options,
        ),
        Some(CliCommand::Bench(arguments)) => bench::run_command(&arguments, common_options),
        Some(CliCommand::Doctor(arguments)) => doctor::run_command(&arguments, common_options),
        Some(CliCommand::Exec(arguments)) => exec::run_command(&arguments, common_options),
        Some(CliCommand::Compare(arguments)) => {
            compare::run_command(&arguments, options, common_options)
        }
        Some(CliCommand::Bisect(arguments)) => bisect::run_command(
            &arguments,
            &options.merge_with(arguments.options.clone()),
            common_options,
        ),
        Some(CliCommand::Snapshot(arguments)) => {
            snapshot::run_command(&arguments, options, common_options)
        }
        Some(CliCommand::History(arguments)) => history::run_command(&arguments, common_options),
        Some(CliCommand::Trace(arguments)) => trace::run_command(&arguments, common_options),
        Some(CliCommand::Attach(arguments)) => attach::run_command(&arguments, common_options),
        Some(CliCommand::Capture(arguments)) => capture::run_command(&arguments, common_options),
        Some(CliCommand::Sensors(arguments)) => sensors::run_command(&arguments, common_options),
        Some(CliCommand::Completions(arguments)) => manual::print_completions(&arguments),
        Some(CliCommand::Man(arguments)) => manual::write_man_pages(&arguments, common_options),
        None => {
            check_for_mistyped_command(&files)?;
            let (exit_status, _) = run::run_tui(files, &options, common_options, None)?;
            Ok(exit_status)
        }
    }
}

fn check_for_mistyped_command(files: &[std::path::PathBuf]) -> anyhow::Result<()> {
    let Some(path) = files.first() else {
        return Ok(());
    };
    let Some(argument) = path.to_str() else {
        return Ok(());
    };
    if path.exists() || argument.contains(['.', '/']) {
        return Ok(());
    }
    let commands: Vec<String> = CliArguments::command()
        .get_subcommands()
        .map(|command| command.get_name().into())
        .collect();
    anyhow::bail!(
        "`{argument}` is neither a file nor a command; {}",
        text::format_choices(argument, &commands)
    )
}

/// Returns the exit status for a command's results.
fn compute_exit_status(outcomes: impl IntoIterator<Item = Outcome>) -> u8 {
    let outcomes: Vec<Outcome> = outcomes.into_iter().collect();
    if outcomes.iter().any(|outcome| outcome.is_failure()) {
        EXIT_FAILURE
    } else if outcomes.contains(&Outcome::Ok) {
        0
    } else {
        EXIT_NO_DEVICE
    }
}
