//! What `profile` and `tune` accept as correct.

use crate::common::Driver::{Faulty, Oclgrind, Pocl, Rusticl};
use crate::common::{Machine, Output};
use serde_json::{Value, json};

const KERNEL_SIGNATURE: &str = "(global float *y, global const float *x)";
const SPEC_ARGS: &str = "args: [{ name: y, type: float, count: 4096, output: true }, { name: x, \
    type: float, count: 4096 }]";

/// Writes `k.cl` with the kernels `k` and `plain`, in which `i` is the global id.
fn write_kernels(machine: &Machine, signature: &str, body: &str, reference_body: &str) {
    let format_kernel = |name, body| {
        format!("kernel void {name}{signature} {{ int i = get_global_id(0); {body} }}\n")
    };
    machine.write_file(
        "k.cl",
        format_kernel("k", body) + &format_kernel("plain", reference_body),
    );
}

fn run_spec(machine: &Machine, command: &str, spec: &str) -> Output {
    machine.write_file("k.yaml", format!("source: k.cl\nkernel: k\n{spec}\n"));
    machine.run_clscope(&format!("{command} k.yaml --json"))
}

fn profile_against_reference(
    machine: &Machine,
    body: &str,
    reference_body: &str,
    extra_yaml: &str,
) -> Value {
    write_kernels(machine, KERNEL_SIGNATURE, body, reference_body);
    run_spec(
        machine,
        "profile",
        &format!("global: 4096\n{SPEC_ARGS}\nexpect: {{ kernel: plain }}\n{extra_yaml}"),
    )
    .get_result("pocl")
}

fn get_message(result: &Value) -> &str {
    result["message"].as_str().unwrap()
}

fn list_outcomes(output: &Output) -> Vec<String> {
    output
        .list_results()
        .iter()
        .map(|result| result["outcome"].as_str().unwrap().into())
        .collect()
}

#[test]
fn correct_kernels_pass_by_default_and_report_max_error() {
    let machine = Machine::with_drivers(&[Pocl]);
    let format_sum = |order| {
        format!(
            "float s = 0; for (int j = 0; j < 999; j++) s += x[(i + {order}) % 4096]; y[i] = s;"
        )
    };
    for (body, reference_body) in [
        (format_sum("998 - j"), format_sum("j")),
        (
            format_sum("998 - j") + "y[i] = fmax(s - 20, 0);",
            format_sum("j") + "y[i] = fmax(s - 20, 0);",
        ),
        (
            "y[i] = fma(x[i], x[i], -1.0f);".into(),
            "y[i] = (x[i] - 1) * (x[i] + 1);".into(),
        ),
        (
            "y[i] = x[i] * sin(fma(i, 0.37f, 0.1f));".into(),
            "volatile float phase = i * 0.37f; y[i] = x[i] * sin(phase + 0.1f);".into(),
        ),
    ] {
        let result = profile_against_reference(&machine, &body, &reference_body, "");
        assert!(
            result["verified"] == true && result["max_error"].as_f64() > Some(0.0),
            "{body}\n{result}"
        );
    }
    assert!(
        machine
            .run_clscope("profile k.yaml")
            .stdout
            .contains("verified, max error ")
    );
}

#[test]
fn outlier_does_not_mask_errors_and_tolerance_is_configurable() {
    let machine = Machine::with_drivers(&[Pocl]);
    let run_profile = |extra_yaml: &str| {
        profile_against_reference(
            &machine,
            "y[i] = i ? x[i] * 1.001f : 1e9f;",
            "y[i] = i ? x[i] : 1e9f;",
            extra_yaml,
        )
    };
    let result = run_profile("");
    assert_eq!(
        (&result["outcome"], &result["verified"]),
        (&json!("wrong"), &json!(false)),
        "{result}"
    );
    for (tolerance, outcome) in [
        ("1e-4", "wrong"),
        ("2e-3", "ok"),
        ("{ absolute: 0.002 }", "ok"),
        ("{ ulp: 100 }", "wrong"),
    ] {
        assert_eq!(
            run_profile(&format!("tolerance: {tolerance}"))["outcome"],
            outcome,
            "{tolerance}"
        );
    }
}

#[test]
fn mismatch_reports_launch_coordinates_and_an_error_map() {
    let machine = Machine::with_drivers(&[Pocl]);
    let store = "y[get_global_id(1) * 64 + i] =";
    write_kernels(
        &machine,
        KERNEL_SIGNATURE,
        &format!("{store} get_global_id(1) == 63;"),
        &format!("{store} 0;"),
    );
    let result = run_spec(
        &machine,
        "profile",
        &format!("global: [64, 64]\n{SPEC_ARGS}\nexpect: {{ kernel: plain }}"),
    )
    .get_result("pocl");
    assert!(
        get_message(&result).starts_with(
            "64 of the 4096 values of y differ: y[4032] at (0, 63) = 1.0, expected 0.0"
        ),
        "{result}"
    );
    assert_eq!(
        [&result["error_map"][7], &result["error_map"][8]],
        [&json!("·".repeat(32)), &json!("▒".repeat(32))]
    );
}

