//! The type of a kernel argument's value or elements: a number, a struct or opaque bytes.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::element::ElementType;

const MAX_STRUCT_BYTES: usize = 16 << 20;
/// Each struct can contain an earlier one twice, so the number of leaves can grow exponentially.
const MAX_LEAF_COUNT: usize = 1024;
const MAX_NESTING_DEPTH: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DataType {
    Numeric(ElementType),
    Struct(Arc<StructType>),
    /// One byte of data whose type is unknown.
    Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StructType {
    pub name: String,
    pub size_bytes: usize,
    /// In the order of their offsets. Bytes that no field covers are padding.
    pub fields: Vec<StructField>,
    /// Whether a field is a pointer, which is meaningless in another process.
    pub has_pointers: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StructField {
    pub name: String,
    pub data_type: DataType,
    /// An array's length, over all of its dimensions, or 1.
    pub element_count: usize,
    pub offset_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum LayoutError {
    #[error("struct `{0}` has no fields")]
    Empty(String),
    #[error("struct `{0}` exceeds 16 MiB")]
    TooLarge(String),
    #[error(
        "struct `{0}` exceeds {MAX_LEAF_COUNT} fields or {MAX_NESTING_DEPTH} levels of nesting"
    )]
    TooComplex(String),
    #[error("field `{name}` at offset {offset} overlaps the previous field, which ends at {end}")]
    Overlap {
        name: String,
        offset: usize,
        end: usize,
    },
    #[error("the fields end at offset {end}, past the struct's size of {size} bytes")]
    SizeTooSmall { end: usize, size: usize },
}

impl StructField {
    pub fn end_offset(&self) -> usize {
        let size = self.data_type.size_bytes();
        self.offset_bytes
            .saturating_add(size.saturating_mul(self.element_count))
    }
}

impl StructType {
    /// Validates the layout and the limits.
    pub fn into_data_type(self) -> Result<DataType, LayoutError> {
        let mut end = 0;
        for field in &self.fields {
            if field.offset_bytes < end {
                return Err(LayoutError::Overlap {
                    name: field.name.clone(),
                    offset: field.offset_bytes,
                    end,
                });
            }
            end = field.end_offset();
        }
        let (name, size) = (self.name.clone(), self.size_bytes);
        if end == 0 {
            return Err(LayoutError::Empty(name));
        } else if end.max(size) > MAX_STRUCT_BYTES {
            return Err(LayoutError::TooLarge(name));
        } else if end > size {
            return Err(LayoutError::SizeTooSmall { end, size });
        }
        let mut leaf_count = 0;
        let is_too_complex = self.fields.iter().any(|field| {
            let leaves = field.data_type.list_leaf_fields();
            leaf_count += leaves.len();
            let is_too_deep = |leaf: &LeafField| leaf.path_segments.len() >= MAX_NESTING_DEPTH;
            leaf_count > MAX_LEAF_COUNT || leaves.iter().any(is_too_deep)
        });
        if is_too_complex {
            return Err(LayoutError::TooComplex(name));
        }
        Ok(DataType::Struct(Arc::new(self)))
    }
}

impl DataType {
    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Numeric(element) => element.size_bytes(),
            Self::Struct(layout) => layout.size_bytes,
            Self::Bytes => 1,
        }
    }

    pub fn as_element(&self) -> Option<ElementType> {
        match self {
            Self::Numeric(element) => Some(*element),
            _ => None,
        }
    }

    /// Treats a struct or opaque data as bytes.
    pub fn to_element_or_byte(&self) -> ElementType {
        self.as_element().unwrap_or(ElementType::BYTE)
    }

    pub fn as_struct(&self) -> Option<&StructType> {
        match self {
            Self::Struct(layout) => Some(layout),
            _ => None,
        }
    }

    pub fn has_pointers(&self) -> bool {
        self.as_struct().is_some_and(|layout| {
            let mut field_types = layout.fields.iter().map(|field| &field.data_type);
            layout.has_pointers || field_types.any(Self::has_pointers)
        })
    }

    /// Any type but a struct is its own single leaf, with an empty path.
    pub fn list_leaf_fields(&self) -> Vec<LeafField> {
        let Self::Struct(layout) = self else {
            return vec![LeafField {
                field_path: String::new(),
                element_type: self.to_element_or_byte(),
                is_opaque: *self == Self::Bytes,
                root_size_bytes: self.size_bytes(),
                path_segments: Vec::new(),
            }];
        };
        let mut leaves = Vec::new();
        for field in &layout.fields {
            for mut leaf in field.data_type.list_leaf_fields() {
                leaf.field_path = join_field_path(&field.name, &leaf.field_path);
                leaf.root_size_bytes = layout.size_bytes;
                leaf.path_segments.insert(0, field.clone());
                leaves.push(leaf);
            }
        }
        leaves
    }
}

