//! Reads the kernels' signatures from a SPIR-V module.

use std::collections::HashMap;

use super::{
    ImageAccess, KernelParameter, KernelSignature, ParameterKind, PointerAddressSpace,
    is_reserved_type_name, make_unique_name,
};
use crate::build::source::SPIRV_MAGIC;
use crate::data_type::{DataType, StructField, StructType};
use crate::element::{ElementType, ScalarClass, ScalarType};
use crate::opencl::{ImageType, decode_string};

const HEADER_WORD_COUNT: usize = 5;
const POINTER_BYTES: usize = 8;

const OP_NAME: u32 = 5;
const OP_STRING: u32 = 7;
const OP_ENTRY_POINT: u32 = 15;
const OP_EXECUTION_MODE: u32 = 16;
const OP_TYPE_INT: u32 = 21;
const OP_TYPE_FLOAT: u32 = 22;
const OP_TYPE_VECTOR: u32 = 23;
const OP_TYPE_IMAGE: u32 = 25;
const OP_TYPE_SAMPLER: u32 = 26;
const OP_TYPE_ARRAY: u32 = 28;
const OP_TYPE_STRUCT: u32 = 30;
const OP_TYPE_POINTER: u32 = 32;
const OP_TYPE_QUEUE: u32 = 37;
const OP_TYPE_PIPE: u32 = 38;
const OP_CONSTANT: u32 = 43;
const OP_FUNCTION: u32 = 54;
const OP_FUNCTION_PARAMETER: u32 = 55;
const OP_DECORATE: u32 = 71;

const LOCAL_SIZE_MODE: u32 = 17;
const PACKED_DECORATION: [u32; 1] = [10];
/// `FuncParamAttr NoWrite`.
const NO_WRITE_DECORATION: [u32; 2] = [38, 6];
const CONSTANT_STORAGE_CLASS: u32 = 0;
const LOCAL_STORAGE_CLASS: u32 = 4;
/// A struct that is passed by value is a pointer to this storage class.
const FUNCTION_STORAGE_CLASS: u32 = 7;

/// A type that occupies memory.
#[derive(Clone)]
struct MemoryType {
    data_type: DataType,
    element_count: usize,
    alignment_bytes: usize,
    is_pointer: bool,
}

#[derive(Default)]
struct SpirvModule<'a> {
    /// The opcode and the operands after the id of each type and constant.
    definitions_by_id: HashMap<u32, (u32, &'a [u32])>,
    memory_types: HashMap<u32, MemoryType>,
    names_by_id: HashMap<u32, String>,
    strings: Vec<String>,
    decorations: HashMap<u32, Vec<&'a [u32]>>,
    entry_points: Vec<(u32, String)>,
    local_sizes: HashMap<u32, Vec<usize>>,
    /// The type and the id of each parameter, by function.
    parameters_by_function: HashMap<u32, Vec<(u32, u32)>>,
}

/// `None` if the module is malformed.
pub fn read_signatures(bytes: &[u8]) -> Option<Vec<KernelSignature>> {
    let is_swapped = bytes.starts_with(&SPIRV_MAGIC.to_be_bytes());
    let decode_word = if is_swapped {
        u32::from_be_bytes
    } else {
        u32::from_le_bytes
    };
    let words: Vec<u32> = bytes
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(decode_word)
        .collect();
    let mut module = SpirvModule::default();
    let mut remainder = words.get(HEADER_WORD_COUNT..)?;
    let mut function_id = 0;
    while let Some(first_word) = remainder.first() {
        let (instruction, next) = remainder.split_at_checked((first_word >> 16) as usize)?;
        module.add_instruction(first_word & 0xffff, instruction.get(1..)?, &mut function_id);
        remainder = next;
    }
    let entry_points = module.entry_points.iter();
    Some(
        entry_points
            .map(|(id, name)| module.create_signature(*id, name))
            .collect(),
    )
}

