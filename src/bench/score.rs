//! Benchmark results and progress reports.

use serde::{Deserialize, Serialize};

use super::peak::PeakRates;
use super::{VariantResults, conv, filter, transport};
use crate::measure::{ClockSource, Measurement};
use crate::outcome::{Failure, Outcome};

/// The result for one subject on one device. Only a verified result has a measurement.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BenchmarkScore {
    pub subject: String,
    /// The kernel or method that ran.
    #[serde(rename = "variant")]
    pub variant_name: String,
    /// The workload size on this device, such as "batch 128".
    #[serde(rename = "size")]
    pub size_label: String,
    /// The hash of the kernel sources and build options, which keeps timings of different kernels
    /// from being compared as equal work.
    pub kernel_hash: String,
    pub result: Result<Measurement, Failure>,
    pub detail: Option<ScoreDetail>,
    /// The external load or throttling that was detected during timing.
    #[serde(default)]
    pub disturbance: Option<String>,
}

impl BenchmarkScore {
    /// The score of a task that failed before it reported a result.
    pub fn from_failure(subject: String, error: Failure) -> Self {
        Self {
            subject,
            variant_name: String::new(),
            size_label: String::new(),
            kernel_hash: String::new(),
            result: Err(error),
            detail: None,
            disturbance: None,
        }
    }

    pub fn outcome(&self) -> Outcome {
        Outcome::from_result(&self.result)
    }

    /// Whether any variant produced a wrong result, even if another variant succeeded.
    pub fn has_wrong_variant(&self) -> bool {
        let is_wrong = |(_, error): (&str, &Failure)| error.outcome == Outcome::Wrong;
        match &self.detail {
            Some(ScoreDetail::Conv(detail)) => detail.iter_failures().any(is_wrong),
            Some(
                ScoreDetail::Sweep(variant_results)
                | ScoreDetail::Filter(super::filter::FilterDetail {
                    variant_results, ..
                }),
            ) => variant_results.iter_failures().any(is_wrong),
            _ => false,
        }
    }

    pub fn message(&self) -> &str {
        match &self.result {
            Ok(_) => "",
            Err(error) => &error.message,
        }
    }

    /// A layer's rate as a fraction of its roofline bound, or a filter kernel's rate as a fraction
    /// of the peak bandwidth.
    pub fn compute_peak_fraction(&self, peak_rates: &PeakRates) -> Option<f64> {
        match self.detail.as_ref()? {
            ScoreDetail::Conv(detail) => detail.compute_peak_fraction(peak_rates),
            ScoreDetail::Filter(detail) => {
                Some(detail.kernel_measurement()?.work_per_second() / peak_rates.bytes_per_second)
            }
            _ => None,
        }
    }

    /// Annotations of the rate: size, spread, variant and verification summary.
    pub fn format_notes(&self) -> Vec<String> {
        let measurement = self.result.as_ref().ok();
        let mut annotations = vec![self.size_label.clone()];
        if let Some(measurement) = measurement {
            annotations.push(format!("±{:.1}%", measurement.relative_spread() * 50.0));
        }
        annotations.push(self.variant_name.clone());
        annotations.extend(self.detail.as_ref().map(ScoreDetail::format_summary));
        // A filter's frame time includes host work, so it always comes from the wall clock.
        let is_filter = matches!(self.detail, Some(ScoreDetail::Filter(_)));
        if !is_filter
            && measurement.is_some_and(|measurement| measurement.clock == ClockSource::Wall)
        {
            annotations.push("wall clock".into());
        }
        annotations.retain(|note| !note.is_empty());
        annotations
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ScoreDetail {
    Conv(conv::ConvDetail),
    Transport(transport::TransportDetail),
    Filter(filter::FilterDetail),
    Sweep(VariantResults),
}

impl ScoreDetail {
    /// A short summary of the verification results.
    pub fn format_summary(&self) -> String {
        match self {
            Self::Conv(detail) => detail.format_summary(),
            Self::Transport(detail) => detail.format_summary(),
            Self::Sweep(variant_results) => variant_results.format_summary(),
            Self::Filter(detail) => detail.format_summary(),
        }
    }

    /// An object whose keys are merged into the result in `--json`.
    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Conv(detail) => detail.to_json(),
            Self::Transport(detail) => detail.to_json(),
            Self::Sweep(variant_results) => variant_results.to_json(),
            Self::Filter(detail) => detail.to_json(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskProgress {
    /// The completed fraction of the task, from 0 to 1.
    #[serde(rename = "fraction")]
    pub completed_fraction: f64,
    #[serde(rename = "note")]
    pub status_text: String,
    /// An unverified partial result, for tasks that display one while running.
    #[serde(rename = "preview")]
    pub preview_detail: Option<ScoreDetail>,
}
