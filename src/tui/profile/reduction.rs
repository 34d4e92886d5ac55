//! Diagnoses, reduces and reports the current configuration of a spec.

use std::path::Path;

use super::ProfileScreen;
use crate::app::AppState;
use crate::devices::DeviceKey;
use crate::reduce::spec::{SpecReductionMode, SpecReductionRequest};
use crate::reduce::state::Reduction;
use crate::tui::builds::prompt_for_path;
use crate::tui::effect::{Effect, PromptKind};
use crate::tui::keymap::Action;
use crate::tui::widgets::ScrollState;

impl ProfileScreen {
    /// The latest reduction, while it fills the screen.
    pub(super) fn get_visible_reduction<'a>(
        &self,
        app_state: &'a AppState,
    ) -> Option<&'a Reduction> {
        self.reduction_scroll
            .as_ref()
            .and(app_state.reductions().latest_reduction.as_ref())
    }

    /// Handles `Reduce` and `Report` in the view of the runs.
    pub(super) fn open_reduction(
        &mut self,
        action: Action,
        app_state: &mut AppState,
        path: &Path,
        device_key: DeviceKey,
    ) -> anyhow::Result<Option<Effect>> {
        let request = create_request(app_state, path, device_key)?;
        let device_id = app_state
            .inventory()
            .find_device(device_key)
            .map(|device| &*device.id);
        let has_diagnosis = app_state
            .reductions()
            .latest_reduction
            .as_ref()
            .is_some_and(|reduction| {
                reduction.plan.as_ref() == Some(&request.plan)
                    && reduction.progress.diagnosis.is_some()
                    && Some(reduction.target_id()) == device_id
            });
        if !app_state.reductions().is_busy() {
            match action {
                Action::Reduce => return Ok(Some(prompt_for_output(action, path))),
                _ if has_diagnosis => {}
                _ => app_state.reductions_mut().start_spec_reduction(request)?,
            }
        }
        self.reduction_scroll = Some(ScrollState::default());
        Ok(None)
    }

    pub(super) fn handle_reduction_action(
        &mut self,
        action: Action,
        app_state: &AppState,
    ) -> Option<Effect> {
        let reduction = self.get_visible_reduction(app_state)?;
        match action {
            Action::Kill | Action::KillAll => reduction.cancel(),
            Action::Back => self.reduction_scroll = None,
            Action::Reduce | Action::Report if reduction.is_running() => {
                return Some(Effect::ShowNotice(
                    "Wait for the reduction to finish, or stop the reduction.".into(),
                ));
            }
            Action::Reduce | Action::Report => {
                return Some(prompt_for_output(
                    action,
                    self.get_visible_profile(app_state)?.0,
                ));
            }
            _ => self.reduction_scroll.as_mut()?.handle_action(action),
        }
        None
    }

    pub(super) fn accept_output_path(
        &mut self,
        prompt_kind: PromptKind,
        input: &str,
        app_state: &AppState,
    ) -> Option<Effect> {
        let path = self.get_visible_profile(app_state)?.0;
        if prompt_kind == PromptKind::ReportPath {
            return Some(Effect::WriteBugReport(path.clone(), input.into()));
        }
        let device = self.get_selected_key(app_state)?;
        Some(match create_request(app_state, path, device) {
            Ok(request) => {
                self.reduction_scroll = Some(ScrollState::default());
                Effect::StartSpecReduction(request.into(), input.into())
            }
            Err(error) => Effect::ShowNotice(error.to_string()),
        })
    }
}

fn prompt_for_output(action: Action, spec_path: &Path) -> Effect {
    match action {
        Action::Reduce => prompt_for_path(
            PromptKind::ReductionPath,
            "reduce into",
            spec_path,
            "reduced.cl",
        ),
        _ => prompt_for_path(
            PromptKind::ReportPath,
            "write the report to",
            spec_path,
            "report.md",
        ),
    }
}

/// A request for a diagnosis on `device`.
fn create_request(
    app_state: &AppState,
    path: &Path,
    device_key: DeviceKey,
) -> anyhow::Result<SpecReductionRequest> {
    let allowed_devices = app_state
        .profiles()
        .list_allowed_devices(app_state.inventory(), path);
    let allowed_keys: Vec<DeviceKey> = allowed_devices.iter().map(|device| device.key).collect();
    anyhow::ensure!(
        allowed_keys.contains(&device_key),
        "Allow this spec to run on GPUs first."
    );
    Ok(SpecReductionRequest {
        plan: app_state.profiles().specs[path]
            .current_version
            .clone()?
            .plan
            .clone(),
        target_device_keys: vec![device_key],
        allowed_gpu_keys: allowed_keys,
        mode: SpecReductionMode::Diagnose,
    })
}
