//! One-line summaries of the readings, for the header and for the border of a device's pane.

use ratatui::layout::{Rect, Size};
use ratatui::style::Color;
use ratatui::text::{Line, Span};

use crate::app::AppState;
use crate::devices::DeviceKey;
use crate::sensors::state::HardwareUnit;
use crate::sensors::{Metric, SensorError};
use crate::tui::theme::{DIM, MEMORY, PLAIN, SUCCESS, WARNING};
use crate::tui::widgets::{render_graph, render_span};

/// Such as "gpu ▁▃█ 97% 41°C ".
fn format_summary(
    hardware: &HardwareUnit,
    graph_width: u16,
    extra_metrics: &[Metric],
) -> Vec<Span<'static>> {
    let sample = &hardware.latest_sample;
    let has_graph = graph_width > 0;
    let mut spans = vec![render_span(format!(" {} ", hardware.label), DIM)];
    match sample.get_gauge(Metric::Load) {
        Ok(load) => {
            let load_graph = render_graph(Size::new(graph_width, 1), SUCCESS, |count| {
                hardware.get_normalized_history(Metric::Load, count)
            });
            spans.extend(load_graph.into_iter().flatten());
            let separator = if has_graph { " " } else { "" };
            let percentage = Metric::Load.format_value(load.value);
            spans.push(render_span(format!("{separator}{percentage:>4} "), PLAIN));
        }
        Err(error @ SensorError::Suspended) => spans.push(render_span(format!("{error} "), DIM)),
        Err(_) => spans.push(render_span("– ", DIM)),
    }
    for &metric in extra_metrics {
        if let Ok(gauge) = sample.get_gauge(metric) {
            spans.push(render_span(metric.format_value(gauge.value) + " ", PLAIN));
        }
    }
    if sample.describe_throttling().is_some() {
        spans.push(render_span(
            if has_graph { "throttled " } else { "↓ " },
            WARNING,
        ));
    }
    spans
}

/// The alternative header contents, from widest to narrowest.
pub fn build_header_variants(app_state: &AppState) -> Vec<Vec<Span<'static>>> {
    if app_state.sensors().reading_count == 0 {
        return Vec::new();
    }
    let Some((host, all_gpus)) = app_state.sensors().hardware_units.split_first() else {
        return Vec::new();
    };
    let get_load_key = |gpu: &&HardwareUnit| {
        gpu.latest_sample
            .get_gauge(Metric::Load)
            .map_or(0, |load| 1 + (load.value * 100.0) as u32)
    };
    let busiest_gpu = all_gpus
        .iter()
        .rev()
        .max_by_key(get_load_key)
        .map_or(&[][..], std::slice::from_ref);
    let memory_fraction = host
        .latest_sample
        .get_gauge(Metric::Memory)
        .ok()
        .and_then(|memory| Some(memory.value / memory.limit?));
    let format_header = |graph_width, memory_fraction: Option<f64>, gpus: &[HardwareUnit]| {
        let mut spans = format_summary(host, graph_width, &[]);
        if let Some(fraction) = memory_fraction {
            spans.push(render_span(" mem ", DIM));
            spans.push(render_span(
                Metric::Load.format_value(fraction) + " ",
                MEMORY,
            ));
        }
        for gpu in gpus {
            spans.extend(format_summary(gpu, graph_width, &[Metric::Temperature]));
        }
        spans
    };
    let primary = busiest_gpu.first().unwrap_or(host);
    vec![
        format_header(12, memory_fraction, all_gpus),
        format_header(4, memory_fraction, all_gpus),
        format_header(4, None, all_gpus),
        format_header(4, None, busiest_gpu),
        format_header(0, None, busiest_gpu),
        format_summary(primary, 0, &[Metric::Temperature]),
        format_summary(primary, 0, &[]),
    ]
}

/// The readings for the bottom border of a device's pane.
pub fn format_pane_readings(
    app_state: &AppState,
    device_key: DeviceKey,
    area: Rect,
) -> Line<'static> {
    if app_state.sensors().reading_count == 0 {
        return Line::default();
    }
    let device = app_state.inventory().find_device(device_key);
    let Some(hardware) = device.and_then(|device| app_state.sensors().find_hardware_unit(device))
    else {
        return Line::default();
    };
    let alternatives = [
        format_summary(
            hardware,
            16,
            &[Metric::Clock, Metric::Temperature, Metric::Power],
        ),
        format_summary(hardware, 6, &[Metric::Temperature]),
    ];
    // The rest of the border is reserved for the count of hidden panes.
    let available_width = usize::from(area.width).saturating_sub(14);
    alternatives
        .into_iter()
        .map(|spans| Line::from(spans).style(PLAIN.not_dim().fg(Color::Reset)))
        .find(|line| line.width() <= available_width)
        .unwrap_or_default()
}
