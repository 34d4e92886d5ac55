//! Prints each build as it ends, and each diagnostic once however many devices report it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::ExtraOutput;
use crate::app::AppState;
use crate::build::Diagnostic;
use crate::build::report::{DiagnosticFormat, render_diagnostic};
use crate::build::result::BuildResult;
use crate::build::watched_file::BuildColumn;
use crate::build::watched_file::FileBuild;
use crate::cli::output::{ACCENT, BOLD, DIM, OutputBuffer, PLAIN, WARNING, get_outcome_style};
use crate::cli::styled::write_styled_lines;
use crate::outcome::Outcome;
use crate::stacks::StackProfile;
use crate::stacks::report::{ReportLimits, render_profile};
use crate::text;

/// The number of trailing output lines printed for a failure that has no parsed error.
const TAIL_LINE_COUNT: usize = 8;

pub struct BuildPrinter<'a> {
    extra_outputs: &'a [ExtraOutput],
    prints_only_failures: bool,
    printed_states: HashMap<PathBuf, PrintedState>,
}

/// The results and diagnostics already printed for one version of a file.
#[derive(Default)]
struct PrintedState {
    file_version: u64,
    printed_columns: HashSet<BuildColumn>,
    printed_diagnostics: Vec<Diagnostic>,
}

impl<'a> BuildPrinter<'a> {
    pub(super) fn new(extra_outputs: &'a [ExtraOutput], prints_only_failures: bool) -> Self {
        Self {
            extra_outputs,
            prints_only_failures,
            printed_states: HashMap::new(),
        }
    }

    /// Renders the results of a file that have not been printed yet.
    pub fn render_updates(&mut self, app_state: &AppState, path: &Path) -> OutputBuffer {
        let mut page = OutputBuffer::default();
        let Some(file) = app_state.builds().files.get(path) else {
            return page;
        };
        let printed = self.printed_states.entry(path.to_owned()).or_default();
        if printed.file_version != file.version_number {
            *printed = PrintedState {
                file_version: file.version_number,
                ..PrintedState::default()
            };
            if let Err(error) = &file.sources {
                page.write_line([
                    ("✗ ", get_outcome_style(Outcome::Failed)),
                    (error.to_string().as_str(), PLAIN),
                ]);
            }
        }
        let selected_builds = file.builds.iter().filter(|(_, build)| {
            let outcome = build.current_result().map(BuildResult::outcome);
            !self.prints_only_failures || outcome.is_some_and(Outcome::is_failure)
        });
        for (column, build) in selected_builds.clone() {
            if let Some(result) = build.current_result()
                && printed.printed_columns.insert(*column)
            {
                write_result(
                    &mut page,
                    &app_state
                        .builds()
                        .format_column_title(app_state.inventory(), *column),
                    result,
                    &mut printed.printed_diagnostics,
                );
                write_extra_outputs(&mut page, build, result, self.extra_outputs);
            }
        }
        // Explanations depend on the other devices' builds and on the unoptimized retry.
        if file.is_busy() {
            return page;
        }
        for (column, build) in selected_builds {
            if let Some(explanation) = app_state
                .builds()
                .explain_missing_feature(app_state.inventory(), file, *column)
                .or_else(|| build.current_result()?.describe_retry())
            {
                let subject = format!(
                    "{} on {}: ",
                    path.display(),
                    app_state
                        .builds()
                        .format_column_title(app_state.inventory(), *column)
                );
                page.write_line([("→ ", WARNING), (&*subject, BOLD), (&*explanation, PLAIN)]);
            }
        }
        page
    }
}

