//! Parses and classifies one line of Intel GPU assembly.

use std::collections::HashSet;

use super::intel::format_function_name;
use crate::inspect::model::InstructionClass::{self, *};
use crate::inspect::model::{ControlFlow, Instruction, MemorySpace, NotableOperation};

/// The binding table index of local memory, which ends the descriptor of a message.
const LOCAL_MEMORY_INDEX: &str = "FE";

/// Returns the instruction and the label that it jumps to, or `None` for a comment.
pub fn parse_instruction<'a>(
    line: &'a str,
    labels: &HashSet<&str>,
) -> Option<(Instruction, Option<&'a str>)> {
    let (code, comment) = line.split_once("//").unwrap_or((line, ""));
    let (targets, mut tokens): (Vec<&str>, Vec<&str>) = code
        .split_whitespace()
        .partition(|token| labels.contains(token));
    let mnemonic = *tokens.iter().find(|token| !token.starts_with('('))?;
    let is_predicated = tokens[0].starts_with('(') && tokens[0].contains('f');
    let jump = if is_predicated {
        ControlFlow::ConditionalJump(0)
    } else {
        ControlFlow::Jump(0)
    };
    let mut instruction = Instruction::default();
    let (mut target, mut annotation) = (None, String::new());
    match mnemonic.split(['.', '_']).next()? {
        // The first label is where the hardware continues, and the last is where the lanes resume.
        "goto" | "jmpi" | "halt" | "brc" | "brd" | "else" => {
            target = targets.last().copied();
            instruction.control_flow = if target.is_some() {
                jump
            } else {
                ControlFlow::IndirectJump
            };
        }
        "if" | "while" | "break" | "cont" => {
            target = targets.first().copied();
            instruction.control_flow = ControlFlow::ConditionalJump(0);
        }
        "ret" if is_predicated => instruction.class = Branch,
        "ret" => instruction.control_flow = ControlFlow::Return,
        "call" | "calla" => {
            instruction.class = Call;
            if let Some(label) = targets.first() {
                annotation = format!(" {}", format_function_name(label));
                instruction.operation =
                    Some(NotableOperation::Call(format_function_name(label).into()));
            }
        }
        "send" | "sends" | "sendc" | "sendg" | "load" | "store" | "atomic" => {
            // Such as "wr:1+0, rd:1; untyped surface read with x // scratch space fill: ...".
            let description = comment.split("//").next()?.rsplit(';').next()?.trim();
            (instruction.class, instruction.memory_space) =
                classify_message(code, mnemonic, comment);
            if code.contains("{EOT") {
                instruction.control_flow = ControlFlow::Return;
            }
            if instruction.memory_space == Some(MemorySpace::Spill) {
                annotation = format!(
                    " // {}",
                    if instruction.class == Load {
                        "fill"
                    } else {
                        "spill"
                    }
                );
            } else if !description.is_empty() && !description.starts_with('$') {
                annotation = format!(" // {description}");
            }
        }
        "wait" => instruction.class = Barrier,
        "sync" if mnemonic == "sync.bar" => instruction.class = Barrier,
        "sync" | "nop" | "join" | "endif" | "illegal" | "fence" => {}
        _ => classify_arithmetic(&mut instruction, mnemonic, &tokens),
    }
    if instruction.control_flow != ControlFlow::Next {
        instruction.class = Branch;
    }
    if target.is_some() {
        // The label is appended.
        tokens.push("");
    }
    instruction.text = tokens.join(" ") + &annotation;
    Some((instruction, target))
}

fn classify_message(
    code: &str,
    mnemonic: &str,
    comment: &str,
) -> (InstructionClass, Option<MemorySpace>) {
    let mentions = |words: &[&str]| {
        words
            .iter()
            .any(|word| mnemonic.contains(word) || comment.contains(word))
    };
    let is_spill = mentions(&[" spill", " fill"]);
    let class = match () {
        () if mentions(&["barrier"]) && !is_spill => return (Barrier, None),
        () if mentions(&["atomic"]) && !is_spill => Atomic,
        () if mentions(&[" write", "store", " spill"]) => Store,
        () if mentions(&[" read", "load", "sample", "smpl", " fill"]) => Load,
        () => return (Other, None),
    };
    let descriptor = code
        .split_whitespace()
        .rfind(|token| token.starts_with("0x"));
    let is_legacy_message = mnemonic.contains(".dc") || comment.contains("hdc.");
    let has_local_index =
        descriptor.is_some_and(|descriptor| descriptor.ends_with(LOCAL_MEMORY_INDEX));
    let memory_space = match () {
        () if is_spill => MemorySpace::Spill,
        () if mentions(&["scratch"]) || code.contains(" ss[") => MemorySpace::Private,
        () if mentions(&[".slm"]) || (is_legacy_message && has_local_index) => MemorySpace::Local,
        () => MemorySpace::Global,
    };
    (class, Some(memory_space))
}

fn classify_arithmetic(instruction: &mut Instruction, mnemonic: &str, tokens: &[&str]) {
    // The destination's type is first.
    let types = Vec::from_iter(
        tokens
            .iter()
            .filter_map(|token| Some(token.rsplit_once(':')?.1)),
    );
    let float_bits = [("df", 64), ("f", 32), ("hf", 16), ("bf", 16)]
        .into_iter()
        .find_map(|(name, bits)| types.contains(&name).then_some(bits));
    instruction.element_bits = float_bits.unwrap_or(0);
    instruction.operation = match (mnemonic, &types[..]) {
        ("math.iqot" | "math.irem" | "math.idiv", _) => Some(NotableOperation::IntegerDivide),
        ("mov", ["df", "f"]) => Some(NotableOperation::FloatToDouble),
        ("mov", ["f", "df"]) => Some(NotableOperation::DoubleToFloat),
        _ => None,
    };
    let is_float_conversion = float_bits.is_some() && types.first() != types.last();
    instruction.class = match mnemonic.split('.').next() {
        Some("math") => Divide,
        Some("dpas" | "dpasw") => Matrix,
        Some("mov" | "movi" | "sel" | "csel") if !is_float_conversion => Move,
        _ if float_bits.is_some() => Float,
        _ => Integer,
    };
}
