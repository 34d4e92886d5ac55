//! The list of findings, and the sections about the loader and its platforms.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;

use super::{DoctorPane, DoctorScreen};
use crate::doctor::report::DetailKind;
use crate::doctor::state::DoctorState;
use crate::doctor::{Severity, format_severity_counts};
use crate::tui::theme::{ACCENT, BOLD, DIM, ERROR, HEADING, PLAIN, SELECTED, SUCCESS, WARNING};
use crate::tui::widgets::{
    Lines, build_pane, draw_pane, render_labelled, render_line, render_span, render_wrapped,
};

pub fn get_severity_style(severity: Severity) -> Style {
    [ERROR, WARNING, DIM][severity as usize]
}

/// Returns all lines, and the index of each finding's first line. A note shows its details only
/// under the cursor.
pub fn render_findings(
    screen: &DoctorScreen,
    doctor: &DoctorState,
    width: usize,
) -> (Lines, Vec<usize>) {
    let findings = doctor.list_findings();
    let mut lines = Vec::new();
    let mut first_line_indices = Vec::new();
    if findings
        .iter()
        .all(|finding| finding.severity == Severity::Note)
    {
        lines.push(match (doctor.is_checking_system(), doctor.is_busy()) {
            (true, _) => render_line("Running the system checks…", DIM),
            (_, true) => render_line("No errors or warnings so far.", DIM),
            _ => render_line("✓ No errors or warnings.", SUCCESS),
        });
    }
    for (index, finding) in findings.iter().enumerate() {
        first_line_indices.push(if index == 0 { 0 } else { lines.len() });
        let is_selected = index == screen.finding_index.min(findings.len() - 1);
        let is_note = finding.severity == Severity::Note;
        let mut label_style = get_severity_style(finding.severity);
        if is_selected {
            label_style = label_style.patch(SELECTED);
        }
        lines.extend(render_labelled(
            render_span(finding.format_label(), label_style),
            10,
            &finding.message,
            if is_note { PLAIN } else { BOLD },
            width,
        ));
        if is_selected || !is_note {
            let mut previous_label = "";
            for (kind, content) in finding.list_details() {
                let (label, style) = match kind {
                    DetailKind::Evidence => (" evidence", DIM),
                    DetailKind::FixComment => (" fix", PLAIN),
                    DetailKind::FixCommand => (" fix", ACCENT),
                };
                let visible_label = if label == previous_label { "" } else { label };
                lines.extend(render_labelled(
                    render_span(visible_label, DIM),
                    10,
                    content,
                    style,
                    width,
                ));
                previous_label = label;
            }
        }
    }
    (lines, first_line_indices)
}

pub fn draw_findings(screen: &DoctorScreen, frame: &mut Frame, area: Rect, doctor: &DoctorState) {
    let counts = format_severity_counts(&doctor.list_findings());
    let title = if counts.is_empty() {
        "findings".into()
    } else {
        format!("findings: {counts}")
    };
    let inner = draw_pane(
        frame,
        area,
        build_pane(&title, screen.focused_pane == DoctorPane::Findings),
    );
    let (lines, first_line_indices) = render_findings(screen, doctor, inner.width.into());
    let scroll = &screen.scroll_states[DoctorPane::Findings as usize];
    let finding_index = screen
        .finding_index
        .min(first_line_indices.len().saturating_sub(1));
    scroll.scroll_to_row(
        first_line_indices
            .get(finding_index + 1)
            .unwrap_or(&lines.len())
            .saturating_sub(1),
        inner.height,
    );
    scroll.scroll_to_row(
        first_line_indices.get(finding_index).copied().unwrap_or(0),
        inner.height,
    );
    screen.first_line_indices.replace(first_line_indices);
    scroll.draw(frame, inner, lines);
}

pub fn render_sections(doctor: &DoctorState, width: usize) -> Lines {
    let mut lines = Vec::new();
    for section in doctor.build_sections() {
        lines.extend(render_wrapped(&section.title, width, HEADING));
        let indent = section.measure_label_width();
        for (label, value) in &section.rows {
            lines.extend(render_labelled(
                render_span(label, DIM),
                indent,
                value,
                PLAIN,
                width,
            ));
        }
    }
    if lines.is_empty() {
        lines.push(render_line(
            if doctor.is_checking_system() {
                "Locating the loader…"
            } else {
                "No loader was found."
            },
            DIM,
        ));
    }
    lines
}

pub fn draw_sections(screen: &DoctorScreen, frame: &mut Frame, area: Rect, doctor: &DoctorState) {
    let inner = draw_pane(
        frame,
        area,
        build_pane(
            "loader and platforms",
            screen.focused_pane == DoctorPane::Loader,
        ),
    );
    screen.scroll_states[DoctorPane::Loader as usize].draw(
        frame,
        inner,
        render_sections(doctor, inner.width.into()),
    );
}
