//! Builds the rows of device properties. A property that a dump omits is unknown, not absent.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{ComparisonCell, ComparisonRow, RowSection};
use crate::devices::Property;
use crate::devices::catalog::{PROPERTY_DEFINITIONS, PropertyDefinition};
use crate::history::StoredDevice;
use crate::history::stored_device::{self, QuerySupport};

/// These change between queries. A LUID is defined only on Windows, and is arbitrary elsewhere.
const VOLATILE_PROPERTIES: [&str; 4] = [
    "CL_DEVICE_GLOBAL_FREE_MEMORY_AMD",
    "CL_DEVICE_PROFILING_TIMER_OFFSET_AMD",
    "CL_DEVICE_CORE_TEMPERATURE_ALTERA",
    "CL_DEVICE_LUID_KHR",
];
/// Substrings of the names of properties that identify an individual card.
const IDENTITY_PATTERNS: [&str; 4] = ["_UUID_", "_PCI_", "_TOPOLOGY_", "_NODE_MASK_"];
/// These depend on firmware-reserved memory or the current clock, so identical nodes vary slightly.
const APPROXIMATE_PROPERTIES: [&str; 5] = [
    "CL_DEVICE_GLOBAL_MEM_SIZE",
    "CL_DEVICE_MAX_MEM_ALLOC_SIZE",
    "CL_DEVICE_IMAGE_MAX_BUFFER_SIZE",
    "CL_DEVICE_MAX_CLOCK_FREQUENCY",
    "CL_DEVICE_GLOBAL_VARIABLE_PREFERRED_TOTAL_SIZE",
];
const ROUNDED_DIVIDE_FLAG: &str = "CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT";
/// The relative tolerance of [`APPROXIMATE_PROPERTIES`] within a cluster.
const NODE_RELATIVE_TOLERANCE: f64 = 0.01;

/// Whether `a` and `b` are equivalent values of the property `name`.
pub(super) fn are_values_equivalent(name: &str, a: &Value, b: &Value, is_cluster: bool) -> bool {
    if a == b
        || VOLATILE_PROPERTIES.contains(&name)
        || (is_cluster
            && IDENTITY_PATTERNS
                .iter()
                .any(|pattern| name.contains(pattern)))
    {
        return true;
    }
    // For a query without a result, drivers return either an error or an empty list.
    let is_empty = |value: &Value| {
        value.is_null() || value.is_object() || value.as_array().is_some_and(Vec::is_empty)
    };
    match (a, b) {
        (Value::String(a), Value::String(b)) => a.split_whitespace().eq(b.split_whitespace()),
        (Value::Array(a), Value::Array(b)) if a.first().is_some_and(Value::is_string) => {
            collect_members(name, a) == collect_members(name, b)
        }
        (Value::Number(a), Value::Number(b))
            if is_cluster && APPROXIMATE_PROPERTIES.contains(&name) =>
        {
            let numbers = a.as_f64().zip(b.as_f64());
            numbers.is_some_and(|(a, b)| (a - b).abs() <= NODE_RELATIVE_TOLERANCE * a.max(b))
        }
        _ => is_empty(a) && is_empty(b),
    }
}

fn collect_members<'a>(name: &str, list: &'a [Value]) -> BTreeSet<&'a str> {
    let mut members: BTreeSet<&str> = list.iter().filter_map(Value::as_str).collect();
    // The specification defines this flag only for single precision, and clinfo omits it elsewhere.
    if name != "CL_DEVICE_SINGLE_FP_CONFIG" {
        members.remove(ROUNDED_DIVIDE_FLAG);
    }
    members
}

pub(super) fn build_rows(
    devices: &[Option<&StoredDevice>],
    is_cluster: bool,
) -> Vec<ComparisonRow> {
    let columns: Vec<_> = devices
        .iter()
        .map(|device| device.map(|device| (device, QuerySupport::new(&device.properties))))
        .collect();
    let build_row = |definition: &PropertyDefinition| {
        let cells = columns.iter().map(|column| match column {
            Some((device, support)) => build_cell(definition, device, support),
            None => ComparisonCell::default(),
        });
        let section = if definition.group_name == "Extensions" {
            RowSection::Extensions
        } else {
            RowSection::Properties
        };
        let mut row = ComparisonRow::with_comparator(section, &definition.name, cells, |a, b| {
            are_values_equivalent(&definition.name, a, b, is_cluster)
        });
        row.display_label = definition.label.clone();
        if is_difference_hidden_by_rounding(&row.cells) {
            for cell in &mut row.cells {
                cell.list_items = Vec::from_iter(cell.raw_value.as_ref().map(Value::to_string));
            }
        }
        row
    };
    PROPERTY_DEFINITIONS.values().map(build_row).collect()
}

/// Whether a differing value is formatted like the baseline's.
fn is_difference_hidden_by_rounding(cells: &[ComparisonCell]) -> bool {
    cells.iter().any(|cell| {
        cell.has_difference
            && cells
                .iter()
                .any(|other| !other.has_difference && other.list_items == cell.list_items)
    })
}

fn build_cell(
    definition: &PropertyDefinition,
    device: &StoredDevice,
    support: &QuerySupport,
) -> ComparisonCell {
    let Some(value) = device.properties.get(&definition.name) else {
        return match support.is_supported(definition) {
            Some(false) => ComparisonCell::new_absent(),
            _ => ComparisonCell::default(),
        };
    };
    let warning = match device.validation_errors.get(&definition.name) {
        // A warning is appended to a list's last member, which would then match no other column's.
        _ if value.is_array() => None,
        Some(reason) => Some(reason.clone()),
        None if definition.requires_nonzero && value.as_u64() == Some(0) => {
            Some("value cannot be zero".into())
        }
        None => None,
    };
    let property = Property {
        value: stored_device::decode_value(value),
        validation_error: warning,
    };
    ComparisonCell {
        raw_value: Some(value.clone()),
        list_items: property.format_items(definition),
        ..ComparisonCell::default()
    }
}
