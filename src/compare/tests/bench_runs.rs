//! Tests of comparisons between benchmark runs.

use super::*;

#[test]
fn suggests_like_option_only_if_kernel_hashes_match() {
    let explain_timings = |workload_size: &str, kernel_hash: &str| {
        let candidate = StoredResult {
            workload_size: workload_size.into(),
            workload_hash: workload_size.into(),
            kernel_hash: kernel_hash.into(),
            ..create_timing_result("conv1", 1.0)
        };
        let baseline = StoredResult {
            workload_hash: "batch 10".into(),
            ..create_timing_result("conv1", 1.0)
        };
        let records = [baseline, candidate].map(|result| Record {
            kind: RecordKind::Bench,
            ..create_snapshot("3.1", &[], vec![result])
        });
        compare_records(records).explain_incomparable_timings()
    };
    assert_eq!(explain_timings("batch 10", "k"), None);
    assert!(explain_timings("batch 1", "k").unwrap().contains("--like"));
    for workload_size in ["batch 10", "batch 1"] {
        let explanation = explain_timings(workload_size, "edited").unwrap();
        assert!(explanation.contains("kernel source") && !explanation.contains("--like"));
    }
}

#[test]
fn imports_history_count_from_transport_json() {
    let output = json!({ "format": 1, "results": [{
        "device": "pocl-3.1/cpu", "benchmark": "transport", "histories": 24_000,
    }] });
    let records = input::parse_records(&output.to_string()).unwrap();
    assert_eq!(records[0].results[0].compute_work_amount(), Some(24e3));
}
