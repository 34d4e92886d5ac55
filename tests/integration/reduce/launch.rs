//! The diagnosis, reduction and report of a spec that fails at launch, and `build --launch`.

use std::process::Command;

use super::read_text;
use crate::common::Driver::{self, Faulty, Oclgrind, Pocl, Rusticl};
use crate::common::terminal::Terminal;
use crate::common::{Machine, Output, collect_output};

/// The `miscompile` fault adds 1 to the constant 12345. Deleting `count--` makes the loop endless,
/// and deleting the guard makes the kernel write out of bounds.
const MISCOMPILED_SOURCE: &str = "int twice(int x) { return 2 * x; }
kernel void unrelated(global int *out) { out[0] = 1; }
kernel void sum(global int *out, global const int *in, int size) {
    int index = get_global_id(0), count = 2;
    if (index >= size) return;
    out[index] = twice(in[index]);
    while (count > 0) {
        count--;
        out[index] = 12345;
    }
}
";
const MISCOMPILED_SPEC: &str = "source: k.cl
kernel: sum
global: [64]
local: [8]
args:
  - { name: out, type: int, count: 61, output: true }
  - { name: in, type: int, count: 61, fill: random }
  - { name: size, type: int, value: 61 }
";
const ONE_BUFFER_SPEC: &str = "source: k.cl
kernel: trigger_fault
global: [4]
local: [4]
args: [{ name: out, type: int, count: 4, output: true }]
";

fn create_machine(drivers: &[Driver], source: &str, spec: &str) -> Machine {
    let machine = Machine::with_drivers(drivers);
    machine.write_file("k.cl", source);
    machine.write_file("k.yaml", spec);
    machine
}

/// Compiles the last code block of `report.md`, and runs it with only `driver`.
pub fn run_c_program(machine: &Machine, driver: Driver) -> Output {
    let report = read_text(machine, "report.md");
    let program = report.rsplit_once("```c\n").unwrap().1;
    machine.write_file("reproducer.c", program.trim_end().trim_end_matches('`'));
    let mut compiler = Command::new("cc");
    compiler.args("-std=c99 -Wall -Werror reproducer.c -lOpenCL".split(' '));
    let output = collect_output(compiler.current_dir(machine.resolve_path("")));
    assert_eq!(output.exit_status, 0, "{}\n{program}", output.stderr);
    let mut command = Command::new(machine.resolve_path("a.out"));
    command.arg("").envs(machine.list_environment_variables());
    if let Faulty(fault) = driver {
        command.env("FAULT", fault);
    }
    collect_output(command.env("OCL_ICD_VENDORS", driver.path()))
}

/// Runs `line`, and also returns the source of each launch on the faulty driver.
fn run_with_source_log(machine: &Machine, command_line: &str) -> (Output, Vec<String>) {
    machine.write_file("sources.log", "");
    let mut command = machine.create_command(command_line);
    let output =
        collect_output(command.env("FAULT_SOURCE_LOG", machine.resolve_path("sources.log")));
    let log = read_text(machine, "sources.log");
    (output, log.split_terminator('\0').map(Into::into).collect())
}

#[test]
fn reduces_a_wrong_result_on_a_gpu_with_only_valid_launches() {
    let drivers = [Faulty("gpu+miscompile+no-codegen")];
    let machine = create_machine(&drivers, MISCOMPILED_SOURCE, MISCOMPILED_SPEC);
    let (output, sources) =
        run_with_source_log(&machine, "reduce k.yaml --device faulty -o small.cl --json");
    let json = output.parse_json();
    assert_eq!(
        (
            output.exit_status,
            &json["diagnosis"]["verdict"],
            &json["spec"]
        ),
        (0, &"driver".into(), &"small.yaml".into()),
        "{json}"
    );
    let source = String::from_iter(read_text(&machine, "small.cl").split_whitespace());
    assert_eq!(source, "kernelvoidsum(globalint*out){out[0]=12345;}");
    assert_eq!(
        read_text(&machine, "small.yaml"),
        "source: \"small.cl\"\nkernel: sum\nglobal: [1]\nlocal: [1]\nargs:\n  \
         - { name: out, type: int, count: 1, fill: zeros, output: true }\n\
         expect: { files: { out: \"small.out.expected.bin\" } }\n"
    );
    let is_endless = |source: &&String| {
        source.contains("while (count")
            && source.contains("count = 2")
            && !source.contains("count--")
    };
    assert!(sources.len() > 5);
    assert_eq!(sources.iter().find(is_endless), None);
    let result = machine
        .run_clscope("profile small.yaml --json")
        .get_result("faulty");
    assert_eq!(result["outcome"], "wrong");
}

