//! Compares a winner with the spec's own configuration, for a search with added dimensions.

use super::checks::FinalistChecks;
use super::{LeaderboardRow, TuneEvent, Tuner, TuningConclusion};
use crate::profile::spec::TuningObjective;

/// A smaller ratio of times does not justify a change of the spec.
const MIN_SPEEDUP: f64 = 1.03;

impl Tuner<'_> {
    /// Makes the spec's own configuration the winner, or else the fastest without fast-math options,
    /// if the fastest of the sorted `rows` is not significantly faster.
    pub(super) fn prefer_unchanged_row(
        &self,
        rows: &mut [LeaderboardRow],
        conclusion: &mut TuningConclusion,
        checks: &mut FinalistChecks,
    ) {
        let own_combination = self.space.get_first_combination();
        let Some(best_cost) = rows.first().and_then(LeaderboardRow::median_cost) else {
            return;
        };
        let is_as_fast = |row: &LeaderboardRow| {
            (row.median_cost()).is_some_and(|cost| row.is_tied || cost < best_cost * MIN_SPEEDUP)
        };
        let find_exact_row = || {
            (rows.iter())
                .position(|row| is_as_fast(row) && !self.space.uses_fast_math(&row.combination))
        };
        let preferred_index = (rows.iter())
            .position(|row| is_as_fast(row) && row.combination == own_combination)
            .or_else(find_exact_row);
        let Some(index @ 1..) = preferred_index else {
            return;
        };
        match checks.finish_check(&mut rows[index]) {
            Ok(note) => {
                rows[0].is_tied = true;
                rows[index].is_tied = false;
                rows[..=index].rotate_right(1);
                conclusion.notes = Vec::from_iter(note);
            }
            Err(failure) => {
                rows[index].result = Err(failure);
                rows.sort_by_key(LeaderboardRow::sort_key);
            }
        }
        (self.emit_event)(TuneEvent::LeaderboardReplaced(rows.to_vec()));
    }

    /// Describes the gain of the winner, which is the first of `rows`.
    pub(super) fn describe_speedup(&self, rows: &[LeaderboardRow]) -> Vec<String> {
        let own_combination = self.space.get_first_combination();
        let own_row = rows.iter().find(|row| row.combination == own_combination);
        let (Some(winner), Some(own_row)) = (rows.first(), own_row) else {
            return Vec::new();
        };
        let comparative = match winner.objective() {
            TuningObjective::Time => "faster",
            TuningObjective::Energy => "more energy-efficient",
        };
        let mut notes = vec![match (own_row.median_cost(), winner.median_cost()) {
            _ if winner.combination == own_combination => {
                format!("no configuration is significantly {comparative} than the spec's own")
            }
            (Some(own_cost), Some(best_cost)) => format!(
                "{:.2}× {comparative} than the spec's own configuration ({})",
                own_cost / best_cost,
                winner.objective().format_cost(own_cost)
            ),
            _ => format!("the spec's own configuration is {}", own_row.outcome()),
        }];
        if self.space.uses_fast_math(&winner.combination) {
            notes.push("the fast-math option was verified on the spec's inputs only".into());
        }
        notes
    }
}
