//! Formats each kind of row: a rate, a variant, a failure or a running task.

use super::columns::ColumnWidths;
use super::{NOTE_PREFIX, NoteOverflow, PaneOptions, format_notes};
use crate::bench::chart::{ChartBar, VariantRow};
use crate::bench::scale::BarScale;
use crate::bench::state::{BenchSection, TaskRun};
use crate::outcome::Failure;
use crate::styled::{StyledLine, StyledSpan, TextStyle};
use crate::text;

const MAX_PROGRESS_BAR_WIDTH: usize = 6;

/// Pads `content` to `width`, or omits its last words.
fn fit_words(content: &str, width: usize) -> String {
    text::pad_to_width(&text::truncate_words(content, width), width)
}

/// Pads `label` to `width`, or omits its middle.
fn fit_label(label: &str, width: usize) -> String {
    text::pad_to_width(&text::elide_middle(label, width), width)
}

pub(super) struct RowWriter<'a> {
    pub section: &'a BenchSection,
    /// `None` for `RowLayout::Page`.
    pub pane_options: Option<PaneOptions>,
    pub column_widths: ColumnWidths,
    /// The bars of every device.
    pub all_bars: Vec<ChartBar<'a>>,
    pub scale: BarScale,
    pub is_size_in_heading: bool,
    pub rows: Vec<StyledLine>,
}

