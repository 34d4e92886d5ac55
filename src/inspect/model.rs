//! The machine code of a program's kernels on one device, and what is known about it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The kernels of one program, as one compiler generated them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inspection {
    /// In order of name.
    pub kernels: Vec<KernelCode>,
    /// Display paths, as `Source::iter_files` gives them. The main file has index 0.
    pub file_names: Vec<String>,
    pub line_table: LineTableStatus,
    /// Caveats about the origin of the code, one sentence each.
    pub notes: Vec<String>,
    /// The width of a CPU's vectors.
    pub native_vector_bits: Option<u32>,
    pub is_optimization_disabled: bool,
    /// Each line that calls a costly built-in function such as `pow`, with the function's name.
    pub math_calls: Vec<(SourceLine, String)>,
}

impl Inspection {
    pub fn find_kernel(&self, name: &str) -> Option<&KernelCode> {
        self.kernels.iter().find(|kernel| kernel.name == name)
    }
}

/// Whether the build with line tables, which gives the source lines, has the displayed code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LineTableStatus {
    /// That build is still running, so no instruction has a line yet.
    Pending,
    /// The compiler gives no lines.
    #[default]
    Unavailable,
    /// Both builds have the same instructions.
    Exact,
    /// The builds differ. Lines are copied to the instructions that match.
    Approximate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum InstructionSet {
    #[default]
    #[serde(rename = "x86-64")]
    X86_64,
    #[serde(rename = "aarch64")]
    Aarch64,
    #[serde(rename = "ptx")]
    Ptx,
    #[serde(rename = "sass")]
    Sass,
    #[serde(rename = "amdgpu")]
    AmdGpu,
    #[serde(rename = "intel-gpu")]
    IntelGpu,
}

impl InstructionSet {
    /// Whether work-items run in parallel only if the compiler vectorizes them.
    pub fn is_cpu(self) -> bool {
        matches!(self, Self::X86_64 | Self::Aarch64)
    }
}

impl std::fmt::Display for InstructionSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::X86_64 => "x86-64",
            Self::Aarch64 => "AArch64",
            Self::Ptx => "PTX",
            Self::Sass => "SASS",
            Self::AmdGpu => "AMD GPU",
            Self::IntelGpu => "Intel GPU",
        })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KernelCode {
    pub name: String,
    /// What the summary and the findings refer to.
    pub listing: Listing,
    /// The PTX from which a SASS `listing` was assembled.
    pub intermediate_listing: Option<Listing>,
    pub resources: KernelResources,
}

/// A kernel's instructions, followed by those of the functions that it calls.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    pub instruction_set: InstructionSet,
    #[serde(with = "super::encoding")]
    pub instructions: Vec<Instruction>,
    /// Function names and branch targets, in order of index.
    pub labels: Vec<Label>,
    /// In order of first instruction, each loop before those that it contains.
    pub loops: Vec<CodeLoop>,
    /// An index into `loops`: the loop whose own instructions are estimated to take the most time.
    pub hot_loop_index: Option<usize>,
    pub summary: CodeSummary,
}

impl Listing {
    pub fn has_source_lines(&self) -> bool {
        let mut instructions = self.instructions.iter();
        instructions.any(|instruction| instruction.source_line.is_some())
    }

    /// The instructions of the kernel itself, which precede those of its callees.
    pub fn count_entry_instructions(&self) -> usize {
        let mut labels = self.labels.iter();
        let callee = labels.find(|label| label.is_function && label.instruction_index > 0);
        callee.map_or(self.instructions.len(), |label| label.instruction_index)
    }

    pub fn hot_loop(&self) -> Option<&CodeLoop> {
        self.loops.get(self.hot_loop_index?)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub instruction_index: usize,
    pub name: String,
    pub is_function: bool,
}

/// A line in one of the user's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceLine {
    /// An index into [`Inspection::file_names`].
    pub file_index: u32,
    /// Starts at 1.
    pub line: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instruction {
    /// Has no addresses that depend on the position of the code: targets are label names.
    pub text: String,
    pub class: InstructionClass,
    pub operation: Option<NotableOperation>,
    /// The innermost line in the user's files. Code of a built-in function has that of its call.
    pub source_line: Option<SourceLine>,
    /// For inlined code, the line of the outermost call in the user's files.
    pub call_site: Option<SourceLine>,
    /// The width of all the elements that it processes, or 0 for a scalar instruction.
    pub vector_bits: u16,
    /// The width of one element, or 0 if unknown.
    pub element_bits: u8,
    pub memory_space: Option<MemorySpace>,
    pub control_flow: ControlFlow,
    /// An index into [`Listing::loops`]: the innermost loop that contains it.
    pub loop_index: Option<u32>,
}

impl Instruction {
    pub fn mnemonic(&self) -> &str {
        let mut tokens = self.text.split_whitespace();
        // A predicate precedes the mnemonic.
        tokens
            .find(|token| !token.starts_with(['@', '(']) && *token != "lock")
            .unwrap_or_default()
    }

    pub fn lane_count(&self) -> u32 {
        let lanes = self.vector_bits.checked_div(self.element_bits.into());
        lanes.unwrap_or(1).max(1).into()
    }

