//! Reads x86-64 and AArch64 code from ELF files.

mod aarch64;
pub mod elf;
pub mod line_table;
pub mod pocl;
mod x86;

use std::collections::HashMap;

use indexmap::IndexSet;
use object::Architecture;
use rayon::prelude::*;

use super::builder::{ListingBuilder, TargetKey};
use super::model::{
    ControlFlow, Instruction, InstructionClass, InstructionSet, KernelResources, NotableOperation,
};
use super::{FileTable, KernelCode, ReadError};
use crate::build::demangle_symbol;
use elf::{ElfFunction, ElfObject};
use line_table::{DebugSections, LineTable};

pub const ELF_MAGIC: &[u8] = b"\x7fELF";

/// An instruction whose text does not yet end with its target.
struct DecodedInstruction<'a> {
    address: u64,
    instruction: Instruction,
    target: Option<BranchTarget<'a>>,
}

#[derive(Clone, Copy)]
enum BranchTarget<'a> {
    Address(u64),
    Symbol(&'a str),
}

#[derive(Default)]
struct DecodedFunction<'a> {
    instructions: Vec<DecodedInstruction<'a>>,
    vector_register_mask: u32,
    /// The size of each stack slot that holds a vector register, by its offset.
    spill_slots: HashMap<i64, u64>,
    frame_bytes: u64,
}

/// Reads the kernels whose functions have their names.
pub fn read_object(
    bytes: &[u8],
    kernel_names: &[&str],
    files: &mut FileTable,
) -> Result<Vec<KernelCode>, ReadError> {
    let object = ElfObject::parse(bytes)?;
    let entry_points = kernel_names
        .iter()
        .filter_map(|name| Some((*name, object.find_function(name)?)));
    read_kernels(&object, &Vec::from_iter(entry_points), files)
}

/// `entry_points` has the name and the function of each kernel.
fn read_kernels(
    object: &ElfObject,
    entry_points: &[(&str, ElfFunction)],
    files: &FileTable,
) -> Result<Vec<KernelCode>, ReadError> {
    let instruction_set = match object.architecture() {
        Architecture::X86_64 => InstructionSet::X86_64,
        Architecture::Aarch64 => InstructionSet::Aarch64,
        architecture => return Err(ReadError::UnknownArchitecture(architecture)),
    };
    let sections = DebugSections::read(object);
    let create_reader = || KernelReader {
        object,
        instruction_set,
        line_table: LineTable::parse(&sections),
        files: files.clone(),
    };
    let kernels = entry_points
        .par_iter()
        .map_init(create_reader, |reader, (name, function)| {
            reader.read_kernel(name, function)
        });
    Ok(kernels.collect())
}

struct KernelReader<'a, 's> {
    object: &'a ElfObject<'a>,
    instruction_set: InstructionSet,
    line_table: Option<LineTable<'a>>,
    files: FileTable<'s>,
}

impl<'a> KernelReader<'a, '_> {
    fn read_kernel(&mut self, kernel_name: &str, entry_point: &ElfFunction<'a>) -> KernelCode {
        let mut builder = ListingBuilder::default();
        let mut function_names = IndexSet::from([entry_point.name]);
        let (mut register_mask, mut spill_bytes, mut frame_bytes) = (0, 0, 0);
        let mut function_index = 0;
        while let Some(name) = function_names.get_index(function_index) {
            function_index += 1;
            let Some(function) = self.object.find_function(name) else {
                continue;
            };
            builder.start_function(&demangle_symbol(name));
            let decoded = match self.instruction_set {
                InstructionSet::X86_64 => x86::decode_function(&function, self.object),
                _ => aarch64::decode_function(&function, self.object),
            };
            register_mask |= decoded.vector_register_mask;
            spill_bytes += decoded.spill_slots.values().sum::<u64>();
            frame_bytes = decoded.frame_bytes.max(frame_bytes);
            builder.instructions.reserve(decoded.instructions.len());
            for DecodedInstruction {
                address,
                mut instruction,
                target,
            } in decoded.instructions
            {
                if let Some(line_table) = &self.line_table {
                    instruction.set_source_frames(line_table.list_frames(
                        address,
                        kernel_name,
                        &mut self.files,
                    ));
                }
                let mut local_target = None;
                match target {
                    None => {}
                    Some(BranchTarget::Address(target))
                        if instruction.class == InstructionClass::Branch
                            && target.wrapping_sub(function.address)
                                < function.code.len() as u64 =>
                    {
                        local_target = Some(TargetKey(target))
                    }
                    Some(target) => {
                        let symbol = match target {
                            BranchTarget::Address(address) => self.object.find_callee_name(address),
                            BranchTarget::Symbol(symbol) => Some(symbol),
                        };
                        set_callee(&mut instruction, symbol.unwrap_or("?"));
                        function_names.extend(symbol);
                    }
                }
                builder.define_target(TargetKey(address));
                builder.push_instruction(instruction, local_target);
            }
        }
        KernelCode {
            name: kernel_name.into(),
            listing: builder.finish_listing(self.instruction_set),
            intermediate_listing: None,
            resources: KernelResources {
                register_count: Some(u32::count_ones(register_mask).into()),
                spill_bytes: Some(spill_bytes),
                private_bytes: Some(frame_bytes),
                ..KernelResources::default()
            },
        }
    }
}

/// A jump to another function is a tail call.
fn set_callee(instruction: &mut Instruction, symbol: &str) {
    let signature = demangle_symbol(symbol);
    let name = signature.split('(').next().unwrap_or_default();
    instruction.text += name;
    instruction.class = InstructionClass::Call;
    instruction.control_flow = match instruction.control_flow {
        ControlFlow::Jump(_) | ControlFlow::IndirectJump => ControlFlow::Return,
        _ => ControlFlow::Next,
    };
    // Intel's vector library has names such as `__ocl_svml_z0_udiv16`.
    let is_integer_division = name.starts_with("__ocl_svml_")
        && [
            "_idiv", "_udiv", "_irem", "_urem", "_i64div", "_u64div", "_i64rem", "_u64rem",
        ]
        .iter()
        .any(|part| name.contains(part));
    instruction.operation = Some(match is_integer_division {
        true => NotableOperation::IntegerDivide,
        false => NotableOperation::Call(name.into()),
    });
}
