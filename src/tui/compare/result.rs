//! A comparison: the verdict and the columns' summaries, above the tables.

use std::cell::Cell;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};

use crate::app::AppState;
use crate::compare::layout::{self, TableLine, ViewOptions};
use crate::compare::{Comparison, ComparisonRow, format_column_label};
use crate::inspect::selection::{CodeOrigin, CodeSelection};
use crate::text;
use crate::tui::effect::Effect;
use crate::tui::keymap::{Action, Keymap};
use crate::tui::styled::{convert_line, convert_lines, convert_span};
use crate::tui::theme::{DIM, PLAIN, WARNING};
use crate::tui::widgets::{
    Lines, Pager, PaneFocus, Placeholder, ScrollState, build_fitted_pane, build_untitled_pane,
    draw_pane, draw_placeholder, render_line, render_span,
};

const TABLE_PANE_INDEX: usize = 0;
const SUMMARY_PANE_INDEX: usize = 1;

#[derive(Default)]
pub struct ResultView {
    pub options: ViewOptions,
    pub pane_focus: PaneFocus<2>,
    /// An index into the lines of the tables. The cursor is on the first selectable line from it.
    line_index: usize,
    table_scroll: ScrollState,
    summary_scroll: ScrollState,
    /// The width of the tables in the last frame, which determines their lines.
    table_width: Cell<usize>,
}

/// The first selectable line from `line_index`, or else the last selectable one.
fn find_selectable_line(lines: &[TableLine], line_index: usize) -> Option<usize> {
    let mut indices = (line_index..lines.len()).chain((0..lines.len()).rev());
    indices.find(|index| lines[*index].is_selectable)
}

impl ResultView {
    pub fn reset_cursor(&mut self) {
        self.line_index = 0;
        self.table_scroll.set_offset(0);
    }

    fn render_tables<'a>(&self, comparison: &'a Comparison) -> Vec<TableLine<'a>> {
        let mut lines = layout::render_tables(comparison, &self.options, self.table_width.get());
        // The first line is a blank separator.
        lines.drain(..lines.len().min(1));
        lines
    }

    fn find_selected_row<'a>(&self, comparison: &'a Comparison) -> Option<&'a ComparisonRow> {
        let lines = self.render_tables(comparison);
        lines[find_selectable_line(&lines, self.line_index)?].row
    }

    pub fn handle_action(&mut self, action: Action, comparison: &Comparison) -> Option<Effect> {
        self.pane_focus.handle_action(action);
        let options = &mut self.options;
        match action {
            Action::Differences => options.shows_all_rows = !options.shows_all_rows,
            Action::Left => options.column_offset = options.column_offset.saturating_sub(1),
            Action::Right => {
                let visible_count = layout::count_visible_columns(self.table_width.get());
                let max_offset = comparison.columns.len().saturating_sub(1 + visible_count);
                options.column_offset = (options.column_offset + 1).min(max_offset);
            }
            Action::Open => return Some(open_row(comparison, self.find_selected_row(comparison)?)),
            _ if self.pane_focus.pane_index == SUMMARY_PANE_INDEX => {
                self.summary_scroll.handle_action(action)
            }
            _ => {
                let lines = self.render_tables(comparison);
                let index = find_selectable_line(&lines, self.line_index)?;
                self.line_index = self.table_scroll.compute_target_row(index, action);
                if self.line_index < index && !matches!(action, Action::Click(_)) {
                    let preceding_lines = &lines[..=self.line_index];
                    let index = preceding_lines.iter().rposition(|line| line.is_selectable);
                    self.line_index = index.unwrap_or(0);
                }
            }
        }
        None
    }

    /// Opens the diff behind each `slower` or `faster` verdict on a user's kernel that matches the
    /// search. It starts at the selected row, if that has one.
    pub fn open_code(&self, comparison: &Comparison, app_state: &AppState) -> Effect {
        let mut changes = comparison.list_kernel_changes();
        let query = self.options.search_query.to_lowercase();
        changes.retain(|change| change.row.display_label.to_lowercase().contains(&query));
        let (rows, targets): (Vec<_>, Vec<_>) = (changes.iter())
            .filter_map(|change| Some((change.row, change.create_target(app_state.inventory())?)))
            .unzip();
        if changes.is_empty() {
            let notice = "No code to compare: no kernel is slower or faster, or its files have changed since.";
            return Effect::ShowNotice(notice.into());
        } else if targets.is_empty() {
            return Effect::ShowNotice("None of the compared drivers is installed.".into());
        }
        let selected_row = self.find_selected_row(comparison);
        let is_selected =
            |row: &&ComparisonRow| selected_row.is_some_and(|other| std::ptr::eq(*row, other));
        let target_index = rows.iter().position(is_selected).unwrap_or(0);
        Effect::OpenCode(CodeSelection {
            shows_diff: true,
            ..CodeSelection::new(CodeOrigin::Fixed(targets), target_index)
        })
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect, app_state: &AppState, keymap: &Keymap) {
        let state = app_state.compare();
        let comparison = match &state.comparison {
            Some(Ok(comparison)) => comparison,
            Some(Err(error)) => {
                return Placeholder::new("The comparison failed.", &error.to_string())
                    .with_key(keymap.get_primary_key(Action::Back), "Return to the list")
                    .draw(frame, area);
            }
            None => {
                let heading = format!("Comparing: {}…", state.status_text);
                return draw_placeholder(frame, area, &heading, "");
            }
        };
        let width = usize::from(area.width).saturating_sub(4);
        self.table_width.set(width);
        let visible_columns =
            layout::list_visible_columns(comparison, self.options.column_offset, width);
        let max_summary_height = usize::from(area.height / 2).saturating_sub(2).max(1);
        let summary = render_summary(comparison, &visible_columns, width, max_summary_height);
        let [table_area, summary_area] = if self.pane_focus.is_zoomed {
            self.pane_focus.maximize_pane(area)
        } else {
            let summary_height =
                Constraint::Length(summary.len().min(max_summary_height) as u16 + 2);
            let [top, bottom] = Layout::vertical([summary_height, Constraint::Fill(1)]).areas(area);
            [bottom, top]
        };
        self.pane_focus.areas.set([table_area, summary_area]);

        if !summary_area.is_empty() {
            let mut title = match state.is_busy() {
                true => render_span(format!("partial results; {}…", state.status_text), WARNING),
                false => convert_span(layout::format_verdict(comparison)),
            };
            title.content = format!(" {} ", text::truncate_words(&title.content, width)).into();
            let is_focused = self.pane_focus.pane_index == SUMMARY_PANE_INDEX;
            let block = build_untitled_pane(is_focused).title(title.patch_style(PLAIN.not_dim()));
            let inner = draw_pane(frame, summary_area, block);
            self.summary_scroll.draw(frame, inner, summary);
        }
        if !table_area.is_empty() {
            let title = format_table_title(comparison, &self.options, &visible_columns, keymap);
            let is_focused = self.pane_focus.pane_index == TABLE_PANE_INDEX;
            let inner = draw_pane(
                frame,
                table_area,
                build_fitted_pane(&title, is_focused, table_area),
            );
            self.draw_tables(frame, inner, comparison, keymap);
        }
    }

    fn draw_tables(&self, frame: &mut Frame, area: Rect, comparison: &Comparison, keymap: &Keymap) {
        let lines = self.render_tables(comparison);
        if lines.is_empty() {
            let status = match self.options.search_query.is_empty() {
                true => "No row differs.",
                false => "No row matches.",
            };
            let key = keymap.get_primary_key(Action::Differences);
            return frame.render_widget(
                render_line(format!("{status} {key} shows every row."), DIM),
                area,
            );
        }
        let cursor_index = find_selectable_line(&lines, self.line_index);
        // A section's first row scrolls its heading into view.
        (self.table_scroll).scroll_to_row(cursor_index.unwrap_or(0).saturating_sub(1), area.height);
        let render_row = |index: usize| convert_line(lines[index].spans.clone());
        (self.table_scroll).draw_rows(frame, area, lines.len(), cursor_index, &render_row);
    }
}

