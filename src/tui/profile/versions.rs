//! The versions of a spec, newest first, beside the diff of the selected one.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;
use similar::ChangeTag;

use super::runs::compute_left_width;
use super::{ProfileScreen, ProfileView, ViewContext};
use crate::app::AppState;
use crate::devices::DeviceKey;
use crate::profile::restore;
use crate::profile::watched_spec::{DiffLine, SpecVersion, WatchedSpec};
use crate::text;
use crate::tui::effect::{Effect, PromptKind};
use crate::tui::keymap::Action;
use crate::tui::theme::{
    ACCENT, BOLD, DIM, ERROR, HEADING, PLAIN, SELECTED, SUCCESS, WARNING, get_outcome_style,
};
use crate::tui::widgets::{
    Lines, Pager, ScrollState, build_fitted_pane, draw_pane, render_gauge, render_labelled,
    render_line, render_span, render_wrapped,
};

/// In a narrower window the list is above the diff.
const MIN_SPLIT_WIDTH: u16 = 100;
const TIME_WIDTH: usize = 8;

/// The older and the newer version.
type VersionPair = [Arc<SpecVersion>; 2];

#[derive(Default)]
pub struct VersionView {
    /// `None` follows the latest version.
    selected_number: Option<usize>,
    /// Whether the diff leads to the latest version, instead of from the previous one.
    compares_with_latest: bool,
    diff_pair: Option<VersionPair>,
    diff_lines: Vec<DiffLine>,
    /// `diff_lines`, and the width to which they are wrapped.
    wrapped_diff: RefCell<Option<(usize, Lines)>>,
    list_scroll: ScrollState,
    diff_scroll: ScrollState,
    is_visible: Cell<bool>,
    /// The selected and the latest version when the prompt to restore opened.
    prompted_pair: Option<VersionPair>,
}

impl VersionView {
    /// An index into `profile.versions`, which has the oldest first.
    fn find_selected_index(&self, profile: &WatchedSpec) -> usize {
        let mut numbers = profile
            .versions
            .iter()
            .map(|version| version.version_number);
        let index = numbers.position(|number| Some(number) == self.selected_number);
        index.unwrap_or(profile.versions.len().saturating_sub(1))
    }

    /// Outside its own view, the list shows the latest change.
    pub fn refresh(&mut self, profile: &WatchedSpec, is_focused: bool) {
        if !is_focused {
            self.selected_number = None;
            self.compares_with_latest = false;
        }
        let versions = &profile.versions;
        let index = self.find_selected_index(profile);
        let indices = match self.compares_with_latest && index + 1 < versions.len() {
            true => Some([index, versions.len() - 1]),
            false => index.checked_sub(1).map(|previous| [previous, index]),
        };
        let pair = indices.map(|indices| indices.map(|index| versions[index].clone()));
        let [old, new] = [&self.diff_pair, &pair]
            .map(|pair| pair.as_ref().map(|pair| pair.each_ref().map(Arc::as_ptr)));
        if old != new {
            self.diff_lines = (pair.as_ref()).map_or_default(|[old, new]| new.list_diff_lines(old));
            self.diff_pair = pair;
            self.wrapped_diff.take();
            self.diff_scroll.set_offset(0);
        }
    }

    /// Moves the cursor. Returns false for a click outside the list.
    pub fn select_version(&mut self, action: Action, profile: &WatchedSpec) -> bool {
        let last_index = profile.versions.len().saturating_sub(1);
        if let Action::Click(position) = action
            && (!self.is_visible.get() || self.list_scroll.find_row_at(position).is_none())
        {
            return false;
        }
        let row_index = last_index - self.find_selected_index(profile);
        self.selected_number = match self.list_scroll.compute_target_row(row_index, action) {
            0 => None,
            row_index => (profile.versions.get(last_index.saturating_sub(row_index)))
                .map(|version| version.version_number),
        };
        true
    }

