//! The rows of the summary pane: findings, figures, loops and kernels.

use super::layout::KernelLayout;
use super::listing::ListingView;
use crate::inspect::report;
use crate::styled::TextStyle::{Accent, Dim, Heading, Plain, Strong, Warning};
use crate::styled::{StyledLine, StyledSpan, TextLayout};
use crate::text;

const MAX_LOOP_ROW_COUNT: usize = 12;
/// The kernels before and after the selected one that are listed.
const MAX_KERNEL_DISTANCE: usize = 100;
const COUNT_WIDTH: usize = 7;

/// What a click on a row opens, by index.
#[derive(Clone, Copy)]
pub enum SummaryLink {
    Finding(usize),
    Loop(usize),
    Kernel(usize),
}

pub type SummaryRow = (Option<SummaryLink>, StyledLine);

impl ListingView {
    /// The findings, the figures and the notes.
    pub fn format_summary(&self, layout: &KernelLayout, width: usize) -> Vec<SummaryRow> {
        let mut rows = Vec::new();
        let open_index = self.evidence_position.map(|(index, _)| index);
        for (index, finding) in self.findings.iter().enumerate() {
            let mut marker = if open_index == Some(index) {
                "! "
            } else {
                "• "
            };
            let text_layout = TextLayout::with_width(width.saturating_sub(2));
            for mut line in report::format_finding(finding, text_layout) {
                let marker = std::mem::replace(&mut marker, "  ");
                line.insert(0, StyledSpan::new(marker, Warning).into_bold());
                rows.push((Some(SummaryLink::Finding(index)), line));
            }
        }
        let text_layout = TextLayout::with_width(width);
        let mut lines =
            report::format_summary(layout.get_kernel(), &layout.inspection, text_layout);
        lines.extend(report::format_notes(&layout.inspection, text_layout));
        rows.extend(lines.into_iter().map(|line| (None, line)));
        rows
    }
}

/// The largest innermost loops and the program's kernels, each with its number of instructions.
pub fn format_index(layout: &KernelLayout, width: usize) -> Vec<SummaryRow> {
    let format_entry = |marker: char, name: &str, style, count: &dyn std::fmt::Display| {
        vec![
            StyledSpan::new(format!("{marker} "), Accent),
            StyledSpan::new(
                text::fit_to_width(name, width.saturating_sub(COUNT_WIDTH + 2)),
                style,
            ),
            StyledSpan::new(format!("{count:>COUNT_WIDTH$}"), Dim),
        ]
    };
    let format_heading = |title: &str| {
        let unit = format!("{:>1$}", "instructions", width.saturating_sub(title.len()));
        let heading = vec![StyledSpan::new(title, Heading), StyledSpan::new(unit, Dim)];
        [(None, Vec::new()), (None, heading)]
    };
    let listing = layout.get_listing();
    let mut loops = Vec::from_iter(listing.loops.iter().enumerate());
    loops.retain(|(index, code)| code.is_innermost || listing.hot_loop_index == Some(*index));
    loops.sort_by_key(|(index, code)| {
        let is_hot = listing.hot_loop_index == Some(*index);
        std::cmp::Reverse((is_hot, code.summary.instruction_count))
    });
    let mut rows = Vec::new();
    if !loops.is_empty() {
        rows.extend(format_heading("innermost loops"));
    }
    for (index, code_loop) in loops.into_iter().take(MAX_LOOP_ROW_COUNT) {
        let (marker, name) = (
            listing.get_loop_marker(Some(index)),
            layout.describe_loop(index),
        );
        let entry = format_entry(marker, &name, Plain, &code_loop.summary.instruction_count);
        rows.push((Some(SummaryLink::Loop(index)), entry));
    }
    let kernels = &layout.inspection.kernels;
    if kernels.len() > 1 {
        rows.extend(format_heading("kernels"));
        for (index, kernel) in kernels.iter().enumerate() {
            let (marker, style) = match index.abs_diff(layout.kernel_index) {
                0 => ('›', Strong),
                1..=MAX_KERNEL_DISTANCE => (' ', Plain),
                _ => continue,
            };
            // A preview has the code of one kernel.
            let count = match kernel.listing.instructions.len() {
                0 => String::new(),
                count => count.to_string(),
            };
            let entry = format_entry(marker, &kernel.name, style, &count);
            rows.push((Some(SummaryLink::Kernel(index)), entry));
        }
    }
    rows
}
