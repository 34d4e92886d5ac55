//! The matrix: a row for each watched file, a column for each device, and the columns' totals.

use std::cell::{Cell, RefCell};

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Position, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Text};
use ratatui::widgets::Block;

use super::matrix_layout::MatrixLayout;
use super::{BuildsScreen, BuildsView};
use crate::build::totals::ColumnTotals;
use crate::build::watched_file::{BuildColumn, FileBuild, WatchedFile};
use crate::outcome::Outcome;
use crate::text;
use crate::tui::theme::{self, ACCENT, BOLD, DIM, ERROR, HEADING, PLAIN, SUCCESS, WARNING};
use crate::tui::widgets::{
    Lines, ScrollState, build_fitted_pane, draw_pane, get_spinner_frame, render_line, render_span,
};

/// From this height on, the totals have a row for each quantity.
const MIN_HEIGHT_FOR_FULL_TOTALS: u16 = 22;
const BORDER_HEIGHT: usize = 2;

/// The scroll position, and the geometry of the last frame for the mouse.
#[derive(Default)]
pub struct MatrixState {
    pub scroll: ScrollState,
    pub area: Cell<Rect>,
    /// The x coordinate at which each visible column starts.
    column_offsets: RefCell<Vec<(usize, BuildColumn)>>,
}

impl MatrixState {
    pub fn find_column_at(&self, position: Position) -> Option<BuildColumn> {
        let offsets = self.column_offsets.borrow();
        let (_, column) = offsets.iter().rfind(|(x, _)| *x <= position.x.into())?;
        Some(*column)
    }
}

/// The height at which every visible file has a row.
pub fn compute_full_height(view: &BuildsView, layout: &MatrixLayout) -> u16 {
    let totals_height = usize::from(view.app_state.builds().files.len() > 1);
    let height =
        view.files.len().min(1000) + layout.get_header_height() + totals_height + BORDER_HEIGHT;
    match height as u16 {
        height if height >= MIN_HEIGHT_FOR_FULL_TOTALS => height + 2,
        height => height,
    }
}

pub fn draw_matrix(
    screen: &BuildsScreen,
    frame: &mut Frame,
    area: Rect,
    view: &BuildsView,
    layout: &MatrixLayout,
) {
    let inner = draw_pane(frame, area, build_block(screen, area, view, layout));
    let header = render_header(view, layout);
    let totals = render_totals(view, layout, area.height >= MIN_HEIGHT_FOR_FULL_TOTALS);
    let rows_height = usize::from(inner.height).saturating_sub(header.len() + totals.len());
    let heights = [
        header.len(),
        rows_height.max(1).min(view.files.len()),
        totals.len(),
    ];
    let [header_area, rows_area, totals_area] =
        Layout::vertical(heights.map(|height| Constraint::Length(height as u16))).areas(inner);
    frame.render_widget(Text::from(header), header_area);
    frame.render_widget(Text::from(totals), totals_area);
    let state = &screen.matrix_state;
    state.scroll.draw_rows(
        frame,
        rows_area,
        view.files.len(),
        Some(view.file_index),
        &|index| {
            let (path, file) = view.files[index];
            render_file_row(view, layout, &path.to_string_lossy(), file)
        },
    );

    state.area.set(area);
    let mut next_x = usize::from(inner.x) + layout.name_width;
    let offsets = layout.visible_range.clone().map(|index| {
        next_x += layout.columns[index].width;
        (next_x - layout.columns[index].width, view.columns[index])
    });
    state.column_offsets.replace(offsets.collect());
}

fn build_block(
    screen: &BuildsScreen,
    area: Rect,
    view: &BuildsView,
    layout: &MatrixLayout,
) -> Block<'static> {
    let all_files = &view.app_state.builds().files;
    let mut title = text::format_count(all_files.len(), "file");
    let predicates = [
        (
            WatchedFile::has_failure as fn(&WatchedFile) -> bool,
            "failed",
        ),
        (WatchedFile::is_building, "building"),
        (WatchedFile::is_queued, "queued"),
    ];
    for (predicate, label) in predicates {
        let file_count = all_files.values().filter(|file| predicate(file)).count();
        if file_count > 0 {
            title += &format!(", {file_count} {label}");
        }
    }
    let mut block = build_fitted_pane(&title, screen.is_matrix_zoomed, area);
    let filter_labels = [
        screen
            .shows_only_failures
            .then(|| "failures only".to_owned()),
        (!screen.name_filter.is_empty()).then(|| format!("/{}", screen.name_filter)),
    ];
    let filter_label = Vec::from_iter(filter_labels.into_iter().flatten()).join(", ");
    if !filter_label.is_empty() {
        let label = format!(
            " {filter_label}: {} ",
            text::format_count(view.files.len(), "file")
        );
        block = block.title_bottom(render_line(label, WARNING.not_dim()));
    }
    let range = &layout.visible_range;
    if range.len() < view.columns.len() {
        let label = format!(
            " columns {} to {} of {} ",
            range.start + 1,
            range.end,
            view.columns.len()
        );
        block = block.title_bottom(render_line(label, WARNING.not_dim()).right_aligned());
    }
    block
}