fn decode_string_literal(words: &[u32]) -> String {
    decode_string(&Vec::from_iter(
        words.iter().flat_map(|word| word.to_le_bytes()),
    ))
}

impl<'a> SpirvModule<'a> {
    fn add_instruction(&mut self, opcode: u32, operands: &'a [u32], function_id: &mut u32) {
        match (opcode, operands) {
            (OP_NAME, [id, name @ ..]) => {
                _ = self.names_by_id.insert(*id, decode_string_literal(name))
            }
            (OP_STRING, [_, text @ ..]) => self.strings.push(decode_string_literal(text)),
            (OP_ENTRY_POINT, [_, id, name @ ..]) => {
                self.entry_points.push((*id, decode_string_literal(name)))
            }
            (OP_EXECUTION_MODE, [id, LOCAL_SIZE_MODE, sizes @ ..]) => {
                let sizes = sizes.iter().map(|size| *size as usize).collect();
                self.local_sizes.insert(*id, sizes);
            }
            (OP_DECORATE, [id, decoration @ ..]) => {
                self.decorations.entry(*id).or_default().push(decoration)
            }
            (OP_FUNCTION, [_, id, ..]) => *function_id = *id,
            (OP_FUNCTION_PARAMETER, &[type_id, id]) => {
                let parameters = self.parameters_by_function.entry(*function_id).or_default();
                parameters.push((type_id, id));
            }
            (OP_CONSTANT, [_, id, value @ ..]) => {
                _ = self.definitions_by_id.insert(*id, (opcode, value))
            }
            (OP_TYPE_INT..=OP_TYPE_PIPE, [id, operands @ ..]) => {
                self.definitions_by_id.insert(*id, (opcode, operands));
                let memory_type = self.create_memory_type(*id, opcode, operands);
                self.memory_types
                    .extend(memory_type.map(|memory_type| (*id, memory_type)));
            }
            _ => {}
        }
    }

    fn has_decoration(&self, id: u32, decoration: &[u32]) -> bool {
        self.decorations
            .get(&id)
            .is_some_and(|entries| entries.contains(&decoration))
    }

    fn create_memory_type(&self, id: u32, opcode: u32, operands: &[u32]) -> Option<MemoryType> {
        let from_element = |scalar, vector_width| {
            // The round trip through the name rejects sizes and widths that OpenCL C lacks.
            let element = ElementType::parse(
                &ElementType {
                    scalar_type: scalar,
                    vector_width,
                }
                .to_string(),
            )?;
            Some(MemoryType {
                data_type: element.into(),
                element_count: 1,
                alignment_bytes: element.size_bytes(),
                is_pointer: false,
            })
        };
        match (opcode, operands) {
            (OP_TYPE_INT | OP_TYPE_FLOAT, [bit_count, ..]) => {
                let scalar_class = match opcode {
                    OP_TYPE_INT => ScalarClass::Unsigned,
                    _ => ScalarClass::Float,
                };
                from_element(
                    ScalarType {
                        scalar_class,
                        size_bytes: *bit_count as usize / 8,
                    },
                    1,
                )
            }
            (OP_TYPE_VECTOR, [component, width]) => {
                let element = self.memory_types.get(component)?.data_type.as_element()?;
                from_element(element.scalar_type, *width as usize)
            }
            (OP_TYPE_ARRAY, [element, length]) => {
                let mut array = self.memory_types.get(element)?.clone();
                let length = *self.definitions_by_id.get(length)?.1.first()?;
                array.element_count = array.element_count.checked_mul(length as usize)?;
                (length > 0).then_some(array)
            }
            (OP_TYPE_POINTER, _) => Some(MemoryType {
                data_type: DataType::Bytes,
                element_count: POINTER_BYTES,
                alignment_bytes: POINTER_BYTES,
                is_pointer: true,
            }),
            (OP_TYPE_STRUCT, members) => self.create_struct_type(id, members),
            _ => None,
        }
    }

