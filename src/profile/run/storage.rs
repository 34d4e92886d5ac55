//! One argument's memory on the device, between guard regions that detect a write past either end.

use std::fmt;

use super::pool::BufferPool;
use crate::opencl::{
    self, Arg, Buffer, CommandEvent, Context, DeviceKind, Image, ImageDescription, Svm,
};
use crate::outcome::Failure;
use crate::profile::plan::{MemoryKind, MemoryObject, MemoryView};

/// A multiple of every device's base address alignment.
const GUARD_BYTES: usize = 16 << 10;
/// Contents are compared in chunks of this size, so that a large input is not copied whole.
const COMPARISON_CHUNK_BYTES: usize = 16 << 20;
/// A NaN as a float, so that a read past the end corrupts the result too. It differs from the
/// poison, which a kernel may copy from one buffer to another.
const GUARD_WORD: [u8; 4] = [0xa5, 0x7f, 0xfa, 0x7f];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuardSide {
    Before,
    After,
}

impl fmt::Display for GuardSide {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Before {
            "before the start"
        } else {
            "past the end"
        })
    }
}

pub struct DeviceStorage<'a> {
    context: &'a Context,
    byte_count: usize,
    kind: StorageKind<'a>,
}

pub struct GuardedBuffer {
    /// Excludes the guards.
    pub byte_count: usize,
    /// The kernel's argument, which starts after the first guard.
    sub_buffer: Buffer<u8>,
    parent_buffer: Buffer<u8>,
}

impl GuardedBuffer {
    fn new(context: &Context, byte_count: usize) -> opencl::Result<Self> {
        let parent = context.create_buffer(byte_count + 2 * GUARD_BYTES)?;
        Ok(Self {
            byte_count,
            sub_buffer: parent.create_sub_buffer(GUARD_BYTES, byte_count + GUARD_BYTES)?,
            parent_buffer: parent,
        })
    }
}

enum StorageKind<'a> {
    Guarded(GuardedBuffer),
    Plain(Buffer<u8>),
    Svm(Svm<'a, u8>),
    Image(Image),
}

/// An argument that shares the memory of a [`DeviceStorage`].
pub enum DeviceView {
    /// The parent's own handle, or an offset from its SVM pointer.
    Parent {
        offset_bytes: usize,
    },
    SubBuffer(Buffer<u8>),
    Image {
        image: Image,
        _sub_buffer: Option<Buffer<u8>>,
    },
}

fn describe_image_error(name: &str, image: &ImageDescription, error: opencl::Error) -> Failure {
    let ImageDescription {
        image_type,
        dimension_sizes: sizes,
        format,
        ..
    } = image;
    Failure::unsupported(format!(
        "cannot create {image_type} image `{name}` of size {sizes:?} and format {format}: {error}"
    ))
}

fn create_guard_pattern() -> Vec<u8> {
    GUARD_WORD.repeat(GUARD_BYTES / GUARD_WORD.len())
}

impl<'a> DeviceStorage<'a> {
    /// With `backs_image`, a buffer has no guards: PoCL makes no image from a sub-buffer.
    pub fn new(
        context: &'a Context,
        pool: &mut BufferPool,
        name: &str,
        memory: &MemoryObject,
        backs_image: bool,
    ) -> Result<Self, Failure> {
        let bytes = memory.size_bytes();
        let kind = match &memory.kind {
            MemoryKind::Constant => StorageKind::Plain(context.create_buffer(bytes)?),
            // A simulator reports invalid accesses itself, and a guard would make them valid.
            MemoryKind::Global
                if backs_image || context.capabilities.kind == DeviceKind::Simulator =>
            {
                StorageKind::Plain(context.create_buffer_with_access(bytes, memory.is_read_only)?)
            }
            MemoryKind::Global => StorageKind::Guarded(match pool.take_device_buffer(bytes) {
                Some(buffer) => buffer,
                None => GuardedBuffer::new(context, bytes)?,
            }),
            MemoryKind::Svm(level) if !context.has_svm(*level) => {
                return Err(Failure::unsupported(format!(
                    "buffer `{name}` needs SVM level {level:?}, which the device lacks"
                )));
            }
            MemoryKind::Svm(level) => {
                StorageKind::Svm(context.allocate_svm(*level, bytes + 2 * GUARD_BYTES)?)
            }
            MemoryKind::Image(description) => {
                let pixel_bytes = memory.element_type.size_bytes();
                let image =
                    context.create_image(description, pixel_bytes, None, memory.is_read_only);
                StorageKind::Image(
                    image.map_err(|error| describe_image_error(name, description, error))?,
                )
            }
        };
        let mut storage = Self {
            context,
            byte_count: bytes,
            kind,
        };
        storage.fill_guard(GuardSide::Before, false)?;
        storage.fill_guard(GuardSide::After, false)?;
        Ok(storage)
    }

