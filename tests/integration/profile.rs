//! `clscope init` and `clscope profile`.

mod arguments;
mod commands;
mod init;
mod rounding;
mod timing;

use std::fs;

use crate::common::Driver::{Faulty, Oclgrind, Pocl, Rusticl};
use crate::common::{Machine, retry_with_doubled_seconds};
use serde_json::{Value, json};

const COPY_ARGS: &str = "args: [{ name: out, type: float, count: 64, output: true }, \
    { name: in, type: float, count: 64 }]";

/// Profiles the kernel `k` of `code`, with `extra_yaml` added to its spec.
fn run_profile(machine: &Machine, kernel_source: &str, extra_yaml: &str) -> Vec<Value> {
    machine.write_file("k.cl", kernel_source);
    machine.write_file(
        "k.yaml",
        format!(
            "source: k.cl\n{}{extra_yaml}\n",
            if extra_yaml.contains("steps:") {
                ""
            } else {
                "kernel: k\n"
            }
        ),
    );
    machine.run_clscope("profile k.yaml --json").list_results()
}

fn format_outcome(result: &Value) -> String {
    format!(
        "{}: {}",
        result["outcome"].as_str().unwrap(),
        result["message"].as_str().unwrap()
    )
}

fn assert_verified(results: &[Value]) {
    assert!(!results.is_empty());
    for result in results {
        assert_eq!(result["verified"], true, "{result}");
    }
}

fn assert_outcome(results: &[Value], expected: &str) {
    let outcome = format_outcome(&results[0]);
    assert!(outcome.contains(expected), "{outcome}");
}

fn encode_npy(values: &[f64]) -> Vec<u8> {
    let header = format!(
        "{{'descr': '<f8', 'fortran_order': False, 'shape': ({},), }}\n",
        values.len()
    );
    [
        b"\x93NUMPY\x01\x00",
        &(header.len() as u16).to_le_bytes()[..],
        header.as_bytes(),
        bytemuck::cast_slice(values),
    ]
    .concat()
}

#[test]
fn every_example_is_verified_and_timed() {
    let machine = Machine::with_drivers(&[Pocl]);
    for name in ["scale", "convolution", "matmul"] {
        assert_eq!(
            machine
                .run_clscope(&format!("init --example {name}"))
                .exit_status,
            0
        );
        let output = machine.run_clscope(&format!(
            "profile {name}.yaml --json --trace-out trace.json"
        ));
        let result = output.get_result("pocl");
        assert_eq!(
            (output.exit_status, &result["verified"], &result["unit"]),
            (0, &json!(true), &json!("GFLOP/s")),
            "{result}"
        );
        assert!(
            result["interval"][0].as_f64() <= result["seconds"].as_f64()
                && result["peak_gflops"].as_f64() > Some(0.0)
        );
        let trace: Value =
            serde_json::from_slice(&fs::read(machine.resolve_path("trace.json")).unwrap()).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        let track = &events
            .iter()
            .find(|event| event["args"]["name"] == "device")
            .expect(&output.stdout)["tid"];
        let device_events = events
            .iter()
            .filter(|event| event["ph"] == "X" && event["tid"] == *track);
        let kinds: Vec<&str> = device_events
            .map(|event| event["cat"].as_str().unwrap())
            .collect();
        assert!(
            kinds.ends_with(&["transfer", "kernel", "transfer"]),
            "{result}"
        );
    }
}

#[test]
fn init_template_blocks_launch_until_filled_and_never_overwrites() {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.copy_kernels(&["saxpy.cl"]);
    assert_eq!(machine.run_clscope("init saxpy.cl").exit_status, 0);
    let rejected_output = machine.run_clscope("profile saxpy.yaml");
    assert!(
        rejected_output.exit_status == 2
            && rejected_output.stderr.contains("args.0.count at line 7")
            && rejected_output.stderr.contains("blank"),
        "{}",
        rejected_output.stderr
    );
    let completed_spec = fs::read_to_string(machine.resolve_path("saxpy.yaml"))
        .unwrap()
        .replace("count: ,", "count: 256,")
        .replace("global:", "global: 256");
    machine.write_file("saxpy.yaml", &completed_spec);
    let result = machine
        .run_clscope("profile saxpy.yaml --json")
        .get_result("pocl");
    assert_eq!(
        (&result["outcome"], &result["verified"]),
        (&json!("ok"), &json!(false))
    );
    assert_eq!(machine.run_clscope("init saxpy.cl").exit_status, 2);
    assert_eq!(
        fs::read_to_string(machine.resolve_path("saxpy.yaml")).unwrap(),
        completed_spec
    );
    assert_eq!(
        machine
            .run_clscope("build saxpy.yaml --json")
            .get_result("pocl")["kernels"][0]["name"],
        "saxpy"
    );
}

