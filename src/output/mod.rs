//! The overwrite policy for every user-specified output file.
//!
//! An existing file is refused unless it is empty, a device or the same command's previous output,
//! or overwriting is forced. An input is never written.
//! A replaced file keeps its permissions.

mod provenance;

use std::fmt;
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use crate::os::{self, FileId};

/// The command that writes an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputProducer {
    Attach,
    Build,
    Capture,
    Compare,
    Man,
    Profile,
    Reduce,
    Report,
    Snapshot,
    Trace,
    Tune,
}

impl fmt::Display for OutputProducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OverwritePolicy {
    OwnOutput,
    Force,
}

#[derive(Debug, thiserror::Error)]
#[error("{}{kind}", path.display())]
pub struct OutputError {
    pub path: PathBuf,
    pub kind: OutputErrorKind,
}

#[derive(Debug, thiserror::Error)]
pub enum OutputErrorKind {
    #[error(" exists and is not an unmodified output of `clscope {0}`; refusing to overwrite it")]
    Exists(OutputProducer),
    #[error(" is read-only; refusing to overwrite it")]
    ReadOnly,
    #[error(" is an input of this command; refusing to overwrite it")]
    IsInput,
    #[error(": not a regular file, a character device or a pipe")]
    UnsupportedType,
    #[error(
        " was modified concurrently by another process; the output was written to {} instead",
        .0.display()
    )]
    ConcurrentlyModified(PathBuf),
    #[error(": cannot write to the parent directory: {0}")]
    Directory(io::ErrorKind),
    #[error(": {0}")]
    Io(#[from] io::Error),
}

