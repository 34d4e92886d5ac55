//! The `replacements` of a trace's JSON.

use serde_json::{Value, json};

use super::report::describe_outcome;
use super::results::{ReplacementResult, list_results};
use crate::trace::Recording;

pub fn serialize_replacements(recording: &Recording, device_ids: &[String]) -> Value {
    let results = list_results(recording, device_ids);
    results.iter().map(serialize_result).collect()
}

fn serialize_result(result: &ReplacementResult) -> Value {
    let reasons = result.unreplaced_counts.iter().map(|(outcome, count)| {
        let (reason, message) = describe_outcome(outcome, result.replacement);
        json!({ "reason": reason, "message": message, "launches": count })
    });
    json!({
        "spec": result.replacement.spec_path.to_string_lossy(),
        "kernel": result.replacement.request.kernel_name,
        "device": result.device_id,
        "replaced": result.replaced_count,
        "kept": result.count_unreplaced_launches(),
        "kept_reasons": reasons.collect::<Value>(),
        "global": result.replacement_timing.as_ref().map(|after| &after.group.geometry.global_size),
        "before_seconds": result.baseline_timing.map(|(seconds, _)| seconds),
        "before_from": result.baseline_timing.map(|(_, source)| source),
        "after_seconds": result.replacement_timing.as_ref().map(|after| after.median_seconds),
    })
}
