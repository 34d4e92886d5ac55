//! The headings and result rows of the visible panes. A row is on the same line in every pane.

use std::ops::Range;

use ratatui::text::{Line, Span};

use crate::bench::report::{self, NoteOverflow, PaneOptions, RowBlock, RowKey, RowLayout, RowPart};
use crate::bench::state::{BenchSection, BenchState};
use crate::devices::DeviceKey;
use crate::text;
use crate::tui::styled::convert_lines;
use crate::tui::theme::{DIM, HEADING, MEMORY, PLAIN};
use crate::tui::widgets::{
    Lines, get_spinner_frame, render_justified, render_line, render_span, render_wrapped,
};

/// A device, and the width inside its pane.
pub type PaneTarget = (DeviceKey, usize);

pub struct AlignedRows {
    /// The lines of each pane, all of one length.
    pub panes: Vec<Lines>,
    /// The lines of each row that the cursor can be on.
    pub row_ranges: Vec<Range<usize>>,
}

impl AlignedRows {
    /// The notes of the row at `cursor_index` are wrapped, whatever `note_overflow` is.
    pub fn new(
        state: &BenchState,
        targets: &[PaneTarget],
        note_overflow: NoteOverflow,
        cursor_index: usize,
    ) -> Self {
        let mut rows = Self {
            panes: vec![Lines::new(); targets.len()],
            row_ranges: Vec::new(),
        };
        for section in state.list_recent_sections() {
            let format_blocks = |note_overflow| -> Vec<Vec<RowBlock>> {
                let format_pane = |&(device_key, pane_width): &PaneTarget| {
                    let layout = RowLayout::Pane(PaneOptions {
                        pane_width,
                        note_overflow,
                        format_spinner: get_spinner_frame,
                    });
                    report::format_rows(section, device_key, layout, state.shows_variants)
                };
                targets.iter().map(format_pane).collect()
            };
            let blocks = format_blocks(note_overflow);
            let keys = merge_keys(&blocks);
            if keys.is_empty() {
                continue;
            }
            let headings = targets
                .iter()
                .map(|(key, width)| format_heading(section, *key, *width));
            rows.append_blocks(headings.collect());
            for key in keys {
                let is_selectable = key.part != RowPart::GroupHeading;
                let start = rows.count_lines();
                rows.append_blocks(
                    match is_selectable && rows.row_ranges.len() == cursor_index {
                        true => find_lines(&format_blocks(NoteOverflow::Wrap), key),
                        false => find_lines(&blocks, key),
                    },
                );
                if is_selectable {
                    rows.row_ranges.push(start..rows.count_lines());
                }
            }
        }
        rows
    }

    pub fn count_lines(&self) -> usize {
        self.panes.first().map_or(0, Vec::len)
    }

    /// Appends one block to each pane, padded to the height of the tallest.
    fn append_blocks(&mut self, blocks: Vec<Lines>) {
        let line_count = self.count_lines() + blocks.iter().map(Vec::len).max().unwrap_or(0);
        for (lines, block) in self.panes.iter_mut().zip(blocks) {
            lines.extend(block);
            lines.resize(line_count, Line::default());
        }
    }
}

/// The keys of all panes. A key that only some have follows its predecessor in such a pane.
fn merge_keys(panes: &[Vec<RowBlock>]) -> Vec<&RowKey> {
    let mut keys: Vec<&RowKey> = Vec::new();
    for blocks in panes {
        let mut next_index = 0;
        for block in blocks {
            let mut indices = (next_index..keys.len()).chain(0..next_index);
            let index = indices.find(|index| *keys[*index] == block.key);
            if index.is_none() {
                keys.insert(next_index, &block.key);
            }
            next_index = index.unwrap_or(next_index) + 1;
        }
    }
    keys
}

/// The lines of the row `key` in each pane.
fn find_lines(panes: &[Vec<RowBlock>], key: &RowKey) -> Vec<Lines> {
    let find_in_pane = |blocks: &Vec<RowBlock>| match blocks.iter().find(|block| block.key == *key)
    {
        Some(block) => convert_lines(block.lines.clone()),
        None => Vec::from_iter(
            key.get_label()
                .map(|label| render_line(format!("{label} –"), DIM)),
        ),
    };
    panes.iter().map(find_in_pane).collect()
}

/// The size and the legend are beside the name if they fit, and below it otherwise.
fn format_heading(section: &BenchSection, device_key: DeviceKey, width: usize) -> Lines {
    let title = text::truncate_words(
        &section.title,
        width.saturating_sub(section.kind.name().len() + 1),
    );
    let name = vec![
        render_span(section.kind.name(), HEADING),
        render_span(format!(" {title}"), PLAIN),
    ];
    let available_width = width.saturating_sub(name.iter().map(Span::width).sum::<usize>() + 1);
    let legend = section.format_legend(device_key);
    let annotations: Vec<&str> = report::find_common_size(section, device_key)
        .into_iter()
        .chain(legend.as_deref())
        .collect();
    let inline_count = (0..=annotations.len())
        .rfind(|&count| text::measure_width(&annotations[..count].join(", ")) <= available_width)
        .unwrap_or(0);
    let (inline, overflow) = annotations.split_at(inline_count);
    let mut lines = vec![render_justified(
        name,
        vec![render_span(inline.join(", "), DIM)],
        width,
    )];
    lines.extend(render_wrapped(&overflow.join(", "), width, DIM));
    let scale_label = section.compute_bar_scale(device_key).format_label();
    lines.extend(scale_label.map(|label| render_line(label, MEMORY)));
    lines
}
