//! `clscope tune`.

mod dimensions;
mod replay;

use std::collections::HashSet;
use std::fs;
use std::process::Stdio;

use crate::common::Driver::{self, Faulty, Pocl};
use crate::common::load::pin_to_one_core;
use crate::common::terminal::Terminal;
use crate::common::{Machine, retry_with_doubled_seconds, send_signal, wait_until};
use serde_json::Value;

/// `MODE` 0 is correct and slow, and 1 is correct and fast. The others are faster but fail.
const KERNEL_SOURCE: &str = "kernel void k(global float *out, global volatile int *zero) {
    float x = 1;
    for (int i = 0; i < (MODE == 0 ? 200000 : MODE == 1 ? 2000 : 0); i++) x = sin(x);
    out[get_global_id(0)] = MODE == 2 ? 7 : x * 0;
    if (MODE == 3) zero[1L << 44] = 1;
    while (MODE == 4 && zero[0] == 0) {}
#if MODE == 5
#error no
#endif
}
kernel void plain(global float *out, global int *zero) { out[get_global_id(0)] = 0; }";

fn create_machine(driver: Driver, parameters: &str) -> Machine {
    let machine = Machine::with_drivers(&[driver]);
    machine.write_file("k.cl", KERNEL_SOURCE);
    let args = "[{ name: out, type: float, count: 16, output: true }, { name: zero, \
        type: int, count: 1 }]";
    machine.write_file(
        "k.yaml",
        format!(
            "source: k.cl\nkernel: k\n\
        parameters: {parameters}\nglobal: 16\nlocal: GROUP\nargs: {args}\n\
        expect: {{ kernel: plain }}"
        ),
    );
    machine
}

#[test]
fn failing_configurations_are_listed_and_never_selected() {
    let machine = create_machine(
        Pocl,
        "{ MODE: [0, 1, 2, 3, 4, 5], GROUP: [4, 3], NOTE: ['=1+1'] }\n\
         restrictions: GROUP == 4 or MODE == 1",
    );
    let output = retry_with_doubled_seconds(|seconds| {
        machine.set_job_timeout(seconds);
        let output = machine.run_clscope("tune k.yaml --json --csv all.csv");
        let is_premature_timeout =
            |result: &Value| result["outcome"] == "timed-out" && result["parameters"]["MODE"] != 4;
        (!output.list_results().iter().any(is_premature_timeout)).then_some(output)
    });
    let format_row = |result: &Value| {
        format!(
            "{} {} {}",
            result["parameters"]["MODE"],
            result["parameters"]["GROUP"],
            result["outcome"].as_str().unwrap()
        )
    };
    let mut rows: Vec<String> = output.list_results().iter().map(format_row).collect();
    assert_eq!((output.exit_status, rows[0].as_str()), (0, "1 4 ok"));
    rows.sort();
    assert_eq!(
        rows,
        [
            "0 4 ok",
            "1 3 failed",
            "1 4 ok",
            "2 4 wrong",
            "3 4 crashed",
            "4 4 timed-out",
            "5 4 failed"
        ]
    );
    let best = &output.parse_json()["best"][0];
    assert!(
        best["flags"] == "-D MODE=1 -D GROUP=4 -D NOTE==1+1" && best["finalist"] == true,
        "{best}"
    );
    let csv = fs::read_to_string(machine.resolve_path("all.csv")).unwrap();
    assert!(
        csv.lines().count() == 8 && csv.contains(",1,4,'=1+1,ok,"),
        "{csv}"
    );
}

