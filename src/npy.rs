//! Reads and writes NumPy `.npy` arrays: numeric or structured, in any order and endianness.

use std::io::{self, BufRead, Read};

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use crate::data_type::{DataType, StructType, join_field_path};
use crate::element::{ElementType, ScalarClass, ScalarType};

/// NumPy itself rejects a longer header.
const MAX_HEADER_BYTES: u64 = 10_000;
/// Enough for three levels of records. The parser's time doubles with each level of nesting.
const MAX_BRACKET_DEPTH: usize = 8;
const MAX_RECORD_BYTES: usize = 16 << 20;
/// A conversion reads this many items at a time.
const CHUNK_ITEM_COUNT: usize = 1 << 14;

pub struct NpyReader<R> {
    header: NpyHeader,
    /// A byte for a structured array.
    pub scalar_type: ScalarType,
    /// The size of a number or a record.
    pub item_bytes: usize,
    is_big_endian: bool,
    data_reader: io::Chain<io::Cursor<Vec<u8>>, R>,
}

/// A numeric field of a structured array, at any depth.
pub struct RecordField {
    /// Such as "inner.mass".
    pub path: String,
    pub scalar_type: ScalarType,
    pub is_big_endian: bool,
    /// The byte offset of each of its values within a record.
    pub offsets: Vec<usize>,
}

/// Returns the type of a plain number, and whether it is big-endian.
fn parse_number_type(dtype: &DType) -> Option<(ScalarType, bool)> {
    let DType::Plain(type_string) = dtype else {
        return None;
    };
    let scalar_class = match (type_string.type_char(), type_string.size_field()) {
        (TypeChar::Int, 1 | 2 | 4 | 8) => ScalarClass::Signed,
        (TypeChar::Uint | TypeChar::Bool, 1 | 2 | 4 | 8) => ScalarClass::Unsigned,
        (TypeChar::Float, 2 | 4 | 8) => ScalarClass::Float,
        _ => return None,
    };
    let scalar = ScalarType {
        scalar_class,
        size_bytes: type_string.size_field() as usize,
    };
    Some((scalar, type_string.endianness() == Endianness::Big))
}

/// A bracket inside a string counts as well, but only if it opens.
fn is_nested_too_deeply(header: &[u8]) -> bool {
    let mut depth = 0_usize;
    let mut is_quoted = false;
    let has_other_quoting = header.iter().any(|byte| b"\"\\".contains(byte))
        || memchr::memmem::find(header, b"'''").is_some();
    header.iter().any(|byte| {
        match byte {
            b'\'' => is_quoted = !is_quoted,
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' if !is_quoted && !has_other_quoting => {
                depth = depth.saturating_sub(1)
            }
            _ => {}
        }
        depth > MAX_BRACKET_DEPTH
    })
}

impl<R: BufRead> NpyReader<R> {
    /// Reads the header of a numeric array in a file that is `file_bytes` long.
    pub fn open(file: R, file_bytes: u64) -> io::Result<Self> {
        let reader = Self::open_numeric_or_structured(file, file_bytes)?;
        if reader.is_structured() {
            return Err(create_dtype_error(&reader.header.dtype()));
        }
        Ok(reader)
    }

