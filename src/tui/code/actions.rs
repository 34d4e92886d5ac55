//! Handles the actions that select a kernel, a device or a diff.

use super::{CodeView, DiffBaseline};
use crate::app::AppState;
use crate::tui::effect::{Effect, PromptKind};
use crate::tui::keymap::Action;

impl CodeView {
    /// Whether `action` closes the view. `Back` first leaves a diff or a zoom.
    pub fn should_close(&self, action: Action) -> bool {
        let is_nested = match self.get_baseline_request() {
            Some(_) => !self.was_opened_as_diff,
            None => self.listing_view.is_zoomed,
        };
        action == Action::Inspect || (action == Action::Back && !is_nested)
    }

    pub fn handle_action(&mut self, action: Action, app_state: &mut AppState) -> Option<Effect> {
        let is_diff = self.get_baseline_request().is_some();
        let show_notice = |notice: &str| Some(Effect::ShowNotice(notice.into()));
        match action {
            Action::Next | Action::Previous => {
                let (names, index) = self.list_kernels()?;
                let step = if action == Action::Next {
                    1
                } else {
                    names.len() - 1
                };
                self.kernel_name = Some(names[(index + step) % names.len()].into());
                return None;
            }
            Action::Search => {
                return Some(Effect::OpenPrompt(
                    PromptKind::Search,
                    "kernel".into(),
                    String::new(),
                ));
            }
            Action::Mark => {
                self.target_index = (self.target_index + 1) % self.targets.len().max(1);
                if self.diff_baseline == Some(DiffBaseline::Target(self.target_index)) {
                    self.diff_baseline = self.find_next_target(self.target_index);
                }
            }
            Action::Back if is_diff => self.diff_baseline = None,
            Action::Differences if is_diff => self.diff_baseline = None,
            Action::Differences => {
                if self.targets.get(self.target_index)?.baseline.is_none() {
                    return show_notice(
                        "This code has no previous save or baseline to compare with.",
                    );
                }
                self.diff_baseline = Some(DiffBaseline::SameTarget);
            }
            Action::Versus => {
                let baseline = match self.diff_baseline {
                    Some(DiffBaseline::Target(index)) => self.find_next_target(index),
                    _ => (self.find_peer_target(app_state))
                        .or(self.find_next_target(self.target_index)),
                };
                if baseline.is_none() {
                    return show_notice("No other device is selected.");
                }
                self.diff_baseline = baseline;
            }
            Action::Binary if !is_diff => {
                let kernel = self.listing_view.layout.as_ref()?.get_kernel();
                if kernel.intermediate_listing.is_none() {
                    return show_notice("This kernel has only one listing.");
                }
                self.shows_intermediate = !self.shows_intermediate;
                return None;
            }
            _ if is_diff => return self.diff_view.handle_action(action),
            _ => return self.listing_view.handle_action(action),
        }
        self.request_selection(app_state);
        None
    }

    /// Selects the kernel named `query`, or else the first whose name contains it.
    pub fn search_kernel(&mut self, query: &str) -> Option<()> {
        let query = Some(query.to_lowercase()).filter(|query| !query.is_empty())?;
        let (names, _) = self.list_kernels()?;
        let matches = names
            .into_iter()
            .filter(|name| name.to_lowercase().contains(&query));
        self.kernel_name = Some(matches.min_by_key(|name| name.len() != query.len())?.into());
        None
    }

    /// The first target after `index`, other than the selected one.
    fn find_next_target(&self, index: usize) -> Option<DiffBaseline> {
        let count = self.targets.len();
        let mut indices = (1..=count).map(|step| (index + step) % count);
        indices
            .find(|index| *index != self.target_index)
            .map(DiffBaseline::Target)
    }

    /// The device that a finding compares with.
    fn find_peer_target(&self, app_state: &AppState) -> Option<DiffBaseline> {
        let mut findings = self.listing_view.findings.iter();
        let (device_id, _) = findings.find_map(|finding| finding.peer_evidence.as_ref())?;
        let mut devices = app_state.inventory().devices.iter();
        let device_key = devices.find(|device| device.id == *device_id)?.key;
        let mut targets = self.targets.iter();
        targets
            .position(|target| target.request.device_key == device_key)
            .map(DiffBaseline::Target)
    }
}
