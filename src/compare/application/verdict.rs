//! The summary items, regressions and unchecked launches that a command's findings give.

use super::launch_verdict::UncheckedReason;
use super::{ApplicationFindings, LaunchCheck, timings};
use crate::compare::verdict::ColumnVerdict;
use crate::compare::{
    ComparisonColumn, ComparisonTable, RegressionKind, SummarySeverity, UncheckedWorkload,
};

pub fn evaluate_findings(
    columns: &[ComparisonColumn],
    tables: &[ComparisonTable],
    verdict: &mut ColumnVerdict,
) {
    let column = &columns[verdict.column_index];
    let (Some(baseline), Some(findings)) = (&columns[0].application, &column.application) else {
        return;
    };
    let get_exit_status =
        |column: &ComparisonColumn| column.record.program_run.as_ref()?.exit_status;
    verdict.add_items(
        findings.explanations.clone(),
        "missing capabilities",
        SummarySeverity::Warning,
    );
    if let Some(check) = &findings.launch_check {
        evaluate_launches(check, &column.title, verdict);
    }
    if let Some(nan) = findings
        .first_nan
        .as_ref()
        .filter(|_| baseline.first_nan.is_none())
    {
        verdict.add_item(
            format!("{} makes a NaN", nan.format_launch()),
            SummarySeverity::Warning,
        );
    }
    // A program that ends differently has its verdict, and prints differently as a consequence.
    if get_exit_status(column) == get_exit_status(&columns[0]) {
        evaluate_output(findings, verdict);
    }
    verdict.add_items(
        findings.warnings.clone(),
        "warnings",
        SummarySeverity::Warning,
    );
    if findings.is_cancelled {
        verdict.add_item("stopped before the end", SummarySeverity::Warning);
    }
    if let Some(text) = timings::describe_minor_changes(tables, verdict.column_index) {
        verdict.add_item(text, SummarySeverity::Detail);
    }
}

fn evaluate_output(findings: &ApplicationFindings, verdict: &mut ColumnVerdict) {
    match &findings.stdout_difference {
        Some(difference) if difference.may_be_rounding => verdict.add_item(
            "the output differs, as rounding can explain",
            SummarySeverity::Info,
        ),
        Some(_) => verdict.add_regressions(
            RegressionKind::OutputChanged,
            None,
            vec!["the output differs".into()],
        ),
        None => {}
    }
    // Drivers write their own warnings there.
    if (findings.stderr_difference.as_ref()).is_some_and(|difference| !difference.may_be_rounding) {
        verdict.add_item("standard error differs", SummarySeverity::Info);
    }
}

fn evaluate_launches(check: &LaunchCheck, device_id: &str, verdict: &mut ColumnVerdict) {
    let column_index = verdict.column_index;
    let workloads = check
        .unchecked_counts
        .iter()
        .map(|((kernel_name, reason), count)| UncheckedWorkload {
            column_index,
            device_id: Some(device_id.into()),
            subject: kernel_name.clone(),
            skip_reason: reason.to_string(),
            launch_count: Some(*count),
        });
    let mut reasons = check.unchecked_counts.keys().map(|(_, reason)| reason);
    let is_variation = |reason: &UncheckedReason| {
        reason.has_no_unique_result() || *reason == UncheckedReason::NotReproducible
    };
    if let Some(divergence) = &check.first_divergence {
        let message = format!("{} diverges", divergence.format_launch());
        verdict.add_regressions(RegressionKind::Diverged, None, vec![message]);
    } else if check.count_checked() > 0 {
        let rounding = if check.rounded_count > 0 {
            " within rounding"
        } else {
            ""
        };
        let text = format!("results agree{rounding} in {}", check.format_coverage());
        verdict.add_item(text, SummarySeverity::Improvement);
    } else if check.launch_count > 0 && !reasons.any(is_variation) {
        return verdict.add_unchecked_workloads(workloads.collect());
    }
    verdict.unchecked_workloads.extend(workloads);
    let kernel_names: indexmap::IndexSet<&String> = (check.unchecked_counts.keys())
        .filter(|(_, reason)| !reason.is_check_limit())
        .map(|(kernel_name, _)| kernel_name)
        .collect();
    let texts = kernel_names
        .iter()
        .map(|name| format!("{name} not fully checked"));
    verdict.add_items(
        texts.collect(),
        "not fully checked",
        SummarySeverity::Warning,
    );
}
