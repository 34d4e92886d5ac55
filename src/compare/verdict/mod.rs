//! Summarizes how a column differs from the baseline, most severe item first.

mod device;

use indexmap::IndexSet;

use super::ratio::TimingRatio;
use super::regression::{self, Regression, RegressionKind, UncheckedWorkload};
use super::{ComparisonColumn, ComparisonRow, ComparisonTable, RowSection, application, program};
use crate::measure::significance::ChangeVerdict;
use crate::text;

/// Further items of the same kind are only counted.
const MAX_LISTED_ITEM_COUNT: usize = 3;

/// The effect of a summary item on the exit status, independent of its display style.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SummarySeverity {
    /// A regression or an unchecked workload, which makes `compare` exit with status 1.
    Failure,
    Warning,
    Improvement,
    /// A difference that is neither better nor worse.
    Info,
    /// A count of unchanged or inconclusive results.
    Detail,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SummaryItem {
    pub text: String,
    pub severity: SummarySeverity,
}

impl SummaryItem {
    pub fn is_failure(&self) -> bool {
        self.severity == SummarySeverity::Failure
    }
}

#[derive(Default)]
pub(super) struct ColumnVerdict {
    pub column_index: usize,
    pub summary_items: Vec<SummaryItem>,
    pub regressions: Vec<Regression>,
    pub unchecked_workloads: Vec<UncheckedWorkload>,
}

impl ColumnVerdict {
    fn new(column_index: usize) -> Self {
        Self {
            column_index,
            ..Self::default()
        }
    }

    pub fn add_item(&mut self, text: impl Into<String>, severity: SummarySeverity) {
        let text = text.into();
        self.summary_items.push(SummaryItem { text, severity });
    }

    /// Texts beyond [`MAX_LISTED_ITEM_COUNT`] are counted, as "2 more `overflow_noun`".
    pub fn add_items(
        &mut self,
        texts: Vec<String>,
        overflow_noun: &str,
        severity: SummarySeverity,
    ) {
        let overflow_count = texts.len().saturating_sub(MAX_LISTED_ITEM_COUNT);
        for text in texts.into_iter().take(MAX_LISTED_ITEM_COUNT) {
            self.add_item(text, severity);
        }
        if overflow_count > 0 {
            self.add_item(format!("{overflow_count} more {overflow_noun}"), severity);
        }
    }

    pub fn add_regressions(
        &mut self,
        kind: RegressionKind,
        device_id: Option<&str>,
        messages: Vec<String>,
    ) {
        for message in messages.iter().cloned() {
            self.regressions.push(Regression {
                column_index: self.column_index,
                kind,
                device_id: device_id.map(Into::into),
                message,
            });
        }
        let overflow_noun = match kind {
            RegressionKind::Slower => "timings slower",
            RegressionKind::CallFailed => "failing calls",
            RegressionKind::KernelMissing => "kernels not launched",
            _ => "new failures",
        };
        self.add_items(messages, overflow_noun, SummarySeverity::Failure);
    }

    pub fn add_unchecked_workloads(&mut self, workloads: Vec<UncheckedWorkload>) {
        let texts: IndexSet<String> = workloads
            .iter()
            .map(|workload| format!("not checked: {}", workload.skip_reason))
            .collect();
        self.add_items(
            Vec::from_iter(texts),
            "workloads not checked",
            SummarySeverity::Failure,
        );
        self.unchecked_workloads.extend(workloads);
    }

    /// Adds the verdicts of `tables`, those with regressions first.
    fn add_table_verdicts(&mut self, tables: &[&ComparisonTable], has_command: bool) {
        let device_count = tables
            .iter()
            .filter_map(|table| table.find_first_device_id())
            .count();
        let mut verdicts: Vec<_> = tables
            .iter()
            .map(|table| {
                (
                    table.find_first_device_id(),
                    device::evaluate_table(table, self.column_index, has_command),
                )
            })
            .collect();
        verdicts.sort_by_key(|(_, verdict)| verdict.regressions.is_empty());
        for (device_id, mut verdict) in verdicts {
            if let Some(device_id) = device_id.filter(|_| device_count > 1) {
                // Failures are moved to the front, so each names its device.
                let mut has_named_device = false;
                for item in &mut verdict.summary_items {
                    if item.is_failure() || !std::mem::replace(&mut has_named_device, true) {
                        item.text = format!("{device_id}: {}", item.text);
                    }
                }
            }
            self.summary_items.extend(verdict.summary_items);
            self.regressions.extend(verdict.regressions);
        }
    }

