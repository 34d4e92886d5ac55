//! Times `trace` against its targets, on the first device of the drivers that the loader finds.
//!
//! `INTERCEPT_LAYER` may name the `libOpenCL.so` of Intel's opencl-intercept-layer, which is then
//! timed beside it.

#![allow(clippy::unwrap_used)]

#[path = "../tests/integration/trace/client/mod.rs"]
mod client;
#[path = "../tests/common/mod.rs"]
mod common;
mod table;

use std::process::{Command, ExitCode};

use common::terminal::Terminal;
use common::{BINARY_PATH, Machine, collect_output};
use table::{compute_quantile, measure_milliseconds, print_heading, print_row};

const ROUND_COUNT: usize = 9;
/// Launches, and the number between waits. The last loop ends while over a third of its launches
/// are still timed.
const LAUNCH_LOOPS: [(usize, usize); 3] = [(100_000, 1000), (100_000, 1), (10_000, 1)];
const CLPEAK_TESTS: [&str; 2] = ["--compute-sp", "--global-bandwidth"];

fn main() -> ExitCode {
    if std::env::args()
        .nth(1)
        .is_some_and(|argument| argument == "client")
    {
        client::run_scenarios(std::env::args().skip(2));
        return ExitCode::SUCCESS;
    }
    let client = std::env::current_exe().unwrap().display().to_string();
    // `cargo bench --bench trace -- launches` runs one part.
    let parts: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    let is_selected =
        |part: &str| parts.is_empty() || parts.iter().any(|selected| selected == part);
    let targets_met = [
        !is_selected("launches")
            || LAUNCH_LOOPS.map(|(count, batch)| benchmark_overhead(&client, count, batch))
                == [true; 3],
        !is_selected("screen") || benchmark_ten_million_launches(&client),
        !is_selected("clpeak") || benchmark_clpeak(),
    ];
    if targets_met.contains(&false) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}

fn create_command(arguments: &[&str], is_traced: bool) -> Command {
    let arguments = [
        if is_traced {
            &[BINARY_PATH, "trace", "--"][..]
        } else {
            &[]
        },
        arguments,
    ]
    .concat();
    let mut command = Command::new(arguments[0]);
    command.args(&arguments[1..]);
    command
}

/// Each round runs every configuration once and subtracts its own untraced time, since the
/// machine's speed drifts.
fn benchmark_overhead(client_path: &str, launch_count: usize, batch_size: usize) -> bool {
    let launch_count = launch_count.to_string();
    let batch_size = batch_size.to_string();
    let run = |mode, is_traced| {
        create_command(
            &[
                client_path,
                "client",
                "time",
                &launch_count,
                &batch_size,
                mode,
            ],
            is_traced,
        )
    };
    let mut configurations = vec![
        ("untraced", run("plain", false)),
        ("clscope", run("plain", true)),
        ("untraced again", run("plain", false)),
        ("timing itself", run("events", false)),
    ];
    if let Some(layer) = std::env::var_os("INTERCEPT_LAYER") {
        let mut intercepted = run("plain", false);
        intercepted
            .env("LOADER", layer)
            .env("CLI_DevicePerformanceTiming", "1");
        configurations.push(("intercept layer", intercepted));
    }
    let measure_nanoseconds = |command: &mut Command| -> f64 {
        let output = collect_output(command);
        let value = output
            .stdout
            .split_whitespace()
            .last()
            .and_then(|argument| argument.parse().ok());
        value.unwrap_or_else(|| panic!("{command:?} printed no time: {}", output.stderr))
    };
    let rounds: Vec<Vec<f64>> = (0..ROUND_COUNT)
        .map(|_| {
            configurations
                .iter_mut()
                .map(|configuration| measure_nanoseconds(&mut configuration.1))
                .collect()
        })
        .collect();
    let compute_overhead = |configuration: usize| {
        compute_quantile(
            &rounds
                .iter()
                .map(|round| round[configuration] - round[0])
                .collect::<Vec<_>>(),
            0.5,
        )
    };
    let untraced_ns = compute_quantile(
        &rounds.iter().map(|round| round[0]).collect::<Vec<_>>(),
        0.5,
    );
    println!(
        "{launch_count} empty launches, {batch_size} between waits: {untraced_ns:.0} ns a launch untraced"
    );
    for (configuration, (name, _)) in configurations.iter().enumerate().skip(1) {
        println!("  {name:<16} {:+.0} ns", compute_overhead(configuration));
    }
    let is_met = compute_overhead(1) < 1000.0
        || (configurations.len() > 4 && compute_overhead(1) <= compute_overhead(4) / 2.0);
    println!(
        "  under 1000 ns, or half the intercept layer's: {}",
        if is_met { "met" } else { "MISSED" }
    );
    is_met
}

fn benchmark_ten_million_launches(client_path: &str) -> bool {
    let machine = Machine::with_drivers(&[common::Driver::Pocl]);
    let mut terminal = Terminal::open(
        &machine,
        &format!("trace -- {client_path} client time 10000000 1000 plain"),
        200,
        50,
    );
    terminal.wait_for_text("tiny");
    let mut key_latencies = Vec::new();
    while !terminal.read_screen().contains("ended after") {
        for (key, is_visible) in [("?", true), ("?", false)] {
            key_latencies.push(measure_milliseconds(|| {
                terminal.press_keys(key);
                terminal.wait_for_screen("the help to change", |screen| {
                    screen.contains("Zoom the focused") == is_visible
                });
            }));
        }
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    let screen = terminal.wait_for_text("10000000 launches");
    let status = std::fs::read_to_string(format!(
        "/proc/{}/status",
        terminal.child.process_id().unwrap()
    ))
    .unwrap();
    let peak = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?
            .split_whitespace()
            .next()?
            .parse::<f64>()
            .ok()
    });
    terminal.quit();
    print_heading();
    println!(
        "dropped events: {}",
        if screen.contains("dropped") {
            "some"
        } else {
            "none"
        }
    );
    print_row("a key, during ten million launches", &key_latencies, 50.0)
        & print_row(
            "clscope's peak memory then, in MiB",
            &[peak.unwrap() / 1024.0],
            100.0,
        )
}

/// Compares the best of three interleaved runs for each rate.
fn benchmark_clpeak() -> bool {
    if Command::new("clpeak").arg("--version").output().is_err() {
        println!("clpeak is not installed");
        return true;
    }
    let measure_rates = |is_traced| -> Vec<f64> {
        let output = collect_output(&mut create_command(
            &[&["clpeak", "-p", "0", "-d", "0"][..], &CLPEAK_TESTS].concat(),
            is_traced,
        ));
        let lines = output
            .stdout
            .lines()
            .filter(|line| line.trim_start().starts_with("float"));
        lines
            .map(|line| line.split_whitespace().last().unwrap().parse().unwrap())
            .collect()
    };
    let rounds: Vec<[Vec<f64>; 2]> = (0..3).map(|_| [false, true].map(measure_rates)).collect();
    let get_best_rate = |side: usize, index: usize| {
        rounds
            .iter()
            .map(|round| round[side][index])
            .fold(0.0, f64::max)
    };
    let losses: Vec<f64> = (0..rounds[0][0].len())
        .map(|index| 100.0 * (1.0 - get_best_rate(1, index) / get_best_rate(0, index)))
        .collect();
    print_row("clpeak's figures, in percent lost", &losses, 2.0)
}
