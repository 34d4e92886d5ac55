//! The Trace screen in a real terminal.

use serde_json::json;

use super::{CLIENT_PATH, read_json, select_fields};
use crate::common::terminal::Terminal;
use crate::common::{Driver, Machine, wait_until};

#[test]
fn failed_build_is_rebuilt_on_every_driver_with_its_options() {
    let machine = Machine::with_drivers(&[Driver::Pocl, Driver::Rusticl]);
    machine.write_file(
        "k.cl",
        "kernel void grow(global int *x) { x[0] = WRONG; }\n",
    );
    let line = format!(
        "trace -o out.json --device pocl -- {} add 25 allocate build k.cl -DWRONG=lost grow \
         await go exit 3",
        *CLIENT_PATH
    );
    let mut terminal = Terminal::open(&machine, &line, 160, 40);
    let expected_texts = [
        "running",
        "sum: 6400",
        "undeclared identifier 'lost'",
        "CL_INVALID_PROGRAM_EXECUTABLE",
        "1.5 MiB, peak 3 MiB",
        "25 launches",
    ];
    terminal.wait_for_screen("the complete trace", |screen| {
        expected_texts.iter().all(|part| screen.contains(part))
    });
    terminal.press_keys("B");
    terminal.wait_for_screen("both drivers' errors", |screen| {
        screen.contains("[2 Builds]") && screen.matches("✗ 1 error").count() == 2
    });
    terminal.wait_for_text("'lost'");
    machine.write_file("go", "");
    terminal.press_keys("7");
    terminal.wait_for_text("exit status 3");
    terminal.press_keys("q");
    assert_eq!(terminal.wait_for_exit(), 3);
    terminal.wait_for_screen("the output and the summary", |screen| {
        screen.contains("sum: 6400") && screen.contains("clscope build")
    });
    assert_eq!(
        select_fields(&read_json(&machine, "out.json")["builds"], &["outcome"]),
        json!([["ok"], ["failed"]])
    );
}

#[test]
fn starts_stops_and_exports_a_program() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    let mut terminal = Terminal::open(&machine, "", 100, 30);
    terminal.wait_for_text("pocl-");
    terminal.press_keys("7");
    terminal.wait_for_text("No program is traced");
    terminal.press_keys(&format!(
        "!--device pocl {} add 7 await never\r",
        *CLIENT_PATH
    ));
    terminal.wait_for_text("sum: 1792");
    terminal.press_keys("x");
    terminal.wait_for_text("SIGTERM after");
    terminal.press_keys("s\r");
    terminal.wait_for_text("Wrote client-trace.json");
    assert_eq!(
        select_fields(
            &read_json(&machine, "client-trace.json")["kernels"],
            &["launches"]
        ),
        json!([[7]])
    );
    assert!(
        read_json(&machine, "client-trace.perfetto.json")["traceEvents"]
            .as_array()
            .unwrap()
            .len()
            > 7
    );
    terminal.press_keys("r");
    terminal.wait_for_screen("a second run", |screen| {
        screen.contains("running") && screen.contains("7 launches")
    });
    terminal.press_keys("q");
    terminal.wait_for_exit();
}

#[test]
fn printing_program_outlives_a_killed_tui() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    // The output exceeds the terminal's buffer, and `seq` fails if it cannot write.
    let line = format!(
        "trace -- sh -c '\"$0\" add 1 await go add 1 && seq 100000 && touch done' {}",
        *CLIENT_PATH
    );
    let mut terminal = Terminal::open(&machine, &line, 100, 30);
    terminal.wait_for_text("sum: 256");
    crate::common::send_signal(
        terminal.child.process_id().unwrap(),
        rustix::process::Signal::KILL,
    );
    terminal.wait_for_exit();
    machine.write_file("go", "");
    wait_until("the program exits successfully", || {
        machine.resolve_path("done").exists()
    });
}
