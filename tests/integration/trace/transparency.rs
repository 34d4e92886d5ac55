//! Tracing does not change the program's behaviour.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use super::{
    CLIENT_PATH, create_loader_without_layers, create_trace_command, read_json, read_text,
    run_trace, select_fields, spawn_trace,
};
use crate::common::{self, Driver, Machine, collect_output, wait_until};

#[test]
fn tracing_is_transparent_on_every_driver_and_loader() {
    let machine = Machine::with_drivers(&[Driver::Pocl, Driver::Rusticl, Driver::Oclgrind]);
    let old_loader = create_loader_without_layers(&machine).display().to_string();
    for (device, extra_scenarios) in [
        ("pocl", "lists extension"),
        ("rusticl", "lists"),
        ("oclgrind", ""),
    ] {
        let client = format!("{} add 3 observe {extra_scenarios}", *CLIENT_PATH);
        let untraced_output = machine.run_clscope(&format!("exec --device {device} -- {client}"));
        assert!(
            untraced_output.exit_status == 0 && untraced_output.stdout.contains("sum: 768"),
            "{}",
            untraced_output.stderr
        );
        for loader in ["libOpenCL.so.1", &old_loader] {
            let output = collect_output(
                create_trace_command(&machine, &format!("--device {device}"), &client)
                    .env("LOADER", loader),
            );
            assert_eq!(
                (output.exit_status, &output.stdout),
                (0, &untraced_output.stdout),
                "{device} through {loader}"
            );
            let trace = read_json(&machine, "out.json");
            let mut kernels = select_fields(&trace["kernels"], &["name", "launches"]);
            kernels
                .as_array_mut()
                .unwrap()
                .sort_by_key(ToString::to_string);
            assert_eq!(
                kernels,
                json!([["add", 3], ["tiny", 2]]),
                "{device} through {loader}"
            );
            assert!(
                trace["loaders"][0]
                    .as_str()
                    .unwrap()
                    .contains(loader.rsplit("work/").next().unwrap())
            );
        }
    }
}

#[test]
fn records_threads_children_forks_and_closed_descriptors() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    let (output, trace) = run_trace(
        &machine,
        "",
        "sh -c '\"$0\" threads fork & \"$0\" add 1 close add 2; wait; exec \"$0\" add 4' CLIENT",
    );
    assert_eq!(
        (
            output.stdout.matches("sum: 128000").count(),
            output.stdout.contains("child: 30")
        ),
        (4, true)
    );
    assert_eq!(
        select_fields(&trace["kernels"], &["launches", "timed"]),
        json!([[2007, 2007]])
    );
    assert_eq!(
        (
            &trace["processes"],
            trace["builds"].as_array().unwrap().len()
        ),
        (&json!(4), 4)
    );
    assert!(
        select_fields(&trace["failed_calls"], &["call"])
            .as_array()
            .unwrap()
            .contains(&json!(["clGetDeviceInfo"]))
    );
}

#[test]
fn program_outlives_clscope() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    let mut clscope = spawn_trace(
        &machine,
        "",
        "sh -c '\"$0\" add 1 touch ready await go add 2; \"$0\" add 3 touch done' CLIENT",
    );
    wait_until("the client has launched a kernel", || {
        machine.resolve_path("ready").exists()
    });
    clscope.kill().unwrap();
    clscope.wait().unwrap();
    // The next run removes the killed one's scratch directory.
    machine.run_clscope("devices");
    machine.write_file("go", "");
    wait_until("the client exits", || machine.resolve_path("done").exists());
    assert_eq!(
        read_text(&machine, "stdout").replace("build: 0\n", ""),
        "sum: 256\nsum: 512\nsum: 768\n"
    );
}

