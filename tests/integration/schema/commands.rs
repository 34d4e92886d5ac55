//! The `--json` output of each command, for passing and failing outcomes.

use super::{
    CONV_COMMAND, FILTER_COMMAND, KERNEL_SOURCE, PEAK_COMMAND, SchemaFile, create_machine,
    read_json,
};
use crate::common::Driver::{Faulty, Oclgrind, Pocl};
use crate::common::sampled_program::SampledProgram;
use crate::common::{Machine, collect_output};
use crate::trace::CLIENT_PATH;

const STORED_SNAPSHOT: &str = include_str!("../../stored/1/snapshot.json");

fn assert_schemas(name: &str, machine: &Machine, commands: &[&str]) {
    let mut schemas = SchemaFile::default();
    for arguments in commands {
        schemas.add_command(machine, arguments);
    }
    schemas.assert_matches(name);
}

#[test]
fn devices_and_doctor_output_matches_schema() {
    let machine = create_machine(&[Oclgrind, Faulty("load-crash")]);
    machine.write_file("missing.icd", "libmissing.so\n");
    machine.write_file("root/proc/sys/kernel/osrelease", "6.1.0\n");
    let commands = [
        "devices --driver missing.icd",
        "devices --device oclgrind --sub-devices",
        "devices --device unknown",
        "doctor --driver missing.icd --program clinfo",
        "exec --device oclgrind --print-env",
    ];
    assert_schemas("devices", &machine, &commands);
}

#[test]
fn drivers_and_bisect_output_matches_schema() {
    let machine = crate::bisect::create_machine(["build-crash", "no-compile"]);
    let mut schemas = SchemaFile::default();
    for arguments in [
        "drivers install pocl=3.0",
        "drivers list",
        "bisect --device pocl k.cl",
        "drivers remove pocl-3.0 absent",
    ] {
        let output = crate::drivers::run_with_mock(&machine, &format!("{arguments} --json"));
        schemas.add_section(arguments, &output.parse_json());
    }
    schemas.assert_matches("versions");
}

#[test]
fn build_reduce_and_report_output_matches_schema() {
    let machine = create_machine(&[Oclgrind, Faulty("codegen-crash+no-compile")]);
    machine.write_file("crash.cl", "int trigger_fault();");
    let commands = [
        "build saxpy.cl --device oclgrind",
        "build saxpy.cl --device faulty --show binary",
        "build invalid.cl --device oclgrind",
        "build trigger_fault.cl --device faulty",
        "reduce crash.cl --device faulty -o reduced.cl",
        "report invalid.cl --device oclgrind -o report.md",
        "init saxpy.cl --device oclgrind",
        "init --example scale",
    ];
    assert_schemas("build", &machine, &commands);
}

#[test]
fn inspect_output_matches_schema() {
    let machine = create_machine(&[Pocl, Oclgrind]);
    machine.write_file(
        "loop.cl",
        "float square(float x) { return x * x; }\n\
         kernel void k(global float *y, global const int *n) {\n\
         for (int i = 0; i < n[get_global_id(0)]; i++)\n\
         y[0] = square(y[0]);\n}",
    );
    let commands = [
        "inspect loop.cl --device pocl",
        "inspect invalid.cl --device oclgrind",
        "inspect loop.cl --device pocl --against-options=-DUNUSED",
    ];
    assert_schemas("inspect", &machine, &commands);
}

#[test]
fn launch_diagnosis_output_matches_schema() {
    let machine = create_machine(&[Faulty("miscompile+no-codegen")]);
    for (name, size) in [("wrong", 1), ("race", 2)] {
        let spec = format!(
            "source: store.cl\nkernel: k\nglobal: {size}\nlocal: 1\n\
             args: [{{ name: y, type: int, count: 1, output: true }}]"
        );
        machine.write_file(&format!("{name}.yaml"), spec);
    }
    machine.write_file(
        "store.cl",
        "kernel void k(global int *y) { *y = get_global_id(0) + 12345; }",
    );
    let commands = [
        "report wrong.yaml -o report.md",
        "reduce race.yaml -o reduced.cl",
        "build wrong.yaml --launch",
    ];
    assert_schemas("reduce", &machine, &commands);
}

