//! Reduces a miscompilation and a crash at launch of PoCL 3.1, each among 500 other lines, and
//! compares the CPU time with C-Vise's.

#![allow(clippy::unwrap_used)]

#[path = "../../tests/common/mod.rs"]
mod common;

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use common::Driver::Pocl;
use common::{Machine, filler};
use rustix::process::{Pid, Signal, WaitOptions};

const MAX_SIZE_RATIO: f64 = 1.5;
const MAX_TIME_RATIO: f64 = 0.5;
/// C-Vise is stopped after this multiple of clscope's time.
const CVISE_TIME_FACTOR: f64 = 3.0;

struct BenchmarkCase {
    name: &'static str,
    /// The kernel and its global and local size on Oclgrind, and then on PoCL.
    launch_arguments: [&'static str; 2],
    /// Ends C-Vise's test, after PoCL's exit status is in `$status`.
    failure_condition: &'static str,
}

const BENCHMARK_CASES: [BenchmarkCase; 2] = [
    BenchmarkCase {
        name: "guarded_barrier",
        launch_arguments: ["trips 64 16"; 2],
        failure_condition: "[ $status = 0 ] && ! cmp -s expected actual",
    },
    // The whole launch takes minutes on Oclgrind, so this simulates as much as clscope does.
    BenchmarkCase {
        name: "private_array",
        launch_arguments: ["shuffle_big 8 4", "shuffle_big 4096 4096"],
        failure_condition: "[ $status = 139 ]",
    },
];

fn count_characters(text: &str) -> f64 {
    text.split_whitespace().map(str::len).sum::<usize>() as f64
}

/// Returns the ids of this process's descendants, and the CPU seconds of them and of those that
/// have exited.
fn sample_descendants() -> (Vec<i32>, f64) {
    let own_id = std::process::id() as i32;
    let mut processes = HashMap::new();
    for entry in fs::read_dir("/proc").unwrap().flatten() {
        if let Ok(id) = entry.file_name().to_string_lossy().parse::<i32>()
            && let Ok(stat) = fs::read_to_string(entry.path().join("stat"))
        {
            let fields: Vec<&str> = stat.rsplit_once(") ").unwrap().1.split(' ').collect();
            let first_time_field = if id == own_id { 13 } else { 11 };
            let times = fields[first_time_field..15].iter();
            let ticks: f64 = times.map(|field| field.parse::<f64>().unwrap()).sum();
            processes.insert(id, (fields[1].parse::<i32>().unwrap(), ticks));
        }
    }
    let mut ids = Vec::from_iter(processes.keys().copied());
    ids.retain(|id| {
        std::iter::successors(Some(*id), |id| Some(processes.get(id)?.0))
            .skip(1)
            .any(|ancestor| ancestor == own_id)
    });
    let ticks: f64 = ids.iter().chain([&own_id]).map(|id| processes[id].1).sum();
    (ids, ticks / rustix::param::clock_ticks_per_second() as f64)
}

/// Runs `command` until it exits or `should_stop` with its CPU seconds, and returns those.
fn measure_cpu_seconds(command: &mut Command, should_stop: impl Fn(f64) -> bool) -> f64 {
    let start_seconds = sample_descendants().1;
    // The loop below reaps it.
    drop(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn());
    loop {
        std::thread::sleep(Duration::from_millis(250));
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
        let (ids, seconds) = sample_descendants();
        if ids.is_empty() {
            return seconds - start_seconds;
        }
        if should_stop(seconds - start_seconds) {
            for id in ids {
                let _ = rustix::process::kill_process(Pid::from_raw(id).unwrap(), Signal::KILL);
            }
        }
    }
}

/// The tests of `clscope reduce`, in its order.
fn write_test_script(machine: &Machine, case: &BenchmarkCase) {
    let host_path = machine.resolve_path("host");
    let host = host_path.display();
    let [simulated_launch, launch] = case.launch_arguments;
    let script = format!(
        "#!/bin/sh
timeout 10 oclgrind --data-races --uninitialized --max-errors 1 --log errors {host} cvise.cl \\
    {simulated_launch} '-cl-opt-disable -Werror=return-type -Werror=uninitialized \
    -Werror=implicit-function-declaration -Werror=implicit-int' > expected || exit 1
[ ! -s errors ] || exit 1
OCL_ICD_VENDORS={} POCL_KERNEL_CACHE=0 timeout 60 {host} cvise.cl {launch} '' > actual
status=$?
{}
",
        Pocl.path().display(),
        case.failure_condition
    );
    machine.write_file("test.sh", script);
    fs::set_permissions(
        machine.resolve_path("test.sh"),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    let mut compiler = Command::new("cc");
    compiler.arg(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/benches/reduce/host.c"
    ));
    let status = compiler.arg("-o").arg(host_path).arg("-lOpenCL").status();
    assert!(status.unwrap().success());
}

/// Returns whether both targets are met.
fn run_case(case: &BenchmarkCase) -> bool {
    let machine = Machine::with_drivers(&[Pocl]);
    let name = case.name;
    let source_name = format!("{name}.cl");
    machine.copy_kernels(&[&source_name, &format!("{name}.yaml")]);
    let read_text = |name: &str| fs::read_to_string(machine.resolve_path(name)).unwrap();
    let kernel = read_text(&source_name);
    let measure_size = |name| count_characters(&read_text(name)) / count_characters(&kernel);
    let source = filler::interleave_with_filler(&kernel, 10).replace(
        "#include \"common.h\"",
        filler::HEADER_SOURCE.trim_start_matches("#pragma once"),
    );
    machine.write_file(&source_name, &source);
    machine.write_file("cvise.cl", &source);
    let line_count = source.lines().count();
    println!(
        "{name}: {line_count} lines, {:.1} times the kernel",
        measure_size("cvise.cl")
    );

    let mut command = machine.create_command(&format!("reduce {name}.yaml -o reduced.cl"));
    let seconds = measure_cpu_seconds(&mut command, |_| false);
    let size = measure_size("reduced.cl");
    println!("  clscope  {seconds:6.1} s of CPU  {size:5.2} times the kernel, finished");

    write_test_script(&machine, case);
    let mut command = Command::new("cvise");
    command.args(["--n", "1", "--tidy", "test.sh", "cvise.cl"]);
    command
        .current_dir(machine.resolve_path(""))
        .envs(machine.list_environment_variables());
    let is_small = || (f64::EPSILON..MAX_SIZE_RATIO).contains(&measure_size("cvise.cl"));
    let max_seconds = CVISE_TIME_FACTOR * seconds;
    let cvise_seconds =
        measure_cpu_seconds(&mut command, |seconds| is_small() || seconds > max_seconds);
    assert!(
        is_small() || cvise_seconds > seconds,
        "cvise is missing, or its test rejects {name}"
    );
    let cvise_size = measure_size("cvise.cl");
    println!("  C-Vise   {cvise_seconds:6.1} s of CPU  {cvise_size:5.2} times the kernel, stopped");
    let is_met = size < MAX_SIZE_RATIO && seconds <= MAX_TIME_RATIO * cvise_seconds;
    println!("  {}", if is_met { "met" } else { "MISSED" });
    is_met
}

fn main() -> ExitCode {
    // Killed workers then become this process's children, so that their time counts.
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
    let names: Vec<String> = std::env::args()
        .skip(1)
        .filter(|name| name != "--bench")
        .collect();
    let cases = BENCHMARK_CASES
        .iter()
        .filter(|case| names.is_empty() || names.iter().any(|name| name == case.name));
    match Vec::from_iter(cases.map(run_case)).contains(&false) {
        true => ExitCode::FAILURE,
        false => ExitCode::SUCCESS,
    }
}
