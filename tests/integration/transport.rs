//! The transport benchmark, through the real binary on real drivers.

mod clearances;
mod export;
mod failures;
mod sampling;

use crate::common::{Driver, Machine, Output, collect_output};
use npyz::WriterBuilder;
use serde_json::Value;

/// Many zones, voxels that are not cubes, a wide field from off the axis, and photons that make
/// pairs.
const MIXED_PHANTOM: &str = "\
grid: { voxels: [19, 12, 30], voxel_cm: [0.6, 1.0, 0.4] }
materials:
  solder: { density: 8.4, composition: { Sn: 63, Pb: 37 } }
volume: { file: tissues.npy, materials: [water, lung, bone] }
boxes:
  - { material: lead, x: [-2.1, 2.7], z: [4, 4.4] }
  - { material: vacuum, z: [4.4, 4.8] }
  - { material: solder, y: [1, 3], z: [8, 9.2] }
surroundings: { material: air, margin_cm: 30 }
source:
  position_cm: [1, -2, -8]
  field_cm: [16, 10]
  field_distance_cm: 10
  spectrum: [[40, 2], [120, 5], [4000, 1]]
";

/// A pencil beam through 10 cm of one material.
fn format_pencil_beam(material: &str, energy_kev: u32) -> String {
    format!(
        "name: {material}-{energy_kev}\ngrid: {{ voxels: [1, 1, 2], voxel_cm: [9, 9, 5] }}\n\
         fill: {material}\n\
         source: {{ position_cm: [0, 0, -50], field_cm: [0, 0], field_distance_cm: 50, \
         energy_kev: {energy_kev} }}\n"
    )
}

fn create_mixed_phantom_machine(drivers: &[Driver]) -> Machine {
    let machine = Machine::with_drivers(drivers);
    machine.write_file("data/mixed.yaml", MIXED_PHANTOM);
    let mut bytes = Vec::new();
    let mut array = npyz::WriteOptions::new()
        .default_dtype()
        .shape(&[30, 12, 19])
        .writer(&mut bytes)
        .begin_nd()
        .unwrap();
    array
        .extend((0..30 * 12 * 19u32).map(|index| (index * index / 7 % 3) as u8))
        .unwrap();
    array.finish().unwrap();
    machine.write_file("data/tissues.npy", bytes);
    machine
}

fn assert_verified(output: &Output) -> Vec<Value> {
    assert_eq!(
        output.exit_status, 0,
        "{}\n{}",
        output.stdout, output.stderr
    );
    let results = output.list_results();
    assert!(
        results.len() >= 2 && results.iter().all(|result| result["outcome"] == "ok"),
        "{}",
        output.stdout
    );
    results
}

fn run_benchmark(machine: &Machine, options: &str) -> Vec<Value> {
    assert_verified(&machine.run_clscope(&format!("bench transport --json {options}")))
}