    fn create_struct_type(&self, id: u32, members: &[u32]) -> Option<MemoryType> {
        let is_packed = self.has_decoration(id, &PACKED_DECORATION);
        let llvm_name = self.names_by_id.get(&id).map_or("", String::as_str);
        let name = llvm_name.trim_start_matches("struct.").replace('.', "_");
        let name = make_unique_name(name, is_reserved_type_name);
        let mut layout = StructType {
            name: if name.is_empty() {
                format!("struct{id}")
            } else {
                name
            },
            size_bytes: 0,
            fields: Vec::new(),
            has_pointers: false,
        };
        let mut alignment_bytes = 1;
        for (index, member) in members.iter().enumerate() {
            let member = self.memory_types.get(member)?;
            let alignment = if is_packed { 1 } else { member.alignment_bytes };
            alignment_bytes = alignment_bytes.max(alignment);
            layout.has_pointers |= member.is_pointer;
            let field = layout.fields.push_mut(StructField {
                name: format!("field{index}"),
                data_type: member.data_type.clone(),
                element_count: member.element_count,
                offset_bytes: layout.size_bytes.checked_next_multiple_of(alignment)?,
            });
            layout.size_bytes = field.end_offset();
        }
        layout.size_bytes = layout
            .size_bytes
            .checked_next_multiple_of(alignment_bytes)?;
        Some(MemoryType {
            data_type: layout.into_data_type().ok()?,
            element_count: 1,
            alignment_bytes,
            is_pointer: false,
        })
    }

    fn create_signature(&self, function_id: u32, kernel_name: &str) -> KernelSignature {
        // The LLVM translator can record the declared types, which have the signedness.
        let prefix = format!("kernel_arg_type.{kernel_name}.");
        let type_names = self
            .strings
            .iter()
            .find_map(|text| text.strip_prefix(&prefix));
        let mut type_names = type_names.unwrap_or_default().split(',');
        let mut parameters: Vec<KernelParameter> = Vec::new();
        for &(type_id, id) in self
            .parameters_by_function
            .get(&function_id)
            .into_iter()
            .flatten()
        {
            let mut parameter = KernelParameter::create_unknown(parameters.len());
            let name = self.names_by_id.get(&id).filter(|name| !name.is_empty());
            parameter.name = make_unique_name(name.unwrap_or(&parameter.name).clone(), |name| {
                parameters.iter().any(|other| other.name == name)
            });
            parameter.type_name = type_names
                .next()
                .unwrap_or_default()
                .trim_end_matches('*')
                .into();
            let (kind, data_type_id) = self.classify_parameter(type_id, id);
            parameter.kind = kind;
            if let Some(memory_type) = self.memory_types.get(&data_type_id) {
                let size_bytes = memory_type.data_type.size_bytes();
                let declared = ElementType::from_declared_name(&parameter.type_name);
                parameter.data_type = declared.map_or(memory_type.data_type.clone(), Into::into);
                parameter.size_bytes = Some(declared.map_or(size_bytes, ElementType::size_bytes));
                if memory_type.is_pointer {
                    parameter.kind = ParameterKind::Unsupported;
                }
            }
            parameters.push(parameter);
        }
        KernelSignature {
            name: kernel_name.into(),
            parameters,
            required_local_size: self.local_sizes.get(&function_id).cloned(),
        }
    }

