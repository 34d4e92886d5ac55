//! The search itself: evaluates configurations on several threads, within the time budget.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::search::SearchStrategy;
use super::{LeaderboardRow, SearchBudget, SearchJournal, TuneEvent, Tuner};
use crate::check::consensus;
use crate::outcome::Outcome;
use crate::profile::groups::OutputGroups;
use crate::profile::run::RunResult;
use crate::profile::{ProfileMode, ProfileRequest};

const DEFAULT_TIME_BUDGET: Duration = Duration::from_secs(120);
/// Each fast-math option costs a build, so they are tried on this many of the fastest rows only.
const FAST_MATH_ROW_COUNT: usize = 3;
/// The fraction of the budget that is left for them.
const FAST_MATH_TIME_FRACTION: f64 = 0.25;

/// The state shared by the threads of a search.
struct SearchState<'a> {
    strategy: SearchStrategy<'a>,
    rows: Vec<LeaderboardRow>,
    journal: &'a mut SearchJournal,
    /// The combinations that precede those that the strategy selects, the last first.
    pending_combinations: Vec<Vec<usize>>,
}

struct RunningSearch<'a> {
    tuner: &'a Tuner<'a>,
    output_groups: Option<&'a OutputGroups>,
    state: Mutex<SearchState<'a>>,
}

impl Tuner<'_> {
    pub(super) fn run_search(
        &self,
        journal: &mut SearchJournal,
        groups: Option<&OutputGroups>,
    ) -> Vec<LeaderboardRow> {
        let exact_math_space = self.space.create_exact_math_space();
        let mut strategy = SearchStrategy::new(&exact_math_space, rand::random());
        let budget = match self.search_budget {
            SearchBudget::Automatic => (!strategy.is_space_small()
                || self.space.has_added_dimensions())
            .then_some(DEFAULT_TIME_BUDGET),
            SearchBudget::Time(time) => Some(time),
            SearchBudget::Unlimited => None,
        };
        let mut rows = journal.read_rows(&self.space.parameter_space);
        self.restore_output_groups(&mut rows, groups);
        let math_count = self.space.math_flags().len();
        (self.emit_event)(TuneEvent::Started {
            total_count: (strategy.total_count())
                .map(|count| count + count.min(FAST_MATH_ROW_COUNT) * math_count),
            time_budget: budget,
            resumed_count: rows.len(),
        });
        for row in &rows {
            strategy.record_result(&row.combination, row.median_cost());
            (self.emit_event)(TuneEvent::RowAdded(row.clone().into()));
        }
        // The spec's first configuration is evaluated regardless of the budget.
        let first = self.space.get_first_combination();
        let pending_combinations = Vec::from_iter(strategy.mark_visited(&first).then_some(first));
        let search = RunningSearch {
            tuner: self,
            output_groups: groups,
            state: Mutex::new(SearchState {
                strategy,
                rows,
                journal,
                pending_combinations,
            }),
        };
        let started_at = Instant::now();
        let has_time = |fraction: f64| {
            budget.is_none_or(|budget| started_at.elapsed() < budget.mul_f64(fraction))
                && !(self.is_cancelled)()
        };
        if groups.is_some() && self.space.has_added_dimensions() {
            // Its outputs are the reference for the other rows.
            search.evaluate_combinations(&|state| state.pending_combinations.pop());
        }
        let main_fraction = if math_count > 0 {
            1.0 - FAST_MATH_TIME_FRACTION
        } else {
            1.0
        };
        search.evaluate_combinations(&|state| match state.pending_combinations.pop() {
            None if has_time(main_fraction) => state.strategy.select_next_combination(),
            first => first,
        });
        if math_count > 0 {
            search.queue_math_combinations();
            search.evaluate_combinations(&|state| {
                let combination = state.pending_combinations.pop();
                combination.filter(|_| has_time(1.0))
            });
        }
        std::mem::take(&mut search.lock_state().rows)
    }

    /// The outputs of an interrupted search were not saved, so one row of each of its groups runs
    /// again. The rows of a group that cannot be restored are dropped, and so tried again.
    fn restore_output_groups(&self, rows: &mut Vec<LeaderboardRow>, groups: Option<&OutputGroups>) {
        let mut restored_groups = HashMap::new();
        rows.retain_mut(|row| {
            let Some(old_group) = row.output_group_index else {
                return true;
            };
            let restore = || {
                self.evaluate_combination(&row.combination, ProfileMode::Verify, groups)
                    .1
            };
            row.output_group_index = *restored_groups.entry(old_group).or_insert_with(restore);
            row.output_group_index.is_some()
        });
    }

    fn evaluate_combination(
        &self,
        combination: &[usize],
        mode: ProfileMode,
        groups: Option<&OutputGroups>,
    ) -> (RunResult, Option<usize>) {
        let request = match self.create_plan(combination) {
            Ok(plan) => ProfileRequest::new(plan, mode),
            Err(failure) => return (RunResult::from_failure(failure), None),
        };
        match groups {
            Some(groups) => groups.classify_run(
                &self.space.parameter_space.format_combination(combination),
                &request,
                self.run_request,
            ),
            None => ((self.run_request)(request), None),
        }
    }
}

