//! Data and references from the user's commands, and saved outputs.

use std::fs;

use super::{assert_outcome, assert_verified, encode_npy};
use crate::common::Driver::Pocl;
use crate::common::terminal::Terminal;
use crate::common::{Machine, wait_until};

const SPEC_TEXT: &str = "source: k.cl\nkernel: k\nconstants: { n: 4 }\nglobal: n
generate: sh generate.sh
args:
  - { name: y, type: float, count: n, output: true }
  - { name: x, type: float, fill: generated }
expect: { command: 'cp $CLSCOPE_INPUT_DIR/x.npy $CLSCOPE_OUTPUT_DIR/y.npy' }";
const SCRIPT_TEXT: &str = "echo $CLSCOPE_CONSTANT_n >> runs.log; cp x.npy $CLSCOPE_OUTPUT_DIR\n";
const KERNEL_SOURCE: &str = "kernel void k(global float *y, global const float *x) {
    y[get_global_id(0)] = x[get_global_id(0)] * 1;
}";

fn create_machine() -> Machine {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.write_file("k.yaml", SPEC_TEXT);
    machine.write_file("k.cl", KERNEL_SOURCE);
    machine.write_file("generate.sh", SCRIPT_TEXT);
    machine.write_file("x.npy", encode_npy(&[0.5, 1.5, 2.5, 3.5]));
    machine
}

fn read_run_log(machine: &Machine) -> String {
    fs::read_to_string(machine.resolve_path("runs.log")).unwrap_or_default()
}

fn assert_saved_values(machine: &Machine, directory: &str, expected: [f32; 4]) {
    let mut devices = fs::read_dir(machine.resolve_path(directory)).unwrap();
    let content = fs::read(devices.next().unwrap().unwrap().path().join("y.npy")).unwrap();
    let (header, values) = content.split_at(content.len() - 16);
    assert!(
        String::from_utf8_lossy(header).contains("'<f4', 'fortran_order': False, 'shape': (4,)")
    );
    assert_eq!(values, bytemuck::cast_slice::<f32, u8>(&expected));
}

#[test]
fn commands_run_only_with_the_flag_and_outputs_are_saved() {
    let machine = create_machine();
    for command in ["profile", "tune", "check", "compare pocl pocl"] {
        let output = machine.run_clscope(&format!("{command} k.yaml"));
        assert_eq!(output.exit_status, 2, "{command}");
        assert!(
            output.stderr.contains("refusing to run `sh generate.sh`"),
            "{}",
            output.stderr
        );
    }
    assert_eq!(
        machine
            .run_clscope("build k.yaml --allow-commands")
            .exit_status,
        0
    );
    assert_eq!(read_run_log(&machine), "");

    let profile =
        |options: &str| machine.run_clscope(&format!("profile k.yaml --allow-commands {options}"));
    machine.write_file("old.cl", KERNEL_SOURCE);
    assert_verified(&profile("--against old.cl --json").list_results());
    assert_eq!(read_run_log(&machine), "4\n");
    machine.write_file("k.cl", KERNEL_SOURCE.replace("* 1", "* 2"));
    let output = profile("--save-outputs saved --json");
    assert_outcome(
        &output.list_results(),
        "wrong: 4 of the 4 values of y differ",
    );
    assert_saved_values(&machine, "saved", [1.0, 3.0, 5.0, 7.0]);
    let saved_path = output.parse_json()["saved_outputs"][0]
        .as_str()
        .unwrap()
        .to_owned();
    machine.write_file(&saved_path, "edited");
    assert!(
        profile("--save-outputs saved")
            .stderr
            .contains("refusing to overwrite it (use --force)")
    );

    machine.write_file("generate.sh", "echo no data >&2; exit 3");
    assert!(
        profile("")
            .stderr
            .contains("`sh generate.sh` failed with exit status 3\n  no data")
    );
    machine.write_file("generate.sh", "");
    assert!(
        profile("")
            .stderr
            .contains("must write $CLSCOPE_OUTPUT_DIR/x.npy")
    );
    assert_eq!(machine.count_temporary_files(), 0);
}

#[test]
fn tui_prompts_again_after_a_command_or_its_script_is_edited() {
    let machine = create_machine();
    let mut terminal = Terminal::open(&machine, "k.yaml", 100, 30);
    let answer_prompt = |terminal: &mut Terminal, command: &str, answer: &str| {
        terminal.wait_for_screen(command, |screen| {
            screen.contains("needs permission") && screen.contains(command)
        });
        terminal.press_keys("\r");
        terminal.wait_for_text("run the commands above?");
        terminal.press_keys(answer);
        terminal.wait_for_screen("no prompt", |screen| !screen.contains("commands above?"));
    };
    answer_prompt(&mut terminal, "$ sh generate.sh", "n\r");
    assert_eq!(read_run_log(&machine), "");
    answer_prompt(&mut terminal, "$ sh generate.sh", "y\r");
    terminal.wait_for_text("verified");

    machine.write_file("k.cl", KERNEL_SOURCE.replace("* 1", "* 2"));
    terminal.wait_for_text("4 of the 4 values");
    assert_eq!(read_run_log(&machine), "4\n");
    terminal.press_keys("S\r");
    terminal.wait_for_text("Wrote k.outputs/");
    assert_saved_values(&machine, "k.outputs", [1.0, 3.0, 5.0, 7.0]);

    machine.write_file(
        "generate.sh",
        "sleep 1000 & echo $! > pid.tmp; mv pid.tmp pid; wait",
    );
    answer_prompt(&mut terminal, "$ sh generate.sh", "y\r");
    wait_until("the script runs", || machine.resolve_path("pid").exists());
    let pid = fs::read_to_string(machine.resolve_path("pid")).unwrap();
    machine.write_file(
        "k.yaml",
        SPEC_TEXT.replace("sh generate.sh", "touch edited"),
    );
    terminal.wait_for_text("$ touch edited");
    wait_until("the script's child is killed", || {
        fs::read(format!("/proc/{}/cmdline", pid.trim()))
            .unwrap_or_default()
            .is_empty()
    });
    terminal.quit();
    assert!(!machine.resolve_path("edited").exists());
}
