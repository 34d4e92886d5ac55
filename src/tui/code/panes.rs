//! Draws the source, the code and the summary of one kernel. Only visible rows are formatted.

use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use super::layout::{CodeRowKind, KernelLayout};
use super::listing::{CODE_PANES, CodePane, ListingView};
use super::summary::format_index;
use crate::inspect::model::SourceLine;
use crate::inspect::report;
use crate::styled::TextStyle::{Accent, Dim, Heading, Plain, Warning};
use crate::styled::{StyledLine, StyledSpan, fit_line_to_width};
use crate::text;
use crate::tui::styled::{convert_line, convert_lines};
use crate::tui::theme::{DIM, SELECTED};
use crate::tui::widgets::{build_pane, draw_pane, render_line};

/// In a narrower window the summary is above the other panes.
const MIN_WIDTH_FOR_SIDE_PANE: u16 = 160;
const SIDE_PANE_WIDTH: u16 = 52;
/// A narrower source pane has a quarter of the indentation.
const MIN_WIDTH_FOR_INDENTATION: usize = 60;
/// The columns of a pane's borders and padding.
const PANE_MARGIN_WIDTH: u16 = 4;

impl ListingView {
    pub fn draw(&self, frame: &mut Frame, area: Rect, layout: &KernelLayout) {
        let areas = self.compute_pane_areas(area, layout);
        for (pane, area) in CODE_PANES.into_iter().zip(areas) {
            self.cursors[pane as usize].area.set(area);
            if !area.is_empty() {
                self.draw_code_pane(frame, area, pane, layout);
            }
        }
    }

    fn compute_pane_areas(&self, area: Rect, layout: &KernelLayout) -> [Rect; 3] {
        if self.is_zoomed {
            return CODE_PANES.map(|pane| {
                if pane == self.focused_pane {
                    area
                } else {
                    Rect::ZERO
                }
            });
        }
        let (body, summary) = if area.width >= MIN_WIDTH_FOR_SIDE_PANE {
            let constraints = [Constraint::Fill(1), Constraint::Length(SIDE_PANE_WIDTH)];
            Layout::horizontal(constraints).areas::<2>(area).into()
        } else {
            let width = area.width.saturating_sub(PANE_MARGIN_WIDTH).into();
            let height = (self.format_summary(layout, width).len() as u16 + 2).min(area.height / 3);
            let [summary, body] =
                Layout::vertical([Constraint::Length(height), Constraint::Fill(1)]).areas(area);
            (body, summary)
        };
        let [source, code] = Layout::horizontal([Constraint::Fill(1); 2]).areas(body);
        [source, code, summary]
    }

