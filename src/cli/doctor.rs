//! `clscope doctor`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;

use super::output::{self, ACCENT, BOLD, DIM, OutputBuffer, PLAIN, WARNING, get_outcome_style};
use super::run::{self, CommandRunner};
use super::styled::write_styled_lines;
use super::{BuildFlags, CommonOptions, EXIT_FAILURE, EXIT_NO_DEVICE};
use crate::app::AppState;
use crate::doctor::json::serialize_diagnosis;
use crate::doctor::matrix_table::{self, MatrixLayout};
use crate::doctor::probe::FEATURES;
use crate::doctor::report::DetailKind;
use crate::doctor::state::DoctorState;
use crate::doctor::{Finding, ReportSection, Severity, format_severity_counts, program};
use crate::outcome::Outcome;
use crate::runtime::RunMode;
use crate::styled::{StyledLine, StyledSpan, TextStyle};
use crate::text;

/// After this delay, the findings so far are printed even if a driver still hangs.
const FIRST_OUTPUT_DELAY: Duration = Duration::from_millis(800);
const MATRIX_INDENT: &str = "  ";
const MATRIX_LAYOUT: MatrixLayout = MatrixLayout {
    label_width: 22,
    min_column_width: 17,
    format_spinner: |_| "…".into(),
};

#[derive(Args)]
pub struct DoctorArguments {
    /// Inspect this executable or library without running it: its loader and its unresolved OpenCL
    /// imports
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,
    /// Only check for faults, and run no kernel. Implied by --program
    #[arg(long)]
    no_probes: bool,
    /// Also print the evidence and fix of each note, the calls with a null platform, and each
    /// probe's message
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    pub common: CommonOptions,
}

/// Tracks the sections and findings that have been printed.
#[derive(Default)]
struct PrintedOutput {
    section_titles: Vec<String>,
    printed_findings: Vec<Finding>,
    is_in_findings_section: bool,
}

pub fn run_command(
    arguments: &DoctorArguments,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    if let Some(path) = &arguments.program {
        program::check_readable(path)?;
    }
    let mut run = CommandRunner::start(common_options, &BuildFlags::default(), RunMode::List)?;
    let started_at = Instant::now();
    run.app_state
        .doctor_mut()
        .program_path
        .clone_from(&arguments.program);
    run.app_state
        .doctor_mut()
        .request_diagnosis(!arguments.no_probes && arguments.program.is_none());
    let mut printed = PrintedOutput::default();
    while run.app_state.is_busy() {
        run.handle_next_event(format_progress)?;
        let inventory = run.app_state.inventory();
        let doctor = run.app_state.doctor();
        if inventory.is_complete() && !inventory.devices.is_empty() {
            inventory.check_selectors()?;
        }
        // Output is delayed so that the most severe findings come first. Probe findings change
        // until the probes end, so they are printed last.
        let is_due = !doctor.is_checking_system() || started_at.elapsed() > FIRST_OUTPUT_DELAY;
        if !common_options.json && is_due {
            run.print_buffer(printed.render_new_items(
                doctor.build_sections(),
                doctor.list_system_findings(),
                arguments.verbose,
            ))?;
        }
    }
    let doctor = run.app_state.doctor();
    let findings = doctor.list_findings();
    if common_options.json {
        output::print_json(serialize_diagnosis(doctor))?;
    } else {
        run.print_buffer(printed.render_new_items(
            doctor.build_sections(),
            doctor.list_system_findings(),
            arguments.verbose,
        ))?;
        printed.is_in_findings_section &= doctor.list_columns().is_empty();
        run.print_buffer(render_matrix(doctor, arguments.verbose))?;
        let mut page = printed.render_new_items(Vec::new(), findings.clone(), arguments.verbose);
        write_summary(
            &mut page,
            &findings,
            arguments.verbose,
            run.interrupt_status.is_some(),
        );
        run.print_buffer(page)?;
    }
    let error_codes: Vec<&str> = findings
        .iter()
        .filter(|finding| finding.severity == Severity::Error)
        .map(|finding| &*finding.code)
        .collect();
    Ok(run.interrupt_status.unwrap_or(match error_codes[..] {
        [] => 0,
        [Finding::NO_DEVICE_CODE] => EXIT_NO_DEVICE,
        _ => EXIT_FAILURE,
    }))
}

fn format_progress(app_state: &AppState) -> String {
    let columns = app_state.doctor().list_columns();
    if !app_state.inventory().is_complete() {
        return run::format_loading_progress(app_state);
    }
    let running_probes: Vec<String> = columns
        .iter()
        .filter_map(|device| {
            let (_, name, _) = FEATURES[device.column.get_running_probe()?.feature_index];
            Some(format!("{name} on {}", device.device_id))
        })
        .collect();
    if running_probes.is_empty() {
        return "loading the drivers in one process".into();
    }
    format!(
        "{} of {} probes done; running {}",
        app_state.doctor().list_finished_probes().len(),
        columns.len() * FEATURES.len(),
        running_probes.join(", ")
    )
}

