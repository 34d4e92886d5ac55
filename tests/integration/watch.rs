//! `clscope build --watch`: each way of saving a file.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};

use crate::common::Driver::{Faulty, Rusticl};
use crate::common::{Machine, WAIT_TIMEOUT, wait_until};
use serde_json::Value;

struct WatchProcess {
    child: Child,
    /// The JSON line of each finished round.
    round_receiver: Receiver<String>,
}

impl WatchProcess {
    fn start(machine: &Machine, arguments: &str) -> Self {
        let mut child = machine
            .create_command(&format!("build --watch --json {arguments}"))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let (sender, round_receiver) = mpsc::channel();
        std::thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .try_for_each(|arguments| sender.send(arguments))
        });
        Self {
            child,
            round_receiver,
        }
    }

    /// Waits for a round whose results have the `expected` kernel names, or outcomes if they have
    /// no kernel.
    fn wait_for_round(&self, expected: &[&str]) {
        let mut actual = Vec::new();
        while actual != expected {
            let line = self
                .round_receiver
                .recv_timeout(WAIT_TIMEOUT)
                .unwrap_or_else(|_| panic!("expected {expected:?}, last received {actual:?}"));
            let round: Value = serde_json::from_str(&line).unwrap();
            let name = |result: &Value| {
                result["kernels"][0]["name"]
                    .as_str()
                    .or(result["outcome"].as_str())
                    .unwrap()
                    .to_owned()
            };
            actual = round["results"]
                .as_array()
                .unwrap()
                .iter()
                .map(name)
                .collect();
        }
    }
}

impl Drop for WatchProcess {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn format_kernel(name: &str) -> String {
    format!("kernel void {name}(global int *a) {{ a[0] = 1; }}\n")
}

#[test]
fn rebuilds_after_in_place_renamed_and_symlinked_saves() {
    let machine = Machine::with_drivers(&[Rusticl]);
    machine.write_file("real/k.cl", format_kernel("first"));
    std::os::unix::fs::symlink("real/k.cl", machine.resolve_path("k.cl")).unwrap();
    let watch = WatchProcess::start(&machine, "k.cl");
    watch.wait_for_round(&["first"]);
    machine.write_file("real/k.cl", format_kernel("linked"));
    watch.wait_for_round(&["linked"]);
    for name in ["renamed", "again"] {
        machine.write_file("k.cl.tmp", format_kernel(name));
        fs::rename(
            machine.resolve_path("k.cl.tmp"),
            machine.resolve_path("k.cl"),
        )
        .unwrap();
        watch.wait_for_round(&[name]);
    }
    fs::remove_file(machine.resolve_path("k.cl")).unwrap();
    watch.wait_for_round(&["failed"]);
    machine.write_file("k.cl", format_kernel("back"));
    watch.wait_for_round(&["back"]);
}

#[test]
fn rebuilds_when_a_missing_header_directory_appears() {
    let machine = Machine::with_drivers(&[Rusticl]);
    machine.write_file(
        "k.cl",
        format!("#include \"deep/er/name.h\"\n{}", format_kernel("NAME")),
    );
    let watch = WatchProcess::start(&machine, "k.cl -I inc");
    watch.wait_for_round(&["failed"]);
    machine.write_file("inc/deep/er/name.h", "#include \"inner.h\"");
    machine.write_file("inc/deep/er/inner.h", "#define NAME created");
    watch.wait_for_round(&["created"]);
    fs::remove_dir_all(machine.resolve_path("inc")).unwrap();
    machine.write_file("inc/deep/er/name.h", "#define NAME replaced");
    watch.wait_for_round(&["replaced"]);
    machine.write_file("inc/deep/er/name.h", "#define NAME edited");
    watch.wait_for_round(&["edited"]);
    machine.write_file("deep/er/name.h", "#define NAME shadowing");
    watch.wait_for_round(&["shadowing"]);
}

#[test]
fn rebuilds_when_a_macro_named_header_changes() {
    let machine = Machine::with_drivers(&[Rusticl]);
    machine.write_file(
        "k.cl",
        format!(
            "#define HEADER \"sub/name.h\"\n#include HEADER\n{}",
            format_kernel("NAME")
        ),
    );
    machine.write_file("sub/name.h", "#define NAME first");
    let watch = WatchProcess::start(&machine, "k.cl");
    watch.wait_for_round(&["first"]);
    machine.write_file("sub/name.h", "#define NAME second");
    watch.wait_for_round(&["second"]);
}

#[test]
fn tracks_kernels_added_to_and_removed_from_a_directory() {
    let machine = Machine::with_drivers(&[Rusticl]);
    machine.write_file("src/a.cl", format_kernel("a"));
    let watch = WatchProcess::start(&machine, "src");
    watch.wait_for_round(&["a"]);
    machine.write_file("src/.#a.cl", "an editor's lock file");
    machine.write_file("src/new/b.cl", format_kernel("b"));
    watch.wait_for_round(&["a", "b"]);
    fs::remove_file(machine.resolve_path("src/a.cl")).unwrap();
    machine.write_file("src/new/b.cl", format_kernel("c"));
    watch.wait_for_round(&["c"]);
}

#[test]
fn save_cancels_a_hung_build() {
    let machine = Machine::with_drivers(&[Faulty("codegen-spin+no-codegen")]);
    machine.write_file("k.cl", format_kernel("first"));
    let watch = WatchProcess::start(&machine, "k.cl --timeout 1h");
    watch.wait_for_round(&["first"]);
    let worker = machine.list_workers()[0];
    machine.write_file("k.cl", format_kernel("trigger_fault"));
    let read_cpu_ticks = || {
        fs::read_to_string(format!("/proc/{worker}/stat"))
            .unwrap()
            .split(' ')
            .nth(13)
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let initial_ticks = read_cpu_ticks();
    wait_until("the compiler has spun for a second", || {
        read_cpu_ticks() > initial_ticks + 100
    });
    machine.write_file("k.cl", format_kernel("fixed"));
    watch.wait_for_round(&["fixed"]);
    wait_until("the hung worker is gone", || {
        !machine.list_workers().contains(&worker)
    });
}
