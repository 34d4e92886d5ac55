//! Validates a spec's arguments, and resolves them for a combination of parameters.

use super::argument_keys::{AddressSpace, Arg};
use super::context::SpecContext;
use super::expression::{Expression, VariableScope};
use super::file::ScalarText;
use super::memory::MemoryTemplate;
use super::value::{ScalarTemplate, parse_sampler};
use super::view::ViewTemplate;
use crate::data_type::DataType;
use crate::opencl::SamplerOptions;
use crate::profile::plan::{ArgumentValue, MemoryKind, PlanArgument};
use crate::text;
use crate::yaml::{ValidationError, ensure_valid};

/// An argument whose expressions are parsed but not evaluated.
pub struct ArgumentTemplate {
    pub name: String,
    pub is_output: bool,
    value: ValueTemplate,
}

enum ValueTemplate {
    Scalar(ScalarTemplate),
    Sampler(SamplerOptions),
    Local(DataType, Expression),
    Memory(MemoryTemplate),
    View(Box<ViewTemplate>),
    NullPointer,
}

impl ArgumentTemplate {
    /// `arg_names` are those of the whole sequence, among which a view finds its parent.
    pub fn new(
        arg: &Arg,
        arg_names: &[&str],
        key_path: &str,
        context: &mut SpecContext,
    ) -> Result<Self, ValidationError> {
        Ok(Self {
            name: arg.name.clone(),
            is_output: arg.is_output,
            value: ValueTemplate::new(arg, arg_names, key_path, context)?,
        })
    }
}

/// `index_limit` bounds the values of `fill: indices`.
pub fn resolve_arguments(
    templates: &[ArgumentTemplate],
    scope: &VariableScope,
    index_limit: usize,
) -> Result<Vec<PlanArgument>, ValidationError> {
    let mut args = Vec::new();
    for template in templates {
        let value = match &template.value {
            ValueTemplate::Scalar(scalar) => scalar.resolve_value(scope)?,
            ValueTemplate::Sampler(sampling) => ArgumentValue::Sampler(*sampling),
            ValueTemplate::Local(data_type, count) => {
                ArgumentValue::Local(data_type.clone(), count.evaluate_size(scope)?)
            }
            ValueTemplate::Memory(memory) => {
                ArgumentValue::MemoryObject(memory.resolve_memory_object(scope, index_limit)?)
            }
            // A view is resolved below, since its parent may come later.
            ValueTemplate::View(_) | ValueTemplate::NullPointer => ArgumentValue::NullPointer,
        };
        let name = template.name.clone();
        args.push(PlanArgument { name, value });
    }
    for (index, template) in templates.iter().enumerate() {
        if let ValueTemplate::View(view) = &template.value {
            args[index].value = ArgumentValue::View(view.resolve_view(scope, &args)?);
        }
    }
    Ok(args)
}

/// Returns the smallest size of a buffer or of an image's side. Nothing is indexed into a buffer of
/// one element, such as a sum.
pub fn find_index_limit(args: &[PlanArgument]) -> usize {
    let get_size = |argument: &PlanArgument| match &argument.value {
        ArgumentValue::MemoryObject(memory) => match &memory.kind {
            MemoryKind::Image(image) => image.dimension_sizes.iter().copied().min(),
            _ => Some(memory.element_count),
        },
        ArgumentValue::View(view) => Some(view.element_count),
        ArgumentValue::Local(_, count) => Some(*count),
        _ => None,
    };
    let sizes = args.iter().filter_map(get_size);
    sizes.filter(|size| *size > 1).min().unwrap_or(1)
}

pub fn find_argument_index(
    name: &str,
    arg_names: &[&str],
    key_path: &str,
) -> Result<usize, ValidationError> {
    let index = arg_names.iter().position(|candidate| *candidate == name);
    index.ok_or_else(|| {
        let choices = text::format_choices(name, arg_names);
        ValidationError::new(key_path, format!("unknown argument `{name}`; {choices}"))
    })
}

impl ValueTemplate {
    fn new(
        arg: &Arg,
        arg_names: &[&str],
        key_path: &str,
        context: &mut SpecContext,
    ) -> Result<Self, ValidationError> {
        let name = &arg.name;
        if arg.is_null_pointer {
            arg.check_keys("type null_pointer", "a null pointer", key_path)?;
            return Ok(Self::NullPointer);
        } else if let Some(parent_name) = &arg.parent_name {
            let index = find_argument_index(parent_name, arg_names, &format!("{key_path}/buffer"))?;
            return Ok(Self::View(
                ViewTemplate::new(arg, index, key_path, context)?.into(),
            ));
        }
        let Some(type_name) = &arg.type_name else {
            let message = format!("argument `{name}` needs `type`");
            return Err(ValidationError::new(key_path, message));
        };
        if matches!(
            ScalarText::as_non_blank(type_name),
            Some("sampler" | "sampler_t")
        ) {
            return parse_sampler(arg, key_path).map(Self::Sampler);
        }
        let data_type = context.parse_type(type_name, &format!("{key_path}/type"))?;
        let is_memory = arg.element_count.is_some()
            || arg.image_size.is_some()
            || arg.file_path.is_some()
            || arg.is_generated();
        if arg.value.is_some() || arg.hex_digits.is_some() {
            ensure_valid(
                !is_memory || arg.value.is_none(),
                &format!("{key_path}/value"),
                "`value` is valid only for a scalar; a buffer needs `count` and `fill`",
            )?;
            return ScalarTemplate::new(arg, data_type, key_path, context).map(Self::Scalar);
        }
        let message = format!("argument `{name}` needs `value`, `count`, `image` or `file`");
        ensure_valid(is_memory, key_path, message)?;
        if arg.address_space == Some(AddressSpace::Local) {
            arg.check_keys("type count memory", "local memory", key_path)?;
            let count = arg.element_count.clone().unwrap_or_default();
            let count = context.parse_expression(&count, &format!("{key_path}/count"))?;
            return Ok(Self::Local(data_type, count));
        }
        MemoryTemplate::new(arg, data_type, key_path, context).map(Self::Memory)
    }
}
