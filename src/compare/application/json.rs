//! The keys that a command adds to the JSON of a comparison.

use serde_json::{Value, json};

use super::LaunchFinding;
use super::output::OutputDifference;
use crate::compare::Comparison;

fn serialize_launch((column_index, finding): (usize, &LaunchFinding)) -> Value {
    let mismatch = finding.mismatch.as_ref();
    let values = mismatch.iter().flat_map(|found| &found.examples).map(|[label, expected, actual]| {
        json!({ "label": label, "expected": Some(expected).filter(|text| !text.is_empty()), "actual": actual })
    });
    json!({
        "column": column_index,
        "kernel": finding.kernel_name,
        "launch_index": finding.launch_index,
        "launch": finding.launch_number,
        "argument": finding.argument.as_ref().map(|(_, name)| name),
        "argument_index": finding.argument.as_ref().map(|(index, _)| index),
        "count": mismatch.map(|found| found.affected_count),
        "values": Value::from_iter(values),
        "message": finding.description,
        "notes": finding.notes,
    })
}

fn serialize_output(difference: &OutputDifference) -> Value {
    json!({
        "expected": difference.lines[0],
        "actual": difference.lines[1],
        "rounding": difference.may_be_rounding,
    })
}

pub fn add_json_fields(comparison: &Comparison, json: &mut Value) {
    if !comparison.has_command() {
        return;
    }
    let runs = comparison.iter_findings().map(|(index, findings)| {
        let check = findings.launch_check.as_ref();
        let divergence = check.and_then(|check| check.first_divergence.as_ref());
        let program_run = comparison.columns[index].record.program_run.as_ref();
        json!({
            "exit_status": program_run.and_then(|run| run.exit_status),
            "launches": check.map(|check| json!({
                "total": check.launch_count,
                "identical": check.identical_count,
                "replayed": check.replayed_count,
                "rounded": check.rounded_count,
            })),
            "first_divergence": divergence.map(|found| serialize_launch((index, found))),
            "first_nan": findings.first_nan.as_ref().map(|found| serialize_launch((index, found))),
            "stdout": findings.stdout_difference.as_ref().map(serialize_output),
            "stderr": findings.stderr_difference.as_ref().map(serialize_output),
            "explanations": findings.explanations,
            "warnings": findings.warnings,
            "disturbance": findings.disturbance,
        })
    });
    json["first_divergence"] = json!(comparison.find_first_divergence().map(serialize_launch));
    json["first_nan"] = json!(comparison.find_first_nan().map(serialize_launch));
    json["spec"] = json!(
        comparison
            .saved_spec_path
            .as_ref()
            .map(|path| path.to_string_lossy())
    );
    json["runs"] = runs.collect();
}
