//! The Devices screen's list of driver versions, which installs and removes them.

use std::path::Path;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::widgets::Paragraph;

use crate::app::AppState;
use crate::installer::report::DriverRow;
use crate::installer::task::InstallerRequest;
use crate::os::paths::{abbreviate_path, resolve_path};
use crate::tui::effect::{Effect, PromptKind};
use crate::tui::keymap::{Action, KeyHint, Keymap};
use crate::tui::styled::{convert_line, convert_lines};
use crate::tui::theme::{DIM, ERROR, PLAIN};
use crate::tui::widgets::{
    Lines, Placeholder, ScrollState, build_pane, draw_pane, render_wrapped, truncate_line,
};

pub const HINTS: &[KeyHint] = &[
    (Action::Back, "back", "Go back to the tree"),
    (Action::Open, "install", "Install the selected version"),
    (Action::Add, ".deb", "Install a driver from .deb files"),
    (Action::Remove, "remove", "Remove the selected version"),
    (
        Action::Kill,
        "cancel",
        "Cancel the running and queued installations",
    ),
    (Action::Run, "refresh", "Search conda-forge again"),
    (Action::Down, "", "Select a version"),
];

#[derive(Default)]
pub struct InstallerView {
    /// The rows change as requests finish, so the cursor is an id. `None` selects the first installed one.
    selected_id: Option<String>,
    scroll: ScrollState,
}

/// Searches conda-forge, unless a search has succeeded.
pub fn request_releases(app_state: &mut AppState) {
    if !matches!(app_state.installer().get_releases(), Some(Ok(_))) {
        let request = InstallerRequest::ListReleases {
            should_refresh: false,
        };
        app_state.installer_mut().submit_request(request);
    }
}

impl InstallerView {
    fn find_cursor_index(&self, rows: &[DriverRow]) -> usize {
        let is_selected = |row: &DriverRow| Some(row.format_id()) == self.selected_id;
        let is_installed = |row: &DriverRow| matches!(row, DriverRow::Installed(_));
        rows.iter()
            .position(is_selected)
            .or_else(|| rows.iter().position(is_installed))
            .unwrap_or(0)
    }

    pub fn handle_action(&mut self, action: Action, app_state: &mut AppState) -> Option<Effect> {
        let rows = app_state.installer().list_rows();
        let cursor_index = self.find_cursor_index(&rows);
        let target_index = self.scroll.compute_target_row(cursor_index, action);
        let row = rows.get(target_index).or(rows.last());
        self.selected_id = row.map(DriverRow::format_id);
        let request = match (action, row) {
            (Action::Open, Some(DriverRow::Available(release))) => {
                InstallerRequest::InstallRelease(release.to_query())
            }
            (Action::Run, _) => InstallerRequest::ListReleases {
                should_refresh: true,
            },
            (Action::Remove, Some(DriverRow::Installed(installed))) => {
                let label = format!("remove {}? (y/n)", installed.manifest.id);
                return Some(Effect::OpenPrompt(
                    PromptKind::ConfirmRemoveDriver,
                    label,
                    String::new(),
                ));
            }
            (Action::Add, _) => {
                let label = "install (.deb files or their directory)".into();
                return Some(Effect::OpenPrompt(
                    PromptKind::InstallDriver,
                    label,
                    String::new(),
                ));
            }
            (Action::Kill | Action::KillAll, _) => {
                app_state.installer_mut().cancel_requests();
                return None;
            }
            _ => return None,
        };
        app_state.installer_mut().submit_request(request);
        None
    }

