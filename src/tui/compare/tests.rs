use super::super::app::App;
use super::super::fixtures::create_app;
use super::super::screen::Tab;
use super::super::testing::{click_text, press_keys, render_body};
use crate::app::AppEvent;
use crate::compare::task::PrepareTask;
use crate::compare::tests::{
    compare_records, create_build_result, create_snapshot, create_timing_result,
    create_upgrade_pair,
};
use crate::history::task::HistoryContents;
use crate::history::task::HistoryEvent;
use crate::history::task::HistoryRequest;
use crate::history::{DriverUpgrade, Record, RunId, RunListing, RunSummary, chart};
use crate::outcome::Outcome;
use crate::tui::fake_runtime::take_commands;

/// Two versions of PoCL, and four runs that span the upgrade.
fn create_app_with_history() -> App {
    let mut app = create_app(2, Tab::Compare);
    let create_run = |(id, (version, seconds)): (u32, (&str, f64))| {
        let record = Record {
            kind: "bench".into(),
            ..create_snapshot(version, &[], vec![create_timing_result("conv3", seconds)])
        };
        RunSummary::from_record(RunId(id), &record)
    };
    let runs: Vec<RunSummary> = (1..)
        .zip([("3.1", 1.0), ("3.1", 1.1), ("4.1", 2.0), ("4.1", 2.1)])
        .map(create_run)
        .collect();
    let slot = runs[0].devices[0].slot.clone();
    let upgrades = vec![DriverUpgrade {
        device_slot: slot,
        old_version: "3.1".into(),
        new_version: "4.1".into(),
        new_device_id: "pocl-4.1/cpu".into(),
    }];
    let contents = HistoryContents {
        series: chart::build_series(&runs),
        listing: RunListing {
            runs,
            read_errors: Vec::new(),
        },
        upgrades,
    };
    app.app_state
        .apply_event(AppEvent::History(HistoryEvent::Listed(contents.into())));
    app.app_state.take_commands();
    app
}

fn create_app_with_comparison() -> App {
    let mut app = create_app(2, Tab::Compare);
    app.app_state.compare_mut().state.comparison = Some(Ok(compare_records(create_upgrade_pair())));
    app
}

fn take_requested_operands(app: &mut App) -> Vec<String> {
    let tasks = take_commands(app).spawned_tasks;
    let (task, _) = tasks
        .iter()
        .find_map(|task| task.downcast::<PrepareTask>())
        .unwrap();
    task.options.operands.clone()
}

#[test]
fn views_match_snapshots() {
    let mut app = create_app_with_history();
    press_keys(&mut app, "jj j ");
    insta::assert_snapshot!("choices", render_body(&app, 80, 14));
    press_keys(&mut app, "Hj");
    insta::assert_snapshot!("history", render_body(&app, 80, 24));
    insta::assert_snapshot!("result", render_body(&create_app_with_comparison(), 80, 28));
}

#[test]
fn enter_compares_marked_items_or_default_counterpart() {
    for (keys, expected) in [
        ("\r", vec!["before:pocl-4.1/cpu"]),
        ("j\r", vec!["nvidia-580.178/gpu", "nvidia-580.178/gpu"]),
        ("jj\r", vec!["pocl-3.1/cpu", "pocl-4.1/cpu"]),
        ("jjj k\r", vec!["pocl-4.1/cpu", "pocl-3.1/cpu"]),
        ("HG g \r", vec!["r1", "r4"]),
        ("aold.txt\rjj\r", vec!["old.txt", "nvidia-580.178/gpu"]),
    ] {
        let mut app = create_app_with_history();
        press_keys(&mut app, keys);
        assert_eq!(take_requested_operands(&mut app), expected);
    }
}

#[test]
fn deleting_run_requires_confirmation() {
    let mut app = create_app_with_history();
    press_keys(&mut app, "HD\rDn\rPRgood\rjDy\r");
    let tasks = take_commands(&mut app).spawned_tasks;
    let commands: Vec<&HistoryRequest> = tasks
        .iter()
        .map(|task| task.downcast().unwrap().0)
        .collect();
    assert!(
        matches!(&commands[..], [
            HistoryRequest::Pin(RunId(4), true),
            HistoryRequest::Rename(RunId(4), name),
            HistoryRequest::Remove(RunId(3)),
        ] if name == "good"),
        "{commands:?}"
    );
}

#[test]
fn every_view_draws_at_every_size() {
    let mut views = [
        create_app_with_history(),
        create_app_with_history(),
        create_app_with_comparison(),
        create_app_with_comparison(),
        create_app(0, Tab::Compare),
    ];
    for (app, keys) in views.iter_mut().zip(["", "H", "", "dl", "H"]) {
        press_keys(app, keys);
    }
    for app in &views {
        for width in [1, 5, 13, 30, 80, 250] {
            for height in [2, 3, 5, 9, 60] {
                let line_count = render_body(app, width, height).lines().count();
                assert_eq!(line_count, usize::from(height) - 1, "{width}x{height}");
            }
        }
    }
}

/// Of four columns only the last has regressions, and they concern files with long paths.
fn create_app_with_late_regression() -> App {
    let create_column = |outcome, seconds| {
        let results = vec![
            create_timing_result("conv1", 1.0),
            create_build_result(
                "src/gpu/transport/kernels/woodcock_tracking.cl",
                Outcome::Ok,
                seconds,
            ),
            create_build_result("src/gpu/tally.cl", outcome, 1.0),
        ];
        create_snapshot("3.1", &[], results)
    };
    let mut records = vec![create_column(Outcome::Ok, 1.0); 3];
    records.push(create_column(Outcome::Crashed, 5.0));
    let mut app = create_app(2, Tab::Compare);
    app.app_state.compare_mut().state.comparison = Some(Ok(compare_records(records)));
    app
}

#[test]
fn regressions_come_first_at_every_width() {
    let app = create_app_with_late_regression();
    insta::assert_snapshot!("regressions", render_body(&app, 80, 24));
    for width in [60, 80, 120, 200] {
        let screen = render_body(&app, width, 40);
        let offsets = [
            "✗ verdict: 1 new failure, 1 timing slower",
            "src/gpu/tally.cl no longer builds",
            "A 0.json",
            "! crashed",
            "Timings",
            "conv1",
        ]
        .map(|text| screen.find(text).expect(&screen));
        assert!(offsets.is_sorted(), "{screen}");
    }
}

#[test]
fn verdict_has_no_tick_while_a_workload_fails() {
    let results = vec![
        create_timing_result("conv1", 1.0),
        create_build_result("a.cl", Outcome::Failed, 1.0),
    ];
    let comparison = compare_records(vec![create_snapshot("3.1", &[], results); 2]);
    assert_eq!(
        crate::compare::layout::format_verdict(&comparison).text,
        "verdict: no regression, but 1 failing workload"
    );
}

#[test]
fn cursor_skips_headings_and_opens_the_values_of_its_row() {
    let mut app = create_app_with_comparison();
    click_text(&mut app, (80, 28), "cl_khr_spir");
    press_keys(&mut app, "\r");
    assert!(render_body(&app, 80, 28).contains("┏ CL_DEVICE_EXTENSIONS"));
    press_keys(&mut app, "qkk\r");
    assert!(render_body(&app, 80, 28).contains("┏ a.cl: k: spills"));
}
