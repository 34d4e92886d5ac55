//! A thousand saves mixed with faults, then idle CPU and memory use compared with btop.

#![allow(clippy::unwrap_used)]

#[path = "../tests/common/mod.rs"]
mod common;
mod table;

use std::fs;
use std::time::Duration;

use common::Driver::{Pocl, Rusticl};
use common::Machine;
use common::soak::SoakSession;
use common::terminal::Terminal;
use table::{print_row, read_memory_megabytes};

const IDLE_DURATION: Duration = Duration::from_secs(30);
const MAX_RESIDENT_MEGABYTES: f64 = 20.0;

fn benchmark_saves() -> bool {
    let mut soak = SoakSession::start();
    let mut baseline = None;
    let mut rss_megabytes = Vec::new();
    for hundreds in 1..=10 {
        for _ in 0..10 {
            soak.run_round();
        }
        let resources = soak.wait_for_baseline(baseline.as_ref());
        rss_megabytes.push(read_memory_megabytes(soak.pid(), "VmRSS"));
        println!(
            "after {hundreds}00 saves: {:.1} MB, {resources:?}",
            rss_megabytes[rss_megabytes.len() - 1]
        );
        baseline.get_or_insert(resources);
    }
    soak.quit();
    print_row(
        "MB gained from save 200 to save 1,000",
        &[rss_megabytes[9] - rss_megabytes[1]],
        1.0,
    )
}

/// The total CPU time of every thread of `pids`, with nanosecond resolution.
fn read_cpu_seconds(pids: &[u32]) -> f64 {
    let tasks = pids
        .iter()
        .flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")))
        .flatten()
        .flatten();
    let lines = tasks.flat_map(|task| fs::read_to_string(task.path().join("schedstat")));
    lines
        .map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap() * 1e-9)
        .sum()
}

/// Both refresh once a second, at the same time, in terminals of one size.
fn benchmark_idle() -> bool {
    let machine = Machine::with_drivers(&[Pocl, Rusticl]);
    let clscope = Terminal::open(&machine, "", 200, 50);
    machine.write_file("../config/btop/btop.conf", "update_ms = 1000\n");
    let btop = Terminal::open_program("btop", &machine, "--utf-force", (200, 50), &[]);
    clscope.wait_for_text("2 devices");
    btop.wait_for_text("1000ms");
    std::thread::sleep(Duration::from_secs(5));
    let main_pid = clscope.child.process_id().unwrap();
    let pids: Vec<u32> = machine
        .list_workers()
        .into_iter()
        .map(|pid| pid as u32)
        .chain([main_pid])
        .collect();
    let read_usage = || {
        [
            read_cpu_seconds(&pids),
            read_cpu_seconds(&[btop.child.process_id().unwrap()]),
        ]
    };
    let initial_usage = read_usage();
    std::thread::sleep(IDLE_DURATION);
    let [clscope_ms, btop_ms] = [0, 1].map(|index| {
        (read_usage()[index] - initial_usage[index]) / IDLE_DURATION.as_secs_f64() * 1e3
    });
    print_row(
        &format!("CPU each idle second, on Devices (btop {btop_ms:.1})"),
        &[clscope_ms],
        btop_ms / 2.0,
    ) & print_row(
        "MB resident in the main process",
        &[read_memory_megabytes(main_pid, "VmRSS")],
        MAX_RESIDENT_MEGABYTES,
    )
}

fn main() {
    let is_selected = |name: &str| {
        std::env::args().any(|argument| argument == name)
            || std::env::args()
                .skip(1)
                .all(|argument| argument == "--bench")
    };
    table::print_heading();
    let is_met =
        (!is_selected("saves") || benchmark_saves()) & (!is_selected("idle") || benchmark_idle());
    std::process::exit((!is_met).into());
}