    /// A rough cost relative to an addition, for ranking loops and causes.
    pub fn estimate_cost(&self, instruction_set: InstructionSet) -> u32 {
        match (&self.operation, self.class) {
            (Some(NotableOperation::IntegerDivide), _) => 25,
            (Some(NotableOperation::SlowPathCall), _) | (_, InstructionClass::Other) => 0,
            (_, InstructionClass::Divide) if instruction_set.is_cpu() => 12,
            (_, InstructionClass::Divide) => 4,
            (_, InstructionClass::Gather) => 1 + 2 * self.lane_count(),
            (_, InstructionClass::Atomic | InstructionClass::Call) => 40,
            _ => 1,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InstructionClass {
    /// Floating-point arithmetic, comparison and conversion.
    Float,
    /// Integer arithmetic, comparison and logic.
    Integer,
    /// A division, a square root, or a GPU's special function.
    Divide,
    Matrix,
    Load,
    Store,
    /// A gather, a scatter, or a load or store of one vector lane.
    Gather,
    Atomic,
    /// Moves data between vector lanes or work-items.
    Shuffle,
    Move,
    Branch,
    Call,
    Barrier,
    #[default]
    Other,
}

impl InstructionClass {
    /// Each class with its name, in order of discriminant.
    pub const ALL: [(Self, &'static str); 14] = [
        (Self::Float, "float"),
        (Self::Integer, "integer"),
        (Self::Divide, "divide"),
        (Self::Matrix, "matrix"),
        (Self::Load, "load"),
        (Self::Store, "store"),
        (Self::Gather, "gather"),
        (Self::Atomic, "atomic"),
        (Self::Shuffle, "shuffle"),
        (Self::Move, "move"),
        (Self::Branch, "branch"),
        (Self::Call, "call"),
        (Self::Barrier, "barrier"),
        (Self::Other, "other"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

/// What a finding needs to know beyond an instruction's class.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum NotableOperation {
    /// Also a call to a routine that divides, or the first instruction of a sequence that does.
    IntegerDivide,
    FloatToDouble,
    DoubleToFloat,
    /// With the function's name.
    Call(String),
    /// A call that the compiler added for rare operands.
    SlowPathCall,
}

/// The memory that an instruction accesses, also as an operand of arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemorySpace {
    /// Includes any address on a CPU that is neither on the stack nor a constant.
    Global,
    Local,
    Constant,
    /// A private array on the stack or in a GPU's scratch memory.
    Private,
    /// A slot for a register that the compiler spilled.
    Spill,
}

/// Targets are indices into the listing's instructions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ControlFlow {
    /// Includes calls.
    #[default]
    Next,
    Jump(u32),
    ConditionalJump(u32),
    /// A jump whose target is computed.
    IndirectJump,
    Return,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CodeLoop {
    /// From its first instruction to its last. A compiler may put other code in between:
    /// [`Instruction::loop_index`] gives the exact members.
    pub instruction_range: Range<usize>,
    pub parent_index: Option<usize>,
    /// 1 for an outermost loop.
    pub depth: u32,
    pub is_innermost: bool,
    /// The line of its `for`, `while` or `do`. A CPU driver's loop over work-items has none.
    pub source_line: Option<SourceLine>,
    /// Includes the loops that it contains.
    pub summary: CodeSummary,
}

/// Static counts over a kernel or a loop.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CodeSummary {
    pub instruction_count: u32,
    /// Indexed by `InstructionClass as usize`.
    pub class_counts: [u32; InstructionClass::ALL.len()],
    /// The width at which most of the arithmetic runs: for scalar code, that of one element.
    /// `None` on a GPU, which runs work-items in parallel. A kernel has that of its hot loop.
    pub vector_bits: Option<u32>,
    /// The elements in `vector_bits`: 1 for scalar code.
    pub lane_count: Option<u32>,
    /// Instructions that access [`MemorySpace::Spill`].
    pub spill_access_count: u32,
}

impl CodeSummary {
    pub fn count(&self, class: InstructionClass) -> u32 {
        self.class_counts[class as usize]
    }
}

/// Each field is `None` where it is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelResources {
    /// Per work-item on a GPU. On a CPU, the vector registers that the code uses.
    pub register_count: Option<u64>,
    pub spill_bytes: Option<u64>,
    /// The stack frame or scratch memory, with the spills.
    pub private_bytes: Option<u64>,
    /// Per work-group, with a spec's `local` arguments.
    pub local_bytes: Option<u64>,
    /// That of the spec's launch, or the kernel's `reqd_work_group_size`.
    pub work_group_size: Option<[usize; 3]>,
    /// The work-items per vector, where a CPU driver reports it. Fewer run scalar code.
    pub work_items_per_vector: Option<u64>,
    /// The work-items of an AMD wave or of an Intel hardware thread.
    pub simd_width: Option<u64>,
    /// Per AMD wave.
    pub scalar_register_count: Option<u64>,
    /// The resident waves of an AMD SIMD unit, or the threads of an Intel execution unit.
    pub waves_per_simd: Option<f64>,
    pub occupancy: Option<Occupancy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Occupancy {
    /// Resident warps or waves as a fraction of a compute unit's maximum.
    pub fraction: f64,
    /// `None` at full occupancy.
    pub limiter: Option<OccupancyLimiter>,
    /// The work-items per work-group that it was computed for.
    pub work_item_count: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OccupancyLimiter {
    Registers,
    LocalMemory,
    WorkGroupSize,
}

/// A likely reason why a kernel is slow.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// Stable, such as "scalar-loop".
    pub code: &'static str,
    /// One sentence.
    pub message: String,
    pub evidence: Evidence,
    /// The same code on the device that the message compares with: its id and its evidence.
    pub peer_evidence: Option<(String, Evidence)>,
}

/// Both lists are empty for a finding about the whole kernel.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evidence {
    /// Into the instructions of [`KernelCode::listing`], in ascending order.
    pub instruction_ranges: Vec<Range<usize>>,
    /// The most relevant first.
    pub source_lines: Vec<SourceLine>,
}

/// A timed run's rates as fractions of the device's peaks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Roofline {
    pub compute_fraction: Option<f64>,
    pub bandwidth_fraction: Option<f64>,
}
