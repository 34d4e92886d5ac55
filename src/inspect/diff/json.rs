//! The JSON of a diff.

use serde_json::{Value, json};

use super::{KernelDiff, LineGroup};

fn serialize_pair([baseline, current]: [Value; 2]) -> Value {
    json!({ "baseline": baseline, "current": current })
}

/// One element of `diff[]`. An instruction is an index into its side's `instructions[]`.
pub fn serialize_kernel_diff(diff: &KernelDiff) -> Value {
    let summary = diff.summary_rows.iter().map(|(label, [baseline, current])| {
        json!({ "label": label, "baseline": baseline, "current": current })
    });
    let lines = diff.groups.iter().map(|group| serialize_group(diff, group));
    json!({
        "kernel": diff.kernel_name,
        "identical": diff.is_code_identical(),
        "summary": summary.collect::<Value>(),
        "lines": lines.collect::<Value>(),
    })
}

fn serialize_group(diff: &KernelDiff, group: &LineGroup) -> Value {
    let rows = diff.get_source_pair(group.row_indices);
    let mut object = serialize_pair([0, 1].map(|side_index| {
        let (row, side) = (rows[side_index], &diff.program.sides[side_index]);
        json!({
            "file": row.map(|row| &side.inspection.file_names[row.line.file_index as usize]),
            "line": row.map(|row| row.line.line),
            "text": row.map(|row| &row.text),
            "instruction_count": group.count_instructions(side_index),
        })
    }));
    object["source_changed"] = group.is_source_changed.into();
    object["code_changed"] = group.is_code_changed.into();
    object["instructions"] = json!(group.instruction_pairs);
    object
}
