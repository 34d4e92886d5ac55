//! `clscope doctor` on programs and on outdated loaders.

use std::fs;

use super::{
    compile_c, count_advertised_features, get_array, get_finding, list_errors_and_warnings,
    list_features, run_on_system_drivers, run_script,
};
use crate::common::Driver::{Pocl, SystemPocl};
use crate::common::{Machine, collect_output};
use serde_json::json;

fn get_system_loader(machine: &Machine) -> String {
    machine
        .run_clscope("devices --json --driver /dev/null")
        .parse_json()["loader"]["library"]
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn program_is_inspected_without_running_and_the_fix_works() {
    let machine = Machine::with_drivers(&[SystemPocl]);
    let system = get_system_loader(&machine);
    let marker_constructor = "__attribute__((constructor)) void trace() { creat(\"ran\", 0600); }";
    machine.write_file("old.map", "OPENCL_1.0 { global: cl*; }; OPENCL_1.1 { };");
    let options = "-shared -fPIC -Wl,-soname,libOpenCL.so.1,--version-script=old.map";
    compile_c(
        &machine,
        "app/old/libOpenCL.so.1",
        &format!("{marker_constructor} int clGetPlatformIDs() {{ return 0; }}"),
        options,
    );
    let library_source = "int clCreateSubDevicesEXT(), clGetPlatformIDs(); \
        void *used[] = { clCreateSubDevicesEXT, clGetPlatformIDs };";
    compile_c(
        &machine,
        "app/libsplit.so",
        library_source,
        &format!("-shared -fPIC -Wl,-soname,libsplit.so {system}"),
    );
    let main =
        format!("{marker_constructor} extern void *used[]; int main() {{ return !used[0]; }}");
    let options = "app/libsplit.so '-Wl,--disable-new-dtags,-rpath,$ORIGIN:$ORIGIN/old' \
        -Wl,--allow-shlib-undefined";
    compile_c(&machine, "app/tool", &main, options);

    let output = machine.run_clscope("doctor --json --program app/tool");
    let json = output.parse_json();
    assert!(!machine.resolve_path("ran").exists());
    assert_eq!(
        (output.exit_status, list_errors_and_warnings(&json)),
        (
            1,
            vec![
                "error program-symbol-missing".into(),
                "warning program-misses-driver".into()
            ]
        )
    );
    let program = &json["program"];
    assert_eq!(program["missing"], json!(["clCreateSubDevicesEXT"]));
    assert!(
        program["loader"]["library"]
            .as_str()
            .unwrap()
            .ends_with("app/old/libOpenCL.so.1")
    );
    assert_eq!(
        (
            &program["loader"]["found_by"],
            get_array(&program["loader"], "shadows").len()
        ),
        (&json!("RPATH"), 1)
    );
    assert!(
        run_script(&machine, "app/tool")
            .stderr
            .contains("clCreateSubDevicesEXT")
    );
    let fix = get_finding(&json, "program-symbol-missing")["fix"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(
        run_script(
            &machine,
            &format!("{fix}\napp/tool\nclscope doctor --program app/tool")
        )
        .exit_status,
        0,
        "{fix}"
    );
    let exec_output = machine.run_clscope("exec -- app/tool");
    assert!(
        exec_output.exit_status == 0
            && exec_output
                .stderr
                .contains("ignores OCL_ICD_VENDORS, so app/tool uses /")
    );

    // The library's RPATH is inherited. A RUNPATH is not, so the system's loader is used.
    compile_c(
        &machine,
        "app/tool",
        &main,
        &options.replace("disable", "enable"),
    );
    assert_eq!(
        (
            machine.run_clscope("doctor --program app/tool").exit_status,
            run_script(&machine, "app/tool").exit_status
        ),
        (0, 0)
    );
    machine.write_file("script", "#!/bin/sh\n");
    for (path, reason) in [
        ("script", "a script"),
        ("old.map", "not an ELF"),
        ("app", "not a regular"),
        ("gone", "No such"),
    ] {
        let output = machine.run_clscope(&format!("doctor --program {path}"));
        assert!(
            output.exit_status == 2 && output.stderr.contains(reason),
            "{}",
            output.stderr
        );
    }
}

#[test]
fn shadowing_loader_is_reported_with_its_missing_symbols() {
    let machine = Machine::with_drivers(&[Pocl]);
    let mut old = fs::read(get_system_loader(&machine)).unwrap();
    let offset = old
        .windows(11)
        .position(|name| name == b"clSVMAlloc\0")
        .unwrap();
    old[offset] = b'x';
    machine.write_file("cuda/libOpenCL.so.1", old);
    let json = collect_output(
        machine
            .create_command("doctor --json --no-probes")
            .env("LD_LIBRARY_PATH", machine.resolve_path("cuda")),
    )
    .parse_json();
    assert_eq!(
        list_errors_and_warnings(&json),
        ["warning loader-lacks-entry-points"]
    );
    let loader = &json["loader"];
    assert_eq!(
        (&loader["lacks"], &loader["found_by"]),
        (&json!(["clSVMAlloc"]), &json!("LD_LIBRARY_PATH"))
    );
    assert!(
        get_finding(&json, "loader-shadows")["evidence"][0]
            .as_str()
            .unwrap()
            .contains("ocl-icd, from CUDA")
    );
}

#[test]
fn probes_devices_behind_a_loader_without_platforms() {
    let machine = Machine::with_drivers(&[]);
    let stub = "int clGetPlatformIDs() { return -1001; } void \
        *clGetExtensionFunctionAddress() { return 0; }";
    compile_c(&machine, "AMDAPP/libOpenCL.so.1", stub, "-shared -fPIC");
    let loader_directory = machine.resolve_path("AMDAPP");
    let json = run_on_system_drivers(
        &machine,
        "doctor --json",
        &[
            ("LD_LIBRARY_PATH", loader_directory.to_str().unwrap()),
            ("CLSCOPE_ROOT", "/"),
        ],
    )
    .parse_json();
    assert!(count_advertised_features(&json, "pocl") >= 10, "{json:#}");
    let problems = list_errors_and_warnings(&json);
    assert!(
        ["error driver-not-read", "warning loader-lacks-entry-points"]
            .iter()
            .all(|fault| problems.contains(&fault.to_string())),
        "{json:#}"
    );
    assert!(
        get_finding(&json, "driver-not-read")["fix"]
            .as_str()
            .unwrap()
            .starts_with("export LD_PRELOAD=")
    );
    assert_eq!(
        (
            list_features(&json, "pocl", "ok").len(),
            &json["applications"]["platforms"]
        ),
        (count_advertised_features(&json, "pocl"), &json!([]))
    );
}
