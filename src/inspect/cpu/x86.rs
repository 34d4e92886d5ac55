//! Decodes and classifies x86-64 instructions.

use std::collections::HashMap;
use std::sync::LazyLock;

use iced_x86::{Decoder, DecoderOptions, FastFormatter, FlowControl, Mnemonic, OpKind, Register};

use super::elf::{ElfFunction, ElfObject};
use super::{BranchTarget, DecodedFunction, DecodedInstruction};
use crate::inspect::classify_by_prefix;
use crate::inspect::model::InstructionClass::{self, *};
use crate::inspect::model::{ControlFlow, Instruction, MemorySpace, NotableOperation};

/// For mnemonics without their `v`.
const CLASSES_BY_PREFIX: [(InstructionClass, &str); 8] = [
    (
        Other,
        "nop endbr zero int3 ud2 prefetch pause ldmxcsr stmxcsr",
    ),
    (Barrier, "mfence lfence sfence"),
    (Divide, "div idiv sqrt"),
    (Shuffle, "movhl movlh movshdup movsldup movddup"),
    (
        Move,
        "mov kmov cmov push pop xchg maskmov pmaskmov pmov blend pblend broadcast pbroadcast lddqu",
    ),
    (
        Shuffle,
        "perm shuf pshuf unpck punpck insert extract pinsr pextr align palignr pack compress \
         pcompress expand pexpand",
    ),
    (Matrix, "tdp"),
    (
        Float,
        "fm fn cvt rcp rsqrt round rndscale getexp getmant scalef range reduce fixupimm fpclass \
         ucomi comi",
    ),
];

#[derive(Clone, Copy)]
struct MnemonicTraits {
    class: InstructionClass,
    /// Of a vector instruction, or of a scalar one on vector registers.
    element_bits: u8,
    is_scalar: bool,
}

static TRAITS_BY_MNEMONIC: LazyLock<Vec<MnemonicTraits>> = LazyLock::new(|| {
    Mnemonic::values()
        .map(|mnemonic| classify_mnemonic(&format!("{mnemonic:?}").to_lowercase()))
        .collect()
});

fn classify_mnemonic(mnemonic: &str) -> MnemonicTraits {
    let name = mnemonic.strip_prefix('v').unwrap_or(mnemonic);
    let is_packed_integer = name.starts_with('p') && !name.starts_with("perm");
    let has_suffix = |suffixes: [&str; 2]| suffixes.iter().any(|suffix| name.ends_with(suffix));
    let float_bits = [(["ps", "ss"], 32), (["pd", "sd"], 64), (["ph", "sh"], 16)]
        .into_iter()
        .find_map(|(suffixes, bits)| (has_suffix(suffixes) && !is_packed_integer).then_some(bits));
    let has_prefix = |prefixes: &str| prefixes.split(' ').any(|prefix| name.starts_with(prefix));
    let class = match classify_by_prefix(&CLASSES_BY_PREFIX, name) {
        _ if name.starts_with("popcnt") => Integer,
        Some(class) => class,
        None if float_bits.is_some() && !has_prefix("and or xor test") => Float,
        None => Integer,
    };
    let is_conversion = name.starts_with("cvt");
    let integer_bits = match name.as_bytes() {
        _ if has_prefix("movdq") => name
            .get(6..)
            .and_then(|bits| bits.parse().ok())
            .unwrap_or(32),
        [.., b'b'] if is_packed_integer => 8,
        [.., b'w'] if is_packed_integer => 16,
        [.., b'q'] if !is_conversion => 64,
        _ => 32,
    };
    MnemonicTraits {
        class,
        element_bits: float_bits.unwrap_or(integer_bits),
        is_scalar: match is_conversion {
            true => ["ss", "sd", "sh"]
                .iter()
                .any(|operand| name.contains(operand)),
            false => {
                matches!(name, "movd" | "movq")
                    || has_prefix("pinsr pextr insertps extractps")
                    || (float_bits.is_some()
                        && !has_prefix("broadcast")
                        && !has_suffix(["ps", "pd"])
                        && !name.ends_with("ph"))
            }
        },
    }
}

pub fn decode_function<'a>(function: &ElfFunction, object: &ElfObject<'a>) -> DecodedFunction<'a> {
    let mut formatter = FastFormatter::new();
    let options = formatter.options_mut();
    options.set_space_after_operand_separator(true);
    options.set_use_hex_prefix(true);
    options.set_uppercase_hex(false);
    let mut decoder = FunctionDecoder {
        object,
        formatter,
        text: String::new(),
        has_frame_pointer: false,
        symbols_by_register: HashMap::new(),
        output: DecodedFunction::default(),
    };
    for decoded in Decoder::with_ip(64, function.code, function.address, DecoderOptions::NONE) {
        decoder.add_instruction(&decoded);
    }
    decoder.output
}

