//! `clscope check`, and the check of a search's winner.

use crate::common::Driver::Pocl;
use crate::common::terminal::Terminal;
use crate::common::{Machine, Output, collect_output};
use serde_json::{Value, json};

/// `body` starts at line 4.
fn create_machine(kernel_body: &str, element_count: usize, extra_yaml: &str) -> Machine {
    let machine = Machine::with_drivers(&[Pocl]);
    let header = "kernel void k(global float *y, global const float *x) {\n\
        local float t[64];\nint i = get_global_id(0), l = get_local_id(0);";
    machine.write_file("k.cl", format!("{header}\n{kernel_body}\n}}\n"));
    let args = format!(
        "[{{ name: y, type: float, count: {element_count}, output: true }}, {{ name: x, type: float, \
         count: {element_count} }}]"
    );
    machine.write_file(
        "k.yaml",
        format!("source: k.cl\nkernel: k\nglobal: {element_count}\nlocal: 64\nargs: {args}\n{extra_yaml}"),
    );
    machine
}

fn get_first_error(output: &Output) -> (Value, String) {
    let result = output.get_result("oclgrind");
    let error = &result["diagnostics"][0];
    assert_eq!(
        (output.exit_status, &result["outcome"], &error["file"]),
        (1, &json!("wrong"), &json!("k.cl")),
        "{result}"
    );
    (
        error["line"].clone(),
        error["message"].as_str().unwrap().into(),
    )
}

#[test]
fn reports_each_error_kind_at_its_line() {
    for (body, line, message) in [
        (
            "\nt[l] = x[i]; y[i] = t[63 - l];",
            5,
            "data race at local memory",
        ),
        (
            "y[i] = fmax(x[i], x[i + 1]);",
            4,
            "invalid read of size 4 at global memory (byte offset 1024, work-item 255)",
        ),
        (
            "if (l < 32)\nbarrier(CLK_LOCAL_MEM_FENCE);\ny[i] = 0;",
            5,
            "divergence detected (barrier)",
        ),
        ("float s;\ns += x[i];\ny[i] = s;", 6, "uninitialized value"),
        ("y[i] += x[i];", 4, "uninitialized value"),
    ] {
        let (actual_line, actual_message) =
            get_first_error(&create_machine(body, 256, "").run_clscope("check k.yaml --json"));
        assert!(
            actual_line == line && actual_message.contains(message),
            "{body}\n{actual_line}: {actual_message}"
        );
    }
}

