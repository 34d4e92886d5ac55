//! The timings of a program's rounds, and which of their changes matter.

use super::columns::{ColumnRuns, RunSummary};
use crate::compare::{
    Comparison, ComparisonCell, ComparisonColumn, ComparisonRow, ComparisonTable, RowSection,
};
use crate::history::{ResultKind, StoredResult};
use crate::measure::compute_quantile;
use crate::measure::significance::ChangeVerdict;
use crate::outcome::Outcome;
use crate::text;

// No kernel's name has a space.
const RUN_TIME_SUBJECT: &str = "run time";
const CPU_TIME_SUBJECT: &str = "CPU time";
const BUILD_TIME_SUBJECT: &str = "all builds";
const KERNEL_TIME_SUBJECT: &str = "all kernels";
/// Within this factor of the baseline's launch count, a kernel's time is scaled to that count.
const MAX_LAUNCH_COUNT_FACTOR: f64 = 1.1;
/// The whole interval of a change that matters is beyond this factor.
const MIN_CHANGE_FACTOR: f64 = 1.05;
/// It also amounts to this fraction of the baseline's run time, and to a minimum duration. That of
/// a run exceeds the differences between the drivers' load times.
const MIN_RUN_TIME_FRACTION: f64 = 0.02;
const MIN_KERNEL_CHANGE_SECONDS: f64 = 0.01;
const MIN_RUN_CHANGE_SECONDS: f64 = 1.0;
/// Drivers with different thread pools are slowed unequally by the same external load, by up to
/// this factor. Interleaving does not cancel that.
const MAX_INTERFERENCE_FACTOR: f64 = 4.0;
/// The program's CPU time reflects a kernel that has this fraction of its run time.
const MIN_DOMINANT_FRACTION: f64 = 2.0 / 3.0;

fn find_median_launch_count(column: &ColumnRuns, kernel_name: &str) -> f64 {
    let runs = column.round_runs.iter();
    let counts = runs.filter_map(|run| Some(run.kernel_totals.get(kernel_name)?.0 as f64));
    compute_quantile(&Vec::from_iter(counts), 0.5)
}

/// Empty unless the column's runs end as the baseline's do.
pub fn list_timing_results(column: &ColumnRuns, baseline: &ColumnRuns) -> Vec<StoredResult> {
    let exit_status = baseline.find_exit_status();
    let Some(first_run) = column.round_runs.first() else {
        return Vec::new();
    };
    if column.find_exit_status() != exit_status {
        return Vec::new();
    }
    let create_result = |subject: &str, workload: String, get: &dyn Fn(&RunSummary) -> f64| {
        // A run that failed keeps its position, so that the rounds stay paired.
        let get_seconds = |run: &RunSummary| match get(run) {
            seconds if run.exit_status == exit_status && seconds > 0.0 => seconds,
            _ => f64::NAN,
        };
        let round_seconds = Vec::from_iter(column.round_runs.iter().map(get_seconds));
        let valid_seconds = Vec::from_iter(round_seconds.iter().copied().filter(|s| s.is_finite()));
        (!valid_seconds.is_empty()).then(|| StoredResult {
            kind: ResultKind::Launch,
            subject: subject.into(),
            outcome: Outcome::Ok,
            workload_size: workload,
            median_seconds: Some(compute_quantile(&valid_seconds, 0.5)),
            round_seconds,
            trial_id: Some("command".into()),
            ..StoredResult::default()
        })
    };
    let build_kind = match (baseline.loads_binaries(), column.loads_binaries()) {
        (false, false) => "",
        (_, true) => "cached binaries",
        (true, false) => "builds from source",
    };
    let mut results = vec![
        create_result(RUN_TIME_SUBJECT, build_kind.into(), &|run| run.wall_seconds),
        create_result(CPU_TIME_SUBJECT, build_kind.into(), &|run| run.cpu_seconds),
        create_result(BUILD_TIME_SUBJECT, build_kind.into(), &|run| {
            run.build_seconds
        }),
        create_result(KERNEL_TIME_SUBJECT, String::new(), &|run| {
            run.kernel_totals.values().map(|totals| totals.1).sum()
        }),
    ];
    for name in first_run.kernel_totals.keys() {
        let own_count = find_median_launch_count(column, name);
        let baseline_count = find_median_launch_count(baseline, name);
        let is_similar = (own_count / baseline_count).ln().abs() <= MAX_LAUNCH_COUNT_FACTOR.ln();
        let launch_count = if is_similar {
            baseline_count
        } else {
            own_count
        };
        let workload = match launch_count.round() {
            1.0 => "1 launch".into(),
            count => format!("{count} launches"),
        };
        results.push(create_result(name, workload, &|run| {
            let totals = run.kernel_totals.get(name);
            totals.map_or(0.0, |&(count, seconds)| {
                seconds * launch_count / count as f64
            })
        }));
    }
    results.into_iter().flatten().collect()
}

