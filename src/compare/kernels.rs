//! The user's kernel files and specs, as a comparison builds, times and stores them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;

use crate::bench::{hash_value, make_portable_path};
use crate::build::{
    BuildArtifact, BuildOptions, BuildOptionsError, KernelInfo, Source, SourceCode, SourceError,
    SourceReader,
};
use crate::history::{BuildMode, KernelResources, ResultKind, StoredResult, WorkloadRecipe};
use crate::os::paths;
use crate::profile::plan::ArgumentValue;
use crate::profile::spec::{CommandOutputs, SpecOverrides, is_spec_path};
use crate::profile::{LaunchPlan, Spec};
use crate::yaml;

const SAMPLE_SUBJECT: &str = "(sample)";
const SAMPLE_SOURCE: &str = include_str!("../../assets/examples/scale.cl");

#[derive(Clone, Debug, thiserror::Error)]
pub enum KernelLoadError {
    #[error(transparent)]
    Spec(#[from] yaml::YamlError),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Options(#[from] BuildOptionsError),
    #[error("{subject} cannot be repeated: {error}")]
    NotRepeatable { subject: String, error: Box<Self> },
}

/// Reads the kernel files and specs of one comparison.
#[derive(Default)]
pub struct KernelReader {
    allows_commands: bool,
    source_reader: SourceReader,
    /// Each variant of a spec must get the same generated data.
    command_outputs: HashMap<PathBuf, CommandOutputs>,
}

impl KernelReader {
    pub fn new(allows_commands: bool) -> Self {
        Self {
            allows_commands,
            ..Self::default()
        }
    }

    fn read_spec(
        &mut self,
        path: &Path,
        overrides: &SpecOverrides,
    ) -> Result<Spec, yaml::YamlError> {
        let spec = Spec::read_file(
            path,
            overrides,
            &mut self.source_reader,
            &mut Default::default(),
        )?;
        if spec.get_pending_commands().is_none() || !self.allows_commands {
            return Ok(spec);
        }
        let outputs = self.command_outputs.entry(path.into()).or_default();
        let spec = spec.run_commands(outputs, &|| false)?;
        *outputs = spec.command_outputs().clone();
        Ok(spec)
    }
}

/// One kernel file or spec with one set of build options.
#[derive(Clone, Debug)]
pub struct UserKernel {
    pub subject: String,
    pub source: Arc<Source>,
    /// For a spec, the plan of its first configuration.
    pub launch_plan: Option<LaunchPlan>,
    /// Keeps the files of the spec's commands, which the plan refers to.
    pub command_outputs: CommandOutputs,
    pub recipe: Option<WorkloadRecipe>,
}

impl UserKernel {
    pub fn from_path(
        path: &Path,
        options: &BuildOptions,
        parameter_values: &[(String, String)],
        reader: &mut KernelReader,
    ) -> Result<Self, KernelLoadError> {
        let mut command_outputs = CommandOutputs::default();
        let mut plan = None;
        let source = if is_spec_path(path) {
            let overrides = SpecOverrides {
                build_options: options.clone(),
                parameter_values: parameter_values.to_vec(),
                source_path: None,
            };
            let spec = reader.read_spec(path, &overrides)?;
            command_outputs = spec.command_outputs().clone();
            plan = Some(spec.create_plan(&spec.first_configuration())?);
            spec.create_source(&spec.first_combination)
        } else {
            Arc::new(
                reader
                    .source_reader
                    .read_source(path, options, &mut Default::default())?,
            )
        };
        Ok(Self {
            subject: format_subject(path),
            source,
            launch_plan: plan,
            command_outputs,
            recipe: Some(create_recipe(path, options, parameter_values)),
        })
    }

    /// Reads the current content of the file in `stored_result`'s recipe. `None` if the recipe has
    /// no file.
    pub fn from_result(
        stored_result: &StoredResult,
        reader: &mut KernelReader,
    ) -> Option<Result<Self, KernelLoadError>> {
        let WorkloadRecipe::File {
            path,
            build_options: options,
            parameter_values: parameters,
        } = stored_result.recipe.as_ref()?
        else {
            return None;
        };
        let path = paths::resolve_path(Path::new(""), Path::new(path));
        let result = BuildOptions::parse(options)
            .map_err(KernelLoadError::from)
            .and_then(|options| Self::from_path(&path, &options, parameters, reader));
        let subject = stored_result.subject.clone();
        Some(match result {
            Ok(kernel) => Ok(Self { subject, ..kernel }),
            Err(error) => Err(KernelLoadError::NotRepeatable {
                subject,
                error: Box::new(error),
            }),
        })
    }

    /// The kernel that is built if the user specifies none.
    pub fn create_sample_kernel() -> Self {
        let source = Source {
            path: SAMPLE_SUBJECT.into(),
            working_directory: "/".into(),
            code: SourceCode::Text(SAMPLE_SOURCE.into()),
            options: BuildOptions {
                defines: vec!["WIDTH=4".into()],
                ..BuildOptions::default()
            },
            include_directories: Vec::new(),
            headers: Default::default(),
            is_self_contained: true,
            linkage: None,
        };
        Self {
            subject: SAMPLE_SUBJECT.into(),
            source: Arc::new(source),
            launch_plan: None,
            command_outputs: CommandOutputs::default(),
            recipe: None,
        }
    }

