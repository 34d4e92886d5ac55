//! Reads a file or a pipe into columns, whatever its format.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use rayon::prelude::*;

use super::{ComparisonColumn, clinfo, json_import, redact};
use crate::build::Scrubber;
use crate::history::{FormatError, MAX_RECORD_SIZE, Record};
use crate::text;

/// The operand that selects standard input.
pub(super) const STDIN_OPERAND: &str = "-";

/// Why a file provides no column.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {kind}", path.display())]
pub struct InputError {
    pub path: PathBuf,
    pub kind: InputErrorKind,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum InputErrorKind {
    #[error("{0}")]
    Io(Arc<io::Error>),
    #[error("file size exceeds the limit of {}", text::format_bytes(*.0))]
    TooLarge(u64),
    #[error("unknown extension, and file size exceeds {}", text::format_bytes(*.0))]
    TooLargeForUnknownExtension(u64),
    #[error("hidden files are not read")]
    Hidden,
    #[error("subdirectories are not read")]
    Subdirectory,
    #[error("not a regular file")]
    NotRegularFile,
    #[error("the file is empty")]
    Empty,
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error("invalid trace ({0})")]
    InvalidTrace(Arc<serde_json::Error>),
    #[error("the JSON contains no devices and no results")]
    NoDevicesOrResults,
    #[error(
        "neither a snapshot nor clinfo output with device properties (`clinfo -l` prints none)"
    )]
    UnknownFormat,
    #[error("the dump exceeds the limit of {0} devices or platforms")]
    TooManyDevices(usize),
    #[error("{node_name}: {error}")]
    InvalidNodeOutput { node_name: String, error: Box<Self> },
}

impl From<io::Error> for InputErrorKind {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}

/// Returns one column per record. `path` may be a pipe, as in `compare <(ssh node clinfo) now`.
pub(super) fn read_columns(path: &Path) -> Result<Vec<ComparisonColumn>, InputError> {
    let records = read_text(path)
        .and_then(|content| parse_records(&content))
        .map_err(|kind| InputError {
            path: path.into(),
            kind,
        })?;
    let record_count = records.len();
    let display_path = Scrubber::for_current_user().scrub_paths(&path.display().to_string());
    let to_column = |(index, record): (usize, Record)| {
        let title = if record_count == 1 {
            display_path.clone()
        } else if record.host.name.is_empty() {
            format!("{display_path} #{}", index + 1)
        } else {
            record.host.name.clone()
        };
        create_scrubbed_column(title, record)
    };
    Ok(records.into_iter().enumerate().map(to_column).collect())
}

/// Comparisons are exported for sharing, and saved runs, traces and older snapshots are stored
/// unscrubbed.
pub(super) fn create_scrubbed_column(title: String, mut record: Record) -> ComparisonColumn {
    redact::scrub_record(&mut record, Scrubber::for_current_user());
    ComparisonColumn::from_record(title, Arc::new(record))
}

fn read_text(path: &Path) -> Result<String, InputErrorKind> {
    let reader: Box<dyn Read> = if path.as_os_str() == STDIN_OPERAND {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let max_size = MAX_RECORD_SIZE.as_u64();
    let mut bytes = Vec::new();
    reader.take(max_size + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_size {
        return Err(InputErrorKind::TooLarge(max_size));
    }
    // Programs print ANSI colour codes, and the terminating NUL of a queried string.
    Ok(console::strip_ansi_codes(&text::decode_bytes(&bytes)).replace('\0', ""))
}

/// Parses one record, or the records of many nodes as `srun` or `pdsh` concatenates them.
pub(super) fn parse_records(content: &str) -> Result<Vec<Record>, InputErrorKind> {
    let Some(outputs) = split_by_node(content) else {
        return parse_unprefixed_text(content);
    };
    let records_by_node: Vec<Vec<Record>> = Vec::from_iter(outputs)
        .into_par_iter()
        .map(|(node_name, output)| parse_node_output(node_name, &output))
        .collect::<Result<_, _>>()?;
    Ok(records_by_node.into_iter().flatten().collect())
}

fn parse_node_output(node_name: &str, output: &str) -> Result<Vec<Record>, InputErrorKind> {
    let mut records = if may_contain_record(output) {
        parse_unprefixed_text(output).map_err(|error| InputErrorKind::InvalidNodeOutput {
            node_name: node_name.into(),
            error: Box::new(error),
        })?
    } else {
        // A node that printed only an error is compared as a machine without devices.
        vec![Record::default()]
    };
    for record in &mut records {
        if record.host.name.is_empty() {
            record.host.name = node_name.into();
        }
    }
    Ok(records)
}

/// Whether `output` contains JSON, or clinfo's "Platform" or "platforms".
fn may_contain_record(output: &str) -> bool {
    output.contains('{') || output.contains("latform")
}

/// The output of each node, if every line is prefixed with a node name and a colon.
fn split_by_node(content: &str) -> Option<IndexMap<&str, String>> {
    let mut outputs: IndexMap<&str, String> = IndexMap::new();
    for line in content.lines().filter(|line| !line.trim().is_empty()) {
        let (prefix, payload) = line.trim_start().split_once(':')?;
        let is_name_character = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
        if prefix.is_empty() || prefix.starts_with("CL_") || !prefix.chars().all(is_name_character)
        {
            return None;
        }
        let is_diagnostic = prefix.starts_with("pdsh@") || ["srun", "clscope"].contains(&prefix);
        if !is_diagnostic {
            outputs.entry(prefix).or_default().extend([payload, "\n"]);
        }
    }
    let has_record = outputs.values().any(|output| may_contain_record(output));
    has_record.then_some(outputs)
}

fn parse_unprefixed_text(content: &str) -> Result<Vec<Record>, InputErrorKind> {
    if content.trim().is_empty() {
        return Err(InputErrorKind::Empty);
    }
    if !content.contains("\"format\"") {
        return clinfo::parse_dumps(content);
    }
    // A login banner or a warning may precede or separate the records.
    let record_lines: Vec<&str> = content
        .lines()
        .map(str::trim)
        .filter(|line| line.starts_with("{\"format\""))
        .collect();
    if record_lines.is_empty() {
        let json_start = content.find('{').unwrap_or(0);
        return Ok(vec![json_import::parse_record(&content[json_start..])?]);
    }
    record_lines
        .into_par_iter()
        .map(json_import::parse_record)
        .collect()
}
