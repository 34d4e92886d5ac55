//! Runs the event loop of a command, with a progress line on standard error.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{BuildFlags, CommonOptions, EXIT_NO_DEVICE, ExitStatusError, output};
use crate::app::{AppEvent, AppState};
use crate::config::Settings;
use crate::devices::{DriverStatus, INSTALL_INSTRUCTIONS, find_drivers};
use crate::os::{self, ControlSignal};
use crate::profile::spec::is_spec_path;
use crate::runtime::{EventSink, RunMode, Runtime, RuntimeEvent};
use crate::text;
use crate::tui::{SettingsReloader, StartupAction};

const PROGRESS_UPDATE_INTERVAL: Duration = Duration::from_millis(100);

pub struct CommandRunner {
    pub app_state: AppState,
    /// The exit status for the signal or broken pipe that interrupted the command.
    pub interrupt_status: Option<u8>,
    runtime: Runtime,
    event_receiver: Receiver<AppEvent>,
    progress_bar: ProgressBar,
    progress_updated_at: Instant,
}

fn create_app_state(
    common_options: &CommonOptions,
    build_flags: &BuildFlags,
    mode: RunMode,
    sink: EventSink<AppEvent>,
) -> anyhow::Result<(Settings, AppState)> {
    let mut settings = common_options.load_settings()?;
    settings.uses_build_cache |= build_flags.cache;
    let mut drivers = find_drivers(
        &settings.driver_entries,
        settings.uses_system_drivers,
        |name| std::env::var_os(name),
    )?;
    let installed_drivers = crate::installer::store::list_installed_drivers();
    for installed in &installed_drivers {
        // The user may name an installed driver, to give it a label or variables.
        installed.add_library_path(&mut drivers);
    }
    let mut app_state = AppState::new(
        &settings,
        drivers,
        common_options.devices.clone(),
        mode,
        sink,
    );
    app_state.set_installed_drivers(installed_drivers);
    if common_options.target_scope.is_some() {
        app_state.load_targets(&common_options.targets, &settings)?;
    }
    app_state.profiles_mut().state.fixed_parameters = build_flags.parameter_overrides.clone();
    app_state.builds_mut().state.common_options = build_flags.to_compiler_options();
    app_state.builds_mut().state.option_sets = build_flags.list_variant_options();
    Ok((settings, app_state))
}

/// Opens the TUI, and returns its exit status and the final application state.
pub fn run_tui(
    files: Vec<PathBuf>,
    build_flags: &BuildFlags,
    common_options: &CommonOptions,
    startup_action: Option<StartupAction>,
) -> anyhow::Result<(u8, AppState)> {
    crate::build::expand_paths(&files)?;
    let mode = match &startup_action {
        // A test kernel on every driver would compete with the traced program.
        Some(action) if action.tab == crate::tui::Tab::Trace => RunMode::List,
        _ if files.iter().all(|path| is_spec_path(path)) => RunMode::Properties,
        _ => RunMode::Watch,
    };
    let channel = crate::tui::MessageChannel::default();
    let (settings, mut app_state) =
        create_app_state(common_options, build_flags, mode, channel.create_sink())?;
    anyhow::ensure!(
        !common_options.json,
        "--json requires a command, such as `clscope devices --json`"
    );
    anyhow::ensure!(
        std::io::stdout().is_terminal(),
        "the TUI requires a terminal on standard output; for scripts, see `clscope --help`"
    );
    if build_flags.allows_commands {
        app_state.profiles_mut().tasks.preauthorized_paths = files.clone();
    }
    let watch = app_state.watch_mut().state;
    watch.path_arguments = files;
    watch.should_run_specs = true;
    let common_options = common_options.clone();
    let is_cache_enabled = build_flags.cache;
    let load_settings = move || {
        common_options.load_settings().map(|reloaded| Settings {
            uses_build_cache: reloaded.uses_build_cache || is_cache_enabled,
            ..reloaded
        })
    };
    crate::tui::run_event_loop(
        SettingsReloader::new(settings, Box::new(load_settings)),
        app_state,
        super::bench::plan_command_line,
        startup_action,
        channel,
    )
}

impl CommandRunner {
    pub fn start(
        common_options: &CommonOptions,
        build_flags: &BuildFlags,
        mode: RunMode,
    ) -> anyhow::Result<Self> {
        let (sender, events) = mpsc::channel();
        let sink = EventSink::new(move |event| _ = sender.send(event));
        let (settings, app_state) =
            create_app_state(common_options, build_flags, mode, sink.clone())?;
        let runtime = crate::app::start_runtime(&settings, &sink)
            .context("cannot create a temporary directory")?;
        let progress =
            ProgressBar::new_spinner().with_style(ProgressStyle::with_template("{wide_msg}")?);
        let progress = progress.with_finish(ProgressFinish::AndClear);
        Ok(Self {
            app_state,
            interrupt_status: None,
            runtime,
            event_receiver: events,
            progress_bar: progress,
            progress_updated_at: Instant::now(),
        })
    }

