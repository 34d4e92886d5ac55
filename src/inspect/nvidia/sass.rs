//! Reads the SASS that `nvdisasm` prints.

use crate::inspect::builder::{ListingBuilder, TargetKey};
use crate::inspect::model::InstructionClass::{self, *};
use crate::inspect::model::{
    ControlFlow, Instruction, InstructionSet, Listing, MemorySpace, NotableOperation,
};
use crate::inspect::{FileTable, classify_by_prefix};

const CLASSES_BY_PREFIX: [(InstructionClass, &str); 13] = [
    (
        Other,
        "NOP BSSY BSYNC BREAK WARPSYNC SSY SYNC PBK DEPBAR YIELD BPT CCTL LEPC ERRBAR",
    ),
    (Barrier, "BAR MEMBAR FENCE"),
    (Shuffle, "SHFL VOTE MATCH REDUX"),
    (Atomic, "ATOM RED SUATOM SURED"),
    (Load, "LD ULD TEX TLD SULD"),
    (Store, "ST SUST"),
    (
        Matrix,
        "HMMA IMMA DMMA BMMA QMMA HGMMA IGMMA QGMMA BGMMA UTC",
    ),
    (Divide, "MUFU"),
    (Branch, "BRA BRX JMP JMX EXIT RET"),
    (Call, "CAL"),
    (
        Move,
        "MOV UMOV IMAD.MOV HFMA2.MMA S2R S2UR CS2R R2UR SEL USEL FSEL",
    ),
    (Integer, "FLO"),
    (Float, "F D H I2F"),
];

/// `text` has a section for each kernel, with copies of the functions that it calls. Returns `None`
/// if it has no such kernel. Stack slots are taken for spills if the kernel `has_spills`.
pub fn read_sass(
    text: &str,
    kernel_name: &str,
    has_spills: bool,
    files: &mut FileTable,
) -> Option<Listing> {
    let section_label = format!("\n.text.{kernel_name}:\n");
    let offset = memchr::memmem::find(text.as_bytes(), section_label.as_bytes())?;
    let mut builder = ListingBuilder::default();
    // The comments before an instruction list its inlined calls, innermost first.
    let mut frames = Vec::new();
    let mut are_frames_complete = false;
    let mut latest_label = "";
    for line in text[offset + section_label.len()..].lines().map(str::trim) {
        if line.starts_with("//---") {
            break;
        } else if let Some(location) = line.strip_prefix("//## File \"") {
            if std::mem::take(&mut are_frames_complete) {
                frames.clear();
            }
            frames.push(location.split_once("\", line ").and_then(|(path, rest)| {
                files.resolve_line(path, rest.split(' ').next()?.parse().ok()?)
            }));
        } else if let Some((_, statement)) = line
            .strip_prefix("/*")
            .and_then(|rest| rest.split_once("*/"))
        {
            let (mut instruction, label) = parse_instruction(statement, has_spills);
            // A branch to itself starts the padding after the code.
            if label == Some(std::mem::take(&mut latest_label))
                && matches!(instruction.control_flow, ControlFlow::Jump(_))
            {
                break;
            }
            instruction.set_source_frames(frames.iter().copied());
            are_frames_complete = true;
            builder.push_instruction(instruction, label.map(TargetKey::from_name));
        } else if let Some(label) = line.strip_suffix(':') {
            if label.starts_with('.') {
                builder.define_target(TargetKey::from_name(label));
                latest_label = label;
            } else {
                builder.start_function(get_function_name(label));
            }
        }
    }
    Some(builder.finish_listing(InstructionSet::Sass))
}

/// A callee's symbol is such as `$kernel$function` or `$__internal_0_$__cuda_sm20_rem_s64`.
fn get_function_name(symbol: &str) -> &str {
    symbol.rsplit('$').next().unwrap_or_default()
}

