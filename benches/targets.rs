//! Times the real binary against its targets. `scripts/benchmark targets` runs this; arguments are
//! extra `.icd` files.

#![allow(clippy::unwrap_used)]

#[path = "../tests/common/mod.rs"]
mod common;
mod table;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use common::Driver::{Faulty, Pocl, Rusticl};
use common::Machine;
use common::terminal::Terminal;
use table::{compute_quantile, measure_milliseconds, print_row};

const RUN_COUNT: usize = 21;
const KEY_LATENCY_TARGET_MS: f64 = 16.0;

fn benchmark_first_frame() -> bool {
    let machine = Machine::with_drivers(&[Pocl, Rusticl]);
    let time_once = |_| {
        let started_at = std::time::Instant::now();
        let mut terminal = Terminal::open(&machine, "", 200, 50);
        terminal.wait_for_text("quit");
        let elapsed_ms = started_at.elapsed().as_secs_f64() * 1e3;
        terminal.quit();
        elapsed_ms
    };
    print_row(
        "first frame",
        &(0..RUN_COUNT).map(time_once).collect::<Vec<_>>(),
        50.0,
    )
}

/// Interleaves clscope and clinfo, with warm caches. The target is clinfo's time divided by
/// `speedup`.
fn benchmark_against_clinfo(description: &str, drivers: &[PathBuf], speedup: f64) -> bool {
    let machine = Machine::with_drivers(&[]);
    let run = |command: &mut Command| {
        assert!(
            command
                .env("RUSTICL_ENABLE", "llvmpipe")
                .stdout(Stdio::null())
                .status()
                .unwrap()
                .success()
        );
    };
    let clinfo = |driver| {
        run(Command::new("clinfo")
            .arg("--json")
            .envs(machine.list_environment_variables())
            .env("OCL_ICD_VENDORS", driver))
    };
    let mut clscope_ms = Vec::new();
    let mut clinfo_ms = Vec::new();
    for _ in 0..=RUN_COUNT {
        let mut command = machine.create_command("devices --json");
        for driver in drivers {
            command.arg("--driver").arg(driver);
        }
        clscope_ms.push(measure_milliseconds(|| run(&mut command)));
        clinfo_ms.push(measure_milliseconds(|| drivers.iter().for_each(clinfo)));
    }
    let clinfo_median_ms = compute_quantile(&clinfo_ms[1..], 0.5);
    print_row(
        &format!("devices --json, {description} (clinfo {clinfo_median_ms:.0})"),
        &clscope_ms[1..],
        clinfo_median_ms / speedup,
    )
}

/// From the write to the frame that shows the new kernel, less the build time in that frame.
fn benchmark_save_to_result() -> bool {
    let machine = Machine::with_drivers(&[Pocl]);
    let save = |number: usize| {
        machine.write_file(
            "k.cl",
            format!("kernel void k{number}x(global int *a) {{ a[0] = {number}; }}"),
        )
    };
    save(0);
    let mut terminal = Terminal::open(&machine, "k.cl", 200, 50);
    terminal.wait_for_text("k0x");
    let time_once = |number| {
        let mut screen = String::new();
        let total = measure_milliseconds(|| {
            save(number);
            screen = terminal.wait_for_text(&format!("k{number}x"));
        });
        let tokens: Vec<&str> = screen
            .split_once("✓ built")
            .unwrap()
            .1
            .split_whitespace()
            .take(2)
            .collect();
        total - tokens[0].parse::<f64>().unwrap() * if tokens[1] == "s" { 1e3 } else { 1.0 }
    };
    let samples: Vec<f64> = (1..=RUN_COUNT).map(time_once).collect();
    terminal.quit();
    print_row(
        "save to result, beyond the compiler's own time",
        &samples,
        50.0,
    )
}

/// Returns the milliseconds from the last compile in `log` to the phase after its first launch.
fn read_build_and_launch_ms(log: &str) -> f64 {
    let phase_lines = Vec::from_iter(log.lines().filter(|line| line.contains("phase entered")));
    let find_last = |suffix| phase_lines.iter().rposition(|line| line.ends_with(suffix));
    let parse_time = |index: usize| -> jiff::Timestamp {
        let (time, _) = phase_lines[index].split_once(' ').unwrap();
        time.parse().unwrap()
    };
    let start = parse_time(find_last("=Compile").unwrap());
    let end = parse_time(find_last("=FirstLaunch").unwrap() + 1);
    end.duration_since(start).as_secs_f64() * 1e3
}

/// From the write to the first frame with a time, less the build and the first launch.
fn benchmark_save_to_timing() -> bool {
    let machine = Machine::with_drivers(&[Pocl]);
    let salt = std::process::id();
    let save = |number: usize| {
        machine.write_file(
            "k.cl",
            format!("kernel void k(global int *a) {{ a[0] = {number} + {salt}; }}"),
        )
    };
    save(0);
    machine.write_file(
        "k.yaml",
        "{ source: k.cl, kernel: k, global: 1, args: [{ name: a, type: int, count: 1, \
         output: true }] }",
    );
    let log_path = machine.resolve_path("clscope.log");
    let variables = [("CLSCOPE_LOG", log_path.to_str().unwrap())];
    let mut terminal = Terminal::open_with_variables(&machine, "k.yaml", (200, 50), &variables);
    terminal.wait_for_text(" runs");
    let time_once = |number: usize| {
        let wait_for_any = |texts: &[&str]| {
            terminal.wait_for_screen("a timing", |screen| {
                screen.contains(&format!("k.yaml #{} ", number + 1))
                    && texts.iter().any(|text| screen.contains(text))
            });
        };
        let total_ms = measure_milliseconds(|| {
            save(number);
            wait_for_any(&["first launch", " runs"]);
        });
        wait_for_any(&[" runs"]);
        total_ms - read_build_and_launch_ms(&std::fs::read_to_string(&log_path).unwrap())
    };
    let samples: Vec<f64> = (1..=RUN_COUNT).map(time_once).collect();
    terminal.quit();
    print_row(
        "save to first timing, beyond the build and first launch",
        &samples,
        100.0,
    )
}

