//! The rows of a search. Each parameter's column has its full width, and the columns scroll.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Position, Rect};
use ratatui::text::{Line, Text};
use ratatui::widgets::Block;

use super::search::VariedParameter;
use crate::profile::spec::{TuningObjective, TuningParameter};
use crate::text;
use crate::tui::styled::convert_style;
use crate::tui::theme::{ACCENT, DIM, HEADING, PLAIN, WARNING};
use crate::tui::widgets::{
    ScrollState, draw_pane, render_gauge, render_line, render_span, render_wrapped,
};
use crate::tune::state::TuningRun;
use crate::tune::{LeaderboardRow, report};

/// Of the cost, the mark of a disturbed timing and the ratio, or else of an outcome.
const RESULT_WIDTH: usize = 16;
const RATE_WIDTH: usize = 14;
/// Of the last column, which has a bar or the message of a failure.
const MIN_DETAIL_WIDTH: usize = 12;
const COLUMN_GAP: usize = 2;
/// Of the rank, the borders and the padding.
const MAX_MARGIN_WIDTH: usize = 9;
const MAX_NOTE_LINE_COUNT: usize = 3;

#[derive(Default)]
pub struct Leaderboard {
    pub scroll: ScrollState,
    first_column_index: Cell<usize>,
    /// Where the heading of each visible column was last drawn.
    heading_areas: RefCell<Vec<(usize, Rect)>>,
}

/// Includes the gap before the column.
fn measure_column(parameter: &TuningParameter) -> usize {
    let texts = parameter.values.iter().chain([&parameter.name]);
    COLUMN_GAP
        + texts
            .map(|text| text::measure_width(text))
            .max()
            .unwrap_or(0)
}

fn align_right(content: &str, width: usize) -> String {
    let content = text::elide_middle(content, width.saturating_sub(COLUMN_GAP));
    " ".repeat(width.saturating_sub(text::measure_width(&content))) + &content
}

/// The cost and its ratio to the best, or the outcome.
fn format_result(tuning: &TuningRun, row_index: usize) -> String {
    let row = &tuning.rows[row_index];
    let Some(cost) = row.median_cost() else {
        return text::pad_to_width(&format!(" {}", row.format_headline()), RESULT_WIDTH);
    };
    let ratio = match tuning.get_best_row().and_then(LeaderboardRow::median_cost) {
        None => String::new(),
        Some(_) if row_index == 0 => "best".into(),
        Some(_) if row.is_tied => "tied".into(),
        Some(best_cost) => text::format_significant(cost / best_cost) + "×",
    };
    let mark = if row.disturbance.is_some() { '!' } else { ' ' };
    format!("{:>8}{mark}{ratio:>7}", row.objective().format_cost(cost))
}

/// The time if the objective is energy, and otherwise the rate if the spec states its work.
fn format_rate(row: &LeaderboardRow) -> Option<String> {
    let measurement = row.result.as_ref().ok()?;
    match row.objective() {
        TuningObjective::Energy => Some(text::format_seconds(measurement.median_seconds())),
        TuningObjective::Time => (measurement.work_amount > 0.0)
            .then(|| measurement.unit.format_rate(measurement.work_per_second())),
    }
}

impl Leaderboard {
    /// The width of a pane that shows every column.
    pub fn measure_width(parameters: &[VariedParameter]) -> u16 {
        let widths = parameters
            .iter()
            .map(|(_, parameter)| measure_column(parameter));
        let width = MAX_MARGIN_WIDTH + RESULT_WIDTH + RATE_WIDTH + widths.sum::<usize>();
        width.try_into().unwrap_or(u16::MAX)
    }

    pub fn find_column_at(&self, position: Position) -> Option<usize> {
        let headings = self.heading_areas.borrow();
        let heading = headings.iter().find(|(_, area)| area.contains(position));
        heading.map(|(index, _)| *index)
    }

    /// Scrolls the minimum distance that shows `column_index`, and returns the visible columns.
    fn scroll_to_column(
        &self,
        column_index: usize,
        widths: &[usize],
        max_width: usize,
    ) -> Range<usize> {
        let fits = |range: Range<usize>| widths[range].iter().sum::<usize>() <= max_width;
        let mut end = (column_index + 1).min(widths.len());
        let mut start = self.first_column_index.get().min(column_index).min(end);
        while start + 1 < end && !fits(start..end) {
            start += 1;
        }
        while end < widths.len() && fits(start..end + 1) {
            end += 1;
        }
        while start > 0 && fits(start - 1..end) {
            start -= 1;
        }
        self.first_column_index.set(start);
        start..end
    }