#[test]
fn ineffective_check_is_reported_as_unverified() {
    let machine = Machine::with_drivers(&[Pocl]);
    write_kernels(
        &machine,
        "(global int *y, global const int *x)",
        "y[i] += 2 * x[i];",
        "y[i] += x[i] + x[i];",
    );
    for (fill, reference, reason) in [
        ("zeros", "plain", Some("every input buffer is zero")),
        ("random", "k", Some("`expect` is the tested kernel")),
        ("random", "plain", None),
    ] {
        let args = format!(
            "[{{ name: y, type: int, count: 64, fill: 0, output: true }}, {{ name: x, \
             type: int, count: 64, fill: {fill} }}]"
        );
        let spec = format!("global: 64\nargs: {args}\nexpect: {{ kernel: {reference} }}");
        let result = run_spec(&machine, "profile", &spec).get_result("pocl");
        assert_eq!(
            (&result["outcome"], &result["verified"]),
            (&json!("ok"), &json!(reason.is_none()))
        );
        assert!(
            result["unverified_reason"]
                .as_str()
                .unwrap_or("")
                .starts_with(reason.unwrap_or("")),
            "{result}"
        );
    }
    write_kernels(&machine, KERNEL_SIGNATURE, "", "y[i] += x[i] * 1e-12f;");
    let spec = format!(
        "global: 4096\n{}\nexpect: {{ kernel: plain }}",
        SPEC_ARGS.replace("output", "fill: random, output")
    );
    let result = run_spec(&machine, "profile", &spec).get_result("pocl");
    assert!(
        result["unverified_reason"]
            .as_str()
            .unwrap()
            .starts_with("a no-op kernel"),
        "{result}"
    );
    assert!(!machine.run_clscope("profile k.yaml").stdout.contains('✓'));
}

#[test]
fn timed_runs_are_verified() {
    // `runs` is declared const, so it is not restored, and the fifth run is the first that is
    // wrong.
    let machine = Machine::with_drivers(&[Pocl]);
    let signature = "(global int *y, global const int *runs)";
    write_kernels(
        &machine,
        signature,
        "y[0] = ++*(volatile global int *)runs == 5;",
        "y[0] = 0;",
    );
    let spec = "global: 1\nargs: [{ name: y, type: int, count: 1, output: true }, \
        { name: runs, type: int, count: 1 }]";
    let result = run_spec(
        &machine,
        "profile",
        &format!("{spec}\nexpect: {{ kernel: plain }}"),
    )
    .get_result("pocl");
    assert!(
        result["outcome"] == "wrong" && get_message(&result).contains("wrong in a later run"),
        "{result}"
    );
    assert_eq!(
        run_spec(&machine, "profile", spec).get_result("pocl")["outcome"],
        "inconclusive"
    );
}

#[test]
fn device_disagreements_are_resolved_by_independent_drivers() {
    let args = SPEC_ARGS.replace("float", "int").replace("4096", "100000");
    let compare_drivers =
        |drivers: &[crate::common::Driver], condition: &str, count: usize, oclgrind: &str| {
            let machine = Machine::with_drivers(drivers);
            let body = format!("y[i] = i;\n#if {condition}\nif (i == 778) y[i] = 0;\n#endif\n");
            write_kernels(&machine, "(global int *y, global const int *x)", &body, "");
            let args = args.replace("100000", &count.to_string());
            machine.write_file(
                "k.yaml",
                format!("source: k.cl\nkernel: k\nglobal: {count}\n{args}"),
            );
            crate::common::collect_output(
                machine
                    .create_command("profile k.yaml --json")
                    .env("CLSCOPE_OCLGRIND", oclgrind),
            )
        };
    let is_pocl = "defined(POCL_DEVICE_ADDRESS_BITS)";
    let missing = "/nonexistent";
    let output = compare_drivers(&[Pocl, Rusticl], is_pocl, 100_000, missing);
    assert_eq!(
        (list_outcomes(&output), output.exit_status),
        (vec!["inconclusive".to_owned(); 2], 1)
    );
    assert!(
        get_message(&output.get_result("pocl")).contains("y[778] = 0, against 778"),
        "{}",
        output.stdout
    );
    assert!(
        get_message(&output.get_result("rusticl")).contains("y[778] = 778, against 0"),
        "{}",
        output.stdout
    );
    assert_eq!(
        list_outcomes(&compare_drivers(&[Pocl, Rusticl], is_pocl, 1024, "")),
        ["wrong", "ok"],
        "Oclgrind decides"
    );
    assert_eq!(
        list_outcomes(&compare_drivers(
            &[Faulty("none"), Pocl, Rusticl],
            is_pocl,
            1024,
            ""
        )),
        ["wrong", "wrong", "ok"]
    );
}

