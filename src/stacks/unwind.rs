//! Computes a caller's registers from DWARF call frame information.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, Encoding, EndianSlice, EvaluationResult,
    NativeEndian, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Value,
};

use super::image::ElfImage;
use super::target::MemoryReader;
use crate::os::introspection::Registers;

const MAX_EXPRESSION_STEPS: u32 = 64;
/// Removes a pointer authentication code on AArch64.
const ADDRESS_MASK: u64 = if cfg!(target_arch = "aarch64") {
    (1 << 48) - 1
} else {
    u64::MAX
};

type FrameSection<'a> = EhFrame<EndianSlice<'a, NativeEndian>>;

/// One row of an unwind table.
pub struct UnwindRule {
    /// As the ELF file gives it.
    pub function_address: u64,
    /// Whether the frame is the kernel's, between a signal handler and the interrupted code.
    pub is_signal_frame: bool,
    frame_address_rule: CfaRule<usize>,
    register_rules: Vec<(Register, RegisterRule<usize>)>,
    return_address_register: Register,
    encoding: Encoding,
}

fn get_frame_section(image: &ElfImage) -> Option<FrameSection<'_>> {
    Some(EhFrame::new(&image.eh_frame.as_ref()?.bytes, NativeEndian))
}

impl UnwindRule {
    pub fn find_rule(image: &ElfImage, address: u64) -> Option<Self> {
        let section = get_frame_section(image)?;
        let mut bases = BaseAddresses::default().set_eh_frame(image.eh_frame.as_ref()?.address);
        let entry = match &image.eh_frame_header {
            Some(index) => {
                bases = bases.set_eh_frame_hdr(index.address);
                let header = EhFrameHdr::new(&index.bytes, NativeEndian);
                let header = header.parse(&bases, 8).ok()?;
                let table = header.table()?;
                table.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset)
            }
            None => section.fde_for_address(&bases, address, EhFrame::cie_from_offset),
        };
        let entry = entry.ok()?;
        let mut context = UnwindContext::new();
        let row = entry
            .unwind_info_for_address(&section, &bases, &mut context, address)
            .ok()?;
        Some(Self {
            function_address: entry.initial_address(),
            is_signal_frame: entry.is_signal_trampoline(),
            frame_address_rule: row.cfa().clone(),
            register_rules: row.registers().cloned().collect(),
            return_address_register: entry.cie().return_address_register(),
            encoding: entry.cie().encoding(),
        })
    }

    pub fn needs_frame_pointer(&self) -> bool {
        matches!(
            self.frame_address_rule,
            CfaRule::RegisterAndOffset { register, .. } if register.0 == Registers::FRAME_POINTER_REGISTER
        )
    }

    /// The size of the frame's return address and saved registers.
    pub fn count_saved_bytes(&self) -> u64 {
        let offsets = self.register_rules.iter().map(|(_, rule)| match rule {
            RegisterRule::Offset(offset @ ..0) => offset.unsigned_abs(),
            _ => 0,
        });
        offsets.max().unwrap_or(0)
    }

    /// Returns the caller's registers. `None` for the outermost frame, or if a value is unreadable.
    pub fn unwind_frame(
        &self,
        image: &ElfImage,
        callee: &Registers,
        memory: &mut MemoryReader,
    ) -> Option<Registers> {
        let frame_address = match &self.frame_address_rule {
            CfaRule::RegisterAndOffset { register, offset } => callee
                .get_register(register.0)?
                .wrapping_add_signed(*offset),
            CfaRule::Expression(expression) => {
                self.evaluate_expression(image, expression, None, callee, memory)?
            }
        };
        let mut caller = *callee;
        caller.set_register(Registers::STACK_POINTER_REGISTER, Some(frame_address));
        if cfg!(target_arch = "x86_64") {
            caller.set_register(self.return_address_register.0, None);
        }
        for (register, rule) in &self.register_rules {
            let mut evaluate = |expression| {
                self.evaluate_expression(image, expression, Some(frame_address), callee, memory)
            };
            let value = match rule {
                RegisterRule::SameValue => callee.get_register(register.0),
                RegisterRule::Register(source) => callee.get_register(source.0),
                RegisterRule::ValOffset(offset) => Some(frame_address.wrapping_add_signed(*offset)),
                RegisterRule::ValExpression(expression) => evaluate(expression),
                RegisterRule::Expression(expression) => {
                    evaluate(expression).and_then(|address| memory.read_word(address))
                }
                RegisterRule::Offset(offset) => {
                    memory.read_word(frame_address.wrapping_add_signed(*offset))
                }
                _ => None,
            };
            caller.set_register(register.0, value);
        }
        caller.program_counter =
            caller.get_register(self.return_address_register.0)? & ADDRESS_MASK;
        Some(caller)
    }

    /// PLT stubs, signal frames and realigned stacks have such expressions.
    fn evaluate_expression(
        &self,
        image: &ElfImage,
        expression: &UnwindExpression<usize>,
        initial_value: Option<u64>,
        registers: &Registers,
        memory: &mut MemoryReader,
    ) -> Option<u64> {
        let expression = expression.get(&get_frame_section(image)?).ok()?;
        let mut evaluation = expression.evaluation(self.encoding);
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        if let Some(value) = initial_value {
            evaluation.set_initial_value(value);
        }
        let mut step = evaluation.evaluate();
        loop {
            step = match step.ok()? {
                EvaluationResult::Complete => {
                    return evaluation.value_result()?.to_u64(u64::MAX).ok();
                }
                EvaluationResult::RequiresMemory { address, .. } => {
                    evaluation.resume_with_memory(Value::Generic(memory.read_word(address)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    let value = if register == self.return_address_register {
                        registers.program_counter
                    } else {
                        registers.get_register(register.0)?
                    };
                    evaluation.resume_with_register(Value::Generic(value))
                }
                _ => return None,
            };
        }
    }
}
