//! The image formats that a device supports, and their representation as a list property.
//!
//! Each element of the property is a format, such as `CL_RG/CL_UNORM_INT8`. If the format is
//! restricted to some image types or kinds of access, they follow in parentheses.

use std::collections::BTreeMap;

use super::{DeviceInfo, Properties, PropertyValue};
use crate::opencl::{self, Context, ImageAccess, ImageFormat, ImageType};

pub const PROPERTY_NAME: &str = "CL_SUPPORTED_IMAGE_FORMATS";
const READ_WRITE_LIMIT_PROPERTY: &str = "CL_DEVICE_MAX_READ_WRITE_IMAGE_ARGS";

const ACCESS_NAMES: [(ImageAccess, &str); 3] = [
    (ImageAccess::ReadOnly, "read"),
    (ImageAccess::WriteOnly, "write"),
    (ImageAccess::ReadWrite, "read-write"),
];
/// Channel orders and types of extensions, which specs do not accept.
const EXTENSION_CONSTANTS: [(&str, u32); 7] = [
    ("DEPTH_STENCIL", 0x10be),
    ("UNORM_INT24", 0x10df),
    ("YUYV_INTEL", 0x4076),
    ("UYVY_INTEL", 0x4077),
    ("YVYU_INTEL", 0x4078),
    ("VYUY_INTEL", 0x4079),
    ("NV12_INTEL", 0x410e),
];
const ALL_TYPE_BITS: u8 = (1 << ImageType::ALL.len()) - 1;

/// For each of [`ACCESS_NAMES`], one bit for each of [`ImageType::ALL`].
type UsageBits = [u8; ACCESS_NAMES.len()];

/// The result of `clGetSupportedImageFormats` for every image type and kind of access.
#[derive(Debug, Default, PartialEq)]
pub struct ImageFormats {
    /// Keyed by channel order and channel type.
    usages: BTreeMap<(u32, u32), UsageBits>,
    /// Whether the device has `read_write` images at all.
    has_read_write: bool,
}

impl ImageFormats {
    /// Whether `format` is supported for some image type and kind of access.
    pub fn contains_format(&self, format: ImageFormat) -> bool {
        self.usages.contains_key(&get_key(format))
    }

    /// Whether some supported format has `channel_order`.
    pub fn contains_channel_order(&self, channel_order: u32) -> bool {
        self.usages.keys().any(|key| key.0 == channel_order)
    }

    /// `access` is that of a kernel parameter. An image created with `CL_MEM_READ_WRITE` needs
    /// `ReadOnly` and `WriteOnly`.
    pub fn is_supported(
        &self,
        format: ImageFormat,
        image_type: ImageType,
        access: ImageAccess,
    ) -> bool {
        let access_index = ACCESS_NAMES.iter().position(|entry| entry.0 == access);
        let type_index = ImageType::ALL.iter().position(|entry| *entry == image_type);
        match (self.usages.get(&get_key(format)), access_index, type_index) {
            (Some(usage), Some(access_index), Some(type_index)) => {
                usage[access_index] >> type_index & 1 == 1
            }
            _ => false,
        }
    }

    pub fn iter_formats(&self) -> impl Iterator<Item = ImageFormat> {
        self.usages
            .keys()
            .map(|&(channel_order, channel_type)| ImageFormat {
                channel_order,
                channel_type,
            })
    }

    /// Runs in a worker.
    pub(super) fn query(context: &Context) -> opencl::Result<Self> {
        let is_set = |name| context.device.query_property(name).is_set(name);
        let version = context.capabilities.opencl_version;
        let mut formats = Self::default();
        if !is_set("CL_DEVICE_IMAGE_SUPPORT") {
            return Ok(formats);
        }
        formats.has_read_write = version >= (2, 0) && is_set(READ_WRITE_LIMIT_PROPERTY);
        for (access_index, (access, _)) in formats.list_accesses().iter().enumerate() {
            for (type_index, image_type) in ImageType::ALL.into_iter().enumerate() {
                let is_original_type =
                    matches!(image_type, ImageType::Image2d | ImageType::Image3d);
                if version < (1, 2) && !is_original_type {
                    continue;
                }
                for format in context.list_image_formats(image_type, *access)? {
                    formats.usages.entry(get_key(format)).or_default()[access_index] |=
                        1 << type_index;
                }
            }
        }
        Ok(formats)
    }

