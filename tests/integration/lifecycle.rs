//! clscope leaves no worker or temporary file, however it exits.

use std::process::Stdio;

use crate::common::Driver::Faulty;
use crate::common::terminal::Terminal;
use crate::common::{Machine, send_signal, wait_until};
use rustix::process::Signal;

/// A machine whose only compiler hangs, with a child process of its own.
fn create_hanging_machine() -> Machine {
    let machine = Machine::with_drivers(&[Faulty("build-hang")]);
    machine.copy_kernels(&["saxpy.cl"]);
    machine
}

/// Waits until the child has executed `sleep`. Before that, its parent blocks in `vfork` and cannot
/// be stopped.
fn wait_for_hang(machine: &Machine) {
    let is_sleep = |pid| {
        std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "sleep\n")
    };
    wait_until("a worker and its child run", || {
        machine.list_workers().into_iter().any(is_sleep)
    });
}

fn assert_no_workers_or_temporary_files(machine: &Machine) {
    wait_until("every worker has exited", || {
        machine.list_workers().is_empty()
    });
    wait_until("every temporary file is removed", || {
        machine.count_temporary_files() == 0
    });
}

fn is_stopped(pid: i32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status"))
        .is_ok_and(|status| status.contains("T (stopped)"))
}

#[test]
fn quitting_restores_the_terminal_and_cleans_up() {
    for (keys, exit_signal, status) in [
        ("q", None, 0),
        ("\x03", None, 0),
        ("", Some(Signal::TERM), 143),
    ] {
        let machine = create_hanging_machine();
        let mut terminal = Terminal::open(&machine, "saxpy.cl", 80, 24);
        wait_for_hang(&machine);
        assert!(!terminal.is_restored());
        terminal.press_keys(keys);
        if let Some(exit_signal) = exit_signal {
            send_signal(terminal.child.process_id().unwrap(), exit_signal);
        }
        assert_eq!(terminal.wait_for_exit(), status);
        wait_until("the terminal is restored", || terminal.is_restored());
        assert_no_workers_or_temporary_files(&machine);
    }
}

#[test]
fn closing_the_terminal_cleans_up() {
    let machine = create_hanging_machine();
    let (master, mut child) = crate::common::terminal::spawn_in_pty(
        crate::common::BINARY_PATH,
        &machine,
        "saxpy.cl",
        (80, 24),
        &[],
    );
    wait_for_hang(&machine);
    drop(master);
    assert_eq!(child.wait().unwrap().exit_code(), 129);
    assert_no_workers_or_temporary_files(&machine);
}

#[test]
fn sigint_prints_partial_results() {
    let machine = create_hanging_machine();
    let child = machine
        .create_command("build saxpy.cl --json")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    wait_for_hang(&machine);
    send_signal(child.id(), Signal::INT);
    let output = child.wait_with_output().unwrap();
    let json: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (output.status.code(), json["results"][0]["outcome"].as_str()),
        (Some(130), Some("cancelled"))
    );
    assert_no_workers_or_temporary_files(&machine);
}

#[test]
fn sigkill_ends_suspended_workers_and_the_next_start_cleans_up() {
    for is_suspended in [false, true] {
        let machine = create_hanging_machine();
        machine.write_file("../tmp/clscope-notes/mine.txt", "not clscope's");
        let mut child = machine.create_command("build saxpy.cl").spawn().unwrap();
        wait_for_hang(&machine);
        if is_suspended {
            send_signal(child.id(), Signal::TSTP);
            wait_until("Ctrl-Z stops the workers too", || {
                machine.list_workers().into_iter().all(is_stopped)
            });
        }
        machine.run_clscope("devices");
        assert_eq!(
            machine.count_temporary_files(),
            2,
            "a running instance keeps its scratch directory"
        );
        child.kill().unwrap();
        child.wait().unwrap();
        wait_until("every worker has exited", || {
            machine.list_workers().is_empty()
        });
        machine.run_clscope("devices");
        assert_eq!(machine.count_temporary_files(), 1);
        assert!(
            machine
                .resolve_path("../tmp/clscope-notes/mine.txt")
                .exists()
        );
    }
}

#[test]
fn ctrl_z_restores_the_terminal_until_sigcont() {
    let machine = create_hanging_machine();
    let mut terminal = Terminal::open(&machine, "saxpy.cl", 80, 24);
    let pid = terminal.child.process_id().unwrap();
    wait_for_hang(&machine);
    terminal.press_keys("\x1a");
    wait_until("clscope is stopped", || {
        is_stopped(pid as i32) && terminal.is_restored()
    });
    send_signal(pid, Signal::CONT);
    terminal.wait_for_text("[2 Builds]");
    wait_until("the workers resume", || {
        !machine.list_workers().into_iter().any(is_stopped)
    });
}

#[test]
fn idle_workers_exit() {
    let machine = Machine::with_drivers(&[Faulty("no-compile")]);
    machine.set_extra_settings("idle_timeout: 1s");
    machine.copy_kernels(&["saxpy.cl"]);
    let mut terminal = Terminal::open(&machine, "saxpy.cl", 80, 24);
    terminal.wait_for_text("✓ built");
    wait_until("the idle worker exits", || {
        machine.list_workers().is_empty()
    });
    terminal.press_keys("r");
    terminal.wait_for_text("was ");
}

#[test]
fn saves_with_faults_leak_no_process_descriptor_or_file() {
    let mut soak = crate::common::soak::SoakSession::start();
    soak.run_round();
    let baseline = soak.wait_for_baseline(None);
    for _ in 0..3 {
        soak.run_round();
    }
    assert_eq!(soak.wait_for_baseline(Some(&baseline)).child_count, 0);
    soak.quit();
}
