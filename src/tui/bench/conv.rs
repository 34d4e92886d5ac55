//! The roofline plot: each layer's rate against its arithmetic intensity, under the device's
//! measured peaks.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::widgets::canvas::{Canvas, Line as Stroke};

use crate::bench::ScoreDetail;
use crate::bench::peak::PeakRates;
use crate::bench::state::BenchSection;
use crate::devices::DeviceKey;
use crate::measure::WorkUnit;
use crate::text;
use crate::tui::theme::{ACCENT, DIM, MEMORY, SUCCESS, WARNING};
use crate::tui::widgets::{render_justified, render_span};

/// The title, the axis, and enough rows to distinguish the bandwidth slope from the compute limit.
pub const MIN_HEIGHT: u16 = 6;
const MAX_HEIGHT: u16 = 20;
const MIN_WIDTH: u16 = 24;

struct RooflinePoint {
    /// The layer's one-based index in its suite, as one character.
    marker_symbol: char,
    is_tensor: bool,
    arithmetic_intensity: f64,
    flop_per_second: f64,
}

pub struct Roofline {
    peak_rates: PeakRates,
    points: Vec<RooflinePoint>,
}

impl Roofline {
    pub fn from_section(section: &BenchSection, device_key: DeviceKey) -> Option<Self> {
        let mut points = Vec::new();
        for (layer_number, task_run) in (1..).zip(section.task_runs.get(&device_key)?) {
            points.extend(task_run.scores.iter().filter_map(|score| {
                let Some(ScoreDetail::Conv(detail)) = &score.detail else {
                    return None;
                };
                let marker = char::from_digit(layer_number, 36).unwrap_or('•');
                let rate = score.result.as_ref().ok()?.work_per_second();
                Some(RooflinePoint {
                    marker_symbol: marker,
                    is_tensor: !detail.is_fp32(),
                    arithmetic_intensity: detail.compute_flop_per_byte(),
                    flop_per_second: rate,
                })
            }));
        }
        let peaks = *section.peak_rates.get(&device_key)?;
        (!points.is_empty()).then_some(Self {
            peak_rates: peaks,
            points,
        })
    }

    /// The intensity at which the bandwidth limit equals the compute limit.
    fn compute_ridge_intensity(&self) -> f64 {
        self.peak_rates.flop_per_second / self.peak_rates.bytes_per_second
    }

    /// The base-10 logarithms of the intensity range and of the rate range.
    fn compute_log_bounds(&self) -> [[f64; 2]; 2] {
        let compute_log_range = |start: [f64; 2], value: fn(&RooflinePoint) -> f64| {
            let widen = |[low, high]: [f64; 2], value: f64| [low.min(value), high.max(value)];
            self.points
                .iter()
                .map(value)
                .fold(start, widen)
                .map(f64::log10)
        };
        let peak = self.peak_rates.flop_per_second;
        let max_peak = self
            .peak_rates
            .tensor_flop_per_second
            .unwrap_or(peak)
            .max(peak);
        let [left, right] = compute_log_range(
            [
                self.compute_ridge_intensity() / 3.0,
                (self.compute_ridge_intensity() * 3.0)
                    .max(max_peak / self.peak_rates.bytes_per_second),
            ],
            |point| point.arithmetic_intensity,
        );
        let x = [(left - 0.1).floor(), (right + 0.1).ceil()];
        let [low, high] = compute_log_range([peak / 4.0, max_peak], |point| point.flop_per_second);
        [x, [low - 0.1, high + 0.05]]
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect) {
        if area.height < MIN_HEIGHT || area.width < MIN_WIDTH {
            return;
        }
        let gap = u16::from(area.height > MIN_HEIGHT + 2);
        let area = Rect {
            y: area.y + gap,
            height: (area.height - gap).min(MAX_HEIGHT),
            ..area
        };
        let [title_area, plot_area, axis_area] = Layout::vertical([
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(1),
        ])
        .areas(area);
        let [x, y] = self.compute_log_bounds();
        let width = usize::from(area.width);
        let range = y
            .map(|bound| WorkUnit::Flop.format_rate(10f64.powf(bound)))
            .join(" to ");
        let mut title = vec![render_span("roofline", ACCENT)];
        if self.points.iter().any(|point| point.is_tensor) {
            title.push(render_span(" tensor", MEMORY));
        }
        frame.render_widget(
            render_justified(title, vec![render_span(range, DIM)], width),
            title_area,
        );
        let [min_label, max_label] = x.map(|bound| 10f64.powi(bound as i32).to_string());
        let name = format!(
            "FLOP/byte, ridge {}",
            text::format_significant(self.compute_ridge_intensity())
        );
        let center_width = width.saturating_sub(min_label.len() + max_label.len());
        frame.render_widget(
            render_span(format!("{min_label}{name:^center_width$}{max_label}"), DIM),
            axis_area,
        );

        let canvas = Canvas::default().x_bounds(x).y_bounds(y).paint(|context| {
            let peaks = [
                (self.peak_rates.tensor_flop_per_second, MEMORY),
                (Some(self.peak_rates.flop_per_second), WARNING),
            ];
            for (peak, style) in peaks {
                let Some(log_peak) = peak.map(f64::log10) else {
                    continue;
                };
                let log_ridge = log_peak - self.peak_rates.bytes_per_second.log10();
                // On logarithmic axes the slope is 1. The canvas omits a line that exceeds its
                // bounds.
                let slope_length = (log_ridge - x[0]).min(log_peak - y[0]) * 0.999;
                let colour = style.fg.unwrap_or_default();
                context.draw(&Stroke::new(
                    log_ridge - slope_length,
                    log_peak - slope_length,
                    log_ridge,
                    log_peak,
                    colour,
                ));
                context.draw(&Stroke::new(log_ridge, log_peak, x[1], log_peak, colour));
            }
        });
        frame.render_widget(canvas, plot_area);
        self.draw_markers(frame, plot_area, [x, y]);
    }

