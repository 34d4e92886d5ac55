//! Identifies the same row of a benchmark on every device.

use crate::bench::chart::ChartBar;

#[derive(Clone, Copy, PartialEq)]
pub enum RowPart {
    GroupHeading,
    Result,
    /// With its rank by rate.
    Variant(usize),
}

/// A task that has no result yet, or that failed as a whole, has the key of its first result.
#[derive(Clone, PartialEq)]
pub struct RowKey {
    pub part: RowPart,
    /// The number of preceding bars with the same name.
    occurrence_index: usize,
    name: String,
}

fn get_name<'a>(bar: &'a ChartBar) -> &'a str {
    match bar.task_run {
        Some(task_run) if !bar.is_optional_class => &task_run.subject,
        _ => &bar.label,
    }
}

impl RowKey {
    pub(super) fn new(bar: &ChartBar, preceding_bars: &[ChartBar], part: RowPart) -> Self {
        let name = get_name(bar);
        Self {
            part,
            occurrence_index: preceding_bars
                .iter()
                .filter(|other| get_name(other) == name)
                .count(),
            name: name.into(),
        }
    }

    /// The label of a result that a device lacks. Only the first row of a name has one.
    pub fn get_label(&self) -> Option<&str> {
        (self.part == RowPart::Result && self.occurrence_index == 0).then_some(&self.name)
    }
}
