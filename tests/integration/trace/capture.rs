//! `clscope capture`: the saved specs replay, and the program's results are unchanged.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{CLIENT_PATH, read_json, read_text, run_trace, select_fields};
use crate::common::terminal::Terminal;
use crate::common::{Driver, Machine, Output};

pub const TYPES_HEADER: &str = "typedef float real;
typedef struct { float mass; int id; } Particle;
typedef struct { int step; float scale; } Settings;
";

/// Captures to `specs`. `command` may name the client as `CLIENT`.
fn run_capture(machine: &Machine, options: &str, command: &str) -> (Output, Value) {
    let command = command.replace("CLIENT", &CLIENT_PATH);
    let output = machine.run_clscope(&format!("capture -o specs {options} -- {command}"));
    assert!(
        machine.resolve_path("specs/capture.json").exists(),
        "{}",
        output.stderr
    );
    (output, read_json(machine, "specs/capture.json"))
}

fn assert_verified(machine: &Machine, kernel_name: &str, device: &str) {
    let output = machine.run_clscope(&format!(
        "profile specs/{kernel_name}.yaml --json --device {device}"
    ));
    assert_eq!(
        select_fields(&output.parse_json()["results"], &["outcome", "verified"]),
        json!([["ok", true]]),
        "{}\n{}",
        output.stdout,
        read_text(machine, &format!("specs/{kernel_name}.yaml"))
    );
}

/// The distinct values of a data file of `int`.
fn read_distinct_integers(machine: &Machine, file_name: &str) -> Vec<i32> {
    let bytes = fs::read(machine.resolve_path("specs").join(file_name)).unwrap();
    let mut values = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(i32::from_le_bytes));
    values.dedup();
    values
}

#[test]
fn every_argument_kind_replays_on_another_driver() {
    let machine = Machine::with_drivers(&[Driver::Pocl, Driver::Oclgrind]);
    machine.write_file("headers/types.h", TYPES_HEADER);
    let (traced, trace) = run_trace(&machine, "--device pocl", "CLIENT arguments");
    let (output, json) = run_capture(&machine, "--device pocl", "CLIENT arguments");
    assert_eq!(
        (output.exit_status, &output.stdout),
        (0, &traced.stdout),
        "{}",
        output.stderr
    );
    assert_eq!(
        select_fields(&json["refused"], &["kernel"]),
        json!([["chase"]])
    );
    assert!(
        output.stderr.contains("contains SVM pointers"),
        "{}",
        output.stderr
    );

    let mut kernels = trace["kernels"].as_array().unwrap().iter();
    let shapes = &kernels.find(|kernel| kernel["name"] == "mixed").unwrap()["shapes"];
    assert_eq!(
        select_fields(shapes, &["global", "local", "offset", "launches"]),
        json!([[[16, 16], [8, 1], [16, 0], 1]])
    );
    assert_eq!(
        select_fields(
            &shapes[0]["arguments"],
            &["name", "kind", "bytes", "values"]
        )
        .as_array()
        .unwrap()[2..5],
        [
            json!(["shift", "value", null, [[1.0, 2.0, 3.0, 4.0]]]),
            json!(["factor", "value", null, [0.1]]),
            json!(["tile", "local", 32, []])
        ]
    );

    fs::remove_dir_all(machine.resolve_path("headers")).unwrap();
    let spec = read_text(&machine, "specs/mixed.yaml");
    for expected in [
        "name: particles, type: Particle, count: 256",
        "value: { step: 7, scale: 0.5 }",
        "name: factor, type: float, value: 0.1 }",
        "name: x_again, buffer: x",
        "name: high, buffer: low_data, byte_offset: 1024",
    ] {
        assert!(spec.contains(expected), "{expected} in {spec}");
    }
    assert!(read_text(&machine, "specs/cast.yaml").contains("name: output_data, type: float"));
    for kernel_name in ["mixed", "resample", "cast"] {
        assert_verified(&machine, kernel_name, "oclgrind");
    }
    assert_verified(&machine, "shift", "pocl");

    machine.write_file(
        "specs/mixed.cl",
        read_text(&machine, "specs/mixed.cl").replace("* 3 +", "* 3.01f +"),
    );
    let wrong = machine.run_clscope("profile specs/mixed.yaml --json --device oclgrind");
    assert_eq!(wrong.list_results()[0]["outcome"], "wrong");
}

