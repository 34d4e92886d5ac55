use proptest::prelude::*;

use super::list_first_kernel_findings;
use crate::inspect::file_table::enable_line_tables;
use crate::inspect::model::ControlFlow::{self, ConditionalJump, IndirectJump, Jump, Next, Return};
use crate::inspect::model::MemorySpace::{Constant, Global, Local, Private, Spill};
use crate::inspect::model::NotableOperation;
use crate::inspect::model::{
    Instruction, InstructionClass, InstructionSet, LineTableStatus, Roofline, SourceLine,
};
use crate::inspect::report::format_loop_gutter;
use crate::inspect::source_index::SourceIndex;
use crate::inspect::{FileTable, Inspection, KernelCode, Listing};
use crate::testing::{make_proptest_config, make_source};

const LOOP_SOURCE: &str = "kernel void k() {\nfor (;;)\ny *= x;\n}";

fn create_listing(instructions: impl IntoIterator<Item = Instruction>) -> Listing {
    Listing::new(
        InstructionSet::X86_64,
        instructions.into_iter().collect(),
        Vec::new(),
    )
}

fn create_branch(control_flow: ControlFlow) -> Instruction {
    Instruction {
        class: InstructionClass::Branch,
        control_flow,
        ..Instruction::default()
    }
}

/// One loop of [`LOOP_SOURCE`] for each lane count.
fn create_inspection(lane_counts: &[u16]) -> Inspection {
    let create_line = |line| {
        Some(SourceLine {
            file_index: 0,
            line,
        })
    };
    let instructions = (0..).zip(lane_counts).flat_map(|(index, lane_count)| {
        let multiplication = Instruction {
            class: InstructionClass::Float,
            vector_bits: lane_count * 32,
            element_bits: 32,
            source_line: create_line(3),
            ..Instruction::default()
        };
        [
            multiplication,
            Instruction {
                source_line: create_line(2),
                ..create_branch(ConditionalJump(2 * index))
            },
        ]
    });
    let kernel = KernelCode {
        listing: create_listing(instructions),
        ..KernelCode::default()
    };
    Inspection {
        native_vector_bits: Some(512),
        ..Inspection::new(vec![kernel], &make_source(&[("k.cl", LOOP_SOURCE)]).1)
    }
}

fn describe_findings(
    inspection: &Inspection,
    peers: &[(&str, &Inspection)],
    roofline: Roofline,
) -> String {
    let findings = list_first_kernel_findings(inspection, peers, roofline);
    findings
        .into_iter()
        .map(|finding| finding.message)
        .collect()
}

#[test]
fn finds_loops_by_control_flow_and_not_by_backward_jumps() {
    // A rotated outer loop, an inner loop, an exit in their range, and a loop through a jump table.
    let flows = [
        Jump(2),
        Next,
        ConditionalJump(6),
        Next,
        ConditionalJump(3),
        Jump(7),
        Jump(8),
        Jump(1),
        IndirectJump,
        Jump(8),
        Return,
    ];
    let listing = create_listing(flows.map(create_branch));
    let gutters = (0..flows.len()).map(|index| format_loop_gutter(&listing, index).text);
    assert_eq!(
        Vec::from_iter(gutters),
        [
            "  ", "┌ ", "│ ", "│┌", "│└", "│ ", "┊ ", "└ ", "┌ ", "└ ", "  "
        ]
    );
    assert_eq!(listing.loops[0].summary.instruction_count, 6);
    assert!(
        create_listing([Jump(2), Return, Jump(1)].map(create_branch))
            .loops
            .is_empty()
    );
}

#[test]
fn compares_vector_widths_across_devices_and_ignores_remainder_loops() {
    let [scalar, narrow, wide] = [&[1][..], &[4, 1], &[1, 16, 1]].map(create_inspection);
    let describe = |inspection, peers| describe_findings(inspection, peers, Roofline::default());
    let peers = [("a", &narrow), ("b", &wide)];
    assert_eq!(
        describe(&scalar, &peers),
        "The loop at line 2 is scalar here and 16 wide on b."
    );
    assert_eq!(
        describe(&narrow, &[]),
        "The loop at line 2 uses 128-bit vectors, and this CPU has 512-bit ones."
    );
    assert_eq!(describe(&wide, &peers), "");
    let finding = list_first_kernel_findings(&scalar, &peers, Roofline::default()).remove(0);
    assert_eq!(finding.peer_evidence.unwrap().1.instruction_ranges[0], 2..4);
}