    pub fn open_numeric_or_structured(mut file: R, file_bytes: u64) -> io::Result<Self> {
        let create_format_error =
            |error: &dyn std::fmt::Display| io::Error::other(format!("not a .npy array: {error}"));
        // The magic, the version and the length come first, and the header ends with a newline.
        let mut prefix = Vec::new();
        file.by_ref().take(12).read_to_end(&mut prefix)?;
        file.by_ref()
            .take(MAX_HEADER_BYTES)
            .read_until(b'\n', &mut prefix)?;
        let text_offset = if prefix.get(6) == Some(&1) { 10 } else { 12 };
        if is_nested_too_deeply(prefix.get(text_offset..).unwrap_or_default()) {
            return Err(create_format_error(
                &"the header is too deeply nested for a numeric array",
            ));
        }
        let mut prefix = io::Cursor::new(prefix);
        let header =
            NpyHeader::from_reader(&mut prefix).map_err(|error| create_format_error(&error))?;
        let dtype = header.dtype();
        let ((scalar_type, is_big_endian), item_bytes) =
            match (parse_number_type(&dtype), dtype.num_bytes()) {
                (Some(number_type), Some(size)) => (number_type, size),
                (None, Some(size @ 1..=MAX_RECORD_BYTES)) if matches!(dtype, DType::Record(_)) => {
                    ((ElementType::BYTE.scalar_type, false), size)
                }
                _ => return Err(create_dtype_error(&dtype)),
            };
        let mut sizes = header.shape().iter();
        let bytes = sizes.try_fold(item_bytes as u64, |bytes, size| bytes.checked_mul(*size));
        if bytes.is_none_or(|bytes| bytes > file_bytes.saturating_sub(prefix.position())) {
            return Err(io::Error::other(format!(
                "the array data is truncated: shape {:?} does not fit in {file_bytes} bytes",
                header.shape()
            )));
        }
        Ok(Self {
            header,
            scalar_type,
            item_bytes,
            is_big_endian,
            data_reader: prefix.chain(file),
        })
    }

    pub fn shape(&self) -> &[u64] {
        self.header.shape()
    }

    pub fn element_count(&self) -> usize {
        self.header.len() as usize
    }

    pub fn is_structured(&self) -> bool {
        matches!(self.header.dtype(), DType::Record(_))
    }

    pub fn list_record_fields(&self) -> Vec<RecordField> {
        let mut fields = Vec::new();
        collect_record_fields(&self.header.dtype(), "", &[0], &mut fields);
        fields
    }

    fn read_items(&mut self, item_count: usize) -> io::Result<Vec<u8>> {
        let mut data = vec![0; item_count * self.item_bytes];
        self.data_reader.read_exact(&mut data)?;
        if self.is_big_endian {
            data.chunks_mut(self.item_bytes).for_each(<[u8]>::reverse);
        }
        Ok(data)
    }

    /// The items in C order. Numbers are little-endian, and records are as stored.
    pub fn read_values(mut self) -> io::Result<Vec<u8>> {
        let size = self.item_bytes;
        let data = self.read_items(self.element_count())?;
        if self.header.order() == Order::C {
            return Ok(data);
        }
        let value = |index: u64| {
            let axes = self.header.shape().iter().zip(self.header.strides()).rev();
            let (_, offset) = axes.fold((index, 0), |(quotient, offset), (size, stride)| {
                (quotient / size, offset + quotient % size * stride)
            });
            &data[offset as usize * size..][..size]
        };
        Ok((0..self.header.len()).flat_map(value).copied().collect())
    }

    /// Like [`Self::read_values`], but holds only a chunk of an array in C order at a time.
    pub fn visit_items(mut self, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let (size, count) = (self.item_bytes, self.element_count());
        if self.header.order() != Order::C {
            return self.read_values()?.chunks(size).try_for_each(visit);
        }
        (0..count).step_by(CHUNK_ITEM_COUNT).try_for_each(|start| {
            let chunk = self.read_items(CHUNK_ITEM_COUNT.min(count - start))?;
            chunk.chunks(size).try_for_each(&mut visit)
        })
    }
}

fn create_dtype_error(dtype: &DType) -> io::Error {
    io::Error::other(format!(
        "dtype {} is not numeric; save the array as uint8, float32 or similar",
        dtype.descr()
    ))
}