    fn list_accesses(&self) -> &'static [(ImageAccess, &'static str)] {
        &ACCESS_NAMES[..2 + usize::from(self.has_read_write)]
    }

    pub(super) fn to_elements(&self) -> Vec<String> {
        let format_element = |(key, usage): (&(u32, u32), &UsageBits)| {
            let name = format!("{}/{}", format_constant(key.0), format_constant(key.1));
            match self.format_restrictions(usage).as_str() {
                "" => name,
                restrictions => format!("{name} ({restrictions})"),
            }
        };
        self.usages.iter().map(format_element).collect()
    }

    /// Groups the kinds of access by their image types. A group omits either if it has them all.
    fn format_restrictions(&self, usage: &UsageBits) -> String {
        let accesses = self.list_accesses();
        let mut groups = indexmap::IndexMap::<u8, Vec<&str>>::new();
        for ((_, name), &type_bits) in accesses.iter().zip(usage) {
            if type_bits != 0 {
                groups.entry(type_bits).or_default().push(name);
            }
        }
        let format_group = |(type_bits, mut words): (u8, Vec<&str>)| {
            if words.len() == accesses.len() {
                words.clear();
            }
            for (index, image_type) in ImageType::ALL.into_iter().enumerate() {
                if type_bits != ALL_TYPE_BITS && type_bits >> index & 1 == 1 {
                    words.push(image_type.name());
                }
            }
            words.join(" ")
        };
        Vec::from_iter(groups.into_iter().map(format_group)).join("; ")
    }

    /// `None` if an element is malformed, which only an edited snapshot can cause.
    fn from_elements(elements: &[String], has_read_write: bool) -> Option<Self> {
        let mut formats = Self {
            has_read_write,
            ..Self::default()
        };
        let accesses = formats.list_accesses();
        for element in elements {
            let name = get_format_name(element);
            let (order, channel_type) = name.split_once('/')?;
            let key = (parse_constant(order)?, parse_constant(channel_type)?);
            let usage = formats.usages.entry(key).or_default();
            for group in element[name.len()..].split(';') {
                let contains_word = |word| group.split([' ', '(', ')']).any(|part| part == word);
                let type_bits = (ImageType::ALL.into_iter().enumerate())
                    .filter(|(_, image_type)| contains_word(image_type.name()))
                    .map(|(index, _)| 1 << index)
                    .reduce(|a, b| a | b);
                let names_access = ACCESS_NAMES.iter().any(|entry| contains_word(entry.1));
                for ((_, access_name), bits) in accesses.iter().zip(&mut *usage) {
                    if !names_access || contains_word(access_name) {
                        *bits = type_bits.unwrap_or(ALL_TYPE_BITS);
                    }
                }
            }
        }
        Some(formats)
    }
}

impl Properties {
    /// `None` if unknown: the query is pending or failed, or the source is a clinfo dump or an
    /// older snapshot.
    pub fn get_image_formats(&self) -> Option<ImageFormats> {
        match &self.0.get(PROPERTY_NAME)?.value {
            PropertyValue::Names(elements) => {
                ImageFormats::from_elements(elements, self.is_set(READ_WRITE_LIMIT_PROPERTY))
            }
            _ => None,
        }
    }
}

impl DeviceInfo {
    /// See [`Properties::get_image_formats`].
    pub fn get_image_formats(&self) -> Option<ImageFormats> {
        self.properties.get_image_formats()
    }
}

/// An element of the property without its restrictions.
pub fn get_format_name(element: &str) -> &str {
    element.split(' ').next().unwrap_or_default()
}

fn get_key(format: ImageFormat) -> (u32, u32) {
    (format.channel_order, format.channel_type)
}

fn list_constants() -> impl Iterator<Item = (&'static str, u32)> {
    ImageFormat::list_channel_orders()
        .chain(ImageFormat::list_channel_types())
        .chain(EXTENSION_CONSTANTS)
}

/// The `CL_*` name of a channel order or type, or its code in hexadecimal.
pub fn format_constant(code: u32) -> String {
    match list_constants().find(|entry| entry.1 == code) {
        Some((name, _)) => format!("CL_{name}"),
        None => format!("{code:#x}"),
    }
}

fn parse_constant(text: &str) -> Option<u32> {
    match text.strip_prefix("CL_") {
        Some(name) => Some(list_constants().find(|entry| entry.0 == name)?.1),
        None => u32::from_str_radix(text.strip_prefix("0x")?, 16).ok(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const DEPTH_FLOAT: ImageFormat = ImageFormat {
        channel_order: 0x10bd,
        channel_type: 0x10de,
    };

    #[test]
    fn formats_restrictions_and_answers_queries() {
        let formats = ImageFormats {
            usages: BTreeMap::from([
                ((0x10b5, 0x10d2), [ALL_TYPE_BITS; 3]),
                (get_key(DEPTH_FLOAT), [0b10010; 3]),
                ((0x10c1, 0x10d2), [ALL_TYPE_BITS, 0, 0]),
                ((0x5000, 0x10de), [ALL_TYPE_BITS, 0b10, 0b10]),
            ]),
            has_read_write: true,
        };
        assert_eq!(
            formats.to_elements(),
            [
                "CL_RGBA/CL_UNORM_INT8",
                "CL_DEPTH/CL_FLOAT (2d 2d-array)",
                "CL_sRGBA/CL_UNORM_INT8 (read)",
                "0x5000/CL_FLOAT (read; write read-write 2d)"
            ]
        );
        let is_supported =
            |image_type| formats.is_supported(DEPTH_FLOAT, image_type, ImageAccess::WriteOnly);
        assert!(is_supported(ImageType::Image2d) && !is_supported(ImageType::Image3d));
        assert!(formats.contains_channel_order(0x10bd) && !formats.contains_channel_order(0x10b2));
    }

    #[test]
    fn absent_or_failed_property_is_unknown() {
        let get_formats = |value: Option<PropertyValue>| {
            let entries = value.map(|value| (PROPERTY_NAME.into(), value.into()));
            Properties(entries.into_iter().collect()).get_image_formats()
        };
        assert_eq!(get_formats(None), None);
        assert_eq!(get_formats(Some(PropertyValue::Failed("x".into()))), None);
        assert_eq!(
            get_formats(Some(PropertyValue::Names(Vec::new()))),
            Some(ImageFormats::default())
        );
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn elements_round_trip(
            order in 0x10b0u32..0x10c8,
            usage in [1..=ALL_TYPE_BITS, 0..=ALL_TYPE_BITS, 0..=ALL_TYPE_BITS],
            has_read_write: bool,
        ) {
            let usage = [usage[0], usage[1], usage[2] * u8::from(has_read_write)];
            let usages = BTreeMap::from([((order, 0x10de), usage)]);
            let formats = ImageFormats { usages, has_read_write };
            let parsed = ImageFormats::from_elements(&formats.to_elements(), has_read_write);
            prop_assert_eq!(parsed, Some(formats));
        }
    }
}
