//! Features common to all screens (mouse, clipboard, themes, settings reload), and shell
//! integration.

use std::io::{BufReader, Read};
use std::process::Command;

use crate::common::Driver::{Faulty, Pocl};
use crate::common::display::TerminalEmulator;
use crate::common::terminal::Terminal;
use crate::common::{Machine, wait_until};
use vt100::Color;

#[test]
fn mouse_selects_screens_panes_rows_and_footer_actions() {
    let machine = Machine::with_drivers(&[Pocl, Faulty("sound")]);
    machine.copy_kernels(&["saxpy.cl", "missing_function.cl"]);
    let mut terminal = Terminal::open(&machine, "saxpy.cl missing_function.cl", 120, 40);
    terminal.wait_for_text("┏ faulty-1.0/cpu");
    terminal.click_text(&format!("╭ {}", Pocl.device_id()));
    terminal.wait_for_text(&format!("┏ {}", Pocl.device_id()));
    let is_shown = |screen: &str, name: &str| {
        screen
            .lines()
            .any(|row| row.starts_with(&format!(" {name} ")))
    };
    for name in ["missing_function.cl", "saxpy.cl"] {
        terminal.click_text(&name[1..]);
        terminal.wait_for_screen(name, |screen| is_shown(screen, name));
    }
    terminal.click_text("1 Devices");
    let initial_screen = terminal.wait_for_text("Identity");
    assert!(initial_screen.contains("[1 Devices]"));
    terminal.press_keys(&"\x1b[<65;80;10M".repeat(3));
    terminal.wait_for_screen("the properties to scroll", |screen| {
        !screen.contains("Identity")
    });
    terminal.click_text("q quit");
    assert_eq!(terminal.wait_for_exit(), 0);
}

#[test]
fn copies_the_full_log_or_the_visible_screen() {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.write_file("k.cl", "kernel void k(global int *a) { a[0] = missing; }");
    let mut terminal = Terminal::open(&machine, "k.cl", 80, 24);
    terminal.wait_for_text("undeclared identifier");
    terminal.press_keys("y");
    wait_until("the screen is copied", || {
        terminal.read_clipboard().contains("[2 Builds]")
    });
    terminal.press_keys("Ly");
    wait_until("the log is copied", || {
        terminal.read_clipboard().starts_with("error: ")
    });
}

#[test]
fn settings_reload_on_save_and_invalid_ones_are_ignored() {
    let machine = Machine::with_drivers(&[Pocl]);
    let mut terminal = Terminal::open(&machine, "", 100, 30);
    terminal.wait_for_text(Pocl.device_id());
    assert!(terminal.list_colours().contains(&Color::Idx(6)));
    machine.set_extra_settings("theme: light\nkeys: { quit: [Q] }\nidle_timeout: 9m\n");
    terminal.wait_for_text("Q quit");
    terminal.wait_for_text("after a restart: idle_timeout.");
    wait_until("the accent changes", || {
        terminal.list_colours().contains(&Color::Idx(24))
    });
    machine.set_extra_settings("theme: drak\n");
    terminal.wait_for_text("did you mean `dark`?");
    terminal.press_keys("Q");
    assert_eq!(terminal.wait_for_exit(), 0);
}

#[test]
fn ascii_and_no_color_options_disable_unicode_and_colour() {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.copy_kernels(&["saxpy.cl"]);
    let mut terminal =
        Terminal::open_with_variables(&machine, "saxpy.cl --ascii", (80, 24), &[("NO_COLOR", "1")]);
    for (key, expected_text) in [
        ("", "+ built"),
        ("1", "Identity"),
        ("M", "esc close"),
        ("4", "Verified"),
    ] {
        terminal.press_keys(key);
        let screen = terminal.wait_for_text(expected_text);
        assert!(
            screen.is_ascii() && screen.replace("? help", "").find('?').is_none(),
            "{screen}"
        );
        assert_eq!(terminal.list_colours(), [Color::Default]);
    }
    assert!(
        machine
            .run_clscope("devices --properties --ascii")
            .stdout
            .is_ascii()
    );
}

#[test]
fn frames_use_synchronized_output() {
    let machine = Machine::with_drivers(&[Pocl]);
    let (master, mut child) = crate::common::terminal::spawn_in_pty(
        crate::common::BINARY_PATH,
        &machine,
        "",
        (80, 24),
        &[],
    );
    let mut display = TerminalEmulator::new(80, 24);
    let render_after = |byte: std::io::Result<u8>| {
        display.process_output(&[byte.unwrap()]);
        display.render_text()
    };
    let mut screens = BufReader::new(master.try_clone_reader().unwrap())
        .bytes()
        .map(render_after);
    let first_frame = screens.find(|screen| !screen.trim().is_empty()).unwrap();
    child.kill().unwrap();
    assert!(
        first_frame.contains("[1 Devices]") && first_frame.contains("q quit"),
        "{first_frame}"
    );
}

#[test]
fn first_run_suggests_a_runnable_example() {
    let machine = Machine::with_drivers(&[Pocl]);
    let cache = machine.resolve_path("../cache");
    let mut terminal = Terminal::open_with_variables(
        &machine,
        "",
        (80, 24),
        &[("XDG_CACHE_HOME", cache.to_str().unwrap())],
    );
    terminal.wait_for_text("First run: i writes an example");
    terminal.press_keys("i");
    terminal.wait_for_text("write example");
    terminal.press_keys("\x15scale\r");
    terminal.wait_for_text(" runs");
    assert!(machine.resolve_path("scale.cl").exists());
}

#[test]
fn generates_bash_completions_and_manual_pages() {
    let machine = Machine::with_drivers(&[]);
    let completion_script = "COMP_WORDS=(clscope bench tra) COMP_CWORD=2; \
        _clscope clscope tra bench; \
        echo \"${COMPREPLY[@]}\"";
    machine.write_file(
        "try.bash",
        machine.run_clscope("completions bash").stdout + completion_script,
    );
    assert_eq!(
        crate::common::collect_output(Command::new("bash").arg(machine.resolve_path("try.bash")))
            .stdout,
        "transport\n"
    );
    assert!(machine.run_clscope("man").stdout.contains(".TH clscope 1"));
    assert_eq!(machine.run_clscope("man -o pages").exit_status, 0);
    assert!(
        std::fs::read_to_string(machine.resolve_path("pages/clscope-bench-conv.1"))
            .unwrap()
            .contains("suite")
    );
}
