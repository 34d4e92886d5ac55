//! Reads Oclgrind's run-time reports as diagnostics on the user's source.
//!
//! A report is one unindented line, followed by indented lines that name the work-items and source
//! lines involved.

use std::io;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;

use crate::build::{Diagnostic, DiagnosticSeverity, Source, SourceLocation};
use crate::os::{self, StandardStream};
use crate::outcome::Failure;
use crate::text;

pub const MAX_LOG_BYTES: u64 = 16 << 20;
/// Names the file that Oclgrind logs to, in place of standard error.
pub const LOG_PATH_VARIABLE: &str = "OCLGRIND_LOG";
const MAX_DIAGNOSTIC_COUNT: usize = 50;
/// The upper bits of an address are the index of its buffer.
const ADDRESS_OFFSET_BITS: u32 = 48;

static FIELD_PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let pattern = concat!(
        r"Global\((\d+),(\d+),(\d+)\)",
        r"|At line (\d+)(?: \(column (\d+)\))? of (.+):$",
        r"|^\s*(Only \d+ out of .*)",
    );
    Regex::new(pattern).ok()
});

pub type WorkItemId = [usize; 3];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SimulatorErrorKind {
    InvalidRead,
    Uninitialized(String),
    /// Each string holds the first two words of the report, which name the error.
    Other(String),
}

impl SimulatorErrorKind {
    fn from_title(title: &str) -> Self {
        let title = title.to_lowercase();
        let name = title.split(' ').take(2).collect::<Vec<_>>().join(" ");
        if name == "invalid read" {
            Self::InvalidRead
        } else if title.contains("uninitialized") {
            Self::Uninitialized(name)
        } else {
            Self::Other(name)
        }
    }
}

#[derive(Clone, Debug)]
pub struct SimulatorError {
    pub kind: SimulatorErrorKind,
    pub diagnostic: Diagnostic,
}

#[derive(Debug, Default)]
pub struct SimulatorReport {
    /// One for each kind of error at each source line.
    pub errors: Vec<SimulatorError>,
    /// Why the simulator itself aborted, such as an unsupported instruction.
    pub fatal_error: Option<String>,
}

impl SimulatorReport {
    pub fn to_failure(&self) -> Option<Failure> {
        let diagnostics = self.errors.iter().map(|error| error.diagnostic.clone());
        summarize_errors(&Vec::from_iter(diagnostics)).or_else(|| {
            let error = self.fatal_error.as_ref()?;
            Some(Failure::unsupported(format!(
                "Oclgrind cannot run the kernel: {error}"
            )))
        })
    }
}

/// The first error, with the number of others.
pub fn summarize_errors(diagnostics: &[Diagnostic]) -> Option<Failure> {
    let (first, others) = diagnostics.split_first()?;
    let location = first
        .location
        .as_ref()
        .map_or_default(|location| format!("{}:{}: ", location.file, location.line));
    let suffix = if others.is_empty() {
        String::new()
    } else {
        format!(", and {}", text::format_count(others.len(), "other error"))
    };
    Some(Failure::wrong(format!(
        "{location}{}{suffix}",
        first.message
    )))
}

/// Runs `work` in a simulator's worker, and returns what the simulator logged meanwhile.
pub(super) fn capture_log<T>(work: impl FnOnce() -> T) -> io::Result<(T, String)> {
    let (result, mut log) = os::capture_output(StandardStream::Stderr, MAX_LOG_BYTES, work)?;
    // A simulator's worker runs one job, so the whole file is this job's.
    if let Some(path) = std::env::var_os(LOG_PATH_VARIABLE) {
        log.extend(
            text::read_bytes(path.as_ref(), bytesize::ByteSize(MAX_LOG_BYTES)).unwrap_or_default(),
        );
    }
    Ok((result, String::from_utf8_lossy(&log).into_owned()))
}

#[derive(Default)]
struct LogEntry<'a> {
    title: &'a str,
    detail: Option<&'a str>,
    work_item_ids: Vec<WorkItemId>,
    source_positions: Vec<SourcePosition<'a>>,
}

