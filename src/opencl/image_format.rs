//! The types and formats of images.

use std::fmt;

use opencl3::error_codes::{CL_INVALID_VALUE, ClError};
use opencl3::memory;
use serde::{Deserialize, Serialize};

use super::error::CallContext;
use super::{Context, ImageAccess, Result};

/// `opencl3` does not export it.
const CL_SBGRA: u32 = 0x10c2;

/// The name, the constant and the number of channels of each order.
const CHANNEL_ORDERS: [(&str, u32, usize); 19] = [
    ("R", memory::CL_R, 1),
    ("RG", memory::CL_RG, 2),
    ("RGBA", memory::CL_RGBA, 4),
    ("A", memory::CL_A, 1),
    ("RA", memory::CL_RA, 2),
    ("RGB", memory::CL_RGB, 3),
    ("BGRA", memory::CL_BGRA, 4),
    ("ARGB", memory::CL_ARGB, 4),
    ("ABGR", memory::CL_ABGR, 4),
    ("INTENSITY", memory::CL_INTENSITY, 1),
    ("LUMINANCE", memory::CL_LUMINANCE, 1),
    ("DEPTH", memory::CL_DEPTH, 1),
    ("Rx", memory::CL_Rx, 2),
    ("RGx", memory::CL_RGx, 3),
    ("RGBx", memory::CL_RGBx, 4),
    ("sRGB", memory::CL_sRGB, 3),
    ("sRGBx", memory::CL_sRGBx, 4),
    ("sRGBA", memory::CL_sRGBA, 4),
    ("sBGRA", CL_SBGRA, 4),
];

/// The name, the constant and the stored scalar type of each channel type.
const CHANNEL_TYPES: [(&str, u32, &str); 12] = [
    ("FLOAT", memory::CL_FLOAT, "float"),
    ("HALF_FLOAT", memory::CL_HALF_FLOAT, "half"),
    ("SIGNED_INT8", memory::CL_SIGNED_INT8, "char"),
    ("SIGNED_INT16", memory::CL_SIGNED_INT16, "short"),
    ("SIGNED_INT32", memory::CL_SIGNED_INT32, "int"),
    ("UNSIGNED_INT8", memory::CL_UNSIGNED_INT8, "uchar"),
    ("UNSIGNED_INT16", memory::CL_UNSIGNED_INT16, "ushort"),
    ("UNSIGNED_INT32", memory::CL_UNSIGNED_INT32, "uint"),
    ("SNORM_INT8", memory::CL_SNORM_INT8, "char"),
    ("SNORM_INT16", memory::CL_SNORM_INT16, "short"),
    ("UNORM_INT8", memory::CL_UNORM_INT8, "uchar"),
    ("UNORM_INT16", memory::CL_UNORM_INT16, "ushort"),
];

/// The types that pack all channels of a pixel into one scalar.
const PACKED_CHANNEL_TYPES: [(&str, u32, &str); 4] = [
    ("UNORM_SHORT_565", memory::CL_UNORM_SHORT_565, "ushort"),
    ("UNORM_SHORT_555", memory::CL_UNORM_SHORT_555, "ushort"),
    ("UNORM_INT_101010", memory::CL_UNORM_INT_101010, "uint"),
    ("UNORM_INT_101010_2", memory::CL_UNORM_INT_101010_2, "uint"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageFormat {
    pub channel_order: u32,
    pub channel_type: u32,
}

impl ImageFormat {
    /// Every device with image support has this format.
    pub const RGBA_UNORM_INT8: Self = Self {
        channel_order: memory::CL_RGBA,
        channel_type: memory::CL_UNORM_INT8,
    };

    /// The name, without `CL_`, and the constant of each channel order.
    pub fn list_channel_orders() -> impl Iterator<Item = (&'static str, u32)> + Clone {
        CHANNEL_ORDERS.iter().map(|entry| (entry.0, entry.1))
    }

    pub fn list_channel_types() -> impl Iterator<Item = (&'static str, u32)> + Clone {
        let entries = CHANNEL_TYPES.iter().chain(&PACKED_CHANNEL_TYPES);
        entries.map(|entry| (entry.0, entry.1))
    }

    pub fn channel_order_name(self) -> Option<&'static str> {
        let entry = Self::list_channel_orders().find(|entry| entry.1 == self.channel_order);
        Some(entry?.0)
    }

    pub fn channel_type_name(self) -> Option<&'static str> {
        let entry = Self::list_channel_types().find(|entry| entry.1 == self.channel_type);
        Some(entry?.0)
    }

    /// Whether kernels see the stored integers as floats.
    pub fn is_normalized(self) -> bool {
        self.channel_type_name()
            .is_some_and(|name| name.contains("NORM"))
    }

    /// The OpenCL C type that stores one pixel, such as "uchar4". `None` for an unknown format, and
    /// for three unpacked channels, which no type stores without padding.
    pub fn get_pixel_type_name(self) -> Option<String> {
        let has_type = |entry: &&(&str, u32, &str)| entry.1 == self.channel_type;
        let mut orders = CHANNEL_ORDERS.iter();
        let channel_count = orders.find(|entry| entry.1 == self.channel_order)?.2;
        if let Some(packed) = PACKED_CHANNEL_TYPES.iter().find(has_type) {
            return (channel_count >= 3).then(|| packed.2.into());
        }
        let scalar_name = CHANNEL_TYPES.iter().find(has_type)?.2;
        match channel_count {
            1 => Some(scalar_name.into()),
            3 => None,
            _ => Some(format!("{scalar_name}{channel_count}")),
        }
    }
}

