//! The pane of one file on one device: the build's progress, and then its result.

use ratatui::Frame;
use ratatui::text::Line;

use super::diagnostics;
use crate::app::AppState;
use crate::build::result::BuildResult;
use crate::build::watched_file::BuildColumn;
use crate::build::watched_file::FileBuild;
use crate::build::watched_file::WatchedFile;
use crate::build::{BuildArtifact, KernelMetric};
use crate::outcome::Outcome;
use crate::runtime::JobProgress;
use crate::stacks::StackProfile;
use crate::stacks::report::{ReportLimits, render_profile};
use crate::text;
use crate::tui::styled::convert_lines;
use crate::tui::theme::{self, ACCENT, DIM, ERROR, HEADING, MEMORY, PLAIN, SUCCESS, WARNING};
use crate::tui::widgets::{
    Grid, GridCell, Lines, draw_pane, get_spinner_frame, render_gauge, render_justified,
    render_line, render_span, render_wrapped, truncate_line,
};

/// Bounds the time to draw a frame. `build --show kernels` prints every kernel.
const MAX_LISTED_KERNEL_COUNT: usize = 200;

pub fn draw_build_pane(
    frame: &mut Frame,
    cell: &GridCell<BuildColumn>,
    grid: &Grid<BuildColumn>,
    app_state: &AppState,
    file: &WatchedFile,
) {
    let inner = draw_pane(
        frame,
        cell.area,
        cell.build_block(
            &app_state
                .builds()
                .format_column_title(app_state.inventory(), cell.key),
        ),
    );
    let Some(build) = file.builds.get(&cell.key) else {
        return;
    };
    let width = usize::from(inner.width);
    let mut lines = render_status(app_state, file, cell.key, width, grid.is_zoomed);
    // Lay out only the visible kernels, plus one page so that the pane can scroll.
    let offset = if cell.is_focused {
        grid.scroll.offset()
    } else {
        0
    };
    let max_line_count = offset.saturating_add(2 * usize::from(inner.height));
    if let Some(artifact) = build
        .current_result()
        .and_then(|result| result.artifact.as_ref())
    {
        lines.extend(render_artifact(artifact, build, width).take(max_line_count));
    }
    let lines = lines.into_iter().map(|line| truncate_line(line, width));
    grid.draw(frame, cell, inner, lines.collect());
}

/// Renders the progress or the result of the build in `column`, without its kernels.
pub fn render_status(
    app_state: &AppState,
    file: &WatchedFile,
    column: BuildColumn,
    width: usize,
    is_expanded: bool,
) -> Lines {
    let Some(build) = file.builds.get(&column) else {
        return Vec::new();
    };
    match (build.current_result(), &build.progress) {
        (Some(result), _) => {
            let mut lines = render_outcome(build, result, width, is_expanded);
            let profile = match is_expanded {
                true => result.stack_profile.as_deref(),
                false => result.get_fault_profile(),
            };
            lines.extend(render_stack_headline(profile, width));
            let explanation = app_state
                .builds()
                .explain_missing_feature(app_state.inventory(), file, column)
                .or_else(|| result.describe_retry());
            lines.extend(render_wrapped(
                &explanation.unwrap_or_default(),
                width,
                WARNING,
            ));
            lines.extend(render_details(build, result, width, is_expanded));
            if let Some(profile) = result.get_fault_profile().filter(|_| is_expanded) {
                lines.extend(convert_lines(render_profile(profile, ReportLimits::FULL)));
            }
            lines
        }
        (None, Some(job_progress)) => {
            let mut lines = render_progress(job_progress, width);
            let profile = build.get_stack_profile().map(|profile| &**profile);
            // A small pane has no room below the graphs.
            lines.splice(2..2, render_stack_headline(profile, width));
            let assessment = file.describe_running_build(column).unwrap_or_default();
            lines.extend(render_wrapped(&assessment, width, WARNING));
            lines
        }
        (None, None) => vec![render_line("· queued", DIM)],
    }
}

