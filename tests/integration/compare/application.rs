//! `compare A B -- COMMAND`, with the program of `tests/common/application.c`.

use serde_json::{Value, json};

use crate::common::Driver::{Faulty, Oclgrind, SystemPocl};
use crate::common::terminal::Terminal;
use crate::common::{Driver, Machine};

fn create_machine(drivers: &[Driver]) -> Machine {
    let machine = Machine::with_drivers(drivers);
    machine.compile_application();
    machine
}

/// Returns the JSON, after checking it against the exit status and for leftover files.
fn compare_command(machine: &Machine, options: &str, steps: &str) -> Value {
    let output = machine.run_clscope(&format!("compare {options} --json -- ./app {steps}"));
    let json = output.parse_json();
    assert_eq!(output.exit_status, i32::from(json["regressed"] == true));
    assert_eq!(machine.count_temporary_files(), 0);
    json
}

fn list_fields(items: &Value, key: &str) -> Value {
    let items = items.as_array().unwrap().iter();
    items.map(|item| item[key].clone()).collect()
}

#[test]
fn finds_a_divergence_between_samples_and_saves_its_spec() {
    let machine = create_machine(&[Faulty("none"), Faulty("miscompile")]);
    let options = "none miscompile --quick --capture specs";
    let json = compare_command(&machine, options, "add:3 late:1000");
    let divergence = &json["first_divergence"];
    assert_eq!(
        json!(
            ["kernel", "launch_index", "launch", "argument", "count"].map(|key| &divergence[key])
        ),
        json!(["late", 703, 701, "out", 1]),
        "{json:#}"
    );
    assert_eq!(
        divergence["values"],
        json!([{ "label": "out[5]", "expected": "13048", "actual": "13049" }])
    );
    assert_eq!(
        list_fields(&json["regressions"], "kind"),
        json!(["diverged", "output-changed"])
    );
    let launches = &json["runs"][1]["launches"];
    let unchecked_counts = list_fields(&json["not_checked"], "launches");
    let counts = (unchecked_counts.as_array().unwrap().iter())
        .chain([&launches["identical"], &launches["replayed"]]);
    assert_eq!(
        counts.map(|count| count.as_u64().unwrap()).sum::<u64>(),
        1003
    );

    assert_eq!(json["spec"], "specs/late.yaml");
    for (device, outcome) in [("none", "ok"), ("miscompile", "wrong")] {
        let output =
            machine.run_clscope(&format!("profile specs/late.yaml --json --device {device}"));
        assert_eq!(output.list_results()[0]["outcome"], outcome);
    }
}

#[test]
fn rounding_atomics_random_inputs_and_uninitialized_memory_are_no_regression() {
    let machine = create_machine(&[Faulty("none"), Oclgrind]);
    let json = compare_command(
        &machine,
        "oclgrind none --quick",
        "random blend:3 chaos compact leftover",
    );
    assert_eq!(
        json!([json["regressed"], json["first_divergence"]]),
        json!([false, null]),
        "{json:#}"
    );
    assert!(
        json["runs"][1]["launches"]["replayed"].as_u64() >= Some(2),
        "{json:#}"
    );
}

#[test]
fn a_driver_against_itself_has_timings_and_no_regression() {
    let machine = create_machine(&[Oclgrind]);
    let json = compare_command(
        &machine,
        "oclgrind oclgrind --rounds 2 --budget 1h",
        "add:3 blend",
    );
    assert_eq!(
        json!([
            json["regressed"],
            json["not_checked"],
            json["runs"][1]["launches"]["identical"]
        ]),
        json!([false, [], 4])
    );
    let subjects = list_fields(&json["timings"], "subject");
    for subject in ["run time", "all kernels", "add", "blend"] {
        assert!(
            subjects.as_array().unwrap().contains(&json!(subject)),
            "{subjects}"
        );
    }
    assert_eq!(json["timings"][0]["rounds"], 2);
}

#[test]
fn reports_changed_output_a_crashing_launch_and_bad_input() {
    let machine = create_machine(&[Faulty("none"), Faulty("launch-crash")]);
    let json = compare_command(&machine, "none launch-crash --quick", "add print-fault");
    assert_eq!(
        list_fields(&json["regressions"], "kind"),
        json!(["output-changed"])
    );
    assert_eq!(json["runs"][1]["stdout"]["actual"], "fault launch-crash");

    let json = compare_command(&machine, "none launch-crash", "add trigger_fault");
    assert_eq!(json["regressions"][0]["kind"], "program-failed");
    assert_eq!(json["first_divergence"]["kernel"], "trigger_fault");

    for (arguments, message) in [
        ("none none -- ./absent", "cannot run ./absent"),
        ("none -- ./app", "at least 2 operands"),
        ("none none k.cl -- ./app", "`k.cl` is not a device"),
    ] {
        let output = machine.run_clscope(&format!("compare {arguments}"));
        assert_eq!(output.exit_status, 2);
        assert!(output.stderr.contains(message), "{}", output.stderr);
    }
}

#[test]
fn a_missing_image_format_explains_a_failure() {
    let machine = create_machine(&[SystemPocl, Oclgrind]);
    let json = compare_command(&machine, "oclgrind pocl --quick", "image");
    let formats = &SystemPocl.query_device()["properties"]["CL_SUPPORTED_IMAGE_FORMATS"];
    let lacks_format = !formats.to_string().contains("CL_RG/");
    let explanations = json["runs"][1]["explanations"].to_string();
    assert_eq!(json["regressed"], lacks_format);
    assert_eq!(
        explanations.contains("has no CL_RG images"),
        lacks_format,
        "{json:#}"
    );
}

#[test]
fn compare_screen_runs_a_command_and_profiles_the_launch_that_makes_a_nan() {
    let machine = create_machine(&[Faulty("none"), Faulty("miscompile")]);
    let mut terminal = Terminal::open(&machine, "compare none miscompile --quick --tui", 140, 40);
    terminal.wait_for_text("verdict");
    terminal.press_keys("!./app add root\r");
    terminal.wait_for_screen("the NaN", |screen| {
        screen.contains("launch 1 of root diverges") && screen.contains("x[9] is NaN")
    });
    terminal.press_keys("x");
    terminal.wait_for_text("✗ verdict: results diverge");
    terminal.press_keys("K\r");
    terminal.wait_for_screen("the spec", |screen| {
        screen.contains("[3 Profile") && screen.contains("root.yaml")
    });
    terminal.quit();
}
