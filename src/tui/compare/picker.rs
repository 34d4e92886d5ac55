//! The list of operands to compare, which also serves as the list of saved runs.

use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

use super::history_chart::draw_chart;
use super::preview;
use super::{CompareScreen, CompareView};
use crate::app::AppState;
use crate::compare::format_column_label;
use crate::compare::source::CURRENT_MACHINE_OPERAND;
use crate::devices::Device;
use crate::history::{DriverUpgrade, RunSummary, format_timestamp};
use crate::text;
use crate::tui::keymap::{Action, Keymap};
use crate::tui::theme::{ACCENT, BOLD, DIM, ERROR, WARNING};
use crate::tui::widgets::{
    Lines, build_fitted_pane, build_pane, draw_pane, draw_placeholder, highlight_row, render_line,
    render_span, render_wrapped, truncate_line,
};

const MAX_VISIBLE_ERROR_COUNT: usize = 2;

pub enum PickerItem<'a> {
    File(&'a str),
    Upgrade(&'a DriverUpgrade),
    Device(&'a Device),
    CurrentMachine,
    Run(&'a RunSummary),
}

struct PickerRow {
    kind_label: String,
    name: String,
    description: String,
}

impl PickerRow {
    fn new(kind: &str, name: &str, detail: &str) -> Self {
        Self {
            kind_label: kind.into(),
            name: name.into(),
            description: detail.into(),
        }
    }
}

impl PickerItem<'_> {
    /// The equivalent operand of `clscope compare`.
    pub fn to_operand(&self) -> String {
        match self {
            Self::File(path) => path.to_string(),
            Self::Upgrade(upgrade) => upgrade.to_baseline_operand(),
            Self::Device(device) => device.id.clone(),
            Self::CurrentMachine => CURRENT_MACHINE_OPERAND.into(),
            Self::Run(run) => run.id.to_string(),
        }
    }

    /// The operands when nothing else is marked. A device is compared with the other devices of
    /// its driver family, or else with itself. A stored item is compared with this machine.
    pub fn get_default_operands(&self, app_state: &AppState) -> Vec<String> {
        let mut operands = vec![self.to_operand()];
        if let Self::Device(device) = self {
            for other in &app_state.inventory().devices {
                if other.key != device.key
                    && other.info.get_driver_family() == device.info.get_driver_family()
                {
                    operands.push(other.id.clone());
                }
            }
            if operands.len() == 1 {
                operands.push(device.id.clone());
            }
        }
        operands
    }

    fn to_row(&self) -> PickerRow {
        match self {
            Self::File(path) => PickerRow::new("added", path, ""),
            Self::Upgrade(upgrade) => {
                PickerRow::new("change", &upgrade.format_description(), "before and after")
            }
            Self::Device(device) => PickerRow::new("device", &device.id, device.info.name()),
            Self::CurrentMachine => {
                PickerRow::new(CURRENT_MACHINE_OPERAND, "this machine", "every device")
            }
            Self::Run(run) => PickerRow::new(
                &run.id.to_string(),
                format!("{} {}", run.format_label(), run.format_command()).trim_start(),
                &format!(
                    "{}  {}",
                    format_timestamp(run.timestamp),
                    run.format_device_ids()
                ),
            ),
        }
    }

    fn matches_query(&self, query: &str) -> bool {
        let PickerRow {
            kind_label: kind,
            name,
            description: detail,
        } = self.to_row();
        let searchable_text = format!("{kind} {name} {detail}").to_lowercase();
        query
            .split_whitespace()
            .all(|term| searchable_text.contains(&term.to_lowercase()))
    }
}

impl CompareScreen {
    pub(super) fn list_items<'a>(&'a self, app_state: &'a AppState) -> Vec<PickerItem<'a>> {
        let contents = app_state.history().contents.as_deref();
        let mut items = Vec::new();
        if self.get_view(app_state) != CompareView::History {
            items.extend(
                self.added_operands
                    .iter()
                    .map(|path| PickerItem::File(path)),
            );
            let upgrades = contents.map_or(&app_state.history().driver_upgrades, |contents| {
                &contents.upgrades
            });
            for upgrade in upgrades.iter().rev() {
                if app_state
                    .inventory()
                    .devices
                    .iter()
                    .any(|device| device.id == upgrade.new_device_id)
                {
                    items.push(PickerItem::Upgrade(upgrade));
                }
            }
            items.extend(
                app_state
                    .inventory()
                    .list_selected_devices()
                    .into_iter()
                    .map(PickerItem::Device),
            );
            items.push(PickerItem::CurrentMachine);
            items.retain(|item| item.matches_query(&self.list_query));
        }
        if let Some(contents) = contents {
            let runs = contents.listing.runs.iter().rev();
            items.extend(
                runs.filter(|run| run.matches_query(&self.list_query))
                    .map(PickerItem::Run),
            );
        }
        items
    }

    fn render_items(
        &self,
        items: &[PickerItem],
        visible_range: Range<usize>,
        cursor_index: usize,
        width: usize,
    ) -> Lines {
        let rows = Vec::from_iter(items[visible_range.clone()].iter().map(PickerItem::to_row));
        let kind_width = rows
            .iter()
            .map(|row| text::measure_width(&row.kind_label))
            .max()
            .unwrap_or(0);
        let name_width = rows
            .iter()
            .map(|row| text::measure_width(&row.name))
            .max()
            .unwrap_or(0);
        let name_width = name_width.min(width * 3 / 4);
        let render_item = |(index, row): (usize, &PickerRow)| {
            let item = &items[index];
            let operand = item.to_operand();
            let column = self
                .marked_operands
                .iter()
                .position(|marked| *marked == operand);
            let mark_style = if column.is_some() { ACCENT.bold() } else { DIM };
            let name_style = match item {
                PickerItem::Upgrade(_) => WARNING,
                _ => BOLD,
            };
            let failures = match item {
                PickerItem::Run(run) if run.failure_count > 0 => format!("✗{} ", run.failure_count),
                _ => String::new(),
            };
            let name = text::truncate_words(&row.name, name_width);
            let line = Line::from(vec![
                render_span(
                    format!("[{:1}] ", column.map_or_default(format_column_label)),
                    mark_style,
                ),
                render_span(text::pad_to_width(&row.kind_label, kind_width + 1), ACCENT),
                render_span(text::pad_to_width(&name, name_width + 2), name_style),
                render_span(failures, ERROR),
                render_span(&row.description, DIM),
            ]);
            let line = truncate_line(line, width);
            if index == cursor_index {
                highlight_row(line, width)
            } else {
                line
            }
        };
        visible_range.zip(&rows).map(render_item).collect()
    }
}

pub fn draw_picker(
    screen: &CompareScreen,
    frame: &mut Frame,
    area: Rect,
    app_state: &AppState,
    keymap: &Keymap,
) {
    let items = screen.list_items(app_state);
    if items.is_empty() && screen.list_query.is_empty() {
        return draw_empty_history(frame, area, app_state, keymap);
    }
    let is_history = screen.get_view(app_state) == CompareView::History;
    let notices = render_notices(app_state, area.width.into());
    let preview_lines = match is_history {
        true => Lines::new(),
        false => preview::render_preview(screen, app_state, area.width.saturating_sub(4).into()),
    };
    // The list has priority over the preview, and the lower pane takes what the list leaves.
    let free_height = area
        .height
        .saturating_sub((items.len() + notices.len()).min(1000) as u16 + 2);
    let detail_height = match preview_lines.len() as u16 + 2 {
        _ if is_history => free_height
            .max(area.height * 3 / 5)
            .min(area.height.saturating_sub(3)),
        height if height <= free_height.max(area.height / 3) => height.max(free_height),
        _ => 0,
    };
    let constraints = [
        Constraint::Fill(1),
        Constraint::Length(notices.len() as u16),
        Constraint::Length(detail_height),
    ];
    let [list_area, notice_area, detail_area] = Layout::vertical(constraints).areas(area);
    frame.render_widget(Paragraph::new(notices), notice_area);

    let title = if !screen.list_query.is_empty() {
        format!(
            "{} matching \"{}\"",
            text::format_count(items.len(), "item"),
            screen.list_query
        )
    } else if is_history {
        format!("history, {}", text::format_count(items.len(), "run"))
    } else {
        format!(
            "mark two or more items with {}, then press {}",
            keymap.get_primary_key(Action::Mark),
            keymap.get_primary_key(Action::Open)
        )
    };
    let inner = draw_pane(frame, list_area, build_fitted_pane(&title, true, list_area));
    let cursor = screen.cursor_index.min(items.len().saturating_sub(1));
    screen.list_scroll.scroll_to_row(cursor, inner.height);
    screen
        .list_scroll
        .draw_window(frame, inner, items.len(), |visible_range| {
            screen.render_items(&items, visible_range, cursor, inner.width.into())
        });
    if is_history && let Some(PickerItem::Run(run)) = items.get(cursor) {
        draw_chart(frame, detail_area, run.id, screen.series_index, app_state);
    } else if !is_history && !detail_area.is_empty() {
        let inner = draw_pane(frame, detail_area, build_pane("next comparison", false));
        frame.render_widget(Paragraph::new(preview_lines), inner);
    }
}

fn draw_empty_history(frame: &mut Frame, area: Rect, app_state: &AppState, keymap: &Keymap) {
    if app_state.history().contents.is_none() {
        draw_placeholder(frame, area, "Reading the history…", "");
    } else if !app_state.history().is_enabled {
        draw_placeholder(
            frame,
            area,
            "No saved runs.",
            "The settings have `history: false`.",
        );
    } else {
        let advice = format!(
            "Press {} and run a benchmark to save a run.",
            keymap.get_primary_key(Action::Bench)
        );
        draw_placeholder(frame, area, "No saved runs.", &advice);
    }
}

/// The first errors of the history listing, and the progress of a running comparison.
fn render_notices(app_state: &AppState, width: usize) -> Lines {
    let contents = app_state.history().contents.iter();
    let mut lines: Lines = contents
        .flat_map(|contents| &contents.listing.read_errors)
        .take(MAX_VISIBLE_ERROR_COUNT)
        .flat_map(|error| render_wrapped(&error.to_string(), width, WARNING))
        .collect();
    if app_state.compare().is_busy() {
        lines.push(render_line(
            format!(" in progress: {}", app_state.compare().status_text),
            WARNING,
        ));
    }
    lines
}
