//! Runs the decisions of a bisection against simulated drivers.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::state::BisectStage;
use super::*;
use crate::devices::Device;
use crate::opencl::DeviceKind;
use crate::outcome::Outcome::{Crashed, Ok as Passed, TimedOut};
use crate::testing::{make_device_info, make_driver};

fn make_version(number: usize) -> Version {
    let device = Device {
        key: DeviceKey {
            driver_index: number,
            device_index: 0,
        },
        id: format!("pocl-{number}.0/cpu"),
        platform_index: 0,
        driver: Arc::new(make_driver("pocl")),
        info: make_device_info(
            "Portable Computing Language",
            &format!("{number}.0"),
            DeviceKind::Cpu,
            "x",
        ),
    };
    Version::from_device(&device, None)
}

/// Starts with the versions `numbers`, and may install the others from 1 to 16.
fn run_bisection(numbers: &[usize], mut get_outcome: impl FnMut(usize) -> Outcome) -> Bisection {
    let options = BisectOptions::new(Subject::File("k.cl".into()), Vec::new());
    let mut bisection =
        Bisection::new(options, numbers.iter().copied().map(make_version).collect());
    let make_release = |number| Release {
        family: "pocl",
        package_name: "pocl",
        version: format!("{number}.0"),
    };
    bisection.releases = (1..=16).map(make_release).collect();
    loop {
        if let Some(Step::Attempt(indices)) = bisection.find_next_step() {
            for index in indices {
                let version = &mut bisection.versions[index];
                let outcome = get_outcome(version.device.as_ref().unwrap().key.driver_index);
                version.attempts.push(Attempt {
                    outcome,
                    message: String::new(),
                    wall_seconds: 1.0,
                    output_hash: 0,
                });
            }
        } else if let Some(release) = bisection.select_release() {
            let version = make_version(release.version.trim_end_matches(".0").parse().unwrap());
            bisection
                .versions
                .insert(version.find_sorted_index(&bisection.versions), version);
        } else {
            return bisection;
        }
    }
}

fn format_changes(bisection: &Bisection) -> Vec<String> {
    let format_change = |change: &Change| {
        let [before, after] = change
            .version_indices
            .map(|index| bisection.versions[index].format_number());
        format!("{before} {after} {}", change.direction.name())
    };
    bisection
        .list_changes()
        .iter()
        .filter(|change| change.is_confirmed)
        .map(format_change)
        .collect()
}

#[test]
fn narrows_one_change_with_logarithmically_many_installations() {
    for first_fixed in 2..=16 {
        let bisection = run_bisection(&[1, 16], |number| {
            if number < first_fixed {
                TimedOut
            } else {
                Passed
            }
        });
        assert_eq!(
            format_changes(&bisection),
            [format!("{}.0 {first_fixed}.0 better", first_fixed - 1)]
        );
        assert!(bisection.versions.len() <= 6);
        assert_eq!(bisection.versions[0].attempts.len(), 2);
    }
}

#[test]
fn finds_a_failure_between_two_passing_versions() {
    let bisection = run_bisection(&[3, 8], |number| if number == 5 { Crashed } else { Passed });
    assert_eq!(
        format_changes(&bisection),
        ["4.0 5.0 worse", "5.0 6.0 better"]
    );
    let lines = bisection.render_strip(&BisectStage::Idle, 42);
    let lines = lines
        .iter()
        .map(|line| String::from_iter(line.iter().map(|span| &*span.text)));
    assert_eq!(
        Vec::from_iter(lines),
        [
            "3.0    4.0    5.0    6.0    7.0    8.0    ",
            "✓ ──── ✓ ━━━━ ! ━━━━ ✓ ──── ○ ──── ✓"
        ]
    );
}

#[test]
fn flaky_failure_is_a_change_only_if_one_side_lacks_it() {
    let mut rng = StdRng::seed_from_u64(1);
    let mut count_changes = |rates: [f64; 2]| {
        let mut has_change = || {
            let get_outcome = |number: usize| {
                if rng.random_bool(rates[number - 1]) {
                    Crashed
                } else {
                    Passed
                }
            };
            !format_changes(&run_bisection(&[1, 2], get_outcome)).is_empty()
        };
        (0..500).filter(|_| has_change()).count()
    };
    assert!(count_changes([0.3, 0.3]) <= 5 && count_changes([0.6, 0.6]) <= 5);
    // Three initial attempts miss a failure of 60% with a probability of 6.4%.
    assert!(count_changes([0.0, 0.6]) >= 450);
}