    /// Shifts each marker along its row until it neither overlaps nor touches another.
    fn draw_markers(&self, frame: &mut Frame, area: Rect, [x, y]: [[f64; 2]; 2]) {
        let cell = |value: f64, [low, high]: [f64; 2], cells: u16| {
            (((value.log10() - low) / (high - low) * f64::from(cells)) as u16).min(cells - 1)
        };
        let mut occupied_cells: Vec<(u16, u16)> = Vec::new();
        for point in &self.points {
            let preferred_column = cell(point.arithmetic_intensity, x, area.width);
            let row = cell(point.flop_per_second, y, area.height);
            let is_free = |column: &u16| {
                occupied_cells
                    .iter()
                    .all(|(x, y)| *y != row || x.abs_diff(*column) > 1)
            };
            let free_columns = (0..area.width).filter(is_free);
            let Some(column) = free_columns.min_by_key(|column| column.abs_diff(preferred_column))
            else {
                continue;
            };
            occupied_cells.push((column, row));
            let marker = render_span(
                point.marker_symbol.to_string(),
                if point.is_tensor { MEMORY } else { SUCCESS }.bold(),
            );
            frame.render_widget(
                marker,
                Rect::new(area.x + column, area.bottom() - 1 - row, 1, 1),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;

    fn render_rows(width: u16, height: u16) -> Vec<String> {
        let point = |marker, intensity, rate| RooflinePoint {
            marker_symbol: marker,
            is_tensor: false,
            arithmetic_intensity: intensity,
            flop_per_second: rate,
        };
        let points = vec![
            point('1', 2.0, 1e11),
            point('2', 300.0, 9e11),
            point('3', 300.0, 9e11),
        ];
        let roofline = Roofline {
            peak_rates: PeakRates {
                flop_per_second: 1e12,
                tensor_flop_per_second: None,
                bytes_per_second: 1e11,
            },
            points,
        };
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal
            .draw(|frame| roofline.draw(frame, frame.area()))
            .unwrap();
        let rows = terminal
            .backend()
            .buffer()
            .content
            .chunks(width.max(1).into());
        rows.map(|row| row.iter().map(|cell| cell.symbol()).collect())
            .collect()
    }

    #[test]
    fn positions_markers_by_rate_without_overlap() {
        let rows = render_rows(40, 8);
        let column = |row: usize, marker| rows[row].chars().position(|cell| cell == marker);
        assert_eq!(
            [column(6, '1'), column(1, '2'), column(1, '3')],
            [4, 33, 31].map(Some),
            "{rows:#?}"
        );
        assert!(
            rows[7].starts_with("1 ")
                && rows[7].contains("ridge 10.0")
                && rows[7].ends_with(" 1000")
        );
    }

    #[test]
    fn draws_only_at_minimum_size_or_larger() {
        for (width, height) in (0..30).flat_map(|width| (0..10).map(move |height| (width, height)))
        {
            let fits = width >= MIN_WIDTH && height >= MIN_HEIGHT;
            assert_eq!(
                render_rows(width, height).concat().contains("roofline"),
                fits
            );
        }
    }
}
