use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Reproducer;
use super::arguments::fill_outputs;
use super::oracle::{CandidateRejection, Reproduction};
use super::search::LaunchSearch;
use super::shrink::{LaunchEdit, count_work_items, get_source_text, replace_source_text};
use crate::profile::plan::ArgumentValue;
use crate::profile::run::generate_initial_data;
use crate::profile::{KernelSequence, LaunchPlan, Spec};
use crate::runtime::CancellationCheck;

fn create_plan(yaml: &str) -> LaunchPlan {
    let spec = crate::testing::parse_spec(yaml).unwrap();
    let mut plan = spec.create_plan(&spec.first_configuration()).unwrap();
    plan.program = fill_outputs(&plan.program);
    plan
}

/// Returns the result, and the number of tests.
fn run_search(
    program: KernelSequence,
    thread_count: usize,
    is_failing: impl Fn(&KernelSequence) -> bool + Sync,
) -> (KernelSequence, usize) {
    let directory = tempfile::tempdir().unwrap();
    let test_count = AtomicUsize::new(0);
    let test_candidate = |program: &KernelSequence, _: CancellationCheck| {
        test_count.fetch_add(1, Relaxed);
        is_failing(program)
            .then_some(())
            .ok_or(CandidateRejection::NotReproduced)
    };
    let mut programs = vec![program];
    LaunchSearch {
        accepted_programs: &mut programs,
        test_candidate: &test_candidate,
        report_progress: &|_, _| {},
        is_cancelled: &|| false,
        thread_count,
        directory: directory.path(),
        rejection_cache: Default::default(),
    }
    .run_to_fixpoint();
    (programs.pop().unwrap(), test_count.into_inner())
}

#[test]
fn search_shrinks_the_source_the_steps_and_the_launch() {
    let statements = String::from_iter((0..200).map(|index| format!("sum += f(x[{index}]);\n")));
    let text = format!(
        "int f(int a) {{ return a * 3; }}\nkernel void first(global int *x) {{ *x = 1; }}\n\
         kernel void k(global int *x, global int *y) {{\n\
         int sum = 0;\n{statements}y[0] = sum + trigger;\n}}\n"
    );
    let plan = create_plan(
        "global: [1024]\nlocal: [64]\nrepeat: 50\nargs: [{ name: x, type: int, count: 1024 }, \
         { name: y, type: int, count: 1024, output: true }]",
    );
    let is_failing = |program: &KernelSequence| {
        let step = &program.steps[0];
        get_source_text(program).contains("y[0] = ")
            && get_source_text(program).contains("trigger")
            && step.local_size.as_ref().unwrap()[0] >= 8
    };
    for thread_count in [1, 4] {
        let (program, test_count) = run_search(
            replace_source_text(&plan.program, &text),
            thread_count,
            is_failing,
        );
        assert_eq!(
            String::from_iter(get_source_text(&program).split_whitespace()),
            "kernelvoidk(globalint*y){y[0]=trigger;}"
        );
        assert_eq!(
            (count_work_items(&program), program.estimate_device_bytes()),
            (8, 4)
        );
        assert_eq!(program.steps[0].arg_indices, [0]);
        assert!(thread_count > 1 || test_count < 60, "{test_count} tests");
    }
}

#[test]
fn smaller_problem_keeps_its_partial_work_group_and_its_tables() {
    let plan = create_plan(
        "global: [1024]\nlocal: [64]\nargs: [{ name: y, type: float, count: 1000, output: true }, \
         { name: table, type: int, count: 9, fill: indices }, { name: n, type: int, value: 1000 }]",
    );
    let directory = tempfile::tempdir().unwrap();
    let smaller = LaunchEdit::ProblemSize
        .apply_edit(&plan.program, 3, directory.path())
        .unwrap();
    let counts = Vec::from_iter(
        smaller
            .iter_memory_objects()
            .map(|(_, memory)| memory.element_count),
    );
    assert_eq!((count_work_items(&smaller), counts), (128, vec![125, 9]));
    assert!(
        matches!(&smaller.args[2].value, ArgumentValue::Scalar(_, bytes) if bytes == &[104, 0, 0, 0])
    );
}

#[test]
fn written_spec_has_the_same_launch_and_data() {
    let plan = create_plan(
        r#"options: -cl-mad-enable
offset: [2]
local: [2]
repeat: 2
swap: [a, b]
compare: sum
tolerance: { relative: 1e-3, ulp: 2 }
types: { Item: { fields: [{ name: tag, type: char }, { name: v, type: float, count: 2 }] } }
buffers: [{ name: pool, type: float, count: 512, fill: -0.25, output: true }]
args:
  - { name: a, type: Item, count: 3, output: true }
  - { name: b, type: Item, count: 3, output: true }
  - { name: "../odd: name", type: int, count: 5, fill: indices, memory: svm-fine, read_only: true }
  - { name: value, type: float, hex: "0000c07f" }
  - { name: part, buffer: pool, byte_offset: 1024, type: half, count: 7 }
  - { name: pixels, type: float, image: [4, 2], buffer: pool, row_pitch: 64 }
  - { name: layers, type: uchar4, image: [2, 2], image_type: 1d-array, channel_order: BGRA,
      channel_type: UNORM_INT8, fill: ramp }
  - { name: nothing, null_pointer: true }
  - { name: scratch, type: bytes, count: 24, memory: local }
  - { name: sampler, type: sampler, value: linear repeat normalized }"#,
    );
    let reproduction = Reproduction {
        program: plan.program.clone(),
        expected_outputs: None,
        actual_outputs: None,
        failure_message: String::new(),
        driver_output: String::new(),
        crash: None,
    };
    let directory = tempfile::tempdir().unwrap();
    let [source_path, spec_path] = ["a b.cl", "a b.yaml"].map(|name| directory.path().join(name));
    std::fs::write(&source_path, "").unwrap();
    let reproducer = Reproducer::new(&reproduction, plan.comparison_rules, None).unwrap();
    for (path, content) in reproducer.create_spec_files(&source_path, &spec_path) {
        assert_eq!(path.parent(), Some(directory.path()));
        std::fs::write(path, content).unwrap();
    }
    let spec = Spec::read_file(
        &spec_path,
        &Default::default(),
        &mut Default::default(),
        &mut Default::default(),
    )
    .unwrap();
    let mut written = spec.create_plan(&spec.first_configuration()).unwrap();
    for (actual, expected) in written.program.args.iter_mut().zip(&plan.program.args) {
        if let (ArgumentValue::MemoryObject(actual), ArgumentValue::MemoryObject(expected)) =
            (&mut actual.value, &expected.value)
        {
            assert_eq!(
                generate_initial_data(actual),
                generate_initial_data(expected)
            );
            actual.fill_pattern = expected.fill_pattern.clone();
        }
    }
    assert_eq!(written.program.source.options, plan.program.source.options);
    written.program.source = plan.program.source.clone();
    assert_eq!(written, plan);
}