    /// A GPU's memory is freed, since an idle worker would withhold it from other programs.
    pub fn release_to_pool(self, pool: &mut BufferPool) {
        if let StorageKind::Guarded(buffer) = self.kind
            && self.context.capabilities.kind.runs_on_host()
        {
            pool.add_device_buffer(buffer);
        }
    }

    /// Writes the guard pattern, or zeros, if the memory has guards.
    pub fn fill_guard(&mut self, side: GuardSide, is_zeroed: bool) -> opencl::Result<()> {
        let data = if is_zeroed {
            vec![0; GUARD_BYTES]
        } else {
            create_guard_pattern()
        };
        match (&mut self.kind, side) {
            (StorageKind::Plain(_) | StorageKind::Image(_), _) => Ok(()),
            (StorageKind::Guarded(buffer), GuardSide::Before) => {
                self.context
                    .write_buffer(&mut buffer.parent_buffer, 0, &data)
            }
            (StorageKind::Guarded(buffer), GuardSide::After) => {
                self.context
                    .write_buffer(&mut buffer.sub_buffer, self.byte_count, &data)
            }
            (StorageKind::Svm(shared), _) => {
                let start = if side == GuardSide::Before {
                    0
                } else {
                    GUARD_BYTES + self.byte_count
                };
                shared
                    .map_read_write(|mapped| mapped[start..][..GUARD_BYTES].copy_from_slice(&data))
            }
        }
    }

    /// `parent` describes this storage.
    pub fn create_view(
        &self,
        name: &str,
        view: &MemoryView,
        parent: &MemoryObject,
    ) -> Result<DeviceView, Failure> {
        let offset_bytes = view.offset_bytes;
        let (whole_buffer, root_buffer, start) = match &self.kind {
            StorageKind::Guarded(buffer) => {
                (&buffer.sub_buffer, &buffer.parent_buffer, GUARD_BYTES)
            }
            StorageKind::Plain(buffer) => (buffer, buffer, 0),
            StorageKind::Svm(_) | StorageKind::Image(_) => {
                return Ok(DeviceView::Parent { offset_bytes });
            }
        };
        let alignment = self.context.query_sub_buffer_alignment();
        // Oclgrind accepts any offset, and a check passes SVM pointers to it as sub-buffers.
        let is_simulator = self.context.capabilities.kind == DeviceKind::Simulator;
        if !offset_bytes.is_multiple_of(alignment) && !is_simulator {
            return Err(Failure::unsupported(format!(
                "sub-buffer `{name}` has byte_offset {offset_bytes}, but the device needs a \
                 multiple of {alignment}"
            )));
        }
        let sub_buffer = (!view.covers(parent))
            .then(|| root_buffer.create_sub_buffer(start + offset_bytes, view.size_bytes()))
            .transpose()?;
        let Some(description) = &view.image else {
            return Ok(
                sub_buffer.map_or(DeviceView::Parent { offset_bytes }, DeviceView::SubBuffer)
            );
        };
        let buffer = sub_buffer.as_ref().unwrap_or(whole_buffer);
        let pixel_bytes = view.element_type.size_bytes();
        let image =
            self.context
                .create_image(description, pixel_bytes, Some(buffer), parent.is_read_only);
        Ok(DeviceView::Image {
            image: image.map_err(|error| describe_image_error(name, description, error))?,
            _sub_buffer: sub_buffer,
        })
    }

    /// Returns the offset of the first byte that differs from `expected`.
    pub fn find_difference(&mut self, expected: &[u8]) -> opencl::Result<Option<usize>> {
        let compare = |actual: &[u8], expected: &[u8]| {
            let mut pairs = std::iter::zip(actual, expected);
            (actual != expected)
                .then(|| pairs.position(|(a, b)| a != b))
                .flatten()
        };
        let buffer = match &mut self.kind {
            StorageKind::Guarded(GuardedBuffer {
                sub_buffer: buffer, ..
            })
            | StorageKind::Plain(buffer) => buffer,
            StorageKind::Svm(shared) => {
                return shared.map_read_write(|mapped| {
                    compare(&mapped[GUARD_BYTES..][..expected.len()], expected)
                });
            }
            StorageKind::Image(_) => return Ok(compare(&self.read_data(Vec::new())?.0, expected)),
        };
        let mut actual = Vec::new();
        for (index, chunk) in expected.chunks(COMPARISON_CHUNK_BYTES).enumerate() {
            let start = index * COMPARISON_CHUNK_BYTES;
            actual.resize(chunk.len(), 0);
            self.context.read_buffer_into(buffer, start, &mut actual)?;
            if let Some(offset) = compare(&actual, chunk) {
                return Ok(Some(start + offset));
            }
        }
        Ok(None)
    }

