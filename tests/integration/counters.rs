//! A GPU's counters in `profile`, and energy as the objective of `tune`, against the NVML stub.

use serde_json::json;

use crate::common::Driver::Pocl;
use crate::common::terminal::Terminal;
use crate::common::{Machine, Output, collect_output};
use crate::sensors::create_nvidia_machine;

/// Without the restoration of `count`, each launch would write further past the end of `y`.
const APPEND_SOURCE: &str = "
    kernel void append(global int *y, global int *count) { y[atomic_inc(count)] = 7; }
    kernel void fill(global int *y) { y[get_global_id(0)] = 7; }";
const FILL_SPEC: &str = "
source: k.cl
kernel: fill
parameters: { GROUP: [16, 4] }
global: 16
local: GROUP
args: [{ name: y, type: int, count: 16, output: true }]
";

pub fn write_specs(machine: &Machine) {
    machine.write_file("k.cl", APPEND_SOURCE);
    machine.write_file("fill.yaml", FILL_SPEC);
    machine.write_file("energy.yaml", format!("{FILL_SPEC}objective: energy\n"));
    let counter = "}, { name: count, type: int, count: 1, fill: zeros }]";
    let append_spec = FILL_SPEC.replace("fill", "append").replace("}]", counter);
    machine.write_file("append.yaml", append_spec);
}

pub fn run_with_nvml(machine: &Machine, fault: &str, command_line: &str) -> Output {
    let mut command = machine.create_command(command_line);
    command.env("LD_LIBRARY_PATH", machine.resolve_path(""));
    collect_output(command.env("NVML_FAULT", fault))
}

#[test]
fn profile_reports_counters_or_the_reason_and_keeps_its_timing() {
    let (machine, _) = create_nvidia_machine();
    write_specs(&machine);
    let read_counters = |fault, arguments| {
        let output = run_with_nvml(&machine, fault, &format!("profile {arguments} --json"));
        let result = &output.list_results()[0];
        assert!(result["seconds"].is_f64(), "{result}");
        result["counters"].clone()
    };
    let counters = read_counters("", "fill.yaml");
    let keys = [
        "sm_utilization",
        "occupancy",
        "fp32_utilization",
        "tensor_utilization",
        "reason",
    ];
    assert_eq!(
        json!(keys.map(|key| &counters[key])),
        json!([1.0, 0.0, 1.0, null, null])
    );
    let joules = counters["joules"].as_f64().unwrap();
    assert!((6.5..26.0).contains(&joules), "expected 13 J: {counters}");

    let counters = read_counters("no-gpm", "append.yaml");
    assert!(
        counters["joules"].is_f64() && counters["occupancy"].is_null(),
        "{counters}"
    );
    assert_eq!(
        counters["reason"],
        "NVML has no performance counters (GPM) for this GPU"
    );
    let counters = read_counters("busy", "fill.yaml");
    assert_eq!(counters["reason"], "another process used 40% of the GPU");
    assert!(counters["joules"].is_null() && counters["sm_utilization"].is_null());
    let reason = read_counters("crash", "fill.yaml")["reason"].to_string();
    assert!(reason.contains("SIGSEGV"), "{reason}");
    assert!(read_counters("", "fill.yaml --no-counters").is_null());
}

#[test]
fn tune_ranks_by_energy_in_the_tui_and_in_json() {
    let (machine, nvml_directory) = create_nvidia_machine();
    write_specs(&machine);
    let json = run_with_nvml(&machine, "no-gpm", "tune energy.yaml --no-check --json").parse_json();
    assert_eq!(json["objective"], "energy");
    assert_eq!(json["best"][0]["parameters"]["GROUP"], 4, "{json}");
    assert!(json["best"][0]["joule_samples"].as_array().unwrap().len() >= 4);

    let variables = [("LD_LIBRARY_PATH", nvml_directory.as_str())];
    let mut terminal = Terminal::open_with_variables(&machine, "fill.yaml", (80, 24), &variables);
    terminal.wait_for_text("allows GPU runs");
    terminal.press_keys("\r");
    terminal.wait_for_text("J per launch");
    terminal.press_keys("TJ");
    terminal.wait_for_screen("a row in joules", |screen| {
        screen.contains("by energy") && screen.contains(" J ")
    });
}

#[test]
fn energy_objective_without_a_counter_is_an_error() {
    let (machine, _) = create_nvidia_machine();
    write_specs(&machine);
    let output = run_with_nvml(&machine, "no-counters", "tune energy.yaml");
    assert!(
        output
            .stdout
            .contains("NVML has no energy counter for this GPU")
    );
    assert_eq!(output.exit_status, 1);

    let machine = Machine::with_drivers(&[Pocl]);
    write_specs(&machine);
    let output = machine.run_clscope("tune fill.yaml --objective energy");
    assert!(
        output
            .stderr
            .contains("needs the energy counter of an NVIDIA GPU")
    );
    assert_eq!(output.exit_status, 2);
}
