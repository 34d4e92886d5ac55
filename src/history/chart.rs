//! A text chart of one subject on one device over time, for both front ends.

use indexmap::IndexMap;
use rayon::prelude::*;

use super::{RunId, RunSummary, StableDeviceId, format_timestamp};
use crate::text;

const AXIS_WIDTH: usize = 9;
/// The maximum distance between two points, in columns.
const MAX_POINT_SPACING: usize = 12;
pub const CHART_LEGEND: &str = "● run  ○ workload differs from latest  ◆ selected  ┊ driver change";

#[derive(Clone, Debug)]
pub struct ChartSeries {
    pub device_slot: StableDeviceId,
    pub subject: String,
    /// Empty for seconds.
    pub rate_unit: String,
    /// Oldest first. Never empty.
    pub points: Vec<ChartPoint>,
}

#[derive(Clone, Debug)]
pub struct ChartPoint {
    pub run_id: RunId,
    pub timestamp: Option<jiff::Timestamp>,
    pub driver_version: String,
    pub rate_or_seconds: f64,
    pub workload_key: u32,
}

#[derive(PartialEq, Eq, Hash)]
struct SeriesKey<'a> {
    device_slot: &'a StableDeviceId,
    subject: String,
    unit: String,
}

/// Groups the results of `runs` into series. A series covers all versions of one driver family on
/// the same hardware.
pub fn build_series(runs: &[RunSummary]) -> Vec<ChartSeries> {
    let points_by_run: Vec<_> = runs.par_iter().map(RunSummary::parse_points).collect();
    let mut groups: IndexMap<SeriesKey, Vec<ChartPoint>> = IndexMap::new();
    for (run, points) in runs.iter().zip(points_by_run) {
        for point in points {
            let device = &run.devices[point.device_index];
            let key = SeriesKey {
                device_slot: &device.slot,
                subject: point.subject,
                unit: point.rate_unit,
            };
            groups.entry(key).or_default().push(ChartPoint {
                run_id: run.id,
                timestamp: run.timestamp,
                driver_version: device.driver_version.clone(),
                rate_or_seconds: point.rate_or_seconds.into(),
                workload_key: point.workload_key,
            });
        }
    }
    let to_series = |(key, points): (SeriesKey, Vec<ChartPoint>)| ChartSeries {
        device_slot: key.device_slot.clone(),
        subject: key.subject,
        rate_unit: key.unit,
        points,
    };
    groups.into_iter().map(to_series).collect()
}

impl ChartSeries {
    pub fn format_title(&self) -> String {
        let unit = if self.rate_unit.is_empty() {
            "seconds, lower is better"
        } else {
            &self.rate_unit
        };
        format!(
            "{} with {} on {}, {unit}",
            self.subject, self.device_slot.driver_family, self.device_slot.hardware_name
        )
    }

    fn format_value(&self, value: f64) -> String {
        match value {
            _ if self.rate_unit.is_empty() => text::format_seconds(value),
            1e5.. => format!("{value:.2e}"),
            _ => text::format_significant(value),
        }
    }

    /// At most `max_count` points: those around `selected_run_id`, or else the latest.
    fn get_visible_points(
        &self,
        max_count: usize,
        selected_run_id: Option<RunId>,
    ) -> &[ChartPoint] {
        let points = &self.points;
        let end = match points
            .iter()
            .rposition(|point| Some(point.run_id) == selected_run_id)
        {
            Some(index) => (index + max_count.div_ceil(2))
                .max(max_count)
                .min(points.len()),
            None => points.len(),
        };
        &points[end.saturating_sub(max_count)..end]
    }

    /// Renders the plot, a line of driver versions and a line of dates. The value axis starts at 0.
    pub fn render_plot(
        &self,
        width: usize,
        height: usize,
        selected_run_id: Option<RunId>,
    ) -> Vec<String> {
        let column_count = width.saturating_sub(AXIS_WIDTH + 1).max(2);
        let row_count = height.saturating_sub(2).max(2);
        let last_row = row_count - 1;
        let points = self.get_visible_points(column_count / 2, selected_run_id);
        let (Some(first), Some(last)) = (points.first(), points.last()) else {
            return Vec::new();
        };
        let spacing = (column_count / points.len()).min(MAX_POINT_SPACING);
        let max_value = points
            .iter()
            .map(|point| point.rate_or_seconds)
            .fold(f64::MIN_POSITIVE, f64::max);

        let mut grid = vec![vec![' '; column_count]; row_count];
        for (index, point) in points.iter().enumerate() {
            if index > 0 && points[index - 1].driver_version != point.driver_version {
                for row in &mut grid {
                    row[index * spacing] = '┊';
                }
            }
            let symbol = if Some(point.run_id) == selected_run_id {
                '◆'
            } else if point.workload_key == last.workload_key {
                '●'
            } else {
                '○'
            };
            let level = (point.rate_or_seconds / max_value * last_row as f64).round() as usize;
            grid[last_row.saturating_sub(level)][index * spacing + spacing / 2] = symbol;
        }

        let mut lines = Vec::new();
        for (row, cells) in grid.iter().enumerate() {
            let axis_label = if row == last_row {
                "0".into()
            } else if row == 0 || (row == row_count / 2 && row_count > 4) {
                self.format_value(max_value * (1.0 - row as f64 / last_row as f64))
            } else {
                String::new()
            };
            lines.push(format!(
                "{axis_label:>AXIS_WIDTH$}│{}",
                String::from_iter(cells)
            ));
        }
        let versions = format_versions(points, spacing, column_count);
        let date_range = format!(
            "{} {} to {} {}",
            first.run_id,
            format_timestamp(first.timestamp),
            last.run_id,
            format_timestamp(last.timestamp)
        );
        lines.extend([versions, date_range].map(|line| format!("{:AXIS_WIDTH$} {line}", "")));
        lines
    }
}

/// Labels each sequence of points with its driver version. The last label may extend to `width`.
fn format_versions(points: &[ChartPoint], point_spacing: usize, width: usize) -> String {
    let mut line = String::new();
    let mut start = 0;
    for group in points.chunk_by(|a, b| a.driver_version == b.driver_version) {
        let label_width = if start + group.len() == points.len() {
            width - start * point_spacing
        } else {
            group.len() * point_spacing
        };
        let separator = if start > 0 { "┊" } else { "" };
        let label = format!(
            "{separator}{}",
            text::escape_controls(&group[0].driver_version)
        );
        line += &text::pad_to_width(&console::truncate_str(&label, label_width, ""), label_width);
        start += group.len();
    }
    line
}
