//! The log file that `CLSCOPE_LOG` names.

use crate::common::Driver::Oclgrind;
use crate::common::{Machine, collect_output};

#[test]
fn appends_job_events_to_the_log_file() {
    let machine = Machine::with_drivers(&[Oclgrind]);
    machine.write_file("run.log", "previous line\n");
    let mut command = machine.create_command("devices");
    let output = collect_output(command.env("CLSCOPE_LOG", "run.log"));
    assert_eq!((output.exit_status, output.stderr.as_str()), (0, ""));
    let log = std::fs::read_to_string(machine.resolve_path("run.log")).unwrap();
    assert!(log.starts_with("previous line\n"), "{log}");
    for event in ["worker started", "job started", "job finished"] {
        assert!(log.contains(event), "{event}: {log}");
    }
}

#[test]
fn rejects_a_log_file_that_cannot_be_opened() {
    let machine = Machine::with_drivers(&[]);
    let mut command = machine.create_command("devices");
    let output = collect_output(command.env("CLSCOPE_LOG", "absent/run.log"));
    assert_eq!(output.exit_status, 2);
    assert!(output.stderr.contains("CLSCOPE_LOG=absent/run.log"));
}
