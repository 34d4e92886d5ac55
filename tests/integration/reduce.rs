//! `clscope reduce` and `clscope report`, on the command line and in the TUI.

pub mod launch;

use std::fs;

use crate::common::Driver::{self, Faulty, Oclgrind, Pocl, Rusticl};
use crate::common::terminal::Terminal;
use crate::common::{
    Machine, collect_output, filler, retry_with_doubled_seconds, send_signal, wait_until,
};

/// Crashes while generating code for `trigger_fault.cl`, and accepts any other source.
const CRASHING_DRIVER: Driver = Faulty("codegen-crash+no-compile");

/// Writes `embedded.cl`, with `kernel_file` among `filler_count` kernels, and returns its text.
pub fn write_embedded_source(machine: &Machine, kernel_file: &str, filler_count: usize) -> String {
    machine.copy_kernels(&[kernel_file]);
    let source = filler::embed_in_filler(&read_text(machine, kernel_file), filler_count);
    machine.write_file("embedded.cl", &source);
    machine.write_file("common.h", filler::HEADER_SOURCE);
    source
}

pub fn read_text(machine: &Machine, name: &str) -> String {
    fs::read_to_string(machine.resolve_path(name)).unwrap()
}

#[test]
fn reduces_an_embedded_crash_to_code_that_builds_on_another_driver() {
    let machine = Machine::with_drivers(&[CRASHING_DRIVER, Oclgrind]);
    let original = write_embedded_source(&machine, "trigger_fault.cl", 30);
    assert!(original.lines().count() > 600);
    let output = machine.run_clscope("reduce embedded.cl --device faulty -o small.cl --json");
    let json = output.parse_json();
    let reduced = read_text(&machine, "small.cl");
    assert_eq!(
        (output.exit_status, json["symptom"].as_str()),
        (0, Some("crashes with SIGSEGV while generating code"))
    );
    assert!(
        reduced.lines().count() <= 4
            && reduced.contains("trigger_fault")
            && !reduced.contains("filter_"),
        "{reduced}"
    );
    assert!(
        json["builds_on"][0]
            .as_str()
            .unwrap()
            .starts_with("oclgrind")
    );
    let rebuild_output = machine.run_clscope("build small.cl --json");
    assert_eq!(
        (
            rebuild_output.get_result("faulty")["outcome"].as_str(),
            rebuild_output.get_result("oclgrind")["outcome"].as_str()
        ),
        (Some("crashed"), Some("ok"))
    );
    assert_eq!(read_text(&machine, "embedded.cl"), original);
}

#[test]
fn reduces_an_embedded_hang() {
    let machine = Machine::with_drivers(&[Faulty("codegen-hang+no-compile")]);
    write_embedded_source(&machine, "trigger_fault.cl", 6);
    let (json, reduced) = retry_with_doubled_seconds(|seconds| {
        machine.set_job_timeout(seconds);
        let json = machine
            .run_clscope("reduce embedded.cl -o small.cl --json")
            .parse_json();
        let reduced = read_text(&machine, "small.cl");
        // A candidate that times out before the injected hang is rejected, and its code stays.
        (reduced.lines().count() <= 4 && !reduced.contains("filter_")).then_some((json, reduced))
    });
    assert_eq!(
        (json["symptom"].as_str(), json["confirmed"].as_bool()),
        (Some("hangs while generating code"), Some(true))
    );
    assert!(reduced.contains("trigger_fault"), "{reduced}");
}

#[test]
fn reduces_an_intermittent_crash() {
    let machine = Machine::with_drivers(&[Faulty("flaky-crash+no-compile")]);
    machine.write_file(
        "k.cl",
        "kernel void unrelated() {}\nkernel void trigger_fault() {}\n",
    );
    let json = machine
        .run_clscope("reduce k.cl -o small.cl --json")
        .parse_json();
    assert!(
        json["confirmed"] == true && json["failures"].as_u64() < json["tries"].as_u64(),
        "{json}"
    );
    assert_eq!(
        read_text(&machine, "small.cl"),
        "kernel void trigger_fault() {}\n"
    );
}

#[test]
fn reduces_a_header_error_into_one_file() {
    let machine = Machine::with_drivers(&[Rusticl]);
    machine.copy_kernels(&["header_error.cl", "header_error.h"]);
    assert_eq!(
        machine
            .run_clscope("reduce header_error.cl -o small.cl -D UNUSED=1")
            .exit_status,
        0
    );
    let reduced = read_text(&machine, "small.cl");
    assert!(
        reduced.contains("missing_in_header")
            && !reduced.contains('#')
            && !reduced.contains("blur"),
        "{reduced}"
    );
}

