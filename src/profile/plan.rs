//! A spec with every expression evaluated for one configuration. A worker runs a plan.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use super::npy::ArrayFile;
use crate::build::{Source, lexer};
use crate::data_type::{DataType, join_field_path};
use crate::element::ElementType;
use crate::opencl::{self, ImageDescription, SvmLevel};
use crate::verify::ComparisonRules;

/// Prevents a compiler from fusing multiply-adds, and unfuses the explicit ones.
const NO_CONTRACTION_PREAMBLE: &str = "#pragma OPENCL FP_CONTRACT OFF
#undef fma
#undef mad
#define fma(a, b, c) ((a) * (b) + (c))
#define mad(a, b, c) ((a) * (b) + (c))
";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaunchPlan {
    pub program: KernelSequence,
    pub expectation: Expectation,
    pub comparison_rules: ComparisonRules,
    pub flop_count: Option<f64>,
    pub byte_count: Option<f64>,
}

/// Kernels of one source that run in sequence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelSequence {
    pub source: Arc<Source>,
    /// Every launch, with repetitions unrolled.
    pub steps: Vec<KernelStep>,
    /// Includes memory objects that are passed only through views.
    pub args: Vec<PlanArgument>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelStep {
    pub kernel_name: String,
    pub global_offset: Option<Vec<usize>>,
    pub global_size: Vec<usize>,
    pub local_size: Option<Vec<usize>>,
    /// Indices into the program's arguments.
    pub arg_indices: Vec<usize>,
}

