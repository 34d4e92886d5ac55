//! One device's run of a spec as styled lines, for both front ends.

use super::counters::{CounterResult, format_counters};
use super::run::{RunResult, TimelineSpan};
use crate::build::Diagnostic;
use crate::measure::Measurement;
use crate::measure::significance::ChangeVerdict;
use crate::measure::statistics::{describe_interval, format_histogram};
use crate::outcome::Failure;
use crate::styled::TextStyle::{
    self, Accent, Dim, Error, Heading, Memory, Plain, Strong, Success, Warning,
};
use crate::styled::{StyledLine, StyledSpan, TextLayout, format_gauge};
use crate::text;
use crate::verify::Verification;

const MAX_GRAPH_WIDTH: usize = 60;
/// A histogram of this many lines has its caption and its axis on lines of their own.
const MIN_CAPTIONED_HISTOGRAM_HEIGHT: usize = 5;
/// For the output of the kernel or the driver, in a bounded layout.
const MAX_OUTPUT_LINE_COUNT: usize = 200;

pub struct RunReport<'a> {
    /// `None` until the run has ended.
    pub measurement_result: Option<Result<&'a Measurement, Failure>>,
    pub run_result: Option<&'a RunResult>,
    pub is_comparing_outputs: bool,
    /// Such as "1.20× faster than #3".
    pub timing_change: Option<String>,
    pub comparison_skip_reason: Option<&'a str>,
    /// Each formatted rate, with its fraction of the device's peak.
    pub formatted_rates: Vec<(String, Option<f64>)>,
    pub counters: Option<&'a CounterResult>,
    pub error_map: &'a [String],
    pub diagnostics: Vec<&'a Diagnostic>,
    /// In ascending order of compute units.
    pub scaling_points: Vec<ScalingPoint<'a>>,
}

pub struct ScalingPoint<'a> {
    pub compute_unit_count: usize,
    /// `None` while it is queued.
    pub result: Option<&'a Result<Measurement, Failure>>,
}

