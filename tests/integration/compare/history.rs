//! `clscope history`, and comparisons with stored runs.

use std::fs;
use std::path::PathBuf;

use super::{CONV_LAYER, SPEC_YAML, collect_field, get_fixture_path, read_json};
use crate::common::Driver::{Oclgrind, Pocl};
use crate::common::Machine;
use crate::common::terminal::Terminal;
use serde_json::json;

fn get_history_path(machine: &Machine, name: &str) -> PathBuf {
    machine
        .resolve_path("../.local/share/clscope/history")
        .join(name)
}

#[test]
fn reads_every_stored_format_without_loss() {
    let machine = Machine::with_drivers(&[]);
    for name in ["labels.json", "seen.json", "runs/r1.json"] {
        let source = if name.starts_with("runs") {
            "snapshot.json"
        } else {
            name
        };
        machine.write_file(
            get_history_path(&machine, name).to_str().unwrap(),
            fs::read(get_fixture_path("stored/1").join(source)).unwrap(),
        );
    }
    let stored = read_json(&get_fixture_path("stored/1/snapshot.json"));
    let shown_run = machine
        .run_clscope("history show baseline --json")
        .parse_json();
    for (key, value) in stored
        .as_object()
        .unwrap()
        .iter()
        .filter(|(key, _)| *key != "results")
    {
        assert_eq!(&shown_run[key], value);
    }
    for key in ["subject", "recipe", "kernels", "kernel_hash", "variant"] {
        assert_eq!(
            collect_field(&shown_run["results"], key),
            collect_field(&stored["results"], key)
        );
    }
    let json = machine
        .run_clscope("compare pinned before:pocl --json")
        .parse_json();
    assert_eq!(
        collect_field(&json["timings"], "comparable"),
        [true; 7],
        "{json}"
    );
}

#[test]
fn runs_are_stored_and_repeated_and_driver_changes_reported() {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.copy_kernels(&["saxpy.cl"]);
    machine.write_file("s.yaml", SPEC_YAML);
    let first_run = machine.run_clscope(&format!("bench {CONV_LAYER} --batch 3 --json"));
    assert_eq!(
        [
            machine.run_clscope("build saxpy.cl").exit_status,
            machine.run_clscope("profile s.yaml").exit_status
        ],
        [0, 0]
    );
    let runs = machine.run_clscope("history --json").parse_json()["runs"].clone();
    assert_eq!(
        collect_field(&runs, "kind"),
        ["profile", "build", "bench", "devices"]
    );
    let saved_run = machine.run_clscope("history show r2 --json").parse_json();
    assert!(
        saved_run["host"]["load"].is_number()
            && saved_run["devices"][0]["library"]
                .as_str()
                .unwrap()
                .contains("pocl")
    );

    assert_eq!(machine.run_clscope("history name r2 base").exit_status, 0);
    let repeated_result = machine
        .run_clscope("bench --like base --json")
        .get_result("pocl");
    for key in ["subject", "size", "variant", "kernel_hash"] {
        assert_eq!(repeated_result[key], first_run.get_result("pocl")[key]);
    }
    assert_eq!(repeated_result["variants"].as_array().unwrap().len(), 1);
    assert_eq!(
        collect_field(
            &machine.run_clscope("compare base last --json").parse_json()["timings"],
            "comparable"
        ),
        [true]
    );
    assert_eq!(
        machine
            .run_clscope("bench conv --batch 2 --like base")
            .exit_status,
        2
    );

    // Rewrite the history as if an older driver version had produced it.
    let version = saved_run["devices"][0]["driver_version"].as_str().unwrap();
    for name in [
        "seen.json",
        "runs/r1.json",
        "runs/r2.json",
        "runs/r3.json",
        "runs/r4.json",
        "runs/r5.json",
    ] {
        let path = get_history_path(&machine, name);
        fs::write(
            &path,
            fs::read_to_string(&path)
                .unwrap()
                .replace(&format!("\"{version}\""), "\"1.8\"")
                .replace(Pocl.device_id(), "pocl-1.8/cpu"),
        )
        .unwrap();
    }
    assert!(
        machine
            .run_clscope("devices")
            .stderr
            .contains(&format!("changed from 1.8 to {version}"))
    );
    assert_eq!(machine.run_clscope("devices").stderr, "");
    let json = machine.run_clscope("compare --json").parse_json();
    assert!(collect_field(&json["properties"], "name").contains(&&json!("CL_DRIVER_VERSION")));
    assert_eq!(
        collect_field(&json["timings"], "comparable"),
        [true; 3],
        "{json}"
    );
    let chart = machine.run_clscope("history chart s.yaml").stdout;
    assert!(
        chart.contains("1.8") && chart.contains(&format!("┊{version}")),
        "{chart}"
    );
}

#[test]
fn repeats_each_path_of_a_stored_filter() {
    let machine = Machine::with_drivers(&[Pocl]);
    assert_eq!(
        machine
            .run_clscope("bench filter --size 64x64 --kind 2d --path copy,map")
            .exit_status,
        0
    );
    let json = machine
        .run_clscope("compare last --rounds 2 --json")
        .parse_json();
    assert_eq!(
        collect_field(&json["timings"], "subject"),
        ["2d-64x64-copy", "2d-64x64-map"]
    );
    assert_eq!(json["not_checked"], json!([]));
}

#[test]
fn history_setting_disables_storage() {
    let machine = Machine::with_drivers(&[Oclgrind]);
    machine.set_extra_settings("history: false");
    machine.copy_kernels(&["saxpy.cl"]);
    assert_eq!(machine.run_clscope("build saxpy.cl").exit_status, 0);
    assert!(!get_history_path(&machine, "").exists());
}

#[test]
fn tui_writes_and_compares_a_snapshot_and_edits_history() {
    let machine = Machine::with_drivers(&[Oclgrind]);
    let mut terminal = Terminal::open(&machine, "", 100, 30);
    terminal.press_keys("5");
    terminal.wait_for_text("r1");
    terminal.press_keys("S\r");
    terminal.wait_for_text("Wrote");
    terminal.press_keys(&format!(
        "a{}\r",
        get_fixture_path("clinfo/h100.raw").display()
    ));
    terminal.wait_for_text("[A] added");
    terminal.press_keys("asnapshot.json\r\r");
    terminal.wait_for_text("Oclgrind Simulator");
    terminal.wait_for_text("NVIDIA H100 80GB HBM3");
    terminal.press_keys("s\r");
    terminal.wait_for_text("Wrote comparison.md");
    terminal.press_keys("H");
    terminal.wait_for_text("2 runs");
    terminal.press_keys("PRfirst\r");
    terminal.wait_for_text("★ first");
    terminal.quit();
    assert!(
        fs::read_to_string(machine.resolve_path("comparison.md"))
            .unwrap()
            .contains("| Compute units | 132 | 1 |")
    );
}