#[test]
fn profile_and_check_output_matches_schema() {
    // A timeline needs plausible event times. Whatever the load, Oclgrind has them and
    // `slow-clock` does not.
    let mut machine = create_machine(&[Oclgrind, Faulty("slow-clock")]);
    machine.enable_race_check();
    machine.write_file("old.cl", format!("{KERNEL_SOURCE}// edited\n"));
    let mut schemas = SchemaFile::default();
    for arguments in [
        "profile k.yaml --device oclgrind --against old.cl --trace-out timeline.json",
        "profile k.yaml --device faulty --scaling",
        "profile k.yaml --device faulty --set MODE=1 --save-outputs saved",
        "profile k.yaml --device faulty --set MODE=2",
        "profile k.yaml --device faulty --set MODE=3",
        "check k.yaml",
        "check k.yaml --set MODE=2",
    ] {
        schemas.add_command(&machine, arguments);
    }
    schemas.add_section(
        "timeline.json",
        &read_json(&machine.resolve_path("timeline.json")),
    );
    schemas.assert_matches("profile");
}

#[test]
fn counters_match_schema() {
    let (machine, _) = crate::sensors::create_nvidia_machine();
    crate::counters::write_specs(&machine);
    let output = crate::counters::run_with_nvml(&machine, "", "profile fill.yaml --json");
    let mut schemas = SchemaFile::default();
    schemas.add_section("counters", &output.list_results()[0]["counters"]);
    schemas.assert_matches("counters");
}

#[test]
fn tune_output_matches_schema() {
    let machine = create_machine(&[Oclgrind]);
    assert_schemas("tune", &machine, &["tune k.yaml"]);
}

#[test]
fn passing_benchmark_output_matches_schema() {
    let machine = create_machine(&[Oclgrind, Faulty("none")]);
    let commands = [
        &format!(
            "bench {CONV_COMMAND} --layer channels=1,size=4,filters=2,kernel=1 --device oclgrind"
        ),
        &format!("bench {FILTER_COMMAND} --device oclgrind"),
        &format!("bench {PEAK_COMMAND} --device oclgrind"),
        // Agreements need more histories than a simulator runs quickly.
        "bench transport --suite box --histories 200000 --seed 1 --device faulty",
        "bench transport --suite box --tracker stepping --histories 1 --seed 1 --device oclgrind",
    ];
    assert_schemas("bench", &machine, &commands);
}

#[test]
fn failing_benchmark_output_matches_schema() {
    let commands = [
        &format!("bench {CONV_COMMAND}"),
        "bench filter --kind 2d --size 16x1 --path copy",
        "bench filter --kind 2d --size 16384x16384 --path copy --memory-limit 1GiB",
        "bench peak --only round-trip",
        "bench transport --suite box --histories 100 --seed 1",
    ];
    let machine = create_machine(&[Faulty("miscompute")]);
    assert_schemas("bench-failures", &machine, &commands);
}

#[test]
fn compare_output_matches_schema() {
    let machine = create_machine(&[Oclgrind]);
    let mut changed: serde_json::Value = serde_json::from_str(STORED_SNAPSHOT).unwrap();
    changed["results"][0]["outcome"] = "crashed".into();
    changed["probes"][0]["outcome"] = "wrong".into();
    changed["devices"][0]["properties"]["CL_DEVICE_EXTENSIONS"] = ["cl_khr_fp16"].into();
    machine.write_file("nodes/a.json", STORED_SNAPSHOT);
    machine.write_file("nodes/b.json", changed.to_string());
    // Five columns or more are grouped.
    for name in ["c", "d", "e"] {
        machine.write_file(&format!("nodes/{name}.json"), STORED_SNAPSHOT);
    }
    machine.write_file("nodes/notes.txt", "not a snapshot");
    machine.write_file("h100.txt", include_str!("../../clinfo/h100.txt"));
    machine.write_file("removed.cl", "kernel void k() {}");
    assert_eq!(
        machine
            .run_clscope("snapshot removed.cl -o before.json")
            .exit_status,
        0
    );
    std::fs::remove_file(machine.resolve_path("removed.cl")).unwrap();
    let commands = [
        "compare nodes/a.json nodes/b.json --all",
        "compare nodes",
        "compare nodes/a.json h100.txt",
        "compare before.json",
        "compare oclgrind oclgrind saxpy.cl invalid.cl k.yaml --rounds 2",
    ];
    assert_schemas("compare", &machine, &commands);
}