    fn draw_code_pane(&self, frame: &mut Frame, area: Rect, pane: CodePane, layout: &KernelLayout) {
        let is_focused = pane == self.focused_pane;
        let cursor = &self.cursors[pane as usize];
        let (title, status) = self.describe_pane(pane, layout);
        let mut block = build_pane(&title, is_focused);
        if let Some(status) = status {
            block = block.title_bottom(render_line(format!(" {status} "), DIM).right_aligned());
        }
        let inner = draw_pane(frame, area, block);
        let width = usize::from(inner.width);
        let row_count = match pane {
            CodePane::Source => layout.source_rows.0.len(),
            CodePane::Code => layout.code_rows.len(),
            CodePane::Summary => {
                let mut rows = self.format_summary(layout, width);
                rows.extend(format_index(layout, width));
                let (links, lines): (_, Vec<_>) = rows.into_iter().unzip();
                self.summary_links.replace(links);
                return cursor.scroll.draw(frame, inner, convert_lines(lines));
            }
        };
        let (offset, height) = (cursor.scroll.offset(), usize::from(inner.height));
        if cursor.should_recenter.take() && !(offset..offset + height).contains(&cursor.row_index) {
            cursor
                .scroll
                .set_offset(cursor.row_index.saturating_sub(height / 3));
        }
        cursor.scroll.scroll_to_row(cursor.row_index, inner.height);
        let render_row = |index: usize| -> Line<'static> {
            let row = match pane {
                CodePane::Source => self.format_source_row(layout, index, width),
                _ => self.format_code_row(layout, index),
            };
            let mut row = fit_line_to_width(row, width);
            if index != cursor.row_index || !is_focused {
                return convert_line(row);
            }
            // Reversed colours would make a bar of many backgrounds.
            row.iter_mut().for_each(|span| span.style = Plain);
            convert_line(row).style(SELECTED)
        };
        let render_rows = |range: Range<usize>| range.map(render_row).collect();
        cursor
            .scroll
            .draw_window(frame, inner, row_count, render_rows);
    }

    /// The title of a pane, and the status in its bottom border.
    fn describe_pane(&self, pane: CodePane, layout: &KernelLayout) -> (String, Option<String>) {
        let line = self.get_cursor_line();
        let format_count = |count: usize| text::format_count(count, "instruction");
        match pane {
            CodePane::Source => {
                let file_index = line.map_or(0, |line| line.file_index as usize);
                let path = layout.inspection.file_names.get(file_index);
                let name = path
                    .and_then(|path| path.rsplit('/').next())
                    .unwrap_or("source");
                let status = line.and_then(|line| {
                    let count = layout.line_usages.get(&line)?.instruction_count;
                    Some(format!(
                        "line {}: {}",
                        line.line,
                        format_count(count as usize)
                    ))
                });
                (name.into(), status)
            }
            CodePane::Code => {
                let listing = layout.get_listing();
                let status = format_count(listing.instructions.len());
                (listing.instruction_set.to_string(), Some(status))
            }
            CodePane::Summary => ("summary".into(), None),
        }
    }

    fn format_source_row(
        &self,
        layout: &KernelLayout,
        row_index: usize,
        width: usize,
    ) -> StyledLine {
        let row = &layout.source_rows.0[row_index];
        let usage = layout.line_usages.get(&row.line);
        let is_evidence =
            (self.get_open_evidence()).is_some_and(|open| open.source_lines.contains(&row.line));
        let number_width = layout.source_rows.0.len().ilog10() as usize + 1;
        let count = usage
            .map(|usage| usage.instruction_count)
            .filter(|count| *count > 0);
        let loop_marker = layout
            .get_listing()
            .get_loop_marker(usage.and_then(|usage| usage.loop_index));
        let is_selected = self.get_cursor_line() == Some(row.line);
        let mut spans = vec![
            format_marker(is_selected, is_evidence && !is_selected),
            format_line_number(Some(row.line), number_width),
            StyledSpan::new(
                format!("{:>3}", count.map_or_default(|count| count.to_string())),
                Accent,
            ),
            StyledSpan::new(format!("{loop_marker}"), Warning),
        ];
        spans.extend(row.highlight(width, width < MIN_WIDTH_FOR_INDENTATION));
        spans
    }

    pub(super) fn format_code_row(&self, layout: &KernelLayout, row_index: usize) -> StyledLine {
        let listing = layout.get_listing();
        let (index, kind) = layout.code_rows[row_index];
        let number_width = layout.source_rows.0.len().max(1).ilog10() as usize + 1;
        let mut gutter = report::format_loop_gutter(listing, index);
        if kind != CodeRowKind::Instruction {
            // A heading precedes its instruction, and so the start or the end of that one's loops.
            let brackets = gutter.text.replace('┌', " ").replace('└', "│");
            gutter.text = " ".repeat(number_width + 2) + brackets.trim_end();
        }
        match kind {
            CodeRowKind::Label(label_index) => {
                let label = &listing.labels[label_index];
                let style = if label.is_function { Heading } else { Dim };
                vec![gutter, StyledSpan::new(format!("{}:", label.name), style)]
            }
            CodeRowKind::Loop(loop_index) => {
                let count = listing.loops[loop_index].summary.instruction_count as usize;
                let description = format!(
                    "{} {}, {}",
                    listing.get_loop_marker(Some(loop_index)),
                    layout.describe_loop(loop_index),
                    text::format_count(count, "instruction")
                );
                vec![gutter, StyledSpan::new(description, Warning)]
            }
            CodeRowKind::Instruction => {
                let instruction = &listing.instructions[index];
                let is_linked = self
                    .get_cursor_line()
                    .is_some_and(|line| layout.is_linked(index, line));
                let evidence = self.get_open_evidence().filter(|_| !layout.is_intermediate);
                let ranges = evidence.map_or(&[][..], |evidence| &evidence.instruction_ranges);
                let range = ranges.get(ranges.partition_point(|range| range.end <= index));
                let mut code = report::format_instruction(instruction);
                code.is_bold |= is_linked;
                vec![
                    format_marker(is_linked, range.is_some_and(|range| range.contains(&index))),
                    format_line_number(instruction.source_line, number_width),
                    gutter,
                    code,
                ]
            }
        }
    }
}

fn format_marker(is_linked: bool, is_evidence: bool) -> StyledSpan {
    match (is_linked, is_evidence) {
        (_, true) => StyledSpan::new("!", Warning).into_bold(),
        (true, _) => StyledSpan::new("▶", Accent),
        _ => StyledSpan::new(" ", Plain),
    }
}

fn format_line_number(line: Option<SourceLine>, width: usize) -> StyledSpan {
    let number = line
        .filter(|line| line.line > 0)
        .map_or_default(|line| line.line.to_string());
    StyledSpan::new(format!("{number:>width$} "), Dim)
}