fn render_stack_headline(profile: Option<&StackProfile>, width: usize) -> Lines {
    let headline = profile.and_then(StackProfile::format_summary_line);
    render_wrapped(&headline.unwrap_or_default(), width, ACCENT)
}

fn render_progress(job_progress: &JobProgress, width: usize) -> Lines {
    let status = job_progress.status;
    let activity = if status.is_waiting {
        "‖ paused for a timing".into()
    } else {
        format!("{} {}", get_spinner_frame(status.elapsed), status.phase)
    };
    let elapsed_label = format!(
        "{:.1} s / {:.0} s",
        status.elapsed.as_secs_f64(),
        status.timeout.as_secs_f64().ceil()
    );
    let mut lines = vec![
        render_justified(
            vec![render_span(activity, WARNING)],
            vec![render_span(elapsed_label, PLAIN)],
            width,
        ),
        Line::from_iter(render_gauge(
            status.elapsed.div_duration_f64(status.timeout),
            width,
            WARNING,
        )),
    ];
    if let Some((cores, bytes)) = job_progress.usage_samples.back() {
        let recent = job_progress.usage_samples.range(
            job_progress
                .usage_samples
                .len()
                .saturating_sub(width.saturating_sub(14))..,
        );
        let render_graph =
            |label: &str, current_value: String, values: Vec<f64>, floor: f64, style| {
                let max_value = values.iter().copied().fold(floor, f64::max);
                Line::from(vec![
                    render_span(label, DIM),
                    render_span(format!("{current_value:>10} "), PLAIN),
                    render_span(text::render_sparkline(values, max_value), style),
                ])
            };
        lines.push(render_graph(
            "cpu",
            format!("{:.0}%", cores * 100.0),
            recent.clone().map(|sample| sample.0.into()).collect(),
            1.0,
            SUCCESS,
        ));
        let is_growing = job_progress.has_runaway_growth();
        let memory = recent.map(|sample| sample.1 as f64).collect();
        lines.push(render_graph(
            "mem",
            text::format_bytes(*bytes),
            memory,
            (512u64 << 20) as f64,
            if is_growing { ERROR } else { MEMORY },
        ));
    }
    lines
}

fn render_outcome(
    build: &FileBuild,
    result: &BuildResult,
    width: usize,
    is_expanded: bool,
) -> Lines {
    let outcome = result.outcome();
    let headline = render_span(
        format!("{} {}", outcome.symbol(), result.format_headline()),
        theme::get_outcome_style(outcome).bold(),
    );
    let mut lines = vec![render_justified(
        vec![headline],
        vec![render_span(
            text::format_seconds(result.build_seconds()),
            PLAIN,
        )],
        width,
    )];
    match (outcome, &build.durations_seconds[..]) {
        (Outcome::Ok, [.., previous_seconds, _]) => {
            let previous_label = format!("was {}", text::format_seconds(*previous_seconds));
            let recent = &build.durations_seconds[build
                .durations_seconds
                .len()
                .saturating_sub(width.saturating_sub(previous_label.len() + 1))..];
            let graph = text::render_sparkline(
                recent.iter().copied(),
                recent.iter().copied().fold(0.0, f64::max),
            );
            lines.push(render_justified(
                vec![render_span(graph, ACCENT)],
                vec![render_span(previous_label, DIM)],
                width,
            ));
        }
        (Outcome::Ok | Outcome::Cancelled, _) if result.job_result.host_error.is_none() => {}
        _ if is_expanded && result.find_first_error().is_some() => {}
        _ => {
            let location = result
                .find_first_error()
                .and_then(|error| error.location.as_ref());
            if let Some(location) = location {
                lines.push(render_line(
                    text::elide_path(&location.to_string(), width),
                    DIM,
                ));
            }
            lines.extend(
                render_wrapped(&result.format_message(), width, PLAIN)
                    .into_iter()
                    .take(if is_expanded { usize::MAX } else { 3 }),
            );
        }
    }
    lines
}

