//! The launches of a sequence: their kernels, sizes and repetitions.

use super::arguments::find_argument_index;
use super::context::SpecContext;
use super::expression::{Expression, VariableScope};
use super::file::{OneOrMany, ScalarText, StepDefinition};
use super::repetition::Repetition;
use crate::profile::plan::KernelStep;
use crate::text;
use crate::yaml::ValidationError;

/// A kernel launch whose sizes are parsed but not evaluated.
pub struct StepTemplate {
    pub kernel_name: String,
    global_offset: Option<Vec<Expression>>,
    global_size: Vec<Expression>,
    pub local_size: Option<Vec<Expression>>,
    arg_indices: Vec<usize>,
    pub repetition: Repetition,
}

/// The unparsed `global`, `local` and `offset` of a step, with their key paths.
pub struct WorkSizeKeys<'a> {
    pub global_size: &'a OneOrMany<ScalarText>,
    pub global_key_path: &'a str,
    pub local_size: Option<&'a OneOrMany<ScalarText>>,
    pub local_key_path: &'a str,
    pub global_offset: Option<&'a OneOrMany<ScalarText>>,
    pub offset_key_path: &'a str,
}

impl StepTemplate {
    pub fn new(
        kernel_name: &str,
        keys: WorkSizeKeys,
        arg_indices: Vec<usize>,
        context: &SpecContext,
    ) -> Result<Self, ValidationError> {
        let global = context.parse_sizes(keys.global_size, keys.global_key_path)?;
        let parse_optional = |list: Option<_>, key_path| {
            let sizes = list
                .map(|list| context.parse_sizes(list, key_path))
                .transpose()?;
            if let Some(sizes) = &sizes
                && sizes.len() != global.len()
            {
                let expected = text::format_count(global.len(), "dimension");
                let message = format!("expected {expected} as in `global`, got {}", sizes.len());
                return Err(ValidationError::new(key_path, message));
            }
            Ok(sizes)
        };
        Ok(Self {
            kernel_name: kernel_name.into(),
            local_size: parse_optional(keys.local_size, keys.local_key_path)?,
            global_offset: parse_optional(keys.global_offset, keys.offset_key_path)?,
            global_size: global,
            arg_indices,
            repetition: Repetition::default(),
        })
    }

    pub fn resolve_step(
        &self,
        scope: &VariableScope,
        local_size_override: Option<&Vec<usize>>,
    ) -> Result<KernelStep, ValidationError> {
        let evaluate_sizes = |sizes: &[Expression]| {
            sizes
                .iter()
                .map(|size| size.evaluate_size(scope))
                .collect::<Result<Vec<_>, _>>()
        };
        let global = evaluate_sizes(&self.global_size)?;
        let local = match local_size_override {
            Some(local) if local.len() == global.len() => Some(local.clone()),
            _ => self.local_size.as_deref().map(evaluate_sizes).transpose()?,
        };
        let size_pairs = global.iter().zip(local.iter().flatten());
        for (axis, (global_size, local_size)) in size_pairs.enumerate() {
            if global_size % local_size != 0 {
                let divisor = match (&self.local_size, local_size_override) {
                    (Some(local), None) => local[axis].source_text.clone(),
                    _ => local_size.to_string(),
                };
                let expression = &self.global_size[axis];
                return Err(expression.create_error(format!(
                    "is {global_size}, not a multiple of the local size {local_size}; \
                     did you mean \"round_up({}, {divisor})\"?",
                    expression.source_text
                )));
            }
        }
        let evaluate_offsets = |offsets: &[Expression]| {
            offsets
                .iter()
                .map(|offset| offset.evaluate_offset(scope))
                .collect()
        };
        Ok(KernelStep {
            kernel_name: self.kernel_name.clone(),
            global_offset: self
                .global_offset
                .as_deref()
                .map(evaluate_offsets)
                .transpose()?,
            global_size: global,
            local_size: local,
            arg_indices: self.arg_indices.clone(),
        })
    }
}

/// A step without `args` takes the first `default_arg_count` of `arg_names`.
pub fn parse_steps(
    definitions: &[StepDefinition],
    arg_names: &[&str],
    default_arg_count: usize,
    key_path: &str,
    context: &SpecContext,
) -> Result<Vec<StepTemplate>, ValidationError> {
    let mut steps = Vec::new();
    for (index, step) in definitions.iter().enumerate() {
        let prefix = format!("{key_path}/{index}/");
        let arg_indices = match &step.args {
            None => (0..default_arg_count).collect(),
            Some(names) => names
                .iter()
                .map(|name| find_argument_index(name, arg_names, &format!("{prefix}args")))
                .collect::<Result<_, _>>()?,
        };
        let keys = WorkSizeKeys {
            global_size: &step.global_size,
            global_key_path: &format!("{prefix}global"),
            local_size: step.local_size.as_ref(),
            local_key_path: &format!("{prefix}local"),
            global_offset: step.global_offset.as_ref(),
            offset_key_path: &format!("{prefix}offset"),
        };
        let (count, swaps) = (&step.repeat_count, &step.swapped_names);
        steps.push(StepTemplate {
            repetition: Repetition::new(count, swaps, arg_names, &prefix, context)?,
            ..StepTemplate::new(&step.kernel_name, keys, arg_indices, context)?
        });
    }
    Ok(steps)
}
