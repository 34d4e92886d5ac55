//! An inspection as styled lines, for both front ends.

use super::model::{
    CodeLoop, CodeSummary, Finding, Inspection, Instruction, InstructionClass, InstructionSet,
    KernelCode, LineTableStatus, Listing, MemorySpace, Occupancy, OccupancyLimiter, SourceLine,
};
use crate::styled::{StyledLine, StyledSpan, TextLayout, TextStyle};
use crate::text::{self, format_bytes, format_count};

const LABEL_WIDTH: usize = 12;
/// Deeper loops are not drawn.
const MAX_GUTTER_WIDTH: u32 = 8;

/// A label such as "registers", and its formatted value.
pub type SummaryRow = (&'static str, String);

/// The known figures of a kernel and of its hot loop, in a fixed order.
pub fn list_summary_rows(kernel: &KernelCode, inspection: &Inspection) -> Vec<SummaryRow> {
    let KernelCode {
        listing, resources, ..
    } = kernel;
    let format_size =
        |summary: &CodeSummary| format_count(summary.instruction_count as usize, "instruction");
    let format_registers = |count| match listing.instruction_set.is_cpu() {
        true => format!("{count} vector"),
        false => match resources.scalar_register_count {
            Some(scalar_count) => format!("{count} VGPRs, {scalar_count} SGPRs"),
            None => format!("{count}"),
        },
    };
    let format_simd = |width| {
        let (unit, count_unit) = match listing.instruction_set {
            InstructionSet::AmdGpu => ("wave", "SIMD"),
            _ => ("thread", "EU"),
        };
        let resident_waves = resources
            .waves_per_simd
            .map_or_default(|count| format!(", {count} resident per {count_unit}"));
        format!("{width} work-items per {unit}{resident_waves}")
    };
    let format_nonzero_bytes =
        |bytes: Option<u64>| bytes.filter(|bytes| *bytes > 0).map(format_bytes);
    let hot_loop = listing.hot_loop();
    let rows = [
        (
            "code",
            Some(format!(
                "{}, {}, {}",
                listing.instruction_set,
                format_size(&listing.summary),
                format_count(listing.loops.len(), "loop")
            )),
        ),
        ("mix", Some(format_mix(&listing.summary))),
        (
            "hot loop",
            hot_loop.map(|code_loop| {
                format!(
                    "{}, {}",
                    describe_loop(code_loop, inspection),
                    format_size(&code_loop.summary)
                )
            }),
        ),
        (
            "loop mix",
            hot_loop.map(|code_loop| format_mix(&code_loop.summary)),
        ),
        ("vectors", format_vector_width(&listing.summary)),
        ("SIMD", resources.simd_width.map(format_simd)),
        ("registers", resources.register_count.map(format_registers)),
        (
            "spills",
            resources.spill_bytes.map(|bytes| {
                if bytes == 0 {
                    "none".into()
                } else {
                    format_bytes(bytes)
                }
            }),
        ),
        ("private", format_nonzero_bytes(resources.private_bytes)),
        ("local", format_nonzero_bytes(resources.local_bytes)),
        (
            "work-group",
            resources
                .work_group_size
                .map(|size| size.map(|size| size.to_string()).join("×")),
        ),
        (
            "occupancy",
            resources
                .occupancy
                .map(|occupancy| format_occupancy(occupancy, resources.work_group_size.is_none())),
        ),
    ];
    rows.into_iter()
        .filter_map(|(label, value)| Some((label, value?)))
        .collect()
}

/// Such as "8 float, 4 load, 1 branch", the most frequent class first.
fn format_mix(summary: &CodeSummary) -> String {
    let mut counts = InstructionClass::ALL.map(|(class, name)| (summary.count(class), name));
    counts.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
    let parts = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, name)| format!("{count} {name}"));
    Vec::from_iter(parts).join(", ")
}

/// Such as "scalar", or "512 bits, 16 lanes".
pub fn format_vector_width(summary: &CodeSummary) -> Option<String> {
    Some(match summary.lane_count? {
        1 => "scalar".into(),
        lane_count => format!("{} bits, {lane_count} lanes", summary.vector_bits?),
    })
}

fn format_occupancy(occupancy: Occupancy, is_size_assumed: bool) -> String {
    let limiter = match occupancy.limiter {
        None => "",
        Some(OccupancyLimiter::Registers) => ", limited by registers",
        Some(OccupancyLimiter::LocalMemory) => ", limited by local memory",
        Some(OccupancyLimiter::WorkGroupSize) => ", limited by the work-group size",
    };
    let assumed_count = occupancy.work_item_count.filter(|_| is_size_assumed);
    let assumption = assumed_count.map_or_default(|count| format!(" for work-groups of {count}"));
    format!("{:.0}%{assumption}{limiter}", occupancy.fraction * 100.0)
}

