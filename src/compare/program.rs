//! Compares traced programs by exit status, use of OpenCL, launched kernels and failed calls.

use indexmap::IndexSet;
use serde_json::json;

use super::regression::{RegressionKind, UncheckedWorkload};
use super::verdict::ColumnVerdict;
use super::{
    ComparisonCell, ComparisonColumn, ComparisonRow, ComparisonTable, RowSection, SummarySeverity,
};
use crate::history::{FailedCall, ProgramRun};
use crate::os::program::{Termination, describe_shell_status};
use crate::text;

/// Identifies a failure by its call and its kernel. Sizes and argument indices vary by device.
fn get_failure_name(failure: &FailedCall) -> String {
    match failure.argument_summary.split(',').next() {
        Some("") | None => failure.function_name.clone(),
        Some(subject) => format!("{} for {subject}", failure.function_name),
    }
}

fn find_failure<'a>(run: &'a ProgramRun, failure_name: &str) -> Option<&'a FailedCall> {
    run.failed_calls
        .iter()
        .find(|failure| get_failure_name(failure) == failure_name)
}

fn list_failure_names<'a>(runs: impl IntoIterator<Item = &'a ProgramRun>) -> IndexSet<String> {
    runs.into_iter()
        .flat_map(|run| &run.failed_calls)
        .map(get_failure_name)
        .collect()
}

/// `None` unless a column is a trace.
pub(super) fn build_table(columns: &[ComparisonColumn]) -> Option<ComparisonTable> {
    let runs: Vec<Option<&ProgramRun>> = columns
        .iter()
        .map(|column| column.record.program_run.as_ref())
        .collect();
    if runs.iter().all(Option::is_none) {
        return None;
    }
    let build_row = |name: &str, get_cell: &dyn Fn(&ProgramRun) -> ComparisonCell| {
        ComparisonRow::new(
            RowSection::Program,
            name,
            runs.iter().map(|run| run.map_or_default(get_cell)),
        )
    };
    let mut rows = vec![
        build_row("exit status", &|run| {
            run.exit_status.map_or_default(|status| {
                ComparisonCell::new(json!(status), describe_shell_status(status))
            })
        }),
        build_row("uses OpenCL", &|run| {
            ComparisonCell::new(
                json!(run.uses_opencl),
                if run.uses_opencl { "yes" } else { "no" }.into(),
            )
        }),
        build_row("kernels launched", &|run| ComparisonCell {
            raw_value: Some(json!(run.kernel_names)),
            list_items: run.kernel_names.iter().cloned().collect(),
            ..ComparisonCell::default()
        }),
    ];
    for name in list_failure_names(runs.iter().flatten().copied()) {
        rows.push(build_row(&name, &|run| {
            find_failure(run, &name).map_or_else(ComparisonCell::new_absent, |failure| {
                ComparisonCell::new(
                    json!(failure.error_name),
                    format!(
                        "{}, {}",
                        failure.error_name,
                        text::format_count(failure.call_count, "time")
                    ),
                )
            })
        }));
    }
    Some(ComparisonTable {
        device_ids: Vec::new(),
        runs_on_host: true,
        rows,
    })
}

pub(super) fn evaluate_program_run(
    baseline: &ProgramRun,
    run: &ProgramRun,
    verdict: &mut ColumnVerdict,
) {
    evaluate_exit_status(baseline, run, verdict);
    if !baseline.uses_opencl {
        let detail = baseline
            .empty_trace_reason
            .as_ref()
            .map_or_default(|reason| format!(" ({reason})"));
        let reason = format!("the baseline trace has no OpenCL work{detail}");
        let column = verdict.column_index;
        return verdict.add_unchecked_workloads(vec![UncheckedWorkload {
            column_index: column,
            device_id: None,
            subject: "program".into(),
            skip_reason: reason,
            launch_count: None,
        }]);
    }
    evaluate_failed_calls(baseline, run, verdict);
    let missing_kernels: Vec<&String> = baseline
        .kernel_names
        .difference(&run.kernel_names)
        .collect();
    if !run.uses_opencl {
        verdict.add_regressions(
            RegressionKind::OpenclUnused,
            None,
            vec!["no longer uses OpenCL".into()],
        );
    } else if run.kernel_names.is_empty() && !missing_kernels.is_empty() {
        verdict.add_regressions(
            RegressionKind::OpenclUnused,
            None,
            vec!["no longer launches any kernel".into()],
        );
    } else {
        let messages = missing_kernels
            .iter()
            .map(|name| format!("no longer launches {name}"))
            .collect();
        if run.kernel_names.is_subset(&baseline.kernel_names) {
            verdict.add_regressions(RegressionKind::KernelMissing, None, messages);
        } else {
            // Libraries select different kernels for different drivers.
            verdict.add_items(messages, "kernels replaced", SummarySeverity::Warning);
            let additions = run
                .kernel_names
                .difference(&baseline.kernel_names)
                .map(|name| format!("now launches {name}"));
            verdict.add_items(additions.collect(), "new kernels", SummarySeverity::Info);
        }
    }
}

fn evaluate_exit_status(baseline: &ProgramRun, run: &ProgramRun, verdict: &mut ColumnVerdict) {
    let Some((previous, status)) = baseline.exit_status.zip(run.exit_status) else {
        return;
    };
    let previous_text = describe_shell_status(previous);
    let status_text = describe_shell_status(status);
    let change = format!("the program ended with {status_text} instead of {previous_text}");
    if Termination::from_shell_status(status) > Termination::from_shell_status(previous) {
        verdict.add_regressions(RegressionKind::ProgramFailed, None, vec![change]);
    } else if status != previous {
        let severity = if status == 0 {
            SummarySeverity::Improvement
        } else {
            SummarySeverity::Warning
        };
        verdict.add_item(change, severity);
    } else if status != 0 {
        verdict.add_item(
            format!("both runs ended with {status_text}"),
            SummarySeverity::Warning,
        );
    }
}

fn evaluate_failed_calls(baseline: &ProgramRun, run: &ProgramRun, verdict: &mut ColumnVerdict) {
    let mut errors = Vec::new();
    let mut failed_queries = Vec::new();
    for name in list_failure_names([run]).difference(&list_failure_names([baseline])) {
        let Some(failure) = find_failure(run, name) else {
            continue;
        };
        let message = format!("{name} now fails with {}", failure.error_name);
        // Programs detect optional features by queries that are allowed to fail.
        if failure.function_name.starts_with("clGet") {
            failed_queries.push(message)
        } else {
            errors.push(message)
        }
    }
    verdict.add_regressions(RegressionKind::CallFailed, None, errors);
    verdict.add_items(failed_queries, "failed queries", SummarySeverity::Warning);
}
