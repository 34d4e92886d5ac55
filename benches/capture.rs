//! Times `capture` against the disk's speed, on the first device of the drivers that the loader
//! finds. The files are written under `TMPDIR`.
//!
//! `INTERCEPT_LAYER` may name the `libOpenCL.so` of Intel's opencl-intercept-layer, whose capture
//! is then timed beside it.

#![allow(clippy::unwrap_used)]

#[path = "../tests/integration/trace/client/mod.rs"]
mod client;
#[path = "../tests/common/mod.rs"]
mod common;
mod table;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::{Command, ExitCode};

use common::{BINARY_PATH, collect_output};
use table::{compute_quantile, measure_milliseconds, print_heading, print_row};

const ROUND_COUNT: usize = 5;
/// The buffer is saved before and after the launch, which gives 1 GiB.
const BUFFER_MEBIBYTES: usize = 512;
const MAX_EXTRA_MEMORY_MEBIBYTES: f64 = 32.0;

/// What one run of the client costs.
#[derive(Clone, Copy)]
struct RunCost {
    /// From the launch's enqueue until its files are on the disk.
    elapsed_milliseconds: f64,
    peak_mebibytes: f64,
}

fn main() -> ExitCode {
    if std::env::args()
        .nth(1)
        .is_some_and(|argument| argument == "client")
    {
        client::run_scenarios(std::env::args().skip(2));
        return ExitCode::SUCCESS;
    }
    print_heading();
    if benchmark_large_capture() & benchmark_first_timing() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// `prefix` has the program and the arguments that precede the client.
fn create_client_command(
    command_prefix: &[&str],
    buffer_mebibytes: usize,
    directory: &Path,
) -> Command {
    let client = std::env::current_exe().unwrap().display().to_string();
    let arguments = [command_prefix, &[&client, "client", "large"]].concat();
    let mut command = Command::new(arguments[0]);
    command
        .args(&arguments[1..])
        .arg(buffer_mebibytes.to_string())
        .current_dir(directory);
    command
}

/// Returns the milliseconds that it takes to flush the files under `directory`.
fn sync_files(directory: &Path) -> f64 {
    measure_milliseconds(|| {
        for entry in walkdir::WalkDir::new(directory) {
            File::open(entry.unwrap().path())
                .unwrap()
                .sync_all()
                .unwrap();
        }
    })
}

fn measure_run(command_prefix: &[&str], configure: impl FnOnce(&mut Command, &Path)) -> RunCost {
    let directory = tempfile::tempdir().unwrap();
    let mut command = create_client_command(command_prefix, BUFFER_MEBIBYTES, directory.path());
    configure(&mut command, directory.path());
    let output = collect_output(&mut command);
    assert_eq!(output.exit_status, 0, "{}", output.stderr);
    let mut numbers = output
        .stdout
        .split_whitespace()
        .rev()
        .map(|word| word.parse::<f64>().unwrap());
    RunCost {
        peak_mebibytes: numbers.next().unwrap() / 1024.0,
        elapsed_milliseconds: numbers.next().unwrap() * 1e3 + sync_files(directory.path()),
    }
}

fn measure_plain_write() -> f64 {
    let mut file = tempfile::tempfile().unwrap();
    let chunk = vec![7u8; 2 << 20];
    measure_milliseconds(|| {
        (0..BUFFER_MEBIBYTES).for_each(|_| file.write_all(&chunk).unwrap());
        file.sync_all().unwrap();
    })
}

/// Each round subtracts its own run without a capture.
fn benchmark_large_capture() -> bool {
    let layer = std::env::var_os("INTERCEPT_LAYER");
    let mut write_times = Vec::new();
    let mut extra_costs = [Vec::new(), Vec::new()];
    for _ in 0..ROUND_COUNT {
        write_times.push(measure_plain_write());
        let baseline = measure_run(&[], |_, _| {});
        let captured = measure_run(&[BINARY_PATH, "capture", "-o", "specs", "--"], |_, _| {});
        let intercepted = layer.as_ref().map(|layer| {
            measure_run(&[], |command, directory| {
                command
                    .env("LOADER", layer)
                    .env("CLI_DumpDir", directory)
                    .env("CLI_CaptureReplay", "1");
            })
        });
        for (costs, cost) in extra_costs.iter_mut().zip([Some(captured), intercepted]) {
            costs.extend(cost.map(|cost| {
                (
                    cost.elapsed_milliseconds - baseline.elapsed_milliseconds,
                    cost.peak_mebibytes - baseline.peak_mebibytes,
                )
            }));
        }
    }
    let [(times, memory), (layer_times, layer_memory)] =
        extra_costs.map(|costs| costs.into_iter().unzip::<_, _, Vec<f64>, Vec<f64>>());
    let write_milliseconds = compute_quantile(&write_times, 0.5);
    let is_met = print_row(
        "capturing 1 GiB, until it is on the disk",
        &times,
        2.0 * write_milliseconds,
    ) & print_row(
        "the program's extra memory then, in MiB",
        &memory,
        MAX_EXTRA_MEMORY_MEBIBYTES,
    );
    println!("a plain write of 1 GiB: {write_milliseconds:.0} ms");
    if layer.is_some() {
        println!(
            "the intercept layer: {:.0} ms, and {:.0} MiB of extra memory",
            compute_quantile(&layer_times, 0.5),
            compute_quantile(&layer_memory, 0.5)
        );
    }
    is_met
}

/// Includes one build, which the target allows in addition.
fn benchmark_first_timing() -> bool {
    let measure_round = |_| {
        let directory = tempfile::tempdir().unwrap();
        let run = |command: &mut Command| {
            measure_milliseconds(|| {
                assert_eq!(collect_output(command).exit_status, 0, "{command:?}")
            })
        };
        let command_prefix = [BINARY_PATH, "capture", "-o", ".", "--"];
        let mut profile = Command::new(BINARY_PATH);
        profile
            .args(["profile", "advance.yaml"])
            .current_dir(directory.path());
        run(&mut create_client_command(
            &command_prefix,
            16,
            directory.path(),
        )) + run(&mut profile)
            - run(&mut create_client_command(&[], 16, directory.path()))
    };
    let times = Vec::from_iter((0..ROUND_COUNT).map(measure_round));
    print_row(
        "capture and profile of 16 MiB, beyond the run",
        &times,
        10_000.0,
    )
}
