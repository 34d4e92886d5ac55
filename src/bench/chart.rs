//! A benchmark's results on one device as bars.

use super::peak::PeakRates;
use super::state::{BenchSection, TaskRun};
use crate::bench::{BenchmarkScore, ScoreDetail, VariantResults, conv};
use crate::devices::DeviceKey;
use crate::measure::WorkUnit;
use crate::outcome::Failure;
use crate::text;

/// The accuracy class that labels omit.
const BASE_ACCURACY_CLASS: &str = "fp32";

#[derive(Default)]
pub struct ChartBar<'a> {
    pub label: String,
    /// The heading of the group that starts with this bar.
    pub group_heading: Option<&'a str>,
    /// Whether it is of an accuracy class that only some devices have.
    pub(super) is_optional_class: bool,
    /// Absent for a total.
    pub task_run: Option<&'a TaskRun>,
    pub score: Option<&'a BenchmarkScore>,
    /// Work per second, for a verified result.
    pub rate_and_unit: Option<(f64, WorkUnit)>,
    /// The formatted result: its rate, or a filter's two times.
    pub value_text: String,
    pub peak_fraction: Option<f64>,
    pub variant_rows: Vec<VariantRow<'a>>,
}

/// One variant of the sweep that produced a bar.
pub struct VariantRow<'a> {
    /// Indented, to go below the bar's own.
    pub label: String,
    pub result: Result<VariantValue, &'a Failure>,
}

pub struct VariantValue {
    /// The fraction of the fastest variant's rate.
    pub rate_fraction: f64,
    pub value_text: String,
    pub peak_fraction: Option<f64>,
    pub note: String,
}

impl<'a> ChartBar<'a> {
    fn from_score(
        task_run: &'a TaskRun,
        score_index: usize,
        score: &'a BenchmarkScore,
        peak_rates: Option<&PeakRates>,
    ) -> Self {
        let rate = score
            .result
            .as_ref()
            .ok()
            .map(|measurement| (measurement.work_per_second(), measurement.unit));
        let value_text = rate.map_or_default(|(rate, unit)| unit.format_rate(rate));
        let mut bar = Self {
            label: score.subject.clone(),
            task_run: Some(task_run),
            score: Some(score),
            rate_and_unit: rate,
            value_text,
            peak_fraction: peak_rates.and_then(|rates| score.compute_peak_fraction(rates)),
            ..Self::default()
        };
        match &score.detail {
            Some(ScoreDetail::Conv(detail)) => {
                bar = bar.with_accuracy_class(detail.accuracy_class());
                bar.variant_rows = list_conv_variants(detail, peak_rates);
            }
            Some(ScoreDetail::Sweep(variant_results)) => {
                bar.variant_rows = list_sweep_variants(variant_results)
            }
            Some(ScoreDetail::Filter(detail)) => {
                bar.label = format!("  {}", detail.memory_path);
                if score_index == 0 {
                    bar.group_heading = Some(&task_run.subject);
                }
                if let (Some(kernel), Ok(frame)) = (detail.kernel_measurement(), &score.result) {
                    bar.value_text = format_kernel_and_frame_time(
                        kernel.median_seconds(),
                        frame.median_seconds(),
                    );
                }
                // All memory paths share one variant sweep.
                if score_index + 1 == task_run.scores.len() {
                    bar.variant_rows = list_sweep_variants(&detail.variant_results);
                }
            }
            _ => {}
        }
        bar
    }

    fn with_accuracy_class(self, class_name: &str) -> Self {
        if class_name == BASE_ACCURACY_CLASS {
            self
        } else {
            Self {
                label: format!("{} {class_name}", self.label),
                is_optional_class: true,
                ..self
            }
        }
    }

