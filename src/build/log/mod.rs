//! Parses compiler logs with the patterns in `assets/build/logs.yaml`.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Deserialize;

use super::DiagnosticSeverity;

/// Per severity.
const MAX_MESSAGE_COUNT: usize = 200;
/// Per message.
const MAX_NOTE_COUNT: usize = 8;
const MAX_LINE_BYTES: usize = 2000;
const MAX_LOG_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LogLocation {
    pub path: String,
    pub line_number: u32,
    pub column_number: Option<u32>,
}

impl LogLocation {
    /// Drivers name the main file with a number, a temporary path or a name in angle brackets.
    pub fn is_main_file(&self) -> bool {
        let name = self.path.rsplit('/').next().unwrap_or_default();
        [
            "<kernel>",
            "<program source>",
            "program_source",
            "<source>",
            "<stdin>",
            "input.cl",
            "CompileSource",
            "BC-src-code",
        ]
        .contains(&name)
            || name.bytes().all(|byte| byte.is_ascii_digit())
            || (name.ends_with(".cl")
                && ["tempfile", "OCL", "program"]
                    .iter()
                    .any(|prefix| name.starts_with(prefix)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LogMessage {
    pub severity: DiagnosticSeverity,
    pub location: Option<LogLocation>,
    pub text: String,
    /// The demangled name of an undefined function.
    pub undefined_symbol: Option<String>,
    pub notes: Vec<LogMessage>,
}

impl LogMessage {
    fn new(severity: DiagnosticSeverity, location: Option<LogLocation>, text: &str) -> Self {
        Self {
            severity,
            location,
            text: text.into(),
            undefined_symbol: None,
            notes: Vec::new(),
        }
    }

    fn from_undefined_symbol(symbol: &str) -> Self {
        let signature = demangle_symbol(symbol.trim());
        let text = format!("undefined reference to '{signature}'");
        Self {
            undefined_symbol: signature.split('(').next().map(Into::into),
            ..Self::new(DiagnosticSeverity::Error, None, &text)
        }
    }
}

#[derive(Default, Deserialize)]
struct LogPatterns {
    #[serde(rename = "ignored")]
    ignored_lines: Vec<String>,
    #[serde(rename = "formats")]
    message_formats: Vec<String>,
}

static LOG_PATTERNS: LazyLock<LogPatterns> = LazyLock::new(|| {
    crate::yaml::parse_embedded("logs.yaml", include_str!("../../../assets/build/logs.yaml"))
        .unwrap_or_default()
});
static IGNORED_PATTERNS: LazyLock<Vec<Regex>> =
    LazyLock::new(|| compile_patterns(&LOG_PATTERNS.ignored_lines));
static MESSAGE_FORMATS: LazyLock<Vec<Regex>> =
    LazyLock::new(|| compile_patterns(&LOG_PATTERNS.message_formats));

fn compile_patterns(patterns: &[String]) -> Vec<Regex> {
    patterns
        .iter()
        .filter_map(|pattern| Regex::new(pattern).ok())
        .collect()
}

/// Returns errors and then warnings, deduplicated and in log order.
pub fn parse_log(log: &str) -> Vec<LogMessage> {
    let mut errors: Vec<LogMessage> = Vec::new();
    let mut warnings: Vec<LogMessage> = Vec::new();
    let mut seen = HashSet::new();
    // The severity of the message that following notes belong to, or `None` if it was discarded.
    let mut parent_severity: Option<DiagnosticSeverity> = None;
    let mut lines = log.lines().peekable();
    while let Some(line) = lines.next() {
        let line = join_continuations(
            &line[..line.floor_char_boundary(MAX_LINE_BYTES)],
            &mut lines,
        );
        // An error may follow megabytes of warnings. Skipping those is faster than matching them.
        let is_excess_warning = warnings.len() == MAX_MESSAGE_COUNT
            && line.contains("warning: ")
            && !line.contains("error");
        if is_excess_warning || (parent_severity.is_none() && line.contains(": note: ")) {
            parent_severity = None;
            continue;
        }
        for message in parse_line(&line) {
            let list = match (message.severity, parent_severity) {
                (DiagnosticSeverity::Error, _)
                | (DiagnosticSeverity::Note, Some(DiagnosticSeverity::Error)) => &mut errors,
                _ => &mut warnings,
            };
            if message.severity == DiagnosticSeverity::Note {
                if parent_severity.is_some()
                    && let Some(parent) = list.last_mut()
                    && parent.notes.len() < MAX_NOTE_COUNT
                {
                    parent.notes.push(message);
                }
            } else if list.len() < MAX_MESSAGE_COUNT && seen.insert(message.clone()) {
                parent_severity = Some(message.severity);
                list.push(message);
            } else {
                parent_severity = None;
            }
        }
        if errors.len() == MAX_MESSAGE_COUNT {
            break;
        }
    }
    errors.extend(warnings);
    errors
}

/// Older AMD compilers continue a message on lines indented by ten spaces. Intel's compiler
/// prints the name of a recursive function on the next line.
fn join_continuations<'a>(
    line: &'a str,
    following_lines: &mut std::iter::Peekable<std::str::Lines<'a>>,
) -> Cow<'a, str> {
    if line.ends_with(':') && line.contains("call in function") {
        let function_name = following_lines.next().unwrap_or_default().trim();
        return format!("{line} {function_name}").into();
    }
    let is_continuation = |next: &&str| next.starts_with("          ") && next.trim() != "^";
    let mut line = Cow::Borrowed(line);
    while line.starts_with('"')
        && line.len() < MAX_LINE_BYTES
        && let Some(continuation) = following_lines.next_if(is_continuation)
    {
        line = format!("{} {}", line.trim_end(), continuation.trim()).into();
    }
    line
}

fn parse_line(line: &str) -> Vec<LogMessage> {
    let format = MESSAGE_FORMATS.iter().find(|format| format.is_match(line));
    let Some(captures) = format.and_then(|format| format.captures(line)) else {
        return Vec::new();
    };
    if IGNORED_PATTERNS
        .iter()
        .any(|pattern| pattern.is_match(line))
    {
        return Vec::new();
    }
    let get_group = |name| captures.name(name).map(|group| group.as_str());
    if let Some(symbols) = get_group("symbols") {
        return symbols
            .split(',')
            .map(LogMessage::from_undefined_symbol)
            .collect();
    }
    let severity = match get_group("severity").map(str::to_lowercase).as_deref() {
        Some("warning") => DiagnosticSeverity::Warning,
        Some("note") => DiagnosticSeverity::Note,
        _ if get_group("note").is_some() => DiagnosticSeverity::Note,
        _ => DiagnosticSeverity::Error,
    };
    let text = get_group("text").unwrap_or(line).trim();
    let mut message = LogMessage::new(severity, parse_location(&captures, ""), text);
    if let Some(location) = parse_location(&captures, "macro_") {
        let note = LogMessage::new(
            DiagnosticSeverity::Note,
            Some(location),
            "expanded from this macro",
        );
        message.notes.push(note);
    }
    vec![message]
}

fn parse_location(captures: &Captures, group_prefix: &str) -> Option<LogLocation> {
    // LLVM's back end reports `<unknown>:0:0` without debug information.
    let get_group = |name: &str| Some(captures.name(&format!("{group_prefix}{name}"))?.as_str());
    Some(LogLocation {
        path: get_group("path")
            .filter(|&path| path != "<unknown>")?
            .into(),
        line_number: get_group("line")?.parse().ok()?,
        column_number: get_group("column").and_then(|column| column.parse().ok()),
    })
}

/// Demangles a symbol such as `_Z12atom_cmpxchgPVU3AS1mmm`, with OpenCL C address space names.
pub fn demangle_symbol(symbol: &str) -> String {
    const ADDRESS_SPACES: [(&str, &str); 9] = [
        ("AS1", "global"),
        ("AS2", "constant"),
        ("AS3", "local"),
        ("AS4", "generic"),
        ("CLglobal", "global"),
        ("CLconstant", "constant"),
        ("CLlocal", "local"),
        ("CLgeneric", "generic"),
        ("CLprivate", "private"),
    ];
    if !symbol.starts_with("_Z") {
        return symbol.into();
    }
    let parsed = cpp_demangle::Symbol::new(symbol).ok();
    let Some(name) = parsed.and_then(|symbol| symbol.demangle().ok()) else {
        return symbol.into();
    };
    // PoCL renames the built-in functions.
    let name = name.strip_prefix("_cl_").unwrap_or(&name).to_owned();
    ADDRESS_SPACES.iter().fold(name, |name, (mangled, space)| {
        name.replace(&format!(" {mangled}"), &format!(" {space}"))
    })
}

/// Truncates an oversized log to its head, its tail and the first error lines between them.
pub fn truncate_log(log: &str) -> String {
    if log.len() <= MAX_LOG_BYTES {
        return log.into();
    }
    let (head, remainder) = log.split_at(log.floor_char_boundary(MAX_LOG_BYTES / 2));
    let (middle, tail) =
        remainder.split_at(remainder.ceil_char_boundary(remainder.len() - MAX_LOG_BYTES / 4));
    let errors = middle
        .lines()
        .filter(|line| line.contains("error") && line.len() <= MAX_LINE_BYTES);
    let error_lines: String = errors
        .take(MAX_MESSAGE_COUNT)
        .flat_map(|line| [line, "\n"])
        .collect();
    let omitted_size = crate::text::format_bytes(middle.len() as u64);
    format!(
        "{head}\n[{omitted_size} omitted, except for the first errors]\n\
         {error_lines}[end of omitted section]\n{tail}"
    )
}

#[cfg(test)]
mod tests;
