//! Checks the leaders of a search on Oclgrind, during the final where that is possible.

use std::collections::HashMap;
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;

use super::{LeaderboardRow, TuneEvent, Tuner};
use crate::check::{CheckReport, FULL_TIME_BUDGET, SimulatorChecker};
use crate::outcome::{Failure, Outcome};

/// The budget of a check, as a fraction of the search's time. Its timeout is ten times that.
const CHECK_TIME_FRACTION: f64 = 0.01;

pub(super) struct FinalistChecks<'scope, 'env> {
    tuner: &'env Tuner<'env>,
    scope: &'scope Scope<'scope, 'env>,
    checker: Option<SimulatorChecker<'env>>,
    /// By combination.
    background_checks: HashMap<Vec<usize>, ScopedJoinHandle<'scope, CheckReport>>,
    /// The check of a captured spec's unedited launch, once a row has had an error.
    original_report: Option<CheckReport>,
}

impl<'scope, 'env> FinalistChecks<'scope, 'env> {
    pub fn new(
        tuner: &'env Tuner<'env>,
        scope: &'scope Scope<'scope, 'env>,
        search_time: Duration,
    ) -> Self {
        let checker = tuner.checker.map(|checker| SimulatorChecker {
            time_budget: search_time
                .mul_f64(CHECK_TIME_FRACTION)
                .clamp(checker.time_budget, FULL_TIME_BUDGET),
            ..*checker
        });
        Self {
            tuner,
            scope,
            checker,
            background_checks: HashMap::new(),
            original_report: None,
        }
    }

    /// Does nothing for a device that runs on the host: its timings would suspend the check, and so
    /// reduce the number of work-groups that fit in the check's budget.
    pub fn start_in_background(&mut self, combination: &[usize]) {
        if !self.tuner.runs_on_host
            && !self.background_checks.contains_key(combination)
            && let Some(checker) = self.checker
            && let Ok(plan) = self.tuner.create_plan(combination)
        {
            let handle = self.scope.spawn(move || checker.check_plan(&plan));
            self.background_checks.insert(combination.to_vec(), handle);
        }
    }

    /// Waits for the check of `row`, or runs it. Returns the note for a row that passed, or that
    /// could not be checked.
    pub fn finish_check(&mut self, row: &mut LeaderboardRow) -> Result<Option<String>, Failure> {
        let Some(checker) = self.checker else {
            return Ok(None);
        };
        (self.tuner.emit_event)(TuneEvent::StageChanged(
            "checking the fastest configuration on Oclgrind",
        ));
        self.reject_unsafe_change(row)?;
        let handle = self.background_checks.remove(&row.combination);
        let report = match handle.and_then(|handle| handle.join().ok()) {
            Some(report) => report,
            None => checker.check_plan(&self.tuner.create_plan(&row.combination)?),
        };
        match &report.failure {
            Some(failure) if failure.outcome == Outcome::Wrong => {
                row.diagnostics.clone_from(&report.diagnostics);
                if !self.has_only_inherited_errors(&checker, &row.combination, &report)? {
                    return Err(failure.clone());
                }
                self.reject_unsafe_change(row)?;
                Ok(Some(format!(
                    "warning: Oclgrind found an error that the kernel had when captured: \
                     {failure}"
                )))
            }
            Some(failure) => Ok(Some(format!(
                "the check of the winner did not complete: {failure}"
            ))),
            None => {
                let mut clauses = vec![format!("Oclgrind found {}", report.format_summary())];
                clauses.extend(report.list_notes());
                Ok(Some(clauses.join("; ")))
            }
        }
    }

    /// Whether each error of `report` is on a line where a captured kernel already has one. A
    /// program's kernel often has a benign error, which would otherwise leave no winner.
    fn has_only_inherited_errors(
        &mut self,
        checker: &SimulatorChecker,
        combination: &[usize],
        report: &CheckReport,
    ) -> Result<bool, Failure> {
        let space = self.tuner.space;
        let Some(original_plan) = space.spec.create_original_plan() else {
            return Ok(false);
        };
        let is_original = space.create_plan(combination)?.program == original_plan.program;
        let original_report = self.original_report.get_or_insert_with(|| {
            if is_original {
                report.clone()
            } else {
                checker.check_plan(&original_plan)
            }
        });
        Ok(report.has_only_errors_of(original_report))
    }

    /// A race or an invalid access that is harmless in the program need not be with another
    /// work-group size or other macros, though the outputs pass here.
    fn reject_unsafe_change(&self, row: &LeaderboardRow) -> Result<(), Failure> {
        match &self.original_report {
            Some(CheckReport {
                failure: Some(failure),
                has_only_uninitialized_values: false,
                ..
            }) if failure.outcome == Outcome::Wrong
                && !self.tuner.space.differs_only_in_math(&row.combination) =>
            {
                Err(Failure::new(
                    Outcome::Inconclusive,
                    format!("not safe to change while the kernel has this error: {failure}"),
                ))
            }
            _ => Ok(()),
        }
    }
}
