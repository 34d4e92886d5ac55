//! The output rule through every output option, and what shared files must not contain.

use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::common::Driver::Oclgrind;
use crate::common::terminal::Terminal;
use crate::common::{Machine, SETTINGS_PATH, collect_output};
use serde_json::{Value, json};

const KERNEL_SOURCE: &str =
    "#include \"k.h\"\nkernel void k(global int *y) { y[get_global_id(0)] = VALUE; }\n";
const SPEC_YAML: &str = "source: k.cl\nkernel: k\nglobal: 4\nparameters: { UNUSED: [1] }\n\
    args: [{ name: y, type: int, count: 4, output: true }]\n";
/// The arguments before and after the output path, for each output option.
const OUTPUT_OPTIONS: [(&str, &str); 8] = [
    ("reduce bad.cl -o", ""),
    ("report bad.cl -o", ""),
    ("tune k.yaml --csv", ""),
    ("profile k.yaml --trace-out", ""),
    ("trace -o", "-- true"),
    ("trace --trace-out", "-- true"),
    ("snapshot --quick -o", ""),
    ("compare oclgrind oclgrind --quick -o", ""),
];

fn create_machine() -> Machine {
    let machine = Machine::with_drivers(&[Oclgrind]);
    machine.write_file("k.cl", KERNEL_SOURCE);
    machine.write_file("k.h", "#define VALUE 1\n");
    machine.write_file("k.yaml", SPEC_YAML);
    machine.write_file("bad.cl", "kernel void k() { nope; }\n");
    machine
}

fn read_text(machine: &Machine, name: &str) -> String {
    fs::read_to_string(machine.resolve_path(name)).unwrap()
}

fn get_file_mode(machine: &Machine, name: &str) -> u32 {
    machine
        .resolve_path(name)
        .metadata()
        .unwrap()
        .permissions()
        .mode()
        & 0o777
}

fn write_with_mode(machine: &Machine, name: &str, content: &str, mode: u32) {
    machine.write_file(name, content);
    fs::set_permissions(machine.resolve_path(name), Permissions::from_mode(mode)).unwrap();
}

#[test]
fn overwrites_only_empty_files_and_own_outputs_unless_forced() {
    let machine = create_machine();
    for (index, (leading_arguments, trailing_arguments)) in OUTPUT_OPTIONS.into_iter().enumerate() {
        let name = format!("out{index}.json");
        let run = |flag: &str| {
            machine.run_clscope(&format!(
                "{flag} {leading_arguments} {name} {trailing_arguments}"
            ))
        };
        write_with_mode(&machine, &name, "my work", 0o640);
        let rejected_output = run("");
        assert!(
            rejected_output.exit_status == 2 && rejected_output.stderr.contains("--force"),
            "{leading_arguments}: {}",
            rejected_output.stderr
        );
        assert_eq!(read_text(&machine, &name), "my work");

        for (content, flag) in [(Some("my work"), "--force"), (None, ""), (Some(""), "")] {
            if let Some(content) = content {
                machine.write_file(&name, content);
            }
            let output = run(flag);
            assert!(
                output.exit_status < 2,
                "{leading_arguments} over {content:?}: {}",
                output.stderr
            );
            assert!(
                read_text(&machine, &name).len() > "my work".len(),
                "{leading_arguments}"
            );
            assert_eq!(get_file_mode(&machine, &name), 0o640, "{leading_arguments}");
        }
        machine.write_file(&name, read_text(&machine, &name) + "my notes");
        assert_eq!(
            run("").exit_status,
            2,
            "{leading_arguments} over an edited output"
        );
    }
}

#[test]
fn rejects_read_only_outputs_and_those_of_other_commands() {
    let machine = create_machine();
    assert_eq!(
        machine
            .run_clscope("snapshot --quick -o before.json")
            .exit_status,
        0
    );
    let snapshot = read_text(&machine, "before.json");
    assert_eq!(
        machine
            .run_clscope("trace -o before.json -- touch ran")
            .exit_status,
        2
    );
    assert!(!machine.resolve_path("ran").exists());
    write_with_mode(&machine, "before.json", &snapshot, 0o444);
    assert!(
        machine
            .run_clscope("snapshot --quick -o before.json")
            .stderr
            .contains("read-only")
    );
    assert_eq!(read_text(&machine, "before.json"), snapshot);

    assert_eq!(
        [
            machine.run_clscope("man -o pages").exit_status,
            machine.run_clscope("man -o pages").exit_status
        ],
        [0, 0]
    );
    machine.write_file("pages/clscope.1", "my page");
    assert_eq!(
        [
            machine.run_clscope("man -o pages").exit_status,
            machine.run_clscope("man -o pages --force").exit_status
        ],
        [2, 0]
    );
}

