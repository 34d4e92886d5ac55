//! `clscope doctor` and `clscope exec`, on real drivers and the real dynamic linker.

mod exec;
mod loaders;

use std::fs;
use std::process::Command;

use crate::common::Driver::{Faulty, Oclgrind, Pocl, Rusticl, SystemPocl};
use crate::common::terminal::Terminal;
use crate::common::{BINARY_PATH, Machine, Output, POCL_VARIABLE, collect_output, wait_until};
use serde_json::{Value, json};

/// The features that every supported version of PoCL has.
const COMMON_POCL_FEATURES: &str = "kernel svm-coarse svm-fine svm-atomics fp64 atomics64 images \
    profiling-clock fission fission-counts";

/// Runs clscope on the system's drivers, with an empty directory as the system root.
fn run_on_system_drivers(
    machine: &Machine,
    command_line: &str,
    variables: &[(&str, &str)],
) -> Output {
    machine.write_file("system.yaml", "load_timeout: 2m");
    let mut command = machine.create_command(&format!("--config system.yaml {command_line}"));
    collect_output(
        command
            .env("CLSCOPE_ROOT", machine.resolve_path("root"))
            .envs(variables.iter().copied()),
    )
}

fn get_array(json: &Value, name: &str) -> Vec<Value> {
    json[name].as_array().unwrap().clone()
}

/// The severity and code of each finding that is not a note.
fn list_errors_and_warnings(json: &Value) -> Vec<String> {
    let problems = get_array(json, "findings")
        .into_iter()
        .filter(|finding| finding["severity"] != "note");
    problems
        .map(|finding| format!("{} {}", finding["severity"], finding["code"]).replace('"', ""))
        .collect()
}

fn get_finding(json: &Value, code: &str) -> Value {
    get_array(json, "findings")
        .into_iter()
        .find(|finding| finding["code"] == code)
        .unwrap_or_else(|| panic!("{json:#}"))
}

fn list_features(json: &Value, device: &str, outcome: &str) -> Vec<String> {
    let is_match = |probe: &Value| {
        probe["device"].as_str().unwrap().contains(device) && probe["outcome"] == outcome
    };
    get_array(json, "probes")
        .into_iter()
        .filter(is_match)
        .map(|probe| probe["feature"].as_str().unwrap().into())
        .collect()
}

/// Runs a script in the working directory, with `clscope` defined as a function.
fn run_script(machine: &Machine, script: &str) -> Output {
    let mut command = Command::new("sh");
    command
        .args([
            "-ec",
            &format!("clscope() {{ '{BINARY_PATH}' \"$@\"; }}\n{script}"),
        ])
        .current_dir(machine.resolve_path(""));
    collect_output(
        command
            .env_clear()
            .envs(machine.list_environment_variables()),
    )
}

fn compile_c(machine: &Machine, output_path: &str, source: &str, options: &str) {
    machine.write_file("source.c", source);
    fs::create_dir_all(machine.resolve_path(output_path).parent().unwrap()).unwrap();
    let result = run_script(
        machine,
        &format!("cc -w source.c -o {output_path} {options}"),
    );
    assert_eq!(result.exit_status, 0, "{}", result.stderr);
}

/// The number of features that `device` advertises.
fn count_advertised_features(json: &Value, device: &str) -> usize {
    let is_advertised = |probe: &&Value| {
        probe["device"].as_str().unwrap().contains(device) && probe["claimed"] == true
    };
    get_array(json, "probes")
        .iter()
        .filter(is_advertised)
        .count()
}

fn get_pocl_library() -> String {
    fs::read_to_string(SystemPocl.path()).unwrap().trim().into()
}

#[test]
fn working_system_has_no_findings_and_passes_advertised_probes() {
    let machine = Machine::with_drivers(&[]);
    let output = run_on_system_drivers(&machine, "doctor --json", &[]);
    let json = output.parse_json();
    assert_eq!(
        (output.exit_status, list_errors_and_warnings(&json)),
        (0, vec![]),
        "{json:#}"
    );
    let working_features = list_features(&json, "pocl", "ok");
    for feature in COMMON_POCL_FEATURES.split_whitespace() {
        assert!(working_features.contains(&feature.into()), "{feature}");
    }
    assert!(
        get_array(&json, "probes")
            .iter()
            .all(|probe| probe["claimed"] == (probe["outcome"] == "ok"))
    );
    assert!(
        json["loader"]["name"]
            .as_str()
            .unwrap()
            .starts_with("ocl-icd, version 2.")
    );
    assert_eq!(json["loader"]["ignores"], json!(["OCL_ICD_FILENAMES"]));

    let clinfo = collect_output(
        Command::new("clinfo")
            .arg("-l")
            .env_clear()
            .envs(machine.list_environment_variables()),
    )
    .stdout;
    let clinfo_platforms: Vec<&str> = clinfo
        .lines()
        .filter_map(|line| Some(line.strip_prefix("Platform")?.split_once(": ")?.1))
        .collect();
    let platforms = get_array(&json["applications"], "platforms");
    assert_eq!(
        platforms
            .iter()
            .map(|platform| &platform["name"])
            .collect::<Vec<_>>(),
        clinfo_platforms
    );
    assert_eq!(
        (&platforms[0]["source"], &platforms[0]["devices"]),
        (&json!(SystemPocl.path()), &json!([SystemPocl.device_id()]))
    );
    assert_eq!(
        json["applications"]["null_platform"]["clCreateContextFromType(NULL, GPU)"],
        "CL_DEVICE_NOT_FOUND (-1)"
    );
}

