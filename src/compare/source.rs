//! Resolves the operands of a comparison to stored columns, device selectors and kernel files.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use rayon::prelude::*;

use super::ComparisonColumn;
use super::directory::{self, has_record_extension};
pub use super::input::{InputError, InputErrorKind};
use super::input::{STDIN_OPERAND, create_scrubbed_column, read_columns};
use crate::devices::DeviceSelector;
use crate::history::{HistoryError, HistoryStore, RecordKind, StoredDevice};
use crate::os::paths;
use crate::text;

pub(super) const MAX_COLUMN_COUNT: usize = 10_000;
/// The operand that selects every device of this machine.
pub const CURRENT_MACHINE_OPERAND: &str = "now";
/// The operand that selects the most recently replaced driver.
const BASELINE_OPERAND: &str = "before";

#[derive(Clone, Debug, thiserror::Error)]
pub enum OperandError {
    #[error(transparent)]
    History(#[from] HistoryError),
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("{path}: no such file")]
    FileNotFound { path: String },
    #[error("the operands expand to {count} columns; the limit is {MAX_COLUMN_COUNT}")]
    TooManyColumns { count: usize },
    #[error("{directory}: the directory exceeds the limit of {MAX_COLUMN_COUNT} entries")]
    TooManyEntries { directory: String },
    #[error(
        "{directory}: no snapshot, dump or kernel in this directory{}",
        format_skipped_entries(skipped).map_or_default(|lines| format!("\n{lines}"))
    )]
    NoUsableEntry {
        directory: String,
        skipped: Vec<InputError>,
    },
    #[error(
        "the history records no driver change; pass at least 2 operands: devices, snapshots, \
         saved runs or clinfo dumps"
    )]
    NoUpgrade,
    #[error("no stored device matches --device {}", selectors.join(", "))]
    UnmatchedDeviceFilter { selectors: Vec<String> },
    #[error(
        "no device of {operand} matches `{selector}`; {}",
        text::format_choices(selector, device_ids)
    )]
    UnmatchedSelector {
        operand: String,
        selector: String,
        device_ids: Vec<String>,
    },
}

#[derive(Clone, Debug)]
pub enum ColumnSource {
    Stored(ComparisonColumn),
    /// A selector of live devices, or [`CURRENT_MACHINE_OPERAND`].
    Live(String),
}

impl ColumnSource {
    pub fn as_stored(&self) -> Option<&ComparisonColumn> {
        match self {
            Self::Stored(column) => Some(column),
            Self::Live(_) => None,
        }
    }

