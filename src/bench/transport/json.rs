//! The transport benchmark's part of `clscope bench --json`.

use serde_json::{Value, json};

use super::report::{DepthLayer, RunComparison, SkippedComparison, TransportDetail};

impl TransportDetail {
    pub fn to_json(&self) -> Value {
        let depth_curve: Vec<Value> = self.depth_layers.iter().map(serialize_layer).collect();
        let checks = Vec::from_iter(self.reference_checks.iter().chain(&self.analytic_checks));
        let map_hash = self.kerma_map.as_ref().map(|map| &map.content_hash);
        json!({
            "phantom": self.phantom_name,
            "tracker": self.tracker,
            "histories": self.history_count,
            "seed": self.seed,
            "build_seconds": self.build_seconds,
            "deposited_ev_per_history": self.deposited_ev.mean,
            "deposited_ev_error": self.deposited_ev.standard_error,
            "map_hash": map_hash,
            "checks": checks,
            "depth_curve": depth_curve,
        })
    }
}

fn serialize_layer(layer: &DepthLayer) -> Value {
    json!({
        "depth_cm": layer.depth_cm,
        "ev": layer.deposited_ev.mean,
        "error": layer.deposited_ev.standard_error,
    })
}

/// One element of `agreements[]`.
pub fn serialize_comparison(comparison: &RunComparison) -> Value {
    let RunComparison {
        run,
        baseline,
        consistency_test: agreement,
    } = comparison;
    let is_consistent = agreement.is_consistent();
    json!({
        "phantom": run.detail.phantom_name,
        "device": run.device_id,
        "tracker": run.detail.tracker,
        "against": { "device": baseline.device_id, "tracker": baseline.detail.tracker },
        "agrees": is_consistent,
        "chi_square": agreement.reduced_chi_square,
        "worst_sigma": agreement.max_sigma,
    })
}

/// One element of `not_checked[]`.
pub fn serialize_skipped_comparison(skipped: &SkippedComparison) -> Value {
    json!({ "check": "cross-tracker", "phantom": skipped.phantom_name, "reason": skipped.reason })
}
