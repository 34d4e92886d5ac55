//! The transport results below a device's bars: a summary, the agreement with other runs, and two
//! plots.

mod plots;

use std::path::Path;

use indexmap::IndexSet;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

use crate::app::AppState;
use crate::bench::BenchmarkKind;
use crate::bench::state::BenchSection;
use crate::bench::transport::TransportDetail;
use crate::bench::transport::report::ConsistencyTest;
use crate::devices::DeviceKey;
use crate::text::truncate_words;
use crate::tui::effect::Effect;
use crate::tui::theme::{BOLD, DIM, ERROR, PLAIN, SUCCESS};
use crate::tui::widgets::{Lines, render_justified, render_line, render_span};

/// The minimum height for each phantom when several are displayed.
const MIN_PHANTOM_HEIGHT: u16 = 9;
const MIN_PLOT_HEIGHT: u16 = 4;
/// A taller plot adds no detail.
const MAX_PLOT_HEIGHT: u16 = 22;

fn find_section(app_state: &AppState) -> Option<&BenchSection> {
    app_state
        .benches()
        .sections
        .iter()
        .find(|section| section.kind == BenchmarkKind::Transport)
}

fn iter_finished_runs(
    section: &BenchSection,
    device: DeviceKey,
) -> impl Iterator<Item = &TransportDetail> {
    section
        .iter_scores(device)
        .filter_map(|score| TransportDetail::from_score_detail(score.detail.as_ref()?))
}

fn find_active_run(section: &BenchSection, device: DeviceKey) -> Option<&TransportDetail> {
    let mut task_runs = section
        .task_runs
        .get(&device)?
        .iter()
        .filter(|task_run| task_run.scores.is_empty());
    task_runs.find_map(|task_run| {
        TransportDetail::from_score_detail(
            task_run.task_progress.as_ref()?.preview_detail.as_ref()?,
        )
    })
}

/// A device's runs of one phantom, finished or not.
fn iter_runs<'a>(
    section: &'a BenchSection,
    device: DeviceKey,
    phantom_name: &'a str,
) -> impl Iterator<Item = &'a TransportDetail> {
    iter_finished_runs(section, device)
        .chain(find_active_run(section, device))
        .filter(move |run| run.phantom_name == phantom_name)
}

fn find_longest_run<'a>(
    section: &'a BenchSection,
    device: DeviceKey,
    phantom_name: &'a str,
) -> Option<&'a TransportDetail> {
    iter_runs(section, device, phantom_name).max_by_key(|run| run.history_count)
}

/// `area` is the space below the bars, and may be empty.
pub fn draw_results(frame: &mut Frame, area: Rect, app_state: &AppState, device: DeviceKey) {
    let Some(section) = find_section(app_state) else {
        return;
    };
    let active_run = find_active_run(section, device);
    let phantoms: IndexSet<&str> = iter_finished_runs(section, device)
        .chain(active_run)
        .map(|run| run.phantom_name.as_str())
        .collect();
    let visible_count = phantoms
        .len()
        .min((area.height / MIN_PHANTOM_HEIGHT).max(1).into());
    let phantom_areas = Layout::vertical(vec![Constraint::Fill(1); visible_count]).split(area);
    let visible_phantoms = phantoms.iter().skip(phantoms.len() - visible_count);
    for (&phantom, &phantom_area) in visible_phantoms.zip(phantom_areas.iter()) {
        let run = active_run
            .filter(|run| run.phantom_name == phantom && run.batch_count > 0)
            .or_else(|| find_longest_run(section, device, phantom));
        if let Some(run) = run {
            let summary =
                format_summary(app_state, section, device, run, phantom_area.width.into());
            draw_run(frame, phantom_area, run, summary);
        }
    }
}

fn draw_run(frame: &mut Frame, area: Rect, run: &TransportDetail, mut summary: Lines) {
    if usize::from(area.height) > summary.len() + 2 * usize::from(MIN_PLOT_HEIGHT) {
        summary.insert(0, Line::default());
    }
    let [summary_area, plots_area] = Layout::vertical([
        Constraint::Length(summary.len() as u16),
        Constraint::Fill(1),
    ])
    .areas(area);
    frame.render_widget(Paragraph::new(summary), summary_area);
    if plots_area.height < MIN_PLOT_HEIGHT || run.batch_count == 0 {
        return;
    }
    // A cell is about twice as tall as it is wide.
    let [curve_area, slice_area] =
        if plots_area.width >= 4 * plots_area.height || plots_area.height < 2 * MIN_PLOT_HEIGHT {
            let plots_area = Rect {
                height: plots_area.height.min(MAX_PLOT_HEIGHT),
                ..plots_area
            };
            Layout::horizontal([Constraint::Fill(1); 2])
                .spacing(2)
                .areas(plots_area)
        } else {
            Layout::vertical([Constraint::Max(MAX_PLOT_HEIGHT); 2]).areas(plots_area)
        };
    plots::draw_curve(frame, curve_area, run);
    plots::draw_slice(frame, slice_area, run);
}