fn collect_record_fields(
    dtype: &DType,
    path: &str,
    offsets: &[usize],
    output: &mut Vec<RecordField>,
) {
    match dtype {
        DType::Plain(_) => output.extend(parse_number_type(dtype).map(
            |(scalar_type, is_big_endian)| RecordField {
                path: path.into(),
                scalar_type,
                is_big_endian,
                offsets: offsets.into(),
            },
        )),
        DType::Array(count, inner) => {
            // A size of zero would leave `count` unbounded.
            let (Some(stride @ 1..), 1..) = (inner.num_bytes(), count) else {
                return;
            };
            let repeat = |base| (0..*count as usize).map(move |index| base + index * stride);
            let offsets = Vec::from_iter(offsets.iter().flat_map(repeat));
            collect_record_fields(inner, path, &offsets, output);
        }
        DType::Record(fields) => {
            let mut offsets = offsets.to_vec();
            for field in fields {
                let path = join_field_path(path, &field.name);
                collect_record_fields(&field.dtype, &path, &offsets, output);
                let size = field.dtype.num_bytes().unwrap_or(0);
                offsets.iter_mut().for_each(|offset| *offset += size);
            }
        }
    }
}

/// Encodes the header of an array in C order. A vector's components must be the last dimension of
/// `shape`, and a struct becomes a record with the same padding.
pub fn encode_header(data_type: &DataType, shape: &[usize]) -> Vec<u8> {
    const ALIGNMENT_BYTES: usize = 64;
    const PREFIX_BYTES: usize = 12;
    let (dtype, shape) = (format_dtype(data_type), format_shape(shape));
    let text = format!("{{'descr': {dtype}, 'fortran_order': False, 'shape': {shape}, }}");
    // Version 3 differs from version 2 only in being UTF-8.
    let version = if text.is_ascii() { 2 } else { 3 };
    let total_bytes = (PREFIX_BYTES + text.len() + 1).next_multiple_of(ALIGNMENT_BYTES);
    let length = ((total_bytes - PREFIX_BYTES) as u32).to_le_bytes();
    let mut header = [b"\x93NUMPY", &[version, 0][..], &length, text.as_bytes()].concat();
    header.resize(total_bytes - 1, b' ');
    header.push(b'\n');
    header
}

fn format_shape(shape: &[usize]) -> String {
    format!(
        "({})",
        String::from_iter(shape.iter().map(|size| format!("{size},")))
    )
}

fn format_dtype(data_type: &DataType) -> String {
    if let Some(layout) = data_type.as_struct() {
        return format_record_dtype(layout);
    }
    let scalar = data_type.to_element_or_byte().scalar_type;
    let kind = match scalar.scalar_class {
        ScalarClass::Signed => 'i',
        ScalarClass::Unsigned => 'u',
        ScalarClass::Float => 'f',
    };
    format!("'<{kind}{}'", scalar.size_bytes)
}

fn format_record_dtype(layout: &StructType) -> String {
    let format_padding = |size| match size {
        0 => String::new(),
        _ => format!("('', '|V{size}'), "),
    };
    let (mut text, mut end) = (String::new(), 0);
    for field in &layout.fields {
        let lane_count = field
            .data_type
            .as_element()
            .map_or(1, ElementType::lane_count);
        let mut shape = vec![field.element_count, lane_count];
        shape.retain(|size| *size > 1);
        let (dtype, shape) = (format_dtype(&field.data_type), format_shape(&shape));
        text += &format_padding(field.offset_bytes - end);
        text += &format!("('{}', {dtype}, {shape}), ", field.name);
        end = field.end_offset();
    }
    format!("[{text}{}]", format_padding(layout.size_bytes - end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rejects_a_deeply_nested_header_before_parsing() {
        let header = format!("{{'descr': {}\n", "{".repeat(200));
        let file = [
            b"\x93NUMPY\x01\x00",
            &(header.len() as u16).to_le_bytes()[..],
            header.as_bytes(),
        ]
        .concat();
        let error = NpyReader::open(&file[..], file.len() as u64).err().unwrap();
        assert_eq!(
            error.to_string(),
            "not a .npy array: the header is too deeply nested for a numeric array"
        );
    }
}
