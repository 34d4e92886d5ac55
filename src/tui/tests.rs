//! Screen snapshots, rendered from fixture events.

use crossterm::event::{Event, KeyCode};

use super::Tab;
use super::fixtures::{
    add_bench_results, add_builds, add_profile_results, add_reduction, add_sensor_readings,
    create_app,
};
use super::testing::{press_keys, render_screen};

#[test]
fn renders_device_tree_and_side_by_side_table() {
    let mut app = create_app(2, Tab::Devices);
    insta::assert_snapshot!("devices", render_screen(&app, 80, 24));
    press_keys(&mut app, " jjj \rd");
    insta::assert_snapshot!("side_by_side", render_screen(&app, 80, 14));
}

#[test]
fn renders_builds_and_help() {
    let mut app = create_app(2, Tab::Builds);
    add_builds(&mut app);
    insta::assert_snapshot!("builds", render_screen(&app, 120, 24));
    press_keys(&mut app, "?");
    insta::assert_snapshot!("help", render_screen(&app, 80, 24));
}

#[test]
fn renders_collapsed_and_expanded_sensor_panel() {
    let mut app = create_app(2, Tab::Devices);
    add_sensor_readings(&mut app);
    insta::assert_snapshot!("sensors_strip", render_screen(&app, 80, 24));
    press_keys(&mut app, "M");
    insta::assert_snapshot!("sensors", render_screen(&app, 120, 24));
}

#[test]
fn renders_benchmark_results() {
    let mut app = create_app(2, Tab::Bench);
    add_bench_results(&mut app);
    insta::assert_snapshot!("bench", render_screen(&app, 150, 9));
}

#[test]
fn renders_every_view_at_every_size_without_control_characters() {
    for cpu_count in [2, 15] {
        let mut app = create_app(cpu_count, Tab::Devices);
        let source = add_builds(&mut app);
        add_bench_results(&mut app);
        add_profile_results(&mut app);
        add_sensor_readings(&mut app);
        add_reduction(&mut app, source);
        for keys in [
            "1", "g", "j", "g\r", "lG", "2", "L", "Lz", "zlllb", "m", "m/a", "\r3", "4", "z",
            "zl?", "?M", "lz",
        ] {
            press_keys(&mut app, keys);
            for width in [0, 1, 3, 5, 9, 20, 37, 80, 200] {
                for height in [0, 1, 2, 3, 5, 9, 24, 50] {
                    assert!(
                        !render_screen(&app, width, height).contains(['\x1b', '\t']),
                        "{keys} at {width}x{height}"
                    );
                }
            }
        }
    }
}

#[test]
fn tab_cycling_wraps_and_skips_unlisted_screens() {
    let mut app = create_app(1, Tab::Devices);
    app.handle_input(&Event::Key(KeyCode::BackTab.into()));
    assert_eq!(app.active_tab, Tab::Trace);
    app.handle_input(&Event::Key(KeyCode::Tab.into()));
    assert_eq!(app.active_tab, Tab::Devices);
}
