//! Summaries of one series of timings that assume nothing about its distribution.

use serde_json::{Map, Value, json};
use statrs::distribution::{Binomial, DiscreteCDF};

use crate::measure::{ClockSource, Measurement, compute_quantile};
use crate::text;

/// The values between which the true median lies with this confidence, or the extremes if there are
/// too few values.
pub fn compute_median_interval(values: &[f64], confidence: f64) -> (f64, f64) {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let distribution = Binomial::new(0.5, sorted.len() as u64).ok();
    let is_outside = |rank: &u64| {
        distribution.is_some_and(|distribution| distribution.cdf(*rank) <= (1.0 - confidence) / 2.0)
    };
    let rank = (0..sorted.len() as u64 / 2)
        .take_while(is_outside)
        .last()
        .unwrap_or(0) as usize;
    let get_value = |index: usize| sorted.get(index).copied().unwrap_or(f64::NAN);
    (
        get_value(rank),
        get_value(sorted.len().wrapping_sub(1 + rank)),
    )
}

/// The keys that a timed result has in JSON. There is a rate only where the spec states the work.
pub fn serialize_timing(measurement: &Measurement) -> Map<String, Value> {
    let (unit, scale) = measurement.unit.get_json_name_and_scale();
    let mut fields = vec![
        ("seconds", json!(measurement.median_seconds())),
        (
            "interval",
            json!(compute_median_interval(&measurement.sample_seconds, 0.95)),
        ),
        ("samples", json!(measurement.sample_seconds)),
        ("clock", json!(measurement.clock)),
    ];
    if measurement.work_amount > 0.0 {
        fields.extend([
            ("rate", json!(measurement.work_per_second() / scale)),
            ("unit", json!(unit)),
        ]);
    }
    fields
        .into_iter()
        .map(|(key, value)| (key.into(), value))
        .collect()
}

/// Formats a ratio of times as a signed percentage, such as "+2.5%".
pub fn format_relative_change(ratio: f64) -> String {
    match (ratio - 1.0) * 100.0 {
        percent if percent.abs() < 9.95 => format!("{percent:+.1}%"),
        percent if percent < 1000.0 => format!("{percent:+.0}%"),
        _ => ">+999%".into(),
    }
}

/// Such as "median of 40 runs, 95% CI -2.0% to +1.5%". The bounds are relative, so that the median
/// is the only time that a report states.
pub fn describe_interval(measurement: &Measurement) -> String {
    let (low, high) = compute_median_interval(&measurement.sample_seconds, 0.95);
    let [low, high] =
        [low, high].map(|bound| format_relative_change(bound / measurement.median_seconds()));
    let clock = if measurement.clock == ClockSource::Wall {
        ", wall clock"
    } else {
        ""
    };
    let runs = text::format_count(measurement.sample_seconds.len(), "run");
    format!("median of {runs}, 95% CI {low} to {high}{clock}")
}

pub struct Histogram {
    /// The top row first.
    pub rows: Vec<String>,
    /// The range of the bins, relative to the median.
    pub min_label: String,
    pub max_label: String,
}

/// A histogram of `width` columns. Values above the 95th percentile count in the last bin.
pub fn format_histogram(values: &[f64], width: usize, height: usize) -> Histogram {
    const MIN_BIN_COUNT: usize = 8;
    const LEVELS_PER_ROW: usize = 8;
    let [low, median, high] = [0.0, 0.5, 0.95].map(|quantile| compute_quantile(values, quantile));
    let bin_count = (values.len() / 3).max(MIN_BIN_COUNT).min(width.max(1));
    let mut counts = vec![0_usize; bin_count];
    for value in values {
        let bin_index = ((value - low) / (high - low) * bin_count as f64) as usize;
        counts[bin_index.min(bin_count - 1)] += 1;
    }
    let max_count = counts.iter().copied().fold(1, usize::max);
    let format_cell = |row_index: usize, column_index: usize| {
        let count = counts[column_index * bin_count / width];
        let level = (count * height * LEVELS_PER_ROW).div_ceil(max_count);
        let row_level = level.saturating_sub(row_index * LEVELS_PER_ROW);
        [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][row_level.min(LEVELS_PER_ROW)]
    };
    let format_row = |row_index| String::from_iter((0..width).map(|x| format_cell(row_index, x)));
    Histogram {
        rows: (0..height).rev().map(format_row).collect(),
        min_label: format_relative_change(low / median),
        max_label: format_relative_change(high / median),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn histogram_spans_rows_and_labels_are_relative_to_the_median() {
        let histogram = format_histogram(&[0.9, 1.0, 1.0, 1.0, 1.3, 1.3], 8, 2);
        assert_eq!(histogram.rows, [" █     ▃", "▆█     █"]);
        assert_eq!([histogram.min_label, histogram.max_label], ["-10%", "+30%"]);
    }

    #[test]
    fn median_interval_matches_binomial_ranks() {
        let values: Vec<f64> = (1..=20).map(f64::from).collect();
        assert_eq!(compute_median_interval(&values, 0.95), (6.0, 15.0));
        assert_eq!(compute_median_interval(&[2.0], 0.95), (2.0, 2.0));
    }
}
