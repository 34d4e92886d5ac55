//! The prompts that compare a program on several devices, and that save a launch of it.

use super::{CompareScreen, CompareView, open_prompt};
use crate::app::AppState;
use crate::compare::Comparison;
use crate::compare::source::is_kernel_or_spec;
use crate::compare::task::CompareOptions;
use crate::devices::quote_for_shell;
use crate::tui::effect::{Effect, PromptKind};
use crate::tui::trace::prompts::expand_tilde;

const DEFAULT_SPEC_DIRECTORY: &str = "capture";

pub fn prompt_for_directory(comparison: &Comparison) -> Effect {
    match comparison.find_saved_launch() {
        Some((_, finding)) => Effect::OpenPrompt(
            PromptKind::Capture,
            format!("write the spec of {} to directory", finding.kernel_name),
            DEFAULT_SPEC_DIRECTORY.into(),
        ),
        None => Effect::ShowNotice("No sampled launch diverges or makes a NaN.".into()),
    }
}

impl CompareScreen {
    fn list_command_operands(&self, app_state: &AppState) -> Option<Vec<String>> {
        if self.get_view(app_state) != CompareView::Result {
            return self.list_selected_operands(app_state);
        }
        let mut operands = app_state.compare().options.operands.clone();
        operands.retain(|operand| !is_kernel_or_spec(operand.as_ref()));
        Some(operands)
    }

    pub(super) fn prompt_for_command(&self, app_state: &AppState) -> Option<Effect> {
        let title = format!(
            "run on {}",
            self.list_command_operands(app_state)?.join(", ")
        );
        let previous_args = app_state.compare().options.command_args.iter();
        let previous_line = Vec::from_iter(previous_args.map(quote_for_shell)).join(" ");
        open_prompt(PromptKind::Program, &title, &previous_line)
    }

    /// `command_line` uses shell quoting.
    pub(super) fn start_command(
        &mut self,
        command_line: &str,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        let Some(arguments) = shlex::split(command_line) else {
            let notice = format!("Unclosed quote in the command: {command_line}");
            return Some(Effect::ShowNotice(notice));
        };
        let options = CompareOptions {
            operands: self.list_command_operands(app_state)?,
            command_args: arguments.into_iter().map(expand_tilde).collect(),
            ..CompareOptions::default()
        };
        self.marked_operands.clear();
        self.start_comparison(options, app_state);
        None
    }
}