#[test]
fn interrupt_retains_the_smallest_failing_source() {
    let machine = Machine::with_drivers(&[Faulty("codegen-spin+no-compile")]);
    let original = write_embedded_source(&machine, "trigger_fault.cl", 1);
    let mut child = machine
        .create_command("reduce embedded.cl -o small.cl --timeout 1h")
        .spawn()
        .unwrap();
    wait_until("the output is smaller than the original", || {
        fs::read(machine.resolve_path("small.cl"))
            .is_ok_and(|reduced| reduced.len() < original.len())
    });
    send_signal(child.id(), rustix::process::Signal::INT);
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(read_text(&machine, "small.cl").contains("trigger_fault"));
}

#[test]
fn never_overwrites_inputs_and_skips_a_valid_source() {
    let machine = Machine::with_drivers(&[Rusticl, Oclgrind]);
    let original = write_embedded_source(&machine, "saxpy.cl", 1);
    std::os::unix::fs::symlink("embedded.cl", machine.resolve_path("link.cl")).unwrap();
    for (line, expected) in [
        (
            "reduce embedded.cl --device rusticl -o ./link.cl",
            "is an input",
        ),
        ("report embedded.cl -o common.h", "is an input"),
        ("report embedded.cl -o .", "not a regular file"),
        ("report embedded.cl -o gone/report.md", "not found"),
        (
            "reduce embedded.cl -o small.cl",
            "pass --device with one of: rusticl-",
        ),
    ] {
        let output = machine.run_clscope(line);
        assert!(
            output.exit_status == 2 && output.stderr.contains(expected),
            "{line}: {}",
            output.stderr
        );
    }
    let output = machine.run_clscope("reduce saxpy.cl --device rusticl -o small.cl");
    assert!(
        output.exit_status == 1
            && output.stdout.contains("no failure to reduce")
            && !machine.resolve_path("small.cl").exists()
    );
    assert_eq!(read_text(&machine, "embedded.cl"), original);
}

#[test]
fn report_has_system_details_and_no_personal_data() {
    let machine = Machine::with_drivers(&[Pocl, Rusticl]);
    let working_directory = machine.resolve_path("");
    let host = rustix::system::uname()
        .nodename()
        .to_str()
        .unwrap()
        .to_owned();
    machine.write_file(
        "inc/note.h",
        format!(
            "// Ada.Lovelace wrote this on {host}, in {}.\n#warning ```\n",
            working_directory.display()
        ),
    );
    machine.write_file(
        "k.cl",
        "#include \"note.h\"\nkernel void k(global int *y) { *y = POCL_DEVICE_ADDRESS_BITS; }\n",
    );
    let mut command = machine.create_command(&format!(
        "report {0}k.cl -I {0}inc -o report.md",
        working_directory.display()
    ));
    let output = collect_output(
        command
            .env("USER", "lovelace")
            .env("API_TOKEN", "hunter2")
            .env("RUSTICL_DEBUG", "none"),
    );
    let report = read_text(&machine, "report.md");
    assert_eq!(output.exit_status, 1);
    for expected in [
        "# `k.cl`: 1 error on `rusticl-",
        "- System: `Linux",
        "- Loader: `ocl-icd",
        "- Build options: `-I ~/work/inc`",
        "| built, 1 warning |",
        "- Environment: `RUSTICL_DEBUG=none RUSTICL_ENABLE=llvmpipe`",
        "error: use of undeclared identifier 'POCL_DEVICE_ADDRESS_BITS'",
        "````c\n// Ada.Someone wrote this on ",
    ] {
        assert!(report.contains(expected), "{expected} in\n{report}");
    }
    for private_text in [
        "ovelace",
        "hunter2",
        &format!("on {host},"),
        working_directory.parent().unwrap().to_str().unwrap(),
    ] {
        assert!(
            !report.contains(private_text),
            "{private_text} in\n{report}"
        );
    }
}

#[test]
fn report_reduces_the_source_on_request() {
    let machine = Machine::with_drivers(&[CRASHING_DRIVER]);
    write_embedded_source(&machine, "trigger_fault.cl", 2);
    machine.run_clscope("report embedded.cl --reduce -o report.md");
    let report = read_text(&machine, "report.md");
    assert!(
        report.contains("## Reduced source")
            && report.contains("trigger_fault")
            && !report.contains("filter_"),
        "{report}"
    );
}

#[test]
fn tui_reduces_and_reports_without_overwriting_inputs() {
    let machine = Machine::with_drivers(&[CRASHING_DRIVER]);
    write_embedded_source(&machine, "trigger_fault.cl", 2);
    let mut terminal = Terminal::open(&machine, "embedded.cl", 120, 30);
    terminal.wait_for_text("! crashed");
    terminal.press_keys("m\x15common.h\r");
    terminal.wait_for_text("common.h is an input");
    terminal.press_keys("m\r");
    let screen = terminal.wait_for_text("Confirmed at");
    assert!(
        screen.contains("trigger_fault") && !screen.contains("filter_"),
        "{screen}"
    );
    terminal.press_keys("w\r");
    terminal.wait_for_text("Wrote embedded.report.md");
    assert!(
        read_text(&machine, "embedded.report.md")
            .contains(read_text(&machine, "embedded.reduced.cl").trim())
    );
}
