//! Builds for GPUs that the machine lacks: with comgr, with ocloc, and on Intel's GPU driver.

#![cfg(target_arch = "x86_64")]

use serde_json::{Value, json};

use crate::common::Driver::{IntelGpu, Pocl};
use crate::common::{Machine, Output, collect_output};

/// An architecture that every comgr since ROCm 5 has.
const TARGET_OPTIONS: &str = "--target amd:gfx1030 --target intel:dg2";
const TARGET_IDS: [&str; 2] = ["amd:gfx1030", "intel:dg2"];

const ATOMIC_SOURCE: &str = "kernel void k(global atomic_int *x) { atomic_fetch_add(x, 1); }";
const LARGE_ARRAY_SOURCE: &str = "kernel void k(global float *x, int n) {
    local float t[40000];
    t[n] = x[0]; barrier(CLK_LOCAL_MEM_FENCE); x[0] = t[n + 1];
}";

fn find_result(output: &Output, device_id: &str, subject: &str) -> Value {
    let mut results = output.list_results().into_iter();
    results
        .find(|result| result["device"] == device_id && result["subject"] == subject)
        .unwrap_or_else(|| panic!("{}\n{}", output.stdout, output.stderr))
}

#[track_caller]
fn assert_contains(value: &Value, expected_text: &str) {
    assert!(
        value.to_string().contains(expected_text),
        "expected `{expected_text}` in {value}"
    );
}

#[test]
fn targets_report_kernels_diagnostics_and_explanations() {
    let machine = Machine::with_drivers(&[]);
    machine.copy_kernels(&[
        "saxpy.cl",
        "header_error.cl",
        "header_error.h",
        "missing_function.cl",
        "parser_crash.cl",
    ]);
    machine.write_file("atomic.cl", ATOMIC_SOURCE);
    machine.write_file("large.cl", LARGE_ARRAY_SOURCE);
    machine.write_file("double.cl", "kernel void k(global double *x) { *x *= 2; }");
    let output = machine.run_clscope(&format!("build . {TARGET_OPTIONS} --json"));
    assert_eq!(output.exit_status, 1);
    for id in TARGET_IDS {
        let get_result = |name: &str| find_result(&output, id, name);
        let kernel = &get_result("saxpy.cl")["kernels"][0];
        assert_eq!(
            (&kernel["name"], &kernel["spill_bytes"]),
            (&json!("saxpy"), &json!(0))
        );
        assert_contains(&kernel["arguments"], "global const float *x");
        assert!(kernel["registers"].as_u64() > Some(0));
        let diagnostics = &get_result("header_error.cl")["diagnostics"];
        assert_contains(&diagnostics[0]["file"], "header_error.h");
        assert_contains(&diagnostics[1]["file"], "header_error.cl");
        assert_eq!(diagnostics[1]["line"], 3);
        assert_eq!(
            get_result("missing_function.cl")["diagnostics"][0]["message"],
            "undefined reference to 'weight'"
        );
        assert_contains(&get_result("atomic.cl")["explanation"], "Add -cl-std=CL2.0");
        assert_contains(
            &get_result("large.cl")["explanation"],
            "156 KiB required, 64 KiB available",
        );
        let crash = get_result("parser_crash.cl");
        assert_eq!(crash["outcome"], "crashed");
        assert!(crash["stack_profile"].is_object());
    }
    assert_contains(
        &find_result(&output, "intel:dg2", "double.cl")["explanation"],
        "cl_amd_fp64), which this device does not support. Available on amd:gfx1030.",
    );
}

#[test]
fn reduces_and_reports_a_failure_on_a_target() {
    let machine = Machine::with_drivers(&[]);
    machine.write_file("a.cl", "int unused(void) { return 1; }\nint f(void);\nkernel void k(global int *x) { *x = f(); }\n");
    assert_eq!(
        machine
            .run_clscope("reduce a.cl --target amd:gfx1030 -o b.cl")
            .exit_status,
        0
    );
    let reduced = std::fs::read_to_string(machine.resolve_path("b.cl")).unwrap();
    assert!(
        reduced.contains("f()") && !reduced.contains("unused"),
        "{reduced}"
    );
    assert_eq!(
        machine
            .run_clscope("report b.cl --target amd:gfx1030 -o c.md")
            .exit_status,
        1
    );
    let report = std::fs::read_to_string(machine.resolve_path("c.md")).unwrap();
    assert!(
        report.contains("offline build for `gfx1030`") && report.contains("libamd_comgr"),
        "{report}"
    );
}