struct FunctionDecoder<'o, 'a> {
    object: &'o ElfObject<'a>,
    formatter: FastFormatter,
    /// Of the current instruction.
    text: String,
    has_frame_pointer: bool,
    /// In the large code model, a call's target is first moved to a register.
    symbols_by_register: HashMap<Register, &'a str>,
    output: DecodedFunction<'a>,
}

impl<'a> FunctionDecoder<'_, 'a> {
    fn add_instruction(&mut self, decoded: &iced_x86::Instruction) {
        self.text.clear();
        self.formatter.format(decoded, &mut self.text);
        let mut instruction = self.classify_instruction(decoded);
        let target = self.resolve_symbols(decoded);
        instruction.text = self.text.clone();
        match (
            decoded.mnemonic(),
            decoded.op0_register(),
            decoded.op1_register(),
        ) {
            (Mnemonic::Mov, Register::RBP, Register::RSP) => self.has_frame_pointer = true,
            (Mnemonic::Sub, Register::RSP, Register::None) => {
                self.output.frame_bytes += u64::from(decoded.try_immediate(1).unwrap_or(0) as u32)
            }
            _ => {}
        }
        self.output.instructions.push(DecodedInstruction {
            address: decoded.ip(),
            instruction,
            target,
        });
    }

    fn classify_instruction(&mut self, decoded: &iced_x86::Instruction) -> Instruction {
        let mnemonic = decoded.mnemonic();
        let traits = TRAITS_BY_MNEMONIC[mnemonic as usize];
        let (mut register_bits, mut vector_bits, mut memory_operand) = (0, 0, None);
        for operand in 0..decoded.op_count() {
            let register = decoded.op_register(operand);
            if decoded.op_kind(operand) == OpKind::Memory
                && mnemonic != Mnemonic::Lea
                && traits.class != Other
            {
                memory_operand = Some(operand);
            } else if register.is_vector_register() {
                vector_bits = vector_bits.max(register.size() as u16 * 8);
                self.output.vector_register_mask |= 1 << register.number();
            } else if register.is_gpr() {
                register_bits = register_bits.max(register.size() as u8 * 8);
            }
        }
        let memory_space = memory_operand.map(|_| self.find_memory_space(decoded));
        if memory_space == Some(MemorySpace::Spill) && vector_bits > 0 {
            let slot_bytes = self
                .output
                .spill_slots
                .entry(decoded.memory_displacement64() as i64)
                .or_default();
            *slot_bytes = (decoded.memory_size().size() as u64).max(*slot_bytes);
        }
        let (control_flow, class) = match decoded.flow_control() {
            FlowControl::UnconditionalBranch => (ControlFlow::Jump(0), Branch),
            FlowControl::ConditionalBranch => (ControlFlow::ConditionalJump(0), Branch),
            FlowControl::IndirectBranch => (ControlFlow::IndirectJump, Branch),
            FlowControl::Return => (ControlFlow::Return, Branch),
            FlowControl::Exception => (ControlFlow::Return, Other),
            FlowControl::Call | FlowControl::IndirectCall => (ControlFlow::Next, Call),
            // A gather or a scatter that the compiler has expanded.
            _ if traits.class == Shuffle
                && traits.is_scalar
                && memory_space == Some(MemorySpace::Global) =>
            {
                (ControlFlow::Next, Gather)
            }
            _ => (
                ControlFlow::Next,
                refine_class(decoded, traits.class, memory_operand),
            ),
        };
        let operation = match mnemonic {
            Mnemonic::Div | Mnemonic::Idiv => Some(NotableOperation::IntegerDivide),
            Mnemonic::Cvtss2sd | Mnemonic::Vcvtss2sd | Mnemonic::Cvtps2pd | Mnemonic::Vcvtps2pd => {
                Some(NotableOperation::FloatToDouble)
            }
            Mnemonic::Cvtsd2ss | Mnemonic::Vcvtsd2ss | Mnemonic::Cvtpd2ps | Mnemonic::Vcvtpd2ps => {
                Some(NotableOperation::DoubleToFloat)
            }
            _ => None,
        };
        Instruction {
            class,
            operation,
            vector_bits: if traits.is_scalar { 0 } else { vector_bits },
            element_bits: if vector_bits > 0 {
                traits.element_bits
            } else {
                register_bits
            },
            memory_space,
            control_flow,
            ..Instruction::default()
        }
    }

    fn find_memory_space(&self, decoded: &iced_x86::Instruction) -> MemorySpace {
        let base = decoded.memory_base();
        let is_stack = base == Register::RSP || (base == Register::RBP && self.has_frame_pointer);
        match decoded.memory_index() {
            Register::None if is_stack => MemorySpace::Spill,
            _ if is_stack => MemorySpace::Private,
            _ if base == Register::RIP => MemorySpace::Constant,
            _ => MemorySpace::Global,
        }
    }

    /// Replaces the addresses in the text with names, and returns the target of a branch or call.
    fn resolve_symbols(&mut self, decoded: &iced_x86::Instruction) -> Option<BranchTarget<'a>> {
        let symbol = self.object.find_reference(decoded.ip(), decoded.len());
        let text = &mut self.text;
        if decoded.op0_kind() == OpKind::NearBranch64 {
            text.truncate(text.find(' ').map_or(0, |offset| offset + 1));
            return Some(symbol.map_or(
                BranchTarget::Address(decoded.near_branch64()),
                BranchTarget::Symbol,
            ));
        }
        let register = decoded.op0_register();
        if matches!(
            decoded.flow_control(),
            FlowControl::IndirectCall | FlowControl::IndirectBranch
        ) && let Some(symbol) = self.symbols_by_register.get(&register)
        {
            *text += "  ; ";
            return Some(BranchTarget::Symbol(symbol));
        }
        // Other blocks may follow the epilogue.
        if !self.symbols_by_register.is_empty() && decoded.mnemonic() != Mnemonic::Pop {
            self.symbols_by_register.remove(&register.full_register());
        }
        let last_operand = decoded.op_count().checked_sub(1)?;
        if matches!(
            decoded.op_kind(last_operand),
            OpKind::Immediate8to64 | OpKind::Immediate32to64
        ) && let value @ ..0 = decoded.immediate(last_operand) as i64
        {
            text.replace_range(
                find_last_operand(text)..,
                &format!("-{:#x}", value.unsigned_abs()),
            );
        }
        if decoded.is_ip_rel_memory_operand() {
            let name = symbol.or_else(|| {
                self.object
                    .find_section_name(decoded.ip_rel_memory_address())
            })?;
            text.replace_range(text.find('[')? + 1..text.find(']')?, name);
        } else if let Some(symbol) = symbol.filter(|_| decoded.op1_kind() == OpKind::Immediate64) {
            text.replace_range(find_last_operand(text).., symbol);
            // The name of a section starts with a dot.
            if !symbol.starts_with('.') {
                self.symbols_by_register.insert(register, symbol);
            }
        }
        None
    }
}