/// Each block has a line, a lane count, a number of multiplications, and the index of the block at
/// which the loop that it ends starts. Returns the line of the hot loop's first instruction.
fn find_hot_line(text: &str, blocks: &[(u32, u16, usize, Option<usize>)]) -> u32 {
    let (mut instructions, mut start_indices) = (Vec::new(), Vec::new());
    for &(line, lane_count, instruction_count, loop_start) in blocks {
        let source_line = Some(SourceLine {
            file_index: 0,
            line,
        });
        start_indices.push(instructions.len() as u32);
        let multiplication = Instruction {
            class: InstructionClass::Float,
            vector_bits: lane_count * 32,
            element_bits: 32,
            source_line,
            ..Instruction::default()
        };
        instructions.extend(vec![multiplication; instruction_count]);
        instructions.extend(loop_start.map(|block_index| Instruction {
            source_line,
            ..create_branch(ConditionalJump(start_indices[block_index]))
        }));
    }
    let kernel = KernelCode {
        listing: create_listing(instructions),
        ..KernelCode::default()
    };
    let inspection = Inspection::new(vec![kernel], &make_source(&[("k.cl", text)]).1);
    let listing = &inspection.kernels[0].listing;
    let start_index = listing.hot_loop().unwrap().instruction_range.start;
    listing.instructions[start_index].source_line.unwrap().line
}

#[test]
fn cost_of_a_vectorized_loop_is_per_source_iteration() {
    let text = "for (i = 0; i < 4; i++) a[i] *= 2;\nfor (j = 0; j < n; j++) y *= a[j];";
    let (vector_loop, main_loop) = ((1, 8, 40, Some(0)), |index| (2, 1, 4, Some(index)));
    assert_eq!(
        find_hot_line(text, &[vector_loop, (1, 1, 2, Some(1)), main_loop(2)]),
        2
    );
    // Without a remainder loop, the vectors are the source's.
    assert_eq!(find_hot_line(text, &[vector_loop, main_loop(1)]), 1);
}

#[test]
fn setup_of_an_inner_loop_is_not_repeated_by_it() {
    let text = "for (j = 0; j < n; j++) {\nfor (i = 0; i < n; i++) a[i] *= 2;\n}\nfor (;;) y *= 3;";
    let outer_loop = [(2, 1, 40, None), (2, 1, 1, Some(1)), (1, 1, 0, Some(0))];
    assert_eq!(
        find_hot_line(text, &[&outer_loop[..], &[(4, 1, 100, Some(3))]].concat()),
        4
    );
}

#[test]
fn ranks_roofline_work_group_and_optimization_findings_first() {
    let mut inspection = create_inspection(&[1]);
    let describe = |inspection: &Inspection, fraction| {
        describe_findings(
            inspection,
            &[],
            Roofline {
                bandwidth_fraction: Some(fraction),
                compute_fraction: Some(0.1),
            },
        )
    };
    assert!(
        describe(&inspection, 0.85).starts_with("The kernel reaches 85% of the peak bandwidth")
    );
    for fraction in [0.3, 3.0] {
        assert!(describe(&inspection, fraction).starts_with("The loop at line 2 is scalar"));
    }
    let resources = &mut inspection.kernels[0].resources;
    (resources.work_items_per_vector, resources.work_group_size) = (Some(16), Some([8, 8, 1]));
    let description = describe(&inspection, 0.3);
    assert!(
        description.starts_with("The vector loop never runs") && description.ends_with("has 8.")
    );
    inspection.is_optimization_disabled = true;
    assert!(describe(&inspection, 0.3).contains("-cl-opt-disable"));
}

#[test]
fn copies_lines_without_changing_the_code() {
    let source = make_source(&[("k.cl", &"\n".repeat(9))]).1;
    let create_kernel = |code: &[(&str, u32)]| KernelCode {
        listing: create_listing(code.iter().map(|(text, line)| Instruction {
            text: (*text).into(),
            class: InstructionClass::Integer,
            source_line: (*line > 0).then_some(SourceLine {
                file_index: 0,
                line: *line,
            }),
            ..Instruction::default()
        })),
        ..KernelCode::default()
    };
    let plain = [
        ("add r1, 1", 0),
        ("mul r1, r2", 0),
        ("sub r1, 2", 0),
        ("neg r1", 0),
        ("shl r1, 3", 0),
    ];
    let reordered = [
        ("shl r4, 3", 5),
        ("push r9", 9),
        ("add r3, 1", 1),
        ("mul r3, r4", 2),
        ("sub r3, 2", 3),
    ];
    for (annotated, status, lines) in [
        (reordered, LineTableStatus::Approximate, [1, 2, 3, 0, 5]),
        (
            plain.map(|(text, _)| (text, 7)),
            LineTableStatus::Exact,
            [7; 5],
        ),
        (plain, LineTableStatus::Unavailable, [0; 5]),
    ] {
        let mut inspection = Inspection::new(vec![create_kernel(&plain)], &source);
        assert_eq!(inspection.line_table, LineTableStatus::Pending);
        inspection.add_source_lines(&[create_kernel(&annotated)], &source);
        let instructions = inspection.kernels[0].listing.instructions.iter();
        let actual = instructions.map(|instruction| {
            (
                instruction.text.as_str(),
                instruction.source_line.map_or(0, |line| line.line),
            )
        });
        assert_eq!(
            Vec::from_iter(actual),
            Vec::from_iter(plain.iter().map(|(text, _)| *text).zip(lines))
        );
        assert_eq!(inspection.line_table, status);
    }
}

