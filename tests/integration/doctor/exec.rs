//! `clscope exec`, and programs whose C++ runtime is older than their driver's.

use std::fs;

use super::{compile_c, get_finding, get_pocl_library, list_errors_and_warnings, run_script};
use crate::common::Driver::{Faulty, Oclgrind, Pocl, Rusticl, SystemPocl};
use crate::common::{Machine, wait_until};

#[test]
fn exec_selects_one_driver_and_forwards_streams_and_status() {
    let machine = Machine::with_drivers(&[Pocl, Rusticl]);
    let conflicting_exports = format!(
        "export OCL_ICD_FILENAMES={} OCL_ICD_VENDORS=/etc/OpenCL/vendors\n",
        Oclgrind.path().display()
    );
    for script in [
        "clscope exec --device rusticl -- clinfo -l",
        "eval \"$(clscope exec --device rusticl --print-env)\"\nclinfo -l",
    ] {
        let platform_list = run_script(&machine, &format!("{conflicting_exports}{script}")).stdout;
        assert!(
            platform_list.lines().count() == 2
                && platform_list.contains("#0: rusticl")
                && platform_list.contains("llvmpipe"),
            "{platform_list}"
        );
    }
    let script = "trap '' HUP; echo in | clscope exec --device pocl sh -c 'kill -HUP $$; \
        cat; echo \"$0\" ${OCL_ICD_FILENAMES-none}; exit 7' --json";
    let output = run_script(&machine, &format!("{conflicting_exports}{script}"));
    assert_eq!(
        (output.exit_status, &*output.stdout, &*output.stderr),
        (7, "in\n--json none\n", "")
    );
    assert_eq!(
        run_script(
            &machine,
            "clscope exec --device pocl -- sh -c 'kill -TERM $$'"
        )
        .exit_status,
        143
    );
    assert_eq!(machine.count_temporary_files(), 0);
    let choices = format!(
        "choose one with --device: {}, {}",
        Pocl.device_id(),
        Rusticl.device_id()
    );
    for (line, status, reason) in [
        ("exec -- true", 2, choices.as_str()),
        ("exec --device plco -- true", 2, "no device matches"),
        ("exec --device pocl", 2, "COMMAND"),
        (
            "exec --device pocl -- no-such-program",
            127,
            "cannot run no-such-program",
        ),
    ] {
        let output = machine.run_clscope(line);
        assert!(
            output.exit_status == status && output.stderr.contains(reason),
            "{line}: {}",
            output.stderr
        );
    }
}

#[test]
fn exec_with_a_full_id_does_not_wait_for_a_hung_driver() {
    let machine = Machine::with_drivers(&[Faulty("load-hang"), Pocl]);
    let output = machine.run_clscope(&format!("exec --device {} -- echo ran", Pocl.device_id()));
    // If it had waited, standard error would report the driver's timeout.
    assert_eq!(
        (output.exit_status, &*output.stdout, &*output.stderr),
        (0, "ran\n", "")
    );
    wait_until("every worker has exited", || {
        machine.list_workers().is_empty()
    });
}

