//! The manual's examples, run by a shell with the test drivers substituted.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use crate::common::Driver::{Oclgrind, Pocl};
use crate::common::{BINARY_PATH, Machine, collect_output};

const SMALL_LAYER: &str = "conv --layer channels=8,size=12,filters=16,kernel=3";

/// The lines of a page's `sh` blocks, without the optional parts in brackets.
fn read_examples(page_name: &str) -> Vec<String> {
    let text = fs::read_to_string(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("docs")
            .join(page_name),
    )
    .unwrap();
    let blocks = text
        .split("```sh\n")
        .skip(1)
        .map(|block| block.split("```").next().unwrap());
    blocks
        .flat_map(str::lines)
        .map(|line| replace_driver_names(line.split(" [").next().unwrap()))
        .collect()
}

/// Replaces the manual's versions of PoCL with labels, which match no installed version by chance.
fn replace_driver_names(example: &str) -> String {
    example
        .replace("pocl-3.1", "first")
        .replace("pocl-5", "first")
        .replace("pocl-7", "second")
}

fn write_script(machine: &Machine, name: &str, body: &str) {
    machine.write_file(name, format!("#!/bin/sh\n{body}\n"));
    fs::set_permissions(machine.resolve_path(name), Permissions::from_mode(0o755)).unwrap();
}

/// Creates a machine whose drivers have the labels that the examples select.
fn create_machine(labelled_drivers: &[(&str, crate::common::Driver)]) -> Machine {
    let machine = Machine::with_drivers(&[]);
    let format_entry = |(label, driver): &(&str, crate::common::Driver)| {
        machine.write_file(
            &format!("../{label}.icd"),
            match driver {
                Pocl => fs::read(driver.path()).unwrap(),
                _ => driver.path().into_os_string().into_encoded_bytes(),
            },
        );
        format!("{{ path: ~/{label}.icd, label: {label}, env: {{ COPY: {label} }} }}")
    };
    let entries: Vec<String> = labelled_drivers.iter().map(format_entry).collect();
    let settings = format!(
        "system_drivers: false\nload_timeout: 2m\ndrivers: [{}]\n",
        entries.join(", ")
    );
    machine.write_file("../config/clscope/config.yaml", settings);
    fs::create_dir(machine.resolve_path("bin")).unwrap();
    symlink(BINARY_PATH, machine.resolve_path("bin/clscope")).unwrap();
    machine
}

/// Each example must succeed. Status 1 is accepted only for a slower timing, which a loaded machine
/// can cause.
fn run_examples(machine: &Machine, examples: &[String]) {
    assert!(!examples.is_empty());
    let search_path = format!(
        "{}:{}",
        machine.resolve_path("bin").display(),
        std::env::var("PATH").unwrap()
    );
    for example in examples {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", example])
            .current_dir(machine.resolve_path(""))
            .env_clear()
            .envs(machine.list_environment_variables());
        let output = collect_output(shell.env("PATH", &search_path));
        let is_slower = output.exit_status == 1
            && output.stdout.contains("slower")
            && !output.stdout.contains("not checked");
        assert!(
            output.exit_status == 0 || is_slower,
            "{example}: {}\n{}{}",
            output.exit_status,
            output.stdout,
            output.stderr
        );
    }
}

#[test]
fn compare_examples_run() {
    let machine = create_machine(&[("second", Oclgrind), ("nvidia", Oclgrind), ("first", Pocl)]);
    let kernel = "kernel void k(global int *y) { y[get_global_id(0)] = 1; }\n";
    machine.write_file("k.cl", kernel);
    machine.write_file("src/k.cl", kernel);
    machine.write_file("src/CMakeLists.txt", "project(x)\n");
    machine.write_file(
        "scale.yaml",
        "source: k.cl\nkernel: k\nglobal: 4\nargs: [{ name: y, type: int, count: 4, \
         output: true }]",
    );
    machine.write_file("forum-post.txt", include_str!("../clinfo/pasted.txt"));
    fs::create_dir(machine.resolve_path("nodes")).unwrap();
    for node in ["a", "b"] {
        assert_eq!(
            machine
                .run_clscope(&format!("snapshot --quick -o nodes/{node}.json"))
                .exit_status,
            0
        );
    }
    // `clscope compare` needs a change of driver, so the history is given an older PoCL.
    let history = machine.resolve_path("../.local/share/clscope/history");
    let quoted_version = format!("\"{}\"", Pocl.version());
    for name in ["seen.json", "runs/r1.json"] {
        let content = fs::read_to_string(history.join(name)).unwrap();
        fs::write(
            history.join(name),
            content.replace(&quoted_version, "\"1.8\""),
        )
        .unwrap();
    }
    let mut examples = read_examples("compare.md");
    examples.retain(|example| example.starts_with("clscope"));
    // The default benchmarks take hours on the simulator. The snapshot example runs them on PoCL.
    examples[0] = examples[0].replace("second", &format!("first --bench '{SMALL_LAYER}'"));
    for example in &mut examples {
        *example = example.replacen("clscope compare", "clscope compare --rounds 2", 1);
    }
    run_examples(&machine, &examples);
}

#[test]
fn cluster_examples_run() {
    let machine = create_machine(&[("first", Oclgrind)]);
    write_script(&machine, "bin/srun", "shift 2; exec \"$@\"");
    write_script(
        &machine,
        "bin/pdsh",
        "shift 2; for node in 1 2; do \"$@\" | sed \"s/^/node$node: /\"; done",
    );
    let mut examples = read_examples("compare.md");
    examples.retain(|example| !example.starts_with("clscope"));
    run_examples(&machine, &examples);
}

#[test]
fn history_examples_run() {
    let machine = create_machine(&[("first", Pocl)]);
    for _ in 2..12 {
        assert_eq!(machine.run_clscope("snapshot --quick").exit_status, 0);
    }
    assert_eq!(
        machine
            .run_clscope(&format!("bench {SMALL_LAYER} --batch 1 --json"))
            .parse_json()["run"],
        "r12"
    );
    let path = machine.resolve_path("../.local/share/clscope/history/runs/r12.json");
    let mut run: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    run["results"][0]["subject"] = "conv3".into();
    run["results"][0]["recipe"]["name"] = "conv3".into();
    fs::write(&path, run.to_string()).unwrap();
    run_examples(&machine, &read_examples("history.md"));
}

#[test]
fn trace_examples_run() {
    let machine = create_machine(&[("first", Pocl), ("second", Oclgrind)]);
    for name in ["app", "bin/python"] {
        write_script(
            &machine,
            name,
            &format!("exec {} add 3", *crate::trace::CLIENT_PATH),
        );
    }
    machine.write_file("input", "");
    run_examples(&machine, &read_examples("trace.md"));
    let examples = read_examples("capture.md").into_iter();
    let captures = examples.filter(|example| example.starts_with("clscope capture"));
    run_examples(
        &machine,
        &Vec::from_iter(captures.map(|example| example.replace("gemm", "add"))),
    );
}

#[test]
fn command_line_examples_run() {
    let machine = create_machine(&[]);
    machine.write_file("../.local/share/bash-completion/completions/other", "");
    run_examples(&machine, &read_examples("command-line.md"));
}
