//! Tests the order, the filter and the mouse handling of the process table.

use crate::app::AppEvent;
use crate::sensors::state::SensorEvent;
use crate::sensors::{DeviceProcess, SensorError, SensorReport, SensorSample};
use crate::tui::Tab;
use crate::tui::app::App;
use crate::tui::fixtures::{add_sensor_readings, create_app};
use crate::tui::testing::{click_text, press_keys, render_screen};

const WINDOW_SIZE: (u16, u16) = (160, 30);
const PROCESS_NAMES: [&str; 3] = ["ffmpeg", "Blender", "darktable"];

/// Each sort key gives another order. `/lib/1.so` is PoCL 3.1, and `/lib/2.so` PoCL 4.1.
fn create_app_with_processes() -> App {
    let mut app = create_app(2, Tab::Devices);
    add_sensor_readings(&mut app);
    let values = [(30, 0.9, 2, 1), (20, 0.1, 1, 2), (10, 0.5, 3, 1)];
    let create_process =
        |(name, (pid, load, gibibytes, library)): (&str, (u32, f64, u64, u8))| DeviceProcess {
            pid,
            name: name.into(),
            is_own_worker: false,
            utilization: Some(load),
            memory_bytes: Some(gibibytes << 30),
            driver_libraries: vec![format!("/lib/{library}.so")],
        };
    let report = SensorReport {
        hardware_id: "host".into(),
        cpu_model_name: None,
        sample: SensorSample::from_error(SensorError::NoSensor),
        processes: PROCESS_NAMES
            .into_iter()
            .zip(values)
            .map(create_process)
            .collect(),
    };
    (app.app_state).apply_event(AppEvent::Sensors(SensorEvent(vec![report])));
    press_keys(&mut app, "M");
    app
}

fn list_visible_names(app: &App) -> Vec<&'static str> {
    let screen = render_screen(app, WINDOW_SIZE.0, WINDOW_SIZE.1);
    let find_name = |line: &str| PROCESS_NAMES.into_iter().find(|name| line.contains(name));
    screen.lines().filter_map(find_name).collect()
}

#[test]
fn sorts_by_key_and_by_header_click() {
    let mut app = create_app_with_processes();
    for expected_names in [
        ["ffmpeg", "darktable", "Blender"],
        ["darktable", "ffmpeg", "Blender"],
        ["darktable", "Blender", "ffmpeg"],
        ["Blender", "darktable", "ffmpeg"],
    ] {
        assert_eq!(list_visible_names(&app), expected_names);
        press_keys(&mut app, "o");
    }
    click_text(&mut app, WINDOW_SIZE, "process");
    assert_eq!(list_visible_names(&app), ["Blender", "darktable", "ffmpeg"]);
}

#[test]
fn filters_by_driver_id_and_attaches_to_the_clicked_row() {
    let mut app = create_app_with_processes();
    press_keys(&mut app, "/POCL-4\r");
    assert_eq!(list_visible_names(&app), ["Blender"]);
    assert!(render_screen(&app, 160, 30).contains("1 GiB  pocl-4.1 "));
    press_keys(&mut app, "\x1b");
    click_text(&mut app, WINDOW_SIZE, "darktable");
    press_keys(&mut app, "\r");
    assert_eq!(app.app_state.attach().attachment.as_ref().unwrap().pid, 10);
}
