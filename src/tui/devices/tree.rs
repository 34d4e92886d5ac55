//! The tree of loader, driver files, platforms and devices.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::{DevicesScreen, DevicesView};
use crate::devices::DriverStatus;
use crate::devices::Inventory;
use crate::devices::TreeNode;
use crate::devices::TreeRow;
use crate::outcome::Outcome;
use crate::text;
use crate::tui::theme::{self, ACCENT, DIM, ERROR, PLAIN, WARNING};
use crate::tui::widgets::{build_pane, draw_pane, get_spinner_frame, render_span};

const MIN_DETAIL_WIDTH: usize = 16;
const MIN_STATUS_WIDTH: usize = 9;

pub fn draw_tree(
    screen: &DevicesScreen,
    frame: &mut Frame,
    area: Rect,
    inventory: &Inventory,
    rows: &[TreeRow],
) {
    let title = format!(
        "{}, {}",
        text::format_count(inventory.iter_drivers().count(), "driver"),
        text::format_count(inventory.list_selected_devices().len(), "device")
    );
    let inner = draw_pane(
        frame,
        area,
        build_pane(&title, screen.view == DevicesView::Tree),
    );
    let cursor = screen.get_cursor_node(inventory);
    let cursor_index = rows.iter().position(|row| row.node == cursor).unwrap_or(0);
    screen
        .tree_scroll
        .draw_rows(frame, inner, rows.len(), Some(cursor_index), &|index| {
            render_row(screen, inventory, &rows[index], inner.width.into())
        });
}

fn render_row(
    screen: &DevicesScreen,
    inventory: &Inventory,
    row: &TreeRow,
    width: usize,
) -> Line<'static> {
    let marker = match (row.node, row.outcome) {
        (_, Some(outcome)) => render_span(
            format!("{} ", outcome.symbol()),
            theme::get_outcome_style(outcome),
        ),
        (TreeNode::Driver(index), None)
            if inventory.drivers[index].status == DriverStatus::Loading =>
        {
            let elapsed = inventory.drivers[index]
                .load_progress
                .as_ref()
                .map(|progress| progress.status.elapsed);
            render_span(
                format!("{} ", get_spinner_frame(elapsed.unwrap_or_default())),
                WARNING,
            )
        }
        (TreeNode::Device(key), None) => render_span(
            if screen.marked_devices.contains(&key) {
                "● "
            } else {
                "○ "
            },
            ACCENT,
        ),
        _ => render_span("", PLAIN),
    };
    let title = if matches!(row.node, TreeNode::Device(_)) {
        ACCENT.bold()
    } else {
        PLAIN
    };
    let name_width = width.saturating_sub(text::measure_width(&row.branch_prefix) + marker.width());
    let name = render_span(text::truncate_words(&row.title, name_width), title);
    let mut spans = vec![render_span(&row.branch_prefix, DIM), marker, name];
    let available_width = width.saturating_sub(spans.iter().map(Span::width).sum::<usize>() + 1);
    let is_fault = row.outcome.is_some_and(|outcome| outcome.is_failure());
    // A device's id already has the driver's version, with which the row's own details start.
    let details = match row.node {
        TreeNode::Device(key) if let Some(device) = inventory.find_device(key) => {
            format!("{}, {}", device.info.format_summary(), device.info.name())
        }
        _ => row.detail_text.clone(),
    };
    // A shorter remainder would show only a fragment, but a status is useful from its first word.
    let has_status = matches!(row.node, TreeNode::Driver(_)) && row.outcome != Some(Outcome::Ok);
    let min_width = if has_status {
        MIN_STATUS_WIDTH
    } else {
        MIN_DETAIL_WIDTH
    };
    if available_width >= text::measure_width(&details).min(min_width) {
        let details = text::truncate_words(&details, available_width);
        spans.push(render_span(
            format!(" {details}"),
            if is_fault { ERROR } else { DIM },
        ));
    }
    Line::from(spans)
}
