//! The source of the current version, with each diagnostic and finding below its line.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexSet;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;

use super::analysis::CodeAnalysis;
use crate::build::{Diagnostic, DiagnosticSeverity};
use crate::inspect::model::SourceLine;
use crate::inspect::source_rows::SourceRows;
use crate::inspect::{Finding, Inspection};
use crate::profile::watched_spec::SpecVersion;
use crate::styled::{StyledSpan, TextStyle};
use crate::text;
use crate::tui::keymap::Action;
use crate::tui::styled::convert_line;
use crate::tui::theme::{DIM, ERROR, SELECTED, WARNING};
use crate::tui::widgets::{
    Lines, ScrollState, build_fitted_pane, draw_pane, render_labelled, render_line, render_span,
    truncate_line,
};

/// A narrower pane has a quarter of the indentation.
const MIN_WIDTH_FOR_INDENTATION: usize = 70;

/// A diagnostic or a finding.
#[derive(PartialEq)]
pub struct Annotation {
    /// The file's display path, and the line.
    pub location: Option<(String, u32)>,
    pub message: String,
    style: Style,
}

impl Annotation {
    pub fn from_diagnostic(diagnostic: &Diagnostic) -> Self {
        let location = diagnostic.location.as_ref();
        Self {
            location: location.map(|location| (location.file.clone(), location.line)),
            message: format!("{}: {}", diagnostic.severity, diagnostic.message),
            style: match diagnostic.severity {
                DiagnosticSeverity::Error => ERROR,
                _ => WARNING,
            },
        }
    }

    pub fn from_finding(finding: &Finding, analysis: &CodeAnalysis) -> Self {
        let find_location = || {
            let line = finding.evidence.source_lines.first()?;
            let file_names = &analysis.inspection.as_ref()?.file_names;
            Some((file_names.get(line.file_index as usize)?.clone(), line.line))
        };
        Self {
            location: find_location(),
            message: finding.message.clone(),
            style: WARNING,
        }
    }
}

enum DisplayRow {
    /// An index into `SourceView::rows`.
    Source(usize),
    /// One line of the annotation at this index.
    Annotation(usize, Line<'static>),
}

#[derive(Default)]
pub struct SourceView {
    version: Option<Arc<SpecVersion>>,
    annotations: Vec<Annotation>,
    /// The main file, and each header that has an annotation.
    rows: Option<SourceRows>,
    /// For each annotation, the row that it follows. `None` puts it above the source.
    annotated_row_indices: Vec<Option<usize>>,
    /// The row on which the first launched kernel is defined.
    kernel_row_index: usize,
    selected_index: Option<usize>,
    scroll: ScrollState,
    /// Until the user scrolls, the pane follows the selected annotation or else the kernel.
    has_scrolled: bool,
    /// The annotation of each visible row, and the area of those rows.
    visible_annotations: Cell<(Rect, Vec<Option<usize>>)>,
}

impl SourceView {
    pub fn set_content(&mut self, version: &Arc<SpecVersion>, annotations: Vec<Annotation>) {
        let is_same_version = (self.version.as_ref()).is_some_and(|old| Arc::ptr_eq(old, version));
        if is_same_version && annotations == self.annotations {
            return;
        }
        let program = &version.plan.program;
        let locations = annotations
            .iter()
            .flat_map(|annotation| &annotation.location);
        let mut file_names = IndexSet::<String>::from([program.source.format_name()]);
        file_names.extend(locations.map(|(file_name, _)| file_name.clone()));
        let files = Inspection {
            file_names: file_names.iter().cloned().collect(),
            ..Inspection::default()
        };
        let rows = SourceRows::new(&program.source, &files);
        let find_row_index = |annotation: &Annotation| {
            let (file_name, line) = annotation.location.as_ref()?;
            let file_index = file_names.get_index_of(file_name)? as u32;
            rows.find_row_index(SourceLine {
                file_index,
                line: *line,
            })
        };
        self.annotated_row_indices = annotations.iter().map(find_row_index).collect();
        let kernel_name = program.steps.first().map_or("", |step| &step.kernel_name);
        let is_definition = |text: &str| {
            let mut words = text.split([' ', '\t', '(']);
            text.contains('(') && words.any(|word| word == kernel_name)
        };
        let kernel_row_index = rows.0.iter().position(|row| is_definition(&row.text));
        self.kernel_row_index = kernel_row_index.unwrap_or(0);
        self.rows = Some(rows);
        self.version = Some(version.clone());
        self.annotations = annotations;
        self.selected_index = None;
    }

    pub fn get_selected_annotation(&self) -> Option<&Annotation> {
        self.annotations.get(self.selected_index?)
    }

    pub fn select_next_annotation(&mut self) {
        let next_index = self.selected_index.map_or(0, |index| index + 1);
        self.selected_index = next_index.checked_rem(self.annotations.len());
        self.has_scrolled = false;
    }

