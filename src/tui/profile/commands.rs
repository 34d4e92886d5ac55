//! The view of a spec whose commands wait for the user's permission, or are running.

use ratatui::Frame;
use ratatui::layout::Rect;

use super::ProfileScreen;
use crate::app::AppState;
use crate::profile::spec::SpecCommands;
use crate::profile::watched_spec::WatchedSpec;
use crate::tui::effect::{Effect, PromptKind};
use crate::tui::keymap::{Action, KeyHint, Keymap};
use crate::tui::widgets::draw_placeholder;

pub const COMMAND_HINTS: &[KeyHint] = &[
    (Action::Open, "allow", "Allow and run the spec's commands"),
    (Action::Kill, "stop", "Stop the running command"),
    (Action::Edit, "edit", "Open $EDITOR on the spec"),
    (Action::Add, "", "Add a spec to watch"),
    (Action::Mark, "", "Show the next spec"),
];

pub fn get_pending_commands(profile: &WatchedSpec) -> Option<&SpecCommands> {
    profile.spec.as_ref()?.get_pending_commands()
}

pub fn draw_commands(
    frame: &mut Frame,
    area: Rect,
    profile: &WatchedSpec,
    commands: &SpecCommands,
    keymap: &Keymap,
) {
    let path = profile.path.display();
    let lines = String::from_iter(
        commands
            .list_command_lines()
            .map(|line| format!("$ {line}\n")),
    );
    let open_key = keymap.get_primary_key(Action::Open);
    let (heading, instructions) = match &profile.current_version {
        _ if profile.command_state.is_running() => (
            format!("Running the commands of {path}."),
            format!(
                "{lines}\n{} stops them.",
                keymap.get_primary_key(Action::Kill)
            ),
        ),
        Err(error) if profile.command_state.is_allowed(commands) => (
            format!("The commands of {path} produced no valid data."),
            format!("{error}\n\n{open_key} runs them again."),
        ),
        _ => (
            format!("{path} needs permission to run these commands."),
            format!(
                "{lines}\nThey run in the spec's directory, with your privileges.\n\
                 {open_key} allows them until a command or its script is edited."
            ),
        ),
    };
    draw_placeholder(frame, area, &heading, &instructions);
}

impl ProfileScreen {
    pub(super) fn handle_command_action(
        &mut self,
        action: Action,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        let (path, profile) = self.get_visible_profile(app_state)?;
        let (path, commands) = (path.clone(), get_pending_commands(profile)?.clone());
        match action {
            Action::Open if profile.command_state.is_allowed(&commands) => {
                app_state.profiles_mut().allow_commands(&path, &commands)
            }
            Action::Open => {
                self.prompted_commands = Some((path, commands));
                let label = "run the commands above? (y/n)".into();
                return Some(Effect::OpenPrompt(
                    PromptKind::AllowCommands,
                    label,
                    String::new(),
                ));
            }
            Action::Kill | Action::KillAll => profile.command_state.cancel_commands(),
            Action::Edit => {
                let error = profile.current_version.as_ref().err();
                let line_number = error.and_then(|error| error.line_number());
                return Some(Effect::OpenEditor(path, line_number.unwrap_or(1)));
            }
            _ => {}
        }
        None
    }

    pub(super) fn handle_command_prompt(&mut self, input: &str, app_state: &mut AppState) {
        if let Some((path, commands)) = self.prompted_commands.take()
            && ["y", "yes"].contains(&input.to_lowercase().as_str())
        {
            app_state.profiles_mut().allow_commands(&path, &commands);
        }
    }

    pub(super) fn has_pending_commands(&self, app_state: &AppState) -> bool {
        let profile = self.get_visible_profile(app_state);
        profile.is_some_and(|(_, profile)| get_pending_commands(profile).is_some())
    }
}
