//! Reads a spec and its sources, and validates everything that does not depend on parameters.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::commands::{CommandOutputs, SpecCommands};
use super::context::SpecContext;
use super::expectation::{check_expectation_keys, read_expectation, read_rules};
use super::file::SpecFile;
use super::sequence::SequenceTemplate;
use super::units::ProgramReader;
use super::{Configuration, ParameterSpace, Spec, SpecOverrides};
use crate::build::{SourceReader, list_watch_paths};
use crate::os::paths::resolve_path;
use crate::profile::plan::Expectation;
use crate::yaml::{self, ValidationError};

impl Spec {
    /// Adds to `dependencies` each path whose modification could change the result.
    pub fn read_file(
        path: &Path,
        overrides: &SpecOverrides,
        reader: &mut SourceReader,
        dependencies: &mut BTreeSet<PathBuf>,
    ) -> Result<Self, yaml::YamlError> {
        dependencies.extend(list_watch_paths(path));
        let text = yaml::read_text(path)?;
        Self::from_text(
            path,
            text,
            overrides,
            &CommandOutputs::default(),
            reader,
            dependencies,
        )
    }

    pub(super) fn from_text(
        path: &Path,
        text: String,
        overrides: &SpecOverrides,
        command_outputs: &CommandOutputs,
        reader: &mut SourceReader,
        dependencies: &mut BTreeSet<PathBuf>,
    ) -> Result<Self, yaml::YamlError> {
        let file_name = path.display().to_string();
        let file: SpecFile = yaml::parse(&file_name, &text)?;
        let directory = find_base_directory(path, &file.source_path);
        let mut context = SpecContext {
            base_directory: &directory,
            variable_names: Vec::new(),
            struct_types: Default::default(),
            has_generate_command: file.generate_command.is_some(),
            command_outputs,
            dependency_paths: dependencies,
        };
        let spec = Self::from_file(&file, overrides, reader, &mut context)
            .map_err(|error| yaml::YamlError::from_validation(&file_name, error, &text))?;
        Ok(Self {
            path: path.to_owned(),
            yaml_text: text,
            input_paths: dependencies.iter().cloned().chain([path.into()]).collect(),
            ..spec
        })
    }

    fn from_file<'a>(
        file: &'a SpecFile,
        overrides: &SpecOverrides,
        reader: &mut SourceReader,
        context: &mut SpecContext<'a>,
    ) -> Result<Self, ValidationError> {
        let mut program_reader = ProgramReader {
            spec_file: file,
            extra_options: &overrides.build_options,
            source_reader: reader,
            context,
        };
        let mut read_source = |path: &Path, key_path| program_reader.read_program(path, key_path);
        let replacement = overrides
            .source_path
            .as_ref()
            .and_then(|path| std::path::absolute(path).ok());
        let source = read_source(replacement.as_ref().unwrap_or(&file.source_path), "source")?;
        let expect = file.expectation.as_ref();
        let reference_source = match expect.and_then(|expect| expect.source_path.as_ref()) {
            Some(path) => read_source(path, "expect/source")?,
            None => source.clone(),
        };
        let original_source = match file.origin.as_ref().map(|origin| &origin.source_path) {
            // Without the copy no error counts as the original's, and the spec still runs.
            Some(Some(path)) => read_source(path, "origin/source").ok(),
            Some(None) => Some(source.clone()),
            None => None,
        };

        let commands = SpecCommands::from_file(file, context)?;
        let mut space = ParameterSpace::new(file, context)?;
        // The expected outputs do not depend on `--set`, so the overrides are applied afterwards.
        let default_combination = Configuration::from_combination(&find_first_combination(&space)?);
        let mut sequence = SequenceTemplate::from_spec(file, source, context)?;
        sequence.index_limit = sequence.find_index_limit(&space, &default_combination.combination);
        let mut default_configuration = None;
        let mut expectation = Expectation::None;
        let outputs = context.command_outputs;
        if commands.generate_command.is_some() && outputs.generator_output.is_none() {
            // The sizes of generated data are unknown, so nothing can be resolved yet.
        } else if commands.reference_command.is_some() && outputs.reference_output.is_none() {
            let program = sequence.resolve_program(&space, &default_combination)?;
            default_configuration = Some((String::new(), program));
        } else if let Some(expect) = expect {
            expectation = read_expectation(
                file,
                expect,
                reference_source,
                &space,
                &default_combination,
                sequence.index_limit,
                context,
            )?;
        } else if let Ok(program) = sequence.resolve_program(&space, &default_combination) {
            default_configuration = Some((
                space.format_combination(&default_combination.combination),
                program,
            ));
        }
        for (name, value) in &overrides.parameter_values {
            space.fix_parameter(name, value)?;
        }

        let spec = Self {
            path: PathBuf::new(),
            yaml_text: String::new(),
            input_paths: Vec::new(),
            overrides: overrides.clone(),
            commands,
            command_outputs: outputs.clone(),
            comparison_rules: read_rules(file)?,
            first_combination: find_first_combination(&space)?,
            flop_count: context.parse_optional(&file.flop_count, "flops")?,
            byte_count: context.parse_optional(&file.byte_count, "bytes")?,
            objective: file.objective,
            origin: file.origin.clone(),
            original_source: original_source.map(Arc::new),
            parameter_space: space,
            sequence_template: sequence,
            expectation,
            default_configuration,
        };
        check_expectation_keys(file)?;
        spec.check_output_names()?;
        Ok(spec)
    }
}

/// Returns the directory that a spec's paths are relative to. For a symbolic link, that is the
/// target's directory, unless `source_path` exists relative to the link.
fn find_base_directory(spec_path: &Path, source_path: &Path) -> PathBuf {
    let directory = spec_path.parent().unwrap_or(Path::new(""));
    if spec_path.is_symlink()
        && !resolve_path(directory, source_path).exists()
        && let Ok(target) = spec_path.canonicalize()
    {
        return target.with_file_name("");
    }
    directory.to_owned()
}

/// If no combination is valid, returns the error of the combination of all first values.
fn find_first_combination(space: &ParameterSpace) -> Result<Vec<usize>, ValidationError> {
    if let Some(combination) =
        space.find_combination(|parameter_index| space.list_value_indices(parameter_index))
    {
        return Ok(combination);
    }
    space.evaluate_scope(&vec![0; space.parameters.len()])?;
    Err(ValidationError::new(
        "restrictions",
        "no parameter combination satisfies the restrictions",
    ))
}
