//! Summarizes the differences in one table between a column and the baseline.

use indexmap::IndexSet;

use super::{ColumnVerdict, MAX_LISTED_ITEM_COUNT, SummarySeverity};
use crate::compare::ratio::TimingRatio;
use crate::compare::{ComparisonRow, ComparisonTable, RegressionKind, RowSection, RowTopic};
use crate::devices::image_formats;
use crate::history::StoredSeverity;
use crate::measure::significance::ChangeVerdict;
use crate::outcome::Outcome;
use crate::text;

/// A longer change of a property is counted instead of quoted.
const MAX_CHANGE_TEXT_LENGTH: usize = 50;

/// Extensions with a short name, which equals the name of their probe if they have one.
const EXTENSION_ALIASES: [(&str, &str); 6] = [
    ("cl_khr_fp16", "fp16"),
    ("cl_khr_fp64", "fp64"),
    ("cl_khr_int64_base_atomics", "atomics64"),
    ("cl_khr_subgroups", "sub-groups"),
    ("cl_khr_il_program", "spirv"),
    ("cl_khr_command_buffer", "command buffers"),
];

struct TableDiff<'a> {
    table: &'a ComparisonTable,
    column_index: usize,
}

pub(super) fn evaluate_table(
    table: &ComparisonTable,
    column_index: usize,
    has_command: bool,
) -> ColumnVerdict {
    let diff = TableDiff {
        table,
        column_index,
    };
    let mut verdict = ColumnVerdict::new(column_index);
    diff.summarize_outcomes(&mut verdict);
    // For a command, only the capabilities that explain a failure are relevant.
    if !has_command {
        diff.summarize_features(&mut verdict);
        diff.summarize_image_formats(&mut verdict);
    }
    let slower = diff.describe_timings(ChangeVerdict::Slower);
    verdict.add_regressions(RegressionKind::Slower, table.find_first_device_id(), slower);
    let faster = diff.describe_timings(ChangeVerdict::Faster);
    verdict.add_items(faster, "timings faster", SummarySeverity::Improvement);
    diff.summarize_warnings(&mut verdict);
    if !has_command {
        diff.summarize_properties(&mut verdict);
    }
    if verdict.summary_items.is_empty() {
        let sections = [
            RowSection::Kernels,
            RowSection::Outcomes,
            RowSection::Features,
            RowSection::Findings,
        ];
        let rows = sections
            .into_iter()
            .flat_map(|section| diff.iter_changed_rows(section));
        let row_count = rows.count();
        if row_count > 0 {
            verdict.add_item(
                text::format_count(row_count, "minor difference"),
                SummarySeverity::Info,
            );
        }
    }
    verdict
}

fn has_succeeded(row: &ComparisonRow, column_index: usize) -> bool {
    row.cells[column_index].outcome == Some(Outcome::Ok)
}

