//! Decodes and classifies AArch64 instructions.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Operand, SIMDSizeCode, SizeCode};

use super::elf::{ElfFunction, ElfObject};
use super::{BranchTarget, DecodedFunction, DecodedInstruction};
use crate::inspect::classify_by_prefix;
use crate::inspect::model::InstructionClass::{self, *};
use crate::inspect::model::{ControlFlow, Instruction, MemorySpace, NotableOperation};

const CLASSES_BY_PREFIX: [(InstructionClass, &str); 10] = [
    (Other, "nop hint bti pac aut prf brk udf mrs msr clrex"),
    (Barrier, "dmb dsb isb"),
    (
        Atomic,
        "cas swp ldadd ldclr ldeor ldset ldsm ldumax ldumin stadd stclr steor stset stsm stumax \
         stumin stx stlx",
    ),
    (Load, "ld"),
    (Store, "st"),
    (Divide, "fdiv fsqrt sdiv udiv"),
    (Move, "mov mvni fmov adr csel fcsel"),
    (Shuffle, "dup ins umov smov zip uzp trn tbl tbx ext"),
    (Matrix, "fmmla bfmmla smmla ummla"),
    (Float, "f scvtf ucvtf"),
];
const FRAME_POINTER: u16 = 29;
const STACK_POINTER: u16 = 31;

pub fn decode_function<'a>(function: &ElfFunction, object: &ElfObject<'a>) -> DecodedFunction<'a> {
    let mut output = DecodedFunction::default();
    let mut has_frame_pointer = false;
    for (index, word) in (0..).zip(function.code.as_chunks::<4>().0) {
        let address = function.address.wrapping_add(4 * index);
        let mut target = None;
        let instruction = match InstDecoder::default().decode(&mut U8Reader::new(word)) {
            Ok(decoded) => {
                let mut instruction = classify_instruction(decoded.to_string(), &decoded.operands);
                has_frame_pointer |= matches!(
                    decoded.operands[..2],
                    [
                        Operand::RegisterOrSP(_, FRAME_POINTER),
                        Operand::RegisterOrSP(_, STACK_POINTER)
                    ]
                );
                add_operands(
                    &mut output,
                    &mut instruction,
                    &decoded.operands,
                    has_frame_pointer,
                );
                target = remove_offset(&mut instruction, &decoded.operands, address, object);
                instruction
            }
            Err(_) => describe_unknown_word(u32::from_le_bytes(*word)),
        };
        output.instructions.push(DecodedInstruction {
            address,
            instruction,
            target,
        });
    }
    output
}

fn get_bits(size: SIMDSizeCode) -> u16 {
    match size {
        SIMDSizeCode::B => 8,
        SIMDSizeCode::H => 16,
        SIMDSizeCode::S => 32,
        SIMDSizeCode::D => 64,
        SIMDSizeCode::Q => 128,
    }
}

fn classify_instruction(text: String, operands: &[Operand; 4]) -> Instruction {
    let mnemonic = text.split(' ').next().unwrap_or_default();
    let (control_flow, class) = match mnemonic {
        "b" => (ControlFlow::Jump(0), Branch),
        "cbz" | "cbnz" | "tbz" | "tbnz" => (ControlFlow::ConditionalJump(0), Branch),
        _ if mnemonic.starts_with("b.") => (ControlFlow::ConditionalJump(0), Branch),
        "br" => (ControlFlow::IndirectJump, Branch),
        "ret" | "retaa" | "retab" => (ControlFlow::Return, Branch),
        "bl" | "blr" => (ControlFlow::Next, Call),
        _ => (
            ControlFlow::Next,
            classify_by_prefix(&CLASSES_BY_PREFIX, mnemonic).unwrap_or(Integer),
        ),
    };
    let get_widths = |operand: &Operand| match *operand {
        Operand::SIMDRegisterElements(vector, _, element)
        | Operand::SIMDRegisterGroup(vector, _, element, _) => {
            (get_bits(vector), get_bits(element))
        }
        // The elements of a whole register are unknown.
        Operand::SIMDRegister(SIMDSizeCode::Q, _) => (128, 32),
        Operand::SIMDRegister(element, _) | Operand::SIMDRegisterElementsLane(_, _, element, _) => {
            (0, get_bits(element))
        }
        Operand::Register(size, _) | Operand::RegisterOrSP(size, _) => {
            (0, if size == SizeCode::X { 64 } else { 32 })
        }
        _ => (0, 0),
    };
    let ((vector_bits, element_bits), (_, input_bits)) =
        (get_widths(&operands[0]), get_widths(&operands[1]));
    let operation = match (mnemonic.trim_end_matches('2'), input_bits, element_bits) {
        ("sdiv" | "udiv", ..) => Some(NotableOperation::IntegerDivide),
        ("fcvt" | "fcvtl", 32, 64) => Some(NotableOperation::FloatToDouble),
        ("fcvt" | "fcvtn", 64, 32) => Some(NotableOperation::DoubleToFloat),
        _ => None,
    };
    Instruction {
        text,
        class,
        operation,
        vector_bits,
        element_bits: element_bits as u8,
        control_flow,
        ..Instruction::default()
    }
}

