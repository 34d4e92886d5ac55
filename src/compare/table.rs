//! The tables of a comparison, independent of their layout.

use super::{ComparisonColumn, ComparisonRow, probes, properties, results, setup};
use crate::history::{Record, StoredDevice};

/// The rows of one device across all columns, or those of the hosts or the traced programs.
#[derive(Clone, Debug)]
pub struct ComparisonTable {
    /// The device's id in each column. Empty for the hosts and the traced programs.
    pub device_ids: Vec<Option<String>>,
    pub(super) runs_on_host: bool,
    pub rows: Vec<ComparisonRow>,
}

/// A column's record and its device for one table, if it has one.
pub(super) type ColumnDevice<'a> = Option<(&'a Record, &'a StoredDevice)>;

impl ComparisonTable {
    pub(super) fn from_devices(
        columns: &[ComparisonColumn],
        devices: &[Option<&StoredDevice>],
        is_cluster: bool,
    ) -> Self {
        let column_devices: Vec<ColumnDevice> = columns
            .iter()
            .zip(devices)
            .map(|(column, counterpart)| Some((&*column.record, (*counterpart)?)))
            .collect();
        let mut rows = results::build_rows(&column_devices);
        rows.extend(probes::build_rows(&column_devices));
        rows.extend(properties::build_rows(devices, is_cluster));
        rows.extend(setup::build_device_rows(devices));
        rows.retain(ComparisonRow::has_value);
        rows.sort_by_key(|row| row.section);
        Self {
            device_ids: devices
                .iter()
                .map(|counterpart| counterpart.map(|counterpart| counterpart.id.clone()))
                .collect(),
            runs_on_host: devices
                .iter()
                .flatten()
                .any(|counterpart| counterpart.runs_on_host()),
            rows,
        }
    }

    pub(super) fn from_hosts(columns: &[ComparisonColumn]) -> Option<Self> {
        let mut rows = setup::build_host_rows(columns);
        rows.retain(ComparisonRow::has_value);
        (!rows.is_empty()).then(|| Self {
            device_ids: Vec::new(),
            runs_on_host: true,
            rows,
        })
    }

    /// The device's id in the first column that has it.
    pub fn find_first_device_id(&self) -> Option<&str> {
        self.device_ids.iter().flatten().next().map(String::as_str)
    }

    /// Whether only one of several columns has the device.
    pub fn is_unmatched(&self) -> bool {
        self.device_ids.len() > 1 && self.device_ids.iter().flatten().count() == 1
    }
}