impl RunReport<'_> {
    /// The time or the outcome.
    pub fn format_headline(&self) -> Option<StyledSpan> {
        let span = match self.measurement_result.as_ref()? {
            Ok(measurement) => {
                let verification = &self.run_result?.verification;
                let time = text::format_seconds(measurement.median_seconds());
                // A slower result is a failure of `profile`, so it gets no tick.
                match self.run_result?.timing_change.map(|change| change.verdict) {
                    Some(ChangeVerdict::Slower) => StyledSpan::new(format!("▲ {time}"), Error),
                    _ => StyledSpan::new(
                        format!("{} {time}", verification.status_symbol()),
                        get_verification_style(verification),
                    ),
                }
            }
            Err(Failure { outcome, .. }) => StyledSpan::new(
                format!("{} {outcome}", outcome.symbol()),
                TextStyle::from_outcome(*outcome),
            ),
        };
        Some(span.into_bold())
    }

    pub fn format_timing_change(&self) -> Option<StyledSpan> {
        let change = self.timing_change.as_ref()?;
        Some(match self.run_result?.timing_change?.verdict {
            ChangeVerdict::Faster => StyledSpan::new(change, Success).into_bold(),
            ChangeVerdict::Slower => StyledSpan::new(change, Error).into_bold(),
            ChangeVerdict::Same | ChangeVerdict::Unclear => StyledSpan::new(change, Dim),
        })
    }

    /// The verification, the distribution of the samples, the rates and the counters. Empty unless
    /// the run passed. The distribution takes `histogram_height` lines.
    pub fn format_timing(&self, layout: TextLayout, histogram_height: usize) -> Vec<StyledLine> {
        let (Some(Ok(measurement)), Some(run_result)) = (&self.measurement_result, self.run_result)
        else {
            return Vec::new();
        };
        let status = match self.is_comparing_outputs {
            true => "comparing outputs…".into(),
            false => run_result.verification.to_string(),
        };
        let mut lines = layout.wrap_text(&status, get_verification_style(&run_result.verification));
        lines.extend(layout.wrap_text(self.comparison_skip_reason.unwrap_or_default(), Warning));
        lines.extend(layout.wrap_text(&describe_interval(measurement), Dim));
        lines.extend(format_distribution(measurement, layout, histogram_height));
        for (rate, peak_fraction) in &self.formatted_rates {
            let line = lines.push_mut(vec![StyledSpan::new(text::fit_to_width(rate, 13), Strong)]);
            if let Some(fraction) = peak_fraction {
                line.extend(format_gauge(
                    *fraction,
                    get_graph_width(layout, 26),
                    Success,
                ));
                let label = match fraction {
                    ..=1.0 => format!("{:>4.0}% of peak", fraction * 100.0),
                    _ => "    over peak".into(),
                };
                line.push(StyledSpan::new(label, Dim));
            }
        }
        if let Some(disturbance) = &run_result.disturbance {
            lines.extend(layout.wrap_text(&format!("disturbed: {disturbance}"), Warning));
        }
        if let Some(counters) = self.counters {
            lines.extend(format_counters(counters, layout));
        }
        lines
    }

    pub fn format_scaling(&self, layout: TextLayout) -> Vec<StyledLine> {
        let Some(last) = self.scaling_points.last() else {
            return Vec::new();
        };
        let single_unit_seconds = match self.scaling_points[0] {
            ScalingPoint {
                compute_unit_count: 1,
                result: Some(Ok(measurement)),
            } => measurement.median_seconds(),
            _ => f64::NAN,
        };
        let mut lines = vec![vec![StyledSpan::new("speedup by compute units", Heading)]];
        for point in &self.scaling_points {
            let line = lines.push_mut(vec![StyledSpan::new(
                format!("{:>3} ", point.compute_unit_count),
                Dim,
            )]);
            match point.result {
                Some(Ok(measurement)) => {
                    let speedup = single_unit_seconds / measurement.median_seconds();
                    let fraction = speedup / last.compute_unit_count as f64;
                    line.extend(format_gauge(fraction, get_graph_width(layout, 20), Accent));
                    let time = text::format_seconds(measurement.median_seconds());
                    line.push(StyledSpan::new(format!(" {speedup:5.2}× {time}"), Plain));
                }
                Some(Err(failure)) => {
                    let style = TextStyle::from_outcome(failure.outcome);
                    line.push(StyledSpan::new(failure.outcome.to_string(), style));
                    lines.extend(layout.wrap_text(&failure.message, style));
                }
                None => line.push(StyledSpan::new("queued", Dim)),
            }
        }
        lines
    }

    /// The output of the kernel and of the driver, and the timeline.
    pub fn format_details(&self, layout: TextLayout) -> Vec<StyledLine> {
        let Some(run_result) = self.run_result else {
            return Vec::new();
        };
        let max_line_count = match layout.is_bounded {
            true => MAX_OUTPUT_LINE_COUNT,
            false => usize::MAX,
        };
        let mut lines = Vec::new();
        for (heading, output) in [
            ("printf output", &run_result.printf_output),
            ("driver output", &run_result.driver_output),
        ] {
            if !output.is_empty() {
                lines.push(vec![StyledSpan::new(heading, Heading)]);
                let output_lines = output.lines().take(max_line_count);
                lines.extend(output_lines.map(|line| layout.truncate_line(line, Plain)));
            }
        }
        lines.extend(format_timeline(&run_result.timeline, layout.column_count));
        lines
    }
}

pub fn get_verification_style(verification: &Verification) -> TextStyle {
    if verification.is_verified() {
        Success
    } else {
        Warning
    }
}

pub fn format_error_map(error_map: &[String], layout: TextLayout) -> Vec<StyledLine> {
    error_map
        .iter()
        .map(|row| layout.truncate_line(row, Error))
        .collect()
}

pub(super) fn get_graph_width(layout: TextLayout, label_width: usize) -> usize {
    layout
        .column_count
        .saturating_sub(label_width)
        .min(MAX_GRAPH_WIDTH)
}

