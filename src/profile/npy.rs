//! NumPy arrays and raw files, as inputs and as expected outputs.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::data_type::{DataType, LeafField};
use crate::element::{ElementType, ScalarType};
use crate::npy::{self, NpyReader, RecordField};

const RAW_EXTENSIONS: [&str; 2] = ["bin", "raw"];

type FileReader = NpyReader<BufReader<File>>;

/// A file whose header has been read. A worker reads the data, in C order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArrayFile {
    pub path: PathBuf,
    /// The number of bytes, numbers or records.
    #[serde(rename = "length")]
    pub value_count: usize,
    format: ArrayFormat,
    /// Makes arrays compare unequal after the file is modified.
    modified_at: std::time::SystemTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum ArrayFormat {
    /// Bytes in the device's layout, without a header.
    Raw,
    Numeric(ScalarType),
    Structured,
}

#[derive(Debug, thiserror::Error)]
pub enum ArrayTypeError {
    #[error("the file has records, but type {0} is not a struct")]
    UnexpectedRecords(DataType),
    #[error("the file has {0} values, but type {1} needs records or uint8")]
    UnexpectedNumbers(ScalarType, DataType),
}

fn open_npy(path: &Path) -> io::Result<FileReader> {
    let file = File::open(path)?;
    let file_bytes = file.metadata()?.len();
    NpyReader::open_numeric_or_structured(BufReader::new(file), file_bytes)
}

impl ArrayFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        let extension = path.extension().unwrap_or_default();
        let is_raw = RAW_EXTENSIONS
            .iter()
            .any(|raw| extension.eq_ignore_ascii_case(raw));
        let (format, value_count) = if is_raw {
            (ArrayFormat::Raw, metadata.len() as usize)
        } else {
            let file = open_npy(path)?;
            let format = match file.is_structured() {
                true => ArrayFormat::Structured,
                false => ArrayFormat::Numeric(file.scalar_type),
            };
            (format, file.element_count())
        };
        Ok(Self {
            path: std::path::absolute(path)?,
            value_count,
            format,
            modified_at: metadata.modified()?,
        })
    }

    /// What [`Self::value_count`] counts.
    pub fn unit_name(&self) -> &'static str {
        match self.format {
            ArrayFormat::Raw => "bytes",
            ArrayFormat::Numeric(_) => "values",
            ArrayFormat::Structured => "records",
        }
    }

    /// How many of this file's values make one element of `data_type`.
    pub fn count_values_per_element(&self, data_type: &DataType) -> Result<usize, ArrayTypeError> {
        match (self.format, data_type) {
            (ArrayFormat::Structured, DataType::Struct(_)) => Ok(1),
            (ArrayFormat::Structured, _) => {
                Err(ArrayTypeError::UnexpectedRecords(data_type.clone()))
            }
            (ArrayFormat::Numeric(_), DataType::Numeric(element)) => Ok(element.vector_width),
            (ArrayFormat::Numeric(scalar), _) if scalar.size_bytes > 1 => {
                Err(ArrayTypeError::UnexpectedNumbers(scalar, data_type.clone()))
            }
            _ => Ok(data_type.size_bytes()),
        }
    }

    pub fn is_more_precise_than(&self, scalar: ScalarType) -> bool {
        matches!(self.format, ArrayFormat::Numeric(stored) if stored.size_bytes > scalar.size_bytes)
    }

    /// Reads elements of `data_type` in their device layout. Floats are rounded, since NumPy's
    /// default is float64. A value that an integer type cannot represent is an error.
    pub fn read_elements(&self, data_type: &DataType) -> io::Result<Vec<u8>> {
        let current = Self::open(&self.path)?;
        if (current.value_count, current.format) != (self.value_count, self.format) {
            return Err(io::Error::other(format!(
                "array type or length ({}, now {}) changed after the spec was read",
                self.value_count, current.value_count
            )));
        }
        match (self.format, data_type) {
            (ArrayFormat::Raw, _) => fs::read(&self.path),
            (ArrayFormat::Structured, _) => convert_records(open_npy(&self.path)?, data_type),
            (_, DataType::Numeric(element)) => convert_numbers(open_npy(&self.path)?, *element),
            _ => open_npy(&self.path)?.read_values(),
        }
    }
}

