//! Divides the Builds screen between the matrix, the panes and the diagnostics, and draws them.

use std::path::Path;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect, Size};

use super::diagnostics::{self, DiagnosticGroup};
use super::matrix::{self, draw_matrix};
use super::matrix_layout::MatrixLayout;
use super::{BuildsScreen, BuildsView, pane};
use crate::build::watched_file::{BuildColumn, WatchedFile};
use crate::text;
use crate::tui::keymap::{Action, Keymap};
use crate::tui::theme::{BOLD, DIM};
use crate::tui::widgets::{
    Grid, GridCell, Placeholder, draw_placeholder, render_justified, render_span,
};

const MIN_PANE_SIZE: Size = Size::new(36, 7);
/// The diagnostics repeat a pane's error, so it can be lower beside them.
const MIN_PANE_HEIGHT_WITH_DIAGNOSTICS: u16 = 5;
const MAX_RESERVED_PANE_HEIGHT: u16 = 13;
/// The width that the selected file needs at the right of the matrix.
const MIN_DETAILS_WIDTH: u16 = 72;
const TITLE_HEIGHT: u16 = 1;
/// The border and the padding of both sides.
const FRAME_WIDTH: u16 = 4;

/// The selected file, and the space that its panes and diagnostics need.
struct FileDetails<'a> {
    path: &'a Path,
    file: &'a WatchedFile,
    groups: Vec<DiagnosticGroup<'a>>,
    /// The height at which each pane shows its build's status, though not all of its kernels.
    pane_height: u16,
}

impl<'a> FileDetails<'a> {
    fn new(view: &BuildsView<'a>, width: u16) -> Option<Self> {
        let (path, file) = *view.files.get(view.file_index)?;
        let groups = diagnostics::group_diagnostics(file, &view.columns);
        let panes_per_row = usize::from(width / MIN_PANE_SIZE.width).clamp(1, view.columns.len());
        let inner_width = usize::from((width / panes_per_row as u16).saturating_sub(FRAME_WIDTH));
        let measure_status = |column: &BuildColumn| {
            pane::render_status(view.app_state, file, *column, inner_width, false).len()
        };
        let status_height = view.columns.iter().map(measure_status).max().unwrap_or(0);
        let min_height = match groups.is_empty() {
            true => MIN_PANE_SIZE.height,
            false => MIN_PANE_HEIGHT_WITH_DIAGNOSTICS,
        };
        Some(Self {
            path,
            file,
            groups,
            pane_height: (status_height + 2)
                .clamp(min_height.into(), MAX_RESERVED_PANE_HEIGHT.into())
                as u16,
        })
    }

    /// The height of the diagnostics and of as many rows of panes as fit in `max_height`, but at
    /// least one.
    fn compute_height(&self, required_row_count: u16, max_height: u16) -> u16 {
        let available_height = max_height.saturating_sub(TITLE_HEIGHT);
        let diagnostics_height =
            diagnostics::compute_height(&self.groups, available_height, available_height);
        let row_count = ((available_height - diagnostics_height) / self.pane_height)
            .clamp(1, required_row_count);
        TITLE_HEIGHT + row_count * self.pane_height + diagnostics_height
    }
}

impl BuildsScreen {
    pub(super) fn draw_files(
        &self,
        frame: &mut Frame,
        area: Rect,
        view: &BuildsView,
        keymap: &Keymap,
    ) {
        self.matrix_state.area.set(Rect::ZERO);
        self.diagnostics_state.area.set(Rect::ZERO);
        if view.files.is_empty() {
            return self.draw_empty_filter(frame, area, view, keymap);
        }
        let builds = view.app_state.builds();
        let format_title =
            |column: &BuildColumn| builds.format_column_title(view.app_state.inventory(), *column);
        let titles = Vec::from_iter(view.columns.iter().map(format_title));
        let create_layout = |width: u16| {
            let inner_width = width.saturating_sub(FRAME_WIDTH).into();
            MatrixLayout::new(&view.files, &titles, view.column_index, inner_width)
        };
        if self.is_matrix_zoomed {
            return draw_matrix(self, frame, area, view, &create_layout(area.width));
        }
        let row_count =
            Grid::<BuildColumn>::count_required_rows(titles.len(), area.width, MIN_PANE_SIZE);
        // If some panes are on other pages, the matrix shows their status.
        let has_matrix = !self.grid.is_zoomed
            && (builds.files.len() > 1
                || self.has_filter()
                || row_count > area.height / MIN_PANE_SIZE.height);
        if has_matrix
            && builds.files.len() > usize::from(area.height / 3)
            && let Some(matrix_width) = find_side_width(view, &titles, area.width)
        {
            let [left, right] =
                Layout::horizontal([Constraint::Length(matrix_width), Constraint::Fill(1)])
                    .areas(area);
            draw_matrix(self, frame, left, view, &create_layout(matrix_width));
            if let Some(details) = FileDetails::new(view, right.width) {
                self.draw_details(frame, right, view, &details, true);
            }
            return;
        }
        let Some(details) = FileDetails::new(view, area.width) else {
            return;
        };
        let mut details_area = area;
        if has_matrix {
            let layout = create_layout(area.width);
            let full_height = matrix::compute_full_height(view, &layout);
            let reserved_height = full_height.min(area.height * 9 / 20);
            let details_height = details.compute_height(row_count, area.height - reserved_height);
            let height =
                (area.height.saturating_sub(details_height)).clamp(reserved_height, full_height);
            let [top, bottom] =
                Layout::vertical([Constraint::Length(height), Constraint::Fill(1)]).areas(area);
            draw_matrix(self, frame, top, view, &layout);
            details_area = bottom;
        }
        self.draw_details(frame, details_area, view, &details, false);
    }

