//! The list of kernels and transfers, above the launch shapes of the selected kernel.

use std::cmp::Reverse;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Text;

use super::TraceView;
use super::tables::get_command_style;
use crate::capture;
use crate::styled::{StyledSpan, TextLayout, TextStyle};
use crate::trace::report::{CommandTable, CommandTableEntry};
use crate::trace::shape_report::format_shapes;
use crate::trace::{CommandKind, CommandRow, Recording};
use crate::tui::keymap::Action;
use crate::tui::styled::convert_line;
use crate::tui::theme::{DIM, PLAIN, SELECTED};
use crate::tui::widgets::{
    Lines, ScrollState, build_fitted_pane, draw_pane, render_gauge, render_line, render_span,
    truncate_line,
};

const MIN_GAUGE_WIDTH: usize = 5;
const MAX_GAUGE_WIDTH: usize = 40;
/// The list keeps this many lines, or half of the pane, before the details get any.
const MIN_LIST_HEIGHT: u16 = 3;
/// The border and the padding of both sides.
const FRAME_WIDTH: usize = 4;
const MAX_SHAPE_COUNT: usize = 3;
const MAX_ZOOMED_SHAPE_COUNT: usize = 12;

#[derive(Clone, Copy, Default)]
enum CommandSortKey {
    #[default]
    Time,
    Launches,
    Median,
    Name,
}

impl CommandSortKey {
    fn next(self) -> Self {
        match self {
            Self::Time => Self::Launches,
            Self::Launches => Self::Median,
            Self::Median => Self::Name,
            Self::Name => Self::Time,
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::Launches => "launches",
            Self::Median => "median",
            Self::Name => "name",
        }
    }
}

#[derive(Default)]
pub struct KernelPane {
    pub name_filter: String,
    sort_key: CommandSortKey,
    /// The kind, name and device index of the selected row, which keep it selected as rows move.
    selected_key: Option<(CommandKind, String, usize)>,
    scroll_state: ScrollState,
}

impl KernelPane {
    pub fn handle_action(&mut self, action: Action, recording: &Recording) {
        if action == Action::Options {
            self.sort_key = self.sort_key.next();
            return;
        }
        let rows = self.list_rows(recording);
        let row_index = self.find_selected_index(&rows);
        let entries = CommandTable::new(recording, &rows, &[], 0).entries;
        let is_row = |entry: &&CommandTableEntry| matches!(entry, CommandTableEntry::Row(_));
        let new_index = match action {
            Action::Click(_) => {
                let Some(entries) =
                    entries.get(..self.scroll_state.compute_target_row(usize::MAX, action))
                else {
                    return;
                };
                entries.iter().filter(is_row).count()
            }
            _ => self.scroll_state.compute_target_row(row_index, action),
        };
        if let Some(row) = rows.get(new_index).or(rows.last()) {
            self.selected_key = Some((row.kind, row.name.into(), row.device_index));
        }
    }

    /// The first row, until the user selects another.
    fn find_selected_index(&self, rows: &[CommandRow]) -> usize {
        let key = self
            .selected_key
            .as_ref()
            .map(|(kind, name, device)| (*kind, &**name, *device));
        let is_selected = |row: &CommandRow| Some((row.kind, row.name, row.device_index)) == key;
        rows.iter().position(is_selected).unwrap_or(0)
    }