    pub fn get_disturbance(&self) -> Option<&'a str> {
        self.score?.disturbance.as_deref()
    }

    pub fn measure_label_width(&self, shows_variants: bool) -> usize {
        let width = text::measure_width(&self.label);
        if !shows_variants {
            return width;
        }
        self.variant_rows
            .iter()
            .map(|variant| text::measure_width(&variant.label))
            .fold(width, usize::max)
    }

    /// Identifies the corresponding bar of another device.
    pub fn selection_key(&self) -> (Option<&str>, &str) {
        (
            self.task_run.map(|task_run| task_run.subject.as_str()),
            &self.label,
        )
    }

    pub fn format_percent(fraction: f64) -> String {
        match fraction {
            ..0.01 => "<1%".into(),
            ..=1.0 => format!("{:.0}%", fraction * 100.0),
            // The peak does not bound this result, so a percentage of it would be meaningless.
            _ => "over".into(),
        }
    }
}

struct VariantRate {
    work_per_second: f64,
    unit: WorkUnit,
    peak_fraction: Option<f64>,
    note: String,
}

type NamedVariantRate<'a> = (&'a str, Result<VariantRate, &'a Failure>);

fn list_conv_variants<'a>(
    detail: &'a conv::ConvDetail,
    peak_rates: Option<&PeakRates>,
) -> Vec<VariantRow<'a>> {
    rank_variants(detail.variant_results.iter().map(|variant_result| {
        let suffix = if variant_result.is_pure_opencl_c {
            ""
        } else {
            ", not plain OpenCL C"
        };
        let result = variant_result
            .result
            .as_ref()
            .map(|verified: &conv::VerifiedRate| VariantRate {
                work_per_second: verified.flop_per_second,
                unit: WorkUnit::Flop,
                peak_fraction: peak_rates
                    .and_then(|rates| detail.compute_variant_peak_fraction(variant_result, rates)),
                note: format!("error {:.1e}{suffix}", verified.relative_error),
            });
        (variant_result.variant_name.as_str(), result)
    }))
}

fn list_sweep_variants(variant_results: &VariantResults) -> Vec<VariantRow<'_>> {
    rank_variants(variant_results.0.iter().map(|variant_result| {
        let result = variant_result
            .result
            .as_ref()
            .map(|&(rate, unit)| VariantRate {
                work_per_second: rate,
                unit,
                peak_fraction: None,
                note: String::new(),
            });
        (variant_result.variant_name.as_str(), result)
    }))
}

/// Sorts by descending rate, with failures last.
fn rank_variants<'a>(results: impl Iterator<Item = NamedVariantRate<'a>>) -> Vec<VariantRow<'a>> {
    let get_rate = |(_, result): &NamedVariantRate| {
        result
            .as_ref()
            .map_or(0.0, |verified| verified.work_per_second)
    };
    let mut results: Vec<_> = results.collect();
    results.sort_by(|a, b| get_rate(b).total_cmp(&get_rate(a)));
    let max_rate = results.first().map_or(0.0, get_rate);
    let to_variant_value = |VariantRate {
                                work_per_second: rate,
                                unit,
                                peak_fraction,
                                note,
                            }| VariantValue {
        rate_fraction: rate / max_rate,
        value_text: unit.format_rate(rate),
        peak_fraction,
        note,
    };
    results
        .into_iter()
        .map(|(name, result)| VariantRow {
            label: format!("  · {name}"),
            result: result.map(to_variant_value),
        })
        .collect()
}

/// Such as "0.41 / 2.30 ms".
fn format_kernel_and_frame_time(kernel_seconds: f64, frame_seconds: f64) -> String {
    let format_milliseconds = |seconds: f64| match seconds * 1e3 {
        small @ ..0.0995 => format!("{small:.3}"),
        large => text::format_significant(large),
    };
    format!(
        "{} / {:>4} ms",
        format_milliseconds(kernel_seconds),
        format_milliseconds(frame_seconds)
    )
}

