//! The summary that is printed after the traced program exits.

use crate::app::AppState;
use crate::build::DiagnosticSeverity;
use crate::cli::build::printer::{write_diagnostic, write_stack_profile};
use crate::cli::output::{
    self, ACCENT, BOLD, DIM, OutputBuffer, PLAIN, WARNING, get_outcome_style,
};
use crate::cli::styled::write_styled_lines;
use crate::devices::quote_for_shell;
use crate::outcome::Outcome;
use crate::styled::{StyledSpan, TextLayout, TextStyle};
use crate::text;
use crate::trace::replace::report::format_replacements;
use crate::trace::report::{self, CommandTable};
use crate::trace::shape_report::format_shapes;
use crate::trace::{CommandKind, Recording, SavedSource, TracedBuild};

/// These limits apply to the summary only. The JSON is complete.
const MAX_ROW_COUNT: usize = 20;
const MAX_SUCCESSFUL_BUILD_COUNT: usize = 10;
const MAX_FAILED_BUILD_COUNT: usize = 5;
const MAX_DETAILED_KERNEL_COUNT: usize = 3;
const MAX_SHAPE_COUNT: usize = 3;
const MAX_ERROR_COUNT: usize = 5;
const LOG_TAIL_LINE_COUNT: usize = 8;

/// Prints the output that was captured under the TUI, which would otherwise be lost on exit.
pub fn print_captured_output(recording: &Recording) {
    let discarded_count = recording.program_output.discarded_line_count;
    if discarded_count > 0 {
        output::print_notice(&format!(
            "the first {discarded_count} lines of the program's output were discarded"
        ));
    }
    let mut page = OutputBuffer::default();
    for line in recording.program_output.lines() {
        page.write_line([(&*line, PLAIN)]);
    }
    // The terminal may have been closed.
    let _ = page.print_to_stdout();
}

/// Returns a page that states how the program ended. If nothing was recorded, this prints the
/// reason instead.
pub fn start_summary(recording: &Recording) -> Option<OutputBuffer> {
    if let Some(error) = &recording.spawn_error {
        output::print_notice(error);
        return None;
    }
    console::set_colors_enabled(console::colors_enabled_stderr());
    let mut page = OutputBuffer::default();
    let program = recording.command_args.first().map_or("", String::as_str);
    let exit = recording
        .program_exit
        .as_ref()
        .map_or_default(|exit| format!(" ended with {}", exit.description));
    let status = format!(
        "{exit} after {}",
        text::format_seconds(recording.elapsed_seconds)
    );
    page.write_line([("clscope: ", PLAIN), (program, BOLD), (&status, PLAIN)]);
    if let Some(reason) = &recording.empty_trace_reason {
        page.write_line([("No OpenCL call was recorded. ", WARNING), (reason, PLAIN)]);
        page.print_to_stderr();
        return None;
    }
    Some(page)
}

pub fn print_summary(app_state: &AppState, recording: &Recording) {
    let Some(mut page) = start_summary(recording) else {
        return;
    };
    let device_ids = app_state
        .trace()
        .list_device_ids(app_state.inventory(), recording);
    write_overview(&mut page, recording, &device_ids);
    for kind in CommandKind::ALL {
        write_command_table(&mut page, recording, &device_ids, kind);
    }
    write_shapes(&mut page, recording, &device_ids);

    // Failures come last, so that they stay visible above the prompt.
    let (failed_builds, mut successful_builds): (Vec<&TracedBuild>, Vec<&TracedBuild>) = recording
        .builds
        .iter()
        .partition(|build| build.has_failed());
    let get_seconds = |build| recording.get_build_status(build).duration_seconds;
    successful_builds.sort_by(|a, b| get_seconds(b).total_cmp(&get_seconds(a)));
    let write_item = |page: &mut OutputBuffer, build: &&TracedBuild| {
        write_build(page, app_state, recording, &device_ids, build);
    };
    write_section(
        &mut page,
        &successful_builds,
        MAX_SUCCESSFUL_BUILD_COUNT,
        "faster build",
        write_item,
    );
    write_section(
        &mut page,
        &failed_builds,
        MAX_FAILED_BUILD_COUNT,
        "more failed build",
        write_item,
    );
    let failed_calls = recording.list_failed_calls();
    write_section(
        &mut page,
        &failed_calls,
        MAX_ROW_COUNT,
        "more failure",
        |page, failure| {
            let mut line = report::format_failed_call(failure);
            line.insert(0, StyledSpan::new("✗ ", TextStyle::Error));
            write_styled_lines(page, "", [line]);
        },
    );
    write_section(
        &mut page,
        &recording.list_warnings(),
        usize::MAX,
        "",
        |page, warning| {
            page.write_line([(&**warning, WARNING)]);
        },
    );
    write_section(
        &mut page,
        &format_replacements(recording, &device_ids, TextLayout::UNBOUNDED),
        usize::MAX,
        "",
        |page, line| write_styled_lines(page, "", [line.clone()]),
    );
    page.print_to_stderr();
}

fn write_overview(buffer: &mut OutputBuffer, recording: &Recording, device_ids: &[String]) {
    for loader in &recording.loader_paths {
        buffer.write_line([("loader  ", DIM), (loader, PLAIN)]);
    }
    for (device, id) in recording.devices.iter().zip(device_ids) {
        let description = format!("  {}, {}", device.name, device.platform_name);
        buffer.write_line([("device  ", DIM), (id, ACCENT), (&description, PLAIN)]);
        let driver = format!("{}, {}", device.driver_version, device.library_path);
        buffer.write_line([("driver  ", DIM), (&driver, PLAIN)]);
    }
    let totals = format!(
        "{}, peak device memory {}",
        report::format_totals(recording),
        text::format_bytes(recording.memory_usage.peak_bytes)
    );
    buffer.write_line([("total   ", DIM), (&totals, PLAIN)]);
}

