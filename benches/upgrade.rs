//! Measures the CPU time of `compare A B --quick -- COMMAND` against the program's own runs. Every
//! cache is empty in both. The arguments are two devices, and optionally a command.

#![allow(clippy::unwrap_used)]

#[path = "../tests/common/mod.rs"]
mod common;
mod table;

use std::process::{Command, ExitCode};

use common::{BINARY_PATH, Machine, collect_output};
use table::print_row;

const MAX_COST_FACTOR: f64 = 5.0;
const DEFAULT_STEPS: [&str; 3] = ["add:20 blend:20", "random blend:200 compact", "add:1000000"];

/// The user and system time of this process's reaped children. See proc_pid_stat(5).
fn read_child_cpu_seconds() -> f64 {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
    let ticks: f64 = fields
        .skip(13)
        .take(2)
        .map(|field| field.parse::<f64>().unwrap())
        .sum();
    ticks / rustix::param::clock_ticks_per_second() as f64
}

fn measure_cpu_seconds(command: &mut Command) -> f64 {
    let cache_directory = tempfile::tempdir().unwrap();
    let start_seconds = read_child_cpu_seconds();
    let output = collect_output(command.env("XDG_CACHE_HOME", cache_directory.path()));
    assert_eq!(output.exit_status, 0, "{}{}", output.stdout, output.stderr);
    read_child_cpu_seconds() - start_seconds
}

fn benchmark_command(title: &str, devices: &[String], command_args: &[String]) -> bool {
    let measure_own_run = |device: &String| {
        let arguments = ["exec", "--print-env", "--device", device];
        let environment = collect_output(Command::new(BINARY_PATH).args(arguments)).stdout;
        let script = format!("{environment}\nexec \"$@\"");
        measure_cpu_seconds(
            Command::new("sh")
                .args(["-c", &script, "sh"])
                .args(command_args),
        )
    };
    let own_seconds: f64 = devices.iter().map(measure_own_run).sum();
    let mut compare = Command::new(BINARY_PATH);
    compare
        .args(["compare", "--quick"])
        .args(devices)
        .arg("--")
        .args(command_args);
    let check_seconds = measure_cpu_seconds(&mut compare);
    let description = format!("{title} ({check_seconds:.1} s, {own_seconds:.1} s)");
    print_row(
        &description,
        &[check_seconds / own_seconds],
        MAX_COST_FACTOR,
    )
}

fn main() -> ExitCode {
    let arguments = Vec::from_iter(
        std::env::args()
            .skip(1)
            .filter(|argument| argument != "--bench"),
    );
    let Some((devices, command_args)) = arguments.split_at_checked(2) else {
        eprintln!("usage: scripts/benchmark upgrade DEVICE DEVICE [COMMAND...]");
        return ExitCode::FAILURE;
    };
    println!("CPU time of the check over that of the program's own runs, and the target");
    let mut is_met = true;
    if let Some(program) = command_args.first() {
        is_met = benchmark_command(program, devices, command_args);
    } else {
        let machine = Machine::with_drivers(&[]);
        machine.compile_application();
        for steps in DEFAULT_STEPS {
            let mut command_args = vec![machine.resolve_path("app").display().to_string()];
            command_args.extend(steps.split(' ').map(String::from));
            is_met &= benchmark_command(steps, devices, &command_args);
        }
    }
    ExitCode::from(u8::from(!is_met))
}