impl BenchSection {
    /// A bar for each score, one for each task without a score yet, and then the totals.
    pub fn build_bars(&self, device_key: DeviceKey) -> Vec<ChartBar<'_>> {
        let peak_rates = self.peak_rates.get(&device_key);
        let mut bars = Vec::new();
        for task_run in self.iter_task_runs(device_key) {
            bars.extend(
                task_run
                    .scores
                    .iter()
                    .enumerate()
                    .map(|(index, score)| ChartBar::from_score(task_run, index, score, peak_rates)),
            );
            if task_run.scores.is_empty()
                && (!task_run.is_peak_measurement || task_run.job_progress.is_some())
            {
                bars.push(ChartBar {
                    label: task_run.subject.clone(),
                    task_run: Some(task_run),
                    ..ChartBar::default()
                });
            }
        }
        bars.extend(self.compute_totals(device_key).into_iter().map(|total| {
            ChartBar {
                label: "total".into(),
                rate_and_unit: Some((total.flop_per_second, WorkUnit::Flop)),
                value_text: WorkUnit::Flop.format_rate(total.flop_per_second),
                peak_fraction: total.peak_fraction,
                ..ChartBar::default()
            }
            .with_accuracy_class(total.class_name)
        }));
        // Other classes go below, so that the rows that every device has line up.
        bars.sort_by_key(|bar| {
            (
                bar.task_run
                    .is_some_and(|task_run| task_run.is_peak_measurement),
                bar.is_optional_class,
            )
        });
        bars
    }

    /// Total FLOP over total time for each class, once a suite of several layers has ended.
    pub fn compute_totals(&self, device_key: DeviceKey) -> Vec<conv::SuiteTotal> {
        let iter_benchmark_runs = || {
            self.iter_task_runs(device_key)
                .filter(|task_run| !task_run.is_peak_measurement)
        };
        let is_complete = iter_benchmark_runs().count() > 1
            && iter_benchmark_runs().all(|task_run| task_run.job_id.is_none());
        if is_complete {
            conv::compute_totals(
                &self.iter_scores(device_key).collect::<Vec<_>>(),
                self.peak_rates.get(&device_key),
            )
        } else {
            Vec::new()
        }
    }

    /// Explains the values and percentages of `device_key`, if they need it.
    pub fn format_legend(&self, device_key: DeviceKey) -> Option<String> {
        let peaks = self.peak_rates.get(&device_key);
        let bandwidth = peaks.map(|peaks| WorkUnit::Byte.format_rate(peaks.bytes_per_second));
        if let Some(value_legend) = self.kind.properties().value_legend {
            return Some(format!(
                "{value_legend}{}",
                bandwidth.map_or_default(|peak| format!(", % of {peak}"))
            ));
        }
        let peaks = peaks?;
        let is_above_peak = self.iter_scores(device_key).any(|score| {
            score
                .compute_peak_fraction(peaks)
                .is_some_and(|fraction| fraction > 1.0)
        });
        let suffix = if is_above_peak {
            "; over: above it, as caches and clocks vary"
        } else {
            ""
        };
        let tensor_peak = peaks
            .tensor_flop_per_second
            .map_or_default(|rate| format!("tensor {}, ", WorkUnit::Flop.format_rate(rate)));
        Some(format!(
            "% of peak: {}, {tensor_peak}{}{suffix}",
            WorkUnit::Flop.format_rate(peaks.flop_per_second),
            bandwidth?
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_variants_relative_to_the_fastest() {
        let failure = Failure::wrong("");
        let make_variant_rate = |rate| {
            Ok(VariantRate {
                work_per_second: rate,
                unit: WorkUnit::Flop,
                peak_fraction: None,
                note: String::new(),
            })
        };
        let results = [
            ("a", Err(&failure)),
            ("b", make_variant_rate(1e9)),
            ("c", make_variant_rate(4e9)),
        ];
        let rows = rank_variants(results.into_iter());
        let fractions: Vec<_> = rows
            .iter()
            .map(|row| {
                (
                    &*row.label,
                    row.result.as_ref().ok().map(|entry| entry.rate_fraction),
                )
            })
            .collect();
        assert_eq!(
            fractions,
            [("  · c", Some(1.0)), ("  · b", Some(0.25)), ("  · a", None)]
        );
    }

    #[test]
    fn formats_no_percentage_above_100() {
        assert_eq!(
            [0.001, 0.5, 1.0, 1.001, 53.3].map(ChartBar::format_percent),
            ["<1%", "50%", "100%", "over", "over"]
        );
    }

    #[test]
    fn formats_short_kernel_time_with_three_decimals() {
        assert_eq!(
            format_kernel_and_frame_time(24e-6, 12.34e-3),
            "0.024 / 12.3 ms"
        );
    }
}
