//! Times the history and comparisons of many nodes against their targets.

#![allow(clippy::unwrap_used)]

#[path = "../tests/common/mod.rs"]
mod common;
mod table;

use std::process::{ExitCode, Stdio};

use common::Driver::Pocl;
use common::Machine;
use common::terminal::Terminal;
use serde_json::{Value, json};
use table::{compute_quantile, measure_milliseconds, print_heading, print_row};

const RUN_COUNT: usize = 11;
const SNAPSHOT_JSON: &str = include_str!("../tests/stored/1/snapshot.json");

fn time_command(machine: &Machine, command_line: &str) -> Vec<f64> {
    let run = || {
        assert!(matches!(
            machine
                .create_command(command_line)
                .stdout(Stdio::null())
                .status()
                .unwrap()
                .code(),
            Some(0 | 1)
        ))
    };
    // The first run fills the caches.
    (0..=RUN_COUNT)
        .map(|_| measure_milliseconds(run))
        .skip(1)
        .collect()
}

fn time_screen(machine: &Machine, keys: &str, expected_text: &str) -> Vec<f64> {
    let time_once = |_| {
        let mut terminal = Terminal::open(machine, "", 200, 50);
        terminal.wait_for_text(Pocl.device_id());
        let time = measure_milliseconds(|| {
            terminal.press_keys(keys);
            terminal.wait_for_text(expected_text);
        });
        terminal.quit();
        time
    };
    (0..RUN_COUNT).map(time_once).collect()
}

fn benchmark_history() -> Vec<bool> {
    let empty_history = Machine::with_drivers(&[Pocl]);
    let large_history = Machine::with_drivers(&[Pocl]);
    for run in 1..=10_000 {
        large_history.write_file(
            &format!("../.local/share/clscope/history/runs/r{run}.json"),
            SNAPSHOT_JSON,
        );
    }
    let baseline_ms = compute_quantile(&time_command(&empty_history, "devices --json"), 0.5);
    vec![
        print_row(
            "history, 10,000 runs",
            &time_command(&large_history, "history"),
            200.0,
        ),
        print_row(
            "history chart, 10,000 runs",
            &time_command(&large_history, "history chart conv3"),
            200.0,
        ),
        print_row(
            "the History view, 10,000 runs",
            &time_screen(&large_history, "5H", "history, 1000"),
            200.0,
        ),
        print_row(
            &format!("devices --json, 10,000 runs (none: {baseline_ms:.0})"),
            &time_command(&large_history, "devices --json"),
            baseline_ms * 1.1,
        ),
    ]
}

/// `is_outlier` selects the nodes that get a distinct property value.
fn benchmark_nodes(description: &str, is_outlier: impl Fn(u64) -> bool) -> bool {
    let machine = Machine::with_drivers(&[]);
    for node in 0..100 {
        let mut snapshot: Value = serde_json::from_str(SNAPSHOT_JSON).unwrap();
        snapshot["host"]["name"] = json!(format!("node{node:03}"));
        snapshot["devices"][0]["properties"]["CL_DEVICE_PRINTF_BUFFER_SIZE"] =
            json!(1024 + node * u64::from(is_outlier(node)));
        machine.write_file(&format!("nodes/{node}.json"), snapshot.to_string());
    }
    print_row(
        &format!("compare, 100 snapshots, {description}"),
        &time_command(&machine, "compare nodes"),
        1000.0,
    )
}

fn main() -> ExitCode {
    print_heading();
    let mut targets_met = benchmark_history();
    targets_met.extend([
        benchmark_nodes("3 odd", |node| node % 30 == 7),
        benchmark_nodes("all different", |_| true),
    ]);
    if targets_met.contains(&false) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}