/// Sets the memory space, and records the registers and the stack slots.
fn add_operands(
    output: &mut DecodedFunction,
    instruction: &mut Instruction,
    operands: &[Operand; 4],
    has_frame_pointer: bool,
) {
    let is_stack = |base| base == STACK_POINTER || (base == FRAME_POINTER && has_frame_pointer);
    let mut register_bytes = 0;
    for operand in operands {
        let mut add_registers = |first: u16, count: u8| {
            output.vector_register_mask |= ((1u32 << count) - 1).rotate_left(first.into())
        };
        match *operand {
            Operand::SIMDRegister(size, number) => {
                add_registers(number, 1);
                register_bytes += u64::from(get_bits(size) / 8);
            }
            Operand::SIMDRegisterElements(_, number, _)
            | Operand::SIMDRegisterElementsLane(_, number, ..) => add_registers(number, 1),
            Operand::SIMDRegisterGroup(_, first, _, count) => add_registers(first, count),
            Operand::SIMDRegisterGroupLane(first, _, count, _) => {
                add_registers(first, count);
                instruction.class = Gather;
            }
            // With writeback, it saves or restores registers for the caller.
            Operand::RegPreIndex(STACK_POINTER, _, true)
            | Operand::RegPostIndex(STACK_POINTER, _) => {}
            Operand::RegPreIndex(base, offset, false) if is_stack(base) => {
                instruction.memory_space = Some(MemorySpace::Spill);
                if instruction.class == Store && register_bytes > 0 {
                    output.spill_slots.insert(offset.into(), register_bytes);
                }
            }
            Operand::RegPreIndex(base, ..)
            | Operand::RegPostIndex(base, _)
            | Operand::RegPostIndexReg(base, _)
            | Operand::RegRegOffset(base, ..) => {
                instruction.memory_space = Some(if is_stack(base) {
                    MemorySpace::Private
                } else {
                    MemorySpace::Global
                })
            }
            _ => {}
        }
    }
    if let [
        Operand::RegisterOrSP(_, STACK_POINTER),
        Operand::RegisterOrSP(_, STACK_POINTER),
        amount,
        _,
    ] = *operands
        && instruction.mnemonic() == "sub"
    {
        output.frame_bytes += match amount {
            Operand::Immediate(bytes) => bytes.into(),
            Operand::ImmShift(value, shift) => u64::from(value) << shift,
            _ => 0,
        };
    }
}

/// Removes an offset from the program counter from the text, and returns a branch's target.
fn remove_offset<'a>(
    instruction: &mut Instruction,
    operands: &[Operand; 4],
    address: u64,
    object: &ElfObject<'a>,
) -> Option<BranchTarget<'a>> {
    let offset = operands.iter().find_map(|operand| match operand {
        Operand::PCOffset(offset) => Some(*offset),
        _ => None,
    })?;
    instruction.text.truncate(instruction.text.rfind('$')?);
    let symbol = object.find_reference(address, 4);
    let target = address.wrapping_add_signed(offset);
    if matches!(instruction.class, Branch | Call) {
        return Some(symbol.map_or(BranchTarget::Address(target), BranchTarget::Symbol));
    }
    instruction.text += symbol
        .or_else(|| object.find_section_name(target))
        .unwrap_or("?");
    None
}

/// The decoder lacks SVE, whose vectors have at least 128 bits. The top byte gives a rough class.
fn describe_unknown_word(word: u32) -> Instruction {
    let text = format!(".inst {word:#010x}");
    if word >> 25 & 0xf != 0b0010 {
        return Instruction {
            text,
            ..Instruction::default()
        };
    }
    let class = match word >> 29 {
        0b011 => Float,
        0b100..=0b110 => Load,
        0b111 => Store,
        _ => Integer,
    };
    Instruction {
        text: text + "  ; SVE",
        class,
        vector_bits: 128,
        element_bits: 32,
        memory_space: matches!(class, Load | Store).then_some(MemorySpace::Global),
        ..Instruction::default()
    }
}
