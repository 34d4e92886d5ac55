//! The changes between versions, and the attempts that tell a change from a flaky outcome.

use super::{Bisection, SubjectKind, Version};
use crate::outcome::Outcome;

/// The probability at which a failure that is equally likely on both sides of a change would fall
/// on one side only. It is low because the test is repeated after each attempt.
const SIGNIFICANCE_LEVEL: f64 = 0.005;
const MAX_ATTEMPT_COUNT: usize = 30;
/// For a timeout, which is too slow to repeat more often, and a compiler's error.
const DETERMINISTIC_ATTEMPT_COUNT: usize = 2;
/// A version gets this many attempts if they take less than `ATTEMPT_BUDGET_SECONDS` in all.
const MAX_BUDGETED_ATTEMPT_COUNT: usize = 10;
const ATTEMPT_BUDGET_SECONDS: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChangeKind {
    Outcome,
    Result,
    Timing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Worse,
    Better,
    /// There is no evidence of which side is better.
    Different,
}

impl ChangeKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Outcome => "outcome",
            Self::Result => "result",
            Self::Timing => "timing",
        }
    }
}

impl Direction {
    pub fn name(self) -> &'static str {
        match self {
            Self::Worse => "worse",
            Self::Better => "better",
            Self::Different => "different",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Change {
    /// The versions before and after it.
    pub version_indices: [usize; 2],
    pub kind: ChangeKind,
    pub direction: Direction,
    /// False if a flaky failure may have missed one side by chance.
    pub is_confirmed: bool,
    pub message: String,
}

/// Fisher's exact test: the probability that every failure falls among the attempts of `failing`.
fn compute_p_value(failing: &Version, passing: &Version) -> f64 {
    let total_count = failing.attempts.len() + passing.attempts.len();
    (0..failing.count_failures())
        .map(|index| (failing.attempts.len() - index) as f64 / (total_count - index) as f64)
        .product()
}

impl Bisection {
    /// Whether the version's failure is of a kind that [`DETERMINISTIC_ATTEMPT_COUNT`] confirms.
    fn fails_deterministically(&self, version: &Version) -> bool {
        let is_build = self.options.subject.get_kind() == SubjectKind::Build;
        !version.attempts.is_empty()
            && version
                .attempts
                .iter()
                .all(|attempt| match attempt.outcome {
                    Outcome::TimedOut | Outcome::OutOfMemory | Outcome::Unsupported => true,
                    outcome => is_build && outcome == Outcome::Failed,
                })
    }

    fn needs_initial_attempt(&self, version: &Version) -> bool {
        let count = version.attempts.len();
        let seconds: f64 = version
            .attempts
            .iter()
            .map(|attempt| attempt.wall_seconds)
            .sum();
        if version.device.is_err() {
            false
        } else if self.fails_deterministically(version) {
            count < DETERMINISTIC_ATTEMPT_COUNT
        } else {
            count < self.options.min_attempt_count
                || (count < MAX_BUDGETED_ATTEMPT_COUNT && seconds < ATTEMPT_BUDGET_SECONDS)
        }
    }

    /// The adjacent versions that have no failure in common, unless both succeed.
    pub(super) fn list_outcome_changes(&self) -> Vec<[usize; 2]> {
        let mut pairs = self.list_pairs(|_| true);
        pairs.retain(|pair| {
            let [before, after] = pair.map(|index| &self.versions[index]);
            let is_shared_failure = |outcome| outcome != Outcome::Ok && after.has_outcome(outcome);
            before.get_outcome() != after.get_outcome()
                && !before
                    .attempts
                    .iter()
                    .any(|attempt| is_shared_failure(attempt.outcome))
        });
        pairs
    }

    /// The passing and the failing side of a change that chance may still explain.
    fn find_unconfirmed_sides(&self, [before, after]: [usize; 2]) -> Option<[usize; 2]> {
        let sides = match [before, after].map(|index| self.versions[index].count_failures()) {
            [0, _] => [before, after],
            [_, 0] => [after, before],
            _ => return None,
        };
        let [passing, failing] = sides.map(|index| &self.versions[index]);
        let is_confirmed = if self.fails_deterministically(failing) {
            failing.attempts.len() >= DETERMINISTIC_ATTEMPT_COUNT
        } else {
            compute_p_value(failing, passing) < SIGNIFICANCE_LEVEL
        };
        (!is_confirmed).then_some(sides)
    }

    /// The versions that need another attempt.
    pub(super) fn list_pending_attempts(&self) -> Vec<usize> {
        let count_attempts = |index: &usize| self.versions[*index].attempts.len();
        let mut indices = Vec::from_iter(0..self.versions.len());
        indices.retain(|index| self.needs_initial_attempt(&self.versions[*index]));
        if indices.is_empty() {
            for pair in self.list_outcome_changes() {
                let sides = self.find_unconfirmed_sides(pair).into_iter().flatten();
                let side = sides.min_by_key(count_attempts);
                indices.extend(side.filter(|index| count_attempts(index) < MAX_ATTEMPT_COUNT));
            }
            indices.dedup();
        }
        indices
    }

    /// Oldest first.
    pub fn list_changes(&self) -> Vec<Change> {
        let mut changes = Vec::new();
        for pair in self.list_outcome_changes() {
            let [before, after] = pair.map(|index| &self.versions[index]);
            changes.push(Change {
                version_indices: pair,
                kind: ChangeKind::Outcome,
                direction: match [before, after].map(Version::count_failures) {
                    [0, _] => Direction::Worse,
                    [_, 0] => Direction::Better,
                    _ => Direction::Different,
                },
                is_confirmed: self.find_unconfirmed_sides(pair).is_none(),
                message: format!("{} → {}", before.format_outcome(), after.format_outcome()),
            });
        }
        let is_timed = self.is_timed();
        for pair in self.list_pairs(|outcome| outcome == Outcome::Ok) {
            let differences = self
                .get_pair_result(pair)
                .into_iter()
                .flat_map(|result| &result.differences);
            for difference in
                differences.filter(|difference| is_timed || difference.kind != ChangeKind::Timing)
            {
                changes.push(Change {
                    version_indices: pair,
                    kind: difference.kind,
                    direction: difference.direction,
                    is_confirmed: true,
                    message: difference.message.clone(),
                });
            }
        }
        changes.sort_by_key(|change| change.version_indices);
        changes
    }

    /// What the comparisons of pairs found besides changes, oldest first.
    pub fn list_pair_notes(&self) -> Vec<([usize; 2], &str)> {
        let mut pairs = self.list_pairs(|outcome| outcome == Outcome::Ok);
        pairs.extend(self.list_outcome_changes());
        pairs.sort();
        let mut notes = Vec::new();
        for pair in pairs {
            let texts = self
                .get_pair_result(pair)
                .into_iter()
                .flat_map(|result| &result.notes);
            notes.extend(texts.map(|text| (pair, text.as_str())));
        }
        notes
    }
}
