//! Buffer and image arguments: their sizes and memory kinds.

use super::argument_keys::{AddressSpace, Arg};
use super::context::SpecContext;
use super::expression::{Expression, VariableScope};
use super::fill::FillTemplate;
use super::image::{IMAGE_KEYS, ImageTemplate};
use crate::data_type::DataType;
use crate::opencl::SvmLevel;
use crate::profile::plan::{ArrayFile, FillPattern, MemoryKind, MemoryObject};
use crate::yaml::{ValidationError, ensure_valid};

const DATA_KEYS: &str = "fill range seed file output read_only";

pub struct MemoryTemplate {
    name: String,
    element_type: DataType,
    shape: ShapeTemplate,
    fill_template: FillTemplate,
    is_output: bool,
    is_read_only: bool,
    key_path: String,
}

enum ShapeTemplate {
    /// Without a count, the file sets it.
    Buffer(MemoryKind, Option<Box<Expression>>),
    Image(ImageTemplate),
}

impl MemoryTemplate {
    pub fn new(
        arg: &Arg,
        element_type: DataType,
        key_path: &str,
        context: &mut SpecContext,
    ) -> Result<Self, ValidationError> {
        let shape = match ImageTemplate::from_arg(arg, &element_type, key_path, context)? {
            Some(image) => {
                arg.check_keys(&format!("{IMAGE_KEYS} {DATA_KEYS}"), "an image", key_path)?;
                ShapeTemplate::Image(image)
            }
            None => {
                let keys = format!("type count memory fields {DATA_KEYS}");
                arg.check_keys(&keys, "a buffer", key_path)?;
                let count =
                    context.parse_optional(&arg.element_count, &format!("{key_path}/count"))?;
                ShapeTemplate::Buffer(get_buffer_kind(arg), count.map(Box::new))
            }
        };
        ensure_valid(
            !(arg.is_output && arg.is_read_only),
            &format!("{key_path}/read_only"),
            "`read_only` and `output` are mutually exclusive",
        )?;
        Ok(Self {
            name: arg.name.clone(),
            fill_template: FillTemplate::new(arg, &element_type, key_path, context)?,
            element_type,
            shape,
            is_output: arg.is_output,
            is_read_only: arg.is_read_only,
            key_path: key_path.into(),
        })
    }

    pub fn resolve_memory_object(
        &self,
        scope: &VariableScope,
        index_limit: usize,
    ) -> Result<MemoryObject, ValidationError> {
        let fill = self.fill_template.resolve_fill(scope, index_limit)?;
        let (kind, mut count) = match &self.shape {
            ShapeTemplate::Buffer(kind, count) => {
                let count = count.as_ref().map(|count| count.evaluate_size(scope));
                (kind.clone(), count.transpose()?)
            }
            ShapeTemplate::Image(image) => {
                let (description, pixel_count) = image.resolve_image(scope)?;
                (MemoryKind::Image(description), Some(pixel_count))
            }
        };
        if let FillPattern::File(array) = &fill {
            let key_path = format!("{}/file", self.key_path);
            count = Some(count_file_elements(
                array,
                &self.name,
                &self.element_type,
                count,
                &key_path,
            )?);
        }
        Ok(MemoryObject {
            element_type: self.element_type.clone(),
            element_count: count.unwrap_or(1),
            kind,
            fill_pattern: fill,
            is_output: self.is_output,
            is_read_only: self.is_read_only,
        })
    }
}

/// Fails unless the file has whole elements, and `expected_count` of them if that is given.
pub fn count_file_elements(
    array: &ArrayFile,
    argument_name: &str,
    element_type: &DataType,
    expected_count: Option<usize>,
    key_path: &str,
) -> Result<usize, ValidationError> {
    let values_per_element = array
        .count_values_per_element(element_type)
        .map_err(|error| ValidationError::new(key_path, error.to_string()))?;
    let count = expected_count.unwrap_or((array.value_count / values_per_element).max(1));
    let expected_length = count.saturating_mul(values_per_element);
    let message = format!(
        "the file has {} {}, but {count} elements of {element_type} in `{argument_name}` \
         need {expected_length}",
        array.value_count,
        array.unit_name()
    );
    ensure_valid(array.value_count == expected_length, key_path, message)?;
    Ok(count)
}

fn get_buffer_kind(arg: &Arg) -> MemoryKind {
    match arg.address_space {
        Some(AddressSpace::Constant) => MemoryKind::Constant,
        Some(AddressSpace::SvmCoarse) => MemoryKind::Svm(SvmLevel::Coarse),
        Some(AddressSpace::SvmFine) => MemoryKind::Svm(SvmLevel::Fine),
        Some(AddressSpace::SvmSystem) => MemoryKind::Svm(SvmLevel::System),
        Some(AddressSpace::Global | AddressSpace::Local) | None => MemoryKind::Global,
    }
}
