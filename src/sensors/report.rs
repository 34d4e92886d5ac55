//! Formats readings for both front ends.

use indexmap::IndexMap;

use super::{Gauge, Metric, Reading, SensorError, SensorSample};
use crate::text;

/// One metric of a sample, or its throttling state.
pub struct SensorRow {
    pub label: &'static str,
    pub formatted_reading: Reading<String>,
    pub is_warning: bool,
}

impl Metric {
    pub fn format_value(self, value: f64) -> String {
        match self {
            Self::Load => format!("{:.0}%", value * 100.0),
            Self::Memory => text::format_bytes(value as u64),
            Self::Temperature => format!("{value:.0}°C"),
            Self::Clock | Self::Power => format!("{value:.0} {}", self.unit()),
        }
    }

    /// Such as "312 W of 700 W".
    pub fn format_gauge(self, gauge: Gauge) -> String {
        let value = self.format_value(gauge.value);
        match gauge.limit {
            Some(limit) if self != Self::Load => format!("{value} of {}", self.format_value(limit)),
            _ => value,
        }
    }
}

impl SensorSample {
    /// Such as "throttled by power". `None` if no throttling is reported.
    pub fn describe_throttling(&self) -> Option<String> {
        match &self.throttle_reasons {
            Ok(causes) if !causes.is_empty() => {
                Some(format!("throttled by {}", causes.join(" and ")))
            }
            _ => None,
        }
    }

    /// A row for each of [`Metric::ALL`], then one for throttling.
    pub fn build_rows(&self) -> Vec<SensorRow> {
        let mut rows = Vec::new();
        for (metric, gauge) in Metric::ALL.into_iter().zip(&self.gauges) {
            rows.push(SensorRow {
                label: metric.name(),
                formatted_reading: gauge.clone().map(|gauge| metric.format_gauge(gauge)),
                is_warning: false,
            });
        }
        let description = self.describe_throttling();
        rows.push(SensorRow {
            label: "throttling",
            is_warning: description.is_some(),
            formatted_reading: match &self.throttle_reasons {
                Ok(_) => Ok(description.unwrap_or_else(|| "none".into())),
                Err(error) => Err(error.clone()),
            },
        });
        rows
    }

    /// A line for each distinct error, such as "clock, power: NVML crashed". The labels
    /// are omitted if all rows have the same error.
    pub fn describe_errors(&self) -> Vec<String> {
        let rows = self.build_rows();
        let mut labels_by_error = IndexMap::<&SensorError, Vec<&str>>::new();
        for row in &rows {
            if let Err(error) = &row.formatted_reading {
                labels_by_error.entry(error).or_default().push(row.label);
            }
        }
        let format_line = |(error, labels): (&SensorError, Vec<&str>)| {
            if labels.len() == rows.len() {
                error.to_string()
            } else {
                format!("{}: {error}", labels.join(", "))
            }
        };
        labels_by_error.into_iter().map(format_line).collect()
    }
}
