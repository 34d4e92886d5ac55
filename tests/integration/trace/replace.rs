//! `clscope trace --replace`.

use serde_json::{Value, json};

use super::{CLIENT_PATH, create_loader_without_layers, create_trace_command};
use super::{read_json, read_text, select_fields};
use crate::common::terminal::Terminal;
use crate::common::{Driver, Machine, collect_output};

/// Its output shows that it ran, and with which work-group size.
const EDITED_SOURCE: &str = "kernel void scale(global int *y, local int *t, int n) {
    t[get_local_id(0)] = 1000 * FACTOR + get_local_size(0);
    y[get_global_id(0)] = t[get_local_id(0)];
}";
const ORIGINAL_RESULTS: &str = "[15, 10, 10, 10, 10, 10]";
const SPEC_TEXT: &str = "source: k.cl\nkernel: scale\noptions: -DFACTOR=2\nglobal: 256\nargs:
  - { name: y, type: int, count: 256, output: true }
  - { name: t, type: int, count: 8, memory: local }
  - { name: n, type: int, value: 5 }\n";

/// Returns the first replacement's JSON.
fn run_variants(machine: &Machine, spec: &str, prefix: &str, expected_results: &str) -> Value {
    let options = format!("--replace {spec}");
    let command = format!("{prefix} CLIENT variants");
    let output = collect_output(&mut create_trace_command(machine, &options, &command));
    assert!(
        output.exit_status == 0 && output.stdout.contains(expected_results),
        "{}{}",
        output.stdout,
        output.stderr
    );
    read_json(machine, "out.json")["replacements"][0].take()
}

fn list_fallback_reasons(replacement: &Value) -> Value {
    select_fields(&replacement["kept_reasons"], &["reason", "launches"])
}

#[test]
fn edited_capture_replaces_only_its_own_build_where_the_local_size_fits() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    let output = machine.run_clscope(&format!(
        "capture --kernel scale --launch 2 -o c -- {} variants",
        *CLIENT_PATH
    ));
    assert_eq!(output.exit_status, 0, "{}", output.stderr);
    let spec_text = read_text(&machine, "c/scale.yaml");
    machine.write_file(
        "c/scale.yaml",
        spec_text.replacen("\nlocal: [8]", "\nlocal: [64]", 1),
    );
    machine.write_file("c/scale.cl", EDITED_SOURCE);
    let loader = format!(
        "env LOADER={}",
        create_loader_without_layers(&machine).display()
    );
    for prefix in ["", &loader] {
        let expected_results = "[15, 2064, 2064, 2064, 10, 10]";
        let replacement = run_variants(&machine, "c/scale.yaml", prefix, expected_results);
        assert_eq!(
            list_fallback_reasons(&replacement),
            json!([["other-program", 1], ["local-size", 1], ["local-size", 1]])
        );
        assert!(
            replacement["replaced"] == 3
                && replacement["before_from"] == "capture"
                && replacement["before_seconds"].is_f64()
                && replacement["after_seconds"].is_f64(),
            "{replacement}"
        );
    }
}

#[test]
fn falls_back_to_the_original_kernel_if_replacement_fails() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    machine.write_file("k.yaml", SPEC_TEXT);
    let required_size = "__attribute__((reqd_work_group_size(2, 1, 1))) kernel";
    for (old_text, new_text, reason) in [
        ("1000", "undeclared", "build-failed"),
        ("int n", "float n", "signature"),
        ("int n", "int n, int m", "signature"),
        ("kernel", required_size, "launch-rejected"),
    ] {
        machine.write_file("k.cl", EDITED_SOURCE.replace(old_text, new_text));
        let replacement = run_variants(&machine, "k.yaml", "", ORIGINAL_RESULTS);
        assert_eq!(
            list_fallback_reasons(&replacement),
            json!([["other-program", 1], [reason, 5]])
        );
    }
    machine.write_file("k.cl", EDITED_SOURCE);
    let both_results = format!("{ORIGINAL_RESULTS}\nbuild: 0\nbuild: 0\nresults: [15, 2008");
    let replacement = run_variants(&machine, "k.yaml --baseline", "", &both_results);
    assert_eq!(replacement["before_from"], "previous-run");
    for options in [
        "--replace missing.yaml",
        "--replace k.yaml --replace k.yaml",
    ] {
        let output = machine.run_clscope(&format!("trace {options} -- touch started"));
        assert!(output.exit_status == 2 && !machine.resolve_path("started").exists());
    }
}

#[test]
fn unedited_captures_keep_the_results_of_any_argument_kind_link_and_thread() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    machine.write_file("headers/types.h", super::capture::TYPES_HEADER);
    let command = format!("{} arguments linked contended", *CLIENT_PATH);
    let captured = machine.run_clscope(&format!("capture --top 9 -o c -- {command}"));
    let options = ["mixed", "resample", "shift", "apply", "advance"]
        .map(|name| format!("--replace c/{name}.yaml"))
        .join(" ");
    let replaced = collect_output(&mut create_trace_command(&machine, &options, &command));
    assert_eq!(replaced.stdout, captured.stdout, "{}", replaced.stderr);
    let trace = read_json(&machine, "out.json");
    let replacements = trace["replacements"].as_array().unwrap();
    assert!(
        (replacements.iter()).all(|entry| entry["replaced"] != 0 && entry["kept"] == 0),
        "{}",
        replaced.stderr
    );
}

#[test]
fn screen_reruns_the_program_with_a_spec() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    machine.write_file("k.yaml", SPEC_TEXT);
    machine.write_file("k.cl", EDITED_SOURCE);
    let line = format!("trace -- {} variants", *CLIENT_PATH);
    let mut terminal = Terminal::open(&machine, &line, 140, 40);
    terminal.wait_for_text("ended after");
    terminal.press_keys("Rk.yaml\r");
    let expected_texts = [
        "[15, 2008, 2008, 2008, 2008, 2004]",
        "5 of 6 launches replaced",
        "in the previous run",
    ];
    terminal.wait_for_screen("the replacement's results", |screen| {
        expected_texts.iter().all(|part| screen.contains(part))
    });
}
