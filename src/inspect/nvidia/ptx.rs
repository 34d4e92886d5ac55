//! Reads the kernels of a PTX module.

use std::collections::HashMap;

use indexmap::IndexSet;

use crate::inspect::builder::{ListingBuilder, TargetKey};
use crate::inspect::model::InstructionClass::*;
use crate::inspect::model::{
    ControlFlow, Instruction, InstructionSet, MemorySpace, NotableOperation,
};
use crate::inspect::{FileTable, KernelCode};

/// The number of a `.file`, and a line in it.
type PtxLocation = (u32, u32);

#[derive(Default)]
struct PtxModule<'a> {
    /// By function name: the rest of the module, from the brace that opens the function's body.
    bodies: HashMap<&'a str, &'a str>,
    file_paths: HashMap<u32, &'a str>,
}

pub fn read_ptx(text: &str, kernel_names: &[&str], files: &mut FileTable) -> Vec<KernelCode> {
    let module = PtxModule::parse(text);
    let defined_names = kernel_names
        .iter()
        .filter(|name| module.bodies.contains_key(**name));
    defined_names
        .map(|name| module.read_kernel(name, files))
        .collect()
}

impl<'a> PtxModule<'a> {
    fn parse(text: &'a str) -> Self {
        let mut module = Self::default();
        let mut pending_name = None;
        let mut offset = 0;
        for raw_line in text.split_inclusive('\n') {
            let line = raw_line.trim();
            if let Some(operands) = line.strip_prefix(".file") {
                let mut parts = operands.split('"');
                module.file_paths.extend(
                    parts
                        .next()
                        .and_then(|number| number.trim().parse().ok())
                        .zip(parts.next()),
                );
            } else if line == "{" {
                module
                    .bodies
                    .extend(pending_name.take().map(|name| (name, &text[offset..])));
            } else if line.ends_with(';') {
                pending_name = None;
            } else if line.starts_with('.') {
                pending_name = parse_function_name(line).or(pending_name);
            }
            offset += raw_line.len();
        }
        module
    }

    fn read_kernel(&self, kernel_name: &str, files: &mut FileTable) -> KernelCode {
        let mut builder = ListingBuilder::default();
        let mut function_names = IndexSet::from([kernel_name.to_owned()]);
        let mut function_index = 0;
        while let Some(name) = function_names.get_index(function_index) {
            function_index += 1;
            let Some(body) = self.bodies.get(name.as_str()) else {
                continue;
            };
            builder.start_function(name);
            let first_index = builder.instructions.len();
            self.read_body(body, &mut builder, files);
            for instruction in &builder.instructions[first_index..] {
                if let Some(NotableOperation::Call(callee)) = &instruction.operation {
                    function_names.insert(callee.clone());
                }
            }
        }
        KernelCode {
            name: kernel_name.into(),
            listing: builder.finish_listing(InstructionSet::Ptx),
            ..KernelCode::default()
        }
    }

    fn read_body(&self, mut rest: &str, builder: &mut ListingBuilder, files: &mut FileTable) {
        let mut depth = 0;
        let mut frames = [None; 2];
        let mut outermost_calls = HashMap::<PtxLocation, PtxLocation>::new();
        loop {
            rest = rest.trim_start();
            let label = rest
                .split_once(|c: char| !c.is_ascii_alphanumeric() && !"_$%".contains(c))
                .map(|(name, _)| name);
            let delimiter = if let Some(remainder) = rest.strip_prefix(['{', '}']) {
                depth += if rest.starts_with('{') { 1 } else { -1 };
                rest = remainder;
                if depth == 0 {
                    return;
                }
                continue;
            } else if rest.starts_with("//")
                || rest.starts_with(".loc\t")
                || rest.starts_with(".loc ")
            {
                "\n"
            } else if rest.starts_with("/*") {
                "*/"
            } else if label.is_some_and(|name| rest[name.len()..].starts_with(':')) {
                ":"
            } else {
                ";"
            };
            let Some((statement, remainder)) = rest.split_once(delimiter) else {
                return;
            };
            rest = remainder;
            match (delimiter, statement.strip_prefix(".loc")) {
                ("\n", Some(operands)) => {
                    let location = parse_location(operands);
                    let call = operands
                        .split_once("inlined_at")
                        .and_then(|(_, call)| parse_location(call));
                    let outermost =
                        call.map(|call| outermost_calls.get(&call).copied().unwrap_or(call));
                    outermost_calls.extend(location.zip(outermost.or(location)));
                    frames = [location, outermost].map(|location| {
                        let (file_number, line) = location?;
                        files.resolve_line(self.file_paths.get(&file_number)?, line)
                    });
                }
                (":", _) => builder.define_target(TargetKey::from_name(statement)),
                (";", _) if !statement.starts_with('.') && !statement.is_empty() => {
                    let (mut instruction, target) = parse_instruction(statement);
                    instruction.set_source_frames(frames);
                    builder.push_instruction(instruction, target);
                }
                _ => {}
            }
        }
    }
}

