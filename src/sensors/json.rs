//! The JSON output of `clscope sensors`.

use serde_json::{Value, json};

use super::processes::ProcessRow;
use super::{Gauge, Metric, SensorError, SensorSample, SensorTarget};

/// One element of `sensors[]`.
pub fn serialize_hardware(
    target: &SensorTarget,
    device_ids: &[String],
    sample: &SensorSample,
    process_rows: &[ProcessRow],
) -> Value {
    let mut object = json!({ "hardware": target.hardware_id, "devices": device_ids });
    for metric in Metric::ALL {
        object[metric.name()] = match sample.get_gauge(metric) {
            Ok(Gauge { value, limit }) => {
                json!({ "value": value, "limit": limit, "unit": metric.unit() })
            }
            Err(error) => serialize_error(error),
        };
    }
    object["throttling"] = match &sample.throttle_reasons {
        Ok(causes) => json!({ "value": causes }),
        Err(error) => serialize_error(error),
    };
    object["processes"] = process_rows.iter().map(serialize_process).collect();
    object
}

fn serialize_process(row: &ProcessRow) -> Value {
    let mut object = json!(row.process);
    object["driver_ids"] = json!(row.driver_ids);
    object
}

fn serialize_error(error: &SensorError) -> Value {
    json!({ "value": null, "reason": error.to_string() })
}