    pub fn restore_prompted_version(&mut self, input: &str) -> Option<Effect> {
        let [version, latest] = self.prompted_pair.take()?;
        let output_path = crate::os::paths::resolve_path(Path::new(""), input.as_ref());
        let restore = move || Ok(restore::restore_version(&version, &latest, &output_path)?);
        Some(Effect::SpawnTask(Box::new(restore)))
    }

    /// The height that shows every version and every line of the diff, if none is wrapped.
    pub fn measure_height(&self, profile: &WatchedSpec) -> u16 {
        let row_count = profile.versions.len().max(self.diff_lines.len());
        (row_count + 2).try_into().unwrap_or(u16::MAX)
    }

    /// An empty `area` hides the view.
    pub fn draw(&self, frame: &mut Frame, area: Rect, context: ViewContext, is_focused: bool) {
        self.is_visible.set(!area.is_empty());
        if area.is_empty() {
            return;
        }
        let [list_area, diff_area] = if area.width >= MIN_SPLIT_WIDTH {
            let list_width = Constraint::Length(compute_left_width(area.width));
            Layout::horizontal([list_width, Constraint::Fill(1)]).areas(area)
        } else {
            let row_count = context.profile.versions.len().min((area.height / 4).into()) as u16;
            Layout::vertical([Constraint::Length(row_count + 2), Constraint::Fill(1)]).areas(area)
        };
        self.draw_list(frame, list_area, context, is_focused);
        self.draw_diff(frame, diff_area);
    }

    fn draw_list(&self, frame: &mut Frame, area: Rect, context: ViewContext, is_focused: bool) {
        let ViewContext {
            profile, device, ..
        } = context;
        let title = format!("versions, timed on {}", device.id);
        let inner = draw_pane(frame, area, build_fitted_pane(&title, is_focused, area));
        let versions = Vec::from_iter(profile.versions.iter().rev());
        let results = versions
            .iter()
            .map(|version| profile.find_version_result(version, device.key));
        let results = Vec::from_iter(results);
        let times = results.iter().flatten().flatten().copied();
        let min_seconds = times.clone().fold(f64::INFINITY, f64::min);
        let max_seconds = times.fold(0.0, f64::max);
        let label_width = versions
            .first()
            .map_or(0, |latest| latest.format_label().len());
        let bar_width = usize::from(inner.width / 4);
        let selected_index = versions
            .len()
            .saturating_sub(self.find_selected_index(profile) + 1);
        let render_row = |index: usize| {
            let version = versions[index];
            let label_style = if is_focused && index == selected_index {
                SELECTED
            } else {
                BOLD
            };
            let label = text::pad_to_width(&version.format_label(), label_width);
            let mut line = Line::from(vec![render_span(label, label_style)]);
            let pad_status = |status: &str| text::pad_to_width(status, TIME_WIDTH + bar_width + 1);
            match results[index] {
                Some(Ok(seconds)) => {
                    let time = format!("{:>TIME_WIDTH$} ", text::format_seconds(seconds));
                    let style = if seconds == min_seconds {
                        SUCCESS
                    } else {
                        ACCENT
                    };
                    line.push_span(render_span(time, label_style));
                    line.extend(render_gauge(seconds / max_seconds, bar_width, style));
                }
                Some(Err(outcome)) => line.push_span(render_span(
                    pad_status(&format!(" {} {outcome}", outcome.symbol())),
                    get_outcome_style(outcome),
                )),
                None => line.push_span(render_span(pad_status(" not timed"), DIM)),
            }
            if (profile.pinned_baseline.as_ref()).is_some_and(|pinned| Arc::ptr_eq(pinned, version))
            {
                line.push_span(render_span(" pinned,", WARNING));
            }
            line.push_span(render_span(format!(" {}", version.change_summary), DIM));
            line
        };
        self.list_scroll.scroll_to_row(selected_index, inner.height);
        (self.list_scroll).draw_rows(frame, inner, versions.len(), None, &render_row);
    }

