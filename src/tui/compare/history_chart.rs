//! The chart of the saved run under the cursor.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

use crate::app::AppState;
use crate::history::RunId;
use crate::history::chart::{self, ChartSeries};
use crate::tui::theme::{ACCENT, DIM, PLAIN, WARNING};
use crate::tui::widgets::{
    build_fitted_pane, draw_pane, draw_placeholder, render_line, render_span,
};

/// The series that have a point for `run`.
pub fn find_run_series(run_id: RunId, app_state: &AppState) -> Vec<&ChartSeries> {
    let contents = app_state.history().contents.iter();
    contents
        .flat_map(|contents| &contents.series)
        .filter(|series| {
            series
                .points
                .binary_search_by_key(&run_id, |point| point.run_id)
                .is_ok()
        })
        .collect()
}

pub fn draw_chart(
    frame: &mut Frame,
    area: Rect,
    run_id: RunId,
    series_index: usize,
    app_state: &AppState,
) {
    let all_series = find_run_series(run_id, app_state);
    let index = series_index.min(all_series.len().saturating_sub(1));
    let Some(series) = all_series.get(index) else {
        let advice = "This run stores device properties as a baseline for later comparisons.";
        return draw_placeholder(
            frame,
            area,
            &format!("Run {run_id} has no timing results."),
            advice,
        );
    };
    let title = format!(
        "{} of {}: {}",
        index + 1,
        all_series.len(),
        series.format_title()
    );
    let inner = draw_pane(frame, area, build_fitted_pane(&title, false, area));
    let plot_height = usize::from(inner.height).saturating_sub(1);
    let plot = series.render_plot(inner.width.into(), plot_height, Some(run_id));
    let mut lines = Vec::from_iter(plot.iter().map(|row| highlight_symbols(row)));
    lines.push(render_line(chart::CHART_LEGEND, DIM));
    frame.render_widget(Paragraph::new(lines), inner);
}

fn highlight_symbols(row: &str) -> Line<'static> {
    let mut spans = Vec::new();
    let mut start = 0;
    for (offset, symbol) in row.match_indices(['●', '○', '◆', '┊']) {
        let style = if matches!(symbol, "●" | "○") {
            ACCENT
        } else {
            WARNING
        };
        spans.extend([
            render_span(&row[start..offset], PLAIN),
            render_span(symbol, style),
        ]);
        start = offset + symbol.len();
    }
    spans.push(render_span(&row[start..], PLAIN));
    Line::from(spans)
}
