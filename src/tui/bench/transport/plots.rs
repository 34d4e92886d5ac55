//! The depth curve and the kerma slice. In both, depth runs from left to right.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;
use ratatui::widgets::canvas::{Canvas, Line as Stroke};

use crate::bench::transport::TransportDetail;
use crate::bench::transport::report::{KermaSlice, MeanEstimate};
use crate::measure::compute_quantile;
use crate::text;
use crate::tui::theme::{ACCENT, DIM, PLAIN, WARNING};
use crate::tui::widgets::{render_justified, render_span};

/// Colours of the 256-colour palette, from dark to bright.
const COLOUR_MAP: [u8; 18] = [
    16, 17, 18, 54, 55, 91, 127, 162, 161, 197, 203, 202, 208, 214, 220, 226, 228, 230,
];
/// The slice's logarithmic scale spans at most this ratio.
const MAX_DYNAMIC_RANGE: f64 = 1e3;

/// Formats a kerma in grays with an SI prefix.
fn format_grays(grays: f64) -> String {
    let scales = [(1e-9, "n"), (1e-12, "p"), (1e-15, "f"), (1e-18, "a")];
    let (scale, prefix) = scales
        .into_iter()
        .find(|(scale, _)| grays >= *scale)
        .unwrap_or((1e-21, "z"));
    format!("{} {prefix}Gy", text::format_significant(grays / scale))
}

/// Draws `header` and `footer`, and returns the area between them.
fn draw_plot_frame(frame: &mut Frame, area: Rect, header: Line, footer: Line) -> Rect {
    let [top, plot, bottom] = Layout::vertical([
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(1),
    ])
    .areas(area);
    frame.render_widget(header, top);
    frame.render_widget(footer, bottom);
    plot
}

/// Draws the kerma of each layer, with a band of two standard errors.
pub fn draw_curve(frame: &mut Frame, area: Rect, run: &TransportDetail) {
    let kerma: Vec<MeanEstimate> = run
        .depth_layers
        .iter()
        .map(|layer| layer.kerma_gy)
        .collect();
    let peak = kerma
        .iter()
        .map(|estimate| estimate.mean)
        .fold(0.0, f64::max);
    let max_y = kerma
        .iter()
        .map(|estimate| estimate.mean + 2.0 * estimate.standard_error)
        .fold(f64::MIN_POSITIVE, f64::max);
    let width = usize::from(area.width);
    let depth_cm = run.grid.to_cm(2, kerma.len() as f64);

    let relative_errors: Vec<f64> = kerma
        .iter()
        .filter(|estimate| estimate.standard_error > 0.0)
        .map(|estimate| estimate.standard_error / estimate.mean)
        .collect();
    let band_label = (!relative_errors.is_empty()).then(|| {
        let percent = 200.0 * compute_quantile(&relative_errors, 0.5);
        let decimals = (1.0 - percent.log10().floor()).clamp(0.0, 4.0) as usize;
        render_span(format!("2σ {percent:.decimals$}%"), WARNING)
    });
    let title = if width >= 34 {
        format!("kerma, peak {}", format_grays(peak))
    } else {
        "kerma".into()
    };
    let header = render_justified(
        vec![render_span(title, ACCENT)],
        Vec::from_iter(band_label),
        width,
    );
    let footer = render_justified(
        vec![render_span("0", DIM)],
        vec![render_span(format!("depth {} cm", depth_cm as f32), DIM)],
        width,
    );
    let mut plot = draw_plot_frame(frame, area, header, footer);
    if plot.height >= 6 {
        plot.height -= 1;
        frame.render_widget(
            format_error_sparkline(&kerma, width),
            Rect {
                y: plot.bottom(),
                height: 1,
                ..plot
            },
        );
    }

    let max_x = kerma.len().saturating_sub(1).max(1) as f64;
    let canvas = Canvas::default()
        .x_bounds([0.0, max_x])
        .y_bounds([0.0, max_y])
        .paint(|context| {
            let get_estimate = |index: usize| kerma[index.min(kerma.len() - 1)];
            for (sigmas, style) in [(-2.0, WARNING), (2.0, WARNING), (0.0, ACCENT)] {
                let get_y = |index| {
                    (get_estimate(index).mean + sigmas * get_estimate(index).standard_error)
                        .max(0.0)
                };
                for index in 0..max_x as usize {
                    let x = index as f64;
                    let colour = style.fg.unwrap_or_default();
                    context.draw(&Stroke::new(
                        x,
                        get_y(index),
                        x + 1.0,
                        get_y(index + 1),
                        colour,
                    ));
                }
            }
        });
    frame.render_widget(canvas, plot);
}