/// The failures, then each column. If they exceed `max_height`, the visible columns go first.
fn render_summary(
    comparison: &Comparison,
    visible_columns: &[usize],
    width: usize,
    max_height: usize,
) -> Lines {
    let mut lines = layout::render_failures(comparison, width);
    let mut summaries = Vec::from_iter(
        layout::render_summaries(comparison, width)
            .into_iter()
            .enumerate(),
    );
    if lines.len()
        + summaries
            .iter()
            .map(|(_, lines)| lines.len())
            .sum::<usize>()
        > max_height
    {
        summaries.sort_by_key(|(index, _)| !visible_columns.contains(index));
    }
    lines.extend(summaries.into_iter().flat_map(|(_, lines)| lines));
    convert_lines(lines)
}

/// Opens the complete value of each column in the pager.
fn open_row(comparison: &Comparison, row: &ComparisonRow) -> Effect {
    let mut lines = Vec::new();
    for (index, (column, cell)) in comparison.columns.iter().zip(&row.cells).enumerate() {
        lines.push(format!("{} {}", format_column_label(index), column.title));
        let mut values = match cell.is_list() {
            true => cell.list_items.clone(),
            false => vec![cell.format_value()],
        };
        if let Some(ratio) = &cell.timing_ratio {
            values.push(format!(
                "{}, {}",
                ratio.format_verdict(),
                ratio.format_interval()
            ));
            values.extend_from_slice(&ratio.notes);
        }
        lines.extend(values.iter().map(|value| format!("    {value}")));
    }
    Effect::OpenPager(Pager::new(row.machine_name.clone(), lines.join("\n")).into())
}

/// Such as "differences; ← → for 2 more columns".
fn format_table_title(
    comparison: &Comparison,
    options: &ViewOptions,
    visible_columns: &[usize],
    keymap: &Keymap,
) -> String {
    let mut title = String::from(if options.shows_all_rows {
        "all rows"
    } else {
        "differences"
    });
    if !options.search_query.is_empty() {
        title += &format!(" matching \"{}\"", options.search_query);
    }
    let hidden_count = comparison.columns.len() - visible_columns.len();
    if hidden_count > 0 {
        let [left_key, right_key] =
            [Action::Left, Action::Right].map(|action| keymap.get_primary_key(action));
        title += &format!(
            "; {left_key} {right_key} for {}",
            text::format_count(hidden_count, "more column")
        );
    }
    title
}