impl PrintedOutput {
    fn render_new_items(
        &mut self,
        sections: Vec<ReportSection>,
        findings: Vec<Finding>,
        is_verbose: bool,
    ) -> OutputBuffer {
        let mut page = OutputBuffer::default();
        for section in sections
            .into_iter()
            .filter(|section| is_verbose || !section.is_detail)
        {
            if !self.section_titles.contains(&section.title) {
                self.write_heading(&mut page, &section.title);
                let width = section.measure_label_width();
                for (label, value) in &section.rows {
                    page.write_line([
                        ("  ", PLAIN),
                        (&text::pad_to_width(label, width), DIM),
                        (value, PLAIN),
                    ]);
                }
            }
        }
        for finding in findings {
            if !self.printed_findings.contains(&finding) {
                if !self.is_in_findings_section {
                    self.write_heading(
                        &mut page,
                        if self.printed_findings.is_empty() {
                            "Findings"
                        } else {
                            "More findings"
                        },
                    );
                    self.is_in_findings_section = true;
                }
                write_finding(&mut page, &finding, is_verbose);
                self.printed_findings.push(finding);
            }
        }
        page
    }

    fn write_heading(&mut self, buffer: &mut OutputBuffer, title: &str) {
        if !self.section_titles.is_empty() {
            buffer.write_blank_line();
        }
        buffer.write_line([(title, BOLD)]);
        self.section_titles.push(title.into());
        self.is_in_findings_section = false;
    }
}

fn write_finding(buffer: &mut OutputBuffer, finding: &Finding, is_verbose: bool) {
    let style = match finding.severity {
        Severity::Error => get_outcome_style(Outcome::Failed),
        Severity::Warning => WARNING.bold(),
        Severity::Note => DIM,
    };
    let label = format!("{}: ", finding.format_label());
    buffer.write_line([
        (&*label, style),
        (&finding.message, PLAIN),
        (&format!(" [{}]", finding.code), DIM),
    ]);
    if is_verbose || finding.severity != Severity::Note {
        for (kind, line) in finding.list_details() {
            let style = match kind {
                DetailKind::Evidence => DIM,
                DetailKind::FixComment => PLAIN,
                DetailKind::FixCommand => ACCENT,
            };
            buffer.write_line([("    ", PLAIN), (line, style)]);
        }
    }
}

fn render_matrix(doctor: &DoctorState, is_verbose: bool) -> OutputBuffer {
    let mut page = OutputBuffer::default();
    let columns = doctor.list_columns();
    if columns.is_empty() {
        return page;
    }
    let title = StyledSpan::new("Feature probes", TextStyle::Strong);
    let header_layout = MatrixLayout {
        label_width: MATRIX_LAYOUT.label_width + MATRIX_INDENT.len(),
        ..MATRIX_LAYOUT
    };
    page.write_blank_line();
    write_styled_lines(
        &mut page,
        "",
        [trim_line_end(header_layout.format_header(title, &columns))],
    );
    let rows = MATRIX_LAYOUT
        .format_rows(&columns)
        .into_iter()
        .map(trim_line_end);
    write_styled_lines(&mut page, MATRIX_INDENT, rows);
    page.write_line([(MATRIX_INDENT, PLAIN), (matrix_table::LEGEND, DIM)]);
    for probe in doctor
        .list_finished_probes()
        .iter()
        .filter(|probe| is_verbose && !probe.message.is_empty())
    {
        page.write_line([
            (
                &*format!("  {} on {}: ", probe.feature_name, probe.device_id),
                DIM,
            ),
            (&probe.message, PLAIN),
        ]);
    }
    page
}

/// Removes the padding of the last cell, which could wrap in a narrow terminal.
fn trim_line_end(mut line: StyledLine) -> StyledLine {
    if let Some(span) = line.last_mut() {
        span.text.truncate(span.text.trim_end().len());
    }
    line
}

fn write_summary(
    buffer: &mut OutputBuffer,
    findings: &[Finding],
    is_verbose: bool,
    is_interrupted: bool,
) {
    let has_findings = |is_note| {
        findings
            .iter()
            .any(|finding| (finding.severity == Severity::Note) == is_note)
    };
    let summary = match (has_findings(false), has_findings(true)) {
        _ if is_interrupted => "Interrupted: the results are incomplete.".into(),
        (true, _) => format!("{}.", format_severity_counts(findings)),
        (false, true) => format!(
            "No errors or warnings. {}.",
            format_severity_counts(findings)
        ),
        (false, false) => "No errors or warnings.".into(),
    };
    buffer.write_blank_line();
    let hint = if has_findings(true) && !is_verbose {
        " --verbose prints each note's evidence and fix."
    } else {
        ""
    };
    buffer.write_line([(&*summary, BOLD), (hint, DIM)]);
}
