//! Edits that shrink a program's launch, its arguments and their data.

use std::path::Path;
use std::sync::Arc;

use super::arguments::{
    get_resizable_element_count, read_integer, remove_unused_arguments, scale_arguments,
    set_constant_fill, truncate_buffer, write_integer,
};
use crate::build::outline::SourceOutline;
use crate::profile::KernelSequence;
use crate::profile::plan::{ArgumentValue, FillPattern, KernelStep, MemoryKind};
use crate::reduce::deletions::find_unused_parameters;
use crate::reduce::pass::Pass;

const MAX_SMALLER_LAUNCH_COUNT: usize = 8;

/// An edit has a strength, which for a size is the number of halvings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LaunchEdit {
    /// Fewer work-groups, with the buffers and the integers that match the global size.
    ProblemSize,
    GroupCount,
    GlobalOffset,
    /// In this dimension.
    GroupSize(usize),
    /// Each of these has the index of an argument.
    BufferSize(usize),
    IntegerValue(usize),
    /// Zeros at strength 2, and a ramp at strength 1.
    BufferData(usize),
    /// An ordinary buffer in place of SVM.
    MemoryKind(usize),
    /// Has the index of a build option.
    BuildFlag(usize),
}

pub fn count_work_items(program: &KernelSequence) -> usize {
    let counts = program
        .steps
        .iter()
        .map(|step| multiply_sizes(&step.global_size));
    counts.fold(0, usize::saturating_add).max(1)
}

pub fn get_group_size(step: &KernelStep) -> usize {
    step.local_size.as_deref().map_or(1, multiply_sizes)
}

pub fn multiply_sizes(sizes: &[usize]) -> usize {
    sizes.iter().copied().fold(1, usize::saturating_mul)
}

/// Splits larger work-groups, and keeps the global size.
pub fn limit_group_size(program: &KernelSequence, max_size: usize) -> KernelSequence {
    let mut program = program.clone();
    for local_size in program
        .steps
        .iter_mut()
        .filter_map(|step| step.local_size.as_mut())
    {
        while multiply_sizes(local_size) > max_size
            && let Some(size) = local_size.iter_mut().max()
        {
            *size = (1..*size)
                .rfind(|divisor| size.is_multiple_of(*divisor))
                .unwrap_or(1);
        }
    }
    program
}

pub fn replace_source_text(program: &KernelSequence, text: &str) -> KernelSequence {
    KernelSequence {
        source: Arc::new(program.source.with_flattened_text(text)),
        ..program.clone()
    }
}

pub fn get_source_text(program: &KernelSequence) -> &str {
    program.source.text().unwrap_or_default()
}

/// Removes the kernels that no step launches, and the code that only they use.
pub fn remove_other_kernels(program: &KernelSequence) -> KernelSequence {
    let text = get_source_text(program);
    let outline = SourceOutline::parse(text);
    let is_launched = |open_index: usize| {
        let name = outline.token_text(open_index - 1);
        program.steps.iter().any(|step| step.kernel_name == name)
    };
    let deletions: Vec<_> = (outline.nodes.iter())
        .filter(|node| outline.is_kernel(node))
        .filter(|node| {
            outline
                .find_parameter_list(node)
                .is_some_and(|index| !is_launched(index))
        })
        .map(|node| vec![(outline.byte_range(node.token_range.clone()), "")])
        .collect();
    replace_source_text(program, &Pass::Kernels.apply_deletions(text, &deletions))
}

/// Lists the programs that lack one parameter which a kernel does not use.
pub fn list_parameter_removals(program: &KernelSequence) -> Vec<KernelSequence> {
    let text = get_source_text(program);
    let outline = SourceOutline::parse(text);
    let mut candidates = Vec::new();
    for node in outline.nodes.iter().filter(|node| outline.is_kernel(node)) {
        let name = outline
            .find_parameter_list(node)
            .map(|index| outline.token_text(index - 1));
        for (position, deletion) in find_unused_parameters(&outline, node) {
            let mut candidate = replace_source_text(
                program,
                &Pass::Parameters.apply_deletions(text, &[deletion]),
            );
            for step in &mut candidate.steps {
                if Some(step.kernel_name.as_str()) == name && position < step.arg_indices.len() {
                    step.arg_indices.remove(position);
                }
            }
            candidates.push(remove_unused_arguments(candidate));
        }
    }
    candidates
}

/// Lists launches of one work-group, then of 4, 16 and so on in each dimension.
pub fn list_smaller_launches(
    program: &KernelSequence,
    directory: &Path,
) -> impl Iterator<Item = KernelSequence> {
    let strengths = (1..=LaunchEdit::GroupCount.get_max_reduction_level(program))
        .rev()
        .step_by(2);
    let apply_edits = move |reduction_level| {
        LaunchEdit::COARSE_EDITS
            .into_iter()
            .filter_map(move |edit| edit.apply_edit(program, reduction_level, directory))
    };
    strengths
        .flat_map(apply_edits)
        .take(MAX_SMALLER_LAUNCH_COUNT)
}

impl LaunchEdit {
    /// The edits that make every later candidate cheaper.
    pub const COARSE_EDITS: [Self; 2] = [Self::ProblemSize, Self::GroupCount];

