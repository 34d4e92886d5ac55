//! Saves mixed with hangs, crashes, killed workers and resizes.

use std::fs;

use rand::{RngExt, SeedableRng};
use rustix::process::{Pid, Signal, kill_process};

use super::Driver::Faulty;
use super::terminal::Terminal;
use super::{Machine, wait_until};

const HANG_SOURCE: &str = include_str!("../kernels/trigger_fault.cl");
const CRASH_SOURCE: &str = include_str!("../kernels/parser_crash.cl");

pub struct SoakSession {
    // Declared before `machine`, so that the process ends before its directories are removed.
    terminal: Terminal,
    machine: Machine,
    rng: rand::rngs::StdRng,
    save_count: usize,
}

/// The resources that the main process holds once its idle workers have exited.
#[derive(Debug, PartialEq)]
pub struct ResourceCounts {
    pub descriptor_count: usize,
    pub thread_count: usize,
    /// Includes zombies.
    pub child_count: usize,
    pub temporary_file_count: usize,
}

impl SoakSession {
    pub fn start() -> Self {
        let machine = Machine::with_drivers(&[Faulty("codegen-spin+no-codegen")]);
        machine.set_extra_settings("idle_timeout: 2s");
        machine.write_file("k.cl", "");
        let terminal = Terminal::open(&machine, "k.cl", 120, 40);
        terminal.wait_for_text("faulty-1.0/cpu");
        Self {
            terminal,
            machine,
            rng: rand::rngs::StdRng::seed_from_u64(1),
            save_count: 0,
        }
    }

    pub fn pid(&self) -> u32 {
        self.terminal.child.process_id().unwrap()
    }

    /// Saves a new kernel followed by `fault`, and returns the kernel's name.
    fn save_kernel(&mut self, fault_source: &str) -> String {
        self.save_count += 1;
        let name = format!("k{}x", self.save_count);
        self.machine.write_file(
            "k.new",
            format!("kernel void {name}(global int *a) {{ a[0] = 1; }}\n{fault_source}"),
        );
        fs::rename(
            self.machine.resolve_path("k.new"),
            self.machine.resolve_path("k.cl"),
        )
        .unwrap();
        name
    }

    /// Saves ten times, mostly while the previous build is still running.
    pub fn run_round(&mut self) {
        let name = self.save_kernel("");
        self.terminal.wait_for_text(&name);
        if self.rng.random() {
            self.save_kernel(HANG_SOURCE);
            self.terminal.wait_for_text("generating code");
        } else {
            self.save_kernel(CRASH_SOURCE);
            self.terminal.wait_for_text("crashed");
        }
        for _ in 0..8 {
            let fault =
                ["", "", HANG_SOURCE, CRASH_SOURCE, "not OpenCL"][self.rng.random_range(0..5)];
            self.save_kernel(fault);
            match self.rng.random_range(0..8) {
                0 => {
                    for pid in self.machine.list_workers() {
                        // The worker may have exited already.
                        let _ = kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL);
                    }
                }
                1 => self
                    .terminal
                    .resize(self.rng.random_range(2..200), self.rng.random_range(2..60)),
                2 => self.terminal.press_keys("x"),
                _ => {}
            }
            std::thread::sleep(std::time::Duration::from_millis(
                self.rng.random_range(0..60),
            ));
        }
        self.terminal.resize(120, 40);
        // Keys are handled in order, so no pending `x` can cancel the next save's build after this.
        self.terminal.press_keys("1");
        self.terminal.wait_for_text("[1 Devices]");
        self.terminal.press_keys("2");
        self.terminal.wait_for_text("[2 Builds]");
    }

    pub fn wait_until_idle(&mut self) {
        let name = self.save_kernel("");
        self.terminal.wait_for_text(&name);
        wait_until("the idle workers exit", || {
            self.machine.list_workers().is_empty() && self.count_resources().child_count == 0
        });
    }

    /// The descriptor count is the minimum of many samples, since sensors open files briefly.
    pub fn count_resources(&self) -> ResourceCounts {
        let entries = |name| {
            fs::read_dir(format!("/proc/{}/{name}", self.pid()))
                .unwrap()
                .flatten()
        };
        let children =
            entries("task").flat_map(|task| fs::read_to_string(task.path().join("children")));
        ResourceCounts {
            descriptor_count: (0..200).map(|_| entries("fd").count()).min().unwrap(),
            thread_count: entries("task").count(),
            child_count: children.map(|list| list.split_whitespace().count()).sum(),
            temporary_file_count: walkdir::WalkDir::new(self.machine.resolve_path("../tmp"))
                .min_depth(1)
                .into_iter()
                .count(),
        }
    }

    /// Waits until only the scratch directory and its marker remain, and the descriptor and thread
    /// counts are at most those of `baseline`.
    pub fn wait_for_baseline(&mut self, baseline: Option<&ResourceCounts>) -> ResourceCounts {
        self.wait_until_idle();
        wait_until("the worker directories are removed", || {
            self.count_resources().temporary_file_count == 2
        });
        let is_within_baseline = |current: &ResourceCounts| {
            baseline.is_none_or(|baseline| {
                current.descriptor_count <= baseline.descriptor_count
                    && current.thread_count <= baseline.thread_count
            })
        };
        wait_until(
            &format!("{:?} is at most {baseline:?}", self.count_resources()),
            || is_within_baseline(&self.count_resources()),
        );
        self.count_resources()
    }

    pub fn quit(mut self) {
        self.terminal.quit();
        assert_eq!(
            (
                self.machine.list_workers().len(),
                self.machine.count_temporary_files()
            ),
            (0, 0)
        );
    }
}