#[test]
fn disagreeing_configurations_are_inconclusive() {
    let machine = Machine::with_drivers(&[Pocl]);
    write_kernels(
        &machine,
        KERNEL_SIGNATURE,
        "y[i] = x[i] * (V == 1 ? 0 : 2); if (V == 0) y[1L << 44] = 1;",
        "",
    );
    let run = |command, values| {
        run_spec(
            &machine,
            command,
            &format!("parameters: {{ V: {values} }}\nglobal: 4096\n{SPEC_ARGS}"),
        )
    };
    let output = run("tune", "[1, 2, 4]");
    assert_eq!(
        (list_outcomes(&output), output.exit_status),
        (vec!["inconclusive".to_owned(); 3], 1)
    );
    assert!(
        output.parse_json()["best"] == json!([]) && output.stdout.contains(", against "),
        "{}",
        output.stdout
    );
    let result = run("profile --set V=2", "[1, 2]").get_result("pocl");
    assert!(
        result["outcome"] == "inconclusive" && get_message(&result).contains("compared with V=1"),
        "{result}"
    );

    let output = run("tune", "[0, 2, 4]");
    assert_eq!(
        (list_outcomes(&output), output.exit_status),
        (["ok", "ok", "crashed"].map(String::from).to_vec(), 0)
    );
    assert_eq!(list_outcomes(&run("profile --set V=2", "[0, 2]")), ["ok"]);
    assert_eq!(
        run("tune", "[0, 1, 2]").parse_json()["best"],
        json!([]),
        "the others are still compared"
    );
}

#[test]
fn profile_includes_simulator_errors_and_compiler_warnings() {
    let machine = Machine::with_drivers(&[Oclgrind]);
    write_kernels(
        &machine,
        KERNEL_SIGNATURE,
        "\n#warning look here\ny[i] = fmax(x[i], x[i + 1]);",
        "",
    );
    let result =
        run_spec(&machine, "profile", &format!("global: 4096\n{SPEC_ARGS}")).get_result("oclgrind");
    let diagnostics = result["diagnostics"].as_array().unwrap().iter();
    let actual: Vec<Value> = diagnostics
        .map(|entry| json!([entry["severity"], entry["line"]]))
        .collect();
    assert_eq!(
        (&result["outcome"], actual),
        (
            &json!("wrong"),
            vec![json!(["error", 3]), json!(["warning", 2])]
        )
    );
}

#[test]
fn failing_baseline_is_an_error() {
    let machine = Machine::with_drivers(&[Pocl]);
    profile_against_reference(&machine, "y[i] = x[i];", "y[i] = x[i] * 1;", "");
    let source = std::fs::read_to_string(machine.resolve_path("k.cl")).unwrap();
    for (old_source, expected_error) in [
        (
            source.replace("void k", "void renamed"),
            "unknown kernel `k`",
        ),
        (
            source.replace("x[i];", "nothing;"),
            "use of undeclared identifier",
        ),
        (
            source.replace("x[i];", "0;"),
            "4096 of the 4096 values of y differ",
        ),
    ] {
        machine.write_file("old.cl", old_source);
        let output = machine.run_clscope("profile k.yaml --json --against old.cl");
        assert!(
            output.exit_status == 1
                && output
                    .stdout
                    .contains(&format!("old.cl failed: {expected_error}")),
            "{}",
            output.stdout
        );
    }
}

#[test]
fn rejects_an_argument_of_the_wrong_size() {
    let machine = Machine::with_drivers(&[Pocl, Rusticl]);
    let code = "typedef struct { float a, b; } pair;\n\
        kernel void k(global float *y, pair p) { y[0] = p.b; }";
    machine.write_file("k.cl", code);
    let run_profile = |kind| {
        let args = format!(
            "[{{ name: y, type: float, count: 1, output: true }}, {{ name: p, type: {kind}, \
             value: 1 }}]"
        );
        run_spec(&machine, "profile", &format!("global: 1\nargs: {args}"))
    };
    assert_eq!(
        get_message(&run_profile("int").get_result("pocl")),
        "k: parameter `pair p` does not match argument `p`, an int of 4 bytes, \
         but sizeof(pair) is 8"
    );
    assert_eq!(run_profile("float2").get_result("pocl")["outcome"], "ok");
}
