//! Bugs of particular driver versions, which the other tests simulate with the faulty driver.
//!
//! These tests are ignored by default. `scripts/test` runs each module whose version is installed.

use serde_json::Value;

use crate::common::{Driver, Machine, filler, retry_with_doubled_seconds};
use crate::reduce::read_text;

fn create_machine(driver: Driver, expected_id: &str, kernel_file: &str) -> Machine {
    assert_eq!(
        driver.device_id(),
        expected_id,
        "another driver version is installed"
    );
    let machine = Machine::with_drivers(&[driver]);
    machine.copy_kernels(&[kernel_file]);
    machine
}

fn assert_barrier_ladder_hangs(expected_id: &str) {
    let machine = create_machine(Driver::Pocl, expected_id, "barrier_ladder.cl");
    let result = retry_with_doubled_seconds(|seconds| {
        machine.set_job_timeout(2 * seconds);
        let output =
            machine.run_clscope("build barrier_ladder.cl --json --options -cl-opt-disable");
        let result = output.get_result("pocl");
        (result["phase"] != "compile").then_some(result)
    });
    assert_eq!(
        [&result["outcome"], &result["phase"]],
        ["timed-out", "generate-code"]
    );
}

fn assert_recursion_crashes(driver: Driver, expected_id: &str, expected_phase: &str) -> Value {
    let machine = create_machine(driver, expected_id, "recursion.cl");
    let result = machine
        .run_clscope("build recursion.cl --json")
        .get_result(expected_id);
    assert_eq!(
        [
            &result["outcome"],
            &result["phase"],
            &result["crash"]["signal"]
        ],
        ["crashed", expected_phase, "SIGSEGV"]
    );
    result
}

/// Reduces a spec of `tests/kernels` after its kernel has been mixed with other code. Returns the
/// machine, which has the result's report.
fn reduce_launch(expected_id: &str, name: &str, expected_symptom: &str) -> Machine {
    let source_name = format!("{name}.cl");
    let machine = create_machine(Driver::Pocl, expected_id, &source_name);
    machine.copy_kernels(&[&format!("{name}.yaml")]);
    let kernel = read_text(&machine, &source_name);
    machine.write_file(&source_name, filler::interleave_with_filler(&kernel, 1));
    machine.write_file("common.h", filler::HEADER_SOURCE);
    let line = format!("report {name}.yaml --reduce -o report.md --json");
    let diagnosis = &machine.run_clscope(&line).parse_json()["diagnosis"];
    assert_eq!(
        [&diagnosis["verdict"], &diagnosis["symptom"]],
        ["driver", expected_symptom]
    );
    let report = read_text(&machine, "report.md");
    let source = report
        .split("```c\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    assert!(
        source.len() < kernel.len() && report.contains("Confirmed"),
        "{report}"
    );
    machine
}

mod pocl_3_1 {
    use crate::common::Driver::{Oclgrind, Pocl};
    use crate::reduce::launch::run_c_program;

    #[test]
    #[ignore = "needs PoCL 3.1"]
    fn guarded_barrier_miscompilation_is_reduced() {
        let machine =
            super::reduce_launch("pocl-3.1/cpu", "guarded_barrier", "gives a wrong result");
        let statuses = [Pocl, Oclgrind].map(|driver| run_c_program(&machine, driver).exit_status);
        assert_eq!(statuses, [1, 0]);
    }

    #[test]
    #[ignore = "needs PoCL 3.1"]
    fn private_array_crashes_in_the_first_launch() {
        let machine = super::create_machine(Pocl, "pocl-3.1/cpu", "private_array.cl");
        machine.copy_kernels(&["private_array.yaml"]);
        let result = machine
            .run_clscope("build private_array.yaml --launch --json")
            .get_result("pocl");
        assert_eq!(
            [&result["outcome"], &result["phase"]],
            ["crashed", "first-launch"]
        );
    }

    #[test]
    #[ignore = "needs PoCL 3.1"]
    fn barrier_ladder_hangs_in_code_generation() {
        super::assert_barrier_ladder_hangs("pocl-3.1/cpu");
    }

    #[test]
    #[ignore = "needs PoCL 3.1"]
    fn recursion_crashes_in_code_generation() {
        super::assert_recursion_crashes(Pocl, "pocl-3.1/cpu", "generate-code");
    }
}

mod pocl_7_1 {
    #[test]
    #[ignore = "needs PoCL 7.1"]
    fn barrier_ladder_hangs_in_code_generation() {
        super::assert_barrier_ladder_hangs("pocl-7.1/cpu");
    }
}

mod rusticl_22_3 {
    use crate::common::Driver::Rusticl;

    const DEVICE_ID: &str = "rusticl-22.3/cpu";

    #[test]
    #[ignore = "needs Mesa 22.3"]
    fn recursion_crashes_in_kernel_creation() {
        let result = super::assert_recursion_crashes(Rusticl, DEVICE_ID, "create-kernels");
        let library = result["crash"]["library"].as_str().unwrap();
        assert!(library.contains("Rusticl"), "{library}");
    }

    #[test]
    #[ignore = "needs Mesa 22.3"]
    fn recursion_crash_is_reduced() {
        let machine = super::create_machine(Rusticl, DEVICE_ID, "recursion.cl");
        crate::reduce::write_embedded_source(&machine, "recursion.cl", 6);
        assert_eq!(
            machine
                .run_clscope("reduce embedded.cl -o small.cl")
                .exit_status,
            0
        );
        let reduced = std::fs::read_to_string(machine.resolve_path("small.cl")).unwrap();
        assert!(
            reduced.contains("fibonacci") && !reduced.contains("filter_"),
            "{reduced}"
        );
    }
}
