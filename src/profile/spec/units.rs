//! Reads a spec's source with its options, and the units that it is linked with.

use std::path::{Path, PathBuf};

use super::context::SpecContext;
use super::file::{LinkedUnit, OneOrMany, SpecFile};
use crate::build::{BuildOptions, Linkage, Source, SourceReader};
use crate::os::paths::{normalize_path, resolve_path};
use crate::yaml::{ValidationError, ensure_valid};

const MAX_UNIT_COUNT: usize = 256;

pub struct ProgramReader<'r, 'c, 'a> {
    pub spec_file: &'r SpecFile,
    /// Options from the command line, which follow the spec's.
    pub extra_options: &'r BuildOptions,
    pub source_reader: &'r mut SourceReader,
    pub context: &'c mut SpecContext<'a>,
}

impl ProgramReader<'_, '_, '_> {
    /// Reads the program whose main unit is at `path`.
    pub fn read_program(&mut self, path: &Path, key_path: &str) -> Result<Source, ValidationError> {
        let file = self.spec_file;
        let shared_options = self
            .parse_options(&file.options, &file.include_directories.0, "options")?
            .merged_with(self.extra_options);
        let source_options = self.parse_options(&file.source_options, &[], "source_options")?;
        let mut source =
            self.read_unit(path, &shared_options.merged_with(&source_options), key_path)?;
        if file.linked_units.0.is_empty() && file.link_options.is_none() {
            return Ok(source);
        }
        let message = format!("the number of units exceeds {MAX_UNIT_COUNT}");
        ensure_valid(file.linked_units.0.len() <= MAX_UNIT_COUNT, "link", message)?;
        let mut units = Vec::new();
        for (index, entry) in file.linked_units.0.iter().enumerate() {
            let key_path = format!("link/{index}");
            let (path, options) = match entry {
                LinkedUnit::Path(path) => (path, BuildOptions::default()),
                LinkedUnit::WithOptions {
                    source_path,
                    options,
                } => (source_path, self.parse_options(options, &[], &key_path)?),
            };
            let unit = self.read_unit(path, &shared_options.merged_with(&options), &key_path)?;
            source.is_self_contained &= unit.is_self_contained;
            units.push(Source { options, ..unit });
        }
        let link_options = file.link_options.clone().unwrap_or_default();
        source.options = shared_options;
        source.linkage = Some(Linkage {
            source_options,
            compilation_units: units,
            link_flags: self
                .parse_options(&link_options, &[], "link_options")?
                .flags,
        });
        Ok(source)
    }

    fn read_unit(
        &mut self,
        path: &Path,
        options: &BuildOptions,
        key_path: &str,
    ) -> Result<Source, ValidationError> {
        let path = normalize_path(&resolve_path(self.context.base_directory, path));
        self.source_reader
            .read_source(&path, options, self.context.dependency_paths)
            .map_err(|error| ValidationError::new(key_path, error.to_string()))
    }

    /// Include directories are resolved against the spec's directory.
    fn parse_options(
        &self,
        texts: &OneOrMany<String>,
        extra_include_directories: &[PathBuf],
        key_path: &str,
    ) -> Result<BuildOptions, ValidationError> {
        let mut options = BuildOptions::parse(&texts.0.join(" "))
            .map_err(|error| ValidationError::new(key_path, error.to_string()))?;
        let directories = options
            .include_directories
            .iter()
            .chain(extra_include_directories);
        options.include_directories = directories
            .map(|directory| resolve_path(self.context.base_directory, directory))
            .collect();
        Ok(options)
    }
}
