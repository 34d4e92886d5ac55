//! Diffs of machine code on PoCL: from `inspect`, from a verdict of `compare`, and in the TUI.

use serde_json::json;

use crate::common::Driver::{Faulty, Pocl};
use crate::common::Machine;
use crate::common::terminal::Terminal;

const SOURCE: &str = "kernel void k(global int *y, int n) {
    int x = y[get_global_id(0)];
#ifdef SLOW
    for (int i = 0; i < 1 << 24; i++) x = (x + i) % n + 7;
#endif
    y[get_global_id(0)] = x * n;
}
";
const SPEC: &str = "{ source: k.cl, kernel: k, global: 1, local: 1, args: [
    { name: y, type: int, count: 2, fill: ones, output: true }, { name: n, type: int, value: 7 }] }";

/// "k.cl" has one more line than "old.cl", and divides where that multiplies.
fn create_edited_machine() -> Machine {
    let machine = Machine::with_drivers(&[Pocl]);
    machine.write_file("old.cl", SOURCE);
    machine.write_file(
        "k.cl",
        format!("// \x1b[2J\n{}", SOURCE.replace("x * n", "x / n")),
    );
    machine.write_file("k.yaml", SPEC);
    machine
}

#[test]
fn diff_of_two_saves_aligns_the_edited_line() {
    let machine = create_edited_machine();
    let result = machine
        .run_clscope("inspect k.cl --against old.cl --json")
        .get_result("pocl");
    let mut lines = result["diff"][0]["lines"].as_array().unwrap().iter();
    let line = lines.find(|line| line["current"]["line"] == 7).unwrap();
    assert_eq!(
        json!([
            line["baseline"]["line"],
            line["source_changed"],
            line["code_changed"]
        ]),
        json!([6, true, true])
    );
    for (side_index, side, mnemonic) in [(0, &result["baseline"], "mul"), (1, &result, "div")] {
        let pairs = line["instructions"].as_array().unwrap().iter();
        let mut texts = pairs.filter_map(|pair| {
            side["kernels"][0]["instructions"][pair[side_index].as_u64()? as usize]["text"].as_str()
        });
        assert!(texts.any(|text| text.contains(mnemonic)), "{line}");
    }
    for (arguments, message) in [
        (
            "--against-device pocl",
            "the same source, options and device",
        ),
        ("--against-device unknown", "unknown"),
        ("--against-set A=1", "is a kernel file"),
        ("--against missing.cl", "missing.cl"),
    ] {
        let output = machine.run_clscope(&format!("inspect k.cl {arguments}"));
        assert!(output.stderr.contains(message), "{}", output.stderr);
        assert_eq!(output.exit_status, 2);
    }
}

#[test]
fn slower_verdict_leads_to_the_diff() {
    let machine = create_edited_machine();
    let page = machine
        .run_clscope("compare pocl k.yaml --versus=-DSLOW --rounds 2")
        .stdout;
    let expected_command = format!(
        "  clscope inspect k.yaml --device {} --options '-D SLOW' --against-options ''\n",
        Pocl.device_id()
    );
    assert!(page.contains(&expected_command), "{page}");

    let mut terminal = Terminal::open(&machine, "compare last --tui", 160, 80);
    terminal.wait_for_text("✗ verdict: ");
    terminal.press_keys("A");
    let screen = terminal.wait_for_text("for (int i = 0");
    assert!(
        screen.contains("slower") && screen.contains("divide"),
        "{screen}"
    );
}

#[test]
fn slower_kernel_of_a_program_leads_to_the_diff() {
    // Both report constant kernel times. On a GPU, load on the host cannot explain a change.
    let machine = Machine::with_drivers(&[
        Faulty("gpu+fixed-latency+slow-clock"),
        Faulty("fixed-latency+gpu"),
    ]);
    machine.compile_application();
    let format_command = |options: &str| {
        format!(
            "compare slow-clock fixed-latency+gpu --rounds 2 --budget 1h {options} -- ./app add"
        )
    };
    let page = machine.run_clscope(&format_command("")).stdout;
    let line = page.lines().find(|line| line.contains("clscope capture"));
    let mut output = String::new();
    for command in line.expect(&page).split("&&") {
        output = machine
            .run_clscope(command.trim().strip_prefix("clscope ").unwrap())
            .stdout;
    }
    assert!(
        output.contains("specs/add.yaml on ") && output.contains("instructions"),
        "{output}"
    );

    let mut terminal = Terminal::open(&machine, &format_command("--tui"), 160, 80);
    terminal.wait_for_text("verdict");
    terminal.press_keys("A");
    let screen = terminal.wait_for_text("KERNEL(add)");
    assert!(screen.contains("slower"), "{screen}");
    terminal.quit();
    assert_eq!(machine.count_temporary_files(), 0);
}