    pub fn get_selected_kernel<'a>(&self, recording: &'a Recording) -> Option<CommandRow<'a>> {
        let rows = self.list_rows(recording);
        let row = rows.get(self.find_selected_index(&rows)).copied();
        row.filter(|row| row.kind == CommandKind::Kernel)
    }

    /// The state of the selected kernel's capture, and its shapes.
    fn render_details(&self, view: &TraceView, width: usize) -> Lines {
        let Some(row) = self.get_selected_kernel(view.recording) else {
            return Vec::new();
        };
        let layout = TextLayout::with_width(width);
        let captures = view.app_state.capture();
        let mut lines = Vec::new();
        if let Some(progress) = captures.describe_progress(row.name) {
            lines.extend(layout.wrap_text(&format!("Capturing: {progress}…"), TextStyle::Warning));
        } else if let Some(result) = captures.find_capture(row.name) {
            let mut headline = capture::report::format_summary_line(result);
            if result.result.is_ok() {
                let hint = format!(
                    "  {} profiles it",
                    view.keymap.get_primary_key(Action::Init)
                );
                headline.push(StyledSpan::new(hint, TextStyle::Accent));
            }
            lines.push(headline);
            lines.extend(capture::report::format_details(result, layout));
        }
        let max_shape_count = if view.is_zoomed {
            MAX_ZOOMED_SHAPE_COUNT
        } else {
            MAX_SHAPE_COUNT
        };
        lines.extend(format_shapes(row.series, max_shape_count, layout));
        lines
            .into_iter()
            .map(|line| truncate_line(convert_line(line), width))
            .collect()
    }

    /// The kernels followed by the transfers, each filtered and sorted.
    pub fn list_rows<'a>(&self, recording: &'a Recording) -> Vec<CommandRow<'a>> {
        let filter = self.name_filter.to_lowercase();
        let sections = CommandKind::ALL.map(|kind| {
            let mut rows = recording.list_commands(kind);
            rows.retain(|row| filter.is_empty() || row.name.to_lowercase().contains(&filter));
            match self.sort_key {
                CommandSortKey::Time => {}
                CommandSortKey::Launches => {
                    rows.sort_by_key(|row| Reverse(row.series.command_count))
                }
                // The bits of non-negative floats sort as their values do.
                CommandSortKey::Median => {
                    rows.sort_by_cached_key(|row| {
                        Reverse(row.series.compute_median_seconds().map(f64::to_bits))
                    });
                }
                CommandSortKey::Name => rows.sort_by_key(|row| row.name),
            }
            rows
        });
        sections.concat()
    }

    pub fn compute_height(&self, view: &TraceView, width: u16) -> usize {
        let rows = self.list_rows(view.recording);
        let header_count = rows.chunk_by(|a, b| a.kind == b.kind).count();
        let details = self.render_details(view, usize::from(width).saturating_sub(FRAME_WIDTH));
        (rows.len() + header_count + details.len()).max(1)
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect, view: &TraceView, is_focused: bool) {
        let sort_label = self.sort_key.label();
        let (title, placeholder) = match self.name_filter.as_str() {
            "" => (
                format!("kernels, by {sort_label}"),
                "No kernel launches yet.",
            ),
            filter => (
                format!("kernels matching {filter}, by {sort_label}"),
                "No kernel matches the filter.",
            ),
        };
        let inner = draw_pane(frame, area, build_fitted_pane(&title, is_focused, area));
        let rows = self.list_rows(view.recording);
        if rows.is_empty() {
            return frame.render_widget(render_line(placeholder, DIM), inner);
        }
        let width = usize::from(inner.width);
        let table = CommandTable::new(view.recording, &rows, &view.device_ids, width);
        let gauge_column = table.full_width() + 1;
        let gauge_width = width.saturating_sub(gauge_column).min(MAX_GAUGE_WIDTH);
        let row_index = self.find_selected_index(&rows);
        let header_count = rows[..=row_index].chunk_by(|a, b| a.kind == b.kind).count();
        let selected_index = row_index + header_count;
        let render_entry = |entry_index: usize| {
            let entry = &table.entries[entry_index];
            let mut rendered = convert_line(table.format_entry(entry));
            // Without the focus, only the name marks the row that the details describe.
            if entry_index == selected_index
                && let Some(name) = rendered.spans.first_mut()
            {
                name.style = name.style.patch(SELECTED);
            }
            if let CommandTableEntry::Row(row) = entry
                && gauge_width >= MIN_GAUGE_WIDTH
            {
                let padding = " ".repeat(gauge_column.saturating_sub(rendered.width()));
                let fraction = row.series.compute_time_fraction(table.total_seconds);
                rendered.push_span(render_span(padding, PLAIN));
                rendered.extend(render_gauge(
                    fraction,
                    gauge_width,
                    get_command_style(row.kind),
                ));
            }
            rendered
        };
        let details = self.render_details(view, width);
        let min_list_height = MIN_LIST_HEIGHT.max(inner.height / 2);
        let list_height = usize::from(inner.height)
            .saturating_sub(details.len())
            .max(min_list_height.into())
            .min(table.entries.len());
        let [list_area, details_area] =
            Layout::vertical([Constraint::Length(list_height as u16), Constraint::Fill(1)])
                .areas(inner);
        // The header above the first row scrolls into view with it.
        self.scroll_state
            .scroll_to_row(selected_index - 1, list_area.height);
        let highlighted_index = is_focused.then_some(selected_index);
        self.scroll_state
            .scroll_to_row(selected_index, list_area.height);
        self.scroll_state.draw_rows(
            frame,
            list_area,
            table.entries.len(),
            highlighted_index,
            &render_entry,
        );
        frame.render_widget(Text::from(details), details_area);
    }
}
