//! The rate that fills a bar. Devices of similar speed share a scale. Much slower ones get a
//! magnified scale, on which their rows can still be told apart.

use super::chart::ChartBar;
use super::state::BenchSection;
use crate::devices::DeviceKey;
use crate::measure::WorkUnit;
use crate::text;

/// A device that is this many times slower than the fastest of a scale starts the next scale.
const MAX_SLOWDOWN_PER_SCALE: f64 = 5.0;

/// Bars are comparable if they have the same scale group and unit.
type RateKind = (usize, WorkUnit);

/// The highest rate of each kind.
#[derive(Default)]
struct MaxRates(Vec<(RateKind, f64)>);

impl MaxRates {
    fn get_rate(&self, kind: RateKind) -> Option<f64> {
        let entry = self.0.iter().find(|(other, _)| *other == kind);
        entry.map(|(_, rate)| *rate)
    }

    /// For each kind, the factor by which `other` exceeds this rate.
    fn list_slowdowns(&self, other: &Self) -> Vec<f64> {
        let compute_slowdown = |&(kind, rate): &(RateKind, f64)| Some(other.get_rate(kind)? / rate);
        self.0.iter().filter_map(compute_slowdown).collect()
    }
}

pub struct BarScale {
    max_rates: MaxRates,
    /// For each kind of rate, relative to the fastest device's scale. Empty on that scale.
    magnifications: Vec<f64>,
}

impl BarScale {
    /// The filled fraction of `bar`. It is 0 without a result.
    pub fn compute_fraction(&self, bar: &ChartBar) -> f64 {
        let scale_group = bar.task_run.map_or(0, |task_run| task_run.scale_group);
        let fraction = (bar.rate_and_unit)
            .and_then(|(rate, unit)| Some(rate / self.max_rates.get_rate((scale_group, unit))?));
        fraction.unwrap_or(0.0)
    }

    pub fn is_magnified(&self) -> bool {
        !self.magnifications.is_empty()
    }

    /// Such as "bars magnified 52×". `None` on the fastest device's scale.
    pub fn format_label(&self) -> Option<String> {
        match self.magnifications[..] {
            [] => None,
            [factor] => Some(format!(
                "bars magnified {}×",
                text::format_significant(factor)
            )),
            _ => Some("bars magnified".into()),
        }
    }
}

impl BenchSection {
    fn find_max_rates(&self, device_keys: &[DeviceKey]) -> MaxRates {
        let mut max_rates = MaxRates::default();
        for task_run in device_keys.iter().flat_map(|key| self.iter_task_runs(*key)) {
            for measurement in task_run.scores.iter().flat_map(|score| &score.result) {
                let kind = (task_run.scale_group, measurement.unit);
                let rate = measurement.work_per_second();
                match max_rates.0.iter_mut().find(|(other, _)| *other == kind) {
                    Some((_, max_rate)) => *max_rate = rate.max(*max_rate),
                    None => max_rates.0.push((kind, rate)),
                }
            }
        }
        max_rates
    }

    pub fn compute_bar_scale(&self, device_key: DeviceKey) -> BarScale {
        let device_keys = Vec::from_iter(self.task_runs.keys().copied());
        let overall_rates = self.find_max_rates(&device_keys);
        // A device's slowdown is the geometric mean over the kinds of rate that it has.
        let compute_slowdown = |key: &DeviceKey| {
            let factors = self.find_max_rates(&[*key]).list_slowdowns(&overall_rates);
            let log_sum: f64 = factors.iter().map(|factor| factor.ln()).sum();
            (!factors.is_empty()).then(|| ((log_sum / factors.len() as f64).exp(), *key))
        };
        let mut slowdowns = Vec::from_iter(device_keys.iter().filter_map(compute_slowdown));
        slowdowns.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut remaining = &slowdowns[..];
        while let Some((min_slowdown, _)) = remaining.first() {
            let is_fastest_scale = remaining.len() == slowdowns.len();
            let count = remaining.partition_point(|(slowdown, _)| {
                *slowdown <= min_slowdown * MAX_SLOWDOWN_PER_SCALE
            });
            let (members, rest) = remaining.split_at(count.max(1));
            let keys = Vec::from_iter(members.iter().map(|(_, key)| *key));
            if keys.contains(&device_key) && !is_fastest_scale {
                let max_rates = self.find_max_rates(&keys);
                return BarScale {
                    magnifications: max_rates.list_slowdowns(&overall_rates),
                    max_rates,
                };
            }
            remaining = rest;
        }
        BarScale {
            max_rates: overall_rates,
            magnifications: Vec::new(),
        }
    }
}
