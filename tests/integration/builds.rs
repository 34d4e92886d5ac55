//! `clscope build` on real compilers and on the faulty driver.

use crate::common::Driver::{Faulty, Pocl, Rusticl};
use crate::common::{Machine, collect_output, retry_with_doubled_seconds};
use serde_json::{Value, json};

fn list_locations(result: &Value) -> Vec<String> {
    let format_location = |diagnostic: &Value| {
        format!(
            "{}:{}:{}",
            diagnostic["file"].as_str().unwrap(),
            diagnostic["line"],
            diagnostic["column"]
        )
    };
    result["diagnostics"]
        .as_array()
        .unwrap()
        .iter()
        .map(format_location)
        .collect()
}

#[test]
fn valid_kernel_builds_on_every_driver_and_lists_arguments() {
    let machine = Machine::with_drivers(&[Pocl, Rusticl]);
    machine.copy_kernels(&["saxpy.cl"]);
    let output = machine.run_clscope("build saxpy.cl --json");
    assert_eq!((output.exit_status, output.list_results().len()), (0, 2));
    for result in output.list_results() {
        assert_eq!(
            (&result["outcome"], &result["phase"]),
            (&json!("ok"), &json!("create-kernels"))
        );
        assert_eq!(
            result["kernels"][0]["arguments"],
            json!(["global float *y", "global const float *x", "float a"])
        );
        assert!(
            result["seconds"].as_f64() > Some(0.0) && result["binary_bytes"].as_u64() > Some(0)
        );
    }
    assert!(
        machine
            .run_clscope("build saxpy.cl --show kernels")
            .stdout
            .contains("saxpy(global float *y, ")
    );
}

#[test]
fn code_generation_hang_times_out() {
    let machine = Machine::with_drivers(&[Faulty("codegen-spin+no-compile")]);
    machine.copy_kernels(&["trigger_fault.cl"]);
    let output = retry_with_doubled_seconds(|seconds| {
        machine.set_job_timeout(seconds);
        let output = machine.run_clscope("build trigger_fault.cl --json --options -cl-opt-disable");
        // On a loaded machine, a short timeout can expire before the activity has been sampled.
        let has_activity = output.get_result("faulty")["message"]
            .as_str()?
            .contains("; compiler");
        has_activity.then_some(output)
    });
    let result = output.get_result("faulty");
    assert_eq!(
        (output.exit_status, &result["outcome"], &result["phase"]),
        (1, &json!("timed-out"), &json!("generate-code"))
    );
    assert!(
        result["message"]
            .as_str()
            .unwrap()
            .contains("busy on the CPU")
    );
}

#[test]
fn crashes_after_compilation_are_reported_and_isolated() {
    let machine = Machine::with_drivers(&[
        Faulty("codegen-crash+no-compile"),
        Faulty("kernels-crash+no-codegen"),
    ]);
    machine.copy_kernels(&["trigger_fault.cl", "saxpy.cl"]);
    let results = machine
        .run_clscope("build trigger_fault.cl saxpy.cl --json")
        .list_results();
    let summaries: Vec<String> = results
        .iter()
        .map(|result| {
            format!(
                "{} {} {}",
                result["outcome"], result["phase"], result["crash"]["signal"]
            )
        })
        .collect();
    let ok = r#""ok" "create-kernels" null"#;
    assert_eq!(
        summaries,
        [
            r#""crashed" "generate-code" "SIGSEGV""#,
            r#""crashed" "create-kernels" "SIGSEGV""#,
            ok,
            ok
        ]
    );
    assert!(
        results[1]["crash"]["library"]
            .as_str()
            .unwrap()
            .contains("libfaulty_driver")
    );
}

#[test]
fn compiler_is_killed_at_the_memory_limit() {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.copy_kernels(&["macro_blowup.cl"]);
    let result = machine
        .run_clscope("build macro_blowup.cl --json --memory-limit 400MiB")
        .get_result("pocl");
    assert_eq!(result["outcome"], "out-of-memory");
    assert!(result["peak_memory_bytes"].as_u64() > Some(400 << 20));
}

