//! Sub-buffers, images and samplers.

use std::ptr;

use opencl3::memory::{self, CL_MEM_READ_ONLY, CL_MEM_READ_WRITE, ClMem};
use opencl3::types::{CL_BLOCKING, cl_image_desc, cl_image_format};
use serde::{Deserialize, Serialize};

use super::context::ArgValue;
use super::error::CallContext;
use super::{
    Arg, Buffer, CommandEvent, Context, Error, ImageDescription, ImageType, ReleaseGuard, Result,
};

pub(super) fn get_access_flags(is_read_only: bool) -> u64 {
    if is_read_only {
        CL_MEM_READ_ONLY
    } else {
        CL_MEM_READ_WRITE
    }
}

impl Buffer<u8> {
    /// `offset` must be a multiple of the device's base address alignment. The sub-buffer inherits
    /// this buffer's access flags.
    pub fn create_sub_buffer(&self, offset: usize, length: usize) -> Result<Self> {
        // SAFETY: The driver checks the region, and keeps the buffer alive for as long as this.
        let inner = unsafe { self.inner.create_sub_buffer(0, offset, length) }
            .with_function_name("clCreateSubBuffer")?;
        Ok(Self {
            inner: ReleaseGuard::new(inner),
            element_count: length,
        })
    }
}

pub struct Image {
    inner: ReleaseGuard<memory::Image>,
    region_size: [usize; 3],
    size_bytes: usize,
    /// Not every driver retains the buffer that an image is made from.
    _own_buffer: Option<Buffer<u8>>,
}

impl Image {
    pub fn as_arg(&self) -> Arg<'_> {
        Arg::new(ArgValue::Handle(self.inner.get()))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SamplerOptions {
    pub is_normalized: bool,
    pub is_linear: bool,
    /// An index into [`Self::ADDRESSING_MODES`].
    #[serde(rename = "addressing")]
    pub addressing_mode: u32,
}

impl SamplerOptions {
    /// In the order of the `CL_ADDRESS_*` constants.
    pub const ADDRESSING_MODES: [&str; 5] = [
        "none",
        "clamp-to-edge",
        "clamp",
        "repeat",
        "mirrored-repeat",
    ];
}

pub struct Sampler(ReleaseGuard<opencl3::memory::Sampler>);

impl Sampler {
    pub fn as_arg(&self) -> Arg<'_> {
        Arg::new(ArgValue::Handle(self.0.get()))
    }
}

impl Context {
    /// The alignment of a sub-buffer's offset.
    pub fn query_sub_buffer_alignment(&self) -> usize {
        let bit_count = self
            .device
            .query_integer(cl3::device::CL_DEVICE_MEM_BASE_ADDR_ALIGN);
        (bit_count as usize / 8).max(1)
    }

    /// `pixel_bytes` is the size of a pixel on the host. With `buffer`, the image shares that
    /// buffer's memory.
    pub fn create_image(
        &self,
        description: &ImageDescription,
        pixel_bytes: usize,
        buffer: Option<&Buffer<u8>>,
        is_read_only: bool,
    ) -> Result<Image> {
        let call = "clCreateImage";
        let ImageDescription {
            image_type,
            dimension_sizes: sizes,
            format,
            ..
        } = description;
        let region = [0, 1, 2].map(|axis| sizes.get(axis).copied().unwrap_or(1));
        let size_bytes = region.iter().product::<usize>() * pixel_bytes;
        let needs_buffer = *image_type == ImageType::Image1dBuffer && buffer.is_none();
        let own_buffer = needs_buffer
            .then(|| self.create_buffer(size_bytes))
            .transpose()?;
        let buffer = buffer.or(own_buffer.as_ref());
        let ([image_width, image_height, image_depth], image_array_size) = match image_type {
            ImageType::Image1dArray => ([region[0], 1, 1], region[1]),
            ImageType::Image2dArray => ([region[0], region[1], 1], region[2]),
            _ => (region, 0),
        };
        let descriptor = cl_image_desc {
            image_type: image_type.opencl_code(),
            image_width,
            image_height,
            image_depth,
            image_array_size,
            image_row_pitch: description.row_pitch_bytes,
            image_slice_pitch: 0,
            num_mip_levels: 0,
            num_samples: 0,
            buffer: buffer.map_or(ptr::null_mut(), |buffer| buffer.inner.get()),
        };
        let format = cl_image_format {
            image_channel_order: format.channel_order,
            image_channel_data_type: format.channel_type,
        };
        let flags = get_access_flags(is_read_only);
        // SAFETY: Both descriptions outlive the call, and there is no host pointer.
        let inner = unsafe {
            memory::Image::create(&self.inner, flags, &format, &descriptor, ptr::null_mut())
        };
        let inner = ReleaseGuard::new(inner.with_function_name(call)?);
        // Drivers disagree on the padding of some formats, and a transfer would then overrun.
        if inner.element_size().is_ok_and(|size| size != pixel_bytes) {
            return Err(Error {
                function_name: call,
                error_code: opencl3::error_codes::CL_IMAGE_FORMAT_NOT_SUPPORTED,
            });
        }
        Ok(Image {
            inner,
            region_size: region,
            size_bytes,
            _own_buffer: own_buffer,
        })
    }

    /// Blocking write of the whole image.
    pub fn write_image(&self, destination: &mut Image, data: &[u8]) -> Result<CommandEvent> {
        let origin = [0; 3];
        let region = destination.region_size;
        let data = data[..destination.size_bytes].as_ptr().cast_mut().cast();
        // SAFETY: The write blocks, and reads `destination.size_bytes` bytes, which the slicing
        // above checked.
        let event = unsafe {
            self.queue.enqueue_write_image(
                &mut destination.inner,
                CL_BLOCKING,
                origin.as_ptr(),
                region.as_ptr(),
                0,
                0,
                data,
                &[],
            )
        };
        Ok(CommandEvent(ReleaseGuard::new(
            event.with_function_name("clEnqueueWriteImage")?,
        )))
    }

    pub fn read_image(&self, source: &Image, data: &mut [u8]) -> Result<CommandEvent> {
        let origin = [0; 3];
        let data = data[..source.size_bytes].as_mut_ptr().cast();
        // SAFETY: The read blocks, and writes `source.size_bytes` bytes, which the slicing above
        // checked.
        let event = unsafe {
            self.queue.enqueue_read_image(
                &source.inner,
                CL_BLOCKING,
                origin.as_ptr(),
                source.region_size.as_ptr(),
                0,
                0,
                data,
                &[],
            )
        };
        Ok(CommandEvent(ReleaseGuard::new(
            event.with_function_name("clEnqueueReadImage")?,
        )))
    }

    pub fn create_sampler(&self, sampling: SamplerOptions) -> Result<Sampler> {
        let filter = if sampling.is_linear {
            memory::CL_FILTER_LINEAR
        } else {
            memory::CL_FILTER_NEAREST
        };
        // Its replacement needs OpenCL 2.0.
        #[allow(deprecated)]
        let inner = memory::Sampler::create(
            &self.inner,
            sampling.is_normalized.into(),
            memory::CL_ADDRESS_NONE + sampling.addressing_mode,
            filter,
        );
        Ok(Sampler(ReleaseGuard::new(
            inner.with_function_name("clCreateSampler")?,
        )))
    }
}
