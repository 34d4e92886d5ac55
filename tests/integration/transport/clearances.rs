//! Woodcock tracking with clearances, against face stepping.

use super::{assert_verified, to_f64};
use crate::common::{Driver, Machine, collect_output};

/// A shell of bone around lung, in air. Its grid is one zone.
const SHELL_PHANTOM: &str = "\
grid: { voxels: [30, 24, 40], voxel_cm: [0.4, 0.5, 0.3] }
fill: air
surroundings: { material: water, margin_cm: 2 }
source: { position_cm: [0, 0, -1], field_cm: [9, 9], field_distance_cm: 5, energy_kev: 40 }
shapes:
  - { shape: sphere, material: water, centre_cm: [0, 0, 6], radius_cm: 5.9 }
  - { shape: sphere, material: bone, centre_cm: [0, 0, 6], radius_cm: 5 }
  - { shape: sphere, material: lung, centre_cm: [0, 0, 6], radius_cm: 4.4 }
  - { shape: cylinder, material: water, axis: x, centre_cm: [1, 7], radius_cm: 2 }
";
/// Gets zones of its own.
const METAL_SHAPE: &str =
    "  - { shape: sphere, material: iron, centre_cm: [2, 1, 4], radius_cm: 1 }\n";

#[test]
fn clearances_leave_the_deposits_unchanged() {
    // These drivers run the vector and the scalar kernel.
    let machine = Machine::with_drivers(&[Driver::Pocl, Driver::Rusticl]);
    machine.write_file(
        "shells.yaml",
        format!("name: shell\n{SHELL_PHANTOM}---\nname: metal\n{SHELL_PHANTOM}{METAL_SHAPE}"),
    );
    let output = machine
        .run_clscope("bench transport --json --phantom shells.yaml --histories 4e5 --seed 1");
    for result in assert_verified(&output) {
        assert_eq!(
            result["variant"].as_str().unwrap().ends_with("-clearance"),
            result["tracker"] == "woodcock"
        );
    }
    let json: serde_json::Value = serde_json::from_str(&output.stdout).unwrap();
    let agreements = json["agreements"].as_array().unwrap();
    assert_eq!(agreements.len(), 6);
    assert!(
        agreements.iter().all(|entry| entry["agrees"] == true),
        "{agreements:?}"
    );
    assert!(json["not_checked"].as_array().unwrap().is_empty());
}

#[test]
fn one_tracker_repeats_exactly_and_reports_the_cross_check_as_not_run() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    machine.write_file("shell.yaml", SHELL_PHANTOM);
    let options = "--phantom shell.yaml --tracker woodcock --histories 20000 --seed 2";
    let run_json = |arguments: &str, thread_count: &str| -> serde_json::Value {
        let mut command = machine.create_command(&format!("bench {arguments} --json"));
        let output = collect_output(command.env("POCL_MAX_PTHREAD_COUNT", thread_count));
        assert_eq!(output.exit_status, 0, "{}", output.stderr);
        serde_json::from_str(&output.stdout).unwrap()
    };
    let first = run_json(&format!("transport {options}"), "1");
    let repeated = run_json(&format!("--like {}", first["run"].as_str().unwrap()), "3");
    for json in [&first, &repeated] {
        assert_eq!(json["results"].as_array().unwrap().len(), 1);
        assert!(to_f64(&json["results"][0]["deposited_ev_per_history"]) > 0.0);
        assert_eq!(
            json["results"][0]["map_hash"],
            first["results"][0]["map_hash"]
        );
        assert!(json["agreements"].as_array().unwrap().is_empty());
        assert_eq!(
            json["not_checked"][0]["reason"],
            "only woodcock has a result"
        );
    }
}
