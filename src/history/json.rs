//! The JSON output of `clscope history`.

use serde_json::{Value, json};

use super::chart::{ChartPoint, ChartSeries};
use super::{DeviceSummary, RunId, RunSummary};

/// `runs` is oldest first; the output is newest first.
pub fn serialize_runs(runs: &[RunSummary]) -> Value {
    json!({ "runs": Vec::from_iter(runs.iter().rev().map(serialize_run)) })
}

pub fn serialize_run_ids(run_ids: &[RunId]) -> Value {
    let runs = run_ids.iter().map(|id| json!({ "id": id.to_string() }));
    json!({ "runs": Vec::from_iter(runs) })
}

pub fn serialize_charts(series: &[ChartSeries]) -> Value {
    json!({ "series": Vec::from_iter(series.iter().map(serialize_series)) })
}

fn serialize_run(run: &RunSummary) -> Value {
    json!({
        "id": run.id.to_string(),
        "name": run.label.name,
        "pinned": run.label.is_pinned,
        "time": run.timestamp,
        "kind": run.kind,
        "title": run.title,
        "host": run.host_name,
        "load": run.load_average,
        "faults": run.failure_count,
        "devices": Vec::from_iter(run.devices.iter().map(serialize_device)),
    })
}

fn serialize_device(device: &DeviceSummary) -> Value {
    json!({ "id": device.id, "driver_version": device.driver_version, "slot": device.slot })
}

fn serialize_series(series: &ChartSeries) -> Value {
    json!({
        "subject": series.subject,
        "slot": series.device_slot,
        "unit": if series.rate_unit.is_empty() { "s" } else { &series.rate_unit },
        "points": Vec::from_iter(series.points.iter().map(serialize_point)),
    })
}

fn serialize_point(point: &ChartPoint) -> Value {
    json!({
        "run": point.run_id.to_string(),
        "time": point.timestamp,
        "driver_version": point.driver_version,
        "value": point.rate_or_seconds,
        "work": point.workload_key,
    })
}