    pub fn as_live(&self) -> Option<&str> {
        match self {
            Self::Stored(_) => None,
            Self::Live(selector) => Some(selector),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct ResolvedOperands {
    pub column_sources: Vec<ColumnSource>,
    /// The user's kernel files and specs, and directories of them.
    pub kernel_paths: Vec<PathBuf>,
    /// The path and the skip reason of each directory entry that was not read, for display.
    pub skipped_entries: Vec<String>,
    /// The files that the stored columns were read from.
    pub input_paths: Vec<PathBuf>,
}

impl ResolvedOperands {
    fn from_columns(columns: Vec<ComparisonColumn>, input_paths: Vec<PathBuf>) -> Self {
        Self {
            column_sources: columns.into_iter().map(ColumnSource::Stored).collect(),
            input_paths,
            ..Self::default()
        }
    }

    /// One line for each skipped entry.
    pub fn describe_skipped_entries(&self) -> Option<String> {
        format_skipped_entries(&self.skipped_entries)
    }

    /// Whether any stored column has a device.
    pub fn has_stored_device(&self) -> bool {
        self.column_sources
            .iter()
            .filter_map(ColumnSource::as_stored)
            .any(|column| !column.device_indices.is_empty())
    }

    /// The columns, or `None` if any source is live.
    pub fn to_stored_columns(&self) -> Option<Vec<ComparisonColumn>> {
        self.column_sources
            .iter()
            .map(|source| source.as_stored().cloned())
            .collect()
    }

    /// Applies `--device` to the columns that represent whole machines.
    fn filter_devices(&mut self, selectors: &[String]) -> Result<(), OperandError> {
        for source in &mut self.column_sources {
            if let ColumnSource::Stored(column) = source
                && column.is_entire_machine
            {
                let devices = &column.record.devices;
                column.device_indices.retain(|index| {
                    selectors
                        .iter()
                        .any(|selector| matches_selector(selector, &devices[*index], devices))
                });
            }
        }
        if self.column_sources.len() > 1
            && self.to_stored_columns().is_some()
            && !self.has_stored_device()
        {
            let selectors = selectors.to_vec();
            return Err(OperandError::UnmatchedDeviceFilter { selectors });
        }
        Ok(())
    }
}

fn format_skipped_entries(reasons: &[impl Display]) -> Option<String> {
    let lines = Vec::from_iter(reasons.iter().map(|reason| format!("skipped {reason}")));
    (!lines.is_empty()).then(|| lines.join("\n"))
}

/// Without a column operand, compares the last driver change. A single stored column is compared
/// with this machine. `device_selectors` filters the stored columns, as `--device` does.
pub fn resolve_operands(
    operands: &[String],
    device_selectors: &[String],
    is_snapshot: bool,
) -> Result<ResolvedOperands, OperandError> {
    let plain_operand_count = operands
        .iter()
        .map(|operand| resolve_path(operand))
        .filter(|path| !path.is_dir() && !is_kernel_or_spec(path))
        .count();
    // A directory with both kernels and records provides its records only if a column is needed.
    let needs_columns = !is_snapshot && plain_operand_count < 2;
    let mut resolved = ResolvedOperands::default();
    let mut column_operands = Vec::new();
    for operand in operands {
        let path = resolve_path(operand);
        let is_build_input = if path.is_dir() {
            !(needs_columns && directory::contains_records(&path))
                && directory::contains_kernels(&path)
        } else {
            is_kernel_or_spec(&path)
        };
        if is_build_input {
            resolved.kernel_paths.push(path);
        } else {
            column_operands.push(operand.as_str());
        }
    }
    if column_operands.is_empty() {
        column_operands.push(BASELINE_OPERAND);
    }
    let is_only_operand = column_operands.len() == 1;
    let parts: Vec<ResolvedOperands> = column_operands
        .into_par_iter()
        .map(|operand| resolve_operand(operand, is_only_operand))
        .collect::<Result<_, _>>()?;
    for part in parts {
        resolved.column_sources.extend(part.column_sources);
        resolved.skipped_entries.extend(part.skipped_entries);
        resolved.input_paths.extend(part.input_paths);
    }
    if resolved.column_sources.len() > MAX_COLUMN_COUNT {
        let count = resolved.column_sources.len();
        return Err(OperandError::TooManyColumns { count });
    }
    if !device_selectors.is_empty() {
        resolved.filter_devices(device_selectors)?;
    }
    if let [ColumnSource::Stored(column)] = &resolved.column_sources[..] {
        if column.record.kind == RecordKind::Compare && column.device_indices.len() > 1 {
            let columns = column.split_by_device(|device| device.id.clone());
            resolved.column_sources = columns.into_iter().map(ColumnSource::Stored).collect();
        } else {
            resolved
                .column_sources
                .push(ColumnSource::Live(CURRENT_MACHINE_OPERAND.into()));
        }
    }
    Ok(resolved)
}

/// A `selector` that equals an id in `all_devices` matches only that device, even if it is a
/// substring of another id.
pub fn matches_selector(
    selector: &str,
    device: &StoredDevice,
    all_devices: &[StoredDevice],
) -> bool {
    let ids = all_devices.iter().map(|other| &other.id);
    DeviceSelector::new(selector, ids).matches_device(&device.id, &device.name, None)
}

fn resolve_path(operand: &str) -> PathBuf {
    paths::resolve_path(Path::new(""), Path::new(operand))
}

/// Whether `path` is a kernel file or a spec, which is built and provides no column.
pub fn is_kernel_or_spec(path: &Path) -> bool {
    crate::build::files::is_kernel_file(path) || crate::profile::spec::is_spec_path(path)
}

fn resolve_operand(operand: &str, is_only_operand: bool) -> Result<ResolvedOperands, OperandError> {
    if let Some(resolved) = resolve_stored_operand(operand)? {
        return Ok(resolved);
    }
    let (name, selector) = operand.rsplit_once(':').unwrap_or((operand, ""));
    if name.eq_ignore_ascii_case(BASELINE_OPERAND) {
        return resolve_upgrade(selector, is_only_operand);
    }
    if !selector.is_empty()
        && let Some(resolved) = resolve_stored_operand(name)?
    {
        return select_devices(resolved, name, selector);
    }
    if has_record_extension(Path::new(name)) || operand.starts_with(['/', '.', '~']) {
        return Err(OperandError::FileNotFound { path: name.into() });
    }
    Ok(ResolvedOperands {
        column_sources: vec![ColumnSource::Live(operand.into())],
        ..ResolvedOperands::default()
    })
}

/// The old driver of the latest upgrade that matches `selector`.
fn resolve_upgrade(
    selector: &str,
    includes_new_driver: bool,
) -> Result<ResolvedOperands, OperandError> {
    let store = HistoryStore::for_current_user()?;
    let upgrade = store
        .list_upgrades()?
        .into_iter()
        .rfind(|upgrade| upgrade.new_device_id.contains(&selector.to_lowercase()))
        .ok_or(OperandError::NoUpgrade)?;
    let columns = create_scrubbed_column(String::new(), store.load_upgrade_baseline(&upgrade)?)
        .split_by_device(|device| format!("{} before", device.id));
    let mut resolved = ResolvedOperands::from_columns(columns, Vec::new());
    if includes_new_driver {
        resolved
            .column_sources
            .push(ColumnSource::Live(upgrade.new_device_id));
    }
    Ok(resolved)
}

/// Replaces the columns of `operand` with one column for each device that matches `selector`.
fn select_devices(
    resolved_operands: ResolvedOperands,
    operand: &str,
    selector: &str,
) -> Result<ResolvedOperands, OperandError> {
    let columns = resolved_operands.to_stored_columns().unwrap_or_default();
    let mut matches = Vec::new();
    for mut column in columns.iter().cloned() {
        let devices = &column.record.devices;
        column
            .device_indices
            .retain(|index| matches_selector(selector, &devices[*index], devices));
        matches.extend(column.split_by_device(|device| format!("{}:{}", column.title, device.id)));
    }
    if matches.is_empty() {
        let device_ids: IndexSet<String> = columns
            .iter()
            .flat_map(ComparisonColumn::iter_devices)
            .map(|device| device.id.clone())
            .collect();
        return Err(OperandError::UnmatchedSelector {
            operand: operand.into(),
            selector: selector.into(),
            device_ids: device_ids.into_iter().collect(),
        });
    }
    Ok(ResolvedOperands {
        column_sources: matches.into_iter().map(ColumnSource::Stored).collect(),
        ..resolved_operands
    })
}

/// Resolves a directory, a file or a saved run. `None` if `operand` is none of these.
fn resolve_stored_operand(operand: &str) -> Result<Option<ResolvedOperands>, OperandError> {
    let path = resolve_path(operand);
    if path.is_dir()
        && let Some(resolved) = resolve_directory(operand, &path)?
    {
        return Ok(Some(resolved));
    }
    if operand == STDIN_OPERAND || (path.exists() && !path.is_dir()) {
        return Ok(Some(ResolvedOperands::from_columns(
            read_columns(&path)?,
            vec![path],
        )));
    }
    Ok(resolve_saved_run(operand)?)
}

fn resolve_directory(operand: &str, path: &Path) -> Result<Option<ResolvedOperands>, OperandError> {
    let entries = directory::list_entries(path);
    if entries.len() > MAX_COLUMN_COUNT {
        let directory = operand.into();
        return Err(OperandError::TooManyEntries { directory });
    }
    let has_record_names = entries.iter().any(|entry| has_record_extension(entry));
    let contents = directory::read_entries(entries);
    if !contents.columns.is_empty() {
        return Ok(Some(ResolvedOperands {
            skipped_entries: contents
                .entry_errors
                .iter()
                .map(InputError::to_string)
                .collect(),
            ..ResolvedOperands::from_columns(contents.columns, contents.input_paths)
        }));
    }
    if operand.contains('/') || has_record_names {
        return Err(OperandError::NoUsableEntry {
            directory: operand.into(),
            skipped: contents.entry_errors,
        });
    }
    // A bare name may also be a device selector or a run name.
    Ok(None)
}

fn resolve_saved_run(operand: &str) -> Result<Option<ResolvedOperands>, HistoryError> {
    let Ok(store) = HistoryStore::for_current_user() else {
        return Ok(None);
    };
    let is_run_keyword = operand.starts_with("last") || operand == "pinned";
    let run = match store.find_run(operand) {
        Ok(Some(run)) => run,
        Err(error) if is_run_keyword => return Err(error),
        // A corrupted labels file must not prevent the use of a device selector.
        Ok(None) | Err(_) => return Ok(None),
    };
    let title = if operand.eq_ignore_ascii_case(&run.to_string()) {
        run.to_string()
    } else {
        format!("{run} {operand}")
    };
    let column = create_scrubbed_column(title, store.load_run(run)?);
    Ok(Some(ResolvedOperands::from_columns(
        vec![column],
        vec![store.get_run_path(run)],
    )))
}
