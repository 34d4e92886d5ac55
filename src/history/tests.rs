use std::fs;

use tempfile::TempDir;

use super::*;
use crate::outcome::Outcome;

fn create_store() -> (TempDir, HistoryStore) {
    let directory = tempfile::tempdir().unwrap();
    let store = HistoryStore {
        directory: directory.path().join("history"),
    };
    (directory, store)
}

fn create_device(version: &str, registration_source: &str) -> StoredDevice {
    StoredDevice {
        id: format!("pocl-{version}/cpu"),
        device_type: "cpu".into(),
        driver_version: version.into(),
        registration_source: registration_source.into(),
        device_slot: StableDeviceId {
            hardware_name: "the CPU".into(),
            driver_family: "pocl".into(),
        },
        ..StoredDevice::default()
    }
}

fn create_device_record(devices: impl IntoIterator<Item = StoredDevice>) -> Record {
    Record {
        format_version: FORMAT_VERSION,
        kind: "devices".into(),
        clscope_version: "0.1.0".into(),
        devices: devices.into_iter().collect(),
        ..Record::default()
    }
}

fn create_run(version: &str, seconds: f64) -> Record {
    let device = create_device(version, "");
    let result = StoredResult {
        device_id: device.id.clone(),
        kind: "conv".into(),
        subject: "conv3".into(),
        workload_size: "batch 10".into(),
        outcome: Outcome::Ok,
        median_seconds: Some(seconds),
        work_rate: Some(100.0 / seconds),
        rate_unit: "GFLOP/s".into(),
        ..StoredResult::default()
    };
    Record {
        kind: "bench".into(),
        results: vec![result],
        ..create_device_record([device])
    }
}

fn save_run(store: &HistoryStore, seconds: f64) -> RunId {
    store.save_run(&create_run("3.1", seconds)).unwrap()
}

#[test]
fn concurrent_saves_preserve_every_run_and_name() {
    let (_directory, store) = create_store();
    std::thread::scope(|scope| {
        for thread_index in 0..4 {
            let store = &store;
            scope.spawn(move || {
                for run_index in 0..10 {
                    let id = save_run(store, f64::from(1 + thread_index * 10 + run_index));
                    store
                        .rename_run(id, &format!("n{thread_index}{run_index}"))
                        .unwrap();
                    store.list_runs().unwrap();
                }
            });
        }
    });
    let runs = store.list_runs().unwrap().runs;
    assert_eq!(runs.len(), 40);
    for run in runs {
        let seconds = store.load_run(run.id).unwrap().results[0]
            .median_seconds
            .unwrap() as u32;
        assert_eq!(run.label.name, format!("n{:02}", seconds - 1));
    }
}

#[test]
fn reports_corrupted_and_newer_files_without_modifying_them() {
    let (_directory, store) = create_store();
    let ids = [1.0, 2.0, 3.0].map(|seconds| save_run(&store, seconds));
    let contents = [
        &create_run("3.1", 1.0).to_json_line()[..90],
        r#"{"format": 2, "devices": "elsewhere"}"#,
    ];
    for (id, content) in ids.iter().zip(contents) {
        fs::write(store.get_run_path(*id), content).unwrap();
    }
    // A killed process leaves a partial index line and a partial temporary file.
    let index_path = store.directory.join("index-1.jsonl");
    let index = fs::read_to_string(&index_path).unwrap();
    fs::write(&index_path, index + "\n{\"id\":4,\"sta").unwrap();
    let temporary_path = store.directory.join("runs/.tmpAbC123");
    fs::write(&temporary_path, "{\"form").unwrap();
    let labels_path = store.directory.join("labels.json");
    fs::write(&labels_path, "{").unwrap();

    assert_eq!(save_run(&store, 4.0), RunId(4));
    assert!(!temporary_path.exists());
    let listing = store.list_runs().unwrap();
    assert_eq!(
        Vec::from_iter(listing.runs.iter().map(|run| run.id.0)),
        [3, 4]
    );
    let expected_messages = [
        "labels.json: invalid content",
        "r1.json: invalid content",
        "r2.json: format 2 needs a newer",
    ];
    assert_eq!(listing.read_errors.len(), expected_messages.len());
    for (error, expected) in listing.read_errors.iter().zip(expected_messages) {
        assert!(error.to_string().contains(expected), "{error}");
    }
    assert!(store.set_pinned(ids[2], true).is_err());
    assert_eq!(fs::read_to_string(labels_path).unwrap(), "{");
    for (id, content) in ids.iter().zip(contents) {
        assert_eq!(
            fs::read_to_string(store.get_run_path(*id)).unwrap(),
            content
        );
    }
}

#[test]
fn does_not_reuse_ids_of_removed_runs() {
    let (_directory, store) = create_store();
    store
        .remove_runs(&[save_run(&store, 1.0), save_run(&store, 1.0)])
        .unwrap();
    assert_eq!(save_run(&store, 1.0), RunId(3));
    fs::remove_file(store.get_run_path(RunId(3))).unwrap();
    assert_eq!(save_run(&store, 1.0), RunId(4));

    // A history of release 0.1.0 has no marker.
    fs::remove_file(store.directory.join("last-id-r4")).unwrap();
    store.remove_runs(&[RunId(4)]).unwrap();
    assert_eq!(save_run(&store, 1.0), RunId(5));
}

