//! Builds the rows of outcomes, timings and kernel resource usage.

use indexmap::IndexMap;
use serde_json::json;

use super::ratio::{self, TimingRatio};
use super::table::ColumnDevice;
use super::{ComparisonCell, ComparisonRow, ComparisonTable, RowSection, RowTopic};
use crate::history::{KernelResources, StoredResult};
use crate::measure::WorkUnit;
use crate::outcome::Outcome;
use crate::text;

type MetricGetter = fn(&KernelResources) -> Option<u64>;
type MetricFormatter = fn(u64) -> String;

pub(super) fn build_rows(column_devices: &[ColumnDevice]) -> Vec<ComparisonRow> {
    let mut entries_by_label: IndexMap<String, Vec<Option<&StoredResult>>> = IndexMap::new();
    for (column, column_device) in column_devices.iter().enumerate() {
        let Some((record, device)) = column_device else {
            continue;
        };
        for entry in record.iter_device_results(device) {
            if entry.outcome != Outcome::Cancelled {
                let stored_results = entries_by_label
                    .entry(entry.format_label())
                    .or_insert_with(|| vec![None; column_devices.len()]);
                stored_results[column].get_or_insert(entry);
            }
        }
    }
    let mut rows = Vec::new();
    for (label, stored_results) in &entries_by_label {
        let topic = classify_results(stored_results);
        let cells = stored_results
            .iter()
            .map(|entry| entry.map_or_default(build_outcome_cell));
        let mut outcome_row = ComparisonRow::new(RowSection::Outcomes, label, cells);
        if matches!(
            topic,
            RowTopic::Build {
                is_modified: true,
                ..
            }
        ) {
            outcome_row.display_label += RowTopic::MODIFIED_SOURCE_NOTE;
        }
        outcome_row.topic = topic.clone();
        let cells = stored_results
            .iter()
            .map(|entry| entry.and_then(build_timing_cell).unwrap_or_default());
        // `compute_ratios` decides later whether the timings differ.
        let timing_row =
            ComparisonRow::with_comparator(RowSection::Timings, label, cells, |_, _| true);
        rows.extend([
            outcome_row,
            ComparisonRow {
                topic,
                ..timing_row
            },
        ]);
        rows.extend(build_kernel_rows(stored_results));
    }
    rows
}

fn classify_results(stored_results: &[Option<&StoredResult>]) -> RowTopic {
    match stored_results.iter().flatten().next() {
        Some(first) if first.is_build() => RowTopic::Build {
            file: first.subject.clone(),
            is_modified: stored_results.iter().flatten().any(|entry| {
                !entry.is_interleaved_with(first) && entry.kernel_hash != first.kernel_hash
            }),
        },
        _ => RowTopic::Other,
    }
}

fn build_outcome_cell(stored_result: &StoredResult) -> ComparisonCell {
    let status = if stored_result.is_build() && stored_result.outcome == Outcome::Ok {
        "builds".into()
    } else {
        stored_result.outcome.to_string()
    };
    ComparisonCell::from_outcome(stored_result.outcome, &status, &stored_result.message)
}

fn build_timing_cell(stored_result: &StoredResult) -> Option<ComparisonCell> {
    let seconds = stored_result.get_verified_seconds()?;
    let unit = WorkUnit::ALL
        .into_iter()
        .find(|unit| unit.get_json_name_and_scale().0 == stored_result.rate_unit);
    let measurement = match stored_result.work_rate.zip(unit) {
        Some((rate, unit)) => unit.format_rate(rate * unit.get_json_name_and_scale().1),
        None => text::format_seconds(seconds),
    };
    Some(ComparisonCell {
        stored_result: Some(stored_result.clone()),
        ..ComparisonCell::new(json!(seconds), measurement)
    })
}

fn build_kernel_rows(stored_results: &[Option<&StoredResult>]) -> Vec<ComparisonRow> {
    let mut kernels_by_name: IndexMap<&String, Vec<Option<&KernelResources>>> = IndexMap::new();
    for (column, entry) in stored_results.iter().enumerate() {
        for kernel in entry.iter().flat_map(|entry| &entry.kernel_resources) {
            let kernels = kernels_by_name
                .entry(&kernel.name)
                .or_insert_with(|| vec![None; stored_results.len()]);
            kernels[column] = Some(kernel);
        }
    }
    let file = stored_results
        .iter()
        .flatten()
        .next()
        .map_or("", |entry| &entry.subject);
    let format_count: MetricFormatter = |count| count.to_string();
    let mut rows = Vec::new();
    for (name, kernels) in &kernels_by_name {
        let build_row = |metric: &str, get_value: MetricGetter, format_value: MetricFormatter| {
            let cells = kernels.iter().map(|kernel| {
                let value = kernel.and_then(get_value);
                value.map_or_default(|value| ComparisonCell::new(json!(value), format_value(value)))
            });
            ComparisonRow::new(
                RowSection::Kernels,
                &format!("{file}: {name}: {metric}"),
                cells,
            )
        };
        rows.extend([
            build_row("registers", |kernel| kernel.register_count, format_count),
            ComparisonRow {
                topic: RowTopic::Spills,
                ..build_row("spills", |kernel| kernel.spill_bytes, text::format_bytes)
            },
            build_row(
                "private memory",
                |kernel| kernel.private_bytes,
                text::format_bytes,
            ),
            build_row(
                "local memory",
                |kernel| kernel.local_bytes,
                text::format_bytes,
            ),
            build_row("vector width", |kernel| kernel.vector_width, format_count),
            build_row(
                "largest work-group",
                |kernel| kernel.max_work_group_size,
                format_count,
            ),
        ]);
    }
    rows
}

/// Computes the ratio of every timing to its baseline. The intervals widen with the number of
/// ratios, which keeps the false positive rate of the whole comparison constant.
pub(super) fn compute_ratios(tables: &mut [ComparisonTable]) {
    let ratio_count = tables
        .iter()
        .flat_map(|table| &table.rows)
        .filter(|row| row.cells[0].stored_result.is_some())
        .flat_map(|row| &row.cells[1..])
        .filter(|cell| cell.stored_result.is_some())
        .count();
    for table in tables {
        for row in &mut table.rows {
            let [
                ComparisonCell {
                    stored_result: Some(baseline),
                    ..
                },
                cells @ ..,
            ] = &mut row.cells[..]
            else {
                continue;
            };
            for cell in cells {
                cell.timing_ratio = cell.stored_result.as_ref().and_then(|entry| {
                    ratio::compute_ratio(baseline, entry, table.runs_on_host, ratio_count)
                });
                cell.has_difference |= cell
                    .timing_ratio
                    .as_ref()
                    .is_some_and(TimingRatio::is_change);
            }
        }
    }
}