    pub fn handle_action(&mut self, action: Action) {
        let offset = self.scroll.offset();
        self.scroll.handle_action(action);
        self.has_scrolled |= self.scroll.offset() != offset;
        if let Action::Click(position) = action
            && let (area, indices) = self.visible_annotations.get_mut()
            && area.contains(position)
        {
            let row_index = usize::from(position.y - area.y);
            self.selected_index = indices.get(row_index).copied().flatten();
            self.has_scrolled = true;
        }
    }

    fn list_display_rows(
        &self,
        source_row_count: usize,
        indent: usize,
        width: usize,
    ) -> Vec<DisplayRow> {
        let mut order = Vec::from_iter(self.annotated_row_indices.iter().copied().zip(0..));
        order.sort();
        let mut display_rows = Vec::new();
        let mut next_row_index = 0;
        for (row_index, index) in order {
            let end_index = row_index.map_or(0, |row_index| row_index + 1);
            display_rows.extend((next_row_index..end_index).map(DisplayRow::Source));
            next_row_index = end_index;
            let annotation: &Annotation = &self.annotations[index];
            let style = match self.selected_index == Some(index) {
                true => annotation.style.patch(SELECTED),
                false => annotation.style,
            };
            let marker = if row_index.is_some() { "▲" } else { "•" };
            let label = render_span(format!("{marker:>0$}", indent + 1), annotation.style);
            let lines = render_labelled(label, indent + 2, &annotation.message, style, width);
            display_rows.extend(
                lines
                    .into_iter()
                    .map(|line| DisplayRow::Annotation(index, line)),
            );
        }
        display_rows.extend((next_row_index..source_row_count).map(DisplayRow::Source));
        display_rows
    }

    /// The height of a pane of `pane_width` that shows every row.
    pub fn measure_height(&self, pane_width: u16) -> u16 {
        let row_count = self.rows.as_ref().map_or(0, |rows| rows.0.len()).max(1);
        let indent = row_count.ilog10() as usize + 2;
        let rows = self.list_display_rows(row_count, indent, pane_width.saturating_sub(4).into());
        (rows.len() + 2).try_into().unwrap_or(u16::MAX)
    }

    /// `status` is drawn in the bottom border.
    pub fn draw(&self, frame: &mut Frame, area: Rect, is_focused: bool, status: &str) {
        let (Some(version), Some(rows)) = (&self.version, &self.rows) else {
            return;
        };
        let title = version.plan.program.source.format_name();
        let mut block = build_fitted_pane(&title, is_focused, area);
        if !status.is_empty() {
            let status = text::truncate_words(status, usize::from(area.width).saturating_sub(4));
            block = block.title_bottom(render_line(format!(" {status} "), DIM).right_aligned());
        }
        let inner = draw_pane(frame, area, block);
        let width = usize::from(inner.width);
        let number_width = rows.0.len().max(1).ilog10() as usize + 1;
        let mut display_rows = self.list_display_rows(rows.0.len(), number_width + 1, width);
        if version.plan.program.source.text().is_none() {
            let note = render_line("A SPIR-V module has no source text.", DIM);
            display_rows.push(DisplayRow::Annotation(usize::MAX, note));
        }
        if !self.has_scrolled {
            self.scroll_to_annotation(&display_rows, inner.height.into());
        }
        let render_row = |display_row: &DisplayRow| match display_row {
            DisplayRow::Annotation(_, line) => line.clone(),
            DisplayRow::Source(row_index) => {
                let row = &rows.0[*row_index];
                let number = match row.line.line {
                    0 => String::new(),
                    line => line.to_string(),
                };
                let number = format!("{number:>number_width$} ");
                let mut spans = vec![StyledSpan::new(number, TextStyle::Dim)];
                spans.extend(row.highlight(width, width < MIN_WIDTH_FOR_INDENTATION));
                truncate_line(convert_line(spans), width)
            }
        };
        let render_rows = |range: Range<usize>| -> Lines {
            let indices = display_rows[range.clone()].iter().map(|row| match row {
                DisplayRow::Annotation(index, _) => Some(*index),
                DisplayRow::Source(_) => None,
            });
            self.visible_annotations.set((inner, indices.collect()));
            display_rows[range].iter().map(render_row).collect()
        };
        (self.scroll).draw_window(frame, inner, display_rows.len(), render_rows);
    }

    /// Shows the selected or the first annotation, and the start of the kernel if both fit.
    fn scroll_to_annotation(&self, display_rows: &[DisplayRow], height: usize) {
        let annotation_index = self.selected_index.unwrap_or(0);
        let is_kernel = |row: &DisplayRow| matches!(row, DisplayRow::Source(index) if *index == self.kernel_row_index);
        let is_annotation = |row: &DisplayRow| matches!(row, DisplayRow::Annotation(index, _) if *index == annotation_index);
        let mut offset = display_rows.iter().position(is_kernel).unwrap_or(0);
        if let Some(first_index) = display_rows.iter().position(is_annotation)
            && let Some(last_index) = display_rows.iter().rposition(is_annotation)
        {
            offset = offset.max((last_index + height / 4).saturating_sub(height) + 1);
            offset = offset.min(first_index.saturating_sub(1));
        }
        self.scroll.set_offset(offset);
    }
}