fn render_details(
    build: &FileBuild,
    result: &BuildResult,
    width: usize,
    is_expanded: bool,
) -> Lines {
    let mut lines = Vec::new();
    if result.outcome().is_failure() && result.find_first_error().is_none() {
        let count = if is_expanded { 40 } else { 4 };
        lines.extend(
            result
                .get_output_tail(count)
                .into_iter()
                .map(|output_line| render_line(text::truncate_words(output_line, width), DIM)),
        );
    }
    if is_expanded {
        let job_result = &result.job_result;
        let typical_label = build.compute_median_seconds().map_or_default(|seconds| {
            format!(", median build time {}", text::format_seconds(seconds))
        });
        let usage = format!(
            "CPU time {}, peak memory {}{typical_label}",
            text::format_seconds(job_result.cpu_time.as_secs_f64()),
            text::format_bytes(job_result.peak_resident_bytes)
        );
        lines.push(render_line(usage, DIM));
        for diagnostic in &result.compiler_output.diagnostics {
            lines.extend(diagnostics::render_with_notes(diagnostic, None, width));
        }
    }
    lines
}

fn render_artifact<'a>(
    artifact: &'a BuildArtifact,
    build: &'a FileBuild,
    width: usize,
) -> impl Iterator<Item = Line<'static>> + 'a {
    let previous = build.previous_artifact.as_ref();
    let kernels = artifact
        .kernels
        .iter()
        .take(MAX_LISTED_KERNEL_COUNT)
        .flat_map(move |kernel| {
            let previous_kernel = previous.map(|previous| previous.find_kernel(&kernel.name));
            let note = match previous_kernel {
                Some(None) => " new",
                Some(Some(previous_kernel))
                    if previous_kernel.argument_declarations != kernel.argument_declarations =>
                {
                    " arguments changed"
                }
                _ => "",
            };
            let mut lines = vec![Line::from(vec![
                render_span(&kernel.name, HEADING),
                render_span(note, WARNING),
            ])];
            lines.extend(render_metrics(&kernel.compare_metrics(previous), width));
            let arguments = render_wrapped(
                &kernel.argument_declarations.join(", "),
                width.saturating_sub(2),
                DIM,
            );
            lines.extend(arguments.into_iter().map(|line| {
                Line::from_iter([render_span("  ", PLAIN)].into_iter().chain(line.spans))
            }));
            lines
        });
    let omitted_count = artifact
        .kernels
        .len()
        .saturating_sub(MAX_LISTED_KERNEL_COUNT);
    let count = render_span(
        format!("{}, ", text::format_count(artifact.kernels.len(), "kernel")),
        DIM,
    );
    let size = Line::from_iter(
        [count]
            .into_iter()
            .chain(render_metric(&artifact.compare_binary_size(previous))),
    );
    std::iter::once(size)
        .chain(kernels)
        .chain((omitted_count > 0).then(|| render_line(format!("and {omitted_count} more"), DIM)))
}

fn render_metric(
    metric: &KernelMetric,
) -> impl Iterator<Item = ratatui::text::Span<'static>> + use<> {
    let previous_label = metric
        .previous_value
        .as_ref()
        .map(|previous_label| render_span(format!(" (was {previous_label})"), WARNING));
    [
        render_span(format!("{} ", metric.label), DIM),
        render_span(&metric.value, PLAIN),
    ]
    .into_iter()
    .chain(previous_label)
}

/// Packs as many metrics on each line as fit.
fn render_metrics(metrics: &[KernelMetric], width: usize) -> Lines {
    let mut lines: Lines = Vec::new();
    for metric in metrics {
        let spans = [render_span("  ", PLAIN)]
            .into_iter()
            .chain(render_metric(metric));
        match lines
            .last_mut()
            .filter(|line| line.width() + 2 + text::measure_width(&metric.to_string()) <= width)
        {
            Some(line) => line.extend(spans),
            None => lines.push(spans.collect()),
        }
    }
    lines
}