#[test]
fn resolves_runs_by_id_name_pin_and_offset() {
    let (_directory, store) = create_store();
    let [first, second] = [1.0, 2.0].map(|seconds| save_run(&store, seconds));
    store.rename_run(first, "Old Driver").unwrap();
    store.set_pinned(first, true).unwrap();
    for selector in ["r1", "1", "old driver", "pinned", "last~1"] {
        assert_eq!(
            store.resolve_existing_run(selector).unwrap(),
            first,
            "{selector}"
        );
    }
    assert_eq!(store.resolve_existing_run("last").unwrap(), second);
    for name in ["old driver", "last", "r7", "12", "a\u{1b}"] {
        assert!(store.rename_run(second, name).is_err(), "{name:?}");
    }
    let result = store.remove_runs(&[second, first]);
    assert!(matches!(result, Err(HistoryError::RunPinned(run)) if run == first));
    assert!(store.get_run_path(second).exists());
    store.remove_runs(&[second]).unwrap();
    assert_eq!(store.list_runs().unwrap().runs.len(), 1);
}

#[test]
fn detects_upgrade_once_and_loads_its_baseline() {
    let (_directory, store) = create_store();
    let detect_upgrades = |drivers: &[(&str, &str)]| -> Vec<String> {
        let devices = drivers
            .iter()
            .map(|(version, registration_source)| create_device(version, registration_source));
        let upgrades = store
            .detect_upgrades(&create_device_record(devices))
            .unwrap();
        upgrades
            .iter()
            .map(|upgrade| format!("{} {}", upgrade.old_version, upgrade.new_version))
            .collect()
    };
    assert!(detect_upgrades(&[("3.1", "system")]).is_empty());
    let pinned_run = save_run(&store, 1.0);
    save_run(&store, 2.0);
    assert_eq!(detect_upgrades(&[("5.0", "system")]), ["3.1 5.0"]);
    assert!(detect_upgrades(&[("5.0", "system")]).is_empty());

    let upgrade = store.list_upgrades().unwrap().remove(0);
    let load_baseline_seconds =
        || store.load_upgrade_baseline(&upgrade).unwrap().results[0].median_seconds;
    assert_eq!(load_baseline_seconds(), Some(2.0));
    store.set_pinned(pinned_run, true).unwrap();
    assert_eq!(load_baseline_seconds(), Some(1.0));

    // Neither a side-by-side installation nor switching between the two is an upgrade.
    assert!(detect_upgrades(&[("5.0", "system"), ("7.1", "custom")]).is_empty());
    assert!(detect_upgrades(&[("7.1", "custom")]).is_empty());
    assert!(detect_upgrades(&[("5.0", "system")]).is_empty());
    assert_eq!(detect_upgrades(&[("3.1", "system")]), ["5.0 3.1"]);
}

#[test]
fn ignores_excluded_driver_and_reports_shared_upgrade_once() {
    let (directory, store) = create_store();
    let count_upgrades = |version: &str, file_names: &[&str]| {
        let devices = file_names
            .iter()
            .map(|name| create_device(version, &directory.path().join(name).to_string_lossy()));
        store
            .detect_upgrades(&create_device_record(devices))
            .unwrap()
            .len()
    };
    fs::write(directory.path().join("system.icd"), "").unwrap();
    assert_eq!(count_upgrades("3.1", &["system.icd"]), 0);
    assert_eq!(count_upgrades("5.0", &["custom.icd"]), 0);
    fs::remove_file(directory.path().join("system.icd")).unwrap();
    assert_eq!(count_upgrades("7.1", &["a.icd", "b.icd"]), 1);
}

#[test]
fn chart_series_spans_driver_versions() {
    let mut records = [("3.1", 1.0), ("3.1", 1.0), ("7.1", 2.0), ("7.1", 2.0)]
        .map(|(version, seconds)| create_run(version, seconds));
    records[0].results[0].workload_size = "batch 1".into();
    let runs: Vec<RunSummary> = (1..)
        .zip(&records)
        .map(|(id, record)| RunSummary::from_record(RunId(id), record))
        .collect();
    let series = chart::build_series(&runs);
    assert_eq!(
        Vec::from_iter(series.iter().map(chart::ChartSeries::format_title)),
        ["conv3 with pocl on the CPU, GFLOP/s"]
    );
    let lines = series[0].render_plot(26, 5, Some(RunId(3)));
    assert_eq!(
        Vec::from_iter(lines[..4].iter().map(|line| line.trim_end())),
        [
            "      100│  ○   ● ┊",
            "         │        ┊ ◆   ●",
            "        0│        ┊",
            "          3.1     ┊7.1"
        ]
    );
}