struct SourcePosition<'a> {
    file_name: &'a str,
    line_number: u32,
    column_number: Option<u32>,
}

/// `map_work_item` turns a simulated global id into the id in the spec's launch.
pub fn parse_log(
    log: &str,
    source: &Source,
    map_work_item: &dyn Fn(WorkItemId) -> WorkItemId,
) -> SimulatorReport {
    let mut report = SimulatorReport::default();
    let mut unique_entries = IndexMap::new();
    let mut lines = log
        .lines()
        .filter(|line| !line.trim().is_empty())
        .peekable();
    while let Some(title) = lines.next() {
        let mut entry = LogEntry {
            title,
            ..LogEntry::default()
        };
        if title.starts_with("OCLGRIND FATAL ERROR") {
            report
                .fatal_error
                .get_or_insert_with(|| lines.next().unwrap_or(title).trim().into());
        }
        let mut has_body = false;
        while let Some(line) = lines.next_if(|line| line.starts_with('\t')) {
            has_body = true;
            entry.read_field(line);
        }
        if has_body
            && !title.starts_with("OCLGRIND FATAL ERROR")
            && unique_entries.len() < MAX_DIAGNOSTIC_COUNT
        {
            let mut source_lines: Vec<_> = entry
                .source_positions
                .iter()
                .map(|position| (position.file_name, position.line_number))
                .collect();
            source_lines.sort();
            let kind: String = split_address(title)
                .0
                .chars()
                .filter(|c| !c.is_ascii_digit())
                .collect();
            unique_entries.entry((kind, source_lines)).or_insert(entry);
        }
    }
    report.errors = unique_entries
        .values()
        .map(|entry| SimulatorError {
            kind: SimulatorErrorKind::from_title(entry.title),
            diagnostic: entry.to_diagnostic(source, map_work_item),
        })
        .collect();
    report
}

/// "Invalid read of size 4 at global memory address 0x1000000000010" gives the text before "
/// address", and 16.
fn split_address(title: &str) -> (&str, Option<u64>) {
    match title.split_once(" address 0x") {
        Some((text, hex)) => (
            text,
            u64::from_str_radix(hex, 16)
                .ok()
                .map(|address| address % (1 << ADDRESS_OFFSET_BITS)),
        ),
        None => (title, None),
    }
}

impl<'a> LogEntry<'a> {
    fn read_field(&mut self, line: &'a str) {
        let Some(captures) = FIELD_PATTERN
            .as_ref()
            .and_then(|fields| fields.captures(line))
        else {
            return;
        };
        let get_text = |group| captures.get(group).map(|matched| matched.as_str());
        let get_number = |group| get_text(group)?.parse::<u32>().ok();
        if let [Some(x), Some(y), Some(z)] = [1, 2, 3].map(get_number) {
            self.work_item_ids.push([x, y, z].map(|id| id as usize));
        }
        // The optimizer gives merged instructions line 0.
        if let (Some(line @ 1..), Some(file)) = (get_number(4), get_text(6)) {
            let column = get_number(5).filter(|column| *column > 0);
            self.source_positions.push(SourcePosition {
                file_name: file,
                line_number: line,
                column_number: column,
            });
        }
        self.detail = self.detail.or(get_text(7));
    }

