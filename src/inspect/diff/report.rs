//! A kernel's diff as styled lines in two columns, for both front ends.

use super::{KernelDiff, LineGroup};
use crate::inspect::model::{Instruction, Listing};
use crate::inspect::report::{format_finding, format_notes};
use crate::styled::TextStyle::{self, Accent, Dim, Error, Plain, Strong, Success, Warning};
use crate::styled::{StyledLine, StyledSpan, TextLayout, fit_line_to_width};
use crate::text;

const COLUMN_SEPARATOR: &str = " │ ";
const CHANGE_MARKERS: [(&str, TextStyle); 2] = [("-", Error), ("+", Success)];

/// One row of the aligned code, so that a front end can format only the visible ones.
#[derive(Clone, Copy)]
pub struct DiffRow {
    group_index: usize,
    /// `None` for the group's source line.
    pair_index: Option<usize>,
}

/// The source lines whose instructions are listed.
#[derive(Clone, Copy, Default)]
pub enum DiffDetail {
    #[default]
    ChangedLines,
    NoLines,
    AllLines,
}

fn get_column_width(total_width: usize) -> usize {
    total_width.saturating_sub(text::measure_width(COLUMN_SEPARATOR)) / 2
}

fn join_columns([baseline, current]: [StyledLine; 2], total_width: usize) -> StyledLine {
    let width = get_column_width(total_width);
    let mut line = fit_line_to_width(baseline, width);
    line.push(StyledSpan::new(COLUMN_SEPARATOR, Dim));
    line.extend(fit_line_to_width(current, width));
    line
}

fn join_blocks(blocks: [Vec<StyledLine>; 2], total_width: usize) -> Vec<StyledLine> {
    let line_count = blocks[0].len().max(blocks[1].len());
    let mut columns = blocks.map(Vec::into_iter);
    let mut take_pair = || {
        columns
            .each_mut()
            .map(|lines| lines.next().unwrap_or_default())
    };
    (0..line_count)
        .map(|_| join_columns(take_pair(), total_width))
        .collect()
}

impl KernelDiff {
    /// Such as "4 of 12 lines differ".
    pub fn describe_changes(&self) -> String {
        let changed_count = self
            .groups
            .iter()
            .filter(|group| group.is_code_changed)
            .count();
        match self.kernel_indices {
            [None, _] => "only in the second".into(),
            [_, None] => "only in the first".into(),
            _ if self.is_code_identical() => "identical code".into(),
            _ if changed_count == 0 => "only operands or the order differ".into(),
            _ if self
                .groups
                .iter()
                .all(|group| group.row_indices == [None, None]) =>
            {
                "the code differs; aligned without source lines".into()
            }
            _ => format!(
                "the code of {changed_count} of {} lines differs",
                self.groups.len()
            ),
        }
    }

    /// The label of each side.
    pub fn format_heading(&self, total_width: usize) -> Vec<StyledLine> {
        let layout = TextLayout::with_width(get_column_width(total_width));
        let sides = self.program.sides.each_ref();
        join_blocks(
            sides.map(|side| layout.wrap_text(&side.label, Accent)),
            total_width,
        )
    }

    /// The figures, findings and notes of both sides.
    pub fn format_summary(&self, total_width: usize) -> Vec<StyledLine> {
        let layout = TextLayout::with_width(get_column_width(total_width));
        let labels = self
            .summary_rows
            .iter()
            .map(|(label, _)| text::measure_width(label));
        let label_width = labels.max().unwrap_or(0) + 1;
        let value_layout =
            TextLayout::with_width(layout.column_count.saturating_sub(label_width + 2));
        let mut lines = Vec::new();
        for (label, values) in &self.summary_rows {
            let (marker, style) = match values[0] == values[1] {
                true => ("  ", Plain),
                false => ("≠ ", Strong),
            };
            let blocks = values.each_ref().map(|value| {
                let mut block = value_layout.wrap_text(value.as_deref().unwrap_or("–"), style);
                for (index, line) in block.iter_mut().enumerate() {
                    let (marker, label) = if index == 0 {
                        (marker, *label)
                    } else {
                        ("  ", "")
                    };
                    let label = StyledSpan::new(text::pad_to_width(label, label_width), Dim);
                    line.splice(..0, [StyledSpan::new(marker, Warning), label]);
                }
                block
            });
            lines.extend(join_blocks(blocks, total_width));
        }
        let blocks = [0, 1].map(|side_index| {
            let findings = self.findings[side_index].iter();
            let mut block = Vec::from_iter(findings.flat_map(|item| format_finding(item, layout)));
            block.extend(format_notes(
                &self.program.sides[side_index].inspection,
                layout,
            ));
            block
        });
        lines.extend(join_blocks(blocks, total_width));
        lines
    }

