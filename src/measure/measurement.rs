//! A series of timings of one amount of work.

use serde::{Deserialize, Serialize};

use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WorkUnit {
    Flop,
    Byte,
    History,
    /// An integer multiplication or addition.
    Operation,
    Launch,
}

impl WorkUnit {
    pub const ALL: [Self; 5] = [
        Self::Flop,
        Self::Byte,
        Self::History,
        Self::Operation,
        Self::Launch,
    ];

    /// The unit of a rate in `--json`, and the amount of work in one of it.
    pub fn get_json_name_and_scale(self) -> (&'static str, f64) {
        match self {
            Self::Flop => ("GFLOP/s", 1e9),
            Self::Byte => ("GB/s", 1e9),
            Self::History => ("histories/s", 1.0),
            Self::Operation => ("GOP/s", 1e9),
            Self::Launch => ("launches/s", 1.0),
        }
    }

    /// A rate with the SI prefix that suits it. A rate of launches is formatted as the time per
    /// launch.
    pub fn format_rate(self, per_second: f64) -> String {
        let scales = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
        let (scale, prefix) = scales
            .into_iter()
            .find(|(scale, _)| per_second >= *scale)
            .unwrap_or((1.0, ""));
        let unit = match self {
            Self::Flop => "FLOP/s",
            Self::Byte => "B/s",
            Self::History => "hist/s",
            Self::Operation => "OP/s",
            Self::Launch => return text::format_seconds(1.0 / per_second),
        };
        format!(
            "{} {prefix}{unit}",
            text::format_significant(per_second / scale)
        )
    }
}

/// Which clock the samples were read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ClockSource {
    Device,
    /// The device's event times disagreed with the wall clock, or were unavailable.
    Wall,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measurement {
    /// Seconds for `work_amount`, in the order taken. Never empty.
    #[serde(rename = "samples")]
    pub sample_seconds: Vec<f64>,
    #[serde(rename = "work")]
    pub work_amount: f64,
    pub unit: WorkUnit,
    pub clock: ClockSource,
}

impl Measurement {
    /// The median.
    pub fn median_seconds(&self) -> f64 {
        compute_quantile(&self.sample_seconds, 0.5)
    }

    /// Work per second.
    pub fn work_per_second(&self) -> f64 {
        self.work_amount / self.median_seconds()
    }

    /// The interquartile range as a fraction of the median.
    pub fn relative_spread(&self) -> f64 {
        (compute_quantile(&self.sample_seconds, 0.75)
            - compute_quantile(&self.sample_seconds, 0.25))
            / self.median_seconds()
    }
}

pub fn compute_quantile(values: &[f64], fraction: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let position = fraction * sorted.len().saturating_sub(1) as f64;
    let get_value = |index: f64| sorted.get(index as usize).copied().unwrap_or(f64::NAN);
    get_value(position.floor())
        + (get_value(position.ceil()) - get_value(position.floor())) * position.fract()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outlier_affects_neither_rate_nor_spread() {
        let samples = vec![2.0, 90.0, 1.0, 1.5, 2.5];
        let measurement = Measurement {
            sample_seconds: samples,
            work_amount: 8e9,
            unit: WorkUnit::Flop,
            clock: ClockSource::Device,
        };
        assert_eq!(
            (measurement.median_seconds(), measurement.relative_spread()),
            (2.0, 0.5)
        );
        assert_eq!(
            measurement.unit.format_rate(measurement.work_per_second()),
            "4.00 GFLOP/s"
        );
    }
}
