//! Tests the matrix of files and devices with synthetic builds.

use std::sync::Arc;

use crossterm::event::MouseEventKind;

use crate::app::AppEvent;
use crate::build::job::{BuildJob, BuildReport};
use crate::build::{CompilerOutput, Source};
use crate::outcome::Failure;
use crate::runtime::JobUpdate;
use crate::testing::make_job_status;
use crate::tui::Tab;
use crate::tui::app::App;
use crate::tui::fake_runtime::{finish_job, send_update, take_commands};
use crate::tui::fixtures::{create_app, create_source};
use crate::tui::testing::{click_text, press_keys, render_body, send_mouse_event};
use crate::watch::{FileEvent, LoadedFile};

const FILE_COUNT: usize = 55;

fn format_path(file_index: usize) -> String {
    format!("project/src/gpu/kernels/filter_{file_index:02}.cl")
}

/// Files 3, 13 and so on fail on the first device, file 50 is building, and the last four are
/// queued.
pub fn add_directory_builds(app: &mut App) {
    for file_index in 0..FILE_COUNT {
        let source = Arc::new(Source {
            path: format_path(file_index).into(),
            ..create_source()
        });
        let loaded_file = LoadedFile {
            path: source.path.clone(),
            sources: Ok(vec![source]),
            spec: None,
        };
        (app.app_state).apply_event(AppEvent::Watch(FileEvent::Saved(loaded_file)));
        for (column_index, job_id) in take_commands(app).submitted_job_ids.into_iter().enumerate() {
            match file_index {
                51.. => {}
                50 => send_update(app, job_id, JobUpdate::StatusChanged(make_job_status(0.5))),
                _ if file_index % 10 == 3 && column_index == 0 => {
                    let log = ["first_identifier", "second_identifier"].map(|name| {
                        format!(
                            "{}:2:15: error: use of undeclared identifier '{name}'\n",
                            format_path(file_index)
                        )
                    });
                    let report = BuildReport::Compiled(CompilerOutput::from_external_log(
                        &log.concat(),
                        None,
                    ));
                    finish_job::<BuildJob>(app, job_id, vec![report], Err(Failure::failed("")));
                }
                _ => finish_job::<BuildJob>(app, job_id, Vec::new(), Ok(())),
            }
        }
    }
}

fn create_app_with_files(device_count: usize) -> App {
    let mut app = create_app(device_count - 1, Tab::Builds);
    add_directory_builds(&mut app);
    app
}

fn count_matrix_rows(screen: &str) -> usize {
    let is_row = |line: &&str| line.starts_with(['│', '┃']) && line.contains(".cl ");
    screen.lines().filter(is_row).count()
}

#[test]
fn matrix_takes_the_rows_that_panes_do_not_need() {
    for device_count in [1, 3, 6] {
        let mut app = create_app_with_files(device_count);
        for (width, height, min_row_count) in [(80, 24, 9), (120, 35, 13), (200, 50, 27)] {
            let screen = render_body(&app, width, height);
            assert!(count_matrix_rows(&screen) >= min_row_count, "{screen}");
        }
        press_keys(&mut app, "+");
        let screen = render_body(&app, 80, 24);
        assert!(count_matrix_rows(&screen) >= 15, "{screen}");
    }
}

#[test]
fn renders_the_stacked_and_the_side_by_side_layout() {
    let mut app = create_app_with_files(6);
    press_keys(&mut app, "G");
    insta::assert_snapshot!("stacked", render_body(&app, 80, 24));
    let mut app = create_app_with_files(3);
    press_keys(&mut app, "f");
    insta::assert_snapshot!("side_by_side_failures", render_body(&app, 170, 30));
}

#[test]
fn failure_filter_keeps_a_file_until_its_rebuild_succeeds() {
    let mut app = create_app_with_files(1);
    press_keys(&mut app, "f/_43\rr");
    assert!(render_body(&app, 80, 24).contains("failures only, /_43: 1 file"));
    let job_id = take_commands(&mut app).submitted_job_ids[0];
    finish_job::<BuildJob>(&mut app, job_id, Vec::new(), Ok(()));
    assert!(render_body(&app, 80, 24).contains("No failed file matches `_43`."));
    press_keys(&mut app, "\x1b");
    assert!(render_body(&app, 80, 24).contains("55 files, 4 failed, 1 building, 4 queued"));
}

#[test]
fn mouse_selects_a_cell_a_diagnostic_and_scrolls_the_pane_under_it() {
    let window_size = (120, 40);
    let mut app = create_app_with_files(3);
    click_text(&mut app, window_size, "pocl-4.1/cpu");
    assert!(render_body(&app, 120, 40).contains("┏ pocl-4.1/cpu"));
    click_text(&mut app, window_size, "✗ 2 errors");
    let screen = render_body(&app, 120, 40);
    assert!(
        screen.contains(&format!("\n {} ", format_path(3))) && screen.contains("┏ nvidia"),
        "{screen}"
    );
    click_text(&mut app, window_size, "second_identifier");
    assert!(render_body(&app, 120, 40).contains(" 2 of 2 "));
    send_mouse_event(
        &mut app,
        window_size,
        "filter_00",
        MouseEventKind::ScrollDown,
    );
    assert!(render_body(&app, 120, 40).contains(&format!("\n {} ", format_path(6))));
}
