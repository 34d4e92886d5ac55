//! Runs a program in a pseudo-terminal.

use std::io::{Read, Write};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Instant;

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use super::display::TerminalEmulator;
use super::{BINARY_PATH, Machine, WAIT_TIMEOUT, wait_until};

pub struct Terminal {
    pub child: Box<dyn Child + Send + Sync>,
    pty_master: Box<dyn MasterPty + Send>,
    input_writer: Box<dyn Write + Send>,
    emulator: Arc<Mutex<TerminalEmulator>>,
    output_received: Arc<Condvar>,
}

/// Dropping the returned master closes the terminal.
pub fn spawn_in_pty(
    program: &str,
    machine: &Machine,
    command_line: &str,
    (cols, rows): (u16, u16),
    variables: &[(&str, &str)],
) -> (Box<dyn MasterPty + Send>, Box<dyn Child + Send + Sync>) {
    let pair = native_pty_system()
        .openpty(PtySize {
            rows,
            cols,
            ..PtySize::default()
        })
        .unwrap();
    let mut command = CommandBuilder::new(program);
    command.args(shlex::split(command_line).unwrap());
    command.cwd(machine.resolve_path(""));
    command.env_clear();
    command.env("TERM", "xterm-256color");
    for (name, value) in machine.list_environment_variables() {
        command.env(name, value);
    }
    for (name, value) in variables {
        command.env(name, value);
    }
    let child = pair.slave.spawn_command(command).unwrap();
    (pair.master, child)
}

impl Terminal {
    pub fn open(machine: &Machine, command_line: &str, columns: u16, rows: u16) -> Self {
        Self::open_with_variables(machine, command_line, (columns, rows), &[])
    }

    pub fn open_with_variables(
        machine: &Machine,
        command_line: &str,
        size: (u16, u16),
        variables: &[(&str, &str)],
    ) -> Self {
        Self::open_program(BINARY_PATH, machine, command_line, size, variables)
    }

    pub fn open_program(
        program: &str,
        machine: &Machine,
        command_line: &str,
        (cols, rows): (u16, u16),
        variables: &[(&str, &str)],
    ) -> Self {
        let (pty_master, child) =
            spawn_in_pty(program, machine, command_line, (cols, rows), variables);
        let emulator = Arc::new(Mutex::new(TerminalEmulator::new(cols, rows)));
        let output_received = Arc::new(Condvar::new());
        let mut reader = pty_master.try_clone_reader().unwrap();
        std::thread::spawn({
            let display = emulator.clone();
            let output_received = output_received.clone();
            move || {
                let mut chunk = [0; 1 << 14];
                while let Ok(length @ 1..) = reader.read(&mut chunk) {
                    display.lock().unwrap().process_output(&chunk[..length]);
                    output_received.notify_all();
                }
            }
        });
        Self {
            child,
            input_writer: pty_master.take_writer().unwrap(),
            pty_master,
            emulator,
            output_received,
        }
    }

    pub fn press_keys(&mut self, keys: &str) {
        self.input_writer.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `text`, and clicks on its first occurrence.
    pub fn click_text(&mut self, text: &str) {
        let screen = self.wait_for_text(text);
        let (row, (prefix, _)) = screen
            .lines()
            .enumerate()
            .find_map(|(index, row)| Some((index, row.split_once(text)?)))
            .unwrap();
        self.press_keys(&format!(
            "\x1b[<0;{0};{1}M\x1b[<0;{0};{1}m",
            prefix.chars().count() + 1,
            row + 1
        ));
    }

    pub fn read_clipboard(&self) -> String {
        self.emulator.lock().unwrap().clipboard()
    }

    /// The distinct foreground colours of the cells that are not blank.
    pub fn list_colours(&self) -> Vec<vt100::Color> {
        let display = self.emulator.lock().unwrap();
        let screen = display.visible_screen();
        let (rows, cols) = screen.size();
        let cells = (0..rows.get()).flat_map(|row| (0..cols.get()).map(move |col| (row, col)));
        let cells = cells.filter_map(|(row, col)| screen.cell(row, col));
        let mut colours = Vec::new();
        for colour in cells
            .filter(|cell| !cell.contents().trim().is_empty())
            .map(vt100::Cell::fgcolor)
        {
            if !colours.contains(&colour) {
                colours.push(colour);
            }
        }
        colours
    }

    pub fn resize(&self, cols: u16, rows: u16) {
        self.emulator.lock().unwrap().resize(cols, rows);
        self.pty_master
            .resize(PtySize {
                rows,
                cols,
                ..PtySize::default()
            })
            .unwrap();
    }

    pub fn read_screen(&self) -> String {
        self.emulator.lock().unwrap().render_text()
    }

    /// Waits until the screen satisfies `condition`, and returns it.
    pub fn wait_for_screen(&self, description: &str, condition: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        let mut display = self.emulator.lock().unwrap();
        loop {
            let screen = display.render_text();
            if condition(&screen) {
                return screen;
            }
            let Some(remaining) = deadline.checked_duration_since(Instant::now()) else {
                drop(display);
                panic!("timed out waiting for {description}:\n{screen}");
            };
            display = self
                .output_received
                .wait_timeout(display, remaining)
                .unwrap()
                .0;
        }
    }

    pub fn wait_for_text(&self, text: &str) -> String {
        self.wait_for_screen(text, |screen| screen.contains(text))
    }

    /// Whether the screen, cursor, mouse and line modes are back at their defaults.
    pub fn is_restored(&self) -> bool {
        let display = self.emulator.lock().unwrap();
        let screen = display.visible_screen();
        let modes = format!("{:?}", self.pty_master.get_termios().unwrap().local_flags);
        let has_mouse = screen.mouse_protocol_mode() != vt100::MouseProtocolMode::None;
        !screen.alternate_screen()
            && !screen.hide_cursor()
            && !has_mouse
            && modes.contains("ICANON")
    }

    pub fn quit(&mut self) {
        self.press_keys("q");
        assert_eq!(self.wait_for_exit(), 0);
    }

    pub fn wait_for_exit(&mut self) -> u32 {
        wait_until("clscope exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().exit_code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
    }
}