#[test]
fn c_program_reproduces_every_kind_of_argument() {
    let source = "typedef struct { char tag; float weight[2]; long id; } Item;
        kernel void mixed(global Item *items, Item first, global float3 *low, global const half *high,
                global int *nothing, global int *shared, local int *scratch, read_only image2d_t in,
                write_only image2d_array_t out, sampler_t sampler, constant ulong *table) {
            int i = get_global_id(0) - 2; // \"??/\" \\é
            scratch[get_local_id(0)] = shared[i]++;
            items[i].weight[1] += first.weight[1] + vload_half(i, high) + (nothing ? 1 : 12345);
            items[i].id = first.id + scratch[get_local_id(0)] + table[i];
            low[i].y = read_imagef(in, sampler, (int2)(i, 1)).x;
            write_imagei(out, (int4)(i, 0, 1, 0), (int4)(i));
        }";
    let spec = "source: k.cl
kernel: mixed
global: [4]
local: [2]
offset: [2]
repeat: 2
types:
  Item: { fields: [{ name: tag, type: char }, { name: weight, type: float, count: 2 },
    { name: id, type: long }] }
buffers:
  - { name: pool, type: float, count: 512, fill: 0.5, output: true }
  - { name: heap, type: int, count: 8, fill: ramp, memory: svm-coarse, output: true }
args:
  - { name: items, type: Item, count: 4, fill: random, output: true }
  - { name: first, type: Item, value: { tag: 1, weight: [1.5, 2.5], id: -7 } }
  - { name: low, buffer: pool, type: float3, count: 4 }
  - { name: high, buffer: pool, byte_offset: 1024, type: half }
  - { name: nothing, null_pointer: true }
  - { name: shared, buffer: heap }
  - { name: scratch, type: int, count: 2, memory: local }
  - { name: in, type: uchar4, image: [4, 2], normalized: true, fill: random }
  - { name: out, type: int4, image: [4, 1, 2], image_type: 2d-array, fill: 3, output: true }
  - { name: sampler, type: sampler, value: nearest clamp-to-edge }
  - { name: table, type: ulong, count: 4, fill: random, memory: constant, read_only: true }
";
    let driver = Faulty("miscompile+no-codegen");
    let machine = create_machine(&[driver], source, spec);
    let output = machine.run_clscope("report k.yaml -o report.md");
    let report = read_text(&machine, "report.md");
    assert_eq!(output.exit_status, 1);
    for expected in [
        "- Conclusion: `` Driver bug: faulty-1.0/cpu gives a wrong result",
        "-cl-opt-disable` | wrong |",
        "| `items[3].weight[1]` | 24",
    ] {
        assert!(report.contains(expected), "{expected} in\n{report}");
    }
    let wrong_output = run_c_program(&machine, driver);
    assert!(
        wrong_output.exit_status == 1 && wrong_output.stdout.ends_with("wrong values: 4\n"),
        "{}{}",
        wrong_output.stdout,
        wrong_output.stderr
    );
    let correct_output = run_c_program(&machine, Faulty("none"));
    assert_eq!(correct_output.exit_status, 0, "{}", correct_output.stdout);
}