fn to_f64(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn get_check_value(result: &Value, name: &str) -> f64 {
    to_f64(
        &result["checks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|check| check["name"] == name)
            .unwrap()["found"],
    )
}

fn assert_deposit(result: &Value, reference: f64, tolerance: f64) {
    let deposit = to_f64(&result["deposited_ev_per_history"]);
    let error = to_f64(&result["deposited_ev_error"]);
    assert!(
        error > 0.0 && (deposit - reference).abs() < tolerance * reference + 4.0 * error,
        "{deposit} ± {error}"
    );
}

#[test]
fn both_trackers_match_tg195_on_both_drivers() {
    let results = run_benchmark(
        &Machine::with_drivers(&[Driver::Pocl, Driver::Rusticl]),
        "--histories 2e6 --seed 1",
    );
    let subjects: Vec<_> = results
        .iter()
        .map(|result| result["subject"].as_str().unwrap())
        .collect();
    assert_eq!(subjects, ["tg195 woodcock", "tg195 stepping"].repeat(2));
    for result in &results {
        assert_deposit(result, 33_171.4, 0.003);
        let cubes = [
            ("cube at x = 15", 27.01),
            ("cube 4 cm deep", 72.86),
            ("cube 16 cm deep", 14.60),
        ];
        for (cube, reference) in cubes {
            assert!(
                (get_check_value(result, cube) - reference).abs()
                    < 0.02 * reference + 4.0 * (reference * 56.4e3 / 2e6).sqrt()
            );
        }
        assert_eq!(result["checks"].as_array().unwrap().len(), 12);
        assert_eq!(
            (&result["unit"], &result["size"]),
            (&"histories/s".into(), &"2.00e6 histories".into())
        );
        assert!(to_f64(&result["rate"]) > 0.0 && to_f64(&result["build_seconds"]) > 0.0);
    }
}

#[test]
fn box_and_slab_suites_match_their_reference_values() {
    let machine = Machine::with_drivers(&[Driver::Rusticl]);
    for (suite, reference) in [("box", 34_431.0), ("slab", 71_280.0)] {
        let results = run_benchmark(
            &machine,
            &format!("--suite {suite} --histories 3e5 --seed 2"),
        );
        for result in &results {
            assert_deposit(result, reference, 0.005);
        }
    }
    let results = run_benchmark(&machine, "--suite slab-mev --histories 5e4 --seed 2");
    let get_deposit = |index: usize| to_f64(&results[index]["deposited_ev_per_history"]);
    assert_eq!(results.len(), 8);
    assert!(
        get_deposit(0) > 1.1 * get_deposit(2) && get_deposit(4) > 1.1 * get_deposit(6),
        "bone absorbs more energy than lung"
    );
}

#[test]
fn uncollided_fraction_follows_the_beer_lambert_law() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    machine.write_file(
        "beams.yaml",
        [
            format_pencil_beam("water", 1000),
            format_pencil_beam("water", 60),
        ]
        .join("---\n"),
    );
    let results = run_benchmark(&machine, "--phantom beams.yaml --histories 3e6 --seed 3");
    for (result, reference) in results.iter().zip([0.4930, 0.4930, 0.1276, 0.1276]) {
        let fraction = get_check_value(result, "uncollided share");
        let sigma = (reference * (1.0 - reference) / 3e6_f64).sqrt();
        assert!(
            (fraction - reference).abs() < 0.001 * reference + 4.0 * sigma,
            "{fraction}"
        );
    }
}

#[test]
fn seed_reproduces_results_for_any_thread_count() {
    let machine = create_mixed_phantom_machine(&[Driver::Pocl]);
    let compute_map_hashes = |seed: u32, threads: &str| {
        let line = format!(
            "bench transport --json --phantom data/mixed.yaml --histories 50001 --seed {seed}"
        );
        let results = assert_verified(&collect_output(
            machine
                .create_command(&line)
                .env("POCL_MAX_PTHREAD_COUNT", threads),
        ));
        [0, 1].map(|tracker| results[tracker]["map_hash"].as_str().unwrap().to_owned())
    };
    let first = compute_map_hashes(6, "1");
    assert_eq!(first, compute_map_hashes(6, "3"));
    assert!(
        first
            .iter()
            .zip(compute_map_hashes(7, "1"))
            .all(|(a, b)| *a != b)
    );
}

#[test]
fn tallies_carry_past_32_bits_and_64_bit_overflow_is_rejected() {
    let machine = Machine::with_drivers(&[Driver::Pocl, Driver::Rusticl]);
    machine.write_file("hot.yaml", format_pencil_beam("lead", 10_000));
    for result in run_benchmark(&machine, "--phantom hot.yaml --histories 2e5 --seed 8") {
        let batch_tally_ev = to_f64(&result["depth_curve"][0]["ev"]) * 2e5
            / result["samples"].as_array().unwrap().len() as f64;
        assert!(batch_tally_ev > 8.0 * f64::from(u32::MAX));
    }
    let output = machine.run_clscope("bench transport --phantom hot.yaml --histories 2e12");
    assert_eq!(output.exit_status, 2);
    assert!(
        output
            .stderr
            .contains("from 1 to 1844674407370, got 2000000000000"),
        "{}",
        output.stderr
    );
}

#[test]
fn large_grid_uses_atomic_tallies_with_an_interior_source() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    let phantom = "grid: { voxels: [170, 170, 170], voxel_cm: [2, 2, 2] }\nfill: water\n\
        source: { position_cm: [0, 0, 150], field_cm: [9, 9], field_distance_cm: 1, \
        energy_kev: 30 }";
    machine.write_file("tank.yaml", phantom);
    for result in run_benchmark(&machine, "--phantom tank.yaml --histories 1e5 --seed 12") {
        assert!(result["variant"].as_str().unwrap().ends_with("-atomic"));
        assert_eq!(
            result["deposited_ev_per_history"], 30e3,
            "no photon escapes"
        );
    }
}

#[test]
fn simulator_passes_with_one_or_few_histories() {
    let machine = create_mixed_phantom_machine(&[Driver::Oclgrind]);
    for histories in [1, 400] {
        let results = run_benchmark(
            &machine,
            &format!("--phantom data/mixed.yaml --histories {histories} --seed 9"),
        );
        assert!(
            results
                .iter()
                .all(|result| result["histories"] == histories && result["message"] == "")
        );
    }
}