fn format_distribution(
    measurement: &Measurement,
    layout: TextLayout,
    height: usize,
) -> Vec<StyledLine> {
    let samples = &measurement.sample_seconds;
    if height < MIN_CAPTIONED_HISTOGRAM_HEIGHT {
        let histogram = format_histogram(samples, get_graph_width(layout, 21), 1);
        return vec![vec![
            StyledSpan::new(format!("spread {} ", histogram.min_label), Dim),
            StyledSpan::new(histogram.rows.concat(), Accent),
            StyledSpan::new(format!(" {}", histogram.max_label), Dim),
        ]];
    }
    let histogram = format_histogram(samples, layout.column_count, height - 2);
    let (min_label, max_label) = (histogram.min_label, histogram.max_label);
    let center_width = (layout.column_count).saturating_sub(min_label.len() + max_label.len());
    let axis = format!(
        "{min_label}{:^center_width$}{max_label}",
        "difference from the median"
    );
    let mut lines = vec![vec![StyledSpan::new("distribution of the runs", Heading)]];
    lines.extend((histogram.rows.into_iter()).map(|row| vec![StyledSpan::new(row, Accent)]));
    lines.push(vec![StyledSpan::new(axis, Dim)]);
    lines
}

/// Each command has its fraction of the run. A spec's only kernel has no duration, which would
/// contradict the median.
fn format_timeline(timeline: &[TimelineSpan], width: usize) -> Vec<StyledLine> {
    const TIMELINE_HEADING: &str = "timeline of one run";
    const TIMELINE_LEGEND: &str = "┄ queued ─ submitted";
    const DURATION_WIDTH: usize = 8;
    const PERCENTAGE_WIDTH: usize = 5;
    let name_widths = timeline.iter().map(|span| text::measure_width(&span.name));
    let Some(name_width) = name_widths.max() else {
        return Vec::new();
    };
    let name_width = name_width.min(width / 2);
    let track_width = width.saturating_sub(name_width + 1 + DURATION_WIDTH + PERCENTAGE_WIDTH);
    let kernel_count = timeline.iter().filter(|span| span.is_kernel).count();
    let total_seconds = timeline
        .iter()
        .map(|span| span.end_seconds)
        .fold(f64::MIN_POSITIVE, f64::max);

    let mut heading = vec![StyledSpan::new(TIMELINE_HEADING, Heading)];
    let legend_width = width.saturating_sub(TIMELINE_HEADING.len());
    if legend_width > text::measure_width(TIMELINE_LEGEND) {
        heading.push(StyledSpan::new(
            format!("{TIMELINE_LEGEND:>legend_width$}"),
            Dim,
        ));
    }
    let mut lines = vec![heading];
    for span in timeline {
        let style = if span.is_kernel { Success } else { Memory };
        let seconds = span.end_seconds - span.start_seconds;
        let duration = match span.is_kernel && kernel_count == 1 {
            true => String::new(),
            false => text::format_seconds(seconds),
        };
        let percentage = format!("{:.0}%", 100.0 * seconds / total_seconds);
        let name = text::elide_middle(&span.name, name_width);
        lines.push(vec![
            StyledSpan::new(text::pad_to_width(&name, name_width + 1), Dim),
            StyledSpan::new(format_track(span, total_seconds, track_width), style),
            StyledSpan::new(
                format!("{duration:>DURATION_WIDTH$}{percentage:>PERCENTAGE_WIDTH$}"),
                Dim,
            ),
        ]);
    }
    lines
}

/// Dotted while the command is queued, a line once it is submitted, and a bar while it runs.
fn format_track(span: &TimelineSpan, total_seconds: f64, width: usize) -> String {
    let to_column = |seconds: f64| {
        ((seconds / total_seconds * width as f64) as usize).min(width.saturating_sub(1))
    };
    let [queued, submitted, start, end] = [
        span.queued_seconds,
        span.submitted_seconds,
        span.start_seconds,
        span.end_seconds,
    ]
    .map(to_column);
    let get_symbol = |column| match column {
        _ if (start..=end).contains(&column) => '▄',
        _ if (submitted..=start).contains(&column) => '─',
        _ if (queued..=submitted).contains(&column) => '┄',
        _ => ' ',
    };
    (0..width).map(get_symbol).collect()
}
