//! All command output passes through this module, which escapes control characters in
//! untrusted text.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use console::Style;
use serde_json::{Value, json};

use crate::outcome::Outcome;
use crate::text;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dim();
pub const ACCENT: Style = Style::new().cyan();
pub const WARNING: Style = Style::new().yellow();

/// Process-wide, like `console`'s colour setting.
static IS_ASCII: AtomicBool = AtomicBool::new(false);
static IS_STDOUT_CLOSED: AtomicBool = AtomicBool::new(false);

/// Whether a write to standard output has failed with a broken pipe.
pub fn is_stdout_closed() -> bool {
    IS_STDOUT_CLOSED.load(Relaxed)
}

pub fn set_ascii_mode(is_ascii: bool) {
    IS_ASCII.store(is_ascii, Relaxed);
}

pub fn get_outcome_style(outcome: Outcome) -> Style {
    match outcome {
        Outcome::Ok => Style::new().green(),
        Outcome::Unsupported | Outcome::Cancelled => DIM,
        _ => Style::new().red().bold(),
    }
}

/// A buffer of styled lines that are printed in one write.
#[derive(Default)]
pub struct OutputBuffer(String);

impl OutputBuffer {
    pub fn write_line<'a>(&mut self, parts: impl IntoIterator<Item = (&'a str, Style)>) {
        let apply_style =
            |(part, style): (&str, Style)| style.apply_to(text::escape_controls(part)).to_string();
        let styled_line: String = parts
            .into_iter()
            .filter(|(part, _)| !part.is_empty())
            .map(apply_style)
            .collect();
        self.0.extend([styled_line.trim_end(), "\n"]);
    }

    pub fn write_lines(&mut self, indent: &str, content: &str, style: &Style) {
        for content_line in content.lines() {
            self.write_line([(indent, PLAIN), (content_line, style.clone())]);
        }
    }

    pub fn write_blank_line(&mut self) {
        self.0.push('\n');
    }

    pub fn print_to_stdout(self) -> io::Result<()> {
        write_stdout(&self.into_text())
    }

    /// For use when a child process writes to standard output.
    pub fn print_to_stderr(self) {
        let _ = io::stderr().write_all(self.into_text().as_bytes());
    }

    fn into_text(self) -> String {
        if IS_ASCII.load(Relaxed) {
            self.0.chars().map(text::to_ascii).collect()
        } else {
            self.0
        }
    }
}

/// Prints `fields` and the `format` version as one line of JSON.
pub fn print_json(fields: Value) -> io::Result<()> {
    write_stdout(&format_json_line(fields))
}

/// For use when a child process writes to standard output.
pub fn print_json_to_stderr(fields: Value) {
    let _ = io::stderr().write_all(format_json_line(fields).as_bytes());
}

fn format_json_line(fields: Value) -> String {
    let mut line = String::new();
    // JSON leaves some terminal control characters unescaped.
    for character in merge_json_objects(json!({ "format": 1 }), fields)
        .to_string()
        .chars()
    {
        if text::is_unprintable(character) {
            line += &format!("\\u{:04x}", character as u32)
        } else {
            line.push(character)
        }
    }
    line + "\n"
}

/// Adds the keys of `additions` to `object`.
pub fn merge_json_objects(mut object: Value, additions: Value) -> Value {
    if let (Value::Object(object), Value::Object(additions)) = (&mut object, additions) {
        object.extend(additions);
    }
    object
}

pub fn print_error(message: &str, is_json: bool) {
    print_notice(message);
    if is_json {
        let _ = print_json(json!({ "error": message }));
    }
}

/// Prints `message` on standard error.
pub fn print_notice(message: &str) {
    let lines: Vec<_> = message.lines().map(text::escape_controls).collect();
    let _ = writeln!(io::stderr(), "clscope: {}", lines.join("\n"));
}

/// Writes `content` unescaped, so it must contain no untrusted text.
pub fn write_stdout(content: &str) -> io::Result<()> {
    match io::stdout().write_all(content.as_bytes()) {
        // A reader such as `head` may close the pipe early, which is not an error.
        Err(write_error) if write_error.kind() == io::ErrorKind::BrokenPipe => {
            IS_STDOUT_CLOSED.store(true, Relaxed);
            Ok(())
        }
        result => result,
    }
}
