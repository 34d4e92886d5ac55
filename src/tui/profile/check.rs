//! The result of a check on Oclgrind, in place of the devices' panes.

use ratatui::Frame;
use ratatui::layout::Rect;

use crate::build::Source;
use crate::check::state::CheckState;
use crate::styled::TextLayout;
use crate::tui::builds::diagnostics;
use crate::tui::styled::{convert_lines, convert_style};
use crate::tui::theme::{DIM, WARNING};
use crate::tui::widgets::{
    Lines, ScrollState, build_pane, draw_pane, get_spinner_frame, render_line, render_wrapped,
};

pub fn draw_check(
    frame: &mut Frame,
    area: Rect,
    state: &CheckState,
    source: &Source,
    scroll: &ScrollState,
) {
    let inner = draw_pane(frame, area, build_pane("check on Oclgrind", true));
    let width = usize::from(inner.width);
    let lines: Lines = match state {
        CheckState::Running(handle) => {
            let elapsed = handle.started_at.elapsed();
            let status = format!(
                "{} simulating, {:.1} s",
                get_spinner_frame(elapsed),
                elapsed.as_secs_f64()
            );
            vec![render_line(status, WARNING)]
        }
        CheckState::Finished(report) => {
            let headline = report.format_headline();
            let mut lines =
                render_wrapped(&headline.text, width, convert_style(headline.style).bold());
            lines.extend(convert_lines(
                report.format_details(TextLayout::with_width(width)),
            ));
            for diagnostic in &report.diagnostics {
                lines.push(render_line("", DIM));
                lines.extend(diagnostics::render_with_notes(
                    diagnostic,
                    Some(source),
                    width,
                ));
            }
            lines
        }
    };
    scroll.draw(frame, inner, lines);
}