/// Also returns the local label that the instruction refers to.
fn parse_instruction(statement: &str, has_spills: bool) -> (Instruction, Option<&str>) {
    // An annotation such as `(*"SpillRefill"*)` may follow the operands.
    let statement = statement
        .split("(*")
        .next()
        .unwrap_or_default()
        .trim_end_matches([' ', ';']);
    let (statement, symbol) = match statement.split_once("`(") {
        Some((start, symbol)) => (start, symbol.split(')').next()),
        None => (statement, None),
    };
    let mut instruction = Instruction {
        text: Vec::from_iter(statement.split_whitespace()).join(" "),
        ..Instruction::default()
    };
    let mnemonic = instruction.mnemonic().to_owned();
    let opcode = mnemonic.split('.').next().unwrap_or_default();
    let has_suffix = |suffix| mnemonic.split('.').any(|other| other == suffix);
    let label = symbol.filter(|symbol| symbol.starts_with('.'));
    let function_name = symbol.filter(|_| label.is_none()).map(get_function_name);
    // A predicate among the operands also makes a branch conditional.
    let is_conditional = instruction.text.starts_with('@') || instruction.text.ends_with(',');
    if symbol.is_some() {
        instruction.text.push(' ');
        instruction.text += function_name.unwrap_or_default();
    }
    instruction.class = classify_by_prefix(&CLASSES_BY_PREFIX, &mnemonic).unwrap_or(Integer);
    let is_double =
        matches!(opcode, "DADD" | "DMUL" | "DFMA" | "DSETP" | "DMNMX") || has_suffix("F64");
    instruction.element_bits = if is_double { 64 } else { 32 };
    if matches!(instruction.class, Load | Store | Atomic) {
        instruction.vector_bits = [("64", 64), ("128", 128), ("256", 256)]
            .into_iter()
            .find_map(|(suffix, bits)| has_suffix(suffix).then_some(bits))
            .unwrap_or(0);
        // R1 is the stack pointer.
        let is_stack_slot = instruction.text.contains("[R1+") || instruction.text.contains("[R1]");
        instruction.memory_space = Some(match opcode {
            "LDL" | "STL" if has_spills && is_stack_slot => MemorySpace::Spill,
            "LDL" | "STL" => MemorySpace::Private,
            "LDS" | "STS" | "LDSM" | "STSM" | "ATOMS" => MemorySpace::Local,
            "LDC" | "LDCU" | "ULDC" => MemorySpace::Constant,
            _ => MemorySpace::Global,
        });
    }
    instruction.operation = match (opcode, function_name) {
        // A division starts with the reciprocal of the divisor, rounded up.
        ("I2F", _) if has_suffix("RP") => Some(NotableOperation::IntegerDivide),
        ("F2F", _) if mnemonic.starts_with("F2F.F64.F32") => Some(NotableOperation::FloatToDouble),
        ("F2F", _) if mnemonic.starts_with("F2F.F32.F64") => Some(NotableOperation::DoubleToFloat),
        _ if instruction.class != Call => None,
        (_, Some(name)) if name.starts_with("__cuda_") => Some(
            match ["_s64", "_u64", "_s16", "_u16"]
                .iter()
                .any(|suffix| name.ends_with(suffix))
            {
                true => NotableOperation::IntegerDivide,
                false => NotableOperation::SlowPathCall,
            },
        ),
        (_, Some(name)) if name.starts_with("__internal_") => Some(NotableOperation::SlowPathCall),
        (_, name) => name.map(|name| NotableOperation::Call(name.into())),
    };
    instruction.control_flow = match opcode {
        "BRA" | "JMP" if label.is_none() => ControlFlow::Next,
        "BRA" | "JMP" if is_conditional => ControlFlow::ConditionalJump(0),
        "BRA" | "JMP" => ControlFlow::Jump(0),
        "BRX" | "JMX" if !is_conditional => ControlFlow::IndirectJump,
        "EXIT" | "RET" if !is_conditional => ControlFlow::Return,
        _ => ControlFlow::Next,
    };
    (instruction, label)
}