#[test]
fn guards_detect_out_of_bounds_writes_on_every_driver() {
    let machine = Machine::with_drivers(&[Pocl, Rusticl]);
    machine.copy_kernels(&["off_by_one.cl"]);
    let code = fs::read_to_string(machine.resolve_path("off_by_one.cl"))
        .unwrap()
        .replace("shift", "k");
    for result in run_profile(&machine, &code, &format!("global: 64\n{COPY_ARGS}")) {
        assert_eq!(
            format_outcome(&result),
            "wrong: a kernel wrote out[64], outside the 64 elements of out"
        );
        assert!(result["seconds"].is_null());
    }
    let underflow_results = run_profile(
        &machine,
        &code.replace("i + 1", "(int)i - 1"),
        &format!("global: 64\n{COPY_ARGS}"),
    );
    assert_eq!(
        format_outcome(&underflow_results[0]),
        "wrong: a kernel wrote out[-1], outside the 64 elements of out"
    );
}

#[test]
fn reports_wrong_unwritten_and_nan_outputs() {
    let machine = Machine::with_drivers(&[Pocl]);
    let reference_kernel = "kernel void plain(global float *out, global const float *in) { \
        out[get_global_id(0)] = 1; }";
    for (body, expect, expected) in [
        (
            "out[i] = i == 5 ? 2 : 1;",
            "expect: { kernel: plain }",
            "wrong: 1 of the 64 values of out differ: out[5] = 2.0, expected 1.0",
        ),
        (
            "if (i != 9) out[i] = 1;",
            "",
            "wrong: 1 of the 64 values of out were never written, starting at out[9]",
        ),
        ("out[i] = i == 3 ? NAN : 1;", "", "wrong: out[3] is NaN"),
        (
            "out[i] = in[i + 1];",
            "",
            "wrong: a kernel reads out of bounds, past the end of in: out[63] is NaN",
        ),
        (
            "out[i] = i % 2 * 2;",
            "expect: { kernel: plain, compare: sum }",
            "ok: ",
        ),
    ] {
        let code = format!(
            "kernel void k(global float *out, global const float *in) {{ int i = \
             get_global_id(0); {body} }}\n{reference_kernel}"
        );
        assert_eq!(
            format_outcome(
                &run_profile(
                    &machine,
                    &code,
                    &format!("global: 64\n{COPY_ARGS}\n{expect}")
                )[0]
            ),
            expected
        );
    }
    let all_ones = run_profile(
        &machine,
        "kernel void k(global char *out) { out[get_global_id(0)] = -1; }",
        "global: 8\nargs: [{ name: out, type: char, count: 8, output: true }]",
    );
    assert_eq!(
        format_outcome(&all_ones[0]),
        "ok: ",
        "a kernel may write the poison value itself"
    );
}

#[test]
fn miscomputing_device_is_detected_without_expect() {
    let code = "kernel void k(global float *out, global const float *in) { int i = \
        get_global_id(0); out[i] = in[i] * N; }";
    let results = run_profile(
        &Machine::with_drivers(&[Faulty("miscompute"), Pocl, Rusticl]),
        code,
        &format!(
            "global: 64\noptions: -DN=1\n{}",
            COPY_ARGS
                .replace("output: true", "output: true, memory: constant")
                .replace("64 }]", "64, memory: constant }]")
        ),
    );
    let outcomes: Vec<String> = results.iter().map(format_outcome).collect();
    assert!(
        outcomes[0].starts_with("wrong: ")
            && outcomes[0].contains("output differs from")
            && outcomes[0].contains(": compared with pocl")
            && outcomes[1..] == ["ok: ", "ok: "],
        "{outcomes:?}"
    );
}

#[test]
fn in_place_buffers_are_restored_and_printf_is_shown_once() {
    // A second run on the same data would write far out of bounds.
    let code = "kernel void k(global int *runs) { printf(\"run %d\\n\
        \", runs[0]); runs[runs[0] * 100000000] += 1; }";
    let result = run_profile(
        &Machine::with_drivers(&[Pocl]),
        code,
        "global: 1\nargs: [{ name: runs, type: int, count: 1 }]",
    )
    .remove(0);
    assert_eq!(
        (format_outcome(&result), &result["printed"]),
        ("ok: ".into(), &json!("run 0"))
    );
    assert!(result["samples"].as_array().unwrap().len() >= 8);
}

#[test]
fn hanging_or_crashing_kernel_only_ends_its_worker() {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.copy_kernels(&["spin.cl"]);
    machine.write_file(
        "spin.yaml",
        "{ source: spin.cl, kernel: spin, global: 1, args: [{ name: flag, type: int, count: 1 }] }",
    );
    retry_with_doubled_seconds(|seconds| {
        machine.set_job_timeout(seconds);
        let result = machine
            .run_clscope("profile spin.yaml --json")
            .get_result("pocl");
        assert_eq!(result["outcome"], "timed-out", "{result}");
        let expected = format!("timed-out: still launching after {seconds}.");
        format_outcome(&result).starts_with(&expected).then_some(())
    });
    machine.set_extra_settings("");
    let invalid_write_results = run_profile(
        &machine,
        "kernel void k(global int *a) { a[1L << 44] = 1; }",
        "global: 1\nargs: [{ name: a, type: int, count: 1 }]",
    );
    assert!(
        format_outcome(&invalid_write_results[0]).starts_with("crashed: SIG"),
        "{invalid_write_results:?}"
    );
}

