//! The contents of one kernel argument on the host.

use std::rc::Rc;

use xxhash_rust::xxh3::Xxh3;

use crate::data_type::LeafField;
use crate::element::{ElementType, ScalarClass, ScalarType};

/// The initial byte of an output that the kernel must write. As any float it is a NaN that no
/// arithmetic produces.
pub const POISON_BYTE: u8 = 0xff;

#[derive(Clone, Debug, PartialEq)]
pub struct HostBuffer {
    pub name: String,
    pub element_type: ElementType,
    pub bytes: Rc<Vec<u8>>,
    /// Set if these are the values of one field of a struct argument. `name` ends with its path.
    pub field: Option<Rc<LeafField>>,
}

impl HostBuffer {
    pub fn new(name: &str, element_type: ElementType, bytes: Vec<u8>) -> Self {
        Self {
            name: name.into(),
            element_type,
            bytes: Rc::new(bytes),
            field: None,
        }
    }

    /// The name without the path of a field.
    pub fn argument_name(&self) -> &str {
        let suffix_length = self
            .field
            .as_ref()
            .map_or(0, |field| field.field_path.len() + 1);
        &self.name[..self.name.len() - suffix_length]
    }

    /// Returns a buffer of the same name and type.
    pub fn with_bytes(&self, bytes: Vec<u8>) -> Self {
        Self {
            bytes: Rc::new(bytes),
            ..self.clone()
        }
    }

    /// `None` if the bytes are shared.
    pub fn into_bytes(self) -> Option<Vec<u8>> {
        Rc::into_inner(self.bytes)
    }

    /// The number of scalars, including the padding of 3-component vectors.
    pub fn scalar_count(&self) -> usize {
        self.bytes.len() / self.element_type.scalar_type.size_bytes
    }

    /// The number of scalars, excluding padding.
    pub fn value_count(&self) -> usize {
        self.scalar_count() / self.element_type.lane_count() * self.element_type.vector_width
    }

    pub fn is_padding(&self, index: usize) -> bool {
        self.element_type.vector_width == 3 && index % 4 == 3
    }

    /// The index of each scalar that is not padding.
    pub fn iter_value_indices(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.scalar_count()).filter(|index| !self.is_padding(*index))
    }

    #[inline]
    pub fn scalar_bytes(&self, index: usize) -> &[u8] {
        let size = self.element_type.scalar_type.size_bytes;
        &self.bytes[index * size..][..size]
    }

    #[inline]
    pub fn get_value(&self, index: usize) -> f64 {
        self.element_type
            .scalar_type
            .decode_float(self.scalar_bytes(index))
    }

    pub fn iter_values(&self) -> impl Iterator<Item = f64> + Clone {
        self.iter_value_indices().map(|index| self.get_value(index))
    }

    pub fn format_value(&self, index: usize) -> String {
        self.element_type
            .scalar_type
            .format_value(self.scalar_bytes(index))
    }

    pub fn is_filled_with(&self, index: usize, byte: u8) -> bool {
        self.scalar_bytes(index)
            .iter()
            .all(|actual| *actual == byte)
    }

    pub fn has_poison(&self) -> bool {
        let pattern = &[POISON_BYTE; 8][..self.element_type.scalar_type.size_bytes];
        memchr::memmem::find(&self.bytes, pattern).is_some()
            && self
                .iter_value_indices()
                .any(|index| self.is_filled_with(index, POISON_BYTE))
    }

    pub fn has_same_layout(&self, other: &Self) -> bool {
        self.element_type.scalar_type == other.element_type.scalar_type
            && self.bytes.len() == other.bytes.len()
    }

    /// The sum of all values, as one `double`, `long` or `ulong`.
    pub(super) fn to_sum(&self) -> Self {
        let source = self.element_type.scalar_type;
        let scalar = ScalarType {
            size_bytes: 8,
            ..source
        };
        let mut bytes = Vec::new();
        if source.scalar_class == ScalarClass::Float {
            scalar.push_float(sum_compensated(self.iter_values()), &mut bytes);
        } else {
            scalar.push_integer(
                self.iter_value_indices()
                    .map(|index| source.decode_integer(self.scalar_bytes(index)))
                    .sum(),
                &mut bytes,
            );
        }
        Self::new(
            &self.name,
            ElementType {
                scalar_type: scalar,
                vector_width: 1,
            },
            bytes,
        )
    }
}

/// Neumaier's summation. The host's own rounding must stay below the tolerance of a `double`
/// output.
fn sum_compensated(values: impl Iterator<Item = f64>) -> f64 {
    let mut sum = 0.0_f64;
    let mut correction = 0.0;
    for value in values {
        let next = sum + value;
        correction += if sum.abs() >= value.abs() {
            (sum - next) + value
        } else {
            (value - next) + sum
        };
        sum = next;
    }
    if sum.is_finite() {
        sum + correction
    } else {
        sum
    }
}

pub fn hash_buffers(buffers: &[HostBuffer]) -> u64 {
    let mut hasher = Xxh3::new();
    for buffer in buffers {
        hasher.update(&buffer.bytes);
    }
    hasher.digest()
}
