//! The best cost for each pair of values of two parameters, as cells that fill a pane.

use std::cell::RefCell;

use ratatui::Frame;
use ratatui::layout::{Position, Rect};
use ratatui::style::{Color, Style};

use super::search::VariedParameter;
use crate::profile::spec::TuningParameter;
use crate::text;
use crate::tui::theme::{BOLD, DIM, ERROR};
use crate::tui::widgets::{build_fitted_pane, draw_pane, render_line};
use crate::tune::LeaderboardRow;
use crate::tune::state::TuningRun;

/// Indexed colours, from the best cost to three times it and more.
const HEAT_MAP_COLORS: [u8; 6] = [77, 113, 185, 215, 209, 167];
/// Of a ratio in brackets, such as "[1.25]".
const MIN_CELL_WIDTH: usize = 6;
/// A cell of this height has a gap to the next, and shows its cost below its ratio.
const MIN_DETAILED_CELL_HEIGHT: u16 = 4;
const MIN_DETAILED_CELL_WIDTH: u16 = 9;

/// The index of a parameter and the index of its value, for each axis.
type CellValues = [(usize, usize); 2];

#[derive(Default)]
pub struct HeatMap {
    /// Where each cell was last drawn.
    cell_areas: RefCell<Vec<(Rect, CellValues)>>,
}

/// A value's index, and the offset and the length of its cells along the axis.
struct AxisSegment {
    value_index: usize,
    offset: u16,
    length: u16,
}

/// Divides `length` among the values, in numeric order. If they do not all get `min_length`, it
/// keeps those around `selected_index`.
fn divide_axis(
    parameter: &TuningParameter,
    selected_index: usize,
    length: u16,
    min_length: usize,
) -> Vec<AxisSegment> {
    let mut indices = Vec::from_iter(0..parameter.values.len());
    let parse_value = |index: &usize| {
        parameter.values[*index]
            .parse()
            .unwrap_or(f64::NEG_INFINITY)
    };
    indices.sort_by(|a, b| parse_value(a).total_cmp(&parse_value(b)));
    let count = indices.len().min(usize::from(length) / min_length);
    let selected_position = indices.iter().position(|index| *index == selected_index);
    let start =
        (selected_position.unwrap_or(0).saturating_sub(count / 2)).min(indices.len() - count);
    let compute_offset = |position: usize| (position * usize::from(length) / count) as u16;
    let create_segment = |position| AxisSegment {
        value_index: indices[start + position],
        offset: compute_offset(position),
        length: compute_offset(position + 1) - compute_offset(position),
    };
    (0..count).map(create_segment).collect()
}

fn measure_values(parameter: &TuningParameter) -> usize {
    let widths = parameter
        .values
        .iter()
        .map(|value| text::measure_width(value));
    widths.max().unwrap_or(0)
}

fn has_values(row: &LeaderboardRow, values: CellValues) -> bool {
    (values.iter()).all(|(parameter_index, index)| row.combination[*parameter_index] == *index)
}

/// Fills `area` with `style`, and centres `lines` in it.
fn draw_cell(frame: &mut Frame, area: Rect, lines: &[String], style: Style) {
    frame.buffer_mut().set_style(area, style);
    let top_margin = usize::from(area.height).saturating_sub(lines.len()) / 2;
    for (line, row) in lines.iter().zip(area.rows().skip(top_margin)) {
        let line = text::elide_middle(line, area.width.into());
        frame.render_widget(render_line(line, style).centered(), row);
    }
}

impl HeatMap {
    /// The index of the best row with the values of the cell at `position`.
    pub fn find_row_at(&self, position: Position, tuning: &TuningRun) -> Option<usize> {
        let cells = self.cell_areas.borrow();
        let (_, values) = cells.iter().find(|(area, _)| area.contains(position))?;
        let is_in_space = |row: &LeaderboardRow| {
            values
                .iter()
                .all(|(index, _)| *index < row.combination.len())
        };
        (tuning.rows.iter()).position(|row| is_in_space(row) && has_values(row, *values))
    }