#[test]
fn killed_search_resumes() {
    let machine = create_machine(
        Faulty("none"),
        "{ MODE: [1], GROUP: [4], TAG: [a, trigger_fault] }",
    );
    let start_search = |fault: &str| {
        let mut command = machine.create_command("tune k.yaml --timeout 1h");
        command
            .env("EXTRA_FAULT", fault)
            .env("XDG_CACHE_HOME", machine.resolve_path("cache"))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let list_journal_sizes = || {
        fs::read_dir(machine.resolve_path("cache/clscope/searches"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.metadata().unwrap().len())
    };
    let mut first_search = start_search("triggered-hang");
    wait_until("a row is saved", || {
        list_journal_sizes().any(|bytes| bytes > 0)
    });
    send_signal(first_search.id(), rustix::process::Signal::KILL);
    first_search.wait().unwrap();
    let text = String::from_utf8(start_search("none").wait_with_output().unwrap().stdout).unwrap();
    assert!(
        text.contains("2 of 2 tried")
            && text.contains("1 resumed")
            && text.contains("best: -D MODE=1"),
        "{text}"
    );
    assert_eq!(
        list_journal_sizes().count(),
        0,
        "a finished search removes its journal"
    );
}

#[test]
fn search_resumes_only_with_the_same_environment_and_limits() {
    let machine = create_machine(Pocl, "{ MODE: [1, 4], GROUP: [4] }");
    let count_journals = || {
        let entries = fs::read_dir(machine.resolve_path("cache/clscope/searches"))
            .into_iter()
            .flatten()
            .flatten();
        entries
            .filter(|entry| entry.metadata().unwrap().len() > 0)
            .count()
    };
    for (journal_count, (timeout, thread_count)) in
        (1..).zip([("1h", "2"), ("2h", "2"), ("1h", "1")])
    {
        let mut command = machine.create_command(&format!("tune k.yaml --timeout {timeout}"));
        command
            .env("XDG_CACHE_HOME", machine.resolve_path("cache"))
            .env("POCL_MAX_PTHREAD_COUNT", thread_count);
        let mut search = command.stdout(Stdio::null()).spawn().unwrap();
        wait_until("a new journal has a row", || {
            count_journals() == journal_count
        });
        send_signal(search.id(), rustix::process::Signal::KILL);
        search.wait().unwrap();
    }
}

#[test]
fn budget_bounds_the_number_of_configurations_tried() {
    let extra_parameters: String = "ABCDEFGHI"
        .chars()
        .map(|name| format!(", {name}: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"))
        .collect();
    let parameters = format!("{{ MODE: [1], GROUP: [4]{extra_parameters} }}");
    let machine = create_machine(Faulty("slow-build"), &parameters);
    // Only parameters that the source uses cause a new build.
    machine.write_file(
        "k.cl",
        format!("{KERNEL_SOURCE}\nconstant int values[] = {{ A, B, C, D, E, F, G, H, I }};"),
    );
    // On one core the search is sequential, and the fault makes each build last at least 1 s.
    let _pinned = pin_to_one_core();
    // A search that stops before its budget is spent never reaches 3 rows, and exhausts the
    // retries.
    retry_with_doubled_seconds(|seconds| {
        let budget_seconds = 3 * seconds;
        let options = format!("--budget {budget_seconds}s --no-check --heat-map A,B --csv all.csv");
        let output = machine.run_clscope(&format!("tune k.yaml {options}"));
        assert_eq!(output.exit_status, 0, "{}{}", output.stdout, output.stderr);
        let mut reader = csv::Reader::from_path(machine.resolve_path("all.csv")).unwrap();
        let rows: Vec<csv::StringRecord> = reader.records().map(Result::unwrap).collect();
        assert!(rows.len() as u64 <= budget_seconds, "{}", output.stdout);

        // The columns are the device, MODE, GROUP, A to I, and the outcome.
        let configurations: HashSet<String> = rows
            .iter()
            .map(|row| row.iter().skip(3).take(9).collect())
            .collect();
        assert_eq!(configurations.len(), rows.len(), "{rows:?}");
        assert!(configurations.contains("000000000"), "{rows:?}");
        assert!(rows.iter().all(|row| &row[12] == "ok"), "{rows:?}");
        let progress = format!("{} of up to 1.0e9 tried", rows.len());
        assert!(
            output.stdout.contains(&progress) && output.stdout.contains("B \\ A"),
            "{}",
            output.stdout
        );
        (rows.len() >= 3).then_some(())
    });
}

#[test]
fn tui_searches_exports_and_profiles_the_best() {
    let machine = create_machine(Pocl, "{ MODE: [0, 1, 2], GROUP: [4, 8] }");
    let mut terminal = Terminal::open(&machine, "k.yaml", 110, 32);
    terminal.wait_for_text(" runs");
    terminal.press_keys("T");
    let screen = terminal.wait_for_screen("the end of the search", |screen| {
        screen.contains("6 of 6 tried") && screen.contains("Oclgrind found")
    });
    assert!(
        screen.contains("-DMODE=1")
            && screen.contains("GROUP ↓ MODE →")
            && screen.contains("✗ wrong"),
        "{screen}"
    );
    terminal.press_keys("s\r");
    terminal.wait_for_text("Wrote k.tuning.csv and k.tuning.json");
    terminal.press_keys("\r");
    terminal.wait_for_text("faster than #1");
}
