//! Searches of what a spec does not list as parameters, and writing a row back.

use std::fs;

use serde_json::Value;

use crate::common::Driver::Pocl;
use crate::common::Machine;
use crate::common::terminal::Terminal;

/// Correct for work-groups of at most 16. Its time depends on `STEPS` only.
const KERNEL_SOURCE: &str = "#define STEPS 40000
kernel void k(global int *out, local int *scratch) {
    scratch[get_local_id(0)] = get_global_id(0);
    volatile int sum = 0;
    for (int i = 0; i < STEPS; i++) sum += i;
    out[get_global_id(0)] = scratch[get_local_id(0) % 16] + (STEPS == 7);
}";

const SPEC_TEXT: &str = "\u{feff}# Comments stay.\r
source: k.cl\r
kernel: k\r
global: 32\r
local: [8]   # captured\r
args:\r
  - { name: out, type: int, count: 32, output: true }\r
  - { name: scratch, type: int, count: 8, memory: local }\r
";

fn create_machine() -> Machine {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.write_file("k.cl", KERNEL_SOURCE);
    machine.write_file("k.yaml", SPEC_TEXT);
    machine
}

fn list_rows(results: &[Value], name: &str) -> Vec<String> {
    let format_row = |row: &Value| format!("{} {}", row["parameters"][name], row["outcome"]);
    let mut rows: Vec<String> = results.iter().map(format_row).collect();
    rows.sort();
    rows
}

#[test]
fn searches_the_work_group_size_by_default_and_writes_a_row() {
    let machine = create_machine();
    let output = machine.run_clscope("tune k.yaml --json --no-check --write --row local=16");
    assert_eq!(output.exit_status, 0, "{}", output.stderr);
    assert_eq!(
        list_rows(&output.list_results(), "local"),
        ["16 \"ok\"", "32 \"wrong\"", "8 \"ok\""]
    );
    assert_eq!(output.parse_json()["macros"][0]["name"], "STEPS");
    assert_eq!(
        fs::read_to_string(machine.resolve_path("k.yaml")).unwrap(),
        SPEC_TEXT
            .replace("[8]", "[16]")
            .replace("count: 8", "count: 16")
    );
}

#[test]
fn overrides_a_define_of_the_source_and_exports_a_header() {
    let machine = create_machine();
    let output = machine.run_clscope(
        "tune k.yaml --json --no-check --vary STEPS=7,9 --write --header k.h --row STEPS=9",
    );
    assert_eq!(
        list_rows(&output.list_results(), "STEPS"),
        ["40000 \"ok\"", "7 \"wrong\"", "9 \"ok\""]
    );
    let read = |name| fs::read_to_string(machine.resolve_path(name)).unwrap();
    assert_eq!(
        read("k.yaml"),
        format!("{SPEC_TEXT}parameters: {{ STEPS: [9, 40000, 7] }}\r\n")
    );
    let header = read("k.h");
    assert!(
        header.contains("\n#define STEPS 9\n#define K_LOCAL_SIZE_X 8\n"),
        "{header}"
    );
    // The written parameter overrides the source too.
    let output = machine.run_clscope("profile k.yaml --json --set STEPS=7");
    assert_eq!(output.list_results()[0]["outcome"], "inconclusive");
    for (options, message) in [
        ("--vary STEP", "does not use that macro"),
        ("--vary STEPS", "the spec has a parameter"),
        ("--vary local=5", "divides no kernel's global size"),
        ("--header k.cl --force", "is an input"),
    ] {
        let output = machine.run_clscope(&format!("tune k.yaml {options}"));
        assert!(
            output.exit_status == 2 && output.stderr.contains(message),
            "{}",
            output.stderr
        );
    }
}

#[test]
fn fast_math_rows_must_verify_and_a_required_size_is_not_searched() {
    let machine = create_machine();
    let body = "(global float *out, global const float *x) { int i = get_global_id(0);\n\
                #ifdef __FAST_RELAXED_MATH__\nout[i] = 0;\n#else\nout[i] = 3 * x[i];\n#endif\n}";
    machine.write_file(
        "k.cl",
        format!(
            "__attribute__((reqd_work_group_size(8, 1, 1))) kernel void k{body}\n\
             kernel void plain{body}"
        ),
    );
    machine.write_file(
        "k.yaml",
        "source: k.cl\nkernel: k\noptions: -cl-mad-enable\nglobal: 32\nlocal: 8\n\
         expect: { kernel: plain }\n\
         args: [{ name: out, type: float, count: 32, output: true }, \
         { name: x, type: float, count: 32 }]",
    );
    let output = machine.run_clscope("tune k.yaml --json --no-check --write --row math=unsafe");
    assert_eq!(
        list_rows(&output.list_results(), "math"),
        [
            "\"default\" \"ok\"",
            "\"relaxed\" \"wrong\"",
            "\"unsafe\" \"ok\""
        ]
    );
    assert!(output.stdout.contains("reqd_work_group_size 8x1x1"));
    let spec_text = fs::read_to_string(machine.resolve_path("k.yaml")).unwrap();
    assert!(spec_text.contains("options: -cl-mad-enable -cl-unsafe-math-optimizations\n"));
}

#[test]
fn tui_varies_a_macro_and_writes_the_selected_row() {
    let machine = create_machine();
    // The spec's own value is then the faster one, so the second row is the varied value.
    machine.write_file("k.cl", KERNEL_SOURCE.replace("40000", "3"));
    let mut terminal = Terminal::open(&machine, "k.yaml", 110, 32);
    terminal.wait_for_text(" runs");
    terminal.press_keys("To\x15STEPS=400000\r");
    terminal.wait_for_screen("the end of the search", |screen| {
        screen.contains("2 of 2 tried") && screen.contains("spec's own")
    });
    terminal.press_keys("jH\r");
    terminal.wait_for_text("Wrote k.tuned.h");
    terminal.press_keys("wy\r");
    terminal.wait_for_text("Wrote STEPS=400000 into");
    let read = |name| fs::read_to_string(machine.resolve_path(name)).unwrap();
    assert!(read("k.tuned.h").contains("#define STEPS 400000\n"));
    assert!(read("k.yaml").contains("STEPS: [400000, 3]"));
}

#[test]
fn captured_kernel_error_warns_and_keeps_the_local_size() {
    let machine = create_machine();
    // Larger work-groups are faster. All work-items of a group write one element.
    machine.write_file(
        "k.cl",
        "kernel void k(global int *out, local int *scratch) {
            for (volatile int i = 0; i < (get_local_size(0) == 8 ? 2000 : 1); i++) {}
            out[get_global_id(0)] = 1;
            barrier(CLK_LOCAL_MEM_FENCE);
            scratch[0] = get_local_id(0);
        }",
    );
    assert_eq!(
        machine
            .run_clscope("tune k.yaml --vary local=16")
            .exit_status,
        1
    );
    machine.write_file("k.yaml", format!("{SPEC_TEXT}origin: {{ global: [32] }}"));
    let output = machine.run_clscope("tune k.yaml --vary local=16 --json");
    let best = &output.parse_json()["best"][0];
    assert!(
        best["parameters"]["local"] == 8 && best["diagnostics"][0]["line"] == 5,
        "{}",
        output.stdout
    );
    assert!(output.stdout.contains("had when captured"));
}
