//! Findings about costly instructions in the hot region. Each needs a minimum fraction of its cost.

use super::WeightedFinding;
use super::region::{HotRegion, Selection};
use crate::inspect::model::InstructionClass::{Atomic, Branch, Call, Divide, Float, Gather};
use crate::inspect::model::{
    Evidence, Finding, Instruction, InstructionSet, KernelResources, Listing, MemorySpace,
    NotableOperation, SourceLine,
};
use crate::text::{format_bytes, format_count};

/// Where the code does not show the spills, fewer bytes are not reported.
const MIN_UNLOCATED_SPILL_BYTES: u64 = 64;
/// A built-in function that costs less has been reduced to a few instructions.
const MIN_MATH_COST: u32 = 40;

fn create_finding(
    code: &'static str,
    message: String,
    selection: Selection,
) -> Option<WeightedFinding> {
    Some((
        selection.cost_fraction,
        Finding::new(code, message, selection.evidence),
    ))
}

pub fn check_spills(region: &HotRegion, resources: &KernelResources) -> Option<WeightedFinding> {
    let spill_bytes = resources.spill_bytes.filter(|bytes| *bytes > 0)?;
    let size = format_bytes(spill_bytes);
    // PTX has virtual registers.
    if region.listing.instruction_set == InstructionSet::Ptx {
        let message =
            format!("{size} spilled: the kernel needs more registers than a work-item has.");
        return (spill_bytes >= MIN_UNLOCATED_SPILL_BYTES)
            .then(|| (1.0, Finding::new("spills", message, Evidence::default())));
    }
    // On a CPU, the stack is in the first-level cache.
    let min_fraction = if region.is_cpu() { 0.25 } else { 0.05 };
    let selection = region.select(min_fraction, &|instruction| {
        instruction.memory_space == Some(MemorySpace::Spill)
    })?;
    let message = format!(
        "{size} spilled: {} of the {} instructions of {} access spilled registers.",
        selection.instruction_count,
        region.instruction_count(),
        region.describe()
    );
    let weight = selection.cost_fraction / min_fraction * 0.25;
    let mut evidence = selection.evidence;
    // A compiler gives its spill code no line.
    if evidence.source_lines.is_empty() {
        evidence.source_lines = region.select(0.0, &|_| true)?.evidence.source_lines;
    }
    Some((weight, Finding::new("spills", message, evidence)))
}

/// Outside a loop, such accesses are mostly those of a built-in function's slow path.
pub fn check_private_arrays(
    region: &HotRegion,
    resources: &KernelResources,
) -> Option<WeightedFinding> {
    region.code_loop.filter(|_| !region.is_cpu())?;
    let selection = region.select(0.05, &|instruction| {
        instruction.memory_space == Some(MemorySpace::Private)
            && find_math_call(region, instruction.source_line).is_none()
    })?;
    let size = resources.private_bytes.filter(|bytes| *bytes > 0);
    let message = format!(
        "{} accesses a private array in memory{}{}: only constant indices keep an array in \
         registers.",
        region.describe_capitalized(),
        region.format_location(&selection),
        size.map_or_default(|bytes| format!(" ({} per work-item)", format_bytes(bytes))),
    );
    Some((
        0.5 + selection.cost_fraction,
        Finding::new("private-array", message, selection.evidence),
    ))
}

pub fn check_atomics(region: &HotRegion) -> Option<WeightedFinding> {
    // Under a condition, as at the end of a reduction, one work-item of a group may run it.
    let is_unconditional = || {
        region
            .iter_instructions()
            .filter(|instruction| instruction.class == Branch)
            .count()
            <= 1
    };
    region.code_loop.filter(|code_loop| {
        code_loop.source_line.is_some() || (code_loop.is_innermost && is_unconditional())
    })?;
    let selection = region.select(0.25, &|instruction| {
        instruction.class == Atomic && instruction.memory_space != Some(MemorySpace::Local)
    })?;
    let message = format!(
        "{} runs an atomic operation{}: accumulate in a variable, and update memory once.",
        region.describe_capitalized(),
        region.format_location(&selection)
    );
    create_finding("atomics", message, selection)
}

pub fn check_integer_division(region: &HotRegion) -> Option<WeightedFinding> {
    // A GPU hides the latency of the divisions that turn a work-item's id into coordinates.
    if !region.is_cpu() {
        region.code_loop?;
    }
    let selection = region.select(0.25, &|instruction| {
        instruction.operation == Some(NotableOperation::IntegerDivide)
    })?;
    let message = format!(
        "{} divides integers{}: a constant divisor is cheaper, and a power of two is only a shift.",
        region.describe_capitalized(),
        region.format_location(&selection)
    );
    create_finding("integer-division", message, selection)
}