    /// Also returns the id of the value's or the pointee's type.
    fn classify_parameter(&self, type_id: u32, id: u32) -> (ParameterKind, u32) {
        let kind = match self.definitions_by_id.get(&type_id) {
            Some(&(OP_TYPE_POINTER, &[FUNCTION_STORAGE_CLASS, pointee])) => {
                return (ParameterKind::Value, pointee);
            }
            Some(&(OP_TYPE_POINTER, &[storage_class, pointee])) => {
                let address_space = match storage_class {
                    CONSTANT_STORAGE_CLASS => PointerAddressSpace::Constant,
                    LOCAL_STORAGE_CLASS => PointerAddressSpace::Local,
                    _ => PointerAddressSpace::Global,
                };
                let is_const = address_space == PointerAddressSpace::Constant
                    || self.has_decoration(id, &NO_WRITE_DECORATION);
                return (
                    ParameterKind::Pointer {
                        address_space,
                        is_const,
                    },
                    pointee,
                );
            }
            Some(&(OP_TYPE_IMAGE, &[_, dimension, _, is_array, _, _, _, access])) => {
                let image_type = match (dimension, is_array) {
                    (0, 0) => ImageType::Image1d,
                    (0, _) => ImageType::Image1dArray,
                    (1, 0) => ImageType::Image2d,
                    (1, _) => ImageType::Image2dArray,
                    (2, _) => ImageType::Image3d,
                    _ => ImageType::Image1dBuffer,
                };
                let access = match access {
                    0 => ImageAccess::ReadOnly,
                    1 => ImageAccess::WriteOnly,
                    _ => ImageAccess::ReadWrite,
                };
                ParameterKind::Image { image_type, access }
            }
            Some((OP_TYPE_SAMPLER, _)) => ParameterKind::Sampler,
            Some((OP_TYPE_QUEUE | OP_TYPE_PIPE, _)) => ParameterKind::Unsupported,
            Some(_) => ParameterKind::Value,
            None => ParameterKind::Unknown,
        };
        (kind, type_id)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each instruction is its opcode and its operands.
    fn assemble_module(instructions: &[Vec<u32>]) -> Vec<u8> {
        let mut words = vec![SPIRV_MAGIC, 0, 0, 0, 0];
        for instruction in instructions {
            words.push((instruction.len() as u32) << 16 | instruction[0]);
            words.extend(&instruction[1..]);
        }
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    #[test]
    fn reads_a_pointer_and_a_padded_struct_value() {
        let module = assemble_module(&[
            vec![OP_ENTRY_POINT, 6, 20, b'k'.into()],
            vec![OP_NAME, 21, b'y'.into()],
            vec![OP_TYPE_INT, 1, 8, 0],
            vec![OP_TYPE_FLOAT, 2, 32],
            vec![OP_TYPE_VECTOR, 3, 2, 3],
            vec![OP_TYPE_STRUCT, 4, 1, 3, 1],
            vec![OP_TYPE_POINTER, 5, 5, 2],
            vec![OP_TYPE_POINTER, 6, FUNCTION_STORAGE_CLASS, 4],
            vec![OP_FUNCTION, 0, 20, 0, 0],
            vec![OP_FUNCTION_PARAMETER, 5, 21],
            vec![OP_FUNCTION_PARAMETER, 6, 22],
        ]);
        let kernels = read_signatures(&module).unwrap();
        let [pointer, value] = &kernels[0].parameters[..] else {
            panic!("{kernels:?}")
        };
        assert_eq!(
            (&*pointer.name, &*pointer.data_type.to_string()),
            ("y", "float")
        );
        assert_eq!(
            (value.kind, value.size_bytes),
            (ParameterKind::Value, Some(48))
        );
        let fields = &value.data_type.as_struct().unwrap().fields;
        assert_eq!(
            Vec::from_iter(fields.iter().map(|field| field.offset_bytes)),
            [0, 16, 32]
        );
        assert_eq!(read_signatures(&module[..module.len() - 4]), None);
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn reads_any_sequence_of_instructions(
            instructions in prop::collection::vec(
                (
                    5..72_u32,
                    prop::collection::vec(prop_oneof![0..9_u32, Just(32), any::<u32>()], 0..5),
                ),
                0..200,
            )
        ) {
            let to_words = |(opcode, operands)| [vec![opcode], operands].concat();
            let instructions = Vec::from_iter(instructions.into_iter().map(to_words));
            prop_assert!(read_signatures(&assemble_module(&instructions)).is_some());
        }
    }
}
