//! Builds the rows of the doctor's feature probes.

use indexmap::IndexSet;

use super::table::ColumnDevice;
use super::{ComparisonCell, ComparisonRow, RowSection};
use crate::history::StoredProbe;
use crate::outcome::Outcome;

pub(super) fn build_rows(column_devices: &[ColumnDevice]) -> Vec<ComparisonRow> {
    let mut probes_by_column: Vec<Vec<&StoredProbe>> = Vec::new();
    for column_device in column_devices {
        probes_by_column.push(column_device.map_or_default(|(record, device)| {
            let probes = record.probes.iter();
            probes
                .filter(|probe| probe.device_id == device.id)
                .collect()
        }));
    }
    let features: IndexSet<&String> = probes_by_column
        .iter()
        .flatten()
        .map(|probe| &probe.feature_name)
        .collect();
    let build_row = |feature: &String| {
        let cells = probes_by_column.iter().map(|probes| {
            let probe = probes.iter().find(|probe| probe.feature_name == *feature);
            probe.copied().map_or_default(build_cell)
        });
        ComparisonRow::new(RowSection::Features, feature, cells)
    };
    features.into_iter().map(build_row).collect()
}

fn build_cell(probe: &StoredProbe) -> ComparisonCell {
    match probe.outcome {
        Outcome::Ok => ComparisonCell::from_outcome(Outcome::Ok, "works", ""),
        Outcome::Unsupported => {
            ComparisonCell::from_outcome(Outcome::Unsupported, "unsupported", "")
        }
        Outcome::Cancelled => ComparisonCell::default(),
        outcome => ComparisonCell::from_outcome(outcome, &outcome.to_string(), &probe.message),
    }
}
