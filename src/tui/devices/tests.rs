//! Tests the Devices screen's shell line, cursor and mouse handling.

use crossterm::event::MouseEventKind;

use crate::tui::Tab;
use crate::tui::fixtures::create_app;
use crate::tui::testing::{click_text, press_keys, render_body, send_mouse_event};

const SHELL_LINE: &str = "export OCL_ICD_VENDORS=/v/";

#[test]
fn shell_line_takes_no_rows_from_the_tree() {
    let mut app = create_app(2, Tab::Devices);
    app.app_state
        .doctor_mut()
        .shell_lines
        .insert(0, Ok(SHELL_LINE.into()));
    let screen = render_body(&app, 80, 16);
    assert!(
        !screen.contains(SHELL_LINE) && screen.contains("broken.icd"),
        "{screen}"
    );
    insta::assert_snapshot!("driver_pane", render_body(&app, 120, 28));
    press_keys(&mut app, "kk");
    assert!(render_body(&app, 80, 24).contains(SHELL_LINE));
}

#[test]
fn mouse_selects_properties_and_nodes() {
    let window_size = (100, 24);
    let mut app = create_app(2, Tab::Devices);
    click_text(&mut app, window_size, "48 KiB");
    assert!(render_body(&app, 100, 24).contains(" CL_DEVICE_LOCAL_MEM_SIZE ┛"));
    send_mouse_event(
        &mut app,
        window_size,
        "nvidia.icd",
        MouseEventKind::ScrollDown,
    );
    assert!(render_body(&app, 100, 24).contains("┏ pocl-3.1/cpu"));
    click_text(&mut app, window_size, "pocl-4.1/cpu");
    assert!(render_body(&app, 100, 24).contains("╭ pocl-4.1/cpu"));
}