fn find_last_operand(text: &str) -> usize {
    text.rfind(' ').map_or(0, |offset| offset + 1)
}

/// `memory_operand` is the index of the operand that is in memory.
fn refine_class(
    decoded: &iced_x86::Instruction,
    class: InstructionClass,
    memory_operand: Option<u32>,
) -> InstructionClass {
    use Mnemonic::{
        Bt, Cmp, Imul, Mul, Pxor, Test, Vpcmpeqb, Vpcmpeqd, Vpxor, Vpxord, Vpxorq, Vxorpd, Vxorps,
        Xchg, Xor, Xorpd, Xorps,
    };
    let mnemonic = decoded.mnemonic();
    let sets_constant = || {
        matches!(
            mnemonic,
            Vpcmpeqb
                | Vpcmpeqd
                | Xor
                | Pxor
                | Vpxor
                | Vpxord
                | Vpxorq
                | Xorps
                | Xorpd
                | Vxorps
                | Vxorpd
        ) && decoded.op_register(decoded.op_count() - 1)
            == decoded.op_register(decoded.op_count() - 2)
    };
    match (class, memory_operand) {
        _ if decoded.is_vsib() => Gather,
        (_, Some(_)) if decoded.has_lock_prefix() || mnemonic == Xchg => Atomic,
        (Move | Shuffle | Integer, Some(0))
            if !matches!(mnemonic, Cmp | Test | Bt | Mul | Imul) =>
        {
            Store
        }
        (Move, Some(_)) => Load,
        (Integer, None) if sets_constant() => Move,
        _ => class,
    }
}
