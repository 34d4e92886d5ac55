use std::fs;
use std::path::Path;

use crossterm::event::{Event, KeyCode};

use crate::app::AppEvent;
use crate::build::{Diagnostic, DiagnosticSeverity, SourceLocation};
use crate::inspect::job::{InspectJob, InspectReport};
use crate::inspect::{Inspection, KernelCode};
use crate::measure::{ClockSource, Measurement, WorkUnit};
use crate::outcome::Failure;
use crate::profile::job::ProfileJob;
use crate::profile::run::{RunResult, TimelineSpan};
use crate::tui::Tab;
use crate::tui::app::App;
use crate::tui::effect::Effect;
use crate::tui::fake_runtime::{apply_events, finish_job, get_job_parameters, take_commands};
use crate::tui::fixtures::create_app;
use crate::tui::testing::{click_text, press_keys, render_body};
use crate::tune::task::TuneTask;
use crate::tune::{LeaderboardRow, TuneEvent};
use crate::verify::Verification;
use crate::watch::{FileEvent, LoadOptions, load_files};

fn press_key(app: &mut App, code: KeyCode) -> Option<Effect> {
    app.handle_input(&Event::Key(code.into()))
}

fn create_result(seconds: f64) -> RunResult {
    let create_sample = |index: u32| seconds * (1.0 + f64::from(index % 7 * (index % 3)) / 100.0);
    let create_span = |name: &str, start_seconds: f64, end_seconds| TimelineSpan {
        name: name.into(),
        is_kernel: name == "scale",
        queued_seconds: 0.0,
        submitted_seconds: 0.0,
        start_seconds,
        end_seconds,
    };
    RunResult {
        measurement: Some(Measurement {
            sample_seconds: (0..40).map(create_sample).collect(),
            work_amount: 1e6,
            unit: WorkUnit::Flop,
            clock: ClockSource::Device,
        }),
        verification: Verification {
            max_error: Some(Default::default()),
            unverified_reason: None,
        },
        timeline: vec![
            create_span("write x", 0.0, 4e-4),
            create_span("scale", 4e-4, 2e-3),
        ],
        ..RunResult::default()
    }
}

fn save_spec(app: &mut App, path: &Path) {
    app.app_state.watch_mut().state.should_run_specs = true;
    let load_options = LoadOptions {
        option_sets: vec![Default::default()],
        parameter_values: Vec::new(),
    };
    let loaded = load_files(&[path.into()], &load_options).remove(0);
    app.app_state
        .apply_event(AppEvent::Watch(FileEvent::Saved(loaded)));
}

/// Ends the submitted runs, and then the measurements of the peak rates that they start.
fn finish_runs(app: &mut App, results: Vec<RunResult>) {
    let job_ids = take_commands(app).submitted_job_ids;
    assert_eq!(job_ids.len(), results.len());
    for (job_id, result) in job_ids.into_iter().zip(results) {
        finish_job::<ProfileJob>(app, job_id, vec![result.into()], Ok(()));
    }
    for job_id in take_commands(app).submitted_job_ids {
        finish_job::<ProfileJob>(app, job_id, Vec::new(), Ok(()));
    }
}

/// A GPU that is not allowed, and two CPUs of which the first is selected.
fn open_example(name: &str) -> App {
    let mut app = create_app(2, Tab::Profile);
    take_commands(&mut app);
    save_spec(&mut app, &Path::new("assets/examples").join(name));
    press_keys(&mut app, "n");
    finish_runs(&mut app, vec![create_result(1e-3), create_result(4e-3)]);
    app
}

/// #2 is wrong on the first CPU, and #3 has a warning.
fn create_app_with_versions() -> App {
    let mut app = open_example("scale.yaml");
    press_keys(&mut app, "k");
    let wrong_result = RunResult::from_failure(Failure::wrong("y[3] is 0, not 2"));
    finish_runs(&mut app, vec![wrong_result, create_result(3e-3)]);
    press_keys(&mut app, "lk");
    let mut result = create_result(5e-4);
    result.compiler_output.diagnostics.push(Diagnostic {
        severity: DiagnosticSeverity::Warning,
        location: Some(SourceLocation {
            file: "assets/examples/scale.cl".into(),
            line: 5,
            column: None,
            source_excerpt: None,
        }),
        message: "loop not vectorized".into(),
        notes: Vec::new(),
    });
    finish_runs(&mut app, vec![result, create_result(2e-3)]);
    app.refresh_code_view();
    app
}