#[test]
fn invalid_targets_are_usage_errors_unless_they_are_settings() {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.copy_kernels(&["saxpy.cl"]);
    let run_without_path =
        |line: &str| collect_output(machine.create_command(line).env("PATH", "/nonexistent"));
    for (output, expected_text) in [
        (
            machine.run_clscope("reduce saxpy.cl -o a.cl --target amd:gfx1"),
            "gfx906, gfx908",
        ),
        (
            machine.run_clscope("reduce saxpy.cl -o a.cl --target intel:gen9"),
            "tgllp, rkl",
        ),
        (
            machine.run_clscope("build saxpy.cl --target nvidia:sm_90"),
            "such as amd:gfx1100",
        ),
        (
            machine.run_clscope("--target intel:dg2 bench peak"),
            "cannot run kernels",
        ),
        (
            run_without_path("build saxpy.cl --target intel:dg2"),
            "apt install intel-opencl-icd",
        ),
    ] {
        assert!(
            output.exit_status == 2 && output.stderr.contains(expected_text),
            "{}",
            output.stderr
        );
    }
    machine.set_extra_settings("targets: [amd:gfx1030, intel:dg2]\nocloc: missing\n");
    let output = machine.run_clscope("build saxpy.cl --device amd: --json");
    assert!(
        output.stderr.contains("the setting `ocloc` is"),
        "{}",
        output.stderr
    );
    assert_eq!((output.exit_status, output.list_results().len()), (0, 1));
    assert_eq!(
        machine.run_clscope("devices --json").parse_json()["devices"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn builds_on_intel_gpu_driver() {
    let properties = &IntelGpu.query_device()["properties"];
    assert_eq!(properties["CL_DEVICE_IP_VERSION_INTEL"], "12.0.0");
    let machine = Machine::with_drivers(&[IntelGpu]);
    machine.copy_kernels(&["saxpy.cl", "missing_function.cl"]);
    machine.write_file("atomic.cl", ATOMIC_SOURCE);
    machine.write_file("large.cl", LARGE_ARRAY_SOURCE);
    let output = machine.run_clscope("build . --json");
    let get_result = |name: &str| find_result(&output, IntelGpu.device_id(), name);
    assert_eq!(get_result("saxpy.cl")["kernels"][0]["name"], "saxpy");
    assert_eq!(
        get_result("missing_function.cl")["message"],
        "undefined reference to 'weight'"
    );
    assert_contains(&get_result("atomic.cl")["explanation"], "Add -cl-std=CL2.0");
    assert_contains(&get_result("large.cl"), "local memory");
    assert_eq!(
        machine
            .run_clscope("build atomic.cl --options=-cl-std=CL2.0")
            .exit_status,
        0
    );
    // The driver writes an `.aub` file in its worker's directory.
    assert_eq!(
        std::fs::read_dir(machine.resolve_path("")).unwrap().count(),
        4
    );
    assert_eq!(machine.count_temporary_files(), 0);
}

#[test]
fn inspects_code_lines_loops_and_spills() {
    let machine = Machine::with_drivers(&[IntelGpu]);
    machine.write_file(
        "square.h",
        "float square(float x) {\n    return x * x;\n}\n",
    );
    machine.write_file(
        "a.cl",
        "#include \"square.h\"
kernel void sum(global float *x, global int *n) {
    float total = 0;
    #pragma nounroll
    for (int i = 0; i < n[get_global_id(0)]; i++)
        total += square(x[i]);
    x[get_global_id(0)] = total;
}
kernel void tiled(global float *x, int n) {
    local float tile[16384];
    tile[get_local_id(0)] = x[n]; barrier(CLK_LOCAL_MEM_FENCE); x[get_global_id(0)] = tile[n];
}
kernel void spilling(volatile global float16 *x, int n) {
    float16 values[18];
    #pragma unroll
    for (int i = 0; i < 18; i++) values[i] = x[i + get_global_id(0)];
    #pragma unroll
    for (int i = 0; i < 18; i++) x[i + get_global_id(0)] = values[17 - i];
}",
    );
    let output = machine.run_clscope(&format!(
        "inspect a.cl {TARGET_OPTIONS} --device /gpu --json"
    ));
    assert_eq!(
        (output.exit_status, output.list_results().len()),
        (0, 3),
        "{}",
        output.stderr
    );
    for result in output.list_results() {
        let device_id = &result["device"];
        let [spilling, sum, tiled] = &result["kernels"].as_array().unwrap()[..] else {
            panic!("expected 3 kernels on {device_id}");
        };
        assert_eq!(
            (&sum["spill_bytes"], &sum["occupancy"]),
            (&json!(0), &json!(1.0)),
            "{device_id}"
        );
        let hot_loop = &sum["loops"][sum["hot_loop"].as_u64().unwrap() as usize];
        assert_eq!(hot_loop["line"], 5, "{device_id}");
        let instructions = sum["instructions"].as_array().unwrap();
        let is_square = |instruction: &Value| {
            instruction["file"] == "square.h"
                && instruction["line"] == 2
                && instruction["class"] == "float"
        };
        assert!(instructions.iter().any(is_square), "{device_id}");
        assert_eq!(
            (&tiled["local_bytes"], &tiled["occupancy_limiter"]),
            (&json!(65536), &json!("local-memory")),
            "{device_id}"
        );
        assert!(spilling["spill_bytes"].as_u64() > Some(0), "{device_id}");
        assert_eq!(spilling["findings"][0]["code"], "spills", "{device_id}");
    }
}

#[test]
fn diff_compares_two_targets() {
    let machine = Machine::with_drivers(&[]);
    machine.copy_kernels(&["saxpy.cl"]);
    let command = "inspect saxpy.cl --target amd:gfx1030 --against-device amd:gfx906 --json";
    let results = machine.run_clscope(command).list_results();
    let [result] = &results[..] else {
        panic!("{results:?}");
    };
    let sides = [&result["baseline"], result];
    assert_eq!(
        json!(sides.map(|side| [&side["device"], &side["kernels"][0]["simd_width"]])),
        json!([["amd:gfx906", 64], ["amd:gfx1030", 32]])
    );
    assert_eq!(result["diff"][0]["identical"], false);
}