impl OutputError {
    /// Whether [`OverwritePolicy::Force`] would have prevented this error.
    pub fn is_forceable(&self) -> bool {
        matches!(
            self.kind,
            OutputErrorKind::Exists(_) | OutputErrorKind::ReadOnly
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum OutputTarget {
    RegularFile,
    /// A device, a pipe or an inherited descriptor, which is appended to.
    Stream,
    /// Not reopened: with a second file offset, the two writers would overwrite each other.
    Stdout,
    Stderr,
}

/// Changes whenever a file's content does.
#[derive(Debug, PartialEq)]
struct FileVersion {
    file_id: FileId,
    size_bytes: u64,
    modified_at: Option<SystemTime>,
}

fn get_file_version(path: &Path) -> Option<FileVersion> {
    let metadata = path.metadata().ok()?;
    Some(FileVersion {
        file_id: FileId::from_metadata(&metadata),
        size_bytes: metadata.len(),
        modified_at: metadata.modified().ok(),
    })
}

/// An output path that the overwrite policy allows.
#[derive(Clone, Debug)]
pub struct OutputFile {
    requested_path: PathBuf,
    resolved_path: PathBuf,
    target_kind: OutputTarget,
    producer: OutputProducer,
    overwrite_policy: OverwritePolicy,
    /// As of the check or the latest write.
    file_version: Arc<Mutex<Option<FileVersion>>>,
}

impl OutputFile {
    /// Validates `path` without writing to it. Call it before the work starts.
    pub fn from_checked_path(
        path: &Path,
        producer: OutputProducer,
        overwrite_policy: OverwritePolicy,
        input_paths: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Self, OutputError> {
        let to_error = |kind| OutputError {
            path: path.into(),
            kind,
        };
        let metadata = path.metadata().ok();
        let target = classify_target(path, metadata.as_ref()).map_err(to_error)?;
        let resolved_path = match target {
            OutputTarget::RegularFile => os::resolve_symlinks(path)
                .map_err(|error| to_error(OutputErrorKind::Directory(error.kind())))?,
            _ => path.into(),
        };
        let version = Arc::new(Mutex::new(get_file_version(&resolved_path)));
        let output = Self {
            requested_path: path.into(),
            resolved_path,
            target_kind: target,
            producer,
            overwrite_policy,
            file_version: version,
        };
        if metadata.as_ref().is_none_or(Metadata::is_file) {
            let is_stdin =
                metadata.is_some() && FileId::from_stream(io::stdin()) == FileId::from_path(path);
            if is_stdin
                || input_paths
                    .into_iter()
                    .any(|input| output.is_same_file(input.as_ref()))
            {
                return Err(to_error(OutputErrorKind::IsInput));
            }
        }
        if target == OutputTarget::RegularFile {
            output.check_replaceable().map_err(to_error)?;
            tempfile::tempfile_in(output.get_parent_directory())
                .map_err(|error| to_error(OutputErrorKind::Directory(error.kind())))?;
        }
        Ok(output)
    }

    /// Validates another output of the same command, under the same policy.
    pub fn create_sibling(&self, path: &Path, inputs: &[PathBuf]) -> Result<Self, OutputError> {
        let inputs = inputs.iter().chain([&self.resolved_path]);
        Self::from_checked_path(path, self.producer, self.overwrite_policy, inputs)
    }

    /// The path as the user specified it.
    pub fn requested_path(&self) -> &Path {
        &self.requested_path
    }

    /// For a regular file, absolute and without symbolic links.
    pub fn resolved_path(&self) -> &Path {
        &self.resolved_path
    }

    /// Whether a second write replaces the first, which on a stream it does not.
    pub fn is_rewritable(&self) -> bool {
        self.target_kind == OutputTarget::RegularFile
    }

    pub fn is_stdout(&self) -> bool {
        self.target_kind == OutputTarget::Stdout
    }

    /// Whether writing one of the two would replace the other.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.is_rewritable() && self.is_same_file(&other.resolved_path)
    }

    /// A regular file is replaced atomically. If another process has modified it since the check,
    /// `content` is written to a numbered file in the same directory, which the error names.
    pub fn write(&self, content: &[u8]) -> Result<(), OutputError> {
        let result = match self.target_kind {
            OutputTarget::RegularFile => self.replace_file(content),
            OutputTarget::Stream => write_stream(
                File::options().append(true).open(&self.resolved_path),
                content,
            ),
            OutputTarget::Stdout => write_stream(Ok(io::stdout()), content),
            OutputTarget::Stderr => write_stream(Ok(io::stderr()), content),
        };
        result.map_err(|kind| OutputError {
            path: self.requested_path.clone(),
            kind,
        })
    }

    fn get_parent_directory(&self) -> &Path {
        self.resolved_path.parent().unwrap_or(&self.resolved_path)
    }

    fn is_same_file(&self, other: &Path) -> bool {
        match FileId::from_path(&self.resolved_path) {
            Some(id) => FileId::from_path(other) == Some(id),
            None => os::resolve_symlinks(other).is_ok_and(|other| other == self.resolved_path),
        }
    }

    fn check_replaceable(&self) -> Result<(), OutputErrorKind> {
        let metadata = match self.resolved_path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            metadata => metadata?,
        };
        if self.overwrite_policy == OverwritePolicy::Force {
            Ok(())
        } else if metadata.len() > 0
            && !provenance::is_previous_output(&self.resolved_path, self.producer)
        {
            Err(OutputErrorKind::Exists(self.producer))
        } else if metadata.permissions().readonly() {
            Err(OutputErrorKind::ReadOnly)
        } else {
            Ok(())
        }
    }

    fn replace_file(&self, content: &[u8]) -> Result<(), OutputErrorKind> {
        let mut version = self
            .file_version
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if *version != get_file_version(&self.resolved_path) && self.check_replaceable().is_err() {
            let alternative = self.find_unused_path();
            os::write_new_file(&alternative, content)?;
            return Err(OutputErrorKind::ConcurrentlyModified(alternative));
        }
        os::remove_stale_temporary_files(self.get_parent_directory());
        os::write_atomically(&self.resolved_path, content)?;
        // Makes the rename durable. Some file systems cannot sync a directory.
        let _ = File::open(self.get_parent_directory()).and_then(|directory| directory.sync_all());
        *version = get_file_version(&self.resolved_path);
        provenance::record_output(&self.resolved_path, self.producer, content);
        Ok(())
    }

    /// Such as `out.1.json` for `out.json`.
    fn find_unused_path(&self) -> PathBuf {
        let extension = self.resolved_path.extension().unwrap_or_default();
        let mut candidates = (1..u32::MAX).map(|number| {
            self.resolved_path
                .with_extension(number.to_string())
                .with_added_extension(extension)
        });
        candidates
            .find(|path| path.symlink_metadata().is_err())
            .unwrap_or_default()
    }
}

fn classify_target(
    path: &Path,
    metadata: Option<&Metadata>,
) -> Result<OutputTarget, OutputErrorKind> {
    let Some(metadata) = metadata else {
        let is_directory_name = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        return if is_directory_name {
            Err(OutputErrorKind::UnsupportedType)
        } else {
            Ok(OutputTarget::RegularFile)
        };
    };
    let id = Some(FileId::from_metadata(metadata));
    let is_descriptor = os::is_descriptor_path(path);
    if is_descriptor && id == FileId::from_stream(io::stdout()) {
        Ok(OutputTarget::Stdout)
    } else if is_descriptor && id == FileId::from_stream(io::stderr()) {
        Ok(OutputTarget::Stderr)
    } else if os::is_stream(metadata) || (is_descriptor && metadata.is_file()) {
        Ok(OutputTarget::Stream)
    } else if metadata.is_file() {
        Ok(OutputTarget::RegularFile)
    } else {
        Err(OutputErrorKind::UnsupportedType)
    }
}

fn write_stream(stream: io::Result<impl Write>, content: &[u8]) -> Result<(), OutputErrorKind> {
    let mut stream = stream?;
    match stream.write_all(content).and_then(|()| stream.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
