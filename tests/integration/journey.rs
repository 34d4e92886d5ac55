//! End-to-end TUI scenarios, in a pseudo-terminal on real drivers.

use std::os::unix::fs::PermissionsExt;

use crate::common::Driver::{Faulty, Rusticl};
use crate::common::terminal::Terminal;
use crate::common::{Machine, wait_until};

const DOWN_KEY: &str = "\x1b[B";

#[test]
fn browses_devices_cancels_a_hang_and_runs_benchmarks() {
    let machine = Machine::with_drivers(&[Faulty("load-hang"), Faulty("codegen-spin"), Rusticl]);
    machine.copy_kernels(&["trigger_fault.cl", "saxpy.cl"]);
    let mut terminal = Terminal::open(&machine, "", 120, 36);
    terminal.wait_for_text("3 drivers, 2 devices");
    terminal.wait_for_text("libfaulty_driver.so loading");
    terminal.press_keys(&format!(" {DOWN_KEY}{DOWN_KEY}{DOWN_KEY} \r/fp64\r"));
    let screen = terminal.wait_for_screen("the extensions side by side", |screen| {
        screen.contains("/fp64") && screen.contains("cl_khr_fp64")
    });
    assert!(
        screen.contains("side by side")
            && screen.contains("rusticl-")
            && !screen.contains("Compute units"),
        "{screen}"
    );

    terminal.press_keys("2");
    terminal.wait_for_text("No kernel is being watched");
    terminal.press_keys("atrigger_fault.cl\r");
    let screen = terminal.wait_for_screen("a hang", |screen| {
        screen.contains("Likely hung") && screen.contains("generating code")
    });
    assert!(
        screen.contains("✓ built") && screen.contains("MiB"),
        "{screen}"
    );
    terminal.press_keys("x");
    terminal.wait_for_text("cancelled");
    machine.write_file(
        "trigger_fault.cl",
        std::fs::read(machine.resolve_path("saxpy.cl")).unwrap(),
    );
    terminal.wait_for_screen("both builds", |screen| {
        screen.matches("✓ built").count() == 2 && screen.contains("saxpy new")
    });

    terminal.press_keys("4");
    terminal.wait_for_text("Verified benchmarks");
    terminal.press_keys("o\x15conv --layer channels=8,size=12,filters=16,kernel=3 --batch 1\r");
    terminal.wait_for_screen("two rates", |screen| {
        screen.matches("FLOP/s").count() >= 2 && screen.contains("batch 1")
    });
    terminal.press_keys("o\x15transport --histories 20000\r");
    terminal.wait_for_screen("two transport rates", |screen| {
        screen.matches("hist/s").count() >= 4
    });
    terminal.press_keys("o\x15transport --histories 100000000000\r");
    terminal.wait_for_screen("a long run", |screen| screen.contains("queued"));
    terminal.press_keys("X");
    terminal.wait_for_screen("the cancellations", |screen| {
        screen.matches("cancelled").count() == 4
    });
    terminal.press_keys("o\x15conv --suite alexnot\r");
    terminal.wait_for_text("did you mean `alexnet`?");

    terminal.resize(20, 5);
    terminal.resize(80, 24);
    terminal.quit();
    wait_until("every worker has exited", || {
        machine.list_workers().is_empty()
    });
}

#[test]
fn fixes_an_error_in_the_editor_and_compares_options() {
    let machine = Machine::with_drivers(&[Rusticl]);
    machine.write_file(
        "k.cl",
        "#include \"a b.h\"\nkernel void k(global int *a) { a[0] = value(); }\n",
    );
    machine.write_file("a b.h", "\nint value(void) { return oops; }\n");
    machine.write_file(
        "editor",
        "#!/bin/sh\necho \"$1\" > line.txt\nprintf 'name? '\nread -r name\n\
         sed -i \"s/oops/$name/\" \"$2\"\n",
    );
    std::fs::set_permissions(
        machine.resolve_path("editor"),
        PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let mut terminal =
        Terminal::open_with_variables(&machine, "k.cl", (100, 30), &[("EDITOR", "./editor")]);
    terminal.wait_for_text("2 │ int value(void) { return oops; }");
    terminal.press_keys("L");
    terminal.wait_for_text("In file included from");
    terminal.press_keys("qe");
    terminal.wait_for_text("name?");
    terminal.press_keys("VALUE\r");
    terminal.wait_for_text("undeclared identifier 'VALUE'");
    assert_eq!(
        std::fs::read_to_string(machine.resolve_path("line.txt")).unwrap(),
        "+2\n"
    );

    terminal.press_keys("v-D VALUE=1\r");
    terminal.wait_for_screen("one passing and one failing pane", |screen| {
        screen.contains("cpu -D VALUE=1")
            && screen.contains("✓ built")
            && screen.contains("✗ 1 error")
    });
    terminal.press_keys("o-D VALUE=1\r");
    terminal.wait_for_screen("two successes", |screen| {
        screen.matches("✓ built").count() == 2
    });
}

#[test]
fn missing_driver_shows_install_instructions() {
    let machine = Machine::with_drivers(&[]);
    let mut terminal = Terminal::open(&machine, "", 120, 24);
    terminal.wait_for_text("sudo apt install ocl-icd-libopencl1");
    terminal.quit();
}

#[test]
fn unmatched_device_exits_with_the_choices() {
    let machine = Machine::with_drivers(&[Faulty("none")]);
    let mut terminal = Terminal::open(&machine, "--device h100", 120, 24);
    assert_eq!(terminal.wait_for_exit(), 2);
    terminal.wait_for_text("no device matches `h100`; the choices are: faulty-1.0/cpu");
    assert!(terminal.is_restored());
}

#[test]
fn key_sent_with_a_resize_is_not_delayed() {
    let machine = Machine::with_drivers(&[]);
    let mut terminal = Terminal::open(&machine, "", 100, 24);
    terminal.wait_for_text("[1 Devices]");
    for (round, (key, title)) in (0..40).zip(
        [("2", "[2 Builds]"), ("1", "[1 Devices]")]
            .into_iter()
            .cycle(),
    ) {
        terminal.resize(101 + round, 24);
        terminal.press_keys(key);
        terminal.wait_for_text(title);
    }
}
