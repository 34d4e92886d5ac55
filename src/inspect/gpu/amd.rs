//! Reads an AMD code object with comgr's disassembler.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::GpuKernel;
use super::amd_instruction::classify_instruction;
use super::occupancy::UnitLimits;
use crate::build::demangle_symbol;
use crate::inspect::cpu::elf::{ElfFunction, ElfObject};
use crate::inspect::cpu::line_table::{DebugSections, LineTable};
use crate::inspect::model::{
    ControlFlow, Instruction, InstructionClass, InstructionSet, KernelResources, NotableOperation,
};
use crate::inspect::{FileTable, KernelCode, ListingBuilder, ReadError, TargetKey};
use crate::outcome::Failure;
use crate::target::comgr::Comgr;
use crate::target::metadata::read_amd_metadata;

const WORD_BYTES: u64 = 4;

pub fn read_code_object(
    binary: &[u8],
    kernel_names: &[&str],
    files: &mut FileTable,
) -> Result<Vec<GpuKernel>, Failure> {
    let metadata = read_amd_metadata(binary).ok_or(ReadError::NoMachineCode)?;
    let comgr = Comgr::load_for_worker()?;
    let object = ElfObject::parse(binary).map_err(ReadError::from)?;
    let sections = DebugSections::read(&object);
    let line_table = LineTable::parse(&sections);
    let mut kernels = Vec::new();
    for name in kernel_names {
        let Some(kernel) = metadata.kernels.iter().find(|kernel| kernel.name == *name) else {
            continue;
        };
        let mut builder = ListingBuilder::default();
        let mut function_names = IndexSet::from([*name]);
        let mut function_index = 0;
        while let Some(function_name) = function_names.get_index(function_index) {
            function_index += 1;
            let Some(function) = object.find_function(function_name) else {
                continue;
            };
            builder.start_function(&demangle_symbol(function.name));
            let mut resolver = AddressResolver::new(&object, function);
            let mut comparison_lines = (None, None);
            for (offset, text) in comgr.disassemble_code(&metadata.architecture, function.code)? {
                let address = function.address + offset;
                let mut instruction = classify_instruction(text, kernel.spill_bytes > 0);
                let target = resolver.resolve_target(&mut instruction, address);
                if let Some(line_table) = &line_table {
                    instruction.set_source_frames(line_table.list_frames(address, name, files));
                }
                // A branch on the execution mask has no line, and that of a loop locates the loop.
                if instruction.mnemonic().contains("_cmp") && instruction.source_line.is_some() {
                    comparison_lines = (instruction.source_line, instruction.call_site);
                } else if target.is_some() && instruction.source_line.is_none() {
                    (instruction.source_line, instruction.call_site) = comparison_lines;
                }
                builder.define_target(TargetKey(address));
                builder.push_instruction(instruction, target.map(TargetKey));
            }
            function_names.extend(resolver.callee_names);
        }
        let code = KernelCode {
            name: kernel.name.clone(),
            listing: builder.finish_listing(InstructionSet::AmdGpu),
            intermediate_listing: None,
            resources: KernelResources {
                register_count: Some(kernel.register_count),
                scalar_register_count: Some(kernel.scalar_register_count),
                simd_width: Some(kernel.simd_width),
                spill_bytes: Some(kernel.spill_bytes),
                private_bytes: kernel.private_bytes,
                local_bytes: Some(kernel.local_bytes),
                ..KernelResources::default()
            },
        };
        kernels.push((code, UnitLimits::for_amd(&metadata.architecture, kernel)));
    }
    Ok(kernels)
}

/// Follows the addresses that a function computes: `s_getpc_b64`, then the addition of an offset.
struct AddressResolver<'a> {
    object: &'a ElfObject<'a>,
    function: ElfFunction<'a>,
    /// The result of an `s_getpc_b64` that has no offset yet.
    program_counter: Option<u64>,
    /// By the number of the first register of a pair.
    addresses_by_register: HashMap<u32, u64>,
    callee_names: Vec<&'a str>,
}

impl<'a> AddressResolver<'a> {
    fn new(object: &'a ElfObject<'a>, function: ElfFunction<'a>) -> Self {
        Self {
            object,
            function,
            program_counter: None,
            addresses_by_register: HashMap::new(),
            callee_names: Vec::new(),
        }
    }

    /// Returns the target of a jump. Removes offsets, which depend on the layout, from the text.
    fn resolve_target(&mut self, instruction: &mut Instruction, address: u64) -> Option<u64> {
        let operand_start = instruction.text.rfind(' ')? + 1;
        let last_operand = &instruction.text[operand_start..];
        let next_address = address + WORD_BYTES;
        match instruction.mnemonic() {
            "s_getpc_b64" => self.program_counter = Some(next_address),
            "s_add_u32" | "s_add_co_u32" => {
                let base_address = self.program_counter.take()?;
                let target =
                    base_address.wrapping_add_signed((parse_integer(last_operand)? as i32).into());
                let register_number = parse_register_number(instruction.text.split(' ').nth(1)?)?;
                self.addresses_by_register.insert(register_number, target);
                let callee_name = self.object.find_callee_name(target);
                self.callee_names.extend(callee_name);
                instruction.text.replace_range(
                    operand_start..,
                    &format!("{}@rel32", callee_name.unwrap_or("offset")),
                );
            }
            "s_swappc_b64" | "s_setpc_b64" => {
                let target = *self
                    .addresses_by_register
                    .get(&parse_register_number(last_operand)?)?;
                if let Some(symbol) = self.object.find_callee_name(target) {
                    let signature = demangle_symbol(symbol);
                    let name = signature.split('(').next()?;
                    instruction.text += &format!(" ; {name}");
                    instruction.class = InstructionClass::Call;
                    instruction.operation = Some(NotableOperation::Call(name.into()));
                } else if instruction.control_flow == ControlFlow::Return
                    && target.wrapping_sub(self.function.address) < self.function.code.len() as u64
                {
                    // A jump beyond the range of `s_branch`.
                    instruction.text += " ; ";
                    instruction.control_flow = ControlFlow::Jump(0);
                    return Some(target);
                }
            }
            _ if matches!(
                instruction.control_flow,
                ControlFlow::Jump(_) | ControlFlow::ConditionalJump(_)
            ) =>
            {
                let word_count = parse_integer(last_operand)? as i16;
                instruction.text.truncate(operand_start);
                return Some(
                    next_address.wrapping_add_signed(i64::from(word_count) * WORD_BYTES as i64),
                );
            }
            _ => {}
        }
        None
    }
}

fn parse_integer(operand: &str) -> Option<i64> {
    match operand.strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16).ok(),
        None => operand.parse().ok(),
    }
}

/// Parses "s4," and "s[4:5]" as 4.
fn parse_register_number(operand: &str) -> Option<u32> {
    operand
        .strip_prefix('s')?
        .trim_start_matches('[')
        .split([':', ','])
        .next()?
        .parse()
        .ok()
}
