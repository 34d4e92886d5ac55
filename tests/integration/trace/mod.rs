//! `clscope trace` on a real program, with real loaders and drivers.

mod builds;
mod capture;
#[allow(dead_code)]
mod client;
mod replace;
mod screen;
mod transparency;

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use crate::common::{Driver, Machine, Output, collect_output};
use serde_json::{Value, json};

/// The shell-quoted path of the traced test program, which is compiled on first use.
pub static CLIENT_PATH: LazyLock<String> = LazyLock::new(|| {
    let build_directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let built_path = build_directory.path().join("client");
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("client");
    let source = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/integration/trace/client/mod.rs"
    );
    assert!(
        Command::new("rustc")
            .args(["--edition=2024", source, "-o"])
            .arg(&built_path)
            .status()
            .unwrap()
            .success()
    );
    std::fs::rename(built_path, &path).unwrap();
    shlex::try_quote(path.to_str().unwrap()).unwrap().into()
});

fn read_json(machine: &Machine, name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(machine.resolve_path(name)).unwrap()).unwrap()
}

/// `command` may name the client as `CLIENT`.
fn create_trace_command(machine: &Machine, options: &str, command: &str) -> Command {
    machine.create_command(&format!(
        "trace --json -o out.json {options} -- {}",
        command.replace("CLIENT", &CLIENT_PATH)
    ))
}

fn run_trace(machine: &Machine, options: &str, command: &str) -> (Output, Value) {
    let output = collect_output(&mut create_trace_command(machine, options, command));
    (output, read_json(machine, "out.json"))
}

fn spawn_trace(machine: &Machine, options: &str, command: &str) -> Child {
    let create_output_file =
        |name| Stdio::from(std::fs::File::create(machine.resolve_path(name)).unwrap());
    create_trace_command(machine, options, command)
        .stdout(create_output_file("stdout"))
        .stderr(create_output_file("stderr"))
        .spawn()
        .unwrap()
}

fn read_text(machine: &Machine, name: &str) -> String {
    std::fs::read_to_string(machine.resolve_path(name)).unwrap_or_default()
}

/// The values of `keys` in each item of `list`.
fn select_fields(list: &Value, keys: &[&str]) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| keys.iter().map(|key| item[key].clone()).collect::<Value>())
        .collect()
}

/// A copy of the system's loader without layer support, like ocl-icd before 2.3 and CUDA's.
fn create_loader_without_layers(machine: &Machine) -> PathBuf {
    let devices_json = machine.run_clscope("devices --json").parse_json();
    let mut bytes = std::fs::read(devices_json["loader"]["library"].as_str().unwrap()).unwrap();
    for variable in ["OPENCL_LAYERS", "OCL_ICD_FILENAMES"] {
        for offset in memchr::memmem::find_iter(&bytes.clone(), variable) {
            bytes[offset] = b'X';
        }
    }
    machine.write_file("old/libOpenCL.so.1", bytes);
    machine.resolve_path("old/libOpenCL.so.1")
}

#[test]
fn event_times_that_contradict_the_wall_clock_are_scaled() {
    for (fault, clock) in [("none", "device"), ("slow-clock", "wall")] {
        let (_, trace) = run_trace(
            &Machine::with_drivers(&[Driver::Faulty(fault)]),
            "--device faulty",
            "CLIENT slow",
        );
        assert_eq!(trace["kernels"][0]["clock"], clock, "{trace}");
        // No core runs 20 million loop iterations in 2 ms.
        assert!(
            trace["kernels"][0]["median_seconds"].as_f64() > Some(0.002),
            "{trace}"
        );
    }
}

