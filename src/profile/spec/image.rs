//! The type, the format and the sizes of an image argument.

use super::argument_keys::Arg;
use super::context::SpecContext;
use super::expression::{Expression, MAX_ELEMENT_COUNT, VariableScope};
use crate::data_type::DataType;
use crate::opencl::{ImageDescription, ImageFormat, ImageType};
use crate::text;
use crate::yaml::{ValidationError, ensure_valid};

/// The keys that describe an image, besides its data.
pub const IMAGE_KEYS: &str = "type image image_type channel_order channel_type normalized";

pub struct ImageTemplate {
    image_type: ImageType,
    format: ImageFormat,
    size_expressions: Vec<Expression>,
    key_path: String,
}

impl ImageTemplate {
    /// Returns `None` if `arg` has no `image`.
    pub fn from_arg(
        arg: &Arg,
        pixel_type: &DataType,
        key_path: &str,
        context: &SpecContext,
    ) -> Result<Option<Self>, ValidationError> {
        let Some(sizes) = &arg.image_size else {
            return Ok(None);
        };
        let image_path = format!("{key_path}/image");
        let sizes = context.parse_sizes(sizes, &image_path)?;
        let image_type = match &arg.image_type {
            Some(name) => {
                let entries = ImageType::ALL
                    .into_iter()
                    .map(|entry| (entry.name(), entry));
                find_constant(name, entries, "image_type", key_path)?
            }
            None if sizes.len() == 1 && arg.parent_name.is_some() => ImageType::Image1dBuffer,
            None => ImageType::ALL[sizes.len() - 1],
        };
        let expected = text::format_count(image_type.dimension_count(), "size");
        ensure_valid(
            sizes.len() == image_type.dimension_count(),
            &image_path,
            format!("a {image_type} image needs {expected}, got {}", sizes.len()),
        )?;
        Ok(Some(Self {
            image_type,
            format: select_format(arg, pixel_type, key_path)?,
            size_expressions: sizes,
            key_path: image_path,
        }))
    }

    /// Also returns the number of pixels.
    pub fn resolve_image(
        &self,
        scope: &VariableScope,
    ) -> Result<(ImageDescription, usize), ValidationError> {
        let sizes = self
            .size_expressions
            .iter()
            .map(|size| size.evaluate_size(scope));
        let sizes = sizes.collect::<Result<Vec<_>, _>>()?;
        let pixel_count = sizes.iter().copied().fold(1, usize::saturating_mul);
        let message = format!("size {sizes:?} exceeds 2**40 elements");
        ensure_valid(pixel_count <= MAX_ELEMENT_COUNT, &self.key_path, message)?;
        let description = ImageDescription {
            image_type: self.image_type,
            dimension_sizes: sizes,
            format: self.format,
            row_pitch_bytes: 0,
        };
        Ok((description, pixel_count))
    }
}

/// Ignores case, a `CL_` prefix, and the difference between `-` and `_`.
fn find_constant<T>(
    name: &str,
    entries: impl Iterator<Item = (&'static str, T)> + Clone,
    key: &str,
    key_path: &str,
) -> Result<T, ValidationError> {
    let normalize = |name: &str| name.to_lowercase().replace('-', "_");
    let normalized = normalize(name);
    let normalized = normalized.trim_start_matches("cl_");
    let entry = entries
        .clone()
        .find(|entry| normalize(entry.0) == normalized);
    entry.map(|entry| entry.1).ok_or_else(|| {
        let choices = text::format_choices(name, &Vec::from_iter(entries.map(|entry| entry.0)));
        let message = format!("unknown {key} `{name}`; {choices}");
        ValidationError::new(&format!("{key_path}/{key}"), message)
    })
}

/// Returns the first format that has the given keys, and stores a pixel as `pixel_type`.
fn select_format(
    arg: &Arg,
    pixel_type: &DataType,
    key_path: &str,
) -> Result<ImageFormat, ValidationError> {
    let all_orders = ImageFormat::list_channel_orders();
    let orders: Vec<u32> = match &arg.channel_order {
        Some(name) => vec![find_constant(name, all_orders, "channel_order", key_path)?],
        None => all_orders.map(|entry| entry.1).collect(),
    };
    let all_types = ImageFormat::list_channel_types();
    let types: Vec<u32> = match &arg.channel_type {
        Some(name) => vec![find_constant(name, all_types, "channel_type", key_path)?],
        None => all_types.map(|entry| entry.1).collect(),
    };
    let pixel_name = Some(pixel_type.to_string());
    let is_float = pixel_type
        .as_element()
        .is_some_and(|element| element.scalar_type.is_float());
    let is_match = |format: &ImageFormat| {
        format.get_pixel_type_name() == pixel_name
            && (format.is_normalized() || is_float || !arg.is_normalized)
    };
    let pair_with_types = |&channel_order| {
        types.iter().map(move |&channel_type| ImageFormat {
            channel_order,
            channel_type,
        })
    };
    let mut formats = orders.iter().flat_map(pair_with_types);
    formats.find(is_match).ok_or_else(|| {
        let normalized = if arg.is_normalized { "normalized " } else { "" };
        let constraints = arg.channel_order.iter().chain(&arg.channel_type);
        let constraints = String::from_iter(constraints.map(|name| format!("{name} ")));
        let message = format!(
            "no {normalized}{constraints}image format has pixels of type {pixel_type}; an image \
             needs 1, 2 or 4 channels of up to 32 bits"
        );
        ValidationError::new(&format!("{key_path}/type"), message)
    })
}