fn find_timing_row<'a>(rows: &'a [ComparisonRow], subject: &str) -> Option<&'a ComparisonRow> {
    (rows.iter()).find(|row| row.section == RowSection::Timings && row.machine_name == subject)
}

/// Whether the run time and the total kernel time have a verdict in every column that has them.
pub fn is_conclusive(comparison: &Comparison) -> bool {
    let rows = comparison.tables.iter().flat_map(|table| {
        [RUN_TIME_SUBJECT, KERNEL_TIME_SUBJECT].map(|name| find_timing_row(&table.rows, name))
    });
    let cells = rows.flatten().flat_map(|row| &row.cells);
    (cells.filter_map(|cell| cell.timing_ratio.as_ref()))
        .all(|ratio| ratio.timing_change.verdict != ChangeVerdict::Unclear || !ratio.is_comparable)
}

/// Makes a change unclear if external load may explain it, and clears the difference mark of a
/// change that does not matter to the program. Only a marked change can be a regression.
pub fn qualify_changes(columns: &[ComparisonColumn], table: &mut ComparisonTable) {
    let get_cell = |subject, column_index: usize| {
        find_timing_row(&table.rows, subject).map(|row| &row.cells[column_index])
    };
    let get_seconds = |cell: &ComparisonCell| cell.stored_result.as_ref()?.median_seconds;
    let run_seconds = Vec::from_iter((0..columns.len()).map(|column_index| {
        get_cell(RUN_TIME_SUBJECT, column_index)
            .and_then(get_seconds)
            .unwrap_or(0.0)
    }));
    let cpu_verdicts = Vec::from_iter((0..columns.len()).map(|column_index| {
        let ratio = get_cell(CPU_TIME_SUBJECT, column_index)?
            .timing_ratio
            .as_ref()?;
        Some(ratio.timing_change.verdict)
    }));
    let is_disturbed = |column_index: usize| {
        let findings = columns[column_index].application.as_ref();
        findings.is_some_and(|findings| findings.disturbance.is_some())
    };
    let timing_rows = (table.rows.iter_mut()).filter(|row| row.section == RowSection::Timings);
    for row in timing_rows {
        let subject = row.machine_name.as_str();
        let baseline_seconds = get_seconds(&row.cells[0]).unwrap_or(0.0);
        for (column_index, cell) in row.cells.iter_mut().enumerate() {
            let is_dominant = baseline_seconds > MIN_DOMINANT_FRACTION * run_seconds[0]
                && get_seconds(cell) > Some(MIN_DOMINANT_FRACTION * run_seconds[column_index]);
            let Some(ratio) = cell.timing_ratio.as_mut().filter(|ratio| ratio.is_change()) else {
                continue;
            };
            let change = &mut ratio.timing_change;
            let (low, high) = change.confidence_interval;
            let nearest_bound = if low > 1.0 { low } else { high };
            let min_factor = nearest_bound.max(1.0 / nearest_bound);
            let is_host_time = [RUN_TIME_SUBJECT, BUILD_TIME_SUBJECT].contains(&subject);
            let is_cpu_time_consistent = cpu_verdicts[column_index] == Some(change.verdict);
            let is_robust = match subject {
                CPU_TIME_SUBJECT => true,
                _ if is_host_time => is_cpu_time_consistent,
                _ if table.runs_on_host => {
                    is_cpu_time_consistent && (is_dominant || min_factor > MAX_INTERFERENCE_FACTOR)
                }
                _ => true,
            };
            if !is_robust && (is_disturbed(0) || is_disturbed(column_index)) {
                change.verdict = ChangeVerdict::Unclear;
                cell.has_difference = false;
                continue;
            }
            let min_seconds = match subject {
                // These explain the run time, and are no regression themselves.
                CPU_TIME_SUBJECT | BUILD_TIME_SUBJECT => f64::INFINITY,
                RUN_TIME_SUBJECT => MIN_RUN_CHANGE_SECONDS,
                _ => MIN_KERNEL_CHANGE_SECONDS,
            };
            let change_seconds = (nearest_bound - 1.0).abs() * baseline_seconds;
            cell.has_difference = min_factor > MIN_CHANGE_FACTOR
                && change_seconds > min_seconds
                && change_seconds > MIN_RUN_TIME_FRACTION * run_seconds[0];
        }
    }
}

