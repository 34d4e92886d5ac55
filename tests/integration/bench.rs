//! Behaviour common to all benchmarks, including on a faulty driver.

use crate::common::Driver::{Faulty, Oclgrind, Pocl};
use crate::common::{Machine, retry_with_doubled_seconds};

const CONV_COMMAND: &str = "bench conv --layer channels=8,size=12,filters=16,kernel=3 --batch 1";

#[test]
fn wrong_result_has_no_score() {
    let machine = Machine::with_drivers(&[Faulty("miscompute")]);
    for line in [
        CONV_COMMAND,
        "bench transport --suite box --histories 20000",
    ] {
        let output = machine.run_clscope(&format!("{line} --json"));
        assert!(output.exit_status == 1 && !output.list_results().is_empty());
        for result in output.list_results() {
            assert_eq!(result["outcome"], "wrong", "{result}");
            assert!(
                ["rate", "seconds", "samples", "deposited_ev_per_history"]
                    .iter()
                    .all(|key| result[key].is_null()),
                "{result}"
            );
        }
    }
}

#[test]
fn hung_device_does_not_affect_other_results() {
    let machine = Machine::with_drivers(&[Faulty("run-hang"), Pocl]);
    let output = retry_with_doubled_seconds(|seconds| {
        machine.set_job_timeout(seconds);
        let output = machine.run_clscope(&format!("{CONV_COMMAND} --json"));
        (output.get_result("pocl")["outcome"] != "timed-out").then_some(output)
    });
    assert_eq!(output.get_result("faulty")["outcome"], "timed-out");
    assert_eq!(
        (
            output.exit_status,
            output.get_result("pocl")["unit"].as_str()
        ),
        (1, Some("GFLOP/s"))
    );
}

#[test]
fn implausible_device_clock_falls_back_to_wall_clock() {
    let result = Machine::with_drivers(&[Faulty("slow-clock")])
        .run_clscope(&format!("{CONV_COMMAND} --json"))
        .get_result("faulty");
    assert_eq!(
        (result["outcome"].as_str(), result["clock"].as_str()),
        (Some("ok"), Some("wall"))
    );
}

#[test]
fn simulator_runs_only_when_selected_or_the_only_device() {
    let list_device_families = |machine: &Machine, extra_arguments: &str| -> Vec<String> {
        let results = machine
            .run_clscope(&format!("{CONV_COMMAND} --json {extra_arguments}"))
            .list_results();
        results
            .iter()
            .map(|result| {
                result["device"]
                    .as_str()
                    .unwrap()
                    .split('-')
                    .next()
                    .unwrap()
                    .into()
            })
            .collect()
    };
    let two_driver_machine = Machine::with_drivers(&[Pocl, Oclgrind]);
    assert_eq!(list_device_families(&two_driver_machine, ""), ["pocl"]);
    assert_eq!(
        list_device_families(&two_driver_machine, "--device oclgrind"),
        ["oclgrind"]
    );
    assert_eq!(
        list_device_families(&Machine::with_drivers(&[Oclgrind]), ""),
        ["oclgrind"]
    );
}

#[test]
fn exit_status_is_3_without_a_device() {
    let output = Machine::with_drivers(&[]).run_clscope("bench --json");
    assert!(
        output.exit_status == 3
            && output.parse_json()["error"]
                .as_str()
                .unwrap()
                .contains("no OpenCL device")
    );
}

#[test]
fn transport_reports_agreement_and_repeats_exactly() {
    let machine = Machine::with_drivers(&[Pocl]);
    let first_run =
        machine.run_clscope("bench transport --suite box --histories 200000 --seed 1 --json");
    let agreement = &first_run.parse_json()["agreements"][0];
    assert_eq!(
        (&agreement["agrees"], &agreement["against"]["device"]),
        (&true.into(), &agreement["device"])
    );
    assert_ne!(agreement["tracker"], agreement["against"]["tracker"]);

    let repeated_run = machine.run_clscope(&format!(
        "bench --like {} --json",
        first_run.parse_json()["run"]
    ));
    let list_map_hashes = |results: Vec<serde_json::Value>| {
        Vec::from_iter(results.iter().map(|result| result["map_hash"].clone()))
    };
    assert!(first_run.list_results()[0]["map_hash"].is_string());
    assert_eq!(
        list_map_hashes(repeated_run.list_results()),
        list_map_hashes(first_run.list_results())
    );
}