    fn draw_diff(&self, frame: &mut Frame, area: Rect) {
        let (title, empty_text) = match &self.diff_pair {
            Some([old, new]) => (
                format!("diff from {} to {}", old.format_label(), new.format_label()),
                "The source text, the spec and the parameters are the same.",
            ),
            None => (
                "diff".into(),
                "This is the oldest version. Each save and each change of a parameter adds one.",
            ),
        };
        let inner = draw_pane(frame, area, build_fitted_pane(&title, false, area));
        let width = usize::from(inner.width);
        if self.diff_lines.is_empty() {
            return (self.diff_scroll).draw(frame, inner, render_wrapped(empty_text, width, DIM));
        }
        let mut wrapped_diff = self.wrapped_diff.borrow_mut();
        wrapped_diff.take_if(|(wrapped_width, _)| *wrapped_width != width);
        let (_, lines) = wrapped_diff.get_or_insert_with(|| {
            let lines = self
                .diff_lines
                .iter()
                .flat_map(|line| render_diff_line(line, width));
            (width, lines.collect())
        });
        (self.diff_scroll).draw_window(frame, inner, lines.len(), |range| lines[range].to_vec());
    }
}

fn render_diff_line(line: &DiffLine, width: usize) -> Lines {
    let (marker, style) = match line.change_tag {
        None => return vec![render_line(text::elide_path(&line.text, width), HEADING)],
        Some(ChangeTag::Equal) => (' ', PLAIN),
        Some(ChangeTag::Delete) => ('-', ERROR),
        Some(ChangeTag::Insert) => ('+', SUCCESS),
    };
    let label = format!("{:>4} {marker}", line.line_number);
    let indent_width = label.len();
    let label_style = if style == PLAIN { DIM } else { style };
    render_labelled(
        render_span(label, label_style),
        indent_width,
        &line.text,
        style,
        width,
    )
}

impl ProfileScreen {
    pub(super) fn handle_version_action(
        &mut self,
        action: Action,
        app_state: &mut AppState,
        path: &Path,
        _: DeviceKey,
    ) -> anyhow::Result<Option<Effect>> {
        if matches!(action, Action::Back | Action::Differences) {
            self.view = ProfileView::Runs;
            return Ok(None);
        }
        let view = &mut self.versions;
        let profile = app_state.profiles_mut().state.get_or_insert_spec(path);
        let latest = (profile.versions.last().cloned()).context("the spec has no valid version")?;
        let version = profile.versions[view.find_selected_index(profile)].clone();
        match action {
            Action::Versus => view.compares_with_latest = !view.compares_with_latest,
            Action::Pin => {
                let pinned = profile.pinned_baseline.take();
                if pinned.is_none_or(|pinned| !Arc::ptr_eq(&pinned, &version)) {
                    profile.pinned_baseline = Some(version);
                }
            }
            Action::Report => {
                let label = format!("restore {} to new file", version.format_label());
                let output_path = restore::suggest_output_path(&version).display().to_string();
                view.prompted_pair = Some([version, latest]);
                return Ok(Some(Effect::OpenPrompt(
                    PromptKind::RestorePath,
                    label,
                    output_path,
                )));
            }
            Action::Open | Action::Copy => {
                let [old, new] =
                    (view.diff_pair.as_ref()).context("the oldest version has no diff")?;
                let diff = new.format_diff_from(old);
                let title = format!("diff from {} to {}", old.format_label(), new.format_label());
                return Ok(Some(match action {
                    Action::Copy => Effect::CopyText(diff),
                    _ => Effect::OpenPager(Pager::new(title, diff).into()),
                }));
            }
            Action::PageUp | Action::PageDown | Action::WheelUp | Action::WheelDown => {
                view.diff_scroll.handle_action(action)
            }
            _ => _ = view.select_version(action, profile),
        }
        Ok(None)
    }
}
