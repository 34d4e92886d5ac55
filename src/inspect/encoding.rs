//! Serializes a listing's instructions as fixed-size records and one string. Field by field, a
//! large program's reply would take as long as its disassembly.

use bytemuck::{Pod, Zeroable};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;

use super::model::{
    ControlFlow, Instruction, InstructionClass, MemorySpace, NotableOperation, SourceLine,
};

const MEMORY_SPACES: [MemorySpace; 5] = [
    MemorySpace::Global,
    MemorySpace::Local,
    MemorySpace::Constant,
    MemorySpace::Private,
    MemorySpace::Spill,
];
const NO_LOOP_INDEX: u32 = u32::MAX;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct InstructionRecord {
    text_length: u32,
    /// The file index and the line of `source_line` and `call_site`. Line 0 means none.
    lines: [[u32; 2]; 2],
    loop_index: u32,
    jump_target: u32,
    vector_bits: u16,
    element_bits: u8,
    class_index: u8,
    /// Out of the range of [`MEMORY_SPACES`] for none.
    memory_space_index: u16,
    /// An index into [`list_control_flows`].
    control_flow_index: u16,
}

/// The records, the concatenated texts, and each operation with its instruction's index.
type EncodedInstructions = (ByteBuf, String, Vec<(usize, NotableOperation)>);

fn list_control_flows(target: u32) -> [ControlFlow; 5] {
    use ControlFlow::*;
    [
        Next,
        Jump(target),
        ConditionalJump(target),
        IndirectJump,
        Return,
    ]
}

fn encode_instruction(instruction: &Instruction) -> InstructionRecord {
    let jump_target = match instruction.control_flow {
        ControlFlow::Jump(target) | ControlFlow::ConditionalJump(target) => target,
        _ => 0,
    };
    let control_flow_index = list_control_flows(jump_target)
        .into_iter()
        .position(|flow| flow == instruction.control_flow);
    let memory_space_index = MEMORY_SPACES
        .into_iter()
        .position(|space| Some(space) == instruction.memory_space);
    InstructionRecord {
        text_length: instruction.text.len() as u32,
        lines: [instruction.source_line, instruction.call_site]
            .map(|line| line.map_or([0; 2], |line| [line.file_index, line.line])),
        loop_index: instruction.loop_index.unwrap_or(NO_LOOP_INDEX),
        jump_target,
        vector_bits: instruction.vector_bits,
        element_bits: instruction.element_bits,
        class_index: instruction.class as u8,
        memory_space_index: memory_space_index.unwrap_or(MEMORY_SPACES.len()) as u16,
        control_flow_index: control_flow_index.unwrap_or(0) as u16,
    }
}

fn decode_instructions(
    (records, texts, operations): EncodedInstructions,
) -> Option<Vec<Instruction>> {
    let records = records.as_chunks::<{ size_of::<InstructionRecord>() }>().0;
    let mut instructions = Vec::with_capacity(records.len());
    let mut remaining_texts = texts.as_str();
    for bytes in records {
        let record: InstructionRecord = bytemuck::pod_read_unaligned(bytes);
        let text;
        (text, remaining_texts) = remaining_texts.split_at_checked(record.text_length as usize)?;
        let [source_line, call_site] = record
            .lines
            .map(|[file_index, line]| (line > 0).then_some(SourceLine { file_index, line }));
        instructions.push(Instruction {
            text: text.into(),
            class: InstructionClass::ALL
                .get(usize::from(record.class_index))?
                .0,
            operation: None,
            source_line,
            call_site,
            vector_bits: record.vector_bits,
            element_bits: record.element_bits,
            memory_space: MEMORY_SPACES
                .get(usize::from(record.memory_space_index))
                .copied(),
            control_flow: *list_control_flows(record.jump_target)
                .get(usize::from(record.control_flow_index))?,
            loop_index: Some(record.loop_index).filter(|index| *index != NO_LOOP_INDEX),
        });
    }
    for (index, operation) in operations {
        instructions.get_mut(index)?.operation = Some(operation);
    }
    Some(instructions)
}

pub fn serialize<S: Serializer>(
    instructions: &[Instruction],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut encoded = EncodedInstructions::default();
    encoded
        .0
        .reserve(instructions.len() * size_of::<InstructionRecord>());
    for (index, instruction) in instructions.iter().enumerate() {
        encoded
            .0
            .extend_from_slice(bytemuck::bytes_of(&encode_instruction(instruction)));
        encoded.1 += &instruction.text;
        encoded.2.extend(
            instruction
                .operation
                .clone()
                .map(|operation| (index, operation)),
        );
    }
    encoded.serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<Instruction>, D::Error> {
    decode_instructions(Deserialize::deserialize(deserializer)?)
        .ok_or_else(|| D::Error::custom("invalid instruction record"))
}
