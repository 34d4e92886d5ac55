//! Arguments that share the memory of another: aliases, sub-buffers, SVM pointers with an offset,
//! and images that are made from a buffer.

use super::argument_keys::Arg;
use super::context::SpecContext;
use super::expression::{Expression, VariableScope};
use super::image::{IMAGE_KEYS, ImageTemplate};
use crate::data_type::DataType;
use crate::opencl::{ImageDescription, ImageType};
use crate::profile::plan::{ArgumentValue, MemoryKind, MemoryView, PlanArgument};
use crate::yaml::{ValidationError, ensure_valid};

pub struct ViewTemplate {
    parent_index: usize,
    element_type: Option<DataType>,
    byte_offset: Option<Expression>,
    element_count: Option<Expression>,
    image_template: Option<ImageTemplate>,
    row_pitch: Option<Expression>,
    key_path: String,
}

impl ViewTemplate {
    pub fn new(
        arg: &Arg,
        parent_index: usize,
        key_path: &str,
        context: &SpecContext,
    ) -> Result<Self, ValidationError> {
        let path = |key| format!("{key_path}/{key}");
        let type_name = arg.type_name.as_ref();
        let element_type = type_name.map(|name| context.parse_type(name, &path("type")));
        let element_type = element_type.transpose()?;
        let mut image = None;
        if arg.image_size.is_some() {
            let keys = format!("buffer byte_offset row_pitch {IMAGE_KEYS}");
            arg.check_keys(&keys, "an image created from a buffer", key_path)?;
            let missing_type = || ValidationError::new(key_path, "an image needs `type`");
            let pixel_type = element_type.as_ref().ok_or_else(missing_type)?;
            image = ImageTemplate::from_arg(arg, pixel_type, key_path, context)?;
        } else {
            let description = "an argument that aliases another argument's memory";
            arg.check_keys("buffer byte_offset type count", description, key_path)?;
        }
        Ok(Self {
            parent_index,
            element_type,
            byte_offset: context.parse_optional(&arg.byte_offset, &path("byte_offset"))?,
            element_count: context.parse_optional(&arg.element_count, &path("count"))?,
            image_template: image,
            row_pitch: context.parse_optional(&arg.row_pitch, &path("row_pitch"))?,
            key_path: key_path.into(),
        })
    }

    pub fn resolve_view(
        &self,
        scope: &VariableScope,
        args: &[PlanArgument],
    ) -> Result<MemoryView, ValidationError> {
        let PlanArgument { name, value } = &args[self.parent_index];
        let ArgumentValue::MemoryObject(parent) = value else {
            let message = format!("`{name}` is not a buffer or an image with its own memory");
            return Err(ValidationError::new(
                &format!("{}/buffer", self.key_path),
                message,
            ));
        };
        let element_type = self.element_type.as_ref().unwrap_or(&parent.element_type);
        let offset = self.byte_offset.as_ref();
        let offset_bytes = offset.map_or(Ok(0), |offset| offset.evaluate_offset(scope))?;
        let (size, element_bytes) = (parent.size_bytes(), element_type.size_bytes());
        let image = self.image_template.as_ref();
        let image = image.map(|image| self.resolve_image(image, element_bytes, scope));
        let (image, pixel_count) = image.transpose()?.unzip();
        let view = MemoryView {
            parent_index: self.parent_index,
            offset_bytes,
            element_type: element_type.clone(),
            element_count: match (pixel_count, &self.element_count) {
                (Some(pixel_count), _) => pixel_count,
                (None, Some(count)) => count.evaluate_size(scope)?,
                (None, None) => (size.saturating_sub(offset_bytes) / element_bytes).max(1),
            },
            image,
        };
        let end = view.size_bytes().saturating_add(offset_bytes);
        let message = format!("bytes {offset_bytes} to {end} exceed the {size} bytes of `{name}`");
        ensure_valid(end <= size, &self.key_path, message)?;
        let is_supported = match parent.kind {
            MemoryKind::Image(_) => view.image.is_none() && view.covers(parent),
            MemoryKind::Svm(_) => view.image.is_none(),
            MemoryKind::Global | MemoryKind::Constant => true,
        };
        let message = format!("`{name}` is not a buffer, so it has no sub-buffer or image");
        ensure_valid(is_supported, &self.key_path, message)?;
        Ok(view)
    }

    /// Also returns the number of pixels, including the padding of the rows.
    fn resolve_image(
        &self,
        template: &ImageTemplate,
        pixel_bytes: usize,
        scope: &VariableScope,
    ) -> Result<(ImageDescription, usize), ValidationError> {
        let (mut image, mut pixel_count) = template.resolve_image(scope)?;
        let is_2d = image.image_type == ImageType::Image2d;
        ensure_valid(
            is_2d || (image.image_type == ImageType::Image1dBuffer && self.row_pitch.is_none()),
            &self.key_path,
            "an image created from a buffer must be 2d, or 1d-buffer without `row_pitch`",
        )?;
        if let Some(row_pitch) = &self.row_pitch {
            let pitch = row_pitch.evaluate_size(scope)?;
            if pitch % pixel_bytes != 0 || pitch / pixel_bytes < image.dimension_sizes[0] {
                return Err(row_pitch.create_error(format!(
                    "is {pitch}, expected {} or more pixels of {pixel_bytes} bytes",
                    image.dimension_sizes[0]
                )));
            }
            image.row_pitch_bytes = pitch;
            pixel_count = (pitch / pixel_bytes).saturating_mul(image.dimension_sizes[1]);
        }
        Ok((image, pixel_count))
    }
}