#[test]
fn correct_kernel_passes_and_outputs_are_compared() {
    let body = "t[l] = x[i]; barrier(CLK_LOCAL_MEM_FENCE); y[i] = t[63 - l]; }
        kernel void plain(global float *y, global const float *x) { y[get_global_id(0)] = \
        x[get_global_id(0) ^ MASK];";
    let machine = create_machine(body, 256, "expect: { kernel: plain }");
    let output = machine.run_clscope("check k.yaml --json -D MASK=63");
    let result = output.get_result("oclgrind");
    assert_eq!(
        (
            output.exit_status,
            &result["verified"],
            &result["simulated_work_groups"]
        ),
        (0, &json!(true), &json!(4)),
        "{result}"
    );
    assert_eq!(
        machine
            .run_clscope("check k.yaml --json -D MASK=62")
            .get_result("oclgrind")["outcome"],
        "wrong"
    );
}

#[test]
fn partial_simulation_keeps_the_ids_of_the_full_launch() {
    let slow_loop = "float s = 0; for (int j = 0; j < 200; j++) s += x[j];";
    let reversed_index = "get_global_size(0) - 1 - (get_group_id(0) * 64 + l)";
    let machine = create_machine(
        &format!(
            "{slow_loop} y[i] = s + x[{reversed_index} - SHIFT] + x[get_num_groups(0) * 64 - 1];"
        ),
        1 << 20,
        "",
    );
    let result = machine
        .run_clscope("check k.yaml --json -D SHIFT=0")
        .get_result("oclgrind");
    assert!(
        result["outcome"] == "ok" && result["work_groups"] == 16384,
        "{result}"
    );
    assert!(
        result["simulated_work_groups"].as_u64() < Some(16384),
        "{result}"
    );
    let (_, message) = get_first_error(&machine.run_clscope("check k.yaml --json -D SHIFT=1"));
    assert!(message.contains("work-item 1048575"), "{message}");
}

#[test]
fn later_step_receives_the_outputs_of_earlier_steps() {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.write_file(
        "k.cl",
        "kernel void index(global int *a, global int *b) { a[get_global_id(0)] = 4095 - \
         get_global_id(0) + SHIFT; }
        kernel void scatter(global int *a, global int *b) { b[a[get_global_id(0)]] = \
         get_global_id(0); }",
    );
    let args =
        "[{ name: a, type: int, count: 4096 }, { name: b, type: int, count: 4096, output: true }]";
    let steps = "[{ kernel: index, global: 4096 }, { kernel: scatter, global: 4096 }]";
    machine.write_file(
        "k.yaml",
        format!("source: k.cl\nargs: {args}\nsteps: {steps}"),
    );
    assert_eq!(
        machine.run_clscope("check k.yaml -D SHIFT=0").exit_status,
        0
    );
    assert_eq!(
        get_first_error(&machine.run_clscope("check k.yaml --json -D SHIFT=1")).0,
        2
    );
}

#[test]
fn missing_oclgrind_prints_install_instructions() {
    let machine = create_machine("y[i] = 0;", 64, "parameters: { A: [1] }");
    let run = |line| {
        crate::common::collect_output(
            machine
                .create_command(line)
                .env("CLSCOPE_OCLGRIND", "/nonexistent"),
        )
    };
    let output = run("check k.yaml");
    assert!(
        output.exit_status == 3 && output.stderr.contains("apt install oclgrind"),
        "{}",
        output.stderr
    );
    let output = run("tune k.yaml");
    assert!(
        output.exit_status == 0 && output.stdout.contains("the winner is not checked"),
        "{}",
        output.stdout
    );
}

/// With `SAFE=0` it is faster and has a data race. PoCL hides it by running work-items in order.
const HIDDEN_RACE_SOURCE: &str = "float s = x[i];\nfor (int j = 0; j < 500 * SAFE; \
    j++) s = sin(s);\nt[l] = 1;\n#if SAFE\n\
    barrier(CLK_LOCAL_MEM_FENCE);\n#endif\ny[i] = t[0] + (s > 2);\n\
    #if !SAFE\nt[0] = l < 0 ? 1 : 2 - x[0] * 0 - 1;\n#endif";

#[test]
fn tune_rejects_a_configuration_with_a_data_race() {
    let machine = create_machine(HIDDEN_RACE_SOURCE, 128, "parameters: { SAFE: [0, 1] }");
    let output = machine.run_clscope("tune k.yaml --json");
    assert_eq!(
        (output.exit_status, &output.parse_json()["best"][0]["flags"]),
        (0, &json!("-D SAFE=1")),
        "{}",
        output.stdout
    );
    let rejected = &output.list_results()[1];
    assert!(
        rejected["outcome"] == "wrong" && rejected["diagnostics"][0]["line"].is_number(),
        "{rejected}"
    );
    assert_eq!(
        machine
            .run_clscope("tune k.yaml --json --no-check")
            .parse_json()["best"][0]["flags"],
        "-D SAFE=0"
    );
}

#[test]
fn tui_checks_the_current_configuration() {
    let machine = create_machine(HIDDEN_RACE_SOURCE, 128, "parameters: { SAFE: [0, 1] }");
    let mut terminal = Terminal::open(&machine, "k.yaml", 110, 32);
    terminal.wait_for_text(" runs");
    terminal.press_keys("C");
    terminal.wait_for_screen("the data race report", |screen| {
        screen.contains("data race") && screen.contains("t[l] = 1;")
    });
    terminal.press_keys("C");
    terminal.wait_for_text("the check found an error");
    terminal.press_keys("\x1b[AC");
    terminal.wait_for_text("✓ no errors in 2 work-groups");
}

#[test]
fn profile_rejects_a_data_race_that_changes_no_output() {
    let mut machine = create_machine(HIDDEN_RACE_SOURCE, 128, "parameters: { SAFE: [0, 1] }");
    machine.enable_race_check();
    let racy = machine.run_clscope("profile k.yaml --json");
    let result = racy.get_result("pocl");
    let message = result["diagnostics"][0]["message"].as_str().unwrap_or("");
    assert!(
        racy.exit_status == 1 && result["outcome"] == "wrong" && message.contains("data race"),
        "{result}"
    );
    let unchecked = machine.run_clscope("profile k.yaml --json --no-check");
    assert_eq!(
        (unchecked.exit_status, &unchecked.parse_json()["race_check"]),
        (0, &Value::Null)
    );
    let safe = machine.run_clscope("profile k.yaml --set SAFE=1");
    assert!(
        safe.exit_status == 0 && safe.stdout.contains("no data races in 2 work-groups"),
        "{}",
        safe.stdout
    );
    let mut command = machine.create_command("profile k.yaml");
    let unavailable = collect_output(command.env("CLSCOPE_OCLGRIND", "missing.so"));
    assert!(
        unavailable
            .stdout
            .contains("not checked: data races, since Oclgrind is not installed"),
        "{}",
        unavailable.stdout
    );
    let mut spec_text = std::fs::read_to_string(machine.resolve_path("k.yaml")).unwrap();
    spec_text += "\norigin: { source: k.cl.orig, global: [128], local: [64] }";
    machine.write_file("k.yaml", spec_text);
    let source = std::fs::read_to_string(machine.resolve_path("k.cl")).unwrap();
    // The race is new if the captured kernel had the barrier.
    machine.write_file(
        "k.cl.orig",
        format!("#undef SAFE\n#define SAFE 1\n{source}"),
    );
    let edited = machine.run_clscope("profile k.yaml");
    assert!(
        edited.exit_status == 1 && edited.stdout.contains("data race"),
        "{}",
        edited.stdout
    );
    machine.write_file("k.cl.orig", format!("// The lines have moved.\n{source}"));
    let captured = machine.run_clscope("profile k.yaml");
    assert!(
        captured.exit_status == 0 && captured.stdout.contains("warning: Oclgrind finds an error"),
        "{}",
        captured.stdout
    );
}

#[test]
fn version_with_a_data_race_is_not_the_next_baseline() {
    let mut machine = create_machine("t[l] = x[i]; y[i] = t[l];", 128, "");
    machine.enable_race_check();
    let source = std::fs::read_to_string(machine.resolve_path("k.cl")).unwrap();
    let terminal = Terminal::open(&machine, "k.yaml", 110, 32);
    terminal.wait_for_text("no data races in 2 work-groups");
    machine.write_file("k.cl", source.replace("y[i] = t[l];", "y[i] = t[0];"));
    terminal.wait_for_text("the check found an error");
    machine.write_file("k.cl", format!("{source}// edited\n"));
    terminal.wait_for_screen("version 3 is compared with version 1", |screen| {
        let (_, panes) = screen.split_once("k.yaml #3").unwrap_or_default();
        let (panes, _) = panes.split_once("versions, timed").unwrap_or_default();
        panes.contains("#1") && !panes.contains("#2")
    });
}
