//! `compare`, `snapshot` and `history` on real drivers. Speed verdicts are asserted only on edited
//! files.

mod application;
mod history;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::Driver::{Faulty, Oclgrind, Pocl, Rusticl};
use crate::common::terminal::Terminal;
use crate::common::{Machine, collect_output, wait_until};
use serde_json::{Value, json};

const CONV_LAYER: &str = "conv --layer channels=8,size=12,filters=16,kernel=3";
const SPEC_YAML: &str = "source: saxpy.cl\nkernel: saxpy\nglobal: [64]\nargs:\n\
    - { name: y, type: float, count: 64, fill: random, output: true }\n\
    - { name: x, type: float, count: 64, fill: random }\n- { name: a, type: float, value: 2.0 }\n";

fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests")
        .join(name)
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn collect_field<'a>(list: &'a Value, key: &str) -> Vec<&'a Value> {
    list.as_array()
        .unwrap_or_else(|| panic!("{list}"))
        .iter()
        .map(|item| &item[key])
        .collect()
}

#[test]
fn every_clinfo_format_matches_the_live_device() {
    for driver in [Pocl, Rusticl, Oclgrind] {
        let machine = Machine::with_drivers(&[driver]);
        for (name, flags) in [
            ("d.txt", &[][..]),
            ("d.raw", &["--raw"]),
            ("d.json", &["--json"]),
        ] {
            let mut clinfo = Command::new("clinfo");
            clinfo
                .args(flags)
                .env_clear()
                .envs(machine.list_environment_variables())
                .env("OCL_ICD_VENDORS", driver.path());
            let dump = collect_output(clinfo.env("RUSTICL_ENABLE", "llvmpipe")).stdout;
            // UTF-16 with a byte order mark and CRLF, as PowerShell writes it.
            let utf16_units = "\u{feff}".encode_utf16().chain(
                dump.replace('\n', "\r\n")
                    .encode_utf16()
                    .collect::<Vec<_>>(),
            );
            machine.write_file(
                name,
                utf16_units.flat_map(u16::to_le_bytes).collect::<Vec<u8>>(),
            );
        }
        let output = machine.run_clscope("compare now d.txt d.raw d.json --quick --all --json");
        let rows = output.parse_json()["properties"]
            .as_array()
            .unwrap()
            .clone();
        // PoCL reports the current clock frequency on some machines.
        let differing = rows
            .iter()
            .filter(|row| row["differs"] == true && row["name"] != "CL_DEVICE_MAX_CLOCK_FREQUENCY");
        assert_eq!(
            (output.exit_status, Vec::from_iter(differing)),
            (0, Vec::new())
        );
        assert!(
            rows.iter()
                .filter(|row| row["unknown"] == json!([]))
                .count()
                > 70
        );
    }
}