#[test]
fn never_overwrites_an_input_under_any_name() {
    let machine = create_machine();
    machine.write_file("old.cl", "#include \"old.h\"\n".to_owned() + KERNEL_SOURCE);
    machine.write_file("old.h", "");
    machine.write_file("ref.cl", KERNEL_SOURCE);
    machine.write_file(
        "ref.yaml",
        format!("{SPEC_YAML}expect: {{ source: ref.cl, kernel: k }}\n"),
    );
    let header = "{'descr': '<i4', 'fortran_order': False, 'shape': (4,), }\n";
    machine.write_file(
        "y.npy",
        [
            b"\x93NUMPY\x01\x00",
            &[header.len() as u8, 0][..],
            header.as_bytes(),
            &[0; 16],
        ]
        .concat(),
    );
    machine.write_file(
        "npy.yaml",
        format!("{SPEC_YAML}expect: {{ files: {{ y: y.npy }} }}\n"),
    );
    write_with_mode(&machine, "bin/app", "#!/bin/sh\n", 0o755);
    symlink("k.h", machine.resolve_path("symbolic")).unwrap();
    fs::hard_link(machine.resolve_path("k.h"), machine.resolve_path("hard")).unwrap();
    assert_eq!(
        machine
            .run_clscope("snapshot --quick -o s.json")
            .exit_status,
        0
    );
    for (leading_arguments, name, trailing_arguments) in [
        ("reduce k.cl -o", "symbolic", ""),
        ("report k.cl -o", "hard", ""),
        ("report ref.yaml -o", "ref.cl", ""),
        ("tune npy.yaml --csv", "y.npy", ""),
        ("profile k.yaml --against old.cl --trace-out", "old.cl", ""),
        ("profile k.yaml --against old.cl --trace-out", "old.h", ""),
        ("snapshot k.yaml -o", "k.h", ""),
        ("snapshot --quick -o", SETTINGS_PATH, ""),
        ("compare s.json:oclgrind s.json -o", "s.json", ""),
        ("trace -o", "k.cl", "-- true --input=k.cl"),
        ("trace -o", "bin/app", "-- app"),
    ] {
        let original = fs::read(machine.resolve_path(name)).unwrap();
        let output = collect_output(
            machine
                .create_command(&format!(
                    "--force {leading_arguments} {name} {trailing_arguments}"
                ))
                .env("PATH", "bin"),
        );
        assert!(
            output.exit_status == 2 && output.stderr.contains("is an input"),
            "{leading_arguments} {name}: {}",
            output.stderr
        );
        assert_eq!(fs::read(machine.resolve_path(name)).unwrap(), original);
    }
}

#[test]
fn writes_to_devices_symlinks_and_non_utf8_names() {
    let machine = create_machine();
    assert_eq!(
        machine
            .run_clscope("snapshot --quick -o /dev/stdout")
            .parse_json()["kind"],
        "snapshot"
    );
    assert_eq!(
        machine
            .run_clscope("snapshot --quick -o /dev/null")
            .exit_status,
        0
    );
    assert_eq!(
        machine
            .run_clscope("reduce bad.cl -o /dev/stdout")
            .stdout
            .matches("nope")
            .count(),
        1
    );

    symlink("target.json", machine.resolve_path("link.json")).unwrap();
    assert_eq!(
        machine
            .run_clscope("snapshot --quick -o link.json")
            .exit_status,
        0
    );
    assert!(
        machine.resolve_path("link.json").is_symlink()
            && read_text(&machine, "target.json").contains("snapshot")
    );

    let name = std::ffi::OsStr::from_bytes(b"caf\xe9.json");
    let output = collect_output(
        machine
            .create_command("snapshot --quick --json -o")
            .arg(name),
    );
    assert!(
        output.parse_json()["output"]
            .as_str()
            .unwrap()
            .ends_with("caf\u{fffd}.json")
    );
    assert!(machine.resolve_path("").join(name).exists());
}

#[test]
fn concurrently_created_file_redirects_the_output() {
    let machine = create_machine();
    let output = machine.run_clscope("trace -o out.json -- sh -c 'echo result > out.json'");
    assert!(output.stderr.contains("out.1.json"), "{}", output.stderr);
    assert_eq!(read_text(&machine, "out.json"), "result\n");
    assert!(read_text(&machine, "out.1.json").contains("\"kind\":\"trace\""));
}

