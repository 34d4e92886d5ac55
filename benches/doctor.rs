//! Times `doctor` and `exec` against their targets, on the system's drivers.

#![allow(clippy::unwrap_used)]

#[path = "../tests/common/mod.rs"]
mod common;
mod table;

use std::process::{Command, ExitCode, Stdio};

use common::Driver::Pocl;
use common::Machine;
use common::terminal::Terminal;
use table::{compute_quantile, measure_milliseconds, print_row};

const RUN_COUNT: usize = 11;
const FINDINGS_TARGET_MS: f64 = 1000.0;
const PROBES_TARGET_MS: f64 = 15_000.0;

fn time_command(command: &mut Command) -> f64 {
    measure_milliseconds(|| {
        assert!(
            command.stdout(Stdio::null()).status().unwrap().success(),
            "{command:?}"
        )
    })
}

fn time_runs(machine: &Machine, command_line: &str, run_count: usize) -> Vec<f64> {
    (0..run_count)
        .map(|_| time_command(&mut machine.create_command(command_line)))
        .collect()
}

/// From the key that opens the screen to the frame that names platform 0.
fn time_screen(machine: &Machine) -> Vec<f64> {
    let time_once = |_| {
        let mut terminal = Terminal::open(machine, "--config system.yaml", 200, 50);
        terminal.wait_for_text("quit");
        let elapsed_ms = measure_milliseconds(|| {
            terminal.press_keys("6");
            terminal.wait_for_text("as programs list them");
        });
        terminal.quit();
        elapsed_ms
    };
    (0..RUN_COUNT).map(time_once).collect()
}

fn main() -> ExitCode {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.write_file("system.yaml", "");
    let time_on_system_drivers =
        |line: &str| time_runs(&machine, &format!("--config system.yaml {line}"), RUN_COUNT);
    let clinfo: Vec<f64> = (0..RUN_COUNT)
        .map(|_| {
            time_command(
                Command::new("clinfo")
                    .arg("-l")
                    .envs(machine.list_environment_variables()),
            )
        })
        .collect();
    let clinfo_ms = compute_quantile(&clinfo, 0.5);
    table::print_heading();
    let targets_met = [
        print_row(
            "doctor, every finding",
            &time_on_system_drivers("doctor --no-probes"),
            FINDINGS_TARGET_MS,
        ),
        print_row(
            "doctor --program clinfo",
            &time_on_system_drivers("doctor --program clinfo"),
            FINDINGS_TARGET_MS,
        ),
        print_row(
            "Doctor screen, from the first frame to the platforms",
            &time_screen(&machine),
            FINDINGS_TARGET_MS,
        ),
        print_row(
            "doctor, with every probe on PoCL",
            &time_runs(&machine, "doctor", 5),
            PROBES_TARGET_MS,
        ),
        // Choosing a driver by its device means loading them all, so `clinfo -l` is the lower
        // bound.
        print_row(
            &format!("exec true (clinfo -l {clinfo_ms:.0})"),
            &time_on_system_drivers("exec --device pocl -- true"),
            2.0 * clinfo_ms,
        ),
    ];
    if targets_met.contains(&false) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}