    /// `cursor` has an index into `parameters`, and one into the rows.
    pub fn draw(
        &self,
        frame: &mut Frame,
        area: Rect,
        mut block: Block,
        tuning: &TuningRun,
        parameters: &[VariedParameter],
        [column_index, row_index]: [usize; 2],
    ) {
        let width = usize::from(block.inner(area).width);
        let rank_width = tuning.rows.len().max(1).ilog10() as usize + 1;
        let available_width = width.saturating_sub(rank_width + RESULT_WIDTH);
        let widths = parameters
            .iter()
            .map(|(_, parameter)| measure_column(parameter));
        let widths = Vec::from_iter(widths.map(|width| width.min(available_width)));
        let columns = self.scroll_to_column(column_index, &widths, available_width);
        if columns.len() < widths.len() {
            let (first, last) = (columns.start + 1, columns.end);
            let range = if first == last {
                format!("column {first}")
            } else {
                format!("columns {first}-{last}")
            };
            let position = format!(" ‹ {range} of {} › ", widths.len());
            block = block.title_bottom(render_line(position, WARNING.not_dim()).right_aligned());
        }
        let has_rate = widths.iter().sum::<usize>() + RATE_WIDTH <= available_width
            && tuning.rows.first().and_then(format_rate).is_some();
        let inner = draw_pane(frame, area, block);

        let selected_row = tuning.rows.get(row_index);
        let note = selected_row.filter(|row| row.result.is_err() || row.disturbance.is_some());
        let note = note.map_or_default(LeaderboardRow::format_annotation);
        let mut note_lines = render_wrapped(&note, width, WARNING);
        note_lines.truncate(MAX_NOTE_LINE_COUNT.max(usize::from(inner.height / 4)));
        let [heading_area, rows_area, note_area] = Layout::vertical([
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(note_lines.len() as u16),
        ])
        .areas(inner);
        frame.render_widget(Text::from(note_lines), note_area);

        let mut heading = format!(
            "{:>rank_width$}{:>8}{:>8}",
            "#",
            tuning.objective.name(),
            "ratio"
        );
        if has_rate {
            let name = if tuning.objective == TuningObjective::Energy {
                "time"
            } else {
                "rate"
            };
            heading += &align_right(name, RATE_WIDTH);
        }
        let mut heading = Line::from(render_span(heading, HEADING));
        let mut heading_areas = Vec::new();
        for index in columns.clone() {
            let x = heading_area.x + heading.width() as u16;
            heading_areas.push((index, Rect::new(x, heading_area.y, widths[index] as u16, 1)));
            let name = align_right(&parameters[index].1.name, widths[index]);
            let (gap, name) = name.split_at(name.len() - name.trim_start().len());
            let style = if index == column_index {
                ACCENT.bold().underlined()
            } else {
                HEADING
            };
            heading.extend([render_span(gap, PLAIN), render_span(name, style)]);
        }
        self.heading_areas.replace(heading_areas);
        let free_width = width.saturating_sub(heading.width() + COLUMN_GAP);
        if free_width >= MIN_DETAIL_WIDTH {
            let name = if tuning.objective == TuningObjective::Energy {
                "efficiency"
            } else {
                "speed"
            };
            heading.push_span(render_span(format!("  {name}"), HEADING));
        }
        frame.render_widget(heading, heading_area);
        let best_cost = tuning.rows.first().and_then(LeaderboardRow::median_cost);

        let render_row = |index: usize| {
            let row = &tuning.rows[index];
            let mut cells = format_result(tuning, index);
            if has_rate {
                cells += &align_right(&format_rate(row).unwrap_or_default(), RATE_WIDTH);
            }
            for column in columns.clone() {
                let (parameter_index, parameter) = parameters[column];
                cells += &align_right(
                    &parameter.values[row.combination[parameter_index]],
                    widths[column],
                );
            }
            let mut line = Line::from(vec![
                render_span(format!("{:>rank_width$}", index + 1), DIM),
                render_span(cells, convert_style(report::get_row_style(row))),
            ]);
            if free_width < MIN_DETAIL_WIDTH {
                return line;
            }
            if let Some((cost, best_cost)) = row.median_cost().zip(best_cost) {
                line.push_span(render_span("  ", PLAIN));
                line.extend(render_gauge(best_cost / cost, free_width, ACCENT));
            } else if let Err(failure) = &row.result {
                let message = text::truncate_words(&failure.message.replace('\n', " "), free_width);
                line.push_span(render_span(format!("  {message}"), DIM));
            }
            line
        };
        (self.scroll).draw_rows(
            frame,
            rows_area,
            tuning.rows.len(),
            Some(row_index),
            &render_row,
        );
    }
}
