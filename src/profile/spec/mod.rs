//! A kernel spec: the kernels to run, their arguments and parameters, and the expected outputs.

mod argument_keys;
#[cfg(test)]
mod argument_tests;
mod arguments;
mod command_runner;
mod commands;
mod context;
mod expectation;
mod expression;
mod file;
mod fill;
mod image;
mod load;
mod macros;
mod memory;
mod operands;
mod origin;
mod repetition;
mod sequence;
mod space;
mod steps;
#[cfg(test)]
mod tests;
mod types;
mod units;
mod value;
mod variation;
mod view;
pub mod writer;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::plan::{Expectation, KernelSequence, LaunchPlan};
use crate::build::{BuildOptions, Source};
use crate::verify::ComparisonRules;
use crate::yaml::{self, ValidationError};
pub use commands::{CommandOutputs, SpecCommands};
use expression::Expression;
use file::SpecFile;
pub use file::TuningObjective;
pub use origin::SpecOrigin;
use sequence::SequenceTemplate;
pub use space::{ParameterSpace, TuningParameter};
pub use variation::{ProgramOverrides, scale_local_element_count};

/// The number of combinations that [`Spec::find_valid_plan`] tries.
const MAX_PLAN_ATTEMPT_COUNT: usize = 1000;

pub struct Spec {
    pub path: PathBuf,
    pub yaml_text: String,
    pub parameter_space: ParameterSpace,
    /// The first valid combination of parameters.
    pub first_combination: Vec<usize>,
    pub objective: TuningObjective,
    pub origin: Option<SpecOrigin>,
    /// Every file that the spec depends on, which no output may overwrite.
    pub input_paths: Vec<PathBuf>,
    /// The source of a captured kernel before any edit.
    original_source: Option<Arc<Source>>,
    overrides: SpecOverrides,
    commands: SpecCommands,
    command_outputs: CommandOutputs,
    sequence_template: SequenceTemplate,
    expectation: Expectation,
    /// Without `expect`: the label and the program of the first configuration before any `--set`.
    default_configuration: Option<(String, KernelSequence)>,
    comparison_rules: ComparisonRules,
    flop_count: Option<Expression>,
    byte_count: Option<Expression>,
}

impl std::fmt::Debug for Spec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Configuration {
    pub combination: Vec<usize>,
    /// A work-group size that overrides the spec's `local`.
    pub local_size: Option<Vec<usize>>,
    pub variation: ProgramOverrides,
}

impl Configuration {
    pub fn from_combination(combination: &[usize]) -> Self {
        Self {
            combination: combination.into(),
            ..Self::default()
        }
    }
}

/// Command-line settings that extend or override a spec.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SpecOverrides {
    pub build_options: BuildOptions,
    /// The name and the value of each `--set`.
    pub parameter_values: Vec<(String, String)>,
    /// A file that replaces the spec's source.
    pub source_path: Option<PathBuf>,
}

/// `origin` is not validated with the spec, since `trace --replace` only compares its sizes.
fn is_valid_geometry(global_size: &[u64], local_size: &[u64]) -> bool {
    (1..=3).contains(&global_size.len())
        && !global_size.contains(&0)
        && [0, global_size.len()].contains(&local_size.len())
        && (global_size.iter().zip(local_size)).all(|(global, local)| global.is_multiple_of(*local))
}

pub fn is_spec_path(path: &Path) -> bool {
    path.extension().is_some_and(|extension| {
        extension.eq_ignore_ascii_case("yaml") || extension.eq_ignore_ascii_case("yml")
    })
}

pub fn generate_schema() -> serde_json::Value {
    schemars::schema_for!(SpecFile).to_value()
}

impl Spec {
    pub fn has_expectation(&self) -> bool {
        self.expectation != Expectation::None
    }

    /// For a spec without `expect`, returns the label and the plan to compare `candidate` with.
    pub fn find_baseline_plan(&self, candidate: &LaunchPlan) -> Option<(String, LaunchPlan)> {
        let (mut label, program) = self.default_configuration.clone()?;
        if program == candidate.program {
            return None;
        }
        if label.is_empty() {
            label = "the spec's `local` size".into();
        }
        let baseline = LaunchPlan {
            program,
            ..candidate.clone()
        };
        Some((label, baseline))
    }