#[test]
fn live_devices_are_interleaved_and_a_wrong_result_exits_with_1() {
    let machine = Machine::with_drivers(&[Pocl, Faulty("miscompute")]);
    machine.copy_kernels(&["saxpy.cl"]);
    machine.write_file("s.yaml", SPEC_YAML);
    let output = machine.run_clscope(&format!(
        "compare pocl pocl faulty s.yaml --bench '{CONV_LAYER}' --budget 10m --rounds 4 --json"
    ));
    let json = output.parse_json();
    assert!(
        output.exit_status == 1
            && json["columns"][2]["verdict"]
                .as_str()
                .unwrap()
                .contains("wrong"),
        "{json}"
    );
    let second_column_timings: Vec<&Value> = json["timings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|timing| timing["column"] == 1)
        .collect();
    assert_eq!(second_column_timings.len(), 3, "{json}");
    for timing in second_column_timings {
        let [low, ratio, high] = [
            &timing["interval"][0],
            &timing["ratio"],
            &timing["interval"][1],
        ]
        .map(|number| number.as_f64().unwrap());
        assert!(
            low < ratio && ratio < high && timing["rounds"] == 4 && timing["comparable"] == true,
            "{timing}"
        );
    }
    assert!(
        collect_field(&json["features"], "values")
            .iter()
            .any(|values| values[1] == "ok" && values[2] == "wrong"),
        "{json}"
    );
    // The saved run gives the same verdicts without a driver.
    assert_eq!(
        collect_field(
            &machine.run_clscope("compare last --json").parse_json()["timings"],
            "verdict"
        ),
        collect_field(&json["timings"], "verdict")
    );
    wait_until("every worker has exited", || {
        machine.list_workers().is_empty()
    });
}

#[test]
fn snapshot_opens_without_opencl_and_reports_regressions() {
    let machine = Machine::with_drivers(&[Pocl]);
    let driverless_machine = Machine::with_drivers(&[]);
    machine.copy_kernels(&["saxpy.cl"]);
    let snapshot_output = machine.run_clscope(&format!(
        "snapshot saxpy.cl -o a.json --bench '{CONV_LAYER}'"
    ));
    let mut snapshot = read_json(&machine.resolve_path("a.json"));
    assert_eq!(
        (
            snapshot_output.exit_status,
            &snapshot["format"],
            &snapshot["devices"][0]["id"]
        ),
        (0, &json!(1), &json!(Pocl.device_id()))
    );
    assert!(
        collect_field(&snapshot["probes"], "outcome").contains(&&json!("ok"))
            && snapshot["findings"].is_array()
    );
    assert_eq!(
        collect_field(&snapshot["results"], "benchmark"),
        ["conv", "build"]
    );

    driverless_machine.write_file("a.json", snapshot.to_string());
    let rate = snapshot["results"][0]["rate"].as_f64().unwrap();
    snapshot["results"][0]["rate"] = json!(rate / 1e6);
    driverless_machine.write_file(
        "slow.json",
        format!("\u{feff}{snapshot:#}").replace('\n', "\r\n"),
    );
    let unchanged_output = driverless_machine.run_clscope("compare a.json a.json --json");
    assert_eq!(
        (
            unchanged_output.exit_status,
            &unchanged_output.parse_json()["properties"]
        ),
        (0, &json!([]))
    );
    let slower_output =
        driverless_machine.run_clscope("compare a.json slow.json -o out.md -o out.csv -o out.json");
    assert!(
        slower_output.exit_status == 1 && slower_output.stdout.contains("× slower"),
        "{}",
        slower_output.stdout
    );
    assert_eq!(
        read_json(&driverless_machine.resolve_path("out.json"))["timings"][0]["verdict"],
        "slower"
    );
    assert!(["out.md", "out.csv"].iter().all(|name| {
        fs::read_to_string(driverless_machine.resolve_path(name))
            .unwrap()
            .contains("slower")
    }));
    assert_eq!(
        driverless_machine
            .run_clscope("compare a.json slow.json -o out.md")
            .exit_status,
        1
    );

    machine.write_file("saxpy.cl", "kernel void saxpy() { error; }");
    let broken_output = machine.run_clscope("compare a.json");
    assert!(
        broken_output.exit_status == 1
            && broken_output
                .stdout
                .contains("saxpy.cl no longer builds (its source"),
        "{}",
        broken_output.stdout
    );

    assert_eq!(
        driverless_machine
            .run_clscope("snapshot -o none.json")
            .exit_status,
        0
    );
    assert!(
        driverless_machine
            .run_clscope("compare a.json none.json")
            .stdout
            .contains(&format!("lacks {}", Pocl.device_id()))
    );
}

#[test]
fn unrepeatable_workload_is_reported_first_and_exits_with_1() {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.copy_kernels(&["saxpy.cl"]);
    machine.write_file("s.yaml", SPEC_YAML);
    assert_eq!(
        machine
            .run_clscope("snapshot -o before.json s.yaml")
            .exit_status,
        0
    );
    assert_eq!(
        machine
            .run_clscope("compare before.json --json")
            .parse_json()["not_checked"],
        json!([])
    );
    let assert_not_checked = |subjects: &[&str], reason: &str| {
        let output = machine.run_clscope("compare before.json --json");
        let json = output.parse_json();
        assert_eq!((output.exit_status, &json["regressed"]), (1, &json!(true)));
        assert_eq!(collect_field(&json["not_checked"], "subject"), subjects);
        let verdict = json["columns"][1]["verdict"].as_str().unwrap();
        assert!(
            verdict.starts_with("not checked: s.yaml") && verdict.contains(reason),
            "{verdict}"
        );
    };
    machine.write_file(
        "saxpy.cl",
        fs::read_to_string(machine.resolve_path("saxpy.cl")).unwrap() + "// edited\n",
    );
    assert_not_checked(&["s.yaml"], "has changed");
    fs::remove_file(machine.resolve_path("saxpy.cl")).unwrap();
    assert_not_checked(&["s.yaml", "build s.yaml"], "cannot be repeated");
    assert_eq!(
        machine
            .run_clscope("compare before.json --quick")
            .exit_status,
        0
    );

    let terminal = Terminal::open(&machine, "compare before.json --tui", 120, 30);
    terminal.wait_for_text("not checked: s.yaml cannot be repeated");
    terminal.wait_for_text("some workloads were not checked");
}

#[test]
fn missing_device_exits_with_1() {
    let before = Machine::with_drivers(&[Pocl, Oclgrind]);
    let after = Machine::with_drivers(&[Oclgrind]);
    let snapshot = before.run_clscope("snapshot --quick").stdout;
    for (machine, options) in [
        (&after, ""),
        (&after, "--device pocl"),
        (&Machine::with_drivers(&[]), ""),
    ] {
        machine.write_file("before.json", &snapshot);
        let output = machine.run_clscope(&format!("compare before.json --json {options}"));
        let json = output.parse_json();
        assert!(
            output.exit_status == 1
                && json["columns"][1]["verdict"]
                    .as_str()
                    .unwrap()
                    .starts_with("lacks "),
            "{json}"
        );
        assert!(collect_field(&json["regressions"], "device").contains(&&json!(Pocl.device_id())));
    }
    assert_eq!(
        after
            .run_clscope("compare before.json --device oclgrind")
            .exit_status,
        0
    );
    assert_eq!(
        after
            .run_clscope("compare before.json --device typo")
            .exit_status,
        2
    );
}

#[test]
fn reads_or_reports_every_dump_and_directory_entry() {
    let machine = Machine::with_drivers(&[]);
    let [nvidia, amd] = ["h100.txt", "amd-format.txt"]
        .map(|name| fs::read_to_string(get_fixture_path("clinfo").join(name)).unwrap());
    machine.write_file("thread.txt", format!("{amd}\nAnd mine:\n{nvidia}"));
    let json = machine
        .run_clscope("compare thread.txt:nvidia thread.txt:acme --json")
        .parse_json();
    assert_eq!(
        json["matched"],
        json!([["nvidia-580.178/gpu", "acme-1.0/gpu"]])
    );
    assert_eq!(
        machine
            .run_clscope("compare thread.txt:intel thread.txt")
            .exit_status,
        2
    );

    machine.write_file("posts/a.md", format!("Mine:\n```\n{nvidia}```\n"));
    machine.write_file(
        "posts/clinfo.node7",
        nvidia.replace(
            "NVIDIA H100 80GB HBM3",
            "\x1b[1mNVIDIA H100 80GB HBM3\0\x1b[0m",
        ),
    );
    machine.write_file("posts/photo.png", b"\x89PNG\0");
    machine.write_file("posts/old/b.txt", &amd);
    let output = machine.run_clscope("compare posts --json");
    assert_eq!(
        collect_field(&output.parse_json()["columns"], "title"),
        ["posts/a.md", "posts/clinfo.node7"]
    );
    assert_eq!(
        output.parse_json()["columns"][1]["verdict"],
        "no differences"
    );
    assert_eq!(output.parse_json()["left_out"].as_array().unwrap().len(), 2);
    assert!(
        ["posts/photo.png", "posts/old"]
            .iter()
            .all(|name| output.stderr.contains(&format!("skipped {name}")))
    );
}

#[test]
fn invalid_file_is_reported_and_not_overwritten() {
    let machine = Machine::with_drivers(&[]);
    let valid_snapshot = fs::read_to_string(get_fixture_path("stored/1/snapshot.json")).unwrap();
    machine.write_file("good.json", &valid_snapshot);
    for (content, expected_error) in [
        (
            &valid_snapshot[..valid_snapshot.len() / 2],
            "invalid content",
        ),
        (r#"{"format": 2}"#, "needs a newer clscope"),
        ("my notes", "neither a snapshot nor clinfo"),
    ] {
        machine.write_file("bad.json", content);
        let output = machine.run_clscope("compare good.json bad.json");
        assert!(
            output.exit_status == 2
                && output.stderr.contains("bad.json: ")
                && output.stderr.contains(expected_error),
            "{}",
            output.stderr
        );
        assert_eq!(machine.run_clscope("snapshot -o bad.json").exit_status, 2);
        assert_eq!(
            fs::read_to_string(machine.resolve_path("bad.json")).unwrap(),
            content
        );
    }
    // A file size limit simulates a full disk.
    let line = format!(
        "trap '' XFSZ; ulimit -f 0; exec {} snapshot --quick -o good.json",
        crate::common::BINARY_PATH
    );
    let disk_full_output = collect_output(
        Command::new("sh")
            .args(["-c", &line])
            .current_dir(machine.resolve_path(""))
            .env_clear()
            .envs(machine.list_environment_variables()),
    );
    assert!(
        disk_full_output.exit_status == 2 && disk_full_output.stderr.contains("good.json"),
        "{}",
        disk_full_output.stderr
    );
    assert_eq!(
        fs::read_to_string(machine.resolve_path("good.json")).unwrap(),
        valid_snapshot
    );
}
