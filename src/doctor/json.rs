//! The JSON output of `clscope doctor`.

use serde_json::{Value, json};

use super::state::DoctorState;

pub fn serialize_diagnosis(doctor: &DoctorState) -> Value {
    let report = doctor.report.as_ref();
    json!({
        "findings": doctor.list_findings(),
        "probes": doctor.list_finished_probes(),
        "linux_version": report.map(|report| &report.linux_version),
        "loader": report.map(|report| &report.loader_summary),
        "program": report.map(|report| &report.program_summary),
        "applications": doctor.application_view,
    })
}
