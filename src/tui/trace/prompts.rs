//! Handles the input of the Trace screen's prompts.

use std::ffi::OsString;
use std::path::Path;

use super::TraceScreen;
use crate::app::AppState;
use crate::os;
use crate::trace::{TraceLaunch, VisibleDrivers};
use crate::tui::effect::{Effect, PromptKind};

const DEFAULT_CAPTURE_DIRECTORY: &str = "capture";

/// Writes the JSON and the timeline to two files whose names start with `path_prefix`.
pub fn export_recording(app_state: &AppState, path_prefix: &str) -> Option<Effect> {
    let recording = app_state.trace().recording()?;
    let stem = path_prefix.trim_end_matches(".json");
    let json = app_state
        .trace()
        .serialize_trace(app_state.inventory(), &recording)
        .to_string();
    let (timeline, _) = app_state
        .trace()
        .export_timeline(app_state.inventory(), &recording);
    Some(Effect::WriteFiles(vec![
        (format!("{stem}.json").into(), json.into()),
        (format!("{stem}.perfetto.json").into(), timeline.into()),
    ]))
}

impl TraceScreen {
    pub(super) fn get_selected_kernel_name(&self, app_state: &AppState) -> Option<String> {
        let recording = app_state.trace().recording()?;
        Some(
            self.kernel_pane
                .get_selected_kernel(&recording)?
                .name
                .into(),
        )
    }

    /// The prompt states whether the program will run again.
    pub(super) fn prompt_for_capture(&mut self, app_state: &AppState) -> Option<Effect> {
        if !app_state.capture().can_start_capture() {
            return Some(Effect::ShowNotice("A capture is still running.".into()));
        }
        // The spec would have the program's source, and the replacement's outputs.
        if !app_state.trace().latest_launch.replacement_paths.is_empty() {
            let notice = "Rerun the program without replacements to capture a kernel.";
            return Some(Effect::ShowNotice(notice.into()));
        }
        let Some(name) = self.get_selected_kernel_name(app_state) else {
            return Some(Effect::ShowNotice("Select a kernel to capture.".into()));
        };
        let label = match app_state.trace().is_busy() {
            true => format!("capture the next launch of {name} to directory"),
            false => format!("rerun the program, and capture {name} to directory"),
        };
        self.prompted_kernel_name = name;
        self.focused_pane = super::TracePane::Kernels;
        Some(Effect::OpenPrompt(
            PromptKind::Capture,
            label,
            DEFAULT_CAPTURE_DIRECTORY.into(),
        ))
    }

    pub(super) fn open_captured_spec(&self, app_state: &AppState) -> Option<Effect> {
        let name = self.get_selected_kernel_name(app_state)?;
        Some(
            match app_state
                .capture()
                .find_capture(&name)
                .map(|capture| &capture.result)
            {
                Some(Ok(spec)) => Effect::WatchPath(spec.path.clone()),
                _ => Effect::ShowNotice(format!("Kernel {name} has no captured spec.")),
            },
        )
    }

    /// `command_line` uses shell quoting, and may start with `--device` and `--replace` options.
    pub(super) fn start_command_line(
        &mut self,
        app_state: &mut AppState,
        command_line: &str,
    ) -> Option<Effect> {
        let Some(mut arguments) = shlex::split(command_line) else {
            return Some(Effect::ShowNotice(format!(
                "Unclosed quote in the command: {command_line}"
            )));
        };
        let mut selectors = Vec::new();
        let mut replacement_paths = Vec::new();
        while let [option, value, ..] = &arguments[..] {
            match option.as_str() {
                "--device" => selectors.push(value.clone()),
                "--replace" => replacement_paths.push(expand_tilde(value.clone()).into()),
                _ => break,
            }
            arguments.drain(..2);
        }
        let arguments = arguments
            .into_iter()
            .skip_while(|argument| argument == "--");
        let mut launch = TraceLaunch {
            command_args: arguments.map(expand_tilde).collect(),
            replacement_paths,
            ..app_state.trace().latest_launch.clone()
        };
        // The drivers that the previous selectors chose do not carry over.
        if !app_state.trace().device_selectors.is_empty() {
            launch.visible_drivers = VisibleDrivers::LoaderDefault;
        }
        self.start_program(app_state, launch, selectors)
    }
}

pub fn expand_tilde(argument: String) -> OsString {
    if argument.starts_with("~/") {
        os::paths::resolve_path(Path::new(""), Path::new(&argument)).into()
    } else {
        argument.into()
    }
}
