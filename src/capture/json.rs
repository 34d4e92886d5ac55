//! The JSON output of `clscope capture`.

use serde_json::{Value, json};

use super::KernelCapture;
use crate::format_version::FORMAT_VERSION;
use crate::trace::Recording;
use crate::trace::shape_report::serialize_geometry;

pub fn serialize_captures(captures: &[KernelCapture], recording: &Recording) -> Value {
    let (mut specs, mut refused) = (Vec::new(), Vec::new());
    for KernelCapture {
        kernel_name,
        result,
    } in captures
    {
        match result {
            Ok(spec) => specs.push(json!({
                "kernel": kernel_name,
                "path": spec.path.to_string_lossy(),
                "device": spec.origin.device_id,
                "launch": spec.origin.launch_number,
                "launches": spec.origin.launch_count,
                "share": spec.origin.time_fraction,
                "geometry": serialize_geometry(&spec.geometry),
                "data_bytes": spec.data_bytes,
                "notes": Vec::from_iter(spec.warnings.iter().map(ToString::to_string)),
            })),
            Err(error) => {
                refused.push(json!({ "kernel": kernel_name, "message": error.to_string() }))
            }
        }
    }
    json!({
        "format": FORMAT_VERSION,
        "kind": "capture",
        "exit_status": recording.program_exit.as_ref().map(|exit| exit.exit_status),
        "specs": specs,
        "refused": refused,
        "unseen": recording.spawn_error.as_ref().or(recording.empty_trace_reason.as_ref()),
    })
}