#[test]
fn indexes_loop_statements_and_math_calls() {
    let text = "for (i = 0; i < 4;\n i++)\n do {\n x = pow(x, 2); // for\n } while (x);\nwhile \
        (y) { z = native_exp(y);\n}";
    let index = SourceIndex::new(&make_source(&[("k.cl", text)]).1);
    let loops = index.loops.iter().map(|statement| {
        (
            statement.lines.start().line,
            statement.lines.end().line,
            statement.max_trip_count,
        )
    });
    assert_eq!(
        Vec::from_iter(loops),
        [(1, 5, Some(4)), (3, 5, None), (6, 7, None)]
    );
    let create_line = |line| SourceLine {
        file_index: 0,
        line,
    };
    assert_eq!(
        [2, 4, 5].map(|line| index.find_loop_by_header(Some(create_line(line)))),
        [Some(0), None, Some(1)]
    );
    assert_eq!(index.math_calls, [(create_line(4), "pow".into())]);
}

#[test]
fn resolves_only_lines_of_the_users_files() {
    let source = make_source(&[
        ("k.cl", "#line 50 \"generator.py\"\n#include \"a.h\"\nx"),
        ("inc/a.h", "y"),
    ])
    .1;
    assert_eq!(
        enable_line_tables(&source, "-g").unwrap().text(),
        Some("\n#include \"a.h\"\nx")
    );
    let mut files = FileTable::new(&source);
    let locations = [
        ("/t/tempfile_x.cl", 3),
        ("./clscope-stage/1/a.h", 1),
        ("1", 0),
        ("1", 4),
        ("opencl-c.h", 1),
        ("", 1),
    ];
    let indices =
        locations.map(|(path, line)| files.resolve_line(path, line).map(|line| line.file_index));
    assert_eq!(indices, [Some(0), Some(1), None, None, None, None]);
}

#[test]
fn instructions_round_trip_through_serialization() {
    let flows = [Next, Jump(3), ConditionalJump(0), IndirectJump, Return];
    let spaces = [Global, Local, Constant, Private, Spill].map(Some);
    let instructions = (0..)
        .zip(InstructionClass::ALL)
        .map(|(index, (class, name))| Instruction {
            text: format!("{name} é"),
            class,
            operation: (index % 3 == 1).then(|| NotableOperation::Call(name.into())),
            source_line: Some(SourceLine {
                file_index: 1,
                line: index as u32 + 1,
            }),
            vector_bits: 512,
            element_bits: 16,
            memory_space: spaces.get(index).copied().flatten(),
            ..create_branch(flows[index % flows.len()])
        });
    let listing = create_listing(instructions);
    let decoded: Listing =
        rmp_serde::from_slice(&rmp_serde::to_vec_named(&listing).unwrap()).unwrap();
    assert_eq!(decoded.instructions, listing.instructions);
}

proptest! {
    #![proptest_config(make_proptest_config())]

    #[test]
    fn loops_nest_in_any_graph(branches in prop::collection::vec((0..5usize, 0..30u32), 0..30)) {
        let flows = branches.iter().map(|&(kind, target)| [Next, Jump(target), ConditionalJump(target), IndirectJump, Return][kind]);
        let listing = create_listing(flows.map(create_branch));
        for (index, instruction) in listing.instructions.iter().enumerate() {
            let enclosing = Vec::from_iter(listing.iter_enclosing_loops(instruction.loop_index));
            prop_assert!(enclosing.is_sorted_by(|inner, outer| inner > outer));
            for (depth, loop_index) in (1..).zip(enclosing.into_iter().rev()) {
                prop_assert!(listing.loops[loop_index].instruction_range.contains(&index));
                prop_assert_eq!(listing.loops[loop_index].depth, depth);
            }
        }
    }
}