#[test]
fn counts_builds_kernels_transfers_and_memory() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    let (output, trace) = run_trace(
        &machine,
        "--trace-out timeline.json",
        "CLIENT add 100 allocate exit 7",
    );
    assert_eq!(
        (output.exit_status, &*output.stdout),
        (7, "build: 0\nsum: 25600\n"),
        "{}",
        output.stderr
    );
    assert_eq!(
        select_fields(
            &json!([trace]),
            &["format", "kind", "exit_status", "dropped"]
        ),
        json!([[1, "trace", 7, 0]])
    );
    let id = machine.run_clscope("devices --json").parse_json()["devices"][0]["id"].clone();
    assert_eq!(
        select_fields(
            &trace["builds"],
            &["device", "subject", "outcome", "options"]
        ),
        json!([[id, "add +1", "ok", "-D UNUSED=1"]])
    );
    assert_eq!(
        select_fields(&trace["kernels"], &["name", "device", "launches", "timed"]),
        json!([["add", id, 100, 100]])
    );
    let kernel = &trace["kernels"][0];
    let samples: Vec<f64> = serde_json::from_value(kernel["samples"].clone()).unwrap();
    let total = kernel["seconds"].as_f64().unwrap();
    assert!(
        samples.len() == 100
            && total > 0.0
            && (samples.iter().sum::<f64>() / total - 1.0).abs() < 1e-6
    );
    let mut transfers = select_fields(&trace["transfers"], &["name", "count", "bytes"]);
    transfers
        .as_array_mut()
        .unwrap()
        .sort_by_key(Value::to_string);
    assert_eq!(transfers, json!([["read", 1, 1024], ["write", 1, 1024]]));
    assert_eq!(trace["peak_memory_bytes"], 3 << 20);
    assert!(trace["loaders"][0].as_str().unwrap().contains("libOpenCL"));
    assert!(
        trace["devices"][0]["library"]
            .as_str()
            .unwrap()
            .contains("libpocl")
    );
    assert!(
        output.stderr.contains("1 build, 100 launches"),
        "{}",
        output.stderr
    );

    let events = read_json(&machine, "timeline.json")["traceEvents"]
        .as_array()
        .unwrap()
        .clone();
    let count = |category: &str| {
        events
            .iter()
            .filter(|event| event["cat"] == category)
            .count()
    };
    assert_eq!(["build", "kernel", "transfer"].map(count), [1, 100, 2]);
    assert_eq!(machine.count_temporary_files(), 0);
}

#[test]
fn empty_trace_reports_the_reason() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    let (output, trace) = run_trace(&machine, "", "true");
    assert!(
        output.exit_status == 0
            && output.stderr.contains("No OpenCL call was recorded")
            && trace["unseen"].is_string()
    );

    // The client ends only after the screen has named the cause.
    let old_loader = create_loader_without_layers(&machine);
    machine.write_file("../config/clscope/config.yaml", "drivers: []");
    for (wrapper, expected_reason) in [
        ("env -i".to_owned(), "environment was cleared"),
        (
            format!("env LOADER={}", old_loader.display()),
            "reads neither",
        ),
    ] {
        let line = format!("trace -- {wrapper} {} load await never", *CLIENT_PATH);
        let mut terminal = crate::common::terminal::Terminal::open(&machine, &line, 400, 10);
        terminal.wait_for_text(expected_reason);
        terminal.press_keys("q");
        assert_eq!(terminal.wait_for_exit(), 143);
    }
}

#[test]
fn rejects_invalid_options_before_running_the_program() {
    let machine = Machine::with_drivers(&[Driver::Pocl, Driver::Rusticl]);
    machine.write_file("input.txt", "kept");
    for (options, message) in [
        ("--json", "requires -o FILE"),
        ("-o absent/out.json", "absent/out.json"),
        ("-o input.txt", "input.txt is an input"),
        ("-o a.json --trace-out a.json", "the same file"),
        ("--device nvidia", "no device matches"),
        ("--device cpu", "several drivers"),
    ] {
        let output = machine.run_clscope(&format!("trace {options} -- touch ran input.txt"));
        assert!(
            output.exit_status == 2 && output.stderr.contains(message),
            "{options}: {}",
            output.stderr
        );
    }
    assert!(!machine.resolve_path("ran").exists());
    assert_eq!(
        ["trace -- ./absent", "trace -- ./input.txt"]
            .map(|line| machine.run_clscope(line).exit_status),
        [127, 126]
    );
}

#[test]
fn comparing_traces_reports_regressions() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    run_trace(&machine, "", "CLIENT add 2");
    std::fs::rename(
        machine.resolve_path("out.json"),
        machine.resolve_path("baseline.json"),
    )
    .unwrap();
    machine.write_file("k.cl", "kernel void add(int n) {}");
    for (command, expected_kind) in [
        ("CLIENT add 2", Value::Null),
        ("CLIENT add 2 abort", json!("program-failed")),
        ("CLIENT add 2 exit 1", json!("program-failed")),
        ("CLIENT build k.cl '' add", json!("call-failed")),
        ("CLIENT allocate", json!("opencl-unused")),
        ("true", json!("opencl-unused")),
    ] {
        run_trace(&machine, "", command);
        let output = machine.run_clscope("compare baseline.json out.json --json");
        let json = output.parse_json();
        let regression = &json["regressions"][0];
        assert_eq!(
            (&regression["kind"], output.exit_status),
            (&expected_kind, i32::from(!expected_kind.is_null())),
            "{json}"
        );
        let verdict = json["columns"][1]["verdict"].as_str().unwrap();
        assert!(
            verdict.starts_with(regression["message"].as_str().unwrap_or("no differences")),
            "{verdict}"
        );
    }
}
