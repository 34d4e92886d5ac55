//! Selects the winner of a search: the leaders are timed again, interleaved, and the fastest is
//! checked.
//!
//! The search's times were taken minutes apart, and the minimum of many noisy times is biased low.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::checks::FinalistChecks;
use super::{LeaderboardRow, TuneEvent, Tuner, TuningConclusion};
use crate::measure::significance::{
    CHECKPOINT_ROUND_COUNTS, ChangeVerdict, TimingChange, can_stop_sampling,
};
use crate::measure::{Measurement, compute_quantile, sample_interleaved};
use crate::outcome::Failure;
use crate::profile::run::RunResult;
use crate::profile::{ProfileMode, ProfileRequest};

const MIN_FINALIST_COUNT: usize = 2;
const MAX_FINALIST_COUNT: usize = 5;
/// A row whose fastest timing is this many times the leader's median cannot win, unless external
/// load slowed the search.
const MAX_TIME_RATIO: f64 = 1.25;
const MAX_DISTURBED_TIME_RATIO: f64 = 3.0;
/// The probability that a final ranks any two equally fast rows as different.
const SIGNIFICANCE_LEVEL: f64 = 0.05;
/// One final may take this fraction of the search's time, and all finals and checks together this
/// one.
const FINAL_TIME_FRACTION: f64 = 0.05;
const MIN_FINAL_DURATION: Duration = Duration::from_millis(300);
const TOTAL_TIME_FRACTION: f64 = 0.5;
const MIN_TOTAL_DURATION: Duration = Duration::from_secs(60);

impl Tuner<'_> {
    /// Leaves `rows` sorted by time. The first is the winner, unless the conclusion says that there
    /// is none.
    pub(super) fn select_winner(
        &self,
        rows: &mut [LeaderboardRow],
        search_time: Duration,
        checks: &mut FinalistChecks,
    ) -> TuningConclusion {
        let deadline = Instant::now()
            + search_time
                .mul_f64(TOTAL_TIME_FRACTION)
                .max(MIN_TOTAL_DURATION);
        let mut incumbent: Option<Vec<usize>> = None;
        // The note for each row that its check did not reject.
        let mut check_notes: HashMap<Vec<usize>, Option<String>> = HashMap::new();
        let mut has_rejected = false;
        loop {
            rows.sort_by_key(LeaderboardRow::sort_key);
            (self.emit_event)(TuneEvent::LeaderboardReplaced(rows.to_vec()));
            let Some(leader) = rows.first().filter(|row| row.result.is_ok()) else {
                return TuningConclusion::default();
            };
            let is_past_deadline = Instant::now() > deadline;
            let is_incumbent = incumbent.as_ref() == Some(&leader.combination);
            if (self.is_cancelled)() {
                return TuningConclusion::from_interruption();
            }
            match check_notes.get(&leader.combination) {
                Some(check_note) if is_incumbent || is_past_deadline => {
                    let mut notes = Vec::new();
                    if !is_incumbent {
                        notes.push(
                            "the ranking of the finalists did not converge under external load"
                                .into(),
                        );
                    }
                    notes.extend(check_note.clone());
                    return TuningConclusion {
                        has_winner: true,
                        notes,
                    };
                }
                None if is_past_deadline && has_rejected => {
                    let note =
                        "no winner: Oclgrind reported an error in every configuration checked"
                            .into();
                    return TuningConclusion {
                        has_winner: false,
                        notes: vec![note],
                    };
                }
                // After one rejection more are likely, and a check that finds an error is faster
                // than a final.
                None if is_incumbent || has_rejected || is_past_deadline => {
                    match checks.finish_check(&mut rows[0]) {
                        Ok(note) => {
                            check_notes.insert(rows[0].combination.clone(), note);
                        }
                        Err(failure) => {
                            rows[0].result = Err(failure);
                            has_rejected = true;
                        }
                    }
                }
                _ => {
                    if incumbent.is_none() && !check_notes.contains_key(&leader.combination) {
                        checks.start_in_background(&leader.combination);
                    }
                    let final_time = search_time
                        .mul_f64(FINAL_TIME_FRACTION)
                        .max(MIN_FINAL_DURATION);
                    incumbent = self.run_final_rounds(rows, incumbent.as_deref(), final_time);
                }
            }
        }
    }

    /// Times the leaders of the sorted `rows` with the previous champion, and returns the fastest.
    fn run_final_rounds(
        &self,
        rows: &mut [LeaderboardRow],
        incumbent: Option<&[usize]>,
        budget: Duration,
    ) -> Option<Vec<usize>> {
        (self.emit_event)(TuneEvent::StageChanged("timing the finalists"));
        let finalists = select_finalists(rows, incumbent);
        let started_at = Instant::now();
        let mut has_failed = vec![false; finalists.len()];
        let mut round_count = 0;
        let run_round = |finalist: usize| {
            if has_failed[finalist] || (self.is_cancelled)() {
                return Ok::<_, Infallible>(None);
            }
            // The finalists are interleaved, so one long round in each pass detects load for all.
            let active_count = has_failed.iter().filter(|has_failed| !**has_failed).count();
            let detects_load = round_count % active_count == 0;
            round_count += 1;
            let plan = self.create_plan(&rows[finalists[finalist]].combination);
            let run_result = plan.map_or_else(RunResult::from_failure, |plan| {
                (self.run_request)(ProfileRequest::new(
                    plan,
                    ProfileMode::FinalRound {
                        should_detect_load: detects_load,
                    },
                ))
            });
            has_failed[finalist] = run_result.failure.is_some();
            Ok(Some(run_result))
        };
        let is_finished = |rounds: &[Vec<Option<RunResult>>]| {
            let is_conclusive = compare_with_fastest(rounds)
                .iter()
                .flatten()
                .all(|verdict| *verdict != ChangeVerdict::Unclear);
            (self.is_cancelled)()
                || can_stop_sampling(
                    rounds[0].len(),
                    is_conclusive,
                    started_at.elapsed() > budget,
                )
        };
        let Ok(rounds) = sample_interleaved(finalists.len(), run_round, is_finished);
        if (self.is_cancelled)() {
            return None;
        }

        let winner = find_fastest_finalist(&rounds).map(|finalist| finalists[finalist]);
        let verdicts = compare_with_fastest(&rounds);
        let mut run_results = rounds.iter().flatten().flatten();
        let disturbance = run_results.find_map(|run_result| run_result.disturbance.as_ref());
        let has_same_incumbent =
            winner.is_some_and(|index| Some(&rows[index].combination[..]) == incumbent);
        if !has_same_incumbent {
            for row in rows.iter_mut() {
                row.is_tied = false;
            }
        }
        for ((&index, rounds), verdict) in finalists.iter().zip(&rounds).zip(verdicts) {
            let row = &mut rows[index];
            let result = merge_rounds(rounds);
            row.is_finalist = true;
            row.is_tied = matches!(verdict, Some(ChangeVerdict::Same | ChangeVerdict::Unclear));
            // External load only adds time, and the rows that the champion beat earlier must stay
            // behind it.
            let is_slower_now = compute_cost(rounds) > row.median_cost();
            if !(has_same_incumbent && Some(index) == winner && is_slower_now) {
                row.sample_joules = list_joules(rounds);
                row.result = result;
                row.disturbance = disturbance.cloned();
            }
        }
        winner.map(|index| rows[index].combination.clone())
    }
}