    pub fn handle_prompt_input(
        &self,
        prompt_kind: PromptKind,
        input: &str,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        if prompt_kind == PromptKind::InstallDriver {
            let Some(words) = shlex::split(input) else {
                return Some(Effect::ShowNotice(format!("unmatched quote in `{input}`")));
            };
            let expand_home = |word: &String| resolve_path(Path::new(""), word.as_ref());
            return Some(Effect::InstallDrivers(
                words.iter().map(expand_home).collect(),
            ));
        }
        let id = self.selected_id.clone()?;
        if !["y", "yes"].contains(&input.to_lowercase().as_str()) {
            return None;
        }
        // A job that loses its driver's files would be reported as a fault of that driver.
        if app_state.is_running_jobs() {
            let notice = format!("{id} cannot be removed while jobs are running.");
            return Some(Effect::ShowNotice(notice));
        }
        app_state
            .installer_mut()
            .submit_request(InstallerRequest::Remove(id));
        None
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect, app_state: &AppState, keymap: &Keymap) {
        let installer = app_state.installer();
        let rows = installer.list_rows();
        if rows.is_empty() {
            return draw_empty_list(frame, area, app_state, keymap);
        }
        let cursor_index = self.find_cursor_index(&rows);
        let width = usize::from(area.width).saturating_sub(4);
        let status_lines = render_status(app_state, &rows[cursor_index], width);
        let status_height = (status_lines.len() as u16 + 2).min(area.height / 2);
        let [list_area, status_area] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(status_height)]).areas(area);

        let title = format!(
            "driver versions, {} installed",
            installer.installed_drivers.len()
        );
        let inner = draw_pane(frame, list_area, build_pane(&title, true));
        let [header_area, rows_area] =
            Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(inner);
        let lines = convert_lines(installer.render_table(app_state.inventory()));
        frame.render_widget(truncate_line(lines[0].clone(), width), header_area);
        self.scroll
            .draw_rows(frame, rows_area, rows.len(), Some(cursor_index), &|index| {
                lines[index + 1].clone()
            });
        frame.render_widget(
            Paragraph::new(status_lines).block(build_pane("status", false)),
            status_area,
        );
    }
}

fn draw_empty_list(frame: &mut Frame, area: Rect, app_state: &AppState, keymap: &Keymap) {
    let installer = app_state.installer();
    let (heading, description) = match (
        installer.pending_requests.front(),
        installer.completed_requests.last(),
    ) {
        (Some(InstallerRequest::ListReleases { .. }), _) => (
            "Searching conda-forge for driver versions…".into(),
            String::new(),
        ),
        (Some(request), _) => (
            format!("In progress: {request}…"),
            installer.progress.message.clone(),
        ),
        (None, completed) => (
            "No driver version is installed.".into(),
            completed.map_or_default(|completed| completed.format_message(app_state.inventory())),
        ),
    };
    Placeholder::new(&heading, &description)
        .with_key(
            keymap.get_primary_key(Action::Add),
            "Install a driver from .deb files",
        )
        .with_key(
            keymap.get_primary_key(Action::Run),
            "Search conda-forge again",
        )
        .with_command("clscope drivers install pocl")
        .draw(frame, area);
}

/// The running request, the result of the previous one, and the details of `selected_row`.
fn render_status(app_state: &AppState, selected_row: &DriverRow, width: usize) -> Lines {
    let installer = app_state.installer();
    let mut lines = Vec::new();
    if installer.is_busy() {
        lines.push(truncate_line(
            convert_line(installer.render_progress()),
            width,
        ));
    }
    if let Some(completed) = installer.completed_requests.last() {
        let style = if completed.result.is_ok() {
            PLAIN
        } else {
            ERROR
        };
        lines.extend(render_wrapped(
            &completed.format_message(app_state.inventory()),
            width,
            style,
        ));
    }
    let details = match selected_row {
        DriverRow::Installed(installed) => format!(
            "{}: {}",
            abbreviate_path(&installed.prefix),
            installed.manifest.packages.join(" ")
        ),
        DriverRow::Available(release) => {
            format!(
                "conda-forge package {}={}",
                release.package_name, release.version
            )
        }
    };
    lines.extend(render_wrapped(&details, width, DIM));
    lines
}
