//! Tests of comparisons between traces.

use serde_json::json;

use super::compare_records;
use crate::compare::input;

#[test]
fn compares_traces_by_median_launch_with_caveat() {
    let create_trace = |median: f64, launch_count: u32| {
        let device = "nvidia-580.178/gpu";
        let trace = json!({
            "format": 1,
            "kind": "trace",
            "devices": [{
                "id": device, "name": "H100", "platform": "NVIDIA CUDA",
                "driver_version": "580.178.04", "library": "l.so",
            }],
            "builds": [{
                "device": device, "outcome": "ok", "seconds": median * 500.0,
                "subject": "step", "source_hash": "1",
            }],
            "kernels": [{
                "name": "step", "device": device, "launches": launch_count, "seconds": 1.0,
                "median_seconds": median, "samples": vec![median; launch_count.min(9) as usize],
            }],
        });
        input::parse_records(&format!("{trace:#}"))
            .unwrap()
            .remove(0)
    };
    let slower = compare_records([create_trace(0.001, 9), create_trace(0.009, 9)]);
    assert_eq!(
        slower.format_summary(1),
        "step 9.00× slower, 1 timing not comparable"
    );
    assert!(
        slower.to_json(false)["timings"][1]["notes"][0]
            .as_str()
            .unwrap()
            .contains("one run each")
    );
    assert!(!compare_records([create_trace(0.001, 9), create_trace(0.009, 1)]).has_regressed());
}

#[test]
fn program_level_changes_come_first_in_summary() {
    let device = "pocl-3.1/cpu";
    let create_kernel = |name: &str| json!({ "name": name, "device": device, "launches": 1 });
    let create_trace = |changes: &serde_json::Value| {
        let mut trace = json!({
            "format": 1, "kind": "trace", "exit_status": 0, "devices": [{ "id": device }],
            "kernels": [create_kernel("a"), create_kernel("b")],
        });
        trace
            .as_object_mut()
            .unwrap()
            .extend(changes.as_object().unwrap().clone());
        input::parse_records(&trace.to_string()).unwrap().remove(0)
    };
    let with_status = |status: u8| json!({ "exit_status": status });
    let with_failure = |call: &str, detail: &str| {
        let failed_call = json!({ "call": call, "error": "E", "detail": detail });
        json!({ "failed_calls": [failed_call] })
    };
    let healthy = json!({});
    let without_opencl = json!({ "devices": [], "kernels": [] });
    let launch = "clEnqueueNDRangeKernel";
    for (baseline, changed, expected, has_regressed) in [
        (&healthy, &healthy, "no differences", false),
        (
            &healthy,
            &with_status(134),
            "the program ended with exit status 134 (SIGABRT) instead of exit status 0",
            true,
        ),
        (
            &healthy,
            &with_status(1),
            "the program ended with exit status 1",
            true,
        ),
        (
            &with_status(1),
            &with_status(139),
            "the program ended with exit status 139",
            true,
        ),
        (
            &with_status(1),
            &healthy,
            "the program ended with exit status 0",
            false,
        ),
        (
            &with_status(130),
            &with_status(143),
            "the program ended with exit status 143",
            false,
        ),
        (
            &with_status(130),
            &with_status(131),
            "the program ended with exit status 131 (SIGQUIT)",
            false,
        ),
        (
            &with_status(1),
            &with_status(1),
            "both runs ended with exit status 1",
            false,
        ),
        (&healthy, &without_opencl, "no longer uses OpenCL", true),
        (
            &without_opencl,
            &without_opencl,
            "not checked: the baseline trace has no OpenCL work",
            true,
        ),
        (
            &healthy,
            &json!({ "kernels": [] }),
            "no longer launches any kernel",
            true,
        ),
        (
            &healthy,
            &json!({ "kernels": [create_kernel("a")] }),
            "no longer launches b",
            true,
        ),
        (
            &healthy,
            &json!({ "kernels": [create_kernel("a"), create_kernel("b2")] }),
            "no longer launches b, now launches b2",
            false,
        ),
        (
            &healthy,
            &with_failure(launch, "a, local 7"),
            "clEnqueueNDRangeKernel for a now fails with E",
            true,
        ),
        (
            &with_failure(launch, "a, local 7"),
            &with_failure(launch, "a, local 9"),
            "no differences",
            false,
        ),
        (
            &healthy,
            &with_failure("clGetDeviceInfo", ""),
            "clGetDeviceInfo now fails",
            false,
        ),
    ] {
        let comparison = compare_records([create_trace(baseline), create_trace(changed)]);
        assert!(
            comparison.format_summary(1).starts_with(expected),
            "{changed}: {}",
            comparison.format_summary(1)
        );
        assert_eq!(comparison.has_regressed(), has_regressed, "{changed}");
    }
}
