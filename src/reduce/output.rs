//! Writes each smaller source, and the spec and the data files of a reduced launch beside it.

use std::path::PathBuf;
use std::sync::Arc;

use super::ReductionProgress;
use super::launch::Reproducer;
use crate::output::{OutputError, OutputFile};

type CheckedFile = (OutputFile, Arc<[u8]>);

/// The source file of a reduction, and the files that it must not replace with the others.
#[derive(Clone, Debug)]
pub struct ReductionOutput {
    pub source_file: OutputFile,
    pub input_paths: Vec<PathBuf>,
}

impl ReductionOutput {
    /// `None` if the source goes to a stream.
    pub fn get_spec_path(&self) -> Option<PathBuf> {
        let path = self.source_file.requested_path();
        let spec_path = match crate::profile::spec::is_spec_path(path) {
            true => path.with_added_extension("yaml"),
            false => path.with_extension("yaml"),
        };
        self.source_file.is_rewritable().then_some(spec_path)
    }

    /// Applies the overwrite policy to the spec and to each data file, and returns their contents.
    fn prepare_files(&self, reproducer: &Reproducer) -> Result<Vec<CheckedFile>, OutputError> {
        let Some(spec_path) = self.get_spec_path() else {
            return Ok(Vec::new());
        };
        let files = reproducer.create_spec_files(self.source_file.requested_path(), &spec_path);
        let check_file = |(path, content): (PathBuf, _)| {
            Ok((
                self.source_file.create_sibling(&path, &self.input_paths)?,
                content,
            ))
        };
        files.into_iter().map(check_file).collect()
    }
}

pub struct OutputWriter<'a> {
    output: Option<&'a ReductionOutput>,
    latest_text: Arc<str>,
    pub latest_progress: ReductionProgress,
    pub error: Option<OutputError>,
}

impl<'a> OutputWriter<'a> {
    pub fn new(output: Option<&'a ReductionOutput>) -> Self {
        Self {
            output,
            latest_text: "".into(),
            latest_progress: ReductionProgress::default(),
            error: None,
        }
    }

    /// A regular file is rewritten for each accepted candidate. A stream gets only the result.
    pub fn write_reduction_step(&mut self, progress: &ReductionProgress) {
        self.latest_progress = progress.clone();
        if self.error.is_none() {
            self.error = self.write_source(progress).err();
        }
    }

    fn write_source(&mut self, progress: &ReductionProgress) -> Result<(), OutputError> {
        let Some(output) = self.output else {
            return Ok(());
        };
        if progress.failure_signature.is_none() || self.latest_text == progress.source_text {
            return Ok(());
        }
        // A spec that cannot be written must stop the reduction at its start.
        if self.latest_text.is_empty()
            && progress.diagnosis.is_some()
            && let Some(spec_path) = output.get_spec_path()
        {
            output
                .source_file
                .create_sibling(&spec_path, &output.input_paths)?;
        }
        self.latest_text = progress.source_text.clone();
        match output.source_file.is_rewritable() {
            true => output.source_file.write(progress.source_text.as_bytes()),
            false => Ok(()),
        }
    }

    pub fn finish_output(self) -> Result<(), OutputError> {
        let Some(output) = self.output else {
            return Ok(());
        };
        self.error.map_or(Ok(()), Err)?;
        if !output.source_file.is_rewritable() {
            return output.source_file.write(self.latest_text.as_bytes());
        }
        let Some(reproducer) = self.latest_progress.get_reduced_launch() else {
            return Ok(());
        };
        let files = output.prepare_files(reproducer)?;
        files
            .iter()
            .try_for_each(|(file, content)| file.write(content))
    }
}
