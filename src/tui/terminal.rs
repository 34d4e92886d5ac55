//! Sets up and restores the terminal.

use std::io::{self, BufWriter, Stdout};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, Sender};

use crossterm::clipboard::CopyToClipboard;
use crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste, Event};
use crossterm::style::Print;
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{SynchronizedUpdate, cursor, execute};
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;

/// Enables button and wheel reports in SGR format. crossterm's command would also report motion.
const ENABLE_MOUSE_SEQUENCE: &str = "\x1b[?1000h\x1b[?1006h";
const DISABLE_MOUSE_SEQUENCE: &str = "\x1b[?1006l\x1b[?1000l";

/// Dropping it restores the terminal.
pub struct TerminalGuard(Option<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>);

impl TerminalGuard {
    pub fn enter(is_mouse_enabled: bool) -> io::Result<Self> {
        let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout()));
        let guard = Self(Some(ratatui::Terminal::new(backend)?));
        terminal::enable_raw_mode()?;
        execute!(
            io::stdout(),
            EnterAlternateScreen,
            Clear(ClearType::All),
            EnableBracketedPaste
        )?;
        guard.set_mouse_capture(is_mouse_enabled)?;
        Ok(guard)
    }

    pub fn set_mouse_capture(&self, is_enabled: bool) -> io::Result<()> {
        execute!(
            io::stdout(),
            Print(if is_enabled {
                ENABLE_MOUSE_SEQUENCE
            } else {
                DISABLE_MOUSE_SEQUENCE
            })
        )
    }

    /// Uses a synchronized update, since even a single write can reach the terminal in fragments.
    pub fn draw(&mut self, draw: impl FnOnce(&mut ratatui::Frame)) -> io::Result<Option<&Buffer>> {
        self.0
            .as_mut()
            .map(|terminal| Ok(io::stdout().sync_update(|_| terminal.draw(draw))??.buffer))
            .transpose()
    }
}

impl Drop for TerminalGuard {
    fn drop(&mut self) {
        // On a closed terminal, ratatui's destructor panics while printing its error.
        std::mem::forget(self.0.take_if(|terminal| terminal.show_cursor().is_err()));
        restore_terminal();
    }
}

/// Ignores errors, since the terminal may be closed.
fn restore_terminal() {
    // A panic may interrupt a synchronized update.
    let _ = execute!(io::stdout(), terminal::EndSynchronizedUpdate);
    let _ = execute!(
        io::stdout(),
        Print(DISABLE_MOUSE_SEQUENCE),
        DisableBracketedPaste,
        LeaveAlternateScreen,
        cursor::Show
    );
    let _ = terminal::disable_raw_mode();
}

pub fn buffer_to_text(buffer: &Buffer) -> String {
    let rows = buffer.content.chunks(buffer.area.width.max(1).into());
    rows.map(|row| {
        row.iter()
            .map(|cell| cell.symbol())
            .collect::<String>()
            .trim_end()
            .to_owned()
            + "\n"
    })
    .collect()
}

/// Copies through the terminal (OSC 52), which also works over SSH.
pub fn copy_to_clipboard(text: &str) -> io::Result<()> {
    execute!(io::stdout(), CopyToClipboard::to_clipboard_from(text))
}

/// Restores the terminal before a panic message is printed, and on a forced exit.
pub fn restore_on_panic() {
    crate::os::set_exit_hook(restore_terminal);
    let previous_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        restore_terminal();
        previous_hook(panic);
    }));
}

/// Passes each input event to `sink`, or `None` if the terminal is closed. After each event, waits
/// for an acknowledgement on the returned channel, so that it never reads input meant for an
/// editor.
pub fn spawn_input_reader(sink: impl Fn(Option<Event>) + Send + 'static) -> Sender<()> {
    let (acknowledgement_sender, acknowledgement_receiver) = mpsc::channel();
    std::thread::spawn(move || {
        loop {
            sink(event::read().ok());
            if acknowledgement_receiver.recv().is_err() {
                return;
            }
        }
    });
    acknowledgement_sender
}

/// Builds the command that opens `path` at `line` in the user's editor. No shell interprets the
/// path, and it is made absolute so that it cannot be parsed as an option.
pub fn build_editor_command(
    path: &Path,
    line_number: u32,
    get_variable: impl Fn(&str) -> Option<String>,
) -> io::Result<Command> {
    let editor_setting = ["VISUAL", "EDITOR"]
        .into_iter()
        .filter_map(get_variable)
        .find(|value| !value.trim().is_empty());
    let args = editor_setting
        .and_then(|value| shlex::split(&value))
        .filter(|args| !args.is_empty())
        .unwrap_or(vec!["vi".into()]);
    let path = std::path::absolute(path)?;
    let with_line = format!("{}:{line_number}", path.display());
    let mut command = Command::new(&args[0]);
    command.args(&args[1..]);
    match args[0].rsplit('/').next().unwrap_or_default() {
        "code" | "codium" | "code-insiders" => command.arg("--goto").arg(with_line),
        "subl" | "zed" | "hx" | "helix" => command.arg(with_line),
        "kate" => command.arg("--line").arg(line_number.to_string()).arg(path),
        _ => command.arg(format!("+{line_number}")).arg(path),
    };
    Ok(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_line_number_in_each_editors_syntax() {
        let args = |editor_setting: &str| {
            let command = build_editor_command(Path::new("/a; rm b.cl"), 7, |name| {
                (name == "EDITOR").then(|| editor_setting.into())
            })
            .unwrap();
            command
                .get_args()
                .map(|argument| argument.to_str().unwrap().to_owned())
                .collect::<Vec<_>>()
        };
        assert_eq!(args("vim"), ["+7", "/a; rm b.cl"]);
        assert_eq!(
            args("/usr/bin/code --wait"),
            ["--wait", "--goto", "/a; rm b.cl:7"]
        );
    }
}
