//! The reduction view: the failure signature, the progress and the smallest source so far.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

use crate::build::report::render_source_line;
use crate::os::paths::abbreviate_path;
use crate::reduce::state::Reduction;
use crate::styled::TextLayout;
use crate::text;
use crate::tui::keymap::{Action, KeyHint};
use crate::tui::styled::{convert_line, convert_lines};
use crate::tui::theme::{ACCENT, BOLD, DIM, PLAIN, WARNING};
use crate::tui::widgets::{
    ScrollState, build_fitted_pane, draw_pane, get_spinner_frame, render_justified, render_span,
    render_wrapped,
};

const MIN_SOURCE_HEIGHT: u16 = 4;

pub const HINTS: &[KeyHint] = &[
    (
        Action::Kill,
        "stop",
        "Stop the reduction, and keep the smallest failing source",
    ),
    (
        Action::Report,
        "report",
        "Write a bug report with the reduced source",
    ),
    (
        Action::Back,
        "back",
        "Return to the builds; the reduction continues",
    ),
    (Action::Down, "", "Scroll the source"),
];

pub fn draw_reduction(frame: &mut Frame, area: Rect, reduction: &Reduction, scroll: &ScrollState) {
    let width = usize::from(area.width).saturating_sub(4);
    let progress = &reduction.progress;
    let (lines_before, lines_after) = reduction.get_line_counts();
    let elapsed = reduction.elapsed();
    let stage = if reduction.is_running() {
        render_span(
            format!(
                "{} {}",
                get_spinner_frame(elapsed),
                progress.stage_description
            ),
            WARNING,
        )
    } else {
        render_span("Finished", BOLD)
    };
    let statistics = render_span(
        format!(
            "{}, {} s",
            text::format_count(progress.candidate_count, "candidate"),
            elapsed.as_secs()
        ),
        DIM,
    );
    let size = format!(
        "{lines_before} → {} ",
        text::format_count(lines_after, "line")
    );
    let steps = reduction.line_counts.iter().skip(
        reduction
            .line_counts
            .len()
            .saturating_sub(width.saturating_sub(text::measure_width(&size))),
    );
    let graph = text::render_sparkline(steps.map(|lines| *lines as f64), lines_before as f64);
    let mut lines = vec![
        render_justified(vec![stage], vec![statistics], width),
        Line::from(vec![render_span(size, BOLD), render_span(graph, ACCENT)]),
    ];
    if let Some(diagnosis) = &progress.diagnosis {
        lines.extend(convert_lines(
            diagnosis.format_lines(TextLayout::with_width(width)),
        ));
    }
    lines.extend(render_wrapped(&reduction.format_summary(), width, PLAIN));

    let [top, bottom] = Layout::vertical([
        Constraint::Length(
            (lines.len() as u16 + 2).min(area.height.saturating_sub(MIN_SOURCE_HEIGHT)),
        ),
        Constraint::Fill(1),
    ])
    .areas(area);
    let title = format!(
        "{} {} on {}",
        if reduction.output.is_some() {
            "reducing"
        } else {
            "diagnosing"
        },
        reduction.source.format_name(),
        reduction.target_id()
    );
    frame.render_widget(
        Paragraph::new(lines).block(build_fitted_pane(&title, false, top)),
        top,
    );
    let output = match &reduction.output {
        Some(output) if progress.failure_signature.is_some() => {
            Some(output.source_file.resolved_path())
        }
        _ => None,
    };
    let format_path = |path: &std::path::Path| {
        abbreviate_path(
            path.strip_prefix(&reduction.source.working_directory)
                .unwrap_or(path),
        )
    };
    let inner = draw_pane(
        frame,
        bottom,
        build_fitted_pane(&output.map_or("source".into(), format_path), true, bottom),
    );
    scroll.draw_window(frame, inner, lines_after, |window| {
        let visible = (1..)
            .zip(progress.source_text.lines())
            .skip(window.start)
            .take(window.len());
        visible
            .map(|(number, content)| convert_line(render_source_line(number, content, width)))
            .collect()
    });
}