/// Writes the first `max_count` items, and counts the others with `overflow_noun`.
fn write_section<T>(
    buffer: &mut OutputBuffer,
    items: &[T],
    max_count: usize,
    overflow_noun: &str,
    write_item: impl Fn(&mut OutputBuffer, &T),
) {
    if !items.is_empty() {
        buffer.write_blank_line();
    }
    for item in items.iter().take(max_count) {
        write_item(buffer, item);
    }
    write_omitted_count(buffer, items.len().saturating_sub(max_count), overflow_noun);
}

fn write_omitted_count(buffer: &mut OutputBuffer, omitted_count: usize, noun: &str) {
    if omitted_count > 0 {
        let note = format!(
            "and {}; -o FILE writes the complete list",
            text::format_count(omitted_count, noun)
        );
        buffer.write_line([(&*note, DIM)]);
    }
}

fn write_command_table(
    buffer: &mut OutputBuffer,
    recording: &Recording,
    device_ids: &[String],
    kind: CommandKind,
) {
    let mut rows = recording.list_commands(kind);
    if rows.is_empty() {
        return;
    }
    let omitted_count = rows.len().saturating_sub(MAX_ROW_COUNT);
    rows.truncate(MAX_ROW_COUNT);
    let table = CommandTable::new(recording, &rows, device_ids, usize::MAX);
    buffer.write_blank_line();
    for entry in &table.entries {
        write_styled_lines(buffer, "", [table.format_entry(entry)]);
    }
    write_omitted_count(buffer, omitted_count, &format!("more {}", kind.name()));
}

fn write_shapes(page: &mut OutputBuffer, recording: &Recording, device_ids: &[String]) {
    let kernels = recording.list_commands(CommandKind::Kernel);
    let hottest = &kernels[..kernels.len().min(MAX_DETAILED_KERNEL_COUNT)];
    write_section(page, hottest, usize::MAX, "", |page, row| {
        page.write_line([(&*row.format_name(device_ids), ACCENT)]);
        write_styled_lines(
            page,
            "  ",
            format_shapes(row.series, MAX_SHAPE_COUNT, TextLayout::UNBOUNDED),
        );
    });
}

fn write_build(
    buffer: &mut OutputBuffer,
    app_state: &AppState,
    recording: &Recording,
    device_ids: &[String],
    build: &TracedBuild,
) {
    let status = recording.get_build_status(build);
    let outcome = status.outcome.unwrap_or(Outcome::Cancelled);
    let errors: Vec<_> = build
        .filter_diagnostics(DiagnosticSeverity::Error)
        .collect();
    let is_message_redundant =
        status.error_message.is_empty() || (build.interruption.is_none() && !errors.is_empty());
    let message = if is_message_redundant {
        String::new()
    } else {
        format!(": {}", status.error_message)
    };
    let name = report::qualify_name(&build.format_subject(), build.device_index, device_ids);
    buffer.write_line([
        (outcome.symbol(), get_outcome_style(outcome)),
        (&format!(" {name}: "), BOLD),
        (&status.headline, get_outcome_style(outcome)),
        (&message, PLAIN),
        (
            &format!(" ({})", text::format_seconds(status.duration_seconds)),
            DIM,
        ),
    ]);
    if !build.has_failed() {
        return;
    }
    if let (Some(profile), Some(_)) = (&build.stack_profile, &build.interruption) {
        write_stack_profile(buffer, profile, crate::stacks::report::ReportLimits::BRIEF);
    }
    for error in errors.into_iter().take(MAX_ERROR_COUNT) {
        for diagnostic in std::iter::once(error).chain(&error.notes) {
            write_diagnostic(buffer, diagnostic, &build.title);
        }
    }
    for line in build.get_log_tail(LOG_TAIL_LINE_COUNT) {
        buffer.write_lines("    ", line, &DIM);
    }
    if let Some(explanation) =
        app_state
            .trace()
            .explain_missing_feature(app_state.inventory(), recording, build)
    {
        buffer.write_line([("→ ", WARNING), (&explanation, PLAIN)]);
    }
    match &build.saved_source {
        // `clscope build` takes one unit, which alone would fail to link.
        Ok(SavedSource {
            path,
            linkage: Some(linkage),
            ..
        }) => {
            let paths = std::iter::once(path)
                .chain(linkage.compilation_units.iter().map(|unit| &unit.path));
            let units = format!(
                "Units: {}",
                Vec::from_iter(paths.map(quote_for_shell)).join(" ")
            );
            buffer.write_line([("  ", PLAIN), (&units, DIM)]);
        }
        Ok(source) => {
            let mut hint = format!(
                "Build the source on every driver: clscope build {}",
                quote_for_shell(&source.path)
            );
            let options = source.build_options.to_string();
            if !options.is_empty() {
                hint += &format!(" --options {}", quote_for_shell(options));
            }
            buffer.write_line([("→ ", WARNING), (&hint, PLAIN)]);
        }
        Err(error) => buffer.write_line([("  ", PLAIN), (&error.to_string(), DIM)]),
    }
}
