//! How workers share the cores, with each other and with other programs.

use std::fs::{self, File};
use std::process::Stdio;
use std::time::Duration;

use crate::common::Driver::{Faulty, Oclgrind};
use crate::common::load::{CpuLoad, pin_to_one_core};
use crate::common::terminal::Terminal;
use crate::common::{BINARY_PATH, Machine, send_signal, wait_until};
use rustix::process::Signal;

const KERNEL_SOURCE: &str = "kernel void k(global int *a) { a[0] = 1; }";
/// The `spin` fault never finishes compiling this, and uses half a second of CPU time on any other
/// source.
const HANGING_KERNEL: &str = "kernel void spin_forever() {}";

fn is_runnable(pid: &i32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status.contains("clscope-worker") && status.contains("R (running)")
}

#[test]
fn run_queue_wait_does_not_count_against_the_timeout() {
    // The build uses 0.5 s of CPU time on any machine, and then fails without compiling.
    let machine = Machine::with_drivers(&[Faulty("spin+compiler-assertion")]);
    machine.copy_kernels(&["trigger_fault.cl"]);
    machine.set_job_timeout(2);
    let _pinned = pin_to_one_core();
    // With a ninth of the core, 0.5 s of CPU time takes over twice the timeout.
    let _load = CpuLoad::start(8);
    let result = machine
        .run_clscope("build trigger_fault.cl --json")
        .get_result("faulty");
    assert_eq!(result["outcome"], "failed", "{result}");
}

#[test]
fn starved_compiler_is_not_reported_as_blocked_and_still_times_out() {
    let machine = Machine::with_drivers(&[Faulty("spin")]);
    machine.write_file("k.cl", HANGING_KERNEL);
    machine.set_extra_settings("timeout: 1500ms");
    let _pinned = pin_to_one_core();
    // Linux shares a core between sessions first, so the load must be in the terminal's. It ends
    // with clscope.
    let script = format!(
        "for index in 1 2 3; do while kill -0 $$; do :; done 2>/dev/null & done
        exec '{BINARY_PATH}' k.cl --options -cl-opt-disable"
    );
    machine.write_file("loaded.sh", script);
    let mut terminal = Terminal::open_program("/bin/sh", &machine, "loaded.sh", (120, 30), &[]);
    terminal.wait_for_text("Slow: waiting for a core");
    terminal.wait_for_text("still compiling after 1.50 s; compiler busy on the CPU");
    terminal.quit();
}

#[test]
fn runnable_worker_count_is_bounded_by_the_core_count() {
    let machine = Machine::with_drivers(
        &[
            "spin+no-compile+a",
            "spin+no-compile+b",
            "spin+no-compile+c",
        ]
        .map(Faulty),
    );
    machine.write_file("0.cl", KERNEL_SOURCE);
    machine.write_file("1.cl", KERNEL_SOURCE);
    let _pinned = pin_to_one_core();
    let mut child = machine
        .create_command("build . --json")
        .stdout(File::create(machine.resolve_path("out")).unwrap())
        .spawn()
        .unwrap();
    let mut runnable_counts = Vec::new();
    while child.try_wait().unwrap().is_none() {
        runnable_counts.push(
            machine
                .list_workers()
                .into_iter()
                .filter(is_runnable)
                .count(),
        );
        std::thread::sleep(Duration::from_millis(50));
    }
    assert!(child.wait().unwrap().success());
    // A worker stays runnable until it has handled the signal that suspends it.
    let excess_count = runnable_counts.iter().filter(|count| **count > 2).count();
    assert!(
        excess_count * 4 < runnable_counts.len() && runnable_counts.contains(&1),
        "{runnable_counts:?}"
    );
}