    fn draw_empty_filter(&self, frame: &mut Frame, area: Rect, view: &BuildsView, keymap: &Keymap) {
        let builds = view.app_state.builds();
        let heading = match (self.shows_only_failures, self.name_filter.as_str()) {
            (true, "") if builds.is_busy() => "No build has failed so far.".into(),
            (true, "") => "No build has failed.".into(),
            (true, filter) => format!("No failed file matches `{filter}`."),
            (false, filter) => format!("No file matches `{filter}`."),
        };
        let hint = format!("Show all files ({})", builds.files.len());
        Placeholder::new(&heading, "")
            .with_key(keymap.get_primary_key(Action::Back), &hint)
            .draw(frame, area);
    }

    /// With `prefers_one_column`, the panes are stacked vertically if they all fit.
    fn draw_details(
        &self,
        frame: &mut Frame,
        area: Rect,
        view: &BuildsView,
        details: &FileDetails,
        prefers_one_column: bool,
    ) {
        let FileDetails {
            path, file, groups, ..
        } = details;
        let [title_area, body] =
            Layout::vertical([Constraint::Length(TITLE_HEIGHT), Constraint::Fill(1)]).areas(area);
        draw_title(frame, title_area, view, details);
        if let Err(error) = &file.sources {
            return draw_placeholder(frame, body, "The file cannot be read.", &error.to_string());
        }
        let mut min_size = Size::new(
            MIN_PANE_SIZE.width,
            details.pane_height.min(MIN_PANE_SIZE.height),
        );
        let row_count =
            Grid::<BuildColumn>::count_required_rows(view.columns.len(), body.width, min_size);
        let diagnostics_height = match self.grid.is_zoomed {
            true => 0,
            false => diagnostics::compute_height(
                groups,
                body.height,
                row_count.saturating_mul(details.pane_height),
            ),
        };
        let [panes_area, diagnostics_area] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(diagnostics_height)])
                .areas(body);
        if prefers_one_column
            && view.columns.len() <= usize::from(panes_area.height / details.pane_height)
        {
            min_size.width = body.width;
        }
        let mut cells = self.grid.layout_page(&view.columns, panes_area, min_size);
        // The last pane fills an incomplete row.
        if let Some(GridCell { area, .. }) = cells.last_mut() {
            area.width = panes_area.right() - area.x;
        }
        for cell in cells {
            pane::draw_build_pane(frame, &cell, &self.grid, view.app_state, file);
        }
        if diagnostics_height > 0 {
            let selected_index = self.get_selected_diagnostic_index(path, file);
            (self.diagnostics_state).draw(
                frame,
                diagnostics_area,
                view.app_state,
                groups,
                selected_index,
            );
        }
    }
}

/// Returns the matrix's width if it fits at the left of the selected file.
fn find_side_width(view: &BuildsView, titles: &[String], total_width: u16) -> Option<u16> {
    let full_width =
        MatrixLayout::measure_full_width(&view.files, titles) + usize::from(FRAME_WIDTH);
    let max_width = total_width.checked_sub(MIN_DETAILS_WIDTH)?;
    (full_width <= max_width.into())
        .then(|| (total_width * 11 / 20).clamp(full_width as u16, max_width))
}

fn draw_title(
    frame: &mut Frame,
    area: Rect,
    view: &BuildsView,
    FileDetails { path, file, .. }: &FileDetails,
) {
    let age = match file.read_at.elapsed().as_secs() {
        _ if file.version_number == 1 => "watching ".into(),
        seconds @ ..100 => format!("saved {seconds} s ago "),
        seconds => format!("saved {} min ago ", seconds / 60),
    };
    let available_width = usize::from(area.width).saturating_sub(age.len() + 1);
    let name = text::elide_path(&path.to_string_lossy(), available_width.saturating_sub(3));
    let name = render_span(format!(" {name}  "), BOLD);
    let options = text::truncate_words(
        &view.app_state.builds().common_options.to_string(),
        available_width.saturating_sub(name.width()),
    );
    let line = render_justified(
        vec![name, render_span(options, DIM)],
        vec![render_span(age, DIM)],
        area.width.into(),
    );
    frame.render_widget(line, area);
}
