//! The matrix of features by device, with the details of the selected cell below it.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

use super::{DoctorPane, DoctorScreen};
use crate::app::AppState;
use crate::doctor::matrix::{DeviceColumn, ProbeColumn, RunningProbe};
use crate::doctor::matrix_table::{self, MatrixLayout};
use crate::doctor::probe::FEATURES;
use crate::doctor::state::DoctorState;
use crate::outcome::Outcome;
use crate::styled::{StyledSpan, TextStyle};
use crate::text;
use crate::tui::keymap::{Action, Keymap};
use crate::tui::styled::{convert_line, convert_lines};
use crate::tui::theme::{ACCENT, BOLD, DIM, ERROR, PLAIN, SELECTED, SUCCESS, WARNING};
use crate::tui::widgets::{
    Lines, build_fitted_pane, draw_pane, get_spinner_frame, render_span, render_wrapped,
    truncate_line,
};

const LAYOUT: MatrixLayout = MatrixLayout {
    label_width: 21,
    min_column_width: 13,
    format_spinner: get_spinner_frame,
};
const DETAIL_HEIGHT: u16 = 3;
/// Includes the borders and the header row.
pub const FULL_HEIGHT: usize = FEATURES.len() + DETAIL_HEIGHT as usize + 3;

/// Below this height, an unfocused pane shows one line for each device.
pub const MIN_EXPANDED_HEIGHT: u16 = 12;

pub fn measure_width(doctor: &DoctorState) -> u16 {
    (LAYOUT.label_width
        + 4
        + doctor
            .probed_devices
            .iter()
            .map(|(_, id)| LAYOUT.measure_column_width(id))
            .sum::<usize>())
    .min(u16::MAX.into()) as u16
}

/// Summarizes a device in one line, for a pane that is too small for the matrix.
fn render_summary(device_id: &str, column: &ProbeColumn, width: usize) -> Line<'static> {
    let passed_count = column
        .cells
        .iter()
        .filter(|cell| cell.outcome() == Some(Outcome::Ok))
        .count();
    let advertised_count = column
        .cells
        .iter()
        .filter(|cell| cell.is_advertised)
        .count();
    let failed_features: Vec<&str> = column
        .cells
        .iter()
        .zip(FEATURES)
        .filter(|(cell, _)| cell.has_failed())
        .map(|(_, (_, name, _))| name)
        .collect();
    let mut spans = vec![render_span(
        text::pad_to_width(device_id, width),
        ACCENT.bold(),
    )];
    let counts = format!("{passed_count} of {advertised_count} features work");
    spans.push(match failed_features.is_empty() {
        false => render_span(
            format!("✗ {counts}; failed: {}", failed_features.join(", ")),
            ERROR,
        ),
        true if passed_count == advertised_count && passed_count > 0 => {
            render_span(format!("✓ {counts}"), SUCCESS)
        }
        true => render_span(format!("  {counts} so far"), PLAIN),
    });
    if let Some(RunningProbe {
        feature_index: row, ..
    }) = column.get_running_probe()
    {
        let progress = LAYOUT.format_cell(column, row).text;
        spans.push(render_span(
            format!("  {progress} {}", FEATURES[row].1),
            WARNING,
        ));
    }
    Line::from(spans)
}

fn render_detail(
    device_id: &str,
    column: &ProbeColumn,
    feature_index: usize,
    width: usize,
) -> Lines {
    let cell = &column.cells[feature_index];
    let (_, name, description) = FEATURES[feature_index];
    let state = match (
        column
            .get_running_probe()
            .filter(|probe| probe.feature_index == feature_index),
        cell.outcome(),
    ) {
        (Some(RunningProbe { status, .. }), _) => {
            status.map_or("starting".into(), |status| status.phase.to_string())
        }
        (_, None) => "not probed yet".into(),
        (_, Some(Outcome::Unsupported)) if !cell.is_advertised => {
            format!("not advertised: {}", cell.message())
        }
        (_, Some(_)) if cell.message().is_empty() => cell.format_label(),
        (_, Some(_)) => format!("{}: {}", cell.format_label(), cell.message()),
    };
    let style = if cell.has_failed() { ERROR } else { BOLD };
    [
        render_wrapped(&format!("{name} on {device_id}: {state}"), width, style),
        render_wrapped(description, width, DIM),
    ]
    .concat()
}

