//! `clscope bisect`, on copies of the faulty driver that stand for versions.

use std::fs;

use serde_json::{Value, json};

use crate::common::Driver::Faulty;
use crate::common::Machine;
use crate::common::terminal::Terminal;
use crate::drivers::{get_search_path, install_mock_micromamba, run_with_mock};
use crate::trace::CLIENT_PATH;

/// Has conda prefixes for versions 1.0 and 5.0, with `faults`. The mock micromamba installs 2.0 and
/// 4.0 without a fault, and 3.0 as a library that does not load.
pub fn create_machine(faults: [&str; 2]) -> Machine {
    let machine = Machine::with_drivers(&[]);
    install_mock_micromamba(&machine);
    let library = fs::read(Faulty("").path()).unwrap();
    let mut settings =
        String::from("system_drivers: false\nload_timeout: 2m\ntimeout: 4m\ndrivers:\n");
    for (version, fault) in ["1.0", "5.0"].into_iter().zip(faults) {
        machine.write_file(&format!("../{version}/lib/libpocl.so"), &library);
        machine.write_file(
            &format!("../{version}/etc/OpenCL/vendors/pocl.icd"),
            "../../../lib/libpocl.so",
        );
        machine.write_file(
            &format!("../{version}/conda-meta/pocl-cpu-{version}-0.json"),
            "",
        );
        settings += &format!(
            "  - {{ path: ~/{version}, label: pocl-{version}, env: {{ FAULT: '{fault}' }} }}\n"
        );
    }
    machine.write_file(crate::common::SETTINGS_PATH, settings);
    machine.write_file("../mock/2.0.so", &library);
    machine.write_file("../mock/3.0.so", "text");
    machine.write_file("../mock/4.0.so", &library);
    machine.write_file(
        "k.cl",
        "kernel void k(global int *y) { *y = get_global_id(0) + 12345; }",
    );
    machine
}

/// Each element of `list` as the values of `keys`, joined by spaces.
fn format_items(list: &Value, keys: &[&str]) -> Vec<String> {
    let format_item =
        |item: &Value| Vec::from_iter(keys.iter().map(|key| item[key].as_str().unwrap())).join(" ");
    list.as_array().unwrap().iter().map(format_item).collect()
}

#[test]
fn installs_versions_in_between_and_skips_one_that_does_not_load() {
    let machine = create_machine(["build-crash", "no-compile"]);
    let mut command = machine.create_command("bisect --device faulty k.cl --install --json");
    command
        .env("PATH", get_search_path(&machine))
        .env("EXTRA_FAULT", "no-compile");
    let output = crate::common::collect_output(&mut command);
    let json = output.parse_json();
    assert_eq!(
        format_items(&json["versions"], &["version", "outcome"]),
        ["1.0 crashed", "2.0 ok", "3.0 skipped", "4.0 ok", "5.0 ok"],
        "{json}"
    );
    assert_eq!(
        format_items(&json["changes"], &["before", "after", "kind", "direction"]),
        ["faulty-1.0/cpu-pocl-1-0 faulty-1.0/cpu-pocl-2-0 outcome better"]
    );
    assert_eq!(
        (output.exit_status, &json["changes"][0]["confirmed"]),
        (1, &json!(true))
    );
    assert_eq!(
        json["installed"],
        json!(["pocl-3.0", "pocl-4.0", "pocl-2.0"])
    );

    let output = run_with_mock(&machine, "bisect --device pocl-5.0 k.cl");
    assert!(output.exit_status == 2 && output.stderr.contains("at least 2 versions"));
    let output =
        machine.run_clscope("report k.cl --device pocl-1.0 --device pocl-5.0 -o report.md");
    let report = fs::read_to_string(machine.resolve_path("report.md")).unwrap();
    assert!(
        output.exit_status == 1 && report.contains("## Affected versions"),
        "{report}"
    );
}

#[test]
fn finds_a_changed_result_of_a_spec_without_expect() {
    let machine = create_machine(["", "miscompile"]);
    let spec = "source: k.cl\nkernel: k\nglobal: 1\nlocal: 1\nargs: [{ name: y, type: int, count: 1, output: true }]";
    machine.write_file("k.yaml", spec);
    let output =
        machine.run_clscope("bisect --device faulty k.yaml --repeat 1 --quick --cache --json");
    let json = output.parse_json();
    // Oclgrind decides which result is correct.
    assert_eq!(
        format_items(&json["changes"], &["kind", "direction"]),
        ["result worse"],
        "{json}"
    );
    assert_eq!((output.exit_status, &json["installed"]), (1, &json!([])));
}

#[test]
fn finds_a_changed_exit_status_and_output_of_a_command() {
    let machine = create_machine(["", "other"]);
    for (script, expected_change) in [
        ("list >/dev/null; test -z \"$FAULT\"", "outcome worse"),
        ("add 3; echo \"mode $FAULT\"", "result different"),
    ] {
        machine.write_file("run.sh", format!("{} {script}", *CLIENT_PATH));
        let json = machine
            .run_clscope("bisect --device faulty --quick --repeat 1 --json -- sh run.sh")
            .parse_json();
        assert_eq!(
            format_items(&json["changes"], &["kind", "direction"]),
            [expected_change],
            "{json}"
        );
    }
    let output = machine.run_clscope("bisect --device faulty -- ./absent");
    assert!(output.exit_status == 2 && output.stderr.contains("./absent"));
}

#[test]
fn prompt_and_tui_install_only_what_the_user_accepts() {
    let machine = create_machine(["build-crash", "no-compile"]);
    let variables = [("PATH", &*get_search_path(&machine))];
    let mut terminal = Terminal::open_with_variables(
        &machine,
        "bisect --device faulty k.cl",
        (100, 30),
        &variables,
    );
    terminal.wait_for_text("Install pocl-3.0 from conda-forge");
    terminal.press_keys("n");
    terminal.wait_for_text("Not tested: pocl-2.0, pocl-3.0, pocl-4.0.");
    assert_eq!(terminal.wait_for_exit(), 1);

    let mut terminal = Terminal::open_with_variables(&machine, "", (100, 30), &variables);
    terminal.wait_for_text("2 devices");
    terminal.press_keys("Zafaulty k.cl\r");
    terminal.wait_for_text("Install pocl-3.0 from conda-forge");
    terminal.press_keys("\r");
    terminal.wait_for_text("Install pocl-4.0 from conda-forge");
    terminal.press_keys("\x1b");
    let screen = terminal.wait_for_text("finished");
    assert!(
        screen.contains("does not load") && screen.contains("crashed → ok"),
        "{screen}"
    );
    terminal.quit();
}