#[test]
fn reports_a_driver_bug_only_for_a_deterministic_result() {
    let machine = create_machine(&[Faulty("gpu+miscompile+no-codegen")], "", ONE_BUFFER_SPEC);
    for (statement, expected_verdict, expected_reason) in [
        ("out[0] = get_global_id(0)", "kernel", "data race"),
        (
            "out[get_global_id(0)] = 12345 + 1 / (int)get_global_offset(0)",
            "undecided",
            "divides an integer by zero",
        ),
    ] {
        machine.write_file(
            "k.cl",
            format!("kernel void trigger_fault(global int *out) {{ {statement}; }}"),
        );
        let (output, sources) =
            run_with_source_log(&machine, "reduce k.yaml --device faulty -o small.cl --json");
        let diagnosis = &output.parse_json()["diagnosis"];
        assert_eq!(
            (output.exit_status, &diagnosis["verdict"]),
            (1, &expected_verdict.into()),
            "{diagnosis}"
        );
        assert!(
            diagnosis["reason"]
                .as_str()
                .unwrap()
                .contains(expected_reason),
            "{diagnosis}"
        );
        assert_eq!(sources.is_empty(), expected_verdict == "kernel");
        assert!(!machine.resolve_path("small.cl").exists());
    }
    for line in ["report k.yaml -o report.md", "build k.yaml --launch"] {
        let (output, sources) = run_with_source_log(&machine, line);
        assert_eq!(
            (output.exit_status, sources.len()),
            (0, 0),
            "{line} ran on an unnamed GPU"
        );
    }
}

#[test]
fn build_includes_the_first_launch_on_request() {
    let source = "kernel void trigger_fault(global int *out) { out[0] = 1; }";
    let machine = create_machine(
        &[Faulty("launch-crash+no-codegen"), Rusticl, Oclgrind],
        source,
        ONE_BUFFER_SPEC,
    );
    let output = machine.run_clscope("build k.yaml --launch --json");
    let crashed = output.get_result("faulty");
    assert_eq!(
        [
            &crashed["outcome"],
            &crashed["phase"],
            &crashed["without_optimization"]["outcome"]
        ],
        ["crashed", "first-launch", "crashed"]
    );
    assert!(output.get_result("rusticl")["launch_seconds"].is_f64());
    assert!(output.get_result("oclgrind")["launch_seconds"].is_null());
    assert_eq!(machine.run_clscope("build k.cl --launch").exit_status, 2);
}

#[test]
fn tui_diagnoses_reduces_and_reports_a_wrong_result() {
    let source =
        "kernel void trigger_fault(global int *out) {\n    int unused;\n    out[0] = 12345;\n}\n";
    let spec = ONE_BUFFER_SPEC.replace('4', "1");
    let machine = create_machine(&[Faulty("miscompile+no-codegen")], source, &spec);
    machine.write_file("taken.yaml", "# The user's file.");
    let mut terminal = Terminal::open(&machine, "k.yaml", 120, 30);
    terminal.wait_for_text("faulty-1.0/cpu");
    terminal.wait_for_text("unverified");
    terminal.press_keys("w");
    terminal.wait_for_text("Not reduced.");
    terminal
        .wait_for_text("differs from Oclgrind: 1 of the 1 values of out differ: out[0] = 12346");
    terminal.press_keys("m\x15taken.cl\r");
    terminal.wait_for_text("taken.yaml exists");
    terminal.press_keys("m\r");
    assert!(!terminal.wait_for_text("Confirmed").contains("unused"));
    terminal.press_keys("w\x15report.md\r");
    terminal.wait_for_text("Wrote report.md");
    assert!(read_text(&machine, "report.md").contains(&read_text(&machine, "k.reduced.cl")));
    assert_eq!(read_text(&machine, "taken.yaml"), "# The user's file.");
    assert_eq!(run_c_program(&machine, Pocl).exit_status, 0);
}