/// Describes the changes of `column_index` that [`qualify_changes`] has left unmarked.
pub fn describe_minor_changes(tables: &[ComparisonTable], column_index: usize) -> Option<String> {
    let cells = (tables.iter().flat_map(|table| &table.rows)).map(|row| &row.cells[column_index]);
    let minor_count = cells
        .filter(|cell| !cell.has_difference)
        .filter(|cell| {
            cell.timing_ratio
                .as_ref()
                .is_some_and(|ratio| ratio.is_change())
        })
        .count();
    (minor_count > 0).then(|| text::format_count(minor_count, "minor timing change"))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::compare::application::ApplicationFindings;
    use crate::history::{ProgramRun, Record, StoredDevice, StoredDeviceType};

    /// Each side has its run time, its CPU time and the time of its one kernel.
    fn list_regressions(sides: [[f64; 3]; 2], is_disturbed: bool) -> Vec<String> {
        let create_column = |(side_index, seconds): (usize, [f64; 3])| {
            let id = format!("cpu{side_index}");
            let subjects = [RUN_TIME_SUBJECT, CPU_TIME_SUBJECT, "k"];
            let results = subjects
                .iter()
                .zip(seconds)
                .map(|(subject, seconds)| StoredResult {
                    device_id: id.clone(),
                    kind: ResultKind::Launch,
                    subject: subject.to_string(),
                    outcome: Outcome::Ok,
                    median_seconds: Some(seconds),
                    round_seconds: [1.0, 1.01, 0.99, 1.0, 1.01, 0.99, 1.0][side_index..][..6]
                        .iter()
                        .map(|noise| noise * seconds)
                        .collect(),
                    trial_id: Some("command".into()),
                    ..StoredResult::default()
                });
            let record = Record {
                results: results.collect(),
                devices: vec![StoredDevice {
                    id: id.clone(),
                    device_type: StoredDeviceType::Cpu,
                    ..StoredDevice::default()
                }],
                program_run: Some(ProgramRun {
                    uses_opencl: true,
                    ..ProgramRun::default()
                }),
                ..Record::default()
            };
            let findings = ApplicationFindings {
                disturbance: is_disturbed.then(String::new),
                ..ApplicationFindings::default()
            };
            ComparisonColumn {
                is_entire_machine: false,
                application: Some(Arc::new(findings)),
                ..ComparisonColumn::from_record(id, Arc::new(record))
            }
        };
        let comparison = Comparison::new(
            sides.into_iter().enumerate().map(create_column).collect(),
            false,
        );
        let subjects = comparison
            .regressions
            .iter()
            .filter_map(|found| found.message.split(' ').next());
        subjects.map(String::from).collect()
    }

    #[test]
    fn regression_requires_minimum_run_time_change() {
        let slower_kernel = [[1.0, 1.0, 0.2], [1.1, 1.1, 0.3]];
        assert_eq!(list_regressions(slower_kernel, false), ["k"]);
        let short_kernel_and_slower_load = [[0.2, 0.2, 1e-4], [0.6, 0.6, 1e-3]];
        assert!(list_regressions(short_kernel_and_slower_load, false).is_empty());
        assert_eq!(
            list_regressions([[2.0, 2.0, 0.2], [4.0, 4.0, 0.2]], false),
            ["run"]
        );
    }

    #[test]
    fn under_load_a_change_needs_the_cpu_time_to_confirm_it() {
        let equal_cpu_time = [[4.0, 1.0, 3.0], [6.0, 1.0, 5.0]];
        assert_eq!(list_regressions(equal_cpu_time, false), ["k", "run"]);
        assert!(list_regressions(equal_cpu_time, true).is_empty());
        let slower_load = [[1.0, 0.3, 0.2], [1.5, 0.4, 0.3]];
        assert!(list_regressions(slower_load, true).is_empty());
        let dominant_kernel = [[1.0, 0.3, 0.8], [1.8, 0.6, 1.6]];
        assert_eq!(list_regressions(dominant_kernel, true), ["k"]);
    }
}
