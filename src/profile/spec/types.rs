//! Reads the structs under `types`, and resolves the names of types.

use indexmap::IndexMap;

use super::argument_keys::StructDefinition;
use super::context::{BLANK_VALUE_ERROR, SpecContext};
use super::expression::VariableScope;
use super::file::ScalarText;
use crate::build::signature::is_reserved_type_name;
use crate::data_type::{DataType, StructField, StructType};
use crate::element::{ElementType, SCALAR_TYPES};
use crate::text;
use crate::yaml::{ValidationError, ensure_valid};

/// Each struct with its alignment in bytes, by name.
pub type StructTable = IndexMap<String, (DataType, usize)>;

impl SpecContext<'_> {
    /// The context's variables must be only the constants, so that no type depends on a parameter.
    pub fn add_struct_types(
        &mut self,
        definitions: &IndexMap<String, StructDefinition>,
        constants: &VariableScope,
    ) -> Result<(), ValidationError> {
        for (name, definition) in definitions {
            let key_path = format!("types/{name}");
            let message = format!("`{name}` is a built-in type");
            ensure_valid(!is_reserved_type_name(name), &key_path, message)?;
            let entry = self.create_struct(name, definition, constants, &key_path)?;
            self.struct_types.insert(name.clone(), entry);
        }
        Ok(())
    }

    fn create_struct(
        &self,
        name: &str,
        definition: &StructDefinition,
        constants: &VariableScope,
        key_path: &str,
    ) -> Result<(DataType, usize), ValidationError> {
        let mut fields: Vec<StructField> = Vec::new();
        let mut struct_alignment = 1;
        for (index, field) in definition.fields.iter().enumerate() {
            let path = |key| format!("{key_path}/fields/{index}/{key}");
            let is_identifier = field.name.chars().all(|c| c == '_' || c.is_alphanumeric());
            let is_unique = fields.iter().all(|other| other.name != field.name);
            ensure_valid(
                is_identifier && is_unique && !field.name.is_empty(),
                &path("name"),
                format!("field name `{}` is not a unique identifier", field.name),
            )?;
            let data_type = self.parse_type(&field.type_name, &path("type"))?;
            let alignment = match self.struct_types.get(&data_type.to_string()) {
                _ if definition.is_packed => 1,
                Some((_, alignment)) => *alignment,
                None => data_type.size_bytes(),
            };
            struct_alignment = struct_alignment.max(alignment);
            let count = self.parse_optional(&field.element_count, &path("count"))?;
            let offset = self.parse_optional(&field.offset_bytes, &path("offset"))?;
            fields.push(StructField {
                name: field.name.clone(),
                data_type,
                element_count: count.map_or(Ok(1), |count| count.evaluate_size(constants))?,
                offset_bytes: match offset {
                    Some(offset) => offset.evaluate_offset(constants)?,
                    None => align_end_offset(&fields, alignment),
                },
            });
        }
        let size = self.parse_optional(&definition.size_bytes, &format!("{key_path}/size"))?;
        let layout = StructType {
            name: name.into(),
            size_bytes: match size {
                Some(size) => size.evaluate_size(constants)?,
                None => align_end_offset(&fields, struct_alignment),
            },
            fields,
            has_pointers: false,
        };
        match layout.into_data_type() {
            Ok(data_type) => Ok((data_type, struct_alignment)),
            Err(error) => Err(ValidationError::new(key_path, error.to_string())),
        }
    }

    pub fn parse_type(
        &self,
        text: &ScalarText,
        key_path: &str,
    ) -> Result<DataType, ValidationError> {
        let Some(name) = text.as_non_blank() else {
            return Err(ValidationError::new(key_path, BLANK_VALUE_ERROR));
        };
        if let Some((data_type, _)) = self.struct_types.get(name) {
            return Ok(data_type.clone());
        } else if name == "bytes" {
            return Ok(DataType::Bytes);
        }
        ElementType::parse(name).map(Into::into).ok_or_else(|| {
            let mut names = SCALAR_TYPES.map(|scalar| scalar.0).to_vec();
            names.extend(self.struct_types.keys().map(String::as_str));
            let choices = text::format_choices(name, &names);
            let message = format!(
                "unknown type `{name}`; {choices} (a type is a scalar, a vector of width 2, 3, 4, \
                 8 or 16, sampler, bytes, or a struct under `types`)"
            );
            ValidationError::new(key_path, message)
        })
    }
}

fn align_end_offset(fields: &[StructField], alignment: usize) -> usize {
    let end = fields.last().map_or(0, StructField::end_offset);
    end.checked_next_multiple_of(alignment)
        .unwrap_or(usize::MAX)
}
