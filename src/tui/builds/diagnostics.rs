//! The diagnostics pane: a file's diagnostics, deduplicated across devices.

use std::cell::{Cell, RefCell};

use indexmap::IndexMap;
use ratatui::Frame;
use ratatui::layout::{Position, Rect};
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

use crate::app::AppState;
use crate::build::report::{DiagnosticFormat, render_diagnostic};
use crate::build::watched_file::BuildColumn;
use crate::build::watched_file::WatchedFile;
use crate::build::{Diagnostic, DiagnosticSeverity, Source};
use crate::text;
use crate::tui::styled::convert_line;
use crate::tui::theme::{DIM, SELECTED};
use crate::tui::widgets::{Lines, build_pane, draw_pane, render_line, render_span};

/// A header, a source line and a caret, inside the border.
const MIN_HEIGHT: u16 = 5;

pub struct DiagnosticGroup<'a> {
    pub diagnostic: &'a Diagnostic,
    source: &'a Source,
    columns: Vec<BuildColumn>,
}

/// Groups identical diagnostics. Errors come first, otherwise in compiler order.
pub fn group_diagnostics<'a>(
    file: &'a WatchedFile,
    columns: &[BuildColumn],
) -> Vec<DiagnosticGroup<'a>> {
    let mut groups: IndexMap<_, DiagnosticGroup> = IndexMap::new();
    for &column in columns {
        let Some(result) = file
            .builds
            .get(&column)
            .and_then(|build| build.current_result())
        else {
            continue;
        };
        for diagnostic in &result.compiler_output.diagnostics {
            let create_group = || DiagnosticGroup {
                diagnostic,
                source: &result.source,
                columns: Vec::new(),
            };
            groups
                .entry(diagnostic.deduplication_key())
                .or_insert_with(create_group)
                .columns
                .push(column);
        }
    }
    groups.sort_by_key(|_, group| group.diagnostic.severity);
    groups.into_values().collect()
}

/// With errors, the limit is the height that the device panes do not need, but at least half of
/// the total. With only warnings, it is a third.
pub fn compute_height(groups: &[DiagnosticGroup], total_height: u16, panes_height: u16) -> u16 {
    if groups.is_empty() {
        return 0;
    }
    let requested_height = (groups
        .iter()
        .take(100)
        .map(|group| 4 + 3 * group.diagnostic.notes.len())
        .sum::<usize>()
        + 6) as u16;
    let has_error = groups
        .first()
        .is_some_and(|first| first.diagnostic.severity == DiagnosticSeverity::Error);
    requested_height.min(if has_error {
        total_height
            .saturating_sub(panes_height)
            .max(total_height / 2)
    } else {
        (total_height / 3).max(MIN_HEIGHT).min(total_height / 2)
    })
}

/// The geometry of the last frame, for the mouse.
#[derive(Default)]
pub struct DiagnosticsState {
    pub area: Cell<Rect>,
    /// The y coordinate and the index of each visible diagnostic.
    row_offsets: RefCell<Vec<(usize, usize)>>,
}

impl DiagnosticsState {
    pub fn find_diagnostic_at(&self, position: Position) -> Option<usize> {
        let offsets = self.row_offsets.borrow();
        let (_, index) = offsets.iter().rfind(|(y, _)| *y <= position.y.into())?;
        Some(*index)
    }

    pub fn draw(
        &self,
        frame: &mut Frame,
        area: Rect,
        app_state: &AppState,
        groups: &[DiagnosticGroup],
        selected_index: usize,
    ) {
        let count_by_severity = |severity| {
            groups
                .iter()
                .filter(|group| group.diagnostic.severity == severity)
                .count()
        };
        let counts = [
            (count_by_severity(DiagnosticSeverity::Error), "error"),
            (count_by_severity(DiagnosticSeverity::Warning), "warning"),
        ];
        let title: Vec<String> = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, noun)| text::format_count(*count, noun))
            .collect();
        let selected_index = selected_index.min(groups.len() - 1);
        let position_label = Line::from(render_span(
            format!(" {} of {} ", selected_index + 1, groups.len()),
            DIM,
        ))
        .right_aligned();
        let inner = draw_pane(
            frame,
            area,
            build_pane(&title.join(", "), false).title(position_label),
        );
        let width = usize::from(inner.width);
        let column_count = app_state.builds().list_columns(app_state.inventory()).len();

        self.area.set(area);
        self.row_offsets.borrow_mut().clear();
        let mut visible_lines: Lines = Vec::new();
        for (index, group) in groups.iter().enumerate().skip(selected_index) {
            if visible_lines.len() >= inner.height.into() {
                break;
            }
            self.row_offsets
                .borrow_mut()
                .push((usize::from(inner.y) + visible_lines.len(), index));
            let context = (index == selected_index && inner.height >= 8).then_some(group.source);
            let mut entry_lines = render_with_notes(group.diagnostic, context, width);
            let titles: Vec<String> = group
                .columns
                .iter()
                .map(|column| {
                    app_state
                        .builds()
                        .format_column_title(app_state.inventory(), *column)
                })
                .collect();
            let device_list = if titles.len() == column_count {
                "every device".into()
            } else {
                titles.join(", ")
            };
            let available_width = width.saturating_sub(entry_lines[0].width() + 5);
            if column_count > 1 && available_width >= text::measure_width(&device_list) {
                entry_lines[0].push_span(render_span(format!("  on {device_list}"), DIM));
            } else if column_count > 1 {
                entry_lines.push(render_line(
                    text::truncate_words(&format!("      on {device_list}"), width),
                    DIM,
                ));
            }
            if index == selected_index {
                entry_lines[0].spans[0].style = entry_lines[0].spans[0].style.patch(SELECTED);
            }
            visible_lines.extend(entry_lines);
        }
        frame.render_widget(Paragraph::new(visible_lines), inner);
    }
}

/// Renders a diagnostic and its notes. With `context`, adjacent source lines are included.
pub fn render_with_notes(
    diagnostic: &Diagnostic,
    context_source: Option<&Source>,
    width: usize,
) -> Lines {
    let format = DiagnosticFormat::Pane {
        width,
        context: context_source,
    };
    let rendered = render_diagnostic(diagnostic, format).into_iter();
    let notes = diagnostic
        .notes
        .iter()
        .flat_map(|note| render_with_notes(note, None, width));
    rendered.map(convert_line).chain(notes).collect()
}