/// The relative error by depth, on a fixed logarithmic scale from 0.01% to 100%. It shows
/// convergence after the band has become too thin to see.
fn format_error_sparkline(kerma: &[MeanEstimate], width: usize) -> Span<'static> {
    let get_error_decades = |column: usize| {
        let estimate = kerma[column * kerma.len() / width];
        if estimate.standard_error > 0.0 {
            (estimate.standard_error / estimate.mean * 1e4)
                .log10()
                .clamp(0.0, 4.0)
        } else {
            0.0
        }
    };
    render_span(
        text::render_sparkline((0..width).map(get_error_decades), 4.0),
        WARNING.dim(),
    )
}

/// Draws the central y plane, with x upwards and two pixels per cell.
pub fn draw_slice(frame: &mut Frame, area: Rect, run: &TransportDetail) {
    let width = usize::from(area.width);
    let height = 2 * usize::from(area.height.saturating_sub(2));
    let pixels = resample_slice(&run.kerma_slice, width, height);
    let max_value = pixels.iter().copied().fold(0.0, f64::max);
    let min_value = pixels
        .iter()
        .copied()
        .filter(|&value| value > 0.0)
        .fold(max_value, f64::min)
        .max(max_value / MAX_DYNAMIC_RANGE);
    let to_level = |value: f64| (value / min_value).ln() / (max_value / min_value).ln().max(1e-9);

    let min_label = render_span(format!("{} ", format_grays(min_value)), DIM);
    let max_label = render_span(format!(" {}", format_grays(max_value)), DIM);
    let legend_width = width.saturating_sub(min_label.width() + max_label.width());
    let colour_bar = (0..legend_width)
        .map(|step| step as f64 / legend_width as f64)
        .map(|level| format_pixel_pair(level, level));
    let legend = if legend_width >= 3 {
        [min_label]
            .into_iter()
            .chain(colour_bar)
            .chain([max_label])
            .collect()
    } else {
        Line::from(max_label)
    };
    let title = render_justified(
        vec![render_span("slice at y = 0", PLAIN)],
        vec![render_span("log scale", DIM)],
        width,
    );
    let plot = draw_plot_frame(frame, area, title, legend);

    let rows = pixels.chunks(2 * width.max(1)).map(|pair| {
        let (upper, lower) = pair.split_at(width);
        upper
            .iter()
            .zip(lower)
            .map(|(&upper, &lower)| format_pixel_pair(to_level(upper), to_level(lower)))
            .collect::<Line>()
    });
    frame.render_widget(Paragraph::new(Vec::from_iter(rows)), plot);
}

/// A cell of two vertically stacked pixels, each with a level from 0 to 1.
fn format_pixel_pair(upper_level: f64, lower_level: f64) -> Span<'static> {
    let get_colour_index =
        |level: f64| ((level * COLOUR_MAP.len() as f64) as usize).min(COLOUR_MAP.len() - 1);
    let [upper_level, lower_level] =
        [upper_level, lower_level].map(|level| Color::Indexed(COLOUR_MAP[get_colour_index(level)]));
    render_span("▀", Style::new().fg(upper_level).bg(lower_level))
}

/// Returns rows of pixels from the top. A box filter is used, so that thin layers stay visible.
fn resample_slice(slice: &KermaSlice, width: usize, height: usize) -> Vec<f64> {
    let get_source_range = |pixel: usize, pixel_count: usize, source_count: usize| {
        let first = pixel * source_count / pixel_count;
        first..((pixel + 1) * source_count / pixel_count).max(first + 1)
    };
    let layer_count = slice.kerma_gy.len() / slice.column_count;
    let average_pixel = |index: usize| {
        let z = get_source_range(index % width, width, layer_count);
        let x = get_source_range(height - 1 - index / width, height, slice.column_count);
        let values = z
            .clone()
            .flat_map(|z| &slice.kerma_gy[z * slice.column_count..][x.clone()]);
        values.map(|&value| f64::from(value)).sum::<f64>() / (z.len() * x.len()) as f64
    };
    (0..width * height).map(average_pixel).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn downsampling_preserves_thin_layers_with_x_upwards() {
        let slice = KermaSlice {
            column_count: 2,
            kerma_gy: vec![0.0, 0.0, 0.0, 8.0, 0.0, 0.0, 2.0, 0.0],
        };
        assert_eq!(resample_slice(&slice, 2, 2), [4.0, 0.0, 0.0, 1.0]);
        assert_eq!(resample_slice(&slice, 1, 4), [2.0, 2.0, 0.5, 0.5]);
        assert!(resample_slice(&slice, 0, 4).is_empty());
    }

    #[test]
    fn formats_kerma_with_si_prefixes() {
        assert_eq!(
            [2.5e-16, 1.2e-12, 0.0].map(format_grays),
            ["250 aGy", "1.20 pGy", "0.00 zGy"]
        );
    }
}
