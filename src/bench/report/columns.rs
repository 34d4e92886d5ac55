//! The column widths of benchmark rows, which are the same for every device.

use indexmap::IndexSet;

use super::{NOTE_PREFIX, PAGE_BAR_WIDTH, format_notes};
use crate::bench::chart::ChartBar;
use crate::bench::state::BenchSection;
use crate::text;

const MIN_VALUE_WIDTH: usize = 13;
const PERCENTAGE_WIDTH: usize = 5;
const MAX_BAR_WIDTH: usize = 40;
/// A bar shrinks to this width to fit notes beside it.
const MIN_BAR_WIDTH_WITH_NOTES: usize = 10;
/// Labels are truncated to leave this width for a bar.
const MIN_BAR_WIDTH: usize = 3;
/// Narrower panes omit the percentage of the fastest device.
const MIN_COMPARISON_PANE_WIDTH: usize = 44;

#[derive(Clone, Copy)]
pub(super) struct ColumnWidths {
    /// Includes the gap after the label.
    pub label_width: usize,
    pub bar_width: usize,
    /// Equals `bar_width`, or 0 if variant names need the space.
    pub variant_bar_width: usize,
    pub value_width: usize,
    /// 0 if the column is omitted.
    pub percentage_width: usize,
}

fn find_max_width(bars: &[ChartBar], get_width: impl Fn(&ChartBar) -> usize) -> usize {
    bars.iter().map(get_width).max().unwrap_or(0)
}

/// The width at which no label of `section` is shortened.
pub fn compute_min_pane_width(section: &BenchSection, shows_variants: bool) -> usize {
    let bars = section
        .task_runs
        .keys()
        .flat_map(|key| section.build_bars(*key));
    let measure_row = |bar: ChartBar| {
        let label_width = (bar.measure_label_width(false) + MIN_BAR_WIDTH)
            .max(bar.measure_label_width(shows_variants));
        label_width + 1 + MIN_VALUE_WIDTH.max(text::measure_width(&bar.value_text) + 1)
    };
    let percentage_width = if section.uses_peak_rates() {
        PERCENTAGE_WIDTH
    } else {
        0
    };
    bars.map(measure_row).max().unwrap_or(0) + percentage_width
}

impl ColumnWidths {
    pub fn for_page(bars: &[ChartBar], shows_variants: bool) -> Self {
        let value_width =
            find_max_width(bars, |bar| text::measure_width(&bar.value_text)).max(MIN_VALUE_WIDTH);
        Self {
            label_width: find_max_width(bars, |bar| bar.measure_label_width(shows_variants)) + 1,
            bar_width: PAGE_BAR_WIDTH,
            variant_bar_width: PAGE_BAR_WIDTH,
            value_width: value_width + 1,
            percentage_width: PERCENTAGE_WIDTH + 1,
        }
    }

    pub fn for_pane(
        section: &BenchSection,
        bars: &[ChartBar],
        shows_variants: bool,
        pane_width: usize,
    ) -> Self {
        let value_width = find_max_width(bars, |bar| text::measure_width(&bar.value_text) + 1)
            .max(MIN_VALUE_WIDTH);
        let device_count = section.task_runs.len();
        let compares_devices = device_count > 1 && pane_width >= MIN_COMPARISON_PANE_WIDTH;
        let percentage_width = if section.uses_peak_rates() || compares_devices {
            PERCENTAGE_WIDTH
        } else {
            0
        };
        let label_and_bar_width = pane_width.saturating_sub(value_width + percentage_width);
        let variant_label_width = find_max_width(bars, |bar| bar.measure_label_width(true) + 1);
        let has_variant_bars =
            shows_variants && variant_label_width + MIN_BAR_WIDTH_WITH_NOTES <= label_and_bar_width;
        let label_width = find_max_width(bars, |bar| bar.measure_label_width(has_variant_bars) + 1)
            .min(label_and_bar_width.saturating_sub(MIN_BAR_WIDTH));
        let available_width = label_and_bar_width - label_width;

        let shrink_bar_for_note = |note_width: usize| {
            available_width
                .checked_sub(note_width + NOTE_PREFIX.len())
                .filter(|&bar_width| bar_width >= MIN_BAR_WIDTH_WITH_NOTES)
        };
        let sizes: IndexSet<&str> = bars
            .iter()
            .filter_map(|bar| Some(bar.score?.size_label.as_str()))
            .collect();
        let is_size_in_heading = sizes.len() <= device_count;
        let note_width = find_max_width(bars, |bar| {
            text::measure_width(&format_notes(bar, is_size_in_heading))
        });
        let mut shrunk_width = shrink_bar_for_note(note_width);
        if shrunk_width.is_none() && has_variant_bars {
            let variant_note_width = bars
                .iter()
                .flat_map(|bar| &bar.variant_rows)
                .flat_map(|variant| &variant.result)
                .map(|result| text::measure_width(&result.note))
                .max();
            shrunk_width = variant_note_width.and_then(shrink_bar_for_note);
        }
        let bar_width = shrunk_width.unwrap_or(available_width).min(MAX_BAR_WIDTH);
        Self {
            label_width,
            bar_width,
            variant_bar_width: if has_variant_bars { bar_width } else { 0 },
            value_width,
            percentage_width,
        }
    }
}
