//! `clscope attach`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::output::{self, BOLD, DIM, OutputBuffer, PLAIN};
use super::run::{self, CommandRunner};
use super::styled::write_styled_lines;
use super::{BuildFlags, CommonOptions};
use crate::app::AppState;
use crate::devices::find_drivers;
use crate::os::introspection::ProcessIdentity;
use crate::output::{OutputFile, OutputProducer};
use crate::runtime::RunMode;
use crate::stacks::report::{ReportLimits, render_profile};
use crate::stacks::state::{AttachSession, ProgramDescription};
use crate::tui::{StartupAction, Tab};
use crate::{config, text};

const DEFAULT_DURATION: Duration = Duration::from_secs(2);
const LABEL_WIDTH: usize = 9;

#[derive(Args)]
pub struct AttachArguments {
    /// The id of a running process
    #[arg(value_name = "PID", value_parser = clap::value_parser!(u32).range(1..))]
    pid: u32,
    /// How long to sample [default: 2s, or in the TUI until you quit]
    #[arg(long, value_name = "TIME", value_parser = config::parse_duration)]
    duration: Option<Duration>,
    /// Run without the TUI, and print the result
    #[arg(long)]
    no_tui: bool,
    /// Write the samples as folded stacks, for flamegraph.pl or speedscope
    #[arg(long, value_name = "FILE")]
    folded: Option<PathBuf>,
    #[command(flatten)]
    pub common: CommonOptions,
}

pub fn run_command(
    arguments: &AttachArguments,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let identity = ProcessIdentity::from_pid(arguments.pid)?;
    let description = ProgramDescription::from_pid(identity.pid)?;
    let check_output = |path| {
        common_options.check_output_path(path, OutputProducer::Attach, &description.mapped_paths)
    };
    let folded_file = arguments.folded.as_deref().map(check_output).transpose()?;
    let mut common_options = common_options.clone();
    let program_drivers = list_program_drivers(identity, &description, &common_options)?;
    common_options.drivers.extend(program_drivers);
    let (pid, duration) = (identity.pid, arguments.duration);

    let is_piped = folded_file.as_ref().is_some_and(OutputFile::is_stdout);
    anyhow::ensure!(
        !(is_piped && common_options.json),
        "--json and --folded cannot both write to standard output"
    );
    if !arguments.no_tui && !common_options.json && !is_piped && std::io::stdout().is_terminal() {
        let startup_action = StartupAction {
            tab: Tab::Devices,
            on_devices_loaded: Box::new(move |app_state| {
                app_state.attach_mut().attach_process(pid, duration);
                Ok(())
            }),
        };
        let (status, app_state) = run::run_tui(
            Vec::new(),
            &BuildFlags::default(),
            &common_options,
            Some(startup_action),
        )?;
        write_folded_stacks(&app_state, folded_file.as_ref())?;
        return Ok(status);
    }

    let mut run = CommandRunner::start(&common_options, &BuildFlags::default(), RunMode::List)?;
    let duration = duration.unwrap_or(DEFAULT_DURATION);
    run.app_state
        .attach_mut()
        .attach_process(pid, Some(duration));
    run.run_until_idle(|_| format!("sampling process {pid}"))?;
    let app_state = &run.app_state;
    let Some(attachment) = &app_state.attach().attachment else {
        return Ok(0);
    };
    let profile = &attachment.profile;
    if let Some(error) = attachment.error.as_ref().or(profile.access_error.as_ref())
        && profile.sample_count == 0
    {
        return Err(error.clone().into());
    }
    write_folded_stacks(app_state, folded_file.as_ref())?;
    if common_options.json {
        output::print_json(attachment.to_json(app_state.inventory()))?;
    } else if !is_piped {
        run.print_buffer(render_attachment(attachment, app_state))?;
    }
    Ok(run.interrupt_status.unwrap_or(0))
}

/// The drivers that the process has loaded through its own environment, and that clscope would not
/// otherwise know. clscope loads them to get their ids, so those of another user are excluded.
fn list_program_drivers(
    identity: ProcessIdentity,
    description: &ProgramDescription,
    common_options: &CommonOptions,
) -> anyhow::Result<Vec<PathBuf>> {
    let settings = common_options.load_settings()?;
    if !settings.uses_system_drivers || !identity.is_owned_by_current_user() {
        return Ok(Vec::new());
    }
    let known_drivers = find_drivers(&settings.driver_entries, true, |name| {
        std::env::var_os(name)
    })?;
    let resolve_library = |driver: &crate::devices::Driver| {
        let path = driver.library_path.as_ref().ok()?;
        Some(path.canonicalize().unwrap_or(path.clone()))
    };
    let known_paths: Vec<PathBuf> = known_drivers.iter().filter_map(resolve_library).collect();
    let program_drivers = find_drivers(&[], true, |name| identity.read_environment_variable(name))?;
    let is_new =
        |path: &PathBuf| description.mapped_paths.contains(path) && !known_paths.contains(path);
    let new_drivers = (program_drivers.iter())
        .filter(|driver| resolve_library(driver).is_some_and(|path| is_new(&path)));
    Ok(new_drivers
        .filter_map(|driver| driver.library_path.clone().ok())
        .collect())
}

fn write_folded_stacks(app_state: &AppState, file: Option<&OutputFile>) -> anyhow::Result<()> {
    if let (Some(file), Some(attachment)) = (file, &app_state.attach().attachment) {
        file.write(attachment.profile.format_folded_stacks(None).as_bytes())?;
    }
    Ok(())
}

fn render_attachment(attachment: &AttachSession, app_state: &AppState) -> OutputBuffer {
    let mut page = OutputBuffer::default();
    for (label, value) in attachment.list_summary_fields(app_state.inventory()) {
        let label = text::pad_to_width(label, LABEL_WIDTH);
        page.write_line([(&*label, DIM), (&*value, PLAIN)]);
    }
    page.write_blank_line();
    if let Some(headline) = attachment.profile.format_summary_line() {
        page.write_line([(&*headline, BOLD)]);
    }
    write_styled_lines(
        &mut page,
        "",
        render_profile(&attachment.profile, ReportLimits::FULL),
    );
    page
}
