//! Saves the sources that the traced program builds, in a directory that only the user can read.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use regex::bytes::Regex;

use super::builds::get_origin_name;
use super::linking::SavedLinkage;
use super::wire::ProgramOrigin;
use crate::build::{BuildOptions, Linkage, Source, SourceError, SourceReader};
use crate::os;

/// Applies to one trace, and separately to all previous traces together.
const MAX_STORED_BYTES: u64 = 1 << 30;
/// Every saved file gets this file's modification time, so later edits and additions are
/// detectable.
const TIMESTAMP_FILE_NAME: &str = ".stamp";
const RETENTION_PERIOD: Duration = Duration::from_secs(14 * 24 * 3600);

static KERNEL_NAME_PATTERN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?-u)kernel\s[^{};#]{0,200}?\bvoid\s+(\w{1,60})\s*\(").ok());

/// What a program object was created from.
#[derive(Clone)]
pub struct ProgramContent {
    pub origin: ProgramOrigin,
    pub content_hash: u64,
    /// Empty for a binary, which is specific to its driver.
    bytes: Arc<[u8]>,
}

impl ProgramContent {
    pub fn new(origin: ProgramOrigin, bytes: Vec<u8>) -> Self {
        let content_hash = xxhash_rust::xxh3::xxh3_64(&bytes);
        Self {
            origin,
            content_hash,
            bytes: if origin == ProgramOrigin::Binary {
                [].into()
            } else {
                bytes.into()
            },
        }
    }

    /// The name of the first kernel, and the number of other kernels.
    pub fn find_first_kernel(&self) -> Option<(String, usize)> {
        let mut names = KERNEL_NAME_PATTERN.as_ref()?.captures_iter(&self.bytes);
        Some((
            String::from_utf8_lossy(&names.next()?[1]).into(),
            names.count(),
        ))
    }

    pub fn byte_count(&self) -> usize {
        self.bytes.len()
    }
}

/// A source file and the options that reproduce the traced build from any working directory.
#[derive(Clone, Debug, PartialEq)]
pub struct SavedSource {
    pub path: PathBuf,
    pub build_options: BuildOptions,
    /// Present if the source is one unit of a linked program.
    pub linkage: Option<SavedLinkage>,
}

impl SavedSource {
    pub fn read_source(&self) -> Result<Source, SourceError> {
        let mut reader = SourceReader::default();
        let mut read_unit =
            |unit: &Self| reader.read_source(&unit.path, &unit.build_options, &mut BTreeSet::new());
        let mut source = read_unit(self)?;
        if let Some(linkage) = &self.linkage {
            source.linkage = Some(Linkage {
                source_options: std::mem::take(&mut source.options),
                compilation_units: linkage
                    .compilation_units
                    .iter()
                    .map(read_unit)
                    .collect::<Result<_, _>>()?,
                link_flags: linkage.link_flags.clone(),
            });
        }
        Ok(source)
    }
}

/// Why a traced build has no saved source.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TracedSourceError {
    #[error("Cannot save the source: {0}.")]
    SaveFailed(Arc<io::Error>),
    #[error("The trace did not record this build's source.")]
    NotRecorded,
    #[error("No source: the program was created from {}.", get_origin_name(*origin))]
    NoSource { origin: ProgramOrigin },
}

/// The directory of one trace's sources.
#[derive(Clone)]
struct TraceDirectory {
    path: PathBuf,
    /// The modification time of [`TIMESTAMP_FILE`].
    created_at: SystemTime,
}

#[derive(Default)]
pub struct SourceStore {
    /// Created with the first source.
    directory: Option<TraceDirectory>,
    /// Only sources without includes, which their hash identifies.
    paths_by_hash: HashMap<u64, PathBuf>,
    program_count: usize,
    stored_bytes: u64,
}

