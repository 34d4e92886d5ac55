//! An area graph of fractions over time.

use ratatui::layout::Size;
use ratatui::style::Style;
use ratatui::text::{Line, Text};

use super::render_span;
use crate::text;
use crate::tui::theme::DIM;

/// A Braille cell's dots in its left and right columns, from the bottom up.
const BRAILLE_DOT_BITS: [[u32; 4]; 2] = [[0x40, 0x04, 0x02, 0x01], [0x80, 0x20, 0x10, 0x08]];

/// `get_latest_values` returns the requested number of samples. Zero is drawn at the minimum
/// height, and a missing sample as a dotted line.
pub fn render_graph(
    size: Size,
    style: Style,
    get_latest_values: impl FnOnce(usize) -> Vec<Option<f64>>,
) -> Text<'static> {
    let width = usize::from(size.width);
    let height = usize::from(size.height);
    // In a single row, blocks have twice the levels of Braille.
    let samples_per_cell = if height == 1 { 1 } else { 2 };
    let fractions = get_latest_values(width * samples_per_cell);
    let cell = |row: usize, fractions: &[Option<f64>]| match fractions {
        [None] | [None, None] => render_span(if row == 0 { "·" } else { " " }, DIM),
        [Some(fraction)] => render_span(text::render_sparkline([*fraction], 1.0), style),
        _ => {
            let level = |fraction: &Option<f64>| {
                fraction.map_or(0, |fraction| {
                    ((fraction * 4.0 * height as f64).round() as usize).max(1)
                })
            };
            let columns = fractions.iter().map(level).zip(BRAILLE_DOT_BITS);
            let dots: u32 = columns
                .flat_map(|(level, dots)| dots.into_iter().take(level.saturating_sub(4 * row)))
                .sum();
            let symbol = match char::from_u32(0x2800 + dots) {
                Some(braille) if dots > 0 => braille,
                _ => ' ',
            };
            render_span(symbol.to_string(), style)
        }
    };
    (0..height)
        .rev()
        .map(|row| {
            fractions
                .chunks(samples_per_cell)
                .map(|fractions| cell(row, fractions))
                .collect::<Line>()
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distinguishes_missing_samples_from_zero() {
        let fractions = vec![None, None, Some(0.0), Some(0.5), Some(0.75), Some(1.0)];
        assert_eq!(
            render_graph(Size::new(3, 2), DIM, |_| fractions.clone()).to_string(),
            "  ⣼\n·⣸⣿"
        );
        assert_eq!(
            render_graph(Size::new(6, 1), DIM, |_| fractions).to_string(),
            "··▁▅▆█"
        );
    }
}