impl RowWriter<'_> {
    pub fn write_group_heading(&mut self, group_name: &str) {
        let heading = self.pane_options.map_or(group_name.into(), |pane| {
            fit_words(group_name, pane.pane_width)
        });
        self.rows
            .push(vec![StyledSpan::new(heading, TextStyle::Strong)]);
    }

    pub fn write_bar(&mut self, bar: &ChartBar) {
        let mut row = self.format_label(bar);
        if let Some((rate, _)) = bar.rate_and_unit {
            row.extend(self.format_rate(bar, rate));
            self.rows.push(row);
            self.write_score_notes(bar);
        } else if let Some(Err(failure)) = bar.score.map(|score| &score.result) {
            self.write_failure(row, failure);
        } else if let Some(pane) = self.pane_options {
            row.extend(self.format_progress(bar.task_run, pane));
            self.rows.push(row);
        }
    }

    pub fn write_variant(&mut self, variant: &VariantRow) {
        let widths = self.column_widths;
        let label = fit_label(
            &variant.label,
            widths.label_width + widths.bar_width - widths.variant_bar_width,
        );
        let mut row = vec![StyledSpan::new(label, TextStyle::Dim)];
        let result = match &variant.result {
            Ok(result) => result,
            Err(failure) => return self.write_failure(row, failure),
        };
        row.extend(self.format_gauge(
            result.rate_fraction,
            widths.variant_bar_width,
            TextStyle::Dim,
        ));
        row.push(self.format_value_cell(&result.value_text, TextStyle::Plain));
        row.extend(self.format_percentage(result.peak_fraction, TextStyle::Dim));
        self.rows.push(row);
        let overflow = match self.get_note_overflow() {
            NoteOverflow::Wrap => NoteOverflow::Wrap,
            NoteOverflow::Truncate | NoteOverflow::Omit => NoteOverflow::Omit,
        };
        self.write_note(&result.note, overflow);
    }

    /// Completes `row`, which has only its label, with the outcome and the message.
    fn write_failure(&mut self, mut row: StyledLine, failure: &Failure) {
        let Failure { outcome, message } = failure;
        row.push(StyledSpan::new(
            format!("{} {outcome}", outcome.symbol()),
            TextStyle::from_outcome(*outcome),
        ));
        let Some(pane) = self.pane_options else {
            row.push(StyledSpan::new(
                format!("{NOTE_PREFIX}{message}"),
                TextStyle::Plain,
            ));
            self.rows.push(row);
            return;
        };
        self.rows.push(row);
        if *message == outcome.to_string() {
            return;
        }
        if outcome.is_failure() {
            self.write_wrapped_text(message, TextStyle::Error);
        } else if pane.note_overflow == NoteOverflow::Wrap {
            self.write_wrapped_text(message, TextStyle::Dim);
        }
    }

    fn write_score_notes(&mut self, bar: &ChartBar) {
        let Some(score) = bar.score else { return };
        // A suite's rate depends on the workload size, so the size is never omitted.
        let requires_size = !self.is_size_in_heading
            && !score.size_label.is_empty()
            && self.section.kind.properties().is_size_dependent;
        let overflow = match self.get_note_overflow() {
            NoteOverflow::Omit if requires_size => NoteOverflow::Truncate,
            overflow => overflow,
        };
        self.write_note(&format_notes(bar, self.is_size_in_heading), overflow);
        if self.pane_options.is_none()
            && let Some(disturbance) = bar.get_disturbance()
        {
            self.append_note(&format!("disturbed: {disturbance}"), TextStyle::Warning);
        }
    }

    /// Writes `note` beside the last row if it fits, and applies `overflow` otherwise.
    fn write_note(&mut self, note: &str, overflow: NoteOverflow) {
        let max_width = self.get_note_width();
        let row_width: usize = self.rows.last().map_or(0, |row| {
            row.iter().map(|span| text::measure_width(&span.text)).sum()
        });
        if row_width + text::measure_width(note) <= max_width {
            self.append_note(note, TextStyle::Dim);
        } else if overflow == NoteOverflow::Wrap {
            self.write_wrapped_text(note, TextStyle::Dim);
        } else if overflow == NoteOverflow::Truncate && !note.is_empty() {
            self.rows.push(Vec::new());
            self.append_note(&text::truncate_words(note, max_width), TextStyle::Dim);
        }
    }

    fn append_note(&mut self, note: &str, style: TextStyle) {
        if let Some(row) = self.rows.last_mut() {
            row.push(StyledSpan::new(format!("{NOTE_PREFIX}{note}"), style));
        }
    }

    fn write_wrapped_text(&mut self, content: &str, style: TextStyle) {
        let max_width = self.get_note_width();
        for line in content
            .lines()
            .flat_map(|line| text::wrap_line(line, max_width))
        {
            self.rows.push(vec![
                StyledSpan::new(NOTE_PREFIX, TextStyle::Plain),
                StyledSpan::new(line, style),
            ]);
        }
    }

    fn get_note_width(&self) -> usize {
        self.pane_options.map_or(usize::MAX, |pane| {
            pane.pane_width.saturating_sub(NOTE_PREFIX.len())
        })
    }

    fn get_note_overflow(&self) -> NoteOverflow {
        self.pane_options
            .map_or(NoteOverflow::Wrap, |pane| pane.note_overflow)
    }

    fn format_label(&self, bar: &ChartBar) -> StyledLine {
        let is_total = bar.task_run.is_none();
        let style = if is_total {
            TextStyle::Strong
        } else {
            TextStyle::Plain
        };
        let label = fit_label(&bar.label, self.column_widths.label_width.saturating_sub(1));
        // The marker replaces the gap after the label, so it shifts no column and always fits.
        if self.pane_options.is_some() && bar.get_disturbance().is_some() {
            vec![
                StyledSpan::new(label, style),
                StyledSpan::new("!", TextStyle::Warning).into_bold(),
            ]
        } else {
            vec![StyledSpan::new(label + " ", style)]
        }
    }

    fn format_rate(&self, bar: &ChartBar, rate: f64) -> StyledLine {
        let best_rate = self
            .all_bars
            .iter()
            .filter(|other| other.selection_key() == bar.selection_key())
            .filter_map(|other| other.rate_and_unit)
            .fold(rate, |best_rate, (other_rate, _)| best_rate.max(other_rate));
        let style = if rate == best_rate {
            TextStyle::Best
        } else if self.scale.is_magnified() {
            TextStyle::Memory
        } else {
            TextStyle::Accent
        };
        let mut spans = self.format_gauge(
            self.scale.compute_fraction(bar),
            self.column_widths.bar_width,
            style,
        );
        spans.push(self.format_value_cell(&bar.value_text, TextStyle::Strong));
        if self.section.uses_peak_rates() {
            spans.extend(self.format_percentage(bar.peak_fraction, TextStyle::Plain));
        } else if self.pane_options.is_some() {
            spans.extend(self.format_percentage(Some(rate / best_rate), TextStyle::Dim));
        }
        spans
    }

    fn format_progress(&self, task_run: Option<&TaskRun>, pane: PaneOptions) -> StyledLine {
        let Some(job_progress) = task_run.and_then(|task_run| task_run.job_progress.as_ref())
        else {
            return vec![StyledSpan::new("queued", TextStyle::Dim)];
        };
        let progress = task_run.and_then(|task_run| task_run.task_progress.as_ref());
        let indicator = if job_progress.status.is_waiting {
            "‖".into()
        } else {
            (pane.format_spinner)(job_progress.status.elapsed)
        };
        let activity = match progress {
            Some(progress) if !progress.status_text.is_empty() => progress.status_text.clone(),
            _ if job_progress.status.is_waiting => "queued for the device".into(),
            _ => job_progress.status.phase.to_string(),
        };
        let gauge_width = self.column_widths.bar_width.min(MAX_PROGRESS_BAR_WIDTH);
        let available_width = pane
            .pane_width
            .saturating_sub(self.column_widths.label_width + gauge_width);
        let fraction = progress.map_or(0.0, |progress| progress.completed_fraction);
        let mut spans = self.format_gauge(fraction, gauge_width, TextStyle::Warning);
        let status = fit_words(&format!(" {indicator} {activity}"), available_width);
        spans.push(StyledSpan::new(status, TextStyle::Warning));
        spans
    }

    /// In a pane, the unfilled part is a dotted track.
    fn format_gauge(&self, fraction: f64, width: usize, style: TextStyle) -> StyledLine {
        let filled = text::render_bar(fraction, width);
        let track_symbol = if self.pane_options.is_some() {
            "·"
        } else {
            " "
        };
        let track = track_symbol.repeat(width - filled.chars().count());
        vec![
            StyledSpan::new(filled, style),
            StyledSpan::new(track, TextStyle::Dim),
        ]
    }

    fn format_value_cell(&self, value_text: &str, style: TextStyle) -> StyledSpan {
        StyledSpan::new(
            format!("{value_text:>0$}", self.column_widths.value_width),
            style,
        )
    }

    /// A pane keeps an empty percentage cell for alignment, and a page omits it.
    fn format_percentage(&self, fraction: Option<f64>, style: TextStyle) -> Option<StyledSpan> {
        let width = self.column_widths.percentage_width;
        if width == 0 || (fraction.is_none() && self.pane_options.is_none()) {
            return None;
        }
        let percentage = fraction.map_or_default(ChartBar::format_percent);
        Some(StyledSpan::new(format!("{percentage:>width$}"), style))
    }
}