fn format_summary(
    app_state: &AppState,
    section: &BenchSection,
    device: DeviceKey,
    run: &TransportDetail,
    width: usize,
) -> Lines {
    let mut lines = vec![format_heading(run, width)];

    // Short enough for two panes in 80 columns.
    let device_runs: Vec<&TransportDetail> =
        iter_runs(section, device, &run.phantom_name).collect();
    let build_times: String = device_runs
        .iter()
        .map(|run| format!(" {} {:.2}s", run.tracker, run.build_seconds))
        .collect();
    lines.push(render_line(
        truncate_words(&format!("built:{build_times}"), width),
        DIM,
    ));

    // Each device is represented by its longest run, which has the smallest errors.
    let find_longest = |device| find_longest_run(section, device, &run.phantom_name);
    let compare_with = |&other: &DeviceKey| {
        let agreement = find_longest(device)?.test_consistency(find_longest(other)?)?;
        Some((
            app_state.inventory().find_device(other)?.id.as_str(),
            agreement,
        ))
    };
    let agreements: Vec<_> = section
        .task_runs
        .keys()
        .filter(|&&other| other != device)
        .filter_map(compare_with)
        .collect();
    let most_severe = agreements
        .iter()
        .max_by(|a, b| a.1.get_sort_key().total_cmp(&b.1.get_sort_key()));
    if let Some(&(device_id, agreement)) = most_severe {
        let label = if agreements.len() > 1 && agreement.is_consistent() {
            format!("{} devices", agreements.len())
        } else {
            device_id.into()
        };
        lines.push(format_agreement(agreement, &label, width));
    }
    if let [first, second] = device_runs[..]
        && let Some(agreement) = first.test_consistency(second)
    {
        lines.push(format_agreement(agreement, "the other tracker", width));
    } else {
        let note = truncate_words("– cross-tracker check not run", width);
        lines.push(render_line(note, DIM));
    }
    lines
}

fn format_heading(run: &TransportDetail, width: usize) -> Line<'static> {
    let name = render_span(format!("{} {}", run.phantom_name, run.tracker), BOLD);
    let deposit = render_span(run.format_deposit(), PLAIN);
    let deviation = run
        .format_reference_deviation()
        .map(|deviation| render_span(format!(" {deviation}"), SUCCESS));
    let values = [deposit.clone()]
        .into_iter()
        .chain(deviation.clone())
        .collect();
    let full_line = render_justified(vec![name], values, width);
    // The right side is omitted if it does not fit, but the deposit has priority over the name.
    if full_line.spans.len() > 1 {
        full_line
    } else {
        render_justified(vec![deposit], Vec::from_iter(deviation), width)
    }
}

fn format_agreement(agreement: ConsistencyTest, other_label: &str, width: usize) -> Line<'static> {
    let (mark, style) = if agreement.is_consistent() {
        ('✓', SUCCESS)
    } else {
        ('✗', ERROR)
    };
    let description = truncate_words(
        &format!("{mark} {} {other_label}", agreement.describe_relation()),
        width,
    );
    render_justified(
        vec![render_span(description.trim_end(), style)],
        vec![render_span(agreement.to_string(), DIM)],
        width,
    )
}

/// Exports every finished run of a device to the current directory.
pub fn export_runs(app_state: &AppState, device: DeviceKey) -> Effect {
    let runs: Vec<TransportDetail> = find_section(app_state)
        .into_iter()
        .flat_map(|section| iter_finished_runs(section, device))
        .cloned()
        .collect();
    let device_id = match app_state.inventory().find_device(device) {
        Some(device) if !runs.is_empty() => device.id.clone(),
        _ => {
            return Effect::ShowNotice(
                "The focused device has no transport result to export.".into(),
            );
        }
    };
    Effect::SpawnTask(Box::new(move || {
        let mut paths = Vec::new();
        for run in &runs {
            paths.extend(run.export_files(Path::new(""), &device_id)?);
        }
        Ok(format!(
            "Wrote {} and {}",
            paths[0].display(),
            crate::text::format_count(paths.len() - 1, "more file")
        ))
    }))
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;
    use crate::bench::transport::device::{BatchTallies, TrackingAlgorithm};
    use crate::bench::transport::phantom;
    use crate::bench::transport::report::BatchStatistics;

    #[test]
    fn draws_plots_of_one_empty_voxel_at_every_size_that_fits() {
        let text = "{ grid: { voxels: [1, 1, 1], voxel_cm: [1, 1, 1] }, fill: vacuum,
            source: { position_cm: [0, 0, -9], field_cm: [1, 1], field_distance_cm: 9,
            energy_kev: 60 } }";
        let phantom = phantom::parse_phantoms(Path::new("empty"), text)
            .unwrap()
            .remove(0);
        let mut statistics = BatchStatistics::new(&phantom, TrackingAlgorithm::Woodcock, 0, 0.0);
        statistics.add_batch(
            BatchTallies {
                chunk_sums_ev: vec![0],
                slice_tallies: vec![0],
            },
            10,
        );
        for (width, height) in (1..45).flat_map(|width| (0..24).map(move |height| (width, height)))
        {
            let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
            terminal
                .draw(|frame| draw_run(frame, frame.area(), &statistics.to_detail(), Lines::new()))
                .unwrap();
            let screen = terminal.backend().to_string();
            assert!(
                width < 12 || screen.contains("slice") == (height >= MIN_PLOT_HEIGHT),
                "{screen}"
            );
        }
    }
}
