//! The history directory. Each run is an immutable file, so no later write can corrupt it.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{FORMAT_VERSION, FormatError, HistoryError, MAX_RECORD_SIZE, Record, RecordKind};
use crate::os::{self, paths};
use crate::text;

const LABELS_FILE_NAME: &str = "labels.json";
/// A process that is suspended during an update holds the lock indefinitely.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(2);
pub(super) const MAX_RUN_NAME_LENGTH: usize = 60;
/// Selectors that are accepted wherever a run name is.
const RESERVED_NAMES: [&str; 4] = ["last", "pinned", "before", "now"];

/// Displayed as "r12".
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct RunId(pub u32);

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("r{}", self.0))
    }
}

impl RunId {
    pub fn parse(text: &str) -> Option<Self> {
        text.strip_prefix(['r', 'R'])
            .filter(|digits| !digits.starts_with('+'))?
            .parse()
            .ok()
            .map(Self)
    }
}

/// The user-assigned metadata of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunLabel {
    pub name: String,
    #[serde(rename = "pinned")]
    pub is_pinned: bool,
}

type LabelMap = BTreeMap<RunId, RunLabel>;

#[derive(Serialize, Deserialize)]
struct VersionedFile<T> {
    #[serde(rename = "format")]
    format_version: u64,
    content: T,
}

#[derive(Clone, Debug)]
pub struct HistoryStore {
    pub directory: PathBuf,
}

impl HistoryStore {
    pub fn for_current_user() -> Result<Self, HistoryError> {
        let data_directory = paths::get_data_directory().ok_or(HistoryError::NoDataDirectory)?;
        Ok(Self {
            directory: data_directory.join("history"),
        })
    }

    pub fn get_run_path(&self, run_id: RunId) -> PathBuf {
        self.directory.join(format!("runs/{run_id}.json"))
    }

