//! Times the code view. `scripts/benchmark code [FILE.cl]` runs this; the target is for darktable's
//! `basic.cl`. Without a file it generates 80 kernels.

#![allow(clippy::unwrap_used)]

#[path = "../tests/common/mod.rs"]
mod common;
mod table;

use std::time::Duration;

use common::Driver::Pocl;
use common::Machine;
use common::terminal::Terminal;
use table::{measure_milliseconds, print_row};

const OPEN_COUNT: usize = 5;
const KEY_COUNT: usize = 100;

fn generate_kernel(number: usize) -> String {
    let statements = (0..40).map(|step| format!("        x = x * y[i + {step}] + {number};\n"));
    format!(
        "kernel void k{number}(global float4 *y, int n) {{\n    float4 x = 0;\n    \
         for (int i = 0; i < n; i++) {{\n{}    }}\n    y[get_global_id(0)] = x;\n}}\n",
        String::from_iter(statements)
    )
}

/// Omits the header, whose sensor readings change.
fn get_body(screen: &str) -> &str {
    screen.split_once('\n').unwrap().1
}

/// Alternates between two keys, and times each until the screen changes.
fn benchmark_keys(description: &str, terminal: &mut Terminal, key_pair: [&str; 2]) -> bool {
    let time_once = |key: &&str| {
        std::thread::sleep(Duration::from_millis(23));
        let previous_screen = terminal.read_screen();
        measure_milliseconds(|| {
            terminal.press_keys(key);
            terminal.wait_for_screen(description, |screen| {
                get_body(screen) != get_body(&previous_screen)
            });
        })
    };
    let samples = Vec::from_iter(key_pair.iter().cycle().take(KEY_COUNT).map(time_once));
    print_row(&format!("key to frame, {description}"), &samples, 16.0)
}

fn main() {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.set_job_timeout(600);
    let path = std::env::args()
        .skip(1)
        .find(|argument| argument != "--bench");
    let (source, command_line) = match path.map(std::path::PathBuf::from) {
        Some(path) => {
            let directory = path.parent().unwrap().display();
            let command_line = format!("k.cl -I {directory}");
            (std::fs::read_to_string(&path).unwrap(), command_line)
        }
        None => ((0..80).map(generate_kernel).collect(), "k.cl".into()),
    };
    let save = |number: usize| {
        let marker = format!("kernel void a{number}x(global int *y) {{ *y = {number}; }}");
        machine.write_file("k.cl", format!("{source}\n{marker}\n"))
    };
    // `wait_for_text` would time out during a long build.
    let wait_for_build = |terminal: &Terminal, is_finished: &dyn Fn(&str) -> bool| {
        while !is_finished(&terminal.read_screen()) {
            std::thread::sleep(Duration::from_millis(5));
        }
    };
    save(0);
    let mut terminal = Terminal::open(&machine, &command_line, 200, 50);
    let mut open_samples = Vec::new();
    for number in 1..=OPEN_COUNT {
        wait_for_build(&terminal, &|screen| screen.contains("✓ built"));
        open_samples.push(measure_milliseconds(|| {
            terminal.press_keys("A");
            terminal.wait_for_text(" summary ");
        }));
        wait_for_build(&terminal, &|screen| {
            !screen.contains("Building with line tables")
        });
        if number < OPEN_COUNT {
            terminal.press_keys("A");
            terminal.wait_for_text("rebuild");
            save(number);
            wait_for_build(&terminal, &|screen| !screen.contains("✓ built"));
        }
    }
    table::print_heading();
    let mut is_met = print_row("finished build to code view", &open_samples, 100.0);
    is_met &= benchmark_keys("next kernel", &mut terminal, ["n", "n"]);
    is_met &= benchmark_keys("code, end to end", &mut terminal, ["G", "g"]);
    terminal.press_keys("h");
    is_met &= benchmark_keys("source, end to end", &mut terminal, ["G", "g"]);
    is_met &= benchmark_keys("source, line by line", &mut terminal, ["j", "j"]);
    terminal.quit();
    std::process::exit((!is_met).into());
}