#[test]
fn supports_vectors_local_memory_svm_files_and_steps() {
    let create_machine = |drivers: &[crate::common::Driver]| {
        let machine = Machine::with_drivers(drivers);
        machine.write_file("in.npy", encode_npy(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]));
        machine.write_file("out.npy", encode_npy(&[42.0, 54.0, 66.0, 12.0, 24.0, 36.0]));
        machine
    };
    let code = "kernel void swap(global float3 *middle, global const float3 *in, \
        local float3 *tile) {
            int i = get_local_id(0); tile[i] = in[i]; barrier(CLK_LOCAL_MEM_FENCE); \
        middle[i] = tile[1 - i]; }
        kernel void scale(global float3 *out, global const float3 *middle, float3 add, ulong by) {
            int i = get_global_id(0); out[i] = middle[i] * (float)by + add; }";
    let spec = "args:\n  - { name: out, type: float3, count: 2, \
        output: true }\n  - { name: middle, type: float3, count: 2, memory: PLACE }\n  \
        - { name: in, type: float3, file: in.npy }\n  - { name: tile, type: float3, count: 2, \
        memory: local }\n  \
        - { name: add, type: float3, value: [2, 4, 6] }\n  - { name: by, type: ulong, value: 10 }\n\
        steps:\n  - { kernel: swap, global: 2, local: 2, args: [middle, in, \
        tile] }\n  - { kernel: scale, global: 2, args: [out, middle, add, by] }\n\
        expect: { files: { out: out.npy } }";
    let list_outcomes = |machine: &Machine, memory_kind| {
        run_profile(machine, code, &spec.replace("PLACE", memory_kind))
            .iter()
            .map(format_outcome)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        list_outcomes(&create_machine(&[Pocl, Rusticl]), "global"),
        ["ok: ", "ok: "]
    );
    let machine = create_machine(&[Faulty("intact"), Faulty("new-without-svm")]);
    for (memory_kind, level) in [("svm", "Coarse"), ("svm-fine", "Fine")] {
        assert_eq!(
            list_outcomes(&machine, memory_kind),
            [
                "ok: ",
                &format!(
                    "unsupported: buffer `middle` needs SVM level {level}, which the device lacks"
                )
            ]
        );
    }
}

#[test]
fn supports_images_and_samplers() {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.write_file(
        "out.npy",
        encode_npy(
            &(0..16)
                .map(|index| f64::from(index % 4 + index / 8 * 8 + 4))
                .collect::<Vec<_>>(),
        ),
    );
    let code = "kernel void k(write_only image2d_t out, read_only image2d_t in, sampler_t s) {
        int2 at = (int2)(get_global_id(0), get_global_id(1)); write_imagef(out, at, \
        read_imagef(in, s, at + (int2)(1, 0))); }";
    let spec = "global: [2, 2]\nargs:\n  - { name: out, type: float4, image: [2, 2], \
        output: true }\n  - { name: in, type: float4, image: [2, 2], fill: ramp }\n  \
        - { name: s, type: sampler, value: nearest clamp-to-edge }\n\
        expect: { files: { out: out.npy } }";
    assert_eq!(
        format_outcome(&run_profile(&machine, code, spec)[0]),
        "ok: "
    );
}

#[test]
fn rejects_a_spec_that_mismatches_the_kernel() {
    let machine = Machine::with_drivers(&[Oclgrind]);
    let code = "kernel void k(global float *a, int n) {}";
    for (args, expected) in [
        (
            "{ name: a, type: float, count: 4 }",
            "failed: kernel k has 2 arguments, but the spec passes 1",
        ),
        (
            "{ name: a, type: float, count: 4 }, { name: n, type: float, value: 4 }",
            "failed: k: parameter `int n` does not match argument `n`, a float",
        ),
        (
            "{ name: a, type: int, count: 4 }, { name: n, type: int, value: 4 }",
            "failed: k: parameter `global float *a` does not match argument `a`, a buffer of int",
        ),
        (
            "{ name: a, type: float, count: 2 ** 36 }, { name: n, type: int, value: 4 }",
            "out-of-memory: buffer `a` needs 256 GiB, exceeding the limit of 128 MiB",
        ),
    ] {
        assert_eq!(
            format_outcome(&run_profile(&machine, code, &format!("global: 1\nargs: [{args}]"))[0]),
            expected
        );
    }
    let failed_result = run_profile(
        &machine,
        "\nkernel void k() { oops; }",
        "global: 1\nargs: []",
    )
    .remove(0);
    assert_eq!(
        (
            format_outcome(&failed_result),
            &failed_result["diagnostics"][0]["line"]
        ),
        (
            "failed: use of undeclared identifier 'oops'".into(),
            &json!(2)
        )
    );
}
