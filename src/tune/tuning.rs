//! The progress and the leaderboard of one search.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::export::Leaderboard;
use super::macros::TunableMacro;
use super::selection::DimensionSelection;
use super::{LeaderboardRow, ParameterImportance, SearchSpace, TuneEvent, TuningConclusion};
use crate::profile::Spec;
use crate::profile::spec::TuningObjective;
use crate::profile::watched_spec::WatchedSpec;
use crate::runtime::{CancellationToken, JobId};
use crate::text;

#[derive(Clone, Copy, Debug)]
struct TuningCompletion {
    /// False if the search was cancelled.
    is_complete: bool,
    duration: Duration,
}

#[derive(Debug)]
pub struct TuningRun {
    pub spec: Arc<Spec>,
    pub objective: TuningObjective,
    pub dimension_selections: Vec<DimensionSelection>,
    /// Has only the spec's parameters until the device has reported its limits.
    pub search_space: Arc<SearchSpace>,
    /// The macros that another search could vary.
    pub tunable_macros: Vec<TunableMacro>,
    /// Sorted best first.
    pub rows: Vec<LeaderboardRow>,
    pub total_count: Option<usize>,
    pub resumed_count: usize,
    time_budget: Option<Duration>,
    /// The current stage, once the search itself has finished.
    stage_description: Option<&'static str>,
    conclusion: Option<TuningConclusion>,
    importance: Vec<ParameterImportance>,
    /// The reason why the winner is not checked, unless the user disabled the check.
    check_skip_reason: Option<String>,
    /// `None` while the task runs.
    completion: Option<TuningCompletion>,
    pub(super) task_id: JobId,
    started_at: Instant,
    pub(super) cancellation_token: CancellationToken,
}

impl TuningRun {
    pub(super) fn new(
        spec: Arc<Spec>,
        objective: TuningObjective,
        dimension_selections: Vec<DimensionSelection>,
        tunable_macros: Vec<TunableMacro>,
        check_skip_reason: Option<String>,
    ) -> Self {
        Self {
            search_space: Arc::new(SearchSpace::new(spec.clone())),
            spec,
            objective,
            dimension_selections,
            tunable_macros,
            rows: Vec::new(),
            total_count: None,
            resumed_count: 0,
            time_budget: None,
            stage_description: None,
            conclusion: None,
            importance: Vec::new(),
            check_skip_reason,
            completion: None,
            task_id: JobId::generate(),
            started_at: Instant::now(),
            cancellation_token: CancellationToken::default(),
        }
    }

    pub fn matches_current_spec(&self, profile: &WatchedSpec) -> bool {
        (profile.spec.as_ref()).is_some_and(|spec| Arc::ptr_eq(spec, &self.spec))
    }

    pub fn is_running(&self) -> bool {
        self.completion.is_none()
    }

    /// The evaluated rows are kept, and the next search of the same spec resumes from them.
    pub fn cancel(&self) {
        self.cancellation_token.cancel();
    }

    pub fn elapsed(&self) -> Duration {
        self.completion.map_or_else(
            || self.started_at.elapsed(),
            |completion| completion.duration,
        )
    }

    /// The fastest row so far while the search runs, and then the winner.
    pub fn get_best_row(&self) -> Option<&LeaderboardRow> {
        let has_winner = self
            .conclusion
            .as_ref()
            .is_none_or(|conclusion| conclusion.has_winner);
        self.rows
            .first()
            .filter(|row| has_winner && row.result.is_ok())
    }

    /// Caveats about the winner, or the reason why there is none.
    pub fn notes(&self) -> &[String] {
        self.conclusion
            .as_ref()
            .map_or(&[], |conclusion| &conclusion.notes)
    }

    /// Returns each search's rows with its device id, for export.
    pub fn to_leaderboards<'a>(tunings: &[(&'a str, &'a Self)]) -> Vec<Leaderboard<'a>> {
        let to_leaderboard = |&(device, tuning): &(&'a str, &'a Self)| Leaderboard {
            device_id: device,
            space: &tuning.search_space,
            objective: tuning.objective,
            offered_macros: &tuning.tunable_macros,
            rows: &tuning.rows,
            winner: tuning.get_best_row(),
            notes: tuning.notes(),
            importance: &tuning.importance,
        };
        tunings.iter().map(to_leaderboard).collect()
    }

