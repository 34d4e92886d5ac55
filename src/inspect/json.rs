//! The JSON form of an inspected kernel.

use std::ops::Range;

use serde_json::{Map, Value, json};

use super::model::{
    CodeSummary, Evidence, Finding, Inspection, InstructionClass, KernelCode, Listing, SourceLine,
};

fn get_file_name(line: Option<SourceLine>, inspection: &Inspection) -> Option<&String> {
    inspection.file_names.get(line?.file_index as usize)
}

fn serialize_line(line: SourceLine, inspection: &Inspection) -> Value {
    json!({ "file": get_file_name(Some(line), inspection), "line": line.line })
}

fn serialize_range(range: &Range<usize>) -> Value {
    json!({ "start": range.start, "end": range.end })
}

fn serialize_mix(summary: &CodeSummary) -> Map<String, Value> {
    Map::from_iter(
        InstructionClass::ALL.map(|(class, name)| (name.into(), summary.count(class).into())),
    )
}

fn serialize_evidence(evidence: &Evidence, inspection: &Inspection) -> Value {
    let lines = evidence
        .source_lines
        .iter()
        .map(|line| serialize_line(*line, inspection));
    json!({
        "instructions": Value::from_iter(evidence.instruction_ranges.iter().map(serialize_range)),
        "lines": Value::from_iter(lines),
    })
}

fn serialize_finding(finding: &Finding, inspection: &Inspection) -> Value {
    let peer = finding.peer_evidence.as_ref();
    json!({
        "code": finding.code,
        "message": finding.message,
        "evidence": serialize_evidence(&finding.evidence, inspection),
        "peer_device": peer.map(|(device_id, _)| device_id),
        "peer_evidence": peer.map(|(_, evidence)| serialize_evidence(evidence, inspection)),
    })
}

/// Adds the keys of `listing` to `object`.
fn add_listing(object: &mut Value, listing: &Listing, inspection: &Inspection) {
    let instructions = listing.instructions.iter().map(|instruction| {
        json!({
            "text": instruction.text,
            "file": get_file_name(instruction.source_line, inspection),
            "line": instruction.source_line.map(|line| line.line),
            "call_site": instruction.call_site.map(|line| serialize_line(line, inspection)),
            "class": instruction.class.name(),
            "loop": instruction.loop_index,
        })
    });
    let loops = listing.loops.iter().map(|code_loop| {
        json!({
            "file": get_file_name(code_loop.source_line, inspection),
            "line": code_loop.source_line.map(|line| line.line),
            "instructions": serialize_range(&code_loop.instruction_range),
            "parent": code_loop.parent_index,
            "instruction_count": code_loop.summary.instruction_count,
            "instruction_mix": serialize_mix(&code_loop.summary),
            "vector_bits": code_loop.summary.vector_bits,
            "lanes": code_loop.summary.lane_count,
            "spill_accesses": code_loop.summary.spill_access_count,
        })
    });
    let labels = listing
        .labels
        .iter()
        .map(|label| json!({ "name": label.name, "instruction": label.instruction_index }));
    let lines = listing
        .count_instructions_by_line()
        .into_iter()
        .map(|(line, count)| {
            let mut entry = serialize_line(line, inspection);
            entry["instruction_count"] = count.into();
            entry
        });
    object["instruction_set"] = json!(listing.instruction_set);
    object["instruction_mix"] = serialize_mix(&listing.summary).into();
    object["hot_loop"] = listing.hot_loop_index.into();
    object["loops"] = loops.collect();
    object["lines"] = lines.collect();
    object["labels"] = labels.collect();
    object["instructions"] = instructions.collect();
}

pub fn serialize_kernel(
    kernel: &KernelCode,
    findings: &[Finding],
    inspection: &Inspection,
) -> Value {
    let KernelCode {
        listing, resources, ..
    } = kernel;
    let findings = findings
        .iter()
        .map(|finding| serialize_finding(finding, inspection));
    let mut object = json!({
        "name": kernel.name,
        "vector_bits": listing.summary.vector_bits,
        "lanes": listing.summary.lane_count,
        "registers": resources.register_count,
        "scalar_registers": resources.scalar_register_count,
        "simd_width": resources.simd_width,
        "waves_per_simd": resources.waves_per_simd,
        "spill_bytes": resources.spill_bytes,
        "private_bytes": resources.private_bytes,
        "local_bytes": resources.local_bytes,
        "work_group_size": resources.work_group_size,
        "occupancy": resources.occupancy.map(|occupancy| occupancy.fraction),
        "occupancy_limiter": resources.occupancy.and_then(|occupancy| occupancy.limiter),
        "findings": Value::from_iter(findings),
        "intermediate": null,
    });
    add_listing(&mut object, listing, inspection);
    if let Some(intermediate_listing) = &kernel.intermediate_listing {
        add_listing(
            &mut object["intermediate"],
            intermediate_listing,
            inspection,
        );
    }
    object
}