/// Such as "inner loop at line 12", or "loop at depth 2" if the source has no such statement.
pub fn describe_loop(code_loop: &CodeLoop, inspection: &Inspection) -> String {
    let kind = if code_loop.is_innermost && code_loop.depth > 1 {
        "inner loop"
    } else {
        "loop"
    };
    match code_loop.source_line {
        Some(line) => format!("{kind} at {}", format_source_line(line, inspection)),
        None => format!("loop at depth {}", code_loop.depth),
    }
}

/// The rows of [`list_summary_rows`], aligned.
pub fn format_summary(
    kernel: &KernelCode,
    inspection: &Inspection,
    layout: TextLayout,
) -> Vec<StyledLine> {
    let value_layout = TextLayout {
        column_count: layout.column_count.saturating_sub(LABEL_WIDTH).max(1),
        ..layout
    };
    let mut lines = Vec::new();
    for (mut label, value) in list_summary_rows(kernel, inspection) {
        for mut line in value_layout.wrap_text(&value, TextStyle::Plain) {
            let label = text::pad_to_width(std::mem::take(&mut label), LABEL_WIDTH);
            line.insert(0, StyledSpan::new(label, TextStyle::Dim));
            lines.push(line);
        }
    }
    lines
}

pub fn format_finding(finding: &Finding, layout: TextLayout) -> Vec<StyledLine> {
    layout.wrap_text(&finding.message, TextStyle::Warning)
}

/// The inspection's notes, and the state of its line table unless that is exact.
pub fn list_notes(inspection: &Inspection) -> impl Iterator<Item = &str> {
    let status = match inspection.line_table {
        LineTableStatus::Pending => Some("Building with line tables…"),
        LineTableStatus::Unavailable => Some("Source lines are not available."),
        LineTableStatus::Exact => None,
        LineTableStatus::Approximate => Some(
            "Lines are approximate: the code with line tables differs from this code, which \
             runs, and only matching instructions have a line.",
        ),
    };
    inspection.notes.iter().map(String::as_str).chain(status)
}

pub fn format_notes(inspection: &Inspection, layout: TextLayout) -> Vec<StyledLine> {
    list_notes(inspection)
        .flat_map(|note| layout.wrap_text(note, TextStyle::Dim))
        .collect()
}

/// The instruction's text in the style of its class.
pub fn format_instruction(instruction: &Instruction) -> StyledSpan {
    use InstructionClass::*;
    let style = match instruction.class {
        _ if instruction.memory_space == Some(MemorySpace::Spill) => TextStyle::Warning,
        Divide | Gather | Atomic | Call | Barrier => TextStyle::Warning,
        Float | Matrix => TextStyle::Success,
        Load | Store => TextStyle::Memory,
        Branch => TextStyle::Accent,
        Integer | Shuffle | Move => TextStyle::Plain,
        Other => TextStyle::Dim,
    };
    StyledSpan::new(&instruction.text, style)
}

/// One column for each level of nesting, with a bracket along each loop around the instruction. A
/// dotted line passes code that lies within a loop's range but is not part of it.
pub fn format_loop_gutter(listing: &Listing, instruction_index: usize) -> StyledSpan {
    let width = listing
        .loops
        .iter()
        .map(|code_loop| code_loop.depth)
        .max()
        .unwrap_or(0);
    let mut columns = vec![' '; width.min(MAX_GUTTER_WIDTH) as usize];
    let mut draw = |code_loop: &CodeLoop, symbol| {
        if let Some(column) = columns.get_mut(code_loop.depth as usize - 1) {
            *column = symbol;
        }
    };
    for code_loop in &listing.loops {
        if code_loop.instruction_range.contains(&instruction_index) {
            draw(code_loop, '┊');
        }
    }
    let innermost_index = listing
        .instructions
        .get(instruction_index)
        .and_then(|instruction| instruction.loop_index);
    let mut style = TextStyle::Dim;
    for loop_index in listing.iter_enclosing_loops(innermost_index) {
        let range = &listing.loops[loop_index].instruction_range;
        let symbol = match instruction_index {
            index if index == range.start => '┌',
            index if index + 1 == range.end => '└',
            _ => '│',
        };
        draw(&listing.loops[loop_index], symbol);
        if Some(loop_index) == listing.hot_loop_index {
            style = TextStyle::Accent;
        }
    }
    StyledSpan::new(String::from_iter(columns), style)
}

/// Such as "line 12" in the main file, or "common.h:12".
pub fn format_source_line(line: SourceLine, inspection: &Inspection) -> String {
    match inspection.file_names.get(line.file_index as usize) {
        Some(path) if line.file_index > 0 => format!(
            "{}:{}",
            path.rsplit('/').next().unwrap_or_default(),
            line.line
        ),
        _ => format!("line {}", line.line),
    }
}