#[test]
fn crashing_or_wrong_probe_is_isolated() {
    let machine = Machine::with_drivers(&[Faulty("fine-svm-crash"), Faulty("slow-clock")]);
    let output = machine.run_clscope("doctor --json");
    let json = output.parse_json();
    assert_eq!(list_features(&json, "crash", "crashed"), ["svm-fine"]);
    assert_eq!(list_features(&json, "clock", "wrong"), ["profiling-clock"]);
    for device in ["crash", "clock"] {
        assert_eq!(
            list_features(&json, device, "ok").len(),
            count_advertised_features(&json, device) - 1
        );
    }
    assert_eq!(
        (output.exit_status, list_errors_and_warnings(&json)),
        (0, vec!["warning feature-broken".into(); 2])
    );
    assert!(
        get_finding(&json, "feature-broken")["evidence"][0]
            .as_str()
            .unwrap()
            .contains("SIGSEGV in libfaulty_driver.so")
    );
}

#[test]
fn miscomputing_device_is_an_error() {
    let output = Machine::with_drivers(&[Faulty("miscompute")]).run_clscope("doctor");
    assert_eq!(output.exit_status, 1);
    assert!(
        output.stdout.contains(
            "cannot run a trivial kernel. [device-cannot-run]\n    kernel: element 128 is"
        ),
        "{}",
        output.stdout
    );
}

#[test]
fn advertised_features_follow_queries_and_fission_uses_both_entry_points() {
    let json =
        Machine::with_drivers(&[Faulty("old-with-ext"), Faulty("new-without-svm"), Oclgrind])
            .run_clscope("doctor --json --device 1")
            .parse_json();
    let old = list_features(&json, "old", "ok");
    for feature in [
        "svm-coarse",
        "svm-fine",
        "fission-ext",
        "fission-ext-counts",
        "fission-ext-affinity",
    ] {
        assert!(old.contains(&feature.into()), "{feature}: {json:#}");
    }
    assert!(
        list_features(&json, "new", "unsupported")
            .starts_with(&["svm-coarse".into(), "svm-fine".into()])
    );
    let failed_probe = get_array(&json, "probes")
        .into_iter()
        .find(|probe| probe["outcome"] == "failed")
        .unwrap();
    assert_eq!(
        failed_probe["message"],
        "clCreateSubDevicesEXT returned CL_DEVICE_PARTITION_FAILED_EXT (-1057)"
    );
    assert!(list_features(&json, "oclgrind", "ok").contains(&"images".into()));
}

#[test]
fn invalid_icd_files_are_reported_with_working_fixes() {
    let machine = Machine::with_drivers(&[]);
    let pocl = get_pocl_library();
    machine.write_file("it's here/a $x.icd", format!("{pocl}\r\n"));
    machine.write_file("it's here/gone.icd", "libnowhere.so.1");
    machine.write_file("it's here/empty.icd", "");
    compile_c(&machine, "lib/libpart.so", "int part;", "-shared -fPIC");
    compile_c(
        &machine,
        "lib/cl/libneedy.so",
        "extern int part; int f() { return part; }",
        "-shared -fPIC -Llib -lpart",
    );
    let mut foreign_library = fs::read(machine.resolve_path("lib/libpart.so")).unwrap();
    foreign_library[18] = 243;
    machine.write_file("lib/libforeign.so", foreign_library);
    machine.write_file(
        "it's here/foreign.icd",
        machine.resolve_path("lib/libforeign.so").to_str().unwrap(),
    );
    machine.write_file(
        "needy.icd",
        machine.resolve_path("lib/cl/libneedy.so").to_str().unwrap(),
    );
    let variables = [("OCL_ICD_VENDORS", "it's here")];

    let output = run_on_system_drivers(
        &machine,
        "doctor --json --no-probes --driver needy.icd",
        &variables,
    );
    let json = output.parse_json();
    let codes = [
        "driver-does-not-load",
        "icd-crlf",
        "icd-unreadable",
        "driver-wrong-architecture",
        "driver-library-missing",
    ];
    assert_eq!(
        (output.exit_status, list_errors_and_warnings(&json)),
        (1, codes.map(|code| format!("error {code}")).into())
    );
    assert!(
        get_finding(&json, codes[0])["message"]
            .as_str()
            .unwrap()
            .contains("libpart.so: cannot open shared object file")
    );
    assert!(
        get_finding(&json, codes[0])["fix"]
            .as_str()
            .unwrap()
            .starts_with("export LD_LIBRARY_PATH=")
    );
    assert!(
        get_finding(&json, codes[3])["message"]
            .as_str()
            .unwrap()
            .contains("RISC-V")
    );
    assert_eq!(json["applications"]["platforms"], json!([]));

    for code in codes {
        assert_eq!(
            run_script(&machine, get_finding(&json, code)["fix"].as_str().unwrap()).exit_status,
            0
        );
    }
    machine.write_file("it's here/twin.icd", &pocl);
    let json =
        run_on_system_drivers(&machine, "doctor --json --no-probes", &variables).parse_json();
    assert_eq!(list_errors_and_warnings(&json), ["warning icd-duplicate"]);
    assert_eq!(get_array(&json["applications"], "platforms").len(), 2);
}

