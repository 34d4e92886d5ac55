//! How commands handle invalid input, signals and closed pipes.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::process::{Child, Command, Stdio};

use crate::common::Driver::Oclgrind;
use crate::common::{BINARY_PATH, Machine, send_signal, wait_until};
use rustix::process::Signal;

const KERNEL_SOURCE: &str = "kernel void k() {}\n";

fn wait_for_exit_status(child: &mut Child) -> Option<i32> {
    wait_until("clscope exits", || child.try_wait().unwrap().is_some());
    child.wait().unwrap().code()
}

#[test]
fn unreadable_file_does_not_fail_other_files() {
    let machine = Machine::with_drivers(&[Oclgrind]);
    machine.write_file("src/a.CL", KERNEL_SOURCE);
    machine.write_file("src/b.ocl", KERNEL_SOURCE);
    machine.write_file("src/CMakeLists.txt", "project(x)\n");
    fs::write(
        machine
            .resolve_path("src")
            .join(OsStr::from_bytes(b"c\xe9.cl")),
        KERNEL_SOURCE,
    )
    .unwrap();
    symlink("gone", machine.resolve_path("src/dead.cl")).unwrap();
    let output = machine.run_clscope("build src --json");
    let outcomes: Vec<_> = output
        .list_results()
        .iter()
        .map(|result| result["outcome"].clone())
        .collect();
    assert_eq!(outcomes, ["ok", "ok", "failed", "failed"]);
    assert_eq!(
        [
            output.exit_status,
            machine.run_clscope("build src/dead.cl").exit_status
        ],
        [1, 2]
    );

    let json = machine
        .run_clscope("compare oclgrind oclgrind src --rounds 2 --json")
        .parse_json();
    assert_eq!(
        [&json["timings"], &json["left_out"]].map(|list| list.as_array().unwrap().len()),
        [2, 2],
        "{json}"
    );
}

#[test]
fn rejects_exponential_includes_before_building() {
    let machine = Machine::with_drivers(&[]);
    for level in 0..40 {
        machine.write_file(
            &format!("{level}.h"),
            format!("#include \"{}.h\"\n", level + 1).repeat(2),
        );
    }
    machine.write_file("k.cl", "#include \"0.h\"\n");
    let output = machine.run_clscope("report k.cl -o r.md");
    assert!(
        output.exit_status == 2 && output.stderr.contains("add include guards"),
        "{}",
        output.stderr
    );
}

#[test]
fn watch_exits_on_a_closed_pipe() {
    let machine = Machine::with_drivers(&[Oclgrind]);
    machine.write_file("k.cl", KERNEL_SOURCE);
    for line in [
        "build k.cl --watch --json",
        "build k.cl --watch",
        "sensors --watch",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(
            wait_for_exit_status(&mut machine.create_command(line).stdout(writer).spawn().unwrap()),
            Some(141),
            "{line}"
        );
    }
}

#[test]
fn sigint_ends_a_blocked_command() {
    let machine = Machine::with_drivers(&[Oclgrind]);
    machine.write_file(
        "k.cl",
        format!(
            "{KERNEL_SOURCE}{}",
            "// Exceeds the pipe buffer.\n".repeat(50_000)
        ),
    );
    let mut child = machine
        .create_command("report k.cl -o /dev/stdout")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    send_signal(child.id(), Signal::INT);
    assert_eq!(wait_for_exit_status(&mut child), Some(130));
    wait_until("every worker has exited", || {
        machine.list_workers().is_empty()
    });
}

#[test]
fn ignores_sighup_under_nohup() {
    let machine = Machine::with_drivers(&[Oclgrind]);
    machine.write_file("k.cl", KERNEL_SOURCE);
    let mut command = Command::new("nohup");
    command
        .args([BINARY_PATH, "build", "k.cl", "--watch", "--json"])
        .current_dir(machine.resolve_path(""));
    let mut child = command
        .env_clear()
        .envs(machine.list_environment_variables())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(lines.next().unwrap().contains("\"outcome\":\"ok\""));
    send_signal(child.id(), Signal::HUP);
    machine.write_file("k.cl", "kernel void k() { after_hangup; }");
    assert!(lines.any(|line| line.contains("after_hangup")));
    send_signal(child.id(), Signal::TERM);
    assert_eq!(wait_for_exit_status(&mut child), Some(143));
}