/// Creates a PoCL wrapper that links the real libstdc++, a C++ program, and in `old` a libstdc++
/// that is too old for PoCL.
fn create_runtime_conflict(program_options: &str) -> Machine {
    let machine = Machine::with_drivers(&[]);
    machine.write_file("old.map", "GLIBCXX_3.4 { global: *; };");
    let options = "-shared -fPIC -Wl,-soname,libstdc++.so.6,--version-script=old.map";
    compile_c(&machine, "old/libstdc++.so.6", "void f() {}", options);
    let options = format!(
        "-shared -Wl,--no-as-needed,--disable-new-dtags,-rpath,'$ORIGIN' -l:{}",
        get_pocl_library()
    );
    compile_c(&machine, "driver/libd.so", "", &options);
    assert_eq!(
        run_script(
            &machine,
            "ln -s \"$(cc -print-file-name=libstdc++.so.6)\" driver"
        )
        .exit_status,
        0
    );
    machine.write_file(
        "driver/d.icd",
        format!("{}\n", machine.resolve_path("driver/libd.so").display()),
    );
    let main = r#"#include <stdio.h>
        #include <stdlib.h>
        int clGetPlatformIDs(), clGetDeviceIDs(); void *clCreateContext();
        int main() {
            void *platform, *device;
            if (clGetPlatformIDs(1, &platform, 0) || clGetDeviceIDs(platform, 2L, 1, &device, 0))
                return 7;
            printf("%s %s", getenv("LD_PRELOAD") ? "preloaded" : "searched",
                   getenv("LD_LIBRARY_PATH"));
            return !clCreateContext(0, 1, &device, 0, 0, 0);
        }"#;
    compile_c(
        &machine,
        "app",
        main,
        &format!("-Wl,--no-as-needed old/libstdc++.so.6 -l:libOpenCL.so.1 {program_options}"),
    );
    machine
}

#[test]
fn program_with_an_older_runtime_still_loads_the_driver() {
    let launchers = [
        "exec --driver driver --",
        "trace --no-tui --driver driver --device pocl -o out.json --",
    ];
    let run = |machine: &Machine, line: &str| {
        run_script(machine, &format!("export LD_LIBRARY_PATH=old\n{line}"))
    };
    for (options, expected_prefix) in [
        ("", "searched /"),
        (
            "-Wl,--disable-new-dtags,-rpath,'$ORIGIN/old'",
            "preloaded old",
        ),
    ] {
        let machine = create_runtime_conflict(options);
        assert_eq!(
            run(&machine, "OCL_ICD_VENDORS=$PWD/driver/ ./app").exit_status,
            7
        );
        for launcher in launchers {
            let output = run(&machine, &format!("clscope {launcher} ./app"));
            let is_expected =
                output.stdout.starts_with(expected_prefix) && output.stdout.ends_with("old");
            assert!(
                output.exit_status == 0 && is_expected,
                "{launcher}: {} {}",
                output.stdout,
                output.stderr
            );
        }
        assert!(
            fs::read_to_string(machine.resolve_path("out.json"))
                .unwrap()
                .contains(SystemPocl.device_id())
        );
    }

    // A program keeps its own libstdc++ if that is new enough.
    let machine = create_runtime_conflict("-Wl,--disable-new-dtags,-rpath,'$ORIGIN/driver'");
    assert_eq!(
        run(&machine, &format!("clscope {} ./app", launchers[0])).stdout,
        "searched old"
    );
}

#[test]
fn reports_a_cxx_runtime_conflict_with_a_working_fix() {
    let machine = create_runtime_conflict("");
    machine.write_file("../config/clscope/config.yaml", "load_timeout: 2m");
    let run = |setup_script: &str| {
        let variables = "export OCL_ICD_VENDORS=$PWD/driver/ LD_LIBRARY_PATH=$PWD/old";
        run_script(
            &machine,
            &format!("{variables}\n{setup_script}\nclscope doctor --no-probes --json"),
        )
    };
    let runtime_finding = get_finding(&run("").parse_json(), "driver-needs-runtime");
    assert_eq!(
        runtime_finding["message"],
        format!(
            "C++ programs cannot use {}, which needs a newer libstdc++.so.6.",
            SystemPocl.device_id()
        )
    );
    let fixed_output = run(&format!(
        "{}\n./app >&2",
        runtime_finding["fix"].as_str().unwrap()
    ));
    assert!(
        fixed_output.stderr.starts_with("searched /") && fixed_output.stderr.ends_with("/old"),
        "{}",
        fixed_output.stderr
    );
    assert!(
        !list_errors_and_warnings(&fixed_output.parse_json())
            .contains(&"warning driver-needs-runtime".into())
    );
}