/// Alternates between two keys, each paired with the text that confirms that it was handled.
fn benchmark_keys(description: &str, terminal: &mut Terminal, key_pair: [(&str, &str); 2]) -> bool {
    let time_once = |(key, expected_text): &(&str, &str)| {
        std::thread::sleep(Duration::from_millis(23));
        measure_milliseconds(|| {
            terminal.press_keys(key);
            terminal.wait_for_text(expected_text);
        })
    };
    let samples: Vec<f64> = key_pair.iter().cycle().take(100).map(time_once).collect();
    let peak = table::read_memory_megabytes(terminal.child.process_id().unwrap(), "VmHWM");
    print_row(
        &format!("key to frame, {description} ({peak:.0} MB)"),
        &samples,
        KEY_LATENCY_TARGET_MS,
    )
}

const SCREEN_SWITCH_KEYS: [(&str, &str); 2] = [("1", "side by side"), ("2", "rebuild")];

fn benchmark_keys_during_hangs() -> bool {
    let machine =
        Machine::with_drivers(&["codegen-spin+a", "codegen-spin+b", "codegen-spin+c"].map(Faulty));
    machine.copy_kernels(&["trigger_fault.cl"]);
    let mut terminal = Terminal::open(&machine, "trigger_fault.cl", 200, 50);
    terminal.wait_for_screen("three hangs", |screen| {
        screen.matches("generating code").count() == 3
    });
    let is_met = benchmark_keys("3 builds hanging", &mut terminal, SCREEN_SWITCH_KEYS);
    terminal.quit();
    is_met
}

fn benchmark_keys_on_large_inputs() -> bool {
    let kernel = |number| {
        format!(
            "kernel void k{number}(global int *a) {{\n    int i = get_global_id(0);\n    a[i] \
             += {number};\n}}\n\n"
        )
    };
    let machine = Machine::with_drivers(&[Pocl, Rusticl]);
    for number in 0..500 {
        machine.write_file(&format!("many/{number:03}.cl"), kernel(number));
    }
    let mut terminal = Terminal::open(&machine, "many", 200, 50);
    terminal.wait_for_text("✓ built");
    let mut is_met = benchmark_keys(
        "500 files building",
        &mut terminal,
        [("G", " many/499.cl  "), ("g", " many/000.cl  ")],
    );
    terminal.quit();

    let errors = "kernel void bad(global int *a) { a[0] = one + two; }\n";
    machine.write_file(
        "long.cl",
        (0..10_000).map(kernel).collect::<String>() + errors,
    );
    let mut terminal = Terminal::open(&machine, "long.cl", 200, 50);
    terminal.wait_for_text("'one'  on every device");
    is_met &= benchmark_keys(
        "50,000-line source",
        &mut terminal,
        [("n", "2 of 2"), ("n", "1 of 2")],
    );
    terminal.quit();

    let machine = Machine::with_drivers(&[Faulty("log")]);
    machine.write_file("k.cl", errors);
    let warnings: String = (1..900_000)
        .map(|line| format!("1:{line}:1: warning: unused variable 'variable_{line}'\n"))
        .collect();
    machine.write_file("log.txt", warnings + "1:1:41: error: the cause");
    let log = machine.resolve_path("log.txt");
    let mut terminal = Terminal::open_with_variables(
        &machine,
        "k.cl",
        (200, 50),
        &[("FAULT_LOG", log.to_str().unwrap())],
    );
    terminal.wait_for_text("the cause");
    is_met &= benchmark_keys(
        "50 MB log",
        &mut terminal,
        [("L", "close"), ("L", "rebuild")],
    );
    terminal.quit();
    is_met
}

fn main() {
    let extra_drivers = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .map(PathBuf::from);
    let drivers: Vec<PathBuf> = [Pocl.path(), Rusticl.path()]
        .into_iter()
        .chain(extra_drivers)
        .collect();
    table::print_heading();
    let mut is_met = benchmark_first_frame();
    for (number, driver) in drivers.iter().enumerate() {
        let name = format!("{}: {}", number + 1, driver.file_name().unwrap().display());
        is_met &= benchmark_against_clinfo(&name, std::slice::from_ref(driver), 1.0);
    }
    is_met &= benchmark_against_clinfo(
        &format!("all {}", drivers.len()),
        &drivers,
        if drivers.len() >= 6 { 2.0 } else { 1.0 },
    );
    is_met &= benchmark_save_to_result()
        & benchmark_save_to_timing()
        & benchmark_keys_during_hangs()
        & benchmark_keys_on_large_inputs();
    std::process::exit((!is_met).into());
}
