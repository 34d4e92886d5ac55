//! One row of a comparison, and the differences between its cells.

use serde_json::Value;

use super::ComparisonCell;
use crate::measure::significance::ChangeVerdict;
use crate::outcome::Outcome;

/// In display order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RowSection {
    Program,
    /// The results of a command. Only exports have these rows, which a screen shows as text.
    Results,
    Timings,
    Outcomes,
    Kernels,
    Features,
    Findings,
    Extensions,
    Properties,
    Setup,
}

impl RowSection {
    /// Also the value of the CSV column `part`.
    pub fn title(self) -> &'static str {
        match self {
            Self::Program => "Program",
            Self::Results => "Results",
            Self::Timings => "Timings",
            Self::Outcomes => "Outcomes",
            Self::Kernels => "Kernels",
            Self::Features => "Features, as probed",
            Self::Findings => "Findings",
            Self::Extensions => "Extensions",
            Self::Properties => "Properties",
            Self::Setup => "Setup",
        }
    }
}

/// Identifies the rows that a verdict treats specially.
#[derive(Clone, Debug, PartialEq)]
pub enum RowTopic {
    /// The outcome or the time of a build.
    Build {
        file: String,
        /// Whether the source or the options differ between the columns.
        is_modified: bool,
    },
    /// The register spills of a kernel.
    Spills,
    Other,
}

impl RowTopic {
    pub(super) const MODIFIED_SOURCE_NOTE: &str = " (its source or options differ)";
}

#[derive(Clone, Debug)]
pub struct ComparisonRow {
    pub section: RowSection,
    pub topic: RowTopic,
    /// The machine-readable name, such as a `CL_*` constant.
    pub machine_name: String,
    pub display_label: String,
    pub cells: Vec<ComparisonCell>,
}

/// The members of a list that differ from the baseline's.
#[derive(Default)]
pub(super) struct ListDiff<'a> {
    pub added_items: Vec<&'a String>,
    pub removed_items: Vec<&'a String>,
}

impl ComparisonRow {
    pub(super) fn new(
        section: RowSection,
        name: &str,
        cells: impl IntoIterator<Item = ComparisonCell>,
    ) -> Self {
        Self::with_comparator(section, name, cells, |a, b| a == b)
    }

    pub(super) fn with_comparator(
        section: RowSection,
        name: &str,
        cells: impl IntoIterator<Item = ComparisonCell>,
        is_equal: impl Fn(&Value, &Value) -> bool,
    ) -> Self {
        let mut cells = Vec::from_iter(cells);
        if let Some(baseline) = cells.iter().find_map(|cell| cell.raw_value.clone()) {
            for cell in &mut cells {
                cell.has_difference = cell
                    .raw_value
                    .as_ref()
                    .is_some_and(|value| !is_equal(&baseline, value));
            }
        }
        Self {
            section,
            topic: RowTopic::Other,
            machine_name: name.into(),
            display_label: name.into(),
            cells,
        }
    }

    pub fn has_difference(&self) -> bool {
        self.cells.iter().any(|cell| cell.has_difference)
    }

    pub(super) fn is_build(&self) -> bool {
        matches!(self.topic, RowTopic::Build { .. })
    }

    /// Whether what worked in the baseline fails in `column_index`. Any change from a successful
    /// build counts, even to "unsupported".
    pub(super) fn is_broken(&self, column_index: usize) -> bool {
        let cell = &self.cells[column_index];
        self.cells[0].outcome == Some(Outcome::Ok)
            && cell.has_difference
            && (cell.outcome.is_some_and(Outcome::is_failure) || self.is_build())
    }

    /// The ratio of times, if the timing of `column_index` is a regression.
    pub(super) fn find_slowdown(&self, column_index: usize) -> Option<f64> {
        let cell = &self.cells[column_index];
        let change = cell.timing_ratio.as_ref()?.timing_change;
        (cell.has_difference && change.verdict == ChangeVerdict::Slower).then_some(change.ratio)
    }

    pub(super) fn has_value(&self) -> bool {
        self.cells.iter().any(|cell| !cell.list_items.is_empty())
    }

    /// Empty if either list is unknown.
    pub(super) fn compute_list_diff(&self, column_index: usize) -> ListDiff<'_> {
        match [0, column_index].map(|index| self.cells[index].to_member_set()) {
            [Some(baseline), Some(actual)] => ListDiff {
                added_items: actual.difference(&baseline).copied().collect(),
                removed_items: baseline.difference(&actual).copied().collect(),
            },
            _ => ListDiff::default(),
        }
    }
}
