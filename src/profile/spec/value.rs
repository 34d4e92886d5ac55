//! Arguments that are passed by value: scalars, vectors, structs, opaque bytes and samplers.

use super::argument_keys::{Arg, ValueNode};
use super::context::{BLANK_VALUE_ERROR, SpecContext};
use super::expression::{Expression, VariableScope};
use super::file::ScalarText;
use crate::data_type::{DataType, StructType};
use crate::element::ScalarType;
use crate::opencl::SamplerOptions;
use crate::profile::plan::ArgumentValue;
use crate::text;
use crate::yaml::{ValidationError, ensure_valid};

/// More than any device accepts as the arguments of a kernel.
const MAX_VALUE_BYTES: usize = 1 << 20;

pub struct ScalarTemplate {
    data_type: DataType,
    /// The bytes that no component sets.
    base_bytes: Vec<u8>,
    components: Vec<ValueComponent>,
}

/// An expression, and each byte offset that its value is stored at.
struct ValueComponent {
    expression: Expression,
    scalar_type: ScalarType,
    byte_offsets: Vec<usize>,
}

impl ScalarTemplate {
    pub fn new(
        arg: &Arg,
        data_type: DataType,
        key_path: &str,
        context: &SpecContext,
    ) -> Result<Self, ValidationError> {
        let size = data_type.size_bytes();
        let message = format!(
            "type {data_type} has {size} bytes; the limit for a by-value argument is \
             {MAX_VALUE_BYTES}"
        );
        ensure_valid(size <= MAX_VALUE_BYTES, key_path, message)?;
        let mut template = Self {
            data_type: data_type.clone(),
            base_bytes: vec![0; size],
            components: Vec::new(),
        };
        if let Some(digits) = &arg.hex_digits {
            arg.check_keys("type hex", "a value in hexadecimal", key_path)?;
            template.base_bytes = parse_hex(digits, &data_type, &format!("{key_path}/hex"))?;
        } else if let Some(value) = &arg.value {
            arg.check_keys("type value", "an argument with a `value`", key_path)?;
            let value_path = format!("{key_path}/value");
            let message = "type bytes needs `hex`, not `value`";
            ensure_valid(data_type != DataType::Bytes, &value_path, message)?;
            template.add_value(value, &data_type, &[0], &value_path, context)?;
        }
        Ok(template)
    }

    /// Stores the value of `node` at each of `offsets`.
    fn add_value(
        &mut self,
        node: &ValueNode,
        data_type: &DataType,
        offsets: &[usize],
        key_path: &str,
        context: &SpecContext,
    ) -> Result<(), ValidationError> {
        if let Some(layout) = data_type.as_struct() {
            return self.add_struct(node, layout, offsets, key_path, context);
        }
        let element = data_type.to_element_or_byte();
        let (items, is_list) = match node {
            ValueNode::List(items) => (&items[..], true),
            _ => (std::slice::from_ref(node), false),
        };
        let count = items.len();
        ensure_valid(count > 0, key_path, BLANK_VALUE_ERROR)?;
        ensure_valid(
            count == 1 || count == element.vector_width,
            key_path,
            format!("type {element} needs one value, or one per component; got {count}"),
        )?;
        for (index, item) in items.iter().enumerate() {
            let item_path = if is_list {
                &format!("{key_path}/{index}")
            } else {
                key_path
            };
            let ValueNode::Scalar(text) = item else {
                let message = format!("expected a number for type {element}");
                return Err(ValidationError::new(item_path, message));
            };
            let lanes = (index..element.lane_count()).step_by(count);
            let lane_offsets = lanes.map(|lane| lane * element.scalar_type.size_bytes);
            self.components.push(ValueComponent {
                expression: context.parse_expression(text, item_path)?,
                scalar_type: element.scalar_type,
                byte_offsets: combine_offsets(offsets, lane_offsets),
            });
        }
        Ok(())
    }