    /// Handles one event. A signal cancels all jobs, so that partial results can be printed.
    pub fn handle_next_event(
        &mut self,
        format_progress: impl Fn(&AppState) -> String,
    ) -> anyhow::Result<()> {
        // Only watch mode stops on a broken pipe. Other commands finish with their own status.
        let is_watching = !self.app_state.watch().path_arguments.is_empty();
        if is_watching && output::is_stdout_closed() && self.interrupt_status.is_none() {
            self.interrupt_status = Some(os::BROKEN_PIPE_STATUS);
            self.app_state.cancel_all_jobs();
            return Ok(());
        }
        self.read_sensors_for_timings();
        self.runtime
            .execute_commands(self.app_state.take_commands());
        match self.event_receiver.recv()? {
            AppEvent::Runtime(RuntimeEvent::Signal(ControlSignal::Stop)) => {
                self.runtime.suspend_process()
            }
            AppEvent::Runtime(RuntimeEvent::Signal(ControlSignal::Quit(status))) => {
                os::acknowledge_quit();
                self.interrupt_status = Some(status);
            }
            event => self.app_state.apply_event(event),
        }
        if self.interrupt_status.is_some() {
            self.app_state.cancel_all_jobs();
        }
        for notice in self.app_state.take_notices() {
            self.progress_bar.suspend(|| output::print_notice(&notice));
        }
        if !self.app_state.is_busy() {
            self.show_progress("");
        } else if self.progress_updated_at.elapsed() >= PROGRESS_UPDATE_INTERVAL
            && !self.progress_bar.is_hidden()
        {
            self.show_progress(&format_progress(&self.app_state));
        }
        Ok(())
    }

    pub fn run_until_idle(
        &mut self,
        format_progress: impl Fn(&AppState) -> String,
    ) -> anyhow::Result<()> {
        while self.app_state.is_busy() {
            self.handle_next_event(&format_progress)?;
        }
        Ok(())
    }

    /// Waits for every driver. Fails if there is no device or a `--device` selector is invalid.
    pub fn load_devices(&mut self) -> anyhow::Result<()> {
        while !self.app_state.inventory().is_complete() {
            self.handle_next_event(format_loading_progress)?;
        }
        self.show_progress("");
        if let Some(status) = self.interrupt_status {
            return Err(ExitStatusError {
                exit_status: status,
                message: "interrupted while loading the drivers".into(),
            }
            .into());
        }
        let inventory = self.app_state.inventory();
        if let Some(error) = &inventory.host_error {
            return Err(error.clone().into());
        }
        inventory.targets.check_required()?;
        let has_no_device = inventory.iter_build_devices().next().is_none();
        let should_report =
            |status| status != DriverStatus::Ok && (status != DriverStatus::Empty || has_no_device);
        for row in inventory
            .drivers
            .iter()
            .filter(|row| should_report(row.status))
        {
            output::print_notice(&format!(
                "{}: {}",
                row.driver.registration_source, row.status_message
            ));
        }
        if has_no_device {
            return Err(ExitStatusError {
                exit_status: EXIT_NO_DEVICE,
                message: format_no_device_error(),
            }
            .into());
        }
        Ok(inventory.check_selectors()?)
    }

    pub fn print_buffer(&self, page: output::OutputBuffer) -> std::io::Result<()> {
        self.progress_bar.suspend(|| page.print_to_stdout())
    }

    /// The CLI displays no readings, but needs them to flag disturbed timings.
    fn read_sensors_for_timings(&mut self) {
        let app_state = &mut self.app_state;
        if (app_state.run_mode() == RunMode::Run || app_state.compare().is_busy())
            && app_state.inventory().is_complete()
        {
            let is_busy = app_state.is_busy();
            app_state.sensors_mut().request_readings(
                crate::config::MIN_REFRESH_INTERVAL,
                false,
                is_busy,
            );
        }
    }

    fn show_progress(&mut self, message: &str) {
        if self.progress_bar.message() != message {
            self.progress_updated_at = Instant::now();
            self.progress_bar
                .set_message(text::escape_controls(message).into_owned());
        }
    }
}

impl Drop for CommandRunner {
    /// Waits for pending history writes, so that a failed save is reported.
    fn drop(&mut self) {
        self.app_state.flush_history();
        while self.app_state.history().is_busy()
            && self.handle_next_event(|_| String::new()).is_ok()
        {}
    }
}

pub fn format_no_device_error() -> String {
    format!("no OpenCL device was found. {INSTALL_INSTRUCTIONS}")
}

pub fn format_loading_progress(app_state: &AppState) -> String {
    let rows = app_state
        .inventory()
        .drivers
        .iter()
        .filter(|row| row.status == DriverStatus::Loading);
    let sources: Vec<&str> = rows
        .map(|row| row.driver.registration_source.as_str())
        .collect();
    if sources.is_empty() {
        "compiling a test kernel".into()
    } else {
        format!("loading {}", sources.join(", "))
    }
}
