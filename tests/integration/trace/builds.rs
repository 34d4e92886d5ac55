//! How a trace records builds that fail, crash or hang.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::{read_json, read_text, run_trace, select_fields, spawn_trace};
use crate::common::{Driver, Machine};
use serde_json::json;

#[test]
fn failed_build_is_explained_and_repeatable_without_its_files() {
    let machine = Machine::with_drivers(&[Driver::Pocl, Driver::Rusticl]);
    machine.copy_kernels(&["atomics64.cl"]);
    machine.write_file(
        "inc/scale.h",
        "float scale(float x) { return x * FACTOR * missing; }\n",
    );
    machine.write_file(
        "k.cl",
        "#include \"scale.h\"\nkernel void grow(global float *x) { x[0] = scale(x[0]); }\n",
    );
    let (output, pocl_trace) = run_trace(
        &machine,
        "--device pocl",
        "CLIENT build k.cl '-I inc -DFACTOR=2' grow",
    );
    let build = &pocl_trace["builds"][0];
    assert_eq!(
        (output.exit_status, &build["outcome"]),
        (0, &json!("failed"))
    );
    assert_eq!(
        select_fields(&build["diagnostics"], &["line", "message"]),
        json!([[1, "use of undeclared identifier 'missing'"]])
    );
    assert!(
        output.stderr.contains("    1 | float scale(float x)"),
        "{}",
        output.stderr
    );
    let failures = select_fields(&pocl_trace["failed_calls"], &["call", "error", "detail"]);
    assert_eq!(
        failures[1],
        json!(["clCreateKernel", "CL_INVALID_PROGRAM_EXECUTABLE", "grow"])
    );

    let source = Path::new(build["source"].as_str().unwrap());
    assert_eq!(
        std::fs::read_to_string(source).unwrap(),
        read_text(&machine, "k.cl")
    );
    assert!(
        source
            .ancestors()
            .take(3)
            .all(|path| path.metadata().unwrap().permissions().mode() & 0o077 == 0)
    );
    std::fs::remove_dir_all(machine.resolve_path("inc")).unwrap();
    let suggested_command = output
        .stderr
        .lines()
        .find_map(|line| line.split_once("driver: clscope "))
        .unwrap()
        .1;
    let rebuild_result = machine
        .run_clscope(&format!("{suggested_command} --device pocl --json"))
        .get_result("pocl");
    assert_eq!(
        select_fields(&rebuild_result["diagnostics"], &["line", "message"]),
        select_fields(&build["diagnostics"], &["line", "message"])
    );

    let (_, rusticl_trace) = run_trace(
        &machine,
        "--device rusticl",
        "CLIENT build atomics64.cl '' any",
    );
    assert!(
        rusticl_trace["devices"][0]["id"]
            .as_str()
            .unwrap()
            .starts_with("rusticl")
    );
    let explanation = rusticl_trace["builds"][0]["explanation"].as_str();
    // Newer versions of Mesa support this extension.
    let extension = "cl_khr_int64_base_atomics";
    assert_eq!(
        explanation
            .is_some_and(|text| text.contains(extension) && text.contains("Available on pocl")),
        !Driver::Rusticl.has_property_item("CL_DEVICE_EXTENSIONS", extension),
        "{explanation:?}"
    );
}

#[test]
fn records_compile_link_and_binary_builds() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    let (output, trace) = run_trace(&machine, "", "CLIENT steps");
    assert_eq!(output.stdout, "compile: 0\nsum: 512\n");
    let expected = json!([
        ["compile", "source", "ok"],
        ["link", "objects", "ok"],
        ["build", "binary", "ok"]
    ]);
    assert_eq!(
        select_fields(&trace["builds"], &["step", "from", "outcome"]),
        expected
    );
    assert_eq!(trace["builds"][2]["subject"], "add (binary)");
    let header =
        Path::new(trace["builds"][0]["source"].as_str().unwrap()).with_file_name("sub/step.h");
    assert_eq!(std::fs::read_to_string(header).unwrap(), "#define STEP 1\n");
}

