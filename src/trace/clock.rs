//! Checks each device's event times against the wall clock, and scales those of a device whose
//! clock is wrong.

use std::collections::HashMap;

use super::Recording;
use super::wire::SeriesKey;
use crate::measure::{ClockEvidence, ClockSource};
use crate::text;

impl Recording {
    /// Also rescales the durations that were recorded before the evidence was conclusive.
    pub(super) fn correct_clocks(&mut self) {
        let mut evidence: HashMap<u64, ClockEvidence> = HashMap::new();
        for (key, series) in &self.series {
            if let Some(device) = find_device(key) {
                evidence
                    .entry(device)
                    .or_default()
                    .add_evidence(series.clock_evidence);
            }
        }
        let mut factors = vec![1.0; self.series.len()];
        for ((key, series), factor) in self.series.iter_mut().zip(&mut factors) {
            let scale = find_device(key)
                .and_then(|device| evidence.get(&device)?.find_correction())
                .unwrap_or(1.0);
            if scale != series.clock_scale {
                *factor = scale / series.clock_scale;
                series.clock_scale = scale;
                series.total_seconds *= *factor;
                series.max_seconds *= *factor;
                for sample in &mut series.sample_seconds {
                    *sample *= *factor;
                }
            }
        }
        if factors.iter().any(|factor| *factor != 1.0) {
            for span in &mut self.command_spans {
                span.duration_seconds *= factors[span.series_index as usize];
            }
        }
    }

    pub(super) fn describe_clock_correction(&self) -> Option<String> {
        let scale = self
            .series
            .values()
            .find(|series| series.clock() == ClockSource::Wall)?
            .clock_scale;
        let (factor, direction) = if scale > 1.0 {
            (scale, "short")
        } else {
            (1.0 / scale, "long")
        };
        let factor = text::format_significant(factor);
        Some(format!(
            "The driver's event times are about {factor}× too {direction}, and are scaled to the \
             wall clock."
        ))
    }
}

fn find_device(key: &SeriesKey) -> Option<u64> {
    match key {
        SeriesKey::Kernel { device, .. } | SeriesKey::Transfer { device, .. } => Some(*device),
        _ => None,
    }
}