    pub fn list_rows(&self, detail: DiffDetail) -> Vec<DiffRow> {
        let mut rows = Vec::new();
        for (group_index, group) in self.groups.iter().enumerate() {
            let pair_count = match detail {
                DiffDetail::NoLines => 0,
                DiffDetail::ChangedLines if !group.is_changed() => 0,
                _ => group.instruction_pairs.len(),
            };
            let pair_indices = std::iter::once(None).chain((0..pair_count).map(Some));
            rows.extend(pair_indices.map(|pair_index| DiffRow {
                group_index,
                pair_index,
            }));
        }
        rows
    }

    /// Whether `row` is a source line with code in the hot loop of either side.
    pub fn is_hot_line(&self, row: DiffRow) -> bool {
        let is_hot = |pair: &super::IndexPair, side_index: usize| {
            let listing = &self.get_kernel(side_index)?.listing;
            let loop_index = listing.instructions[pair[side_index]?].loop_index?;
            Some(listing.hot_loop_index? == loop_index as usize)
        };
        let mut pairs = self.groups[row.group_index].instruction_pairs.iter();
        row.pair_index.is_none()
            && pairs.any(|pair| [0, 1].map(|side| is_hot(pair, side)).contains(&Some(true)))
    }

    pub fn format_row(&self, row: DiffRow, total_width: usize) -> StyledLine {
        let group = &self.groups[row.group_index];
        let cells = [0, 1].map(|side_index| match row.pair_index {
            None => self.format_source_cell(group, side_index, get_column_width(total_width)),
            Some(index) => {
                let pair = self.get_instruction_pair(group.instruction_pairs[index]);
                let listing = self.get_kernel(side_index).map(|kernel| &kernel.listing);
                listing.map_or_default(|listing| format_instruction_cell(listing, pair, side_index))
            }
        });
        join_columns(cells, total_width)
    }

    fn format_source_cell(&self, group: &LineGroup, side_index: usize, width: usize) -> StyledLine {
        let (marker, style) = CHANGE_MARKERS[side_index];
        let marker = if group.is_source_changed { marker } else { " " };
        let mut cell = match self.get_source_pair(group.row_indices)[side_index] {
            Some(row) => {
                let file_names = &self.program.sides[side_index].inspection.file_names;
                let location = match row.line.file_index {
                    0 => format!("{:>4} ", row.line.line),
                    index => {
                        let name = file_names[index as usize].rsplit('/').next();
                        format!("{}:{} ", name.unwrap_or_default(), row.line.line)
                    }
                };
                vec![
                    StyledSpan::new(marker, style),
                    StyledSpan::new(location, Accent),
                    StyledSpan::new(row.text.trim(), Strong),
                ]
            }
            None if group.row_indices == [None, None] => {
                vec![StyledSpan::new("      no source line", Strong)]
            }
            None => return Vec::new(),
        };
        let marker = if group.is_code_changed { '≠' } else { ' ' };
        let count = format!(" {marker}{}", group.count_instructions(side_index));
        cell = fit_line_to_width(cell, width.saturating_sub(text::measure_width(&count)));
        cell.push(StyledSpan::new(
            count,
            if group.is_code_changed { Warning } else { Dim },
        ));
        cell
    }
}

fn format_instruction_cell(
    listing: &Listing,
    pair: [Option<&Instruction>; 2],
    side_index: usize,
) -> StyledLine {
    let Some(instruction) = pair[side_index] else {
        return Vec::new();
    };
    let (marker, style) = match pair[1 - side_index] {
        Some(other) if other.text == instruction.text => (" ", Dim),
        Some(other) if other.mnemonic() == instruction.mnemonic() => ("~", Plain),
        _ => CHANGE_MARKERS[side_index],
    };
    let loop_index = instruction.loop_index.map(|index| index as usize);
    vec![
        StyledSpan::new(
            format!("    {} ", listing.get_loop_marker(loop_index)),
            Accent,
        ),
        StyledSpan::new(format!("{marker} {}", instruction.text), style),
    ]
}

impl Listing {
    /// Distinguishes the hot loop, any other loop, and no loop.
    pub fn get_loop_marker(&self, loop_index: Option<usize>) -> char {
        match loop_index {
            None => ' ',
            _ if loop_index == self.hot_loop_index => '●',
            Some(_) => '○',
        }
    }
}