#[test]
fn blocked_compiler_is_detected_and_retried_without_optimization() {
    let machine = Machine::with_drivers(&[Faulty("optimizer-hang+no-compile")]);
    machine.copy_kernels(&["saxpy.cl"]);
    let result = retry_with_doubled_seconds(|seconds| {
        machine.set_job_timeout(seconds);
        let result = machine
            .run_clscope("build saxpy.cl --json")
            .get_result("faulty");
        let message = result["message"].as_str().unwrap();
        let prefix = format!("still compiling after {seconds}.");
        assert!(
            message.starts_with(&prefix) && !message.contains("busy"),
            "{message}"
        );
        // On a loaded machine, a short timeout can expire before the activity has been sampled.
        message
            .ends_with(" s; compiler blocked, using no CPU")
            .then_some(result)
    });
    assert_eq!(result["without_optimization"]["outcome"], "ok");
    assert!(
        result["explanation"]
            .as_str()
            .unwrap()
            .starts_with("Retry with -cl-opt-disable succeeded")
    );
}

#[test]
fn crash_reports_signal_phase_library_and_output() {
    let machine = Machine::with_drivers(&[Faulty("build-crash")]);
    machine.copy_kernels(&["saxpy.cl"]);
    let text = machine.run_clscope("build saxpy.cl").stdout;
    for expected in [
        "crashed: SIGSEGV in libfaulty_driver.so while compiling",
        "injected crash",
        "Retry with -cl-opt-disable failed",
    ] {
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn diagnostics_have_source_locations_and_are_deduplicated() {
    let machine = Machine::with_drivers(&[Pocl, Rusticl]);
    machine.copy_kernels(&["header_error.cl", "header_error.h", "missing_function.cl"]);
    for result in machine
        .run_clscope("build header_error.cl --json")
        .list_results()
    {
        assert_eq!(
            list_locations(&result),
            ["header_error.h:3:27", "header_error.cl:3:78"]
        );
    }
    let output = machine.run_clscope("build header_error.cl missing_function.cl");
    assert_eq!(output.exit_status, 1);
    for line in [
        "\nheader_error.h:3:27: error: use of undeclared identifier 'missing_in_header'\n",
        "\nmissing_function.cl:3:55: error: undefined reference to 'weight'\n",
    ] {
        assert_eq!(output.stdout.matches(line).count(), 1, "{}", output.stdout);
    }
}

#[test]
fn macro_error_reports_use_and_definition_locations() {
    let machine = Machine::with_drivers(&[Pocl, Rusticl]);
    machine.write_file("inc/m.h", "#define BAD(x) ((x) + nope)\n");
    machine.write_file(
        "k.cl",
        "#include <m.h>\nkernel void k(global int *a) { a[0] = BAD(SUM); }\n",
    );
    for result in machine
        .run_clscope("build k.cl -I inc -D 'SUM=1 + 2' --json")
        .list_results()
    {
        assert_eq!(list_locations(&result), ["k.cl:2:39"]);
        assert_eq!(
            list_locations(&json!({ "diagnostics": result["diagnostics"][0]["notes"] })),
            ["inc/m.h:1:23"]
        );
    }
    machine.write_file("k.cl", "\nkernel void k(global int *a) { a[0] = SUM; }\n");
    for result in machine
        .run_clscope("build k.cl -D 'SUM=1 + nope' --json")
        .list_results()
    {
        assert_eq!(
            (list_locations(&result), &result["diagnostics"][0]["notes"]),
            (vec!["k.cl:2:39".into()], &json!([]))
        );
    }
}

#[test]
fn missing_feature_lists_the_devices_that_support_it() {
    let machine = Machine::with_drivers(&[Pocl, Rusticl]);
    machine.copy_kernels(&["atomics64.cl", "saxpy.cl"]);
    machine.write_file(
        "double.cl",
        "kernel void k(global double *a) { a[0] = sqrt(a[1]); }",
    );
    for (file, required_extension) in [
        ("atomics64.cl", "cl_khr_int64_base_atomics"),
        ("double.cl", "cl_khr_fp64"),
    ] {
        let result = machine
            .run_clscope(&format!("build {file} --json --device rusticl"))
            .get_result("rusticl");
        // Newer versions of Mesa support these extensions.
        if Rusticl.has_property_item("CL_DEVICE_EXTENSIONS", required_extension) {
            assert_eq!(result["outcome"], "ok", "{result}");
            continue;
        }
        let explanation = result["explanation"].as_str().unwrap();
        assert!(
            explanation.contains(required_extension) && explanation.contains("Available on pocl-"),
            "{explanation}"
        );
    }
    for result in machine
        .run_clscope("build saxpy.cl --json --options -cl-bogus")
        .list_results()
    {
        assert!(
            result["explanation"]
                .as_str()
                .unwrap()
                .contains("does not support a build option: -cl-bogus"),
            "{result}"
        );
    }
}

#[test]
fn builds_a_tree_with_mixed_encodings_and_include_paths() {
    let machine = Machine::with_drivers(&[Pocl, Rusticl]);
    machine.write_file("value.h", "#error the working directory is not searched\n");
    machine.write_file(
        "my headers/value.h",
        b"\xef\xbb\xbf#pragma once\r\n#include \"../common/base.h\"\r\n\
         #define VALUE (BASE + 1)\r\n",
    );
    machine.write_file("common/base.h", "#define BASE 2");
    machine.write_file("my src/beside.h", b"// caf\xe9\n#define BESIDE 4\n");
    let body = "kernel void k(global int *a) { int check[VALUE + BESIDE + EXTRA == 10 && \
        sizeof TEXT == 4 ? 1 : -1]; a[0] = 1; }";
    machine.write_file(
        "my src/a.cl",
        [
            b"\xef\xbb\xbf// na\xefve\r\n#include \"beside.h\"\r\n#include \"value.h\"\r\n",
            body.as_bytes(),
        ]
        .concat(),
    );
    machine.write_file(
        "my src/deep/b.CL",
        format!("#define NAME \"../beside.h\"\n#include NAME\n#include <value.h>\n{body}"),
    );
    let utf16_source = format!("\u{feff}#include \"beside.h\"\n#include \"value.h\"\n{body}");
    machine.write_file(
        "my src/c.cl",
        utf16_source
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<u8>>(),
    );
    machine.write_file("my src/empty.cl", "");
    let output = machine.run_clscope(
        r#"build 'my src' --json --options '-I "my headers" -D "EXTRA=6 / 2"' -D 'TEXT="a b"'"#,
    );
    assert_eq!(
        (output.exit_status, output.list_results().len()),
        (0, 8),
        "{}",
        output.stdout
    );
}

#[test]
fn versus_builds_each_option_set() {
    let machine = Machine::with_drivers(&[Rusticl]);
    machine.write_file("k.cl", "kernel void k(global int *a) { a[0] = N; }");
    let results = machine
        .run_clscope("build k.cl --json -D M --versus '-D N=1'")
        .list_results();
    let summaries: Vec<String> = results
        .iter()
        .map(|result| format!("{} {}", result["options"], result["outcome"]))
        .collect();
    assert_eq!(summaries, [r#""-D M" "failed""#, r#""-D M -D N=1" "ok""#]);
}

#[test]
fn cache_is_off_by_default_and_invalidated_by_headers() {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.write_file(
        "k.cl",
        "#include \"a.h\"\n#warning look\nkernel void k(global int *a) { a[0] = A; }",
    );
    machine.write_file("a.h", "#define A 1");
    for line in [
        "build k.cl --json --cache",
        "build k.cl --json",
        "build k.cl --json",
    ] {
        let result = machine.run_clscope(line).get_result("pocl");
        assert!(
            result["outcome"] == "ok"
                && (line.contains("cache") || list_locations(&result) == ["k.cl:2:2"]),
            "{result}"
        );
    }
    machine.write_file("a.h", "#define A nope");
    assert_eq!(
        machine
            .run_clscope("build k.cl --json --cache")
            .get_result("pocl")["outcome"],
        "failed"
    );
}

#[test]
fn spirv_builds_only_on_supporting_devices() {
    let machine = Machine::with_drivers(&[Pocl, Rusticl]);
    // A module with the empty kernel `k`: the header, then one instruction a row.
    let instructions: [&[u32]; 11] = [
        &[0x0723_0203, 0x0001_0000, 0, 5, 0],
        &[0x2_0011, 4],
        &[0x2_0011, 6],
        &[0x3_000e, 2, 2],
        &[0x4_000f, 6, 3, u32::from(b'k')],
        &[0x2_0013, 1],
        &[0x3_0021, 2, 1],
        &[0x5_0036, 1, 3, 0, 2],
        &[0x2_00f8, 4],
        &[0x1_00fd],
        &[0x1_0038],
    ];
    machine.write_file(
        "k.spv",
        instructions
            .concat()
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect::<Vec<u8>>(),
    );
    let devices = machine.run_clscope("devices --json").parse_json()["devices"].clone();
    for (device, result) in devices
        .as_array()
        .unwrap()
        .iter()
        .zip(machine.run_clscope("build k.spv --json").list_results())
    {
        let supports_spirv = device["properties"]["CL_DEVICE_IL_VERSION"]
            .to_string()
            .contains("SPIR-V");
        assert_eq!(
            result["outcome"],
            if supports_spirv { "ok" } else { "unsupported" },
            "{result}"
        );
    }
}

#[test]
fn large_log_is_truncated_and_escaped_and_retains_its_error() {
    let machine = Machine::with_drivers(&[Faulty("print")]);
    machine.write_file("\x1b[31m.cl", "kernel void k() { oops; }");
    let warnings: String = (1..100_000)
        .map(|line| format!("1:{line}:1: warning: \x1b]0;title\x07 unused\n"))
        .collect();
    machine.write_file(
        "log.txt",
        format!("{warnings}1:1:19: error: \x1b[2Jthe cause\n{warnings}"),
    );
    let output = collect_output(
        machine
            .create_command("build . --show log")
            .env("FAULT_LOG", machine.resolve_path("log.txt")),
    );
    assert!(
        output
            .stdout
            .contains(r"\u{1b}[31m.cl:1:19: error: \u{1b}[2Jthe cause")
    );
    assert!(output.stdout.len() < 1 << 20 && !output.stdout.contains(['\x1b', '\x07']));
}

#[test]
fn invalid_ptx_from_the_argument_info_option_is_not_the_sources_error() {
    let machine = Machine::with_drivers(&[Faulty("argument-info-error+log")]);
    machine.write_file("k.cl", "kernel void k(void) {}");
    let build_with_log = |log: &str| {
        machine.write_file("log.txt", log);
        let mut command = machine.create_command("build k.cl");
        collect_output(command.env("FAULT_LOG", machine.resolve_path("log.txt"))).exit_status
    };
    assert_eq!(build_with_log("Parsing error near '}': syntax error"), 0);
    assert_eq!(build_with_log("another error"), 1);
}

#[test]
fn failures_option_prints_failed_builds_and_totals() {
    let machine = Machine::with_drivers(&[Rusticl]);
    machine.copy_kernels(&["saxpy.cl"]);
    machine.write_file(
        "invalid.cl",
        "kernel void k(global int *a) { a[0] = missing; }",
    );
    let output = machine.run_clscope("build saxpy.cl invalid.cl --failures");
    assert_eq!(output.exit_status, 1);
    let stdout = output.stdout;
    assert!(
        stdout.contains("✗ invalid.cl") && !stdout.contains("saxpy.cl"),
        "{stdout}"
    );
    assert!(
        stdout.contains(&format!("{}  1 built, 1 failed (", Rusticl.device_id())),
        "{stdout}"
    );

    let output = machine
        .run_clscope("build saxpy.cl invalid.cl --failures --json")
        .parse_json();
    assert_eq!(output["results"].as_array().unwrap().len(), 1);
    assert_eq!(output["results"][0]["subject"], "invalid.cl");
    let totals = &output["totals"][0];
    assert_eq!(
        (&totals["built"], &totals["failed"]),
        (&json!(1), &json!(1))
    );
}