    fn add_struct(
        &mut self,
        node: &ValueNode,
        layout: &StructType,
        offsets: &[usize],
        key_path: &str,
        context: &SpecContext,
    ) -> Result<(), ValidationError> {
        let names: Vec<&str> = layout.fields.iter().map(|field| &*field.name).collect();
        let ValueNode::Map(values) = node else {
            let message = format!("struct {} needs a map of {}", layout.name, names.join(", "));
            return Err(ValidationError::new(key_path, message));
        };
        if let Some(name) = values.keys().find(|name| !names.contains(&name.as_str())) {
            let message = format!(
                "unknown field `{name}`; {}",
                text::format_choices(name, &names)
            );
            return Err(ValidationError::new(&format!("{key_path}/{name}"), message));
        }
        for field in &layout.fields {
            let Some(value) = values.get(&field.name) else {
                let message = format!("missing field `{}` of struct {}", field.name, layout.name);
                return Err(ValidationError::new(key_path, message));
            };
            let path = format!("{key_path}/{}", field.name);
            let (data_type, count) = (&field.data_type, field.element_count);
            let get_offset = |index| field.offset_bytes + index * data_type.size_bytes();
            let (ValueNode::List(items), 2..) = (value, count) else {
                let offsets = combine_offsets(offsets, (0..count).map(get_offset));
                self.add_value(value, data_type, &offsets, &path, context)?;
                continue;
            };
            let message = format!("expected one value or {count}, got {}", items.len());
            ensure_valid(items.len() == count, &path, message)?;
            for (index, item) in items.iter().enumerate() {
                let offsets = combine_offsets(offsets, std::iter::once(get_offset(index)));
                self.add_value(
                    item,
                    data_type,
                    &offsets,
                    &format!("{path}/{index}"),
                    context,
                )?;
            }
        }
        Ok(())
    }

    pub fn resolve_value(&self, scope: &VariableScope) -> Result<ArgumentValue, ValidationError> {
        let mut bytes = self.base_bytes.clone();
        for ValueComponent {
            expression,
            scalar_type: scalar,
            byte_offsets: offsets,
        } in &self.components
        {
            let mut value = Vec::new();
            if scalar.is_float() {
                scalar.push_float(expression.evaluate_number(scope)?, &mut value);
            } else {
                scalar.push_integer(expression.evaluate_in_range(scope, *scalar)?, &mut value);
            }
            for offset in offsets {
                bytes[*offset..][..value.len()].copy_from_slice(&value);
            }
        }
        Ok(ArgumentValue::Scalar(self.data_type.clone(), bytes))
    }
}

fn combine_offsets(
    base_offsets: &[usize],
    offsets: impl Iterator<Item = usize> + Clone,
) -> Vec<usize> {
    let add_base = |base| offsets.clone().map(move |offset| base + offset);
    base_offsets.iter().flat_map(add_base).collect()
}

fn parse_hex(
    digits: &ScalarText,
    data_type: &DataType,
    key_path: &str,
) -> Result<Vec<u8>, ValidationError> {
    let digits = digits.as_non_blank();
    let digits = digits.ok_or_else(|| ValidationError::new(key_path, BLANK_VALUE_ERROR))?;
    let bytes = hex::decode(String::from_iter(digits.split_whitespace())).map_err(|error| {
        ValidationError::new(key_path, format!("expected hexadecimal bytes: {error}"))
    })?;
    let size = data_type.size_bytes();
    ensure_valid(
        bytes.len() == size || *data_type == DataType::Bytes,
        key_path,
        format!("type {data_type} has {size} bytes, got {}", bytes.len()),
    )?;
    Ok(bytes)
}

pub fn parse_sampler(arg: &Arg, key_path: &str) -> Result<SamplerOptions, ValidationError> {
    arg.check_keys("type value", "a sampler", key_path)?;
    let key_path = &format!("{key_path}/value");
    let mut sampling = SamplerOptions {
        addressing_mode: 1,
        ..SamplerOptions::default()
    };
    let items = match &arg.value {
        Some(ValueNode::List(items)) => items,
        value => value.as_slice(),
    };
    for item in items {
        let ValueNode::Scalar(modes) = item else {
            return Err(ValidationError::new(
                key_path,
                "expected sampler mode names, such as `nearest clamp-to-edge`",
            ));
        };
        for mode in modes.as_non_blank().unwrap_or_default().split_whitespace() {
            let mut addressing_modes = SamplerOptions::ADDRESSING_MODES.iter();
            if let Some(index) = addressing_modes.position(|name| *name == mode) {
                sampling.addressing_mode = index as u32;
            } else if mode == "linear" || mode == "nearest" {
                sampling.is_linear = mode == "linear";
            } else if mode == "normalized" {
                sampling.is_normalized = true;
            } else {
                let mut valid_modes = vec!["nearest", "linear", "normalized"];
                valid_modes.extend(SamplerOptions::ADDRESSING_MODES);
                let choices = text::format_choices(mode, &valid_modes);
                let message = format!("unknown sampler mode `{mode}`; {choices}");
                return Err(ValidationError::new(key_path, message));
            }
        }
    }
    Ok(sampling)
}
