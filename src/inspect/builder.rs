//! Collects a reader's instructions, and resolves their targets to indices and label names.

use super::model::{ControlFlow, Instruction, InstructionClass, InstructionSet, Label, Listing};

/// Identifies a target: its address, or the hash of its name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetKey(pub u64);

impl TargetKey {
    pub fn from_name(name: &str) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(name.as_bytes()))
    }
}

#[derive(Default)]
pub struct ListingBuilder {
    pub instructions: Vec<Instruction>,
    function_labels: Vec<Label>,
    /// Each with the index of the instruction that it names.
    targets: Vec<(TargetKey, usize)>,
    /// Each with the index of the instruction that refers to it.
    references: Vec<(TargetKey, usize)>,
}

impl ListingBuilder {
    pub fn start_function(&mut self, name: &str) {
        self.function_labels.push(Label {
            instruction_index: self.instructions.len(),
            name: name.into(),
            is_function: true,
        });
    }

    /// Names the next instruction.
    pub fn define_target(&mut self, key: TargetKey) {
        self.targets.push((key, self.instructions.len()));
    }

    /// The label of `target` is appended to the text, and replaces the index of a jump.
    pub fn push_instruction(&mut self, instruction: Instruction, target: Option<TargetKey>) {
        self.references
            .extend(target.map(|key| (key, self.instructions.len())));
        self.instructions.push(instruction);
    }

    /// Labels are numbered in order, so that equal code has equal text.
    pub fn finish_listing(mut self, instruction_set: InstructionSet) -> Listing {
        self.targets.sort_unstable();
        let instruction_count = self.instructions.len();
        let find_target = |key: &TargetKey| {
            let position = self
                .targets
                .binary_search_by_key(key, |(key, _)| *key)
                .ok()?;
            Some(self.targets[position].1).filter(|index| *index < instruction_count)
        };
        let mut label_indices = Vec::from_iter(
            self.references
                .iter()
                .filter_map(|(key, _)| find_target(key)),
        );
        label_indices.sort_unstable();
        label_indices.dedup();
        let format_label = |number: usize| format!(".L{}", number + 1);
        for (key, index) in &self.references {
            let instruction = &mut self.instructions[*index];
            let target = find_target(key);
            instruction.text += &target.map_or("?".into(), |target| {
                format_label(label_indices.partition_point(|index| *index < target))
            });
            instruction.control_flow = match (instruction.control_flow, target) {
                (ControlFlow::Jump(_), Some(target)) => ControlFlow::Jump(target as u32),
                (ControlFlow::ConditionalJump(_), Some(target)) => {
                    ControlFlow::ConditionalJump(target as u32)
                }
                (ControlFlow::Jump(_), None) => ControlFlow::Return,
                (ControlFlow::ConditionalJump(_), None) => ControlFlow::Next,
                (control_flow, _) => control_flow,
            };
        }
        let mut labels = self.function_labels;
        labels.retain(|label| label.instruction_index < instruction_count);
        labels.extend(
            label_indices
                .into_iter()
                .enumerate()
                .map(|(number, instruction_index)| Label {
                    instruction_index,
                    name: format_label(number),
                    is_function: false,
                }),
        );
        labels.sort_by_key(|label| label.instruction_index);
        Listing::new(instruction_set, self.instructions, labels)
    }
}

/// Each entry of `table` has a class and prefixes separated by spaces. The first match decides.
pub fn classify_by_prefix(
    table: &[(InstructionClass, &str)],
    mnemonic: &str,
) -> Option<InstructionClass> {
    let has_prefix = |prefixes: &str| {
        prefixes
            .split(' ')
            .any(|prefix| mnemonic.starts_with(prefix))
    };
    table
        .iter()
        .find(|(_, prefixes)| has_prefix(prefixes))
        .map(|(class, _)| *class)
}
