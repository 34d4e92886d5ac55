//! Comparisons with a baseline, scaling, and the Profile screen.

use super::{COPY_ARGS, run_profile};
use crate::common::Driver::{Faulty, Pocl, Rusticl};
use crate::common::Machine;
use crate::common::terminal::Terminal;
use serde_json::{Value, json};

/// Takes time in proportion to `iteration_count`.
fn generate_loop_kernel(iteration_count: u32) -> String {
    format!(
        "kernel void k(global float *out, global const float *in) {{\n float x = in[0];\n for \
         (int i = 0; i < {iteration_count}; i++) x = sin(x);\n out[get_global_id(0)] = x * 0; }}\n"
    )
}

#[test]
fn against_compares_with_a_baseline_and_slower_exits_with_1() {
    let machine = Machine::with_drivers(&[Faulty("slow-clock")]);
    let first_result = run_profile(
        &machine,
        &generate_loop_kernel(4000),
        &format!("global: 64\n{COPY_ARGS}"),
    )
    .remove(0);
    assert_eq!(
        (&first_result["clock"], &first_result["change"]),
        (&json!("wall"), &Value::Null)
    );
    for (iteration_count, verdict, status) in [(80_000, "faster", 0), (20, "slower", 1)] {
        machine.write_file("old.cl", generate_loop_kernel(iteration_count));
        let output = machine.run_clscope("profile k.yaml --json --against old.cl");
        assert_eq!(
            (
                output.get_result("faulty")["change"]["verdict"].as_str(),
                output.exit_status
            ),
            (Some(verdict), status)
        );
    }
    assert!(
        machine
            .run_clscope("profile k.yaml --against old.cl --diff")
            .stdout
            .contains("\n+ for (int i = 0; i < 4000;")
    );
}

#[test]
fn changed_workload_is_not_compared() {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.write_file(
        "k.cl",
        "kernel void k(global int *a, int n) { for (int i = 0; i < n; i++) a[0] ^= a[0] * i; }",
    );
    let write_spec = |count: usize| {
        let args = format!(
            "[{{ name: a, type: int, count: 1 }}, {{ name: n, type: int, value: {count} }}]"
        );
        machine.write_file(
            "k.yaml",
            format!("source: k.cl\nkernel: k\nglobal: 1\nargs: {args}"),
        );
    };
    write_spec(100_000);
    let terminal = Terminal::open(&machine, "k.yaml", 110, 32);
    terminal.wait_for_text(" runs");
    write_spec(1);
    assert!(
        !terminal
            .wait_for_text("not compared with #1: argument `n` differs")
            .contains("faster")
    );
}

#[test]
fn scaling_runs_on_sub_devices() {
    let machine = Machine::with_drivers(&[Pocl, Rusticl]);
    run_profile(
        &machine,
        &generate_loop_kernel(100),
        &format!("global: 64\n{COPY_ARGS}"),
    );
    let output = crate::common::collect_output(
        machine
            .create_command("profile k.yaml --json --scaling")
            .env("POCL_MAX_PTHREAD_COUNT", "3"),
    );
    let list_scaling_points = |family| -> Vec<String> {
        output.get_result(family)["scaling"]
            .as_array()
            .unwrap()
            .iter()
            .map(|point| format!("{} {}", point["compute_units"], point["outcome"]))
            .collect()
    };
    assert_eq!(
        list_scaling_points("pocl"),
        [r#"1 "ok""#, r#"2 "ok""#, r#"3 "ok""#]
    );
    assert_eq!(list_scaling_points("rusticl"), [r#"1 "unsupported""#]);
}

#[test]
fn tui_creates_a_spec_and_compares_saves() {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.write_file("k.cl", generate_loop_kernel(80_000));
    let mut terminal = Terminal::open(&machine, "k.cl", 110, 32);
    terminal.wait_for_text("✓ built");
    terminal.press_keys("i");
    terminal.wait_for_text("required value is blank");
    machine.write_file(
        "k.yaml",
        format!("source: k.cl\nkernel: k\nglobal: 64\nparameters: {{ A: [1, 2] }}\n{COPY_ARGS}"),
    );
    terminal.wait_for_screen("a timing", |screen| {
        screen.contains("runs") && screen.contains("unverified")
    });
    terminal.press_keys("P");
    machine.write_file("k.cl", generate_loop_kernel(200));
    terminal.wait_for_text("faster than pinned #1");
    terminal.press_keys("\x1b[A");
    terminal.wait_for_screen("the next value", |screen| {
        screen.contains("#3") && screen.contains(" 2 ↕") && screen.contains("runs")
    });
    terminal.press_keys("\x1b[C\x1b[A\x1b[A");
    terminal.wait_for_screen("a work-group size", |screen| {
        screen.contains("local.x  2 ↕") && screen.contains("runs")
    });
    terminal.press_keys("dGk");
    terminal.wait_for_screen("the edit", |screen| {
        screen.contains("diff from #1 to #2") && screen.contains("i < 80000;")
    });
    terminal.press_keys("dus\r");
    terminal.wait_for_screen("scaling and a trace", |screen| {
        screen.contains("1.00×") && screen.contains("Wrote k.trace.json")
    });
}

#[test]
fn tui_confirms_the_first_launch_on_a_gpu() {
    let machine = Machine::with_drivers(&[Faulty("gpu")]);
    machine.write_file("k.cl", generate_loop_kernel(1));
    machine.write_file(
        "k.yaml",
        format!("source: k.cl\nkernel: k\nglobal: 64\n{COPY_ARGS}"),
    );
    let mut terminal = Terminal::open(&machine, "k.yaml", 110, 32);
    terminal.wait_for_text("Run this spec on the GPU?");
    terminal.press_keys("\r");
    terminal.wait_for_text(" runs");
}

/// Only one of the drivers reports a PCI address, so both may drive the same GPU.
#[test]
fn two_gpu_drivers_share_one_lease_also_for_untimed_launches() {
    let machine = Machine::with_drivers(&[Faulty("gpu"), Faulty("nvidia")]);
    machine.write_file("k.cl", generate_loop_kernel(1));
    machine.write_file(
        "k.yaml",
        format!("source: k.cl\nkernel: k\nglobal: 64\n{COPY_ARGS}"),
    );
    let mut command = machine.create_command("profile k.yaml");
    assert!(
        command
            .env("CLSCOPE_LOG", "run.log")
            .output()
            .unwrap()
            .status
            .success()
    );
    let log = std::fs::read_to_string(machine.resolve_path("run.log")).unwrap();
    let (mut lease_holder, mut launching_jobs, mut launch_count) = (None, Vec::new(), 0);
    for line in log.lines() {
        let job = line.split(' ').find(|field| field.starts_with("job="));
        if line.contains("lease granted") {
            assert_eq!(std::mem::replace(&mut lease_holder, job), None, "{log}");
            launching_jobs.retain(|other| *other != job);
        } else if line.contains("lease released") {
            lease_holder = None;
        } else if line.contains("phase entered") {
            assert!(!launching_jobs.contains(&job), "{log}");
            if line.contains("phase=FirstLaunch") {
                launching_jobs.push(job);
                launch_count += 1;
            }
        }
    }
    assert!(launch_count >= 2 && launching_jobs.is_empty(), "{log}");
}