impl SourceStore {
    /// `working_directory` is the traced program's. `headers` are those passed to
    /// `clCompileProgram`.
    pub fn save_program(
        &mut self,
        content: &ProgramContent,
        options: &str,
        working_directory: &Path,
        headers: &[(String, ProgramContent)],
    ) -> io::Result<SavedSource> {
        // Options with invalid shell quoting are split at whitespace.
        let mut options = BuildOptions::parse(options).unwrap_or_else(|_| BuildOptions {
            flags: options.split_whitespace().map(Into::into).collect(),
            ..BuildOptions::default()
        });
        let has_includes = content.origin == ProgramOrigin::Source
            && memchr::memmem::find(&content.bytes, b"include").is_some();
        for directory in &mut options.include_directories {
            *directory = os::paths::normalize_path(&working_directory.join(&directory));
        }
        if let Some(path) = self.paths_by_hash.get(&content.content_hash) {
            return Ok(SavedSource {
                path: path.clone(),
                build_options: options,
                linkage: None,
            });
        }

        self.program_count += 1;
        let program_directory = self
            .ensure_directory()?
            .path
            .join(self.program_count.to_string());
        let name = content
            .find_first_kernel()
            .map_or("program".into(), |(name, _)| name);
        let path = program_directory.join(name).with_extension(
            if content.origin == ProgramOrigin::SpirV {
                "spv"
            } else {
                "cl"
            },
        );
        self.write_file(&path, &content.bytes)?;
        let mut saved = SavedSource {
            path,
            build_options: options,
            linkage: None,
        };
        if !has_includes {
            self.paths_by_hash
                .insert(content.content_hash, saved.path.clone());
            return Ok(saved);
        }
        let is_contained = |name: &Path| {
            name.components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        for (name, header) in headers
            .iter()
            .filter(|(name, _)| is_contained(Path::new(name)))
        {
            let _ = self.write_file(&program_directory.join(name), &header.bytes);
        }
        // Drivers search the working directory first.
        saved
            .build_options
            .include_directories
            .insert(0, working_directory.into());
        let source = saved.read_source().map_err(io::Error::other)?;
        if self.copy_headers(&source, &program_directory) {
            saved.build_options.include_directories.remove(0);
        }
        Ok(saved)
    }

    /// Copies the headers next to the source, because the program may delete or rewrite them.
    /// Returns whether all were copied.
    fn copy_headers(&mut self, source: &Source, program_directory: &Path) -> bool {
        let mut copies = HashMap::new();
        for (path, text) in source
            .headers
            .iter()
            .filter(|(path, _)| !path.starts_with(&source.include_directories[0]))
        {
            // A header below two include directories can be included relative to either.
            let names: Vec<&Path> = source
                .include_directories
                .iter()
                .filter_map(|directory| path.strip_prefix(directory).ok())
                .collect();
            if names.is_empty()
                || names.iter().any(|name| {
                    copies
                        .insert(*name, text)
                        .is_some_and(|previous| previous != text)
                })
            {
                return false;
            }
        }
        source.is_self_contained
            && copies.into_iter().all(|(name, text)| {
                self.write_file(&program_directory.join(name), text.as_bytes())
                    .is_ok()
            })
    }

    fn write_file(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        if self.stored_bytes + bytes.len() as u64 > MAX_STORED_BYTES {
            let limit = crate::text::format_bytes(MAX_STORED_BYTES);
            return Err(io::Error::other(format!(
                "saved sources would exceed {limit}"
            )));
        }
        self.stored_bytes += bytes.len() as u64;
        let mut file = os::owner_only::create_file(path)?;
        file.write_all(bytes)?;
        file.set_modified(self.ensure_directory()?.created_at)
    }

    fn ensure_directory(&mut self) -> io::Result<TraceDirectory> {
        if let Some(directory) = &self.directory {
            return Ok(directory.clone());
        }
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let date_prefix = format!("{now:.10}-");
        let mut builder = tempfile::Builder::new();
        builder
            .prefix(&date_prefix)
            .rand_bytes(4)
            .permissions(os::owner_only::get_directory_permissions());
        let temporary = if let Some(root) = get_cache_root()
            && fs::create_dir_all(&root).is_ok()
            && let Ok(temporary) = builder.tempdir_in(root)
        {
            temporary
        } else {
            builder.tempdir()?
        };
        Ok(self
            .directory
            .insert(TraceDirectory::new(temporary.keep())?)
            .clone())
    }
}

impl TraceDirectory {
    fn new(path: PathBuf) -> io::Result<Self> {
        let timestamp = File::create(path.join(TIMESTAMP_FILE_NAME))?
            .metadata()?
            .modified()?;
        Ok(Self {
            path,
            created_at: timestamp,
        })
    }

    fn open(path: PathBuf) -> Option<Self> {
        let timestamp = path
            .join(TIMESTAMP_FILE_NAME)
            .metadata()
            .ok()?
            .modified()
            .ok()?;
        Some(Self {
            path,
            created_at: timestamp,
        })
    }

    /// `None` if the user has modified or added a file.
    fn sum_unmodified_bytes(&self) -> Option<u64> {
        let mut total_bytes = 0;
        for entry in walkdir::WalkDir::new(&self.path).into_iter().flatten() {
            if entry.file_type().is_dir() {
                continue;
            }
            let metadata = entry.path().metadata().ok()?;
            if metadata.modified().ok()? != self.created_at {
                return None;
            }
            total_bytes += metadata.len();
        }
        Some(total_bytes)
    }
}

fn get_cache_root() -> Option<PathBuf> {
    Some(os::paths::get_cache_directory()?.join("traced"))
}

/// Removes the sources of old traces, except those in which the user has modified or added a file.
pub fn prune_cache() {
    if let Some(root) = get_cache_root() {
        prune_directory(&root, RETENTION_PERIOD);
    }
}

fn prune_directory(root: &Path, max_age: Duration) {
    let entries = fs::read_dir(root).into_iter().flatten().flatten();
    let mut directories: Vec<_> = entries
        .filter_map(|entry| TraceDirectory::open(entry.path()))
        .collect();
    directories.sort_by_key(|directory| std::cmp::Reverse(directory.created_at));
    let mut newer_bytes = 0;
    for directory in directories {
        let Some(bytes) = directory.sum_unmodified_bytes() else {
            continue;
        };
        let age = directory.created_at.elapsed().unwrap_or_default();
        if age >= max_age || newer_bytes > MAX_STORED_BYTES {
            let _ = fs::remove_dir_all(directory.path);
        }
        newer_bytes += bytes;
    }
}

#[cfg(test)]
mod tests;
