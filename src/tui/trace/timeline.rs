//! One lane for the builds and one for each kernel and transfer. Block height shows utilization.

use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::TraceView;
use super::kernels::KernelPane;
use super::tables::get_command_style;
use crate::text;
use crate::trace::{ActivityTimeline, Recording};
use crate::tui::keymap::Action;
use crate::tui::theme::{DIM, PLAIN, WARNING};
use crate::tui::widgets::{Lines, build_pane, draw_pane, render_justified, render_span};

/// The default window length while the program runs.
const LIVE_WINDOW_SECONDS: f64 = 20.0;
const MIN_WINDOW_SECONDS: f64 = 1e-4;

#[derive(Default)]
pub struct TimelinePane {
    window_seconds: Option<f64>,
    /// `None` follows the current time.
    window_end_seconds: Option<f64>,
    /// The start and end of the last drawn window, from which keys zoom and scroll.
    drawn_window: std::cell::Cell<(f64, f64)>,
}

pub fn compute_height(recording: &Recording) -> usize {
    // The lane of builds and the time axis take one line each.
    2 + recording.iter_commands().count()
}

impl TimelinePane {
    pub fn handle_action(&mut self, action: Action, now_seconds: f64) {
        let (start, end) = self.drawn_window.get();
        let seconds = end - start;
        let (seconds, end) = match action {
            Action::Up => (
                seconds / 2.0,
                self.window_end_seconds.map(|_| end - seconds / 4.0),
            ),
            Action::Down => (
                seconds * 2.0,
                self.window_end_seconds.map(|_| end + seconds / 2.0),
            ),
            Action::PageUp => (seconds, Some(end - seconds / 2.0)),
            Action::PageDown => (seconds, Some(end + seconds / 2.0)),
            Action::Top => (seconds, Some(0.0)),
            Action::Bottom => (seconds, None),
            _ => return,
        };
        let seconds = seconds
            .min(now_seconds.max(LIVE_WINDOW_SECONDS))
            .max(MIN_WINDOW_SECONDS);
        self.window_seconds = Some(seconds);
        self.window_end_seconds = end
            .map(|end| end.max(seconds))
            .filter(|end| *end < now_seconds);
    }

    fn compute_window(&self, recording: &Recording) -> Range<f64> {
        let now = recording.elapsed_seconds.max(MIN_WINDOW_SECONDS);
        let seconds = self
            .window_seconds
            .unwrap_or(if recording.program_exit.is_some() {
                now
            } else {
                now.clamp(1.0, LIVE_WINDOW_SECONDS)
            });
        let end = self.window_end_seconds.unwrap_or(now).max(seconds);
        self.drawn_window.set((end - seconds, end));
        end - seconds..end
    }

    pub fn draw(
        &self,
        frame: &mut Frame,
        area: Rect,
        view: &TraceView,
        kernel_pane: &KernelPane,
        is_focused: bool,
    ) {
        let window = self.compute_window(view.recording);
        let title = format!(
            "timeline, {}",
            text::format_seconds(window.end - window.start)
        );
        let inner = draw_pane(frame, area, build_pane(&title, is_focused));
        let name_width = usize::from(inner.width / 4).min(28);
        let column_count = usize::from(inner.width).saturating_sub(name_width + 1);
        let render_lane = |name: &str, timeline: &ActivityTimeline, style| {
            let format_block = |fraction: f64| {
                if fraction > 0.0 {
                    text::render_sparkline([fraction], 1.0)
                } else {
                    " ".into()
                }
            };
            let blocks: String = timeline
                .compute_utilization(&window, column_count)
                .into_iter()
                .map(format_block)
                .collect();
            Line::from(vec![
                render_span(
                    text::pad_to_width(&text::elide_middle(name, name_width), name_width + 1),
                    PLAIN,
                ),
                render_span(blocks, style),
            ])
        };

        let mut build_timeline = ActivityTimeline::default();
        for build in &view.recording.builds {
            let seconds = if build.is_running() || build.interruption.is_some() {
                view.recording.get_build_status(build).duration_seconds
            } else {
                build
                    .status_and_duration
                    .map_or(0.0, |(_, seconds)| seconds)
            };
            build_timeline.add_interval(build.started_at, seconds);
        }
        let lanes = kernel_pane
            .list_rows(view.recording)
            .into_iter()
            .map(|row| {
                let name = row.format_name(&view.device_ids);
                render_lane(&name, &row.series.timeline, get_command_style(row.kind))
            });
        let has_axis = inner.height >= 3;
        let max_lane_count = usize::from(inner.height) - usize::from(has_axis);
        let mut lines: Lines = std::iter::once(render_lane("builds", &build_timeline, WARNING))
            .chain(lanes)
            .take(max_lane_count)
            .collect();
        if has_axis {
            let precision =
                (2.0 - (window.end - window.start).log10().floor()).clamp(0.0, 6.0) as usize;
            let format_tick = |time: f64| render_span(format!("{time:.precision$} s"), DIM);
            lines.push(render_justified(
                vec![
                    render_span(" ".repeat(name_width + 1), PLAIN),
                    format_tick(window.start),
                ],
                vec![format_tick(window.end)],
                inner.width.into(),
            ));
        }
        frame.render_widget(ratatui::text::Text::from(lines), inner);
    }
}
