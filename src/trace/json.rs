//! Serializes a recording as the JSON that `clscope compare` reads.

use serde_json::{Value, json};

use super::{CommandKind, CommandRow, FailedCall, Recording, TracedBuild};
use crate::build::Diagnostic;
use crate::opencl;
use crate::outcome::Outcome;

/// `device_ids` parallels `recording.devices`. `explain_failure` names the feature that a failed
/// build's device lacks.
pub fn serialize_recording(
    recording: &Recording,
    device_ids: &[String],
    explain_failure: impl Fn(&TracedBuild) -> Option<String>,
) -> Value {
    let devices = recording
        .devices
        .iter()
        .zip(device_ids)
        .map(|(device, id)| {
            json!({
                "id": id,
                "name": device.name,
                "platform": device.platform_name,
                "driver_version": device.driver_version,
                "library": device.library_path,
            })
        });
    let builds = recording
        .builds
        .iter()
        .map(|build| serialize_build(recording, build, device_ids, explain_failure(build)));
    let total_seconds = recording.sum_device_seconds();
    let serialize_commands = |kind| -> Vec<Value> {
        let rows = recording.list_commands(kind);
        rows.iter()
            .map(|row| serialize_command(row, device_ids, total_seconds))
            .collect()
    };
    let failed_calls = recording.list_failed_calls();
    json!({
        "format": 1,
        "kind": "trace",
        "command": recording.command_args,
        "exit_status": recording.program_exit.as_ref().map(|exit| exit.exit_status),
        "seconds": recording.elapsed_seconds,
        "processes": recording.process_count,
        "loaders": recording.loader_paths,
        "devices": devices.collect::<Vec<_>>(),
        "builds": builds.collect::<Vec<_>>(),
        "kernels": serialize_commands(CommandKind::Kernel),
        "transfers": serialize_commands(CommandKind::Transfer),
        "replacements": super::replace::serialize_replacements(recording, device_ids),
        "failed_calls": failed_calls.iter().map(serialize_failed_call).collect::<Vec<_>>(),
        "peak_memory_bytes": recording.memory_usage.peak_bytes,
        "dropped": recording.dropped_event_count,
        "unseen": recording.spawn_error.as_ref().or(recording.empty_trace_reason.as_ref()),
        "notes": recording.list_warnings(),
    })
}

fn serialize_build(
    recording: &Recording,
    build: &TracedBuild,
    device_ids: &[String],
    explanation: Option<String>,
) -> Value {
    let status = recording.get_build_status(build);
    let diagnostics: Vec<_> = build
        .compiler_output
        .diagnostics
        .iter()
        .map(Diagnostic::to_json)
        .collect();
    json!({
        "device": build.device_index.map(|index| &device_ids[index]),
        "subject": build.format_subject(),
        "outcome": status.outcome.unwrap_or(Outcome::Cancelled),
        "message": status.error_message,
        "phase": status.phase,
        "seconds": status.duration_seconds,
        "started": build.started_at,
        "step": build.step_name(),
        "from": build.origin_name(),
        "process": build.process_id,
        "options": build.build_options,
        "source": build.saved_source.as_ref().ok().map(|source| source.path.to_string_lossy()),
        "source_hash": format!("{:016x}", build.source_hash),
        "log": build.compiler_output.log,
        "diagnostics": diagnostics,
        "explanation": explanation,
        "stack_profile": build.stack_profile.as_ref().map(|profile| profile.to_json()),
    })
}

fn serialize_command(row: &CommandRow, device_ids: &[String], total_seconds: f64) -> Value {
    let series = row.series;
    let count_key = match row.kind {
        CommandKind::Kernel => "launches",
        CommandKind::Transfer => "count",
    };
    let median_seconds = series.compute_median_seconds();
    let mut object = json!({
        "name": row.name,
        "device": device_ids.get(row.device_index),
        count_key: series.command_count,
        "timed": series.timed_count,
        "skipped": series.skipped_count,
        "seconds": (series.timed_count > 0).then_some(series.total_seconds),
        "median_seconds": median_seconds,
        "clock": series.clock(),
        "longest_seconds": median_seconds.and(Some(series.max_seconds)),
        "share": series.compute_time_fraction(total_seconds),
        "samples": series.sample_seconds,
    });
    if row.kind == CommandKind::Transfer {
        object["bytes"] = series.byte_count.into();
    } else {
        object["shapes"] = super::shape_report::serialize_shapes(series);
    }
    object
}

fn serialize_failed_call(failure: &FailedCall) -> Value {
    json!({
        "call": failure.function_name,
        "error": opencl::format_error_code(failure.error_code).split(' ').next(),
        "code": failure.error_code,
        "detail": failure.detail,
        "count": failure.call_count,
    })
}