    /// For a captured spec, returns the launch with the program's own source and work-group size.
    pub fn create_original_plan(&self) -> Option<LaunchPlan> {
        let mut source = Source::clone(self.original_source.as_ref()?);
        let origin = self.origin.as_ref()?;
        let mut plan = self.create_plan(&self.first_configuration()).ok()?;
        if origin.source_path.is_none() {
            return Some(plan);
        }
        // Diagnostics and caches then treat an unedited source as the same program.
        source.path.clone_from(&plan.program.source.path);
        source.options.clone_from(&plan.program.source.options);
        plan.program.source = Arc::new(source);
        if let [step] = &mut plan.program.steps[..]
            && is_valid_geometry(&origin.global_size, &origin.local_size)
        {
            let to_sizes = |sizes: &[u64]| Vec::from_iter(sizes.iter().map(|size| *size as usize));
            step.global_size = to_sizes(&origin.global_size);
            step.local_size = Some(to_sizes(&origin.local_size)).filter(|size| !size.is_empty());
        }
        Some(plan)
    }

    /// The macros of a combination, as `NAME=VALUE`.
    pub fn list_defines(&self, combination: &[usize]) -> Vec<String> {
        self.sequence_template
            .list_defines(&self.parameter_space, combination)
    }

    /// Returns the plan of the earliest configuration that resolves, or else the first error.
    pub fn find_valid_plan(&self) -> Result<LaunchPlan, yaml::YamlError> {
        let mut result = self.create_plan(&self.first_configuration());
        let mut attempt_count = 0;
        self.parameter_space.visit_combinations(
            &mut |parameter_index| self.parameter_space.list_value_indices(parameter_index),
            &mut |combination| {
                if result.is_ok() || attempt_count == MAX_PLAN_ATTEMPT_COUNT {
                    return ControlFlow::Break(());
                }
                attempt_count += 1;
                if let Ok(valid_plan) =
                    self.create_plan(&Configuration::from_combination(combination))
                {
                    result = Ok(valid_plan);
                }
                ControlFlow::Continue(())
            },
        );
        result
    }

    pub fn first_configuration(&self) -> Configuration {
        Configuration::from_combination(&self.first_combination)
    }

    /// The source without the parameters' defines.
    pub fn source(&self) -> &Source {
        &self.sequence_template.source
    }

    /// Returns the source with the defines of `combination`.
    pub fn create_source(&self, combination: &[usize]) -> Arc<Source> {
        self.sequence_template
            .create_source(&self.parameter_space, combination)
    }

    /// Whether the user may change the work-group size, which must not depend on a parameter.
    pub fn is_local_size_adjustable(&self) -> bool {
        self.sequence_template
            .is_local_size_adjustable(&self.parameter_space)
    }

    pub fn has_parameterized_local_size(&self, kernel_name: &str) -> bool {
        self.sequence_template
            .has_parameterized_local_size(&self.parameter_space, kernel_name)
    }

    pub fn create_plan(
        &self,
        configuration: &Configuration,
    ) -> Result<LaunchPlan, yaml::YamlError> {
        self.resolve_plan(configuration)
            .map_err(|error| self.locate_error(error))
    }

    /// Returns the first configuration's kernels and sizes. No command has to run for this, so
    /// generated data may be missing.
    pub fn resolve_first_program(&self) -> Result<KernelSequence, yaml::YamlError> {
        self.sequence_template
            .resolve_program(&self.parameter_space, &self.first_configuration())
            .map_err(|error| self.locate_error(error))
    }

    fn locate_error(&self, error: ValidationError) -> yaml::YamlError {
        yaml::YamlError::from_validation(&self.path.display().to_string(), error, &self.yaml_text)
    }

    fn resolve_plan(&self, configuration: &Configuration) -> Result<LaunchPlan, ValidationError> {
        if let Some(key_path) = self.find_pending_key() {
            let commands = self
                .commands
                .list_command_lines()
                .map(|line| format!("`{line}`"));
            let message = format!(
                "refusing to run {} without permission (start with --allow-commands; an edited \
                 command or script needs a new permission)",
                Vec::from_iter(commands).join(" and ")
            );
            return Err(ValidationError::new(key_path, message));
        }
        let scope = self
            .parameter_space
            .evaluate_scope(&configuration.combination)?;
        let mut program = self
            .sequence_template
            .resolve_program(&self.parameter_space, configuration)?;
        configuration.variation.apply_to_program(&mut program);
        self.check_output_sizes(&program)?;
        let evaluate = |expression: &Option<Expression>| {
            expression
                .as_ref()
                .map(|expression| expression.evaluate_number(&scope))
                .transpose()
        };
        Ok(LaunchPlan {
            program,
            expectation: self.expectation.clone(),
            comparison_rules: self.comparison_rules,
            flop_count: evaluate(&self.flop_count)?,
            byte_count: evaluate(&self.byte_count)?,
        })
    }
}