    /// Only an SVM pointer can have an `offset_bytes` other than zero.
    pub fn as_kernel_arg(&self, offset_bytes: usize) -> Arg<'_> {
        match &self.kind {
            StorageKind::Guarded(GuardedBuffer {
                sub_buffer: buffer, ..
            })
            | StorageKind::Plain(buffer) => buffer.as_arg(),
            StorageKind::Svm(shared) => shared.as_arg(GUARD_BYTES + offset_bytes),
            StorageKind::Image(image) => image.as_arg(),
        }
    }

    /// Returns the transfer, if there is one.
    pub fn write_data(&mut self, data: &[u8]) -> opencl::Result<Option<CommandEvent>> {
        match &mut self.kind {
            StorageKind::Guarded(GuardedBuffer {
                sub_buffer: buffer, ..
            })
            | StorageKind::Plain(buffer) => self
                .context
                .write_buffer_profiled(buffer, 0, data)
                .map(Some),
            StorageKind::Svm(shared) => shared
                .map_read_write(|mapped| mapped[GUARD_BYTES..][..data.len()].copy_from_slice(data))
                .map(|()| None),
            StorageKind::Image(image) => self.context.write_image(image, data).map(Some),
        }
    }

    /// `None` for shared virtual memory or an image.
    pub fn buffer_mut(&mut self) -> Option<&mut Buffer<u8>> {
        match &mut self.kind {
            StorageKind::Guarded(guarded) => Some(&mut guarded.sub_buffer),
            StorageKind::Plain(buffer) => Some(buffer),
            StorageKind::Svm(_) | StorageKind::Image(_) => None,
        }
    }

    /// Reuses the memory of `data`.
    pub fn read_data(
        &mut self,
        mut data: Vec<u8>,
    ) -> opencl::Result<(Vec<u8>, Option<CommandEvent>)> {
        data.resize(self.byte_count, 0);
        let transfer = match &mut self.kind {
            StorageKind::Guarded(GuardedBuffer {
                sub_buffer: buffer, ..
            })
            | StorageKind::Plain(buffer) => {
                Some(self.context.read_buffer_profiled(buffer, 0, &mut data)?)
            }
            StorageKind::Svm(shared) => shared
                .map_read_write(|mapped| {
                    data.copy_from_slice(&mapped[GUARD_BYTES..][..self.byte_count])
                })
                .map(|()| None)?,
            StorageKind::Image(image) => Some(self.context.read_image(image, &mut data)?),
        };
        Ok((data, transfer))
    }

    /// The offset of the overwritten guard byte nearest to the data, relative to the data's start.
    pub fn find_guard_write(&mut self) -> opencl::Result<Option<isize>> {
        let pattern = create_guard_pattern();
        let mut before = pattern.clone();
        let mut after = pattern.clone();
        match &mut self.kind {
            StorageKind::Plain(_) | StorageKind::Image(_) => {}
            StorageKind::Guarded(buffer) => {
                self.context
                    .read_buffer_into(&buffer.sub_buffer, self.byte_count, &mut after)?;
                self.context
                    .read_buffer_into(&buffer.parent_buffer, 0, &mut before)?;
            }
            StorageKind::Svm(shared) => shared.map_read_write(|mapped| {
                before.copy_from_slice(&mapped[..GUARD_BYTES]);
                after.copy_from_slice(&mapped[GUARD_BYTES + self.byte_count..]);
            })?,
        }
        if before == pattern && after == pattern {
            return Ok(None);
        }
        if let Some(index) = (0..GUARD_BYTES).find(|&index| after[index] != pattern[index]) {
            return Ok(Some((self.byte_count + index) as isize));
        }
        let index = (0..GUARD_BYTES).rfind(|&index| before[index] != pattern[index]);
        Ok(index.map(|index| index as isize - GUARD_BYTES as isize))
    }
}
