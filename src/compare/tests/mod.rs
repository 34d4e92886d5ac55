//! Tests of comparisons between synthetic records.

mod bench_runs;
mod traces;

use serde_json::json;

use super::export::ExportFormat;
use super::*;
use crate::history::{
    BuildMode, FORMAT_VERSION, KernelResources, RecordKind, ResultKind, StoredHost, StoredProbe,
    StoredResult, stored_device,
};
use crate::outcome::Outcome;

pub fn create_timing_result(subject: &str, seconds: f64) -> StoredResult {
    StoredResult {
        kind: ResultKind::Conv,
        subject: subject.into(),
        variant_name: "tile".into(),
        workload_size: "batch 10".into(),
        kernel_hash: "k".into(),
        workload_hash: "w".into(),
        outcome: Outcome::Ok,
        median_seconds: Some(seconds),
        work_rate: Some(100.0 / seconds),
        rate_unit: "GFLOP/s".into(),
        ..StoredResult::default()
    }
}

pub fn create_build_result(file_name: &str, outcome: Outcome, seconds: f64) -> StoredResult {
    StoredResult {
        kind: ResultKind::Build,
        outcome,
        work_rate: None,
        variant_name: BuildMode::Warm.into(),
        workload_size: String::new(),
        ..create_timing_result(file_name, seconds)
    }
}

/// A snapshot of a machine with one version of PoCL.
pub fn create_snapshot(
    driver_version: &str,
    extensions: &[&str],
    results: Vec<StoredResult>,
) -> Record {
    let properties = json!({
        "CL_DEVICE_NAME": "EPYC",
        "CL_DEVICE_TYPE": ["CL_DEVICE_TYPE_CPU"],
        "CL_DEVICE_VERSION": "OpenCL 1.2",
        "CL_DEVICE_GLOBAL_MEM_SIZE": 1u64 << 34,
        "CL_DRIVER_VERSION": driver_version,
        "CL_DEVICE_EXTENSIONS": extensions,
        "CL_PLATFORM_NAME": "Portable Computing Language",
    });
    let devices = stored_device::create_devices(vec![properties.as_object().unwrap().clone()]);
    let results = results
        .into_iter()
        .map(|entry| StoredResult {
            device_id: devices[0].id.clone(),
            ..entry
        })
        .collect();
    Record {
        format_version: FORMAT_VERSION,
        kind: RecordKind::Snapshot,
        clscope_version: "0.1.0".into(),
        devices,
        results,
        ..Record::default()
    }
}

pub fn compare_records(records: impl IntoIterator<Item = Record>) -> Comparison {
    let to_column = |(index, record): (usize, Record)| {
        ComparisonColumn::from_record(format!("{index}.json"), record.into())
    };
    Comparison::new(
        records.into_iter().enumerate().map(to_column).collect(),
        false,
    )
}

pub fn create_upgrade_pair() -> [Record; 2] {
    let add_spills = |spill_bytes, entry| StoredResult {
        kernel_resources: vec![KernelResources {
            name: "k".into(),
            spill_bytes: Some(spill_bytes),
            ..KernelResources::default()
        }],
        ..entry
    };
    let old = vec![
        create_timing_result("conv1", 1.0),
        create_timing_result("conv3", 1.0),
        add_spills(0, create_build_result("a.cl", Outcome::Ok, 1.0)),
    ];
    let new = vec![
        create_timing_result("conv1", 1.01),
        create_timing_result("conv3", 2.4),
        add_spills(64, create_build_result("a.cl", Outcome::Ok, 3.0)),
    ];
    [
        create_snapshot("3.1", &["cl_khr_fp64", "cl_khr_spir"], old),
        create_snapshot("7.1", &["cl_khr_fp16", "cl_khr_fp64"], new),
    ]
}

