//! Readings from this machine and from an NVML stub, and the disturbance marks on timings.

use crate::common::Driver::{Faulty, Pocl};
use crate::common::load::{CpuLoad, pin_to_one_core};
use crate::common::terminal::Terminal;
use crate::common::{Machine, wait_until};
use serde_json::json;

/// A machine with an NVIDIA GPU, and the directory that contains its NVML stub.
pub fn create_nvidia_machine() -> (Machine, String) {
    let machine = Machine::with_drivers(&[Faulty("nvidia")]);
    std::os::unix::fs::symlink(Faulty("").path(), machine.resolve_path("libnvidia-ml.so.1"))
        .unwrap();
    let nvml_directory = machine.resolve_path("").to_str().unwrap().to_owned();
    (machine, nvml_directory)
}

#[test]
fn reports_values_or_reasons_and_processes_with_a_driver_loaded() {
    let machine = Machine::with_drivers(&[Pocl, Faulty("gpu")]);
    machine.copy_kernels(&["saxpy.cl"]);
    let other_instance = Terminal::open(&machine, "saxpy.cl", 80, 24);
    other_instance.wait_for_text("✓ built");
    let workers = machine.list_workers();
    let json = machine.run_clscope("sensors --json").parse_json();
    let [cpu, gpu] = &json["sensors"].as_array().unwrap()[..] else {
        panic!("{json}")
    };
    assert_eq!(
        (&cpu["devices"][0], &gpu["devices"][0]),
        (&Pocl.device_id().into(), &"faulty-1.0/gpu".into())
    );
    assert!((0.0..=1.0).contains(&cpu["load"]["value"].as_f64().unwrap()));
    let total_kibibytes = std::fs::read_to_string("/proc/meminfo")
        .unwrap()
        .split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<f64>();
    assert_eq!(cpu["memory"]["limit"], total_kibibytes.unwrap() * 1024.0);
    for name in [
        "load",
        "memory",
        "clock",
        "temperature",
        "power",
        "throttling",
    ] {
        assert!(
            cpu[name]["value"].is_null() == cpu[name]["reason"].is_string(),
            "{cpu}"
        );
        assert_eq!(
            gpu[name],
            json!({ "value": null, "reason": "the OpenCL driver reports no PCI address or UUID" })
        );
    }
    let is_other_instance = |process: &serde_json::Value| {
        workers.iter().any(|pid| process["pid"] == *pid)
            && process["is_ours"] == false
            && process["drivers"][0].is_string()
    };
    assert!(
        cpu["processes"]
            .as_array()
            .unwrap()
            .iter()
            .any(is_other_instance),
        "{cpu}"
    );

    let driver_id = Pocl.device_id().trim_end_matches("/cpu");
    let command = format!("sensors --json --sort pid --filter {driver_id}");
    let json = machine.run_clscope(&command).parse_json();
    let processes = json["sensors"][0]["processes"].as_array().unwrap();
    assert!(processes.iter().any(is_other_instance), "{json}");
    for process in processes {
        assert!(
            process["driver_ids"]
                .as_array()
                .unwrap()
                .contains(&driver_id.into()),
            "{json}"
        );
    }
    let get_sort_key =
        |process: &serde_json::Value| (process["is_ours"].as_bool(), process["pid"].as_u64());
    assert!(processes.is_sorted_by_key(get_sort_key), "{json}");
}

#[test]
fn nvml_is_matched_by_pci_address_and_its_faults_are_isolated() {
    let (machine, nvml_directory) = create_nvidia_machine();
    let read_sensors = |fault: &str| {
        let mut command = machine.create_command("sensors --json");
        crate::common::collect_output(
            command
                .env("LD_LIBRARY_PATH", &nvml_directory)
                .env("NVML_FAULT", fault),
        )
        .parse_json()["sensors"][0]
            .clone()
    };
    let gpu = read_sensors("");
    assert_eq!(
        (&gpu["load"]["value"], &gpu["temperature"]["value"]),
        (&json!(0.97), &json!(88.0)),
        "{gpu}"
    );
    assert_eq!(
        gpu["power"],
        json!({ "value": null, "reason": "not supported by NVML on this GPU" })
    );
    assert_eq!(gpu["throttling"]["value"], json!(["heat"]));
    assert_eq!(read_sensors("crash")["load"]["reason"], "NVML crashed");
    assert_eq!(
        read_sensors("hang")["load"]["reason"],
        "NVML timed out after 5 s"
    );
    let is_remaining = |process: std::fs::DirEntry| {
        std::fs::read(process.path().join("environ")).is_ok_and(|environment| {
            String::from_utf8_lossy(&environment).contains(&nvml_directory)
        })
    };
    wait_until("NVML's process and its child are gone", || {
        !std::fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .any(is_remaining)
    });
}

#[test]
fn timing_on_a_throttled_gpu_is_marked() {
    let (machine, nvml_directory) = create_nvidia_machine();
    machine.run_clscope("init --example scale");
    let mut terminal = Terminal::open_with_variables(
        &machine,
        "scale.yaml",
        (160, 40),
        &[("LD_LIBRARY_PATH", &nvml_directory)],
    );
    terminal.wait_for_text("97% 88°C throttled");
    terminal.wait_for_text("allows GPU runs");
    terminal.press_keys("\r");
    terminal.wait_for_text("disturbed: throttled by heat");
}

#[test]
fn timing_under_external_load_is_marked() {
    let machine = Machine::with_drivers(&[Pocl]);
    // Load is counted in ticks of 10 ms, so the timings must last many of them on a fast machine.
    let line = "bench conv --batch 32 --layer channels=64,size=28,filters=64,kernel=1 --json";
    // The first run compiles the kernels without the load.
    machine.run_clscope(line);
    let _pinned = pin_to_one_core();
    let _load = CpuLoad::start(2);
    let result = machine.run_clscope(line).get_result("pocl");
    assert!(
        result["disturbance"]
            .as_str()
            .is_some_and(|text| text.starts_with("other programs used")),
        "{result}"
    );
}
