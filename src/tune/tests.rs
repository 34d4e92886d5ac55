//! A simulated device, whose timings the tests control.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use std::sync::Mutex;

use super::*;
use crate::check::SHORT_TIME_BUDGET;
use crate::measure::{ClockSource, Measurement, WorkUnit};
use crate::profile::run::RunResult;
use crate::profile::{ProfileMode, ProfileRequest};

fn create_run_result(seconds: f64) -> RunResult {
    let measurement = Measurement {
        sample_seconds: vec![seconds],
        work_amount: 0.0,
        unit: WorkUnit::Flop,
        clock: ClockSource::Device,
    };
    RunResult {
        measurement: Some(measurement),
        ..RunResult::default()
    }
}

/// `get_seconds` takes the value of `WIDTH` and whether the run is part of a final.
fn run_tuner(
    widths: &str,
    get_seconds: &(dyn Fn(usize, bool) -> f64 + Sync),
) -> Vec<(usize, LeaderboardRow)> {
    let spec = crate::testing::parse_spec(&format!(
        "parameters: {{ WIDTH: {widths} }}\nexpect: {{ kernel: plain }}"
    ))
    .unwrap();
    let space = SearchSpace::new(spec.into());
    let run = |request: ProfileRequest| {
        let width = request.plan.program.source.options.defines[0]["WIDTH=".len()..]
            .parse()
            .unwrap();
        let is_final = matches!(request.mode, ProfileMode::FinalRound { .. });
        create_run_result(get_seconds(width, is_final))
    };
    let leaderboard = Mutex::new(Vec::new());
    let report = |event| {
        if let TuneEvent::LeaderboardReplaced(rows) = event {
            *leaderboard.lock().unwrap() = rows;
        }
    };
    Tuner {
        space: &space,
        search_budget: SearchBudget::Unlimited,
        runs_on_host: true,
        thread_count: 1,
        run_request: &run,
        checker: None,
        is_cancelled: &|| false,
        emit_event: &report,
    }
    .run_tuning(SearchJournal::default());
    let get_width = |row: &LeaderboardRow| {
        space.parameter_space.parameters[0].values[row.combination[0]]
            .parse()
            .unwrap()
    };
    leaderboard
        .into_inner()
        .unwrap()
        .into_iter()
        .map(|row| (get_width(&row), row))
        .collect()
}

#[test]
fn load_during_final_rounds_does_not_change_the_winner() {
    let rows = run_tuner(
        "[10, 14, 20, 28, 29, 30, 31, 32, 90]",
        &|width, is_final| width as f64 * if is_final { 4.0 } else { 1.0 },
    );
    assert_eq!(rows[0].0, 10);
    assert!(
        rows.is_sorted_by_key(|(_, row)| row.median_seconds())
            && rows.iter().all(|(_, row)| !row.is_tied)
    );
}

#[test]
fn outlier_in_first_timing_does_not_win() {
    let rows = run_tuner("[10, 14, 20]", &|width, is_final| {
        if width == 20 && !is_final {
            2.0
        } else {
            width as f64
        }
    });
    assert_eq!(
        Vec::from_iter(rows.iter().map(|(width, _)| *width)),
        [10, 14, 20]
    );
    assert!(rows[0].1.is_finalist);
}

#[test]
fn marks_equal_finalists_as_tied() {
    let call_count = AtomicUsize::new(0);
    let rows = run_tuner("[1, 2, 3]", &|width, _| {
        (if width == 3 { 1.2 } else { 1.0 }) + call_count.fetch_add(1, Relaxed) as f64 * 1e-4
    });
    assert_eq!(
        Vec::from_iter(rows.iter().map(|(_, row)| row.is_tied)),
        [false, true, false]
    );
}

#[test]
fn leader_check_overlaps_final_rounds_on_a_gpu() {
    let spec = crate::testing::parse_spec("parameters: { WIDTH: [1] }\nexpect: { kernel: plain }")
        .unwrap();
    let space = SearchSpace::new(spec.into());
    let is_checking = AtomicBool::new(false);
    let simulation_count = AtomicUsize::new(0);
    let run = |request: ProfileRequest| {
        let deadline = Instant::now() + Duration::from_secs(60);
        while matches!(request.mode, ProfileMode::FinalRound { .. }) && !is_checking.load(Relaxed) {
            assert!(Instant::now() < deadline, "the check did not start");
            thread::sleep(Duration::from_millis(1));
        }
        create_run_result(1.0)
    };
    let simulate = |_, _, _| {
        is_checking.store(true, Relaxed);
        simulation_count.fetch_add(1, Relaxed);
        RunResult::from_failure(Failure::unsupported("no simulator"))
    };
    let checker = SimulatorChecker {
        run_simulation: &simulate,
        run_on_device: None,
        time_budget: SHORT_TIME_BUDGET,
        memory_limit_bytes: u64::MAX,
    };
    let tuner = Tuner {
        space: &space,
        search_budget: SearchBudget::Unlimited,
        runs_on_host: false,
        thread_count: 1,
        run_request: &run,
        checker: Some(&checker),
        is_cancelled: &|| false,
        emit_event: &|_| {},
    };
    tuner.run_tuning(SearchJournal::default());
    assert_eq!(simulation_count.into_inner(), 2, "one for each detector");
}

/// Returns the rows of a search of two work-group sizes and the fast-math options, the winner first.
fn rank_added_dimensions(get_seconds: &(dyn Fn(&LaunchPlan) -> f64 + Sync)) -> Vec<String> {
    let spec = crate::testing::parse_spec("local: 2\nexpect: { kernel: plain }").unwrap();
    let plan = spec.find_valid_plan().unwrap();
    let selections = ["local=1,4", "math"].map(|text| text.parse().unwrap());
    let mut first_run = RunResult::default();
    first_run.verification.unverified_reason = None;
    let space = dimensions::AddedDimensions::new(&spec, &plan.program, &selections)
        .unwrap()
        .create_search_space(&spec.into(), &plan, &first_run, &Default::default(), 0);
    let leaderboard = Mutex::new(Vec::new());
    Tuner {
        space: &space,
        search_budget: SearchBudget::Unlimited,
        runs_on_host: true,
        thread_count: 2,
        run_request: &|request| create_run_result(get_seconds(&request.plan)),
        checker: None,
        is_cancelled: &|| false,
        emit_event: &|event| {
            if let TuneEvent::LeaderboardReplaced(rows) = event {
                *leaderboard.lock().unwrap() = rows;
            }
        },
    }
    .run_tuning(SearchJournal::default());
    let rows = leaderboard.into_inner().unwrap();
    let format_row =
        |row: &LeaderboardRow| space.parameter_space.format_combination(&row.combination);
    rows.iter().map(format_row).collect()
}

#[test]
fn a_change_of_the_spec_wins_only_with_a_significant_gain() {
    for (size_gain, math_gain, expected) in [
        (0.01, 0.01, "local=2 math=default"),
        (0.3, 0.01, "local=4 math=default"),
        (0.3, 0.3, "local=4 math=relaxed"),
    ] {
        let rows = rank_added_dimensions(&|LaunchPlan { program, .. }| {
            let is_relaxed = program.source.options.has_flag("-cl-fast-relaxed-math");
            let is_larger = program.steps[0].local_size == Some(vec![4]);
            1.0 - size_gain * f64::from(is_larger) - math_gain * f64::from(is_relaxed)
        });
        assert_eq!((rows[0].as_str(), rows.len()), (expected, 12));
    }
}