/// A `double` accumulator is deliberate, and is not converted back in the loop.
pub fn check_double_precision(region: &HotRegion) -> Option<WeightedFinding> {
    let select_operation = |operation| {
        region.select(0.0, &|instruction| {
            instruction.operation.as_ref() == Some(operation)
        })
    };
    select_operation(&NotableOperation::DoubleToFloat)?;
    let conversions = select_operation(&NotableOperation::FloatToDouble)?;
    let selection = region.select(0.05, &|instruction| {
        matches!(
            instruction.operation,
            Some(NotableOperation::FloatToDouble | NotableOperation::DoubleToFloat)
        ) || (matches!(instruction.class, Float | Divide)
            && instruction.element_bits == 64
            && instruction.operation.is_none())
    })?;
    let line = conversions.evidence.source_lines.first().copied();
    // Some built-in functions compute in double precision.
    if find_math_call(region, line).is_some() {
        return None;
    }
    let message = format!(
        "{} converts float to double and back{}: a constant without the suffix f is a double.",
        region.describe_capitalized(),
        region.format_location(&conversions)
    );
    Some((
        0.25 + selection.cost_fraction,
        Finding::new("double-precision", message, selection.evidence),
    ))
}

fn find_math_call<'a>(region: &HotRegion<'a>, line: Option<SourceLine>) -> Option<&'a str> {
    let math_calls = &region.inspection.math_calls;
    let index = math_calls
        .binary_search_by_key(&line?, |(line, _)| *line)
        .ok()?;
    Some(&math_calls[index].1)
}

pub fn check_math_functions(region: &HotRegion) -> Option<WeightedFinding> {
    let selection = region.select(0.5, &|instruction| {
        find_math_call(region, instruction.source_line).is_some()
    })?;
    let name = find_math_call(region, selection.evidence.source_lines.first().copied())
        .filter(|_| selection.cost >= MIN_MATH_COST)?;
    let others = match selection.evidence.source_lines.len() - 1 {
        0 => ": its line has".into(),
        count => format!(
            ", and math functions on {}: those lines have",
            format_count(count, "other line")
        ),
    };
    let message = format!(
        "{} calls {name}{}{others} about {:.0}% of the estimated cost.",
        region.describe_capitalized(),
        region.format_location(&selection),
        selection.cost_fraction * 100.0
    );
    create_finding("math-function", message, selection)
}

pub fn check_calls(region: &HotRegion) -> Option<WeightedFinding> {
    fn get_callee<'a>(region: &HotRegion, instruction: &'a Instruction) -> Option<&'a str> {
        match (&instruction.operation, instruction.class) {
            (Some(NotableOperation::Call(name)), Call)
                if find_math_call(region, instruction.source_line).is_none() =>
            {
                Some(name)
            }
            _ => None,
        }
    }
    if !region.is_cpu() {
        region.code_loop?;
    }
    let selection = region.select(0.25, &|instruction| {
        get_callee(region, instruction).is_some()
    })?;
    let calls = region.iter_instructions().filter_map(|instruction| {
        Some((instruction.source_line, get_callee(region, instruction)?))
    });
    let (_, name) =
        calls.min_by_key(|(line, _)| line.as_ref() != selection.evidence.source_lines.first())?;
    let size = count_function_instructions(region.listing, name)
        .map_or_default(|count| format!(" and has {}", format_count(count, "instruction")));
    let message = format!(
        "{} calls {name}{}, which is not inlined{size}.",
        region.describe_capitalized(),
        region.format_location(&selection)
    );
    create_finding("function-call", message, selection)
}

/// `None` for a function outside the listing. A label has the signature of an overloaded function.
fn count_function_instructions(listing: &Listing, name: &str) -> Option<usize> {
    let mut functions = listing.labels.iter().filter(|label| label.is_function);
    let start = functions
        .find(|label| label.name.split('(').next() == Some(name))?
        .instruction_index;
    Some(
        functions
            .next()
            .map_or(listing.instructions.len(), |label| label.instruction_index)
            - start,
    )
}

pub fn check_gathers(region: &HotRegion) -> Option<WeightedFinding> {
    let selection = region.select(0.3, &|instruction| instruction.class == Gather)?;
    let message = format!(
        "{} gathers or scatters{} ({}): the addresses of neighbouring lanes are not consecutive.",
        region.describe_capitalized(),
        region.format_location(&selection),
        format_count(selection.instruction_count, "instruction")
    );
    create_finding("gathers", message, selection)
}

/// A GPU's compiler expands a division to ordinary instructions.
pub fn check_float_division(region: &HotRegion) -> Option<WeightedFinding> {
    let is_division = |instruction: &Instruction| {
        region.is_cpu() && instruction.class == Divide && instruction.operation.is_none()
    };
    let selection = region.select(0.5, &is_division)?;
    let message = format!(
        "{} has {}{}, with about {:.0}% of its estimated cost.",
        region.describe_capitalized(),
        format_count(
            selection.instruction_count,
            "division or square root instruction"
        ),
        region.format_location(&selection),
        selection.cost_fraction * 100.0
    );
    create_finding("float-division", message, selection)
}
