//! Reruns the traced program with specs in place of its kernels.

use std::path::PathBuf;

use super::TraceScreen;
use super::prompts::expand_tilde;
use crate::app::AppState;
use crate::devices::quote_for_shell;
use crate::trace::TraceLaunch;
use crate::tui::effect::{Effect, PromptKind};

impl TraceScreen {
    /// Offers the current specs, or else the selected kernel's captured one.
    pub(super) fn prompt_for_replacements(&self, app_state: &AppState) -> Effect {
        let mut paths = app_state.trace().latest_launch.replacement_paths.clone();
        if paths.is_empty()
            && let Some(name) = self.get_selected_kernel_name(app_state)
            && let Some(capture) = app_state.capture().find_capture(&name)
        {
            paths.extend(capture.result.iter().map(|spec| spec.path.clone()));
        }
        Effect::OpenPrompt(
            PromptKind::Replace,
            "rerun with specs".into(),
            Vec::from_iter(paths.iter().map(quote_for_shell)).join(" "),
        )
    }

    /// `input` has the specs' paths, with shell quoting.
    pub(super) fn rerun_with_replacements(
        &mut self,
        app_state: &mut AppState,
        input: &str,
    ) -> Option<Effect> {
        let Some(arguments) = shlex::split(input) else {
            let notice = format!("Unclosed quote in the list of specs: {input}");
            return Some(Effect::ShowNotice(notice));
        };
        let launch = TraceLaunch {
            replacement_paths: (arguments.into_iter().map(expand_tilde).map(PathBuf::from))
                .collect(),
            ..app_state.trace().latest_launch.clone()
        };
        let selectors = app_state.trace().device_selectors.clone();
        self.start_program(app_state, launch, selectors)
    }
}
