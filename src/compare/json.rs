//! The JSON output of `clscope compare`.

use serde_json::{Value, json};

use super::ratio::TimingRatio;
use super::{Comparison, ComparisonRow, ComparisonTable, RowSection};
use crate::history::StoredResult;

impl Comparison {
    /// With `includes_all_rows`, rows without a difference are serialized too.
    pub fn to_json(&self, includes_all_rows: bool) -> Value {
        let serialize_sections = |sections: &[RowSection]| -> Value {
            self.iter_exported_rows(includes_all_rows)
                .filter(|(_, row)| sections.contains(&row.section))
                .map(|(table, row)| serialize_row(table, row))
                .collect()
        };
        let mut timings = Vec::new();
        let mut extensions = Vec::new();
        for (table, row) in self.iter_exported_rows(false) {
            for (column, cell) in row.cells.iter().enumerate().skip(1) {
                if row.machine_name == "CL_DEVICE_EXTENSIONS" && cell.has_difference {
                    extensions.push(serialize_extensions(table, row, column));
                }
                if let Some(ratio) = &cell.timing_ratio {
                    timings.push(serialize_timing(table, row, column, ratio));
                }
            }
        }
        let mut columns = Vec::new();
        let mut groups = Vec::new();
        for (index, column) in self.columns.iter().enumerate() {
            columns.push(json!({
                "title": column.title,
                "kind": column.record.kind,
                "time": column.record.timestamp,
                "host": column.record.host,
                "devices": Vec::from_iter(column.iter_devices().map(|device| &device.id)),
                "verdict": self.format_summary(index),
            }));
            if !column.node_names.is_empty() {
                groups.push(
                    json!({ "members": column.node_names, "verdict": self.format_summary(index) }),
                );
            }
        }
        let matched_ids = self
            .tables
            .iter()
            .map(|table| &table.device_ids)
            .filter(|ids| !ids.is_empty());
        let mut json = json!({
            "format": 1,
            "regressed": self.has_regressed(),
            "regressions": self.regressions,
            "not_checked": self.unchecked_workloads,
            "left_out": self.skipped_entries,
            "columns": columns,
            "groups": groups,
            "matched": Vec::from_iter(matched_ids),
            "program": serialize_sections(&[RowSection::Program]),
            "properties": serialize_sections(&[RowSection::Extensions, RowSection::Properties]),
            "extensions": extensions,
            "features": serialize_sections(&[RowSection::Features]),
            "findings": serialize_sections(&[RowSection::Findings]),
            "outcomes": serialize_sections(&[RowSection::Outcomes]),
            "kernels": serialize_sections(&[RowSection::Kernels]),
            "setup": serialize_sections(&[RowSection::Setup]),
            "timings": timings,
        });
        super::application::add_json_fields(self, &mut json);
        json
    }
}

fn serialize_row(table: &ComparisonTable, row: &ComparisonRow) -> Value {
    let values: Vec<_> = row.cells.iter().map(|cell| &cell.raw_value).collect();
    let unknown_columns = (0..values.len()).filter(|column| values[*column].is_none());
    json!({
        "device": table.find_first_device_id(),
        "name": row.machine_name,
        "values": values,
        "unknown": Vec::from_iter(unknown_columns),
        "differs": row.has_difference(),
    })
}

fn serialize_extensions(
    table: &ComparisonTable,
    row: &ComparisonRow,
    column_index: usize,
) -> Value {
    let diff = row.compute_list_diff(column_index);
    json!({
        "column": column_index,
        "device": table.device_ids.get(column_index),
        "gained": diff.added_items,
        "lost": diff.removed_items,
    })
}

fn serialize_timing(
    table: &ComparisonTable,
    row: &ComparisonRow,
    column_index: usize,
    ratio: &TimingRatio,
) -> Value {
    let entries = [0, column_index].map(|index| row.cells[index].stored_result.as_ref());
    let serialize_pair =
        |get_field: fn(&StoredResult) -> Value| entries.map(|entry| entry.map(get_field));
    json!({
        "subject": row.machine_name,
        "column": column_index,
        "device": table.device_ids.get(column_index),
        "ratio": ratio.timing_change.ratio,
        "interval": ratio.timing_change.confidence_interval,
        "verdict": ratio.timing_change.verdict,
        "comparable": ratio.is_comparable,
        "rounds": ratio.round_count,
        "notes": ratio.notes,
        "seconds": serialize_pair(|entry| json!(entry.median_seconds)),
        "rates": serialize_pair(|entry| json!(entry.work_rate)),
        "unit": entries[1].map(|entry| &entry.rate_unit),
        "disturbances": serialize_pair(|entry| json!(entry.disturbance)),
    })
}
