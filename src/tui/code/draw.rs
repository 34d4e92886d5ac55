//! Draws the title of the code view, and its state while there is no code.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};

use super::CodeView;
use super::hints::{DIFF_HINTS, LISTING_HINTS};
use crate::app::AppState;
use crate::build::DiagnosticSeverity;
use crate::inspect::selection::CodeRequest;
use crate::inspect::state::InspectionEntry;
use crate::tui::keymap::KeyHint;
use crate::tui::theme::{ACCENT, BOLD, DIM};
use crate::tui::widgets::{draw_placeholder, fit_to_width, get_spinner_frame, render_span};

const MAX_ERROR_COUNT: usize = 5;

impl CodeView {
    pub fn get_hints(&self) -> &'static [KeyHint] {
        match self.get_baseline_request() {
            Some(_) => DIFF_HINTS,
            None => LISTING_HINTS,
        }
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect, app_state: &AppState) {
        let Some(request) = self.get_request() else {
            let advice = "The file is unreadable, or no selected device supports it. Close this view for the error.";
            return draw_placeholder(frame, area, "There is no code to show.", advice);
        };
        let [title, body] =
            Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(area);
        self.draw_title(frame, title, request);
        let requests = [self.get_baseline_request(), Some(request)];
        // The selected target's state takes precedence over the baseline's.
        for (request, entry) in requests.into_iter().zip(self.get_entries(app_state)).rev() {
            if let Some(request) = request
                && entry.is_none_or(|entry| self.find_displayed_inspection(entry).is_none())
            {
                let (heading, details) = describe_missing_code(entry);
                return draw_placeholder(
                    frame,
                    body,
                    &format!("{}: {heading}", request.label),
                    &details,
                );
            }
        }
        match (
            requests[0],
            &self.diff_view.kernel_diff,
            &self.listing_view.layout,
        ) {
            (Some(_), Some(diff), _) => self.diff_view.draw(frame, body, diff),
            (None, _, Some(layout)) if layout.get_listing().instructions.is_empty() => {
                draw_placeholder(frame, body, "Disassembling this kernel.", "")
            }
            (None, _, Some(layout)) => self.listing_view.draw(frame, body, layout),
            _ => draw_placeholder(frame, body, "The program has no kernel.", ""),
        }
    }

    fn draw_title(&self, frame: &mut Frame, area: Rect, request: &CodeRequest) {
        let format_position = |index: usize, count: usize| match count {
            1 => " ".into(),
            _ => format!(" {} of {count} ", index + 1),
        };
        let mut spans = Vec::new();
        if let Some((names, index)) = self.list_kernels() {
            spans.push(render_span(format!(" {}", names[index]), BOLD));
            spans.push(render_span(format_position(index, names.len()), DIM));
        }
        let position = render_span(format_position(self.target_index, self.targets.len()), DIM);
        let used_width: usize = spans
            .iter()
            .chain([&position])
            .map(|span| span.width())
            .sum();
        let width = usize::from(area.width).saturating_sub(used_width);
        let label = fit_to_width(&format!(" {}", request.label), width);
        spans.extend([render_span(label.trim_end(), ACCENT), position]);
        frame.render_widget(ratatui::text::Line::from(spans), area);
    }
}

/// A heading and its details, for an entry without an inspection.
fn describe_missing_code(entry: Option<&InspectionEntry>) -> (String, String) {
    if let Some(entry) = entry
        && let Some(failure) = entry.failure()
    {
        let mut details = failure.message.clone();
        let diagnostics = entry.compiler_output.diagnostics.iter();
        let errors = diagnostics.filter(|error| error.severity == DiagnosticSeverity::Error);
        for error in errors.take(MAX_ERROR_COUNT) {
            let location =
                (error.location.as_ref()).map_or_default(|location| format!("{location}: "));
            details += &format!("\n{location}{}", error.message);
        }
        return (failure.outcome.to_string(), details);
    }
    let heading = match entry.and_then(|entry| entry.job_status) {
        Some(status) => format!(
            "{} {}, {:.1} s",
            get_spinner_frame(status.elapsed),
            status.phase,
            status.elapsed.as_secs_f64()
        ),
        None => "waiting for a worker".into(),
    };
    (heading, String::new())
}