#[test]
fn command_comparison_output_matches_schema() {
    let machine = create_machine(&[Faulty("none"), Faulty("miscompile")]);
    machine.compile_application();
    let line = "compare none miscompile --quick --capture specs --json -- ./app root add:2";
    let mut output = machine.run_clscope(line).parse_json();
    // The schema of `compare` has the other keys.
    let own_keys = [
        "not_checked",
        "first_divergence",
        "first_nan",
        "spec",
        "runs",
    ];
    let fields = output.as_object_mut().unwrap();
    fields.retain(|key, _| own_keys.contains(&key.as_str()));
    let mut schemas = SchemaFile::default();
    schemas.add_section("compare -- COMMAND", &output);
    schemas.assert_matches("compare-command");
}

#[test]
fn trace_output_matches_schema() {
    let machine = create_machine(&[Oclgrind]);
    let mut schemas = SchemaFile::default();
    for (name, arguments) in [
        ("passing", "add 2"),
        ("failing", "build invalid.cl '' k abort"),
        ("empty", "exit 1"),
    ] {
        let options = format!("--json -o {name}.json --trace-out {name}-timeline.json");
        machine.run_clscope(&format!("trace {options} -- {} {arguments}", *CLIENT_PATH));
        let trace = read_json(&machine.resolve_path(&format!("{name}.json")));
        schemas.add_section(&format!("trace -- client {arguments}"), &trace);
    }
    machine.run_clscope(&format!("capture -o c -- {} variants", *CLIENT_PATH));
    let options = "--json -o replaced.json --replace c/scale.yaml";
    machine.run_clscope(&format!("trace {options} -- {} variants", *CLIENT_PATH));
    let replacements = &read_json(&machine.resolve_path("replaced.json"))["replacements"];
    schemas.add_section("replacements of trace --replace", replacements);
    let timeline = read_json(&machine.resolve_path("passing-timeline.json"));
    schemas.add_section("timeline.json", &timeline);
    schemas.add_command(&machine, "compare passing.json failing.json");
    schemas.assert_matches("trace");
}

#[test]
fn capture_output_matches_schema() {
    let machine = create_machine(&[Oclgrind]);
    let mut schemas = SchemaFile::default();
    let options = "--kernel add --kernel absent -o specs";
    machine.run_clscope(&format!("capture {options} -- {} add 2", *CLIENT_PATH));
    schemas.add_section(
        "capture.json",
        &read_json(&machine.resolve_path("specs/capture.json")),
    );
    schemas.assert_matches("capture");
}

#[test]
fn stack_profile_and_attach_output_matches_schema() {
    let machine = create_machine(&[Faulty("stack-overflow")]);
    let output = machine.run_clscope("build saxpy.cl --options -cl-opt-disable --json");
    let mut profile = output.get_result("faulty")["stack_profile"].take();
    // The other items depend on the machine's loader and debug files.
    for (key, name) in [("functions", "recurse_forever"), ("libraries", "faulty")] {
        let items = profile[key].as_array_mut().unwrap();
        items.retain(|item| item["name"].as_str().unwrap().contains(name));
    }
    profile["api_call"].take();
    let mut schemas = SchemaFile::default();
    schemas.add_section("stack_profile of a crash", &profile);
    SampledProgram::compile_program(&machine);
    let program = SampledProgram::spawn_program(&machine, "calls");
    let line = format!("attach {} --duration 1ms --json", program.pid());
    let mut output = machine.run_clscope(&line).parse_json();
    output["waiting_on"].take();
    schemas.add_section("attach", &output);
    schemas.assert_matches("stacks");
}

#[test]
fn sensors_output_matches_schema() {
    let machine = create_machine(&[Faulty("nvidia")]);
    std::os::unix::fs::symlink(Faulty("").path(), machine.resolve_path("libnvidia-ml.so.1"))
        .unwrap();
    let mut command = machine.create_command("sensors --json");
    let output = collect_output(command.env("LD_LIBRARY_PATH", machine.resolve_path("")));
    let mut schemas = SchemaFile::default();
    schemas.add_section("sensors", &output.parse_json());
    schemas.assert_matches("sensors");
}