    /// The cell of the row at `row_index` is in brackets.
    pub fn draw(
        &self,
        frame: &mut Frame,
        area: Rect,
        is_focused: bool,
        tuning: &TuningRun,
        [(x_index, x_parameter), (y_index, y_parameter)]: [VariedParameter; 2],
        row_index: usize,
    ) {
        let title = format!("{} ↓ {} →", y_parameter.name, x_parameter.name);
        let block = build_fitted_pane(&title, is_focused, area);
        let inner = block.inner(area);
        let label_width = (measure_values(y_parameter) as u16 + 1).min(inner.width / 2);
        let selected_row = tuning.rows.get(row_index);
        let get_selected_value =
            |index: usize| selected_row.map_or(0, |row| row.combination[index]);
        let cells_width = inner.width - label_width;
        let min_cell_width = (measure_values(x_parameter) + 1)
            .min(cells_width.into())
            .max(MIN_CELL_WIDTH);
        let columns = divide_axis(
            x_parameter,
            get_selected_value(x_index),
            cells_width,
            min_cell_width,
        );
        let rows = divide_axis(
            y_parameter,
            get_selected_value(y_index),
            inner.height.saturating_sub(1),
            1,
        );
        let cell_count = x_parameter.values.len() * y_parameter.values.len();
        let mut legend = format!("{} ratio to the best", tuning.objective.name());
        if columns.len() * rows.len() < cell_count {
            legend = format!(
                "{} of {cell_count} cells; {legend}",
                columns.len() * rows.len()
            );
        }
        let legend = text::truncate_words(&legend, inner.width.into());
        draw_pane(
            frame,
            area,
            block.title_bottom(render_line(format!(" {legend} "), DIM).right_aligned()),
        );

        let costs = tuning.build_heat_map(x_index, y_index);
        let best_cost = tuning.rows.first().and_then(LeaderboardRow::median_cost);
        let cells_x = inner.x + label_width;
        let is_detailed = rows
            .iter()
            .all(|row| row.length >= MIN_DETAILED_CELL_HEIGHT)
            && columns
                .iter()
                .all(|column| column.length >= MIN_DETAILED_CELL_WIDTH);
        let mut cell_areas = Vec::new();
        for (position, row) in rows.iter().enumerate() {
            let gap_height = u16::from(is_detailed && position + 1 < rows.len());
            let row_area = Rect::new(
                inner.x,
                inner.y + 1 + row.offset,
                label_width,
                row.length - gap_height,
            );
            draw_cell(
                frame,
                row_area,
                &y_parameter.values[row.value_index..][..1],
                BOLD,
            );
            for column in &columns {
                let gap_width = u16::from(usize::from(column.length) > MIN_CELL_WIDTH);
                let cell_area = Rect {
                    x: cells_x + column.offset + gap_width,
                    width: column.length - gap_width,
                    ..row_area
                };
                if position == 0 {
                    let heading_area = Rect {
                        y: inner.y,
                        height: 1,
                        ..cell_area
                    };
                    draw_cell(
                        frame,
                        heading_area,
                        &x_parameter.values[column.value_index..][..1],
                        BOLD,
                    );
                }
                let values = [(x_index, column.value_index), (y_index, row.value_index)];
                let cost = costs[row.value_index][column.value_index];
                let (mut lines, style) = format_cell(tuning, cost, best_cost);
                lines.truncate(if is_detailed { 2 } else { 1 });
                if selected_row.is_some_and(|row| has_values(row, values)) {
                    lines[0] = format!("[{}]", lines[0]);
                }
                draw_cell(frame, cell_area, &lines, style);
                cell_areas.push((cell_area, values));
            }
        }
        self.cell_areas.replace(cell_areas);
    }
}

/// Returns a cell's short text and its detail. `cost` is `None` for a pair that was not evaluated,
/// and infinite for one with only failures.
fn format_cell(
    tuning: &TuningRun,
    cost: Option<f64>,
    best_cost: Option<f64>,
) -> (Vec<String>, Style) {
    match (cost, best_cost) {
        (Some(cost), Some(best_cost)) if cost.is_finite() => {
            let ratio = (cost / best_cost).clamp(1.0, 9999.0);
            let level = (ratio.log(3.0).sqrt() * HEAT_MAP_COLORS.len() as f64) as usize;
            let color = HEAT_MAP_COLORS[level.min(HEAT_MAP_COLORS.len() - 1)];
            let lines = vec![
                text::format_significant(ratio),
                tuning.objective.format_cost(cost),
            ];
            (
                lines,
                Style::new()
                    .fg(Color::Indexed(16))
                    .bg(Color::Indexed(color)),
            )
        }
        (Some(_), _) => (vec!["✗".into(), "failed".into()], ERROR),
        (None, _) => (vec!["·".into(), "untried".into()], DIM),
    }
}