#[test]
fn summary_lists_features_timings_spills_and_driver_version() {
    let comparison = compare_records(create_upgrade_pair());
    assert_eq!(
        comparison.format_summary(1),
        "build a.cl 3.00× slower, conv3 2.40× slower, gains fp16, loses 1 extension, \
         a.cl: k: spills 0 B → 64 B, Driver version 3.1 → 7.1, 1 timing unclear"
    );
    let json = comparison.to_json(false);
    assert!(
        comparison.has_regressed()
            && !compare_records(create_upgrade_pair().into_iter().rev()).has_regressed()
    );
    assert_eq!(
        (
            &json["extensions"][0]["gained"],
            &json["extensions"][0]["lost"]
        ),
        (&json!(["cl_khr_fp16"]), &json!(["cl_khr_spir"]))
    );
    let version = json["properties"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["name"] == "CL_DRIVER_VERSION")
        .unwrap();
    assert_eq!(version["values"], json!(["3.1", "7.1"]));
    assert_eq!(
        (
            &json["timings"][1]["subject"],
            &json["timings"][1]["verdict"]
        ),
        (&json!("conv3"), &json!("slower"))
    );
}

#[test]
fn new_failure_is_a_regression() {
    let create_with_outcome =
        |outcome| create_snapshot("3.1", &[], vec![create_build_result("a.cl", outcome, 1.0)]);
    let broken = compare_records([
        create_with_outcome(Outcome::Ok),
        create_with_outcome(Outcome::TimedOut),
    ]);
    assert_eq!(
        (broken.format_summary(1).as_str(), broken.has_regressed()),
        ("a.cl no longer builds", true)
    );
    let fixed = compare_records([
        create_with_outcome(Outcome::Failed),
        create_with_outcome(Outcome::Ok),
    ]);
    assert_eq!(
        (fixed.format_summary(1).as_str(), fixed.has_regressed()),
        ("a.cl now builds", false)
    );
    assert!(
        !compare_records([
            create_with_outcome(Outcome::Failed),
            create_with_outcome(Outcome::Crashed)
        ])
        .has_regressed()
    );

    let create_with_probe = |outcome| {
        let probe = StoredProbe {
            device_id: "pocl-3.1/cpu".into(),
            feature_name: "svm-fine".into(),
            is_advertised: true,
            outcome,
            message: String::new(),
        };
        Record {
            probes: vec![probe],
            ..create_snapshot("3.1", &[], Vec::new())
        }
    };
    assert_eq!(
        compare_records([
            create_with_probe(Outcome::Ok),
            create_with_probe(Outcome::Unsupported)
        ])
        .format_summary(1),
        "loses svm-fine"
    );
    assert!(
        compare_records([
            create_with_probe(Outcome::Ok),
            create_with_probe(Outcome::Wrong)
        ])
        .has_regressed()
    );

    let empty = Record {
        devices: Vec::new(),
        results: Vec::new(),
        ..create_with_outcome(Outcome::Ok)
    };
    let missing = compare_records([create_with_outcome(Outcome::Ok), empty.clone()]);
    assert_eq!(
        (missing.format_summary(1).as_str(), missing.has_regressed()),
        ("lacks pocl-3.1/cpu", true)
    );
    assert_eq!(
        compare_records([
            create_with_outcome(Outcome::Ok),
            Record {
                is_partial: true,
                ..empty
            }
        ])
        .format_summary(1),
        "no device in common"
    );
}

