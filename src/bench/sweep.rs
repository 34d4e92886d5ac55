//! The variant sweep: measures every implementation of one workload and selects the fastest that
//! passes verification.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{BenchmarkScore, ScoreDetail, Session};
use crate::measure::{Measurement, WorkUnit};
use crate::outcome::{Failure, Outcome};

/// A timing whose output passed verification.
pub(super) struct VerifiedTiming {
    pub measurement: Measurement,
    pub size_label: String,
    pub kernel_hash: String,
}

/// The result of every variant, in execution order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct VariantResults(pub Vec<VariantResult>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VariantResult {
    #[serde(rename = "variant")]
    pub variant_name: String,
    /// Work per second.
    pub result: Result<(f64, WorkUnit), Failure>,
}

/// The state of a sweep before it measures a variant.
#[derive(Clone, Copy)]
pub(super) struct SweepState {
    /// The task's progress, from 0 to 1.
    pub progress_fraction: f64,
    /// The highest verified rate so far, or 0.
    pub max_verified_rate: f64,
}

pub(super) struct VariantSweep<V> {
    /// The fastest verified variant, or the most severe failure if there is none.
    pub fastest_variant: Result<(V, VerifiedTiming), Failure>,
    pub results: VariantResults,
}

/// Calls `time_variant` for each variant, and advances the task's progress through
/// `progress_range`.
pub(super) fn sweep_variants<V: ToString>(
    session: &mut Session,
    variants: impl IntoIterator<Item = V>,
    progress_range: Range<f64>,
    mut time_variant: impl FnMut(&mut Session, &V, SweepState) -> Result<VerifiedTiming, Failure>,
) -> VariantSweep<V> {
    let mut variants: Vec<V> = variants.into_iter().collect();
    session.retain_fixed_variant(&mut variants, V::to_string);
    let progress_step = (progress_range.end - progress_range.start) / variants.len() as f64;
    let mut variant_results = VariantResults::default();
    let mut best: Option<(V, VerifiedTiming)> = None;
    for (index, variant) in variants.into_iter().enumerate() {
        let name = variant.to_string();
        let state = SweepState {
            progress_fraction: progress_range.start + progress_step * index as f64,
            max_verified_rate: best
                .as_ref()
                .map_or(0.0, |(_, timing)| timing.measurement.work_per_second()),
        };
        session.report_progress(state.progress_fraction, &name);
        let result = match time_variant(session, &variant, state) {
            Ok(timing) => {
                let rate = timing.measurement.work_per_second();
                let unit = timing.measurement.unit;
                if best.is_none() || rate > state.max_verified_rate {
                    best = Some((variant, timing));
                }
                Ok((rate, unit))
            }
            Err(failure) => Err(failure),
        };
        variant_results.0.push(VariantResult {
            variant_name: name,
            result,
        });
    }
    VariantSweep {
        fastest_variant: best.ok_or_else(|| match variant_results.find_most_severe_failure() {
            Some((_, failure)) => failure.clone(),
            None => Failure::unsupported("no kernel variant supports this device"),
        }),
        results: variant_results,
    }
}

impl<V: ToString> VariantSweep<V> {
    pub fn into_score(self, subject: String) -> BenchmarkScore {
        let base_score = match self.fastest_variant {
            Ok((variant_name, timing)) => timing.into_score(subject, variant_name.to_string()),
            Err(failure) => BenchmarkScore::from_failure(subject, failure),
        };
        BenchmarkScore {
            detail: Some(ScoreDetail::Sweep(self.results)),
            ..base_score
        }
    }
}

impl VerifiedTiming {
    pub fn into_score(self, subject: String, variant_name: String) -> BenchmarkScore {
        let Self {
            measurement,
            size_label: size,
            kernel_hash,
        } = self;
        BenchmarkScore {
            subject,
            variant_name,
            size_label: size,
            kernel_hash,
            result: Ok(measurement),
            detail: None,
            disturbance: None,
        }
    }
}

impl VariantResults {
    pub(super) fn iter_failures(&self) -> impl Iterator<Item = (&str, &Failure)> {
        self.0.iter().filter_map(|variant_result| {
            Some((
                variant_result.variant_name.as_str(),
                variant_result.result.as_ref().err()?,
            ))
        })
    }

    /// The failure to report if no variant succeeded, with its variant's name. A wrong result ranks
    /// above other errors, and those above `unsupported`.
    pub(super) fn find_most_severe_failure(&self) -> Option<(&str, &Failure)> {
        self.iter_failures().min_by_key(|(_, failure)| {
            (
                failure.outcome != Outcome::Wrong,
                !failure.outcome.is_failure(),
            )
        })
    }

    pub fn format_summary(&self) -> String {
        format_errors(self.iter_failures()).join(", ")
    }

    pub fn to_json(&self) -> Value {
        let variant_to_json = |VariantResult {
                                   variant_name: variant,
                                   result,
                               }: &VariantResult| match result {
            Ok((rate, unit)) => {
                json!({
                    "variant": variant,
                    "outcome": Outcome::Ok,
                    "rate": rate / unit.get_json_name_and_scale().1,
                })
            }
            Err(Failure { outcome, message }) => {
                json!({ "variant": variant, "outcome": outcome, "message": message })
            }
        };
        json!({ "variants": self.0.iter().map(variant_to_json).collect::<Vec<_>>() })
    }
}

/// The name and outcome of each variant whose outcome is an error.
pub(super) fn format_errors<'a>(
    variant_failures: impl Iterator<Item = (&'a str, &'a Failure)>,
) -> Vec<String> {
    variant_failures
        .filter(|(_, failure)| failure.outcome.is_failure())
        .map(|(variant, failure)| format!("{variant} {}", failure.outcome))
        .collect()
}
