//! Wrong kernels and invalid input.

use std::fs;

use super::format_pencil_beam;
use crate::common::{Driver, Machine, collect_output};

#[test]
fn wrong_kernel_has_no_score() {
    let faults = [
        (
            "histories.h",
            "next < count",
            "next + 1 < count",
            "of 100000 histories ran",
        ),
        ("histories.h", "first + next", "next", "duplicate histories"),
        (
            "tally.h",
            "tallies->energy = energy;",
            "tallies->energy = energy; energy &= ~1u;",
            "not conserved",
        ),
        (
            "histories.h",
            "entry_distance * majorants.z",
            "entry_distance * 0.0f",
            "TG-195",
        ),
    ];
    for (file, from, to, expected_error) in faults {
        let machine = Machine::with_drivers(&[Driver::Rusticl]);
        for entry in fs::read_dir(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/assets/kernels/transport"
        ))
        .unwrap()
        .flatten()
        {
            let source = fs::read_to_string(entry.path()).unwrap();
            let source = if entry.file_name() == file {
                source.replace(from, to)
            } else {
                source
            };
            machine.write_file(
                &format!("kernels/transport/{}", entry.file_name().display()),
                source,
            );
        }
        let mut command =
            machine.create_command("bench transport --json --histories 1e5 --seed 10");
        let output =
            collect_output(command.env("CLSCOPE_KERNELS", machine.resolve_path("kernels")));
        assert_eq!(output.exit_status, 1, "{to}: {}", output.stdout);
        for result in output.list_results() {
            assert!(
                result["outcome"] == "wrong"
                    && result["message"].as_str().unwrap().contains(expected_error),
                "{result}"
            );
            assert!(
                result.get("rate").is_none() && result.get("deposited_ev_per_history").is_none()
            );
        }
    }
}

#[test]
fn rejects_invalid_input_before_running() {
    let machine = Machine::with_drivers(&[]);
    machine.write_file(
        "bad.yaml",
        format_pencil_beam("\"\\e[2Jwater\"", 60).replacen("name", "#", 1),
    );
    let cases = [
        (
            "--phantom bad.yaml",
            "bad.yaml: fill at line 3 column 7: unknown material `\\u{1b}[2Jwater`",
        ),
        ("--phantom absent.yaml", "absent.yaml: No such file"),
        (
            "--suite slap",
            "did you mean `slab`? The choices are: tg195, box, slab, slab-mev, thorax",
        ),
        ("--tracker both", "possible values: woodcock, stepping"),
        ("--histories 0", "must be from 1 to"),
        ("--export bad.yaml", "cannot export to bad.yaml"),
    ];
    for (options, expected_error) in cases {
        let output = machine.run_clscope(&format!("bench transport {options}"));
        assert!(
            output.exit_status == 2 && output.stderr.contains(expected_error),
            "{options}: {}",
            output.stderr
        );
    }
}
