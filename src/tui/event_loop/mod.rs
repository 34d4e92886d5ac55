//! The TUI's event loop: reads input, applies events to `AppState` and draws frames.

mod drivers;
mod effects;

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::Context;
use crossterm::event::{Event as InputEvent, KeyModifiers};
use ratatui::buffer::Buffer;

use super::app::App;
use super::color_mapper::ColorMapper;
use super::effect::Effect;
use super::keymap::{Action, Keymap};
use super::terminal::{self, TerminalGuard};
use super::{BenchPlanner, SettingsReloader, StartupAction, StartupCallback, Tab};
use crate::app::{AppEvent, AppState};
use crate::config::Settings;
use crate::os::{self, ControlSignal};
use crate::runtime::{EventSink, Runtime, RuntimeEvent};

/// The minimum time between frames, except that input is drawn immediately.
const MIN_FRAME_INTERVAL: Duration = Duration::from_millis(16);
const HANGUP_EXIT_STATUS: u8 = 129;

enum LoopMessage {
    /// `None` if the terminal has closed.
    Input(Option<InputEvent>),
    App(Box<AppEvent>),
    TaskFinished(anyhow::Result<String>),
    EditorClosed(anyhow::Result<()>),
}

/// Carries input and events to the event loop.
pub struct MessageChannel {
    sender: Sender<LoopMessage>,
    receiver: Receiver<LoopMessage>,
}

impl Default for MessageChannel {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { sender, receiver }
    }
}

impl MessageChannel {
    pub fn create_sink(&self) -> EventSink<AppEvent> {
        let sender = self.sender.clone();
        EventSink::new(move |event| _ = sender.send(LoopMessage::App(Box::new(event))))
    }
}

struct EventLoop {
    /// `None` while an editor runs. Declared first, so that the terminal is restored before
    /// dropping `runtime` waits for the workers.
    terminal: Option<TerminalGuard>,
    app: App,
    runtime: Runtime,
    settings: Settings,
    settings_reloader: SettingsReloader,
    color_mapper: ColorMapper,
    plan_benchmarks: BenchPlanner,
    message_sender: Sender<LoopMessage>,
    /// Lets the input thread read its next event. Not sent while an editor has the terminal.
    acknowledgement_sender: Sender<()>,
    on_devices_loaded: Option<StartupCallback>,
    /// Refers to the drivers at startup. More can be installed later.
    has_loaded_drivers: bool,
    exit_status: Option<u8>,
}

/// Runs the TUI, and returns the exit status and the final application state.
pub fn run_event_loop(
    settings_reloader: SettingsReloader,
    mut app_state: AppState,
    plan_benchmarks: BenchPlanner,
    startup_action: Option<StartupAction>,
    channel: MessageChannel,
) -> anyhow::Result<(u8, AppState)> {
    let settings = settings_reloader.initial_settings.clone();
    let keymap = Keymap::new(&settings.key_bindings)?;
    let color_mapper = ColorMapper::new(&settings)?;
    let is_first_run =
        os::paths::get_cache_directory().is_some_and(|directory| !directory.exists());
    let first_file_tab = app_state
        .watch()
        .path_arguments
        .first()
        .map(|path| Tab::from_watched_path(path));
    if first_file_tab.is_some() {
        app_state.watch_mut().start_watching();
    }
    let tab = match &startup_action {
        Some(action) => action.tab,
        None => first_file_tab.unwrap_or(Tab::Devices),
    };
    let runtime = crate::app::start_runtime(&settings, &channel.create_sink())
        .context("cannot create a temporary directory")?;
    let MessageChannel { sender, receiver } = channel;
    let input_sender = sender.clone();
    terminal::restore_on_panic();
    let terminal = Some(TerminalGuard::enter(settings.is_mouse_enabled)?);
    let acknowledgement_sender = terminal::spawn_input_reader(move |input| {
        if input.as_ref().is_some_and(is_interrupt_key) {
            os::start_interrupt_watchdog();
        }
        let _ = input_sender.send(LoopMessage::Input(input));
    });
    app_state.doctor_mut().request_background_checks();
    let mut app = App::new(app_state, keymap, tab);
    if is_first_run && tab == Tab::Devices {
        let key = app.keymap.get_primary_key(Action::Init);
        app.show_notice(format!(
            "First run: {key} writes an example kernel and runs it on every device."
        ));
    }
    let mut event_loop = EventLoop {
        terminal,
        app,
        runtime,
        settings,
        settings_reloader,
        color_mapper,
        plan_benchmarks,
        message_sender: sender,
        acknowledgement_sender,
        on_devices_loaded: startup_action.map(|action| action.on_devices_loaded),
        has_loaded_drivers: false,
        exit_status: None,
    };
    let exit_status = event_loop.run_until_exit(&receiver)?;
    event_loop.app.app_state.flush_history();
    event_loop
        .runtime
        .execute_commands(event_loop.app.app_state.take_commands());
    Ok((exit_status, event_loop.app.app_state))
}

fn is_interrupt_key(input: &InputEvent) -> bool {
    input
        .as_key_event()
        .is_some_and(|key| key.code.is_char('c') && key.modifiers == KeyModifiers::CONTROL)
}

