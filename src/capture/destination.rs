//! The output directory, and the overwrite policy for a spec's files.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use super::CaptureError;
use crate::os::{self, ScratchDirectory};
use crate::output::{OutputError, OutputErrorKind, OutputFile, OutputProducer, OverwritePolicy};

const MAX_STEM_LENGTH: usize = 100;
const MAX_STEM_SUFFIX_NUMBER: usize = 1000;
const DATA_EXTENSION: &str = "bin";

#[derive(Debug, thiserror::Error)]
#[error("{}: cannot use the path as the output directory: {}", path.display(), error.kind())]
pub struct DirectoryError {
    path: PathBuf,
    error: io::Error,
}

#[derive(Clone)]
pub struct CaptureDirectory {
    pub path: PathBuf,
    /// Within `path`, so that a data file is moved into place without a copy.
    staging_directory: Arc<ScratchDirectory>,
    overwrite_policy: OverwritePolicy,
    input_paths: Vec<PathBuf>,
    /// Whether the files are deleted after use, and so are not recorded as the user's outputs.
    pub(super) is_temporary: bool,
}

impl std::fmt::Debug for CaptureDirectory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(f)
    }
}

/// The files of one spec. Each is named by what follows the spec's stem.
#[derive(Default)]
pub struct SpecFiles {
    pub source_files: Vec<(String, Vec<u8>)>,
    pub data_files: Vec<DataFile>,
}

#[derive(Clone)]
pub struct DataFile {
    pub file_suffix: String,
    pub staged_path: PathBuf,
    /// The staged file is truncated to this.
    pub size_bytes: u64,
}

/// A stem under which all of a spec's files may be written.
pub struct SpecDestination {
    pub file_stem: String,
    /// Why the kernel's own name was not used.
    pub conflict_error: Option<OutputError>,
    spec_file: OutputFile,
    source_files: Vec<OutputFile>,
    previous_data_paths: Vec<PathBuf>,
}

/// Replaces every character that a file name or a shell could misread.
pub fn sanitize_name(name: &str) -> String {
    let replace = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
    match name {
        "" => "_".into(),
        _ => name.chars().take(MAX_STEM_LENGTH).map(replace).collect(),
    }
}

pub fn format_data_suffix(argument_name: &str, is_expected: bool) -> String {
    let role = if is_expected { ".expected" } else { "" };
    format!(".{argument_name}{role}.{DATA_EXTENSION}")
}

impl CaptureDirectory {
    /// Creates `path` if it is missing. `input_paths` are never overwritten.
    pub fn create_directory(
        path: &Path,
        overwrite_policy: OverwritePolicy,
        input_paths: Vec<PathBuf>,
    ) -> Result<Self, DirectoryError> {
        let create_staging = || {
            if path.exists() && !path.is_dir() {
                return Err(io::ErrorKind::NotADirectory.into());
            }
            os::owner_only::create_directory(path)?;
            ScratchDirectory::create_in(&std::path::absolute(path)?)
        };
        let staging = create_staging().map_err(|error| DirectoryError {
            path: path.into(),
            error,
        })?;
        Ok(Self {
            path: path.into(),
            staging_directory: Arc::new(staging),
            overwrite_policy,
            input_paths,
            is_temporary: false,
        })
    }

    pub fn staging_path(&self) -> &Path {
        self.staging_directory.path()
    }

    pub fn check_file(&self, file_name: &str) -> Result<OutputFile, OutputError> {
        let path = self.path.join(file_name);
        let file = OutputFile::from_checked_path(
            &path,
            OutputProducer::Capture,
            self.overwrite_policy,
            &self.input_paths,
        )?;
        if !file.is_rewritable() {
            let kind = OutputErrorKind::Exists(OutputProducer::Capture);
            return Err(OutputError { path, kind });
        }
        Ok(file)
    }

    /// Checks the files of a kernel whose name is known before the program runs.
    pub fn check_kernel_name(&self, kernel_name: &str) -> Result<(), OutputError> {
        let stem = sanitize_name(kernel_name);
        self.check_file(&format!("{stem}.yaml"))?;
        self.check_file(&format!("{stem}.cl")).map(drop)
    }