/// The search on the first CPU has a row for each pair of GROUP_X and GROUP_Y, and one is wrong.
fn create_app_with_search() -> App {
    let mut app = open_example("matmul.yaml");
    press_keys(&mut app, "T");
    let tasks = take_commands(&mut app).spawned_tasks;
    let (_, sink) = tasks
        .iter()
        .find_map(|task| task.downcast::<TuneTask>())
        .unwrap();
    for index in 0..8 {
        let result = match index {
            4 => RunResult::from_failure(Failure::wrong("c[17] is 0, expected 3.5")),
            _ => create_result(1e-3 * (1.0 + index as f64 / 4.0)),
        };
        let row = LeaderboardRow::new(vec![index % 3, index / 3, 3, 2, 0, 0], result, None);
        sink.send(TuneEvent::RowAdded(row.into()));
    }
    sink.send(TuneEvent::Finished {
        is_complete: true,
        conclusion: crate::tune::TuningConclusion {
            has_winner: true,
            notes: Vec::new(),
        },
    });
    apply_events(&mut app);
    app
}

/// Without the line that has the search's duration.
fn render_search(app: &App, width: u16, height: u16) -> String {
    let screen = render_body(app, width, height);
    Vec::from_iter(screen.lines().filter(|line| !line.contains(" tried in "))).join("\n")
}

#[test]
fn runs_and_versions_match_snapshots() {
    let mut app = create_app_with_versions();
    insta::assert_snapshot!("runs_narrow", render_body(&app, 80, 24));
    insta::assert_snapshot!("runs_wide", render_body(&app, 130, 36));
    press_keys(&mut app, "dj");
    insta::assert_snapshot!("versions", render_body(&app, 80, 16));
}

#[test]
fn findings_follow_a_passing_run_and_a_new_version_cancels_their_job() {
    let mut app = open_example("scale.yaml");
    app.refresh_code_view();
    let [job_id] = take_commands(&mut app).submitted_job_ids[..] else {
        panic!("expected one inspection");
    };
    let inspection = Inspection {
        kernels: vec![KernelCode {
            name: "scale".into(),
            ..KernelCode::default()
        }],
        is_optimization_disabled: true,
        ..Inspection::default()
    };
    let report = InspectReport::Inspection(inspection.into());
    finish_job::<InspectJob>(&mut app, job_id, vec![report], Ok(()));
    app.refresh_code_view();
    // The narrow window has no source pane, so the result lists the findings.
    for (width, height) in [(80, 24), (160, 40)] {
        let screen = render_body(&app, width, height);
        assert!(screen.contains("-cl-opt-disable"), "{screen}");
    }

    press_keys(&mut app, "n");
    let job_ids = take_commands(&mut app).submitted_job_ids;
    press_keys(&mut app, "k");
    assert_eq!(take_commands(&mut app).cancelled_job_ids, job_ids);
}

#[test]
fn bars_are_logarithmic_beside_a_much_slower_device() {
    let mut app = open_example("scale.yaml");
    assert!(!render_body(&app, 80, 24).contains("log scale"));
    press_keys(&mut app, "k");
    finish_runs(&mut app, vec![create_result(1e-3), create_result(0.2)]);
    let screen = render_body(&app, 80, 24);
    assert!(
        screen.contains("bars on a log scale") && screen.contains("1.02 ms ▄▄▄▄▄"),
        "{screen}"
    );
}

#[test]
fn clicks_select_a_device_a_version_and_an_annotation() {
    let mut app = create_app_with_versions();
    click_text(&mut app, (130, 36), "▲ warning");
    let effect = press_key(&mut app, KeyCode::Char('e'));
    assert!(matches!(effect, Some(Effect::OpenEditor(path, 5)) if path.ends_with("scale.cl")));
    click_text(&mut app, (130, 36), "pocl-4.1/cpu");
    click_text(&mut app, (130, 36), "GROUP=128");
    app.refresh_code_view();
    let screen = render_body(&app, 130, 36);
    assert!(
        screen.contains("┏ versions, timed on pocl-4.1/cpu")
            && screen.contains("diff from #1 to #2"),
        "{screen}"
    );
}