    /// Counts the timings, values and results of `rows` that no other item mentions.
    fn add_count_items(&mut self, columns: &[ComparisonColumn], rows: &[&ComparisonRow]) {
        let column = self.column_index;
        let count_ratios = |predicate: fn(&TimingRatio) -> bool| {
            let ratios = rows
                .iter()
                .filter_map(|row| row.cells[column].timing_ratio.as_ref());
            ratios.filter(|ratio| predicate(ratio)).count()
        };
        let same_count = count_ratios(|ratio| ratio.timing_change.verdict == ChangeVerdict::Same);
        self.add_count_item(same_count, "timing", "unchanged");
        let unclear_count = count_ratios(|ratio| {
            ratio.timing_change.verdict == ChangeVerdict::Unclear && ratio.is_comparable
        });
        self.add_count_item(unclear_count, "timing", "unclear");
        let incomparable_count = count_ratios(|ratio| !ratio.is_comparable);
        self.add_count_item(incomparable_count, "timing", "not comparable");

        if columns[0].is_truncated_dump() || columns[column].is_truncated_dump() {
            let unknown_rows = rows.iter().filter(|row| {
                matches!(row.section, RowSection::Extensions | RowSection::Properties)
                    && (row.cells[0].raw_value.is_none() || row.cells[column].raw_value.is_none())
            });
            self.add_count_item(unknown_rows.count(), "value", "unknown");
        }
        // Otherwise an earlier item already reports the missing results.
        if self.unchecked_workloads.is_empty() && columns[column].record.program_run.is_none() {
            let baseline_only_rows = rows.iter().filter(|row| {
                row.section == RowSection::Outcomes
                    && row.cells[0].outcome.is_some()
                    && row.cells[column].outcome.is_none()
            });
            self.add_count_item(baseline_only_rows.count(), "result", "not compared");
        }
    }

    fn add_count_item(&mut self, count: usize, noun: &str, status_text: &str) {
        if count > 0 {
            let text = format!("{} {status_text}", text::format_count(count, noun));
            self.add_item(text, SummarySeverity::Detail);
        }
    }
}

/// Failures come first. Within them and within the other items, the order is: the program, missing
/// devices, unchecked workloads, then each device.
pub(super) fn evaluate_column(
    columns: &[ComparisonColumn],
    tables: &[ComparisonTable],
    column_index: usize,
) -> ColumnVerdict {
    let mut verdict = ColumnVerdict::new(column_index);
    if column_index == 0 {
        return verdict;
    }
    if let Some(baseline) = &columns[0].record.program_run
        && let Some(run) = &columns[column_index].record.program_run
    {
        program::evaluate_program_run(baseline, run, &mut verdict);
    }
    application::evaluate_findings(columns, tables, &mut verdict);
    let mut common_tables = Vec::new();
    let mut added_device_ids = Vec::new();
    let mut unchecked_workloads = Vec::new();
    for table in tables {
        if regression::is_device_missing(columns, table, column_index) {
            let message = format!("lacks {}", table.find_first_device_id().unwrap_or_default());
            verdict.add_regressions(
                RegressionKind::DeviceMissing,
                table.find_first_device_id(),
                vec![message],
            );
        } else {
            unchecked_workloads.extend(regression::find_unchecked_workloads(
                columns,
                table,
                column_index,
            ));
        }
        match (table.device_ids.first(), table.device_ids.get(column_index)) {
            (Some(None), Some(Some(id))) if columns[0].lists_all_devices => {
                added_device_ids.push(id)
            }
            (Some(None), _) | (_, Some(None)) => {}
            _ => common_tables.push(table),
        }
    }
    verdict.add_unchecked_workloads(unchecked_workloads);
    verdict.add_table_verdicts(&common_tables, columns[0].application.is_some());
    for id in added_device_ids {
        verdict.add_item(format!("adds {id}"), SummarySeverity::Improvement);
    }

    let rows = Vec::from_iter(common_tables.iter().flat_map(|table| &table.rows));
    if verdict.summary_items.is_empty() {
        let has_devices = tables.iter().any(|table| !table.device_ids.is_empty());
        let has_common_device = common_tables
            .iter()
            .any(|table| table.find_first_device_id().is_some());
        let text = if has_devices && !has_common_device {
            "no device in common"
        } else if rows
            .iter()
            .any(|row| row.cells[column_index].has_difference)
        {
            "only the setup differs"
        } else {
            "no differences"
        };
        verdict.add_item(text, SummarySeverity::Info);
    }
    verdict.add_count_items(columns, &rows);
    verdict.summary_items.sort_by_key(|item| !item.is_failure());
    verdict
}
