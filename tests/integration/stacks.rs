//! Stack samples of slow builds and running programs, and backtraces of crashes.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use clscope::os::introspection::{PendingInterrupt, TargetProcess};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::common::Driver::{Faulty, Pocl};
use crate::common::sampled_program::SampledProgram;
use crate::common::terminal::Terminal;
use crate::common::{Machine, WAIT_TIMEOUT, retry_with_doubled_seconds, send_signal, wait_until};

/// Skips the retry that follows a hang or crash.
const NO_RETRY_OPTION: &str = "--options -cl-opt-disable";

fn find_by_name<'a>(items: &'a Value, name: &str) -> &'a Value {
    let mut iterator = items.as_array().unwrap().iter();
    let item = iterator.find(|item| item["name"].as_str().unwrap().contains(name));
    item.unwrap_or_else(|| panic!("no {name} in {items:#}"))
}

/// Attaches until `is_expected`, since a program blocks only after it has printed that it is ready.
fn attach_until(machine: &Machine, arguments: &str, is_expected: impl Fn(&Value) -> bool) -> Value {
    let mut result = Value::Null;
    wait_until(arguments, || {
        result = (machine.run_clscope(&format!("attach {arguments} --duration 200ms --json")))
            .parse_json();
        is_expected(&result)
    });
    result
}

#[test]
fn names_the_stage_of_a_real_compiler_and_exports_folded_stacks() {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.copy_kernels(&["macro_blowup.cl"]);
    let profile = retry_with_doubled_seconds(|seconds| {
        machine.set_job_timeout(seconds);
        let line = format!("build macro_blowup.cl {NO_RETRY_OPTION} --folded out.folded --json");
        let profile = machine.run_clscope(&line).get_result("pocl")["stack_profile"].take();
        (profile["stage"] == "preprocessor").then_some(profile)
    });
    let functions = profile["functions"].as_array().unwrap().iter();
    let fractions = Vec::from_iter(functions.map(|item| item["fraction"].as_f64().unwrap()));
    assert!(fractions.is_sorted_by(|a, b| a >= b), "{fractions:?}");
    assert!((fractions.iter().sum::<f64>() - 1.0).abs() < 1e-9);

    let folded = fs::read_to_string(machine.resolve_path("out.folded")).unwrap();
    let counts = folded.lines().map(|line| {
        assert!(line.starts_with("macro_blowup.cl on pocl"), "{line}");
        line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()
    });
    assert_eq!(profile["sample_count"], counts.sum::<u64>());
    let output = machine.run_clscope("build macro_blowup.cl --folded macro_blowup.cl");
    assert!(output.exit_status == 2 && output.stderr.contains("is an input"));
}

#[test]
fn reports_what_a_blocked_compiler_and_its_child_wait_on() {
    let machine = Machine::with_drivers(&[Faulty("build-hang")]);
    machine.copy_kernels(&["saxpy.cl"]);
    let profile = retry_with_doubled_seconds(|seconds| {
        machine.set_job_timeout(seconds);
        let output = machine.run_clscope(&format!(
            "report saxpy.cl {NO_RETRY_OPTION} -o bug.md --json"
        ));
        let profile = output.get_result("faulty")["stack_profile"].take();
        (profile["state"] == "blocked").then_some(profile)
    });
    assert_eq!(
        profile["waiting_on"],
        "a lock or condition variable (futex)"
    );
    assert_eq!(
        find_by_name(&profile["threads"], "sleep")["state"],
        "blocked"
    );
    let report = fs::read_to_string(machine.resolve_path("bug.md")).unwrap();
    assert!(
        report.contains("Waiting on a lock") && report.contains("program::build_program"),
        "{report}"
    );
}

#[test]
fn unwinds_crashes_and_stack_overflows() {
    let machine = Machine::with_drivers(&[Faulty("build-crash"), Faulty("stack-overflow")]);
    machine.copy_kernels(&["saxpy.cl"]);
    let output = machine.run_clscope(&format!("build saxpy.cl {NO_RETRY_OPTION} --json"));
    let mut repeat_counts = Vec::new();
    for result in output.list_results() {
        assert_eq!(result["crash"]["signal"], "SIGSEGV");
        let profile = &result["stack_profile"];
        assert_eq!(
            (&profile["state"], &profile["sample_count"]),
            (&json!("crashed"), &json!(1))
        );
        let frames = &profile["threads"][0]["frames"];
        assert_eq!(
            find_by_name(frames, "build_program")["library"],
            "libfaulty_driver.so"
        );
        let counts = frames.as_array().unwrap().iter();
        repeat_counts.extend(
            counts
                .map(|frame| frame["repeat_count"].as_u64().unwrap())
                .max(),
        );
    }
    repeat_counts.sort();
    assert!(
        repeat_counts[0] == 1 && repeat_counts[1] > 1000,
        "{repeat_counts:?}"
    );
}

