//! Builds a directory of kernels on several drivers: how busy the cores are, and whether load
//! changes any outcome.
//!
//! usage: scripts/benchmark tree [DIRECTORY] [DRIVER]... [efficiency | loaded | alone]...

#![allow(clippy::unwrap_used)]

#[path = "../tests/common/mod.rs"]
mod common;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use common::Driver::{Pocl, Rusticl};
use common::load::CpuLoad;
use common::{Machine, collect_output};

/// The target for elapsed time, as a multiple of CPU time divided by the core count.
const MAX_ELAPSED_RATIO: f64 = 1.15;
const SPINNING_THREAD_COUNT: usize = 12;
const BENCHMARK_NAMES: [&str; 3] = ["efficiency", "loaded", "alone"];

/// By file and device.
type BuildOutcomes = BTreeMap<(String, String), String>;

struct SourceTree {
    machine: Machine,
    directory: PathBuf,
    driver_paths: Vec<PathBuf>,
}

impl SourceTree {
    /// Returns the outcomes, and the CPU seconds of the builds.
    fn build_path(&self, path: &Path) -> (BuildOutcomes, f64) {
        let mut command = self.machine.create_command("build --json");
        command
            .current_dir(&self.directory)
            .arg(path)
            .arg("-I")
            .arg(&self.directory);
        for driver in &self.driver_paths {
            command.arg("--driver").arg(driver);
        }
        let mut outcomes = BuildOutcomes::new();
        let mut cpu_seconds = 0.0;
        for result in collect_output(command.env("RUSTICL_ENABLE", "llvmpipe")).list_results() {
            let [file, device, outcome] =
                ["subject", "device", "outcome"].map(|key| result[key].as_str().unwrap());
            outcomes.insert(
                (file.trim_start_matches("./").into(), device.into()),
                outcome.into(),
            );
            cpu_seconds += result["cpu_seconds"].as_f64().unwrap();
            cpu_seconds += result["without_optimization"]["seconds"]
                .as_f64()
                .unwrap_or(0.0);
        }
        (outcomes, cpu_seconds)
    }
}

/// Writes files of 1 to 12 kernels.
fn generate_sources(machine: &Machine) -> PathBuf {
    for file_index in 0..24 {
        let make_kernel = |index| {
            format!(
                "kernel void k{index}(global float *a) {{ a[{index}] = sin(a[{file_index}]); }}\n"
            )
        };
        machine.write_file(
            &format!("{file_index:02}.cl"),
            (0..=file_index * 5 % 12)
                .map(make_kernel)
                .collect::<String>(),
        );
    }
    machine.resolve_path("")
}

/// Prints the differences, and returns whether there are none.
fn compare_outcomes(label: &str, expected: &BuildOutcomes, actual: &BuildOutcomes) -> bool {
    for (key @ (file, device), outcome) in expected {
        if actual.get(key) != Some(outcome) {
            println!(
                "{file} on {device}: {outcome} in the tree, {:?} {label}",
                actual.get(key)
            );
        }
    }
    println!(
        "same outcomes {label}: {}",
        if expected == actual { "met" } else { "MISSED" }
    );
    expected == actual
}

fn main() -> ExitCode {
    let arguments = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench");
    let (parts, paths): (Vec<String>, Vec<String>) =
        arguments.partition(|argument| BENCHMARK_NAMES.contains(&&**argument));
    let is_selected =
        |part: &str| parts.is_empty() || parts.iter().any(|selected| selected == part);
    let machine = Machine::with_drivers(&[]);
    let directory = paths
        .first()
        .map_or_else(|| generate_sources(&machine), PathBuf::from);
    let mut drivers: Vec<PathBuf> = paths.iter().skip(1).map(PathBuf::from).collect();
    if drivers.is_empty() {
        drivers = vec![Pocl.path(), Rusticl.path()];
    }
    let tree = SourceTree {
        machine,
        directory,
        driver_paths: drivers,
    };

    let started_at = Instant::now();
    let (outcomes, cpu_seconds) = tree.build_path(Path::new("."));
    let elapsed_seconds = started_at.elapsed().as_secs_f64();
    let core_count = std::thread::available_parallelism().unwrap().get();
    let ratio = elapsed_seconds / (cpu_seconds / core_count as f64);
    let mut is_met = ratio <= MAX_ELAPSED_RATIO;
    println!(
        "{} builds, {} ok: {elapsed_seconds:.1} s for {cpu_seconds:.1} s of CPU on \
         {core_count} cores, \
         ratio {ratio:.2}, target {MAX_ELAPSED_RATIO}: {}",
        outcomes.len(),
        outcomes.values().filter(|outcome| *outcome == "ok").count(),
        if is_met { "met" } else { "MISSED" }
    );
    if is_selected("alone") {
        let files: BTreeSet<&String> = outcomes.keys().map(|(file, _)| file).collect();
        let alone = files
            .into_iter()
            .flat_map(|file| tree.build_path(Path::new(file)).0)
            .collect();
        is_met &= compare_outcomes("with each file alone", &outcomes, &alone);
    }
    if is_selected("loaded") {
        let _load = CpuLoad::start(SPINNING_THREAD_COUNT);
        let label = format!("beside {SPINNING_THREAD_COUNT} spinning threads");
        is_met &= compare_outcomes(&label, &outcomes, &tree.build_path(Path::new(".")).0);
    }
    if is_met {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
