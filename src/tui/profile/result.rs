//! One device's latest run, as a row of the device table and in full.

use ratatui::text::{Line, Span};

use super::ViewContext;
use super::device_table::DeviceRow;
use crate::devices::Device;
use crate::profile::report::{RunReport, format_error_map};
use crate::profile::watched_spec::DeviceRun;
use crate::styled::TextLayout;
use crate::text;
use crate::tui::builds::diagnostics;
use crate::tui::keymap::Action;
use crate::tui::styled::{convert_lines, convert_span};
use crate::tui::theme::{DIM, MEMORY, PLAIN, WARNING};
use crate::tui::widgets::{
    Lines, get_spinner_frame, render_justified, render_span, render_wrapped,
};

pub const MAX_DIAGNOSTIC_COUNT: usize = 20;

/// `None` if `device` is a GPU on which the spec may not run yet.
fn create_report<'a>(
    context: ViewContext<'a>,
    device: &Device,
) -> Option<(&'a DeviceRun, RunReport<'a>)> {
    let ViewContext {
        app_state, profile, ..
    } = context;
    let report = profile.create_report(
        device.key,
        app_state.profiles().get_peak_rates(device.key),
        app_state.checks().is_comparing_outputs(profile),
    )?;
    Some((profile.device_runs.get(&device.key)?, report))
}

pub fn create_device_row(context: ViewContext, device: &Device) -> DeviceRow {
    let Some((run, report)) = create_report(context, device) else {
        let key = context.keymap.get_primary_key(Action::Open);
        let status = format!("– not run: {key} allows GPU runs");
        return DeviceRow::from_status(render_span(status, WARNING));
    };
    let Some(headline) = report.format_headline() else {
        return DeviceRow::from_status(format_progress(context, run));
    };
    let mut row = DeviceRow::from_status(convert_span(headline));
    match (&report.measurement_result, report.run_result) {
        (Some(Ok(measurement)), Some(run_result)) => {
            row.cost = Some(measurement.median_seconds());
            row.notes
                .extend(report.format_timing_change().map(convert_span));
            if !run_result.verification.is_verified() && !report.is_comparing_outputs {
                row.notes.push(render_span("unverified", WARNING));
            }
            if run_result.disturbance.is_some() {
                row.notes.push(render_span("disturbed", WARNING));
            }
        }
        (Some(Err(failure)), _) => {
            let message = failure.message.lines().next().unwrap_or_default();
            row.notes.push(render_span(message, PLAIN));
        }
        _ => {}
    }
    row
}

/// The lines of the selected device. Its histogram takes `histogram_height` of them.
pub fn format_run(context: ViewContext, width: usize, histogram_height: usize) -> Lines {
    let Some((run, report)) = create_report(context, context.device) else {
        let confirmation_text = format!(
            "Run this spec on the GPU? An invalid size can crash the driver, and a non-terminating \
             kernel can freeze the desktop.\n\n{} allows GPU runs.",
            context.keymap.get_primary_key(Action::Open)
        );
        return render_wrapped(&confirmation_text, width, WARNING);
    };
    let layout = TextLayout::with_width(width);
    let mut lines = format_result(&report, layout, histogram_height).unwrap_or_else(|| {
        let progress = format_progress(context, run);
        let mut lines = render_wrapped(&progress.content, width, progress.style);
        lines.extend(render_wrapped(&run.progress_message, width, PLAIN));
        lines
    });
    lines.extend(format_history(run, width));
    lines.extend(convert_lines(report.format_scaling(layout)));
    for diagnostic in report.diagnostics.iter().take(MAX_DIAGNOSTIC_COUNT) {
        lines.extend(diagnostics::render_with_notes(diagnostic, None, width));
    }
    lines.extend(convert_lines(report.format_details(layout)));
    lines
}

/// `None` until the run has ended.
fn format_result(report: &RunReport, layout: TextLayout, histogram_height: usize) -> Option<Lines> {
    let headline = convert_span(report.format_headline()?);
    let mut lines = match report.format_timing_change().map(convert_span) {
        Some(change) if headline.width() + change.width() < layout.column_count => {
            vec![render_justified(
                vec![headline],
                vec![change],
                layout.column_count,
            )]
        }
        Some(change) => vec![headline.into(), change.into()],
        None => vec![headline.into()],
    };
    lines.extend(convert_lines(
        report.format_timing(layout, histogram_height),
    ));
    if let Some(Err(failure)) = &report.measurement_result {
        // A diagnostic with the same message is drawn below, with its source line.
        let is_duplicate = report
            .diagnostics
            .iter()
            .any(|diagnostic| diagnostic.message == failure.message);
        if !is_duplicate {
            lines.extend(render_wrapped(
                &failure.message.replace("; ", "\n"),
                layout.column_count,
                PLAIN,
            ));
        }
        lines.extend(convert_lines(format_error_map(report.error_map, layout)));
    }
    Some(lines)
}

/// The state of a run without a result.
fn format_progress(context: ViewContext, run: &DeviceRun) -> Span<'static> {
    let Some(progress) = &run.progress else {
        if run.is_pending() {
            return render_span("· queued for a worker", DIM);
        }
        let key = context.keymap.get_primary_key(Action::Run);
        return render_span(
            format!("– not run: {key} runs this version on every device"),
            DIM,
        );
    };
    let status = progress.status;
    let activity = if status.is_waiting {
        "‖ queued for the device".into()
    } else {
        format!("{} {}", get_spinner_frame(status.elapsed), status.phase)
    };
    render_span(
        format!("{activity}, {:.1} s", status.elapsed.as_secs_f64()),
        WARNING,
    )
}

/// A sparkline of the time of each version.
fn format_history(run: &DeviceRun, width: usize) -> Option<Line<'static>> {
    const LABEL: &str = "time by version ";
    if run.version_timings.len() < 2 {
        return None;
    }
    let (best_version, _) = (run.version_timings.iter()).min_by(|a, b| a.1.total_cmp(&b.1))?;
    let note = format!(" #{} is fastest", best_version.version_number);
    let graph_width = width.saturating_sub(text::measure_width(&note) + LABEL.len());
    let first_index = run.version_timings.len().saturating_sub(graph_width);
    let times = run.version_timings[first_index..]
        .iter()
        .map(|(_, seconds)| *seconds);
    let sparkline = text::render_sparkline(times.clone(), times.fold(0.0, f64::max));
    Some(Line::from(vec![
        render_span(LABEL, DIM),
        render_span(sparkline, MEMORY),
        render_span(note, DIM),
    ]))
}
