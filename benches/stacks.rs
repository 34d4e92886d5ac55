//! Soaks the stack sampler on real compilers, and measures its overhead.
//!
//! The soaks sample without any pause, which is about a hundred times clscope's own rate. Run it
//! with `scripts/benchmark stacks [SECONDS] [DRIVER]...`.

#![allow(clippy::unwrap_used)]

#[path = "../tests/common/mod.rs"]
mod common;

use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};

use clscope::os::introspection::ProcessIdentity;
use clscope::stacks::{SamplingScope, StackSampler};
use common::sampled_program::SampledProgram;
use common::{Driver, Machine};
use serde_json::Value;

const DEFAULT_DURATION_SECONDS: u64 = 30;
const MAX_OVERHEAD_PERCENT: f64 = 2.0;
const STATEMENT_COUNT: usize = 60;

fn print_result(description: &str, is_met: bool) -> bool {
    println!(
        "{description:<100} {}",
        if is_met { "met" } else { "MISSED" }
    );
    is_met
}

fn generate_kernel() -> String {
    let statements = (0..STATEMENT_COUNT).map(|index| {
        format!("if (x > {index}) x = x * a[{index}] + sqrt(x); else a[{index}] += x;\n")
    });
    let body = String::from_iter(statements);
    format!("kernel void k(global float *a) {{\nfloat x = a[get_global_id(0)];\n{body}}}\n")
}

/// Builds repeatedly while sampling clscope and its workers. Every build must succeed.
fn run_compiler_soak_test(machine: &Machine, driver: &str, duration: Duration) -> bool {
    let started_at = Instant::now();
    let (mut build_count, mut failure_count, mut sample_count) = (0, 0, 0);
    let mut device_id = String::new();
    let mut previous_sampler = None;
    while started_at.elapsed() < duration {
        let mut command = machine.create_command("build k.cl --json --driver");
        command.arg(driver).env("RUSTICL_ENABLE", "llvmpipe");
        let output_file = std::fs::File::create(machine.resolve_path("out.json")).unwrap();
        let mut child = command.stdout(output_file).spawn().unwrap();
        let identity = ProcessIdentity::from_pid(child.id()).unwrap();
        let mut sampler = StackSampler::new(identity, SamplingScope::Program);
        while identity.is_alive() {
            sampler.sample_threads();
        }
        let status = child.wait().unwrap();
        let output: Value =
            serde_json::from_slice(&std::fs::read(machine.resolve_path("out.json")).unwrap())
                .unwrap();
        device_id = output["results"][0]["device"]
            .as_str()
            .unwrap_or(driver)
            .into();
        build_count += 1;
        failure_count += usize::from(!status.success());
        let profile = &sampler.profile;
        let worker_stacks = (profile.sample_counts_by_stack.iter())
            .filter(|(stack, _)| profile.get_function(stack[0]).name.starts_with("[process"));
        sample_count += worker_stacks.map(|(_, count)| count).sum::<u32>();
        // It keeps the driver's tables loaded for the next build.
        previous_sampler.replace(sampler);
    }
    print_result(
        &format!(
            "{device_id}: {failure_count} of {build_count} builds failed under {sample_count} \
             samples of workers"
        ),
        failure_count == 0,
    )
}

/// Samples a program that checks the results of its system calls and counts its signals.
fn run_system_call_soak_test(machine: &Machine, duration: Duration) -> bool {
    SampledProgram::compile_program(machine);
    let program = SampledProgram::spawn_program(machine, "transfers");
    let identity = ProcessIdentity::from_pid(program.pid()).unwrap();
    let mut sampler = StackSampler::new(identity, SamplingScope::Program);
    let started_at = Instant::now();
    while started_at.elapsed() < duration {
        sampler.sample_threads();
    }
    let verdict = program.wait_for_output();
    print_result(
        &format!(
            "system calls: {verdict} under {} samples",
            sampler.profile.sample_count
        ),
        verdict == "0 failed calls, 0 lost signals",
    )
}

/// The sampler logs its CPU time, which includes loading symbols and every stop of the compiler.
fn measure_overhead(machine: &Machine, duration: Duration) -> bool {
    machine.copy_kernels(&["macro_blowup.cl"]);
    machine.set_job_timeout(duration.as_secs().min(20));
    let mut command = machine.create_command("build macro_blowup.cl --driver");
    command
        .arg(Driver::Pocl.path())
        .env("CLSCOPE_LOG", machine.resolve_path("log"));
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    let mut line = String::new();
    common::wait_until("the sampler has finished", || {
        let log = std::fs::read_to_string(machine.resolve_path("log")).unwrap_or_default();
        line.extend(log.lines().find(|line| line.contains("sampling finished")));
        !line.is_empty()
    });
    common::send_signal(child.id(), rustix::process::Signal::TERM);
    child.wait().unwrap();
    let parse_field = |name: &str| -> f64 {
        let value = line
            .split_whitespace()
            .find_map(|field| field.strip_prefix(name));
        value.unwrap().parse().unwrap()
    };
    let seconds = parse_field("elapsed_seconds=");
    let percent = 100.0 * parse_field("cpu_seconds=") / seconds;
    print_result(
        &format!(
            "overhead: {percent:.2}% of a core for {} samples in {seconds:.1} s, target \
             {MAX_OVERHEAD_PERCENT}%",
            parse_field("sample_count=")
        ),
        percent < MAX_OVERHEAD_PERCENT,
    )
}

fn main() -> ExitCode {
    let arguments = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench");
    let (numbers, mut drivers): (Vec<String>, Vec<String>) =
        arguments.partition(|argument| argument.parse::<u64>().is_ok());
    let seconds = numbers
        .first()
        .map_or(DEFAULT_DURATION_SECONDS, |text| text.parse().unwrap());
    let duration = Duration::from_secs(seconds);
    if drivers.is_empty() {
        let defaults = [Driver::Pocl, Driver::Rusticl, Driver::Oclgrind];
        drivers.extend(defaults.map(|driver| driver.path().display().to_string()));
    }
    let machine = Machine::with_drivers(&[]);
    machine.write_file("k.cl", generate_kernel());
    let mut is_met = true;
    for driver in &drivers {
        is_met &= run_compiler_soak_test(&machine, driver, duration);
    }
    is_met &= run_system_call_soak_test(&machine, duration);
    is_met &= measure_overhead(&machine, duration);
    ExitCode::from(u8::from(!is_met))
}