fn write_result(
    buffer: &mut OutputBuffer,
    column_title: &str,
    result: &BuildResult,
    printed_diagnostics: &mut Vec<Diagnostic>,
) {
    let diagnostics = &result.compiler_output.diagnostics;
    let is_printed = |diagnostic: &Diagnostic| {
        printed_diagnostics
            .iter()
            .any(|printed| printed.deduplication_key() == diagnostic.deduplication_key())
    };
    let new_diagnostics: Vec<Diagnostic> = diagnostics
        .iter()
        .filter(|diagnostic| !is_printed(diagnostic))
        .cloned()
        .collect();
    let is_unexplained = result.outcome() != Outcome::Ok && result.find_first_error().is_none();
    let detail = if is_unexplained && result.outcome() != Outcome::Cancelled {
        format!(": {}", result.format_message())
    } else if new_diagnostics.len() == diagnostics.len() {
        String::new()
    } else if new_diagnostics.is_empty() {
        ", as above".into()
    } else {
        ", some as above".into()
    };
    let style = get_outcome_style(result.outcome());
    let subject = format!(" {} on {column_title}: ", result.source.format_name());
    let time = format!(" ({})", text::format_seconds(result.build_seconds()));
    buffer.write_line([
        (result.outcome().symbol(), style.clone()),
        (&subject, BOLD),
        (&result.format_headline(), style),
        (&detail, PLAIN),
        (&time, DIM),
    ]);
    for diagnostic in &new_diagnostics {
        for entry in std::iter::once(diagnostic).chain(&diagnostic.notes) {
            write_diagnostic(buffer, entry, &result.source.format_name());
        }
    }
    printed_diagnostics.extend(new_diagnostics);
    if is_unexplained {
        for line in result.get_output_tail(TAIL_LINE_COUNT) {
            buffer.write_lines("    ", line, &DIM);
        }
    }
}

/// Writes a diagnostic, without its notes, in the format that editors parse.
pub fn write_diagnostic(buffer: &mut OutputBuffer, diagnostic: &Diagnostic, default_file: &str) {
    let lines = render_diagnostic(diagnostic, DiagnosticFormat::Compiler { default_file });
    write_styled_lines(buffer, "", lines);
}

pub fn write_stack_profile(page: &mut OutputBuffer, profile: &StackProfile, limits: ReportLimits) {
    page.write_lines(
        "    ",
        &profile.format_summary_line().unwrap_or_default(),
        &WARNING,
    );
    write_styled_lines(page, "    ", render_profile(profile, limits));
}

fn write_extra_outputs(
    buffer: &mut OutputBuffer,
    build: &FileBuild,
    result: &BuildResult,
    extra_outputs: &[ExtraOutput],
) {
    let (profile, limits) = if extra_outputs.contains(&ExtraOutput::Stacks) {
        (result.stack_profile.as_deref(), ReportLimits::FULL)
    } else {
        (result.get_fault_profile(), ReportLimits::BRIEF)
    };
    if let Some(profile) = profile {
        write_stack_profile(buffer, profile, limits);
    }
    if extra_outputs.contains(&ExtraOutput::Log) {
        buffer.write_lines("    ", &result.compiler_output.log, &DIM);
    }
    let Some(artifact) = &result.artifact else {
        return;
    };
    if extra_outputs.contains(&ExtraOutput::Kernels) {
        for kernel in &artifact.kernels {
            buffer.write_line([
                ("    ", PLAIN),
                (&*kernel.name, ACCENT),
                (
                    &format!("({})", kernel.argument_declarations.join(", ")),
                    PLAIN,
                ),
            ]);
            let metrics: Vec<String> = kernel
                .compare_metrics(build.previous_artifact.as_ref())
                .iter()
                .map(ToString::to_string)
                .collect();
            buffer.write_lines("      ", &metrics.join(", "), &DIM);
        }
        buffer.write_lines(
            "    ",
            &artifact
                .compare_binary_size(build.previous_artifact.as_ref())
                .to_string(),
            &DIM,
        );
    }
    if extra_outputs.contains(&ExtraOutput::Binary) {
        buffer.write_lines(
            "",
            artifact
                .binary_text
                .as_deref()
                .unwrap_or("    The program binary is not in a text format."),
            &PLAIN,
        );
    }
}