    /// Returns the completed fraction of the configurations or of the budget, whichever is larger.
    pub fn compute_progress(&self) -> f64 {
        let count_fraction = self
            .total_count
            .map_or(0.0, |total| self.rows.len() as f64 / total as f64);
        let time_fraction = self
            .time_budget
            .map_or(0.0, |budget| self.elapsed().div_duration_f64(budget));
        count_fraction.max(time_fraction).min(1.0)
    }

    /// Such as "212 of 432 tried in 31 s, 410 per minute, 12 failed".
    pub fn format_summary(&self) -> String {
        let total_text = match self.total_count {
            Some(total_count) => total_count.max(self.rows.len()).to_string(),
            None => format!(
                "up to {:.1e}",
                self.search_space.parameter_space.count_combinations()
            ),
        };
        let row_count = self.rows.len();
        let seconds = self.elapsed().as_secs_f64();
        let mut parts = vec![format!(
            "{row_count} of {total_text} tried in {seconds:.0} s"
        )];
        if self.objective == TuningObjective::Energy {
            parts.push("by energy".into());
        }
        if row_count > self.resumed_count {
            let rows_per_minute = (row_count - self.resumed_count) as f64 * 60.0 / seconds;
            parts.push(format!("{rows_per_minute:.0} per minute"));
        }
        if self.resumed_count > 0 {
            parts.push(format!("{} resumed", self.resumed_count));
        }
        let failed_count = self.rows.iter().filter(|row| row.result.is_err()).count();
        if failed_count > 0 {
            parts.push(format!("{failed_count} failed"));
        }
        let disturbed_count = self
            .rows
            .iter()
            .filter(|row| row.result.is_ok() && row.disturbance.is_some())
            .count();
        if disturbed_count > 0 {
            parts.push(format!("{disturbed_count} disturbed by external load"));
        }
        if let Some(completion) = self.completion {
            if !completion.is_complete {
                parts.push("stopped".into());
            }
        } else if let Some(stage) = self.stage_description {
            parts.push(stage.into());
        } else if let Some(budget) = self.time_budget {
            let remaining_seconds = budget.saturating_sub(self.elapsed()).as_secs();
            parts.push(format!(
                "{} left",
                text::format_seconds(remaining_seconds as f64)
            ));
        }
        parts.join(", ")
    }

    /// Returns the best cost for each pair of values of two parameters, indexed by the
    /// value of `y_parameter` and then of `x_parameter`. A cell is infinite if all of its
    /// configurations failed, and `None` if none was evaluated.
    pub fn build_heat_map(
        &self,
        x_parameter_index: usize,
        y_parameter_index: usize,
    ) -> Vec<Vec<Option<f64>>> {
        let count_values = |index: usize| {
            self.search_space.parameter_space.parameters[index]
                .values
                .len()
        };
        let mut cells =
            vec![vec![None; count_values(x_parameter_index)]; count_values(y_parameter_index)];
        for row in &self.rows {
            let cell: &mut Option<f64> =
                &mut cells[row.combination[y_parameter_index]][row.combination[x_parameter_index]];
            cell.get_or_insert_with(|| row.median_cost().unwrap_or(f64::INFINITY));
        }
        cells
    }

    pub(super) fn apply_event(&mut self, event: TuneEvent) {
        match event {
            TuneEvent::Space(space) => self.search_space = space,
            TuneEvent::Started {
                total_count: total,
                time_budget: budget,
                resumed_count: resumed,
            } => {
                self.total_count = total;
                self.time_budget = budget;
                self.resumed_count = resumed;
            }
            TuneEvent::TotalCount(total_count) => self.total_count = Some(total_count),
            TuneEvent::RowAdded(row) => {
                let key = row.sort_key();
                self.rows.insert(
                    self.rows.partition_point(|other| other.sort_key() <= key),
                    *row,
                );
            }
            TuneEvent::LeaderboardReplaced(rows) => self.rows = rows,
            TuneEvent::ImportanceEstimated(importance) => self.importance = importance,
            TuneEvent::StageChanged(stage) => self.stage_description = Some(stage),
            TuneEvent::Finished {
                is_complete,
                mut conclusion,
            } => {
                if conclusion.has_winner {
                    conclusion.notes.extend(self.check_skip_reason.take());
                }
                conclusion.notes.extend_from_slice(&self.search_space.notes);
                self.conclusion = Some(conclusion);
                self.completion = Some(TuningCompletion {
                    is_complete,
                    duration: self.started_at.elapsed(),
                });
            }
        }
    }
}
