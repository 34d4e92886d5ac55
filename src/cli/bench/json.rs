//! Benchmark results as JSON.

use serde_json::{Value, json};

use crate::bench::json::{serialize_score, serialize_total};
use crate::bench::state::BenchSection;
use crate::cli::output::merge_json_objects;
use crate::cli::transport;
use crate::devices::Device;

pub fn serialize_sections(sections: &[BenchSection], devices: &[Device]) -> Value {
    let mut results = Vec::new();
    let mut totals = Vec::new();
    for section in sections {
        for device in devices {
            let identity = json!({
                "device": device.id,
                "benchmark": section.kind.name(),
                "suite": section.title,
            });
            let peaks = section.peak_rates.get(&device.key);
            for score in section.iter_scores(device.key) {
                results.push(merge_json_objects(
                    identity.clone(),
                    serialize_score(score, peaks),
                ));
            }
            for total in section.compute_totals(device.key) {
                totals.push(merge_json_objects(
                    identity.clone(),
                    serialize_total(&total, peaks),
                ));
            }
        }
    }
    let agreements: Vec<_> = sections
        .iter()
        .flat_map(|section| transport::serialize_agreements(section, devices))
        .collect();
    let skipped_checks: Vec<_> = sections
        .iter()
        .flat_map(|section| transport::serialize_skipped_checks(section, devices))
        .collect();
    json!({
        "results": results,
        "totals": totals,
        "agreements": agreements,
        "not_checked": skipped_checks,
    })
}