#[test]
fn groups_equivalent_nodes_and_summarizes_outliers() {
    let create_node = |number: u64| {
        let version = if number == 1 { "3.0" } else { "3.1" };
        let seconds = if number == 57 {
            3.0
        } else {
            1.0 + (number % 5) as f64 / 100.0
        };
        let extensions: &[&str] = if (80..83).contains(&number) {
            &[]
        } else {
            &["cl_khr_int64_base_atomics"]
        };
        let mut record = create_snapshot(
            version,
            extensions,
            vec![create_timing_result("conv1", seconds)],
        );
        let node_properties = [
            ("CL_DEVICE_UUID_KHR", json!(number.to_string())),
            (
                "CL_DEVICE_GLOBAL_MEM_SIZE",
                json!((1 << 34) - 4096 * number),
            ),
        ];
        record.devices[0]
            .properties
            .extend(node_properties.map(|(name, value)| (name.into(), value)));
        Record {
            host: StoredHost {
                name: format!("n{number:03}"),
                ..StoredHost::default()
            },
            ..record
        }
    };
    let pdsh_output: String = (1..=100)
        .map(|number| format!("n{number:03}: {}", create_node(number).to_json_line()))
        .collect();
    let comparison = compare_records(
        input::parse_records(&format!(
            "pdsh@head: n101: ssh exited with exit code 255\n{pdsh_output}"
        ))
        .unwrap(),
    );
    let groups = comparison
        .columns
        .iter()
        .enumerate()
        .map(|(index, column)| format!("{}: {}", column.title, comparison.format_summary(index)));
    assert_eq!(
        Vec::from_iter(groups),
        [
            "n[002-056,058-079,083-100]: ",
            "n[080-082]: loses atomics64, 1 timing unclear",
            "n001: Driver version 3.1 → 3.0, 1 timing unclear",
            "n057: conv1 2.94× slower",
        ]
    );
}

#[test]
fn missing_device_without_results_is_a_regression() {
    let cpu = Record {
        host: StoredHost {
            name: "box".into(),
            ..StoredHost::default()
        },
        ..create_snapshot("3.1", &[], Vec::new())
    };
    let mut gpu = cpu.clone();
    let device = &mut gpu.devices[0];
    device.id = "nvidia-580.1/gpu".into();
    device.device_type = "gpu".into();
    device.device_slot.driver_family = "nvidia".into();
    let both = Record {
        devices: [cpu.devices.clone(), gpu.devices.clone()].concat(),
        ..cpu.clone()
    };
    for baseline in [both.clone(), gpu] {
        let comparison = compare_records([baseline, cpu.clone()]);
        assert!(
            comparison
                .format_summary(1)
                .starts_with("lacks nvidia-580.1/gpu")
                && comparison.has_regressed()
        );
        assert_eq!(
            comparison.to_json(false)["regressions"][0]["kind"],
            "device-missing"
        );
    }
    assert!(!compare_records([cpu, both]).has_regressed());
}

#[test]
fn workload_missing_from_later_snapshot_is_not_checked() {
    let create_build_snapshot = |files: &[&str]| {
        create_snapshot(
            "3.1",
            &[],
            files
                .iter()
                .map(|file| create_build_result(file, Outcome::Ok, 1.0))
                .collect(),
        )
    };
    let comparison = compare_records([
        create_build_snapshot(&["a.cl", "b.cl"]),
        create_build_snapshot(&["a.cl"]),
    ]);
    assert!(
        comparison
            .format_summary(1)
            .starts_with("not checked: build b.cl")
            && comparison.has_regressed()
    );
    assert_eq!(
        comparison.to_json(false)["not_checked"][0]["subject"],
        "build b.cl"
    );

    let properties_only =
        compare_records([create_build_snapshot(&["a.cl"]), create_build_snapshot(&[])]);
    assert!(
        properties_only
            .format_summary(1)
            .ends_with("1 result not compared")
            && !properties_only.has_regressed()
    );
}

#[test]
fn exports_escape_untrusted_text() {
    let [old, mut new] = create_upgrade_pair();
    new.devices[0].properties["CL_DEVICE_NAME"] = json!("=1+1 | <b>[x](y)\u{1b}[2J\nz");
    let comparison = compare_records([old, new]);
    assert!(
        comparison
            .render_export(ExportFormat::Csv, false)
            .contains(",EPYC,'=1+1 | <b>[x](y)\\u{1b}[2J\\nz,")
    );
    let markdown = comparison.render_export(ExportFormat::Markdown, false);
    assert!(
        markdown.contains(r"| Name | EPYC | =1+1 \| \<b\>\[x\](y)\\u{1b}\[2J\\nz |"),
        "{markdown}"
    );
    assert!(
        markdown.contains("| conv3 | 100 GFLOP/s | 41.7 GFLOP/s: 2.40× slower ("),
        "{markdown}"
    );
}