    pub fn list_edits(program: &KernelSequence) -> Vec<Self> {
        let mut edits = Self::COARSE_EDITS.to_vec();
        edits.extend((0..3).map(Self::GroupSize));
        edits.push(Self::GlobalOffset);
        for create_edit in [
            Self::IntegerValue,
            Self::MemoryKind,
            Self::BufferData,
            Self::BufferSize,
        ] {
            edits.extend((0..program.args.len()).map(create_edit));
        }
        edits.extend(
            (0..program.source.options.flags.len())
                .rev()
                .map(Self::BuildFlag),
        );
        edits
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::ProblemSize | Self::GroupCount | Self::GlobalOffset | Self::GroupSize(_) => {
                "shrinking the launch"
            }
            Self::BuildFlag(_) => "removing build options",
            _ => "shrinking the data",
        }
    }

    /// Zero if the edit does not apply.
    pub fn get_max_reduction_level(self, program: &KernelSequence) -> u32 {
        let count_halvings = |size: usize| size.max(1).ilog2();
        let steps = program.steps.iter();
        match self {
            Self::ProblemSize | Self::GroupCount => {
                count_halvings(steps.flat_map(list_group_counts).max().unwrap_or(1))
            }
            Self::GroupSize(axis) => {
                let sizes = steps.filter_map(|step| step.local_size.as_ref()?.get(axis).copied());
                count_halvings(sizes.max().unwrap_or(1))
            }
            Self::GlobalOffset => 1,
            Self::BuildFlag(index) => u32::from(index < program.source.options.flags.len()),
            Self::BufferSize(index)
            | Self::IntegerValue(index)
            | Self::BufferData(index)
            | Self::MemoryKind(index) => match (self, &program.args[index].value) {
                (Self::BufferSize(_), _) => {
                    get_resizable_element_count(program, index).map_or(0, count_halvings)
                }
                (Self::IntegerValue(_), value) => read_integer(value).map_or(0, count_halvings),
                (Self::BufferData(_), ArgumentValue::MemoryObject(memory)) => {
                    match memory.fill_pattern {
                        FillPattern::Constant(value) => 2 * u32::from(value != 0.0),
                        _ => 2,
                    }
                }
                (Self::MemoryKind(_), ArgumentValue::MemoryObject(memory)) => {
                    u32::from(matches!(memory.kind, MemoryKind::Svm(_)))
                }
                _ => 0,
            },
        }
    }

    /// Truncated data is written to `directory`.
    pub fn apply_edit(
        self,
        program: &KernelSequence,
        reduction_level: u32,
        directory: &Path,
    ) -> Option<KernelSequence> {
        let mut edited = program.clone();
        let shrink = |size: usize| (size >> reduction_level).max(1);
        match self {
            Self::GlobalOffset => edited
                .steps
                .iter_mut()
                .for_each(|step| step.global_offset = None),
            Self::GroupCount => remove_groups(&mut edited, reduction_level),
            Self::ProblemSize => {
                remove_groups(&mut edited, reduction_level);
                scale_arguments(program, &mut edited, directory)?;
            }
            Self::GroupSize(axis) => {
                for step in &mut edited.steps {
                    if let Some(size) = step
                        .local_size
                        .as_mut()
                        .and_then(|sizes| sizes.get_mut(axis))
                    {
                        step.global_size[axis] = step.global_size[axis] / *size * shrink(*size);
                        *size = shrink(*size);
                    }
                }
            }
            Self::BuildFlag(index) => {
                _ = Arc::make_mut(&mut edited.source)
                    .options
                    .flags
                    .remove(index)
            }
            Self::BufferSize(index)
            | Self::IntegerValue(index)
            | Self::BufferData(index)
            | Self::MemoryKind(index) => match (self, &mut edited.args[index].value) {
                (_, ArgumentValue::Local(_, count)) => *count = shrink(*count),
                (Self::BufferSize(_), ArgumentValue::MemoryObject(memory)) => {
                    truncate_buffer(memory, shrink(memory.element_count), directory)?
                }
                (Self::BufferData(_), ArgumentValue::MemoryObject(memory)) => {
                    match memory.fill_pattern {
                        _ if reduction_level > 1 => set_constant_fill(memory, 0.0),
                        FillPattern::Constant(_) => return None,
                        _ if memory.element_type.as_element().is_none() => return None,
                        _ => memory.fill_pattern = FillPattern::Ramp,
                    }
                }
                (_, ArgumentValue::MemoryObject(memory)) => memory.kind = MemoryKind::Global,
                (_, value) => write_integer(value, shrink(read_integer(value)?)),
            },
        }
        (edited != *program).then_some(edited)
    }
}

fn list_group_counts(step: &KernelStep) -> impl Iterator<Item = usize> {
    let local_sizes = step
        .local_size
        .iter()
        .flatten()
        .chain(std::iter::repeat(&1));
    step.global_size
        .iter()
        .zip(local_sizes)
        .map(|(global, local)| global / local)
}

fn remove_groups(program: &mut KernelSequence, halving_count: u32) {
    for step in &mut program.steps {
        let group_counts = Vec::from_iter(list_group_counts(step));
        for (size, group_count) in step.global_size.iter_mut().zip(group_counts) {
            *size = *size / group_count * (group_count >> halving_count).max(1);
        }
    }
}