#[test]
fn distinguishes_driver_crashes_from_conflicts() {
    let machine = Machine::with_drivers(&[]);
    for (name, library) in [
        ("a", Faulty("").path()),
        ("b", Oclgrind.path()),
        ("c", "libRusticlOpenCL.so.1".into()),
    ] {
        machine.write_file(&format!("vendors/{name}.icd"), library.to_str().unwrap());
    }
    // A PoCL from another distribution could conflict with the system's drivers by itself.
    let system_pocl = SystemPocl.path();
    let run_doctor = |fault| {
        run_on_system_drivers(
            &machine,
            "doctor --json --no-probes",
            &[
                ("OCL_ICD_VENDORS", "vendors"),
                ("FAULT", fault),
                (POCL_VARIABLE, system_pocl.to_str().unwrap()),
            ],
        )
        .parse_json()
    };
    assert_eq!(
        list_errors_and_warnings(&run_doctor("load-crash")),
        ["error driver-crashes"]
    );
    let json = run_doctor("oclgrind-crash");
    assert_eq!(list_errors_and_warnings(&json), ["error drivers-clash"]);
    let message = format!(
        "{} cannot share a process with faulty-1.0/cpu: platform enumeration crashes.",
        Oclgrind.device_id()
    );
    assert_eq!(get_finding(&json, "drivers-clash")["message"], message);
    wait_until("every worker has exited", || {
        machine.list_workers().is_empty()
    });
}

#[test]
fn reports_a_driver_named_only_by_an_ignored_variable() {
    let machine = Machine::with_drivers(&[]);
    let json = run_on_system_drivers(
        &machine,
        "doctor --json --no-probes",
        &[("OCL_ICD_FILENAMES", Oclgrind.path().to_str().unwrap())],
    )
    .parse_json();
    assert_eq!(list_errors_and_warnings(&json), ["warning driver-not-read"]);
    assert!(
        get_finding(&json, "driver-not-read")["message"]
            .as_str()
            .unwrap()
            .contains("only OCL_ICD_FILENAMES registers the driver")
    );
}

#[test]
fn device_tree_lists_sub_devices() {
    let tree = Machine::with_drivers(&[Pocl, Rusticl])
        .run_clscope("devices --sub-devices")
        .stdout;
    assert!(
        tree.contains("✓ sub-device 0") && tree.contains("– no sub-devices"),
        "{tree}"
    );
}

#[test]
fn tui_counts_findings_copies_fixes_and_cancels_a_hung_probe() {
    let machine = Machine::with_drivers(&[Faulty("fine-svm-hang")]);
    machine.write_file("stale.icd", "libnowhere.so\n");
    let mut terminal = Terminal::open(&machine, "--driver stale.icd", 160, 50);
    terminal.wait_for_text("Doctor ✗1");
    terminal.wait_for_text("export FAULT=fine-svm-hang OCL_ICD_VENDORS=");
    terminal.press_keys("y");
    let line = machine.run_clscope("exec --print-env").stdout;
    wait_until("the line is copied", || {
        terminal.read_clipboard() == line.trim()
    });

    terminal.press_keys("6y");
    wait_until("the fix is copied", || {
        terminal.read_clipboard().ends_with("stale.icd.off")
    });
    terminal.press_keys("lljj");
    let is_hung = |pid: &i32| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name.trim() == "sleep")
    };
    wait_until("the probe hangs", || {
        machine.list_workers().iter().any(is_hung)
    });
    terminal.press_keys("x");
    terminal.wait_for_text("svm-fine on faulty-1.0/cpu: – cancelled");
    terminal.wait_for_screen("the remaining probes", |screen| {
        screen.matches("✓ works").count() >= 9
    });
    terminal.press_keys("!/usr/bin/clinfo\r");
    terminal.wait_for_text("Loader of /usr/bin/clinfo");
    terminal.press_keys("1");
    terminal.wait_for_text("sub-device 0");
    terminal.quit();
}
