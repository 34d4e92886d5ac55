//! One device's benchmark pane: result rows, then plots in the remaining area.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Text};

use super::conv::{self, Roofline};
use super::transport;
use crate::app::AppState;
use crate::bench::BenchmarkKind;
use crate::bench::state::BenchSection;
use crate::devices::DeviceKey;
use crate::text;
use crate::tui::keymap::{Action, Keymap};
use crate::tui::sensors::format_pane_readings;
use crate::tui::theme::{DIM, WARNING};
use crate::tui::widgets::{GridCell, Lines, ScrollState, draw_pane, render_span, render_wrapped};

/// The height of the transport summary and a small plot.
pub const TRANSPORT_PLOT_HEIGHT: u16 = 9;
/// The minimum width at which the roofline is beside the transport plots instead of above them.
const MIN_SIDE_BY_SIDE_WIDTH: u16 = 110;

/// The height that a pane needs for its result rows, including the border.
pub fn compute_height(app_state: &AppState, device_key: DeviceKey) -> u16 {
    let includes_variants = app_state.benches().shows_variants;
    let count_rows = |section: &BenchSection| {
        let bars = section.build_bars(device_key);
        let additional_rows = bars.iter().map(|bar| {
            usize::from(bar.group_heading.is_some())
                + usize::from(includes_variants) * bar.variant_rows.len()
        });
        1 + usize::from(section.uses_peak_rates())
            + bars.len().max(section.task_count() + 1)
            + additional_rows.sum::<usize>()
    };
    app_state
        .benches()
        .sections
        .iter()
        .map(count_rows)
        .sum::<usize>()
        .min(1000) as u16
        + 2
}

/// `lines` are the result rows. `scroll` is shared by all panes.
pub fn draw_device_pane(
    frame: &mut Frame,
    cell: &GridCell<DeviceKey>,
    lines: Lines,
    scroll: &ScrollState,
    app_state: &AppState,
    keymap: &Keymap,
) {
    let Some(device) = app_state.inventory().find_device(cell.key) else {
        return;
    };
    let progress = app_state.benches().compute_progress(Some(cell.key));
    let mut sections = app_state.benches().list_recent_sections();
    sections.retain(|section| section.task_runs.contains_key(&cell.key));
    let mut scores = sections
        .iter()
        .flat_map(|section| section.iter_scores(cell.key));
    let disturbance_note = scores
        .find_map(|score| score.disturbance.as_ref())
        .map(|disturbance| format!(" ! disturbed: {disturbance} "));
    let available_cells =
        usize::from(cell.area.width).saturating_sub(text::measure_width(&device.id) + 5);
    let disturbance_note = disturbance_note.map(|note| {
        if text::measure_width(&note) <= available_cells {
            note
        } else {
            " ! disturbed ".into()
        }
    });
    let note = progress
        .map(|fraction_done| format!(" {:.0}% ", fraction_done * 100.0))
        .or(disturbance_note);
    let note = note.map(|note| render_span(note, WARNING.not_dim()));
    let block = cell
        .build_block(&device.id)
        .title(Line::from_iter(note).right_aligned());
    let inner = draw_pane(
        frame,
        cell.area,
        block.title_bottom(format_pane_readings(app_state, cell.key, cell.area)),
    );
    let width = usize::from(inner.width);

    let has_transport = sections
        .iter()
        .any(|section| section.kind == BenchmarkKind::Transport);
    if sections.is_empty() {
        let help_text = format!(
            "No results for {}. {} runs the benchmarks on the focused device.",
            device.id,
            keymap.get_primary_key(Action::Run)
        );
        return frame.render_widget(Text::from(render_wrapped(&help_text, width, DIM)), inner);
    }
    let used_height = lines.len().min(inner.height.into()) as u16;
    scroll.draw(frame, inner, lines);

    let mut remaining_area = Rect {
        y: inner.y + used_height,
        height: inner.height - used_height,
        ..inner
    };
    if let Some(roofline) = sections
        .iter()
        .find_map(|section| Roofline::from_section(section, cell.key))
    {
        let [roofline_area, transport_area] = if has_transport {
            split_plot_area(remaining_area)
        } else {
            [remaining_area, Rect::ZERO]
        };
        roofline.draw(frame, roofline_area);
        remaining_area = transport_area;
    }
    transport::draw_results(frame, remaining_area, app_state, cell.key);
}

/// Splits `area` between the roofline and transport. Transport has priority if only one fits.
fn split_plot_area(area: Rect) -> [Rect; 2] {
    if area.width >= MIN_SIDE_BY_SIDE_WIDTH {
        return Layout::horizontal([Constraint::Fill(1), Constraint::Fill(2)])
            .spacing(2)
            .areas(area);
    }
    let available_height = area.height.saturating_sub(TRANSPORT_PLOT_HEIGHT);
    let rows = if available_height < conv::MIN_HEIGHT {
        0
    } else {
        (area.height * 2 / 5).clamp(conv::MIN_HEIGHT, available_height)
    };
    Layout::vertical([Constraint::Length(rows), Constraint::Fill(1)]).areas(area)
}