#[test]
fn crash_is_attributed_to_the_build_that_caused_it() {
    let machine = Machine::with_drivers(&[Driver::Faulty("launch-crash")]);
    machine.copy_kernels(&["parser_crash.cl"]);
    machine.write_file("k.cl", "kernel void trigger_fault() {}\n");
    // A driver that generates code at the first launch can crash after a successful build.
    for (file, phase) in [("parser_crash.cl", "compile"), ("k.cl", "first-launch")] {
        let command = format!("CLIENT add 1 build {file} '' trigger_fault");
        let (output, trace) = run_trace(&machine, "", &command);
        assert!(output.exit_status > 128, "{}", output.stderr);
        assert_eq!(
            select_fields(&trace["builds"], &["outcome", "phase"]),
            json!([["ok", "compile"], ["crashed", phase]])
        );
        assert!(
            trace["builds"][1]["message"]
                .as_str()
                .unwrap()
                .contains("SIG")
        );
        assert_eq!(
            std::fs::read_to_string(trace["builds"][1]["source"].as_str().unwrap()).unwrap(),
            read_text(&machine, file)
        );
    }
    let (output, trace) = run_trace(&machine, "", "CLIENT add 1 abort");
    assert_eq!(
        (
            output.exit_status,
            select_fields(&trace["builds"], &["outcome"])
        ),
        (134, json!([["ok"]]))
    );
}

#[test]
fn slow_build_is_sampled_and_the_program_continues() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    let header_path = machine.resolve_path("stuck.h");
    rustix::fs::mkfifoat(rustix::fs::CWD, &header_path, 0o600.into()).unwrap();
    machine.write_file(
        "k.cl",
        format!("#include {header_path:?}\nkernel void k() {{}}\n"),
    );
    let line = format!(
        "trace -o out.json -- {} build k.cl '' k",
        *super::CLIENT_PATH
    );
    let mut terminal = crate::common::terminal::Terminal::open(&machine, &line, 200, 50);
    terminal.wait_for_text("Waiting on the opening of");
    terminal.press_keys("F");
    terminal.wait_for_text("functions and threads");
    terminal.wait_for_text("clBuildProgram");
    // Opening a FIFO for writing releases its reader. A second open finds a regular file.
    let fifo = std::fs::File::options()
        .write(true)
        .read(true)
        .open(&header_path);
    machine.write_file("empty.h", "");
    std::fs::rename(machine.resolve_path("empty.h"), &header_path).unwrap();
    drop(fifo.unwrap());
    terminal.wait_for_text("k: built");
    terminal.press_keys("q");
    terminal.wait_for_exit();
    let build = &read_json(&machine, "out.json")["builds"][0];
    assert_eq!(
        build["stack_profile"]["libraries"]
            .as_array()
            .map(Vec::is_empty),
        Some(false)
    );
}

#[test]
fn hung_build_is_reported_live_and_signals_are_forwarded() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    machine.set_extra_settings("timeout: 200ms");
    // The compiler blocks forever when it opens a header that is a FIFO.
    rustix::fs::mkfifoat(
        rustix::fs::CWD,
        machine.resolve_path("stuck.h"),
        0o600.into(),
    )
    .unwrap();
    machine.write_file(
        "k.cl",
        format!(
            "#include {:?}\nkernel void stuck() {{}}\n",
            machine.resolve_path("stuck.h")
        ),
    );
    let mut clscope = spawn_trace(&machine, "", "CLIENT build k.cl '' stuck");
    crate::common::wait_until("the hung build is reported", || {
        read_text(&machine, "stderr").contains("still compiling after")
    });
    crate::common::send_signal(clscope.id(), rustix::process::Signal::TERM);
    assert_eq!(clscope.wait().unwrap().code(), Some(143));
    let builds = &read_json(&machine, "out.json")["builds"];
    assert_eq!(
        select_fields(builds, &["outcome", "message"]),
        json!([[
            "timed-out",
            "the process ended with SIGTERM while compiling"
        ]])
    );
}