/// `format_cell` takes a column's index and the maximum width of its text.
fn render_row(
    layout: &MatrixLayout,
    (name, name_style): (&str, Style),
    format_cell: &dyn Fn(usize, usize) -> (String, Style),
) -> Line<'static> {
    let name = text::elide_path(name, layout.name_width.saturating_sub(1));
    let mut line = render_line(text::pad_to_width(&name, layout.name_width), name_style);
    for index in layout.visible_range.clone() {
        let width = layout.columns[index].width;
        let (content, style) = format_cell(index, width - 1);
        let content = text::truncate_words(&content, width - 1);
        line.push_span(render_span(text::pad_to_width(&content, width), style));
    }
    line
}

fn render_header(view: &BuildsView, layout: &MatrixLayout) -> Lines {
    let render_header_line = |line_index: usize| {
        let name = if line_index == 0 { "file" } else { "" };
        render_row(layout, (name, HEADING), &|index, _| {
            let heading = layout.columns[index].heading_lines.get(line_index);
            let style = if index == view.column_index {
                ACCENT.bold()
            } else {
                DIM
            };
            (heading.cloned().unwrap_or_default(), style)
        })
    };
    (0..layout.get_header_height())
        .map(render_header_line)
        .collect()
}

fn render_file_row(
    view: &BuildsView,
    layout: &MatrixLayout,
    path: &str,
    file: &WatchedFile,
) -> Line<'static> {
    let mut line = render_row(layout, (path, PLAIN), &|index, width| {
        format_build(file.builds.get(&view.columns[index]), width)
    });
    if file.sources.is_err() {
        line.spans.truncate(1);
        line.push_span(render_span("✗ cannot be read", ERROR));
    } else if layout.message_width > 0 {
        let mut results =
            (view.columns.iter()).filter_map(|column| file.builds.get(column)?.current_result());
        if let Some(result) = results.find(|result| result.has_failed()) {
            let message = result.format_message();
            let first_line = message.lines().next().unwrap_or_default();
            line.push_span(render_span(
                text::truncate_words(first_line, layout.message_width),
                DIM,
            ));
        }
    }
    line
}

/// Returns the most detailed description that fits in `width`.
fn format_build(build: Option<&FileBuild>, width: usize) -> (String, Style) {
    let result = build.and_then(FileBuild::current_result);
    let (symbol, descriptions, style) =
        match (result, build.and_then(|build| build.progress.as_ref())) {
            (Some(result), _) => {
                let outcome = result.outcome();
                let description = match outcome {
                    Outcome::Ok => text::format_seconds(result.build_seconds()),
                    _ => result.format_headline(),
                };
                let style = theme::get_outcome_style(outcome);
                (
                    outcome.symbol().into(),
                    vec![description, outcome.to_string()],
                    style,
                )
            }
            (None, Some(progress)) if progress.status.is_waiting => {
                ("‖".into(), vec!["paused".into()], DIM)
            }
            (None, Some(progress)) => {
                let elapsed = progress.status.elapsed;
                (
                    get_spinner_frame(elapsed),
                    vec![format!("{:.1} s", elapsed.as_secs_f64())],
                    WARNING,
                )
            }
            (None, None) => ("·".into(), vec!["queued".into()], DIM),
        };
    let mut cells = descriptions
        .iter()
        .map(|description| format!("{symbol} {description}"));
    let cell = cells.find(|cell| text::measure_width(cell) <= width);
    (cell.unwrap_or(symbol), style)
}

/// The totals cover all files, whatever the filter.
fn render_totals(view: &BuildsView, layout: &MatrixLayout, is_full: bool) -> Lines {
    let builds = view.app_state.builds();
    let file_count = builds.files.len();
    if file_count < 2 {
        return Vec::new();
    }
    let first_index = layout.visible_range.start;
    let visible_columns = view.columns[layout.visible_range.clone()].iter();
    let totals = Vec::from_iter(visible_columns.map(|column| builds.compute_totals(*column)));
    let render_total = |label, format_total: &dyn Fn(&ColumnTotals) -> (String, Style)| {
        render_row(layout, (label, HEADING), &|index, _| {
            format_total(&totals[index - first_index])
        })
    };
    if !is_full {
        return vec![render_total("total", &|totals| match totals.failed_count {
            0 if totals.built_count == file_count => {
                (format!("{file_count} built"), SUCCESS.bold())
            }
            0 => (format!("{} built", totals.built_count), BOLD),
            failed_count => (format!("{failed_count} failed"), ERROR.bold()),
        })];
    }
    vec![
        render_total("built", &|totals| {
            (format!("{} of {file_count}", totals.built_count), BOLD)
        }),
        render_total("failed", &|totals| match totals.failed_count {
            0 => ("0".into(), DIM),
            failed_count => (failed_count.to_string(), ERROR.bold()),
        }),
        render_total(
            "build time",
            &|totals| match totals.pending_count == file_count {
                true => (String::new(), PLAIN),
                false => (text::format_seconds(totals.build_seconds), PLAIN),
            },
        ),
    ]
}