    /// The program has already run, so a conflict gives a numbered stem instead of an error.
    /// `used_stems` are those of the other kernels of this capture.
    pub(super) fn find_destination(
        &self,
        kernel_name: &str,
        files: &SpecFiles,
        used_stems: &[String],
    ) -> Result<SpecDestination, OutputError> {
        let base = sanitize_name(kernel_name);
        let numbered = (2..=MAX_STEM_SUFFIX_NUMBER).map(|number| format!("{base}-{number}"));
        let mut conflict = None;
        for stem in std::iter::once(base.clone()).chain(numbered) {
            match self.check_file_stem(stem, files) {
                Ok(destination) if used_stems.contains(&destination.file_stem) => {}
                Ok(destination) => {
                    return Ok(SpecDestination {
                        conflict_error: conflict,
                        ..destination
                    });
                }
                Err(error) if matches!(error.kind, OutputErrorKind::Directory(_)) => {
                    return Err(error);
                }
                Err(error) => _ = conflict.get_or_insert(error),
            }
        }
        Err(conflict.unwrap_or(OutputError {
            path: self.path.join(base),
            kind: OutputErrorKind::Exists(OutputProducer::Capture),
        }))
    }

    fn check_file_stem(
        &self,
        stem: String,
        files: &SpecFiles,
    ) -> Result<SpecDestination, OutputError> {
        let spec_file = self.check_file(&format!("{stem}.yaml"))?;
        let check_source = |(suffix, _): &(String, _)| self.check_file(&format!("{stem}{suffix}"));
        let source_files = files
            .source_files
            .iter()
            .map(check_source)
            .collect::<Result<_, _>>()?;
        let previous_data_paths = self.list_previous_data_files(&stem);
        for DataFile {
            file_suffix: suffix,
            ..
        } in &files.data_files
        {
            let file_name = format!("{stem}{suffix}");
            if !previous_data_paths.contains(&self.path.join(&file_name)) {
                self.check_file(&file_name)?;
            }
        }
        Ok(SpecDestination {
            file_stem: stem,
            conflict_error: None,
            spec_file,
            source_files,
            previous_data_paths,
        })
    }

    /// Data files are too large to hash. They are a previous capture's if its spec is unmodified,
    /// names them, and is no older than they are.
    fn list_previous_data_files(&self, stem: &str) -> Vec<PathBuf> {
        let spec_path = self.path.join(format!("{stem}.yaml"));
        let policy = OverwritePolicy::OwnOutput;
        let is_unmodified = spec_path.is_file()
            && OutputFile::from_checked_path(
                &spec_path,
                OutputProducer::Capture,
                policy,
                &self.input_paths,
            )
            .is_ok();
        let get_modification_time = |path: &Path| path.symlink_metadata().ok()?.modified().ok();
        if !is_unmodified {
            return Vec::new();
        }
        let text = fs::read_to_string(&spec_path).unwrap_or_default();
        text.split([' ', ',', '\n', '"'])
            .filter(|word| word.starts_with(stem) && word.ends_with(DATA_EXTENSION))
            .map(|file_name| self.path.join(file_name))
            .filter(|path| get_modification_time(path) <= get_modification_time(&spec_path))
            .collect()
    }

    /// Writes the spec last, so that it never names a missing file. Returns its path.
    pub(super) fn write_spec(
        &self,
        destination: &SpecDestination,
        files: &SpecFiles,
        spec_text: &str,
    ) -> Result<PathBuf, CaptureError> {
        for path in &destination.previous_data_paths {
            let _ = fs::remove_file(path);
        }
        for file in &files.data_files {
            let path = self
                .path
                .join(format!("{}{}", destination.file_stem, file.file_suffix));
            let move_file = || {
                let staged = fs::File::options().write(true).open(&file.staged_path)?;
                staged.set_len(file.size_bytes)?;
                fs::rename(&file.staged_path, &path)
            };
            move_file().map_err(|error| CaptureError::Io { path, error })?;
        }
        let sources = files.source_files.iter().map(|(_, content)| &content[..]);
        for (file, content) in (destination.source_files.iter().zip(sources))
            .chain([(&destination.spec_file, spec_text.as_bytes())])
        {
            if self.is_temporary {
                let path = file.resolved_path().to_owned();
                fs::write(&path, content).map_err(|error| CaptureError::Io { path, error })?;
            } else {
                write_private_file(file, content)?;
            }
        }
        Ok(destination.spec_file.requested_path().into())
    }
}

/// A replaced file keeps its permissions, so a new one is first created empty and private.
pub fn write_private_file(file: &OutputFile, content: &[u8]) -> Result<(), OutputError> {
    let is_new = os::owner_only::create_file(file.resolved_path()).is_ok();
    file.write(content).inspect_err(|_| {
        if is_new {
            let _ = fs::remove_file(file.resolved_path());
        }
    })
}
