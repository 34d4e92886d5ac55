//! Prints the results of a profile.

use crate::app::AppState;
use crate::build::Diagnostic;
use crate::cli::build::printer::write_diagnostic;
use crate::cli::output::{BOLD, OutputBuffer, PLAIN, get_outcome_style};
use crate::cli::styled::write_styled_lines;
use crate::devices::Device;
use crate::outcome::Outcome;
use crate::profile::report::{RunReport, format_error_map};
use crate::profile::watched_spec::WatchedSpec;
use crate::styled::{StyledSpan, TextLayout, TextStyle};

pub fn render_profile(
    app_state: &AppState,
    profile: &WatchedSpec,
    devices: &[Device],
    includes_diff: bool,
) -> OutputBuffer {
    let mut page = OutputBuffer::default();
    let version = match &profile.current_version {
        Ok(version) => version,
        Err(error) => {
            page.write_line([
                ("✗ ", get_outcome_style(Outcome::Failed)),
                (&error.to_string(), PLAIN),
            ]);
            return page;
        }
    };
    let title = format!(
        "{} #{}  ",
        version.spec.path.display(),
        version.version_number
    );
    page.write_line([
        (title.as_str(), BOLD),
        (&version.describe_configuration(), PLAIN),
    ]);
    for device in devices {
        if let Some(report) = profile.create_report(
            device.key,
            app_state.profiles().get_peak_rates(device.key),
            app_state.checks().is_comparing_outputs(profile),
        ) {
            write_report(
                &mut page,
                &device.id,
                &report,
                &version.spec.source().format_name(),
            );
        }
    }
    let race_check = app_state.checks().format_race_check(profile);
    write_styled_lines(&mut page, "  ", race_check.map(|span| vec![span]));
    if includes_diff
        && let Some(baseline) = profile
            .device_runs
            .values()
            .find_map(|run| run.baseline_version.as_ref())
    {
        page.write_lines("", &version.format_diff_from(baseline), &PLAIN);
    }
    page
}

fn write_report(buffer: &mut OutputBuffer, device_id: &str, report: &RunReport, file_name: &str) {
    let layout = TextLayout::UNBOUNDED;
    let Some(headline) = report.format_headline() else {
        return;
    };
    let mut title = vec![format_device_label(device_id), headline];
    if let Some(Err(failure)) = &report.measurement_result {
        title.push(StyledSpan::new(
            format!(": {}", failure.message),
            TextStyle::Plain,
        ));
    }
    if let Some(change) = report.format_timing_change() {
        title.extend([StyledSpan::new("  ", TextStyle::Plain), change]);
    }
    write_styled_lines(buffer, "  ", [title]);
    write_styled_lines(buffer, "    ", report.format_timing(layout, 1));
    write_styled_lines(buffer, "    ", format_error_map(report.error_map, layout));
    write_diagnostics(buffer, report.diagnostics.iter().copied(), file_name);
    write_styled_lines(buffer, "    ", report.format_details(layout));
    write_styled_lines(buffer, "    ", report.format_scaling(layout));
}

pub fn format_device_label(device_id: &str) -> StyledSpan {
    StyledSpan::new(format!("{device_id}  "), TextStyle::Accent).into_bold()
}

/// Writes each diagnostic with its notes. `file_name` is that of the main source.
pub fn write_diagnostics<'a>(
    buffer: &mut OutputBuffer,
    diagnostics: impl IntoIterator<Item = &'a Diagnostic>,
    file_name: &str,
) {
    for diagnostic in diagnostics {
        for entry in std::iter::once(diagnostic).chain(&diagnostic.notes) {
            write_diagnostic(buffer, entry, file_name);
        }
    }
}