impl Context {
    /// `access` is that of a kernel parameter.
    pub fn list_image_formats(
        &self,
        image_type: ImageType,
        access: ImageAccess,
    ) -> Result<Vec<ImageFormat>> {
        let flags = match access {
            ImageAccess::ReadOnly => memory::CL_MEM_READ_ONLY,
            ImageAccess::WriteOnly => memory::CL_MEM_WRITE_ONLY,
            ImageAccess::ReadWrite => memory::CL_MEM_KERNEL_READ_AND_WRITE,
        };
        let result = self
            .inner
            .get_supported_image_formats(flags, image_type.opencl_code());
        let formats = match result {
            // For an empty list, `cl3` passes a buffer of zero entries, which is invalid.
            Err(ClError(CL_INVALID_VALUE)) => Vec::new(),
            result => result.with_function_name("clGetSupportedImageFormats")?,
        };
        let convert_format = |format: &memory::cl_image_format| ImageFormat {
            channel_order: format.image_channel_order,
            channel_type: format.image_channel_data_type,
        };
        Ok(formats.iter().map(convert_format).collect())
    }
}

impl fmt::Display for ImageFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names =
            [self.channel_order_name(), self.channel_type_name()].map(|name| name.unwrap_or("?"));
        f.write_str(&names.join("/"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImageType {
    Image1d,
    Image2d,
    Image3d,
    Image1dArray,
    Image2dArray,
    Image1dBuffer,
}

impl ImageType {
    pub const ALL: [Self; 6] = [
        Self::Image1d,
        Self::Image2d,
        Self::Image3d,
        Self::Image1dArray,
        Self::Image2dArray,
        Self::Image1dBuffer,
    ];

    pub fn name(self) -> &'static str {
        self.get_properties().0
    }

    /// The `CL_MEM_OBJECT_*` constant.
    pub fn opencl_code(self) -> u32 {
        self.get_properties().1
    }

    /// Includes an array's layers.
    pub fn dimension_count(self) -> usize {
        self.get_properties().2
    }

    pub fn from_code(code: u32) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|entry| entry.opencl_code() == code)
    }

    /// Parses an OpenCL C type, such as "image2d_array_depth_t".
    pub fn from_type_name(type_name: &str) -> Option<Self> {
        let name = type_name.rsplit(' ').next()?.strip_prefix("image")?;
        let name = name.strip_suffix("_t")?.trim_end_matches("_depth");
        let name = name.replace('_', "-");
        Self::ALL.into_iter().find(|entry| entry.name() == name)
    }

    fn get_properties(self) -> (&'static str, u32, usize) {
        match self {
            Self::Image1d => ("1d", memory::CL_MEM_OBJECT_IMAGE1D, 1),
            Self::Image2d => ("2d", memory::CL_MEM_OBJECT_IMAGE2D, 2),
            Self::Image3d => ("3d", memory::CL_MEM_OBJECT_IMAGE3D, 3),
            Self::Image1dArray => ("1d-array", memory::CL_MEM_OBJECT_IMAGE1D_ARRAY, 2),
            Self::Image2dArray => ("2d-array", memory::CL_MEM_OBJECT_IMAGE2D_ARRAY, 3),
            Self::Image1dBuffer => ("1d-buffer", memory::CL_MEM_OBJECT_IMAGE1D_BUFFER, 1),
        }
    }
}

impl fmt::Display for ImageType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageDescription {
    pub image_type: ImageType,
    /// One for each dimension. An array's last size is its number of layers.
    #[serde(rename = "sizes")]
    pub dimension_sizes: Vec<usize>,
    pub format: ImageFormat,
    /// Zero, unless the image is made from a buffer whose rows are padded.
    pub row_pitch_bytes: usize,
}
