//! Failures are attributed to their cause: clscope, the user's environment or the driver.

use std::fs;
use std::process::{Command, Stdio};

use crate::common::Driver::{Faulty, Pocl};
use crate::common::{BINARY_PATH, Machine, Output, collect_output, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

/// Runs clscope with a file size limit of 0, which simulates a full disk without root access.
fn run_without_disk_space(machine: &Machine, command_line: &str) -> Output {
    let mut command = Command::new("sh");
    command.args([
        "-c",
        &format!("trap '' XFSZ; ulimit -f 0; exec '{BINARY_PATH}' {command_line}"),
    ]);
    collect_output(
        command
            .current_dir(machine.resolve_path(""))
            .env_clear()
            .envs(machine.list_environment_variables()),
    )
}

fn list_error_codes(json: &Value) -> Vec<&str> {
    let errors = json["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["severity"] == "error");
    errors
        .map(|finding| finding["code"].as_str().unwrap())
        .collect()
}

#[test]
fn unwritable_tmpdir_gives_one_finding_and_no_snapshot() {
    let machine = Machine::with_drivers(&[Pocl, Faulty("")]);
    let output = run_without_disk_space(&machine, "doctor --json");
    let json = output.parse_json();
    assert_eq!(
        (output.exit_status, list_error_codes(&json)),
        (1, vec!["clscope-cannot-run"]),
        "{json:#}"
    );
    assert!(
        json["findings"][0]["message"]
            .as_str()
            .unwrap()
            .contains("(TMPDIR): the directory is not writable")
    );

    machine.copy_kernels(&["saxpy.cl"]);
    for line in ["snapshot --quick", "devices", "build saxpy.cl"] {
        let output = run_without_disk_space(&machine, line);
        assert_eq!(
            (output.exit_status, output.stdout.as_str()),
            (2, ""),
            "{line}"
        );
        assert!(
            output.stderr.contains("TMPDIR") && !output.stderr.contains("no OpenCL device"),
            "{}",
            output.stderr
        );
    }
}

/// Sends SIGKILL to the workers once one of them hangs.
fn kill_hung_workers(machine: &Machine) {
    let has_name = |pid: i32, name| {
        fs::read_to_string(format!("/proc/{pid}/comm"))
            .is_ok_and(|process_name| process_name.trim() == name)
    };
    wait_until("a build hangs", || {
        machine
            .list_workers()
            .into_iter()
            .any(|pid| has_name(pid, "sleep"))
    });
    for pid in machine
        .list_workers()
        .into_iter()
        .filter(|pid| has_name(*pid, "clscope-worker"))
    {
        // clscope may have ended the others in response to the first.
        let _ = kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL);
    }
}

#[test]
fn reduce_fails_when_its_worker_is_killed() {
    let machine = Machine::with_drivers(&[Faulty("build-hang")]);
    machine.copy_kernels(&["saxpy.cl"]);
    let child = machine
        .create_command("reduce saxpy.cl -o small.cl")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    kill_hung_workers(&machine);
    let output = child.wait_with_output().unwrap();
    assert_eq!(
        output.status.code(),
        Some(2),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn externally_killed_worker_is_cancelled_and_not_stored() {
    let machine = Machine::with_drivers(&[Faulty("build-hang")]);
    machine.copy_kernels(&["saxpy.cl"]);
    let child = machine
        .create_command("build saxpy.cl --json")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    kill_hung_workers(&machine);
    let json: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    let result = &json["results"][0];
    assert_eq!(
        (&result["outcome"], &result["crash"]),
        (&json!("cancelled"), &Value::Null),
        "{result}"
    );
    assert_eq!(
        result["message"],
        "clscope's worker process was terminated externally by SIGKILL"
    );
    let history = machine.run_clscope("history --json").parse_json();
    assert!(
        history["runs"]
            .as_array()
            .unwrap()
            .iter()
            .all(|run| run["kind"] == "devices"),
        "{history}"
    );
}

#[test]
fn unwritable_home_is_reported_with_a_working_fix() {
    let machine = Machine::with_drivers(&[]);
    machine.write_file("system.yaml", "load_timeout: 2m");
    machine.write_file("vendors/pocl.icd", fs::read(Pocl.path()).unwrap());
    // Not even root can create a directory under a file.
    machine.write_file("home", "");
    let run = |script: &str| {
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(machine.resolve_path(""))
            .env_clear()
            .envs(machine.list_environment_variables());
        command
            .env("HOME", machine.resolve_path("home"))
            .env_remove("XDG_CACHE_HOME");
        collect_output(
            command
                .env("OCL_ICD_VENDORS", machine.resolve_path("vendors"))
                .env("CLSCOPE_ROOT", machine.resolve_path("root")),
        )
    };
    let doctor = format!("'{BINARY_PATH}' --config system.yaml doctor --no-probes --json");
    assert!(!run("clinfo -l").stdout.contains("Device"));
    let json = run(&doctor).parse_json();
    assert_eq!(
        list_error_codes(&json),
        ["driver-cache-unwritable"],
        "{json:#}"
    );
    assert_eq!(json["applications"]["platforms"][0]["devices"], json!([]));

    let fix = json["findings"][0]["fix"].as_str().unwrap();
    assert!(run(&format!("{fix}\nclinfo -l")).stdout.contains("Device"));
    assert_eq!(run(&format!("{fix}\n{doctor}")).exit_status, 0);
}

#[test]
fn immediate_out_of_host_memory_is_a_build_error() {
    let machine = Machine::with_drivers(&[Faulty("compiler-assertion")]);
    machine.write_file(
        "k.cl",
        "kernel void trigger_fault() {}\nkernel void other() {}\n",
    );
    let result = machine
        .run_clscope("build k.cl --json")
        .get_result("faulty");
    assert_eq!(result["outcome"], "failed");
    let json = machine
        .run_clscope("reduce k.cl -o small.cl --json")
        .parse_json();
    assert_eq!(
        json["symptom"],
        "fails with: clBuildProgram returned CL_OUT_OF_HOST_MEMORY (-6)"
    );
}

#[test]
fn unconfined_sub_device_fails_its_probe() {
    let machine = Machine::with_drivers(&[Faulty("unconfined-sub-devices")]);
    let json = collect_output(
        machine
            .create_command("doctor --json")
            .env("POCL_MAX_PTHREAD_COUNT", "4"),
    )
    .parse_json();
    let probes = json["probes"].as_array().unwrap().iter();
    let wrong: Vec<&Value> = probes.filter(|probe| probe["outcome"] == "wrong").collect();
    assert_eq!(
        Vec::from_iter(wrong.iter().map(|probe| &probe["feature"])),
        ["fission", "fission-counts"],
        "{json:#}"
    );
    assert!(
        wrong[1]["message"]
            .as_str()
            .unwrap()
            .contains("with 1 of 4 compute units ran")
    );
}