#[test]
fn attaches_to_a_stripped_program_with_and_without_its_debug_file() {
    let machine = Machine::with_drivers(&[]);
    SampledProgram::compile_program(&machine);
    let program = SampledProgram::spawn_program(&machine, "mutex");
    let pid = program.pid().to_string();
    let is_on_mutex = |result: &Value| {
        result["waiting_on"]
            .to_string()
            .contains("a mutex that thread")
    };
    let result = attach_until(&machine, &pid, is_on_mutex);
    assert_eq!(result["command"][1], "mutex");
    assert_eq!([&result["api_call"], &result["driver"]], [&Value::Null; 2]);
    let profile = &result["stack_profile"];
    let library = find_by_name(&profile["libraries"], "program");
    assert!(library["stripped"] == true && library["build_id"].is_string());
    let unnamed = find_by_name(&profile["functions"], "program+0x");
    assert_eq!(unnamed["recursion_depth"], 21);
    assert!(
        unnamed["named_caller"]
            .as_str()
            .unwrap()
            .contains("libc_start")
    );

    fs::rename(
        machine.resolve_path("symbols"),
        machine.resolve_path("program.debug"),
    )
    .unwrap();
    let output = machine.run_clscope(&format!("attach {pid} --duration 100ms"));
    for expected in [
        "state    blocked",
        "acquire_mutex",
        "occurs 20 times",
        "a read from pipe:",
        "hold_mutex",
    ] {
        assert!(
            output.stdout.contains(expected),
            "{expected}: {}",
            output.stdout
        );
    }
    drop(program);
    let output = machine.run_clscope(&format!("attach {pid}"));
    assert!(output.exit_status == 2 && output.stderr.contains("no running process has id"));
}

#[test]
fn names_the_driver_and_the_call_on_the_command_line_and_from_the_sensors() {
    let machine = Machine::with_drivers(&[Pocl]);
    SampledProgram::compile_program(&machine);
    let program = SampledProgram::spawn_program(&machine, "event");
    let pid = program.pid().to_string();
    let result = attach_until(&machine, &pid, |result| {
        result["api_call"] == "clWaitForEvents"
    });
    assert_eq!(result["devices"], json!([Pocl.device_id()]));
    assert_eq!(result["state"], "blocked");

    // The list also has other tests' processes, so the id is typed.
    let mut terminal = Terminal::open(&machine, "", 120, 40);
    terminal.wait_for_text(Pocl.device_id());
    terminal.press_keys(&format!("Ma{pid}\r"));
    terminal.wait_for_text(&format!(
        "driver {}  call clWaitForEvents  state blocked",
        Pocl.device_id()
    ));
    terminal.press_keys("s\r");
    terminal.wait_for_text("Wrote stacks.folded");
    assert!(
        fs::read_to_string(machine.resolve_path("stacks.folded"))
            .unwrap()
            .contains("clWaitForEvents;")
    );
    terminal.quit();
}

#[test]
fn program_is_unaffected_by_sampling_and_by_clscope_termination() {
    let machine = Machine::with_drivers(&[]);
    SampledProgram::compile_program(&machine);
    let program = SampledProgram::spawn_program(&machine, "calls");
    let pid = program.pid();
    attach_until(&machine, &pid.to_string(), |result| {
        result["state"] == "busy" && result["stack_profile"]["sample_count"] != 0
    });
    // Without the sampler's precautions, a tenth of these interrupts arrive during `epoll_wait`.
    let target = TargetProcess::open(pid).unwrap();
    for _ in 0..100 {
        let copy = PendingInterrupt::start_interrupt(&target, pid)
            .wait_until(Instant::now() + WAIT_TIMEOUT);
        assert!(copy.is_ok());
        std::thread::sleep(Duration::from_millis(2));
    }
    let mut command = machine.create_command(&format!("attach {pid} --duration 5m"));
    let mut clscope = command.stdout(Stdio::null()).spawn().unwrap();
    let list_open_files = || fs::read_dir(format!("/proc/{}/fd", clscope.id())).unwrap();
    wait_until("clscope samples", || {
        list_open_files().flatten().any(|entry| {
            entry
                .path()
                .read_link()
                .is_ok_and(|path| path.ends_with("mem"))
        })
    });
    send_signal(clscope.id(), Signal::KILL);
    clscope.wait().unwrap();
    assert_eq!(program.wait_for_output(), "0 failed calls, 0 lost signals");
}