#[test]
fn tui_applies_the_output_rule_and_shows_every_notice() {
    let machine = create_machine();
    machine.write_file("notes.json", "my work");
    fs::create_dir(machine.resolve_path("nodes")).unwrap();
    machine.write_file("nodes/a.md", include_str!("../clinfo/h100.txt"));
    machine.write_file("nodes/b.txt", include_str!("../clinfo/h100.txt"));
    machine.write_file("nodes/c.txt", "ssh: connection refused\n");
    machine.write_file("nodes/d.txt", "");
    let mut terminal = Terminal::open(&machine, "compare nodes/ --tui", 160, 40);
    terminal.wait_for_screen("both notices", |screen| {
        screen.contains("skipped nodes/c.txt") && screen.contains("nodes/d.txt")
    });
    terminal.press_keys("S\x15notes.json\r");
    terminal.wait_for_text("notes.json exists");
    terminal.quit();
    assert_eq!(read_text(&machine, "notes.json"), "my work");
}

#[test]
fn snapshot_is_redacted_and_still_repeatable() {
    let machine = Machine::with_drivers(&[]);
    let home = machine
        .resolve_path("..")
        .canonicalize()
        .unwrap()
        .display()
        .to_string();
    machine.write_file("../drivers/own.icd", Oclgrind.path().to_str().unwrap());
    machine.write_file("../drivers/gone.icd", format!("{home}/drivers/libgone.so"));
    let variables =
        "{ LICENSE_TOKEN: SECRET_TOKEN, MY_SERVER: SECRET_SERVER, OCLGRIND_NUM_THREADS: '1' }";
    let drivers = format!(
        "[{{ path: ~/drivers/own.icd, env: {variables} }}, {{ path: ~/drivers/gone.icd }}]"
    );
    machine.write_file(
        SETTINGS_PATH,
        format!("system_drivers: false\nload_timeout: 2m\ndrivers: {drivers}\n"),
    );
    machine.write_file("inc/k.h", "");
    machine.write_file("k.cl", KERNEL_SOURCE);
    machine.write_file("bad.cl", "kernel void k(global int *y) { y[0] = NAME; }");
    let defines = "-D VALUE=0x5EC2E7 -D NAME=SECRET_NAME";
    assert_eq!(
        machine
            .run_clscope(&format!(
                "snapshot -o s.json {home}/work/k.cl bad.cl {defines} -I inc"
            ))
            .exit_status,
        0
    );
    let comparison = machine.run_clscope(&format!("compare {home}/work/s.json --all --json"));
    let snapshot = read_text(&machine, "s.json");
    for private_text in ["SECRET", "LICENSE_TOKEN", "5EC2E7", &home] {
        assert!(
            !snapshot.contains(private_text),
            "{private_text} in {snapshot}"
        );
        assert!(
            !comparison.stdout.contains(private_text),
            "{private_text} in {}",
            comparison.stdout
        );
    }
    let snapshot: Value = serde_json::from_str(&snapshot).unwrap();
    assert_eq!(
        snapshot["devices"][0]["environment"],
        json!({ "OCLGRIND_NUM_THREADS": "1" })
    );
    let assert_repeated = |json: Value| {
        assert_eq!(
            (&json["not_checked"], &json["outcomes"][0]["values"]),
            (&json!([]), &json!(["ok", "ok"]))
        );
        assert_eq!(json["timings"][0]["comparable"], true);
        assert!(
            json["setup"]
                .as_array()
                .unwrap()
                .iter()
                .all(|row| row["differs"] == false),
            "{json}"
        );
    };
    assert_repeated(comparison.parse_json());

    // Simulate another machine, which has no unredacted copy in its history.
    fs::remove_dir_all(machine.resolve_path("../.local/share/clscope")).unwrap();
    let output = machine.run_clscope("compare s.json");
    let unwrapped_text = Vec::from_iter(output.stdout.split_whitespace()).join(" ");
    assert!(
        output.exit_status == 1 && unwrapped_text.contains("-D VALUE=VALUE"),
        "{}",
        output.stdout
    );
    assert_repeated(
        machine
            .run_clscope(&format!("compare s.json --all --json {defines}"))
            .parse_json(),
    );
}

#[test]
fn report_keeps_code_that_contains_the_login_name() {
    let machine = create_machine();
    let code = "kernel void k(global float *theta) { theta[0] = M_PI_F * theta[1]; }";
    machine.write_file("k.cl", code);
    for user in ["pi", "theta"] {
        assert_eq!(
            collect_output(
                machine
                    .create_command("report k.cl -o bug.md")
                    .env("USER", user)
            )
            .exit_status,
            0
        );
        assert!(read_text(&machine, "bug.md").contains(code));
    }
}
