//! Formats one benchmark's results on one device as styled rows, for both front ends.

mod columns;
mod row_key;
mod writer;

use std::time::Duration;

use crate::bench::chart::ChartBar;
use crate::bench::state::BenchSection;
use crate::devices::DeviceKey;
use crate::styled::StyledLine;
use columns::ColumnWidths;
pub use columns::compute_min_pane_width;
pub use row_key::{RowKey, RowPart};
use writer::RowWriter;

/// The width of a bar in `RowLayout::Page`.
pub const PAGE_BAR_WIDTH: usize = 16;
/// Precedes a note, both beside its row and below it.
const NOTE_PREFIX: &str = "  ";

/// The handling of a note that does not fit beside its row.
#[derive(Clone, Copy, PartialEq)]
pub enum NoteOverflow {
    Omit,
    Truncate,
    Wrap,
}

#[derive(Clone, Copy)]
pub struct PaneOptions {
    pub pane_width: usize,
    pub note_overflow: NoteOverflow,
    /// Returns the spinner frame for a task's elapsed time.
    pub format_spinner: fn(Duration) -> String,
}

#[derive(Clone, Copy)]
pub enum RowLayout {
    /// Final results without a width limit. Every note is beside its row.
    Page,
    /// Live results within a fixed width. The pane's heading must state [`find_common_size`].
    Pane(PaneOptions),
}

/// One row, and the lines of its notes.
pub struct RowBlock {
    pub key: RowKey,
    pub lines: Vec<StyledLine>,
}

/// The workload size, if it is the same in all of the device's verified results.
pub fn find_common_size(section: &BenchSection, device_key: DeviceKey) -> Option<&str> {
    let mut sizes = section
        .iter_scores(device_key)
        .filter(|score| score.result.is_ok())
        .map(|score| score.size_label.as_str());
    let first_size = sizes.next()?;
    (!first_size.is_empty() && sizes.all(|size| size == first_size)).then_some(first_size)
}

/// Columns are aligned across all devices of `section`.
pub fn format_rows(
    section: &BenchSection,
    device_key: DeviceKey,
    layout: RowLayout,
    shows_variants: bool,
) -> Vec<RowBlock> {
    let all_bars: Vec<ChartBar> = section
        .task_runs
        .keys()
        .flat_map(|key| section.build_bars(*key))
        .collect();
    let pane = match layout {
        RowLayout::Page => None,
        RowLayout::Pane(options) => Some(options),
    };
    let mut writer = RowWriter {
        section,
        pane_options: pane,
        column_widths: match pane {
            Some(pane) => {
                ColumnWidths::for_pane(section, &all_bars, shows_variants, pane.pane_width)
            }
            None => ColumnWidths::for_page(&all_bars, shows_variants),
        },
        all_bars,
        scale: section.compute_bar_scale(device_key),
        is_size_in_heading: pane.is_some() && find_common_size(section, device_key).is_some(),
        rows: Vec::new(),
    };
    let bars = section.build_bars(device_key);
    let mut blocks = Vec::new();
    for (index, bar) in bars.iter().enumerate() {
        let mut finish_block = |part, writer: &mut RowWriter| {
            blocks.push(RowBlock {
                key: RowKey::new(bar, &bars[..index], part),
                lines: std::mem::take(&mut writer.rows),
            })
        };
        if let Some(group_name) = bar.group_heading {
            writer.write_group_heading(group_name);
            finish_block(RowPart::GroupHeading, &mut writer);
        }
        writer.write_bar(bar);
        finish_block(RowPart::Result, &mut writer);
        if shows_variants {
            for (rank, variant) in bar.variant_rows.iter().enumerate() {
                writer.write_variant(variant);
                finish_block(RowPart::Variant(rank), &mut writer);
            }
        }
    }
    blocks
}

fn format_notes(bar: &ChartBar, is_size_in_heading: bool) -> String {
    let Some(score) = bar.score else {
        return String::new();
    };
    let mut notes = score.format_notes();
    if is_size_in_heading {
        notes.retain(|note| *note != score.size_label);
    }
    notes.join(", ")
}