impl TableDiff<'_> {
    fn iter_changed_rows(&self, section: RowSection) -> impl Iterator<Item = &ComparisonRow> {
        self.table.rows.iter().filter(move |row| {
            row.section == section
                && row.cells[0].raw_value.is_some()
                && row.cells[self.column_index].has_difference
        })
    }

    fn find_changed_extensions(&self) -> Option<&ComparisonRow> {
        self.iter_changed_rows(RowSection::Extensions)
            .find(|row| row.machine_name == "CL_DEVICE_EXTENSIONS")
    }

    fn format_change(&self, row: &ComparisonRow) -> String {
        let [baseline, actual] =
            [0, self.column_index].map(|index| row.cells[index].format_value());
        format!("{} {baseline} → {actual}", row.display_label)
    }

    fn summarize_outcomes(&self, verdict: &mut ColumnVerdict) {
        let describe_failure = |row: &ComparisonRow| match &row.topic {
            RowTopic::Build { file, is_modified } => {
                let note = if *is_modified {
                    RowTopic::MODIFIED_SOURCE_NOTE
                } else {
                    ""
                };
                format!("{file} no longer builds{note}")
            }
            _ => {
                let change = match row.cells[self.column_index].outcome {
                    Some(Outcome::Wrong) => "now gives wrong results",
                    Some(Outcome::Inconclusive) => "now gives different results",
                    Some(Outcome::Crashed) => "now crashes",
                    Some(Outcome::TimedOut) => "now times out",
                    Some(Outcome::OutOfMemory) => "now runs out of memory",
                    _ => "now fails",
                };
                format!("{} {change}", row.machine_name)
            }
        };
        let failures = self
            .iter_changed_rows(RowSection::Outcomes)
            .chain(self.iter_changed_rows(RowSection::Features))
            .filter(|row| row.is_broken(self.column_index))
            .map(describe_failure);
        verdict.add_regressions(
            RegressionKind::Broken,
            self.table.find_first_device_id(),
            failures.collect(),
        );

        let mut fixed_builds = Vec::new();
        for row in self.iter_changed_rows(RowSection::Outcomes) {
            if let RowTopic::Build { file, .. } = &row.topic
                && has_succeeded(row, self.column_index)
            {
                fixed_builds.push(format!("{file} now builds"));
            }
        }
        verdict.add_items(
            fixed_builds,
            "files now build",
            SummarySeverity::Improvement,
        );
    }

    fn summarize_features(&self, verdict: &mut ColumnVerdict) {
        let extensions = self
            .find_changed_extensions()
            .map_or_default(|row| row.compute_list_diff(self.column_index));
        let gained_probes = self
            .iter_changed_rows(RowSection::Features)
            .filter(|row| has_succeeded(row, self.column_index));
        if let Some(names) = format_feature_list(&extensions.added_items, gained_probes) {
            verdict.add_item(format!("gains {names}"), SummarySeverity::Improvement);
        }
        let lost_probes = self
            .iter_changed_rows(RowSection::Features)
            .filter(|row| has_succeeded(row, 0) && !row.is_broken(self.column_index));
        if let Some(names) = format_feature_list(&extensions.removed_items, lost_probes) {
            verdict.add_item(format!("loses {names}"), SummarySeverity::Warning);
        }
    }

    /// A format whose restrictions changed is neither gained nor lost.
    fn summarize_image_formats(&self, verdict: &mut ColumnVerdict) {
        let diff = self
            .iter_changed_rows(RowSection::Properties)
            .find(|row| row.machine_name == image_formats::PROPERTY_NAME)
            .map_or_default(|row| row.compute_list_diff(self.column_index));
        let [added, removed] = [diff.added_items, diff.removed_items].map(|items| {
            IndexSet::<&str>::from_iter(
                items
                    .into_iter()
                    .map(|item| image_formats::get_format_name(item)),
            )
        });
        for (verb, count, severity) in [
            (
                "gains",
                added.difference(&removed).count(),
                SummarySeverity::Improvement,
            ),
            (
                "loses",
                removed.difference(&added).count(),
                SummarySeverity::Warning,
            ),
        ] {
            if count > 0 {
                let formats = text::format_count(count, "image format");
                verdict.add_item(format!("{verb} {formats}"), severity);
            }
        }
    }

    /// Describes the timings that changed in `expected_verdict`, largest change first.
    fn describe_timings(&self, expected_verdict: ChangeVerdict) -> Vec<String> {
        let mut timings: Vec<(&ComparisonRow, &TimingRatio)> = self
            .iter_changed_rows(RowSection::Timings)
            .filter_map(|row| Some((row, row.cells[self.column_index].timing_ratio.as_ref()?)))
            .filter(|(_, ratio)| ratio.timing_change.verdict == expected_verdict)
            .collect();
        let get_magnitude = |ratio: &TimingRatio| ratio.timing_change.ratio.ln().abs();
        timings.sort_by(|(_, a), (_, b)| get_magnitude(b).total_cmp(&get_magnitude(a)));
        let describe_timing = |(row, ratio): (&ComparisonRow, &TimingRatio)| {
            format!("{} {}", row.machine_name, ratio.format_verdict())
        };
        timings.into_iter().map(describe_timing).collect()
    }

    fn summarize_warnings(&self, verdict: &mut ColumnVerdict) {
        let is_problem = |row: &&ComparisonRow| {
            let severity = &row.cells[self.column_index].finding_severity;
            matches!(
                severity,
                Some(StoredSeverity::Error | StoredSeverity::Warning)
            )
        };
        let findings = self
            .iter_changed_rows(RowSection::Findings)
            .filter(is_problem)
            .map(|row| format!("new finding {}", row.machine_name));
        verdict.add_items(findings.collect(), "new findings", SummarySeverity::Warning);
        let spills = self
            .iter_changed_rows(RowSection::Kernels)
            .filter(|row| row.topic == RowTopic::Spills)
            .map(|row| self.format_change(row));
        verdict.add_items(
            spills.collect(),
            "kernels with changed spills",
            SummarySeverity::Warning,
        );
    }

    fn summarize_properties(&self, verdict: &mut ColumnVerdict) {
        let mut change_count = self.iter_changed_rows(RowSection::Properties).count();
        if self.find_changed_extensions().is_none() {
            change_count += self.iter_changed_rows(RowSection::Extensions).count();
        }
        let quoted_row = self
            .iter_changed_rows(RowSection::Properties)
            .find(|row| row.machine_name == "CL_DRIVER_VERSION" || change_count == 1)
            .filter(|row| self.format_change(row).len() <= MAX_CHANGE_TEXT_LENGTH);
        match (change_count, quoted_row) {
            (0, _) => {}
            (1, Some(row)) => verdict.add_item(self.format_change(row), SummarySeverity::Info),
            (1, None) => verdict.add_item("1 property differs", SummarySeverity::Info),
            (_, version_row) => {
                if let Some(row) = version_row {
                    let version = row.cells[self.column_index].format_value();
                    verdict.add_item(format!("driver {version}"), SummarySeverity::Info);
                }
                verdict.add_item(
                    format!("{change_count} properties differ"),
                    SummarySeverity::Info,
                );
            }
        }
    }
}

/// Such as "fp16, spirv and 2 extensions". `None` if both inputs are empty.
fn format_feature_list<'a>(
    extensions: &[&String],
    probe_rows: impl Iterator<Item = &'a ComparisonRow>,
) -> Option<String> {
    let mut names: IndexSet<String> = EXTENSION_ALIASES
        .iter()
        .filter(|(extension, _)| extensions.iter().any(|name| name == extension))
        .map(|(_, alias)| alias.to_string())
        .collect();
    let other_extension_count = extensions.len() - names.len();
    names.extend(probe_rows.map(|row| row.machine_name.clone()));
    let mut names = Vec::from_iter(names);
    if names.len() > MAX_LISTED_ITEM_COUNT {
        let overflow_count = names.len() - MAX_LISTED_ITEM_COUNT;
        names.truncate(MAX_LISTED_ITEM_COUNT);
        names.push(text::format_count(overflow_count, "more feature"));
    }
    if other_extension_count > 0 {
        names.push(text::format_count(other_extension_count, "extension"));
    }
    let last_name = names.pop()?;
    if names.is_empty() {
        Some(last_name)
    } else {
        Some(format!("{} and {last_name}", names.join(", ")))
    }
}