pub fn draw_matrix(
    screen: &DoctorScreen,
    frame: &mut Frame,
    area: Rect,
    app_state: &AppState,
    keymap: &Keymap,
) {
    let doctor = &app_state.doctor();
    let is_focused = screen.focused_pane == DoctorPane::Matrix;
    let columns = doctor.list_columns();
    let width = usize::from(area.width).saturating_sub(4);
    let row = screen.selected_cell.0;
    let device_index = screen.selected_cell.1.min(columns.len().saturating_sub(1));
    let measure_columns = |from: usize, to: usize| {
        LAYOUT.label_width
            + columns[from..to]
                .iter()
                .map(|device| LAYOUT.measure_column_width(device.device_id))
                .sum::<usize>()
    };
    let first = (0..device_index)
        .find(|&first| measure_columns(first, device_index + 1) <= width + 2)
        .unwrap_or(device_index);
    let end = (first + 1..=columns.len())
        .take_while(|&end| end == first + 1 || measure_columns(first, end) <= width + 2)
        .last();
    let visible_range = first..end.unwrap_or(0);
    let is_collapsed = !is_focused && area.height < MIN_EXPANDED_HEIGHT;

    let mut title = "feature probes".to_owned();
    if doctor.probe_matrix.is_busy() {
        title += &format!(
            ", {} of {} done",
            doctor.list_finished_probes().len(),
            columns.len() * FEATURES.len()
        );
    }
    if visible_range.len() < columns.len() && !is_collapsed {
        title += &format!(
            ", devices {} to {} of {}",
            visible_range.start + 1,
            visible_range.end,
            columns.len()
        );
    }
    let inner = draw_pane(frame, area, build_fitted_pane(&title, is_focused, area));
    let scroll = &screen.scroll_states[DoctorPane::Matrix as usize];
    let Some(&DeviceColumn {
        device_id: id,
        column,
        ..
    }) = columns.get(device_index)
    else {
        let message = match (
            app_state.inventory().is_complete(),
            app_state.inventory().devices.is_empty(),
        ) {
            (false, _) => "Loading drivers…".into(),
            (true, true) => "No device to probe. See the findings.".into(),
            (true, false) => format!(
                "Press {} to probe each feature on each device.",
                keymap.get_primary_key(Action::Run)
            ),
        };
        return frame.render_widget(Paragraph::new(render_wrapped(&message, width, DIM)), inner);
    };
    if is_collapsed {
        let width = columns
            .iter()
            .map(|device| LAYOUT.measure_column_width(device.device_id))
            .max()
            .unwrap_or(0);
        let render_device = |device: &DeviceColumn| {
            truncate_line(
                render_summary(device.device_id, device.column, width),
                inner.width.into(),
            )
        };
        screen.column_offsets.take();
        scroll.set_offset(0);
        return scroll.draw(frame, inner, columns.iter().map(render_device).collect());
    }

    let details = render_detail(id, column, row, width);
    let detail_height = (details.len() as u16)
        .min(inner.height / 2)
        .max(DETAIL_HEIGHT);
    let rows = [
        Constraint::Length(1),
        Constraint::Max(FEATURES.len() as u16 + 1),
        Constraint::Min(detail_height),
    ];
    let [top, body, bottom] = Layout::vertical(rows).areas(inner);
    let visible_columns = &columns[visible_range.clone()];
    let legend = StyledSpan::new(matrix_table::LEGEND, TextStyle::Dim);
    frame.render_widget(
        convert_line(LAYOUT.format_header(legend, visible_columns)),
        top,
    );
    let mut lines = convert_lines(LAYOUT.format_rows(visible_columns));
    if is_focused {
        let spans = &mut lines[row].spans;
        spans[0].style = BOLD;
        let cell = &mut spans[MatrixLayout::get_cell_span_index(device_index - first)];
        cell.style = cell.style.patch(SELECTED);
    }
    let start = |index| {
        (
            inner.x.saturating_add(measure_columns(first, index) as u16),
            index,
        )
    };
    screen
        .column_offsets
        .replace(visible_range.clone().map(start).collect());
    scroll.scroll_to_row(row, body.height);
    scroll.draw(frame, body, lines);
    frame.render_widget(Paragraph::new(details), bottom);
}
