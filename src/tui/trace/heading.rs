//! The lines above the panes: the command, its devices and loaders, and the totals.

use std::time::Duration;

use ratatui::text::Line;

use super::TraceView;
use crate::styled::{StyledSpan, TextLayout, TextStyle};
use crate::text;
use crate::trace::replace::report::format_replacements;
use crate::trace::{TracedBuild, report};
use crate::tui::styled::convert_line;
use crate::tui::theme::{ACCENT, BOLD, DIM, ERROR, MEMORY, PLAIN, SUCCESS, WARNING};
use crate::tui::widgets::{
    Lines, get_spinner_frame, render_justified, render_line, render_span, render_wrapped,
    truncate_line,
};

const MAX_DEVICE_COUNT: usize = 3;
/// The summary at exit has all of them.
const MAX_REPLACEMENT_LINE_COUNT: usize = 10;
/// The time without an OpenCL call after which the possible causes are shown.
const EMPTY_TRACE_HINT_DELAY_SECONDS: f64 = 3.0;

pub fn render_heading(
    TraceView {
        recording,
        device_ids,
        ..
    }: &TraceView,
    width: usize,
) -> Lines {
    let elapsed = text::format_seconds(recording.elapsed_seconds);
    let has_failure = recording.builds.iter().any(TracedBuild::has_failed)
        || !recording.list_failed_calls().is_empty();
    let status = match &recording.program_exit {
        None => render_span(
            format!(
                "{} running {elapsed} ",
                get_spinner_frame(Duration::from_secs_f64(recording.elapsed_seconds))
            ),
            WARNING,
        ),
        Some(exit) if recording.spawn_error.is_some() => {
            render_span(format!("✗ {} ", exit.description), ERROR)
        }
        Some(exit) if exit.exit_status == 0 && has_failure => render_span(
            format!("ended after {elapsed}, with OpenCL errors "),
            WARNING,
        ),
        Some(exit) if exit.exit_status == 0 => {
            render_span(format!("✓ ended after {elapsed} "), SUCCESS)
        }
        Some(exit) => render_span(format!("✗ {} after {elapsed} ", exit.description), ERROR),
    };
    let command = text::truncate_words(
        &format!(" {}", recording.format_command_line()),
        width.saturating_sub(status.width() + 2),
    );
    let mut lines = vec![render_justified(
        vec![render_span(command, BOLD)],
        vec![status],
        width,
    )];
    let render_paragraph = |content: &str, style| {
        render_wrapped(content, width.saturating_sub(2), style)
            .into_iter()
            .map(|line| Line::from([vec![render_span(" ", PLAIN)], line.spans].concat()))
    };
    if let Some(error) = &recording.spawn_error {
        lines.extend(render_paragraph(error, ERROR));
    } else if recording.loader_paths.is_empty() {
        let is_reason_due = recording.program_exit.is_some()
            || recording.elapsed_seconds > EMPTY_TRACE_HINT_DELAY_SECONDS;
        let reason = match &recording.empty_trace_reason {
            Some(reason) if is_reason_due => reason.as_str(),
            _ => "",
        };
        let headline = if recording.program_exit.is_some() {
            "No OpenCL call was recorded."
        } else {
            "No OpenCL call has been recorded yet."
        };
        lines.extend(render_paragraph(&format!("{headline} {reason}"), WARNING));
    }
    if recording.loader_paths.is_empty() {
        return lines;
    }

    for (device, id) in recording
        .devices
        .iter()
        .zip(device_ids)
        .take(MAX_DEVICE_COUNT)
    {
        let description = format!(
            "  {}, {}, driver {}  {}",
            device.name, device.platform_name, device.driver_version, device.library_path
        );
        lines.push(Line::from(vec![
            render_span(format!(" {id}"), ACCENT),
            render_span(
                text::truncate_words(
                    &description,
                    width.saturating_sub(text::measure_width(id) + 2),
                ),
                PLAIN,
            ),
        ]));
    }
    let omitted_count = recording.devices.len().saturating_sub(MAX_DEVICE_COUNT);
    let omitted_note = if omitted_count > 0 {
        format!("and {}; ", text::format_count(omitted_count, "more device"))
    } else {
        String::new()
    };
    let loaders: Vec<&str> = recording.loader_paths.iter().map(String::as_str).collect();
    lines.push(render_line(
        text::truncate_words(
            &format!(" {omitted_note}loader {}", loaders.join(" and ")),
            width,
        ),
        DIM,
    ));

    let memory = &recording.memory_usage;
    let recent = memory.recent_bytes.iter().skip(
        memory
            .recent_bytes
            .len()
            .saturating_sub(width.saturating_sub(90) / 3),
    );
    let sparkline = text::render_sparkline(
        recent.map(|bytes| *bytes as f64),
        memory.peak_bytes.max(1) as f64,
    );
    let usage = format!(
        " {}, peak {} ",
        text::format_bytes(memory.allocated_bytes),
        text::format_bytes(memory.peak_bytes)
    );
    let memory_spans = vec![
        render_span(
            if sparkline.is_empty() {
                "memory"
            } else {
                "device memory "
            },
            DIM,
        ),
        render_span(sparkline, MEMORY),
        render_span(usage, MEMORY),
    ];
    let available_width =
        width.saturating_sub(memory_spans.iter().map(|part| part.width()).sum::<usize>() + 1);
    lines.push(render_justified(
        vec![render_span(
            text::truncate_words(
                &format!(" {}", report::format_totals(recording)),
                available_width,
            ),
            PLAIN,
        )],
        memory_spans,
        width,
    ));
    lines.extend(
        recording
            .list_warnings()
            .iter()
            .flat_map(|warning| render_paragraph(warning, WARNING)),
    );
    let layout = TextLayout::with_width(width.saturating_sub(2));
    let replacement_lines = format_replacements(recording, device_ids, layout).into_iter();
    lines.extend(
        replacement_lines
            .take(MAX_REPLACEMENT_LINE_COUNT)
            .map(|mut line| {
                line.insert(0, StyledSpan::new(" ", TextStyle::Plain));
                truncate_line(convert_line(line), width)
            }),
    );
    lines
}