/// Parses a line such as `.visible .func (.param .b32 result) name(`.
fn parse_function_name(line: &str) -> Option<&str> {
    let (_, rest) = line
        .split_once(".entry ")
        .or_else(|| line.split_once(".func "))?;
    skip_result(rest).split('(').next().map(str::trim)
}

/// Skips the parenthesized result of a function or a call, if there is one.
fn skip_result(text: &str) -> &str {
    match text
        .trim_start()
        .strip_prefix('(')
        .and_then(|rest| rest.split_once(')'))
    {
        Some((_, rest)) => rest.trim_start_matches([',', ' ']),
        None => text.trim_start(),
    }
}

fn parse_location(operands: &str) -> Option<PtxLocation> {
    let mut numbers = operands
        .split_whitespace()
        .map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

fn parse_instruction(statement: &str) -> (Instruction, Option<TargetKey>) {
    let mut instruction = Instruction::default();
    let tokens = statement.lines().flat_map(|line| {
        line.split("//")
            .next()
            .unwrap_or_default()
            .split_whitespace()
    });
    instruction.text = Vec::from_iter(tokens).join(" ");
    let mnemonic = instruction.mnemonic().to_owned();
    let (_, operands) = instruction.text.split_once(&mnemonic).unwrap_or_default();
    let is_conditional = instruction.text.starts_with('@');
    let (opcode, suffixes) = mnemonic.split_once('.').unwrap_or((&mnemonic, ""));
    let suffixes = Vec::from_iter(suffixes.split(['.', ':']));
    let has_suffix = |suffix| suffixes.contains(&suffix);
    let is_float = suffixes
        .iter()
        .any(|suffix| matches!(*suffix, "f16" | "f16x2" | "bf16" | "bf16x2" | "f32" | "f64"));
    let element_bits = suffixes
        .last()
        .and_then(|suffix| suffix.get(1..)?.parse().ok())
        .unwrap_or(0u8);
    let lane_count = suffixes
        .iter()
        .find_map(|suffix| suffix.strip_prefix('v')?.parse::<u8>().ok());
    instruction.element_bits = element_bits;
    instruction.vector_bits = u16::from(lane_count.unwrap_or(0)) * u16::from(element_bits);
    instruction.class = match opcode {
        "ld" | "st" if has_suffix("param") => Move,
        "ld" | "ldu" | "tex" | "tld4" | "suld" | "ldmatrix" | "cp" => Load,
        "st" | "sust" | "stmatrix" => Store,
        "atom" | "red" => Atomic,
        "bar" | "barrier" | "membar" | "fence" | "mbarrier" => Barrier,
        "mma" | "wmma" | "wgmma" | "tcgen05" => Matrix,
        "shfl" | "vote" | "match" | "redux" => Shuffle,
        "div" | "rem" | "sqrt" | "rsqrt" | "rcp" | "sin" | "cos" | "ex2" | "lg2" | "tanh" => Divide,
        "mov" | "cvta" | "selp" => Move,
        "bra" | "brx" | "ret" | "exit" => Branch,
        "call" => Call,
        "trap" | "prefetch" => Other,
        _ if is_float => Float,
        _ => Integer,
    };
    instruction.memory_space = matches!(instruction.class, Load | Store | Atomic).then(|| {
        let spaces = [
            ("shared", MemorySpace::Local),
            ("local", MemorySpace::Private),
            ("const", MemorySpace::Constant),
        ];
        spaces
            .into_iter()
            .find(|(suffix, _)| has_suffix(suffix))
            .map_or(MemorySpace::Global, |(_, space)| space)
    });
    instruction.operation = match opcode {
        // The assembler replaces a division by a constant with a multiplication.
        "div" | "rem"
            if !is_float
                && operands
                    .rsplit(' ')
                    .next()
                    .is_some_and(|divisor| divisor.starts_with('%')) =>
        {
            Some(NotableOperation::IntegerDivide)
        }
        "cvt" if mnemonic.ends_with(".f64.f32") => Some(NotableOperation::FloatToDouble),
        "cvt" if mnemonic.ends_with(".f32.f64") => Some(NotableOperation::DoubleToFloat),
        "call" => skip_result(operands)
            .split(',')
            .next()
            .map(|name| NotableOperation::Call(name.into())),
        _ => None,
    };
    instruction.control_flow = match opcode {
        "bra" if is_conditional => ControlFlow::ConditionalJump(0),
        "bra" => ControlFlow::Jump(0),
        "brx" if !is_conditional => ControlFlow::IndirectJump,
        "ret" | "exit" | "trap" if !is_conditional => ControlFlow::Return,
        _ => ControlFlow::Next,
    };
    let label = (opcode == "bra").then(|| operands.trim());
    let target = label.map(TargetKey::from_name);
    instruction
        .text
        .truncate(instruction.text.len() - label.map_or(0, str::len));
    (instruction, target)
}