impl From<ElementType> for DataType {
    fn from(element: ElementType) -> Self {
        Self::Numeric(element)
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Numeric(element) => element.fmt(f),
            Self::Struct(layout) => f.write_str(&layout.name),
            Self::Bytes => f.write_str("bytes"),
        }
    }
}

/// Joins two paths with a dot. Either may be empty.
pub fn join_field_path(parent_path: &str, child_path: &str) -> String {
    if parent_path.is_empty() || child_path.is_empty() {
        [parent_path, child_path].concat()
    } else {
        format!("{parent_path}.{child_path}")
    }
}

/// A field that is not a struct, at any depth of a root type. Arrays on its path repeat it.
#[derive(Clone, Debug, PartialEq)]
pub struct LeafField {
    /// Such as "inner.mass".
    pub field_path: String,
    pub element_type: ElementType,
    pub is_opaque: bool,
    root_size_bytes: usize,
    /// The fields on the path, outermost first.
    path_segments: Vec<StructField>,
}

impl LeafField {
    /// The byte offset of each of this leaf's elements within one value of the root type.
    pub fn list_offsets(&self) -> Vec<usize> {
        self.path_segments.iter().fold(vec![0], |bases, field| {
            let stride = field.data_type.size_bytes();
            let offsets = (0..field.element_count).map(|index| field.offset_bytes + index * stride);
            let add_base = |base| offsets.clone().map(move |offset| base + offset);
            bases.into_iter().flat_map(add_base).collect()
        })
    }

    /// Copies this leaf's elements out of an array of the root type.
    pub fn gather_values(&self, array: &[u8]) -> Vec<u8> {
        let (offsets, size) = (self.list_offsets(), self.element_type.size_bytes());
        let roots = array.chunks_exact(self.root_size_bytes);
        let mut values = Vec::with_capacity(roots.len() * offsets.len() * size);
        for root in roots {
            for offset in &offsets {
                values.extend_from_slice(&root[*offset..][..size]);
            }
        }
        values
    }

    /// The inverse of [`Self::gather_values`].
    pub fn scatter_values(&self, values: &[u8], array: &mut [u8]) {
        let offsets = self.list_offsets();
        let mut values = values.chunks_exact(self.element_type.size_bytes());
        for root in array.chunks_exact_mut(self.root_size_bytes) {
            for (offset, value) in offsets.iter().zip(&mut values) {
                root[*offset..][..value.len()].copy_from_slice(value);
            }
        }
    }

    /// Formats an index into the gathered values, such as "[5].inner[1].mass".
    pub fn format_subscripts(&self, mut index: usize) -> String {
        let mut suffix = String::new();
        for field in self.path_segments.iter().rev() {
            suffix = match field.element_count {
                1 => format!(".{}{suffix}", field.name),
                count => format!(".{}[{}]{suffix}", field.name, index % count),
            };
            index /= field.element_count;
        }
        format!("[{index}]{suffix}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_struct_type(
        size_bytes: usize,
        fields: &[(&str, &DataType, usize, usize)],
    ) -> StructType {
        let to_field =
            |&(name, data_type, element_count, offset_bytes): &(&str, &DataType, _, _)| {
                StructField {
                    name: name.into(),
                    data_type: data_type.clone(),
                    element_count,
                    offset_bytes,
                }
            };
        StructType {
            name: "S".into(),
            size_bytes,
            fields: fields.iter().map(to_field).collect(),
            has_pointers: false,
        }
    }

    #[test]
    fn gathers_and_scatters_a_leaf_in_nested_arrays() {
        let inner = create_struct_type(4, &[("v", &DataType::Bytes, 2, 1)]);
        let inner = inner.into_data_type().unwrap();
        let outer = create_struct_type(10, &[("inner", &inner, 2, 2)]);
        let leaf = &outer.into_data_type().unwrap().list_leaf_fields()[0];
        let values = leaf.gather_values(&Vec::from_iter(0..20));
        assert_eq!(values, [3, 4, 7, 8, 13, 14, 17, 18]);
        assert_eq!(leaf.field_path, "inner.v");
        assert_eq!(leaf.format_subscripts(6), "[1].inner[1].v[0]");
        let mut array = [0; 20];
        leaf.scatter_values(&values, &mut array);
        assert_eq!(array[10..], [0, 0, 0, 13, 14, 0, 0, 17, 18, 0]);
    }

    #[test]
    fn rejects_exponential_nesting() {
        let result = (0..20).try_fold(DataType::Bytes, |inner, _| {
            let size = inner.size_bytes();
            create_struct_type(2 * size, &[("a", &inner, 1, 0), ("b", &inner, 1, size)])
                .into_data_type()
        });
        assert!(matches!(result, Err(LayoutError::TooComplex(_))));
    }
}