impl std::fmt::Display for KernelStep {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, global {:?}", self.kernel_name, self.global_size)?;
        if let Some(local_size) = &self.local_size {
            write!(f, ", local {local_size:?}")?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanArgument {
    pub name: String,
    pub value: ArgumentValue,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ArgumentValue {
    /// Any value that is passed by value.
    Scalar(DataType, Vec<u8>),
    /// Local memory, with its element count.
    Local(DataType, usize),
    Sampler(opencl::SamplerOptions),
    #[serde(rename = "Memory")]
    MemoryObject(MemoryObject),
    View(MemoryView),
    NullPointer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryObject {
    pub element_type: DataType,
    pub element_count: usize,
    pub kind: MemoryKind,
    pub fill_pattern: FillPattern,
    pub is_output: bool,
    /// Whether a kernel that changes the contents is wrong.
    pub is_read_only: bool,
}

impl MemoryObject {
    /// The sizes in elements, the slowest dimension first as in NumPy.
    pub fn get_array_shape(&self) -> Vec<usize> {
        match &self.kind {
            MemoryKind::Image(image) => image.dimension_sizes.iter().rev().copied().collect(),
            _ => vec![self.element_count],
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.element_count
            .saturating_mul(self.element_type.size_bytes())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MemoryKind {
    Global,
    /// Has no guard regions, which could exceed the device's constant buffer size.
    Constant,
    Svm(SvmLevel),
    Image(ImageDescription),
}

/// Another argument's memory: the same object, a sub-buffer, an offset SVM pointer, or an image
/// that is made from a buffer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryView {
    /// The index of a [`MemoryObject`] among the program's arguments.
    pub parent_index: usize,
    pub offset_bytes: usize,
    pub element_type: DataType,
    /// For an image, includes the padding of its rows.
    pub element_count: usize,
    pub image: Option<ImageDescription>,
}

impl MemoryView {
    pub fn size_bytes(&self) -> usize {
        self.element_count
            .saturating_mul(self.element_type.size_bytes())
    }

    /// Whether this needs no sub-buffer.
    pub fn covers(&self, parent: &MemoryObject) -> bool {
        self.offset_bytes == 0 && self.size_bytes() == parent.size_bytes()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FillPattern {
    /// An output that the kernels must write completely.
    Poison,
    Constant(f64),
    Ramp,
    /// From `low` up to, and for integers including, `high`.
    Random {
        low: f64,
        high: f64,
        seed: u64,
    },
    /// A shuffled sequence that repeats the integers below `limit`.
    Indices {
        limit: usize,
        seed: u64,
    },
    /// One fill for each leaf field of a struct.
    Fields(Vec<FillPattern>),
    File(ArrayFile),
    /// Raw bytes that another job saved.
    Saved(PathBuf),
    /// Never written, so that a simulator can report reads of it.
    Uninitialized,
}

impl FillPattern {
    /// Whether a kernel may read the initial contents.
    pub fn has_data(&self) -> bool {
        !matches!(self, Self::Poison | Self::Uninitialized)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Expectation {
    Reference(KernelSequence),
    /// Keyed by output name.
    Files(Vec<(String, ArrayFile)>),
    None,
}

impl LaunchPlan {
    /// The outputs and output fields whose `expect` file is no more precise than they are.
    pub fn list_rounded_files(&self) -> Vec<String> {
        let Expectation::Files(files) = &self.expectation else {
            return Vec::new();
        };
        let mut names = Vec::new();
        for (name, memory) in self.program.iter_outputs() {
            let arrays = files.iter().filter(|(file_name, _)| file_name == name);
            for (_, array) in arrays {
                let mut leaves = memory.element_type.list_leaf_fields();
                leaves.retain(|leaf| !array.is_more_precise_than(leaf.element_type.scalar_type));
                names.extend(
                    leaves
                        .iter()
                        .map(|leaf| join_field_path(name, &leaf.field_path)),
                );
            }
        }
        names
    }

    /// Returns an output's dimensions, fastest-varying first: those of an image, or of a launch
    /// with one work-item per element. Empty if unknown.
    pub fn find_output_shape(&self, output_name: &str) -> Vec<usize> {
        let Some((_, memory)) = self
            .program
            .iter_outputs()
            .find(|(name, _)| *name == output_name)
        else {
            return Vec::new();
        };
        if let MemoryKind::Image(image) = &memory.kind {
            return image.dimension_sizes.clone();
        }
        let reference_steps = match &self.expectation {
            Expectation::Reference(reference) => &reference.steps[..],
            _ => &[],
        };
        let mut launches = self
            .program
            .steps
            .iter()
            .rev()
            .chain(reference_steps)
            .map(|step| &step.global_size);
        let matches_element_count = |shape: &&Vec<usize>| {
            shape.len() > 1 && shape.iter().product::<usize>() == memory.element_count
        };
        launches
            .find(matches_element_count)
            .cloned()
            .unwrap_or_default()
    }
}

impl KernelSequence {
    pub fn iter_memory_objects(&self) -> impl Iterator<Item = (&str, &MemoryObject)> {
        self.args.iter().filter_map(|arg| {
            if let ArgumentValue::MemoryObject(memory) = &arg.value {
                Some((arg.name.as_str(), memory))
            } else {
                None
            }
        })
    }

    /// Lists each kernel once, in the order of the steps.
    pub fn list_kernel_names(&self) -> Vec<&str> {
        let names = self.steps.iter().map(|step| step.kernel_name.as_str());
        Vec::from_iter(indexmap::IndexSet::<&str>::from_iter(names))
    }

    pub fn iter_outputs(&self) -> impl Iterator<Item = (&str, &MemoryObject)> {
        self.iter_memory_objects()
            .filter(|(_, memory)| memory.is_output)
    }

    /// Returns the memory object of the argument at `index`, or of its parent if it is a view.
    pub fn find_memory_object(&self, index: usize) -> Option<(usize, &MemoryObject)> {
        match &self.args.get(index)?.value {
            ArgumentValue::MemoryObject(memory) => Some((index, memory)),
            ArgumentValue::View(view) => self.find_memory_object(view.parent_index),
            _ => None,
        }
    }

    /// Whether any step is passed an image.
    pub fn has_image_argument(&self) -> bool {
        let mut indices = self.steps.iter().flat_map(|step| &step.arg_indices);
        indices.any(|index| {
            let memory = self.find_memory_object(*index);
            memory.is_some_and(|(_, memory)| matches!(memory.kind, MemoryKind::Image(_)))
                || matches!(&self.args[*index].value, ArgumentValue::View(view)
                    if view.image.is_some())
        })
    }

    pub fn is_poisoned(&self, buffer_name: &str) -> bool {
        self.iter_memory_objects()
            .any(|(name, memory)| name == buffer_name && memory.fill_pattern == FillPattern::Poison)
    }

    /// Whether both programs' buffers have the same initial data, regardless of memory kind.
    pub fn has_same_inputs(&self, other: &Self) -> bool {
        fn list_inputs(program: &KernelSequence) -> impl Iterator<Item = (usize, &FillPattern)> {
            let inputs = program
                .iter_memory_objects()
                .map(|(_, memory)| memory)
                .filter(|memory| memory.fill_pattern.has_data());
            inputs.map(|memory| (memory.size_bytes(), &memory.fill_pattern))
        }
        list_inputs(self).eq(list_inputs(other))
    }

    /// Whether both programs have the same code and arguments, regardless of work-group size.
    pub fn is_same_kernel(&self, other: &Self) -> bool {
        let is_same_step = |(a, b): (&KernelStep, &KernelStep)| {
            a.kernel_name == b.kernel_name
                && a.global_offset == b.global_offset
                && a.global_size == b.global_size
                && a.arg_indices == b.arg_indices
        };
        self.source == other.source
            && self.args == other.args
            && self.steps.len() == other.steps.len()
            && self.steps.iter().zip(&other.steps).all(is_same_step)
    }

    /// Includes those in defines, comments and inactive code.
    pub(super) fn list_identifiers(&self) -> impl Iterator<Item = &str> {
        let defines = self
            .source
            .iter_units()
            .flat_map(|unit| &unit.options.defines);
        let texts = self.source.iter_files().map(|(_, text)| text);
        texts
            .chain(defines.map(String::as_str))
            .flat_map(lexer::list_identifiers)
    }

    /// Whether the source or its defines name a floating-point type.
    pub fn uses_floats(&self) -> bool {
        let mut types = self.list_identifiers().filter_map(ElementType::parse);
        types.any(|element| element.scalar_type.is_float())
    }

    /// Returns this program with every multiply-add rounded twice, or `None` if it is SPIR-V or
    /// uses no floating-point type.
    pub fn disable_contraction(&self) -> Option<Self> {
        if !self.uses_floats() {
            return None;
        }
        let mut source = self.source.with_preamble(NO_CONTRACTION_PREAMBLE)?;
        source.options.flags.retain(|flag| flag != "-cl-mad-enable");
        Some(Self {
            source: Arc::new(source),
            ..self.clone()
        })
    }

    pub fn estimate_device_bytes(&self) -> usize {
        self.iter_memory_objects()
            .map(|(_, memory)| memory.size_bytes())
            .fold(0, usize::saturating_add)
    }

    /// Estimates a worker's memory: each buffer's initial data, three copies of each output
    /// (expected, first and latest) and, on a CPU or an integrated GPU, the device buffers of the
    /// program and of the reference.
    pub fn estimate_host_bytes(&self, uses_host_memory: bool) -> usize {
        let count_copies = |memory: &MemoryObject| {
            1 + usize::from(uses_host_memory)
                + if memory.is_output {
                    3
                } else {
                    usize::from(memory.fill_pattern.has_data())
                }
        };
        let sizes = self
            .iter_memory_objects()
            .map(|(_, memory)| memory.size_bytes().saturating_mul(count_copies(memory)));
        sizes.fold(0, usize::saturating_add)
    }
}
