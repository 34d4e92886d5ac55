//! `clscope bench filter`.

use crate::common::Driver::{Faulty, Oclgrind, Pocl, Rusticl};
use crate::common::Machine;
use crate::common::terminal::Terminal;
use serde_json::Value;

fn assert_verified(result: &Value) {
    assert_eq!(
        (result["outcome"].as_str(), result["unit"].as_str()),
        (Some("ok"), Some("GB/s")),
        "{result}"
    );
    let get_number = |key: &str| result[key].as_f64().unwrap();
    assert!(
        get_number("error") <= 1e-5 && 0.0 < get_number("kernel_seconds"),
        "{result}"
    );
    assert!(
        get_number("kernel_seconds") < get_number("seconds") && get_number("peak_share") > 0.0,
        "{result}"
    );
    assert!(
        result["variants"]
            .as_array()
            .unwrap()
            .iter()
            .all(|variant| variant["outcome"] == "ok"),
        "{result}"
    );
}

#[test]
fn each_path_is_verified_or_unsupported() {
    let results = Machine::with_drivers(&[Pocl])
        .run_clscope("bench filter --size 1080p --json")
        .list_results();
    let subjects = ["2d", "separable"].map(|filter| {
        ["copy", "map", "coarse", "fine", "system"].map(|path| format!("{filter}-1080p-{path}"))
    });
    assert_eq!(
        results
            .iter()
            .map(|result| result["subject"].as_str().unwrap())
            .collect::<Vec<_>>(),
        subjects.concat()
    );
    let has_system_svm = Pocl.has_property_item(
        "CL_DEVICE_SVM_CAPABILITIES",
        "CL_DEVICE_SVM_FINE_GRAIN_SYSTEM",
    );
    for result in &results {
        match result["path"].as_str() {
            Some("system") if !has_system_svm => assert!(
                result["outcome"] == "unsupported" && result["rate"].is_null(),
                "{result}"
            ),
            _ => assert_verified(result),
        }
    }
}

#[test]
fn images_smaller_than_a_tile_or_the_filter_are_correct() {
    for driver in [Oclgrind, Rusticl] {
        let results = Machine::with_drivers(&[driver])
            .run_clscope("bench filter --size 16x1,48x7 --path map --json")
            .list_results();
        assert_eq!(results.len(), 4);
        results.iter().for_each(assert_verified);
    }
}

#[test]
fn simulator_runs_and_reports_a_reduced_image() {
    let machine = Machine::with_drivers(&[Oclgrind]);
    let mut terminal = Terminal::open(&machine, "", 100, 40);
    terminal.wait_for_text("oclgrind-");
    terminal.press_keys("4");
    terminal.wait_for_text("image filter");
    terminal.press_keys("f");
    let screen = terminal.wait_for_text("kernel / frame, % of");
    assert!(
        ["cut to 48x7", "separable-4k", " ms", "unsupported"]
            .iter()
            .all(|text| screen.contains(text)),
        "{screen}"
    );
    terminal.quit();
}

#[test]
fn wrong_image_has_no_timing() {
    let output = Machine::with_drivers(&[Faulty("miscompute")])
        .run_clscope("bench filter --kind 2d --size 64x32 --json");
    let result = output.get_result("faulty");
    assert!(
        output.exit_status == 1 && result["outcome"] == "wrong" && result["seconds"].is_null(),
        "{result}"
    );
    assert!(
        result["message"]
            .as_str()
            .unwrap()
            .starts_with("pixel mismatch at (0, 16)"),
        "{result}"
    );
}

#[test]
fn rejects_an_image_beyond_the_memory_limit() {
    let line = "bench filter --kind 2d --size 16384x16384 --memory-limit 1GiB --json";
    let result = Machine::with_drivers(&[Pocl])
        .run_clscope(line)
        .get_result("pocl");
    assert!(
        result["outcome"] == "out-of-memory"
            && result["message"].as_str().unwrap().contains("needs 1 GiB")
    );
}

#[test]
fn invalid_options_report_the_valid_values() {
    let machine = Machine::with_drivers(&[]);
    for (option, expected_error) in [
        ("--size 100x100", "multiple of 16"),
        ("--size 16x0", "1080p"),
        ("--path course", "`coarse`"),
    ] {
        let output = machine.run_clscope(&format!("bench filter {option}"));
        assert!(
            output.exit_status == 2 && output.stderr.contains(expected_error),
            "{}",
            output.stderr
        );
    }
}