impl EventLoop {
    fn run_until_exit(&mut self, receiver: &Receiver<LoopMessage>) -> anyhow::Result<u8> {
        let mut last_frame_at = Instant::now();
        let mut next_frame_at = Some(last_frame_at);
        loop {
            if next_frame_at.is_some_and(|deadline| deadline <= Instant::now()) {
                next_frame_at = None;
                last_frame_at = Instant::now();
                self.request_sensor_readings();
                if self.draw_frame().is_err() {
                    return Ok(HANGUP_EXIT_STATUS);
                }
            }
            self.runtime
                .execute_commands(self.app.app_state.take_commands());
            let timeout = match next_frame_at {
                Some(deadline) => deadline.saturating_duration_since(Instant::now()),
                // Elapsed times must keep updating even if a driver blocks the sensor thread.
                None => 2 * self.settings.refresh_interval,
            };
            let message = receiver.recv_timeout(timeout).ok();
            next_frame_at = Some(match message {
                Some(LoopMessage::Input(_)) => last_frame_at,
                _ => last_frame_at + MIN_FRAME_INTERVAL,
            });
            if let Some(message) = message {
                self.handle_message(message)?;
            }
            if let Some(exit_status) = self.exit_status {
                return Ok(exit_status);
            }
        }
    }

    fn request_sensor_readings(&mut self) {
        let is_detailed = self.app.is_showing_sensors();
        let is_busy = self.app.app_state.is_busy();
        self.app.app_state.sensors_mut().request_readings(
            self.settings.refresh_interval,
            is_detailed,
            is_busy,
        );
    }

    /// Returns the drawn buffer, or `None` if nothing was drawn.
    fn draw_frame(&mut self) -> std::io::Result<Option<&Buffer>> {
        let Some(terminal) = &mut self.terminal else {
            return Ok(None);
        };
        terminal.draw(|frame: &mut ratatui::Frame| {
            self.app.draw(frame);
            self.color_mapper.apply_to_buffer(frame.buffer_mut());
        })
    }

    /// Keeps the current settings if the file is invalid.
    fn reload_settings(&mut self) -> anyhow::Result<()> {
        let Some(settings) = self.settings_reloader.reload_if_changed().transpose()? else {
            return Ok(());
        };
        let keymap = Keymap::new(&settings.key_bindings)?;
        self.color_mapper = ColorMapper::new(&settings)?;
        self.app.keymap = keymap;
        self.app.app_state.set_limits(&settings);
        self.app
            .show_notice(self.settings_reloader.format_notice(&settings));
        self.settings = settings;
        if let Some(terminal) = &self.terminal {
            terminal.set_mouse_capture(self.settings.is_mouse_enabled)?;
        }
        Ok(())
    }

    fn handle_message(&mut self, message: LoopMessage) -> anyhow::Result<()> {
        match message {
            LoopMessage::Input(None) => self.exit_status = Some(HANGUP_EXIT_STATUS),
            LoopMessage::Input(Some(input)) => self.handle_input(&input)?,
            LoopMessage::EditorClosed(result) => {
                self.terminal = Some(TerminalGuard::enter(self.settings.is_mouse_enabled)?);
                self.acknowledgement_sender.send(())?;
                if let Err(error) = result {
                    self.show_error(&error);
                }
            }
            LoopMessage::TaskFinished(Ok(notice)) => self.app.show_notice(notice),
            LoopMessage::TaskFinished(Err(error)) => self.show_error(&error),
            LoopMessage::App(event) => match *event {
                AppEvent::Runtime(RuntimeEvent::Signal(signal)) => self.handle_signal(signal)?,
                event => self.apply_event(event)?,
            },
        }
        self.show_profile_task_results();
        self.app.refresh_code_view();
        for notice in self.app.app_state.take_notices() {
            self.app.show_notice(notice);
        }
        Ok(())
    }

    fn handle_input(&mut self, input: &InputEvent) -> anyhow::Result<()> {
        if let Some(effect) = self.app.handle_input(input)
            && let Err(error) = self.execute_effect(effect)
        {
            self.show_error(&error);
        }
        // Ctrl-C may only have closed a prompt or a pager.
        match self.exit_status {
            Some(_) => os::acknowledge_quit(),
            None if is_interrupt_key(input) => os::dismiss_quit(),
            None => {}
        }
        if self.terminal.is_some() {
            self.acknowledgement_sender.send(())?;
        }
        Ok(())
    }

    fn handle_signal(&mut self, signal: ControlSignal) -> anyhow::Result<()> {
        match signal {
            ControlSignal::Stop => self.execute_effect(Effect::Suspend)?,
            // While an editor has the terminal, Ctrl-C is addressed to the editor.
            ControlSignal::Quit(os::INTERRUPTED_STATUS) if self.terminal.is_none() => {
                os::dismiss_quit()
            }
            ControlSignal::Quit(exit_status) => {
                os::acknowledge_quit();
                self.exit_status = Some(exit_status);
            }
        }
        Ok(())
    }

    fn apply_event(&mut self, event: AppEvent) -> anyhow::Result<()> {
        if matches!(event, AppEvent::Sensors(_))
            && let Err(error) = self.reload_settings()
        {
            self.app.show_notice(format!(
                "{error:#}\nThe previous settings remain in effect."
            ));
        }
        if matches!(event, AppEvent::Sensors(_)) {
            self.poll_installed_drivers();
        }
        let app_state = &mut self.app.app_state;
        app_state.apply_event(event);
        if !self.has_loaded_drivers && app_state.inventory().is_complete() {
            self.has_loaded_drivers = true;
            app_state.inventory().targets.check_required()?;
            if app_state.inventory().iter_build_devices().next().is_some() {
                app_state.inventory().check_selectors()?;
            }
            if let Some(callback) = self.on_devices_loaded.take() {
                callback(app_state)?;
                self.app.show_attachment();
            }
        }
        Ok(())
    }

    fn show_error(&mut self, error: &anyhow::Error) {
        self.app.show_notice(format!("{error:#}"));
    }
}
