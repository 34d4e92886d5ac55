//! Builds the rows that describe an installation: findings, drivers, host and environment.

use indexmap::IndexSet;
use serde_json::json;

use super::{ComparisonCell, ComparisonColumn, ComparisonRow, RowSection};
use crate::history::{Record, StoredDevice, StoredDriverStatus};

pub(super) fn build_host_rows(columns: &[ComparisonColumn]) -> Vec<ComparisonRow> {
    let records: Vec<&Record> = columns.iter().map(|column| &*column.record).collect();
    let mut rows = Vec::new();
    if columns.iter().all(|column| column.is_entire_machine) {
        rows.extend(build_finding_rows(&records));
        rows.extend(build_driver_rows(&records));
    }
    let build_row = |name: &str, get_text: fn(&Record) -> &str| {
        let cells = records
            .iter()
            .map(|record| ComparisonCell::from_text(get_text(record)));
        ComparisonRow::new(RowSection::Setup, name, cells)
    };
    rows.extend([
        build_row("System", |record| &record.host.operating_system),
        build_row("Processor", |record| &record.host.cpu_model),
        build_row("Loader", |record| &record.loader_library),
        build_row("clscope", |record| &record.clscope_version),
    ]);
    rows
}

fn build_finding_rows(records: &[&Record]) -> Vec<ComparisonRow> {
    let codes: IndexSet<&String> = records
        .iter()
        .flat_map(|record| record.findings.iter().flatten())
        .map(|finding| &finding.code)
        .collect();
    let build_cell = |record: &Record, code: &str| {
        let Some(findings) = &record.findings else {
            return ComparisonCell::default();
        };
        match findings.iter().find(|finding| finding.code == code) {
            Some(finding) => ComparisonCell {
                finding_severity: Some(finding.severity.clone()),
                ..ComparisonCell::new(
                    json!(finding.severity),
                    format!("{}: {}", finding.severity, finding.message),
                )
            },
            None => ComparisonCell::new_absent(),
        }
    };
    let build_row = |code: &String| {
        let cells = records.iter().map(|record| build_cell(record, code));
        ComparisonRow::new(RowSection::Findings, code, cells)
    };
    codes.into_iter().map(build_row).collect()
}

/// One row for each driver that failed to load in any record.
fn build_driver_rows(records: &[&Record]) -> Vec<ComparisonRow> {
    let sources: IndexSet<&String> = records
        .iter()
        .flat_map(|record| &record.drivers)
        .filter(|driver| driver.status != StoredDriverStatus::Ok)
        .map(|driver| &driver.registration_source)
        .collect();
    let build_cell = |record: &Record, source: &str| match record
        .drivers
        .iter()
        .find(|driver| driver.registration_source == source)
    {
        Some(driver) => ComparisonCell::new(
            json!(driver.status),
            format!("{} {}", driver.status, driver.message),
        ),
        None if record.drivers.is_empty() => ComparisonCell::default(),
        None => ComparisonCell::new_absent(),
    };
    let build_row = |source: &String| {
        let cells = records.iter().map(|record| build_cell(record, source));
        ComparisonRow::new(RowSection::Setup, source, cells)
    };
    sources.into_iter().map(build_row).collect()
}

/// The driver's library, and one row for each environment variable.
pub(super) fn build_device_rows(devices: &[Option<&StoredDevice>]) -> Vec<ComparisonRow> {
    let libraries = devices.iter().map(|device| {
        device.map_or_default(|device| ComparisonCell::from_text(&device.library_path))
    });
    let mut rows = vec![ComparisonRow::new(RowSection::Setup, "Library", libraries)];
    let environments: Vec<_> = devices
        .iter()
        .map(|device| device.and_then(|device| device.environment_variables.as_ref()))
        .collect();
    let names: IndexSet<&String> = environments
        .iter()
        .flatten()
        .flat_map(|variables| variables.keys())
        .collect();
    for name in names {
        let cells = environments.iter().map(|environment| {
            match environment.map(|variables| variables.get(name)) {
                Some(Some(value)) => ComparisonCell::new(json!(value), value.clone()),
                Some(None) => ComparisonCell::new_absent(),
                None => ComparisonCell::default(),
            }
        });
        rows.push(ComparisonRow::new(RowSection::Setup, name, cells));
    }
    rows
}