/// Returns the file name for an argument, whose name can be any text.
pub fn format_file_name(argument_name: &str) -> String {
    format!("{}.npy", escape_file_name(argument_name))
}

/// Percent-encodes what could leave a directory, or hide a file.
pub fn escape_file_name(name: &str) -> String {
    let escape = |(index, byte): (usize, u8)| match byte {
        b'.' | b'-' if index > 0 => char::from(byte).to_string(),
        _ if byte == b'_' || byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    name.bytes().enumerate().map(escape).collect()
}

/// Writes `bytes`, which are in the device's layout. `shape` is in elements, the slowest dimension
/// first, and a vector's components add a last dimension.
pub fn write_array(
    path: &Path,
    data_type: &DataType,
    shape: &[usize],
    bytes: &[u8],
) -> io::Result<()> {
    let element = data_type.to_element_or_byte();
    let mut shape = shape.to_vec();
    shape.extend((element.vector_width > 1).then_some(element.vector_width));
    let mut file = BufWriter::new(File::create(path)?);
    file.write_all(&npy::encode_header(data_type, &shape))?;
    if element.vector_width == element.lane_count() {
        file.write_all(bytes)?;
    } else {
        let unpadded_bytes = element.vector_width * element.scalar_type.size_bytes;
        for vector in bytes.chunks_exact(element.size_bytes()) {
            file.write_all(&vector[..unpadded_bytes])?;
        }
    }
    file.flush()
}

/// `index` is for the error message.
fn convert_value(
    bytes: &[u8],
    (stored_type, target_type): (ScalarType, ScalarType),
    index: usize,
    output: &mut Vec<u8>,
) -> io::Result<()> {
    if stored_type == target_type {
        output.extend_from_slice(bytes);
        return Ok(());
    }
    let value = stored_type.decode_float(bytes);
    if target_type.is_float() {
        target_type.push_float(value, output);
        return Ok(());
    }
    let integer = if stored_type.is_float() {
        value as i128
    } else {
        stored_type.decode_integer(bytes)
    };
    if value.fract() != 0.0 || !target_type.integer_range().contains(&integer) {
        return Err(io::Error::other(format!(
            "element {index} is {}, not representable as {target_type}",
            stored_type.format_value(bytes)
        )));
    }
    target_type.push_integer(integer, output);
    Ok(())
}

fn convert_numbers(file: FileReader, element: ElementType) -> io::Result<Vec<u8>> {
    let types = (file.scalar_type, element.scalar_type);
    let is_padded = element.vector_width != element.lane_count();
    if types.0 == types.1 && !is_padded {
        return file.read_values();
    }
    let element_count = file.element_count() / element.vector_width;
    let mut converted = Vec::with_capacity(element_count * element.size_bytes());
    let mut index = 0;
    file.visit_items(|bytes| {
        convert_value(bytes, types, index, &mut converted)?;
        index += 1;
        if is_padded && index % element.vector_width == 0 {
            element.scalar_type.push_integer(0, &mut converted);
        }
        Ok(())
    })?;
    Ok(converted)
}

/// Returns the record's field for `leaf`, and the struct offset of each of that field's values.
fn match_field<'a>(
    leaf: &LeafField,
    fields: &'a [RecordField],
) -> io::Result<(&'a RecordField, Vec<usize>)> {
    let path = &leaf.field_path;
    let field = fields.iter().find(|field| field.path == *path);
    let field = field.ok_or_else(|| io::Error::other(format!("no numeric field `{path}`")))?;
    let (bases, element) = (leaf.list_offsets(), leaf.element_type);
    // A 3-component vector may be stored with or without its padding.
    let width = [element.vector_width, element.lane_count()]
        .into_iter()
        .find(|width| width * bases.len() == field.offsets.len())
        .ok_or_else(|| {
            let (actual, expected) = (field.offsets.len(), element.vector_width * bases.len());
            io::Error::other(format!(
                "field `{path}` has {actual} values, expected {expected}"
            ))
        })?;
    let list_lanes =
        |base| (0..width).map(move |lane| base + lane * element.scalar_type.size_bytes);
    Ok((field, bases.into_iter().flat_map(list_lanes).collect()))
}

