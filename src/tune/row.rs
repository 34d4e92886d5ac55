//! One row of a leaderboard.

use serde::{Deserialize, Serialize};

use crate::build::Diagnostic;
use crate::measure::{Measurement, compute_quantile};
use crate::outcome::{Failure, Outcome};
use crate::profile::run::RunResult;
use crate::profile::spec::TuningObjective;
use crate::text;
use crate::verify::Verification;

/// One configuration and its result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeaderboardRow {
    pub combination: Vec<usize>,
    pub result: Result<Measurement, Failure>,
    /// The energy of a launch in each window of counters. Empty unless energy is the objective.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sample_joules: Vec<f64>,
    pub verification: Verification,
    /// The external load that may have slowed its timing.
    pub disturbance: Option<String>,
    /// The errors that a check found.
    pub diagnostics: Vec<Diagnostic>,
    /// Without `expect`, rows with equal outputs have the same group index.
    #[serde(rename = "output_group")]
    pub output_group_index: Option<usize>,
    /// Whether it was timed again, interleaved with the other leaders.
    pub is_finalist: bool,
    /// Whether its time in that final was not significantly different from the winner's.
    pub is_tied: bool,
}

impl LeaderboardRow {
    pub fn new(
        combination: Vec<usize>,
        run_result: RunResult,
        output_group_index: Option<usize>,
    ) -> Self {
        Self {
            combination,
            result: run_result.get_measurement().cloned(),
            sample_joules: Vec::from_iter(run_result.get_joules()),
            verification: run_result.verification,
            disturbance: run_result.disturbance,
            diagnostics: Vec::new(),
            output_group_index,
            is_finalist: false,
            is_tied: false,
        }
    }

    pub fn median_seconds(&self) -> Option<f64> {
        self.result.as_ref().ok().map(Measurement::median_seconds)
    }

    pub fn objective(&self) -> TuningObjective {
        match self.sample_joules.is_empty() {
            true => TuningObjective::Time,
            false => TuningObjective::Energy,
        }
    }

    /// The samples of the objective, in seconds or joules. `None` for a failed row.
    pub fn cost_samples(&self) -> Option<&[f64]> {
        let measurement = self.result.as_ref().ok()?;
        Some(match self.objective() {
            TuningObjective::Time => &measurement.sample_seconds,
            TuningObjective::Energy => &self.sample_joules,
        })
    }

    /// What the search minimizes.
    pub fn median_cost(&self) -> Option<f64> {
        Some(compute_quantile(self.cost_samples()?, 0.5))
    }

    pub fn format_cost(&self) -> Option<String> {
        Some(self.objective().format_cost(self.median_cost()?))
    }

    pub fn outcome(&self) -> Outcome {
        Outcome::from_result(&self.result)
    }

    /// The time and rate, the energy and time, or the outcome.
    pub fn format_headline(&self) -> String {
        match &self.result {
            Ok(measurement) if self.objective() == TuningObjective::Energy => format!(
                "{:>7} {:>8}",
                self.format_cost().unwrap_or_default(),
                text::format_seconds(measurement.median_seconds())
            ),
            Ok(measurement) if measurement.work_amount > 0.0 => {
                format!(
                    "{:>7} {:>12}",
                    text::format_seconds(measurement.median_seconds()),
                    measurement.unit.format_rate(measurement.work_per_second())
                )
            }
            Ok(measurement) => format!("{:>7}", text::format_seconds(measurement.median_seconds())),
            Err(failure) => format!("{} {}", failure.outcome.symbol(), failure.outcome),
        }
    }

    /// The failure, or what qualifies the time.
    pub fn format_annotation(&self) -> String {
        if let Err(failure) = &self.result {
            return failure.message.clone();
        }
        let tie = self.is_tied.then(|| "tied".to_owned());
        let disturbance = self
            .disturbance
            .as_ref()
            .map(|description| format!("disturbed: {description}"));
        tie.into_iter()
            .chain(disturbance)
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// Sorts by cost, and failures last.
    pub fn sort_key(&self) -> u64 {
        self.median_cost().map_or(u64::MAX, f64::to_bits)
    }
}
