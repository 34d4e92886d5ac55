//! The JSON of `clscope profile`.

use std::path::Path;

use serde_json::{Value, json};

use crate::app::AppState;
use crate::build::Diagnostic;
use crate::cli::output::merge_json_objects;
use crate::devices::Device;
use crate::measure::statistics::serialize_timing;
use crate::outcome::Outcome;
use crate::profile::counters::serialize_counters;
use crate::profile::watched_spec::DeviceRun;
use crate::verify::Verification;

pub fn serialize_results(app_state: &AppState, path: &Path, devices: &[Device]) -> Value {
    let results = devices.iter().map(|device| {
        let identity = json!({ "device": device.id, "subject": path.display().to_string() });
        merge_json_objects(identity, serialize_result(app_state, path, device))
    });
    let race_check = app_state
        .checks()
        .race_check_to_json(&app_state.profiles().specs[path]);
    json!({ "results": results.collect::<Value>(), "race_check": race_check })
}

fn serialize_result(app_state: &AppState, path: &Path, device: &Device) -> Value {
    let profile = &app_state.profiles().specs[path];
    let (Ok(version), Some(run), Some(result)) = (
        &profile.current_version,
        profile.device_runs.get(&device.key),
        profile.get_measurement(device.key),
    ) else {
        let message = profile
            .current_version
            .as_ref()
            .err()
            .map(ToString::to_string);
        return json!({ "outcome": "failed", "message": message });
    };
    let run_result = run.run_result.clone().unwrap_or_default();
    let object = json!({
        "outcome": Outcome::from_result(&result),
        "message": result.as_ref().err().map_or("", |failure| &failure.message),
        "parameters": version.spec.parameter_space
            .combination_to_json(&version.configuration.combination),
        "error_map": run.error_map(),
        "printed": run_result.printf_output,
        "output": run_result.driver_output,
        "diagnostics": run.diagnostics().map(Diagnostic::to_json).collect::<Value>(),
        "scaling": serialize_scaling(run),
    });
    let verification = Verification::to_json(result.is_ok().then_some(&run_result.verification));
    let object = merge_json_objects(object, verification.into());
    let Ok(measurement) = result else {
        return object;
    };
    let to_giga_rate = |work: f64| work / measurement.median_seconds() / 1e9;
    let peaks = app_state.profiles().get_peak_rates(device.key);
    let details = json!({
        "gflops": version.plan.flop_count.map(to_giga_rate),
        "gb_per_second": version.plan.byte_count.map(to_giga_rate),
        "peak_gflops": peaks.map(|peaks| peaks.flop_per_second / 1e9),
        "peak_gb_per_second": peaks.map(|peaks| peaks.bytes_per_second / 1e9),
        "change": run_result.timing_change,
        "not_compared": run.comparison_skip_reason(),
        "disturbance": run_result.disturbance,
        "counters": run.counters.as_ref().map(serialize_counters),
        "timeline": run_result.timeline,
    });
    merge_json_objects(
        merge_json_objects(object, serialize_timing(measurement).into()),
        details,
    )
}

fn serialize_scaling(run: &DeviceRun) -> Value {
    let points = run
        .scaling_results
        .iter()
        .filter_map(|(compute_units, result)| {
            Some(match result.as_ref()? {
                Ok(measurement) => json!({
                    "compute_units": compute_units,
                    "outcome": "ok",
                    "seconds": measurement.median_seconds(),
                    "speedup": run.compute_speedup(measurement),
                }),
                Err(failure) => json!({
                    "compute_units": compute_units,
                    "outcome": failure.outcome,
                    "message": failure.message,
                }),
            })
        });
    points.collect()
}