#[test]
fn slow_reader_drops_only_spans_and_counts_them() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    let mut clscope = spawn_trace(
        &machine,
        "--every-launch",
        "CLIENT touch ready await go time 140000 1000 plain touch done",
    );
    wait_until("the client has started", || {
        machine.resolve_path("ready").exists()
    });
    common::send_signal(clscope.id(), Signal::STOP);
    let is_stopped = |task: std::fs::DirEntry| {
        std::fs::read_to_string(task.path().join("stat")).map_or(true, |stat| stat.contains(") T "))
    };
    wait_until("clscope stops", || {
        std::fs::read_dir(format!("/proc/{}/task", clscope.id()))
            .unwrap()
            .flatten()
            .all(is_stopped)
    });
    machine.write_file("go", "");
    wait_until("the client exits", || machine.resolve_path("done").exists());
    common::send_signal(clscope.id(), Signal::CONT);
    assert!(clscope.wait().unwrap().success());
    let trace = read_json(&machine, "out.json");
    assert_eq!(
        select_fields(&trace["kernels"], &["launches", "timed"]),
        json!([[140_000, 140_000]])
    );
    assert_eq!(
        trace["dropped"],
        140_000 - clscope::trace::wire::RING_LENGTH
    );
    assert!(read_text(&machine, "stderr").contains("8928 events dropped"));
}

#[test]
fn short_launches_are_counted_exactly_and_timed_by_sampling() {
    let (output, trace) = run_trace(
        &Machine::with_drivers(&[Driver::Pocl]),
        "",
        "CLIENT time 100000 1000 plain",
    );
    let [launches, timed, skipped] =
        ["launches", "timed", "skipped"].map(|key| trace["kernels"][0][key].as_u64().unwrap());
    assert_eq!((launches, timed + skipped), (100_000, 100_000));
    assert!(
        timed >= 5000 && skipped > 0 && output.stderr.contains("≈ is estimated"),
        "{}",
        output.stderr
    );
}

#[test]
fn program_keeps_its_streams_ignored_signals_and_limits() {
    let machine = Machine::with_drivers(&[Driver::Pocl]);
    let run_script = |script: &str| {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", script, common::BINARY_PATH])
            .current_dir(machine.resolve_path(""))
            .env_clear()
            .envs(machine.list_environment_variables());
        collect_output(&mut shell)
    };
    let output = run_script(
        "trap '' HUP; echo in | \"$0\" trace -- sh -c 'kill -HUP $$; cat; echo err >&2'",
    );
    assert_eq!(
        (
            output.exit_status,
            &*output.stdout,
            output.stderr.lines().next()
        ),
        (0, "in\n", Some("err"))
    );
    // The library's file would exceed this limit, and writing it would kill the program.
    let output = run_script(&format!(
        "\"$0\" trace -- sh -c 'ulimit -f 2000; exec \"$0\" allocate load' {}",
        *CLIENT_PATH
    ));
    assert_eq!((output.exit_status, &*output.stdout), (0, "loaded: true\n"));
}

#[test]
fn loader_finds_its_default_drivers_without_a_selection() {
    let machine = Machine::with_drivers(&[]);
    machine.write_file("../config/clscope/config.yaml", "load_timeout: 2m");
    let pocl = std::fs::read_to_string(Driver::Pocl.path()).unwrap();
    machine.write_file("vendors/pocl.icd", &pocl);
    machine.write_file("none/empty", "");
    let get_vendors_path = |name: &str| machine.resolve_path(name).join("");
    let output = collect_output(
        create_trace_command(&machine, "", "CLIENT add 2 extension")
            .env("OCL_ICD_VENDORS", get_vendors_path("vendors")),
    );
    assert_eq!(
        (
            output.exit_status,
            select_fields(&read_json(&machine, "out.json")["kernels"], &["launches"])
        ),
        (0, json!([[2]]))
    );

    let mut command = create_trace_command(&machine, "", "CLIENT list");
    let output = collect_output(
        command
            .env("OCL_ICD_VENDORS", get_vendors_path("none"))
            .env("OCL_ICD_FILENAMES", pocl.trim()),
    );
    assert_eq!(
        output.stdout,
        format!(
            "children get {}\nanswer: Some(-30)\nanswer: None\n",
            pocl.trim()
        )
    );
    let failures = select_fields(
        &read_json(&machine, "out.json")["failed_calls"],
        &["call", "detail"],
    );
    assert_eq!(failures, json!([["clGetPlatformInfo", "query 0x7777"]]));
}