/// Fields are matched by name, so the record's order, padding and types may differ.
fn convert_records(file: FileReader, data_type: &DataType) -> io::Result<Vec<u8>> {
    let (fields, leaves) = (file.list_record_fields(), data_type.list_leaf_fields());
    let matches = leaves.iter().map(|leaf| match_field(leaf, &fields));
    let matches = matches.collect::<io::Result<Vec<_>>>()?;
    let size = data_type.size_bytes();
    let mut converted = vec![0; file.element_count() * size];
    let (mut index, mut stored, mut value) = (0, Vec::new(), Vec::new());
    file.visit_items(|record| {
        for (leaf, (field, targets)) in leaves.iter().zip(&matches) {
            let types = (field.scalar_type, leaf.element_type.scalar_type);
            for (source, target) in field.offsets.iter().zip(targets) {
                record[*source..][..types.0.size_bytes].clone_into(&mut stored);
                if field.is_big_endian {
                    stored.reverse();
                }
                value.clear();
                convert_value(&stored, types, index, &mut value).map_err(|error| {
                    io::Error::other(format!("field `{}`: {error}", leaf.field_path))
                })?;
                converted[index * size + target..][..value.len()].copy_from_slice(&value);
            }
        }
        index += 1;
        Ok(())
    })?;
    Ok(converted)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_array(descr: &str, fortran: &str, data: &[u8], type_name: &str) -> io::Result<Vec<u8>> {
        let header =
            format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': (2, 3), }}\n");
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(
            &file,
            [
                b"\x93NUMPY\x01\x00",
                &(header.len() as u16).to_le_bytes()[..],
                header.as_bytes(),
                data,
            ]
            .concat(),
        )
        .unwrap();
        ArrayFile::open(file.path())
            .and_then(|array| array.read_elements(&ElementType::parse(type_name).unwrap().into()))
    }

    #[test]
    fn a_written_array_is_read_back_without_its_padding() {
        let yaml = "types:\n  I: { fields: [{ name: h, type: half, count: 3 }] }\n  \
            S: { fields: [{ name: c, type: char }, { name: p, type: float3 }, \
            { name: i, type: I, count: 2 }] }\n\
            args: [{ name: s, type: S, count: 5, fill: random }, \
            { name: v, type: short3, count: 5, fill: ramp }]";
        let spec = crate::testing::parse_spec(yaml).unwrap();
        let plan = spec.create_plan(&spec.first_configuration()).unwrap();
        for (name, memory) in plan.program.iter_memory_objects() {
            let mut bytes = crate::profile::run::generate_initial_data(memory)
                .unwrap()
                .to_vec();
            let file = tempfile::NamedTempFile::new().unwrap();
            write_array(file.path(), &memory.element_type, &[5], &bytes).unwrap();
            if name == "v" {
                bytes.chunks_mut(8).for_each(|vector| vector[6..].fill(0));
            }
            let array = ArrayFile::open(file.path()).unwrap();
            assert_eq!(array.read_elements(&memory.element_type).unwrap(), bytes);
        }
        assert_eq!(format_file_name("../a b"), "%2E.%2Fa%20b.npy");
    }

    #[test]
    fn converts_any_layout_and_type_to_the_same_values() {
        assert_eq!(
            read_array("|u1", "False", &[1, 2, 3, 4, 5, 6], "uchar").unwrap(),
            [1, 2, 3, 4, 5, 6]
        );
        assert_eq!(
            read_array(
                ">i2",
                "True",
                &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6],
                "uchar"
            )
            .unwrap(),
            [1, 2, 3, 4, 5, 6]
        );
        let doubles = [1.0, 2.0, 3.0, 4.0, 5.0, 6.5f64];
        assert_eq!(
            read_array("<f8", "False", bytemuck::cast_slice(&doubles), "float").unwrap(),
            bytemuck::cast_slice(&doubles.map(|v| v as f32)) as &[u8]
        );
        assert_eq!(
            read_array("<f8", "False", bytemuck::cast_slice(&doubles), "int")
                .unwrap_err()
                .to_string(),
            "element 5 is 6.5, not representable as int"
        );
        assert!(read_array("<f8", "False", &[0; 8], "double").is_err());
    }
}