#[test]
fn restoring_a_version_writes_new_files_only() {
    let directory = tempfile::tempdir().unwrap();
    let get_path = |name: &str| directory.path().join(name);
    let spec = "{ source: k.cl, kernel: k, global: [4], \
        args: [{ name: x, type: int, count: 4, output: true }] }";
    fs::write(get_path("k.yaml"), spec).unwrap();
    fs::write(get_path("k.v1.h"), "unrelated").unwrap();
    let format_source =
        |number| format!("#include \"k.h\"\r\nkernel void k(global int *x) {{ *x = {number}; }}");
    let mut app = create_app(1, Tab::Profile);
    for number in [1, 2] {
        fs::write(get_path("k.cl"), format_source(number)).unwrap();
        fs::write(get_path("k.h"), format!("// {number}")).unwrap();
        save_spec(&mut app, &get_path("k.yaml"));
    }
    press_keys(&mut app, "dj");
    assert!(render_body(&app, 160, 24).contains("k.cl edited, k.h edited"));
    let mut restore_version = || {
        press_keys(&mut app, "w");
        match press_key(&mut app, KeyCode::Enter) {
            Some(Effect::SpawnTask(task)) => task(),
            _ => panic!("expected a task"),
        }
    };
    assert!(restore_version().unwrap().contains("Its k.h differs too"));
    assert!(
        restore_version()
            .unwrap_err()
            .to_string()
            .contains("k.v1.cl exists")
    );
    let contents = ["k.v1.cl", "k.cl", "k.v1-2.h", "k.v1.h"]
        .map(|name| fs::read_to_string(get_path(name)).unwrap());
    assert_eq!(
        contents,
        [&format_source(1), &format_source(2), "// 1", "unrelated"]
    );
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 6);
}

#[test]
fn search_matches_snapshots_and_scrolls_to_each_column() {
    let mut app = create_app_with_search();
    insta::assert_snapshot!("search_wide", render_search(&app, 150, 30));
    press_keys(&mut app, "G");
    insta::assert_snapshot!("search_narrow", render_search(&app, 80, 24));
    for name in ["GROUP_Y", "ROWS", "WIDTH", "STAGE", "DEPTH", "GROUP_X"] {
        press_keys(&mut app, "l");
        let screen = render_body(&app, 80, 24);
        let heading = screen
            .lines()
            .find(|line| line.contains("  ratio  "))
            .unwrap();
        assert!(
            heading.contains(name) && screen.contains(&format!("{name} →")),
            "{screen}"
        );
    }
}

#[test]
fn any_row_is_profiled_on_its_own_device() {
    let mut app = create_app_with_search();
    click_text(&mut app, (150, 30), "   failed");
    press_keys(&mut app, "\r");
    let [job_id] = take_commands(&mut app).submitted_job_ids[..] else {
        panic!("expected one run");
    };
    let (job, _) = get_job_parameters::<ProfileJob>(job_id);
    assert_eq!(
        job.request.plan.program.steps[0].local_size,
        Some(vec![16, 8])
    );
    let screen = render_body(&app, 100, 30);
    assert!(
        screen.contains("pocl-4.1/cpu        – not run: r runs"),
        "{screen}"
    );
    press_keys(&mut app, "r");
    assert_eq!(take_commands(&mut app).submitted_job_ids.len(), 1);
}

#[test]
fn every_view_draws_at_every_size() {
    for (mut app, key_sequences) in [
        (create_app_with_versions(), ["", "f", "z", "zd", "G"]),
        (create_app_with_search(), ["G", "Lz", "L", "Lzl", "N"]),
    ] {
        for keys in key_sequences {
            press_keys(&mut app, keys);
            for width in [1, 5, 13, 30, 80, 100] {
                for height in [2, 3, 5, 9, 24, 40] {
                    assert_eq!(
                        render_body(&app, width, height).lines().count(),
                        usize::from(height) - 1
                    );
                }
            }
        }
    }
}
