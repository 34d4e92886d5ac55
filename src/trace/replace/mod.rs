//! Converts specs into the replacements that the tracing library runs, and reports the results.

mod json;
pub mod report;
mod results;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::wire::{
    KernelReplacement, LaunchGeometry, ProgramSelector, REPLACE_FILE_NAME, ReplacementUnit,
    WireValue,
};
use crate::build::{FlattenError, Source, SourceCode, SourceReader, lexer};
use crate::profile::plan::ArgumentValue;
use crate::profile::spec::SpecOrigin;
use crate::profile::{KernelSequence, Spec};
use crate::yaml::YamlError;
pub use json::serialize_replacements;

#[derive(Debug, thiserror::Error)]
pub enum ReplaceError {
    #[error(transparent)]
    Spec(#[from] YamlError),
    #[error("{}: --replace needs a spec of one kernel, got {kernel_count}", path.display())]
    MultipleKernels { path: PathBuf, kernel_count: usize },
    #[error("{}: {error}", path.display())]
    Flatten { path: PathBuf, error: FlattenError },
    #[error("{} and {} replace the same launches", .0.display(), .1.display())]
    Duplicate(PathBuf, PathBuf),
}

#[derive(Clone, Debug)]
pub struct Replacement {
    pub spec_path: PathBuf,
    origin: SpecOrigin,
    request: KernelReplacement,
}

/// Reads each spec's first configuration. Adds the specs' files to `dependencies`.
pub fn read_replacements(
    paths: &[PathBuf],
    dependencies: &mut BTreeSet<PathBuf>,
) -> Result<Vec<Replacement>, ReplaceError> {
    let mut replacements: Vec<Replacement> = Vec::new();
    for path in paths {
        let mut reader = SourceReader::default();
        let spec = Spec::read_file(path, &Default::default(), &mut reader, dependencies)?;
        let replacement = Replacement::from_spec(&spec)?;
        let mut previous = replacements.iter();
        if let Some(other) =
            previous.find(|other| other.get_target_key() == replacement.get_target_key())
        {
            return Err(ReplaceError::Duplicate(
                other.spec_path.clone(),
                path.clone(),
            ));
        }
        replacements.push(replacement);
    }
    Ok(replacements)
}

/// Writes the request to the directory of the channel files.
pub fn publish_replacements(replacements: &[Replacement], directory: &Path) -> io::Result<()> {
    let requests = replacements.iter().map(|entry| entry.request.clone());
    let mut bytes = Vec::new();
    Vec::from_iter(requests).encode(&mut bytes);
    std::fs::write(directory.join(REPLACE_FILE_NAME), bytes)
}

impl Replacement {
    fn from_spec(spec: &Spec) -> Result<Self, ReplaceError> {
        let path = spec.path.clone();
        let program = spec.resolve_first_program()?;
        let kernel_count = program.list_kernel_names().len();
        let (1, Some(step)) = (kernel_count, program.steps.first()) else {
            return Err(ReplaceError::MultipleKernels { path, kernel_count });
        };
        let units = program.source.list_units();
        let units = match units.iter().map(convert_unit).collect() {
            Ok(units) => units,
            Err(error) => return Err(ReplaceError::Flatten { path, error }),
        };
        let origin = spec.origin.clone().unwrap_or_default();
        let convert_sizes = |sizes: &[usize]| sizes.iter().map(|size| *size as u64).collect();
        let get_local_bytes = |index: &usize| match &program.args[*index].value {
            ArgumentValue::Local(element, count) => {
                count.saturating_mul(element.size_bytes()) as u64
            }
            _ => 0,
        };
        let linkage = program.source.linkage.as_ref();
        let request = KernelReplacement {
            kernel_name: step.kernel_name.clone(),
            selector: match origin.program_fingerprint {
                Some(fingerprint) => ProgramSelector::Fingerprint { fingerprint },
                None => create_define_selector(spec, &program),
            },
            units,
            is_linked: linkage.is_some(),
            link_options: linkage.map_or_default(|linkage| linkage.link_flags.join(" ")),
            original_geometry: LaunchGeometry {
                global_size: origin.global_size.clone(),
                local_size: origin.local_size.clone(),
                global_offset: Vec::new(),
            },
            geometry: LaunchGeometry {
                global_size: convert_sizes(&step.global_size),
                local_size: step.local_size.as_deref().map_or_default(convert_sizes),
                global_offset: Vec::new(),
            },
            local_bytes: step.arg_indices.iter().map(get_local_bytes).collect(),
        };
        Ok(Self {
            spec_path: path,
            origin,
            request,
        })
    }

    fn get_target_key(&self) -> (&str, &ProgramSelector, &[u64]) {
        let request = &self.request;
        let global_size = &request.original_geometry.global_size;
        (&request.kernel_name, &request.selector, global_size)
    }
}

/// Headers and macros are inlined, because drivers differ on spaces and quotes in options.
fn convert_unit(unit: &Source) -> Result<ReplacementUnit, FlattenError> {
    let mut options = unit.options.flags.clone();
    let code = match &unit.code {
        SourceCode::SpirV(module) => module.clone(),
        SourceCode::Text(_) => {
            if !unit.options.has_flag("-cl-kernel-arg-info") {
                options.push("-cl-kernel-arg-info".into());
            }
            if !unit.is_self_contained {
                let directories = unit.include_directories.iter();
                options.extend(directories.map(|directory| format!("-I {}", directory.display())));
            }
            unit.flatten_includes()?.into()
        }
    };
    Ok(ReplacementUnit {
        code,
        is_spirv: unit.text().is_none(),
        options: options.join(" "),
    })
}

/// Without a fingerprint, a build matches if it agrees with the spec on each macro that the source
/// names, except those that the spec tunes.
fn create_define_selector(spec: &Spec, program: &KernelSequence) -> ProgramSelector {
    let space = &spec.parameter_space;
    let is_tuned = |name: &str| {
        let mut parameters = space.parameters.iter();
        match parameters.find(|parameter| parameter.name == name) {
            Some(parameter) => parameter.values.len() > 1,
            None => space.has_define(name) && space.count_combinations() > 1.0,
        }
    };
    let mut names = BTreeSet::new();
    let mut defines = Vec::new();
    for unit in program.source.list_units() {
        let identifiers = unit
            .iter_files()
            .flat_map(|(_, text)| lexer::list_identifiers(text));
        names.extend(identifiers.filter(|name| !is_tuned(name)).map(String::from));
        let add_value = |define: &String| match define.contains('=') {
            true => define.clone(),
            false => format!("{define}=1"),
        };
        defines.extend(unit.options.defines.iter().map(add_value));
        // The program may pass a value that the spec's source defines itself.
        for (_, text) in unit.iter_files() {
            let definitions = crate::build::definitions::list_macro_definitions(text);
            defines.extend(
                definitions
                    .iter()
                    .map(|entry| format!("{}={}", entry.name, entry.value)),
            );
        }
    }
    ProgramSelector::Defines {
        names: names.into_iter().collect(),
        defines,
    }
}
