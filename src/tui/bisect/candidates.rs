//! The list of what can be bisected, above the plan for the selected entry.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Text};

use crate::app::AppState;
use crate::bisect::{Subject, SubjectKind, list_series};
use crate::devices::Device;
use crate::text;
use crate::tui::keymap::{Action, Keymap};
use crate::tui::theme::{ACCENT, BOLD, DIM, ERROR, PLAIN};
use crate::tui::widgets::{
    Lines, Placeholder, RowCursor, build_pane, draw_pane, render_labelled, render_span,
    render_wrapped,
};

/// Each watched file and the traced command, with each driver that has several versions.
pub fn list_candidates(app_state: &AppState) -> Vec<(Subject, Vec<&Device>)> {
    let paths = app_state
        .builds()
        .files
        .keys()
        .chain(app_state.profiles().specs.keys());
    let paths = indexmap::IndexSet::<_>::from_iter(paths).into_iter();
    let command_args = &app_state.trace().latest_launch.command_args;
    let command = (!command_args.is_empty()).then(|| Subject::Command(command_args.clone()));
    let mut candidates = Vec::new();
    for subject in paths.cloned().map(Subject::File).chain(command) {
        let devices = match &subject {
            Subject::File(path) if subject.get_kind() == SubjectKind::Spec => app_state
                .profiles()
                .list_allowed_devices(app_state.inventory(), path),
            _ => app_state.inventory().list_selected_devices(),
        };
        let series = list_series(devices)
            .into_iter()
            .filter(|members| members.len() > 1);
        candidates.extend(series.map(|members| (subject.clone(), members)));
    }
    candidates
}

pub fn draw_candidates(
    frame: &mut Frame,
    area: Rect,
    cursor: &RowCursor,
    app_state: &AppState,
    keymap: &Keymap,
) {
    let candidates = list_candidates(app_state);
    let error = app_state.bisect().error.as_ref().map(ToString::to_string);
    let Some((subject, devices)) = candidates.get(cursor.get_index(candidates.len())) else {
        let description = "Bisect finds the driver versions between which a build, a result, a \
            timing or a command changed. It needs two versions of one driver.";
        let add_key = keymap.get_primary_key(Action::Add);
        let install_keys = format!("{} {add_key}", keymap.get_primary_key(Action::Devices));
        return Placeholder::new(
            error.as_deref().unwrap_or("Nothing to bisect yet."),
            description,
        )
        .with_key(
            add_key,
            "Enter a driver and a subject, such as `pocl k.cl` or `pocl -- ./app`",
        )
        .with_key(&install_keys, "Install versions, on the Devices screen")
        .with_command("clscope bisect --device pocl k.cl")
        .draw(frame, area);
    };
    let list_height = Constraint::Length(candidates.len().min((area.height / 2).into()) as u16 + 2);
    let [list_area, plan_area] = Layout::vertical([list_height, Constraint::Fill(1)]).areas(area);
    let inner = draw_pane(frame, list_area, build_pane("subjects", true));
    let width = usize::from(inner.width);
    let render_candidate = |index: usize| {
        let (subject, devices) = &candidates[index];
        let ids = Vec::from_iter(devices.iter().map(|device| device.id.as_str()));
        Line::from(vec![
            render_span(
                text::truncate_words(&subject.format_name(), width / 2),
                BOLD,
            ),
            render_span(" on ", DIM),
            render_span(ids.join(", "), ACCENT),
        ])
    };
    cursor.draw(frame, inner, candidates.len(), &render_candidate);

    let mut lines = render_wrapped(&error.unwrap_or_default(), width, ERROR);
    lines.extend(render_plan(subject, devices, width));
    let inner = draw_pane(frame, plan_area, build_pane("next bisection", false));
    frame.render_widget(Text::from(lines), inner);
}

fn render_plan(subject: &Subject, devices: &[&Device], width: usize) -> Lines {
    let method = match subject.get_kind() {
        SubjectKind::Build => "is built with each version, with the driver's cache off.",
        SubjectKind::Spec => {
            "runs with each version. Its outcome, outputs and kernel time are compared."
        }
        SubjectKind::Command => {
            "runs with each version. Its exit status, launches, output and times are compared."
        }
    };
    let mut lines = render_wrapped(&format!("{} {method}", subject.format_name()), width, PLAIN);
    lines.push(Line::default());
    let id_widths = devices.iter().map(|device| text::measure_width(&device.id));
    let id_width = id_widths.max().unwrap_or(0) + 2;
    for device in devices {
        let label = render_span(&device.id, ACCENT);
        lines.extend(render_labelled(
            label,
            id_width,
            &device.info.format_summary(),
            DIM,
            width,
        ));
    }
    lines
}