impl<'a> RunningSearch<'a> {
    fn lock_state(&self) -> MutexGuard<'_, SearchState<'a>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Evaluates combinations until `take_next` returns `None` on every thread.
    fn evaluate_combinations(
        &self,
        take_next: &(dyn Fn(&mut SearchState) -> Option<Vec<usize>> + Sync),
    ) {
        let take_work = || {
            let state = &mut *self.lock_state();
            Some((take_next(state)?, state.strategy.best_seconds()))
        };
        let run_thread = || {
            for (combination, best_seconds) in std::iter::from_fn(take_work) {
                let mode = ProfileMode::Quick { best_seconds };
                let (run_result, group) =
                    (self.tuner).evaluate_combination(&combination, mode, self.output_groups);
                self.record_row(LeaderboardRow::new(combination, run_result, group));
            }
        };
        thread::scope(|scope| {
            for _ in 0..self.tuner.thread_count {
                scope.spawn(run_thread);
            }
        });
    }

    fn record_row(&self, mut row: LeaderboardRow) {
        if row.outcome() == Outcome::Cancelled {
            return;
        }
        let state = &mut *self.lock_state();
        self.reject_changed_outputs(&mut row, &state.rows);
        (state.strategy).record_result(&row.combination, row.median_cost());
        state.journal.append_row(&row);
        (self.tuner.emit_event)(TuneEvent::RowAdded(state.rows.push_mut(row).clone().into()));
    }

    /// Without `expect`, an added dimension must not change the outputs of the spec as it is
    /// written.
    fn reject_changed_outputs(&self, row: &mut LeaderboardRow, rows: &[LeaderboardRow]) {
        let space = self.tuner.space;
        let (Some(groups), Some(group)) = (self.output_groups, row.output_group_index) else {
            return;
        };
        let is_spec_group = |group: usize| {
            (rows.iter()).any(|row| {
                row.output_group_index == Some(group) && !space.is_varied(&row.combination)
            })
        };
        if !space.is_varied(&row.combination) || is_spec_group(group) {
            return;
        }
        let groups = groups.to_vec();
        if (groups[group].difference_from_first.as_ref())
            .is_some_and(|(first, _)| is_spec_group(*first))
        {
            let reason = "the outputs differ from the spec's configuration";
            let rejection =
                consensus::describe_disagreement(&groups, group, Outcome::Wrong, reason);
            row.result = Err(rejection.failure);
            row.output_group_index = None;
        }
    }

    /// Queues each fast-math option for the fastest rows.
    fn queue_math_combinations(&self) {
        let space = self.tuner.space;
        let state = &mut *self.lock_state();
        state.rows.sort_by_key(LeaderboardRow::sort_key);
        let leaders = (state.rows.iter())
            .filter(|row| row.result.is_ok() && !space.uses_fast_math(&row.combination));
        for row in leaders.take(FAST_MATH_ROW_COUNT) {
            for math_index in (1..=space.math_flags().len()).rev() {
                let mut combination = row.combination.clone();
                combination.pop();
                combination.push(math_index);
                if state.strategy.mark_visited(&combination) {
                    state.pending_combinations.insert(0, combination);
                }
            }
        }
        if let Some(exact_count) = state.strategy.total_count() {
            let math_rows =
                (state.rows.iter()).filter(|row| space.uses_fast_math(&row.combination));
            let math_count = math_rows.count() + state.pending_combinations.len();
            (self.tuner.emit_event)(TuneEvent::TotalCount(exact_count + math_count));
        }
    }
}
