//! The graphs of one hardware unit, and the reasons for its missing readings.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Text};

use crate::sensors::state::HardwareUnit;
use crate::sensors::{Gauge, Metric};
use crate::text;
use crate::tui::theme::{ACCENT, BOLD, DIM, ERROR, MEMORY, SUCCESS, WARNING};
use crate::tui::widgets::{render_graph, render_line, render_span, render_wrapped};

/// In the order of [`Metric::ALL`].
const METRIC_STYLES: [Style; Metric::ALL.len()] = [SUCCESS, MEMORY, ACCENT, ERROR, WARNING];

pub fn draw_readings(frame: &mut Frame, area: Rect, hardware: &HardwareUnit, is_stacked: bool) {
    let gauges: Vec<(Metric, Gauge)> = Metric::ALL
        .into_iter()
        .filter_map(|metric| Some((metric, hardware.latest_sample.get_gauge(metric).ok()?)))
        .collect();
    let errors = hardware.latest_sample.describe_errors();
    let width = usize::from(area.width);
    let error_lines = if errors.is_empty() || is_stacked || gauges.is_empty() {
        render_wrapped(&errors.join("\n"), width, DIM)
    } else {
        vec![render_line(
            text::truncate_words(&errors.join("; "), width),
            DIM,
        )]
    };
    let graphs_height = if gauges.is_empty() {
        Constraint::Length(0)
    } else {
        Constraint::Fill(1)
    };
    let [graphs_area, errors_area] =
        Layout::vertical([graphs_height, Constraint::Length(error_lines.len() as u16)]).areas(area);
    frame.render_widget(Text::from(error_lines), errors_area);

    let layout = if is_stacked {
        Layout::vertical(gauges.iter().map(|_| Constraint::Fill(1)))
    } else {
        let min_widths = gauges.iter().map(|(metric, gauge)| {
            Constraint::Min(text::measure_width(&metric.format_value(gauge.value)) as u16)
        });
        Layout::horizontal(min_widths).spacing(1 + u16::from(width > 60))
    };
    for (&(metric, gauge), gauge_area) in gauges.iter().zip(layout.split(graphs_area).iter()) {
        let [title_area, plot_area] =
            Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(*gauge_area);
        frame.render_widget(
            format_gauge_title(metric, gauge, gauge_area.width.into()),
            title_area,
        );
        let plot = render_graph(
            plot_area.as_size(),
            METRIC_STYLES[metric as usize],
            |count| hardware.get_normalized_history(metric, count),
        );
        frame.render_widget(plot, plot_area);
    }
}

/// Omits the limit and then the label to fit `width`. The unit still identifies the metric.
fn format_gauge_title(metric: Metric, gauge: Gauge, width: usize) -> Line<'static> {
    let label = format!("{} ", metric.name());
    let short_value = metric.format_value(gauge.value);
    for value in [&metric.format_gauge(gauge), &short_value] {
        if label.len() + text::measure_width(value) <= width {
            return Line::from(vec![render_span(&label, DIM), render_span(value, BOLD)]);
        }
    }
    Line::from(render_span(short_value, BOLD))
}