#[test]
fn hung_builds_do_not_block_other_files_or_saves() {
    let machine = Machine::with_drivers(&[Faulty("spin+no-compile")]);
    machine.write_file("a.cl", HANGING_KERNEL);
    machine.write_file("b.cl", HANGING_KERNEL);
    machine.write_file("z.cl", KERNEL_SOURCE);
    let _pinned = pin_to_one_core();
    let output = File::create(machine.resolve_path("out")).unwrap();
    let mut child = machine
        .create_command("build --watch a.cl b.cl z.cl --timeout 1h")
        .stdout(output)
        .spawn()
        .unwrap();
    let count_builds = || {
        let printed = fs::read_to_string(machine.resolve_path("out")).unwrap();
        printed.matches("z.cl on faulty-1.0/cpu: built").count()
    };
    wait_until("the last file is built", || count_builds() == 1);
    machine.write_file("z.cl", "kernel void edited() {}");
    wait_until("the save is built", || count_builds() == 2);
    send_signal(child.id(), Signal::INT);
    child.wait().unwrap();
}

/// Returns how many launches ran alone, and how many during another process's.
fn count_launches(machine: &Machine) -> (usize, usize) {
    let log = fs::read_to_string(machine.resolve_path("launches")).unwrap();
    (
        log.matches("alone").count(),
        log.matches("overlapped").count(),
    )
}

#[test]
fn launches_on_one_gpu_never_overlap_across_drivers_or_instances() {
    // Only the second driver reports a PCI address.
    let machine = Machine::with_drivers(&[Faulty("gpu"), Faulty("nvidia")]);
    let start_instance = |_| {
        let mut command = machine.create_command("bench peak --only fp32,round-trip");
        command
            .env("FAULT_LAUNCH_LOG", machine.resolve_path("launches"))
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    };
    for mut child in [0, 1].map(start_instance) {
        assert!(child.wait().unwrap().success());
    }
    let (alone_count, overlapped_count) = count_launches(&machine);
    assert!(
        alone_count > 800 && overlapped_count == 0,
        "{alone_count} alone, {overlapped_count} overlapped"
    );
}

#[test]
fn waiting_for_a_lease_does_not_time_out() {
    let machine = Machine::with_drivers(&[Oclgrind]);
    // The job compiles nothing and copies a few kilobytes.
    machine.set_job_timeout(2);
    let lock = File::create(machine.resolve_path("../clscope-host.lock")).unwrap();
    lock.lock().unwrap();
    let mut command = machine.create_command("bench peak --only download-pageable");
    let mut child = command
        .stdout(Stdio::null())
        .stderr(File::create(machine.resolve_path("err")).unwrap())
        .spawn()
        .unwrap();
    // The notice comes after three seconds.
    let notice = "waiting for another clscope process to release the CPU";
    wait_until("the wait is reported", || {
        fs::read_to_string(machine.resolve_path("err"))
            .unwrap()
            .contains(notice)
    });
    assert!(child.try_wait().unwrap().is_none());
    lock.unlock().unwrap();
    assert!(child.wait().unwrap().success());
}

#[test]
fn stopped_instance_releases_its_lease() {
    let machine = Machine::with_drivers(&[Faulty("gpu+run-hang")]);
    let mut child = machine
        .create_command("bench peak --only round-trip")
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let is_sleep = |pid: &i32| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "sleep\n")
    };
    wait_until("the verification hangs", || {
        machine.list_workers().iter().any(is_sleep)
    });
    let is_locked = || {
        File::open(machine.resolve_path("../clscope-gpus.lock"))
            .unwrap()
            .try_lock()
            .is_err()
    };
    assert!(is_locked());
    send_signal(child.id(), Signal::TSTP);
    wait_until("the lease is released", || !is_locked());
    let status = format!("/proc/{}/status", child.id());
    wait_until("clscope stops", || {
        fs::read_to_string(&status).unwrap().contains("T (stopped)")
    });
    send_signal(child.id(), Signal::CONT);
    wait_until("the lease is taken again", is_locked);
    send_signal(child.id(), Signal::INT);
    child.wait().unwrap();
}