    /// Oldest first.
    pub(super) fn list_run_ids(&self) -> Result<Vec<RunId>, HistoryError> {
        let directory = self.directory.join("runs");
        let entries = match fs::read_dir(&directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| HistoryError::from_io(&directory, error))?,
        };
        let parse_id = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            RunId::parse(name.strip_suffix(".json")?).filter(|run| name == format!("{run}.json"))
        };
        let mut run_ids: Vec<RunId> = entries.flatten().filter_map(parse_id).collect();
        run_ids.sort_unstable();
        Ok(run_ids)
    }

    pub fn save_run(&self, record: &Record) -> Result<RunId, HistoryError> {
        let first_id = self.compute_next_id(&self.list_run_ids()?);
        self.remove_stale_temporary_files();
        let run = self.write_run(record, first_id)?;
        // The run file reserves its id until `remove_runs`, which does not ignore this error.
        let _ = self.mark_id_used(run);
        self.append_to_index(run, record);
        Ok(run)
    }

    /// Writes `record` under the first unused id, starting at `first_id`.
    fn write_run(&self, record: &Record, first_id: RunId) -> Result<RunId, HistoryError> {
        let directory = self.directory.join("runs");
        let to_error = |error| HistoryError::from_io(&directory, error);
        fs::create_dir_all(&directory).map_err(to_error)?;
        let mut file = os::create_private_temporary_file(&directory).map_err(to_error)?;
        file.write_all(record.to_json_line().as_bytes())
            .and_then(|()| file.as_file().sync_all())
            .map_err(to_error)?;
        // A concurrent process may claim an id first.
        for run in (first_id.0..=u32::MAX).map(RunId) {
            match file.persist_noclobber(self.get_run_path(run)) {
                Ok(_) => {
                    sync_directory(&directory).map_err(to_error)?;
                    return Ok(run);
                }
                Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => {
                    file = failure.file
                }
                Err(failure) => return Err(to_error(failure.error)),
            }
        }
        Err(HistoryError::IdsExhausted)
    }

    /// Removes the temporary files of killed processes.
    fn remove_stale_temporary_files(&self) {
        for directory in [self.directory.clone(), self.directory.join("runs")] {
            os::remove_stale_temporary_files(&directory);
            // Release 0.1.0 named them `.tmpXXXXXX`.
            let is_legacy = |name: &str| {
                name.strip_prefix(".tmp")
                    .is_some_and(|suffix| suffix.len() == 6)
            };
            let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
            for entry in entries.filter(|entry| entry.file_name().to_str().is_some_and(is_legacy)) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    pub fn load_run(&self, run_id: RunId) -> Result<Record, HistoryError> {
        let path = self.get_run_path(run_id);
        let content = read_file_if_exists(&path)?.ok_or_else(|| HistoryError::RunNotFound {
            selector: run_id.to_string(),
        })?;
        Record::parse(&content).map_err(|error| HistoryError::from_format(&path, error))
    }

    pub(super) fn read_labels(&self) -> Result<LabelMap, HistoryError> {
        self.read_metadata(LABELS_FILE_NAME)
    }

    /// Resolves a run id, a run name, `pinned`, `last` (the newest run with results) or `last~N`.
    pub fn find_run(&self, selector: &str) -> Result<Option<RunId>, HistoryError> {
        let selector = selector.trim().to_lowercase();
        if let Some(run) = RunId::parse(&selector) {
            return Ok(Some(run));
        }
        let offset = match selector.strip_prefix("last") {
            Some("") => Some(0),
            suffix => suffix.and_then(|suffix| suffix.strip_prefix('~')?.parse().ok()),
        };
        if let Some(offset) = offset {
            let newest_first = self.list_runs()?.runs.into_iter().rev();
            return match newest_first
                .filter(|run| run.kind != RecordKind::Devices)
                .nth(offset)
            {
                Some(run) => Ok(Some(run.id)),
                None => Err(HistoryError::RunNotFound { selector }),
            };
        }
        let is_match = |label: &RunLabel| {
            label.name.to_lowercase() == selector || (selector == "pinned" && label.is_pinned)
        };
        let mut labels = self.read_labels()?.into_iter();
        match labels.rfind(|(_, label)| !selector.is_empty() && is_match(label)) {
            Some((run, _)) => Ok(Some(run)),
            None if selector == "pinned" => Err(HistoryError::NoPinnedRun),
            None => Ok(None),
        }
    }

    /// Like [`Self::find_run`], but the run must exist, and a bare number is accepted as an id.
    pub fn resolve_existing_run(&self, selector: &str) -> Result<RunId, HistoryError> {
        let run = self
            .find_run(selector)?
            .or(selector.parse().ok().map(RunId));
        run.filter(|run| self.get_run_path(*run).exists())
            .ok_or_else(|| HistoryError::RunNotFound {
                selector: selector.into(),
            })
    }

    /// An empty `name` clears the run's name.
    pub fn rename_run(&self, run_id: RunId, name: &str) -> Result<(), HistoryError> {
        let name = name.trim();
        validate_run_name(name)?;
        let lowercase_name = name.to_lowercase();
        self.update_metadata(LABELS_FILE_NAME, |labels: &mut LabelMap| {
            let is_duplicate = |(other, label): &(&RunId, &RunLabel)| {
                **other != run_id && label.name.to_lowercase() == lowercase_name
            };
            if !name.is_empty()
                && let Some((&owner, _)) = labels.iter().find(is_duplicate)
            {
                let name = name.into();
                return Err(HistoryError::DuplicateName { name, owner });
            }
            labels.entry(run_id).or_default().name = name.into();
            Ok(())
        })
    }

    pub fn set_pinned(&self, run_id: RunId, is_pinned: bool) -> Result<(), HistoryError> {
        self.update_metadata(LABELS_FILE_NAME, |labels: &mut LabelMap| {
            labels.entry(run_id).or_default().is_pinned = is_pinned;
            Ok(())
        })
    }

    /// Removes nothing if any of `run_ids` is pinned.
    pub fn remove_runs(&self, run_ids: &[RunId]) -> Result<(), HistoryError> {
        self.update_metadata(LABELS_FILE_NAME, |labels: &mut LabelMap| {
            let is_pinned = |run: &&RunId| labels.get(run).is_some_and(|label| label.is_pinned);
            if let Some(run) = run_ids.iter().find(is_pinned) {
                return Err(HistoryError::RunPinned(*run));
            }
            if let Some(max_id) = run_ids.iter().max() {
                self.mark_id_used(*max_id)
                    .map_err(|error| HistoryError::from_io(&self.directory, error))?;
            }
            for run in run_ids {
                let path = self.get_run_path(*run);
                fs::remove_file(&path).map_err(|error| HistoryError::from_io(&path, error))?;
                labels.remove(run);
            }
            Ok(())
        })
    }

    /// Reads a metadata file of the history directory. A missing file gives the default value.
    pub(super) fn read_metadata<T: DeserializeOwned + Default>(
        &self,
        file_name: &str,
    ) -> Result<T, HistoryError> {
        let path = self.directory.join(file_name);
        match read_file_if_exists(&path)? {
            Some(content) => parse_versioned_file(&content)
                .map_err(|error| HistoryError::from_format(&path, error)),
            None => Ok(T::default()),
        }
    }

    /// Reads, updates and rewrites a metadata file under the directory's lock.
    pub(super) fn update_metadata<T: Serialize + DeserializeOwned + Default, R>(
        &self,
        file_name: &str,
        update_content: impl FnOnce(&mut T) -> Result<R, HistoryError>,
    ) -> Result<R, HistoryError> {
        let _lock = self.acquire_lock()?;
        os::remove_stale_temporary_files(&self.directory);
        let mut content = self.read_metadata(file_name)?;
        let result = update_content(&mut content)?;
        let path = self.directory.join(file_name);
        let file = VersionedFile {
            format_version: FORMAT_VERSION,
            content,
        };
        serde_json::to_vec_pretty(&file)
            .map_err(io::Error::from)
            .and_then(|bytes| os::write_atomically(&path, &bytes))
            .and_then(|()| sync_directory(&self.directory))
            .map_err(|error| HistoryError::from_io(&path, error))?;
        Ok(result)
    }

    /// The lock is held until the returned file is closed.
    fn acquire_lock(&self) -> Result<File, HistoryError> {
        let lock_file = fs::create_dir_all(&self.directory)
            .and_then(|()| File::create(self.directory.join("lock")))
            .map_err(|error| HistoryError::from_io(&self.directory, error))?;
        let started_at = Instant::now();
        // Some cluster file systems do not support locks and return another error. The write is
        // still atomic.
        while matches!(lock_file.try_lock(), Err(TryLockError::WouldBlock)) {
            if started_at.elapsed() > LOCK_TIMEOUT {
                let directory = self.directory.clone();
                return Err(HistoryError::LockTimeout { directory });
            }
            thread::sleep(LOCK_POLL_INTERVAL);
        }
        Ok(lock_file)
    }
}

fn validate_run_name(name: &str) -> Result<(), HistoryError> {
    let lowercase_name = name.to_lowercase();
    let stem = lowercase_name.split(['~', ':']).next().unwrap_or_default();
    if RESERVED_NAMES.contains(&stem) || RunId::parse(name).is_some() || name.parse::<u32>().is_ok()
    {
        return Err(HistoryError::ReservedName { name: name.into() });
    }
    if name.chars().count() > MAX_RUN_NAME_LENGTH || name.contains(text::is_unprintable) {
        return Err(HistoryError::InvalidName { name: name.into() });
    }
    Ok(())
}

fn read_file_if_exists(path: &Path) -> Result<Option<String>, HistoryError> {
    match text::read_text(path, MAX_RECORD_SIZE) {
        Ok(content) => Ok(Some(content)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(HistoryError::from_io(path, error)),
    }
}

/// Checks the version first, since the content of a newer format need not match `T`.
fn parse_versioned_file<T: DeserializeOwned>(content: &str) -> Result<T, FormatError> {
    let file: VersionedFile<serde_json::Value> = serde_json::from_str(content)?;
    if file.format_version > FORMAT_VERSION {
        return Err(FormatError::UnsupportedVersion(file.format_version));
    }
    Ok(serde_json::from_value(file.content)?)
}

/// Makes a rename in `directory` durable.
fn sync_directory(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn update_times_out_on_held_lock_without_writing() {
        let directory = tempfile::tempdir().unwrap();
        let store = HistoryStore {
            directory: directory.path().into(),
        };
        let lock_file = File::create(directory.path().join("lock")).unwrap();
        lock_file.lock().unwrap();
        let result = store.rename_run(RunId(1), "old");
        assert!(matches!(result, Err(HistoryError::LockTimeout { .. })));
        assert!(store.read_labels().unwrap().is_empty());
        lock_file.unlock().unwrap();
        store.rename_run(RunId(1), "old").unwrap();
        assert_eq!(store.find_run("old").unwrap(), Some(RunId(1)));
    }
}
