//! The diff of one kernel: the summaries, then the aligned code.

use std::cell::Cell;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Text;

use crate::inspect::diff::KernelDiff;
use crate::inspect::diff::report::{DiffDetail, DiffRow};
use crate::styled::{StyledLine, StyledSpan, TextStyle, join_plain_lines};
use crate::tui::effect::Effect;
use crate::tui::keymap::Action;
use crate::tui::styled::convert_lines;
use crate::tui::widgets::{ScrollState, build_pane, draw_pane};

const CLIPBOARD_TEXT_WIDTH: usize = 140;

#[derive(Default)]
pub struct DiffView {
    pub kernel_diff: Option<KernelDiff>,
    rows: Vec<DiffRow>,
    detail: DiffDetail,
    /// The rows above `rows`, as they were last drawn.
    summary_height: Cell<usize>,
    scroll: ScrollState,
}

impl DiffView {
    pub fn set_diff(&mut self, diff: KernelDiff) {
        let previous = self.kernel_diff.as_ref();
        if previous.is_none_or(|previous| previous.kernel_name != diff.kernel_name) {
            self.scroll.set_offset(0);
        }
        self.rows = diff.list_rows(self.detail);
        self.kernel_diff = Some(diff);
    }

    pub fn handle_action(&mut self, action: Action) -> Option<Effect> {
        let diff = self.kernel_diff.as_ref()?;
        match action {
            Action::Open => {
                self.detail = match self.detail {
                    DiffDetail::ChangedLines => DiffDetail::NoLines,
                    DiffDetail::NoLines => DiffDetail::AllLines,
                    DiffDetail::AllLines => DiffDetail::ChangedLines,
                };
                self.rows = diff.list_rows(self.detail);
            }
            Action::Log => {
                let rows = (self.summary_height.get()..).zip(&self.rows);
                let mut offsets = rows
                    .filter(|(_, row)| diff.is_hot_line(**row))
                    .map(|(offset, _)| offset);
                let first_offset = offsets.clone().next()?;
                let next_offset = offsets.find(|offset| *offset > self.scroll.offset());
                self.scroll.set_offset(next_offset.unwrap_or(first_offset));
            }
            Action::Copy => {
                let mut lines = diff.format_heading(CLIPBOARD_TEXT_WIDTH);
                lines.extend(diff.format_summary(CLIPBOARD_TEXT_WIDTH));
                lines.extend(
                    self.rows
                        .iter()
                        .map(|row| diff.format_row(*row, CLIPBOARD_TEXT_WIDTH)),
                );
                return Some(Effect::CopyText(join_plain_lines(&lines)));
            }
            _ => self.scroll.handle_action(action),
        }
        None
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect, diff: &KernelDiff) {
        let inner = draw_pane(frame, area, build_pane(&diff.describe_changes(), true));
        let width = usize::from(inner.width);
        let heading = convert_lines(diff.format_heading(width));
        let constraints = [
            Constraint::Length(heading.len() as u16),
            Constraint::Fill(1),
        ];
        let [heading_area, body] = Layout::vertical(constraints).areas(inner);
        frame.render_widget(Text::from(heading), heading_area);
        let mut summary = diff.format_summary(width);
        summary.push(vec![StyledSpan::new("─".repeat(width), TextStyle::Dim)]);
        self.summary_height.set(summary.len());
        let format_row = |index: usize| -> StyledLine {
            match index.checked_sub(summary.len()) {
                None => summary[index].clone(),
                Some(row_index) => diff.format_row(self.rows[row_index], width),
            }
        };
        let row_count = summary.len() + self.rows.len();
        (self.scroll).draw_window(frame, body, row_count, |range| {
            convert_lines(range.map(format_row))
        });
    }
}
