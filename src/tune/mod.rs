//! Finds the fastest correct configuration of a spec on one device.
//!
//! Inputs: a [`SearchSpace`], and a callback that runs a request on the device. Output: a stream of
//! [`TuneEvent`]s.

mod checks;
pub mod dimensions;
mod evaluation;
pub mod export;
mod finals;
mod gain;
pub mod header;
mod journal;
mod local_sizes;
pub mod macros;
mod objective;
pub mod replay;
pub mod report;
mod row;
mod search;
pub mod selection;
mod space;
pub mod state;
pub mod task;
#[cfg(test)]
mod tests;
pub mod tuning;
pub mod write_back;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::check::{SimulatorChecker, consensus};
use crate::outcome::{Failure, Outcome};
use crate::profile::LaunchPlan;
use crate::profile::groups::{OutputGroups, RequestRunner, find_disagreement};
use crate::runtime::CancellationCheck;
use checks::FinalistChecks;
pub use journal::SearchJournal;
pub use row::LeaderboardRow;
pub use search::importance::ParameterImportance;
use search::importance::{estimate_importance, format_importance};
pub use space::SearchSpace;

#[derive(Clone, Debug)]
pub enum TuneEvent {
    /// Precedes all other events.
    Space(Arc<SearchSpace>),
    Started {
        /// The number of valid combinations, if it is known.
        total_count: Option<usize>,
        time_budget: Option<Duration>,
        /// The number of rows that are restored from an interrupted search.
        resumed_count: usize,
    },
    /// Corrects the `total_count` of `Started`.
    TotalCount(usize),
    RowAdded(Box<LeaderboardRow>),
    /// Replaces all rows. They are sorted.
    LeaderboardReplaced(Vec<LeaderboardRow>),
    ImportanceEstimated(Vec<ParameterImportance>),
    /// What follows the search, such as "timing the finalists".
    StageChanged(&'static str),
    Finished {
        is_complete: bool,
        conclusion: TuningConclusion,
    },
}

#[derive(Clone, Debug, Default)]
pub struct TuningConclusion {
    /// Whether the first row is named as the best.
    pub has_winner: bool,
    /// What qualifies the winner, or why there is none.
    pub notes: Vec<String>,
}

impl TuningConclusion {
    fn from_interruption() -> Self {
        Self {
            has_winner: true,
            notes: vec![
                "the search was cancelled before the winner was retimed and checked".into(),
            ],
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SearchBudget {
    /// All of a small space, and two minutes of a large one or of one with added dimensions.
    #[default]
    Automatic,
    Time(Duration),
    Unlimited,
}

pub struct Tuner<'a> {
    pub space: &'a SearchSpace,
    pub search_budget: SearchBudget,
    /// Whether the device runs on the host's cores.
    pub runs_on_host: bool,
    /// The number of concurrent configurations. They compile in parallel, and are timed one at a
    /// time.
    pub thread_count: usize,
    pub run_request: RequestRunner<'a>,
    /// Checks the winner before it is named.
    pub checker: Option<&'a SimulatorChecker<'a>>,
    /// Should be true after [`TuneEvent::Finished`], to cancel a check that is no longer needed.
    pub is_cancelled: CancellationCheck<'a>,
    pub emit_event: &'a (dyn Fn(TuneEvent) + Sync),
}

impl Tuner<'_> {
    pub fn run_tuning(&self, mut journal: SearchJournal) {
        thread::scope(|scope| {
            let conclusion = match self.search_and_select_winner(&mut journal, scope) {
                Ok(conclusion) => conclusion,
                Err(error) => TuningConclusion {
                    has_winner: false,
                    notes: vec![format!("cannot create a temporary directory: {error}")],
                },
            };
            let is_complete = !(self.is_cancelled)();
            if is_complete {
                journal.remove_file();
            }
            (self.emit_event)(TuneEvent::Finished {
                is_complete,
                conclusion,
            });
        });
    }

    fn search_and_select_winner<'scope, 'env>(
        &'env self,
        journal: &mut SearchJournal,
        scope: &'scope thread::Scope<'scope, 'env>,
    ) -> std::io::Result<TuningConclusion> {
        let started_at = Instant::now();
        let groups = (!self.space.spec.has_expectation())
            .then(|| OutputGroups::new(true))
            .transpose()?;
        let mut rows = self.run_search(journal, groups.as_ref());
        if groups.is_some_and(|groups| mark_disagreements(&mut rows, &groups)) {
            rows.sort_by_key(LeaderboardRow::sort_key);
            (self.emit_event)(TuneEvent::LeaderboardReplaced(rows));
            let note = "no winner: outputs differ between configurations, \
                        and the spec has no `expect`"
                .into();
            return Ok(TuningConclusion {
                has_winner: false,
                notes: vec![note],
            });
        }
        let search_time = started_at.elapsed();
        let mut checks = FinalistChecks::new(self, scope, search_time);
        let mut conclusion = self.select_winner(&mut rows, search_time, &mut checks);
        if conclusion.has_winner && self.space.has_added_dimensions() && !(self.is_cancelled)() {
            self.prefer_unchanged_row(&mut rows, &mut conclusion, &mut checks);
            conclusion.notes.splice(..0, self.describe_speedup(&rows));
        }
        if conclusion.has_winner {
            let results =
                (rows.iter()).filter_map(|row| Some((&row.combination[..], row.median_cost()?)));
            let parameters = &self.space.parameter_space.parameters;
            let importance = estimate_importance(parameters, &Vec::from_iter(results));
            conclusion.notes.extend(format_importance(&importance));
            (self.emit_event)(TuneEvent::ImportanceEstimated(importance));
        }
        Ok(conclusion)
    }

    fn create_plan(&self, combination: &[usize]) -> Result<LaunchPlan, Failure> {
        self.space.create_plan(combination)
    }
}

/// Makes each row inconclusive whose outputs differ from another's, and returns whether there is
/// one. Configurations of one source share its bugs, so a majority of them is not evidence.
fn mark_disagreements(rows: &mut [LeaderboardRow], groups: &OutputGroups) -> bool {
    let groups = groups.to_vec();
    // The rows that an added dimension made wrong belong to no group.
    let mut row_groups = rows.iter().filter_map(|row| row.output_group_index);
    if !row_groups.any(|group| groups[group].difference_from_first.is_some()) {
        return false;
    }
    for group in (0..groups.len()).filter(|group| find_disagreement(&groups, *group).is_some()) {
        let is_member = |row: &LeaderboardRow| row.output_group_index == Some(group);
        let member_count = rows.iter().filter(|row| is_member(row)).count();
        let reason = format!(
            "{member_count} of {} configurations have these outputs",
            rows.len()
        );
        let failure =
            consensus::describe_disagreement(&groups, group, Outcome::Inconclusive, &reason)
                .failure;
        for row in rows.iter_mut().filter(|row| is_member(row)) {
            row.result = Err(failure.clone());
        }
    }
    true
}