#[test]
fn selects_a_typical_launch_and_protects_edited_files() {
    let machine = Machine::with_drivers(&[Driver::Oclgrind]);
    let (output, json) = run_capture(
        &machine,
        "--kernel advance --kernel assign",
        "CLIENT warm-up .",
    );
    assert_eq!(
        (output.exit_status, &*output.stdout),
        (0, "build: 0\nchecksum: 864256\n")
    );
    // Only the first large launch of `assign` changes its output.
    assert_eq!(
        select_fields(&json["specs"], &["launch", "launches"]),
        json!([[17, 21], [2, 21]])
    );
    assert_eq!(read_distinct_integers(&machine, "advance.x.bin"), [121]);
    assert_eq!(
        read_distinct_integers(&machine, "advance.x.expected.bin"),
        [137]
    );
    let entries = fs::read_dir(machine.resolve_path("specs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let modes = entries
        .chain([machine.resolve_path("specs")])
        .map(|path| path.metadata().unwrap().permissions().mode());
    assert_eq!(Vec::from_iter(modes.map(|mode| mode & 0o77)), [0; 12]);

    let (output, _) = run_capture(
        &machine,
        "--kernel advance --launch 3 --json",
        "CLIENT warm-up . exit 7",
    );
    let printed: Value = serde_json::from_str(&output.stderr).unwrap();
    assert_eq!(
        (output.exit_status, &printed["specs"][0]["path"]),
        (7, &json!("specs/advance.yaml"))
    );
    assert_eq!(
        read_distinct_integers(&machine, "advance.x.expected.bin"),
        [4]
    );

    machine.write_file("specs/advance.cl", "// edited");
    let (output, _) = run_capture(&machine, "--kernel advance", "CLIENT warm-up .");
    assert_eq!((output.exit_status, &*output.stdout), (2, ""));
    run_capture(&machine, "", "CLIENT warm-up .");
    assert_eq!(read_text(&machine, "specs/advance.cl"), "// edited");
    assert_eq!(
        read_distinct_integers(&machine, "advance.x.expected.bin"),
        [4]
    );
    assert!(machine.resolve_path("specs/advance-2.yaml").exists());
}

#[test]
fn user_events_and_threads_keep_their_results() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    let (output, _) = run_capture(&machine, "", "CLIENT gated");
    assert_eq!(
        output.stdout,
        "build: 0\nchecksum: 172032\ncommand: 11f0\nprofiling: 0\n"
    );
    assert_eq!(read_distinct_integers(&machine, "advance.x.bin"), [30]);
    assert_eq!(
        read_distinct_integers(&machine, "advance.x.expected.bin"),
        [42]
    );

    let (output, _) = run_capture(&machine, "--launch 50", "CLIENT contended");
    assert_eq!(output.stdout, "build: 0\nchecksum: 4100096\n");
    let [before, after] = ["advance.x.bin", "advance.x.expected.bin"]
        .map(|name| read_distinct_integers(&machine, name));
    let spec = read_text(&machine, "specs/advance.yaml");
    // On an overloaded machine, a thread may stop waiting for the capture, which the spec states.
    assert!(
        spec.contains(&format!("value: {} }}", after[0] - before[0]))
            || spec.contains("Other commands"),
        "{spec}"
    );
}

#[test]
fn limits_and_binaries_are_reported_and_the_program_continues() {
    let machine = Machine::with_drivers(&[Driver::Oclgrind]);
    for (options, command, expected_message) in [
        (
            "--max-size 1KiB",
            "CLIENT add 2",
            "would exceed the size limit",
        ),
        ("--launch 9", "CLIENT add 2", "launch count is 2"),
        ("--kernel ad", "CLIENT add 2", "did you mean `add`"),
        (
            "--kernel add",
            "CLIENT from-binary",
            "disable its kernel cache",
        ),
    ] {
        let (output, json) = run_capture(&machine, options, command);
        assert_eq!(
            (output.exit_status, &json["specs"]),
            (1, &json!([])),
            "{}",
            output.stderr
        );
        assert!(output.stdout.ends_with("sum: 512\n"), "{}", output.stdout);
        assert!(
            output.stderr.contains(expected_message),
            "{}",
            output.stderr
        );
        assert_eq!(
            fs::read_dir(machine.resolve_path("specs")).unwrap().count(),
            1
        );
    }
}

#[test]
fn trace_screen_builds_a_linked_program_and_captures_it() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    let line = format!("trace -- {} linked", *CLIENT_PATH);
    let mut terminal = Terminal::open(&machine, &line, 160, 40);
    terminal.wait_for_screen("the exit", |screen| {
        screen.contains("ended after") && screen.contains("global 64, local auto")
    });
    terminal.press_keys("B");
    terminal.wait_for_screen("the linked build", |screen| {
        screen.contains("[2 Builds]") && screen.contains("✓ built")
    });
    terminal.press_keys("7K");
    terminal.wait_for_text("rerun the program, and capture apply");
    terminal.press_keys("\r");
    terminal.wait_for_text("apply: capture/apply.yaml");
    terminal.quit();
    fs::rename(
        machine.resolve_path("capture"),
        machine.resolve_path("specs"),
    )
    .unwrap();
    assert_eq!(
        read_distinct_integers(&machine, "apply.x.expected.bin"),
        [15]
    );
    assert_verified(&machine, "apply", "pocl");
}

#[test]
fn trace_screen_captures_from_a_running_program() {
    let machine = Machine::with_drivers(&[Driver::Oclgrind]);
    let line = format!("trace -- {} warm-up stop", *CLIENT_PATH);
    let mut terminal = Terminal::open(&machine, &line, 160, 40);
    terminal.wait_for_text("assign");
    terminal.press_keys("/advance\r");
    terminal.wait_for_text("step=1|2|3|4|…");
    terminal.press_keys("K");
    terminal.wait_for_text("capture the next launch of advance");
    terminal.press_keys("\r");
    terminal.wait_for_screen("a spec while the program runs", |screen| {
        screen.contains("advance: capture/advance.yaml") && screen.contains("running")
    });
    machine.write_file("stop", "");
    terminal.wait_for_text("ended after");
    terminal.press_keys("i");
    terminal.wait_for_screen("the verified spec", |screen| {
        screen.contains("[3 Profile") && screen.contains('✓')
    });
    terminal.quit();
}