    pub fn is_sample(stored_result: &StoredResult) -> bool {
        stored_result.is_build() && stored_result.subject == SAMPLE_SUBJECT
    }

    /// Creates the result of a build, without its outcome and its time.
    pub fn create_build_result(
        &self,
        mode: BuildMode,
        artifact: Option<&BuildArtifact>,
    ) -> StoredResult {
        let kernels = artifact.iter().flat_map(|artifact| &artifact.kernels);
        StoredResult {
            kind: ResultKind::Build,
            variant_name: mode.into(),
            kernel_resources: kernels.map(convert_kernel_info).collect(),
            ..self.fill_identity_fields(StoredResult::default())
        }
    }

    /// Fills in the subject, the recipe and the hashes of a profile's result.
    pub fn complete_profile_result(&self, stored_result: StoredResult) -> StoredResult {
        let mut buffer_sizes = Vec::new();
        let mut scalars = Vec::new();
        let mut steps = Vec::new();
        if let Some(LaunchPlan { program, .. }) = &self.launch_plan {
            buffer_sizes.extend(
                program
                    .iter_memory_objects()
                    .map(|(_, memory)| memory.size_bytes()),
            );
            for argument in &program.args {
                // Stored hashes were computed from this JSON encoding.
                if let ArgumentValue::Scalar(data_type, bytes) = &argument.value {
                    scalars.push(json!([data_type.as_element(), bytes]));
                } else if let ArgumentValue::View(view) = &argument.value {
                    scalars.push(json!([view.offset_bytes, view.size_bytes()]));
                }
            }
            let offsets = program.steps.iter().flat_map(|step| &step.global_offset);
            scalars.extend(offsets.map(|offset| json!(offset)));
            steps.extend(
                program
                    .steps
                    .iter()
                    .map(|step| (&step.kernel_name, &step.global_size, &step.local_size)),
            );
        }
        let stored_result = self.fill_identity_fields(stored_result);
        StoredResult {
            kind: ResultKind::Profile,
            workload_hash: hash_value(&(buffer_sizes, scalars)),
            kernel_hash: hash_value(&(&stored_result.kernel_hash, steps)),
            ..stored_result
        }
    }

    /// Whether `stored_result` is a build or a profile of this source with these options.
    pub fn has_hash_of(&self, stored_result: &StoredResult) -> bool {
        let own_result = match stored_result.kind {
            ResultKind::Build => self.fill_identity_fields(StoredResult::default()),
            ResultKind::Profile => self.complete_profile_result(StoredResult::default()),
            _ => return false,
        };
        own_result.kernel_hash == stored_result.kernel_hash
    }

    /// The hash excludes paths, so that a copy of the files is the same kernel.
    fn fill_identity_fields(&self, stored_result: StoredResult) -> StoredResult {
        let Source {
            code,
            headers,
            options,
            ..
        } = &*self.source;
        let mut header_contents = Vec::from_iter(headers.values().map(|text| &**text));
        let linked_units = self.source.iter_units().skip(1);
        header_contents.extend(
            linked_units
                .flat_map(Source::iter_files)
                .map(|(_, text)| text),
        );
        StoredResult {
            subject: self.subject.clone(),
            kernel_hash: hash_value(&(code, header_contents, &options.defines, &options.flags)),
            recipe: self.recipe.clone(),
            ..stored_result
        }
    }
}

fn convert_kernel_info(info: &KernelInfo) -> KernelResources {
    KernelResources {
        name: info.name.clone(),
        register_count: info.register_count,
        spill_bytes: info.spill_bytes,
        private_bytes: info.private_bytes,
        local_bytes: info.local_bytes,
        vector_width: info.vector_width,
        max_work_group_size: info.max_work_group_size,
    }
}

/// Normalizes `path` relative to the working directory, so that a file always has one subject.
pub fn format_subject(path: &Path) -> String {
    let path = paths::normalize_path(path);
    let working_directory = std::env::current_dir().unwrap_or_default();
    paths::abbreviate_path(path.strip_prefix(working_directory).unwrap_or(&path))
}

/// Creates a recipe that does not depend on the working directory.
pub fn create_recipe(
    path: &Path,
    options: &BuildOptions,
    parameter_values: &[(String, String)],
) -> WorkloadRecipe {
    let include_directories = options
        .include_directories
        .iter()
        .map(|directory| std::path::absolute(directory).unwrap_or(PathBuf::from(directory)));
    let absolute_options = BuildOptions {
        include_directories: include_directories.collect(),
        ..options.clone()
    };
    WorkloadRecipe::File {
        path: make_portable_path(path),
        build_options: absolute_options.to_string(),
        parameter_values: parameter_values.to_vec(),
    }
}