    fn to_diagnostic(
        &self,
        source: &Source,
        map_work_item: &dyn Fn(WorkItemId) -> WorkItemId,
    ) -> Diagnostic {
        let locate = |&SourcePosition {
                          file_name: file,
                          line_number: line,
                          column_number: column,
                      }: &SourcePosition| {
            SourceLocation::from_source_position(source, file, line, column)
        };
        let locations: Vec<SourceLocation> = self.source_positions.iter().map(locate).collect();
        let (title, offset) = split_address(self.title);
        let mut message = lowercase_first_character(title);
        if let Some(other) = locations
            .get(1)
            .filter(|other| other.line != locations[0].line)
        {
            message += &format!(", with line {}", other.line);
        }
        let format_id = |id: &WorkItemId| match map_work_item(*id) {
            [x, 0, 0] => x.to_string(),
            [x, y, 0] => format!("({x}, {y})"),
            [x, y, z] => format!("({x}, {y}, {z})"),
        };
        let ids: Vec<String> = self.work_item_ids.iter().take(2).map(format_id).collect();
        let details = [
            self.detail.map(lowercase_first_character),
            offset.map(|offset| format!("byte offset {offset}")),
            (!ids.is_empty()).then(|| {
                format!(
                    "work-item{} {}",
                    if ids.len() > 1 { "s" } else { "" },
                    ids.join(" and ")
                )
            }),
        ];
        let details: Vec<String> = details.into_iter().flatten().collect();
        if !details.is_empty() {
            message += &format!(" ({})", details.join(", "));
        }
        let mut locations = locations.into_iter();
        let location = locations.next();
        let to_note = |location| Diagnostic {
            severity: DiagnosticSeverity::Note,
            location: Some(location),
            message: if title.contains("data race") {
                "location of the conflicting access"
            } else {
                "location of the other work-items"
            }
            .into(),
            notes: Vec::new(),
        };
        let notes = locations
            .filter(|other| Some(other) != location.as_ref())
            .map(to_note)
            .collect();
        Diagnostic {
            severity: DiagnosticSeverity::Error,
            location,
            message,
            notes,
        }
    }
}

fn lowercase_first_character(text: &str) -> String {
    let mut characters = text.chars();
    characters
        .next()
        .into_iter()
        .flat_map(char::to_lowercase)
        .chain(characters)
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn format_race(address: u32, lines: [u32; 2]) -> String {
        let access = |id, line| {
            format!(
                "Global({id},2,0) Local(0,0,0)\n\t  store\n\
                 \tAt line {line} (column 3) of input.cl:\n\t  t[l] = v;\n\t\n"
            )
        };
        format!(
            "\nRead-write data race at local memory address 0x10000000000{address:02x}\n\
             \tKernel: k\n\t\n\tFirst entity:  {}\tSecond entity: {}",
            access(1, lines[0]),
            access(0, lines[1])
        )
    }

    #[test]
    fn merges_repeated_reports_into_one_diagnostic() {
        let (_, source, _) = crate::testing::make_source(&[("k.cl", "a\nb\nc")]);
        let log =
            format_race(4, [3, 1]) + &format_race(8, [1, 3]) + "\nOclgrind: 2 errors generated\n";
        let report = parse_log(&log, &source, &|[x, y, z]| [x + 10, y, z]);
        let [SimulatorError { diagnostic, .. }] = &report.errors[..] else {
            panic!("{report:?}")
        };
        assert_eq!(
            diagnostic.message,
            "read-write data race at local memory, with line 1 \
             (byte offset 4, work-items (11, 2) and (10, 2))"
        );
        let excerpts = [diagnostic, &diagnostic.notes[0]]
            .map(|entry| entry.location.clone().unwrap().source_excerpt.unwrap());
        assert_eq!(excerpts, ["c", "a"]);
    }

    #[test]
    fn reports_fatal_error_as_unsupported() {
        let (_, source, _) = crate::testing::make_source(&[("k.cl", "")]);
        let report = parse_log(
            "\nOCLGRIND FATAL ERROR (a.cpp:1)\nUnsupported instruction: x\n\tKernel: k\n",
            &source,
            &|id| id,
        );
        assert_eq!(
            report.to_failure(),
            Some(Failure::unsupported(
                "Oclgrind cannot run the kernel: Unsupported instruction: x"
            ))
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::testing::make_proptest_config() })]

        #[test]
        fn truncated_log_yields_at_most_one_error(length in 0..400_usize) {
            let (_, source, _) = crate::testing::make_source(&[("k.cl", "a")]);
            let log = format_race(4, [3, 1]);
            let report = parse_log(&log[..length.min(log.len())], &source, &|id| id);
            prop_assert!(report.errors.len() <= 1);
        }
    }
}