fn select_finalists(rows: &[LeaderboardRow], incumbent: Option<&[usize]>) -> Vec<usize> {
    let is_disturbed = rows.iter().any(|row| row.disturbance.is_some());
    let max_ratio = if is_disturbed {
        MAX_DISTURBED_TIME_RATIO
    } else {
        MAX_TIME_RATIO
    };
    let leader_cost = rows[0].median_cost().unwrap_or(0.0);
    let incumbent_index = rows
        .iter()
        .position(|row| Some(&row.combination[..]) == incumbent && row.result.is_ok());
    let is_candidate = |index: &usize| match (rows[*index].cost_samples(), incumbent_index) {
        (None, _) => false,
        (Some(_), Some(incumbent_index)) => *index < incumbent_index,
        (Some(samples), None) => {
            let ratio = compute_quantile(samples, 0.0) / leader_cost;
            ratio <= max_ratio || (*index < MIN_FINALIST_COUNT && ratio <= MAX_DISTURBED_TIME_RATIO)
        }
    };
    incumbent_index
        .into_iter()
        .chain((0..rows.len()).filter(is_candidate))
        .take(MAX_FINALIST_COUNT)
        .collect()
}

fn merge_rounds(rounds: &[Option<RunResult>]) -> Result<Measurement, Failure> {
    let parts: Vec<Measurement> = rounds
        .iter()
        .flatten()
        .map(|round| round.get_measurement().cloned())
        .collect::<Result<_, _>>()?;
    Measurement::merge(&parts).ok_or_else(Failure::cancelled)
}

fn list_joules(rounds: &[Option<RunResult>]) -> Vec<f64> {
    let run_results = rounds.iter().flatten();
    run_results.filter_map(RunResult::get_joules).collect()
}

/// The median energy of `rounds` if that is the objective, and otherwise their median time.
fn compute_cost(rounds: &[Option<RunResult>]) -> Option<f64> {
    let measurement = merge_rounds(rounds).ok()?;
    Some(match &list_joules(rounds)[..] {
        [] => measurement.median_seconds(),
        joules => compute_quantile(joules, 0.5),
    })
}

fn find_fastest_finalist(rounds: &[Vec<Option<RunResult>>]) -> Option<usize> {
    let times = rounds
        .iter()
        .enumerate()
        .filter_map(|(index, rounds)| Some((index, compute_cost(rounds)?)));
    times
        .min_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(index, _)| index)
}

/// Each finalist against the fastest. `None` for that one, and for one that failed.
fn compare_with_fastest(rounds: &[Vec<Option<RunResult>>]) -> Vec<Option<ChangeVerdict>> {
    let list_medians = |finalist: usize| -> Option<Vec<f64>> {
        rounds[finalist].chunks(1).map(compute_cost).collect()
    };
    let fastest = find_fastest_finalist(rounds);
    let alpha = SIGNIFICANCE_LEVEL / (CHECKPOINT_ROUND_COUNTS.len() * rounds.len()) as f64;
    let compare = |finalist: usize| {
        let fastest = fastest.filter(|fastest| *fastest != finalist)?;
        Some(
            TimingChange::from_pairs(&list_medians(fastest)?, &list_medians(finalist)?, alpha)?
                .verdict,
        )
    };
    (0..rounds.len()).map(compare).collect()
}
